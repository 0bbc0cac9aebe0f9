"""SLIQ (Mehta, Agrawal and Rissanen, 1996): the lists stay as they were sorted, and a class list tracks the rows."""

from collections.abc import Iterator

import numpy as np

from fastmine import threads
from fastmine.large.base import Job, LargeClassifier
from fastmine.large.levels import ListBuilder
from fastmine.large.presort import SortedLists, least_bytes
from fastmine.large.workers import drive
from fastmine.tree.model import LEAF, Tree
from fastmine_kernels.large import routing as kernels
from fastmine_kernels.large.lists import Pieces
from fastmine_kernels.large.routing import ClassList

_DESCENDING_ROWS = 1 << 20


class SLIQClassifier(LargeClassifier):
    """`DecisionTreeClassifier`'s tree from sorted lists on disk, with a class list of 2 to 8 bytes a row in memory.

    Parameters are those of `DecisionTreeClassifier`, without weights and `max_features`, and these.

    memory_limit: bytes, or text such as "256MB".
    scratch_dir: the folder for the lists; None means the system's temporary one.
    prune: None, or "mdl" for the subtree with the shortest description.
    """

    def _least_memory(self, n_rows: int, n_columns: int, n_classes: int) -> tuple[int, str]:
        entry_bytes = self._entry_type(n_rows, n_classes).itemsize
        n_bytes = n_rows * entry_bytes + least_bytes(n_rows, n_columns)
        return n_bytes, f"SLIQ's class list ({entry_bytes} bytes for each of {n_rows:,} rows) and its buffers"

    def _entry_type(self, n_rows: int, n_classes: int) -> np.dtype:
        """The narrowest that numbers the open nodes of any level."""
        deepest = min(self.max_depth or 32, self.max_leaf_nodes or 32, 32) - 1
        n_bits = min(1 << deepest, n_rows // 2).bit_length() + (n_classes - 1).bit_length() + 1
        return np.dtype(np.uint16 if n_bits <= 16 else np.uint32 if n_bits <= 32 else np.int64)

    def _grow_from(self, job: Job) -> Tree:
        n_rows = job.source.n_rows
        entries = np.empty(n_rows, self._entry_type(n_rows, len(job.source.class_counts)))
        job.budget.hold(entries.nbytes, "SLIQ's class list")
        return _Sliq(job, SortedLists(job, entries), entries).grow()


class _Sliq(ListBuilder):
    def __init__(self, job: Job, sorted_lists: SortedLists, labels: np.ndarray) -> None:
        super().__init__(job, sorted_lists)
        slot_shift = (self.frontier.n_classes - 1).bit_length() + 1
        labels <<= 1
        labels |= 1 << slot_shift
        self.classes = ClassList(labels, slot_shift, sorted_lists.rank_shift)
        self.found = np.empty((self.n_threads, self.chunk), labels.dtype)
        self.length = len(labels)  # of each list

    def pieces(self, column: int, slots: slice, thread: int) -> Iterator[Pieces]:
        ends, out = np.zeros(slots.stop - slots.start + 2, np.int64), self.buffers[thread, self.chunk :]
        for span in threads.spans(self.length, self.chunk):
            words = self.read(column, span, thread)
            kernels.deal(self.classes, words, slots.start, self.found[thread], ends[1:], out)
            present = np.flatnonzero(ends[1:-1] > ends[:-2])
            starts = np.append(ends[present], ends[-2])
            yield Pieces(out, present, starts, kernels.SLIQ_RANK_SHIFT, (1 << kernels.SLIQ_RANK_SHIFT) - 1)

    def share_read(self, slots: slice) -> float:
        return self.length / self.sorted.n_rows

    def follow(self, parents: np.ndarray, children: np.ndarray, rows: np.ndarray) -> None:
        """A pass over the winning lists tells each row's side."""
        entries, slot_shift, _ = self.classes
        columns = np.append(LEAF, np.where((children >= 0).any(axis=1), parents["column"], LEAF))
        winners, branches = np.unique(columns)[1:].tolist(), self.frontier.branches

        def note(task: tuple[int, slice], thread: int) -> Iterator[None]:
            splits_here = columns == task[0]
            for span in threads.spans(task[1].stop - task[1].start, self.chunk):
                words = self.read(task[0], slice(task[1].start + span.start, task[1].start + span.stop), thread)
                yield kernels.note_sides(self.classes, words, splits_here, parents, branches, self.found[thread])

        parts = threads.spans(self.length, -(-self.length // self.n_threads))
        drive(note, [(column, part) for column in winners for part in parts], self.n_threads)
        self.job.traffic.add(passes=len(winners) / len(self.columns) * self.share_read(slice(0)))
        flat = np.append([0, 0], children + 1)
        spans = threads.spans(len(entries), _DESCENDING_ROWS)
        threads.run(lambda span: kernels.descend(entries[span], slot_shift, flat), spans, self.n_threads)
        if 2 * rows.sum() <= self.length:
            drive(self._condense, range(len(self.columns)), self.n_threads)
            self.job.traffic.add(passes=self.share_read(slice(0)))
            self.length = int(rows.sum())

    def _condense(self, column: int, thread: int) -> Iterator[None]:
        """Drops the rows of finished leaves from a list."""
        entries, slot_shift, rank_shift = self.classes
        n_kept = 0
        for span in threads.spans(self.length, self.chunk):
            words = self.read(column, span, thread)
            kept = words[entries.take(words & (1 << rank_shift) - 1) >= 1 << slot_shift]
            yield self.sorted.lists[column].write(n_kept, kept)
            n_kept += len(kept)
