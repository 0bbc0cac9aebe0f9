"""Depth-first growth of a binary tree, as in CART (Breiman, Friedman, Olshen and Stone, 1984).

A node is a range of `Columns.rows`, and the same range of each sorted list. A split partitions those ranges in place.
A `SubtreeBuffer` holds a stack of open nodes, and the finished ones in preorder. It may hold the roots of several
trees, whose samples start a whole table's rows apart. The steps of a split are described in `steps.py`,
and `team.py` says which thread takes them.
"""

from typing import Any, NamedTuple

import numpy as np

from fastmine_kernels.engine.best_first import SplitHeap, choose_next, may_split
from fastmine_kernels.engine.binning import Bins
from fastmine_kernels.engine.building import HEAVIEST
from fastmine_kernels.engine.counting import Counter, count_codes
from fastmine_kernels.engine.criteria import M5P, NodeContext, cut_cost, margin_of
from fastmine_kernels.engine.parts import Parts, join_lists, join_rows, note_part, tally_part
from fastmine_kernels.engine.search.best import choose
from fastmine_kernels.engine.search.columns import Columns, ColumnSplits, SearchWorkspace, list_batch
from fastmine_kernels.engine.search.monotonic import Constraints, bound_children, clip_value
from fastmine_kernels.engine.search.node import search_columns
from fastmine_kernels.engine.search.shrinkage import CategoryOrders
from fastmine_kernels.engine.sorting import partition_into, position_of, rank_of, route
from fastmine_kernels.engine.steps import (
    ALL_STEPS,
    CHOOSE,
    COUNT,
    FINISH,
    GATHER,
    JOIN_LISTS,
    JOIN_ROWS,
    MARK,
    OPEN,
    PARTITION,
    PUSH,
    ROUTE,
    SEARCH,
    SUBTRACT,
    TAKE,
    TALLY,
)
from fastmine_kernels.engine.structure import LEAF
from fastmine_kernels.engine.subtraction import NO_SLOT, HistogramPool, KeptHistogram, free_slot, move_counts, new_slot
from fastmine_kernels.engine.summary import gather, summarise_gathered
from fastmine_kernels.engine.team import StepSizes, Team, leave_preorder, next_task
from fastmine_kernels.runtime.copying import copy
from fastmine_kernels.runtime.inlining import never_inline
from fastmine_kernels.runtime.jit import helper, inline, int64, kernel
from fastmine_kernels.runtime.streams import below, draw

_CELLS_PER_TURN = 1 << 14  # between a thread's looks at whether others are idle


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
    """One thread's open and finished nodes. Its STATE record says how many there are."""

    stack: np.ndarray  # of OPEN_NODE records
    nodes: np.ndarray  # of NODE records
    values: np.ndarray
    branches: np.ndarray  # twice the row or rank of each category in a split, plus its side
    tops: np.ndarray  # the OPEN_NODE with which each chunk of consecutive nodes began,
    chunk_starts: np.ndarray  # and its first node and branch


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
def _take(inputs: GrowthInputs, pool: HistogramPool, subtree: SubtreeBuffer, state: Any) -> None:
    """Takes the top node off the stack. It begins a new chunk, unless it follows the last node or is another root."""
    state.n_open -= 1
    top = subtree.stack[state.n_open]
    if state.next_start < 0 or (top.start != state.next_start and top.depth > 0):
        subtree.tops[state.n_chunks] = top
        subtree.chunk_starts[state.n_chunks, 0] = state.n_nodes
        subtree.chunk_starts[state.n_chunks, 1] = state.n_branches
        state.n_chunks += 1
    state.tree = np.uint64(top.start) // np.uint64(len(inputs.y)) if len(inputs.seeds) > 1 else 0
    state.start, state.rows, state.depth = top.start, top.rows, top.depth
    state.slot, state.counted_rows = NO_SLOT, 0
    state.in_parts = False
    if top.rows >= pool.min_rows:
        if top.depth == 0:
            state.added, state.subtracted = new_slot(pool, top.start), NO_SLOT
            state.counted_start, state.counted_rows = top.start, top.rows
        at = top.start // pool.min_rows
        state.slot, pool.slot_at[at] = pool.slot_at[at], NO_SLOT


@inline
def _gather(table: Columns, inputs: GrowthInputs, tree: int, start: int, stop: int) -> None:
    rows, y = table.rows[start:stop], inputs.node_y[start:stop]
    if len(inputs.node_weights):
        all_weights, weights = inputs.weights[tree], inputs.node_weights[start:stop]
        for position in range(len(rows)):
            row = rows[position]
            y[position], weights[position] = inputs.y[row], all_weights[row]
    else:
        gather(inputs.y, rows, y)


