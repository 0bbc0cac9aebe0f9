"""The RainForest estimators."""

from typing import Any, Self

from sklearn.base import is_classifier

from fastmine.base import all_or_nothing
from fastmine.core import parameters
from fastmine.core.protocols import DaskCollection
from fastmine.engine.binary import TreeParams
from fastmine.engine.tree import Tree
from fastmine.files.batches.opening import open_cluster
from fastmine.out_of_core.base import GrowthJob, OutOfCoreClassifier, OutOfCoreRegressor, OutOfCoreTree
from fastmine.out_of_core.rainforest import strategies
from fastmine.out_of_core.rainforest.cluster import grow_on_cluster


class _RainForest(OutOfCoreTree):
    strategy: str

    @all_or_nothing
    def fit_table(self, source: Any, target: str, *, drop_unlabelled: bool = False, **reading: Any) -> Self:
        """Fits the column `target` of a file, with the options of `read_table`, or of a Dask frame, on its cluster."""
        if not isinstance(source, DaskCollection):
            return super().fit_table(source, target, drop_unlabelled=drop_unlabelled, **reading)
        with self._resources() as resources:
            if self.strategy not in ("auto", "read"):
                parameters.refuse("strategy", self.strategy, "'auto' or 'read': on a cluster, rows stay where they are")
            rows = open_cluster(source, target, is_classifier(self), resources, drop_unlabelled, reading)
            params, weights = self._prepare(rows, resources.budget)
            tree, self.n_cuts_evaluated_ = grow_on_cluster(rows, params, weights, resources.n_threads)
            self.strategy_ = "read"
            self._finish(tree, resources.traffic)
        return self

    def _tree_params(self, n_rows: int, n_columns: int) -> TreeParams:
        parameters.choice("strategy", self.strategy, strategies.STRATEGIES)
        return super()._tree_params(n_rows, n_columns)

    def _grow_from(self, job: GrowthJob) -> Tree:
        tree, self.n_cuts_evaluated_, self.strategy_ = strategies.grow(job, self.strategy)
        return tree


class RainForestClassifier(_RainForest, OutOfCoreClassifier):
    """The tree of `DecisionTreeClassifier`, grown from counts, for a file or a Dask frame of any size.

    It takes that class's parameters, but for `sample_weight` and `max_features`, and these.

    memory_limit: the most that a fit may hold, such as "256MB".
    strategy: "read", "write", "hybrid", "vertical", or "auto" to go by the limit. `strategy_` is the one taken.
    scratch_dir: where partitions are written; None means a temporary folder on a disk.
    prune: None, "auto", "pessimistic" or "mdl".
    """

    def __init__(
        self,
        *,
        memory_limit: int | str = "1GB",
        strategy: str = "auto",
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


class RainForestRegressor(_RainForest, OutOfCoreRegressor):
    """The tree of `DecisionTreeRegressor`, grown from sums. See `RainForestClassifier` for the parameters."""

    def __init__(
        self,
        *,
        memory_limit: int | str = "1GB",
        strategy: str = "auto",
        scratch_dir: Any = None,
        criterion: str = "squared_error",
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
        ccp_alpha: float = 0.0,
        monotonic_cst: None = None,
        shrink_categories: bool = True,
        prune: str | bool | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())
