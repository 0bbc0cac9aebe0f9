"""Monotonic constraints, by scikit-learn's rule.

Each node has a lower and an upper bound, and its prediction is clipped to them. A cut of a constrained column is legal
only if the means of its two sides are in the right order and within those bounds. The point halfway between the means
then bounds all that lies below one side from above, and the other from below. For two classes, a mean is the share of
the second.

Every function here takes `Constraints` first. Given None in its place, it returns False and is not compiled.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.core import types

from fastmine_kernels.engine.counting import add_rows, clear_tally, copy_tally, stride_of
from fastmine_kernels.engine.criteria import ROUNDING, SQUARED_ERROR, NodeContext, lower_bound
from fastmine_kernels.engine.search.best import consider, note_neighbours
from fastmine_kernels.engine.sorting import rank_of
from fastmine_kernels.runtime.jit import Function, by_type, inline

BOUNDS = np.dtype([("lower", np.float64), ("upper", np.float64), ("mean", np.float64)])  # the mean is not clipped


class Constraints(NamedTuple):
    signs: np.ndarray  # by column: 1 if the prediction may only rise with it, -1 if only fall, or 0
    bounds: np.ndarray  # a BOUNDS record for each open node, at the position where its rows start


class _Rule(NamedTuple):
    """What the cuts of one column must meet in one node. The bounds are centred as the node's targets are."""

    sign: float
    lower: float
    upper: float
    tolerance: float  # means this close are equal


def _if_constrained(function: Function) -> Function:
    def choose(constraints: Any, *_: Any) -> Any:
        return (lambda *arguments: False) if constraints == types.none else function

    return by_type(choose, function, forceinline=True)


@_if_constrained
def has_constraints(constraints: Any) -> bool:
    return True


@_if_constrained
def clip_value(constraints: Any, start: int, value: np.ndarray) -> None:
    """Notes a node's mean, and clips its prediction: one mean, or two shares."""
    node = constraints.bounds[start]
    node.mean = value[-1]
    value[-1] = min(max(node.mean, node.lower), node.upper)
    if len(value) == 2:
        value[0] = 1 - value[1]


@inline
def _mean(y: np.ndarray, weights: np.ndarray, rows: np.ndarray, origin: float) -> float:
    weight = total = 0.0
    for row in rows:
        own = np.float64(weights[row]) if len(weights) else 1.0
        weight += own
        total += own * (y[row] - origin)
    return origin + total / weight


@_if_constrained
def bound_children(
    constraints: Any, column: int, start: int, rows: np.ndarray, n_left: int, y: np.ndarray, weights: np.ndarray
) -> None:
    """Hands a node's bounds down, once its `rows` have been partitioned. The left child takes over its record."""
    left, right = constraints.bounds[start], constraints.bounds[start + n_left]
    right.lower, right.upper = left.lower, left.upper
    sign = constraints.signs[column]
    if sign:
        middle = (_mean(y, weights, rows[:n_left], left.mean) + _mean(y, weights, rows[n_left:], left.mean)) / 2
        middle = min(max(middle, left.lower), left.upper)  # which only rounding can have left
        if sign > 0:
            left.upper = right.lower = middle
        else:
            left.lower = right.upper = middle


@inline
def _weight_and_sum(context: NodeContext, tally: np.ndarray) -> tuple[float, float]:
    weight = tally[0] if context.criterion >= SQUARED_ERROR else tally[0] + tally[1]
    return np.float64(weight), np.float64(tally[1])


@inline
def _rule_of(context: NodeContext, sign: int, node: Any) -> _Rule:
    weight, total = _weight_and_sum(context, context.total)
    spread = math.sqrt(context.total[2] / weight) if context.criterion >= SQUARED_ERROR else 1.0
    tolerance = ROUNDING * (spread + abs(node.mean) / 256)
    centre = node.mean - total / weight
    return _Rule(np.float64(sign), node.lower - centre - tolerance, node.upper - centre + tolerance, tolerance)


@inline
def _consider_if_legal(context: NodeContext, rule: _Rule, best: Any, left: np.ndarray, place: int) -> None:
    weight, total = _weight_and_sum(context, left)
    all_weight, all_total = _weight_and_sum(context, context.total)
    left_mean, right_mean = total / weight, (all_total - total) / (all_weight - weight)
    low, high = (left_mean, right_mean) if rule.sign > 0 else (right_mean, left_mean)
    if (rule.lower <= low) & (low <= high + rule.tolerance) & (high <= rule.upper):
        consider(context, best, left, place)


@_if_constrained
def search_monotonic_cuts(
    constraints: Any,
    column: int,
    start: int,
    context: NodeContext,
    best: Any,
    entries: np.ndarray,
    edges: np.ndarray,
    offsets: np.ndarray,
    left: np.ndarray,
) -> bool:
    """Does the work of `cuts.search_cuts` if the column is constrained, and says if it is.

    That search passes over cuts which a neighbour beats, but here the neighbour may be illegal. So this one tries the
    edges of all the blocks, and then every cut of each block that its lower bound does not rule out.
    """
    sign, node = constraints.signs[column], constraints.bounds[start]
    if sign == 0:
        return False
    rule = _rule_of(context, sign, node)
    if not node.lower - rule.tolerance <= node.mean <= node.upper + rule.tolerance:
        return True  # one side of every cut is out of bounds too
    n_known = len(offsets) - 1 - best.has_missing
    for missing_left in range(1 + best.has_missing):
        if missing_left:
            for item in range(stride_of(context)):
                missing = edges[n_known + 1, item] - edges[n_known, item]
                for edge in range(n_known + 1):
                    edges[edge, item] += missing
        for edge in range(1, n_known + best.has_missing - missing_left):
            _consider_if_legal(context, rule, best, edges[edge], 2 * offsets[edge] + missing_left)
        for block in range(n_known):
            first, last = offsets[block], offsets[block + 1] - 1
            if rank_of(entries[first]) == rank_of(entries[last]):
                continue
            limit = best.limit + context.margin
            if n_known > 1 and lower_bound(context, edges[block], edges[block + 1], limit) > limit:
                continue
            copy_tally(context, left, edges[block])
            for index in range(first, last):
                add_rows(context, entries[index : index + 1], left)
                if rank_of(entries[index]) != rank_of(entries[index + 1]):
                    _consider_if_legal(context, rule, best, left, 2 * (index + 1) + missing_left)
    clear_tally(context, edges[0])
    note_neighbours(best, entries)
    return True
