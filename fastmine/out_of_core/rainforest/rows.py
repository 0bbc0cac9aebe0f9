"""The three questions that growth asks of the training rows, wherever they are. Each takes at most one pass."""

import math
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from fastmine.core import threads
from fastmine.out_of_core.rainforest.coding import decode
from fastmine_kernels.out_of_core.rainforest import blocks, passes
from fastmine_kernels.out_of_core.rainforest.blocks import CodedBlock, ColumnCoding
from fastmine_kernels.out_of_core.rainforest.passes import SelectedRows
from fastmine_kernels.runtime.intrinsics import LANES

_LISTED_COLUMNS = 2  # a workspace can list the values of so many whole columns
Visit = Callable[[CodedBlock, int], object]


class BlockSpec(NamedTuple):
    """What all the blocks of a fit have in common."""

    coding: ColumnCoding
    n_classes: int  # 0 for a numeric target
    n_rows: int  # in all
    block_rows: int  # at most

    @property
    def y_dtype(self) -> type:
        return np.uint16 if self.n_classes else np.float64

    @property
    def value_dtype(self) -> np.dtype:
        """Of a value in a candidate bin."""
        return np.dtype([("key", np.uint64), ("cell", np.uint32), ("y", self.y_dtype)], align=True)

    @property
    def cell_bytes(self) -> int:
        return 4 * self.n_classes if self.n_classes else 8 * LANES

    @property
    def row_bytes(self) -> int:
        """In a block, unless the sample has missed values of a column that has few."""
        n_segments, n_codes = self.coding.n_segments, self.coding.n_codes
        n_keyed = np.count_nonzero((n_segments > 0) & (n_segments < n_codes))
        return int(4 + np.dtype(self.y_dtype).itemsize + 2 * len(n_codes) + 8 * n_keyed)

    @property
    def workspace_bytes(self) -> int:
        n_columns, n_numeric = len(self.coding.n_codes), int(np.count_nonzero(self.coding.n_segments))
        listed = self.value_dtype.itemsize * min(n_numeric, _LISTED_COLUMNS)
        return int(self.block_rows * (56 + 4 * n_columns + 8 * n_numeric + listed))

    def new_tallies(self, n_cells: int) -> np.ndarray:
        return np.zeros((n_cells, self.n_classes), np.int32) if self.n_classes else np.zeros((n_cells, LANES))


class RoutingTable(NamedTuple):
    tests: np.ndarray  # a TEST record for each node so far
    branches: np.ndarray


class Needs(NamedTuple):
    """The columns that a pass looks at."""

    codes: Sequence[int] | np.ndarray = ()
    keys: Sequence[int] | np.ndarray = ()


class NodeQuery(NamedTuple):
    """The nodes that a question concerns. Answers list them in this order."""

    routes: RoutingTable
    ids: np.ndarray
    centres: np.ndarray  # of a numeric target
    y_unit: float
    first_column: int = 0
    sets: np.ndarray = np.empty((0, 0), passes.AVC_SET)  # (columns from that one on, nodes)

    @property
    def n_cells(self) -> int:
        return int(self.sets["first_cell"][-1, -1] + self.sets["n_bins"][-1, -1] + 1)


class Probes(NamedTuple):
    """Ranges of keys to count in finer bins, or to list."""

    records: np.ndarray  # a PROBE record each
    n_listed: int  # the values that are asked for
    n_cached: int  # the values that are counted, if they fit in memory until the next probes; or 0
    cache_id: int  # later probes with this id lie within these, so the cached values serve them without a pass
    is_last: bool = True  # False if other probes with this id still need the cached values


class ProbeResult(NamedTuple):
    tallies: np.ndarray  # of the probes' bins
    extremes: np.ndarray  # each probe's least and greatest key
    listed: np.ndarray  # the values of the probes without bins


class TargetSums(NamedTuple):
    sums: np.ndarray
    extremes: np.ndarray


def new_target_sums(n_nodes: int) -> TargetSums:
    return TargetSums(np.zeros((n_nodes, 2, 2), np.int64), np.tile([math.inf, -math.inf], (n_nodes, 1)))


class RowStore(Protocol):
    """The training rows, in this process or on a cluster."""

    n_rows: int
    is_local: bool  # or the counts cross a network

    def count(self, query: NodeQuery) -> np.ndarray:
        """The cells of the query's AVC-sets."""

    def probe(self, query: NodeQuery, probes: Probes) -> ProbeResult: ...

    def measure(self, query: NodeQuery, scales: np.ndarray) -> TargetSums: ...


def join_counts(parts: Sequence[np.ndarray]) -> np.ndarray:
    for part in parts[1:]:
        np.add(parts[0], part, out=parts[0])
    return parts[0]


def _join_extremes(parts: Sequence[np.ndarray]) -> np.ndarray:
    return np.stack([np.min(parts, axis=0)[:, 0], np.max(parts, axis=0)[:, 1]], axis=1)


