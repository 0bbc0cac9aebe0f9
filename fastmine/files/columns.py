"""A column of text as what it means: numbers, booleans, dates, durations or text.

Each cell has *traits*, such as "number", "fraction" or "leading zero". A `TextColumn` counts them block by block, and
`settle` picks the column's kind from the counts alone. So it does not matter how a file is cut into blocks.
"""

import functools
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fastmine.files import dates, numerals, spellings
from fastmine.files.errors import ReadError
from fastmine.files.opening import SAMPLE_ROWS
from fastmine.files.options import Options
from fastmine.files.strings import blanked, normalised, offsets_and_bytes, shapes
from fastmine.text import file_row

_FIRST_CELLS, _MANY = 100, 21  # distinct cells are counted no further than the second
_MISSING_WORDS = ["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N", "?"]
_MISSING = pa.array(_MISSING_WORDS)
# These may be categories, so they are missing only among numbers, booleans and dates. Any letter case counts.
_MISSING_UNLESS_TEXT = {*map(str.lower, _MISSING_WORDS), "none", "missing", "-nan", "n.a.", "-", "--", ".", "\u2013"}
_KINDS = ("number", "boolean", "date", "duration")  # a cell has one of these traits, or "word", or "missing"
_KINDS_TRIED = {None: _KINDS, "label": _KINDS[:2], "caseless": (), "text": (), "excel-date": ("number",)}
_SERIALS = 61, 2_958_466  # March 1900, before which spreadsheets disagree, and the year 10000
_PLAIN_TRAITS = {"number", "no unit", "fraction"}
_PLAIN_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")
# Only a cell that starts so may be a number, a date or a duration.
_MAY_BE_VALUE = re.compile(r"[\W\d]|inf|[a-z]{3,9}[ -]\d")
_TEXT_DTYPE = pd.Series([""]).dtype  # object before pandas 3


class Block(NamedTuple):
    cells: pa.Array  # trimmed, and null where empty
    values: pa.Array | None  # if Arrow could convert them all


class Tally(NamedTuple):
    """The cells of a column that have some trait."""

    rows: int = 0
    first_row: int = 0
    first: str = ""
    distinct: frozenset[str] = frozenset()

    def plus(self, other: "Tally") -> "Tally":
        if not (self.rows and other.rows):
            return self if self.rows else other
        earlier = self if self.first_row <= other.first_row else other
        distinct = frozenset(itertools.islice(self.distinct | other.distinct, _MANY))
        return Tally(self.rows + other.rows, earlier.first_row, earlier.first, distinct)


class Tallies(dict[str, Tally]):
    _NO_CELLS = Tally()

    def __missing__(self, trait: str) -> Tally:
        return self._NO_CELLS


