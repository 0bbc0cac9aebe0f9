"""A node's test: each column's gain and split information, then the best ratio among the gains above average."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastmine_kernels.c45.draft import MARGIN, Cells
from fastmine_kernels.counting import (
    clear_tally,
    edges_of_histogram,
    edges_of_list,
    list_of_tile,
    sum_tallies,
    weight_at,
)
from fastmine_kernels.criteria import Goal, class_cost, class_term, cut_cost, lower_bound, xlogx
from fastmine_kernels.jit import helper, inline, int64
from fastmine_kernels.search.best import consider
from fastmine_kernels.search.columns import Columns, Scratch, count_batch
from fastmine_kernels.search.cuts import search_cuts
from fastmine_kernels.search.scans import ALL, AUTO, scan
from fastmine_kernels.sorting import position_of, rank_of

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


class Rules(NamedTuple):
    min_weight: float
    min_gap: float
    counts_rows: bool  # a cut needs as many rows as it needs weight
    n_classes: int
    n_branches: np.ndarray  # by column, as the rest
    in_mean: np.ndarray  # counts towards the average gain
    crowded: np.ndarray  # has values within `min_gap` of each other; such a column is listed
    columns: np.ndarray  # 0, 1, ...


@inline
def _on_rows(goal: Goal, total: np.ndarray, rows: int, weight: float, margin: float, min_weight: float) -> Goal:
    """The goal for some of a node's rows."""
    weight = total.dtype.type(weight)
    return Goal(
        goal.criterion, goal.width, total, rows, weight, 0.0, margin, 0, min_weight, goal.table, goal.y, goal.weights
    )


@inline
def _test_categories(goal: Goal, rules: Rules, test: Any, tallies: np.ndarray, known: np.ndarray) -> None:
    clear_tally(goal, known)
    cost = sizes = 0.0
    n_large = 0
    for level in range(len(tallies)):
        weight, terms = 0, 0.0
        for label in range(goal.width):
            weight += tallies[level, label]
            terms += class_term(goal, tallies[level, label])
        sum_tallies(goal, known, known, tallies[level])
        cost += class_cost(goal, weight, terms)
        sizes += xlogx(goal.table, weight)
        n_large += weight > rules.min_weight - MARGIN
    if n_large > 1:
        known_cost, known_weight, _ = cut_cost(_on_rows(goal, known, 0, 0.0, 0.0, 0.0), known)
        _score(goal, test, known_cost - cost, known_weight, sizes)


@inline
def _score(goal: Goal, test: Any, saving: float, known_weight: float, sizes: float) -> None:
    """`sizes` is the sum of w log w over the branches. The holes count as one more."""
    missing = goal.weight - known_weight
    information = xlogx(goal.table, goal.weight) - sizes - xlogx(goal.table, missing if missing > 0 else 0)
    test.gain = saving / goal.weight if saving * known_weight > MARGIN * goal.weight else 0.0
    test.information = information / goal.weight if information > MARGIN else np.inf


@inline
def _count_cuts(goal: Goal, words: np.ndarray, edges: np.ndarray, is_list: bool) -> int:
    """The cuts that leave enough weight on both sides. Unless in a list, a word is the block between two edges."""
    low = high = 0
    for from_end in range(2):
        taken, weight = 0, 0.0
        while taken < len(words) and weight < goal.min_weight:
            index = len(words) - 1 - taken if from_end else taken
            if is_list:
                weight += weight_at(goal, position_of(words[index]))
            for label in range(0 if is_list else goal.width):
                weight += edges[index + 1, label] - edges[index, label]
            taken += 1
        low, high = (low, len(words) - taken) if from_end else (taken, high)
    before, after, count = words[low - 1 : high], words[low:], 0
    for index in range(len(before)):
        count += rank_of(before[index]) != rank_of(after[index])
    return count


@helper
def _sweep(
    goal: Goal, best: Any, words: np.ndarray, edges: np.ndarray, marks: np.ndarray, end: int, left: np.ndarray
) -> None:
    """Offers the cuts with up to `end` words on their left, in order, so that a later one must win by the margin."""
    best.place, block = -1, 0
    while marks[block] < end:
        start, stop = marks[block], marks[block + 1]
        if stop - start == 1 or lower_bound(goal, edges[block], edges[block + 1], best.limit) <= best.limit:
            if stop - start > 1:
                clear_tally(goal, left)
                sum_tallies(goal, left, left, edges[block])
                scan(goal, best, words[start : stop if stop <= end else end + 1], 2 * start, left, ALL)
            if stop <= end:
                consider(goal, best, edges[block + 1], 2 * stop)
        block += 1


