"""The best split of each of a node's columns.

The search is exact, by branch and bound: the best score so far is a limit that later columns must beat, and whatever a
lower bound puts above the limit is never evaluated. `columns.py` takes a column to its tallies, `cuts.py` searches
a numeric one and `nominal.py` a nominal one.
"""

import math
from typing import Any

import numpy as np
from numba.core import types

from fastmine_kernels.engine.bucketing import list_of_rows
from fastmine_kernels.engine.criteria import GAIN_RATIO, NodeContext
from fastmine_kernels.engine.search.best import note_neighbours, start_search
from fastmine_kernels.engine.search.columns import (
    Columns,
    ColumnSplits,
    SearchWorkspace,
    count_batch,
    is_constant,
    read_column,
    skip_column,
    start_batch_if_due,
    start_node,
    tally_blocks,
)
from fastmine_kernels.engine.search.cuts import search_cuts
from fastmine_kernels.engine.search.drawn import search_drawn_columns
from fastmine_kernels.engine.search.explicit import search_columns_explicitly
from fastmine_kernels.engine.search.monotonic import Constraints, has_constraints, search_monotonic_cuts
from fastmine_kernels.engine.search.network import entry_in_lane
from fastmine_kernels.engine.search.nominal import search_nominal
from fastmine_kernels.engine.search.scans import is_two_class_gini
from fastmine_kernels.engine.search.screen import has_plain_cut, screen_columns
from fastmine_kernels.engine.search.shrinkage import CategoryOrders
from fastmine_kernels.engine.sorting import rank_of
from fastmine_kernels.engine.subtraction import KeptHistogram, copy_batch
from fastmine_kernels.runtime.jit import by_type, inline, int64

_MIN_BLOCK_ROWS = 32
_FEW_ROWS = 96  # a list this short is scanned whole
_FEW_GINI_ROWS = 128  # the same for Gini with two classes, whose scan is the quickest


@inline
def rows_per_block(context: NodeContext) -> int:
    if context.rows <= (_FEW_GINI_ROWS if is_two_class_gini(context) else _FEW_ROWS):
        return context.rows
    return max(_MIN_BLOCK_ROWS, 2 * context.width, int64(math.sqrt(context.rows)) >> 2)


@inline
def _settle(
    context: NodeContext,
    table: Columns,
    start: int,
    column: Any,
    best: Any,
    workspace: SearchWorkspace,
    all_cuts_are_legal: bool,
) -> bool:
    """Says whether the screen has ruled out the next column of its batch, or found its best split."""
    if column.nominal:
        return False
    screen, (keys, lanes) = workspace.screen, workspace.reader.sorted_batch
    lane = lanes[np.uint64(workspace.reader.batch[0].n_read)]
    cost, best.n_evaluated = context.cost - screen.gains[lane], screen.n_cuts[lane]
    if cost - context.margin / 2 > best.limit:
        return True
    if not (all_cuts_are_legal and has_plain_cut(screen, int64(lane))):
        best.n_evaluated = 0
        return False
    n_left = int64(screen.sizes[lane])
    best.score, best.cost, best.place, best.has_missing = cost, cost, 2 * n_left, False
    if column.coded or column.by_row:
        best.below, best.above = entry_in_lane(keys, int64(lane), n_left - 1), entry_in_lane(keys, int64(lane), n_left)
    else:
        note_neighbours(best, table.lists[column.slot][start:])
    return True


