"""The trainer of any tree in memory, whose samples share the table's encoding and the order of its columns."""

import functools
import threading
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fastmine.engine.dataset import sort_columns
from fastmine.engine.training import Trainer, TrainingData, class_numbers
from fastmine.table import Column, Schema, Table
from fastmine.table.columns import learn_column
from fastmine.table.sources import open_source
from fastmine.table.table import Presort
from fastmine_kernels.engine import selection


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
        self._orders: dict[int, np.ndarray] = {}
        self._lock = threading.Lock()

    def predict(self, member: Any) -> np.ndarray:
        if self.data.classes is None:
            return member.predict(self.data.table)
        return member._predict_as(self.data.table, class_numbers(self.data.classes, member.classes_))

    def _inputs(self, rows: np.ndarray, columns: np.ndarray | None) -> Table:
        """Rows may repeat. Unless they are in order, the learner will have to sort them."""
        table = self._table
        chosen = np.arange(table.n_columns) if columns is None else columns
        starts = np.append(0, np.bincount(rows, minlength=table.n_rows).cumsum()).astype(np.uint32)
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
        return Table(schema, len(rows), cells, presort=Presort(functools.partial(self._follow, starts), chosen))

    def _follow(self, starts: np.ndarray, columns: np.ndarray, lists: np.ndarray, n_values: np.ndarray) -> None:
        """Sorts a sample's columns by the order of the whole table's, each of which is found once."""
        with self._lock:
            new = [column for column in dict.fromkeys(columns.tolist()) if column not in self._orders]
            if new:
                entries = np.array(list(map(self._table.column, new)), np.float64).view(np.int64)
                sort_columns(entries, np.empty(len(new), np.int64))
                self._orders.update(zip(new, entries.astype(np.uint32), strict=True))
        spare = np.empty(lists.shape[1] + selection.SPARE, np.int64)
        for slot, column in enumerate(columns.tolist()):
            n_values[slot] = selection.follow_order(self._orders[column], starts, lists[slot], spare)


def _without_unseen(column: Column, codes: np.ndarray) -> tuple[Column, np.ndarray]:
    size = len(column.categories)
    places = np.fmin(codes, size).astype(np.intp)  # missing values come last
    seen = np.flatnonzero(np.bincount(places, minlength=size)[:size])
    if len(seen) == size:
        return column, codes
    renumbered = np.full(size + 1, np.nan, codes.dtype)
    renumbered[seen] = np.arange(len(seen))
    return replace(column, categories=tuple(map(column.categories.__getitem__, seen.tolist()))), renumbered.take(places)
