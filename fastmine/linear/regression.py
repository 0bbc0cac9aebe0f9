"""Simple and multiple linear regression."""

import dataclasses
from typing import Any, Self

import numpy as np

from fastmine import parameters
from fastmine.base import all_or_nothing
from fastmine.linear import selection
from fastmine.linear.base import LeastSquares, review, target_name
from fastmine.linear.equations import Equations, least_squares
from fastmine.linear.printing import format_equation
from fastmine.linear.sums import ProductSums
from fastmine.table import Column, Schema, Table, encode, encode_like, encode_values, encode_weights
from fastmine.threads import thread_count

_MOST_LEVERAGE = 0.999  # nearer to 1, a row decides some coefficient alone


class LinearRegression(LeastSquares):
    """Least squares, with its tests.

    A nominal column gets a coefficient for each category, zero for the first. A hole, or an unseen category, stands
    for the column's weighted mean. A column that depends on earlier ones is named in a warning and left out.

    Parameters
    ----------
    fit_intercept : bool
    copy_X : bool
        X is never changed, whatever this says.
    tol : float or None
        A column is dependent if earlier ones explain all but this share of its spread. None: all but rounding.
    n_jobs : int or None
        Threads; None is all cores.
    positive : bool
        Allow no coefficient below zero.
    eliminate : "aic", "bic", float or None
        Drop columns one at a time while that lowers the criterion, or while a p-value is above this number.
    """

    coef_: np.ndarray
    intercept_: float
    eliminated_: list[str]

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float | None = None,
        n_jobs: int | None = None,
        positive: bool = False,
        eliminate: str | float | None = None,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.tol = tol
        self.n_jobs = n_jobs
        self.positive = positive
        self.eliminate = eliminate

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """A weight is a precision: its row's error has a variance in proportion to its inverse."""
        return self._learn(self._training_table(X), y, sample_weight, None)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Adds rows. The model is that of `fit` on all the rows so far, which it does not keep."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight)
        earlier, n_threads = self.solution_.sums, thread_count(self.n_jobs)
        if self.fit_intercept != earlier.intercept:
            raise ValueError("fit_intercept has changed since the first rows. Change it back, or call fit.")
        schema = _widen(earlier, encode(X, n_threads).schema)
        return self._learn(encode_like(schema, X, n_threads, type(self).__name__), y, sample_weight, earlier)

    @property
    def rank_(self) -> int:
        self._require_fitted()
        equations = Equations(self.solution_.sums)
        return len(equations.solve(equations.candidates, self.tol or 0.0).kept)

    @property
    def singular_(self) -> np.ndarray:
        """The singular values of the weighted and centred table."""
        self._require_fitted()
        sums = self.solution_.sums
        equations = Equations(sums)
        scales = sums.scales[sums.terms.columns[equations.candidates]] * sums.root_scale
        return np.linalg.svd(equations.factor()[0] / scales, compute_uv=False)[: sums.n_rows]

    def _learn(self, table: Table, y: Any, sample_weight: Any, earlier: ProductSums | None) -> Self:
        intercept, tolerance = self._check_parameters()
        values, weights = encode_values(y, table.n_rows), encode_weights(sample_weight, table.n_rows)
        n_threads = thread_count(self.n_jobs)
        equations, whole = least_squares(table, values, weights, n_threads, intercept, tolerance, earlier)
        sums, solution, dropped = equations.sums, whole, []
        if self.positive:
            solution = equations.solve(equations.candidates[selection.positive_terms(*equations.factor())], tolerance)
        elif self.eliminate is not None:
            dropped = selection.eliminate_columns(whole, self.eliminate)
            solution = equations.solve(whole.kept[~np.isin(sums.terms.columns[whole.kept], dropped)], tolerance)
        if solution is not whole:
            dependent = {term: others for term, others in whole.dependent.items() if term not in solution.kept}
            solution = dataclasses.replace(solution, dependent=dependent)
        review(solution)
        self.__dict__.update(
            schema_=table.schema,
            solution_=solution,
            target_name_=target_name(y),
            coef_=solution.coefficients.copy(),
            intercept_=solution.intercept,
            eliminated_=[table.schema.names[column] for column in dropped],
        )
        return self

    def _leave_one_out(self, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray] | None:
        """A row's residual without it is its residual over 1 - leverage, if its absence changes no term."""
        solution, sums, table = self.solution_, self.solution_.sums, self._query_table(X)
        has_holes = sums.squares[sums.terms.hole_slots].any()  # they stand for a mean, which every row moves
        if has_holes or self.positive or self.eliminate is not None or self.tol:
            return None
        leverages = self._leverage(table)
        if not abs(leverages.sum() - len(solution.estimates)) < 1e-9:  # too ill-conditioned to trust
            return None
        values, doubtful = encode_values(y, table.n_rows), leverages > _MOST_LEVERAGE
        return values - (values - self._evaluate(table)) / np.where(doubtful, 1, 1 - leverages), doubtful

    def _check_parameters(self) -> tuple[bool, float]:
        parameters.flag("copy_X", self.copy_X)
        rule = self.eliminate
        if not (0 < rule < 1 if parameters.is_number(rule) else rule in (None, *selection.CRITERIA)):  # type: ignore[operator]
            parameters.refuse("eliminate", rule, "None, 'aic', 'bic' or a p-value between 0 and 1")
        if parameters.flag("positive", self.positive) and rule is not None:
            parameters.refuse("eliminate", rule, "None when positive is True")
        tolerance = 0.0 if self.tol is None else parameters.number("tol", self.tol, 0, 1)
        return parameters.flag("fit_intercept", self.fit_intercept), tolerance

    def _equation(self, digits: int, separator: str) -> str:
        return format_equation(self.target_name_, *self._printed_terms(), digits, separator)

    def _notes(self) -> list[str]:
        notes = [f"Eliminated, in turn: {', '.join(map(repr, self.eliminated_))}."] if self.eliminated_ else []
        if self.eliminated_ or self.positive:
            notes.append("The terms were chosen on the same rows, so the p-values are too small.")
        return super()._notes() + notes

    def check_state(self) -> None:
        super().check_state()
        if self.solution_.sums.schema != self.schema_:
            raise ValueError("the columns of the linear model do not match its solution")


def _widen(sums: ProductSums, new: Schema) -> Schema:
    """The schema of the rows so far, with the categories that new rows bring."""
    old = sums.schema
    names = new.names if old.named and new.named else old.names
    found = dict(zip(names, new.columns, strict=False))  # encoding reports columns that are absent
    columns = [
        _widen_column(column, found.get(column.name, column), unseen)
        for column, unseen in zip(old.columns, sums.unseen(), strict=True)
    ]
    return Schema(tuple(columns), old.named)


def _widen_column(old: Column, new: Column, unseen: bool) -> Column:
    if unseen:  # only holes so far, so its kind was a guess
        return dataclasses.replace(new, name=old.name)
    return old.widened(new.categories) if old.categories else old
