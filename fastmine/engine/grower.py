"""The scheduler of trees with many-way splits. A policy says how a node splits; the grower when, and on which thread.

Near the root there are few nodes and they are large, so threads share each one, a step at a time. Below, each thread
takes a stack of open nodes and grows their subtrees alone. A policy does the same sums whichever way it is asked, so
a tree never depends on the number of threads. Binary trees have shorter steps, and share them in `team.py`.
"""

import itertools
import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from fastmine.core import threads
from fastmine.core.progress import Advance, progress
from fastmine_kernels.engine.steps import OPEN_NODE

# Work is counted in cells: a node's rows times the columns that it searches.
_LARGE_CELLS = 1 << 19  # a node this large repays the cost of sharing it among threads
_TASK_CELLS = 1 << 25  # a task ends after about this much work, so that Ctrl-C is noticed
_TASK_VALUES = 1 << 17  # or after so many nodes times classes
_TASKS_PER_THREAD = 4


class OpenNodes:
    """A stack of nodes that are yet to be grown: records with a `start` and a number of `rows`. The last is on top."""

    def __init__(self, stack: np.ndarray) -> None:
        self.stack = stack
        self.sizes: list[int] = stack["rows"].tolist()
        self.n_rows = sum(self.sizes)

    @classmethod
    def root(cls, n_rows: int) -> Self:
        return cls(np.array([(0, n_rows, 0)], OPEN_NODE))

    def __len__(self) -> int:
        return len(self.stack)

    def part(self, first: int, last: int) -> Self:
        return type(self)(self.stack[first:last])


class Step(NamedTuple):
    """One step in splitting a large node. `run` takes a slice of the items, and threads call it on different ones."""

    run: Callable[[slice], object]
    n_cells: int  # the work in all the items
    n_items: int = 1  # columns, as a rule
    unit: int = 1  # a slice starts at a multiple of this
    is_uneven: bool = False  # some items take far longer than others, so each thread should get several slices


class _PerThread(threading.local):
    workspace: Any = None


Nodes = TypeVar("Nodes", bound=OpenNodes)


