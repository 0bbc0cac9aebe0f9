"""The ways in which files spell dates and times. A moment or a duration is a whole number of nanoseconds."""

import contextlib
import datetime
import functools
import re

import pandas as pd

_SECOND, _DAY, _EPOCH = 10**9, 86_400 * 10**9, datetime.datetime(1970, 1, 1)
_FIRST_YEAR, _AMBIGUOUS_YEARS = 1969, range(40, 69)  # of two digits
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
DOTTED_TIME = re.compile(r"([01]?\d|2[0-4])\.[0-5]\d\.[0-5]\d")  # 10.05.00 may also be a date
ISO = re.compile(rf"\d{{4}}-\d\d-\d\d(?:[ t]\d\d[\d:.]*(?P<zone>{_ZONE})?)?", re.IGNORECASE)

Reading = tuple[list[str], int | None]  # a cell's traits and its value, or neither


def read_date(cell: str, form: str | None = None, first_year: int | None = None, month_first: bool = False) -> Reading:
    """A day in the given `form` or a usual one, perhaps with a time after it."""
    if form and (as_given := _read_day(cell, form, first_year, month_first))[0]:
        return as_given
    if parts := _DAY_AND_TIME.fullmatch(cell.lower()):
        traits, day = _read_day(parts[1], form, first_year, month_first)
        time, zone = _read_clock(parts[2]), parts[3]
        if day is not None and time is not None and time < _DAY and "month" not in traits:
            if zone and zone[0] in "+-":
                time -= (int(zone[:3]) * 60 + int(zone[0] + (zone[3:].lstrip(":") or "0"))) * 60 * _SECOND
            traits = traits.copy()  # the day's are cached
            if zone:
                traits.append("zoned")
            if time % 1000:
                traits.append("nanoseconds")
            return traits, day + time
    return _read_day(cell, form, first_year, month_first)


def read_duration(cell: str, is_asked: bool) -> Reading:
    """A time of day is the time since midnight. If a duration `is_asked` for, pandas's spellings count too."""
    if (parts := _DURATION.fullmatch(cell.lower())) and (time := _read_clock(parts[2])) is not None:
        return ["duration"], int(parts[1] or 0) * _DAY + time
    if is_asked and DOTTED_TIME.fullmatch(cell):
        return ["duration"], _read_clock(cell)
    with contextlib.suppress(ValueError, OverflowError):
        if is_asked and not re.fullmatch(r"[-+\d.,eE ]+", cell):  # a bare number has no unit
            return ["duration"], int(pd.Timedelta(cell).as_unit("ns").value)
    return [], None


def is_day(cell: str) -> bool:
    traits = read_date(cell)[0]
    return bool(traits) and "month" not in traits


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
def _read_day(text: str, form: str | None, first_year: int | None, month_first: bool) -> Reading:
    with contextlib.suppress(ValueError):
        if form:
            moment = datetime.datetime.strptime(text, form)
            year, traits = _read_year(f"{moment.year % 100:02}" if "%y" in form else f"{moment.year:04}", first_year)
            since = moment.replace(year=year, tzinfo=None) - _EPOCH - (moment.utcoffset() or datetime.timedelta())
            if "%z" in form.lower():
                traits.append("zoned")
            return [*traits, "as given"], since // since.resolution * 1000
    for pattern, spelling in _SPELLINGS.items():
        if found := re.fullmatch(pattern, text.lower(), re.ASCII):
            year, traits = _read_year(found["y"], first_year)
            day = int(found.groupdict().get("d", 1))
            month = int(found["m"]) if found["m"].isdigit() else _MONTHS.get(found["m"], 0)
            if spelling == "year last" and day != month:
                traits.append("day first" if day > 12 else "month first" if month > 12 else "either first")
                if month > 12 or (month_first and day <= 12):
                    day, month = month, day
            if spelling == "month" and found["m"] == f"{(year + 1) % 100:02}":
                traits.append("season")  # such as 2010-11
            with contextlib.suppress(ValueError):
                return [*traits, spelling], (datetime.datetime(year, month, day) - _EPOCH).days * _DAY
    return [], None


def _read_year(digits: str, first_year: int | None) -> tuple[int, list[str]]:
    if len(digits) > 2:
        return int(digits), ["date"] if 1677 < int(digits) < 2262 else ["date", "distant"]  # too far for nanoseconds
    is_ambiguous = first_year is None and int(digits) in _AMBIGUOUS_YEARS
    return full_year(int(digits), first_year or _FIRST_YEAR), ["date", "ambiguous century"] if is_ambiguous else [
        "date"
    ]


def _read_clock(text: str) -> int | None:
    if not (found := _CLOCK.fullmatch(text)):
        return None
    hours, minutes, seconds, fraction, half = found.groups("")
    hour = int(hours)
    if half:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + (12 if half == "pm" else 0)
    return (3600 * hour + 60 * int(minutes or 0) + int(seconds or 0)) * _SECOND + int(fraction[:9].ljust(9, "0"))
