"""The range of each column, the units that follow from it, and powers in those units."""

import math

import numpy as np
from numba import boolean

from fastmine_kernels.linear.blocks import block_kernel, four_rows
from fastmine_kernels.runtime.intrinsics import lane_max, larger, load, splat, store
from fastmine_kernels.runtime.jit import kernel, reads, writes

_CROWDED = 2.0**-10  # values that differ by less than this share of their size are measured from one of them
_TILE_ROWS = 64


@block_kernel("A", writes(np.float64, 2, "A"))
def widen_ranges(block: np.ndarray, ranges: np.ndarray) -> None:
    """`ranges` has a row for each column: its least and its greatest value. They start as +inf and -inf."""
    step = _TILE_ROWS if abs(block.strides[1]) < abs(block.strides[0]) else len(block) + 1
    for start in range(0, len(block), step):
        for column in range(block.shape[1]):
            values = block[start : start + step, column]
            lows, highs = splat(-ranges[column, 0], 4), splat(ranges[column, 1], 4)
            for row in range(0, len(values) - 3, 4):
                four = four_rows(block, start + row, column)
                lows, highs = larger(-four, lows), larger(four, highs)
            for value in values[len(values) & -4 :]:
                lows, highs = larger(splat(-np.float64(value), 4), lows), larger(splat(np.float64(value), 4), highs)
            ranges[column, 0], ranges[column, 1] = -lane_max(lows), lane_max(highs)


@kernel(reads(np.float64, 2), reads(np.bool_), boolean, writes(np.float64, 2))
def choose_units(ranges: np.ndarray, nominal: np.ndarray, shifts: bool, units: np.ndarray) -> None:
    """Writes a row of origins and a row of scales, which are powers of two. The last range is the target's."""
    for index in range(len(ranges)):
        least, most = ranges[index, 0], ranges[index, 1]
        size = max(-least, most)
        units[0, index], units[1, index] = 0.0, 1.0
        if abs(size) < np.inf and not (index < len(nominal) and nominal[index]):
            units[0, index] = least if shifts and most / 2 - least / 2 < size * _CROWDED else 0.0
            units[1, index] = math.ldexp(1.0, min(-math.frexp(size)[1], 1000))


@kernel(reads(np.float64, 2, "A"), writes(np.bool_))
def find_float32(block: np.ndarray, found: np.ndarray) -> None:
    """Marks the columns that were rounded to float32: all their values fit it, and some need its last bits.

    Whole numbers that it holds exactly are no sign of rounding.
    """
    for column in range(block.shape[1]):
        found[column] = False
        for value in block[:, column]:
            if not abs(value) < np.inf:
                continue
            if np.float32(value) != value:
                found[column] = False
                break
            leading_bits = math.ldexp(math.frexp(value)[0], 20)
            if leading_bits != np.floor(leading_bits) and (value != np.floor(value) or abs(value) > 2**24):
                found[column] = True


@block_kernel("A", reads(np.float64), reads(np.float64), reads(np.int64), writes(np.float64, 2, "A"))
def raise_to_powers(
    block: np.ndarray, centres: np.ndarray, spreads: np.ndarray, degrees: np.ndarray, out: np.ndarray
) -> None:
    """Fills the contiguous rows of `out` with the powers of each column's `(x - centre) / spread`, up to its degree."""
    step = 4 * _TILE_ROWS if abs(block.strides[1]) < abs(block.strides[0]) else 16 * _TILE_ROWS
    for start in range(0, len(block), step):
        term = 0
        for column in range(block.shape[1]):
            values, centre, spread = block[start : start + step, column], centres[column], spreads[column]
            first = out[term, start:]
            for row in range(0, len(values) - 3, 4):
                store(first, row, (four_rows(block, start + row, column) - centre) / spread)
            for row in range(len(values) & -4, len(values)):
                first[row] = (values[row] - centre) / spread
            for power in range(1, degrees[column]):
                lower, higher = out[term + power - 1, start:], out[term + power, start:]
                for row in range(0, len(values) - 3, 4):
                    store(higher, row, load(lower, row, 4) * load(first, row, 4))
                for row in range(len(values) & -4, len(values)):
                    higher[row] = lower[row] * first[row]
            term += degrees[column]
