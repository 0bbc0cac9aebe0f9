"""The schema and the classes of a table that is seen a frame at a time, and the encoding of such frames."""

import threading
from collections.abc import Callable
from typing import NamedTuple, Protocol, Self, TypeVar

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from fastmine.core.text import file_row
from fastmine.files.batches.weighing import Weighing, class_indices
from fastmine.table import Schema, encode_labels, encode_values
from fastmine.table.columns import encode_column, kind_of, learn_column
from fastmine.table.sources import is_real, raw_pandas

_CATEGORY_BYTES = 250  # a Python object, and its entries in the schema's tuple and dict
_LONG_FRAME = 1 << 12  # rows
_MOST_CLASSES = 1 << 16  # as a batch holds them in 16 bits


class Batch(NamedTuple):
    """Consecutive rows as numbers."""

    first_row: int
    X: np.ndarray  # (columns, rows) of float64; a missing value is NaN, and a category is its index
    y: np.ndarray  # uint16 indices of classes, or float64 values
    weights: np.ndarray | None = None  # all above 0


class Accumulator(Protocol):
    """It ends up the same in whatever order it takes batches, and others of its kind."""

    def add_batch(self, batch: Batch) -> None: ...

    def merge(self, other: Self) -> Self: ...


Accumulated = TypeVar("Accumulated", bound=Accumulator)


class BatchCollector:
    """Joins batches up to `shape`, (columns, rows), and hands each result to `take(X, y)`, which may change it."""

    def __init__(self, shape: tuple[int, int], y_dtype: type, take: Callable[[np.ndarray, np.ndarray], object]) -> None:
        self._take, self._lock = take, threading.Lock()
        self._n_rows = 0
        self._X = np.empty(shape)
        self._y: np.ndarray = np.empty(shape[1], y_dtype)

    def add(self, batch: Batch) -> None:
        with self._lock:
            start = 0
            while start < len(batch.y):
                count = min(len(batch.y) - start, len(self._y) - self._n_rows)
                taken, free = slice(start, start + count), slice(self._n_rows, self._n_rows + count)
                self._X[:, free], self._y[free] = batch.X[:, taken], batch.y[taken]
                self._n_rows, start = free.stop, taken.stop
                if self._n_rows == len(self._y):
                    self.flush()

    def flush(self) -> None:
        n_rows, self._n_rows = self._n_rows, 0
        if n_rows:
            self._take(self._X[:, :n_rows], self._y[:n_rows])


class SchemaScan:
    """Keeps just enough of each column to describe it as `encode` would the whole: its categories, or one value."""

    def __init__(self, target: str, for_classes: bool) -> None:
        self.target, self.for_classes, self.n_rows = target, for_classes, 0
        self.distinct_values: dict[str, pd.Series] = {}
        self.classes: np.ndarray | None = None
        self.class_counts = np.zeros(0, np.int64)

    def add(self, frame: pd.DataFrame) -> None:
        """Takes in some rows, of the target and of any of the other columns."""
        for name, values in frame.items():
            if name != self.target:
                self._add_values(name, _distinct_values(name, raw_pandas(values)))
        if len(frame) and self.target in frame:
            y = frame[self.target]
            if y.hasnans:
                raise ValueError(
                    f"The target {self.target!r} is missing in some rows. Fill them in, or drop the unlabelled rows."
                )
            self.n_rows += len(y)
            if self.for_classes:
                classes, labels = encode_labels(y, len(y), partial=True)
                self._count(classes, np.bincount(labels))

    def merge(self, other: "SchemaScan") -> None:
        """Takes in the scan of later rows."""
        self.n_rows += other.n_rows
        for name, values in other.distinct_values.items():
            self._add_values(name, values)
        if other.classes is not None:
            self._count(other.classes, other.class_counts)

    def schema(self) -> Schema:
        columns = (learn_column(name, values, False)[0] for name, values in self.distinct_values.items())
        return Schema(tuple(columns), True)

    @property
    def nbytes(self) -> int:
        texts = (values for values in self.distinct_values.values() if len(values) > 1)
        return sum(_CATEGORY_BYTES * len(values) + 3 * values.memory_usage(deep=True) for values in texts)

    def _add_values(self, name: str, values: pd.Series) -> None:
        if (known := self.distinct_values.get(name)) is not None and len(known):
            if not len(values) or known.equals(values):
                return
            if known.dtype == "category" and values.dtype == "category":
                both = union_categoricals([known, values], ignore_order=True)
                joined = pd.Series(both.as_ordered() if known.dtype.ordered else both)
            else:
                joined = pd.concat([known, values], ignore_index=True)
            values = _distinct_values(name, joined)
        self.distinct_values[name] = values

    def _count(self, classes: np.ndarray, counts: np.ndarray) -> None:
        if self.classes is not None:
            classes, places = np.unique(np.concatenate([self.classes, classes]), return_inverse=True)
            counts = np.bincount(places, np.concatenate([self.class_counts, counts])).astype(np.int64)
        if len(classes) > _MOST_CLASSES:
            raise ValueError(
                f"y has at least {len(classes):,} classes, and the limit is {_MOST_CLASSES:,}. "
                "Group them, or use a regressor."
            )
        self.classes, self.class_counts = classes, counts


def _distinct_values(name: str, raw: "pd.Series | np.ndarray") -> pd.Series:
    """All of a nominal column's. Of another, one value is enough to tell its type."""
    values = pd.Series(raw, copy=False)
    if kind_of(name, raw) == "category":
        return pd.Series(values.unique()).dropna().reset_index(drop=True)
    return (values.dropna() if values.dtype == object else values).iloc[:1].copy().reset_index(drop=True)


def encode_frame(
    frame: pd.DataFrame,
    first_row: int,
    schema: Schema,
    target: str,
    classes: np.ndarray | None,
    buffer: np.ndarray,
    is_whole: bool = False,
    weighing: Weighing | None = None,
) -> Batch:
    """A frame as numbers, which take the start of `buffer`, a float64 vector.

    Only if the source `is_whole`, with no row left out, does `first_row` tell a place in the user's file.
    """
    X = buffer[: len(schema.columns) * len(frame)].reshape(len(schema.columns), len(frame))
    plain = np.zeros(len(X), bool)
    if len(frame) < _LONG_FRAME:  # pandas would take longer over each column than over its rows
        places = frame.columns.get_indexer([column.name for column in schema.columns])
        dtypes = frame.dtypes.to_numpy()[places]
        plain[:] = [c.kind == "number" and is_real(dtype) for c, dtype in zip(schema.columns, dtypes, strict=True)]
        X[plain] = frame.take(places[plain], axis=1).to_numpy(np.float64).T
    for place in np.flatnonzero(~plain).tolist():
        X[place] = encode_column(schema.columns[place], raw_pandas(frame[schema.columns[place].name]), exact=True)
    if (infinite := np.isinf(X)).any():
        place, row = divmod(int(infinite.argmax()), len(frame))
        where = f" in {file_row(first_row + row)}" if is_whole else ""
        raise ValueError(
            f"Column {schema.columns[place].name!r} holds infinity{where}. "
            "Replace it with a finite number, or leave the cell empty."
        )
    y = encode_values(frame[target], len(frame)) if classes is None else class_indices(frame[target], classes)
    return Batch(first_row, X, y, weighing and weighing.weights(frame))
