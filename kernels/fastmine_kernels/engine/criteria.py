"""The split criteria, and lower bounds on them over a block of cuts.

A tally sums some rows. For classes it holds each class's weight; for a numeric target, the sums of w, wy and wy².
Those are its first `width` items. A float tally keeps the number of rows in the next; an integer tally (classes, with
each row counted once or several times) does only if it `counts_rows`. A cost is weight times impurity, so that the
costs of the two sides of a cut add up.

Every cost is concave in the tally on a cut's left. The cuts inside a block of sorted rows have tallies between those
at the block's two ends, so their least cost can be bounded without reading the rows.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.core import types

from fastmine_kernels.runtime.intrinsics import larger, multiply_add
from fastmine_kernels.runtime.jit import Function, by_type, inline, int64

GINI, ENTROPY, GAIN_RATIO, DISTANCE, SQUARED_ERROR, SDR, M5P = range(7)
POWERS = {SDR: 1.0, M5P: 0.4}  # of the standard deviation, where impurity is not its square

MAX_CLASSES = 1 << 16  # as `NodeContext.y` holds them in 16 bits
_TINY = 1e-300
_MAX_CORNER_CLASSES = 5  # with more, a block has too many corners to evaluate
ROUNDING = 2.0**-40  # a share of a node's sum so small that it may be what a subtraction left behind


class NodeContext(NamedTuple):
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
    """One helper out of three bodies, picked by the kind of tally in its first argument, a `NodeContext`."""

    def choose(context: Any, *_: Any) -> Callable[..., Any]:
        field = dict(zip(context.fields, context.types, strict=True))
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


def _term_of_count(context: NodeContext, weight: float) -> float:
    return context.table[np.uint64(weight)]


def _term_of_weight(context: NodeContext, weight: float) -> float:
    return weight * weight if context.criterion == GINI else xlogx(context.table, weight)


class_term = per_tally(_term_of_count, _term_of_weight, _term_of_weight)


@inline
def class_cost(context: NodeContext, weight: float, terms: float) -> float:
    """The cost of rows whose classes' `class_term`s add up to `terms`."""
    if context.criterion == GINI:  # with whole numbers, the subtraction is exact
        return (np.float64(weight) * weight - terms) / (weight + _TINY)
    return xlogx(context.table, weight) - terms


@inline
def class_sides(context: NodeContext, left: np.ndarray, not_right: np.ndarray) -> tuple[float, float, float, float]:
    """The weight and terms of the rows in `left`, then of the node's rows outside `not_right`."""
    left_weight = right_weight = 0
    left_terms = right_terms = 0.0
    for label in range(context.width):
        right = context.total[label] - not_right[label]
        right = right if right > 0 else 0
        left_weight += left[label]
        right_weight += right
        left_terms += class_term(context, left[label])
        right_terms += class_term(context, right)
    return left_weight, left_terms, right_weight, right_terms


@inline
def moment_cost(context: NodeContext, weight: float, first: float, second: float) -> float:
    """The cost of a cut whose left side has these sums of w, wy and wy²."""
    least = context.weight * ROUNDING
    rest = context.weight - weight
    weight = weight if weight > least else least
    rest = rest if rest > least else least
    rest_first, squares = context.total[1] - first, context.total[2]
    if context.criterion == SQUARED_ERROR:
        return squares - (first * first * rest + rest_first * rest_first * weight) / (weight * rest)
    # A root would magnify rounding error, so a spread that is no more than that counts as none.
    left = weight * second - first * first
    right = rest * (squares - second) - rest_first * rest_first
    left = left if left > weight * squares * ROUNDING else 0.0
    right = right if right > rest * squares * ROUNDING else 0.0
    if context.criterion == M5P:  # each side's weight times the fifth root of its variance
        return (left * weight * weight * weight) ** 0.2 + (right * rest * rest * rest) ** 0.2
    return math.sqrt(left) + math.sqrt(right)


@inline
def squared_error_gains(context: NodeContext, weights: Any, firsts: Any) -> Any:
    """The node's cost less `moment_cost`, for a vector of cuts."""
    least, excess = context.weight * ROUNDING, multiply_add(weights, -context.total[1] / context.weight, firsts)
    return excess * excess * context.weight / (larger(weights, least) * larger(-weights + context.weight, least))


@inline
def counts_rows(context: NodeContext) -> bool:
    """Whether integer tallies keep the number of rows, as rows repeat and a limit counts each once. See `drawn.py`."""
    return context.min_rows > 1 and len(context.weights) > 0


