"""Depth-first growth of a tree with a branch for each value, or group of values, of a coded column.

A node is a range of `CodedRows.rows`. It counts its rows by value and class in every column, and scores each column's
counts: by information, as ID3 does (Quinlan, 1986), or by chi-square, as CHAID does (Kass, 1980). The steps of a split
are described in `engine/steps.py`.
"""

from typing import Any, NamedTuple

import numpy as np

from fastmine_kernels.discretize.intervals import Classes
from fastmine_kernels.engine.counting import BATCH, Counter, count_codes, edges_of_histogram
from fastmine_kernels.engine.criteria import DISTANCE, NodeContext, class_context, distance, xlogx
from fastmine_kernels.engine.search.best import choose
from fastmine_kernels.engine.sorting import partition_k_way, rank_of
from fastmine_kernels.engine.steps import ALL_STEPS, CHOOSE, OPEN, SEARCH
from fastmine_kernels.engine.structure import LEAF
from fastmine_kernels.engine.summary import summarise
from fastmine_kernels.runtime.jit import by_type, inline, int64, kernel
from fastmine_kernels.tree.chi_square import ChiSquare, merge_and_test

ANY_COLUMN = -1
STATE = np.dtype(
    [
        ("budget", np.int64),  # the cells that may be searched before the kernel returns
        ("n_open", np.int64),
        ("n_nodes", np.int64),
        ("n_branches", np.int64),
        # The rest describe the current node.
        ("start", np.int64),
        ("rows", np.int64),
        ("width", np.int64),  # the classes present
        ("needs_search", np.int64),
    ]
)


class CodedRows(NamedTuple):
    """A table of codes. A column's missing values have the code `n_levels`."""

    codes: np.ndarray
    rows: np.ndarray
    n_levels: np.ndarray
    first_level: np.ndarray  # in arrays with an item for each code of each column
    ordered: np.ndarray  # an absent value belongs with its neighbours
    node_y: np.ndarray  # these four are by position in `rows`
    node_weights: np.ndarray
    children: np.ndarray
    spare: np.ndarray


class InformationGain(NamedTuple):
    """ID3's way to score a column, by the criterion in `MultiwayLimits`."""

    column: int  # the only one that may be tested, ANY_COLUMN, or LEAF for none


class MultiwayLimits(NamedTuple):
    criterion: int
    max_depth: int
    min_rows_to_split: int
    max_children: int


class MultiwayBuffer(NamedTuple):
    """A stack of open nodes, and the finished ones in preorder."""

    state: np.ndarray  # one STATE record
    stack: np.ndarray  # of OPEN_NODE records
    nodes: np.ndarray  # of NODE records
    values: np.ndarray
    branches: np.ndarray  # each code in a split node, and which of its children takes it


class MultiwaySplits(NamedTuple):
    """The tally of the current node, and the split that each column offers it."""

    total: np.ndarray
    splits: np.ndarray  # a SPLIT record each, in which `place` counts the values present and `n_levels` the children
    child_of: np.ndarray  # from a column's `first_level` on: the child that takes each value present
    entries: np.ndarray  # and the value's list entry


class MultiwayWorkspace(NamedTuple):
    """One thread's working memory."""

    counter: Counter
    class_indices: np.ndarray
    tallies: np.ndarray  # of one column's values, from row 1 on
    child_by_code: np.ndarray
    ends: np.ndarray  # of each child's rows
    groups: np.ndarray  # these two are CHAID's
    chances: np.ndarray


@inline
def score_split(context: NodeContext, split: Any, value_terms: float, cell_terms: float) -> None:
    """Scores a split from the sums of x log x over its values' weights, and over each class's weight in each value."""
    split.cost = value_terms - cell_terms
    split.information = xlogx(context.table, context.weight) - value_terms
    split.score = distance(context, split.cost, split.information) if context.criterion == DISTANCE else split.cost


@inline
def needs_empty_leaf(n_values: int, n_levels: int, has_missing: bool, ordered: bool) -> bool:
    """Whether ID3 adds a leaf for the categories that the node lacks. If it has missing values, they follow those."""
    return n_values < n_levels and not has_missing and not ordered


def _score_by_gain(
    context: NodeContext,
    method: Any,
    table: CodedRows,
    column: int,
    has_missing: bool,
    found: MultiwaySplits,
    workspace: MultiwayWorkspace,
) -> None:
    """Scores a column whose values have been tallied, and gives each value a child."""
    split, first, tallies = found.splits[column], table.first_level[column], workspace.tallies
    value_terms = cell_terms = 0.0
    for value in range(split.place):
        weight = 0
        for label in range(context.width):
            weight += tallies[value + 1, label]
            cell_terms += xlogx(context.table, tallies[value + 1, label])
        value_terms += xlogx(context.table, weight)
        found.child_of[first + value] = value
    if method.column in (ANY_COLUMN, column):
        score_split(context, split, value_terms, cell_terms)
        split.n_levels = split.place
        if needs_empty_leaf(split.place, table.n_levels[column], has_missing, table.ordered[column]):
            split.n_levels += 1


def _score_by_chi_square(
    context: NodeContext,
    method: Any,
    table: CodedRows,
    column: int,
    has_missing: bool,
    found: MultiwaySplits,
    workspace: MultiwayWorkspace,
) -> None:
    split, child_of = found.splits[column], found.child_of[table.first_level[column] :]
    tallies, ordered = workspace.tallies[1 : split.place + 1], table.ordered[column]
    merge_and_test(context, method, split, tallies, ordered, has_missing, child_of, workspace.groups, workspace.chances)


_score = by_type(
    lambda _, method, *__: _score_by_chi_square if method.instance_class is ChiSquare else _score_by_gain,
    _score_by_gain,
    forceinline=True,
)


