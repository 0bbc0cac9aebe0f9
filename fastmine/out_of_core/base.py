"""What the trees beyond memory share: CART's parameters, a memory limit, and files as the source of rows."""

import contextlib
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from sklearn.base import is_classifier

from fastmine.base import all_or_nothing
from fastmine.core import parameters
from fastmine.core.docstrings import fill_doc
from fastmine.engine.auto_pruning import sample_rows, sample_size
from fastmine.engine.binary import TreeParams
from fastmine.engine.dataset import check_classes
from fastmine.engine.pruning import keep_best_splits
from fastmine.engine.tree import Tree
from fastmine.files.batches.cluster import DaskSource
from fastmine.files.batches.frames import Frames, as_path, open_frames
from fastmine.files.batches.memory import Budget
from fastmine.files.batches.opening import check_target
from fastmine.files.batches.queries import predictions
from fastmine.files.batches.resources import Resources, open_resources
from fastmine.files.batches.scratch import Scratch, Traffic
from fastmine.files.batches.sources import BatchSource, FileSource, TableSource
from fastmine.out_of_core.docstrings import PARTS
from fastmine.out_of_core.frontier import Frontier, check_rows
from fastmine.out_of_core.weights import ClassWeights, weigh_classes
from fastmine.table import Table, encode_labels, encode_values
from fastmine.tree.base import TreeClassifier, TreeRegressor
from fastmine.tree.cart import Cart, DecisionTreeClassifier, DecisionTreeRegressor

_FEWEST_PRUNING_ROWS = 100


class GrowthJob(NamedTuple):
    """The rows and the parameters of one tree, and what growing it may use."""

    source: BatchSource
    params: TreeParams
    weights: ClassWeights | None
    budget: Budget
    scratch: Scratch
    traffic: Traffic
    n_threads: int

    def frontier(self, y_unit: float = 1.0) -> Frontier:
        source = self.source
        return Frontier(self.params, source.schema, len(source.class_counts), source.n_rows, self.weights, y_unit)


@fill_doc(**PARTS)
class OutOfCoreTree(Cart):
    """A subclass grows the tree in `_grow_from`. `traffic_` counts the passes and the bytes that it took."""

    _searches = ("auto",)
    _pruning_with_rows = ()
    _takes_tables = False

    memory_limit: int | str
    scratch_dir: Any

    @all_or_nothing
    def fit(self, X: Any, y: Any) -> Self:
        """Fits a table in memory. The limit covers what the fit holds besides the encoded table.

        {fit}
        """
        with self._resources() as resources:
            table = self._training_table(X)
            if is_classifier(self):
                classes, targets = encode_labels(y, table.n_rows)
                check_classes(len(classes))
            else:
                classes, targets = None, encode_values(y, table.n_rows)
            self._check_size(resources.budget, table.n_rows, table.n_columns, 0)
            self._fit_source(TableSource(table, targets, classes, resources), resources)
        return self

    @all_or_nothing
    def fit_table(self, source: Any, target: str, *, drop_unlabelled: bool = False, **reading: Any) -> Self:
        """Grows the tree from a file, which is never in memory as a whole.

        Parameters
        ----------
        source : str or path
            A Parquet file or folder, or a CSV file.
        {fit_table}

        {returns_self}
        """
        check_target(target, drop_unlabelled)
        with open_training_file(self, as_path(source), reading) as file:
            file.fit(self, target, drop_unlabelled)
        return self

    def predict_table(self, source: Any, *, probabilities: bool = False, **reading: Any) -> Iterator[np.ndarray]:
        """Predicts the rows of a file in their order, a batch at a time, within the memory limit.

        Parameters
        ----------
        source : str or path
            A Parquet file or folder, or a CSV file.
        probabilities : bool, default=False
            Whether a classifier gives `predict_proba` in place of `predict`.
        **reading
            The options of `read_table`.

        Yields
        ------
        ndarray
            The predictions for one batch.

        Examples
        --------
        >>> import fastmine
        >>> X, y = fastmine.datasets.make_agrawal(1000, random_state=0)
        >>> X.to_parquet("applicants.parquet")
        >>> tree = fastmine.SLIQClassifier(max_depth=3).fit(X, y)
        >>> sum(len(batch) for batch in tree.predict_table("applicants.parquet"))
        1000
        """
        self._require_fitted()
        return predictions(self, source, probabilities, self.memory_limit, reading)

    def _grow_from(self, job: GrowthJob) -> Tree:
        """The tree before `max_leaf_nodes` and pruning cut it back."""
        raise NotImplementedError

    def _least_memory(self, n_rows: int, n_columns: int, n_classes: int) -> tuple[int, str]:
        """The bytes without which the method cannot start, and what takes them."""
        return 0, "reading the table"

    def _check_size(self, budget: Budget, n_rows: int, n_columns: int, for_reading: int, n_classes: int = 2) -> None:
        check_rows(n_rows)
        n_bytes, what = self._least_memory(n_rows, n_columns, n_classes)
        budget.require(n_bytes + for_reading, what)

    def _resources(self) -> contextlib.AbstractContextManager[Resources]:
        self._tree_params(1, 1)  # a wrong parameter must not wait for a pass over the data
        return open_resources(self.memory_limit, self.scratch_dir, self.n_jobs)

    def _fit_source(self, source: BatchSource, resources: Resources) -> None:
        self._check_size(resources.budget, source.n_rows, len(source.schema.columns), 0, len(source.class_counts))
        params, weights = self._prepare(source, resources.budget)
        self._finish(self._grow_from(GrowthJob(source, params, weights, *resources)), resources.traffic)

    def _prepare(self, source: BatchSource | DaskSource, budget: Budget) -> tuple[TreeParams, ClassWeights | None]:
        """Adopts the source's schema and classes, and chooses the pruning strength if that is automatic."""
        self.schema_ = source.schema
        params, weights = self._tree_params(source.n_rows, len(source.schema.columns)), None
        if source.classes is not None:
            self.classes_ = source.classes
            weights = weigh_classes(self.class_weight, source.classes, source.class_counts)
        if self._pruning() == "auto":
            X, y = source.take_rows(_pruning_rows(source, budget))
            sample = Table(self.schema_, len(y), X.T)
            self._choose_alpha(sample, y, None if weights is None else weights.by_class.take(y), source.n_rows)
        return params, weights

    def _tree_params(self, n_rows: int, n_columns: int) -> TreeParams:
        if self.max_features is not None:
            parameters.refuse("max_features", self.max_features, "None: beyond memory, each node searches every column")
        if self.monotonic_cst is not None:
            wanted = "None beyond memory (DecisionTreeClassifier and DecisionTreeRegressor take constraints)"
            parameters.refuse("monotonic_cst", self.monotonic_cst, wanted)
        return super()._tree_params(n_rows, n_columns)

    def _finish(self, tree: Tree, traffic: Traffic) -> None:
        if self.max_leaf_nodes is not None:
            tree = keep_best_splits(tree, self.max_leaf_nodes - 1)
        self.tree_ = self._cut_back(tree)
        self.max_features_, self.traffic_ = tree.n_features, dict(traffic.counts)


