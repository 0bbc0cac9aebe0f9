"""Rows into tallies: by blocks of a sorted list, or into histograms of several coded columns at once.

Both end in the tallies at the *edges* of a column's blocks: `edges[g]` tallies its first `offsets[g]` entries, so that
the cut at each edge can be scored. A histogram has a tally for each code of each column. Rows are counted in tiles:
first the *cell*, or index in the histogram, of each row in each column, and then the additions.
"""

from typing import Any, NamedTuple

import numpy as np

from fastmine_kernels.engine.criteria import NodeContext, counts_rows, per_tally, tally_items
from fastmine_kernels.engine.sorting import READ_AHEAD, count_less, position_of, rank_of
from fastmine_kernels.runtime.alignment import aligned
from fastmine_kernels.runtime.intrinsics import (
    LANES,
    any_bit,
    load,
    mask_at_most,
    multiply_add,
    prefetch,
    splat,
    store,
    to_uint32,
    trailing_zeros,
    vector_of,
    zeros_like,
)
from fastmine_kernels.runtime.jit import helper, inline, int64

BATCH = 16  # coded columns counted in one pass over the rows; `codes` must be readable this far past its end
_CELL_BITS = 24  # of a cell, below its row's repeats; so a histogram that takes repeats must be shorter than this
_CELL = (1 << _CELL_BITS) - 1
_UNITS = np.eye(LANES)
_ONE_OF = 1 << 16 * np.arange(4)
_PACKED_ROWS = 256  # whose repeats, of at most 255 each, fit in 16 bits
_TILE = 64  # rows


class Counter(NamedTuple):
    """The working memory to count a batch of coded columns. `histogram` and `flags` are zeros between uses."""

    histogram: np.ndarray  # a tally for each code of each column
    flags: np.ndarray  # the tallies in use, so that a small node need not visit them all
    slots: np.ndarray  # each column's place in `codes`
    columns: np.ndarray  # its place in the table
    bases: np.ndarray  # and its first tally
    cells: np.ndarray  # (rows of a tile, columns), flat
    addends: np.ndarray  # of a tile's rows


def new_counter(n_tallies: int, stride: int, dtype: type) -> Counter:
    histogram = aligned((n_tallies << (stride - 1).bit_length(),), dtype, np.zeros)
    slots, columns, bases = np.zeros((3, BATCH + 1), np.uint32)
    cells, addends = np.empty((_TILE + 1) * BATCH, np.uint32), np.empty(_TILE, np.uint32)
    return Counter(histogram, np.zeros(n_tallies + 64, np.uint8), slots, columns, bases, cells, addends)


def _stride_counts(context: NodeContext) -> int:
    """The items in a tally, padded to whole vectors."""
    return (tally_items(context) + LANES - 1) & -LANES


def _stride_weights(context: NodeContext) -> int:
    return (context.width + LANES) & -LANES


def _stride_moments(context: NodeContext) -> int:
    return LANES


stride_of = per_tally(_stride_counts, _stride_weights, _stride_moments)


@inline
def weight_at(context: NodeContext, position: int) -> float:
    return context.weights[np.uint64(position)] if len(context.weights) else 1.0


@inline
def repeats_at(context: NodeContext, position: int) -> int:
    """The weight that an integer tally gives a row."""
    return int64(context.weights[np.uint64(position)]) if len(context.weights) else 1


@inline
def add_lanes(tallies: np.ndarray, start: int, amounts: tuple[float, float, float, float]) -> None:
    store(tallies, start, load(tallies, start, LANES) + vector_of(amounts))