def _search_columns(
    context: NodeContext,
    table: Columns,
    start: int,
    found: ColumnSplits,
    first: int,
    last: int,
    group: int,
    least_limit: float,
    workspace: SearchWorkspace,
    search: Any,
    orders: CategoryOrders | None,
    tree: int,
    class_shares: np.ndarray,
    constraints: Constraints | None,
    kept: KeptHistogram,
    tallied: np.ndarray,
) -> None:
    """Fills in `found.splits` for `found.columns[first:last]`, in the node whose rows begin at `start`.

    Each `group` of columns shares its best score as a limit, so that threads can take groups apart and still do the
    same sums. The limit never falls below `least_limit`. A column that cannot beat it gets an infinite score.

    `search` is None for the default search, `Bins` for that of `drawn.py`, or one of those in `explicit.py`. Only the
    one asked for is compiled. `tallied` is empty, unless the lists were tallied in parts (see `parts.py`).
    """
    reader, batch, left = workspace.reader, workspace.reader.batch[0], workspace.left
    start_node(context, reader)
    batch.is_small &= not len(kept.items)  # a kept histogram costs less
    block_rows = rows_per_block(context)
    is_screened = batch.is_small and workspace.screens and context.rows > 2
    all_cuts_are_legal = context.min_weight < 0 and not has_constraints(constraints)
    next_group, limit, screened_cost = first, np.inf, np.inf  # the last is a cost that some column reaches

    for turn in range(first, last):
        if turn == next_group or context.criterion == GAIN_RATIO:  # gain ratio needs each column's own best
            next_group, limit, screened_cost = turn + group, np.inf, np.inf
        number = found.columns[turn]
        column, best = table.info[number], found.splits[turn]
        start_search(best, limit)

        # Pass over a column that had one value in an ancestor, or that follows a perfect split.
        # A screened node keeps the first kind in its batches, as which are known depends on the thread.
        is_known_constant = start < found.constant_until[number]
        if (limit < 0 or (is_known_constant and not is_screened)) and skip_column(column, batch):
            continue
        remaining = found.columns[turn : min(next_group, last) if batch.is_small else last]
        is_new_batch = start_batch_if_due(table, remaining, reader)
        if is_new_batch and len(kept.items):
            copy_batch(context, kept, reader.counter, batch.n_columns, class_shares)
        elif is_new_batch:
            count_batch(context, table, start, remaining, reader)

        if is_screened:
            if is_new_batch:
                in_batch, screen = remaining[: batch.n_columns], workspace.screen
                cost = screen_columns(context, table.info, table.lists, start, in_batch, reader.sorted_batch, screen)
                screened_cost = min(screened_cost, cost) if all_cuts_are_legal else np.inf
            best.limit = max(least_limit, min(limit, screened_cost + 2 * context.margin))
            if is_known_constant or _settle(context, table, start, column, best, workspace, all_cuts_are_legal):
                limit = max(least_limit, min(limit, best.score - context.margin))
                skip_column(column, batch)
                continue
            if not column.nominal:  # `screened_cost` may be its own, which a second search may round otherwise
                best.limit = limit

        unsorted_bits = int64(0)
        if column.by_row and not batch.is_small:
            rows = table.rows[start : start + context.rows]
            sorts_from = 0 if column.nominal or has_constraints(constraints) else column.missing_rank
            unsorted_bits = list_of_rows(table.ranks[column.slot], rows, sorts_from, reader.sort_buffers)
            entries, is_histogram = reader.sort_buffers[0][: context.rows], False
        else:
            entries, is_histogram = read_column(context, table, start, column, reader)
        if is_constant(entries):
            found.constant_until[number] = start + context.rows
            continue
        if limit < 0:
            continue
        best.has_missing = rank_of(entries[-1]) == column.missing_rank

        size = _MIN_BLOCK_ROWS if unsorted_bits and block_rows == context.rows else block_rows
        if is_histogram or column.nominal or best.has_missing or size < context.rows:
            is_tallied = len(tallied) > 0 and not (column.coded or column.nominal)
            tallies = tallied[column.slot][start:] if is_tallied else entries[:0]
            offsets, edges = tally_blocks(context, column, entries, is_histogram, size, reader, unsorted_bits, tallies)
        else:  # a single block is scanned whole, and needs no tally
            offsets, edges = reader.list_offsets[:2], reader.edges[:2]
            offsets[1] = context.rows

        if column.nominal:
            by_value, subsets = edges[1:], workspace.subsets
            search_nominal(
                context, table, start, found, turn, entries, offsets, by_value, subsets, orders, tree, class_shares
            )
        elif not search_monotonic_cuts(constraints, number, start, context, best, entries, edges, offsets, left):
            sort_buffers = reader.sort_buffers[: 3 if unsorted_bits else 0]
            search_cuts(context, best, entries, edges, offsets, workspace.block_queue, left, sort_buffers)
        limit = max(least_limit, min(limit, best.score - context.margin))  # a later column must win outright


def _choose_search(*argument_types: Any) -> Any:
    *_, search, _orders, _tree, _class_shares, _constraints, _kept, _tallied = argument_types
    if isinstance(search, types.BaseNamedTuple):
        return search_drawn_columns
    return _search_columns if search == types.none else search_columns_explicitly


search_columns = by_type(_choose_search, _search_columns, forceinline=True)
