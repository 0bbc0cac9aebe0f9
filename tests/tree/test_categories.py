"""Columns of many categories must not win by chance, and ordered ones are cut in their order."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.metrics import roc_auc_score, root_mean_squared_error
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder

import fastmine
from fastmine import DecisionTreeClassifier, DecisionTreeRegressor

N_TRAIN = 6000


def customers(n_towns, effect=0.0, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(9000, 3)), columns=["age", "income", "debt"])
    town = rng.permutation(len(X)) % n_towns
    y = X.income - X.debt.abs() + effect * rng.normal(size=n_towns)[town] + rng.normal(size=len(X)) / 2
    return X.assign(town=town.astype(str)), y


def auc(model, X, y):
    model = clone(model).fit(X[:N_TRAIN], y[:N_TRAIN])
    shares = model.predict_proba(X[N_TRAIN:])
    return roc_auc_score(y[N_TRAIN:], shares if shares.shape[1] > 2 else shares[:, 1], multi_class="ovr")


def rmse(model, X, y):
    return root_mean_squared_error(y[N_TRAIN:], clone(model).fit(X[:N_TRAIN], y[:N_TRAIN]).predict(X[N_TRAIN:]))


def target_encoded(model):
    encoder = TargetEncoder(cv=KFold(5))  # the rows are in random order
    return make_pipeline(make_column_transformer((encoder, ["town"]), remainder="passthrough"), model)


CLASSIFIERS = [
    DecisionTreeClassifier(max_depth=6),
    fastmine.RandomForestClassifier(20, min_samples_leaf=2, random_state=0),
    fastmine.AdaBoostClassifier(n_estimators=20),
    fastmine.SLIQClassifier(max_depth=6),
]
REGRESSORS = [DecisionTreeRegressor(), fastmine.RandomForestRegressor(10, random_state=0)]


@pytest.mark.parametrize("n_towns", [25, 600, 9000])
@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("model", CLASSIFIERS, ids=lambda model: type(model).__name__)
def test_a_useless_column_costs_a_classifier_nothing(model, n_classes, n_towns):
    X, y = customers(n_towns)
    y = pd.qcut(y, n_classes, labels=False)
    assert auc(model, X, y) > auc(model, X.drop(columns="town"), y) - 0.01


@pytest.mark.parametrize("n_towns", [25, 600, 9000])
@pytest.mark.parametrize("model", REGRESSORS, ids=["tree", "forest"])
def test_a_useless_column_costs_a_regressor_nothing_and_is_not_important(model, n_towns):
    X, y = customers(n_towns)
    assert rmse(model, X, y) < 1.03 * rmse(model, X.drop(columns="town"), y)
    assert clone(model).fit(X, y).feature_importances_[-1] < 0.01


@pytest.mark.parametrize("n_towns", [40, 400])
@pytest.mark.parametrize("model", CLASSIFIERS[:2], ids=["tree", "forest"])
def test_a_useful_column_gives_what_target_encoding_does(model, n_towns):
    tables = [customers(n_towns, effect=1, seed=seed) for seed in range(4)]
    assert np.mean([auc(model, X, y > -1) - auc(target_encoded(model), X, y > -1) for X, y in tables]) > -0.01


@pytest.mark.parametrize(
    "model",
    [DecisionTreeClassifier(prune="auto"), fastmine.RandomForestClassifier(20, random_state=0)],
    ids=["tree", "forest"],
)
def test_a_useful_column_is_used_for_each_of_several_classes(model):
    X, _ = customers(400)
    rng = np.random.default_rng(1)
    tastes = 2 * rng.normal(size=(400, 6))[X.town.astype(int)]
    y = (tastes + np.outer(X.income, np.arange(6) / 3) + rng.gumbel(size=tastes.shape)).argmax(axis=1)
    ours, peer = (
        clone(each).fit(X[:N_TRAIN], y[:N_TRAIN]).score(X[N_TRAIN:], y[N_TRAIN:])
        for each in (model, target_encoded(model))
    )
    assert ours > peer - 0.015


def test_a_few_rows_of_each_category_are_enough_if_they_are_alike():
    X, y = customers(900, effect=3)
    model = DecisionTreeRegressor(max_depth=6)
    assert rmse(model, X, y) < 1.03 * rmse(target_encoded(model), X, y)


def test_a_faint_column_does_not_mislead_boosting():
    X, y = customers(1800, effect=0.45)
    model = fastmine.AdaBoostClassifier()
    assert auc(model, X, y > -1) > auc(model, X.drop(columns="town"), y > -1) - 0.01


def test_categories_without_rows_change_no_answer():
    X, y = customers(60, effect=1)
    padded = X.assign(town=X.town.where(X.index < 600, "z" + X.index.astype(str)))
    plain = DecisionTreeRegressor().fit(X[:600], y[:600])
    weighted = DecisionTreeRegressor().fit(padded, y, X.index < 600)
    np.testing.assert_allclose(weighted.predict(X), plain.predict(X))


def test_a_column_that_matters_only_with_another_is_found():
    X, _ = customers(30)
    y = X.income * np.where(X.town.astype(int) % 2, 1, -1)
    assert rmse(fastmine.RandomForestRegressor(10, random_state=0), X, y) < 0.6  # 1.1 target-encoded


@pytest.mark.parametrize("scale", [1e-3, 1, 1000])
def test_weights_are_no_evidence_for_ids(scale):
    X, y = customers(9000)
    weights = scale * np.random.default_rng(0).integers(1, 9, len(y))
    assert DecisionTreeClassifier(max_depth=4).fit(X, y > 0, weights).feature_importances_[-1] == 0


def test_new_categories_go_with_those_seen_once():
    X = pd.DataFrame({"seller": [f"chain {row % 12}" for row in range(600)] + [f"shop {row}" for row in range(100)]})
    model = DecisionTreeClassifier().fit(X, X.seller.str[:4])
    assert model.predict(pd.DataFrame({"seller": ["shop 777", "chain 3"]})).tolist() == ["shop", "chai"]


def test_up_to_ten_categories_are_not_shrunk():
    X, y = pd.DataFrame({"c": list("abcdefghijk")}), np.arange(11) % 2
    assert DecisionTreeClassifier().fit(X[:10], y[:10]).score(X[:10], y[:10]) == 1
    assert DecisionTreeClassifier().fit(X, y, np.arange(11) < 10).score(X[:10], y[:10]) == 1
    assert DecisionTreeClassifier().fit(X, y).get_n_leaves() == 1
    assert DecisionTreeClassifier(shrink_categories=False).fit(X, y).score(X, y) == 1


GRADES = pd.CategoricalDtype(list("GFEDCBA"), ordered=True)


@pytest.mark.parametrize("tree", [DecisionTreeClassifier, fastmine.SPRINTClassifier, fastmine.RainForestClassifier])
def test_ordered_categories_are_cut_in_their_order(tree):
    X = pd.DataFrame({"grade": pd.Series(list("GFEDCBA") * 5, dtype=GRADES)})
    model = tree().fit(X, X.grade.isin(["G", "C"]))
    assert model.get_n_leaves() == 4
    for node in np.flatnonzero(model.tree_.feature == 0):
        codes, children = model.tree_.branches(node)
        assert (np.diff(codes) == 1).all()
        assert np.count_nonzero(np.diff(children)) == 1


def test_a_grade_that_a_node_lacks_follows_its_neighbours():
    grades = pd.Series([*"GFEDCBA" * 4, *"FB" * 3, "F"], dtype=GRADES)
    X = pd.DataFrame({"secured": [0] * 28 + [1] * 7, "grade": grades})
    model = DecisionTreeRegressor().fit(X, X.secured * np.where(X.grade == "F", 10, 11))
    asked = pd.DataFrame({"secured": 1, "grade": pd.Series(list("GECA"), dtype=GRADES)})
    assert model.predict(asked).tolist() == [10, 10, 11, 11]


def test_the_column_that_is_best_at_the_root_wins_a_tie():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 3)) + np.arange(400)[:, None] % 4 * [0.2, 0.6, 2]
    y = np.arange(400) % 4
    model, mirrored = DecisionTreeClassifier().fit(X, y), DecisionTreeClassifier().fit(X[:, ::-1], y)
    asked = rng.normal(size=(500, 3)) * 2
    np.testing.assert_array_equal(model.predict(asked), mirrored.predict(asked[:, ::-1]))
    pairs = model.tree_.feature[(model.tree_.n_node_samples == 2) & (model.tree_.feature >= 0)]
    assert set(pairs) == {2}


def test_balanced_classes_give_one_tree_in_and_beyond_memory():
    rng = np.random.default_rng(1)
    for shrinks in (False, True) * 8:
        codes = rng.integers(0, 40, 280)
        X, y = pd.DataFrame({"c": codes.astype(str)}), (codes + rng.integers(0, 4, 280)) % 7
        parameters = {"class_weight": "balanced", "max_depth": 3, "shrink_categories": shrinks}
        trees = (tree(**parameters).fit(X, y) for tree in (DecisionTreeClassifier, fastmine.SLIQClassifier))
        np.testing.assert_array_equal(*(tree.apply(X) for tree in trees))


def test_a_balanced_forest_balances_the_weights_of_the_classes():
    X, y = customers(5)
    y = (y > y.median()).to_numpy()
    forest = fastmine.RandomForestClassifier(20, max_depth=3, class_weight="balanced", random_state=0)
    assert forest.fit(X, y, np.where(y, 1.0, 20.0)).predict(X).mean() == pytest.approx(0.5, abs=0.06)
