"""Seeded random tables, on which the engine must agree with the brute-force reference."""

import numpy as np
import pandas as pd
import pytest

from fastmine import DecisionTreeClassifier, DecisionTreeRegressor
from fastmine.engine import dataset as ranked
from fastmine.engine import grower
from fastmine.reference import criteria
from fastmine.reference import tree as reference
from fastmine_kernels.engine.search.network import MAX_KEY_RANK, MAX_SMALL_ROWS

pytestmark = pytest.mark.kernels

CRITERIA = ["gini", "entropy", "gain_ratio", "distance", "squared_error", "sdr"]
LIMITS = [
    {},
    {"min_samples_leaf": 4},
    {"min_samples_split": 11},
    {"min_weight_fraction_leaf": 0.04},
    {"min_impurity_decrease": 0.004},
    {"max_leaf_nodes": 7},
]


@pytest.fixture(params=["lists", "codes"])
def _small_tables_take_every_path(request, monkeypatch):
    if request.param == "codes":
        monkeypatch.setattr(ranked, "_MIN_ROWS_TO_CODE", 1)
        monkeypatch.setattr(ranked, "_ROWS_PER_LEVEL", 3)
        monkeypatch.setattr(grower, "_LARGE_CELLS", 128)
        monkeypatch.setattr(grower, "_TASK_CELLS", 1024)
        monkeypatch.setattr("fastmine.core.threads._NANOSECONDS_PER_THREAD", 1)


