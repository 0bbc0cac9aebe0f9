import functools

import numpy as np
import pytest
from sklearn.base import is_classifier

import fastmine as fm
from tests.export import test_onnx
from tests.export.cases import LABELS, NUMBERS, X, hard_rows

ENSEMBLES = {
    "boosting": fm.HistGradientBoostingClassifier(max_iter=4, min_samples_leaf=10),
    "boosting of two": fm.HistGradientBoostingClassifier(max_iter=4),
    "boosting numbers": fm.HistGradientBoostingRegressor(max_iter=4),
    "poisson": fm.HistGradientBoostingRegressor(loss="poisson", max_iter=3),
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
