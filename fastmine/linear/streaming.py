"""What `partial_fit` needs between its calls: a schema that grows, and the first rows of an incomplete table."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from fastmine.core.saveable import Saveable, all_within, has_form
from fastmine.linear.solution import LinearSolution
from fastmine.table import Column, Schema, Table, encode_like

MAX_KEPT_ROWS = 10_000


@dataclass(frozen=True, eq=False)
class KeptRows(Saveable, tag="KeptRows"):
    """Rows that are fitted again at each call, until there are enough to impute numbers and to judge categories by."""

    schema: Schema
    values: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    earlier: LinearSolution | None  # of any rows before these

    @classmethod
    def of(cls, table: Table, y: np.ndarray, weights: np.ndarray | None, earlier: LinearSolution | None) -> "KeptRows":
        weights = np.ones(len(y)) if weights is None else weights
        return cls(table.schema, table.block(slice(None)).copy(), y.copy(), weights.copy(), earlier)

    def unseen(self) -> np.ndarray:
        """Whether each column has held nothing but missing values."""
        unseen = np.isnan(self.values[self.weights > 0]).all(axis=0)
        return unseen if self.earlier is None else unseen & self.earlier.sums.unseen()

    def joined(self, table: Table, y: np.ndarray, weights: np.ndarray | None) -> tuple[Table, np.ndarray, np.ndarray]:
        """These rows and then the new ones, whose schema must include this one."""
        own = encode_like(table.schema, Table(self.schema, len(self.y), self.values))
        values = np.concatenate([own.block(slice(None)), table.block(slice(None))])
        weights = np.append(self.weights, np.ones(len(y)) if weights is None else weights)
        return Table(table.schema, len(values), values), np.append(self.y, y), weights

    def check_state(self) -> None:
        n_rows, columns = len(self.y), self.schema.columns
        if not (
            has_form(self.values, np.float64, n_rows, len(columns))
            and all(has_form(part, np.float64, n_rows) for part in (self.y, self.weights))
            and all_within(self.weights, 0, np.inf)
            and all(
                all_within(codes[~np.isnan(codes)], 0, len(column.categories))
                for column, codes in zip(columns, self.values.T, strict=True)
                if column.is_nominal
            )
            and (self.earlier is None or self.earlier.sums.schema.names == self.schema.names)
        ):
            raise ValueError("the first rows of a linear model are malformed")


def widen(old: Schema, unseen: np.ndarray, ignored: tuple[str, ...], new: Schema) -> Schema:
    """The schema of the rows so far, with the categories that new rows bring to the columns that are not `ignored`."""
    names = new.names if old.named and new.named else old.names
    found = dict(zip(names, new.columns, strict=False))  # encoding reports columns that are absent
    columns = [
        column if column.name in ignored else _widen_column(column, found.get(column.name, column), is_unseen)
        for column, is_unseen in zip(old.columns, unseen, strict=True)
    ]
    return Schema(tuple(columns), old.named)


def _widen_column(old: Column, new: Column, unseen: bool) -> Column:
    if unseen:  # only missing values so far, so its kind was a guess
        return dataclasses.replace(new, name=old.name)
    return old.widened(new.categories) if old.categories else old
