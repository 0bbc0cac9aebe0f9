"""From the grower's nodes to the engine's trees."""

from typing import NamedTuple

import numpy as np

from fastmine.boosting.binning import Binning
from fastmine.engine.builder import NodeSplits, NodeStats, build_tree, separate_trees
from fastmine.engine.tree import Tree, link_nodes
from fastmine_kernels.boosting import preorder
from fastmine_kernels.boosting.layout import GrowingTree
from fastmine_kernels.boosting.preorder import COUNT, DEPTH, FEATURE, GAIN, VALUE

_USUAL_BRANCHES = 1 << 12


class ListedTree(NamedTuple):
    nodes: np.ndarray  # in preorder, with the fields of the kernels' `preorder.py`
    branch_keys: np.ndarray


def list_tree(tree: GrowingTree, binning: Binning) -> ListedTree:
    n_splits = tree.settings["max_splits"][0] - tree.progress["splits_left"][0]
    nodes = np.empty((2 * n_splits + 1, preorder.N_FIELDS))
    capacity = _USUAL_BRANCHES
    while True:
        keys = np.empty(capacity)
        capacity = preorder.list_in_preorder(
            tree.nodes, tree.goes_left, binning.layout.columns, *binning[1:], nodes, keys
        )
        if capacity <= len(keys):
            return ListedTree(nodes, keys[:capacity].copy())


def set_leaf_values(nodes: np.ndarray, values: np.ndarray, monotonic: np.ndarray | None) -> None:
    """Gives the leaves values that are no Newton steps, within the constraints, and each split its leaves' mean."""
    right = link_nodes(nodes[:, DEPTH].astype(np.int32)).last_child.tolist()
    splits, counts, own = np.flatnonzero(nodes[:, FEATURE] >= 0).tolist(), nodes[:, COUNT].tolist(), values.tolist()
    for node in reversed(splits):
        own[node] = (own[node + 1] * counts[node + 1] + own[right[node]] * counts[right[node]]) / counts[node]
    if monotonic is not None:
        bounds = np.tile([-np.inf, np.inf], (len(nodes), 1))
        for node in splits:
            children, sign = [node + 1, right[node]], monotonic[int(nodes[node, FEATURE])]
            bounds[children] = bounds[node]
            if sign:
                lower, upper = children[::sign]
                bounds[lower, 1] = bounds[upper, 0] = np.clip([own[lower], own[upper]], *bounds[node]).mean()
        own = np.clip(own, *bounds.T)
    nodes[:, VALUE] = own


def build_trees(listed: list[ListedTree], nominal: np.ndarray) -> list[Tree]:
    """A node's weight is its count of rows. Its impurity is such that a split's fall in impurity is its gain."""
    if not listed:
        return []
    fields = np.concatenate([tree.nodes for tree in listed]).T

    def integers(field: int) -> np.ndarray:
        return fields[field].astype(np.int32)

    counts, sides, n_branches = fields[COUNT].copy(), integers(preorder.MISSING_SIDE), integers(preorder.N_BRANCHES)
    stats = NodeStats(integers(DEPTH), integers(COUNT), counts, fields[GAIN] / counts, fields[VALUE, :, None].copy())
    splits = NodeSplits(
        feature=integers(FEATURE),
        threshold=fields[preorder.THRESHOLD].copy(),
        missing_child=sides,
        saw_missing=fields[preorder.SAW_MISSING] > 0,
        n_branches=n_branches,
        branch_key=np.concatenate([tree.branch_keys for tree in listed]),
        branch_child=(1 - sides).repeat(n_branches),
    )
    return separate_trees(build_tree(stats, splits, nominal))
