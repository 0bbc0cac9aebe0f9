"""Fits copies of one learner to one table, each with its own weights for the rows."""

import functools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import joblib
import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from fastmine.base import Estimator, is_ours, takes_prepared
from fastmine.core import threads
from fastmine.core.progress import Advance
from fastmine.engine.batches import Sample, grow_batch
from fastmine.engine.dataset import Dataset
from fastmine.engine.tree import LEAF
from fastmine.ensemble.members import class_numbers, member_columns
from fastmine.table import Table, encode_weights
from fastmine.table.prepared import Prepared, PreparedColumn
from fastmine.table.sources import RawColumn, take_rows
from fastmine.tree.cart import DecisionTreeClassifier, DecisionTreeRegressor
from fastmine.tree.samples import TableSampler, takes_tables
from fastmine_kernels.ensemble.rows import mark_mistakes

_SECONDS_WORTH_PROCESSES = 3.0
_BATCH_CELLS = 1 << 21  # trees on a smaller table are grown together, up to this many cells in all


class TrainingData(NamedTuple):
    X: Any
    table: Table
    y: np.ndarray  # class numbers or values
    classes: np.ndarray | None
    raw_y: RawColumn


class Trainer:
    """For any learner, through its public methods."""

    def __init__(self, learner: Any, data: TrainingData, n_jobs: int | None) -> None:
        self.learner, self.data, self.n_jobs = learner, data, n_jobs
        self.n_threads = threads.thread_count(n_jobs)
        self.takes_weights = has_fit_parameter(learner, "sample_weight")

    def fit(self, sample: Sample) -> Any:
        rows, y, classes = np.flatnonzero(sample.weights), self.data.y, self.data.classes
        one_class = classes is not None and len(classes) > 1 and y[rows].min() == y[rows].max()
        # Many learners refuse a sample that missed all classes but one. Any would answer as a single leaf does.
        member = DecisionTreeClassifier() if one_class and not is_ours(self.learner) else clone(self.learner)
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
        X = self._inputs(rows, columns)
        extra: dict[str, Any] = {"sample_weight": weights.astype(np.float64)} if self.takes_weights else {}
        member.fit(X, self._targets.take(rows), **extra)
        return member

    def fit_all(self, sample_for: Callable[[int], Sample], seeds: Sequence[int], advance: Advance) -> list[Any]:
        def fit(seed: int) -> Any:
            member = self.fit(sample_for(seed))
            advance(1)
            return member

        if isinstance(self.learner, Estimator):
            # On a tiny table a member's time goes on Python, which threads only fight over.
            n_cells = self.data.table.n_rows * self.data.table.n_columns
            return threads.run(fit, seeds, threads.useful_threads(self.n_threads, n_cells, nanoseconds_each=120))
        # Another library's learner may hold the GIL, or share a generator among threads.
        start = time.perf_counter()
        members = list(map(fit, seeds[:1]))
        slow = (time.perf_counter() - start) * len(seeds) > _SECONDS_WORTH_PROCESSES
        jobs = (joblib.delayed(self.fit)(sample_for(seed)) for seed in seeds[1:])
        for member in joblib.Parallel(self.n_threads if slow else 1, return_as="generator")(jobs):
            members.append(member)
            advance(1)
        return members

    def predict(self, member: Any) -> np.ndarray:
        """A member's numbers or class numbers for the training rows."""
        predicted = member.predict(self._all_rows)
        return np.ravel(predicted) if self.data.classes is None else class_numbers(self.data.classes, predicted)

    def fit_and_mark(self, sample: Sample) -> tuple[Any, np.ndarray]:
        """A classifier, and which of the training rows it gets wrong."""
        member = self.fit(sample)
        return member, self.predict(member) != self.data.y

    def _inputs(self, rows: np.ndarray, columns: np.ndarray | None) -> Any:
        X, table = self.data.X, self.data.table
        if self._prepared:
            X = self._prepared.take(rows)
        elif len(rows) < table.n_rows or not self.takes_weights:
            X = take_rows(X, rows)
        return X if columns is None else member_columns(X, table.schema, columns)

    @functools.cached_property
    def _prepared(self) -> Prepared | None:
        return Prepared(self.data.X) if takes_prepared(self.learner) and self.data.table.schema.nominal.any() else None

    @functools.cached_property
    def _all_rows(self) -> Any:
        return self._prepared.take(np.arange(self.data.table.n_rows)) if self._prepared else self.data.X

    @functools.cached_property
    def _targets(self) -> np.ndarray | PreparedColumn:
        if self.data.classes is None:
            return self.data.y
        return PreparedColumn("y", self.data.raw_y) if is_ours(self.learner) else self.data.classes[self.data.y]


class TreeTrainer(Trainer):
    """For any of our trees, whose samples share one encoding and one sort."""

    def __init__(self, learner: Any, data: TrainingData, n_jobs: int | None) -> None:
        super().__init__(learner, data, n_jobs)
        self.samples = TableSampler(learner, data.X, data.table)

    def predict(self, member: Any) -> np.ndarray:
        if self.data.classes is None:
            return member.predict(self.data.table)
        return member._predict_as(self.data.table, class_numbers(self.data.classes, member.classes_))

    def _inputs(self, rows: np.ndarray, columns: np.ndarray | None) -> Any:
        return self.samples.of(rows, columns)


