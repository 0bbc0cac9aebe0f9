"""Keeps one outlying row from setting the slopes of a small node.

A row's influence is how far it moves its own fitted value, in standard errors (DFFITS; Belsley, Kuh and Welsch, 1980):
its leave-one-out residual times the square root of its leverage, over the noise. The target of a row with too much is
winsorised: moved towards what the other rows predict. This is like Huber's method, but the more influence a row has,
the less it keeps.
"""

import numpy as np

from fastmine_kernels.model_tree.products import LANES, dot
from fastmine_kernels.model_tree.rows import RowArrays
from fastmine_kernels.runtime.intrinsics import lane_sum, load, multiply_add, splat
from fastmine_kernels.runtime.jit import inline, kernel

_MAX_INFLUENCE = 1.5
_MAX_LEVERAGE = 0.999  # beyond it, a residual holds little but rounding
_DEVIATION = 1.25  # of normal noise whose mean absolute value is 1


@inline
def _leverage(row: np.ndarray, root: np.ndarray) -> float:
    """The squared length of a row's product with a square root of the coefficients' covariance."""
    width, squares = len(row), splat(0.0, LANES)
    for lane in range(0, width, LANES):
        part = splat(0.0, LANES)
        for item in range(len(root)):
            part = multiply_add(load(root, item * width + lane, LANES), splat(row[np.uint64(item)], LANES), part)
        squares = multiply_add(part, part, squares)
    return lane_sum(squares)


@inline
def _move_target(row: np.ndarray, target: int, step: float, products: np.ndarray) -> None:
    for item in range(target):
        products[target, item] += step * row[item]
        products[item, target] = products[target, item]
    products[target, target] += step * (2 * row[target] + step)
    row[target] += step


@inline
def _add_outer_product(row: np.ndarray, sign: float, products: np.ndarray) -> None:
    for line in range(len(products)):
        for item in range(len(products)):
            products[line, item] += sign * row[line] * row[item]


@kernel()
def winsorize(
    rows: RowArrays,
    spans: np.ndarray,
    weights: np.ndarray,
    roots: np.ndarray,
    buffers: np.ndarray,
    moves: np.ndarray,
    kept_shares: np.ndarray,
    products: np.ndarray,
) -> None:
    """Moves the influential targets in `centred`, and updates the nodes' sums of `products`.

    A row's product with its node's `weights` is its residual. For the rows of one node after another, `moves` holds how
    far each target has moved so far, and `kept_shares` the share of its residual that it keeps. A row that was moved
    wrongly before is put back. `buffers` is workspace: two rows as long as the largest node.
    """
    loo_residuals, leverages = buffers[0], buffers[1]
    n_done = 0
    for node in range(len(spans)):
        centred = rows.centred[spans[node, 0] : spans[node, 1]]
        moved, kept = moves[n_done:], kept_shares[n_done:]
        total_error = 0.0
        for row in range(len(centred)):
            leverages[row] = _leverage(centred[row], roots[node])
            residual = dot(centred[row], weights[node])
            loo_residuals[row] = residual / (1 - min(leverages[row], _MAX_LEVERAGE)) - moved[row]
            total_error += abs(loo_residuals[row])

        # Both this limit and `influence` are squares, and in the unit of the target.
        limit = (_MAX_INFLUENCE * _DEVIATION * total_error / len(centred)) ** 2
        for row in range(len(centred)):
            influence = loo_residuals[row] ** 2 * leverages[row]
            kept[row] = limit / influence if influence > limit else 1.0
            move = loo_residuals[row] * (kept[row] - 1)
            if move != moved[row]:
                _move_target(centred[row], rows.target, move - moved[row], products[node])
                moved[row] = move
        n_done += len(centred)


@kernel()
def reduce_leverage(rows: RowArrays, spans: np.ndarray, kept_shares: np.ndarray, products: np.ndarray) -> None:
    """Draws each winsorised row towards its node's means, and updates the sums of `products`.

    Its target now fits the node's equation. At full leverage, it would speak against any split that changes a slope.
    """
    n_done = 0
    for node in range(len(spans)):
        for position in range(spans[node, 0], spans[node, 1]):
            if kept_shares[n_done] < 1:
                row = rows.centred[position]
                _add_outer_product(row, -1.0, products[node])
                for item in range(1, rows.target + 1):
                    row[item] *= np.sqrt(kept_shares[n_done])
                _add_outer_product(row, 1.0, products[node])
            n_done += 1
