"""Whether an index tells the times of its rows, and the ways in which people spell days, weeks, months and quarters."""

import numpy as np
import pandas as pd
import pyarrow as pa

from fastmine.core.text import table_row
from fastmine.files.cells import dates
from fastmine.files.cells.columns import read_cells
from fastmine.files.errors import ReadError

_YEARS = 1800, 2200
_MOST_WEEKS = 53
_MONTH_ROUNDING = 0.05  # in months, of a year that is written with two decimals
_MONTHS = ["%Y-%m", "%Y/%m", "%Y M%m", "%YM%m", "%m/%Y", "%m-%Y", "%m.%Y"]
_MONTHS += [form for name in ("%b", "%B") for form in (f"{name} %Y", f"{name}-%Y", f"%Y {name}", f"%Y-{name}")]
_SHORT_MONTHS = ["%b-%y", "%b %y"]  # or days, without their year
_DAYS_IN_DIGITS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


def as_times(index: pd.Index, counted: bool = False) -> pd.Index | None:
    """An index as distinct times, or None if it only labels the rows. If `counted`, integers spell no dates."""
    times = index if counted and index.name is not None and index.inferred_type == "integer" else read_times(index)
    if times is None:
        return None
    if times.hasnans:
        raise ValueError(f"The time of {table_row(times.isna().argmax())} is missing. Drop the row.")
    if not times.is_unique:
        raise ValueError(
            f"The time {times[times.duplicated()][0]} occurs more than once. Give each series a column of its own "
            "(pivot), or combine the rows (groupby)."
        )
    return times


def read_times(index: pd.Index) -> pd.Index | None:
    """Dates, periods or integers, or None. Whole numbers are times if they are named or evenly spaced."""
    if isinstance(index, pd.CategoricalIndex):
        index = pd.Index(np.asarray(index), name=index.name)
    if index.inferred_type in ("date", "datetime", "datetime64"):
        zones = {getattr(time, "tzinfo", None) for time in index.dropna()} if index.dtype == object else set()
        return pd.to_datetime(index, utc=True) if len(zones) > 1 and None not in zones else pd.DatetimeIndex(index)
    if isinstance(index, pd.PeriodIndex):
        return index
    if index.inferred_type == "string":
        codes, texts = index.factorize()
        times = _from_text(pd.Series(texts, dtype=str).str.strip()) if len(texts) else None
        return None if times is None else _take(times, codes).rename(index.name)
    if index.name is None:
        return index if index.inferred_type == "integer" and not index.hasnans and _counts_time(index) else None
    if index.inferred_type == "floating" and (abs(index) < 2**53).all():
        if (index % 1 != 0).any():
            return _from_decimal_years(index)
        index = index.astype(np.int64)
    if index.inferred_type != "integer":
        return None
    return index if index.hasnans else _from_digits(index)


def are_years(numbers: pd.Index | pd.Series) -> bool:
    return bool(_YEARS[0] <= numbers.min() and numbers.max() < _YEARS[1])


def _counts_time(index: pd.Index) -> bool:
    """Unnamed integers must rise evenly, or be years that fall evenly. Others are left by filtering or sorting rows."""
    steps = np.array([index.step]) if isinstance(index, pd.RangeIndex) else np.diff(index.to_numpy(np.int64))
    return bool((steps == steps[:1]).all() and ((steps > 0).all() or (steps[0] < 0 and are_years(index))))


def _take(times: pd.Index, codes: np.ndarray) -> pd.Index:
    """The code -1 gives a missing time."""
    return pd.Index(times.array.take(codes, allow_fill=True)) if (codes < 0).any() else times[codes]


