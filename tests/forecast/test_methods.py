import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastmine
from fastmine.forecast import Brown, ExponentialSmoothing, Holt, MovingAverage, exponential_average, moving_average
from fastmine.reference import forecast as reference

pytestmark = [pytest.mark.kernels, pytest.mark.filterwarnings("error")]
Y = [10, 12, 13, 16, 19]
MODELS = [MovingAverage(4), MovingAverage(weights=[3, 0, 1]), ExponentialSmoothing(0.3), Brown(0.2), Holt(0.5, 0.1)]


def walk(seed, n=60, gaps=0.15):
    random = np.random.default_rng(seed)
    level, trend = 10 ** random.uniform(-2, 0.3, 2)
    y = np.cumsum(level * random.normal(size=n) + np.cumsum(trend / 9 * random.normal(size=n))) + random.normal(size=n)
    y[1:][random.random(n - 1) < gaps] = np.nan
    return y


def test_the_worked_example():
    assert MovingAverage(3).fit(Y).forecast().tolist() == [16]
    assert MovingAverage(weights=[3, 2, 1]).fit(Y).forecast().tolist() == [17]
    assert ExponentialSmoothing(0.5).fit(Y).forecast(2).tolist() == [16.5, 16.5]
    brown = Brown(0.5).fit(Y)
    assert (brown.level_, brown.trend_, brown.forecast()[0]) == (18.4375, 1.9375, 20.375)


@pytest.mark.parametrize("window", [1, 2, 3, 7, 59, 60, 61, 600])
def test_moving_averages_match_the_reference(window):
    y, weights = walk(window, 60 if window < 99 else 1500, gaps=0.4), np.arange(window, 0.0, -1)
    assert_allclose(moving_average(y, window), reference.moving_average(y, np.ones(window)), atol=1e-11)
    assert_allclose(moving_average(y, weights=weights), reference.moving_average(y, weights), atol=1e-11)


def test_long_series_match_pandas_at_any_thread_count():
    y = pd.Series(np.random.default_rng(0).random(1_100_000)).mask(lambda y: y > 0.9)
    means = moving_average(y, 50, n_jobs=1)
    assert_allclose(means[49:], y.rolling(50, min_periods=1).mean()[49:], rtol=1e-12)
    assert_array_equal(means, moving_average(y, 50, n_jobs=3))
    assert_allclose(exponential_average(y, 0.2), y.ewm(alpha=0.2, adjust=False, ignore_na=True).mean(), rtol=1e-12)
    assert MovingAverage(50).fit(y).level_ == pytest.approx(y.dropna()[-50:].mean())


def test_a_huge_value_leaves_no_trace():
    assert moving_average([1, 1e308, 1.7e308, 1, 2, 3, 4], 3)[-2:].tolist() == [2, 3]
    assert moving_average([1.7e308] * 3, 2)[-1] == 1.7e308
    assert exponential_average([1, 1e300, 2], 1).tolist() == [1, 1e300, 2]


@pytest.mark.parametrize("seed", range(5))
def test_given_constants_match_the_reference(seed):
    y = walk(seed)
    for model, expected in [
        (Holt(0.4, 0.3), np.r_[np.nan, reference.holt(y[1:], 0.4, 0.3, y[0], 0)]),
        (ExponentialSmoothing(0.4), np.r_[np.nan, reference.holt(y[1:], 0.4, 0, y[0], 0)]),
        (MovingAverage(5), reference.average_forecasts(y, np.ones(5))),
        (MovingAverage(weights=[3, 1]), reference.average_forecasts(y, np.array([3, 1]))),
    ]:
        assert_allclose(np.r_[model.fit_predict(y), model.forecast()], expected, atol=1e-12)
        assert model.rmse_ == pytest.approx(np.nanmean((y - expected[:-1]) ** 2) ** 0.5)
    brown = Brown(0.3).fit(whole := walk(seed, gaps=0))
    assert_allclose([brown.level_, brown.trend_], reference.brown(whole, 0.3))


