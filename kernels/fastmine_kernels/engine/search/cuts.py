"""The best cut of a numeric column: halve its blocks, and drop those whose lower bound cannot win."""

from typing import Any

import numpy as np

from fastmine_kernels.engine.counting import clear_tally, stride_of, sum_tallies
from fastmine_kernels.engine.criteria import NodeContext, lower_bound, per_tally
from fastmine_kernels.engine.search.best import consider
from fastmine_kernels.engine.search.scans import scan
from fastmine_kernels.engine.sorting import rank_of
from fastmine_kernels.runtime.jit import inline


def _few_class_cuts(context: NodeContext) -> int:
    """So many cuts cost no more to evaluate than to bound."""
    return 4


def _few_numeric_cuts(context: NodeContext) -> int:
    return 24


_few_cuts = per_tally(_few_class_cuts, _few_class_cuts, _few_numeric_cuts)


@inline
def search_cuts(
    context: NodeContext,
    best: Any,
    words: np.ndarray,
    edges: np.ndarray,
    marks: np.ndarray,
    n_blocks: int,
    queue: np.ndarray,
    left: np.ndarray,
    search: int,
) -> None:
    """Searches running edges, whose last block is the holes if `best.has_missing`."""
    n_known = n_blocks - best.has_missing
    for missing_left in range(1 + best.has_missing):
        if missing_left:
            for item in range(stride_of(context)):
                holes = edges[n_blocks, item] - edges[n_known, item]
                for edge in range(n_known + 1):
                    edges[edge, item] += holes
        elif best.has_missing:
            consider(context, best, edges[n_known], 2 * marks[n_known])

        queue[0, 0], queue[0, 1] = 0, n_known
        head, tail = 0, 1
        while head < tail:  # breadth first, which finds a good limit early
            low, high = queue[head, 0], queue[head, 1]
            head += 1
            start, stop = marks[low], marks[high]
            if rank_of(words[start]) == rank_of(words[stop - 1]):
                continue
            few = stop - start <= _few_cuts(context)
            limit = best.limit + context.margin
            if n_known > 1 and not few and lower_bound(context, edges[low], edges[high], limit) > limit:
                continue
            if high - low == 1:
                clear_tally(context, left)
                sum_tallies(context, left, left, edges[low])
                scan(context, best, words[start:stop], 2 * start + missing_left, left, search)
                continue
            first, last = low + 1, high - 1
            if not (few and stop - start == high - low):
                first = last = (low + high) >> 1
                queue[tail, 0], queue[tail, 1], queue[tail + 1, 0], queue[tail + 1, 1] = low, first, first, high
                tail += 2
            for edge in range(first, last + 1):
                consider(context, best, edges[edge], 2 * marks[edge] + missing_left)
    clear_tally(context, edges[0])
    if best.score < np.inf:
        best.below, best.above = words[(best.place >> 1) - 1], words[best.place >> 1]
