import re
from pathlib import Path
from typing import Any

import click

import fastmine
from fastmine.catalogue import FORECASTERS
from fastmine.cli import models, plot, tables
from fastmine.cli.options import settings_option
from fastmine.cli.output import check_output, write_rows, writes_rows
from fastmine.text import file_row

_TIME_NAMES = ("date", "time", "year", "quarter", "month", "week", "day", "period", "t")
_PARTS_OF_YEAR = {("month", "day"): "-", ("month",): "-", ("quarter",): "Q", ("week",): "W"}  # and what joins them
_MAX_CELLS_PER_ROW = 100  # of the table with a column for each series, though any table may have this many cells:
_FEW_CELLS = 10**7


@click.command()
@click.argument("file")
@click.option("-t", "--target", "targets", multiple=True, metavar="COLUMN", help="Repeatable; by default all numbers.")
@click.option("--time", metavar="COLUMN", help="Dates or whole numbers; by default the column of dates, if any.")
@click.option("--by", metavar="COLUMN", help="The column that says which series a row belongs to.")
@click.option("-m", "--model", type=click.Choice(list(FORECASTERS), False), default="holt", show_default=True)
@settings_option
@click.option("-n", "--steps", type=click.IntRange(1), default=1, show_default=True, help="How far to forecast.")
@click.option(
    "--level",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.95,
    help="Of intervals; 0.95 by default.",
)
@writes_rows
@plot.option("the forecasts")
@tables.reads_table
def command(
    file: str,
    targets: tuple[str, ...],
    time: str | None,
    by: str | None,
    model: str,
    settings: tuple[str, ...],
    steps: int,
    level: float,
    output: Path | None,
    picture: Path | None,
    as_json: bool,
    reading: dict[str, Any],
) -> None:
    """Forecast series, with intervals, as CSV on standard output.

    \b
      fastmine forecast sales.csv --target units --steps 12
      fastmine forecast shops.csv -t units --time week --by shop -m average -p window=4
    """
    from fastmine.files.errors import find_column

    check_output(output, [file])
    plot.check(picture, file, output)
    forecaster = models.configure(getattr(fastmine.forecast, FORECASTERS[model])(), settings)
    frame = tables.read_rows(file, **reading)
    names = list(frame.columns)
    chosen = list(dict.fromkeys(find_column(target, names) for target in targets))
    by = by and find_column(by, names)
    if time:
        time = find_column(time, names)
    else:
        frame = _join_calendar(frame, [name for name in names if name not in (by, *chosen)])
        time = _find_time(frame, [name for name in frame if name not in (by, *chosen)], by)
    numbers = [name for name, column in frame.items() if column.dtype.kind in "fiu" and column.notna().any()]
    chosen = chosen or [name for name in numbers if name not in (time, by)]
    if not chosen:
        raise ValueError(f"{file} has no column of numbers to forecast. If it should, give --type COLUMN=number.")
    if time in chosen or by in chosen or (by and by == time):
        raise click.UsageError("--target, --time and --by must name different columns.")

    forecaster.fit(series := _series(frame, chosen, time, by))
    click.echo(f"Read {len(frame):,} rows, in order of {repr(time) if time else 'the file'}.", err=True)
    click.echo(forecaster.to_text(), err=True)
    result = forecaster.forecast_interval(steps, level)
    plot.write(picture, forecaster, y=series, steps=steps, level=level)
    headings = ["series", *([by] if by else []), time or "step"]
    if not time:
        result = result.rename(index=lambda position: position - len(frame) + 1, level=-1)
    write_rows(result.reset_index(names=headings, allow_duplicates=True), output, as_json)


def _join_calendar(frame: Any, names: list[str]) -> Any:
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


def _find_time(frame: Any, names: list[str], by: str | None) -> str | None:
    """The one column of dates, or else one that is named like a time and can be read as one."""
    dates = [name for name in names if frame[name].dtype.kind == "M"]
    dates = dates or [name for name in names if frame[name].dtype.kind == "O" and _times(frame[name]) is not None]
    if len(dates) > 1:
        raise click.UsageError(f"Both {dates[0]!r} and {dates[1]!r} hold dates. Choose one with --time.")
    numbers = [name for name in names if frame[name].dtype.kind in "fiu" and len(frame.columns) > 1]
    return next(
        iter(dates or [name for name in numbers if _orders_rows(frame, name, by)] or _years(frame, numbers)), None
    )


def _orders_rows(frame: Any, name: str, by: str | None) -> bool:
    """Numbers other than years must rise or fall throughout, as those of months or weeks may wrap round."""
    column = frame[name]
    if name.casefold() not in _TIME_NAMES or _times(column) is None:
        return False
    if frame.duplicated([name, by] if by else name).any():
        return False
    steps = (column.groupby(frame[by]) if by else column).diff()
    return column.min() > 1000 or not ((steps > 0).any() and (steps < 0).any())


def _years(frame: Any, names: list[str]) -> list[str]:
    """Columns such as `Fiscal Year`. If years repeat or are missing, that is to be reported and not passed over."""
    from fastmine.forecast.times import are_years

    if any((name.casefold(),) in _PARTS_OF_YEAR for name in frame):
        return []
    return [name for name in names if re.search(r"(year|\bfy|\byr)$", name, re.IGNORECASE) and are_years(frame[name])]


def _times(column: Any) -> Any:
    """Dates, whole numbers, or text such as 2024-03 or Q1 2024, as an index; otherwise None."""
    import pandas as pd

    from fastmine.forecast.times import read_times

    return read_times(pd.Index(column))


def _series(frame: Any, chosen: list[str], time: str | None, by: str | None) -> Any:
    """A row for each time, and a column for each series."""
    for name in filter(None, (time, by)):
        if (missing := frame[name].isna()).any():
            raise ValueError(f"{name!r} is missing in {file_row(missing.argmax())}. Fill it in, or delete the row.")
    if time is None:
        if by:
            raise click.UsageError("--by needs a column of times. Name it with --time.")
        return frame[chosen].reset_index(drop=True)
    times = _times(frame[time])
    if times is None:
        raise ValueError(
            f"{time!r} must hold dates or whole numbers, but holds values such as {frame[time].iloc[0]!r}. "
            "If these are dates, give --date-format."
        )
    if (repeated := frame.duplicated([time, by] if by else time)).any():
        mend = "Combine those rows." if by else "If the file holds several series, name their column with --by."
        raise ValueError(f"The time {times[repeated.argmax()]} occurs again in {file_row(repeated.argmax())}. {mend}")
    if by is None:
        return frame[chosen].set_axis(times)
    if times.nunique() * frame[by].nunique() > max(_FEW_CELLS, _MAX_CELLS_PER_ROW * len(frame)):
        raise ValueError(f"The series of {by!r} share hardly any times. Round {time!r} to a common step.")
    _refuse_two_spellings(frame[by], times)
    return frame[chosen].set_index([times, frame[by].astype(object)]).unstack()


def _refuse_two_spellings(labels: Any, times: Any) -> None:
    """Labels such as North and NORTH that never share a time are likely to be parts of one series."""
    from fastmine.files.spellings import twins

    for other, label in twins(labels.unique()):
        if times[labels.isin([other, label]).to_numpy()].is_unique:
            raise ValueError(
                f"{labels.name!r} holds both {other!r} and {label!r}. If they are two series, rename one. If not, add "
                + tables.type_flags([labels.name], "caseless")
            )
