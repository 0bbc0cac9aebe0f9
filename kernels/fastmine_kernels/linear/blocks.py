"""Reading the caller's columns, whatever their layout and width."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from fastmine_kernels.runtime.intrinsics import prefetch, vector_of
from fastmine_kernels.runtime.jit import Function, inline, kernel, reads


def block_kernel(layout: str, *signature: Any, allocates: bool = False) -> Callable[[Function], Function]:
    """A kernel whose first argument is a block of float64 or float32. Each compiles when it is first met."""

    def decorate(function: Function) -> Function:
        by_width = {
            width: kernel(reads(dtype, 2, layout), *signature, allocates=allocates)(function)
            for width, dtype in ((8, np.float64), (4, np.float32))
        }
        return cast(Function, lambda block, *others: by_width[block.itemsize](block, *others))

    return decorate


@inline
def four_rows(block: np.ndarray, row: int, column: int) -> Any:
    """Four values of a column from `row` on, as float64."""
    a, b, c, d, j = np.uint64(row), np.uint64(row + 1), np.uint64(row + 2), np.uint64(row + 3), np.uint64(column)
    return vector_of((block[a, j], block[b, j], block[c, j], block[d, j]))


@inline
def prefetch_next_column(values: np.ndarray, row: int, block: np.ndarray) -> None:
    """The hardware prefetcher misses short stretches of many columns. `values` are in the present column."""
    prefetch(values, row + block.strides[1] // block.itemsize)
