"""The grower, through a policy that is written in NumPy, as a newcomer's would be."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from fastmine import CHAIDClassifier, DecisionTreeClassifier, DecisionTreeRegressor, ID3Classifier
from fastmine.engine import binary, grower, subtraction, team
from fastmine.engine.builder import HEAVIEST, NodeSplits, NodeStats, build_tree
from fastmine.engine.grower import OpenNodes, SplitPolicy, grow_depth_first
from fastmine.engine.pruning import keep_best_splits
from fastmine.engine.tree import LEAF, NODE_DTYPES
from fastmine_kernels.engine import parts
from fastmine_kernels.engine.steps import OPEN_NODE


class Halving(SplitPolicy):
    """Splits the numbers from 0 on in the middle."""

    def __init__(self):
        super().__init__(n_columns=1, n_outputs=1)
        self.finished = []

    def grow(self, nodes, budget):
        stack = nodes.stack.tolist()
        while stack and budget >= 0:
            start, n_rows, depth = stack.pop()
            self.finished.append((start, depth, n_rows))
            if n_rows > 1:
                half = n_rows // 2
                stack += [(start + half, n_rows - half, depth + 1), (start, half, depth + 1)]
            budget -= n_rows
        return OpenNodes(np.array(stack, OPEN_NODE))


@pytest.fixture(autouse=True)
def _small_nodes_are_shared(monkeypatch):
    monkeypatch.setattr(grower, "_LARGE_CELLS", 64)
    monkeypatch.setattr(grower, "_TASK_CELLS", 512)
    monkeypatch.setattr("fastmine.core.threads._NANOSECONDS_PER_THREAD", 1)


def assert_same_nodes(tree, other):
    for name in (*NODE_DTYPES, "value", "branch_key", "branch_child"):
        np.testing.assert_array_equal(getattr(tree, name), getattr(other, name), err_msg=name)


@pytest.mark.parametrize("n_threads", [1, 3])
def test_a_policy_needs_only_grow(n_threads):
    policy = Halving()
    grow_depth_first(policy, OpenNodes.root(1000), n_threads)
    start, depth, n_rows = np.array(sorted(policy.finished), np.int32).T.copy()
    is_leaf, n_nodes = n_rows == 1, len(depth)
    stats = NodeStats(depth, n_rows, n_rows.astype(float), np.zeros(n_nodes), start[:, None].astype(float))
    splits = NodeSplits(
        feature=np.where(is_leaf, LEAF, 0).astype(np.int32),
        threshold=np.where(is_leaf, LEAF, start + n_rows // 2 - 0.5),
        missing_child=np.full(n_nodes, HEAVIEST, np.int32),
        saw_missing=np.zeros(n_nodes, bool),
        n_branches=np.zeros(n_nodes, np.int32),
        branch_key=np.empty(0),
        branch_child=np.empty(0, np.int32),
    )
    tree = build_tree(stats, splits, np.array([False]))
    assert tree.value[is_leaf].ravel().tolist() == list(range(1000))
    np.testing.assert_array_equal(tree.missing_child, np.where(is_leaf, -1, tree.children_right))


@pytest.mark.parametrize("learner", [ID3Classifier, CHAIDClassifier])
def test_threads_that_share_a_multiway_node_change_nothing(learner, monkeypatch):
    rng = np.random.default_rng(0)
    codes = rng.integers(6, size=(1500, 5))
    X, y = pd.DataFrame(codes.astype(str)), (codes[:, 1] + codes[:, 3] // 2 + rng.integers(2, size=1500)) // 3
    shared = learner(n_jobs=3).fit(X, y).tree_
    monkeypatch.undo()
    assert shared.max_depth > 1
    assert_same_nodes(shared, learner(n_jobs=1).fit(X, y).tree_)


@pytest.mark.parametrize("n_leaves", [2, 7, 50])
def test_best_first_growth_finds_the_best_of_the_full_tree_with_less_work(n_leaves):
    rng = np.random.default_rng(n_leaves)
    X = rng.normal(size=(2000, 3))
    y = X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(size=2000)
    full, best = (DecisionTreeRegressor(max_leaf_nodes=limit, n_jobs=2).fit(X, y) for limit in (None, n_leaves))
    assert_same_nodes(best.tree_, keep_best_splits(full.tree_, n_leaves - 1))
    assert best.n_cuts_evaluated_ < full.n_cuts_evaluated_


def test_best_first_growth_searches_only_below_the_splits_that_it_makes():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 2))
    y = np.sign(X[:, 0] * X[:, 1])  # later splits gain far more than the first
    best, stump = (DecisionTreeRegressor(**limit).fit(X, y) for limit in ({"max_leaf_nodes": 2}, {"max_depth": 1}))
    assert best.tree_.node_count == 3
    assert best.n_cuts_evaluated_ == stump.n_cuts_evaluated_


def few_valued_table(n_rows, seed=0):
    """Three coded columns, one with missing values, and a listed one. The target is whole, and far from zero."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.integers(0, [3, 20, 40], (n_rows, 3)), rng.normal(size=n_rows)])
    y = np.rint(10**4 + X @ [3, 0.5, -0.2, 2] + rng.normal(size=n_rows) * 3)
    X[rng.random(n_rows) < 0.1, 1] = np.nan
    return X, y


