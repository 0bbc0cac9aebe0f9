import inspect
from pathlib import Path
from typing import Any

import click

import fastmine
from fastmine.cli import models, tables
from fastmine.cli.options import model_argument
from fastmine.cli.output import FILE, check_output, opened
from fastmine.core.extras import require
from fastmine.core.protocols import HasLeaves, KnowsIfFitted, Plots

_PICTURES, _PAGES = (".png", ".svg", ".pdf"), (".html", ".htm")
_MEMORY = "1GB"  # a larger file is read in batches


def option(what: str) -> Any:
    """The `--plot` of other commands, which receive it as `picture`."""
    return click.option("--plot", "picture", type=FILE, help=f"Draw {what} in this .png, .svg or .pdf file.")


def check(picture: Path | None, *others: str | Path | None) -> None:
    """Refuses, before any long work, a picture that cannot be made or would replace one of the other files."""
    if picture:
        check_name(picture, _PICTURES, others)
        require("matplotlib", "plot").use("agg")  # which opens no window


def check_page(page: Path | None, *others: str | Path | None) -> None:
    check_name(page, _PAGES, others)


def check_name(path: Path | None, endings: tuple[str, ...], others: tuple[str | Path | None, ...]) -> None:
    if path is None:
        return
    if path.suffix.lower() not in endings:
        raise click.UsageError(f"The name {path} must end in {' or '.join(endings)}.")
    if path.resolve() in (Path(other).resolve() for other in others if other):
        raise click.UsageError(f"The output would overwrite {path}. Choose another name.")
    check_output(path, filter(None, others))


def check_model(model: Any) -> None:
    if not isinstance(model, Plots):
        raise click.UsageError(f"A {type(model).__name__} has no picture. For a web page: fastmine plot -o model.html")


def write(picture: Path | None, subject: Any, **offered: Any) -> None:
    """Draws the subject, with those of the `offered` arguments that its `plot` takes."""
    if picture is not None:
        from fastmine.plot.style import save

        taken = inspect.signature(subject.plot).parameters
        save(subject.plot(**{name: value for name, value in offered.items() if name in taken}), picture)


def write_page(path: Path, page: str) -> None:
    with opened(path) as file:
        file.write(page.encode())


@click.command()
@model_argument
@click.option("-o", "--output", required=True, type=FILE, help="A .png, .svg, .pdf or .html file.")
@click.option("--max-leaves", type=click.IntRange(1), metavar="N", help="Of a tree: 50, or 1,000 on a web page.")
@click.option("--reasons", "rows", metavar="FILE", help="Draw the Shapley values of this file's rows instead.")
@tables.reads_table
def command(model: Path, output: Path, max_leaves: int | None, rows: str | None, reading: dict[str, Any]) -> None:
    """Draw a saved model, as a picture or a web page.

    Trees, ensembles, networks and forecasters have pictures. Every model has a page, on which a tree folds and unfolds.
    For the pictures that need the rows, give --plot to fit, discretize or forecast.

    \b
      fastmine plot loans.fm -o loans.svg --max-leaves 20
      fastmine plot loans.fm -o loans.html
      fastmine plot loans.fm -o reasons.png --reasons applicants.csv
    """
    from fastmine.html import PAGE_LEAVES, model_html
    from fastmine.html.parts import page

    check_name(output, _PICTURES if rows else _PICTURES + _PAGES, (model, rows))
    is_page = output.suffix.lower() in _PAGES
    check(None if is_page else output)
    estimator = fastmine.load(model)
    name = type(estimator).__name__
    if isinstance(estimator, KnowsIfFitted) and not estimator.__sklearn_is_fitted__():
        raise ValueError(f"{model} holds a {name} that is not fitted.")
    if max_leaves and not isinstance(estimator, HasLeaves):
        raise click.UsageError(f"--max-leaves is for trees, and this is a {name}.")
    if rows:
        if max_leaves:
            raise click.UsageError("--max-leaves is for the picture of a tree, so it cannot go with --reasons.")
        _write_reasons(output, estimator, rows, reading)
        return
    if is_page:
        write_page(output, page(model.name, model_html(estimator, max_leaves or PAGE_LEAVES)))
        return
    check_model(estimator)
    if "X" in inspect.signature(estimator.plot).parameters:
        raise click.UsageError(f"The picture of a {name} needs its rows. Give --plot to fit or discretize.")
    write(output, estimator, **({"max_leaves": max_leaves} if max_leaves else {}))


def _write_reasons(picture: Path, estimator: Any, file: str, reading: dict[str, Any]) -> None:
    """Draws a sample of the whole file, which may be sorted and too large for memory."""
    import numpy as np
    import pandas as pd

    from fastmine.files.batches.memory import Budget
    from fastmine.files.batches.queries import query_frames
    from fastmine.plot.style import save
    from fastmine.reasons.summary import MOST_ROWS

    models.check_reasons(estimator)
    sample, generator = None, np.random.default_rng(0)
    for X, _ in query_frames(estimator.schema_, file, Budget(_MEMORY), reading):
        drawn = X.set_axis(generator.random(len(X)))  # the rows with the least of these numbers are kept
        sample = pd.concat([sample, drawn]).sort_index().iloc[:MOST_ROWS]
    save(estimator.plot_shap(sample), picture)
