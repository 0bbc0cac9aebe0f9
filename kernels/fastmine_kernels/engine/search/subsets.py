"""The best division of a categorical column's values in two.

With two classes or squared error, the best is a prefix of the values in order of their mean (Fisher, 1958), unless a
size limit rules it out. Otherwise every division of a few values is tried. Many values are put in order of their share
of each heavy class, and then, while that helps, in order of their lean towards the best division's left side.

An ordered column is cut only in its order. For a column of many categories, see `shrinkage.py`.
"""

from typing import Any, NamedTuple

import numpy as np

from fastmine_kernels.engine.counting import clear_tally, copy_tally, sum_tallies
from fastmine_kernels.engine.criteria import (
    DISTANCE,
    SQUARED_ERROR,
    NodeContext,
    class_cost,
    class_term,
    per_tally,
)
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
_LEFT, _BEST_LEFT = 1, 2  # in `SubsetWorkspace.sums`, while prefixes are tried
_ROWS_WORTH_A_SORT = 32  # a pass over so many rows of each category takes longer than a search of their order


class SubsetWorkspace(NamedTuple):
    """One thread's working memory. The caller fills `squares` and `indices`, if the column's method needs them."""

    sums: np.ndarray  # tallies of subsets; the first stays zeros
    keys: np.ndarray  # by category, what they are sorted by
    sort_buffers: np.ndarray
    class_scores: np.ndarray  # a number that stands for each class, so that categories have a mean
    labels: np.ndarray  # of the node's classes, among all
    squares: np.ndarray  # see `CategoryTallies`
    indices: np.ndarray
    level_of_rank: np.ndarray  # for the caller, while it fills `squares`


def new_subset_workspace(
    n_values: int, width: int, stride: int, dtype: type, shrinks: bool, n_ranks: int = 0
) -> SubsetWorkspace:
    return SubsetWorkspace(
        sums=np.zeros((max(3, 1 << min(n_values, MAX_EXHAUSTIVE - 1)), stride), dtype),
        keys=np.empty(n_values),
        sort_buffers=np.empty((2, n_values), np.uint32),
        class_scores=np.zeros(width),
        labels=np.zeros(width, np.int64),
        squares=np.empty((n_values if shrinks else 0, width)),
        indices=np.empty(n_values, np.int64),
        level_of_rank=np.empty(n_ranks if shrinks else 0, np.uint32),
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
    tallies: np.ndarray,
    keys: np.ndarray,
    sums: np.ndarray,
    sort_buffers: np.ndarray,
    separates_ties: bool,
    goes_right: np.ndarray,
) -> bool:
    """Cuts the values in order of `keys`, and says if a cut beat the best so far. `sums[_BEST_LEFT]` is its tally."""
    order, left = sort_buffers[0], sums[_LEFT]
    argsort(keys, len(tallies), sort_buffers)
    best.place = 0 if best.score < np.inf else NO_PLACE  # an earlier order wins a tie
    clear_tally(context, left)
    for size in range(1, len(tallies)):
        sum_tallies(context, left, left, tallies[order[size - 1]])
        if separates_ties or keys[order[size - 1]] < keys[order[size]]:
            consider(context, best, left, size)
            if best.place == size:
                copy_tally(context, sums[_BEST_LEFT], left)
    if best.place == 0 or best.place == NO_PLACE:
        return False
    for place in range(len(tallies)):
        goes_right[order[place]] = place >= best.place
    return True


@inline
def _count_orders(node: CategoryTallies) -> int:
    return 1 if node.is_numeric or node.width == 2 else min(node.width, _HEAVY_CLASSES)


@inline
def _score_one_class(context: NodeContext, rank: int, class_scores: np.ndarray) -> None:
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
def _score_by_lean(context: NodeContext, best: Any, left: np.ndarray, class_scores: np.ndarray) -> None:
    """Scores each class by its share of the best split's left side, less its share of the right."""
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
    """The values with one row are pooled, so that no split memorises them. Returns one of those, or -1."""
    mean, spread = mean_score(node, class_scores), spread_of(node)
    pooled = -1
    pool_sum = pool_weight = pool_squares = 0.0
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


@inline
def _try_orders_of_means(
    context: NodeContext,
    best: Any,
    node: CategoryTallies,
    workspace: SubsetWorkspace,
    shrinks: bool,
    goes_right: np.ndarray,
) -> int:
    """Cuts the values in order of their means in this node. Returns one of the values that were pooled, or -1."""
    keys, sums, sort_buffers = workspace.keys, workspace.sums, workspace.sort_buffers
    n_starts, pooled = _count_orders(node), -1
    for attempt in range(1 if n_starts == 1 else n_starts + _REFINEMENTS):
        if attempt >= n_starts:
            if best.score == np.inf:
                break
            _score_by_lean(context, best, workspace.sums[_BEST_LEFT], workspace.class_scores)
        elif not node.is_numeric:
            _score_one_class(context, attempt, workspace.class_scores)
        if shrinks:
            pooled = _set_shrunk_means(node, workspace.class_scores, workspace.keys)
        else:
            _set_means(node, workspace.class_scores, workspace.keys)
        wins = _try_prefixes(context, best, node.tallies, keys, sums, sort_buffers, not shrinks, goes_right)
        if attempt >= n_starts and not wins:
            break
    return pooled