@helper
def _count(
    table: Columns,
    inputs: GrowthInputs,
    pool: HistogramPool,
    counter: Counter,
    state: Any,
    total: np.ndarray,
    first: int,
    last: int,
    pause: int,
) -> None:
    """Counts some of the rows that `state` names, with all the classes, or uncentred."""
    never_inline()
    start, stop = state.counted_start + first, state.counted_start + last
    _gather(table, inputs, state.tree, start, stop)
    y, weights = inputs.node_y[start:stop], inputs.node_weights[start:stop]
    zero, width = int64(0), len(total) - 1  # of the context, counting reads only the width and the targets
    context = NodeContext(zero, width, total, zero, total[0], 0.0, 0.0, zero, 0.0, inputs.terms, y, weights)
    size, rows = list_batch(table, inputs.order[state.tree], counter), table.rows[start:stop]
    count_codes(context, table.codes, rows, size, counter, bool(zero))  # a literal would compile it again
    move_counts(pool, counter, size, state.added, state.subtracted, pause)


@inline
def _open(
    inputs: GrowthInputs,
    limits: GrowthLimits,
    subtree: SubtreeBuffer,
    state: Any,
    total: np.ndarray,
    value: np.ndarray,
    found: ColumnSplits,
    class_indices: np.ndarray,
    may_grow: bool,
) -> None:
    """Records the current node as a leaf."""
    context = _context(inputs, limits, state, total)
    state.width, state.weight = summarise_gathered(context, value, class_indices)
    state.cost = cut_cost(_context(inputs, limits, state, total), total)[0]
    state.margin = margin_of(_context(inputs, limits, state, total))

    node = subtree.nodes[state.n_nodes]
    state.n_nodes += 1
    node.weight, node.cost = state.weight, state.cost
    node.rows, node.depth = state.rows, state.depth
    node.column, node.missing_side = LEAF, HEAVIEST
    node.gain = node.below = node.above = node.n_branches = node.n_evaluated = 0

    state.winner = -1
    state.needs_partition = state.counted_rows = 0
    state.needs_search = (
        may_grow
        and state.cost > max(state.margin, limits.min_gain - state.margin)
        and state.cost >= limits.min_impurity * state.weight
        and node.depth < limits.max_depth
        and state.rows >= limits.min_rows_to_split
    )
    if state.needs_search:
        for index in range(len(found.columns)):
            found.columns[index] = inputs.order[state.tree, index]
        if limits.n_drawn < len(found.columns):
            _draw_columns(inputs, state, found.columns, 0, limits.n_drawn)


@inline
def _value_index(column: Any, rows: np.ndarray, entry: int) -> int:
    """What `Dataset.values` finds a list entry's value by: its rank in a coded column, or else its row."""
    return rank_of(entry) if column.coded else int64(rows[position_of(entry)])


@inline
def _record_split(table: Columns, subtree: SubtreeBuffer, state: Any, found: ColumnSplits, sides: np.ndarray) -> None:
    node, split = subtree.nodes[state.n_nodes - 1], found.splits[state.winner]
    node.column = found.columns[state.winner]
    node.gain = state.cost - split.cost
    column, rows = table.info[node.column], table.rows[state.start :]
    if column.nominal:
        node.n_branches = split.n_levels - split.has_missing
        node.missing_side = split.unseen_side
        for level in range(split.n_levels):
            entry, side = found.levels[column.first_level + level], found.goes_right[column.first_level + level]
            sides[rank_of(entry)] = side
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
def _mark(table: Columns, inputs: GrowthInputs, state: Any, found: ColumnSplits, first: int, last: int) -> None:
    """Writes to `destinations` the rank, in the winning column, of some of the node's rows or list entries."""
    column = table.info[found.columns[state.winner]]
    start, stop, slot = state.start + first, state.start + last, np.uint32(column.slot)
    rows, ranks = table.rows[start:stop], inputs.destinations[start:stop]
    if column.coded:
        gather(table.codes[:, slot], rows, ranks)
    elif column.by_row:
        gather(table.ranks[slot], rows, ranks)
    else:
        entries, ranks = table.lists[slot][start:stop], inputs.destinations[state.start :]
        for index in range(len(entries)):
            ranks[position_of(entries[index])] = rank_of(entries[index])


@inline
def _route(
    table: Columns,
    inputs: GrowthInputs,
    state: Any,
    found: ColumnSplits,
    sides: np.ndarray,
    first: int,
    last: int,
    spare: np.ndarray,
) -> int:
    """Partitions some of the marked rows, and turns the marks into destinations. Returns how many go left."""
    column, split = table.info[found.columns[state.winner]], found.splits[state.winner]
    start, stop = state.start + first, state.start + last
    rows, marks = table.rows[start:stop], inputs.destinations[start:stop]
    # The marks from `low` to `high` go right.
    if column.nominal:
        low = high = 1
        for position in range(len(marks)):
            marks[position] = sides[marks[position]]
    else:
        low = rank_of(split.below) + 1
        high = column.missing_rank - 1 if split.place & 1 else column.missing_rank
    return len(rows) - route(rows, marks, low, high, spare)


