"""The trainer of binary trees, whose folds and samples are subsets of one data set."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from fastmine.core import threads
from fastmine.engine.binary import grow_trees
from fastmine.engine.constraints import keep_constraints_on
from fastmine.engine.dataset import Dataset
from fastmine.engine.training import Keep, Sample, TrainingData
from fastmine.engine.tree import LEAF
from fastmine.table import encode_weights
from fastmine.tree.training import TreeTrainer
from fastmine_kernels.ensemble.rows import mark_mistakes

_STACK_CELLS = 1 << 21  # trees on a smaller table are grown together, up to this many cells in all


class CartTrainer(TreeTrainer):
    """For a learner without `prune`. All its trees have the table's categories; only a fold has its own classes."""

    def __init__(self, learner: Any, data: TrainingData, n_jobs: int | None) -> None:
        super().__init__(learner, data, n_jobs)
        table, classes = data.table, data.classes
        self._template = template = clone(learner).set_params(n_jobs=n_jobs, random_state=0)
        template.schema_ = table.schema
        self._params = template._tree_params(table.n_rows, table.n_columns)  # refuses a wrong one before the sort
        self._n_classes, self._y, self._class_weights = 0, data.y, None
        if classes is not None:
            template._take_classes(classes)
            self._n_classes, self._y = len(classes), data.y.astype(np.uint16)
            self._class_weights = encode_weights(None, table.n_rows, learner.class_weight, (classes, data.y))
        self._dataset = template._dataset(table, self._n_classes)

    def fit_fold(self, rows: np.ndarray) -> Any:
        """The other rows leak nothing, as only the order of ranks counts."""
        weights = np.zeros(len(self._y))
        weights[rows] = 1.0
        if np.count_nonzero(weights) < len(rows):  # a repeat counts as a row in `min_samples_leaf`; a weight does not
            return super().fit_fold(rows)
        model, y = copy.deepcopy(self.learner), np.zeros_like(self._y)
        model.schema_ = self.data.table.schema
        y[rows], class_weights, n_classes = model._targets(self._targets.take(rows), None, len(rows))
        if class_weights is not None:
            weights[rows] = class_weights
        _grow([model], self._dataset, y, weights, n_classes)
        return model

    def fit(self, sample: Sample) -> Any:
        return self._fit_together([sample])[0][0]

    def fit_all(self, sample_for: Callable[[int], Sample], seeds: Sequence[int], keep: Keep) -> None:
        table = self.data.table
        # A class counts twice: the nodes' shares are copied several times, and fresh memory for them is slow to map.
        n_cells = table.n_rows * max(table.n_columns, 2 * self._n_classes)
        most_stacked = _STACK_CELLS // n_cells
        if not (most_stacked > 1 and len(seeds) and self._can_stack([sample_for(seeds[0])])):
            super().fit_all(sample_for, seeds, keep)
            return

        def fit(batch: slice) -> None:
            samples = list(map(sample_for, seeds[batch]))
            members = self._fit_together(samples)[0] if self._can_stack(samples) else list(map(self.fit, samples))
            keep(batch.start, members)

        n_threads = threads.useful_threads(self.n_threads, n_cells * len(seeds), nanoseconds_each=15)
        n_batches = n_threads * math.ceil(len(seeds) / (most_stacked * n_threads))
        threads.run(fit, threads.spans(len(seeds), math.ceil(len(seeds) / n_batches)), n_threads)

    def fit_and_mark(self, sample: Sample) -> tuple[Any, np.ndarray]:
        [member], used = self._fit_together([sample], float_weights=True)
        if used.n_rows < len(self._y):
            return member, self.predict(member) != self._y
        tree, wrong = member.tree_, np.empty(len(self._y), bool)
        leaves = tree.feature == LEAF  # growth has left the rows in their leaves' order
        mark_mistakes(used.columns.rows, tree.n_node_samples[leaves], tree.best_class[leaves], self._y, wrong)
        return member, wrong

    def _can_stack(self, samples: list[Sample]) -> bool:
        """Whether `grow_trees` can take them at once: stacked trees share their limits, and one layout of the codes."""
        n_columns, columns = self.data.table.n_columns, [one.columns for one in samples if one.columns is not None]
        if self._params.max_leaves or self._params != self._template._tree_params(0, n_columns):  # a share of the rows
            return False
        if columns and (len(self._dataset.levels) or min(map(len, columns)) < n_columns):
            return False
        return self._class_weights is None and all(sample.weights.dtype == np.uint8 for sample in samples)

    def _fit_together(self, samples: list[Sample], float_weights: bool = False) -> tuple[list[Any], Dataset]:
        """The members, and the data set as their growth has left it."""
        members = [self._member(sample.seed) for sample in samples]
        dataset, table = self._dataset, self.data.table
        if samples[0].columns is not None:
            dataset = dataset.ordered(_stacked([sample.columns for sample in samples]))
        weights = _stacked([sample.weights for sample in samples])
        if self._class_weights is not None:
            weights = weights * self._class_weights
        if not weights.any():
            raise ValueError("A sample holds only rows whose class_weight is zero. Raise max_samples.")
        dataset = _grow(members, dataset, self._y, weights, self._n_classes, float_weights)
        if dataset.n_columns < table.n_columns:
            [member] = members
            tree, seen = member.tree_, np.sort(dataset.order)
            feature = np.where(tree.feature == LEAF, LEAF, np.searchsorted(seen, tree.feature)).astype(np.int32)
            member.tree_ = replace(tree, feature=feature, nominal=tree.nominal[seen])
            member.schema_ = table.with_columns(seen).schema
            keep_constraints_on(member, seen, table.schema)
        return members, dataset

    def _member(self, seed: int) -> Any:
        member = object.__new__(type(self._template))  # a clone would take longer than a small tree's growth
        member.__dict__ = vars(self._template) | {"random_state": seed}
        return member


def _grow(
    models: list[Any], dataset: Dataset, y: np.ndarray, weights: np.ndarray, n_classes: int, float_weights: bool = False
) -> Dataset:
    """Gives each model the tree of its rows with weight. Returns the subset that they grew on."""
    first = models[0]
    n_threads = first._threads_for(dataset.table) if len(models) == 1 else 1
    subset = dataset.select(weights > 0, n_threads, for_stump=first.max_depth == 1)
    params = replace(first._tree_params(subset.n_rows, subset.n_columns), float_weights=float_weights)
    seeds = [params.seed, *(model.random_state for model in models[1:])]
    for model, grown in zip(models, grow_trees(subset, y, weights, n_classes, params, n_threads, seeds), strict=True):
        model._set_tree(params, *grown)
    return subset


def _stacked(arrays: list[Any]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.array(arrays)
