"""The best split of each of a node's columns, by whichever route suits the column and the node's size."""

import math

import numpy as np

from fastmine_kernels.engine.counting import (
    BATCH,
    TINY_NODE,
    add_rows,
    clear_tally,
    code_in_tile,
    edges_of_histogram,
    edges_of_list,
    end_of_ties,
    list_of_tile,
    weight_at,
)
from fastmine_kernels.engine.criteria import (
    DISTANCE,
    GAIN_RATIO,
    SQUARED_ERROR,
    NodeContext,
    class_cost,
    class_term,
    cut_cost,
    is_legal,
    per_tally,
)
from fastmine_kernels.engine.search import screen
from fastmine_kernels.engine.search.best import NO_PLACE
from fastmine_kernels.engine.search.columns import (
    _FEW_QUICK_ROWS,
    _FEW_ROWS,
    _MIN_BLOCK,
    Columns,
    ColumnSplits,
    SearchWorkspace,
    count_batch,
)
from fastmine_kernels.engine.search.cuts import search_cuts
from fastmine_kernels.engine.search.explicit import AUTO, SKIP
from fastmine_kernels.engine.search.scans import is_two_class_gini
from fastmine_kernels.engine.search.shrinkage import SHRUNK, CategoryOrders
from fastmine_kernels.engine.search.subsets import search_subsets
from fastmine_kernels.engine.sorting import argsort, list_of_rows, position_of, rank_of
from fastmine_kernels.runtime.jit import helper, inline, int64


