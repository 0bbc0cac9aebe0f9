"""What SLIQ and SPRINT share: breadth-first growth, in which one pass over a list searches every open node."""

from collections.abc import Iterator

import numpy as np

from fastmine.core.progress import progress
from fastmine.engine.builder import midpoints
from fastmine.engine.tree import LEAF, Tree
from fastmine.files.batches.memory import spans_within
from fastmine.files.batches.workers import run_steps
from fastmine.out_of_core.base import GrowthJob
from fastmine.out_of_core.presort import SortedLists
from fastmine_kernels.out_of_core import lists as kernels
from fastmine_kernels.out_of_core.lists import CategoryCounts, ListCursors, ListSegments
from fastmine_kernels.out_of_core.nodes import Level, new_category_workspace

_CHUNK = 64, 1 << 17  # entries that a thread reads at once
_ENTRY_BYTES = 48  # in a thread's buffers
_SHORT_BAND = 1 << 14  # entries; on one that is read at once, threads would only wait for the interpreter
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
        self.bands, self.length = sorted_lists.bands, source.n_rows  # of each list
        self._n_categories = np.array([len(column.categories) for column in self.columns])
        left, width = job.budget.left, sorted_lists.width
        n_useful = len(self.bands) if width * source.n_rows > min(_SHORT_BAND, left // 8 // _ENTRY_BYTES) else 1
        self.n_threads = max(1, min(job.n_threads, n_useful, left // _THREAD_BYTES))
        n_affordable = int(np.clip(left // 8 // self.n_threads // _ENTRY_BYTES, *_CHUNK))
        self.chunk = source.n_rows if width > 1 else min(n_affordable, source.n_rows)
        job.budget.hold(self.n_threads * width * self.chunk * _ENTRY_BYTES, "the buffers")
        self.buffers = np.empty((self.n_threads, 3, width * self.chunk), np.int64)
        self.is_last_pass = False
        self._cuts: list[tuple[np.ndarray, np.ndarray]] = []  # nodes, and the ranks on either side

    def segments(self, band: int, slots: slice, thread: int) -> Iterator[ListSegments]:
        """One pass over a band of lists, for some of the open nodes. The first of a level has the first slots."""
        raise NotImplementedError

    def descend_level(self, parents: np.ndarray, children: np.ndarray, rows: np.ndarray) -> None:
        """Moves down a level. `children` has two slots for each of the last level's records, with -1 for a leaf."""
        raise NotImplementedError

    def read(self, band: int, span: slice, thread: int) -> np.ndarray:
        """(lists, entries). The span of several lists must be all of each."""
        n_lists = len(self.bands[band])
        out = self.buffers[thread, 0, : n_lists * (span.stop - span.start)]
        return self.sorted.lists[band].read(span.start, out).reshape(n_lists, -1)

    def read_list(self, column: int, span: slice, thread: int) -> np.ndarray:
        band, member = self.sorted.places[column]
        out = self.buffers[thread, 0, : span.stop - span.start]
        return self.sorted.lists[band].read(member * self.length + span.start, out)

    def grow(self) -> Tree:
        frontier, counts = self.frontier, self.job.source.class_counts
        ids = frontier.add_leaves(np.zeros(1, np.int64), np.append(counts, counts.sum())[None])
        with progress("growing", frontier.remaining_work(ids)) as advance:
            while len(ids):
                searched = ids
                groups = self._groups(ids)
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
            lambda band, thread: self._search(level, best_scores, band, slots, thread),
            self._band_order(),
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

    def _band_order(self) -> list[int]:
        """Columns that have won often come first, as their scores rule out most of the others' cuts."""
        splits = self.frontier.nodes[self.frontier.nodes["column"] >= 0]
        wins = np.bincount(splits["column"], splits["rows"], len(self.columns))
        bands = (self.sorted.places[column][0] for column in np.argsort(-wins, kind="stable").tolist())
        return list(dict.fromkeys(bands))

    def _search(self, level: Level, best_scores: np.ndarray, band: int, slots: slice, thread: int) -> Iterator[None]:
        (n_slots, stride), columns = level.totals.shape, self.bands[band]
        if self.columns[columns[0]].is_nominal:
            n_cells = np.minimum(level.totals[:, level.width].astype(np.int64), self._n_categories[columns].max()) + 1
            shape = len(columns), n_cells.sum()
            found = CategoryCounts(
                counts=np.zeros((*shape, level.width), np.int32),
                codes=np.zeros(shape, np.int32),
                first_cell=np.append(0, n_cells.cumsum()),
                n_found=np.zeros((len(columns), n_slots), np.int64),
            )
            for segments in self.segments(band, slots, thread):
                yield kernels.count_categories(segments, found)
            kernels.search_categories(level, columns, found, best_scores, new_category_workspace(level))
            return
        known, missing = np.zeros((2, len(columns), n_slots, stride))
        edges = np.zeros((self.chunk // max(kernels.MIN_BLOCK, 2 * level.width) + 2, stride))
        cursors = ListCursors(
            known=known,
            missing=missing,
            last_rank=np.zeros((len(columns), n_slots), np.int64),
            best_scores=best_scores,
            edges=edges,
            left=np.empty(stride),
            ranges=np.empty((_STACK, 2), np.int64),
            bounds=np.empty(_STACK),
        )
        for segments in self.segments(band, slots, thread):
            yield kernels.search_numbers(level, columns, segments, cursors)

    def _groups(self, ids: np.ndarray) -> list[slice]:
        """The slots of the nodes that can be searched in each pass."""
        frontier, n_categories = self.frontier, int(self._n_categories.max())
        rows = frontier.nodes["rows"][ids].astype(np.int64)
        list_bytes = 4 * (frontier.width + 1) * np.minimum(rows, n_categories) + 24 * frontier.stride + 64
        sizes = frontier.slot_bytes(rows) + self.n_threads * self.sorted.width * list_bytes
        sizes += _CHILDREN_BYTES + 64 * frontier.stride
        fixed = self.n_threads * (16 * frontier.stride + 64) * (n_categories + 3)
        fixed += len(ids) * (_OPEN_NODE_BYTES + 8 * len(self.bands))
        self._require_memory(fixed + max(sizes.max(), sizes[sizes < 1 << 13].sum() // _MAX_GROUPS))
        return list(spans_within(sizes, self.job.budget.left - frontier.nbytes - fixed))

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
