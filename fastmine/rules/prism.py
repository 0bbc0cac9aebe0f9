"""PRISM: a list of rules, each built from the conditions that say most about its class."""

import functools
import itertools
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin

from fastmine.base import all_or_nothing
from fastmine.core import threads
from fastmine.core.progress import progress
from fastmine.core.saveable import Saveable
from fastmine.discretize.coding import Coder, count_levels
from fastmine.discretize.learner import CategoricalLearner, first_levels
from fastmine.export.base import Exportable
from fastmine.export.conditions import Condition, class_text
from fastmine.export.model import ExportModel
from fastmine.rules.matching import Trie, build_trie
from fastmine_kernels.engine.counting import new_counter
from fastmine_kernels.rules import prism
from fastmine_kernels.runtime.intrinsics import LANES

_RULES_PER_CALL = 4096
# The trie of one class: its least node, and the most that it lists and tallies.
_MIN_NODE_ROWS = 16
_TRIE_ROWS_PER_ROW = 64
_TRIE_ROWS = 1 << 25
_TRIE_CODES = 1 << 21


@dataclass(frozen=True, eq=False, repr=False)
class RuleList(Saveable, tag="RuleList"):
    """Rules in the order of their making. The last has no condition, and covers every row.

    A condition is that a column has a code: that of a category, of an interval or, after those, of a hole.
    """

    start: np.ndarray  # a rule's conditions run from its entry to the next
    column: np.ndarray
    code: np.ndarray
    counts: np.ndarray  # (rules, classes) of the training rows that pass

    def __len__(self) -> int:
        return len(self.counts)

    def __repr__(self) -> str:
        return f"<RuleList of {len(self)} rules>"

    @functools.cached_property
    def best_class(self) -> np.ndarray:
        return self.counts.argmax(axis=1)

    @functools.cached_property
    def precedence(self) -> np.ndarray:
        """The order in which rules are tried: by confidence with Laplace's correction, but the last stays last."""
        confidence = (self.counts.max(axis=1) + 1) / (self.counts.sum(axis=1) + 2)
        return np.append(np.argsort(-confidence[:-1], kind="stable"), len(self) - 1)

    @functools.cached_property
    def _for_matching(self) -> tuple[Trie, np.ndarray]:
        return build_trie(self.start, self.column, self.code), np.argsort(self.precedence)

    def check_state(self) -> None:
        arrays = {1: (self.start, self.column, self.code), 2: (self.counts,)}
        if not (
            all(array.dtype == np.int64 and array.ndim == ndim for ndim in arrays for array in arrays[ndim])
            and len(self.start) == len(self) + 1 > 1
            and self.start[0] == 0
            and self.start[-2] == self.start[-1] == len(self.column) == len(self.code)
            and (self.start[:-1] <= self.start[1:]).all()
            and min(self.column.min(initial=0), self.code.min(initial=0)) >= 0
        ):
            raise ValueError("the rules are malformed")


