"""The times and the series among the columns of a file, for `forecast`."""

import re

import click
import pandas as pd

from fastmine.cli import tables
from fastmine.core.spellings import near_duplicates
from fastmine.core.text import file_row
from fastmine.files.cells.dates import SERIAL
from fastmine.forecast.clock import find_clock
from fastmine.forecast.times import are_years, read_times

_TIME_NAMES = ("date", "time", "year", "quarter", "month", "week", "day", "period", "t")
_PARTS_OF_YEAR = {("month", "day"): "-", ("month",): "-", ("quarter",): "Q", ("week",): "W"}  # and what joins them
_MAX_CELLS_PER_ROW = 100  # of the table with a column for each series, though any table may have this many cells:
_FEW_CELLS = 10**7
_TIME_OF_DAY = r"^([01]?\d|2[0-4])[.:]([0-5]\d)[.:]([0-5]\d)$"
_LEAST_FOR_OWN_STEP = 4  # values; fewer may be evenly spaced by chance


def with_time(
    frame: pd.DataFrame, given: list[str], targets: list[str], by: str | None
) -> tuple[pd.DataFrame, str | None]:
    """The table with its times in one column, and that column's name if there is one."""
    others = [name for name in frame if name not in (by, *targets)]
    if len(given) == 2:
        return _join_time_of_day(frame, *given), given[0]
    if given:
        time: str | None = given[0]
    else:
        frame = _join_calendar(frame, others)
        time = _find_time(frame, [name for name in others if name in frame], by)
    if time and frame[time].dtype.kind == "M" and _repeats(frame.dropna(subset=time), time, by).any():
        clocks = [name for name in others if name in frame and _times_of_day(frame[name]) is not None]
        if len(clocks) == 1:
            frame = _join_time_of_day(frame, time, clocks[0])
    return frame, time


def refuse_serials(frame: pd.DataFrame, time: str | None, targets: list[str], types: dict[str, str]) -> None:
    """Times such as 45123 may be counts, or a spreadsheet's days. The user must say which."""
    settled = {name.casefold() for name in types}
    for name in [time] if time else [name for name in frame if name.casefold() in _TIME_NAMES and name not in targets]:
        values = frame[name].dropna()
        is_open = values.dtype.kind in "fiu" and len(values) and name.casefold() not in settled
        if is_open and all(SERIAL.fullmatch(str(end)) for end in (values.min(), values.max())):
            raise ValueError(
                f"{name!r} holds numbers such as {values.iloc[0]}, which may be a spreadsheet's days. For such dates, "
                f"add {tables.type_flags([name], 'excel-date')}. For a count, add {tables.type_flags([name], 'number')}"
            )


def _times_of_day(column: pd.Series) -> pd.Series | None:
    """Durations of up to a day, or text such as 18.00.00."""
    if column.dtype.kind == "O":
        fields = column.astype(str).str.extract(_TIME_OF_DAY).astype(float)
        if (fields[0].isna() != column.isna()).any():
            return None
        column = pd.to_timedelta(3600 * fields[0] + 60 * fields[1] + fields[2], unit="s")
    is_time = column.dtype.kind == "m" and pd.Timedelta(0) <= column.min() and column.max() <= pd.Timedelta(days=1)
    return column if is_time else None


def _join_time_of_day(frame: pd.DataFrame, date: str, time: str) -> pd.DataFrame:
    dates, column = _times(frame[date]), frame[time]
    times = _times_of_day(pd.to_timedelta(column, unit="h") if column.dtype.kind in "fiu" else column)
    if not isinstance(dates, pd.DatetimeIndex) or times is None:
        raise ValueError(f"With --time twice, {date!r} must hold dates, and {time!r} times of day or hours up to 24.")
    return frame.drop(columns=time).assign(**{date: times + dates})


def _repeats(frame: pd.DataFrame, time: str, by: str | None) -> pd.Series:
    return frame.duplicated([time, by] if by else time)


