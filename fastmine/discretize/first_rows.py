"""The first rows of a stream, which an incremental learner keeps until they are enough to choose its cut points."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fastmine.core.saveable import Saveable, has_form
from fastmine.table import Schema, Table, encode_labels, encode_like, encode_weights
from fastmine.table.columns import learn_column
from fastmine.table.encoding import match_columns
from fastmine.table.sources import open_source

FEW_ROWS = 50  # with fewer, even `fit` is taken for the start of a stream
_ENOUGH_ROWS = 1000
_ENOUGH_OUTSIDE_MAJORITY = 100  # a stream may start with a long run of one class
_MOST_ROWS, _MOST_CELLS = 10_000, 1_000_000  # as each batch means learning from all of them again


@dataclass(frozen=True, eq=False, repr=False)
class FirstRows(Saveable, tag="FirstRows"):
    """Encoded rows, with their classes as given."""

    schema: Schema
    cells: np.ndarray
    y: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, table: Table, y: Any, sample_weight: Any = None) -> "FirstRows":
        classes, labels = encode_labels(y, table.n_rows, partial=True)
        weights = encode_weights(sample_weight, table.n_rows)
        schema = Schema(tuple(replace(column, pooled=False) for column in table.schema.columns), table.schema.named)
        weights = np.ones(table.n_rows) if weights is None else weights.copy()
        return cls(schema, table.block(slice(None)).copy(), classes.take(labels), weights)

    @classmethod
    def if_too_few(cls, table: Table, y: Any, sample_weight: Any, fitted: Schema) -> "FirstRows | None":
        """The rows, unless they are enough to fix the cut points and categories of a model with the schema `fitted`."""
        n_rows = table.n_rows
        if n_rows >= _MOST_ROWS or (n_rows >= FEW_ROWS and n_rows * table.n_columns >= _MOST_CELLS):
            return None
        rows = cls.of(table, y, sample_weight)
        return None if rows._are_enough() and not any(column.pooled for column in fitted.columns) else rows

    @property
    def table(self) -> Table:
        return Table(self.schema, len(self.cells), self.cells)

    def followed_by(self, X: Any, y: Any, sample_weight: Any, owner: str) -> "FirstRows":
        """With a batch, which may bring new classes and categories, or the first values of a column."""
        source, columns = open_source(X), list(self.schema.columns)
        is_empty = np.isnan(self.cells).all(axis=0)
        for index, position in enumerate(match_columns(self.schema, source, owner)):
            column = columns[index]
            if is_empty[index]:
                columns[index] = learn_column(column.name, source.column(position), False)[0]
            elif column.is_nominal:
                values = pd.Series(source.column(position), dtype="category")
                columns[index] = column.widened(learn_column(column.name, values, False)[0].categories)
        schema = Schema(tuple(columns), self.schema.named)
        batch = FirstRows.of(encode_like(schema, X, owner=owner), y, sample_weight)
        if isinstance(batch.y[0], str) != isinstance(self.y[0], str):
            old, new = self.y[:1].tolist()[0], batch.y[:1].tolist()[0]
            raise ValueError(f"y held classes such as {old!r}, but now holds labels such as {new!r}. Convert it.")
        return FirstRows(
            schema,
            np.concatenate([encode_like(schema, self.table).block(slice(None)), batch.cells]),
            np.concatenate([self.y, batch.y]),
            np.concatenate([self.weights, batch.weights]),
        )

    def check_state(self) -> None:
        n_rows, columns = len(self.y), self.schema.columns
        if not (has_form(self.cells, np.float64, n_rows, len(columns)) and has_form(self.weights, np.float64, n_rows)):
            raise ValueError("the first rows are malformed")
        for column, values in zip(columns, self.cells.T, strict=True):
            if column.is_nominal and not np.isin(values[~np.isnan(values)], range(len(column.categories))).all():
                raise ValueError(f"the first rows do not fit column {column.name!r}")

    def _are_enough(self) -> bool:
        counted = self.weights > 0
        if np.count_nonzero(counted) < _ENOUGH_ROWS:
            return False
        class_sizes = np.unique(self.y[counted], return_counts=True)[1]
        numbers = self.cells[counted][:, self.schema.measured]
        all_vary = bool((np.fmin.reduce(numbers) < np.fmax.reduce(numbers)).all())
        return all_vary and class_sizes.sum() - class_sizes.max() >= _ENOUGH_OUTSIDE_MAJORITY
