"""The tree search and the brute force that serve every metric, in float64.

Keys are stored in panels of 16 points, column by column, so that one vector holds a column of a panel and the reduced
distances of all its points to a query build up together.
"""

from typing import Any, NamedTuple

import numpy as np

from fastmine_kernels.neighbors.distance import PANEL, Metric, Queries, ReducedMetric, add_terms, first_bits, measure
from fastmine_kernels.neighbors.shortlist import Shortlist, append, offer, tighten
from fastmine_kernels.neighbors.tree import KDTree, box_distance, next_block, point_at, start_sweep
from fastmine_kernels.runtime.elementary import bits_of, from_bits
from fastmine_kernels.runtime.intrinsics import load, mask_at_most, popcount, prefetch, splat, store, trailing_zeros
from fastmine_kernels.runtime.jit import inline, int64, kernel
from fastmine_kernels.runtime.narrow import joined, lane_at, leading_bits, minimum, sorted_lanes

RUN = 4 * PANEL  # points of a leaf that the tree search takes at once
_FEW = 20  # neighbours
_PADDING = np.repeat([0.0, np.inf], PANEL)


class Panels(NamedTuple):
    """The keys of each block, which is a leaf or the first node of at most `size` points on a path."""

    size: int
    first: np.ndarray  # each block's first panel, by node
    keys: np.ndarray  # (panel, column, point); a block's last panel repeats its last point


@kernel(unrolls=False)
def fill_panels(panels: Panels, tree: KDTree, keys: np.ndarray, blocks: np.ndarray) -> None:
    for block in blocks:
        node, panel = tree.nodes[block], panels.first[block]
        for start in range(node.start, node.end, PANEL):
            columns = panels.keys[panel]
            panel += 1
            for lane in range(PANEL):
                key = keys[point_at(tree, keys, min(start + lane, node.end - 1))]
                for column in range(len(key)):
                    columns[column, lane] = key[column]


@inline
def _panel_distances(panel: np.ndarray, n_points: int, key: np.ndarray, reduced: ReducedMetric) -> Any:
    """The reduced distances of a panel's first points, and infinity for the others."""
    total = load(_PADDING, PANEL - min(n_points, PANEL), PANEL)
    if reduced.order == 2:  # constants give the commonest cases loops without branches
        return _sum_terms(total, panel, key, reduced, 2, reduced.mixed)
    if reduced.order == 1:
        return _sum_terms(total, panel, key, reduced, 1, reduced.mixed)
    if reduced.order == 0 and not reduced.mixed:
        return _sum_terms(total, panel, key, reduced, 0, False)
    return _sum_terms(total, panel, key, reduced, reduced.order, reduced.mixed)


@inline
def _sum_terms(total: Any, panel: np.ndarray, key: np.ndarray, reduced: ReducedMetric, order: int, mixed: bool) -> Any:
    for column in range(len(panel)):
        differences = load(panel, column * PANEL, PANEL) - key[column]
        total = add_terms(total, differences, reduced.factors[column], reduced.caps[column], order, mixed)
    return total


@inline
def _admit(
    shortlist: Shortlist,
    metric: Metric,
    tight: bool,
    points: np.ndarray,
    queries: Queries,
    query: int,
    members: np.ndarray,
    values: np.ndarray,
    passed: int,
) -> None:
    while passed:
        lane = trailing_zeros(passed)
        passed &= passed - 1
        point, value, limit = members[lane], values[lane], shortlist.limits[query]
        if not tight and value <= limit:
            value = measure(metric, points[point], queries.points[query], queries.extras[query], limit)
        if tight or value <= limit:  # testing again would cost more in wrong branches than it saves
            offer(shortlist, query, point, value, value)


@inline
def _tighten_by_lanes(shortlist: Shortlist, query: int, even: Any, odd: Any) -> None:
    bits = int64(lane_at(sorted_lanes(joined(even, odd)), shortlist.heaps.shape[1] - 1))
    tighten(shortlist, query, from_bits(min((bits + 1) << 32, bits_of(np.inf))))


@inline
def _leading_limit(shortlist: Shortlist, query: int) -> np.uint32:
    return np.uint32(max(bits_of(shortlist.limits[query]), 0) >> 32)


@inline
def _move_path(tree: KDTree, reduced: ReducedMetric, key: np.ndarray, path: np.ndarray, depth: int) -> int:
    """Leads a path from the root to the key's leaf, and returns its new depth. A nearby key shares most of it."""
    while depth and box_distance(tree, path[depth], reduced, key) > 0:
        depth -= 1
    node = tree.nodes[path[depth]]
    while node.left:
        depth += 1
        path[depth] = index = node.left + (key[np.uint64(node.column)] > node.cut)
        node = tree.nodes[np.uint64(index)]
    return depth


