"""The equations in the leaves of many model trees, end to end, so that one call evaluates those of all the trees."""

import numpy as np

from fastmine_kernels.model_tree.equations import TERM, value_of
from fastmine_kernels.runtime.jit import kernel, reads, writes


@kernel(
    reads(np.float64, 2),
    reads(np.int64, 2),
    reads(np.bool_, 2, "A"),
    *(reads(dtype) for dtype in (np.int64, TERM, np.float64, np.int64, np.float64)),
    reads(np.float64, 2),
    reads(np.int64),
    writes(np.float64, 2),
)
def add_equations(
    block: np.ndarray,
    leaves: np.ndarray,
    mask: np.ndarray,
    term_start: np.ndarray,
    terms: np.ndarray,
    category_values: np.ndarray,
    coefficient_start: np.ndarray,
    coefficients: np.ndarray,
    bounds: np.ndarray,
    offsets: np.ndarray,
    out: np.ndarray,
) -> None:
    """As `engine.prediction.add_values`. `term_start` is by tree; `coefficient_start` and `bounds` are by node."""
    for tree in range(len(leaves)):
        own_terms, offset = terms[term_start[tree] : term_start[tree + 1]], np.uint64(offsets[tree])
        for row in range(len(block)):
            if not len(mask) or mask[tree, row]:
                leaf = np.uint64(leaves[tree, row])
                equation = coefficients[coefficient_start[leaf] :]
                out[row, offset] += value_of(block[row], own_terms, category_values, equation, bounds[leaf])
