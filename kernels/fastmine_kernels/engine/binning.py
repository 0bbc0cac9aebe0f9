"""A node's rows into bins of one column's ranks, with a count for each class, and back from ranks to rows.

Everything here reads 16 rows at a time, after filling the last vector with rows that make no difference.
"""

from typing import NamedTuple

import numpy as np

from fastmine_kernels.engine.bucketing import MAX_BUCKETS
from fastmine_kernels.engine.criteria import NodeContext, counts_rows, tally_items
from fastmine_kernels.runtime.alignment import aligned
from fastmine_kernels.runtime.intrinsics import (
    is_less,
    lane_sum,
    load,
    mask_at_most,
    splat,
    store,
    trailing_zeros,
)
from fastmine_kernels.runtime.jit import inline, int64
from fastmine_kernels.runtime.lanes import at_least, at_most, greatest_lane, least_lane, running_sums

MAX_BINNED_CLASSES = 64  # with more, clearing and sweeping the bins costs more than they save
MAX_BINS = 4096  # and one for missing values; no coded column has more
PITCH = MAX_BINS + 16  # from one class's bins to the next one's
FIRST_RUNNING = 7  # so that the counts after it are aligned
_CELL_BITS = 23  # of a place in `counts`, below its row's repeats
_CELL = (1 << _CELL_BITS) - 1
_TILE = 256
PAIRED_ROWS = 64  # the most for `pairs.py`
_COPIES = 4
_ROWS_PER_COPIED_BIN = 4
_SIGN = 1 << 31


class Bins(NamedTuple):
    """One thread's working memory. The first five are by position in the node."""

    ranks: np.ndarray
    addends: np.ndarray  # a row's cell, less its bin
    row_addends: np.ndarray  # the same for the number of rows, if `counts_rows`
    packed: np.ndarray  # these two are for `pairs.py`: what a row adds, by group of classes,
    rotated: np.ndarray  # and its rank if missing values come first
    cells: np.ndarray  # of a tile of rows
    counts: np.ndarray  # (classes, bins), flat
    running: np.ndarray  # the same: the count before each bin, from `FIRST_RUNNING` on
    costs: np.ndarray  # by bin: of the cut after it
    floors: np.ndarray  # and under the costs of the cuts inside it
    sort_buffers: np.ndarray


def new_bins(n_rows: int, n_classes: int) -> Bins:
    def integers(size: int) -> np.ndarray:
        return aligned((size + 16,), np.int32)

    n_items = n_classes + 1  # of a tally
    costs, floors = aligned((2, PITCH), np.float64)
    return Bins(
        ranks=integers(n_rows),
        addends=integers(n_rows),
        row_addends=integers(n_rows),
        packed=integers(n_items * PAIRED_ROWS),
        rotated=integers(PAIRED_ROWS),
        cells=integers(_TILE),
        counts=integers(n_items * PITCH),
        running=integers(n_items * PITCH),
        costs=costs,
        floors=floors,
        sort_buffers=np.empty((3, max(n_rows, MAX_BUCKETS)), np.int64),
    )


@inline
def _pad(keys: np.ndarray, n_rows: int, key: int) -> None:
    store(keys, n_rows, splat(np.int32(key), 16))


@inline
def start_binning(context: NodeContext, bins: Bins) -> None:
    """Does what a node's columns have in common."""
    addends, y, weights = bins.addends, context.y, context.weights
    for position in range(len(y)):
        addends[position] = y[position] * PITCH + (0 if len(weights) else 1 << _CELL_BITS)
    for position in range(len(weights)):  # apart, so that both loops vectorise
        addends[position] += weights[position] << _CELL_BITS
    _pad(bins.addends, context.rows, int64(0))
    if counts_rows(context):
        for position in range(len(context.y)):
            bins.row_addends[position] = context.width * PITCH + (1 << _CELL_BITS)
        _pad(bins.row_addends, context.rows, int64(0))


@inline
def extremes_from(keys: np.ndarray, n_rows: int, first_key: int) -> tuple[int, int]:
    """The least key and the greatest, if those below `first_key` come after all the others."""
    _pad(keys, n_rows, int64(keys[0]))
    lows = highs = splat(keys[0], 16) + (_SIGN - first_key)
    for first in range(0, n_rows, 16):
        rotated = load(keys, first, 16) + (_SIGN - first_key)
        lows, highs = at_most(lows, rotated), at_least(highs, rotated)
    return int64(np.int32(least_lane(lows) + first_key - _SIGN)), int64(
        np.int32(greatest_lane(highs) + first_key - _SIGN)
    )


