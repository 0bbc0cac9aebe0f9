"""The kernels, against the reference and scikit-learn."""

from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble

import fastmine as fm
from fastmine.boosting import binning, memory
from fastmine.boosting.summary import draw_evenly
from fastmine.core import threads
from fastmine.reference import boosting as reference
from fastmine_kernels.runtime import elementary
from fastmine_kernels.runtime.jit import kernel

pytestmark = pytest.mark.kernels

LOSSES = ["two classes", "four classes", "squared_error", "poisson", "gamma", "quantile"]


def table(seed, n_rows, loss):
    """Few enough values to be split exactly. The last columns share a byte."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.integers(size, size=n_rows) * 0.7 for size in (25, 12, 14, 3, 2, 2)])
    signal = np.sin(X[:, 0] / 3) + X[:, 1] / 8 + (X[:, 2] * 7 % 3 > 1) + X[:, 3] * X[:, 4] + rng.normal(size=n_rows) / 2
    X[:, 1:4][rng.random((n_rows, 3)) < 0.1] = np.nan
    if loss.endswith("classes"):
        shares = [0.6] if loss == "two classes" else [0.2, 0.5, 0.7]
        return X, np.digitize(signal, np.quantile(signal, shares))
    return X, rng.poisson(np.exp(signal)).astype(float) if loss == "poisson" else np.exp(signal / 2)


def build(loss, library=fm, **settings):
    if loss.endswith("classes"):
        return library.HistGradientBoostingClassifier(**settings)
    return library.HistGradientBoostingRegressor(loss, quantile=0.75 if loss == "quantile" else None, **settings)


def raw(model, X):
    if hasattr(model, "decision_function"):
        return model.decision_function(X).reshape(len(X), -1)
    return (np.log(model.predict(X)) if model.loss in ("poisson", "gamma") else model.predict(X))[:, None]


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("seed", range(4))
def test_agrees_with_the_reference(loss, seed):
    X, y = table(seed, 400, loss)
    weights = np.random.default_rng(seed).lognormal(size=len(y))
    signs = (1, -1, 0, 1, 0, 0) if seed % 2 and loss not in ("four classes", "quantile") else ()
    nominal, l2 = (2, 3)[: seed and 1 + (not signs)], seed // 2 * 3.0
    shared = {"learning_rate": 0.3, "max_leaf_nodes": 7, "max_depth": 3 + seed, "min_samples_leaf": 15}
    model = build(
        loss, max_iter=3, l2_regularization=l2, categorical_features=nominal, monotonic_cst=signs or None, **shared
    ).fit(X, y, weights)
    settings = reference.Settings(model.loss, 0.75, l2=l2, nominal=nominal, monotonic=signs, **shared)
    np.testing.assert_allclose(raw(model, X), reference.boost(X, y, weights, 3, settings), atol=1e-5)


@pytest.mark.parametrize("loss", LOSSES[:-1])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"max_leaf_nodes": None, "min_samples_leaf": 150, "l2_regularization": 2.0},
        {"interaction_cst": [[0, 1], [1, 2, 3]], "max_leaf_nodes": 10},
        {"interaction_cst": "pairwise", "max_depth": 4},
    ],
    ids=str,
)
def test_agrees_with_scikit_learn(loss, settings):
    X, y = table(0, 4000, loss)
    settings = {"max_iter": 4, "min_samples_leaf": 60, "early_stopping": True, "validation_fraction": None} | settings
    ours = build(loss, **settings).fit(X, y)
    theirs = build(loss, sklearn.ensemble, learning_rate=0.075 if loss == "four classes" else 0.1, **settings).fit(X, y)
    np.testing.assert_allclose(raw(ours, X), raw(theirs, X), atol=1e-5)
    np.testing.assert_allclose(ours.train_score_, theirs.train_score_, 1e-6)


@pytest.mark.parametrize("loss", ["four classes", "squared_error", "quantile"])
@pytest.mark.parametrize(("n_rows", "n_noise"), [(70_000, 3), (1500, 140)])
def test_threads_and_the_order_of_rows_change_no_bit(loss, n_rows, n_noise, monkeypatch):
    monkeypatch.setattr(threads, "useful_threads", lambda n_threads, *_, **__: n_threads)
    rng = np.random.default_rng(1)
    X, y = table(1, n_rows, loss)
    X = pd.DataFrame(np.column_stack([X, rng.normal(size=(n_rows, n_noise))])).rename(columns=str)
    X["shop"] = pd.Categorical((y.argsort().argsort() * 8 // n_rows * 40 + rng.integers(70, size=n_rows)) * 7 % 353)

    def trees(rows=slice(None), **settings):
        return [astuple(tree) for tree in build(loss, max_iter=2, **settings).fit(X.iloc[rows], y[rows]).trees_]

    random = {"subsample": 0.8, "max_features": 0.5, "early_stopping": True, "random_state": 0}
    np.testing.assert_equal(trees(n_jobs=1, **random), trees(n_jobs=3, **random))
    expected = trees(n_jobs=1, early_stopping=False)
    np.testing.assert_equal(trees(rng.permutation(n_rows), n_jobs=2, early_stopping=False), expected)
    assert any(X.shape[1] - 1 in tree[2] for tree in expected)


@pytest.mark.parametrize(("n_rows", "n_columns"), [(70_000, 30), (3000, 330)])
@pytest.mark.parametrize("settings", [{"n_jobs": 1}, {"n_jobs": 3}, {"memory_limit": "200MB"}], ids=str)
def test_skipping_the_usual_bins_changes_no_bit(n_rows, n_columns, settings, monkeypatch):
    monkeypatch.setattr(threads, "useful_threads", lambda n_threads, *_, **__: n_threads)
    rng = np.random.default_rng(2)
    others = rng.integers(rng.choice([2, 3, 9, 200], n_columns), size=(n_rows, n_columns)).astype(float)
    others[:, ::4][others[:, ::4] == 1] = np.nan
    X = np.where(rng.random(others.shape) < 0.03, others, rng.choice([0, 1, 300, np.nan], n_columns))
    X[:, 0], X[:, 1] = rng.normal(size=n_rows), rng.integers(300, size=n_rows)
    y = np.isclose(X, X[0], equal_nan=True) @ rng.normal(size=n_columns) + rng.normal(size=n_rows)
    shared = {"max_iter": 2, "max_features": 0.7, "categorical_features": [1, 2, 3, 4], "random_state": 0}
    choose, layouts, trees = binning._with_sparse_bundles, [], []
    monkeypatch.setattr(binning, "_with_sparse_bundles", lambda *given: layouts.append(choose(*given)) or layouts[-1])
    for cost in (np.inf, 0):
        monkeypatch.setattr(binning, "_SPARSE_PANEL_COST", cost)
        model = build("two classes", early_stopping=False, **shared, **settings).fit(X, y > np.median(y))
        trees.append([astuple(tree) for tree in model.trees_])
    assert layouts[0].first_sparse == layouts[0].n_byte_bundles > 2 * layouts[1].first_sparse > 0
    np.testing.assert_equal(*trees)


@pytest.mark.parametrize("loss", LOSSES)
def test_training_sends_each_row_where_prediction_does(loss, monkeypatch):
    rng, learners = np.random.default_rng(2), []
    X, y = table(2, 3000, loss)
    X = pd.DataFrame(X + rng.random(X.shape) * [1, 1, 0, 0, 0, 0])
    X[6] = pd.Categorical((y * 90 + rng.integers(600, size=3000)).astype(int))
    X[7] = pd.Categorical((y * 40 + rng.integers(400, size=3000)).astype(int), ordered=True)
    X[8] = pd.Categorical(
        np.where(rng.random(3000) < 0.1, None, np.minimum(y.astype(int), 3) + rng.integers(3, size=3000))
    )
    assemble = memory.MemoryLearner.team_assembled
    monkeypatch.setattr(memory.MemoryLearner, "team_assembled", lambda self: learners.append(self) or assemble(self))
    model = build(loss, max_iter=8, subsample=0.7, early_stopping=True, max_bins=40, random_state=0).fit(X, y)
    np.testing.assert_array_equal(learners[0].rows.raw.T, model._map_raw(X, np.asarray))
    model.check_state()


def test_a_value_that_the_sample_lacks_is_still_split_exactly():
    X, y = np.arange(400_000.0)[:, None] % 3, np.zeros(400_000)
    rare = np.setdiff1d(np.arange(100), draw_evenly(400_000, 200_000, 0))[:5]
    X[rare], y[rare] = 1 + 2**-50, 1
    model = fm.HistGradientBoostingRegressor(max_iter=1, learning_rate=1, min_samples_leaf=1, early_stopping=False)
    np.testing.assert_allclose(model.fit(X, y).predict(X[:100]), y[:100], atol=1e-6)


@pytest.mark.parametrize("common", [0, np.nan])
@pytest.mark.parametrize(("n_others", "n_leaves"), [(19, 1), (20, 2)])
def test_a_sparse_column_is_split_once_it_fills_a_leaf(common, n_others, n_leaves):
    y = np.arange(100) < n_others
    model = fm.HistGradientBoostingRegressor(max_iter=1).fit(np.where(y, 1.0, common)[:, None], y)
    assert model.trees_[0].n_leaves == n_leaves


def test_bins_are_even_beside_a_common_value():
    rng = np.random.default_rng(3)
    x = np.where(rng.random(9000) < 0.6, 0, rng.normal(size=9000))
    model = fm.HistGradientBoostingRegressor(max_iter=1, max_bins=21, min_samples_leaf=1).fit(x[:, None], x)
    [tree] = model.trees_
    sizes = np.sort(tree.n_node_samples[tree.feature < 0])
    assert (len(sizes), sizes[-1]) == (21, (x == 0).sum())
    assert sizes[-2] < 1.15 * (x != 0).sum() / 20


@kernel()
def exps_and_logs(values, out):
    for index in range(len(values)):
        out[0, index] = elementary.exp(values[index])
        out[1, index] = elementary.log(out[0, index])


def test_exp_and_log():
    values = np.append(np.random.default_rng(4).uniform(-700, 700, 5000), [0, 1e-9, -708, 708])
    out = np.empty((2, len(values)))
    exps_and_logs(values, out)
    np.testing.assert_allclose(out[0], np.exp(values), 2e-14)
    np.testing.assert_allclose(out[1], values, 1e-15, 2e-13)
