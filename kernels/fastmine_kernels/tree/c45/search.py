"""A node's test: each column's gain and split information, then the best ratio among the gains above average."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastmine_kernels.engine.counting import (
    clear_tally,
    edges_of_histogram,
    edges_of_list,
    list_of_tile,
    sum_tallies,
    weight_at,
)
from fastmine_kernels.engine.criteria import NodeContext, class_cost, class_term, cut_cost, lower_bound, xlogx
from fastmine_kernels.engine.search.best import consider
from fastmine_kernels.engine.search.columns import Columns, SearchWorkspace, count_batch
from fastmine_kernels.engine.search.cuts import search_cuts
from fastmine_kernels.engine.search.explicit import ALL, AUTO
from fastmine_kernels.engine.search.scans import scan
from fastmine_kernels.engine.sorting import position_of, rank_of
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
    n_branches: np.ndarray  # by column, as the rest
    in_mean: np.ndarray  # counts towards the average gain
    crowded: np.ndarray  # has values within `min_gap` of each other; such a column is listed
    columns: np.ndarray  # 0, 1, ...


@inline
def _on_rows(
    context: NodeContext, total: np.ndarray, rows: int, weight: float, margin: float, min_weight: float
) -> NodeContext:
    """The context for some of a node's rows."""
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
        known_cost, known_weight, _ = cut_cost(_on_rows(context, known, 0, 0.0, 0.0, 0.0), known)
        _score(context, test, known_cost - cost, known_weight, sizes)


@inline
def _score(context: NodeContext, test: Any, saving: float, known_weight: float, sizes: float) -> None:
    """`sizes` is the sum of w log w over the branches. The holes count as one more."""
    missing = context.weight - known_weight
    information = xlogx(context.table, context.weight) - sizes - xlogx(context.table, missing if missing > 0 else 0)
    test.gain = saving / context.weight if saving * known_weight > MARGIN * context.weight else 0.0
    test.information = information / context.weight if information > MARGIN else np.inf


@inline
def _count_cuts(context: NodeContext, words: np.ndarray, edges: np.ndarray, is_list: bool) -> int:
    """The cuts that leave enough weight on both sides. Unless in a list, a word is the block between two edges."""
    low = high = 0
    for from_end in range(2):
        taken, weight = 0, 0.0
        while taken < len(words) and weight < context.min_weight:
            index = len(words) - 1 - taken if from_end else taken
            if is_list:
                weight += weight_at(context, position_of(words[index]))
            for label in range(0 if is_list else context.width):
                weight += edges[index + 1, label] - edges[index, label]
            taken += 1
        low, high = (low, len(words) - taken) if from_end else (taken, high)
    before, after, count = words[low - 1 : high], words[low:], 0
    for index in range(len(before)):
        count += rank_of(before[index]) != rank_of(after[index])
    return count


@helper
def _sweep(
    context: NodeContext, best: Any, words: np.ndarray, edges: np.ndarray, marks: np.ndarray, end: int, left: np.ndarray
) -> None:
    """Offers the cuts with up to `end` words on their left, in order, so that a later one must win by the margin."""
    best.place, block = -1, 0
    while marks[block] < end:
        start, stop = marks[block], marks[block + 1]
        if stop - start == 1 or lower_bound(context, edges[block], edges[block + 1], best.limit) <= best.limit:
            if stop - start > 1:
                clear_tally(context, left)
                sum_tallies(context, left, left, edges[block])
                scan(context, best, words[start : stop if stop <= end else end + 1], 2 * start, left, ALL)
            if stop <= end:
                consider(context, best, edges[block + 1], 2 * stop)
        block += 1


