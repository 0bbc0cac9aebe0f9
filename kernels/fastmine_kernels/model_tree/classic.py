"""The regressions, pruning and smoothing of M5 and M5P.

The design's rows are in the order of the leaves, so that a node is a range of them. Its last column is the target.
"""

import math
from typing import NamedTuple

import numpy as np

from fastmine_kernels.jit import helper, inline, kernel
from fastmine_kernels.model_tree.products import TILE_ROWS, WIDE, add_products, mirror

_RIDGE = 1e-8  # on standardised terms
_COLLINEAR = 1.5  # M5P drops a term whose standardised coefficient is larger
_ROUNDING = 1e-13  # of the target's sum of squares
_TOO_FEW_ROWS = 10.0  # the factor on the error of an equation with no fewer parameters than rows
_SMOOTHING = 15.0

FIT = np.dtype([("intercept", np.float64), ("error", np.float64), ("n_parameters", np.int64)])


class Room(NamedTuple):
    """One thread's working memory. Vectors and matrices are over a node's own terms, then the target."""

    tile: np.ndarray
    order: np.ndarray  # 0, 1, ...
    products: np.ndarray
    inverse: np.ndarray  # of the products of the terms in use
    columns: np.ndarray
    means: np.ndarray
    spreads: np.ndarray
    slopes: np.ndarray  # standardised
    accepted: np.ndarray
    in_use: np.ndarray


def new_room(n_columns: int) -> Room:
    width = n_columns + -n_columns % WIDE
    (products, inverse), (means, spreads, slopes, accepted) = np.zeros((2, width, width)), np.zeros((4, width))
    tile, columns, in_use = np.zeros((TILE_ROWS, width)), np.zeros(width, np.uint64), np.zeros(width, np.bool_)
    return Room(tile, np.arange(TILE_ROWS), products, inverse, columns, means, spreads, slopes, accepted, in_use)


@kernel()
def spread_upwards(parent: np.ndarray, tested: np.ndarray) -> None:
    """Marks at each node the terms that are marked below it."""
    for node in range(len(parent) - 1, 0, -1):
        above, own = tested[parent[node]], tested[node]
        for term in range(len(own)):
            above[term] |= own[term]


@inline
def _standardise(rows: np.ndarray, k: int, room: Room) -> None:
    """The products of `k` terms and the target, each with a sample deviation of 1, or of 0 if it is constant."""
    columns, means, spreads, products = room.columns, room.means, room.spreads, room.products
    for item in range(k + 1):
        means[item] = 0.0
        for other in range(item + 1):
            products[item, other] = 0.0
    for row in range(len(rows)):
        for item in range(k + 1):
            means[item] += rows[row, columns[item]] - rows[0, columns[item]]  # exactly 0 for a constant
    for item in range(k + 1):
        means[item] = rows[0, columns[item]] + means[item] / len(rows)
    for start in range(0, len(rows), TILE_ROWS):
        tile = rows[start : start + TILE_ROWS]
        for row in range(len(tile)):
            for item in range(k + 1):
                room.tile[row, item] = tile[row, columns[item]] - means[item]
        add_products(room.tile, room.order[: len(tile)], k + 1, products)
    for item in range(k + 1):
        room.in_use[item] = products[item, item] > 0
        spreads[item] = math.sqrt(products[item, item] / (len(rows) - 1)) if room.in_use[item] else 1.0
        for other in range(item + 1):
            products[item, other] /= spreads[item] * spreads[other]
    mirror(products, k + 1)


@helper
def _sweep(matrix: np.ndarray, k: int, pivot: int) -> None:
    """Brings a term into the regression or, leaving its own row of no use, takes it out again."""
    line, scale = matrix[pivot], 1 / matrix[pivot, pivot]
    for item in range(k + 1):
        if item != pivot:
            other, factor = matrix[item], matrix[item, pivot] * scale
            for index in range(k + 1):
                other[index] -= factor * line[index]
            other[pivot] = factor
    for index in range(k + 1):
        line[index] *= scale
    line[pivot] = -scale


@helper
def _solve(k: int, room: Room, dropped: int) -> float:
    """Finds the slopes of the terms in use, after one was `dropped` (or -1). Returns the sum of squared residuals."""
    products, inverse, slopes = room.products, room.inverse, room.slopes
    if dropped >= 0 and inverse[dropped, dropped] * products[k, k] > -1e4:
        _sweep(inverse, k, dropped)
    else:  # afresh, since taking out a term that is nearly dependent would lose digits
        for item in range(k + 1):
            for other in range(k + 1):
                inverse[item, other] = products[item, other]
            inverse[item, item] += _RIDGE + products[item, item] * 2.0**-44
        for item in range(k):
            if room.in_use[item]:
                _sweep(inverse, k, item)
    squares = inverse[k, k] - _RIDGE
    for item in range(k):
        slopes[item] = inverse[item, k] if room.in_use[item] else 0.0
        squares -= _RIDGE * slopes[item] ** 2
    return max(squares, _ROUNDING * products[k, k])


