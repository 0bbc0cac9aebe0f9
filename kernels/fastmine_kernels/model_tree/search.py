"""The default model tree's search for splits, on the lists and centred rows of `rows`, whose targets are residuals.

An equation on one side of a cut lowers the squared error by g' (X'X)⁻¹ g, where g = X'r holds the products of the terms
with the residuals there. Along a sorted list, g costs one vector addition for each row, but X'X would cost a matrix. So
`estimate_gains` takes each side's X'X to be its share of the node's. That is far from true for the intercept and for
the split column's own term, whose gain is therefore found exactly, as that of a straight line.
"""

import numpy as np

from fastmine_kernels.engine.sorting import argsort, position_of, rank_of
from fastmine_kernels.model_tree.products import LANES, add_products, dot, mirror
from fastmine_kernels.model_tree.rows import PREFETCH_ROWS, RowArrays
from fastmine_kernels.runtime.intrinsics import load, multiply_add, prefetch, splat, store
from fastmine_kernels.runtime.jit import inline, kernel

_N_CUTS = 16  # a list is scored at about this many evenly spaced cuts, and at more near its ends
_MIN_CATEGORY_ROWS = 5  # a category with fewer in a node counts as having residuals of zero
_ESTIMATE_WEIGHT = 0.2  # of the part of a gain that is only estimated


@kernel()
def order_categories(
    rows: RowArrays, spans: np.ndarray, column: int, keys: np.ndarray, indices: np.ndarray, n_categories: np.ndarray
) -> None:
    """Puts the categories in each node's list in order of their mean residual, and counts those that are not rare.

    `keys` and the four rows of `indices` are workspace, one item longer than the largest node.
    """
    starts, orders, copy = indices[0], indices[1:3], indices[3]
    for node in range(len(spans)):
        entries, centred = rows.lists[column][spans[node, 0] : spans[node, 1]], rows.centred[spans[node, 0] :]
        count, total = 0, 0.0
        starts[0] = 0
        for index in range(len(entries)):
            copy[index] = entries[index]
            total += centred[position_of(entries[index]), rows.target]
            if index + 1 == len(entries) or rank_of(entries[index + 1]) != rank_of(entries[index]):
                size = index + 1 - starts[count]
                keys[count] = 0.0
                if size >= _MIN_CATEGORY_ROWS:
                    keys[count] = total / (size + _MIN_CATEGORY_ROWS)  # the mean, shrunk towards zero
                    n_categories[node] += 1
                count, total = count + 1, 0.0
                starts[count] = index + 1
        argsort(keys, count, orders)
        n_written = 0
        for place in range(count):
            category = orders[0, place]
            for index in range(starts[category], starts[category + 1]):
                entries[n_written] = copy[index]
                n_written += 1


@inline
def _line_gain(n: float, x: float, xx: float, r: float, xr: float, ridge: float) -> float:
    """The fall in squared error from fitting a line in x to n residuals r, given their sums and sums of products."""
    return r * r / n + (xr - x * r / n) ** 2 / (max(xx - x * x / n, 0.0) + ridge)


@inline
def _quadratic_form(matrix: np.ndarray, vector: np.ndarray, stop: int, product: np.ndarray) -> float:
    """v' M v over the items from 1 to `stop`. `product` is workspace."""
    width = len(vector)
    for lane in range(0, width, LANES):
        total = splat(0.0, LANES)
        for item in range(1, stop):
            total = multiply_add(load(matrix, item * width + lane, LANES), splat(vector[np.uint64(item)], LANES), total)
        store(product, lane, total)
    return dot(vector, product)


