"""The regressions, pruning and smoothing of M5 (Quinlan, 1992) and M5P (Wang and Witten, 1997).

The design's rows are in the order of the leaves, so that a node is a range of them. Its last column is the target.

A node's regression starts with all its k terms, and drops the weakest while that pays. It works on their standardised
sums of products with the sweep operator (Goodnight, 1979), which takes a term in or out in k² steps.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastmine_kernels.model_tree.products import LANES, TILE_ROWS, add_products, mirror
from fastmine_kernels.runtime.jit import helper, inline, int64, kernel

_RIDGE = 1e-8  # on standardised terms
_COLLINEAR = 1.5  # M5P drops a term whose standardised coefficient is larger
_ROUNDING = 1e-13  # of the target's sum of squares
_TOO_FEW_ROWS = 10.0  # the factor on the error of an equation with no fewer parameters than rows
_SMOOTHING = 15.0

# A node's equation. Its error is M5's expected error, or M5P's sum of squared residuals.
FIT = np.dtype([("intercept", np.float64), ("error", np.float64), ("n_parameters", np.int64)])

# A node needs several passes over its rows: for the means, for the products, and in M5 for the error of each equation
# that is tried. So that Ctrl-C gets through, `regress` can return after any stretch of rows, and resume from its state.
_START, _MEANS, _PRODUCTS, _ERRORS = range(4)
_STRETCH_ROWS = 64 * TILE_ROWS
_BUDGET = 1 << 28  # multiplications in one call
_STATE = np.dtype(
    [
        ("node", np.int64),
        ("stage", np.int64),
        ("row", np.int64),  # where the pass has got to
        ("k", np.int64),  # the number of the node's terms
        ("n_written", np.int64),  # terms of the finished nodes
        ("n_parameters", np.int64),  # of the equation that is being tried, as are the next three
        ("weakest", np.int64),  # the term to drop next, or -1
        ("squares", np.float64),  # the sum of squared residuals
        ("errors", np.float64),  # the sum of absolute residuals
        ("best", np.float64),  # the lowest score so far; infinite before the first equation
        ("precision", np.float64),  # one over the residual variance of the first equation
    ]
)


class M5Workspace(NamedTuple):
    """One thread's working memory. Vectors and matrices are over a node's own terms, then the target."""

    tile: np.ndarray  # some centred rows
    order: np.ndarray  # 0, 1, ...: the tile's rows as list entries
    products: np.ndarray
    swept: np.ndarray  # the products, swept on the terms in use
    columns: np.ndarray  # of the design
    means: np.ndarray
    deviations: np.ndarray
    slopes: np.ndarray  # standardised
    accepted: np.ndarray  # the slopes of the best equation so far
    in_use: np.ndarray
    state: np.ndarray  # one record


def new_workspace(n_columns: int) -> M5Workspace:
    width = n_columns + -n_columns % LANES
    return M5Workspace(
        tile=np.zeros((TILE_ROWS, width)),
        order=np.arange(TILE_ROWS),
        products=np.zeros((width, width)),
        swept=np.zeros((width, width)),
        columns=np.zeros(width, np.uint64),
        means=np.zeros(width),
        deviations=np.zeros(width),
        slopes=np.zeros(width),
        accepted=np.zeros(width),
        in_use=np.zeros(width, np.bool_),
        state=np.zeros(1, _STATE),
    )


@kernel()
def spread_upwards(parent: np.ndarray, tested: np.ndarray) -> None:
    """Marks at each node the terms that are marked below it."""
    for node in range(len(parent) - 1, 0, -1):
        above, own = tested[parent[node]], tested[node]
        for term in range(len(own)):
            above[term] |= own[term]


@inline
def _start_node(tested: np.ndarray, space: M5Workspace) -> int:
    """Lists a node's terms and the target, and clears their sums. Returns the number of terms."""
    k = 0
    for term in range(len(tested)):
        if tested[term]:
            space.columns[k] = term
            k += 1
    space.columns[k] = len(tested)
    for item in range(k + 1):
        space.means[item] = 0.0
        for other in range(item + 1):
            space.products[item, other] = 0.0
    return k


