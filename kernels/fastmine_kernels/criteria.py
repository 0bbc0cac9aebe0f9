"""The split criteria, on tallies.

A tally sums some rows. For classes it holds each class's weight; for a numeric target, the sums of w, wy and wy².
Those are its first `width` items. A float tally keeps the number of rows in the next; an integer tally (classes, with
each row counted once or several times) has no need to. A cost is weight times impurity, so that the costs of the two
sides of a cut add up.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.core import types

from fastmine_kernels.jit import Function, by_type, inline, int64

GINI, ENTROPY, GAIN_RATIO, DISTANCE, SQUARED_ERROR, SDR, M5P = range(7)
POWERS = {SDR: 1.0, M5P: 0.4}  # of the standard deviation, where impurity is not its square

MAX_CLASSES = 1 << 16  # as `Goal.y` holds them in 16 bits
_TINY = 1e-300
ROUNDING = 2.0**-40  # a share of a node's sum so small that it may be what a subtraction left behind


class Goal(NamedTuple):
    """What the cuts of one node are judged by. The dtypes of `y` and `total` decide which code is compiled."""

    criterion: int
    width: int
    total: np.ndarray
    rows: int
    weight: float  # of the type of the tallies
    cost: float  # of the node left whole
    margin: float  # scores this close are tied
    min_rows: int  # on each side of a cut
    min_weight: float
    table: np.ndarray  # from `fill_terms`; with integer tallies, it reaches the node's weight
    y: np.ndarray  # by position in the node: uint16 classes below `width`, or centred float64 values
    weights: np.ndarray  # by position; empty if all are 1. Integer tallies take only uint8


def per_tally(
    counts: Function, weights: Callable[..., Any], moments: Callable[..., Any], *, inlined: bool = True
) -> Function:
    """One helper out of three bodies, picked by the kind of tally in its first argument, a `Goal`."""

    def choose(goal: Any, *_: Any) -> Callable[..., Any]:
        field = dict(zip(goal.fields, goal.types, strict=True))
        if isinstance(field["y"].dtype, types.Float):
            return moments
        return weights if isinstance(field["total"].dtype, types.Float) else counts

    return by_type(choose, counts, forceinline=inlined)


def fill_terms(criterion: int, table: np.ndarray, span: slice) -> None:
    """Tabulates each whole number's term in the criterion's sum over classes."""
    counts = np.arange(span.start, span.stop, dtype=np.float64)
    np.multiply(counts, counts if criterion == GINI else np.log2(np.maximum(counts, 1)), out=table[span])


def _xlogx_whole(table: np.ndarray, x: float) -> float:
    """x log x. For whole numbers, the table must reach far enough."""
    return table[np.uint64(x)]


def _xlogx_float(table: np.ndarray, x: float) -> float:
    whole = int64(x if x < len(table) else 0.0)
    return table[np.uint64(whole)] if whole == x else x * math.log2(x)


xlogx = by_type(
    lambda _, x: _xlogx_float if isinstance(x, types.Float) else _xlogx_whole, _xlogx_whole, forceinline=True
)


def _term_of_count(goal: Goal, weight: float) -> float:
    return goal.table[np.uint64(weight)]


def _term_of_weight(goal: Goal, weight: float) -> float:
    return weight * weight if goal.criterion == GINI else xlogx(goal.table, weight)


class_term = per_tally(_term_of_count, _term_of_weight, _term_of_weight)


@inline
def class_cost(goal: Goal, weight: float, terms: float) -> float:
    """The cost of rows whose classes' `class_term`s add up to `terms`."""
    if goal.criterion == GINI:  # with whole numbers, the subtraction is exact
        return (np.float64(weight) * weight - terms) / (weight + _TINY)
    return xlogx(goal.table, weight) - terms


@inline
def class_sides(goal: Goal, left: np.ndarray, not_right: np.ndarray) -> tuple[float, float, float, float]:
    """The weight and terms of the rows in `left`, then of the node's rows outside `not_right`."""
    left_weight = right_weight = 0
    left_terms = right_terms = 0.0
    for label in range(goal.width):
        right = goal.total[label] - not_right[label]
        right = right if right > 0 else 0
        left_weight += left[label]
        right_weight += right
        left_terms += class_term(goal, left[label])
        right_terms += class_term(goal, right)
    return left_weight, left_terms, right_weight, right_terms