@inline
def _test_cuts(
    goal: Goal,
    rules: Rules,
    test: Any,
    best: Any,
    words: np.ndarray,
    marks: np.ndarray,
    is_list: bool,
    scratch: Scratch,
) -> int:
    """Tests the known values of a numeric column. Returns the number of words on the left of the cut, or 0."""
    edges, n_blocks, left = scratch.edges, len(marks) - 1, scratch.sums[1]
    total, margin = edges[n_blocks], MARGIN * goal.weight
    cost, weight, rows = cut_cost(_on_rows(goal, total, 0, 0.0, 0.0, 0.0), total)
    needed = 0.1 * weight / rules.n_classes
    needed = rules.min_weight if needed < rules.min_weight + MARGIN else min(needed, _MOST_NEEDED)
    if rules.counts_rows and rows < 2 * needed - MARGIN:
        return 0
    known = _on_rows(goal, total, int64(rows), weight, margin, needed - MARGIN)
    n_cuts = _count_cuts(known, words, edges, is_list)
    if n_cuts == 0:
        return 0
    bar = cost - math.log2(n_cuts)  # naming the cut takes so many bits

    # The bounds find the least cost. That cut is C4.5's, unless an earlier one is within the margin of it.
    best.score, best.limit, best.place, best.has_holes = np.inf, bar, 1 << 62, 0
    sharp = _on_rows(goal, total, int64(rows), weight, margin / 1024, needed - MARGIN)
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
    sizes = xlogx(goal.table, best.left_weight) + xlogx(goal.table, weight - best.left_weight)
    _score(goal, test, bar - best.score, weight, sizes)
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
    goal: Goal,
    table: Columns,
    cells: Cells,
    rules: Rules,
    start: int,
    columns: np.ndarray,
    tests: np.ndarray,
    best: Any,
    scratch: Scratch,
    spare: np.ndarray,
) -> None:
    """Fills in the `tests` of some columns, for the node whose rows begin at `start`."""
    rows, edges = table.rows[start : start + goal.rows], scratch.edges
    block = max(_MIN_BLOCK, 2 * goal.width, int64(math.sqrt(goal.rows)) >> 2)
    n_counted, n_read, flagged = 0, 0, False
    for turn in range(len(columns)):
        index = columns[turn]
        column, test = table.about[index], tests[index]
        test.gain = np.nan
        running, is_list = not column.nominal, not column.coded or goal.rows <= scratch.tiny_rows
        if column.coded and n_read == n_counted:
            n_counted, flagged = count_batch(goal, table, rows, columns[turn:], scratch)
            n_read = 0
        if is_list:
            if column.coded:
                words = scratch.words[: goal.rows]
                list_of_tile(scratch.counter, n_read, n_counted, words)
            else:
                words = table.lists[column.slot][start : start + goal.rows]
            ranked, marks, n_blocks = words, scratch.marks[0], 0
            if rules.crowded[index]:
                words = spare[: goal.rows]
                _merge_close(ranked, cells.values[cells.first_value[index] :], rules.min_gap, words)
            if rank_of(words[0]) != rank_of(words[-1]):
                n_blocks = edges_of_list(goal, words, column.hole_rank, block if running else 1, running, edges, marks)
        else:
            n_blocks = edges_of_histogram(goal, scratch.counter, n_read, flagged, running, edges, scratch.words)
            ranked = words = scratch.words[:n_blocks]
            marks = scratch.marks[1]
        n_read += column.coded
        if rank_of(words[0]) == rank_of(words[-1]):
            continue

        n_blocks -= rank_of(words[-1]) == column.hole_rank
        if column.nominal:
            _test_categories(goal, rules, test, edges[1 : n_blocks + 1], scratch.sums[1])
        else:
            place = _test_cuts(
                goal, rules, test, best, words[: marks[n_blocks]], marks[: n_blocks + 1], is_list, scratch
            )
            test.below, test.above = rank_of(ranked[place - 1]), rank_of(ranked[place])


@inline
def choose_column(rules: Rules, tests: np.ndarray) -> int:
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
