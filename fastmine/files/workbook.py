"""A sheet of a workbook, whose cells keep their types."""

import datetime
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import python_calamine as calamine

from fastmine.files import layout
from fastmine.files.errors import ReadError, find_name
from fastmine.files.opening import File, TableFormat
from fastmine.files.options import ReadOptions

_HEAD_ROWS = 50
_TYPES = {
    **dict.fromkeys((int, float), pa.float64()),
    **dict.fromkeys((datetime.date, datetime.datetime), pa.timestamp("us")),
    **dict.fromkeys((datetime.time, datetime.timedelta), pa.duration("us")),
    bool: pa.bool_(),
}


class Sheet(TableFormat):
    def __init__(self, file: File, options: ReadOptions) -> None:
        self.options = options
        try:
            with file.path.open("rb") as stream, calamine.CalamineWorkbook.from_filelike(stream) as book:
                name = (
                    _only_sheet(book) if options.sheet is None else find_name(options.sheet, book.sheet_names, "sheet")
                )
                rows = _rows(book, name)
        except calamine.CalamineError as error:
            raise ReadError(f"The workbook is damaged, has a password, or has too large a sheet: {error}") from error
        numbered = itertools.starmap(layout.TextRow, enumerate(map(self._spelt_row, rows), 1))
        head = (row for row in numbered if any(row.cells) and row.line >= (options.header_line or 0))
        header = layout.find_header(list(itertools.islice(head, _HEAD_ROWS)), options)
        repeat = next((row for row in rows[: header.line] if self._spelt_row(row) == header.written), None)
        rows, width = rows[header.line :], len(header.names)
        del rows[len(rows) - layout.count_footer(map(self._spelt_row, reversed(rows)), header) :]
        if width > 1:
            rows = [row for row in rows if row != repeat and not (options.skip_empty_rows and _is_empty(row))]
        columns = dict(zip(header.names, zip(*rows, strict=True) if rows else [()] * width, strict=True))
        super().__init__(pa.table({name: self._column(cells) for name, cells in columns.items()}))
        self.unnamed = header.unnamed
        self.decimal = "." if any(isinstance(cell, float) and cell % 1 for row in rows for cell in row) else None
        # Where a sheet has numbers too, a column of digits that are all stored as text is meant as text.
        has_numbers = pa.int64() in self.schema.types or pa.float64() in self.schema.types
        texts = (field.name for field in self.schema if field.type == pa.string())
        self.untyped = {name for name in texts if not (has_numbers and _are_digits(columns[name]))}

    def _column(self, cells: Sequence[Any]) -> pa.Array:
        """As its cells' type if they all have one. Among text, a cell is spelt so that it reads back exactly."""
        values = [None if cell == "" else cell for cell in cells]
        kinds = {_TYPES.get(kind, pa.string()) for kind in set(map(type, values)) - {type(None)}}
        if len(kinds) != 1 or pa.string() in kinds:
            return pa.array([self._spelt(cell) or None for cell in cells], pa.string())
        if (kind := kinds.pop()) != pa.float64():
            return pa.array(map(_in_full, values), kind)
        numbers = np.array(values, float)
        is_whole = (abs(numbers) < 2**53).all() and (numbers % 1 == 0).all()
        return pa.array(numbers.astype(np.int64) if is_whole else numbers, from_pandas=True)

    def _spelt_row(self, row: list[Any]) -> list[str]:
        return [self._spelt(cell).strip() for cell in row]

    def _spelt(self, cell: Any) -> str:
        if isinstance(cell, float):
            return repr(cell).removesuffix(".0").replace(".", self.options.decimal or ".")
        if isinstance(cell, datetime.timedelta):
            return f"{cell.days} days {cell - datetime.timedelta(cell.days)}"
        return str(cell.value if isinstance(cell, calamine.CellError) else cell)


def _is_empty(row: list[Any]) -> bool:
    return all(isinstance(cell, str) and not cell.strip() for cell in row)


def _are_digits(cells: Sequence[Any]) -> bool:
    return all(isinstance(cell, str) for cell in cells) and "".join(cells).isdecimal()


def _in_full(cell: Any) -> Any:
    """A day as its midnight, and a time of day as the time since midnight."""
    if isinstance(cell, datetime.time):
        return datetime.datetime.combine(datetime.date.min, cell) - datetime.datetime.min
    return datetime.datetime.combine(cell, datetime.time()) if type(cell) is datetime.date else cell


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
