"""Cut points from a ranked table: by the MDL rule, or by equal frequency. A value at a cut belongs below it."""

import heapq
import math
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fastmine.core import threads
from fastmine.core.progress import progress
from fastmine.engine.builder import midpoints
from fastmine.engine.dataset import Dataset, build_dataset, check_classes
from fastmine.table import Table
from fastmine.table.targets import frequencies
from fastmine_kernels.discretize import intervals
from fastmine_kernels.discretize.intervals import Classes, ColumnBlocks, IntervalWorkspace
from fastmine_kernels.engine import criteria
from fastmine_kernels.engine.counting import BATCH, new_counter
from fastmine_kernels.engine.search.best import SPLIT
from fastmine_kernels.engine.search.explicit import AUTO
from fastmine_kernels.runtime.intrinsics import LANES

MAX_INTERVALS = (1 << 16) - 1  # with the code for missing values, they fit 16 bits
_HISTOGRAM_ITEMS = 1 << 17


def class_targets(labels: np.ndarray, n_classes: int, weights: np.ndarray | None, n_threads: int) -> Classes:
    terms = np.empty(len(labels) + 1)
    spans = threads.spans(len(terms), 1 << 16)
    threads.run(lambda span: criteria.fill_terms(criteria.ENTROPY, terms, span), spans, n_threads)
    return Classes(n_classes, labels.astype(np.uint16), np.empty(0) if weights is None else weights, terms)


class SortedColumn(NamedTuple):
    number: int  # in the ranked table
    blocks: ColumnBlocks


