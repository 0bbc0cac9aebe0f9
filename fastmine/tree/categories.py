"""Ordered categories and columns of many: what a tree learns of them at its root, and the branches that follow."""

from dataclasses import replace

import numpy as np

from fastmine.table import Schema
from fastmine.tree.model import Tree, link_nodes
from fastmine_kernels.search.shrinkage import ANY_SUBSET, DECLARED_ORDER, MAX_EXHAUSTIVE, SHRUNK, CategoryOrders
from fastmine_kernels.tree import categories as kernels


def category_starts(schema: Schema) -> np.ndarray:
    """Where each column starts in one numbering of all categories. Its last place is for missing values."""
    starts = np.zeros(len(schema.columns) + 1, np.int64)
    nominal = np.flatnonzero(schema.nominal)
    starts[nominal + 1] = [len(schema.columns[index].categories) + 1 for index in nominal]
    return starts.cumsum()


def new_orders(schema: Schema, n_classes: int, shrinks: bool, n_trees: int = 1) -> CategoryOrders:
    """With each column's method as far as the schema tells it. A tree's root has yet to fill in the rest."""
    methods = np.full((n_trees, len(schema.columns)), ANY_SUBSET, np.uint8)
    for index in np.flatnonzero(schema.nominal).tolist():
        column = schema.columns[index]
        if column.ordered:
            methods[:, index] = DECLARED_ORDER
        elif shrinks and len(column.categories) > MAX_EXHAUSTIVE:
            methods[:, index] = SHRUNK
    starts = category_starts(schema)
    n_categories, n_columns = (starts[-1], len(schema.columns)) if methods.any() else (0, 0)
    positions, shrinkages = np.zeros((2, n_trees, n_categories))
    return CategoryOrders(starts, methods, positions, shrinkages, np.zeros((n_trees, n_columns, n_classes)))


def complete_branches(tree: Tree, orders: CategoryOrders) -> Tree:
    """The tree in which a category that a node never saw follows its neighbours in the column's order."""
    if not orders.shrinkages.any():
        return tree
    links, starts = link_nodes(tree.depth), np.empty_like(tree.branch_start)
    nodes = tree.feature, tree.n_node_samples, links.parent, links.last_child
    branches = tree.branch_start, tree.branch_key, tree.branch_child
    n_branches, room = 2 * len(tree.branch_key), -1
    while n_branches > room:  # a second time, if the guess was too small
        room = n_branches
        keys, children = np.empty(room), np.empty(room, np.int32)
        n_branches = kernels.complete_branches(orders, *nodes, *branches, starts, keys, children)
    keys, children = keys[:n_branches].copy(), children[:n_branches].copy()
    return replace(tree, branch_start=starts, branch_key=keys, branch_child=children)
