"""Least squares on rows with missing numbers, after Dagenais (1973).

A missing number is imputed from the row's other inputs, never from its target. The row then has a larger error, so it
gets a smaller weight. The imputing regressions are estimates too, and their error is added to that of the coefficients.

Those regressions are linear, and real columns often are not, so the errors of many rows may point the same way. Where
there are enough complete rows to do without the others, the weights allow for that too.
"""

import dataclasses

import numpy as np
from scipy import linalg, sparse

from fastmine.core import threads
from fastmine.linear.missing.corrections import excess_variances, fit_corrections, forward_selection
from fastmine.linear.missing.filling import FilledTable
from fastmine.linear.normal_equations import NormalEquations, is_large
from fastmine.linear.solution import LinearSolution

_ROUNDS = 3  # at most, of weighting the rows by the last solution
_SETTLED = 0.05  # standard errors: a round that moves no combination of the estimates further is the last
_MIN_VARIANCE = 1e-8  # of a complete row, as a share of what imputing adds to a row
_ENOUGH_COMPLETE = 10  # rows for each coefficient
_ROUNDING = 2.0**-48  # of a plain sum of products
_TASK_CELLS = 1 << 18


class IncompleteFit:
    """`factors` multiply the weights of the incomplete rows, and `offsets` are in the units of the sums."""

    def __init__(self, filled: FilledTable, tolerance: float) -> None:
        self.filled, self.rows, self.unfilled = filled, filled.rows, filled.unfilled
        self.tolerance = tolerance
        self.tries_plain = filled.earlier is None and is_large(self.unfilled.schema, len(filled.targets))
        self.factors = np.ones(len(filled.targets))
        self.offsets = filled.before.offsets[filled.columns] * self.unfilled.scales[-1]

    def solve(self) -> tuple[NormalEquations, LinearSolution]:
        """Feasible weighted least squares for all candidate terms: the weights and the solution take turns."""
        rows, after, before = self.rows, self.filled.after, self.filled.before
        equations, solution = self._weighted_solution()
        if not (len(self.factors) and solution.variance > 0):
            return equations, solution
        n_missing = after.counts.diagonal()[self.filled.columns]
        enough_complete = self.unfilled.n_rows - after.n_rows >= _ENOUGH_COMPLETE * len(solution.estimates)
        residuals = self._residuals(solution)
        for _ in range(_ROUNDS):
            last, last_offsets = solution, self.offsets
            by_column = rows.variances(solution.on_all_lines(solution.estimates)[rows.lines])
            imputing = by_column @ np.ones(len(rows.lines))
            variance = self._complete_variance(solution, residuals, rows.weights * imputing, enough_complete)
            added = assumed = rows.weights * imputing / variance
            if enough_complete:
                excess = excess_variances(rows, residuals, variance / rows.weights + imputing)
                if (excess := np.maximum(excess, before.excess[self.filled.columns])).any():
                    by_column.data += excess[by_column.indices]
                    added = rows.weights * (by_column @ np.ones(len(rows.lines))) / variance
                # If the errors of all n rows that lack a column point the same way, their variance counts n times.
                assumed = rows.weights * (by_column @ n_missing) / variance
            self.factors = 1 / (1 + assumed)
            df_shares = self.factors * (1 + added)  # the share of a degree of freedom that each row keeps
            equations, solution = self._weighted_solution()
            residuals = self._residuals(solution)
            shared_error = self._choose_offsets(solution, residuals, variance, df_shares)
            if not np.array_equal(last_offsets, self.offsets):
                equations, solution = self._weighted_solution()
                residuals = self._residuals(solution)
            elif _has_settled(last, solution):
                break

        if enough_complete:
            every_row = np.arange(len(residuals))
            shared_error += rows.design.products(every_row, rows.weights * self.factors * (df_shares - 1))[0]
        # Each batch of a stream shares its error with all the earlier ones, which were imputed by much the same rows.
        repeats = 1 + 2 * before.counts.trace() / len(rows.design.places)
        shared_error += repeats * self._imputation_error(by_column.tocsc(), variance)
        offsets = before.offsets.copy()
        offsets[self.filled.columns] = self.offsets / self.unfilled.scales[-1]
        corrections, excess = before.corrections.copy(), before.excess.copy()
        if not before.n_rows:  # a later batch of a stream may be too small to judge by
            corrections[:, self.filled.columns], residuals = fit_corrections(rows, residuals)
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
        """As for a complete table, plain sums stand if the conditioning allows."""
        filled = self.filled
        sums = filled.sums(self._targets(), self.factors, precise=not self.tries_plain)
        equations = NormalEquations(sums, filled.after if filled.after.n_rows else None)
        if self.tries_plain:
            if solution := equations.solve_if_well_conditioned(self.tolerance, n_threads=1):
                return equations, solution
            self.tries_plain = False
            return self._weighted_solution()
        return equations, equations.solve(equations.candidates, self.tolerance)

    def _targets(self) -> np.ndarray:
        """Of the incomplete rows, less their offsets."""
        return self.filled.targets - self.rows.missing @ self.offsets if self.offsets.any() else self.filled.targets

    def _residuals(self, solution: LinearSolution) -> np.ndarray:
        return self._targets() - self.rows.design.times(solution.on_all_lines(solution.estimates))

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

    def _choose_offsets(
        self, solution: LinearSolution, residuals: np.ndarray, variance: float, df_shares: np.ndarray
    ) -> np.ndarray:
        """Fits the indicators "is missing" that clearly tell about y. Returns what they add to the covariance of X'Wy.

        The offset of a column that earlier rows lacked too stays as it is.
        """
        rows, columns, n_rows = self.rows, self.filled.columns, self.unfilled.n_rows
        is_new = self.filled.before.counts.diagonal()[columns] == 0
        weights = rows.weights * self.factors
        with_terms = rows.design.lacking_sums(weights).T
        explained = solution.on_all_lines(solution.root).T @ with_terms
        products = rows.design.pairs(weights) - explained.T @ explained
        with_target = (weights * residuals) @ rows.missing + products @ (self.offsets * is_new)

        # A squared t must pass Schwarz's criterion by a margin. Its variance includes that of the imputed mean.
        totals, n_known = with_terms[0], n_rows - self.filled.after.counts.diagonal()[columns]
        variances = variance * ((weights * df_shares) @ rows.missing / totals) * n_rows / n_known
        thresholds = np.where(is_new, (np.log(n_rows) + 2) * variances, np.inf)
        chosen = forward_selection(products, with_target, 1e-6 * totals, thresholds, solution.df_residual - 1)
        inverse = np.linalg.inv(products[np.ix_(chosen, chosen)])
        self.offsets = np.where(is_new, 0.0, self.offsets)
        self.offsets[chosen] = inverse @ with_target[chosen]
        return with_terms[:, chosen] @ inverse @ with_terms[:, chosen].T

    def _imputation_error(self, by_column: sparse.csc_array, variance: float) -> np.ndarray:
        """Each column is imputed by a regression on the rows that have it, whose error reaches all that lack it.

        `by_column` has the variance that each column adds to each row, and `variance` is that of a complete row.
        """
        rows, filled, before = self.rows, self.filled, self.filled.before
        covariance, weight = filled.after.covariance(self.unfilled), filled.products[0, 0]
        ridge = np.where(covariance.deviations > 0, covariance.ridge * covariance.deviations**2, 1.0)
        products = filled.products + np.diag(np.append(0.0, ridge * weight))
        n_earlier = filled.earlier.n_rows if filled.earlier else 1

        def add(places: slice, error: np.ndarray) -> None:
            for place, column in enumerate(filled.columns[places], places.start):
                own = slice(*by_column.indptr[place : place + 2])
                lacking, spreads = by_column.indices[own].astype(np.int64), np.sqrt(by_column.data[own] / variance)
                weights = rows.weights[lacking]
                whole, of_missing_rows = rows.design.products(
                    lacking, weights, weights * self.factors[lacking] * spreads
                )
                of_known_rows = products - whole - before.products * before.counts[column, column] / n_earlier
                error += of_missing_rows @ np.linalg.solve(of_known_rows, of_missing_rows)

        # Threads share the columns, unless the work is slight. Then they may share each column's rows.
        n_together = _TASK_CELLS * len(rows.lines) // (by_column.nnz * len(products) + len(products) ** 3 // 16)
        (error,) = rows.design.add_up(add, threads.spans(len(rows.lines), n_together), products.shape)
        return error * weight / self.unfilled.n_rows


