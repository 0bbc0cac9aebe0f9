"""The one way to fit many copies of a learner to one table: a `Trainer` prepares it once, and fits each to some rows.

Ensembles and cross-validation ask a tree for its own, by `TreeEstimator._trainer`.
"""

import copy
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from fastmine.base import Estimator, is_ours
from fastmine.core import threads
from fastmine.engine.constraints import keep_constraints_on
from fastmine.table import Table
from fastmine.table.prepared import PreparedColumn
from fastmine.table.sources import RawColumn

Keep = Callable[[int, list[Any]], None]  # takes consecutive members, after the index of the first


class TrainingData(NamedTuple):
    X: Any
    table: Table
    y: np.ndarray  # class numbers or values
    classes: np.ndarray | None
    raw_y: RawColumn


class Sample(NamedTuple):
    """What one member of an ensemble is fitted on."""

    seed: int
    weights: np.ndarray  # whole numbers count draws
    columns: np.ndarray | None = None  # a tree breaks ties in this order


class Trainer(ABC):
    """Threads call its methods at once. A subclass says in what form the learner takes its rows."""

    def __init__(self, learner: Any, data: TrainingData, n_jobs: int | None) -> None:
        self.learner, self.data, self.n_jobs = learner, data, n_jobs
        self.n_threads = threads.thread_count(n_jobs)
        self.takes_weights = has_fit_parameter(learner, "sample_weight")

    def fit_fold(self, rows: np.ndarray) -> Any:
        """The model that the learner's `fit` gives on these rows alone. They may repeat."""
        return copy.deepcopy(self.learner).fit(self._inputs(rows, None), self._targets.take(rows))

    def fit(self, sample: Sample) -> Any:
        """A member of an ensemble, with the sample's seed."""
        rows = np.flatnonzero(sample.weights)
        member = self._unfitted(rows)
        own: dict[str, Any] = {
            name: sample.seed for name in member.get_params() if name.rpartition("__")[2] == "random_state"
        }
        if isinstance(member, Estimator) and member.n_jobs is None:
            own["n_jobs"] = self.n_jobs
        member.set_params(**own)
        weights = sample.weights[rows]
        if not self.takes_weights:
            rows = rows.repeat(weights)
        columns = sample.columns
        if columns is not None:
            columns = np.sort(columns) if len(columns) < self.data.table.n_columns else None
        if columns is not None:
            keep_constraints_on(member, columns, self.data.table.schema)
        extra: dict[str, Any] = {"sample_weight": weights.astype(np.float64)} if self.takes_weights else {}
        member.fit(self._inputs(rows, columns), self._targets.take(rows), **extra)
        return member

    def fit_all(self, sample_for: Callable[[int], Sample], seeds: Sequence[int], keep: Keep) -> None:
        """Fits a member for each seed. Threads hand them to `keep` as soon as they are fitted, in any order."""

        def fit(index: int) -> None:
            keep(index, [self.fit(sample_for(seeds[index]))])

        # On a tiny table a member's time goes on Python, which threads only fight over.
        n_cells = self.data.table.n_rows * self.data.table.n_columns
        threads.run(fit, range(len(seeds)), threads.useful_threads(self.n_threads, n_cells, nanoseconds_each=120))

    def fit_and_mark(self, sample: Sample) -> tuple[Any, np.ndarray]:
        """A classifier, and which of the training rows it gets wrong."""
        member = self.fit(sample)
        return member, self.predict(member) != self.data.y

    @abstractmethod
    def predict(self, member: Any) -> np.ndarray:
        """A member's numbers or class numbers for the training rows."""

    @abstractmethod
    def _inputs(self, rows: np.ndarray, columns: np.ndarray | None) -> Any:
        """The `X` of these rows and columns, for the learner's `fit`."""

    def _unfitted(self, rows: np.ndarray) -> Any:
        return clone(self.learner)

    @functools.cached_property
    def _targets(self) -> np.ndarray | PreparedColumn:
        if self.data.classes is None:
            return self.data.y
        return PreparedColumn("y", self.data.raw_y) if is_ours(self.learner) else self.data.classes[self.data.y]


def class_numbers(classes: np.ndarray, labels: Any) -> np.ndarray:
    """The place of each label among the classes, or -1."""
    return pd.Index(classes).get_indexer(np.asarray(labels).ravel())