@inline
def _add_shifts(rows: np.ndarray, first: np.ndarray, k: int, space: M5Workspace) -> None:
    columns, means = space.columns, space.means
    for row in range(len(rows)):
        for item in range(k + 1):
            means[item] += rows[row, columns[item]] - first[columns[item]]  # exactly 0 for a constant


@inline
def _add_centred_products(rows: np.ndarray, k: int, space: M5Workspace) -> None:
    for start in range(0, len(rows), TILE_ROWS):
        tile = rows[start : start + TILE_ROWS]
        for row in range(len(tile)):
            for item in range(k + 1):
                space.tile[row, item] = tile[row, space.columns[item]] - space.means[item]
        add_products(space.tile, space.order[: len(tile)], k + 1, space.products)


@inline
def _standardise(n_rows: int, k: int, space: M5Workspace) -> int:
    """Gives `k` terms and the target a sample deviation of 1, or of 0 if constant. Returns the parameters in use."""
    deviations, products, n_parameters = space.deviations, space.products, 1
    for item in range(k + 1):
        space.in_use[item] = products[item, item] > 0
        if space.in_use[item] and item < k:
            n_parameters += 1
        deviations[item] = math.sqrt(products[item, item] / (n_rows - 1)) if space.in_use[item] else 1.0
        for other in range(item + 1):
            products[item, other] /= deviations[item] * deviations[other]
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
def _solve(k: int, space: M5Workspace, dropped: int) -> float:
    """Finds the slopes of the terms in use, after one was `dropped` (or -1). Returns the sum of squared residuals."""
    products, swept, slopes = space.products, space.swept, space.slopes
    if dropped >= 0 and swept[dropped, dropped] * products[k, k] > -1e4:
        _sweep(swept, k, dropped)
    else:  # afresh, since taking out a term that is nearly dependent would lose digits
        for item in range(k + 1):
            for other in range(k + 1):
                swept[item, other] = products[item, other]
            swept[item, item] += _RIDGE + products[item, item] * 2.0**-44
        for item in range(k):
            if space.in_use[item]:
                _sweep(swept, k, item)
    squares = swept[k, k] - _RIDGE
    for item in range(k):
        slopes[item] = swept[item, k] if space.in_use[item] else 0.0
        squares -= _RIDGE * slopes[item] ** 2
    return max(squares, _ROUNDING * products[k, k])


@inline
def _add_errors(rows: np.ndarray, k: int, space: M5Workspace, total: float) -> float:
    """Adds the absolute residuals."""
    factors = space.tile[0]
    for item in range(k):
        factors[item] = space.slopes[item] * space.deviations[k] / space.deviations[item]
    for row in range(len(rows)):
        residual = rows[row, space.columns[k]] - space.means[k]
        for item in range(k):
            residual -= factors[item] * (rows[row, space.columns[item]] - space.means[item])
        total += abs(residual)
    return total


@inline
def _error_factor(n_rows: int, n_parameters: int, weight: int) -> float:
    """The factor from a training error to the error that is expected on new rows."""
    return (n_rows + weight * n_parameters) / (n_rows - n_parameters) if n_rows > n_parameters else _TOO_FEW_ROWS


@inline
def _try_next_equation(state: Any, k: int, space: M5Workspace, weka: bool) -> None:
    """Solves without the weakest term, if there is one, and finds the next. M5P first drops the collinear ones."""
    while True:
        if state.weakest >= 0:
            space.in_use[state.weakest] = False
            state.n_parameters -= 1
        state.squares = _solve(k, space, int64(state.weakest))
        state.weakest, least = -1, math.inf
        strongest, most = -1, _COLLINEAR
        for item in range(k):
            size = abs(space.slopes[item]) if weka else space.slopes[item] ** 2 / -space.swept[item, item]
            if space.in_use[item] and size < least:
                state.weakest, least = item, size
            if space.in_use[item] and size > most:
                strongest, most = item, size
        if not (weka and state.best == math.inf and strongest >= 0):
            return
        state.weakest = strongest


