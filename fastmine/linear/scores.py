"""Several equations at once on the rows of a table, each with a coefficient for every slot of `terms`."""

from dataclasses import dataclass

import numpy as np

from fastmine.core import threads
from fastmine.linear.terms import Terms
from fastmine.table import Table
from fastmine.table.table import BLOCK_CELLS
from fastmine_kernels.linear.logistic import BATCH, find_likeliest, find_scores


@dataclass(frozen=True)
class Standardizer:
    """A number x enters as `(x - origin) * scale`. A missing one is zero, and sets its column's indicator."""

    terms: Terms
    origins: np.ndarray
    scales: np.ndarray

    @property
    def arguments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, int]:
        """What the kernels take after a block of rows."""
        return self.origins, self.scales, self.terms.lines, self.terms.missing_slots, self.terms.n_dense

    def blocks(self, n_rows: int, n_equations: int) -> list[slice]:
        """Spans of whole batches, each a few milliseconds of work at most."""
        cells = min(2 * BLOCK_CELLS, 64 * BLOCK_CELLS // n_equations)
        return threads.spans(n_rows, (cells // (len(self.origins) + 4) // BATCH + 1) * BATCH)

    def scores(self, table: Table, coefficients: np.ndarray, n_threads: int) -> np.ndarray:
        """A row for each of the table's, and a column for each row of `coefficients`."""
        scores = np.empty((table.n_rows, len(coefficients)))

        def fill(rows: slice) -> None:
            self._fill(table, rows, coefficients, scores[rows])

        threads.run(fill, self.blocks(table.n_rows, len(coefficients)), n_threads)
        return scores

    def likeliest(self, table: Table, coefficients: np.ndarray, n_threads: int) -> np.ndarray:
        """The class that each row's scores choose. Those are not kept."""
        classes = np.empty(table.n_rows, np.int64)

        def fill(rows: slice) -> None:
            scores = np.empty((len(coefficients), rows.stop - rows.start))
            self._fill(table, rows, coefficients, scores.T)
            find_likeliest(scores, classes[rows])

        threads.run(fill, self.blocks(table.n_rows, len(coefficients)), n_threads)
        return classes

    def _fill(self, table: Table, rows: slice, coefficients: np.ndarray, out: np.ndarray) -> None:
        find_scores(table.block(rows, check=False, narrow=True), *self.arguments, coefficients, out)
        if not np.isfinite(out).all():
            table.block(rows)  # names any infinity
            np.nan_to_num(out, copy=False, posinf=1e300, neginf=-1e300)
