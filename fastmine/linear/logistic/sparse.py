"""The passes over a sparse matrix, which read only its stored values.

Centring would fill it, so each column's origin is taken off the sums instead.
"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from fastmine.linear.logistic.matrix import matrix_sums
from fastmine.linear.logistic.rows import Rows
from fastmine.linear.logistic.solution import LogisticSolution
from fastmine.table import Schema, Table, encode
from fastmine.table.sparse import is_sparse_matrix
from fastmine_kernels.linear.products import ONE

_MAX_DENSITY = 0.1  # beyond which the dense kernels are quicker


@dataclass(frozen=True)
class SparseTable(Table):
    """Its cells are in `csr` alone. They are finite, and none is stored twice."""

    csr: sparse.csr_array

    @classmethod
    def of(cls, schema: Schema, csr: sparse.csr_array) -> "SparseTable":
        return cls(schema, csr.shape[0], np.broadcast_to(np.nan, csr.shape), csr)

    def with_rows(self, rows: np.ndarray) -> "SparseTable":
        return self.of(self.schema, self.csr[rows])


def sparse_table(X: Any) -> SparseTable | None:
    """Only of a sparse matrix that is mostly zeros, and has no missing value or infinity."""
    if not is_sparse_matrix(X) or X.nnz > _MAX_DENSITY * X.shape[0] * X.shape[1]:
        return None
    csr = _checked(X)
    if not csr.has_canonical_format:
        csr = csr.copy()
        csr.sum_duplicates()
    if not np.isfinite(csr.data).all():
        return None
    return SparseTable.of(encode(np.zeros((1, X.shape[1]), X.dtype)).schema, csr)


def sparse_scores(solution: LogisticSolution, X: Any) -> np.ndarray | None:
    """None unless X is sparse and plainly suits the model, so that encoding deals with all else."""
    schema = solution.schema
    if not is_sparse_matrix(X) or X.shape[1] != len(schema.columns) or schema.named or not schema.all_numbers:
        return None
    if schema.booleans and X.dtype != bool:
        return None
    slopes, intercepts = solution.slopes_and_intercepts
    scores = _checked(X) @ slopes + intercepts
    return scores if np.isfinite(scores).all() else None


def _checked(X: Any) -> sparse.csr_array:
    """As float64. SciPy's products do not check bounds."""
    try:
        csr = sparse.csr_array(X)
        csr.check_format(full_check=True)
    except ValueError as error:
        raise ValueError(f"The arrays of the sparse X do not fit together ({error}). Build it again.") from None
    csr.data = csr.data.astype(np.float64, copy=False)
    return csr


@dataclass(frozen=True)
class SparseRows(Rows):
    """For a fit with a penalty. The standardised columns are those of a sparse matrix, less an offset for each."""

    table: SparseTable

    def loss_and_gradient(self, coefficients: np.ndarray, fitted: np.ndarray) -> tuple[float, np.ndarray]:
        (matrix, offsets), lines = self._in_standard_units, self._lines
        slopes = coefficients[:, lines]
        intercepts, gradient = coefficients[:, ONE] - slopes @ offsets, np.zeros_like(coefficients)
        loss, sums, gradient[:, ONE] = matrix_sums(matrix, self.labels, self.weights, slopes, intercepts, fitted)
        gradient[:, lines] = sums - np.outer(gradient[:, ONE], offsets)
        return loss, gradient

    def products(self, factors: np.ndarray, slots: np.ndarray) -> np.ndarray:
        weights = factors if self.weights is None else factors * self.weights
        has_one = int(slots[0] == ONE)
        columns, (matrix, offsets) = slots[has_one:] - self._lines.start, self._in_standard_units
        matrix, offsets, total = matrix[:, columns], offsets[columns], weights.sum()
        sums = matrix.T @ weights
        products = np.full((len(columns) + 1,) * 2, total)
        products[0, 1:] = products[1:, 0] = sums - total * offsets
        products[1:, 1:] = (matrix.T.tocsr() @ (sparse.diags_array(weights) @ matrix)).toarray()
        products[1:, 1:] -= np.outer(offsets, products[0, 1:]) + np.outer(sums, offsets)
        return products[1 - has_one :, 1 - has_one :]

    def sample_numbers(self, size: int) -> np.ndarray:
        """No rows, as they would be dense."""
        return np.empty((0, self.table.n_columns))

    @staticmethod
    def _rough_units(table: Table, centred: bool) -> tuple[np.ndarray, np.ndarray]:
        assert isinstance(table, SparseTable)
        columns, values = table.csr.indices, table.csr.data
        origins, spreads = np.zeros((2, table.n_columns))
        if centred:
            origins = table.csr[:1].toarray()[0] * _is_full(table.csr)
        np.maximum.at(spreads, columns, abs(values - origins[columns] if origins.any() else values))
        return origins, 1 / np.where(spreads > 0, spreads.clip(1e-300, 1e300), 1)

    def _sum_moments(self) -> tuple[np.ndarray, np.ndarray]:
        matrix, _ = self._standardize()  # in rough units, which need no offsets
        weights = np.ones(self.table.n_rows) if self.weights is None else self.weights
        sums = np.zeros((2, self.terms.n_dense))
        sums[0, self._lines] = matrix.T @ weights
        matrix.data **= 2
        sums[1, self._lines] = matrix.T @ weights
        return sums, np.broadcast_to(0.0, (len(self.class_weights), self.terms.n_slots))

    @property
    def _lines(self) -> slice:
        return slice(self.terms.lines[0], self.terms.lines[-1] + 1)

    @functools.cached_property
    def _in_standard_units(self) -> tuple[sparse.csr_array, np.ndarray]:
        return self._standardize()

    def _standardize(self) -> tuple[sparse.csr_array, np.ndarray]:
        """A column without zeros may lie far from zero, so that an offset would cancel its digits. It is centred."""
        csr, origins, scales = self.table.csr, self.standardizer.origins, self.standardizer.scales
        shifts = origins * _is_full(csr)
        values = (csr.data - shifts[csr.indices] if shifts.any() else csr.data) * scales[csr.indices]
        return sparse.csr_array((values, csr.indices, csr.indptr), csr.shape), (origins - shifts) * scales


def _is_full(csr: sparse.csr_array) -> np.ndarray:
    return np.bincount(csr.indices, minlength=csr.shape[1]) == csr.shape[0]
