"""Holt's recursion (1957), of which single and Brown's smoothing are special cases.

A one-step error moves the level by its first gain and the trend by its second. A gap moves neither.
"""

import numpy as np
from numba import float64, int64

from fastmine_kernels.forecast.state import ERRORS, GAP, KNOWN, LEVEL, SQUARES, TREND, UNIT, add_error, is_infinite
from fastmine_kernels.runtime.intrinsics import fma
from fastmine_kernels.runtime.jit import inline, kernel, reads, writes


@inline
def _follow(values: np.ndarray, gains: np.ndarray, trended: bool, state: np.ndarray, forecasts: np.ndarray) -> bool:
    level, trend = state[LEVEL], state[TREND]
    unit, inverse, squares = state[UNIT], 1 / state[UNIT], state[SQUARES]
    decay, trend_gain = 1 - gains[0], gains[1]
    n_known, last_known = 0, -1 - int(state[GAP])
    for at in range(len(values)):
        value = values[at]
        if trended:
            level += trend
        forecasts[at] = level
        if abs(value) < np.inf:
            unit, inverse, squares = add_error(value - level, unit, inverse, squares)
            if trended:
                trend = fma(trend_gain, value - level, trend)
            level = fma(decay, level, fma(-decay, value, value))  # exact for gains of 0 and 1, and for a constant
            n_known, last_known = n_known + 1, at
        elif is_infinite(value):
            return False
    state[LEVEL], state[TREND], state[UNIT], state[SQUARES] = level, trend, unit, squares
    state[KNOWN] += n_known
    state[ERRORS] += n_known
    state[GAP] = len(values) - 1 - last_known
    return True


@inline
def _blend(level: float, value: float, decay: float) -> float:
    """The next exponential average, which starts at the first known value."""
    blended = fma(decay, level, fma(-decay, value, value))
    return blended if blended == blended else value if value == value else level


@kernel(reads(np.float64, 2), float64, writes(np.float64), writes(np.float64, 2))
def average_along(series: np.ndarray, decay: float, levels: np.ndarray, out: np.ndarray) -> bool:
    """Exponential averages of (series, times), from `levels`, which advance. Returns False at an infinity."""
    for index in range(len(series)):
        values, averages, level, start = series[index], out[index], levels[index], 0
        while level != level and start < len(values):
            averages[start] = level = values[start]
            start += 1
        values, averages = values[start:], averages[start:]
        for at in range(len(values)):
            is_known = values[at] == values[at]  # tested apart from the level, which keeps it off the critical path
            level = fma(decay if is_known else 1.0, level, fma(-decay, values[at], values[at]) if is_known else 0.0)
            averages[at] = level
        if not abs(level) < np.inf:  # the level stays infinite or NaN after an infinity
            for value in series[index]:
                if is_infinite(value):
                    return False
        levels[index] = level
    return True


@kernel(reads(np.float64, 2), float64, int64, writes(np.float64), writes(np.float64, 2))
def average_across(rows: np.ndarray, decay: float, first: int, levels: np.ndarray, out: np.ndarray) -> bool:
    """The same for (times, series), side by side, in as many columns from `first` on as there are `levels`."""
    n_infinite = 0
    for time in range(len(rows)):
        values, averages = rows[time, first:], out[time, first:]
        for at in range(len(levels)):
            value = values[at]
            averages[at] = levels[at] = _blend(levels[at], value, decay)
            n_infinite += is_infinite(value)
    return n_infinite == 0


@kernel(reads(np.float64, 2), reads(np.float64, 2), writes(np.float64, 2), writes(np.float64, 2, "A"))
def smooth(series: np.ndarray, gains: np.ndarray, states: np.ndarray, out: np.ndarray) -> bool:
    """Writes the one-step forecasts and advances the states. Returns False at an infinity.

    A series starts at its first known value, which becomes the level if that is NaN.
    """
    for index in range(len(series)):
        values, state, forecasts, start = series[index], states[index], out[index], 0
        while state[KNOWN] == 0 and start < len(values):
            if is_infinite(values[start]):
                return False
            if values[start] == values[start]:
                if state[LEVEL] == state[LEVEL]:
                    break
                state[LEVEL], state[KNOWN] = values[start], 1
            forecasts[start] = np.nan
            start += 1
        if gains[index, 1] == 0 and state[TREND] == 0:  # the loop without a trend has half the latency
            finite = _follow(values[start:], gains[index], False, state, forecasts[start:])
        else:
            finite = _follow(values[start:], gains[index], True, state, forecasts[start:])
        if not finite:
            return False
    return True
