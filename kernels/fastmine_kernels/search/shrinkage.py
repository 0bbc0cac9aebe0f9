"""How much of the difference between many categories is real.

The best subset of many categories gains by chance alone, and a column of ids gains everything. So each category's mean
target is shrunk towards the overall mean, as in target encoding (Micci-Barreca, 2001), and a split's gain is discounted
by the *reliability* of those means: the share of their covariance with the target that is left when no row may vouch
for itself. That is a leave-one-out estimate, and it needs only two tallies of each category: the ordinary one, and one
with squared weights. A row is one observation whatever its weight, so a bootstrap's repeats are no evidence.

Deep in a tree, a node has few rows of each category. So the means at the root are kept too, in `CategoryOrders`, and
every node may also cut the categories in that order.
"""

import math
from typing import NamedTuple

import numpy as np

from fastmine_kernels.jit import helper, inline

# How a column's categories are divided.
ANY_SUBSET, DECLARED_ORDER, SHRUNK, SHRUNK_WITH_ROOT_ORDER = range(4)

MAX_EXHAUSTIVE = 10  # categories; every subset of so few is tried, and their means are not shrunk
_PRIOR_ROWS = 10.0  # at the overall mean, that each category's mean is shrunk with
_NODE_STANDARD_ERRORS = 1.0  # taken off a node's evidence
_ROOT_STANDARD_ERRORS = 2.0  # of evidence that the root needs for its order to be kept
_NEGLIGIBLE = 1e-9  # a share that rounding error may account for
_POWER_ITERATIONS = 8
_STEPS = 2.0**32  # to a standard deviation


class CategoryOrders(NamedTuple):
    """What the root of each of some trees has found out about the categorical columns.

    A category's index is its code plus its column's start. Missing values come after each column's categories.
    """

    starts: np.ndarray  # by column, and one more
    methods: np.ndarray  # (trees, columns)
    positions: np.ndarray  # (trees, categories): the shrunk mean at the root, or the place in the declared order
    shrinkages: np.ndarray  # (trees, categories): 0 where the position is not known; see `shrinkage_of`
    class_scores: np.ndarray  # (trees, columns, classes): the numbers that stand for the classes in those means


class CategoryTallies(NamedTuple):
    """One column's categories in a node. Numeric targets are centred."""

    count: int  # of the categories present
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
def shrinkage_of(node: CategoryTallies, category: int) -> float:
    """What turns a category's sum of centred targets into its shrunk mean. It is 0 if the category has one row."""
    weight, squared = weight_of(node, node.tallies[category]), weight_of(node, node.squares[category])
    if weight * weight <= squared * (1 + _NEGLIGIBLE):
        return 0.0
    return shrinkage_for(weight, squared)


@inline
def shrinkage_for(weight: float, squared_weight: float) -> float:
    return 1 / (weight + _PRIOR_ROWS * squared_weight / weight)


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


@helper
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
    for category in range(node.count):
        shrinkage = shrinkage_of(node, category)
        if shrinkage == 0:
            continue
        tally, squares = node.tallies[category], node.squares[category]
        weight = weight_of(node, tally)
        if node.is_numeric:
            deviation = tally[1] - weight * node.total[1] / node_weight
            squared_sum, own_squares = deviation * deviation, squares[2]
        else:
            squared_sum = own_squares = 0.0
            for label in range(node.width):
                share = node.total[label] / node_weight
                squared_sum += (tally[label] - weight * share) ** 2
                own_squares += squares[label] * (1 - 2 * share + sum_of_squares)
        covariance += shrinkage * squared_sum
        own_part += shrinkage * own_squares
        variance += 2 * (shrinkage * own_squares) ** 2 * (1 - weight_of(node, squares) / (weight * weight))

    evidence = covariance - own_part - standard_errors * math.sqrt(variance * variance_factor)
    rounding = _NEGLIGIBLE * (covariance + node_weight * spread_of(node) ** 2 * _NEGLIGIBLE)
    return evidence / covariance if evidence > rounding else 0.0


@inline
def own_reliability(node: CategoryTallies) -> float:
    return node_reliability(node, _NODE_STANDARD_ERRORS)


@helper
def root_reliability(
    node: CategoryTallies, positions: np.ndarray, shrinkages: np.ndarray, class_scores: np.ndarray
) -> float:
    """The reliability of the root's means in this node. `class_scores` are those of the classes that it holds."""
    mean = mean_score(node, class_scores)
    covariance = own_part = scale = 0.0
    for category in range(node.count):
        tally, squares, index = node.tallies[category], node.squares[category], node.indices[category]
        covariance += positions[index] * centred_sum(node, tally, class_scores, mean)
        scale += abs(positions[index]) * weight_of(node, tally)
        if node.is_numeric:
            own_part += shrinkages[index] * squares[2]
        else:
            for label in range(node.width):
                own_part += shrinkages[index] * squares[label] * (class_scores[label] - mean) ** 2
    evidence = covariance - own_part
    return evidence / covariance if evidence > _NEGLIGIBLE * scale * spread_of(node) else 0.0


@inline
def _score_classes(root: CategoryTallies, class_scores: np.ndarray, product: np.ndarray) -> None:
    """Finds the first principal component of the categories' class shares, by power iteration."""
    root_weight = weight_of(root, root.total)
    n_present = 0
    for label in range(root.width):
        n_present += root.total[label] > 0
        class_scores[label] = 1 / n_present if root.total[label] > 0 else 0.0  # a start that has no symmetry
    if n_present <= 2:
        return
    for _ in range(_POWER_ITERATIONS):
        mean = mean_score(root, class_scores)
        for label in range(root.width):
            product[label] = 0.0
        for category in range(root.count):
            tally = root.tallies[category]
            weight = weight_of(root, tally)
            position = shrinkage_of(root, category) * centred_sum(root, tally, class_scores, mean)
            for label in range(root.width):
                product[label] += position * (tally[label] - weight * root.total[label] / root_weight)
        largest = 0.0
        for label in range(root.width):
            largest = max(largest, abs(product[label]))
        if largest <= _NEGLIGIBLE * root_weight:
            return
        for label in range(root.width):
            class_scores[label] = product[label] / largest


@helper
def learn_order(root: CategoryTallies, orders: CategoryOrders, tree: int, column: int, spare: np.ndarray) -> None:
    """Settles the method and the order of a column that was given as `DECLARED_ORDER` or `SHRUNK`.

    `root` tallies every class. `spare` has room for a number for each.
    """
    positions, shrinkages = orders.positions[tree], orders.shrinkages[tree]
    has_missing = root.indices[root.count - 1] == orders.starts[column + 1] - 1
    if orders.methods[tree, column] == DECLARED_ORDER:
        for category in range(root.count - has_missing):
            positions[root.indices[category]], shrinkages[root.indices[category]] = category, 1.0
    elif root.count - has_missing <= MAX_EXHAUSTIVE:
        orders.methods[tree, column] = ANY_SUBSET
    elif node_reliability(root, _ROOT_STANDARD_ERRORS) > 0:
        orders.methods[tree, column] = SHRUNK_WITH_ROOT_ORDER
        class_scores = orders.class_scores[tree, column]
        if not root.is_numeric:
            _score_classes(root, class_scores, spare)
        mean, spread = mean_score(root, class_scores), spread_of(root)
        for category in range(root.count):
            index, shrinkage = root.indices[category], shrinkage_of(root, category)
            deviation = centred_sum(root, root.tallies[category], class_scores, mean)
            positions[index], shrinkages[index] = rounded(shrinkage * deviation, spread), shrinkage
