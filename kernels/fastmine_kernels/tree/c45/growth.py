"""Depth-first growth of a C4.5 tree (Quinlan, 1993), in which a row with a missing value goes down every branch.

The open nodes are a stack, and their rows lie end to end in the order of the stack. So the top node's children, which
may have more rows between them than it has, can spread into the free space after it. The steps of a split are
described in `engine/steps.py`.
"""

from typing import Any, NamedTuple

import numpy as np

from fastmine_kernels.engine.criteria import ENTROPY, NodeContext
from fastmine_kernels.engine.search.columns import Columns, SearchWorkspace
from fastmine_kernels.engine.sorting import GOES_RIGHT, partition, position_of, rank_of
from fastmine_kernels.engine.steps import ALL_STEPS, CHOOSE, OPEN, PARTITION, ROUTE, SEARCH
from fastmine_kernels.engine.summary import summarise
from fastmine_kernels.runtime.jit import helper, inline, int64, kernel
from fastmine_kernels.tree.c45.mutable_tree import (
    LEAST_WEIGHT,
    MARGIN,
    MutableTree,
    RanksByRow,
    Routes,
    errors_as_leaf,
    route,
    share_out,
)
from fastmine_kernels.tree.c45.search import C45Params, choose_column, last_rank_left, test_columns

OPEN_NODE = np.dtype(
    [
        ("start", np.int64),
        ("rows", np.int64),
        ("node", np.int64),  # in the `MutableTree`
        ("waiting", np.int64),  # the branches that have yet to get their rows; 0 before the node has its test
    ]
)
STATE = np.dtype(
    [
        ("budget", np.int64),  # the cells that may be searched before the kernel returns
        ("n_open", np.int64),
        ("next_node", np.int64),  # the task may take the tree's nodes from this one up to `last_node`
        ("last_node", np.int64),
        ("capacity", np.int64),  # the position up to which rows may spread
        ("needed_capacity", np.int64),  # if the kernel has returned for lack of it, or else 0
        # The rest describe the current node.
        ("start", np.int64),
        ("rows", np.int64),
        ("width", np.int64),  # the classes present
        ("needs_search", np.int64),
        ("n_branches", np.int64),
        ("n_sharing", np.int64),  # the children just pushed that share the rows with missing values
        ("children_start", np.int64),
        ("children_rows", np.int64),  # 0 if no child was pushed
    ]
)


class C45Task(NamedTuple):
    state: np.ndarray  # one STATE record
    stack: np.ndarray  # of OPEN_NODE records
    table: Columns
    weights: np.ndarray  # by position in `table.rows`; empty if all are 1, which rules out missing values


class C45NodeBuffers(NamedTuple):
    """What the steps of one node pass on to each other."""

    y: np.ndarray
    total: np.ndarray
    tests: np.ndarray  # a TEST record for each column
    routes: Routes
    offsets: np.ndarray  # of each branch's rows among those of the children just pushed, or -1
    sharing: np.ndarray  # the branches among those that get the rows with missing values
    destinations: np.ndarray  # of the rows of a split in two


class C45Workspace(NamedTuple):
    """One thread's working memory."""

    search: SearchWorkspace
    best: np.ndarray  # one SPLIT record
    cursors: np.ndarray  # by branch
    spare: np.ndarray  # twice the rows
    spare_weights: np.ndarray


@inline
def _context(task: C45Task, buffers: C45NodeBuffers, terms: np.ndarray, weight: float) -> NodeContext:
    state, total = task.state[0], buffers.total
    y, weights = buffers.y[: state.rows], task.weights[state.start : state.start + state.rows]
    return NodeContext(
        ENTROPY, state.width, total, state.rows, total.dtype.type(weight), 0.0, 0.0, 0, 0.0, terms, y, weights
    )


