"""The best cut of a numeric column: halve its blocks, and drop those whose lower bound cannot win."""

from typing import Any

import numpy as np

from fastmine_kernels.counting import clear_tally, stride_of, sum_tallies
from fastmine_kernels.criteria import Goal, lower_bound, per_tally
from fastmine_kernels.jit import inline
from fastmine_kernels.search.best import consider
from fastmine_kernels.search.scans import scan
from fastmine_kernels.sorting import rank_of


def _few_class_cuts(goal: Goal) -> int:
    """So many cuts cost no more to evaluate than to bound."""
    return 4


def _few_numeric_cuts(goal: Goal) -> int:
    return 24


_few_cuts = per_tally(_few_class_cuts, _few_class_cuts, _few_numeric_cuts)


@inline
def search_cuts(
    goal: Goal,
    best: Any,
    words: np.ndarray,
    edges: np.ndarray,
    marks: np.ndarray,
    n_blocks: int,
    queue: np.ndarray,
    left: np.ndarray,
    search: int,
) -> None:
    """Searches running edges, whose last block is the holes if `best.has_holes`."""
    n_known = n_blocks - best.has_holes
    for holes_left in range(1 + best.has_holes):
        if holes_left:
            for item in range(stride_of(goal)):
                holes = edges[n_blocks, item] - edges[n_known, item]
                for edge in range(n_known + 1):
                    edges[edge, item] += holes
        elif best.has_holes:
            consider(goal, best, edges[n_known], 2 * marks[n_known])

        queue[0, 0], queue[0, 1] = 0, n_known
        head, tail = 0, 1
        while head < tail:  # breadth first, which finds a good limit early
            low, high = queue[head, 0], queue[head, 1]
            head += 1
            start, stop = marks[low], marks[high]
            if rank_of(words[start]) == rank_of(words[stop - 1]):
                continue
            few = stop - start <= _few_cuts(goal)
            limit = best.limit + goal.margin
            if n_known > 1 and not few and lower_bound(goal, edges[low], edges[high], limit) > limit:
                continue
            if high - low == 1:
                clear_tally(goal, left)
                sum_tallies(goal, left, left, edges[low])
                scan(goal, best, words[start:stop], 2 * start + holes_left, left, search)
                continue
            first, last = low + 1, high - 1
            if not (few and stop - start == high - low):
                first = last = (low + high) >> 1
                queue[tail, 0], queue[tail, 1], queue[tail + 1, 0], queue[tail + 1, 1] = low, first, first, high
                tail += 2
            for edge in range(first, last + 1):
                consider(goal, best, edges[edge], 2 * marks[edge] + holes_left)
    clear_tally(goal, edges[0])
    if best.score < np.inf:
        best.below, best.above = words[(best.place >> 1) - 1], words[best.place >> 1]
