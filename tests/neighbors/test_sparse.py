"""Sparse rows get the answers of their dense form."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

import fastmine
from fastmine import KNeighborsClassifier, NearestNeighbors
from fastmine.neighbors.sparse import SparseRows

pytestmark = pytest.mark.kernels

VALUES = {
    "counts": lambda rng, shape: rng.integers(1, 3, shape),
    "signed": lambda rng, shape: rng.normal(size=shape),
    "nearly equal": lambda rng, shape: 1e9 + rng.random(shape),
    "heavy tails": lambda rng, shape: rng.lognormal(0, 30, shape),
    "tiny": lambda rng, shape: rng.random(shape) * 1e-200,
}


def table(kind="counts", shape=(330, 60)):
    rng = np.random.default_rng(0)
    return VALUES[kind](rng, shape) * (rng.random(shape) < 0.04)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize("kind", VALUES)
def test_neighbours_are_those_of_the_dense_rows_to_the_bit(kind, metric):
    rows, queries = np.split(table(kind), [300])
    queries = np.vstack([queries, rows[:3], queries[:3] * 1e200])
    ours, dense = (NearestNeighbors(metric=metric).fit(form) for form in (sparse.coo_array(rows), rows))
    assert isinstance(ours.memory_.rows, SparseRows)
    assert_array_equal(ours.kneighbors(), dense.kneighbors())
    assert_array_equal(ours.kneighbors(queries, 60), dense.kneighbors(queries, 60))
    assert_array_equal(ours.kneighbors(sparse.csc_matrix(queries)), dense.kneighbors(queries))
    radius = dense.kneighbors(queries[:1], 280)[0].max()
    for found, expected in zip(*(m.radius_neighbors(queries, radius, False) for m in (ours, dense)), strict=True):
        assert_array_equal(np.sort(found), np.sort(expected))

    holed = np.where(np.random.default_rng(1).random((30, 60)) < 0.1, np.nan, queries[:30])
    assert_allclose(ours.kneighbors(sparse.csr_array(holed))[0], dense.kneighbors(holed)[0], rtol=1e-9)


def test_many_blocks_of_a_table_too_large_to_be_dense():
    rng, n_rows = np.random.default_rng(0), 40_000
    cells = np.arange(n_rows).repeat(5), (50_000 * rng.random(5 * n_rows) ** 4).astype(int)
    X = sparse.csr_array((rng.random(5 * n_rows), cells), (n_rows, 50_000))
    squares = X.multiply(X).sum(axis=1)
    expected = np.sort(squares[-20:, None] + squares - 2 * (X[-20:] @ X.T).toarray())[:, :5]
    assert_allclose(NearestNeighbors().fit(X).kneighbors(X[-20:])[0] ** 2, expected, atol=1e-12)


def test_votes_survive_saving_and_changes_to_the_matrix(tmp_path):
    rows, labels = table(), np.arange(330) % 3
    X = sparse.csr_array(rows)
    model, dense = (KNeighborsClassifier("auto").fit(form, labels) for form in (X, rows))
    X.data[:] = 7
    fastmine.save(model, tmp_path / "model.fm")
    assert_allclose(fastmine.load(tmp_path / "model.fm").predict_proba(rows), dense.predict_proba(rows))


def test_a_wide_frame_of_zeros_is_kept_sparse_and_matched_by_name():
    frame = pd.DataFrame(table("signed", (330, 400)) * (np.arange(400) % 3 == 0)).add_prefix("c")
    ours, dense = (NearestNeighbors(algorithm=name).fit(frame[:300]) for name in ("auto", "kd_tree"))
    assert isinstance(ours.memory_.rows, SparseRows)
    assert_array_equal(ours.kneighbors(frame.iloc[300:, ::-1]), dense.kneighbors(frame[300:]))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_thousands_of_ties_come_in_the_order_of_the_rows(form):
    rows = np.random.default_rng(0).integers(1, 4, (3000, 200)) * (np.random.default_rng(1).random((3000, 200)) < 0.05)
    for metric in ("chebyshev", "manhattan"):
        distances, found = NearestNeighbors(metric=metric).fit(form(rows)).radius_neighbors(rows[:2], 99)
        for expected, lengths, numbers in zip(
            cdist(rows[:2], rows, metric.replace("manhattan", "cityblock")), distances, found, strict=True
        ):
            assert_array_equal(numbers, np.argsort(expected, kind="stable"))
            assert_array_equal(lengths, np.sort(expected))
        assert_array_equal(
            NearestNeighbors(metric=metric).fit(form(rows)).kneighbors(rows[:2], 400)[1], np.vstack(found)[:, :400]
        )


def test_faults_are_named():
    model, rows = NearestNeighbors().fit(sparse.csr_array(table())), table("signed")
    with pytest.raises(ValueError, match="59 features"):
        model.kneighbors(sparse.csr_array(rows[:, 1:]))
    rows[4, 2] = np.inf
    for call in (model.kneighbors, model.fit):
        with pytest.raises(ValueError, match="'x2' holds infinity in row 4"):
            call(sparse.csr_array(rows))
    kept = model.memory_.rows
    for damage in ({"columns": kept.columns + 1}, {"columns": kept.columns * 0}, {"starts": kept.starts[:-9]}):
        with pytest.raises(ValueError, match="malformed"):
            dataclasses.replace(kept, **damage).check_state()
