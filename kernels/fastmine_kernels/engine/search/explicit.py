"""The textbook searches, which `split_search` asks for by name. All find the same cut, and count what they evaluate.

- `ALL` evaluates every cut between two distinct values.
- `BOUNDARY` evaluates only boundary points, as the best cut never lies inside a run of one class (Fayyad and Irani,
  1992).
- `SKIP`, the multi-cut-point skip, jumps over as many rows as cannot bring the entropy down to the best so far
  (heuristic 1). The best so far starts as the best median cut, and columns go in order of their median cuts
  (heuristic 2). `SKIP_UNORDERED` is heuristic 1 alone.

They take sorted lists and float tallies. A scan is given the place (see `best.SPLIT`) and the tally `left` at the start
of its entries, adds rows to `left` as it goes, and offers the cuts between the entries to `best`. The default search,
`AUTO`, uses some of these scans on the blocks that it cannot rule out.
"""

import math
from typing import Any

import numpy as np

from fastmine_kernels.engine.counting import (
    add_rows,
    clear_tally,
    end_of_ties,
    weight_at,
    weight_of_classes,
)
from fastmine_kernels.engine.criteria import (
    GAIN_RATIO,
    NodeContext,
    cut_cost,
    is_legal,
    moment_cost,
    per_tally,
    xlogx,
)
from fastmine_kernels.engine.search.best import consider, note_neighbours, offer, start_search
from fastmine_kernels.engine.search.columns import Columns, ColumnSplits, SearchWorkspace, is_constant, tally_blocks
from fastmine_kernels.engine.search.nominal import search_nominal
from fastmine_kernels.engine.search.shrinkage import CategoryOrders
from fastmine_kernels.engine.sorting import argsort, position_of, rank_of
from fastmine_kernels.runtime.jit import helper, inline, int64

AUTO, ALL, BOUNDARY, SKIP, SKIP_UNORDERED = range(5)
_MIXED = -1  # in place of a class


@inline
def _run_of_ties(context: NodeContext, entries: np.ndarray, start: int) -> tuple[int, float, int]:
    """Where the entries equal to the one at `start` end, their weight, and their class if they have only one."""
    stop, weight, label = start, 0.0, int64(context.y[position_of(entries[start])])
    while stop < len(entries) and rank_of(entries[stop]) == rank_of(entries[start]):
        if context.y[position_of(entries[stop])] != label:
            label = _MIXED
        weight += weight_at(context, position_of(entries[stop]))
        stop += 1
    return stop, weight, label


@inline
def scan_every_class_cut(context: NodeContext, best: Any, entries: np.ndarray, place: int, left: np.ndarray) -> None:
    start = 0
    while start < len(entries):
        if start > 0 and is_legal(context, left[context.width], weight_of_classes(context, left)):
            consider(context, best, left, place + 2 * start)
        stop = end_of_ties(entries, start + 1)
        add_rows(context, entries[start:stop], left)
        start = stop


@inline
def scan_every_numeric_cut(context: NodeContext, best: Any, entries: np.ndarray, place: int, left: np.ndarray) -> None:
    """For a numeric target, whose three sums stay in registers."""
    weight, first, second = left[0], left[1], left[2]
    n_evaluated = 0
    for index in range(len(entries) - 1):
        position = position_of(entries[index])
        y, row_weight = context.y[position], weight_at(context, position)
        weight += row_weight
        first += row_weight * y
        second += row_weight * y * y
        cost = moment_cost(context, weight, first, second)
        is_cut = rank_of(entries[index]) != rank_of(entries[index + 1])
        n_evaluated += is_cut
        if (cost if is_cut else math.nan) <= best.limit:  # one branch, which is seldom taken
            offer(context, best, cost, cost, weight, left[3] + index + 1, place + 2 * index + 2)
    best.n_evaluated += n_evaluated


@inline
def scan_boundary_points(context: NodeContext, best: Any, entries: np.ndarray, place: int, left: np.ndarray) -> None:
    """A limit on the size of a side may end a run early, so the first and the last legal cut count as boundaries."""
    start, weight = 0, weight_of_classes(context, left)
    previous_label, previous_is_legal = _MIXED, False
    while start < len(entries):
        stop, run_weight, label = _run_of_ties(context, entries, start)
        rows = left[context.width]
        this_is_legal = start > 0 and is_legal(context, rows, weight)
        is_inside_run = (
            label == previous_label
            and label != _MIXED
            and previous_is_legal
            and stop < len(entries)
            and is_legal(context, rows + stop - start, weight + run_weight)
        )
        if this_is_legal and not is_inside_run:
            consider(context, best, left, place + 2 * start)
        add_rows(context, entries[start:stop], left)
        weight += run_weight
        start, previous_label, previous_is_legal = stop, label, this_is_legal


