"""A sheet of a workbook, whose cells keep their types."""

import datetime
import itertools
import operator
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import python_calamine as calamine

from fastmine.files.cells import numerals
from fastmine.files.cells.columns import TextColumn
from fastmine.files.cells.strings import MISSING_UNLESS_TEXT, SAMPLE_ROWS
from fastmine.files.cells.typed import Column
from fastmine.files.errors import ReadError, find_column
from fastmine.files.formats import layout
from fastmine.files.formats.base import TableFormat
from fastmine.files.opening import File
from fastmine.files.options import ReadOptions

_HEAD_ROWS = 50
_KINDS = {float: "number", int: "number", bool: "boolean", datetime.date: "date", datetime.datetime: "date"}
_KINDS |= {datetime.time: "duration", datetime.timedelta: "duration"}


class Sheet(TableFormat):
    """A column of one kind of value has that type. Any other is text, beside which the stored values are kept."""

    def __init__(self, file: File, options: ReadOptions) -> None:
        self.options = options
        header, rows = self._records(_read_sheet(file, options.sheet))
        self._cells = {name: list(map(operator.itemgetter(at), rows)) for at, name in enumerate(header.names)}
        self._stored = {name: _stored_values(cells) for name, cells in self._cells.items()}
        self.types, self.unnamed = dict.fromkeys(header.names), set(header.names) - set(header.written)
        self._number_types = {stored["number"].type for stored in self._stored.values() if "number" in stored}
        texts = ([cell.strip() if type(cell) is str else "" for cell in row] for row in rows[:SAMPLE_ROWS])
        self._numbers = numerals.Numbers(options.decimal) if options.decimal else numerals.find_mark(texts, None)
        self._arrays: dict[str, pa.Array] = {}

    def reader(self, column: Column, options: ReadOptions) -> Column | TextColumn:
        name = column.source_name
        cells, stored = self._cells[name], self._stored[name]
        is_full = any(not values.null_count for values in stored.values())
        others = dict.fromkeys(self._spelt([] if is_full else [cell for cell in cells if type(cell) not in _KINDS]))
        texts = [text for text in others if text and text.lower() not in MISSING_UNLESS_TEXT]
        if pa.float64() in self._number_types and not options.decimal:  # then 1,2 is more likely a list than a number
            numeral = re.compile(r"-?\d+([.,]\d+)?")
        else:
            numeral = re.compile(r"-?\d+(\.\d+)?" if self._numbers.mark == "." else r"-?\d+")
        are_numerals = all(map(numeral.fullmatch, texts))
        if len(stored) == 1 and not (texts or column.na_values or column.asked == "text"):
            [values] = stored.values()
            values = values.cast(pa.float64()) if values.type == pa.int64() and values.null_count else values
        elif texts and are_numerals and self._number_types and not stored:  # they could have been stored as numbers too
            values = pa.array([text if numeral.fullmatch(text) else None for text in self._spelt(cells)], pa.string())
        else:
            padded = [text for text in texts if are_numerals and re.search(r"\.\d+0$", text)]
            if padded and column.asked in (None, "label"):
                text = f"Column {column.name!r} holds the text {padded[0]!r}, whose last zero a number would lose."
                raise ReadError(f"{text} Give it the type 'text', or", "types", {column.name: "number"})
            self._arrays[name] = pa.array(self._spelt(cells), pa.string())
            return TextColumn(column, options, self._numbers, stored)
        self._arrays[name], self.types[name] = values, values.type
        return super().reader(column, options)

    def tables(self, names: Sequence[str], batch_bytes: int | None) -> Iterator[pa.Table]:
        yield pa.table(self._arrays)

    def _records(self, rows: list[list[Any]]) -> tuple[layout.Header, list[list[Any]]]:
        options = self.options
        numbered = itertools.starmap(layout.TextRow, enumerate(map(self._spelt, rows), 1))
        head = (row for row in numbered if any(row.cells) and row.line >= (options.header_line or 0))
        header = layout.find_header(list(itertools.islice(head, _HEAD_ROWS)), options)
        repeat = next((row for row in rows[: header.line] if self._spelt(row) == header.written), None)
        rows = rows[header.line :]
        n_footer = layout.count_footer(map(self._spelt, reversed(rows)), map(self._spelt, rows), header, options)
        del rows[len(rows) - n_footer :]
        if len(header.names) == 1:
            return header, rows
        is_filled = [any(not isinstance(cell, str) or cell.strip() for cell in row) for row in rows]
        if options.skip_empty_rows:
            rows = list(itertools.compress(rows, is_filled))
        elif not all(is_filled):  # in a sheet, it may just as well be a gap
            line = header.line + is_filled.index(False) + 1
            warnings.warn(f"Row {line} of the sheet is empty, and counts as missing values.", stacklevel=1)
        return header, [row for row in rows if row != repeat]

    def _spelt(self, cells: Sequence[Any]) -> list[str]:
        """For the rules that find the header and the footer, for messages, and for a column that turns out text."""
        return [cell.strip() if type(cell) is str else _spelling(_value(cell), self.options.decimal) for cell in cells]


