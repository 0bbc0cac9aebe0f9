"""The ways in which files spell dates and times."""

import contextlib
import datetime
import functools
import re
from typing import NamedTuple

import pandas as pd
import pyarrow as pa

SERIAL = re.compile(r"[2-5]\d{4}([.,]\d+)?")  # a spreadsheet's number for a day from 1954 to 2064
ISO = "%Y-%m-%d"
_SERIALS, _SERIAL_OF_1970 = (61, 2_958_466), 25_569  # from March 1900, before which spreadsheets disagree, to 9999
_SECOND, _DAY, _EPOCH = 10**9, 86_400 * 10**9, datetime.datetime(1970, 1, 1)
DOUBTFUL_FROM = 1940  # without `first_year`, two digits must mean the same year from here on as from 1969
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_LONG_MONTH = re.compile(rf"(?<={_MONTH[3:-1]})(?:r?uary|ch|il|e|y|ust|t|t?ember|ober)(?![a-z])")
_FORMATS = {  # the shapes of a day or a month, and how each may be meant
    r"\d{4}([-/.])\d\d?\1\d\d?": [r"%Y\1%m\1%d"],
    r"\d\d?([-/.])\d\d?\1\d{4}": [r"%d\1%m\1%Y", r"%m\1%d\1%Y"],
    r"(?=\d+[-/]|\d\d\.\d\d\.)\d\d?([-/.])\d\d?\1\d\d": [r"%d\1%m\1%y", r"%m\1%d\1%y"],
    rf"\d\d?([ -]?){_MONTH}([ -]?)\d{{4}}": [r"%d\1%b\2%Y"],
    rf"\d\d?([ -]?){_MONTH}([ -]?)\d\d": [r"%d\1%b\2%y"],
    rf"{_MONTH} \d\d?(,?) \d{{4}}": [r"%b %d\1 %Y"],
    r"(?:19|20)\d\d([-/])\d\d": [r"%Y\1%m"],
    r"\d\d?/(?:19|20)\d\d": ["%m/%Y"],
    rf"{_MONTH}([ -])(?:19|20)\d\d": [r"%b\1%Y"],
}
_TIME = r"\d\d?(?::\d\d[\d:.,]*|\.\d\d\.\d\d|(?<=-\d\d[ t]\d\d)|(?= ?[ap]m))(?: ?[ap]m)?"
_ZONE = r"z|utc|gmt|(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?"
_DAY_AND_TIME = re.compile(rf"(?P<day>.{{6,}}?)(?:(?:,? |t|:)(?P<time>{_TIME}) ?(?P<zone>{_ZONE})?)?")
_CLOCK = re.compile(r"(\d+)(?:[:.]([0-5]\d)(?:[:.]([0-5]\d)(?:[.,](\d+))?)?)? ?([ap]m)?")
_DURATION = re.compile(r"(?:(-?\d{1,5}) days?,? \+?)?((?:[01]?\d|2[0-4]):\d\d(?: ?[ap]m)?|\d{1,6}:\d\d:\d\d.*)")


