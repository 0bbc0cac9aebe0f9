"""Keeps one outlying row from setting the slopes of a small node.

A row's influence is how far it moves its own fitted value, in standard errors (DFFITS): its leave-one-out residual
times the square root of its leverage, over the noise. Where that exceeds 1, the row's target is winsorised: moved
towards what the other rows predict, until its influence is 1. This is one step of Huber's method, with a threshold
that narrows as the leverage grows.
"""

import numpy as np

from fastmine.model_tree.shrinkage import residual_weights
from fastmine_kernels.model_tree import search
from fastmine_kernels.model_tree.products import WIDE

ROWS_PER_COEFFICIENT = 100  # a node with more has leverages too small to be worth finding
_MOST_LEVERAGE = 0.999  # beyond it, a residual holds little but rounding
_DEVIATION = 1.25  # of normal noise whose mean absolute value is 1


def winsorize(
    rows: search.Rows, spans: np.ndarray, equations: np.ndarray, roots: np.ndarray, products: np.ndarray
) -> np.ndarray:
    """The nodes' sums of products once their influential targets have moved. It moves them in `rows.local` too.

    `roots` are the square roots of the covariance of the `equations`.
    """
    n_rows, size = spans[:, 1] - spans[:, 0], products.shape[1]
    starts, node_of = n_rows.cumsum() - n_rows, np.arange(len(spans)).repeat(n_rows)
    residuals, leverages = _diagnose(rows, spans, equations, roots)

    left_out = residuals / (1 - np.minimum(leverages, _MOST_LEVERAGE))
    noise = _DEVIATION * np.add.reduceat(abs(left_out), starts) / n_rows
    influential = np.flatnonzero(left_out**2 * leverages > noise[node_of] ** 2)
    nodes, left_out = node_of[influential], left_out[influential]
    limits = noise[nodes] / np.sqrt(leverages[influential])
    moves = left_out.clip(-limits, limits) - left_out

    positions = influential + (spans[:, 0] - starts)[nodes]
    before = rows.local[positions, :size]
    rows.local[positions, size - 1] += moves
    after = rows.local[positions, :size]
    products = products.copy()
    np.add.at(products[:, -1], nodes, after * after[:, -1:] - before * before[:, -1:])
    products[:, :, -1] = products[:, -1]
    return products


def _diagnose(
    rows: search.Rows, spans: np.ndarray, equations: np.ndarray, roots: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    (count, size), width = equations.shape, rows.local.shape[1]
    weights, padded_roots = np.zeros((count, width)), np.zeros((count, size, width))
    weights[:, : size + 1], padded_roots[:, :, :size] = residual_weights(equations), roots
    residuals, leverages = np.empty((2, np.diff(spans).sum()))
    search.diagnose(rows, spans, weights, padded_roots, np.empty(WIDE), residuals, leverages)
    return residuals, leverages
