"""Equal rows, which a search takes as one point."""

import math

import numpy as np

from fastmine.table.duplicates import first_equal_rows
from fastmine_kernels.neighbors.votes import PointRows

_MIN_ROWS_TO_MERGE = 200


def sample_of(n_rows: int) -> np.ndarray:
    return np.random.default_rng(0).choice(n_rows, min(n_rows, 4 * math.isqrt(n_rows)), replace=False)


def has_duplicates(sample: np.ndarray) -> bool:
    """Whether the rows of `sample_of` repeat as often as they would if each row had one duplicate."""
    return bool(np.count_nonzero(first_equal_rows(sample) != np.arange(len(sample))) >= 8)


def merge_duplicates(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, PointRows]:
    """Keeps one of each set of equal points, if the typical point has duplicates."""
    if len(points) < _MIN_ROWS_TO_MERGE or not has_duplicates(points[sample_of(len(points))]):
        nothing = np.empty(0, np.int64)
        return points, nothing, PointRows(nothing, nothing)
    numbers, first_equal = np.arange(len(points)), first_equal_rows(points)
    is_original = first_equal == numbers
    point_of = (np.cumsum(is_original) - 1)[first_equal]
    starts = np.concatenate([[0], np.cumsum(np.bincount(point_of))])
    rows_by_point = np.sort(point_of * len(points) + numbers) % len(points)  # faster than a stable argsort
    return points.compress(is_original, axis=0), point_of, PointRows(starts, rows_by_point)
