"""SQL for a model that tests each column many times: a subquery reads the columns, and numbers categories, once."""

from collections.abc import Sequence

import numpy as np

from fastmine.export.dialects import Dialect
from fastmine.export.expressions import Sql, SqlWriter
from fastmine.table import Schema

_FEW_CODES = 4
_FEW_THRESHOLDS = 5000


class SharedCellWriter(SqlWriter):
    """Writes names in place of cells. `with_cells` then says what the names stand for."""

    outside = 36  # for the subqueries, sums and functions around an ensemble's trees

    def __init__(self, schema: Schema, dialect: Dialect, n_thresholds: int = 0) -> None:
        super().__init__(schema, dialect)
        self._pending = 4  # of a test on a cell's name
        if n_thresholds > _FEW_THRESHOLDS:
            self.comparisons, self._pending = dialect.many_comparisons, 9
        self.plain = SqlWriter(schema, dialect)
        self._shared: dict[tuple[int, str | None], tuple[Sql, Sql]] = {}

    def cell(self, index: int, reading: str | None = None) -> Sql:
        """For a column of categories: the category's number from 1, or one past the last if it is missing."""
        if (index, reading) not in self._shared:
            is_nominal = self.schema.columns[index].is_nominal
            value = self.plain.category_number(index) if is_nominal else self.plain.cell(index, reading)
            self._shared[index, reading] = self.new_name()._replace(pending=self._pending), value
        return self._shared[index, reading][0]

    def interval_number(self, index: int, cuts: np.ndarray) -> Sql:
        """The interval that a number lies in, from 1, or one past the last if it is missing."""
        if (index, "interval") not in self._shared:
            *numbers, last = map(self.literal, range(1, len(cuts) + 3))
            self._shared[index, "interval"] = self.new_name(), self.plain.interval(index, cuts, numbers, last)
        return self._shared[index, "interval"][0]

    def is_among(self, index: int, codes: Sequence[int]) -> Sql:
        if not codes:
            return Sql("FALSE")
        number = self.cell(index).text
        if len(codes) <= _FEW_CODES:
            return Sql(f"{number} IN ({', '.join(str(code + 1) for code in codes)})", 8, 4)
        # For each long list, SQLite would build an index and DuckDB a join.
        marks = bytearray(b"0" * (max(codes) + 1))
        for code in codes:
            marks[code] = ord("1")
        return Sql(f"substr('{marks.decode()}', {number}, 1) = '1'", 8, 4)

    def with_cells(self, body: Sql) -> Sql:
        return self.subquery(list(self._shared.values()), body, "columns") if self._shared else body
