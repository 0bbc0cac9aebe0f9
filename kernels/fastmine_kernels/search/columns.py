"""The best split of each of a node's columns, by whichever route suits the column and the node's size."""

import math
from typing import NamedTuple

import numpy as np

from fastmine_kernels.counting import (
    BATCH,
    TINY_NODE,
    Counter,
    add_rows,
    clear_tally,
    count_codes,
    edges_of_histogram,
    edges_of_list,
    end_of_ties,
    list_of_tile,
    new_counter,
)
from fastmine_kernels.criteria import GAIN_RATIO, Goal, cut_cost, is_legal, per_tally
from fastmine_kernels.intrinsics import LANES
from fastmine_kernels.jit import inline, int64
from fastmine_kernels.search.best import SPLIT
from fastmine_kernels.search.cuts import search_cuts
from fastmine_kernels.search.scans import AUTO, SKIP
from fastmine_kernels.search.subsets import MAX_EXHAUSTIVE, search_subsets
from fastmine_kernels.sorting import argsort, rank_of

COLUMN = np.dtype(
    [
        ("coded", np.bool_),  # kept as codes, or else as a sorted list
        ("nominal", np.bool_),
        ("slot", np.int32),  # in `codes` or in `lists`
        ("hole_rank", np.int32),  # the number of distinct values
        ("first_level", np.int64),  # of a nominal column, in `Findings.levels`
    ],
    align=True,
)
_MIN_BLOCK = 32
_FEW_ROWS = 96  # a list this short is scanned whole


class Columns(NamedTuple):
    """A ranked table. A node is a range of `rows`, and the same range of each list."""

    about: np.ndarray  # a COLUMN record each
    lists: np.ndarray  # (listed columns, rows) of words
    codes: np.ndarray  # (all the table's rows, coded columns) of ranks
    rows: np.ndarray


class Findings(NamedTuple):
    """The columns that one node searches, and the best split of each."""

    columns: np.ndarray
    splits: np.ndarray  # a SPLIT record for each of `columns`
    levels: np.ndarray  # a word for each value of a nominal column in the node
    goes_right: np.ndarray  # and its side


class Scratch(NamedTuple):
    """One thread's working memory. `edges[0]` and `sums[0]` are zeros between uses."""

    counter: Counter
    edges: np.ndarray
    marks: np.ndarray  # of a list; then of a histogram, where each block is one word
    queue: np.ndarray
    words: np.ndarray
    sums: np.ndarray
    keys: np.ndarray
    orders: np.ndarray


def new_findings(about: np.ndarray, n_columns: int) -> Findings:
    n_levels = int(about["first_level"][-1] + about["hole_rank"][-1] * about["nominal"][-1] + 1)
    columns = np.arange(n_columns)
    return Findings(columns, np.zeros(n_columns, SPLIT), np.empty(n_levels, np.int64), np.empty(n_levels, np.uint8))


def new_scratch(table: Columns, width: int, dtype: type) -> Scratch:
    about, stride = table.about, (width + LANES) & -LANES
    sizes = about["hole_rank"] + 1
    n_cells = int(np.sort(sizes[about["coded"]])[-BATCH:].sum())
    n_blocks = max(4 * math.isqrt(len(table.rows)) + 520, sizes[about["coded"] | about["nominal"]].max(initial=0))
    n_edges = min(int(n_blocks), len(table.rows)) + TINY_NODE
    n_keys = max(n_edges, len(about), width)
    return Scratch(
        counter=new_counter(n_cells, stride, dtype),
        edges=np.zeros((n_edges, stride), dtype),
        marks=np.arange(n_edges)[None].repeat(2, axis=0),
        queue=np.empty((2 * n_edges, 2), np.uint32),
        words=np.empty(n_edges, np.int64),
        sums=np.zeros((1 << (MAX_EXHAUSTIVE - 1) if about["nominal"].any() else 2, stride), dtype),
        keys=np.empty((3, n_keys)),
        orders=np.empty((4, n_keys), np.uint32),
    )


