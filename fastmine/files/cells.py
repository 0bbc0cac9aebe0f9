"""A column of text as what it means: numbers, booleans, dates, durations or text.

A `Reader` examines the column block by block, settles its type from all the evidence, and then converts each block.
"""

import datetime
import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fastmine import threads
from fastmine.files import dates, evidence, numerals, spellings
from fastmine.files.errors import ReadError
from fastmine.files.evidence import MANY, MISSING, Evidence, Notation, Tally
from fastmine.files.strings import SAMPLE_ROWS, blanked, characters, layout, matches, normalised, trimmed, zero_padded
from fastmine.text import file_row

KINDS = ("number", "text", "boolean", "date", "duration", "label", "caseless", "excel-date")

_GUESSED = ("number", "boolean", "date", "duration")  # in this order; a label is one of the first two, or text
_TRIED = {None: _GUESSED, "label": _GUESSED[:2], "caseless": (), "excel-date": ("number",)}
_READ_AS = {"label": None, "caseless": None, "excel-date": "number"}
_SERIALS = 61, 2_958_466  # March 1900, before which spreadsheets disagree, and the year 10000
_NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
_PROBED_ROWS = 50
SHARED_ROWS = 1 << 15


def threads_for(n_rows: int) -> int:
    """To convert columns in. On short ones, threads would only wait for the interpreter."""
    return threads.thread_count(None) if n_rows >= SHARED_ROWS else 1


def evident_decimal(samples: Iterable[pa.Array]) -> str | None:
    """The decimal mark, if some column can be read with only one of the two."""
    shown = None
    for cells in (sample.drop_null() for sample in samples):
        if b"." in characters(cells) or b"," in characters(cells):
            shown = numerals.evident_decimal(cells.filter(evidence.is_known(cells))) or shown
        if shown == ".":
            break
    return shown


def convert(name: str, column: pa.ChunkedArray, kind: str | None, notation: Notation) -> pd.Series | np.ndarray:
    """A column from a file that has types, changed only if it is not of the `kind` asked for."""
    held = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    is_text = held in (pa.string(), pa.large_string(), pa.string_view())
    is_number = pa.types.is_integer(held) or pa.types.is_floating(held) or pa.types.is_decimal(held)
    if kind not in (None, "text", "label") and (is_text or (is_number and kind == "excel-date")):
        reader, cells = Reader(name, kind, notation), trimmed(column.cast(pa.string()).combine_chunks())
        piece, reader.found = reader.examine(blanked(cells, pa.array([""])))
        reader.settle()
        return reader.series([piece])
    if kind == "text" and (is_number or pa.types.is_boolean(held)):
        column = column.cast(pa.string())
    elif pa.types.is_decimal(held):
        column = column.cast(pa.string()).cast(pa.float64())  # the direct cast is not correctly rounded
    elif is_number and held == column.type:
        return np.require(column.to_numpy(), requirements="W")
    return _to_pandas(column, {pa.bool_(): pd.BooleanDtype()} if column.null_count else {})


def _to_pandas(column: pa.ChunkedArray, dtypes: Mapping[pa.DataType, Any]) -> pd.Series:
    """Arrow lends the memory of a single chunk, in which the user could change no cell."""
    values = column.to_pandas(date_as_object=False, types_mapper=dtypes.get if column.type in dtypes else None)
    return values.copy() if column.num_chunks == 1 else values


def _iso_dates(cells: pa.Array) -> pa.Array:
    zoned = matches(cells[:_PROBED_ROWS], dates.OFFSET).any()
    return cells.cast(pa.timestamp("us", "UTC" if zoned else None))


def _narrowest(n_digits: int) -> pa.DataType:
    """Narrow pieces touch less fresh memory."""
    return pa.int16() if n_digits < 5 else pa.int32() if n_digits < 10 else pa.int64()


def _narrowed(numbers: pa.Array) -> pa.Array:
    if numbers.type != pa.int64():
        return numbers
    known = (numbers.drop_null() if numbers.null_count else numbers).to_numpy()
    size = max(int(known.max(initial=0)), -int(known.min(initial=0)))
    return numbers.cast(_narrowest(len(str(size))), safe=False)


