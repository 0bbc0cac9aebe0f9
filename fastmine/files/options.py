"""The options of `read_table`, checked."""

import codecs
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from fastmine.core import parameters
from fastmine.files.cells.dates import is_date_format

KINDS = ("number", "text", "boolean", "date", "duration", "label", "caseless", "excel-date")
SPACES = r"\s+"  # as a separator, any run of spaces and tabs


@dataclass
class ReadOptions:
    columns: Sequence[str] | None = None
    types: Mapping[str, str] | None = None
    names: Sequence[str] | None = None
    na_values: Any = None
    sheet: str | None = None
    separator: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    first_year: int | None = None
    header_line: int | None = None
    encoding: str = "utf-8"
    escape: str | None = None
    multiline: bool = True
    skip_empty_rows: bool = True

    def __post_init__(self) -> None:
        for option, names in (("columns", self.columns), ("names", self.names)):
            is_list = isinstance(names, Iterable) and not isinstance(names, str)
            if names is not None and not (is_list and all(isinstance(name, str) for name in names)):
                parameters.refuse(option, names, "a list of names")
        if not isinstance(self.types or {}, Mapping):
            parameters.refuse("types", self.types, "a dict from a column's name to its type")
        for name, kind in (self.types or {}).items():
            parameters.choice(f"The type of {name!r}", kind, (*KINDS, "skip"))
        if not isinstance(self.sheet, str | None):
            parameters.refuse("sheet", self.sheet, "the name of a sheet")
        separator = "," if self.separator in (None, SPACES) else self.separator
        if not (isinstance(separator, str) and len(separator) == 1 and separator.isascii()) or separator in '"\r\n':
            parameters.refuse("separator", separator, rf"'{SPACES}' or one ASCII character, but no quote or line end")
        parameters.choice("decimal", self.decimal, (".", ",", None))
        if self.date_format is not None and not is_date_format(self.date_format):
            parameters.refuse("date_format", self.date_format, "in strptime's notation, with no field twice")
        parameters.choice("escape", self.escape, ("\\", '"', None))
        parameters.flag("multiline", self.multiline)
        parameters.flag("skip_empty_rows", self.skip_empty_rows)
        if self.header_line is not None:
            parameters.integer("header_line", self.header_line, 0)
        elif self.names is not None:
            self.header_line = 0
        if self.first_year is not None:
            parameters.integer("first_year", self.first_year, 1700)
        try:
            "".encode(self.encoding)
        except LookupError:
            parameters.refuse("encoding", self.encoding, "the name of a text encoding, such as 'utf-8' or 'cp1252'")
        self.encoding = codecs.lookup(self.encoding).name.removesuffix("-sig")


def missing_codes(given: Any) -> list[str]:
    """One code of `na_values`, or several, as text."""
    if given is None:
        return []
    codes = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if not all(isinstance(code, str | Real) for code in codes):
        parameters.refuse("na_values", given, "text or a number, a list of those, or a dict of them by column")
    return [str(code).strip() for code in codes]
