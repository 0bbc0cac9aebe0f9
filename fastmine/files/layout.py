"""Where a table starts among the rows of a text file or a sheet: under titles and comments."""

import itertools
import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from fastmine.files import dates
from fastmine.files.errors import ReadError, plain_name, refuse_repeats
from fastmine.files.options import Options

NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
COMMENT = re.compile(r"(#|//)[# ]")
_COMPARED_ROWS, _COMPARED_COLUMNS = 30, 100


class Row(NamedTuple):
    line: int  # where it ends
    cells: list[str]


class Header(NamedTuple):
    written: list[str]  # its cells, which are empty for the columns without a name
    names: list[str]
    line: int  # the records start under this line

    @property
    def unnamed(self) -> set[str]:
        return {name for name, cell in zip(self.names, self.written, strict=False) if not cell}


def find_header(rows: list[Row], options: Options) -> Header:
    """`rows` are the first that hold anything, from the header line on if that is given."""
    if not rows:
        line = options.header_line or 0
        raise ReadError(f"The file has nothing from line {line} on." if line > 1 else "The file is empty.")
    width = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]
    if options.header_line == 0:
        first = next((row for row in rows if not _is_title(row, rows, width)), rows[0])
        line = max((row.line for row in rows if row.line < first.line), default=0)
        written = [""] * len(first.cells)
    else:
        line, cells = rows[0] if options.header_line else _guess_header(rows, width)
        written, below = list(map(plain_name, cells)), [row for row in rows if row.line > line]
        if below and all(row.cells[len(written) :] == [""] for row in below):  # only the records end in a separator
            written.append("")
        if below and _is_rule(below[0].cells):
            line = below[0].line
    names = [name if name and options.names is None else f"x{index}" for index, name in enumerate(written)]
    refuse_repeats(names)
    return Header(written if any(written) or options.names is None else list(options.names), names, line)


def _is_title(row: Row, rows: list[Row], width: int) -> bool:
    """In a file without names: a comment, or one cell of words above rows of several."""
    first, *others = row.cells
    if len(row.cells) != width:
        return not any(others) or first.startswith(("#", "//", "%", "|"))
    return bool(COMMENT.match(first)) or (
        not any(others) and " " in first and bool(NUMBER.fullmatch(rows[-1].cells[0]))
    )


def _is_rule(cells: list[str]) -> bool:
    """Dashes under the names, or a row of units where no column has any. A dash in each cell is a record."""
    return len(cells) > 1 and set(cells) != {"-"} and all(re.fullmatch(":?-+:?|", cell) for cell in cells)


def _guess_header(rows: list[Row], width: int) -> Row:
    """The first row that names most columns. Titles and notes above it fill few."""
    used = {index for row in rows for index in itertools.compress(range(width), row.cells)}

    def n_named(row: Row) -> int:
        return 1 + sum(map(bool, row.cells[min(used, default=0) + 1 :]))  # a column of row names has no name itself

    rows = rows[next((index for index, row in enumerate(rows) if 2 * n_named(row) > len(used)), 0) :]
    rows = _below_notes(rows, width)
    header = rows[0]
    for above, row in itertools.pairwise(rows):  # it may be a note such as "Owner,Ann," above an empty row
        if n_named(above) >= len(used):
            break
        if row.line > above.line + 1 and n_named(row) >= len(used):
            raise _either(header, row)
    if _is_data(header, rows[1:]):
        raise ReadError(
            f"Line {header.line} looks like data, not like the names of the columns. If it does hold them, give "
            f"{header.line} as the header line. If the file has no names, give them, or",
            "header_line",
            0,
        )
    return header


def _below_notes(rows: list[Row], width: int) -> list[Row]:
    """Passes over comments, and titles that hold a separator, if a row of names follows them."""
    plain = (at for at, row in enumerate(rows) if len(row.cells) == width and not COMMENT.match(row.cells[0]))
    at = next(plain, 0)
    if at == 0 or at == len(rows) - 1:
        return rows
    names = _above_numbers(rows[at], rows[at + 1 :])
    if names and all(re.search(r"[^\W\d]", name) and not NUMBER.fullmatch(name) for name in names):
        return rows[at:]
    if names or _is_data(rows[at], rows[at + 1 :]):
        return rows[at - 1 :] if len(rows[at - 1].cells) == width else rows  # names may stand in a comment: # x,y
    if all(COMMENT.match(row.cells[0]) and len(row.cells) != width for row in rows[:at]):
        return rows[at:]
    raise _either(rows[0], rows[at])


def _either(first: Row, second: Row) -> ReadError:
    return ReadError(
        f"The names of the columns may be in line {first.line} or in line {second.line}. For the second,",
        "header_line",
        second.line,
    )


def _columns(header: Row, rows: list[Row]) -> list[tuple[str, list[str]]]:
    alike = (row.cells for row in rows if len(row.cells) == len(header.cells) and row.cells != header.cells)
    columns = zip(header.cells, *itertools.islice(alike, _COMPARED_ROWS), strict=True)
    return [(name, cells) for name, *cells in itertools.islice(columns, _COMPARED_COLUMNS)]


def _above_numbers(header: Row, rows: list[Row]) -> list[str]:
    return [
        name for name, cells in _columns(header, rows) if 2 * sum(map(bool, map(NUMBER.fullmatch, cells))) > len(cells)
    ]


def _is_data(header: Row, rows: list[Row]) -> bool:
    """Whether its cells are like those below them: numbers among numbers, dates among dates, or the same words."""
    if names := _above_numbers(header, rows):
        numbers = [float(name.replace(",", ".")) for name in names if NUMBER.fullmatch(name)]
        steps = np.diff(numbers)
        counts_up = len(numbers) > 2 and steps[0] > 0 and np.allclose(steps, steps[0])  # such as 0, 1, 2, or years
        return 2 * len(numbers) > len(names) and not counts_up
    columns = [(name, cells) for name, cells in _columns(header, rows) if name and len(cells) > 3]
    if any(dates.is_day(name) and dates.is_day(cells[0]) for name, cells in columns):
        return True
    recurs = [name in cells for name, cells in columns if name in cells or 2 * len(set(cells)) <= len(cells)]
    return 2 * sum(recurs) > len(recurs)
