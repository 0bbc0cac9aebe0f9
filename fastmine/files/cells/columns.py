"""A column of text as what it means: numbers, booleans, dates, durations or text.

Its first cells suggest a kind, and every cell is then read as that kind. A *stray* is a cell that does not fit, and is
not missing. Strays that look like mistakes are an error, and any others make the column text.
"""

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fastmine.core import spellings
from fastmine.core.text import file_row
from fastmine.files.cells import dates, numerals, strings
from fastmine.files.cells.strings import SAMPLE_ROWS, TEXT, blanked, holds_any, mapped
from fastmine.files.cells.typed import Column, for_frame
from fastmine.files.errors import ReadError
from fastmine.files.options import ReadOptions

_FEW = 20  # distinct values; a column with no more may be categories
_MOST_SEEN, _MOST_VOTERS = 100, 9  # of a sample's distinct cells: those that are looked at, and that vote on its kind
_LONG = 2**53  # from here on, floats do not hold every integer, nor nanoseconds every count of microseconds
_LEAST_BLOCK_BYTES = 1 << 17
_NO_CELLS = pa.nulls(0, pa.string())
_TRUTHS = {"true": True, "false": False}
_MAY_BE_VALUE = re.compile(r"(?i)[\W\d]|inf|true|false|[a-z]{3,9}[ -]\d")
_LABEL = re.compile(r"\(\d+\)|\d+-|\d\d\.\d\d\.00")  # such as (1), 50- and the time 10.05.00
_CODE = re.compile(r"0\d[\d.,]*|[-+]?\d{19,}")
_NEARLY_A_NUMBER = re.compile(r"[<>≤≥]=? ?[\d.,]+|#[A-Z/0]+[!?]|-?[\d.,]+ [a-zµ°][^ ]{0,3}")  # <0.5, #DIV/0!, 12 kg
_NEAR_MISS = re.compile(rf"{_NEARLY_A_NUMBER.pattern}|(\d{{4}}-\d+-|\d+/\d+/)\d.*")


