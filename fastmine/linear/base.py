"""What straight and curved regressions share: prediction, intervals and tests, from a solution."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin

from fastmine.core import parameters, threads
from fastmine.core.docstrings import fill_doc
from fastmine.core.text import one_line
from fastmine.export.base import Exportable
from fastmine.export.equation import Equation, Step
from fastmine.export.model import ExportModel
from fastmine.html.parts import Html
from fastmine.linear.intervals import missing_variances, unseen_categories
from fastmine.linear.missing.imputer import Imputer
from fastmine.linear.notes import dependence_notes, ignored_notes, listed, warn_of_dependence
from fastmine.linear.prediction import Impute, evaluate, leverages
from fastmine.linear.printing import NEW_LINE, Term, on_one_line_if_short, readable_origin
from fastmine.linear.solution import LinearSolution
from fastmine.linear.summands import summands_of
from fastmine.linear.summary import Summary, summarize, t_quantile
from fastmine.table import Table, encode_weights

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@fill_doc()
class LeastSquares(RegressorMixin, Exportable):
    solution_: LinearSolution
    target_name_: str

    @property
    def terms_(self) -> np.ndarray:
        """The name of each entry of `coef_`."""
        self._require_fitted()
        terms = self.solution_.sums.terms
        return self._like_coef(terms.names, np.array(terms.schema.names, object))

    @property
    def coef_by_column_(self) -> np.ndarray:
        """One size for each column of X: the range of its coefficients and zero.

        For a plain number that is the absolute value of its coefficient. scikit-learn's selectors can take it as their
        `importance_getter`.
        """
        self._require_fitted()
        sources = self._sources()
        columns = self._like_coef(sources[self.solution_.sums.terms.columns], sources)
        lows, highs = np.zeros((2, self.n_features_in_))
        coefficients = self._like_coef(self._coefficients())
        np.minimum.at(lows, columns, coefficients)
        np.maximum.at(highs, columns, coefficients)
        return highs - lows

    def _like_coef(self, by_term: np.ndarray, by_column: np.ndarray | None = None) -> np.ndarray:
        sums = self.solution_.sums
        if sums.means_for_missing:  # the `coef_` in such an old model file has no entries for columns without terms
            return by_term.copy()
        return sums.terms.for_every_column(by_term, by_column)

    def _sources(self) -> np.ndarray:
        """For each column of the design, the user's column that it comes from."""
        return np.array([index for index, _ in self._design_steps()])

    def _imputer(self) -> Imputer:
        """It is made when it is first needed, and stays with the solution."""
        cache = vars(self.solution_)
        if "imputer" not in cache:
            cache["imputer"] = Imputer(self.solution_, self._sources())
        return cache["imputer"]

    @property
    def _impute(self) -> Impute | None:
        return None if self.solution_.sums.means_for_missing else lambda block: self._imputer().impute(block)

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

    def _estimates_to_test(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The names of the intercept and all terms, their estimates, and the root of their covariance."""
        solution, sums = self.solution_, self.solution_.sums
        root = solution.user_root()
        if sums.origins.any():
            root[0] -= sums.origins[sums.terms.columns] @ root[1:]
        return np.concatenate([["intercept"], sums.terms.names]), self._estimates(), root

    def _coefficients(self) -> np.ndarray:
        """Of each term, as the user sees it."""
        return self.solution_.coefficients

    def _estimates(self) -> np.ndarray:
        return np.concatenate([[self.solution_.intercept], self.solution_.coefficients])

    def _equation(self, digits: int, separator: str) -> str:
        raise NotImplementedError

    @property
    def dependent_(self) -> dict[str, list[str]]:
        """The terms that got no coefficient, each with the earlier terms that it is a combination of."""
        self._require_fitted()
        names = self.solution_.sums.terms.names
        return {names[term]: names[others].tolist() for term, others in self.solution_.dependent.items()}

    @property
    def ignored_(self) -> list[str]:
        """The columns of many categories that explained too little to get coefficients."""
        self._require_fitted()
        return list(self.solution_.ignored)

    def predict(self, X: Any) -> np.ndarray:
        """The equation's value for each row.

        {predict}
        """
        return self._from_linear(self._evaluate(self._design(self._query_table(X))))

    def predict_interval(
        self, X: Any, level: float = 0.95, *, mean: bool = False, sample_weight: Any = None
    ) -> pd.DataFrame:
        """Predicts each row, with bounds for a new target there.

        Parameters
        ----------
        {X_query}
        level : float, default=0.95
            The probability that the bounds hold the target.
        mean : bool, default=False
            Whether to bound the mean of the targets there, and not a single one.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each new target. None is 1.

        Returns
        -------
        DataFrame
            Each row's `prediction`, `lower` and `upper`.

        Examples
        --------
        >>> import fastmine
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [2.1, 3.9, 6.2, 7.8, 10.1, 12.0]
        >>> fastmine.LinearRegression().fit(X, y).predict_interval([[7]]).round(2)
           prediction  lower  upper
        0       13.99  13.37  14.61
        """
        level = parameters.number("level", level, 0, 1, strict=True)
        table = self._query_table(X)
        bounds = self._bounds(table, level, parameters.flag("mean", mean), sample_weight, unseen_categories(table, X))
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(bounds, index, ["prediction", "lower", "upper"], copy=False)

    def summary(self, level: float = 0.95) -> Summary:
        """The tests of the fit.

        Parameters
        ----------
        level : float, default=0.95
            The confidence of the coefficients' intervals.

        Returns
        -------
        Summary
            The coefficients with their t tests and intervals, the analysis of variance, R-squared and the F test.

        Examples
        --------
        >>> import fastmine
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [2.1, 3.9, 6.2, 7.8, 10.1, 12.0]
        >>> fastmine.LinearRegression().fit(X, y).summary().coefficients.round(2)
                   coefficient  std_error      t  p_value  lower  upper
        intercept         0.05       0.15   0.31     0.77  -0.38   0.47
        x0                1.99       0.04  50.92     0.00   1.88   2.10
        """
        self._require_fitted()
        level = parameters.number("level", level, 0, 1, strict=True)
        names, estimates, root = self._estimates_to_test()
        lines = self.solution_.lines
        return summarize(
            self.solution_, names[lines], estimates[lines], root[lines], level, self.to_text(), self._notes()
        )

    def to_text(self, digits: int = 6) -> str:
        """The equation, in the names and units of the training table.

        Parameters
        ----------
        digits : int, default=6
            The significant digits of each coefficient.

        {returns_text}

        Examples
        --------
        >>> import fastmine
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [2.1, 3.9, 6.2, 7.8, 10.1, 12.0]
        >>> fastmine.LinearRegression().fit(X, y).to_text(3)
        'y = 0.0467 + 1.99 * x0'
        """
        self._require_fitted()
        digits = parameters.integer("digits", digits, 1)
        return on_one_line_if_short(self._equation(digits, NEW_LINE))

    def plot(self, X: Any, y: Any, sample_weight: Any = None) -> "Figure":
        """Draws the fit to some rows, the pattern and the normality of its residuals, and the most influential rows.

        Parameters
        ----------
        {X_query}
        {y}
        {sample_weight}

        {returns_figure}

        Examples
        --------
        >>> import fastmine
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [2.1, 3.9, 6.2, 7.8, 10.1, 12.0]
        >>> fastmine.LinearRegression().fit(X, y).plot(X, y).savefig("residuals.png")
        """
        from fastmine.linear.plot import draw

        return draw(self, X, y, sample_weight)

    def _bounds(
        self,
        table: Table,
        level: float,
        mean: bool = False,
        sample_weight: Any = None,
        unseen: dict[str, np.ndarray] | None = None,
    ) -> np.ndarray:
        design, solution, sums = self._design(table), self.solution_, self.solution_.sums
        centres = self._evaluate(design)
        variances, is_incomplete = leverages(solution, design, threads.thread_count(self.n_jobs), self._impute)
        if not mean:
            weights = encode_weights(sample_weight, table.n_rows)
            with np.errstate(divide="ignore"):
                variances += 1 / ((1.0 if weights is None else weights) * sums.root_scale * sums.root_scale)
        margins = np.sqrt(variances * solution.variance) * t_quantile(level, solution.df_residual)
        if not sums.means_for_missing:
            # Each source of error has degrees of freedom of its own, so their margins are added in squares.
            for rows, added, df in missing_variances(solution, design, is_incomplete, self._imputer, unseen or {}):
                margins[rows] = np.hypot(margins[rows], np.sqrt(added) * t_quantile(level, df))
        margins /= sums.scales[-1]
        return self._from_linear(np.array([centres, centres - margins, centres + margins]).T)

    def _leverage(self, design: Table) -> np.ndarray:
        return leverages(self.solution_, design, threads.thread_count(self.n_jobs), self._impute)[0]

    def _evaluate(self, table: Table) -> np.ndarray:
        return evaluate(self.solution_, table, threads.thread_count(self.n_jobs), self._impute)

    def _export_model(self) -> ExportModel:
        solution, sums = self.solution_, self.solution_.sums
        imputer = None if sums.means_for_missing else self._imputer()
        summands = summands_of(solution, imputer, self.schema_, self._design_steps())
        equation = Equation(solution.base, summands, exponential=self._logs_target)
        return ExportModel.of_equation(self.schema_, equation, one_line(self._equation(6, " ")), sums.n_rows)

    def _printed_terms(self) -> tuple[float, list[Term]]:
        """The intercept and the terms, with dates, and numbers that crowd far from zero, measured from nearby."""
        solution, sums, terms = self.solution_, self.solution_.sums, self.solution_.sums.terms
        intercept, printed, is_missing_level = solution.base, [], terms.is_missing_level.tolist()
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
            printed.append(Term(column, coefficient, (codes[term],), shown, missing=is_missing_level[term]))
        for index in np.flatnonzero(solution.offsets).tolist():
            column = self.schema_.columns[self._sources()[index]]
            printed.append(Term(column, solution.offsets[index], missing=True))
        return intercept, printed

    def _notes(self) -> list[str]:
        sums, missing = self.solution_.sums, self.solution_.missing
        notes = dependence_notes(sums.terms.names, self.solution_.dependent)
        filled = np.flatnonzero(sums.squares[sums.terms.missing_slots])
        if sums.means_for_missing and len(filled):
            names = listed([sums.schema.names[index] for index in filled])
            notes.append(f"Missing values were filled with the mean, which the tests take as data: {names}.")
        if missing is not None:
            sources = np.unique(self._sources()[missing.counts.diagonal() > 0])
            names = listed([self.schema_.names[index] for index in sources])
            notes.append(f"Missing numbers were imputed from the other columns, and the tests allow for that: {names}.")
        return notes + ignored_notes(self.solution_.ignored)

    def _html_body(self, max_leaves: int) -> Html:
        return self.summary()._html()


def target_name(y: Any) -> str:
    name = y.columns[0] if isinstance(y, pd.DataFrame) else getattr(y, "name", None)
    return name if name and isinstance(name, str) else "y"


def check_solution(solution: LinearSolution) -> None:
    """Refuses an equation that float64 cannot hold, and warns of dependent terms."""
    with np.errstate(all="ignore"):
        parts = np.concatenate([solution.coefficients, solution.missing_effects, [solution.intercept]])
        if not np.isfinite(parts).all():
            lost = np.flatnonzero(~np.isfinite(solution.coefficients))
            what = f"The coefficient of {solution.sums.terms.names[lost[0]]!r}" if len(lost) else "The equation"
            raise ValueError(f"{what} overflows. Divide y by a constant, or give the smallest columns a finer unit.")
    if solution.dependent:
        warn_of_dependence(solution.sums.terms.names, solution.dependent)
