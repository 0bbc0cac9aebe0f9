"""CSV and its relatives. Python looks at the first and the last lines, and Arrow parses the rest, block by block."""

import csv
import io
import itertools
import re
import threading
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from fastmine.core import threads
from fastmine.files.cells import numerals
from fastmine.files.cells.columns import TextColumn
from fastmine.files.cells.numerals import Numbers
from fastmine.files.cells.strings import MISSING, SAMPLE_ROWS, cleaned, holds_any, matches, raw
from fastmine.files.cells.typed import Column
from fastmine.files.errors import ReadError
from fastmine.files.formats import layout
from fastmine.files.formats.base import TableFormat
from fastmine.files.formats.dialect import Dialect, find_dialect, records_end
from fastmine.files.opening import File, temporary_file
from fastmine.files.options import SPACES, ReadOptions

_COMMENT_OR_BLANK = re.compile(r"\ufeff?(#+|//)\s|\s*$")
_HEAD_LINES, _HEAD_CHARACTERS = 30, 1 << 10  # the layout is told from so many lines, and so much more text
_TAIL_BYTES, _LEAST_BLOCK, _USUAL_BLOCK, _LONGEST_ROW = 1 << 14, 1 << 16, 4 << 20, 16 << 20
_PIECE = 1 << 17  # bytes, which stay in the processor's cache
_LONGEST_CELL = csv.field_size_limit()  # that Python can split
# Spaces in a run or at a line's ends, a tab, perhaps a comment, or a line with an odd number of quotes.
_IRREGULAR_SPACES = r'(?m)(^|[ \r]) | (\r|$)|[\t#]|//|^[^"\n]*"([^"\n]*"[^"\n]*")*[^"\n]*$'
_UNESCAPED = r'(?s)^[^"]*\\[^"]([^"]|\\")*"$'  # what becomes of "a \"b\" c" if the backslashes are not heeded


class NotPlainError(Exception):
    """Columns that began with plain numbers hold other cells too. Read again: from now on, they come as text."""


