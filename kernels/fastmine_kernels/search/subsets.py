"""The best division of a nominal column's values in two.

With two classes or squared error, the best is a prefix of the values in order of their mean, unless a size limit rules
it out. Otherwise every division of a few values is tried. Many values are put in order of their share of each heavy
class, and then, while that helps, in order of their lean towards the best division's left side.
"""

from typing import Any

import numpy as np

from fastmine_kernels.counting import sum_tallies
from fastmine_kernels.criteria import SDR, SQUARED_ERROR, Goal, per_tally
from fastmine_kernels.intrinsics import trailing_zeros
from fastmine_kernels.jit import helper, inline
from fastmine_kernels.search.best import consider
from fastmine_kernels.sorting import argsort

MAX_EXHAUSTIVE = 10  # values
_HEAVY_CLASSES = 4
_REFINEMENTS = 4
_STEPS = 2.0**36  # to a standard deviation


@inline
def _weight_of(goal: Goal, tally: np.ndarray) -> float:
    weight = 0.0
    for label in range(goal.width):
        weight += tally[label]
    return weight


def _class_lean(goal: Goal, tally: np.ndarray, direction: np.ndarray) -> float:
    """The mean of `direction` over the classes of a tally's rows, or of their target."""
    lean = 0.0
    for label in range(goal.width):
        lean += tally[label] * direction[label]
    return lean / _weight_of(goal, tally)


def _mean(goal: Goal, tally: np.ndarray, direction: np.ndarray) -> float:
    """In whole steps, so that equal means keep their values' order however their sums were rounded."""
    return np.rint(tally[1] / tally[0] / np.sqrt(goal.total[2] / goal.weight) * _STEPS)


_lean = per_tally(_class_lean, _class_lean, _mean)


@inline
def _aim_at_class(goal: Goal, order: int, direction: np.ndarray) -> None:
    """Points at the class that has `order` classes ahead of it by weight."""
    for label in range(goal.width):
        ahead = 0
        for other in range(goal.width):
            ahead += (goal.total[other] > goal.total[label]) | (
                (goal.total[other] == goal.total[label]) & (other < label)
            )
            if ahead > order:
                break
        direction[label] = ahead == order


@helper
def search_subsets(
    goal: Goal,
    best: Any,
    edges: np.ndarray,
    n_values: int,
    sums: np.ndarray,
    keys: np.ndarray,
    orders: np.ndarray,
    direction: np.ndarray,
    goes_right: np.ndarray,
) -> None:
    """Searches the values tallied in `edges[1:]`, and marks the winner in `goes_right`. The first value goes left.

    `sums[0]` must be zeros.
    """
    is_numeric = goal.criterion >= SQUARED_ERROR
    one_order = is_numeric or goal.width == 2
    order_is_exact = one_order and goal.criterion < SDR and goal.min_rows == 1 and goal.min_weight < 0
    exhaustive = n_values <= (3 if order_is_exact else MAX_EXHAUSTIVE)
    n_starts = 1 if one_order or exhaustive else min(goal.width, _HEAVY_CLASSES)
    n_places = 1 << (n_values - 1) if exhaustive else n_values

    # The heuristic's path must not depend on what other columns reached.
    limit, best.limit = best.limit, np.inf
    order = orders[0]
    for attempt in range(1 if n_starts == 1 else n_starts + _REFINEMENTS):
        if attempt >= n_starts:
            for label in range(goal.width):
                left = sums[2, label]
                direction[label] = left / best.left_weight - (goal.total[label] - left) / (
                    goal.weight - best.left_weight
                )
        elif not exhaustive:
            _aim_at_class(goal, attempt, direction)
        if not exhaustive:
            for value in range(n_values):
                keys[value] = _lean(goal, edges[value + 1], direction)
            argsort(keys, n_values, orders)

        first_place = attempt * n_places
        for step in range(1, n_places):
            if exhaustive:  # `step` is the set of the values after the first that go right
                tally, earlier, value = sums[step], sums[step & (step - 1)], trailing_zeros(step) + 1
            else:
                tally, earlier, value = sums[1], sums[min(step - 1, 1)], order[step - 1]
            sum_tallies(goal, tally, earlier, edges[value + 1])
            consider(goal, best, tally, first_place + step)
            if best.place == first_place + step and not exhaustive:
                sum_tallies(goal, sums[2], tally, sums[0])

        step = best.place - first_place
        if best.score < np.inf and step > 0:
            for value in range(n_values):
                if exhaustive:
                    goes_right[value] = (step << 1) >> value & 1
                else:
                    goes_right[order[value]] = value >= step
        elif attempt >= n_starts:
            break
        if best.score == np.inf and attempt == n_starts - 1:
            break

    if best.score > limit:
        best.score = np.inf
    elif goes_right[0]:
        for value in range(n_values):
            goes_right[value] ^= 1
    best.n_levels = n_values
