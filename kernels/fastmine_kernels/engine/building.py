"""From the records that growth yields to the arrays of a fitted binary tree."""

import numpy as np

from fastmine_kernels.engine.structure import LEAF
from fastmine_kernels.runtime.jit import int64, kernel, reads, writes

NODE = np.dtype(
    [
        ("weight", np.float64),
        ("cost", np.float64),
        ("gain", np.float64),
        ("rows", np.int32),
        ("depth", np.int32),
        ("column", np.int32),
        ("below", np.int32),  # a cut lies between these two rows of a listed column, or ranks of a coded one
        ("above", np.int32),
        ("n_branches", np.int32),  # of a subset split
        ("missing_side", np.int32),  # 0 left, 1 right, -1 if there were none
        ("n_evaluated", np.uint32),  # the lowest bits
    ],
    align=True,
)
_INTS, _FLOATS = writes(np.int32), writes(np.float64)


@kernel(reads(NODE), writes(np.int32, 2), _INTS, _INTS, _INTS, _FLOATS, _FLOATS, _INTS, _INTS, unrolls=False)
def unpack(
    nodes: np.ndarray,
    cuts: np.ndarray,
    depth: np.ndarray,
    feature: np.ndarray,
    rows: np.ndarray,
    weight: np.ndarray,
    impurity: np.ndarray,
    n_branches: np.ndarray,
    missing_side: np.ndarray,
) -> int:
    """Copies each field to its array. Lists each cut's column and ends in the rows of `cuts`, and counts them."""
    n_cuts = np.uint64(0)
    for index in range(len(nodes)):
        node = nodes[index]
        depth[index], feature[index], rows[index], weight[index] = node.depth, node.column, node.rows, node.weight
        impurity[index] = (node.cost if node.cost > 0 else 0.0) / node.weight
        n_branches[index], missing_side[index] = node.n_branches, node.missing_side
        cuts[0, n_cuts], cuts[1, n_cuts], cuts[2, n_cuts] = node.column, node.below, node.above
        n_cuts += np.uint64((node.column != LEAF) & (node.n_branches == 0))
    return int64(n_cuts)


@kernel(*[_INTS] * 4, _FLOATS, _FLOATS, _FLOATS, _INTS, writes(np.int64), _INTS, writes(np.int32, 2), unrolls=False)
def connect(
    depth: np.ndarray,
    feature: np.ndarray,
    n_branches: np.ndarray,
    missing_side: np.ndarray,
    weight: np.ndarray,
    cuts: np.ndarray,
    threshold: np.ndarray,
    missing_child: np.ndarray,
    branch_start: np.ndarray,
    branch_child: np.ndarray,
    seen: np.ndarray,
) -> None:
    """Gives the splits their `cuts`, which follow one spare, and turns sides into children, also in `branch_child`.

    It goes backwards, so a split's children are the last two nodes `seen` at the next depth. Those start as zeros.
    """
    n_cuts, branch_start[-1] = len(cuts) - 1, len(branch_child)
    for node in range(len(depth) - 1, -1, -1):
        left, right = seen[depth[node] + 1, 0], seen[depth[node] + 1, 1]
        seen[depth[node], 0], seen[depth[node], 1] = node, seen[depth[node], 0]
        is_split, is_cut = feature[node] != LEAF, (feature[node] != LEAF) & (n_branches[node] == 0)
        threshold[node] = cuts[n_cuts] if is_cut else np.nan if is_split else LEAF
        n_cuts -= is_cut
        heavier_left = weight[left] > weight[right] * (1 + 1e-12)
        goes_left = (missing_side[node] == 0) | ((missing_side[node] < 0) & heavier_left)
        missing_child[node] = is_split * (right + goes_left * (left - right) + 1) - 1
        branch_start[node] = branch_start[node + 1] - n_branches[node]
        for branch in range(branch_start[node], branch_start[node + 1]):
            branch_child[branch] = left + branch_child[branch] * (right - left)
