"""Where the records of a text file or a sheet lie: under titles, comments and a header, and above a footer."""

import itertools
import re
import statistics
import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastmine.files.cells import dates
from fastmine.files.cells.numerals import Numbers
from fastmine.files.errors import ReadError, plain_name, refuse_repeats
from fastmine.files.options import ReadOptions

COMMENT = re.compile(r"(#|//)[# ]")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_NOTE = re.compile(r"(#|//|%|\*+)[# ]|```|\(\d+ rows?|(sources?|notes?) ?:|\x1a$", re.IGNORECASE)
_COMPARED_ROWS, _COMPARED_COLUMNS = 30, 50
_SUMMED_ROWS = 1000  # at most, to test a closing row that has no label


class TextRow(NamedTuple):
    line: int  # where it ends
    cells: list[str]


class Header(NamedTuple):
    written: list[str]  # its cells
    names: list[str]  # with x0, x1 and so on where it has none
    line: int  # the records start under this line
    below: list[list[str]]  # the cells of the first records


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def find_header(rows: list[TextRow], options: ReadOptions, separator: str | None = None) -> Header:
    """`rows` are the first that hold anything, from the header line on if that is given."""
    if not rows:
        line = options.header_line or 0
        raise ReadError(f"The file has nothing from line {line} on." if line > 1 else "The file is empty.")
    width = statistics.mode(len(row.cells) for row in reversed(rows))
    if options.header_line == 0:
        titles = list(itertools.takewhile(lambda row: _is_title(row.cells, width), rows[:-1]))
        line, written = titles[-1].line if titles else 0, [""] * len(rows[len(titles)].cells)
    else:
        line, cells = rows[0] if options.header_line else _guess_header(rows, width)
        written, below = list(map(plain_name, cells)), [row for row in rows if row.line > line]
        if below and all(len(row.cells) == len(cells) + 1 for row in below):
            if not any(row.cells[-1] for row in below):  # only the records end in a separator
                written.append("")
            elif separator != "," and len({row.cells[0] for row in below}) == len(below):  # R's names of rows
                written.insert(0, "")
        if below and _is_rule(below[0].cells):
            line = below[0].line
    names = [name if name and options.names is None else f"x{index}" for index, name in enumerate(written)]
    refuse_repeats(names)
    records = [row.cells for row in rows if row.line > line and len(row.cells) == len(names)]
    return Header(written if any(written) else list(options.names or written), names, line, records)


def _is_title(cells: list[str], width: int) -> bool:
    """In a file without names: a comment, or one cell above rows of several."""
    is_odd = len(cells) != width and (not any(cells[1:]) or cells[0].startswith(("#", "//", "%", "|")))
    return is_odd or bool(COMMENT.match(cells[0]))


def _is_rule(cells: list[str]) -> bool:
    """Dashes under the names. A single dash in each cell is a record."""
    return len(cells) > 1 and set(cells) != {"-"} and all(re.fullmatch(":?-+:?|", cell) for cell in cells)


def _guess_header(rows: list[TextRow], width: int) -> TextRow:
    """The first row that names most columns. Titles and notes above it fill few."""
    if len(rows[0].cells) == width - 1 and all(row.cells[0].isdigit() for row in rows[1:]):  # above R's row numbers
        return rows[0]
    used = {index for row in rows for index in itertools.compress(range(width), row.cells)}

    def n_named(row: TextRow) -> int:
        return 1 + sum(map(bool, row.cells[min(used, default=0) + 1 :]))  # a column of row names has no name itself

    rows = list(itertools.dropwhile(lambda row: 2 * n_named(row) <= len(used), rows)) or rows
    full = [at for at, row in enumerate(rows) if len(row.cells) == width and not COMMENT.match(row.cells[0])]
    at = full[0] if len(full) > 1 else 0
    below = [rows[other].cells for other in full[1:] if rows[other].cells != rows[at].cells][:_COMPARED_ROWS]
    columns = list(itertools.islice(zip(rows[at].cells, *below, strict=True), _COMPARED_COLUMNS))
    above_numbers = [name for name, *cells in columns if 2 * len([*filter(_NUMBER.fullmatch, cells)]) > len(cells)]
    if _are_quantities(above_numbers) if above_numbers else _recur(columns):
        if at:  # the names may stand in a comment, as in "# x,y", or be too few
            return rows[at - 1]
        line = rows[at].line
        advice = f"If it does hold them, give {line} as the header line. If the file has none, give names, or"
        raise ReadError(f"Line {line} looks like data, not like the names of columns. {advice}", "header_line", 0)
    if not above_numbers and not all(row.cells[0].startswith(("#", "//")) for row in rows[:at]):
        raise _either(rows[0], rows[at])
    for above, row in itertools.pairwise(rows[at:]):  # it may be a note such as "Owner,Ann," above an empty row
        if n_named(above) >= len(used):
            break
        if row.line > above.line + 1 and n_named(row) >= len(used):
            raise _either(rows[at], row)
    return rows[at]


