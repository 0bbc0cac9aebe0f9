"""Smaller trees out of a grown one."""

from typing import NamedTuple

import numpy as np

from fastmine.tree.model import LEAF, Tree
from fastmine_kernels.tree import pruning as kernels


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
    collapsed[path.nodes[path.alphas <= alpha * (1 + 1e-12)]] = True
    return tree.collapse(collapsed)


def keep_best_splits(tree: Tree, n_splits: int) -> Tree:
    """The part of a binary tree that best-first growth reaches. Of equal gains, the leftmost is taken first."""
    if tree.n_leaves <= n_splits + 1:
        return tree
    fraction, exponent = np.frexp(tree.gains())
    gains = np.ldexp(np.round(fraction * 2.0**32), exponent - 32)  # so that rounding decides no tie
    taken = np.zeros(tree.node_count, bool)
    kernels.best_first(tree.children_left, tree.children_right, gains, n_splits, taken)
    return tree.collapse(~taken)