def _from_digits(index: pd.Index) -> pd.Index:
    """Integers such as 202403, 20240331 or 2024033123 as the times that they spell. Others stay as they are.

    The name counts only where the digits allow two readings: months or weeks, and quarters or a count.
    """
    ends, name, times = pd.Index([index.min(), index.max()]), str(index.name).casefold(), None
    if (n_digits := len(str(ends[0]))) in _DAYS_IN_DIGITS and are_years(ends // 10 ** (n_digits - 4)):
        times = _parse(index.astype(str), _DAYS_IN_DIGITS[n_digits])
    elif are_years(ends // 100):
        months = None if "week" in name else _parse(index.astype(str), "%Y%m")
        times = _from_week_numbers(index) if months is None else months.to_period("M")
    elif are_years(ends // 10) and (index % 10).isin([1, 2, 3, 4]).all():
        passes_new_year = ends[0] // 10 < ends[1] // 10
        times = _quarters(index // 10, index % 10) if passes_new_year or "quarter" in name else None
    return index if times is None else times.rename(index.name)


def _from_decimal_years(index: pd.Index) -> pd.Index | None:
    """Months or quarters as R writes them: 2024.25 is April 2024, or its second quarter if all the times begin one."""
    exact = 12 * index.to_numpy(np.float64)
    months = exact.round().astype(np.int64)
    if not are_years(index) or abs(exact - months).max() > _MONTH_ROUNDING or not (months % 12).any():
        return None
    size, unit = (1, "M") if (months % 3).any() else (3, "Q")
    return pd.PeriodIndex.from_ordinals((months - 12 * 1970) // size, freq=unit, name=index.name)


def _from_week_numbers(index: pd.Index) -> pd.Index | None:
    years, weeks = index // 100, index % 100
    if weeks.max() > _MOST_WEEKS:
        return None
    mondays = _weeks(years, weeks)
    if mondays is None and years.min() < years.max() and (index + 1).isin(index).any():
        raise ValueError(  # as plain numbers, they would have a gap of 47 weeks at each new year
            f"{index.name!r} runs from {index.min()} to {index.max()}, with a week that the ISO calendar lacks. "
            "Give the date of each week instead."
        )
    return mondays


def _from_text(texts: pd.Series) -> pd.Index | None:
    if not texts.str.contains(r"\d\d").all():
        return None
    if texts.str.fullmatch(r"[0-9]{4}").all():
        years = pd.Index(texts.astype(np.int64))
        return years if are_years(years) else None
    if dates.is_day(texts.iloc[0]):
        return _from_days(texts)
    for pattern, build in (
        (r"(?P<year>\d{4})[ /-]?Q(?P<part>[1-4])", _quarters),
        (r"Q(?P<part>[1-4])[ /-]?(?P<year>\d{4})", _quarters),
        (r"(?P<year>\d{4})[ /-]?W(?P<part>\d\d?)", _weeks),
    ):
        if texts.str.fullmatch(pattern, case=False).all():
            parts = texts.str.upper().str.extract(pattern).astype(np.int64)
            return build(pd.Index(parts["year"]), pd.Index(parts["part"]))
    for form in _MONTHS + _SHORT_MONTHS:
        if _parse(texts[:1], form) is not None and (months := _parse(texts, form)) is not None:
            in_order = months.is_monotonic_increasing or months.is_monotonic_decreasing
            if are_years(months.year) and (form in _MONTHS or (in_order and months.month.nunique() > 1)):
                return None if _are_seasons(months, form) else months
    return None


def _from_days(texts: pd.Series) -> pd.DatetimeIndex | None:
    try:
        days = read_cells("time", pa.array(texts, pa.string()))
    except ReadError as error:
        if error.option == "types":
            return None
        raise ValueError(
            f"Dates such as {texts.iloc[0]!r} can be read as more than one day. "
            "Convert them with pd.to_datetime(..., format=...)."
        ) from error
    return pd.DatetimeIndex(days.to_pandas()) if pa.types.is_timestamp(days.type) else None


def _are_seasons(months: pd.DatetimeIndex, form: str) -> bool:
    """Whether they are years such as 2009-10 and 2010-11, which only look like months."""
    return form in _MONTHS[:2] and bool(((months.year + 1) % 100 == months.month).all())


def _parse(texts: pd.Index | pd.Series, form: str) -> pd.DatetimeIndex | None:
    times = pd.DatetimeIndex(pd.to_datetime(texts, format=form, errors="coerce"))
    return None if times.hasnans else times


def _quarters(years: pd.Index, quarters: pd.Index) -> pd.Index:
    return pd.PeriodIndex.from_ordinals(4 * (years - 1970) + quarters - 1, freq="Q")


def _weeks(years: pd.Index, weeks: pd.Index) -> pd.Index | None:
    """The Mondays of ISO weeks."""
    return _parse(years.astype(str) + "-" + weeks.astype(str) + "-1", "%G-%V-%u")
