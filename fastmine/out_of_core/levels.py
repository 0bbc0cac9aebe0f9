"""What SLIQ and SPRINT share: breadth-first growth, in which one pass over a list searches every open node."""

import math
from collections.abc import Iterator

import numpy as np

from fastmine.core import threads
from fastmine.core.progress import progress
from fastmine.engine.builder import midpoints
from fastmine.engine.tree import LEAF, Tree
from fastmine.files.batches.workers import run_steps
from fastmine.out_of_core.base import GrowthJob
from fastmine.out_of_core.presort import SortedLists
from fastmine_kernels.out_of_core import lists as kernels
from fastmine_kernels.out_of_core.lists import ListCursors, ListSegments
from fastmine_kernels.out_of_core.nodes import Level, new_category_workspace

_CHUNK = 64, 1 << 17  # entries that a thread reads at once
_ENTRY_BYTES = 48  # in a thread's buffers
_SHORT_LIST = 1 << 14  # entries; on one that is read at once, threads would only wait for the interpreter
_THREAD_BYTES = 1 << 15  # of the limit, at least
_OPEN_NODE_BYTES = 200  # in the arrays that route rows
_CHILDREN_BYTES = 1000  # while a node is split
_MAX_GROUPS = 16  # into which a level is cut, before the tree counts as too large
_STACK = 64


