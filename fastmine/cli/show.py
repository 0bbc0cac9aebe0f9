import inspect
from pathlib import Path

import click

import fastmine
from fastmine.cli import models


@click.command()
@click.argument("model", type=click.Path(path_type=Path))
@click.option("--max-depth", type=click.IntRange(0), metavar="N", help="Show only the top N levels of a tree.")
def command(model: Path, max_depth: int | None) -> None:
    """Print a saved model.

    \b
      fastmine show loans.fm --max-depth 3
    """
    estimator = fastmine.load(model)
    describe = getattr(estimator, "summary", None) or getattr(estimator, "to_text", None)
    if max_depth is not None and not (describe and "max_depth" in inspect.signature(describe).parameters):
        raise click.UsageError(f"--max-depth is for trees, and this is a {type(estimator).__name__}.")
    click.echo(models.headline(estimator))
    if describe:
        click.echo(str(describe() if max_depth is None else describe(max_depth=max_depth)).rstrip("\n"))
