"""A first guess at a series' season, level and trend, by classical decomposition. The series' ends are known values."""

import numpy as np

from fastmine_kernels.forecast.seasonal import next_place
from fastmine_kernels.runtime.jit import helper

_LEAST_FOR_LINE = 10


@helper
def _running_sums(values: np.ndarray, sums: np.ndarray) -> None:
    """`sums[i]` is that of the values before i, with straight lines across the gaps."""
    sums[0], last = 0.0, -1
    for at in range(len(values)):
        if not np.isnan(values[at]):
            for between in range(last + 1, at):
                filled = values[last] + (values[at] - values[last]) * (between - last) / (at - last)
                sums[between + 1] = sums[between] + filled
            sums[at + 1], last = sums[at] + values[at], at


@helper
def guess_season(values: np.ndarray, multiplies: bool, workspace: np.ndarray, terms: np.ndarray) -> None:
    """The mean distance of each place in the season from the centred moving average; of logarithms, for factors.

    The series spans at least two seasons. `workspace` has three rows, each longer than it.
    """
    n, length = len(values), len(terms)
    plain, sums, counts = workspace[0, :n], workspace[1], workspace[2]
    for at in range(n):
        plain[at] = np.log(values[at]) if multiplies else values[at]
    _running_sums(plain, sums)
    slope = ((sums[n] - sums[n - length]) - sums[length]) / (length * (n - length))
    for place in range(length):
        terms[place] = counts[place] = 0.0
    place = 0
    for at in range(n):
        if not np.isnan(plain[at]):
            # Two windows, which are the same if the length is odd. Near the ends they stop, and the slope takes over.
            early = min(max(at - length // 2, 0), n - length)
            late = min(max(at - (length - 1) // 2, 0), n - length)
            mean = (sums[early + length] - sums[early] + sums[late + length] - sums[late]) / (2 * length)
            terms[place] += plain[at] - mean - slope * (at - (early + late + length - 1) / 2)
            counts[place] += 1
        place = next_place(place, length)
    for place in range(length):
        terms[place] /= max(counts[place], 1.0)
        if multiplies:
            terms[place] = np.exp(terms[place])


@helper
def guess_line(values: np.ndarray, terms: np.ndarray, multiplies: bool, has_trend: bool) -> tuple[float, float]:
    """The level and trend before the first value, by least squares on the first values with the season taken out."""
    count = sum_t = sum_y = sum_tt = sum_ty = 0.0
    for at in range(len(values)):
        if count >= max(_LEAST_FOR_LINE, len(terms)):
            break
        if not np.isnan(values[at]):
            term, t = terms[at % len(terms)], at + 1.0
            y = values[at] / term if multiplies else values[at] - term
            count, sum_t, sum_y, sum_tt, sum_ty = count + 1, sum_t + t, sum_y + y, sum_tt + t * t, sum_ty + t * y
    trend = (count * sum_ty - sum_t * sum_y) / (count * sum_tt - sum_t * sum_t) if has_trend and count > 1 else 0.0
    return (sum_y - trend * sum_t) / count, trend
