"""What the trees beyond memory share: CART's parameters, a memory limit, and files as the source of rows."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import is_classifier

from fastmine.base import all_or_nothing
from fastmine.core import parameters
from fastmine.core.threads import thread_count
from fastmine.engine.binary import TreeParams
from fastmine.engine.dataset import check_classes
from fastmine.engine.pruning import keep_best_splits
from fastmine.engine.tree import Tree
from fastmine.out_of_core.frames import Frames, as_path, open_frames
from fastmine.out_of_core.frontier import Frontier
from fastmine.out_of_core.memory import Budget
from fastmine.out_of_core.queries import query_frames
from fastmine.out_of_core.sampling import TakeRows, affordable_rows, take_rows
from fastmine.out_of_core.schema_scan import SchemaScan
from fastmine.out_of_core.scratch import Scratch, Traffic
from fastmine.out_of_core.sources import FileSource, Source, TableSource
from fastmine.out_of_core.weights import Weights, weigh_classes
from fastmine.table import Table, encode_labels, encode_values
from fastmine.tree.base import TreeClassifier, TreeRegressor
from fastmine.tree.cart import Cart, DecisionTreeClassifier, DecisionTreeRegressor


class Job(NamedTuple):
    source: Source
    plan: TreeParams
    weights: Weights | None
    budget: Budget
    scratch: Scratch
    traffic: Traffic
    n_threads: int

    def frontier(self, y_unit: float = 1.0) -> Frontier:
        source = self.source
        return Frontier(self.plan, source.schema, len(source.class_counts), source.n_rows, self.weights, y_unit)


class LargeTree(Cart):
    """A subclass grows the tree in `_grow_from`. `traffic_` counts the passes and the bytes that it took."""

    _searches = ("auto",)
    _pruning_with_rows = ()

    memory_limit: int | str
    scratch_dir: Any

    @all_or_nothing
    def fit(self, X: Any, y: Any) -> Self:
        """Fits a table in memory. The limit covers what the fit holds besides the encoded table."""
        with self._workshop() as (budget, scratch, n_threads):
            table = self._training_table(X)
            if is_classifier(self):
                classes, targets = encode_labels(y, table.n_rows)
                check_classes(len(classes))
            else:
                classes, targets = None, encode_values(y, table.n_rows)
            self._check_room(budget, table.n_rows, table.n_columns, 0)
            source = TableSource(table, targets, classes, budget, scratch.traffic, n_threads)
            self._fit_source(source, budget, scratch, n_threads)
        return self

    @all_or_nothing
    def fit_table(self, source: Any, target: str, *, drop_unlabelled: bool = False, **reading: Any) -> Self:
        """Fits the column `target` of a Parquet file or folder, or of a CSV file, with the options of `read_table`."""
        if not isinstance(target, str):
            parameters.refuse("target", target, "the name of a column")
        parameters.flag("drop_unlabelled", drop_unlabelled)
        with self._workshop() as (budget, scratch, n_threads):
            frames = open_frames(as_path(source), budget, scratch, reading, self._check_room)
            self._fit_frames(frames, target, drop_unlabelled, budget, scratch, n_threads)
        return self

    def predict_table(self, source: Any, *, probabilities: bool = False, **reading: Any) -> Iterator[np.ndarray]:
        """Yields the predictions for a file in the order of its rows, a batch at a time, within the memory limit."""
        self._require_fitted()
        if parameters.flag("probabilities", probabilities) and not is_classifier(self):
            parameters.refuse("probabilities", probabilities, "False, as a regressor gives none")
        predict = self.predict_proba if probabilities else self.predict
        budget, n_outputs = Budget(self.memory_limit), self.tree_.max_n_classes if probabilities else 1
        batches = query_frames(self.schema_, as_path(source), budget, reading, (), self.scratch_dir, n_outputs)
        return (predict(X) for X, _ in batches)

    def _fit_frames(
        self, frames: Frames, target: str, drop_unlabelled: bool, budget: Budget, scratch: Scratch, n_threads: int
    ) -> None:
        self._check_room(budget, frames.n_rows, len(frames.names) - 1, frames.thread_bytes)
        source = FileSource(frames, target, is_classifier(self), budget, scratch.traffic, n_threads, drop_unlabelled)
        self._fit_source(source, budget, scratch, n_threads)

    def _grow_from(self, job: Job) -> Tree:
        """The tree before `max_leaf_nodes` and pruning cut it back."""
        raise NotImplementedError

    def _least_memory(self, n_rows: int, n_columns: int, n_classes: int) -> tuple[int, str]:
        """The bytes without which the method cannot start, and what takes them."""
        return 0, "reading the table"

    def _check_room(self, budget: Budget, n_rows: int, n_columns: int, for_reading: int, n_classes: int = 2) -> None:
        n_bytes, what = self._least_memory(n_rows, n_columns, n_classes)
        budget.require(n_bytes + for_reading, what)

    @contextlib.contextmanager
    def _workshop(self) -> Iterator[tuple[Budget, Scratch, int]]:
        self._tree_params(1, 1)  # a wrong parameter must not wait for a pass over the data
        with Scratch(self.scratch_dir, Traffic()) as scratch:
            scratch.check()
            yield Budget(self.memory_limit), scratch, thread_count(self.n_jobs)

    def _fit_source(self, source: Source, budget: Budget, scratch: Scratch, n_threads: int) -> None:
        self.schema_ = source.schema
        if source.classes is not None:
            self.classes_ = source.classes
        self._check_room(budget, source.n_rows, len(source.schema.columns), 0, len(source.class_counts))
        plan = self._tree_params(source.n_rows, len(source.schema.columns))
        job = Job(source, plan, self._weights(source), budget, scratch, scratch.traffic, n_threads)
        self._prepare_pruning(functools.partial(take_rows, source), source.n_rows, job.weights, budget)
        self._finish(self._grow_from(job), scratch.traffic)

    def _prepare_pruning(self, take: TakeRows, n_rows: int, weights: Weights | None, budget: Budget) -> None:
        if self._pruning() == "auto":
            X, y = take(affordable_rows(n_rows, len(self.schema_.columns), len(getattr(self, "classes_", ())), budget))
            sample = Table(self.schema_, len(y), X.T)
            self._choose_alpha(sample, y, None if weights is None else weights.by_class.take(y), n_rows)

    def _weights(self, rows: Source | SchemaScan) -> Weights | None:
        return weigh_classes(getattr(self, "class_weight", None), rows.classes, rows.class_counts)

    def _tree_params(self, n_rows: int, n_columns: int) -> TreeParams:
        if self.max_features is not None:
            parameters.refuse("max_features", self.max_features, "None: beyond memory, each node searches every column")
        return super()._tree_params(n_rows, n_columns)

    def _finish(self, tree: Tree, traffic: Traffic) -> None:
        if self.max_leaf_nodes is not None:
            tree = keep_best_splits(tree, self.max_leaf_nodes - 1)
        self.tree_ = self._cut_back(tree)
        self.max_features_, self.traffic_ = tree.n_features, dict(traffic.counts)


class LargeClassifier(TreeClassifier, LargeTree):
    _criteria = DecisionTreeClassifier._criteria

    def __init__(
        self,
        *,
        memory_limit: int | str = "1GB",
        scratch_dir: Any = None,
        criterion: str = "gini",
        split_search: str = "auto",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: None = None,
        random_state: Any = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        monotonic_cst: None = None,
        shrink_categories: bool = True,
        prune: str | bool | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())


class LargeRegressor(TreeRegressor, LargeTree):
    _criteria = DecisionTreeRegressor._criteria
