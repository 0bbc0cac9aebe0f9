"""The least squared error in each column of a tiny node, 16 columns at a time and with no branch.

Most of a full tree's nodes are tiny, and searching them goes on mispredicted branches. After the screen, only the
columns that can win are searched.
"""

import numpy as np

from fastmine_kernels.engine.counting import BATCH, TINY_NODE, weight_at
from fastmine_kernels.engine.criteria import ROUNDING, NodeContext
from fastmine_kernels.runtime.intrinsics import larger, load, smaller, splat, store
from fastmine_kernels.runtime.jit import inline

_WEIGHTS, _FIRSTS, _RANKS = (part * TINY_NODE * BATCH for part in range(3))
SIZE = 3 * TINY_NODE * BATCH


@inline
def lay_row(context: NodeContext, lanes: np.ndarray, lane: int, place: int, position: int, rank: int) -> None:
    """Puts a row at its place in the order of one lane's column."""
    at, weight = np.uint64(place * BATCH + lane), weight_at(context, position)
    lanes[at + np.uint64(_WEIGHTS)], lanes[at + np.uint64(_FIRSTS)] = weight, weight * context.y[np.uint64(position)]
    lanes[at + np.uint64(_RANKS)] = rank


@inline
def last_rank(context: NodeContext, lanes: np.ndarray, lane: int) -> float:
    return lanes[_RANKS + (context.rows - 1) * BATCH + lane]


@inline
def least_costs(context: NodeContext, lanes: np.ndarray, n_lanes: int) -> None:
    """Leaves at the start of `lanes` the least `moment_cost` of each lane's cuts that leave enough rows."""
    least = context.weight * ROUNDING
    for lane in range(0, n_lanes, 4):
        weight = first = explained = splat(0.0, 4)
        for place in range(context.rows - context.min_rows):
            at = place * BATCH + lane
            weight, first = weight + load(lanes, _WEIGHTS + at, 4), first + load(lanes, _FIRSTS + at, 4)
            left, right, rest = (
                larger(weight, least),
                larger(-weight + context.weight, least),
                -first + context.total[1],
            )
            is_cut = smaller(load(lanes, _RANKS + at + BATCH, 4) - load(lanes, _RANKS + at, 4), 1.0)
            if place + 1 >= context.min_rows:
                explained = larger((first * first * right + rest * rest * left) / (left * right) * is_cut, explained)
        store(lanes, lane, -explained + context.total[2])