def _probe_medians(
    context: NodeContext, table: Columns, start: int, columns: np.ndarray, scratch: SearchWorkspace
) -> None:
    """Heuristic 2: the cost of each numeric column's median cut, in `scratch.keys[2]`, and their order."""
    costs, left = scratch.keys[2], scratch.sums[1]
    for index in range(len(columns)):
        column = table.info[columns[index]]
        words = table.lists[column.slot][start : start + context.rows]
        clear_tally(context, left)
        add_rows(context, words[: end_of_ties(words, context.rows // 2)], left)
        cost, weight, rows = cut_cost(context, left)
        costs[index] = cost if is_legal(context, rows, weight) and not column.nominal else np.inf
    argsort(costs, len(columns), scratch.orders[2:])


def _never_probe(
    context: NodeContext, table: Columns, start: int, columns: np.ndarray, scratch: SearchWorkspace
) -> None:
    pass


_probe = per_tally(_never_probe, _probe_medians, _never_probe)


def _screen_columns(
    context: NodeContext,
    table: Columns,
    start: int,
    columns: np.ndarray,
    floors: np.ndarray,
    n_counted: int,
    scratch: SearchWorkspace,
) -> tuple[int, float]:
    """Sets `floors` for a tiny node's next coded columns, if it has just counted them, or else for its next lists.

    Returns how many columns it has passed, and a cost that one of them reaches.
    """
    counter, lanes, indices = scratch.counter, scratch.lanes, scratch.orders[0]
    n_lanes = n_passed = 0
    while n_passed < len(columns) and n_lanes < BATCH:
        column = table.info[columns[n_passed]]
        if column.coded == (n_counted > 0):
            if column.coded:
                for row in range(context.rows):
                    cell = np.uint64(row * n_counted + n_lanes)
                    screen.lay_row(
                        context, lanes, n_lanes, counter.places[cell], row, code_in_tile(counter, n_lanes, cell)
                    )
            else:
                words = table.lists[column.slot][start : start + context.rows]
                for place in range(len(words)):
                    screen.lay_row(context, lanes, n_lanes, place, position_of(words[place]), rank_of(words[place]))
            indices[n_lanes] = n_passed
            n_lanes += 1
        n_passed += 1
    screen.least_costs(context, lanes, n_lanes)
    reached = np.inf
    for lane in range(n_lanes):
        column = table.info[columns[indices[lane]]]
        is_exact = not column.nominal and screen.last_rank(context, lanes, lane) != column.missing_rank
        floors[indices[lane]] = lanes[lane] - context.margin / 2 if is_exact else -np.inf
        reached = min(reached, lanes[lane] if is_exact and context.min_weight < 0 else np.inf)
    return n_passed, reached


def _never_screen(
    context: NodeContext,
    table: Columns,
    start: int,
    columns: np.ndarray,
    floors: np.ndarray,
    n_counted: int,
    scratch: SearchWorkspace,
) -> tuple[int, float]:
    return 0, np.inf


def _screen_helps(context: NodeContext) -> bool:
    return context.criterion == SQUARED_ERROR and 2 < context.rows <= TINY_NODE


_screen = per_tally(_never_screen, _never_screen, _screen_columns)
_is_screened = per_tally(lambda context: False, lambda context: False, _screen_helps)


def _least_class_cost(context: NodeContext, tallies: np.ndarray) -> float:
    """A floor on the score of any division of categories: the cost with a branch for each."""
    cost = 0.0
    for tally in tallies:
        weight, terms = 0, 0.0
        for label in range(context.width):
            weight += tally[label]
            terms += class_term(context, tally[label])
        cost += class_cost(context, weight, terms)
    return 0.0 if context.criterion == DISTANCE else cost


def _least_squares(context: NodeContext, tallies: np.ndarray) -> float:
    cost = context.total[2]
    for tally in tallies:
        cost -= tally[1] * tally[1] / tally[0]
    return cost if context.criterion == SQUARED_ERROR else 0.0


_least_cost = per_tally(_least_class_cost, _least_class_cost, _least_squares)


def _add_squared_class(context: NodeContext, squares: np.ndarray, level: int, position: int) -> None:
    squares[level, context.y[np.uint64(position)]] += weight_at(context, position) ** 2


def _add_squared_value(context: NodeContext, squares: np.ndarray, level: int, position: int) -> None:
    squared = weight_at(context, position) ** 2
    squares[level, 0] += squared
    squares[level, 2] += squared * context.y[np.uint64(position)] ** 2  # the sum between these is not needed


_add_squared = per_tally(_add_squared_class, _add_squared_class, _add_squared_value)


@helper
def _tally_squares(
    context: NodeContext,
    codes: np.ndarray,
    slot: int,
    rows: np.ndarray,
    words: np.ndarray,
    levels: np.ndarray,
    scratch: SearchWorkspace,
) -> None:
    """Tallies a nominal column's `levels` with squared weights: from `words` if it has one a row, else from `codes`."""
    squares, level_of_rank, is_weighted = scratch.subsets.squares, scratch.level_of_rank, len(context.weights) > 0
    for level in range(len(levels)):
        level_of_rank[rank_of(levels[level])] = level
        for item in range(context.width):
            squares[level, item] = 0 if is_weighted else scratch.edges[level + 1, item]
    if not is_weighted:
        return
    if len(words):
        for word in words:
            _add_squared(context, squares, level_of_rank[np.uint64(rank_of(word))], position_of(word))
    else:
        for position in range(len(rows)):
            _add_squared(context, squares, level_of_rank[codes[rows[position], np.uint32(slot)]], position)


@inline
def search_columns(
    context: NodeContext,
    table: Columns,
    start: int,
    found: ColumnSplits,
    first: int,
    last: int,
    group: int,
    least_limit: float,
    scratch: SearchWorkspace,
    search: int,
    orders: CategoryOrders,
    tree: int,
    class_shares: np.ndarray,
) -> None:
    """Searches `found.columns[first:last]`.

    Each `group` of them shares its best score as a limit, which never falls below `least_limit`.
    """
    rows = table.rows[start : start + context.rows]
    edges, tiny = scratch.edges, context.rows <= scratch.tiny_rows
    block = context.rows
    if search == AUTO and context.rows > (_FEW_QUICK_ROWS if is_two_class_gini(context) else _FEW_ROWS):
        block = max(_MIN_BLOCK, 2 * context.width, int64(math.sqrt(context.rows)) >> 2)
    if search == SKIP:
        _probe(context, table, start, found.columns[first:last], scratch)

    limit, until_reset, n_counted, n_read, flagged = np.inf, 0, 0, 0, False
    floors, unscreened, reached = scratch.keys[2], first, np.inf
    screened = search == AUTO and least_limit < 0 and _is_screened(context)
    for turn in range(first, last):
        if until_reset == 0 or context.criterion == GAIN_RATIO:  # gain ratio needs each column's own best
            limit, until_reset = np.inf, group
        until_reset -= 1
        index = turn
        if search == SKIP:
            index = first + scratch.orders[2, turn - first]
            limit = min(limit, scratch.keys[2, index - first] + context.margin)
        column, best = table.info[found.columns[index]], found.splits[index]
        best.score, best.n_evaluated = np.inf, 0
        # It cannot win if an earlier column's split is perfect, or if it has one value.
        if (limit < 0 or start < found.constant_until[found.columns[index]]) and (n_read == n_counted or tiny):
            n_read += column.coded and n_read < n_counted
            continue
        best.limit, best.place = limit, NO_PLACE

        running = not column.nominal
        counts = column.coded and n_read == n_counted
        if counts:
            n_counted, flagged = count_batch(context, table, rows, found.columns[turn:last], scratch)
            n_read = 0
        if screened and not column.by_row:
            if counts or (turn >= unscreened and not column.coded):
                coming = found.columns[turn:last]
                n_passed, cost = _screen(context, table, start, coming, floors[turn:], n_counted * counts, scratch)
                unscreened, reached = unscreened if counts else turn + n_passed, min(reached, cost)
            if floors[turn] > min(limit, reached + 2 * context.margin):
                n_read += column.coded
                continue
        if column.coded and not tiny:
            n_blocks = edges_of_histogram(context, scratch.counter, n_read, flagged, running, edges, scratch.words)
            words, marks = scratch.words[:n_blocks], scratch.marks[1]
        else:
            if column.coded:
                words = scratch.words[: context.rows]
                list_of_tile(scratch.counter, n_read, n_counted, words)
            elif column.by_row:
                list_of_rows(table.lists[column.slot], rows, column.missing_rank, scratch.sorting)
                words = scratch.sorting[0][: context.rows]
            else:
                words = table.lists[column.slot][start : start + context.rows]
            marks = scratch.marks[0]
            n_blocks, marks[1] = 1, context.rows  # one block needs no tally
        n_read += column.coded
        if rank_of(words[0]) == rank_of(words[-1]):
            found.constant_until[found.columns[index]] = start + context.rows
            continue
        if limit < 0:
            continue

        best.has_missing = rank_of(words[-1]) == column.missing_rank
        if n_blocks == 1 and (column.nominal or block < context.rows or best.has_missing):
            n_blocks = edges_of_list(
                context, words, column.missing_rank, block if running else 1, running, edges, marks
            )
        if column.nominal:
            number, tallies = found.columns[index], edges[1 : n_blocks + 1]
            is_shrunk = orders.methods[tree, number] >= SHRUNK
            if is_shrunk and limit < context.cost and _least_cost(context, tallies) > limit + context.margin:
                continue  # which spares a second pass over the rows
            levels = found.levels[column.first_level : column.first_level + n_blocks]
            for level in range(n_blocks):
                levels[level] = words[marks[level]]
            if is_shrunk:
                for level in range(n_blocks):
                    scratch.subsets.indices[level] = table.category_indices[column.first_level + rank_of(levels[level])]
                row_words = words[:0] if column.coded and not tiny else words
                _tally_squares(context, table.codes, column.slot, rows, row_words, levels, scratch)
            sides = found.goes_right[column.first_level :]
            search_subsets(context, best, tallies, orders, tree, number, class_shares, scratch.subsets, sides)
        else:
            search_cuts(context, best, words, edges, marks, n_blocks, scratch.queue, scratch.sums[1], search)
        # In column order a later column must win outright; out of order, a tie may still decide.
        limit = max(least_limit, min(limit, best.score + (context.margin if search == SKIP else -context.margin)))
