"""The CART estimators as users meet them: beside scikit-learn's, on raw tables, and on hard cases."""

import copy
import dataclasses
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.tree
from scipy import sparse
from sklearn.datasets import make_classification, make_friedman1

import fastmine
from fastmine import DecisionTreeClassifier, DecisionTreeRegressor
from fastmine.engine import binary, grower
from fastmine.reference import criteria

BOTH = [DecisionTreeClassifier, DecisionTreeRegressor]
SHAPE = ("feature", "threshold", "depth", "missing_child", "branch_key", "branch_child")


def assert_same_shape(model, other, names=SHAPE):
    for name in names:
        np.testing.assert_array_equal(getattr(model.tree_, name), getattr(other.tree_, name))


def column(*values):
    return np.array(values, dtype=float)[:, None]


def mixed_table(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"size": rng.normal(size=n_rows), "age": rng.integers(0, 60, n_rows).astype(float)})
    X["town"] = rng.choice([f"town {number}" for number in range(30)], n_rows)
    y = X["size"] + X["age"] / 30 + X["town"].str[-1].astype(int) / 5 + rng.normal(size=n_rows)
    return X.mask(rng.random(X.shape) < 0.1), y.round().astype(int).to_numpy()


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "parameters",
    [
        {"max_depth": 3},
        {"min_samples_leaf": 0.06},
        {"min_samples_split": 0.2},
        {"min_weight_fraction_leaf": 0.05},
        {"min_impurity_decrease": 0.012},
        {"ccp_alpha": 0.015, "max_depth": 5},
    ],
    ids=str,
)
@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error"])
def test_it_is_scikit_learns_tree_where_no_tie_decides(criterion, parameters, weighted):
    if criterion == "squared_error":
        name, (X, y) = "DecisionTreeRegressor", make_friedman1(1500, noise=1, random_state=0)
        y = y / y.std()
    else:
        name, (X, y) = (
            "DecisionTreeClassifier",
            make_classification(1500, 6, n_informative=4, n_classes=3, flip_y=0.3, random_state=0),
        )
        parameters = parameters | {"class_weight": "balanced" if weighted else None}
    X = X.astype(np.float32)
    X[::7, 1] = np.nan
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y)) if weighted else None
    ours, theirs = (getattr(library, name)(criterion=criterion, **parameters) for library in (fastmine, sklearn.tree))
    ours.fit(X, y, weights), theirs.fit(X, y, weights)

    assert ours.get_n_leaves() > 3
    assert_same_shape(ours, theirs, ("feature", "children_left", "children_right", "n_node_samples"))
    for array in ("threshold", "value", "impurity", "weighted_n_node_samples"):
        np.testing.assert_allclose(getattr(ours.tree_, array), getattr(theirs.tree_, array), atol=1e-9)
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-12)
    np.testing.assert_array_equal(ours.apply(X), theirs.apply(X))
    np.testing.assert_array_equal(ours.tree_.compute_node_depths(), theirs.tree_.compute_node_depths())
    assert (ours.decision_path(X) != theirs.decision_path(X)).nnz == 0
    assert (ours.get_depth(), ours.max_features_, ours.n_outputs_) == (theirs.get_depth(), 6 + 4 * ("R" in name), 1)


@pytest.mark.parametrize("n_leaves", [2, 9, 60])
def test_best_first_growth_is_scikit_learns(n_leaves, monkeypatch):
    monkeypatch.setattr(grower, "_LARGE_CELLS", 1024)  # so that known gains cut growth short
    X, y = make_friedman1(6000, noise=1, random_state=0)
    X = X.astype(np.float32)
    ours, theirs = (
        library.DecisionTreeRegressor(max_leaf_nodes=n_leaves).fit(X, y) for library in (fastmine, sklearn.tree)
    )
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X))


