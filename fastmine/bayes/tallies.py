"""The sufficient statistics of naive Bayes, and the distributions that follow from them."""

import functools
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from fastmine.core import threads
from fastmine.core.progress import progress
from fastmine.core.saveable import Saveable
from fastmine.core.text import table_row
from fastmine.discretize.coding import Coder
from fastmine.table import Schema, Table
from fastmine.table.pooling import FEW_CATEGORIES
from fastmine.table.table import BLOCK_CELLS
from fastmine_kernels.bayes import naive as kernels

_TASK_CELLS = 1 << 20
_LEAST_ROWS = 512
_SPIKE = 0.01  # a constant class's share of the least variance; with far less, one stray value vetoes the class
_TINY = 1e-140  # the squares of differences among smaller numbers underflow
_RARE_ROWS = 50  # a column's levels are rare if they have fewer rows on average
_LEAST_PRIOR_ROWS = 1.0  # so that no class is ever ruled out
_ID_SHARE = 0.9  # of levels to rows
_NO_WEIGHTS = np.empty(0)


@dataclass(frozen=True, eq=False)
class Tallies(Saveable, tag="Tallies"):
    """Sums over rows, so those of two batches add up."""

    class_weights: np.ndarray
    moments: np.ndarray  # by class and column: the weight, mean and sum of squared deviations of the known values
    counts: list[np.ndarray]  # by column: the weight of each level and class. A measured column has no levels

    @classmethod
    def of(
        cls,
        table: Table,
        coder: Coder | None,
        labels: np.ndarray,
        n_classes: int,
        weights: np.ndarray | None,
        n_threads: int,
    ) -> "Tallies":
        """With a coder every column is counted; without, only categories and booleans are."""
        n_levels = natural_levels(table.schema) if coder is None else coder.n_levels
        firsts, counted = np.cumsum([0, *n_levels]), np.flatnonzero(n_levels)
        measured, shape = np.flatnonzero((n_levels == 0) & (coder is None)), (n_classes, table.n_columns, 3)

        def tally(spans: list[slice]) -> tuple[np.ndarray, np.ndarray]:
            moments, counts = np.zeros(shape), np.zeros((firsts[-1] + 1, n_classes))
            for span in spans:
                block, own = read(table, coder, span), _NO_WEIGHTS if weights is None else weights[span]
                if len(measured):
                    kernels.add_moments(block, measured, labels[span], own, moments)
                if len(counted):
                    kernels.add_counts(np.ascontiguousarray(block.T), counted, firsts, labels[span], own, counts)
            advance(len(spans))
            return moments, counts

        cells = block_cells(table)
        spans = table.row_spans(cells)
        per_task = max(_TASK_CELLS, 16 * n_classes * (firsts[-1] + 3 * table.n_columns)) // cells
        with progress("counting", len(spans)) as advance:
            (moments, counts), *rest = threads.run(
                tally, [spans[some] for some in threads.spans(len(spans), per_task)], n_threads
            )
        for other_moments, other_counts in rest:
            _merge(moments, other_moments)
            counts += other_counts
        if not np.isfinite(moments).all() or (weights is not None and not weights.all()):
            threads.run(table.block, spans, n_threads)  # raises if there is an infinity
        return cls(
            np.bincount(labels, weights, n_classes).astype(np.float64), moments, np.split(counts[:-1], firsts[1:-1])
        )

    def plus(self, earlier: "Tallies", classes: np.ndarray) -> "Tallies":
        """The sum with earlier tallies, whose classes stand at the given places among these, and whose levels first."""
        class_weights, moments, others = self.class_weights.copy(), self.moments.copy(), np.zeros_like(self.moments)
        class_weights[classes] += earlier.class_weights
        others[classes] = earlier.moments
        _merge(moments, others)
        counts = [own.copy() for own in self.counts]
        for own, other in zip(counts, earlier.counts, strict=True):
            if other.any():  # a column without values so far may have changed its kind
                own[: len(other), classes] += other
        return Tallies(class_weights, moments, counts)

    @functools.cached_property
    def pooled(self) -> np.ndarray:
        """The moments of each column over all classes."""
        pooled = np.zeros(self.moments.shape[1:])
        for own in self.moments:
            _merge(pooled, own)
        return pooled

    def check_range(self, names: list[str]) -> None:
        largest = abs(self.moments[..., 1]).max(axis=0)
        faulty = ~np.isfinite(self.pooled).all(axis=1) | ((largest > 0) & (largest < _TINY))
        if faulty.any():
            raise ValueError(
                f"The variance of column {names[faulty.argmax()]!r} is beyond the range of float64. "
                "Change its unit, scale down very large weights, or use numeric='mdl'."
            )

    def gaussians(self, var_smoothing: float) -> tuple[np.ndarray, np.ndarray]:
        return gaussians(self.moments, self.pooled, var_smoothing)

    def have_rare_levels(self) -> np.ndarray:
        """Whether each column has many levels with few rows each."""
        n_seen = np.array([np.count_nonzero(counts.any(axis=1)) for counts in self.counts])
        return (n_seen > FEW_CATEGORIES) & (np.array([counts.sum() for counts in self.counts]) < _RARE_ROWS * n_seen)

    def probabilities(self, alpha: float, shrunk: Collection[int] = ()) -> list[np.ndarray]:
        """By column, P(level | class). A level without any weight counts as missing, and has NaN.

        The `shrunk` columns are smoothed by empirical Bayes, and not by `alpha`. Ids there count as missing.
        """
        found = []
        for index, counts in enumerate(self.counts):
            seen = counts.any(axis=1, keepdims=True)
            if index in shrunk and holds_ids(counts):
                found.append(np.full(counts.shape, np.nan))
                continue
            smoothed = _shrunk(counts) if index in shrunk else (counts + alpha) * seen
            smoothed += seen * (smoothed.sum(axis=0) == 0)
            found.append(np.divide(smoothed, smoothed.sum(axis=0), np.full(counts.shape, np.nan), where=seen))
        return found

    def check_state(self) -> None:
        arrays, n_classes = [self.class_weights, self.moments, *self.counts], len(self.class_weights)
        shapes = [(n_classes,), (n_classes, len(self.counts), 3), *((len(own), n_classes) for own in self.counts)]
        fitting = all(a.shape == shape and a.dtype == np.float64 for a, shape in zip(arrays, shapes, strict=True))
        if not (n_classes and fitting and self.moments.flags.c_contiguous):
            raise ValueError("the tallies of naive Bayes do not fit together")


