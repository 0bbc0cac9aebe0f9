"""Finds equal rows with a hash table of row numbers, which resolves collisions by linear probing."""

import numpy as np

from fastmine_kernels.runtime.intrinsics import float_bits
from fastmine_kernels.runtime.jit import kernel
from fastmine_kernels.runtime.streams import draw

EMPTY = -1  # a slot of the hash table
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@kernel(unrolls=False)
def find_first_equal(rows: np.ndarray, start: int, stop: int, slots: np.ndarray, firsts: np.ndarray) -> None:
    """Writes, for the rows from `start` to `stop`, the number of the first row with the same bits.

    The `slots` start as `EMPTY`. Their number is a power of two, and above that of the rows.
    """
    for index in range(start, stop):
        row, code = rows[index], np.uint64(0)
        for value in row:
            code ^= np.uint64(float_bits(value))
            code = (code ^ (code >> np.uint64(32))) * _MULTIPLIER
        slot = np.int64(draw(code, 0) >> np.uint64(1))
        while True:
            slot = (slot + 1) & (len(slots) - 1)
            if slots[slot] == EMPTY:
                slots[slot] = index
            other, differing = rows[slots[slot]], 0
            for column in range(len(row)):
                differing |= float_bits(row[column]) ^ float_bits(other[column])
            if not differing:
                firsts[index] = slots[slot]
                break