def _pruning_rows(source: BatchSource | DaskSource, budget: Budget) -> np.ndarray:
    """The rows on which `prune="auto"` cross-validates: the same as in memory, unless the limit allows fewer."""
    n_rows, n_columns = source.n_rows, len(source.schema.columns)
    row_bytes = 40 * n_columns + 800 + 64 * len(source.class_counts)  # in the ranked table, and in the folds' trees
    n_affordable = max(_FEWEST_PRUNING_ROWS, budget.left // row_bytes)
    return sample_rows(n_rows, min(sample_size(n_rows, n_columns), n_affordable))


class TrainingFile(NamedTuple):
    """An open file. A caller may read its `frames`, and drop some of their `names`, before it chooses what to fit."""

    frames: Frames
    resources: Resources

    def fit(self, tree: OutOfCoreTree, target: str, drop_unlabelled: bool) -> None:
        frames, resources = self
        tree._tree_params(1, 1)  # checks the parameters before a pass
        tree._check_size(resources.budget, frames.n_rows, len(frames.names) - 1, frames.thread_bytes)
        tree._fit_source(FileSource(frames, target, is_classifier(tree), resources, drop_unlabelled), resources)


@contextlib.contextmanager
def open_training_file(tree: OutOfCoreTree, path: str, reading: dict[str, Any]) -> Iterator[TrainingFile]:
    """Opens a file within the tree's limit, and refuses one that is too large for its method before copying it."""
    with tree._resources() as resources:
        frames = open_frames(path, resources.budget, resources.scratch, reading, tree._check_size)
        yield TrainingFile(frames, resources)


class OutOfCoreClassifier(TreeClassifier, OutOfCoreTree):
    _criteria = DecisionTreeClassifier._criteria

    def __init__(
        self,
        *,
        memory_limit: int | str = "1GB",
        scratch_dir: Any = None,
        criterion: Literal["gini", "entropy", "log_loss", "gain_ratio", "distance"] = "gini",
        split_search: Literal["auto", "all", "boundary", "skip"] = "auto",
        splitter: Literal["best"] = "best",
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
        prune: Literal["auto", "pessimistic", "mdl"] | bool | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())


class OutOfCoreRegressor(TreeRegressor, OutOfCoreTree):
    _criteria = DecisionTreeRegressor._criteria
