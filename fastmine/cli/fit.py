import time
from pathlib import Path
from typing import Any

import click

import fastmine
from fastmine.cli import large, models, plot, pruning, tables
from fastmine.cli.output import check_output, json_option, write_json


@click.command(epilog=models.listing())
@click.argument("file")
@click.option("-t", "--target", required=True, metavar="COLUMN", help="The column to predict.")
@click.option(
    "-m",
    "--model",
    type=models.NAMES,
    default="tree",
    metavar="NAME",
    help="One of the models below; tree by default.",
)
@click.option(
    "-o", "--output", required=True, type=click.Path(dir_okay=False, path_type=Path), help="The model file to write."
)
@click.option("-p", "--param", "settings", multiple=True, metavar="NAME=VALUE", help="Set a parameter. Repeatable.")
@click.option("--task", type=click.Choice(models.TASKS), help="By default it follows from the target.")
@click.option("--prune", type=click.Choice(pruning.METHODS), help="Prune the fitted tree by this method.")
@click.option("--drop", multiple=True, metavar="COLUMN", help="Leave a column out. Repeatable.")
@click.option("--drop-unlabelled", is_flag=True, help="Leave out the rows whose target is missing.")
@click.option("--memory-limit", metavar="SIZE", help="Grow the same tree within this, such as 256MB, from any file.")
@plot.option("the model")
@json_option
@tables.reads_table
def command(
    file: str,
    target: str,
    model: str,
    output: Path,
    settings: tuple[str, ...],
    task: str | None,
    prune: str | None,
    drop: tuple[str, ...],
    drop_unlabelled: bool,
    memory_limit: str | None,
    picture: Path | None,
    as_json: bool,
    reading: dict[str, Any],
) -> None:
    """Learn a model from a CSV, TSV, Excel, Parquet or ARFF file.

    "fastmine models MODEL" lists the parameters of a model.

    \b
      fastmine fit loans.csv --target repaid -o loans.fm
      fastmine fit houses.parquet -t price -p max_depth=8 -p min_samples_leaf=20 --drop id -o houses.fm
      fastmine fit loans.csv -t repaid -m sprint --memory-limit 256MB -o loans.fm
    """
    from fastmine.files.models import is_model_file

    check_output(output, [file])
    plot.check(picture, file, output)
    if output.is_file() and output.stat().st_size and not is_model_file(output):
        raise click.UsageError(f"{output} exists and is not a model. Choose another name, or delete it first.")
    if memory_limit is not None or model in large.STREAMED:
        given = reading["types"]
        reading["types"] = {target: "label"} | given | dict.fromkeys(drop, "skip")
        estimator, facts = large.fit(file, target, model, settings, task, prune, drop_unlabelled, memory_limit, reading)
        labels = {column.name: column.categories for column in estimator.schema_.columns}
        tables.refuse_twin_labels(labels | {facts["target"]: getattr(estimator, "classes_", ())}, facts["rows"], given)
        X = y = None
    else:
        models.check_settings(model, task, settings)
        X, y = read_labelled(file, target, drop, drop_unlabelled, reading)
        task, reason = (task, "as asked") if task else models.choose_task(model, y)
        estimator = models.build(model, task, settings)
        if picture:
            plot.check_model(estimator)
        y = as_target(y, task)
        click.echo(f"Read {len(X):,} rows. Target {y.name!r}: {task} ({reason}).", err=True)
        start = time.perf_counter()
        estimator = pruning.fit_and_prune(estimator, X, y, prune) if prune else estimator.fit(X, y)
        facts = {"task": task, "target": y.name, "rows": len(X), "seconds": time.perf_counter() - start}

    fastmine.save(estimator, output)
    columns = tables.column_facts(X, estimator.schema_)
    click.echo(tables.describe_columns(columns), err=True)
    click.echo(f"Fitted {models.headline(estimator)} in {facts['seconds']:.2f} s, and saved it as {output}.", err=True)
    plot.write(picture, estimator, **{} if X is None else {"X": X, "y": y})
    if as_json:
        described = {"class": type(estimator).__name__, "parameters": estimator.get_params(deep=False)}
        write_json({"file": output, "model": model} | described | facts | {"columns": columns})


def read_labelled(
    file: str, target: str, drop: tuple[str, ...], drop_unlabelled: bool, reading: dict[str, Any]
) -> tuple[Any, Any]:
    """A file's inputs and its target."""
    if target.casefold() in map(str.casefold, drop):
        raise click.UsageError(f"{target!r} cannot be both the target and dropped.")
    types = {target: "label"} | reading["types"] | dict.fromkeys(drop, "skip")
    frame = tables.read_rows(file, **reading | {"types": types})
    tables.refuse_twins(frame, reading["types"])
    return _split(frame, target, drop_unlabelled)


def as_target(y: Any, task: str) -> Any:
    if task == "regression" and y.dtype.kind not in "fiub":
        raise ValueError(f"The target {y.name!r} does not hold numbers, which regression needs: it has {y.iloc[0]!r}.")
    if task == "classification" and y.dtype.kind == "f":
        return y.astype("int64" if (y % 1 == 0).all() and y.abs().max() < 2**53 else str)
    return y


def _split(frame: Any, target: str, drop_unlabelled: bool) -> tuple[Any, Any]:
    from fastmine.files.errors import find_column

    y = frame.pop(find_column(target, list(frame.columns)))
    if frame.columns.empty:
        raise ValueError(f"There is no column besides the target {y.name!r}. If there should be, give --separator.")
    unlabelled = y.isna().to_numpy()
    if unlabelled.all():
        raise ValueError(f"The target {y.name!r} is missing in every row.")
    if not unlabelled.any():
        return frame, y
    if not drop_unlabelled:
        raise ValueError(
            f"The target {y.name!r} is missing in {unlabelled.sum():,} row(s), first in row {unlabelled.argmax() + 1}. "
            "Fill them in, or add --drop-unlabelled."
        )
    click.echo(f"Left out {unlabelled.sum():,} row(s) without a target.", err=True)
    return frame[~unlabelled], y[~unlabelled]
