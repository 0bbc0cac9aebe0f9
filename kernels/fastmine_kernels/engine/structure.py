"""Passes over a tree whose nodes are in preorder, so that every parent comes before its children."""

import numpy as np

from fastmine_kernels.runtime.jit import kernel, reads, writes

LEAF = -2  # a leaf's feature and threshold, as in scikit-learn


@kernel(reads(np.int32), writes(np.int32), writes(np.int32), writes(np.int32))
def link(depth: np.ndarray, parent: np.ndarray, first_child: np.ndarray, last_child: np.ndarray) -> None:
    """The links that the nodes' depths imply; -1 where there is none. Several trees may lie end to end."""
    parent[0] = first_child[0] = last_child[0] = -1
    for node in range(1, len(depth)):
        above = node - 1
        if depth[node] > depth[above]:
            first_child[above] = node
        for _ in range(depth[above] + 1 - depth[node]):
            above = parent[above]
        parent[node] = above
        if above >= 0:
            last_child[above] = node
        first_child[node] = last_child[node] = -1


@kernel(reads(np.int32), reads(np.bool_), writes(np.bool_))
def survivors(parent: np.ndarray, collapsed: np.ndarray, kept: np.ndarray) -> None:
    """Marks the nodes that have no collapsed ancestor."""
    kept[0] = True
    for node in range(1, len(parent)):
        kept[node] = kept[parent[node]] and not collapsed[parent[node]]


@kernel(reads(np.int32), reads(np.int64), reads(np.int64), writes(np.int64))
def list_paths(parent: np.ndarray, leaves: np.ndarray, starts: np.ndarray, paths: np.ndarray) -> None:
    """Writes the nodes from the root to each leaf into `paths[starts[row] : starts[row + 1]]`."""
    for row in range(len(leaves)):
        node = leaves[row]
        for place in range(starts[row + 1] - 1, starts[row] - 1, -1):
            paths[place] = node
            node = parent[node]


@kernel(reads(np.int32), writes(np.int32))
def subtree_ends(last_child: np.ndarray, ends: np.ndarray) -> None:
    """The node that follows each subtree: its root's next sibling, if there is one."""
    for node in range(len(ends) - 1, -1, -1):
        ends[node] = node + 1 if last_child[node] < 0 else ends[last_child[node]]


@kernel(reads(np.int32), writes(np.float64))
def inherit_least(parent: np.ndarray, values: np.ndarray) -> None:
    """Lowers each node's value to the least on its path from the root."""
    for node in range(1, len(parent)):
        values[node] = min(values[node], values[parent[node]])
