"""A column of text as what it means: numbers, booleans, dates, durations or text.

Its first cells suggest *ways* to read it, such as "dates with the day first". Each way is tried on every cell, and the
one that reads them all is taken. If none does, the column is text or has stray cells; if two do, it is ambiguous.
A way has a `kind`, and its `read` gives null for each cell that does not fit.
"""

import contextlib
import functools
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from fastmine.core.text import file_row
from fastmine.files import dates, numerals
from fastmine.files.dates import Dates
from fastmine.files.errors import ReadError
from fastmine.files.numerals import NUMBER, Numbers
from fastmine.files.opening import SAMPLE_ROWS
from fastmine.files.options import ReadOptions
from fastmine.files.strings import MISSING, MISSING_UNLESS_TEXT, blanked, cleaned, holds_any, mapped, matches
from fastmine.table import spellings

TEXT = pa.large_string()
_FEW = 20  # distinct values; a column with no more may be categories
_SUGGESTING_CELLS = 5
_LEAST_BLOCK_BYTES = 1 << 17
_LONG = 2**53  # from here on, floats do not hold every integer, nor nanoseconds every count of microseconds
_MAY_BE_VALUE = re.compile(r"(?i)[\W\d]|inf|true|false|[a-z]{3,9}[ -]\d")
_LABEL = re.compile(r"\(\d+\)|\d+-|\d\d\.\d\d\.00")  # such as (1), 50- and the time 10.05.00
_UNIT = re.compile(numerals.UNIT)
_CODE = r"^0\d[\d.,]*$|^[-+]?\d{19,}$"
_ANY_NUMBER = re.compile("|".join(pattern.pattern.removeprefix("(?i)") for pattern in NUMBER.values()), re.IGNORECASE)
_NEARLY_A_NUMBER = re.compile(r"[<>≤≥]=? ?[\d.,]+|#[A-Z/0]+[!?]|-?[\d.,]+ [a-zµ°][^ ]{0,3}")  # <0.5, #DIV/0!, 12 kg
_NEARLY_A_VALUE = rf"^({_ANY_NUMBER.pattern}|{_NEARLY_A_NUMBER.pattern}|(\d{{4}}-\d+-|\d+/\d+/)\d.*)$"


class _CellByCell(NamedTuple):
    kind: str
    type: pa.DataType
    value_of: Callable[[str], Any]

    def read(self, cells: pa.Array) -> pa.Array:
        with contextlib.suppress(pa.ArrowInvalid):  # Arrow is faster, but would take 0 and 1 too
            if self.kind == "boolean" and not holds_any(cells, b"01"):
                return cells.cast(self.type)
        return mapped(cells, self.value_of, self.type)


Way = Numbers | Dates | _CellByCell
_BOOLEANS = _CellByCell("boolean", pa.bool_(), lambda cell: {"true": True, "false": False}.get(cell.lower()))
_DURATIONS = _CellByCell("duration", pa.duration("us"), dates.read_duration)
_ASKED_WAYS: dict[str | None, Way] = {  # these accept more than a guess may
    "boolean": _BOOLEANS._replace(value_of=lambda cell: {"1": True, "0": False}.get(cell, _BOOLEANS.value_of(cell))),
    "duration": _DURATIONS._replace(value_of=dates.read_any_duration),
    "excel-date": Dates(takes_serials=True),
}


