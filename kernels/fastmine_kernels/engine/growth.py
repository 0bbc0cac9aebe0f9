"""Depth-first growth of a binary tree, as in CART (Breiman, Friedman, Olshen and Stone, 1984).

A node is a range of `Columns.rows`, and the same range of each sorted list. A split partitions those ranges in place.
A `SubtreeBuffer` holds a stack of open nodes, and the finished ones in preorder. It may hold the roots of several
trees, whose samples start a whole table's rows apart. The steps of a split are described in `steps.py`.
"""

from typing import Any, NamedTuple

import numpy as np

from fastmine_kernels.engine.building import HEAVIEST
from fastmine_kernels.engine.criteria import M5P, NodeContext, cut_cost, margin_of
from fastmine_kernels.engine.search.best import choose
from fastmine_kernels.engine.search.columns import Columns, ColumnSplits, SearchWorkspace
from fastmine_kernels.engine.search.monotonic import Constraints, bound_children, clip_value
from fastmine_kernels.engine.search.node import search_columns
from fastmine_kernels.engine.search.shrinkage import CategoryOrders
from fastmine_kernels.engine.sorting import partition, position_of, rank_of, route
from fastmine_kernels.engine.steps import ALL_STEPS, CHOOSE, MARK, OPEN, PARTITION, ROUTE, SEARCH
from fastmine_kernels.engine.structure import LEAF
from fastmine_kernels.engine.summary import summarise
from fastmine_kernels.runtime.jit import inline, int64, kernel
from fastmine_kernels.runtime.streams import below, draw

STATE = np.dtype(
    [
        ("budget", np.int64),  # the cells that may be searched before the kernel returns
        ("n_open", np.int64),
        ("n_nodes", np.int64),
        ("n_branches", np.int64),
        ("n_evaluated", np.int64),
        # The rest describe the current node.
        ("tree", np.int64),
        ("start", np.int64),
        ("rows", np.int64),
        ("width", np.int64),  # of its tallies
        ("weight", np.float64),
        ("cost", np.float64),
        ("margin", np.float64),  # costs this close are equal
        ("needs_search", np.int64),
        ("winner", np.int64),  # an index into `ColumnSplits.columns`, or -1
        ("needs_partition", np.int64),  # a child will be searched, and so needs its lists
    ]
)


class GrowthLimits(NamedTuple):
    criterion: int
    max_depth: int
    min_rows_to_split: int
    min_rows: int
    min_weight: float  # negative if there is no such limit
    min_gain: float
    min_impurity: float
    n_drawn: int  # columns that a node searches, unless none of them can split it
    large_rows: int  # from this size on, columns share their bounds only within groups, which threads can take apart
    group_size: int
    exact_above: float  # a column that gains more than this share of the cost has its best split found, win or lose


class GrowthInputs(NamedTuple):
    """What growth needs besides the columns."""

    y: np.ndarray  # by row: uint16 classes or float64 values
    weights: np.ndarray  # by tree and row; empty if all are 1
    node_y: np.ndarray  # these three are by position in `Columns.rows`
    node_weights: np.ndarray
    destinations: np.ndarray
    terms: np.ndarray  # the criterion's term for each count
    order: np.ndarray  # by tree: the columns that may be used; an earlier one wins a tie
    seeds: np.ndarray  # by tree


class SubtreeBuffer(NamedTuple):
    state: np.ndarray  # one STATE record
    stack: np.ndarray  # of OPEN_NODE records
    nodes: np.ndarray  # of NODE records
    values: np.ndarray
    branches: np.ndarray  # twice the row or rank of each category in a split, plus its side
    total: np.ndarray  # the tally of the current node
    sides: np.ndarray  # of the current split's categories, by rank


