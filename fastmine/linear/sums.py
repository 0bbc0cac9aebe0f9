"""All that least squares needs from the rows: weighted sums of the products of each pair of terms, to 30 digits.

A missing value counts as zero and sets an indicator. For a category that is a term of its own, and a number can be
filled with it once the mean is known. Sums of separate tables add up, which serves threads and `partial_fit` alike.
"""

import functools
from dataclasses import dataclass

import numpy as np

from fastmine.core.saveable import Saveable, all_within, has_form
from fastmine.linear.terms import Terms, terms_of
from fastmine.table import Schema
from fastmine_kernels.linear.products import ONE

MAX_SQUARES = 1e290  # leaves room for the arithmetic on them


@dataclass(frozen=True, eq=False)
class ProductSums(Saveable, tag="ProductSums"):
    """A number x enters as `(x - origin) * scale`, times `root_scale` and the root of its row's weight.

    Scales are powers of two. `origins` and `scales` hold one entry for each column, and then the target's.
    """

    schema: Schema
    intercept: bool
    n_rows: int  # of positive weight
    origins: np.ndarray
    scales: np.ndarray
    root_scale: float
    slots: np.ndarray  # those with a sum other than zero, which are the lines of the lower triangle `high + low`
    high: np.ndarray
    low: np.ndarray
    float32_columns: tuple[int, ...] = ()  # whose values were rounded to that precision
    means_for_missing: bool = True  # only in model files up to 0.3.0, where any missing value stands for the mean

    @functools.cached_property
    def terms(self) -> Terms:
        terms = terms_of(self.schema)
        if self.means_for_missing or not terms.any_nominal:
            return terms
        has_categories = np.array([bool(column.categories) for column in self.schema.columns])
        return Terms(self.schema, has_categories & np.isin(terms.missing_slots, self.slots))

    @property
    def any_incomplete(self) -> bool:
        return bool(self.incomplete.any())

    @functools.cached_property
    def incomplete(self) -> np.ndarray:
        """Whether each column holds numbers, of which some were missing."""
        return (self.squares[self.terms.missing_slots] > 0) & ~self.schema.nominal

    @functools.cached_property
    def squares(self) -> np.ndarray:
        """Each slot's sum of squares. That of an indicator is the weight of its rows."""
        squares = np.zeros(self.terms.n_slots)
        squares[self.slots] = self.high.diagonal()
        return squares

    @functools.cached_property
    def weightless(self) -> np.ndarray:
        """Whether each term is a category that only rows without weight had, which makes it as good as unseen."""
        return self.terms.nominal & (self.squares[self.terms.slots] == 0)

    def unseen(self) -> np.ndarray:
        """Whether each column has held nothing but missing values."""
        terms = self.terms
        squares = np.where(terms.is_missing_level, 0.0, self.squares[terms.slots])
        is_all_zero = np.bincount(terms.columns, squares, len(terms.firsts)) == 0
        return is_all_zero & (self.squares[terms.missing_slots] >= self.squares[ONE])

    def moved_slots(self, wider: Terms) -> np.ndarray:
        """Where each slot belongs once the columns have gained categories. Any that they lost had no line."""
        moved = np.arange(self.terms.n_slots)
        moved[self.terms.missing_slots] = wider.missing_slots
        for index, (old, new) in enumerate(zip(self.schema.columns, wider.schema.columns, strict=True)):
            start = self.terms.missing_slots[index] + 1
            if old.categories and new.is_nominal:
                slots = {category: slot for slot, category in enumerate(new.categories, wider.missing_slots[index] + 1)}
                moved[start : start + len(old.categories)] = [slots.get(category, 0) for category in old.categories]
            elif not old.is_nominal:
                moved[self.terms.lines[index]] = wider.lines[index]
        return moved

    def check_state(self) -> None:
        n_lines, n_numbers = len(self.slots), len(self.schema.columns) + 1
        if not (
            has_form(self.slots, np.int64, n_lines)
            and self.slots[:1].tolist() == [ONE]
            and all(has_form(part, np.float64, n_lines, n_lines) for part in (self.high, self.low))
            and all(has_form(part, np.float64, n_numbers) for part in (self.origins, self.scales))
            and all_within(self.slots, 0, self.terms.n_slots)
            and all_within(self.high.diagonal(), abs(self.low.diagonal()), MAX_SQUARES)
            and all_within(np.array(self.float32_columns), 0, len(self.schema.columns))
            and 0 <= self.n_rows < 2**63
            and self.root_scale > 0
        ):
            raise ValueError("the sums of a linear model are malformed")
