"""Euclidean brute force on bytes, which multiply twice as fast as the 16-bit integers of `products`.

Each block scales its points to fill -64 to 64, and rounds them. A query is scaled and rounded alike. By the triangle
inequality, the distance between the rounded points misses the true one by no more than the two moved. Whatever that
leaves within the limit is measured. So coarse a grid suits only a few dozen columns, and no far outliers.

Halved squared distances are summed modulo 2**16. One that wraps around seems too near, and is measured in vain.
"""

from typing import Any, NamedTuple

import numpy as np

from fastmine_kernels.neighbors.distance import QUAD, Metric, Queries, ReducedMetric, first_bits, squares_up_to
from fastmine_kernels.neighbors.shortlist import Shortlist, offer
from fastmine_kernels.neighbors.tree import KDTree, next_block, point_at, start_sweep
from fastmine_kernels.runtime.intrinsics import (
    keep_rolled,
    lane_sum,
    larger,
    load,
    mask_at_most,
    multiply_add,
    prefetch,
    smaller,
    splat,
    store,
    trailing_zeros,
)
from fastmine_kernels.runtime.jit import helper, inline, int64, kernel
from fastmine_kernels.runtime.narrow import byte_products, lane_at, minimum, sorted_lanes

TILE, _HALF, _PAIR_BYTES = 64, 32, 128  # points that are summed together, half of them, and their bytes in two columns
MAX_TILES = 16  # in a run, which all queries take in turn
_RUN_BYTES = 1 << 14  # so many stay in the fastest cache
BACKLOG = 24  # points that wait to be measured, so that they are in the cache by then
_LONGEST = 205.0  # radius of a scaled block, within which few distances wrap around
_MOST = (1 << 16) - 1
_ROUNDER = 1.5 * 2.0**52  # adding this rounds to an integer


class Codes(NamedTuple):
    """The rounded keys of each block. Its last tile repeats its last point."""

    size: int
    first: np.ndarray  # each block's first tile, by node
    centres: np.ndarray  # (tile, padded column); only a block's first tile has one
    scales: np.ndarray  # likewise
    errors: np.ndarray  # the farthest that rounding moved one of the block's points, likewise
    terms: np.ndarray  # (tile, point) uint16: the part of the halved squared distance that is the point's alone
    codes: np.ndarray  # (tile, pair of columns, point, 2) int8, negated


class Workspace(NamedTuple):
    """The queries as the current block rounds them, and buffers."""

    codes: np.ndarray  # (query, pair of columns) uint32: two bytes, each a code plus 128, and the same two again
    terms: np.ndarray  # uint16: the part of the halved squared distance that is the query's alone
    errors: np.ndarray  # how far rounding moved the query and a point, together
    rounded: np.ndarray  # int32, by padded column
    sums: np.ndarray  # (one of two queries, point of a run) uint16
    backlog: np.ndarray  # (BACKLOG + a run's points, 2): query and point


@inline
def _round(
    key: np.ndarray, centre: np.ndarray, factors: np.ndarray, scale: float, out: np.ndarray
) -> tuple[int, float]:
    """Writes a padded key's codes, and returns their squared length and how far rounding moved them.

    A query beyond the range of a byte comes to its edge, which is nearer to every point.
    """
    squares = errors = splat(0.0, QUAD)
    for column in range(0, len(centre), QUAD):
        keep_rolled()
        exact = (load(key, column, QUAD) - load(centre, column, QUAD)) * load(factors, column, QUAD) * scale
        exact = smaller(larger(exact, -128.0), 127.0)
        whole = exact + _ROUNDER - _ROUNDER
        store(out, column, whole)
        squares, errors = multiply_add(whole, whole, squares), multiply_add(whole - exact, whole - exact, errors)
    return int64(lane_sum(squares)), np.sqrt(lane_sum(errors)) + 1e-6