def _are_quantities(names: list[str]) -> bool:
    """Whether most are numbers, but not rising years, and no count."""
    numbers = [float(name.replace(",", ".")) for name in names if is_number(name)]
    if 2 * len(numbers) <= len(names):
        return False
    steps, are_years = np.diff(numbers), all(re.fullmatch(r"(19|20)\d\d", name) for name in names)
    return not (len(numbers) > 2 and steps.min() > 0 and (are_years or np.allclose(steps, steps[0])))


def _recur(columns: list[tuple[str, ...]]) -> bool:
    """Whether their first cells are like the others: dates above dates, or the same words."""
    named = [(name, cells) for name, *cells in columns if name and len(cells) > 3]
    recurs = [name in cells for name, cells in named if name in cells or 2 * len(set(cells)) <= len(cells)]
    return 2 * sum(recurs) > len(recurs) or any(dates.is_day(name) and dates.is_day(cells[0]) for name, cells in named)


def _either(first: TextRow, second: TextRow) -> ReadError:
    text = f"The names of the columns may be in line {first.line} or in line {second.line}. For the second,"
    return ReadError(text, "header_line", second.line)


def count_footer(
    last_rows: Iterable[list[str]], rows: Iterator[list[str]], header: Header, options: ReadOptions
) -> int:
    """How many of the `last_rows`, which come last first, are no records. All the `rows` are read only to test sums."""
    width, n_rows, n_empty, has_words = len(header.names), 0, 0, False
    for number, cells in enumerate(last_rows, 1):
        filled = list(filter(None, cells))
        if not filled:
            n_rows, n_empty = number if has_words or n_rows else 0, n_empty + (len(cells) == width > 1)
        elif (len(cells) != width or len(filled) == 1 < width) and _NOTE.match(filled[0]):
            n_rows = number
        elif _is_prose(cells, header):
            has_words = True  # a note, if there is an empty row above it or it cannot be a record that is cut short
            n_rows = number if len(cells) != width and _is_out_of_place(cells, header) else n_rows
        elif _are_totals(cells, rows):
            return number
        else:
            break
    if n_empty and not (n_rows or options.skip_empty_rows):  # a spreadsheet's padding looks just like such records
        text = (
            f"The file ends in {n_empty} empty row(s), which count as missing values. If they are padding, delete them."
        )
        warnings.warn(text, stacklevel=1)
    return n_rows


def _is_prose(cells: list[str], header: Header) -> bool:
    """Whether a row is words, and cannot be a record whose other values are missing."""
    text, firsts = " ".join(filter(None, cells)), [row[0] for row in header.below]
    if len(cells) != len(header.names) or _is_out_of_place(cells, header):
        return bool(re.search(r"[^\W\d]{2}", text))
    is_alone = len(cells) > 1 and text in cells and (text == cells[0] or not any(firsts))
    return is_alone and not re.fullmatch(r"[\w./#<>-]+", text) and firsts.count(text) < 2


def _is_out_of_place(cells: list[str], header: Header) -> bool:
    """Whether a row is nothing but words, under rows that start with digits."""
    return bool(header.below and header.below[0][0][:1].isdigit() and re.fullmatch(r"[^\W\d]{5}\D*", " ".join(cells)))


def _are_totals(last: list[str], rows: Iterator[list[str]]) -> bool:
    """A spreadsheet's closing row of sums would be learnt as a giant example. One without a label is refused."""
    is_labelled = re.search(r"(?i)\b(totals?|sum)\b", " ".join(last))
    if not is_labelled and ("" not in last or any(cell[:1].isalpha() for cell in last)):
        return False
    places = [at for at, cell in enumerate(last) if re.fullmatch(r"[\W\de]*\d\W*", cell)][:10]
    rows = itertools.chain([last], itertools.islice(rows, None if is_labelled else _SUMMED_ROWS))
    cells = pa.array([row[at].strip("$€£¥% ") for row in rows if len(row) == len(last) for at in places], pa.string())
    for mark in ".," if places else "":
        totals, *terms = np.asarray(Numbers(mark).read(cells).fill_null(0), np.float64).reshape(-1, len(places))
        with np.errstate(all="ignore"):  # the last row is among the terms
            are_sums = np.isclose(totals, np.sum(terms, axis=0) - totals, rtol=1e-4, atol=0) & (totals != 0)
        if 2 * np.sum(are_sums & (np.count_nonzero(terms, axis=0) > (2 if is_labelled else 3))) >= len(places):
            if not is_labelled:
                raise ReadError(f"The last row ({', '.join(last)[:80]}) holds the totals of those above it. Delete it.")
            return True
    return False
