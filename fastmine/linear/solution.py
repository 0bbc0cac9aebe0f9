"""The coefficients of a linear model, and their covariance."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastmine.core.saveable import Saveable, all_within, has_form
from fastmine.linear.missing.covariance import MissingNumbers
from fastmine.linear.sums import ProductSums
from fastmine_kernels.linear.predict import find_leverages


class Correction(NamedTuple):
    """An equation that is added where one number is missing. Its parts are like those of the solution."""

    base: float
    coefficients: np.ndarray
    missing_effects: np.ndarray


@dataclass(frozen=True, eq=False)
class LinearSolution(Saveable, tag="LinearSolution"):
    """In the units of the sums. The estimates are the intercept, if there is one, and then the `kept` terms.

    The estimates are `root @ effects`, and their covariance is `root @ root.T` times the variance of the errors.
    """

    sums: ProductSums
    means: np.ndarray  # of every term
    kept: np.ndarray
    estimates: np.ndarray
    root: np.ndarray
    effects: np.ndarray  # the target's coordinates along the orthogonalised terms
    sse: float
    noise: float  # a smaller sum of squared errors cannot be told from rounding
    dependent: dict[int, list[int]]  # the terms that were left out, each with those that it is a combination of
    missing: MissingNumbers | None = None  # if any were imputed in training
    ignored: tuple[str, ...] = ()  # columns of many categories that were left out
    robust: np.ndarray | None = None  # if it was asked for, `root @ robust` is a root of the HC3 covariance

    @property
    def first_slope(self) -> int:
        """Its index among the estimates."""
        return 1 if self.sums.intercept else 0

    @functools.cached_property
    def lines(self) -> np.ndarray:
        """Where the estimates stand among the intercept and all terms."""
        return np.concatenate([[0], 1 + self.kept]) if self.sums.intercept else 1 + self.kept

    def on_all_lines(self, by_estimate: np.ndarray) -> np.ndarray:
        """With a line for the intercept and for every term. Those without an estimate get zeros."""
        spread = np.zeros((1 + len(self.means), *by_estimate.shape[1:]))
        spread[self.lines] = by_estimate
        return spread

    @property
    def df_residual(self) -> int:
        return self.sums.n_rows - len(self.estimates) - (round(self.missing.lost_df) if self.missing else 0)

    @property
    def variance(self) -> float:
        return self.sse / self.df_residual if self.df_residual > 0 else np.nan

    @functools.cached_property
    def fills(self) -> np.ndarray:
        """The value of each term where its column is missing. For a number that is its mean."""
        terms = self.sums.terms
        return np.where(terms.missing_level[terms.columns], terms.is_missing_level, self.means)

    @functools.cached_property
    def offsets(self) -> np.ndarray:
        """What it adds to the prediction that a number is missing, beside its imputed value. By column."""
        return self.missing.offsets if self.missing else np.zeros(len(self.sums.schema.columns))

    @functools.cached_property
    def coefficients(self) -> np.ndarray:
        """Of every term, in the user's units."""
        sums, coefficients = self.sums, self.on_all_lines(self.estimates)[1:]
        if sums.weightless.any():
            mean_effects = np.bincount(sums.terms.columns, coefficients * self.fills)[sums.terms.columns]
            coefficients[sums.weightless] = mean_effects[sums.weightless]
        return coefficients * sums.scales[sums.terms.columns] / sums.scales[-1]

    @functools.cached_property
    def base(self) -> float:
        """The prediction where every numeric column is at its origin, and every category's coefficient is zero."""
        return float(self.sums.origins[-1] + self.estimates[0] / self.sums.scales[-1]) if self.sums.intercept else 0.0

    @functools.cached_property
    def missing_effects(self) -> np.ndarray:
        """What a missing category adds to the prediction, or the mean of a number. By column."""
        return self._missing_effects(self.coefficients)

    @functools.cached_property
    def corrections(self) -> dict[int, Correction]:
        """By column, for those that have one. They include the offsets."""
        if self.missing is None:
            return {}
        sums, found = self.sums, {}
        for column in np.flatnonzero(self.missing.corrections.any(axis=0) | (self.offsets != 0)).tolist():
            equation = self.missing.corrections[:, column] / sums.scales[-1]
            coefficients = equation[1:] * sums.scales[sums.terms.columns]
            found[column] = Correction(
                equation[0] + self.offsets[column], coefficients, self._missing_effects(coefficients)
            )
        return found

    def _missing_effects(self, coefficients: np.ndarray) -> np.ndarray:
        terms = self.sums.terms
        effects = coefficients * (self.fills / self.sums.scales[terms.columns])
        return np.bincount(terms.columns, effects, len(terms.firsts)).astype(np.float64, copy=False)

    @functools.cached_property
    def intercept(self) -> float:
        return self.base - float(self.coefficients @ self.sums.origins[self.sums.terms.columns])

    def user_root(self) -> np.ndarray:
        """The covariance's root in the user's units, with a line for `base` and one for every term."""
        sums = self.sums
        root = self.on_all_lines(self.root if self.robust is None else self.root @ self.robust)
        root[1:] *= sums.scales[sums.terms.columns, None]
        root *= (np.sqrt(self.variance) if self.robust is None else 1.0) / sums.scales[-1]
        return root

    def find_leverages(self, block: np.ndarray, out: np.ndarray) -> None:
        """x' (X'WX)^-1 x for encoded rows, in the unit of weight of the sums. A missing number gives NaN."""
        sums, terms = self.sums, self.sums.terms
        if sums.weightless.any():
            block = block.copy()
            for term in np.flatnonzero(sums.weightless):
                block[block[:, terms.columns[term]] == terms.codes[term], terms.columns[term]] = np.nan
        columns, codes, fills, root = self._packed
        find_leverages(block, sums.origins, sums.scales, sums.intercept, columns, codes, fills, root, out)

    @functools.cached_property
    def _packed(self) -> tuple[np.ndarray, ...]:
        """The kept terms and the root, as the kernel takes them."""
        terms, size = self.sums.terms, len(self.root)
        codes = np.where(terms.nominal, terms.codes, -1.0)[self.kept]
        padded = np.zeros((size, size + -size % 4))
        padded[:, :size] = self.root
        panels = padded.reshape(size, padded.shape[1] // 4, 4).transpose(1, 0, 2).copy()
        return terms.columns[self.kept], codes, np.where(terms.nominal, self.fills, np.nan)[self.kept], panels

    def check_state(self) -> None:
        n_terms, size = len(self.sums.terms), self.first_slope + len(self.kept)
        left_out = [term for own, others in self.dependent.items() for term in (own, *others)]
        if not (
            has_form(self.means, np.float64, n_terms)
            and all(has_form(part, np.float64, size) for part in (self.estimates, self.effects))
            and has_form(self.root, np.float64, size, size)
            and (self.robust is None or has_form(self.robust, np.float64, size, size))
            and has_form(self.kept, np.int64, len(self.kept))
            and all_within(np.array([*self.kept, *left_out]), 0, n_terms)
            and (self.missing is None or self.missing.matches(self.sums))
        ):
            raise ValueError("the solution of a linear model is malformed")