@inline
def _push(
    table: Columns,
    inputs: GrowthInputs,
    limits: GrowthLimits,
    subtree: SubtreeBuffer,
    state: Any,
    found: ColumnSplits,
    constraints: Constraints | None,
) -> None:
    start, n_left, n_right = state.start, state.n_left, state.rows - state.n_left
    rows = table.rows[start : start + state.rows]
    bound_children(constraints, found.columns[state.winner], start, rows, n_left, inputs.y, inputs.weights[state.tree])

    depth = state.depth + 1
    right, left = subtree.stack[state.n_open], subtree.stack[state.n_open + 1]  # the left one on top
    left.start, left.rows, left.depth = start, n_left, depth
    right.start, right.rows, right.depth = start + n_left, n_right, depth
    state.n_open += 2
    state.needs_partition = depth < limits.max_depth and max(n_left, n_right) >= limits.min_rows_to_split


@inline
def _partition_lists(
    table: Columns, inputs: GrowthInputs, parts: Parts, owner: int, state: Any, first: int, last: int, spare: np.ndarray
) -> None:
    """From `first` to `last` count the lists or, if the step is taken in parts, the entries of each."""
    start, stop, slots = state.start, state.start + state.rows, range(first, last or len(table.lists))
    if state.in_parts:
        start, stop, slots = start + first, start + last, range(len(table.lists))
    for slot in slots:
        entries = out = table.lists[slot][start:stop]
        own_spare = spare
        if state.in_parts:
            out = parts.lists[slot][start:stop]
        elif last and len(parts.lists):  # which takes less memory than a whole list for each of more threads
            own_spare = parts.lists[slot][start:stop]
        n_left = partition_into(entries, inputs.destinations[state.start :], own_spare, out)
        if state.in_parts:
            note_part(parts, owner, slot, state, first, n_left)