@inline
def _mean_error(rows: np.ndarray, k: int, room: Room) -> float:
    """The mean absolute residual."""
    factors, total = room.tile[0], 0.0
    for item in range(k):
        factors[item] = room.slopes[item] * room.spreads[k] / room.spreads[item]
    for row in range(len(rows)):
        residual = rows[row, room.columns[k]] - room.means[k]
        for item in range(k):
            residual -= factors[item] * (rows[row, room.columns[item]] - room.means[item])
        total += abs(residual)
    return max(total / len(rows), math.sqrt(_ROUNDING) * room.spreads[k] * room.in_use[k])


@inline
def _allowance(n_rows: int, n_parameters: int, weight: int) -> float:
    return (n_rows + weight * n_parameters) / (n_rows - n_parameters) if n_rows > n_parameters else _TOO_FEW_ROWS


@inline
def _select(rows: np.ndarray, k: int, room: Room, weka: bool) -> tuple[float, int]:
    """Drops terms while that pays, and leaves the slopes in `room.accepted`. Returns the error and the parameters.

    M5's error is the expected one. M5P's is the sum of squares, and it drops terms by Akaike's measure.
    """
    n, n_parameters = len(rows), 1
    for item in range(k):
        n_parameters += room.in_use[item]
    dropped, best, error, n_accepted, unit = -1, math.inf, 0.0, 1, math.nan
    while True:
        squares = _solve(k, room, dropped)
        weakest, strongest, least, most = -1, -1, math.inf, _COLLINEAR
        for item in range(k):
            size = abs(room.slopes[item]) if weka else room.slopes[item] ** 2 / -room.inverse[item, item]
            if room.in_use[item] and size < least:
                weakest, least = item, size
            if room.in_use[item] and size > most:
                strongest, most = item, size
        if weka and best == math.inf and strongest >= 0:
            dropped = strongest
        else:
            if best == math.inf:
                unit = (n - n_parameters) / squares if squares > 0 else 0.0
            if weka:
                score = squares * unit + 2 * n_parameters
            else:
                score = _mean_error(rows, k, room) * _allowance(n, n_parameters, 1)
            if score >= best if weka else score > best:
                break
            best, error, n_accepted = score, squares * room.spreads[k] ** 2 if weka else score, n_parameters
            for item in range(k):
                room.accepted[item] = room.slopes[item]
            if weakest < 0:
                break
            dropped = weakest
        room.in_use[dropped] = False
        n_parameters -= 1
    return error, n_accepted


@kernel()
def regress(
    design: np.ndarray,
    starts: np.ndarray,
    n_rows: np.ndarray,
    tested: np.ndarray,
    weka: bool,
    room: Room,
    fits: np.ndarray,
    variances: np.ndarray,
    found: np.ndarray,
) -> None:
    """Fits each node on its tested terms. `found` gets their coefficients and deviations, node after node."""
    n_found = 0
    for node in range(len(starts)):
        rows, k = design[starts[node] : starts[node] + n_rows[node]], 0
        for term in range(tested.shape[1]):
            room.columns[k] = term
            k += tested[node, term]
        room.columns[k] = tested.shape[1]
        _standardise(rows, k, room)
        variances[node] = room.products[k, k] * room.spreads[k] ** 2 / len(rows)
        fit = fits[node]
        fit.error, fit.n_parameters = _select(rows, k, room, weka)
        fit.intercept = room.means[k]
        for item in range(k):
            found[n_found, 0] = slope = room.accepted[item] * room.spreads[k] / room.spreads[item]
            found[n_found, 1] = room.spreads[item]
            fit.intercept -= slope * room.means[item]
            n_found += 1


@kernel()
def prune(
    right_child: np.ndarray, n_rows: np.ndarray, fits: np.ndarray, weka: bool, negligible: float, pruned: np.ndarray
) -> None:
    """Marks the nodes whose equation is expected to do as well as their subtree, whose figures replace their own."""
    for node in range(len(fits) - 1, -1, -1):
        if right_child[node] < 0:
            continue
        own, left, right, n = fits[node], fits[node + 1], fits[right_child[node]], n_rows[node]
        n_parameters = left.n_parameters + right.n_parameters + 1
        if weka:
            error = left.error + right.error
            as_leaf = math.sqrt(own.error / n) * _allowance(n, own.n_parameters, 2)
            as_subtree = math.sqrt(error / n) * _allowance(n, n_parameters, 2)
        else:
            as_leaf = own.error
            as_subtree = error = (left.error * n_rows[node + 1] + right.error * n_rows[right_child[node]]) / n
        pruned[node] = as_leaf <= as_subtree or as_leaf < negligible
        if not pruned[node]:
            own.error, own.n_parameters = error, n_parameters


@kernel()
def smooth(parent: np.ndarray, n_rows: np.ndarray, own: np.ndarray, shares: np.ndarray, smoothed: np.ndarray) -> None:
    """Blends each equation with those above it: p = (n p + 15 q) / (n + 15), from the node up to the root.

    `shares` must start as ones, and `smoothed` as a copy of `own`.
    """
    for node in range(1, len(parent)):
        above = parent[node]
        shares[node] = shares[above] * n_rows[node] / (n_rows[node] + _SMOOTHING)
        for item in range(own.shape[1]):
            smoothed[node, item] = smoothed[above, item] + shares[node] * (own[node, item] - own[above, item])
