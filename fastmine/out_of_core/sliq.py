"""SLIQ (Mehta, Agrawal and Rissanen, 1996): the lists stay as they were sorted, and a class list tracks the rows."""

import functools
from collections.abc import Iterator

import numpy as np

from fastmine.core import threads
from fastmine.core.docstrings import fill_doc
from fastmine.engine.tree import LEAF, Tree
from fastmine.files.batches.workers import run_steps
from fastmine.out_of_core.base import GrowthJob, OutOfCoreClassifier
from fastmine.out_of_core.docstrings import PARTS
from fastmine.out_of_core.levels import ListGrower
from fastmine.out_of_core.presort import SortedLists, least_bytes
from fastmine_kernels.out_of_core import routing as kernels
from fastmine_kernels.out_of_core.lists import ListSegments
from fastmine_kernels.out_of_core.routing import ClassList

_DESCENDING_ROWS = 1 << 20


@fill_doc(**PARTS)
class SLIQClassifier(OutOfCoreClassifier):
    """`DecisionTreeClassifier`'s tree from sorted lists on disk, with a class list of 2 to 8 bytes a row in memory.

    Parameters
    ----------
    {resources}
    {class_growth}

    Attributes
    ----------
    {class_tree_}
    {traffic_}

    Examples
    --------
    >>> import fastmine
    >>> X, y = fastmine.datasets.make_agrawal(1000, random_state=0)
    >>> X.assign(group=y).to_parquet("loans.parquet")
    >>> fastmine.SLIQClassifier(memory_limit="64MB", max_depth=3).fit_table("loans.parquet", "group").get_depth()
    3
    """

    def _least_memory(self, n_rows: int, n_columns: int, n_classes: int) -> tuple[int, str]:
        record_bytes = self._record_type(n_rows, n_classes).itemsize
        n_bytes = n_rows * record_bytes + least_bytes(n_rows, n_columns)
        return n_bytes, f"SLIQ's class list ({record_bytes} bytes for each of {n_rows:,} rows) and its buffers"

    def _record_type(self, n_rows: int, n_classes: int) -> np.dtype:
        """A type wide enough to number the open nodes of any level.

        A small table gets the type of a large one, so that a warm-up on it compiles the same kernels.
        """
        deepest = min(self.max_depth or 32, self.max_leaf_nodes or 32, 32) - 1
        other_bits = (n_classes - 1).bit_length() + 1
        if deepest + 1 + other_bits <= 16:
            return np.dtype(np.uint16)
        return np.dtype(np.uint32 if min(1 << deepest, n_rows // 2).bit_length() + other_bits <= 32 else np.int64)

    def _grow_from(self, job: GrowthJob) -> Tree:
        n_rows = job.source.n_rows
        records = np.empty(n_rows, self._record_type(n_rows, len(job.source.class_counts)))
        job.budget.hold(records.nbytes, "SLIQ's class list")
        return _SliqGrower(job, SortedLists(job, records), records).grow()


class _SliqGrower(ListGrower):
    def __init__(self, job: GrowthJob, sorted_lists: SortedLists, labels: np.ndarray) -> None:
        super().__init__(job, sorted_lists)
        slot_shift = (self.frontier.n_classes - 1).bit_length() + 1
        labels <<= 1
        labels |= 1 << slot_shift
        self.classes = ClassList(labels, slot_shift, sorted_lists.rank_shift)
        self._set_length(len(labels), 1)

    def _set_length(self, length: int, n_open: int) -> None:
        """A pass notes each chunk's first rank, and the first and last chunk of each node."""
        self.length, self.chunks = length, threads.spans(length, self.chunk)
        self.first_ranks = np.zeros((len(self.bands), len(self.chunks)), np.int32)
        self.chunk_ranges = np.full((len(self.bands), 2, n_open), len(self.chunks), np.int32)

    def segments(self, band: int, slots: slice, thread: int) -> Iterator[ListSegments]:
        first, last = self.chunk_ranges[band, :, slots]
        n_slots = slots.stop - slots.start
        starts = np.zeros(n_slots + 1, np.int64)  # the last group holds the entries of all other nodes
        _, found, grouped = self.buffers[thread]
        for index, span in enumerate(self.chunks):
            entries = self.read(band, span, thread)
            out = grouped[: entries.size].reshape(entries.shape)
            self.first_ranks[band, index] = entries[0, 0] >> self.sorted.rank_shift
            kernels.group_by_node(self.classes, entries, slots.start, found, starts, out)
            present = np.flatnonzero(starts[1:] > starts[:-1])
            first[present], last[present] = np.minimum(first[present], index), index
            bounds = np.append(starts[present], starts[n_slots])
            yield ListSegments(out, present, bounds, kernels.SLIQ_RANK_SHIFT, (1 << kernels.SLIQ_RANK_SHIFT) - 1)

    def fraction_read(self, slots: slice) -> float:
        return self.length / self.sorted.n_rows

    def descend_level(self, parents: np.ndarray, children: np.ndarray, rows: np.ndarray) -> None:
        """The winning lists mark the rows of one side of each split, which tells every row its child."""
        records, slot_shift, _ = self.classes
        columns = np.where((children >= 0).any(axis=1), parents["column"], LEAF)
        sides = np.zeros(len(parents), np.int8)
        for column in np.unique(columns[columns != LEAF]):
            won = np.flatnonzero(columns == column)
            sides[won], chunks = self._cheaper_sides(column, won, parents[won])
            marked_side = np.append(-1, np.where(columns == column, sides, -1)).astype(np.int8)
            run_steps(functools.partial(self._mark, column, marked_side, parents), chunks, self.n_threads)
            self.job.traffic.add(passes=sum(s.stop - s.start for s in chunks) / len(self.columns) / len(records))
        by_mark = np.append([0, 0], np.where(sides[:, None], children, children[:, ::-1]) + 1)
        spans = threads.spans(len(records), _DESCENDING_ROWS)
        threads.run(lambda span: kernels.descend(records[span], slot_shift, by_mark), spans, self.n_threads)
        shrinks = 2 * rows.sum() <= self.length
        if shrinks:
            run_steps(self._compact, range(len(self.bands)), self.n_threads)
            self.job.traffic.add(passes=self.fraction_read(slice(0)))
        self._set_length(int(rows.sum()) if shrinks else self.length, len(rows))

    def _cheaper_sides(self, column: int, slots: np.ndarray, nodes: np.ndarray) -> tuple[np.ndarray, list[slice]]:
        """The side of each split that spans less of its list, and the chunks that hold those."""
        band = self.sorted.places[column][0]
        first, last = self.chunk_ranges[band][:, slots]
        cut = (np.searchsorted(self.first_ranks[band], nodes["threshold"], "right") - 1).clip(first, last)
        sides = last - cut < cut - first
        plain = (nodes["n_branches"] == 0) & (nodes["missing_side"] < 0)
        first, last = np.where(plain & sides, cut, first), np.where(plain & ~sides, cut, last)
        opened, closed = (np.bincount(ends, minlength=len(self.chunks) + 1) for ends in (first, last + 1))
        return sides, [self.chunks[index] for index in np.flatnonzero(np.cumsum(opened - closed))]

    def _mark(self, column: int, sides: np.ndarray, parents: np.ndarray, span: slice, thread: int) -> Iterator[None]:
        entries = self.read_list(column, span, thread)
        yield kernels.mark_rows(self.classes, entries, sides, parents, self.frontier.branches)

    def _compact(self, band: int, thread: int) -> Iterator[None]:
        """Drops the rows of finished leaves from a band."""
        records, slot_shift, rank_shift = self.classes
        n_kept = 0
        for span in self.chunks:
            entries = self.read(band, span, thread)
            kept = entries[records.take(entries & (1 << rank_shift) - 1) >= 1 << slot_shift]
            yield self.sorted.lists[band].write(n_kept, kept)
            n_kept += len(kept)