@inline
def _test_cuts(
    context: NodeContext,
    rules: C45Params,
    test: Any,
    best: Any,
    words: np.ndarray,
    marks: np.ndarray,
    is_list: bool,
    scratch: SearchWorkspace,
) -> int:
    """Tests the known values of a numeric column. Returns the number of words on the left of the cut, or 0."""
    edges, n_blocks, left = scratch.edges, len(marks) - 1, scratch.sums[1]
    total, margin = edges[n_blocks], MARGIN * context.weight
    cost, weight, rows = cut_cost(_on_rows(context, total, 0, 0.0, 0.0, 0.0), total)
    needed = 0.1 * weight / rules.n_classes
    needed = rules.min_weight if needed < rules.min_weight + MARGIN else min(needed, _MOST_NEEDED)
    if rules.counts_rows and rows < 2 * needed - MARGIN:
        return 0
    known = _on_rows(context, total, int64(rows), weight, margin, needed - MARGIN)
    n_cuts = _count_cuts(known, words, edges, is_list)
    if n_cuts == 0:
        return 0
    bar = cost - math.log2(n_cuts)  # naming the cut takes so many bits

    # The bounds find the least cost. That cut is C4.5's, unless an earlier one is within the margin of it.
    best.score, best.limit, best.place, best.has_missing = np.inf, bar, 1 << 62, 0
    sharp = _on_rows(context, total, int64(rows), weight, margin / 1024, needed - MARGIN)
    search_cuts(sharp, best, words, edges, marks, n_blocks, scratch.queue, left, AUTO)
    if best.score > bar:
        return 0
    least = best.place
    best.score, best.limit = np.inf, best.score + margin
    for is_replay in range(2):  # if so, which of them wins depends on all the cuts before
        _sweep(known, best, words, edges, marks, least >> 1, left)
        if is_replay or best.place == least:
            break
        best.score = best.limit = cost
    if bar - best.score < margin:
        return 0
    sizes = xlogx(context.table, best.left_weight) + xlogx(context.table, weight - best.left_weight)
    _score(context, test, bar - best.score, weight, sizes)
    return best.place >> 1


@inline
def _merge_close(words: np.ndarray, values: np.ndarray, min_gap: float, merged: np.ndarray) -> None:
    """A list in which a value within `min_gap` of the one before shares its rank. A hole's value is NaN."""
    rank, reach = 0, -np.inf
    for index in range(len(words)):
        value = values[np.uint64(rank_of(words[index]))]
        rank = rank if value <= reach else rank_of(words[index])
        merged[index], reach = rank << 32 | position_of(words[index]), value + min_gap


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
    scratch: SearchWorkspace,
    spare: np.ndarray,
) -> None:
    """Fills in the `tests` of some columns, for the node whose rows begin at `start`."""
    rows, edges = table.rows[start : start + context.rows], scratch.edges
    block = max(_MIN_BLOCK, 2 * context.width, int64(math.sqrt(context.rows)) >> 2)
    n_counted, n_read, flagged = 0, 0, False
    for turn in range(len(columns)):
        index = columns[turn]
        column, test = table.info[index], tests[index]
        test.gain = np.nan
        running, is_list = not column.nominal, not column.coded or context.rows <= scratch.tiny_rows
        if column.coded and n_read == n_counted:
            n_counted, flagged = count_batch(context, table, rows, columns[turn:], scratch)
            n_read = 0
        if is_list:
            if column.coded:
                words = scratch.words[: context.rows]
                list_of_tile(scratch.counter, n_read, n_counted, words)
            else:
                words = table.lists[column.slot][start : start + context.rows]
            ranked, marks, n_blocks = words, scratch.marks[0], 0
            if rules.crowded[index]:
                words = spare[: context.rows]
                _merge_close(ranked, cells.values[cells.first_value[index] :], rules.min_gap, words)
            if rank_of(words[0]) != rank_of(words[-1]):
                n_blocks = edges_of_list(
                    context, words, column.missing_rank, block if running else 1, running, edges, marks
                )
        else:
            n_blocks = edges_of_histogram(context, scratch.counter, n_read, flagged, running, edges, scratch.words)
            ranked = words = scratch.words[:n_blocks]
            marks = scratch.marks[1]
        n_read += column.coded
        if rank_of(words[0]) == rank_of(words[-1]):
            continue

        n_blocks -= rank_of(words[-1]) == column.missing_rank
        if column.nominal:
            _test_categories(context, rules, test, edges[1 : n_blocks + 1], scratch.sums[1])
        else:
            place = _test_cuts(
                context, rules, test, best, words[: marks[n_blocks]], marks[: n_blocks + 1], is_list, scratch
            )
            test.below, test.above = rank_of(ranked[place - 1]), rank_of(ranked[place])


@inline
def choose_column(rules: C45Params, tests: np.ndarray) -> int:
    """The column with the best gain ratio among those with about the average gain or more, or -1."""
    total, count = 0.0, 0
    for index in range(len(tests)):
        if rules.in_mean[index] and not math.isnan(tests[index].gain):
            total += tests[index].gain
            count += 1
    winner, highest = -1, 0.0
    for index in range(len(tests) if count else 0):
        test = tests[index]
        if test.gain >= total / count - _MEAN_MARGIN and test.gain / test.information > highest + MARGIN:
            winner, highest = index, test.gain / test.information
    return winner


@inline
def last_rank_left(values: np.ndarray, below: int, above: int) -> int:
    """The rank of the largest value of the whole column that is not above the midpoint of a cut."""
    middle = values[below] / 2 + values[above] / 2
    while above - below > 1:
        half = (below + above) >> 1
        below, above = (half, above) if values[half] <= middle else (below, half)
    return below
