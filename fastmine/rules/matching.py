"""Rows against many rules at once.

The rules form a trie, with their conditions in one order of the columns, and the rows are sorted in that same order.
A tile of rows then agrees on the first columns, and skips every rule that asks for other values there.
"""

import itertools
import weakref
from collections.abc import Callable

import numpy as np
import pandas as pd

from fastmine.core import threads
from fastmine.rules.rule_list import RuleList
from fastmine.table import Table
from fastmine_kernels.rules import matching

_ROWS_PER_TASK = 1 << 13
_MIN_RULES_TO_SORT_ROWS = 128
_MAX_SORT_KEYS = 1 << 16  # NumPy sorts 16-bit keys by radix


class RuleMatcher:
    """Rules, prepared for matching. `precedence` lists them in the order in which they are tried."""

    def __init__(self, rules: RuleList, precedence: np.ndarray | None = None) -> None:
        self._precedence = np.arange(len(rules)) if precedence is None else precedence
        self._ranks = np.argsort(self._precedence)

        test_of, (column, low, high, negated) = _distinct_tests(rules)
        uses = np.bincount(rules.column)
        self._columns = np.argsort(-uses, kind="stable")[: np.count_nonzero(uses)]  # the most tested first
        tests, slot_of_test = np.empty((len(column), 3), np.int64), np.empty(len(column), np.int64)
        cuts: list[float] = []
        first_level = [0]
        for slot, index in enumerate(self._columns.tolist()):
            own = np.flatnonzero(column == index)
            ends = np.union1d(low[own], high[own])
            ends = ends[np.isfinite(ends)]
            first = ends.searchsorted(low[own], "right")
            stop = np.where(low[own] < high[own], ends.searchsorted(high[own]) + 1, first)
            tests[own] = np.column_stack([len(cuts) + first, len(cuts) + stop, negated[own]])
            slot_of_test[own] = slot
            cuts += [*ends.tolist(), np.inf, np.nan]  # an entry for each interval, and one for missing values
            first_level.append(len(cuts))
        self._cuts, self._first_level = np.array(cuts, float), np.array(first_level)

        rule_of = np.arange(len(rules)).repeat(np.diff(rules.start))
        by_column = np.argsort(rule_of * len(self._columns) + slot_of_test[test_of], kind="stable")
        self._trie = _build_trie(len(cuts), tests, rules.start, test_of[by_column])

    def levels(self, table: Table, n_threads: int) -> np.ndarray:
        """(rows, tested columns), as the kernels take them."""
        levels = np.empty((table.n_rows, len(self._columns)), np.uint32)

        def fill(rows: slice) -> None:
            matching.find_levels(table.block(rows), self._columns, self._cuts, self._first_level, levels[rows])

        threads.run(fill, table.row_spans(), n_threads)
        return levels

    def first_passed(self, table: Table, n_threads: int) -> np.ndarray:
        """For each row, the first rule that it passes. The last one must pass all."""
        levels, deciding = self.levels(table, n_threads), np.empty(table.n_rows, np.int64)

        def match(rows: np.ndarray) -> None:
            bits = matching.new_tile_bits(self._trie)
            matching.first_passed(self._trie, bits, levels, rows, self._precedence, self._ranks, deciding)

        threads.run(match, self._batches(levels), n_threads)
        return deciding

    def vote(
        self, table: Table, votes: np.ndarray, reduce: Callable[[np.ndarray], np.ndarray], n_threads: int
    ) -> np.ndarray:
        """Adds up the `votes` of the rules that each row passes, and applies `reduce` to blocks of (rows, classes)."""
        levels, votes = self.levels(table, n_threads), np.require(votes, float, ["C", "W", "A"])

        def add_up(span: slice) -> np.ndarray:
            rows = np.arange(span.start, span.stop)
            totals = np.zeros((votes.shape[1], len(rows) + -len(rows) % matching.TILE_ROWS))
            matching.add_votes(self._trie, matching.new_tile_bits(self._trie), levels, rows, votes, totals)
            return reduce(totals[:, : len(rows)].T)

        return np.concatenate(threads.run(add_up, threads.spans(table.n_rows, _ROWS_PER_TASK), n_threads))

    def count(self, table: Table, labels: np.ndarray, n_classes: int, n_threads: int) -> np.ndarray:
        """(rules, classes): how many rows pass."""
        levels, labels = self.levels(table, n_threads), labels.astype(np.int64)
        batches = self._batches(levels)
        n_shares = min(n_threads, len(batches))

        def count_share(share: int) -> np.ndarray:
            bits, counts = matching.new_tile_bits(self._trie), np.zeros((len(self._ranks), n_classes), np.int64)
            for rows in batches[share::n_shares]:
                matching.count_classes(self._trie, bits, levels, rows, labels, counts)
                threads.heed_interrupt()
            return counts

        return np.sum(threads.run(count_share, range(n_shares), n_threads), axis=0)

    def bit_sets(self, table: Table, rows: np.ndarray, n_threads: int) -> np.ndarray:
        """(rules, 64-bit words), with a bit for each of `rows` that is set if it passes."""
        levels = self.levels(table, n_threads)
        passed = np.zeros((len(self._ranks), -(-len(rows) // 64)), np.int64)

        def fill(span: slice) -> None:
            bits = matching.new_tile_bits(self._trie)
            matching.fill_bit_sets(self._trie, bits, levels, rows[span], span.start // 64, passed)

        threads.run(fill, threads.spans(len(rows), _ROWS_PER_TASK), n_threads)
        return passed

    def _batches(self, levels: np.ndarray) -> list[np.ndarray]:
        """The rows of each task, sorted by the most tested columns if there are many rules to skip."""
        if len(self._ranks) < _MIN_RULES_TO_SORT_ROWS or len(levels) <= matching.TILE_ROWS:
            order = np.arange(len(levels))
        else:
            keys, n_keys = np.zeros(len(levels), np.uint32), 1
            for slot, (first, stop) in enumerate(itertools.pairwise(self._first_level.tolist())):
                n_keys *= stop - first
                if n_keys >= _MAX_SORT_KEYS:
                    break
                keys *= stop - first
                keys += levels[:, slot]
            order = (keys - keys.min()).astype(np.uint16).argsort(kind="stable")
        return [order[span] for span in threads.spans(len(levels), _ROWS_PER_TASK)]


_matchers: weakref.WeakKeyDictionary[RuleList, RuleMatcher] = weakref.WeakKeyDictionary()


def matcher_for(rules: RuleList, precedence: Callable[[], np.ndarray]) -> RuleMatcher:
    """The matcher of a fitted model. It is built once, and kept outside the model, which predicting must not change."""
    if rules not in _matchers:
        _matchers[rules] = RuleMatcher(rules, precedence())
    return _matchers[rules]


def _distinct_tests(rules: RuleList) -> tuple[np.ndarray, list[np.ndarray]]:
    """Which of the distinct conditions each one is, and the column, low, high and negated of those."""
    keys = 2 * rules.column + rules.negated
    for ends in (rules.low, rules.high):
        codes, distinct = pd.factorize(ends, use_na_sentinel=False)
        keys = keys * len(distinct) + codes
    test_of, distinct = pd.factorize(keys)
    example = np.empty(len(distinct), np.int64)
    example[test_of] = np.arange(len(test_of))
    return test_of, [field[example] for field in (rules.column, rules.low, rules.high, rules.negated)]


def _build_trie(n_levels: int, tests: np.ndarray, starts: np.ndarray, paths: np.ndarray) -> matching.RuleTrie:
    # As bytes, the rules' lists of tests sort quickly, and those that start alike end up together.
    data, offsets = paths.astype(np.int64).tobytes(), (8 * starts).tolist()
    keys = [data[begin:end] for begin, end in itertools.pairwise(offsets)]
    order = sorted(range(len(keys)), key=keys.__getitem__)
    paths = np.frombuffer(b"".join([keys[rule] for rule in order]), np.int64)
    rules = np.array(order)
    lengths = np.diff(starts)[rules]
    starts = np.append(0, lengths.cumsum())
    shared, skip = np.empty((2, len(rules)), np.int64)
    matching.link_rules(starts, paths, shared, skip)
    return matching.RuleTrie(n_levels, tests, rules, starts, paths, shared, skip, int(lengths.max()))
