"""Where the records of a text file or a sheet lie: under titles, comments and a header, and above a footer."""

import itertools
import re
import statistics
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastmine.files import dates
from fastmine.files.errors import ReadError, plain_name, refuse_repeats
from fastmine.files.numerals import read_number
from fastmine.files.options import ReadOptions

NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
COMMENT = re.compile(r"(#|//)[# ]")
_NOTE = re.compile(r"(#|//|%|\*+)[# ]|```|\(\d+ rows?|(sources?|notes?) ?:|\x1a$", re.IGNORECASE)
_YEAR, _FOUR_DIGITS = re.compile(r"(19|20)\d\d"), re.compile(r"[12]\d\d\d")
_TOTAL = re.compile(r"\b(totals?|sum)\b", re.IGNORECASE)
_COMPARED_ROWS, _COMPARED_COLUMNS = 30, 50
_SUMMED_ROWS = 1000  # at most, to test a closing row that has no label


class TextRow(NamedTuple):
    line: int  # where it ends
    cells: list[str]


class Header(NamedTuple):
    written: list[str]  # its cells
    names: list[str]
    unnamed: set[str]  # the names that were made up
    line: int  # the records start under this line
    below: list[list[str]]  # the cells of the first records


def find_header(rows: list[TextRow], options: ReadOptions, separator: str | None = None) -> Header:
    """`rows` are the first that hold anything, from the header line on if that is given."""
    if not rows:
        line = options.header_line or 0
        raise ReadError(f"The file has nothing from line {line} on." if line > 1 else "The file is empty.")
    width = usual_width(rows)
    if options.header_line == 0:
        titles = list(itertools.takewhile(lambda row: _is_title(row.cells, width), rows[:-1]))
        line = titles[-1].line if titles else 0
        written = [""] * len(rows[len(titles)].cells)
    else:
        line, cells = rows[0] if options.header_line else _guess_header(rows, width)
        written = list(map(plain_name, cells))
        below = [row for row in rows if row.line > line]
        if below and all(row.cells[len(written) :] == [""] for row in below):  # only the records end in a separator
            written.append("")
        elif below and all(len(row.cells) == len(cells) + 1 for row in below) and _have_row_names(below, separator):
            written.insert(0, "")
        if below and _is_rule(below[0].cells):
            line = below[0].line
    names = [name if name and options.names is None else f"x{index}" for index, name in enumerate(written)]
    refuse_repeats(names)
    records = [row.cells for row in rows if row.line > line]
    return Header(
        written if any(written) else list(options.names or ()), names, set(names) - set(written), line, records
    )


def usual_width(rows: list[TextRow]) -> int:
    return statistics.mode(len(row.cells) for row in reversed(rows))


def count_footer(rows: Iterator[list[str]], header: Header) -> int:
    """How many of the rows, which come last first, are notes or totals and the empty rows around those."""
    n_rows, has_words = 0, False
    width = len(header.names)
    is_numbered = bool(header.below) and header.below[0][0][:1].isdigit()
    for number, cells in enumerate(rows, 1):
        filled = list(filter(None, cells))
        is_short = len(cells) != width or len(filled) == 1 < width
        is_out_of_place = is_numbered and re.fullmatch(r"[^\W\d]{5}\D*", " ".join(cells))
        if not filled:
            n_rows = number if has_words or n_rows else 0
        elif (is_short and _NOTE.match(filled[0])) or (is_out_of_place and len(cells) != width):
            n_rows = number
        elif is_out_of_place or (is_short and _is_prose(cells, header)):
            has_words = True  # a note, if there is an empty row above it
        else:
            return number if _are_totals(cells, rows) else n_rows
    return n_rows


def _is_prose(cells: list[str], header: Header) -> bool:
    """Whether a short row has words, and is not a record whose other values are missing."""
    at, cell = next((at, cell) for at, cell in enumerate(cells) if cell)
    is_value = re.fullmatch(r"[\w./#<>-]+", cell) or sum(cell in row for row in header.below) > 1
    is_indented = any(any(row[:at]) for row in header.below)
    is_record = len(cells) == len(header.names) and (is_value or is_indented)
    return not is_record and bool(re.search(r"[^\W\d]{2}", cell))


def _are_totals(last: list[str], above: Iterator[list[str]]) -> bool:
    """A spreadsheet's closing row of sums would be learnt as a giant example. One without a label is refused."""
    is_labelled = any(map(_TOTAL.search, last))
    if not is_labelled and ("" not in last or any(cell[:1].isalpha() for cell in last)):
        return False
    above = itertools.islice(above, None if is_labelled else _SUMMED_ROWS)
    rows = [row[:_COMPARED_COLUMNS] for row in itertools.chain([last], above) if len(row) == len(last)]
    for mark in ".,":
        places = [at for at, cell in enumerate(rows[0]) if read_number(cell, mark)[0]][:10]
        numbers = np.array([[read_number(row[at], mark)[1] or 0 for at in places] for row in rows], float)
        with np.errstate(all="ignore"):
            are_sums = np.isclose(numbers[0], numbers[1:].sum(axis=0), rtol=1e-4, atol=0)
        has_enough_terms = np.sum(numbers[1:] > 0, axis=0) > (1 if is_labelled else 2)
        if places and 2 * np.sum(are_sums & has_enough_terms) >= len(places):
            if not is_labelled:
                raise ReadError(f"The last row ({', '.join(last)[:80]}) holds the totals of those above it. Delete it.")
            return True
    return False


