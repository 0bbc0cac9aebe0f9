"""From sums of products to coefficients and their covariance.

The normal equations square the condition number, so they are summed and solved in double-double precision. A large
table is first tried in plain precision, and that result stands if it proves well conditioned.
"""

import functools
import math

import numpy as np

from fastmine.core import threads
from fastmine.core.progress import progress
from fastmine.linear import wide
from fastmine.linear.missing.covariance import MissingNumbers, TermCovariance
from fastmine.linear.solution import LinearSolution
from fastmine.linear.summing import sum_products
from fastmine.linear.sums import ProductSums
from fastmine.table import Schema, Table
from fastmine_kernels.linear.elimination import eliminate, fill_missing, find_means, pick_lines, read_solution

_EPSILON = np.finfo(np.float64).eps
_ROUNDING = 1e-13  # the share of a term that may be rounding, from arithmetic or from a file that kept 15 digits
_FLOAT32_ROUNDING = float(np.finfo(np.float32).eps)
_STEP_WORK = 1 << 27  # of one call of the kernel
_PLAIN_COLUMNS, _PLAIN_WORK = 10, 1 << 25  # below either, precise sums cost hardly more
_MANY_TERMS = 100  # from which on solving in twice the precision takes a noticeable time
_VERY_MANY_TERMS = 1000  # from which on it takes seconds
_RARE_ROWS = 10  # of a category that keeps its coefficient when it is a combination of commoner terms
_MAX_INFLATION = 1e6, 1e8  # of rounding errors in the coefficients, and in the squared error, that plain sums may have


