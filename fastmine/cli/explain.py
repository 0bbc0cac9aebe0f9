from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import fastmine
from fastmine.cli import models, tables
from fastmine.cli.options import model_argument
from fastmine.cli.output import json_option, write_json
from fastmine.core.protocols import Explains
from fastmine.core.text import one_line

_FIRST_ROWS = 10
_MEMORY = "1GB"  # a larger file is read in batches


@click.command()
@model_argument
@click.argument("file")
@click.option("--row", "rows", type=click.IntRange(1), multiple=True, metavar="N", help="Counted from 1. Repeatable.")
@json_option
@tables.reads_table
def command(model: Path, file: str, rows: tuple[int, ...], as_json: bool, reading: dict[str, Any]) -> None:
    """Give the reasons for the predictions of some rows: by default the first ten.

    \b
      fastmine explain loans.fm applicants.csv
      fastmine explain loans.fm applicants.csv --row 2 --json
    """
    estimator = fastmine.load(model)
    gives_reasons = models.is_fitted_to_table(estimator) and isinstance(estimator, Explains)
    if not gives_reasons:
        raise ValueError(
            f"{model} holds a {type(estimator).__name__}, and only a fitted tree, ensemble of trees, rule list, "
            "equation or naive Bayes model gives reasons."
        )
    chosen = dict(_chosen_rows(estimator.schema_, Path(file).expanduser(), rows, reading))
    found = {number: _reasons(estimator, chosen[number]) for number in rows or chosen}
    if as_json:
        write_json([{"row": number, **facts} for number, (_, facts) in found.items()])
    else:
        click.echo("\n\n".join(f"Row {number}. {text}" for number, (text, _) in found.items()))


def _chosen_rows(schema: Any, path: Path, rows: tuple[int, ...], reading: dict[str, Any]) -> Iterator[tuple[int, Any]]:
    from fastmine.files.batches.memory import Budget
    from fastmine.files.batches.queries import query_frames

    wanted, n_read = rows or range(1, _FIRST_ROWS + 1), 0
    for X, _ in query_frames(schema, path, Budget(_MEMORY), reading):
        yield from ((number, X.iloc[[number - n_read - 1]]) for number in wanted if 0 < number - n_read <= len(X))
        n_read += len(X)
        if n_read >= max(wanted):
            break
    if n_read < max(rows, default=0):
        raise ValueError(f"{path} has {n_read:,} rows, so it has no row {max(rows):,}.")
    if not rows and n_read > _FIRST_ROWS:
        click.echo(f"These are the first {_FIRST_ROWS} rows. Choose others with --row.", err=True)


def _reasons(estimator: Any, row: Any) -> tuple[str, dict[str, Any]]:
    """As text, and for JSON."""
    from fastmine.export.explanation import Explanation

    found = estimator.explain(row)
    if isinstance(found, Explanation):
        return str(found), found.to_dict()
    prediction, terms = estimator.predict(row)[0], found.droplevel(0).rename(columns=str)  # naive Bayes gives a frame
    text = f"Prediction: {one_line(str(prediction))}, from these log probabilities\n{terms.to_string()}"
    return text, {"prediction": prediction, "log_probabilities": terms.to_dict()}
