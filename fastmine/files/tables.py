"""`read_table`: a file as a pandas frame. Where a file could mean two things, it asks instead of guessing."""

import codecs
import contextlib
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from fastmine import parameters, threads
from fastmine.files import cells
from fastmine.files.arff import read_arff
from fastmine.files.dates import is_date_format
from fastmine.files.delimited import Delimited
from fastmine.files.errors import ReadError, find_column, refuse_repeats
from fastmine.files.evidence import Notation
from fastmine.files.opening import open_file
from fastmine.files.survey import Survey

_WORKBOOKS = (b"PK\3\4", b"\xd0\xcf\x11\xe0")
_NO_TABLES = {
    b"ARROW1": "an Arrow file",
    b"fastmine model": "a model",
    b"%PDF": "a PDF",
    b"SQLite format": "a database",
}
_BLOCK_BYTES, _FEWEST_BLOCKS = 8 << 20, 4
_COLUMN_BYTES, _MOST_BLOCK_BYTES = 1 << 17, 128 << 20
_BLOCKS_PER_BATCH, _LEAST_BLOCK_BYTES = 16, 1 << 16  # Arrow reads up to 32 blocks ahead


def read_table(
    path: str | os.PathLike[str],
    *,
    columns: Sequence[str] | None = None,
    types: Mapping[str, str] | None = None,
    sheet: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    first_year: int | None = None,
    header_line: int | None = None,
    encoding: str = "utf-8",
    escape: str | None = None,
    multiline: bool = False,
) -> pd.DataFrame:
    """Reads CSV, TSV, Excel, Parquet or ARFF, compressed or not; the path "-" is standard input.

    `columns` picks the columns to read, and `sheet` the sheet of a workbook. `types` maps names to "number", "text",
    "boolean", "date", "duration", "label", "caseless", "excel-date" or "skip". The other options settle what a file
    leaves open: the `separator`, the `decimal` mark, a `date_format` in `strptime`'s notation, the `first_year` that
    two digits may mean, the `header_line` that holds the names (from 1, or 0 for none), the `encoding`, and the
    `escape` before a quote inside a cell. `multiline` accepts quoted cells whose lines look like whole rows.
    docs/files.md gives the rules that apply without them.
    """
    request = Request(
        path,
        columns,
        types,
        sheet,
        separator,
        decimal,
        date_format,
        first_year,
        header_line,
        encoding,
        escape,
        multiline,
    )
    with request.explained():
        table = request.open()
        if not isinstance(table, Delimited):
            return request.convert(table)
        return request.survey(table, _block_bytes(table), keep=True).whole()


def _block_bytes(file: Delimited) -> int:
    """A wide table needs larger blocks to hide the cost of each call, but threads need several to share."""
    ample = max(_BLOCK_BYTES, len(file.names) * _COLUMN_BYTES)
    shared = max((file.n_bytes or math.inf) / _FEWEST_BLOCKS + _LEAST_BLOCK_BYTES, ample / 8)
    return int(min(ample, shared, _MOST_BLOCK_BYTES))


@dataclass(frozen=True)
class Batches:
    """A table as consecutive frames, none of them empty. Each iteration reads the file again."""

    n_rows: int
    dtypes: pd.Series
    _frames: Callable[[], Iterable[pd.DataFrame]]

    def __iter__(self) -> Iterator[pd.DataFrame]:
        start = 0
        for frame in self._frames():
            if len(frame):
                yield frame.set_axis(pd.RangeIndex(start, start + len(frame)))
                start += len(frame)
        if start != self.n_rows:
            raise ReadError("The file has changed while it was being read.")


