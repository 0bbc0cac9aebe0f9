"""Gaussian elimination of a symmetric matrix of sums of products, `high + low`, in double-double precision.

Row k ends as follows. Left of the diagonal: minus the coefficients of term k regressed on the earlier terms. On it:
the squared norm of the residual. Right of it: the products of that residual with the later terms.
"""

import numpy as np

from fastmine_kernels.linear.double_double import add, divide, multiply
from fastmine_kernels.runtime.jit import helper, kernel, reads, writes


@helper
def _add_multiple(
    high: np.ndarray, low: np.ndarray, more_high: np.ndarray, more_low: np.ndarray, factor: tuple[float, float]
) -> None:
    for j in range(len(high)):
        high[j], low[j] = add(high[j], low[j], *multiply(more_high[j], more_low[j], *factor))


@kernel(*[reads(np.float64, 2, "A")] * 2, reads(np.int64), reads(np.int64), writes(np.float64))
def find_means(high: np.ndarray, low: np.ndarray, terms: np.ndarray, indicators: np.ndarray, means: np.ndarray) -> None:
    """Of the terms, where they are known. Line 0 is that of the weights, and a line past the last is all zeros."""
    for index in range(len(terms)):
        term, indicator, known = terms[index], indicators[index], high[0, 0] + low[0, 0]
        if indicator < len(high):
            known = (high[0, 0] - high[indicator, 0]) + (low[0, 0] - low[indicator, 0])
        means[index] = high[term, 0] / known if term < len(high) and known > 0 else 0.0


@kernel()
def fill_missing(
    high: np.ndarray, low: np.ndarray, terms: np.ndarray, indicators: np.ndarray, fills: np.ndarray
) -> None:
    """Makes the sums those of `term + fill * indicator`, for each term with its indicator of missing values."""
    for index in range(len(terms)):
        term, indicator = terms[index], indicators[index]
        _add_multiple(high[term], low[term], high[indicator], low[indicator], (fills[index], 0.0))
    for i in range(len(high)):
        for index in range(len(terms)):
            term, indicator = terms[index], indicators[index]
            part = multiply(high[i, indicator], low[i, indicator], fills[index], 0.0)
            high[i, term], low[i, term] = add(high[i, term], low[i, term], *part)


@kernel(*[reads(np.float64, 2, "A")] * 2, reads(np.int64), *[writes(np.float64, 2)] * 2)
def pick_lines(high: np.ndarray, low: np.ndarray, lines: np.ndarray, to_high: np.ndarray, to_low: np.ndarray) -> None:
    """From a lower triangle to an upper one, which starts as zeros. A line past the last stays zeros."""
    for i in range(len(lines)):
        for j in range(i, len(lines)):
            pair = max(lines[i], lines[j]), min(lines[i], lines[j])
            if pair[0] < len(high):
                to_high[i, j], to_low[i, j] = high[pair], low[pair]


@kernel()
def eliminate(
    high: np.ndarray, low: np.ndarray, rounding: np.ndarray, floors: np.ndarray, kept: np.ndarray, start: int, stop: int
) -> None:
    """Finishes rows `start` to `stop`, which must be zero left of the diagonal.

    `rounding` bounds each term's rounding error. A term is kept unless its residual is within its entry of `floors`,
    or within what the errors of the terms in its equation add up to.
    """
    for row in range(start, stop):
        for pivot in range(row):
            if kept[pivot] and high[pivot, row] != 0:
                factor = divide(-high[pivot, row], -low[pivot, row], high[pivot, pivot], low[pivot, pivot])
                _add_multiple(high[row, :pivot], low[row, :pivot], high[pivot], low[pivot], factor)
                _add_multiple(high[row, row:], low[row, row:], high[pivot, row:], low[pivot, row:], factor)
                high[row, pivot], low[row, pivot] = factor
        noise = rounding[row]
        for term in range(row):
            noise += abs(high[row, term]) * rounding[term]
        kept[row] = high[row, row] > max(noise, floors[row]) ** 2


@kernel()
def read_solution(
    matrix: np.ndarray, lines: np.ndarray, estimates: np.ndarray, root: np.ndarray, effects: np.ndarray
) -> None:
    """Of an eliminated matrix whose last line is the target, for the `lines` that were kept."""
    for j, line in enumerate(lines):
        norm = np.sqrt(matrix[line, line])
        estimates[j], effects[j] = 0.0 - matrix[-1, line], matrix[line, -1] / norm
        for i in range(len(lines)):
            root[i, j] = matrix[line, lines[i]] / norm if i < j else 0.0
        root[j, j] = 1.0 / norm
