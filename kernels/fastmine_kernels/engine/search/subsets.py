"""The best division of a categorical column's values in two.

With two classes or squared error, the best is a prefix of the values in order of their mean (Fisher, 1958), unless a
size limit rules it out. Otherwise every division of a few values is tried. Many values are put in order of their share
of each heavy class, and then, while that helps, in order of their lean towards the best division's left side.

An ordered column is cut only in its order. For a column of many categories, see `shrinkage.py`.
"""

from typing import Any, NamedTuple

import numpy as np

from fastmine_kernels.engine.counting import sum_tallies
from fastmine_kernels.engine.criteria import SDR, SQUARED_ERROR, NodeContext
from fastmine_kernels.engine.search.best import NO_PLACE, consider
from fastmine_kernels.engine.search.shrinkage import (
    ANY_SUBSET,
    DECLARED_ORDER,
    MAX_EXHAUSTIVE,
    PRIOR_ROWS,
    SHRUNK,
    SHRUNK_WITH_ROOT_ORDER,
    CategoryOrders,
    CategoryTallies,
    centred_sum,
    mean_score,
    own_reliability,
    root_reliability,
    rounded,
    shrinkage_for,
    shrinkage_of,
    spread_of,
    weight_of,
)
from fastmine_kernels.engine.sorting import argsort
from fastmine_kernels.runtime.intrinsics import trailing_zeros
from fastmine_kernels.runtime.jit import helper, inline

_HEAVY_CLASSES = 4
_REFINEMENTS = 4


class SubsetWorkspace(NamedTuple):
    """One thread's working memory. The caller fills `squares` and `indices`, if the column's method needs them."""

    sums: np.ndarray  # tallies; the first stays zeros
    keys: np.ndarray
    orders: np.ndarray  # two arrays to sort in
    class_scores: np.ndarray
    labels: np.ndarray  # of the node's classes, among all
    squares: np.ndarray
    indices: np.ndarray


def new_subset_workspace(n_values: int, width: int, stride: int, dtype: type, shrinks: bool) -> SubsetWorkspace:
    return SubsetWorkspace(
        sums=np.zeros((max(3, 1 << min(n_values, MAX_EXHAUSTIVE - 1)), stride), dtype),
        keys=np.empty(n_values),
        orders=np.empty((2, n_values), np.uint32),
        class_scores=np.zeros(width),
        labels=np.zeros(width, np.int64),
        squares=np.empty((n_values if shrinks else 0, width)),
        indices=np.empty(n_values, np.int64),
    )


@inline
def _try_every_subset(
    context: NodeContext, best: Any, node: CategoryTallies, sums: np.ndarray, goes_right: np.ndarray
) -> None:
    for subset in range(1, 1 << (node.n_values - 1)):  # the values after the first that go right, as bits
        sum_tallies(context, sums[subset], sums[subset & (subset - 1)], node.tallies[trailing_zeros(subset) + 1])
        consider(context, best, sums[subset], subset)
    if best.score < np.inf:
        for value in range(node.n_values):
            goes_right[value] = (best.place << 1) >> value & 1


@helper
def _try_prefixes(
    context: NodeContext,
    best: Any,
    node: CategoryTallies,
    workspace: SubsetWorkspace,
    parts_ties: bool,
    goes_right: np.ndarray,
) -> bool:
    """Cuts the values in order of their `keys`. If a cut beats the best so far, its left tally is left in `sums[2]`."""
    sums, keys, order = workspace.sums, workspace.keys, workspace.orders[0]
    argsort(keys, node.n_values, workspace.orders)
    best.place = 0 if best.score < np.inf else NO_PLACE  # an earlier order wins a tie
    sum_tallies(context, sums[1], sums[0], sums[0])
    for size in range(1, node.n_values):
        sum_tallies(context, sums[1], sums[1], node.tallies[order[size - 1]])
        if parts_ties or keys[order[size - 1]] < keys[order[size]]:
            consider(context, best, sums[1], size)
            if best.place == size:
                sum_tallies(context, sums[2], sums[1], sums[0])
    if best.place == 0 or best.place == NO_PLACE:
        return False
    for place in range(node.n_values):
        goes_right[order[place]] = place >= best.place
    return True


