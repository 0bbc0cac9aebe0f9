"""A node's own figures, and its rows' targets laid out by position for the search."""

import numpy as np

from fastmine_kernels.counting import repeats_at, weight_at
from fastmine_kernels.criteria import Goal, per_tally
from fastmine_kernels.jit import kernel

_FEW_CLASSES = 4
_MANY_ROWS = 128


def _total_repeats(goal: Goal, n_classes: int) -> None:
    if n_classes > _FEW_CLASSES or len(goal.y) < _MANY_ROWS:
        for position in range(len(goal.y)):
            goal.total[goal.y[position]] += repeats_at(goal, position)
        return
    for label in range(n_classes):  # a vectorised pass each
        count = np.int32(0)
        for position in range(len(goal.y)):
            count = np.int32(count + (goal.y[position] == np.uint16(label)) * repeats_at(goal, position))
        goal.total[label] = count


@kernel(fastmath=("reassoc",))
def weigh_sides(weights: np.ndarray, sides: np.ndarray) -> tuple[float, float]:
    """The weight of the rows on side 0, and on side 1."""
    first = second = 0.0
    for row in range(len(weights)):
        first += 0.0 if sides[row] else weights[row]
        second += weights[row] if sides[row] else 0.0
    return first, second


def _total_weights(goal: Goal, n_classes: int) -> None:
    if n_classes == 2 and len(goal.weights):
        goal.total[0], goal.total[1] = weigh_sides(goal.weights, goal.y)
    else:
        for position in range(len(goal.y)):
            goal.total[goal.y[position]] += weight_at(goal, position)


_total_classes = per_tally(_total_repeats, _total_weights, _total_weights)


def _summarise_classes(
    goal: Goal, rows: np.ndarray, labels: np.ndarray, shares: np.ndarray, renumbered: np.ndarray
) -> tuple[int, float]:
    """Fills `goal.y`, `goal.total` and the node's prediction. Returns the tally's width and the node's weight.

    Only the classes present are numbered, so deep nodes have short tallies.
    """
    total = goal.total
    for item in range(len(total)):
        total[item] = 0
    for position in range(len(rows)):
        goal.y[position] = labels[rows[position]]
    _total_classes(goal, len(shares))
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
            goal.y[position] = renumbered[goal.y[position]]
    return width, weight


def _summarise_values(
    goal: Goal, rows: np.ndarray, values: np.ndarray, mean: np.ndarray, renumbered: np.ndarray
) -> tuple[int, float]:
    origin = values[rows[0]]  # which makes the mean of equal values exact
    weight = shift = 0.0
    for position in range(len(rows)):
        goal.y[position] = y = values[rows[position]]
        weight += weight_at(goal, position)
        shift += weight_at(goal, position) * (y - origin)
    centre = origin + shift / weight
    first = second = 0.0
    for position in range(len(rows)):
        goal.y[position] = y = goal.y[position] - centre  # so that sums of squares do not cancel
        first += weight_at(goal, position) * y
        second += weight_at(goal, position) * y * y
    goal.total[0], goal.total[1], goal.total[2] = weight, first, second
    mean[0] = centre + first / weight
    return 3, weight


summarise = per_tally(_summarise_classes, _summarise_classes, _summarise_values)
