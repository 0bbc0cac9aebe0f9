"""The best cut of each column of a small node, found for several columns at once and with no branch.

The sweep moves one row after another to the left side, in each lane's own order (see `network.py`). A row's *step* is
what it then adds to two running sums: w and wy for a numeric target, or the terms of the two sides for classes.

The sweep knows neither subsets of categories, nor limits on weight, nor constraints. Where those matter it only gives a
floor under a column's cost, and the columns that can still win are searched as in any node.
"""

from typing import Any, NamedTuple

import numpy as np

from fastmine_kernels.engine.counting import BATCH, weight_at
from fastmine_kernels.engine.criteria import (
    ENTROPY,
    GINI,
    SQUARED_ERROR,
    NodeContext,
    class_term,
    per_tally,
    squared_error_gains,
)
from fastmine_kernels.engine.search.network import (
    MAX_KEY_RANK,
    MAX_SMALL_ROWS,
    POSITION_BITS,
    SortedBatch,
    new_keys,
    sort_lanes,
)
from fastmine_kernels.engine.sorting import position_of, rank_of
from fastmine_kernels.runtime.alignment import aligned
from fastmine_kernels.runtime.intrinsics import LANES, is_less, larger, load, splat, store
from fastmine_kernels.runtime.jit import inline, int64
from fastmine_kernels.runtime.lanes import load_pairs, where_less

_NO_RANK = MAX_KEY_RANK + 1


class Screen(NamedTuple):
    """One thread's working memory. The last four are by lane."""

    steps: np.ndarray  # pairs: for each position or, class by class, for each number of its rows on the left
    first_steps: np.ndarray  # by class
    next_steps: np.ndarray  # by class and lane
    rotated: np.ndarray  # keys, with the missing values first
    missing_ranks: np.ndarray  # or `_NO_RANK`, if no value is missing
    gains: np.ndarray  # of the best cut
    sizes: np.ndarray  # its rows on the left
    n_cuts: np.ndarray


def new_screen() -> Screen:
    gains, sizes = aligned((2, BATCH), np.float64)
    return Screen(
        steps=aligned((2 * MAX_SMALL_ROWS,), np.float64),
        first_steps=np.empty(MAX_SMALL_ROWS, np.uint32),
        next_steps=np.empty(MAX_SMALL_ROWS * LANES, np.uint32),
        rotated=new_keys(),
        missing_ranks=np.zeros(BATCH, np.uint32),
        gains=gains,
        sizes=sizes,
        n_cuts=np.empty(BATCH, np.uint32),
    )


def can_screen(criterion: int, is_weighted: bool) -> bool:
    return criterion == SQUARED_ERROR or (criterion in (GINI, ENTROPY) and not is_weighted)


def _list_class_steps(context: NodeContext, screen: Screen) -> float:
    """Fills in `steps`. Returns the second sum while no row is on the left."""
    at, terms = 0, 0.0
    for label in range(context.width):
        total = context.total[label]
        screen.first_steps[label], terms = at, terms + class_term(context, total)
        for left in range(total):
            screen.steps[np.uint64(at)] = class_term(context, left + 1) - class_term(context, left)
            screen.steps[np.uint64(at + 1)] = class_term(context, total - left - 1) - class_term(context, total - left)
            at += 2
    return terms


def _list_numeric_steps(context: NodeContext, screen: Screen) -> float:
    for position in range(len(context.y)):
        screen.steps[2 * position] = weight = weight_at(context, position)
        screen.steps[2 * position + 1] = weight * context.y[position]
    return 0.0


def _rewind_classes(context: NodeContext, screen: Screen) -> None:
    for label in range(context.width):
        store(screen.next_steps, label * LANES, splat(screen.first_steps[label], LANES))


def _class_step(context: NodeContext, screen: Screen, keys: np.ndarray, first: int, lane: int) -> int:
    """Where in `steps` to find that of the key at `first + lane`."""
    at = np.uint64(context.y[keys[np.uint64(first + lane)] & MAX_SMALL_ROWS] * LANES + lane)
    step = screen.next_steps[at]
    screen.next_steps[at] = step + 2
    return int64(step)


def _numeric_step(context: NodeContext, screen: Screen, keys: np.ndarray, first: int, lane: int) -> int:
    return 2 * int64(keys[np.uint64(first + lane)] & MAX_SMALL_ROWS)


def _class_gains(context: NodeContext, n_left: int, left_terms: Any, right_terms: Any) -> Any:
    """The node's cost less the `class_cost` of each side."""
    n_right = context.rows - n_left
    if context.criterion == GINI:  # the subtraction is exact
        excess = left_terms * n_right + right_terms * n_left - context.rows * n_left * n_right
        return excess / (n_left * n_right) + context.cost
    return left_terms + right_terms + (context.cost - class_term(context, n_left) - class_term(context, n_right))


def _numeric_gains(context: NodeContext, n_left: int, weights: Any, firsts: Any) -> Any:
    return squared_error_gains(context, weights, firsts)


_list_steps = per_tally(_list_class_steps, _list_class_steps, _list_numeric_steps)
_rewind = per_tally(_rewind_classes, _rewind_classes, lambda context, screen: None)
_step = per_tally(_class_step, _class_step, _numeric_step)
_gains = per_tally(_class_gains, _class_gains, _numeric_gains)


