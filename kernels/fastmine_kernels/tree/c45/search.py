"""C4.5's choice of a node's test (Quinlan, 1993 and 1996).

Each column gets a TEST record: its gain on the known values, and its split information. A numeric column's gain is
that of its best cut, less the bits needed to name the cut. The winner has the best gain ratio among the columns with
at least the average gain. Columns are read and cuts are bounded as in the engine's search.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastmine_kernels.engine.counting import clear_tally, copy_tally, sum_tallies, weight_at
from fastmine_kernels.engine.criteria import NodeContext, class_cost, class_term, cut_cost, lower_bound, xlogx
from fastmine_kernels.engine.search.best import consider, start_search
from fastmine_kernels.engine.search.columns import (
    Columns,
    SearchWorkspace,
    count_batch,
    is_constant,
    read_column,
    start_batch_if_due,
    start_node,
    tally_blocks,
)
from fastmine_kernels.engine.search.cuts import search_cuts
from fastmine_kernels.engine.search.scans import scan_every_cut
from fastmine_kernels.engine.sorting import count_at_most, position_of, rank_of
from fastmine_kernels.runtime.jit import helper, inline, int64
from fastmine_kernels.tree.c45.mutable_tree import MARGIN, RanksByRow

TEST = np.dtype(
    [
        ("gain", np.float64),  # in bits; NaN if the column cannot split the node
        ("information", np.float64),
        ("below", np.int64),  # a cut lies between these ranks
        ("above", np.int64),
    ]
)
_MOST_NEEDED = 25.0  # weight on each side of a cut, however large the node
_MEAN_MARGIN = 1e-3
_MIN_BLOCK = 16


class C45Params(NamedTuple):
    min_weight: float
    min_gap: float
    counts_rows: bool  # a cut needs as many rows as it needs weight
    n_classes: int
    n_branches: np.ndarray  # this and the next two are by column
    in_mean: np.ndarray  # counts towards the average gain
    crowded: np.ndarray  # has values within `min_gap` of each other; such a column is listed
    columns: np.ndarray  # 0, 1, ...


@inline
def _context_of_known(
    context: NodeContext, total: np.ndarray, rows: int, weight: float, margin: float, min_weight: float
) -> NodeContext:
    """The context of the node's rows that have a value in some column."""
    weight = total.dtype.type(weight)
    return NodeContext(
        context.criterion,
        context.width,
        total,
        rows,
        weight,
        0.0,
        margin,
        0,
        min_weight,
        context.table,
        context.y,
        context.weights,
    )


@inline
def _test_categories(context: NodeContext, rules: C45Params, test: Any, tallies: np.ndarray, known: np.ndarray) -> None:
    clear_tally(context, known)
    cost = sizes = 0.0
    n_large = 0
    for level in range(len(tallies)):
        weight, terms = 0, 0.0
        for label in range(context.width):
            weight += tallies[level, label]
            terms += class_term(context, tallies[level, label])
        sum_tallies(context, known, known, tallies[level])
        cost += class_cost(context, weight, terms)
        sizes += xlogx(context.table, weight)
        n_large += weight > rules.min_weight - MARGIN
    if n_large > 1:
        known_cost, known_weight, _ = cut_cost(_context_of_known(context, known, 0, 0.0, 0.0, 0.0), known)
        _set_gain(context, test, known_cost - cost, known_weight, sizes)


@inline
def _set_gain(context: NodeContext, test: Any, saving: float, known_weight: float, sizes: float) -> None:
    """`sizes` is the sum of w log w over the branches. The missing values count as one more."""
    missing = context.weight - known_weight
    information = xlogx(context.table, context.weight) - sizes - xlogx(context.table, missing if missing > 0 else 0)
    test.gain = saving / context.weight if saving * known_weight > MARGIN * context.weight else 0.0
    test.information = information / context.weight if information > MARGIN else np.inf


@inline
def _weight_of_entry(
    context: NodeContext, entries: np.ndarray, index: int, edges: np.ndarray, is_histogram: bool
) -> float:
    if not is_histogram:
        return weight_at(context, position_of(entries[index]))
    weight = 0.0
    for label in range(context.width):
        weight += edges[index + 1, label] - edges[index, label]
    return weight


@inline
def _count_cuts(context: NodeContext, entries: np.ndarray, edges: np.ndarray, is_histogram: bool) -> int:
    """The number of cuts that leave enough weight on both sides."""
    low, weight = 0, 0.0
    while low < len(entries) and weight < context.min_weight:
        weight += _weight_of_entry(context, entries, low, edges, is_histogram)
        low += 1
    high, weight = len(entries), 0.0
    while high > 0 and weight < context.min_weight:
        high -= 1
        weight += _weight_of_entry(context, entries, high, edges, is_histogram)
    before, after = entries[low - 1 : high], entries[low:]
    count = 0
    for index in range(len(before)):
        count += rank_of(before[index]) != rank_of(after[index])
    return count


@helper
def _sweep(
    context: NodeContext,
    best: Any,
    entries: np.ndarray,
    edges: np.ndarray,
    offsets: np.ndarray,
    end: int,
    left: np.ndarray,
) -> None:
    """Offers the cuts with up to `end` entries on their left, in order, so that a later one must win by the margin."""
    best.place, block = -1, 0
    while offsets[block] < end:
        start, stop = offsets[block], offsets[block + 1]
        if stop - start == 1 or lower_bound(context, edges[block], edges[block + 1], best.limit) <= best.limit:
            if stop - start > 1:
                copy_tally(context, left, edges[block])
                scan_every_cut(context, best, entries[start : min(stop, end + 1)], 2 * start, left)
            if stop <= end:
                consider(context, best, edges[block + 1], 2 * stop)
        block += 1


