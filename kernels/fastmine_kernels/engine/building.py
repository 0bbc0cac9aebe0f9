"""From the node records that growth writes to the arrays of a fitted tree.

Nodes are in preorder, so their depths fix the tree's shape. Until `link_children`, a split names each of its children
by its position among them: 0 is the first, or left, child.
"""

import numpy as np

from fastmine_kernels.engine.structure import LEAF
from fastmine_kernels.runtime.jit import int64, kernel, reads, writes

HEAVIEST = -1  # in place of a child's position: whichever child has the most weight
_EQUAL_WEIGHTS = 1 + 1e-12  # the ratio up to which two weights differ only by rounding

NODE = np.dtype(
    [
        ("weight", np.float64),
        ("cost", np.float64),  # impurity times weight
        ("rows", np.int32),
        ("depth", np.int32),
        ("column", np.int32),  # LEAF in a leaf
        ("n_branches", np.int32),  # the values that the split lists; 0 if it has a threshold
        # Only binary trees fill in the rest.
        ("gain", np.float64),
        ("below", np.int32),  # a threshold lies between these two rows of a listed column, or ranks of a coded one
        ("above", np.int32),
        ("missing_side", np.int32),  # 0 left, 1 right, HEAVIEST if no value was missing
        ("n_evaluated", np.uint32),  # the lowest bits
    ],
    align=True,
)
_INTS, _FLOATS = writes(np.int32), writes(np.float64)


@kernel(reads(NODE), _INTS, _INTS, _FLOATS, _FLOATS, unrolls=False)
def unpack_stats(
    nodes: np.ndarray, depth: np.ndarray, n_rows: np.ndarray, weight: np.ndarray, impurity: np.ndarray
) -> None:
    for index in range(len(nodes)):
        node = nodes[index]
        depth[index] = node.depth
        n_rows[index] = node.rows
        weight[index] = node.weight
        impurity[index] = (node.cost if node.cost > 0 else 0.0) / (node.weight if node.rows else 1.0)


@kernel(reads(NODE), _INTS, _INTS, _INTS, _FLOATS, writes(np.int32, 2), unrolls=False)
def unpack_binary_splits(
    nodes: np.ndarray,
    feature: np.ndarray,
    missing_side: np.ndarray,
    n_branches: np.ndarray,
    threshold: np.ndarray,
    cuts: np.ndarray,
) -> int:
    """Returns the number of splits that need a threshold. The rows of `cuts` list their nodes, columns and ends."""
    n_cuts = np.uint64(0)
    for index in range(len(nodes)):
        node = nodes[index]
        feature[index] = node.column
        missing_side[index] = node.missing_side
        n_branches[index] = node.n_branches
        threshold[index] = np.nan if node.n_branches else LEAF
        cuts[0, n_cuts], cuts[1, n_cuts] = index, node.column
        cuts[2, n_cuts], cuts[3, n_cuts] = node.below, node.above
        n_cuts += np.uint64((node.column != LEAF) & (node.n_branches == 0))
    return int64(n_cuts)


@kernel(
    reads(np.int32),
    reads(np.int32),
    reads(np.float64),
    writes(np.float64, 2),
    reads(np.int32),
    writes(np.int64),
    _INTS,
    _INTS,
    _INTS,
    unrolls=False,
)
def link_children(
    depth: np.ndarray,
    n_rows: np.ndarray,
    weight: np.ndarray,
    value: np.ndarray,
    n_branches: np.ndarray,
    branch_start: np.ndarray,
    missing_child: np.ndarray,
    branch_child: np.ndarray,
    stack: np.ndarray,
) -> None:
    """Fills in `branch_start`, and turns the positions in `missing_child` and `branch_child` into nodes.

    A child without rows stands for unknown values: it gets its parent's value, and takes the place of HEAVIEST.
    The pass goes backwards, so a node finds its children on top of `stack`, with the first one uppermost.
    """
    n_stacked = 0
    branch_start[-1] = len(branch_child)
    for node in range(len(depth) - 1, -1, -1):
        first = n_stacked - 1
        heaviest, most = -1, 0.0
        while n_stacked and depth[stack[n_stacked - 1]] > depth[node]:
            n_stacked -= 1
            child = stack[n_stacked]
            heaviest = child if weight[child] * _EQUAL_WEIGHTS >= most else heaviest
            most = weight[child] if weight[child] > most else most
            if n_rows[child] == 0:
                heaviest, most = child, np.inf
                for output in range(value.shape[1]):
                    value[child, output] = value[node, output]
        if heaviest < 0 or missing_child[node] == HEAVIEST:
            missing_child[node] = heaviest
        else:
            missing_child[node] = stack[first - missing_child[node]]
        branch_start[node] = branch_start[node + 1] - n_branches[node]
        for branch in range(branch_start[node], branch_start[node + 1]):
            branch_child[branch] = stack[first - branch_child[branch]]
        stack[n_stacked] = node
        n_stacked += 1
