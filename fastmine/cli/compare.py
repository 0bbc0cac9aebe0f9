import contextlib
import json
import re
import sys
from pathlib import Path
from typing import Any

import click

import fastmine
from fastmine.cli import decisions, foreign, models, output, plot, row_ids, tables
from fastmine.cli.labelled import as_target, read_labelled
from fastmine.cli.options import drop_option, drop_unlabelled_option, task_option

METHODS = (
    *("auto", "holdout", "subsampling", "kfold", "stratified", "repeated"),
    *("leave-one-out", "bootstrap", "bootstrap632", "jackknife", "rolling"),
)
_TABLES = {".tex": "to_latex", ".md": "to_markdown", ".csv": "to_csv"}


@click.command(epilog=models.listing())
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option(
    "-t", "--target", "targets", required=True, multiple=True, metavar="COLUMN", help="Once, or once for each file."
)
@click.option(
    "-m",
    "--model",
    "wanted",
    multiple=True,
    metavar="[LABEL=]NAME[:P=V,...]",
    help="One of the models below, or a class such as sklearn.svm.SVC, with any parameters. Repeatable.",
)
@click.option(
    "--method",
    default="auto",
    metavar="NAME",
    help=f"{', '.join(METHODS[1:])}. By default 10 folds, stratified for classes.",
)
@click.option("--folds", type=int, metavar="N", help="The number of folds.")
@click.option("--repeats", type=int, metavar="N", help="The number of repeats or samples.")
@click.option("--test-size", type=float, metavar="SIZE", help="The share, or the number, of rows in a test.")
@click.option("--group", metavar="COLUMN", help="Keep rows with the same value together. It is not an input.")
@click.option(
    "--scoring",
    metavar="NAME[,...]",
    multiple=True,
    help="The score to rank by: accuracy, AUC if a class is rare, or RMSE. Any more are shown beside it.",
)
@decisions.positive_option
@decisions.cost_option
@task_option
@drop_option
@row_ids.use_option
@drop_unlabelled_option
@click.option("--seed", "random_state", type=click.IntRange(0), default=0, metavar="N", help="Of folds and models.")
@click.option("--jobs", "n_jobs", type=int, metavar="N", help="The number of threads or workers; all cores by default.")
@click.option("--backend", type=click.Choice(["loky", "dask"]), help="Run the folds in other processes.")
@click.option("--scheduler", metavar="ADDRESS", help="Run the folds on this Dask cluster.")
@click.option("--checkpoint", type=output.FILE, help="Keep finished folds in this file, and resume from it.")
@output.json_option
@click.option("--table", type=output.FILE, help="Write the scores to this .tex, .md or .csv file.")
@click.option("--save", type=output.FILE, help="Write the JSON to this .json file.")
@click.option(
    "--report", type=output.FILE, help="Write the ranking, errors and best readable model to this .html file."
)
@plot.option("the ranking")
@decisions.curve_option
@tables.reads_table
def command(
    files: tuple[str, ...],
    targets: tuple[str, ...],
    wanted: tuple[str, ...],
    scoring: tuple[str, ...],
    test_size: float | None,
    group: str | None,
    task: str | None,
    drop: tuple[str, ...],
    use: tuple[str, ...],
    drop_unlabelled: bool,
    backend: str | None,
    scheduler: str | None,
    as_json: bool,
    table: Path | None,
    save: Path | None,
    report: Path | None,
    picture: Path | None,
    curve: str | None,
    reading: dict[str, Any],
    **options: Any,
) -> None:
    """Rank models by cross-validation, and test them against the best.

    \b
      fastmine compare loans.csv --target repaid --report loans.html
      fastmine compare houses.parquet -t price -m linear -m tree:max_depth=4 --json
      fastmine compare loans.csv early.csv -t repaid -m tree -m c45 -m forest --table scores.tex
    """
    from fastmine.files.errors import find_column

    if len(targets) not in (1, len(files)):
        raise click.UsageError(f"Give --target once, or once for each of the {len(files)} file(s).")
    if scheduler and backend == "loky":
        raise click.UsageError("--scheduler names a Dask cluster, so it cannot go with --backend loky.")
    if curve and len(files) > 1:
        raise click.UsageError("--curve draws the models of one file. For several, --report has the curves of each.")
    decisions.check_curve(curve, picture)
    plot.check(picture, *files)
    plot.check_page(report, *files)
    plot.check_name(table, tuple(_TABLES), files)
    plot.check_name(save, (".json",), files)
    if (checkpoint := options["checkpoint"]) and checkpoint.resolve() in (
        one.resolve() for one in (table, save, report, picture) if one
    ):
        raise click.UsageError(f"An output would overwrite the checkpoint {checkpoint}. Choose another name.")
    output.check_output(checkpoint, files)
    options["scoring"] = [name.strip() for names in scoring for name in names.split(",")] or None
    makers = {label: _parse(text) for label, text in _labelled(wanted).items()}
    for name, settings in makers.values():
        if "." in name and (unchecked := foreign.unlisted(name, settings)):
            click.echo(f"{name} does not list {', '.join(unchecked)}, so the spelling is not checked.", err=True)
    data_sets, tasks = {}, set[Any]()
    for file, target in zip(files, targets * len(files), strict=False):
        X, y = read_labelled(file, target, drop, drop_unlabelled, reading)
        groups = None if group is None else X.pop(find_column(group, list(X.columns)))
        X = row_ids.without_row_ids(X, use)
        own_task, reason = (task, "as asked") if task else _choose_task(list(makers.values()), y)
        data_sets[f"{file} ({y.name})" if files.count(file) > 1 else file] = X, as_target(y, own_task), groups
        tasks.add(own_task)
        click.echo(f"Read {len(X):,} rows of {file}. Target {y.name!r}: {own_task} ({reason}).", err=True)
    if len(tasks) > 1:
        raise click.UsageError("Some targets are classes and some numbers. Compare them apart, or give --task.")

    [task] = tasks
    options["task"] = task
    chosen = {label: _build(name, settings, task) for label, (name, settings) in makers.items()}
    (X, y, groups), *others = data_sets.values()
    options |= {"X": data_sets} if others else {"X": X, "y": y, "groups": groups}
    options["test_size"] = int(test_size) if test_size and test_size.is_integer() else test_size
    backend = "dask" if scheduler else backend
    cluster = _dask_client(scheduler, options["n_jobs"]) if backend == "dask" else contextlib.nullcontext()
    with cluster, contextlib.redirect_stdout(sys.stderr):  # what other libraries print is no part of the result
        result = fastmine.compare(chosen or None, backend=backend, **options)
    if as_json:
        output.write_json(result.to_dict())
    else:
        click.echo(result.to_text())
    if len(result.errors) >= len(result.table) - 1:
        raise click.ClickException("Every model failed.")
    if save:
        plot.write_page(save, json.dumps(result.to_dict(), indent=2))
    if table:
        plot.write_page(table, getattr(result, _TABLES[table.suffix.lower()])())
    plot.write(picture, result, curve=curve)
    if report:
        from fastmine.evaluation.report import report as report_page
        from fastmine.evaluation.sizing import default_models

        chosen = chosen or default_models(task, [X for X, *_ in data_sets.values()]).models
        plot.write_page(report, report_page(result, chosen, data_sets, options["random_state"]))


