"""Grows a multiway tree from a coded table. Large nodes are split one at a time, and threads take the subtrees."""

import functools
import threading
from collections.abc import Callable

import numpy as np

from fastmine.core import threads
from fastmine.core.progress import progress
from fastmine.discretize.cuts import class_targets
from fastmine.discretize.learner import first_levels
from fastmine.tree.multiway_builder import Piece
from fastmine_kernels.engine.counting import BATCH, new_counter
from fastmine_kernels.engine.search.best import SPLIT
from fastmine_kernels.runtime.intrinsics import LANES
from fastmine_kernels.tree import multiway
from fastmine_kernels.tree.chi_square import GROUP, ChiSquare
from fastmine_kernels.tree.multiway import Coded, Gain, Rules, Scratch, Subtree

_MAX_TALLY_ITEMS = 1 << 27
_TASK_CELLS = 1 << 24  # a task ends after about this much work, so that Ctrl-C is heard
_TASK_VALUES = 1 << 17  # or after so many nodes times classes
_TASKS_PER_THREAD = 3
_SLOW_MERGE = 1 << 12  # pairs of values times classes, in one column of a node


class Grower:
    def __init__(
        self,
        codes: np.ndarray,
        n_levels: np.ndarray,
        ordered: np.ndarray,
        labels: np.ndarray,
        n_classes: int,
        weights: np.ndarray | None,
        rules: Rules,
        n_threads: int,
    ) -> None:
        rows = (np.arange(len(labels)) if weights is None else np.flatnonzero(weights)).astype(np.uint32)
        node_y, node_weights = np.empty(len(rows), np.uint16), np.empty(0 if weights is None else len(rows))
        self.table = Coded(codes, rows, n_levels, first_levels(n_levels), ordered, node_y, node_weights)
        self.classes = class_targets(labels, n_classes, weights, n_threads)
        self.rules, self.n_threads = rules._replace(max_children=int(n_levels.max()) + 1), n_threads
        self._n_tallies = int(np.sort(n_levels + 1)[-BATCH:].sum())
        if self._n_tallies * n_classes > _MAX_TALLY_ITEMS:
            raise ValueError(
                f"Counting {n_classes:,} classes in {self._n_tallies:,} categories passes the limit of "
                f"{_MAX_TALLY_ITEMS:,} counts. Group the classes, or drop the columns with the most categories."
            )
        self._spare = np.empty(len(rows), np.int64)  # each node uses its own range
        self._per_thread = threading.local()

    def grow(self, method: Gain | ChiSquare) -> list[Piece]:
        n_rows = len(self.table.rows)
        fair = n_rows // (_TASKS_PER_THREAD * self.n_threads) + 1 if self.n_threads > 1 else n_rows + 1

        def expand(part: Piece | np.ndarray) -> list[Piece | np.ndarray]:
            if isinstance(part, Piece):
                return [part]
            piece, stack = self._subtree(part, method, 0 if len(part) == 1 and part[0, 1] > fair else _TASK_CELLS)
            advance(part[:, 1].sum() - stack[:, 1].sum())
            # Runs of the stack: a large node alone, or small ones with about a fair share of the rows.
            run, large = np.cumsum(stack[:, 1]) // fair, stack[:, 1] > fair
            runs = np.split(stack, np.flatnonzero((np.diff(run) > 0) | large[:-1]) + 1) if len(stack) else []
            return [piece, *reversed(runs)]

        parts: list[Piece | np.ndarray] = [np.array([[0, n_rows, 0]])]  # finished or open, in preorder
        with progress("growing", n_rows) as advance:
            while not all(isinstance(part, Piece) for part in parts):
                parts = [part for results in threads.run(expand, parts, self.n_threads) for part in results]
        return [part for part in parts if isinstance(part, Piece)]

    def grow_by_choice(self, choose: Callable[[np.ndarray, int], int]) -> list[Piece]:
        """Tests at each node the column, or LEAF, that `choose` gives for its rows and depth."""
        pieces, stack = [], [[0, len(self.table.rows), 0]]
        while stack:
            start, size, depth = entry = stack.pop()
            column = choose(self.table.rows[start : start + size], depth)
            piece, children = self._subtree(np.array([entry]), Gain(column), 0)
            pieces.append(piece)
            stack += children.tolist()
        return pieces

    def _subtree(self, stack: np.ndarray, method: Gain | ChiSquare, budget: int) -> tuple[Piece, np.ndarray]:
        """The finished nodes, and those still open."""
        width = self.classes.width
        capacity = min(3 * int(stack[:, 1].sum()) + len(stack), max(64, _TASK_VALUES // width)) if budget else 1
        room = capacity + self.rules.max_children
        nodes, values = np.empty(capacity, multiway.NODE), np.empty((capacity, width))
        subtree = Subtree(np.empty((len(stack) + room, 3), np.int64), nodes, values, np.empty((room, 2), np.int32))
        subtree.stack[: len(stack)] = stack
        arguments = self.table, self.classes, self.rules, method, subtree, self._scratch(), self._spare
        grow = functools.partial(multiway.grow, *arguments, len(stack), budget)
        # CHAID compares all pairs of values, so one node may take seconds, and cannot pause for Ctrl-C.
        is_slow = isinstance(method, ChiSquare) and self.rules.max_children**2 * width > _SLOW_MERGE
        n_open, n_nodes, n_branches = threads.run_aside(grow) if is_slow else grow()
        piece = Piece(nodes[:n_nodes].copy(), values[:n_nodes].copy(), subtree.branches[:n_branches].copy())
        return piece, subtree.stack[:n_open]

    def _scratch(self) -> Scratch:
        if not hasattr(self._per_thread, "scratch"):
            width, n_columns, size = self.classes.width, len(self.table.n_levels), self.rules.max_children + 2
            stride, dtype = (width + LANES) & -LANES, np.float64 if len(self.classes.weights) else np.int32
            self._per_thread.scratch = Scratch(
                counter=new_counter(self._n_tallies, stride, dtype),
                total=np.zeros(width + 1, dtype),
                renumbered=np.empty(width, np.uint32),
                edges=np.zeros((size, stride), dtype),
                splits=np.zeros(n_columns, SPLIT),
                words=np.empty(self.table.first_level[-1] + 1, np.int64),
                group_of=np.empty(self.table.first_level[-1], np.int32),
                by_code=np.empty(size, np.int32),
                ends=np.empty(size, np.int64),
                groups=np.empty(size, GROUP),
                chances=np.empty(size),
            )
        return self._per_thread.scratch
