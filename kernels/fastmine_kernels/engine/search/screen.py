"""The least squared error in each column of a tiny node, 16 columns at a time and with no branch.

Most of a full regression tree's nodes are tiny, and the time to search them goes on mispredicted branches. The screen
gives each column a lane of a vector, and sweeps all the lanes together. Only the columns that can win are searched.

`lanes` is three arrays of (place in the column's order, lane), end to end: the rows' w, wy and rank.
"""

import numpy as np

from fastmine_kernels.engine.counting import BATCH, TINY_NODE, code_in_tile, weight_at
from fastmine_kernels.engine.criteria import ROUNDING, SQUARED_ERROR, NodeContext, per_tally
from fastmine_kernels.engine.search.columns import ColumnReader, Columns
from fastmine_kernels.engine.sorting import position_of, rank_of
from fastmine_kernels.runtime.intrinsics import larger, load, smaller, splat, store
from fastmine_kernels.runtime.jit import inline

_WEIGHTS, _FIRSTS, _RANKS = (part * TINY_NODE * BATCH for part in range(3))


@inline
def _put_row(context: NodeContext, lanes: np.ndarray, lane: int, place: int, position: int, rank: int) -> None:
    at, weight = np.uint64(place * BATCH + lane), weight_at(context, position)
    lanes[at + np.uint64(_WEIGHTS)] = weight
    lanes[at + np.uint64(_FIRSTS)] = weight * context.y[np.uint64(position)]
    lanes[at + np.uint64(_RANKS)] = rank


@inline
def _sweep(context: NodeContext, lanes: np.ndarray, n_lanes: int) -> None:
    """Leaves at the start of `lanes` the least `moment_cost` of each lane's cuts that leave enough rows."""
    least = context.weight * ROUNDING
    for lane in range(0, n_lanes, 4):
        weight = first = explained = splat(0.0, 4)
        for place in range(context.rows - context.min_rows):
            at = place * BATCH + lane
            weight = weight + load(lanes, _WEIGHTS + at, 4)
            first = first + load(lanes, _FIRSTS + at, 4)
            left, right = larger(weight, least), larger(-weight + context.weight, least)
            rest = -first + context.total[1]
            is_cut = smaller(load(lanes, _RANKS + at + BATCH, 4) - load(lanes, _RANKS + at, 4), 1.0)
            if place + 1 >= context.min_rows:
                explained = larger((first * first * right + rest * rest * left) / (left * right) * is_cut, explained)
        store(lanes, lane, -explained + context.total[2])


def _screen_columns(
    context: NodeContext,
    table: Columns,
    start: int,
    columns: np.ndarray,
    reader: ColumnReader,
    lanes: np.ndarray,
    floors: np.ndarray,
) -> tuple[int, float]:
    """Sets `floors` for the next `columns` of the first one's kind: the batch just counted, or else lists.

    Returns how many columns it has passed, and a cost that one of them reaches.
    """
    counter, n_counted = reader.counter, reader.batch[0].n_columns
    are_coded = table.info[columns[0]].coded
    n_lanes = n_passed = 0
    while n_passed < len(columns) and n_lanes < BATCH:
        column = table.info[columns[n_passed]]
        n_passed += 1
        if column.coded != are_coded:
            continue
        if are_coded:
            for row in range(context.rows):
                cell = np.uint64(row * n_counted + n_lanes)
                _put_row(context, lanes, n_lanes, counter.places[cell], row, code_in_tile(counter, n_lanes, cell))
        else:
            entries = table.lists[column.slot][start : start + context.rows]
            for place in range(len(entries)):
                _put_row(context, lanes, n_lanes, place, position_of(entries[place]), rank_of(entries[place]))
        n_lanes += 1
    _sweep(context, lanes, n_lanes)

    lane, reached = 0, np.inf
    last_ranks = lanes[_RANKS + (context.rows - 1) * BATCH :]
    for index in range(n_passed):
        column = table.info[columns[index]]
        if column.coded != are_coded:
            continue
        # The sweep tries neither subsets, nor missing values on the left, and knows no limit on weight.
        is_exact = not column.nominal and last_ranks[lane] != column.missing_rank
        floors[index] = lanes[lane] - context.margin / 2 if is_exact else -np.inf
        reached = min(reached, lanes[lane] if is_exact and context.min_weight < 0 else np.inf)
        lane += 1
    return n_passed, reached


def _helps_numbers(context: NodeContext) -> bool:
    return context.criterion == SQUARED_ERROR and 2 < context.rows <= TINY_NODE


def _screen_nothing(
    context: NodeContext,
    table: Columns,
    start: int,
    columns: np.ndarray,
    reader: ColumnReader,
    lanes: np.ndarray,
    floors: np.ndarray,
) -> tuple[int, float]:
    return 0, np.inf


screen_helps = per_tally(lambda context: False, lambda context: False, _helps_numbers)
screen_columns = per_tally(_screen_nothing, _screen_nothing, _screen_columns)
