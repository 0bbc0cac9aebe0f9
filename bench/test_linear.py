"""Least squares: fitting, predicting and precision."""

import functools
import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastmine

SHAPES = {"1M x 30": (10**6, 30), "3M x 2": (3 * 10**6, 2), "50k x 300": (50_000, 300), "5k x 1000": (5000, 1000)}
SHAPES |= {"200 x 6": (200, 6), "1M x 30 frame": (10**6, 30), "1M x 30 without noise": (10**6, 30)}
MODULES = {"scikit-learn": "sklearn.linear_model", "oneDAL": "sklearnex.linear_model", "fastmine": "fastmine"}
PACKAGES = ("statsmodels", "scikit-learn", "scikit-learn-intelex")
DEGREES = {"Norris": 1, "Pontius": 2, "Longley": 1, "Filip": 10, "Wampler1": 5, "Wampler4": 5}


@functools.lru_cache(1)
def table(workload, shrink):
    (n_rows, n_columns), random = SHAPES[workload], np.random.default_rng(0)
    X = random.random((max(n_rows // shrink, 3 * n_columns), n_columns))
    y = X @ random.normal(size=n_columns) + random.normal(size=len(X)) * ("without" not in workload)
    return pd.DataFrame(X).add_prefix("x") if "frame" in workload else X, y


def fit(contestant, X, y):
    """The coefficients, after the tests if the contestant has any."""
    if contestant == "statsmodels":
        api = pytest.importorskip("statsmodels.api")
        fitted = api.OLS(y, api.add_constant(X)).fit()
        _ = fitted.conf_int(), fitted.pvalues, fitted.f_pvalue, fitted.rsquared_adj
        return np.asarray(fitted.params)[1:]
    model = pytest.importorskip(MODULES[contestant]).LinearRegression().fit(X, y)
    if contestant == "fastmine":
        model.summary()
    return model.coef_


@pytest.mark.table("linear-fit", packages=PACKAGES, against={name: [name] for name in ("statsmodels", "oneDAL")})
@pytest.mark.parametrize("contestant", ["statsmodels", *MODULES])
@pytest.mark.parametrize("workload", SHAPES)
def test_fit(measure, shrink, workload, contestant):
    if contestant == "statsmodels" and workload not in ("1M x 30", "200 x 6"):
        pytest.skip("it is the slowest by far on large tables, as the first row shows")
    X, y = table(workload, shrink)
    fit(contestant, X[: 2 * X.shape[1]], y[: 2 * X.shape[1]])  # imports are not timed
    residuals = y - np.asarray(X) @ measure(lambda: fit(contestant, X, y))
    assert np.abs((residuals - residuals.mean()) @ np.asarray(X)).max() < 1e-9 * len(y)


@pytest.mark.table("linear-predict", packages=PACKAGES[1:])
@pytest.mark.parametrize("contestant", MODULES)
@pytest.mark.parametrize("workload", ["1M x 30", "1M x 30 frame", "200 x 6"])
def test_predict(measure, shrink, workload, contestant):
    X, y = table(workload, shrink)
    model = pytest.importorskip(MODULES[contestant]).LinearRegression().fit(X[:5000], y[:5000])
    assert np.allclose(measure(lambda: model.predict(X)), np.asarray(X) @ model.coef_ + model.intercept_)


@pytest.mark.table("linear-nist")
@pytest.mark.parametrize("name", DEGREES)
def test_digits(measure, name):
    if "FASTMINE_REFERENCE_DATA" not in os.environ:
        pytest.skip("FASTMINE_REFERENCE_DATA does not name the folder of reference data")
    lines = Path(os.environ["FASTMINE_REFERENCE_DATA"], "nist", f"{name}.dat").read_text().splitlines()
    certified = np.array(re.findall(r"B\d+ +(\S+)", "\n".join(lines[30:55])), float)
    data = np.loadtxt(lines[60:])
    y, X = data[:, 0], data[:, 1:]
    powers = X ** np.arange(1, DEGREES[name] + 1)
    Q, R = np.linalg.qr(np.column_stack([np.ones(len(y)), powers]))
    models = fastmine.LinearRegression().fit(powers, y), fastmine.CurveRegression(degree=DEGREES[name]).fit(X, y)
    found = {type(model).__name__: np.append(model.intercept_, model.coef_) for model in models}
    for solver, estimates in (found | {"NumPy_QR": np.linalg.solve(R, Q.T @ y)}).items():
        measure.answer(**{solver: round(-np.log10(max(np.abs(estimates / certified - 1).max(), 1e-15)), 1)})
    assert measure.result["answer"]["LinearRegression"] >= measure.result["answer"]["NumPy_QR"] - 1
