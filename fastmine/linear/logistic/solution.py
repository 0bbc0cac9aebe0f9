"""The coefficients of a logistic regression, and what its tests need."""

import functools
from dataclasses import dataclass

import numpy as np

from fastmine.core.saveable import Saveable, all_within, has_form
from fastmine.linear.scores import Standardizer
from fastmine.linear.terms import Terms
from fastmine.table import Schema
from fastmine_kernels.linear.products import ONE


@dataclass(frozen=True, eq=False)
class LogisticSolution(Saveable, tag="LogisticSolution"):
    """In standard units. A column without a term for missing values has its mean effect in that term's slot."""

    schema: Schema
    missing_level: np.ndarray  # whether each column has a term for missing values
    origins: np.ndarray
    scales: np.ndarray
    coefficients: np.ndarray  # (scores, slots)
    means: np.ndarray  # of each slot
    estimated: np.ndarray  # the slots that were fitted
    errors: np.ndarray | None  # in the user's units, of their `contrasts`. None under a penalty
    dependent: dict[int, list[int]]  # the terms that were left out, each with those that it is a combination of
    n_rows: int
    weight: float
    deviance: float
    null_deviance: float
    ignored: tuple[str, ...]
    notes: tuple[str, ...]

    @functools.cached_property
    def terms(self) -> Terms:
        return Terms(self.schema, self.missing_level, limited=False)

    @property
    def standardizer(self) -> Standardizer:
        return Standardizer(self.terms, self.origins, self.scales)

    @functools.cached_property
    def slopes_and_intercepts(self) -> tuple[np.ndarray, np.ndarray]:
        """Of a table of numbers, in their own units. The slopes have a row for each column."""
        converted = in_user_units(self.standardizer, self.coefficients)
        return np.ascontiguousarray(converted[:, self.terms.lines].T), converted[:, ONE].copy()

    @property
    def contrasts(self) -> np.ndarray:
        """The coefficients of each later class's log odds against the first."""
        return self.coefficients if len(self.coefficients) == 1 else self.coefficients[1:] - self.coefficients[0]

    def check_state(self) -> None:
        n_columns, n_scores = len(self.schema.columns), len(self.coefficients)
        if not (
            has_form(self.missing_level, np.bool_, n_columns)
            and all(has_form(part, np.float64, n_columns) for part in (self.origins, self.scales))
            and has_form(self.coefficients, np.float64, n_scores, self.terms.n_slots)
            and has_form(self.means, np.float64, self.terms.n_slots)
            and all(np.isfinite(part).all() for part in (self.origins, self.scales, self.coefficients, self.means))
            and (self.scales > 0).all()
            and (self.scales[self.schema.nominal] == 1).all()  # or the kernel would read other codes
            and not self.origins[self.schema.nominal].any()
            and has_form(self.estimated, np.int64, len(self.estimated))
            and np.isin(self.estimated, [ONE, *self.terms.slots]).all()
            and (self.errors is None or has_form(self.errors, np.float64, len(self.contrasts), len(self.estimated)))
            and all(all_within(np.array([own, *others]), 0, len(self.terms)) for own, others in self.dependent.items())
            and 0 < self.n_rows < 2**63
        ):
            raise ValueError("the solution of a logistic regression is malformed")


def in_user_units(standardizer: Standardizer, coefficients: np.ndarray) -> np.ndarray:
    """Of the raw numbers instead of the standardised ones. The last axis is that of the slots."""
    terms, converted = standardizer.terms, coefficients.copy()
    numeric = np.flatnonzero(~terms.schema.nominal)
    converted[..., terms.lines[numeric]] *= standardizer.scales[numeric]
    converted[..., ONE] -= (converted[..., terms.lines[numeric]] * standardizer.origins[numeric]).sum(axis=-1)
    return converted
