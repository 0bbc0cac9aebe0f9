"""How much of the difference between many categories is real.

The best subset of many categories gains by chance alone, and a column of ids gains everything. So each category's mean
target is shrunk towards the overall mean, as in target encoding (Micci-Barreca, 2001), and a split's gain is discounted
by the *reliability* of those means: the share of their covariance with the target that is left when no row counts
towards its own category's mean. That is a leave-one-out estimate, and it needs only two tallies of each category: the
ordinary one, and one with squared weights. A row is one observation whatever its weight, so a bootstrap's repeats are
no evidence.

Deep in a tree, a node has few rows of each category. So the means at the root are kept too, in `CategoryOrders`, and
every node may also cut the categories in order of those. With classes, there is a mean for each class.
"""

import math
from typing import NamedTuple

import numpy as np

from fastmine_kernels.runtime.jit import helper, inline

# How a column's categories are divided.
ANY_SUBSET, DECLARED_ORDER, SHRUNK, SHRUNK_WITH_ROOT_ORDER = range(4)

MAX_EXHAUSTIVE = 10  # categories; every subset of so few is tried, and their means are not shrunk
PRIOR_ROWS = 10.0  # at the overall mean, that each category's mean is shrunk with
_LEAST_PRIOR_ROWS = 0.5  # at the root, where they are estimated
_NODE_STANDARD_ERRORS = 1.0  # taken off a node's evidence
_ROOT_STANDARD_ERRORS = 2.0  # of evidence that the root needs for its order to be kept
_NEGLIGIBLE = 1e-9  # a share that rounding error may account for
_STEPS = 2.0**32  # to a standard deviation


class CategoryOrders(NamedTuple):
    """What the root of each of some trees has found out about the categorical columns.

    A category's index is its code plus its column's start. Missing values come after each column's categories.
    """

    starts: np.ndarray  # by column, and one more
    methods: np.ndarray  # (trees, columns)
    means: np.ndarray  # (trees, categories, classes or 1): shrunk and centred, or the place in the declared order
    shrinkages: np.ndarray  # (trees, categories): 0 where the means are not known; see `shrinkage_of`
    prior_rows: np.ndarray  # (trees, columns): that those means were shrunk with
    least_reliability: float  # of means that may split a node


class CategoryTallies(NamedTuple):
    """One column's categories in a node. Numeric targets are centred."""

    n_values: int  # the categories present
    width: int
    is_numeric: bool
    total: np.ndarray
    tallies: np.ndarray
    squares: np.ndarray  # the same tallies, with each row's weight squared
    indices: np.ndarray  # in `CategoryOrders`


@inline
def weight_of(node: CategoryTallies, tally: np.ndarray) -> float:
    weight = 0.0
    for item in range(1 if node.is_numeric else node.width):
        weight += tally[item]
    return weight


@inline
def shrinkage_of(node: CategoryTallies, category: int, prior_rows: float) -> float:
    """What turns a category's sum of centred targets into its shrunk mean. It is 0 if the category has one row."""
    weight, squared = weight_of(node, node.tallies[category]), weight_of(node, node.squares[category])
    if weight * weight <= squared * (1 + _NEGLIGIBLE):
        return 0.0
    return shrinkage_for(weight, squared, prior_rows)


@inline
def shrinkage_for(weight: float, squared_weight: float, prior_rows: float) -> float:
    return 1 / (weight + prior_rows * squared_weight / weight)


@inline
def mean_score(node: CategoryTallies, class_scores: np.ndarray) -> float:
    """The node's mean target, where each class stands for its score."""
    if node.is_numeric:
        return node.total[1] / node.total[0]
    summed = 0.0
    for label in range(node.width):
        summed += node.total[label] * class_scores[label]
    return summed / weight_of(node, node.total)


@inline
def centred_sum(node: CategoryTallies, tally: np.ndarray, class_scores: np.ndarray, mean: float) -> float:
    if node.is_numeric:
        return tally[1] - tally[0] * mean
    summed = 0.0
    for label in range(node.width):
        summed += tally[label] * (class_scores[label] - mean)
    return summed


@inline
def spread_of(node: CategoryTallies) -> float:
    """The standard deviation of a numeric target. Scores of classes are at most 1."""
    return math.sqrt(node.total[2] / node.total[0]) if node.is_numeric else 1.0


@inline
def rounded(mean: float, spread: float) -> float:
    """In whole steps, so that equal means stay equal however their sums were rounded."""
    return np.rint(mean / spread * _STEPS) * (spread / _STEPS)


@inline
def _squared_deviation(
    node: CategoryTallies, category: int, node_weight: float, squared_shares: float
) -> tuple[float, float]:
    """The square of a category's sum of centred targets, and the part of it that is each row's own square."""
    tally, squares = node.tallies[category], node.squares[category]
    weight = weight_of(node, tally)
    if node.is_numeric:
        deviation = tally[1] - weight * node.total[1] / node_weight
        return deviation * deviation, squares[2]
    squared_sum = own_squares = 0.0
    for label in range(node.width):
        share = node.total[label] / node_weight
        squared_sum += (tally[label] - weight * share) ** 2
        own_squares += squares[label] * (1 - 2 * share + squared_shares)
    return squared_sum, own_squares


