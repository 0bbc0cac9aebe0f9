"""The k-d tree, the three ways to search it, and the choice among them."""

from typing import NamedTuple

import numpy as np

from fastmine import threads
from fastmine.neighbors.space import padded
from fastmine_kernels.alignment import aligned
from fastmine_kernels.neighbors import products, scan, survey
from fastmine_kernels.neighbors.distance import PANEL, Metric, Queries, Screen
from fastmine_kernels.neighbors.shortlist import Shortlist
from fastmine_kernels.neighbors.tree import MAX_DEPTH, NODE, STACK, Tree, enclose, grow

BLOCK = 1024  # the most points that brute force skips or takes together
_SUBTREES = 12  # about how many tasks grow the tree
_FEW_POINTS, _FEW_COLUMNS = 256, 8  # among so few points, the tree is faster for so few columns
_TASK_CELLS = 1 << 18


class Ground(NamedTuple):
    """What every search works on."""

    tree: Tree
    screen: Screen
    metric: Metric
    points: np.ndarray
    keys: np.ndarray


def grow_tree(keys: np.ndarray, screen: Screen, leaf_size: int, n_threads: int) -> Tree:
    order = np.arange(len(keys))

    def split(start: int, end: int, size: int) -> np.ndarray:
        nodes = np.empty(2 * (end - start), NODE)  # memory that is never touched costs nothing
        scratch = np.empty((MAX_DEPTH + 2, 2), np.int64), np.empty(end - start, np.int64), np.empty(keys.shape[1])
        nodes = nodes[: grow(keys, screen, order[start:end], size, nodes, *scratch)].copy()
        nodes["start"] += start
        nodes["end"] += start
        return nodes

    if leaf_size >= len(keys):
        tree = Tree(split(0, len(keys), leaf_size), np.zeros((1, 2, len(screen.factors))), order)
        enclose(tree, keys, np.zeros(1, np.int64))
        return tree
    top = split(0, len(keys), max(leaf_size, len(keys) // _SUBTREES, _TASK_CELLS // 4 // keys.shape[1]))
    roots = np.flatnonzero(top["left"] == 0)
    subtrees = threads.run(
        lambda root: split(top["start"][root], top["end"][root], leaf_size), roots.tolist(), n_threads
    )
    ends = len(top) + np.cumsum([len(subtree) - 1 for subtree in subtrees])
    for root, subtree, end in zip(roots, subtrees, ends, strict=True):
        subtree["left"][subtree["left"] > 0] += end - len(subtree)
        top[root] = subtree[0]
    nodes = np.concatenate([top, *(subtree[1:] for subtree in subtrees)], dtype=NODE)

    tree = Tree(nodes, np.zeros((len(nodes), 2, len(screen.factors))), order)
    lower = [np.arange(end - 1, end - len(subtree), -1) for subtree, end in zip(subtrees, ends, strict=True)]
    threads.run(lambda chosen: enclose(tree, keys, chosen), lower, n_threads)
    enclose(tree, keys, np.arange(len(top) - 1, -1, -1))
    return tree


def _sizes(tree: Tree) -> np.ndarray:
    return tree.nodes["end"] - tree.nodes["start"]


def _blocks(tree: Tree, size: int) -> np.ndarray:
    """The first node on each path that is a leaf or has at most `size` points, in the tree's order."""
    left = tree.nodes["left"]
    if len(left) == 1:
        return np.zeros(1, np.int64)
    opened = (left > 0) & (_sizes(tree) > size)
    reached = np.concatenate([[0], left[opened], left[opened] + 1])
    blocks = reached[~opened[reached]]
    return blocks[np.argsort(tree.nodes["start"][blocks])]


def _plan_panels(ground: Ground, size: int) -> tuple[np.ndarray, int, list[np.ndarray]]:
    """Each block's first panel by node, the number of panels, and the blocks in lots for threads."""
    blocks = _blocks(ground.tree, size)
    counts = -(-_sizes(ground.tree)[blocks] // PANEL)
    first = np.zeros(len(ground.tree.nodes), np.int64)
    first[blocks] = np.cumsum(counts) - counts
    return first, int(counts.sum()), np.array_split(blocks, min(len(blocks), 1 + ground.keys.size // _TASK_CELLS))


def _panels(ground: Ground, size: int, n_threads: int) -> scan.Panels:
    first, n_panels, lots = _plan_panels(ground, size)
    panels = scan.Panels(size, first, aligned((n_panels, ground.keys.shape[1], PANEL), np.float64))
    threads.run(lambda blocks: scan.fill_panels(panels, ground.tree, ground.keys, blocks), lots, n_threads)
    return panels


def _tile(cells: float, most: int) -> int:
    """How many queries to a task, if each may read this many cells: enough to share a cache, few enough for Ctrl-C."""
    return int(np.clip(1e9 / cells // products.GROUP * products.GROUP, 1, most))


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
        self.tile = _tile(min(n_points, 1000 << min(width, 30)) * width * _effort(ground), 768)

    def fill(self, shortlist: Shortlist, queries: Queries) -> None:
        tree, screen, metric, points, _ = self._ground
        scan.walk(
            shortlist, tree, self._panels, screen, metric, points, queries, np.empty(STACK, np.int64), np.empty(PANEL)
        )


class PlainSweep:
    name = "brute"

    def __init__(self, ground: Ground, n_threads: int) -> None:
        self._ground, self._panels = ground, _panels(ground, BLOCK, n_threads)
        self.tile = _tile(ground.keys.size * _effort(ground), 96)

    def fill(self, shortlist: Shortlist, queries: Queries) -> None:
        tree, screen, metric, points, _ = self._ground
        stack, homes, active = np.empty((3, STACK + len(queries.keys)), np.int64)
        scan.sweep(
            shortlist, tree, self._panels, screen, metric, points, queries, stack, np.empty(PANEL), homes, active
        )


class ProductSweep:
    name = "brute"

    def __init__(self, ground: Ground, n_threads: int) -> None:
        first, n_panels, lots = _plan_panels(ground, BLOCK)
        factors, width = ground.screen.factors, len(ground.screen.factors)
        directions = products.Directions(
            BLOCK,
            first,
            centres=np.zeros((n_panels, width)),
            reaches=np.empty(n_panels),
            radii=np.empty((n_panels, PANEL)),
            fractions=aligned((n_panels, PANEL), np.float32),
            grid=aligned((n_panels, width // 2, PANEL, 2), np.int16),
        )

        def fill(blocks: np.ndarray) -> None:
            products.fill_directions(
                directions, ground.tree, ground.keys, factors, blocks, np.zeros(width), np.empty(width, np.int16)
            )

        threads.run(fill, lots, n_threads)
        self._ground, self._directions = ground, directions
        self.tile = _tile(ground.keys.size * _effort(ground) / 8, 192)

    def fill(self, shortlist: Shortlist, queries: Queries) -> None:
        tree, screen, metric, points, _ = self._ground
        slots, width = len(queries.keys) + products.GROUP, queries.keys.shape[1]
        stack, homes, active = np.empty((3, STACK + slots), np.int64)
        aims = products.Aims(np.empty(slots), np.zeros((slots, 2), np.float32), np.zeros((slots, width), np.int16))
        found = np.empty((products.GROUP, PANEL), np.int32)
        products.sweep_products(
            shortlist, tree, self._directions, screen, metric, points, queries, stack, homes, active, aims, found
        )


Search = TreeSearch | PlainSweep | ProductSweep


def needs_no_tree(keys: np.ndarray, algorithm: str) -> bool:
    """Whether brute force will take all the points as one block."""
    if algorithm == "auto":
        return len(keys) <= _FEW_POINTS and keys.shape[1] > _FEW_COLUMNS
    return algorithm == "brute" and len(keys) <= BLOCK


def choose_search(ground: Ground, algorithm: str, k: int) -> type[Search]:
    brute = ProductSweep if ground.metric.euclidean else PlainSweep
    if algorithm == "auto":
        return TreeSearch if _tree_is_faster(ground, k) else brute
    return brute if algorithm == "brute" else TreeSearch


def _tree_is_faster(ground: Ground, k: int) -> bool:
    """Counts what each search would read for a few of the points, and prices it."""
    tree, screen, metric, _, keys = ground
    n_points, width = keys.shape
    if width <= 4 or n_points <= _FEW_POINTS:
        return width <= _FEW_COLUMNS
    n_trials = 16 if width <= 200 else 5  # in wide tables a trial is dear, and the choice is seldom close
    trials = padded(keys[tree.order[np.linspace(0, n_points - 1, 2 * n_trials + 1).astype(int)[1::2]]])
    values = np.empty((n_trials, min(n_points, max(256, 8 * k, min(n_points // 32, 2048)))))
    survey.screen_nearby(tree, screen, keys, trials, values)
    limits, visits = np.sort(values)[:, min(k, values.shape[1] - 1)].copy(), np.zeros(len(tree.nodes))
    survey.count_visits(tree, screen, trials, limits, np.empty(STACK, np.int64), visits)
    panels = visits * -(-_sizes(tree) // PANEL)
    n_nodes, n_leaf_panels, n_block_panels = (
        counts.sum() / n_trials for counts in (visits, panels[_blocks(tree, 0)], panels[_blocks(tree, BLOCK)])
    )
    # Nanoseconds per query, fitted to timings of uniform, clustered, flat and heavy-tailed points.
    by_tree = 3.7 * width * n_nodes + 17 * n_leaf_panels + (110 + 6 * width) * k
    if metric.euclidean:
        return by_tree < (5 + 0.22 * width) * n_block_panels + (260 + 4.5 * width) * k + 900
    return by_tree < (7 + 1.8 * width) * n_block_panels + (110 + 20 * width) * k
