"""The split policy of ID3 and CHAID: a branch for each value, or group of values, of a coded column."""

import functools
from collections.abc import Callable, Generator

import numpy as np

from fastmine.core import threads
from fastmine.discretize.cuts import class_targets
from fastmine.discretize.learner import first_levels
from fastmine.engine.builder import NodeChunk
from fastmine.engine.grower import OpenNodes, SplitPolicy, Step
from fastmine_kernels.engine.building import NODE
from fastmine_kernels.engine.counting import BATCH, new_counter
from fastmine_kernels.engine.search.best import SPLIT
from fastmine_kernels.engine.steps import ALL_STEPS, CHOOSE, OPEN, OPEN_NODE, SEARCH
from fastmine_kernels.runtime.intrinsics import LANES
from fastmine_kernels.tree import multiway
from fastmine_kernels.tree.chi_square import GROUP, ChiSquare
from fastmine_kernels.tree.multiway import (
    CodedRows,
    InformationGain,
    MultiwayBuffer,
    MultiwayLimits,
    MultiwaySplits,
    MultiwayWorkspace,
)

_MAX_TALLY_ITEMS = 1 << 27
_SLOW_MERGE = 1 << 12  # pairs of values times classes, in one column of a node


class MultiwayPolicy(SplitPolicy[OpenNodes]):
    """Splits a node on the column that `method` scores best. Rows without weight are left out."""

    def __init__(
        self,
        codes: np.ndarray,
        n_levels: np.ndarray,
        ordered: np.ndarray,
        labels: np.ndarray,
        n_classes: int,
        weights: np.ndarray | None,
        limits: MultiwayLimits,
        method: InformationGain | ChiSquare,
        n_threads: int,
    ) -> None:
        super().__init__(len(n_levels), n_classes)
        self._n_tallies = int(np.sort(n_levels + 1)[-BATCH:].sum())
        if self._n_tallies * n_classes > _MAX_TALLY_ITEMS:
            raise ValueError(
                f"Counting {n_classes:,} classes in {self._n_tallies:,} categories passes the limit of "
                f"{_MAX_TALLY_ITEMS:,} counts. Group the classes, or drop the columns with the most categories."
            )
        rows = np.arange(len(labels)) if weights is None else np.flatnonzero(weights)
        self.table = CodedRows(
            codes=codes,
            rows=rows.astype(np.uint32),
            n_levels=n_levels,
            first_level=first_levels(n_levels),
            ordered=ordered,
            node_y=np.empty(len(rows), np.uint16),
            node_weights=np.empty(0 if weights is None else len(rows)),
            children=np.empty(len(rows), np.uint32),
            spare=np.empty(len(rows), np.uint32),
        )
        self.classes = class_targets(labels, n_classes, weights, n_threads)
        self.limits, self.method = limits._replace(max_children=int(n_levels.max()) + 1), method
        self.root = OpenNodes.root(len(rows))
        self.chunks: list[NodeChunk] = []
        self._tally_type = np.int32 if weights is None else np.float64

    def grow(self, nodes: OpenNodes, budget: int) -> OpenNodes:
        subtree = self._new_subtree(nodes, budget)
        self._take(ALL_STEPS, subtree, self._new_splits(), slice(0, self.n_columns))
        return self._collect(nodes, subtree)

    def split_in_steps(self, node: OpenNodes) -> Generator[Step, None, OpenNodes]:
        subtree, found = self._new_subtree(node, 0), self._new_splits()
        yield Step(functools.partial(self._take, OPEN, subtree, found), node.n_rows)
        yield Step(functools.partial(self._take, SEARCH, subtree, found), node.n_rows * self.n_columns, self.n_columns)
        yield Step(functools.partial(self._take, CHOOSE, subtree, found), node.n_rows * self.n_columns)
        return self._collect(node, subtree)

    def grow_by_choice(self, choose: Callable[[np.ndarray, int], int]) -> None:
        """Grows in preorder on this thread, testing the column (or LEAF) that `choose` gives for rows and a depth."""
        stack = self.root.stack.tolist()
        while stack:
            start, n_rows, depth = node = stack.pop()
            self.method = InformationGain(choose(self.table.rows[start : start + n_rows], depth))
            stack += self.grow(OpenNodes(np.array([node], OPEN_NODE)), 0).stack.tolist()

    def new_workspace(self) -> MultiwayWorkspace:
        n_classes, size = self.classes.width, self.limits.max_children + 2
        stride = (n_classes + LANES) & -LANES
        return MultiwayWorkspace(
            counter=new_counter(self._n_tallies, stride, self._tally_type),
            class_indices=np.empty(n_classes, np.uint32),
            tallies=np.zeros((size, stride), self._tally_type),
            child_by_code=np.empty(size, np.int32),
            ends=np.empty(size, np.int64),
            groups=np.empty(size, GROUP),
            chances=np.empty(size),
        )

    def _new_splits(self) -> MultiwaySplits:
        n_codes = self.table.first_level[-1]
        return MultiwaySplits(
            total=np.zeros(self.classes.width + 1, self._tally_type),
            splits=np.zeros(self.n_columns, SPLIT),
            child_of=np.empty(n_codes, np.int32),
            entries=np.empty(n_codes, np.int64),
        )

    def _new_subtree(self, nodes: OpenNodes, budget: int) -> MultiwayBuffer:
        capacity = min(3 * nodes.n_rows + len(nodes), max(64, self.task_nodes)) if budget else 1
        n_branches = capacity + self.limits.max_children
        state = np.zeros(1, multiway.STATE)
        state["budget"], state["n_open"] = budget, len(nodes)
        stack = np.empty(len(nodes) + n_branches, OPEN_NODE)
        stack[: len(nodes)] = nodes.stack
        records, values = np.empty(capacity, NODE), np.empty((capacity, self.classes.width))
        return MultiwayBuffer(state, stack, records, values, np.empty((n_branches, 2), np.int32))

    def _take(self, steps: int, subtree: MultiwayBuffer, found: MultiwaySplits, columns: slice) -> None:
        arguments = self.table, self.classes, self.limits, self.method, subtree, found, self.workspace
        call = functools.partial(multiway.grow, *arguments, steps, columns.start, columns.stop)
        # CHAID compares all pairs of values, so one node may take seconds, and cannot pause for Ctrl-C.
        if isinstance(self.method, ChiSquare) and self.limits.max_children**2 * self.classes.width > _SLOW_MERGE:
            threads.run_aside(call)
        else:
            call()

    def _collect(self, nodes: OpenNodes, subtree: MultiwayBuffer) -> OpenNodes:
        """Keeps the finished nodes of a task, and returns those still open."""
        state = subtree.state[0]
        records, values = subtree.nodes[: state["n_nodes"]], subtree.values[: state["n_nodes"]]
        records = records.view(np.uint8).copy().view(NODE)  # as bytes, since NumPy copies records slowly
        branches = subtree.branches[: state["n_branches"]]
        self.chunks.append(NodeChunk.of(nodes.stack[-1], records, values.copy(), branches.copy()))
        return OpenNodes(subtree.stack[: state["n_open"]])
