"""The encoded table: numbers throughout, NaN for a missing value, and no copy of columns that were numbers."""

from dataclasses import dataclass

import numpy as np

from fastmine.core import threads
from fastmine.core.text import table_row
from fastmine.table.schema import Schema

BLOCK_CELLS = 1 << 17  # a block of float64 this large stays in a core's cache
_EVERYTHING = slice(None)


@dataclass(frozen=True)
class Table:
    """Read it through `block` or `matrix`, which give float64 and refuse infinities."""

    schema: Schema
    n_rows: int
    storage: np.ndarray | list[np.ndarray]  # a matrix or a list of columns, of any real dtypes and strides

    @property
    def n_columns(self) -> int:
        return len(self.schema.columns)

    def row_spans(self, cells: int = BLOCK_CELLS) -> list[slice]:
        return threads.spans(self.n_rows, cells // self.n_columns)

    def block(
        self, rows: slice, columns: slice = _EVERYTHING, *, check: bool = True, narrow: bool = False
    ) -> np.ndarray:
        """A (rows, columns) array of any layout. It may be a view of the caller's data: do not write to it.

        If `narrow`, a float32 matrix keeps its type.
        """
        if isinstance(self.storage, np.ndarray):
            dtype = np.float32 if narrow and self.storage.dtype == np.float32 else np.float64
            block = self.storage[rows, columns]
            block = block if block.dtype == dtype and block.flags.aligned else block.astype(dtype)
        elif len(self.storage[columns]) == 1:
            block = np.require(self.storage[columns][0][rows, None], np.float64, "A")
        else:
            block = np.array([column[rows] for column in self.storage[columns]], dtype=np.float64).T
        if check and np.count_nonzero(np.isinf(block)):
            row, column = np.argwhere(np.isinf(block))[0]
            raise ValueError(
                f"Column {self.schema.names[columns][column]!r} holds infinity in "
                f"{table_row(row + (rows.start or 0))}. Replace it with a finite number, or with NaN to mark it as "
                "missing."
            )
        return block

    def matrix(self, n_threads: int, order: str = "C") -> np.ndarray:
        """The whole table, contiguous. It may be the caller's own array: do not write to it."""
        whole = self.storage
        if isinstance(whole, np.ndarray) and whole.dtype == np.float64 and whole.flags[order] and whole.flags.aligned:  # type: ignore[index]
            threads.run(self.block, self.row_spans(), n_threads)
            return whole
        copy = np.empty((self.n_rows, self.n_columns), order="C" if order == "C" else "F")
        threads.run(lambda rows: np.copyto(copy[rows], self.block(rows)), self.row_spans(), n_threads)
        return copy

    def column(self, index: int) -> np.ndarray:
        """One column as it is stored, unchecked."""
        return self.storage[:, index] if isinstance(self.storage, np.ndarray) else self.storage[index]

    def with_rows(self, rows: np.ndarray) -> "Table":
        whole = self.storage
        chosen = rows_of(whole, rows) if isinstance(whole, np.ndarray) else [column[rows] for column in whole]
        return Table(self.schema, len(rows), chosen)

    def with_columns(self, chosen: np.ndarray) -> "Table":
        schema = Schema(tuple(self.schema.columns[index] for index in chosen), self.schema.named)
        return Table(schema, self.n_rows, list(map(self.column, chosen)))

    def cells(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The value at each pair of row and column, unchecked."""
        if isinstance(self.storage, np.ndarray):
            return self.storage[rows, columns].astype(np.float64)
        values = np.empty(len(rows))
        if not len(rows):
            return values
        order = np.argsort(columns.astype(np.min_scalar_type(self.n_columns)), kind="stable")
        for chosen in np.split(order, np.flatnonzero(np.diff(columns[order])) + 1):
            values[chosen] = self.storage[columns[chosen[0]]][rows[chosen]]
        return values


def rows_of(matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return matrix.take(rows, axis=0) if matrix.flags.c_contiguous else matrix[rows]  # take would copy all of it first