@inline
def node_reliability(node: CategoryTallies, standard_errors: float) -> float:
    """The reliability of the node's own means, less some standard errors. Classes count as one-hot vectors."""
    node_weight = weight_of(node, node.total)
    sum_of_squares = sum_of_cubes = 0.0  # of the classes' shares
    variance_factor = 1.0
    if not node.is_numeric:
        for label in range(node.width):
            share = node.total[label] / node_weight
            sum_of_squares += share * share
            sum_of_cubes += share * share * share
        # Noise that is spread over many classes partly cancels. With two classes this factor is 1.
        if sum_of_squares < 0.999:
            variance_factor = (sum_of_squares - 2 * sum_of_cubes + sum_of_squares**2) / (1 - sum_of_squares) ** 2

    covariance = own_part = variance = 0.0
    for category in range(node.n_values):
        shrinkage = shrinkage_of(node, category, PRIOR_ROWS)
        if shrinkage == 0:
            continue
        weight, squares = weight_of(node, node.tallies[category]), node.squares[category]
        squared_sum, own_squares = _squared_deviation(node, category, node_weight, sum_of_squares)
        covariance += shrinkage * squared_sum
        own_part += shrinkage * own_squares
        variance += 2 * (shrinkage * own_squares) ** 2 * (1 - weight_of(node, squares) / (weight * weight))

    evidence = covariance - own_part - standard_errors * math.sqrt(variance * variance_factor)
    rounding = _NEGLIGIBLE * (covariance + node_weight * spread_of(node) ** 2 * _NEGLIGIBLE)
    return evidence / covariance if evidence > rounding else 0.0


@inline
def own_reliability(node: CategoryTallies) -> float:
    return node_reliability(node, _NODE_STANDARD_ERRORS)


@inline
def root_reliability(
    node: CategoryTallies, means: np.ndarray, shrinkages: np.ndarray, class_scores: np.ndarray
) -> float:
    """The reliability of the root's `means` of this node's categories, where each class stands for its score."""
    mean = mean_score(node, class_scores)
    covariance = own_part = scale = 0.0
    for category in range(node.n_values):
        tally, squares, index = node.tallies[category], node.squares[category], node.indices[category]
        covariance += means[category] * centred_sum(node, tally, class_scores, mean)
        scale += abs(means[category]) * weight_of(node, tally)
        if node.is_numeric:
            own_part += shrinkages[index] * squares[2]
        else:
            for label in range(node.width):
                own_part += shrinkages[index] * squares[label] * (class_scores[label] - mean) ** 2
    evidence = covariance - own_part
    return evidence / covariance if evidence > _NEGLIGIBLE * scale * spread_of(node) else 0.0


@inline
def _correlation(root: CategoryTallies) -> float:
    """The intraclass correlation: the share of the target's variance that lies between categories."""
    root_weight, squared_shares = weight_of(root, root.total), 0.0
    if root.is_numeric:
        variance = spread_of(root) ** 2
    else:
        for label in range(root.width):
            squared_shares += (root.total[label] / root_weight) ** 2
        variance = 1 - squared_shares
    products = pairs = 0.0
    for category in range(root.n_values):
        weight = weight_of(root, root.tallies[category])
        squared_sum, own_squares = _squared_deviation(root, category, root_weight, squared_shares)
        products += (squared_sum - own_squares) / weight
        pairs += weight - weight_of(root, root.squares[category]) / weight
    return products / (pairs * variance)


@helper
def learn_order(root: CategoryTallies, orders: CategoryOrders, tree: int, column: int) -> None:
    """Settles the method and the means of a column that was given as `DECLARED_ORDER` or `SHRUNK`.

    `root` tallies every class.
    """
    means, shrinkages = orders.means[tree], orders.shrinkages[tree]
    has_missing = root.indices[root.n_values - 1] == orders.starts[column + 1] - 1
    n_known = root.n_values - 1 if has_missing else root.n_values
    if orders.methods[tree, column] == DECLARED_ORDER:
        for category in range(n_known):
            means[root.indices[category], 0] = category
            shrinkages[root.indices[category]] = 1.0
    elif n_known <= MAX_EXHAUSTIVE:
        orders.methods[tree, column] = ANY_SUBSET
    elif node_reliability(root, _ROOT_STANDARD_ERRORS) > 0:
        orders.methods[tree, column] = SHRUNK_WITH_ROOT_ORDER
        # The more alike the rows of a category are, the less its mean needs shrinking.
        prior_rows = max(1 / max(_correlation(root), 1 / (1 + PRIOR_ROWS)) - 1, _LEAST_PRIOR_ROWS)
        orders.prior_rows[tree, column] = prior_rows
        root_weight = weight_of(root, root.total)
        for category in range(root.n_values):
            tally, index = root.tallies[category], root.indices[category]
            shrinkage, share = shrinkage_of(root, category, prior_rows), weight_of(root, tally) / root_weight
            shrinkages[index] = shrinkage
            if root.is_numeric:
                means[index, 0] = rounded(shrinkage * (tally[1] - share * root.total[1]), spread_of(root))
            else:
                for label in range(root.width):
                    means[index, label] = shrinkage * (tally[label] - share * root.total[label])