@pytest.mark.parametrize("seed", range(8))
def test_fitted_constants_beat_a_grid_and_their_neighbours(seed):
    y, grid = walk(seed), np.linspace(0, 1, 11)
    for model, constants in [
        (Holt(), lambda alpha, beta: (alpha, beta, True)),
        (Holt(beta=0.2), lambda alpha, _: (alpha, 0.2, True)),
        (Brown(), lambda alpha, _: (alpha * (2 - alpha), alpha / (2 - alpha), True)),
        (ExponentialSmoothing(), lambda alpha, _: (alpha, 0, False)),
    ]:
        sse = np.nansum((y - model.fit_predict(y)) ** 2)
        found = np.array([model.alpha_, getattr(model, "beta_", 0)])
        assert sse == pytest.approx(reference.least_squared_error(y, *constants(*found)))
        near = [np.clip(found + step, 0, 1) for step in itertools.product([-1e-3, 0, 1e-3], repeat=2)]
        trials = {constants(*trial) for trial in [*near, *itertools.product(grid, grid)]}
        assert sse <= min(reference.least_squared_error(y, *trial) for trial in trials) * (1 + 1e-9)


def test_the_fitted_window_has_the_least_error():
    y = walk(3, 40, gaps=0)
    errors = [np.sum((y - reference.average_forecasts(y, np.ones(w))[:-1])[20:] ** 2) for w in range(1, 21)]
    assert MovingAverage().fit(y).window_ == 1 + np.argmin(errors) > 1


@pytest.mark.parametrize(("scale", "offset"), [(1e-200, 0), (1e200, 0), (1, 1e9)])
def test_scale_and_offset_change_no_constant(scale, offset):
    y = walk(1)
    plain, moved = Holt().fit(y), Holt().fit(y * scale + offset)
    assert_allclose([moved.alpha_, moved.beta_], [plain.alpha_, plain.beta_], atol=1e-4)
    assert_allclose((moved.forecast_interval(3) - offset) / scale, plain.forecast_interval(3), atol=1e-3)


@pytest.mark.parametrize("model", [*MODELS, Holt(), MovingAverage()], ids=repr)
def test_a_batch_is_its_series_one_by_one(model):
    table = np.column_stack([walk(seed) for seed in range(5)])
    table[:20, 1] = table[-7:, 2] = np.nan
    together = model.fit(table).forecast_interval(3)
    for index, y in enumerate(table.T):
        assert_array_equal(together.loc[index], model.fit(y[np.isfinite(y).argmax() :]).forecast_interval(3))
        known = np.flatnonzero(np.isfinite(y))
        assert_allclose(together.loc[index], model.fit(y[known[0] : known[-1] + 1]).forecast_interval(3))


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_update_goes_on_as_fit_would_even_after_saving(model, tmp_path):
    y = pd.Series(walk(0), pd.date_range("2024-03-01", periods=60, tz="Europe/Paris"), name="sales")
    forecasts, expected = model.fit_predict(y), model.forecast_interval(2)
    fastmine.save(model.fit(y[:30]), tmp_path / "model.fm")
    loaded = fastmine.load(tmp_path / "model.fm").update(y.iloc[30]).update(y[31:40].to_numpy())
    with pytest.raises(ValueError, match="infinity"):
        loaded.update([1, np.inf])
    pd.testing.assert_series_equal(loaded.update_predict(y[40:]), forecasts[40:], check_freq=False)
    pd.testing.assert_frame_equal(loaded.forecast_interval(2), expected, check_freq=False)


@pytest.mark.parametrize(("n", "cycle", "n_known"), [(400, 7, 2), (2000, 12, 3)])
def test_regular_gaps_that_make_large_constants_unstable_do_not_mislead_the_search(n, cycle, n_known):
    random = np.random.default_rng(1)
    y = 100 + 0.3 * np.cumsum(random.normal(size=n)) + random.normal(size=n)
    y[np.arange(n) % cycle >= n_known] = np.nan
    for model in Holt(), Brown():
        assert model.fit(y).rmse_ < 1.5
        assert 4 < np.ptp(model.forecast_interval().to_numpy()) < 7