class Dates(NamedTuple):
    """How a column spells its dates: as days in the format `date_format`, perhaps with a time after them."""

    date_format: str = ISO
    first_year: int | None = None
    has_zone: bool = False
    takes_serials: bool = False

    def read(self, cells: pa.Array) -> pa.Array:
        """In microseconds unless they need nanoseconds, and null for a cell that is no such date."""
        zone = "UTC" if self.has_zone else None
        with contextlib.suppress(pa.ArrowInvalid):
            if self.date_format == ISO:  # Arrow is many times faster
                return cells.cast(pa.timestamp("us", zone))
        encoded = cells.dictionary_encode()
        moments = list(map(self.nanoseconds, encoded.dictionary.to_pylist()))
        if any(moment % 1000 for moment in moments if moment):
            with contextlib.suppress(OverflowError):
                return pa.array(moments, pa.timestamp("ns", zone)).take(encoded.indices)
        moments = [moment and moment // 1000 for moment in moments]
        return pa.array(moments, pa.timestamp("us", zone)).take(encoded.indices)

    def fits(self, cell: str) -> bool:
        """Whether a cell is such a date, even if its century is in doubt."""
        return self._replace(first_year=self.first_year or DOUBTFUL_FROM).nanoseconds(cell) is not None

    def nanoseconds(self, cell: str) -> int | None:
        if self.takes_serials and re.fullmatch(r"[0-9]+([.,][0-9]+)?", cell):
            days = float(cell.replace(",", "."))  # which are exact to the millisecond
            return round((days - _SERIAL_OF_1970) * 86_400_000) * 10**6 if _SERIALS[0] <= days < _SERIALS[1] else None
        parts = _DAY_AND_TIME.fullmatch(cell.lower())
        if not (parts and parts["time"]) or "%M" in self.date_format:
            is_zoned = "%z" in self.date_format.lower()
            return _read_day(cell, self.date_format, self.first_year) if is_zoned == self.has_zone else None
        day, time = _read_day(parts["day"], self.date_format, self.first_year), _read_clock(parts["time"])
        if day is None or time is None or time >= _DAY or bool(parts["zone"]) != self.has_zone:
            return None
        offset = (60 * int(parts["hours"] or 0) + int(parts["minutes"] or 0)) * 60 * _SECOND
        return day + time + (offset if parts["sign"] == "-" else -offset)


def formats_of(cell: str, date_format: str | None = None, first_year: int | None = None) -> list[Dates]:
    """Those that make a date of this cell: the given one, or else the usual ones."""
    if not date_format and re.fullmatch(r"20\d\d-(0[1-9]|1[0-2])-[0-3]\d([ T][\d:]{8})?", cell):  # the usual case
        return [Dates()]
    parts = _DAY_AND_TIME.fullmatch(cell.lower())
    day, has_zone = (_LONG_MONTH.sub("", parts["day"]), bool(parts["zone"])) if parts else ("", False)
    if date_format and (given := Dates(date_format, first_year, has_zone or "%z" in date_format.lower())).fits(cell):
        return [given]
    shapes = (found for shape in _FORMATS if (found := re.fullmatch(shape, day)))
    usual = (Dates(found.expand(form), first_year, has_zone) for found in shapes for form in _FORMATS[found.re.pattern])
    return [each for each in usual if each.fits(cell)]


def narrowed(formats: list[Dates], cells: pa.Array) -> list[Dates]:
    """The first cell that only some formats fit rules out the others."""
    for cell in cells.unique().to_pylist() if len(formats) > 1 else ():
        if len(formats) > 1:
            formats = [each for each in formats if each.fits(cell)] or formats
    return formats


def read_duration(cell: str) -> int | None:
    """In microseconds. A time of day is the time since midnight."""
    if (parts := _DURATION.fullmatch(cell.lower())) and (time := _read_clock(parts[2])) is not None:
        return (int(parts[1] or 0) * _DAY + time) // 1000
    return None


def read_any_duration(cell: str) -> int | None:
    """Also 18.00.00 and pandas's spellings, but no bare number, which has no unit."""
    value = read_duration(re.sub(r"^(\d\d?)\.(\d\d)\.", r"\1:\2:", cell))
    with contextlib.suppress(ValueError, OverflowError):
        if value is None and not re.fullmatch(r"[-+\d.,eE ]+", cell):
            return int(pd.Timedelta(cell).as_unit("us").asm8.view("int64"))
    return value


def is_season(cell: str) -> bool:
    """Such as 2010-11, which only looks like a month."""
    return bool((found := re.fullmatch(r"\d\d(\d\d)[-/](\d\d)", cell)) and (int(found[1]) + 1) % 100 == int(found[2]))


def is_day(cell: str) -> bool:
    return any("%d" in each.date_format for each in formats_of(cell))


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
def _read_day(text: str, form: str, first_year: int | None) -> int | None:
    with contextlib.suppress(ValueError):
        moment = datetime.datetime.strptime(_LONG_MONTH.sub("", text.lower()) if "%b" in form else text, form)
        year = full_year(moment.year, first_year or DOUBTFUL_FROM) if "%y" in form else moment.year
        if year != moment.year and not first_year:
            return None
        since = moment.replace(year=year, tzinfo=None) - _EPOCH - (moment.utcoffset() or datetime.timedelta())
        return since // since.resolution * 1000
    return None


@functools.lru_cache(maxsize=1 << 17)
def _read_clock(text: str) -> int | None:
    if not (found := _CLOCK.fullmatch(text)):
        return None
    hours, minutes, seconds, fraction, half = found.groups("")
    if half and not 1 <= int(hours) <= 12:
        return None
    hour = int(hours) % 12 + (12 if half == "pm" else 0) if half else int(hours)
    return (3600 * hour + 60 * int(minutes or 0) + int(seconds or 0)) * _SECOND + int(fraction[:9].ljust(9, "0"))