class Cutter:
    """Sorts or counts a table's measured columns once, and cuts each by a rule of the caller's choice."""

    def __init__(
        self,
        table: Table,
        labels: np.ndarray,
        n_classes: int,
        weights: np.ndarray | None,
        n_threads: int,
        search: int = AUTO,
    ) -> None:
        check_classes(n_classes)
        self.n_columns, self.measured = table.n_columns, np.flatnonzero(table.schema.measured)
        self.n_threads = threads.useful_threads(n_threads, table.n_rows * len(self.measured), nanoseconds_each=8)
        self.search, self._n_evaluated = search, [0]
        if not len(self.measured):
            return
        if len(self.measured) < table.n_columns:
            table = table.with_columns(self.measured)
        self.ranked: Dataset = build_dataset(
            table, _HISTOGRAM_ITEMS // n_classes if search == AUTO else 0, self.n_threads
        )
        weights = frequencies(weights)
        if weights is not None and not weights.all():
            self.ranked = self.ranked.select(weights > 0, self.n_threads)
            labels, weights = labels[weights > 0], weights[weights > 0]
        self.dtype: type = np.int32 if weights is None and search == AUTO else np.float64
        n_items = n_classes if self.dtype is np.int32 else n_classes + 1  # a float tally also counts its rows
        self.stride = math.ceil(n_items / LANES) * LANES
        self.classes = class_targets(labels, n_classes, weights, self.n_threads)
        self.block = max(32, 2 * n_classes, math.isqrt(len(labels)) >> 2)
        self._workspaces: dict[int, IntervalWorkspace] = {}  # by thread

    @property
    def n_evaluated(self) -> int:
        return sum(self._n_evaluated)

    def cut(self, rule: Callable[[SortedColumn], np.ndarray]) -> list[np.ndarray]:
        """Each column's cut points, at the rising places among its entries that `rule` gives."""
        points = [np.empty(0) for _ in range(self.n_columns)]
        if not len(self.measured):
            return points
        coded = self.ranked.columns.info["coded"]
        in_codes = np.flatnonzero(coded)
        batches = [in_codes[span] for span in threads.spans(len(in_codes), BATCH)]
        batches += list(np.flatnonzero(~coded)[:, None])

        def cut_batch(batch: np.ndarray) -> None:
            columns = self._count(batch) if coded[batch[0]] else self._tally_list(batch[0])
            for column in columns:
                if len(places := rule(column)):
                    points[self.measured[column.number]] = self._points(column, places)
            advance(len(batch))

        with progress("cutting", len(self.measured)) as advance:
            threads.run(cut_batch, batches, self.n_threads)
        return points

    def by_mdl(self, column: SortedColumn, max_intervals: int = MAX_INTERVALS) -> np.ndarray:
        queue, head, tail = np.zeros(64, intervals.INTERVAL), 0, 1
        queue["stop"][0] = len(column.blocks.entries)
        while head < tail:
            if tail + 2 > len(queue):
                queue = np.concatenate([queue, np.zeros_like(queue)])
            head, tail = intervals.divide(
                self.classes, column.blocks, self._workspace(), self.search, max_intervals - 1, queue, head, tail
            )
        self._n_evaluated.append(int(queue["n_evaluated"].sum()))
        places = queue["cut"][queue["cut"] > 0]
        return np.sort(places if len(places) < max_intervals else _best_first(queue, max_intervals - 1))

    def by_frequency(self, column: SortedColumn, n_intervals: int) -> np.ndarray:
        """Each interval in turn ends at the gap between values that is nearest to its share of the weight left."""
        entries, _, edges = column.blocks
        if self.has_at_most(column, n_intervals):
            return np.flatnonzero(np.diff(entries >> 32)) + 1
        if self.ranked.columns.info["coded"][column.number]:
            running = edges[:, : self.classes.width].sum(axis=1, dtype=np.float64)
        else:
            steps = self.classes.weights.take(entries & 0xFFFFFFFF) if len(self.classes.weights) else None
            running = np.arange(len(entries) + 1.0) if steps is None else np.concatenate([[0], steps.cumsum()])
        places, total = [0], running[-1]
        for n_left in range(n_intervals, 1, -1):
            wanted = running[places[-1]] + (total - running[places[-1]]) / n_left
            rank = entries[min(max(running.searchsorted(wanted) - 1, places[-1]), len(entries) - 1)] >> 32
            low, high = entries.searchsorted([rank << 32, (rank + 1) << 32])
            is_nearer = 2 * wanted <= running[low] + running[high] + 1e-12 * total
            place = low if low > places[-1] and (is_nearer or high == len(entries)) else high
            if place == len(entries):
                break
            places.append(place)
        return np.array(places[1:], np.int64)

    def has_at_most(self, column: SortedColumn, n_values: int) -> bool:
        entries, offsets, _ = column.blocks  # each block starts with a new value
        return len(offsets) - 1 <= n_values and int(np.count_nonzero(np.diff(entries >> 32))) < n_values

    def _count(self, batch: np.ndarray) -> Iterator[SortedColumn]:
        table = self.ranked.columns
        info = table.info[batch]
        bases = np.concatenate([[0], np.cumsum(info["missing_rank"] + 1)])
        counter = new_counter(bases[-1], self.stride, self.dtype)
        counter.bases[: len(bases)], counter.slots[: len(batch)] = bases, info["slot"]
        intervals.tally_codes(self.classes, self._workspace().edges[0], table.codes, table.rows, len(batch), counter)
        pitch = 1 << (self.stride - 1).bit_length()
        tallies = counter.histogram[: bases[-1] * pitch].reshape(-1, pitch)[:, : self.stride]
        for index, first, missing in zip(batch, bases, bases[1:] - 1, strict=False):
            known = tallies[first:missing]
            ranks = np.arange(len(known)) if len(table.rows) == len(table.codes) else np.flatnonzero(known.any(axis=1))
            edges: np.ndarray = np.zeros((len(ranks) + 1, self.stride), self.dtype)
            np.cumsum(known.take(ranks, axis=0), axis=0, out=edges[1:])
            if len(ranks) > 1:
                yield SortedColumn(index, ColumnBlocks(ranks << 32, np.arange(len(edges)), edges))

    def _tally_list(self, index: int) -> Iterator[SortedColumn]:
        info = self.ranked.columns.info[index]
        entries = self.ranked.columns.lists[info["slot"]]
        entries = entries[: entries.searchsorted(int(info["missing_rank"]) << 32)]
        if len(entries) > 1:
            most = len(entries) // self.block + 2
            blocks = ColumnBlocks(entries, np.zeros(most, np.int64), np.zeros((most, self.stride), self.dtype))
            n_edges = intervals.tally_list(self.classes, blocks, self.block) + 1
            yield SortedColumn(index, ColumnBlocks(entries, blocks.offsets[:n_edges], blocks.edges[:n_edges]))

    def _points(self, column: SortedColumn, places: np.ndarray) -> np.ndarray:
        info, entries = self.ranked.columns.info[column.number], column.blocks.entries[[places - 1, places]]
        if info["coded"]:
            return midpoints(*self.ranked.levels[info["slot"]][entries >> 32])
        rows = self.ranked.columns.rows[entries & 0xFFFFFFFF]
        return midpoints(*self.ranked.table.column(column.number)[rows].astype(np.float64))

    def _workspace(self) -> IntervalWorkspace:
        thread = threading.get_ident()
        if thread not in self._workspaces:
            size = max(self.ranked.n_rows // self.block, self.ranked.levels.shape[1]) + 2
            self._workspaces[thread] = IntervalWorkspace(
                offsets=np.zeros(size, np.int64),
                edges=np.zeros((size, self.stride), self.dtype),
                queue=np.empty((2 * size, 2), np.uint32),
                before=np.zeros(self.stride, self.dtype),
                through=np.zeros(self.stride, self.dtype),
                total=np.zeros(self.stride, self.dtype),
                left=np.zeros(self.stride, self.dtype),
                best=np.zeros(1, SPLIT),
            )
        return self._workspaces[thread]


def _best_first(queue: np.ndarray, n_cuts: int) -> np.ndarray:
    """The places of the first cuts made, if the interval with the most to gain is always cut next."""
    places: list[int] = []
    ready = [(0.0, 0, 0)]
    while True:
        interval = queue[heapq.heappop(ready)[2]]
        places.append(interval["cut"])
        if len(places) == n_cuts:
            break
        for half in (interval["half"], interval["half"] + 1):
            if queue["cut"][half]:  # to ten digits, so that rounding does not decide a tie
                heapq.heappush(ready, (-float(f"{queue['gain'][half]:.10g}"), queue["cut"][half], half))
    return np.array(places, np.int64)
