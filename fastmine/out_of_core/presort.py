"""Attribute lists: each column sorted once, on disk. The kernels' `out_of_core/runs.py` defines their entries."""

import math
import threading
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastmine.core import threads
from fastmine.core.progress import progress
from fastmine.engine.dataset import sort_columns
from fastmine.files.batches.schema_scan import BatchCollector
from fastmine.files.batches.scratch import Scratch, ScratchFile
from fastmine.files.batches.workers import run_steps
from fastmine.out_of_core.base import GrowthJob
from fastmine_kernels.out_of_core import runs as kernels
from fastmine_kernels.out_of_core.runs import RECORD, LoserTree

_MAX_FILES = 32  # threads that write to one file wait for each other, but a process may open only so many
_RUN_ROWS = 1 << 18, 1 << 22  # the first sorts within the cache; the second, within a moment
_GOOD_RUNS = 64
_SORTING_BYTES = 48  # per row of a run, besides its values
_BUFFER = 16, 1 << 13  # records of a run in a merge
_RUN_BYTES = 200  # in a merge, besides its buffer
_COUNTED = 1 << 12  # whole numbers below this are sorted by counting
_PAGE = 1 << 12  # values that are looked up together


class FileRegion(NamedTuple):
    """A part of a scratch file that holds 8-byte items."""

    file: ScratchFile
    first: int

    def read(self, start: int, out: np.ndarray) -> np.ndarray:
        return self.file.read(8 * (self.first + start), out)

    def write(self, start: int, items: np.ndarray) -> None:
        self.file.write(8 * (self.first + start), items)


