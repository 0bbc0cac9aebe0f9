"""Depth-first growth of a binary tree.

A `Subtree` is a subtree in the making: a stack of open nodes, and the finished ones in preorder. One thread takes a
subtree through all the steps, node after node. Several threads share a large node by taking its steps one at a time.
A subtree may also hold the roots of several trees, whose samples start a whole table's rows apart.
"""

from typing import Any, NamedTuple

import numpy as np

from fastmine_kernels.engine.criteria import M5P, NodeContext, cut_cost, margin_of
from fastmine_kernels.engine.search.best import choose
from fastmine_kernels.engine.search.columns import Columns, ColumnSplits, SearchWorkspace
from fastmine_kernels.engine.search.node import search_columns
from fastmine_kernels.engine.search.shrinkage import CategoryOrders
from fastmine_kernels.engine.sorting import partition, position_of, rank_of, route
from fastmine_kernels.engine.structure import LEAF
from fastmine_kernels.engine.summary import summarise
from fastmine_kernels.runtime.jit import inline, int64, kernel
from fastmine_kernels.runtime.streams import below, draw

OPEN, SEARCH, SETTLE, MARK, ROUTE, DIVIDE = (1 << step for step in range(6))
ALL_STEPS = OPEN | SEARCH | SETTLE | MARK | ROUTE | DIVIDE

STATE = np.dtype(
    [
        *((name, np.int64) for name in ("budget", "n_open", "n_nodes", "n_branches", "n_evaluated")),
        *((name, np.int64) for name in ("start", "tree", "rows", "width", "wants_search", "winner", "wants_division")),
        *((name, np.float64) for name in ("weight", "cost", "margin")),
    ]
)


class Rules(NamedTuple):
    criterion: int
    search: int
    max_depth: int
    min_rows_to_split: int
    min_rows: int
    min_weight: float  # negative if there is no such limit
    min_gain: float
    min_impurity: float
    n_drawn: int  # columns that a node searches, unless none of them can split it
    large_rows: int  # from this size on, columns share their limits only within groups, which threads can take apart
    group: int
    exact_above: float  # a column that gains more than this share of the cost has its best split found, win or lose


class Target(NamedTuple):
    y: np.ndarray  # by row: uint16 classes or float64 values
    weights: np.ndarray  # by tree and row; empty if all are 1
    node_y: np.ndarray  # these three are by place in `Columns.rows`
    node_weights: np.ndarray
    destinations: np.ndarray
    terms: np.ndarray
    order: np.ndarray  # by tree: the columns that may be used; an earlier one wins a tie
    seeds: np.ndarray  # by tree
    categories: CategoryOrders


class Subtree(NamedTuple):
    state: np.ndarray  # one STATE record; from "start" on it describes the current node
    stack: np.ndarray  # start, rows and depth of each open node
    total: np.ndarray
    nodes: np.ndarray
    values: np.ndarray
    branches: np.ndarray  # twice the row or rank of each value in a subset split, plus its side
    sides: np.ndarray  # of the current subset split, by rank


