"""Moving averages. No value is ever subtracted from a sum, so a huge one leaves no trace once it has left."""

import numpy as np
from numba import int64

from fastmine_kernels.forecast.state import ERRORS, GAP, KNOWN, LEVEL, SQUARES, UNIT, add_error, is_infinite
from fastmine_kernels.jit import helper, inline, kernel, reads, writes

_TILE = 512


@inline
def _or_zero(value: float) -> float:
    return value if value == value else 0.0


@inline
def _plain_means(values: np.ndarray, window: int, out: np.ndarray) -> None:
    """Cut into blocks of a window's length, each window is the end of one block and the start of the next."""
    scale = 1.0  # keeps the sums from overflowing
    while scale * window > 1:
        scale /= 2
    n_known = 0
    for value in values[: window - 1]:
        n_known += value == value
    for start in range(0, len(out), window):
        block, means = values[start : start + window], out[start : start + window]
        total = 0.0
        for back in range(window):
            oldest = np.uint64(window - 1 - back)
            total += _or_zero(block[oldest]) * scale
            if oldest < np.uint64(len(means)):
                means[oldest] = total
        newest, total = values[start + window - 1 :], 0.0
        for at in range(len(means)):
            n_known += newest[at] == newest[at]
            total += _or_zero(newest[at]) * scale if at else 0.0
            means[at] = (means[at] + total) / (n_known * scale)
            n_known -= block[at] == block[at]


@inline
def _weighted_means(values: np.ndarray, weights: np.ndarray, out: np.ndarray, present: np.ndarray) -> None:
    for start in range(0, len(out), _TILE):
        means = out[start : start + _TILE]
        for at in range(len(means)):
            means[at] = present[at] = 0.0
        for age in range(len(weights)):
            aged, weight = values[start + len(weights) - 1 - age :], weights[age]
            for at in range(len(means)):
                means[at] += weight * _or_zero(aged[at])
                present[at] += weight if aged[at] == aged[at] else 0.0
        for at in range(len(means)):
            means[at] /= present[at]


@helper
def _means(values: np.ndarray, window: int, weights: np.ndarray, out: np.ndarray, scratch: np.ndarray) -> None:
    """Ends `out` with the mean of the known values in each whole window, and starts it with NaN."""
    n_short = len(out) - max(0, len(values) - window + 1)
    for at in range(n_short):
        out[at] = np.nan
    if len(weights):
        _weighted_means(values, weights, out[n_short:], scratch)
    else:
        _plain_means(values, window, out[n_short:])


@kernel(reads(np.float64, 2), int64, reads(np.float64), writes(np.float64, 2), allocates=True)
def moving_means(series: np.ndarray, window: int, weights: np.ndarray, out: np.ndarray) -> bool:
    """`series` may start up to `window - 1` times before `out`. Returns False at an infinity.

    `weights` is empty, or has the window's length, starts with the newest value's and adds up to at most 1.
    """
    scratch = np.empty(_TILE)
    for index in range(len(series)):
        values, n_infinite = series[index], 0
        for at in range(len(values)):
            n_infinite += is_infinite(values[at])
        if n_infinite:
            return False
        _means(values, window, weights, out[index], scratch)
    return True


@kernel(reads(np.float64, 2), reads(np.int64), reads(np.float64), *[writes(np.float64, 2)] * 3, allocates=True)
def follow_averages(
    series: np.ndarray, windows: np.ndarray, weights: np.ndarray, tails: np.ndarray, states: np.ndarray, out: np.ndarray
) -> bool:
    """Forecasts each value as the average of the last known ones, which end its line of `tails`, after any NaN."""
    size = tails.shape[1] + series.shape[1]
    known, means, scratch = np.empty(size), np.empty(size), np.empty(_TILE)
    for index in range(len(series)):
        values, window, state, forecasts = series[index], windows[index], states[index], out[index]
        tail, n_known = tails[index, tails.shape[1] - window :], 0
        for value in tail:
            known[n_known] = value
            n_known += value == value
        used = n_known
        for value in values:
            if is_infinite(value):
                return False
            known[n_known] = value
            n_known += value == value
        state[KNOWN] += n_known - used
        _means(known[:n_known], window, weights, means[:n_known], scratch)
        for back in range(1, min(window, n_known) + 1):
            tail[window - back] = known[n_known - back]

        level, gap, n_errors, squares = state[LEVEL], state[GAP], state[ERRORS], state[SQUARES]
        unit, inverse = state[UNIT], 1 / state[UNIT]
        for at in range(len(values)):
            forecasts[at] = level
            gap += 1
            if values[at] == values[at]:
                if level == level:
                    unit, inverse, squares = add_error(values[at] - level, unit, inverse, squares)
                    n_errors += 1
                level, used, gap = means[used], used + 1, 0.0
        state[LEVEL], state[GAP], state[ERRORS], state[UNIT], state[SQUARES] = level, gap, n_errors, unit, squares
    return True


@kernel(reads(np.float64, 2), int64, writes(np.int64), allocates=True)
def choose_windows(series: np.ndarray, longest: int, out: np.ndarray) -> None:
    """The windows of least one-step error, up to `longest` and half the known values, judged on the same values."""
    known, totals = np.empty(series.shape[1]), np.empty(_TILE)
    squares = np.empty(longest)
    for index in range(len(series)):
        n_known, size = 0, 1e-300
        for value in series[index]:
            known[n_known] = value
            n_known += value == value
            size = abs(value) if abs(value) > size else size
        n_windows, inverse = min(longest, n_known // 2), 1 / size
        for age in range(n_windows):
            squares[age] = 0.0
        for start in range(n_windows, n_known, _TILE):
            targets = known[start : min(start + _TILE, n_known)]
            for age in range(n_windows):
                aged = known[start - 1 - age :]
                for at in range(len(targets)):
                    totals[at] = (totals[at] if age else 0.0) + (aged[at] - targets[at]) * inverse
                squares[age] += _sum_squares(totals[: len(targets)]) / (age + 1) ** 2
        best = 0
        for age in range(n_windows):
            best = age if squares[age] < squares[best] else best
        out[index] = best + 1


@kernel(fastmath=("reassoc",))
def _sum_squares(values: np.ndarray) -> float:
    total = 0.0
    for at in range(len(values)):
        total += values[at] * values[at]
    return total
