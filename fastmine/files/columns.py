"""A column of text as what it means: numbers, booleans, dates, durations or text.

Each cell has *traits*, such as "number", "fraction" or "leading zero". A `TextColumn` counts them block by block, and
`settle` picks the column's kind from the counts and the first rows. So it does not matter how a file is cut up.
"""

import contextlib
import functools
import itertools
import re
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from fastmine.core.text import file_row
from fastmine.files import dates, numerals
from fastmine.files.errors import ReadError
from fastmine.files.opening import SAMPLE_ROWS
from fastmine.files.options import ReadOptions
from fastmine.files.strings import MISSING, MISSING_UNLESS_TEXT, blanked, normalised, offsets_and_bytes, without_missing
from fastmine.table import spellings

_FIRST_CELLS = 100  # which may show that a column is text
_MANY = 21  # distinct values; a column with fewer may be categories
_KINDS = ("number", "boolean", "date", "duration")  # a cell has one of these traits, or "word", or "missing"
_KINDS_TRIED = {None: _KINDS, "label": _KINDS[:2], "caseless": (), "text": (), "excel-date": ("number",)}
_MAY_BE_VALUE = re.compile(r"[\W\d]|inf|[a-z]{3,9}[ -]\d")  # how a number, a date or a duration starts
_NEARLY_A_NUMBER = re.compile(r"[<>≤≥]=? ?[\d.,]+|#[A-Z/0]+[!?]")  # such as <0.5 and #DIV/0!
_PLAIN = {"number", "no unit", "quantity"}
_CONFLICTS = {  # traits that cannot share a column
    **dict.fromkeys([*itertools.combinations(numerals.UNITS, 2), ("%", "no unit")], "numbers in another unit"),
    ("day first", "month first"): "dates with day and month the other way round",
    ("year first", "year last"): "dates with the year at the other end",
    ("as given", "year last"): "dates in another format",
}
_SERIALS = 61, 2_958_466  # March 1900, before which spreadsheets disagree, and the year 10000
_SERIAL_OF_1970 = 25_569


class TextBlock(NamedTuple):
    cells: pa.Array  # trimmed, and null where empty
    values: pa.Array | None  # if Arrow could convert them all


