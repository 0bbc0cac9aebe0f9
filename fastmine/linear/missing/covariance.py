"""How the terms vary together, which tells what a missing number is likely to be."""

import functools
from dataclasses import dataclass

import numpy as np

from fastmine.core.saveable import Saveable, all_within, has_form
from fastmine.linear.sums import ProductSums

_MIN_RIDGE = 1e-8
_CONSTANT = 1e-13  # a variance below this share of the mean square is rounding


class TermCovariance:
    """Of the terms, in the units of the sums. `products` are the sums of products of a constant 1 and the terms."""

    def __init__(self, sums: ProductSums, products: np.ndarray, n_known: np.ndarray) -> None:
        self.means = products[0, 1:] / products[0, 0]
        moments = products[1:, 1:] / products[0, 0]
        covariance = moments - np.outer(self.means, self.means)
        varies = covariance.diagonal() > _CONSTANT * moments.diagonal()
        self.deviations = np.sqrt(np.where(varies, covariance.diagonal(), 0.0))
        self.scales = np.divide(1, self.deviations, out=np.zeros(len(varies)), where=varies)
        self.correlation = covariance * self.scales * self.scales[:, None]
        np.fill_diagonal(self.correlation, 1.0)

        # The ridge matters only where rows are few: for a number, beside the other numbers; for a category, at all.
        terms = sums.terms
        for_numbers = (np.count_nonzero(~terms.nominal) / np.maximum(n_known[terms.columns], 1)) ** 2
        for_categories = 1 / np.maximum(self.means * sums.n_rows, 1)
        self.ridge = np.clip(np.where(terms.nominal, for_categories, for_numbers), _MIN_RIDGE, 1.0)
        # A regression for a number that is seldom known would fit noise. It gets rows in which nothing is correlated.
        known = np.maximum(n_known[terms.columns], 1)
        n_added = np.where(known < sums.n_rows, known * (np.count_nonzero(~sums.weightless) / known) ** 3, 0.0)
        self._shrinkage = sums.n_rows / (sums.n_rows + n_added)

    @functools.cached_property
    def regularised(self) -> np.ndarray:
        """The correlations, shrunk, and with the ridge on the diagonal."""
        matrix = self.correlation * self._shrinkage * self._shrinkage[:, None]
        np.fill_diagonal(matrix, 1 + self.ridge)
        return matrix


@dataclass(frozen=True, eq=False)
class MissingNumbers(Saveable, tag="MissingNumbers"):
    """What a fit keeps about the numbers that it imputed. Matrices have a line for a constant 1, and for each term."""

    n_rows: int  # that lacked any
    counts: np.ndarray  # for each pair of columns, the rows in which both numbers were missing
    products: np.ndarray  # the sums of products that the rows would be expected to have, were they complete
    shared_error: np.ndarray  # what errors of the imputing regressions add to the covariance of X'Wy, over σ²
    offsets: np.ndarray  # by column: what it adds to y that the number is missing, or zero if that tells nothing
    corrections: np.ndarray  # by column: an equation in the terms, which is added to y where the number is missing
    excess: np.ndarray  # by column: the variance of y that its absence adds, beyond that of imputing it
    lost_df: float  # by rows that have less weight than their variance would give them
    dependent: tuple[str, ...]  # terms that are combinations of earlier ones, although not quite in the imputed rows

    @classmethod
    def none(cls, products: np.ndarray, n_columns: int) -> "MissingNumbers":
        """Of complete rows."""
        return cls(
            n_rows=0,
            counts=np.zeros((n_columns, n_columns)),
            products=products,
            shared_error=np.zeros_like(products),
            offsets=np.zeros(n_columns),
            corrections=np.zeros((len(products), n_columns)),
            excess=np.zeros(n_columns),
            lost_df=0.0,
            dependent=(),
        )

    def covariance(self, sums: ProductSums) -> TermCovariance:
        return TermCovariance(sums, self.products, sums.n_rows - self.counts.diagonal())

    def matches(self, sums: ProductSums) -> bool:
        n_columns, size = len(sums.schema.columns), 1 + len(sums.terms)
        return (
            has_form(self.counts, np.float64, n_columns, n_columns)
            and all(has_form(part, np.float64, n_columns) for part in (self.offsets, self.excess))
            and has_form(self.corrections, np.float64, size, n_columns)
            and all(has_form(part, np.float64, size, size) for part in (self.products, self.shared_error))
            and all_within(self.counts, 0, sums.n_rows + 1)
            and 0 <= self.lost_df <= self.n_rows <= sums.n_rows
            and not sums.schema.nominal.all()
        )
