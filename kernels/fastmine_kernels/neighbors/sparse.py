"""Search among sparse rows, through an inverted index: the training rows stored by column.

A reduced distance is the sum of the two rows' sizes (their norms to the power p), corrected for the columns that they
have in common. So a query reads only the lists of its own nonzero columns.
"""

from typing import NamedTuple

import numpy as np

from fastmine_kernels.neighbors.distance import PANEL, Metric, distance
from fastmine_kernels.neighbors.rows import normalize
from fastmine_kernels.neighbors.shortlist import Shortlist, keep_nearest, keep_within, offer
from fastmine_kernels.runtime.intrinsics import load, mask_at_most, splat, store, trailing_zeros
from fastmine_kernels.runtime.jit import inline, kernel

BLOCK = 1 << 14  # points whose sums stay in the cache
_ROUNDING = 1e-8  # relative to the two sizes; covers the rounding of a sum over ten million columns


class CompressedMatrix(NamedTuple):
    """CSR or CSC arrays: row or column i holds values[starts[i] : starts[i + 1]], at ascending indices."""

    starts: np.ndarray
    indices: np.ndarray
    values: np.ndarray


@kernel()
def normalize_rows(lines: CompressedMatrix) -> None:
    for line in range(len(lines.starts) - 1):
        normalize(lines.values[None, lines.starts[line] : lines.starts[line + 1]])


@kernel()
def shortlist_sparse(
    shortlist: Shortlist,
    columns: CompressedMatrix,
    point_sizes: np.ndarray,
    queries: CompressedMatrix,
    query_sizes: np.ndarray,
    numbers: np.ndarray,
    squared: bool,
    cursors: np.ndarray,
    sums: np.ndarray,
) -> None:
    """`point_sizes` is padded with NaN to whole panels, and `sums` is a block of zeros."""
    for query in range(len(numbers)):
        row = numbers[query]
        first, stop, size = queries.starts[row], queries.starts[row + 1], query_sizes[row]
        for entry in range(first, stop):
            cursors[entry - first] = columns.starts[queries.indices[entry]]
        for start in range(0, len(point_sizes), BLOCK):
            for entry in range(first, stop):
                at, end = np.uint64(cursors[entry - first]), np.uint64(columns.starts[queries.indices[entry] + 1])
                value = queries.values[entry]
                while at < end and columns.indices[at] < start + BLOCK:
                    other = columns.values[at]
                    change = -2 * value * other if squared else abs(value - other) - abs(value) - abs(other)
                    sums[np.uint64(columns.indices[at] - start)] += change
                    at += np.uint64(1)
                cursors[entry - first] = at
            sizes = point_sizes[start : start + BLOCK]
            for panel in range(0, len(sizes), PANEL):
                lower = (load(sizes, panel, PANEL) + size) * (1 - _ROUNDING) + load(sums, panel, PANEL)
                passed = mask_at_most(lower, shortlist.limits[query])
                while passed and shortlist.limits[query] >= 0:
                    point = panel + trailing_zeros(passed)
                    passed &= passed - 1
                    both = sizes[point] + size
                    offer(
                        shortlist,
                        query,
                        start + point,
                        both * (1 - _ROUNDING) + sums[point],
                        both * (1 + _ROUNDING) + sums[point],
                    )
                store(sums, panel, splat(0.0, PANEL))


@inline
def _align(points: CompressedMatrix, point: int, queries: CompressedMatrix, query: int, pair: np.ndarray) -> int:
    """Writes two rows as dense ones without the columns that both lack, and returns their length."""
    i, i_stop = points.starts[point], points.starts[point + 1]
    j, j_stop = queries.starts[query], queries.starts[query + 1]
    length = 0
    while i < i_stop or j < j_stop:
        a = points.indices[i] if i < i_stop else 1 << 62
        b = queries.indices[j] if j < j_stop else 1 << 62
        pair[0, length] = points.values[i] if a <= b else 0.0
        pair[1, length] = queries.values[j] if b <= a else 0.0
        i += a <= b
        j += b <= a
        length += 1
    return length


@kernel()
def rank_sparse(
    shortlist: Shortlist,
    metric: Metric,
    points: CompressedMatrix,
    queries: CompressedMatrix,
    numbers: np.ndarray,
    extras: np.ndarray,
    k: int,
    radius: float,
    pair: np.ndarray,
) -> None:
    """As `shortlist.rank`, by the same distances."""
    for query in range(len(numbers)):
        listed, values, size = shortlist.points[query], shortlist.values[query], shortlist.sizes[query]
        if size <= len(listed):
            size = keep_within(shortlist.limits[query], listed, values, size)
            for index in range(size):
                length = _align(points, listed[index], queries, numbers[query], pair)
                values[index] = distance(metric, pair[0, :length], pair[1, :length], extras[query])
            shortlist.sizes[query] = keep_nearest(listed, values, size, k, radius)
