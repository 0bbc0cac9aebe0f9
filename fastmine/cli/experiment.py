import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from fastmine.cli import row_ids, tables
from fastmine.cli.labelled import with_target
from fastmine.cli.options import count, drop_option, drop_unlabelled_option
from fastmine.cli.out_of_core import choose_task
from fastmine.cli.output import check_output, verbatim_option, write_rows

METHODS = ("memory", "sliq", "sprint", "rainforest", "sampling", "binning", "chunks")
_OF_GENERATOR = ("function", "flip")
_OF_FILE = ("target", "drop", "use", "drop_unlabelled")
_READING_MEMORY = "1GB"  # for drawing rows from the file, which no trial measures


def _size(text: str) -> int:
    from fastmine.files.batches.memory import parse_size

    return parse_size(text, "--memory-limit")


def _listed(name: str, read: Callable[[str], Any], default: str | None, text: str) -> Any:
    def split(context: click.Context, option: click.Parameter, given: str | None) -> list[Any]:
        return [] if given is None else list(dict.fromkeys(read(item.strip()) for item in given.split(",")))

    return click.option(name, default=default, callback=split, metavar="LIST", show_default=True, help=text)


@click.command()
@click.argument("file", required=False)
@click.option("-t", "--target", metavar="COLUMN", help="The classes of FILE.")
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for the results.",
)
@_listed("--rows", count, None, "Numbers of rows: 1M,250k,4M, or all, a quarter and a 16th of a file's.")
@_listed("--columns", count, None, "Numbers of columns: 9,18,36, or all of a file's.")
@_listed("--memory-limit", _size, "64MB,32MB,256MB", "Memory limits.")
@_listed("--workers", count, None, "Numbers of threads, or of Dask workers; by default all cores, and one.")
@_listed(
    "--methods", click.Choice((*METHODS, "dask"), False), ",".join(METHODS), "The methods and shortcuts; also dask."
)
@click.option("--repeats", type=click.IntRange(1), default=1, metavar="N", help="On other rows, for error bars.")
@click.option("--function", type=click.IntRange(1, 10), default=7, show_default=True, help="Agrawal's rule.")
@click.option("--flip", type=click.FloatRange(0, 1), default=0.05, show_default=True, help="The share of wrong labels.")
@click.option("--max-depth", type=click.IntRange(1), default=12, show_default=True, help="Of every tree.")
@click.option("--scratch-dir", type=click.Path(exists=True, file_okay=False), help="For the data and scratch files.")
@click.option("--no-plots", is_flag=True, help="Write only the CSV.")
@drop_option
@row_ids.use_option
@drop_unlabelled_option
@verbatim_option
@tables.reads_table
def command(
    file: str | None,
    output: Path,
    methods: list[str],
    max_depth: int,
    repeats: int,
    scratch_dir: Any,
    no_plots: bool,
    reading: dict[str, Any],
    **options: Any,
) -> None:
    """Study how the trees scale, on your file or on generated ones.

    Each list is varied in turn, while the others keep their first values. The folder receives results.csv, and for each
    list a picture of time, peak memory, passes, bytes moved and accuracy.

    \b
      fastmine experiment --rows 5k,10k --columns 9 --memory-limit 64MB --workers 1 --methods sprint -o study
      fastmine experiment loans.csv -t repaid --memory-limit 64MB --workers 1 --methods memory --repeats 2 -o study
    """
    import pandas as pd

    from fastmine.core import extras, parameters
    from fastmine.core.threads import thread_count
    from fastmine.out_of_core.study import design
    from fastmine.out_of_core.study.tables import Generated

    _check_options(file, options["target"])
    if file and output.is_dir():
        check_output(output / "results.csv", [file])
    if not no_plots:  # a missing extra must not show only at the end
        from fastmine.out_of_core.study.plot import draw
        from fastmine.plot.style import save
    if "dask" in methods:
        extras.require("distributed", "dask")
    levels = {factor: options[factor] for factor in design.FACTORS}
    levels["workers"] = levels["workers"] or [thread_count(None), 1]
    with contextlib.ExitStack() as stack:
        if file:
            rows = stack.enter_context(_opened(file, reading, scratch_dir, *(options[name] for name in _OF_FILE)))
            levels |= _sizes_within(rows, levels["rows"], levels["columns"])
        else:
            rows = Generated(**{name: options[name] for name in _OF_GENERATOR})
            levels["rows"] = levels["rows"] or [1_000_000, 250_000, 4_000_000]
            levels["columns"] = levels["columns"] or [9, 18, 36]
            parameters.integer("--columns", min(levels["columns"]), 9)
        output.mkdir(parents=True, exist_ok=True)
        results, n_results = [], len(design.settings(levels)) * len(methods) * repeats
        study = design.run_study(rows, levels, methods, max_depth, repeats, scratch_dir)
        for result in stack.enter_context(contextlib.closing(study)):
            results.append(result)
            frame = pd.DataFrame(results).convert_dtypes()
            write_rows(frame, output / "results.csv")  # so that an interrupted study keeps what it has
            click.echo(f"{len(results)}/{n_results} {_described(result)}", err=True)
    written = ["results.csv"]
    if not no_plots:
        for factor, runs in frame.groupby("varied", sort=False):
            written.append(f"{factor}.png")
            save(draw(runs, factor), output / written[-1])
    click.echo(f"Wrote {', '.join(written)} in {output}.", err=True)


