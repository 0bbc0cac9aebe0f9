"""The training rows in standard units, and the passes over them."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from fastmine.core import threads
from fastmine.linear.logistic.matrix import RowMajorSums, matrix_sums
from fastmine.linear.scores import Standardizer
from fastmine.linear.summing import sample_units, slot_products
from fastmine.linear.sums import MAX_SQUARES
from fastmine.linear.terms import Terms
from fastmine.table import Table
from fastmine_kernels.linear.logistic import BATCH, add_gradient, add_moments
from fastmine_kernels.linear.products import ONE
from fastmine_kernels.runtime.alignment import aligned

Sums = TypeVar("Sums")

_MAX_TASKS = 16
_TASK_CELLS = 1 << 22  # for the sums of all tasks, though there may always be two
_MAX_SCALE = 1e290
_WIDE = 100  # columns, from which it is quicker not to standardise each cell
_MAX_OFFSET = 30.0  # spreads between an origin and zero. More would cost digits, if taken off the sums
_MATRIX_CELLS = 1 << 19  # in a block
_FEW_SCORES = 12  # with more, two products by BLAS are quicker than a kernel that reads the rows once
_ROUNDED_CELLS = 1 << 20, 1 << 27  # of a table that gets a copy in float32. A smaller one stays in the cache anyway
_NO_WEIGHTS = np.empty(0)


class Moments(NamedTuple):
    """By slot, in standard units."""

    squares: np.ndarray  # the weighted mean of its square, which for an indicator is its share of the weight
    means: np.ndarray
    by_class: np.ndarray  # the weight of each class's rows that have the indicator


@dataclass(frozen=True)
class Rows:
    table: Table
    labels: np.ndarray
    weights: np.ndarray | None  # all positive
    class_weights: np.ndarray  # their sum for each class
    standardizer: Standardizer
    n_threads: int
    is_matrix: bool = False  # many numbers, none missing, that can be multiplied as they are

    @classmethod
    def standardized(
        cls, table: Table, labels: np.ndarray, weights: np.ndarray | None, centred: bool, n_threads: int
    ) -> tuple["Rows", Moments]:
        """Each numeric column gets a mean square of 1, about its mean if `centred`. Booleans keep their unit."""
        terms, class_weights = Terms(table.schema, limited=False), np.bincount(labels, weights).astype(np.float64)
        origins, scales = cls._rough_units(table, centred)
        rows = cls(table, labels, weights, class_weights, Standardizer(terms, origins, scales), n_threads)
        sums, by_class = rows._sum_moments()

        total, numeric = class_weights.sum(), np.flatnonzero(~table.schema.nominal)
        lines, shares = terms.lines[numeric], by_class.sum(axis=0) / total
        known = np.maximum(1 - shares[terms.missing_slots[numeric]], 1e-300)
        means, squares = sums[:, lines] / total
        shifts = means / known if centred else np.zeros(len(numeric))
        squares = np.maximum(squares - shifts * means, 0)  # a missing number is at the origin, and adds nothing
        is_scaled = (squares > 0) & table.schema.measured[numeric]
        factors = np.where(is_scaled, 1 / np.sqrt(np.where(is_scaled, squares, 1)), 1 / scales[numeric])
        factors[squares == 0] = 1.0
        with np.errstate(over="ignore"):
            origins[numeric] += shifts / scales[numeric]
            scales[numeric] *= factors
        if len(extreme := np.flatnonzero(~((scales > 1 / _MAX_SCALE) & (scales < _MAX_SCALE)))):
            name = table.schema.names[extreme[0]]
            raise ValueError(f"The values of {name!r} are too large or too small to fit. Give them another unit.")

        shares[ONE] = 1.0
        moments = Moments(shares, shares.copy(), by_class)
        moments.squares[lines] = squares * factors * factors
        moments.means[lines] = 0.0 if centred else means * factors
        is_plain = len(numeric) == table.n_columns >= _WIDE and not shares[terms.missing_slots].any()
        return replace(rows, is_matrix=bool(is_plain and (abs(origins) < _MAX_OFFSET / scales).all())), moments

    @property
    def terms(self) -> Terms:
        return self.standardizer.terms

    @property
    def numeric_slots(self) -> np.ndarray:
        return self.terms.lines[~self.table.schema.nominal]

    @property
    def n_scores(self) -> int:
        return 1 if len(self.class_weights) == 2 else len(self.class_weights)

    def loss_and_gradient(self, coefficients: np.ndarray, fitted: np.ndarray) -> tuple[float, np.ndarray]:
        """`fitted`, of shape (scores, rows), gets each class's probabilities, or with two classes p * (1 - p)."""
        if self.is_matrix:
            return self._by_products(coefficients, fitted)
        n_slots, n_dense = self.terms.n_slots, self.terms.n_dense

        def add_blocks(blocks: list[slice]) -> tuple[float, np.ndarray]:
            loss, sums = 0.0, np.zeros((self.n_scores, n_slots + 4 * n_dense))
            for rows in blocks:
                threads.heed_interrupt()
                loss += add_gradient(*self._inputs(rows), *self._targets(rows), coefficients, sums, rows.start, fitted)
            return loss, sums

        losses, parts = zip(*self._run(add_blocks), strict=True)
        sums = functools.reduce(np.add, parts)
        sums[:, :n_dense] = sums[:, n_slots:].reshape(-1, n_dense, 4).sum(axis=2)
        return sum(losses), sums[:, :n_slots]

    def products(self, factors: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """X'WX of those slots, where W is the rows' weights times `factors`."""
        weights = factors if self.weights is None else factors * self.weights
        units = self.standardizer.origins, self.standardizer.scales
        return slot_products(self.table, self.terms, weights, *units, self.n_threads)[np.ix_(slots, slots)]

    def scores(self, coefficients: np.ndarray) -> np.ndarray:
        return self.standardizer.scores(self.table, coefficients, self.n_threads)

    def sample(self, size: int) -> "Rows":
        """About so many evenly spaced rows, weighted to stand for all. A rare class gets more than its share."""
        n_rows, n_classes = self.table.n_rows, len(self.class_weights)
        chosen = np.arange(0, n_rows, n_rows // size | 1)
        for label in np.flatnonzero(np.bincount(self.labels[chosen], minlength=n_classes) < size / 4 / n_classes):
            own = np.flatnonzero(self.labels == label)
            chosen = np.append(chosen[self.labels[chosen] != label], own[:: 1 + 4 * n_classes * len(own) // size])
        labels, weights = self.labels[chosen], np.ones(len(chosen)) if self.weights is None else self.weights[chosen]
        weights *= (self.class_weights / np.bincount(labels, weights))[labels]
        return replace(self, table=self.table.with_rows(chosen), labels=labels, weights=weights)

    def sample_numbers(self, size: int) -> np.ndarray:
        """The standardised numeric columns of at most so many evenly spaced rows, times the roots of their weights."""
        chosen = np.linspace(0, self.table.n_rows - 1, min(size, self.table.n_rows)).astype(np.intp)
        cells = self.table.with_rows(chosen).block(slice(None), check=False)
        cells = ((cells - self.standardizer.origins) * self.standardizer.scales)[:, ~self.table.schema.nominal]
        cells[np.isnan(cells)] = 0
        return cells if self.weights is None else cells * np.sqrt(self.weights[chosen, None])

    def with_columns(self, chosen: np.ndarray) -> tuple["Rows", np.ndarray]:
        """And for each of their slots, the one that it has here. Those that pad the dense slots get any."""
        if len(chosen) == self.table.n_columns:
            return self, np.arange(self.terms.n_slots)
        table, terms = self.table.with_columns(chosen), self.terms
        own = Terms(table.schema)
        slots = np.full(own.n_slots, ONE + 1)
        slots[ONE], slots[own.missing_slots] = ONE, terms.missing_slots[chosen]
        slots[own.slots] = terms.slots[np.isin(terms.columns, chosen)]
        standardizer = Standardizer(own, self.standardizer.origins[chosen], self.standardizer.scales[chosen])
        return replace(self, table=table, standardizer=standardizer), slots

    def rounded(self) -> "Rows | None":
        """With a copy of a matrix in float32, if passes over that would be quicker. Its minimum is near this one's."""
        table, (least, most) = self.table, _ROUNDED_CELLS
        if not (self.is_matrix and self.n_scores <= _FEW_SCORES and least <= table.n_rows * table.n_columns <= most):
            return None
        if self._suits_kernel and table.block(slice(1), check=False, narrow=True).dtype == np.float32:
            return None
        copy = aligned((table.n_rows, table.n_columns), np.float32)

        def is_copied(rows: slice) -> bool:
            with np.errstate(over="ignore", under="ignore"):
                copy[rows] = table.block(rows, check=False)
            return bool(np.isfinite(copy[rows]).all())

        fits = all(threads.run(is_copied, table.row_spans(_MATRIX_CELLS), self.n_threads))
        return replace(self, table=replace(table, storage=copy)) if fits else None

    @property
    def _suits_kernel(self) -> bool:
        matrix = self.table.storage
        return isinstance(matrix, np.ndarray) and matrix.flags.c_contiguous and self.n_scores <= _FEW_SCORES

    def _by_products(self, coefficients: np.ndarray, fitted: np.ndarray) -> tuple[float, np.ndarray]:
        """The coefficients and the sums change their units, so that the cells need not."""
        origins, scales, lines = self.standardizer.origins, self.standardizer.scales, self.terms.lines
        slopes = coefficients[:, lines] * scales
        intercepts = coefficients[:, ONE] - slopes @ origins

        def by_blas(rows: slice) -> tuple[float, np.ndarray, np.ndarray]:
            threads.heed_interrupt()
            block, weights = self.table.block(rows, check=False), None if self.weights is None else self.weights[rows]
            if min(block.strides) != block.itemsize:  # which BLAS cannot read
                block = block.copy()
            return matrix_sums(block, self.labels[rows], weights, slopes, intercepts, fitted[:, rows])

        def add(one: tuple, other: tuple) -> tuple:
            return tuple(map(np.add, one, other))

        cells = _MATRIX_CELLS * (2 if self._suits_kernel else 1)
        spans = threads.spans(self.table.n_rows, max(BATCH, cells // max(len(lines), 8 * self.n_scores)))
        if self._suits_kernel:
            weights = _NO_WEIGHTS if self.weights is None else self.weights
            parts = self._run(RowMajorSums(self.table, self.labels, weights, slopes, intercepts, fitted), spans)
        else:
            parts = self._run(lambda blocks: functools.reduce(add, map(by_blas, blocks)), spans)
        gradient = np.zeros_like(coefficients)
        loss, sums, gradient[:, ONE] = functools.reduce(add, parts)
        if self._suits_kernel and len(slopes) > 1:
            sums = np.vstack([-sums.sum(axis=0), sums])  # each row's derivatives add up to zero
        gradient[:, lines] = (sums - np.outer(gradient[:, ONE], origins)) * scales
        return float(loss), gradient

    @staticmethod
    def _rough_units(table: Table, centred: bool) -> tuple[np.ndarray, np.ndarray]:
        origins, scales, _ = sample_units(table, np.broadcast_to(0.0, table.n_rows), None, centred)
        return origins[:-1], scales[:-1]

    def _sum_moments(self) -> tuple[np.ndarray, np.ndarray]:
        terms = self.terms

        def add_blocks(blocks: list[slice]) -> tuple[np.ndarray, np.ndarray]:
            sums, by_class = np.zeros((2, 4 * terms.n_dense)), np.zeros((len(self.class_weights), terms.n_slots))
            for rows in blocks:
                threads.heed_interrupt()
                add_moments(*self._inputs(rows), *self._targets(rows), sums, by_class)
                if not sums[1].max() < MAX_SQUARES:
                    self.table.block(rows)  # names any infinity
                    name = terms.names[terms.slots == np.argmin(sums[1] < MAX_SQUARES) // 4][0]
                    raise ValueError(
                        f"Some values of {name!r} are over 1e140 times its typical one. "
                        "If they stand for missing, use NaN."
                    )
            return sums, by_class

        sums, by_class = zip(*self._run(add_blocks), strict=True)
        return functools.reduce(np.add, sums).reshape(2, -1, 4).sum(axis=2), functools.reduce(np.add, by_class)

    def _inputs(self, rows: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, int]:
        return self.table.block(rows, check=False), *self.standardizer.arguments

    def _targets(self, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        return self.labels[rows], _NO_WEIGHTS if self.weights is None else self.weights[rows]

    def _run(self, task: Callable[[list[slice]], Sums], blocks: list[slice] | None = None) -> list[Sums]:
        """Each task has a share of the blocks, which does not depend on the thread count."""
        blocks = blocks or self.standardizer.blocks(self.table.n_rows, self.n_scores)
        n_tasks = min(_MAX_TASKS, max(2, _TASK_CELLS // (self.n_scores * self.terms.n_slots)))
        shares = [blocks[share] for share in threads.spans(len(blocks), math.ceil(len(blocks) / n_tasks))]
        return threads.run(task, shares, self.n_threads)
