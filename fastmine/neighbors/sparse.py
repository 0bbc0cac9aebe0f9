"""Rows that are mostly zeros, such as word counts, kept and searched without their zeros."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from fastmine.core import threads
from fastmine.core.progress import progress
from fastmine.core.saveable import Saveable
from fastmine.neighbors.base_index import UNDERFLOW, BaseIndex, NeighborRequest
from fastmine.neighbors.duplicates import has_duplicates, sample_of
from fastmine.neighbors.space import KINDS, NeighborDistance
from fastmine.table import Table
from fastmine_kernels.neighbors import sparse as kernels
from fastmine_kernels.neighbors.distance import COSINE, PANEL, Metric, Queries
from fastmine_kernels.neighbors.shortlist import Shortlist
from fastmine_kernels.neighbors.votes import NeighborLists, PointRows

_MAX_DENSITY = 0.1  # above this, the dense searches are faster
_MIN_COLUMNS = 100  # a narrower dense table is never checked for zeros
_LARGEST = 1e100  # the squares of larger values could overflow in a sum
_PAIRS_PER_TASK = 1 << 21


@dataclass(frozen=True, eq=False)
class SparseRows(Saveable, tag="SparseRows"):
    """Row i holds values[starts[i] : starts[i + 1]], in columns that ascend."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    n_columns: int

    @classmethod
    def of(cls, X: Any) -> Self:
        """A copy of a sparse matrix of real numbers, or of a table."""
        if isinstance(X, Table):
            cells, values = map(np.concatenate, zip(*(_nonzero(X, rows) for rows in X.row_spans()), strict=True))
            starts = cells.searchsorted(np.arange(X.n_rows + 1) * X.n_columns)
            return cls(starts, cells % X.n_columns, values, X.n_columns)
        matrix = sparse.csr_array(X, copy=True)
        matrix.check_format()
        matrix.sum_duplicates()
        return cls(
            matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data.astype(float), X.shape[1]
        )

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def n_rows(self) -> int:
        return len(self)

    def suits(self, settings: NeighborDistance) -> bool:
        """Whether a `SparseIndex` can search these rows by a distance."""
        plain = settings.scale is None and (settings.weights == 1).all() and not settings.n_categories.any()
        known = settings.kind != "gower" and settings.p in (1, 2) and len(settings.weights) == self.n_columns
        return bool(plain and known and abs(self.values).max(initial=0) < _LARGEST)

    def check_state(self) -> None:
        parts = self.starts, self.columns, self.values
        if not (
            [(part.dtype, part.ndim) for part in parts] == [(np.int64, 1), (np.int64, 1), (np.float64, 1)]
            and len(self.starts) > 1
            and (self.starts[0], self.starts[-1], len(self.columns)) == (0, len(self.values), len(self.values))
            and (self.starts[1:] >= self.starts[:-1]).all()
            and ((self.columns >= 0) & (self.columns < self.n_columns)).all()
            and (np.diff(self.owners() * self.n_columns + self.columns) > 0).all()
        ):
            raise ValueError("the sparse training rows are malformed")

    def owners(self) -> np.ndarray:
        """The row of each value."""
        return np.arange(len(self)).repeat(np.diff(self.starts))


def _nonzero(table: Table, rows: slice) -> tuple[np.ndarray, np.ndarray]:
    """The flat places and the values of the cells that are not zero."""
    block = table.block(rows).ravel()
    cells = np.flatnonzero(block != 0)
    return cells + rows.start * table.n_columns, block[cells]


def is_mostly_zeros(X: Any) -> bool:
    """For a sparse matrix, or a wide table whose rows have few duplicates, which a dense index would merge."""
    if isinstance(X, Table):
        if X.n_columns < _MIN_COLUMNS or not X.schema.all_numbers:
            return False
        sample = np.ascontiguousarray(X.block(sample_of(X.n_rows), check=False))  # type: ignore[arg-type]
        return bool(np.count_nonzero(sample) <= _MAX_DENSITY / 4 * sample.size) and not has_duplicates(sample)
    return X.nnz <= _MAX_DENSITY * X.shape[0] * X.shape[1]


