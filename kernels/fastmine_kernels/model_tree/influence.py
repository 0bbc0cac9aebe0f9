"""Keeps one outlying row from setting the slopes of a small node.

A row's influence is how far it moves its own fitted value, in standard errors (DFFITS): its leave-one-out residual
times the square root of its leverage, over the noise. The target of a row with too much is winsorised: moved towards
what the other rows predict. This is Huber's method, but the more influence a row has, the less it keeps.
"""

import numpy as np

from fastmine_kernels.model_tree.products import WIDE, dot, sum_lanes
from fastmine_kernels.model_tree.search import Rows
from fastmine_kernels.runtime.intrinsics import load, multiply_add, splat
from fastmine_kernels.runtime.jit import inline, kernel

_MOST_INFLUENCE = 1.5
_MOST_LEVERAGE = 0.999  # beyond it, a residual holds little but rounding
_DEVIATION = 1.25  # of normal noise whose mean absolute value is 1


@inline
def _leverage(row: np.ndarray, root: np.ndarray, lanes: np.ndarray) -> float:
    """The squared length of a row's product with a square root of the coefficients' covariance."""
    width, squares = len(row), splat(0.0, WIDE)
    for lane in range(0, width, WIDE):
        part = splat(0.0, WIDE)
        for item in range(len(root)):
            part = multiply_add(load(root, item * width + lane, WIDE), splat(row[np.uint64(item)], WIDE), part)
        squares = multiply_add(part, part, squares)
    return sum_lanes(squares, lanes)


@inline
def _move_target(row: np.ndarray, last: int, step: float, products: np.ndarray) -> None:
    for item in range(last):
        products[last, item] += step * row[item]
        products[item, last] = products[last, item]
    products[last, last] += step * (2 * row[last] + step)
    row[last] += step


@inline
def _add_outer_product(row: np.ndarray, sign: float, products: np.ndarray) -> None:
    for line in range(len(products)):
        for item in range(len(products)):
            products[line, item] += sign * row[line] * row[item]


@kernel()
def winsorize(
    rows: Rows,
    spans: np.ndarray,
    weights: np.ndarray,
    roots: np.ndarray,
    room: np.ndarray,
    moves: np.ndarray,
    trust: np.ndarray,
    products: np.ndarray,
) -> None:
    """Moves the influential targets in `local`, and updates the nodes' sums of `products`.

    A row's product with its node's `weights` is its residual. For the nodes end to end, `moves` holds how far each
    target has moved so far, and `trust` the share of its residual that it keeps. A row that was moved wrongly before
    is put back.
    """
    left_out, leverages, lanes, done = room[0], room[1], room[2], 0
    for node in range(len(spans)):
        local, moved = rows.local[spans[node, 0] : spans[node, 1]], moves[done:]
        noise = 0.0
        for row in range(len(local)):
            leverages[row] = _leverage(local[row], roots[node], lanes)
            residual = dot(local[row], weights[node], lanes)
            left_out[row] = residual / (1 - min(leverages[row], _MOST_LEVERAGE)) - moved[row]
            noise += abs(left_out[row])
        most = (_MOST_INFLUENCE * _DEVIATION * noise / len(local)) ** 2
        for row in range(len(local)):
            shift = left_out[row] ** 2 * leverages[row]  # the influence times the noise, squared
            trust[done + row] = most / shift if shift > most else 1.0
            move = left_out[row] * (trust[done + row] - 1)
            if move != moved[row]:
                _move_target(local[row], rows.last, move - moved[row], products[node])
                moved[row] = move
        done += len(local)


@kernel()
def reduce_leverage(rows: Rows, spans: np.ndarray, trust: np.ndarray, products: np.ndarray) -> None:
    """Draws each winsorised row towards its node's means, and updates the sums of `products`.

    Its target now fits the node's equation. At full leverage, it would speak against any split that changes a slope.
    """
    done = 0
    for node in range(len(spans)):
        for position in range(spans[node, 0], spans[node, 1]):
            if trust[done] < 1:
                row = rows.local[position]
                _add_outer_product(row, -1.0, products[node])
                for item in range(1, rows.last + 1):
                    row[item] *= np.sqrt(trust[done])
                _add_outer_product(row, 1.0, products[node])
            done += 1
