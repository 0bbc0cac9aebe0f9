"""How a text file parts and quotes its cells, as its first lines show."""

import contextlib
import csv
import re
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fastmine.files.cells import dates
from fastmine.files.errors import ReadError
from fastmine.files.formats.layout import COMMENT, TextRow, is_number
from fastmine.files.options import SPACES, ReadOptions

_SEPARATORS = "\t;|,"  # on a tie the first wins, since commas also stand inside names and numbers
_WIDE_SPACES = "  "  # as a separator: two spaces or more, so that a cell may hold several words
_SPACED_CELL = {  # the mark of a comment belongs to its first cell
    SPACES: re.compile(r'"((?:[^"]|"")*)"|((?:^# +|^// +)?\S+)'),
    _WIDE_SPACES: re.compile(r'"((?:[^"]|"")*)"|((?:^# +|^// +)?\S+(?: \S+)*)'),
}
# A quote that opens a cell must be closed, and at the cell's end if it spans lines. The groups are atomic, as Python
# before 3.11.5 matches a group with a possessive quantifier wrongly.
_SOUND_QUOTES = r'(?:[^"]++|(?<=[^{ends}])"|"(?>(?:[^"]++|"")*)" *(?![^{ends}])|"(?>(?:[^"\r\n]++|"")*)")*'


class Dialect(NamedTuple):
    separator: str
    has_backslashes: bool = False  # before the quotes inside a cell
    suits_arrow: bool = True

    def split(self, lines: Iterable[str], width: int = 0) -> Iterator[TextRow]:
        """Raises `csv.Error` at a very long cell. Given the table's `width`, the lines are its records."""
        if pattern := _SPACED_CELL.get(self.separator):
            if self.has_backslashes:
                lines = (re.sub(r'\\([\\"])', lambda found: found[1].replace('"', '""'), line) for line in lines)
            for number, line in enumerate(lines, 1):
                cells = [bare or quoted.replace('""', '"') for quoted, bare in pattern.findall(line)]
                if 0 < len(cells) < width and len(more := next(Dialect(" ").split([line])).cells) == width:
                    cells = more  # between single spaces, an empty cell shows as one more space
                yield TextRow(number, [] if width and COMMENT.match(line) else cells)
            return
        if escape := "\\" if self.has_backslashes else None:  # other backslashes, as in \N and C:\data, stay
            lone = re.compile(rf'(\\[\\"{re.escape(self.separator)}])|\\')
            lines = (lone.sub(lambda found: found[1] or "\\\\", line) for line in lines)
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=self.separator != " ", escapechar=escape)
        for cells in reader:
            yield TextRow(reader.line_num, list(map(str.strip, cells)))

    def filled_rows(self, lines: Iterable[str]) -> Iterator[TextRow]:
        """Up to a very long cell."""
        with contextlib.suppress(csv.Error):
            yield from (row for row in self.split(lines) if any(row.cells))

    def refuse_open_quotes(self, records: str) -> None:
        """Both Arrow and Python would let such a quote swallow the rows below it."""
        ends = re.escape(self.separator) + r"\r\n"
        if self.has_backslashes:
            records = re.sub(r"\\.", "", records)
        if not self.suits_arrow:  # there may be spaces before quotes
            records = re.sub(rf'(?<![^{ends}]) +(?=")', "", records)
        if rest := re.sub(_SOUND_QUOTES.format(ends=ends), "", records, count=1):
            raise ReadError(f"The quote at {rest[:40]!r} is never closed at a cell's end, and so merges rows.")


def find_dialect(lines: list[str], options: ReadOptions) -> Dialect:
    text = "".join(lines)
    separator = options.separator or _find_separator(lines, text)
    ends = " " if separator in _SPACED_CELL else re.escape(separator)
    is_escaped = re.search(rf'\\"(?!"| *([{ends}\r\n]|$))', text)
    has_backslashes = options.escape == "\\" if options.escape else bool(is_escaped)
    is_padded = separator != " " and f'{separator} "' in text  # Arrow knows a quote only at a cell's very start
    return Dialect(separator, has_backslashes, not (has_backslashes or is_padded or separator in _SPACED_CELL))


def _find_separator(lines: list[str], text: str) -> str:
    """The one that gives the most rows the same width, or else spaces."""
    if not any(mark in text for mark in "\t;|") and all("," in line for line in lines):  # the usual case, quickly
        return ","
    unquoted = re.sub(r'(?<!\S)"(?:[^"\r\n]|"")*"(?!\S)', "", text)
    shares = {mark: _regularity(lines, mark) if mark in unquoted else 0 for mark in _SEPARATORS}
    best = max(shares, key=shares.__getitem__)
    has_aligned_numbers = best == "\t" and 2 * len(re.findall(r"(?m)^ *[-\d.]+  +[-\d.]+\s", text)) > len(lines)
    has_decimal_commas = best == "," and shares[best] < 1 and not re.search(r"\D,|,\D", text)
    if shares[best] >= 0.5 and not (has_aligned_numbers or has_decimal_commas):
        return best
    return _find_spaces([line for line in lines if not COMMENT.match(line)]) or best


def _find_spaces(lines: list[str]) -> str | None:
    """Those that align columns, or else give the rows under any title as many cells: numbers, quotes or many words."""
    under_title = max((at + 1 for at, line in enumerate(lines[:-2][:5]) if not line.strip()), default=0)
    lines = [line for line in lines[under_title:] if line.strip()]
    is_aligned = 2 * sum(bool(re.search(r"\S(  |\t)\s*\S", line)) for line in lines) > len(lines)
    choices = (SPACES, _WIDE_SPACES, " ") if is_aligned else (SPACES, " ")  # the last allows empty cells
    spaces = max(choices, key=lambda spaces: _regularity(lines, spaces))
    share, rows = _regularity(lines, spaces), [row.cells for row in Dialect(spaces).filled_rows(lines)]
    if share < 0.5 or any("%b" in each.date_format for each in dates.formats_of(lines[-1].strip())):
        return None  # one column, perhaps of dates such as 31 Jan 2024
    n_numbers = statistics.median(sum(map(is_number, cells)) for cells in rows[1:] or rows)
    is_table = share == 1 and (n_numbers or (len(rows) >= 10 and len(rows[0]) > 2))
    return spaces if is_aligned or is_table or n_numbers > 1 or re.match(r'"[^"]*" +"', lines[0]) else None


def _regularity(lines: list[str], separator: str) -> float:
    """The share of rows that have the commonest width, if a separator yields several columns at all."""
    widths = [len(row.cells) for row in Dialect(separator).filled_rows(lines)]
    share = max(Counter(width for width in widths if width > 1).values(), default=0) / max(1, len(widths))
    return share if share >= 0.5 or (widths and widths[0] > 1) else 0


def records_end(data: bytes, separator: str) -> int:
    """The place after the last line end that is outside quotes, or 0."""
    end = len(data)
    while True:
        end = 1 + max(line_feed := data.rfind(b"\n", 0, end), data.rfind(b"\r", line_feed + 1, end))
        if (opening := _open_quote(data, end, separator)) is None:
            return end
        end = opening


def _open_quote(data: bytes, end: int, separator: str) -> int | None:
    """Where the quote is that is open at `end`. Those at a cell's start open and close by turns; others never open."""
    turns = []
    while (last := data.rfind(b'"', 0, end)) >= 0:
        end = last
        while end and data[end - 1] == ord('"'):
            end -= 1
        if (last - end) % 2 == 0:  # two in a row change nothing
            if end and chr(data[end - 1]) not in f"{separator}\r\n":
                break
            turns.append(end)
    return turns[0] if len(turns) % 2 else None