class Delimited(TableFormat):
    """Columns of text. The records are the bytes from `_start` to `_end` of a file in UTF-8 with the usual quotes."""

    def __init__(self, file: File, options: ReadOptions) -> None:
        self.file, self.options = file, options
        lines, n_above = _first_lines(file, options.header_line)
        head = ["\n" if number < n_above else line.removeprefix("\ufeff") for number, line in enumerate(lines)]
        self.dialect = dialect = find_dialect(head, options)
        self.header = header = layout.find_header(list(dialect.filled_rows(head)), options, dialect.separator)
        self.types, self.unnamed = dict.fromkeys(header.names), set(header.names) - set(header.written)
        self._start, self._end = len("".join(lines[: header.line]).encode()), file.size
        self.numbers = Numbers(options.decimal) if options.decimal else self._find_mark()
        if dialect.separator == SPACES and not dialect.has_backslashes and self._has_single_spaces():
            self.dialect = Dialect(" ")
        elif not dialect.suits_arrow:
            self.file = temporary_file(self._rewrite, file.scratch_dir)
            self._start, self.dialect = 0, Dialect("\t")
            file.check_unchanged()
        tail = self._last_lines(_TAIL_BYTES)
        last_rows = (row.cells for row in self.dialect.split(line.decode() for line in tail))
        n_footer = layout.count_footer(last_rows, self._rows(), header, options)
        self._end = self.file.size - sum(map(len, tail[:n_footer]))
        has_codes = _may_have_codes("".join(head[header.line :]).encode(), self.dialect.separator)
        may_repeat = any(map(layout.is_number, header.written))  # a repeat of such a header would pass for a record
        self._plain = {} if has_codes or may_repeat else _plain_types(header, self.numbers)

    def reader(self, column: Column, options: ReadOptions) -> TextColumn:
        if column.na_values or column.asked not in (None, "number", "label"):
            self._plain.pop(column.source_name, None)
        return TextColumn(column, options, self.numbers)

    def tables(self, names: Sequence[str], batch_bytes: int | None) -> Iterator[pa.Table]:
        def parse_next(_: int) -> tuple[int, pa.Table] | None:
            with lock:
                numbered = next(blocks, None)
            return numbered and (numbered[0], self._parse(numbered[1], converting))

        converting = arrow_csv.ConvertOptions(null_values=[""], strings_can_be_null=True, check_utf8=False)
        if self._plain:  # NA is a missing number, but may be a country
            converting.null_values, converting.strings_can_be_null = ["", *MISSING], False
        converting.column_types = {name: self._plain.get(name, pa.string()) for name in self.types}
        converting.decimal_point = self.numbers.mark
        batch_bytes = batch_bytes or self._end
        size = min(max(batch_bytes // 4, _LEAST_BLOCK), max(_USUAL_BLOCK, len(self.types) << 14), _LONGEST_ROW)
        blocks, lock, turns = enumerate(self._blocks(size)), threading.Lock(), range(1 + batch_bytes // size)
        try:
            while parsed := dict(filter(None, threads.run(parse_next, turns, threads.thread_count(None)))):
                yield pa.concat_tables(parsed.pop(number) for number in sorted(parsed))
        except NotPlainError:
            self._plain = {}
            raise

    def _lines(self) -> Iterator[str]:
        with self.file.path.open("rb") as stream, io.TextIOWrapper(stream, "utf-8-sig", newline="") as text:
            stream.seek(self._start)
            yield from text

    def _rows(self) -> Iterator[list[str]]:
        return (row.cells for row in self.dialect.filled_rows(self._lines()) if len(row.cells) == len(self.types))

    def _find_mark(self) -> Numbers:
        separator = self.dialect.separator
        numbers = numerals.find_mark(self.header.below, separator)
        if numbers == Numbers("."):
            return numbers
        text = "".join(itertools.islice(self._lines(), SAMPLE_ROWS))
        may_show_it = "." in text or '"' in text or ("," in text and separator != ",")  # splitting wide rows is slow
        return numerals.find_mark(itertools.islice(self._rows(), SAMPLE_ROWS), separator) if may_show_it else numbers

    def _has_single_spaces(self) -> bool:
        blocks = (pa.array([block], pa.binary()) for block in self._blocks(_USUAL_BLOCK))
        return not any(matches(block, _IRREGULAR_SPACES)[0] for block in blocks)

    def _rewrite(self, sink: IO[bytes]) -> None:
        """Writes the records as Arrow can parse them."""
        (lines, copies), n_above = itertools.tee(self._lines()), 0
        with io.TextIOWrapper(sink, "utf-8", newline="") as out:
            writer = csv.writer(out, delimiter="\t")
            try:
                for line, cells in self.dialect.split(lines, len(self.types)):
                    written = next(copies)
                    if line > n_above + 1:
                        self.dialect.refuse_open_quotes(written + "".join(itertools.islice(copies, line - n_above - 1)))
                    writer.writerow(cells)
                    n_above = line
            except csv.Error as error:
                raise ReadError(f"A quote is never closed: {error}.") from error

    def _last_lines(self, n_bytes: int) -> list[bytes]:
        """Last first, up to one that may lie inside a quoted cell. They reach above any empty rows."""
        with self.file.path.open("rb") as file:
            start = file.seek(max(self._start, self.file.size - n_bytes))
            lines = file.read().splitlines(keepends=True)[start > self._start :][::-1]
        if start > self._start and n_bytes < _LONGEST_ROW and not any(line.strip(b",;|\t \r\n") for line in lines):
            return self._last_lines(4 * n_bytes)
        return list(itertools.takewhile(lambda line: line.count(b'"') % 2 == 0 and len(line) < _LONGEST_CELL, lines))

    def _blocks(self, size: int) -> Iterator[memoryview]:
        """Runs of whole records, of up to `size` bytes unless a record is longer."""
        start, n_bytes = self._start, size
        if start == self._end:
            yield memoryview(b"\n")
        with self.file.path.open("rb", buffering=0) as file:
            while file.seek(start) < self._end:
                data = file.read(min(n_bytes, self._end - start))
                self.file.check_unchanged()
                end = len(data) if start + len(data) == self._end else records_end(data, self.dialect.separator)
                if end:
                    yield memoryview(data)[:end]
                elif n_bytes == _LONGEST_ROW:
                    raise ReadError(f"A row is longer than {_LONGEST_ROW >> 20} MB, or a quote is never closed.")
                start, n_bytes = start + end, size if end else min(2 * n_bytes, _LONGEST_ROW)

    def _parse(self, block: memoryview, converting: arrow_csv.ConvertOptions) -> pa.Table:
        def split(on_ragged_row: Any = None) -> pa.Table:
            parsing = arrow_csv.ParseOptions(delimiter=self.dialect.separator, invalid_row_handler=on_ragged_row)
            return arrow_csv.read_csv(pa.BufferReader(block), reading, parsing, converting).combine_chunks()

        reading = arrow_csv.ReadOptions(use_threads=False, column_names=self.header.names, block_size=len(block) + 1)
        ragged: list[Any] = []
        if self._plain and _may_have_codes(block, self.dialect.separator):
            raise NotPlainError
        try:
            table = split()
        except pa.ArrowInvalid as error:
            if self._plain:
                raise NotPlainError from error
            str(block, "utf-8")  # raises UnicodeError; otherwise `cleaned` checks the encoding
            table = split(lambda row: ragged.append(row) or "skip")  # type: ignore[func-returns-value]
        floats = [name for name, kind in self._plain.items() if kind == pa.float64()]
        batches = table.select(floats).to_batches() if floats else []
        if any(numerals.may_be_huge(rows.to_tensor(null_to_nan=True, row_major=False)) for rows in batches):
            raise NotPlainError
        for row in ragged:
            is_comment = layout.COMMENT.match(row.text) or (row.actual_columns == 1 and row.text.startswith("#"))
            if not is_comment and row.text.replace(self.dialect.separator, "").strip():
                self._refuse_escapes([row.text] if '\\"' in row.text else [])
                raise ReadError(
                    f"The row {row.text[:100]!r} has {row.actual_columns} cell(s), but the table has {len(self.types)} "
                    "columns. Fix that row or its quotes, or give the right separator or header line."
                )
        if b'"' in block.obj:  # type: ignore[operator]
            chunks = (cells for column in table.columns if column.type == pa.string() for cells in column.chunks)
            self._check_quotes(block, [cells for cells in chunks if raw(cells)[0].min(initial=255) <= ord('"')])
        if len(self.types) == 1:  # a line of spaces is blank, but "" is a record
            return table if self._plain else table.filter(~matches(table.column(0), r"^\s+$"))
        if self.options.skip_empty_rows and (filled := _without(table, [""] * len(self.types))) is not table:
            if self._plain:  # then NA looks like an empty cell
                raise NotPlainError
            table = filled
        # Files that were joined end to end repeat their header.
        return _without(table, self.header.written) if sum(map(bool, self.header.written)) > 1 else table

    def _check_quotes(self, block: memoryview, columns: list[pa.Array]) -> None:
        """Refuses the traces of faulty quotes, which Arrow accepts."""
        for cells in columns if b"\\" in block.obj else ():  # type: ignore[operator]
            self._refuse_escapes(cells.filter(matches(cells, _UNESCAPED)).to_pylist())
        if broken := next((cells for cells in columns if holds_any(cells, b"\r\n")), None):
            if not self.options.multiline:
                cell = broken.filter(matches(broken, r"[\r\n]"))[0].as_py()
                raise ReadError(f"The cell {cell[:60]!r} has several lines. If it may,", "multiline", True)
            self.dialect.refuse_open_quotes(str(block, "utf-8"))

    def _refuse_escapes(self, texts: list[str]) -> None:
        if texts and self.options.escape is None:
            text = f"{texts[0][:100]!r} seems to have had a backslash before a quote. If the file doubles its quotes"
            raise ReadError(f"{text} instead, give a quote as the escape. Otherwise", "escape", "\\")


def _plain_types(header: layout.Header, numbers: Numbers) -> dict[str, pa.DataType]:
    """Of the columns that start with nothing but digits, a sign and the mark. Arrow converts those as it parses."""
    fraction = "" if numbers.mark in numbers.unclear else rf"(?:[{numbers.mark}]\d+(?:[eE][-+]?\d+)?)?"
    plain, missing, types = re.compile(rf"\s*(?:-?\d+{fraction}\n+)+"), set(MISSING), {}
    for name, *cells in zip(header.names, *header.below[:_HEAD_LINES], strict=True):
        if plain.fullmatch(text := "\n".join(itertools.filterfalse(missing.__contains__, cells)) + "\n"):
            types[name] = pa.float64() if numbers.mark in text else pa.int64()
    return types


def _may_have_codes(text: bytes | memoryview, separator: str) -> bool:
    """Whether some cell may start as 007 or 0x1F do, which Arrow would take for numbers."""
    data, between = np.frombuffer(text, np.uint8), ord(separator)
    start = np.frombuffer(b"\n" + bytes(text[:2]), np.uint8)
    for piece in (start, *(data[at : at + _PIECE + 2] for at in range(0, len(data), _PIECE))):
        before, after = piece[:-2], piece[2:]
        is_first = (before <= ord('"')) | (before == between)
        if (is_first & (piece[1:-1] == ord("0")) & (after >= ord("0")) & (after != between)).any():
            return True
    return False


def _without(table: pa.Table, row: list[str]) -> pa.Table:
    """Without the rows that have these cells. A look at one column mostly shows that there are none."""
    is_alike = np.ones(len(table), bool)
    for at, cell in reversed(list(enumerate(row[: table.num_columns]))) if len(table) else ():
        is_text = (cells := table.column(at).chunk(0)).type == pa.string()
        cells = cleaned(cells) if is_text else cells
        if not (is_text and holds_any(cells, cell.encode()[:1]) if cell else cells.null_count):
            return table
        is_alike &= np.asarray(pc.is_in(cells, pa.array([cell, f"\ufeff{cell}"])) if cell else cells.is_null())
        if not is_alike.any():
            return table
    return table.filter(~is_alike)


def _first_lines(file: File, header_line: int | None) -> tuple[list[str], int]:
    """Enough lines to show the layout, and how many of them lie above any that may hold the names."""
    with file.path.open(encoding="utf-8", newline="") as text:
        if header_line:
            n_above = header_line - 1
        else:  # of a long run of comments, only the last ones may hold names
            n_above = max(0, len(list(itertools.takewhile(_COMMENT_OR_BLANK.match, text))) - 2)
            text.seek(0)
        return [*itertools.islice(text, n_above + _HEAD_LINES), *text.readlines(_HEAD_CHARACTERS)], n_above
