"""The threads that grow a binary tree. They share the work among themselves, inside the kernel (see its `team.py`).

A thread comes back here only to hand over a full buffer of nodes, to be interrupted, or because it has waited long.
"""

import time
from typing import Any, Protocol

import numpy as np

from fastmine.core import threads
from fastmine.core.progress import Advance
from fastmine_kernels.engine.growth import SubtreeBuffer
from fastmine_kernels.engine.team import DISMISSED, UNFINISHED, Team

_REST_SECONDS = 1e-4


class TeamPolicy(Protocol):
    task_cells: int

    def new_subtree(self, stack: np.ndarray) -> SubtreeBuffer:
        """An empty buffer with these open nodes."""

    def take_tasks(self, team: Team, thread: int, subtree: SubtreeBuffer, budget: int) -> None:
        """Calls the kernel."""

    def keep(self, subtree: SubtreeBuffer) -> np.ndarray:
        """Takes a buffer that is cut to its contents. Returns the open nodes that the team should go on with."""


class Member:
    """One thread of a team."""

    def __init__(self, policy: TeamPolicy, team: Team, thread: int, stack: np.ndarray) -> None:
        self.policy, self.team, self.thread = policy, team, thread
        self.state: Any = team.states[thread]
        self._start_buffer(stack)

    def work(self, advance: Advance) -> None:
        """Until the tree is finished, or some member has failed."""
        try:
            goes_on = True
            while goes_on:
                goes_on = self.take_turn(self.policy.task_cells)
                threads.heed_interrupt()
                advance(int(self.state["n_leaf_rows"]))
                self.state["n_leaf_rows"] = 0
                if goes_on and self.is_idle:
                    time.sleep(_REST_SECONDS)
        except BaseException:
            self.team.signals[DISMISSED] = 1
            raise

    @property
    def is_idle(self) -> bool:
        return not (self.state["has_stack"] or self.state["helped"])

    def take_turn(self, budget: int) -> bool:
        """Returns whether there is more to do."""
        state, signals = self.state, self.team.signals
        self.policy.take_tasks(self.team, self.thread, self.subtree, budget)
        if signals[DISMISSED]:
            return False
        goes_on = bool(signals[UNFINISHED])
        if state["is_full"] or (state["n_nodes"] and not goes_on):
            still_open = self.policy.keep(self._contents())
            if goes_on:
                self._start_buffer(still_open)
        return goes_on

    def _start_buffer(self, stack: np.ndarray) -> None:
        state, self.subtree = self.state, self.policy.new_subtree(stack)
        state["n_open"], state["next_start"] = len(stack), -1
        state["n_nodes"] = state["n_branches"] = state["n_chunks"] = state["is_full"] = 0

    def _contents(self) -> SubtreeBuffer:
        state, whole = self.state, self.subtree
        return SubtreeBuffer(
            stack=whole.stack[: state["n_open"]],
            nodes=whole.nodes[: state["n_nodes"]],
            values=whole.values[: state["n_nodes"]],
            branches=whole.branches[: state["n_branches"]],
            tops=whole.tops[: state["n_chunks"]],
            chunk_starts=whole.chunk_starts[: state["n_chunks"]],
        )


def run_team(policy: TeamPolicy, team: Team, stack: np.ndarray, advance: Advance) -> None:
    """The first member starts with all the open nodes. It could finish alone, so no other need ever start."""

    def work(thread: int) -> None:
        Member(policy, team, thread, stack[:0] if thread else stack).work(advance)

    threads.run(work, range(len(team.states)), len(team.states))