def _have_row_names(rows: list[TextRow], separator: str | None) -> bool:
    """R gives their column no name. Between commas they must count the rows, as a stray comma also adds a cell."""
    firsts = [row.cells[0] for row in rows]
    if separator == ",":
        return any(firsts == [str(start + at) for at in range(len(rows))] for start in (0, 1))
    return len(set(firsts)) == len(firsts)


def _is_title(cells: list[str], width: int) -> bool:
    """In a file without names: a comment, or one cell above rows of several."""
    is_odd = len(cells) != width and (not any(cells[1:]) or cells[0].startswith(("#", "//", "%", "|")))
    return is_odd or bool(COMMENT.match(cells[0]))


def _is_rule(cells: list[str]) -> bool:
    """Dashes under the names, or a row of units where no column has any. A dash in each cell is a record."""
    return len(cells) > 1 and set(cells) != {"-"} and all(re.fullmatch(":?-+:?|", cell) for cell in cells)


def _guess_header(rows: list[TextRow], width: int) -> TextRow:
    """The first row that names most columns. Titles and notes above it fill few."""
    if len(rows[0].cells) == width - 1 and all(row.cells[0].isdigit() for row in rows[1:]):  # above row numbers
        return rows[0]
    used = {index for row in rows for index in itertools.compress(range(width), row.cells)}

    def n_named(row: TextRow) -> int:
        return 1 + sum(map(bool, row.cells[min(used, default=0) + 1 :]))  # a column of row names has no name itself

    rows = rows[next((index for index, row in enumerate(rows) if 2 * n_named(row) > len(used)), 0) :]
    at = next(
        (at for at, row in enumerate(rows[:-1]) if len(row.cells) == width and not COMMENT.match(row.cells[0])), 0
    )
    header, columns = rows[at], _columns(rows[at], rows[at + 1 :])
    if _is_data(columns):
        if at:  # the names may stand in a comment, as in "# x,y", or be too few
            return rows[at - 1]
        advice = f"If it does hold them, give {header.line} as the header line. If the file has none, give names, or"
        raise ReadError(
            f"Line {header.line} looks like data, not like the names of columns. {advice}", "header_line", 0
        )
    if at and not _above_numbers(columns) and not all(row.cells[0].startswith(("#", "//")) for row in rows[:at]):
        raise _either(rows[0], header)
    for above, row in itertools.pairwise(rows[at:]):  # it may be a note such as "Owner,Ann," above an empty row
        if n_named(above) >= len(used):
            break
        if row.line > above.line + 1 and n_named(row) >= len(used):
            raise _either(header, row)
    return header


def _either(first: TextRow, second: TextRow) -> ReadError:
    text = f"The names of the columns may be in line {first.line} or in line {second.line}. For the second,"
    return ReadError(text, "header_line", second.line)


def _columns(header: TextRow, rows: list[TextRow]) -> list[tuple[str, list[str]]]:
    """The first names, each with the first cells below it."""
    below = [row.cells for row in rows if len(row.cells) == len(header.cells) and row.cells != header.cells]
    below = [cells for cells in below if not COMMENT.match(cells[0])]
    columns = zip(header.cells, *below[:_COMPARED_ROWS], strict=True)
    return [(name, cells) for name, *cells in itertools.islice(columns, _COMPARED_COLUMNS)]


def _above_numbers(columns: list[tuple[str, list[str]]]) -> list[str]:
    return [name for name, cells in columns if _mostly(NUMBER, cells)]


def _mostly(pattern: re.Pattern[str], cells: list[str]) -> bool:
    return 2 * sum(map(bool, map(pattern.fullmatch, cells))) > len(cells)


def _is_data(columns: list[tuple[str, list[str]]]) -> bool:
    """Whether the names are like the cells below them: numbers among numbers, dates among dates, or the same words."""
    if names := _above_numbers(columns):
        numbers = [float(name.replace(",", ".")) for name in names if NUMBER.fullmatch(name)]
        if 2 * len(numbers) <= len(names):
            return False
        steps = np.diff(numbers)
        is_counting = len(numbers) > 2 and np.allclose(steps, steps[0])
        years = [name for name, cells in columns if _YEAR.fullmatch(name) and not _mostly(_FOUR_DIGITS, cells)]
        return not (len(numbers) > 1 and steps.min() > 0 and (is_counting or years == names))  # these are names
    columns = [(name, cells) for name, cells in columns if name and len(cells) > 3]
    if any(dates.is_day(name) and dates.is_day(cells[0]) for name, cells in columns):
        return True
    recurs = [name in cells for name, cells in columns if name in cells or 2 * len(set(cells)) <= len(cells)]
    return 2 * sum(recurs) > len(recurs)
