"""Columns of many categories: their shrunk means, and how far those can be relied on. NaN is a category too."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

REFINEMENTS = 4
_PRIOR_ROWS = 10
_LEAST_RELIABILITY = 1 / 3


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


def _shrinkage(w: np.ndarray, prior_rows: float = _PRIOR_ROWS) -> float:
    return 1 / (w.sum() + prior_rows * (w @ w) / w.sum())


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


def discount(reliable: float, power: float = 2) -> float:
    return reliable**power if reliable > _LEAST_RELIABILITY + 1e-9 else 0.0


class RootMeans(NamedTuple):
    means: dict[float, np.ndarray]  # of each class, or of the one number
    shrinkages: dict[float, float]
    classes: np.ndarray | None
    prior_rows: float

    def orders(self, values: np.ndarray, y: np.ndarray, w: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
        """For a node with these rows: their categories' means, and the discount, for each of its heavy classes."""
        codes, targets = np.nan_to_num(values, nan=-1), as_vectors(y, self.classes is None)
        own = [0] if self.classes is None else np.searchsorted(self.classes, np.unique(y))
        vectors = np.array([self.means[code][own] if code in self.means else np.zeros(len(own)) for code in codes])
        shrinkages = np.array([self.shrinkages.get(code, 0.0) for code in codes])
        for scores in heavy_classes(targets, w):
            mean = np.average(targets @ scores, weights=w)
            means, weighted = (
                vectors @ (scores if self.classes is None else scores - mean),
                w * (targets @ scores - mean),
            )
            covariance, own_part = means @ weighted, shrinkages @ weighted**2
            reliable = 1 - own_part / covariance if covariance > own_part + 1e-9 else 0.0
            yield means, discount(reliable, 1 + self.prior_rows / _PRIOR_ROWS)


def root_means(values: np.ndarray, y: np.ndarray, w: np.ndarray, is_numeric: bool) -> RootMeans | None:
    """None unless the categories clearly differ. The more alike a category's rows are, the less its mean is shrunk."""
    targets = as_vectors(y, is_numeric)
    if not reliability(values, targets, w, standard_errors=2):
        return None
    groups, centred = _groups(values), targets - np.average(targets, 0, w)
    products = pairs = 0.0
    for rows in groups.values():
        pair_weights = np.triu(np.outer(w[rows], w[rows]), 1) / w[rows].sum()
        products += (pair_weights * (centred[rows] @ centred[rows].T)).sum()
        pairs += pair_weights.sum()
    correlation = products / pairs / np.average(centred**2, 0, w).sum()
    prior_rows = np.clip(1 / correlation - 1, 0.5, _PRIOR_ROWS) if correlation > 0 else _PRIOR_ROWS
    shrinkages = {code: _shrinkage(w[rows], prior_rows) for code, rows in groups.items()}
    means = {code: shrinkages[code] * w[rows] @ centred[rows] for code, rows in groups.items()}
    return RootMeans(means, shrinkages, None if is_numeric else np.unique(y), prior_rows)
