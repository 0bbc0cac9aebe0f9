import copy
import dataclasses
import functools

import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError

import fastmine as fm
from fastmine.export.dialects import SQLite
from tests.export import databases, test_onnx
from tests.export.cases import LABELS, NUMBERS, X, hard_rows

ENSEMBLES = {
    "boosting": fm.HistGradientBoostingClassifier(max_iter=4, min_samples_leaf=10),
    "boosting of two": fm.HistGradientBoostingClassifier(max_iter=4),
    "boosting numbers": fm.HistGradientBoostingRegressor(max_iter=4),
    "poisson": fm.HistGradientBoostingRegressor(loss="poisson", max_iter=3),
    "gamma": fm.HistGradientBoostingRegressor(loss="gamma", max_iter=2),
    "quantile": fm.HistGradientBoostingRegressor(loss="quantile", quantile=0.9, max_iter=2),
    "forest": fm.RandomForestClassifier(4, max_leaf_nodes=60),
    "forest of two": fm.RandomForestClassifier(4),
    "forest numbers": fm.RandomForestRegressor(3, max_depth=6),
    "bagged id3": fm.BaggingClassifier(fm.ID3Classifier(), 6, max_samples=5),  # some lack a class
    "bagged c45": fm.BaggingClassifier(fm.C45Classifier(min_samples_leaf=25), 2, max_features=0.6),
    "bagged model trees": fm.BaggingRegressor(fm.ModelTreeRegressor(), 2, max_samples=100, max_features=0.8),
    "adaboost": fm.AdaBoostClassifier(n_estimators=12),
    "adaboost of two": fm.AdaBoostClassifier(n_estimators=12),
    "adaboost c45": fm.AdaBoostClassifier(fm.C45Classifier(min_samples_leaf=25), n_estimators=2),
    "adaboost numbers": fm.AdaBoostRegressor(n_estimators=8),
}


@functools.cache
def fitted(name):
    model = ENSEMBLES[name].set_params(random_state=0)
    if name.endswith("of two"):
        return model.fit(X, np.median(NUMBERS) < NUMBERS)
    return model.fit(X, LABELS if is_classifier(model) else NUMBERS)


@functools.cache
def rows():
    return hard_rows(None)[400:]


def assert_sql_agrees(database, model, rows):
    found = database.select(model.to_sql(database.dialect), rows)
    if not is_classifier(model):
        np.testing.assert_allclose(found, model.predict(rows), rtol=1e-12)
        return
    assert found == model.predict(rows).tolist()
    found = database.select(model.to_sql(database.dialect, probability_of=model.classes_[-1]), rows)
    np.testing.assert_allclose(found, model.predict_proba(rows)[:, -1], rtol=1e-9, atol=1e-15)


@pytest.mark.parametrize("name", ENSEMBLES)
def test_sql_agrees_with_predict(database, name):
    assert_sql_agrees(database, fitted(name), rows())


@pytest.mark.parametrize("name", ENSEMBLES)
def test_onnx_agrees_with_predict(name):
    test_onnx.assert_agrees(fitted(name), rows(), 1e-13)


def test_a_tie_is_broken_by_the_same_rounding_as_in_predict(database):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.integers(0, 4, 30) / 2})
    for n_classes in 2, 3:
        model = fm.RandomForestClassifier(40, max_depth=1, random_state=0).fit(table, np.arange(30) % n_classes)
        model.members_ = dataclasses.replace(model.members_, members=tuple(model.estimators_))  # to change them
        # Each class gets the same shares in another order, so that only rounding tells their sums apart.
        for leaf in 1, 2:
            shares = np.transpose([rng.permutation(np.arange(1, 41) / 41) for _ in range(n_classes)])
            for member, own in zip(model.estimators_, shares, strict=True):
                value = member.tree_.value.copy()
                value[leaf, 0] = own
                member.tree_ = dataclasses.replace(member.tree_, value=value)
        assert_sql_agrees(database, model, table)
        test_onnx.assert_agrees(model, table)


def test_scores_beyond_the_range_of_exp(database):
    for name in "boosting", "boosting of two":
        model = copy.copy(fitted(name))
        for size in 1e6, -1e6:
            model.baseline_ = size * np.array([1.0, 0, -1])[: len(model.baseline_)]
            assert_sql_agrees(database, model, X[:5])


@pytest.mark.parametrize(
    "model", [fm.HistGradientBoostingClassifier(max_iter=2), fm.RandomForestClassifier(2), fm.AdaBoostClassifier()]
)
def test_one_class(database, model):
    assert_sql_agrees(database, model.fit(X[:9], ["same"] * 9), X[:3])
    test_onnx.assert_agrees(model, X[:3])


def test_more_trees_than_a_plain_sum_can_have(database):
    table = X[["real"]]
    model = fm.HistGradientBoostingRegressor(max_iter=1100, max_leaf_nodes=2).fit(table, NUMBERS)
    assert_sql_agrees(database, model, table[:20])
    forest = fm.RandomForestClassifier(450, max_depth=1, random_state=0).fit(table, np.median(NUMBERS) < NUMBERS)
    assert_sql_agrees(database, forest, table[:20])


@pytest.mark.parametrize("name", ["boosting", "forest of two", "bagged c45", "adaboost numbers"])
def test_sqlite_compares_many_thresholds_in_a_function(name, monkeypatch):
    monkeypatch.setattr("fastmine.export.shared_cells._FEW_THRESHOLDS", 0)
    assert ") = p_" in fitted(name).to_sql()
    assert_sql_agrees(databases.SQLite(), fitted(name), rows())


def test_each_tree_is_written_once():
    model = fitted("boosting")
    values = np.concatenate([tree.value[tree.feature < 0, 0, 0] for tree in model.trees_])
    leaf, n_alike = SQLite().number(values[-1]), np.count_nonzero(values == values[-1])
    assert model.to_sql().count(leaf) == model.to_sql(probability_of="<high>").count(leaf) == n_alike
    assert "exp(" not in model.to_sql()  # some builds of SQLite lack it


def test_refusals(monkeypatch):
    with pytest.raises(NotFittedError):
        fm.HistGradientBoostingRegressor().to_sql()
    with pytest.raises(ValueError, match="predicts numbers"):
        fitted("poisson").to_sql(probability_of=1)
    with pytest.raises(ValueError, match="holds a LinearRegression"):
        fm.AdaBoostRegressor(fm.LinearRegression(), n_estimators=2).fit(X[["real"]], NUMBERS).to_sql()
    with pytest.raises(ValueError, match="1,601 trees, and the limit is 1,600"):
        fm.RandomForestClassifier(1601).fit([[0], [1]], [0, 1]).to_sql()
    monkeypatch.setattr(SQLite, "most_leaves", 100)
    with pytest.raises(ValueError, match=r"too large for SQLite.*the limit is 100"):
        fitted("forest").to_sql()
