"""The fitted rules of PRISM and of the genetic learners."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from fastmine.core.saveable import Saveable, all_within, has_form
from fastmine.export.conditions import Condition
from fastmine.table import Schema


class ValueRange(NamedTuple):
    """`low < value <= high` on an encoded column, which a missing value fails. If `negated`, the exact opposite."""

    column: int
    low: float = -np.inf
    high: float = np.inf
    negated: bool = False

    @classmethod
    def of_codes(cls, schema: Schema, column: int, cuts: np.ndarray, first: int, last: int) -> Self:
        """The categories, or the intervals between `cuts`, from `first` to `last`. The code after them is "missing"."""
        is_nominal = schema.nominal[column]
        missing_code = len(schema.columns[column].categories) if is_nominal else len(cuts) + 1
        if first == missing_code:
            return cls(column, negated=True)
        if is_nominal:
            return cls(column, first - 1.0, float(last))
        low = cuts[first - 1] if first > 0 else -np.inf
        high = cuts[last] if last < len(cuts) else np.inf
        return cls(column, low, high)

    def to_condition(self, schema: Schema) -> Condition:
        """The form that prints and exports. Only a category, or a whole column, is ever negated."""
        if self.low == -np.inf and self.high == np.inf:
            return Condition.only_missing(self.column) if self.negated else Condition(self.column)
        if not schema.nominal[self.column]:
            return Condition(self.column, self.low, self.high)
        codes = tuple(range(int(self.low) + 1, int(self.high) + 1))
        return Condition.all_but(self.column, codes) if self.negated else Condition(self.column, codes=codes)


@dataclass(frozen=True, eq=False, repr=False)
class RuleList(Saveable, tag="RangeRules"):
    """Conjunctions of conditions, with an array for each field of `ValueRange` and an entry for each condition."""

    start: np.ndarray  # the conditions of rule i are those from start[i] up to start[i + 1]
    column: np.ndarray
    low: np.ndarray
    high: np.ndarray
    negated: np.ndarray

    @classmethod
    def of(cls, rules: Sequence[Sequence[ValueRange]]) -> Self:
        ranges = list(itertools.chain.from_iterable(rules))
        return cls.of_choices([len(rule) for rule in rules], ranges, np.arange(len(ranges)))

    @classmethod
    def of_choices(cls, lengths: Sequence[int] | np.ndarray, ranges: Sequence[ValueRange], chosen: np.ndarray) -> Self:
        """Rules of those `lengths`, whose conditions in turn are `ranges[i] for i in chosen`."""
        column, low, high, negated = np.fromiter(itertools.chain.from_iterable(ranges), float).reshape(-1, 4).T
        start = np.append(0, np.cumsum(lengths, dtype=np.int64))
        return cls(start, column.astype(np.int64)[chosen], low[chosen], high[chosen], (negated > 0)[chosen])

    def __len__(self) -> int:
        return len(self.start) - 1

    def __repr__(self) -> str:
        return f"<RuleList of {len(self)} rules>"

    def subset(self, kept: np.ndarray) -> Self:
        """The rules that a mask selects."""
        lengths = np.diff(self.start)
        used = kept.repeat(lengths)
        start = np.append(0, np.cumsum(lengths[kept]))
        return type(self)(start, self.column[used], self.low[used], self.high[used], self.negated[used])

    def conditions(self, schema: Schema) -> list[list[Condition]]:
        """Those of each rule."""
        convert = functools.cache(lambda *fields: ValueRange(*fields).to_condition(schema))
        flat = list(map(convert, self.column.tolist(), self.low.tolist(), self.high.tolist(), self.negated.tolist()))
        return [flat[start:stop] for start, stop in itertools.pairwise(self.start.tolist())]

    def check_state(self) -> None:
        size = len(self.column)
        if not (
            len(self) > 0
            and has_form(self.start, np.int64, len(self) + 1)
            and has_form(self.column, np.int64, size)
            and has_form(self.low, np.float64, size)
            and has_form(self.high, np.float64, size)
            and has_form(self.negated, np.bool_, size)
            and self.start[0] == 0
            and self.start[-1] == size
            and (self.start[:-1] <= self.start[1:]).all()
        ):
            raise ValueError("the rules are malformed")

    def fits(self, schema: Schema) -> bool:
        """Whether the schema has every column and category that the rules name."""
        if not all_within(self.column, 0, len(schema.columns)):
            return False
        n_categories = np.array([len(column.categories) for column in schema.columns])[self.column]
        is_whole_column = (self.low == -np.inf) & (self.high == np.inf)
        coded = schema.nominal[self.column] & ~is_whole_column
        return all(all_within(ends[coded], -1, n_categories[coded]) for ends in (self.low, self.high))