def new_regions(scratch: Scratch, count: int, size: int) -> list[FileRegion]:
    files = [scratch.file() for _ in range(min(count, _MAX_FILES))]
    return [FileRegion(files[index % _MAX_FILES], index // _MAX_FILES * size) for index in range(count)]


class _SortedRun(NamedTuple):
    file: ScratchFile
    offset: int  # of its first column; the others follow
    first_row: int
    n_rows: int


def least_bytes(n_rows: int, n_columns: int) -> int:
    """The memory in which one merge can still take all the runs."""
    row_bytes, run_bytes = 8 * n_columns + _SORTING_BYTES, _RUN_BYTES + _BUFFER[0] * (RECORD.itemsize + 16)
    return 3 * math.isqrt(n_rows * row_bytes * run_bytes) + 8 * run_bytes


class SortedLists:
    """A list for each column. Rows are numbered as they arrive, which makes no difference to a tree.

    With `labels`, each row's class goes there. Otherwise it goes into the entries.
    """

    def __init__(self, job: GrowthJob, labels: np.ndarray | None = None) -> None:
        self.job, self.labels = job, labels
        source = job.source
        self.n_rows, self.n_columns = source.n_rows, len(source.schema.columns)
        self.class_bits = (len(source.class_counts) - 1).bit_length() if labels is None else 0
        self.rank_shift = self.n_rows.bit_length() + self.class_bits
        if self.rank_shift + self.n_rows.bit_length() > 63:
            raise ValueError(
                f"With {self.n_rows:,} rows, SPRINT takes at most {1 << 63 - 2 * self.n_rows.bit_length():,} classes. "
                "Use SLIQ or RainForest."
            )
        job.budget.require(least_bytes(self.n_rows, self.n_columns), "sorting the columns")
        job.scratch.require(self.n_rows * self.n_columns * (RECORD.itemsize + 8))
        self.lists = new_regions(job.scratch, self.n_columns, self.n_rows)
        self._values = new_regions(job.scratch, self.n_columns, self.n_rows)
        self._numbering = threading.Lock()
        with progress("sorting", 2 * self.n_rows * self.n_columns) as self._advance:
            runs = self._sort_runs()
            job.budget.release(source.reserved)
            self._merge(runs)
        for file in {run.file for run in runs}:
            file.close()
        job.traffic.add(passes=1)

    def values(self, column: int, ranks: np.ndarray) -> np.ndarray:
        """The values that have these ranks, and NaN for NaN."""
        values, known = np.full(len(ranks), np.nan), np.flatnonzero(~np.isnan(ranks))
        if not len(known):
            return values
        known = known[np.argsort(ranks[known])]
        pages, places = np.divmod(ranks[known].astype(np.int64) - 1, _PAGE)
        for group in np.split(np.arange(len(known)), np.flatnonzero(np.diff(pages)) + 1):
            page = self._values[column].read(pages[group[0]] * _PAGE, np.empty(places[group[-1]] + 1))
            values[known[group]] = page[places[group]]
        return values

    def _sort_runs(self) -> list[_SortedRun]:
        source, row_bytes = self.job.source, 8 * self.n_columns + _SORTING_BYTES
        size = min(int(np.clip(self.n_rows // _GOOD_RUNS, *_RUN_ROWS)), 1 << 32 - self.class_bits, self.n_rows)
        n_sorters = min(source.n_threads, max(1, self.job.budget.left // least_bytes(self.n_rows, self.n_columns)))
        size = max(1, min(size, self.job.budget.left * 2 // 3 // n_sorters // row_bytes))
        runs: list[_SortedRun] = []
        sorters = [
            BatchCollector((self.n_columns, size), np.uint16, _RunWriter(self, size, runs).write)
            for _ in range(n_sorters)
        ]
        source.scan(lambda batch, slot: sorters[slot % n_sorters].add(batch))
        threads.run(BatchCollector.flush, sorters, n_sorters)
        return runs

    def _merge(self, runs: list[_SortedRun]) -> None:
        n_leaves, left = 1 << (len(runs) - 1).bit_length(), self.job.budget.left * 2 // 3
        record_bytes = len(runs) * (RECORD.itemsize + 16)  # the output's buffer is as long as the input's
        least = n_leaves * _RUN_BYTES // 2 + _BUFFER[0] * record_bytes
        n_threads = max(1, min(self.job.n_threads, self.n_columns, left // (4 * least)))
        size = int(np.clip((left // n_threads - least) // record_bytes, *_BUFFER))
        size = min(size, max(run.n_rows for run in runs))
        run_steps(lambda column, _: self._merge_column(column, runs, n_leaves, size), range(self.n_columns), n_threads)

    def _merge_column(self, column: int, runs: list[_SortedRun], n_leaves: int, size: int) -> Iterator[None]:
        nodes = np.arange(n_leaves)
        losers = ((2 * nodes + 1) * n_leaves >> np.frexp(nodes)[1]) - n_leaves  # the first run of the right subtree
        records = np.empty(len(runs) * size + 1, RECORD)
        records["key"][-1] = kernels.END
        heads, ends, bases = np.zeros((3, n_leaves), np.int64)
        bases[: len(runs)] = [run.first_row << self.class_bits for run in runs]
        merge = LoserTree(np.full(n_leaves, kernels.UNREAD), losers, records, heads, ends, bases, np.zeros(1, np.int64))
        n_read = [0] * len(runs)
        entries, distinct = np.empty((2, min(len(records), 1 << 16)), np.int64)
        n_values = 0
        for span in threads.spans(self.n_rows, len(entries)):
            out, counts = entries[: span.stop - span.start], np.zeros(2, np.int64)
            while (index := kernels.merge_runs(merge, self.rank_shift, out, distinct, counts)) >= 0:
                heads[index], ends[index] = len(records) - 1, len(records)
                if index < len(runs) and (count := min(size, runs[index].n_rows - n_read[index])):
                    run, start = runs[index], index * size
                    offset = run.offset + (column * run.n_rows + n_read[index]) * RECORD.itemsize
                    run.file.read(offset, records[start : start + count])
                    heads[index], ends[index] = start, start + count
                    n_read[index] += count
            self.lists[column].write(span.start, out)
            self._values[column].write(n_values, distinct[: counts[1]])
            n_values += counts[1]
            self._advance(len(out))
            yield


class _RunWriter:
    """Sorts some rows by each column, and writes the runs."""

    def __init__(self, owner: SortedLists, size: int, runs: list[_SortedRun]) -> None:
        self.owner, self.runs, self.file = owner, runs, owner.job.scratch.file()
        self.records, self.starts = np.empty(size, RECORD), np.empty(min(size, _COUNTED) + 2, np.int32)

    def write(self, X: np.ndarray, y: np.ndarray) -> None:
        owner, n_rows = self.owner, len(y)
        with owner._numbering:
            first_row = self.runs[-1].first_row + self.runs[-1].n_rows if self.runs else 0
            self.runs.append(_SortedRun(self.file, self.file.size, first_row, n_rows))
        tags, records = np.arange(n_rows, dtype=np.uint32) << np.uint32(owner.class_bits), self.records[:n_rows]
        if owner.labels is None:
            tags |= y
        else:
            owner.labels[first_row : first_row + n_rows] = y
        for values in X:
            if not kernels.sort_by_counting(values, tags, self.starts, records):
                entries = values.view(np.int64)[None].copy()
                sort_columns(entries, np.empty(1, np.int64))
                kernels.fill_run(values, tags, entries[0], records)
            self.file.append(records)
            owner._advance(n_rows)