@inline
def _test_cuts(
    context: NodeContext,
    rules: C45Params,
    test: Any,
    best: Any,
    entries: np.ndarray,
    offsets: np.ndarray,
    is_histogram: bool,
    edges: np.ndarray,
    queue: np.ndarray,
    left: np.ndarray,
) -> int:
    """Tests the known values of a numeric column. Returns the number of entries on the left of the cut, or 0."""
    total, margin = edges[len(offsets) - 1], MARGIN * context.weight
    cost, weight, rows = cut_cost(_context_of_known(context, total, 0, 0.0, 0.0, 0.0), total)
    needed = 0.1 * weight / rules.n_classes
    needed = rules.min_weight if needed < rules.min_weight + MARGIN else min(needed, _MOST_NEEDED)
    if rules.counts_rows and rows < 2 * needed - MARGIN:
        return 0
    known = _context_of_known(context, total, int64(rows), weight, margin, needed - MARGIN)
    n_cuts = _count_cuts(known, entries, edges, is_histogram)
    if n_cuts == 0:
        return 0
    cost_to_beat = cost - math.log2(n_cuts)  # naming the cut takes so many bits

    # The bounds find the least cost. That cut is C4.5's, unless an earlier one is within the margin of it.
    start_search(best, cost_to_beat)
    best.has_missing = False
    sharp = _context_of_known(context, total, int64(rows), weight, margin / 1024, needed - MARGIN)
    search_cuts(sharp, best, entries, edges, offsets, queue, left)
    if best.score > cost_to_beat:
        return 0
    least = best.place
    best.score, best.limit = np.inf, best.score + margin
    _sweep(known, best, entries, edges, offsets, least >> 1, left)
    if best.place != least:  # which of the close cuts wins depends on all the cuts before them
        best.score = best.limit = cost
        _sweep(known, best, entries, edges, offsets, least >> 1, left)
    if cost_to_beat - best.score < margin:
        return 0
    sizes = xlogx(context.table, best.left_weight) + xlogx(context.table, weight - best.left_weight)
    _set_gain(context, test, cost_to_beat - best.score, weight, sizes)
    return best.place >> 1


@inline
def _merge_close(entries: np.ndarray, values: np.ndarray, min_gap: float, merged: np.ndarray) -> None:
    """A list in which a value within `min_gap` of the one before shares its rank. A missing value is NaN."""
    rank, reach = 0, -np.inf
    for index in range(len(entries)):
        value = values[np.uint64(rank_of(entries[index]))]
        rank = rank if value <= reach else rank_of(entries[index])
        merged[index] = rank << 32 | position_of(entries[index])
        reach = value + min_gap


@inline
def test_columns(
    context: NodeContext,
    table: Columns,
    cells: RanksByRow,
    rules: C45Params,
    start: int,
    columns: np.ndarray,
    tests: np.ndarray,
    best: Any,
    workspace: SearchWorkspace,
    spare: np.ndarray,
) -> None:
    """Fills in the `tests` of some columns, for the node whose rows begin at `start`."""
    reader = workspace.reader
    block_rows = max(_MIN_BLOCK, 2 * context.width, int64(math.sqrt(context.rows)) >> 2)
    start_node(context, reader)
    for turn in range(len(columns)):
        number = columns[turn]
        column, test = table.info[number], tests[number]
        test.gain = np.nan
        if start_batch_if_due(table, columns[turn:], reader):
            count_batch(context, table, start, columns[turn:], reader)
        exact_entries, is_histogram = read_column(context, table, start, column, reader)
        entries = exact_entries
        if rules.crowded[number] and not is_histogram:
            entries = spare[: context.rows]
            _merge_close(exact_entries, cells.values[cells.first_value[number] :], rules.min_gap, entries)
        if is_constant(entries):
            continue

        offsets, edges = tally_blocks(context, column, entries, is_histogram, block_rows, reader)
        if rank_of(entries[-1]) == column.missing_rank:
            offsets = offsets[:-1]
        if column.nominal:
            _test_categories(context, rules, test, edges[1 : len(offsets)], workspace.left)
        else:
            known, queue = entries[: offsets[-1]], workspace.block_queue
            place = _test_cuts(context, rules, test, best, known, offsets, is_histogram, edges, queue, workspace.left)
            test.below, test.above = rank_of(exact_entries[place - 1]), rank_of(exact_entries[place])


@inline
def choose_column(rules: C45Params, tests: np.ndarray) -> int:
    """The column with the best gain ratio among those with about the average gain or more, or -1."""
    total, count = 0.0, 0
    for index in range(len(tests)):
        if rules.in_mean[index] and not math.isnan(tests[index].gain):
            total += tests[index].gain
            count += 1
    if count == 0:
        return -1
    winner, highest = -1, 0.0
    for index in range(len(tests)):
        test = tests[index]
        if test.gain >= total / count - _MEAN_MARGIN and test.gain / test.information > highest + MARGIN:
            winner, highest = index, test.gain / test.information
    return winner


@inline
def last_rank_left(values: np.ndarray, below: int, above: int) -> int:
    """The rank of the largest value of the whole column that is not above the midpoint of a cut."""
    middle = values[below] / 2 + values[above] / 2
    return below + count_at_most(values[below + 1 : above], middle)
