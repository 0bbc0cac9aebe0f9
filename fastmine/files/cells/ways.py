"""The *ways* to read text, such as "dates with the day first", and which of them a cell suggests.

A way has a `kind`, and its `read` gives null for each cell that does not fit.
"""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from fastmine.files.cells import dates, numerals
from fastmine.files.cells.dates import Dates
from fastmine.files.cells.numerals import Numbers
from fastmine.files.cells.strings import holds_any, mapped
from fastmine.files.options import ReadOptions

KINDS = {
    None: ["number", "date", "boolean", "duration"],
    "label": ["number", "boolean"],
    "number": ["number"],
    "date": ["date"],
}
NEARLY_A_NUMBER = re.compile(r"[<>≤≥]=? ?[\d.,]+|#[A-Z/0]+[!?]|-?[\d.,]+ [a-zµ°][^ ]{0,3}")  # <0.5, #DIV/0!, 12 kg
_MAY_BE_VALUE = re.compile(r"(?i)[\W\d]|inf|true|false|[a-z]{3,9}[ -]\d")
_LABEL = re.compile(r"\(\d+\)|\d+-|\d\d\.\d\d\.00")  # such as (1), 50- and the time 10.05.00
_SUGGESTING_CELLS = 5
_TRUTHS = {"true": True, "false": False}


class CellByCell(NamedTuple):
    kind: str
    type: pa.DataType
    value_of: Callable[[str], Any]

    def read(self, cells: pa.Array) -> pa.Array:
        with contextlib.suppress(pa.ArrowInvalid):  # Arrow is faster, but would take 0 and 1 too
            if self.kind == "boolean" and not holds_any(cells, b"01"):
                return cells.cast(self.type)
        return mapped(cells, self.value_of, self.type)


Way = Numbers | Dates | CellByCell
BOOLEANS = CellByCell("boolean", pa.bool_(), lambda cell: _TRUTHS.get(cell.lower()))
DURATIONS = CellByCell("duration", pa.duration("us"), dates.read_duration)
ON_REQUEST: dict[str | None, Way] = {  # these accept more than a guess may
    "boolean": BOOLEANS._replace(value_of=lambda cell: (_TRUTHS | {"1": True, "0": False}).get(cell.lower())),
    "duration": DURATIONS._replace(value_of=dates.read_any_duration),
    "excel-date": Dates(takes_serials=True),
}


def usual(kind: str, numbers: Numbers, options: ReadOptions) -> Way:
    days = Dates(options.date_format or dates.ISO, options.first_year or dates.FIRST_YEAR)
    return next(way for way in (numbers, days, BOOLEANS, DURATIONS) if way.kind == kind)


def suggested(cells: Iterable[str], numbers: Numbers, options: ReadOptions, are_dates: bool) -> list[Way]:
    """By the first few cells that suggest any."""

    def ways_for(cell: str) -> Sequence[Way]:
        if not (are_dates or options.date_format) and (_LABEL.fullmatch(cell) or dates.is_season(cell)):
            return []
        if not are_dates and numerals.is_number(cell):
            return [numbers._replace(unit="%") if "%" in numerals.as_ascii(cell) else numbers]
        if BOOLEANS.value_of(cell) is not None:
            return [BOOLEANS]
        if days := dates.ways_to_read(cell, options.date_format, options.first_year):
            return days
        if DURATIONS.value_of(cell) is not None:
            return [DURATIONS]
        return [numbers] if NEARLY_A_NUMBER.fullmatch(cell) else []

    suggestions = filter(None, map(ways_for, cells if options.date_format else filter(_MAY_BE_VALUE.match, cells)))
    return list(dict.fromkeys(itertools.chain.from_iterable(itertools.islice(suggestions, _SUGGESTING_CELLS))))
