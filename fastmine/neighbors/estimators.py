"""Neighbour search, classification and regression, with scikit-learn's interface."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from fastmine.base import all_or_nothing
from fastmine.core import parameters, threads
from fastmine.core.docstrings import fill_doc
from fastmine.neighbors.base import NeighborsBase
from fastmine.neighbors.columns import power_of_two
from fastmine.neighbors.docstrings import PARTS
from fastmine.neighbors.memory import InputRows, Weights
from fastmine.neighbors.sparse import SparseRows
from fastmine.table import encode_labels, encode_values

MAX_AUTO_NEIGHBORS = 30  # the largest k that n_neighbors="auto" tries

Metric = Literal["minkowski", "euclidean", "l2", "manhattan", "cityblock", "l1", "chebyshev", "cosine", "gower"]


@fill_doc(**PARTS)
class NearestNeighbors(NeighborsBase):
    """Finds the training rows nearest to other rows, exactly.

    Parameters
    ----------
    n_neighbors : int, default=5
        How many `kneighbors` finds.
    radius : float, default=1.0
        How far `radius_neighbors` looks.
    {search}

    Attributes
    ----------
    {search_}

    Examples
    --------
    >>> import fastmine
    >>> X, y = fastmine.datasets.make_agrawal(1000, random_state=0)
    >>> fastmine.NearestNeighbors(n_neighbors=3).fit(X).kneighbors(X[:1], return_distance=False)
    array([[  0, 628, 842]])
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: Literal["auto", "kd_tree", "ball_tree", "brute"] = "auto",
        leaf_size: int = 30,
        metric: Metric = "minkowski",
        p: float = 2,
        metric_params: Mapping[str, Any] | None = None,
        scale: Literal["auto", "range", "standard"] | None = "auto",
        feature_weights: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())

    radius: float

    @all_or_nothing
    def fit(self, X: Any, y: Any = None) -> Self:
        """Keeps the rows, and builds their index.

        Parameters
        ----------
        {X}
        y : None
            Ignored. Pipelines pass it.

        {returns_self}
        """
        if self.radius is not None:
            _radius(self.radius)
        k = 5 if self.n_neighbors is None else parameters.integer("n_neighbors", self.n_neighbors, 1)
        self._store_rows(self._training_rows(X), None, k)
        return self

    def radius_neighbors(
        self, X: Any = None, radius: float | None = None, return_distance: bool = True, sort_results: bool = False
    ) -> Any:
        """Finds the training rows within a distance of each row, nearest first.

        Parameters
        ----------
        {queries}
        {radius}
        {return_distance}
        {sort_results}

        Returns
        -------
        distances : ndarray of shape (n_queries,)
            For each query, an array of how far they are.
        indices : ndarray of shape (n_queries,)
            For each query, an array of their positions among the training rows.

        Examples
        --------
        >>> import fastmine
        >>> fastmine.NearestNeighbors().fit([[0], [1], [5]]).radius_neighbors([[2]], 2.0)[1][0]
        array([1, 0])
        """
        table, reach = self._queries(X), _radius(self.radius if radius is None else radius)
        distances, indices = self.memory_.within(table, X is None, reach, threads.thread_count(self.n_jobs))
        return (distances, indices) if return_distance else indices

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: float | None = None,
        mode: Literal["connectivity", "distance"] = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """The result of `radius_neighbors` as a sparse matrix.

        Parameters
        ----------
        {queries}
        {radius}
        {mode}
        {sort_results}

        Returns
        -------
        sparse matrix of shape (n_queries, n_samples_fit_)
            An entry for each query and neighbour.

        Examples
        --------
        >>> import fastmine
        >>> fastmine.NearestNeighbors().fit([[0], [1], [5]]).radius_neighbors_graph([[2]], 2.0).toarray()
        array([[1., 1., 0.]])
        """
        parameters.choice("mode", mode, ("connectivity", "distance"))
        return self._graph(self.radius_neighbors(X, radius), mode)


def _radius(radius: Any) -> float:
    if not (parameters.is_number(radius) and radius >= 0):
        parameters.refuse("radius", radius, "a number of at least 0")
    return float(radius)


