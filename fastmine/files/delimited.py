"""CSV and its relatives as blocks of cells. Arrow parses the file."""

import contextlib
import csv
import functools
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fastmine.files import header
from fastmine.files.errors import ReadError, plain_name, refuse_repeats
from fastmine.files.lines import may_hold_codes, unquoted_runs
from fastmine.files.opening import Source, as_csv, as_utf8
from fastmine.files.strings import SAMPLE_ROWS, characters, matches, trimmed

_SAMPLE_LINES, _SAMPLE_CHARACTERS = 30, 1 << 14  # first the one, then the other
_SHORT_FILE, _SAMPLE_BLOCK = 1 << 16, 1 << 10  # bytes; the second for each column, of at least 128
_LONGEST_ROW = 16 << 20
_UNESCAPED = r'(?s)^[^"]*\\[^"]([^"]|\\")*"$'  # what becomes of "a \"b\" c" if the backslashes are not heeded
_PARTS = 8  # of a run: Arrow converts column by column, which is faster while the rows stay in the cache

Block: TypeAlias = pa.RecordBatch | pa.Buffer  # cells, or lines that are yet to be parsed


class Numbers(NamedTuple):
    """The columns that Arrow may convert while it parses."""

    types: dict[str, pa.DataType]
    decimal: str


