"""The Hessian of the loss, factored so as to solve with it. If it is too large, its cheap parts stand in for it.

With several classes, adding the same to every class's coefficient changes no probability. Of those equal models the
penalty prefers the one whose coefficients sum to zero, so every step sums to zero too.
"""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.linalg import lapack

from fastmine.linear.logistic.rows import Moments, Rows

_MAX_EXACT, _MAX_EXACT_CLASSES = 1200, 6  # with more coefficients or classes, more but cheaper steps are quicker
_MAX_BLOCK, _MAX_BLOCK_CELLS = 1000, 1 << 22  # terms in one class's block, and cells in all of them
_COMPONENT_ROWS = 400
_ABOVE_NOISE = 3.0  # times the median eigenvalue
_LEAST_LEFT = 0.1  # of a column's variance, as a sample's components explain less of the table than of the sample
_JITTERS = (0.0, 1e-14, 1e-12, 1e-10, 1e-8, 1e-4, 1.0)


@dataclass(frozen=True)
class Objective:
    """The log loss of the rows, plus half of each coefficient's square times its penalty."""

    rows: Rows
    moments: Moments
    slots: np.ndarray  # that have coefficients; here and in `newton`, arrays have a column for each of these
    penalties: np.ndarray
    needs_exact: bool  # Hessian, whatever its size

    @property
    def size(self) -> int:
        return self.rows.n_scores * len(self.slots)

    @property
    def has_exact_hessian(self) -> bool:
        return self.needs_exact or (self.size <= _MAX_EXACT and self.rows.n_scores <= _MAX_EXACT_CLASSES)

    @property
    def first_cost(self) -> float:
        """Of the exact Hessian at the start, where one sum serves for all classes."""
        return _cost(self.rows, self.rows, 1, (len(self.slots) * (len(self.rows.class_weights) - 1)) ** 3)

    @functools.cached_property
    def components(self) -> tuple[np.ndarray, np.ndarray]:
        """The places of the numbers, and a row of loadings for each principal component that stands out in a sample."""
        _, places, columns = np.intersect1d(self.slots, self.rows.numeric_slots, return_indices=True)
        sample = self.rows.sample_numbers(_COMPONENT_ROWS)[:, columns]
        if not sample.size:
            return places, sample[:0]
        values, vectors = np.linalg.eigh(sample @ sample.T)
        return places, vectors[:, values > _ABOVE_NOISE * np.median(values)].T @ sample / math.sqrt(len(sample))

    def on_all_slots(self, coefficients: np.ndarray) -> np.ndarray:
        spread = np.zeros((len(coefficients), self.rows.terms.n_slots))
        spread[:, self.slots] = coefficients
        return spread

    def hessian(self, fitted: np.ndarray) -> "Hessian":
        return ExactHessian(self, fitted) if self.has_exact_hessian else BlockHessian(self, fitted)


class Hessian(Protocol):
    cost: float  # of making it, roughly, in passes for the gradient

    def solve(self, gradient: np.ndarray) -> np.ndarray: ...


class Cholesky:
    """Of a symmetric matrix. If rounding leaves that short of positive definite, its diagonal is raised a little."""

    def __init__(self, matrix: np.ndarray) -> None:
        self.scales = 1 / np.sqrt(np.maximum(matrix.diagonal(), 1e-280))
        scaled = matrix * self.scales * self.scales[:, None]
        for self.jitter in _JITTERS:
            np.fill_diagonal(scaled, 1 + self.jitter)
            self.upper, fault = lapack.dpotrf(scaled.T)
            if not fault and self.upper.diagonal().min() > 1e-7:
                break

    def solve(self, vector: np.ndarray) -> np.ndarray:
        return self.scales * lapack.dpotrs(self.upper, self.scales * vector)[0]

    def root_of_inverse(self) -> np.ndarray:
        return self.scales[:, None] * lapack.dtrtri(self.upper)[0]


class LowRank:
    """A diagonal matrix plus `weight` times L'L, for a few rows of loadings L. It solves by Woodbury's identity."""

    def __init__(self, diagonal: np.ndarray, loadings: np.ndarray, weight: float) -> None:
        self.diagonal, self.loadings, self.weight = diagonal, loadings, weight
        self.inner = Cholesky(np.eye(len(loadings)) + loadings * (weight / diagonal) @ loadings.T)

    def solve(self, vector: np.ndarray) -> np.ndarray:
        shares = self.weight * self.inner.solve(self.loadings @ (vector / self.diagonal))
        return (vector - shares @ self.loadings) / self.diagonal


class Products:
    """X'WX of some slots, for several W. At the start all rows have the same factor, so one pass serves for all."""

    def __init__(self, rows: Rows, slots: np.ndarray) -> None:
        self.rows, self.slots = rows, slots

    def __call__(self, factors: np.ndarray) -> np.ndarray:
        return factors[0] * self._of_ones if (factors == factors[0]).all() else self.rows.products(factors, self.slots)

    @functools.cached_property
    def _of_ones(self) -> np.ndarray:
        return self.rows.products(np.ones(self.rows.table.n_rows), self.slots)


