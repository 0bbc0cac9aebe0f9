"""A sheet of a workbook, whose cells keep their types."""

import copy
import datetime
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
import python_calamine as calamine

from fastmine.files import layout
from fastmine.files.errors import ReadError, find_name
from fastmine.files.opening import File, Format
from fastmine.files.options import Options
from fastmine.files.strings import matches

_HEAD_ROWS = 50
_TYPES = {
    **dict.fromkeys((int, float), pa.float64()),
    **dict.fromkeys((datetime.date, datetime.datetime), pa.timestamp("us")),
    **dict.fromkeys((datetime.time, datetime.timedelta), pa.duration("us")),
    bool: pa.bool_(),
}


class Sheet(Format):
    def __init__(self, file: File, options: Options) -> None:
        self.options = options
        try:
            with file.path.open("rb") as stream, calamine.CalamineWorkbook.from_filelike(stream) as book:
                name = (
                    _only_sheet(book) if options.sheet is None else find_name(options.sheet, book.sheet_names, "sheet")
                )
                rows = _rows(book, name)
        except calamine.CalamineError as error:
            raise ReadError(f"The workbook is damaged, has a password, or has too large a sheet: {error}") from error
        numbered = itertools.islice(
            enumerate(map(self._spelt_row, rows), 1), max(0, (options.header_line or 0) - 1), None
        )
        head = (layout.Row(line, cells) for line, cells in numbered if any(cells))
        header = layout.find_header(list(itertools.islice(head, _HEAD_ROWS)), options)
        self.names, self.unnamed = header.names, header.unnamed
        repeat = next((row for row in rows[: header.line] if self._spelt_row(row) == header.written), None)
        self._rows = [row for row in rows[header.line :] if row != repeat or len(row) == 1]

    @functools.cached_property
    def _table(self) -> pa.Table:
        rows = self._rows
        if self.options.skip_empty_rows and len(self.names) > 1:
            rows = [row for row in rows if any(not isinstance(cell, str) or cell.strip() for cell in row)]
        columns = zip(*rows, strict=True) if rows else [()] * len(self.names)
        return pa.table(list(map(self._column, columns)), names=self.names)

    @property
    def schema(self) -> pa.Schema:
        return self._table.schema

    @functools.cached_property
    def untyped(self) -> set[str]:  # type: ignore[override]
        """Where a sheet has numbers too, a column of digits that are all stored as text is meant as text."""
        texts = {name for name in self.names if self._table[name].type == pa.string()}
        has_numbers = any(kind in (pa.int64(), pa.float64()) for kind in self.schema.types)
        for at, name in enumerate(self.names):
            if has_numbers and name in texts and all(isinstance(row[at], str) for row in self._rows):
                cells = self._table[name].drop_null()
                if len(cells) and matches(cells, r"^\d+$").all():
                    texts.remove(name)
        return texts

    @property
    def decimal(self) -> str | None:  # type: ignore[override]
        """Stored fractions are spelt with a point where they stand among text."""
        return "." if any(isinstance(cell, float) and cell % 1 for row in self._rows for cell in row) else None

    def tables(self, names: Sequence[str], batch_bytes: int | None) -> Iterator[pa.Table]:
        yield self._table

    def last_rows(self) -> Iterator[list[str]]:
        return map(self._spelt_row, reversed(self._rows))

    def without_last_rows(self, n_rows: int) -> Self:
        shorter = copy.copy(self)
        shorter._rows = self._rows[:-n_rows]
        for cached in ("_table", "untyped"):
            vars(shorter).pop(cached, None)
        return shorter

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
