"""SPRINT (Shafer, Agrawal and Mehta, 1996): the lists carry the classes, and are divided among the children.

A node is the same range of every list. Children are searched in the pass that divides their parents.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastmine.core import threads
from fastmine.core.docstrings import fill_doc
from fastmine.engine.tree import Tree
from fastmine.files.batches.workers import run_steps
from fastmine.out_of_core.base import GrowthJob, OutOfCoreClassifier
from fastmine.out_of_core.docstrings import PARTS
from fastmine.out_of_core.levels import ListGrower
from fastmine.out_of_core.presort import SortedLists, least_bytes, new_regions
from fastmine_kernels.out_of_core import routing as kernels
from fastmine_kernels.out_of_core.lists import ListSegments
from fastmine_kernels.out_of_core.routing import ProbeTable

_TABLE_SHARE = 1 / 4  # of the memory, at most
_GAP = 1 << 12  # entries that cost less to read than to skip


@fill_doc(**PARTS)
class SPRINTClassifier(OutOfCoreClassifier):
    """`DecisionTreeClassifier`'s tree from sorted lists on disk, with nothing in memory that must grow with the rows.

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
    >>> fastmine.SPRINTClassifier(memory_limit="64MB", max_depth=3).fit_table("loans.parquet", "group").get_depth()
    3
    """

    def _least_memory(self, n_rows: int, n_columns: int, n_classes: int) -> tuple[int, str]:
        return least_bytes(n_rows, n_columns), "sorting the columns"

    def _grow_from(self, job: GrowthJob) -> Tree:
        return _SprintGrower(job, SortedLists(job)).grow()


class _PendingPartition(NamedTuple):
    """A level's splits, which the next pass applies to each list."""

    bounds: np.ndarray  # of the parents
    children: np.ndarray  # the slots of each one's larger and smaller child
    table: ProbeTable


