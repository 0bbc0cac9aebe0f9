"""Model trees beside Weka's M5P and Cubist: fitting, predicting, cross-validated error, and memory."""

import functools
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_friedman1

import fastmine
from bench import kept, weka, workloads
from bench.measure import in_fresh_process

METHODS = {"fastmine": "auto", "fastmine m5": "m5", "fastmine m5p": "m5p"}
CONTESTANTS = ["Weka M5P", "Cubist", *METHODS]
PACKAGES = (weka.PACKAGE, "cubist")
_fitted = {}  # by `test_fit`, for `test_predict`


@functools.lru_cache(1)
def friedman(shrink=1):
    """Friedman 1 with noise of deviation 1: 100k x 10, and as many rows held out."""
    return workloads.split(*make_friedman1(200_000, noise=1, random_state=0), 100_000, shrink)


LARGE = {"friedman": friedman, "flights": workloads.flights}


def new_model(contestant):
    if contestant == "Cubist":
        return pytest.importorskip("cubist").Cubist(n_committees=1)
    return fastmine.ModelTreeRegressor(METHODS[contestant])


def rmse(model, data):
    return float(np.sqrt(np.mean((model.predict(data.X_test) - data.y_test) ** 2)))


@pytest.mark.table("model-tree-fit", packages=PACKAGES, against={name: [name] for name in CONTESTANTS[:2]})
@pytest.mark.parametrize("contestant", CONTESTANTS)
@pytest.mark.parametrize("workload", LARGE)
def test_fit(measure, shrink, workload, contestant):
    data = LARGE[workload](shrink)
    if contestant == "Weka M5P":
        report = weka.run(data, "trees.M5P")
        measure.took(report.build_seconds)
        error, leaves = report.figure("Root mean squared error"), report.figure("Number of Rules")
    else:
        model = _fitted[workload, contestant] = measure(lambda: new_model(contestant).fit(data.X, data.y))
        error, leaves = rmse(model, data), len(model.coeffs_) if contestant == "Cubist" else model.get_n_leaves()
    measure.answer(leaves=int(leaves), RMSE=error)
    assert error < data.y_test.std() / 2
    if contestant in ("fastmine", "fastmine m5p") and (peer := measure.of("Weka M5P")):
        assert error < 1.05 * peer["RMSE"]


@pytest.mark.table("model-tree-predict", packages=("cubist",))
@pytest.mark.parametrize("contestant", ["Cubist", "fastmine"])
@pytest.mark.parametrize("workload", LARGE)
def test_predict(measure, shrink, workload, contestant):
    data = LARGE[workload](shrink)
    model, rows = _fitted.get((workload, contestant)) or new_model(contestant).fit(data.X, data.y), slice(100_000)
    predicted = measure(lambda: model.predict(data.X[rows]))
    assert np.std(predicted - data.y[rows]) < data.y.std() / 2


def small_table(name, shrink):
    if name in LARGE:
        data = LARGE[name](shrink)
        return pd.DataFrame(data.X[:20_000]).add_prefix("x"), data.y[:20_000]
    X, y = workloads.reference_table("abalone" if name == "cpu" else name)  # which skips if there is no reference data
    if name == "cpu":
        X = fastmine.read_table(Path(os.environ["FASTMINE_REFERENCE_DATA"], "arff", "cpu.arff"))
        y = X.pop("class")
    return X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), object)), y.to_numpy(float)


def cross_validated_error(contestant, X, y):
    folds, squares = np.random.default_rng(0).permutation(len(y)) % 5, 0.0
    for held in (folds == fold for fold in range(5)):
        data = workloads.Workload(X[~held], y[~held], X[held], y[held], 0)
        if contestant == "Weka M5P":
            error = weka.run(data, "trees.M5P", warm=False).figure("Root mean squared error")
        else:
            error = rmse(new_model(contestant).fit(data.X, data.y), data)
        squares += error**2 * held.mean()
    return squares**0.5


@pytest.mark.table("model-tree-error", packages=PACKAGES, against={})
@pytest.mark.parametrize("contestant", CONTESTANTS)
@pytest.mark.parametrize("workload", ["cpu", "abalone", "california_housing", *LARGE])
def test_cross_validated_error(measure, shrink, workload, contestant):
    X, y = small_table(workload, shrink)
    work = functools.partial(cross_validated_error, contestant, X, y)
    if contestant in METHODS:
        error = work()
    else:
        error = kept.answer(PACKAGES[CONTESTANTS.index(contestant)], f"{workload} {len(y)}, 5 folds", work)
    measure.answer(RMSE=error)
    assert error < y.std()


@pytest.mark.table("model-tree-costs")
@pytest.mark.parametrize("method", ["auto", "m5p"])  # "m5" has the kernels of "m5p"
def test_memory(measure, shrink, method):
    code = f"""
import fastmine
from bench import measure, workloads
data, model = workloads.flights({shrink}), fastmine.ModelTreeRegressor({method!r})
model.fit(data.X[:2000], data.y[:2000])
print(measure.peak_bytes(lambda: model.fit(data.X, data.y))[0] / data.X.nbytes)
"""
    measure.answer(peak_over_table=round(in_fresh_process(code), 1))
