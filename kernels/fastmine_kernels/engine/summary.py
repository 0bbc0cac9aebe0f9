"""The first step of a node: its tally and its prediction.

A tally is the weight of each class or, for numbers, the weight and the sums of the targets and of their squares. The
targets are also copied side by side, in the order of the node's rows, so that the search reads them from the cache.
"""

from typing import Any

import numpy as np

from fastmine_kernels.engine.counting import repeats_at, weight_at
from fastmine_kernels.engine.criteria import NodeContext, per_tally
from fastmine_kernels.runtime.intrinsics import LANES, lane_sum, load, splat, store
from fastmine_kernels.runtime.jit import inline, kernel

_FEW_CLASSES = 4
_MANY_ROWS = 128
_FEW_VALUES = 16  # are added up without vectors


def _total_repeats(context: NodeContext, n_classes: int) -> None:
    if n_classes > _FEW_CLASSES:
        for position in range(len(context.y)):
            context.total[context.y[position]] += repeats_at(context, position)
        return
    if len(context.y) < _MANY_ROWS:
        packed = 0  # four counters in a register
        for position in range(len(context.y)):
            packed += repeats_at(context, position) << 16 * context.y[position]
        for label in range(n_classes):
            context.total[label] = packed >> 16 * label & 0xFFFF
        return
    for label in range(n_classes):  # a vectorised pass each
        count = np.int32(0)
        for position in range(len(context.y)):
            count = np.int32(count + (context.y[position] == np.uint16(label)) * repeats_at(context, position))
        context.total[label] = count


@kernel(fastmath=("reassoc",))
def weigh_sides(weights: np.ndarray, sides: np.ndarray) -> tuple[float, float]:
    """The weight of the rows on side 0, and on side 1."""
    first = second = 0.0
    for row in range(len(weights)):
        first += 0.0 if sides[row] else weights[row]
        second += weights[row] if sides[row] else 0.0
    return first, second


def _total_weights(context: NodeContext, n_classes: int) -> None:
    if n_classes == 2 and len(context.weights):
        context.total[0], context.total[1] = weigh_sides(context.weights, context.y)
    else:
        for position in range(len(context.y)):
            context.total[context.y[position]] += weight_at(context, position)


_total_classes = per_tally(_total_repeats, _total_weights, _total_weights)


def _summarise_classes(context: NodeContext, shares: np.ndarray, renumbered: np.ndarray) -> tuple[int, float]:
    """Fills `context.total` and the node's prediction. Returns the tally's width and the node's weight.

    Only the classes present are numbered, so deep nodes have short tallies.
    """
    total = context.total
    for item in range(len(total)):
        total[item] = 0
    _total_classes(context, len(shares))
    width, weight, has_gaps = 0, 0.0, False
    for label in range(len(shares)):
        weight += total[label]
    for label in range(len(shares)):
        shares[label] = total[label] / weight
    for label in range(len(shares)):  # without a branch, which would be mispredicted
        is_present = total[label] > 0
        total[np.uint64(width)], renumbered[label] = total[label], width
        has_gaps |= is_present & (width < label)
        width += is_present
    if has_gaps and width > 1:
        for position in range(len(context.y)):
            context.y[position] = renumbered[context.y[position]]
    return width, weight


@inline
def _weights_from(context: NodeContext, position: int) -> Any:
    return load(context.weights, position, LANES) if len(context.weights) else splat(1.0, LANES)


def _summarise_values(context: NodeContext, mean: np.ndarray, renumbered: np.ndarray) -> tuple[int, float]:
    values, origin = context.y, context.y[0]  # which makes the mean of equal values exact
    n_in_vectors = len(values) & -LANES if len(values) >= _FEW_VALUES else 0
    weight = shift = first = second = 0.0
    if n_in_vectors:
        weights = shifts = splat(0.0, LANES)
        for position in range(0, n_in_vectors, LANES):
            weights = weights + _weights_from(context, position)
            shifts = shifts + _weights_from(context, position) * (load(values, position, LANES) - origin)
        weight, shift = lane_sum(weights), lane_sum(shifts)
    for position in range(n_in_vectors, len(values)):
        weight += weight_at(context, position)
        shift += weight_at(context, position) * (values[np.uint64(position)] - origin)

    centre = origin + shift / weight  # is taken from each value, so that sums of squares do not cancel
    if n_in_vectors:
        firsts = seconds = splat(0.0, LANES)
        for position in range(0, n_in_vectors, LANES):
            centred = load(values, position, LANES) - centre
            store(values, position, centred)
            firsts = firsts + _weights_from(context, position) * centred
            seconds = seconds + _weights_from(context, position) * centred * centred
        first, second = lane_sum(firsts), lane_sum(seconds)
    for position in range(n_in_vectors, len(values)):
        values[np.uint64(position)] = y = values[np.uint64(position)] - centre
        first += weight_at(context, position) * y
        second += weight_at(context, position) * y * y
    context.total[0], context.total[1], context.total[2] = weight, first, second
    mean[0] = centre + first / weight
    return 3, weight


summarise_gathered = per_tally(_summarise_classes, _summarise_classes, _summarise_values)


@inline
def gather(by_row: np.ndarray, rows: np.ndarray, by_position: np.ndarray) -> None:
    for position in range(len(by_position)):
        by_position[position] = by_row[rows[position]]


@inline
def summarise(
    context: NodeContext, rows: np.ndarray, y: np.ndarray, value: np.ndarray, renumbered: np.ndarray
) -> tuple[int, float]:
    """`summarise_gathered`, once it has filled `context.y`."""
    gather(y, rows, context.y[: len(rows)])
    return summarise_gathered(context, value, renumbered)