def _spelling(value: Any, decimal: str | None) -> str:
    if isinstance(value, float):
        return str(int(value)) if _is_whole(value) else repr(value).replace(".", decimal or ".")
    if isinstance(value, datetime.timedelta):
        return f"{value.days} days {value - datetime.timedelta(value.days)}"
    return str(value.value if isinstance(value, calamine.CellError) else value).removesuffix(" 00:00:00")


def _stored_values(cells: list[Any]) -> dict[str, pa.Array]:
    """For each kind of value that a column stores, an array that is null in the other rows."""
    arrays, types = {}, set(map(type, cells))
    for kind in sorted({_KINDS[each] for each in types if each in _KINDS}):
        values = cells if len(types) == 1 else [cell if _KINDS.get(type(cell)) == kind else None for cell in cells]
        arrays[kind] = pa.array(values, pa.float64()) if kind == "number" else pa.array(map(_value, values))
        if kind == "number" and all(_is_whole(float(value)) for value in values if value is not None):
            arrays[kind] = arrays[kind].cast(pa.int64())
    return arrays


def _value(cell: Any) -> Any:
    """A day as its midnight, and a time of day as the time since midnight."""
    if isinstance(cell, datetime.time):
        return datetime.datetime.combine(datetime.date.min, cell) - datetime.datetime.min
    return datetime.datetime.combine(cell, datetime.time()) if type(cell) is datetime.date else cell


def _is_whole(number: float) -> bool:
    return number.is_integer() and abs(number) < 2**53


def _read_sheet(file: File, name: str | None) -> list[list[Any]]:
    try:
        with file.path.open("rb") as stream, calamine.CalamineWorkbook.from_filelike(stream) as book:
            return _rows(book, _only_sheet(book) if name is None else find_column(name, book.sheet_names, "sheet"))
    except calamine.CalamineError as error:
        raise ReadError(f"The workbook is damaged, has a password, or has too large a sheet: {error}") from error


def _rows(book: Any, name: str) -> list[list[Any]]:
    """A cell that is merged over several rows counts in each of them."""
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except calamine.MergedCellsNotSupported:
        sheet, merged = book.get_sheet_by_name(name, load_merged_cells=False), []
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for (top, left), (bottom, _) in merged:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _only_sheet(book: Any) -> str:
    """Hidden and empty sheets do not count, nor does a column of notes beside a table."""
    names = [
        sheet.name
        for sheet in book.sheets_metadata
        if sheet.visible == calamine.SheetVisibleEnum.Visible and sheet.typ == calamine.SheetTypeEnum.WorkSheet
    ]
    if len(names) > 1:
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
        names = [name for name, sheet in sheets.items() if min(sheet.width, sheet.height) > 1]
        names = names or [name for name, sheet in sheets.items() if sheet.height]
    if len(names) > 1:
        raise ReadError(f"The workbook has the sheets {', '.join(map(repr, names))}. For the first,", "sheet", names[0])
    return str((names or book.sheet_names)[0])