@inline
def _scan_with_skips(context: NodeContext, best: Any, entries: np.ndarray, place: int, left: np.ndarray) -> None:
    """No cut can win until enough weight has moved left to remove the excess cost, at the most that a unit can gain."""
    start, weight = 0, weight_of_classes(context, left)
    log_size = math.log2(context.weight + 1)
    while start < len(entries):
        stop, moved, _ = _run_of_ties(context, entries, start)
        if start > 0 and is_legal(context, left[context.width], weight):
            excess = consider(context, best, left, place + 2 * start) - best.limit
            if len(context.weights):
                most_per_unit = math.log2(math.e * max(context.weight - weight, moved) / moved)
                while stop < len(entries) and (
                    moved * most_per_unit < excess or rank_of(entries[stop]) == rank_of(entries[stop - 1])
                ):
                    moved += weight_at(context, position_of(entries[stop]))
                    stop += 1
            elif moved * log_size < excess:
                most_per_row = 2 * log_size - xlogx(context.table, weight) / weight
                jump = math.ceil(min(excess / most_per_row, len(entries) - start))
                stop = end_of_ties(entries, max(stop, start + jump))
                moved = stop - start
        add_rows(context, entries[start:stop], left)
        weight += moved
        start = stop


def _scan_classes(
    context: NodeContext, best: Any, entries: np.ndarray, place: int, left: np.ndarray, search: int
) -> None:
    if search == ALL:
        scan_every_class_cut(context, best, entries, place, left)
    elif search == BOUNDARY:
        scan_boundary_points(context, best, entries, place, left)
    else:
        _scan_with_skips(context, best, entries, place, left)


def _scan_numbers(
    context: NodeContext, best: Any, entries: np.ndarray, place: int, left: np.ndarray, search: int
) -> None:
    scan_every_numeric_cut(context, best, entries, place, left)


_scan = per_tally(_scan_classes, _scan_classes, _scan_numbers)


@helper
def search_cuts_explicitly(
    context: NodeContext,
    best: Any,
    entries: np.ndarray,
    edges: np.ndarray,
    offsets: np.ndarray,
    left: np.ndarray,
    search: int,
) -> None:
    """Searches a numeric column. If `best.has_missing`, it is tallied as two blocks: known values, and missing ones."""
    known = entries[: offsets[1]] if best.has_missing else entries
    if best.has_missing:
        consider(context, best, edges[1], 2 * len(known))
    for missing_left in range(2 if best.has_missing else 1):
        for item in range(len(left)):
            left[item] = edges[2, item] - edges[1, item] if missing_left else 0
        if not is_constant(known):
            _scan(context, best, known, missing_left, left, search)
    note_neighbours(best, entries)


@inline
def _cost_of_median_cut(context: NodeContext, entries: np.ndarray, left: np.ndarray) -> float:
    clear_tally(context, left)
    add_rows(context, entries[: end_of_ties(entries, context.rows // 2)], left)
    cost, weight, rows = cut_cost(context, left)
    return cost if is_legal(context, rows, weight) else np.inf


def search_columns_explicitly(
    context: NodeContext,
    table: Columns,
    start: int,
    found: ColumnSplits,
    first: int,
    last: int,
    group: int,
    least_limit: float,
    workspace: SearchWorkspace,
    search: int,
    orders: CategoryOrders | None,
    tree: int,
    class_shares: np.ndarray,
    constraints: None,
    kept: Any,
    tallied: np.ndarray,
) -> None:
    """As `node.search_columns`, for a table whose columns are all listed. Kernels call it by that name."""
    stop, reader, left = start + context.rows, workspace.reader, workspace.left
    median_costs, by_median_cost = workspace.column_costs, workspace.column_order[0]
    if search == SKIP:
        for index in range(last - first):
            column = table.info[found.columns[first + index]]
            entries = table.lists[column.slot][start:stop]
            median_costs[index] = np.inf if column.nominal else _cost_of_median_cut(context, entries, left)
        argsort(median_costs, last - first, workspace.column_order)

    limit = np.inf
    for step in range(last - first):
        if step % group == 0 or context.criterion == GAIN_RATIO:
            limit = np.inf
        turn = first + step
        if search == SKIP:
            turn = first + int64(by_median_cost[step])
            limit = min(limit, median_costs[turn - first] + context.margin)
        column, best = table.info[found.columns[turn]], found.splits[turn]
        entries = table.lists[column.slot][start:stop]
        start_search(best, limit)
        if limit < 0 or is_constant(entries):
            continue

        best.has_missing = rank_of(entries[-1]) == column.missing_rank
        offsets, edges = reader.list_offsets, reader.edges
        if column.nominal or best.has_missing:
            offsets, edges = tally_blocks(context, column, entries, False, context.rows, reader)
        if column.nominal:
            tallies, subsets = edges[1:], workspace.subsets
            search_nominal(
                context, table, start, found, turn, entries, offsets, tallies, subsets, orders, tree, class_shares
            )
        else:
            search_cuts_explicitly(context, best, entries, edges, offsets, left, search)
        # In column order a later column must win outright; out of order, a tie may still decide.
        limit = max(least_limit, min(limit, best.score + (context.margin if search == SKIP else -context.margin)))
