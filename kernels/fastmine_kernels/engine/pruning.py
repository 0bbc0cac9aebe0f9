"""Pruning on a tree's `parent` array. Nodes are in preorder, so a pass from last to first goes bottom up.

`weakest_links` is CART's cost-complexity pruning (Breiman, Friedman, Olshen and Stone, 1984). `cheapest` is the one
bottom-up pass, to which reduced-error, pessimistic (Quinlan, 1993) and MDL pruning each bring their own costs.
"""

import heapq
import math

import numpy as np
from numba.core import types

from fastmine_kernels.runtime.jit import inline, kernel, reads, writes

PESSIMISM_MARGIN = 0.1  # estimated errors that C4.5 gives up for a smaller tree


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
        extra_leaves[above] += extra_leaves[node]
        if node != above + 1:  # each child but the first adds a leaf
            extra_leaves[above] += 1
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
    """Marks the first `n_splits` splits of a binary tree that best-first growth would make."""
    heap = [(-gain[0], np.int64(0))]
    while heap and n_splits:
        _, node = heapq.heappop(heap)
        if left[node] >= 0:
            taken[node] = True
            n_splits -= 1
            for child in (left[node], right[node]):
                heapq.heappush(heap, (-gain[child], np.int64(child)))


@inline
def estimated_errors(weight: float, errors: float, confidence: float, z: float) -> float:
    """C4.5's upper confidence limit on a leaf's errors. The normal deviate `z` leaves `confidence` above it."""
    if weight < 1e-6:
        return 0.0
    at_least_one = errors if errors > 1 else 1.0
    if at_least_one + 0.5 >= weight:
        upper = weight if weight > at_least_one else at_least_one
    else:  # Wilson's limit, with a correction for continuity
        rate, spread = (at_least_one + 0.5) / weight, z * z / weight
        root = math.sqrt((rate * (1 - rate) + spread / 4) * spread)
        upper = weight * (rate + spread / 2 + root) / (1 + spread)
    if errors >= 1:
        return upper
    without_errors = -weight * math.expm1(math.log(confidence) / weight)  # the exact limit for no errors
    return without_errors + errors * (upper - without_errors)


@kernel(reads(np.float64), reads(np.float64), types.float64, types.float64, writes(np.float64))
def estimate_errors(weights: np.ndarray, errors: np.ndarray, confidence: float, z: float, out: np.ndarray) -> None:
    for node in range(len(out)):
        out[node] = estimated_errors(weights[node], errors[node], confidence, z)


@kernel(reads(np.int32), reads(np.float64), writes(np.float64), types.float64, writes(np.bool_))
def cheapest(parent: np.ndarray, as_leaf: np.ndarray, as_split: np.ndarray, margin: float, leaves: np.ndarray) -> None:
    """Marks, bottom up, the nodes that cost at most `margin` more as leaves than with their children.

    `as_split` starts as the cost of each node's test, infinite in a leaf.
    """
    for node in range(len(parent) - 1, -1, -1):
        leaves[node] = as_leaf[node] <= as_split[node] * (1 + 1e-12) + margin
        if node:
            as_split[parent[node]] += as_leaf[node] if leaves[node] else as_split[node]


@kernel(
    reads(np.int32), reads(np.float64), reads(np.int64), *[reads(np.float64)] * 2, types.boolean, writes(np.float64)
)
def add_losses(
    parent: np.ndarray,
    answers: np.ndarray,
    leaves: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    squared: bool,
    losses: np.ndarray,
) -> None:
    """Charges each node on a row's path with the error, or the squared error, of its own answer."""
    for row in range(len(leaves)):
        node = leaves[row]
        while node >= 0:
            miss = answers[node] - y[row]
            losses[node] += weights[row] * (miss * miss if squared else miss != 0)
            node = parent[node]
