import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import fastmine
from fastmine.forecast import AutoSmoothing, Holt, HoltWinters, SeasonalNaive
from fastmine.forecast.candidates import Candidate, all_candidates, choose, none_given
from fastmine.forecast.series import read_series
from fastmine.reference import forecast as reference
from fastmine_kernels.forecast.seasonal import BROWN, DAMPED, LINEAR, NO_TREND

pytestmark = [pytest.mark.kernels, pytest.mark.filterwarnings("error::RuntimeWarning")]
CONSTANTS = {"alpha": 0.4, "beta": 0.2, "gamma": 0.3, "phi": 0.9}


def simulate(seed, n=48, length=4, multiplies=False, gaps=0.0, n_series=None):
    """From the model with CONSTANTS."""
    random, (alpha, beta, gamma, phi) = np.random.default_rng(seed), CONSTANTS.values()
    terms = list(np.sin(2 * np.pi * np.arange(length) / length + 1) * (0.3 if multiplies else 20) + multiplies)
    level, trend, values = 100.0, 1.0, []
    for _ in range(n):
        trend, term = phi * trend, terms.pop(0)
        base, error = level + trend, 2 * random.normal(size=n_series)
        error *= base / 100 if multiplies else 1
        values.append((base + error) * term if multiplies else base + term + error)
        level, trend = base + alpha * error, trend + alpha * beta * error
        terms.append(term + gamma * error * (term / base if multiplies else 1))
    y = np.array(values)
    y[1:-1][random.random(y[1:-1].shape) < gaps] = np.nan
    return y


def fitted_point(y, candidate, given=None):
    """The constants, with Brown's as Holt's, and the start."""
    choice = choose(read_series(y), [candidate], none_given() if given is None else np.array(given), 1)
    point = choice.points[0]
    if candidate.trend == BROWN:
        point[:2] = point[0] * (2 - point[0]), point[0] / (2 - point[0])
    return point[:4], point[4:], choice


@pytest.mark.parametrize("multiplies", [False, True])
@pytest.mark.parametrize("length", [2, 7, 12, 24, 30])
def test_forecasts_match_the_reference(length, multiplies):
    y = simulate(length, 4 * length + 9, length, multiplies, gaps=0.15)
    constants, start, choice = fitted_point(y, Candidate(DAMPED, length, multiplies, multiplies), [*CONSTANTS.values()])
    expected = reference.holt_winters(np.append(y, np.full(40, np.nan)), constants, start, multiplies)
    model = HoltWinters(**CONSTANTS, season_length=length, seasonal="multiplicative" if multiplies else "additive")
    assert_allclose(np.append(model.fit_predict(y), model.forecast(40)), expected, rtol=1e-10)
    assert model.aicc_ == pytest.approx(reference.aicc(y, expected[: len(y)], choice.n_parameters[0], multiplies))
    assert np.mean(start[2:]) == pytest.approx(float(multiplies))


@pytest.mark.parametrize(
    "candidate",
    [Candidate(LINEAR, 4), Candidate(DAMPED, 4, True, True), Candidate(NO_TREND, 4, False, True)],
    ids=Candidate.describe,
)
def test_a_general_optimiser_finds_no_better_fit(candidate):
    y = simulate(1, 40, multiplies=candidate.multiplies, gaps=0.1)
    constants, start, choice = fitted_point(y, candidate)

    def criterion(point):
        alpha, beta, share, phi = point[:4]
        forecasts = reference.holt_winters(y, [alpha, beta, share * (1 - alpha), phi], point[4:], candidate.multiplies)
        return reference.aicc(y, forecasts, choice.n_parameters[0], candidate.relative)

    point = np.array([*constants[:2], constants[2] / max(1 - constants[0], 1e-9), constants[3], *start])
    has_trend, free = candidate.trend != NO_TREND, (None, None)
    bounds = [(1e-4, 1), (0, has_trend), (0, 1), (0.8, 0.98) if candidate.trend == DAMPED else (1, 1)]
    bounds += [free, free if has_trend else (0, 0), *[(0.1, 2) if candidate.multiplies else free] * 4]
    assert criterion(point) == pytest.approx(choice.aicc[0])
    assert optimize.minimize(criterion, point, bounds=bounds, options={"maxiter": 25}).fun > choice.aicc[0] - 0.02


