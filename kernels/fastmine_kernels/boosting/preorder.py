"""A finished tree in preorder and in the table's terms, as the engine's builder wants it."""

import numpy as np

from fastmine_kernels.boosting.layout import NO_NODE
from fastmine_kernels.engine.structure import LEAF
from fastmine_kernels.runtime.jit import kernel

# The columns of the result. GAIN is the sum over a subtree.
DEPTH, COUNT, VALUE, GAIN, FEATURE, THRESHOLD, MISSING_SIDE, SAW_MISSING, N_BRANCHES = range(9)
N_FIELDS = 9


@kernel(unrolls=False)
def list_in_preorder(
    nodes: np.ndarray,
    goes_left: np.ndarray,
    columns: np.ndarray,
    edges: np.ndarray,
    category_starts: np.ndarray,
    category_bins: np.ndarray,
    listed: np.ndarray,
    branch_keys: np.ndarray,
) -> int:
    """Returns the number of branches: the categories that do not go with the missing values.

    Those that fit go into `branch_keys`.
    """
    n_branches, index = 0, 0
    for position in range(len(listed)):
        node, out = nodes[index], listed[position]
        out[DEPTH], out[COUNT], out[VALUE], out[GAIN] = node.depth, node.count, node.value, node.gain
        out[FEATURE] = out[THRESHOLD] = LEAF
        out[MISSING_SIDE] = out[SAW_MISSING] = out[N_BRANCHES] = 0
        if not node.is_split:
            while nodes[index].parent != NO_NODE and index != nodes[nodes[index].parent].left:
                index = nodes[index].parent
            index += 1  # from a left child to its sibling
            continue
        column, index = columns[node.column], node.left
        out[FEATURE], out[MISSING_SIDE], out[SAW_MISSING] = column.feature, not node.missing_left, node.saw_missing
        bins = category_bins[category_starts[column.feature] : category_starts[column.feature + 1]]
        out[THRESHOLD] = np.nan if len(bins) else edges[column.feature, node.bin - 1]
        for category in range(len(bins)):
            if goes_left[node.left // 2, bins[category] * column.multiplier] != node.missing_left:
                if n_branches < len(branch_keys):
                    branch_keys[n_branches] = category
                n_branches += 1
                out[N_BRANCHES] += 1
    return n_branches