@inline
def _record_test(node: Any, ranks: RanksByRow, params: C45Params, tests: np.ndarray) -> None:
    """Gives a node the best of its columns' tests, if any will do."""
    winner = choose_column(params, tests)
    if winner >= 0:
        node.column, node.n_branches = winner, params.n_branches[winner]
        if not ranks.info[winner].nominal:
            values = ranks.values[ranks.first_value[winner] :]
            node.cut = last_rank_left(values, tests[winner].below, tests[winner].above)


@inline
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for index in range(len(target)):
        target[index] = source[index]


@helper
def _scatter_list(entries: np.ndarray, state: Any, buffers: C45NodeBuffers, workspace: C45Workspace) -> None:
    """Partitions a list into `workspace.spare`. In a child, the rows with missing values come after the others."""
    ways, counts, offsets = buffers.routes.ways, buffers.routes.counts, buffers.offsets
    spare, cursors = workspace.spare, workspace.cursors
    n_branches, sharing = state.n_branches, buffers.sharing[: state.n_sharing]
    _copy(offsets, cursors[:n_branches])
    for entry in entries:
        way, rank = ways[position_of(entry)], rank_of(entry) << 32
        branch = np.uint64(rank_of(way))
        if rank_of(way) == n_branches:
            for shared in sharing:
                spare[cursors[shared]] = rank | (counts[shared] + position_of(way))
                cursors[shared] += 1
        elif offsets[branch] >= 0:
            spare[cursors[branch]] = rank | position_of(way)
            cursors[branch] += 1


@inline
def _scatter_rows(
    rows: np.ndarray, weights: np.ndarray, state: Any, buffers: C45NodeBuffers, workspace: C45Workspace
) -> None:
    """Partitions the rows and their weights into the workspace's spare arrays."""
    routes, offsets = buffers.routes, buffers.offsets
    n_branches, sharing = state.n_branches, buffers.sharing[: state.n_sharing]
    for position in range(len(rows)):
        branch, position_in_branch = rank_of(routes.ways[position]), position_of(routes.ways[position])
        if branch == n_branches:
            for shared in sharing:
                to = offsets[shared] + routes.counts[shared] + position_in_branch
                workspace.spare[to] = rows[position]
                workspace.spare_weights[to] = max(weights[position] * routes.weights[shared], LEAST_WEIGHT)
        elif offsets[np.uint64(branch)] >= 0:
            only = np.uint64(offsets[np.uint64(branch)] + position_in_branch)
            workspace.spare[only] = rows[position]
            if len(weights):
                workspace.spare_weights[only] = weights[position]


@inline
def _is_plain_binary(state: Any, routes: Routes) -> bool:
    """Whether the current node has two branches and no missing value, so that its lists can be split in place."""
    return state.n_branches == 2 and routes.counts[2] == 0


@inline
def _push_children(
    task: C45Task, top: Any, node: Any, ranks: RanksByRow, buffers: C45NodeBuffers, workspace: C45Workspace
) -> bool:
    """Pushes children of the top node, with up to twice its rows in all. Returns False if that needs more capacity.

    Branches take turns, counted from the heaviest. It is pushed last and grown last, which keeps the stack's rows few.
    """
    state, routes = task.state[0], buffers.routes
    counts, shares, n_branches = routes.counts, routes.weights, int64(node.n_branches)
    start, stop = top.start, top.start + top.rows
    rows, weights = task.table.rows[start:stop], task.weights[start:stop]
    route(ranks, node, rows, weights, routes)
    heaviest, n_missing = share_out(shares[:n_branches]), counts[n_branches]
    first_turn = last_turn = top.waiting
    size = 0
    while first_turn > 0:
        branch = (heaviest + first_turn - 1) % n_branches
        more = counts[branch] + (n_missing if shares[branch] else 0)
        if size + more > 2 * len(rows):
            break
        first_turn -= 1
        size += more
    at = stop if first_turn else start  # a node keeps its rows while any branch still waits for them
    if at + size > state.capacity:
        state.needed_capacity = at + size
        return False

    state.start, state.rows, state.n_branches = start, len(rows), n_branches
    state.children_start, state.children_rows = at, size
    top.waiting = first_turn
    if first_turn == 0:
        state.n_open -= 1
    offset = state.n_sharing = 0
    for turn in range(n_branches):
        branch = (heaviest + turn) % n_branches
        has_turn = first_turn <= turn < last_turn
        buffers.offsets[branch] = offset if has_turn else -1
        if has_turn and (counts[branch] or shares[branch]):
            child = task.stack[state.n_open]
            state.n_open += 1
            child.node, child.start, child.waiting = node.first_child + branch, at + offset, 0
            child.rows = counts[branch]
            if shares[branch]:
                child.rows += n_missing
                buffers.sharing[state.n_sharing] = branch
                state.n_sharing += 1
            offset += child.rows
    _scatter_rows(rows, weights, state, buffers, workspace)
    _copy(workspace.spare, task.table.rows[at : at + size])
    _copy(workspace.spare_weights, task.weights[at : at + size])
    if _is_plain_binary(state, routes):
        for position in range(len(rows)):
            way = routes.ways[position]
            buffers.destinations[position] = (rank_of(way) != heaviest) * GOES_RIGHT + position_of(way)
    return True


