"""Arrays that start on a cache line, so that no vector straddles two."""

import math
from collections.abc import Callable

import numpy as np

_LINE = 64


def aligned(shape: tuple[int, ...], dtype: type, allocate: Callable[..., np.ndarray] = np.empty) -> np.ndarray:
    memory = allocate(math.prod(shape) * np.dtype(dtype).itemsize + _LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.__array_interface__["data"][0] % _LINE)
