from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from fastmine.cli.options import count
from fastmine.cli.output import verbatim_option, write_rows

METHODS = ("memory", "sliq", "sprint", "rainforest", "sampling", "binning", "chunks")


def _size(text: str) -> int:
    from fastmine.files.batches.memory import parse_size

    return parse_size(text, "--memory-limit")


def _listed(name: str, read: Callable[[str], Any], default: str | None, text: str) -> Any:
    def split(context: click.Context, option: click.Parameter, given: str | None) -> list[Any]:
        return [] if given is None else list(dict.fromkeys(read(item.strip()) for item in given.split(",")))

    return click.option(name, default=default, callback=split, metavar="LIST", show_default=True, help=text)


@click.command()
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for the results.",
)
@_listed("--rows", count, "1M,250k,4M", "Numbers of rows.")
@_listed("--columns", count, "9,18,36", "Numbers of columns, from 9.")
@_listed("--memory-limit", _size, "64MB,32MB,256MB", "Memory limits.")
@_listed("--workers", count, None, "Numbers of threads, or of Dask workers; by default all cores, and one.")
@_listed(
    "--methods", click.Choice((*METHODS, "dask"), False), ",".join(METHODS), "The methods and shortcuts; also dask."
)
@click.option("--function", type=click.IntRange(1, 10), default=7, show_default=True, help="Agrawal's rule.")
@click.option("--flip", type=click.FloatRange(0, 1), default=0.05, show_default=True, help="The share of wrong labels.")
@click.option("--max-depth", type=click.IntRange(1), default=12, show_default=True, help="Of every tree.")
@click.option("--scratch-dir", type=click.Path(exists=True, file_okay=False), help="For the data and scratch files.")
@click.option("--no-plots", is_flag=True, help="Write only the CSV.")
@verbatim_option
def command(output: Path, methods: list[str], max_depth: int, scratch_dir: Any, no_plots: bool, **options: Any) -> None:
    """Study how the trees scale, on generated files.

    Each list is varied in turn, while the others keep their first values. The folder receives results.csv, and for each
    list a picture of time, peak memory, passes, bytes moved and accuracy.

    \b
      fastmine experiment --rows 5k,10k --columns 9 --memory-limit 64MB --workers 1 --methods sprint -o study
    """
    import contextlib

    import pandas as pd

    from fastmine.core import extras, parameters
    from fastmine.core.threads import thread_count
    from fastmine.files.batches.memory import size_text
    from fastmine.out_of_core.study import design

    if not no_plots:  # a missing extra must not show only at the end
        from fastmine.out_of_core.study.plot import draw
        from fastmine.plot.style import save
    if "dask" in methods:
        extras.require("distributed", "dask")
    levels = {factor: options.pop(factor) for factor in design.FACTORS}
    levels["workers"] = levels["workers"] or [thread_count(None), 1]
    parameters.integer("--columns", min(levels["columns"]), 9)
    output.mkdir(parents=True, exist_ok=True)
    results, n_results = [], len(design.settings(levels)) * len(methods)
    with contextlib.closing(design.run_study(levels, methods, max_depth, scratch_dir, **options)) as study:
        for result in study:
            results.append(result)
            frame = pd.DataFrame(results).convert_dtypes()
            write_rows(frame, output / "results.csv")  # so that an interrupted study keeps what it has
            setting = f"{result['rows']:,} x {result['columns']}, {size_text(result['memory_limit'])}"
            outcome = result["error"] or f"{result['seconds']:.2f} s, accuracy {result['accuracy']:.4f}"
            place = f"{len(results)}/{n_results} {result['method']}, {setting}, {result['workers']} worker(s)"
            click.echo(f"{place}: {outcome}", err=True)
    written = ["results.csv"]
    if not no_plots:
        for factor, runs in frame.groupby("varied", sort=False):
            written.append(f"{factor}.png")
            save(draw(runs, factor), output / written[-1])
    click.echo(f"Wrote {', '.join(written)} in {output}.", err=True)
