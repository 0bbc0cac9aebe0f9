"""A training table with its missing numbers imputed, and what earlier rows add to that."""

import dataclasses

import numpy as np
from scipy import sparse

from fastmine.linear.missing.covariance import MissingNumbers
from fastmine.linear.missing.design import DesignMatrix
from fastmine.linear.missing.em import IncompleteRows
from fastmine.linear.normal_equations import NormalEquations
from fastmine.linear.solution import LinearSolution
from fastmine.linear.summing import sum_products
from fastmine.linear.sums import ProductSums
from fastmine.table import Table

_JITTER = 1e-10  # of a term's sum of squares: more than its rounding, and less than any ridge
_MAX_RIDGE = 0.01  # a term with a larger share of its variance left is not called dependent


class FilledTable:
    unfilled: ProductSums  # of the table as it is, and of any earlier rows
    earlier: ProductSums | None
    columns: np.ndarray  # those with missing numbers
    row_numbers: np.ndarray  # the rows that lack any of them
    rows: IncompleteRows  # those rows, imputed
    table: Table  # all rows, imputed
    products: np.ndarray  # their sums of products, with those of earlier rows
    before: MissingNumbers  # of the earlier rows
    after: MissingNumbers  # of all rows

    def __init__(
        self,
        table: Table,
        y: np.ndarray,
        weights: np.ndarray | None,
        unfilled: ProductSums,
        earlier: LinearSolution | None,
        n_threads: int,
    ) -> None:
        self.unfilled, self.earlier = unfilled, None if earlier is None else earlier.sums
        self.weights = np.ones(len(y)) if weights is None else weights
        self.before = before = _carried_over(earlier, unfilled)

        # EM starts from the sums of products with means for the missing numbers.
        own_sums = unfilled
        if earlier is not None:
            own_sums = sum_products(table, y, weights, unfilled.intercept, n_threads, like=unfilled)
        own, line_map = NormalEquations(own_sums), _line_map(own_sums, unfilled)
        expected = before.products + line_map @ own.products() @ line_map.T

        values = np.concatenate([table.block(rows) for rows in table.row_spans()])
        self.columns = columns = np.flatnonzero(own_sums.incomplete & ~unfilled.unseen())
        self.row_numbers = row_numbers = np.flatnonzero(np.isnan(values[:, columns]).any(axis=1) & (self.weights > 0))
        block, counts = values[row_numbers], before.counts.copy()
        missing = np.isnan(block[:, columns])
        counts[np.ix_(columns, columns)] += missing.T @ missing.astype(float)

        design, numeric = DesignMatrix.of(unfilled, block), np.flatnonzero(~unfilled.schema.nominal)
        design.numbers = np.where(np.isnan(design.numbers), own.means[own_sums.terms.firsts[numeric]], design.numbers)
        scaled_weights = self.weights[row_numbers] * unfilled.root_scale * unfilled.root_scale
        self.rows = rows = IncompleteRows(design, scaled_weights, numeric.searchsorted(columns), missing)
        if len(row_numbers):
            expected = rows.impute(unfilled, expected, unfilled.n_rows - counts.diagonal())

        imputed = design.numbers[:, rows.columns] / unfilled.scales[columns] + unfilled.origins[columns]
        values[np.ix_(row_numbers, columns)] = np.where(missing, imputed, block[:, columns])
        self.table, self.products = Table(table.schema, table.n_rows, values), expected.copy()
        self.products[np.ix_(rows.lines, rows.lines)] -= rows.errors
        n_incomplete = before.n_rows + len(row_numbers)
        self.after = dataclasses.replace(before, n_rows=n_incomplete, counts=counts, products=expected)
        if len(row_numbers) and not before.n_rows:
            dependent = self._dependent_terms(NormalEquations(unfilled).candidates)
            self.after = dataclasses.replace(self.after, dependent=dependent)

    def _dependent_terms(self, candidates: np.ndarray) -> tuple[str, ...]:
        """The combinations of earlier terms, such as a total, where imputed values do not quite keep the relation.

        It holds in the complete rows, and fails in the others by far less than the ridge of the imputation.
        """
        lines, covariance = np.append(0, 1 + candidates), self.after.covariance(self.unfilled)
        terms, ridges = self.rows.lines - 1, np.zeros(len(self.products))
        known_weights = self.products[0, 0] - self.rows.weights @ self.rows.missing
        shares = np.minimum(covariance.ridge[terms], _MAX_RIDGE)
        ridges[self.rows.lines] = shares * covariance.deviations[terms] ** 2 * known_weights.clip(0)
        jitters = _JITTER * np.where(self.products.diagonal() > 0, self.products.diagonal(), 1.0)

        def residuals(products: np.ndarray) -> np.ndarray:
            return np.linalg.cholesky((products + np.diag(jitters))[np.ix_(lines, lines)]).diagonal() ** 2

        complete = self.products - self.rows.design.products(self.rows.weights)
        # A residual that is all jitter doubles with it.
        holds = residuals(complete + np.diag(jitters)) > 1.5 * residuals(complete)
        nearly_holds = residuals(self.products) < residuals(self.products + np.diag(ridges)) / 5
        return tuple(self.unfilled.terms.names[candidates[(holds & nearly_holds)[1:]]])


def _carried_over(earlier: LinearSolution | None, sums: ProductSums) -> MissingNumbers:
    """What is known of the earlier rows, among the terms of `sums`."""
    n_columns, size = len(sums.schema.columns), 1 + len(sums.terms)
    if earlier is None:
        return MissingNumbers.none(np.zeros((size, size)), n_columns)
    known = earlier.missing or MissingNumbers.none(NormalEquations(earlier.sums).products(), n_columns)
    line_map = _line_map(earlier.sums, sums)
    return dataclasses.replace(
        known,
        products=line_map @ known.products @ line_map.T,
        shared_error=line_map @ known.shared_error @ line_map.T,
        corrections=line_map @ known.corrections,
    )


def _line_map(old: ProductSums, new: ProductSums) -> sparse.csr_array:
    """The matrix that turns lines for the constant and the old terms into lines for the new.

    A term that was lost had no weight.
    """
    line_of_slot = np.zeros(new.terms.n_slots, np.intp)
    line_of_slot[new.terms.all_slots[:-1]] = np.arange(1 + len(new.terms))
    slots = old.terms.all_slots[:-1]
    used = np.flatnonzero(old.squares[slots])
    lines = line_of_slot[old.moved_slots(new.terms)[slots[used]]]
    return sparse.csr_array((np.ones(len(used)), (lines, used)), (1 + len(new.terms), len(slots)))
