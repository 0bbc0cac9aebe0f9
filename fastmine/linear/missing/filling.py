"""A training table with its missing numbers imputed, and what earlier rows add to that."""

import dataclasses

import numpy as np
from scipy import sparse

from fastmine.linear.missing.covariance import MissingNumbers
from fastmine.linear.missing.design import DesignMatrix, gather
from fastmine.linear.missing.em import ExpectationMaximization
from fastmine.linear.missing.rows import IncompleteRows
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
    rows: IncompleteRows  # that lack any of them, imputed
    targets: np.ndarray  # of those rows, in the units of the sums
    products: np.ndarray  # the sums of products of all rows, imputed, with those of earlier rows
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
        self._n_threads = n_threads
        self.before = before = _carried_over(earlier, unfilled)

        # EM starts from the sums of products with means for the missing numbers.
        own_sums = unfilled
        if earlier is not None:
            own_sums = sum_products(table, y, weights, unfilled.intercept, n_threads, like=unfilled)
        expected = before.products + _products(own_sums, unfilled)

        self.columns = columns = np.flatnonzero(own_sums.incomplete & ~unfilled.unseen())
        weights, nominal = np.ones(len(y)) if weights is None else weights, unfilled.schema.nominal
        fills = np.full(len(nominal), -1.0)
        fills[~nominal] = NormalEquations(own_sums).means[~own_sums.terms.nominal]
        order, cells, starts, places = gather(table, weights > 0, unfilled, columns, fills, n_threads)
        targets, weights = (y[order] - unfilled.origins[-1]) * unfilled.scales[-1], weights[order]
        first = int(starts.searchsorted(0, "right")) - 1  # the complete rows come before it
        self._complete = self._sums(cells[:first], targets[:first], weights[:first], self.earlier)
        self.targets, self._weights = targets[first:], weights[first:]

        design = DesignMatrix.of(unfilled, cells[first:], starts[first:], places, columns, n_threads)
        scaled_weights = self._weights * unfilled.root_scale * unfilled.root_scale
        self.rows = rows = IncompleteRows(design, scaled_weights, 1 + unfilled.terms.firsts[columns])
        counts = before.counts.copy()
        counts[np.ix_(columns, columns)] += rows.pair_counts
        if len(self.targets):
            expected = ExpectationMaximization(rows, unfilled, expected, unfilled.n_rows - counts.diagonal()).run()

        self.products = expected.copy()
        self.products[np.ix_(rows.lines, rows.lines)] -= rows.errors
        n_incomplete = before.n_rows + len(self.targets)
        self.after = dataclasses.replace(before, n_rows=n_incomplete, counts=counts, products=expected)
        if len(self.targets) and not before.n_rows:
            dependent = self._dependent_terms(NormalEquations(unfilled).candidates)
            self.after = dataclasses.replace(self.after, dependent=dependent)

    def sums(self, targets: np.ndarray, factors: np.ndarray, precise: bool) -> ProductSums:
        """Of all rows, with these targets for the incomplete ones, and their weights times `factors`."""
        sums = self._sums(self.rows.design.cells, targets, self._weights * factors, self._complete, precise)
        assert sums is not None
        return sums

    def _sums(
        self,
        cells: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray,
        earlier: ProductSums | None,
        precise: bool = True,
    ) -> ProductSums | None:
        """Of rows that are in the units of the sums already."""
        if not len(cells):
            return earlier
        unfilled, unseen = self.unfilled, self.unfilled.unseen()
        table = Table(unfilled.schema, len(cells), cells[:, : len(unseen)])
        if (unseen & ~unfilled.schema.nominal).any():  # the sums must show that those have had no value
            nothing = np.full(len(cells), np.nan)
            table = dataclasses.replace(
                table, storage=[nothing if is_unseen else cells[:, at] for at, is_unseen in enumerate(unseen)]
            )
        as_they_are = dataclasses.replace(unfilled, origins=np.zeros(len(unseen) + 1), scales=np.ones(len(unseen) + 1))
        sums = sum_products(table, targets, weights, unfilled.intercept, self._n_threads, earlier, precise, as_they_are)
        return dataclasses.replace(sums, origins=unfilled.origins, scales=unfilled.scales)

    def _dependent_terms(self, candidates: np.ndarray) -> tuple[str, ...]:
        """The combinations of earlier terms, such as a total, where imputed values do not quite keep the relation.

        It holds in the complete rows, and fails in the others by far less than the ridge of the imputation.
        """
        lines, covariance = np.append(0, 1 + candidates), self.after.covariance(self.unfilled)
        terms, ridges = self.rows.lines - 1, np.zeros(len(self.products))
        known_weights = self.products[0, 0] - self.rows.missing_weights
        shares = np.minimum(covariance.ridge[terms], _MAX_RIDGE)
        ridges[self.rows.lines] = shares * covariance.deviations[terms] ** 2 * known_weights.clip(0)
        jitters = _JITTER * np.where(self.products.diagonal() > 0, self.products.diagonal(), 1.0)

        def residuals(products: np.ndarray) -> np.ndarray:
            return np.linalg.cholesky((products + np.diag(jitters))[np.ix_(lines, lines)]).diagonal() ** 2

        complete = np.zeros_like(self.products) if self._complete is None else _products(self._complete, self.unfilled)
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


def _products(part: ProductSums, whole: ProductSums) -> np.ndarray:
    """The sums of products of some rows, with means for missing numbers, among the terms of all rows."""
    line_map = _line_map(part, whole)
    return line_map @ NormalEquations(part).products() @ line_map.T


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
