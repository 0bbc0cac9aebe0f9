"""How a way fares on a column. A *stray* is a cell that it cannot read, and that is not missing."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastmine.files.cells import numerals
from fastmine.files.cells.numerals import Numbers
from fastmine.files.cells.strings import SAMPLE_ROWS, blanked, without_missing
from fastmine.files.cells.ways import NEARLY_A_NUMBER, Way
from fastmine.files.errors import NotPlainError

FEW = 20  # distinct values; a column with no more may be categories
_LONG = 2**53  # from here on, floats do not hold every integer, nor nanoseconds every count of microseconds
_CODE = re.compile(r"0\d[\d.,]*|[-+]?\d{19,}")
_NEARLY_A_VALUE = re.compile(rf"{NEARLY_A_NUMBER.pattern}|(\d{{4}}-\d+-|\d+/\d+/)\d.*")


class Trial:
    """`stored` has the values of the way's kind that a sheet stores in the column. They stand in for their cells."""

    def __init__(self, way: Way, stored: pa.Array | None) -> None:
        self.way, self.stored = way, stored
        self.n_read = self.n_strays = 0
        self.strays: dict[str, int] = {}  # the first ones, each with its first row
        self._types: list[pa.DataType] = []
        self._has_long_values = False

    def read(self, cells: pa.Array) -> pa.Array:
        if cells.type != pa.string():  # the parser has converted them, but must not have rounded a code
            if cells.type == pa.float64() and numerals.reach(cells, 2.0**63):
                raise NotPlainError
            return cells
        if self.stored is None:
            return self.way.read(cells)
        values = self.way.read(blanked(cells, self.stored.is_valid()))
        values = values.cast(pa.float64(), safe=False) if self.stored.type == pa.float64() else values
        return pc.coalesce(blanked(self.stored, cells.is_null()), values)

    def count(self, cells: pa.Array, n_above: int) -> pa.Array:
        """Reads a block of cells, and notes what came of it."""
        if cells.type == pa.string() and isinstance(self.way, Numbers) and not self.way.unit:
            self.way = self.way._replace(unit=numerals.first_currency(cells))  # which the rows above may leave out
        values = self.read(cells)
        self.n_read += len(values) - values.null_count
        if values.type not in self._types:
            self._types.append(values.type)
        if values.type in (pa.int64(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
            self._has_long_values |= numerals.reach(values.view(pa.int64()), _LONG)
        if values.null_count > cells.null_count:
            rows = np.flatnonzero(without_missing(blanked(cells, values.is_valid())).is_valid())
            first = rows[: max(0, SAMPLE_ROWS - self.n_strays)]
            for cell, row in zip(cells.take(first).to_pylist(), first.tolist(), strict=True):
                self.strays.setdefault(cell, n_above + row)
            self.n_strays += len(rows)
        return values

    def widest_type(self, has_missing: bool) -> pa.DataType:
        """One that holds the values of every block."""
        types = self._types
        if self.way.kind == "number":
            needs_floats = pa.float64() in types or not self.n_read or (has_missing and not self._has_long_values)
            return pa.float64() if needs_floats else pa.int64()
        return types[0] if len(types) == 1 else pa.timestamp("us" if self._has_long_values else "ns", types[0].tz)

    def has_mistakes(self, sample: set[str]) -> bool:
        """Whether the strays are slips or codes for missing values, and no sign that the column is text."""
        kind, strays = self.way.kind, self.strays
        if kind == "boolean":
            return False
        if kind == "number" and all(map(_CODE.fullmatch, strays)):  # one 07 is a slip, unless all are equally long
            return self.n_strays == 1 and self.n_read >= FEW and set(map(len, sample)) != set(map(len, strays))
        most_strays = self.n_read if kind == "date" else max(3, (self.n_read + self.n_strays) // 20)
        if self.n_strays < self.n_read and self.n_strays <= most_strays:
            return True
        if 2 * sum(bool(numerals.is_number(cell) or _NEARLY_A_VALUE.fullmatch(cell)) for cell in strays) > len(strays):
            if isinstance(way := self.way, Numbers) and way.is_other_mark(next(iter(strays))):
                return len(sample) > FEW or bool(way.unclear) or pa.float64() in self._types
            return len(sample) > FEW or kind == "date"
        return len(strays) <= 3 and len(sample - strays.keys()) > FEW
