"""RainForest must give the engine's tree, whatever the strategy, the limit and the sample."""

import runpy
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier
from sklearn.utils.estimator_checks import check_estimator

import fastmine
from fastmine import DecisionTreeClassifier, DecisionTreeRegressor, RainForestClassifier, RainForestRegressor
from fastmine.datasets import make_agrawal
from fastmine.files.batches.memory import MemoryLimitError
from fastmine.out_of_core.frontier import Frontier
from fastmine.out_of_core.rainforest import coding, growth, search, stores, strategies
from fastmine.out_of_core.rainforest.rows import BlockStore
from fastmine.out_of_core.rainforest.subtraction import Subtraction

pytestmark = pytest.mark.kernels

made_table = runpy.run_path(Path(__file__).parents[1] / "tree" / "made_tables.py")["made_table"]

STRATEGIES = ["read", "write", "hybrid", "vertical"]
CRITERIA = ["gini", "entropy", "gain_ratio", "distance", "squared_error", "sdr"]
LIMITS = [
    {"max_depth": 13},
    {"max_depth": 5},
    {"min_samples_leaf": 9},
    {"min_samples_split": 0.05},
    {"min_weight_fraction_leaf": 0.04},
    {"min_impurity_decrease": 0.004},
    {"max_leaf_nodes": 7},
]


def assert_engines_tree(model, X, y):
    engine = DecisionTreeClassifier() if is_classifier(model) else DecisionTreeRegressor()
    shared = {name: value for name, value in model.get_params().items() if name in engine.get_params()}
    expected = engine.set_params(**shared).fit(X, y).tree_
    has_sums = not is_classifier(model) or model.class_weight
    for name in (field.name for field in fields(expected)):
        ours, theirs = getattr(model.tree_, name), getattr(expected, name)
        if name == "impurity" or (has_sums and name in ("value", "weighted_n_node_samples")):
            np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-14 * abs(theirs).max(), err_msg=name)
        else:
            np.testing.assert_array_equal(ours, theirs, name)


@pytest.fixture
def no_engine(monkeypatch):
    monkeypatch.setattr(strategies, "_FEW_LEVELS", 2**40)
    monkeypatch.delattr(Frontier, "subtree")


@pytest.fixture(scope="module")
def loans():
    X, y = make_agrawal(20_000, flip=0.05, random_state=0)
    X["loan"] = (X["loan"] - 1e5).where(X["age"] % 7 > 0)
    return X, y


