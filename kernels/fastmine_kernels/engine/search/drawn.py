"""The search of a classification forest: Gini with integer tallies, in a node that draws a few columns at random.

No column is listed, so a split has no lists to partition. The node looks up its rows' ranks in each column that it
draws, and counts them (see `binning.py`), or compares them if they are few (see `pairs.py`). Only this search takes
integer tallies that count rows.
"""

from typing import Any

import numpy as np
from numba.core import types

from fastmine_kernels.engine.binning import (
    PITCH,
    Bins,
    count_bins,
    extremes_from,
    list_between,
    start_binning,
)
from fastmine_kernels.engine.bucketing import sort_entries
from fastmine_kernels.engine.criteria import NodeContext, tally_items
from fastmine_kernels.engine.search.best import start_search
from fastmine_kernels.engine.search.columns import (
    ColumnReader,
    Columns,
    ColumnSplits,
    SearchWorkspace,
    tally_blocks,
)
from fastmine_kernels.engine.search.nominal import search_nominal
from fastmine_kernels.engine.search.pairs import search_pairs, start_pairs, suits_pairs
from fastmine_kernels.engine.search.shrinkage import CategoryOrders
from fastmine_kernels.engine.search.sweep import sweep_cuts
from fastmine_kernels.engine.summary import gather
from fastmine_kernels.runtime.jit import by_type, inline, int64

_DENSE_NODE = 8  # with less than one row in so many, a node finds its rows' codes in the cache sooner than a column's
_COUNTS_PER_SORTED_ROW = 16  # reading so many takes as long as sorting a row


@inline
def _gather_ranks(table: Columns, column: Any, rows: np.ndarray, ranks: np.ndarray) -> None:
    slot = np.uint32(column.slot)
    if column.by_row:
        gather(table.ranks[slot], rows, ranks)
    elif len(table.codes_by_column) and len(rows) * _DENSE_NODE >= len(table.codes):
        gather(table.codes_by_column[slot], rows, ranks)
    else:
        gather(table.codes[:, slot], rows, ranks)


def _tally_categories(
    context: NodeContext, column: Any, bins: Bins, low: int, high: int, reader: ColumnReader, orders: Any
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A nominal column's entries, where each value starts among them, and each value's tally."""
    if column.by_row or (high - low) * context.width > _COUNTS_PER_SORTED_ROW * context.rows:
        entries = bins.sort_buffers[0][: list_between(bins, context.rows, low, high)]
        sort_entries(entries, bins.sort_buffers)
        offsets, edges = tally_blocks(context, column, entries, False, int64(1), reader)
        return entries, offsets, edges[1:]
    tallies, count = reader.edges[1:], 0
    for index in range(count_bins(context, bins, bins.ranks, low, int64(0), high)):
        weight = 0
        for label in range(tally_items(context)):
            tallies[np.uint64(count), label] = own = bins.counts[np.uint64(label * PITCH + index)]
            weight += own
        reader.entries[np.uint64(count)] = (low + index) << 32
        count += weight > 0
    return reader.entries[:count], reader.unit_offsets, tallies[:count]


def _tally_nothing(
    context: NodeContext, column: Any, bins: Bins, low: int, high: int, reader: ColumnReader, orders: Any
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return reader.entries, reader.unit_offsets, reader.edges


_tally_nominal = by_type(
    lambda *given: _tally_nothing if given[-1] == types.none else _tally_categories, _tally_categories, forceinline=True
)


def search_drawn_columns(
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
    constraints: Any,
    kept: Any,
    tallied: np.ndarray,
) -> None:
    """As `node.search_columns`, given `Bins` as `search`. A node that draws columns has no `least_limit`."""
    bins, rows = search, table.rows[start : start + context.rows]
    next_group, limit = first, np.inf
    is_paired = suits_pairs(context)
    start_binning(context, bins)
    if is_paired:
        start_pairs(context, bins)
    for turn in range(first, last):
        if turn == next_group:
            next_group, limit = turn + group, np.inf
        number = found.columns[turn]
        column, best = table.info[number], found.splits[turn]
        start_search(best, limit)
        if start < found.constant_until[number] or limit < 0:
            continue
        _gather_ranks(table, column, rows, bins.ranks[: len(rows)])
        low, high = extremes_from(bins.ranks, len(rows), int64(0))
        if low == high:
            found.constant_until[number] = start + len(rows)
            continue
        best.has_missing = high == column.missing_rank
        if column.nominal:
            entries, offsets, tallies = _tally_nominal(context, column, bins, low, high, workspace.reader, orders)
            subsets = workspace.subsets
            search_nominal(
                context, table, start, found, turn, entries, offsets, tallies, subsets, orders, tree, class_shares
            )
        elif is_paired:
            search_pairs(context, best, bins, high)
        else:
            sweep_cuts(context, best, bins, low, high, int64(column.missing_rank), workspace.left)
        limit = min(limit, best.score - context.margin)
