"""Cut points where the likeliest class changes, by nearest-neighbour estimates of the classes' densities."""

import itertools
import math

import numpy as np

from fastmine.core import threads
from fastmine.engine.builder import midpoints
from fastmine_kernels.discretize import densities

MAX_STEPS = 1_000_000
_STEPS = 256  # by default, across the middle of the values
_TAIL = 0.01
_CALL_SCORES = 1 << 21  # so that Ctrl-C takes effect


def bayes_cuts(name: str, by_class: list[np.ndarray], step: float | None, merge: bool) -> np.ndarray:
    """The cut points of a column, from each class's known values, sorted."""
    by_class = [values for values in by_class if len(values)]
    if len(by_class) < 2:
        return np.empty(0)
    low, high = min(values[0] for values in by_class), max(values[-1] for values in by_class)
    if low == high:
        return np.empty(0)
    values, starts = np.concatenate(by_class), np.array([0, *itertools.accumulate(map(len, by_class))])
    if step is None:
        first = min(values[int(_TAIL * len(values))] for values in by_class)
        last = max(values[-1 - int(_TAIL * len(values))] for values in by_class)
        if not first < last:
            first, last = low, high
        cuts = _walk_data(values, starts, first, last)
    else:
        n_steps = 2 * (float(high) / 2 - float(low) / 2) / step
        if n_steps > MAX_STEPS:
            raise ValueError(
                f"step={step:g} crosses column {name!r} in {n_steps:.3g} steps, and the limit is {MAX_STEPS:,}. "
                "Use a larger step, or None to fit one to each column."
            )
        grid = np.arange(math.floor(n_steps + densities.SLACK) + 1.0)
        cuts = np.unique(low + step * _changes((values - low) / step, starts, grid, False))
    if not merge or not len(cuts):
        return cuts
    kept = np.empty(len(cuts), bool)
    densities.merge_intervals(values, starts, cuts, np.zeros((len(cuts) + 1, len(by_class))), kept)
    return cuts[kept]


def _walk_data(values: np.ndarray, starts: np.ndarray, first: float, last: float) -> np.ndarray:
    """Walks a grid that suits the bulk of the values, from `first` to `last`, and visits the tails that hold rows."""
    exponent = math.frexp(max(-first, last))[1]  # a change of unit that keeps the arithmetic in range
    first, last = math.ldexp(first, -exponent), math.ldexp(last, -exponent)
    with np.errstate(over="ignore"):
        in_steps = (np.ldexp(values, -exponent) - first) * (_STEPS / (last - first))
    in_steps.clip(-1e15, 1e15, out=in_steps)
    # In a long-tailed column the bulk may lie within one step, so the grid also holds every k-th row of each class.
    landmarks = [
        in_steps[start : stop : round(math.sqrt(stop - start))] for start, stop in itertools.pairwise(starts.tolist())
    ]
    changes = _changes(in_steps, starts, np.unique(np.concatenate([np.arange(_STEPS + 1.0), *landmarks])), True)
    below, above = np.empty((2, len(changes)))
    count = densities.find_gaps(values, in_steps, starts, changes, below, above)
    return midpoints(below[:count], above[:count])


def _changes(in_steps: np.ndarray, starts: np.ndarray, grid: np.ndarray, adaptive: bool) -> np.ndarray:
    """Midway between the grid points whose winners differ."""
    winners, n_classes = np.zeros(len(grid), np.int64), len(starts) - 1
    nearest, scores = np.zeros(n_classes, np.int64), np.empty(n_classes)
    for span in threads.spans(len(grid), _CALL_SCORES // n_classes):
        densities.find_winners(in_steps, starts, grid, span.start, span.stop, adaptive, nearest, scores, winners)
    changed = np.flatnonzero(winners[1:] != winners[:-1])
    return (grid[changed] + grid[changed + 1]) / 2
