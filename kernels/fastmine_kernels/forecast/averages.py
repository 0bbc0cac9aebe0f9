"""Moving averages.

A running sum that subtracts old values would keep the rounding error of a huge one for ever. So the sums of all windows
are built by doubling instead: two neighbouring windows of length k make one of 2k. That takes log2(window) passes.
"""

import numpy as np
from numba import int64

from fastmine_kernels.forecast.state import ERRORS, GAP, KNOWN, LEVEL, SQUARES, UNIT, add_error, is_infinite
from fastmine_kernels.runtime.intrinsics import load, store
from fastmine_kernels.runtime.jit import helper, inline, kernel, reads, writes

_TILE = 512
_LANES = 8


@inline
def _or_zero(value: float) -> float:
    return value if value == value else 0.0


@helper
def _sum_windows(values: np.ndarray, length: int, window: int, step: int, sums: np.ndarray) -> None:
    """Windows double in length from pass to pass, and gain a value where the binary digits of `window` say so.

    Both arrays need room for a vector past `length`.
    """
    digit, size, last = 0, 1, values
    while window >> digit > 1:
        digit += 1
    while digit > 0:
        digit -= 1
        half, size = size * step, window >> digit
        for at in range(0, length - (size - 1) * step, _LANES):
            total = load(last, at, _LANES) + load(last, at + half, _LANES)
            store(sums, at, total + load(values, at + 2 * half, _LANES) if size & 1 else total)
        last = sums
    if window == 1:
        for at in range(length):
            sums[at] = values[at]


@inline
def _plain_means(values: np.ndarray, window: int, step: int, out: np.ndarray, workspace: np.ndarray) -> None:
    scale = 1.0  # keeps the sums from overflowing
    while scale * window > 1:
        scale /= 2
    terms, sums, reach = workspace[0], workspace[1], (window - 1) * step
    size = len(terms) - _LANES - reach
    for start in range(0, len(out), size):
        means, part, n_missing = out[start : start + size], values[start : start + size + reach], 0
        for at in range(len(part)):
            terms[at] = _or_zero(part[at]) * scale
            n_missing += part[at] != part[at]
        _sum_windows(terms, len(part), window, step, sums)
        if not n_missing:
            for at in range(len(means)):
                means[at] = sums[at] / (window * scale)
            continue
        for at in range(len(part)):
            terms[at] = scale if part[at] == part[at] else 0.0
        for at in range(len(means)):
            means[at] = sums[at]
        _sum_windows(terms, len(part), window, step, sums)
        for at in range(len(means)):
            means[at] /= sums[at]


@inline
def _weighted_means(values: np.ndarray, weights: np.ndarray, step: int, out: np.ndarray, present: np.ndarray) -> None:
    for start in range(0, len(out), _TILE):
        means = out[start : start + _TILE]
        for at in range(len(means)):
            means[at] = present[at] = 0.0
        for age in range(len(weights)):
            aged, weight = values[start + (len(weights) - 1 - age) * step :], weights[age]
            for at in range(len(means)):
                means[at] += weight * _or_zero(aged[at])
                present[at] += weight if aged[at] == aged[at] else 0.0
        for at in range(len(means)):
            means[at] /= present[at]


def new_workspace(reach: int, length: int) -> np.ndarray:
    """For windows whose ends lie up to `reach` apart, among `length` values."""
    return np.zeros((2, reach + max(_TILE, min(max(2 * _TILE, 3 * reach), length - reach)) + _LANES))


@helper
def _means(
    values: np.ndarray, window: int, weights: np.ndarray, step: int, out: np.ndarray, workspace: np.ndarray
) -> None:
    """Ends `out` with the mean of the known values in each whole window, and starts it with NaN.

    The values of a window lie `step` apart.
    """
    n_short = len(out) - max(0, len(values) - (window - 1) * step)
    for at in range(n_short):
        out[at] = np.nan
    if len(weights):
        _weighted_means(values, weights, step, out[n_short:], workspace[0])
    else:
        _plain_means(values, window, step, out[n_short:], workspace)


@kernel(reads(np.float64, 2), int64, reads(np.float64), int64, writes(np.float64, 2), writes(np.float64, 2))
def moving_means(
    lines: np.ndarray, window: int, weights: np.ndarray, step: int, workspace: np.ndarray, out: np.ndarray
) -> bool:
    """A line interleaves `step` series, and may start up to `window - 1` times before `out`. False at an infinity.

    `weights` is empty, or has the window's length, starts with the newest value's and adds up to at most 1.
    """
    for index in range(len(lines)):
        values, n_infinite = lines[index], 0
        for at in range(len(values)):
            n_infinite += is_infinite(values[at])
        if n_infinite:
            return False
        _means(values, window, weights, step, out[index], workspace)
    return True


@kernel(reads(np.float64, 2), reads(np.int64), reads(np.float64), *[writes(np.float64, 2)] * 4, allocates=True)
def follow_averages(
    series: np.ndarray,
    windows: np.ndarray,
    weights: np.ndarray,
    tails: np.ndarray,
    states: np.ndarray,
    workspace: np.ndarray,
    out: np.ndarray,
) -> bool:
    """Forecasts each value as the average of the last known ones, which end its line of `tails`, after any NaN."""
    size = tails.shape[1] + series.shape[1]
    known, means = np.empty(size), np.empty(size)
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
        _means(known[:n_known], window, weights, 1, means[:n_known], workspace)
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
        state[LEVEL], state[GAP] = level, gap
        state[ERRORS], state[UNIT], state[SQUARES] = n_errors, unit, squares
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
            if squares[age] < squares[best]:
                best = age
        out[index] = best + 1


@kernel(fastmath=("reassoc",))
def _sum_squares(values: np.ndarray) -> float:
    total = 0.0
    for at in range(len(values)):
        total += values[at] * values[at]
    return total