@kernel()
def estimate_gains(
    rows: RowArrays,
    spans: np.ndarray,
    column: int,
    own: int,
    products: np.ndarray,
    inverses: np.ndarray,
    vectors: np.ndarray,
    gains: np.ndarray,
    cuts: np.ndarray,
) -> None:
    """Estimates, for each node, the most that an equation on each side of a cut in `column` gains, and at which cut.

    `own` is where a row holds the column's own term, or 0 if it has none. `inverses` holds each node's (X'X)⁻¹.
    `vectors` is workspace: four rows of zeros.
    """
    width, target = rows.centred.shape[1], rows.target
    left, excess, product, zeros = vectors[0], vectors[1], vectors[2], vectors[3]
    for node in range(len(spans)):
        entries, centred = rows.lists[column][spans[node, 0] : spans[node, 1]], rows.centred[spans[node, 0] :]
        n = len(entries)
        if rank_of(entries[0]) == rank_of(entries[n - 1]):
            continue
        # `left` and `whole` hold the products of a row's items with the residual; x is the column's own term.
        whole, whole_x, whole_xx = products[node, target], products[node, 0, own], products[node, own, own]
        for item in range(width):
            left[item] = 0.0
        x = xx = 0.0
        n_added, cut = 0, rows.min_samples_leaf
        while True:
            while cut < n and rank_of(entries[cut]) == rank_of(entries[cut - 1]):
                cut += 1
            if cut > n - rows.min_samples_leaf:
                break

            for index in range(n_added, cut, 2):  # two rows at once, as each addition to `left` waits for the last
                first = centred[position_of(entries[np.uint64(index)])]
                second = centred[position_of(entries[np.uint64(index + 1)])] if index + 1 < cut else zeros
                coming = np.uint64(min(index + PREFETCH_ROWS, n - 2))
                ahead = position_of(entries[coming]) * width, position_of(entries[coming + np.uint64(1)]) * width
                a, b = first[np.uint64(own)], second[np.uint64(own)]
                x, xx = x + (a + b), xx + (a * a + b * b)
                residuals = splat(first[np.uint64(target)], LANES), splat(second[np.uint64(target)], LANES)
                for lane in range(0, width, LANES):
                    prefetch(centred, ahead[0] + lane)
                    prefetch(centred, ahead[1] + lane)
                    total = multiply_add(load(first, lane, LANES), residuals[0], load(left, lane, LANES))
                    store(left, lane, multiply_add(load(second, lane, LANES), residuals[1], total))

            share = cut / n
            for item in range(width):
                excess[item] = left[item] - share * whole[item]
            estimate = _quadratic_form(inverses[node], excess, target, product)
            if own and whole_xx > 0:
                estimate -= excess[own] ** 2 / whole_xx
                ridge = whole_xx / n / _N_CUTS
                gain = _line_gain(cut, x, xx, left[0], left[own], ridge)
                gain += _line_gain(
                    n - cut, whole_x - x, whole_xx - xx, whole[0] - left[0], whole[own] - left[own], ridge
                )
            else:
                gain = excess[0] ** 2 / (cut * (1 - share))

            # Far-out rows inflate the estimate. A harmonic sum holds each side's part below its sum of squares.
            estimate = max(estimate * _ESTIMATE_WEIGHT, 1e-300)
            gain += 1 / (share / estimate + 1 / (left[target] + 1e-300))
            gain += 1 / ((1 - share) / estimate + 1 / (abs(whole[target] - left[target]) + 1e-300))
            if gain > gains[node] * (1 + 1e-9):
                gains[node], cuts[node] = gain, cut
            n_added = cut
            cut += max(2, min(cut, (n - cut) // 2, n // _N_CUTS))


@kernel()
def smaller_side_products(
    rows: RowArrays, spans: np.ndarray, columns: np.ndarray, cuts: np.ndarray, products: np.ndarray
) -> None:
    """The sums of products on the smaller side of each node's cut; the left one if they are equal."""
    for node in range(len(spans)):
        entries, cut = rows.lists[columns[node]][spans[node, 0] : spans[node, 1]], cuts[node]
        side = entries[:cut] if 2 * cut <= len(entries) else entries[cut:]
        add_products(rows.centred[spans[node, 0] :], side, rows.target + 1, products[node])
        mirror(products[node], rows.target + 1)


@kernel()
def refine_cuts(rows: RowArrays, spans: np.ndarray, columns: np.ndarray, weights: np.ndarray, cuts: np.ndarray) -> None:
    """Moves each cut to where the two sides' equations have the least squared error in all.

    A row's product with `weights[node, side]` is its residual on that side.
    """
    min_rows = rows.min_samples_leaf
    for node in range(len(spans)):
        start, stop = spans[node, 0], spans[node, 1]
        entries, centred = rows.lists[columns[node]][start:stop], rows.centred[start:stop]
        losses, rounding = rows.losses[start:stop], 0.0  # a row's loss is what it costs to send it left
        for position in range(len(entries)):
            left, right = dot(centred[position], weights[node, 0]), dot(centred[position], weights[node, 1])
            losses[position] = left * left - right * right
            rounding += 1e-12 * (left * left + right * right)
        total, least = 0.0, np.inf
        for cut in range(1, len(entries) - min_rows + 1):
            total += losses[position_of(entries[cut - 1])]
            if total < least - rounding and cut >= min_rows and rank_of(entries[cut]) != rank_of(entries[cut - 1]):
                least, cuts[node] = total, cut