def _labelled(wanted: tuple[str, ...]) -> dict[str, str]:
    """Each model's text, under what the results call it: the "CART" of "CART=tree:max_depth=3", or else the text."""
    found: dict[str, str] = {}
    for text in wanted:
        label, own = map(str.strip, text.split("=", 1)) if re.match(r"[^:=]+=", text) else (text, text)
        if found.setdefault(label, own) != own or label == "baseline":
            raise click.UsageError(f"Two models would be called {label!r}. Choose another label.")
    return found


def _parse(text: str) -> tuple[str, list[str]]:
    """A model's name and settings, from a text such as "tree:max_depth=3,criterion=entropy"."""
    name, _, settings = text.partition(":")
    if "." not in name and (name := name.lower()) not in models.MODELS:
        raise click.UsageError(f"There is no model {name!r}. Choose from {', '.join(models.MODELS)}, or name a class.")
    return name, re.split(r",(?=\s*[\w-]+\s*=)", settings) if settings else []


def _choose_task(makers: list[tuple[str, list[str]]], y: Any) -> tuple[str, str]:
    """The target decides, unless it holds numbers and none of the models does its task."""
    from fastmine.evaluation.models import declared_task

    by_target = models.choose_task("tree", y)
    if y.dtype.kind not in "fiu":
        return by_target
    own = {
        declared_task(foreign.build(name, settings)) if "." in name else models.only_task(name)
        for name, settings in makers
    }
    overruled = len(own) == 1 and not own & {None, by_target[0]}
    return (str(own.pop()), "the models do nothing else") if overruled else by_target


def _build(name: str, settings: list[str], task: str) -> Any:
    if "." not in name:
        return models.build(name, models.only_task(name) or task, settings)  # one for the other task is shown failing
    return foreign.build(name, settings)


def _dask_client(scheduler: str | None, n_jobs: int | None) -> Any:
    from fastmine.core.extras import require
    from fastmine.core.threads import thread_count

    client = require("distributed", "dask").Client
    if scheduler:
        return client(scheduler)
    own = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}  # any free port, or a second cluster draws a warning
    return client(n_workers=thread_count(n_jobs), threads_per_worker=1, host="127.0.0.1", scheduler_kwargs=own)
