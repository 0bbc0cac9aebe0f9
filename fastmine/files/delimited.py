"""CSV and its relatives as columns of text. Arrow parses the file; the first rows tell its separator and header."""

import codecs
import csv
import functools
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fastmine.files.cells import trimmed
from fastmine.files.errors import ReadError, plain_name

_SEPARATORS = "\t;|,"  # on a tie the first wins, since commas also stand inside names and numbers
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 30, 1 << 14  # first the one, then the other
_SAMPLE_CELLS = 1000
_FOOTNOTES = 20  # rows
_BLOCK_BYTES = 16 << 20  # also the longest row
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")


class _Row(NamedTuple):
    line: int  # where it ends
    cells: list[str]


def read_delimited(
    reopen: Callable[[], Any], separator: str | None, header_line: int | None, encoding: str, multiline: bool
) -> tuple[pa.Table, str]:
    """The cells under the header, trimmed and with null for an empty one, and the separator. Empty rows are dropped."""
    above = max(0, (header_line or 0) - 1)
    with _as_text(reopen(), encoding) as text:
        head = [*itertools.islice(text, above + _SAMPLE_LINES), *text.readlines(_SAMPLE_CHARACTERS)]
    if head and head[0].count("\0") > len(head[0]) // 3:
        raise UnicodeError  # UTF-16 without its mark is valid UTF-8
    if re.match(r'[\s\[]*\{\s*"[^"]*"\s*:', "".join(head[:3])):
        raise ReadError("The file is JSON, which is not read. Save it as CSV or Parquet.")
    head[:above] = ["\n"] * len(head[:above])
    separator = separator or max(_SEPARATORS, key=lambda candidate: _regularity(_rows(head, candidate)))
    rows = _rows(head, separator)
    if not rows:
        raise ReadError("The file is empty." if not above else f"The file has nothing from line {header_line} on.")
    header = _find_header(rows) if header_line is None else rows[0]
    if header_line == 0:
        header = _Row(0, [""] * len(header.cells))

    source, skipped = reopen(), header.line
    if any(f'{separator} "' in line for line in head):  # Arrow knows a quote only at the very start of a cell
        source, skipped, encoding = _without_padding(source, encoding, separator, skipped), 0, "utf-8"
    with source:
        cells = _parse(source, header, separator, skipped, encoding).columns
    if not multiline:
        _refuse_merged_rows(cells, separator)
    return _tidy(cells, [plain_name(name) for name in header.cells]), separator


def refuse_totals(frame: pd.DataFrame, text: pa.Table) -> None:
    """A spreadsheet's closing row of sums would be learnt as a giant example. Footnotes may follow it."""
    with_numbers = np.flatnonzero(frame.iloc[-_FOOTNOTES:].select_dtypes("number").notna().any(axis=1))
    if len(with_numbers):
        frame = frame.iloc[: max(0, len(frame) - _FOOTNOTES) + with_numbers[-1] + 1]
    last = [column[len(frame) - 1].as_py() for column in text.columns] if len(frame) > 3 else []
    if not any(cell is None or re.search(r"(?i)total|sum", cell) for cell in last):
        return
    numbers = (column.to_numpy(float, na_value=np.nan) for _, column in frame.select_dtypes("number").items())
    filled = (values for values in numbers if not np.isnan(values[-1]))
    sums = sum(np.count_nonzero(values[:-1] > 0) > 2 and _ends_in_its_sum(values) for values in filled)
    if sums and 2 * sums >= frame.select_dtypes("number").iloc[-1].count():
        shown = ", ".join(cell or "" for cell in last)
        raise ReadError(f"The last row ({shown[:80]}) holds the totals of the rows above it. Delete it.")


def _ends_in_its_sum(values: np.ndarray) -> bool:
    return bool(np.isclose(values[-1], np.nansum(values[:-1]), rtol=1e-4, atol=0))


def _as_text(stream: Any, encoding: str) -> io.TextIOWrapper:
    return io.TextIOWrapper(stream, "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding, newline="")


def _rows(lines: Iterable[str], separator: str) -> list[_Row]:
    """The rows that hold anything. One of very long cells ends the sample."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    rows = []
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                rows.append(_Row(reader.line_num, [cell.strip() for cell in cells]))
    except csv.Error:
        pass
    return rows


def _regularity(rows: list[_Row]) -> float:
    """The share of rows that have the commonest width, if a separator yields several columns at all."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    share = max(widths.values()) / len(rows) if widths else 0
    return share if share >= 0.5 or (rows and len(rows[0].cells) > 1) else 0


def _find_header(rows: list[_Row]) -> _Row:
    """The first row that names most columns. Titles and notes above it fill few."""
    width, _ = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0]
    n_used = len({index for row in rows for index, cell in enumerate(row.cells[:width]) if cell})

    def n_named(row: _Row) -> int:
        return 1 + sum(map(bool, row.cells[1:]))  # a column of row names has no name itself

    at = next((index for index, row in enumerate(rows) if 2 * n_named(row) > n_used), 0)
    header = rows[at]
    if n_named(header) < n_used:  # it may be a note such as "Owner,Ann," with the table below an empty row
        for above, row in itertools.pairwise(rows[at:]):
            if n_named(above) >= n_used:
                break
            if row.line > above.line + 1 and n_named(row) >= n_used:
                raise ReadError(
                    f"The names of the columns may be in line {header.line} or in line {row.line}. For the second,",
                    "header_line",
                    row.line,
                )
    below = [row.cells for row in rows[at + 1 :] if len(row.cells) == len(header.cells)]
    above_numbers = [
        name
        for name, *cells in zip(header.cells, *below, strict=True)
        if 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) > len(cells)
    ]
    numbers = [float(name.replace(",", ".")) for name in above_numbers if _NUMBER.fullmatch(name)]
    if 2 * len(numbers) > len(above_numbers):
        steps = np.diff(numbers)
        if len(numbers) < 3 or steps[0] <= 0 or not np.allclose(steps, steps[0]):  # such as 0, 1, 2, or years
            raise ReadError(
                f"Line {header.line} looks like data, not like the names of the columns. If it does hold them, give "
                f"{header.line} as the header line. If the file has no names,",
                "header_line",
                0,
            )
    return header


