"""Columns of many categories: their shrunk means, and how far those can be relied on. NaN is a category too."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

REFINEMENTS = 4
_PRIOR_ROWS = 10


def are_many(values: np.ndarray) -> bool:
    return len(np.unique(values[~np.isnan(values)])) > 10


def as_vectors(y: np.ndarray, is_numeric: bool) -> np.ndarray:
    """A column of numbers, or one of 0 and 1 for each class present."""
    return y[:, None] if is_numeric else (y[:, None] == np.unique(y)).astype(float)


def heavy_classes(targets: np.ndarray, w: np.ndarray) -> np.ndarray:
    """Scores that each pick one of the heaviest classes."""
    heaviest = np.argsort(-np.round(w @ targets / w.sum(), 9), kind="stable")
    return np.eye(targets.shape[1])[heaviest[: 4 if len(heaviest) > 2 else 1]]


def _groups(values: np.ndarray) -> dict[float, np.ndarray]:
    """The rows of each category that has several."""
    codes = np.nan_to_num(values, nan=-1)
    return {code: codes == code for code in np.unique(codes) if (codes == code).sum() > 1}


def _shrinkage(w: np.ndarray) -> float:
    return 1 / (w.sum() + _PRIOR_ROWS * (w @ w) / w.sum())


def shrunk_means(values: np.ndarray, y: np.ndarray, w: np.ndarray) -> np.ndarray:
    """That of each row's category. The categories with one row count as one."""
    groups, means = list(_groups(values).values()), np.zeros(len(y))
    for rows in [*groups, ~np.any([means > 0, *groups], axis=0)]:
        if rows.any():
            means[rows] = _shrinkage(w[rows]) * w[rows] @ (y[rows] - np.average(y, weights=w))
    return means


def prefixes(means: np.ndarray) -> Iterator[np.ndarray]:
    means = np.round(means, 9)
    return (means <= mean for mean in np.unique(means)[:-1])


def reliability(values: np.ndarray, targets: np.ndarray, w: np.ndarray, standard_errors: float = 1) -> float:
    """The share of the covariance between targets and shrunk means that comes from pairs of distinct rows."""
    centred = targets - np.average(targets, 0, w)
    spread = (w * centred.T) @ centred
    cancelling = np.trace(spread @ spread) / np.trace(spread) ** 2  # of noise that is spread over many classes
    covariance = own_part = variance = 0.0
    for rows in _groups(values).values():
        weighted = w[rows, None] * centred[rows]
        products = _shrinkage(w[rows]) * weighted @ weighted.T
        covariance += products.sum()
        own_part += np.trace(products)
        variance += 2 * cancelling * np.trace(products) ** 2 * (1 - w[rows] @ w[rows] / w[rows].sum() ** 2)
    evidence = covariance - own_part - standard_errors * variance**0.5
    return evidence / covariance if evidence > 1e-9 * covariance > 0 else 0.0


class RootOrder(NamedTuple):
    means: dict[float, float]
    shrinkages: dict[float, float]
    class_scores: np.ndarray | None

    def means_of(self, values: np.ndarray) -> np.ndarray:
        return np.array([self.means.get(code, 0.0) for code in np.nan_to_num(values, nan=-1)])

    def reliability(self, values: np.ndarray, y: np.ndarray, w: np.ndarray) -> float:
        """That of the root's means, in a node with these rows."""
        scores = y if self.class_scores is None else self.class_scores[y]
        weighted = w * (scores - np.average(scores, weights=w))
        shrinkages = np.array([self.shrinkages.get(code, 0.0) for code in np.nan_to_num(values, nan=-1)])
        covariance, own_part = self.means_of(values) @ weighted, shrinkages @ weighted**2
        return 1 - own_part / covariance if covariance > own_part + 1e-9 else 0.0


def root_order(values: np.ndarray, y: np.ndarray, w: np.ndarray, is_numeric: bool) -> RootOrder | None:
    """None unless the categories clearly differ. Classes are scored by the first principal component of the means."""
    targets = as_vectors(y, is_numeric)
    if not reliability(values, targets, w, standard_errors=2):
        return None
    groups = _groups(values)
    sums = np.array([w[rows] @ (targets[rows] - np.average(targets, 0, w)) for rows in groups.values()])
    shrinkages = np.array([_shrinkage(w[rows]) for rows in groups.values()])
    scores = 1 / np.arange(1, targets.shape[1] + 1)
    for _ in range(8 if len(scores) > 2 else 0):
        scores = (shrinkages * (sums @ scores)) @ sums
        scores /= np.abs(scores).max()
    class_scores = None if is_numeric else np.bincount(np.unique(y), scores)
    means = shrinkages * (sums @ scores)
    return RootOrder(dict(zip(groups, means, strict=True)), dict(zip(groups, shrinkages, strict=True)), class_scores)