@pytest.mark.parametrize("seasonal", ["additive", "multiplicative"])
def test_one_step_forecasts_match_statsmodels(seasonal):
    smoothers, multiplies = pytest.importorskip("statsmodels.tsa.holtwinters"), seasonal == "multiplicative"
    y = simulate(2, multiplies=multiplies)
    _, start, _ = fitted_point(y, Candidate(DAMPED, 4, multiplies, multiplies), [*CONSTANTS.values()])
    known = {"initial_level": start[0], "initial_trend": start[1], "initial_seasonal": start[2:]}
    theirs = smoothers.ExponentialSmoothing(
        y, "add", True, seasonal, seasonal_periods=4, initialization_method="known", **known
    )
    expected = theirs.fit(
        smoothing_level=0.4, smoothing_trend=0.2, smoothing_seasonal=0.3, damping_trend=0.9, optimized=False
    ).fittedvalues
    assert_allclose(HoltWinters(**CONSTANTS, season_length=4, seasonal=seasonal).fit_predict(y), expected)


@pytest.mark.parametrize(("seed", "length"), [(0, 4), (1, 4), (2, 1), (3, 1)])
def test_the_choice_matches_the_reference(seed, length):
    y, candidates, fits = simulate(seed, 60, length, multiplies=seed % 2, gaps=0.1), all_candidates([4]), []
    for one in candidates:
        constants, start, choice = fitted_point(y, one)
        forecasts = reference.holt_winters(y, constants, start, one.multiplies)
        fits.append((forecasts, choice.n_parameters[0], one.relative, one.trend == DAMPED))
    best, model = reference.best_smoother(y, fits), AutoSmoothing(4)
    assert_allclose(model.fit_predict(y), fits[best][0])
    assert model.season_length_ == length
    assert model.model_ == candidates[best].describe()
    assert model.model_ in model.to_text()


def test_without_a_season_it_fits_as_well_as_holt():
    y = simulate(3, 80, 1, n_series=40)
    ratios = HoltWinters(season_length=1, seasonal="additive").fit(y).rmse_ / Holt().fit(y).rmse_
    assert np.median(ratios) == pytest.approx(1, abs=1e-4)
    assert ratios.mean() < 1.002


@pytest.mark.parametrize("length", [1, 5, 70])
def test_seasonal_naive_matches_the_reference(length):
    y = np.append(np.nan, simulate(length, 60, gaps=0.4))
    model = SeasonalNaive(length)
    assert_array_equal(np.append(model.fit_predict(y), model.forecast(80)), reference.seasonal_naive(y, length, 80))


def test_seasonal_naive_intervals_widen_with_the_age_of_the_value():
    bounds = SeasonalNaive(2).fit([1, 5, 2, 6, 3, np.nan, 4]).forecast_interval(4)
    variances = (bounds["upper"] - bounds["forecast"]).to_numpy() ** 2
    assert_allclose(variances / variances[1], [2, 1, 3, 2])


@pytest.mark.parametrize("multiplies", [False, True])
def test_intervals_cover_simulated_series(multiplies):
    y = simulate(4, 72, multiplies=multiplies, n_series=500)
    for model in (HoltWinters(season_length=4, damped=True), AutoSmoothing(4)):
        _, lower, upper = model.fit(y[:60]).forecast_interval(12).to_numpy().T.reshape(3, -1, 12)
        coverage = ((lower <= y[60:].T) & (upper >= y[60:].T)).mean(axis=0)
        assert 0.87 < coverage.min() <= coverage.max() < 0.985


@pytest.mark.parametrize("model", [HoltWinters(season_length=4), AutoSmoothing(4), SeasonalNaive(4)], ids=repr)
def test_updates_in_pieces_and_after_loading_agree(model, tmp_path):
    y = simulate(5, 60, multiplies=True, gaps=0.3, n_series=3)
    whole = model.fit(y[:30]).update_predict(y[30:]), model.forecast_interval(9)
    fastmine.save(model.fit(y[:30]), tmp_path / "model.fm")
    loaded = fastmine.load(tmp_path / "model.fm")
    assert_allclose(np.vstack([loaded.update_predict(row) for row in y[30:]]), whole[0])
    assert_allclose(loaded.forecast_interval(9), whole[1])


