"""A column of text as what it means: numbers, booleans, dates, durations or text.

Its first cells suggest ways to read it. Each way is tried on every cell, and the one that reads them all is taken.
If none does, the column is text or has stray cells; if two do, it is ambiguous.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fastmine.core import spellings
from fastmine.core.text import file_row
from fastmine.files.cells import dates, numerals, strings, ways
from fastmine.files.cells.numerals import Numbers
from fastmine.files.cells.strings import SAMPLE_ROWS, TEXT, holds_any
from fastmine.files.cells.trials import FEW, Trial
from fastmine.files.errors import ReadError
from fastmine.files.options import ReadOptions

_LEAST_BLOCK_BYTES = 1 << 17
_NO_CELLS = pa.nulls(0, pa.string())


class TextColumn:
    """Reads cells as the kind that is `asked` for, or else as what they all are.

    It may `read` all its rows at once. Or they go in runs to `sample` until that has enough, then all to `count`, and
    after `settle` to `read`. `codes` stand for missing values, `numbers` has the file's decimal mark, and `stored` has
    by kind the values that a sheet stores among the text.
    """

    def __init__(
        self,
        name: str,
        asked: str | None,
        codes: list[str],
        options: ReadOptions,
        numbers: Numbers,
        stored: Mapping[str, pa.Array],
    ) -> None:
        self.name, self.asked, self.codes, self.options, self.stored = name, asked, codes, options, stored
        self.is_guessed = asked in (None, "label")
        self.numbers = numbers if self.is_guessed else numbers._replace(takes_codes=True)
        self.type: pa.DataType | None = None  # until it is settled
        self.n_rows, self.has_missing = 0, False
        self._first_cells = _NO_CELLS  # that are not missing
        self._trials: list[Trial] = []
        self._best: Trial | None = None
        self._differences: dict[tuple[Trial, Trial], tuple[str, int]] = {}  # the first cell that they read otherwise
        self._labels: Counter[str] = Counter()
        self._word: tuple[str, int] | None = None  # the first cell, if a few words fill the sample
        self._late_numbers: set[str] = set()

    @property
    def is_empty(self) -> bool:
        return not (any(self._sample()) or any(trial.n_read for trial in self._trials))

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
        if best and best.n_strays and (not self.is_guessed or best.has_mistakes(set(self._sample()))):
            raise self._stray_error(best.way.kind, *next(iter(best.strays.items())))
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
        parts = [result[best] for result in results] or [best.read(_known(cells)) for cells in blocks]
        return pa.chunked_array([part if part.type == self.type else part.cast(self.type, False) for part in parts])

    def _blocks(self, column: pa.ChunkedArray) -> list[pa.Array]:
        """At least one, of clean text or of plain numbers. Short chunks are joined, as each block costs some Python."""
        is_plain = self.asked in (None, "number", "label") and column.type in (pa.int64(), pa.float64())
        blocks = (column if is_plain or column.type == pa.string() else column.cast(pa.string())).chunks
        if len(blocks) > 1 and column.get_total_buffer_size() < _LEAST_BLOCK_BYTES * min(len(blocks), 1000):
            blocks = [pa.concat_arrays(blocks)]
        if is_plain:
            return blocks
        blocks = map(strings.cleaned, blocks or [_NO_CELLS])
        return [numerals.without_codes(cells, self.codes, self.numbers.mark) for cells in blocks]

    def _take_sample(self, cells: pa.Array) -> bool:
        if cells.type != pa.string():
            return True
        for start in range(0, len(cells), 2 * SAMPLE_ROWS):
            if len(self._first_cells) < SAMPLE_ROWS:
                known = _known(cells[start : start + 2 * SAMPLE_ROWS]).drop_null()
                self._first_cells = pa.concat_arrays([self._first_cells, known])[:SAMPLE_ROWS]
        return len(self._first_cells) == SAMPLE_ROWS

    def _sample(self) -> Iterator[str]:
        """The first cells, with few repeats. A handful mostly suffice, so the rest are fetched only on demand."""
        parts = (dict.fromkeys(self._first_cells[rows].to_pylist()) for rows in (slice(8), slice(8, None)))
        return itertools.filterfalse(strings.MISSING_UNLESS_TEXT.__contains__, itertools.chain.from_iterable(parts))

    def _ways(self) -> list[ways.Way]:
        if self.asked not in (None, "label", "number", "date"):
            return [ways.ON_REQUEST[self.asked]] if self.asked in ways.ON_REQUEST else []
        kinds = ways.KINDS[self.asked]
        suggested = ways.suggested(self._sample(), self.numbers, self.options, are_dates=self.asked == "date")
        # Beside stored dates, text such as 31/01/2024 is a stray: the spreadsheet may have swapped their day and month.
        found = [way for way in suggested if way.kind in kinds and way.kind not in self.stored]
        found += [ways.usual(kind, self.numbers, self.options) for kind in kinds if kind in self.stored]
        return (
            found
            if found or (self.is_guessed and any(self._sample()))
            else [ways.usual(kinds[0], self.numbers, self.options)]
        )

    def _try_ways(self, cells: pa.Array) -> dict[Trial, pa.Array]:
        if not self.n_rows:
            self._trials = [Trial(way, self.stored.get(way.kind)) for way in self._ways()]
        if self.asked == "caseless":
            self._labels.update(cells.drop_null().to_pylist())
        if self.is_guessed and not self._trials and len(self._first_cells) == SAMPLE_ROWS:
            self._watch_for_numbers(cells)
        known = _known(cells) if self._trials else cells
        results = {trial: trial.count(known, self.n_rows) for trial in self._trials}
        for one, other in itertools.combinations([trial for trial in results if not trial.n_strays], 2):
            is_comparable = results[one].type == results[other].type  # or else the block is empty
            if is_comparable and (one, other) not in self._differences and results[one] != results[other]:
                row = pc.not_equal(results[one], results[other]).index(True).as_py()
                self._differences[one, other] = cells[row].as_py(), self.n_rows + row
        self.n_rows += len(cells)
        return results

    def _watch_for_numbers(self, cells: pa.Array) -> None:
        """Numbers that were sorted may start with a thousand times `unknown`."""
        if not self._word and len(self._first_cells.unique()) <= 3 and (word := next(self._sample(), None)):
            row = cells.index(word).as_py()
            self._word = (word, self.n_rows + row) if row >= 0 else None
        if self._word and holds_any(cells, b"0123456789"):
            self._late_numbers.update(filter(numerals.is_number, cells.unique().drop_null()[:SAMPLE_ROWS].to_pylist()))
            if len(self._late_numbers) > FEW:
                raise self._stray_error("number", *self._word)

    def _as_text(self, cells: pa.Array) -> pa.Array:
        if self.asked != "text" and holds_any(cells, b"Nn?"):
            are_countries = all(len(cell) == 2 and cell.isupper() for cell in self._sample())  # then NA is Namibia
            cells = strings.without_missing_text(cells, keeps_na=are_countries)
        if self._respellings:
            return strings.mapped(cells, lambda cell: self._respellings.get(cell, cell), TEXT)
        return cells.cast(TEXT)

    def _stray_error(self, kind: str, cell: str, row: int) -> ReadError:
        beside_dates = [cell] if kind == "date" else self._sample() if dates.is_day(cell) else []
        if self.asked in (None, "date") and any(map(dates.SERIAL.fullmatch, beside_dates)):
            advice = "and numbers such as 45123 may be a spreadsheet's days. For such dates,"
            return self._error(cell, row, advice, "types", {self.name: "excel-date"})
        if kind == "number" and self.numbers.is_other_mark(cell):
            mark = "." if self.numbers.mark == "," else ","
            advice = f"Make the file's numbers agree, or give the column the type 'text'. If the mark is {mark!r},"
            return self._error(cell, row, f"which leaves the decimal mark in doubt. {advice}", "decimal", mark)
        advice = "Correct that cell, name it as a missing value, or delete its row if that holds units, notes or totals"
        return self._error(cell, row, f"among {kind}s. {advice}. If the column is text,", "types", {self.name: "text"})

    def _error(self, cell: str, row: int, advice: str, option: str, value: Any) -> ReadError:
        return ReadError(f"Column {self.name!r} holds {cell[:60]!r} in {file_row(row)}, {advice}", option, value)


def read_cells(name: str, cells: pa.Array) -> pa.Array:
    """A whole column as what its cells all are."""
    return TextColumn(name, None, [], ReadOptions(), Numbers(), {}).read(pa.chunked_array([cells])).chunk(0)


def _known(cells: pa.Array) -> pa.Array:
    """As `without_missing`, but it may leave dashes and full stops, which no way reads."""
    return strings.without_missing(cells) if cells.type == pa.string() and holds_any(cells, b"Nn?") else cells