class _Trial:
    """How one way has fared so far. A *stray* is a cell that it cannot read, and that is not missing."""

    def __init__(self, way: Way) -> None:
        self.way = way
        self.types: list[pa.DataType] = []
        self.has_long_values = False
        self.n_read = self.n_strays = self.n_codes = self.n_nearly_values = 0
        self.strays: dict[str, int] = {}  # the first few, each with its first row

    def read(self, cells: pa.Array, n_above: int) -> pa.Array:
        values = self.way.read(cells)
        may_be_money = isinstance(self.way, Numbers) and not self.way.unit and values.null_count > cells.null_count
        if may_be_money and (sign := numerals.first_currency(cells)):  # which the rows above have left out
            self.way = self.way._replace(unit=sign)  # type: ignore[call-arg]
            values = self.way.read(cells)
        self.n_read += len(values) - values.null_count
        if values.type not in self.types:
            self.types.append(values.type)
        if values.type == pa.int64() or getattr(values.type, "unit", None) == "us":
            self.has_long_values |= numerals.reach(values.view(pa.int64()), _LONG)
        if values.null_count > cells.null_count:
            strays = _without_missing(blanked(cells, values.is_valid()))
            self.n_strays += len(strays) - strays.null_count
            self.n_codes += int(matches(strays, _CODE).sum())
            self.n_nearly_values += int(matches(strays, _NEARLY_A_VALUE).sum())
            for cell in strays.drop_null().unique()[:4].to_pylist() if len(self.strays) < 4 else ():
                self.strays.setdefault(cell, n_above + strays.index(cell).as_py())
        return values

    def widest_type(self, has_missing: bool) -> pa.DataType:
        """One that holds the values of every block."""
        types = self.types
        if self.way.kind == "number":
            needs_floats = pa.float64() in types or not self.n_read or (has_missing and not self.has_long_values)
            return pa.float64() if needs_floats else pa.int64()
        return types[0] if len(types) == 1 else pa.timestamp("us" if self.has_long_values else "ns", types[0].tz)


