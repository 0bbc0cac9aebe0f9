"""From sums of products to coefficients and their covariance."""

import functools
from dataclasses import dataclass

import numpy as np

from fastmine import threads
from fastmine.linear.sums import ProductSums, sum_products
from fastmine.progress import progress
from fastmine.saveable import Saveable, all_within, has_form
from fastmine.table import Schema, Table
from fastmine_kernels.linear.elimination import LANES, eliminate, fill_holes, substitute
from fastmine_kernels.linear.products import ONE, TARGET

_EPSILON = np.finfo(np.float64).eps
_BLUR = 1e-13  # the share of a term that may be rounding, from arithmetic or from a file that kept 15 digits
_STEP_WORK = 1 << 27  # of one call of the kernel
_ROUGH_COLUMNS, _ROUGH_WORK = 10, 1 << 25  # below either, precise sums cost hardly more
_MANY_TERMS = 100  # from which on solving in twice the precision takes a noticeable time
_MOST_INFLATION = 1e6, 1e8  # of rounding errors in the coefficients, and in the squared error, that rough sums may have


@dataclass(frozen=True, eq=False)
class LinearSolution(Saveable):
    """In the units of the sums. The estimates are the intercept, if there is one, and then the `kept` terms.

    The estimates are `root @ effects`, and their covariance is `root @ root.T` times the variance of the errors.
    """

    sums: ProductSums
    means: np.ndarray  # of every term; they stand in for holes
    kept: np.ndarray
    estimates: np.ndarray
    root: np.ndarray
    effects: np.ndarray  # the target's coordinates along the orthogonalised terms
    sse: float
    noise: float  # a smaller sum of squared errors cannot be told from rounding
    dependent: dict[int, list[int]]  # the terms that were left out, each with those that it is a combination of

    @property
    def df_residual(self) -> int:
        return self.sums.n_rows - len(self.estimates)

    @property
    def variance(self) -> float:
        return self.sse / self.df_residual if self.df_residual > 0 else np.nan

    @functools.cached_property
    def coefficients(self) -> np.ndarray:
        """Of every term, in the user's units."""
        sums, coefficients = self.sums, np.zeros(len(self.means))
        coefficients[self.kept] = self.estimates[sums.intercept :]
        if sums.weightless.any():
            mean_effects = np.bincount(sums.terms.columns, coefficients * self.means)[sums.terms.columns]
            coefficients[sums.weightless] = mean_effects[sums.weightless]
        return coefficients * sums.scales[sums.terms.columns] / sums.scales[-1]

    @functools.cached_property
    def base(self) -> float:
        """The prediction where every numeric column is at its origin, and every category's coefficient is zero."""
        return float(self.sums.origins[-1] + self.estimates[0] / self.sums.scales[-1]) if self.sums.intercept else 0.0

    @functools.cached_property
    def hole_effects(self) -> np.ndarray:
        """What a hole adds to the prediction, by column."""
        terms = self.sums.terms
        effects = self.coefficients * (self.means / self.sums.scales[terms.columns])
        return np.bincount(terms.columns, effects, len(terms.firsts)).astype(np.float64)

    @property
    def intercept(self) -> float:
        return self.base - float(self.coefficients @ self.sums.origins[self.sums.terms.columns])

    def user_root(self) -> np.ndarray:
        """The covariance's root in the user's units, with a line for `base` and one for every term."""
        sums = self.sums
        root = np.zeros((1 + len(self.means), len(self.estimates)))
        root[: sums.intercept] = self.root[: sums.intercept]
        root[1 + self.kept] = self.root[sums.intercept :] * sums.scales[sums.terms.columns[self.kept], None]
        return root * (np.sqrt(self.variance) / sums.scales[-1])

    def leverage(self, block: np.ndarray) -> np.ndarray:
        """x' (X'WX)^-1 x for encoded rows, in the unit of weight of the sums."""
        sums, terms = self.sums, self.sums.terms
        values = np.subtract(block.T, sums.origins[:-1, None], order="C").T  # NumPy is slow along short rows
        values *= sums.scales[:-1]
        for term in np.flatnonzero(sums.weightless):
            values[values[:, terms.columns[term]] == terms.codes[term], terms.columns[term]] = np.nan
        design = np.ones((len(self.estimates), len(block)))
        values = values.T.take(terms.columns[self.kept], 0, design[sums.intercept :], "clip")
        holes, nominal = np.isnan(values), terms.nominal[self.kept]
        values[nominal] = values[nominal] == terms.codes[self.kept][nominal, None]
        if holes.any():
            np.copyto(values, self.means[self.kept, None], where=holes)
        coordinates = self.root.T @ design
        return np.einsum("ij,ij->j", coordinates, coordinates)

    def check_state(self) -> None:
        n_terms, size = len(self.sums.terms), len(self.kept) + self.sums.intercept
        left_out = [term for own, others in self.dependent.items() for term in (own, *others)]
        if not (
            has_form(self.means, np.float64, n_terms)
            and all(has_form(part, np.float64, size) for part in (self.estimates, self.effects))
            and has_form(self.root, np.float64, size, size)
            and has_form(self.kept, np.int64, len(self.kept))
            and all_within(np.array([*self.kept, *left_out]), 0, n_terms)
        ):
            raise ValueError("the solution of a linear model is malformed")


