"""A node's list of a column that keeps only each row's rank, sorted no further than the search needs.

One pass of a radix sort puts the entries in order of their ranks' leading bits. That is enough to tally blocks, and the
bounds rule most of those out. Only a block that must be scanned is sorted in full.

`buffers` are three arrays: the entries, room to move them, and the size of each bucket.
"""

import numpy as np

from fastmine_kernels.engine.sorting import rank_of
from fastmine_kernels.runtime.intrinsics import is_less, load, store, zeros_like
from fastmine_kernels.runtime.jit import helper, inline, int64

_DIGIT_BITS = 11
MAX_BUCKETS = 1 << _DIGIT_BITS
_INDEX_BITS = 6
FEW_ENTRIES = 1 << _INDEX_BITS  # are sorted by counting the larger ones
_ROWS_PER_BUCKET = 4


@helper
def extremes(entries: np.ndarray) -> tuple[int, int]:
    """The least entry and the greatest."""
    least = greatest = entries[0]
    for index in range(len(entries)):
        least = entries[index] if entries[index] < least else least
        greatest = entries[index] if entries[index] > greatest else greatest
    return least, greatest


@helper
def _distribute(entries: np.ndarray, origin: int, shift: int, n_buckets: int, mask: int, buffers: np.ndarray) -> None:
    """Sorts stably by the digit `(entry - origin) >> shift & mask`."""
    moved, places = buffers[1], buffers[2]
    for digit in range(n_buckets):
        places[digit] = 0
    for index in range(len(entries)):
        moved[index] = entry = entries[index]
        places[np.uint64((entry - origin) >> shift & mask)] += 1
    before = 0
    for digit in range(n_buckets):
        size = places[digit]
        places[digit] = before
        before += size
    for index in range(len(entries)):
        entry = moved[index]
        own = np.uint64((entry - origin) >> shift & mask)
        place = places[own]
        entries[np.uint64(place)], places[own] = entry, place + 1


@inline
def _sort_few(entries: np.ndarray, low: int, buffers: np.ndarray) -> None:
    """Without a branch: an entry's place follows from the number of larger keys, counted for 16 entries at once."""
    moved, keys = buffers[1], buffers[2].view(np.int32)
    for index in range(len(entries)):
        moved[index] = entries[index]
        keys[index] = (rank_of(entries[index]) - low) << _INDEX_BITS | index
    for first in range(0, len(entries), 16):
        own = load(keys, first, 16)
        n_larger = zeros_like(own)
        for other in range(len(entries)):
            n_larger = n_larger + is_less(own, keys[other])
        store(keys, FEW_ENTRIES + first, n_larger)
    for index in range(len(entries)):
        entries[np.uint64(len(entries) - 1 - keys[FEW_ENTRIES + index])] = moved[index]


@helper
def sort_entries(entries: np.ndarray, buffers: np.ndarray) -> None:
    """Sorts stably by rank."""
    least, greatest = extremes(entries)
    low, span = rank_of(least), rank_of(greatest) - rank_of(least)
    if len(entries) <= FEW_ENTRIES and span < 1 << (31 - _INDEX_BITS):
        _sort_few(entries, low, buffers)
        return
    n_bits, most_bits = 0, 1
    while span >> n_bits:
        n_bits += 1
    while most_bits < _DIGIT_BITS and 1 << most_bits < len(entries):
        most_bits += 1
    shift = 0
    for n_passes in range(-(-n_bits // most_bits), 0, -1):
        digit_bits = -((shift - n_bits) // n_passes)
        _distribute(entries, low << 32, 32 + shift, 1 << digit_bits, (1 << digit_bits) - 1, buffers)
        shift += digit_bits


@helper
def list_of_rows(ranks: np.ndarray, rows: np.ndarray, sorts_from: int, buffers: np.ndarray) -> int:
    """Leaves the entries of some rows in the first buffer. Returns how many low bits of their ranks are not in order.

    If any rank is `sorts_from` or more, they are sorted in full.
    """
    entries, low, high = buffers[0][: len(rows)], 1 << 32, 0
    for position in range(len(rows)):
        rank = int64(ranks[rows[position]])
        entries[position] = rank << 32 | position
        low, high = rank if rank < low else low, rank if rank > high else high
    if len(rows) <= FEW_ENTRIES or high >= sorts_from:
        sort_entries(entries, buffers)
        return 0
    shift, most = 0, min(2 * len(rows) // _ROWS_PER_BUCKET, MAX_BUCKETS)
    while (high >> shift) - (low >> shift) >= most:
        shift += 1
    low >>= shift
    _distribute(entries, low << (32 + shift), 32 + shift, (high >> shift) - low + 1, int64(-1), buffers)
    return shift
