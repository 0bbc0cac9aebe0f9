"""`read_table`: a file as a pandas frame. Where a file could mean two things, it asks instead of guessing."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fastmine.core import threads
from fastmine.core.progress import progress
from fastmine.files import numerals
from fastmine.files.arff import read_arff
from fastmine.files.columns import TextBlock, TextColumn
from fastmine.files.delimited import Delimited
from fastmine.files.errors import ReadError, find_column, refuse_repeats
from fastmine.files.opening import SAMPLE_ROWS, TableFormat, open_file
from fastmine.files.options import ReadOptions, missing_codes
from fastmine.files.strings import blanked, joined, trimmed

_WORKBOOKS = (b"PK\3\4", b"\xd0\xcf\x11\xe0")
_ARFF = re.compile(rb"(?>(?:\xef\xbb\xbf|\s++|%[^\r\n]*)*)@relation", re.IGNORECASE)
_NO_TABLES = {
    rb"ARROW1": "an Arrow file",
    rb"fastmine model": "a model",
    rb"%PDF": "a PDF",
    rb"SQLite format": "a database",
    rb'[\s\[]*\{\s*"[^"]*"\s*:': "JSON",
}
_TEXT = (pa.string(), pa.large_string(), pa.string_view())
_BLOCK_ROWS = 1 << 17
_LEAST_BLOCK_ROWS = 1 << 14  # shorter chunks are joined, as each block costs some Python
_TEXT_DTYPE = pd.Series([""]).dtype  # object before pandas 3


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

    Either way, the cells of each column of text are counted first, its kind is settled, and then they are converted.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        options: ReadOptions,
        batch_bytes: int | None = None,
        scratch_dir: Any = None,
    ) -> None:
        self.path, self.options, self.batch_bytes = path, options, batch_bytes
        with self.explained():
            self.source = _open(path, options, scratch_dir)
        self._choose_columns()

    def whole(self) -> pd.DataFrame:
        def read(name: str) -> Any:
            column = waiting.pop(name)  # so that the table is not in memory twice
            advance(1)
            if name not in self.texts:
                return self._typed(name, column)
            for block in (blocks := self._blocks(name, column)):
                self.texts[name].count(block)
            self.texts[name].settle()
            return self._converted(name, blocks)

        with self.explained(), progress("reading", len(self.names)) as advance:
            [table] = self.source.tables(self.stored_names(self.names), None)
            self._find_decimal_mark(table)
            waiting = {name: table[self.stored_as[name]] for name in self.names}
            n_threads = _threads_for(table)
            del table
            columns = dict(zip(self.names, threads.run(read, self.names, n_threads), strict=True))
        self._drop_empty_columns()
        return pd.DataFrame({name: columns[name] for name in self.names}, copy=False)

    def settle(self) -> int:
        """Reads the columns of text through, to find their kinds and raise their errors. Gives the number of rows."""

        def count(name: str) -> None:
            for block in self._blocks(name, table[self.stored_as[name]]):
                self.texts[name].count(block)

        n_rows = 0
        with self.explained():
            for table in self.source.tables(self.stored_names([*self.texts] or self.names[:1]), self.batch_bytes):
                if not n_rows:
                    self._find_decimal_mark(table)
                threads.run(count, list(self.texts), _threads_for(table))
                n_rows += len(table)
                pa.default_memory_pool().release_unused()  # left alone, it keeps several times what is in use
        for column in self.texts.values():
            column.settle()
        self._drop_empty_columns()
        return n_rows

    def batches(self) -> Iterator[pd.DataFrame]:
        """After `settle`, the rows as frames with the dtypes of the whole table."""
        with self.explained():
            for table in filter(len, self.source.tables(self.stored_names(self.names), self.batch_bytes)):
                yield self.frame(table, self.names)
                pa.default_memory_pool().release_unused()

    def frame(self, table: pa.Table, names: Sequence[str]) -> pd.DataFrame:
        """After `settle`, some columns of rows that come from `source`."""

        def convert(name: str) -> Any:
            column = table[self.stored_as[name]]
            if name not in self.texts:
                return self._typed(name, column)
            return self._converted(name, self._blocks(name, column))

        columns = threads.run(convert, names, _threads_for(table) if self.texts else 1)
        return pd.DataFrame(dict(zip(names, columns, strict=True)), copy=False)

    def stored_names(self, names: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(self.stored_as[name] for name in names))

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            raise ReadError(
                f"{self.path} is not {self.options.encoding} text. Save it as UTF-8, or find its encoding, such as "
                "cp1252 (Western Europe), cp1251 (Cyrillic), gbk (Chinese), shift_jis or utf-16-le, and",
                "encoding",
                "NAME",
            ) from error
        except (pa.ArrowException, OSError) as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            raise ReadError(f"{self.path} is damaged, or is no table: {error}") from error

    def _choose_columns(self) -> None:
        options, schema = self.options, self.source.schema
        names = schema.names if options.names is None else list(options.names)
        if len(names) != len(schema):
            raise ReadError(f"{self.path} has {len(schema)} columns, but {len(names)} names were given.")
        refuse_repeats(names)
        fields = dict(zip(names, schema, strict=True))
        kinds = {find_column(name, fields): kind for name, kind in (options.types or {}).items()}
        by_column = options.na_values if isinstance(options.na_values, Mapping) else {}
        codes = {find_column(name, fields): missing_codes(given) for name, given in by_column.items()}
        common_codes = [] if by_column is options.na_values else missing_codes(options.na_values)
        decimal = options.decimal or self.source.decimal
        ambiguous_marks = ".," if self.source.separator == ";" else ","
        self.stored_as: dict[str, str] = {}
        self.texts: dict[str, TextColumn] = {}
        self._kinds: dict[str, str | None] = {}
        self._codes: dict[str, list[str]] = {}
        for wanted in names if options.columns is None else options.columns:
            name = find_column(wanted, fields)
            field, kind = fields[name], kinds.get(name)
            if kind == "skip":
                continue
            self.stored_as[wanted], self._kinds[wanted] = field.name, kind
            self._codes[wanted] = codes.get(name, common_codes)
            if field.name in self.source.untyped or (_is_text(field.type) and kind not in (None, "text", "label")):
                self.texts[wanted] = TextColumn(name, kind, options, decimal, ambiguous_marks)
            elif _is_number(field.type) and kind in ("boolean", "date", "duration", "excel-date"):
                self.texts[wanted] = TextColumn(name, kind, options, ".", "")
        self.names = list(self.stored_as)

    def _find_decimal_mark(self, table: pa.Table) -> None:
        if open_columns := [column for column in self.texts.values() if column.decimal is None]:
            mark = numerals.decimal_mark(table, self.source.separator)
            for column in open_columns:
                column.decimal = mark

    def _drop_empty_columns(self) -> None:
        """A margin, or a separator that ends each line, makes no column."""
        if self.options.columns is None and self.options.names is None:
            empty = {name for name in self.source.unnamed if name in self.texts and not self.texts[name].n_filled}
            self.names = [name for name in self.names if name not in empty]

    def _converted(self, name: str, blocks: list[TextBlock]) -> Any:
        text = self.texts[name]
        if (text.asked, text.kind) != ("label", "text"):
            return _for_frame(text.convert(blocks), text.has_missing)
        labels = _for_frame(text.convert(blocks).dictionary_encode())
        return labels.reorder_categories(labels.categories.sort_values())

    def _blocks(self, name: str, column: pa.ChunkedArray) -> list[TextBlock]:
        if column.type != pa.string():
            column = column.cast(pa.string())
        text, codes = self.texts[name], self._codes[name]
        pieces = column.chunks
        if len(column) <= _LEAST_BLOCK_ROWS * len(pieces) or len(pieces[0]) < SAMPLE_ROWS:
            pieces = [joined(column[rows]) for rows in threads.spans(max(1, len(column)), _BLOCK_ROWS)]
        return [text.block(_without_codes(trimmed(cells), codes, text.decimal or ".")) for cells in pieces]

    def _typed(self, name: str, column: pa.ChunkedArray) -> Any:
        """A column whose type the file states."""
        held = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        if (codes := self._codes[name]) and (_is_text(held) or _is_number(held)):
            column = pa.chunked_array([_without_codes(chunk, codes) for chunk in column.chunks], column.type)
        if self._kinds[name] == "text" and (_is_number(held) or pa.types.is_boolean(held)):
            column = column.cast(pa.string())
        elif pa.types.is_decimal(held):
            column = column.cast(pa.string()).cast(pa.float64())  # the direct cast is not correctly rounded
        elif getattr(held, "extension_name", None) == "arrow.uuid":
            column = pa.chunked_array([[value and str(value) for value in column.to_pylist()]], pa.large_string())
        values = _for_frame(column, column.null_count > 0)
        if isinstance(values.dtype, pd.PeriodDtype):
            return values.to_timestamp()
        if codes and isinstance(values.dtype, pd.CategoricalDtype):
            return values.remove_categories(values.categories.intersection(codes))
        return values


def _open(name: str | os.PathLike[str], options: ReadOptions, scratch_dir: Any) -> TableFormat:
    """The format is told from the contents."""
    path = Path(name).expanduser()
    if re.match(r"[A-Za-z][A-Za-z0-9+]+:/", os.fspath(name)) and not path.exists():
        raise ReadError(f"{name} is a URL, and only local files are read. Download it first.")
    file = None if path.is_dir() else open_file(path, scratch_dir)
    start = file.start if file else b""
    if file and start.startswith(_WORKBOOKS):
        from fastmine.files.workbook import Sheet

        return Sheet(file, options)
    if options.sheet is not None:
        raise ReadError(f"{path} is no workbook, so it has no sheet {options.sheet!r}.")
    if not file or start.startswith(b"PAR1"):
        from fastmine.files.parquet import Parquet, ParquetPart, find_parts

        return Parquet([ParquetPart(file, {})] if file else find_parts(path))
    for magic, what in _NO_TABLES.items():
        if re.match(magic, start):
            raise ReadError(f"{path} is {what}. The table must be CSV, TSV, Excel, Parquet or ARFF.")
    file = file.as_utf8(options.encoding)
    if ".arff" in map(str.lower, path.suffixes[-2:]) or _ARFF.match(file.start):
        return TableFormat(read_arff(file.path.read_bytes().decode("utf-8-sig"), options.first_year))
    return Delimited(file, options)


def _without_codes(values: pa.Array, codes: list[str], decimal: str = ".") -> pa.Array:
    """Null for the user's codes of missing values. A number counts by its value, so -999 matches -9.99e2."""
    if not codes:
        return values
    cells, given = values.cast(pa.string()), pa.array(codes)
    is_code = np.isin(numerals.as_floats(cells, decimal), numerals.as_floats(given, ".,"))
    return blanked(values, is_code | np.asarray(pc.is_in(cells, given)))