@pytest.mark.kernels
@pytest.mark.parametrize("limit", [{}, {"max_leaf_nodes": 300}], ids=str)
@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize("kind", [DecisionTreeClassifier, DecisionTreeRegressor])
def test_subtracting_histograms_changes_no_split(kind, repeats, limit, monkeypatch):
    X, y = few_valued_table(6000)
    y = y // 6 if kind is DecisionTreeClassifier else y
    weights = np.random.default_rng(1).integers(0, 4, len(y)) if repeats else None
    pools, new_pool = [], binary.new_pool
    monkeypatch.setattr(binary, "new_pool", lambda *arguments: pools.append(new_pool(*arguments)) or pools[-1])
    alone, shared = (kind(n_jobs=n_jobs, **limit).fit(X, y, weights).tree_ for n_jobs in (1, 5))
    monkeypatch.setattr(subtraction, "_LEAST_ROWS", len(y) + 1)
    counted = kind(n_jobs=1, **limit).fit(X, y, weights).tree_
    assert [pool.min_rows < 1000 for pool in pools] == [True, True, False]
    assert not any(pool.in_use.any() for pool in pools)
    assert_same_nodes(alone, shared)
    assert_same_nodes(alone, counted)


def test_a_team_finishes_if_no_other_thread_can_start(monkeypatch):
    X, y = few_valued_table(3000)
    expected = DecisionTreeRegressor(n_jobs=1).fit(X, y).tree_
    with ThreadPoolExecutor(1) as closed:
        monkeypatch.setattr("fastmine.core.threads._pool", lambda: closed)
    assert_same_nodes(DecisionTreeRegressor(n_jobs=4).fit(X, y).tree_, expected)


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
@pytest.mark.parametrize("n_turns", [1, 8, 40])
def test_a_member_that_fails_leaves_no_other_waiting(error, n_turns, monkeypatch):
    turns, take_turn = itertools.count(1), team.Member.take_turn

    def fail(member, budget):
        goes_on = take_turn(member, 0)  # so that it may hold a task that others wait for
        if next(turns) == n_turns:
            raise error
        return goes_on

    monkeypatch.setattr(team.Member, "take_turn", fail)
    with pytest.raises(error):
        DecisionTreeRegressor(n_jobs=6).fit(*few_valued_table(3000))


@pytest.mark.kernels
@pytest.mark.parametrize("has_classes", [False, True])
@pytest.mark.parametrize("limits", [{}, {"max_leaf_nodes": 30}, {"max_features": 2, "random_state": 0}])
def test_more_threads_than_lists_share_the_rows_and_change_nothing(has_classes, limits, monkeypatch):
    X, y = few_valued_table(3001)
    X = pd.DataFrame(X).astype({0: "category"}).assign(listed=np.where(y % 7 == 0, np.nan, X[:, 3] + y / 9))
    X["tied"] = np.where(y % 3, 0, np.arange(len(y)) % 1000)
    X.columns, y = X.columns.astype(str), y // 4 % 3 if has_classes else y
    weights = np.random.default_rng(0).random(len(y)) if "max_leaf_nodes" in limits else None
    learner, made = DecisionTreeClassifier if has_classes else DecisionTreeRegressor, []

    def new_parts(*sizes):
        made.append(parts.new_parts(*sizes))
        made[-1].n_lefts.fill(-1)
        return made[-1]

    monkeypatch.setattr(grower, "_LARGE_CELLS", 2048)
    monkeypatch.setattr("fastmine.engine.binary.new_parts", new_parts)
    shared, alone = (learner(n_jobs=n_jobs, **limits).fit(X, y, weights).tree_ for n_jobs in (12, 1))
    assert (made[0].n_lefts[0] >= 0).sum(axis=1).min() >= parts.MIN_ROW_PARTS
    assert_same_nodes(shared, alone)