@inline
def tally_items(context: NodeContext) -> int:
    return context.width + counts_rows(context)


def _cut_counts(context: NodeContext, left: np.ndarray) -> tuple[float, float, float]:
    """The cost of the cut with this tally on its left, and that side's weight and rows."""
    weight, terms, right_weight, right_terms = class_sides(context, left, left)
    rows = left[context.width] if counts_rows(context) else weight
    return class_cost(context, weight, terms) + class_cost(context, right_weight, right_terms), weight, rows


def _cut_weights(context: NodeContext, left: np.ndarray) -> tuple[float, float, float]:
    weight, terms, right_weight, right_terms = class_sides(context, left, left)
    return (
        class_cost(context, weight, terms) + class_cost(context, right_weight, right_terms),
        weight,
        left[context.width],
    )


def _cut_moments(context: NodeContext, left: np.ndarray) -> tuple[float, float, float]:
    return moment_cost(context, left[0], left[1], left[2]), left[0], left[3]


cut_cost = per_tally(_cut_counts, _cut_weights, _cut_moments)


def _always_whole(context: NodeContext) -> bool:
    return True


def _whole_unless_weighted(context: NodeContext) -> bool:
    return context.criterion < SQUARED_ERROR and len(context.weights) == 0


_has_whole_tallies = per_tally(_always_whole, _whole_unless_weighted, _whole_unless_weighted)


@inline
def margin_of(context: NodeContext) -> float:
    """How far rounding can move a score: in its formula and, unless the tallies are whole numbers, in their sums.

    It must be no wider, as neighbouring cuts of a large and nearly pure node differ very little.
    """
    if context.criterion == M5P:  # a fifth root magnifies the rounding of a small variance
        return context.cost * 2.0**-30
    if context.criterion == SDR:  # as does a square root, by less the more rows there are
        return context.cost * (2.0**-31 / math.sqrt(context.rows) + 2.0**-48 * math.sqrt(context.rows))
    whole = _has_whole_tallies(context)
    if context.criterion == GINI:
        squares_are_exact = whole and context.weight < 1 << 26
        largest_term = context.cost / 16 if squares_are_exact else context.weight / 16
    elif context.criterion == SQUARED_ERROR:
        largest_term = context.cost
    else:
        largest_term = context.weight * (1 + abs(math.log2(context.weight)))
    in_sums = 0.0
    if not whole:
        in_sums = math.sqrt(context.rows) * context.cost * (1 if context.criterion == SQUARED_ERROR else 8)
    return 2.0**-48 * (8 * largest_term + in_sums)


