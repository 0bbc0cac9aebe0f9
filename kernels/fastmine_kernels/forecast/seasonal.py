"""Smoothing with a damped trend and a season, in the form of Hyndman, Koehler, Ord and Snyder (2008).

A series has a row of each of these: its `model`, its `gains`, its `state`, and a term for each step of its season. The
state is that after its last known value, and the first term belongs to the step that follows that value. A model
without a season has one term, of 0.
"""

import numpy as np

from fastmine_kernels.forecast.state import ERRORS, GAP, KNOWN, LEVEL, SQUARES, TREND, UNIT, add_error, is_infinite
from fastmine_kernels.runtime.jit import inline, kernel, reads, writes

# A model is four integers. If RELATIVE is set, the errors are taken to be in proportion to the forecasts.
TREND_KIND, SEASON_LENGTH, MULTIPLIES, RELATIVE = range(4)
NO_TREND, BROWN, LINEAR, DAMPED = range(4)
# Gains are the shares of an error that go to the level, the trend and the season, and then the damping factor.

_TABLE, _MODELS = reads(np.float64, 2), reads(np.int64, 2)
_STATES = writes(np.float64, 2)


@inline
def combine(base: float, term: float, multiplies: bool) -> float:
    return base * term if multiplies else base + term


@inline
def corrections(value: float, base: float, term: float, multiplies: bool) -> tuple[float, float]:
    """What the level, or else the seasonal term, would have to gain for the forecast to have been right."""
    if not multiplies:
        return value - (base + term), value - (base + term)
    # A value of 0 or less, which only `update` can bring, says nothing about a factor.
    return value / term - base, value / base - term if base > 0 and value > 0 else 0.0


@inline
def next_place(place: int, length: int) -> int:
    return place + 1 if place + 1 < length else 0


@inline
def _damped_sum(phi: float, steps: float) -> float:
    """phi + phi^2 + ... + phi^steps."""
    return steps if phi == 1 else phi * (1 - phi**steps) / (1 - phi)


@inline
def _rotate(terms: np.ndarray, first: int, out: np.ndarray) -> None:
    for place in range(len(terms)):
        out[place] = terms[(first + place) % len(terms)]


@kernel(_TABLE, _MODELS, _TABLE, _STATES, _STATES, writes(np.float64), _STATES, allocates=True, unrolls=False)
def follow_seasons(
    series: np.ndarray,
    models: np.ndarray,
    gains: np.ndarray,
    states: np.ndarray,
    seasons: np.ndarray,
    relative_squares: np.ndarray,
    out: np.ndarray,
) -> bool:
    """Writes the one-step forecasts and advances the states. Returns False at an infinity."""
    workspace = np.empty(seasons.shape[1])
    for index in range(len(series)):
        state, length, multiplies = states[index], models[index, SEASON_LENGTH], models[index, MULTIPLIES] != 0
        level_gain, trend_gain, season_gain, phi = gains[index, 0], gains[index, 1], gains[index, 2], gains[index, 3]
        level = state[LEVEL] + _damped_sum(phi, state[GAP]) * state[TREND]
        trend, place = phi ** state[GAP] * state[TREND], int(state[GAP]) % length
        unit, inverse, squares = state[UNIT], 1 / state[UNIT], state[SQUARES]
        terms, first = workspace[:length], 0
        _rotate(seasons[index, :length], 0, terms)
        for at in range(series.shape[1]):
            value = series[index, at]
            if is_infinite(value):
                return False
            if state[KNOWN] == 0 and np.isnan(value):  # the series has not begun
                out[index, at] = np.nan
                continue
            trend *= phi
            level += trend
            out[index, at] = forecast = combine(level, terms[place], multiplies)
            state[GAP] += 1
            if not np.isnan(value):
                unit, inverse, squares = add_error(value - forecast, unit, inverse, squares)
                if models[index, RELATIVE] and forecast > 0:
                    relative_squares[index] += (value / forecast - 1) ** 2
                for_level, for_term = corrections(value, level, terms[place], multiplies)
                level, trend = level + level_gain * for_level, trend + trend_gain * for_level
                terms[place] += season_gain * for_term
                state[LEVEL], state[TREND], state[GAP], first = level, trend, 0, place + 1
                state[KNOWN] += 1
            place = next_place(place, length)
        state[UNIT], state[SQUARES], state[ERRORS] = unit, squares, state[KNOWN]
        _rotate(terms, first, seasons[index])
    return True


