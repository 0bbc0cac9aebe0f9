"""Rows that lack a number may be of another kind, such as people without a wage. Their own residuals then tell more."""

import numpy as np

from fastmine.linear.missing.rows import IncompleteRows

_MAX_TERMS = 10


def fit_corrections(rows: IncompleteRows, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each column, an equation in the complete terms for the residuals where it is missing; and what those leave.

    An equation is all zeros unless some term clearly helps.
    """
    design, residuals = rows.design, residuals.copy()
    equations, is_promising = np.zeros((len(design.slots), len(rows.lines))), _promising(rows, residuals)
    for place in _most_missing_first(rows, is_promising):
        lacking = rows.lacking(place)
        weights, own = rows.weights[lacking], residuals[lacking]
        products, with_residuals = design.products(lacking, weights, weights * own)
        with_target, means = with_residuals[0], products[0] / products[0, 0]
        variance = np.mean(weights * (own - with_target[0] / products[0, 0]) ** 2)
        thresholds = np.full(len(means), _threshold(len(lacking), products.diagonal()) * variance)
        thresholds[rows.lines] = np.inf
        centred, floors = products - np.outer(means, products[0]), 1e-6 * products.diagonal()
        chosen = forward_selection(centred, with_target - means * with_target[0], floors, thresholds, _MAX_TERMS)
        if chosen:
            lines = [0, *chosen]
            equations[lines, place] = np.linalg.solve(products[np.ix_(lines, lines)], with_target[lines])
            residuals[lacking] -= design.times(equations[:, place], lacking)
    return equations, residuals


def _promising(rows: IncompleteRows, residuals: np.ndarray) -> np.ndarray:
    """Whether some complete term alone comes near to passing, by place. That takes far less than all products."""
    design, weighted, counts = rows.design, rows.weights * residuals, rows.pair_counts.diagonal()
    complete = np.setdiff1d(np.arange(1, len(design.slots)), rows.lines)
    if not len(complete):
        return np.zeros(len(counts), bool)
    totals, with_target = design.lacking_sums(rows.weights), design.lacking_sums(weighted)
    squares, means = design.lacking_sums(rows.weights, squared=True), totals / totals[:, :1]
    variances = ((weighted * residuals) @ rows.missing - with_target[:, 0] ** 2 / totals[:, 0]) / counts
    needed = (_threshold(counts, squares) * variances / 2)[:, None] * (squares - means * totals)
    return np.any(((with_target - means * with_target[:, :1]) ** 2 > needed)[:, complete], axis=1)


def _threshold(n_rows: np.ndarray | int, squares: np.ndarray) -> np.ndarray:
    """For a squared t: Schwarz's criterion, and what the best of so many useless terms would reach."""
    return np.log(n_rows) + 2 * np.log(np.count_nonzero(squares, axis=-1))


def excess_variances(rows: IncompleteRows, residuals: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """For each column, by how much the squared residuals clearly exceed their `expected` values where it is missing."""
    surplus, excess = residuals**2 - expected, np.zeros(len(rows.lines))
    counts = rows.pair_counts.diagonal()
    margins = 2 * np.sqrt(2 * (expected**2 @ rows.missing)) / counts
    for place in _most_missing_first(rows, surplus @ rows.missing / counts > margins):
        lacking = rows.lacking(place)
        if (mean := surplus[lacking].mean()) > margins[place]:
            excess[place] = mean
            surplus[lacking] -= mean
    return excess


def forward_selection(
    products: np.ndarray, with_target: np.ndarray, floors: np.ndarray, thresholds: np.ndarray, most: int
) -> list[int]:
    """The inputs that each lower the squared error by their threshold. One within its floor repeats the others."""
    chosen: list[int] = []
    while len(chosen) < most:
        squares = np.where(products.diagonal() > floors, products.diagonal(), np.inf)
        gains = np.where(with_target**2 / squares > thresholds, with_target**2 / squares, 0.0)
        if not gains.any():
            break
        chosen.append(best := int(gains.argmax()))
        slopes = products[best] / products[best, best]
        products, with_target = products - np.outer(slopes, products[best]), with_target - slopes * with_target[best]
    return chosen


def _most_missing_first(rows: IncompleteRows, is_wanted: np.ndarray) -> list[int]:
    """The wanted places that are missing often enough to judge by."""
    counts = rows.pair_counts.diagonal()
    order = np.argsort(-counts, kind="stable")
    return order[(is_wanted & (counts > 2 * _MAX_TERMS))[order]].tolist()
