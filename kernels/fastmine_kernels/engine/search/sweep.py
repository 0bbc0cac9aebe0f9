"""The best Gini cut of a numeric column whose rows are in no order, with integer tallies.

The rows are counted into bins of ranks. One sweep, of eight bins at a time, finds the cost of the cut after each bin
and a floor under the costs inside it. Only the rows of the bins that may win are then sorted and scanned, and most
columns have none. The sweep only picks the cuts to evaluate, so its rounding decides nothing.
"""

import math
from typing import Any

import numpy as np

from fastmine_kernels.engine.binning import (
    FIRST_RUNNING,
    MAX_BINS,
    PITCH,
    Bins,
    count_below,
    count_bins,
    entry_with,
    extremes_from,
    list_between,
)
from fastmine_kernels.engine.bucketing import sort_entries
from fastmine_kernels.engine.criteria import ROUNDING, NodeContext, counts_rows, tally_items
from fastmine_kernels.engine.search.best import consider
from fastmine_kernels.engine.search.scans import scan
from fastmine_kernels.engine.sorting import rank_of
from fastmine_kernels.runtime.intrinsics import (
    lane_max,
    larger,
    load,
    mask_at_most,
    multiply_add,
    smaller,
    splat,
    store,
    trailing_zeros,
)
from fastmine_kernels.runtime.jit import inline, int64
from fastmine_kernels.runtime.lanes import running_sums, to_float64

_BINS_PER_ROOT = 8  # times the square root of a node's rows, at most
_MAX_RUNS = 32  # of bins that may win. Each run takes a pass over the rows, so close ones are joined


@inline
def _run_on(bins: Bins, at: int) -> Any:
    """Carries `running` through eight more counts, and returns those sums."""
    sums = running_sums(load(bins.counts, at, 8)) + bins.running[np.uint64(at + FIRST_RUNNING)]
    store(bins.running, at + FIRST_RUNNING + 1, sums)
    return to_float64(sums)


@inline
def _sweep(context: NodeContext, bins: Bins, n_bins: int, needs_floors: bool) -> float:
    """Fills in `running`, `costs` and perhaps `floors`, which are those of `lower_bound`. Returns the least cost."""
    counts, running, weight = bins.counts, bins.running, np.float64(context.weight)
    least_side = np.ceil(max(np.float64(context.min_rows), context.min_weight))
    zeros, ones, least = splat(0.0, 8), splat(1.0, 8), splat(np.inf, 8)
    for first in range(0, n_bins, 8):
        left = left_squares = right_squares = zeros
        for label in range(context.width):
            on_left = _run_on(bins, label * PITCH + first)
            on_right = -on_left + context.total[label]
            left = left + on_left
            left_squares = multiply_add(on_left, on_left, left_squares)
            right_squares = multiply_add(on_right, on_right, right_squares)
        right = -left + weight
        per_left, per_right = ones / larger(left, 1.0), ones / larger(right, 1.0)
        right_purity = right_squares * per_right
        costs = -multiply_add(left_squares, per_left, right_purity) + weight
        shortfall = larger(-smaller(left, right) + least_side, 0.0)
        if counts_rows(context):
            rows = _run_on(bins, context.width * PITCH + first)
            shortfall = larger(-smaller(rows, -rows + context.rows) + context.min_rows, shortfall)
        costs = multiply_add(shortfall, 2 * weight, costs)  # so an illegal cut costs more than any other
        store(bins.costs, first, costs)
        least = smaller(least, costs)
        if not needs_floors:
            continue

        # The cost without the bin's rows, and for each of those the least that it adds to either side.
        before = before_squares = zeros
        for label in range(context.width):
            at = label * PITCH + first
            on_left = to_float64(load(running, at + FIRST_RUNNING + 1, 8)) - to_float64(load(counts, at, 8))
            before, before_squares = before + on_left, multiply_add(on_left, on_left, before_squares)
        left_purity, per_rest = before_squares / larger(before, 1.0), ones / larger(-before + weight, 1.0)
        floors = before - left_purity + right - right_purity
        for label in range(context.width):
            at = label * PITCH + first
            through, inside = to_float64(load(running, at + FIRST_RUNNING + 1, 8)), to_float64(load(counts, at, 8))
            leftward = multiply_add(through - inside, -2.0, before + left_purity) * per_left
            rightward = multiply_add(-through + context.total[label], -2.0, right + right_purity) * per_rest
            floors = multiply_add(inside, smaller(leftward, rightward), floors)
        store(bins.floors, first, floors)
    return -lane_max(-least)


