"""The nearest points of any number of queries, in bounded memory."""

import math
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastmine import threads
from fastmine.neighbors.projection import learn_projection
from fastmine.neighbors.searches import Ground, choose_search, grow_tree, needs_no_tree
from fastmine.neighbors.space import Space, padded, row_spans
from fastmine.progress import progress
from fastmine.table import Table
from fastmine.table.table import BLOCK_CELLS
from fastmine_kernels.neighbors.distance import GOWER, PANEL, Metric, Queries, Screen
from fastmine_kernels.neighbors.rows import find_copies
from fastmine_kernels.neighbors.shortlist import LONG, MARGIN, Shortlist, limit_to_radius, rank
from fastmine_kernels.neighbors.tree import locate
from fastmine_kernels.neighbors.votes import Found, Members

_BATCH_ROWS, _BATCH_CELLS = 1 << 18, 1 << 23  # of queries that are sorted together
_TILE_SLOTS = 1 << 19  # of one task's shortlist
UNDERFLOW = 1e-270  # a screen value below this may have lost its digits
_RADIUS_CAPACITY = 256
_GROWTH = 8  # of a shortlist that overflowed
_FEWEST_TO_MERGE = 200
_CELLS_WORTH_A_TASK = 1 << 20
_NEARBY = 500  # queries that fall among this many points are not sorted further