def test_the_pruning_path_is_scikit_learns_and_its_alphas_prune():
    X, y = make_friedman1(200, noise=1, random_state=0)
    X = X.astype(np.float32)
    ours, theirs = (
        library.DecisionTreeRegressor(min_samples_leaf=5).cost_complexity_pruning_path(X, y)
        for library in (fastmine, sklearn.tree)
    )
    np.testing.assert_allclose(ours.ccp_alphas, theirs.ccp_alphas)
    np.testing.assert_allclose(ours.impurities, theirs.impurities)
    for alpha, impurity in zip(ours.ccp_alphas, ours.impurities, strict=True):
        pruned = DecisionTreeRegressor(min_samples_leaf=5, ccp_alpha=alpha).fit(X, y)
        assert np.mean((pruned.predict(X) - y) ** 2) == pytest.approx(impurity)


def test_play_tennis_splits_overcast_from_the_rest():
    X, y = fastmine.datasets.load_play_tennis()
    for criterion, gain in [("entropy", 0.226000), ("gini", 0.459184 - 0.357143)]:
        model = DecisionTreeClassifier(criterion=criterion, max_depth=1).fit(X, y)
        assert model.tree_.gains()[0] == pytest.approx(gain, abs=1e-6)
    assert model.to_text().lower() == "outlook = overcast: yes (4)\noutlook in {rain, sunny}: no (10, 50.0%)"


def test_worked_examples_of_sdr():
    status = pd.DataFrame({"status": ["single"] * 3 + ["divorced"] * 2 + ["married"] * 3})
    model = DecisionTreeRegressor(criterion="sdr", max_depth=1).fit(status, [20, 40, 90, 60, 100, 30, 200, 130])
    assert model.tree_.gains()[0] == pytest.approx(11.464423)
    model.fit([["a"], ["a"], ["b"], ["b"], ["c"], ["c"]], [0, 6, 4, 4, 0, 10])  # no order by mean finds this one
    assert model.tree_.gains()[0] == pytest.approx(0.635674)
    X, y = column(1, 8, 8, 8, 8, 16, 16, 16, 16, 32), [40, 269, 220, 172, 318, 198, 367, 489, 636, 1144]
    assert model.fit(X, y).tree_.threshold[0] == 24
    assert model.set_params(min_samples_leaf=2).fit(X, y).tree_.threshold[0] == 12


def test_the_skip_keeps_the_optimum_that_a_misbracketed_bound_misses():
    model = DecisionTreeClassifier(criterion="entropy", split_search="skip", max_depth=1)
    assert model.fit(column(*range(11)), list("AAAAAABAAAB")).tree_.threshold[0] == 9.5


def test_the_searches_evaluate_ever_fewer_cuts():
    X, y = make_classification(20_000, 10, random_state=0)
    counts = [
        DecisionTreeClassifier(criterion="entropy", max_depth=1, split_search=search).fit(X, y).n_cuts_evaluated_
        for search in ("all", "boundary", "skip", "auto")
    ]
    assert counts[0] == 10 * 19_999
    assert counts[0] > 2 * counts[1] > 20 * max(counts[2:])


@pytest.mark.parametrize(
    "pair",
    [
        (1700000001, 1700000002),
        (1e-9, 3e-9),
        (1 + 2**-52, 1 + 2**-51),
        (1e308, 1.6e308),
        (-1.7e308, 1.7e308),
        (0, 5e-324),
    ],
)
def test_any_two_values_can_be_told_apart(pair):
    model = DecisionTreeClassifier().fit(column(*pair), [0, 1])
    assert pair[0] <= model.tree_.threshold[0] < pair[1]
    assert model.predict(column(*pair)).tolist() == [0, 1]