class Reader:
    """Reads trimmed cells as the kind that is `asked` for, or else as what they all are."""

    def __init__(self, name: str, asked: str | None, notation: Notation) -> None:
        self.name, self.given, self.notation, self.found = name, asked, notation, Evidence()
        self.asked = _READ_AS.get(asked or "", asked)
        self._kinds = _TRIED.get(asked, (str(asked),))
        self.shortcut: str | None = "text" if asked == "text" else None  # the kind that blocks are tried as first
        self.plain_type: pa.DataType | None = None  # of numbers whose first rows Arrow could convert unaided
        self.kind = self._date_format = ""

    def glance(self, sample: pa.Array) -> None:
        """Picks a shortcut from the first rows. Only that to text is final, and it takes many different words."""
        if self.given is None and re.search(dates.NAME_SHAPE, self.name):
            self._refuse_serials(sample)
        for kind in self._kinds:
            self.shortcut = kind
            if (values := self._quickly(sample)) is not None:
                if kind == "number" and values.null_count == sample.null_count < len(sample):
                    self.plain_type = pa.float64() if values.type == pa.float64() else pa.int64()
                return
        self.shortcut = None
        if self.given in (None, "label"):
            found = self.examine(sample)[1]
            others = sum(found[trait].rows for trait in ("number", "nearly", "dated", "timed"))
            others += max((found["known"].rows - misfit.rows for misfit in found.misfits.values()), default=0)
            if len(found["no code"].examples) >= MANY and 10 * others < found["known"].rows:
                self.shortcut = "text"

    def piece(self, cells: pa.Array) -> pa.Array:
        """A block as values if the shortcut fits it, or else as a dictionary of its cells."""
        if cells.type != pa.string():  # the parser has converted them
            return _narrowed(cells)
        values = self._quickly(cells)
        return cells.dictionary_encode() if values is None else values

    def examine(self, cells: pa.Array) -> tuple[pa.Array, Evidence]:
        piece = self.piece(cells)
        if pa.types.is_dictionary(piece.type):
            found = evidence.of_text(piece, self.asked, self.notation)
            if self.given == "caseless":
                words, counts = pc.value_counts(normalised(cells.drop_null())).flatten()
                found.counts.update(dict(zip(words.to_pylist(), counts.to_pylist(), strict=True)))
            return piece, found
        return piece, Evidence(len(piece)) if self.shortcut == "text" else evidence.of_values(piece)

    def settle(self) -> bool:
        """Decides the kind. False if the shortcut has misled: then the column must be examined again, without it."""
        tests = {"number": self._numbers, "boolean": self._booleans, "date": self._dates, "duration": self._durations}
        kinds = () if self.shortcut == "text" else self._kinds
        try:
            self.kind = next((kind for kind in kinds if tests[kind]()), "text")
        except ReadError:
            if self.shortcut is None:
                raise
        if self.shortcut in (None, self.kind):
            return True
        self.shortcut, self.found = None, Evidence()
        return False

    def series(self, pieces: Sequence[pa.Array]) -> pd.Series:
        """Its dtype is that of the whole column, whichever pieces are given."""
        values = self._joined(pieces)
        if self.given != "excel-date":
            return values
        if len(odd := values[values.notna() & ~values.between(*_SERIALS, inclusive="left")]):
            raise ReadError(f"Column {self.name!r} holds {odd.iloc[0]}, which is no spreadsheet's number for a day.")
        return dates.from_serials(values)

    def _joined(self, pieces: Sequence[pa.Array]) -> pd.Series:
        found, holed = self.found, self.found["known"].rows < self.found.n_rows
        unit = "ns" if found["nanoseconds"].rows else "us"
        whole = found["known"].rows and not (found["fraction"].rows or found["huge"].rows)
        target = {
            "number": pa.int64() if whole and (found["long"].rows or not holed) else pa.float64(),
            "boolean": pa.bool_(),
            "date": pa.timestamp(unit, "UTC" if dates.is_zoned(self._date_format) else None),
            "duration": pa.duration("us"),
            "text": pa.large_string(),
        }[self.kind]
        if self.shortcut == "number" and pieces and not (holed or found["long"].rows):  # in one pass
            arrays = [self._values(piece, target) if pa.types.is_dictionary(piece.type) else piece for piece in pieces]
            return pd.Series(np.concatenate(arrays, dtype=target.to_pandas_dtype()), copy=False)
        column = pa.chunked_array([self._values(piece, target) for piece in pieces], target)
        return _to_pandas(column, _NULLABLE if holed or found["long"].rows else {})

    def categorical(self, pieces: Sequence[pa.Array]) -> pd.Series:
        """Text as sorted categories, without spelling out each row."""
        words = (p if self.shortcut else self._words(p.dictionary).dictionary_encode().take(p.indices) for p in pieces)
        values = _to_pandas(pa.chunked_array(list(words) or [pa.array([], pa.string())]).dictionary_encode(), {})
        return values.cat.reorder_categories(values.cat.categories.sort_values())

    def _words(self, cells: pa.Array) -> pa.Array:
        """Among two-letter codes, NA is Namibia or North America."""
        words = normalised(blanked(cells, MISSING if self.found["no code"].rows else MISSING[1:]))
        if self._respellings:
            return pa.array([self._respellings.get(word, word) for word in words.to_pylist()], pa.string())
        return words

    @functools.cached_property
    def _respellings(self) -> dict[str, str]:
        return spellings.respellings(self.found.counts)

    def _refuse_serials(self, sample: pa.Array) -> None:
        """Only its name tells a column of dates that a spreadsheet has saved as numbers."""
        known = sample.drop_null().filter(evidence.is_known(sample.drop_null()))
        if len(known) and matches(known, dates.SERIAL_SHAPE).all():
            first = known[0].as_py()
            raise self._may_be_serial(Tally(1, first_row=sample.index(first).as_py(), first=first))

    def _may_be_serial(self, cells: Tally) -> ReadError:
        day = dates.from_serials(pd.Series([cells.first[:5]]))[0].date()
        advice = "If it is a plain number, give the column the type 'number'. " * (self.given is None)
        text = f"{self._quote(cells)}, which may be a spreadsheet's number for the day {day}. {advice}For such dates,"
        return ReadError(text, "types", {self.name: "excel-date"})

    def _quickly(self, cells: pa.Array) -> pa.Array | None:
        """The usual cases: text, numbers as Python writes them but for a decimal comma, and ISO dates."""
        if self.shortcut == "text":
            return normalised(cells if self.asked else blanked(cells, MISSING))
        if self.shortcut not in ("number", "date") or (self.shortcut == "date" and self.notation.date_format):
            return None
        has_letters = layout(cells)[1].max(initial=0) > ord(":")  # as every spelling of a hole does
        is_likely = len(cells) <= 2 * _PROBED_ROWS or (len(cells) <= SAMPLE_ROWS and not has_letters)
        try:
            for part in [cells] if is_likely else (cells[:_PROBED_ROWS], cells):  # a cast is slow to fail
                part = blanked(part, MISSING) if has_letters else part
                values = self._plain_numbers(part) if self.shortcut == "number" else _iso_dates(part)
        except pa.ArrowInvalid:
            return None
        return values

    def _plain_numbers(self, cells: pa.Array) -> pa.Array | None:
        text, (decimal, continental, *_) = characters(cells), self.notation
        if b"." in text and (decimal == "," or (decimal is None and continental)):
            return None
        if decimal == "," and b"," in text:
            valid, offsets, _ = cells.buffers()
            text = layout(cells)[1].tobytes().replace(b",", b".")
            cells = pa.StringArray.from_buffers(len(cells), offsets, pa.py_buffer(text), valid, offset=cells.offset)
        if self.asked is None and zero_padded(cells).any():
            return None
        whole = not any(mark in text for mark in b".eExX")  # the cast to integers would take 0x1F
        return cells.cast(_narrowest(np.diff(layout(cells)[0]).max(initial=0)) if whole else pa.float64())

    def _values(self, piece: pa.Array, target: pa.DataType) -> pa.Array:
        if not pa.types.is_dictionary(piece.type):
            return piece.cast(target, safe=False)
        cells, codes = piece.dictionary, piece.indices
        if self.kind == "text":
            return self._words(cells).cast(target).take(codes)
        known = evidence.is_known(cells)
        cells = cells.filter(known)
        if self.kind == "number":
            values = numerals.as_python(cells, self.notation.decimal)
        elif self.kind == "boolean" or not len(cells):
            values = pa.array(matches(cells, "(?i)true|1") if len(cells) else [])
        elif self.kind == "date":
            values = pa.array(dates.parse(cells.to_pandas(), self._date_format, self.notation.first_year))
        else:
            values = pa.array(dates.durations(cells.to_pandas()))
        return values.cast(target, safe=False).take(pa.array(np.cumsum(known) - 1, mask=~known)).take(codes)

    def _numbers(self) -> bool:
        found = self.found
        units = sorted((unit for unit in numerals.UNITS if found["unit", unit].rows), key=self._first_row)
        if units[:1] == ["%"] and found[numerals.NO_UNIT].rows:  # 5% beside 0.05 is on another scale
            units.insert(0, "")
        odd = functools.reduce(Tally.plus, (found["unit", unit] for unit in units[1:]), found["no number"])
        if odd.rows:
            quantities = len(found["known"].examples) >= MANY and 2 * found["nearly"].rows > odd.rows
            if self.asked or quantities or self._are_strays(odd, found["number"]):
                raise self._refuse(odd, "numbers")
            return False
        if found["padded"].rows and not self.asked:
            if found["padded"].rows == 1 and found["known"].rows >= 20 and len(found.lengths) > 1:
                raise self._refuse(found["padded"], "numbers without a leading zero")
            return False
        if found["doubtful"].rows:
            other = "." if self.notation.decimal == "," else ","
            raise ReadError(
                f"{self._quote(found['doubtful'])}, which leaves the decimal mark in doubt. Make the file's numbers "
                f"agree, and give the mark: if it is {other!r},",
                "decimal",
                other,
            )
        return bool(self.asked or found["fraction"].rows or not found["huge"].rows)  # longer integers are codes

    def _booleans(self) -> bool:
        if self.asked and self.found["no boolean"].rows:
            raise self._refuse(self.found["no boolean"], "booleans")
        return not self.found["no boolean"].rows

    def _dates(self) -> bool:
        found, misfits = self.found, self.found.misfits or {dates.ISO: self.found["known"]}
        dated, undated = ((len(found[trait].examples), found[trait].rows) for trait in ("dated", "undated"))
        if not (self.asked or self.notation.date_format or (dated > undated and found["no season"].rows)):
            return False
        form = self._date_format = min(misfits, key=lambda form: misfits[form].rows)
        if (odd := misfits[form]).rows:
            if self.asked and odd.rows == found["known"].rows and re.match(dates.SERIAL_SHAPE, odd.first):
                raise self._may_be_serial(odd)
            if self.asked or self._are_strays(odd, found["dated"] if odd.rows < found["known"].rows else Tally()):
                raise self._refuse(odd, f"dates written as {form}")
            if dated > undated and odd.rows < found["known"].rows:
                raise self._refuse(odd, f"dates written in another way, as {form}")
            return False
        for other in misfits if form != self.notation.date_format else ():
            if not misfits[other].rows and (differs := found["differs", form, other]).rows:
                advice = f"which may be {form} or {other}. Give the format: for the first,"
                raise ReadError(f"{self._quote(differs)}, {advice}", "date_format", form)
        if (ahead := found["far ahead", form]).rows:
            advice = "whose century is in doubt. Give the earliest year that two digits may mean: for past dates,"
            raise ReadError(f"{self._quote(ahead)}, {advice}", "first_year", datetime.date.today().year - 99)
        return True

    def _durations(self) -> bool:
        odd = self.found["untimed"]
        if odd.rows and (self.asked or self._are_strays(odd, self.found["timed"])):
            raise self._refuse(odd, "durations such as '02:30' or '1 days 02:30:00'")
        return not odd.rows

    def _are_strays(self, odd: Tally, others: Tally) -> bool:
        """Whether the `odd` cells are slips in a column of the others' type, and no sign that it is text."""
        n_rows = self.found["known"].rows
        rare = odd.rows <= max(3, n_rows // 20) and 2 * odd.rows < n_rows
        return rare or (len(odd.examples) <= 3 and len(others.examples) >= MANY)

    def _first_row(self, unit: str) -> int:
        return self.found["unit", unit].first_row

    def _quote(self, cells: Tally) -> str:
        return f"Column {self.name!r} holds {cells.first[:60]!r} in {file_row(cells.first_row)}"

    def _refuse(self, odd: Tally, among: str) -> ReadError:
        if odd.rows == 1 and re.fullmatch(r"(?i)(grand )?(totals?|sum):?", odd.first):
            return ReadError(f"{self._quote(odd)}, among {among}. Delete that row of totals.")
        advice = f"among {among}. Correct or empty that cell. If the column is text,"
        return ReadError(f"{self._quote(odd)}, {advice}", "types", {self.name: "text"})
