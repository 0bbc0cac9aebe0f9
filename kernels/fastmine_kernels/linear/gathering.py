"""Vectors from the caller's columns, whatever their layout."""

from typing import Any

import numpy as np

from fastmine_kernels.intrinsics import vector_of
from fastmine_kernels.jit import inline


@inline
def four_rows(values: np.ndarray, row: int) -> Any:
    """Four values from `row` on, as float64."""
    a, b, c, d = np.uint64(row), np.uint64(row + 1), np.uint64(row + 2), np.uint64(row + 3)
    return vector_of((values[a], values[b], values[c], values[d]))