def problem(seed, criterion, n_rows, n_nominal=0):
    """Columns with no, some and many ties, and missing values in some; the nominal ones come last."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 3)).round(6)
    X[:, 1], X[:, 2] = X[:, 1].round(1), X[:, 2].round()
    X = np.column_stack([X[:, rng.permutation(3)], rng.integers(0, 6, (n_rows, n_nominal))])
    y = np.sin(X @ rng.normal(size=X.shape[1]) / 2) + rng.normal(size=n_rows) * rng.choice([0.05, 1])
    if criterion not in criteria.NUMERIC:
        y = np.digitize(y, np.sort(rng.uniform(-0.8, 0.8, rng.choice([1, 2, 6]))))
    elif seed % 3 == 0:
        y = y.round()
    X[rng.random(X.shape) < rng.choice([0, 0, 0.2], X.shape[1])] = np.nan
    weights = [None, rng.integers(0, 4, n_rows).astype(float), rng.exponential(size=n_rows)][rng.integers(3)]
    frame = pd.DataFrame(X).astype(dict.fromkeys(range(3, X.shape[1]), "category"))
    return frame, X, y, weights


def estimator(criterion, **parameters):
    kind = DecisionTreeRegressor if criterion in criteria.NUMERIC else DecisionTreeClassifier
    return kind(criterion=criterion, **parameters)


def rows_by_node(model, X, weights):
    paths = model.decision_path(X).toarray().astype(bool)
    return [np.flatnonzero(column if weights is None else column & (weights > 0)) for column in paths.T]


@pytest.mark.usefixtures("_small_tables_take_every_path")
@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("seed", range(6))
def test_numeric_trees_are_the_reference_node_for_node(criterion, seed):
    frame, X, y, weights = problem(seed + 10 * CRITERIA.index(criterion), criterion, 130)
    limits = {"max_depth": 7} | LIMITS[seed % len(LIMITS)]
    expected = list(reference.grow(X, y, weights, criterion=criterion, **limits).preorder())
    searches = ["auto", "all"] + ["boundary"] * (criterion in CRITERIA[:4]) + ["skip"] * (criterion in CRITERIA[1:3])
    for search in searches:
        model = estimator(criterion, split_search=search, **limits).fit(frame, y, weights)
        assert model.tree_.feature.tolist() == [node.split.column if node.split else -2 for node in expected]
        assert [rows.tolist() for rows in rows_by_node(model, frame, weights)] == [n.rows.tolist() for n in expected]
    w = np.ones(len(y)) if weights is None else weights
    np.testing.assert_allclose(model.tree_.weighted_n_node_samples, [w[node.rows].sum() for node in expected])
    impurities = [criteria.impurity(criterion, y[node.rows], w[node.rows]) for node in expected]
    np.testing.assert_allclose(model.tree_.impurity, impurities, atol=1e-12)


def assert_splits_are_optimal(model, frame, X, y, weights, nominal, min_rows=1):
    w, criterion, tree = np.ones(len(y)) if weights is None else weights, model.criterion, model.tree_
    reached = rows_by_node(model, frame, weights)
    assert [len(rows) for rows in reached] == tree.n_node_samples.tolist()
    for node in np.flatnonzero(tree.feature >= 0):
        rows = reached[node]
        best = reference.best_split(X[rows], y[rows], w[rows], criterion, reference.Columns(nominal), min_rows)
        left = np.isin(rows, reached[node + 1])
        if criterion == "distance":
            assert 1 - criteria.distance(y[rows], w[rows], (left, ~left)) == pytest.approx(best.merit, abs=1e-9)
        else:
            assert criteria.gain(criterion, y[rows], w[rows], (left, ~left)) == pytest.approx(best.gain, abs=1e-9)


@pytest.mark.usefixtures("_small_tables_take_every_path")
@pytest.mark.parametrize("criterion", ["gini", "entropy", "distance", "squared_error", "sdr"])
@pytest.mark.parametrize("seed", range(3))
def test_subset_splits_reach_the_optimum(criterion, seed):
    frame, X, y, weights = problem(seed + 7 * CRITERIA.index(criterion), criterion, 90, n_nominal=2)
    min_rows = 5 if seed == 2 else 1
    model = estimator(criterion, max_depth=5, min_samples_leaf=min_rows).fit(frame, y, weights)
    assert_splits_are_optimal(model, frame, X, y, weights, (3, 4), min_rows)


def problem_with_many_categories(seed, criterion):
    """A number, then categories: many that matter, ids, many that do not, and grades in order."""
    rng = np.random.default_rng(seed)
    shop = np.minimum(rng.geometric(0.07, 260), 40)
    X = np.column_stack([rng.normal(size=260).round(1), shop, np.arange(260), *rng.integers(0, 14, (2, 260))])
    y = X[:, 0] + 1.5 * rng.normal(size=41)[shop] + X[:, 4] / 7 + rng.normal(size=260) / 2
    if criterion not in criteria.NUMERIC:
        y = np.digitize(y, np.quantile(y, [0.4] if seed % 2 else [0.2, 0.45, 0.6, 0.85]))
    X[rng.random(X.shape) < 0.1 * (seed % 3 == 0)] = np.nan
    frame = pd.DataFrame(X).astype({1: "category", 2: "category", 3: "category", 4: pd.CategoricalDtype(ordered=True)})
    return frame, X, y, [None, rng.integers(0, 4, 260).astype(float), rng.exponential(size=260)][seed % 3]


@pytest.mark.usefixtures("_small_tables_take_every_path")
@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("seed", range(4))
def test_many_and_ordered_categories_split_as_in_the_reference(criterion, seed):
    frame, X, y, weights = problem_with_many_categories(seed + CRITERIA.index(criterion), criterion)
    limits = {"max_depth": 3, "min_samples_split": 30}
    root = reference.grow(X, y, weights, criterion=criterion, nominal=(1, 2, 3), **limits)
    model = estimator(criterion, **limits).fit(frame, y, weights)
    expected = {tuple(node.rows): node.split.column if node.split else -2 for node in root.preorder()}
    assert dict(zip(map(tuple, rows_by_node(model, frame, weights)), model.tree_.feature, strict=True)) == expected
    assert 1 in model.tree_.feature


@pytest.mark.usefixtures("_small_tables_take_every_path")
@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("seed", range(6))
def test_monotonic_trees_are_the_reference_node_for_node(criterion, seed):
    frame, X, y, weights = problem(seed + 10 * CRITERIA.index(criterion), criterion, 170, n_nominal=1)
    frame[3] = frame[3].cat.as_ordered()
    y = y if criterion in criteria.NUMERIC else (y > np.median(y) - 0.5 * (y.max() == np.median(y))).astype(int)
    signs = np.random.default_rng(seed).permutation([1, -1, 0, (-1) ** seed]).tolist()
    signs[3] = signs[3] or 1
    limits = {"max_depth": 5, "monotonic_cst": signs} | LIMITS[seed]
    expected = list(reference.grow(X, y, weights, criterion=criterion, **limits).preorder())
    model = estimator(criterion, **limits).fit(frame, y, weights)
    assert model.tree_.feature.tolist() == [node.split.column if node.split else -2 for node in expected]
    assert [rows.tolist() for rows in rows_by_node(model, frame, weights)] == [n.rows.tolist() for n in expected]
    w = np.ones(len(y)) if weights is None else weights
    values = [np.clip(np.average(y[node.rows], weights=w[node.rows]), *node.bounds) for node in expected]
    np.testing.assert_allclose(model.tree_.value[:, 0, -1], values, atol=1e-12)


@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error"])
def test_without_shrinking_many_categories_reach_the_textbook_optimum(criterion):
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 12, (90, 1)).astype(float), rng.integers(0, 2, 90)
    frame = pd.DataFrame(X).astype("category")
    model = estimator(criterion, max_depth=1, shrink_categories=False).fit(frame, y)
    assert model.get_n_leaves() == 2
    assert_splits_are_optimal(model, frame, X, y, None, (0,))


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("seed", range(6))
def test_bounds_and_skips_change_no_split_of_a_large_table(criterion, seed):
    frame, _, y, weights = problem(seed, criterion, 30_000, n_nominal=seed % 2)
    limits = {"max_depth": 14} | LIMITS[seed % 4]
    plain = estimator(criterion, split_search="all", n_jobs=1, **limits).fit(frame, y, weights)
    for search in ["auto"] + ["boundary"] * (criterion in CRITERIA[:4]) + ["skip"] * (criterion in CRITERIA[1:3]):
        model = estimator(criterion, split_search=search, n_jobs=3, **limits).fit(frame, y, weights)
        for name in ("feature", "threshold", "missing_child", "branch_key", "branch_child"):
            np.testing.assert_array_equal(getattr(model.tree_, name), getattr(plain.tree_, name))
        assert model.n_cuts_evaluated_ < plain.n_cuts_evaluated_


@pytest.mark.usefixtures("_small_tables_take_every_path")
@pytest.mark.parametrize("criterion", ["gini", "squared_error"])
@pytest.mark.parametrize("seed", range(3))
def test_sorting_the_drawn_columns_gives_the_tree_of_dividing_them_all(criterion, seed, monkeypatch):
    frame, _, y, weights = problem(seed, criterion, 5000, n_nominal=seed)
    monkeypatch.setattr("fastmine.engine.binary._LISTS_PER_BINNING", 99)
    trees = []
    for lists_per_sort in (1, 99):
        for name in ("_LISTS_PER_SORT", "_LISTS_PER_SCREENED_SORT"):
            monkeypatch.setattr(f"fastmine.tree.cart.{name}", lists_per_sort)
        trees.append(estimator(criterion, max_features=2, random_state=0).fit(frame, y, weights).tree_)
    for name in ("feature", "threshold", "missing_child", "branch_key", "branch_child", "value"):
        np.testing.assert_array_equal(*(getattr(tree, name) for tree in trees))


@pytest.mark.usefixtures("_small_tables_take_every_path")
@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error"])
@pytest.mark.parametrize("seed", range(6))
def test_screening_many_columns_gives_the_tree_of_searching_each(criterion, seed, monkeypatch):
    parts = [problem(seed + 6 * part, criterion, 1100, n_nominal=int(part == 1)) for part in range(2 + seed)]
    frame, (_, _, y, weights) = pd.concat([part[0] for part in parts], axis=1, ignore_index=True), parts[0]
    model = estimator(criterion, max_features=[None, 0.7, 1][seed % 3], random_state=0, **LIMITS[seed])
    weights = weights if criterion in criteria.NUMERIC else None
    monkeypatch.setattr("fastmine_kernels.engine.search.columns._screened_rows", lambda *_: MAX_SMALL_ROWS)
    screened = model.fit(frame, y, weights).tree_
    monkeypatch.setattr("fastmine.engine.binary.can_screen", lambda *_: False)
    searched = model.fit(frame, y, weights).tree_
    for name in ("feature", "threshold", "missing_child", "branch_key", "branch_child", "value"):
        np.testing.assert_array_equal(getattr(screened, name), getattr(searched, name))


@pytest.mark.parametrize("light", 10.0 ** -np.arange(3, 9))
def test_a_light_row_with_a_missing_value_is_split_off(light):
    assert DecisionTreeRegressor().fit([[0.0], [0.0], [np.nan]], [1, 1, 2], [0.6, 0.3, light]).get_n_leaves() == 2


def test_ranks_too_large_for_a_key_are_screened_alike():
    rng = np.random.default_rng(0)
    x = rng.permutation(MAX_KEY_RANK + 2000).astype(float)
    chosen = np.flatnonzero((x > MAX_KEY_RANK - 300) & (rng.random(len(x)) < 0.3))
    X, y, weights = x[:, None], rng.integers(3, size=len(x)), np.zeros(len(x))
    X[chosen[:20]], X[chosen[20:200]], weights[chosen] = np.nan, X[chosen[200:380]], 1
    among_many = DecisionTreeClassifier().fit(X, y, weights).tree_
    alone = DecisionTreeClassifier().fit(X[chosen], y[chosen]).tree_
    np.testing.assert_array_equal(among_many.threshold, alone.threshold)


def assert_bins_give_the_tree_of_lists(monkeypatch, X, y, weights=None, **parameters):
    monkeypatch.setattr("fastmine.tree.cart._LISTS_PER_SORT", 99)
    trees = []
    for lists_per_binning, n_jobs in ((99, 1), (2, 1), (2, 3)):
        monkeypatch.setattr("fastmine.engine.binary._LISTS_PER_BINNING", lists_per_binning)
        model = DecisionTreeClassifier(max_features=X.shape[1] // 2, random_state=0, n_jobs=n_jobs, **parameters)
        trees.append(model.fit(X, y, weights).tree_)
    for name in ("feature", "threshold", "missing_child", "branch_key", "branch_child", "value"):
        for tree in trees[1:]:
            np.testing.assert_array_equal(getattr(tree, name), getattr(trees[0], name))


@pytest.mark.usefixtures("_small_tables_take_every_path")
@pytest.mark.parametrize("seed", range(12))
def test_binning_the_drawn_columns_gives_the_tree_of_dividing_them_all(seed, monkeypatch):
    rng, n_rows = np.random.default_rng(seed), [300, 6000][seed % 2]
    frame, _, y, _ = problem(seed, "gini", n_rows, n_nominal=seed % 3)
    frame[len(frame.columns)] = np.where(rng.random(n_rows) < 0.7, 0, rng.normal(size=n_rows) + y)
    if seed % 3:
        frame[len(frame.columns)] = pd.Categorical(rng.integers(n_rows // (3 + seed), size=n_rows) + 20 * y)
    repeats = rng.choice([0, 1, 2, 255], n_rows, p=[0.3, 0.4, 0.29, 0.01]) if seed // 6 else None
    assert_bins_give_the_tree_of_lists(monkeypatch, frame, y, repeats, **LIMITS[seed % len(LIMITS)])


@pytest.mark.parametrize("seed", range(8))
def test_bins_count_a_repeated_row_once_towards_a_leaf(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    frame, _, y, _ = problem(seed, "gini", 3000, n_nominal=seed % 3)
    frame[len(frame.columns)] = pd.Categorical(rng.integers(5 + 100 * seed, size=3000) + y)
    y = y if seed % 2 else np.where(y > 0, rng.integers(3 + seed // 2, size=3000), 0)
    assert_bins_give_the_tree_of_lists(monkeypatch, frame, y, rng.integers(6, size=3000), min_samples_leaf=2 + seed**2)


@pytest.mark.parametrize("period", [2, 3, 128])
def test_bins_break_ties_as_lists_do(period, monkeypatch):
    rows = np.arange(4096)
    X = np.column_stack([rows, -rows, rows // period, np.where(rows // period % 4, rows // 2, np.nan)])
    assert_bins_give_the_tree_of_lists(monkeypatch, X, rows % period, max_depth=12)


def test_columns_that_fill_every_bin(monkeypatch):
    rng, n_rows = np.random.default_rng(0), 270_000
    codes = rng.integers(4096, size=n_rows)
    X = pd.DataFrame({"rank": rng.permutation(n_rows) % (4095 * 64), "category": pd.Categorical(codes)})
    y = (X["rank"] / n_rows + codes % 2 + rng.normal(size=n_rows) > 1).to_numpy()
    assert_bins_give_the_tree_of_lists(monkeypatch, X, y, max_depth=3)
