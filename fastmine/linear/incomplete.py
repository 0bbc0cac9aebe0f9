"""Least squares on rows with missing numbers, after Dagenais (1973).

A missing number is imputed from the row's other inputs, never from its target. The row then has a larger error, so it
gets a smaller weight. The imputing regressions are estimates too, and their error is added to that of the coefficients.
"""

import dataclasses

import numpy as np

from fastmine.linear.covariance import MissingNumbers
from fastmine.linear.design import DesignMatrix
from fastmine.linear.em import IncompleteRows
from fastmine.linear.equations import Equations
from fastmine.linear.solution import LinearSolution
from fastmine.linear.summing import sum_products
from fastmine.linear.sums import ProductSums
from fastmine.table import Table

_ROUNDS = 3  # of weighting the rows by the last solution
_LEAST_VARIANCE = 1e-8  # of a complete row, as a share of what imputing adds to a row


def fit_incomplete(
    table: Table,
    y: np.ndarray,
    weights: np.ndarray | None,
    plain: ProductSums,
    earlier: LinearSolution | None,
    tolerance: float,
    n_threads: int,
) -> tuple[Equations, LinearSolution]:
    """Solves for all candidates. `plain` are the sums of the table as it is, with those of any `earlier` rows."""
    before = _carried_over(earlier, plain)
    earlier_sums = None if earlier is None else earlier.sums
    weights = np.ones(table.n_rows) if weights is None else weights
    own = Equations(
        sum_products(table, y, weights, plain.intercept, n_threads, None, True, plain) if earlier else plain
    )
    own_products = _widened(own.products(), own.sums, plain)

    values = np.concatenate([table.block(rows) for rows in table.row_spans()])
    columns = np.flatnonzero(own.sums.incomplete & ~plain.unseen())
    chosen = np.flatnonzero(np.isnan(values[:, columns]).any(axis=1) & (weights > 0))
    block = values[chosen]
    missing = np.isnan(block[:, columns])
    counts = before.counts.copy()
    counts[np.ix_(columns, columns)] += missing.T @ missing.astype(float)
    if not len(chosen):
        found = dataclasses.replace(before, products=before.products + own_products)
        equations = Equations(plain, found if found.counts.any() else None)
        return equations, equations.solve(equations.candidates, tolerance)

    design, numeric = DesignMatrix.of(plain, block), np.flatnonzero(~plain.schema.nominal)
    design.numbers = np.where(np.isnan(design.numbers), own.means[own.sums.terms.firsts[numeric]], design.numbers)
    rows = IncompleteRows(design, weights[chosen] * plain.root_scale**2, numeric.searchsorted(columns), missing)
    n_known = plain.n_rows - counts.diagonal()
    products = rows.impute(plain, before.products + own_products, n_known)
    imputed = design.numbers[:, rows.columns] / plain.scales[columns] + plain.origins[columns]
    values[np.ix_(chosen, columns)] = np.where(missing, imputed, block[:, columns])
    filled = Table(table.schema, table.n_rows, values)
    found = dataclasses.replace(before, counts=counts, products=products)

    def solve(factors: np.ndarray, offsets: np.ndarray) -> tuple[Equations, LinearSolution]:
        targets, reduced = y.copy(), weights.copy()
        targets[chosen] -= missing @ offsets / plain.scales[-1]
        reduced[chosen] *= factors
        sums = sum_products(filled, targets, reduced, plain.intercept, n_threads, earlier_sums, True, plain)
        equations = Equations(sums, found)
        return equations, equations.solve(equations.candidates, tolerance)

    targets = (y[chosen] - plain.origins[-1]) * plain.scales[-1]
    known_shares = n_known[columns] / plain.n_rows
    is_new = before.counts.diagonal()[columns] == 0  # earlier rows have settled the offsets of the others
    factors, offsets = np.ones(len(chosen)), before.offsets[columns] * plain.scales[-1]
    equations, solution = solve(factors, offsets)
    shared_error = np.zeros_like(products)
    for _ in range(_ROUNDS):
        estimates = _on_lines(solution, solution.estimates)
        variances, shares = rows.variances(estimates[rows.lines])
        if not (variances.any() and solution.variance > 0):
            break
        residuals = targets - missing @ offsets - design.times(estimates)
        variance = _complete_variance(solution, rows.weights * residuals**2, rows.weights * variances, factors)
        factors = variance / (variance + rows.weights * variances)
        equations, solution = solve(factors, offsets)

        residuals = targets - missing @ offsets - design.times(_on_lines(solution, solution.estimates))
        thresholds = np.where(is_new, np.log(plain.n_rows) + 2, np.inf) / known_shares
        new_offsets, shared_error = _offsets(solution, rows, factors, residuals, offsets * is_new, thresholds)
        new_offsets = np.where(is_new, new_offsets, offsets)
        if new_offsets.any() or offsets.any():
            offsets = new_offsets
            equations, solution = solve(factors, offsets)
    else:
        spreads = np.sqrt(shares * variances[:, None] / variance)
        error = _imputation_error(plain, rows, found, before, factors, spreads)
        # Each batch of a stream shares its error with all the earlier ones, which were imputed by much the same rows.
        shared_error += error * (1 + 2 * before.counts.trace() / missing.sum())

    all_offsets = before.offsets.copy()
    all_offsets[columns] = offsets / plain.scales[-1]
    equations.missing = MissingNumbers(counts, products, before.shared_error + shared_error, all_offsets)
    return equations, dataclasses.replace(solution, missing=equations.missing)


