"""`read_table`: a file as a pandas frame. Where a file could mean two things, it asks instead of guessing."""

import codecs
import os
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from fastmine import parameters, threads
from fastmine.files import cells
from fastmine.files.arff import read_arff
from fastmine.files.delimited import read_delimited, refuse_totals
from fastmine.files.errors import ReadError, find_column

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_NOT_TEXT = {
    b"PK\3\4": "a workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an old Excel workbook",
    b"\x1f\x8b": "compressed, but its name does not end in .gz",
    b"\xfd7zXZ": "compressed with xz",
    b"ARROW1": "an Arrow file",
    b"fastmine model": "a model",
}


def read_table(
    path: str | os.PathLike[str],
    *,
    columns: Sequence[str] | None = None,
    types: Mapping[str, str] | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    header_line: int | None = None,
    encoding: str = "utf-8",
    multiline: bool = False,
) -> pd.DataFrame:
    """Reads CSV, TSV, Parquet or ARFF; the path "-" is standard input.

    `columns` picks the columns to read. `types` maps names to "number", "text", "boolean", "date", "duration" or
    "skip". The other options settle what a text file leaves open: the `separator`, the `decimal` mark, a
    `date_format` in `strptime`'s notation, the `header_line` that holds the names (from 1, or 0 for none), and the
    `encoding`. `multiline` accepts quoted cells whose lines look like whole rows. docs/files.md gives the rules
    that apply without them.
    """
    _check_options(columns, types or {}, separator, decimal, header_line, encoding)
    path = Path(path).expanduser()
    try:
        table, notation = _read_raw(path, separator, header_line, encoding, parameters.flag("multiline", multiline))
    except UnicodeError as error:
        raise ReadError(
            f"{path} is not {encoding} text. If it comes from Windows, it may be 'utf-16', or else",
            "encoding",
            "cp1252",
        ) from error
    except pa.ArrowException as error:
        raise ReadError(f"{path} is damaged, or is no table: {error}") from error
    names = table.column_names
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ReadError(f"{path} has several columns named {repeated[0]!r}. Rename all but one.")

    known = dict.fromkeys(names)
    kinds = {find_column(name, known): kind for name, kind in (types or {}).items()}
    chosen = {wanted: find_column(wanted, known) for wanted in (names if columns is None else columns)}
    chosen = {wanted: name for wanted, name in chosen.items() if kinds.get(name) != "skip"}
    is_text_file = notation is not None
    notation = notation or cells.Notation(".")
    if is_text_file and decimal is None:
        maybe_numbers = [table[name] for name in names if kinds.get(name, "number") == "number"]
        decimal = cells.evident_decimal(maybe_numbers)
    notation = notation._replace(decimal=decimal or notation.decimal, date_format=date_format)

    def convert(name: str) -> pd.Series:
        if is_text_file:
            return cells.parse(name, table[name], kinds.get(name), notation)
        return cells.convert(name, table[name], kinds.get(name), notation)

    converted = threads.run(convert, list(chosen.values()), threads.thread_count(None))
    frame = pd.DataFrame(dict(zip(chosen, converted, strict=True)), copy=False)
    if is_text_file:
        refuse_totals(frame, table)
    return frame


def _read_raw(
    path: Path, separator: str | None, header_line: int | None, encoding: str, multiline: bool
) -> tuple[pa.Table, cells.Notation | None]:
    """The typed columns of a file that has types, or else columns of text and what is known of their notation."""
    if path.is_dir():
        if not any(path.rglob("*.parquet")):
            raise ReadError(f"{path} is a folder, and holds no .parquet files.")
        return _read_parquet(path), None
    reopen = _opener(path)
    with reopen() as stream:
        start = stream.read(1 << 16)
    if start.startswith(b"PAR1"):
        return _read_parquet(reopen()), None
    for magic, what in _NOT_TEXT.items():
        if start.startswith(magic):
            raise ReadError(f"{path} is {what}. The table must be CSV, TSV, Parquet or ARFF.")
    lines = (line.strip().lower() for line in start.removeprefix(codecs.BOM_UTF8).splitlines())
    first = next((line for line in lines if line and not line.startswith(b"%")), b"")
    if ".arff" in map(str.lower, path.suffixes[-2:]) or first.startswith(b"@relation"):
        with reopen() as stream:
            return read_arff(stream.read().decode(encoding).removeprefix("\ufeff")), None
    table, separator = read_delimited(reopen, separator, header_line, encoding, multiline)
    return table, cells.Notation(None, continental=separator == ";")


def _opener(path: Path) -> Callable[[], Any]:
    """Opens the decompressed bytes, as often as asked. A pipe can be read only once, so it is held in memory."""
    source: Any = str(path)
    if source == "-":
        source = pa.py_buffer(sys.stdin.buffer.read())
    else:
        with path.open("rb") as file:  # for Python's own errors, which name the file
            if not path.is_file():
                source = pa.py_buffer(file.read())
    return lambda: pa.input_stream(source, compression=_COMPRESSIONS.get(path.suffix.lower()))


def _read_parquet(source: Any) -> pa.Table:
    table = parquet.read_table(source) if isinstance(source, Path) else parquet.ParquetFile(source).read()
    return table.drop_columns([name for name in table.column_names if name.startswith("__index_level_")])


def _check_options(columns: Any, types: Any, separator: Any, decimal: Any, header_line: Any, encoding: str) -> None:
    if isinstance(columns, str):
        parameters.refuse("columns", columns, "a list of names")
    if not isinstance(types, Mapping):
        parameters.refuse("types", types, "a dict from a column's name to its type")
    for name, kind in types.items():
        parameters.choice(f"The type of {name!r}", kind, (*cells.KINDS, "skip"))
    if separator is not None and not (isinstance(separator, str) and len(separator) == 1 and separator.isascii()):
        parameters.refuse("separator", separator, "one ASCII character")
    parameters.choice("decimal", decimal, (".", ",", None))
    if header_line is not None:
        parameters.integer("header_line", header_line, 0)
    try:
        "".encode(encoding)
    except LookupError:
        parameters.refuse("encoding", encoding, "the name of a text encoding, such as 'utf-8' or 'cp1252'")
