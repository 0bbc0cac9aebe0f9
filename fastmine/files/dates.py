"""The ways in which files spell dates and times. A moment or a duration is a whole number of nanoseconds."""

import contextlib
import datetime
import functools
import re
from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd
import pyarrow as pa

_SECOND, _DAY, _EPOCH = 10**9, 86_400 * 10**9, datetime.datetime(1970, 1, 1)
_FIRST_YEAR, _DOUBTFUL_YEARS = 1969, range(40, 69)  # of two digits
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:n]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for n in (3, 4, 9)}
_SPELLINGS = {  # of a day or a month; in the second, d and m may be swapped
    r"(?P<y>\d{4})([-/.])(?P<m>\d\d?)\2(?P<d>\d\d?)": "year first",
    r"(?=\d+[-/]|\d\d\.\d\d\.|.*\d{4})(?P<d>\d\d?)([-/.])(?P<m>\d\d?)\2(?P<y>\d\d|\d{4})": "year last",
    r"(?P<d>\d\d?)[ -]?(?P<m>[a-z]{3,9})[ -]?(?P<y>\d\d|\d{4})": "month's name",
    r"(?P<m>[a-z]{3,9}) (?P<d>\d\d?),? (?P<y>\d{4})": "month's name",
    r"(?P<y>(19|20)\d\d)[-/](?P<m>\d\d)": "month",
    r"(?P<m>\d\d?(?=/)|[a-z]{3,9}(?=[ -])).(?P<y>(19|20)\d\d)": "month",
}
_ZONE = r" ?(z|utc|gmt|[+-]\d\d(?::?\d\d)?)"
_DAY_AND_TIME = re.compile(rf"(.{{6,}}?)(?:,? |t|:)(\d\d?(?::\d\d[\d:.,]*|\.\d\d\.\d\d)?(?: ?[ap]m)?)(?:{_ZONE})?")
_CLOCK = re.compile(r"(\d+)(?:[:.]([0-5]\d)(?:[:.]([0-5]\d)(?:[.,](\d+))?)?)? ?([ap]m)?")
_DURATION = re.compile(r"(?:(-?\d{1,5}) days?,? \+?)?((?:[01]?\d|2[0-4]):\d\d(?: ?[ap]m)?|\d{1,6}:\d\d:\d\d.*)")
_ISO = re.compile(rf"\d{{4}}-\d\d-\d\d(?:[ t]\d\d(?::\d\d(?::\d\d(\.\d+)?)?)?({_ZONE})?)?", re.IGNORECASE)


class Date(NamedTuple):
    """What a cell may mean. A reading is None if there is no such day."""

    traits: tuple[str, ...] = ()
    day_first: int | None = None
    month_first: int | None = None


def read_date(cell: str, date_format: str | None = None, first_year: int | None = None) -> Date:
    """A cell in the given format or a usual one, perhaps with a time after it. It has no traits if it is no date."""
    if (whole := _read_day(cell, date_format, first_year)).traits:
        return whole
    parts = _DAY_AND_TIME.fullmatch(cell.lower())
    if not parts or (time := _read_clock(parts[2])) is None or time >= _DAY:
        return Date()
    traits, *days = _read_day(parts[1], date_format, first_year)
    if not traits or "month" in traits:
        return Date()
    if zone := parts[3]:
        traits += ("zoned",)
        if zone[0] in "+-":
            minutes = 60 * int(zone[1:3]) + int(zone[3:].lstrip(":") or 0)
            time -= (-minutes if zone[0] == "-" else minutes) * 60 * _SECOND
    traits += ("nanoseconds",) * bool(time % 1000)
    return Date(traits, *(None if day is None else day + time for day in days))


def is_day(cell: str) -> bool:
    traits = read_date(cell).traits
    return bool(traits) and "month" not in traits