def test_intervals_cover_their_level():
    errors = np.random.default_rng(0).normal(size=(210, 2000))
    y = errors + np.cumsum(0.5 * errors + np.cumsum(0.05 * errors, axis=0), axis=0) - 0.5 * errors
    y[197:200] = np.nan
    bounds = Holt(origin="table").fit(y[:200]).forecast_interval(10, 0.8)
    truth = y[200:].T.ravel()
    assert 0.74 < np.mean((bounds["lower"] < truth) & (truth < bounds["upper"])) < 0.83


@pytest.mark.parametrize(
    ("model", "level_gain", "trend_gain"),
    [
        (Holt(), 0.5, 0.05),
        (Holt(), 0.2, 0.02),
        (Holt(), 0.8, 0.4),
        (Holt(0, 0, start="fitted"), 0, 0),
        (Brown(), 0.51, 0.09),
        (ExponentialSmoothing(), 0.3, 0),
    ],
)
def test_intervals_of_short_series_allow_for_what_was_fitted(model, level_gain, trend_gain):
    errors = np.random.default_rng(0).normal(size=(40, 3000))
    y = errors.copy()
    y[1:] += np.cumsum(level_gain * errors + np.cumsum(trend_gain * errors, axis=0), axis=0)[:-1]
    bounds, truth = model.fit(y[:30]).forecast_interval(10), y[30:].T.ravel()
    covered = ((bounds["lower"] < truth) & (truth < bounds["upper"])).to_numpy().reshape(-1, 10).mean(axis=0)
    assert 0.91 < covered.min() <= covered.max() < 0.99


def test_without_smoothing_the_intervals_are_those_of_a_fitted_line():
    y, times = walk(3), np.arange(63.0)[:, None]
    line = fastmine.LinearRegression().fit(times[:60][np.isfinite(y)], y[np.isfinite(y)])
    assert_allclose(Holt(0, 0, start="fitted").fit(y).forecast_interval(3), line.predict_interval(times[60:]))


def test_degenerate_series():
    assert Holt().fit([7]).forecast(2).tolist() == [7, 7]
    assert Holt().fit([0.1] * 9).forecast_interval().to_numpy().tolist() == [[0.1] * 3]
    assert Holt().fit([1, 3, 5]).forecast(2).tolist() == [7, 9]
    assert np.isnan(Holt().fit([1, 3, 4]).forecast_interval()["lower"]).all()


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (Holt(), [], "no values"),
        (Holt(), ["a"], "must hold numbers"),
        (Holt(), [1, np.inf, 2], "infinity at 1"),
        (Holt(), pd.DataFrame({"a": [1, 2], "b": np.nan}), "'b' has no known value"),
        (Holt(1.5), Y, "alpha must be"),
        (MovingAverage(6), Y, "longer than the series"),
        (MovingAverage(3), [1, None, 2], "2 known value"),
        (MovingAverage(weights=[1, -1]), Y, "weights must be"),
    ],
)
def test_bad_input_is_named_and_fits_nothing(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(y)
    with pytest.raises(ValueError, match="not fitted"):
        model.forecast()


@pytest.mark.parametrize("average", ["1", "2", "7", "600", "9000", "weighted", "exponential"])
def test_the_layout_of_a_table_changes_no_bit_of_its_averages(average):
    random = np.random.default_rng(0)
    table = random.normal(size=(9001, 35))
    table[:4000][random.random((4000, 35)) < 0.3] = np.nan
    run = {
        "weighted": lambda y: moving_average(y, weights=[3, 2, 1]),
        "exponential": lambda y: exponential_average(y, 0.3),
    }.get(average, lambda y: moving_average(y, int(average)))
    np.testing.assert_array_equal(run(table), run(np.asfortranarray(table)))
    table[8999, 33] = np.inf
    for layout in (table, np.asfortranarray(table)):
        with pytest.raises(ValueError, match="Column 33 of y holds infinity at 8999"):
            run(layout)
