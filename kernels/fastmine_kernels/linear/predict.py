"""The value of a linear equation on encoded rows, and their leverage.

Every kernel adds a row's columns in order, so that the layout of a table changes no bit of its predictions.
"""

import numpy as np
from numba import boolean, float64

from fastmine_kernels.linear.blocks import block_kernel, four_rows
from fastmine_kernels.linear.panels import STRIP, multiply_tile
from fastmine_kernels.runtime.intrinsics import lane_sum, load, multiply_add, splat, store
from fastmine_kernels.runtime.jit import kernel, reads, writes

_STREAMS = 8
_EQUATION = float64, reads(np.float64), reads(np.float64), writes(np.float64)


@block_kernel("C", *_EQUATION)
def evaluate_rows(block: np.ndarray, base: float, origins: np.ndarray, slopes: np.ndarray, out: np.ndarray) -> int:
    """For numbers that lie row by row. Does eight rows at a time until one is not finite; returns how many it did."""
    for start in range(0, len(block) - 7, 8):
        upper = lower = splat(base, 4)
        for column in range(block.shape[1]):
            upper = upper + (four_rows(block, start, column) - origins[column]) * slopes[column]
            lower = lower + (four_rows(block, start + 4, column) - origins[column]) * slopes[column]
        if not abs(lane_sum(upper + lower)) < np.inf:
            return start
        store(out, start, upper)
        store(out, start + 4, lower)
    return len(block) & -8


@kernel(reads(np.float64, 2, "A"), *_EQUATION)
def evaluate_columns(block: np.ndarray, base: float, origins: np.ndarray, slopes: np.ndarray, out: np.ndarray) -> int:
    """The same for contiguous columns. Several are read at once, which keeps more loads in flight."""
    n_rows, n_columns, pitch = len(block) & -8, block.shape[1], block.strides[1] // 8
    for left in range(0, n_columns, _STREAMS):
        for row in range(0, n_rows, 8):
            upper = load(out, row, 4) if left else splat(base, 4)
            lower = load(out, row + 4, 4) if left else splat(base, 4)
            for column in range(left, min(left + _STREAMS, n_columns)):
                at, origin, slope = column * pitch + row, origins[np.uint64(column)], slopes[np.uint64(column)]
                upper = upper + (load(block, at, 4) - origin) * slope
                lower = lower + (load(block, at + 4, 4) - origin) * slope
            store(out, row, upper)
            store(out, row + 4, lower)
    n_finite = 0
    for row in range(n_rows):
        n_finite += abs(out[row]) < np.inf
    return n_rows if n_finite == n_rows else 0


@kernel(
    *(reads(np.float64, 2, "A"), reads(np.float64), reads(np.float64)),
    *(reads(np.int64), reads(np.bool_), reads(np.float64), writes(np.float64)),
)
def add_effects(
    block: np.ndarray,
    origins: np.ndarray,
    missing_effects: np.ndarray,
    first_terms: np.ndarray,
    nominal: np.ndarray,
    coefficients: np.ndarray,
    out: np.ndarray,
) -> None:
    """Adds any columns to `out`. An infinity or a missing number makes a sum not finite."""
    step = 64 if block.shape[1] > 1 and abs(block.strides[1]) < abs(block.strides[0]) else 1024
    for start in range(0, len(block), step):
        sums = out[start : start + step]
        for column in range(block.shape[1]):
            values, first, if_missing = block[start:, column], first_terms[column], missing_effects[column]
            if nominal[column]:
                for row in range(len(sums)):
                    sums[row] += coefficients[first + int(values[row])] if values[row] >= 0 else if_missing
                continue
            origin, slope = origins[column], coefficients[first]
            for row in range(0, len(sums) - 3, 4):
                four = load(values, row, 4) if block.strides[0] == 8 else four_rows(block, start + row, column)
                store(sums, row, load(sums, row, 4) + (four - origin) * slope)
            for row in range(len(sums) & -4, len(sums)):
                sums[row] += slope * (values[row] - origin)


@kernel(
    *(reads(np.float64, 2, "A"), reads(np.float64), reads(np.float64), boolean),
    *(reads(np.int64), reads(np.float64), reads(np.float64), reads(np.float64, 3), writes(np.float64)),
    allocates=True,
)
def find_leverages(
    block: np.ndarray,
    origins: np.ndarray,
    scales: np.ndarray,
    intercept: bool,
    columns: np.ndarray,
    codes: np.ndarray,
    fills: np.ndarray,
    root: np.ndarray,
    out: np.ndarray,
) -> None:
    """The squared norm of each row's terms times `root`, the panels of an upper triangle.

    After any intercept, each term has a column, the code of its category (-1 for a number), and its value if missing.
    """
    size = intercept + len(columns)
    strip, tile = np.empty((3, size, 4)), np.empty((4, STRIP))
    if intercept:
        for row in range(STRIP):
            strip[row >> 2, 0, row & 3] = 1.0
    for start in range(0, len(block), STRIP):
        rows = block[start : start + STRIP]
        for term, column in enumerate(columns):
            values, origin, scale, code = rows[:, column], origins[column], scales[column], codes[term]
            line, fill = np.uint64(term + intercept), fills[term]
            for row in range(len(rows)):
                indicator = 1.0 if values[row] == code else 0.0
                known = (values[row] - origin) * scale if code < 0 else indicator
                strip[np.uint64(row >> 2), line, row & 3] = known if values[row] == values[row] else fill
        a = b = c = splat(0.0, 4)
        for panel in range(-(-size // 4)):
            multiply_tile(root[panel], strip, 0, min(4 * panel + 4, size), tile)
            for at in range(0, 4 * STRIP, STRIP):
                u, v, w = load(tile, at, 4), load(tile, at + 4, 4), load(tile, at + 8, 4)
                a, b, c = multiply_add(u, u, a), multiply_add(v, v, b), multiply_add(w, w, c)
        for index, part in enumerate((a, b, c)):
            store(tile, 4 * index, part)
        for row in range(len(rows)):
            out[start + row] = tile[0, row]
