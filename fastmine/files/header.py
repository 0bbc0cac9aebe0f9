"""What the first lines of a text file tell: its separator, and the row with the names of the columns."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fastmine.files import dates
from fastmine.files.errors import ReadError

_SEPARATORS = "\t;|,"  # on a tie the first wins, since commas also stand inside names and numbers
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_COMMENT = re.compile(r"(#|//)[# ]")


class Row(NamedTuple):
    line: int  # where it ends
    cells: list[str]


def find_separator(lines: list[str]) -> str:
    text = "".join(lines)
    return max(_SEPARATORS, key=lambda candidate: _regularity(split(lines, candidate)) if candidate in text else 0)


def split(lines: Iterable[str], separator: str) -> list[Row]:
    """The rows that hold anything. One of very long cells ends the sample."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    rows = []
    try:
        for cells in reader:
            if any(stripped := list(map(str.strip, cells))):
                rows.append(Row(reader.line_num, stripped))
    except csv.Error:
        pass
    return rows


def find_header(rows: list[Row]) -> Row:
    """The first row that names most columns. Titles and notes above it fill few."""
    width, _ = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0]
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
            f"{header.line} as the header line. If the file has no names,",
            "header_line",
            0,
        )
    return header


def _regularity(rows: list[Row]) -> float:
    """The share of rows that have the commonest width, if a separator yields several columns at all."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    share = max(widths.values()) / len(rows) if widths else 0
    return share if share >= 0.5 or (rows and len(rows[0].cells) > 1) else 0


def _below_notes(rows: list[Row], width: int) -> list[Row]:
    """Passes over comments, and titles that hold a separator, if a row of names follows them."""
    plain = (at for at, row in enumerate(rows) if len(row.cells) == width and not _COMMENT.match(row.cells[0]))
    at = next(plain, 0)
    if at == 0 or at == len(rows) - 1:
        return rows
    names = _above_numbers(rows[at], rows[at + 1 :])
    if names and all(re.search(r"[^\W\d]", name) and not _NUMBER.fullmatch(name) for name in names):
        return rows[at:]
    if names or _is_data(rows[at], rows[at + 1 :]):
        return rows[at - 1 :] if len(rows[at - 1].cells) == width else rows  # names may stand in a comment: # x,y
    if all(_COMMENT.match(row.cells[0]) and len(row.cells) != width for row in rows[:at]):
        return rows[at:]
    raise _either(rows[0], rows[at])


def _either(first: Row, second: Row) -> ReadError:
    return ReadError(
        f"The names of the columns may be in line {first.line} or in line {second.line}. For the second,",
        "header_line",
        second.line,
    )


def _columns(header: Row, rows: list[Row]) -> list[tuple[str, list[str]]]:
    below = [row.cells for row in rows if len(row.cells) == len(header.cells) and row.cells != header.cells]
    return [(name, cells) for name, *cells in zip(header.cells, *below, strict=True)]


def _above_numbers(header: Row, rows: list[Row]) -> list[str]:
    return [
        name for name, cells in _columns(header, rows) if 2 * sum(map(bool, map(_NUMBER.fullmatch, cells))) > len(cells)
    ]


def _is_data(header: Row, rows: list[Row]) -> bool:
    """Whether its cells are like those below them: numbers among numbers, dates among dates, or the same words."""
    if names := _above_numbers(header, rows):
        numbers = [float(name.replace(",", ".")) for name in names if _NUMBER.fullmatch(name)]
        steps = np.diff(numbers)
        counts_up = len(numbers) > 2 and steps[0] > 0 and np.allclose(steps, steps[0])  # such as 0, 1, 2, or years
        return 2 * len(numbers) > len(names) and not counts_up
    columns = [(name, cells) for name, cells in _columns(header, rows) if name and len(cells) > 3]
    if any(re.match(dates.SHAPE, name) and re.match(dates.SHAPE, cells[0]) for name, cells in columns):
        return True
    recurs = [name in cells for name, cells in columns if name in cells or 2 * len(set(cells)) <= len(cells)]
    return 2 * sum(recurs) > len(recurs)
