"""What a model remembers of its columns: enough to encode new rows alike, and to speak in the user's terms."""

import datetime
import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
import pyarrow as pa

from fastmine.core.saveable import Saveable
from fastmine.core.spellings import decode_printed_bytes, normal_form

Kind = Literal["number", "boolean", "date", "duration", "category"]
_FEW_CATEGORIES = 20
_LONGEST_SECONDS = 9e12  # whose microseconds fit 64 bits
_MOST_RESPELT = 100_000  # more categories are ids, which would be slow to compare


@dataclass(frozen=True)
class Column(Saveable, tag="Column"):
    """Encoded, a boolean is 0 or 1, a date or duration is seconds (since 1970 UTC), a category is its index."""

    name: str
    kind: Kind = "number"
    categories: tuple[Any, ...] = ()
    ordered: bool = False  # the categories were declared to have an order
    timezone: str | None = None
    pooled: bool = False  # rare categories were left out of `categories`, and so count as missing
    printed_bytes: bool = False  # only from model files up to 0.3.0, which hold the bytes b"red" as the text "b'red'"

    @classmethod
    def migrate_fields(cls, fields: dict[str, Any]) -> dict[str, Any]:
        if "printed_bytes" in fields:
            return fields
        categories = fields.get("categories", ())
        return fields | {"printed_bytes": any(decode_printed_bytes(category) is not None for category in categories)}

    @property
    def is_nominal(self) -> bool:
        return self.kind == "category"

    @functools.cached_property
    def codes(self) -> dict[Any, int]:
        codes = {category: code for code, category in enumerate(self.categories)}
        if self.printed_bytes:  # the file does not say whether they were bytes or such text, so both must match
            for code, category in enumerate(self.categories):
                if (text := decode_printed_bytes(category)) is not None:
                    codes.setdefault(text, code)
        return codes

    @functools.cached_property
    def codes_by_normal_form(self) -> dict[str, int]:
        """For text in another letter case or with other spaces. It is -1 where several categories would match."""
        found: dict[str, int] = {}
        if len(self.categories) > _MOST_RESPELT:
            return found
        for category, code in self.codes.items():
            if isinstance(category, str):
                key = normal_form(category)
                found[key] = -1 if key in found else code
        return found

    def codes_of(self, other: "Column") -> np.ndarray:
        """The code here, or NaN, of each of another column's categories; and a last NaN, for missing values."""
        return np.array([*(self.codes.get(category, np.nan) for category in other.categories), np.nan])

    def widened(self, found: Sequence[Any], *, keep_codes: bool = False) -> "Column":
        """With the new ones among the categories `found`, sorted in if the old were sorted, or else at the end.

        Values of another kind are not added, so that encoding refuses them.
        """
        added = [category for category in found if category not in self.codes]
        old_kinds, new_kinds = ({isinstance(one, str) for one in part} for part in (self.categories, added))
        if not added or (self.categories and old_kinds.isdisjoint(new_kinds)):
            return self
        is_sortable = len(old_kinds | new_kinds) == 1 and not self.ordered
        categories = [*self.categories, *(sorted(added) if is_sortable else added)]
        if is_sortable and not keep_codes and list(self.categories) == sorted(self.categories):
            categories.sort()
        return replace(self, categories=tuple(categories))

    @functools.cached_property
    def utf8(self) -> pa.Array:
        """The categories for Arrow to look text up in, with a null for each that is not text."""
        cells = [cell.encode(errors="surrogatepass") if isinstance(cell, str) else None for cell in self.categories]
        return pa.array(cells, pa.large_binary())

    @functools.cached_property
    def holds_text(self) -> bool:
        return any(isinstance(category, str) for category in self.categories)

    @functools.cached_property
    def zone(self) -> Any:
        """To show dates in. It is UTC if the model comes from a machine that knew a zone which this one does not."""
        try:
            return pd.Timestamp(0, tz=self.timezone).tz
        except (LookupError, ValueError, OSError):
            return datetime.UTC

    def describe(self, value: float, digits: int = 6) -> str:
        """An encoded value as the user would write it."""
        if self.kind == "category":
            return str(self.categories[int(value)])
        if self.kind == "boolean":
            return str(bool(value))
        if self.kind == "number" or not abs(value) < _LONGEST_SECONDS:
            return f"{value:.{digits}g}"
        microseconds = int(np.floor(value * 1e6 + 0.25))  # down, as a cut lies between two whole microseconds
        if self.kind == "duration":
            return str(pd.Timedelta(np.timedelta64(microseconds, "us")))
        moment = pd.Timestamp(np.datetime64(microseconds, "us"))
        if self.timezone is not None:
            return str(moment.tz_localize("UTC").tz_convert(self.zone))
        return str(moment).removesuffix(" 00:00:00")

    def check_state(self) -> None:
        if self.kind not in get_args(Kind) or len(set(self.categories)) < len(self.categories):
            raise ValueError(f"column {self.name!r} is malformed")

    def seldom_recurs(self, n_rows: float) -> bool:
        """Whether most of so many rows have a category of their own, as with ids."""
        return len(self.categories) > max(_FEW_CATEGORIES, n_rows / 2)


@dataclass(frozen=True)
class Schema(Saveable, tag="Schema"):
    columns: tuple[Column, ...]
    named: bool  # the names are the user's, not x0, x1, ...

    @functools.cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @functools.cached_property
    def nominal(self) -> np.ndarray:
        """Whether each column holds categories."""
        return np.array([column.is_nominal for column in self.columns], dtype=bool)

    @functools.cached_property
    def measured(self) -> np.ndarray:
        """Whether each column holds numbers, dates or durations."""
        return np.array([column.kind not in ("category", "boolean") for column in self.columns])

    @functools.cached_property
    def booleans(self) -> list[int]:
        return [index for index, column in enumerate(self.columns) if column.kind == "boolean"]

    @functools.cached_property
    def all_numbers(self) -> bool:
        return all(column.kind in ("number", "boolean") for column in self.columns)

    def mask_of(self, indices: Any) -> np.ndarray:
        """Whether each column is among these."""
        return np.isin(np.arange(len(self.columns)), indices)

    def check_state(self) -> None:
        if not self.columns:
            raise ValueError("the list of columns is malformed")
