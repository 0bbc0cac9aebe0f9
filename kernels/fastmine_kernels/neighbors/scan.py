"""The tree search and the brute force that serve every metric, in float64.

Keys are stored in panels of 16 points, column by column, so that one vector holds a column of a panel and the reduced
distances of all its points to a query build up together.
"""

from typing import Any, NamedTuple

import numpy as np

from fastmine_kernels.neighbors.distance import PANEL, Metric, Queries, ReducedMetric, add_terms, measure
from fastmine_kernels.neighbors.shortlist import Shortlist, offer
from fastmine_kernels.neighbors.tree import KDTree, box_distance, next_block, point_at, start_sweep
from fastmine_kernels.runtime.intrinsics import load, mask_at_most, splat, store, trailing_zeros
from fastmine_kernels.runtime.jit import inline, kernel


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
def _panel_distances(
    panel: np.ndarray, key: np.ndarray, reduced: ReducedMetric, limit: float, values: np.ndarray
) -> int:
    """Stores the reduced distances of a panel's points, and returns a bit for each that is within the limit."""
    if reduced.order == 2:  # constants give the commonest cases loops without branches
        total = _sum_terms(panel, key, reduced, 2, reduced.mixed)
    elif reduced.order == 1:
        total = _sum_terms(panel, key, reduced, 1, reduced.mixed)
    elif reduced.order == 0 and not reduced.mixed:
        total = _sum_terms(panel, key, reduced, 0, False)
    else:
        total = _sum_terms(panel, key, reduced, reduced.order, reduced.mixed)
    store(values, 0, total)
    return mask_at_most(total, limit)


@inline
def _sum_terms(panel: np.ndarray, key: np.ndarray, reduced: ReducedMetric, order: int, mixed: bool) -> Any:
    total = splat(0.0, PANEL)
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
    passed &= (1 << min(len(members), PANEL)) - 1
    while passed:
        lane = trailing_zeros(passed)
        passed &= passed - 1
        point, value, limit = members[lane], values[lane], shortlist.limits[query]
        if not tight and value <= limit:
            value = measure(metric, points[point], queries.points[query], queries.extras[query], limit)
        if tight or value <= limit:  # testing again would cost more in wrong branches than it saves
            offer(shortlist, query, point, value, value)


@kernel()
def walk(
    shortlist: Shortlist,
    tree: KDTree,
    panels: Panels,
    reduced: ReducedMetric,
    metric: Metric,
    points: np.ndarray,
    queries: Queries,
    stack: np.ndarray,
    values: np.ndarray,
) -> None:
    """Tree search: takes each query through the leaves within its limit, nearer side first."""
    for query in range(len(queries.keys)):
        key = queries.keys[query]
        stack[0], pending = 0, 1
        while pending:
            pending -= 1
            index = stack[pending]
            if box_distance(tree, index, reduced, key) > shortlist.limits[query]:
                continue
            node = tree.nodes[index]
            while node.left:
                near = np.int64(key[node.column] > node.cut)
                stack[pending], index = node.left + 1 - near, node.left + near
                pending += 1
                node = tree.nodes[index]
            panel = panels.first[index]
            for start in range(node.start, node.end, PANEL):
                passed = _panel_distances(panels.keys[panel], key, reduced, shortlist.limits[query], values)
                panel += 1
                if passed:
                    members = tree.order[start : node.end]
                    _admit(shortlist, metric, reduced.tight, points, queries, query, members, values, passed)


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
                passed = _panel_distances(panels.keys[panel], keys[query], reduced, limits[query], values)
                if passed:
                    members = tree.order[start : node.end]
                    _admit(shortlist, metric, reduced.tight, points, queries, query, members, values, passed)
            panel += 1