@inline
def moment_cost(goal: Goal, weight: float, first: float, second: float) -> float:
    """The cost of a cut whose left side has these sums of w, wy and wy²."""
    least = goal.weight * ROUNDING
    rest = goal.weight - weight
    weight, rest = (weight if weight > least else least), (rest if rest > least else least)
    rest_first, squares = goal.total[1] - first, goal.total[2]
    if goal.criterion == SQUARED_ERROR:
        return squares - (first * first * rest + rest_first * rest_first * weight) / (weight * rest)
    # A root would magnify rounding error, so a spread that is no more than that counts as none.
    left = weight * second - first * first
    right = rest * (squares - second) - rest_first * rest_first
    left = left if left > weight * squares * ROUNDING else 0.0
    right = right if right > rest * squares * ROUNDING else 0.0
    if goal.criterion == M5P:  # each side's weight times the fifth root of its variance
        return (left * weight * weight * weight) ** 0.2 + (right * rest * rest * rest) ** 0.2
    return math.sqrt(left) + math.sqrt(right)


def _cut_counts(goal: Goal, left: np.ndarray) -> tuple[float, float, float]:
    """The cost of the cut with this tally on its left, and that side's weight and rows."""
    weight, terms, right_weight, right_terms = class_sides(goal, left, left)
    return class_cost(goal, weight, terms) + class_cost(goal, right_weight, right_terms), weight, weight


def _cut_weights(goal: Goal, left: np.ndarray) -> tuple[float, float, float]:
    weight, terms, right_weight, right_terms = class_sides(goal, left, left)
    return class_cost(goal, weight, terms) + class_cost(goal, right_weight, right_terms), weight, left[goal.width]


def _cut_moments(goal: Goal, left: np.ndarray) -> tuple[float, float, float]:
    return moment_cost(goal, left[0], left[1], left[2]), left[0], left[3]


cut_cost = per_tally(_cut_counts, _cut_weights, _cut_moments)


def _always_whole(goal: Goal) -> bool:
    return True


def _whole_unless_weighted(goal: Goal) -> bool:
    return goal.criterion < SQUARED_ERROR and len(goal.weights) == 0


_has_whole_tallies = per_tally(_always_whole, _whole_unless_weighted, _whole_unless_weighted)


@inline
def margin_of(goal: Goal) -> float:
    """How far rounding can move a score: in its formula and, unless the tallies are whole numbers, in their sums.

    It must be no wider, as neighbouring cuts of a large and nearly pure node differ very little.
    """
    if goal.criterion == M5P:  # a fifth root magnifies the rounding of a small variance
        return goal.cost * 2.0**-30
    if goal.criterion == SDR:  # as does a square root, by less the more rows there are
        return goal.cost * (2.0**-31 / math.sqrt(goal.rows) + 2.0**-48 * math.sqrt(goal.rows))
    whole = _has_whole_tallies(goal)
    if goal.criterion == GINI:
        largest_term = goal.cost / 16 if whole and goal.weight < 1 << 26 else goal.weight / 16
    else:
        largest_term = goal.cost if goal.criterion >= SQUARED_ERROR else goal.weight * (1 + abs(math.log2(goal.weight)))
    in_sums = 0.0 if whole else math.sqrt(goal.rows) * goal.cost * (1 if goal.criterion >= SQUARED_ERROR else 8)
    return 2.0**-48 * (8 * largest_term + in_sums)