def _without_padding(stream: Any, encoding: str, separator: str, skipped: int) -> Any:
    rewritten = io.StringIO()
    with _as_text(stream, encoding) as text:
        reader = csv.reader(itertools.islice(text, skipped, None), delimiter=separator, skipinitialspace=True)
        try:
            csv.writer(rewritten, delimiter=separator).writerows(reader)
        except csv.Error as error:
            raise ReadError(f"A quote before line {skipped + reader.line_num} is never closed.") from error
    return pa.BufferReader(rewritten.getvalue().encode() or b"\n")


def _parse(stream: Any, header: _Row, separator: str, skipped: int, encoding: str) -> pa.Table:
    keys = [str(index) for index in range(len(header.cells))]
    misfits = []

    def on_misfit(row: Any) -> str:
        if not row.text.replace(separator, "").strip():
            return "skip"
        misfits.append(row)
        return "error"

    try:
        table = pyarrow.csv.read_csv(
            stream,
            pyarrow.csv.ReadOptions(column_names=keys, skip_rows=skipped, encoding=encoding, block_size=_BLOCK_BYTES),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=on_misfit),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
        )
    except pa.ArrowInvalid as error:
        if misfits:
            raise ReadError(
                f"The row {misfits[0].text[:100]!r} has {misfits[0].actual_columns} cell(s) between {separator!r}, "
                f"but the header in line {header.line} has {len(keys)}. Mend that row or its quotes, or else give the "
                "right separator or header line."
            ) from None
        if "UTF8" in str(error):
            raise UnicodeError from error
        if "Empty CSV" in str(error) or "Could not skip" in str(error):
            return pa.table({key: pa.array([], pa.string()) for key in keys})
        raise
    last = table[keys[-1]][-1].as_py() if len(table) else ""
    if last.endswith(("\n", "\r")) and separator in last:
        raise ReadError(f"The quote before {last[:40]!r} is never closed, and swallows the rest of the file.")
    return table


def _refuse_merged_rows(columns: list[pa.ChunkedArray], separator: str) -> None:
    """Two stray quotes in a column make one cell of all between them, whose lines then complete whole rows."""
    last = len(columns) - 1
    for index, column in enumerate(columns if last else []):
        if (pc.max(pc.binary_length(column)).as_py() or 0) <= last:
            continue
        broken = column.filter(pc.match_substring_regex(column, r"[\r\n]"))[:_SAMPLE_CELLS].to_pylist()
        merged = []
        for cell in broken:
            rows = re.split(r"[\r\n]+", separator * index + cell + separator * (last - index))
            if all(row.count(separator) == last for row in rows):
                merged.append(cell)
        if 2 * len(merged) > len(broken):  # in a column of long texts, a few look so by chance
            raise ReadError(
                f"Stray quotes seem to merge several rows into the cell {merged[0][:60]!r}. Remove those quotes. "
                "If it is one cell of several lines,",
                "multiline",
                True,
            )


def _without_repeated_header(table: pa.Table, names: list[str]) -> pa.Table:
    """Files joined end to end repeat their header."""
    named = [(column, name) for column, name in zip(table.columns, names, strict=True) if name]
    if len(named) < 2 or not pc.any(pc.equal(*named[-1])).as_py():
        return table
    alike = (pc.equal(pc.utf8_ltrim(column, "\ufeff"), name).fill_null(False) for column, name in named)
    return table.filter(pc.invert(functools.reduce(pc.and_, alike)))


def _tidy(cells: list[pa.ChunkedArray], names: list[str]) -> pa.Table:
    columns = {}
    for index, name in enumerate(names):
        column = cells[index] = trimmed(cells[index])  # so only one column at a time is held twice
        if name or column.null_count < len(column):  # a separator that ends each line makes no column
            columns[index] = column
    table = pa.table(list(columns.values()), names=[names[index] or f"x{index}" for index in columns])
    table = _without_repeated_header(table, [names[index] for index in columns])
    if len(columns) > 1 and all(column.null_count for column in table.columns):
        table = table.filter(functools.reduce(pc.or_, map(pc.is_valid, table.columns)))
    first = {column[0].as_py() for column in table.columns} if len(table) else set()
    is_rule = len(columns) > 1 and all(cell and re.fullmatch(":?-+:?", cell) for cell in first) and first - {"-"}
    return table[1:] if is_rule or first == {None, "-"} else table  # or a row of units, where no column has any