@inline
def _hand_down(pool: HistogramPool, subtree: SubtreeBuffer, state: Any) -> None:
    """Gives the kept histogram to the larger child, and has the smaller one counted."""
    smaller, larger = subtree.stack[state.n_open - 1], subtree.stack[state.n_open - 2]
    if smaller.rows > larger.rows:
        smaller, larger = larger, smaller
    if larger.rows >= pool.min_rows:
        pool.slot_at[larger.start // pool.min_rows] = state.subtracted = state.slot
        state.added = new_slot(pool, smaller.start) if smaller.rows >= pool.min_rows else NO_SLOT
        state.counted_start, state.counted_rows, state.slot = smaller.start, smaller.rows, NO_SLOT


@inline
def _finish(pool: HistogramPool, subtree: SubtreeBuffer, state: Any, value: np.ndarray, most_branches: int) -> None:
    free_slot(pool, state.slot)
    recorded = subtree.values[state.n_nodes - 1]
    for output in range(len(value)):
        recorded[output] = value[output]
    n_leaf_rows = state.rows if state.winner < 0 else 0
    state.n_leaf_rows += n_leaf_rows
    state.next_start = state.start + n_leaf_rows
    has_no_branches = state.n_branches + most_branches > len(subtree.branches)
    state.is_full = state.n_nodes == len(subtree.nodes) or has_no_branches


@inline
def _column_splits(every: ColumnSplits, thread: int, n_columns: int) -> ColumnSplits:
    columns, splits = every.columns[thread][:n_columns], every.splits[thread]
    return ColumnSplits(columns, splits, every.levels[thread], every.goes_right[thread], every.constant_until[thread])


@kernel(unrolls=False)
def grow(
    table: Columns,
    inputs: GrowthInputs,
    limits: GrowthLimits,
    pool: HistogramPool,
    splits: SplitHeap,
    team: Team,
    thread: int,
    subtree: SubtreeBuffer,
    workspace: SearchWorkspace,
    spare_rows: np.ndarray,
    spare_entries: np.ndarray,
    search: int | Bins | None,
    categories: CategoryOrders | None,
    constraints: Constraints | None,
    budget: int,
) -> None:
    """Takes tasks until `next_task` has none, or they have searched more than a `budget` of cells.

    `search` is None for the default search, `categories` if no column is nominal, and `constraints` if none is
    monotonic. Less is then compiled.
    """
    n_lists, n_columns, n_outputs = len(table.lists), inputs.order.shape[1], subtree.values.shape[1]
    may_tally = search is None and limits.n_drawn == n_columns and len(table.ranks) == 0
    sizes = StepSizes(n_lists, may_tally, limits.n_drawn, limits.group_size, limits.large_rows, pool.min_rows)
    counter, work = workspace.reader.counter, 0
    while work <= budget:
        owner, steps, first, last = next_task(team, sizes, thread, subtree.stack)
        if not steps:
            return
        state, found = team.states[owner], _column_splits(team.found, owner, n_columns)
        total, value = team.totals[owner][: len(workspace.class_indices) + 1], team.values[owner][:n_outputs]
        sides = team.sides[owner]
        turn_ends = work + _CELLS_PER_TURN
        while True:
            if steps & TAKE:
                _take(inputs, pool, subtree, state)
            start = state.start
            if steps & COUNT and state.counted_rows:
                _count(table, inputs, pool, counter, state, total, first, last or state.counted_rows, team.pause)
            if steps & GATHER:
                _gather(table, inputs, state.tree, start + first, start + (last or state.rows))
            if steps & OPEN:
                _open(inputs, limits, subtree, state, total, value, found, workspace.class_indices, may_split(splits))
                clip_value(constraints, start, value)
            if steps == TALLY:
                tally_part(_context(inputs, limits, state, total), table, found.columns, team.parts, start, first, last)
            if steps & (SEARCH | CHOOSE) and state.needs_search:
                context = _context(inputs, limits, state, total)
                group_size = limits.group_size if state.rows >= limits.large_rows else n_columns
                exact_below = context.cost * (1 - limits.exact_above) if limits.exact_above < 1 else -np.inf
                items = pool.histograms[0][:0] if state.slot == NO_SLOT else pool.histograms[state.slot]
                kept = KeptHistogram(items, pool.first_tallies, pool.shift, np.float64(inputs.y[table.rows[start]]))
                low, high = limits.n_drawn if steps == CHOOSE else first, last or limits.n_drawn
                winner = -1
                while True:
                    search_columns(
                        context,
                        table,
                        start,
                        found,
                        low,
                        high,
                        group_size,
                        exact_below,
                        workspace,
                        search,
                        categories,
                        state.tree,
                        value,
                        constraints,
                        kept,
                        team.parts.lists[: n_lists * state.in_parts],
                    )
                    work += state.rows * (high - low)
                    if steps == SEARCH:
                        break
                    winner = choose(context, found.splits[:high])
                    if winner >= 0 or high == n_columns:
                        break
                    low, high = high, high + 1  # none of them can split the node, so draw one more
                    _draw_columns(inputs, state, found.columns, low, high)
                if steps & CHOOSE:
                    n_evaluated = 0
                    for index in range(high):
                        n_evaluated += found.splits[index].n_evaluated
                    state.n_evaluated += n_evaluated
                    subtree.nodes[state.n_nodes - 1].n_evaluated = n_evaluated
                    if winner >= 0 and state.cost - found.splits[winner].cost + state.margin >= limits.min_gain:
                        state.winner = winner
                        _record_split(table, subtree, state, found, sides)
                    work += 8 * n_columns
            if steps & MARK and state.winner >= 0:
                _mark(table, inputs, state, found, first, last or state.rows)
            if steps & ROUTE and state.winner >= 0:
                n_left = _route(table, inputs, state, found, sides, first, last or state.rows, spare_rows)
                if state.in_parts:
                    copy(table.rows[start + first : start + last], team.parts.rows[start + first :])
                    note_part(team.parts, owner, int64(0), state, first, n_left)
                else:
                    state.n_left = n_left
            if steps == JOIN_ROWS:
                join_rows(team.parts, owner, state, table.rows, inputs.destinations, first, last)
            if steps & PUSH and state.winner >= 0:
                _push(table, inputs, limits, subtree, state, found, constraints)
                if state.slot != NO_SLOT and state.needs_partition:
                    _hand_down(pool, subtree, state)
            if steps & PARTITION and state.needs_partition:
                _partition_lists(table, inputs, team.parts, owner, state, first, last, spare_entries)
                work += state.rows * (1 if last else n_lists)
            if steps == JOIN_LISTS:
                join_lists(team.parts, owner, state, table.lists, first, last)
            if steps & SUBTRACT and state.counted_rows:
                _count(table, inputs, pool, counter, state, total, first, last or state.counted_rows, team.pause)
            if steps & FINISH:
                _finish(pool, subtree, state, value, len(sides))
                if len(splits.heap):
                    choose_next(splits, state, subtree.stack, subtree.nodes[state.n_nodes - 1].gain)
                    leave_preorder(state, found.constant_until)
            work += 1 + last - first
            if steps != ALL_STEPS or state.n_open == 0 or state.is_full or work > turn_ends:
                break
            if subtree.stack[state.n_open - 1].rows >= team.shared_rows:
                break