def _for_frame(column: pa.ChunkedArray, has_missing: bool = False) -> Any:
    """An array that may be written to. If the whole column `has_missing` values, its dtype is one that holds them."""
    kind = column.type
    if has_missing and (pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
        return pd.array(np.empty(0, kind.to_pandas_dtype())).dtype.__from_arrow__(column)
    if pa.types.is_floating(kind) or pa.types.is_integer(kind) or kind in (pa.bool_(), pa.timestamp("us")):
        pieces = [chunk.to_numpy(zero_copy_only=False) for chunk in column.chunks or [pa.array([], kind)]]
        memory = pa.allocate_buffer(len(column) * pieces[0].itemsize)  # Arrow has some at hand; fresh memory is slow
        return np.concatenate(pieces, out=np.frombuffer(memory, pieces[0].dtype))
    if pa.types.is_large_string(kind) and isinstance(_TEXT_DTYPE, pd.StringDtype):
        return _TEXT_DTYPE.__from_arrow__(column)
    return column.to_pandas(date_as_object=False).array.copy()


def _is_text(kind: pa.DataType) -> bool:
    return (kind.value_type if pa.types.is_dictionary(kind) else kind) in _TEXT


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def _threads_for(table: pa.Table) -> int:
    """Only rows count: each column also has a fixed cost in Python, which threads cannot share."""
    return threads.useful_threads(threads.thread_count(None), len(table), nanoseconds_each=30)
