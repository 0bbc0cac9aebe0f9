"""Where a command's data goes, and in which format."""

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, BinaryIO

import click

from fastmine.core.protocols import ConvertsToList

_FORMATS = {".csv": ".csv", ".tsv": ".tsv", ".json": ".json", ".jsonl": ".jsonl", ".parquet": ".parquet"}
_FORMATS |= {".tab": ".tsv", ".ndjson": ".jsonl", ".pq": ".parquet"}
_COMPRESSIONS = (".gz", ".bz2", ".xz")
_NOT_WRITTEN = ".7z .arff .arrow .db .feather .fm .html .ods .orc .pkl .sqlite .xls .xlsb .xlsm .xlsx .xml .zip .zst"

FILE = click.Path(dir_okay=False, path_type=Path)

json_option = click.option("--json", "as_json", is_flag=True, help="Write JSON.")

_VERBATIM = "fastmine.verbatim"  # its key in the context, where `write_rows` finds it
verbatim_option = click.option(
    "--verbatim",
    is_flag=True,
    expose_value=False,
    callback=lambda context, _, verbatim: context.meta.update({_VERBATIM: verbatim}),
    help="In CSV, put no apostrophe before text that a spreadsheet would take for a formula.",
)


def writes_rows(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options `output`, `as_json` and `--verbatim`, for `write_rows`."""
    return click.option(
        "-o",
        "--output",
        type=FILE,
        callback=_table_file,
        help="Write to this .csv, .tsv, .json, .jsonl or .parquet file instead; .gz may follow.",
    )(json_option(verbatim_option(command)))


def opened(output: Path | None) -> contextlib.AbstractContextManager[BinaryIO]:
    """Standard output, or a file that is written whole or not at all."""
    from fastmine.files.atomic import replacing

    return replacing(output) if output else contextlib.nullcontext(sys.stdout.buffer)


def write_rows(frames: Any, output: Path | None, as_json: bool = False) -> None:
    """Writes a frame, or several in turn, to a file or to standard output."""
    import pandas as pd

    from fastmine.files.writing import write_frames

    form, compression = _suffixes(output)
    if as_json and _FORMATS.get(form, ".json") not in (".json", ".jsonl"):
        raise click.UsageError(f"--json does not go with the name {output}. End it in .json.")
    form = _FORMATS.get(form, ".json" if as_json else ".csv")
    context = click.get_current_context(silent=True)
    verbatim = context is not None and context.meta.get(_VERBATIM, False)
    with opened(output) as file:
        write_frames([frames] if isinstance(frames, pd.DataFrame) else frames, file, form, compression, verbatim)


def write_json(value: Any) -> None:
    """NumPy's scalars become plain ones, NaN and infinity null, and other objects their text."""
    loose = json.dumps(value, default=lambda odd: odd.tolist() if isinstance(odd, ConvertsToList) else str(odd))
    click.echo(json.dumps(json.loads(loose, parse_constant=lambda _: None), ensure_ascii=False, indent=2))


def check_output(output: Path | None, inputs: Iterable[str | Path]) -> None:
    """Refuses, before any long work, an output that cannot be written or would destroy an input."""
    if output is None:
        return
    output = output.expanduser()
    if output.is_file():
        for given in inputs:
            with contextlib.suppress(OSError):  # an input that is absent is reported when it is read
                status = os.fstat(sys.stdin.fileno()) if given == "-" else Path(given).expanduser().stat()
                if os.path.samestat(status, output.stat()):
                    raise click.UsageError(f"The output would overwrite the input {given}. Choose another name.")
    elif not output.parent.is_dir():
        raise click.UsageError(f"The folder {output.parent} does not exist.")
    if not os.access(output if output.exists() else output.parent, os.W_OK):
        raise click.UsageError(f"There is no permission to write {output}.")


def protect_model(output: Path | None) -> None:
    """Refuses to write anything else over a model file."""
    from fastmine.files.models.format import is_model_file

    if output and output.is_file() and is_model_file(output):
        raise click.UsageError(f"The output would overwrite the model {output}. Choose another name.")


def _suffixes(output: Path | None) -> tuple[str, str]:
    """Those of the format and of the compression."""
    *_, inner, last = ["", "", *map(str.lower, output.suffixes if output else [])]
    return (inner, last) if last in _COMPRESSIONS else (last, "")


def _table_file(_: click.Context, __: click.Parameter, output: Path | None) -> Path | None:
    if output is None or str(output) == "-":
        return None
    protect_model(output)
    if (form := _suffixes(output)[0]) in _NOT_WRITTEN.split():
        raise click.UsageError(f"Tables are not written as {form}. End the name in .csv, .tsv, .json or .parquet.")
    return output
