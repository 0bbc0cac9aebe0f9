"""Passes over C-ordered float64 rows that prepare them for a search: statistics, imputation, scaling, projection."""

import numpy as np

from fastmine_kernels.neighbors.distance import QUAD, power
from fastmine_kernels.runtime.intrinsics import (
    known_or_zero,
    larger,
    load,
    multiply_add,
    smaller,
    splat,
    store,
)
from fastmine_kernels.runtime.jit import kernel

AXES = 8  # that `project` takes at once
_ROWS, _TILE = 4, 16
_LARGEST = float(np.finfo(np.float64).max)


@kernel(unrolls=False)
def extremes(cells: np.ndarray, out: np.ndarray) -> None:
    """The least value, the greatest, and the number of NaN in each column of flat rows, of which the last may be short.

    A row is whole vectors.
    """
    low, high, missing, ones = out[0], out[1], out[2], splat(1.0, QUAD)
    for column in range(len(low)):
        low[column], high[column], missing[column] = np.inf, -np.inf, 0
    for start in range(0, len(cells), _TILE * len(low)):
        stop = min(start + _TILE * len(low), len(cells) & -QUAD)
        for column in range(0, len(low), QUAD):
            least, most, count = load(low, column, QUAD), load(high, column, QUAD), load(missing, column, QUAD)
            cell = start + column
            while cell < stop:
                values = load(cells, cell, QUAD)
                least, most = smaller(values, least), larger(values, most)
                count = count + (ones - known_or_zero(ones, values))
                cell += len(low)
            store(low, column, least)
            store(high, column, most)
            store(missing, column, count)
    for cell in range(len(cells) & -QUAD, len(cells)):
        value, column = cells[cell], cell % len(low)
        if np.isnan(value):
            missing[column] += 1
        else:
            low[column], high[column] = min(low[column], value), max(high[column], value)


@kernel()
def add_powers(rows: np.ndarray, frame: np.ndarray, squared: bool, sums: np.ndarray) -> None:
    """Adds up `(value - frame[0]) * frame[1] - frame[2]` by column, or its square, which must not exceed 1.

    Each term is cut into three parts of 26 bits. Those add without rounding, so the order of the rows does not count.
    """
    low, scale, centre, coarse, middle, fine = frame[0], frame[1], frame[2], sums[0], sums[1], sums[2]
    for index in range(len(rows)):
        row = rows[index]
        for column in range(len(row)):
            term = (row[column] - low[column]) * scale[column] - centre[column]
            term = term * term if squared else term
            term = 0.0 if np.isnan(term) else term
            first = term + 1.5 * 2.0**26 - 1.5 * 2.0**26
            second = term - first + 1.5 - 1.5
            coarse[column] += first
            middle[column] += second
            fine[column] += term - first - second + 1.5 * 2.0**-26 - 1.5 * 2.0**-26


@kernel()
def fill_missing(rows: np.ndarray, fillers: np.ndarray, out: np.ndarray) -> None:
    for index in range(len(rows)):
        row, filled = rows[index], out[index]
        for column in range(len(row)):
            value, filler = row[column], fillers[column]
            filled[column] = filler if np.isnan(value) else value


@kernel()
def missing_norms(rows: np.ndarray, penalties: np.ndarray, p: float, norms: np.ndarray) -> None:
    """For each row, the p-norm of the penalties of its missing values."""
    for index in range(len(rows)):
        row, largest, total = rows[index], 0.0, 0.0
        for column in range(len(row)):
            largest = max(largest, penalties[column] * np.isnan(row[column]))
        if largest and p < np.inf:
            for column in range(len(row)):
                total += power(penalties[column] * np.isnan(row[column]) / largest, p)
        norms[index] = min(largest * total ** (1 / p), _LARGEST) if total else largest


@kernel()
def normalize(rows: np.ndarray) -> None:
    """Scales rows to length 1, unless they are zero. Multiples of a row come out the same to the last bit."""
    for index in range(len(rows)):
        row, largest, squares = rows[index], 0.0, 0.0
        for column in range(len(row)):
            largest = max(largest, abs(row[column]))
        if largest:
            for column in range(len(row)):
                row[column] /= largest
            for column in range(len(row)):
                squares += row[column] ** 2
            for column in range(len(row)):
                row[column] /= np.sqrt(squares)


@kernel(fastmath=("reassoc", "contract"))
def orthonormalize(rows: np.ndarray) -> None:
    """Gram-Schmidt, twice over; a dependent row becomes zero. LAPACK's threads take far longer on a busy machine."""
    for index in range(len(rows)):
        row = rows[index]
        for least in (0.0, 1e-20, 0.25):  # squared length: as it comes, after one pass, after two
            if least > 0:
                for earlier in range(index):
                    other, dot = rows[earlier], 0.0
                    for column in range(len(row)):
                        dot += row[column] * other[column]
                    for column in range(len(row)):
                        row[column] -= dot * other[column]
            squares = 0.0
            for column in range(len(row)):
                squares += row[column] ** 2
            scale = 1 / np.sqrt(squares) if squares > max(least, 1e-280) else 0.0
            for column in range(len(row)):
                row[column] *= scale


@kernel()
def project(rows: np.ndarray, centre: np.ndarray, axes: np.ndarray, centred: np.ndarray, out: np.ndarray) -> None:
    """`out = (rows - centre) @ axes`, for axes stored as (group, column, AXES). `centred` is a buffer for four rows."""
    last = len(rows) - 1
    for first in range(0, len(rows), _ROWS):
        for index in range(_ROWS):
            row, to = rows[min(first + index, last)], centred[index]
            for column in range(len(centre)):
                to[column] = row[column] - centre[column]
        for group in range(len(axes)):
            a = b = c = d = splat(0.0, AXES)
            for column in range(len(centre)):
                weights = load(axes[group], column * AXES, AXES)
                a = multiply_add(weights, centred[0, column], a)
                b = multiply_add(weights, centred[1, column], b)
                c = multiply_add(weights, centred[2, column], c)
                d = multiply_add(weights, centred[3, column], d)
            store(out[first], group * AXES, a)
            store(out[min(first + 1, last)], group * AXES, b)
            store(out[min(first + 2, last)], group * AXES, c)
            store(out[min(first + 3, last)], group * AXES, d)
