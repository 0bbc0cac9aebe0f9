"""Least squares on rows with missing numbers, after Dagenais (1973).

A missing number is imputed from the row's other inputs, never from its target. The row then has a larger error, so it
gets a smaller weight. The imputing regressions are estimates too, and their error is added to that of the coefficients.

Those regressions are linear, and real columns often are not, so the errors of many rows may point the same way. Where
there are enough complete rows to do without the others, the weights allow for that too.
"""

import dataclasses

import numpy as np
from scipy import linalg

from fastmine.linear.corrections import excess_variances, fit_corrections, forward_selection
from fastmine.linear.equations import Equations
from fastmine.linear.filling import FilledTable
from fastmine.linear.solution import LinearSolution
from fastmine.linear.summing import sum_products

_ROUNDS = 3  # of weighting the rows by the last solution
_LEAST_VARIANCE = 1e-8  # of a complete row, as a share of what imputing adds to a row
_ENOUGH_COMPLETE = 10  # rows for each coefficient


class IncompleteFit:
    """`factors` multiply the weights of the incomplete rows, and `offsets` are in the units of the sums."""

    def __init__(self, filled: FilledTable, y: np.ndarray, tolerance: float, n_threads: int) -> None:
        self.filled, self.rows, self.plain = filled, filled.rows, filled.plain
        self.y, self.tolerance, self.n_threads = y, tolerance, n_threads
        self.factors = np.ones(len(filled.chosen))
        self.offsets = filled.before.offsets[filled.columns] * self.plain.scales[-1]

    def solve(self) -> tuple[Equations, LinearSolution]:
        """For all candidates."""
        rows, found, before = self.rows, self.filled.found, self.filled.before
        equations, solution = self._weighted_solution()
        if not (len(self.factors) and solution.variance > 0):
            return equations, solution
        n_missing = found.counts.diagonal()[self.filled.columns]
        has_enough = self.plain.n_rows - found.n_rows >= _ENOUGH_COMPLETE * len(solution.estimates)
        for _ in range(_ROUNDS):
            parts = rows.variances(_on_lines(solution, solution.estimates)[rows.lines])
            imputing, residuals = parts.sum(axis=1), self._residuals(solution)
            variance = self._complete_variance(solution, residuals, rows.weights * imputing, has_enough)
            if has_enough:
                excess = excess_variances(rows, residuals, variance / rows.weights + imputing)
                parts += rows.missing * np.maximum(excess, before.excess[self.filled.columns])
            added = rows.weights * parts.sum(axis=1) / variance
            self.factors = 1 / (1 + (rows.weights * (parts @ n_missing) / variance if has_enough else added))
            worths = self.factors * (1 + added)  # the share of a degree of freedom that each row keeps
            equations, solution = self._weighted_solution()
            old_offsets, shared_error = self.offsets, self._choose_offsets(solution, variance, worths)
            if not np.array_equal(old_offsets, self.offsets):
                equations, solution = self._weighted_solution()

        shared_error += rows.design.products(rows.weights * self.factors * (worths - 1))
        # Each batch of a stream shares its error with all the earlier ones, which were imputed by much the same rows.
        repeats = 1 + 2 * before.counts.trace() / rows.missing.sum()
        shared_error += repeats * self._imputation_error(np.sqrt(parts / variance))
        offsets = before.offsets.copy()
        offsets[self.filled.columns] = self.offsets / self.plain.scales[-1]
        corrections, excess = before.corrections.copy(), before.excess.copy()
        if not before.n_rows:  # a later batch of a stream may be too small to judge by
            corrections[:, self.filled.columns], residuals = fit_corrections(rows, self._residuals(solution))
            excess[self.filled.columns] = excess_variances(rows, residuals, variance / rows.weights + imputing)
        equations.missing = dataclasses.replace(
            found,
            corrections=corrections,
            excess=excess,
            shared_error=before.shared_error + shared_error,
            offsets=offsets,
            lost_df=before.lost_df + max(float((1 - worths).sum()), 0.0),
        )
        return equations, dataclasses.replace(solution, missing=equations.missing)

    def _weighted_solution(self) -> tuple[Equations, LinearSolution]:
        filled, plain = self.filled, self.plain
        y, weights = self.y.copy(), filled.weights.copy()
        y[filled.chosen] -= self.rows.missing @ self.offsets / plain.scales[-1]
        weights[filled.chosen] *= self.factors
        sums = sum_products(filled.table, y, weights, plain.intercept, self.n_threads, filled.earlier, True, plain)
        equations = Equations(sums, filled.found if filled.found.n_rows else None)
        return equations, equations.solve(equations.candidates, self.tolerance)

    def _residuals(self, solution: LinearSolution) -> np.ndarray:
        """Of the incomplete rows."""
        targets = (self.y[self.filled.chosen] - self.plain.origins[-1]) * self.plain.scales[-1]
        fitted = self.rows.design.times(_on_lines(solution, solution.estimates))
        return targets - fitted - self.rows.missing @ self.offsets

    def _complete_variance(
        self, solution: LinearSolution, residuals: np.ndarray, added: np.ndarray, has_enough: bool
    ) -> float:
        """The variance of a complete row's error. Imputing has `added` to that of each other row.

        Unless there are enough complete rows to tell it, it is that at which all squared residuals, each over its
        row's variance, add up to their degrees of freedom.
        """
        from scipy import optimize  # here, as it is slow to import

        squares, df = self.rows.weights * residuals**2, solution.df_residual
        of_complete_rows = max(solution.sse - squares @ self.factors, 0.0)
        # Without complete rows to spare, a variance below this cannot be told from chance in the others.
        least = added.mean() * (_LEAST_VARIANCE if df > len(squares) else np.sqrt(2 / df))
        least = max(least, solution.noise / df, _LEAST_VARIANCE * solution.variance)
        if has_enough:
            return max(of_complete_rows / (df - len(squares)), least)

        def surplus(log_variance: float) -> float:
            variance = np.exp(log_variance)
            return of_complete_rows / variance + (squares / (variance + added)).sum() - df

        most = 2 * (of_complete_rows + squares.sum()) / df
        return least if surplus(np.log(least)) <= 0 else np.exp(optimize.brentq(surplus, np.log(least), np.log(most)))

    def _choose_offsets(self, solution: LinearSolution, variance: float, worths: np.ndarray) -> np.ndarray:
        """Fits the indicators "is missing" that clearly tell about y. Returns what they add to the covariance of X'Wy.

        The offset of a column that earlier rows lacked too stays as it is.
        """
        rows, columns, n_rows = self.rows, self.filled.columns, self.plain.n_rows
        is_open = self.filled.before.counts.diagonal()[columns] == 0
        weighted = rows.missing * (rows.weights * self.factors)[:, None]
        with_terms = rows.design.transposed_times(weighted)
        explained = _on_lines(solution, solution.root).T @ with_terms
        products = weighted.T @ rows.missing - explained.T @ explained
        with_target = weighted.T @ self._residuals(solution) + products @ (self.offsets * is_open)

        # A squared t must pass Schwarz's criterion by a margin. Its variance includes that of the imputed mean.
        totals, n_known = weighted.sum(axis=0), n_rows - self.filled.found.counts.diagonal()[columns]
        variances = variance * (worths @ weighted / totals) * n_rows / n_known
        thresholds = np.where(is_open, (np.log(n_rows) + 2) * variances, np.inf)
        chosen = forward_selection(products, with_target, 1e-6 * totals, thresholds, solution.df_residual - 1)
        inverse = np.linalg.inv(products[np.ix_(chosen, chosen)])
        self.offsets = np.where(is_open, 0.0, self.offsets)
        self.offsets[chosen] = inverse @ with_target[chosen]
        return with_terms[:, chosen] @ inverse @ with_terms[:, chosen].T

    def _imputation_error(self, spreads: np.ndarray) -> np.ndarray:
        """Each column is imputed by a regression on the rows that have it, whose error reaches all that lack it.

        `spreads` are the standard deviations that each column adds to each row, over that of a complete row.
        """
        rows, filled, before = self.rows, self.filled, self.filled.before
        covariance, weight = filled.found.covariance(self.plain), filled.products[0, 0]
        ridge = np.where(covariance.deviations > 0, covariance.ridge * covariance.deviations**2, 1.0)
        products = filled.products + np.diag(np.append(0.0, ridge * weight))
        n_earlier = filled.earlier.n_rows if filled.earlier else 1

        error = np.zeros_like(products)
        for place, column in enumerate(filled.columns):
            lacking = np.flatnonzero(rows.missing[:, place])
            design, weights = rows.design.take(lacking), rows.weights[lacking]
            having = products - design.products(weights) - before.products * before.counts[column, column] / n_earlier
            reach = design.products(weights * self.factors[lacking] * spreads[lacking, place])
            error += reach @ np.linalg.solve(having, reach)
        return error * weight / self.plain.n_rows


def with_imputation_error(solution: LinearSolution) -> LinearSolution:
    """Widens the covariance (X'WX)⁻¹ by the error that imputed rows share. Its root stays an upper triangle."""
    if solution.missing is None or not len(solution.estimates):
        return solution
    root = _on_lines(solution, solution.root)
    inflation = np.eye(root.shape[1]) + root.T @ solution.missing.shared_error @ root
    values, vectors = np.linalg.eigh(inflation)
    upper = linalg.rq(vectors * np.sqrt(values.clip(1 / solution.sums.n_rows)), mode="r")  # only rounding is below that
    return dataclasses.replace(solution, root=solution.root @ upper, effects=np.linalg.solve(upper, solution.effects))


def _on_lines(solution: LinearSolution, values: np.ndarray) -> np.ndarray:
    """From a line for each estimate to one for the constant and for each term."""
    spread = np.zeros((1 + len(solution.means), *values.shape[1:]))
    spread[np.append(0, 1 + solution.kept)[0 if solution.sums.intercept else 1 :]] = values
    return spread
