"""Boosting as the textbooks state it, over any function that fits weighted rows and returns its predictions."""

from collections.abc import Callable

import numpy as np


def boost(
    fit: Callable[[np.ndarray], np.ndarray], y: np.ndarray, n_rounds: int, n_rivals: int, rate: float = 1.0
) -> tuple[list[float], np.ndarray]:
    """Each round's vote, and each row's votes by class. `n_rivals` is 1 for M1, and the classes less one for SAMME."""
    weights, votes, tally = np.full(len(y), 1 / len(y)), [], np.zeros((len(y), y.max() + 1))
    for _ in range(n_rounds):
        predicted = fit(weights)
        error = weights[predicted != y].sum()
        if not 0 < error < n_rivals / (n_rivals + 1):
            break
        votes.append(rate * np.log(n_rivals * (1 - error) / error))
        tally[np.arange(len(y)), predicted] += votes[-1]
        weights = weights * np.exp(votes[-1] * (predicted != y))
        weights /= weights.sum()
    return votes, tally


def weighted_median(values: np.ndarray, weights: np.ndarray) -> float:
    """The least value that has half the weight at or below it."""
    return min(value for value in values if weights[values <= value].sum() >= weights.sum() / 2)


def interval(
    training: np.ndarray, y: np.ndarray, left_out: np.ndarray, new: np.ndarray, level: float
) -> tuple[np.ndarray, np.ndarray]:
    """A forest's bounds for new rows. `training` and `new` hold the mean and variance of each (tree, row)'s leaf."""

    def mean_and_spread(leaves: np.ndarray) -> tuple[float, float]:
        return leaves[:, 0].mean(), np.sqrt(leaves[:, 0].var(ddof=1) + leaves[:, 1].mean())

    rows = np.flatnonzero(left_out.sum(axis=0) >= 2)
    means, spreads = np.transpose([mean_and_spread(training[left_out[:, row], row]) for row in rows])
    floors = [max(share, 300 / len(training) ** 2) * spreads.mean() for share in (0.05, 0.15, 0.45, 1.35, 4.05)]
    floor = min(floors, key=lambda f: np.log((spreads + f) * np.mean(abs(y[rows] - means) / (spreads + f))).sum())
    errors = (y[rows] - means) / (spreads + floor)
    low, high = np.quantile(errors, [(1 - level) / 2, (1 + level) / 2], method="weibull")
    means, spreads = np.transpose([mean_and_spread(new[:, row]) for row in range(new.shape[1])])
    return means + low * (spreads + floor), means + high * (spreads + floor)
