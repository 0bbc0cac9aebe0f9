"""The points that may be among each query's nearest, and their exact ranking once the search is over.

A search knows only bounds on each point's reduced distance. A max-heap of the k smallest upper bounds gives a limit,
and every point whose lower bound is within it is listed. So no tie, and no point blurred by rounding, is lost.
"""

from typing import NamedTuple

import numpy as np

from fastmine_kernels.neighbors.distance import PANEL, Metric, Queries, fill_distances, to_reduced
from fastmine_kernels.runtime.intrinsics import larger, load, prefetch, splat, store
from fastmine_kernels.runtime.jit import helper, inline, kernel
from fastmine_kernels.runtime.narrow import lane_at, leading_bits, sorted_lanes

MARGIN = 2.0**-18  # relative; far above the rounding of any reduced distance
LONG = 1024  # a longer shortlist is measured but not sorted: NumPy sorts many ties far faster
_SHORT = 40
_AHEAD = 2  # queries, whose points are on their way to the cache
_LANES = np.arange(PANEL, dtype=np.uint32)


class Shortlist(NamedTuple):
    """One row per query. A row that overflows has a size above the capacity, and its limit is negated."""

    heaps: np.ndarray  # the k smallest upper bounds so far, largest first; none in a search by radius
    limits: np.ndarray  # a point whose reduced distance is above this is out
    floors: np.ndarray  # of the queries; no limit falls below
    sizes: np.ndarray
    points: np.ndarray
    values: np.ndarray  # lower bounds during the search, distances after it
    starts: np.ndarray  # of `PointRows`: a point counts towards k once for each of its rows


@inline
def offer(shortlist: Shortlist, query: int, point: int, lower: float, upper: float) -> None:
    """Lists a point whose reduced distance lies between two bounds."""
    heap, starts = shortlist.heaps[query], shortlist.starts
    if len(heap) and upper != heap[0]:  # a tie changes nothing, and there may be very many
        _replace_largest(heap, upper)
        if len(starts):
            for _ in range(1, min(len(heap), starts[point + 1] - starts[point])):
                _replace_largest(heap, upper)
        tighten(shortlist, query, heap[0])
    append(shortlist, query, point, lower)


@inline
def tighten(shortlist: Shortlist, query: int, upper: float) -> None:
    """Lowers the limit, given that k points lie within `upper`."""
    shortlist.limits[query] = min(shortlist.limits[query], max(upper * (1 + MARGIN), shortlist.floors[query]))


@inline
def append(shortlist: Shortlist, query: int, point: int, lower: float) -> None:
    """Lists a point, for a search that sets the limit by itself."""
    points, values, size = shortlist.points[query], shortlist.values[query], shortlist.sizes[query]
    if size == len(points):
        kept = keep_within(shortlist.limits[query], points, values, size)
        if 4 * kept <= 3 * size:
            size = kept
        else:
            shortlist.limits[query] *= -1  # no point passes any more, which ends this query's search
    if size < len(points):
        points[np.uint64(size)], values[np.uint64(size)] = point, lower
    shortlist.sizes[query] = size + 1


@inline
def _replace_largest(heap: np.ndarray, value: float) -> None:
    """Swaps the top of a max-heap for a value, if that is smaller."""
    last = len(heap) - 1
    if last < _SHORT:  # a sorted list is a heap too, and takes no branch to keep
        current = heap[0]
        for index in range(last):
            following = heap[index + 1]
            heap[index] = min(current, max(following, value))
            current = following
        heap[last] = min(current, value)
    elif value < heap[0]:
        parent, child = 0, 1
        while child <= last:
            child += heap[min(child + 1, last)] > heap[child]
            if heap[child] <= value:
                break
            heap[parent] = heap[child]
            parent, child = child, 2 * child + 1
        heap[parent] = value


@helper
def keep_within(limit: float, points: np.ndarray, values: np.ndarray, size: int) -> int:
    kept = 0
    for index in range(size):
        value = values[index]
        points[np.uint64(kept)], values[np.uint64(kept)] = points[index], value
        kept += value <= limit
    return kept


@kernel()
def limit_to_radius(shortlist: Shortlist, metric: Metric, queries: Queries, radius: float) -> None:
    for query in range(len(shortlist.limits)):
        reach = to_reduced(metric, radius, queries.points[query])
        shortlist.limits[query] = max(reach * (1 + MARGIN), shortlist.floors[query]) if reach < np.inf else np.inf


