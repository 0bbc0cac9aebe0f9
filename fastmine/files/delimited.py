"""CSV and its relatives as tables of text. Python looks at the first and the last lines, and Arrow parses the rest."""

import contextlib
import csv
import io
import itertools
import re
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fastmine.core import threads
from fastmine.files import dates, layout
from fastmine.files.errors import ReadError
from fastmine.files.layout import COMMENT, NUMBER, TextRow
from fastmine.files.opening import SAMPLE_ROWS, File, TableFormat, temporary_file
from fastmine.files.options import SPACES, ReadOptions
from fastmine.files.strings import characters, joined, matches, offsets_and_bytes, trimmed

_SEPARATORS = "\t;|,"  # on a tie the first wins, since commas also stand inside names and numbers
_WIDE_SPACES = "  "  # as a separator: two spaces or more, so that a cell may hold several words
_CELL = {  # the mark of a comment belongs to its first cell
    SPACES: re.compile(r'"((?:[^"]|"")*)"|((?:^# +|^// +)?\S+)'),
    _WIDE_SPACES: re.compile(r'"((?:[^"]|"")*)"|((?:^# +|^// +)?\S+(?: \S+)*)'),
}
_QUOTED = re.compile(r'(?<!\S)"(?:[^"\r\n]|"")*"(?!\S)')  # a cell between spaces
_REGULAR_ROWS = 10
_COMMENT_OR_BLANK = re.compile(r"\ufeff?(#+|//)\s|\s*$")
_HEAD_LINES, _HEAD_CHARACTERS = 30, 1 << 10  # the layout is told from so many lines, and so much more text
_LEAST_BLOCK, _USUAL_BLOCK, _LONGEST_ROW = 1 << 16, 4 << 20, 16 << 20
_BLOCKS_PER_BATCH = 16  # Arrow reads up to 32 blocks ahead
_UNESCAPED = r'(?s)^[^"]*\\[^"]([^"]|\\")*"$'  # what becomes of "a \"b\" c" if the backslashes are not heeded


