"""The ways to search: one through the k-d tree, and three of brute force."""

import math
from typing import NamedTuple

import numpy as np

from fastmine.core import threads
from fastmine.neighbors.space import padded
from fastmine.neighbors.tree import TASK_CELLS, blocks_of, sizes_of
from fastmine_kernels.neighbors import matches, products, scan
from fastmine_kernels.neighbors.distance import PANEL, Metric, Queries, Screen
from fastmine_kernels.neighbors.shortlist import Shortlist
from fastmine_kernels.neighbors.tree import STACK, Tree
from fastmine_kernels.runtime.alignment import aligned

BLOCK = 1024  # the most points that brute force skips or takes together
_FIRST_CODE = 3  # after those of a query's NaN, and of the two kinds of unknown category


class Ground(NamedTuple):
    """What every search works on."""

    tree: Tree
    screen: Screen
    metric: Metric
    points: np.ndarray
    keys: np.ndarray


def _plan_panels(ground: Ground, size: int) -> tuple[np.ndarray, int, list[np.ndarray]]:
    """Each block's first panel by node, the number of panels, and the blocks in lots for threads."""
    if len(ground.tree.nodes) == 1:
        return np.zeros(1, np.int64), -(-len(ground.keys) // PANEL), [np.zeros(1, np.int64)]
    blocks = blocks_of(ground.tree, size)
    counts = -(-sizes_of(ground.tree)[blocks] // PANEL)
    first = np.zeros(len(ground.tree.nodes), np.int64)
    first[blocks] = np.cumsum(counts) - counts
    lots = threads.spans(len(blocks), -(-len(blocks) // (1 + ground.keys.size // TASK_CELLS)))
    return first, int(counts.sum()), [blocks[lot] for lot in lots]


def _panels(ground: Ground, size: int, n_threads: int) -> scan.Panels:
    first, n_panels, lots = _plan_panels(ground, size)
    panels = scan.Panels(size, first, aligned((n_panels, ground.keys.shape[1], PANEL), np.float64))
    threads.run(lambda blocks: scan.fill_panels(panels, ground.tree, ground.keys, blocks), lots, n_threads)
    return panels


def _pace(cells: float, most: int) -> tuple[float, int]:
    """For queries that may read this many cells: the nanoseconds that one takes, and how many make a task.

    A task has enough of them to share a cache, and few enough for Ctrl-C.
    """
    return 1500 + cells / 7, min(max(1, int(1e9 / cells) // products.GROUP * products.GROUP), most)


def _effort(ground: Ground) -> float:
    """The most that a cell of the keys can cost. A screen that is not tight can leave every point to be measured."""
    if ground.screen.tight:
        return 1
    if ground.metric.euclidean:
        return 2 * ground.points.size / ground.keys.size
    return 5 if ground.metric.p == 1 else 100  # other powers are dear


class TreeSearch:
    name = "kd_tree"

    def __init__(self, ground: Ground, n_threads: int) -> None:
        self._ground, self._panels = ground, _panels(ground, 0, n_threads)
        n_points, width = ground.keys.shape
        self.nanoseconds, self.tile = _pace(min(n_points, 1000 << min(width, 30)) * width * _effort(ground), 768)

    def fill(self, shortlist: Shortlist, queries: Queries) -> None:
        tree, screen, metric, points, _ = self._ground
        scan.walk(
            shortlist, tree, self._panels, screen, metric, points, queries, np.empty(STACK, np.int64), np.empty(PANEL)
        )


class PlainSweep:
    name = "brute"

    def __init__(self, ground: Ground, n_threads: int) -> None:
        self._ground, self._panels = ground, _panels(ground, BLOCK, n_threads)
        self.nanoseconds, self.tile = _pace(ground.keys.size * _effort(ground), 96)

    def fill(self, shortlist: Shortlist, queries: Queries) -> None:
        tree, screen, metric, points, _ = self._ground
        stack, homes, active = np.empty((3, STACK + len(queries.keys)), np.int64)
        scan.sweep(
            shortlist, tree, self._panels, screen, metric, points, queries, stack, np.empty(PANEL), homes, active
        )


class MatchSweep:
    name = "brute"

    @staticmethod
    def suits(keys: np.ndarray, screen: Screen) -> bool:
        """Whether every code that differs adds the same to the distance."""
        factors, caps = screen.factors[: keys.shape[1]], screen.caps[: keys.shape[1]]
        return screen.tight and screen.order > 0 and bool(caps.max() == 1 and factors.min() == factors.max())

    def __init__(self, ground: Ground, n_threads: int) -> None:
        self._n_points, width = ground.keys.shape
        self._step = float(ground.screen.factors[0] ** ground.screen.order)
        self._unseen = int(ground.tree.boxes[0, 1].max()) + _FIRST_CODE + 1
        shape = -(-self._n_points // matches.TILE), width, matches.TILE
        self._tiles = aligned(shape, np.min_scalar_type(max(self._unseen, width)).type, np.zeros)
        for tile, span in zip(self._tiles, threads.spans(self._n_points, matches.TILE), strict=True):
            tile[:, : span.stop - span.start] = (ground.keys[span] + _FIRST_CODE).T
        self.nanoseconds, self.tile = _pace(self._tiles.nbytes / 8, 192)

    def fill(self, shortlist: Shortlist, queries: Queries) -> None:
        codes = np.fmax(queries.points + _FIRST_CODE, 0).clip(max=self._unseen).astype(self._tiles.dtype)
        counts = aligned((matches.TILE,), codes.dtype.type)
        matches.sweep_matches(shortlist, self._tiles, self._n_points, codes, self._step, counts)


def axes_of(ground: Ground) -> tuple[np.ndarray, np.ndarray]:
    """The axes and the factors of `products.Directions`. Two categories are their column's whole weight apart."""
    screen, width = ground.screen, ground.keys.shape[1]
    if not screen.mixed:
        return np.empty((0, 2), np.int64), screen.factors
    nominal, n_codes = screen.caps < np.inf, ground.tree.boxes[0, 1].clip(0, products.CODES - 1).astype(int) + 1
    axes = np.array([(j, code) for j in range(width) for code in (range(n_codes[j]) if nominal[j] else [-1])], np.int64)
    return axes, padded((screen.factors * np.where(nominal, math.sqrt(0.5), 1))[axes[:, 0]])


class ProductSweep:
    name = "brute"

    def __init__(self, ground: Ground, n_threads: int) -> None:
        first, n_panels, lots = _plan_panels(ground, BLOCK)
        axes, factors = axes_of(ground)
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
            scratch = np.zeros((PANEL, width)), np.empty((PANEL, width), np.int16)
            products.fill_directions(directions, ground.tree, ground.keys, blocks, *scratch)

        threads.run(fill, lots, n_threads)
        self._ground, self._directions = ground, directions
        self.nanoseconds, self.tile = _pace(len(ground.keys) * width * _effort(ground) / 8, 192)

    def fill(self, shortlist: Shortlist, queries: Queries) -> None:
        tree, screen, metric, points, _ = self._ground
        slots, width = len(queries.keys) + products.GROUP, len(self._directions.factors)
        stack, homes, active = np.empty((3, STACK + slots), np.int64)
        terms, grid = np.zeros((slots, 2), np.float32), np.zeros((slots, width), np.int16)
        aims = products.Aims(np.empty(slots), terms, grid, np.zeros((slots, width)))
        found = np.empty((products.GROUP, PANEL), np.int32)
        products.sweep_products(
            shortlist, tree, self._directions, screen, metric, points, queries, stack, homes, active, aims, found
        )
