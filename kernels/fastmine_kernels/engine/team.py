"""Threads that grow one tree without leaving the kernel.

Each thread grows its own stack of open nodes, depth first. While some thread has none, the others put a node of theirs
in a queue. Near the root there are too few nodes for that, so the owner of a large node announces each step of its
split as tasks, over rows or columns, which idle threads may claim. Only that owner waits for them, and it claims
them too, so a thread that is late or absent holds nobody up.

A thread tells the others what it has done when it asks for its next task. It may return to Python between any two.
"""

from typing import Any, NamedTuple

import numpy as np

from fastmine_kernels.engine.parts import MIN_LIST_PARTS, MIN_ROW_PARTS, Parts
from fastmine_kernels.engine.search.columns import ColumnSplits
from fastmine_kernels.engine.steps import (
    ALL_STEPS,
    COUNT,
    FINISH,
    GATHER,
    JOIN_LISTS,
    JOIN_ROWS,
    MARK,
    PARTITION,
    ROUTE,
    SEARCH,
    SUBTRACT,
    TAKE,
    TALLY,
)
from fastmine_kernels.runtime.inlining import never_inline
from fastmine_kernels.runtime.intrinsics import LANES, atomic_add, atomic_load, atomic_replace
from fastmine_kernels.runtime.jit import helper, inline, int64
from fastmine_kernels.runtime.signals import LINE, lock, spin, unlock

# Places in `Team.signals`. A stack is unfinished from when its node is queued. Then comes a line for each thread.
UNFINISHED, QUEUED, DISMISSED, _QUEUE_LOCK = range(4)
_UNCLAIMED, _UNDONE = LINE, LINE + 1

_ROW_STEPS = GATHER | MARK
_COUNTING_STEPS = COUNT | SUBTRACT
_JOINING_STEPS = JOIN_ROWS | JOIN_LISTS

STATE = np.dtype(
    [
        ("n_open", np.int64),
        ("n_nodes", np.int64),
        ("n_branches", np.int64),
        ("n_chunks", np.int64),
        ("n_evaluated", np.int64),
        ("n_leaf_rows", np.int64),
        ("is_full", np.int64),  # its buffer has no room for another node
        ("next_start", np.int64),  # of the node that follows the last one in preorder, or -1
        # A thread's place in the team.
        ("has_stack", np.int64),
        ("helped", np.int64),  # one more than the owner of its last task, if that was claimed
        ("step", np.int64),  # that its current node has reached, or 0 between nodes
        ("n_items", np.int64),  # of that step
        ("task_items", np.int64),
        # The rest describe the current node.
        ("tree", np.int64),
        ("start", np.int64),
        ("rows", np.int64),
        ("depth", np.int64),
        ("width", np.int64),  # of its tallies
        ("weight", np.float64),
        ("cost", np.float64),
        ("margin", np.float64),  # costs this close are equal
        ("needs_search", np.int64),
        ("winner", np.int64),  # an index into `ColumnSplits.columns`, or -1
        ("n_left", np.int64),  # rows
        ("in_parts", np.int64),  # the last of TALLY, ROUTE and PARTITION was shared by rows: see `parts.py`
        ("needs_partition", np.int64),  # a child will be searched, and so needs its lists
        ("slot", np.int64),  # of its kept histogram, until a child inherits it
        # Rows that are to be counted, and the slots that they are added to and subtracted from.
        ("counted_start", np.int64),
        ("counted_rows", np.int64),
        ("added", np.int64),
        ("subtracted", np.int64),
        ("padding", np.int64, (LINE,)),
    ]
)


