from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

import fastmine
from fastmine.catalogue import FORECASTERS
from fastmine.cli import models, plot, tables
from fastmine.cli.options import settings_option
from fastmine.cli.output import check_output, write_json, write_rows, writes_rows

_MOST_PRINTED = 10  # of the summaries, if the series have several steps
_HOLT_SETTINGS = ("alpha", "beta", "start")


@click.command()
@click.argument("file")
@click.option("-t", "--target", "targets", multiple=True, metavar="COLUMN", help="Repeatable; by default all numbers.")
@click.option(
    "--time",
    "times",
    multiple=True,
    metavar="COLUMN",
    help="Dates or whole numbers; by default the column of dates, if any. A second names the time of day.",
)
@click.option("--by", metavar="COLUMN", help="The column that says which series a row belongs to.")
@click.option(
    "-m",
    "--model",
    type=click.Choice(list(FORECASTERS), False),
    help="By default auto, which chooses for each series; holt if -p sets alpha, beta or start.",
)
@settings_option
@click.option("-n", "--steps", type=click.IntRange(1), default=1, show_default=True, help="How far to forecast.")
@click.option(
    "--level",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.95,
    help="Of intervals; 0.95 by default.",
)
@click.option("--compare", is_flag=True, help="Instead, rank the models by how well they forecast the last values.")
@writes_rows
@plot.option("the forecasts")
@tables.reads_table
def command(
    file: str,
    targets: tuple[str, ...],
    times: tuple[str, ...],
    by: str | None,
    model: str | None,
    settings: tuple[str, ...],
    steps: int,
    level: float,
    compare: bool,
    output: Path | None,
    picture: Path | None,
    as_json: bool,
    reading: dict[str, Any],
) -> None:
    """Forecast series, with intervals, as CSV on standard output.

    \b
      fastmine forecast sales.csv --target units --steps 12
      fastmine forecast sales.csv -m holt-winters -p season_length=7 -p damped=true
      fastmine forecast shops.csv -t units --time week --by shop -m average -p window=4
      fastmine forecast shops.csv -t units --by shop --compare
    """
    import pandas as pd
    from sklearn.base import clone

    from fastmine.cli.series import refuse_serials, series_tables, with_time
    from fastmine.files.errors import find_column

    if len(times) > 2:
        raise click.UsageError("Give --time once, or twice for a date and a time of day.")
    if compare and output:
        raise click.UsageError(
            "--compare prints a ranking, so it cannot go with --output. For its figures, give --json."
        )
    check_output(output, [file])
    plot.check(picture, file, output)
    sets_holt = any(setting.partition("=")[0].strip() in _HOLT_SETTINGS for setting in settings)
    is_chosen = bool(model or settings)
    model = model or ("holt" if sets_holt else "auto")
    forecaster = models.configure(getattr(fastmine.forecast, FORECASTERS[model])(), settings)
    frame = tables.read_rows(file, **reading)
    names = list(frame.columns)
    chosen = list(dict.fromkeys(find_column(target, names) for target in targets))
    by = by and find_column(by, names)
    time_columns = [find_column(name, names) for name in times]
    roles = [*chosen, *time_columns, *([by] if by else [])]
    if len(set(roles)) < len(roles):
        raise click.UsageError("--target, --time and --by must name different columns.")
    frame, time = with_time(frame, time_columns, chosen, by)
    refuse_serials(frame, time, chosen, reading["types"])
    numbers = [name for name, column in frame.items() if column.dtype.kind in "fiu" and column.notna().any()]
    chosen = chosen or [name for name in numbers if name not in (time, by)]
    if not chosen:
        raise ValueError(f"{file} has no column of numbers to forecast. If it should, give --type COLUMN=number.")

    parts = series_tables(frame, chosen, time, by)
    click.echo(f"Read {len(frame):,} rows, in order of {repr(time) if time else 'the file'}.", err=True)
    if compare:
        _compare({model: forecaster} if is_chosen else None, parts, steps, level, picture, as_json)
        return
    fits = [(clone(forecaster).fit(series), series) for series in parts]
    for fitted, _ in fits[:_MOST_PRINTED]:
        click.echo(fitted.to_text(), err=True)
    first, series = fits[0]
    plot.write(picture, first, y=series, steps=steps, level=level)
    headings = ["series", *([by] if by else []), time or "step"]
    results = [fitted.forecast_interval(steps, level) for fitted, _ in fits]
    result = pd.concat(part.reset_index(names=headings, allow_duplicates=True) for part in results)
    if not time:
        result["step"] = [*range(1, steps + 1)] * len(chosen)
    write_rows(result, output, as_json)


def _compare(
    forecasters: dict[str, Any] | None, parts: list[Any], steps: int, level: float, picture: Path | None, as_json: bool
) -> None:
    if len(parts) > 1:
        raise ValueError(
            "--compare needs series with the same steps, such as all monthly. Give each kind its own file."
        )
    has_steps = click.get_current_context().get_parameter_source("steps") is not ParameterSource.DEFAULT
    result = fastmine.compare(forecasters, y=parts[0], test_size=steps if has_steps else None, level=level)
    plot.write(picture, result)
    if as_json:
        write_json(result.to_dict())
    else:
        click.echo(result.to_text())
