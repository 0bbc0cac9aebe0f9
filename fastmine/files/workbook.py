"""A sheet of a workbook as CSV, so that titles, headers and types follow the same rules in both."""

import datetime
from typing import Any

import python_calamine as calamine

from fastmine.files.errors import ReadError, find_name
from fastmine.files.opening import Source, as_csv


def sheet_as_csv(source: Source, sheet: str | None, decimal: str | None) -> Source:
    try:
        with source.open() as stream, calamine.CalamineWorkbook.from_filelike(stream) as book:
            chosen = _only_sheet(book) if sheet is None else find_name(sheet, book.sheet_names, "sheet")
            rows = _rows(book, chosen)
    except calamine.CalamineError as error:
        if "Cell limit" in str(error):
            raise ReadError("The sheet spans over 100 million cells. Delete stray cells far from the table.") from error
        raise ReadError(f"The workbook is damaged, or has a password: {error}") from error
    return as_csv(([_spelt(cell, decimal or ".") for cell in row] for row in rows), ",")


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


def _spelt(cell: Any, decimal: str) -> Any:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    if isinstance(cell, datetime.timedelta):
        return f"{cell.days} days {cell - datetime.timedelta(cell.days)}"
    return cell.value if isinstance(cell, calamine.CellError) else cell