class Delimited(TableFormat):
    """The records are the bytes from `_start` to `_end` of a file in UTF-8 with the usual quotes."""

    def __init__(self, file: File, options: ReadOptions) -> None:
        self.file, self.options, self.decimal = file, options, None
        lines, n_above = _first_lines(file, options.header_line)
        head = ["\n" if number < n_above else line.removeprefix("\ufeff") for number, line in enumerate(lines)]
        if head and head[0].count("\0") > len(head[0]) // 3:
            raise UnicodeError  # UTF-16 without its mark is valid UTF-8
        self.separator: str = options.separator or _find_separator(head)
        self._escape, sample = options.escape, "".join(head)
        if self._escape is None and re.search(rf'\\"(?!"| *([{re.escape(self.separator)}\r\n]|$))', sample):
            self._escape = "\\"
        rows = _split((line.replace('\\"', '""') for line in head) if self._escape == "\\" else head, self.separator)
        self.header = layout.find_header(rows, options, self.separator)
        self.names, self.unnamed = self.header.names, self.header.unnamed
        self.untyped = set(self.names)
        self.schema = pa.schema(dict.fromkeys(self.names, pa.string()))
        self._start = len("".join(lines[: self.header.line]).encode())
        # Arrow knows a quote only at a cell's very start.
        is_padded = self.separator != " " and f'{self.separator} "' in sample
        if is_padded or self._escape == "\\" or self.separator in _CELL:
            self.file = temporary_file(lambda sink: self._rewrite(sink, is_padded), file.scratch_dir)
            self._start = 0
            file.check_unchanged()
            self.separator = "\t" if self.separator in _CELL else self.separator
        self._end = self.file.size
        self._are_quotes_checked = False
        n_footer = layout.count_footer((cells for _, cells in self._last_rows()), self.header)
        self._end -= sum(size for size, _ in itertools.islice(self._last_rows(), n_footer))

    def tables(self, names: Sequence[str], batch_bytes: int | None) -> Iterator[pa.Table]:
        parsed = [self._parse_whole()] if batch_bytes is None else self._parse_batches(batch_bytes)
        return map(self._records, parsed)

    def _last_rows(self) -> Iterator[tuple[int, list[str]]]:
        """The bytes and the cells of each line, from the last up to one that may lie inside a quoted cell."""
        with self.file.path.open("rb") as file:
            end, rest = self._end, b""
            while end > self._start:
                start = file.seek(max(self._start, end - max(_HEAD_CHARACTERS, len(rest))))
                lines = (file.read(end - start) + rest).splitlines(keepends=True)
                end = start
                rest = lines.pop(0) if start > self._start and lines else b""  # this line may begin earlier
                for line in reversed(lines):
                    if line.count(b'"') % 2 or len(line) > csv.field_size_limit():
                        return
                    cells = next(csv.reader([line.decode()], delimiter=self.separator), [])
                    yield len(line), [cell.strip() for cell in cells]

    def _rewrite(self, sink: IO[bytes], is_padded: bool) -> None:
        """Writes the records as Arrow can parse them."""
        with (
            self.file.path.open(encoding="utf-8-sig", newline="") as text,
            io.TextIOWrapper(sink, "utf-8", newline="") as out,
        ):
            lines: Iterable[str] = itertools.islice(text, self.header.line, None)
            if self.separator in _CELL:
                lines = itertools.filterfalse(COMMENT.match, lines)
                csv.writer(out, delimiter="\t").writerows(map(self._spaced_record, lines))
                return
            escape = "\\" if self._escape == "\\" else None
            if escape:  # other backslashes, as in \N and C:\data, stay
                lone = re.compile(rf'(\\[\\"{re.escape(self.separator)}])|\\')
                lines = (lone.sub(lambda found: found[1] or "\\\\", line) for line in lines)
            reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=is_padded, escapechar=escape)
            try:
                csv.writer(out, delimiter=self.separator).writerows(reader)
            except csv.Error as error:
                raise ReadError(f"A quote before line {self.header.line + reader.line_num} is never closed.") from error

    def _spaced_record(self, line: str) -> list[str]:
        """Where single spaces part the cells, an empty cell shows as one more space."""
        cells = _spaced_cells(line, self.separator)
        if 0 < len(cells) < len(self.names) and (rows := _split([line], " ")) and len(rows[0].cells) == len(self.names):
            return rows[0].cells
        return cells

    def _parse_whole(self) -> pa.Table:
        """Arrow is faster if it may cut at any line end. That fails on a row that is long or has line breaks."""
        n_bytes = self._end - self._start
        size = max(min(n_bytes // 8, _USUAL_BLOCK), _USUAL_BLOCK // 4, min(len(self.names) << 14, _LONGEST_ROW))
        size = min(size, n_bytes + 1)
        use_threads = n_bytes > size and threads.thread_count(None) > 1
        with (
            contextlib.suppress(pa.ArrowInvalid, ReadError),
            self._parsing(size, use_threads=use_threads, multiline=False) as arguments,
        ):
            table = pyarrow.csv.read_csv(*arguments)
            if not self._check_cells(table):
                return table
        return pa.concat_tables(self._parse_batches(_LONGEST_ROW * _BLOCKS_PER_BATCH))

    def _parse_batches(self, batch_bytes: int) -> Iterator[pa.Table]:
        size = int(np.clip(batch_bytes // _BLOCKS_PER_BATCH, _LEAST_BLOCK, _LONGEST_ROW))
        blocks, n_rows = [], 0
        for block in self._blocks(size):
            self._check_cells(pa.table(block))
            blocks.append(block)
            n_rows += len(block)
            if len(blocks) * size >= batch_bytes and n_rows >= SAMPLE_ROWS:
                yield pa.Table.from_batches(blocks)
                blocks = []
        yield pa.Table.from_batches(blocks, self.schema)

    def _blocks(self, size: int, n_given: int = 0) -> Iterator[pa.RecordBatch]:
        """The rows but for the first `n_given`. Arrow stops at a row that is longer than a block."""
        if self._start == self._end:
            return
        n_rows = 0
        try:
            with self._parsing(size, use_threads=False, multiline=True) as arguments:
                for block in pyarrow.csv.open_csv(*arguments):
                    if n_rows + len(block) > n_given:
                        yield block[max(0, n_given - n_rows) :]
                    n_rows += len(block)
        except pa.ArrowInvalid as error:
            if size >= _LONGEST_ROW:
                raise ReadError(f"A row is longer than {size >> 20} MB, or a quote is never closed.") from error
            yield from self._blocks(_LONGEST_ROW, max(n_rows, n_given))

    @contextlib.contextmanager
    def _parsing(self, size: int, *, use_threads: bool, multiline: bool) -> Iterator[tuple[Any, ...]]:
        """Arrow's arguments, for code in which a row of the wrong width raises an error that explains it."""
        bad_rows = []

        def on_wrong_width(row: Any) -> str:
            is_comment = COMMENT.match(row.text) or (row.actual_columns == 1 and row.text.startswith("#"))
            if is_comment or not row.text.replace(self.separator, "").strip():
                return "skip"
            bad_rows.append(row)
            return "error"

        try:
            yield (
                pa.OSFile(str(self.file.path)).get_stream(self._start, self._end - self._start),
                pyarrow.csv.ReadOptions(use_threads=use_threads, column_names=self.names, block_size=size),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator, newlines_in_values=multiline, invalid_row_handler=on_wrong_width
                ),
                pyarrow.csv.ConvertOptions(  # `trimmed` checks the encoding
                    column_types=self.schema, null_values=[""], strings_can_be_null=True, check_utf8=False
                ),
            )
        except pa.ArrowInvalid:
            self.file.check_unchanged()
            if not bad_rows:
                raise
            text, n_cells = bad_rows[0].text, bad_rows[0].actual_columns
            if self._escape is None and '\\"' in text:
                raise _escaped(f"The row {text[:100]!r}") from None
            raise ReadError(
                f"The row {text[:100]!r} has {n_cells} cell(s), but the table has {len(self.names)} columns. "
                "Fix that row or its quotes, or give the right separator or header line."
            ) from None

    def _records(self, table: pa.Table) -> pa.Table:
        """Without empty rows, and the repeats of the header in files that were joined end to end."""
        self.file.check_unchanged()
        dropped, columns = [], table.columns
        if len(columns) > 1 and self.options.skip_empty_rows:
            dropped.append(_rows_like(columns, [""] * len(columns)))
        if len(columns) == 1:  # a line of spaces is blank, but "" is a record
            dropped.append(np.setdiff1d(_rows_like(columns, [""]), np.flatnonzero(columns[0].is_null())))
        if sum(map(bool, self.header.written)) > 1:
            dropped.append(_rows_like(columns, self.header.written))
        if not any(map(len, dropped)):
            return table
        return table.filter(np.isin(np.arange(len(table)), np.concatenate(dropped), invert=True))

    def _check_cells(self, table: pa.Table) -> bool:
        """Refuses the traces of faulty quotes, which Arrow accepts. Returns whether a cell has several lines."""
        n_threads = threads.useful_threads(threads.thread_count(None), len(table), nanoseconds_each=8)
        chunks = [chunk for column in table.columns for chunk in column.chunks]
        return any(threads.run(self._check_chunk, chunks, n_threads))

    def _check_chunk(self, cells: pa.Array) -> bool:
        if offsets_and_bytes(cells)[1].min(initial=255) > ord('"'):
            return False
        text = characters(cells)
        if self._escape is None and b'"' in text and b"\\" in text and (odd := matches(cells, _UNESCAPED)).any():
            raise _escaped(f"The cell {cells.filter(odd)[0].as_py()[:60]!r}")
        if b"\n" not in text and b"\r" not in text:
            return False
        broken = cells.filter(matches(cells, r"[\r\n]"))
        if not self.options.multiline:
            raise ReadError(f"The cell {broken[0].as_py()[:60]!r} has several lines. If it may,", "multiline", True)
        may_hold_rows = pc.max(pc.count_substring(broken, self.separator)).as_py() >= len(self.names) - 1
        if may_hold_rows and not self._are_quotes_checked:
            self._check_quotes()
        return True

    def _check_quotes(self) -> None:
        """A quote that opens a cell must be closed, and at the cell's end if it spans lines."""
        ends = re.escape(self.separator) + r"\r\n"
        # Atomic groups, as Python before 3.11.5 matches a group with a possessive quantifier wrongly.
        whole_cell, in_one_line = rf'"(?>(?:[^"]++|"")*)" *(?![^{ends}])', r'"(?>(?:[^"\r\n]++|"")*)"'
        sound = re.compile(rf'(?:[^"]++|(?<=[^{ends}])"|{whole_cell}|{in_one_line})*')
        with self.file.path.open("rb") as stream, io.TextIOWrapper(stream, "utf-8-sig", newline="") as file:
            stream.seek(self._start)
            rest = ""  # from a quote that is not closed yet
            while len(rest) < _LONGEST_ROW and (lines := file.readlines(_USUAL_BLOCK // 4)):
                rest = sound.sub("", rest + "".join(lines), count=1)
        if rest:
            raise ReadError(f"The quote at {rest[:40]!r} is never closed at a cell's end, and so merges rows. Fix it.")
        self._are_quotes_checked = True


def _first_lines(file: File, header_line: int | None) -> tuple[list[str], int]:
    """Enough lines to show the layout, and how many of them lie above any that may hold the names."""
    with file.path.open(encoding="utf-8", newline="") as text:
        if header_line:
            n_above = header_line - 1
        else:  # of a long run of comments, only the last ones may hold names
            n_above = max(0, len(list(itertools.takewhile(_COMMENT_OR_BLANK.match, text))) - 2)
            text.seek(0)
        return [*itertools.islice(text, n_above + _HEAD_LINES), *text.readlines(_HEAD_CHARACTERS)], n_above


def _find_separator(lines: list[str]) -> str:
    """The one that gives the most rows the same width. Spaces must do better, and part the rows into columns."""
    text = "".join(lines)
    if not any(mark in text for mark in "\t;|") and all("," in line for line in lines):  # the usual case, quickly
        return ","
    unquoted = _QUOTED.sub("", text)
    shares = {mark: _regularity(_split(lines, mark)) if mark in unquoted else 0 for mark in _SEPARATORS}
    best = max(shares, key=shares.__getitem__)
    has_aligned_numbers = best == "\t" and 2 * len(re.findall(r"(?m)^ *[-\d.]+  +[-\d.]+\s", text)) > len(lines)
    has_decimal_commas = best == "," and shares[best] < 1 and not re.search(r"\D,|,\D", text)
    if shares[best] >= 0.5 and not (has_aligned_numbers or has_decimal_commas):
        return best
    return _find_spaces(lines) or best


def _find_spaces(lines: list[str]) -> str | None:
    """The spaces that align columns, or else those between numbers, quotes, or as many words in each of many rows."""
    lines = ["\n" if COMMENT.match(line) else line for line in lines]
    is_aligned = 2 * sum(bool(re.search(r"\S(  |\t)\s*\S", line)) for line in lines) > len(_split(lines, SPACES))
    choices = (SPACES, _WIDE_SPACES, " ") if is_aligned else (SPACES, " ")  # the last allows empty cells
    spaces = max(choices, key=lambda spaces: _regularity(_split(lines, spaces)))
    rows = _split(lines, spaces)
    if _regularity(rows) < 0.5:
        return None
    records = [lines[row.line - 1].strip() for row in rows[1:]]
    if records and all("month's name" in dates.read_date(record)[0] for record in records):
        return None  # one column of dates, such as 31 Jan 2024
    width = layout.usual_width(rows)
    first = next(row for row in rows if len(row.cells) == width)
    starts_table = first is rows[0] or not lines[first.line - 2].strip()
    n_numbers = statistics.median(sum(map(bool, map(NUMBER.fullmatch, row.cells))) for row in rows[1:] or rows)
    is_regular = width > 2 and len(rows) >= _REGULAR_ROWS and _regularity(rows) == 1
    is_quoted = re.match(r'"[^"]*" +"', lines[rows[0].line - 1])
    return spaces if is_aligned or is_regular or is_quoted or n_numbers > 2 or (n_numbers and starts_table) else None


def _regularity(rows: list[TextRow]) -> float:
    """The share of rows that have the commonest width, if a separator yields several columns at all."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    share = max(widths.values()) / len(rows) if widths else 0
    return share if share >= 0.5 or (rows and len(rows[0].cells) > 1) else 0


def _split(lines: Iterable[str], separator: str) -> list[TextRow]:
    """The rows that hold anything. One of very long cells ends them."""
    if separator in _CELL:
        return [TextRow(number, _spaced_cells(line, separator)) for number, line in enumerate(lines, 1) if line.strip()]
    reader, rows = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " "), []
    with contextlib.suppress(csv.Error):
        for cells in reader:
            if any(stripped := list(map(str.strip, cells))):
                rows.append(TextRow(reader.line_num, stripped))
    return rows


def _spaced_cells(line: str, spaces: str) -> list[str]:
    return [bare or quoted.replace('""', '"') for quoted, bare in _CELL[spaces].findall(line)]


def _rows_like(columns: list[pa.ChunkedArray], row: list[str]) -> np.ndarray:
    """The rows that have these cells. One column is searched, and the others only in the rows that remain."""
    rows = None
    for column, cell in reversed(list(zip(columns, row, strict=False))):
        cells = column if rows is None else column.take(rows)
        cells = pa.chunked_array([trimmed(chunk) for chunk in cells.chunks], pa.string())
        if cell and rows is not None:
            cells = pc.utf8_ltrim(cells, "\ufeff")
        found = pc.indices_nonzero(joined(pc.equal(cells, cell) if cell else cells.is_null())).to_numpy()
        if not len(rows := found if rows is None else rows[found]):
            break
    return np.asarray(rows)


def _escaped(place: str) -> ReadError:
    advice = "If the file doubles its quotes instead, give a quote as the escape. Otherwise"
    return ReadError(f"{place} seems to have had a backslash before a quote. {advice}", "escape", "\\")
