"""Moving averages, smoothing, and fitting Holt's method to many series."""

import os
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pytest

from fastmine import forecast

SMOOTHERS = {
    "mean of 3": (lambda y: y.rolling(3).mean(), lambda y: forecast.moving_average(y, 3)),
    "mean of 1000": (lambda y: y.rolling(1000).mean(), lambda y: forecast.moving_average(y, 1000)),
    "exponential": (lambda y: y.ewm(alpha=0.2, adjust=False).mean(), lambda y: forecast.exponential_average(y, 0.2)),
}
SAMPLE, STEPS = 100, 10
PEERS = {
    "statsmodels": """
from statsmodels.tsa.holtwinters import Holt
def run(y):
    model = Holt(y, initialization_method="estimated").fit()
    return np.append(model.fittedvalues, model.forecast(STEPS))
""",
    "statsforecast": """
from statsforecast.models import AutoETS
def run(y):
    result = AutoETS(model="AAN", damped=False).forecast(y, STEPS, fitted=True)
    return np.append(result["fitted"], result["mean"])
""",
}
TIMER = """
series = np.load("series.npy").T.copy()
run(series[0])
start = time.perf_counter()
forecasts = [run(y) for y in series]
print(time.perf_counter() - start)
np.save("forecasts.npy", np.transpose(forecasts))
"""


@pytest.mark.table("forecast-smooth", packages=("pandas",))
@pytest.mark.parametrize("contestant", ["pandas", "fastmine"])
@pytest.mark.parametrize("method", SMOOTHERS)
def test_smooth(measure, shrink, method, contestant):
    y = pd.Series(np.random.default_rng(0).random(10**7 // shrink))
    theirs, ours = SMOOTHERS[method]
    result = measure(lambda: (ours if contestant == "fastmine" else theirs)(y))
    assert np.allclose(result[-1000:], theirs(y[-5000:])[-1000:], rtol=1e-9)


def walks(n_series, length):
    random = np.random.default_rng(1)
    level_steps = random.normal(size=(length, n_series)) * 10 ** random.uniform(-2, 0.5, n_series)
    trend_steps = random.normal(size=(length, n_series)) * 10 ** random.uniform(-3, -0.5, n_series)
    return (
        100 + np.cumsum(level_steps + np.cumsum(trend_steps, axis=0), axis=0) + random.normal(size=(length, n_series))
    )


def run_peer(contestant, y, folder):
    """The seconds that one core takes, and the fitted values followed by the forecasts."""
    python = os.environ.get("STATSFORECAST_PYTHON") if contestant == "statsforecast" else sys.executable
    if python is None:
        pytest.skip("STATSFORECAST_PYTHON is not set")
    np.save(folder / "series.npy", y)
    code = f"import time, numpy as np\nSTEPS = {STEPS}{PEERS[contestant]}{TIMER}"
    one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    seconds = subprocess.check_output([python, "-W", "ignore", "-c", code], cwd=folder, env=one_thread)
    return float(seconds), np.load(folder / "forecasts.npy")


@pytest.mark.table("forecast-holt", packages=("statsmodels",), against={name: [name] for name in PEERS})
@pytest.mark.parametrize("contestant", [*PEERS, "fastmine"])
@pytest.mark.parametrize("length", ["50 values", "500 values"])
def test_holt(measure, shrink, length, contestant, tmp_path):
    y = walks(max(SAMPLE, 10_000 // shrink), int(length.split()[0]) + STEPS)
    past = y[:-STEPS]
    if contestant == "fastmine":
        model = forecast.Holt()
        forecasts = np.vstack(measure(lambda: (model.fit_predict(past), model.forecast(STEPS))))[:, :SAMPLE]
    else:
        seconds, forecasts = run_peer(contestant, past[:, :SAMPLE], tmp_path)
        measure.took(seconds * y.shape[1] / SAMPLE / joblib.cpu_count())
    squares = (forecasts - y[:, :SAMPLE]) ** 2
    measure.answer(fitted_RMSE=squares[:-STEPS].mean() ** 0.5, forecast_RMSE=squares[-STEPS:].mean() ** 0.5)
    for peer in filter(None, map(measure.of, PEERS if contestant == "fastmine" else ())):
        assert measure.result["answer"]["fitted_RMSE"] <= peer["fitted_RMSE"]
