"""Rows as a design matrix, whose indicators of categories are not written out."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fastmine.core import threads
from fastmine.linear.sums import ProductSums
from fastmine.table import Table
from fastmine_kernels.linear.design import LANES, add_lacking_rows, add_pairs, add_products, find_patterns, gather_rows
from fastmine_kernels.runtime.alignment import aligned

MANY_MISSING = 400  # numbers in a row. With more, the E step of a few rows would keep Ctrl-C waiting
_BATCH = 48  # rows that stay in the cache while all their products are summed
_MAX_TASKS = 8
_TASK_CELLS = 1 << 24  # for the sums of all tasks, though there may always be two
_CALL_WORK = 1 << 22, 1 << 28  # multiplications: the least that is worth a task, and the most that Ctrl-C waits for


def gather(
    table: Table, is_used: np.ndarray, sums: ProductSums, columns: np.ndarray, fills: np.ndarray, n_threads: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The numbers of the used rows, and their `cells`, `starts` and `places` (see `fastmine_kernels.linear.design`).

    The rows that lack the fewest of the `columns` come first, and those that lack the same tend to be together.
    """
    counts, hashes = np.empty(table.n_rows, np.uint16), np.empty(table.n_rows, np.uint8)

    def find(rows: slice) -> None:
        find_patterns(table.block(rows, check=False), columns, counts[rows], hashes[rows])

    threads.run(find, table.row_spans(), n_threads)
    order = np.lexsort((hashes, counts))
    order = order[is_used[order]]
    destinations, starts = np.full(table.n_rows, -1), np.zeros(len(order) + 1, np.int64)
    destinations[order], starts[1:] = np.arange(len(order)), counts[order].cumsum(dtype=np.int64)
    cells = aligned((len(order), (table.n_columns // LANES + 1) * LANES), np.float64)
    places, units = np.empty(starts[-1], np.int64), (sums.origins, sums.scales, fills)

    def fill(rows: slice) -> None:
        gather_rows(table.block(rows, check=False), destinations[rows], *units, columns, starts, places, cells)

    threads.run(fill, table.row_spans(), n_threads)
    return order, cells, starts, places


@dataclass
class DesignMatrix:
    """In the units of the sums. It has a line for a constant 1, and then for each term."""

    cells: np.ndarray  # these four are as the kernels take them
    marks: np.ndarray
    starts: np.ndarray
    places: np.ndarray
    columns: np.ndarray  # of the table, by place
    slots: np.ndarray  # by line
    n_slots: int
    n_threads: int

    @classmethod
    def of(
        cls,
        sums: ProductSums,
        cells: np.ndarray,
        starts: np.ndarray,
        places: np.ndarray,
        columns: np.ndarray,
        n_threads: int,
    ) -> "DesignMatrix":
        """A missing category must be -1 in the cells."""
        terms, nominal = sums.terms, sums.schema.nominal
        sizes = np.array([len(column.categories) + 1 for column in sums.schema.columns]) * nominal
        firsts = cells.shape[1] + sizes.cumsum() - sizes + 1  # each column's slot for missing values comes before
        codes = np.where(terms.is_missing_level, -1, terms.codes)
        slots = np.append(len(nominal), np.where(terms.nominal, firsts[terms.columns] + codes, terms.columns))
        marks = (cells[:, np.flatnonzero(nominal)] + firsts[nominal]).astype(np.uint32, order="C")
        n_slots = cells.shape[1] + math.ceil(sizes.sum() / LANES) * LANES
        return cls(cells, marks, starts, places, columns, slots, n_slots, n_threads)

    def by_cell(self, values: np.ndarray) -> sparse.csr_array:
        """A matrix of rows by places, with one of the values for each missing cell."""
        return sparse.csr_array((values, self.places, self.starts), (len(self.cells), len(self.columns)))

    def on_slots(self, by_line: np.ndarray) -> np.ndarray:
        """The last axis is that of the lines."""
        spread = aligned((*by_line.shape[:-1], self.n_slots), np.float64, np.zeros)
        spread[..., self.slots] = by_line
        return spread

    def times(self, vector: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """X @ vector."""
        by_slot = self.on_slots(vector)
        product = self.cells[rows] @ by_slot[: self.cells.shape[1]]
        for marks in self.marks[rows].T:
            product += by_slot[marks]
        return product

    def pairs(self, weights: np.ndarray) -> np.ndarray:
        """M'WM, where M tells which numbers are missing."""

        def add(rows: slice, pairs: np.ndarray) -> None:
            add_pairs(*self.holes(rows), weights[rows], pairs)

        return symmetric(self.add_up(add, self.spans, (len(self.columns), len(self.columns)))[0])

    def lacking_sums(self, weights: np.ndarray, squared: bool = False) -> np.ndarray:
        """M'WX: for each place, the sum of the rows that lack it, or of their squares."""

        def add(rows: slice, sums: np.ndarray) -> None:
            cells = np.square(self.cells[rows]) if squared else self.cells[rows]
            add_lacking_rows(cells, self.marks[rows], *self.holes(rows), weights[rows], sums)

        return self.add_up(add, self.spans, (len(self.columns), self.n_slots))[0][:, self.slots]

    def products(self, rows: np.ndarray, weights: np.ndarray, other_weights: np.ndarray | float = 0.0) -> np.ndarray:
        """X'WX of some rows, for each of two weightings."""
        both, n_dense = np.empty((len(rows), 2)), self.slots[0] + 1
        both[:, 0], both[:, 1] = weights, other_weights

        def add(span: slice, sums: np.ndarray) -> None:
            batch = aligned((_BATCH, 3, self.cells.shape[1]), np.float64)
            add_products(self.cells, self.marks, rows[span], both[span], n_dense, sums, batch)

        work = self.cells.shape[1] * (n_dense + 8 * self.marks.shape[1]) + 16 * self.marks.shape[1] ** 2
        spans = threads.spans(len(rows), int(_call_work(work * len(rows), 2 * self.n_slots**2) / work))
        (sums,) = self.add_up(add, spans, (2, self.n_slots, self.n_slots))
        return sums.reshape(2, -1).take(self._in_triangle, axis=1)

    @functools.cached_property
    def _in_triangle(self) -> np.ndarray:
        """For each pair of lines, its flat index in a lower triangle of slots."""
        return np.maximum.outer(self.slots, self.slots) * self.n_slots + np.minimum.outer(self.slots, self.slots)

    def holes(self, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        return self.starts[rows.start : rows.stop + 1], self.places

    @functools.cached_property
    def spans(self) -> list[slice]:
        """Of the rows, with about equal work for the E step. A row that lacks over `MANY_MISSING` is alone in one."""
        counts = np.diff(self.starts).astype(np.float64)
        work = np.cumsum(counts * (4 * self.cells.shape[1] + 32 * self.marks.shape[1] + counts * (32 + counts)))
        total = work[-1] if len(work) else 0.0
        step = _call_work(total, len(self.columns) * self.n_slots)
        even_cuts = work.searchsorted(np.arange(0, total, step)) // LANES * LANES
        cuts = np.union1d(even_cuts, np.flatnonzero(counts > MANY_MISSING)).tolist()  # such rows come last
        return [slice(start, stop) for start, stop in itertools.pairwise([*cuts, len(work)])]

    def add_up(self, add: Callable[..., None], spans: list[slice], *shapes: tuple[int, ...]) -> list[np.ndarray]:
        """Arrays to which `add(span, *arrays)` has added each span. They do not depend on the thread count."""
        n_tasks = min(_MAX_TASKS, max(2, _TASK_CELLS // max(1, sum(map(math.prod, shapes)))), max(1, len(spans)))

        def add_share(task: int) -> list[np.ndarray]:
            sums = [aligned(shape, np.float64, np.zeros) for shape in shapes]
            for span in spans[task::n_tasks]:
                threads.heed_interrupt()
                add(span, *sums)
            return sums

        shares = threads.run(add_share, range(n_tasks), self.n_threads)
        return [functools.reduce(np.add, parts) for parts in zip(*shares, strict=True)]


def symmetric(triangle: np.ndarray) -> np.ndarray:
    """From a lower triangle with zeros above it."""
    return triangle + np.tril(triangle, -1).T


def _call_work(total: float, n_sums: int) -> float:
    """For one call of a kernel. It must also outweigh clearing and adding a task's sums."""
    least, most = _CALL_WORK
    return min(max(least, 100 * n_sums, 1.001 * total / _MAX_TASKS), most)
