"""What commands share about tables: the options for reading one, a description of it, and CSV output."""

import contextlib
import functools
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import click

_SHOWN_COLUMNS = 40
_FORMULA = re.compile(r"\s*([=@].|[+-].*[(|!])", re.DOTALL)
_READING = {
    "separator": click.option("--separator", metavar="CHAR", help="The separator of cells, or 'tab'."),
    "decimal": click.option("--decimal", metavar="MARK", help="The decimal mark: '.' or ','."),
    "date_format": click.option("--date-format", metavar="FORMAT", help="How dates are written, such as %d/%m/%Y."),
    "header_line": click.option("--header-line", type=int, metavar="N", help="The line with the names; 0 if none."),
    "encoding": click.option(
        "--encoding", default="utf-8", metavar="NAME", help="The text encoding; utf-8 by default."
    ),
    "multiline": click.option("--multiline", is_flag=True, help="Accept quoted cells whose lines look like rows."),
}


def reads_table(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options of `read_table` to a command, which receives them as the dict `reading`."""

    @functools.wraps(command)
    def gather(types: tuple[str, ...], **options: Any) -> None:
        reading = {name: options.pop(name) for name in _READING}
        if reading["separator"] in ("tab", r"\t"):
            reading["separator"] = "\t"
        if not all("=" in setting for setting in types):
            raise click.UsageError("--type takes COLUMN=TYPE, such as zip=text.")
        reading["types"] = dict(setting.rsplit("=", 1) for setting in types)
        command(reading=reading, **options)

    for option in reversed(_READING.values()):
        gather = option(gather)
    text = "Read a column as number, text, boolean, date or duration. Repeatable."
    return click.option("--type", "types", multiple=True, metavar="COLUMN=TYPE", help=text)(gather)


def read_rows(file: str, **reading: Any) -> Any:
    import numpy as np

    from fastmine import read_table

    frame = read_table(file, **reading)
    if frame.empty:
        raise ValueError(f"{file} has no rows.")
    for name, values in frame.select_dtypes("float").items():  # here, to count rows as the reader does
        if (infinite := np.isinf(values.to_numpy())).any():
            raise ValueError(
                f"Column {name!r} holds infinity in row {infinite.argmax() + 1}. Correct or empty that cell."
            )
    return frame


def check_output(output: Path, inputs: Iterable[str | Path]) -> None:
    """Refuses, before any long work, an output that cannot be written or would destroy an input."""
    if output.exists():
        for given in inputs:
            if Path(given).exists() and output.samefile(given):
                raise click.UsageError(f"The output would overwrite {given}. Choose another name.")
    elif not output.parent.is_dir():
        raise click.UsageError(f"The folder {output.parent} does not exist.")
    if not os.access(output if output.exists() else output.parent, os.W_OK):
        raise click.UsageError(f"There is no permission to write {output}.")


def describe_columns(frame: Any, schema: Any) -> str:
    """How each column was understood, with a word on those that look like a row id."""
    lines = []
    for position, column in enumerate(schema.columns):
        values = frame[column.name]
        if _looks_like_id(values, column):
            note = "  <- looks like a row id; --drop leaves it out"
        elif position < _SHOWN_COLUMNS:
            note = ""
        else:
            continue
        holes = int(values.isna().sum())
        lines.append((_printable(column.name), _summary(values, column) + f"; {holes:,} missing" * bool(holes) + note))
    width = max(len(name) for name, _ in lines)
    text = "\n".join(f"  {name:{width}}  {summary}" for name, summary in lines)
    return text + f"\n  and {len(schema.columns) - len(lines):,} more" * (len(lines) < len(schema.columns))


def write_csv(frames: Any, output: Path | None) -> None:
    """Writes a frame, or an iterator of consecutive ones: to a file, whole or not at all, or to standard output.

    Text that a spreadsheet would run gets an apostrophe.
    """
    from fastmine.files.atomic import replacing

    def defused(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell

    with replacing(output) if output else contextlib.nullcontext(sys.stdout.buffer) as file:
        for index, frame in enumerate(frames if isinstance(frames, Iterator) else [frames]):
            frame = frame.rename(columns=defused)
            for name in frame.select_dtypes(exclude=["number", "bool"]):
                cells = frame[name].dropna().unique()
                if formulas := {cell: defused(cell) for cell in cells if defused(cell) is not cell}:
                    frame[name] = frame[name].astype(object).replace(formulas)
            frame.to_csv(file, header=not index, index=False, lineterminator="\n", encoding="utf-8", mode="wb")


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)


def _summary(values: Any, column: Any) -> str:
    if column.is_nominal:
        examples = ", ".join(_printable(str(category))[:20] for category in column.categories[:3])
        return f"{len(column.categories):,} categories: {examples}{', ...' * (len(column.categories) > 3)}"
    if column.kind == "boolean" or values.isna().all():
        return column.kind
    known = values.dropna() if values.dtype == object else values
    ends = (f"{end:.6g}" if column.kind == "number" else str(end) for end in (known.min(), known.max()))
    return f"{column.kind}s from {' to '.join(end.removesuffix(' 00:00:00') for end in ends)}"


def _looks_like_id(values: Any, column: Any) -> bool:
    if len(values) < 20:
        return False
    if column.is_nominal:
        return len(column.categories) == len(values)
    if values.dtype.kind not in "iu" or not values.iloc[:1000].is_unique or not values.is_unique:
        return False
    named_so = re.search(r"(?i:^id$|[_ ]id$)|[a-z]I[dD]$", column.name)
    return bool(named_so or int(values.max()) - int(values.min()) < 2 * len(values))