@inline
def class_context(
    criterion: int, width: int, total: np.ndarray, table: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> NodeContext:
    """The context of the rows that `total` tallies, with no limit on the size of a side."""
    unit = total.dtype.type
    cost, weight, rows = cut_cost(
        NodeContext(criterion, width, total, 0, unit(0), 0.0, 0.0, 1, -1.0, table, y, weights), total
    )
    margin = margin_of(
        NodeContext(criterion, width, total, int64(rows), unit(weight), cost, 0.0, 1, -1.0, table, y, weights)
    )
    return NodeContext(criterion, width, total, int64(rows), unit(weight), cost, margin, 1, -1.0, table, y, weights)


@inline
def split_information(context: NodeContext, left_weight: float) -> float:
    """The entropy of the two sides' sizes, times the node's weight."""
    rest = context.weight - left_weight
    return (
        xlogx(context.table, context.weight)
        - xlogx(context.table, left_weight)
        - xlogx(context.table, rest if rest > 0 else 0)
    )


@inline
def distance(context: NodeContext, cost: float, information: float) -> float:
    """López de Mántaras's distance, times the node's cost. It rises with both arguments."""
    return context.cost * (1 - (context.cost - cost) / (cost + information))


@inline
def score_of(context: NodeContext, cost: float, left_weight: float) -> float:
    """What the cuts of one column are compared by. Lower is better."""
    if context.criterion == DISTANCE:
        return distance(context, cost, split_information(context, left_weight))
    return cost


def _rows_with_repeats(context: NodeContext) -> float:
    return context.rows if counts_rows(context) else context.weight


def _distinct_rows(context: NodeContext) -> float:
    return context.rows


_tallied_rows = per_tally(_rows_with_repeats, _distinct_rows, _distinct_rows)


@inline
def is_legal(context: NodeContext, rows: float, weight: float) -> bool:
    """Whether a cut with this much on its left leaves enough on both sides."""
    enough_rows = (rows >= context.min_rows) & (_tallied_rows(context) - rows >= context.min_rows)
    return enough_rows & (weight >= context.min_weight) & (context.weight - weight >= context.min_weight)


@inline
def _two_class_cost(context: NodeContext, first: float, second: float) -> float:
    """The cost of a cut with these weights of two classes on its left."""
    right_first, right_second = context.total[0] - first, context.total[1] - second
    right_first = right_first if right_first > 0 else 0
    right_second = right_second if right_second > 0 else 0
    left = class_cost(context, first + second, class_term(context, first) + class_term(context, second))
    right_terms = class_term(context, right_first) + class_term(context, right_second)
    return left + class_cost(context, right_first + right_second, right_terms)


def _bound_classes(context: NodeContext, before: np.ndarray, through: np.ndarray, limit: float) -> float:
    """A floor on the score of each cut in a block of rows, from the tallies at its ends. It may stop above `limit`."""
    if context.width == 2 and context.criterion != DISTANCE:  # no order of the block beats one class after the other
        one, other = _two_class_cost(context, through[0], before[1]), _two_class_cost(context, before[0], through[1])
        return one if one < other else other
    left, left_terms, right, right_terms = class_sides(context, before, through)
    left_cost, right_cost = class_cost(context, left, left_terms), class_cost(context, right, right_terms)
    floor = left_cost + right_cost  # a side's cost never falls when it gains rows
    if floor > limit and context.criterion != DISTANCE:
        return floor

    # Cost is concave, so it lies above its chord towards a block that is all of one class.
    block = 0
    for label in range(context.width):
        block += through[label] - before[label]
    rise = 0.0
    for label in range(context.width):
        on_left, on_right = before[label], context.total[label] - through[label]
        on_right = on_right if on_right > 0 else 0
        terms = left_terms - class_term(context, on_left) + class_term(context, on_left + block)
        leftward = class_cost(context, left + block, terms) - left_cost
        terms = right_terms - class_term(context, on_right) + class_term(context, on_right + block)
        rightward = class_cost(context, right + block, terms) - right_cost
        rise += (through[label] - on_left) * (leftward if leftward < rightward else rightward)
    floor += rise / (block + _TINY)
    if context.criterion == DISTANCE:
        return distance(
            context, floor if floor > 0 else 0.0, split_information(context, left if left < right else right)
        )
    return floor


def _bound_moments(context: NodeContext, before: np.ndarray, through: np.ndarray, limit: float) -> float:
    # Cost is concave in the three sums, so its least value in a box around their path is at a corner.
    # By Cauchy-Schwarz, the block's |wy| add up to at most `reach`.
    reach = math.sqrt((through[0] - before[0]) * (through[2] - before[2]))
    floor = math.inf
    for corner in range(8 if context.criterion >= SDR else 4):
        weight = through[0] if corner & 1 else before[0]
        first = (before[1] + through[1] + (reach if corner & 2 else -reach)) / 2
        second = through[2] if corner & 4 else before[2]
        if context.criterion >= SDR:
            rest_first = context.total[1] - first
            if (
                weight * second < first * first
                or (context.weight - weight) * (context.total[2] - second) < rest_first * rest_first
            ):
                return 0.0  # no rows have such sums, and concavity ends here
        cost = moment_cost(context, weight, first, second)
        floor = cost if cost < floor else floor
    return floor


lower_bound = per_tally(_bound_classes, _bound_classes, _bound_moments)


@inline
def block_may_win(
    context: NodeContext, before: np.ndarray, through: np.ndarray, limit: float, corner: np.ndarray
) -> bool:
    """Whether a cut between two tallies might score within the limit. `corner` is a spare tally.

    No cut beats the best of the corners, which send each class of the block wholly to one side (as in BOAT: Gehrke,
    Ganti, Ramakrishnan and Loh, 1999). With a rare class, that is far tighter than `lower_bound`, but it takes time
    exponential in the classes. It pays where a block that is not ruled out must be read from disk.
    """
    if lower_bound(context, before, through, limit) > limit:
        return False
    if context.criterion >= SQUARED_ERROR or context.width > _MAX_CORNER_CLASSES:
        return True
    for sides in range(1 << context.width):
        for label in range(context.width):
            corner[label] = through[label] if sides >> label & 1 else before[label]
        cost, weight, _ = cut_cost(context, corner)
        if score_of(context, cost, weight) <= limit:
            return True
    return False
