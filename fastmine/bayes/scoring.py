"""BIC and BDeu of families on complete rows, cached by set of variables."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from fastmine.core import threads
from fastmine_kernels.bayes.scores import BIT_LANES, MAX_CELLS, pack_bits, score_neighbours, tally_bits

Family = tuple[int, frozenset[int]]  # a child and its parents

_BITS_PER_COUNT = 400  # a word of bits is tallied in about the time of 64 / 400 counts of one cell
_MAX_BITS_PER_VARIABLE = 32
_NO_TALLIES = np.empty((0, 0), np.int64)


class FamilyScorer:
    """`equivalent_sample_size` is 0 for BIC. Each row stands for `scale` rows, times its weight if there is one."""

    def __init__(
        self,
        columns: np.ndarray,
        n_states: Sequence[int],
        weights: np.ndarray | None,
        scale: float,
        equivalent_sample_size: float,
        n_threads: int,
    ) -> None:
        n_variables, n_rows = columns.shape
        self.n_states, self.columns = np.array(n_states, np.int64), columns
        self.weights = np.ones(n_rows) if weights is None else weights
        self.n_rows = scale * float(self.weights.sum())
        self.penalty = 0.0 if equivalent_sample_size else math.log(max(self.n_rows, 1)) / 2
        self.margin = 1e-11 * self.n_rows  # scores that differ by less than this differ by rounding
        self._rule = float(scale), self.penalty, float(equivalent_sample_size)
        self._n_threads = threads.useful_threads(n_threads, columns.size, nanoseconds_each=0.5)
        self._known: dict[frozenset[int], np.ndarray] = {}
        self._firsts = np.cumsum([1, *(self.n_states - 1)])
        self._bits = None
        if weights is None and self._firsts[-1] <= _MAX_BITS_PER_VARIABLE * n_variables:
            self._bits = np.zeros((-(-n_rows // 64), -(-self._firsts[-1] // BIT_LANES) * BIT_LANES), np.int64)
            pack_bits(columns, self._firsts, self._bits)

    def families(self, families: Iterable[Family]) -> list[tuple[float, np.ndarray]]:
        """Each family's score, and the gain from adding or removing each parent: NaN if the table gets too large."""
        pairs = [(parents | {child}, parents) for child, parents in families]
        needed = [whole for whole, _ in pairs] + [parents for _, parents in pairs]
        new = [members for members in dict.fromkeys(needed) if members not in self._known]
        self._known.update(zip(new, threads.run(self._score_around, new, self._n_threads), strict=True))
        scores = [self._known[whole] - self._known[parents] for whole, parents in pairs]
        return [(float(score[-1]), score[:-1] - score[-1]) for score in scores]

    def _score_around(self, variables: frozenset[int]) -> np.ndarray:
        members, n_variables = np.array(sorted(variables), np.int64), len(self.n_states)
        tallies, scores = _NO_TALLIES, np.empty(n_variables + 1)
        if self._bits is not None:
            n_cells, width = math.prod(self.n_states[members].tolist()), self._bits.shape[1]
            if n_cells * width <= MAX_CELLS and min(n_cells, 64) * width <= _BITS_PER_COUNT * n_variables:
                tallies = np.zeros((n_cells, width), np.int64)
                tally_bits(self._bits, self._firsts, members, tallies)
        score_neighbours(self.columns, self.weights, self.n_states, self._firsts, members, tallies, self._rule, scores)
        return scores
