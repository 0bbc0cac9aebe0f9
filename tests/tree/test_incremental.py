"""ID4 and ID5R."""

import numpy as np
import pandas as pd
import pytest

import fastmine
from fastmine import ID3Classifier, ID4Classifier, ID5RClassifier
from fastmine.discretize import first_rows
from fastmine.reference import multiway as reference
from fastmine.tree import incremental_state as memory
from tests.tree.coded_tables import CRITERIA, coded_table, nested


@pytest.fixture
def tennis():
    return fastmine.datasets.load_play_tennis()


@pytest.fixture
def no_first_rows(monkeypatch):
    """Makes even a short stream update its tree, which it would otherwise learn again from the rows that it keeps."""
    monkeypatch.setattr(first_rows, "_MOST_ROWS", 0)


@pytest.mark.parametrize("kind", [ID4Classifier, ID5RClassifier])
@pytest.mark.usefixtures("no_first_rows")
def test_partial_fit(kind, tennis):
    X, y = tennis
    model = kind().partial_fit(X[:2], y[:2], classes=["No", "Maybe"])
    assert model.classes_.tolist() == ["Maybe", "No"]
    before = model.partial_fit(X[2:], y[2:]).to_text()
    for rows, labels in [(X.assign(Wind="Gale"), [1] * 14), (X.assign(Wind="Gale"), y[:3]), (X.assign(Wind=3), y)]:
        with pytest.raises(ValueError, match=r"Convert it|inconsistent"):
            model.partial_fit(rows, labels)
        assert model.to_text() == before
    for _ in range(20):
        model.partial_fit(X, y)
    assert model.score(X, y) == 1


@pytest.mark.usefixtures("no_first_rows")
@pytest.mark.parametrize("kind", [ID4Classifier, ID5RClassifier])
def test_text_may_arrive_in_a_column_that_was_empty(kind):
    X, y = pd.DataFrame({"a": list("ppqqpqpq"), "b": [None] * 3 + list("uvuvw")}), [0, 0, 1, 0, 2, 0, 2, 1]
    model = kind()
    for row, label in zip(X.to_dict("records"), y, strict=True):
        model.partial_fit(pd.DataFrame([row]), [label]).check_state()
    assert model.to_text() == kind().fit(X, y).to_text()
    with pytest.raises(ValueError, match="held numbers"):
        kind().partial_fit([[1]], [0]).partial_fit([["u"]], [1])


def test_id5r_finishes_a_subtree_that_takes_several_calls():
    X, y = np.random.default_rng(0).random((1700, 1500)) < 0.5, np.arange(1700) % 340
    assert ID5RClassifier().fit(X, y).to_text() == ID3Classifier().fit(X, y).to_text()


@pytest.mark.parametrize(
    ("field", "value"), [("child", 0), ("sibling", 10**6), ("column", 9), ("slot", 10**6), ("first_row", 99)]
)
def test_a_damaged_memory_is_refused(tennis, field, value, tmp_path):
    model = ID5RClassifier().fit(*tennis)
    model.memory_.links[field][1] = value
    fastmine.save(model, tmp_path / "model")
    with pytest.raises(ValueError, match="link up"):
        fastmine.load(tmp_path / "model")


@pytest.mark.parametrize("step", ["route", "repair"])
def test_an_interrupted_id5r_keeps_its_rows_and_drops_what_a_kernel_may_still_write(step, monkeypatch, tmp_path):
    X, y = np.random.default_rng(0).integers(4, size=(900, 5)), np.random.default_rng(1).integers(3, size=900)
    model, kernel = fastmine.ID5RClassifier().fit(X[:300], y[:300]), getattr(memory.incremental, step)
    abandoned = []

    def interrupt(pool, rows, *rest):
        abandoned.extend([pool.links, pool.totals, pool.counts, pool.sums, rows.following])
        raise KeyboardInterrupt

    monkeypatch.setattr(memory, "_LONG_CELLS", 0)
    monkeypatch.setattr(memory.incremental, step, interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.partial_fit(X[300:600], y[300:600])
    monkeypatch.setattr(memory.incremental, step, kernel)
    for array in abandoned:
        array.view(np.uint8).fill(0)
    fastmine.save(model, tmp_path / "model")
    for own in (model, fastmine.load(tmp_path / "model")):
        assert own.partial_fit(X[600:], y[600:]).to_text() == fastmine.ID3Classifier().fit(X, y).to_text()


def test_many_branches_are_found_in_any_order_of_arrival():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"code": (codes := rng.integers(500, size=4000)).astype(str), "noise": rng.random(4000) < 0.5})
    model = fastmine.ID5RClassifier()
    for start in range(0, 4000, 1000):
        model.partial_fit(X[start : start + 1000], codes[start : start + 1000] % 3)
    assert model.to_text() == fastmine.ID3Classifier().fit(X, codes % 3).to_text()


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.usefixtures("no_first_rows")
def test_id4(seed):
    codes, X, y = coded_table(seed, 150, noise=0.03)
    model = ID4Classifier()
    for rows in np.split(np.arange(len(y)), [1, 2, 5, 9, 40]):
        model.partial_fit(X.iloc[rows], y[rows])
    assert nested(model, codes) == reference.id4(codes, y) is not None
    assert model.to_text() == ID4Classifier().fit(X, y).to_text()


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(2))
def test_id4_with_many_categories_keeps_counts_in_few_nodes(seed, tmp_path):
    codes, X, y = coded_table(seed, 400, sizes=(2, 90, 60, 4, 3))
    fastmine.save(ID4Classifier(rare_categories="keep").fit(X[:300], y[:300]), tmp_path / "model")
    model = fastmine.load(tmp_path / "model").partial_fit(X[300:], y[300:])
    assert nested(model, codes) == reference.id4(codes, y)
    assert 10 * (model.memory_.links["slot"] >= 0).sum() < model.tree_.node_count


@pytest.mark.kernels
@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.usefixtures("no_first_rows")
def test_id5r_is_id3_after_every_batch(seed, criterion, tmp_path):
    _, X, y = coded_table(seed, 3000)
    order = np.lexsort([X["c2"].fillna(""), y]) if seed > 1 else np.arange(len(y))  # so that some arrive late
    X, y, model, start = X.iloc[order], np.array(list("dcba"))[y[order]], ID5RClassifier(criterion=criterion), 0
    for stop in [1, 2, 3, 10, 11, 60, 500, 520, 1500, 1501, 2990, 3000]:
        model.partial_fit(X[start:stop], y[start:stop])
        batch = ID3Classifier(criterion=criterion).fit(X[:stop], y[:stop])
        assert model.to_text() == batch.to_text()
        start = stop
        if stop in (11, 520):
            fastmine.save(model, tmp_path / "model")
            model = fastmine.load(tmp_path / "model")
    np.testing.assert_allclose(model.predict_proba(X), batch.predict_proba(X))


@pytest.mark.kernels
def test_id5r_is_id3_on_a_large_wide_table():
    _, X, y = coded_table(1, 20_000, sizes=(2, 3, 90, 4, *[3] * 15))
    assert ID5RClassifier().fit(X[:15_000], y[:15_000]).partial_fit(X[15_000:], y[15_000:]).to_text() == (
        ID3Classifier().fit(X, y).to_text()
    )
