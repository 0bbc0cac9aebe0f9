"""What dense and sparse searches share: shortlists that grow until they hold every point that a query needs."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastmine.core import threads
from fastmine_kernels.neighbors.distance import Metric, Queries
from fastmine_kernels.neighbors.shortlist import LONG, Shortlist, keep_first, limit_to_radius
from fastmine_kernels.neighbors.votes import NeighborLists, PointRows

UNDERFLOW = 1e-270  # a reduced distance below this may have lost its digits
_TILE_SLOTS = 1 << 19  # of one task's shortlist
_RADIUS_CAPACITY = 256
_FEW = 100  # neighbours; NumPy sorts more than these faster
_GROWTH = 8  # of a shortlist that overflowed


class NeighborRequest(NamedTuple):
    """The points of each query's k nearest rows or, if k is 0, those within the radius."""

    k: int = 0
    radius: float = math.inf
    ties: bool = True  # with every point that is as far as the last
    max_queries: int = 1 << 18  # in one `NeighborLists`


def new_shortlist(k: int, capacity: int, limits: np.ndarray, floors: np.ndarray, starts: np.ndarray) -> Shortlist:
    n = len(limits)
    points, values = np.empty((n, capacity), np.int64), np.empty((n, capacity))
    return Shortlist(np.full((n, k), np.inf), limits, floors, np.zeros(n, np.int64), points, values, starts)


class BaseIndex:
    """`point_of` gives each training row's point, and `members` each point's rows. Empty without duplicates."""

    point_of: np.ndarray
    members: PointRows
    _metric: Metric
    _n_points: int

    def _capacity(self, k: int) -> int:
        return min(3 * k + 34 if k else _RADIUS_CAPACITY, self._n_points)

    def _max_queries(self, request: NeighborRequest) -> int:
        """How many queries one shortlist may hold."""
        return min(request.max_queries, _TILE_SLOTS // self._capacity(request.k))

    def _find(
        self,
        search: Callable[[Shortlist, np.ndarray, Queries], bool],
        numbers: np.ndarray,
        queries: Queries,
        request: NeighborRequest,
        retry: tuple[np.ndarray, int] | None = None,
    ) -> Iterator[NeighborLists]:
        """Searches once, and again with longer shortlists for the queries that overflow, which `search` reports."""
        n, k = len(numbers), request.k
        limits, capacity = retry or (np.full(n, np.inf), self._capacity(k))
        shortlist = new_shortlist(k, capacity, limits, queries.floors, self.members.starts)
        sizes, points, values = shortlist.sizes, shortlist.points, shortlist.values
        if not k:
            limit_to_radius(shortlist, self._metric, queries, request.radius)
        found = NeighborLists(numbers, sizes, points, values)
        overflowed = search(shortlist, numbers, queries)
        if capacity > LONG:
            for query in np.flatnonzero(sizes <= capacity):
                sizes[query] = _keep_nearest(points[query, : sizes[query]], values[query, : sizes[query]], request)
        if not overflowed:
            yield found
            return
        again, done = np.flatnonzero(sizes > capacity), np.flatnonzero(sizes <= capacity)
        if len(done):
            yield _take(found, done)
        capacity = _GROWTH * capacity if 4 * _GROWTH * capacity < self._n_points else self._n_points
        for span in threads.spans(len(again), _TILE_SLOTS // capacity):
            chosen = again[span]
            yield from self._find(search, numbers[chosen], _take(queries, chosen), request, (-limits[chosen], capacity))


def _keep_nearest(points: np.ndarray, distances: np.ndarray, request: NeighborRequest) -> int:
    """The kernels' `keep_nearest` for a long list, most of which tends to tie at the last distance."""
    k, radius = request.k, request.radius
    if not request.ties and k <= _FEW:
        return keep_first(points, distances, k)
    farthest = distances.max() if 0 < k <= len(points) else radius
    if 0 < k <= len(inside := distances[distances < farthest]):  # partitioning equal values is slow
        farthest = np.partition(inside, k - 1)[k - 1]
    nearer, tied = np.flatnonzero(distances < farthest), points[distances == farthest]
    nearer = nearer[np.lexsort((points[nearer], distances[nearer]))]
    size = len(nearer) + len(tied)
    if 16 * len(tied) > tied.max(initial=0):  # marking so many is quicker than sorting them
        marks = np.zeros(tied.max() + 1, bool)
        marks[tied] = True
        tied = np.flatnonzero(marks)
    else:
        tied.sort()
    points[: len(nearer)], distances[: len(nearer)] = points[nearer], distances[nearer]
    points[len(nearer) : size], distances[len(nearer) : size] = tied, farthest
    return size


def _take(arrays: Any, chosen: np.ndarray) -> Any:
    """The chosen rows of each array in a named tuple."""
    return type(arrays)(*(array.take(chosen, axis=0) for array in arrays))