class SparseIndex(BaseIndex):
    """Each query reads only the columns that it has. The answers are those of an `DenseIndex` of the dense rows."""

    name = "brute"

    def __init__(self, rows: SparseRows, settings: NeighborDistance) -> None:
        ones, nothing = np.ones(rows.n_columns), np.empty(0, np.int64)
        self._rows, self._n_points = rows, len(rows)
        self.point_of, self.members = nothing, PointRows(nothing, nothing)
        self._metric = Metric(
            KINDS[settings.kind], settings.p, ones, ones, ones * np.inf, ones, 1.0, int(settings.p), 1.0, False
        )
        self._points = self._compressed(rows, rows.values)
        by_column = sparse.csr_array((self._points.values, rows.columns, rows.starts), (len(rows), len(ones))).tocsc()
        self._columns = kernels.CompressedMatrix(
            by_column.indptr.astype(np.int64), by_column.indices.astype(np.int64), by_column.data
        )
        self._sizes = np.append(self._sizes_of(rows, self._points.values), np.full(-len(rows) % PANEL, np.nan))
        self._longest = int(np.diff(rows.starts).max())

    def visit(
        self, table: SparseRows, request: NeighborRequest, use: Callable[[NeighborLists], None], n_threads: int
    ) -> None:
        """As `DenseIndex.visit`."""
        values, extras = self._imputed(table)
        lines, floors = self._compressed(table, values), UNDERFLOW + extras**self._metric.p * 1e-7
        bounded = lines
        if (huge := abs(lines.values) > _LARGEST).any():  # no bound holds for such a query, so all points pass
            bounded = lines._replace(values=np.where(huge, 0, lines.values))
            floors[table.owners()[huge]] = np.inf
        sizes, longest = self._sizes_of(table, bounded.values), int(np.diff(table.starts).max())
        reach = request.k, request.radius

        def search(shortlist: Shortlist, numbers: np.ndarray, queries: Queries) -> bool:
            buffers = np.empty(longest, np.int64), np.zeros(min(kernels.BLOCK, len(self._sizes)))
            squared, pair = self._metric.p == 2, np.empty((2, longest + self._longest))
            kernels.shortlist_sparse(shortlist, self._columns, self._sizes, bounded, sizes, numbers, squared, *buffers)
            kernels.rank_sparse(shortlist, self._metric, self._points, lines, numbers, queries.extras, *reach, pair)
            return shortlist.sizes.max() > shortlist.points.shape[1]

        def task(span: slice) -> None:
            numbers, nowhere = np.arange(span.start, span.stop), np.empty((span.stop - span.start, 0))
            for found in self._find(search, numbers, Queries(nowhere, nowhere, extras[span], floors[span]), request):
                use(found)
                advance(len(found.queries))

        with progress("searching", len(table)) as advance:
            tile = min(self._max_queries(request), _PAIRS_PER_TASK // self._n_points)
            threads.run(task, threads.spans(len(table), tile), n_threads)

    def _compressed(self, rows: SparseRows, values: np.ndarray) -> kernels.CompressedMatrix:
        lines = kernels.CompressedMatrix(rows.starts.copy(), rows.columns.copy(), values.copy())
        if self._metric.kind == COSINE:
            kernels.normalize_rows(lines)
        return lines

    def _sizes_of(self, rows: SparseRows, values: np.ndarray) -> np.ndarray:
        if self._metric.kind == COSINE:
            return np.ones(len(rows))
        return np.bincount(rows.owners(), abs(values) ** self._metric.p, len(rows)).astype(np.float64)

    def _imputed(self, rows: SparseRows) -> tuple[np.ndarray, np.ndarray]:
        """The values with means in place of NaN, and the extras, as `PointSpace` has them."""
        values, extras, missing = rows.values.copy(), np.zeros(len(rows)), np.isnan(rows.values)
        if missing.any():
            values[missing], deviations = self._moments[:, rows.columns[missing]]
            if self._metric.kind != COSINE:
                (np.add if self._metric.p == 1 else np.hypot).at(extras, rows.owners()[missing], deviations)
        return values, extras

    @functools.cached_property
    def _moments(self) -> np.ndarray:
        rows = self._rows
        order = np.argsort(rows.values)  # so that row order cannot break a tie
        columns, values = rows.columns[order], rows.values[order]
        means = np.bincount(columns, values, rows.n_columns) / len(rows)
        n_zeros = len(rows) - np.diff(self._columns.starts)
        spreads = np.sqrt(n_zeros) * abs(means)
        np.hypot.at(spreads, columns, values - means[columns])  # squares could underflow
        return np.array([means, spreads / math.sqrt(len(rows))])
