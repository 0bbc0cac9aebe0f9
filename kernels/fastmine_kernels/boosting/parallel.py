"""Boosting in memory, by a team of threads that stay in one kernel, as a step may take only microseconds.

The leader runs the grower, and announces each step. A step has one task for each thread. A thread claims its own task,
whose data its cache holds, and then any that are left; so a thread that is late or absent holds nobody up.

A large node of a narrow table is counted by rows: each task counts the part that it has just partitioned. Otherwise
it is counted by columns: each task counts all the rows for its own columns, and searches those while they are in cache.
"""

from typing import NamedTuple

import numpy as np

from fastmine_kernels.boosting import growth
from fastmine_kernels.boosting.histograms import CountingWorkspace, count_panel, end_of_panel
from fastmine_kernels.boosting.layout import NO_NODE, GrowingTree, Layout, Rows
from fastmine_kernels.boosting.losses import compute_gradients
from fastmine_kernels.boosting.partition import add_values, list_root, partition
from fastmine_kernels.boosting.splits import SearchWorkspace
from fastmine_kernels.runtime.intrinsics import atomic_add, atomic_load, atomic_replace, call_address
from fastmine_kernels.runtime.jit import helper, inline, int64, kernel

# What the leader can be asked for, and the steps that growing takes.
COMPUTE_GRADIENTS, ADD_VALUES, START_TREE, CONTINUE_TREE, _PARTITION, _SEARCH, _FINISHED = range(7)

# Places in `Team.signals`. Those that different threads write lie on different cache lines.
LINE = 16
_ANNOUNCED, _STEP, _PARENT, _BY_ROWS, DISMISSED = range(5)
_DONE, _CLAIMS = LINE, 2 * LINE

_SPINS = 2000  # before a waiting thread offers its core to others
_IDLE_SPINS = 5000  # before a thread that has no work returns
_CELLS_PER_CALL = 1 << 28  # between returns to Python, where Ctrl-C takes effect


class Team(NamedTuple):
    """The arrays from `partials` on have an item for each task."""

    signals: np.ndarray  # LINE * (tasks + 2) zeros
    pause: int  # the address of the system's call to yield the core
    first_bundles: np.ndarray  # by task, and one more
    min_shared_rows: int  # of a node that is counted by rows
    settings: np.ndarray  # one ROW_SETTINGS record
    values: np.ndarray  # of the finished tree, in preorder
    partials: np.ndarray  # histograms
    totals: np.ndarray  # see `compute_gradients`
    loss_workspaces: np.ndarray
    counting: CountingWorkspace
    search: SearchWorkspace


@inline
def _counting_workspace(team: Team, task: int) -> CountingWorkspace:
    cells, sums, codes, gathered, pairs = team.counting
    return CountingWorkspace(cells[task], sums[task], codes[task], gathered[task], pairs[task])


@inline
def _search_workspace(team: Team, task: int) -> SearchWorkspace:
    every = team.search
    return SearchWorkspace(every.scores[task], every.by_bucket[task], every.effects[task], every.buckets[task])


@inline
def _add_partials(partials: np.ndarray, start: int, stop: int, histogram: np.ndarray) -> None:
    total = histogram[start:stop]
    for task in range(len(partials)):
        own = partials[task][start:]
        for at in range(len(total)):
            total[at] = (total[at] if task else 0.0) + own[at]