class NormalEquations:
    """The normal equations, with means for missing numbers. The `candidates` are the terms that may get a coefficient.

    `missing` describes the numbers that were imputed before the rows were summed.
    """

    def __init__(self, sums: ProductSums, missing: MissingNumbers | None = None) -> None:
        self.sums, self.missing, terms, n_lines = sums, missing, sums.terms, len(sums.slots)
        line_of = np.full(terms.n_slots, n_lines)  # every empty slot points past the last line
        line_of[sums.slots] = np.arange(n_lines)
        lines, indicators = line_of[terms.slots], line_of[terms.missing_slots[terms.columns]]
        # A column with a term for missing values needs no mean.
        indicators[terms.missing_level[terms.columns]] = n_lines
        self.means = np.empty(len(terms))
        find_means(sums.high, sums.low, lines, indicators, self.means)
        self._high, self._low = sums.high, sums.low  # only their lower triangles count
        if len(filled := (np.maximum(indicators, lines) < n_lines).nonzero()[0]):
            self._high, self._low = _symmetric(sums.high), _symmetric(sums.low)
            fill_missing(self._high, self._low, lines[filled], indicators[filled], self.means[filled])

        # These three have an entry for the intercept, each term and the target.
        self._lines = line_of[terms.all_slots]
        self._squares = abs(np.concatenate([self._high.diagonal(), [0.0]])[self._lines])
        self._rounding = _ROUNDING * np.sqrt(self._squares)  # bounds on their rounding errors
        if sums.origins.any():
            origins = abs(sums.origins * sums.scales)[np.append(terms.columns, -1)]
            self._rounding[1:] += 2 * _EPSILON * math.sqrt(sums.high[0, 0]) * origins
        if sums.float32_columns:
            columns = list(sums.float32_columns)
            entries, origins = 1 + terms.firsts[columns], abs(sums.origins * sums.scales)[columns]
            sizes = np.sqrt(self._squares[entries]) + math.sqrt(sums.high[0, 0]) * origins
            self._rounding[entries] += _FLOAT32_ROUNDING * sizes

    def products(self) -> np.ndarray:
        """The sums of products of a constant 1 and all the terms, in plain precision."""
        lines = self._lines[:-1]
        return np.pad(_symmetric(np.tril(self._high)), (0, 1))[np.ix_(lines, lines)]

    def covariance(self) -> TermCovariance:
        if self.missing is not None:
            return self.missing.covariance(self.sums)
        return TermCovariance(self.sums, self.products(), np.full(len(self.sums.schema.columns), self.sums.n_rows))

    @functools.cached_property
    def candidates(self) -> np.ndarray:
        terms = self.sums.terms
        usable = ~self.sums.weightless
        if terms.any_nominal:
            seen = np.flatnonzero(terms.nominal & usable)
            baselines = seen[np.diff(terms.columns[seen], prepend=-1) > 0]  # the first category of each column
            usable[baselines if self.sums.intercept else baselines[1:]] = False
        return np.flatnonzero(usable)

    def solve(self, chosen: np.ndarray, tolerance: float = 0.0) -> LinearSolution:
        """Least squares on the `chosen` terms, less each that is a combination of earlier ones."""
        matrix, kept, rounding = self._eliminate(chosen, tolerance)
        if (order := self._sparing_rare_categories(chosen, kept, tolerance)) is not None:
            chosen = order
            matrix, kept, rounding = self._eliminate(chosen, tolerance)
        first, lines = int(self.sums.intercept), kept[:-1].nonzero()[0]
        estimates, root, effects = np.empty(len(lines)), np.empty((len(lines), len(lines))), np.empty(len(lines))
        read_solution(matrix, lines, estimates, root, effects)

        dependent = {}
        for line in (~kept[:-1]).nonzero()[0]:
            others, own = chosen[: line - first], chosen[line - first]
            parts = matrix[line, first:line] ** 2 * self._squares[1 + others]
            dependent[int(own)] = others[parts > max(abs(matrix[line, line]), 1e-12 * self._squares[1 + own])].tolist()
        return LinearSolution(
            sums=self.sums,
            means=self.means,
            kept=chosen[kept[first:-1]],
            estimates=estimates,
            root=root,
            effects=effects,
            sse=max(float(matrix[-1, -1]), 0.0),
            noise=float(rounding[-1] + abs(estimates) @ rounding[lines]) ** 2,
            dependent=dependent,
            missing=self.missing,
        )

    def _sparing_rare_categories(self, chosen: np.ndarray, kept: np.ndarray, tolerance: float) -> np.ndarray | None:
        """If a rare category was left out, an order whose last terms are the commoner ones to leave out instead.

        Otherwise those terms would take over the errors of its few rows, and pass them on to new rows.
        """
        if kept[:-1].all():
            return None
        first, rows = int(self.sums.intercept), self._squares[1 + chosen] / self._squares[0] * self.sums.n_rows
        is_rare = self.sums.terms.nominal[chosen] & (rows < min(_RARE_ROWS, self.sums.n_rows / 100))
        if not (is_rare & ~kept[first:-1]).any():
            return None
        rare_first = chosen[np.argsort(np.where(is_rare, rows, np.inf), kind="stable")]
        stays = np.isin(chosen, rare_first[self._eliminate(rare_first, tolerance)[1][first:-1]])
        return np.concatenate([chosen[stays], chosen[~stays]])

    def solve_if_well_conditioned(self, tolerance: float, n_threads: int) -> LinearSolution | None:
        """For all candidates, if plain precision is enough for them. It must be for the sums too."""
        if len(self.candidates) < _MANY_TERMS or tolerance or self.missing:
            solution: LinearSolution | None = self.solve(self.candidates, tolerance)
        else:
            solution = self._by_cholesky(n_threads)
        return solution if solution is not None and self._is_well_conditioned(solution) else None

    def factor(self) -> tuple[np.ndarray, np.ndarray]:
        """A square table and a target with the same least squares as the candidates, centred by any intercept."""
        matrix, kept, _ = self._eliminate(self.candidates, 0.0)
        first = int(self.sums.intercept)
        upper = np.triu(matrix[first:-1, first:])
        factor = upper / np.sqrt(np.where(kept[first:-1], upper.diagonal(), np.inf))[:, None]
        return factor[:, :-1], factor[:, -1]

    def _entries(self, chosen: np.ndarray) -> np.ndarray:
        """Those of any intercept, the chosen terms and the target."""
        entries = np.empty(len(chosen) + 2, np.intp)
        entries[0], entries[1:-1], entries[-1] = 0, chosen + 1, -1
        return entries if self.sums.intercept else entries[1:]

    def _eliminate(self, chosen: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The eliminated matrix of the intercept, the chosen terms and the target; the lines kept; their rounding."""
        entries = self._entries(chosen)
        size, rounding = len(entries), self._rounding[entries]
        high, low = np.zeros((size, size)), np.zeros((size, size))
        floors, kept = np.zeros(size), np.zeros(size, bool)
        pick_lines(self._high, self._low, self._lines[entries], high, low)
        if tolerance:
            explained = high[0] ** 2 / high[0, 0] if self.sums.intercept else 0.0
            floors = tolerance * np.sqrt(abs(self._squares[entries] - explained))
        if self.missing:
            is_dependent = np.isin(self.sums.terms.names[chosen], self.missing.dependent)
            floors[int(self.sums.intercept) : -1][is_dependent] = np.inf
        with progress("solving", size) as advance:
            for rows in threads.spans(size, _STEP_WORK // size**2):
                eliminate(high, low, rounding, floors, kept, rows.start, rows.stop)
                advance(rows.stop - rows.start)
        return high, kept, rounding

    def _by_cholesky(self, n_threads: int) -> LinearSolution | None:
        """Thirty times as fast as elimination."""
        entries = self._entries(self.candidates)
        if self._lines[entries].max() == len(self._high):
            return None
        coordinates, inverse = wide.cholesky(self._high, self._lines[entries], n_threads)
        rounding, shares = self._rounding[entries], np.zeros(len(entries))  # of each residual, that may be rounding
        with np.errstate(invalid="ignore", over="ignore"):
            for rows in threads.spans(len(entries), 64):
                shares[rows.start :] += np.einsum("i,ij->j", rounding[rows], abs(inverse[rows, rows.start :]))
        if not shares.max() < 1:
            return None
        error = float(coordinates[-1])
        return LinearSolution(
            sums=self.sums,
            means=self.means,
            kept=self.candidates,
            estimates=-error * inverse[:-1, -1],
            root=inverse[:-1, :-1].copy(),
            effects=coordinates[:-1],
            sse=error**2,
            noise=float(shares[-1] * error) ** 2,
            dependent={},
        )

    def _is_well_conditioned(self, solution: LinearSolution) -> bool:
        """Whether no term, and not the target, is nearly a combination of the others."""
        squares = self._squares[self._entries(solution.kept)]
        return (
            not solution.dependent
            and np.einsum("i,ij,ij->j", squares[:-1], solution.root, solution.root).max() < _MAX_INFLATION[0]
            and squares @ np.append(solution.estimates, 1) ** 2 < _MAX_INFLATION[1] * solution.sse
        )


def _symmetric(triangle: np.ndarray) -> np.ndarray:
    whole = np.add(triangle, triangle.T, order="C")
    np.fill_diagonal(whole, triangle.diagonal())
    return whole


def least_squares(
    table: Table,
    y: np.ndarray,
    weights: np.ndarray | None,
    n_threads: int,
    intercept: bool = True,
    tolerance: float = 0.0,
    earlier: ProductSums | None = None,
) -> tuple[NormalEquations, LinearSolution]:
    """Solves for all candidates. A large table gets plain sums first, which stand if its conditioning allows."""

    def equations_from(precise: bool) -> NormalEquations:
        return NormalEquations(sum_products(table, y, weights, intercept, n_threads, earlier, precise))

    if (
        earlier is None
        and is_large(table.schema, table.n_rows)
        and _sample_is_well_conditioned(table, y, weights, intercept)
    ):
        equations = equations_from(precise=False)
        if solution := equations.solve_if_well_conditioned(tolerance, n_threads):
            return equations, solution
    equations = equations_from(precise=True)
    if len(equations.candidates) >= _VERY_MANY_TERMS and (
        solution := equations.solve_if_well_conditioned(tolerance, n_threads)
    ):
        return equations, solution
    return equations, equations.solve(equations.candidates, tolerance)


def is_large(schema: Schema, n_rows: int) -> bool:
    """Whether plain sums are worth a try."""
    n_numeric = int(np.count_nonzero(~schema.nominal))
    return n_numeric >= _PLAIN_COLUMNS and n_rows * n_numeric**2 >= _PLAIN_WORK and n_rows > 2 * n_numeric


def _sample_is_well_conditioned(table: Table, y: np.ndarray, weights: np.ndarray | None, intercept: bool) -> bool:
    """Tries a sample of a long table's numeric columns, to spare a plain pass that would not stand."""
    numeric = np.flatnonzero(~table.schema.nominal)
    rows = slice(None, None, table.n_rows // max(2048, 8 * len(numeric)))
    if rows.step < 50:
        return True
    block = table.block(rows, check=False)[:, numeric]
    weights = None if weights is None else weights[rows].copy()
    if np.isinf(block).any() or (weights is not None and not weights.any()):
        return False
    sample = Table(Schema(tuple(table.schema.columns[index] for index in numeric), False), len(block), block)
    sums = sum_products(sample, y[rows].copy(), weights, intercept, n_threads=1, precise=False)
    return NormalEquations(sums).solve_if_well_conditioned(0.0, 1) is not None
