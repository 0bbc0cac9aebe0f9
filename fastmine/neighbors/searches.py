"""The ways to search: one through the k-d tree, and three of brute force."""

import math
from typing import NamedTuple

import numpy as np

from fastmine.core import threads
from fastmine.neighbors.space import padded
from fastmine.neighbors.tree import TASK_CELLS, blocks_of, sizes_of
from fastmine_kernels.neighbors import matches, products, scan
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


def _plan_panels(data: SearchData, size: int) -> tuple[np.ndarray, int, list[np.ndarray]]:
    """Each block's first panel by node, the number of panels, and the blocks in groups for threads."""
    blocks = blocks_of(data.tree, size)
    counts = -(-sizes_of(data.tree)[blocks] // PANEL)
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
        scan.walk(
            shortlist, tree, self._panels, reduced, metric, points, queries, np.empty(STACK, np.int64), np.empty(PANEL)
        )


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