class ListGrower:
    """A subclass says how entries get to their nodes: `segments` within a level, `descend_level` between two."""

    def __init__(self, job: GrowthJob, sorted_lists: SortedLists) -> None:
        self.job, self.sorted = job, sorted_lists
        source = job.source
        self.frontier = job.frontier()
        self.columns = source.schema.columns
        left = job.budget.left
        n_useful = len(self.columns) if source.n_rows > min(_SHORT_LIST, left // 8 // _ENTRY_BYTES) else 1
        self.n_threads = max(1, min(job.n_threads, n_useful, left // _THREAD_BYTES))
        self.chunk = min(int(np.clip(left // 8 // self.n_threads // _ENTRY_BYTES, *_CHUNK)), source.n_rows)
        job.budget.hold(self.n_threads * self.chunk * _ENTRY_BYTES, "the buffers")
        self.buffers = np.empty((self.n_threads, 3 * self.chunk), np.int64)
        self.is_last_pass = False
        self._cuts: list[tuple[np.ndarray, np.ndarray]] = []  # nodes, and the ranks on either side

    def segments(self, column: int, slots: slice, thread: int) -> Iterator[ListSegments]:
        """One pass over a list, for some of the open nodes. The first of a level has the first slots."""
        raise NotImplementedError

    def descend_level(self, parents: np.ndarray, children: np.ndarray, rows: np.ndarray) -> None:
        """Moves down a level. `children` has two slots for each of the last level's records, with -1 for a leaf."""
        raise NotImplementedError

    def read(self, column: int, span: slice, thread: int) -> np.ndarray:
        return self.sorted.lists[column].read(span.start, self.buffers[thread, : span.stop - span.start])

    def grow(self) -> Tree:
        frontier, counts = self.frontier, self.job.source.class_counts
        ids = frontier.add_leaves(np.zeros(1, np.int64), np.append(counts, counts.sum())[None])
        with progress("growing", frontier.remaining_work(ids)) as advance:
            while len(ids):
                searched = ids
                groups = threads.spans(len(ids), self._group_size(len(ids)))
                self.is_last_pass = len(groups) == 1 and frontier.nodes["depth"][ids[0]] + 1 == frontier.max_depth
                ids = np.concatenate([self._split(searched[slots], slots) for slots in groups])
                if len(ids):
                    parents = frontier.nodes[searched]
                    wanted = np.where(parents["column"] == LEAF, -2, parents["left"])[:, None] + np.arange(2)
                    slots = np.minimum(np.searchsorted(ids, wanted), len(ids) - 1)
                    self.descend_level(parents, np.where(ids[slots] == wanted, slots, -1), frontier.nodes["rows"][ids])
                advance(frontier.remaining_work(searched) - frontier.remaining_work(ids))
        self._require_memory(0)
        self._ranks_to_thresholds()
        return frontier.tree()

    def _split(self, ids: np.ndarray, slots: slice) -> np.ndarray:
        """Searches and splits some nodes. Returns the children that need a search."""
        level, best_scores = self.frontier.level(ids), np.full(len(ids), np.inf)
        run_steps(
            lambda column, thread: self._search(level, best_scores, column, slots, thread),
            self._column_order(),
            self.n_threads,
        )
        self.job.traffic.add(passes=self.fraction_read(slots))
        children, totals = self.frontier.split_best(ids, level)
        nodes = self.frontier.nodes[ids]
        cuts = np.flatnonzero((nodes["column"] != LEAF) & (nodes["n_branches"] == 0))
        self._cuts.append((ids[cuts], level.ends[cuts, nodes["column"][cuts]]))
        return self.frontier.add_leaves(children, totals)

    def fraction_read(self, slots: slice) -> float:
        """How much of the full lists a pass for these slots has read."""
        raise NotImplementedError

    def _column_order(self) -> list[int]:
        """Columns that have won often come first, as their scores rule out most of the others' cuts."""
        splits = self.frontier.nodes[self.frontier.nodes["column"] >= 0]
        wins = np.bincount(splits["column"], splits["rows"], len(self.columns))
        return np.argsort(-wins, kind="stable").tolist()

    def _search(self, level: Level, best_scores: np.ndarray, column: int, slots: slice, thread: int) -> Iterator[None]:
        n_slots, stride = level.totals.shape
        if self.columns[column].is_nominal:
            tallies = np.zeros((n_slots, len(self.columns[column].categories) + 1, level.width + 1))
            for segments in self.segments(column, slots, thread):
                yield kernels.count_categories(segments, tallies)
            kernels.search_categories(level, column, tallies, best_scores, new_category_workspace(level))
            return
        known, missing = np.zeros((2, n_slots, stride))
        edges = np.zeros((self.chunk // max(kernels.MIN_BLOCK, 2 * level.width) + 2, stride))
        cursors = ListCursors(
            known=known,
            missing=missing,
            last_rank=np.zeros(n_slots, np.int64),
            best_scores=best_scores,
            edges=edges,
            left=np.empty(stride),
            ranges=np.empty((_STACK, 2), np.int64),
            bounds=np.empty(_STACK),
        )
        for segments in self.segments(column, slots, thread):
            yield kernels.search_numbers(level, column, segments, cursors)

    def _group_size(self, n_open: int) -> int:
        """How many nodes can be searched in one pass."""
        frontier = self.frontier
        n_categories = max(len(column.categories) for column in self.columns)
        tally_bytes = 8 * frontier.stride * (n_categories + 3)
        slot_bytes = frontier.slot_bytes + self.n_threads * (tally_bytes + 64) + _CHILDREN_BYTES + 64 * frontier.stride
        fixed = self.n_threads * (2 * tally_bytes + 64 * n_categories)
        fixed += n_open * (_OPEN_NODE_BYTES + 8 * len(self.columns))
        self._require_memory(fixed + slot_bytes * math.ceil(n_open / _MAX_GROUPS if slot_bytes < 1 << 13 else 1))
        return (self.job.budget.left - frontier.nbytes - fixed) // slot_bytes

    def _require_memory(self, n_bytes: int) -> None:
        nodes = self.frontier.nodes
        self.job.budget.require(
            self.frontier.nbytes + n_bytes,
            f"the tree, which so far has {len(nodes):,} node(s) and depth {nodes['depth'][-1]},",
            "set max_depth, max_leaf_nodes or min_samples_leaf",
        )

    def _ranks_to_thresholds(self) -> None:
        """Turns ranks back into values."""
        if not self._cuts:
            return
        ids, ranks = map(np.concatenate, zip(*self._cuts, strict=True))
        columns = self.frontier.nodes["column"][ids]
        for column in np.unique(columns):
            chosen = columns == column
            values = self.sorted.values(column, ranks[chosen].ravel())
            self.frontier.nodes["threshold"][ids[chosen]] = midpoints(values[::2], values[1::2])