@inline
def _partition_lists(task: C45Task, first: int, last: int, buffers: C45NodeBuffers, workspace: C45Workspace) -> None:
    state = task.state[0]
    for slot in range(first, last):
        entries = task.table.lists[slot][state.start : state.start + state.rows]
        if _is_plain_binary(state, buffers.routes):
            partition(entries, buffers.destinations, workspace.spare)
        else:
            _scatter_list(entries, state, buffers, workspace)
            at = state.children_start
            _copy(workspace.spare, task.table.lists[slot][at : at + state.children_rows])


@kernel()
def grow(
    task: C45Task,
    ranks: RanksByRow,
    params: C45Params,
    tree: MutableTree,
    terms: np.ndarray,
    buffers: C45NodeBuffers,
    workspace: C45Workspace,
    steps: int,
    first: int,
    last: int,
) -> None:
    """Takes one step or, with `ALL_STEPS`, grows until no node is open or the task lacks capacity, nodes or budget.

    `PARTITION` covers the lists from `first` to `last`. Alone, `SEARCH` covers those columns. There is no `MARK`.
    """
    state, work = task.state[0], 0
    while True:
        top = task.stack[state.n_open - 1]
        node = tree.nodes[top.node]
        if steps & OPEN:
            state.start, state.rows = top.start, top.rows
            state.needs_search = state.children_rows = 0
            if top.waiting == 0:
                rows = task.table.rows[top.start : top.start + top.rows]
                context, shares = _context(task, buffers, terms, 0.0), tree.shares[top.node]
                state.width, node.weight = summarise(
                    context, rows, ranks.labels, shares, workspace.search.class_indices
                )
                node.rows = top.rows
                is_light = node.weight < 2 * params.min_weight - MARGIN
                state.needs_search = not (is_light or errors_as_leaf(tree, top.node) < MARGIN)
            work += (top.rows + 8) * len(params.columns)
        if steps & SEARCH and state.needs_search:
            test_columns(
                _context(task, buffers, terms, node.weight),
                task.table,
                ranks,
                params,
                top.start,
                params.columns[first:last] if steps == SEARCH else params.columns,
                buffers.tests,
                workspace.best[0],
                workspace.search,
                workspace.spare,
            )
        if steps & CHOOSE and state.needs_search:
            _record_test(node, ranks, params, buffers.tests)
            top.waiting = node.n_branches
        if steps & ROUTE:
            if node.n_branches and node.first_child == 0:
                if state.next_node + node.n_branches > state.last_node:
                    return
                node.first_child = state.next_node
                state.next_node += node.n_branches
            if top.waiting == 0:
                state.n_open -= 1
            elif not _push_children(task, top, node, ranks, buffers, workspace):
                return
        if steps & PARTITION and state.children_rows:
            _partition_lists(task, first, last, buffers, workspace)
        if steps != ALL_STEPS or state.n_open == 0 or work > state.budget:
            return