class Delimited:
    """A text file whose separator and header are known."""

    def __init__(
        self, source: Source, separator: str | None, header_line: int | None, encoding: str, escape: str | None
    ) -> None:
        above = max(0, (header_line or 0) - 1)
        with source.text(encoding) as text:
            head = [*itertools.islice(text, above + _SAMPLE_LINES), *text.readlines(_SAMPLE_CHARACTERS)]
        if head and head[0].count("\0") > len(head[0]) // 3:
            raise UnicodeError  # UTF-16 without its mark is valid UTF-8
        if re.match(r'[\s\[]*\{\s*"[^"]*"\s*:', "".join(head[:3])):
            raise ReadError("The file is JSON, which is not read. Save it as CSV or Parquet.")
        head[:above] = ["\n"] * len(head[:above])
        self.separator = separator = separator or header.find_separator(head)
        if escape is None and re.search(rf'\\"(?!"| *([{re.escape(separator)}\r\n]|$))', "".join(head)):
            escape = "\\"
        self.escape = escape
        rows = header.split((line.replace('\\"', '""') for line in head) if escape == "\\" else head, separator)
        if not rows:
            raise ReadError("The file is empty." if not above else f"The file has nothing from line {header_line} on.")
        line, names = header.find_header(rows) if header_line is None else rows[0]
        self._header_line = self._skipped = line if header_line != 0 else 0
        self.headings = [plain_name(name) if header_line != 0 else "" for name in names]
        self.names = [name or f"x{index}" for index, name in enumerate(self.headings)]
        refuse_repeats(self.names)

        padded = any(f'{separator} "' in line for line in head)  # Arrow knows a quote only at a cell's very start
        if padded or escape == "\\":
            with source.text(encoding) as text:
                source, self._skipped = as_csv(self._split(text, padded), separator), 0
        elif encoding != "utf-8":
            source = as_utf8(source, encoding)
        self._source = source
        self.n_bytes = None if source.codec else os.path.getsize(source.path)
        self._n_ruled = 0  # rows under the header that are no data

    def sample(self, size: int) -> pa.RecordBatch:
        """The first rows, parsed at most `size` bytes at a time. Call it before `blocks`."""
        blocks, parts = self._parse(min(size, _SAMPLE_BLOCK * max(128, len(self.names))), 0), []
        for block in blocks:
            parts.append(block)
            if sum(map(len, parts)) > 2 * SAMPLE_ROWS:
                break
        rows = _joined(pa.Table.from_batches(parts, pa.schema(dict.fromkeys(self.names, pa.string()))))
        first_row = [column[0].as_py() for column in rows.columns if len(column)]
        top, has_gaps = {cell.strip() for cell in first_row if cell} - {""}, None in first_row
        is_rule = len(self.names) > 1 and all(re.fullmatch(":?-+:?", cell) for cell in top)
        self._n_ruled = int(is_rule and (top != {"-"} or has_gaps))  # or a row of units, where no column has any
        return self.tidy(rows[self._n_ruled :][: 2 * SAMPLE_ROWS])[:SAMPLE_ROWS]

    def blocks(self, size: int) -> Iterator[Block]:
        """What is under the header, `size` bytes at a time."""
        n_left_out = self._n_ruled
        for block in self._cut(size):
            if n_left_out and len(block := self.cells(block)):
                block, n_left_out = block[n_left_out:], 0
            yield block

    def cells(self, block: Block, numbers: Numbers | None = None) -> pa.RecordBatch:
        """As text, or as `numbers` where that is safe. After one block in which it is not, they are tried no more."""
        if isinstance(block, pa.RecordBatch):
            return block
        if numbers and numbers.types:
            with contextlib.suppress(pa.ArrowInvalid):
                if not may_hold_codes(block, self.separator):
                    cells = self._parse_run(block, len(block) // _PARTS + 1, numbers)
                    if not any(pc.is_nan(column).true_count for column in cells.columns if column.type == pa.float64()):
                        return cells
            numbers.types.clear()
        return self._parse_run(block, len(block) + 1)

    def tidy(self, block: pa.RecordBatch) -> pa.RecordBatch:
        """Trims the cells, and drops empty rows and the repeats of the header in files that were joined end to end."""
        block = pa.record_batch([trimmed(own) if _is_text(own) else own for own in block.columns], names=self.names)
        named = [(column, name) for column, name in zip(block.columns, self.headings, strict=True) if name]
        if len(named) > 1 and all(_is_text(column) for column, _ in named) and pc.any(pc.equal(*named[-1])).as_py():
            alike = (pc.equal(pc.utf8_ltrim(column, "\ufeff"), name).fill_null(False) for column, name in named)
            block = block.filter(pc.invert(functools.reduce(pc.and_, alike)))
        if block.num_columns > 1 and all(column.null_count for column in block.columns):
            block = block.filter(functools.reduce(pc.or_, map(pc.is_valid, block.columns)))
        return block

    def inspect(self, block: pa.RecordBatch) -> list[list[str]]:
        """Refuses the marks of escaped quotes, and gives some cells of several lines from each column."""
        broken = []
        for column in block.columns:
            text = characters(column) if _is_text(column) else b""
            if self.escape is None and b'"' in text and b"\\" in text and (odd := matches(column, _UNESCAPED)).any():
                raise self._escapes(f"The cell {column.filter(odd)[0].as_py()[:60]!r}")
            has_breaks = b"\n" in text or b"\r" in text
            broken.append(column.filter(matches(column, r"[\r\n]"))[:SAMPLE_ROWS].to_pylist() if has_breaks else [])
        return broken

    def refuse_merged_rows(self, broken: list[list[str]]) -> None:
        """Two stray quotes in a column make one cell of all between them, whose lines then complete whole rows."""
        last, separator = len(broken) - 1, self.separator
        for index, cells in enumerate(broken if last else []):
            merged = []
            for cell in cells:
                rows = re.split(r"[\r\n]+", separator * index + cell + separator * (last - index))
                if all(row.count(separator) == last for row in rows):
                    merged.append(cell)
            if 2 * len(merged) > len(cells):  # in a column of long texts, a few look so by chance
                raise ReadError(
                    f"Stray quotes seem to merge several rows into the cell {merged[0][:60]!r}. Remove those quotes. "
                    "If it is one cell of several lines,",
                    "multiline",
                    True,
                )

    def _split(self, lines: Iterable[str], padded: bool) -> Iterator[list[str]]:
        lines, escape = itertools.islice(lines, self._skipped, None), None
        if self.escape == "\\":  # other backslashes, as in \N and C:\data, stay
            escape, lone = self.escape, re.compile(rf'(\\[\\"{re.escape(self.separator)}])|\\')
            lines = (lone.sub(lambda found: found[1] or "\\\\", line) for line in lines)
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=padded, escapechar=escape)
        try:
            yield from reader
        except csv.Error as error:
            raise ReadError(f"A quote before line {self._skipped + reader.line_num} is never closed.") from error

    def _cut(self, size: int) -> Iterator[Block]:
        start = 0
        if self.n_bytes and self.n_bytes > min(size, _SHORT_FILE):
            start = yield from unquoted_runs(self._source.path, self._skipped, size)
        if start != self.n_bytes:
            yield from self._parse(size, start)

    def _parse(self, size: int, start: int, n_given: int = 0) -> Iterator[pa.RecordBatch]:
        """The blocks from byte `start` on, but for `n_given` rows. A row too long for them calls for larger ones."""
        stream, last, n_rows = self._source.open(), "", 0
        if start:
            stream.seek(start)
        try:
            with self._options(size, 0 if start else self._skipped) as options:
                for block in pyarrow.csv.open_csv(stream, *options):
                    if n_rows + len(block) > n_given:
                        last = block.columns[-1][-1].as_py() or ""
                        yield block[max(0, n_given - n_rows) :]
                    n_rows += len(block)
        except pa.ArrowInvalid as error:
            if "straddl" in str(error) or ("Could not skip" in str(error) and size < _LONGEST_ROW):
                if size >= _LONGEST_ROW:
                    raise ReadError(f"A row is longer than {size >> 20} MB, or a quote is never closed.") from error
                yield from self._parse(_LONGEST_ROW, start, max(n_rows, n_given))
                return
            if "Empty CSV" not in str(error) and "Could not skip" not in str(error):
                raise
        if last.endswith(("\n", "\r")) and self.separator in last:
            raise ReadError(f"The quote before {last[:40]!r} is never closed, and swallows the rest of the file.")

    def _parse_run(self, run: pa.Buffer, size: int, numbers: Numbers | None = None) -> pa.RecordBatch:
        with self._options(size, 0, numbers, quoted=False) as options:
            return _joined(pyarrow.csv.read_csv(pa.BufferReader(run), *options))

    @contextlib.contextmanager
    def _options(self, size: int, n_skipped: int, numbers: Numbers | None = None, quoted: bool = True) -> Iterator[Any]:
        """Arrow's, for a block of code in which a row of the wrong width raises an error that explains it."""
        misfits, (types, decimal) = [], numbers or ({}, ".")

        def on_misfit(row: Any) -> str:
            if not row.text.replace(self.separator, "").strip():
                return "skip"
            misfits.append(row)
            return "error"

        reading = pyarrow.csv.ReadOptions(
            use_threads=False, column_names=self.names, skip_rows=n_skipped, block_size=size
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self.separator,
            quote_char=quoted and '"',
            newlines_in_values=quoted,
            invalid_row_handler=on_misfit,
        )
        converting = pyarrow.csv.ConvertOptions(  # `trimmed` checks the encoding, and faster
            column_types=dict.fromkeys(self.names, pa.string()) | types,
            null_values=[""],
            strings_can_be_null=True,
            check_utf8=False,
            decimal_point=decimal,
        )
        try:
            yield reading, parsing, converting
        except pa.ArrowInvalid:
            if misfits:
                raise self._misfit(misfits[0]) from None
            raise

    def _misfit(self, row: Any) -> ReadError:
        if self.escape is None and '\\"' in row.text:
            return self._escapes(f"The row {row.text[:100]!r}")
        return ReadError(
            f"The row {row.text[:100]!r} has {row.actual_columns} cell(s) between {self.separator!r}, but the header "
            f"in line {self._header_line} has {len(self.names)}. Mend that row or its quotes, or else give the right "
            "separator or header line."
        )

    def _escapes(self, place: str) -> ReadError:
        advice = "If the file doubles its quotes instead, give a quote as the escape. Otherwise"
        return ReadError(f"{place} seems to have had a backslash before a quote. {advice}", "escape", "\\")


def _joined(table: pa.Table) -> pa.RecordBatch:
    columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
    return pa.record_batch(columns, names=table.column_names)


def _is_text(column: pa.Array) -> bool:
    return bool(column.type == pa.string())