class TextColumn:
    """Reads cells as the kind that is `asked` for, or else as what they all are. See `numerals` for `doubted`."""

    def __init__(self, name: str, asked: str | None, options: Options, decimal: str | None, doubted: str) -> None:
        self.name, self.asked, self.options, self.decimal, self.doubted = name, asked, options, decimal, doubted
        self.kinds = _KINDS_TRIED.get(asked, (str(asked),))
        self.is_guessed = asked in (None, "label")
        self.kind, self.n_rows, self._n_known = "text", 0, 0  # the last counts the cells that have one of the kinds
        self._is_text = False  # whatever the other cells are
        self.tallies = Tallies()
        self.sample: list[pa.Array] = []  # the first cells that are not empty
        self.counts: Counter[str] = Counter()  # of every distinct cell, but only in caseless text

    def block(self, cells: pa.Array) -> Block:
        """Lets Arrow convert the usual spellings of numbers, booleans and dates, which is many times faster."""
        known = _without_missing(cells) if self.kinds else cells
        if not self.kinds or known.null_count == len(known):
            return Block(cells, None)
        first, values = known[_first_row(known)].as_py(), None
        try:
            if "date" in self.kinds and not self.options.date_format and (iso_type := dates.iso_type(first)):
                values = known.cast(iso_type)
            elif "boolean" in self.kinds and first.lower() in ("true", "false"):
                values = known.cast(pa.bool_()) if offsets_and_bytes(known)[1].min() > ord("9") else None
            elif "number" in self.kinds and _PLAIN_NUMBER.fullmatch(first):
                values = numerals.plain_values(known, self.decimal, self.doubted)
        except pa.ArrowInvalid:
            pass
        return Block(cells, values)

    def count(self, block: Block) -> None:
        """Takes in the next rows."""
        cells, values = block
        if (n_lacking := SAMPLE_ROWS - sum(map(len, self.sample))) > 0:
            self.sample.append((cells.drop_null() if cells.null_count else cells)[:n_lacking])
        if values is not None and not (self._has("word") and self._starts_as_text()):
            row = _first_row(values)
            found = Tally(len(values) - values.null_count, self.n_rows + row, cells[row].as_py())
            self._add(dict.fromkeys(_traits_of_values(values), found))
        elif self.asked == "caseless":
            words, counts = pc.value_counts(normalised(cells.drop_null())).flatten()
            self.counts.update(dict(zip(words.to_pylist(), counts.to_pylist(), strict=True)))
            self._add(self._tally(cells, cells))
        elif self.asked != "text" and not self._starts_as_text():
            # Numbers have far fewer shapes than values, and only a long one has a trait that its shape does not show.
            found = self._tally(cells, shapes(cells)) if "number" in self._first_traits else {}
            if not found or found.keys() & {"word", "long", *_KINDS[1:]}:
                found = self._tally(cells, cells)
            self._add(found)
        self.n_rows += len(cells)

    def settle(self) -> None:
        """Picks the kind, once every row has been counted. Refuses a column that could mean two things."""
        if (
            not self._is_text and self.tallies and self.tallies.keys() <= _PLAIN_TRAITS
        ):  # the usual case, and a wide table has many
            self.kind = "number"
            return
        if not self.kinds or self._is_text:
            return
        kind = max(self.kinds, key=lambda kind: self.tallies[kind].rows)
        if kind == "number" and self._are_codes():
            return
        others = functools.reduce(Tally.plus, (self.tallies[other] for other in (*_KINDS, "word") if other != kind))
        if kind == "number":
            self._check_decimal_mark()
            others = others.plus(self._other_units())
        if kind == "date" and self.is_guessed and self.tallies["season"].rows == self.tallies["date"].rows:
            return
        if others.rows:
            if not self.is_guessed or self._are_strays(others, kind):
                raise self._refuse(others, f"{kind}s")
            return
        if kind == "date":
            self._check_dates()
        self.kind = kind

    def convert(self, blocks: Sequence[Block]) -> Any:
        """A column for a frame. Its dtype is that of the whole column, whichever blocks are given."""
        target = self.arrow_type()
        column = pa.chunked_array([self.values(block, target) for block in blocks], target)
        if self.asked == "label" and self.kind == "text":
            labels = for_frame(column.dictionary_encode())
            return labels.reorder_categories(labels.categories.sort_values())
        values = for_frame(column, self._n_known < self.n_rows)
        if self.asked != "excel-date":
            return values
        values = pd.Series(values)
        if len(odd := values[values.notna() & ~values.between(*_SERIALS, inclusive="left")]):
            raise ReadError(f"Column {self.name!r} holds {odd.iloc[0]}, which is no spreadsheet's number for a day.")
        return dates.from_serials(values)

    def _traits(self, cell: str) -> tuple[str, ...]:
        lower = cell.lower()
        if lower in _MISSING_UNLESS_TEXT:
            return ("missing",)
        if "boolean" in self.kinds and (lower in ("true", "false") or (not self.is_guessed and cell in ("0", "1"))):
            return ("boolean",)
        if _MAY_BE_VALUE.match(lower) or self.options.date_format or not self.is_guessed:
            if "number" in self.kinds and (traits := numerals.traits(cell, self.decimal, self.doubted)):
                return traits
            if "date" in self.kinds and (date := self._date(cell)).traits:
                return date.traits
            if "duration" in self.kinds and dates.read_duration(cell, not self.is_guessed) is not None:
                return ("duration",)
        return ("word", "two letters") if len(cell) == 2 and cell.isalpha() and cell.isupper() else ("word",)

    def _date(self, cell: str) -> dates.Date:
        return dates.read_date(cell, self.options.date_format, self.options.first_year)

    def _tally(self, cells: pa.Array, keys: pa.Array) -> dict[str, Tally]:
        """The traits of a block, found once for each distinct key."""
        distinct, counts = pc.value_counts(keys).flatten()  # in order of first sight
        groups: dict[tuple[str, ...], dict[str, int]] = defaultdict(dict)
        for key, count in zip(distinct.to_pylist(), counts.to_pylist(), strict=True):
            if key is not None:
                groups[self._traits(key)][key] = count
        found = Tallies()
        for traits, group in groups.items():
            row, some = keys.index(next(iter(group))).as_py(), frozenset(itertools.islice(group, _MANY))
            tally = Tally(sum(group.values()), self.n_rows + row, cells[row].as_py(), some)
            for trait in traits:
                found[trait] = found[trait].plus(tally)
        return found

    def _add(self, found: dict[str, Tally]) -> None:
        for trait, tally in found.items():
            self.tallies[trait] = self.tallies[trait].plus(tally)
            self._n_known += tally.rows if trait in _KINDS else 0

    @property
    def is_empty(self) -> bool:
        return not any(map(len, self.sample))

    def _first_cells(self, n_cells: int) -> list[str]:
        return list(pa.chunked_array(self.sample, pa.string())[:n_cells].to_pylist())

    @property
    def _first_traits(self) -> tuple[str, ...]:
        return next(map(self._traits, self._first_cells(1)), ())

    def _starts_as_text(self) -> bool:
        """Whether the first cells are nine tenths words, and many different ones. The rest then need no look."""
        if self._is_text or not self.is_guessed:
            return self._is_text
        cells = self._first_cells(_FIRST_CELLS)
        if len(cells) < _FIRST_CELLS or len(set(cells)) < _MANY:
            return False
        words = [cell for cell in cells if self._traits(cell) == ("word",)]
        self._is_text = 10 * len(words) > 9 * len(cells) and len(set(words)) >= _MANY
        return self._is_text

    def _are_strays(self, odd: Tally, kind: str) -> bool:
        """Whether the `odd` cells are slips in a column of that kind, and no sign that it is text."""
        n_rows = self._n_known + self.tallies["word"].rows
        if 2 * odd.rows < n_rows and (odd.rows <= max(3, n_rows // 20) or kind == "date"):
            return kind != "boolean"
        if len(odd.distinct) > 3 and 2 * self.tallies["nearly a number"].rows <= odd.rows:
            return False
        varied = set(self._first_cells(SAMPLE_ROWS)) | self.tallies[kind].distinct
        return len(varied if len(odd.distinct) > 3 else varied - odd.distinct) >= _MANY

    def _are_codes(self) -> bool:
        """Whether digits are names, and no quantities."""
        numbers, padded, has_fractions = self.tallies["number"], self.tallies["leading zero"], self._has("fraction")
        if not self.is_guessed or self._has("word"):
            return False
        is_lone = padded.rows == 1 and numbers.rows >= 20
        if is_lone and any(len(cell) != len(padded.first) for cell in self._first_cells(SAMPLE_ROWS)):
            raise self._refuse(padded, "numbers without a leading zero")
        are_bracketed = 0 < self.tallies["bracketed"].rows == numbers.rows
        return bool(padded.rows) or (not has_fractions and (are_bracketed or self._has("beyond 64 bits")))

    def _check_decimal_mark(self) -> None:
        """A few values such as 1,2 in a file of decimal points are lists, unless they stand among fractions."""
        other, odd = self.tallies["other decimal mark"], self.tallies["doubtful mark"]
        if other.rows < self.tallies["word"].rows:
            return
        if not (self.decimal and self.is_guessed) or self._has("fraction") or len(other.distinct) >= _MANY:
            odd = odd.plus(other)
        if odd.rows:
            mark = "." if self.decimal == "," else ","
            advice = f"Make the file's numbers agree, or give the column the type 'text'. If the mark is {mark!r},"
            raise ReadError(f"{self._quote(odd)}, which leaves the decimal mark in doubt. {advice}", "decimal", mark)

    def _other_units(self) -> Tally:
        """Numbers with a unit that is not the column's first. Beside bare numbers, percentages are such."""
        units = sorted(filter(self._has, numerals.UNITS), key=lambda unit: self.tallies[unit].first_row)
        odd = units if units[:1] == ["%"] and self._has("no unit") else units[1:]
        return functools.reduce(Tally.plus, (self.tallies[unit] for unit in odd), Tally())

    def _check_dates(self) -> None:
        found = self.tallies
        for one, other, difference in (
            ("day first", "month first", "day and month the other way round"),
            ("year first", "year last", "the year at the other end"),
            ("as given", "year last", "another format"),
        ):
            if found[one].rows and found[other].rows:
                raise self._refuse(min(found[one], found[other]), f"dates with {difference}")
        if 0 < found["zoned"].rows < found["date"].rows:
            raise self._refuse(found["zoned"], "dates without a time zone")
        if found["either first"].rows and not (found["day first"].rows or found["month first"].rows):
            cell = found["either first"].first
            mark, year = re.split(r"\d+", cell)[1], "%Y" if re.match(r"\d+.\d+.\d{4}", cell) else "%y"
            forms = mark.join(("%d", "%m", year)), mark.join(("%m", "%d", year))
            advice = f"which may be {forms[0]} or {forms[1]}. Give the format: for the first,"
            raise ReadError(f"{self._quote(found['either first'])}, {advice}", "date_format", forms[0])
        if found["doubtful century"].rows:
            advice = "whose century is in doubt. Give the earliest year that two digits may mean: for past dates,"
            raise ReadError(f"{self._quote(found['doubtful century'])}, {advice}", "first_year", 1940)

    def _has(self, trait: str) -> bool:
        return trait in self.tallies

    def _quote(self, cells: Tally) -> str:
        return f"Column {self.name!r} holds {cells.first[:60]!r} in {file_row(cells.first_row)}"

    def _refuse(self, odd: Tally, among: str) -> ReadError:
        if self.asked == "date" and not self._has("date") and re.fullmatch(r"\d{5}([.,]\d+)?", odd.first):
            text = f"{self._quote(odd)}, which may be a spreadsheet's number for a day. For such dates,"
            return ReadError(text, "types", {self.name: "excel-date"})
        fix = "Correct or empty that cell"
        if odd.rows == 1 and odd.first_row == 0:
            fix += ", or delete its row if that holds units"
        advice = f"among {among}. {fix}. If it means a missing value, give it in na_values. If the column is text,"
        return ReadError(f"{self._quote(odd)}, {advice}", "types", {self.name: "text"})

    def arrow_type(self) -> pa.DataType:
        if self.kind == "number":
            is_whole = self._has("number") and not (self._has("fraction") or self._has("beyond 64 bits"))
            return pa.int64() if is_whole and (self._n_known == self.n_rows or self._has("long")) else pa.float64()
        if self.kind == "date":
            return pa.timestamp("ns" if self._has("nanoseconds") else "us", "UTC" if self._has("zoned") else None)
        return {"boolean": pa.bool_(), "duration": pa.duration("us"), "text": pa.large_string()}[self.kind]

    def values(self, block: Block, target: pa.DataType) -> pa.Array:
        if self.kind == "text":
            return self._words(block.cells).cast(target)
        if block.values is not None:
            return block.values if block.values.type == target else block.values.cast(target, self.kind == "date")
        cells = blanked(pc.ascii_lower(block.cells), pa.array(sorted(_MISSING_UNLESS_TEXT)))
        if self.kind == "number":
            return numerals.values(cells, self.decimal, target)
        if self.kind == "boolean":
            return cells.cast(target)
        encoded = pc.if_else(cells.is_valid(), block.cells, cells).dictionary_encode()
        tick = 1 if target.unit == "ns" else 1000
        ticks = [self._nanoseconds(cell) // tick for cell in encoded.dictionary.to_pylist()]
        if max(map(abs, ticks), default=0) >= 2**63:
            raise ReadError(f"Column {self.name!r} has nanoseconds and years outside 1678 to 2261. Round its times.")
        return pa.array(ticks, target).take(encoded.indices)

    def _nanoseconds(self, cell: str) -> Any:
        if self.kind == "duration":
            return dates.read_duration(cell, not self.is_guessed)
        return self._date(cell).month_first if self._has("month first") else self._date(cell).day_first

    def _words(self, cells: pa.Array) -> pa.Array:
        if self.asked == "text":
            return normalised(cells)
        # Among two-letter codes, NA is Namibia or North America.
        are_codes = 0 < self.tallies["two letters"].rows == self.tallies["word"].rows + self._n_known
        if self._is_text or self._has("missing") or self._n_known:
            cells = blanked(cells, _MISSING[1:]) if are_codes else _without_missing(cells)
        words = normalised(cells)
        if self._respellings:
            return pa.array([self._respellings.get(word, word) for word in words.to_pylist()], pa.string())
        return words

    @functools.cached_property
    def _respellings(self) -> dict[str, str]:
        return spellings.respellings(self.counts)


def read_cells(name: str, cells: pa.Array) -> pa.Array:
    """A whole column as what its cells all are."""
    column = TextColumn(name, None, Options(), ".", "")
    column.count(block := column.block(cells))
    column.settle()
    return column.values(block, column.arrow_type())


def for_frame(column: pa.ChunkedArray, has_missing: bool = False) -> Any:
    """An array that may be written to. If the whole column `has_missing` values, its dtype is one that holds them."""
    kind = column.type
    if pa.types.is_floating(kind) or (pa.types.is_integer(kind) and not has_missing):
        pieces = [chunk.to_numpy(zero_copy_only=False) for chunk in column.chunks]
        memory = pa.allocate_buffer(len(column) * kind.byte_width)  # Arrow has some at hand, and fresh memory is slow
        return np.concatenate(pieces or [[]], out=np.frombuffer(memory, kind.to_pandas_dtype()), casting="unsafe")
    if has_missing and (pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
        return pd.array(np.empty(0, kind.to_pandas_dtype())).dtype.__from_arrow__(column)
    if pa.types.is_large_string(kind) and isinstance(_TEXT_DTYPE, pd.StringDtype):
        return _TEXT_DTYPE.__from_arrow__(column)
    if pa.types.is_boolean(kind) or (pa.types.is_timestamp(kind) and kind.tz is None):
        return np.require(column.to_numpy(), requirements="W")
    return column.to_pandas(date_as_object=False).array.copy()


def _without_missing(cells: pa.Array) -> pa.Array:
    """Each word for a missing value has one of three characters, which most numbers and dates lack."""
    data = offsets_and_bytes(cells)[1]
    text = data.tobytes() if data.max(initial=0) >= ord("?") else b""
    return blanked(cells, _MISSING) if b"N" in text or b"n" in text or b"?" in text else cells


def _first_row(cells: pa.Array) -> int:
    return 0 if cells[0].is_valid else int(cells.is_valid().index(True).as_py())


def _traits_of_values(values: pa.Array) -> list[str]:
    if values.type == pa.float64():
        return ["number", "no unit", "fraction"]
    if values.type == pa.int64():
        numbers = (values.drop_null() if values.null_count else values).to_numpy()
        is_long = max(int(numbers.max()), -int(numbers.min())) >= 10**numerals.EXACT_DIGITS
        return ["number", "no unit"] + ["long"] * is_long
    return ["boolean"] if values.type == pa.bool_() else ["date", "year first"] + ["zoned"] * bool(values.type.tz)