@pytest.mark.parametrize("seed", range(48))
def test_random_tables(seed, monkeypatch, request):
    rng, criterion = np.random.default_rng(seed), CRITERIA[seed // 4 % 6]
    X, y, _ = made_table(seed, [40, 300, 1200][seed % 5 % 3])
    X["skewed"] = np.where(rng.random(len(y)) < 0.1, np.nan, (rng.normal(size=len(y)) + y.codes / 4) ** 5)
    monkeypatch.setattr(search, "_FEW_VALUES_IN_ALL", 20)
    if seed % 7 < 5:  # a few nodes or columns to a pass, no room to keep the candidate values, and poor codes
        request.getfixturevalue("no_engine")
        monkeypatch.setattr(growth.RainForestGrower, "bytes_for_sets", 40_000)
        monkeypatch.setattr(coding, "_SAMPLE_ROWS", (4, 4))
        monkeypatch.setattr(search, "_FEW_VALUES", 3)
    method = RainForestClassifier if criterion in CRITERIA[:4] else RainForestRegressor
    y = y if method is RainForestClassifier else 1e6 * (seed % 2) + y.codes + rng.normal(size=len(y)) * (seed % 3 > 0)
    limits = LIMITS[seed % 7] if len(y) > 40 else {}
    model = method(strategy=STRATEGIES[seed % 4], criterion=criterion, n_jobs=1 + seed % 3 % 2, **limits)
    if is_classifier(model):
        model.set_params(class_weight=[None, "balanced", None, {y[0]: 2.7}, {y[0]: 3}][seed % 5])
    assert_engines_tree(model.fit(X, y), X, y)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_limit_below_the_size_of_the_table(strategy, loans, no_engine):
    X, y = loans
    model = RainForestClassifier(memory_limit="600KB", strategy=strategy, max_depth=6).fit(X, y)
    assert_engines_tree(model, X, y)
    assert (model.traffic_["bytes_written"] == 0) == (strategy == "read")


@pytest.mark.parametrize("order", ["none", "sorted", "missing at first"])
def test_the_sample_takes_a_whole_pass_only_if_the_rows_are_in_order(order, loans):
    X, y = loans[0].copy(), loans[1]
    if order == "sorted":
        X["salary"] = np.sort(X["salary"])
    elif order == "missing at first":
        X.loc[: len(X) // 3, "salary"] = np.nan
    model = RainForestClassifier(memory_limit="4MB", max_depth=2).fit(X, y)
    assert_engines_tree(model, X, y)
    one_leaf = model.set_params(min_samples_split=len(X) + 1).fit(X, y)
    assert int(one_leaf.traffic_["passes"]) == 1 + (order != "none")  # coding the rows takes one


def test_hybrid_writes_only_once_a_level_does_not_fit(loans):
    def written(strategy, limit):
        model = RainForestClassifier(memory_limit=limit, strategy=strategy, max_depth=7)
        return model.fit(*loans).traffic_["bytes_written"]

    assert 1.2 * written("hybrid", "1GB") < written("hybrid", "700KB") < written("write", "700KB")


@pytest.mark.parametrize(("limit", "strategy"), [("1GB", "in_memory"), ("12MB", "hybrid")])
def test_a_full_tree_under_the_default_strategy(limit, strategy, loans):
    model = RainForestClassifier(memory_limit=limit, n_jobs=2).fit(*loans)
    assert model.strategy_ == strategy
    assert_engines_tree(model, *loans)


def test_only_vertical_takes_a_group_that_does_not_fit():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({f"c{index}": pd.Categorical(rng.integers(600, size=3000)) for index in range(40)})
    y = (X["c31"].astype(int) + rng.integers(2, size=3000)) % 8
    model = RainForestClassifier(memory_limit="1500KB", max_depth=2).fit(X, y)
    assert model.strategy_ == "vertical"
    assert_engines_tree(model, X, y)
    with pytest.raises(MemoryLimitError, match=r"AVC-group.*Raise it to at least \d+.B, or use strategy='vertical'"):
        model.set_params(strategy="hybrid").fit(X, y)


def test_more_categories_than_short_codes_hold():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"id": pd.Categorical(np.arange(140_000) // 2), "x": rng.normal(size=140_000)})
    y = X["x"] + rng.normal(size=len(X)) > 0
    X = X.mask(rng.random(X.shape) < 0.01)
    assert_engines_tree(RainForestClassifier(strategy="hybrid", max_depth=2).fit(X, y), X, y)


@pytest.mark.parametrize("strategy", ["read", "write"])
def test_values_that_differ_in_their_last_bit(strategy, no_engine):
    rng = np.random.default_rng(0)
    X = rng.choice([-1e308, -5e-324, -0.0, 0.0, 5e-324, 1, np.nextafter(1, 2), 1e308, np.nan], (500, 2))
    X = np.column_stack([X, 1 + rng.integers(99, size=500) * 2.0**-52, np.full(500, np.nan), np.ones(500)])
    y = rng.integers(2, size=500)
    assert_engines_tree(RainForestClassifier(strategy=strategy, max_depth=7).fit(X, y), X, y)


@pytest.mark.parametrize("strategy", ["read", "write"])
@pytest.mark.parametrize(("scale", "outlier"), [(1e140, 1), (1e-200, 1), (1, 1e25)])
def test_extreme_targets(strategy, scale, outlier):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 2))
    y = np.round(X[:, 0] + rng.normal(size=400), 1) * scale
    y[X[:, 1].argmax()] *= outlier
    assert_engines_tree(RainForestRegressor(strategy=strategy, min_samples_split=30).fit(X, y), X, y)


def test_means_do_not_depend_on_the_order_of_the_rows(loans):
    X, y = loans[0].drop(columns="salary"), loans[0]["salary"]
    model = RainForestRegressor(memory_limit="4MB", max_depth=4)
    np.testing.assert_array_equal(model.fit(X, y).tree_.value, model.fit(X[::-1], y[::-1]).tree_.value)


def test_a_regressor_is_the_same_to_the_last_bit_whoever_grows_its_nodes(loans):
    X, y = loans[0].drop(columns="salary"), loans[0]["salary"] + 1e9
    settings = [("read", "1GB", 1), ("auto", "1GB", 2), ("hybrid", "6MB", 1), ("write", "12MB", 2)]
    first, *others = (
        RainForestRegressor(strategy=strategy, memory_limit=limit, n_jobs=n_jobs, min_samples_leaf=60).fit(X, y).tree_
        for strategy, limit, n_jobs in settings
    )
    for tree in others:
        np.testing.assert_array_equal(tree.value, first.value)
        np.testing.assert_array_equal(tree.impurity, first.impurity)


@pytest.mark.parametrize("strategy", ["auto", "write"])
@pytest.mark.parametrize("weights", [(0.3, 0.3), (1e200, 7e200), (1, 1e-4)])
def test_class_weights_in_nodes_that_the_engine_finishes(strategy, weights, loans):
    X, y = loans[0][:3000], loans[1][:3000]
    limits = {"min_weight_fraction_leaf": 0.003, "min_impurity_decrease": 1e-7}
    model = RainForestClassifier(strategy=strategy, class_weight=dict(zip("AB", weights, strict=True)), **limits)
    assert_engines_tree(model.fit(X, y), X, y)


def test_a_file_and_a_saved_model(loans, tmp_path):
    X, y = loans
    X.assign(group=y).sort_values("salary").to_parquet(tmp_path / "loans.parquet", row_group_size=3000)
    model = RainForestClassifier(memory_limit="8MB", max_depth=6, scratch_dir=str(tmp_path))
    fastmine.save(model.fit_table(tmp_path / "loans.parquet", "group"), tmp_path / "loans.fm")
    table = fastmine.read_table(tmp_path / "loans.parquet")
    assert_engines_tree(fastmine.load(tmp_path / "loans.fm"), table[X.columns], table["group"])
    assert model.strategy_ == "hybrid"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["loans.fm", "loans.parquet"]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"memory_limit": "50KB"}, "Raise it to at least"),
        ({"memory_limit": "600KB"}, "the tree so far.*max_depth"),
        ({"class_weight": {"A": 0}}, "class_weight must be above 0"),
        ({"strategy": "horizontal"}, "strategy.*hybrid"),
    ],
)
def test_refusals(parameters, message, loans):
    model = RainForestClassifier(**parameters)
    with pytest.raises(ValueError, match=message):
        model.fit(*loans)
    assert not hasattr(model, "tree_")


