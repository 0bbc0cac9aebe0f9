"""Search among sparse rows. A screen value is the sizes of two rows, less what their common columns take away."""

from typing import NamedTuple

import numpy as np

from fastmine_kernels.neighbors.distance import PANEL, Metric, distance
from fastmine_kernels.neighbors.rows import normalize
from fastmine_kernels.neighbors.shortlist import Shortlist, keep_nearest, keep_within, offer
from fastmine_kernels.runtime.intrinsics import load, mask_at_most, splat, store, trailing_zeros
from fastmine_kernels.runtime.jit import inline, kernel

BLOCK = 1 << 14  # points whose sums stay in the cache
DOUBT = 1e-8  # of the two sizes; covers the rounding of a sum over ten million columns


class Lines(NamedTuple):
    """Line i holds values[starts[i] : starts[i + 1]], at places that ascend."""

    starts: np.ndarray
    places: np.ndarray
    values: np.ndarray


@kernel()
def normalize_lines(lines: Lines) -> None:
    for line in range(len(lines.starts) - 1):
        normalize(lines.values[None, lines.starts[line] : lines.starts[line + 1]])


@kernel()
def screen_sparse(
    shortlist: Shortlist,
    columns: Lines,
    point_sizes: np.ndarray,
    queries: Lines,
    query_sizes: np.ndarray,
    numbers: np.ndarray,
    squared: bool,
    cursors: np.ndarray,
    sums: np.ndarray,
) -> None:
    """`point_sizes` is padded with NaN to whole panels, and `sums` is a block of zeros."""
    for query in range(len(numbers)):
        first, stop, size = (
            queries.starts[numbers[query]],
            queries.starts[numbers[query] + 1],
            query_sizes[numbers[query]],
        )
        for entry in range(first, stop):
            cursors[entry - first] = columns.starts[queries.places[entry]]
        for start in range(0, len(point_sizes), BLOCK):
            for entry in range(first, stop):
                at, end = np.uint64(cursors[entry - first]), np.uint64(columns.starts[queries.places[entry] + 1])
                value = queries.values[entry]
                while at < end and columns.places[at] < start + BLOCK:
                    other = columns.values[at]
                    change = -2 * value * other if squared else abs(value - other) - abs(value) - abs(other)
                    sums[np.uint64(columns.places[at] - start)] += change
                    at += np.uint64(1)
                cursors[entry - first] = at
            sizes = point_sizes[start : start + BLOCK]
            for panel in range(0, len(sizes), PANEL):
                lower = (load(sizes, panel, PANEL) + size) * (1 - DOUBT) + load(sums, panel, PANEL)
                passed = mask_at_most(lower, shortlist.limits[query])
                while passed and shortlist.limits[query] >= 0:
                    point = panel + trailing_zeros(passed)
                    passed &= passed - 1
                    both = sizes[point] + size
                    offer(
                        shortlist,
                        query,
                        start + point,
                        both * (1 - DOUBT) + sums[point],
                        both * (1 + DOUBT) + sums[point],
                    )
                store(sums, panel, splat(0.0, PANEL))


@inline
def _align(points: Lines, point: int, queries: Lines, query: int, pair: np.ndarray) -> int:
    """Writes two rows as dense ones without the columns that both lack, and returns their length."""
    i, i_stop, j, j_stop = (
        points.starts[point],
        points.starts[point + 1],
        queries.starts[query],
        queries.starts[query + 1],
    )
    length = 0
    while i < i_stop or j < j_stop:
        a, b = points.places[i] if i < i_stop else 1 << 62, queries.places[j] if j < j_stop else 1 << 62
        pair[0, length], pair[1, length] = points.values[i] if a <= b else 0.0, queries.values[j] if b <= a else 0.0
        i, j, length = i + (a <= b), j + (b <= a), length + 1
    return length


@kernel()
def rank_sparse(
    shortlist: Shortlist,
    metric: Metric,
    points: Lines,
    queries: Lines,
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
