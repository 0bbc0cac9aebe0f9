"""The checks of a `Tree`'s arrays, which may have come from a file. The first makes the second safe."""

import numpy as np
from numba import types

from fastmine_kernels.engine.structure import LEAF
from fastmine_kernels.runtime.jit import int64, kernel, reads, writes

_INTS, _LONGS, _FLOATS = reads(np.int32), reads(np.int64), reads(np.float64)


@kernel(_INTS, _INTS, _INTS, _LONGS, _INTS, types.int64, unrolls=False)
def nodes_link_up(
    depth: np.ndarray,
    feature: np.ndarray,
    missing_child: np.ndarray,
    branch_start: np.ndarray,
    branch_child: np.ndarray,
    n_columns: int,
) -> bool:
    """Whether the depths are those of one tree in preorder, and every index is in range and leads downwards.

    There must be a node, and `branch_start` must have one item more than there are nodes.
    """
    n_nodes, next_depth, branch_end = len(depth), depth[1:], branch_start[1:]
    valid = (depth[0] == 0) & (feature[-1] == LEAF) & (branch_start[0] == 0)
    valid &= (branch_start[-2] == len(branch_child)) & (branch_start[-1] == len(branch_child))
    for node in range(n_nodes - 1):
        column, missing, rise = feature[node], missing_child[node], next_depth[node] - depth[node]
        is_leaf = (column == LEAF) & (rise <= 0)
        is_split = (column >= 0) & (column < n_columns) & (rise == 1) & (missing > node) & (missing < n_nodes)
        valid &= (is_leaf | is_split) & (next_depth[node] > 0) & (branch_start[node] <= branch_end[node])
    for node in range(n_nodes if valid and len(branch_child) else 0):
        for child in branch_child[branch_start[node] : branch_end[node]]:
            valid &= (child > node) & (child < n_nodes)
    return bool(valid)


@kernel(
    *(_INTS, _INTS, _FLOATS, _INTS, _LONGS, _FLOATS, _INTS, reads(np.bool_), _LONGS),
    *(writes(np.uint32), writes(np.uint32)),
    unrolls=False,
)
def tests_fit(
    depth: np.ndarray,
    feature: np.ndarray,
    threshold: np.ndarray,
    missing_child: np.ndarray,
    branch_start: np.ndarray,
    branch_key: np.ndarray,
    branch_child: np.ndarray,
    nominal: np.ndarray,
    n_categories: np.ndarray,
    latest: np.ndarray,
    parents: np.ndarray,
) -> bool:
    """Whether each test suits its column, and leads to all its node's children and to no other node.

    `latest` and `parents` are scratch, with an item for each node.
    """
    latest[0] = deepest = 0
    n_lost = 0  # the splits whose missing values have not been seen to go to a child
    n_unreached = 0  # the children to which only a branch can lead
    valid = True
    for node in range(1, len(depth)):
        level = np.uint32(depth[np.uint64(node)])
        if level > deepest:
            latest[level], deepest = 0, int64(level)
        parent, elder = latest[np.uint32(level - 1)], latest[level]
        latest[level], parents[np.uint64(node)] = node, parent
        missing, is_cut = missing_child[parent], threshold[parent] == threshold[parent]
        n_lost += int64(node == parent + 1) - int64(node == missing)
        n_unreached += (not is_cut) & (node != missing)
        # A threshold leads to the first child and the last. The elder sibling has just proved not to be the last.
        is_skipped = (elder > parent + 1) & (elder != missing)
        valid &= not (is_cut & (is_skipped | nominal[np.uint32(feature[parent])]))
    for node in range(len(depth) if len(branch_key) else 0):
        branches = range(branch_start[node], branch_start[node + 1])
        for branch in branches:
            if parents[branch_child[branch]] != node or not np.isnan(threshold[node]):
                return False
            valid &= not nominal[feature[node]] or 0 <= branch_key[branch] < n_categories[feature[node]]
        for branch in branches:  # several may lead to one child, which is struck off at the first
            child = branch_child[branch]
            n_unreached -= (parents[child] == node) & (child != missing_child[node])
            parents[child] = child
    return valid and n_lost == 0 and n_unreached == 0
