import time
from pathlib import Path
from typing import Any

import click

import fastmine
from fastmine.cli import models, out_of_core, plot, pruning, row_ids, tables
from fastmine.cli.labelled import as_target, read_labelled
from fastmine.cli.options import drop_option, drop_unlabelled_option, settings_option, task_option
from fastmine.cli.output import FILE, check_output, json_option, write_json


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
@click.option("-o", "--output", required=True, type=FILE, help="The model file to write.")
@settings_option
@task_option
@click.option(
    "--prune",
    type=click.Choice(pruning.METHODS),
    help="How to prune a tree. CART's default is auto, unless -p sets its size.",
)
@drop_option
@row_ids.use_option
@drop_unlabelled_option
@click.option("--memory-limit", metavar="SIZE", help="Learn within this, such as 256MB, from a file of any size.")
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
    use: tuple[str, ...],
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
      fastmine fit houses.parquet -t price -p max_depth=8 -p min_samples_leaf=20 -o houses.fm
      fastmine fit loans.csv -t repaid -m boosting --memory-limit 256MB -o loans.fm
    """
    from fastmine.files.models.format import is_model_file

    check_output(output, [file])
    plot.check(picture, file, output)
    if output.is_file() and output.stat().st_size and not is_model_file(output):
        raise click.UsageError(f"{output} exists and is not a model. Choose another name, or delete it first.")
    pruning_settings, prune = pruning.plan(model, prune)
    settings += pruning_settings
    if memory_limit is not None or model in out_of_core.STREAMED:
        if picture and model in ("naive-bayes", "linear"):
            raise click.UsageError(f"{model} has no picture without the rows in memory. Leave out --plot.")
        given = reading["types"]
        reading["types"] = {target: "label"} | given | dict.fromkeys(drop, "skip")
        estimator, facts = out_of_core.fit(
            file, target, model, settings, task, prune, use, drop_unlabelled, memory_limit, reading
        )
        labels = {column.name: column.categories for column in estimator.schema_.columns}
        labels[facts["target"]] = models.classes_of(estimator)
        tables.refuse_near_duplicate_labels(labels, facts["rows"], given)
        X = y = None
    else:
        models.check_settings(model, task, settings)
        X, y = read_labelled(file, target, drop, drop_unlabelled, reading)
        X = row_ids.without_row_ids(X, use)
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
    rows = {} if X is None else {"X": X, "y": y}
    plot.write(picture, estimator, **rows)
    if as_json:
        described = {"class": type(estimator).__name__, "parameters": estimator.get_params(deep=False)}
        write_json({"file": output, "model": model} | described | facts | {"columns": columns})
