"""Multinomial naive Bayes on sparse rows. Row i holds values[starts[i] : starts[i + 1]], and NaN is a missing value.

The arrays are the caller's own, so both kernels check each column and value, and return the first faulty row or -1.
"""

import numpy as np
from numba.core import types

from fastmine_kernels.bayes.naive import JOINT, finish
from fastmine_kernels.runtime.intrinsics import load, splat, store
from fastmine_kernels.runtime.jit import inline, kernel, reads, writes

LANES = 4
_ROWS = reads(np.int64), reads(np.uint32), reads(np.float64)


@inline
def _is_faulty(column: int, value: float, n_columns: int) -> bool:
    return (column >= n_columns) | (value < 0) | (value == np.inf)


@kernel(*_ROWS, reads(np.int32), reads(np.float64), writes(np.float64, 2))
def add_counts(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    counts: np.ndarray,
) -> int:
    """Adds the weighted rows to `counts`, by class and column."""
    for row in range(len(labels)):
        own_columns, own_values = columns[starts[row] : starts[row + 1]], values[starts[row] : starts[row + 1]]
        of_class, weight = counts[labels[row]], weights[row]
        for at in range(len(own_values)):
            column, value = own_columns[at], own_values[at]
            if _is_faulty(column, value, len(of_class)):
                return row
            if value > 0:
                of_class[column] += weight * value
    return -1


@kernel(*_ROWS, reads(np.float64), reads(np.float64), types.int64, writes(np.float64, 2), allocates=True)
def score(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    log_probs: np.ndarray,
    log_priors: np.ndarray,
    form: int,
    out: np.ndarray,
) -> int:
    """Scores each row and class in a form. `log_probs` is flat, by column and class, and ends with LANES spare."""
    n_classes = len(log_priors)
    n_columns, sums = (len(log_probs) - LANES) // n_classes, np.empty(n_classes + LANES)
    for row in range(len(out)):
        own_columns, own_values = columns[starts[row] : starts[row + 1]], values[starts[row] : starts[row + 1]]
        first_sums = splat(0.0, LANES)  # those of the first classes stay in a register
        for label in range(LANES, n_classes, LANES):
            store(sums, label, splat(0.0, LANES))
        for at in range(len(own_values)):
            column, value = own_columns[at], own_values[at]
            if _is_faulty(column, value, n_columns):
                return row
            if value > 0:
                start = column * n_classes
                first_sums = first_sums + load(log_probs, start, LANES) * value
                for label in range(LANES, n_classes, LANES):
                    store(sums, label, load(sums, label, LANES) + load(log_probs, start + label, LANES) * value)
        store(sums, 0, first_sums)
        for label in range(n_classes):
            out[row, label] = sums[label] + log_priors[label]
        if form != JOINT:
            finish(out[row], log_priors, form)
    return -1
