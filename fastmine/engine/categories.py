"""Ordered categories and columns of many categories: what a tree learns of them at its root."""

from dataclasses import replace

import numpy as np

from fastmine.engine.tree import Tree, link_nodes
from fastmine.table import Schema
from fastmine_kernels.engine import categories as kernels
from fastmine_kernels.engine.search.shrinkage import (
    ANY_SUBSET,
    DECLARED_ORDER,
    MAX_EXHAUSTIVE,
    SHRUNK,
    SHRUNK_WITH_ROOT_ORDER,
    CategoryOrders,
)

# A split by less reliable means misleads more than it helps, unless a forest averages its noise away.
_LEAST_RELIABILITY = 1 / 3


def category_starts(schema: Schema) -> np.ndarray:
    """Where each column starts in one numbering of all categories. Its last place is for missing values."""
    starts = np.zeros(len(schema.columns) + 1, np.int64)
    nominal = np.flatnonzero(schema.nominal)
    starts[nominal + 1] = [len(schema.columns[index].categories) + 1 for index in nominal]
    return starts.cumsum()


def new_orders(
    schema: Schema, n_classes: int, shrinks: bool, n_trees: int = 1, is_averaged: bool = False
) -> CategoryOrders:
    """With each column's method as far as the schema tells it. A tree's root has yet to fill in the rest."""
    methods = np.full((n_trees, len(schema.columns)), ANY_SUBSET, np.uint8)
    for index in np.flatnonzero(schema.nominal).tolist():
        column = schema.columns[index]
        if column.ordered:
            methods[:, index] = DECLARED_ORDER
        elif shrinks and len(column.categories) > MAX_EXHAUSTIVE:
            methods[:, index] = SHRUNK
    starts = category_starts(schema)
    shape = n_trees, starts[-1] if methods.any() else 0
    return CategoryOrders(
        starts,
        methods,
        np.zeros((*shape, n_classes or 1)),
        np.zeros(shape),
        np.zeros(methods.shape),
        0.0 if is_averaged else _LEAST_RELIABILITY,
    )


def size_in_bytes(orders: CategoryOrders) -> int:
    """Only the columns whose means have been learnt count: zeros that were never written take no memory."""
    is_learnt = (orders.methods == DECLARED_ORDER) | (orders.methods == SHRUNK_WITH_ROOT_ORDER)
    n_categories = int((np.diff(orders.starts) * is_learnt).sum())
    return orders.shrinkages.nbytes + n_categories * orders.means.shape[2] * orders.means.itemsize


def complete_branches(tree: Tree, orders: CategoryOrders) -> Tree:
    """The tree in which a category that a node never saw goes with those that it resembles at the root."""
    if tree.node_count <= 3 or not orders.shrinkages.any():  # a root has seen them all
        return tree
    links = link_nodes(tree.depth)
    nodes = kernels.BinaryNodes(tree.feature, tree.n_node_samples, links.parent, links.last_child, tree.value[:, 0])
    old = kernels.BranchLists(tree.branch_start, tree.branch_key, tree.branch_child)
    n_branches, capacity = -1, len(old.codes) + 1
    while n_branches < 0:
        capacity *= 4
        new = kernels.BranchLists(np.empty_like(old.starts), np.empty(capacity), np.empty(capacity, np.int32))
        n_branches = kernels.complete_branches(orders, nodes, old, new)
    keys, children = new.codes[:n_branches].copy(), new.children[:n_branches].copy()
    return replace(tree, branch_start=new.starts, branch_key=keys, branch_child=children)
