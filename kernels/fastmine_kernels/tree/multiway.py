"""Depth-first growth of a tree with a branch for each value, or group of values, of a coded column."""

from typing import Any, NamedTuple

import numpy as np

from fastmine_kernels.discretize.intervals import Classes
from fastmine_kernels.engine.counting import BATCH, Counter, count_codes, edges_of_histogram
from fastmine_kernels.engine.criteria import DISTANCE, NodeContext, class_context, distance, xlogx
from fastmine_kernels.engine.search.best import choose
from fastmine_kernels.engine.sorting import rank_of
from fastmine_kernels.engine.structure import LEAF
from fastmine_kernels.engine.summary import summarise
from fastmine_kernels.runtime.jit import by_type, helper, inline, int64, kernel
from fastmine_kernels.tree.chi_square import ChiSquare, judge_by_chi_square

ANY_COLUMN = -1
NODE = np.dtype(
    [
        ("weight", np.float64),
        ("cost", np.float64),
        *((name, np.int32) for name in ("rows", "depth", "column", "n_branches")),
    ]
)


class Coded(NamedTuple):
    """A node is a range of `rows`. A column's holes have the code `n_levels`."""

    codes: np.ndarray
    rows: np.ndarray
    n_levels: np.ndarray
    first_level: np.ndarray  # in arrays with an item for each code of each column
    ordered: np.ndarray  # an absent value belongs with its neighbours
    node_y: np.ndarray  # these two are by place in `rows`
    node_weights: np.ndarray


class Gain(NamedTuple):
    """ID3's judgement, by the criterion in `Rules`."""

    column: int  # the only one that may be tested, ANY_COLUMN, or LEAF for none


class Rules(NamedTuple):
    criterion: int
    max_depth: int
    min_rows_to_split: int
    max_children: int


class Subtree(NamedTuple):
    """A subtree in the making: a stack of open nodes, and the finished ones in preorder."""

    stack: np.ndarray  # start, rows and depth
    nodes: np.ndarray
    values: np.ndarray
    branches: np.ndarray  # each code in a split node, and which of its children takes it


class Scratch(NamedTuple):
    """One thread's working memory."""

    counter: Counter
    total: np.ndarray
    renumbered: np.ndarray
    edges: np.ndarray
    splits: np.ndarray  # by column; `n_levels` counts the groups, and `place` the values
    words: np.ndarray  # of the values present in each column
    group_of: np.ndarray  # and their groups
    by_code: np.ndarray
    ends: np.ndarray
    groups: np.ndarray
    chances: np.ndarray


@inline
def rate(context: NodeContext, split: Any, value_terms: float, cell_terms: float) -> None:
    """Scores a split from the sums of x log x over its values' weights, and over each class's weight in each value."""
    split.cost, split.information = value_terms - cell_terms, xlogx(context.table, context.weight) - value_terms
    split.score = distance(context, split.cost, split.information) if context.criterion == DISTANCE else split.cost


@inline
def needs_empty_leaf(n_values: int, n_levels: int, has_missing: bool, ordered: bool) -> bool:
    """Whether ID3 adds a leaf for the categories that no row in the node has. They follow any holes instead."""
    return n_values < n_levels and not has_missing and not ordered


def _by_gain(context: NodeContext, method: Any, table: Coded, column: int, has_missing: bool, scratch: Scratch) -> None:
    """Scores a column whose values are tallied in `edges[1:]`, and groups them."""
    split, first = scratch.splits[column], table.first_level[column]
    value_terms = cell_terms = 0.0
    for value in range(split.place):
        weight = 0
        for label in range(context.width):
            weight += scratch.edges[value + 1, label]
            cell_terms += xlogx(context.table, scratch.edges[value + 1, label])
        value_terms += xlogx(context.table, weight)
        scratch.group_of[first + value] = value
    if method.column in (ANY_COLUMN, column):
        rate(context, split, value_terms, cell_terms)
        split.n_levels = split.place + needs_empty_leaf(
            split.place, table.n_levels[column], has_missing, table.ordered[column]
        )


def _by_chi_square(
    context: NodeContext, method: Any, table: Coded, column: int, has_missing: bool, scratch: Scratch
) -> None:
    split, group_of = scratch.splits[column], scratch.group_of[table.first_level[column] :]
    tallies, ordered = scratch.edges[1 : split.place + 1], table.ordered[column]
    judge_by_chi_square(
        context, method, split, tallies, ordered, has_missing, group_of, scratch.groups, scratch.chances
    )


_judge = by_type(
    lambda _, method, *__: _by_chi_square if method.instance_class is ChiSquare else _by_gain,
    _by_gain,
    forceinline=True,
)