def _join_calendar(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """The table with columns such as `year` and `month` joined into one of times, unless it has dates already."""
    folded = {name.casefold(): name for name in names}
    if "year" not in folded or any(frame[name].dtype.kind == "M" for name in names):
        return frame
    for parts, mark in _PARTS_OF_YEAR.items():
        if set(parts) <= set(folded):
            columns = [folded[part] for part in ("year", *parts)]
            first, *others = (frame[name].astype(str).str.removesuffix(".0") for name in columns)
            joined = first.str.cat([other.str.upper().str.removeprefix(mark) for other in others], mark)
            if _times(joined) is not None:
                return frame.drop(columns=columns).assign(**{columns[-1]: joined})
    return frame


def _find_time(frame: pd.DataFrame, names: list[str], by: str | None) -> str | None:
    """The one column of dates, or else one of numbers whose name or values show them to be times."""
    dates = [name for name in names if frame[name].dtype.kind == "M"]
    dates = dates or [name for name in names if frame[name].dtype.kind == "O" and _times(frame[name]) is not None]
    if len(dates) > 1:
        raise click.UsageError(f"Both {dates[0]!r} and {dates[1]!r} hold dates. Choose one with --time.")
    numbers = [name for name in names if frame[name].dtype.kind in "fiu" and len(frame.columns) > 1]
    found = dates or [name for name in numbers if _orders_rows(frame, name, by)] or _years(frame, numbers)
    found = found or [name for name in numbers if _follows_calendar(frame, name, by)]
    return found[0] if found else None


def _follows_calendar(frame: pd.DataFrame, name: str, by: str | None) -> bool:
    """Whether it holds years, or times such as 202403, that run one way and mostly step by one."""
    column = frame[name]
    steps = (column.groupby(frame[by]) if by else column).diff().dropna()
    if len(steps) < 2 or abs(steps).median() != 1 or not ((steps > 0).all() or (steps < 0).all()):
        return False
    times = _times(column)
    return times is not None and (times.dtype.kind not in "iu" or are_years(times))


def _orders_rows(frame: pd.DataFrame, name: str, by: str | None) -> bool:
    """Numbers other than years must rise or fall throughout, as those of months or weeks may wrap round."""
    column = frame[name]
    if name.casefold() not in _TIME_NAMES or _times(column) is None:
        return False
    if _repeats(frame, name, by).any():
        return False
    steps = (column.groupby(frame[by]) if by else column).diff()
    return column.min() > 1000 or not ((steps > 0).any() and (steps < 0).any())


def _years(frame: pd.DataFrame, names: list[str]) -> list[str]:
    """Columns such as `Fiscal Year`. If years repeat or are missing, that is to be reported and not passed over."""
    if any((name.casefold(),) in _PARTS_OF_YEAR for name in frame):
        return []
    return [name for name in names if re.search(r"(year|\bfy|\byr)$", name, re.IGNORECASE) and are_years(frame[name])]


def _times(column: pd.Series) -> pd.Index | None:
    """Dates, whole numbers, or text such as 2024-03 or Q1 2024, as an index; otherwise None."""
    return read_times(pd.Index(column))


def series_tables(frame: pd.DataFrame, targets: list[str], time: str | None, by: str | None) -> list[pd.DataFrame]:
    """Tables with a row for each time and a column for each series. Series that share their steps share a table."""
    if time is None:
        if by:
            raise click.UsageError("--by needs a column of times. Name it with --time.")
        return [frame[targets].reset_index(drop=True)]
    frame = frame.reset_index(drop=True).dropna(how="all", subset=[time, *targets])
    times = _checked_times(frame, time, by)
    if by is None:
        return [frame[targets].set_axis(times)]
    _refuse_two_spellings(frame[by], times)
    rows = frame[targets].set_index([times, frame[by].astype(object)])
    labels = rows.index.get_level_values(1)
    apart = labels.isin(_with_own_steps(times, labels))
    shared = [] if apart.all() else [rows[~apart]]
    parts = [*shared, *(part for _, part in rows[apart].groupby(level=1))]
    return [part.set_axis(part.index.remove_unused_levels()).unstack() for part in parts]


def _checked_times(frame: pd.DataFrame, time: str, by: str | None) -> pd.Index:
    for name in filter(None, (time, by)):
        if (missing := frame[name].isna()).any():
            raise ValueError(f"{name!r} is missing in {file_row(missing.idxmax())}. Fill it in, or delete the row.")
    times = _times(frame[time])
    if times is None and _times_of_day(frame[time]) is not None:
        raise ValueError(f"{time!r} holds times of day. Name the dates before it: --time COLUMN --time {time!r}.")
    if times is None:
        raise ValueError(
            f"{time!r} must hold dates or whole numbers, but holds values such as {frame[time].tolist()[0]!r}. "
            "If these are dates, give --date-format."
        )
    if (repeated := _repeats(frame, time, by)).any():
        fix = "Combine those rows." if by else "If the file holds several series, name their column with --by."
        if isinstance(times, pd.DatetimeIndex) and times.is_normalized:
            fix += f" If a column holds the hours, give --time {time!r} --time COLUMN."
        raise ValueError(f"The time {times[repeated.argmax()]} occurs again in {file_row(repeated.idxmax())}. {fix}")
    return times


def _with_own_steps(times: pd.Index, labels: pd.Index) -> list[object]:
    """The series that do not step as the table does, such as a quarterly one among monthly ones."""
    all_times = _all_times(times)
    if all_times is None or len(all_times) * labels.nunique() > max(_FEW_CELLS, _MAX_CELLS_PER_ROW * len(times)):
        return list(labels.unique())
    rows = pd.DataFrame({"label": labels, "time": times, "position": all_times.get_indexer(times)})
    rows = rows.sort_values("position")
    steps = rows.groupby("label")["position"].diff().groupby(rows["label"]).agg(["min", "median", "size"])
    is_coarser = (steps["min"] > 1) & (steps["median"] < 1.5 * steps["min"]) & (steps["size"] >= _LEAST_FOR_OWN_STEP)
    coarser = rows[rows["label"].isin(steps.index[is_coarser])].groupby("label")["time"]
    return [label for label, own in coarser if _all_times(pd.Index(own)) is not None]


def _all_times(times: pd.Index) -> pd.Index | None:
    """The even steps from the first time to the last, or None if there are none."""
    try:
        return find_clock(times.unique().sort_values())[1]
    except ValueError:
        return None


def _refuse_two_spellings(labels: pd.Series, times: pd.Index) -> None:
    """Labels such as North and NORTH that never share a time are likely to be parts of one series."""
    for other, label in near_duplicates(labels.unique()):
        if times[labels.isin([other, label]).to_numpy()].is_unique:
            raise ValueError(
                f"{labels.name!r} holds both {other!r} and {label!r}. If they are two series, rename one. If not, add "
                + tables.type_flags([labels.name], "caseless")
            )