class DiagonalHessian:
    """That of the start, which the moments give without a pass."""

    cost = 0.0

    def __init__(self, objective: Objective) -> None:
        weights = objective.rows.class_weights
        variances = (weights * (1 - weights / weights.sum()))[-objective.rows.n_scores :]
        squares = np.outer(variances, objective.moments.squares[objective.slots])
        self.diagonal = np.maximum(squares + objective.penalties, 1e-100)

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        step = gradient / self.diagonal
        return step if len(step) == 1 else _summing_to_zero(step)


class ExactHessian:
    """Each pair of classes adds X'WX, with the product of their probabilities in W. The first class is held still."""

    def __init__(self, objective: Objective, fitted: np.ndarray) -> None:
        rows, n_scores, size = objective.rows, len(fitted), len(objective.slots)
        products_of, penalties = Products(rows, objective.slots), np.diag(objective.penalties)
        if n_scores == 1:
            matrix = products_of(fitted[0]) + penalties
        else:
            blocks = np.zeros((n_scores, size, n_scores, size))
            for one, other in itertools.combinations(range(n_scores), 2):
                products = products_of(fitted[one] * fitted[other]) + penalties / n_scores
                blocks[one, :, other] = blocks[other, :, one] = -products
                blocks[one, :, one] += products
                blocks[other, :, other] += products
            matrix = blocks[1:, :, 1:].reshape(-1, (n_scores - 1) * size)
        self.factor = Cholesky(matrix)
        self.cost = _cost(rows, rows, max(1, math.comb(n_scores, 2)), len(matrix) ** 3)

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        if len(gradient) == 1:
            return self.factor.solve(gradient[0])[None]
        step = np.zeros_like(gradient)
        step[1:] = self.factor.solve(gradient[1:].ravel()).reshape(step[1:].shape)
        return _summing_to_zero(step)


class BlockHessian:
    """For each class, X'WX of the columns that have the fewest terms, and the diagonal for the other columns.

    If the numeric columns are too many for that, their leading principal components take the block's place.
    """

    def __init__(self, objective: Objective, fitted: np.ndarray) -> None:
        rows, terms, n_scores = objective.rows, objective.rows.terms, len(fitted)
        order, limit = (
            np.argsort(terms.counts, kind="stable"),
            min(_MAX_BLOCK, math.isqrt(_MAX_BLOCK_CELLS // n_scores)),
        )
        narrow = np.sort(order[: max(1, np.searchsorted(terms.counts[order].cumsum(), limit, "right"))])
        if terms.counts[narrow].sum() > limit or np.count_nonzero(terms.counts == 1) > limit:
            narrow = narrow[:0]  # a block for some of many like columns would be of little help
        wide_nominal = np.setdiff1d(np.flatnonzero(rows.table.schema.nominal), narrow).tolist()
        narrow_rows, narrow_slots = rows.with_columns(narrow) if len(narrow) else (rows, np.empty(0, np.intp))
        _, self.places, lines = np.intersect1d(objective.slots, narrow_slots, return_indices=True)
        self.places, loadings = (self.places, np.empty((0, 0))) if len(narrow) else objective.components

        products_of = Products(narrow_rows, lines)
        self.factors: list[Cholesky | LowRank] = []
        self.diagonal = np.empty((n_scores, len(objective.slots)))
        for score, own in enumerate(fitted):
            variances = own if n_scores == 1 else own * (1 - own)
            weights = variances if rows.weights is None else variances * rows.weights
            squares = objective.moments.squares * weights.sum()
            for index in wide_nominal:
                found = np.bincount(np.fmax(rows.table.column(index), -1).astype(np.intp) + 1, weights)
                squares[terms.missing_slots[index] :][: len(found)] = found
            self.diagonal[score] = np.maximum(squares[objective.slots] + objective.penalties, 1e-100)
            if len(lines):
                block = products_of(variances)
                self.factors.append(Cholesky(block + np.diag(objective.penalties[self.places])))
            elif len(loadings):
                whole, total = self.diagonal[score, self.places], weights.sum()
                explained = total * np.square(loadings).sum(axis=0)
                explained = np.minimum(explained, (1 - _LEAST_LEFT) * squares[objective.slots[self.places]])
                self.factors.append(LowRank(whole - explained, loadings, total))
        self.cost = _cost(rows, narrow_rows, n_scores, n_scores * len(lines) ** 3) if len(lines) else 1.0

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        step = gradient / self.diagonal
        for score, factor in enumerate(self.factors):
            step[score, self.places] = factor.solve(gradient[score, self.places])
        return step if len(step) == 1 else _summing_to_zero(step)


def _summing_to_zero(step: np.ndarray) -> np.ndarray:
    return step - step.mean(axis=0)


def _cost(rows: Rows, summed: Rows, n_passes: int, cube: int) -> float:
    """From rough nanoseconds. Each call has a fixed part, which is most of the time on a small table."""
    n_rows, n_nominal, n_dense = rows.table.n_rows, int(summed.table.schema.nominal.sum()), summed.terms.n_dense
    per_row = n_dense * (1 + n_dense / 50 + n_nominal) + n_nominal**2
    hessian = n_passes * (1e5 + n_rows * per_row + 20 * summed.terms.n_slots**2) + cube / 50
    return hessian / (1e5 + n_rows * (rows.table.n_columns + 20) * (1 + rows.n_scores / 3) / 2)
