"""Curves that are linear in powers or logarithms."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from scipy import special

from fastmine.base import all_or_nothing
from fastmine.core import parameters, threads
from fastmine.core.docstrings import fill_doc
from fastmine.core.text import table_row
from fastmine.export.equation import Step, less
from fastmine.linear.base import LeastSquares, check_solution, target_name
from fastmine.linear.categories import choose_categories, useless_for_numbers
from fastmine.linear.docstrings import PARTS
from fastmine.linear.fitting import fit_table
from fastmine.linear.missing.weighting import with_imputation_error
from fastmine.linear.printing import Term, format_equation, label, readable_origin
from fastmine.linear.summing import float32_columns, no_ranges
from fastmine.linear.terms import MAX_TERMS
from fastmine.table import Column, Schema, Table, encode_values, encode_weights
from fastmine.table.table import BLOCK_CELLS
from fastmine_kernels.linear.units import raise_to_powers, widen_ranges

FORMS = ("polynomial", "power", "exponential", "logarithmic")
_MAX_DEGREE = 30
_FAR = 16  # half-ranges from zero, beyond which rounded coefficients of plain powers would lose the curve


@dataclass(frozen=True)
class _CurveTable(Table):
    """The terms of a curve. They are worked out from a block of the source when asked for, and never stored."""

    source: Table
    transform: Callable[[np.ndarray, Any], np.ndarray]

    def block(
        self, rows: slice, columns: slice = slice(None), *, check: bool = True, narrow: bool = False
    ) -> np.ndarray:
        terms = self.transform(self.source.block(rows, check=check, narrow=True), rows)
        if check and np.isinf(terms).any():
            row, term = np.argwhere(np.isinf(terms))[0]
            raise ValueError(
                f"{self.schema.names[term]!r} overflows in {table_row(row + (rows.start or 0))}. Correct that row."
            )
        return terms[:, columns]

    def column(self, index: int) -> np.ndarray:
        return np.concatenate([self.block(rows, check=False)[:, index].copy() for rows in self.row_spans()])


def _curve_schema(schema: Schema, form: str, degree: int) -> Schema:
    """The columns that the curve is linear in."""
    columns: list[Column] = []
    for column, is_measured in zip(schema.columns, schema.measured, strict=True):
        if form == "exponential" or not is_measured:
            columns.append(column)
        elif form == "polynomial":
            columns += [Column(f"{column.name}^{k}" if k > 1 else column.name) for k in range(1, degree + 1)]
        elif column.kind == "date":
            raise ValueError(f"The date {column.name!r} has no logarithm. Subtract a starting date from it.")
        else:
            columns.append(Column(f"{'ln' if form == 'power' else 'log10'}({label(Term(column, 1))})"))
    return Schema(tuple(columns), schema.named)


@fill_doc(**PARTS)
class CurveRegression(LeastSquares):
    """Least squares for a curve, with the tests of its linear form.

    Every numeric column gets its own terms. Booleans, categories and missing values are as in `LinearRegression`.

    Parameters
    ----------
    form : {"polynomial", "power", "exponential", "logarithmic"}, default="polynomial"
        In turn: y = a + b1 x + b2 x^2 + ..., y = a x^b, y = a exp(b x), and y = a + b log10(x). Power and exponential
        curves minimise the squared error of ln(y).
    degree : int, default=2
        The degree of the polynomial.
    {n_jobs}

    Attributes
    ----------
    intercept_ : float
        The a of the curve.
    coef_ : ndarray of shape (n_terms,)
        The b of each of `terms_`.
    {terms_}

    Examples
    --------
    >>> import fastmine
    >>> fastmine.CurveRegression("power").fit([[1], [2], [3]], [3, 12, 27]).to_text()
    'ln(y) = 1.09861 + 2 * ln(x0)'
    """

    def __init__(
        self,
        form: Literal["polynomial", "power", "exponential", "logarithmic"] = "polynomial",
        *,
        degree: int = 2,
        n_jobs: int | None = None,
    ) -> None:
        self.form = form
        self.degree = degree
        self.n_jobs = n_jobs

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fits the curve.

        {weighted_fit}
        """
        self.form_ = parameters.choice("form", self.form, FORMS)
        if parameters.integer("degree", self.degree, 1) > _MAX_DEGREE:
            parameters.refuse("degree", self.degree, f"at most {_MAX_DEGREE}")
        self.degree_ = int(self.degree) if self.form == "polynomial" else 1
        table = self._training_table(X)
        if table.n_columns * self.degree_ > MAX_TERMS:
            parameters.refuse("degree", self.degree, f"so low that all columns make at most {MAX_TERMS:,} terms")
        values, weights = encode_values(y, table.n_rows), encode_weights(sample_weight, table.n_rows)
        values = self._to_linear(values)
        n_threads = threads.thread_count(self.n_jobs)
        find_useless = functools.partial(useless_for_numbers, values, weights, n_threads)
        table, ignored = choose_categories(table, weights, find_useless)
        self.schema_ = table.schema
        self.centres_, self.spreads_ = self._choose_units(table, weights)
        _, solution = fit_table(self._design(table), values, weights, n_threads, tolerance=self._tolerance(table))
        self.solution_ = dataclasses.replace(with_imputation_error(solution), ignored=ignored)
        self.target_name_ = target_name(y)
        check_solution(self.solution_)
        estimates = self._expand(self._estimates(), np.zeros(table.n_columns))
        self.intercept_, self.coef_ = float(self._from_linear(estimates[0])), self._like_coef(estimates[1:])
        return self

    @property
    def _logs_target(self) -> bool:
        return self.form_ in ("power", "exponential")

    def _require_positive(self, values: np.ndarray, names: list[str], rows: Any = slice(None)) -> np.ndarray:
        """Returns (columns, rows) if all are above zero. `rows` tells where they are in the user's table."""
        if (faulty := values <= 0).any():
            row, column = np.argwhere(faulty.T)[0]
            number = (rows.start or 0) + row * (rows.step or 1) if isinstance(rows, slice) else rows[row]
            raise ValueError(
                f"The {self.form_} form takes the logarithm of {names[column]}, which is {values[column, row]:g} in "
                f"{table_row(number)}. Drop the rows where it is not above zero, or choose another form."
            )
        return values

    def _choose_units(self, table: Table, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Powers are taken of `(x - centre) / spread`, which stays near [-1, 1]. Powers of x itself lose digits."""
        centres, spreads = np.zeros(table.n_columns), np.ones(table.n_columns)
        if self.form_ != "polynomial":
            return centres, spreads

        def find_ranges(rows: slice) -> np.ndarray:
            block, found = table.block(rows, check=False, narrow=True), no_ranges(table.n_columns)
            widen_ranges(block if weights is None else block[weights[rows] > 0], found)
            if weights is not None or np.isinf(found).any():
                table.block(rows)  # names any infinity
            return found

        found = np.array(threads.run(find_ranges, table.row_spans(2 * BLOCK_CELLS), threads.thread_count(self.n_jobs)))
        ranges = zip(found[:, :, 0].min(axis=0).tolist(), found[:, :, 1].max(axis=0).tolist(), strict=True)
        for index, (column, (least, most)) in enumerate(zip(table.schema.columns, ranges, strict=True)):
            if not table.schema.measured[index]:
                continue
            if (half := most / 2 - least / 2) > 0:
                centre = round(least + half, 1 - math.floor(math.log10(half)))
                readable = readable_origin(column, centre)
                centres[index] = readable if abs(readable - centre) < half else centre
                spreads[index] = math.ldexp(0.5, math.frexp(half)[1])
            elif half == 0:
                centres[index] = least
        return centres, spreads

    def _tolerance(self, table: Table) -> float:
        """The share of a term's spread that may be the rounding of float32, which its powers no longer show."""
        sample = table.block(slice(None, None, table.n_rows // 64 + 1), check=False)
        columns = list(float32_columns(table.schema, sample))
        return min(1e-6 * (1 + abs(self.centres_ / self.spreads_)[columns].max()), 1e-4) if columns else 0.0

    def _design_schema(self) -> Schema:
        return _curve_schema(self.schema_, self.form_, self.degree_)

    def _design(self, table: Table) -> Table:
        if self.form_ == "exponential":
            return table
        schema = self._design_schema()
        is_curved = table.schema.measured
        degrees = np.where(is_curved, self.degree_, 1)

        def transform(block: np.ndarray, rows: Any) -> np.ndarray:
            pitch = len(block) | 8  # a power of two would put every term in the same cache set
            terms = np.empty((len(schema.columns), pitch))[:, : len(block)]
            raise_to_powers(block, self.centres_, self.spreads_, degrees, terms)
            if self.form_ != "polynomial":
                names = [repr(name) for name in itertools.compress(table.schema.names, is_curved)]
                curved = slice(None) if is_curved.all() else is_curved  # a slice copies nothing
                logarithm = np.log if self.form_ == "power" else np.log10
                terms[curved] = logarithm(self._require_positive(terms[curved], names, rows))
            return terms.T

        return _CurveTable(schema, table.n_rows, np.empty(0), table, transform)

    def _to_linear(self, targets: np.ndarray) -> np.ndarray:
        return np.log(self._require_positive(targets[None], ["y"])[0]) if self._logs_target else targets

    def _design_steps(self) -> list[tuple[int, tuple[Step, ...]]]:
        found: list[tuple[int, tuple[Step, ...]]] = []
        for index, is_measured in enumerate(self.schema_.measured):
            if self.form_ == "exponential" or not is_measured:
                found.append((index, ()))
            elif self.form_ != "polynomial":
                found.append((index, ("ln" if self.form_ == "power" else "log10",)))
            else:
                scaled = (*less(self.centres_[index]), self.spreads_[index], "div")
                found += [(index, (*scaled, k, "power") if k > 1 else scaled) for k in range(1, self.degree_ + 1)]
        return found

    def _from_linear(self, values: np.ndarray) -> np.ndarray:
        if not self._logs_target:
            return values
        with np.errstate(over="ignore"):
            return np.exp(values)

    def _powers(self) -> list[tuple[int, slice]]:
        """Each column that has powers, and where they stand among the intercept and the terms."""
        if self.form_ != "polynomial":
            return []
        columns = np.flatnonzero(self.schema_.measured).tolist()
        starts = 1 + self.solution_.sums.terms.firsts[self._sources().searchsorted(columns)]
        return [(index, slice(start, start + self.degree_)) for index, start in zip(columns, starts, strict=True)]

    def _expand(self, lines: np.ndarray, origins: np.ndarray) -> np.ndarray:
        """Turns coefficients of powers of `(x - centre) / spread` into those of `x - origin`."""
        expanded, orders = lines.copy(), np.arange(self.degree_ + 1)
        new, old = orders[:, None], orders[1:]
        columns, starts = (
            np.array([(index, powers.start) for index, powers in self._powers()], np.intp).reshape(-1, 2).T
        )
        offsets, places = ((origins - self.centres_) / self.spreads_)[columns], starts[:, None] + old - 1
        changes = np.rint(special.binom(old, new)) * offsets[:, None, None] ** np.maximum(old - new, 0)
        by_line = expanded.reshape(len(lines), -1)
        changed = changes @ by_line[places]  # by column, new power and line's entry
        by_line[0] += changed[:, 0].sum(axis=0)
        exponents = -old * (np.frexp(self.spreads_[columns, None])[1] - 1)
        with np.errstate(over="ignore"):
            by_line[places] = np.ldexp(changed[:, 1:], exponents[:, :, None])
        return expanded

    def _coefficients(self) -> np.ndarray:
        return self._expand(self._estimates(), np.zeros(len(self.centres_)))[1:]

    def _estimates_to_test(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        names, estimates, root = super()._estimates_to_test()
        if self._logs_target:
            names[0] = "ln(intercept)"
        zeros = np.zeros(len(self.centres_))
        return names, self._expand(estimates, zeros), self._expand(root, zeros)

    def _equation(self, digits: int, separator: str) -> str:
        intercept, terms = self._printed_terms()
        if self.form_ == "polynomial":
            dates = np.array([column.kind == "date" for column in self.schema_.columns])
            origins = np.where(dates | (abs(self.centres_) > _FAR * self.spreads_), self.centres_, 0.0)
            expanded = self._expand(np.array([intercept, *(term.coefficient for term in terms)]), origins)
            intercept = expanded[0]
            for index, powers in self._powers():
                for power, line in enumerate(range(powers.start, powers.stop), 1):
                    intercept -= terms[line - 1].coefficient * terms[line - 1].origin
                    terms[line - 1] = Term(self.schema_.columns[index], expanded[line], (), origins[index], power)
        target = f"ln({self.target_name_})" if self._logs_target else self.target_name_
        return format_equation(target, intercept, terms, digits, separator)

    def check_state(self) -> None:
        super().check_state()
        shape = (len(self.schema_.columns),)
        if (
            self.form_ not in FORMS
            or self.degree_ not in range(1, _MAX_DEGREE + 1 if self.form_ == "polynomial" else 2)
            or (self.centres_.shape, self.spreads_.shape) != (shape, shape)
            or self.solution_.sums.schema != self._design_schema()
        ):
            raise ValueError("the columns of the curve do not match its solution")