@inline
def _context(target: Target, rules: Rules, state: Any, total: np.ndarray) -> NodeContext:
    start, stop = state.start, state.start + state.rows
    return NodeContext(
        rules.criterion,
        state.width,
        total,
        state.rows,
        total.dtype.type(state.weight),
        state.cost,
        state.margin,
        max(rules.min_rows, state.rows // 5 + 1 if rules.criterion == M5P else 0),
        rules.min_weight,
        target.terms,
        target.node_y[start:stop],
        target.node_weights[start:stop],
    )


@inline
def _draw_columns(target: Target, state: Any, columns: np.ndarray, first: int, last: int) -> None:
    """Continues a shuffle that depends only on the seed and the node."""
    stream = draw(draw(target.seeds[state.tree], state.start - state.tree * len(target.y)), state.rows)
    for index in range(first, last):
        other = index + below(draw(stream, index), len(columns) - index)
        columns[index], columns[other] = columns[other], columns[index]


@inline
def _open(
    table: Columns, target: Target, rules: Rules, subtree: Subtree, found: ColumnSplits, scratch: SearchWorkspace
) -> None:
    """Takes the top node off the stack, and records it as a leaf."""
    state = subtree.state[0]
    state.n_open -= 1
    entry, node = subtree.stack[state.n_open], subtree.nodes[state.n_nodes]
    tree = np.uint64(entry[0]) // np.uint64(len(target.y))
    state.start, state.rows, state.tree = entry[0], entry[1], tree
    rows = table.rows[state.start : state.start + state.rows]
    context = _context(target, rules, state, subtree.total)
    for position in range(len(context.weights)):
        context.weights[position] = target.weights[tree, rows[position]]
    state.width, state.weight = summarise(context, rows, target.y, subtree.values[state.n_nodes], scratch.class_indices)
    state.cost = cut_cost(_context(target, rules, state, subtree.total), subtree.total)[0]
    state.margin = margin_of(_context(target, rules, state, subtree.total))

    node.weight, node.cost, node.gain, node.rows, node.depth = state.weight, state.cost, 0.0, state.rows, entry[2]
    node.column, node.below, node.above, node.n_branches, node.missing_side, node.n_evaluated = LEAF, 0, 0, 0, -1, 0
    state.n_nodes += 1
    state.winner, state.wants_division = -1, False
    state.wants_search = (
        state.cost > max(state.margin, rules.min_gain - state.margin)
        and state.cost >= rules.min_impurity * state.weight
        and node.depth < rules.max_depth
        and state.rows >= rules.min_rows_to_split
    )
    if state.wants_search:
        for index in range(len(found.columns)):
            found.columns[index] = target.order[tree, index]
        if rules.n_drawn < len(found.columns):
            _draw_columns(target, state, found.columns, 0, rules.n_drawn)


@inline
def _settle(table: Columns, subtree: Subtree, found: ColumnSplits) -> None:
    """Records the winning split."""
    state = subtree.state[0]
    node, split = subtree.nodes[state.n_nodes - 1], found.splits[state.winner]
    node.column, node.gain = found.columns[state.winner], state.cost - split.cost
    column, rows = table.info[node.column], table.rows[state.start :]
    if column.nominal:
        node.n_branches, node.missing_side = split.n_levels - split.has_missing, split.unseen_side
        for level in range(split.n_levels):
            word, side = found.levels[column.first_level + level], found.goes_right[column.first_level + level]
            subtree.sides[rank_of(word)] = side
            if level == node.n_branches:
                node.missing_side = side
            else:
                subtree.branches[state.n_branches + level] = 2 * _name(column, rows, word) + side
        state.n_branches += node.n_branches
    else:
        node.below, node.above = _name(column, rows, split.below), _name(column, rows, split.above)
        node.missing_side = 1 - (split.place & 1) if split.has_missing else -1


@inline
def _mark(table: Columns, target: Target, subtree: Subtree, found: ColumnSplits, first: int, last: int) -> None:
    """Notes by position the ranks, in the winning column, of a stretch of the node's rows or of its list."""
    state = subtree.state[0]
    column, start, stop = table.info[found.columns[state.winner]], state.start + first, state.start + last
    slot, rows, ranks = np.uint32(column.slot), table.rows[start:stop], target.destinations[start:stop]
    if column.coded:
        for position in range(len(rows)):
            ranks[position] = table.codes[rows[position], slot]
    elif column.by_row:
        for position in range(len(rows)):
            ranks[position] = table.lists[slot, rows[position]]
    else:
        words, ranks = table.lists[slot][start:stop], target.destinations[state.start :]
        for index in range(len(words)):
            ranks[position_of(words[index])] = rank_of(words[index])


@inline
def _route(
    table: Columns, target: Target, rules: Rules, subtree: Subtree, found: ColumnSplits, spare: np.ndarray
) -> None:
    """Divides the marked rows, turns the marks into destinations, and opens the children."""
    state = subtree.state[0]
    column, split, start = table.info[found.columns[state.winner]], found.splits[state.winner], state.start
    rows, marks = table.rows[start : start + state.rows], target.destinations[start : start + state.rows]
    low, high = rank_of(split.below) + 1, column.missing_rank - (split.place & 1)  # the marks that go right
    if column.nominal:
        low = high = 1
        for position in range(len(marks)):
            marks[position] = subtree.sides[marks[position]]
    n_right = route(rows, marks, low, high, spare)
    n_left = len(rows) - n_right

    depth = subtree.nodes[state.n_nodes - 1].depth + 1
    right, left = subtree.stack[state.n_open], subtree.stack[state.n_open + 1]  # the left one on top
    left[0], left[1], left[2] = start, n_left, depth
    right[0], right[1], right[2] = start + n_left, n_right, depth
    state.n_open += 2
    state.wants_division = depth < rules.max_depth and max(n_left, n_right) >= rules.min_rows_to_split


@inline
def _name(column: Any, rows: np.ndarray, word: int) -> int:
    """What leads back to a word's value."""
    return rank_of(word) if column.coded else int64(rows[position_of(word)])


@kernel()
def grow(
    table: Columns,
    target: Target,
    rules: Rules,
    subtree: Subtree,
    found: ColumnSplits,
    scratch: SearchWorkspace,
    spare_rows: np.ndarray,
    spare_words: np.ndarray,
    steps: int,
    first: int,
    last: int,
) -> None:
    """Takes one step or, with `ALL_STEPS`, grows the subtree until it is finished, full or past its budget of cells.

    Alone, `SEARCH` covers the drawn columns from `first` to `last`, `MARK` those rows, and `DIVIDE` those lists.
    """
    state, work = subtree.state[0], 0
    while True:
        if steps & OPEN:
            _open(table, target, rules, subtree, found, scratch)
        if steps & (SEARCH | SETTLE) and state.wants_search:
            context = _context(target, rules, state, subtree.total)
            group = rules.group if state.rows >= rules.large_rows else len(found.columns)
            low, high = (first, last) if steps == SEARCH else (0 if steps & SEARCH else rules.n_drawn, rules.n_drawn)
            winner = -1
            while True:
                search_columns(
                    context,
                    table,
                    state.start,
                    found,
                    low,
                    high,
                    group,
                    context.cost * (1 - rules.exact_above) if rules.exact_above < 1 else -np.inf,
                    scratch,
                    rules.search,
                    target.categories,
                    state.tree,
                    subtree.values[state.n_nodes - 1],
                )
                if steps == SEARCH:
                    return
                winner = choose(context, found.splits[:high])
                if winner >= 0 or high == len(found.columns):
                    break
                low, high = high, high + 1
                _draw_columns(target, state, found.columns, low, high)
            n_evaluated = 0
            for index in range(high):
                n_evaluated += found.splits[index].n_evaluated
            state.n_evaluated += n_evaluated
            subtree.nodes[state.n_nodes - 1].n_evaluated = n_evaluated
            if winner >= 0 and state.cost - found.splits[winner].cost + state.margin >= rules.min_gain:
                state.winner = winner
                _settle(table, subtree, found)
            work += state.rows * (high + last - first) + 8 * len(found.columns)
        if steps & MARK and state.winner >= 0:
            _mark(table, target, subtree, found, first, last if steps == MARK else state.rows)
        if steps & ROUTE and state.winner >= 0:
            _route(table, target, rules, subtree, found, spare_rows)
        if steps & DIVIDE and state.wants_division:
            start, stop = state.start, state.start + state.rows
            for slot in range(first, last):
                partition(table.lists[slot][start:stop], target.destinations[start:stop], spare_words)

        is_full = state.n_nodes == len(subtree.nodes) or state.n_branches + len(subtree.sides) > len(subtree.branches)
        if steps != ALL_STEPS or state.n_open == 0 or is_full or work > state.budget:
            return