@inline
def _count_orders(node: CategoryTallies) -> int:
    return 1 if node.is_numeric or node.width == 2 else min(node.width, _HEAVY_CLASSES)


@inline
def _aim_at_class(context: NodeContext, rank: int, class_scores: np.ndarray) -> None:
    """Gives a score of 1 to the class that has `rank` classes ahead of it by weight, and 0 to the others."""
    for label in range(context.width):
        own, ahead = rounded(context.total[label], context.weight), 0
        for other in range(context.width):
            weight = rounded(context.total[other], context.weight)
            ahead += (weight > own) | ((weight == own) & (other < label))
            if ahead > rank:
                break
        class_scores[label] = ahead == rank


@inline
def _aim_at_left_side(context: NodeContext, best: Any, left: np.ndarray, class_scores: np.ndarray) -> None:
    for label in range(context.width):
        right = context.total[label] - left[label]
        class_scores[label] = left[label] / best.left_weight - right / (context.weight - best.left_weight)


@inline
def _set_means(node: CategoryTallies, class_scores: np.ndarray, keys: np.ndarray) -> None:
    spread = spread_of(node)
    for value in range(node.n_values):
        tally = node.tallies[value]
        keys[value] = rounded(centred_sum(node, tally, class_scores, 0.0) / weight_of(node, tally), spread)


@inline
def _set_shrunk_means(node: CategoryTallies, class_scores: np.ndarray, keys: np.ndarray) -> int:
    """The values with one row are pooled, so that no split learns them by heart. Returns one of those, or -1."""
    mean, spread = mean_score(node, class_scores), spread_of(node)
    pooled, pool_sum, pool_weight, pool_squares = -1, 0.0, 0.0, 0.0
    for value in range(node.n_values):
        deviation = centred_sum(node, node.tallies[value], class_scores, mean)
        shrinkage = shrinkage_of(node, value, PRIOR_ROWS)
        keys[value] = rounded(deviation * shrinkage, spread) if shrinkage else np.nan
        if not shrinkage:
            pooled = value
            pool_sum += deviation
            pool_weight += weight_of(node, node.tallies[value])
            pool_squares += weight_of(node, node.squares[value])
    if pooled >= 0:
        pool_key = rounded(pool_sum * shrinkage_for(pool_weight, pool_squares, PRIOR_ROWS), spread)
        for value in range(node.n_values):
            keys[value] = pool_key if np.isnan(keys[value]) else keys[value]
    return pooled


@helper
def _try_orders_of_means(
    context: NodeContext,
    best: Any,
    node: CategoryTallies,
    workspace: SubsetWorkspace,
    shrinks: bool,
    goes_right: np.ndarray,
) -> int:
    """Returns one of the values that were pooled, or -1."""
    n_starts, pooled = _count_orders(node), -1
    for attempt in range(1 if n_starts == 1 else n_starts + _REFINEMENTS):
        if attempt >= n_starts:
            if best.score == np.inf:
                break
            _aim_at_left_side(context, best, workspace.sums[2], workspace.class_scores)
        elif not node.is_numeric:
            _aim_at_class(context, attempt, workspace.class_scores)
        if shrinks:
            pooled = _set_shrunk_means(node, workspace.class_scores, workspace.keys)
        else:
            _set_means(node, workspace.class_scores, workspace.keys)
        if not _try_prefixes(context, best, node, workspace, not shrinks, goes_right) and attempt >= n_starts:
            break
    return pooled


@inline
def _discount(orders: CategoryOrders, reliability: float, power: float) -> float:
    return reliability**power if reliability > orders.least_reliability * (1 + 1e-9) else 0.0


@inline
def _discounted(context: NodeContext, score: float, factor: float) -> float:
    """The score of a split that gains `factor` times as much."""
    return context.cost - factor * (context.cost - score)


@inline
def _set_root_means(node: CategoryTallies, means: np.ndarray, workspace: SubsetWorkspace) -> None:
    """Sets the keys. A class that the node lacks counts as its mean score."""
    keys, class_scores = workspace.keys, workspace.class_scores
    if node.is_numeric:
        for value in range(node.n_values):
            keys[value] = means[node.indices[value], 0]
        return
    mean = mean_score(node, class_scores)
    for value in range(node.n_values):
        key = 0.0
        for label in range(node.width):
            key += means[node.indices[value], workspace.labels[label]] * (class_scores[label] - mean)
        keys[value] = rounded(key, 1.0)


