import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fastmine import CurveRegression, LinearRegression

pytestmark = [pytest.mark.kernels, pytest.mark.filterwarnings("error")]
X = pd.DataFrame({"x": [0.5, 1, 2, 3, 5, 8]})
DEGREES = {"Norris": 1, "Pontius": 2, "Longley": 1, "Filip": 10, "Wampler1": 5, "Wampler4": 5}


def digits(found, certified):
    return -np.log10(max(np.abs(found / certified - 1).max(), 1e-15))


@pytest.mark.parametrize("name", DEGREES)
def test_nist_certified_values(reference_data, name):
    lines = (reference_data / f"nist/{name}.dat").read_text().splitlines()
    certified, errors = np.array(re.findall(r"B\d+ +(\S+) +(\S+)", "\n".join(lines[30:55])), float).T
    y, *columns = np.loadtxt(lines[60:]).T
    powers = np.column_stack([x**power for x in columns for power in range(1, DEGREES[name] + 1)])
    Q, R = np.linalg.qr(np.column_stack([np.ones(len(y)), powers]))
    line, curve = LinearRegression().fit(powers, y), CurveRegression(degree=DEGREES[name]).fit(np.transpose(columns), y)
    assert digits(np.r_[line.intercept_, line.coef_], certified) >= digits(np.linalg.solve(R, Q.T @ y), certified) - 1
    assert digits(np.r_[curve.intercept_, curve.coef_], certified) >= 12
    assert_allclose(curve.summary().coefficients["std_error"], errors, rtol=1e-11, atol=1e-20)


@pytest.mark.parametrize(
    ("form", "y", "coefficients", "text"),
    [
        ("polynomial", 3 - 2 * X.x + X.x**2 / 2, [-2, 0.5], "y = 3 - 2 * x + 0.5 * x^2"),
        ("power", 3 * X.x**1.5, [1.5], "ln(y) = 1.09861 + 1.5 * ln(x)"),
        ("exponential", 3 * np.exp(-0.25 * X.x), [-0.25], "ln(y) = 1.09861 - 0.25 * x"),
        ("logarithmic", 3 + 2 * np.log10(X.x), [2], "y = 3 + 2 * log10(x)"),
    ],
)
def test_each_form_recovers_its_curve(form, y, coefficients, text):
    model = CurveRegression(form).fit(X, y.to_numpy())
    assert_allclose([model.intercept_, *model.coef_], [3, *coefficients])
    assert_allclose(model.predict(X), y)
    assert model.to_text() == text


def test_tests_and_intervals_are_those_of_the_linear_form():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"a": random.uniform(1, 9, 80), "kind": random.choice(list("pqr"), 80), "b": random.random(80)}
    )
    frame.loc[::9, "kind"] = None
    y, weights = random.uniform(1, 2, 80), random.random(80)
    powers = pd.concat(
        [frame.a, frame.a**2, frame.kind, frame.b, frame.b**2], axis=1, keys=["a", "a^2", "kind", "b", "b^2"]
    )
    curve, line = CurveRegression().fit(frame, y, weights), LinearRegression().fit(powers, y, weights)
    pd.testing.assert_frame_equal(curve.summary().coefficients, line.summary().coefficients, rtol=1e-9)
    frame.loc[::7, "a"] = np.nan
    logs = frame.assign(a=np.log(frame.a), b=np.log(frame.b))
    expected = np.exp(LinearRegression().fit(logs, np.log(y)).predict_interval(logs))
    assert_allclose(CurveRegression("power").fit(frame, y).predict_interval(frame), expected)


def test_a_polynomial_far_from_zero_stays_exact_and_readable():
    steps = np.arange(-10.0, 11)
    y = 5 + steps - steps**2 + 2 * steps**3
    years = CurveRegression(degree=3).fit(pd.DataFrame({"t": 2000 + steps}), y)
    assert years.to_text() == "y = 5 + 1 * (t - 2000) - 1 * (t - 2000)^2 + 2 * (t - 2000)^3"
    dates = pd.DataFrame({"t": pd.date_range("2024-01-01", periods=21)})
    model = CurveRegression(degree=3).fit(dates, y)
    assert_allclose(model.predict(dates), y, atol=1e-9)
    assert re.search(r"\+ 2 \* days\(t - 2024-01-\d\d\)\^3$", model.to_text())


def test_values_without_a_logarithm_are_named():
    with pytest.raises(ValueError, match="logarithm of y, which is 0 in row 0"):
        CurveRegression("exponential").fit(X, range(6))
    with pytest.raises(ValueError, match="logarithm of 'x', which is -1 in row 0"):
        CurveRegression("power").fit(X, range(1, 7)).predict([[-1]])
    with pytest.raises(ValueError, match="form must be"):
        CurveRegression("cubic").fit(X, range(6))


def test_a_loaded_logarithm_has_no_powers():
    model = CurveRegression("power").fit([[1], [2], [3]], [1, 4, 8])
    model.degree_ = 3
    with pytest.raises(ValueError, match="do not match"):
        model.check_state()
