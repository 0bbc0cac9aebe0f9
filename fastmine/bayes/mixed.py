"""The fitted naive Bayes of mixed columns: a Gaussian or a table of counts for each."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from fastmine.bayes.tallies import Tallies, block_cells, holds_ids, read
from fastmine.core import threads
from fastmine.core.progress import progress
from fastmine.core.saveable import Saveable
from fastmine.discretize.coding import Coder
from fastmine.table import Table
from fastmine_kernels.bayes import naive as kernels


@dataclass(frozen=True, eq=False)
class NaiveModel(Saveable, tag="NaiveModel"):
    """Tallies, with the settings that they were fitted under."""

    tallies: Tallies
    priors: np.ndarray
    alpha: float
    var_smoothing: float
    shrunk: tuple[int, ...] = ()  # the columns of many rare categories

    @property
    def class_weights(self) -> np.ndarray:
        return self.tallies.class_weights

    @property
    def n_columns(self) -> int:
        return len(self.tallies.counts)

    @property
    def id_columns(self) -> list[int]:
        """Columns of identifiers, which affect no prediction."""
        return [index for index in self.shrunk if holds_ids(self.tallies.counts[index])]

    def probabilities(self) -> list[np.ndarray]:
        return self.tallies.probabilities(self.alpha, set(self.shrunk))

    @functools.cached_property
    def gaussians(self) -> tuple[np.ndarray, np.ndarray]:
        return self.tallies.gaussians(self.var_smoothing)

    @functools.cached_property
    def arguments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """What `kernels.score` needs of the model."""
        means, variances = self.gaussians
        n_levels = [len(own) for own in self.tallies.counts]
        probabilities = np.concatenate([*self.probabilities(), np.ones((1, len(self.priors)))])
        with np.errstate(divide="ignore"):
            shapes = np.stack([means, math.sqrt(0.5) / np.sqrt(variances), -np.log(2 * np.pi * variances) / 2], axis=2)
            log_probs, log_priors = np.log(np.nan_to_num(probabilities.T, nan=1), order="C"), np.log(self.priors)
        measured = np.flatnonzero((variances > 0).all(axis=0))
        return measured, np.flatnonzero(n_levels), np.cumsum([0, *n_levels]), shapes, log_probs, log_priors

    def scores(self, table: Table, coder: Coder | None, form: int, n_threads: int) -> np.ndarray:
        arguments, out = self.arguments, np.empty((table.n_rows, len(self.priors)))
        reads_all = coder is not None or len(arguments[0]) + len(arguments[1]) == table.n_columns

        def fill(rows: slice) -> None:
            if kernels.score(read(table, coder, rows), *arguments, form, out[rows]) or not reads_all:
                table.block(rows)  # raises if there is an infinity
            advance(rows.stop - rows.start)

        with progress("predicting", table.n_rows) as advance:
            threads.run(fill, table.row_spans(block_cells(table)), n_threads)
        return out

    def terms(self, table: Table, coder: Coder | None) -> np.ndarray:
        """The terms of the joint scores by row, then the prior and each column, and class."""
        measured, counted, firsts, shapes, log_probs, log_priors = self.arguments
        block = read(table, coder, slice(0, None))
        table.block(slice(None))  # raises if there is an infinity
        terms = np.zeros((1 + table.n_columns, table.n_rows, len(log_priors)))
        terms[0], nothing = log_priors, np.zeros_like(log_priors)
        for column in range(table.n_columns):
            alone = measured[measured == column], counted[counted == column]
            kernels.score(block, *alone, firsts, shapes, log_probs, nothing, kernels.JOINT, terms[1 + column])
        return terms.swapaxes(0, 1)

    def check_state(self) -> None:
        if self.priors.shape != self.tallies.class_weights.shape or self.priors.dtype != np.float64:
            raise ValueError("the priors do not fit the classes")
        if not set(self.shrunk) <= set(range(self.n_columns)):
            raise ValueError("the shrunk columns are not among the columns")
