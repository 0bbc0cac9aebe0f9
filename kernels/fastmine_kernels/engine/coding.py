"""Columns with few distinct values as small integer codes, found by hashing in place of a sort.

Each column has an open-addressing hash table, which numbers its values in the order in which they appear. The caller
sorts only the distinct values, and `recode` turns the numbers into ranks.
"""

import numpy as np
from numba.core import types

from fastmine_kernels.runtime.copying import copy
from fastmine_kernels.runtime.intrinsics import float_bits
from fastmine_kernels.runtime.jit import inline, int64, kernel, reads, writes

_MISSING_BITS = np.float64(np.nan).view(np.int64)
_NO_VALUE = np.float64(-0.0).view(np.int64)  # as zeros lose their sign
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_TILE_ROWS = 512  # rows of a block that stay in cache while its columns take their turns


@inline
def _hash(values: np.ndarray, mask: int, all_bits: np.ndarray, hashes: np.ndarray) -> None:
    """In loops of their own, so that the first waits for many rows at once and the second vectorises."""
    copied = all_bits.view(np.float64)
    copy(values, copied)
    for row in range(len(values)):
        all_bits[row] = bits = float_bits(copied[row] + 0.0) if copied[row] == copied[row] else _MISSING_BITS
        hashes[row] = int64((np.uint64(bits ^ (bits >> 32)) * _MIXER) >> np.uint64(48)) & mask


@kernel(
    reads(np.float64, 2, "A"),
    writes(np.uint16, 2),
    types.int64,
    writes(np.uint16, 2),
    writes(np.int64, 2),
    writes(np.int64),
    allocates=True,
)
def number_levels(
    block: np.ndarray, numbers: np.ndarray, first_row: int, buckets: np.ndarray, levels: np.ndarray, counts: np.ndarray
) -> None:
    """Numbers each column's distinct values from 1 as they appear, into `numbers` (columns by rows).

    `levels` collects the values' bits after an unused first item. A column that overflows it is dropped, with a count
    of -1. `buckets` has a power of two of zeros per column. All three carry over from one block to the next.
    """
    mask, all_bits, hashes = buckets.shape[1] - 1, np.empty(_TILE_ROWS, np.int64), np.empty(_TILE_ROWS, np.uint16)
    for start in range(0, len(block), _TILE_ROWS):
        for column in range(block.shape[1]):
            count = counts[column]
            table, found = buckets[column], levels[column]
            values = block[start : start + _TILE_ROWS, column]
            out = numbers[column][first_row + start :]
            if count < 0:
                continue
            found[0] = _NO_VALUE  # so that an empty bucket matches nothing
            _hash(values, mask, all_bits, hashes)
            for row in range(len(values)):
                bits, bucket = all_bits[row], int64(hashes[row])
                number = table[hashes[row]]
                if found[number] != bits:
                    while found[number] != bits and number != 0:
                        bucket = (bucket + 1) & mask
                        number = table[np.uint64(bucket)]
                    if number == 0:
                        count += 1
                        if count == len(found):
                            count = -1
                            break
                        found[count] = bits
                        table[np.uint64(bucket)] = number = np.uint16(count)
                out[row] = number
            counts[column] = count


@kernel()
def recode(
    numbers: np.ndarray, columns: np.ndarray, code_of: np.ndarray, codes: np.ndarray, first_row: int, last_row: int
) -> None:
    """Writes the given columns' codes row by row, so that a row's codes share a cache line."""
    for start in range(first_row, last_row, _TILE_ROWS // 4):
        tile = codes[start : min(start + _TILE_ROWS // 4, last_row)]
        for slot in range(len(columns)):
            source, lookup = numbers[columns[slot], start:], code_of[slot]
            for row in range(len(tile)):
                tile[row, slot] = lookup[source[row]]


@inline
def _transpose(block: np.ndarray, columns: np.ndarray, out: np.ndarray, first_row: int) -> None:
    for start in range(0, len(block), _TILE_ROWS // 4):
        for slot in range(len(columns)):
            source, target = block[start : start + _TILE_ROWS // 4, columns[slot]], out[slot, first_row + start :]
            for row in range(len(source)):
                target[row] = source[row]


@kernel(reads(np.float64, 2, "A"), reads(np.int64), writes(np.float64, 2, "A"))
def copy_columns(block: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    """`out[:] = block[:, columns].T`."""
    _transpose(block, columns, out, int64(0))


@kernel(reads(np.uint16, 2), reads(np.int64), writes(np.uint16, 2), types.int64)
def copy_code_columns(block: np.ndarray, columns: np.ndarray, out: np.ndarray, first_row: int) -> None:
    """The same for a block of codes, whose place in `out` begins at `first_row`."""
    _transpose(block, columns, out, first_row)


@kernel(reads(np.uint16, 2), reads(np.int32), writes(np.uint16, 2))
def pick_codes(codes: np.ndarray, slots: np.ndarray, picked: np.ndarray) -> None:
    """`picked[:] = codes[:, slots]`, several times faster."""
    for row in range(len(codes)):
        for index in range(len(slots)):
            picked[row, index] = codes[row, np.uint32(slots[index])]