@inline
def _scale_block(tree: KDTree, keys: np.ndarray, factors: np.ndarray, block: int, centre: np.ndarray) -> float:
    """Fills a block's centre, and returns its scale. A sample stands for its radius."""
    node, low, high, widest, squares = tree.nodes[block], tree.boxes[block, 0], tree.boxes[block, 1], 1e-140, 1e-280
    for column in range(len(centre)):
        centre[column] = low[column] + (high[column] - low[column]) / 2
        widest = max(widest, max(high[column] - centre[column], centre[column] - low[column]) * factors[column])
    for point in tree.order[node.start : node.end : 16]:
        total = 0.0
        for column in range(keys.shape[1]):
            offset = (keys[point, column] - centre[column]) * factors[column]
            total += offset * offset
        squares = max(squares, total)
    return min(64 / widest, _LONGEST / np.sqrt(squares))


@kernel(unrolls=False)
def fill_codes(
    codes: Codes,
    tree: KDTree,
    keys: np.ndarray,
    factors: np.ndarray,
    blocks: np.ndarray,
    key: np.ndarray,
    rounded: np.ndarray,
) -> None:
    """`key`, which starts as zeros, and `rounded` are buffers by padded column."""
    for block in blocks:
        node, first = tree.nodes[block], codes.first[block]
        codes.scales[first], codes.errors[first] = _scale_block(tree, keys, factors, block, codes.centres[first]), 0.0
        for place in range(-(-(node.end - node.start) // TILE) * TILE):
            own, tile, lane = keys[point_at(tree, keys, min(node.start + place, node.end - 1))], place >> 6, place & 63
            for column in range(len(own)):
                key[column] = own[column]
            squares, error = _round(key, codes.centres[first], factors, codes.scales[first], rounded)
            total, pairs = 0, codes.codes[first + tile]
            for pair in range(len(pairs)):
                pairs[pair, lane, 0], pairs[pair, lane, 1] = -rounded[2 * pair], -rounded[2 * pair + 1]
                total += rounded[2 * pair] + rounded[2 * pair + 1]
            codes.terms[first + tile, lane] = (squares + 1) // 2 + 128 * total
            codes.errors[first] = max(codes.errors[first], error)


@inline
def _round_query(codes: Codes, first: int, key: np.ndarray, factors: np.ndarray, query: int, work: Workspace) -> None:
    squares, error = _round(key, codes.centres[first], factors, codes.scales[first], work.rounded)
    work.terms[query], work.errors[query] = (squares + 1) >> 1, error + codes.errors[first]
    for pair in range(work.codes.shape[1]):
        work.codes[query, pair] = (work.rounded[2 * pair] + (work.rounded[2 * pair + 1] << 8) + 0x8080) * 0x10001


@inline
def _sum_tiles(codes: Codes, first: int, n_points: int, one: int, other: int, work: Workspace) -> None:
    """Stores two queries' halved squared distances, rounded up by at most 1. One query alone would wait for loads."""
    words_a, words_b = work.codes[one], work.codes[other]
    for start in range(0, n_points, TILE):
        tile = np.uint64(first + start // TILE)
        pairs, terms = codes.codes[tile], load(codes.terms[tile], 0, TILE)
        a, b = terms + work.terms[np.uint64(one)], terms + work.terms[np.uint64(other)]
        for pair in range(len(pairs)):
            keep_rolled()
            both = load(pairs[pair], 0, _PAIR_BYTES)
            a, b = a + byte_products(both, words_a[pair]), b + byte_products(both, words_b[pair])
        store(work.sums[0], start, a)
        store(work.sums[1], start, b)


@inline
def _least(sums: np.ndarray) -> Any:
    """The least sum in each of 32 lanes, which run on to the end of the last tile."""
    least = splat(np.uint16(_MOST), _HALF)
    for start in range(0, len(sums), TILE):
        least = minimum(least, minimum(load(sums, start, _HALF), load(sums, start + _HALF, _HALF)))
    return least


@inline
def _threshold(limit: float, scale: float, error: float) -> int:
    """The greatest sum of a point within the limit."""
    reach = np.sqrt(limit if limit > 0 else 0.0) * scale + error
    return int64(reach * reach / 2 + 1) if reach < 362 else _MOST


@helper
def _measure(shortlist: Shortlist, metric: Metric, points: np.ndarray, queries: Queries, backlog: np.ndarray) -> int:
    """Offers the waiting points to their queries, and returns their number."""
    for at in range(len(backlog)):
        query, point = backlog[at, 0], backlog[at, 1]
        value = squares_up_to(shortlist.limits[query], points[point], queries.points[query], metric)
        if value <= shortlist.limits[query]:
            offer(shortlist, query, point, value, value)
    return len(backlog)


@inline
def _enqueue(
    members: np.ndarray,
    sums: np.ndarray,
    low: int,
    high: int,
    query: int,
    points: np.ndarray,
    backlog: np.ndarray,
    size: int,
) -> int:
    """Adds a run's points whose sums lie from `low` to `high` to the backlog, and returns its new size."""
    for start in range(0, len(members) if low <= high else 0, TILE):
        passed = mask_at_most(load(sums, start, TILE) + np.uint16(-low), np.uint16(high - low))
        passed &= first_bits(len(members) - start)
        while passed:
            point = members[start + trailing_zeros(passed)]
            passed &= passed - 1
            for column in range(0, points.shape[1], 8):
                prefetch(points, point * points.shape[1] + column)
            prefetch(points, (point + 1) * points.shape[1] - 1)
            backlog[size, 0], backlog[size, 1] = query, point
            size += 1
    return size


@kernel(unrolls=False)
def sweep_codes(
    shortlist: Shortlist,
    tree: KDTree,
    codes: Codes,
    reduced: ReducedMetric,
    metric: Metric,
    points: np.ndarray,
    queries: Queries,
    stack: np.ndarray,
    home_blocks: np.ndarray,
    active: np.ndarray,
    work: Workspace,
    budget: int,
) -> bool:
    """Takes all the queries that need a block through it. Gives up, with False, after measuring `budget` points."""
    keys, limits, k = queries.keys, shortlist.limits, shortlist.heaps.shape[1]
    run, n_waiting = min(MAX_TILES, 1 + _RUN_BYTES // codes.codes[0].size), 0
    pending = start_sweep(tree, keys, codes.size, home_blocks, stack)
    while True:
        block, n_active, pending = next_block(
            tree, reduced, keys, limits, codes.size, home_blocks, stack, pending, active
        )
        if not n_active:
            _measure(shortlist, metric, points, queries, work.backlog[:n_waiting])
            return True
        node, first = tree.nodes[block], codes.first[block]
        for position in range(node.start, node.end, 8):
            prefetch(tree.order, position)
        for query in active[:n_active]:
            _round_query(codes, first, keys[query], reduced.factors, query, work)
        scale = codes.scales[first]
        for start in range(node.start, node.end, run * TILE):
            members = tree.order[start : min(start + run * TILE, node.end)]
            tile = first + (start - node.start) // TILE
            for at in range(n_active):
                query, sums = active[at], work.sums[at & 1, : len(members)]
                if not at & 1:
                    _sum_tiles(codes, tile, len(members), query, active[min(at + 1, n_active - 1)], work)
                least = _least(sums)
                low, high = 0, _threshold(limits[query], scale, work.errors[query])
                if not mask_at_most(least, np.uint16(high)):
                    continue
                if limits[query] == np.inf and 0 < k <= _HALF:  # k or so of the nearest points give a first limit
                    high = int64(lane_at(sorted_lanes(least), k - 1))
                    n_waiting = _enqueue(members, sums, low, high, query, points, work.backlog, n_waiting)
                    budget -= _measure(shortlist, metric, points, queries, work.backlog[:n_waiting])
                    n_waiting, low, high = 0, high + 1, _threshold(limits[query], scale, work.errors[query])
                n_waiting = _enqueue(members, sums, low, high, query, points, work.backlog, n_waiting)
                if n_waiting >= BACKLOG:
                    budget -= _measure(shortlist, metric, points, queries, work.backlog[:n_waiting])
                    n_waiting = 0
                if budget < 0:
                    return False
