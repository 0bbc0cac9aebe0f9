"""The ways in which files spell dates and times."""

import datetime
import re

import pandas as pd

SHAPE = (
    r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?[-/]\d\d?[-/]\d\d|[0-3]\d\.[01]\d\.\d\d|"
    r"\d\d?[ -]?[A-Za-z]{3,9}[ -]?\d\d(\d\d)?|[A-Za-z]{3,9} \d\d?,? \d{4})($|[ T:]\d)"
)
MONTH_SHAPE = r"^((19|20)\d\d[-/](0[1-9]|1[0-2])|((0?[1-9]|1[0-2])/|[A-Za-z]{3,9}[ -])(19|20)\d\d)$"
SEASON = "^(" + "|".join(f"{year}[-/]{(year + 1) % 100:02}" for year in range(1900, 2100)) + ")$"  # such as 2009-10
TIME_SHAPE = (
    r"(?i)^(([01]?\d|2[0-3]):[0-5]\d|24:00|(-?\d+ days?,? \+?)?\d+:[0-5]\d:[0-5]\d(\.\d+)?|"
    r"(0?[1-9]|1[0-2]):[0-5]\d(:[0-5]\d)? ?[ap]m)$"
)
SERIAL_SHAPE = r"^[2-5]\d{4}([.,]\d+)?$"  # a spreadsheet's numbers for the years 1954 to 2064
NAME_SHAPE = r"(?i:(\b|_)(date|datetime|timestamp|birthday|birthdate|dob|when|datum|fecha)(\b|_)|_(at|on)$)|[a-z]Date$"
ISO, ISO_ZONED = "ISO8601", "ISO8601 with an offset"
_DAYS = [
    *(mark.join(order) for mark in "/-." for y in ("%Y", "%y") for order in (("%d", "%m", y), ("%m", "%d", y))),
    *("%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y"),
    *("%d%b%Y", "%d%b%y", "%d %b %y", "%B %d %Y"),
]
_MONTHS = ["%Y-%m", "%Y/%m", "%m/%Y", "%b %Y", "%B %Y", "%b-%Y", "%B-%Y"]
_TIMES = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p", ":%H:%M:%S"]
OFFSET = r":\d\d(?:\.\d+)? ?(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$"


def readings(cells: pd.Series, given_format: str | None) -> dict[str, pd.Series]:
    """The cells as dates by each format that may apply, with NaT where it does not; the best fitting first."""
    iso = cells.str.match(r"\d{4}-\d\d?-\d").to_numpy(bool)
    formats = [given_format] if given_format else []
    if not iso.all() and given_format in (None, *_DAYS):  # the order of day and month also holds beside a time
        probes = cells[~iso].iloc[[0, (~iso).sum() // 2, -1]].unique()
        known = [day + time for day in formats or _DAYS for time in _TIMES] + ([] if formats else _MONTHS)
        formats += [form for form in known if any(_fits(probe, form) for probe in probes)]
    formats += [ISO, ISO_ZONED] if iso.any() else []
    found = {form: parse(cells, form) for form in formats}
    return dict(sorted(found.items(), key=lambda reading: reading[1].isna().sum()))


def parse(cells: pd.Series, form: str, first_year: int | None = None) -> pd.Series:
    """With `first_year`, years of two digits lie in the hundred years from that one on."""
    if form in (ISO, ISO_ZONED):
        fit = cells.str.match(r"\d{4}-\d\d?-\d") & (cells.str.contains(OFFSET) == (form == ISO_ZONED))
        cells = cells.where(fit).str.replace(" UTC", "Z")
        return pd.to_datetime(cells, format=ISO, errors="coerce", utc=is_zoned(form))
    dates = pd.to_datetime(cells, format=form, errors="coerce", utc=is_zoned(form))
    if first_year is not None and "%y" in form:
        centuries = (dates.dt.year - first_year) // 100
        for shift in centuries.dropna().unique():
            dates = dates.mask(centuries == shift, dates - pd.DateOffset(years=100 * int(shift)))
    return dates


def from_serials(days: pd.Series) -> pd.Series:
    """Spreadsheets count days, and keep no more than milliseconds."""
    milliseconds = (days.astype(float) * 86_400_000).round()
    return (milliseconds.astype("timedelta64[ms]") + pd.Timestamp("1899-12-30")).dt.as_unit("us")


def is_zoned(form: str) -> bool:
    return form == ISO_ZONED or "%z" in form.lower()


def durations(cells: pd.Series) -> pd.Series:
    """A time of day is the time since midnight. A bare number has no unit, and gives NaT."""
    half = cells.str.lower().str[-2:].where(cells.str.match(TIME_SHAPE))
    on_dial, afternoon = half.isin(["am", "pm"]), half.isin(["pm"])
    cells = cells.mask(on_dial, cells.str[:-2].str.strip().str.replace(r"^12", "0", regex=True))
    cells = cells.mask(cells.str.fullmatch(r"\d\d?:\d\d") & half.notna(), cells + ":00")
    spans = pd.to_timedelta(cells.mask(cells.str.fullmatch(r"[-+\d.,eE ]+")), errors="coerce")
    return spans.mask(afternoon, spans + pd.Timedelta(hours=12))


def _fits(cell: str, form: str) -> bool:
    try:
        datetime.datetime.strptime(cell, form)
    except ValueError:
        return False
    return True


def is_date_format(form: object) -> bool:
    try:
        pd.to_datetime(["x"], format=form, errors="coerce")
    except (ValueError, TypeError, re.error):  # the last is for a field that comes twice
        return False
    return isinstance(form, str)
