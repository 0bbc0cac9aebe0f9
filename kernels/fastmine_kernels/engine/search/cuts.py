"""The best cut of a numeric column, by branch and bound over blocks of its sorted entries.

`edges[g]` tallies the first `offsets[g]` entries. A range of blocks is dropped if its lower bound cannot win, and is
halved otherwise. Only the single blocks that remain are scanned row by row.
"""

from typing import Any

import numpy as np

from fastmine_kernels.engine.bucketing import extremes, sort_entries
from fastmine_kernels.engine.counting import clear_tally, copy_tally, stride_of
from fastmine_kernels.engine.criteria import SQUARED_ERROR, NodeContext, lower_bound, per_tally, squared_error_gains
from fastmine_kernels.engine.search.best import consider, note_neighbours
from fastmine_kernels.engine.search.scans import scan
from fastmine_kernels.engine.sorting import count_at_most, rank_of
from fastmine_kernels.runtime.intrinsics import LANES, lane_max, larger, splat, store
from fastmine_kernels.runtime.jit import inline
from fastmine_kernels.runtime.lanes import load_pairs


def _few_class_cuts(context: NodeContext) -> int:
    """So many cuts cost no more to evaluate than to bound."""
    return 4


def _few_numeric_cuts(context: NodeContext) -> int:
    return 24


_few_cuts = per_tally(_few_class_cuts, _few_class_cuts, _few_numeric_cuts)


def _sweep_numeric_edges(
    context: NodeContext, best: Any, edges: np.ndarray, n_values: int, missing_left: int, queue: np.ndarray
) -> bool:
    """Tries the cuts between a histogram's values, and says if it could. Vectors score all sooner than bounds prune."""
    if context.criterion != SQUARED_ERROR:
        return False
    gains, most, last = queue.view(np.float64), splat(0.0, LANES), LANES * (n_values - 1)
    for edge in range(1, n_values, LANES):
        at = LANES * edge
        weights, firsts = load_pairs(
            edges, (at, min(at + LANES, last), min(at + 2 * LANES, last), min(at + 3 * LANES, last))
        )
        own = squared_error_gains(context, weights, firsts)
        store(gains, edge, own)
        most = larger(own, most)
    all_are_legal = context.min_rows == 1 and context.min_weight < 0
    least = max(lane_max(most) - 2 * context.margin if all_are_legal else 0.0, context.cost - best.limit)
    n_evaluated = best.n_evaluated + n_values - 1
    if lane_max(most) >= least - context.margin:
        for edge in range(1, n_values):
            if gains[edge, 0] >= max(least, context.cost - best.limit) - context.margin:
                consider(context, best, edges[edge], 2 * edge + missing_left)
    best.n_evaluated = n_evaluated
    return True


_sweep_edges = per_tally(lambda *arguments: False, lambda *arguments: False, _sweep_numeric_edges)


@inline
def _note_unsorted_neighbours(best: Any, entries: np.ndarray, offsets: np.ndarray) -> None:
    """A cut at an edge may lie beside blocks that were never sorted."""
    at = best.place >> 1
    edge = count_at_most(offsets, at) - 1
    if offsets[edge] == at:
        best.below = extremes(entries[offsets[edge - 1] : at])[1]
        best.above = extremes(entries[at : offsets[edge + 1]])[0]


@inline
def search_cuts(
    context: NodeContext,
    best: Any,
    entries: np.ndarray,
    edges: np.ndarray,
    offsets: np.ndarray,
    queue: np.ndarray,
    left: np.ndarray,
    sort_buffers: np.ndarray | None = None,
) -> None:
    """If `best.has_missing`, the last block is the missing values, which are tried on the right and then the left.

    If there are `sort_buffers`, and they are not empty, the entries within each block are yet to be sorted.
    """
    is_sorted = True
    if sort_buffers is not None:
        is_sorted = len(sort_buffers) == 0
    n_known = len(offsets) - 1 - best.has_missing
    if best.has_missing:
        consider(context, best, edges[n_known], 2 * offsets[n_known])
    for missing_left in range(1 + best.has_missing):
        if missing_left:
            for item in range(stride_of(context)):
                missing = edges[n_known + 1, item] - edges[n_known, item]
                for edge in range(n_known + 1):
                    edges[edge, item] += missing

        queue[0, 0], queue[0, 1] = 0, n_known
        head, tail = 0, 1
        if offsets[n_known] == n_known and _sweep_edges(context, best, edges, n_known, missing_left, queue):
            continue
        while head < tail:  # breadth first, which finds a good limit early
            low, high = queue[head, 0], queue[head, 1]
            head += 1
            start, stop = offsets[low], offsets[high]
            if is_sorted and rank_of(entries[start]) == rank_of(entries[stop - 1]):
                continue
            has_few_cuts = stop - start <= _few_cuts(context)
            limit = best.limit + context.margin
            if n_known > 1 and not has_few_cuts and lower_bound(context, edges[low], edges[high], limit) > limit:
                continue
            if high - low == 1:
                if sort_buffers is not None and not is_sorted:
                    sort_entries(entries[start:stop], sort_buffers)
                copy_tally(context, left, edges[low])
                scan(context, best, entries[start:stop], 2 * start + missing_left, left)
                continue
            if has_few_cuts and stop - start == high - low:  # each cut is at an edge, so try them all
                first, last = low + 1, high - 1
            else:
                first = last = middle = (low + high) >> 1
                queue[tail, 0], queue[tail, 1] = low, middle
                queue[tail + 1, 0], queue[tail + 1, 1] = middle, high
                tail += 2
            for edge in range(first, last + 1):
                consider(context, best, edges[edge], 2 * offsets[edge] + missing_left)
    clear_tally(context, edges[0])
    note_neighbours(best, entries)
    if sort_buffers is not None and not is_sorted and best.score < np.inf:
        _note_unsorted_neighbours(best, entries, offsets)
