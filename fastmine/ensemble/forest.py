"""Random forests: bagged exact trees, whose nodes each search a random few of the columns."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal

import numpy as np
from scipy import sparse

from fastmine.core import parameters
from fastmine.core.docstrings import fill_doc
from fastmine.engine.training import TrainingData
from fastmine.ensemble.averaging import Averaging, AveragingClassifier, AveragingRegressor
from fastmine.ensemble.docstrings import PARTS
from fastmine.ensemble.sampling import RowSampler, draw_columns
from fastmine.table import encode_weights
from fastmine.tree.cart import DecisionTreeClassifier, DecisionTreeRegressor, columns_per_node

_TREE_PARAMETERS = (
    *("criterion", "max_depth", "min_samples_split", "min_samples_leaf", "min_weight_fraction_leaf", "max_features"),
    *("max_leaf_nodes", "min_impurity_decrease", "ccp_alpha", "monotonic_cst", "shrink_categories"),
)


@fill_doc(**PARTS)
class _Forest(Averaging):
    _tree: ClassVar[type]
    max_features: int | float | str | None

    @property
    def n_outputs_(self) -> int:
        return self._members().outlines[0].n_outputs_

    def apply(self, X: Any) -> np.ndarray:
        """The leaf that each row reaches in each tree.

        Parameters
        ----------
        {X_query}

        Returns
        -------
        ndarray of shape (n_samples, n_estimators)
            Indices of nodes in each member's `tree_`.

        Examples
        --------
        >>> import fastmine
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [2.1, 3.9, 6.2, 7.8, 10.1, 12.0]
        >>> fastmine.RandomForestRegressor(10).fit(X, y).apply(X).shape
        (6, 10)
        """
        _, table, n_threads = self._query(X)
        return self.members_.leaves(table, n_threads)

    def decision_path(self, X: Any) -> tuple[sparse.csr_matrix, np.ndarray]:
        """The nodes that each row passes in each tree.

        Parameters
        ----------
        {X_query}

        Returns
        -------
        paths : sparse matrix of shape (n_samples, n_nodes)
            The trees' `decision_path` matrices, side by side.
        starts : ndarray of shape (n_estimators + 1,)
            The column at which each tree starts, and last the total.

        Examples
        --------
        >>> import fastmine
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [2.1, 3.9, 6.2, 7.8, 10.1, 12.0]
        >>> paths, starts = fastmine.RandomForestRegressor(3, max_depth=1, bootstrap=False).fit(X, y).decision_path(X)
        >>> starts.tolist()
        [0, 3, 6, 9]
        """
        table = self._query_table(X)
        paths = [tree.decision_path(table) for tree in self.estimators_]
        return sparse.hstack(paths, "csr"), np.cumsum([0, *(path.shape[1] for path in paths)])

    def _learner(self) -> Any:
        return self._tree(**{name: getattr(self, name) for name in _TREE_PARAMETERS})

    def _sampler(self, n_rows: int, weights: np.ndarray | None) -> RowSampler:
        if not self.bootstrap and self.max_samples is not None:
            parameters.refuse("max_samples", self.max_samples, "None when bootstrap is False")
        return super()._sampler(n_rows, weights)

    def _column_draws(self, n_columns: int) -> Callable[[int], np.ndarray | None]:
        if columns_per_node(self.max_features, n_columns) < n_columns:
            return lambda seed: None  # each node's own draw breaks its ties
        return lambda seed: draw_columns(seed, n_columns, n_columns, replace=False)


@fill_doc(**PARTS)
class RandomForestClassifier(AveragingClassifier, _Forest):
    """The mean probabilities of exact classification trees, each grown on a bootstrap sample of a raw table.

    Parameters
    ----------
    n_estimators : int, default=100
        The number of trees.
    {class_criterion}
    max_features : {"sqrt", "log2"}, int, float or None, default="sqrt"
        How many columns each node draws at random. A float is a fraction of them, and None means all.
    {forest}
    class_weight : dict, "balanced", "balanced_subsample" or None, default=None
        Multiplies the weights of each class's rows. "balanced" gives every class the same total weight, and
        "balanced_subsample" does so within each tree's sample.

    Attributes
    ----------
    {class_members_}
    {averaging_}
    {oob_decision_function_}
    n_outputs_ : int
        Always 1.

    Examples
    --------
    >>> import fastmine
    >>> X, y = fastmine.datasets.make_agrawal(1000, random_state=0)
    >>> round(fastmine.RandomForestClassifier(oob_score=True, random_state=0).fit(X, y).oob_score_, 2)
    0.95
    """

    _tree = DecisionTreeClassifier

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: Literal["gini", "entropy", "log_loss", "gain_ratio", "distance"] = "gini",
        max_depth: int | None = None,
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: int | float | Literal["sqrt", "log2"] | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: bool | Callable[..., float] = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        max_samples: int | float | None = None,
        monotonic_cst: Any = None,
        shrink_categories: bool = True,
    ) -> None:
        self._keep_parameters(locals())

    class_weight: Any

    @property
    def _balances_samples(self) -> bool:
        return isinstance(self.class_weight, str) and self.class_weight == "balanced_subsample"

    def _row_weights(self, data: TrainingData, sample_weight: Any) -> np.ndarray | None:
        class_weight = self.class_weight
        if self._balances_samples:
            class_weight = None if self.bootstrap else "balanced"
        if sample_weight is not None and isinstance(class_weight, str) and class_weight == "balanced":
            # Unlike its trees, scikit-learn's forest balances the weights of the classes, not their numbers of rows.
            weights = np.asarray(encode_weights(sample_weight, data.table.n_rows))
            totals = np.bincount(data.y, weights)
            return weights / np.where(totals > 0, totals, 1).take(data.y) * (totals.sum() / np.count_nonzero(totals))
        return encode_weights(sample_weight, data.table.n_rows, class_weight, (np.asarray(data.classes), data.y))

    def _member_weights(self, data: TrainingData, counts: np.ndarray) -> np.ndarray:
        if not self._balances_samples:
            return counts
        drawn = np.bincount(data.y, counts)
        return counts * (drawn.sum() / np.count_nonzero(drawn) / np.maximum(drawn, 1)).take(data.y)


@fill_doc(**PARTS)
class RandomForestRegressor(AveragingRegressor, _Forest):
    """The mean of exact regression trees, each grown on a bootstrap sample of a raw table.

    Parameters
    ----------
    n_estimators : int, default=100
        The number of trees.
    {number_criterion}
    max_features : {"sqrt", "log2"}, int, float or None, default=1.0
        How many columns each node draws at random. A float is a fraction of them, and None means all.
    {forest}

    Attributes
    ----------
    {members_}
    {averaging_}
    {oob_prediction_}
    n_outputs_ : int
        Always 1.

    Examples
    --------
    >>> import fastmine
    >>> X, y = [[1], [2], [3], [4], [5], [6]], [2.1, 3.9, 6.2, 7.8, 10.1, 12.0]
    >>> fastmine.RandomForestRegressor(random_state=0).fit(X, y).predict([[3]]).round(1)
    array([5.7])
    """

    _tree = DecisionTreeRegressor

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: Literal["squared_error", "sdr"] = "squared_error",
        max_depth: int | None = None,
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: int | float | Literal["sqrt", "log2"] | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: bool | Callable[..., float] = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: int | float | None = None,
        monotonic_cst: Any = None,
        shrink_categories: bool = True,
    ) -> None:
        self._keep_parameters(locals())