@inline
def _add_to_cells(counts: np.ndarray, cells: np.ndarray, size: int) -> None:
    for first in range(0, size, 4):  # the four are read first, so that none waits for another's store
        a, b = cells[np.uint64(first)], cells[np.uint64(first + 1)]
        c, d = cells[np.uint64(first + 2)], cells[np.uint64(first + 3)]
        counts[a & _CELL] += a >> _CELL_BITS
        counts[b & _CELL] += b >> _CELL_BITS
        counts[c & _CELL] += c >> _CELL_BITS
        counts[d & _CELL] += d >> _CELL_BITS


@inline
def count_bins(context: NodeContext, bins: Bins, keys: np.ndarray, origin: int, shift: int, last_key: int) -> int:
    """Counts each row in the bin `(key - origin) >> shift`, and returns the number of bins.

    Keys above `last_key` stand for missing values, and get one more bin.
    """
    counts, cells, n_bins = bins.counts, bins.cells, ((last_key - origin) >> shift) + 1
    # An addition waits for the last one to the same count, so if bins are few, neighbouring rows take different copies.
    spacing = 16
    while spacing <= n_bins:
        spacing *= 2
    n_copies = _COPIES if context.rows >= _ROWS_PER_COPIED_BIN * spacing and _COPIES * spacing <= PITCH else 1
    copies = running_sums(splat(np.int32(spacing), 16)) & (n_copies * spacing - 1)
    n_counts = n_copies * spacing if n_copies > 1 else n_bins + 1
    for first in range(0, n_counts, 16):
        for label in range(tally_items(context)):
            store(counts, label * PITCH + first, splat(np.int32(0), 16))

    _pad(keys, context.rows, last_key)
    for item in range(1 + counts_rows(context)):
        addends = bins.row_addends if item else bins.addends
        for start in range(0, context.rows, _TILE):
            size = min(_TILE, context.rows - start)
            for first in range(0, size, 16):
                own = load(keys, start + first, 16)
                known = (at_most(own, last_key) + -origin) >> shift
                is_missing = is_less(splat(np.int32(last_key), 16), own)
                store(cells, first, known + is_missing + copies + load(addends, start + first, 16))
            _add_to_cells(counts, cells, size)

    for first in range(spacing, n_counts, 16):
        for label in range(tally_items(context)):
            at = label * PITCH + (first & (spacing - 1))
            store(counts, at, load(counts, at, 16) + load(counts, label * PITCH + first, 16))
    return n_bins


@inline
def count_below(keys: np.ndarray, n_rows: int, limit: int) -> int:
    _pad(keys, n_rows, limit)
    counts = splat(np.int32(0), 16)
    for first in range(0, n_rows, 16):
        counts = counts + is_less(load(keys, first, 16), limit)
    return int64(lane_sum(counts))


@inline
def _entry_at(bins: Bins, position: int) -> int:
    return int64(bins.ranks[np.uint64(position)]) << 32 | position


@inline
def entry_with(key: int, keys: np.ndarray, bins: Bins) -> int:
    """Of the first row with this key. There must be one."""
    first = 0
    while not mask_at_most(load(keys, first, 16) + -key, 0):
        first += 16
    return _entry_at(bins, first + trailing_zeros(mask_at_most(load(keys, first, 16) + -key, 0)))


@inline
def list_between(bins: Bins, n_rows: int, low: int, high: int) -> int:
    """Lists in the first sort buffer, unsorted, the rows whose ranks are from `low` to `high`. Returns their number."""
    entries, hits = bins.sort_buffers[0], bins.sort_buffers[1]
    _pad(bins.ranks, n_rows, int64(-1))
    n_hits = count = index = 0
    for first in range(0, n_rows, 16):  # apart from the listing, so that neither has a branch to mispredict
        chosen = mask_at_most(load(bins.ranks, first, 16) + -low, high - low)
        hits[np.uint64(n_hits)] = first << 16 | chosen
        n_hits += chosen != 0
    while index < n_hits:
        hit = hits[np.uint64(index)]
        entries[np.uint64(count)] = _entry_at(bins, (hit >> 16) + trailing_zeros(hit))
        hits[np.uint64(index)] = rest = hit & (hit - 1)
        index += rest & 0xFFFF == 0
        count += 1
    return count