class PrismClassifier(ClassifierMixin, CategoricalLearner, Exportable):
    """Cendrowska's PRISM. For each class, it makes rules that cover that class alone until all its rows are covered.

    A row gets the class of the most reliable rule that it passes, or the commonest class if there is none.

    bins: how numbers become intervals: "auto", "mdl", or a number of intervals of equal frequency.
    rare_categories: "auto" counts ids, names and other categories too rare to learn from as missing; "keep" does not.
    n_jobs: the number of threads; None means all cores.
    """

    rules_: RuleList

    def __init__(self, *, bins: str | int = "auto", rare_categories: str = "auto", n_jobs: int | None = None) -> None:
        self.bins = bins
        self.rare_categories = rare_categories
        self.n_jobs = n_jobs

    @all_or_nothing
    def fit(self, X: Any, y: Any) -> Self:
        codes, labels, _, n_threads = self._code(X, y)
        first_level, n_classes = first_levels(count_levels(self.schema_, self.cut_points_)), len(self.classes_)
        by_column = np.empty(codes.shape[::-1], np.uint16)
        threads.run(lambda rows: np.copyto(by_column[:, rows], codes[rows].T), threads.spans(len(codes), 1 << 14), 1)
        with progress("covering", len(labels)) as advance:
            made = threads.run(
                lambda label: _cover(codes, by_column, first_level, labels == label, advance),
                range(n_classes),
                n_threads,
            )
        lengths = np.concatenate([*(lengths for lengths, _ in made), [0]])
        levels = np.concatenate([levels for _, levels in made])
        column = first_level.searchsorted(levels, "right") - 1
        code = levels - first_level[column]
        counts = build_trie(np.append(0, np.cumsum(lengths)), column, code).tally(codes, first_level, labels, n_threads)
        # Rows that are alike in all but their class give a rule for each class. Only the majority's is of use.
        made_for = np.arange(n_classes).repeat([len(lengths) for lengths, _ in made])
        kept = np.append((counts[:-1].argmax(axis=1) == made_for) & (lengths[:-1] > 0), True)
        used = kept.repeat(lengths)
        self.rules_ = RuleList(np.append(0, np.cumsum(lengths[kept])), column[used], code[used], counts[kept])
        return self

    def apply(self, X: Any) -> np.ndarray:
        """The index in `rules_` of the rule that decides each row."""
        table, (trie, ranks) = self._query_table(X), self.rules_._for_matching
        coder, n_threads = Coder(self.schema_, self.cut_points_), self._threads_for(table)
        least = trie.first_passed(coder.table(table, n_threads), first_levels(coder.n_levels), ranks, n_threads)
        return self.rules_.precedence.take(least)

    def predict(self, X: Any) -> np.ndarray:
        deciding = self.apply(X)
        return self.classes_.take(self.rules_.best_class.take(deciding))

    def predict_proba(self, X: Any) -> np.ndarray:
        """The share of each of `classes_` among the training rows that pass the deciding rule."""
        deciding = self.apply(X)
        counts = self.rules_.counts.take(deciding, axis=0)
        return counts / counts.sum(axis=1, keepdims=True)

    def to_text(self) -> str:
        """A rule a line, class by class, with the number of training rows that pass it."""
        self._require_fitted()
        text = functools.cache(lambda condition: condition.text(self.schema_))
        return "\n".join(
            f"{' and '.join(map(text, conditions)) or 'otherwise'}: {self._describe_rule(rule)}"
            for rule, conditions in enumerate(self._conditions())
        )

    def check_state(self) -> None:
        super().check_state()
        if not (
            self.rules_.counts.shape[1] == len(self.classes_)
            and (self.rules_.column < len(self.schema_.columns)).all()
            and (self.rules_.code <= count_levels(self.schema_, self.cut_points_)[self.rules_.column]).all()
        ):
            raise ValueError("the rules do not fit their columns or classes")

    def _export_model(self) -> ExportModel:
        conditions = self._conditions()
        rules = {rule: conditions[rule] for rule in self.rules_.precedence.tolist()}
        return ExportModel.of_rules(self, rules, self.rules_.counts, self._describe_rule)

    def _describe_rule(self, rule: int) -> str:
        counts, best = self.rules_.counts[rule], self.rules_.best_class[rule]
        return class_text(self.classes_[best], counts.sum(), counts[best] / counts.sum())

    def _conditions(self) -> list[list[Condition]]:
        rules = self.rules_
        conditions = list(map(functools.cache(self._condition), rules.column.tolist(), rules.code.tolist()))
        return [conditions[start:stop] for start, stop in itertools.pairwise(rules.start.tolist())]

    def _condition(self, index: int, code: int) -> Condition:
        column, cuts = self.schema_.columns[index], self.cut_points_[index]
        if code == (len(column.categories) if column.is_nominal else len(cuts) + 1):
            return Condition.only_missing(index)
        if column.is_nominal:
            return Condition(index, codes=(code,))
        return Condition(index, cuts[code - 1] if code else -np.inf, cuts[code] if code < len(cuts) else np.inf)

    def _used_columns(self) -> np.ndarray:
        return self.schema_.mask_of(self.rules_.column)


def _cover(
    codes: np.ndarray, by_column: np.ndarray, first_level: np.ndarray, hits: np.ndarray, advance: Any
) -> tuple[np.ndarray, np.ndarray]:
    """The number of conditions in each rule of one class, and all their levels."""
    n_rows, n_columns = codes.shape
    n_codes, n_listed = int(first_level[-1]), 2 * n_rows + min(_TRIE_ROWS_PER_ROW * n_rows, _TRIE_ROWS)
    min_rows = max(_MIN_NODE_ROWS, n_codes // n_columns)
    n_nodes = prism.N_FIXED + min(n_listed // min_rows, _TRIE_CODES // n_codes)
    cover = prism.Cover(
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
        spare=np.empty(n_rows, np.uint32),
        hits=np.empty(n_rows, np.uint16),
        counter=new_counter(0, LANES, np.int32),
        terms=np.zeros(1),
    )
    cover.rows[:n_rows] = np.arange(n_rows)
    cover.spans[prism.ROOT], cover.spans[prism.SCRATCH] = (0, n_rows), n_rows
    all_lengths, all_levels, n_left = [], [], int(hits.sum())
    while n_left:
        lengths, levels = np.empty(_RULES_PER_CALL, np.int64), np.empty(8 * _RULES_PER_CALL + n_columns, np.int64)
        before, (n_rules, n_levels, n_left) = n_left, prism.cover_class(cover, lengths, levels)
        all_lengths.append(lengths[:n_rules])
        all_levels.append(levels[:n_levels])
        advance(before - n_left)
        threads.heed_interrupt()
    return np.concatenate(all_lengths), np.concatenate(all_levels)
