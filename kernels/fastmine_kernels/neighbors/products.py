"""Euclidean brute force on 16-bit integers, which multiply twice as fast as float32 and add without rounding.

Seen from the centre of its block, a point at radius r and a query at radius q are r² + q² - 2 r q cos apart, squared.
Only their directions are rounded, to integer vectors of length GRID. Each moves by at most sqrt(d) / 2, so their
product misses GRID² cos by at most GRID sqrt(d) + d / 4. That bounds the distance from both sides, however far the
data lie from the origin and whatever their scale.

A column of categories is spread over a few axes, of which each category sets one. Those that share an axis seem
equal, so there the products give only a lower bound.
"""

from typing import Any, NamedTuple

import numpy as np

from fastmine_kernels.neighbors.distance import PANEL, QUAD, Metric, Queries, ReducedMetric, squares_up_to
from fastmine_kernels.neighbors.shortlist import Shortlist, offer
from fastmine_kernels.neighbors.tree import KDTree, next_block, point_at, start_sweep
from fastmine_kernels.runtime.intrinsics import (
    lane_sum,
    load,
    mask_at_most,
    multiply_add,
    pair_products,
    smaller,
    splat,
    store,
    to_float32,
    trailing_zeros,
)
from fastmine_kernels.runtime.jit import helper, inline, int64, kernel

GRID = 32000.0
GROUP = 6  # queries whose products with a panel fit in sixteen 256-bit registers
CODES = 8  # the most axes of a column of categories, a power of two: so many cost less than comparing its codes
_PAIRS = 2 * PANEL
_ROUNDING = 1e-6  # relative; covers the few float32 operations of the test in `_margins`
_SHORTEST, _LONGEST = 1e-145, 1e145  # radii whose squares are safe


class Directions(NamedTuple):
    """The keys of each block, as radii and directions from its centre. A block's last panel repeats its last point."""

    size: int
    first: np.ndarray  # each block's first panel, by node
    axes: np.ndarray  # (axis, 2): its column, and the code that sets it or -1; empty if all columns hold numbers
    factors: np.ndarray  # by padded axis
    centres: np.ndarray  # (panel, padded axis); only a block's first panel has one
    reaches: np.ndarray  # the block's largest radius, likewise
    radii: np.ndarray  # (panel, point)
    fractions: np.ndarray  # radius / reach, in float32
    grid: np.ndarray  # (panel, pair of axes, point, 2)


class QueryDirections(NamedTuple):
    """The active queries as seen from the current block, padded to whole groups."""

    radii: np.ndarray
    terms: np.ndarray  # (query, 2) float32: the slope and the bound of `_margins`
    grid: np.ndarray  # (query, padded axis)
    keys: np.ndarray  # of all queries, spread over the axes


@helper
def _spread(key: np.ndarray, axes: np.ndarray, out: np.ndarray) -> None:
    """Writes a key by axis, and leaves the padding as it is."""
    if len(axes) == 0:
        for column in range(len(key)):
            out[column] = key[column]
    for axis in range(len(axes)):
        value, code = key[np.uint64(axes[axis, 0])], axes[axis, 1]
        out[axis] = value if code < 0 else 1.0 * (int64(value) & (CODES - 1) == code)


@inline
def _direction(key: np.ndarray, centre: np.ndarray, factors: np.ndarray, grid: np.ndarray) -> float:
    """Writes a padded key's direction from the centre, and returns its radius."""
    squares = splat(0.0, QUAD)
    for column in range(0, len(key), QUAD):
        offsets = (load(key, column, QUAD) - load(centre, column, QUAD)) * load(factors, column, QUAD)
        squares = multiply_add(offsets, offsets, squares)
    radius = np.sqrt(lane_sum(squares))
    if not _SHORTEST < radius < _LONGEST:
        for column in range(0, len(key), QUAD):
            store(grid, column, splat(np.int16(0), QUAD))
        return 0.0 if radius <= _SHORTEST else np.inf
    for column in range(0, len(key), QUAD):
        offsets = (load(key, column, QUAD) - load(centre, column, QUAD)) * load(factors, column, QUAD)
        store(grid, column, offsets * (GRID / radius))
    return radius


