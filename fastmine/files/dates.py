"""The ways in which files spell dates."""

import datetime

import pandas as pd

SHAPE = (
    r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?[-/]\d\d?[-/]\d\d|"
    r"\d\d?[ -][A-Za-z]{3,9}[ -]\d\d(\d\d)?|[A-Za-z]{3,9} \d\d?,? \d{4})($|[ T]\d)"
)
_ISO = "ISO8601"
_DAYS = [
    *(mark.join(order) for mark in "/-." for y in ("%Y", "%y") for order in (("%d", "%m", y), ("%m", "%d", y))),
    *("%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y"),
]
_TIMES = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
_OFFSET = r":\d\d(?:\.\d+)? ?(?:Z|[+-]\d\d(?::?\d\d)?)$"


def readings(cells: pd.Series, given_format: str | None) -> dict[str, pd.Series]:
    """The cells as dates by each format that may apply, with NaT where it does not; the best fitting first."""
    cells = cells.str.replace(r" UTC$", "Z", regex=True) if given_format is None else cells
    iso = cells.str.match(r"\d{4}-\d\d?-\d").to_numpy(bool)
    found = {}
    if given_format is not None:
        found[given_format] = _parse(cells, given_format)
    if not iso.all() and given_format in (None, *_DAYS):  # the order of day and month also holds beside a time
        probes = cells[~iso].iloc[[0, (~iso).sum() // 2, -1]]
        formats = [day + time for day in ([given_format] if given_format else _DAYS) for time in _TIMES]
        found |= {form: _parse(cells, form) for form in formats if any(_fits(probe, form) for probe in probes)}
    if not any(dates.notna().all() for dates in found.values()):
        zoned = cells.str.contains(_OFFSET).to_numpy(bool)
        in_utc = 2 * zoned.sum() > len(cells)
        found[_ISO] = pd.to_datetime(cells.where(iso & (zoned == in_utc)), format=_ISO, errors="coerce", utc=in_utc)
    return dict(sorted(found.items(), key=lambda reading: reading[1].isna().sum()))


def _parse(cells: pd.Series, form: str) -> pd.Series:
    return pd.to_datetime(cells, format=form, errors="coerce", utc="%z" in form)


def _fits(cell: str, form: str) -> bool:
    try:
        datetime.datetime.strptime(cell, form)
    except ValueError:
        return False
    return True