@fill_doc(**PARTS)
class _SupervisedNeighbors(NeighborsBase):
    weights: Weights
    n_neighbors_: int

    def __init__(
        self,
        n_neighbors: int | Literal["auto"] = 5,
        *,
        weights: Weights = "uniform",
        algorithm: Literal["auto", "kd_tree", "ball_tree", "brute"] = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: Metric = "minkowski",
        metric_params: Mapping[str, Any] | None = None,
        scale: Literal["auto", "range", "standard"] | None = "auto",
        feature_weights: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())

    def leave_one_out_scores(self, max_neighbors: int = MAX_AUTO_NEIGHBORS) -> np.ndarray:
        """Scores each number of neighbours, by predicting each training row from the others. One search serves all.

        Parameters
        ----------
        max_neighbors : int
            The greatest number to try. The scores stop early if there are not enough other rows.

        Returns
        -------
        ndarray
            The accuracy or R² for 1 neighbour, 2 neighbours and so on.

        Examples
        --------
        >>> import fastmine
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [2.1, 3.9, 6.2, 7.8, 10.1, 12.0]
        >>> fastmine.KNeighborsRegressor(2).fit(X, y).leave_one_out_scores(3).round(2)
        array([0.9 , 0.74, 0.5 ])
        """
        others = max(1, self.n_samples_fit_ - 1)
        most = self._k(min(parameters.integer("max_neighbors", max_neighbors, 1), others), exclude_self=True)
        predictions = self._vote(None, range(1, most + 1), self._decide, self._targets.dtype)
        return np.array([self._score(column) for column in predictions.T])

    def to_text(self) -> str:
        """The model in one sentence.

        {returns_text}

        Examples
        --------
        >>> import fastmine
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [2.1, 3.9, 6.2, 7.8, 10.1, 12.0]
        >>> print(fastmine.KNeighborsRegressor(2).fit(X, y).to_text())
        The 2 nearest of 6 rows vote; votes are equal.
        Euclidean distance, unscaled, on: x0
        """
        self._require_fitted()
        distance, weights = self.memory_.distance, self._weights()
        columns = [
            name if weight == 1 else f"{name} (weight {weight:g})"
            for name, weight in zip(self.schema_.names, distance.weights, strict=True)
            if weight
        ]
        power = f" (p = {distance.p:g})" if self.effective_metric_ == "minkowski" else ""
        scaled = {None: "unscaled", "range": "scaled by range", "standard": "standardised"}[distance.scale]
        if callable(weights):
            votes = "weighted by a function"
        elif weights == "distance":
            votes = "weighted by inverse distance"
        else:
            votes = "equal"
        return (
            f"The {self._default_k()} nearest of {self.n_samples_fit_} rows vote; votes are {votes}.\n"
            f"{self.effective_metric_.title()} distance{power}, {scaled}, on: {', '.join(columns)}"
        )

    def _leave_one_out(self, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray] | None:
        """Each row's prediction by the others, from one search, and the rows whose absence changes the distance."""
        settings, rows = self.memory_.distance, self.memory_.rows
        if isinstance(self.n_neighbors, str):
            return None  # k itself depends on every row
        if isinstance(rows, SparseRows):  # these are neither scaled nor incomplete
            return self.predict(None), np.zeros(len(rows), bool)
        numeric = settings.n_categories == 0
        uses_moments = settings.scale == "standard" or (
            settings.kind != "gower" and np.isnan(rows).any(axis=0)[numeric].any()
        )
        if uses_moments:
            return None
        alone = np.zeros(len(rows), bool)  # the only row in its category, or at an end of a column's range
        for values, is_numeric in zip(rows.T, numeric, strict=True):
            if is_numeric:
                ends = np.fmin.reduce(values), np.fmax.reduce(values)
                for holders in (values == end for end in ends):
                    alone |= holders & (np.count_nonzero(holders) == 1)
            else:
                codes = np.nan_to_num(values + 1).astype(np.intp)
                alone |= (np.bincount(codes)[codes] == 1) & (codes > 0)
        return self.predict(None), alone

    def _decide(self, votes: np.ndarray) -> np.ndarray:
        """The class numbers or values that votes stand for."""
        raise NotImplementedError

    def predict(self, X: Any) -> np.ndarray:
        raise NotImplementedError

    def _score(self, predictions: np.ndarray) -> float:
        """The score of predictions (class numbers or values) for the training rows."""
        raise NotImplementedError

    @property
    def _targets(self) -> np.ndarray:
        assert self.memory_.targets is not None
        return self.memory_.targets

    def _fit(self, table: InputRows, targets: np.ndarray) -> None:
        self._weights()
        automatic = isinstance(self.n_neighbors, str) and self.n_neighbors == "auto"
        if not automatic and not (parameters.is_integer(self.n_neighbors) and int(self.n_neighbors) > 0):
            parameters.refuse("n_neighbors", self.n_neighbors, "'auto' or an integer of at least 1")
        self.n_neighbors_ = MAX_AUTO_NEIGHBORS if automatic else int(self.n_neighbors)
        self._store_rows(table, targets, self.n_neighbors_)
        if automatic:
            self.loo_scores_ = self.leave_one_out_scores() if table.n_rows > 1 else np.full(1, np.nan)
            self.n_neighbors_ = 1 + int(np.argmax(self.loo_scores_ >= self.loo_scores_.max() - 1e-12))

    def _default_k(self) -> int | str:
        return self.n_neighbors_ if isinstance(self.n_neighbors, str) else self.n_neighbors

    def _weights(self) -> Weights:
        if callable(self.weights):
            return self.weights
        return parameters.choice("weights", self.weights, ("uniform", "distance", None))

    def _vote(
        self, X: Any, ks: range | None, decide: Callable[[np.ndarray], np.ndarray], dtype: Any, *shape: int
    ) -> np.ndarray:
        """`decide` applied to the votes, as (row, k, *shape). By default the only k is `n_neighbors`."""
        table = self._queries(X)
        if ks is None:
            k = self._k(None, X is None)
            ks = range(k, k + 1)
        answers = np.empty((table.n_rows, len(ks), *shape), dtype)

        def use(rows: np.ndarray, votes: np.ndarray) -> None:
            answers[rows] = decide(votes)

        self.memory_.vote(table, X is None, ks, self._weights(), use, threads.thread_count(self.n_jobs))
        return answers