def with_imputation_error(solution: LinearSolution) -> LinearSolution:
    """Widens the covariance (X'WX)⁻¹ by the error that imputed rows share. Its root stays an upper triangle."""
    if solution.missing is None:
        return solution
    root = _on_lines(solution, solution.root)
    inflation = np.eye(root.shape[1]) + root.T @ solution.missing.shared_error @ root
    upper = np.linalg.cholesky(inflation[::-1, ::-1])[::-1, ::-1]
    return dataclasses.replace(solution, root=solution.root @ upper, effects=np.linalg.solve(upper, solution.effects))


def _on_lines(solution: LinearSolution, values: np.ndarray) -> np.ndarray:
    """From a line for each estimate to one for the constant and for each term."""
    spread = np.zeros((1 + len(solution.means), *values.shape[1:]))
    spread[np.append(0, 1 + solution.kept)[0 if solution.sums.intercept else 1 :]] = values
    return spread


def _complete_variance(solution: LinearSolution, squares: np.ndarray, added: np.ndarray, factors: np.ndarray) -> float:
    """The σ² at which squared residuals, each over its row's variance, add up to the degrees of freedom.

    The incomplete rows have these `squares` and this `added` variance, and had their weights multiplied by `factors`.
    """
    from scipy import optimize  # here, as it is slow to import

    of_complete_rows = max(solution.sse - squares @ factors, 0.0)
    n_spare = max(solution.df_residual - len(squares), 0)
    # Without complete rows to spare, a σ² below this cannot be told from chance in the others.
    least = added.mean() * (_LEAST_VARIANCE if n_spare else np.sqrt(2 / solution.df_residual))

    def excess(log_variance: float) -> float:
        variance = np.exp(log_variance)
        return of_complete_rows / variance + (squares / (variance + added)).sum() - solution.df_residual

    most = 2 * (of_complete_rows + squares.sum()) / solution.df_residual
    return least if excess(np.log(least)) <= 0 else np.exp(optimize.brentq(excess, np.log(least), np.log(most)))


