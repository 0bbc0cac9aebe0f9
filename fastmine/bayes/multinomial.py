"""Multinomial naive Bayes: each row is a bag of counts, such as those of words. Sparse rows stay sparse."""

import functools
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from scipy import sparse

from fastmine.core import threads
from fastmine.core.progress import progress
from fastmine.core.saveable import Saveable, has_form
from fastmine.core.text import table_row
from fastmine.table import Table
from fastmine_kernels.bayes import multinomial as kernels

_TASK_VALUES = 1 << 18  # as float64, they stay in a core's cache


class CountRows:
    """A sparse matrix, which is not copied if it is in CSR form, or a table of numbers."""

    def __init__(self, X: Any) -> None:
        self._names = X.schema.names if isinstance(X, Table) else None
        self.matrix = _without_zeros(X) if isinstance(X, Table) else X.tocsr()
        self.n_rows, self.n_columns = self.matrix.shape
        starts, n_values = self.matrix.indptr, len(self.matrix.data)
        if len(starts) != self.n_rows + 1 or len(self.matrix.indices) != n_values:
            raise ValueError("The arrays of the sparse X do not fit together. Build it again.")

    def has_negatives(self) -> bool:
        return bool(np.fmin.reduce(self.matrix.data, initial=0) < 0)

    def spans(self) -> list[slice]:
        return threads.spans(self.n_rows, _TASK_VALUES * self.n_rows // (self.matrix.nnz + self.n_rows))

    def arrays(self, rows: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The starts, columns and values of some rows, as the kernels take them."""
        starts = self.matrix.indptr[rows.start : rows.stop + 1].astype(np.int64)
        own = slice(starts[0], starts[-1])
        columns = np.require(self.matrix.indices[own], np.int32, ["C", "A"]).view(np.uint32)
        return starts - starts[0], columns, np.require(self.matrix.data[own], np.float64, ["C", "A"])

    def refuse(self, row: int) -> NoReturn:
        """Names what a kernel found wrong with a row."""
        _, columns, values = self.arrays(slice(row, row + 1))
        if (columns >= self.n_columns).any():
            raise ValueError(f"The sparse X has a value outside its columns in {table_row(row)}. Build it again.")
        at = np.argmax((values < 0) | (values == np.inf))
        name = self._names[columns[at]] if self._names else f"x{columns[at]}"
        if np.isinf(values[at]):
            raise ValueError(f"Column {name!r} holds infinity in {table_row(row)}. Replace it with a count, or NaN.")
        raise ValueError(
            f"Negative values in data are no counts, and column {name!r} holds {values[at]:g} in {table_row(row)}. "
            "Correct it, or fit with numeric='gaussian'."
        )

    def count(self, labels: np.ndarray, n_classes: int, weights: np.ndarray | None) -> np.ndarray:
        """The sum of each column, by class."""
        counts = np.zeros((n_classes, self.n_columns))
        weights = np.ones(self.n_rows) if weights is None else weights
        with progress("counting", self.n_rows) as advance:
            for rows in self.spans():
                faulty = kernels.add_counts(*self.arrays(rows), labels[rows], weights[rows], counts)
                if faulty >= 0:
                    self.refuse(rows.start + faulty)
                advance(rows.stop - rows.start)
        return counts


@dataclass(frozen=True, eq=False)
class MultinomialModel(Saveable, tag="MultinomialModel"):
    """Sums over rows, with the settings that they were fitted under."""

    class_weights: np.ndarray
    counts: np.ndarray  # by class and column
    priors: np.ndarray
    alpha: float

    @property
    def n_columns(self) -> int:
        return self.counts.shape[1]

    @property
    def log_probs(self) -> np.ndarray:
        """ln P(column | class), by column and class. A class without any count gives all columns the same."""
        return self._padded_log_probs[: self.counts.size].reshape(self.n_columns, -1)

    @functools.cached_property
    def _padded_log_probs(self) -> np.ndarray:
        padded = np.zeros(self.counts.size + kernels.LANES)
        by_class = padded[: self.counts.size].reshape(self.n_columns, -1).T
        for counts, out in zip(self.counts, by_class, strict=True):
            smoothed = counts + (self.alpha if counts.any() else 1.0)
            smoothed /= smoothed.sum()
            with np.errstate(divide="ignore"):
                out[:] = np.log(smoothed, out=smoothed)
        return padded

    @functools.cached_property
    def log_priors(self) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.priors)

    def scores(self, rows: CountRows, form: int, n_threads: int) -> np.ndarray:
        log_probs, log_priors = self._padded_log_probs, self.log_priors
        out = np.empty((rows.n_rows, len(log_priors)))

        def fill(span: slice) -> None:
            faulty = kernels.score(*rows.arrays(span), log_probs, log_priors, form, out[span])
            if faulty >= 0:
                rows.refuse(span.start + faulty)
            advance(span.stop - span.start)

        with progress("predicting", rows.n_rows) as advance:
            threads.run(fill, rows.spans(), n_threads)
        return out

    def terms(self, table: Table) -> np.ndarray:
        """The terms of the joint scores by row, then the prior and each column, and class."""
        values = table.block(slice(None))[:, :, None]
        terms = np.zeros((table.n_rows, 1 + self.n_columns, len(self.priors)))
        terms[:, 0] = self.log_priors
        np.multiply(values, self.log_probs, out=terms[:, 1:], where=values > 0)
        return terms

    def check_state(self) -> None:
        n_classes = len(self.counts)
        by_class = all(has_form(part, np.float64, n_classes) for part in (self.class_weights, self.priors))
        if not (by_class and self.counts.dtype == np.float64 and self.counts.ndim == 2 and self.counts.size):
            raise ValueError("the counts of naive Bayes do not fit together")


def _without_zeros(table: Table) -> sparse.csr_array:
    if not table.schema.all_numbers:
        name = next(column.name for column in table.schema.columns if column.kind not in ("number", "boolean"))
        raise ValueError(f"numeric='multinomial' takes only counts, and column {name!r} holds none. Drop it.")
    return sparse.vstack([sparse.csr_array(table.block(rows)) for rows in table.row_spans()], format="csr")
