from pathlib import Path
from typing import Any

import click

import fastmine
from fastmine.cli import models, plot, row_ids, tables
from fastmine.cli.options import settings_option
from fastmine.cli.output import check_output, write_rows, writes_rows

_METHODS = {"mdlp": "MDLPDiscretizer", "bayes": "BayesDiscretizer"}


@click.command()
@click.argument("file")
@click.option("-t", "--target", required=True, metavar="COLUMN", help="The column of classes.")
@click.option("-m", "--method", type=click.Choice(list(_METHODS), False), default="mdlp", show_default=True)
@settings_option
@click.option("--keep", multiple=True, metavar="COLUMN", help="Copy a column as it is. Repeatable.")
@row_ids.use_option
@writes_rows
@plot.option("the cuts")
@tables.reads_table
def command(
    file: str,
    target: str,
    method: str,
    settings: tuple[str, ...],
    keep: tuple[str, ...],
    use: tuple[str, ...],
    output: Path | None,
    picture: Path | None,
    as_json: bool,
    reading: dict[str, Any],
) -> None:
    """Replace numbers by intervals that tell classes apart.

    The table goes to standard output as CSV, and the intervals to standard error. Rows without a class are
    converted, but not learnt from. A column that only numbers the rows is copied as it is.

    \b
      fastmine discretize loans.csv --target repaid > intervals.csv
      fastmine discretize loans.csv -t repaid -p max_intervals=2 -p encode=ordinal -o binary.csv
    """
    from fastmine.files.errors import find_column

    check_output(output, [file])
    plot.check(picture, file, output)
    discretizer = models.configure(getattr(fastmine, _METHODS[method])(encode="label"), settings)
    types = {target: "label"} | dict.fromkeys(keep, "text") | reading["types"]
    frame = tables.read_rows(file, **reading | {"types": types})
    target, *kept = (find_column(name, list(frame.columns)) for name in (target, *keep))
    tables.refuse_near_duplicates(frame[[target]], reading["types"])
    X, y = frame.drop(columns=[target, *kept]), frame[target].dropna()
    if X.columns.empty or y.empty:
        raise ValueError(f"The file needs a column besides the target {target!r}, and rows in which that is known.")
    X = row_ids.without_row_ids(X, use)
    discretizer.set_output(transform="pandas").fit(X.loc[y.index], y)
    plot.write(picture, discretizer, X=X.loc[y.index], y=y)
    converted = discretizer.transform(X)
    for name, labels in zip(X.columns, discretizer.labels_, strict=True):
        if labels:
            frame[name] = converted[name].astype("Int64") if discretizer.encode == "ordinal" else converted[name]
    if y.dtype.kind == "f":  # whole numbers that were read as floats because some are missing
        frame[target] = frame[target].convert_dtypes()
    click.echo(discretizer.to_text(), err=True)
    write_rows(frame, output, as_json)
