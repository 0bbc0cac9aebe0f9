"""A training table with its missing numbers imputed, and what earlier rows add to that."""

import dataclasses

import numpy as np
from scipy import sparse

from fastmine.linear.covariance import MissingNumbers
from fastmine.linear.design import DesignMatrix
from fastmine.linear.em import IncompleteRows
from fastmine.linear.equations import Equations
from fastmine.linear.solution import LinearSolution
from fastmine.linear.summing import sum_products
from fastmine.linear.sums import ProductSums
from fastmine.table import Table

_JITTER = 1e-10  # of a term's sum of squares: more than its rounding, and less than any ridge
_MOST_RIDGE = 0.01  # a term with a larger share of its variance left is not called dependent


class FilledTable:
    """`plain` are the sums of the table as it is, with those of any `earlier` rows.

    `rows` are the `chosen` ones, which lack some of the `columns`. `before` describes the earlier rows, and `found`
    all. `products` are the sums of products with the imputed values.
    """

    def __init__(
        self,
        table: Table,
        y: np.ndarray,
        weights: np.ndarray | None,
        plain: ProductSums,
        earlier: LinearSolution | None,
        n_threads: int,
    ) -> None:
        self.plain, self.earlier = plain, None if earlier is None else earlier.sums
        self.weights = np.ones(len(y)) if weights is None else weights
        self.before = before = _carried_over(earlier, plain)
        own_sums = sum_products(table, y, weights, plain.intercept, n_threads, None, True, plain) if earlier else plain
        own, move = Equations(own_sums), _mover(own_sums, plain)
        expected = before.products + move @ own.products() @ move.T

        values = np.concatenate([table.block(rows) for rows in table.row_spans()])
        self.columns = columns = np.flatnonzero(own_sums.incomplete & ~plain.unseen())
        self.chosen = chosen = np.flatnonzero(np.isnan(values[:, columns]).any(axis=1) & (self.weights > 0))
        block, counts = values[chosen], before.counts.copy()
        missing = np.isnan(block[:, columns])
        counts[np.ix_(columns, columns)] += missing.T @ missing.astype(float)

        design, numeric = DesignMatrix.of(plain, block), np.flatnonzero(~plain.schema.nominal)
        design.numbers = np.where(np.isnan(design.numbers), own.means[own_sums.terms.firsts[numeric]], design.numbers)
        scaled_weights = self.weights[chosen] * plain.root_scale * plain.root_scale
        self.rows = rows = IncompleteRows(design, scaled_weights, numeric.searchsorted(columns), missing)
        if len(chosen):
            expected = rows.impute(plain, expected, plain.n_rows - counts.diagonal())
        imputed = design.numbers[:, rows.columns] / plain.scales[columns] + plain.origins[columns]
        values[np.ix_(chosen, columns)] = np.where(missing, imputed, block[:, columns])
        self.table, self.products = Table(table.schema, table.n_rows, values), expected.copy()
        self.products[np.ix_(rows.lines, rows.lines)] -= rows.errors
        self.found = dataclasses.replace(before, n_rows=before.n_rows + len(chosen), counts=counts, products=expected)
        if len(chosen) and not before.n_rows:
            self.found = dataclasses.replace(self.found, dependent=self._dependent_terms(Equations(plain).candidates))

    def _dependent_terms(self, candidates: np.ndarray) -> tuple[str, ...]:
        """The combinations of earlier terms, such as a total, where imputed values do not quite keep the relation.

        It holds in the complete rows, and fails in the others by far less than the ridge of the imputation.
        """
        lines, covariance = np.append(0, 1 + candidates), self.found.covariance(self.plain)
        terms, ridges = self.rows.lines - 1, np.zeros(len(self.products))
        known_weights = self.products[0, 0] - self.rows.weights @ self.rows.missing
        shares = np.minimum(covariance.ridge[terms], _MOST_RIDGE)
        ridges[self.rows.lines] = shares * covariance.deviations[terms] ** 2 * known_weights.clip(0)
        jitters = _JITTER * np.where(self.products.diagonal() > 0, self.products.diagonal(), 1.0)

        def residuals(products: np.ndarray) -> np.ndarray:
            return np.linalg.cholesky((products + np.diag(jitters))[np.ix_(lines, lines)]).diagonal() ** 2

        complete = self.products - self.rows.design.products(self.rows.weights)
        # A residual that is all jitter doubles with it.
        holds = residuals(complete + np.diag(jitters)) > 1.5 * residuals(complete)
        nearly_holds = residuals(self.products) < residuals(self.products + np.diag(ridges)) / 5
        return tuple(self.plain.terms.names[candidates[(holds & nearly_holds)[1:]]])


def _carried_over(earlier: LinearSolution | None, sums: ProductSums) -> MissingNumbers:
    """What is known of the earlier rows, among the terms of `sums`."""
    n_columns, size = len(sums.schema.columns), 1 + len(sums.terms)
    if earlier is None:
        return MissingNumbers.none(np.zeros((size, size)), n_columns)
    known = earlier.missing or MissingNumbers.none(Equations(earlier.sums).products(), n_columns)
    move = _mover(earlier.sums, sums)
    return dataclasses.replace(
        known,
        products=move @ known.products @ move.T,
        shared_error=move @ known.shared_error @ move.T,
        corrections=move @ known.corrections,
    )


def _mover(old: ProductSums, new: ProductSums) -> sparse.csr_array:
    """It turns lines for the constant and the old terms into lines for the new. A term that was lost had no weight."""
    line_of_slot = np.zeros(new.terms.n_slots, np.intp)
    line_of_slot[new.terms.all_slots[:-1]] = np.arange(1 + len(new.terms))
    slots = old.terms.all_slots[:-1]
    used = np.flatnonzero(old.squares[slots])
    lines = line_of_slot[old.moved_slots(new.terms)[slots[used]]]
    return sparse.csr_array((np.ones(len(used)), (lines, used)), (1 + len(new.terms), len(slots)))
