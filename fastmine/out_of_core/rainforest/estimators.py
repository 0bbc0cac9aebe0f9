"""The RainForest estimators."""

from typing import Any, Literal, Self

from sklearn.base import is_classifier

from fastmine.base import all_or_nothing
from fastmine.core import parameters
from fastmine.core.docstrings import fill_doc
from fastmine.core.protocols import DaskCollection
from fastmine.engine.binary import TreeParams
from fastmine.engine.tree import Tree
from fastmine.files.batches.opening import open_cluster
from fastmine.out_of_core.base import GrowthJob, OutOfCoreClassifier, OutOfCoreRegressor, OutOfCoreTree
from fastmine.out_of_core.docstrings import PARTS
from fastmine.out_of_core.rainforest import strategies
from fastmine.out_of_core.rainforest.cluster import grow_on_cluster


@fill_doc(**PARTS)
class _RainForest(OutOfCoreTree):
    strategy: str

    @all_or_nothing
    def fit_table(self, source: Any, target: str, *, drop_unlabelled: bool = False, **reading: Any) -> Self:
        """Grows the tree from a file or a Dask frame, which is never in memory as a whole.

        Parameters
        ----------
        source : str, path or Dask frame
            A Parquet file or folder, a CSV file, or a frame whose rows stay on the workers of the current client.
        {fit_table}

        {returns_self}
        """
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


@fill_doc(**PARTS)
class RainForestClassifier(_RainForest, OutOfCoreClassifier):
    """The tree of `DecisionTreeClassifier`, grown from counts, for a file or a Dask frame of any size.

    Parameters
    ----------
    {resources}
    {strategy}
    {class_growth}

    Attributes
    ----------
    {class_tree_}
    {strategy_}
    {traffic_}

    Examples
    --------
    >>> import fastmine
    >>> X, y = fastmine.datasets.make_agrawal(1000, random_state=0)
    >>> X.assign(group=y).to_parquet("loans.parquet")
    >>> fastmine.RainForestClassifier(memory_limit="64MB", max_depth=3).fit_table("loans.parquet", "group").get_depth()
    3
    """

    def __init__(
        self,
        *,
        memory_limit: int | str = "1GB",
        strategy: Literal["auto", "read", "write", "hybrid", "vertical"] = "auto",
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


@fill_doc(**PARTS)
class RainForestRegressor(_RainForest, OutOfCoreRegressor):
    """The tree of `DecisionTreeRegressor`, grown from sums, for a file or a Dask frame of any size.

    Parameters
    ----------
    {resources}
    {strategy}
    {number_criterion}
    split_search : {"auto", "all"}, default="auto"
        How cuts are searched. Both give the same tree.
    {growth}
    prune : {"auto"} or bool, default=None
        "auto", or True, prunes by cost-complexity, cross-validated on a sample.

    Attributes
    ----------
    {tree_}
    {strategy_}
    {traffic_}

    Examples
    --------
    >>> import fastmine
    >>> X, y = fastmine.datasets.make_agrawal(1000, random_state=0)
    >>> X.to_parquet("loans.parquet")
    >>> fastmine.RainForestRegressor(memory_limit="64MB", max_depth=3).fit_table("loans.parquet", "loan").get_depth()
    3
    """

    def __init__(
        self,
        *,
        memory_limit: int | str = "1GB",
        strategy: Literal["auto", "read", "write", "hybrid", "vertical"] = "auto",
        scratch_dir: Any = None,
        criterion: Literal["squared_error", "sdr"] = "squared_error",
        split_search: Literal["auto", "all"] = "auto",
        splitter: Literal["best"] = "best",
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
        prune: Literal["auto"] | bool | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())