@inline
def _sweep(context: NodeContext, screen: Screen, keys: np.ndarray, lane: int, origin: float) -> None:
    """Tries the cuts that leave enough rows, in a vector of lanes. A later cut must win outright."""
    _rewind(context, screen)
    zeros = n_left = firsts = splat(0.0, LANES)
    seconds, best, sizes = splat(origin, LANES), load(screen.gains, lane, LANES), load(screen.sizes, lane, LANES)
    ranks = load(keys, lane, LANES) >> POSITION_BITS
    for place in range(context.rows - context.min_rows):
        at = place * BATCH + lane
        a, b = _step(context, screen, keys, at, int64(0)), _step(context, screen, keys, at, int64(1))
        c, d = _step(context, screen, keys, at, int64(2)), _step(context, screen, keys, at, int64(3))
        first_steps, second_steps = load_pairs(screen.steps, (a, b, c, d))
        firsts, seconds, n_left = firsts + first_steps, seconds + second_steps, n_left + 1.0
        below, ranks = ranks, load(keys, at + BATCH, LANES) >> POSITION_BITS
        if place + 1 >= context.min_rows:
            gains = where_less(below, ranks, _gains(context, place + 1, firsts, seconds), zeros)
            sizes, best = where_less(best + context.margin, gains, n_left, sizes), larger(gains, best)
    store(screen.gains, lane, best)
    store(screen.sizes, lane, sizes)


@inline
def _count_cuts(screen: Screen, keys: np.ndarray, n_rows: int) -> None:
    n_cuts = splat(np.uint32(0), BATCH)
    for at in range(BATCH, n_rows * BATCH, BATCH):
        n_cuts = n_cuts + is_less(
            load(keys, at - BATCH, BATCH) >> POSITION_BITS, load(keys, at, BATCH) >> POSITION_BITS
        )
    store(screen.n_cuts, 0, n_cuts)


@inline
def _fill_from_list(entries: np.ndarray, lane: int, keys: np.ndarray) -> None:
    if rank_of(entries[-1]) <= MAX_KEY_RANK:
        for place in range(len(entries)):
            keys[np.uint64(place * BATCH + lane)] = entries[place] >> (32 - POSITION_BITS) | entries[place]
        return
    rank, previous = 0, rank_of(entries[0])  # counted afresh, as this table's do not fit a key
    for place in range(len(entries)):
        rank += rank_of(entries[place]) != previous
        previous = rank_of(entries[place])
        keys[np.uint64(place * BATCH + lane)] = rank << POSITION_BITS | position_of(entries[place])


@inline
def _put_missing_first(screen: Screen, keys: np.ndarray, n_rows: int) -> None:
    missing_ranks = load(screen.missing_ranks, 0, BATCH)
    for at in range(0, n_rows * BATCH, BATCH):
        own = load(keys, at, BATCH)
        raised, position = own + (1 << POSITION_BITS), own & MAX_SMALL_ROWS
        store(screen.rotated, at, where_less(own >> POSITION_BITS, missing_ranks, raised, position))
    sort_lanes(screen.rotated, n_rows)


def _screen_columns(
    context: NodeContext,
    info: np.ndarray,
    lists: np.ndarray,
    start: int,
    columns: np.ndarray,
    batch: SortedBatch,
    screen: Screen,
) -> float:
    """Sweeps the columns that were just sorted. Returns the least cost of a cut."""
    keys, last_keys, has_missing = batch.keys, batch.keys[(context.rows - 1) * BATCH :], False
    for index in range(len(columns)):
        column, lane = info[np.uint64(columns[index])], batch.lanes[index]
        if column.coded or column.by_row:
            ends_missing = last_keys[lane] >> POSITION_BITS == column.missing_rank
        else:
            entries = lists[np.uint32(column.slot)][start : start + context.rows]
            _fill_from_list(entries, int64(lane), keys)
            ends_missing = rank_of(entries[-1]) == column.missing_rank
        screen.missing_ranks[lane] = last_keys[lane] >> POSITION_BITS if ends_missing else _NO_RANK
        has_missing |= ends_missing & ~column.nominal

    _count_cuts(screen, keys, context.rows)
    origin = _list_steps(context, screen)
    store(screen.gains, 0, splat(0.0, BATCH))
    store(screen.sizes, 0, splat(0.0, BATCH))
    for missing_left in range(1 + has_missing):
        if missing_left:
            _put_missing_first(screen, keys, context.rows)
        for lane in range(0, len(columns), LANES):
            _sweep(context, screen, screen.rotated if missing_left else keys, lane, origin)

    most = 0.0
    for index in range(len(columns)):
        gain = 0.0 if info[np.uint64(columns[index])].nominal else screen.gains[batch.lanes[index]]
        most = gain if gain > most else most
    return context.cost - most


# Weighted classes are never screened, so that is not compiled.
screen_columns = per_tally(_screen_columns, lambda *arguments: np.inf, _screen_columns)


@inline
def has_plain_cut(screen: Screen, lane: int) -> bool:
    """Whether the lane's best cut gains something, and has no missing values to place."""
    return screen.sizes[np.uint64(lane)] > 0 and screen.missing_ranks[np.uint64(lane)] == _NO_RANK
