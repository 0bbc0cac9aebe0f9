"""The ways to search: one through the k-d tree, and four of brute force."""

import math
from typing import NamedTuple

import numpy as np

from fastmine.core import threads
from fastmine.neighbors.space import padded
from fastmine.neighbors.tree import TASK_CELLS, blocks_of, sizes_of
from fastmine_kernels.neighbors import matches, products, quantized, scan
from fastmine_kernels.neighbors.distance import PANEL, Metric, Queries, ReducedMetric
from fastmine_kernels.neighbors.shortlist import Shortlist
from fastmine_kernels.neighbors.tree import STACK, KDTree
from fastmine_kernels.runtime.alignment import aligned

BLOCK = 1024  # the most points that brute force skips or takes together
_FIRST_CODE = 3  # after those of a query's NaN, and of the two kinds of unknown category


class SearchData(NamedTuple):
    """What every search works on. Keys are the points, or their projections."""

    tree: KDTree
    reduced: ReducedMetric
    metric: Metric
    points: np.ndarray
    keys: np.ndarray


def _plan_panels(data: SearchData, size: int, points: int = PANEL) -> tuple[np.ndarray, int, list[np.ndarray]]:
    """Each block's first panel by node, the number of panels, and the blocks in groups for threads."""
    blocks = blocks_of(data.tree, size)
    counts = -(-sizes_of(data.tree)[blocks] // points)
    first = np.zeros(len(data.tree.nodes), np.int64)
    first[blocks] = np.cumsum(counts) - counts
    groups = threads.spans(len(blocks), -(-len(blocks) // (1 + data.keys.size // TASK_CELLS)))
    return first, int(counts.sum()), [blocks[group] for group in groups]


def _panels(data: SearchData, size: int, n_threads: int) -> scan.Panels:
    first, n_panels, groups = _plan_panels(data, size)
    panels = scan.Panels(size, first, aligned((n_panels, data.keys.shape[1], PANEL), np.float64))
    threads.run(lambda blocks: scan.fill_panels(panels, data.tree, data.keys, blocks), groups, n_threads)
    return panels


def _query_cost(cells: float, most: int) -> tuple[float, int]:
    """For queries that may read this many cells: the nanoseconds that one takes, and how many make a task.

    A task has enough of them to share a cache, and few enough for Ctrl-C.
    """
    return 1500 + cells / 7, min(max(1, int(1e9 / cells) // products.GROUP * products.GROUP), most)


def _cell_cost(data: SearchData) -> float:
    """The greatest relative cost of a cell of the keys. Loose bounds can leave every point to be measured."""
    if data.reduced.tight:
        return 1
    if data.metric.euclidean:
        return 2 * data.points.size / data.keys.size
    return 5 if data.metric.p == 1 else 100  # other powers are slow


class TreeSearch:
    name = "kd_tree"

    def __init__(self, data: SearchData, n_threads: int) -> None:
        self._data, self._panels = data, _panels(data, 0, n_threads)
        n_points, width = data.keys.shape
        self.nanoseconds, self.tile = _query_cost(min(n_points, 1000 << min(width, 30)) * width * _cell_cost(data), 768)

    def fill(self, shortlist: Shortlist, queries: Queries) -> None:
        tree, reduced, metric, points, _ = self._data
        buffers = *np.empty((2, STACK), np.int64), np.empty(scan.RUN), np.empty(scan.RUN, np.uint32)
        scan.walk(shortlist, tree, self._panels, reduced, metric, points, queries, *buffers)


class PlainSweep:
    name = "brute"

    def __init__(self, data: SearchData, n_threads: int) -> None:
        self._data, self._panels = data, _panels(data, BLOCK, n_threads)
        self.nanoseconds, self.tile = _query_cost(data.keys.size * _cell_cost(data), 96)

    def fill(self, shortlist: Shortlist, queries: Queries) -> None:
        tree, reduced, metric, points, _ = self._data
        stack, home_blocks, active = np.empty((3, STACK + len(queries.keys)), np.int64)
        scan.sweep(
            shortlist, tree, self._panels, reduced, metric, points, queries, stack, np.empty(PANEL), home_blocks, active
        )


class MatchSweep:
    name = "brute"

    @staticmethod
    def suits(keys: np.ndarray, reduced: ReducedMetric) -> bool:
        """Whether every code that differs adds the same to the distance."""
        factors, caps = reduced.factors[: keys.shape[1]], reduced.caps[: keys.shape[1]]
        return reduced.tight and reduced.order > 0 and bool(caps.max() == 1 and factors.min() == factors.max())

    def __init__(self, data: SearchData, n_threads: int) -> None:
        self._n_points, width = data.keys.shape
        self._step = float(data.reduced.factors[0] ** data.reduced.order)
        self._unseen = int(data.tree.boxes[0, 1].max()) + _FIRST_CODE + 1
        shape = -(-self._n_points // matches.TILE), width, matches.TILE
        self._tiles = aligned(shape, np.min_scalar_type(max(self._unseen, width)).type, np.zeros)
        for tile, span in zip(self._tiles, threads.spans(self._n_points, matches.TILE), strict=True):
            tile[:, : span.stop - span.start] = (data.keys[span] + _FIRST_CODE).T
        self.nanoseconds, self.tile = _query_cost(self._tiles.nbytes / 8, 192)

    def fill(self, shortlist: Shortlist, queries: Queries) -> None:
        codes = np.fmax(queries.points + _FIRST_CODE, 0).clip(max=self._unseen).astype(self._tiles.dtype)
        counts = aligned((matches.TILE,), codes.dtype.type)
        matches.sweep_matches(shortlist, self._tiles, self._n_points, codes, self._step, counts)


def axes_of(data: SearchData) -> tuple[np.ndarray, np.ndarray]:
    """The axes and the factors of `products.Directions`. Two categories are their column's whole weight apart."""
    reduced, width = data.reduced, data.keys.shape[1]
    if not reduced.mixed:
        return np.empty((0, 2), np.int64), reduced.factors
    nominal, n_codes = reduced.caps < np.inf, data.tree.boxes[0, 1].clip(0, products.CODES - 1).astype(int) + 1
    axes = np.array([(j, code) for j in range(width) for code in (range(n_codes[j]) if nominal[j] else [-1])], np.int64)
    return axes, padded((reduced.factors * np.where(nominal, math.sqrt(0.5), 1))[axes[:, 0]])


class ProductSweep:
    name = "brute"

    def __init__(self, data: SearchData, n_threads: int) -> None:
        first, n_panels, groups = _plan_panels(data, BLOCK)
        axes, factors = axes_of(data)
        width = len(factors)
        directions = products.Directions(
            BLOCK,
            first,
            axes,
            factors,
            centres=np.zeros((n_panels, width)),
            reaches=np.empty(n_panels),
            radii=np.empty((n_panels, PANEL)),
            fractions=aligned((n_panels, PANEL), np.float32),
            grid=aligned((n_panels, width // 2, PANEL, 2), np.int16),
        )

        def fill(blocks: np.ndarray) -> None:
            buffers = np.zeros((PANEL, width)), np.empty((PANEL, width), np.int16)
            products.fill_directions(directions, data.tree, data.keys, blocks, *buffers)

        threads.run(fill, groups, n_threads)
        self._data, self._directions = data, directions
        self.nanoseconds, self.tile = _query_cost(len(data.keys) * width * _cell_cost(data) / 8, 192)

    def fill(self, shortlist: Shortlist, queries: Queries) -> None:
        tree, reduced, metric, points, _ = self._data
        slots, width = len(queries.keys) + products.GROUP, len(self._directions.factors)
        stack, home_blocks, active = np.empty((3, STACK + slots), np.int64)
        terms, grid = np.zeros((slots, 2), np.float32), np.zeros((slots, width), np.int16)
        views = products.QueryDirections(np.empty(slots), terms, grid, np.zeros((slots, width)))
        found = np.empty((products.GROUP, PANEL), np.int32)
        products.sweep_products(
            shortlist,
            tree,
            self._directions,
            reduced,
            metric,
            points,
            queries,
            stack,
            home_blocks,
            active,
            views,
            found,
        )


SearchMethod = TreeSearch | PlainSweep | ProductSweep | MatchSweep


class ByteSweep:
    """Beats `fallback` if a query measures under `n_affordable` points. One far from the rows would measure all."""

    name = "brute"

    def __init__(
        self, data: SearchData, n_threads: int, block_size: int, fallback: type[SearchMethod], n_affordable: float
    ) -> None:
        first, n_tiles, groups = _plan_panels(data, block_size, quantized.TILE)
        factors = data.reduced.factors
        codes = quantized.Codes(
            block_size,
            first,
            centres=np.empty((n_tiles, len(factors))),
            scales=np.empty(n_tiles),
            errors=np.empty(n_tiles),
            terms=aligned((n_tiles, quantized.TILE), np.uint16),
            codes=aligned((n_tiles, -(-data.keys.shape[1] // 2), quantized.TILE, 2), np.int8),
        )

        def fill(blocks: np.ndarray) -> None:
            buffers = np.zeros(len(factors)), np.empty(len(factors), np.int32)
            quantized.fill_codes(codes, data.tree, data.keys, factors, blocks, *buffers)

        threads.run(fill, groups, n_threads)
        self._data, self._codes, self._n_affordable, self._fallback_type = data, codes, n_affordable, fallback
        self._fallback: SearchMethod | None = None
        self.nanoseconds, self.tile = _query_cost(data.keys.size / 8, 384)

    def fill(self, shortlist: Shortlist, queries: Queries) -> None:
        if self.try_to_fill(
            shortlist, queries, 2 + 16 / max(1, len(queries.keys))
        ):  # a few queries may just be unlucky
            return
        shortlist.heaps[:], shortlist.sizes[:], shortlist.limits[:] = np.inf, 0, abs(shortlist.limits)
        self._fallback = self._fallback or self._fallback_type(self._data, 1)
        self._fallback.fill(shortlist, queries)

    def try_to_fill(self, shortlist: Shortlist, queries: Queries, allowance: float) -> bool:
        """Gives up, with False, once the queries have measured `allowance` times what they can afford."""
        tree, reduced, metric, points, _ = self._data
        n_queries, run = len(queries.keys), quantized.MAX_TILES * quantized.TILE
        stack, home_blocks, active = np.empty((3, STACK + n_queries), np.int64)
        work = quantized.Workspace(
            codes=np.empty((n_queries, self._codes.codes.shape[1]), np.uint32),
            terms=np.empty(n_queries, np.uint16),
            errors=np.empty(n_queries),
            rounded=np.empty(len(reduced.factors), np.int32),
            sums=aligned((2, run), np.uint16),
            backlog=np.empty((quantized.BACKLOG + run, 2), np.int64),
        )
        budget = int(allowance * self._n_affordable * n_queries)
        return quantized.sweep_codes(
            shortlist, tree, self._codes, reduced, metric, points, queries, stack, home_blocks, active, work, budget
        )