@pytest.mark.parametrize("kind", [HoltWinters, AutoSmoothing, SeasonalNaive])
def test_each_series_keeps_its_place_in_the_season(kind):
    y = simulate(6, n_series=2)
    y[:3, 1] = y[-5:, 1] = np.nan
    alone = kind(season_length=4).fit(y[3:-5, 1]).forecast_interval(9).to_numpy()
    assert_allclose(kind(season_length=4).fit(y).forecast_interval(9).loc[1], alone)
    assert_allclose(kind(season_length=4, origin="table").fit(y).forecast_interval(4).loc[1], alone[5:])


@pytest.mark.parametrize(
    ("step", "length"),
    {"MS": 12, "BME": 12, "QE": 4, "W": 52, "4W": 13, "D": 7, "B": 5, "h": 24, "bh": 8, "30min": 48}.items(),
)
def test_the_dates_tell_the_season(step, length):
    times = pd.date_range(end="2024-04-01 10:00", periods=20, freq=step, tz="Europe/Paris")
    assert SeasonalNaive().fit(pd.Series(1.0, times)).season_length_ == length


@pytest.mark.parametrize("kind", [HoltWinters, AutoSmoothing])
def test_hours_may_have_a_weekly_season(kind):
    hours = pd.date_range("2024-01-01", periods=6 * 168, freq="h")
    load = 50 + 30 * ((hours.hour > 8) & (hours.day_of_week < 5)) + np.random.default_rng(0).normal(size=len(hours))
    assert kind().fit(pd.Series(load, hours)).season_length_ == 168


def test_a_day_that_is_never_seen_does_no_harm():
    days = pd.date_range("2024-01-01", periods=77)
    sales = pd.Series(50.0 + 5 * days.day_of_week, days)[days.day_of_week < 6]
    forecasts = AutoSmoothing().fit(sales[:-6]).forecast(7)
    assert_allclose(forecasts[1:], sales[-6:], rtol=1e-5)
    assert 40 < forecasts.iloc[0] < 85


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_the_unit_changes_nothing(unit):
    y = simulate(7, multiplies=True)
    scaled, plain = (AutoSmoothing(4).fit(values).forecast_interval(9) for values in (y * unit, y))
    assert_allclose(scaled / unit, plain, rtol=1e-6)


@pytest.mark.parametrize(("y", "expected"), [([5], 5), ([0] * 20, 0), ([10, 20, 30, 40], 50), ([0, 0, 3, 1] * 4, 0)])
def test_short_and_exact_series(y, expected):
    assert AutoSmoothing(4).fit(y).forecast()[0] == pytest.approx(expected, abs=1e-9)


def test_a_zero_that_comes_later_leaves_the_factors_positive():
    model = HoltWinters(gamma=1, season_length=4, seasonal="multiplicative").fit(simulate(8, multiplies=True))
    assert np.isfinite(model.update([0] * 9).update(simulate(8, 8)).forecast_interval(4)).all(axis=None)


def test_spikes_are_not_taken_for_a_season():
    y = np.random.default_rng(0).lognormal(sigma=1.5, size=(60, 40))
    assert (AutoSmoothing(12).fit(y).season_length_ > 1).mean() < 0.1


def test_it_says_why_it_tried_no_season():
    y = simulate(9, 20)
    assert "no dates" in AutoSmoothing().fit(y).to_text()
    assert "needs 24 values" in AutoSmoothing(12).fit(y).to_text()


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (HoltWinters(), range(30), "no dates. Give season_length"),
        (SeasonalNaive(), pd.Series(1.0, pd.period_range("2000", periods=9, freq="Y")), "suggests none"),
        (HoltWinters(season_length=12), range(23), "less than two seasons"),
        (HoltWinters(season_length=500), range(23), "less than two seasons"),
        (HoltWinters(season_length=2, seasonal="multiplicative"), range(9), "holds 0, but"),
        (HoltWinters(season_length=2, trend=False, damped=True), range(9), "trend must be True"),
        (AutoSmoothing(2.5), range(9), "season_length must be"),
        (AutoSmoothing(), [np.nan] * 3, "no known value"),
        (AutoSmoothing(), [1, np.inf], "infinity at 1"),
    ],
)
def test_refusals(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(pd.Series(y))