@inline
def _next_at_most(costs: np.ndarray, first: int, last: int, limit: float) -> int:
    """The first index from `first` on whose cost is within the limit; at least `last` if there is none before that."""
    while first < last:
        within = mask_at_most(load(costs, first, 8), limit)
        if within:
            return first + trailing_zeros(within)
        first += 8
    return first


@inline
def _tally_before(context: NodeContext, bins: Bins, index: int, left: np.ndarray) -> None:
    for label in range(tally_items(context)):
        left[label] = bins.running[np.uint64(label * PITCH + FIRST_RUNNING + index)]


@inline
def sweep_cuts(
    context: NodeContext, best: Any, bins: Bins, low: int, high: int, missing_rank: int, left: np.ndarray
) -> None:
    """Searches the column in `bins.ranks`, which run from `low` to `high`. `best.has_missing` must be set."""
    ranks, n_rows = bins.ranks, context.rows
    if best.has_missing:
        high = extremes_from(ranks, n_rows, missing_rank)[1]

    shift, most = int64(0), min(int64(_BINS_PER_ROOT * math.sqrt(n_rows)), MAX_BINS - 1)
    while (high - low) >> shift >= most:
        shift += 1
    origin = low + 1 - (1 << shift)  # the lowest value, which is often a common one, has the first bin to itself
    n_bins = count_bins(context, bins, ranks, origin, shift, high)

    slack, first_right_rank = context.weight * ROUNDING, int64(0)  # of the best cut
    for missing_left in range(1 + best.has_missing):
        for label in range(tally_items(context)):
            n_missing = bins.counts[np.uint64(label * PITCH + n_bins)]
            bins.running[np.uint64(label * PITCH + FIRST_RUNNING)] = missing_left * n_missing
        least = _sweep(context, bins, n_bins, shift > 0)

        limit = min(min(best.limit, least + context.margin), context.weight) + slack
        index = _next_at_most(bins.costs, int64(0), n_bins, limit) if least <= limit else n_bins
        while index < n_bins:
            _tally_before(context, bins, index + 1, left)
            key, place = min(origin + ((index + 1) << shift), high + 1), best.place
            consider(context, best, left, 2 * count_below(ranks, n_rows, key) + missing_left)
            first_right_rank = key if best.place != place else first_right_rank
            index = _next_at_most(bins.costs, index + 1, n_bins, limit)

        index = _next_at_most(bins.floors, int64(1), n_bins, best.limit + slack) if shift else n_bins
        while index < n_bins:
            first = stop = index
            while index < min(n_bins, stop + 1 + n_bins // _MAX_RUNS):
                stop = index + 1
                index = _next_at_most(bins.floors, stop, n_bins, best.limit + slack)
            lowest = origin + (first << shift)
            entries = bins.sort_buffers[0][
                : list_between(bins, n_rows, lowest, min(origin + (stop << shift) - 1, high))
            ]
            if len(entries) > 1:
                sort_entries(entries, bins.sort_buffers)
                _tally_before(context, bins, first, left)
                start, place = count_below(ranks, n_rows, lowest), best.place
                scan(context, best, entries, 2 * start + missing_left, left)
                if best.place != place:
                    first_right_rank = rank_of(entries[(best.place >> 1) - start])

    if best.score < np.inf:
        above, below = extremes_from(ranks, n_rows, first_right_rank)
        best.below, best.above = entry_with(below, ranks, bins), entry_with(above, ranks, bins)
