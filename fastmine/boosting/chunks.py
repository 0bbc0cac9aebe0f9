"""The binned rows as chunks. As much of their arrays as the limit allows is in memory, and the rest in files."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from fastmine.boosting.planning import Job
from fastmine.core import threads
from fastmine.files.batches.resources import Resources
from fastmine.files.batches.schema_scan import Batch
from fastmine.files.batches.scratch import ScratchFile
from fastmine.table import Table
from fastmine_kernels.boosting.layout import Rows

_PADDING = 64  # items; the kernels read so far past the last row's codes
_CHUNK_CODES = 1 << 21  # bytes, which stay in the cache with the gradients
_CHUNK_ROWS = 1 << 14, 1 << 18  # but with fewer rows, emptying the cells into histograms would take much of the time
_NO_CODES = np.empty((0, 0), np.uint8)

Form = tuple[int, int, Any]  # the lines of an array, the items that a row has in each line, and their type


def array_forms(job: Job) -> dict[str, Form]:
    """Of the arrays of `Rows` that last from pass to pass, starting with those that save the most traffic in memory."""
    layout, n_outputs = job.binning.layout, len(job.baseline)
    return {
        "listed": (1, 1, np.uint32),
        "by_row": (1, max(layout.n_byte_bundles, 1), np.uint8),
        "wide": (len(layout.first_columns) - 1 - layout.n_byte_bundles, 1, np.uint16),
        "gradients": (n_outputs, 2, np.float32),
        "raw": (n_outputs, 1, np.float64),
        "held_out": (1, 1, np.bool_),
        "y": (1, 1, np.float64),
        "weights": (int(job.is_weighted), 1, np.float64),
    }


def row_bytes(job: Job) -> int:
    return sum(n_lines * width * np.dtype(dtype).itemsize for n_lines, width, dtype in array_forms(job).values())


class _Array:
    """One array for all the chunks: a chunk's lines, and then the next one's. The first `n_held` rows are in memory."""

    file: ScratchFile

    def __init__(self, form: Form) -> None:
        self.n_lines, self.width, self.dtype = form
        self.row_bytes = self.n_lines * self.width * np.dtype(self.dtype).itemsize
        self.hold(0)

    def hold(self, n_rows: int) -> None:
        self.n_held, self.memory = n_rows, self.new_items(n_rows)

    def new_items(self, n_rows: int) -> np.ndarray:
        return np.empty(n_rows * self.n_lines * self.width + _PADDING, self.dtype)

    def place(self, start: int, size: int, line: int = 0, row: int = 0) -> int:
        """Of an item in the chunk of `size` rows that follows `start` rows."""
        return (start * self.n_lines + line * size + row) * self.width


class ChunkStore:
    """For spans of the table's rows. Without `resources`, all of it is in memory."""

    def __init__(self, job: Job, spans: Iterable[slice], n_nodes: int, resources: Resources | None = None) -> None:
        self.job, self._resources = job, resources
        chunks = sorted((span.start, span.stop - span.start) for span in spans)
        self.first_rows, self.sizes = np.array(chunks).T.copy()
        self.starts = np.append(0, self.sizes.cumsum())
        self.ranges = np.zeros((len(chunks), n_nodes, 1, 2, 2), np.int64)
        self.arrays = {name: _Array(form) for name, form in array_forms(job).items()}
        n_rows = int(self.starts[-1])
        if resources is None:
            for array in self.arrays.values():
                array.hold(n_rows)
            return
        budget = resources.budget
        for_trees = budget.left // 16
        for array in self.arrays.values():
            n_affordable = (budget.left - for_trees) // array.row_bytes if array.row_bytes else n_rows
            array.hold(int(self.starts[self.starts.searchsorted(n_affordable, "right") - 1]))
            budget.hold(array.n_held * array.row_bytes, "the rows")
        if spilled := [array for array in self.arrays.values() if array.n_held < n_rows]:
            resources.scratch.require(sum((n_rows - array.n_held) * array.row_bytes for array in spilled))
            for array in spilled:
                array.file = resources.scratch.file()

    def put(self, batch: Batch) -> None:
        """Bins and stores some rows. Several threads may."""
        job, n_rows, arrays = self.job, len(batch.y), self.arrays
        by_row = np.zeros((n_rows, arrays["by_row"].width), np.uint8)
        by_bundle = np.empty((job.binning.layout.n_byte_bundles, n_rows), np.uint8)
        wide = np.empty((arrays["wide"].n_lines, n_rows), np.uint16)
        job.binning.encode(batch.X.T, 0, by_row, by_bundle, wide)
        span = slice(batch.first_row, batch.first_row + n_rows)
        given: dict[str, Any] = {
            "by_row": [by_row],
            "wide": wide,
            "raw": np.broadcast_to(job.first_raw(Table(job.schema, n_rows, batch.X.T)), (len(job.baseline), n_rows)),
            "held_out": [job.held_out(span)],
            "y": [batch.y],
            "weights": [np.ones(n_rows) if batch.weights is None else batch.weights] if job.is_weighted else [],
        }
        for index in range(*self.first_rows.searchsorted([span.start + 1, span.stop]) - [1, 0]):
            start, size, offset = self.starts[index], self.sizes[index], self.first_rows[index] - span.start
            for name, lines in given.items():
                array = arrays[name]
                for line, values in enumerate(lines):
                    items = np.ascontiguousarray(values[max(offset, 0) : offset + size], array.dtype).ravel()
                    place = array.place(start, size, line, max(-offset, 0))
                    if start < array.n_held:
                        array.memory[place : place + len(items)] = items
                    else:
                        array.file.write(place * items.itemsize, items)

    def make_room(self, n_bytes: int) -> None:
        """Moves arrays to their files until the budget has so much left, if it can."""
        assert self._resources
        budget, scratch = self._resources[:2]
        for array in reversed(self.arrays.values()):
            if budget.left < n_bytes and array.n_held * array.row_bytes:
                if array.n_held == self.starts[-1]:
                    array.file = scratch.file()
                array.file.write(0, array.memory[:-_PADDING])
                budget.release(array.n_held * array.row_bytes)
                array.hold(0)

    def new_buffers(self) -> dict[str, np.ndarray]:
        """For a thread to open chunks with. They take memory only once they are used."""
        n_rows = int(self.sizes.max())
        buffers = {name: array.new_items(n_rows) for name, array in self.arrays.items()}
        return buffers | {"spare": np.empty(n_rows, np.uint32)}