class Finder:
    """`point_of` gives each training row's point, and `members` each point's rows. Both are empty without copies."""

    point_of: np.ndarray
    members: Members
    _metric: Metric
    _n_points: int

    def _capacity(self, k: int) -> int:
        return min(3 * k + 34 if k else _RADIUS_CAPACITY, self._n_points)

    def _room(self, k: int) -> int:
        """How many queries one shortlist holds."""
        return _TILE_SLOTS // self._capacity(k)

    def _find(
        self,
        search: Callable[[Shortlist, np.ndarray, Queries], bool],
        numbers: np.ndarray,
        queries: Queries,
        k: int,
        radius: float,
        retry: tuple[np.ndarray, int] | None = None,
    ) -> Iterator[Found]:
        """Searches once, and again with more room for the queries whose shortlists overflow, as `search` tells."""
        n = len(numbers)
        limits, capacity = retry or (np.full(n, np.inf), self._capacity(k))
        sizes, points, values = np.zeros(n, np.int64), np.empty((n, capacity), np.int64), np.empty((n, capacity))
        shortlist = Shortlist(np.full((n, k), np.inf), limits, queries.floors, sizes, points, values)
        if not k:
            limit_to_radius(shortlist, self._metric, queries, radius)
        found = Found(numbers, sizes, points, values)
        overflowed = search(shortlist, numbers, queries)
        for query in np.flatnonzero(sizes <= capacity) if capacity > LONG else ():
            sizes[query] = _keep_nearest(points[query, : sizes[query]], values[query, : sizes[query]], k, radius)
        if not overflowed:
            yield found
            return
        again, done = np.flatnonzero(sizes > capacity), np.flatnonzero(sizes <= capacity)
        if len(done):
            yield _take(found, done)
        capacity = _GROWTH * capacity if 4 * _GROWTH * capacity < self._n_points else self._n_points
        for span in threads.spans(len(again), _TILE_SLOTS // capacity):
            chosen = again[span]
            yield from self._find(
                search, numbers[chosen], _take(queries, chosen), k, radius, (-limits[chosen], capacity)
            )


class Index(Finder):
    """Of dense rows."""

    def __init__(self, space: Space, algorithm: str, leaf_size: int, k: int, n_threads: int) -> None:
        self._space, metric = space, space.metric
        points, self.point_of, self.members = _merge_copies(space.points)
        self._projection = learn_projection(points, metric.factors, n_threads) if metric.euclidean else None
        if self._projection is None:
            keys, gower = points, metric.kind == GOWER
            tight = (metric.order or math.inf) == metric.p and not (gower and space.has_holes)
            mixed = gower or bool(metric.caps.min() < np.inf)
            screen = Screen(padded(metric.factors), padded(metric.caps), metric.order, mixed, tight)
        else:
            keys = self._projection.keys(points, n_threads)
            screen = Screen(np.ones(keys.shape[1]), np.full(keys.shape[1], np.inf), 2, mixed=False, tight=False)
        leaf_size = len(keys) if needs_no_tree(keys, algorithm) else min(len(keys), -(-2 * leaf_size // PANEL) * PANEL)
        tree = grow_tree(keys, screen, leaf_size, n_threads)
        self._ground = Ground(tree, screen, metric, points, keys)
        self.search = choose_search(self._ground, algorithm, k)(self._ground, n_threads)
        self.name, self._metric, self._n_points = self.search.name, metric, len(points)

    def visit(
        self,
        table: Table,
        use: Callable[[Found], None],
        n_threads: int,
        k: int = 0,
        radius: float = math.inf,
        most: int = _BATCH_ROWS,
    ) -> None:
        """Calls `use`, from any thread, with the k nearest points of at most `most` rows, or those in the radius."""

        def search(shortlist: Shortlist, _: np.ndarray, queries: Queries) -> bool:
            self.search.fill(shortlist, queries)
            return rank(shortlist, self._metric, self._ground.points, queries, k, radius)

        if table.n_rows == 1:  # nothing to sort or to share out
            query = self._queries(table.block(slice(1)))
            for found in self._find(search, np.zeros(1, np.int64), query, k, radius):
                use(found)
            return
        fewest = max(24, _CELLS_WORTH_A_TASK // self._ground.keys.size)
        tile = min(most, self.search.tile, self._room(k), max(fewest, table.n_rows // (2 * n_threads)))

        def visit_batch(batch: slice) -> None:
            def task(span: slice) -> None:
                chosen = order[span]
                own = self._queries(rows.take(chosen, axis=0))
                try:
                    for found in self._find(search, chosen + batch.start, own, k, radius):
                        if stopped.is_set():
                            return
                        use(found)
                        advance(len(found.queries))
                except KeyboardInterrupt:
                    stopped.set()
                    raise

            rows = np.ascontiguousarray(table.block(batch))
            order = self._tree_order(rows, n_threads)
            stopped = threading.Event()  # ties can make a task long, and Ctrl-C must not wait for the other threads'
            try:
                threads.run(task, threads.spans(len(order), tile), n_threads)
            finally:
                stopped.set()

        width = max(table.n_columns, self._ground.points.shape[1])
        with progress("Searching", table.n_rows) as advance:
            for batch in threads.spans(table.n_rows, min(_BATCH_ROWS, _BATCH_CELLS // width)):
                visit_batch(batch)

    def _tree_order(self, rows: np.ndarray, n_threads: int) -> np.ndarray:
        """An order that keeps queries together that are near each other, so that they share the cache."""
        places = np.empty(len(rows), np.int64)

        def place(span: slice) -> None:
            locate(self._ground.tree, self._queries(rows[span]).keys, _NEARBY, places[span])
            places[span] = places[span] << _BATCH_ROWS.bit_length() | np.arange(span.start, span.stop)

        threads.run(place, threads.spans(len(rows), BLOCK_CELLS // 2 // self._ground.points.shape[1]), n_threads)
        places.sort()  # several times faster than argsort
        return np.bitwise_and(places, (1 << _BATCH_ROWS.bit_length()) - 1, out=places)

    def _queries(self, rows: np.ndarray) -> Queries:
        points, extras = self._space.embed(rows)
        metric, floors = self._ground.metric, extras + UNDERFLOW
        if np.count_nonzero(extras):  # points are tied if their differences vanish beside the extra
            with np.errstate(over="ignore"):
                floors = UNDERFLOW + (extras * metric.unit) ** max(metric.order, 1) * (
                    1e-7 if metric.order else 1 + MARGIN
                )
        if self._projection is None:
            return Queries(points, padded(points), extras, floors)
        keys, floors = self._projection.keys(points, 1), floors + self._projection.floors(points)
        keys[floors == np.inf] = 0
        return Queries(points, keys, extras, floors)


def _keep_nearest(points: np.ndarray, distances: np.ndarray, k: int, radius: float) -> int:
    """The kernels' `keep_nearest` for a long list, most of which tends to tie at the last distance."""
    farthest = distances.max() if 0 < k <= len(points) else radius
    if 0 < k <= len(inside := distances[distances < farthest]):  # partitioning equal values is slow
        farthest = np.partition(inside, k - 1)[k - 1]
    nearer, tied = np.flatnonzero(distances < farthest), points[distances == farthest]
    nearer, size = nearer[np.lexsort((points[nearer], distances[nearer]))], len(nearer) + len(tied)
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


def sample_of(n_rows: int) -> np.ndarray:
    return np.random.default_rng(0).choice(n_rows, min(n_rows, 4 * math.isqrt(n_rows)), replace=False)


def shows_copies(sample: np.ndarray) -> bool:
    """Whether the rows of `sample_of` repeat as often as they would if each row had one copy."""
    return bool(np.count_nonzero(_originals(sample) != np.arange(len(sample))) >= 8)


def _merge_copies(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, Members]:
    """Keeps one of each set of equal points, if the typical point has copies."""
    if len(points) < _FEWEST_TO_MERGE or not shows_copies(points[sample_of(len(points))]):
        nothing = np.empty(0, np.int64)
        return points, nothing, Members(nothing, nothing)
    numbers, originals = np.arange(len(points)), _originals(points)
    is_original = originals == numbers
    point_of = (np.cumsum(is_original) - 1)[originals]
    starts = np.concatenate([[0], np.cumsum(np.bincount(point_of))])
    return points[is_original], point_of, Members(starts, np.sort(point_of * len(points) + numbers) % len(points))


def _originals(points: np.ndarray) -> np.ndarray:
    table, originals = np.full(2 << len(points).bit_length(), -1), np.empty(len(points), np.int64)
    for span in row_spans(points):
        find_copies(points, span.start, span.stop, table, originals)
    return originals
