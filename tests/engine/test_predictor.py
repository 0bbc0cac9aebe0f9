"""The predictor on its own: a forest gives what its trees give alone, in every layout."""

import gc
import weakref

import numpy as np
import pandas as pd
import pytest

import fastmine as fm
from fastmine.engine.predictor import Predictor

pytestmark = pytest.mark.kernels

X, Y = fm.datasets.make_agrawal(900, flip=0.1, random_state=0)
X = X[["salary", "commission", "age", "elevel"]]  # without rare categories, which C4.5 would pool
NEW = X.mask(np.random.default_rng(0).random(X.shape) < 0.15)
LAYOUTS = ["general", "binary", "binned"]


def fitted(*learners):
    """On the same rows, so that all have one schema."""
    models = [learner.fit(X, Y) for learner in learners]
    assert all(model.schema_ == models[0].schema_ for model in models)
    return models, [model.tree_ for model in models], models[0]._query_table(NEW)


def in_layout(layout, trees, schema, **options):
    predictor = Predictor(trees, None if layout == "general" else schema, **options)
    if layout == "binary":
        predictor._binned_forest = None
    assert (predictor._binned_forest is not None) == (layout == "binned")
    assert (predictor._binary_forest is not None) == (layout != "general")
    return predictor


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_adds_or_lines_up_binary_trees(layout):
    single_leaf = fm.DecisionTreeClassifier(min_samples_split=1000)
    deep = fm.DecisionTreeClassifier(max_leaf_nodes=200)
    models, trees, table = fitted(deep, single_leaf, fm.DecisionTreeClassifier(max_depth=3))
    predictor = in_layout(layout, trees, table.schema)
    alone = [model.predict_proba(NEW) for model in models]
    np.testing.assert_array_equal(predictor.total(table, 2), sum(alone))
    np.testing.assert_array_equal(predictor.combine(table, 2, np.asarray), np.hstack(alone))
    votes = np.array([0.5, 2.0, 1.25])
    voted = sum((model.predict(NEW)[:, None] == model.classes_) * votes[at] for at, model in enumerate(models))
    np.testing.assert_array_equal(in_layout(layout, trees, table.schema, votes=votes).total(table, 1), voted)


def assert_boosted_sums(models, new, start):
    """Every layout gives, to the bit, what a loop over the trees does."""
    expected = np.tile(start, (len(new), 1))
    for index, model in enumerate(models):
        expected[:, index % len(start)] += model.predict(new)
    for layout in LAYOUTS:
        predictor = in_layout(layout, [model.tree_ for model in models], models[0].schema_)
        for n_rows in (1, 33, 129, len(new)):
            table = models[0]._query_table(new[:n_rows])
            np.testing.assert_array_equal(predictor.accumulate(table, 2, start), expected[:n_rows])


@pytest.mark.parametrize(("seed", "n_leaves"), [(0, 2), (1, 31), (2, 129), (3, 256)])
def test_a_boosted_sum_takes_missing_values_and_many_thresholds_and_categories(seed, n_leaves):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"x": rng.normal(size=3000), "count": rng.integers(20, size=3000), "constant": 1.0})
    rows = rows.assign(few=rng.choice(list("abcd"), 3000), many=rng.geometric(0.01, 3000).astype(str))
    rows = rows.mask(rng.random(rows.shape) < 0.1)
    learner = {"max_leaf_nodes": n_leaves, "shrink_categories": False}
    models = [fm.DecisionTreeRegressor(**learner).fit(rows[:2000], rng.normal(size=2000)) for _ in range(12)]
    assert models[0].tree_.n_leaves == n_leaves
    assert_boosted_sums(models, rows, rng.normal(size=1 + seed))


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_boosted_sum_is_exact_at_and_beside_each_threshold(dtype, order):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(900, 2))
    models = [fm.DecisionTreeRegressor(max_leaf_nodes=200).fit(rows, rng.normal(size=900)) for _ in range(8)]
    cuts = np.concatenate([model.tree_.threshold for model in models]).astype(dtype)
    assert len(np.unique(cuts)) > 2 * 255
    values = np.concatenate([cuts, np.nextafter(cuts, dtype(9)), np.nextafter(cuts, dtype(-9))])
    assert_boosted_sums(models, np.column_stack([values, rng.permutation(values)]).copy(order), np.array([0.1]))


def test_a_boosted_sum_takes_trees_without_splits():
    assert_boosted_sums([fm.DecisionTreeRegressor().fit(X, np.full(len(X), 0.3))] * 2, NEW, np.array([0.1]))


def test_a_tree_of_more_leaves_than_a_byte_can_number_is_walked():
    rows = np.arange(257.0)[:, None]
    model = fm.DecisionTreeRegressor().fit(rows, rows[:, 0])
    np.testing.assert_array_equal(Predictor([model.tree_], model.schema_).total(model._query_table(rows), 1), rows)


@pytest.mark.parametrize("votes", [None, np.array([0.5, 2.0, 1.25])])
def test_trees_of_all_kinds_share_a_forest(votes):
    models, trees, table = fitted(fm.CHAIDClassifier(), fm.C45Classifier(), fm.DecisionTreeClassifier(max_depth=4))
    mask = np.random.default_rng(1).random((3, len(NEW))) < 0.7
    if votes is None:
        alone = np.array([model.predict_proba(NEW) for model in models])
    else:
        alone = np.array([model.predict(NEW)[:, None] == model.classes_ for model in models]) * votes[:, None, None]
    total = Predictor(trees, table.schema, votes=votes).total(table, 1, mask=mask)
    np.testing.assert_array_equal(total, sum(alone * mask[:, :, None]))


def test_outputs_line_up_for_many_classes():
    y = X["age"].to_numpy() % 7
    models = [fm.DecisionTreeClassifier(max_depth=depth).fit(X, y) for depth in (2, 5)]
    table = models[0]._query_table(NEW)
    lined_up = Predictor([model.tree_ for model in models], table.schema).combine(table, 1, np.asarray)
    np.testing.assert_array_equal(lined_up, np.hstack([model.predict_proba(NEW) for model in models]))


def test_a_tree_that_has_predicted_is_freed_without_the_garbage_collector():
    model = fm.DecisionTreeClassifier(max_depth=3).fit(X, Y)
    tree = model.tree_.collapse(model.tree_.depth == 2)
    tree.apply(model._query_table(NEW))
    reference = weakref.ref(tree)
    gc.disable()
    try:
        del tree
        assert reference() is None
    finally:
        gc.enable()
