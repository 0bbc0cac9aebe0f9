"""Least squares on rows with missing numbers, after Dagenais (1973).

A missing number is imputed from the row's other inputs, never from its target. The row then has a larger error, so it
gets a smaller weight. The imputing regressions are estimates too, and their error is added to that of the coefficients.

Those regressions are linear, and real columns often are not, so the errors of many rows may point the same way. Where
there are enough complete rows to do without the others, the weights allow for that too.
"""

import dataclasses

import numpy as np
from scipy import linalg

from fastmine.linear.missing.corrections import excess_variances, fit_corrections, forward_selection
from fastmine.linear.missing.filling import FilledTable
from fastmine.linear.normal_equations import NormalEquations
from fastmine.linear.solution import LinearSolution
from fastmine.linear.summing import sum_products

_ROUNDS = 3  # of weighting the rows by the last solution
_MIN_VARIANCE = 1e-8  # of a complete row, as a share of what imputing adds to a row
_ENOUGH_COMPLETE = 10  # rows for each coefficient


class IncompleteFit:
    """`factors` multiply the weights of the incomplete rows, and `offsets` are in the units of the sums."""

    def __init__(self, filled: FilledTable, y: np.ndarray, tolerance: float, n_threads: int) -> None:
        self.filled, self.rows, self.unfilled = filled, filled.rows, filled.unfilled
        self.y, self.tolerance, self.n_threads = y, tolerance, n_threads
        self.factors = np.ones(len(filled.row_numbers))
        self.offsets = filled.before.offsets[filled.columns] * self.unfilled.scales[-1]

    def solve(self) -> tuple[NormalEquations, LinearSolution]:
        """Feasible weighted least squares for all candidate terms: the weights and the solution take turns."""
        rows, after, before = self.rows, self.filled.after, self.filled.before
        equations, solution = self._weighted_solution()
        if not (len(self.factors) and solution.variance > 0):
            return equations, solution
        n_missing = after.counts.diagonal()[self.filled.columns]
        enough_complete = self.unfilled.n_rows - after.n_rows >= _ENOUGH_COMPLETE * len(solution.estimates)
        for _ in range(_ROUNDS):
            by_column = rows.variances(solution.on_all_lines(solution.estimates)[rows.lines])
            imputing, residuals = by_column.sum(axis=1), self._residuals(solution)
            variance = self._complete_variance(solution, residuals, rows.weights * imputing, enough_complete)
            if enough_complete:
                excess = excess_variances(rows, residuals, variance / rows.weights + imputing)
                by_column += rows.missing * np.maximum(excess, before.excess[self.filled.columns])
            added = rows.weights * by_column.sum(axis=1) / variance
            # If the errors of all n rows that lack a column point the same way, their variance counts n times.
            assumed = rows.weights * (by_column @ n_missing) / variance if enough_complete else added
            self.factors = 1 / (1 + assumed)
            df_shares = self.factors * (1 + added)  # the share of a degree of freedom that each row keeps
            equations, solution = self._weighted_solution()
            old_offsets = self.offsets
            shared_error = self._choose_offsets(solution, variance, df_shares)
            if not np.array_equal(old_offsets, self.offsets):
                equations, solution = self._weighted_solution()

        shared_error += rows.design.products(rows.weights * self.factors * (df_shares - 1))
        # Each batch of a stream shares its error with all the earlier ones, which were imputed by much the same rows.
        repeats = 1 + 2 * before.counts.trace() / rows.missing.sum()
        shared_error += repeats * self._imputation_error(np.sqrt(by_column / variance))
        offsets = before.offsets.copy()
        offsets[self.filled.columns] = self.offsets / self.unfilled.scales[-1]
        corrections, excess = before.corrections.copy(), before.excess.copy()
        if not before.n_rows:  # a later batch of a stream may be too small to judge by
            corrections[:, self.filled.columns], residuals = fit_corrections(rows, self._residuals(solution))
            excess[self.filled.columns] = excess_variances(rows, residuals, variance / rows.weights + imputing)
        equations.missing = dataclasses.replace(
            after,
            corrections=corrections,
            excess=excess,
            shared_error=before.shared_error + shared_error,
            offsets=offsets,
            lost_df=before.lost_df + max(float((1 - df_shares).sum()), 0.0),
        )
        return equations, dataclasses.replace(solution, missing=equations.missing)

    def _weighted_solution(self) -> tuple[NormalEquations, LinearSolution]:
        filled, unfilled = self.filled, self.unfilled
        y, weights = self.y.copy(), filled.weights.copy()
        y[filled.row_numbers] -= self.rows.missing @ self.offsets / unfilled.scales[-1]
        weights[filled.row_numbers] *= self.factors
        sums = sum_products(filled.table, y, weights, unfilled.intercept, self.n_threads, filled.earlier, like=unfilled)
        equations = NormalEquations(sums, filled.after if filled.after.n_rows else None)
        return equations, equations.solve(equations.candidates, self.tolerance)

    def _residuals(self, solution: LinearSolution) -> np.ndarray:
        """Of the incomplete rows."""
        targets = (self.y[self.filled.row_numbers] - self.unfilled.origins[-1]) * self.unfilled.scales[-1]
        fitted = self.rows.design.times(solution.on_all_lines(solution.estimates))
        return targets - fitted - self.rows.missing @ self.offsets

    def _complete_variance(
        self, solution: LinearSolution, residuals: np.ndarray, added: np.ndarray, enough_complete: bool
    ) -> float:
        """The variance of a complete row's error. Imputing has `added` to that of each other row.

        Unless there are enough complete rows to tell it, it is that at which all squared residuals, each over its
        row's variance, add up to their degrees of freedom.
        """
        from scipy import optimize  # here, as it is slow to import

        squares, df = self.rows.weights * residuals**2, solution.df_residual
        of_complete_rows = max(solution.sse - squares @ self.factors, 0.0)
        # Without complete rows to spare, a variance below this cannot be told from chance in the others.
        least = added.mean() * (_MIN_VARIANCE if df > len(squares) else np.sqrt(2 / df))
        least = max(least, solution.noise / df, _MIN_VARIANCE * solution.variance)
        if enough_complete:
            return max(of_complete_rows / (df - len(squares)), least)

        def surplus(log_variance: float) -> float:
            variance = np.exp(log_variance)
            return of_complete_rows / variance + (squares / (variance + added)).sum() - df

        most = 2 * (of_complete_rows + squares.sum()) / df
        return least if surplus(np.log(least)) <= 0 else np.exp(optimize.brentq(surplus, np.log(least), np.log(most)))

    def _choose_offsets(self, solution: LinearSolution, variance: float, df_shares: np.ndarray) -> np.ndarray:
        """Fits the indicators "is missing" that clearly tell about y. Returns what they add to the covariance of X'Wy.

        The offset of a column that earlier rows lacked too stays as it is.
        """
        rows, columns, n_rows = self.rows, self.filled.columns, self.unfilled.n_rows
        is_new = self.filled.before.counts.diagonal()[columns] == 0
        weighted = rows.missing * (rows.weights * self.factors)[:, None]
        with_terms = rows.design.transposed_times(weighted)
        explained = solution.on_all_lines(solution.root).T @ with_terms
        products = weighted.T @ rows.missing - explained.T @ explained
        with_target = weighted.T @ self._residuals(solution) + products @ (self.offsets * is_new)

        # A squared t must pass Schwarz's criterion by a margin. Its variance includes that of the imputed mean.
        totals, n_known = weighted.sum(axis=0), n_rows - self.filled.after.counts.diagonal()[columns]
        variances = variance * (df_shares @ weighted / totals) * n_rows / n_known
        thresholds = np.where(is_new, (np.log(n_rows) + 2) * variances, np.inf)
        chosen = forward_selection(products, with_target, 1e-6 * totals, thresholds, solution.df_residual - 1)
        inverse = np.linalg.inv(products[np.ix_(chosen, chosen)])
        self.offsets = np.where(is_new, 0.0, self.offsets)
        self.offsets[chosen] = inverse @ with_target[chosen]
        return with_terms[:, chosen] @ inverse @ with_terms[:, chosen].T

    def _imputation_error(self, spreads: np.ndarray) -> np.ndarray:
        """Each column is imputed by a regression on the rows that have it, whose error reaches all that lack it.

        `spreads` are the standard deviations that each column adds to each row, over that of a complete row.
        """
        rows, filled, before = self.rows, self.filled, self.filled.before
        covariance, weight = filled.after.covariance(self.unfilled), filled.products[0, 0]
        ridge = np.where(covariance.deviations > 0, covariance.ridge * covariance.deviations**2, 1.0)
        products = filled.products + np.diag(np.append(0.0, ridge * weight))
        n_earlier = filled.earlier.n_rows if filled.earlier else 1

        error = np.zeros_like(products)
        for place, column in enumerate(filled.columns):
            lacking = np.flatnonzero(rows.missing[:, place])
            design, weights = rows.design.take(lacking), rows.weights[lacking]
            of_known_rows = products - design.products(weights)
            of_known_rows -= before.products * before.counts[column, column] / n_earlier
            of_missing_rows = design.products(weights * self.factors[lacking] * spreads[lacking, place])
            error += of_missing_rows @ np.linalg.solve(of_known_rows, of_missing_rows)
        return error * weight / self.unfilled.n_rows


def with_imputation_error(solution: LinearSolution) -> LinearSolution:
    """Widens the covariance (X'WX)⁻¹ by the error that imputed rows share. Its root stays an upper triangle."""
    if solution.missing is None or not len(solution.estimates):
        return solution
    root = solution.on_all_lines(solution.root)
    inflation = np.eye(root.shape[1]) + root.T @ solution.missing.shared_error @ root
    values, vectors = np.linalg.eigh(inflation)
    upper = linalg.rq(vectors * np.sqrt(values.clip(1 / solution.sums.n_rows)), mode="r")  # only rounding is below that
    return dataclasses.replace(solution, root=solution.root @ upper, effects=np.linalg.solve(upper, solution.effects))
