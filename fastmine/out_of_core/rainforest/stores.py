"""Where blocks come from: the source again, a scratch file, or memory."""

import array
import threading

import numpy as np

from fastmine.core import threads
from fastmine.files.batches.scratch import Scratch
from fastmine.files.batches.sources import BatchSource
from fastmine.files.batches.workers import run_steps
from fastmine.out_of_core.rainforest.rows import Bench, Blocks, Routes, Subject, Visit
from fastmine_kernels.out_of_core.rainforest.blocks import Block

_MOST_PIECES = 256
_ENTRY = 1 + len(Block._fields)  # of the index: a block's rows, and the offset of each of its arrays


class Reread(Blocks):
    """The source itself, decoded and routed from the root in every pass."""

    def __init__(self, benches: list[Bench], source: BatchSource) -> None:
        super().__init__(benches, source.n_rows)
        self.source = source

    def scan(self, routes: Routes, columns: slice, visit: Visit) -> None:
        self.source.scan(lambda batch, i: visit(self._route(self.benches[i].code(batch.X, batch.y), routes), i))


class Held(Blocks):
    def __init__(self, benches: list[Bench], blocks: list[Block]) -> None:
        super().__init__(benches, sum(len(block.y) for block in blocks))
        self.blocks, self._n_tests = blocks, 1

    def scan(self, routes: Routes, columns: slice, visit: Visit) -> None:
        def steps(block: Block, bench: int) -> list[object]:
            return [visit(self._route(block, routes) if self._n_tests < len(routes.tests) else block, bench)]

        run_steps(steps, self.blocks, len(self.benches))
        self._n_tests = len(routes.tests)


class Partition(Blocks):
    """Blocks in a scratch file, column by column, so that a pass reads only the columns that it needs."""

    def __init__(self, benches: list[Bench], scratch: Scratch, n_tests: int = 1) -> None:
        super().__init__(benches, 0)
        self.scratch, self._file, self._index, self._n_tests = scratch, scratch.file(), array.array("q"), n_tests
        self._lock = threading.Lock()

    def write(self, block: Block) -> None:
        offsets = [self._file.append(part) for part in block]
        with self._lock:
            self._index.extend([len(block.y), *offsets])
            self.n_rows += len(block.y)

    def close(self) -> None:
        self.forget()
        self._file.close()

    def scan(self, routes: Routes, columns: slice, visit: Visit) -> None:
        is_routed, everything = self._n_tests == len(routes.tests), slice(0, self.benches[0].n_columns)
        columns, read = columns if is_routed else everything, self._file.read

        def steps(entry: int, bench: int) -> list[object]:
            n_rows, codes_at, keys_at, key_row_at, y_at, nodes_at = self._index[entry : entry + _ENTRY]
            block = self.benches[bench].block(n_rows)
            read(y_at, block.y)
            read(nodes_at, block.nodes)
            if columns.stop:
                read(codes_at + columns.start * block.codes.strides[0], block.codes[columns])
                if keyed := [row for row in read(key_row_at, block.key_row)[columns].tolist() if row >= 0]:
                    read(keys_at + keyed[0] * block.keys.strides[0], block.keys[keyed[0] : keyed[-1] + 1])
            if not is_routed:
                self._file.write(nodes_at, self._route(block, routes).nodes)
            return [visit(block, bench)]

        run_steps(steps, range(0, len(self._index), _ENTRY), len(self.benches))
        self._n_tests = len(routes.tests)
        self.scratch.traffic.add(passes=self.n_rows / self.form.n_rows)

    def divide(self, subject: Subject, sizes: list[int], room: int) -> list["Partition"]:
        """Writes the rows of each run of so many of the subject's nodes to a partition of its own.

        Rows that wait to be written take about `room` bytes at most.
        """
        parts = [Partition(self.benches, self.scratch, len(subject.routes.tests)) for _ in sizes]
        waiting: list[list[tuple[np.ndarray, ...]]] = [[] for _ in sizes]
        n_waiting, bounds = [0] * len(sizes), np.cumsum([0, *sizes])
        enough = min(self.form.block_rows // 2, room // len(sizes) // (8 * self.benches[0].n_columns + 12))
        ids = subject.ids.astype(np.int32)

        def flush(part: int, pieces: list[tuple[np.ndarray, ...]], bench: int) -> None:
            X, y, nodes = (np.concatenate(arrays, axis=-1) for arrays in zip(*pieces, strict=True))
            for rows in threads.spans(len(y), -(-len(y) // -(-len(y) // self.form.block_rows))):
                parts[part].write(self.benches[bench].code(X[:, rows], y[rows], nodes[rows]))

        def deal(X: np.ndarray, y: np.ndarray, slots: np.ndarray, bench: int) -> None:
            edges = np.searchsorted(slots, bounds)
            for part in np.flatnonzero(np.diff(edges)).tolist():
                rows, pieces = slice(*edges[part : part + 2]), []
                piece = X[:, rows].copy(), y[rows].copy(), ids[slots[rows]]
                with self._lock:  # small pieces wait for others, so that blocks stay long
                    waiting[part].append(piece)
                    n_waiting[part] += len(piece[1])
                    if n_waiting[part] >= enough or len(waiting[part]) >= _MOST_PIECES:
                        pieces, waiting[part], n_waiting[part] = waiting[part], [], 0
                if pieces:
                    flush(part, pieces, bench)

        self.extract(subject, deal)
        for part, pieces in enumerate(waiting):
            if pieces:
                flush(part, pieces, 0)
        return parts
