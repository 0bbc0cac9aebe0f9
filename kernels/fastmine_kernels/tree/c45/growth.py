"""Depth-first growth, in which a row with a hole goes down every branch.

The open nodes are a stack, and their rows lie end to end in the order of the stack. So the top node's children, which
may have more rows between them than it has, can spread into the free room after it.
"""

from typing import Any, NamedTuple

import numpy as np

from fastmine_kernels.engine.criteria import ENTROPY, NodeContext
from fastmine_kernels.engine.search.columns import Columns, SearchWorkspace
from fastmine_kernels.engine.sorting import GOES_RIGHT, partition, position_of, rank_of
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

# `waiting` is the number of branches that have yet to get their rows, or 0 before the node has its test.
OPEN = np.dtype([(name, np.int64) for name in ("node", "start", "rows", "waiting")])
STATE = np.dtype([(name, np.int64) for name in ("n_open", "next_node", "last_node", "room", "wanted_room", "budget")])


class Job(NamedTuple):
    state: np.ndarray  # one STATE record
    stack: np.ndarray
    table: Columns
    weights: np.ndarray  # by place in `table.rows`; empty if all are 1, which rules out holes


class Bench(NamedTuple):
    """One thread's working memory."""

    scratch: SearchWorkspace
    routes: Routes
    y: np.ndarray
    total: np.ndarray
    tests: np.ndarray
    best: np.ndarray  # one SPLIT record
    offsets: np.ndarray  # of each branch's rows in `spare`, or -1
    takers: np.ndarray  # the branches that get the holes
    destinations: np.ndarray
    spare: np.ndarray  # twice the rows
    spare_weights: np.ndarray


@inline
def _context(job: Job, entry: Any, bench: Bench, terms: np.ndarray, width: int, weight: float) -> NodeContext:
    y, weights = bench.y[: entry.rows], job.weights[entry.start : entry.start + entry.rows]
    return NodeContext(
        ENTROPY, width, bench.total, entry.rows, bench.total.dtype.type(weight), 0.0, 0.0, 0, 0.0, terms, y, weights
    )


@inline
def _choose_test(
    job: Job, entry: Any, cells: RanksByRow, rules: C45Params, draft: MutableTree, terms: np.ndarray, bench: Bench
) -> None:
    """Records a node, with its test if it gets one."""
    node = draft.nodes[entry.node]
    rows, shares = job.table.rows[entry.start : entry.start + entry.rows], draft.shares[entry.node]
    width, weight = summarise(
        _context(job, entry, bench, terms, 0, 0.0), rows, cells.labels, shares, bench.scratch.class_indices
    )
    node.weight, node.rows = weight, entry.rows
    if weight < 2 * rules.min_weight - MARGIN or errors_as_leaf(draft, entry.node) < MARGIN:
        return
    context = _context(job, entry, bench, terms, width, weight)
    test_columns(
        context,
        job.table,
        cells,
        rules,
        entry.start,
        rules.columns,
        bench.tests,
        bench.best[0],
        bench.scratch,
        bench.spare,
    )
    winner = choose_column(rules, bench.tests)
    if winner >= 0:
        node.column, node.n_branches = winner, rules.n_branches[winner]
        if not cells.info[winner].nominal:
            test, values = bench.tests[winner], cells.values[cells.first_value[winner] :]
            node.cut = last_rank_left(values, test.below, test.above)


@helper
def _scatter_list(words: np.ndarray, n_branches: int, takers: np.ndarray, bench: Bench) -> None:
    """Deals a list into `bench.spare`, in order. A child's holes take the positions after its other rows."""
    ways, counts, spare, cursors = bench.routes.ways, bench.routes.counts, bench.spare, bench.destinations
    for index in range(n_branches):
        cursors[index] = bench.offsets[index]
    for word in words:
        way, rank = ways[position_of(word)], rank_of(word) << 32
        branch = np.uint64(rank_of(way))
        if rank_of(way) == n_branches:
            for taker in takers:
                spare[cursors[taker]] = rank | (counts[taker] + position_of(way))
                cursors[taker] += 1
        elif bench.offsets[branch] >= 0:
            spare[cursors[branch]] = rank | position_of(way)
            cursors[branch] += 1


