"""Equal rows, which a search takes as one point."""

import math

import numpy as np

from fastmine.neighbors.columns import row_spans
from fastmine_kernels.neighbors.rows import find_copies
from fastmine_kernels.neighbors.votes import Members

_FEWEST_TO_MERGE = 200


def sample_of(n_rows: int) -> np.ndarray:
    return np.random.default_rng(0).choice(n_rows, min(n_rows, 4 * math.isqrt(n_rows)), replace=False)


def shows_copies(sample: np.ndarray) -> bool:
    """Whether the rows of `sample_of` repeat as often as they would if each row had one copy."""
    return bool(np.count_nonzero(_originals(sample) != np.arange(len(sample))) >= 8)


def merge_copies(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, Members]:
    """Keeps one of each set of equal points, if the typical point has copies."""
    if len(points) < _FEWEST_TO_MERGE or not shows_copies(points[sample_of(len(points))]):
        nothing = np.empty(0, np.int64)
        return points, nothing, Members(nothing, nothing)
    numbers, originals = np.arange(len(points)), _originals(points)
    is_original = originals == numbers
    point_of = (np.cumsum(is_original) - 1)[originals]
    starts = np.concatenate([[0], np.cumsum(np.bincount(point_of))])
    return (
        points.compress(is_original, axis=0),
        point_of,
        Members(starts, np.sort(point_of * len(points) + numbers) % len(points)),
    )


def _originals(points: np.ndarray) -> np.ndarray:
    table, originals = np.full(2 << len(points).bit_length(), -1), np.empty(len(points), np.int64)
    for span in row_spans(points):
        find_copies(points, span.start, span.stop, table, originals)
    return originals
