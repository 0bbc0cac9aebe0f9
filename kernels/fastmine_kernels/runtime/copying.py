"""A plain loop for copies, as Numba's assignment to a slice checks for overlap and is slow to compile."""

import numpy as np

from fastmine_kernels.runtime.jit import inline


@inline
def copy(source: np.ndarray, target: np.ndarray) -> None:
    """To the start of `target`, which may be longer."""
    for index in range(len(source)):
        target[index] = source[index]