class Team(NamedTuple):
    """The arrays from `states` on have a row for each thread's current node, padded so as to share no cache line."""

    signals: np.ndarray  # LINE * (threads + 1)
    queue: np.ndarray  # of OPEN_NODE records
    pause: int  # see `runtime/signals.py`
    patience: int  # the spins before a thread that must wait returns
    shared_rows: int  # a node with so many is split a step at a time
    task_rows: int  # the fewest that are worth a task, or a place in the queue
    gives_away: bool  # nodes, which best-first growth must take in order
    task_cells: int  # a task should have no more, so that Ctrl-C is noticed
    states: np.ndarray
    totals: np.ndarray  # tallies
    values: np.ndarray  # predictions
    found: ColumnSplits
    sides: np.ndarray  # of a split's categories, by rank
    parts: Parts


class StepSizes(NamedTuple):
    """How a node's steps may be cut into tasks."""

    n_lists: int
    may_tally: bool  # the search takes the tallies of all the lists' blocks
    n_drawn: int
    group_size: int  # of the columns that share their bounds, in a node of at least `large_rows`
    large_rows: int
    counted_rows: int  # the fewest that repay adding up a histogram


@inline
def _claim(team: Team, owner: int) -> int:
    """The index of one of the owner's tasks, counted from the end and from 1; or 0."""
    at = _UNCLAIMED + LINE * owner
    n_left = atomic_load(team.signals, at)
    while n_left and not atomic_replace(team.signals, at, n_left, n_left - 1):
        n_left = atomic_load(team.signals, at)
    return n_left


