"""`read_table`: a file as a pandas frame. Where a file could mean two things, it asks instead of guessing."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fastmine import threads
from fastmine.files import footers, numerals
from fastmine.files.arff import Arff
from fastmine.files.columns import TextColumn, for_frame
from fastmine.files.delimited import Delimited
from fastmine.files.errors import ReadError, find_column, refuse_repeats
from fastmine.files.opening import File, Format, open_file
from fastmine.files.options import Options, missing_codes
from fastmine.files.strings import blanked, joined, matches, trimmed
from fastmine.progress import progress

_WORKBOOKS = (b"PK\3\4", b"\xd0\xcf\x11\xe0")
_NO_TABLES = {
    b"ARROW1": "an Arrow file",
    b"fastmine model": "a model",
    b"%PDF": "a PDF",
    b"SQLite format": "a database",
}
_TEXT = (pa.string(), pa.large_string(), pa.string_view())
_BLOCK_ROWS = 1 << 17
_SHARED_ROWS = 1 << 14  # on shorter columns, threads would only wait for the interpreter
_LARGE = 1 << 24  # bytes of a column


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
    r"""Reads CSV, TSV, Excel, Parquet or ARFF, compressed or not. docs/files.md gives the rules.

    Parameters
    ----------
    path : str or path
        A file, a folder of Parquet files, or "-" for standard input.
    columns : list of str, optional
        The columns to read.
    types : dict, optional
        Maps a name to "number", "text", "boolean", "date", "duration", "label", "caseless", "excel-date" or "skip".
    names : list of str, optional
        A name for each column. The file then has no header, unless `header_line` is given.
    na_values : str, number, list or dict, optional
        More codes for a missing value, such as -999; in a dict, by column.
    sheet : str, optional
        The sheet of a workbook.
    separator : str, optional
        One character, or r"\s+" for any run of spaces and tabs.
    decimal : {".", ","}, optional
        The decimal mark.
    date_format : str, optional
        In `strptime`'s notation.
    first_year : int, optional
        The earliest year that two digits may mean.
    header_line : int, optional
        The line that holds the names, from 1, or 0 for none.
    encoding : str, default="utf-8"
        Of text without a byte-order mark.
    escape : {"\\", '"'}, optional
        What stands before a quote inside a cell.
    multiline : bool, default=True
        Whether a quoted cell may have several lines.
    skip_empty_rows : bool, default=True
        Whether to leave out the rows of a text file or a sheet whose cells are all empty.

    Returns
    -------
    pandas.DataFrame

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
    options = Options(**{name: value for name, value in locals().items() if name != "path"})
    return TableFile(path, options).whole()


