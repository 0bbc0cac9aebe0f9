"""The best Gini cut of a numeric column in a tiny node with integer tallies, by comparing every pair of rows.

Each row has a lane of a vector, and stands for the cut just above its value. It adds up the rows that are not above it,
with a byte for each class. That needs no order and no branch, and for so few rows it beats bins.
"""

from typing import Any

import numpy as np

from fastmine_kernels.engine.binning import PAIRED_ROWS, Bins, entry_with, extremes_from
from fastmine_kernels.engine.counting import repeats_at
from fastmine_kernels.engine.criteria import NodeContext, counts_rows, tally_items
from fastmine_kernels.engine.search.best import offer_legal
from fastmine_kernels.runtime.intrinsics import lane_max, load, multiply_add, smaller, splat, store
from fastmine_kernels.runtime.jit import inline, int64
from fastmine_kernels.runtime.lanes import at_most, least_lane, to_float64, where_less

_BYTE = 255
_PACKED = 4  # classes in a lane


@inline
def suits_pairs(context: NodeContext) -> bool:
    return context.rows <= PAIRED_ROWS and context.weight <= _BYTE


@inline
def start_pairs(context: NodeContext, bins: Bins) -> None:
    """Packs each row's repeats into the byte of its class, for one group of classes after another."""
    for group in range(0, tally_items(context), _PACKED):
        one_row = counts_rows(context) << 8 * (context.width & 3) if context.width < group + _PACKED else 0
        for position in range(context.rows):
            byte = context.y[np.uint64(position)] - group
            packed = repeats_at(context, position) << 8 * (byte & 3) if np.uint64(byte) < _PACKED else 0
            bins.packed[np.uint64(group // _PACKED * PAIRED_ROWS + position)] = packed + one_row


@inline
def _costs(context: NodeContext, bins: Bins, keys: np.ndarray, own: Any) -> Any:
    """Of the cuts above the keys in `own`, or infinite where illegal. One rounding, so equal costs come out equal."""
    left = left_squares = right_squares = splat(0.0, 16)
    counts = splat(np.int32(0), 16)
    for group in range(0, tally_items(context), _PACKED):
        counts, packed = splat(np.int32(0), 16), bins.packed[group // _PACKED * PAIRED_ROWS :]
        for row in range(context.rows):
            counts = where_less(own, splat(keys[np.uint64(row)], 16), counts, counts + packed[np.uint64(row)])
        for label in range(group, min(group + _PACKED, context.width)):
            on_left, counts = to_float64(counts & _BYTE), counts >> 8
            on_right = -on_left + context.total[np.uint64(label)]
            left = left + on_left
            left_squares = multiply_add(on_left, on_left, left_squares)
            right_squares = multiply_add(on_right, on_right, right_squares)
    right, least_side = -left + context.weight, max(np.float64(context.min_rows), context.min_weight)
    costs = multiply_add(left * left - left_squares, right, (right * right - right_squares) * left) / (left * right)
    if counts_rows(context):  # which is what is left of the last group
        rows, min_rows = to_float64(counts), splat(np.float64(context.min_rows), 16)
        costs = where_less(smaller(rows, -rows + context.rows), min_rows, splat(np.inf, 16), costs)
    return where_less(smaller(left, right), splat(least_side, 16), splat(np.inf, 16), costs)


@inline
def search_pairs(context: NodeContext, best: Any, bins: Bins, high: int) -> None:
    """Searches the column in `bins.ranks`, as `extremes_from` has padded it. `best.has_missing` must be set."""
    keys, zeros, infinite = bins.ranks, splat(np.int32(0), 16), splat(np.inf, 16)
    for missing_left in range(1 + best.has_missing):
        if missing_left:
            keys = bins.rotated
            for first in range(0, context.rows, 16):
                own = load(bins.ranks, first, 16)
                store(keys, first, where_less(own, zeros + high, own, zeros + -1))
        least = infinite
        for first in range(0, context.rows, 16):
            own = load(keys, first, 16)
            costs = where_less(own, zeros, infinite, _costs(context, bins, keys, own))  # missing alone: tried before
            store(bins.costs, first, costs)
            least = smaller(costs, least)
        cost, best.n_evaluated = -lane_max(-least), best.n_evaluated + context.rows - 1
        if cost <= best.limit and cost < np.inf:
            lowest = zeros + high
            for first in range(0, context.rows, 16):
                tied = where_less(splat(cost, 16), load(bins.costs, first, 16), lowest, load(keys, first, 16))
                lowest = at_most(lowest, tied)
            place = 2 * int64(least_lane(lowest)) + missing_left  # by rank, which orders cuts as their sizes do
            offer_legal(context, best, cost, cost, place)

    if best.score < np.inf:
        above, below = extremes_from(bins.ranks, context.rows, (best.place >> 1) + 1)
        best.below, best.above = entry_with(below, bins.ranks, bins), entry_with(above, bins.ranks, bins)