@helper
def _run_task(rows: Rows, layout: Layout, tree: GrowingTree, team: Team, task: int) -> None:
    step, parent, by_rows = team.signals[_STEP], team.signals[_PARENT], team.signals[_BY_ROWS]
    settings, nodes = team.settings[0], tree.nodes
    if step == COMPUTE_GRADIENTS:
        compute_gradients(rows, task, settings, team.loss_workspaces[task], team.totals[task])
        return
    if step == ADD_VALUES:
        add_values(rows, task, settings.output, nodes[: tree.progress[0].n_nodes], team.values)
        return

    counted = growth.counted_node(nodes, parent)
    if step == _PARTITION:
        if parent == NO_NODE:
            list_root(rows, task, settings)
        else:
            partition(rows, task, layout, nodes, parent, tree.goes_left[nodes[parent].left // 2])
        if not by_rows:
            return
        parts, histogram = (task, task + 1), team.partials[task]
        first, limit = team.first_bundles[0], team.first_bundles[-1]
    else:
        parts, histogram = (int64(0), len(team.totals)), tree.histograms[nodes[counted].slot]
        first, limit = team.first_bundles[task], team.first_bundles[task + 1]

    work = _counting_workspace(team, task)
    while first < limit:
        last = end_of_panel(layout, first, limit)
        columns = layout.first_columns[first], layout.first_columns[last]
        if step == _SEARCH and by_rows:
            _add_partials(team.partials, layout.columns[columns[0]].start, layout.columns[columns[1]].start, histogram)
        else:
            count_panel(rows, parts, counted, layout, (first, last), settings, work, histogram, False)
        if step == _SEARCH:
            growth.search_columns(tree, layout, parent, columns, _search_workspace(team, task))
        first = last


@inline
def _next_step(n_rows: int, layout: Layout, tree: GrowingTree, team: Team, step: int) -> int:
    """What the leader does between two steps of growing."""
    parent = team.signals[_PARENT]
    if step == _PARTITION and growth.counted_node(tree.nodes, parent) != NO_NODE:
        return _SEARCH
    if step == START_TREE:
        growth.start_tree(tree)
        parent = NO_NODE
    else:
        if step == _SEARCH:
            growth.choose_columns(tree, layout, parent)
        parent = growth.next_to_expand(tree)
        if parent == NO_NODE:
            growth.finish_tree(tree)
            return _FINISHED
        growth.expand(tree, layout, parent, _search_workspace(team, 0))
        counted = tree.nodes[parent].counted
        n_rows = 0 if counted == NO_NODE else int64(tree.nodes[counted].count)
    team.signals[_PARENT], team.signals[_BY_ROWS] = parent, n_rows >= team.min_shared_rows
    return _PARTITION


@inline
def _announce(team: Team, step: int) -> None:
    signals = team.signals
    signals[_STEP], signals[_DONE] = step, 0
    for task in range(len(team.totals)):
        atomic_add(signals, _CLAIMS + LINE * task, 1)
    atomic_add(signals, _ANNOUNCED, 1)


@inline
def _await_step(team: Team, seen: int) -> bool:
    for spins in range(_IDLE_SPINS):
        if atomic_load(team.signals, _ANNOUNCED) != seen:
            return True
        if atomic_load(team.signals, DISMISSED):
            break
        if spins > _SPINS:
            call_address(team.pause, 0, 0, 0)
    return False


@inline
def _await_tasks(team: Team) -> None:
    spins = 0
    while atomic_load(team.signals, _DONE) < len(team.totals):
        spins += 1
        if spins > _SPINS:
            call_address(team.pause, 0, 0, 0)


@kernel()
def work(rows: Rows, layout: Layout, tree: GrowingTree, team: Team, thread: int, request: int) -> bool:
    """Thread 0 leads, and returns whether it has finished the request. If it has not, ask it to CONTINUE_TREE.

    Any other thread ignores the request, and takes tasks until it has been idle for a while.
    """
    signals, n_tasks = team.signals, len(team.totals)
    step, n_cells = request, 0.0
    while True:
        if thread == 0:
            if request >= START_TREE:
                step = _PARTITION if step == CONTINUE_TREE else _next_step(len(rows.y), layout, tree, team, step)
                if step == _FINISHED or (step == _PARTITION and n_cells > _CELLS_PER_CALL * n_tasks):
                    return step == _FINISHED
                n_cells += tree.nodes[max(signals[_PARENT], 0)].count * len(layout.first_columns) + 1e4
            _announce(team, step)
        seen = atomic_load(signals, _ANNOUNCED)
        for turn in range(n_tasks):
            task = (thread + turn) % n_tasks
            claim = _CLAIMS + LINE * task
            if atomic_load(signals, claim) and atomic_replace(signals, claim, 1, 0):
                _run_task(rows, layout, tree, team, task)
                atomic_add(signals, _DONE, 1)
        if thread == 0:
            _await_tasks(team)
            if request < START_TREE:
                return True
        elif not _await_step(team, seen):
            return False
