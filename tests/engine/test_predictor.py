"""The predictor on its own: a forest gives what its trees give alone, in either layout."""

import gc
import weakref

import numpy as np
import pytest

import fastmine as fm
from fastmine.engine.predictor import Predictor

pytestmark = pytest.mark.kernels

X, Y = fm.datasets.make_agrawal(900, flip=0.1, random_state=0)
X = X[["salary", "commission", "age", "elevel"]]  # without rare categories, which C4.5 would pool
NEW = X.mask(np.random.default_rng(0).random(X.shape) < 0.15)


def fitted(*learners):
    """On the same rows, so that all have one schema."""
    models = [learner.fit(X, Y) for learner in learners]
    assert all(model.schema_ == models[0].schema_ for model in models)
    return models, [model.tree_ for model in models], models[0]._query_table(NEW)


@pytest.mark.parametrize("compact", [False, True])
def test_either_layout_adds_or_lines_up_binary_trees(compact):
    single_leaf = fm.DecisionTreeClassifier(min_samples_split=1000)
    models, trees, table = fitted(fm.DecisionTreeClassifier(), single_leaf, fm.DecisionTreeClassifier(max_depth=3))
    predictor = Predictor(trees, table.schema if compact else None)
    assert (predictor._binary_forest is not None) == compact
    alone = [model.predict_proba(NEW) for model in models]
    np.testing.assert_array_equal(predictor.total(table, 2), sum(alone))
    np.testing.assert_array_equal(predictor.combine(table, 2, np.asarray), np.hstack(alone))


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
