"""Pruning of a grown `Tree`: by cost-complexity, by best-first order, and bottom up by any cost of a leaf."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from fastmine.core import parameters
from fastmine.engine.tree import LEAF, Tree
from fastmine_kernels.engine import pruning as kernels
from fastmine_kernels.engine import structure

DEFAULT_CONFIDENCE = 0.25  # of pessimistic pruning, as in C4.5
_ROUNDED_UP = 1 + 1e-12


class PruningPath(NamedTuple):
    """The steps of cost-complexity pruning."""

    nodes: np.ndarray  # collapsed in this order
    alphas: np.ndarray  # from this cost per leaf on
    impurities: np.ndarray  # of all the leaves: at first, then after each step


def pruning_path(tree: Tree) -> PruningPath:
    nodes, alphas, losses = np.empty(tree.node_count, np.int64), np.empty(tree.node_count), np.empty(tree.node_count)
    n_steps = kernels.weakest_links(tree.parent, tree.gains(), nodes, alphas, losses)
    leaves, weights = tree.feature == LEAF, tree.weighted_n_node_samples
    impurity = tree.impurity[leaves] @ (weights[leaves] / weights[0])
    return PruningPath(nodes[:n_steps], alphas[:n_steps], np.cumsum([impurity, *losses[:n_steps]]))


def prune_by_cost(tree: Tree, alpha: float) -> Tree:
    """The smallest subtree with the least impurity plus `alpha` per leaf."""
    path = pruning_path(tree)
    collapsed = np.zeros(tree.node_count, bool)
    collapsed[path.nodes[path.alphas <= alpha * _ROUNDED_UP]] = True
    return tree.collapse(collapsed)


def losses_by_alpha(tree: Tree, as_leaf: np.ndarray, alphas: np.ndarray) -> np.ndarray:
    """The sum of `as_leaf` over the leaves of `prune_by_cost(tree, alpha)`, for each of some ascending alphas."""
    path, pruned_at = pruning_path(tree), np.full(tree.node_count, np.inf)
    pruned_at[path.nodes] = path.alphas
    structure.inherit_least(tree.parent, pruned_at)
    splits = tree.feature != LEAF
    rise = as_leaf - np.bincount(tree.parent[1:], as_leaf[1:], tree.node_count)
    steps = np.searchsorted(alphas * _ROUNDED_UP, pruned_at[splits])
    return as_leaf[~splits].sum() + np.cumsum(np.bincount(steps, rise[splits], len(alphas) + 1))[:-1]


def keep_best_splits(tree: Tree, n_splits: int) -> Tree:
    """The part of a binary tree that best-first growth reaches. Of equal gains, the leftmost is taken first."""
    if tree.n_leaves <= n_splits + 1:
        return tree
    fraction, exponent = np.frexp(tree.gains())
    gains = np.ldexp(np.round(fraction * 2.0**32), exponent - 32)  # so that rounding decides no tie
    taken = np.zeros(tree.node_count, bool)
    kernels.best_first(tree.children_left, tree.children_right, gains, n_splits, taken)
    return tree.collapse(~taken)


def check_confidence(confidence: float) -> float:
    if not (parameters.is_number(confidence) and 0 < confidence <= 0.5):
        parameters.refuse("confidence", confidence, "a number above 0 and at most 0.5")
    return float(confidence)


def normal_deviate(confidence: float) -> float:
    """The point of the normal distribution that leaves `confidence` above it."""
    return float(-ndtri(confidence))


def prune_by_losses(tree: Tree, as_leaf: np.ndarray, of_test: Any = 0.0, margin: float = 0.0) -> Tree:
    """Bottom-up pruning: the subtree whose leaves and tests cost least.

    `as_leaf` and `of_test` are each node's costs. A leaf may cost `margin` more than the subtree that it replaces.
    """
    leaves = np.empty(tree.node_count, bool)
    kernels.cheapest(tree.parent, as_leaf, np.where(tree.feature == LEAF, np.inf, of_test), margin, leaves)
    return tree.collapse(leaves)


def prune_pessimistic(tree: Tree, confidence: float) -> Tree:
    """C4.5's replacement of subtrees by leaves, judged by an upper confidence limit on their errors."""
    estimates, weights = np.empty(tree.node_count), _weights_as_rows(tree)
    kernels.estimate_errors(weights, _training_errors(tree), confidence, normal_deviate(confidence), estimates)
    return prune_by_losses(tree, estimates, margin=kernels.PESSIMISM_MARGIN)


def prune_by_mdl(tree: Tree) -> Tree:
    """SLIQ's full pruning: the shortest description of the tree and of its errors.

    A node costs 1, an error 1, a numeric test 1, and a nominal test the natural log of the tests on its column.
    """
    column = np.maximum(tree.feature, 0)
    n_tests = np.bincount(column, tree.feature != LEAF, tree.n_features)
    of_test = np.where(tree.nominal, np.log(np.maximum(n_tests, 1)), 1.0)
    return prune_by_losses(tree, 1 + _training_errors(tree), 1 + of_test[column])


def _weights_as_rows(tree: Tree) -> np.ndarray:
    """Each node's weight, scaled up if the rows' weights average less than 1."""
    weights, n_rows = tree.weighted_n_node_samples, tree.n_node_samples[0]
    return weights.copy() if weights[0] >= n_rows else weights / weights[0] * n_rows


def _training_errors(tree: Tree) -> np.ndarray:
    return _weights_as_rows(tree) * (1 - tree.value[:, 0].max(axis=1))
