"""Samples of rows and of columns, each a function of a seed."""

from dataclasses import dataclass

import numpy as np

from fastmine.core import parameters
from fastmine.core.saveable import Saveable
from fastmine.table import encode_weights
from fastmine_kernels.ensemble.rows import count_draws, fill_uniform


def member_seeds(seed: int, count: int) -> list[int]:
    """Seeds that any library takes. A longer list starts with the shorter one."""
    return (np.random.SeedSequence(seed).generate_state(count) >> 1).tolist()


def _uniform(seed: int, count: int) -> np.ndarray:
    numbers = np.empty(count)
    fill_uniform(seed, numbers)
    return numbers


def draw_columns(seed: int, n_columns: int, n_draws: int, replace: bool) -> np.ndarray:
    """Distinct columns, in random order."""
    seed += 1 << 32  # apart from the rows' draws
    if not replace:
        return _uniform(seed, n_columns).argsort(kind="stable")[:n_draws]
    return np.array(list(dict.fromkeys((_uniform(seed, n_draws) * n_columns).astype(np.int64).tolist())))


@dataclass(frozen=True, eq=False)
class RowSampler(Saveable, tag="RowSampler"):
    """Draws rows in proportion to their weights. Rows of weight 0 do not affect which others are drawn."""

    n_rows: int
    n_draws: int
    replace: bool
    weights: np.ndarray | None = None

    def counts(self, seed: int) -> np.ndarray:
        """How often each row is drawn."""
        if self.weights is None or self.weights.all():
            counts = self._counts(seed, self.n_rows, self.weights)
        else:
            counts, kept = np.zeros(self.n_rows, np.int64), np.flatnonzero(self.weights)
            counts[kept] = self._counts(seed, len(kept), self.weights[kept])
        return counts.astype(np.uint8) if counts.itemsize > 1 and counts.max() <= 255 else counts

    def _counts(self, seed: int, n_rows: int, weights: np.ndarray | None) -> np.ndarray:
        if weights is not None and weights.min() == weights.max():
            weights = None
        if not self.replace:
            counts = np.full(n_rows, self.n_draws >= n_rows, np.int64)
            if self.n_draws < n_rows:  # each row draws an exponential time with its weight as rate; the first win
                with np.errstate(divide="ignore", over="ignore"):
                    times = -np.log(_uniform(seed, n_rows)) / (1 if weights is None else weights / weights.max())
                counts[np.argpartition(times, self.n_draws)[: self.n_draws]] = 1
            return counts
        if weights is None:
            small_counts = np.zeros(n_rows, np.uint8)
            if count_draws(seed, self.n_draws, small_counts):
                return small_counts
        draws = _uniform(seed, self.n_draws)
        if weights is None:
            return np.bincount(np.multiply(draws, n_rows, out=draws).astype(np.intp), minlength=n_rows)
        draws.sort()
        ends = np.cumsum(weights)
        return np.diff(np.searchsorted(draws, ends / ends[-1]), prepend=0)

    def check_state(self) -> None:
        if not all(parameters.is_integer(count) and count > 0 for count in (self.n_rows, self.n_draws)):
            raise ValueError("the ensemble's samples are malformed")
        encode_weights(self.weights, self.n_rows)
