"""Passes over the training rows, between one member and the next."""

import numpy as np
from numba.core import types

from fastmine_kernels.runtime.jit import inline, int64, kernel, reads, writes
from fastmine_kernels.runtime.streams import draw, uniform


@inline
def _stream(seed: int) -> np.uint64:
    return draw(np.uint64(seed), -2)  # apart from those that a tree derives from the same seed


@kernel(types.uint64, writes(np.float64))
def fill_uniform(seed: int, out: np.ndarray) -> None:
    """Numbers in [0, 1) that stay the same in every release, so that a saved model can name its samples."""
    stream = _stream(seed)
    for index in range(len(out)):
        out[index] = uniform(draw(stream, index))


@kernel(types.uint64, types.int64, writes(np.uint8))
def count_draws(seed: int, n_draws: int, counts: np.ndarray) -> bool:
    """Counts the rows that `fill_uniform`'s numbers fall on. Returns False if a count overflows."""
    stream, fits = _stream(seed), True
    for index in range(n_draws):
        row = np.uint64(int64(uniform(draw(stream, index)) * len(counts)))
        fits &= counts[row] < 255
        counts[row] += 1
    return fits


@kernel(reads(np.uint32), reads(np.int32), reads(np.int64), reads(np.uint16), writes(np.bool_))
def mark_mistakes(rows: np.ndarray, sizes: np.ndarray, answers: np.ndarray, y: np.ndarray, wrong: np.ndarray) -> None:
    """For leaves that each hold the next `sizes` of `rows`, marks the rows whose class is not their leaf's answer."""
    start = 0
    for leaf in range(len(sizes)):
        own, answer = rows[start : start + sizes[leaf]], answers[leaf]
        for index in range(len(own)):
            wrong[own[index]] = y[own[index]] != answer
        start += sizes[leaf]


@kernel(writes(np.float64), reads(np.bool_), types.float64, types.float64, types.float64)
def reweigh(weights: np.ndarray, wrong: np.ndarray, if_right: float, if_wrong: float, least: float) -> None:
    for row in range(len(weights)):
        weight = weights[row] * (if_wrong if wrong[row] else if_right)
        weights[row] = weight if weight > least else least
