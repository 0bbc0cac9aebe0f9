"""The first step of a node: its tally and its prediction.

A tally is the weight of each class or, for numbers, the weight and the sums of the targets and of their squares. The
targets are also copied side by side, in the order of the node's rows, so that the search reads them from the cache.
"""

import numpy as np

from fastmine_kernels.engine.counting import repeats_at, weight_at
from fastmine_kernels.engine.criteria import NodeContext, per_tally
from fastmine_kernels.runtime.jit import kernel

_FEW_CLASSES = 4
_MANY_ROWS = 128


def _total_repeats(context: NodeContext, n_classes: int) -> None:
    if n_classes > _FEW_CLASSES or len(context.y) < _MANY_ROWS:
        for position in range(len(context.y)):
            context.total[context.y[position]] += repeats_at(context, position)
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


def _summarise_classes(
    context: NodeContext, rows: np.ndarray, labels: np.ndarray, shares: np.ndarray, renumbered: np.ndarray
) -> tuple[int, float]:
    """Fills `context.y`, `context.total` and the node's prediction. Returns the tally's width and the node's weight.

    Only the classes present are numbered, so deep nodes have short tallies.
    """
    total = context.total
    for item in range(len(total)):
        total[item] = 0
    for position in range(len(rows)):
        context.y[position] = labels[rows[position]]
    _total_classes(context, len(shares))
    width, weight, has_gaps = 0, 0.0, False
    for label in range(len(shares)):
        weight += total[label]
    for label in range(len(shares)):
        shares[label] = total[label] / weight
        if total[label] > 0:
            total[width], renumbered[label] = total[label], width
            has_gaps |= width < label
            width += 1
    if has_gaps and width > 1:
        for position in range(len(rows)):
            context.y[position] = renumbered[context.y[position]]
    return width, weight


def _summarise_values(
    context: NodeContext, rows: np.ndarray, values: np.ndarray, mean: np.ndarray, renumbered: np.ndarray
) -> tuple[int, float]:
    origin = values[rows[0]]  # which makes the mean of equal values exact
    weight = shift = 0.0
    for position in range(len(rows)):
        context.y[position] = y = values[rows[position]]
        weight += weight_at(context, position)
        shift += weight_at(context, position) * (y - origin)
    centre = origin + shift / weight
    first = second = 0.0
    for position in range(len(rows)):
        context.y[position] = y = context.y[position] - centre  # so that sums of squares do not cancel
        first += weight_at(context, position) * y
        second += weight_at(context, position) * y * y
    context.total[0], context.total[1], context.total[2] = weight, first, second
    mean[0] = centre + first / weight
    return 3, weight


summarise = per_tally(_summarise_classes, _summarise_classes, _summarise_values)
