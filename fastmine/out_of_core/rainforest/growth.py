"""Growth level by level, in as few passes as the memory allows."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmine.engine.binary import TreeParams, rescaled_for_sums
from fastmine.engine.tree import Tree
from fastmine.files.batches.memory import Budget, spans_within
from fastmine.out_of_core.frontier import Frontier
from fastmine.out_of_core.rainforest.coding import codes_of, keys_of
from fastmine.out_of_core.rainforest.moments import take_moments
from fastmine.out_of_core.rainforest.rows import BlockSpec, NodeQuery, RoutingTable, RowStore, TargetSums
from fastmine.out_of_core.rainforest.search import FEWEST_BINS, MOST_BINS, LevelSearch, plan_sets
from fastmine.out_of_core.rainforest.subtraction import Subtraction
from fastmine.out_of_core.weights import ClassWeights
from fastmine.table import Schema
from fastmine_kernels.engine.search.shrinkage import MAX_EXHAUSTIVE
from fastmine_kernels.out_of_core.rainforest.blocks import TEST

_USED = 0.8  # of the memory that is left; the allocator holds on to some more
_FOR_SETS = 0.5  # of that; probing has the rest
_SET_BYTES = 200  # besides its cells
_MOST_CELLS = 1 << 30  # in a pass, as their numbers have 32 bits
_FINER = 16, 4  # bins are planned as for so many times the rows, if that is cheap
_PRUNE = "set max_depth or min_samples_leaf"
_NO_CODE = 2**32 - 1


class NodeGroup(NamedTuple):
    """Nodes that have yet to be searched."""

    ids: np.ndarray
    ranges: np.ndarray  # (nodes, columns, 2): bounds on the codes of the known values
    spreads: np.ndarray  # of a numeric target, from least to greatest

    def part(self, selected: np.ndarray | slice) -> "NodeGroup":
        return NodeGroup._make(field[selected] for field in self)


def concatenated(parts: list[NodeGroup]) -> NodeGroup:
    return NodeGroup._make(np.concatenate(fields) for fields in zip(*parts, strict=True))


class RainForestGrower:
    """Splits nodes by asking `RowStore` about them. An answer's tallies exist `n_copies` times while it is made."""

    def __init__(
        self,
        params: TreeParams,
        weights: ClassWeights | None,
        schema: Schema,
        spec: BlockSpec,
        rows: RowStore,
        budget: Budget,
        n_copies: int,
    ) -> None:
        self.spec, self.budget, self.n_copies = spec, budget, n_copies
        self._tests = _leaves(1)
        y_unit, extremes = 1.0, np.zeros(2)
        if not spec.n_classes:
            root = NodeQuery(RoutingTable(self._tests, np.empty(0, np.int64)), np.zeros(1, np.int64), np.zeros(1), 1.0)
            extremes = rows.measure(root, np.zeros(1)).extremes[0]
            extremes, y_unit = rescaled_for_sums(extremes, np.abs(extremes).max())
        self.frontier = frontier = Frontier(params, schema, spec.n_classes, spec.n_rows, weights, y_unit)
        ranges = np.stack([np.zeros_like(spec.coding.n_codes), np.maximum(spec.coding.n_codes - 1, 0)], axis=1)
        self._root = NodeGroup(np.zeros(1, np.int64), ranges[None].astype(np.uint32), np.diff(extremes))
        self._least_y = extremes[:1]

        n_values = int((spec.coding.n_codes * schema.nominal).max())
        n_sums = (n_values + min(1 << min(n_values, MAX_EXHAUSTIVE), 1 << MAX_EXHAUSTIVE - 1)) if n_values else 0
        budget.hold(n_sums * (16 * frontier.stride + 64), "the search of a column's categories")
        self._node_bytes = int(frontier.slot_bytes(np.array([spec.n_rows, 0])).sum())  # all but its branches twice
        self._most_bins = FEWEST_BINS
        largest = self._set_bytes(self._plan_sets(self._root)).max()
        self._least_bytes = (self._node_bytes + largest) / _FOR_SETS / _USED
        budget.require(self._least_bytes, "the largest AVC-set")
        self._most_bins = MOST_BINS
        while self._most_bins > FEWEST_BINS and self.sizes(self._root)[0] > self.bytes_for_sets / 2:
            self._most_bins //= 2

    @property
    def available_bytes(self) -> int:
        """What a step may take besides the tree so far."""
        tree = self.frontier.nbytes + len(self._tests) * (TEST.itemsize + 16 * len(self.frontier.schema.columns))
        self.budget.require(tree + self._least_bytes, "the tree so far", _PRUNE)
        return int((self.budget.left - tree) * _USED)

    @property
    def bytes_for_sets(self) -> float:
        return min(self.available_bytes * _FOR_SETS, _MOST_CELLS * self.spec.cell_bytes)

    def require_whole_groups(self, strategy: str) -> None:
        fix = "use strategy='vertical'"
        self.budget.require(self.sizes(self._root)[0] / _FOR_SETS / _USED, f"RF-{strategy.title()}'s AVC-group", fix)

    def has_whole_groups(self) -> bool:
        return bool(self.sizes(self._root)[0] / _FOR_SETS / _USED <= self.budget.left)

    def sizes(self, nodes: NodeGroup) -> np.ndarray:
        """The bytes that the search of each node takes, with its whole AVC-group."""
        spans = spans_within(np.ones(len(nodes.ids)), max(1, self.budget.left // 8 // self._node_bytes))
        sets = (self._plan_sets(nodes.part(span)) for span in spans)
        return self._node_bytes + np.concatenate([self._set_bytes(some).sum(axis=0) for some in sets])

    def query(self, ids: np.ndarray) -> NodeQuery:
        routes = RoutingTable(self._tests[: len(self.frontier.nodes)], self.frontier.branches)
        return NodeQuery(routes, ids, self.frontier.nodes["centre"][ids], self.frontier.y_unit)

    def open_root(self, rows: RowStore, class_counts: np.ndarray) -> NodeGroup:
        return self._open(rows, self._root, self._least_y, np.append(class_counts, self.spec.n_rows)[None])

    def split_level(self, rows: RowStore, nodes: NodeGroup, subtraction: Subtraction | None = None) -> NodeGroup:
        """Splits nodes, as many at a time as fit, and returns the children that want a search."""
        sizes = self.sizes(nodes)
        start, parts = 0, []
        while start < len(sizes):
            stop = start + next(spans_within(sizes[start:], self.bytes_for_sets)).stop
            parts.append(self._split(rows, nodes.part(slice(start, stop)), subtraction))
            start = stop
        return concatenated(parts)

    def grow_by_reading(self, rows: RowStore, nodes: NodeGroup, advance: Callable[[float], object]) -> None:
        while len(nodes.ids):
            work = self.frontier.remaining_work(nodes.ids)
            nodes = self.split_level(rows, nodes)
            advance(work - self.frontier.remaining_work(nodes.ids))

    def finish(self, n_threads: int) -> Tree:
        self.budget.require(self.frontier.nbytes, "the tree", _PRUNE)
        return self.frontier.tree(n_threads)

    def _set_bytes(self, sets: np.ndarray) -> np.ndarray:
        n_cells = sets["n_bins"].astype(np.int64) + 1
        return n_cells * (self.n_copies * self.spec.cell_bytes + 6) + _SET_BYTES + 8 * self.frontier.stride

    def _plan_sets(self, nodes: NodeGroup, finer: float = 1.0) -> np.ndarray:
        return plan_sets(self.spec, self.frontier.nodes["rows"][nodes.ids] * finer, nodes.ranges, self._most_bins)

    def _finest_sets(self, nodes: NodeGroup, max_bytes: float) -> np.ndarray:
        """Finer bins leave fewer values to probe. They pay while they take under a byte for each value counted."""
        n_values = int(self.frontier.nodes["rows"][nodes.ids].sum()) * nodes.ranges.shape[1]
        for finer in _FINER:
            sets = self._plan_sets(nodes, finer)
            if self._set_bytes(sets).sum() <= min(max_bytes, n_values * self.n_copies):
                return sets
        return self._plan_sets(nodes)

    def _split(self, rows: RowStore, nodes: NodeGroup, subtraction: Subtraction | None) -> NodeGroup:
        frontier, for_sets = self.frontier, self.bytes_for_sets
        for_cells, ranges = for_sets - len(nodes.ids) * self._node_bytes, nodes.ranges.copy()
        sets = self._finest_sets(nodes, for_cells) if rows.is_local else self._plan_sets(nodes)
        if subtraction:
            sets = subtraction.plan(nodes.ids, ranges, sets, lambda some: self._set_bytes(some).sum() <= for_cells)
        search = LevelSearch(frontier, self.spec, rows, self.query(nodes.ids), ranges, self.n_copies, int(for_sets))
        for columns in spans_within(self._set_bytes(sets).sum(axis=1), for_cells):
            search.search_columns(columns.start, sets[columns], subtraction)
        children, totals = search.split_best()
        del search
        was_split = frontier.nodes["column"][nodes.ids] >= 0
        parents, ranges = nodes.ids[was_split], ranges[was_split].repeat(2, axis=0)
        tests = self._add_tests(parents, children)
        cuts = np.flatnonzero(~frontier.schema.nominal[tests["column"]])
        for side in (0, 1):  # a child with only missing values gets a range too, which is never used
            at = 2 * cuts + side, tests["column"][cuts]
            ranges[(*at, 1 - side)] = np.clip(tests["code"][cuts], *ranges[at].T)
        new = NodeGroup(children, ranges, nodes.spreads[was_split].repeat(2))
        return self._open(rows, new, frontier.nodes["centre"][parents].repeat(2), totals)

    def _open(self, rows: RowStore, nodes: NodeGroup, near: np.ndarray, totals: np.ndarray) -> NodeGroup:
        """Adds new nodes as leaves, and returns those to search. A numeric target is summed first, about `near`."""

        def measure(centres: np.ndarray, scales: np.ndarray) -> TargetSums:
            return rows.measure(self.query(nodes.ids)._replace(centres=centres), scales)

        centres: np.ndarray | float = 0.0
        if not self.spec.n_classes and len(nodes.ids):
            n_rows = self.frontier.nodes["rows"][nodes.ids]
            centres, spreads, totals = take_moments(measure, n_rows, near, nodes.spreads)
            nodes = nodes._replace(spreads=spreads)
        return nodes.part(np.searchsorted(nodes.ids, self.frontier.add_leaves(nodes.ids, totals, centres)))

    def _add_tests(self, parents: np.ndarray, children: np.ndarray) -> np.ndarray:
        """Enters new splits in the routing table, in terms of codes and keys, and returns their records."""
        frontier, coding = self.frontier, self.spec.coding
        if len(self._tests) < len(frontier.nodes):
            self._tests = np.resize(self._tests, math.ceil(1.25 * len(frontier.nodes)))
        nodes, tests = frontier.nodes[parents], _leaves(len(parents))
        tests["column"], tests["left"], tests["is_split"] = nodes["column"], nodes["left"], True
        tests["missing_go_right"] = nodes["missing_side"] == 1
        cuts = nodes["n_branches"] == 0
        tests["key"][cuts] = keys = keys_of(nodes["threshold"][cuts])
        tests["code"][cuts] = codes_of(coding, nodes["column"][cuts], keys)
        for place in np.flatnonzero(~cuts):
            first, size = nodes["first_branch"][place], nodes["n_branches"][place]
            if coding.n_codes[nodes["column"][place]] > 64:
                tests[["key", "code", "has_branches"]][place] = first, size, True
            else:
                branches = frontier.branches[first : first + size].tolist()
                tests["mask"][place] = sum((branch & 1) << (branch >> 1) for branch in branches)
        self._tests[parents], self._tests[children] = tests, _leaves(len(children))
        return tests


def _leaves(count: int) -> np.ndarray:
    tests = np.zeros(count, TEST)
    tests["code"] = _NO_CODE
    return tests
