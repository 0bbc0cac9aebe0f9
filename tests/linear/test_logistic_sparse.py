"""A sparse matrix gives the model of its dense form, without becoming dense."""

import numpy as np
import pytest
from scipy import sparse

import fastmine
from fastmine import LogisticRegression


def make(n_rows, n_columns, n_classes):
    """With an empty column, a constant one, and one that lies far from zero."""
    rng = np.random.default_rng(0)
    X = sparse.random(n_rows, n_columns, density=0.03, random_state=0).toarray()
    y = (X @ rng.normal(size=(n_columns, n_classes)) + rng.gumbel(size=(n_rows, n_classes))).argmax(axis=1)
    X[:, 0], X[:, 1], X[:, 2] = 0, 0.3, 1e6 + y + rng.normal(size=n_rows)
    return X, y, rng.integers(3, size=n_rows)


@pytest.mark.parametrize("shape", [(300, 80, 2), (300, 80, 3), (300, 80, 8), (100, 1300, 2), (100, 1300, 3)], ids=str)
@pytest.mark.parametrize("options", [{}, {"scale": "standard", "C": 0.1}, {"fit_intercept": False}], ids=str)
def test_the_model_is_that_of_the_dense_form(shape, options):
    X, y, weights = make(*shape)
    if "fit_intercept" in options:
        X[:, 2] -= 1e6
    dense, kept = (LogisticRegression(tol=1e-6, **options).fit(own, y, weights) for own in (X, sparse.csc_matrix(X)))
    np.testing.assert_allclose(kept.coef_, dense.coef_, atol=1e-6)
    np.testing.assert_allclose(kept.predict_proba(sparse.coo_array(X)), dense.predict_proba(X), atol=1e-6)
    assert kept.summary().deviance == pytest.approx(dense.summary().deviance)
    assert kept.n_iter_ <= dense.n_iter_ + 1


def test_a_long_matrix_starts_from_a_sample():
    X, y, _ = make(50_000, 55, 2)
    X[:, 10:] = 0
    dense, kept = (LogisticRegression(tol=1e-6).fit(own, y) for own in (X, sparse.csr_array(X)))
    np.testing.assert_allclose(kept.coef_, dense.coef_, atol=1e-6)


def test_a_matrix_too_large_to_be_dense(tmp_path):
    y = np.arange(100_000) % 2
    X = sparse.csr_array((np.ones(len(y), bool), y * 19_999, np.arange(len(y) + 1)))
    fastmine.save(LogisticRegression().fit(X, y), tmp_path / "model")
    assert fastmine.load(tmp_path / "model").score(X, y) == 1


def test_values_that_are_stored_twice_add_up_and_stay():
    X, y, _ = make(200, 60, 2)
    once = sparse.csr_array(X)
    twice = sparse.csr_array((once.data.repeat(2) / 2, once.indices.repeat(2), 2 * once.indptr), once.shape)
    twice.resize(200, 200)
    before = twice.data.copy()
    found, wanted = (LogisticRegression(scale="standard").fit(own, y).coef_ for own in (twice, once))
    np.testing.assert_allclose(found[:, :60], wanted, atol=1e-6)
    np.testing.assert_array_equal(twice.data, before)


def test_missing_values_and_bad_input():
    X, y, _ = make(200, 60, 2)
    X[5, 7] = np.nan
    model = LogisticRegression().fit(sparse.csr_array(X), y)
    np.testing.assert_allclose(
        model.predict_proba(sparse.csr_array(X)), LogisticRegression().fit(X, y).predict_proba(X)
    )
    X[5, 7] = np.inf
    outside = sparse.csr_array(np.nan_to_num(X))
    outside.indices[-1] = 60
    for call in (model.predict, lambda own: LogisticRegression().fit(own, y)):
        with pytest.raises(ValueError, match="'x7' holds infinity"):
            call(sparse.csr_array(X))
        with pytest.raises(ValueError, match="do not fit together"):
            call(outside)
    with pytest.raises(ValueError, match="59 features"):
        model.predict(sparse.csr_array(X[:, 1:]))