@inline
def _search(context: NodeContext, method: Any, table: Coded, rows: np.ndarray, scratch: Scratch) -> int:
    """The best column, or -1."""
    counter, n_columns = scratch.counter, len(table.n_levels)
    for first in range(0, n_columns, BATCH):
        size = min(BATCH, n_columns - first)
        for index in range(size + 1):
            counter.slots[index] = first + index
            counter.bases[index] = table.first_level[first + index] - table.first_level[first]
        sparse = len(rows) * size < 2 * counter.bases[size]
        count_codes(context, table.codes, rows, size, counter, sparse, False)
        for column in range(first, first + size):
            split, words = scratch.splits[column], scratch.words[table.first_level[column] :]
            split.score = np.inf
            split.place = edges_of_histogram(context, counter, column - first, sparse, False, scratch.edges, words)
            if split.place > 1:
                _judge(
                    context, method, table, column, rank_of(words[split.place - 1]) == table.n_levels[column], scratch
                )
    return choose(context, scratch.splits)


@helper
def _deal(codes: np.ndarray, rows: np.ndarray, child_of: np.ndarray, ends: np.ndarray, spare: np.ndarray) -> None:
    """Sorts a node's rows by child, keeping their order, and notes where each child's rows end."""
    for child in range(len(ends)):
        ends[child] = 0
    for position in range(len(rows)):
        spare[position] = int64(child_of[codes[rows[position]]]) << 32 | rows[position]
    for position in range(len(rows)):
        ends[np.uint64(spare[position] >> 32)] += 1
    start = 0
    for child in range(len(ends)):
        ends[child], start = start, start + ends[child]
    for position in range(len(rows)):
        taker = np.uint64(spare[position] >> 32)
        rows[np.uint64(ends[taker])] = spare[position] & 0xFFFFFFFF
        ends[taker] += 1


@kernel()
def grow(
    table: Coded,
    classes: Classes,
    rules: Rules,
    method: Any,
    subtree: Subtree,
    scratch: Scratch,
    spare: np.ndarray,
    n_open: int,
    budget: int,
) -> tuple[int, int, int]:
    """Grows until the subtree is finished, full or past its budget of cells. Returns its three lengths."""
    n_nodes = n_branches = work = 0
    while n_open and work <= budget and n_nodes < len(subtree.nodes):
        if n_open + rules.max_children > len(subtree.stack) or n_branches + rules.max_children > len(subtree.branches):
            break
        n_open -= 1
        start, size, depth = subtree.stack[n_open, 0], subtree.stack[n_open, 1], subtree.stack[n_open, 2]
        node, shares = subtree.nodes[n_nodes], subtree.values[n_nodes]
        node.weight, node.cost, node.rows, node.depth, node.column, node.n_branches = 0.0, 0.0, size, depth, LEAF, 0
        n_nodes += 1
        work += 1
        if size == 0:
            continue

        rows, y = table.rows[start : start + size], table.node_y[start : start + size]
        weights = table.node_weights[start : start + size]
        for position in range(len(weights)):
            weights[position] = classes.weights[rows[position]]
        context = class_context(rules.criterion, int64(0), scratch.total, classes.terms, y, weights)
        width, node.weight = summarise(context, rows, classes.y, shares, scratch.renumbered)
        scratch.total[width] = size
        context = class_context(rules.criterion, width, scratch.total, classes.terms, y, weights)
        node.cost = context.cost
        if not context.cost > context.margin or depth >= rules.max_depth or size < rules.min_rows_to_split:
            continue
        column = _search(context, method, table, rows, scratch)
        work += (size + 8 * width) * len(table.n_levels) + rules.max_children * width
        if column < 0:
            continue

        n_values, n_children = scratch.splits[column].place, scratch.splits[column].n_levels
        node.column, node.n_branches = column, n_values
        for value in range(n_values):
            level = table.first_level[column] + value
            code, child = rank_of(scratch.words[level]), scratch.group_of[level]
            subtree.branches[n_branches, 0], subtree.branches[n_branches, 1], scratch.by_code[code] = code, child, child
            n_branches += 1
        _deal(table.codes[:, column], rows, scratch.by_code, scratch.ends[:n_children], spare[start:])
        for child in range(n_children - 1, -1, -1):  # so that the first is on top
            entry, first = subtree.stack[n_open], scratch.ends[child - 1] if child else 0
            entry[0], entry[1], entry[2] = start + first, scratch.ends[child] - first, depth + 1
            n_open += 1
    return n_open, n_nodes, n_branches
