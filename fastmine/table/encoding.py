"""A whole raw table as numbers: for training, or in the way that a training table was."""

import difflib
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fastmine.core import threads
from fastmine.table.columns import encode_column, kind_of, learn_column
from fastmine.table.schema import Column, Schema
from fastmine.table.sources import RawColumn, RawTable, is_real, open_source
from fastmine.table.table import Table

_LEAST_SHARED_ROWS = 10_000  # of a column of text


def encode(X: Any, n_threads: int = 1, *, declared: bool = False) -> Table:
    """Encodes a training table. With `declared`, categoricals keep their declared categories, unused ones too."""
    if isinstance(X, Table):  # a sample of a table that many models share
        return X
    source = open_source(X)
    n_rows, n_columns = source.shape
    if source.matrix is not None:
        return Table(_numeric_schema(tuple(source.names or ()), n_columns), n_rows, source.matrix)
    names = source.names or _default_names(n_columns)
    raws = list(map(source.column, range(n_columns)))
    learnt = threads.run(
        lambda index: learn_column(names[index], raws[index], declared), range(n_columns), _threads_for(raws, n_threads)
    )
    schema = Schema(tuple(column for column, _ in learnt), source.names is not None)
    return Table(schema, n_rows, [values for _, values in learnt])


def encode_like(schema: Schema, X: Any, n_threads: int = 1, owner: str = "the model", *, exact: bool = False) -> Table:
    """Encodes new rows. Columns are matched by name if both tables have names, and otherwise by position.

    With `exact`, another spelling of a category is an unseen category, as it would be in training.
    """
    if isinstance(X, Table):  # an ensemble encodes once for all its members
        return X if X.schema == schema else _recoded(X, schema)
    source = open_source(X)
    n_rows = source.shape[0]
    positions = match_columns(schema, source, owner)
    if source.matrix is not None and schema.all_numbers:
        return Table(schema, n_rows, source.matrix if isinstance(positions, range) else source.matrix[:, positions])
    raws = list(map(source.column, positions))
    encoded = threads.run(
        lambda index: encode_column(schema.columns[index], raws[index], exact),
        range(len(raws)),
        _threads_for(raws, n_threads),
    )
    return Table(schema, n_rows, encoded)


def with_times_as_text(table: Table, X: Any, chosen: Iterable[int]) -> Table:
    """The training table of X, in which any chosen column whose text was read as dates or times holds categories."""
    columns = list(table.schema.columns)
    times = [index for index in chosen if columns[index].kind in ("date", "duration")]
    if not times or isinstance(X, Table):
        return table
    source, cells = open_source(X), list(map(table.column, range(table.n_columns)))
    for index in times:
        if kind_of(name := columns[index].name, raw := source.column(index)) == "category":
            columns[index], cells[index] = learn_column(name, pd.Series(raw).astype("category"), False)
    return Table(Schema(tuple(columns), table.schema.named), table.n_rows, cells)


def _threads_for(raws: list[RawColumn], n_threads: int) -> int:
    """Numbers need no work, and categoricals far less than text. Short columns are mostly Python, which takes turns."""
    if len(raws[0]) < _LEAST_SHARED_ROWS:
        return 1
    dtypes = [raw.dtype for raw in raws]
    n_categorical = sum(isinstance(dtype, pd.CategoricalDtype) for dtype in dtypes)
    n_others = sum(not is_real(dtype) for dtype in dtypes) - n_categorical
    work = n_categorical * (len(raws[0]) >= 10 * _LEAST_SHARED_ROWS) + 10 * n_others
    return threads.useful_threads(n_threads, len(raws[0]), nanoseconds_each=work)


def _recoded(table: Table, schema: Schema) -> Table:
    """A table under a schema that has the same columns, with other categories."""
    if not schema.nominal.any():
        return Table(schema, table.n_rows, table.storage)
    cells = list(map(table.column, range(table.n_columns)))
    for index, (old, new) in enumerate(zip(table.schema.columns, schema.columns, strict=True)):
        if old.categories != new.categories:
            codes = new.codes_of(old)
            cells[index] = codes.take(np.fmin(cells[index], len(codes) - 1).astype(np.intp))
    return Table(schema, table.n_rows, cells)


def _default_names(n_columns: int) -> list[str]:
    return [f"x{index}" for index in range(n_columns)]


@functools.lru_cache(maxsize=8)
def _numeric_schema(names: tuple[str, ...], n_columns: int) -> Schema:
    """Cached, as describing each column of a very wide matrix can take longer than fitting to it."""
    return Schema(tuple(Column(name) for name in names or _default_names(n_columns)), bool(names))


def _are_numbers(names: list[str], n_columns: int) -> bool:
    """Whether the names are the labels 0, 1, ... of a frame, in some order."""
    return set(names) == set(map(str, range(n_columns)))


def match_columns(schema: Schema, source: RawTable, owner: str = "the model") -> Sequence[int]:
    """Where each training column stands in the source."""
    n_columns = len(schema.columns)
    if source.names is not None and not schema.named and _are_numbers(source.names, n_columns):
        return np.argsort(list(map(int, source.names))).tolist()
    if source.numbered and schema.named and _are_numbers(schema.names, source.shape[1]):
        return list(map(int, schema.names))
    if not schema.named or source.names is None or source.names == schema.names:
        if source.shape[1] != n_columns:
            raise ValueError(
                f"X has {source.shape[1]} features, but {owner} is expecting {n_columns} features as input."
            )
        return range(n_columns)
    position = {name: index for index, name in enumerate(source.names)}
    absent = [name for name in schema.names if name not in position]
    if absent:
        similar = difflib.get_close_matches(absent[0], position.keys() - set(schema.names), n=1)
        fix = f"Is it {similar[0]!r}? Rename it." if similar else "Add it, with missing values if it is unknown."
        others = f" (and {len(absent) - 1} more)" if len(absent) > 1 else ""
        raise ValueError(f"The column {absent[0]!r}{others} that {owner} was fitted on is missing. {fix}")
    return [position[name] for name in schema.names]
