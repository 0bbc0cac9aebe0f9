"""The split measures, straight from their definitions. `y` holds class indices or numbers, and `w` their weights."""

from collections.abc import Sequence

import numpy as np

NUMERIC = ("squared_error", "sdr")


def entropy(weights: np.ndarray) -> float:
    shares = weights[weights > 0] / weights.sum()
    return float(-(shares * np.log2(shares)).sum())


def impurity(criterion: str, y: np.ndarray, w: np.ndarray) -> float:
    if criterion in NUMERIC:
        shifted = y - y[0]
        variance = float(np.average((shifted - np.average(shifted, weights=w)) ** 2, weights=w))
        return variance if criterion == "squared_error" else variance**0.5
    weights = np.bincount(y, w)
    return float(1 - ((weights / w.sum()) ** 2).sum()) if criterion == "gini" else entropy(weights)


def gain(criterion: str, y: np.ndarray, w: np.ndarray, parts: Sequence[np.ndarray]) -> float:
    """The fall in impurity when the rows are dealt into `parts`, each a mask."""
    after = sum(w[part].sum() * impurity(criterion, y[part], w[part]) for part in parts if part.any())
    return impurity(criterion, y, w) - after / w.sum()


def split_information(w: np.ndarray, parts: Sequence[np.ndarray]) -> float:
    return entropy(np.array([w[part].sum() for part in parts]))


def distance(y: np.ndarray, w: np.ndarray, parts: Sequence[np.ndarray]) -> float:
    """López de Mántaras's distance between the parts and the classes."""
    joint = entropy(np.concatenate([np.bincount(y[part], w[part]) for part in parts]))
    return 1 - gain("entropy", y, w, parts) / joint
