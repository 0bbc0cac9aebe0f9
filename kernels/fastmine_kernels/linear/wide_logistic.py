"""The log loss and its gradient for a few classes, on long rows of numbers that are multiplied as they are.

Memory limits such a pass, so it reads the table once: a batch of rows stays in the cache from its scores to its
gradient, while the next is fetched. Four rows meet two lines of slopes at a time.
"""

from typing import Any

import numpy as np
from numba import int64

from fastmine_kernels.linear.blocks import block_kernel
from fastmine_kernels.linear.logistic import copy_weights, score_derivatives
from fastmine_kernels.runtime.intrinsics import keep_rolled, lane_sum, load, multiply_add, prefetch, splat, store
from fastmine_kernels.runtime.jit import helper, inline, reads, writes
from fastmine_kernels.runtime.widening import widened

LANES, SCORES = 8, 2
_BATCH = 16  # rows


@inline
def _four_rows(block: np.ndarray, first: int) -> tuple[int, int, int, int]:
    """Where they start. The block's last row stands in for any beyond it."""
    last, width = len(block) - 1, block.shape[1]
    return (
        min(first, last) * width,
        min(first + 1, last) * width,
        min(first + 2, last) * width,
        min(first + 3, last) * width,
    )


@inline
def _load_four(block: np.ndarray, rows: tuple[int, int, int, int], column: int) -> tuple[Any, Any, Any, Any]:
    a, b = widened(load(block, rows[0] + column, LANES)), widened(load(block, rows[1] + column, LANES))
    return a, b, widened(load(block, rows[2] + column, LANES)), widened(load(block, rows[3] + column, LANES))


@inline
def _add_four(x: Any, slopes: Any, sums: Any) -> tuple[Any, Any, Any, Any]:
    a, b = multiply_add(x[0], slopes, sums[0]), multiply_add(x[1], slopes, sums[1])
    return a, b, multiply_add(x[2], slopes, sums[2]), multiply_add(x[3], slopes, sums[3])


@inline
def _add_combination(x: Any, factors: Any, sums: np.ndarray, at: int) -> None:
    total = multiply_add(x[1], factors[1], multiply_add(x[0], factors[0], load(sums, at, LANES)))
    store(sums, at, multiply_add(x[3], factors[3], multiply_add(x[2], factors[2], total)))


@inline
def _four(values: np.ndarray) -> tuple[float, float, float, float]:
    return values[0], values[1], values[2], values[3]


@inline
def _prefetch(block: np.ndarray, rows: tuple[int, int], column: int) -> None:
    """Of the next batch."""
    for row in rows:
        prefetch(block, row + _BATCH * block.shape[1] + column)


@helper
def _score(block: np.ndarray, first: int, slopes: np.ndarray, scores: np.ndarray, place: int) -> None:
    """Adds four rows times two lines of `slopes` to `scores`, from a column of those on."""
    rows, pitch, n_whole = _four_rows(block, first), slopes.shape[1], block.shape[1] & -LANES
    zero = splat(0.0, LANES)
    a = b = zero, zero, zero, zero
    for column in range(0, n_whole, LANES):
        keep_rolled()
        _prefetch(block, rows[:2], column)
        x = _load_four(block, rows, column)
        a = _add_four(x, load(slopes, column, LANES), a)
        b = _add_four(x, load(slopes, pitch + column, LANES), b)
    for line, sums in enumerate((a, b)):
        for index, parts in enumerate(sums):
            total, values = lane_sum(parts), block[min(first + index, len(block) - 1)]
            for column in range(n_whole, len(values)):
                total += values[column] * slopes[line, column]
            scores[line, place + index] += total


@helper
def _add_rows(block: np.ndarray, first: int, factors: np.ndarray, place: int, sums: np.ndarray) -> None:
    """Adds four rows to two lines of `sums`, times the `factors` from a column of those on."""
    rows, pitch, n_whole = _four_rows(block, first), sums.shape[1], block.shape[1] & -LANES
    a, b = _four(factors[0, place:]), _four(factors[1, place:])
    for column in range(0, n_whole, LANES):
        keep_rolled()
        _prefetch(block, rows[2:], column)
        x = _load_four(block, rows, column)
        _add_combination(x, a, sums, column)
        _add_combination(x, b, sums, pitch + column)
    for column in range(n_whole, block.shape[1]):
        for line in range(SCORES):
            for index in range(min(4, len(block) - first)):
                sums[line, column] += factors[line, place + index] * block[first + index, column]


@block_kernel(
    *("C", reads(np.int32), reads(np.float64), reads(np.float64, 2), reads(np.float64)),
    *(writes(np.float64, 2), writes(np.float64), int64, writes(np.float64, 2)),
    allocates=True,
)
def add_wide_gradient(
    block: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    slopes: np.ndarray,
    intercepts: np.ndarray,
    by_slopes: np.ndarray,
    by_intercepts: np.ndarray,
    first_row: int,
    fitted: np.ndarray,
) -> float:
    """As `logistic.add_gradient`. `slopes` and `by_slopes` have lines of zeros up to a multiple of SCORES.

    With several scores they have no line for the first, whose slopes are zero.
    """
    first = int(len(intercepts) > 1)
    scores, work = np.empty((first + len(slopes), _BATCH)), np.empty((2, _BATCH))
    own_weights, losses = np.empty(_BATCH), np.zeros(_BATCH)
    for start in range(0, len(block), _BATCH):
        own_labels = labels[start : start + _BATCH]
        for line in range(len(scores)):
            store(scores, line * _BATCH, splat(intercepts[line] if line < len(intercepts) else 0.0, _BATCH))
        for line in range(0, len(slopes), SCORES):
            for place in range(0, _BATCH, 4):
                _score(block, start + place, slopes[line:], scores[first + line :], place)
        copy_weights(weights, start, len(own_labels), own_weights)
        score_derivatives(scores[: len(intercepts)], own_labels, own_weights, losses, work, first_row + start, fitted)
        for line in range(len(intercepts)):
            by_intercepts[line] += lane_sum(load(scores, line * _BATCH, _BATCH))
        for line in range(0, len(slopes), SCORES):
            for place in range(0, _BATCH, 4):
                _add_rows(block, start + place, scores[first + line :], place, by_slopes[line:])
    return lane_sum(load(losses, 0, _BATCH))
