"""Probabilities from 100 iterations of boosting, with 31 leaves a tree."""

import functools

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets
from sklearn.metrics import log_loss

import fastmine
from bench import workloads
from bench.tree_contestants import CORES

PACKAGES = ("lightgbm", "xgboost-cpu", "scikit-learn-intelex")
N_TRAINING = 50_000
N_SCORED = 20_000


@functools.cache
def numbers(shrink):
    n_rows = N_TRAINING + 1_000_000 // shrink
    X, y = datasets.make_classification(
        n_rows, 28, n_informative=20, n_clusters_per_class=6, flip_y=0.05, random_state=0
    )
    return workloads.split(X, y, N_TRAINING)


@functools.cache
def adult(shrink):
    """With its text as categoricals, which the peers need."""
    X, y = workloads.reference_table("adult")
    return workloads.split(X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category")), y, 32_561)


WORKLOADS = {"numbers": numbers, "adult": adult, "letter": functools.cache(lambda shrink: workloads.letter())}


@functools.cache
def fitted(library, workload, shrink):
    if library == "LightGBM":
        # Without the penalty, its steps overshoot on many classes, and its trees stay small.
        model = pytest.importorskip("lightgbm").LGBMClassifier(reg_lambda=1, n_jobs=CORES, verbose=-1)
    elif library == "XGBoost":
        shape = {"grow_policy": "lossguide", "max_leaves": 31, "max_depth": 0, "learning_rate": 0.1}
        model = pytest.importorskip("xgboost").XGBClassifier(**shape, enable_categorical=True, n_jobs=CORES)
    else:
        model = fastmine.HistGradientBoostingClassifier(l2_regularization=1, early_stopping=False, n_jobs=CORES)
    data = WORKLOADS[workload](shrink)
    return model.fit(data.X, data.y)


def predictor(contestant, workload, shrink):
    """A function from rows to probabilities."""
    if contestant == "oneDAL":
        if workload == "adult":
            pytest.skip("oneDAL converts no splits of categories")
        convert = pytest.importorskip("daal4py.mb").convert_model
        return convert(fitted("LightGBM", workload, shrink).booster_).predict_proba
    if contestant == "LightGBM Booster":
        return fitted("LightGBM", workload, shrink).booster_.predict
    model = fitted(contestant, workload, shrink)
    return model.get_booster().inplace_predict if contestant == "XGBoost" else model.predict_proba


def in_form(X, form):
    if form == "frame":
        return X if isinstance(X, pd.DataFrame) else pd.DataFrame(X)
    return np.ascontiguousarray(X, form)


@pytest.mark.table(
    "boosting-predict",
    packages=PACKAGES,
    against={"XGBoost and oneDAL": ["XGBoost", "oneDAL"], "LightGBM": ["LightGBM"]},
)
@pytest.mark.parametrize("contestant", ["LightGBM", "XGBoost", "oneDAL", "fastmine"])
@pytest.mark.parametrize(
    ("workload", "form"),
    [("numbers", "float64"), ("numbers", "float32"), ("numbers", "frame"), ("adult", "frame"), ("letter", "float64")],
)
def test_many_rows(measure, shrink, workload, form, contestant):
    data, predict = WORKLOADS[workload](shrink), predictor(contestant, workload, shrink)
    X = in_form(data.X_test, form)
    loss = log_loss(data.y_test[:N_SCORED], measure(lambda: predict(X))[:N_SCORED])
    measure.answer(**{"log loss": loss})
    assert loss < 0.5


@pytest.mark.table(
    "boosting-predict-one",
    packages=PACKAGES,
    against={"LightGBM": ["LightGBM"], "the fastest peer": ["LightGBM", "LightGBM Booster", "XGBoost", "oneDAL"]},
)
@pytest.mark.parametrize("contestant", ["LightGBM", "LightGBM Booster", "XGBoost", "oneDAL", "fastmine"])
@pytest.mark.parametrize(
    ("workload", "form"), [("numbers", "float64"), ("numbers", "frame"), ("adult", "frame"), ("letter", "float64")]
)
def test_one_row(measure, shrink, workload, form, contestant):
    X, predict = in_form(WORKLOADS[workload](shrink).X_test[:100], form), predictor(contestant, workload, shrink)
    row = X[:1]
    np.testing.assert_allclose(measure(lambda: predict(row)), predict(X)[:1], rtol=1e-5)
