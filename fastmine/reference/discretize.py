"""The discretisers, straight from their definitions. `x` is one column, with NaN for a missing value."""

import math

import numpy as np

from fastmine.reference import criteria


def mdl_cuts(x: np.ndarray, y: np.ndarray, w: np.ndarray | None = None, max_intervals: int | None = None) -> np.ndarray:
    weights = np.ones(len(y)) if w is None else w

    def accepted(rows: np.ndarray) -> list[tuple[float, float, np.ndarray]]:
        """The best cut of some rows and its gain in all, if it pays for itself."""
        values, labels, shares = x[rows], y[rows], weights[rows]
        levels = np.unique(values)
        gains = [criteria.gain("entropy", labels, shares, (values <= level, values > level)) for level in levels[:-1]]
        if not gains:
            return []
        best = int(np.argmax(np.array(gains) >= max(gains) - 1e-11))
        left, n = values <= levels[best], shares.sum()

        def spread(part: np.ndarray) -> float:
            return len(set(labels[part])) * criteria.impurity("entropy", labels[part], shares[part])

        delta = math.log2(3 ** len(set(labels)) - 2) - (spread(left | ~left) - spread(left) - spread(~left))
        pays = gains[best] > 1e-11 and gains[best] > (math.log2(max(n - 1, 1)) + delta) / n
        return [(round(-n * gains[best], 8), (levels[best] + levels[best + 1]) / 2, rows)] if pays else []

    cuts: list[float] = []
    ready = accepted(np.flatnonzero(~np.isnan(x) & (weights > 0)))
    while ready and len(cuts) + 1 != max_intervals:
        ready.sort(key=lambda entry: entry[:2])
        _, cut, rows = ready.pop(0)
        cuts.append(cut)
        ready += accepted(rows[x[rows] <= cut]) + accepted(rows[x[rows] > cut])
    return np.sort(cuts)


def bayes_cuts(x: np.ndarray, y: np.ndarray, step: float) -> np.ndarray:
    """Every change of the winner along the grid, with no merging."""
    x, y = x[~np.isnan(x)], y[~np.isnan(x)]
    cuts: list[float] = []
    winner = None
    for point in np.arange(x.min(), x.max() + step * 1e-9, step):
        scores = {}
        for label in np.unique(y):
            k, n_steps = max(1, round(math.sqrt(np.sum(y == label)))), 1
            while np.sum(abs(x[y == label] - point) <= n_steps * step) < k:
                n_steps += 1
            scores[label] = k / n_steps
        if winner is None or scores[winner] < max(scores.values()):
            cuts += [] if winner is None else [point - step / 2]
            winner = max(scores, key=scores.__getitem__)
    return np.array(cuts)