@inline
def _accept_equation(state: Any, n: int, k: int, space: M5Workspace, weka: bool, fit: Any) -> bool:
    """Keeps the proposed slopes if they are the best so far: by M5's expected error, or for M5P by Akaike's measure."""
    if state.best == math.inf:
        state.precision = (n - state.n_parameters) / state.squares if state.squares > 0 else 0.0
    if weka:
        score = state.squares * state.precision + 2 * state.n_parameters
        if score >= state.best:
            return False
        fit.error = state.squares * space.deviations[k] ** 2
    else:
        rounding = math.sqrt(_ROUNDING) * space.deviations[k] if space.in_use[k] else 0.0
        score = max(state.errors / n, rounding) * _error_factor(n, int64(state.n_parameters), 1)
        if score > state.best:
            return False
        fit.error = score
    state.best, fit.n_parameters = score, state.n_parameters
    for item in range(k):
        space.accepted[item] = space.slopes[item]
    return True


@kernel(unrolls=False)
def regress(
    design: np.ndarray,
    starts: np.ndarray,
    n_rows: np.ndarray,
    tested: np.ndarray,
    weka: bool,
    space: M5Workspace,
    fits: np.ndarray,
    variances: np.ndarray,
    by_term: np.ndarray,
) -> bool:
    """Fits each node on its tested terms, dropping them while that pays. Returns False if it must be called again.

    `by_term` gets the terms' coefficients and deviations, node after node.
    """
    state, work = space.state[0], 0
    while state.node < len(starts) and work < _BUDGET:
        node = state.node
        if state.stage == _START:
            state.k, state.stage = _start_node(tested[node], space), _MEANS
        rows, k, fit = design[starts[node] : starts[node] + n_rows[node]], int64(state.k), fits[node]
        stretch = rows[state.row : state.row + _STRETCH_ROWS]
        cost = 2 + k // LANES if state.stage == _PRODUCTS else 2
        work += (len(stretch) + k) * (k + 16) * cost
        if state.stage == _MEANS:
            _add_shifts(stretch, rows[0], k, space)
        elif state.stage == _PRODUCTS:
            _add_centred_products(stretch, k, space)
        elif not weka:
            state.errors = _add_errors(stretch, k, space, state.errors)
        state.row += len(stretch)
        if state.row < len(rows) and not (weka and state.stage == _ERRORS):
            continue

        state.row = 0
        if state.stage == _MEANS:
            for item in range(k + 1):
                space.means[item] = rows[0, space.columns[item]] + space.means[item] / len(rows)
            state.stage = _PRODUCTS
            continue
        if state.stage == _PRODUCTS:
            state.n_parameters = _standardise(len(rows), k, space)
            state.weakest, state.best = -1, math.inf
            variances[node] = space.products[k, k] * space.deviations[k] ** 2 / len(rows)
        if state.stage == _PRODUCTS or (_accept_equation(state, len(rows), k, space, weka, fit) and state.weakest >= 0):
            _try_next_equation(state, k, space, weka)
            state.stage, state.errors = _ERRORS, 0.0
            continue

        fit.intercept = space.means[k]
        for item in range(k):
            by_term[state.n_written, 0] = slope = space.accepted[item] * space.deviations[k] / space.deviations[item]
            by_term[state.n_written, 1] = space.deviations[item]
            fit.intercept -= slope * space.means[item]
            state.n_written += 1
        state.node, state.stage = node + 1, _START
    return state.node == len(starts)


@kernel()
def prune(
    right_child: np.ndarray, n_rows: np.ndarray, fits: np.ndarray, weka: bool, negligible: float, pruned: np.ndarray
) -> None:
    """Marks the nodes whose equation is expected to do as well as their subtree. The others take its error and size."""
    for node in range(len(fits) - 1, -1, -1):
        if right_child[node] < 0:
            continue
        own, left, right = fits[node], fits[node + 1], fits[right_child[node]]
        n = n_rows[node]
        n_parameters = left.n_parameters + right.n_parameters + 1
        if weka:
            error = left.error + right.error
            as_leaf = math.sqrt(own.error / n) * _error_factor(n, own.n_parameters, 2)
            as_subtree = math.sqrt(error / n) * _error_factor(n, n_parameters, 2)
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
