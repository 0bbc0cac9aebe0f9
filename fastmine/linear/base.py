"""What straight and curved regressions share: prediction, intervals and tests, from a solution."""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin

from fastmine import parameters, threads
from fastmine.export.base import Exportable
from fastmine.export.equation import Cell, Equation, Lookup, Step, Summand, less
from fastmine.export.logic import Logic
from fastmine.linear.prediction import evaluate, leverages
from fastmine.linear.printing import Term, readable_origin
from fastmine.linear.solution import LinearSolution
from fastmine.linear.summary import Summary, summarize, t_quantile
from fastmine.table import Table, encode_weights
from fastmine.text import one_line

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_NAMED = 10
_LINE_WIDTH = 100
_BOUNDS = pd.Index(["prediction", "lower", "upper"])  # making an index of text takes longer than a small fit's tests


class DependentColumnWarning(UserWarning):
    """A column is constant, or a combination of earlier ones, so its coefficient was set to zero."""


class LeastSquares(RegressorMixin, Exportable):
    solution_: LinearSolution
    target_name_: str

    def _design(self, table: Table) -> Table:
        """The table that the equation is linear in."""
        return table

    def _design_steps(self) -> list[tuple[int, tuple[Step, ...]]]:
        """For each column of the design, the user's column that it comes from, and the steps from there."""
        return [(index, ()) for index in range(len(self.schema_.columns))]

    @property
    def _logs_target(self) -> bool:
        return False

    def _from_linear(self, values: np.ndarray) -> np.ndarray:
        """Values of the equation as values of the target."""
        return values

    def _to_linear(self, targets: np.ndarray) -> np.ndarray:
        return targets

    def _tested(self) -> tuple[pd.Index, np.ndarray, np.ndarray]:
        """The names of the intercept and all terms, their estimates, and the root of their covariance."""
        solution, sums = self.solution_, self.solution_.sums
        root = solution.user_root()
        if np.count_nonzero(sums.origins):
            root[0] -= sums.origins[sums.terms.columns] @ root[1:]
        return sums.terms.index.view(), self._estimates(), root

    def _estimates(self) -> np.ndarray:
        return np.concatenate([[self.solution_.intercept], self.solution_.coefficients])

    def _equation(self, digits: int, separator: str) -> str:
        raise NotImplementedError

    @property
    def terms_(self) -> np.ndarray:
        """The name of each entry of `coef_`."""
        self._require_fitted()
        return self.solution_.sums.terms.names.copy()

    @property
    def dependent_(self) -> dict[str, list[str]]:
        """The terms that got no coefficient, each with the earlier terms that it is a combination of."""
        names = self.terms_
        return {names[term]: names[others].tolist() for term, others in self.solution_.dependent.items()}

    def predict(self, X: Any) -> np.ndarray:
        return self._from_linear(self._evaluate(self._design(self._query_table(X))))

    def predict_interval(
        self, X: Any, level: float = 0.95, *, mean: bool = False, sample_weight: Any = None
    ) -> pd.DataFrame:
        """Each row's `prediction`, and the `lower` and `upper` bounds of a new target there, or of their `mean`.

        `sample_weight` is the weight of the new targets, 1 by default.
        """
        level = parameters.number("level", level, 0, 1, strict=True)
        bounds = self._bounds(self._query_table(X), level, parameters.flag("mean", mean), sample_weight)
        return pd.DataFrame(bounds, X.index if isinstance(X, pd.DataFrame) else None, _BOUNDS.view(), copy=False)

    def summary(self, level: float = 0.95) -> Summary:
        """The coefficients with their t tests and intervals, the analysis of variance, R-squared and the F test."""
        self._require_fitted()
        level = parameters.number("level", level, 0, 1, strict=True)
        names, estimates, root = self._tested()
        if len(self.solution_.estimates) < len(estimates):
            shown = np.append(0, 1 + self.solution_.kept)[0 if self.solution_.sums.intercept else 1 :]
            names, estimates, root = names[shown], estimates[shown], root[shown]
        return summarize(self.solution_, names, estimates, root, level, self.to_text(), self._notes())

    def to_text(self, digits: int = 6) -> str:
        """The equation, in the names and units of the training table."""
        self._require_fitted()
        digits = parameters.integer("digits", digits, 1)
        lines = self._equation(digits, "\n    ")
        return self._equation(digits, " ") if len(lines) - 4 * lines.count("\n    ") <= _LINE_WIDTH else lines

    def plot(self, X: Any, y: Any, sample_weight: Any = None) -> "Figure":
        """The fit to these rows, the pattern and the normality of its residuals, and the most influential rows."""
        from fastmine.plot.diagnostics import draw

        return draw(self, X, y, sample_weight)

    def _bounds(self, table: Table, level: float, mean: bool = False, sample_weight: Any = None) -> np.ndarray:
        design, solution, sums = self._design(table), self.solution_, self.solution_.sums
        centres, variances = self._evaluate(design), self._leverage(design)
        if not mean and (weights := encode_weights(sample_weight, table.n_rows)) is not None:
            with np.errstate(divide="ignore"):
                variances += 1 / (weights * sums.root_scale * sums.root_scale)
        elif not mean:
            variances += 1 / sums.root_scale / sums.root_scale
        margins = np.sqrt(variances * solution.variance) * t_quantile(level, solution.df_residual) / sums.scales[-1]
        return self._from_linear(np.array([centres, centres - margins, centres + margins]).T)

    def _leverage(self, design: Table) -> np.ndarray:
        return leverages(self.solution_, design, threads.thread_count(self.n_jobs))

    def _evaluate(self, table: Table) -> np.ndarray:
        return evaluate(self.solution_, table, threads.thread_count(self.n_jobs))

    def _logic(self) -> Logic:
        solution, sums, summands = self.solution_, self.solution_.sums, []
        for place, (index, curve) in enumerate(self._design_steps()):
            column, first, cell = self.schema_.columns[index], sums.terms.firsts[place], Cell(index)
            slopes = solution.coefficients[first:][: len(column.categories) if column.is_nominal else 1].tolist()
            if not any(slopes):
                continue
            value, mean = (cell, *curve, *less(sums.origins[place])), solution.means[first] / sums.scales[place]
            steps: tuple[Step, ...] = (slopes[0], *value, mean, "fill", "mul")
            if column.is_nominal:
                steps = (Lookup(index, slopes, solution.hole_effects[place]),)
            elif curve:  # the logarithm of zero must not pass for a hole
                steps = (slopes[0], cell, mean, *value, "if_hole", "mul")
            summands.append(Summand(column.name, steps))
        equation = Equation(solution.base, summands, exponential=self._logs_target)
        return Logic.of_equation(self.schema_, equation, one_line(self._equation(6, " ")), sums.n_rows)

    def _printed_terms(self) -> tuple[float, list[Term]]:
        """The intercept and the terms, with dates, and numbers that crowd far from zero, measured from nearby."""
        solution, sums, terms = self.solution_, self.solution_.sums, self.solution_.sums.terms
        intercept, printed = solution.base, []
        coefficients, origins, codes = solution.coefficients.tolist(), sums.origins.tolist(), terms.codes.tolist()
        for term, index in enumerate(terms.columns.tolist()):
            column, coefficient, origin = sums.schema.columns[index], coefficients[term], origins[index]
            if column.kind == "boolean":
                shown = 0.0
            elif column.kind == "date" and sums.intercept:
                shown = readable_origin(column, origin + solution.means[term] / sums.scales[index])
            else:
                shown = origin
            intercept += coefficient * (shown - origin)
            printed.append(Term(column, coefficient, (codes[term],), shown))
        return intercept, printed

    def _notes(self) -> list[str]:
        sums = self.solution_.sums
        holed = [sums.schema.names[index] for index in sums.squares[sums.terms.hole_slots].nonzero()[0]]
        filled = [f"Holes were filled with the mean, which the tests take as data: {_some(holed)}."] if holed else []
        return _dependence(self.solution_) + filled