@inline
def _discount(reliability: float, least_reliability: float, power: float) -> float:
    """What a gain is multiplied by."""
    if reliability <= least_reliability * (1 + 1e-9):
        return 0.0
    return reliability * reliability if power == 2 else reliability**power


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
    means, shrinkages = orders.means[tree], orders.shrinkages[tree]
    keys, sums, sort_buffers = workspace.keys, workspace.sums, workspace.sort_buffers
    any_wins = False
    # Means that were hardly shrunk overstate a gain no more than a small node's best cut of a number does.
    power = 1 + orders.prior_rows[tree, column] / PRIOR_ROWS
    for rank in range(_count_orders(node)):
        if not node.is_numeric:
            _score_one_class(context, rank, workspace.class_scores)
        _set_root_means(node, means, workspace)
        reliability = root_reliability(node, workspace.keys, shrinkages, workspace.class_scores)
        discount, rival = _discount(reliability, orders.least_reliability, power), best.score
        if discount > 0 and _discounted(context, 0.0, discount) <= min(limit, rival):
            # What a cut must beat before its discount.
            best.score = best.limit = _discounted(context, rival, 1 / discount)
            wins = _try_prefixes(context, best, node.tallies, keys, sums, sort_buffers, False, goes_right)
            best.score = _discounted(context, best.score, discount) if wins else rival
            any_wins |= wins
    return any_wins


@inline
def _order_is_exact(context: NodeContext) -> bool:
    """Whether the best subset is a prefix of the values in order of their mean."""
    has_one_mean = context.criterion == SQUARED_ERROR or (context.criterion < SQUARED_ERROR and context.width == 2)
    return has_one_mean and context.min_rows == 1 and context.min_weight < 0


def _multiway_class_cost(context: NodeContext, tallies: np.ndarray) -> float:
    """A lower bound on the score of any subset: the cost with a branch for each value."""
    cost = 0.0
    for value in range(len(tallies)):
        weight, terms = 0, 0.0
        for label in range(context.width):
            weight += tallies[value, label]
            terms += class_term(context, tallies[value, label])
        cost += class_cost(context, weight, terms)
    return 0.0 if context.criterion == DISTANCE else cost


def _multiway_squared_error(context: NodeContext, tallies: np.ndarray) -> float:
    cost = context.total[2]
    for value in range(len(tallies)):
        cost -= tallies[value, 1] * tallies[value, 1] / tallies[value, 0]
    return cost if context.criterion == SQUARED_ERROR else 0.0


_multiway_cost = per_tally(_multiway_class_cost, _multiway_class_cost, _multiway_squared_error)


@inline
def any_subset_may_win(
    context: NodeContext, best: Any, tallies: np.ndarray, workspace: SubsetWorkspace, goes_right: np.ndarray
) -> bool:
    """Whether any subset might score within `best.limit`, before its discount."""
    limit = best.limit
    if limit >= context.cost:
        return True
    if _multiway_cost(context, tallies) > limit + context.margin:
        return False
    second_pass_is_long = len(context.weights) > 0 and context.rows > _ROWS_WORTH_A_SORT * len(tallies)
    if not second_pass_is_long or not _order_is_exact(context) or context.criterion == DISTANCE:
        return True

    keys = workspace.keys
    for value in range(len(tallies)):
        tally = tallies[value]
        keys[value] = tally[1] / (tally[0] if context.criterion == SQUARED_ERROR else tally[0] + tally[1])
    best.limit = limit + context.margin
    may_win = _try_prefixes(context, best, tallies, keys, workspace.sums, workspace.sort_buffers, True, goes_right)
    best.limit, best.score, best.place = limit, np.inf, NO_PLACE
    return may_win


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
    is_numeric = context.criterion >= SQUARED_ERROR
    n_values, method = len(tallies), orders.methods[tree, column]
    node = CategoryTallies(
        n_values, context.width, is_numeric, context.total, tallies, workspace.squares, workspace.indices
    )
    limit, best.limit = best.limit, np.inf  # the path of a heuristic must not depend on what other columns reached
    pooled = -1

    if method == DECLARED_ORDER:
        for value in range(n_values):
            workspace.keys[value] = value
        for _ in range(1 + best.has_missing):  # with missing values last, and then first
            _try_prefixes(
                context, best, tallies, workspace.keys, workspace.sums, workspace.sort_buffers, True, goes_right
            )
            workspace.keys[n_values - 1] = -1
    elif method == ANY_SUBSET and n_values <= (3 if _order_is_exact(context) else MAX_EXHAUSTIVE):
        _try_every_subset(context, best, node, workspace.sums, goes_right)
    else:
        discount = _discount(own_reliability(node), orders.least_reliability, 2.0) if method >= SHRUNK else 1.0
        if discount > 0 and _discounted(context, 0.0, discount) <= limit:
            pooled = _try_orders_of_means(context, best, node, workspace, method >= SHRUNK, goes_right)
            if method >= SHRUNK:
                best.score = _discounted(context, best.score, discount)

    if method == SHRUNK_WITH_ROOT_ORDER:
        if not is_numeric:
            n_present = 0
            for label in range(len(class_weights)):
                if class_weights[label] > 0:
                    workspace.labels[n_present] = label
                    n_present += 1
        if _try_root_orders(context, best, node, workspace, orders, tree, column, limit, goes_right):
            pooled = -1
            for value in range(n_values):
                if orders.shrinkages[tree, node.indices[value]] == 0:
                    pooled = value

    if best.score > limit:
        best.score = np.inf
    elif goes_right[0]:
        for value in range(n_values):
            goes_right[value] ^= 1
    best.n_levels = n_values
    # New categories are most like those that were seen once.
    best.unseen_side = np.int64(goes_right[pooled]) if pooled >= 0 else -1