def _offsets(
    solution: LinearSolution,
    rows: IncompleteRows,
    factors: np.ndarray,
    residuals: np.ndarray,
    offsets: np.ndarray,
    thresholds: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients of the indicators "is missing" whose squared t reaches their threshold, and zero for the rest.

    The solution is that for y less the present `offsets`. Also returns what they add to the covariance of X'Wy.
    """
    weighted = rows.missing * (rows.weights * factors)[:, None]
    with_terms = rows.design.transposed_times(weighted)
    explained = _on_lines(solution, solution.root).T @ with_terms
    products = weighted.T @ rows.missing - explained.T @ explained
    with_target = weighted.T @ residuals + products @ offsets
    floors = 1e-6 * weighted.sum(axis=0)  # an indicator may repeat another, or a category

    chosen: list[int] = []
    left, left_with_target = products, with_target
    while True:
        squares = np.where(left.diagonal() > floors, left.diagonal(), np.inf)
        scores = left_with_target**2 / squares / thresholds
        best = int(scores.argmax())
        if not scores[best] > solution.variance or len(chosen) + 1 >= solution.df_residual:
            break
        chosen.append(best)
        slopes = left[best] / left[best, best]
        left, left_with_target = left - np.outer(slopes, left[best]), left_with_target - slopes * left_with_target[best]
    found, inverse = np.zeros(len(offsets)), np.linalg.inv(products[np.ix_(chosen, chosen)])
    found[chosen] = inverse @ with_target[chosen]
    return found, with_terms[:, chosen] @ inverse @ with_terms[:, chosen].T


def _imputation_error(
    sums: ProductSums,
    rows: IncompleteRows,
    found: MissingNumbers,
    before: MissingNumbers,
    factors: np.ndarray,
    spreads: np.ndarray,
) -> np.ndarray:
    """Each column is imputed by a regression on the rows that have it, whose error reaches all the rows that lack it.

    `spreads` are the standard deviations that each column adds to each row, over that of a complete row.
    """
    covariance, weight = found.covariance(sums), found.products[0, 0]
    products = found.products.copy()
    products[np.ix_(rows.lines, rows.lines)] -= rows.errors
    ridge = np.where(covariance.deviations > 0, covariance.ridge * covariance.deviations**2, 1.0)
    products += np.diag(np.append(0.0, ridge * weight))
    n_earlier = max(sums.n_rows * before.products[0, 0] / weight, 1)

    error = np.zeros_like(products)
    for place, line in enumerate(rows.lines):
        lacking, column = np.flatnonzero(rows.missing[:, place]), sums.terms.columns[line - 1]
        design, weights = rows.design.take(lacking), rows.weights[lacking]
        lacking_earlier = before.products * min(before.counts[column, column] / n_earlier, 1)
        having = products - design.products(weights) - lacking_earlier
        reach = design.products(weights * factors[lacking] * spreads[lacking, place])
        error += reach @ np.linalg.solve(having, reach)
    return error * weight / sums.n_rows


def _carried_over(earlier: LinearSolution | None, sums: ProductSums) -> MissingNumbers:
    """What is known of the earlier rows, among the terms of `sums`."""
    n_columns, size = len(sums.schema.columns), 1 + len(sums.terms)
    counts, offsets = np.zeros((n_columns, n_columns)), np.zeros(n_columns)
    products, error = np.zeros((2, size, size))
    if earlier is not None and (known := earlier.missing) is not None:
        products, error = (_widened(part, earlier.sums, sums) for part in (known.products, known.shared_error))
        counts, offsets = known.counts, known.offsets
    elif earlier is not None:
        products = _widened(Equations(earlier.sums).products(), earlier.sums, sums)
    return MissingNumbers(counts, products, error, offsets)


def _widened(matrix: np.ndarray, old: ProductSums, new: ProductSums) -> np.ndarray:
    """From lines for the constant and the old terms to lines for the new. A term that was lost had no weight."""
    size = 1 + len(new.terms)
    line_of_slot = np.full(new.terms.n_slots, size)
    line_of_slot[new.terms.all_slots[:-1]] = np.arange(size)
    slots = old.terms.all_slots[:-1]
    lines = np.where(old.squares[slots] > 0, line_of_slot[old.moved_slots(new.terms)[slots]], size)
    wider = np.zeros((size + 1, size + 1))
    wider[np.ix_(lines, lines)] = matrix
    return wider[:size, :size]