@inline
def _prepare(shortlist: Shortlist, query: int, points: np.ndarray) -> None:
    """Drops the listed points beyond the limit, and starts to fetch the others.

    A short list is also put roughly in order, without a branch, so that sorting it by distance guesses few wrong.
    """
    listed, values, size = shortlist.points[query], shortlist.values[query], shortlist.sizes[query]
    if size > len(listed):
        return
    size = shortlist.sizes[query] = keep_within(shortlist.limits[query], listed, values, size)
    if size <= PANEL and len(listed) >= 2 * PANEL:
        store(values, size, splat(np.inf, PANEL))
        bounds = load(values, 0, PANEL)
        order = sorted_lanes((leading_bits(larger(bounds, 0.0)) & -PANEL) + load(_LANES, 0, PANEL))
        store(values, PANEL, bounds)
        store(listed, PANEL, load(listed, 0, PANEL))
        for index in range(size):
            lane = PANEL + (lane_at(order, index) & (PANEL - 1))
            listed[index], values[index] = listed[lane], values[lane]
    for point in listed[:size]:
        prefetch(points, point * points.shape[1])
        prefetch(points, (point + 1) * points.shape[1] - 1)


@kernel(unrolls=False)
def rank(shortlist: Shortlist, metric: Metric, points: np.ndarray, queries: Queries, k: int, radius: float) -> bool:
    """Leaves the k nearest points within the radius, and their ties, in order. Tells whether any row overflowed."""
    overflowed = False
    is_exact = metric.p == np.inf  # an unscaled Chebyshev distance follows exactly from the reduced one
    if is_exact:
        for column in range(len(metric.spans)):
            is_exact &= metric.spans[column] == metric.weights[column] == 1.0
    for query in range(-_AHEAD, len(shortlist.sizes)):
        if query + _AHEAD < len(shortlist.sizes):
            _prepare(shortlist, query + _AHEAD, points)
        if query < 0:
            continue
        listed, values, size = shortlist.points[query], shortlist.values[query], shortlist.sizes[query]
        if size > len(listed):
            overflowed = True
            continue
        is_known = is_exact
        for index in range(size if is_exact else 0):
            is_known &= 1e-300 < values[index] < np.inf
            values[index] = max(values[index] / metric.unit, queries.extras[query])
        if not is_known:
            fill_distances(metric, points, listed[:size], queries.points[query], queries.extras[query], values)
        shortlist.sizes[query] = keep_nearest(listed, values, size, k, radius)
    return overflowed


@inline
def keep_nearest(points: np.ndarray, distances: np.ndarray, size: int, k: int, radius: float) -> int:
    """Sorts measured points, and counts the k nearest and their ties, or those within the radius."""
    if len(points) > LONG:
        return size
    _sort(points, distances, size)
    farthest = distances[k - 1] if 0 < k <= size else radius
    while size and distances[size - 1] > farthest:
        size -= 1
    return size


@kernel(unrolls=False)
def keep_first(points: np.ndarray, distances: np.ndarray, k: int) -> int:
    """Moves the k nearest of a long list to its start, in order, and counts them. Ties go to the earlier point."""
    kept, farthest, last = 0, np.inf, 1 << 62
    for index in range(len(points)):
        point, length = points[index], distances[index]
        if length < farthest or (length == farthest and point < last):
            points[kept], distances[kept] = point, length
            kept += 1
        if kept == 2 * k or index == len(points) - 1:
            _sort(points, distances, kept)
            kept = min(kept, k)
            farthest, last = distances[kept - 1], points[kept - 1]
    return kept


@inline
def _sort(points: np.ndarray, values: np.ndarray, size: int) -> None:
    """Shell sort, by value and then by point."""
    step = size
    while step > 1:
        step = step * 3 // 8 | 1 if step > 12 else 1
        for index in range(step, size):
            point, value, to = points[index], values[index], index
            while to >= step and (
                values[to - step] > value or (values[to - step] == value and points[to - step] > point)
            ):
                points[to], values[to] = points[to - step], values[to - step]
                to -= step
            points[to], values[to] = point, value