@inline
def _scatter_rows(rows: np.ndarray, weights: np.ndarray, n_branches: int, takers: np.ndarray, bench: Bench) -> None:
    routes, offsets = bench.routes, bench.offsets
    for position in range(len(rows)):
        branch, place = rank_of(routes.ways[position]), position_of(routes.ways[position])
        if branch == n_branches:
            for taker in takers:
                to = offsets[taker] + routes.counts[taker] + place
                bench.spare[to] = rows[position]
                bench.spare_weights[to] = max(weights[position] * routes.weights[taker], LEAST_WEIGHT)
        elif offsets[np.uint64(branch)] >= 0:
            only = np.uint64(offsets[np.uint64(branch)] + place)
            bench.spare[only] = rows[position]
            if len(weights):
                bench.spare_weights[only] = weights[position]


@inline
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for index in range(len(target)):
        target[index] = source[index]


@inline
def _deal(job: Job, entry: Any, cells: RanksByRow, node: Any, bench: Bench) -> bool:
    """Opens children of the top node, with up to twice its rows in all. Returns False if that needs more room.

    Branches take turns from the heaviest, which is opened last and grown last: that keeps the stack's rows few.
    """
    state, table, counts, shares = job.state[0], job.table, bench.routes.counts, bench.routes.weights
    start, stop, n_branches, last = entry.start, entry.start + entry.rows, int64(node.n_branches), entry.waiting
    rows, weights = table.rows[start:stop], job.weights[start:stop]
    route(cells, node, rows, weights, bench.routes)
    heaviest, n_missing = share_out(shares[:n_branches]), counts[n_branches]
    first, size = last, 0
    while first > 0:
        branch = (heaviest + first - 1) % n_branches
        more = counts[branch] + (n_missing if shares[branch] else 0)
        if size + more > 2 * len(rows):
            break
        first, size = first - 1, size + more
    at = stop if first else start
    if at + size > state.room:
        state.wanted_room = at + size
        return False

    entry.waiting = first
    state.n_open -= first == 0
    offset = n_takers = 0
    for turn in range(n_branches):
        branch = (heaviest + turn) % n_branches
        bench.offsets[branch] = offset if first <= turn < last else -1
        if first <= turn < last and (counts[branch] or shares[branch]):
            child = job.stack[state.n_open]
            child.node, child.start, child.waiting = node.first_child + branch, at + offset, 0
            child.rows = counts[branch] + (n_missing if shares[branch] else 0)
            bench.takers[n_takers] = branch
            n_takers += shares[branch] > 0
            state.n_open += 1
            offset += child.rows
    takers = bench.takers[:n_takers]
    _scatter_rows(rows, weights, n_branches, takers, bench)
    _copy(bench.spare, table.rows[at : at + size])
    _copy(bench.spare_weights, job.weights[at : at + size])

    in_two = n_branches == 2 and n_missing == 0
    for position in range(len(rows) if in_two else 0):
        way = bench.routes.ways[position]
        bench.destinations[position] = (rank_of(way) != heaviest) * GOES_RIGHT + position_of(way)
    for slot in range(len(table.lists)):
        if in_two:
            partition(table.lists[slot][start:stop], bench.destinations, bench.spare)
        else:
            _scatter_list(table.lists[slot][start:stop], n_branches, takers, bench)
            _copy(bench.spare, table.lists[slot][at : at + size])
    return True


@kernel()
def grow(job: Job, cells: RanksByRow, rules: C45Params, draft: MutableTree, terms: np.ndarray, bench: Bench) -> None:
    """Grows until no node is open, or the job has run out of room, of nodes or of its budget of cells."""
    state = job.state[0]
    while state.n_open and state.budget > 0:
        entry = job.stack[state.n_open - 1]
        node = draft.nodes[entry.node]
        if entry.waiting == 0:
            _choose_test(job, entry, cells, rules, draft, terms, bench)
            entry.waiting = node.n_branches
        state.budget -= (entry.rows + 8) * len(bench.tests)
        if node.n_branches and node.first_child == 0:
            if state.next_node + node.n_branches > state.last_node:
                return
            node.first_child = state.next_node
            state.next_node += node.n_branches
        if entry.waiting == 0:
            state.n_open -= 1
        elif not _deal(job, entry, cells, node, bench):
            return
