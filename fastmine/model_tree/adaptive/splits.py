"""The search for the split after which an equation on each side gains most.

Fitting two equations at every cut of every column would take too long, so there are three stages:

1. Estimate the gain at some cuts of each column, and keep the column's best.
2. For the best few columns, fit a ridge regression on each side of that cut, and keep the best column.
3. With its two equations fixed, move the cut to where their squared error is least.

A split's score is its gain in log likelihood less a penalty: the log of the number of splits there were to choose from.
Throughout, the target in the rows and in `products` is the residual of the node's own equation.
"""

import math
from typing import NamedTuple

import numpy as np

from fastmine.core import threads
from fastmine.engine.builder import midpoints
from fastmine.model_tree.adaptive.arrays import matvec, residual_weights
from fastmine.model_tree.adaptive.priors import correlations
from fastmine.model_tree.adaptive.ridge import with_intercept
from fastmine.model_tree.adaptive.rows import NodeRows
from fastmine.model_tree.building import CategorySplit
from fastmine.model_tree.equations import EquationTerm
from fastmine.model_tree.training import TrainingSet
from fastmine_kernels.model_tree import search as kernels

_N_CANDIDATES = 3  # the columns that reach the second stage
_TRIAL_STRENGTH = 10.0  # of the prior in that stage, in rows


class ChosenSplits(NamedTuple):
    nodes: np.ndarray  # those that can be split; the other arrays have an entry for each of them
    columns: np.ndarray
    cuts: np.ndarray  # the number of rows that go left
    penalties: np.ndarray


