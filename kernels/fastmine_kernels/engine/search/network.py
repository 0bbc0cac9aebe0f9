"""The columns of a small node, sorted 16 at a time and with no branch on the data.

Most of a full tree's nodes are small. Their histograms would be mostly empty, and the time to sort them one by one goes
on mispredicted branches. Here each column has a lane of a vector, and one sorting network orders all the lanes.

A *key* is a row's rank, above its position in the node. `keys` is a flat array of (place in the order, lane).
"""

from typing import Any, NamedTuple

import numpy as np

from fastmine_kernels.engine.counting import BATCH
from fastmine_kernels.runtime.alignment import aligned
from fastmine_kernels.runtime.intrinsics import load, splat, store, to_uint32
from fastmine_kernels.runtime.jit import helper, inline, int64
from fastmine_kernels.runtime.narrow import maximum, minimum

POSITION_BITS = 10
MAX_SMALL_ROWS = (1 << POSITION_BITS) - 1
MAX_KEY_RANK = (1 << (31 - POSITION_BITS)) - 3  # leaves room above it, and the sign bit
_BLOCK = 4 * BATCH  # keys: four places, which are sorted in registers


class SortedBatch(NamedTuple):
    keys: np.ndarray
    lanes: np.ndarray  # of each of the batch's columns. The coded ones come first


def new_keys() -> np.ndarray:
    return aligned((MAX_SMALL_ROWS * BATCH + _BLOCK,), np.uint32)


def new_sorted_batch() -> SortedBatch:
    return SortedBatch(new_keys(), np.empty(BATCH, np.uint32))


@inline
def _ordered(a: Any, b: Any) -> tuple[Any, Any]:
    return minimum(a, b), maximum(a, b)


@inline
def _load_block(keys: np.ndarray, block: int) -> tuple[Any, Any, Any, Any]:
    a, b = load(keys, block * _BLOCK, BATCH), load(keys, block * _BLOCK + BATCH, BATCH)
    return a, b, load(keys, block * _BLOCK + 2 * BATCH, BATCH), load(keys, block * _BLOCK + 3 * BATCH, BATCH)


@inline
def _store_block(keys: np.ndarray, block: int, a: Any, b: Any, c: Any, d: Any) -> None:
    store(keys, block * _BLOCK, a)
    store(keys, block * _BLOCK + BATCH, b)
    store(keys, block * _BLOCK + 2 * BATCH, c)
    store(keys, block * _BLOCK + 3 * BATCH, d)


@inline
def _sort_block(keys: np.ndarray, block: int) -> None:
    a, b, c, d = _load_block(keys, block)
    (a, b), (c, d) = _ordered(a, b), _ordered(c, d)
    (a, c), (b, d) = _ordered(a, c), _ordered(b, d)
    b, c = _ordered(b, c)
    _store_block(keys, block, a, b, c, d)


@inline
def _merge_blocks(keys: np.ndarray, low: int, high: int) -> None:
    """Leaves the lower half of two sorted blocks in the first."""
    (a, b, c, d), (e, f, g, h) = _load_block(keys, low), _load_block(keys, high)
    (a, e), (b, f), (c, g), (d, h) = _ordered(a, e), _ordered(b, f), _ordered(c, g), _ordered(d, h)
    (c, e), (d, f) = _ordered(c, e), _ordered(d, f)
    (b, c), (d, e), (f, g) = _ordered(b, c), _ordered(d, e), _ordered(f, g)
    _store_block(keys, low, a, b, c, d)
    _store_block(keys, high, e, f, g, h)


@helper
def sort_lanes(keys: np.ndarray, n_rows: int) -> None:
    """Batcher's merge exchange of sorted blocks, with the letters of Knuth's Algorithm 5.2.2M."""
    last = splat(np.uint32(2**32 - 1), BATCH)
    _store_block(keys[n_rows * BATCH :], int64(0), last, last, last, last)
    n_blocks, half = (n_rows + 3) >> 2, 1
    for block in range(n_blocks):
        _sort_block(keys, block)
    while 2 * half < n_blocks:
        half *= 2
    p = half
    while p:
        q, r, d = half, 0, p
        while d:
            i, count = r, 0
            while i + d < n_blocks:
                _merge_blocks(keys, i, i + d)
                count += 1
                i = count + (count & -p) + r  # the next whose bit p is r
            q, r, d = q >> 1, p, q - p
        p >>= 1


@inline
def _fill_lane(ranks: np.ndarray, rows: np.ndarray, lane: int, keys: np.ndarray) -> None:
    for position in range(len(rows)):
        keys[np.uint64(position * BATCH + lane)] = ranks[rows[position]] << POSITION_BITS | position


@inline
def sort_batch(
    info: np.ndarray, codes: np.ndarray, ranks: np.ndarray, rows: np.ndarray, columns: np.ndarray, batch: SortedBatch
) -> None:
    """Gives each column a lane. Those of listed columns, which are in order already, hold nothing of use."""
    keys, n_coded, first_slot, are_adjacent = batch.keys, 0, 0, True
    for index in range(len(columns)):
        column = info[np.uint64(columns[index])]
        if column.coded:
            first_slot = first_slot if n_coded else column.slot
            are_adjacent &= column.slot == first_slot + n_coded
            batch.lanes[index] = n_coded
            n_coded += 1
    if n_coded and are_adjacent:
        for position in range(len(rows)):
            own = to_uint32(load(codes, rows[position] * codes.shape[1] + first_slot, BATCH))
            store(keys, position * BATCH, (own << POSITION_BITS) + position)
    else:  # a lane that stays unused must still name each row once
        for position in range(len(rows)):
            store(keys, position * BATCH, splat(np.uint32(position), BATCH))

    n_lanes, needs_sort = n_coded, n_coded > 0
    for index in range(0 if are_adjacent and n_coded == len(columns) else len(columns)):
        column = info[np.uint64(columns[index])]
        if not column.coded:
            batch.lanes[index] = n_lanes
            n_lanes += 1
        if column.by_row:
            _fill_lane(ranks[np.uint32(column.slot)], rows, int64(batch.lanes[index]), keys)
            needs_sort = True
        elif column.coded and not are_adjacent:
            _fill_lane(codes[:, np.uint32(column.slot)], rows, int64(batch.lanes[index]), keys)
    if needs_sort:
        sort_lanes(keys, len(rows))


@inline
def entry_in_lane(keys: np.ndarray, lane: int, place: int) -> int:
    """As in a sorted list."""
    key = int64(keys[np.uint64(place * BATCH + lane)])
    return key >> POSITION_BITS << 32 | key & MAX_SMALL_ROWS
