"""Each leaf's quantile of the residuals, by radix selection, for the losses whose hessians say nothing.

A residual's key is 32 bits that order as its float32 does. Four passes each settle one byte of each leaf's answer, from
the weights of the keys that agree with the bytes so far. Only those sums travel, and they are whole numbers.
"""

import numpy as np

from fastmine_kernels.boosting.layout import NO_NODE, Rows
from fastmine_kernels.boosting.partition import LEARNT, range_of
from fastmine_kernels.runtime.elementary import to_integer
from fastmine_kernels.runtime.jit import int64, kernel

FIRST_SHIFT = 24


@kernel()
def count_residuals(
    rows: Rows, part: int, settings: np.ndarray, nodes: np.ndarray, prefixes: np.ndarray, shift: int, sums: np.ndarray
) -> None:
    """Adds to `sums[position, byte]` the weights of the rows whose key, above that byte, is `prefixes[position]`.

    The first pass overwrites the gradients with the residuals, so that the later ones read one array.
    """
    pairs, y, raw = rows.gradients[0], rows.y, rows.raw[0]
    y_scale, hessian_scale = settings[0].y_scale, settings[0].hessian_scale
    for index in range(len(nodes)):
        node = nodes[index]
        if node.left != NO_NODE:
            continue
        prefix, own = prefixes[node.position], sums[node.position]
        for row in rows.listed[range_of(rows, index, part, LEARNT)]:
            at = np.uint64(2 * row)
            if shift == FIRST_SHIFT:
                pairs[at] = y[row] * y_scale - raw[row] * y_scale
            bits = int64(np.float32(pairs[at]).view(np.int32))
            key = (~bits if bits < 0 else bits | 1 << 31) >> shift
            if key >> 8 == prefix:
                own[key & 255] += max(to_integer(pairs[at + np.uint64(1)] * hessian_scale), 1)