@inline
def _try_root_orders(
    context: NodeContext,
    best: Any,
    node: CategoryTallies,
    workspace: SubsetWorkspace,
    orders: CategoryOrders,
    tree: int,
    column: int,
    limit: float,
    goes_right: np.ndarray,
) -> bool:
    """Cuts the values in order of their means at the root: with classes, those of each class that is heavy here."""
    means, shrinkages, any_wins = orders.means[tree], orders.shrinkages[tree], False
    # Means that were hardly shrunk overstate a gain no more than a small node's best cut of a number does.
    power = 1 + orders.prior_rows[tree, column] / PRIOR_ROWS
    for rank in range(_count_orders(node)):
        if not node.is_numeric:
            _aim_at_class(context, rank, workspace.class_scores)
        _set_root_means(node, means, workspace)
        reliability = root_reliability(node, workspace.keys, shrinkages, workspace.class_scores)
        discount, rival = _discount(orders, reliability, power), best.score
        if discount > 0 and _discounted(context, 0.0, discount) <= min(limit, rival):
            best.score = best.limit = _discounted(
                context, rival, 1 / discount
            )  # what a cut must beat before its discount
            wins = _try_prefixes(context, best, node, workspace, False, goes_right)
            best.score = _discounted(context, best.score, discount) if wins else rival
            any_wins |= wins
    return any_wins


@helper
def search_subsets(
    context: NodeContext,
    best: Any,
    tallies: np.ndarray,
    orders: CategoryOrders,
    tree: int,
    column: int,
    class_weights: np.ndarray,
    workspace: SubsetWorkspace,
    goes_right: np.ndarray,
) -> None:
    """Searches the values with these `tallies`, and marks the winner in `goes_right`. The first value goes left.

    `best.has_missing` must be set. `class_weights` is positive for those of all the classes that `context` tallies.
    """
    is_numeric, n_values, method = context.criterion >= SQUARED_ERROR, len(tallies), orders.methods[tree, column]
    node = CategoryTallies(
        n_values, context.width, is_numeric, context.total, tallies, workspace.squares, workspace.indices
    )
    has_no_limits = context.min_rows == 1 and context.min_weight < 0
    order_is_exact = (is_numeric or context.width == 2) and context.criterion < SDR and has_no_limits
    limit, best.limit = best.limit, np.inf  # the path of a heuristic must not depend on what other columns reached
    pooled = -1

    if method == DECLARED_ORDER:
        for value in range(n_values):
            workspace.keys[value] = value
        for _ in range(1 + best.has_missing):  # with missing values last, and then first
            _try_prefixes(context, best, node, workspace, True, goes_right)
            workspace.keys[n_values - 1] = -1
    elif method == ANY_SUBSET and n_values <= (3 if order_is_exact else MAX_EXHAUSTIVE):
        _try_every_subset(context, best, node, workspace.sums, goes_right)
    else:
        discount = _discount(orders, own_reliability(node), 2.0) if method >= SHRUNK else 1.0
        if discount > 0 and _discounted(context, 0.0, discount) <= limit:
            pooled = _try_orders_of_means(context, best, node, workspace, method >= SHRUNK, goes_right)
            if method >= SHRUNK:
                best.score = _discounted(context, best.score, discount)

    if method == SHRUNK_WITH_ROOT_ORDER:
        n_present = 0
        for label in range(0 if is_numeric else len(class_weights)):
            if class_weights[label] > 0:
                workspace.labels[n_present] = label
                n_present += 1
        if _try_root_orders(context, best, node, workspace, orders, tree, column, limit, goes_right):
            pooled = -1
            for value in range(n_values):
                pooled = value if orders.shrinkages[tree, node.indices[value]] == 0 else pooled

    if best.score > limit:
        best.score = np.inf
    elif goes_right[0]:
        for value in range(n_values):
            goes_right[value] ^= 1
    best.n_levels = n_values
    # New categories are most like those that were seen once.
    best.unseen_side = np.int64(goes_right[pooled]) if pooled >= 0 else -1
