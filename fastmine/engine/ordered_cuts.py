"""Ordered categories under a monotonic constraint. They are cut as numbers, and the cuts then become branches.

So every category goes to the side where its order puts it, even one that the node's rows lacked.
"""

from dataclasses import replace

import numpy as np

from fastmine.engine.dataset import Dataset
from fastmine.engine.tree import LEAF, Tree
from fastmine.table import Schema
from fastmine_kernels.engine import structure


def as_numbers(dataset: Dataset, columns: np.ndarray) -> Dataset:
    """The data set in which the search takes the codes of the marked columns for numbers."""
    info = dataset.columns.info.copy()
    info["nominal"][columns] = False
    return replace(dataset, columns=dataset.columns._replace(info=info))


def cuts_to_branches(tree: Tree, schema: Schema) -> Tree:
    """Replaces each threshold on a column of categories by a branch for each category that can reach it."""
    is_cut = (tree.feature != LEAF) & ~np.isnan(tree.threshold) & schema.nominal[tree.feature.clip(0)]
    first, sizes = np.zeros(tree.node_count, np.int64), np.diff(tree.branch_start)
    for column in np.unique(tree.feature[is_cut]).tolist():
        cuts = np.flatnonzero(is_cut & (tree.feature == column))
        lowest, highest = _codes_in_reach(tree, cuts, len(schema.columns[column].categories))
        first[cuts], sizes[cuts] = lowest, highest - lowest + 1

    starts = np.concatenate([[0], np.cumsum(sizes)])
    owner = np.arange(tree.node_count).repeat(sizes)
    keys = (np.arange(len(owner)) - starts[owner] + first[owner]).astype(np.float64)
    children = np.where(keys <= tree.threshold[owner], tree.children_left[owner], tree.children_right[owner])
    old = ~is_cut[owner]
    keys[old], children[old] = tree.branch_key, tree.branch_child
    threshold = np.where(is_cut, np.nan, tree.threshold)
    return replace(tree, threshold=threshold, branch_start=starts, branch_key=keys, branch_child=children)


def _codes_in_reach(tree: Tree, cuts: np.ndarray, n_categories: int) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and the highest code that can arrive at each of one column's cuts."""
    highest, minus_lowest = np.full(tree.node_count, n_categories - 1.0), np.zeros(tree.node_count)
    last_on_left = np.floor(tree.threshold[cuts])
    highest[tree.children_left[cuts]] = last_on_left
    minus_lowest[tree.children_right[cuts]] = -(last_on_left + 1)
    structure.inherit_least(tree.parent, highest)
    structure.inherit_least(tree.parent, minus_lowest)
    return -minus_lowest[cuts], highest[cuts]
