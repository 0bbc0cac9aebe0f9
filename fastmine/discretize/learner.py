"""What the learners of categories share: their cut points, and the coding of a training table."""

from typing import Any

import numpy as np

from fastmine.base import Estimator
from fastmine.core import parameters
from fastmine.core.threads import thread_count, useful_threads
from fastmine.discretize.coding import Coder, check_categories, check_cuts, choose_cuts
from fastmine.discretize.cuts import MAX_INTERVALS
from fastmine.table import Table, encode_labels, encode_weights
from fastmine.table.pooling import pool_rare_categories, pools
from fastmine_kernels.engine import criteria

CRITERIA = {
    "gain": criteria.ENTROPY,
    "entropy": criteria.ENTROPY,
    "gain_ratio": criteria.GAIN_RATIO,
    "distance": criteria.DISTANCE,
}


class CategoricalLearner(Estimator):
    bins: Any
    rare_categories: str
    classes_: np.ndarray
    cut_points_: list[np.ndarray]

    _most_categories = MAX_INTERVALS

    def check_state(self) -> None:
        check_cuts(self.schema_, self.cut_points_)
        check_categories(self.schema_)
        super().check_state()

    def _code(self, X: Any, y: Any, sample_weight: Any = None) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, int]:
        """Learns the columns, classes and cut points. Returns codes, labels, weights and the threads to use."""
        table = self._training_table(X)
        if parameters.is_integer(self.bins) and self.bins > self._most_categories:
            parameters.refuse("bins", self.bins, f"at most {self._most_categories:,}")
        self.classes_, labels = encode_labels(y, table.n_rows)
        weights, n_threads = encode_weights(sample_weight, table.n_rows), self._threads_for(table)
        table = self._pooled(table, labels, weights)
        self.schema_ = table.schema
        check_categories(table.schema, self._most_categories)
        self.cut_points_ = choose_cuts(self.bins, table, labels, len(self.classes_), weights, n_threads)
        return Coder(table.schema, self.cut_points_).table(table, n_threads), labels, weights, n_threads

    def _pooled(self, table: Table, labels: np.ndarray, weights: np.ndarray | None) -> Table:
        return pool_rare_categories(table, labels, weights) if pools(self.rare_categories) else table

    def _threads_for(self, table: Table) -> int:
        return useful_threads(thread_count(self.n_jobs), table.n_rows * table.n_columns, nanoseconds_each=4)


def first_levels(n_levels: np.ndarray) -> np.ndarray:
    """Where each column starts, and the last ends, in an array with an item for each code, the missing one too."""
    return np.concatenate([[0], np.cumsum(n_levels + 1)])