class TaskSizes:
    """`effort` is the time that a policy takes over a cell, as a multiple of CART's."""

    def __init__(self, n_columns: int, n_outputs: int, effort: int = 1) -> None:
        self.n_columns = n_columns
        self.task_cells, self.large_cells = _TASK_CELLS // effort, _LARGE_CELLS // effort
        self.large_rows = max(2, self.large_cells // n_columns)
        self.small_rows = self.large_cells // 16 // n_columns  # too few to be worth a task of their own
        self.task_nodes = max(2, _TASK_VALUES // n_outputs)

    def threads_for(self, n_cells: int, n_threads: int) -> int:
        """Waking a thread takes as long as a quarter of the work on the smallest large node."""
        return min(n_threads, 1 + 4 * n_cells // self.large_cells)


class SplitPolicy(TaskSizes, ABC, Generic[Nodes]):
    """How a learner splits nodes. It keeps the nodes that it has finished, for the builder. Only `grow` is required."""

    def __init__(self, n_columns: int, n_outputs: int, effort: int = 1) -> None:
        super().__init__(n_columns, n_outputs, effort)
        self._per_thread = _PerThread()

    @abstractmethod
    def grow(self, nodes: Nodes, budget: int) -> Nodes:
        """Grows nodes depth first until about `budget` cells have been searched, and returns those still open.

        It finishes at least the top node, and with a budget of 0 only that. Threads call it at once, on other rows.
        """

    def split_in_steps(self, node: Nodes) -> Generator[Step, None, Nodes]:
        """Does what `grow(node, 0)` does, for one large node. Each step is complete before the generator resumes."""
        children = []
        yield Step(lambda _: children.append(self.grow(node, 0)), node.n_rows * self.n_columns)
        return children[0]

    def before_round(self, stacks: list[Nodes]) -> None:
        """Called, while no thread is at work, with the stacks that are about to be grown."""

    def work_in(self, nodes: Nodes) -> float:
        """A guess at the work below some nodes, for the progress bar. It is 0 if all must become leaves."""
        return nodes.n_rows

    def new_workspace(self) -> Any:
        """One thread's working memory."""

    @property
    def workspace(self) -> Any:
        if self._per_thread.workspace is None:
            self._per_thread.workspace = self.new_workspace()
        return self._per_thread.workspace


def grow_depth_first(policy: SplitPolicy[Nodes], root: Nodes, n_threads: int) -> None:
    """Grows the whole tree."""
    with progress("growing", policy.work_in(root)) as advance:
        _Grower(policy, root.n_rows, n_threads, advance).grow([root])


class _Grower(Generic[Nodes]):
    """Works in rounds. Each round hands some stacks to the threads, and gets back the nodes that are still open."""

    def __init__(self, policy: SplitPolicy[Nodes], n_rows: int, n_threads: int, advance: Advance) -> None:
        self.policy, self.n_rows, self.n_threads, self.advance = policy, n_rows, n_threads, advance
        # A stack with more than a fair share of the rows is divided before threads are left to run free.
        share = n_rows // (_TASKS_PER_THREAD * n_threads) if n_threads > 1 else n_rows
        self.fair_rows = max(min(share, policy.task_cells // 2 // policy.n_columns), policy.small_rows)

    def grow(self, stacks: list[Nodes]) -> None:
        while stacks:
            stacks.sort(key=lambda nodes: nodes.n_rows, reverse=True)
            large, unfair = [], []
            if self._is_unbalanced(stacks):
                large = [nodes for nodes in stacks if self._is_large(nodes) and nodes.n_rows > self.fair_rows]
                unfair = [nodes for nodes in stacks if nodes.n_rows > self.fair_rows]
            if large:
                taken, results = large, self._split(large)
            elif unfair and self.n_threads > 1:
                taken, results = unfair, self._grow_apart(unfair, self.policy.large_cells)
            else:
                taken, results = stacks, self._grow_apart(stacks, self.policy.task_cells)
            done = set(taken)
            stacks = [nodes for nodes in stacks if nodes not in done]
            for still_open in results:
                stacks += self._divide(still_open)

    def _split(self, nodes: list[Nodes]) -> list[Nodes]:
        """The children of each of these large nodes."""
        self.policy.before_round(nodes)
        under_way = dict(enumerate(map(self.policy.split_in_steps, nodes)))
        children = list(nodes)
        while under_way:
            steps = []
            for index, splitting in list(under_way.items()):
                try:
                    steps.append(next(splitting))
                except StopIteration as finished:
                    children[index] = finished.value
                    del under_way[index]
            self._run_steps(steps)
        self._report(nodes, children)
        return children

    def _is_large(self, nodes: Nodes) -> bool:
        return len(nodes) == 1 and nodes.n_rows > self.policy.large_rows

    def _is_unbalanced(self, stacks: list[Nodes]) -> bool:
        """Whether to divide the largest stacks first. For a slight excess, the extra rounds would only idle threads."""
        if stacks[0].n_rows <= 2 * self.fair_rows or not any(map(self.policy.work_in, stacks)):
            return False
        # Rows that go down several branches multiply. Once they have, depth comes first, which bounds the memory.
        return sum(nodes.n_rows for nodes in stacks) <= 2 * self.n_rows

    def _grow_apart(self, stacks: list[Nodes], budget: int) -> list[Nodes]:
        """Gives each stack to one thread."""
        n_threads, n_rows = self.n_threads, sum(nodes.n_rows for nodes in stacks)
        if n_threads > 1 and not any(map(self.policy.work_in, stacks)):
            n_threads = self.policy.threads_for(n_rows, n_threads)
        self.policy.before_round(stacks)
        results = threads.run(lambda nodes: self.policy.grow(nodes, budget), stacks, n_threads)
        self._report(stacks, results)
        return results

    def _run_steps(self, steps: list[Step]) -> None:
        """Cuts the steps into tasks of about equal work, and runs them all."""
        all_cells = sum(step.n_cells for step in steps)
        n_threads = self.policy.threads_for(all_cells, self.n_threads)
        many_per_thread = min(_TASKS_PER_THREAD, max(1, all_cells // (n_threads * self.policy.large_cells)))
        tasks = []
        for step in steps:
            all_tasks = n_threads * many_per_thread if step.is_uneven else n_threads
            n_tasks = math.ceil(max(all_tasks * step.n_cells / all_cells, step.n_cells / self.policy.task_cells))
            size = step.unit * math.ceil(step.n_items / step.unit / n_tasks)
            tasks += [(step.run, items) for items in threads.spans(step.n_items, size)]
        threads.run(lambda task: task[0](task[1]), tasks, n_threads)

    def _divide(self, nodes: Nodes) -> list[Nodes]:
        """Parts of a stack, each a single node or at most a fair share of the rows."""
        if not nodes:
            return []
        if nodes.n_rows <= self.fair_rows or (self.n_threads == 1 and max(nodes.sizes) <= self.fair_rows):
            return [nodes]
        edges, n_rows = [0], 0
        for index, size in enumerate(nodes.sizes):
            if index and n_rows + size > self.fair_rows:
                edges.append(index)
                n_rows = 0
            n_rows += size
        return [nodes.part(first, last) for first, last in itertools.pairwise([*edges, len(nodes)])]

    def _report(self, before: list[Nodes], after: list[Nodes]) -> None:
        self.advance(max(0, sum(map(self.policy.work_in, before)) - sum(map(self.policy.work_in, after))))