@inline
def _climb(tree: KDTree, reduced: ReducedMetric, key: np.ndarray, limit: float, path: np.ndarray, level: int) -> int:
    """The next level up at which the path's sibling may be in reach, or 0. Most lie beyond a far cut."""
    while level and reduced.order == 2 and not reduced.mixed:
        node = tree.nodes[np.uint64(path[np.uint64(level - 1)])]
        column = np.uint64(node.column)
        gap = (key[column] - node.cut) * reduced.factors[column]
        if not gap * gap > limit:
            break
        level -= 1
    return level


@kernel(unrolls=False)
def walk(
    shortlist: Shortlist,
    tree: KDTree,
    panels: Panels,
    reduced: ReducedMetric,
    metric: Metric,
    points: np.ndarray,
    queries: Queries,
    stack: np.ndarray,
    path: np.ndarray,
    values: np.ndarray,
    leading: np.ndarray,
) -> None:
    """Tree search: takes each query through its own leaf, and then through those within its limit, nearer side first.

    For a small k, the limit comes from the least distance in each of 32 lanes. The k-th of those is nearly the k-th of
    all, and takes far less to keep than a heap.
    """
    limits, k = shortlist.limits, shortlist.heaps.shape[1]
    by_lanes = reduced.tight and 0 < k <= _FEW and not len(shortlist.starts)
    path[0] = depth = 0
    for query in range(len(queries.keys)):
        key = queries.keys[query]
        depth = level = _move_path(tree, reduced, key, path, depth)
        stack[0], pending, n_new = path[depth], 1, 0
        even = odd = leading_bits(splat(np.inf, PANEL))
        while True:
            if pending:
                pending -= 1
                index = stack[np.uint64(pending)]
            else:
                level = _climb(tree, reduced, key, limits[query], path, level) - 1
                if level < 0:
                    break
                index = 2 * tree.nodes[path[level]].left + 1 - path[level + 1]
            if box_distance(tree, index, reduced, key) > limits[query]:
                continue
            node = tree.nodes[np.uint64(index)]
            if node.left:
                while node.left:
                    near = np.int64(key[np.uint64(node.column)] > node.cut)
                    stack[np.uint64(pending)], index = node.left + 1 - near, node.left + near
                    pending += 1
                    node = tree.nodes[np.uint64(index)]
                if box_distance(tree, index, reduced, key) > limits[query]:
                    continue
            panel = panels.first[np.uint64(index)]
            for start in range(node.start, node.end, RUN):
                members = tree.order[start : min(start + RUN, node.end)]
                for lane in range(0, RUN, 8):
                    prefetch(members, lane)
                limit = _leading_limit(shortlist, query)
                for lane in range(0, len(members), PANEL):
                    distances = _panel_distances(panels.keys[np.uint64(panel)], len(members) - lane, key, reduced)
                    panel, bits = panel + 1, leading_bits(distances)
                    store(values, lane, distances)
                    store(leading, lane, bits)
                    even, odd = odd, minimum(even, bits)
                passed = mask_at_most(load(leading, 0, RUN), limit) & first_bits(len(members))
                if not by_lanes:
                    _admit(shortlist, metric, reduced.tight, points, queries, query, members, values, passed)
                    continue
                n_new += popcount(passed)
                if n_new >= k:
                    _tighten_by_lanes(shortlist, query, even, odd)
                    passed, n_new = passed & mask_at_most(load(leading, 0, RUN), _leading_limit(shortlist, query)), 0
                while passed:
                    at = np.uint64(trailing_zeros(passed))
                    passed &= passed - 1
                    append(shortlist, query, members[at], values[at])
        if n_new:
            _tighten_by_lanes(shortlist, query, even, odd)


@kernel()
def sweep(
    shortlist: Shortlist,
    tree: KDTree,
    panels: Panels,
    reduced: ReducedMetric,
    metric: Metric,
    points: np.ndarray,
    queries: Queries,
    stack: np.ndarray,
    values: np.ndarray,
    home_blocks: np.ndarray,
    active: np.ndarray,
) -> None:
    """Brute force: takes all the queries that need a panel through it while it is in the cache."""
    keys, limits = queries.keys, shortlist.limits
    pending = start_sweep(tree, keys, panels.size, home_blocks, stack)
    while True:
        block, n_active, pending = next_block(
            tree, reduced, keys, limits, panels.size, home_blocks, stack, pending, active
        )
        if not n_active:
            return
        node, panel = tree.nodes[block], panels.first[block]
        for start in range(node.start, node.end, PANEL):
            for query in active[:n_active]:
                distances = _panel_distances(panels.keys[panel], node.end - start, keys[query], reduced)
                passed = mask_at_most(distances, limits[query])
                if passed:
                    store(values, 0, distances)
                    members, passed = tree.order[start : node.end], passed & first_bits(node.end - start)
                    _admit(shortlist, metric, reduced.tight, points, queries, query, members, values, passed)
            panel += 1