class CartTrainer(Trainer):
    """For our binary trees, whose samples are subsets of one data set."""

    def __init__(self, learner: Any, data: TrainingData, n_jobs: int | None) -> None:
        super().__init__(clone(learner).set_params(n_jobs=n_jobs, random_state=0), data, n_jobs)
        table, classes = data.table, data.classes
        self.learner.schema_ = table.schema
        self.params = self.learner._tree_params(table.n_rows, table.n_columns)  # refuses a wrong one before the sort
        self.n_classes, self.y, self.class_weights = 0, data.y, None
        if classes is not None:
            self.learner._take_classes(classes)
            self.n_classes, self.y = len(classes), data.y.astype(np.uint16)
            self.class_weights = encode_weights(None, table.n_rows, learner.class_weight, (classes, data.y))
        self.dataset = self.learner._dataset(table, self.n_classes)

    def fit(self, sample: Sample) -> Any:
        return self._grow(sample)[0]

    def fit_all(self, sample_for: Callable[[int], Sample], seeds: Sequence[int], advance: Advance) -> list[Any]:
        table = self.data.table
        n_cells = table.n_rows * max(table.n_columns, self.n_classes)
        max_batch = _BATCH_CELLS // n_cells
        has_fixed_limits = self.params == self.learner._tree_params(0, table.n_columns)  # none is a share of the rows
        can_batch = max_batch > 1 and has_fixed_limits and not self.params.max_leaves and self.class_weights is None
        if not (can_batch and len(seeds) and self._suits_batch(sample_for(seeds[0]))):
            return super().fit_all(sample_for, seeds, advance)

        def fit(batch: slice) -> list[Any]:
            samples = list(map(sample_for, seeds[batch]))
            if all(map(self._suits_batch, samples)):
                members = [self._member(sample.seed) for sample in samples]
                grown = grow_batch(self.dataset, self.y, samples, self.n_classes, self.params)
                for member, result in zip(members, grown, strict=True):
                    member._set_tree(self.params, *result)
            else:
                members = list(map(self.fit, samples))
            advance(len(members))
            return members

        n_threads = threads.useful_threads(self.n_threads, n_cells * len(seeds), nanoseconds_each=15)
        n_batches = n_threads * math.ceil(len(seeds) / (max_batch * n_threads))
        batches = threads.run(fit, threads.spans(len(seeds), math.ceil(len(seeds) / n_batches)), n_threads)
        return [member for batch in batches for member in batch]

    def predict(self, member: Any) -> np.ndarray:
        if self.data.classes is None:
            return member.predict(self.data.table)
        return member.tree_.map_leaves(self.data.table, member.tree_.best_class.take, self.n_threads)

    def fit_and_mark(self, sample: Sample) -> tuple[Any, np.ndarray]:
        member, used = self._grow(sample, float_weights=True)
        if used.n_rows < len(self.y):
            return member, self.predict(member) != self.y
        tree, wrong = member.tree_, np.empty(len(self.y), bool)
        leaves = tree.feature == LEAF  # growth has left the rows in their leaves' order
        mark_mistakes(used.columns.rows, tree.n_node_samples[leaves], tree.best_class[leaves], self.y, wrong)
        return member, wrong

    def _suits_batch(self, sample: Sample) -> bool:
        if sample.columns is not None and (len(sample.columns) < len(self.dataset.order) or len(self.dataset.levels)):
            return False  # it needs a table of its own, with its codes side by side
        return sample.weights.dtype == np.uint8

    def _member(self, seed: int) -> Any:
        member = object.__new__(type(self.learner))
        member.__dict__ = vars(self.learner) | {"random_state": seed}
        return member

    def _grow(self, sample: Sample, float_weights: bool = False) -> tuple[Any, Dataset]:
        member, table = self._member(sample.seed), self.data.table
        weights = sample.weights if self.class_weights is None else sample.weights * self.class_weights
        dataset = self.dataset if sample.columns is None else self.dataset.ordered(sample.columns)
        if not weights.any():
            raise ValueError("A sample holds only rows whose class_weight is zero. Raise max_samples.")
        dataset = member._grow_subset(dataset, self.y, weights, self.n_classes, float_weights)
        if len(dataset.order) < table.n_columns:
            tree, seen = member.tree_, np.sort(dataset.order)
            feature = np.where(tree.feature == LEAF, LEAF, np.searchsorted(seen, tree.feature)).astype(np.int32)
            member.tree_ = replace(tree, feature=feature, nominal=tree.nominal[seen])
            member.schema_ = table.with_columns(seen).schema
        return member, dataset


def trainer_for(learner: Any, data: TrainingData, n_jobs: int | None) -> Trainer:
    if type(learner) in (DecisionTreeClassifier, DecisionTreeRegressor) and not learner.prune:
        return CartTrainer(learner, data, n_jobs)
    return (TreeTrainer if takes_tables(learner) else Trainer)(learner, data, n_jobs)