@inline
def _context(inputs: GrowthInputs, limits: GrowthLimits, state: Any, total: np.ndarray) -> NodeContext:
    start, stop = state.start, state.start + state.rows
    min_rows = limits.min_rows
    if limits.criterion == M5P:  # which keeps over a fifth of the rows on each side
        min_rows = max(min_rows, state.rows // 5 + 1)
    return NodeContext(
        limits.criterion,
        state.width,
        total,
        state.rows,
        total.dtype.type(state.weight),
        state.cost,
        state.margin,
        min_rows,
        limits.min_weight,
        inputs.terms,
        inputs.node_y[start:stop],
        inputs.node_weights[start:stop],
    )


@inline
def _draw_columns(inputs: GrowthInputs, state: Any, columns: np.ndarray, first: int, last: int) -> None:
    """Continues a Fisher-Yates shuffle that depends only on the seed and the node."""
    start_in_tree = state.start - state.tree * len(inputs.y)
    stream = draw(draw(inputs.seeds[state.tree], start_in_tree), state.rows)
    for index in range(first, last):
        other = index + below(draw(stream, index), len(columns) - index)
        columns[index], columns[other] = columns[other], columns[index]


@inline
def _open(
    table: Columns,
    inputs: GrowthInputs,
    limits: GrowthLimits,
    subtree: SubtreeBuffer,
    found: ColumnSplits,
    workspace: SearchWorkspace,
) -> None:
    """Takes the top node off the stack, and records it as a leaf."""
    state = subtree.state[0]
    state.n_open -= 1
    top = subtree.stack[state.n_open]
    tree = np.uint64(top.start) // np.uint64(len(inputs.y))
    state.tree, state.start, state.rows = tree, top.start, top.rows
    rows = table.rows[state.start : state.start + state.rows]
    context = _context(inputs, limits, state, subtree.total)
    for position in range(len(context.weights)):
        context.weights[position] = inputs.weights[tree, rows[position]]
    value = subtree.values[state.n_nodes]
    state.width, state.weight = summarise(context, rows, inputs.y, value, workspace.class_indices)
    state.cost = cut_cost(_context(inputs, limits, state, subtree.total), subtree.total)[0]
    state.margin = margin_of(_context(inputs, limits, state, subtree.total))

    node = subtree.nodes[state.n_nodes]
    state.n_nodes += 1
    node.weight, node.cost = state.weight, state.cost
    node.rows, node.depth = state.rows, top.depth
    node.column, node.missing_side = LEAF, HEAVIEST
    node.gain = node.below = node.above = node.n_branches = node.n_evaluated = 0

    state.winner = -1
    state.needs_partition = False
    state.needs_search = (
        state.cost > max(state.margin, limits.min_gain - state.margin)
        and state.cost >= limits.min_impurity * state.weight
        and node.depth < limits.max_depth
        and state.rows >= limits.min_rows_to_split
    )
    if state.needs_search:
        for index in range(len(found.columns)):
            found.columns[index] = inputs.order[tree, index]
        if limits.n_drawn < len(found.columns):
            _draw_columns(inputs, state, found.columns, 0, limits.n_drawn)


@inline
def _value_index(column: Any, rows: np.ndarray, entry: int) -> int:
    """What `Dataset.values` finds a list entry's value by: its rank in a coded column, or else its row."""
    return rank_of(entry) if column.coded else int64(rows[position_of(entry)])


@inline
def _record_split(table: Columns, subtree: SubtreeBuffer, found: ColumnSplits) -> None:
    state = subtree.state[0]
    node, split = subtree.nodes[state.n_nodes - 1], found.splits[state.winner]
    node.column = found.columns[state.winner]
    node.gain = state.cost - split.cost
    column, rows = table.info[node.column], table.rows[state.start :]
    if column.nominal:
        node.n_branches = split.n_levels - split.has_missing
        node.missing_side = split.unseen_side
        for level in range(split.n_levels):
            entry, side = found.levels[column.first_level + level], found.goes_right[column.first_level + level]
            subtree.sides[rank_of(entry)] = side
            if level == node.n_branches:  # missing values rank last
                node.missing_side = side
            else:
                subtree.branches[state.n_branches + level] = 2 * _value_index(column, rows, entry) + side
        state.n_branches += node.n_branches
    else:
        node.below = _value_index(column, rows, split.below)
        node.above = _value_index(column, rows, split.above)
        if split.has_missing:
            node.missing_side = 0 if split.place & 1 else 1


@inline
def _mark(
    table: Columns, inputs: GrowthInputs, subtree: SubtreeBuffer, found: ColumnSplits, first: int, last: int
) -> None:
    """Writes to `destinations` the rank, in the winning column, of some of the node's rows or list entries."""
    state = subtree.state[0]
    column = table.info[found.columns[state.winner]]
    start, stop, slot = state.start + first, state.start + last, np.uint32(column.slot)
    rows, ranks = table.rows[start:stop], inputs.destinations[start:stop]
    if column.coded:
        for position in range(len(rows)):
            ranks[position] = table.codes[rows[position], slot]
    elif column.by_row:
        for position in range(len(rows)):
            ranks[position] = table.lists[slot, rows[position]]
    else:
        entries, ranks = table.lists[slot][start:stop], inputs.destinations[state.start :]
        for index in range(len(entries)):
            ranks[position_of(entries[index])] = rank_of(entries[index])


@inline
def _route(
    table: Columns,
    inputs: GrowthInputs,
    limits: GrowthLimits,
    subtree: SubtreeBuffer,
    found: ColumnSplits,
    spare: np.ndarray,
    constraints: Constraints | None,
) -> None:
    """Partitions the marked rows, turns the marks into destinations, and pushes the children."""
    state = subtree.state[0]
    column, split = table.info[found.columns[state.winner]], found.splits[state.winner]
    start, stop = state.start, state.start + state.rows
    rows, marks = table.rows[start:stop], inputs.destinations[start:stop]
    # The marks from `low` to `high` go right.
    if column.nominal:
        low = high = 1
        for position in range(len(marks)):
            marks[position] = subtree.sides[marks[position]]
    else:
        low = rank_of(split.below) + 1
        high = column.missing_rank - 1 if split.place & 1 else column.missing_rank
    n_right = route(rows, marks, low, high, spare)
    n_left = len(rows) - n_right
    bound_children(constraints, found.columns[state.winner], start, rows, n_left, inputs.y, inputs.weights[state.tree])

    depth = subtree.nodes[state.n_nodes - 1].depth + 1
    right, left = subtree.stack[state.n_open], subtree.stack[state.n_open + 1]  # the left one on top
    left.start, left.rows, left.depth = start, n_left, depth
    right.start, right.rows, right.depth = start + n_left, n_right, depth
    state.n_open += 2
    state.needs_partition = depth < limits.max_depth and max(n_left, n_right) >= limits.min_rows_to_split


@kernel(unrolls=False)
def grow(
    table: Columns,
    inputs: GrowthInputs,
    limits: GrowthLimits,
    subtree: SubtreeBuffer,
    found: ColumnSplits,
    workspace: SearchWorkspace,
    spare_rows: np.ndarray,
    spare_entries: np.ndarray,
    search: int | None,
    categories: CategoryOrders | None,
    constraints: Constraints | None,
    steps: int,
    first: int,
    last: int,
) -> None:
    """Takes one step or, with `ALL_STEPS`, grows the subtree until it is finished, full or past its budget of cells.

    `PARTITION` covers the lists from `first` to `last`. Alone, `SEARCH` covers those drawn columns, `MARK` those rows.
    `search` is None for the default search, `categories` if no column is nominal, and `constraints` if none is
    monotonic. Less is then compiled.
    """
    state, work = subtree.state[0], 0
    while True:
        if steps & OPEN:
            _open(table, inputs, limits, subtree, found, workspace)
            clip_value(constraints, state.start, subtree.values[state.n_nodes - 1])
        if steps & (SEARCH | CHOOSE) and state.needs_search:
            context = _context(inputs, limits, state, subtree.total)
            group_size = limits.group_size if state.rows >= limits.large_rows else len(found.columns)
            exact_below = context.cost * (1 - limits.exact_above) if limits.exact_above < 1 else -np.inf
            if steps == SEARCH:
                low, high = first, last
            elif steps == CHOOSE:  # the drawn columns have been searched
                low = high = limits.n_drawn
            else:
                low, high = 0, limits.n_drawn
            winner = -1
            while True:
                search_columns(
                    context,
                    table,
                    state.start,
                    found,
                    low,
                    high,
                    group_size,
                    exact_below,
                    workspace,
                    search,
                    categories,
                    state.tree,
                    subtree.values[state.n_nodes - 1],
                    constraints,
                )
                if steps == SEARCH:
                    return
                winner = choose(context, found.splits[:high])
                if winner >= 0 or high == len(found.columns):
                    break
                low, high = high, high + 1  # none of them can split the node, so draw one more
                _draw_columns(inputs, state, found.columns, low, high)
            n_evaluated = 0
            for index in range(high):
                n_evaluated += found.splits[index].n_evaluated
            state.n_evaluated += n_evaluated
            subtree.nodes[state.n_nodes - 1].n_evaluated = n_evaluated
            if winner >= 0 and state.cost - found.splits[winner].cost + state.margin >= limits.min_gain:
                state.winner = winner
                _record_split(table, subtree, found)
            work += state.rows * (high + last - first) + 8 * len(found.columns)
        if steps & MARK and state.winner >= 0:
            _mark(table, inputs, subtree, found, first, last if steps == MARK else state.rows)
        if steps & ROUTE and state.winner >= 0:
            _route(table, inputs, limits, subtree, found, spare_rows, constraints)
        if steps & PARTITION and state.needs_partition:
            start, stop = state.start, state.start + state.rows
            for slot in range(first, last):
                partition(table.lists[slot][start:stop], inputs.destinations[start:stop], spare_entries)

        is_full = state.n_nodes == len(subtree.nodes) or state.n_branches + len(subtree.sides) > len(subtree.branches)
        if steps != ALL_STEPS or state.n_open == 0 or is_full or work > state.budget:
            return