@kernel(_MODELS, _TABLE, _TABLE, _TABLE, reads(np.int64), _STATES, _STATES, allocates=True, unrolls=False)
def project(
    models: np.ndarray,
    gains: np.ndarray,
    states: np.ndarray,
    seasons: np.ndarray,
    skipped: np.ndarray,
    forecasts: np.ndarray,
    variances: np.ndarray,
) -> None:
    """The forecasts after the first `skipped` of each series, and their variances, to first order in the errors.

    The variances are multiples of that of one step, which for relative errors is taken at a forecast of UNIT.
    """
    # For each place in the season: its term's variance, and covariances with the level and trend when it last changed.
    moments = np.empty((seasons.shape[1], 3))
    for index in range(len(models)):
        state, length, multiplies = states[index], models[index, SEASON_LENGTH], models[index, MULTIPLIES] != 0
        level_gain, trend_gain, season_gain, phi = gains[index, 0], gains[index, 1], gains[index, 2], gains[index, 3]
        level, trend = state[LEVEL], state[TREND]
        carried, decay = _damped_sum(phi, float(length)), phi ** float(length)
        level_variance = covariance = trend_variance = 0.0
        moments[:] = 0.0
        # Whatever trend was fitted, so many values fix a slope only this well: of a random walk, and of a noisy line.
        slope_variance = level_gain**2 / state[KNOWN] + 12 / state[KNOWN] ** 3
        trend_gain = max(trend_gain, 2 * level_gain / state[KNOWN])  # nor can they tell a smaller gain from none
        for step in range(skipped[index] + forecasts.shape[1]):
            trend *= phi
            level += trend
            term, own = seasons[index, step % length], moments[step % length]
            forecast = combine(level, term, multiplies)
            noise = (forecast / state[UNIT]) ** 2 if models[index, RELATIVE] else 1.0

            covariance, trend_variance = phi * covariance, phi * phi * trend_variance
            level_variance += 2 * covariance + trend_variance
            covariance += trend_variance
            own[1], own[2] = own[1] + carried * own[2], decay * own[2]

            # How far the forecast moves with the level, and with the term.
            by_level, by_term = (term, level / state[UNIT]) if multiplies else (1.0, 1.0)
            if step >= skipped[index]:
                inherited = by_level**2 * level_variance + 2 * by_level * by_term * own[1] + by_term**2 * own[0]
                forecasts[index, step - skipped[index]] = forecast
                variances[index, step - skipped[index]] = noise * (1 + slope_variance * (step + 1) ** 2) + inherited

            to_level, to_trend = level_gain / by_level, trend_gain / by_level
            to_term = season_gain / by_term if by_term > 0 else 0.0
            level_variance += noise * to_level * to_level
            covariance += noise * to_level * to_trend
            trend_variance += noise * to_trend * to_trend
            own[0] += noise * to_term * to_term
            own[1] += noise * to_term * to_level
            own[2] += noise * to_term * to_trend


@kernel(_TABLE, _STATES, _STATES, _STATES, _STATES, allocates=True, unrolls=False)
def repeat_seasons(
    series: np.ndarray, states: np.ndarray, seasons: np.ndarray, ages: np.ndarray, out: np.ndarray
) -> bool:
    """The same as `follow_seasons`, where the terms are the last known values, which are `ages` seasons old.

    LEVEL is the last known value of all, which stands in for a term that is still NaN.
    """
    length = seasons.shape[1]
    terms, own_ages = np.empty(length), np.empty(length)
    for index in range(len(series)):
        state, first = states[index], 0
        unit, inverse, squares, place = state[UNIT], 1 / state[UNIT], state[SQUARES], int(state[GAP]) % length
        _rotate(seasons[index], 0, terms)
        _rotate(ages[index], 0, own_ages)
        for at in range(series.shape[1]):
            value = series[index, at]
            if is_infinite(value):
                return False
            out[index, at] = state[LEVEL] if np.isnan(terms[place]) else terms[place]
            if np.isnan(value):
                state[GAP] += 1
            else:
                for back in range(1, int(state[GAP]) + 1):
                    own_ages[(place - back) % length] += 1
                if not np.isnan(terms[place]):
                    unit, inverse, squares = add_error(value - terms[place], unit, inverse, squares)
                    state[ERRORS] += 1
                terms[place], own_ages[place], first = value, 0, place + 1
                state[LEVEL], state[KNOWN], state[GAP] = value, state[KNOWN] + 1, 0
            place = next_place(place, length)
        state[UNIT], state[SQUARES] = unit, squares
        _rotate(terms, first, seasons[index])
        _rotate(own_ages, first, ages[index])
    return True
