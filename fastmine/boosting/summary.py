"""What boosting must know of the whole table before it bins a row."""

import functools
from collections.abc import Callable
from typing import Self

import numpy as np

from fastmine.core import threads
from fastmine.files.batches.schema_scan import Batch
from fastmine.table import Schema, Table
from fastmine.table.table import BLOCK_CELLS
from fastmine_kernels.boosting import binning as kernels
from fastmine_kernels.engine.coding import number_levels

_SAMPLE_CELLS = 1 << 21
_FEWEST_SAMPLED, _MOST_SAMPLED = 10_000, 200_000
_LEAST_EXPONENT, _N_EXPONENTS = -1074, 2100  # of a float64
_MANTISSA_BITS = 30
_WEIGHT_UNITS = 1 << 30  # coarse ones in a weight of 1, and fine ones in a coarse one


def draw_evenly(n_rows: int, n_drawn: int, key: int, within: slice | None = None) -> np.ndarray:
    """Of `n_drawn` random rows that are spread evenly over the table, those `within` a span, in ascending order."""
    start, stop = (0, n_rows) if within is None else (within.start, within.stop)
    first = start * n_drawn // n_rows
    drawn = np.empty(min(n_drawn, stop * n_drawn // n_rows + 1) - first, np.int64)
    kernels.draw_evenly(n_rows, n_drawn, key, first, drawn)
    return drawn[(drawn >= start) & (drawn < stop)]


def sample_rows(n_rows: int, n_columns: int) -> np.ndarray:
    """The rows that set the edges of the bins."""
    size = min(max(_SAMPLE_CELLS // n_columns, _FEWEST_SAMPLED), _MOST_SAMPLED)
    return draw_evenly(n_rows, min(size, n_rows), 0)


class Summary:
    """Takes blocks of rows in any order, or other summaries, and ends up the same.

    `few_valued` marks the numeric columns whose distinct values it collects, unless they are over `max_bins`.
    A numeric target is summed about `centre`, which is None for classes. `weight_scale` brings weights to 1 or less.
    """

    def __init__(
        self,
        schema: Schema,
        few_valued: np.ndarray,
        max_bins: int,
        centre: float | None,
        n_classes: int,
        weight_scale: float,
    ) -> None:
        self.columns = np.flatnonzero(few_valued | schema.nominal).tolist() or [0]  # it reads no others
        self._weight_scale = weight_scale
        self._weight_sums = np.zeros((2, max(n_classes, 1)), np.int64)  # in a coarse unit, and the rest in a fine one
        self.category_counts = {
            int(index): np.zeros(len(schema.columns[index].categories), np.int64)
            for index in np.flatnonzero(schema.nominal)
        }
        self.centre, self.least_y, self.greatest_y = centre, np.inf, -np.inf
        self.n_rows = self.n_nonzero = 0  # of a numeric target
        self._y_sums = np.zeros(_N_EXPONENTS, np.int64)
        self._n_levels = np.where(few_valued, 0, -1)  # a missing value counts as one
        self._levels = np.full((len(few_valued), max_bins + 2), np.nan)
        self._buckets = np.zeros((len(few_valued), 4 << max_bins.bit_length()), np.uint16)

    def add(self, block: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None) -> None:
        """`block` is (rows, columns), of at most 2**22 rows."""
        weights = None if weights is None else weights * self._weight_scale
        self._add_weights(y, weights)
        self._add_levels(block)
        for index, counts in self.category_counts.items():
            codes = block[:, index]
            np.add.at(counts, codes[codes >= 0].astype(np.intp), 1)
        if self.centre is not None:
            self.least_y, self.greatest_y = min(self.least_y, y.min()), max(self.greatest_y, y.max())
            self.n_rows, self.n_nonzero = self.n_rows + len(y), self.n_nonzero + int(np.count_nonzero(y))
            halves = y / 2 - self.centre / 2  # which cannot overflow
            mantissas, exponents = np.frexp(halves if weights is None else halves * weights)
            rounded = np.rint(mantissas * 2.0**_MANTISSA_BITS)
            self._y_sums += np.bincount(exponents - _LEAST_EXPONENT, rounded, _N_EXPONENTS).astype(np.int64)

    def add_batch(self, batch: Batch) -> None:
        """It holds only the `columns`."""
        X = np.empty((len(self._n_levels), len(batch.y)))
        X[self.columns] = batch.X
        self.add(X.T, batch.y, batch.weights)

    def merge(self, other: Self) -> Self:
        self._weight_sums += other._weight_sums
        self._n_levels[other._n_levels < 0] = -1
        self._add_levels(other._levels[:, 1:].T)
        for index, counts in self.category_counts.items():
            counts += other.category_counts[index]
        self.least_y, self.greatest_y = min(self.least_y, other.least_y), max(self.greatest_y, other.greatest_y)
        self.n_rows, self.n_nonzero = self.n_rows + other.n_rows, self.n_nonzero + other.n_nonzero
        self._y_sums += other._y_sums
        return self

    def distinct_values(self) -> tuple[np.ndarray, np.ndarray]:
        """The columns that have at most `max_bins` values, and those values, sorted and padded with NaN."""
        values = np.sort(self._levels[:, 1:], axis=1)
        is_few = (self._n_levels >= 0) & np.isnan(values[:, -1])
        return np.flatnonzero(is_few), values[is_few]

    def class_weights(self) -> np.ndarray:
        """Numbers are one class."""
        coarse, fine = self._weight_sums
        return (coarse + fine / _WEIGHT_UNITS) / _WEIGHT_UNITS

    def mean_y(self) -> float:
        exponents = np.arange(_N_EXPONENTS) + _LEAST_EXPONENT - _MANTISSA_BITS
        half = np.ldexp(self._y_sums / self.class_weights()[0], exponents).sum()
        return float(((self.centre or 0.0) / 2 + half) * 2)

    def _add_weights(self, y: np.ndarray, weights: np.ndarray | None) -> None:
        n_classes = self._weight_sums.shape[1]
        if weights is None:
            self._weight_sums[0] += _WEIGHT_UNITS * (np.bincount(y, minlength=n_classes) if n_classes > 1 else len(y))
            return
        units = weights * _WEIGHT_UNITS
        coarse = np.floor(units)
        for sums, whole in zip(self._weight_sums, (coarse, np.rint((units - coarse) * _WEIGHT_UNITS)), strict=True):
            sums += (np.bincount(y, whole, n_classes) if n_classes > 1 else whole.sum()).astype(np.int64)

    def _add_levels(self, block: np.ndarray) -> None:
        if (self._n_levels >= 0).any():
            unused = np.empty(block.shape[::-1], np.uint16)
            number_levels(block, unused, 0, self._buckets, self._levels.view(np.int64), self._n_levels)


def summarize(
    table: Table, y: np.ndarray, weights: np.ndarray | None, empty: Callable[[], Summary], n_threads: int
) -> Summary:
    def of_share(share: slice) -> Summary:
        summary = empty()
        for rows in spans[share]:
            threads.heed_interrupt()
            summary.add(table.block(rows, check=False), y[rows], None if weights is None else weights[rows])
        return summary

    spans = table.row_spans(4 * BLOCK_CELLS)
    shares = threads.spans(len(spans), -(-len(spans) // n_threads))
    return functools.reduce(Summary.merge, threads.run(of_share, shares, n_threads))
