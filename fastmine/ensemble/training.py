"""Fits copies of one learner to one table, each with its own weights for the rows."""

import functools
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
_CELLS_WORTH_THREADS = 1 << 12  # below it, a tree's time goes on Python, which threads only fight over
_BATCH_WORTH_A_THREAD = 1 << 15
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

    def fit(self, order: Sample) -> Any:
        rows, y, classes = np.flatnonzero(order.weights), self.data.y, self.data.classes
        one_class = classes is not None and len(classes) > 1 and y[rows].min() == y[rows].max()
        # Many learners refuse a sample that missed all classes but one. Any would answer as a single leaf does.
        member = DecisionTreeClassifier() if one_class and not is_ours(self.learner) else clone(self.learner)
        own: dict[str, Any] = {
            name: order.seed for name in member.get_params() if name.rpartition("__")[2] == "random_state"
        }
        if isinstance(member, Estimator) and member.n_jobs is None:
            own["n_jobs"] = self.n_jobs
        member.set_params(**own)
        weights = order.weights[rows]
        if not self.takes_weights:
            rows = rows.repeat(weights)
        columns = order.columns
        X = self._inputs(
            rows, None if columns is None or len(columns) == self.data.table.n_columns else np.sort(columns)
        )
        extra: dict[str, Any] = {"sample_weight": weights.astype(np.float64)} if self.takes_weights else {}
        member.fit(X, self._targets.take(rows), **extra)
        return member

    def fit_all(self, order_for: Callable[[int], Sample], seeds: Sequence[int], advance: Advance) -> list[Any]:
        def fit(seed: int) -> Any:
            member = self.fit(order_for(seed))
            advance(1)
            return member

        if isinstance(self.learner, Estimator):
            large = self.data.table.n_rows * self.data.table.n_columns >= _CELLS_WORTH_THREADS
            return threads.run(fit, seeds, self.n_threads if large else 1)
        # Another library's learner may hold the GIL, or share a generator among threads.
        start = time.perf_counter()
        members = list(map(fit, seeds[:1]))
        slow = (time.perf_counter() - start) * len(seeds) > _SECONDS_WORTH_PROCESSES
        jobs = (joblib.delayed(self.fit)(order_for(seed)) for seed in seeds[1:])
        for member in joblib.Parallel(self.n_threads if slow else 1, return_as="generator")(jobs):
            members.append(member)
            advance(1)
        return members

    def predict(self, member: Any) -> np.ndarray:
        """A member's numbers or class numbers for the training rows."""
        predicted = member.predict(self._all_rows)
        return np.ravel(predicted) if self.data.classes is None else class_numbers(self.data.classes, predicted)

    def fit_and_mark(self, order: Sample) -> tuple[Any, np.ndarray]:
        """A classifier, and which of the training rows it gets wrong."""
        member = self.fit(order)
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
    """For our binary trees, which share one encoding and one sort."""

    def __init__(self, learner: Any, data: TrainingData, n_jobs: int | None) -> None:
        super().__init__(clone(learner).set_params(n_jobs=n_jobs), data, n_jobs)
        table, classes = data.table, data.classes
        self.learner.set_params(random_state=0).schema_ = table.schema
        self.plan = self.learner._tree_params(
            table.n_rows, table.n_columns
        )  # a wrong parameter is refused before the sort
        self.n_classes, self.y, self.class_weights = 0, data.y, None
        if classes is not None:
            self.learner._take_classes(classes)
            self.n_classes, self.y = len(classes), data.y.astype(np.uint16)
            self.class_weights = encode_weights(None, table.n_rows, learner.class_weight, (classes, data.y))
        self.ranked = self.learner._rank(table, self.n_classes)

    def fit(self, order: Sample) -> Any:
        return self._grow(order)[0]

    def fit_all(self, order_for: Callable[[int], Sample], seeds: Sequence[int], advance: Advance) -> list[Any]:
        table = self.data.table
        cells = table.n_rows * max(table.n_columns, self.n_classes)
        most, n_threads = _BATCH_CELLS // cells, min(self.n_threads, 1 + cells * len(seeds) // _BATCH_WORTH_A_THREAD)
        same_limits = self.plan == self.learner._tree_params(
            0, table.n_columns
        )  # unless they are fractions of the rows
        plain = same_limits and not self.plan.max_leaves and self.class_weights is None
        if most < 2 or not plain or not all(self._suits_batch(order_for(seed)) for seed in seeds[:1]):
            return super().fit_all(order_for, seeds, advance)

        def fit(batch: slice) -> list[Any]:
            orders = list(map(order_for, seeds[batch]))
            if all(map(self._suits_batch, orders)):
                members = [self._member(order.seed) for order in orders]
                grown = grow_batch(self.ranked, self.y, orders, self.n_classes, self.plan)
                for member, result in zip(members, grown, strict=True):
                    member._adopt(self.plan, *result)
            else:
                members = list(map(self.fit, orders))
            advance(len(members))
            return members

        n_batches = n_threads * max(1, -(-len(seeds) // (most * n_threads)))
        batches = threads.run(fit, threads.spans(len(seeds), -(-len(seeds) // n_batches)), n_threads)
        return [member for batch in batches for member in batch]

    def predict(self, member: Any) -> np.ndarray:
        if self.data.classes is None:
            return member.predict(self.data.table)
        return member.tree_.map_leaves(self.data.table, member.tree_.best_class.take, self.n_threads)

    def fit_and_mark(self, order: Sample) -> tuple[Any, np.ndarray]:
        member, used = self._grow(order, reweighed=True)
        if used.n_rows < len(self.y):
            return member, self.predict(member) != self.y
        tree, wrong = member.tree_, np.empty(len(self.y), bool)
        leaves = tree.feature == LEAF  # growth has left the rows in their leaves' order
        mark_mistakes(used.columns.rows, tree.n_node_samples[leaves], tree.best_class[leaves], self.y, wrong)
        return member, wrong

    def _suits_batch(self, order: Sample) -> bool:
        if order.columns is not None and (len(order.columns) < len(self.ranked.order) or len(self.ranked.levels)):
            return False  # it needs a table of its own, with its codes side by side
        return order.weights.dtype == np.uint8

    def _member(self, seed: int) -> Any:
        member = object.__new__(type(self.learner))
        member.__dict__ = vars(self.learner) | {"random_state": seed}
        return member

    def _grow(self, order: Sample, reweighed: bool = False) -> tuple[Any, Dataset]:
        member, table = self._member(order.seed), self.data.table
        weights = order.weights if self.class_weights is None else order.weights * self.class_weights
        ranked = self.ranked if order.columns is None else self.ranked.ordered(order.columns)
        if not (n_chosen := np.count_nonzero(chosen := weights > 0)):
            raise ValueError("A sample holds only rows whose class_weight is zero. Raise max_samples.")
        n_threads = member._threads_for(table)
        ranked = ranked.copy(member.max_depth) if n_chosen == table.n_rows else ranked.select(chosen, n_threads)
        member._grow_on(ranked, self.y, weights, self.n_classes, reweighed)
        if len(ranked.order) < table.n_columns:
            tree, seen = member.tree_, np.sort(ranked.order)
            feature = np.where(tree.feature == LEAF, LEAF, np.searchsorted(seen, tree.feature)).astype(np.int32)
            member.tree_ = replace(tree, feature=feature, nominal=tree.nominal[seen])
            member.schema_ = table.with_columns(seen).schema
        return member, ranked


def trainer_for(learner: Any, data: TrainingData, n_jobs: int | None) -> Trainer:
    if type(learner) in (DecisionTreeClassifier, DecisionTreeRegressor) and not learner.prune:
        return CartTrainer(learner, data, n_jobs)
    return (TreeTrainer if takes_tables(learner) else Trainer)(learner, data, n_jobs)
