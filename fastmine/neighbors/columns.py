"""Each column's extremes and moments, computed so that the order of the rows changes no bit."""

import math

import numpy as np

from fastmine.core import threads
from fastmine.table.table import BLOCK_CELLS
from fastmine_kernels.neighbors import rows as kernels
from fastmine_kernels.neighbors.distance import QUAD
from fastmine_kernels.runtime.alignment import aligned

_SIDE_BY_SIDE = 16  # short rows are joined to fill about this many vectors


def row_spans(rows: np.ndarray) -> list[slice]:
    return threads.spans(len(rows), 2 * BLOCK_CELLS // rows.shape[1])


def power_of_two(value: float) -> float:
    """A power of two near the value, whose reciprocal is finite."""
    return math.ldexp(1.0, max(math.frexp(min(value, 1e300))[1], -1000))


def extremes(rows: np.ndarray, n_threads: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's least and greatest value (0 if it has none), and its number of missing values."""

    def search(span: slice) -> np.ndarray:
        found = aligned((3, QUAD * max(1, _SIDE_BY_SIDE // rows.shape[1]), rows.shape[1]), np.float64)
        kernels.extremes(rows[span].ravel(), found.reshape(3, -1))
        return found

    lows, highs, missing = np.concatenate(threads.run(search, row_spans(rows), n_threads), axis=1)
    low, high = lows.min(axis=0), highs.max(axis=0)
    empty = low > high
    low[empty] = high[empty] = 0
    return low, high, missing.sum(axis=0)


def moments(
    rows: np.ndarray, low: np.ndarray, high: np.ndarray, n_missing: np.ndarray, n_threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and standard deviation, from its `extremes`."""
    units = np.array([power_of_two(span) for span in (high - low).tolist()])

    def mean_power(centres: np.ndarray, squared: bool) -> np.ndarray:
        def add(span: slice) -> np.ndarray:
            sums = np.zeros((3, len(low)))
            kernels.add_powers(rows[span], frame, squared, sums)
            return sums

        frame = np.array([low, 1 / units, centres])
        coarse, middle, fine = np.sum(threads.run(add, row_spans(rows), n_threads), axis=0)
        return (coarse + (middle + fine)) / np.maximum(len(rows) - n_missing, 1)

    means = mean_power(np.zeros(len(low)), False)
    return low + means * units, np.sqrt(mean_power(means, True)) * units
