"""The regressions, pruning and smoothing of M5 and M5P.

The design's rows are in the order of the leaves, so that a node is a range of them. Its last column is the target.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastmine_kernels.model_tree.products import TILE_ROWS, WIDE, add_products, mirror
from fastmine_kernels.runtime.jit import helper, inline, int64, kernel

_RIDGE = 1e-8  # on standardised terms
_COLLINEAR = 1.5  # M5P drops a term whose standardised coefficient is larger
_ROUNDING = 1e-13  # of the target's sum of squares
_TOO_FEW_ROWS = 10.0  # the factor on the error of an equation with no fewer parameters than rows
_SMOOTHING = 15.0

FIT = np.dtype([("intercept", np.float64), ("error", np.float64), ("n_parameters", np.int64)])

# A node takes passes over its rows, which can pause after any stretch of them: for the means, for the products, and
# in M5 for the error of each equation that is tried.
_ARRIVING, _MEANS, _PRODUCTS, _ERRORS = range(4)
_STRETCH_ROWS = 64 * TILE_ROWS
_BUDGET = 1 << 28  # multiplications in one call, so that Ctrl-C is heard
_STATE = np.dtype(
    [(name, np.int64) for name in ("node", "stage", "row", "k", "n_found", "n_parameters", "weakest")]
    + [(name, np.float64) for name in ("squares", "errors", "best", "unit")]
)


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
    state: np.ndarray  # one record


def new_room(n_columns: int) -> Room:
    width = n_columns + -n_columns % WIDE
    (products, inverse), (means, spreads, slopes, accepted) = np.zeros((2, width, width)), np.zeros((4, width))
    tile, columns, in_use = np.zeros((TILE_ROWS, width)), np.zeros(width, np.uint64), np.zeros(width, np.bool_)
    order, state = np.arange(TILE_ROWS), np.zeros(1, _STATE)
    return Room(tile, order, products, inverse, columns, means, spreads, slopes, accepted, in_use, state)


@kernel()
def spread_upwards(parent: np.ndarray, tested: np.ndarray) -> None:
    """Marks at each node the terms that are marked below it."""
    for node in range(len(parent) - 1, 0, -1):
        above, own = tested[parent[node]], tested[node]
        for term in range(len(own)):
            above[term] |= own[term]


@inline
def _begin(tested: np.ndarray, room: Room) -> int:
    """Lists a node's terms and the target, and clears their sums. Returns the number of terms."""
    k = 0
    for term in range(len(tested)):
        room.columns[k] = term
        k += tested[term]
    room.columns[k] = len(tested)
    for item in range(k + 1):
        room.means[item] = 0.0
        for other in range(item + 1):
            room.products[item, other] = 0.0
    return k


@inline
def _add_shifts(rows: np.ndarray, first: np.ndarray, k: int, room: Room) -> None:
    columns, means = room.columns, room.means
    for row in range(len(rows)):
        for item in range(k + 1):
            means[item] += rows[row, columns[item]] - first[columns[item]]  # exactly 0 for a constant


@inline
def _add_centred_products(rows: np.ndarray, k: int, room: Room) -> None:
    for start in range(0, len(rows), TILE_ROWS):
        tile = rows[start : start + TILE_ROWS]
        for row in range(len(tile)):
            for item in range(k + 1):
                room.tile[row, item] = tile[row, room.columns[item]] - room.means[item]
        add_products(room.tile, room.order[: len(tile)], k + 1, room.products)


@inline
def _standardise(n_rows: int, k: int, room: Room) -> int:
    """Gives `k` terms and the target a sample deviation of 1, or of 0 if constant. Returns the parameters in use."""
    spreads, products, n_parameters = room.spreads, room.products, 1
    for item in range(k + 1):
        room.in_use[item] = products[item, item] > 0
        n_parameters += room.in_use[item] and item < k
        spreads[item] = math.sqrt(products[item, item] / (n_rows - 1)) if room.in_use[item] else 1.0
        for other in range(item + 1):
            products[item, other] /= spreads[item] * spreads[other]
    mirror(products, k + 1)
    return n_parameters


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
def _add_errors(rows: np.ndarray, k: int, room: Room, total: float) -> float:
    """Adds the absolute residuals."""
    factors = room.tile[0]
    for item in range(k):
        factors[item] = room.slopes[item] * room.spreads[k] / room.spreads[item]
    for row in range(len(rows)):
        residual = rows[row, room.columns[k]] - room.means[k]
        for item in range(k):
            residual -= factors[item] * (rows[row, room.columns[item]] - room.means[item])
        total += abs(residual)
    return total


