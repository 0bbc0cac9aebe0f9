"""The trainer of any tree in memory, whose samples share the table's encoding."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fastmine.engine.training import Trainer, TrainingData, class_numbers
from fastmine.table import Column, Schema, Table
from fastmine.table.columns import learn_column
from fastmine.table.sources import open_source


class TreeTrainer(Trainer):
    """Gives the learner the table that it would make of the raw rows. The others lend it no category and no value."""

    def __init__(self, learner: Any, data: TrainingData, n_jobs: int | None) -> None:
        super().__init__(learner, data, n_jobs)
        table = data.table
        for rows in table.row_spans():
            table.block(rows)  # an infinity is named by its place in the whole table
        self._drops_unseen = table.schema.nominal.copy()  # the columns that keep only their sample's categories
        if learner._keeps_declared and self._drops_unseen.any():
            source, columns = open_source(data.X), list(table.schema.columns)
            cells = list(map(table.column, range(table.n_columns)))
            for index in np.flatnonzero(self._drops_unseen).tolist():
                if isinstance((raw := source.column(index)).dtype, pd.CategoricalDtype):
                    columns[index], cells[index] = learn_column(columns[index].name, raw, True)
                    self._drops_unseen[index] = False
            table = Table(Schema(tuple(columns), table.schema.named), table.n_rows, cells)
        self._table = table

    def predict(self, member: Any) -> np.ndarray:
        if self.data.classes is None:
            return member.predict(self.data.table)
        return member._predict_as(self.data.table, class_numbers(self.data.classes, member.classes_))

    def _inputs(self, rows: np.ndarray, columns: np.ndarray | None) -> Table:
        table = self._table
        chosen = np.arange(table.n_columns) if columns is None else columns
        table = (table if columns is None else table.with_columns(columns)).with_rows(rows)
        described, cells = list(table.schema.columns), table.storage
        if self._drops_unseen.any():
            cells = list(map(table.column, range(table.n_columns)))
        for index in np.flatnonzero(self._drops_unseen[chosen]).tolist():
            described[index], cells[index] = _without_unseen(described[index], cells[index])
        if columns is not None and not table.schema.named:
            described = [replace(column, name=f"x{index}") for index, column in enumerate(described)]
        schema = table.schema
        if tuple(described) != schema.columns:
            schema = Schema(tuple(described), schema.named)
        return Table(schema, len(rows), cells)


def _without_unseen(column: Column, codes: np.ndarray) -> tuple[Column, np.ndarray]:
    size = len(column.categories)
    places = np.fmin(codes, size).astype(np.intp)  # missing values come last
    seen = np.flatnonzero(np.bincount(places, minlength=size)[:size])
    if len(seen) == size:
        return column, codes
    renumbered = np.full(size + 1, np.nan, codes.dtype)
    renumbered[seen] = np.arange(len(seen))
    return replace(column, categories=tuple(map(column.categories.__getitem__, seen.tolist()))), renumbered.take(places)
