"""Nearest neighbours from the whole table of distances. Rows are float arrays, with NaN for missing values."""

import math
from collections.abc import Sequence

import numpy as np


def distances(
    rows: np.ndarray,
    queries: np.ndarray,
    metric: str = "minkowski",
    p: float = 2,
    scale: str | None = None,
    weights: Sequence[float] | None = None,
    nominal: Sequence[int] = (),
) -> np.ndarray:
    """From each query to each row. `metric` is "minkowski", "cosine" or "gower"; `nominal` lists columns of codes."""
    is_nominal = np.isin(np.arange(rows.shape[1]), nominal)
    weight = np.ones(rows.shape[1]) if weights is None else np.asarray(weights, float)
    known = [np.sort(column[~np.isnan(column)]) if not np.isnan(column).all() else np.zeros(1) for column in rows.T]
    low, spread = np.array([(values[0], values[-1] - values[0]) for values in known]).T
    mean, deviation = low, np.zeros(len(low))
    if scale == "standard" or np.isnan(rows).any() or np.isnan(queries).any():
        mean = low + [np.mean(values - values[0]) for values in known]
        deviation = np.array([np.std(values - values[0]) for values in known])
    origin, span = {None: (0 * low, np.ones(len(low))), "range": (low, spread), "standard": (mean, deviation)}[
        scale or ("range" if metric == "gower" else None)
    ]
    span = np.where(is_nominal, 1, np.where((span > 0) & ~np.isnan(rows).all(axis=0), span, np.inf))

    def filled(table: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(table) & ~is_nominal, mean, table)

    def direction(table: np.ndarray) -> np.ndarray:
        axes = [((filled(table) - origin) / span * weight)[:, ~is_nominal]]
        axes += [(table[:, [column]] == np.unique(known[column])) * weight[column] for column in nominal]
        return np.array([row / (math.hypot(*row) or 1) for row in np.hstack(axes)])

    if metric == "cosine":
        return 1 - direction(queries) @ direction(rows).T

    a, b = filled(queries)[:, None], filled(rows)[None]
    terms = np.where(is_nominal, a != b, np.abs(a - b)) / span * weight
    query_missing, row_missing = np.broadcast_arrays(np.isnan(queries)[:, None], np.isnan(rows)[None])
    if metric == "gower":
        shared = ~query_missing & ~row_missing
        present = (shared * weight).sum(axis=2)
        return np.where(present > 0, _sum(terms * shared) / np.where(present > 0, present, 1), 1)
    penalty = np.where(is_nominal, 0, deviation / span * weight)
    terms = np.concatenate([terms, query_missing * penalty, row_missing * penalty], axis=2) if penalty.any() else terms
    return terms.max(axis=2) if p == math.inf else _sum(terms**p) ** (1 / p)


def _sum(terms: np.ndarray) -> np.ndarray:
    return np.array([[math.fsum(pair) for pair in query] for query in terms.tolist()])


def kneighbors(table: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The distances and numbers of the k nearest rows, from a table of `distances`."""
    indices = np.argsort(table, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(table, indices, axis=1), indices


def votes(table: np.ndarray, k: int, weights: str = "uniform") -> np.ndarray:
    """Each row's share of each query's vote. Times the targets, or their indicators, it gives the predictions."""
    kth = np.sort(table, axis=1)[:, [k - 1]]
    nearer, tied = table < kth, table == kth
    shares = nearer + tied * (k - nearer.sum(axis=1, keepdims=True)) / tied.sum(axis=1, keepdims=True)
    if weights == "distance":
        exact = table == 0
        shares *= np.where(exact.any(axis=1, keepdims=True), exact, 1 / np.where(exact, 1, table))
    return shares / shares.sum(axis=1, keepdims=True)
