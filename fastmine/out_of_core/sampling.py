"""The rows on which `prune="auto"` cross-validates: those that a tree in memory takes, if the limit has room."""

from collections.abc import Callable

import numpy as np

from fastmine.engine.auto_pruning import sample_rows, sample_size
from fastmine.out_of_core.memory import Budget
from fastmine.out_of_core.schema_scan import Batch
from fastmine.out_of_core.sources import Source

# The (columns, rows) and the targets of the rows with these ascending numbers.
TakeRows = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

_FEWEST_ROWS = 100


def affordable_rows(n_rows: int, n_columns: int, n_classes: int, budget: Budget) -> np.ndarray:
    row_bytes = 40 * n_columns + 800 + 64 * n_classes  # in the ranked table, and in the trees of the folds
    return sample_rows(n_rows, min(sample_size(n_rows, n_columns), max(_FEWEST_ROWS, budget.left // row_bytes)))


def take_rows(source: Source, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    X = np.empty((len(source.schema.columns), len(rows)))
    y = np.empty(len(rows), np.float64 if source.classes is None else np.uint16)

    def take(batch: Batch, _: int) -> None:
        places = slice(*np.searchsorted(rows, [batch.first_row, batch.first_row + len(batch.y)]))
        own = rows[places] - batch.first_row
        X[:, places], y[places] = batch.X[:, own], batch.y[own]

    source.scan(take)
    return X, y
