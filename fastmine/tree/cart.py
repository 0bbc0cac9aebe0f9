"""CART: binary trees for classes and for numbers, with scikit-learn's parameters."""

import math
from typing import Any, ClassVar, Literal, Self

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils import Bunch

from fastmine.base import all_or_nothing
from fastmine.core import parameters
from fastmine.core.docstrings import fill_doc
from fastmine.core.threads import thread_count, useful_threads
from fastmine.engine.auto_pruning import choose_alpha, sample_rows, sample_size
from fastmine.engine.binary import SEARCHES, TreeParams, grow_tree, suits_bins
from fastmine.engine.constraints import monotonic_signs
from fastmine.engine.dataset import HISTOGRAM_ITEMS, Dataset, build_dataset, check_classes
from fastmine.engine.pruning import DEFAULT_CONFIDENCE, prune_by_cost, prune_by_mdl, prune_pessimistic, pruning_path
from fastmine.engine.training import Trainer, TrainingData
from fastmine.engine.tree import Tree
from fastmine.table import Table, encode_labels, encode_values, encode_weights
from fastmine.tree.base import TreeClassifier, TreeEstimator, TreeRegressor
from fastmine.tree.cart_training import CartTrainer
from fastmine.tree.docstrings import PARTS
from fastmine_kernels.engine import criteria
from fastmine_kernels.engine.search import explicit

_PRUNING_WITH_ROWS = ("cost_complexity", "reduced_error")
_PRUNING_BY_COUNTS = ("pessimistic", "mdl")  # for classes only
_LISTS_PER_SORT = 5  # partitioning so many lists costs as much as sorting one
_LISTS_PER_SCREENED_SORT = 3  # the same for squared error, whose small nodes sort many at once