@inline
def class_goal(
    criterion: int, width: int, total: np.ndarray, table: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> Goal:
    """The goal of the rows that `total` tallies, with no limit on the size of a side."""
    unit = total.dtype.type
    cost, weight, rows = cut_cost(
        Goal(criterion, width, total, 0, unit(0), 0.0, 0.0, 1, -1.0, table, y, weights), total
    )
    margin = margin_of(Goal(criterion, width, total, int64(rows), unit(weight), cost, 0.0, 1, -1.0, table, y, weights))
    return Goal(criterion, width, total, int64(rows), unit(weight), cost, margin, 1, -1.0, table, y, weights)


@inline
def split_information(goal: Goal, left_weight: float) -> float:
    """The entropy of the two sides' sizes, times the node's weight."""
    rest = goal.weight - left_weight
    return xlogx(goal.table, goal.weight) - xlogx(goal.table, left_weight) - xlogx(goal.table, rest if rest > 0 else 0)


@inline
def distance(goal: Goal, cost: float, information: float) -> float:
    """López de Mántaras's distance, times the node's cost. It rises with both arguments."""
    return goal.cost * (1 - (goal.cost - cost) / (cost + information))


def _rows_with_repeats(goal: Goal) -> float:
    return goal.weight


def _distinct_rows(goal: Goal) -> float:
    return goal.rows


_tallied_rows = per_tally(_rows_with_repeats, _distinct_rows, _distinct_rows)


@inline
def is_legal(goal: Goal, rows: float, weight: float) -> bool:
    """Whether a cut with this much on its left leaves enough on both sides."""
    enough_rows = (rows >= goal.min_rows) & (_tallied_rows(goal) - rows >= goal.min_rows)
    return enough_rows & (weight >= goal.min_weight) & (goal.weight - weight >= goal.min_weight)


@inline
def _two_class_cost(goal: Goal, first: float, second: float) -> float:
    """The cost of a cut with these weights of two classes on its left."""
    third, fourth = goal.total[0] - first, goal.total[1] - second
    third, fourth = third if third > 0 else 0, fourth if fourth > 0 else 0
    left = class_cost(goal, first + second, class_term(goal, first) + class_term(goal, second))
    return left + class_cost(goal, third + fourth, class_term(goal, third) + class_term(goal, fourth))


def _bound_classes(goal: Goal, before: np.ndarray, through: np.ndarray, limit: float) -> float:
    """A floor on the score of each cut in a block of rows, from the tallies at its ends. It may stop above `limit`."""
    if goal.width == 2 and goal.criterion != DISTANCE:  # no order of the block beats one class after the other
        one, other = _two_class_cost(goal, through[0], before[1]), _two_class_cost(goal, before[0], through[1])
        return one if one < other else other
    left, left_terms, right, right_terms = class_sides(goal, before, through)
    left_cost, right_cost = class_cost(goal, left, left_terms), class_cost(goal, right, right_terms)
    floor = left_cost + right_cost  # a side's cost never falls when it gains rows
    if floor > limit and goal.criterion != DISTANCE:
        return floor

    # Cost is concave, so it lies above its chord towards a block that is all of one class.
    block = 0
    for label in range(goal.width):
        block += through[label] - before[label]
    rise = 0.0
    for label in range(goal.width):
        on_left, on_right = before[label], goal.total[label] - through[label]
        on_right = on_right if on_right > 0 else 0
        terms = left_terms - class_term(goal, on_left) + class_term(goal, on_left + block)
        leftward = class_cost(goal, left + block, terms) - left_cost
        terms = right_terms - class_term(goal, on_right) + class_term(goal, on_right + block)
        rightward = class_cost(goal, right + block, terms) - right_cost
        rise += (through[label] - on_left) * (leftward if leftward < rightward else rightward)
    floor += rise / (block + _TINY)
    if goal.criterion == DISTANCE:
        return distance(goal, floor if floor > 0 else 0.0, split_information(goal, left if left < right else right))
    return floor


def _bound_moments(goal: Goal, before: np.ndarray, through: np.ndarray, limit: float) -> float:
    # Cost is concave in the three sums, so its least value in a box around their path is at a corner.
    # By Cauchy-Schwarz, the block's |wy| add up to at most `reach`.
    reach = math.sqrt((through[0] - before[0]) * (through[2] - before[2]))
    floor = math.inf
    for corner in range(8 if goal.criterion >= SDR else 4):
        weight = through[0] if corner & 1 else before[0]
        first = (before[1] + through[1] + (reach if corner & 2 else -reach)) / 2
        second = through[2] if corner & 4 else before[2]
        if goal.criterion >= SDR:
            rest_first = goal.total[1] - first
            if (
                weight * second < first * first
                or (goal.weight - weight) * (goal.total[2] - second) < rest_first * rest_first
            ):
                return 0.0  # no rows have such sums, and concavity ends here
        cost = moment_cost(goal, weight, first, second)
        floor = cost if cost < floor else floor
    return floor


lower_bound = per_tally(_bound_classes, _bound_classes, _bound_moments)