def target_name(y: Any) -> str:
    name = y.columns[0] if isinstance(y, pd.DataFrame) else getattr(y, "name", None)
    return name if name and isinstance(name, str) else "y"


def review(solution: LinearSolution) -> None:
    """Refuses an equation that float64 cannot hold, and warns of dependent terms."""
    with np.errstate(all="ignore"):
        parts = np.concatenate([solution.coefficients, solution.hole_effects, [solution.intercept]])
        if np.count_nonzero(np.isfinite(parts)) < len(parts):
            lost = np.flatnonzero(~np.isfinite(solution.coefficients))
            what = f"The coefficient of {solution.sums.terms.names[lost[0]]!r}" if len(lost) else "The equation"
            raise ValueError(f"{what} overflows. Divide y by a constant, or give the smallest columns a finer unit.")
    if solution.dependent:
        warnings.warn(" ".join(_dependence(solution, _MOST_NAMED)), DependentColumnWarning, stacklevel=4)


def _dependence(solution: LinearSolution, most: int | None = None) -> list[str]:
    names, found = solution.sums.terms.names, list(solution.dependent.items())
    sentences = [
        f"{names[term]!r} is {f'a combination of {_some(names[others])}' if others else 'constant'}, "
        "so it has no coefficient."
        for term, others in found[:most]
    ]
    rest = len(found) - len(sentences)
    return sentences + ([f"See dependent_ for {rest} more."] if rest else [])


def _some(names: Any) -> str:
    rest = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(map(repr, names[:_MOST_NAMED])) + rest
