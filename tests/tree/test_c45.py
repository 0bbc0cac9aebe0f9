"""C4.5 beside its reference, on awkward tables, and as an estimator."""

import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import get_scorer

import fastmine
from fastmine import C45Classifier
from fastmine.engine import dataset as ranked
from fastmine.engine import grower
from fastmine.reference.c45 import C45
from fastmine.table import encode
from tests.tree.made_tables import made_table

pytestmark = pytest.mark.kernels


def assert_same_tree(first, second):
    for field in dataclasses.fields(first):
        np.testing.assert_array_equal(getattr(first, field.name), getattr(second, field.name), field.name)


@pytest.mark.parametrize("seed", range(48))
def test_agrees_with_the_reference(seed, monkeypatch):
    monkeypatch.setattr(ranked, "_MIN_ROWS_TO_CODE", 100)  # so that small tables are counted too
    X, y, weights = made_table(seed, [20, 80, 160, 320][seed % 4])
    options = {"min_gap": [0, 1e-5][seed // 4 % 2], "min_samples_leaf": [2, 1, 2, 2, 6][seed % 5]}
    options["confidence"], prune = [0.25, 0.5, 0.02][seed // 8 % 3], seed % 7 > 0
    options["count_rows"] = seed // 6 % 2 == 1
    model = C45Classifier(prune=prune, scale_weights=False, rare_categories="keep", **options).fit(X, y, weights)

    table = encode(X, declared=True)
    matrix = table.matrix(1)
    sizes = {index: len(column.categories) for index, column in enumerate(table.schema.columns) if column.is_nominal}
    root = C45(matrix, y.codes, len(y.categories), sizes, **options).fit(
        np.ones(len(y)) if weights is None else weights, prune
    )
    tree, nodes = model.tree_, list(root.preorder())
    assert tree.feature.tolist() == [node.column if node.children else -2 for node in nodes]
    np.testing.assert_array_equal(tree.threshold, [node.threshold if node.children else -2 for node in nodes])
    class_weights = tree.value[:, 0] * tree.weighted_n_node_samples[:, None]
    np.testing.assert_allclose(class_weights, [node.weights for node in nodes], atol=1e-9)

    hidden = np.random.default_rng(seed).random(X.shape) < 0.2
    expected = np.array([root.predict_proba(row) for row in np.where(hidden, np.nan, matrix)])
    np.testing.assert_allclose(model.predict_proba(X.mask(hidden)), expected, atol=1e-12)
    chosen = expected[np.arange(len(y)), model.predict(X.mask(hidden))]
    np.testing.assert_allclose(chosen, expected.max(axis=1), atol=1e-11)


@pytest.mark.parametrize("seed", range(6))
def test_threads_and_pauses_change_nothing(seed, monkeypatch):
    X, y, weights = made_table(seed, 3000)
    alone = C45Classifier(rare_categories="keep", n_jobs=1).fit(X, y, weights).tree_
    for name, value in {"_LARGE_CELLS": 800, "_TASK_CELLS": 6000, "_TASK_VALUES": 128}.items():
        monkeypatch.setattr(grower, name, value)
    monkeypatch.setattr("fastmine.core.threads._NANOSECONDS_PER_THREAD", 1)
    assert_same_tree(C45Classifier(rare_categories="keep", n_jobs=3).fit(X, y, weights).tree_, alone)


@pytest.mark.parametrize("seed", [1, 2, 4, 5])
def test_weights_are_repeated_rows_in_any_order(seed):
    X, y, _ = made_table(seed, 400)
    X = X.apply(lambda column: column.astype(object) if column.dtype == "category" else column)  # declares nothing
    rng = np.random.default_rng(seed)
    counts = rng.integers(4, size=len(y))
    rows = rng.permutation(np.arange(len(y)).repeat(counts))
    weighted = C45Classifier(rare_categories="keep").fit(X, y, counts)
    repeated = C45Classifier(rare_categories="keep").fit(X.iloc[rows], y[rows])
    np.testing.assert_array_equal(weighted.tree_.threshold, repeated.tree_.threshold)
    np.testing.assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=1e-12)


@pytest.fixture
def skies():
    sky = pd.Categorical(["sun"] * 6 + ["rain"] * 3, ["snow", "rain", "sun"])
    return C45Classifier().fit(pd.DataFrame({"sky": sky}), ["out"] * 6 + ["in"] * 3)


def test_a_declared_category_without_rows_answers_as_its_parent(skies):
    assert skies.to_text() == "sky = snow: out (0)\nsky = rain: in (3)\nsky = sun: out (6)"
    np.testing.assert_allclose(skies.predict_proba(pd.DataFrame({"sky": ["snow"]})), [[1 / 3, 2 / 3]])
    assert skies.feature_importances_.tolist() == [1]


def test_a_hole_is_spread_in_predictions_and_takes_the_heaviest_branch_in_paths(skies):
    rows = pd.DataFrame({"sky": [None, "fog", "rain"]})
    np.testing.assert_allclose(skies.predict_proba(rows), [[1 / 3, 2 / 3], [1 / 3, 2 / 3], [1, 0]])
    assert skies.apply(rows).tolist() == [3, 3, 2]
    assert skies.decision_path(rows).toarray().tolist() == [[1, 0, 0, 1], [1, 0, 0, 1], [1, 0, 1, 0]]


def test_the_first_declared_class_wins_a_tie(tmp_path):
    y = pd.Categorical(["a", "a", "z", "z"], ["m", "z", "a"])
    assert C45Classifier().fit([[0]] * 4, y).predict([[0]]) == ["z"]
    fastmine.save(C45Classifier().fit([[0], [0], [1], [1]], y), tmp_path / "model.fm")
    model = fastmine.load(tmp_path / "model.fm")
    assert model.predict([[0], [np.nan]]).tolist() == ["a", "z"]
    with pytest.raises(ValueError, match="order of ties"):
        dataclasses.replace(model.tree_, tie_order=np.array([0, 1, 1])).check_state()


def test_scorers_read_declared_classes_the_right_way_round():
    X, y = np.arange(8)[:, None], pd.Series(pd.Categorical(["yes"] * 4 + ["no"] * 4, ["yes", "no"]))
    assert get_scorer("roc_auc")(C45Classifier().fit(X, y), X, y) == 1


def test_weights_that_add_up_to_one_count_as_rows():
    X, y, _ = made_table(2, 500)
    plain, light = (C45Classifier().fit(X, y, weight).tree_ for weight in (None, 1 / 500))
    assert plain.n_leaves > 1
    np.testing.assert_array_equal(light.threshold, plain.threshold)
    np.testing.assert_allclose(light.weighted_n_node_samples, plain.weighted_n_node_samples / 500)


@pytest.mark.parametrize("pair", [(1700000001, 1700000002), (1e-9, 3e-9), (1 + 2**-52, 1 + 2**-51), (1e308, 1.6e308)])
@pytest.mark.parametrize("copies", [4, 1000])
def test_close_and_huge_values_are_told_apart(pair, copies):
    X, y = np.repeat(pair, copies)[:, None], np.repeat([0, 1], copies)
    assert C45Classifier().fit(X, y).tree_.threshold.tolist() == [pair[0], -2, -2]
    assert C45Classifier(min_gap=1e-5).fit(X, y).get_n_leaves() == (2 if pair[1] - pair[0] > 1e-5 else 1)


def test_a_deep_tree_fits_prints_and_pickles():
    X, y = np.arange(1200).repeat(30)[:, None], np.arange(1200).repeat(30) % 2
    model = pickle.loads(pickle.dumps(C45Classifier().fit(X, y)))
    assert model.get_depth() == 1199
    assert len(model.to_text().splitlines()) == 2 * 1199
    np.testing.assert_allclose(model.predict_proba([[np.nan], [7]]), [[0.5, 0.5], [0, 1]])


def test_columns_without_values_are_passed_over():
    X = pd.DataFrame({"none": np.nan, "blank": pd.Categorical([None] * 8), "one": "a", "x": np.arange(8)})
    assert C45Classifier().fit(X, X["x"] > 3).to_text() == "x <= 3: False (4)\nx > 3: True (4)"
    assert C45Classifier().fit(X[["blank"]], X["x"] > 3).get_n_leaves() == 1


def test_a_saved_tree_still_spreads_holes(tmp_path):
    X, y, _ = made_table(2, 500)
    model, X = C45Classifier().fit(X, y), X.mask(np.random.default_rng(0).random(X.shape) < 0.3)
    fastmine.save(model, tmp_path / "model.fm")
    np.testing.assert_array_equal(fastmine.load(tmp_path / "model.fm").predict_proba(X), model.predict_proba(X))


def test_a_branch_must_lead_to_a_child():
    X = pd.DataFrame({"a": list("xxxxxxyyyyyy"), "b": list("pppqqqpppqqq")})
    tree = C45Classifier().fit(X, [0] * 3 + [1] * 3 + [2] * 6).tree_
    assert tree.branch_child.tolist() == [1, 4, 2, 3]
    with pytest.raises(ValueError, match="link up"):
        dataclasses.replace(tree, branch_child=np.array([1, 4, 2, 4], np.int32)).check_state()


@pytest.mark.parametrize(
    ("name", "value"),
    [("confidence", 0), ("confidence", 0.6), ("min_samples_leaf", 0), ("prune", "yes"), ("min_gap", -1)],
)
def test_a_wrong_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        C45Classifier(**{name: value}).fit([[0], [1]], [0, 1])


def test_min_gap_changes_no_rule_on_weights():
    X, y = np.arange(12.0)[:, None], np.arange(12) > 5
    light, heavy = np.full(12, 0.1), np.full(12, 50)
    for min_gap in (0, 1e-5):
        assert C45Classifier(min_gap=min_gap).fit(X, y, light).get_n_leaves() == 2
        assert C45Classifier(min_gap=min_gap).fit(X, y, heavy).get_n_leaves() == 2
        assert C45Classifier(min_gap=min_gap, scale_weights=False).fit(X, y, light).get_n_leaves() == 1
        assert C45Classifier(min_gap=min_gap, count_rows=True).fit(X, y, heavy).get_n_leaves() == 1