@inline
def _context(
    table: CodedRows, classes: Classes, limits: MultiwayLimits, state: Any, found: MultiwaySplits
) -> NodeContext:
    start, stop = state.start, state.start + state.rows
    y, weights = table.node_y[start:stop], table.node_weights[start:stop]
    return class_context(limits.criterion, state.width, found.total, classes.terms, y, weights)


@inline
def _open(
    table: CodedRows,
    classes: Classes,
    limits: MultiwayLimits,
    subtree: MultiwayBuffer,
    found: MultiwaySplits,
    workspace: MultiwayWorkspace,
) -> None:
    """Takes the top node off the stack, and records it as a leaf."""
    state = subtree.state[0]
    state.n_open -= 1
    top, node, shares = subtree.stack[state.n_open], subtree.nodes[state.n_nodes], subtree.values[state.n_nodes]
    state.n_nodes += 1
    state.start, state.rows = top.start, top.rows
    state.width = state.needs_search = 0
    node.rows, node.depth, node.column = top.rows, top.depth, LEAF
    node.weight = node.cost = node.n_branches = 0
    if top.rows == 0:
        return

    rows, context = table.rows[top.start : top.start + top.rows], _context(table, classes, limits, state, found)
    for position in range(len(context.weights)):
        context.weights[position] = classes.weights[rows[position]]
    state.width, node.weight = summarise(context, rows, classes.y, shares, workspace.class_indices)
    found.total[state.width] = top.rows
    context = _context(table, classes, limits, state, found)
    node.cost = context.cost
    state.needs_search = (
        context.cost > context.margin and top.depth < limits.max_depth and top.rows >= limits.min_rows_to_split
    )


@inline
def _search(
    context: NodeContext,
    method: Any,
    table: CodedRows,
    rows: np.ndarray,
    first: int,
    last: int,
    found: MultiwaySplits,
    workspace: MultiwayWorkspace,
) -> None:
    """Scores the columns from `first` to `last`, which are counted a batch at a time."""
    counter = workspace.counter
    for batch in range(first, last, BATCH):
        size = min(BATCH, last - batch)
        for index in range(size + 1):
            counter.slots[index] = batch + index
            counter.bases[index] = table.first_level[batch + index] - table.first_level[batch]
        is_sparse = len(rows) * size < 2 * counter.bases[size]
        count_codes(context, table.codes, rows, size, counter, is_sparse)
        for column in range(batch, batch + size):
            split, entries = found.splits[column], found.entries[table.first_level[column] :]
            split.score = np.inf
            split.place = edges_of_histogram(
                context, counter, column - batch, is_sparse, False, workspace.tallies, entries
            )
            if split.place > 1:
                has_missing = rank_of(entries[split.place - 1]) == table.n_levels[column]
                _score(context, method, table, column, has_missing, found, workspace)


@inline
def _split(
    table: CodedRows, column: int, subtree: MultiwayBuffer, found: MultiwaySplits, workspace: MultiwayWorkspace
) -> None:
    """Records the current node's split on this column, partitions its rows, and pushes its children."""
    state = subtree.state[0]
    node, split, first = subtree.nodes[state.n_nodes - 1], found.splits[column], table.first_level[column]
    node.column, node.n_branches = column, split.place
    for value in range(split.place):
        code, child = rank_of(found.entries[first + value]), found.child_of[first + value]
        subtree.branches[state.n_branches + value, 0] = code
        subtree.branches[state.n_branches + value, 1] = workspace.child_by_code[code] = child
    state.n_branches += split.place

    start, stop, ends = state.start, state.start + state.rows, workspace.ends[: split.n_levels]
    rows, children, codes = table.rows[start:stop], table.children[start:stop], table.codes[:, column]
    for position in range(len(rows)):
        children[position] = workspace.child_by_code[codes[rows[position]]]
    partition_k_way(rows, children, ends, table.spare[start:stop])
    for child in range(len(ends) - 1, -1, -1):  # so that the first is on top
        top = subtree.stack[state.n_open]
        offset = int64(ends[child - 1]) if child else 0
        top.start, top.rows, top.depth = start + offset, ends[child] - offset, node.depth + 1
        state.n_open += 1


@kernel()
def grow(
    table: CodedRows,
    classes: Classes,
    limits: MultiwayLimits,
    method: Any,
    subtree: MultiwayBuffer,
    found: MultiwaySplits,
    workspace: MultiwayWorkspace,
    steps: int,
    first: int,
    last: int,
) -> None:
    """Takes one step or, with `ALL_STEPS`, grows the subtree until it is finished, full or past its budget of cells.

    `SEARCH` covers the columns from `first` to `last`. `CHOOSE` also routes the rows, and there are no other steps.
    """
    state, work = subtree.state[0], 0
    while True:
        if steps & OPEN:
            _open(table, classes, limits, subtree, found, workspace)
            work += 1
        if state.needs_search:
            context = _context(table, classes, limits, state, found)
            if steps & SEARCH:
                rows = table.rows[state.start : state.start + state.rows]
                _search(context, method, table, rows, first, last, found, workspace)
                work += (state.rows + 8 * state.width) * (last - first) + limits.max_children * state.width
            if steps & CHOOSE:
                column = choose(context, found.splits)
                if column >= 0:
                    _split(table, column, subtree, found, workspace)

        is_full = (
            state.n_nodes == len(subtree.nodes)
            or state.n_open + limits.max_children > len(subtree.stack)
            or state.n_branches + limits.max_children > len(subtree.branches)
        )
        if steps != ALL_STEPS or state.n_open == 0 or is_full or work > state.budget:
            return