@kernel()
def fill_directions(
    directions: Directions, tree: KDTree, keys: np.ndarray, blocks: np.ndarray, spread: np.ndarray, rounded: np.ndarray
) -> None:
    """`spread`, which starts as zeros, and `rounded` are buffers for a panel, as (point, padded axis)."""
    for block in blocks:
        node, first = tree.nodes[block], directions.first[block]
        centre, origin, other = directions.centres[first], spread[0], spread[1]
        sample = tree.order[node.start : node.end : 1 + (node.end - node.start) // 64]
        share = 1.0 / len(sample)  # any centre is right; a near one is tight
        _spread(keys[sample[0]], directions.axes, origin)  # summing offsets keeps the centre of a constant column exact
        for point in sample:
            _spread(keys[point], directions.axes, other)
            for axis in range(len(centre)):
                centre[axis] += (other[axis] - origin[axis]) * share
        for axis in range(len(centre)):
            centre[axis] += origin[axis]

        reach, n_panels = _SHORTEST, -(-(node.end - node.start) // PANEL)
        for panel in range(first, first + n_panels):  # a pass for each step, so that the points' loads overlap
            start, radii = node.start + (panel - first) * PANEL, directions.radii[panel]
            for lane in range(PANEL):
                _spread(keys[point_at(tree, keys, min(start + lane, node.end - 1))], directions.axes, spread[lane])
            for lane in range(PANEL):
                radii[lane] = _direction(spread[lane], centre, directions.factors, rounded[lane])
                reach = max(reach, radii[lane])
            for axis in range(0, len(centre), 2):
                for lane in range(PANEL):
                    store(directions.grid[panel], axis * PANEL + 2 * lane, load(rounded, lane * len(centre) + axis, 2))
        directions.reaches[first] = reach
        for panel in range(first, first + n_panels):
            for lane in range(PANEL):
                directions.fractions[panel, lane] = directions.radii[panel, lane] / reach


@inline
def _set_terms(views: QueryDirections, slot: int, reach: float, limit: float) -> None:
    """Puts r² + q² - 2 r q cos <= limit as s (s slope - GRID² cos) <= bound, where s = r / reach, erring to pass."""
    radius = views.radii[slot]
    if radius == np.inf:
        views.terms[slot, 0], views.terms[slot, 1] = 0.0, np.inf
        return
    scale = GRID**2 / 2 / max(radius, _SHORTEST)
    bound = (limit * (1 + _ROUNDING) - radius**2 * (1 - _ROUNDING)) / reach * scale
    views.terms[slot, 0] = min(reach * scale * (1 - _ROUNDING), 1e30)
    views.terms[slot, 1] = max(bound + 1e-20, -1e30)


@inline
def _margins(products: Any, fractions: Any, terms: np.ndarray, slot: int) -> Any:
    """At most zero for the points that may lie within the query's limit."""
    return multiply_add(multiply_add(fractions, terms[slot, 0], -to_float32(products)), fractions, -terms[slot, 1])


@inline
def _multiply(grid: np.ndarray, query_grid: np.ndarray, slot: int, error: int) -> tuple[Any, Any, Any, Any, Any, Any]:
    """The products of a panel with a group of queries, plus the most that they can be short by."""
    width = query_grid.shape[1]
    a = b = c = d = e = f = splat(np.int32(error), PANEL)
    for pair in range(width // 2):
        points, at = load(grid, pair * _PAIRS, _PAIRS), slot * width + 2 * pair
        a = a + pair_products(points, query_grid, at)
        b = b + pair_products(points, query_grid, at + width)
        c = c + pair_products(points, query_grid, at + 2 * width)
        d = d + pair_products(points, query_grid, at + 3 * width)
        e = e + pair_products(points, query_grid, at + 4 * width)
        f = f + pair_products(points, query_grid, at + 5 * width)
    return a, b, c, d, e, f


@inline
def _multiply_one(grid: np.ndarray, query_grid: np.ndarray, error: int) -> Any:
    products = splat(np.int32(error), PANEL)
    for pair in range(len(grid)):
        products = products + pair_products(load(grid, pair * _PAIRS, _PAIRS), query_grid, 2 * pair)
    return products


@helper
def _next_panel(directions: Directions, views: QueryDirections, start: int, stop: int, error: int) -> int:
    """The first panel from `start` on in which a point passes for the first query; otherwise `stop`."""
    for panel in range(start, stop):
        products = _multiply_one(directions.grid[panel], views.grid, error)
        if mask_at_most(_margins(products, load(directions.fractions[panel], 0, PANEL), views.terms, 0), np.float32(0)):
            return panel
    return stop


@helper
def _next_hit(
    grid: np.ndarray,
    fractions: np.ndarray,
    views: QueryDirections,
    start: int,
    stop: int,
    error: int,
    products: np.ndarray,
) -> int:
    """The first group from slot `start` on that a point of the panel passes, with its products; otherwise `stop`."""
    for slot in range(start, stop, GROUP):
        terms = views.terms
        if slot == stop - 1:  # a lone query does not pay for a whole group
            a = _multiply_one(grid, views.grid[slot], error)
            store(products, 0, a)
            return slot if mask_at_most(_margins(a, load(fractions, 0, PANEL), terms, slot), np.float32(0)) else stop
        a, b, c, d, e, f = _multiply(grid, views.grid, slot, error)
        s = load(fractions, 0, PANEL)
        least = smaller(_margins(a, s, terms, slot), _margins(b, s, terms, slot + 1))
        least = smaller(least, smaller(_margins(c, s, terms, slot + 2), _margins(d, s, terms, slot + 3)))
        least = smaller(least, smaller(_margins(e, s, terms, slot + 4), _margins(f, s, terms, slot + 5)))
        if mask_at_most(least, np.float32(0)):
            store(products, 0, a)
            store(products, PANEL, b)
            store(products, 2 * PANEL, c)
            store(products, 3 * PANEL, d)
            store(products, 4 * PANEL, e)
            store(products, 5 * PANEL, f)
            return slot
    return stop


@inline
def _bounds(r: float, q: float, product: int, error: int) -> tuple[float, float]:
    """The least and the greatest squared distance that two radii and the product of their directions allow."""
    if q == np.inf:
        return 0.0, np.inf
    middle = r * r + q * q - 2 * r * q * (product - error) / GRID**2
    margin = 2 * r * q * error / GRID**2 + (r * r + q * q) * _ROUNDING
    return middle - margin, middle + margin


@inline
def _admit(
    shortlist: Shortlist,
    metric: Metric,
    tight: bool,
    points: np.ndarray,
    queries: Queries,
    query: int,
    members: np.ndarray,
    radii: np.ndarray,
    radius: float,
    products: np.ndarray,
    error: int,
    passed: int,
) -> None:
    """Lists the points that passed: by their bounds if those are close, and otherwise after measuring them."""
    while passed:
        lane = trailing_zeros(passed)
        passed &= passed - 1
        point, limit = members[lane], shortlist.limits[query]
        lower, upper = _bounds(radii[lane], radius, products[lane], error)
        if lower <= limit and not (tight and upper < 1.03 * lower):
            lower = upper = squares_up_to(limit, points[point], queries.points[query], metric)
        if lower <= limit:
            offer(shortlist, query, point, lower, upper)


@kernel()
def sweep_products(
    shortlist: Shortlist,
    tree: KDTree,
    directions: Directions,
    reduced: ReducedMetric,
    metric: Metric,
    points: np.ndarray,
    queries: Queries,
    stack: np.ndarray,
    home_blocks: np.ndarray,
    active: np.ndarray,
    views: QueryDirections,
    products: np.ndarray,
) -> None:
    keys, limits, size = queries.keys, shortlist.limits, directions.size
    error = int(GRID * np.sqrt(len(directions.factors)) + len(directions.factors) / 4 + GRID**2 * _ROUNDING)
    for query in range(len(keys)):
        _spread(keys[query], directions.axes, views.keys[query])
    pending = start_sweep(tree, keys, size, home_blocks, stack)
    while True:
        block, n_active, pending = next_block(tree, reduced, keys, limits, size, home_blocks, stack, pending, active)
        if not n_active:
            return
        node, panel = tree.nodes[block], directions.first[block]
        centre, reach = directions.centres[panel], directions.reaches[panel]
        for slot in range(n_active):
            views.radii[slot] = _direction(views.keys[active[slot]], centre, directions.factors, views.grid[slot])
            _set_terms(views, slot, reach, limits[active[slot]])
        for slot in range(n_active, n_active + GROUP):
            views.terms[slot, 1] = -np.inf

        first, stop = panel, panel + -(-(node.end - node.start) // PANEL)
        while True:
            if n_active == 1:
                panel = _next_panel(directions, views, panel, stop, error)
            if panel == stop:
                break
            start = node.start + (panel - first) * PANEL
            grid, fractions, radii = directions.grid[panel], directions.fractions[panel], directions.radii[panel]
            panel += 1
            group = -GROUP
            while True:
                group = _next_hit(grid, fractions, views, group + GROUP, n_active, error, products)
                if group >= n_active:
                    break
                for slot in range(group, min(group + GROUP, n_active)):
                    found, query = products[slot - group], active[slot]
                    margins = _margins(load(found, 0, PANEL), load(fractions, 0, PANEL), views.terms, slot)
                    passed = mask_at_most(margins, np.float32(0)) & ((1 << min(node.end - start, PANEL)) - 1)
                    if passed:
                        members = tree.order[start : node.end]
                        _admit(
                            shortlist,
                            metric,
                            reduced.tight and not reduced.mixed,
                            points,
                            queries,
                            query,
                            members,
                            radii,
                            views.radii[slot],
                            found,
                            error,
                            passed,
                        )
                        _set_terms(views, slot, reach, limits[query])
