"""A sheet of a workbook, whose cells keep their types."""

import datetime
import itertools
import re
import warnings
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import python_calamine as calamine

from fastmine.files import layout, numerals
from fastmine.files.errors import ReadError, find_name
from fastmine.files.opening import SAMPLE_ROWS, File, TableFormat
from fastmine.files.options import ReadOptions
from fastmine.files.strings import MISSING_UNLESS_TEXT

_HEAD_ROWS = 50


class Sheet(TableFormat):
    def __init__(self, file: File, options: ReadOptions) -> None:
        self.options = options
        rows = [list(map(_value, row)) for row in _read_sheet(file, options.sheet)]
        numbered = itertools.starmap(layout.TextRow, enumerate(map(self._spelt, rows), 1))
        head = (row for row in numbered if any(row.cells) and row.line >= (options.header_line or 0))
        header = layout.find_header(list(itertools.islice(head, _HEAD_ROWS)), options)
        repeat = next((row for row in rows[: header.line] if self._spelt(row) == header.written), None)
        rows, empty = rows[header.line :], [None] * len(header.names)
        n_footer = layout.count_footer(map(self._spelt, reversed(rows)), map(self._spelt, rows), header, options)
        del rows[len(rows) - n_footer :]
        if len(empty) > 1:
            if not options.skip_empty_rows and empty in rows:  # in a sheet, it may just as well be a gap
                line = header.line + rows.index(empty) + 1
                warnings.warn(f"Row {line} of the sheet is empty, and counts as missing values.", stacklevel=1)
            rows = [row for row in rows if row != repeat and not (options.skip_empty_rows and row == empty)]
        columns = {name: [row[at] for row in rows] for at, name in enumerate(header.names)}
        super().__init__(pa.table({name: self._column(cells) for name, cells in columns.items()}))
        stored = {type(cell) for cells in columns.values() for cell in cells}
        self.unnamed, self.doubts = set(header.names) - set(header.written), {}
        if float not in stored:
            self.numbers = numerals.find_mark(map(self._spelt, rows[:SAMPLE_ROWS]), None)
        numeral = re.compile(r"-?\d+(\.\d+)?" if self.numbers.mark == "." else r"-?\d+")
        for name in [name for name, stated in self.types.items() if stated == pa.string()]:
            cells = [cell for cell in _without_missing(columns[name]) if cell is not None]
            texts = [cell for cell in cells if isinstance(cell, str)]
            are_numerals = texts and all(map(numeral.fullmatch, texts))
            if are_numerals and texts == cells and stored & {int, float}:  # they could have been stored as numbers too
                self.table = self.table.drop_columns(name).append_column(name, [_without_missing(columns[name])])
                continue
            self.types[name] = None
            if are_numerals and (padded := [text for text in texts if re.search(r"\.\d+0$", text)]):
                self.doubts[name] = f"holds the text {padded[0]!r}, whose last zero a number would lose"

    def _column(self, cells: list[Any]) -> pa.Array:
        """In the type of its cells if they have one, and otherwise as text."""
        kinds = set(map(type, values := _without_missing(cells))) - {type(None)}
        if kinds == {int, float} or (len(kinds) == 1 and str not in kinds):
            return pa.array(values, pa.float64() if kinds == {int} and None in values else None)
        return pa.array([cell or None for cell in self._spelt(cells)], pa.string())

    def _spelt(self, cells: Sequence[Any]) -> list[str]:
        """So that each reads back exactly."""

        def spelt(cell: Any) -> str:
            if isinstance(cell, datetime.timedelta):
                return f"{cell.days} days {cell - datetime.timedelta(cell.days)}"
            if isinstance(cell, float):
                return repr(cell).replace(".", self.options.decimal or ".")
            return str(cell).removesuffix(" 00:00:00") if isinstance(cell, datetime.datetime) else str(cell)

        return ["" if cell is None else spelt(cell) for cell in cells]


def _value(cell: Any) -> Any:
    """A whole number as an integer, a day as its midnight, and a time of day as the time since midnight."""
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() and abs(cell) < 2**53 else cell
    if isinstance(cell, str | calamine.CellError):
        return str(getattr(cell, "value", cell)).strip() or None
    if isinstance(cell, datetime.time):
        return datetime.datetime.combine(datetime.date.min, cell) - datetime.datetime.min
    return datetime.datetime.combine(cell, datetime.time()) if type(cell) is datetime.date else cell


def _without_missing(cells: list[Any]) -> list[Any]:
    return [None if isinstance(cell, str) and cell.lower() in MISSING_UNLESS_TEXT else cell for cell in cells]


def _read_sheet(file: File, name: str | None) -> list[list[Any]]:
    try:
        with file.path.open("rb") as stream, calamine.CalamineWorkbook.from_filelike(stream) as book:
            return _rows(book, _only_sheet(book) if name is None else find_name(name, book.sheet_names, "sheet"))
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
