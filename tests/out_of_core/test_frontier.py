"""The frontier, fed by the plainest of builders, gives the engine's tree."""

from dataclasses import fields

import numpy as np
import pandas as pd
import pytest

from fastmine import DecisionTreeClassifier, DecisionTreeRegressor
from fastmine.engine.tree import Tree
from fastmine.out_of_core.frontier import BestSplits, Frontier
from fastmine.table import encode


def rows_and_labels():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=400), "kind": pd.Categorical(rng.choice(list("abcde"), 400))})
    y = (X.x > 0.2) ^ X.kind.isin(["b", "e"]) ^ (rng.random(400) < 0.1)
    return X.mask(rng.random(X.shape) < 0.1), y.to_numpy().astype(np.uint16)


def assert_same(tree, expected):
    for name in (field.name for field in fields(Tree) if field.default is not None):
        np.testing.assert_allclose(getattr(tree, name), getattr(expected, name), rtol=1e-14, err_msg=name)


def test_a_split_from_values_and_two_grafts_make_the_whole_tree():
    X, y = rows_and_labels()
    model, table = DecisionTreeClassifier(min_weight_fraction_leaf=0.01, max_depth=6).fit(X, y), encode(X)
    frontier, cells = Frontier(model._tree_params(400, 2), table.schema, 2, 400), table.matrix(1).T
    ids = frontier.add_leaves(np.array([0]), np.array([[*np.bincount(y), 400]]))
    left = model.decision_path(X)[:, 1].toarray().ravel() == 1
    column, (keys, children) = model.tree_.feature[0], model.tree_.branches(0)
    best = column, 0.0, np.nanmax(cells[column, left]), np.nanmin(cells[column, ~left])
    best += 1 - model.tree_.missing_go_to_left[0], np.bincount(y[left]), len(keys)
    ids, totals = frontier.split(ids, BestSplits(*(np.array([item]) for item in best), 2 * keys + (children > 1)))
    for node, rows in zip(frontier.add_leaves(ids, totals), [left, ~left], strict=True):
        frontier.graft(node, *frontier.subtree(node, cells[:, rows], y[rows]))
    assert_same(frontier.tree(), model.tree_)


@pytest.mark.parametrize(("y", "searched"), [([3.0, 3.0], False), ([3.0, 4.0], True)])
def test_a_root_without_a_split_is_a_leaf(y, searched):
    X, y = np.zeros((2, 1)), np.array(y)
    model = DecisionTreeRegressor().fit(X, y)
    frontier = Frontier(model._tree_params(2, 1), model.schema_, 0, 2)
    ids = frontier.add_leaves(np.array([0]), np.array([[2, 0, 2 * y.var(), 2]]), y.mean())
    assert len(ids) == searched
    assert len(frontier.split_best(ids, frontier.level(ids))[0]) == 0
    assert_same(frontier.tree(), model.tree_)