class Chunk:
    """An open chunk. Of its `rows`, only those arrays are valid that have been named to `read` or `overwrite`."""

    def __init__(self, store: ChunkStore, index: int, buffers: dict[str, np.ndarray]) -> None:
        self._arrays = store.arrays
        self._start, self._size = start, size = int(store.starts[index]), int(store.sizes[index])
        self._valid: set[tuple[str, int]] = set()
        self._changed: set[tuple[str, int]] = set()
        lines: dict[str, np.ndarray] = {}
        for name, array in store.arrays.items():
            items = array.memory[array.place(start, size) :] if start < array.n_held else buffers[name]
            lines[name] = items[: array.n_lines * size * array.width].reshape(array.n_lines, size * array.width)
        self._lines = lines
        self.rows = Rows(
            first_row=int(store.first_rows[index]),
            stripe=size,
            part_starts=np.array([0, size], np.int64),
            by_row=lines["by_row"].reshape(size, -1),
            by_bundle=_NO_CODES,
            wide=lines["wide"],
            y=lines["y"][0],
            weights=lines["weights"].ravel(),
            held_out=lines["held_out"][0],
            raw=lines["raw"],
            gradients=lines["gradients"],
            listed=lines["listed"][0],
            spare=buffers["spare"],
            ranges=store.ranges[index],
        )

    def read(self, *names: str, line: int | None = None) -> None:
        for key in self._in_files(names, line):
            if key not in self._valid:
                self._move(ScratchFile.read, *key)
                self._valid.add(key)

    def change(self, name: str, line: int | None = None) -> None:
        self.read(name, line=line)
        self.overwrite(name, line)

    def overwrite(self, name: str, line: int | None = None) -> None:
        keys = set(self._in_files([name], line))
        self._valid |= keys
        self._changed |= keys

    def close(self) -> None:
        for key in self._changed:
            self._move(ScratchFile.write, *key)

    def _in_files(self, names: Iterable[str], line: int | None) -> Iterator[tuple[str, int]]:
        for name in names:
            if self._start >= self._arrays[name].n_held:
                yield from ((name, each) for each in (range(self._arrays[name].n_lines) if line is None else [line]))

    def _move(self, move: Callable[[ScratchFile, int, np.ndarray], object], name: str, line: int) -> None:
        array, items = self._arrays[name], self._lines[name][line]
        move(array.file, array.place(self._start, self._size, line) * items.itemsize, items)


def chunk_rows(job: Job, n_rows: int, n_threads: int) -> int:
    """The best size, if memory allows."""
    best = int(np.clip(_CHUNK_CODES // (len(job.binning.layout.first_columns) - 1), *_CHUNK_ROWS))
    n_chunks = -(-n_rows // (best * n_threads)) * n_threads
    return -(-n_rows // n_chunks)


def even_spans(first_row: int, n_rows: int, most_rows: int) -> list[slice]:
    n_spans = -(-n_rows // most_rows)
    spans = threads.spans(n_rows, -(-n_rows // n_spans))
    return [slice(first_row + span.start, first_row + span.stop) for span in spans]
