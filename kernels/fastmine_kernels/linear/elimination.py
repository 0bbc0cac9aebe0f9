"""Gaussian elimination of a symmetric matrix of sums of products, `high + low`, in twice the precision.

Row k ends as follows. Left of the diagonal: minus the coefficients of term k regressed on the earlier terms. On it:
the squared norm of the residual. Right of it: the products of that residual with the later terms.
"""

import numpy as np

from fastmine_kernels.intrinsics import lane_sum, load, multiply_add, splat
from fastmine_kernels.jit import helper, kernel
from fastmine_kernels.linear.twofold import add, divide, multiply

LANES = 8


@helper
def _add_multiple(
    high: np.ndarray, low: np.ndarray, more_high: np.ndarray, more_low: np.ndarray, factor: tuple[float, float]
) -> None:
    for j in range(len(high)):
        high[j], low[j] = add(high[j], low[j], *multiply(more_high[j], more_low[j], *factor))


@kernel()
def fill_holes(high: np.ndarray, low: np.ndarray, terms: np.ndarray, holes: np.ndarray, fills: np.ndarray) -> None:
    """Makes the sums those of `term + fill * hole`, for each term with the indicator of its holes."""
    for index in range(len(terms)):
        term, hole = terms[index], holes[index]
        _add_multiple(high[term], low[term], high[hole], low[hole], (fills[index], 0.0))
    for i in range(len(high)):
        for index in range(len(terms)):
            term, hole = terms[index], holes[index]
            part = multiply(high[i, hole], low[i, hole], fills[index], 0.0)
            high[i, term], low[i, term] = add(high[i, term], low[i, term], *part)


@kernel()
def eliminate(
    high: np.ndarray, low: np.ndarray, blurs: np.ndarray, floors: np.ndarray, kept: np.ndarray, start: int, stop: int
) -> None:
    """Finishes rows `start` to `stop`, which must be zero left of the diagonal.

    `blurs` bounds each term's rounding error. A term is kept unless its residual is within its entry of `floors`,
    or within what the errors of the terms in its equation add up to.
    """
    for row in range(start, stop):
        for pivot in range(row):
            if kept[pivot] and high[pivot, row] != 0:
                factor = divide(-high[pivot, row], -low[pivot, row], high[pivot, pivot], low[pivot, pivot])
                _add_multiple(high[row, :pivot], low[row, :pivot], high[pivot], low[pivot], factor)
                _add_multiple(high[row, row:], low[row, row:], high[pivot, row:], low[pivot, row:], factor)
                high[row, pivot], low[row, pivot] = factor
        noise = blurs[row]
        for term in range(row):
            noise += abs(high[row, term]) * blurs[term]
        kept[row] = high[row, row] > max(noise, floors[row]) ** 2


@kernel()
def substitute(
    sums: np.ndarray,
    lines: np.ndarray,
    lower: np.ndarray,
    out: np.ndarray,
    box: tuple[int, int, int, int],
    inverts: bool,
) -> None:
    """In plain precision, a box of rows and columns of the Cholesky factor of `sums[lines][:, lines]`; then `out` is
    `lower`. Or one of its transposed inverse. `out` starts as zeros, and both are padded to multiples of LANES.
    """
    start, stop, left, right = box
    for top in range(start, stop, 4):
        first, rows = top & -LANES if inverts else 0, out[top]
        for column in range(max(first, left), right if inverts else min(top + 4, right)):
            a = b = c = d = splat(0.0, LANES)
            for at in range(first, column, LANES):
                pivots = load(lower[column], at, LANES)
                a = multiply_add(pivots, load(rows, at, LANES), a)
                b = multiply_add(pivots, load(rows, at + len(rows), LANES), b)
                c = multiply_add(pivots, load(rows, at + 2 * len(rows), LANES), c)
                d = multiply_add(pivots, load(rows, at + 3 * len(rows), LANES), d)
            known = lane_sum(a), lane_sum(b), lane_sum(c), lane_sum(d)
            for row in range(top if inverts else max(top, column), min(top + 4, len(lines))):
                pair = max(lines[row], lines[column]), min(lines[row], lines[column])
                rest = (1.0 * (row == column) if inverts else sums[pair]) - known[row - top]
                out[row, column] = rest / lower[column, column] if inverts or row > column else np.sqrt(rest)