class TextColumn:
    """Reads cells as the kind that is `asked` for, or else as what they all are.

    If the `decimal` mark is not known, a cell such as 1,234 with one of the `ambiguous_marks` is an error.
    """

    def __init__(
        self, name: str, asked: str | None, options: ReadOptions, decimal: str | None, ambiguous_marks: str
    ) -> None:
        self.name, self.asked, self.options = name, asked, options
        self.decimal, self.ambiguous_marks = decimal, ambiguous_marks
        self.is_guessed = asked in (None, "label")
        self.kinds = _KINDS_TRIED.get(asked, (str(asked),))  # those that it may still turn out to be, besides text
        self.kind = "text"
        self.n_rows = self.n_filled = 0
        self.counts: dict[str, int] = {}  # of the cells with each trait
        self.firsts: dict[str, tuple[int, str]] = {}  # the row and the text of the first such cell
        self.words: dict[str, int] = {}  # how often each occurs; unless they are to be respelt, only a few are kept

    def block(self, cells: pa.Array) -> TextBlock:
        """Lets Arrow convert the usual spellings of numbers, booleans and dates, which is many times faster."""
        starts_with_word = len(cells) > SAMPLE_ROWS and cells[0].is_valid and self._is_word(cells[0].as_py())
        if not self.kinds or starts_with_word or (known := without_missing(cells)).null_count == len(cells):
            return TextBlock(cells, None)
        first, values = known[_first_row(known)].as_py(), None
        with contextlib.suppress(pa.ArrowInvalid):
            if "date" in self.kinds and not self.options.date_format and (iso := dates.ISO.fullmatch(first)):
                values = known.cast(pa.timestamp("us", "UTC" if iso["zone"] else None))
            elif "boolean" in self.kinds and first.lower() in ("true", "false"):
                values = known.cast(pa.bool_()) if offsets_and_bytes(known)[1].min() > ord("9") else None
            elif "number" in self.kinds and not first.strip("0123456789.,+-eE"):
                values = numerals.plain_numbers(known, self.decimal or (None if "." in self.ambiguous_marks else "."))
        if values is None and "number" in self.kinds and self.decimal:
            values = numerals.formatted_numbers(known, first, self.decimal)
        return TextBlock(cells, values)

    def count(self, block: TextBlock) -> None:
        """Takes in the next rows. The first block must hold the first `SAMPLE_ROWS`."""
        cells, values = block
        if not self.n_rows:
            self._sample = cells[:SAMPLE_ROWS]
            if values is None and self.is_guessed and self._starts_as_text():
                self.kinds = ()
        if values is not None and self.kinds:
            first = cells[row := _first_row(values)].as_py()
            self._add(_traits_of(values, first), len(values) - values.null_count, cells, first, row)
        elif self.kinds or self.asked == "caseless":
            distinct, counts = pc.value_counts((cells if self.kinds else normalised(cells)).drop_null()).flatten()
            for cell, count in zip(distinct.to_pylist(), counts.to_pylist(), strict=True):
                traits = self._read(cell)[0]
                self._add([*traits, "dotted time"] if dates.DOTTED_TIME.fullmatch(cell) else traits, count, cells, cell)
                if "word" in traits and (len(self.words) < _MANY or self.asked == "caseless"):
                    self.words[cell] = self.words.get(cell, 0) + count
        self.n_rows += len(cells)
        self.n_filled += len(cells) - cells.null_count

    def settle(self) -> None:
        """Picks the kind, once every row has been counted. Refuses a column that could mean two things."""
        if self.counts.keys() - {"fraction"} == _PLAIN:  # the usual case, and a wide table has many
            self.kind = "number"
        elif self.kinds and self._fits(kind := max(self.kinds, key=self._n_with)):
            self.kind = kind
        self.kinds = (self.kind,) if self.kind != "text" else ()

    def convert(self, blocks: list[TextBlock]) -> pa.ChunkedArray:
        """Its type is that of the whole column, whichever blocks are given."""
        target = self._type()
        column = pa.chunked_array([self._values(block, target) for block in blocks], target)
        if self.asked != "excel-date":
            return column
        days = column.cast(pa.float64(), safe=False)
        if len(odd := column.filter(pc.or_(pc.less(days, _SERIALS[0]), pc.greater_equal(days, _SERIALS[1])))):
            raise ReadError(f"Column {self.name!r} holds {odd[0]}, which is no spreadsheet's number for a day.")
        milliseconds = pc.round(pc.multiply(pc.subtract(days, _SERIAL_OF_1970), 86_400_000))  # they keep no more
        return milliseconds.cast(pa.int64()).cast(pa.timestamp("ms")).cast(pa.timestamp("us"))

    @property
    def has_missing(self) -> bool:
        return self._n_with(self.kind) < self.n_rows

    def _n_with(self, trait: str) -> int:
        return self.counts.get(trait, 0)

    def _add(self, traits: list[str], count: int, cells: pa.Array, cell: str, row: int | None = None) -> None:
        for trait in traits:
            if trait not in self.counts:
                row = cells.index(cell).as_py() if row is None else row
                self.firsts[trait] = self.n_rows + row, cell
            self.counts[trait] = self._n_with(trait) + count

    def _read(self, cell: str) -> tuple[list[str], Any]:
        """The traits and the value of a cell."""
        lower, options = cell.lower(), self.options
        if lower in MISSING_UNLESS_TEXT:
            return ["missing"], None
        if "boolean" in self.kinds and (lower in ("true", "false") or (not self.is_guessed and cell in ("0", "1"))):
            return ["boolean"], lower in ("true", "1")
        if not (_MAY_BE_VALUE.match(lower) or options.date_format or self.asked == "duration"):
            return ["word", "two letters"] if len(cell) == 2 and cell.isupper() else ["word"], None
        if "number" in self.kinds:
            traits, value = numerals.read_number(cell, self.decimal or ".")
            is_ambiguous = not self.decimal and any(mark in cell for mark in self.ambiguous_marks)
            if (is_ambiguous or not traits) and numerals.read_number(cell, "." if self.decimal == "," else ",")[0]:
                return [*traits, "ambiguous mark"] if traits else ["word", "other mark"], value
            if traits:
                return traits, value
        if "date" in self.kinds:
            date = dates.read_date(cell, options.date_format, options.first_year, "month first" in self.counts)
            if date[0]:
                return date
        if "duration" in self.kinds and (duration := dates.read_duration(cell, not self.is_guessed))[0]:
            return duration
        return ["word", "nearly a number"] if _NEARLY_A_NUMBER.fullmatch(cell) else ["word"], None

    def _is_word(self, cell: str) -> bool:
        return self._read(cell)[0] == ["word"]

    def _starts_as_text(self) -> bool:
        """Whether the first cells are nine tenths words, and many different ones. The rest then need no look."""
        cells = self._sample.drop_null()[:_FIRST_CELLS].to_pylist()
        words = list(filter(self._is_word, cells)) if len(set(cells)) >= _MANY else []
        return 10 * len(words) > 9 * len(cells) and len(set(words)) >= _MANY

    def _fits(self, kind: str) -> bool:
        """Whether the column is of this kind, and not text."""
        n = self._n_with
        if kind == "number" and n("other mark") == n("word"):
            # A few values such as 1,2 in a file of decimal points are lists, unless they stand among fractions.
            are_lists = self.decimal and self.is_guessed and not n("fraction") and len(self.words) < _MANY
            doubtful = {"ambiguous mark"} if are_lists else {"ambiguous mark", "other mark"}
            for trait in self.counts.keys() & doubtful:
                mark = "." if self.decimal == "," else ","
                advice = f"Make the file's numbers agree, or give the column the type 'text'. If the mark is {mark!r},"
                raise self._ask(trait, f"which leaves the decimal mark in doubt. {advice}", "decimal", mark)
        if self.is_guessed and not self.options.date_format and 0 < n("dotted time") == self.n_filled - n("missing"):
            if n("word") or (n("day first") and n("month first")):
                return False
            if n("date") and not n("day first"):
                advice = "which may be a date or a time of day. For dates, give their format. For times,"
                raise self._ask("dotted time", advice, "types", {self.name: "duration"})
        if self.is_guessed and 0 < n("season") == n(kind):
            return False
        if odd := [trait for trait in (*_KINDS, "word") if trait != kind and n(trait)]:
            if not self.is_guessed or self._are_typos(sum(map(n, odd)), kind):
                raise self._refuse(min(odd, key=self.firsts.__getitem__), f"{kind}s")
            return False
        if self.is_guessed and n("number") and self._are_codes():
            return False
        for traits, others in _CONFLICTS.items():
            if all(map(n, traits)):
                raise self._refuse(min(traits, key=n), others)
        if 0 < n("zoned") < n("date"):
            raise self._refuse("zoned", "dates without a time zone")
        if n("either first") and not (n("day first") or n("month first")):
            _, mark, _, _, year = re.split(r"(\D)", self.firsts["either first"][1])[:5]
            year = "%y" if len(year) == 2 else "%Y"
            form, other = mark.join(("%d", "%m", year)), mark.join(("%m", "%d", year))
            raise self._ask("either first", f"which may be {form} or {other}. For the first,", "date_format", form)
        if n("ambiguous century"):
            advice = "whose century is in doubt. Give the earliest year that two digits may mean: for past dates,"
            raise self._ask("ambiguous century", advice, "first_year", 1940)
        return True

    def _are_typos(self, n_odd: int, kind: str) -> bool:
        """Whether the cells of other kinds are mistakes, and no sign that the column is text."""
        n_rows = n_odd + self._n_with(kind)
        if 2 * n_odd < n_rows and (n_odd <= max(3, n_rows // 20) or kind == "date"):
            return kind != "boolean"
        varied = set(self._sample.drop_null().to_pylist())
        if 2 * self._n_with("nearly a number") > n_odd:
            return len(varied) >= _MANY
        return len(self.words) <= 3 and n_odd == self._n_with("word") and len(varied - self.words.keys()) >= _MANY

    def _are_codes(self) -> bool:
        """Whether numbers are names such as 007 or (1), and no quantities."""
        n = self._n_with
        if n("leading zero") == 1 and n("number") >= 20:
            lengths = set(map(len, [self.firsts["leading zero"][1], *self._sample.drop_null().to_pylist()]))
            if len(lengths) > 1:
                raise self._refuse("leading zero", "numbers without a leading zero")
        return bool(n("leading zero") or (not n("fraction") and (n("beyond 64 bits") or not n("quantity"))))

    def _ask(self, trait: str, advice: str, option: str, value: Any) -> ReadError:
        row, cell = self.firsts[trait]
        return ReadError(f"Column {self.name!r} holds {cell[:60]!r} in {file_row(row)}, {advice}", option, value)

    def _refuse(self, trait: str, among: str) -> ReadError:
        if (
            self.asked == "date"
            and not self._n_with("date")
            and re.fullmatch(r"\d{5}([.,]\d+)?", self.firsts[trait][1])
        ):
            advice = "which may be a spreadsheet's number for a day. For such dates,"
            return self._ask(trait, advice, "types", {self.name: "excel-date"})
        advice = "Correct that cell, name it as a missing value, or delete its row if that holds units, notes or totals"
        return self._ask(trait, f"among {among}. {advice}. If the column is text,", "types", {self.name: "text"})

    def _type(self) -> pa.DataType:
        n = self._n_with
        if self.kind == "number":
            is_whole = n("number") and not (n("fraction") or n("beyond 64 bits"))
            return pa.int64() if is_whole and (n("long") or not self.has_missing) else pa.float64()
        if self.kind == "date":
            return pa.timestamp("ns" if n("nanoseconds") and not n("distant") else "us", "UTC" if n("zoned") else None)
        return {"boolean": pa.bool_(), "duration": pa.duration("us"), "text": pa.large_string()}[self.kind]

    def _values(self, block: TextBlock, target: pa.DataType) -> pa.Array:
        if self.kind == "text":
            return self._text(block.cells).cast(target)
        if block.values is not None:
            return block.values if block.values.type == target else block.values.cast(target, self.kind == "date")
        encoded = block.cells.dictionary_encode()
        values = [self._read(cell)[1] for cell in encoded.dictionary.to_pylist()]
        if target == pa.float64():
            values = [None if value is None else float(value) for value in values]
        elif self.kind in ("date", "duration") and target.unit == "us":
            values = [value and value // 1000 for value in values]
        return pa.array(values, target).take(encoded.indices)

    def _text(self, cells: pa.Array) -> pa.Array:
        if 0 < self._n_with("two letters") == self.n_filled - self._n_with("missing"):
            cells = blanked(cells, pc.is_in(cells, MISSING[1:]))  # NA is Namibia or North America
        elif self.asked != "text" and self._n_with("word") < self.n_filled:
            cells = without_missing(cells)
        if self.asked == "caseless":
            return pa.array([self._respellings.get(word, word) for word in normalised(cells).to_pylist()], pa.string())
        return normalised(cells)

    @functools.cached_property
    def _respellings(self) -> dict[str, str]:
        return spellings.respellings(self.words)


def read_cells(name: str, cells: pa.Array) -> pa.Array:
    """A whole column as what its cells all are."""
    column = TextColumn(name, None, ReadOptions(), ".", "")
    column.count(block := column.block(cells))
    column.settle()
    return column.convert([block]).chunk(0)


def _first_row(cells: pa.Array) -> int:
    return 0 if cells[0].is_valid else int(cells.is_valid().index(True).as_py())


def _traits_of(values: pa.Array, first: str) -> list[str]:
    """Of a block that Arrow has converted, whose cells are all spelt like the `first`."""
    traits = ["number", next((unit for unit in numerals.UNITS if unit in first), "no unit"), "quantity"]
    if values.type == pa.float64():
        return [*traits, "fraction"]
    if values.type == pa.int64():
        numbers = (values.drop_null() if values.null_count else values).to_numpy()
        is_long = max(int(numbers.max()), -int(numbers.min())) >= numerals.LONG
        return [*traits, "long"] if is_long else traits
    if values.type == pa.bool_():
        return ["boolean"]
    return ["date", "year first", "zoned"] if values.type.tz else ["date", "year first"]
