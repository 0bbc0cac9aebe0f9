"""What the estimators share: the training rows, their distance, and the search for the k nearest."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from scipy import sparse

from fastmine.base import Estimator
from fastmine.core import parameters, threads
from fastmine.core.docstrings import fill_doc
from fastmine.neighbors.docstrings import PARTS
from fastmine.neighbors.memory import ALGORITHMS, InputRows, NeighborMemory, threads_for
from fastmine.neighbors.settings import read_distance
from fastmine.neighbors.space import NeighborDistance
from fastmine.neighbors.sparse import SparseRows, is_mostly_zeros
from fastmine.table import Table
from fastmine.table.sparse import is_sparse_matrix


@fill_doc(**PARTS)
class NeighborsBase(Estimator):
    n_neighbors: int | str
    algorithm: str
    leaf_size: int
    metric: str
    p: float
    metric_params: Mapping[str, Any] | None
    scale: str | None
    feature_weights: Any
    memory_: NeighborMemory

    @property
    def n_samples_fit_(self) -> int:
        self._require_fitted()
        return len(self.memory_.rows)

    @property
    def algorithm_(self) -> str:
        """The search in use: "kd_tree" or "brute"."""
        self._require_fitted()
        return self.memory_.index.name

    @property
    def effective_metric_(self) -> str:
        self._require_fitted()
        kind, p = self.memory_.distance.kind, self.memory_.distance.p
        if kind != "minkowski":
            return kind
        return {1.0: "manhattan", 2.0: "euclidean", math.inf: "chebyshev"}.get(p, kind)

    @property
    def effective_metric_params_(self) -> dict[str, Any]:
        power = {"p": self.memory_.distance.p} if self.effective_metric_ == "minkowski" else {}
        return dict(self.metric_params or {}) | power

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Finds each row's nearest training rows, nearest first. Ties go to the earlier row.

        Parameters
        ----------
        {queries}
        {n_neighbors}
        {return_distance}

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            How far they are.
        indices : ndarray of shape (n_queries, n_neighbors)
            Their positions among the training rows.

        Examples
        --------
        >>> import fastmine
        >>> fastmine.NearestNeighbors().fit([[0], [1], [5]]).kneighbors([[4]], 2)
        (array([[1., 3.]]), array([[2, 1]]))
        """
        table, k = self._queries(X), self._k(n_neighbors, X is None)
        distances, indices = self.memory_.nearest(table, X is None, k, threads.thread_count(self.n_jobs))
        return (distances, indices) if return_distance else indices

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: Literal["connectivity", "distance"] = "connectivity"
    ) -> Any:
        """The result of `kneighbors` as a sparse matrix.

        Parameters
        ----------
        {queries}
        {n_neighbors}
        {mode}

        Returns
        -------
        sparse matrix of shape (n_queries, n_samples_fit_)
            An entry for each query and neighbour.

        Examples
        --------
        >>> import fastmine
        >>> fastmine.NearestNeighbors().fit([[0], [1], [5]]).kneighbors_graph([[4]], 2).toarray()
        array([[0., 1., 1.]])
        """
        parameters.choice("mode", mode, ("connectivity", "distance"))
        return self._graph(self.kneighbors(X, n_neighbors), mode)

    def check_state(self) -> None:
        counts = [max(1, len(column.categories)) if column.is_nominal else 0 for column in self.schema_.columns]
        if self.memory_.distance.n_categories.tolist() != counts or not self._targets_fit(self.memory_.targets):
            raise ValueError("the training rows do not match the columns or the target")

    def _targets_fit(self, targets: np.ndarray | None) -> bool:
        return targets is None

    def _distance(self) -> NeighborDistance:
        return read_distance(self.schema_, self.metric, self.p, self.metric_params, self.scale, self.feature_weights)

    def _training_rows(self, X: Any) -> InputRows:
        if is_sparse_matrix(X) and is_mostly_zeros(X):
            self._training_table(np.zeros((1, X.shape[1])))
            return self._as_sparse(X) or self._training_table(X)
        table = self._training_table(X)
        if is_mostly_zeros(table):
            return self._as_sparse(table) or table
        return table

    def _as_sparse(self, X: Any) -> SparseRows | None:
        if self.algorithm in ("auto", "brute") and (rows := SparseRows.of(X)).suits(self._distance()):
            return rows
        return None

    def _store_rows(self, table: InputRows, targets: np.ndarray | None, k: int) -> None:
        distance, algorithm = self._distance(), parameters.choice("algorithm", self.algorithm, ALGORITHMS)
        leaf_size = parameters.integer("leaf_size", self.leaf_size, 1)
        rows = _copy(table, self.n_jobs) if isinstance(table, Table) else table
        self.memory_ = NeighborMemory(rows, targets, distance, algorithm, leaf_size, k, self.n_jobs)
        _ = self.memory_.index  # built now, so that fit takes the time and not the first query

    def _queries(self, X: Any) -> InputRows:
        self._require_fitted()
        rows = self.memory_.rows
        if not isinstance(rows, SparseRows):
            return Table(self.schema_, len(rows), rows) if X is None else self._query_table(X)
        if X is None:
            return rows
        if is_sparse_matrix(X) and X.shape[1] == rows.n_columns:
            queries = SparseRows.of(X)
            if not np.isinf(queries.values).any():
                return queries
        return SparseRows.of(self._query_table(X))  # which raises for a wrong width or an infinity

    def _k(self, requested: int | None, exclude_self: bool) -> int:
        k = parameters.integer("n_neighbors", self._default_k() if requested is None else requested, 1)
        n_available = len(self.memory_.rows) - 1 if exclude_self else len(self.memory_.rows)
        if k > n_available:
            raise ValueError(
                f"Expected n_neighbors {'<' if exclude_self else '<='} n_samples_fit, but n_neighbors = {k} and "
                f"n_samples_fit = {len(self.memory_.rows)}. Ask for fewer neighbours, or fit on more rows."
            )
        return k

    def _default_k(self) -> int | str:
        return self.n_neighbors

    def _graph(self, neighbors: tuple[np.ndarray, np.ndarray], mode: str) -> Any:
        distances, indices = neighbors
        if indices.ndim == 2:
            starts, flatten = np.arange(len(indices) + 1) * indices.shape[1], np.ravel
        else:
            starts, flatten = np.cumsum([0, *map(len, indices)]), np.concatenate  # type: ignore[assignment]
        values = flatten(distances) if mode == "distance" else np.ones(starts[-1])
        return sparse.csr_matrix((values, flatten(indices), starts), shape=(len(indices), self.n_samples_fit_))

    def _used_columns(self) -> np.ndarray:
        return self.memory_.distance.weights > 0

    def _counted_columns(self) -> set[int]:
        return set(range(len(self.schema_.columns)))


def _copy(table: Table, n_jobs: int | None) -> np.ndarray:
    """A copy of the rows, so that later changes to X do not affect the model."""
    rows = np.empty((table.n_rows, table.n_columns))
    threads.run(
        lambda span: np.copyto(rows[span], table.block(span)), table.row_spans(), threads_for(rows.size, n_jobs)
    )
    return rows
