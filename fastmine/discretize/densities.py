"""Cut points where the likeliest class changes, by nearest-neighbour estimates of the classes' densities."""

import math

import numpy as np

from fastmine.tree.assembly import midpoints
from fastmine_kernels import intervals

MAX_STEPS = 1_000_000
_STEPS = 256  # by default, across the middle of the values
_TAIL = 0.01
_SLACK = 1e-9  # of a step, so that a value on a grid point stays on it despite rounding


def bayes_cuts(name: str, by_class: list[np.ndarray], step: float | None, merge: bool) -> np.ndarray:
    """The cut points of a column, from each class's known values, sorted."""
    by_class = [values for values in by_class if len(values)]
    if len(by_class) < 2:
        return np.empty(0)
    low, high = min(values[0] for values in by_class), max(values[-1] for values in by_class)
    if low == high:
        return np.empty(0)
    if step is None:
        cuts = _walk_data(by_class, low, high)
    else:
        n_steps = 2 * (float(high) / 2 - float(low) / 2) / step
        if n_steps > MAX_STEPS:
            raise ValueError(
                f"step={step:g} crosses column {name!r} in {n_steps:.3g} steps, and the limit is {MAX_STEPS:,}. "
                "Use a larger step, or None to fit one to each column."
            )
        grid = np.arange(math.floor(n_steps + _SLACK) + 1.0)
        cuts = np.unique(low + step * _changes([(values - low) / step for values in by_class], grid, False))
    if not merge or not len(cuts):
        return cuts
    ends = np.array([[0, *values.searchsorted(cuts, "right"), len(values)] for values in by_class], np.float64)
    kept = np.empty(len(cuts), bool)
    intervals.merge_slivers(np.ascontiguousarray(np.diff(ends).T), kept)
    return cuts[kept]


def _walk_data(by_class: list[np.ndarray], low: float, high: float) -> np.ndarray:
    """Walks a grid that suits the bulk of the values, and visits the tails where they hold rows."""
    first = min(values[int(_TAIL * len(values))] for values in by_class)
    last = max(values[-1 - int(_TAIL * len(values))] for values in by_class)
    first, last = (first, last) if first < last else (low, high)
    exponent = math.frexp(max(-first, last))[1]  # a change of unit that keeps the arithmetic in range
    first, last = math.ldexp(first, -exponent), math.ldexp(last, -exponent)
    with np.errstate(over="ignore"):
        in_steps = [(np.ldexp(values, -exponent) - first) * (_STEPS / (last - first)) for values in by_class]
    in_steps = [values.clip(-1e15, 1e15, out=values) for values in in_steps]
    # In a long-tailed column the bulk may lie within one step, so the grid also holds every k-th row of each class.
    landmarks = [values[:: _neighbours(values)] for values in in_steps]
    changes = _changes(in_steps, np.unique(np.concatenate([np.arange(_STEPS + 1.0), *landmarks])), True)

    below, above = np.full(len(changes), -np.inf), np.full(len(changes), np.inf)
    for values, scaled in zip(by_class, in_steps, strict=True):
        places = scaled.searchsorted(changes, "right")
        below = np.where(places > 0, np.maximum(below, values.take(places - 1)), below)
        above = np.where(places < len(values), np.minimum(above, values.take(places, mode="clip")), above)
    inside = np.isfinite(below) & np.isfinite(above)
    return np.unique(midpoints(below[inside], above[inside]))


def _neighbours(values: np.ndarray) -> int:
    return max(1, round(math.sqrt(len(values))))


def _changes(by_class: list[np.ndarray], grid: np.ndarray, adaptive: bool) -> np.ndarray:
    """Midway between the grid points whose winners differ. All is measured in steps.

    A window reaches whole steps and counts for k rows. If `adaptive`, it reaches just as far as it must, though at
    least halfway to the next grid point, and counts for the rows that it holds, however many are tied.
    """
    least = np.minimum(np.diff(grid, prepend=-np.inf), np.diff(grid, append=np.inf)) / 2 if adaptive else 1
    scores = np.empty((len(by_class), len(grid)))
    for score, values in zip(scores, by_class, strict=True):
        k = _neighbours(values)
        start = (values[:-k] + values[k:]).searchsorted(2 * grid)  # of the k nearest rows
        reach = np.maximum(grid - values[start], values[start + k - 1] - grid)
        reach = np.maximum(reach if adaptive else np.ceil(reach - _SLACK), least)
        held = values.searchsorted(grid + reach, "right") - values.searchsorted(grid - reach) if adaptive else k
        with np.errstate(divide="ignore", over="ignore"):
            score[:] = np.maximum(held, k) / reach
    leads = scores >= scores.max(axis=0) * (1 - 1e-12)
    winners = leads.argmax(axis=0)
    for point in np.flatnonzero(leads[:, 1:].sum(axis=0) > 1) + 1:  # on a tie, the previous winner stays
        if leads[winners[point - 1], point]:
            winners[point] = winners[point - 1]
    changed = np.flatnonzero(np.diff(winners))
    return (grid[changed] + grid[changed + 1]) / 2