@inline
def sum_tallies(context: NodeContext, out: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
    for lane in range(0, stride_of(context), LANES):
        store(out, lane, load(first, lane, LANES) + load(second, lane, LANES))


@inline
def clear_tally(context: NodeContext, tally: np.ndarray) -> None:
    for lane in range(0, stride_of(context), LANES):
        store(tally, lane, zeros_like(load(tally, lane, LANES)))


@inline
def copy_tally(context: NodeContext, out: np.ndarray, tally: np.ndarray) -> None:
    for lane in range(0, stride_of(context), LANES):
        store(out, lane, load(tally, lane, LANES))


@inline
def weight_of_classes(context: NodeContext, tally: np.ndarray) -> float:
    weight = 0.0
    for label in range(context.width):
        weight += tally[label]
    return weight


def _addend_of_count(context: NodeContext, position: np.uint64) -> int:
    """What a row adds to each of its cells: where in a tally its share starts and, for integer tallies, its repeats."""
    return context.y[position] + (int64(context.weights[position]) << _CELL_BITS if len(context.weights) else 0)


def _addend_of_weight(context: NodeContext, position: np.uint64) -> int:
    return context.y[position] if context.width >= LANES else 0


def _addend_of_value(context: NodeContext, position: np.uint64) -> int:
    return 0


_addend_of = per_tally(_addend_of_count, _addend_of_weight, _addend_of_value)
_cell_mask = per_tally(lambda context: _CELL if len(context.weights) else -1, lambda context: -1, lambda context: -1)


def _vector_of_class(context: NodeContext, position: int) -> Any:
    """The tally of one row, if it fits in a vector."""
    own = load(_UNITS, LANES * context.y[np.uint64(position)], LANES)
    return multiply_add(own, weight_at(context, position), load(_UNITS, LANES * context.width, LANES))


def _vector_of_value(context: NodeContext, position: int) -> Any:
    weight, y = weight_at(context, position), context.y[np.uint64(position)]
    return vector_of((weight, weight * y, weight * y * y, 1.0))


_vector_of_row = per_tally(_vector_of_class, _vector_of_class, _vector_of_value)


def _add_to_vectors(
    context: NodeContext, histogram: np.ndarray, cells: np.ndarray, first: int, n_rows: int, n_columns: int
) -> None:
    for row in range(n_rows):
        own = _vector_of_row(context, first + row)
        for column in range(n_columns):
            cell = cells[np.uint64(row * n_columns + column)]
            store(histogram, cell, load(histogram, cell, LANES) + own)


_add_vectors = inline(_add_to_vectors)  # for a few weighted classes too


def _add_to_counts(
    context: NodeContext, histogram: np.ndarray, cells: np.ndarray, first: int, n_rows: int, n_columns: int
) -> None:
    """Adds each of a run of rows to its `n_columns` cells."""
    if len(context.weights):
        for index in range(n_rows * n_columns):
            histogram[cells[index] & _CELL] += cells[index] >> _CELL_BITS
    else:
        for index in range(n_rows * n_columns):
            histogram[cells[index]] += 1


def _add_to_weights(
    context: NodeContext, histogram: np.ndarray, cells: np.ndarray, first: int, n_rows: int, n_columns: int
) -> None:
    if context.width < LANES:
        _add_vectors(context, histogram, cells, first, n_rows, n_columns)
        return
    for row in range(n_rows):
        weight, label = weight_at(context, first + row), int64(context.y[np.uint64(first + row)])
        own = cells[row * n_columns : (row + 1) * n_columns]
        for column in range(n_columns):
            histogram[own[column]] += weight
            histogram[np.uint64(own[column] + context.width - label)] += 1


_add_to_cells = per_tally(_add_to_counts, _add_to_weights, _add_to_vectors)


@inline
def _one_of(context: NodeContext, entries: np.ndarray, index: int) -> int:
    """A one in the 16 bits of an entry's class."""
    return int64(_ONE_OF[context.y[position_of(entries[np.uint64(index)])]])


def _add_counts(context: NodeContext, entries: np.ndarray, tally: np.ndarray) -> None:
    """Adds the rows of some entries to a tally."""
    if counts_rows(context):
        tally[context.width] += len(entries)
    if context.width > 4:
        for index in range(len(entries)):
            tally[context.y[position_of(entries[index])]] += repeats_at(context, position_of(entries[index]))
        return
    for start in range(0, len(entries), _PACKED_ROWS):
        run = entries[start : start + _PACKED_ROWS]
        packed = 0  # four counters in a register, as a counter in memory must wait for its last update
        n_unrolled = 0 if len(context.weights) else len(run) & -4
        for index in range(0, n_unrolled, 4):
            prefetch(run, index + READ_AHEAD)
            packed += _one_of(context, run, index) + _one_of(context, run, index + 1)
            packed += _one_of(context, run, index + 2) + _one_of(context, run, index + 3)
        for index in range(n_unrolled, len(run)):
            packed += _one_of(context, run, index) * repeats_at(context, position_of(run[np.uint64(index)]))
        for label in range(LANES):
            tally[label] += (packed >> (16 * label)) & 0xFFFF


def _add_weights(context: NodeContext, entries: np.ndarray, tally: np.ndarray) -> None:
    if context.width < LANES:
        even, odd = load(tally, 0, LANES), splat(0.0, LANES)  # two sums, as each addition waits for the last
        for index in range(0, len(entries) - 1, 2):
            prefetch(entries, index + READ_AHEAD)
            even = even + _vector_of_row(context, position_of(entries[np.uint64(index)]))
            odd = odd + _vector_of_row(context, position_of(entries[np.uint64(index + 1)]))
        if len(entries) & 1:
            even = even + _vector_of_row(context, position_of(entries[-1]))
        store(tally, 0, even + odd)
        return
    for index in range(len(entries)):
        tally[context.y[position_of(entries[index])]] += weight_at(context, position_of(entries[index]))
    tally[context.width] += len(entries)


def _add_all_moments(context: NodeContext, entries: np.ndarray, tally: np.ndarray) -> None:
    weights = firsts = seconds = 0.0
    for index, entry in enumerate(entries):
        prefetch(entries, index + READ_AHEAD)
        y, weight = context.y[position_of(entry)], weight_at(context, position_of(entry))
        weights += weight
        firsts += weight * y
        seconds += weight * y * y
    add_lanes(tally, 0, (weights, firsts, seconds, np.float64(len(entries))))


add_rows = per_tally(_add_counts, _add_weights, _add_all_moments)


@inline
def end_of_ties(entries: np.ndarray, stop: int, unsorted_bits: int = 0) -> int:
    """The first place at or after `stop` that does not lie between ranks that differ only in their low bits."""
    while stop < len(entries) and rank_of(entries[stop] ^ entries[stop - 1]) >> unsorted_bits == 0:
        stop += 1
    return stop


@inline
def _count_known(entries: np.ndarray, missing_rank: int) -> int:
    has_missing = len(entries) > 0 and rank_of(entries[-1]) == missing_rank
    return count_less(entries, int64(missing_rank) << 32) if has_missing else len(entries)


@inline
def tally_part_of_list(
    context: NodeContext, entries: np.ndarray, missing_rank: int, block: int, first: int, last: int, tallies: np.ndarray
) -> None:
    """Tallies, for `edges_of_list`, the blocks of known values that follow the multiples of `block` in a span."""
    known, line = entries[: _count_known(entries, missing_rank)], -(-first // block) * block
    start, end = end_of_ties(known, line) if line else 0, min(-(-last // block) * block, len(known))
    while start < end:
        stop = end_of_ties(known, min((start // block + 1) * block, len(known)))
        tally = tallies.view(context.total.dtype)[start // block * stride_of(context) :]
        clear_tally(context, tally)
        add_rows(context, known[start:stop], tally)
        start = stop


@inline
def edges_of_list(
    context: NodeContext,
    entries: np.ndarray,
    missing_rank: int,
    block: int,
    running: bool,
    edges: np.ndarray,
    offsets: np.ndarray,
    unsorted_bits: int = 0,
    tallies: np.ndarray | None = None,
) -> int:
    """Tallies blocks of about `block` rows, and the missing values as one more. Returns the number of blocks.

    A block ends with the ties at the next multiple of `block`. Unless `running`, each edge tallies only the block
    before it. For `unsorted_bits`, see `bucketing.py`. `tallies`, unless empty, come from `tally_part_of_list`.
    """
    n_known = _count_known(entries, missing_rank)
    count = start = line = 0
    while start < len(entries):
        line = start + 1 if block == 1 else line + block if line + block > start else (start // block + 1) * block
        stop = end_of_ties(entries, min(line, n_known), unsorted_bits) if start < n_known else len(entries)
        tally = edges[count + 1]
        if tallies is not None and len(tallies) and start < n_known:
            copy_tally(context, tally, tallies.view(context.total.dtype)[start // block * stride_of(context) :])
        else:
            clear_tally(context, tally)
            add_rows(context, entries[start:stop], tally)
        if running:
            sum_tallies(context, tally, tally, edges[count])
        count += 1
        offsets[count] = start = stop
    return count


@inline
def cell_shift(context: NodeContext) -> int:
    """Tallies in a histogram lie a power of two apart. This is the power."""
    shift = 2
    while 1 << shift < stride_of(context):
        shift += 1
    return shift


@helper
def _find_cells(
    context: NodeContext,
    codes: np.ndarray,
    tile: np.ndarray,
    first: int,
    n_columns: int,
    counter: Counter,
    adjacent: bool,
    shift: int,
) -> None:
    """Fills `counter.cells` for a tile of rows. Columns that are `adjacent` in `codes` are read as one vector."""
    cells, bases, slots = counter.cells, counter.bases, counter.slots
    pitch = codes.shape[1]
    addends, first_slot = counter.addends, int64(slots[0])
    for row in range(len(tile)):
        addends[row] = _addend_of(context, np.uint64(first + row))
    if adjacent and n_columns > 8:
        many = load(bases, 0, 16)
        for row in range(len(tile)):
            own = to_uint32(load(codes, tile[row] * pitch + first_slot, 16))
            store(cells, row * n_columns, ((own + many) << shift) + addends[row])
    elif adjacent:
        few = load(bases, 0, 8)
        for row in range(len(tile)):
            some = to_uint32(load(codes, tile[row] * pitch + first_slot, 8))
            store(cells, row * n_columns, ((some + few) << shift) + addends[row])
    else:
        for column in range(n_columns):
            slot, base = slots[column], int64(bases[column])
            for row in range(len(tile)):
                cells[np.uint64(row * n_columns + column)] = ((codes[tile[row], slot] + base) << shift) + addends[row]


@inline
def count_codes(
    context: NodeContext, codes: np.ndarray, rows: np.ndarray, n_columns: int, counter: Counter, flag: bool
) -> None:
    """Tallies rows by their codes in the first slots of the counter, and if asked flags the tallies that they reach.

    A tile's cells are all worked out before any is counted: that is thrice as fast, as no store waits for its address.
    """
    cells, slots, first_slot = counter.cells, counter.slots, int64(counter.slots[0])
    shift = cell_shift(context)
    scattered = len(rows) * 4 < len(codes)  # the processor fetches dense rows ahead by itself
    adjacent = True
    for column in range(n_columns):
        adjacent &= slots[column] == first_slot + column
    for first in range(0, len(rows), _TILE):
        tile, coming = rows[first : first + _TILE], rows[first + _TILE : first + 2 * _TILE]
        _find_cells(context, codes, tile, first, n_columns, counter, adjacent, shift)
        if scattered:
            for row in range(len(coming)):
                prefetch(codes, coming[row] * codes.shape[1] + first_slot)
        _add_to_cells(context, counter.histogram, cells, first, len(tile), n_columns)
        if flag:
            for index in range(len(tile) * n_columns):
                counter.flags[np.uint64((cells[index] & _cell_mask(context)) >> shift)] = 1


@inline
def edges_of_histogram(
    context: NodeContext,
    counter: Counter,
    column: int,
    flagged: bool,
    running: bool,
    edges: np.ndarray,
    entries: np.ndarray,
) -> int:
    """As `edges_of_list`, with a block and an entry for each code that was counted. Clears the counter on its way."""
    first, last = int64(counter.bases[column]), int64(counter.bases[column + 1])
    shift, stride, pitch = cell_shift(context), stride_of(context), edges.shape[1]
    histogram, count = counter.histogram, 0
    if flagged:
        for base in range(first, last, 64):
            mask = ~mask_at_most(load(counter.flags, base, 64), 0)
            if last - base < 64:
                mask &= (1 << (last - base)) - 1
            while mask:
                entries[np.uint64(count)] = (base - first + trailing_zeros(mask)) << 32
                mask &= mask - 1
                count += 1
        for index in range(count):
            counter.flags[np.uint64(first + rank_of(entries[index]))] = 0
    else:
        for tally in range(first, last):
            counted = load(histogram, tally << shift, LANES)
            for lane in range(LANES, stride, LANES):
                counted = counted + load(histogram, (tally << shift) + lane, LANES)
            entries[np.uint64(count)] = (tally - first) << 32
            count += any_bit(counted)
    for lane in range(0, stride, LANES):  # apart from the listing, so that the sums stay in a register
        total, origin = load(edges, lane, LANES), (first << shift) + lane
        for index in range(count):
            cell = origin + (rank_of(entries[index]) << shift)
            counted = load(histogram, cell, LANES)
            total = total + counted if running else counted
            store(edges, (index + 1) * pitch + lane, total)
            store(histogram, cell, zeros_like(counted))
    return count
