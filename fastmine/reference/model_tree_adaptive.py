"""The default model tree's equations and pruning for a given tree, in the space of the rows; and an exhaustive cut.

The rows' residuals from the parent's equation are normal, with covariance I + F K F' / strength times the noise.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_STRENGTHS = 4.0 ** np.arange(-20, 9)


class Fit(NamedTuple):
    equation: np.ndarray  # the intercept, then the slopes
    evidence: float
    relevance: np.ndarray
    covariance: np.ndarray  # of a child's change in slopes
    mean_move: float = 0.0  # of the targets that were winsorised; predictions take it back


def _covariance(X: np.ndarray, relevance: np.ndarray) -> np.ndarray:
    standardised = np.linalg.inv(np.corrcoef(X.T) + 0.1 * np.eye(X.shape[1])) + np.diag(X.shape[1] * relevance)
    return standardised / np.outer(X.std(axis=0), X.std(axis=0))


def _ridge(X: np.ndarray, y: np.ndarray, parent: Fit, max_strength: float = np.inf) -> tuple[Fit, np.ndarray]:
    """The fit, and each row's leverage in it."""
    residuals, centred = y - parent.equation[0] - X @ parent.equation[1:], X - X.mean(axis=0)
    sizes, axes = np.linalg.eigh(4**2 + centred @ parent.covariance @ centred.T)
    sizes[: -X.shape[1] - 1] = 0  # the rank
    along, prior = axes.T @ residuals, np.sqrt(np.minimum(_STRENGTHS, 1))
    spreads = 1 + sizes / _STRENGTHS[:, None]
    left = (along**2 / spreads).sum(axis=1) / (residuals @ residuals)
    odds = np.log(prior / prior.sum()) - np.log(spreads).sum(axis=1) / 2 - len(y) * np.log(left) / 2
    odds[max_strength < _STRENGTHS] = -np.inf
    evidence = np.logaddexp.reduce(odds)
    hat = axes * (np.exp(odds - evidence) @ (1 - 1 / spreads)) @ axes.T
    change = np.linalg.lstsq(np.column_stack([np.ones(len(y)), X]), hat @ residuals)[0]
    shares = (change[1:] * X.std(axis=0)) ** 2
    relevance = (parent.relevance + shares / shares.sum()) / 2
    return Fit(parent.equation + change, evidence, relevance, _covariance(X, relevance)), np.diag(hat)


def fit_child(X: np.ndarray, y: np.ndarray, parent: Fit) -> Fit:
    """`X` holds a node's rows of numbers, none of them constant or nearly so."""
    moves = np.zeros(len(y))
    is_small = len(y) <= 100 * (1 + X.shape[1])
    strength_by_round = (4, np.inf) if is_small else ()
    for max_strength in strength_by_round:
        fit, leverages = _ridge(X, y + moves, parent, max_strength)
        residuals = y + moves - fit.equation[0] - X @ fit.equation[1:]
        left_out = residuals / (1 - np.minimum(leverages, 0.999)) - moves
        influences = abs(left_out) * np.sqrt(leverages) / (1.25 * abs(left_out).mean())
        moves = left_out * (np.minimum(1.5 / influences, 1) ** 2 - 1)
    (robust, _), (plain, _) = _ridge(X, y + moves, parent), _ridge(X, y, parent)
    return robust._replace(evidence=min(robust.evidence, plain.evidence), mean_move=moves.mean())


def fit_root(X: np.ndarray, y: np.ndarray) -> Fit:
    mean, relevance = np.append(y.mean(), np.zeros(X.shape[1])), np.full(X.shape[1], 0.5 / X.shape[1])
    first, _ = _ridge(X, y, Fit(mean, 0.0, relevance, _covariance(X, relevance)))
    return fit_child(X, y, first._replace(equation=mean))


def _bounded(X: np.ndarray, y: np.ndarray, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Held near the range of some rows' targets, on each side where the extreme rows do not show that to be wrong."""
    extreme = ((np.sort(X, axis=0)[32] > X) | (np.sort(X, axis=0)[-33] < X)).any(axis=1)
    widest, own = ([part.min() - np.ptp(part) / 10, part.max() + np.ptp(part) / 10] for part in (y, y[rows]))
    values = np.clip(values, *widest)
    for side, beyond in enumerate((extreme & (values < own[0]), extreme & (values > own[1]))):
        if beyond.sum() >= 5 and 2 * ((values - y)[beyond] ** 2).sum() < ((own[side] - y)[beyond] ** 2).sum():
            own[side] = widest[side]
    return np.clip(values, *own)


def fitted_values(X: np.ndarray, y: np.ndarray, paths: np.ndarray) -> np.ndarray:
    """The pruned tree's predictions for its training rows. `paths` marks, by row, the unpruned tree's nodes."""

    def visit(node: int, fit: Fit) -> tuple[float, np.ndarray]:
        rows = paths[:, node]
        values = rows * _bounded(X, y, rows, fit.equation[0] - fit.mean_move + X @ fit.equation[1:])
        below = [other for other in range(node + 1, paths.shape[1]) if rows[paths[:, other]].all()]
        if not below:
            return 0.0, values
        right = next(other for other in below if not (paths[:, other] & paths[:, node + 1]).any())
        net_evidence, split_values = -np.log(X.shape[1]), np.zeros(len(y))
        for child in (node + 1, right):
            child_fit = fit_child(X[paths[:, child]], y[paths[:, child]], fit)
            more, child_values = visit(child, child_fit)
            net_evidence, split_values = net_evidence + child_fit.evidence + more, split_values + child_values
        return (net_evidence, split_values) if net_evidence > 0 else (0.0, values)

    return visit(0, fit_root(X, y))[1]


def limits(X: np.ndarray, y: np.ndarray, predict: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The low and the high limit of each column. `predict` gives the training rows' values for clipped inputs."""
    tight = X.mean(axis=0) + np.outer([-3, 3], X.std(axis=0))
    loose = np.array([X.min(axis=0), X.max(axis=0)]) + np.outer([-0.5, 0.5], np.ptp(X, axis=0))
    if_tight, if_loose = ((predict(np.clip(X, *each)) - y) ** 2 for each in (tight, loose))
    costs = if_tight - if_loose
    return tight if costs.sum() <= min(2 * np.linalg.norm(costs), if_loose.sum() / 4) else loose


def least_squares_by_sides(X: np.ndarray, y: np.ndarray, left: np.ndarray) -> float:
    design = np.column_stack([np.ones(len(y)), X])
    return sum(float(np.linalg.lstsq(design[side], y[side])[1][0]) for side in (left, ~left))


def best_cut(X: np.ndarray, y: np.ndarray, min_rows: int = 10) -> np.ndarray:
    """The left side of the cut that leaves the least squares: what the default's search approximates."""
    sides = (column <= value for column in X.T for value in np.sort(column)[min_rows - 1 : -min_rows])
    return min(sides, key=lambda left: least_squares_by_sides(X, y, left))
