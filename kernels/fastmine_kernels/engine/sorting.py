"""Sorted lists, the kernels that partition them, and binary search.

A sorted list has one int64 entry per row: the rank of the row's value among the column's distinct values in the high
half, and the row's position in its node in the low half. Missing values rank last. Since only ranks remain, nothing
that reads a list depends on the data's dtype. A column is sorted once, and a split partitions its list stably, so the
children's lists are sorted too (as in SPRINT: Shafer, Agrawal and Mehta, 1996).
"""

import numpy as np

from fastmine_kernels.runtime.copying import copy
from fastmine_kernels.runtime.intrinsics import float_bits, load, mask_at_most, popcount, prefetch, store, store_chosen
from fastmine_kernels.runtime.jit import helper, inline, int64, kernel

GOES_RIGHT = 1 << 31  # in a destination, above the new position
_POSITION = 0xFFFFFFFF
READ_AHEAD = 512  # entries of a list, which the processor does not fetch early enough by itself
_TILE = 256
_FEW_ENTRIES = 16  # are partitioned without vectors
# For each way that eight rows can go: ones for those that go right, and how many went the same way before each.
_BITS = np.arange(256)[:, None] >> np.arange(8) & 1
_SIDES = (-_BITS).astype(np.uint32)
_STEPS = (np.where(_BITS, _BITS.cumsum(axis=1), (1 - _BITS).cumsum(axis=1)) - 1).astype(np.uint32)


@inline
def rank_of(entry: int) -> int:
    return entry >> 32


@inline
def position_of(entry: int) -> int:
    return entry & _POSITION


@inline
def _bisect(keys: np.ndarray, value: float, counts_equal: bool) -> int:
    """Binary search, with no branch on the keys for the processor to mispredict."""
    if len(keys) == 0:
        return 0
    low, size = np.uint64(0), np.uint64(len(keys))
    while size > 1:
        half = size >> np.uint64(1)
        key = keys[low + half - np.uint64(1)]
        is_counted = key <= value if counts_equal else key < value
        low += half if is_counted else np.uint64(0)
        size -= half
    return int64(low) + int64(keys[low] <= value if counts_equal else keys[low] < value)


@inline
def count_less(keys: np.ndarray, value: float) -> int:
    """How many of the sorted keys are below the value: `np.searchsorted(keys, value, "left")`."""
    return _bisect(keys, value, False)


@inline
def count_at_most(keys: np.ndarray, value: float) -> int:
    """How many of the sorted keys are not above the value: `np.searchsorted(keys, value, "right")`."""
    return _bisect(keys, value, True)


@inline
def ordinal(value: float) -> np.uint64:
    """An integer that orders as the value does."""
    bits = float_bits(value + 0.0)  # -0.0 becomes 0.0
    return np.uint64(bits ^ ((bits >> 63) | (-1 << 63)))


@inline
def route(rows: np.ndarray, marks: np.ndarray, low: int, high: int, spare: np.ndarray) -> int:
    """Partitions a node's rows in two, stably. Those whose marks lie from `low` to `high` go right, and are counted.

    Each mark is replaced by the row's destination, for `partition`: its position in its child, plus `GOES_RIGHT`.
    """
    n_right = 0
    for position in range(0, len(rows) - 7, 8):
        eight, n_left = load(rows, position, 8), position - n_right
        right = mask_at_most(load(marks, position, 8) + -low, high - low)
        store_chosen(rows, n_left, eight, ~right)
        store_chosen(spare, n_right, eight, right)
        lead = load(_SIDES, 8 * right, 8) & (GOES_RIGHT + n_right - n_left)
        store(marks, position, load(_STEPS, 8 * right, 8) + n_left + lead)
        n_right += popcount(right)
    for position in range(len(rows) & -8, len(rows)):
        at, n_left = np.uint64(position), position - n_right
        side = int64((low <= marks[at]) & (marks[at] <= high))
        spare[np.uint64(n_right)] = rows[np.uint64(n_left)] = rows[at]  # one of them is kept
        marks[at] = n_left + (-side & (GOES_RIGHT + n_right - n_left))
        n_right += side
    right_rows = rows[len(rows) - n_right :]
    for position in range(n_right):
        right_rows[position] = spare[position]
    return n_right


@inline
def _relabelled(entry: int, destinations: np.ndarray) -> int:
    return (entry & ~_POSITION) | int64(destinations[position_of(entry)])


@kernel()  # so that its loops are unrolled, though its callers' are not
def partition_into(entries: np.ndarray, destinations: np.ndarray, spare: np.ndarray, out: np.ndarray) -> int:
    """Partitions a sorted list between a node's two children, stably and without a branch. Returns how many go left.

    `out` may be `entries`, which are changed either way.
    """
    n_left, n_in_vectors = 0, len(entries) & -4 if len(entries) >= _FEW_ENTRIES else 0
    for start in range(0, n_in_vectors, _TILE):
        tile = entries[start : min(start + _TILE, n_in_vectors)]
        for index in range(len(tile)):  # apart from the moves, so that no store's address waits on this look-up
            tile[index] = _relabelled(tile[index], destinations)
        for index in range(start, start + len(tile), 4):
            prefetch(entries, index + READ_AHEAD)
            four = load(entries, index, 4)
            left = mask_at_most(four & GOES_RIGHT, 0)
            store_chosen(spare, index - n_left, four & ~GOES_RIGHT, ~left)
            store_chosen(out, n_left, four, left)
            n_left += popcount(left)
    for index in range(n_in_vectors, len(entries)):
        entry = _relabelled(entries[np.uint64(index)], destinations)
        out[np.uint64(n_left)] = spare[np.uint64(index - n_left)] = entry & ~GOES_RIGHT  # one of them is kept
        n_left += 1 - (entry >> 31 & 1)
    copy(spare[: len(entries) - n_left], out[n_left:])
    return n_left


@inline
def partition(entries: np.ndarray, destinations: np.ndarray, spare: np.ndarray) -> None:
    partition_into(entries, destinations, spare, entries)


@helper
def partition_k_way(items: np.ndarray, children: np.ndarray, ends: np.ndarray, spare: np.ndarray) -> None:
    """Partitions `items` stably among `len(ends)` children, and sets where each child's items end. A counting sort.

    The item at each position goes to `children[position]`. `spare` must hold all the items.
    """
    for child in range(len(ends)):
        ends[child] = 0
    for position in range(len(items)):
        ends[np.uint64(children[position])] += 1
        spare[position] = items[position]
    start = 0
    for child in range(len(ends)):
        size = ends[child]
        ends[child] = start
        start += size
    for position in range(len(items)):
        own = np.uint64(children[position])
        items[np.uint64(ends[own])] = spare[position]
        ends[own] += 1


@inline
def argsort(keys: np.ndarray, count: int, buffers: np.ndarray) -> None:
    """Leaves the stable order of `keys[:count]` in the first of two `buffers`. A merge sort."""
    n_passes = 0
    while 1 << n_passes < count:
        n_passes += 1
    order, merged = buffers[n_passes & 1], buffers[1 - (n_passes & 1)]
    for index in range(count):
        order[index] = index
    run = 1
    while run < count:
        for start in range(0, count, 2 * run):
            middle, stop = min(start + run, count), min(start + 2 * run, count)
            left, right = start, middle
            for to in range(start, stop):
                take_right = left == middle or (right < stop and keys[order[right]] < keys[order[left]])
                merged[to] = order[right if take_right else left]
                right += take_right
                left += not take_right
        order, merged = merged, order
        run *= 2
