"""SLIQ and SPRINT must give the engine's tree, whatever the limit."""

import runpy
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fastmine import DecisionTreeClassifier, SLIQClassifier, SPRINTClassifier
from fastmine.core.threads import spans
from fastmine.datasets import make_agrawal
from fastmine.out_of_core import levels, presort, sprint

pytestmark = [pytest.mark.kernels, pytest.mark.parametrize("method", [SLIQClassifier, SPRINTClassifier])]

made_table = runpy.run_path(Path(__file__).parents[1] / "tree" / "made_tables.py")["made_table"]

CRITERIA = ["gini", "entropy", "gain_ratio", "distance"]
LIMITS = [
    {},
    {"max_depth": 5},
    {"min_samples_leaf": 4},
    {"min_samples_split": 0.05},
    {"min_weight_fraction_leaf": 0.04},
    {"min_impurity_decrease": 0.004},
    {"max_leaf_nodes": 7},
    {"ccp_alpha": 0.003},
    {"max_depth": 1},
]


def assert_same_tree(ours, theirs, weighted=False):
    for field in fields(theirs):
        if field.name == "impurity":
            np.testing.assert_allclose(ours.impurity, theirs.impurity, rtol=1e-12, atol=1e-13)
        elif weighted and field.name in ("value", "weighted_n_node_samples"):
            np.testing.assert_allclose(getattr(ours, field.name), getattr(theirs, field.name), rtol=1e-12)
        else:
            np.testing.assert_array_equal(getattr(ours, field.name), getattr(theirs, field.name), field.name)


@pytest.mark.parametrize("seed", range(36))
def test_random_tables(method, seed, monkeypatch):
    X, y, _ = made_table(seed, [40, 300, 900][seed % 5 % 3])
    if seed % 7 < 4:  # a list to a band, and many chunks
        monkeypatch.setattr(presort, "_BAND_ENTRIES", 200)
        monkeypatch.setattr(levels, "_CHUNK", (97, 97))
    if seed % 7 < 3:  # many runs
        monkeypatch.setattr(presort, "_RUN_ROWS", (70, 70))
        monkeypatch.setattr(presort, "_BUFFER", (16, 16))
    if seed % 7 < 6:  # many groups of nodes, and parts of the probe table
        monkeypatch.setattr(levels.ListGrower, "_groups", lambda _, ids: spans(len(ids), max(5, len(ids) // 2)))
        monkeypatch.setattr(sprint, "_TABLE_SHARE", 1e-6)
    if seed % 6 == 1:
        X = X.apply(lambda cells: cells.cat.as_ordered() if cells.dtype == "category" else cells)
    parameters = {"criterion": CRITERIA[seed % 4], **LIMITS[seed % 9]}
    parameters["class_weight"] = [None, "balanced", None, {y[0]: 2.7}, {y[0]: 3}][seed % 5]
    model = method(memory_limit="50MB", n_jobs=1 + seed % 2, **parameters).fit(X, y)
    assert_same_tree(model.tree_, DecisionTreeClassifier(**parameters).fit(X, y).tree_, parameters["class_weight"])


@pytest.mark.parametrize("limit", ["400KB", "1GB"])
def test_real_limits(method, limit):
    X, y = make_agrawal(20_000, flip=0.05, random_state=0)
    X["loan"] = (X["loan"] - 1e5).where(X["age"] % 7 > 0)
    model = method(memory_limit=limit, max_depth=8).fit(X, y)
    assert_same_tree(model.tree_, DecisionTreeClassifier(max_depth=8).fit(X, y).tree_)


@pytest.mark.parametrize("limit", ["3MB", "1GB"])
def test_many_short_lists(method, limit):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(500, 120))).add_prefix("x").mask(rng.random((500, 120)) < 0.05)
    X.iloc[:, ::3] = X.iloc[:, ::3].round() / 3
    X = X.assign(**{f"c{size}": pd.Categorical(rng.integers(size, size=500)) for size in range(2, 40, 3)})
    y = (X["x70"] + X["x3"] + rng.normal(size=500) > 0) + X["c17"].cat.codes % 2
    model = method(memory_limit=limit, n_jobs=2).fit(X, y)
    assert_same_tree(model.tree_, DecisionTreeClassifier().fit(X, y).tree_)


@pytest.mark.parametrize(("limit", "n_classes"), [("500KB", 2), ("1GB", 5)])
def test_heavy_ties(method, limit, n_classes):
    """Most of a column is its least value, its middle one, its greatest, or missing."""
    rng = np.random.default_rng(0)
    values = rng.integers(7, size=(9000, 4))
    X = np.where(rng.random(values.shape) < 0.8, [0, 3, 6, np.nan], values)
    y = (np.nansum(X, axis=1) + rng.integers(3, size=len(X))).astype(int) // 3 % n_classes
    model = method(memory_limit=limit, max_depth=6).fit(X, y)
    assert_same_tree(model.tree_, DecisionTreeClassifier(max_depth=6).fit(X, y).tree_)


def test_many_categories_take_no_more_passes_than_few(method):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"id": pd.Categorical(rng.integers(10_000, size=20_000)), "x": rng.normal(size=20_000)})
    y = X["x"] + rng.normal(size=len(X)) > 0
    model = method(memory_limit="8MB", max_depth=10, n_jobs=1).fit(X, y)
    assert_same_tree(model.tree_, DecisionTreeClassifier(max_depth=10).fit(X, y).tree_)
    assert model.traffic_["passes"] < 2 * 10


def test_values_that_differ_in_their_last_bit(method):
    rng = np.random.default_rng(0)
    X = rng.choice([-1e308, -5e-324, -0.0, 0.0, 5e-324, 1, np.nextafter(1, 2), 1e308, np.nan], (500, 2))
    y = rng.integers(2, size=500)
    assert_same_tree(method().fit(X, y).tree_, DecisionTreeClassifier().fit(X, y).tree_)


def test_mdl_pruning(method):
    X, y = make_agrawal(3000, flip=0.05, random_state=0)
    full = DecisionTreeClassifier().fit(X, y)
    model = method(prune="mdl").fit(X, y)
    assert_same_tree(model.tree_, full.pruned("mdl").tree_)
    assert model.get_n_leaves() < full.get_n_leaves() / 2