class _SprintGrower(ListGrower):
    def __init__(self, job: GrowthJob, sorted_lists: SortedLists) -> None:
        n_rows = sorted_lists.n_rows
        self.bits = np.empty(min(-(-n_rows // 64), max(1, int(job.budget.left * _TABLE_SHARE) // 8)) + 1, np.uint64)
        job.budget.hold(self.bits.nbytes, "SPRINT's probe table")
        super().__init__(job, sorted_lists)
        self.spares = new_regions(job.scratch, self.n_threads, sorted_lists.width * n_rows)
        self.bounds = np.array([0, n_rows])  # of the open nodes
        self.pending: _PendingPartition | None = None

    def segments(self, band: int, slots: slice, thread: int) -> Iterator[ListSegments]:
        if self.pending and slots.start == 0:
            for entries, found, starts in self._partitioned(band, self.pending, thread):
                n_wanted = np.searchsorted(found, slots.stop)
                yield self._segments(entries, found[:n_wanted], starts[: n_wanted + 1])
            return
        bounds = self.bounds[slots.start : slots.stop + 1]
        whole = [(slice(0, self.length), slice(0, len(bounds) - 1))]
        for span, nodes in whole if self.sorted.width > 1 else _chunks(bounds[:-1], bounds[1:], self.chunk):
            starts = (bounds[nodes.start : nodes.stop + 1] - span.start).clip(0, span.stop - span.start)
            yield self._segments(self.read(band, span, thread), np.arange(nodes.start, nodes.stop), starts)

    def fraction_read(self, slots: slice) -> float:
        if self.pending and slots.start == 0:
            return float(self.pending.bounds[-1] / self.sorted.n_rows)
        return float((self.bounds[slots.stop] - self.bounds[slots.start]) / self.sorted.n_rows)

    def descend_level(self, parents: np.ndarray, children: np.ndarray, rows: np.ndarray) -> None:
        """Fills the probe table from the winning lists. If it is too small, the lists take it a part at a time."""
        bounds, left_rows = self.bounds, self.frontier.nodes["rows"][parents["left"]]
        small = (2 * left_rows > parents["rows"]).astype(np.int64)
        spans = np.column_stack([bounds[:-1], bounds[1:]])
        plain = np.flatnonzero((parents["n_branches"] == 0) & (parents["missing_side"] < 0))
        spans[plain, 1 - small[plain]] = bounds[plain] + left_rows[plain]  # the smaller child is one end of the range
        useful = np.flatnonzero((children >= 0).any(axis=1))

        for part in threads.spans(self.sorted.n_rows, 64 * (len(self.bits) - 1)):
            table = ProbeTable(self.bits, part.start, self.sorted.class_bits, self.sorted.rank_shift)
            self.bits[:] = 0
            for column in np.unique(parents["column"][useful]):
                won = useful[parents["column"][useful] == column]
                for span, some in _chunks(spans[won, 0], spans[won, 1], self.chunk):
                    ids, entries = won[some], self.read_list(column, span, 0)
                    here = spans[ids] - span.start, parents[ids], small[ids]
                    kernels.fill_table(table, entries, *here, self.frontier.branches)
            if part.stop < self.sorted.n_rows:
                run_steps(functools.partial(self._mark, table), range(len(self.bands)), self.n_threads)
                self.job.traffic.add(passes=float(bounds[-1] / self.sorted.n_rows))
        self.pending = _PendingPartition(bounds, np.where(small[:, None], children, children[:, ::-1]), table)
        self.bounds = np.concatenate([[0], np.cumsum(rows, dtype=np.int64)])
        self.length = int(self.bounds[-1])

    def _mark(self, table: ProbeTable, band: int, thread: int) -> Iterator[None]:
        for span in threads.spans(self.length, self.chunk):
            entries = self.read(band, span, thread)
            kernels.probe(table, entries.ravel())
            yield self.sorted.lists[band].write(span.start, entries)

    def _partitioned(self, band: int, pending: _PendingPartition, thread: int) -> Iterator[tuple[np.ndarray, ...]]:
        """Rewrites a band into the thread's spare region, and yields the children's segments on the way."""
        bounds, buffer, target = pending.bounds, self.buffers[thread, 1:].ravel(), self.spares[thread]
        places = self.bounds[:-1].copy()  # of each child's next entry
        slots, starts = np.empty((2, min(self.chunk, len(places)) + 1), np.int64)
        for span, nodes in _chunks(bounds[:-1], bounds[1:], self.chunk):
            entries = self.read(band, span, thread)
            kernels.probe(pending.table, entries.ravel())
            here = bounds[nodes.start : nodes.stop + 1] - span.start
            count = kernels.partition_entries(entries, here, pending.children[nodes], buffer, slots, starts)
            out = buffer[: len(entries) * starts[count]].reshape(len(entries), starts[count])
            if count and not self.is_last_pass:
                shifts = places[slots[:count]] - starts[:count]
                places[slots[:count]] += starts[1 : count + 1] - starts[:count]
                firsts = [0, *(np.flatnonzero(shifts[1:] != shifts[:-1]) + 1).tolist()]
                for first, last in zip(firsts, [*firsts[1:], count], strict=True):
                    target.write(starts[first] + shifts[first], out[:, starts[first] : starts[last]])
            yield out, slots[:count], starts[: count + 1]
        self.spares[thread], self.sorted.lists[band] = self.sorted.lists[band], target

    def _segments(self, entries: np.ndarray, slots: np.ndarray, starts: np.ndarray) -> ListSegments:
        return ListSegments(entries, slots, starts, self.sorted.rank_shift, (1 << self.sorted.class_bits) - 1)


def _chunks(starts: np.ndarray, stops: np.ndarray, size: int) -> Iterator[tuple[slice, slice]]:
    """Spans of at most `size` entries that cover some ascending ranges, and the ranges that each one meets."""
    breaks = (np.flatnonzero(starts[1:] - stops[:-1] > min(size, _GAP)) + 1).tolist()
    for first, last in zip([0, *breaks], [*breaks, len(starts)], strict=True):
        lows = np.arange(starts[first], stops[last - 1], size)
        highs = np.minimum(lows + size, stops[last - 1])
        met = np.searchsorted(stops, lows, "right").tolist(), np.searchsorted(starts, highs).tolist()
        for low, high, first_met, last_met in zip(lows.tolist(), highs.tolist(), *met, strict=True):
            yield slice(low, high), slice(first_met, last_met)