class TextColumn:
    """Reads cells as the kind that is `asked` for, or else as what they all are. `numbers` has the file's decimal mark.

    It may `read` all its rows at once. Or they go in runs to `sample` until that has enough, then all to `count`, and
    after `settle` to `read`. `codes` stand for missing values.
    """

    def __init__(self, name: str, asked: str | None, codes: list[str], options: ReadOptions, numbers: Numbers) -> None:
        self.name, self.asked, self.codes, self.options = name, asked, codes, options
        self.is_guessed = asked in (None, "label")
        self.numbers = numbers if self.is_guessed else numbers._replace(takes_codes=True)
        self.type: pa.DataType | None = None  # until it is settled
        self.n_rows, self.has_missing = 0, False
        self.is_plain = False  # then the source gives numbers in place of their text
        self.first_cells: list[pa.Array] = []  # that are not missing
        self._trials: list[_Trial] = []
        self._best: _Trial | None = None
        self._differences: dict[tuple[_Trial, _Trial], tuple[str, int]] = {}  # the first cell that they read otherwise
        self._labels: Counter[str] = Counter()
        self._word: tuple[str, int] | None = None  # the first cell, if a few words fill the sample
        self._late_numbers: set[float] = set()

    def sample(self, column: pa.ChunkedArray) -> bool:
        """Returns whether it has enough."""
        return any(map(self._take_sample, self._blocks(column)))

    def count(self, column: pa.ChunkedArray) -> None:
        for cells in self._blocks(column):
            self._try_ways(cells)

    def settle(self) -> None:
        """Picks the type, once every row has been counted. Refuses a column that could mean two things."""
        for (one, other), place in self._differences.items():
            if not (one.n_strays or other.n_strays):
                raise self._error(*place, *dates.choice_between(one.way, other.way))
        best = min(self._trials, key=lambda trial: trial.n_strays, default=None)
        if best and best.n_strays and (not self.is_guessed or self._are_mistakes(best)):
            raise self._stray(best.way.kind, *next(iter(best.strays.items())))
        if best and not best.n_strays:
            self._best, self.has_missing = best, best.n_read < self.n_rows
        self.type = self._best.widest_type(self.has_missing) if self._best else TEXT
        self._respellings = spellings.respellings(self._labels) if self._labels else {}

    def read(self, column: pa.ChunkedArray) -> pa.ChunkedArray:
        """In the type of the whole column."""
        blocks, results = self._blocks(column), []
        if self.type is None:
            any(map(self._take_sample, blocks))
            results = list(map(self._try_ways, blocks))
            self.settle()
        if not (best := self._best):
            return pa.chunked_array(list(map(self._as_text, blocks)), TEXT)
        values = [result[best] for result in results] or [best.way.read(_known(cells)) for cells in blocks]
        return pa.chunked_array(
            [part if part.type == self.type else part.cast(self.type, safe=False) for part in values]
        )

    def _blocks(self, column: pa.ChunkedArray) -> list[pa.Array]:
        """At least one. Short chunks are joined, as each block costs some Python."""
        blocks = (column if self.is_plain or column.type == pa.string() else column.cast(pa.string())).chunks
        if len(blocks) > 1 and column.get_total_buffer_size() < _LEAST_BLOCK_BYTES * min(len(blocks), 1000):
            blocks = [pa.concat_arrays(blocks)]
        if self.is_plain:
            return blocks
        blocks = blocks or [pa.nulls(0, pa.string())]
        return [numerals.without_codes(cleaned(cells), self.codes, self.numbers.mark) for cells in blocks]

    def _take_sample(self, cells: pa.Array) -> bool:
        n_lacking = 0 if self.is_plain else SAMPLE_ROWS - sum(map(len, self.first_cells))
        for start in range(0, len(cells), 2 * SAMPLE_ROWS):
            if not n_lacking:
                break
            if len(known := _known(cells[start : start + 2 * SAMPLE_ROWS]).drop_null()[:n_lacking]):
                self.first_cells.append(known)
                n_lacking -= len(known)
        return not n_lacking

    def _try_ways(self, cells: pa.Array) -> dict[_Trial, pa.Array]:
        if not self.n_rows:
            self._trials = list(map(_Trial, self._ways()))
        if self.asked == "caseless":
            self._labels.update(cells.drop_null().to_pylist())
        if self.is_guessed and not self._trials and self._has_few_words:
            self._watch_for_numbers(cells)
        known = _known(cells) if self._trials else cells
        results = {trial: trial.read(known, self.n_rows) for trial in self._trials}
        for one, other in itertools.combinations([trial for trial in results if not trial.n_strays], 2):
            is_comparable = results[one].type == results[other].type  # or else the block is empty
            if is_comparable and (one, other) not in self._differences and results[one] != results[other]:
                row = pc.not_equal(results[one], results[other]).index(True).as_py()
                self._differences[one, other] = cells[row].as_py(), self.n_rows + row
        self.n_rows += len(cells)
        return results

    @functools.cached_property
    def _has_few_words(self) -> bool:
        return sum(map(len, self.first_cells)) == SAMPLE_ROWS and not any(itertools.islice(self._sample(), 3, 4))

    def _watch_for_numbers(self, cells: pa.Array) -> None:
        """Numbers that were sorted may start with a thousand times `unknown`."""
        if not self._word and (row := cells.index(first := self.first_cells[0][0].as_py()).as_py()) >= 0:
            self._word = first, self.n_rows + row
        if self._word and holds_any(cells, b"0123456789"):
            self._late_numbers.update(self.numbers.read(cells.unique()).drop_null()[: _FEW + 1].to_pylist())
            if len(self._late_numbers) > _FEW:
                raise self._stray("number", *self._word)

    def _as_text(self, cells: pa.Array) -> pa.Array:
        if self.asked != "text" and holds_any(cells, b"Nn?"):
            are_countries = all(len(cell) == 2 and cell.isupper() for cell in self._sample())  # then NA is Namibia
            cells = blanked(cells, pc.is_in(cells, pa.array(MISSING[1:] if are_countries else MISSING)))
        if self._respellings:
            return mapped(cells, lambda cell: self._respellings.get(cell, cell), TEXT)
        return cells.cast(TEXT)

    def _sample(self) -> Iterator[str]:
        """Each distinct cell, and the first few at once."""
        seen = set(MISSING_UNLESS_TEXT)
        for part in (cells[rows] for cells in self.first_cells for rows in (slice(8), slice(8, None))):
            for cell in part.to_pylist():
                if cell.lower() not in seen:
                    seen.add(cell.lower())
                    yield cell

    def _ways(self) -> list[Way]:
        if self.asked not in (None, "label", "number", "date"):
            return [_ASKED_WAYS[self.asked]] if self.asked in _ASKED_WAYS else []
        suggestions = itertools.islice(filter(None, map(self._ways_for, self._sample())), _SUGGESTING_CELLS)
        ways = list(dict.fromkeys(itertools.chain.from_iterable(suggestions)))
        if ways or (self.is_guessed and any(self._sample())):
            return ways
        return [Dates() if self.asked == "date" else self.numbers]

    def _ways_for(self, cell: str) -> list[Way]:
        asked, form = self.asked, self.options.date_format
        if not (_MAY_BE_VALUE.match(cell) or form) or (self.is_guessed and not form and _LABEL.fullmatch(cell)):
            return []
        if asked != "date" and _ANY_NUMBER.fullmatch(plain := cell.translate(numerals.AS_ASCII)):
            return [self.numbers._replace(unit=unit[0]) if (unit := _UNIT.search(plain)) else self.numbers]
        if self.is_guessed and _BOOLEANS.value_of(cell) is not None:
            return [_BOOLEANS]
        if asked not in (None, "date") or (asked is None and dates.is_season(cell)):
            return []
        if (ways := dates.ways_to_read(cell, form, self.options.first_year)) or asked:
            return [*ways]
        if _DURATIONS.value_of(cell) is not None:
            return [_DURATIONS]
        return [self.numbers] if _NEARLY_A_NUMBER.fullmatch(cell) else []

    def _are_mistakes(self, trial: _Trial) -> bool:
        """Whether the strays are slips or codes for missing values, and no sign that the column is text."""
        n_read, n_strays, kind, first = trial.n_read, trial.n_strays, trial.way.kind, next(iter(trial.strays))
        sample = set(self._sample())
        if kind == "boolean":
            return False
        if kind == "number" and trial.n_codes == n_strays:  # one 07 is a slip, unless all are equally long
            return n_strays == 1 and n_read >= _FEW and any(len(cell) != len(first) for cell in sample)
        if n_strays < n_read and (n_strays <= max(3, (n_read + n_strays) // 20) or kind == "date"):
            return True
        if 2 * trial.n_nearly_values > n_strays:
            is_clash = self._has_other_mark(first) and bool(self.numbers.unclear or pa.float64() in trial.types)
            return len(sample) > _FEW or kind == "date" or is_clash
        return len(trial.strays) <= 3 and len(sample - trial.strays.keys()) > _FEW

    def _has_other_mark(self, cell: str) -> bool:
        is_clear = NUMBER[self.numbers.mark].fullmatch(cell) and not set(self.numbers.unclear).intersection(cell)
        return bool(_ANY_NUMBER.fullmatch(cell)) and not is_clear

    def _stray(self, kind: str, cell: str, row: int) -> ReadError:
        beside_dates = [cell] if kind == "date" else self._sample() if dates.is_day(cell) else []
        if self.asked in (None, "date") and any(map(dates.SERIAL.fullmatch, beside_dates)):
            advice = "and numbers such as 45123 may be a spreadsheet's days. For such dates,"
            return self._error(cell, row, advice, "types", {self.name: "excel-date"})
        if kind == "number" and self._has_other_mark(cell):
            mark = "." if self.numbers.mark == "," else ","
            advice = f"Make the file's numbers agree, or give the column the type 'text'. If the mark is {mark!r},"
            return self._error(cell, row, f"which leaves the decimal mark in doubt. {advice}", "decimal", mark)
        advice = "Correct that cell, name it as a missing value, or delete its row if that holds units, notes or totals"
        return self._error(cell, row, f"among {kind}s. {advice}. If the column is text,", "types", {self.name: "text"})

    def _error(self, cell: str, row: int, advice: str, option: str, value: Any) -> ReadError:
        return ReadError(f"Column {self.name!r} holds {cell[:60]!r} in {file_row(row)}, {advice}", option, value)


def read_cells(name: str, cells: pa.Array) -> pa.Array:
    """A whole column as what its cells all are."""
    return TextColumn(name, None, [], ReadOptions(), Numbers()).read(pa.chunked_array([cells])).chunk(0)


def _known(cells: pa.Array) -> pa.Array:
    """As `_without_missing`, but it may leave dashes and full stops, which no way reads."""
    return _without_missing(cells) if cells.type == pa.string() and holds_any(cells, b"Nn?") else cells


def _without_missing(cells: pa.Array) -> pa.Array:
    return blanked(cells, pc.is_in(pc.ascii_lower(cells), pa.array(MISSING_UNLESS_TEXT)))
