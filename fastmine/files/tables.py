"""`read_table`: a file as a pandas frame. Where a file could mean two things, it asks instead of guessing."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from fastmine.core import threads
from fastmine.core.progress import Advance, progress
from fastmine.files.cells import typed
from fastmine.files.cells.columns import TextColumn
from fastmine.files.cells.numerals import Numbers
from fastmine.files.cells.strings import TEXT
from fastmine.files.errors import NotPlainError, ReadError, find_column, refuse_repeats
from fastmine.files.formats.detection import open_format
from fastmine.files.options import ReadOptions, missing_codes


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


class _Choice(NamedTuple):
    stored_as: str  # the column's name in the source
    kind: str | None
    codes: list[str]  # for missing values


class TableFile:
    """A file's chosen columns, `whole` or in `batches` that each come from about `batch_bytes` of it.

    Either way, a `TextColumn` sees all its cells before it converts any, so it does not matter how a file is cut up.
    """

    def __init__(
        self, path: Any, options: ReadOptions, batch_bytes: int | None = None, scratch_dir: Any = None
    ) -> None:
        self.path, self.options, self.batch_bytes = path, options, batch_bytes
        with self.explained():
            self.source = open_format(path, options, scratch_dir)
        self.names = self._choose_columns()

    def whole(self) -> pd.DataFrame:
        with contextlib.suppress(NotPlainError), self.explained(), progress("reading", len(self.names)) as advance:
            tables = self.source.tables(self.stored_names(self.names), None)
            frame = self.frame(pa.concat_tables(tables), self.names, advance)
            return frame.drop(columns=empty) if (empty := self._empty_columns()) else frame
        return self._all_as_text().whole()

    def settle(self) -> int:
        """Reads the columns of text through, to find their types and raise their errors. Gives the number of rows."""

        def feed(step: Callable[[TextColumn, pa.ChunkedArray], Any], table: pa.Table) -> list[Any]:
            pairs = [(column, table[self._chosen[name].stored_as]) for name, column in self.texts.items()]
            return threads.run(lambda pair: step(*pair), pairs, _threads_for(table))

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
        return self._all_as_text().settle()

    def batches(self) -> Iterator[pd.DataFrame]:
        """After `settle`, the rows as frames with the dtypes of the whole table."""
        with self.explained():
            yield from (self.frame(table, self.names) for table in self._tables(self.names) if len(table))

    def frame(self, table: pa.Table, names: Sequence[str], advance: Advance = float) -> pd.DataFrame:
        """Some columns of rows that come from `source`: all its rows, or after `settle` any of them."""

        def convert(name: str) -> Any:
            cells, (_, kind, codes), text = waiting.pop(name), self._chosen[name], self.texts.get(name)
            advance(1)
            if not text:
                return typed.as_stated(cells, kind, codes)
            values = typed.for_frame(text.read(cells), text.has_missing)
            return pd.Categorical(values) if kind == "label" and text.type == TEXT else values

        waiting = {name: table[self._chosen[name].stored_as] for name in names}
        n_threads = _threads_for(table) if self.texts else 1
        del table  # so that it is not in memory twice
        return pd.DataFrame(dict(zip(names, threads.run(convert, names, n_threads), strict=True)), copy=False)

    def stored_names(self, names: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(self._chosen[name].stored_as for name in names))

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

    def _choose_columns(self) -> list[str]:
        options, source = self.options, self.source
        names = list(source.types if options.names is None else options.names)
        if len(names) != len(source.types):
            raise ReadError(f"{self.path} has {len(source.types)} columns, but {len(names)} names were given.")
        refuse_repeats(names)
        stored = dict(zip(names, source.types, strict=True))
        kinds = {find_column(name, stored): kind for name, kind in (options.types or {}).items()}
        by_column = isinstance(options.na_values, Mapping)
        codes = {find_column(name, stored): given for name, given in (options.na_values if by_column else {}).items()}
        self._chosen: dict[str, _Choice] = {}
        self.texts: dict[str, TextColumn] = {}
        plain = {}
        for wanted in names if options.columns is None else options.columns:
            name = find_column(wanted, stored)
            kind, stated = kinds.get(name), source.types[stored_as := stored[name]]
            if kind in (None, "label") and (doubt := source.doubts.get(stored_as)):
                raise ReadError(f"Column {name!r} {doubt}. Give it the type 'text', or", "types", {name: "number"})
            if kind == "skip":
                continue
            own_codes = missing_codes(codes.get(name) if by_column else options.na_values)
            self._chosen[wanted] = _Choice(stored_as, kind, own_codes)
            if stated is None or (typed.is_text(stated) and kind not in (None, "text", "label")):
                numbers = Numbers(options.decimal) if options.decimal else source.numbers
                values = source.stored.get(stored_as, {})
                self.texts[wanted] = TextColumn(name, kind, own_codes, options, numbers, values)
            elif typed.is_number(stated) and kind in ("boolean", "date", "duration", "excel-date"):
                self.texts[wanted] = TextColumn(name, kind, own_codes, options, Numbers(), {})
            if stored_as in source.plain and kind in (None, "number", "label") and not own_codes:
                plain[stored_as] = source.plain[stored_as]
        source.plain = plain
        return list(self._chosen)

    def _all_as_text(self) -> "TableFile":
        """Starts again, after Arrow has met other cells in columns that began with plain numbers."""
        self.source.plain = {}
        self._choose_columns()
        return self

    def _tables(self, names: Sequence[str]) -> Iterator[pa.Table]:
        for table in self.source.tables(self.stored_names(names), self.batch_bytes):
            yield table
            pa.default_memory_pool().release_unused()  # left alone, it keeps several times what is in use

    def _empty_columns(self) -> list[str]:
        """A margin, or a separator that ends each line, makes no column."""
        unnamed = self.source.unnamed if self.options.columns is None and self.options.names is None else ()
        return [name for name in unnamed if name in self.texts and self.texts[name].is_empty]


def _threads_for(table: pa.Table) -> int:
    """Short columns gain nothing, however many: each has a fixed cost in Python, which threads cannot share."""
    return threads.useful_threads(
        threads.thread_count(None), len(table), nanoseconds_each=30 * min(table.num_columns, 3)
    )
