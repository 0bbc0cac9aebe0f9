"""Boosting by passes over chunks of rows, each of which serves many nodes of a tree.

A chunk is a `Rows` of one part. It stays in the cache while it is worked on, so it does without `by_bundle`.
"""

import numpy as np

from fastmine_kernels.boosting import growth, losses, partition
from fastmine_kernels.boosting.histograms import CountingWorkspace, count_panel, end_of_panel
from fastmine_kernels.boosting.layout import NO_NODE, GrowingTree, Layout, Rows
from fastmine_kernels.boosting.splits import SearchWorkspace
from fastmine_kernels.runtime.jit import int64, kernel


@kernel()
def compute_gradients(rows: Rows, settings: np.ndarray, workspace: np.ndarray, totals: np.ndarray) -> None:
    losses.compute_gradients(rows, int64(0), settings[0], workspace, totals)


@kernel()
def list_root(rows: Rows, settings: np.ndarray) -> None:
    partition.list_root(rows, int64(0), settings[0])


@kernel()
def divide_nodes(rows: Rows, n_byte_bundles: int, splits: np.ndarray, goes_left: np.ndarray) -> None:
    """Each of `splits` holds a node, its left child and its bundle."""
    for index in range(len(splits)):
        parent, left, bundle = splits[index, 0], splits[index, 1], splits[index, 2]
        if bundle < n_byte_bundles:
            partition.divide_node(rows, int64(0), parent, left, rows.by_row[:, bundle], goes_left[index])
        else:
            partition.divide_node(rows, int64(0), parent, left, rows.wide[bundle - n_byte_bundles], goes_left[index])


@kernel()
def count_nodes(
    rows: Rows, layout: Layout, settings: np.ndarray, nodes: np.ndarray, work: CountingWorkspace, sums: np.ndarray
) -> None:
    """Adds each node's rows to its histogram in `sums`."""
    n_bundles = len(layout.first_columns) - 1
    for index in range(len(nodes)):
        first = int64(0)
        while first < n_bundles and len(rows.listed[partition.range_of(rows, nodes[index], 0, partition.LEARNT)]):
            last = end_of_panel(layout, first, n_bundles)
            parts = int64(0), int64(1)
            count_panel(rows, parts, nodes[index], layout, (first, last), settings[0], work, sums[index], True)
            first = last


@kernel()
def add_values(rows: Rows, output: int, nodes: np.ndarray, values: np.ndarray) -> None:
    partition.add_values(rows, int64(0), output, nodes, values)


@kernel(unrolls=False)
def expand_nodes(tree: GrowingTree, layout: Layout, parents: np.ndarray, work: SearchWorkspace) -> None:
    """The root's parent starts the tree."""
    for parent in parents:
        if parent == NO_NODE:
            growth.start_tree(tree)
        else:
            growth.expand(tree, layout, parent, work)


@kernel()
def search_children(tree: GrowingTree, layout: Layout, parents: np.ndarray, work: SearchWorkspace) -> bool:
    """Once a child of each has been counted. Returns whether the tree is finished."""
    for parent in parents:
        growth.search_columns(tree, layout, parent, (int64(0), len(layout.columns) - 1), work)
        growth.choose_columns(tree, layout, parent)
    if growth.next_to_expand(tree) != NO_NODE:
        return False
    growth.finish_tree(tree)
    return True
