"""PRISM: a list of rules, each built from the conditions that say most about its class."""

from collections.abc import Callable
from typing import Any, Literal, Self

import numpy as np

from fastmine.base import all_or_nothing
from fastmine.core import threads
from fastmine.core.docstrings import fill_doc
from fastmine.core.progress import progress
from fastmine.core.saveable import RetiredPart, all_within
from fastmine.discretize.coding import check_cuts, count_levels
from fastmine.discretize.learner import CategoricalLearner, first_levels
from fastmine.rules.base import DecisionListClassifier
from fastmine.rules.matching import RuleMatcher
from fastmine.rules.rule_list import RuleList, ValueRange
from fastmine.table import encode_like
from fastmine_kernels.engine.counting import new_counter
from fastmine_kernels.rules import prism
from fastmine_kernels.runtime.intrinsics import LANES

_RULES_PER_CALL = 4096
# Limits on the trie of one class: the fewest rows in a node, and the most rows and counts in all nodes.
_MIN_NODE_ROWS = 16
_TRIE_ROWS_PER_ROW = 64
_TRIE_ROWS = 1 << 25
_TRIE_CODES = 1 << 21


@fill_doc()
class PrismClassifier(
    CategoricalLearner, DecisionListClassifier, retired_parts={"RuleList": ("code", "column", "counts", "start")}
):
    """Cendrowska's PRISM. For each class, it makes rules that cover that class alone until all its rows are covered.

    A row gets the class of the most reliable rule that it passes, or the commonest class if there is none.

    Parameters
    ----------
    {bins}
    {rare_categories}
    {n_jobs}

    Attributes
    ----------
    {classes_}
    rules_ : RuleList
        The rules' conditions. The last rule has none.
    n_rules_ : int
        The number of rules.
    rule_counts_ : ndarray of shape (n_rules_, n_classes)
        The training rows of each class that pass each rule.
    {cut_points_}
    {columns_}

    Examples
    --------
    >>> import fastmine
    >>> X, y = fastmine.datasets.load_play_tennis()
    >>> fastmine.PrismClassifier().fit(X, y).score(X, y)
    1.0
    """

    def __init__(
        self,
        *,
        bins: Literal["auto", "mdl"] | int = "auto",
        rare_categories: Literal["auto", "keep"] = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.bins = bins
        self.rare_categories = rare_categories
        self.n_jobs = n_jobs

    @all_or_nothing
    def fit(self, X: Any, y: Any) -> Self:
        """Cuts the numbers into intervals, and makes the rules.

        {fit}
        """
        table = self._training_table(X)
        codes, labels, _, n_threads = self._code(table, y)
        first_level, n_classes = first_levels(count_levels(self.schema_, self.cut_points_)), len(self.classes_)
        by_column = np.empty(codes.shape[::-1], np.uint16)
        for rows in threads.spans(len(codes), 1 << 14):  # in blocks, which stay in the cache
            by_column[:, rows] = codes[rows].T
        with progress("covering", len(labels)) as advance:
            made = threads.run(
                lambda label: _cover(codes, by_column, first_level, labels == label, advance),
                range(n_classes),
                n_threads,
            )
        lengths = np.concatenate([*(lengths for lengths, _ in made), [0]])  # the last rule has no condition
        rules = self._rules_of_levels(lengths, np.concatenate([levels for _, levels in made]))
        counts = RuleMatcher(rules).count(encode_like(self.schema_, table, n_threads), labels, n_classes, n_threads)
        # Rows that are alike in all but their class give a rule for each class. Only the majority's is of use.
        made_for = np.arange(n_classes).repeat([len(lengths) for lengths, _ in made])
        kept = np.append((counts[:-1].argmax(axis=1) == made_for) & (lengths[:-1] > 0), True)
        self.rules_, self.rule_counts_ = rules.subset(kept), counts[kept]
        return self

    def migrate_state(self) -> None:
        """Up to release 0.3, a condition was a column and a code, and the rules held their counts."""
        old = vars(self).get("rules_")
        if not isinstance(old, RetiredPart):
            return
        check_cuts(self.schema_, self.cut_points_)
        n_levels, column, code = count_levels(self.schema_, self.cut_points_), old["column"], old["code"]
        if not (all_within(column, 0, len(n_levels)) and all_within(code, 0, n_levels[column] + 1)):
            raise ValueError("the rules do not fit their columns")
        self.rules_ = self._rules_of_levels(np.diff(old["start"]), first_levels(n_levels)[column] + code)
        self.rules_.check_state()
        self.rule_counts_ = old["counts"]

    def _rules_of_levels(self, lengths: np.ndarray, levels: np.ndarray) -> RuleList:
        first_level = first_levels(count_levels(self.schema_, self.cut_points_))
        is_used = np.bincount(levels, minlength=1) > 0
        used = np.flatnonzero(is_used)
        columns = first_level.searchsorted(used, "right") - 1
        ranges = [
            ValueRange.of_codes(self.schema_, column, self.cut_points_[column], code, code)
            for column, code in zip(columns.tolist(), (used - first_level[columns]).tolist(), strict=True)
        ]
        return RuleList.of_choices(lengths, ranges, (is_used.cumsum() - 1)[levels])

    def _precedence(self) -> np.ndarray:
        """By confidence with Laplace's correction. The rule without conditions stays last."""
        counts = self.rule_counts_[:-1]
        confidence = (counts.max(axis=1) + 1) / (counts.sum(axis=1) + 2)
        return np.append(np.argsort(-confidence, kind="stable"), len(counts))

    def _premise(self, rule: int, tests: list[str]) -> str:
        return f"{' and '.join(tests) or 'otherwise'}:"


def _cover(
    codes: np.ndarray,
    by_column: np.ndarray,
    first_level: np.ndarray,
    hits: np.ndarray,
    advance: Callable[[int], object],
) -> tuple[np.ndarray, np.ndarray]:
    """The number of conditions in each rule of one class, and all their levels."""
    n_rows, n_columns = codes.shape
    n_codes, n_listed = int(first_level[-1]), 2 * n_rows + min(_TRIE_ROWS_PER_ROW * n_rows, _TRIE_ROWS)
    min_rows = max(_MIN_NODE_ROWS, n_codes // n_columns)
    n_nodes = prism.N_FIXED + min(n_listed // min_rows, _TRIE_CODES // n_codes)
    cover = prism.CoverState(
        codes=codes,
        by_column=by_column,
        first_level=first_level,
        column_of=np.arange(n_columns).repeat(np.diff(first_level)),
        status=hits.astype(np.uint8),
        min_rows=min_rows,
        used=np.zeros(1, prism.USED),
        rows=np.empty(n_listed, np.uint32),
        spans=np.empty((n_nodes, 2), np.int64),
        counts=np.empty((n_nodes, n_codes * LANES), np.int32),
        children=np.zeros((n_nodes, n_codes), np.int32),
        stack=np.empty(n_nodes, np.int32),
        failed_rows=np.empty(n_rows, np.uint32),
        hits=np.empty(n_rows, np.uint16),
        counter=new_counter(0, LANES, np.int32),
        terms=np.zeros(1),
    )
    cover.rows[:n_rows] = np.arange(n_rows)
    cover.spans[prism.ROOT] = 0, n_rows
    cover.spans[prism.TEMPORARY] = n_rows, n_rows
    all_lengths, all_levels, n_left = [], [], int(hits.sum())
    while n_left:
        lengths, levels = np.empty(_RULES_PER_CALL, np.int64), np.empty(8 * _RULES_PER_CALL + n_columns, np.int64)
        before = n_left
        n_rules, n_levels, n_left = prism.cover_class(cover, lengths, levels)
        all_lengths.append(lengths[:n_rules])
        all_levels.append(levels[:n_levels])
        advance(before - n_left)
        threads.heed_interrupt()
    return np.concatenate(all_lengths), np.concatenate(all_levels)
