"""The mean and the variance of the training targets in the leaves that a row reaches, over many regression trees.

It reads the trees' own arrays. A fit that asks about a few rows once would not repay packing them for the predictor.
"""

import math

import numpy as np

from fastmine_kernels.engine.structure import LEAF
from fastmine_kernels.runtime.jit import inline, int64, kernel, reads, writes

_INTS, _LONGS, _FLOATS = reads(np.int32), reads(np.int64), reads(np.float64)


@inline
def _find(keys: np.ndarray, low: int, end: int, key: float) -> int:
    """The place of a key in an ascending range of `keys`, or -1. The search halves it without a branch."""
    size = end - low
    while size > 1:
        half = size >> 1
        low += half * (keys[np.uint64(low + half)] <= key)
        size -= half
    return low if size and keys[low] == key else -1


@kernel(
    *(reads(np.float64, 2), reads(np.bool_, 2), _FLOATS, writes(np.int64, 2), writes(np.float64, 2)),
    *(_LONGS, _INTS, _FLOATS, _INTS, _INTS, _LONGS, _FLOATS, _INTS, _FLOATS, _FLOATS),
    unrolls=False,
)
def add_moments(
    block: np.ndarray,
    mask: np.ndarray,
    scaling: np.ndarray,
    under_way: np.ndarray,
    sums: np.ndarray,
    roots: np.ndarray,
    feature: np.ndarray,
    threshold: np.ndarray,
    right_child: np.ndarray,
    missing_child: np.ndarray,
    branch_start: np.ndarray,
    branch_key: np.ndarray,
    branch_child: np.ndarray,
    value: np.ndarray,
    variance: np.ndarray,
) -> None:
    """For each tree and row that `mask` marks, adds to the row's `sums` 1, the leaf's value, its square and variance.

    The trees' arrays lie end to end, and only `right_child` numbers the nodes on from one tree to the next. Values are
    standardised by `scaling`: a centre and a unit. `under_way` has room for each row and its node.
    """
    rows, nodes, first_branch, per_unit = under_way[0], under_way[1], 0, 1 / scaling[1]
    for tree in range(len(roots)):
        root, n_rows = roots[tree], 0
        for index in range(len(block)):
            rows[n_rows], nodes[index] = index, root
            n_rows += mask[tree, index] & (feature[root] != LEAF)
        while n_rows:  # all rows take a step in turn, so that none waits for its own last one
            n_kept = 0
            for index in range(n_rows):
                row = np.uint64(rows[index])
                node = np.uint64(nodes[row])
                cell, left = block[row, np.uint32(feature[node])], int64(node) + 1
                child = left + (cell > threshold[node]) * (right_child[node] - left)
                if math.isnan(cell) or math.isnan(threshold[node]):
                    # `branch_start` has one item more than nodes for each tree.
                    low, end = first_branch + branch_start[left + tree - 1], first_branch + branch_start[left + tree]
                    branch = _find(branch_key, low, end, cell)
                    child = root + (missing_child[node] if branch < 0 else branch_child[branch])
                rows[n_kept], nodes[row] = row, child
                n_kept += feature[np.uint64(child)] != LEAF
            n_rows = n_kept
        for index in range(len(block)):
            rows[n_rows] = index
            n_rows += mask[tree, index]
        for row in rows[:n_rows]:
            leaf, own = np.uint64(nodes[row]), sums[row]
            standardised = (value[leaf] - scaling[0]) * per_unit
            own[0] += 1
            own[1] += standardised
            own[2] += standardised * standardised
            own[3] += variance[leaf] * per_unit * per_unit
        if tree + 1 < len(roots):
            first_branch += branch_start[roots[tree + 1] + tree]