def gaussians(moments: np.ndarray, pooled: np.ndarray, var_smoothing: float) -> tuple[np.ndarray, np.ndarray]:
    """Means and variances by class and column. A class without values takes the whole column's."""
    weight, mean, squares = np.moveaxis(moments, 2, 0)
    overall = pooled[:, 2] / np.where(pooled[:, 0] > 0, pooled[:, 0], 1)
    variance = np.where(weight > 0, squares / np.where(weight > 0, weight, 1), overall) + var_smoothing * overall
    least = np.minimum(overall, variance.min(axis=0, where=variance > 0, initial=np.inf))
    return np.where(weight > 0, mean, pooled[:, 1]), np.where(variance > 0, variance, _SPIKE * least)


def holds_ids(counts: np.ndarray) -> bool:
    """Whether nearly every row has a level of its own."""
    return bool(np.count_nonzero(counts.any(axis=1)) >= _ID_SHARE * counts.sum())


def _shrunk(counts: np.ndarray) -> np.ndarray:
    """The counts, with each level's shares of the classes drawn towards the column's as far as chance explains them.

    Under a Dirichlet prior worth m rows, two rows of a level correlate by 1 / (m + 1). That correlation is estimated
    from the excess of the chi-square statistic over its degrees of freedom.
    """
    sizes, total = counts.sum(axis=1, keepdims=True), counts.sum()
    expected = sizes * counts.sum(axis=0) / total
    n_levels, n_classes = np.count_nonzero(sizes), np.count_nonzero(counts.sum(axis=0))
    chi_square = (np.square(counts - expected)[expected > 0] / expected[expected > 0]).sum()
    excess = chi_square - (n_levels - 1) * (n_classes - 1)
    greatest_excess = (total - n_levels) * (n_classes - 1)
    if excess <= 0:
        return expected
    prior_rows = max(greatest_excess / excess - 1, _LEAST_PRIOR_ROWS)
    return expected + (counts - expected) * sizes / (sizes + prior_rows)


def natural_levels(schema: Schema) -> np.ndarray:
    return np.array([2 if column.kind == "boolean" else len(column.categories) for column in schema.columns])


def block_cells(table: Table) -> int:
    """Categories are stored by column, and a block takes a slice of each, which must not be too short."""
    if table.schema.all_numbers:
        return BLOCK_CELLS
    return max(BLOCK_CELLS, min(_LEAST_ROWS * table.n_columns, _TASK_CELLS))


def read(table: Table, coder: Coder | None, rows: slice) -> np.ndarray:
    """A block for the kernels, which find infinities among measured values themselves."""
    if coder is not None:
        return coder.block(table, rows).astype(np.float64)
    block = table.block(rows, check=False)
    for column in table.schema.booleans:  # numbers may stand for them, and are then used as indices
        values = block[:, column]
        if (invalid := (values != 0) & (values != 1) & ~np.isnan(values)).any():
            raise ValueError(
                f"Column {table.schema.names[column]!r} held booleans in training, but now holds "
                f"{values[invalid.argmax()]:g} in {table_row(rows.start + invalid.argmax())}. Convert it to match."
            )
    return block


def _merge(moments: np.ndarray, others: np.ndarray) -> None:
    kernels.merge_moments(moments.reshape(-1, 3), others.reshape(-1, 3))