@inline
def _allowance(n_rows: int, n_parameters: int, weight: int) -> float:
    return (n_rows + weight * n_parameters) / (n_rows - n_parameters) if n_rows > n_parameters else _TOO_FEW_ROWS


@inline
def _propose(state: Any, k: int, room: Room, weka: bool) -> None:
    """Solves without the weakest term, if there is one, and finds the next. M5P first drops the collinear ones."""
    while True:
        if state.weakest >= 0:
            room.in_use[state.weakest] = False
            state.n_parameters -= 1
        state.squares = _solve(k, room, int64(state.weakest))
        state.weakest, strongest, least, most = -1, -1, math.inf, _COLLINEAR
        for item in range(k):
            size = abs(room.slopes[item]) if weka else room.slopes[item] ** 2 / -room.inverse[item, item]
            if room.in_use[item] and size < least:
                state.weakest, least = item, size
            if room.in_use[item] and size > most:
                strongest, most = item, size
        if not (weka and state.best == math.inf and strongest >= 0):
            return
        state.weakest = strongest


@inline
def _accept(state: Any, n: int, k: int, room: Room, weka: bool, fit: Any) -> bool:
    """Keeps the proposed slopes if they are the best so far: by M5's expected error, or for M5P by Akaike's measure."""
    if state.best == math.inf:
        state.unit = (n - state.n_parameters) / state.squares if state.squares > 0 else 0.0
    least = math.sqrt(_ROUNDING) * room.spreads[k] * room.in_use[k]
    score = max(state.errors / n, least) * _allowance(n, int64(state.n_parameters), 1)
    if weka:
        score = state.squares * state.unit + 2 * state.n_parameters
    if score >= state.best if weka else score > state.best:
        return False
    state.best, fit.n_parameters = score, state.n_parameters
    fit.error = state.squares * room.spreads[k] ** 2 if weka else score
    for item in range(k):
        room.accepted[item] = room.slopes[item]
    return True


@kernel(unrolls=False)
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
) -> bool:
    """Fits each node on its tested terms, dropping them while that pays. Returns False if it must be called again.

    `found` gets the terms' coefficients and deviations, node after node.
    """
    state, work = room.state[0], 0
    while state.node < len(starts) and work < _BUDGET:
        node = state.node
        if state.stage == _ARRIVING:
            state.k, state.stage = _begin(tested[node], room), _MEANS
        rows, k, fit = design[starts[node] : starts[node] + n_rows[node]], int64(state.k), fits[node]
        stretch = rows[state.row : state.row + _STRETCH_ROWS]
        work += (len(stretch) + k) * (k + 16) * (2 + (k >> 3) * (state.stage == _PRODUCTS))
        if state.stage == _MEANS:
            _add_shifts(stretch, rows[0], k, room)
        elif state.stage == _PRODUCTS:
            _add_centred_products(stretch, k, room)
        elif not weka:
            state.errors = _add_errors(stretch, k, room, state.errors)
        state.row += len(stretch)
        if state.row < len(rows) and not (weka and state.stage == _ERRORS):
            continue

        state.row = 0
        if state.stage == _MEANS:
            for item in range(k + 1):
                room.means[item] = rows[0, room.columns[item]] + room.means[item] / len(rows)
            state.stage = _PRODUCTS
            continue
        if state.stage == _PRODUCTS:
            state.n_parameters, state.weakest, state.best = _standardise(len(rows), k, room), -1, math.inf
            variances[node] = room.products[k, k] * room.spreads[k] ** 2 / len(rows)
        if state.stage == _PRODUCTS or (_accept(state, len(rows), k, room, weka, fit) and state.weakest >= 0):
            _propose(state, k, room, weka)
            state.stage, state.errors = _ERRORS, 0.0
            continue

        fit.intercept = room.means[k]
        for item in range(k):
            found[state.n_found, 0] = slope = room.accepted[item] * room.spreads[k] / room.spreads[item]
            found[state.n_found, 1] = room.spreads[item]
            fit.intercept -= slope * room.means[item]
            state.n_found += 1
        state.node, state.stage = node + 1, _ARRIVING
    return state.node == len(starts)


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


@kernel(unrolls=False)
def smooth(parent: np.ndarray, n_rows: np.ndarray, own: np.ndarray, shares: np.ndarray, smoothed: np.ndarray) -> None:
    """Blends each equation with those above it: p = (n p + 15 q) / (n + 15), from the node up to the root.

    `shares` must start as ones, and `smoothed` as a copy of `own`.
    """
    for node in range(1, len(parent)):
        above = parent[node]
        shares[node] = shares[above] * n_rows[node] / (n_rows[node] + _SMOOTHING)
        for item in range(own.shape[1]):
            smoothed[node, item] = smoothed[above, item] + shares[node] * (own[node, item] - own[above, item])