class TableFile:
    """A file's chosen columns, `whole` or in `batches` that each come from about `batch_bytes` of it.

    Either way, the cells of each column of text are counted first, its kind is settled, and then they are converted.
    """

    def __init__(
        self, path: str | os.PathLike[str], options: Options, batch_bytes: int | None = None, scratch_dir: Any = None
    ) -> None:
        self.path, self.options, self.batch_bytes = path, options, batch_bytes
        with self.explained():
            self.source = footers.without_notes(_open(path, options, scratch_dir))
            self.source = footers.without_totals(self.source, options.decimal, batch_bytes)
        self._choose_columns()

    @property
    def names(self) -> list[str]:
        return list(self.stored_as)

    def whole(self) -> pd.DataFrame:
        with self.explained():
            [table] = self.source.tables(self.stored_names(self.names), None)
            self._find_decimal_mark(table)
            n_rows, stored = len(table), dict(zip(table.column_names, table.columns, strict=True))
            waiting = {name: stored[self.stored_as[name]] for name in self.names}
            del table, stored

            def read(name: str) -> Any:
                is_large = waiting[name].get_total_buffer_size() > _LARGE
                values = self._read_column(name, waiting.pop(name))
                if is_large:
                    pa.default_memory_pool().release_unused()  # or the table would be in memory twice
                advance(1)
                return values

            with progress("reading", len(waiting)) as advance:
                columns = dict(zip(self.names, threads.run(read, self.names, _threads_for(n_rows)), strict=True))
        self._drop_void_columns()
        return pd.DataFrame({name: columns[name] for name in self.names}, copy=False)

    def settle(self) -> int:
        """Reads the columns of text through, to find their kinds and raise their errors. Gives the number of rows."""
        n_rows = 0
        with self.explained():
            for table in self.source.tables(self.stored_names([*self.texts] or self.names[:1]), self.batch_bytes):
                if not n_rows:
                    self._find_decimal_mark(table)

                def count(name: str, table: pa.Table = table) -> None:
                    for block in self._blocks(name, table[self.stored_as[name]]):
                        self.texts[name].count(block)

                threads.run(count, list(self.texts), _threads_for(len(table)))
                n_rows += len(table)
                pa.default_memory_pool().release_unused()  # left alone, it keeps several times what is in use
        for column in self.texts.values():
            column.settle()
        self._drop_void_columns()
        return n_rows

    def batches(self) -> Iterator[pd.DataFrame]:
        """After `settle`, the rows as frames with the dtypes of the whole table."""
        with self.explained():
            for table in self.source.tables(self.stored_names(self.names), self.batch_bytes):
                if len(table):
                    yield self.frame(table, self.names)
                pa.default_memory_pool().release_unused()

    def frame(self, table: pa.Table, names: Sequence[str]) -> pd.DataFrame:
        """After `settle`, some columns of rows that come from `source`."""

        def convert(name: str) -> Any:
            column = table[self.stored_as[name]]
            if name in self.texts:
                return self.texts[name].convert(self._blocks(name, column))
            return self._typed(name, column)

        columns = threads.run(convert, names, _threads_for(len(table)) if self.texts else 1)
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
        doubted = ".," if self.source.separator == ";" else ","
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
                self.texts[wanted] = TextColumn(name, kind, options, decimal, doubted)
            elif _is_number(field.type) and kind in ("boolean", "date", "duration", "excel-date"):
                self.texts[wanted] = TextColumn(name, kind, options, ".", "")

    def _find_decimal_mark(self, table: pa.Table) -> None:
        if open_columns := [column for column in self.texts.values() if column.decimal is None]:
            mark = numerals.decimal_mark(table, self.source.separator)
            for column in open_columns:
                column.decimal = mark

    def _drop_void_columns(self) -> None:
        """A margin, or a separator that ends each line, makes no column."""
        if self.options.columns is None and self.options.names is None:
            for name in self.source.unnamed:
                if name in self.texts and self.texts[name].is_empty:
                    del self.stored_as[name], self.texts[name]

    def _read_column(self, name: str, column: pa.ChunkedArray) -> Any:
        if name not in self.texts:
            return self._typed(name, column)
        text, blocks = self.texts[name], self._blocks(name, column)
        for block in blocks:
            text.count(block)
        text.settle()
        return text.convert(blocks)

    def _blocks(self, name: str, column: pa.ChunkedArray) -> list[Any]:
        if column.type != pa.string():
            column = column.cast(pa.string())
        text, codes = self.texts[name], self._codes[name]
        pieces = column.chunks
        if len(column) < _SHARED_ROWS * len(pieces) or not pieces:  # each block costs some Python
            pieces = [joined(column[rows]) for rows in threads.spans(max(1, len(column)), _BLOCK_ROWS)]
        return [text.block(_without_codes(trimmed(cells), codes, text.decimal or ".")) for cells in pieces]

    def _typed(self, name: str, column: pa.ChunkedArray) -> Any:
        """A column whose type the file states."""
        held = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        if (codes := self._codes[name]) and (_is_text(held) or _is_number(held)):
            is_known = pa.chunked_array(
                [_without_codes(chunk.cast(pa.string()), codes, ".").is_valid() for chunk in column.chunks], pa.bool_()
            )
            column = pc.if_else(is_known, column, pa.scalar(None, column.type))
        if self._kinds[name] == "text" and (_is_number(held) or pa.types.is_boolean(held)):
            column = column.cast(pa.string())
        elif pa.types.is_decimal(held):
            column = column.cast(pa.string()).cast(pa.float64())  # the direct cast is not correctly rounded
        values = for_frame(column, column.null_count > 0)
        if isinstance(values.dtype, pd.PeriodDtype):
            return values.to_timestamp()
        if codes and isinstance(values.dtype, pd.CategoricalDtype):
            return values.remove_categories(values.categories.intersection(codes))
        return values


def _open(name: str | os.PathLike[str], options: Options, scratch_dir: Any) -> Format:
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
        from fastmine.files.parquet import Parquet, Part, find_parts

        return Parquet([Part(file, {})] if file else find_parts(path))
    for magic, what in _NO_TABLES.items():
        if start.startswith(magic):
            raise ReadError(f"{path} is {what}. The table must be CSV, TSV, Excel, Parquet or ARFF.")
    file = file.as_utf8(options.encoding)
    if ".arff" in map(str.lower, path.suffixes[-2:]) or (re.match(rb"\W*?[%@]", file.start) and _starts_as_arff(file)):
        return Arff(file.path.read_bytes().decode("utf-8-sig"), options.first_year)
    return Delimited(file, options)


def _starts_as_arff(file: File) -> bool:
    with file.path.open(encoding="utf-8-sig") as text:
        lines = (line.strip() for line in text)
        return next((line for line in lines if line and line[0] != "%"), "").lower().startswith("@relation")


def _without_codes(cells: pa.Array, codes: list[str], decimal: str) -> pa.Array:
    """Null for the user's codes of missing values. A number counts with any zeros after its decimal mark."""
    if not codes:
        return cells
    cells = blanked(cells, pa.array(codes))
    for code in codes:
        if number := re.fullmatch(r"(-?\d+)(?:[.,](\d*?)0*)?", code):
            pattern = f"^{number[1]}[{decimal}]{number[2]}0*$" if number[2] else f"^{number[1]}([{decimal}]0*)?$"
            cells = pc.if_else(matches(cells, pattern), pa.scalar(None, pa.string()), cells)
    return cells


def _is_text(kind: pa.DataType) -> bool:
    return (kind.value_type if pa.types.is_dictionary(kind) else kind) in _TEXT


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def _threads_for(n_rows: int) -> int:
    return threads.thread_count(None) if n_rows >= _SHARED_ROWS else 1
