"""The one form of a test on a column, which trees and rule lists print and export through."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from fastmine.core.text import one_line
from fastmine.table import Column, Schema


class Condition(NamedTuple):
    """`low < value <= high` on an encoded column or, given `codes`, that it holds one of those categories.

    A missing value passes if `missing`. With `others`, all categories but `codes` pass, and so does a missing value.
    """

    column: int
    low: float = -math.inf
    high: float = math.inf
    codes: tuple[int, ...] | None = None
    missing: bool = False
    others: bool = False

    @classmethod
    def only_missing(cls, column: int) -> "Condition":
        return cls(column, low=math.inf, missing=True)

    @classmethod
    def all_but(cls, column: int, codes: Iterable[int]) -> "Condition":
        return cls(column, codes=tuple(codes), missing=True, others=True)

    @property
    def takes_no_value(self) -> bool:
        return self.low >= self.high or (self.codes == () and not self.others)

    def passes(self, value: float) -> bool:
        if math.isnan(value):
            return self.missing
        return self.low < value <= self.high and (self.codes is None or (value in self.codes) != self.others)

    def both(self, other: "Condition") -> "Condition":
        """The condition that passes what this and another on the same column both pass."""
        narrow, wide = sorted((self, other), key=lambda condition: (condition.codes is None, condition.others))
        codes = narrow.codes
        if codes is not None and wide.codes is not None:
            listed = set(wide.codes)
            kept = listed.union(codes) if narrow.others else (code for code in codes if (code in listed) != wide.others)
            codes = tuple(sorted(kept))
        low, high = max(self.low, other.low), min(self.high, other.high)
        return Condition(self.column, low, high, codes, self.missing and other.missing, narrow.others)

    def text(self, schema: Schema, *, named: bool = True, digits: int = 15) -> str:
        """In the user's names and units. 15 digits hide the rounding error in a threshold that is a midpoint."""
        column = schema.columns[self.column]
        name = f"{one_line(column.name)} " if named else ""
        missing = "rare or missing" if column.pooled else "missing"
        if self.takes_no_value:
            return f"{name}is {missing}" if self.missing else f"{name}is impossible"
        if self.codes is None:
            test = _range(column, name, self.low, self.high, digits)
            return f"{test} or missing" if self.missing else test
        values = [_category(column.describe(code), len(self.codes) > 1) for code in self.codes]
        if len(values) == 1:
            test = f"{name}{'!=' if self.others else '='} {values[0]}"
        else:
            test = f"{name}{'not in' if self.others else 'in'} {{{', '.join(values)}}}"
        return f"{test} or {missing}" if self.missing and not self.others else test

    def clause(self, schema: Schema) -> str:
        """The text, fit to stand beside an "and"."""
        has_or = self.missing and not (self.others or self.takes_no_value)
        return f"({self.text(schema)})" if has_or else self.text(schema)


def merged(conditions: Iterable[Condition]) -> list[Condition]:
    """With one condition for each column."""
    by_column: dict[int, Condition] = {}
    for condition in conditions:
        earlier = by_column.get(condition.column)
        by_column[condition.column] = condition if earlier is None else earlier.both(condition)
    return list(by_column.values())


def class_text(label: object, size: object, share: float) -> str:
    """A leaf's or a rule's class, with its training rows and, if some have another class, its share of them."""
    note = size if share == 1 else f"{size}, {min(share, 0.999):.1%}"
    return f"{one_line(str(label))} ({note})"


def _category(text: str, in_list: bool) -> str:
    """In quotes, if it would be unclear where it starts and ends."""
    return one_line(text) if text and text == text.strip() and not (in_list and ", " in text) else repr(text)


def _range(column: Column, name: str, low: float, high: float, digits: int) -> str:
    if low == -math.inf and high == math.inf:
        return f"{name}is known"
    if column.kind == "boolean":
        return f"{name}= {high == math.inf}"
    if high == math.inf:
        return f"{name}> {column.describe(low, digits)}"
    test = f"{name}<= {column.describe(high, digits)}"
    if low == -math.inf:
        return test
    return f"{column.describe(low, digits)} < {test}" if name else f"> {column.describe(low, digits)}, {test}"