class TextColumn:
    """Reads a column as the kind that is asked for, or else as the kind that its cells have.

    It may `read` all its rows at once. Or their `blocks` go to `sample` until that has enough, then all to `count`,
    and after `settle` the rows go to `read`. `stored` has, by kind, the values that a sheet stores among the text.
    """

    def __init__(
        self, wanted: Column, options: ReadOptions, numbers: numerals.Numbers, stored: Mapping[str, pa.Array] = {}
    ) -> None:
        self.name, self.source_name, self.asked, self.na_values = wanted
        self.options, self.numbers, self.stored = options, numbers, stored
        self.is_guessed = self.asked in (None, "label")
        self.kind = ""  # until the sample is complete
        self.type: pa.DataType = None  # until it is settled
        self.n_rows = self.n_read = self.n_strays = 0
        self._sample = _NO_CELLS
        self._first_values: list[str] = []  # the first distinct cells of the sample
        self._formats: list[dates.Dates] = []  # that fit the cells so far
        self._doubt: ReadError | None = None  # about the first cell that two of those read differently
        self._strays: Counter[str] = Counter()  # the first thousand
        self._stray_row = 0  # of the very first
        self._types: set[pa.DataType] = set()  # of the blocks
        self._has_long_values = False
        self._spellings: Counter[str] = Counter()  # if it is caseless
        self._late_numbers: set[str] = set()  # if it seems to be text

    def blocks(self, column: pa.ChunkedArray) -> list[pa.Array]:
        """At least one, of clean text or of plain numbers. Short chunks are joined, as each block costs some Python."""
        is_plain = self.asked in (None, "number", "label") and column.type in (pa.int64(), pa.float64())
        blocks = (column if is_plain or column.type == pa.string() else column.cast(pa.string())).chunks or [_NO_CELLS]
        if len(blocks) > 1 and column.get_total_buffer_size() < _LEAST_BLOCK_BYTES * min(len(blocks), 1000):
            blocks = [pa.concat_arrays(blocks)]
        if is_plain:
            return blocks
        return [self.numbers.without(self.na_values, strings.cleaned(cells)) for cells in blocks]

    def sample(self, cells: pa.Array) -> bool:
        """Whether it now has the first cells that are not missing, and as many more as tell days from months."""
        if cells.type != pa.string():  # the parser has converted them
            self.kind = "number"
            return True
        cells = cells.drop_null()
        for start in range(0, len(cells), SAMPLE_ROWS):
            known = strings.without_missing(cells[start : start + SAMPLE_ROWS]).drop_null()
            self._sample = pa.concat_arrays([self._sample, known])[:SAMPLE_ROWS]
            if len(self._sample) == SAMPLE_ROWS:
                self._choose_kind()
                self._formats = dates.narrowed(self._formats, known)
                if len(self._formats) < 2:
                    return True
        return False

    def count(self, cells: pa.Array) -> pa.Array:
        """Converts a block, and notes what came of it."""
        self._choose_kind()
        n_above, self.n_rows = self.n_rows, self.n_rows + len(cells)
        if self.kind == "text":
            return self._count_text(cells)
        values = self._convert(cells := _known(cells))
        self.n_read += len(values) - values.null_count
        self._types.add(values.type)
        if values.type in (pa.int64(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
            self._has_long_values |= bool((abs(values.view(pa.int64()).to_numpy(False)) >= _LONG).any())
        if values.null_count > cells.null_count:
            rows = np.flatnonzero(strings.without_missing(blanked(cells, values.is_valid())).is_valid())
            self._stray_row = self._stray_row if self._strays or not len(rows) else n_above + rows.item(0)
            self._strays.update(cells.take(rows[: max(0, SAMPLE_ROWS - self.n_strays)]).to_pylist())
            self.n_strays += len(rows)
        has_two_formats = self._formats[1:] and not (self._doubt or self._strays)
        if has_two_formats and (others := self._formats[1].read(cells)) != values:
            one, other = (each.date_format for each in self._formats)
            row = pc.not_equal(values, others).index(True).as_py()
            advice = f"which may be {one} or {other}. For the first,"
            self._doubt = self._error(cells[row].as_py(), n_above + row, advice, "date_format", one)
        return values

    def settle(self) -> None:
        """Picks a type that holds every block, once all are counted. Refuses a column that could mean two things."""
        if not self._types and self.kind != "text":  # no block came
            self.count(_NO_CELLS)
        self.is_empty = not (self._first_values or self.n_read)
        if self._strays and (not self.is_guessed or self._are_mistakes()):
            raise self._stray_error(next(iter(self._strays)), self._stray_row)
        if self._strays or self.kind == "text":
            self.kind, self.type = "text", TEXT
            self._respellings = spellings.respellings(self._spellings) if self.asked == "caseless" else {}
        elif self._doubt:
            raise self._doubt
        elif self.kind == "number":
            is_whole = self.n_read and (self.n_read == self.n_rows or self._has_long_values)
            self.type = pa.int64() if is_whole and pa.float64() not in self._types else pa.float64()
        else:
            self.type, *others = self._types
            self.type = pa.timestamp("us" if self._has_long_values else "ns", self.type.tz) if others else self.type

    def read(self, column: pa.ChunkedArray) -> Any:
        """An array for a frame, in the type of the whole column."""
        blocks, parts = self.blocks(column), []
        if self.type is None:
            any(map(self.sample, blocks))
            parts = list(map(self.count, blocks))
            self.settle()
        if self.kind == "text":
            texts = for_frame(pa.chunked_array(list(map(self._as_text, blocks))), has_missing=True)
            return pd.Categorical(texts) if self.asked == "label" else texts
        parts = parts or [self._convert(_known(cells)) for cells in blocks]
        parts = [part if part.type == self.type else part.cast(self.type, safe=False) for part in parts]
        return for_frame(pa.chunked_array(parts), has_missing=self.n_read < self.n_rows)

    def _choose_kind(self) -> None:
        if self.kind:
            return
        distinct, counts = self._sample.value_counts().flatten()
        self._first_values = first = distinct[:_MOST_SEEN].to_pylist()
        form, year = self.options.date_format, self.options.first_year
        guess = _guess_kind(first, counts.to_numpy(), form) if self.is_guessed or self.asked == "number" else ""
        kind = guess.replace("percentage", "number") if self.is_guessed else str(self.asked)
        is_text = kind == "caseless" or (self.asked == "label" and kind in ("date", "duration"))
        self.kind = "text" if is_text else kind.removeprefix("excel-")
        if self.kind == "number":
            unit = "%" if guess == "percentage" else ""
            self.numbers = numerals.Numbers(self.numbers.mark, self.numbers.unclear, unit, not self.is_guessed)
        elif self.asked == "excel-date":
            self._formats = [dates.Dates(takes_serials=True)]
        elif self.kind == "date":
            # Beside stored dates, 31/01/2024 is a stray: the spreadsheet may have swapped their day and month.
            found = (dates.formats_of(cell, form, year) for cell in first if "date" not in self.stored)
            formats = next(filter(None, found), [dates.Dates(form or dates.ISO, year)])
            self._formats = dates.narrowed(formats, distinct)

    def _convert(self, cells: pa.Array) -> pa.Array:
        """Null for a stray. The values that a sheet stores stand in for their cells."""
        if cells.type != pa.string():  # the parser has converted them
            return cells
        stored = self.stored.get(self.kind)
        texts = cells if stored is None else blanked(cells, stored.is_valid())
        if self.kind == "number":
            values = self.numbers.read(texts)
        elif self.kind == "date":
            values = self._formats[0].read(texts)
        elif self.kind == "boolean":
            values = _read_booleans(texts, _TRUTHS if self.is_guessed else _TRUTHS | {"1": True, "0": False})
        else:
            read = dates.read_duration if self.is_guessed else dates.read_any_duration
            values = mapped(texts, read, pa.duration("us"))
        if stored is None:
            return values
        values = values if stored.type == pa.int64() else values.cast(stored.type, safe=False)
        return pc.coalesce(blanked(stored, cells.is_null()), values)

    def _count_text(self, cells: pa.Array) -> None:
        """Also watches for numbers that were sorted, and so start with a thousand times `unknown`."""
        if self.asked == "caseless":
            self._spellings.update(cells.drop_null().to_pylist())
        elif self.is_guessed and len(self._first_values) <= 3 and holds_any(cells, b"0123456789"):
            numbers = filter(numerals.is_number, cells.unique().drop_null().to_pylist())
            self._late_numbers.update(itertools.filterfalse(_CODE.fullmatch, numbers))
            if len(self._late_numbers) > _FEW:
                advice = "and then numbers. Name it as a missing value. If the column is text,"
                raise self._error(self._first_values[0], None, advice, "types", {self.name: "text"})

    def _as_text(self, cells: pa.Array) -> pa.Array:
        if self.asked != "text" and holds_any(cells, b"Nn?"):
            are_countries = all(len(cell) == 2 and cell.isupper() for cell in self._first_values)  # then NA is Namibia
            words = [word for word in strings.MISSING if not (are_countries and word == "NA")]
            cells = blanked(cells, pc.is_in(cells, pa.array(words)))
        if self._respellings:
            return mapped(cells, lambda cell: self._respellings.get(cell, cell), TEXT)
        return cells.cast(TEXT)

    def _are_mistakes(self) -> bool:
        """Whether the strays are slips or codes for missing values, and no sign that the column is text."""
        strays, first, is_date = self._strays, set(self._first_values), self.kind == "date"
        if self.kind == "boolean":
            return False
        n_codes = sum(map(bool, map(_CODE.fullmatch, strays))) if self.kind == "number" else 0
        if n_codes > 1 or n_codes == len(strays):  # one 07 is a slip, unless all cells are equally long
            return self.n_strays == 1 and self.n_read >= _FEW and set(map(len, first)) != set(map(len, strays))
        if self.n_strays < self.n_read and (is_date or self.n_strays <= max(3, (self.n_read + self.n_strays) // 20)):
            return True
        near = [cell for cell in strays if numerals.is_number(cell) or _NEAR_MISS.fullmatch(cell) or dates.is_day(cell)]
        if 2 * sum(strays[cell] for cell in near) <= strays.total():
            return len(strays) <= 3 and len(first - strays.keys()) > _FEW
        may_be_fractions = bool(self.numbers.unclear) or pa.float64() in self._types
        is_mark = self.kind == "number" and may_be_fractions and self.numbers.is_other_mark(next(iter(strays)))
        return is_date or is_mark or len(first) > _FEW

    def _stray_error(self, cell: str, row: int) -> ReadError:
        beside_dates = [cell] if self.kind == "date" else self._first_values if dates.is_day(cell) else []
        if self.asked in (None, "date") and any(map(dates.SERIAL.fullmatch, beside_dates)):
            advice = "and numbers such as 45123 may be a spreadsheet's days. For such dates,"
            return self._error(cell, row, advice, "types", {self.name: "excel-date"})
        if self.kind == "date" and self._formats[0].fits(cell):
            advice = "whose century is in doubt. Give the earliest year that two digits may mean: for past dates,"
            return self._error(cell, row, advice, "first_year", dates.DOUBTFUL_FROM)
        if self.kind == "date" and self.stored and (formats := dates.formats_of(cell)) and not cell[:4].isdigit():
            advice = "among dates that the sheet stores, whose days and months it may have swapped. If it has not,"
            return self._error(cell, row, advice, "date_format", formats[0].date_format)
        if self.kind == "number" and self.numbers.is_other_mark(cell):
            mark = "." if self.numbers.mark == "," else ","
            advice = f"Make the file's numbers agree, or give the column the type 'text'. If the mark is {mark!r},"
            return self._error(cell, row, f"which leaves the decimal mark in doubt. {advice}", "decimal", mark)
        advice = "Correct that cell, name it as a missing value, or delete its row if that holds units, notes or totals"
        advice = f"among {self.kind}s. {advice}. If the column is text,"
        return self._error(cell, row, advice, "types", {self.name: "text"})

    def _error(self, cell: str, row: int | None, advice: str, option: str, value: Any) -> ReadError:
        place = "its first rows" if row is None else file_row(row)
        return ReadError(f"Column {self.name!r} holds {cell[:60]!r} in {place}, {advice}", option, value)


def read_cells(name: str, cells: pa.Array) -> pa.Array:
    """A whole column as what its cells all are."""
    column = TextColumn(Column(name, name, None, []), ReadOptions(), numerals.Numbers())
    return pa.array(column.read(pa.chunked_array([cells])), from_pandas=True)


def _guess_kind(cells: list[str], counts: np.ndarray, date_format: str | None) -> str:
    """The first distinct cells that look like values vote, each as often as it occurs. With no cells, "number"."""

    def kind_of(cell: str) -> str | None:
        if not date_format and (_LABEL.fullmatch(cell) or dates.is_season(cell)):
            return None
        if numerals.is_number(cell):
            return "percentage" if "%" in numerals.as_ascii(cell) else "number"
        if cell.lower() in _TRUTHS:
            return "boolean"
        if dates.formats_of(cell, date_format):
            return "date"
        if dates.read_duration(cell) is not None:
            return "duration"
        return "number" if _NEARLY_A_NUMBER.fullmatch(cell) else None

    may_be_values = itertools.repeat(True) if date_format else map(_MAY_BE_VALUE.match, cells)
    candidates = itertools.compress(zip(cells, counts, strict=False), may_be_values)
    votes: Counter[str] = Counter()
    voters = ((kind, count) for cell, count in candidates if (kind := kind_of(cell)))
    for kind, count in itertools.islice(voters, _MOST_VOTERS):
        votes[kind] += count
    return max(votes, key=votes.__getitem__, default="text" if cells else "number")


def _read_booleans(cells: pa.Array, truths: dict[str, bool]) -> pa.Array:
    with contextlib.suppress(pa.ArrowInvalid):  # Arrow is faster, but would take 0 and 1 too
        if not holds_any(cells, b"01"):
            return cells.cast(pa.bool_())
    return mapped(cells, lambda cell: truths.get(cell.lower()), pa.bool_())


def _known(cells: pa.Array) -> pa.Array:
    """As `without_missing`, but quicker, as it may leave dashes and full stops. `count` tells those from strays."""
    return strings.without_missing(cells) if cells.type == pa.string() and holds_any(cells, b"Nn?") else cells