def readings(cells: Iterable[str]) -> dict[str, pd.Series]:
    """Dates with the day first and with the month first, as far as all the cells can be read so."""
    traits, *orders = zip(*map(read_date, cells), strict=True)
    kind = pa.timestamp("us", "UTC" if any("zoned" in own for own in traits) else None)
    return {
        name: pa.array([moment // 1000 for moment in moments], kind).to_pandas()
        for name, moments in zip(("day first", "month first"), orders, strict=True)
        if None not in moments
    }


def read_duration(cell: str, is_asked: bool = False) -> int | None:
    """A time of day is the time since midnight. If a duration `is_asked` for, pandas's spellings count too."""
    if parts := _DURATION.fullmatch(cell.lower()):
        time = _read_clock(parts[2])
        return None if time is None else int(parts[1] or 0) * _DAY + time
    if is_asked and re.fullmatch(r"\d\d?\.\d\d\.\d\d", cell):
        return _read_clock(cell)
    with contextlib.suppress(ValueError, OverflowError):
        if is_asked and not re.fullmatch(r"[-+\d.,eE ]+", cell):  # a bare number has no unit
            return int(pd.Timedelta(cell).as_unit("ns").value)
    return None


def iso_type(cell: str) -> pa.DataType | None:
    """The type to which Arrow can cast a cell in ISO 8601."""
    parts = _ISO.fullmatch(cell)
    return pa.timestamp("us", "UTC" if parts[2] else None) if parts else None


def from_serials(days: pd.Series) -> pd.Series:
    """Spreadsheets count days, and keep no more than milliseconds."""
    milliseconds = (days.astype(float) * 86_400_000).round()
    return (milliseconds.astype("timedelta64[ms]") + pd.Timestamp("1899-12-30").as_unit("ms")).dt.as_unit("us")


def full_year(year: int, first_year: int) -> int:
    """The year with the same last two digits among the hundred from `first_year` on."""
    return first_year + (year - first_year) % 100


def is_date_format(form: object) -> bool:
    try:
        pd.to_datetime(["x"], format=form, errors="coerce")
    except (ValueError, TypeError, re.error):  # the last is for a field that comes twice
        return False
    return isinstance(form, str)


@functools.lru_cache(maxsize=1 << 15)
def _read_day(text: str, date_format: str | None, first_year: int | None) -> Date:
    if date_format:
        with contextlib.suppress(ValueError):
            return _read_as_given(text, date_format, first_year)
    for pattern, spelling in _SPELLINGS.items():
        if found := re.fullmatch(pattern, text.lower(), re.ASCII):
            return _read_fields(found.groupdict(), spelling, first_year)
    return Date()


def _read_as_given(text: str, date_format: str, first_year: int | None) -> Date:
    moment, traits = datetime.datetime.strptime(text, date_format), ["date", "as given"]
    if "%y" in date_format:
        traits += ["doubtful century"] * (first_year is None and moment.year % 100 in _DOUBTFUL_YEARS)
        moment = moment.replace(year=full_year(moment.year, first_year or _FIRST_YEAR))
    since = moment.replace(tzinfo=None) - _EPOCH - (moment.utcoffset() or datetime.timedelta())
    value = since // datetime.timedelta(microseconds=1) * 1000
    return Date((*traits, "zoned") if moment.tzinfo or "%Z" in date_format else tuple(traits), value, value)


def _read_fields(fields: dict[str, str], spelling: str, first_year: int | None) -> Date:
    year, day, traits = int(fields["y"]), int(fields.get("d", 1)), ["date", spelling]
    month = int(fields["m"]) if fields["m"].isdigit() else _MONTHS.get(fields["m"], 0)
    if len(fields["y"]) == 2:
        traits += ["doubtful century"] * (first_year is None and year in _DOUBTFUL_YEARS)
        year = full_year(year, first_year or _FIRST_YEAR)
    day_first = month_first = _midnight(year, month, day)
    if spelling == "year last":
        month_first = _midnight(year, day, month)
    if day_first is None and month_first is None:
        return Date()
    if day_first != month_first:
        traits.append("month first" if day_first is None else "day first" if month_first is None else "either first")
    traits += ["season"] * (spelling == "month" and fields["m"] == f"{(year + 1) % 100:02}")  # such as 2010-11
    return Date(tuple(traits), day_first, month_first)


def _midnight(year: int, month: int, day: int) -> int | None:
    try:
        return (datetime.datetime(year, month, day) - _EPOCH).days * _DAY
    except ValueError:
        return None


@functools.lru_cache(maxsize=1 << 12)
def _read_clock(text: str) -> int | None:
    if not (found := _CLOCK.fullmatch(text)):
        return None
    hours, minutes, seconds = (int(field or 0) for field in found.groups()[:3])
    if found[5]:
        if not 1 <= hours <= 12:
            return None
        hours = hours % 12 + 12 * (found[5] == "pm")
    return (3600 * hours + 60 * minutes + seconds) * _SECOND + int((found[4] or "")[:9].ljust(9, "0"))
