"""The terms of a linear model: one for a numeric column, and one for each category."""

import functools

import numpy as np

from fastmine.table import Schema
from fastmine_kernels.linear.products import ONE, TARGET

MAX_TERMS = 4096  # the sums take the square of this in memory, and solving them the cube in time


class Terms:
    """The terms, and their slots: where the kernel sums their products (see `fastmine_kernels.linear.products`).

    The columns marked in `missing_level` get one more term, their last, for the rows where they are missing.
    """

    def __init__(self, schema: Schema, missing_level: np.ndarray | None = None, *, limited: bool = True) -> None:
        self.schema = schema
        nominal = schema.nominal
        n_categories = np.zeros(len(nominal), np.int64)
        n_categories[nominal] = [len(schema.columns[index].categories) for index in np.flatnonzero(nominal).tolist()]
        counts = np.where(nominal, n_categories, 1)
        if limited and counts.sum() > MAX_TERMS:
            widest = schema.columns[counts.argmax()]
            cause = f": {widest.name!r} alone has {counts.max():,} categories" if counts.max() > 1 else ""
            raise ValueError(
                f"A linear model takes at most {MAX_TERMS:,} numeric columns and categories, but this table has "
                f"{counts.sum():,}{cause}. Drop columns, such as identifiers, or merge rare categories."
            )
        self.missing_level = np.zeros(len(counts), bool) if missing_level is None else missing_level
        counts += self.missing_level
        self.counts = counts  # of each column's terms
        self.firsts = counts.cumsum() - counts  # each column's first term
        self.columns = np.arange(len(counts)).repeat(counts)  # by term, as are the others
        self.nominal = nominal[self.columns]
        self.any_nominal = bool(nominal.any())
        self.codes = np.arange(len(self.columns)) - self.firsts[self.columns]
        self.is_missing_level = self.missing_level[self.columns] & (self.codes == counts[self.columns] - 1)

        n_dense = 2 + int(np.count_nonzero(~nominal))  # with the constant and the target
        self.n_dense = n_dense + -n_dense % 4
        # By column: its line in the kernel's batch, and the slot of its indicator of missing values.
        self.lines = np.where(nominal, self.n_dense - 1 + nominal.cumsum(), 1 + (~nominal).cumsum())
        self.missing_slots = self.n_dense + (n_categories + 1).cumsum() - (n_categories + 1)
        self.slots = np.where(self.nominal, self.missing_slots[self.columns] + 1 + self.codes, self.lines[self.columns])
        self.slots[self.is_missing_level] = self.missing_slots[self.missing_level]
        self.all_slots = np.concatenate([[ONE], self.slots, [TARGET]])
        self.n_slots = self.n_dense + int(n_categories.sum()) + len(counts)

    def __len__(self) -> int:
        return len(self.columns)

    def for_every_column(self, by_term: np.ndarray, by_column: np.ndarray | None = None) -> np.ndarray:
        """`by_term`, with an entry from `by_column`, or a zero, for each column that has no term.

        scikit-learn's selectors take entry i of `coef_` for column i, and refuse only if the lengths differ. With at
        least one entry for each column, equal lengths mean that they are right.
        """
        empty = np.flatnonzero(self.counts == 0)
        if not len(empty):
            return by_term.copy()
        return np.insert(by_term, self.firsts[empty], 0 if by_column is None else by_column[empty], axis=-1)

    @functools.cached_property
    def names(self) -> np.ndarray:
        names = [
            [f"{column.name}={category}" for category in column.categories] if column.is_nominal else [column.name]
            for column in self.schema.columns
        ]
        for index in np.flatnonzero(self.missing_level):
            names[index].append(f"{self.schema.names[index]} is missing")
        return np.array([name for group in names for name in group], dtype=object)


def terms_of(schema: Schema) -> Terms:
    """The terms without any for missing values. They are shared by all steps of a fit, so they must not be changed."""
    return _cached_terms(schema, id(schema))  # equal schemas may print differently, as the categories 1 and 1.0 do


@functools.lru_cache(maxsize=2)
def _cached_terms(schema: Schema, identity: int) -> Terms:
    return Terms(schema)
