"""Leave-one-out for naive Bayes: each row is subtracted from the tallies, and then scored."""

import numpy as np

from fastmine.bayes.tallies import Tallies, gaussians
from fastmine.core import threads
from fastmine.table import Table

_BLOCK_SCORES = 1 << 15  # rows times classes
_LEAST_KEPT = 1e-4  # of a sum of squares; with less, the subtraction has lost too many digits
_TIE = 1e-8


def leave_one_out_classes(
    table: Table,
    labels: np.ndarray,
    tallies: Tallies,
    priors: np.ndarray,
    alpha: float,
    var_smoothing: float,
    n_threads: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's likeliest class, and whether rounding may have chosen it. `priors` are by left-out class."""
    n_classes = len(priors)

    def decide(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        is_own = np.arange(n_classes)[:, None] == labels[rows]
        with np.errstate(all="ignore"):
            scores = np.log(priors[labels[rows]].T)
            magnitudes = np.ones_like(scores)
            for column, values in enumerate(table.block(rows).T):
                if len(tallies.counts[column]):
                    terms = _of_levels(tallies.counts[column], values, is_own, alpha)
                else:
                    terms = _of_numbers(
                        tallies.moments[:, column], tallies.pooled[column], values, is_own, var_smoothing
                    )
                scores += terms
                magnitudes += np.where(terms > -np.inf, abs(terms), 0)
            winners = scores.argmax(axis=0)
            floors = np.take_along_axis(scores - _TIE * magnitudes, winners[None], axis=0)
            is_clear = (scores + _TIE * magnitudes < floors).sum(axis=0) == n_classes - 1  # never so with a NaN
        return winners, ~is_clear | (tallies.class_weights[labels[rows]] == 1)

    parts = threads.run(decide, threads.spans(table.n_rows, _BLOCK_SCORES // n_classes), n_threads)
    return np.concatenate([winners for winners, _ in parts]), np.concatenate([uncertain for _, uncertain in parts])


def _of_levels(counts: np.ndarray, values: np.ndarray, is_own: np.ndarray, alpha: float) -> np.ndarray:
    """ln P(level | class), by class and row. A level that no other row has counts as missing."""
    own = counts[np.nan_to_num(values).astype(np.intp)].T - is_own
    n_seen = int(counts.any(axis=1).sum())
    totals = counts.sum(axis=0)[:, None] - is_own + alpha * n_seen
    probabilities = np.where(totals > 0, (own + alpha) / totals, 1 / max(n_seen, 1))
    return np.where(~np.isnan(values) & own.any(axis=0), np.log(probabilities), 0)


def _of_numbers(
    moments: np.ndarray, pooled: np.ndarray, values: np.ndarray, is_own: np.ndarray, var_smoothing: float
) -> np.ndarray:
    """The log-density, by class and row. NaN marks a row that held nearly all of a variance."""
    known = ~np.isnan(values)
    own, whole = _without(moments[is_own.argmax(axis=0)], values), _without(np.tile(pooled, (len(values), 1)), values)
    means, variances = gaussians(np.where(is_own[:, :, None], own, moments[:, None]), whole, var_smoothing)
    densities = -((values - means) ** 2 / variances + np.log(2 * np.pi * variances)) / 2
    densities = np.where(known & (variances > 0).all(axis=0), densities, 0)
    return np.where(known & np.isnan(own[:, 2] + whole[:, 2]), np.nan, densities)


def _without(moments: np.ndarray, values: np.ndarray) -> np.ndarray:
    weight, mean, squares = moments.T
    step = (values - mean) / np.maximum(weight - 1, 1)
    kept = squares - step * (values - mean) * weight
    return np.column_stack([weight - 1, mean - step, np.where(kept >= _LEAST_KEPT * squares, kept, np.nan)])