def read_batches(path: str | os.PathLike[str], *, batch_bytes: int = 1 << 24, **options: Any) -> Batches:
    """What `read_table(path, **options)` gives, as frames that each come from about `batch_bytes` of a text file.

    This call reads the file through, to settle its types and raise its errors. Memory stays near a dozen times
    `batch_bytes`, unless a row is longer than a sixteenth of that. Parquet and ARFF come whole, as one batch.
    Text that is read as a "label" is no categorical here, since a batch does not know all the categories.
    """
    request = Request(path, **options)
    block_bytes = max(parameters.integer("batch_bytes", batch_bytes, 1) // _BLOCKS_PER_BATCH, _LEAST_BLOCK_BYTES)
    with request.explained():
        table = request.open()
        if not isinstance(table, Delimited):
            frame = request.convert(table)
            return Batches(len(frame), frame.dtypes, lambda: [frame])
        survey = request.survey(table, min(block_bytes, _BLOCK_BYTES), keep=False)
    n_blocks = max(1, batch_bytes // min(block_bytes, _BLOCK_BYTES))
    return Batches(survey.n_rows, survey.empty().dtypes, lambda: survey.frames(n_blocks))


@dataclass
class Request:
    """The arguments of `read_table`."""

    path: str | os.PathLike[str]
    columns: Sequence[str] | None = None
    types: Mapping[str, str] | None = None
    sheet: str | None = None
    separator: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    first_year: int | None = None
    header_line: int | None = None
    encoding: str = "utf-8"
    escape: str | None = None
    multiline: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.columns, str):
            parameters.refuse("columns", self.columns, "a list of names")
        if not isinstance(self.types or {}, Mapping):
            parameters.refuse("types", self.types, "a dict from a column's name to its type")
        for name, kind in (self.types or {}).items():
            parameters.choice(f"The type of {name!r}", kind, (*cells.KINDS, "skip"))
        if not isinstance(self.sheet, str | None):
            parameters.refuse("sheet", self.sheet, "the name of a sheet")
        separator = "," if self.separator is None else self.separator
        if not (isinstance(separator, str) and len(separator) == 1 and separator.isascii()) or separator in '"\r\n':
            parameters.refuse("separator", separator, "one ASCII character, and no quote or line end")
        parameters.choice("decimal", self.decimal, (".", ",", None))
        if self.date_format is not None and not is_date_format(self.date_format):
            parameters.refuse("date_format", self.date_format, "in strptime's notation, with no field twice")
        parameters.choice("escape", self.escape, ("\\", '"', None))
        parameters.flag("multiline", self.multiline)
        if self.header_line is not None:
            parameters.integer("header_line", self.header_line, 0)
        if self.first_year is not None:
            parameters.integer("first_year", self.first_year, 1700)
        try:
            "".encode(self.encoding)
        except LookupError:
            parameters.refuse("encoding", self.encoding, "the name of a text encoding, such as 'utf-8' or 'cp1252'")
        self.encoding = codecs.lookup(self.encoding).name.removesuffix("-sig")

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            advice = "If it comes from Windows, it may be 'utf-16', or else"
            raise ReadError(f"{self.path} is not {self.encoding} text. {advice}", "encoding", "cp1252") from error
        except (pa.ArrowException, OSError) as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            raise ReadError(f"{self.path} is damaged, or is no table: {error}") from error

    def open(self) -> pa.Table | Delimited:
        """The columns of a file that has types, or else the text file, whose cells are yet to be read."""
        path = Path(self.path).expanduser()
        if path.is_dir():
            if not any(path.rglob("*.parquet")):
                raise ReadError(f"{path} is a folder, and holds no .parquet files.")
            return _read_parquet(path)
        source = open_file(path)
        start = source.start()
        if start.startswith(_WORKBOOKS):
            from fastmine.files.workbook import sheet_as_csv

            self.multiline = True
            return Delimited(sheet_as_csv(source, self.sheet, self.decimal), ",", self.header_line, "utf-8", '"')
        if self.sheet is not None:
            raise ReadError(f"{path} is no workbook, so it has no sheet {self.sheet!r}.")
        if start.startswith(b"PAR1"):
            with source.open() as stream:
                return _read_parquet(pa.BufferReader(stream.read()) if source.codec else stream)
        for magic, what in _NO_TABLES.items():
            if start.startswith(magic):
                raise ReadError(f"{path} is {what}. The table must be CSV, TSV, Excel, Parquet or ARFF.")
        lines = (line.strip().lower() for line in start.removeprefix(codecs.BOM_UTF8).splitlines())
        first = next((line for line in lines if line and not line.startswith(b"%")), b"")
        if ".arff" in map(str.lower, path.suffixes[-2:]) or first.startswith(b"@relation"):
            with source.text(self.encoding) as text:
                return read_arff(text.read())
        return Delimited(source, self.separator, self.header_line, self.encoding, self.escape)

    def survey(self, file: Delimited, block_bytes: int, keep: bool) -> Survey:
        notation = Notation(self.decimal, file.separator == ";", self.date_format, self.first_year)
        return Survey(file, *self.choose(file.names), notation, self.multiline, block_bytes, keep)

    def convert(self, table: pa.Table) -> pd.DataFrame:
        refuse_repeats(table.column_names)
        chosen, kinds = self.choose(table.column_names)
        notation = Notation(self.decimal or ".", False, self.date_format, self.first_year)
        converted = threads.run(
            lambda name: cells.convert(name, table[name], kinds.get(name), notation),
            list(chosen.values()),
            cells.threads_for(len(table)),
        )
        return pd.DataFrame(dict(zip(chosen, converted, strict=True)), copy=False)

    def choose(self, names: list[str]) -> tuple[dict[str, str], dict[str, str]]:
        """The file's name for each column that is wanted, and the kinds that are asked for, by the file's names."""
        known = dict.fromkeys(names)
        kinds = {find_column(name, known): kind for name, kind in (self.types or {}).items()}
        chosen = {wanted: find_column(wanted, known) for wanted in (names if self.columns is None else self.columns)}
        return {wanted: name for wanted, name in chosen.items() if kinds.get(name) != "skip"}, kinds


def _read_parquet(source: Any) -> pa.Table:
    from pyarrow import parquet

    from fastmine.files.folders import open_parts

    table = open_parts(source).to_table() if isinstance(source, Path) else parquet.ParquetFile(source).read()
    return table.drop_columns([name for name in table.column_names if name.startswith("__index_level_")])
