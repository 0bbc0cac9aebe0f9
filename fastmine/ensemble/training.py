"""The trainer of an ensemble's members: a tree's own, or else one that gives the learner raw rows."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import joblib
import numpy as np

from fastmine.base import Estimator, is_ours, takes_prepared
from fastmine.engine.training import Keep, Sample, Trainer, TrainingData, class_numbers
from fastmine.ensemble.members import member_columns
from fastmine.table.prepared import Prepared
from fastmine.table.sources import take_rows
from fastmine.tree.base import takes_tables
from fastmine.tree.cart import DecisionTreeClassifier

_SECONDS_WORTH_PROCESSES = 3.0


def trainer_for(learner: Any, data: TrainingData, n_jobs: int | None) -> Trainer:
    return learner._trainer(data, n_jobs) if takes_tables(learner) else RawTrainer(learner, data, n_jobs)


class RawTrainer(Trainer):
    """For any learner, through its public methods."""

    def fit_all(self, sample_for: Callable[[int], Sample], seeds: Sequence[int], keep: Keep) -> None:
        if isinstance(self.learner, Estimator):
            super().fit_all(sample_for, seeds, keep)
            return
        # Another library's learner may hold the GIL, or share a generator among threads.
        start = time.perf_counter()
        super().fit_all(sample_for, seeds[:1], keep)
        slow = (time.perf_counter() - start) * len(seeds) > _SECONDS_WORTH_PROCESSES
        jobs = (joblib.delayed(self.fit)(sample_for(seed)) for seed in seeds[1:])
        for index, member in enumerate(joblib.Parallel(self.n_threads if slow else 1, return_as="generator")(jobs), 1):
            keep(index, [member])

    def predict(self, member: Any) -> np.ndarray:
        predicted = member.predict(self._all_rows)
        return np.ravel(predicted) if self.data.classes is None else class_numbers(self.data.classes, predicted)

    def _inputs(self, rows: np.ndarray, columns: np.ndarray | None) -> Any:
        X, table = self.data.X, self.data.table
        if self._prepared:
            X = self._prepared.take(rows)
        elif len(rows) < table.n_rows or not self.takes_weights:
            X = take_rows(X, rows)
        return X if columns is None else member_columns(X, table.schema, columns)

    def _unfitted(self, rows: np.ndarray) -> Any:
        y, classes = self.data.y, self.data.classes
        one_class = classes is not None and len(classes) > 1 and y[rows].min() == y[rows].max()
        # Many learners refuse a sample that missed all classes but one. Any would answer as a single leaf does.
        return DecisionTreeClassifier() if one_class and not is_ours(self.learner) else super()._unfitted(rows)

    @functools.cached_property
    def _prepared(self) -> Prepared | None:
        return Prepared(self.data.X) if takes_prepared(self.learner) and self.data.table.schema.nominal.any() else None

    @functools.cached_property
    def _all_rows(self) -> Any:
        return self._prepared.take(np.arange(self.data.table.n_rows)) if self._prepared else self.data.X
