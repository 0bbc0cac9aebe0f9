"""`read_table`: a file as a pandas frame. Where a file could mean two things, it asks instead of guessing."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from fastmine.core import threads
from fastmine.core.progress import Advance, progress
from fastmine.files.cells.columns import TextColumn
from fastmine.files.cells.typed import Column
from fastmine.files.errors import ReadError, find_column, refuse_repeats
from fastmine.files.formats.arff import read_arff
from fastmine.files.formats.base import TableFormat
from fastmine.files.formats.delimited import Delimited, NotPlainError
from fastmine.files.opening import open_file
from fastmine.files.options import ReadOptions, missing_codes

_WORKBOOKS = (b"PK\3\4", b"\xd0\xcf\x11\xe0")
_ARFF = re.compile(rb"(?>(?:\xef\xbb\xbf|\s++|%[^\r\n]*)*)@relation", re.IGNORECASE)
_NO_TABLES = {
    rb"ARROW1": "an Arrow file",
    rb"fastmine model": "a model",
    rb"%PDF": "a PDF",
    rb"SQLite format": "a database",
    rb'[\s\[]*\{\s*"[^"]*"\s*:': "JSON",
}


def read_table(
    path: str | os.PathLike[str],
    *,
    columns: Sequence[str] | None = None,
    types: Mapping[str, str] | None = None,
    names: Sequence[str] | None = None,
    na_values: Any = None,
    sheet: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    first_year: int | None = None,
    header_line: int | None = None,
    encoding: str = "utf-8",
    escape: str | None = None,
    multiline: bool = True,
    skip_empty_rows: bool = True,
) -> pd.DataFrame:
    r"""Reads a table from a CSV, TSV, Excel, Parquet or ARFF file, compressed or not.

    Parameters
    ----------
    path : str or path
        A file, a folder of Parquet files, or "-" for standard input.
    columns, types, sheet : optional
        The columns to read; a dict from a name to "number", "text", "boolean", "date", "duration", "label", "caseless",
        "excel-date" or "skip"; and the sheet of a workbook.
    names, header_line : optional
        A name for each column; and the line that holds the names, from 1, or 0 for none, as `names` implies.
    na_values : optional
        More codes for a missing value, such as -999: one, a list, or a dict by column.
    separator, decimal, encoding, escape : str, optional
        How text is written. The separator r"\s+" is any run of spaces, and `escape` stands before a quote in a cell.
    date_format, first_year : optional
        How dates are written, in `strptime`'s notation; and the earliest year that two digits may mean.
    multiline, skip_empty_rows : bool, default=True
        Whether a quoted cell may have several lines; and whether to leave out rows whose cells are all empty.

    Returns
    -------
    DataFrame
        A column for each of the file's, with numbers, dates and booleans in their own types.

    Examples
    --------
    >>> import pathlib, tempfile, fastmine
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "rain.txt")
    ...     _ = path.write_text("007   12.5\n012   -999\n")
    ...     fastmine.read_table(path, names=["station", "rain"], na_values=-999)
      station  rain
    0     007  12.5
    1     012   NaN
    """
    options = ReadOptions(**{name: value for name, value in locals().items() if name != "path"})
    return TableFile(path, options).whole()


class TableFile:
    """A file's chosen columns, `whole` or in `batches` that each come from about `batch_bytes` of it.

    Either way, a `TextColumn` sees all its cells before it converts any, so it does not matter how a file is cut up.
    """

    names: list[str]
    texts: dict[str, TextColumn]

    def __init__(
        self, path: Any, options: ReadOptions, batch_bytes: int | None = None, scratch_dir: Any = None
    ) -> None:
        self.path, self.options, self.batch_bytes = path, options, batch_bytes
        with self.explained():
            self.source = _open_format(path, options, scratch_dir)
        self._choose_columns()

    def whole(self) -> pd.DataFrame:
        with contextlib.suppress(NotPlainError), self.explained(), progress("reading", len(self.names)) as advance:
            tables = self.source.tables(self.source_names(self.names), None)
            frame = self.frame(pa.concat_tables(tables), self.names, advance)
            return frame.drop(columns=empty) if (empty := self._empty_columns()) else frame
        return self.whole()

    def settle(self) -> int:
        """Reads the columns of text through, to find their types and raise their errors. Gives the number of rows."""

        def feed(step: Callable[[TextColumn, pa.Array], Any], table: pa.Table) -> Any:
            def last_result(column: TextColumn) -> Any:
                return [step(column, cells) for cells in column.blocks(table[column.source_name])][-1]

            return threads.run(last_result, list(self.texts.values()), _threads_for(table))

        names, n_rows = list(self.texts) or self.names[:1], 0
        with contextlib.suppress(NotPlainError), self.explained():
            for table in self._tables(names):
                if all(feed(TextColumn.sample, table)):
                    break
            for table in self._tables(names):
                feed(TextColumn.count, table)
                n_rows += len(table)
            for column in self.texts.values():
                column.settle()
            empty = self._empty_columns()
            self.names = [name for name in self.names if name not in empty]
            return n_rows
        self._choose_columns()
        return self.settle()

    def batches(self) -> Iterator[pd.DataFrame]:
        """After `settle`, the rows as frames with the dtypes of the whole table."""
        with self.explained():
            yield from (self.frame(table, self.names) for table in self._tables(self.names) if len(table))

    def frame(self, table: pa.Table, names: Sequence[str], advance: Advance = float) -> pd.DataFrame:
        """Some columns of rows that come from `source`: all its rows, or after `settle` any of them."""

        def convert(name: str) -> Any:
            advance(1)
            return self._columns[name].read(waiting.pop(name))

        waiting = {name: table[self._columns[name].source_name] for name in names}
        n_threads = _threads_for(table) if self.texts else 1
        del table  # so that it is not in memory twice
        return pd.DataFrame(dict(zip(names, threads.run(convert, names, n_threads), strict=True)), copy=False)

    def source_names(self, names: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(self._columns[name].source_name for name in names))

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            raise ReadError(
                f"{self.path} is not {self.options.encoding} text. Save it as UTF-8, or find its encoding, such as "
                "cp1252 (Western Europe), cp1251 (Cyrillic), gbk (Chinese), shift_jis, utf-16-le or utf-32, and",
                "encoding",
                "NAME",
            ) from error
        except (pa.ArrowException, OSError) as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            raise ReadError(f"{self.path} is damaged, or is no table: {error}") from error

    def _choose_columns(self) -> None:
        options, source = self.options, self.source
        names = list(source.types if options.names is None else options.names)
        if len(names) != len(source.types):
            raise ReadError(f"{self.path} has {len(source.types)} columns, but {len(names)} names were given.")
        refuse_repeats(names)
        stored = dict(zip(names, source.types, strict=True))
        kinds = {find_column(name, stored): kind for name, kind in (options.types or {}).items()}
        codes = options.na_values if isinstance(options.na_values, Mapping) else dict.fromkeys(names, options.na_values)
        codes = {find_column(name, stored): missing_codes(given) for name, given in codes.items()}
        self._columns: dict[str, Column | TextColumn] = {}
        for wanted in names if options.columns is None else options.columns:
            if (kind := kinds.get(name := find_column(wanted, stored))) != "skip":
                self._columns[wanted] = source.reader(Column(name, stored[name], kind, codes.get(name, [])), options)
        self.names = list(self._columns)
        self.texts = {name: column for name, column in self._columns.items() if isinstance(column, TextColumn)}

    def _tables(self, names: Sequence[str]) -> Iterator[pa.Table]:
        for table in self.source.tables(self.source_names(names), self.batch_bytes):
            yield table
            pa.default_memory_pool().release_unused()  # left alone, it keeps several times what is in use

    def _empty_columns(self) -> list[str]:
        """A margin, or a separator that ends each line, makes no column."""
        unnamed = self.source.unnamed if self.options.columns is None and self.options.names is None else ()
        return [name for name in unnamed if name in self.texts and self.texts[name].is_empty]


def _open_format(name: str | os.PathLike[str], options: ReadOptions, scratch_dir: Any) -> TableFormat:
    """Tells a file's format from its contents."""
    path = Path(name).expanduser()
    if re.match(r"[A-Za-z][A-Za-z0-9+]+:/", os.fspath(name)) and not path.exists():
        raise ReadError(f"{name} is a URL, and only local files are read. Download it first.")
    file = None if path.is_dir() else open_file(path, scratch_dir)
    if file and file.start.startswith(_WORKBOOKS):
        from fastmine.files.formats.workbook import Sheet

        return Sheet(file, options)
    if options.sheet is not None:
        raise ReadError(f"{path} is no workbook, so it has no sheet {options.sheet!r}.")
    if not file or file.start.startswith(b"PAR1"):
        from fastmine.files.formats.parquet import Parquet, ParquetPart, find_parts

        return Parquet([ParquetPart(file, {})] if file else find_parts(path))
    for magic, what in _NO_TABLES.items():
        if re.match(magic, file.start):
            raise ReadError(f"{path} is {what}. The table must be CSV, TSV, Excel, Parquet or ARFF.")
    file = file.as_utf8(options.encoding)
    if re.match(rb"\s*[^\r\n\0]*\0", file.start[:1000]):  # valid UTF-8, but no text starts so
        raise UnicodeError
    if ".arff" in map(str.lower, path.suffixes[-2:]) or _ARFF.match(file.start):
        return TableFormat(read_arff(file.path.read_bytes().decode("utf-8-sig"), options.first_year))
    return Delimited(file, options)


def _threads_for(table: pa.Table) -> int:
    """Short columns gain nothing, however many: each has a fixed cost in Python, which threads cannot share."""
    nanoseconds = 30 * min(table.num_columns, 3)
    return threads.useful_threads(threads.thread_count(None), len(table), nanoseconds)