def _has_settled(old: LinearSolution, new: LinearSolution) -> bool:
    """Whether the estimates and their standard errors have hardly changed."""
    if not np.array_equal(old.kept, new.kept):
        return False
    move, errors = np.linalg.solve(new.root, new.estimates - old.estimates), np.linalg.norm(new.root, axis=1)
    are_errors_alike = np.allclose(
        np.linalg.norm(old.root, axis=1) * np.sqrt(old.sse), errors * np.sqrt(new.sse), 0.01, 0
    )
    return bool(move @ move < _SETTLED**2 * new.variance) and are_errors_alike


def with_imputation_error(solution: LinearSolution) -> LinearSolution:
    """Widens the covariance (X'WX)⁻¹ by the error that imputed rows share. Its root stays an upper triangle."""
    if solution.missing is None or not len(solution.estimates):
        return solution
    root, shared_error = solution.on_all_lines(solution.root), solution.missing.shared_error
    added = root.T @ shared_error @ root
    # Along a term that nearly repeats others, the root magnifies the sums' rounding. That alone must add nothing.
    rounding = _ROUNDING * (np.sqrt(abs(shared_error.diagonal())) @ abs(root)) ** 2
    is_real = abs(added.diagonal()) > rounding
    inflation = np.eye(len(added)) + added * np.outer(is_real, is_real)
    values, vectors = np.linalg.eigh(inflation)
    upper = linalg.rq(vectors * np.sqrt(values.clip(1 / solution.sums.n_rows)), mode="r")  # only rounding is below that
    return dataclasses.replace(solution, root=solution.root @ upper, effects=np.linalg.solve(upper, solution.effects))
