"""Where blocks come from: the source again, a scratch file, or memory."""

import array
import itertools
import math
import threading

import numpy as np

from fastmine.core import threads
from fastmine.files.batches.schema_scan import Batch
from fastmine.files.batches.scratch import Scratch
from fastmine.files.batches.sources import BatchSource
from fastmine.files.batches.workers import run_steps
from fastmine.out_of_core.rainforest.rows import BlockStore, BlockWorkspace, Needs, NodeQuery, RoutingTable, Visit
from fastmine_kernels.out_of_core.rainforest.blocks import CodedBlock

_MOST_WAITING = 256
_SKIPPED_BYTES = 1 << 17  # reading fewer is quicker than another call
_ENTRY = 2 + len(CodedBlock._fields)  # of the index: a block's rows and runs, and the offset of each of its arrays


class SourceStore(BlockStore):
    """The source itself, decoded and routed from the root in every pass."""

    def __init__(self, workspaces: list[BlockWorkspace], source: BatchSource) -> None:
        super().__init__(workspaces, source.n_rows)
        self.source = source

    def scan(self, routes: RoutingTable, needs: Needs, visit: Visit) -> None:
        def visit_batch(batch: Batch, thread: int) -> None:
            workspace = self.workspaces[thread]
            visit(workspace.route(workspace.code(batch.X, batch.y), routes), thread)

        self.source.scan(visit_batch)


class MemoryStore(BlockStore):
    """Blocks in memory, which are routed only if the tree has grown since the last pass."""

    def __init__(self, workspaces: list[BlockWorkspace], blocks: list[CodedBlock]) -> None:
        super().__init__(workspaces, sum(len(block.y) for block in blocks))
        self.blocks, self._n_tests = blocks, 1

    def scan(self, routes: RoutingTable, needs: Needs, visit: Visit) -> None:
        def steps(index: int, thread: int) -> list[object]:
            if self._n_tests < len(routes.tests):
                block = self.blocks[index]  # which Dask may be writing to disk, so it is replaced and never changed
                block = self.workspaces[thread].route(block._replace(rows=block.rows.copy()), routes)
                self.blocks[index] = block._replace(runs=block.runs.copy())
            return [visit(self.blocks[index], thread)]

        run_steps(steps, range(len(self.blocks)), len(self.workspaces))
        self._n_tests = len(routes.tests)


class Partition(BlockStore):
    """Blocks in a scratch file, column by column, so that a pass reads only the columns that it needs."""

    def __init__(self, workspaces: list[BlockWorkspace], scratch: Scratch, n_tests: int = 1) -> None:
        super().__init__(workspaces, 0)
        self.scratch, self._file, self._index, self._n_tests = scratch, scratch.file(), array.array("q"), n_tests
        self._lock, self._size = threading.Lock(), 0

    def write(self, block: CodedBlock) -> None:
        """The runs come last, and a gap after them lets them grow to one for each row."""
        with self._lock:
            offsets = list(itertools.accumulate((part.nbytes for part in block[:-1]), initial=self._size))
            self._size = offsets[-1] + len(block.y) * block.runs.itemsize
            self._index.extend([len(block.y), len(block.runs), *offsets])
            self.n_rows += len(block.y)
        for offset, part in zip(offsets, block, strict=True):
            self._file.write(offset, part)

    def close(self) -> None:
        self.forget()
        self._file.close()

    def scan(self, routes: RoutingTable, needs: Needs, visit: Visit) -> None:
        is_routed = self._n_tests == len(routes.tests)
        tested = routes.tests["column"][routes.tests["left"] >= self._n_tests]  # by the splits since the last pass
        code_spans = _spans_over(np.union1d(needs.codes, tested), _SKIPPED_BYTES // (2 * self.spec.block_rows))
        key_spans = _spans_over(np.union1d(needs.keys, tested), _SKIPPED_BYTES // (8 * self.spec.block_rows))
        read = self._file.read

        def steps(entry: int, thread: int) -> list[object]:
            n_rows, n_runs, codes_at, keys_at, key_row_at, y_at, rows_at, runs_at = self._index[entry : entry + _ENTRY]
            block = self.workspaces[thread].block(n_rows, n_runs)
            read(y_at, block.y)
            read(rows_at, block.rows)
            read(runs_at, block.runs)
            for columns in code_spans:
                read(codes_at + columns.start * block.codes.strides[0], block.codes[columns])
            key_rows = read(key_row_at, block.key_row).tolist() if key_spans else []
            for columns in key_spans:
                if keyed := [row for row in key_rows[columns] if row >= 0]:
                    read(keys_at + keyed[0] * block.keys.strides[0], block.keys[keyed[0] : keyed[-1] + 1])
            if not is_routed:
                block = self.workspaces[thread].route(block, routes)
                self._file.write(rows_at, block.rows)
                self._file.write(runs_at, block.runs)
                self._index[entry + 1] = len(block.runs)
            return [visit(block, thread)]

        run_steps(steps, range(0, len(self._index), _ENTRY), len(self.workspaces))
        self._n_tests = len(routes.tests)
        self.scratch.traffic.add(passes=self.n_rows / self.spec.n_rows)

    def divide(self, query: NodeQuery, sizes: list[int], max_bytes: int) -> list["Partition"]:
        """Writes a new partition for each group of the query's nodes. `sizes` holds the number of nodes in each.

        Rows that wait to be written take about `max_bytes` bytes at most.
        """
        parts = [Partition(self.workspaces, self.scratch, len(query.routes.tests)) for _ in sizes]
        waiting: list[list[tuple[np.ndarray, ...]]] = [[] for _ in sizes]
        n_waiting, bounds = [0] * len(sizes), np.cumsum([0, *sizes])
        enough = min(self.spec.block_rows // 2, max_bytes // len(sizes) // (8 * self.workspaces[0].n_columns + 12))
        ids = query.ids.astype(np.int32)

        def flush(part: int, slices: list[tuple[np.ndarray, ...]], thread: int) -> None:
            X, y, nodes = (np.concatenate(arrays, axis=-1) for arrays in zip(*slices, strict=True))
            n_blocks = math.ceil(len(y) / self.spec.block_rows)
            for rows in threads.spans(len(y), math.ceil(len(y) / n_blocks)):
                parts[part].write(self.workspaces[thread].code(X[:, rows], y[rows], nodes[rows]))

        def distribute(X: np.ndarray, y: np.ndarray, slots: np.ndarray, thread: int) -> None:
            edges = np.searchsorted(slots, bounds)
            for part in np.flatnonzero(np.diff(edges)).tolist():
                rows, slices = slice(*edges[part : part + 2]), []
                rows_slice = X[:, rows].copy(), y[rows].copy(), ids[slots[rows]]
                with self._lock:  # small slices wait for others, so that blocks stay long
                    waiting[part].append(rows_slice)
                    n_waiting[part] += len(rows_slice[1])
                    if n_waiting[part] >= enough or len(waiting[part]) >= _MOST_WAITING:
                        slices, waiting[part], n_waiting[part] = waiting[part], [], 0
                if slices:
                    flush(part, slices, thread)

        self.extract(query, distribute)
        for part, slices in enumerate(waiting):
            if slices:
                flush(part, slices, 0)
        return parts


def _spans_over(columns: np.ndarray, longest_gap: int) -> list[slice]:
    """Slices that cover some ascending columns, and the short gaps between them."""
    runs = np.split(columns, np.flatnonzero(np.diff(columns) > longest_gap + 1) + 1)
    return [slice(int(run[0]), int(run[-1]) + 1) for run in runs if len(run)]