@inline
def _announce(team: Team, sizes: StepSizes, thread: int, state: Any) -> bool:
    """Cuts the step that a thread's node has reached into tasks. Returns False if it is the thread's alone."""
    step, unit = state.step, 1
    light_rows = team.task_rows * sizes.n_drawn  # the fewest worth a task that reads a single column
    # Most tasks cost more in all than their whole step, so there are only as many as the threads that are free now.
    n_tasks = 1 + max(len(team.states) - atomic_load(team.signals, UNFINISHED), 0)
    if step & _COUNTING_STEPS:
        n_items = state.counted_rows
        n_tasks = max(min(n_tasks, n_items // sizes.counted_rows), 1)
    elif step == SEARCH:
        n_items = sizes.n_drawn * state.needs_search
        unit = sizes.group_size if state.rows >= sizes.large_rows else sizes.n_drawn
        n_tasks = n_items if sizes.n_lists and n_tasks > 1 else n_tasks
    elif step & _ROW_STEPS:
        n_items = state.rows if step == GATHER or state.winner >= 0 else 0
        n_tasks = min(1 + n_items // light_rows, n_tasks)
    elif step == TALLY:
        has_room = state.rows >= 4 * (state.width + LANES)  # for the tallies, in the node's span of `Parts.lists`
        n_tasks = min(n_tasks, state.rows * sizes.n_lists // light_rows)
        state.in_parts = sizes.may_tally and state.needs_search and has_room and 0 < sizes.n_lists < n_tasks
        n_items = state.rows * state.in_parts
    elif step == ROUTE:
        n_items, n_tasks = state.rows, min(n_tasks, state.rows // light_rows)
        state.in_parts = n_tasks >= MIN_ROW_PARTS and state.winner >= 0
        if not state.in_parts:
            return False
    elif step == PARTITION:
        n_tasks = min(n_tasks, state.rows * sizes.n_lists // light_rows)
        state.in_parts = 0 < MIN_LIST_PARTS * sizes.n_lists * state.needs_partition <= n_tasks
        n_items = state.rows if state.in_parts else sizes.n_lists * state.needs_partition
        n_tasks = n_tasks if state.in_parts else n_items
    elif step & _JOINING_STEPS:
        n_items = state.rows * state.in_parts
    else:
        return False
    if n_items:
        if not step & (ROUTE | PARTITION):  # which have room to count only a part for each thread
            n_tasks = max(n_tasks, state.rows * sizes.n_drawn // team.task_cells)
        if not step & _JOINING_STEPS:  # which have the parts of the step before
            state.n_items, state.task_items = n_items, unit * -(-n_items // (unit * n_tasks))
        n_tasks = -(-n_items // state.task_items)
        atomic_add(team.signals, _UNDONE + LINE * thread, n_tasks)
        atomic_add(team.signals, _UNCLAIMED + LINE * thread, n_tasks)
    return True


@inline
def _give_away(team: Team, state: Any, stack: np.ndarray) -> None:
    """Queues the largest node below the top, unless either it or the rest is too small."""
    largest, n_rows = 0, stack[state.n_open - 1].rows
    for index in range(state.n_open - 1):
        n_rows += stack[index].rows
        largest = index if stack[index].rows > stack[largest].rows else largest
    if min(stack[largest].rows, n_rows - stack[largest].rows) < team.task_rows:
        return
    lock(team.signals, _QUEUE_LOCK, team.pause)
    if atomic_load(team.signals, UNFINISHED) < len(team.states):
        atomic_add(team.signals, UNFINISHED, 1)
        team.queue[atomic_add(team.signals, QUEUED, 1) - 1] = stack[largest]
        state.n_open -= 1
        for index in range(largest, state.n_open):
            stack[index] = stack[index + 1]
    unlock(team.signals, _QUEUE_LOCK)


@inline
def leave_preorder(state: Any, constant_until: np.ndarray) -> None:
    """Forgets what holds only if the next node follows the last in preorder."""
    state.next_start = -1
    for column in range(len(constant_until)):
        constant_until[column] = 0


@inline
def _take_queued(team: Team, thread: int, state: Any, stack: np.ndarray) -> None:
    lock(team.signals, _QUEUE_LOCK, team.pause)
    if atomic_load(team.signals, QUEUED):
        stack[0] = team.queue[atomic_add(team.signals, QUEUED, -1)]
        state.n_open = state.has_stack = 1
    unlock(team.signals, _QUEUE_LOCK)
    leave_preorder(state, team.found.constant_until[thread])


@helper
def next_task(team: Team, sizes: StepSizes, thread: int, stack: np.ndarray) -> tuple[int, int, int, int]:
    """The thread whose node is to be worked on, the steps to take, and their first and last item.

    A last item of 0 stands for all. There are no steps if the tree is finished, this thread's buffer is full,
    or it has waited too long.
    """
    never_inline()
    signals, state, n_threads = team.signals, team.states[thread], len(team.states)
    if state.helped:
        atomic_add(signals, _UNDONE + LINE * (state.helped - 1), -1)
        state.helped = 0
    n_spins = 0
    while n_spins <= team.patience and not atomic_load(signals, DISMISSED):
        if state.step and not atomic_load(signals, _UNDONE + LINE * thread):
            state.step = 0 if state.step == FINISH else 2 * state.step
            if state.step and not _announce(team, sizes, thread, state):
                return thread, state.step, 0, 0
            continue
        if not state.step:
            if state.has_stack and not state.n_open:
                state.has_stack = 0
                atomic_add(signals, UNFINISHED, -1)
            if state.is_full or not atomic_load(signals, UNFINISHED):
                break
            if state.n_open > 1 and team.gives_away and atomic_load(signals, UNFINISHED) < n_threads:
                _give_away(team, state, stack)
            elif not state.n_open and atomic_load(signals, QUEUED):
                _take_queued(team, thread, state, stack)
            if state.n_open:
                state.step = TAKE if stack[state.n_open - 1].rows >= team.shared_rows else 0
                return thread, state.step or ALL_STEPS, 0, 0
        for turn in range(1 if state.step else n_threads):
            owner = thread + turn - (n_threads if thread + turn >= n_threads else 0)
            n_left = _claim(team, owner)
            if n_left:
                state.helped, other = owner + 1, team.states[owner]
                first = ((other.n_items - 1) // other.task_items + 1 - n_left) * other.task_items
                return owner, other.step, first, min(first + other.task_items, other.n_items)
        n_spins += 1
        spin(n_spins, team.pause)
    return thread, int64(0), 0, 0
