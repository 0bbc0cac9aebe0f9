"""The nearest points of any number of queries, in bounded memory."""

import math
import threading
from collections.abc import Callable

import numpy as np

from fastmine.core import threads
from fastmine.core.progress import progress
from fastmine.neighbors import searches
from fastmine.neighbors.base_index import UNDERFLOW, BaseIndex, NeighborRequest
from fastmine.neighbors.choice import choose_search, is_for_brute_force
from fastmine.neighbors.duplicates import merge_duplicates
from fastmine.neighbors.projection import learn_projection
from fastmine.neighbors.space import PointSpace, padded
from fastmine.neighbors.tree import grow_tree
from fastmine.table import Table
from fastmine.table.table import BLOCK_CELLS
from fastmine_kernels.neighbors.distance import GOWER, PANEL, Queries, ReducedMetric
from fastmine_kernels.neighbors.shortlist import MARGIN, Shortlist, rank
from fastmine_kernels.neighbors.tree import locate
from fastmine_kernels.neighbors.votes import NeighborLists

_BATCH_ROWS, _BATCH_CELLS = 1 << 18, 1 << 23  # of queries that are sorted together
_TASK_NANOSECONDS = 4e5  # the least work that is worth a task


class DenseIndex(BaseIndex):
    """The search among dense rows: their distinct points, a k-d tree of those, and the chosen way to search it."""

    def __init__(self, space: PointSpace, algorithm: str, leaf_size: int, k: int, n_threads: int) -> None:
        self._space, metric = space, space.metric
        points, self.point_of, self.members = merge_duplicates(space.points)
        gower = metric.kind == GOWER
        mixed = gower or bool(metric.caps.min() < np.inf)
        self._projection = None
        if metric.euclidean and not mixed:
            self._projection = learn_projection(points, metric.factors, n_threads)
        if self._projection is None:
            keys = points
            tight = (metric.order or math.inf) == metric.p and not (gower and space.has_missing)
            reduced = ReducedMetric(padded(metric.factors), padded(metric.caps), metric.order, mixed, tight)
        else:
            keys = self._projection.keys(points, n_threads)
            reduced = ReducedMetric(np.ones(keys.shape[1]), np.full(keys.shape[1], np.inf), 2, mixed=False, tight=False)
        if algorithm == "auto" and is_for_brute_force(keys, reduced, metric):
            algorithm = "brute"
        leaf_size = searches.BLOCK if algorithm == "brute" else -(-2 * leaf_size // PANEL) * PANEL
        tree = grow_tree(keys, reduced, min(leaf_size, len(keys)), n_threads)
        self._data = searches.SearchData(tree, reduced, metric, points, keys)
        self.search = choose_search(self._data, algorithm, k, n_threads)
        self.name, self._metric, self._n_points = self.search.name, metric, len(points)

    def visit(
        self, table: Table, request: NeighborRequest, use: Callable[[NeighborLists], None], n_threads: int
    ) -> None:
        """Calls `use`, from any thread, with the wanted points of some rows at a time."""

        def search(shortlist: Shortlist, _: np.ndarray, queries: Queries) -> bool:
            self.search.fill(shortlist, queries)
            return rank(shortlist, self._metric, self._data.points, queries, request.k, request.radius)

        n_tasks = min(2 * n_threads, int(table.n_rows * self.search.nanoseconds / _TASK_NANOSECONDS))
        most = self._max_queries(request)
        if table.n_rows == 1 or (n_tasks < 2 and table.n_rows <= most):  # too little work to sort or to share out
            queries = self._queries(table.block(slice(table.n_rows)))
            for found in self._find(search, np.arange(table.n_rows), queries, request):
                use(found)
            return
        tile = min(most, self.search.tile, max(24, -(-table.n_rows // max(1, n_tasks))))

        def visit_batch(batch: slice) -> None:
            def task(span: slice) -> None:
                chosen = order[span]
                own = self._queries(rows.take(chosen, axis=0))
                try:
                    for found in self._find(search, chosen + batch.start, own, request):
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

        width = max(table.n_columns, self._data.points.shape[1])
        with progress("searching", table.n_rows) as advance:
            for batch in threads.spans(table.n_rows, min(_BATCH_ROWS, _BATCH_CELLS // width)):
                visit_batch(batch)

    def _tree_order(self, rows: np.ndarray, n_threads: int) -> np.ndarray:
        """An order that keeps queries together that are near each other, so that they share the cache."""
        places = np.empty(len(rows), np.int64)

        def place(span: slice) -> None:
            locate(self._data.tree.nodes, self._queries(rows[span]).keys, places[span])
            places[span] = places[span] << _BATCH_ROWS.bit_length() | np.arange(span.start, span.stop)

        threads.run(place, threads.spans(len(rows), BLOCK_CELLS // 2 // self._data.points.shape[1]), n_threads)
        places.sort()  # several times faster than argsort
        return np.bitwise_and(places, (1 << _BATCH_ROWS.bit_length()) - 1, out=places)

    def _queries(self, rows: np.ndarray) -> Queries:
        points, extras = self._space.embed(rows)
        metric, floors = self._data.metric, extras + UNDERFLOW
        if np.count_nonzero(extras):  # points are tied if their differences vanish beside the extra
            share = 1e-7 if metric.order else 1 + MARGIN
            with np.errstate(over="ignore"):
                floors = UNDERFLOW + (extras * metric.unit) ** max(metric.order, 1) * share
        if self._projection is None:
            return Queries(points, padded(points), extras, floors)
        keys, floors = self._projection.keys(points, 1), floors + self._projection.floors(points)
        keys[floors == np.inf] = 0
        return Queries(points, keys, extras, floors)
