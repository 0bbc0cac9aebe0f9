"""Training rows as encoded batches, pass after pass, in bounded memory."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from fastmine.core.progress import progress
from fastmine.core.threads import spans
from fastmine.engine.dataset import MAX_ROWS
from fastmine.files.errors import find_column
from fastmine.out_of_core.frames import READING_SHARE, Frames, all_frames, batch_bytes
from fastmine.out_of_core.memory import Budget
from fastmine.out_of_core.schema_scan import Batch, SchemaScan, encode_frame
from fastmine.out_of_core.scratch import Traffic
from fastmine.out_of_core.workers import drive
from fastmine.table import Schema, Table
from fastmine.table.targets import check_classes_repeat


class Source:
    """`classes` is None for a numeric target. What reading takes, `reserved`, is already held against the budget."""

    schema: Schema
    n_rows: int
    classes: np.ndarray | None
    class_counts: np.ndarray
    batch_rows: int  # at most
    n_parts: int
    n_threads: int
    reserved: int
    traffic: Traffic

    def scan(self, visit: Callable[[Batch, int], object]) -> None:
        """One pass. Calls `visit(batch, slot)` in any order, from threads that each have a slot below `n_threads`.

        A batch's arrays are reused once `visit` returns.
        """
        rooms = [self._room() for _ in range(self.n_threads)]
        self._pass(lambda part, slot: (visit(batch, slot) for batch in self._read(part, rooms[slot])))

    def batches(self) -> Iterator[Batch]:
        """One pass, in the order of the rows, on this thread."""
        self.traffic.add(passes=1)
        room = self._room()
        for part in range(self.n_parts):
            yield from self._read(part, room)

    def _read(self, part: int, room: np.ndarray) -> Iterator[Batch]:
        raise NotImplementedError

    def _room(self) -> np.ndarray:
        return np.empty(self.batch_rows * len(self.schema.columns))

    def _reserve(self, budget: Budget, thread_bytes: int, n_threads: int) -> None:
        self.n_threads = max(1, min(n_threads, self.n_parts, int(budget.limit * READING_SHARE) // max(thread_bytes, 1)))
        self.reserved = self.n_threads * thread_bytes
        budget.hold(self.reserved, "reading the table")

    def _pass(self, steps: Callable[[int, int], Iterable[object]]) -> None:
        self.traffic.add(passes=1)
        try:
            drive(steps, range(self.n_parts), self.n_threads)
        finally:
            pa.default_memory_pool().release_unused()


class TableSource(Source):
    """A table in memory, which is the caller's and so does not count against the limit."""

    def __init__(
        self, table: Table, y: np.ndarray, classes: np.ndarray | None, budget: Budget, traffic: Traffic, n_threads: int
    ) -> None:
        self.table, self.schema, self.n_rows, self.traffic = table, table.schema, table.n_rows, traffic
        self.y, self.classes = y if classes is None else y.astype(np.uint16), classes
        self.class_counts = np.zeros(0, np.int64) if classes is None else np.bincount(y)
        self.batch_rows = max(1, min(batch_bytes(budget) // (8 * table.n_columns), table.n_rows))
        self.n_parts = -(-self.n_rows // self.batch_rows)
        self._reserve(budget, 2 * 8 * table.n_columns * self.batch_rows, n_threads)

    def _read(self, part: int, room: np.ndarray) -> Iterator[Batch]:
        rows = slice(part * self.batch_rows, min((part + 1) * self.batch_rows, self.n_rows))
        block = self.table.block(rows).T
        X = room[: block.size].reshape(block.shape)
        X[:] = block
        yield Batch(rows.start, X, self.y[rows].copy())


class FileSource(Source):
    """A file, with the schema and the classes that `read_table` and `encode` would give. Opening it takes a pass."""

    def __init__(
        self,
        frames: Frames,
        target: str,
        for_classes: bool,
        budget: Budget,
        traffic: Traffic,
        n_threads: int,
        drop_unlabelled: bool = False,
    ) -> None:
        self.frames, self.traffic, self.drop_unlabelled, path = frames, traffic, drop_unlabelled, frames.path
        if not 0 < self.frames.n_rows <= MAX_ROWS:
            raise ValueError(f"{path} has {self.frames.n_rows:,} rows, and a tree takes from 1 to {MAX_ROWS:,}.")
        self.target = find_column(target, self.frames.names)
        if len(self.frames.names) == 1:
            raise ValueError(f"{path} has no column besides the target {self.target!r}.")
        self.batch_rows, self.n_parts = self.frames.batch_rows, len(self.frames.parts)
        self._reserve(budget, self.frames.thread_bytes, n_threads)

        schema_scan, sizes = self._survey(for_classes, budget)
        if not schema_scan.n_rows:
            raise ValueError(f"The target {self.target!r} is missing in every row.")
        check_classes_repeat(len(schema_scan.class_counts), schema_scan.n_rows)
        budget.hold(schema_scan.nbytes, "the categories")
        self.schema, self.n_rows = schema_scan.schema(), schema_scan.n_rows
        self.classes, self.class_counts = schema_scan.classes, schema_scan.class_counts
        self.starts = np.concatenate([[0], np.cumsum(sizes)]).tolist()

    def _survey(self, for_classes: bool, budget: Budget) -> tuple[SchemaScan, list[int]]:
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
            with merging:  # in order, as that of ordered categories depends on it
                finished[part], sizes[part] = schema_scan, schema_scan.n_rows
                while n_merged in finished:
                    whole.merge(finished.pop(n_merged))
                    n_merged += 1

        with progress("surveying", self.frames.n_rows) as advance:
            self._pass(lambda part, _: map(advance, count(part)))
        return whole, sizes

    def _labelled(self, part: int, names: Sequence[str]) -> Iterator[pd.DataFrame]:
        for frame in self.frames.read(part, names):
            if self.drop_unlabelled and frame[self.target].hasnans:
                frame = frame[frame[self.target].notna()]
            if len(frame):
                yield frame

    def _read(self, part: int, room: np.ndarray) -> Iterator[Batch]:
        (row, stop), is_whole = self.starts[part : part + 2], self.n_rows == self.frames.n_rows
        for frame in self._labelled(part, self.frames.names):
            first, row = row, row + len(frame)
            if row > stop:
                break
            for rows in spans(len(frame), self.batch_rows):
                batch = frame if len(frame) <= self.batch_rows else frame.iloc[rows]
                yield encode_frame(batch, first + rows.start, self.schema, self.target, self.classes, room, is_whole)
        if row != stop:
            raise ValueError(f"{self.frames.path} changed while it was being read.")