class SplitSearch:
    def __init__(self, rows: NodeRows, data: TrainingSet, terms: list[EquationTerm]) -> None:
        self.rows, self.design_effect = rows, data.design_effect
        self.is_nominal = data.table.schema.nominal[[each.column for each in data.columns]]
        # For each split column, where a row holds the same number as a term; or 0.
        self.own_terms = np.zeros(len(data.columns), np.int64)
        for place, term in enumerate(terms, 1):
            if term.is_number:
                self.own_terms[term.column] = place

    def find(self, spans: np.ndarray, products: np.ndarray, scales: np.ndarray, cholesky: np.ndarray) -> ChosenSplits:
        """`cholesky` is that of the prior which each node's children would have."""
        n_rows = products[:, 0, 0]
        squares = products[:, -1, -1] * self.design_effect

        gains, cuts, penalties = self._estimate_gains(spans, products, scales)
        scores = np.where(cuts > 0, gains / squares * n_rows / 2 - penalties, -np.inf)
        splittable = np.flatnonzero(cuts.any(axis=0))
        candidates = _highest(scores[:, splittable].T, _N_CANDIDATES)

        # These arrays have an entry for each candidate of each node.
        nodes, columns = splittable.repeat(candidates.shape[1]), candidates.ravel()
        cuts, penalties = cuts[columns, nodes], penalties[columns, nodes]
        gains, changes = self._fit_sides(spans[nodes], columns, cuts, products[nodes], cholesky[nodes])
        scores = np.where(cuts > 0, gains / squares[nodes] * n_rows[nodes] / 2 - penalties, -np.inf)
        best = _highest(scores.reshape(candidates.shape), 1)[:, 0]
        best += candidates.shape[1] * np.arange(len(splittable))

        columns, cuts = columns[best], cuts[best]
        weights = self.rows.padded(residual_weights(changes[best]))
        self.rows.run(kernels.refine_cuts, spans[splittable], columns, weights, cuts)
        return ChosenSplits(splittable, columns, cuts, penalties[best])

    def thresholds(self, spans: np.ndarray, splits: ChosenSplits) -> np.ndarray:
        """Halfway between the values on either side of each cut. The nodes must not be partitioned yet."""
        lists, starts, columns = self.rows.arrays.lists, spans[:, 0], splits.columns
        below = self.rows.values(starts, columns, lists[columns, starts + splits.cuts - 1])
        above = self.rows.values(starts, columns, lists[columns, starts + splits.cuts])
        return midpoints(below, above)

    def category_splits(self, spans: np.ndarray, splits: ChosenSplits) -> np.ndarray:
        """A `CategorySplit` for each split of a nominal column. The nodes must not be partitioned yet."""
        found = np.empty(len(spans), object)
        for index in np.flatnonzero(self.is_nominal[splits.columns]):
            (start, stop), column = spans[index], splits.columns[index]
            entries = self.rows.arrays.lists[column, start:stop]
            firsts = np.flatnonzero(np.diff(entries >> 32, prepend=-1))  # where each category starts
            firsts = firsts[np.argsort(entries[firsts])]
            codes = self.rows.values(start, column.repeat(len(firsts)), entries[firsts])
            found[index] = CategorySplit(codes, goes_right=firsts >= splits.cuts[index])
        return found

    def _estimate_gains(
        self, spans: np.ndarray, products: np.ndarray, scales: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """By column and node: the estimated fall in squared error, its cut (0 if there is none), and the penalty."""
        rows, n_columns = self.rows, len(self.own_terms)
        n_rows = products[:, :1, :1]
        padded_products = np.zeros((len(spans), rows.width, rows.width))
        padded_products[:, : rows.size, : rows.size] = products
        terms = slice(1, rows.size - 1)
        inverse_correlations = np.linalg.inv(correlations(products, scales, 1 / n_rows + 1e-9))
        inverses = np.zeros_like(padded_products)
        inverses[:, terms, terms] = inverse_correlations / n_rows / scales[:, :, None] / scales[:, None]

        shape = n_columns, len(spans)
        gains, cuts, n_categories = np.full(shape, -1.0), np.zeros(shape, np.int64), np.zeros(shape, np.int64)
        capacity = int(n_rows.max(initial=0)) + 1

        def estimate(column: int) -> None:
            if self.is_nominal[column]:
                keys, indices = np.empty(capacity), np.empty((4, capacity), np.int64)
                kernels.order_categories(rows.arrays, spans, column, keys, indices, n_categories[column])
            own, vectors = int(self.own_terms[column]), np.zeros((4, rows.width))
            kernels.estimate_gains(
                rows.arrays, spans, column, own, padded_products, inverses, vectors, gains[column], cuts[column]
            )

        threads.run(estimate, range(n_columns), rows.threads_for(spans))
        # The choices are those of a column, and of a side for each category after the first two.
        penalties = math.log(n_columns) + math.log(2) * np.maximum(n_categories - 2, 0)
        return gains, cuts, penalties

    def _fit_sides(
        self, spans: np.ndarray, columns: np.ndarray, cuts: np.ndarray, products: np.ndarray, cholesky: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """A ridge regression on each side of each cut. Returns their joint gain, and the two changes of equation."""
        rows = self.rows
        smaller = np.zeros((len(spans), rows.width, rows.width))
        rows.run(kernels.smaller_side_products, spans, columns, cuts, smaller)
        smaller = smaller[:, : rows.size, : rows.size]
        left_is_smaller = 2 * cuts <= products[:, 0, 0]
        left = np.where(left_is_smaller[:, None, None], smaller, products - smaller)
        sides = np.stack([left, products - left], axis=1)

        basis = with_intercept(cholesky)[:, None]  # in which the prior is a plain ridge
        with_residuals = matvec(basis.mT, sides[:, :, :-1, -1])
        system = basis.mT @ sides[:, :, :-1, :-1] @ basis + _TRIAL_STRENGTH * np.eye(rows.size - 1)
        solutions = np.linalg.solve(system, with_residuals[..., None])[..., 0]
        return (solutions * with_residuals).sum(axis=(1, 2)), matvec(basis, solutions)


def _highest(scores: np.ndarray, count: int) -> np.ndarray:
    """The indices of the highest scores in each row, in rising order. The earliest wins a tie, or a near tie."""
    handicap = 1e-9 * np.arange(scores.shape[1]) * abs(scores.max(axis=1, keepdims=True))
    return np.sort(np.argsort(handicap - scores, axis=1, kind="stable")[:, :count], axis=1)