def join_probe_results(parts: Sequence[ProbeResult]) -> ProbeResult:
    tallies, extremes, listed = zip(*parts, strict=True)
    as_bytes = np.concatenate([values.view(np.uint8) for values in listed])  # as NumPy joins records slowly
    return ProbeResult(join_counts(tallies), _join_extremes(extremes), as_bytes.view(listed[0].dtype))


def join_target_sums(parts: Sequence[TargetSums]) -> TargetSums:
    return TargetSums(join_counts([part.sums for part in parts]), _join_extremes([part.extremes for part in parts]))


class BlockWorkspace:
    """One thread's buffers for a block, and for the rows selected from it."""

    def __init__(self, spec: BlockSpec) -> None:
        self.spec, self.n_columns = spec, len(spec.coding.n_codes)
        n_rows = spec.block_rows
        n_numeric = int(np.count_nonzero(spec.coding.n_segments))
        self._codes = np.empty(self.n_columns * n_rows, np.min_scalar_type(spec.coding.missing_code))
        self._keys = np.empty((n_numeric + 1) * n_rows, np.uint64)
        self._y: np.ndarray = np.empty(n_rows, spec.y_dtype)
        self._rows, self.spare = np.empty((2, n_rows), np.uint32)
        self.runs = np.empty(n_rows, blocks.RUN)
        self._key_row, self._segments = np.empty(self.n_columns, np.int32), np.empty(blocks.TILE, np.uint64)
        rows, slots, starts = np.empty((3, n_rows + 1), np.uint32)
        self.selected = SelectedRows(rows, np.empty_like(self._y), slots, starts)
        self.values = np.empty(min(n_numeric, _LISTED_COLUMNS) * n_rows, spec.value_dtype)

    def block(self, n_rows: int, n_runs: int) -> CodedBlock:
        codes = self._codes[: self.n_columns * n_rows].reshape(-1, n_rows)
        keys = self._keys[: len(self._keys) // len(self._y) * n_rows].reshape(-1, n_rows)
        return CodedBlock(codes, keys, self._key_row, self._y[:n_rows], self._rows[:n_rows], self.runs[:n_runs])

    def code(self, X: np.ndarray, y: np.ndarray, nodes: np.ndarray | None = None) -> CodedBlock:
        """Without `nodes`, the rows are at the root."""
        if nodes is None:
            block = self.block(len(y), 1)
            block.rows[:], block.runs[0] = np.arange(len(y), dtype=np.uint32), (0, 0, len(y))
        else:
            ids, sizes = np.unique(nodes, return_counts=True)
            block = self.block(len(y), len(ids))
            block.rows[:], block.runs["node"] = np.argsort(nodes, kind="stable"), ids
            block.runs["start"], block.runs["stop"] = sizes.cumsum() - sizes, sizes.cumsum()
        block.y[:] = y
        n_keyed = blocks.code_rows(self.spec.coding, np.ascontiguousarray(X), block, self._segments)
        return block._replace(keys=block.keys[:n_keyed])

    def route(self, block: CodedBlock, routes: RoutingTable) -> CodedBlock:
        """Takes the rows to their leaves. The result's runs lie in this workspace."""
        return block._replace(runs=self.runs[: blocks.route(self.spec.coding, block, *routes, self.runs, self.spare)])


class BlockStore:
    """Rows that this process scans a block at a time, with a workspace for each thread."""

    is_local = True

    def __init__(self, workspaces: list[BlockWorkspace], n_rows: int) -> None:
        self.workspaces, self.spec, self.n_rows = workspaces, workspaces[0].spec, n_rows
        self._cache_id, self._cached = -1, np.empty(0)

    def scan(self, routes: RoutingTable, needs: Needs, visit: Visit) -> None:
        """Calls `visit(block, thread)` with rows that have reached their leaves."""
        raise NotImplementedError

    def close(self) -> None:
        pass

    def count(self, query: NodeQuery) -> np.ndarray:
        self.forget()
        tallies = [self.spec.new_tallies(query.n_cells) for _ in self.workspaces]
        columns = slice(query.first_column, query.first_column + len(query.sets))

        def visit(block: CodedBlock, selected: SelectedRows, thread: int) -> None:
            passes.count(block.codes[columns], query.sets, selected, tallies[thread])

        self._scan_selected(query, Needs(codes=range(columns.start, columns.stop)), visit, centred=True)
        return join_counts(tallies)

    def probe(self, query: NodeQuery, probes: Probes) -> ProbeResult:
        records, spec = probes.records, self.spec
        lows = np.ascontiguousarray(records["low"])
        gaps: np.ndarray = np.diff(records["cell"].astype(np.int64), prepend=-1, append=query.n_cells)
        first_probe = np.arange(len(records) + 1, dtype=np.int32).repeat(gaps)
        n_parts = 1 if probes.cache_id == self._cache_id else len(self.workspaces)
        tallies = [spec.new_tallies(int(records["n_bins"].sum())) for _ in range(n_parts)]
        extremes = [np.tile(np.array([2**64 - 1, 0], np.uint64), (len(records), 1)) for _ in range(n_parts)]
        listed, n_listed = np.empty((n_parts, probes.n_listed), spec.value_dtype), [0] * n_parts

        def take(values: np.ndarray, part: int) -> np.ndarray:
            buffers = tallies[part], extremes[part], listed[part, n_listed[part] :]
            n_counted, n_more = passes.probe(values, first_probe, records, lows, *buffers)
            n_listed[part] += n_more
            return values[:n_counted]

        if probes.cache_id == self._cache_id and not probes.is_last:
            for span in threads.spans(len(self._cached), len(self.workspaces[0].values)):
                copy = self.workspaces[0].values[: span.stop - span.start]
                copy.view(np.uint8)[:] = self._cached[span].view(np.uint8)
                take(copy, 0)
        elif probes.cache_id == self._cache_id:
            self._cached = take(self._cached, 0)
        else:
            self._collect_candidates(query, probes, take)
        return join_probe_results(
            [ProbeResult(tallies[i], extremes[i], listed[i, : n_listed[i]]) for i in range(n_parts)]
        )

    def measure(self, query: NodeQuery, scales: np.ndarray) -> TargetSums:
        parts = [new_target_sums(len(query.ids)) for _ in self.workspaces]

        def visit(_: CodedBlock, selected: SelectedRows, thread: int) -> None:
            passes.measure(selected, query.centres, scales, *parts[thread])

        self._scan_selected(query, Needs(), visit)
        return join_target_sums(parts)

    def extract(self, query: NodeQuery, visit: Callable[[np.ndarray, np.ndarray, np.ndarray, int], object]) -> None:
        """Calls `visit(X, y, slots, thread)` with the query's rows, a block at a time, in order of slot."""

        def sort(block: CodedBlock, selected: SelectedRows, thread: int) -> None:
            slots = selected.slots.repeat(np.diff(selected.starts))
            order = np.argsort(slots.astype(np.min_scalar_type(len(query.ids))), kind="stable")
            rows = selected.rows[order]
            visit(decode(self.spec.coding, block, rows), block.y[rows], slots[order], thread)

        self.forget()
        columns = range(len(self.spec.coding.n_codes))
        self._scan_selected(query, Needs(columns, columns), sort)

    def forget(self) -> None:
        self._cache_id, self._cached = -1, np.empty(0)

    def _collect_candidates(
        self, query: NodeQuery, probes: Probes, take: Callable[[np.ndarray, int], np.ndarray]
    ) -> None:
        """Hands over the values in the probes' cells, and keeps those that `take` returns."""
        self.forget()
        is_candidate = np.zeros(query.n_cells, np.bool_)
        is_candidate[probes.records["cell"]] = True
        has_candidates = np.logical_or.reduceat(is_candidate, query.sets["first_cell"].ravel()).reshape(
            query.sets.shape
        )
        columns = np.flatnonzero(has_candidates.any(axis=1)) + query.first_column
        kept = np.empty(probes.n_cached, self.spec.value_dtype)
        lock = threading.Lock()
        n_bytes = 0

        def visit(block: CodedBlock, selected: SelectedRows, thread: int) -> None:
            nonlocal n_bytes
            workspace, n_done = self.workspaces[thread], 0
            asked = self.spec.coding, block, query.first_column, query.sets, selected, has_candidates, is_candidate
            while n_done < len(query.sets):
                n_found, n_done = passes.collect_candidates(*asked, n_done, workspace.spare, workspace.values)
                counted = take(workspace.values[:n_found], thread).view(np.uint8)
                with lock:
                    start, n_bytes = n_bytes, n_bytes + len(counted)
                if n_bytes <= kept.nbytes:
                    kept.view(np.uint8)[start : start + len(counted)] = counted

        self._scan_selected(query, Needs(columns, columns), visit, centred=True)
        if n_bytes <= kept.nbytes and probes.is_last:
            self._cache_id, self._cached = probes.cache_id, kept[: n_bytes // kept.itemsize]

    def _scan_selected(
        self,
        query: NodeQuery,
        needs: Needs,
        visit: Callable[[CodedBlock, SelectedRows, int], object],
        centred: bool = False,
    ) -> None:
        first = int(query.ids.min())
        slot_of = np.full(query.ids.max() - first + 2, -1, np.int32)
        slot_of[query.ids - first] = np.arange(len(query.ids))

        def choose(block: CodedBlock, thread: int) -> None:
            buffers = self.workspaces[thread].selected
            if n_runs := passes.select_rows(block, first, slot_of, buffers):
                slots, starts = buffers.slots[:n_runs], buffers.starts[: n_runs + 1]
                y = buffers.y[: starts[-1]]
                if query.y_unit != 1:
                    y /= query.y_unit
                if centred and not self.spec.n_classes:
                    y -= query.centres.take(slots).repeat(np.diff(starts))
                visit(block, SelectedRows(buffers.rows[: len(y)], y, slots, starts), thread)

        self.scan(query.routes, needs, choose)