def _probe_medians(goal: Goal, table: Columns, start: int, columns: np.ndarray, scratch: Scratch) -> None:
    """Heuristic 2: the cost of each numeric column's median cut, in `scratch.keys[2]`, and their order."""
    costs, left = scratch.keys[2], scratch.sums[1]
    for index in range(len(columns)):
        column = table.about[columns[index]]
        words = table.lists[column.slot][start : start + goal.rows]
        clear_tally(goal, left)
        add_rows(goal, words[: end_of_ties(words, goal.rows // 2)], left)
        cost, weight, rows = cut_cost(goal, left)
        costs[index] = cost if is_legal(goal, rows, weight) and not column.nominal else np.inf
    argsort(costs, len(columns), scratch.orders[2:])


def _never_probe(goal: Goal, table: Columns, start: int, columns: np.ndarray, scratch: Scratch) -> None:
    pass


_probe = per_tally(_never_probe, _probe_medians, _never_probe)


@inline
def count_batch(
    goal: Goal, table: Columns, rows: np.ndarray, columns: np.ndarray, scratch: Scratch
) -> tuple[int, bool]:
    """Counts the next coded columns. Returns how many it took, and whether it flagged their tallies."""
    size, bases = 0, scratch.counter.bases
    for index in columns:
        column = table.about[index]
        if column.coded:
            scratch.counter.slots[size], bases[size + 1] = column.slot, bases[size] + column.hole_rank + 1
            size += 1
            if size == BATCH:
                break
    sparse = len(rows) * size < 2 * bases[size]
    count_codes(goal, table.codes, rows, size, scratch.counter, sparse, len(rows) <= TINY_NODE)
    return size, sparse


@inline
def search_columns(
    goal: Goal,
    table: Columns,
    start: int,
    found: Findings,
    first: int,
    last: int,
    group: int,
    scratch: Scratch,
    search: int,
) -> None:
    """Searches `found.columns[first:last]`. Each `group` of them shares its best score as a limit."""
    rows = table.rows[start : start + goal.rows]
    edges, tiny = scratch.edges, goal.rows <= TINY_NODE
    block = goal.rows
    if search == AUTO and goal.rows > _FEW_ROWS:
        block = max(_MIN_BLOCK, 2 * goal.width, int64(math.sqrt(goal.rows)) >> 2)
    if search == SKIP:
        _probe(goal, table, start, found.columns[first:last], scratch)

    limit, until_reset, n_counted, n_read, flagged = np.inf, 0, 0, 0, False
    for turn in range(first, last):
        if until_reset == 0 or goal.criterion == GAIN_RATIO:  # gain ratio needs each column's own best
            limit, until_reset = np.inf, group
        until_reset -= 1
        index = turn
        if search == SKIP:
            index = first + scratch.orders[2, turn - first]
            limit = min(limit, scratch.keys[2, index - first] + goal.margin)
        if limit < 0 and n_read == n_counted:
            continue  # an earlier column's split is perfect
        column, best = table.about[found.columns[index]], found.splits[index]
        best.limit, best.place = limit, 1 << 62

        running = not column.nominal
        if column.coded and n_read == n_counted:
            n_counted, flagged = count_batch(goal, table, rows, found.columns[turn:last], scratch)
            n_read = 0
        if column.coded and not tiny:
            n_blocks = edges_of_histogram(goal, scratch.counter, n_read, flagged, running, edges, scratch.words)
            words, marks = scratch.words[:n_blocks], scratch.marks[1]
        else:
            if column.coded:
                words = scratch.words[: goal.rows]
                list_of_tile(scratch.counter, n_read, n_counted, words)
            else:
                words = table.lists[column.slot][start : start + goal.rows]
            marks = scratch.marks[0]
            n_blocks, marks[1] = 1, goal.rows  # one block needs no tally
            if column.nominal or block < goal.rows or rank_of(words[-1]) == column.hole_rank:
                n_blocks = edges_of_list(goal, words, column.hole_rank, block if running else 1, running, edges, marks)
        n_read += column.coded
        if rank_of(words[0]) == rank_of(words[-1]) or limit < 0:
            continue

        best.has_holes = rank_of(words[-1]) == column.hole_rank
        if column.nominal:
            for level in range(n_blocks):
                found.levels[column.first_level + level] = words[marks[level]]
            sides = found.goes_right[column.first_level :]
            search_subsets(
                goal, best, edges, n_blocks, scratch.sums, scratch.keys[0], scratch.orders, scratch.keys[1], sides
            )
        else:
            search_cuts(goal, best, words, edges, marks, n_blocks, scratch.queue, scratch.sums[1], search)
        # In column order a later column must win outright; out of order, a tie may still decide.
        limit = min(limit, best.score + (goal.margin if search == SKIP else -goal.margin))
