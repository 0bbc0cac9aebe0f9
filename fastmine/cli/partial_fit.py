"""`fastmine fit --memory-limit` for the models that have `partial_fit`."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from fastmine.core.progress import progress
from fastmine.engine.auto_pruning import sample_rows
from fastmine.files.batches.memory import Budget
from fastmine.files.batches.schema_scan import BatchCollector
from fastmine.files.batches.sources import FileSource
from fastmine.linear.regression import LinearRegression
from fastmine.linear.terms import MAX_TERMS
from fastmine.table import Table

_FEWEST_ROWS = 20_000  # in the first batch; with fewer, a model would keep them, or leave out a column that `fit` takes
_MOST_CELLS = 1 << 23  # in a batch
_CELL_BYTES, _ROW_BYTES = 40, 200
_PAIR_BYTES = 256  # for each pair of terms in least squares, if numbers are missing
_COUNT_BYTES = 48  # for each class and category in naive Bayes


def fit_in_batches(model: Any, source: FileSource, budget: Budget) -> None:
    """The first batch settles intervals and rare categories, and the file may be sorted, so it is drawn from all."""
    schema, n_columns = source.schema, len(source.schema.columns)
    budget.hold(_model_bytes(model, source), "the model's sums", "--drop the columns of many categories")
    row_bytes = _CELL_BYTES * n_columns + _ROW_BYTES
    n_rows = min(source.n_rows, max(_FEWEST_ROWS, min(budget.left // row_bytes, _MOST_CELLS // n_columns)))
    budget.hold(n_rows * row_bytes, "a batch of rows")

    def labelled(X: np.ndarray, y: np.ndarray) -> tuple[Table, pd.Series]:
        targets = y if source.classes is None else source.classes.take(y)
        return Table(schema, len(y), X.T), pd.Series(targets, name=source.target)

    drawn = sample_rows(source.n_rows, n_rows)
    if n_rows == source.n_rows:
        model.fit(*labelled(*source.take_rows(drawn)))
        return
    classes = {} if source.classes is None else {"classes": source.classes}

    def learn(X: np.ndarray, y: np.ndarray) -> None:
        latest.clear()  # later rows may outdate a warning
        model.partial_fit(*labelled(X, y), **classes)

    with warnings.catch_warnings(record=True) as latest:
        warnings.simplefilter("always")
        learn(*source.take_rows(drawn))
        rest = BatchCollector((n_columns, n_rows), np.float64 if source.classes is None else np.uint16, learn)
        with progress("fitting", source.n_rows) as advance:
            for batch in source.batches():
                start, stop = drawn.searchsorted([batch.first_row, batch.first_row + len(batch.y)])
                known = drawn[start:stop] - batch.first_row
                rest.add(batch._replace(X=np.delete(batch.X, known, axis=1), y=np.delete(batch.y, known)))
                advance(len(batch.y))
        rest.flush()
    for warning in latest:
        warnings.warn(warning.message, stacklevel=1)


def _model_bytes(model: Any, source: FileSource) -> int:
    n_terms = sum(len(column.categories) + 1 for column in source.schema.columns)
    if isinstance(model, LinearRegression):
        return _PAIR_BYTES * min(n_terms, MAX_TERMS) ** 2
    return _COUNT_BYTES * n_terms * len(source.class_counts)
