"""Attribute lists: each column sorted once, on disk. The kernels' `out_of_core/runs.py` defines their entries.

Lists are stored and read in bands. A long list is a band by itself. Short ones lie end to end, and are read together
and whole, so that a wide table takes few calls.
"""

import functools
import math
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fastmine.core import threads
from fastmine.core.progress import progress
from fastmine.engine.ranking import sort_columns
from fastmine.files.batches.schema_scan import BatchCollector
from fastmine.files.batches.scratch import Scratch, ScratchFile
from fastmine.files.batches.workers import run_steps
from fastmine.out_of_core.base import GrowthJob
from fastmine_kernels.out_of_core import runs as kernels
from fastmine_kernels.out_of_core.runs import RECORD, LoserTree

_MAX_FILES = 32  # threads that write to one file wait for each other, but a process may open only so many
_RUN_ROWS = 1 << 18, 1 << 22  # the first sorts within the cache; the second, within a moment
_GOOD_RUNS = 64
_SORTING_BYTES = 56  # per row of a run, besides its values
_WHOLE_BYTES = 96  # per entry of a band that is sorted whole
_BAND_ENTRIES = 1 << 16  # at most, in a band of several lists
_BAND_SHARE = 8  # the threads' bands take at most the memory over this
_BUFFER = 16, 1 << 13  # records of a run in a merge
_RUN_BYTES = 200  # in a merge, besides its buffer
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
        self.n_threads = min(job.n_threads, self.n_columns)
        n_affordable = job.budget.left // self.n_threads // _WHOLE_BYTES
        n_together = min(_BAND_ENTRIES, n_affordable // _BAND_SHARE) // self.n_rows
        self.width = max(1, min(n_together, self.n_columns // self.n_threads))  # lists in a band, at most
        kinds = np.flatnonzero(~source.schema.nominal), np.flatnonzero(source.schema.nominal)
        self.bands = [columns[span] for columns in kinds for span in threads.spans(len(columns), self.width)]
        self.places = {column: (band, at) for band, own in enumerate(self.bands) for at, column in enumerate(own)}
        self.lists = new_regions(job.scratch, len(self.bands), self.width * self.n_rows)
        self._values = new_regions(job.scratch, len(self.bands), self.width * self.n_rows)
        self._numbering, self._n_numbered = threading.Lock(), 0
        with progress("sorting", 2 * self.n_rows * self.n_columns) as self._advance:
            if self.width > 1 or self.n_rows <= min(n_affordable, _RUN_ROWS[1]):
                self._sort_whole()
            else:
                self._sort_by_merging()
        job.traffic.add(passes=1)

    def values(self, column: int, ranks: np.ndarray) -> np.ndarray:
        """The values that have these ranks, and NaN for NaN."""
        values, known = np.full(len(ranks), np.nan), np.flatnonzero(~np.isnan(ranks))
        if not len(known):
            return values
        band, member = self.places[column]
        known = known[np.argsort(ranks[known])]
        pages, places = np.divmod(ranks[known].astype(np.int64) - 1, _PAGE)
        for group in np.split(np.arange(len(known)), np.flatnonzero(np.diff(pages)) + 1):
            start = member * self.n_rows + pages[group[0]] * _PAGE
            page = self._values[band].read(start, np.empty(places[group[-1]] + 1))
            values[known[group]] = page[places[group]]
        return values

    def _number_rows(self, y: np.ndarray) -> tuple[int, np.ndarray]:
        """The number of the first of some new rows, and their tags: each one's place among them, and then its class."""
        with self._numbering:
            first_row, self._n_numbered = self._n_numbered, self._n_numbered + len(y)
        tags = np.arange(len(y)) << self.class_bits
        if self.labels is None:
            tags |= y
        else:
            self.labels[first_row : first_row + len(y)] = y
        return first_row, tags

    def _collect(self, most_rows: int, new_writer: Callable[[], Callable[[np.ndarray, np.ndarray], None]]) -> None:
        """Reads the table, and hands it to each thread's writer in pieces that fit."""
        source, row_bytes = self.job.source, 8 * self.n_columns + _SORTING_BYTES
        n_writers = min(source.n_threads, max(1, self.job.budget.left // least_bytes(self.n_rows, self.n_columns)))
        size = max(1, min(most_rows, self.n_rows, self.job.budget.left * 2 // 3 // n_writers // row_bytes))
        collectors = [BatchCollector((self.n_columns, size), np.uint16, new_writer()) for _ in range(n_writers)]
        source.scan(lambda batch, thread: collectors[thread % n_writers].add(batch))
        threads.run(BatchCollector.flush, collectors, n_writers)
        self.job.budget.release(source.reserved)

    def _sort_whole(self) -> None:
        """Each band's values are written where its lists will be, a piece of the table after another."""
        tags, first_rows = np.empty(self.n_rows, np.int64), []

        def write(X: np.ndarray, y: np.ndarray) -> None:
            first_row, own = self._number_rows(y)
            tags[first_row : first_row + len(y)] = own + (first_row << self.class_bits)
            first_rows.append(first_row)
            for columns, region in zip(self.bands, self.lists, strict=True):
                region.write(len(columns) * first_row, np.ascontiguousarray(X[columns]))
            self._advance(X.size)

        def sort(band: int, thread: int) -> Iterator[object]:
            n_lists, region = len(self.bands[band]), self.lists[band]
            stored, values, lists, out = buffers[thread, :, :n_lists]
            pieces = np.split(region.read(0, stored.ravel()), n_lists * np.sort(first_rows)[1:])
            np.concatenate([piece.reshape(n_lists, -1) for piece in pieces], axis=1, out=values)
            values, distinct = values.view(np.float64), stored.view(np.float64)
            _sort(values, lists)
            n_last = kernels.fill_lists(values, lists, tags, self.rank_shift, out, distinct)
            region.write(0, out)
            self._values[band].write(0, distinct.ravel()[: (n_lists - 1) * self.n_rows + n_last])
            yield self._advance(out.size)

        with self.job.budget.holding(tags.nbytes, "sorting the columns"):
            self._collect(_BAND_ENTRIES // 4 // self.width + 1, lambda: write)
        buffers = np.empty((self.n_threads, 4, self.width, self.n_rows), np.int64)
        run_steps(sort, range(len(self.bands)), self.n_threads)

    def _sort_by_merging(self) -> None:
        runs: list[_SortedRun] = []
        most_rows = min(int(np.clip(self.n_rows // _GOOD_RUNS, *_RUN_ROWS)), 1 << 32 - self.class_bits)
        self._collect(most_rows, lambda: functools.partial(self._write_runs, self.job.scratch.file(), runs))
        self._merge(runs)
        for file in {run.file for run in runs}:
            file.close()

    def _write_runs(self, file: ScratchFile, runs: list[_SortedRun], X: np.ndarray, y: np.ndarray) -> None:
        """Sorts some rows by each column."""
        first_row, tags = self._number_rows(y)
        runs.append(_SortedRun(file, file.size, first_row, len(y)))
        records, entries = np.empty(len(y), RECORD), np.empty((1, len(y)), np.int64)
        for values in X:
            _sort(values[None], entries)
            kernels.fill_run(values, tags, entries[0], records)
            file.append(records)
            self._advance(len(y))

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
        band, n_values = self.places[column][0], 0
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
            self.lists[band].write(span.start, out)
            self._values[band].write(n_values, distinct[: counts[1]])
            n_values += counts[1]
            self._advance(len(out))
            yield


def _sort(columns: np.ndarray, lists: np.ndarray) -> None:
    """Makes the engine's sorted lists."""
    is_sorted = np.empty(len(columns), np.bool_)
    kernels.sort_by_counting(columns, lists, is_sorted)
    if not is_sorted.any():
        lists[:] = columns.view(np.int64)
        sort_columns(lists, np.empty(len(lists), np.int64))
    elif not is_sorted.all():
        others = columns[~is_sorted].view(np.int64)
        sort_columns(others, np.empty(len(others), np.int64))
        lists[~is_sorted] = others