def _check_options(file: str | None, target: str | None) -> None:
    if file and not target:
        raise click.UsageError("Name the column of classes, with --target COLUMN.")
    context = click.get_current_context()
    for name in _OF_GENERATOR if file else _OF_FILE:
        if context.get_parameter_source(name) != click.core.ParameterSource.DEFAULT:
            raise click.UsageError(f"--{name.replace('_', '-')} is for a study {'without' if file else 'of'} a FILE.")


@contextlib.contextmanager
def _opened(
    file: str,
    reading: dict[str, Any],
    scratch_dir: Any,
    target: str,
    drop: tuple[str, ...],
    use: tuple[str, ...],
    drop_unlabelled: bool,
) -> Iterator[Any]:
    """The file, to draw rows from. It is never in memory as a whole."""
    from fastmine.files.batches.frames import all_frames, open_frames
    from fastmine.files.batches.resources import open_resources
    from fastmine.files.batches.sources import FileSource
    from fastmine.files.errors import find_column
    from fastmine.out_of_core.study.tables import Sampled

    with open_resources(_READING_MEMORY, scratch_dir, None) as resources:
        frames = open_frames(file, resources.budget, resources.scratch, with_target(reading, target, drop))
        if not frames.n_rows:
            raise ValueError(f"{file} has no rows.")
        target = find_column(target, frames.names)
        if choose_task("tree", frames, target)[0] != "classification":
            raise ValueError(
                f"The study is of classes, and {target!r} holds many numbers. If they are classes, add "
                f"{tables.type_flags([target], 'text')}"
            )
        ids = row_ids.find_row_ids(functools.partial(all_frames, frames), frames.names, frames.n_rows, use, [target])
        frames.names = [name for name in frames.names if name not in ids]
        yield Sampled(FileSource(frames, target, True, resources, drop_unlabelled))


def _sizes_within(rows: Any, n_rows: list[int], n_columns: list[int]) -> dict[str, list[int]]:
    """Those that were asked for, or else the usual ones for this file."""
    if max(n_rows, default=0) > rows.most_rows:
        raise click.UsageError(f"--rows can be at most {rows.most_rows}: the file has no more besides the test rows.")
    if max(n_columns, default=0) > rows.most_columns:
        raise click.UsageError(f"--columns can be at most {rows.most_columns}: the file has no more to learn from.")
    usual = [max(1, rows.most_rows // part) for part in (1, 4, 16)]
    return {"rows": n_rows or usual, "columns": n_columns or [rows.most_columns]}


def _described(result: dict[str, Any]) -> str:
    from fastmine.files.batches.memory import size_text

    setting = f"{result['rows']:,} x {result['columns']}, {size_text(result['memory_limit'])}"
    outcome = result["error"] or f"{result['seconds']:.2f} s, accuracy {result['accuracy']:.4f}"
    return f"{result['method']}, {setting}, {result['workers']} worker(s): {outcome}"
