"""The Bayesian discretiser: cut where the densest class changes, by k-nearest-neighbour estimates of density.

A column's known values lie class after class, sorted, each class from its item of `starts`. The classes are compared
at the points of a grid, and the cuts that do not pay by the MDL rule are then removed.
"""

import math

import numpy as np

from fastmine_kernels.discretize.intervals import bits_saved
from fastmine_kernels.engine.sorting import count_at_most, count_less
from fastmine_kernels.runtime.jit import helper, int64, kernel

SLACK = 1e-9  # of a step, so that a value on a grid point stays on it despite rounding


@kernel()
def find_winners(
    values: np.ndarray,
    starts: np.ndarray,
    grid: np.ndarray,
    first: int,
    last: int,
    adaptive: bool,
    nearest: np.ndarray,
    scores: np.ndarray,
    winners: np.ndarray,
) -> None:
    """The densest class at some grid points; on a tie, the previous winner stays. All is measured in steps.

    A window reaches whole steps and counts for k rows. If `adaptive`, it reaches just as far as it must, though at
    least halfway to the next grid point, and counts for the rows that it holds, however many are tied.
    `nearest` carries over where each class's k nearest rows begin.
    """
    for point in range(first, last):
        at, most = grid[point], 0.0
        gap = min(at - grid[point - 1] if point else np.inf, grid[point + 1] - at if point + 1 < len(grid) else np.inf)
        for label in range(len(scores)):
            own, start = values[starts[label] : starts[label + 1]], nearest[label]
            k = int64(math.sqrt(len(own)) + 0.5)
            while start + k < len(own) and own[start] + own[start + k] < 2 * at:
                start += 1
            reach = max(at - own[start], own[start + k - 1] - at)
            if adaptive:
                reach = max(reach, gap / 2)
                held = count_at_most(own, at + reach) - count_less(own, at - reach)
            else:
                reach, held = max(np.ceil(reach - SLACK), 1.0), k
            nearest[label], scores[label] = start, max(held, k) / reach
            most = max(most, scores[label])
        winner = winners[point - 1] if point else 0
        if not scores[winner] >= most * (1 - 1e-12):
            for label in range(len(scores)):
                if scores[label] >= most * (1 - 1e-12):
                    winner = label
                    break
        winners[point] = winner


@kernel()
def find_gaps(
    values: np.ndarray, scaled: np.ndarray, starts: np.ndarray, points: np.ndarray, below: np.ndarray, above: np.ndarray
) -> int:
    """The values around each gap that holds some of the rising `points`, which are `scaled`. Returns how many."""
    count = 0
    for point in points:
        low, high = -np.inf, np.inf
        for label in range(len(starts) - 1):
            place = starts[label] + count_at_most(scaled[starts[label] : starts[label + 1]], point)
            low = max(low, values[place - 1]) if place > starts[label] else low
            high = min(high, values[place]) if place < starts[label + 1] else high
        below[count], above[count] = low, high
        is_new = count == 0 or low > below[count - 1]
        if is_new and -np.inf < low < high < np.inf:
            count += 1
    return count


@kernel(allocates=True)
def merge_intervals(
    values: np.ndarray, starts: np.ndarray, cuts: np.ndarray, counts: np.ndarray, kept: np.ndarray
) -> None:
    """Joins neighbouring intervals, the most alike first, until each cut pays for itself and changes the majority.

    `counts` is zeros, by interval and class. `kept` marks the cuts that stay.
    """
    terms, n_rows = np.zeros(1), float(len(values))
    for label in range(len(starts) - 1):
        own, done = values[starts[label] : starts[label + 1]], 0
        for interval in range(len(counts)):
            end = count_at_most(own, cuts[interval]) if interval < len(cuts) else len(own)
            counts[interval, label], done = end - done, end
    gains, below, above = np.empty(len(kept)), np.empty(len(counts), np.int64), np.empty(len(counts), np.int64)
    for cut in range(len(kept)):  # cut c is the lower end of interval c + 1
        below[cut], above[cut], kept[cut] = cut, cut + 1, True
        gains[cut] = _cut_gain(terms, counts[cut], counts[cut + 1], n_rows)
    while True:
        weakest, least = -1, 0.0
        for cut in range(len(kept)):
            if kept[cut] and gains[cut] < least:
                weakest, least = cut, gains[cut]
        if weakest < 0:
            return
        joined, following = below[weakest], above[weakest]
        kept[weakest] = False
        for label in range(counts.shape[1]):
            counts[joined, label] += counts[weakest + 1, label]
        if following < len(kept):
            below[following] = joined
            gains[following] = _cut_gain(terms, counts[joined], counts[following + 1], n_rows)
        if joined > 0:
            above[joined - 1] = following
            gains[joined - 1] = _cut_gain(terms, counts[below[joined - 1]], counts[joined], n_rows)


@helper
def _cut_gain(terms: np.ndarray, left: np.ndarray, right: np.ndarray, n_rows: float) -> float:
    """The bits that the cut between two intervals saves; minus infinity if their majority class is the same."""
    left_winner = right_winner = 0
    for label in range(len(left)):
        left_winner = label if left[label] > left[left_winner] else left_winner
        right_winner = label if right[label] > right[right_winner] else right_winner
    return -math.inf if left_winner == right_winner else bits_saved(terms, left, right, n_rows - 1)
