"""Training rows as encoded batches, pass after pass, in bounded memory."""

import bisect
import contextlib
import copy
import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from fastmine.core.progress import progress
from fastmine.core.threads import spans
from fastmine.files.batches.frames import READING_SHARE, Frames, all_frames, batch_bytes
from fastmine.files.batches.memory import Budget
from fastmine.files.batches.resources import Resources
from fastmine.files.batches.schema_scan import Accumulated, Batch, SchemaScan, encode_frame
from fastmine.files.batches.scratch import Traffic
from fastmine.files.batches.weighing import Weighing, greatest_weight
from fastmine.files.batches.workers import run_steps
from fastmine.files.errors import find_column
from fastmine.table import Schema, Table
from fastmine.table.targets import check_classes_repeat


class BatchSource:
    """A training table that can be read again and again, in parts that threads read side by side.

    `classes` is None for a numeric target. The bytes that reading takes, `reserved`, are held against the budget.
    """

    schema: Schema
    n_rows: int
    classes: np.ndarray | None
    class_counts: np.ndarray
    batch_rows: int  # at most
    n_parts: int
    starts: Sequence[int]  # each part's first row, and one more that is at least `n_rows`
    n_threads: int
    reserved: int
    traffic: Traffic
    greatest_weight: float | None = None  # if the rows have weights

    def with_schema(self, schema: Schema) -> Self:
        """The same rows, with only the columns that the schema names."""
        narrowed = copy.copy(self)
        narrowed.schema = schema
        return narrowed

    def scan(self, visit: Callable[[Batch, int], object], parts: Sequence[int] | None = None) -> None:
        """One pass, over all the parts or some. Calls `visit(batch, thread)` in any order.

        `thread` is below `n_threads`. A batch's arrays are reused once `visit` returns.
        """
        buffers = [self._new_buffer() for _ in range(self.n_threads)]
        self._pass(lambda part, thread: (visit(batch, thread) for batch in self._read(part, buffers[thread])), parts)

    def reduce(self, empty: Callable[[], Accumulated]) -> Accumulated:
        """One pass, which adds every batch to what `empty` makes."""
        accumulators = [empty() for _ in range(self.n_threads)]

        def add(batch: Batch, thread: int) -> None:
            accumulators[thread].add_batch(batch)
            advance(len(batch.y))

        with progress("reading", self.n_rows) as advance:
            self.scan(add)
        return functools.reduce(lambda total, other: total.merge(other), accumulators)

    def batches(self) -> Iterator[Batch]:
        """One pass, in the order of the rows, on this thread."""
        self.traffic.add(passes=1)
        buffer = self._new_buffer()
        for part in range(self.n_parts):
            yield from self._read(part, buffer)

    def take_rows(self, rows: Sequence[int] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (columns, rows) and the targets that `take` gives."""
        return self.take(rows)[1:3]

    def take(self, rows: Sequence[int] | np.ndarray) -> Batch:
        """The rows with these ascending numbers, in one pass over the parts that hold any."""
        X = np.empty((len(self.schema.columns), len(rows)))
        y = np.empty(len(rows), np.float64 if self.classes is None else np.uint16)
        weights = None if self.greatest_weight is None else np.empty(len(rows))

        def take(batch: Batch, _: int) -> None:
            start = bisect.bisect_left(rows, batch.first_row)
            stop = bisect.bisect_left(rows, batch.first_row + len(batch.y))
            if start < stop:
                chosen = slice(None) if stop - start == len(batch.y) else np.asarray(rows[start:stop]) - batch.first_row
                X[:, start:stop], y[start:stop] = batch.X[:, chosen], batch.y[chosen]
                if weights is not None and batch.weights is not None:
                    weights[start:stop] = batch.weights[chosen]
            advance(len(batch.y))

        parts = np.flatnonzero(np.diff([bisect.bisect_left(rows, start) for start in self.starts]))
        with progress("reading", int(np.diff(np.minimum(self.starts, self.n_rows))[parts].sum())) as advance:
            self.scan(take, parts.tolist())
        return Batch(0, X, y, weights)

    def _read(self, part: int, buffer: np.ndarray) -> Iterator[Batch]:
        raise NotImplementedError

    def _new_buffer(self) -> np.ndarray:
        return np.empty(self.batch_rows * len(self.schema.columns))

    def _reserve(self, resources: Resources, thread_bytes: int) -> None:
        budget = resources.budget
        n_affordable = int(budget.limit * READING_SHARE) // max(thread_bytes, 1)
        self.n_threads = max(1, min(resources.n_threads, self.n_parts, n_affordable))
        self.reserved = self.n_threads * thread_bytes
        budget.hold(self.reserved, "reading the table")

    def _pass(self, steps: Callable[[int, int], Iterable[object]], parts: Sequence[int] | None = None) -> None:
        parts = range(self.n_parts) if parts is None else parts
        self.traffic.add(passes=len(parts) / self.n_parts)
        try:
            run_steps(steps, parts, self.n_threads)
        finally:
            pa.default_memory_pool().release_unused()


class TableSource(BatchSource):
    """A table in memory, which is the caller's and so does not count against the limit."""

    def __init__(
        self,
        table: Table,
        y: np.ndarray,
        classes: np.ndarray | None,
        resources: Resources,
        weights: np.ndarray | None = None,
    ) -> None:
        self.table, self.schema, self.n_rows = table, table.schema, table.n_rows
        self.traffic, self.classes, self.weights = resources.traffic, classes, weights
        self.greatest_weight = None if weights is None else float(weights.max())
        self.y = y if classes is None else y.astype(np.uint16)
        self.class_counts = np.zeros(0, np.int64) if classes is None else np.bincount(y)
        self.batch_rows = max(1, min(batch_bytes(resources.budget) // (8 * table.n_columns), table.n_rows))
        self.n_parts = -(-self.n_rows // self.batch_rows)
        self.starts = range(0, self.n_rows + self.batch_rows, self.batch_rows)
        self._reserve(resources, 2 * 8 * table.n_columns * self.batch_rows)

    def with_schema(self, schema: Schema) -> Self:
        narrowed, places = super().with_schema(schema), pd.Index(self.schema.names).get_indexer(schema.names)
        narrowed.table = self.table.with_columns(places)
        return narrowed

    def _read(self, part: int, buffer: np.ndarray) -> Iterator[Batch]:
        rows = slice(part * self.batch_rows, min((part + 1) * self.batch_rows, self.n_rows))
        block = self.table.block(rows).T
        X = buffer[: block.size].reshape(block.shape)
        X[:] = block
        yield Batch(rows.start, X, self.y[rows].copy(), None if self.weights is None else self.weights[rows])


class FileSource(BatchSource):
    """A file, with the schema and the classes that `read_table` and `encode` would give. Opening it takes a pass."""

    _weighing: Weighing | None = None

    def __init__(
        self, frames: Frames, target: str, for_classes: bool, resources: Resources, drop_unlabelled: bool = False
    ) -> None:
        self.frames, self.traffic, self.drop_unlabelled = frames, resources.traffic, drop_unlabelled
        path, budget = frames.path, resources.budget
        if not frames.n_rows:
            raise ValueError(f"{path} has no rows.")
        self.target = find_column(target, self.frames.names)
        if len(self.frames.names) == 1:
            raise ValueError(f"{path} has no column besides the target {self.target!r}.")
        self.batch_rows, self.n_parts = self.frames.batch_rows, len(self.frames.parts)
        self._reserve(resources, self.frames.thread_bytes)

        schema_scan, sizes = self._scan_schema(for_classes, budget)
        if not schema_scan.n_rows:
            raise ValueError(f"The target {self.target!r} is missing in every row.")
        check_classes_repeat(len(schema_scan.class_counts), schema_scan.n_rows)
        budget.hold(schema_scan.nbytes, "the categories")
        self.schema, self.n_rows = schema_scan.schema(), schema_scan.n_rows
        self.classes, self.class_counts = schema_scan.classes, schema_scan.class_counts
        self.starts = np.concatenate([[0], np.cumsum(sizes)]).tolist()

    def weigh(self, weighing: Weighing) -> None:
        """One pass. From now on the rows have weights, and those of weight 0 are left out."""
        sizes, greatest = [0] * self.n_parts, [0.0] * self.n_parts

        def measure(part: int, _: int) -> Iterator[None]:
            for n_kept, weight in map(weighing.measure, self._labelled(part, weighing.names)):
                sizes[part], greatest[part] = sizes[part] + n_kept, max(greatest[part], weight)
                yield

        self._pass(measure)
        self._weighing, self.greatest_weight = weighing, greatest_weight(greatest)
        self.n_rows, self.starts = sum(sizes), [0, *np.cumsum(sizes).tolist()]

    def _scan_schema(self, for_classes: bool, budget: Budget) -> tuple[SchemaScan, list[int]]:
        """Reads the target, and the columns whose types alone do not describe them."""
        whole, sizes = SchemaScan(self.target, for_classes), [0] * self.n_parts
        with contextlib.closing(all_frames(self.frames, self.frames.names)) as frames:
            first = next(frames).iloc[:0].drop(columns=self.target)
        whole.add(first)
        names = [*(name for name, dtype in first.dtypes.items() if dtype.kind not in "fiubMm"), self.target]
        finished: dict[int, SchemaScan] = {}
        merging, n_merged = threading.Lock(), 0

        def count(part: int) -> Iterator[int]:
            nonlocal n_merged
            schema_scan = SchemaScan(self.target, for_classes)
            for frame in self._labelled(part, names):
                schema_scan.add(frame)
                budget.require(
                    whole.nbytes + schema_scan.nbytes, "the categories so far", "leave out columns of identifiers"
                )
                yield len(frame)
            with merging:  # parts merge in the file's order, which decides the order of ordered categories
                finished[part], sizes[part] = schema_scan, schema_scan.n_rows
                while n_merged in finished:
                    whole.merge(finished.pop(n_merged))
                    n_merged += 1

        with progress("scanning", self.frames.n_rows) as advance:
            self._pass(lambda part, _: map(advance, count(part)))
        return whole, sizes

    def _labelled(self, part: int, names: Sequence[str]) -> Iterator[pd.DataFrame]:
        for frame in self.frames.read(part, names):
            if self.drop_unlabelled and frame[self.target].hasnans:
                frame = frame[frame[self.target].notna()]
            if self._weighing:
                frame = self._weighing.kept(frame)
            if len(frame):
                yield frame

    def _read(self, part: int, buffer: np.ndarray) -> Iterator[Batch]:
        row, stop = self.starts[part], self.starts[part + 1]
        is_whole = self.n_rows == self.frames.n_rows
        wanted = {*self.schema.names, *(self._weighing.names if self._weighing else [self.target])}
        encoding = self.schema, self.target, self.classes, buffer, is_whole, self._weighing
        for frame in self._labelled(part, [name for name in self.frames.names if name in wanted]):
            first, row = row, row + len(frame)
            if row > stop:
                break
            for rows in spans(len(frame), self.batch_rows):
                batch = frame if len(frame) <= self.batch_rows else frame.iloc[rows]
                yield encode_frame(batch, first + rows.start, *encoding)
        if row != stop:
            raise ValueError(f"{self.frames.path} changed while it was being read.")
