"""Passes over whole rows that prepare them for a search."""

import numpy as np

from fastmine_kernels.intrinsics import float_bits, load, multiply_add, splat, store
from fastmine_kernels.jit import kernel
from fastmine_kernels.streams import draw

AXES = 8  # that `project` takes at once
_ROWS = 4


@kernel()
def extremes(rows: np.ndarray, out: np.ndarray) -> None:
    """Each column's least value, its greatest, and its number of NaN."""
    low, high, holes = out[0], out[1], out[2]
    for column in range(rows.shape[1]):
        low[column], high[column], holes[column] = np.inf, -np.inf, 0
    for index in range(len(rows)):
        row = rows[index]
        for column in range(len(row)):
            value = row[column]
            low[column] = value if value < low[column] else low[column]
            high[column] = value if value > high[column] else high[column]
            holes[column] += np.isnan(value)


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


@kernel()
def find_copies(rows: np.ndarray, start: int, stop: int, table: np.ndarray, originals: np.ndarray) -> None:
    """The first row with the same bits as each row. The hash table starts as -1, with a power of two of slots."""
    for index in range(start, stop):
        code = np.uint64(0)
        for value in rows[index]:
            code = draw(code, float_bits(value) ^ (float_bits(value) >> 32))
        slot = np.int64(code >> np.uint64(1))
        while True:
            slot = (slot + 1) & (len(table) - 1)
            if table[slot] < 0:
                table[slot] = index
            row, other, differing = rows[index], rows[table[slot]], 0
            for column in range(len(row)):
                differing |= float_bits(row[column]) ^ float_bits(other[column])
            if not differing:
                originals[index] = table[slot]
                break


@kernel(fastmath=("reassoc", "contract"))
def orthonormalize(rows: np.ndarray) -> None:
    """Gram-Schmidt, twice over; a dependent row becomes zero. LAPACK's threads take far longer on a busy machine."""
    for index in range(len(rows)):
        row = rows[index]
        for least in (0.0, 1e-20, 0.25):  # squared length: as it comes, after one pass, after two
            for earlier in range(index if least else 0):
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
    """`out = (rows - centre) @ axes`, for axes stored as (group, column, AXES). `centred` is room for four rows."""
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
