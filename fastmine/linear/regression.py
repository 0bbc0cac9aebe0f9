"""Simple and multiple linear regression."""

import dataclasses
import functools
from typing import Any, Literal, Self

import numpy as np

from fastmine.base import all_or_nothing
from fastmine.core import parameters
from fastmine.core.docstrings import fill_doc
from fastmine.core.threads import thread_count
from fastmine.linear import selection
from fastmine.linear.base import LeastSquares, check_solution, target_name
from fastmine.linear.categories import choose_categories, has_high_cardinality, useless_for_numbers
from fastmine.linear.docstrings import PARTS
from fastmine.linear.fitting import fit_table
from fastmine.linear.missing.weighting import with_imputation_error
from fastmine.linear.normal_equations import NormalEquations
from fastmine.linear.printing import format_equation
from fastmine.linear.robust import is_robust, with_robust_errors
from fastmine.linear.solution import LinearSolution
from fastmine.linear.streaming import MAX_KEPT_ROWS, KeptRows, widen
from fastmine.table import Table, encode, encode_like, encode_values, encode_weights
from fastmine.table.encoding import match_columns, with_times_as_text
from fastmine.table.sources import open_source

_MAX_LEVERAGE = 0.999  # nearer to 1, a row decides some coefficient alone


@fill_doc(**PARTS)
class LinearRegression(LeastSquares):
    """Least squares, with its tests.

    A nominal column gets a coefficient for each category, zero for the first, and one for being missing. A missing
    number is predicted from the row's other columns, and the tests and intervals allow for that. A column that depends
    on earlier ones is named in a warning and left out.

    Parameters
    ----------
    fit_intercept : bool, default=True
        Whether the equation has a constant.
    copy_X : bool, default=True
        Ignored, as X is never changed.
    tol : float, default=None
        A column is dependent if earlier ones explain all but this share of its spread. None is all but rounding.
    {n_jobs}
    positive : bool, default=False
        Whether to allow no coefficient below zero.
    eliminate : {"aic", "bic"} or float, default=None
        Drops columns one at a time while that lowers the criterion, or while a p-value is above this number.
    all_categories : bool, default=False
        Whether every category gets a coefficient. Otherwise a column with few rows for each of its many categories,
        such as an identifier, is left out unless it explains enough.
    cov_type : {"nonrobust", "HC3"}, default="nonrobust"
        With "HC3", the tests in `summary` hold even if the errors' variance differs from row to row. It reads the rows
        twice, so it is not for `partial_fit`, and no number may be missing.

    Attributes
    ----------
    intercept_ : float
        The equation's constant.
    coef_ : ndarray of shape (n_terms,)
        The coefficient of each of `terms_`.
    eliminated_ : list of str
        The columns that `eliminate` dropped.
    rank_ : int
        The rank of the weighted and centred terms.
    singular_ : ndarray
        Their singular values.
    {terms_}

    Examples
    --------
    >>> import fastmine
    >>> fastmine.LinearRegression().fit([[1], [2], [3]], [3, 5, 7]).to_text()
    'y = 1 + 2 * x0'
    """

    coef_: np.ndarray
    intercept_: float
    eliminated_: list[str]
    kept_rows_: KeptRows | None = None

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float | None = None,
        n_jobs: int | None = None,
        positive: bool = False,
        eliminate: Literal["aic", "bic"] | float | None = None,
        all_categories: bool = False,
        cov_type: Literal["nonrobust", "HC3"] = "nonrobust",
    ) -> None:
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.tol = tol
        self.n_jobs = n_jobs
        self.positive = positive
        self.eliminate = eliminate
        self.all_categories = all_categories
        self.cov_type = cov_type

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fits the equation. A weight is a precision: its row's error has a variance in proportion to its inverse.

        {weighted_fit}
        """
        table = self._training_table(X)
        values, weights = encode_values(y, table.n_rows), encode_weights(sample_weight, table.n_rows)
        self._learn(table, values, weights, None)
        self.target_name_ = target_name(y)
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Adds rows. The model is that of `fit` on all the rows so far.

        With missing numbers, or many categories, it keeps the first 10,000 rows to be so. After those it keeps none,
        and differs from `fit` by a part of its standard errors.

        {weighted_fit}
        """
        if is_robust(self.cov_type):
            parameters.refuse("cov_type", self.cov_type, "'nonrobust' for partial_fit, which reads each row only once")
        n_threads, kept = thread_count(self.n_jobs), self.kept_rows_
        table, earlier = encode(X, n_threads), None
        if self.__sklearn_is_fitted__():
            if self.fit_intercept != self.solution_.sums.intercept:
                raise ValueError("fit_intercept has changed since the first rows. Change it back, or call fit.")
            earlier = kept.earlier if kept else self.solution_
            known = kept or self.solution_.sums
            places = match_columns(known.schema, open_source(X), type(self).__name__) if table is not X else ()
            texts = (place for place, old in zip(places, known.schema.columns, strict=False) if old.categories)
            table = with_times_as_text(table, X, texts)
            schema = widen(known.schema, known.unseen(), earlier.ignored if earlier else (), table.schema)
            table = encode_like(schema, X, n_threads, type(self).__name__)
        values, weights = encode_values(y, table.n_rows), encode_weights(sample_weight, table.n_rows)
        if kept:
            table, values, weights = kept.joined(table, values, weights)
        self._learn(table, values, weights, earlier)

        n_rows = self.solution_.sums.n_rows
        has_missing = self.solution_.missing or self.solution_.sums.any_incomplete
        keeps = n_rows <= MAX_KEPT_ROWS and (has_missing or has_high_cardinality(table, weights, n_rows))
        self.kept_rows_ = KeptRows.of(table, values, weights, earlier) if keeps else None
        self.target_name_ = target_name(y)
        return self

    @property
    def rank_(self) -> int:
        self._require_fitted()
        equations = NormalEquations(self.solution_.sums, self.solution_.missing)
        return len(equations.solve(equations.candidates, self.tol or 0.0).kept)

    @property
    def singular_(self) -> np.ndarray:
        """The singular values of the weighted and centred table."""
        self._require_fitted()
        sums = self.solution_.sums
        equations = NormalEquations(sums)
        scales = sums.scales[sums.terms.columns[equations.candidates]] * sums.root_scale
        return np.linalg.svd(equations.factor()[0] / scales, compute_uv=False)[: sums.n_rows]

    def _learn(self, table: Table, y: np.ndarray, weights: np.ndarray | None, earlier: LinearSolution | None) -> None:
        """Fits these rows and any `earlier` ones. The estimator changes only once nothing can fail."""
        intercept, tolerance = self._check_parameters()
        n_threads = thread_count(self.n_jobs)
        ignored: tuple[str, ...] = ()
        if not self.all_categories:
            find_useless = functools.partial(useless_for_numbers, y, weights, n_threads)
            table, ignored = choose_categories(table, weights, find_useless, earlier)
        equations, whole = fit_table(table, y, weights, n_threads, intercept, tolerance, earlier)
        sums, solution, dropped = equations.sums, whole, []
        if self.positive:
            solution = equations.solve(equations.candidates[selection.positive_terms(*equations.factor())], tolerance)
        elif self.eliminate is not None:
            dropped = selection.eliminate_columns(with_imputation_error(whole), self.eliminate)
            solution = equations.solve(whole.kept[~np.isin(sums.terms.columns[whole.kept], dropped)], tolerance)
        if solution is not whole:
            dependent = {term: others for term, others in whole.dependent.items() if term not in solution.kept}
            solution = dataclasses.replace(solution, dependent=dependent)
        solution = with_imputation_error(solution)
        if solution.ignored != ignored:
            solution = dataclasses.replace(solution, ignored=ignored)
        check_solution(solution)
        if is_robust(self.cov_type):
            solution = with_robust_errors(solution, table, y, weights, n_threads)
        self.schema_, self.solution_ = table.schema, solution
        self.intercept_, self.coef_ = solution.intercept, self._like_coef(solution.coefficients)
        self.eliminated_ = [table.schema.names[column] for column in dropped]

    def _leave_one_out(self, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray] | None:
        """A row's residual without it is its residual over 1 - leverage, if its absence changes no term."""
        solution, sums, table = self.solution_, self.solution_.sums, self._query_table(X)
        # Every row has a say in the imputed numbers, and in which categories get a coefficient.
        if solution.missing or sums.any_incomplete or has_high_cardinality(encode(X), None, table.n_rows - 1):
            return None
        if self.positive or self.eliminate is not None or self.tol:
            return None
        leverages = self._leverage(table)
        if not abs(leverages.sum() - len(solution.estimates)) < 1e-9:  # too ill-conditioned to trust
            return None
        values, needs_refit = encode_values(y, table.n_rows), leverages > _MAX_LEVERAGE
        return values - (values - self._evaluate(table)) / np.where(needs_refit, 1, 1 - leverages), needs_refit

    def _check_parameters(self) -> tuple[bool, float]:
        parameters.flag("copy_X", self.copy_X)
        parameters.flag("all_categories", self.all_categories)
        rule = self.eliminate
        is_p_value = parameters.is_number(rule) and 0 < rule < 1  # type: ignore[operator]
        if not (is_p_value or rule in (None, *selection.CRITERIA)):
            parameters.refuse("eliminate", rule, "None, 'aic', 'bic' or a p-value between 0 and 1")
        if parameters.flag("positive", self.positive) and rule is not None:
            parameters.refuse("eliminate", rule, "None when positive is True")
        tolerance = 0.0 if self.tol is None else parameters.number("tol", self.tol, 0, 1)
        return parameters.flag("fit_intercept", self.fit_intercept), tolerance

    def _equation(self, digits: int, separator: str) -> str:
        return format_equation(self.target_name_, *self._printed_terms(), digits, separator)

    def _notes(self) -> list[str]:
        notes = [f"Eliminated, in turn: {', '.join(map(repr, self.eliminated_))}."] if self.eliminated_ else []
        if self.solution_.robust is not None:
            notes.append("The standard errors and the F test are robust (HC3).")
        if self.eliminated_ or self.positive:
            notes.append("The terms were chosen on the same rows, so the p-values are too small.")
        return super()._notes() + notes

    def check_state(self) -> None:
        super().check_state()
        if self.solution_.sums.schema != self.schema_:
            raise ValueError("the columns of the linear model do not match its solution")
