"""Logistic regression with its tests."""

import functools

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import fastmine

SOLVERS = {f"scikit-learn {solver}": solver for solver in ("lbfgs", "newton-cg", "newton-cholesky")}
FITTERS = [*SOLVERS, "oneDAL", "glum"]
CORRELATIONS = {"1M x 30": 0.0, "1M x 30, correlated": 0.9}  # of neighbouring columns


@functools.lru_cache(1)
def table(workload, shrink):
    """The inputs, the classes, and the coefficients at which the gradient vanishes."""
    random, distances = np.random.default_rng(0), abs(np.subtract.outer(range(30), range(30)))
    X = random.normal(size=(10**6 // shrink, 30)) @ np.linalg.cholesky(CORRELATIONS[workload] ** distances).T
    y = (X @ random.normal(size=30) / 3 - 1 > random.logistic(size=len(X))).astype(int)
    exact = fastmine.LogisticRegression(C=np.inf, tol=1e-9).fit(X, y)
    assert abs((exact.predict_proba(X)[:, 1] - y) @ X).max() < 1e-10 * len(y)
    return X, y, exact.coef_[0]


def fit(contestant, X, y):
    """The coefficients, after the tests if the contestant has any."""
    if contestant == "statsmodels":
        api = pytest.importorskip("statsmodels.api")
        fitted = api.Logit(y, api.add_constant(X), check_rank=False).fit(disp=False)
        _ = fitted.conf_int(), fitted.pvalues, fitted.llf
        return fitted.params[1:]
    if contestant == "glum":
        return pytest.importorskip("glum").GeneralizedLinearRegressor(family="binomial", alpha=0).fit(X, y).coef_
    if contestant == "fastmine":
        return fastmine.LogisticRegression(C=np.inf).fit(X, y).summary().coefficients["coefficient"].to_numpy()[1:]
    if contestant == "oneDAL":  # with an infinite C it would hand the work to scikit-learn
        return pytest.importorskip("sklearnex.linear_model").LogisticRegression(C=1e9).fit(X, y).coef_[0]
    return LogisticRegression(C=np.inf, solver=SOLVERS[contestant]).fit(X, y).coef_[0]


@pytest.mark.table(
    "logistic-fit",
    packages=("statsmodels", "scikit-learn", "scikit-learn-intelex", "glum"),
    against={"statsmodels": ["statsmodels"], "the fastest other peer": FITTERS},
)
@pytest.mark.parametrize("contestant", ["statsmodels", *FITTERS, "fastmine"])
@pytest.mark.parametrize("workload", CORRELATIONS)
def test_fit(measure, shrink, workload, contestant):
    X, y, exact = table(workload, shrink)
    fit(contestant, X[:2000], y[:2000])  # imports are not timed
    error = abs(measure(lambda: fit(contestant, X, y)) - exact).max()
    measure.answer(error=f"{error:.0e}")
    assert error < (1e-5 if contestant == "fastmine" else 0.05)
