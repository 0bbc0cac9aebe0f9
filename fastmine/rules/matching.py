"""Coded rows against many rules at once.

The rules form a trie, with their conditions in one order of the columns, and the rows are sorted in that same order.
So a tile of rows agrees on the first columns, and passes over every rule that asks for other values there.
"""

from typing import NamedTuple

import numpy as np

from fastmine.core import threads
from fastmine_kernels.rules import prism

_SPAN_ROWS = 1 << 13
_KEYS = 1 << 16  # which NumPy sorts by radix


class Trie(NamedTuple):
    """The rules in a dictionary's order."""

    columns: np.ndarray  # the most tested first
    rules: np.ndarray  # their own numbers
    starts: np.ndarray
    conditions: np.ndarray  # the column, times 2**32, plus the code
    shared: np.ndarray  # how many first conditions are those of the rule before
    past: np.ndarray  # the next rule that shares fewer
    longest: int

    def first_passed(self, codes: np.ndarray, first_level: np.ndarray, ranks: np.ndarray, n_threads: int) -> np.ndarray:
        """For each row, the least of the `ranks` of the rules that it passes."""
        order, least = self._order(codes, first_level), np.full(len(codes), len(ranks) - 1)
        rest = ranks, least, np.empty((0, 0), np.int64)
        spans = threads.spans(len(codes), _SPAN_ROWS)
        threads.run(lambda span: prism.match(codes, order[span], first_level, *self[1:], *rest), spans, n_threads)
        return least

    def tally(self, codes: np.ndarray, first_level: np.ndarray, labels: np.ndarray, n_threads: int) -> np.ndarray:
        """By rule and class, the rows that pass."""
        order, spans = self._order(codes, first_level), threads.spans(len(codes), _SPAN_ROWS)
        by_row, shape = labels.astype(np.int64), (len(self.rules), labels.max() + 1)

        def count_share(own: list[slice]) -> np.ndarray:
            rest = order[:0], by_row, np.zeros(shape, np.int64)
            threads.run(lambda span: prism.match(codes, order[span], first_level, *self[1:], *rest), own, 1)
            return rest[-1]

        n_shares = min(n_threads, len(spans))
        return np.sum(threads.run(count_share, [spans[first::n_shares] for first in range(n_shares)], n_threads), 0)

    def _order(self, codes: np.ndarray, first_level: np.ndarray) -> np.ndarray:
        keys, n_keys = np.zeros(len(codes), np.uint16), 1
        for column in self.columns[:16].tolist() if len(codes) > prism.TILE_ROWS else ():
            size = int(first_level[column + 1] - first_level[column])
            if (n_keys := n_keys * size) >= _KEYS:
                break
            keys = keys * size + codes[:, column]
        return keys.argsort(kind="stable")


def build_trie(starts: np.ndarray, column: np.ndarray, code: np.ndarray) -> Trie:
    lengths, columns = np.diff(starts), np.argsort(-np.bincount(column), kind="stable")
    places = np.arange(len(lengths)).repeat(lengths) * len(columns) + columns.argsort().take(column)
    conditions = (column << 32 | code).take(places.argsort(kind="stable"))
    text, edges = conditions.tobytes(), (starts * conditions.itemsize).tolist()
    words = list(map(text.__getitem__, map(slice, edges, edges[1:])))
    rules = sorted(range(len(words)), key=words.__getitem__)
    conditions, lengths = np.frombuffer(b"".join(map(words.__getitem__, rules)), np.int64), lengths[rules]
    starts, shared, past = np.append(0, lengths.cumsum()), *np.empty((2, len(rules)), np.int64)
    prism.link_rules(starts, conditions, shared, past)
    return Trie(columns, np.array(rules), starts, conditions, shared, past, int(lengths.max()))