class Equations:
    """The normal equations, with holes filled. Their `candidates` are the terms that may get a coefficient."""

    def __init__(self, sums: ProductSums) -> None:
        self.sums, terms, n_lines = sums, sums.terms, len(sums.slots)
        self._lines = np.full(terms.n_slots, n_lines)  # every empty slot points to one last line of zeros
        self._lines[sums.slots] = np.arange(n_lines)
        lines, holes, one = self._lines[terms.slots], self._lines[terms.hole_slots[terms.columns]], self._lines[ONE]
        high, low = (np.append(triangle[:, one], 0.0) for triangle in (sums.high, sums.low))
        known = (high[one] - high[holes]) + (low[one] - low[holes])
        self.means = np.divide(high[lines], known, out=np.zeros(len(terms)), where=known > 0)
        filled = (holes < n_lines) & (lines < n_lines)
        self._fills = lines[filled], holes[filled], self.means[filled]

        usable = ~sums.weightless
        seen = np.flatnonzero(terms.nominal & usable)
        baselines = seen[np.diff(terms.columns[seen], prepend=-1) > 0]  # the first category of each column
        usable[baselines if sums.intercept else baselines[1:]] = False
        self.candidates = np.flatnonzero(usable)

    @functools.cached_property
    def _whole(self) -> np.ndarray:
        """The high and the low parts of the symmetric matrix."""
        whole = np.zeros((2, len(self.sums.slots) + 1, len(self.sums.slots) + 1))
        for full, triangle in zip(whole, (self.sums.high, self.sums.low), strict=True):
            np.add(triangle, triangle.T, out=full[:-1, :-1])
            np.fill_diagonal(full[:-1, :-1], triangle.diagonal())
        if len(self._fills[0]):
            fill_holes(whole[0], whole[1], *self._fills)
        return whole

    @property
    def _lower(self) -> np.ndarray:
        """A matrix with the high parts in its lower triangle. Unlike `_whole` it may lack the line of zeros."""
        return self._whole[0] if len(self._fills[0]) else self.sums.high

    def solve_roughly(self, tolerance: float, n_threads: int) -> LinearSolution | None:
        """For all candidates, if plain precision is enough for them. It must be for the sums too."""
        lines, origins = self._lines_of(self.candidates)
        if len(lines) < _MANY_TERMS or tolerance:
            solution: LinearSolution | None = self.solve(self.candidates, tolerance)
        else:
            solution = self._by_cholesky(lines, origins, n_threads) if lines.max() < len(self.sums.slots) else None
        return solution if solution is not None and self._is_well_conditioned(solution) else None

    def _by_cholesky(self, lines: np.ndarray, origins: np.ndarray, n_threads: int) -> LinearSolution | None:
        """Ten times as fast as elimination. LAPACK's would depend on its number of threads."""
        sums, size, last = (
            np.require(self._lower, np.float64, ["C", "A", "W"]),
            len(lines) + -len(lines) % LANES,
            len(lines) - 1,
        )
        lower, inverse = np.zeros((2, size, size))

        def fill(out: np.ndarray, rows: slice, left: int, right: int) -> None:
            def part(top: int) -> None:
                substitute(sums, lines, lower, out, (top, min(top + 32, rows.stop), left, right), out is inverse)

            independent = out is inverse or right <= rows.start
            threads.run(part, range(rows.start, rows.stop, 32), n_threads if independent and right > 128 else 1)

        for rows in threads.spans(len(lines), 128):
            fill(lower, rows, 0, rows.start)
            fill(lower, rows, rows.start, rows.stop)
        fill(inverse, slice(0, len(lines)), 0, len(lines))
        with np.errstate(invalid="ignore", over="ignore"):
            shares = np.einsum("i,ij->j", self._blurs(sums.diagonal()[lines], origins), abs(inverse[: last + 1]))
        if not shares.max() < 1:  # of each residual, that may be rounding
            return None
        error, root = float(lower[last, last]), inverse[:last, :last].copy()
        estimates, effects, noise = (
            -error * inverse[:last, last],
            lower[last, :last].copy(),
            float(shares[last] * error),
        )
        return LinearSolution(self.sums, self.means, self.candidates, estimates, root, effects, error**2, noise**2, {})

    def solve(self, chosen: np.ndarray, tolerance: float = 0.0) -> LinearSolution:
        """Least squares on the `chosen` terms, less each that is a combination of earlier ones."""
        matrix, kept, blurs = self._eliminate(chosen, tolerance)
        first, lines = int(self.sums.intercept), np.flatnonzero(kept[:-1])
        norms = np.sqrt(matrix.diagonal()[lines])
        root = np.triu(matrix.T[lines[:, None], lines])
        np.fill_diagonal(root, 1.0)
        estimates = 0.0 - matrix[-1, lines]

        dependent = {}
        for line in np.flatnonzero(~kept[:-1]):
            parts = abs(matrix[line, first:line]) * blurs[first:line]
            dependent[int(chosen[line - first])] = chosen[: line - first][parts > 1e-6 * blurs[line]].tolist()
        return LinearSolution(
            sums=self.sums,
            means=self.means,
            kept=chosen[kept[first:-1]],
            estimates=estimates,
            root=root / norms,
            effects=matrix[lines, -1] / norms,
            sse=max(float(matrix[-1, -1]), 0.0),
            noise=float(blurs[-1] + abs(estimates) @ blurs[lines]) ** 2,
            dependent=dependent,
        )

    def _is_well_conditioned(self, solution: LinearSolution) -> bool:
        """Whether no term, and not the target, is nearly a combination of the others."""
        slots = np.append(ONE, self.sums.terms.slots[solution.kept])[0 if self.sums.intercept else 1 :]
        squares = np.append(self._lower.diagonal(), 0.0)[self._lines[np.append(slots, TARGET)]]
        return (
            not solution.dependent
            and np.einsum("i,ij,ij->j", squares[:-1], solution.root, solution.root).max() < _MOST_INFLATION[0]
            and squares @ np.append(solution.estimates, 1) ** 2 < _MOST_INFLATION[1] * solution.sse
        )

    def factor(self) -> tuple[np.ndarray, np.ndarray]:
        """A square table and a target with the same least squares as the candidates, centred by any intercept."""
        matrix, kept, _ = self._eliminate(self.candidates, 0.0)
        first = int(self.sums.intercept)
        upper, kept = np.triu(matrix[first:-1, first:]), kept[first:-1]
        factor = np.zeros_like(upper)
        factor[kept] = upper[kept] / np.sqrt(upper.diagonal()[kept, None])
        return factor[:, :-1], factor[:, -1]

    def _lines_of(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lines of the intercept, the chosen terms and the target, and the sizes of their origins."""
        sums, terms, skip = self.sums, self.sums.terms, 0 if self.sums.intercept else 1
        origins = abs(sums.origins * sums.scales)
        origins = np.concatenate([[0.0], origins[terms.columns[chosen]], origins[-1:]])
        return self._lines[np.concatenate([[ONE], terms.slots[chosen], [TARGET]])[skip:]], origins[skip:]

    def _blurs(self, squares: np.ndarray, origins: np.ndarray) -> np.ndarray:
        return _BLUR * np.sqrt(abs(squares)) + 2 * _EPSILON * np.sqrt(self.sums.squares[ONE]) * origins

    def _eliminate(self, chosen: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The eliminated matrix of the intercept, the chosen terms and the target; the lines kept; their blurs."""
        sums, (lines, origins) = self.sums, self._lines_of(chosen)
        high, low = np.triu(self._whole.take(lines, 1).take(lines, 2))
        squares, totals = abs(high.diagonal()), self._whole[0, lines, self._lines[ONE]]
        blurs = self._blurs(squares, origins)
        floors = tolerance * np.sqrt(abs(squares - sums.intercept * totals**2 / sums.squares[ONE]))
        kept = np.zeros(len(lines), dtype=bool)
        with progress("solving", len(lines)) as advance:
            for rows in threads.spans(len(lines), _STEP_WORK // len(lines) ** 2):
                eliminate(high, low, blurs, floors, kept, rows.start, rows.stop)
                advance(rows.stop - rows.start)
        return high, kept, blurs


def least_squares(
    table: Table,
    y: np.ndarray,
    weights: np.ndarray | None,
    n_threads: int,
    intercept: bool = True,
    tolerance: float = 0.0,
    earlier: ProductSums | None = None,
) -> tuple[Equations, LinearSolution]:
    """Solves for all candidates. A large table gets rough sums first, which stand if its conditioning allows."""

    def equations_from(precise: bool) -> Equations:
        return Equations(sum_products(table, y, weights, intercept, n_threads, earlier, precise))

    n_numeric = int(np.count_nonzero(~table.schema.nominal))
    large = n_numeric >= _ROUGH_COLUMNS and table.n_rows * n_numeric**2 >= _ROUGH_WORK
    if large and table.n_rows > 2 * n_numeric and earlier is None and _looks_safe(table, y, weights, intercept):
        equations = equations_from(precise=False)
        if solution := equations.solve_roughly(tolerance, n_threads):
            return equations, solution
    equations = equations_from(precise=True)
    return equations, equations.solve(equations.candidates, tolerance)


def _looks_safe(table: Table, y: np.ndarray, weights: np.ndarray | None, intercept: bool) -> bool:
    """Tries a sample of a long table's numeric columns, to spare a rough pass that would not stand."""
    numeric = np.flatnonzero(~table.schema.nominal)
    rows = slice(None, None, table.n_rows // max(2048, 8 * len(numeric)))
    if rows.step < 50:
        return True
    block = table.block(rows, check=False)[:, numeric]
    weights = None if weights is None else weights[rows].copy()
    if np.isinf(block).any() or (weights is not None and not weights.any()):
        return False
    sample = Table(Schema(tuple(table.schema.columns[index] for index in numeric), False), len(block), block)
    sums = sum_products(sample, y[rows].copy(), weights, intercept, 1, None, False)
    return Equations(sums).solve_roughly(0.0, 1) is not None