@pytest.mark.kernels
@pytest.mark.parametrize("n_close", [40, 3000])
def test_close_values_beside_outliers_stay_apart(n_close):
    steps = np.random.default_rng(0).permutation(n_close)
    X = column(*(1 + steps * 2.0**-52), -1e300, 1e300, -0.0, 0.0, np.nan)
    y = [*(steps // 10), -1, -2, -3, -3, -4]
    model = DecisionTreeRegressor().fit(X, y)
    assert model.predict(X).tolist() == y
    assert model.get_n_leaves() == len(set(y))


@pytest.mark.parametrize("criterion", ["squared_error", "sdr"])
@pytest.mark.parametrize(("offset", "unit"), [(1e8, 1), (1e15, 1), (0, 1e-200), (0, 1e200)])
def test_the_targets_offset_and_unit_do_not_matter(criterion, offset, unit):
    y = offset + unit * np.array([0, 0, 0, 1, 1, 1])
    model = DecisionTreeRegressor(criterion=criterion).fit(column(*range(6)), y)
    assert model.tree_.threshold.tolist() == [2.5, -2, -2]
    assert model.predict(column(*range(6))).tolist() == y.tolist()


@pytest.mark.parametrize("kind", BOTH)
@pytest.mark.parametrize("unit", [0.1, 1e-200, 1e200])
def test_the_weights_unit_decides_no_tie(kind, unit):
    X, y = mixed_table(300)
    for weights in (np.ones(len(y)), np.random.default_rng(0).integers(1, 4, len(y))):
        assert_same_shape(kind().fit(X.iloc[:, :2], y, weights), kind().fit(X.iloc[:, :2], y, weights * unit))


@pytest.mark.kernels
@pytest.mark.parametrize("kind", BOTH)
def test_weights_of_any_range_give_a_sound_tree(kind):
    X, y = mixed_table(500)
    model = kind().fit(X, y, 10.0 ** np.random.default_rng(0).uniform(-300, 300, len(y)))
    assert np.isfinite(model.tree_.value).all()
    assert model.feature_importances_.sum() == pytest.approx(1)


@pytest.mark.parametrize("kind", BOTH)
def test_weightless_rows_count_for_nothing(kind):
    X, y = mixed_table(3000)
    kept = np.arange(len(y)) % 3 > 0
    weighted = kind(min_samples_leaf=0.002).fit(X, np.where(kept, y, 10**6), kept)
    assert weighted.to_text() == kind(min_samples_leaf=0.002).fit(X[kept], y[kept]).to_text()


@pytest.mark.kernels
@pytest.mark.parametrize("kind", BOTH)
@pytest.mark.parametrize("parameters", [{}, {"max_features": 1, "random_state": 3}, {"max_leaf_nodes": 40}], ids=str)
def test_threads_change_no_bit(kind, parameters, monkeypatch):
    monkeypatch.setattr(grower, "_LARGE_CELLS", 1 << 13)
    X, y = mixed_table(20_000)
    weights = np.random.default_rng(0).random(len(y))
    one, *others = (kind(n_jobs=n_jobs, **parameters).fit(X, y, weights) for n_jobs in (1, 2, 7))
    for other in others:
        assert_same_shape(one, other, [field.name for field in dataclasses.fields(one.tree_)])
        assert one.n_cuts_evaluated_ == other.n_cuts_evaluated_


@pytest.mark.parametrize("kind", BOTH)
def test_row_order_and_the_frames_library_do_not_matter(kind):
    X, y = mixed_table(3000)
    order = np.random.default_rng(1).permutation(len(y))
    assert_same_shape(kind().fit(X, y), kind().fit(pl.from_pandas(X.iloc[order]), y[order]))


def test_layouts_dtypes_and_sparse_input_give_one_tree():
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, [3, 3000, 50], (2000, 3)), rng.integers(0, 3, 2000)
    expected = DecisionTreeClassifier().fit(X.astype(float), y)
    frozen = X.astype(float)
    frozen.setflags(write=False)
    for form in (np.asfortranarray(X), X.astype(">f4"), X.repeat(2, axis=1)[:, ::2], frozen, sparse.csr_array(X)):
        model = DecisionTreeClassifier().fit(form, y)
        assert_same_shape(model, expected)
        np.testing.assert_array_equal(model.apply(form), expected.apply(X))


@pytest.mark.parametrize("criterion", ["gini", "entropy", "distance", "squared_error"])
@pytest.mark.parametrize("weighted", [False, True])
def test_one_odd_row_in_a_large_table_is_cut_out_exactly(criterion, weighted):
    n_rows = 50_000 if weighted else 400_000
    X, y = np.arange(n_rows)[:, None], np.arange(n_rows) == n_rows // 3
    kind = DecisionTreeRegressor if criterion in criteria.NUMERIC else DecisionTreeClassifier
    model = kind(criterion=criterion).fit(X, y, np.linspace(1, 2, n_rows) if weighted else None)
    assert model.tree_.threshold[:2].tolist() == [n_rows // 3 + 0.5, n_rows // 3 - 0.5]


def test_missing_values_take_the_better_side_or_else_the_heavier():
    X = column(1, 2, 3, 4, 5, np.nan)
    for label in (0, 1):
        assert DecisionTreeClassifier().fit(X, [0, 0, 1, 1, 1, label]).predict([[np.nan]]) == label
    assert DecisionTreeClassifier().fit(X, [0, 0, 0, 0, 0, 1]).to_text() == "x0 is known: 0 (5)\nx0 is missing: 1 (1)"
    assert DecisionTreeClassifier().fit(X[:5], [0, 0, 0, 1, 1]).predict([[np.nan]]) == 0


def test_a_column_that_was_empty_in_training_may_hold_anything_later():
    model = DecisionTreeClassifier().fit(pd.DataFrame({"x": [1, 2], "note": [None, None]}), [0, 1])
    for notes in (["a", None], [1.5, 2]):
        assert model.predict(pd.DataFrame({"x": [1, 2], "note": notes})).tolist() == [0, 1]


@pytest.mark.kernels
@pytest.mark.parametrize(("n_levels", "n_classes"), [(100, 2), (100, 5), (6000, 2), (6000, 40)])
def test_many_levels_that_fix_the_class_need_a_leaf_a_class(n_levels, n_classes):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, n_levels, 20_000)
    X, y = pd.DataFrame({"c": pd.Categorical(codes)}), rng.integers(0, n_classes, n_levels)[codes]
    model = DecisionTreeClassifier(shrink_categories=False).fit(X, y)
    assert (model.score(X, y), model.get_n_leaves()) == (1, n_classes)


@pytest.mark.parametrize("criterion", ["gini", "entropy"])
def test_the_search_of_many_levels_and_classes_comes_near_the_optimum(criterion):
    shares = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        codes = rng.integers(0, 11, 400)
        y = (rng.dirichlet(np.ones(5), 11).cumsum(axis=1)[codes] < rng.random((400, 1))).sum(axis=1)
        model = DecisionTreeClassifier(criterion=criterion, max_depth=1, shrink_categories=False).fit(
            pd.DataFrame({"c": pd.Categorical(codes)}), y
        )
        sides = ((subset >> codes & 1).astype(bool) for subset in range(1, 1024))
        shares.append(model.tree_.gains()[0] / max(criteria.gain(criterion, y, np.ones(400), (s, ~s)) for s in sides))
    assert min(shares) > 0.9
    assert np.mean(shares) > 0.98


def test_max_features_draws_by_the_seed_and_looks_past_constant_columns():
    X, y = make_classification(300, 8, random_state=0)
    roots = {DecisionTreeClassifier(max_features=1, random_state=seed).fit(X, y).tree_.feature[0] for seed in range(60)}
    assert roots == set(range(8))
    X[:, 1:] = 0
    assert DecisionTreeClassifier(max_features=1, random_state=0).fit(X, y).score(X, y) == 1


def test_a_very_deep_tree_can_be_printed_saved_and_pickled(tmp_path):
    X, y = column(*range(1500)), np.arange(1500) % 2
    model = DecisionTreeClassifier().fit(X, y)
    assert model.get_depth() == 1499
    assert len(model.to_text().splitlines()) == 2998
    fastmine.save(model, tmp_path / "deep.fm")
    for twin in (fastmine.load(tmp_path / "deep.fm"), pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert twin.score(X, y) == 1


@pytest.mark.parametrize(
    ("kind", "parameters"),
    [
        (DecisionTreeClassifier, {"split_search": "skip"}),
        (DecisionTreeClassifier, {"split_search": "skip", "criterion": "distance"}),
        (DecisionTreeClassifier, {"class_weight": "even"}),
        (DecisionTreeRegressor, {"split_search": "boundary"}),
        (DecisionTreeRegressor, {"criterion": "absolute_error"}),
        (DecisionTreeRegressor, {"splitter": "random"}),
        (DecisionTreeRegressor, {"monotonic_cst": [2]}),
        (DecisionTreeRegressor, {"max_depth": 0}),
        (DecisionTreeRegressor, {"min_samples_split": 1}),
        (DecisionTreeRegressor, {"min_samples_leaf": 1.0}),
        (DecisionTreeRegressor, {"max_features": "auto"}),
        (DecisionTreeRegressor, {"max_leaf_nodes": 1}),
        (DecisionTreeRegressor, {"ccp_alpha": -1}),
        (DecisionTreeRegressor, {"random_state": "one"}),
    ],
)
def test_a_wrong_parameter_is_refused_by_name(kind, parameters):
    model = kind(**parameters)
    with pytest.raises(ValueError, match=next(iter(parameters))):
        model.fit(column(1, 2), [0, 1])
    assert not hasattr(model, "tree_")


@pytest.mark.parametrize("n_rows", [10, 5000])
@pytest.mark.parametrize("name", ["size", "age"])
def test_infinity_is_refused_by_column_and_the_old_model_stays(n_rows, name):
    X, y = mixed_table(n_rows)
    model = DecisionTreeClassifier().fit(X, y)
    before = model.to_text()
    X.loc[7, name] = -np.inf
    for method in (lambda: model.fit(X, y), lambda: model.predict(X)):
        with pytest.raises(ValueError, match=f"'{name}' holds infinity in row 7"):
            method()
    assert model.to_text() == before


def test_a_tree_too_large_for_its_classes_is_refused(monkeypatch):
    monkeypatch.setattr(binary, "MAX_VALUES", 10_000)
    with pytest.raises(MemoryError, match="use a regressor"):
        DecisionTreeClassifier().fit(column(*range(200)), range(200))


@pytest.mark.parametrize("name", ["feature", "depth", "missing_child", "branch_start", "branch_child"])
@pytest.mark.parametrize("value", [-5, 10**6])
def test_a_tree_with_a_stray_index_reaches_no_kernel(name, value):
    X, y = mixed_table(200)
    model = DecisionTreeClassifier(shrink_categories=False).fit(X, y)
    array = getattr(model.tree_, name).copy()
    array[0] = value
    model.tree_ = dataclasses.replace(model.tree_, **{name: array})
    with pytest.raises(ValueError, match="do not link up"):
        model.predict(X)


def test_adult_as_it_is_scores_as_well_as_scikit_learn_on_its_encoding(reference_data):
    table = pd.read_parquet(reference_data / "tables" / "adult.parquet")
    X, y, n = table.iloc[:, :-1], table.iloc[:, -1], 32_561
    ours = DecisionTreeClassifier(max_depth=8).fit(X[:n], y[:n]).score(X[n:], y[n:])
    X = pd.get_dummies(X)
    assert (
        ours
        > sklearn.tree.DecisionTreeClassifier(max_depth=8, random_state=0).fit(X[:n], y[:n]).score(X[n:], y[n:]) - 0.005
    )


@pytest.mark.kernels
def test_a_wide_float32_table_is_compared_in_float64():
    X = np.zeros((3, 40), np.float32)
    X[:, 7] = [1, 1 + 2**-23, 1 + 2**-22]  # no threshold between them is a float32
    model = DecisionTreeClassifier().fit(X, [0, 1, 2])
    assert model.predict(X).tolist() == [0, 1, 2]
    X[2, 30] = np.inf
    with pytest.raises(ValueError, match="'x30' holds infinity in row 2"):
        model.predict(X)
