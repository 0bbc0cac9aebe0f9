"""The orders in which a tree's splits are given up, or taken. Nodes are in preorder."""

import heapq

import numpy as np
from numba.core import types

from fastmine_kernels.jit import kernel, reads, writes


@kernel(reads(np.int32), reads(np.float64), writes(np.int64), writes(np.float64), writes(np.float64), allocates=True)
def weakest_links(
    parent: np.ndarray, gain: np.ndarray, nodes: np.ndarray, alphas: np.ndarray, losses: np.ndarray
) -> int:
    """Collapses the subtree with the least gain per leaf, again and again. Returns the number of steps.

    Each step's node, gain per leaf and gain are written out.
    """
    below, extra_leaves = gain.copy(), np.zeros(len(parent), np.int64)
    end = np.arange(1, len(parent) + 1)
    for node in range(len(parent) - 1, 0, -1):
        above = parent[node]
        below[above] += below[node]
        extra_leaves[above] += extra_leaves[node] + (node != above + 1)
        end[above] = max(end[above], end[node])
    heap = [(below[node] / extra_leaves[node], node) for node in range(len(parent)) if extra_leaves[node]]
    heapq.heapify(heap)
    n_steps, reached = 0, 0.0
    while heap:
        alpha, node = heapq.heappop(heap)
        if extra_leaves[node] == 0:
            continue
        if below[node] / extra_leaves[node] > alpha:  # pruning below has strengthened it
            heapq.heappush(heap, (below[node] / extra_leaves[node], node))
            continue
        reached = max(reached, alpha)
        nodes[n_steps], alphas[n_steps], losses[n_steps] = node, reached, below[node]
        n_steps += 1
        above = parent[node]
        while above >= 0:
            below[above] -= below[node]
            extra_leaves[above] -= extra_leaves[node]
            above = parent[above]
        inside = node
        while inside < end[node]:
            following = inside + 1 if extra_leaves[inside] else end[inside]
            extra_leaves[inside] = 0
            inside = following
    return n_steps


@kernel(reads(np.int32), reads(np.int32), reads(np.float64), types.int64, writes(np.bool_), allocates=True)
def best_first(left: np.ndarray, right: np.ndarray, gain: np.ndarray, n_splits: int, taken: np.ndarray) -> None:
    """Marks the splits of a binary tree that taking the greatest gain within reach, `n_splits` times, arrives at."""
    heap = [(-gain[0], np.int64(0))]
    while heap and n_splits:
        _, node = heapq.heappop(heap)
        if left[node] >= 0:
            taken[node] = True
            n_splits -= 1
            for child in (left[node], right[node]):
                heapq.heappush(heap, (-gain[child], np.int64(child)))