@fill_doc(**PARTS)
class Cart(TreeEstimator):
    """The parameters of a binary tree, which the out-of-core trees share, and its fit in memory."""

    _criteria: ClassVar[dict[str, int]]
    _searches: ClassVar[tuple[str, ...]]
    _pruning_with_rows: ClassVar[tuple[str, ...]] = _PRUNING_WITH_ROWS

    criterion: str
    split_search: str
    splitter: str
    max_depth: int | None
    min_samples_split: int | float
    min_samples_leaf: int | float
    min_weight_fraction_leaf: float
    max_features: int | float | str | None
    random_state: Any
    max_leaf_nodes: int | None
    min_impurity_decrease: float
    ccp_alpha: float
    monotonic_cst: Any
    shrink_categories: bool
    prune: str | bool | None

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """Grows the full tree, and finds the values of `ccp_alpha` at which it loses a subtree.

        Parameters
        ----------
        {X}
        {y}
        {sample_weight}

        Returns
        -------
        Bunch
            The rising `ccp_alphas`, and the leaves' total `impurities` from each on.

        Examples
        --------
        >>> import fastmine
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [2.1, 3.9, 6.2, 7.8, 10.1, 12.0]
        >>> fastmine.DecisionTreeRegressor().cost_complexity_pruning_path(X, y).ccp_alphas.round(2).tolist()
        [0.0, 0.27, 0.3, 1.14, 1.17, 8.7]
        """
        path = pruning_path(clone(self).set_params(ccp_alpha=0.0, prune=None).fit(X, y, sample_weight).tree_)
        return Bunch(ccp_alphas=np.concatenate([[0.0], path.alphas]), impurities=path.impurities)

    def pruned(
        self,
        method: Literal["cost_complexity", "reduced_error", "pessimistic", "mdl"],
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        **options: Any,
    ) -> Self:
        """A copy of this model with a smaller tree, and with parameters that prune it again if it is refitted.

        {pruned}
        """
        model = super().pruned(method, X, y, sample_weight, **options)
        if options.get("alpha") is not None:
            return model.set_params(ccp_alpha=max(self.ccp_alpha, options["alpha"]))
        return model.set_params(prune=method if method in self._pruning_methods() else "auto")

    @property
    def _keeps_declared(self) -> bool:
        """A constraint on ordered categories also holds for those that no training row has."""
        return self.monotonic_cst is not None

    def _pruning_methods(self) -> tuple[str, ...]:
        methods = "auto", *self._pruning_with_rows
        return methods + _PRUNING_BY_COUNTS if is_classifier(self) else methods

    def _pruning(self) -> str | None:
        if self.prune is None or isinstance(self.prune, bool | np.bool_):
            return "auto" if self.prune else None
        return parameters.choice("prune", self.prune, (None, *self._pruning_methods()))

    def _fit_in_memory(self, X: Any, y: Any, sample_weight: Any) -> Self:
        if (method := self._pruning()) in _PRUNING_WITH_ROWS:
            from fastmine.tree.post_pruning import (
                PruningRows,  # scikit-learn's splitters are slow to import
                fit_and_prune,
            )

            fitted = fit_and_prune(clone(self).set_params(prune=None), method, PruningRows(X, y, sample_weight))
            self.__dict__.update({name: value for name, value in vars(fitted).items() if name.endswith("_")})
        else:
            table = self._training_table(X, declared=self._keeps_declared)
            self._fit_encoded(table, *self._targets(y, sample_weight, table.n_rows))
        return self

    def _targets(self, y: Any, sample_weight: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray | None, int]:
        """Class numbers or values, weights, and the number of classes."""
        raise NotImplementedError

    def _trainer(self, data: TrainingData, n_jobs: int | None) -> Trainer:
        return super()._trainer(data, n_jobs) if self._pruning() else CartTrainer(self, data, n_jobs)

    def _threads_for(self, table: Table) -> int:
        return useful_threads(thread_count(self.n_jobs), table.n_rows * table.n_columns, nanoseconds_each=15)

    def _dataset(self, table: Table, n_classes: int) -> Dataset:
        n_threads = self._threads_for(table)
        if self.split_search != "auto":  # the explicit searches read only sorted lists
            return build_dataset(table, 0, n_threads)
        dataset = build_dataset(table, HISTOGRAM_ITEMS // max(n_classes, 1), n_threads)
        params = self._tree_params(table.n_rows, table.n_columns)
        if suits_bins(params, n_classes, table.n_columns) and getattr(self, "class_weight", None) is None:
            return dataset.unsorted(n_threads).transposed(n_threads)
        lists_per_sort = _LISTS_PER_SCREENED_SORT if self.criterion == "squared_error" else _LISTS_PER_SORT
        draws_few = table.n_columns >= lists_per_sort * columns_per_node(self.max_features, table.n_columns)
        return dataset.unsorted(n_threads) if draws_few else dataset

    def _fit_encoded(self, table: Table, y: np.ndarray, weights: np.ndarray | None, n_classes: int) -> None:
        self._tree_params(table.n_rows, table.n_columns)  # a wrong parameter is refused before the sort
        dataset = self._dataset(table, n_classes)
        if self._pruning() == "auto":
            used = np.arange(table.n_rows) if weights is None else np.flatnonzero(weights)
            rows = used[sample_rows(len(used), sample_size(len(used), table.n_columns))]
            self._choose_alpha(table.with_rows(rows), y[rows], None if weights is None else weights[rows], len(used))
        if weights is not None and not weights.all():
            dataset = dataset.select(weights > 0, self._threads_for(table))
        params = self._tree_params(dataset.n_rows, table.n_columns)
        self._set_tree(params, *grow_tree(dataset, y, weights, n_classes, params, self._threads_for(table)))

    def _set_tree(self, params: TreeParams, tree: Tree, n_evaluated: int) -> None:
        self.tree_ = self._cut_back(tree)
        self.n_cuts_evaluated_ = n_evaluated
        self.max_features_ = params.n_drawn

    def _choose_alpha(self, sample: Table, y: np.ndarray, weights: np.ndarray | None, n_rows: int) -> None:
        params = self._tree_params(sample.n_rows, sample.n_columns)
        n_classes = len(self.classes_) if isinstance(self, TreeClassifier) else 0
        alpha = choose_alpha(sample, y, weights, n_classes, params, n_rows, self._threads_for(sample))
        self.ccp_alpha_ = max(alpha, float(self.ccp_alpha))

    def _cut_back(self, tree: Tree) -> Tree:
        """Prunes a grown tree by `ccp_alpha`, and by those methods of `prune` that need no more rows."""
        method = self._pruning()
        alpha = self.ccp_alpha_ if method == "auto" else float(self.ccp_alpha)
        if alpha:
            tree = prune_by_cost(tree, alpha)
        if method == "pessimistic":
            return prune_pessimistic(tree, DEFAULT_CONFIDENCE)
        return prune_by_mdl(tree) if method == "mdl" else tree

    def _tree_params(self, n_rows: int, n_columns: int) -> TreeParams:
        parameters.choice("splitter", self.splitter, ["best"])
        parameters.number("ccp_alpha", self.ccp_alpha, 0)
        self._pruning()
        criterion = self._criteria[parameters.choice("criterion", self.criterion, self._criteria)]
        search = SEARCHES[parameters.choice("split_search", self.split_search, self._searches)]
        if search == explicit.SKIP and criterion not in (criteria.ENTROPY, criteria.GAIN_RATIO):
            raise parameters.ParameterError(
                f"split_search='skip' rests on a bound on entropy, which does not cover criterion={self.criterion!r}. "
                "Use criterion='entropy' or 'gain_ratio', or another split_search."
            )
        signs = None if self.monotonic_cst is None else monotonic_signs(self.monotonic_cst, self.schema_)
        if signs is not None and search != explicit.AUTO:
            parameters.refuse("split_search", self.split_search, "'auto' with monotonic_cst")
        n_drawn = columns_per_node(self.max_features, n_columns)
        return TreeParams(
            criterion=criterion,
            search=search,
            max_depth=_optional("max_depth", self.max_depth, 1),
            max_leaves=_optional("max_leaf_nodes", self.max_leaf_nodes, 2),
            min_rows_to_split=_rows("min_samples_split", self.min_samples_split, 2, n_rows),
            min_rows=_rows("min_samples_leaf", self.min_samples_leaf, 1, n_rows),
            min_weight=parameters.number("min_weight_fraction_leaf", self.min_weight_fraction_leaf, 0, 0.5),
            min_gain=parameters.number("min_impurity_decrease", self.min_impurity_decrease, 0),
            n_drawn=n_drawn,
            seed=parameters.seed(self.random_state),
            shrink_categories=parameters.flag("shrink_categories", self.shrink_categories),
            ties_by_root_gain=True,
            monotonic=None if signs is None else tuple(signs.tolist()),
        )


def _optional(name: str, value: Any, least: int) -> int | None:
    return None if value is None else parameters.integer(name, value, least)


def _is_fraction(value: Any) -> bool:
    return parameters.is_number(value) and not parameters.is_integer(value) and 0 < value <= 1


def _rows(name: str, value: Any, least: int, n_rows: int) -> int:
    if _is_fraction(value) and (value < 1 or least > 1):
        return max(least, math.ceil(value * n_rows))
    if not parameters.is_integer(value) or value < least:
        parameters.refuse(name, value, f"an integer of at least {least}, or a fraction of the rows between 0 and 1")
    return int(value)


def columns_per_node(value: Any, n_columns: int) -> int:
    if value is None:
        return n_columns
    if isinstance(value, str) and value in ("sqrt", "log2"):
        return max(1, math.isqrt(n_columns) if value == "sqrt" else int(math.log2(n_columns)))
    if _is_fraction(value):
        return max(1, int(value * n_columns))
    if not parameters.is_integer(value) or value < 1:
        parameters.refuse("max_features", value, "None, 'sqrt', 'log2', a number of columns or a fraction of them")
    return min(int(value), n_columns)


@fill_doc(**PARTS)
class DecisionTreeClassifier(TreeClassifier, Cart):
    """An exact binary classification tree (CART) on a raw table.

    With its defaults it grows until its leaves are pure. On noisy data, set `prune="auto"`.

    Parameters
    ----------
    {class_criterion}
    split_search : {"auto", "all", "boundary", "skip"}, default="auto"
        How cuts are searched. All give the same tree, and "auto" is the fastest. "skip" needs entropy or the gain
        ratio.
    {cart}
    {class_weight}
    prune : {"auto", "cost_complexity", "reduced_error", "pessimistic", "mdl"} or bool, default=None
        How to prune the grown tree. "auto", or True, is cost-complexity pruning, cross-validated on a sample.
    {n_jobs}

    Attributes
    ----------
    {class_tree_}
    {cart_}

    Examples
    --------
    >>> import fastmine
    >>> X, y = fastmine.datasets.load_play_tennis()
    >>> print(fastmine.DecisionTreeClassifier(max_depth=2).fit(X, y).to_text())
    Outlook = Overcast: Yes (4)
    Outlook in {Rain, Sunny}
    |   Humidity = High: No (5, 80.0%)
    |   Humidity = Normal: Yes (5, 80.0%)
    """

    _criteria: ClassVar = {
        "gini": criteria.GINI,
        "entropy": criteria.ENTROPY,
        "log_loss": criteria.ENTROPY,
        "gain_ratio": criteria.GAIN_RATIO,
        "distance": criteria.DISTANCE,
    }
    _searches = tuple(SEARCHES)

    def __init__(
        self,
        *,
        criterion: Literal["gini", "entropy", "log_loss", "gain_ratio", "distance"] = "gini",
        split_search: Literal["auto", "all", "boundary", "skip"] = "auto",
        splitter: Literal["best"] = "best",
        max_depth: int | None = None,
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: int | float | Literal["sqrt", "log2"] | None = None,
        random_state: Any = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        monotonic_cst: Any = None,
        shrink_categories: bool = True,
        prune: Literal["auto", "cost_complexity", "reduced_error", "pessimistic", "mdl"] | bool | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())

    class_weight: Any

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Grows the tree.

        Parameters
        ----------
        {X}
        {y}
        {sample_weight}
        {check_input}

        {returns_self}
        """
        return self._fit_in_memory(X, y, sample_weight)

    def _targets(self, y: Any, sample_weight: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray | None, int]:
        classes, labels = encode_labels(y, n_rows)
        self._take_classes(classes)
        return labels, encode_weights(sample_weight, n_rows, self.class_weight, (classes, labels)), len(classes)

    def _take_classes(self, classes: np.ndarray) -> None:
        check_classes(len(classes))
        self.classes_ = classes


@fill_doc(**PARTS)
class DecisionTreeRegressor(TreeRegressor, Cart):
    """An exact binary regression tree (CART) on a raw table.

    With its defaults it grows until its leaves are pure. On noisy data, set `prune="auto"`.

    Parameters
    ----------
    {number_criterion}
    split_search : {"auto", "all"}, default="auto"
        How cuts are searched. Both give the same tree, and "auto" is faster.
    {cart}
    prune : {"auto", "cost_complexity", "reduced_error"} or bool, default=None
        How to prune the grown tree. "auto", or True, is cost-complexity pruning, cross-validated on a sample.
    {n_jobs}

    Attributes
    ----------
    {tree_}
    {cart_}

    Examples
    --------
    >>> import fastmine
    >>> X, y = [[1], [2], [3], [4], [5], [6]], [2.1, 3.9, 6.2, 7.8, 10.1, 12.0]
    >>> fastmine.DecisionTreeRegressor(max_depth=2).fit(X, y).predict([[1.2]])
    array([3.])
    """

    _criteria: ClassVar = {"squared_error": criteria.SQUARED_ERROR, "sdr": criteria.SDR}
    _searches = ("auto", "all")

    def __init__(
        self,
        *,
        criterion: Literal["squared_error", "sdr"] = "squared_error",
        split_search: Literal["auto", "all"] = "auto",
        splitter: Literal["best"] = "best",
        max_depth: int | None = None,
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: int | float | Literal["sqrt", "log2"] | None = None,
        random_state: Any = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        monotonic_cst: Any = None,
        shrink_categories: bool = True,
        prune: Literal["auto", "cost_complexity", "reduced_error"] | bool | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Grows the tree.

        Parameters
        ----------
        {X}
        {y}
        {sample_weight}
        {check_input}

        {returns_self}
        """
        return self._fit_in_memory(X, y, sample_weight)

    def _targets(self, y: Any, sample_weight: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray | None, int]:
        return encode_values(y, n_rows), encode_weights(sample_weight, n_rows), 0