@fill_doc(**PARTS)
class KNeighborsClassifier(ClassifierMixin, _SupervisedNeighbors):
    """Predicts the commonest class of the nearest rows. Rows tied at the k-th distance share the remaining votes.

    Parameters
    ----------
    {votes}
    {search}

    Attributes
    ----------
    {classes_}
    outputs_2d_ : bool
        Always False.
    {votes_}

    Examples
    --------
    >>> import fastmine
    >>> fastmine.KNeighborsClassifier(3).fit([[0], [1], [2], [9]], ["a", "a", "b", "b"]).predict([[1]]).tolist()
    ['a']
    """

    @property
    def outputs_2d_(self) -> bool:
        self._require_fitted()
        return False

    @all_or_nothing
    def fit(self, X: Any, y: Any) -> Self:
        """Keeps the rows and their targets, and builds their index.

        {fit}
        """
        table = self._training_rows(X)
        self.classes_, labels = encode_labels(y, table.n_rows)
        self._fit(table, labels)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Each row's class. With None for `X`, each training row's, as the other rows predict it.

        {predict}
        """
        winners = self._vote(X, None, self._decide, np.int64)[:, 0]
        return self.classes_[winners]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's share of the neighbours' votes.

        {predict_proba}
        """
        self._require_fitted()
        return self._vote(X, None, lambda votes: votes, np.float64, len(self.classes_))[:, 0]

    _leave_one_out = _SupervisedNeighbors._leave_one_out  # evaluation takes no inherited shortcut

    def _decide(self, votes: np.ndarray) -> np.ndarray:
        return votes.argmax(axis=2)

    def _score(self, predictions: np.ndarray) -> float:
        return float(np.mean(predictions == self._targets))

    def _targets_fit(self, targets: np.ndarray | None) -> bool:
        return targets is not None and targets.dtype == np.int32 and targets.max() + 1 == len(self.classes_)


@fill_doc(**PARTS)
class KNeighborsRegressor(RegressorMixin, _SupervisedNeighbors):
    """Predicts the mean target of the nearest rows. Rows tied at the k-th distance share the remaining weight.

    Parameters
    ----------
    {votes}
    {search}

    Attributes
    ----------
    {votes_}

    Examples
    --------
    >>> import fastmine
    >>> X, y = [[1], [2], [3], [4], [5], [6]], [2.1, 3.9, 6.2, 7.8, 10.1, 12.0]
    >>> fastmine.KNeighborsRegressor(2).fit(X, y).predict([[1.4]])
    array([3.])
    """

    @all_or_nothing
    def fit(self, X: Any, y: Any) -> Self:
        """Keeps the rows and their targets, and builds their index.

        {fit}
        """
        table = self._training_rows(X)
        self._fit(table, encode_values(y, table.n_rows).copy())
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Each row's value. With None for `X`, each training row's, as the other rows predict it.

        {predict}
        """
        return self._vote(X, None, self._decide, np.float64)[:, 0]

    _leave_one_out = _SupervisedNeighbors._leave_one_out  # evaluation takes no inherited shortcut

    def _decide(self, votes: np.ndarray) -> np.ndarray:
        return votes[:, :, 0]

    def _score(self, predictions: np.ndarray) -> float:
        unit = power_of_two(np.abs(self._targets).max())  # keeps the squares in range
        targets = self._targets / unit
        return 1 - np.mean((predictions / unit - targets) ** 2) / np.var(targets) if np.ptp(targets) else 1.0

    def _targets_fit(self, targets: np.ndarray | None) -> bool:
        return targets is not None and targets.dtype == np.float64
