"""Rows that lack a number may be of another kind, such as people without a wage. Their own residuals then tell more."""

import numpy as np

from fastmine.linear.missing.em import IncompleteRows

_MAX_TERMS = 10


def fit_corrections(rows: IncompleteRows, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each column, an equation in the complete terms for the residuals where it is missing; and what those leave.

    An equation is all zeros unless some term clearly helps.
    """
    residuals, size = residuals.copy(), rows.design.indicators.shape[1]
    equations = np.zeros((size, len(rows.lines)))
    for place, lacking in _most_missing_first(rows):
        design, weights = rows.design.take(lacking), rows.weights[lacking]
        products = design.products(weights)
        with_target = design.transposed_times((weights * residuals[lacking])[:, None])[:, 0]
        means = products[0] / products[0, 0]
        variance = np.mean(weights * (residuals[lacking] - with_target[0] / products[0, 0]) ** 2)
        n_terms = np.count_nonzero(products.diagonal())
        thresholds = np.full(size, (np.log(len(lacking)) + 2 * np.log(n_terms)) * variance)
        thresholds[rows.lines] = np.inf
        centred, floors = products - np.outer(means, products[0]), 1e-6 * products.diagonal()
        chosen = forward_selection(centred, with_target - means * with_target[0], floors, thresholds, _MAX_TERMS)
        if chosen:
            lines = [0, *chosen]
            equations[lines, place] = np.linalg.solve(products[np.ix_(lines, lines)], with_target[lines])
            residuals[lacking] -= design.times(equations[:, place])
    return equations, residuals


def excess_variances(rows: IncompleteRows, residuals: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """For each column, by how much the squared residuals clearly exceed their `expected` values where it is missing."""
    surplus, excess = residuals**2 - expected, np.zeros(len(rows.lines))
    for place, lacking in _most_missing_first(rows):
        if surplus[lacking].mean() > 2 * np.sqrt(2 * np.sum(expected[lacking] ** 2)) / len(lacking):
            excess[place] = surplus[lacking].mean()
            surplus[lacking] -= excess[place]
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


def _most_missing_first(rows: IncompleteRows) -> list[tuple[int, np.ndarray]]:
    """The place of each column that is missing often enough to judge by, and the rows that lack it."""
    counts = rows.missing.sum(axis=0)
    order = np.argsort(-counts, kind="stable").tolist()
    return [(place, np.flatnonzero(rows.missing[:, place])) for place in order if counts[place] > 2 * _MAX_TERMS]