@pytest.mark.parametrize("model", [RainForestClassifier(), RainForestRegressor(strategy="hybrid", max_depth=5)])
def test_scikit_learn_checks(model):
    check_estimator(model, on_skip=None)


@pytest.mark.parametrize("forgets", [False, True])
def test_many_classes_probe_what_one_pass_has_kept(monkeypatch, forgets):
    """A worker that dies forgets what it kept, at any moment."""
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.random((20_000, 3)), columns=list("abc"))
    y = np.where(random.random(len(X)) < 0.3, random.integers(200, size=len(X)), (X["a"] * 200).astype(int))
    probe, reused = BlockStore.probe, []

    def watched(rows, query, probes):
        if forgets and random.random() < 0.2:
            rows.forget()
        reused.append(probes.cache_id == rows._cache_id and not probes.is_last)
        return probe(rows, query, probes)

    monkeypatch.setattr(BlockStore, "probe", watched)
    assert_engines_tree(
        RainForestClassifier(strategy="hybrid", memory_limit="6MB", max_depth=3, n_jobs=2).fit(X, y), X, y
    )
    assert any(reused)


def test_subtraction_gives_what_counting_would(loans, no_engine, monkeypatch):
    count, shares_derived = Subtraction.count, []

    def count_both_ways(self, rows, query):
        tallies, sets = count(self, rows, query), query.sets.copy()
        shares_derived.append(sets["is_derived"].mean())
        sets["is_derived"] = False
        np.testing.assert_array_equal(tallies, rows.count(query._replace(sets=sets)))
        return tallies

    monkeypatch.setattr(Subtraction, "count", count_both_ways)
    RainForestClassifier(strategy="hybrid", max_depth=7).fit(*loans)
    assert np.mean(shares_derived) > 0.25


def test_a_pass_reads_only_the_columns_that_it_needs(no_engine, monkeypatch):
    X = np.random.default_rng(0).normal(size=(2000, 40))
    y = np.where(X[:, 20] > 0, X[:, 0] > -1, X[:, 39] > 1)
    bytes_read = []
    for skipped_bytes in (0, 2**40):
        monkeypatch.setattr(stores, "_SKIPPED_BYTES", skipped_bytes)
        model = RainForestClassifier(strategy="hybrid").fit(X, y)
        assert_engines_tree(model, X, y)
        bytes_read.append(model.traffic_["bytes_read"])
    assert bytes_read[0] < 0.7 * bytes_read[1]
