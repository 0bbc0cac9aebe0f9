"""Fitted IF-THEN rules over ranges of values, and what the two classifiers that hold them share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin

from fastmine.core import threads
from fastmine.core.saveable import Saveable, all_within
from fastmine.export.base import Exportable
from fastmine.export.conditions import Condition, class_text
from fastmine.export.model import ExportModel
from fastmine.table import Schema, Table
from fastmine.table.table import BLOCK_CELLS
from fastmine_kernels.genetic.rules import match

Range = tuple[int, float, float, bool]  # column, low, high, negated


@dataclass(frozen=True, eq=False, repr=False)
class RangeRules(Saveable, tag="RangeRules"):
    """A condition is `low < value <= high` on an encoded column, which a hole fails, or else its exact opposite."""

    start: np.ndarray  # a rule's conditions run from its entry to the next
    column: np.ndarray
    low: np.ndarray
    high: np.ndarray
    negated: np.ndarray

    @classmethod
    def of(cls, rules: Sequence[Sequence[Range]]) -> Self:
        column, low, high, negated = np.reshape([part for rule in rules for part in rule], (-1, 4)).T.astype(float, "C")
        return cls(np.cumsum([0, *map(len, rules)], dtype=np.int64), column.astype(np.int64), low, high, negated > 0)

    def __len__(self) -> int:
        return len(self.start) - 1

    def __repr__(self) -> str:
        return f"<RangeRules: {len(self)} rules>"

    def match(self, block: np.ndarray) -> np.ndarray:
        """Whether each of a block's rows passes each rule, as (rules, rows)."""
        passed = np.empty((len(self), len(block)), np.uint8)
        match(np.ascontiguousarray(block.T), self.start, self.column, self.low, self.high, self.negated, passed)
        return passed.view(bool)

    def block_rows(self, table: Table) -> int:
        """How many rows to match at a time."""
        return max(64, BLOCK_CELLS // max(table.n_columns, len(self) // 8))

    def conditions(self, schema: Schema, rule: int) -> list[Condition]:
        return [self._condition(schema, at) for at in range(self.start[rule], self.start[rule + 1])]

    def _condition(self, schema: Schema, at: int) -> Condition:
        """Only a category, or a whole column, is ever negated."""
        column, low, high, negated = int(self.column[at]), float(self.low[at]), float(self.high[at]), self.negated[at]
        if low == -np.inf and high == np.inf:
            return Condition.only_missing(column) if negated else Condition(column)
        if not schema.nominal[column]:
            return Condition(column, low, high)
        codes = tuple(range(int(low) + 1, int(high) + 1))
        return Condition.all_but(column, codes) if negated else Condition(column, codes=codes)

    def check_state(self) -> None:
        dtypes = {"start": np.int64, "column": np.int64, "low": np.float64, "high": np.float64, "negated": np.bool_}
        if not (
            all(getattr(self, name).dtype == dtype and getattr(self, name).ndim == 1 for name, dtype in dtypes.items())
            and len(self) > 0
            and self.start[0] == 0
            and self.start[-1] == len(self.column) == len(self.low) == len(self.high) == len(self.negated)
            and (self.start[:-1] <= self.start[1:]).all()
        ):
            raise ValueError("the rules are malformed")

    def fit(self, schema: Schema) -> bool:
        if not all_within(self.column, 0, len(schema.columns)):
            return False
        n_categories = np.array([len(column.categories) for column in schema.columns])[self.column]
        coded = schema.nominal[self.column] & ~((self.low == -np.inf) & (self.high == np.inf))
        return all(all_within(ends[coded], -1, n_categories[coded]) for ends in (self.low, self.high))


class RuleClassifier(ClassifierMixin, Exportable):
    """The last of `rules_` has no condition. `rule_counts_` is (rules, classes) of the training rows that each took."""

    classes_: np.ndarray
    rules_: RangeRules
    rule_counts_: np.ndarray

    @property
    def n_rules_(self) -> int:
        self._require_fitted()
        return len(self.rules_)

    def predict(self, X: Any) -> np.ndarray:
        winners = self._map_matches(X, lambda passed: self._support(passed).argmax(axis=1))
        return self.classes_.take(winners)

    def predict_proba(self, X: Any) -> np.ndarray:
        support = self._map_matches(X, self._support)
        return support / support.sum(axis=1, keepdims=True)

    def check_state(self) -> None:
        if not (self.rules_.fit(self.schema_) and self.rule_counts_.shape == (len(self.rules_), len(self.classes_))):
            raise ValueError("the rules do not fit their columns or classes")

    def _support(self, passed: np.ndarray) -> np.ndarray:
        """(rows, classes) of amounts that the probabilities are proportional to."""
        raise NotImplementedError

    def _map_matches(self, X: Any, use: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        table, n_threads = self._query_table(X), threads.thread_count(self.n_jobs)
        spans = threads.spans(table.n_rows, self.rules_.block_rows(table))
        return np.concatenate(threads.run(lambda rows: use(self.rules_.match(table.block(rows))), spans, n_threads))

    def _votes(self) -> np.ndarray | None:
        """(rules, classes), if all the rules that a row passes have a say."""
        return None

    def _export_model(self) -> ExportModel:
        rules = {rule: self.rules_.conditions(self.schema_, rule) for rule in range(len(self.rules_))}
        return ExportModel.of_rules(self, rules, self.rule_counts_, self._describe_rule, self._votes())

    def _describe_rule(self, rule: int) -> str:
        counts, votes = self.rule_counts_[rule], self._votes()
        label = (counts if votes is None else votes[rule]).argmax()
        return class_text(self.classes_[label], counts.sum(), counts[label] / counts.sum() if counts.any() else 1)

    def _rule_text(self, rule: int) -> str:
        tests = " AND ".join(condition.text(self.schema_) for condition in self.rules_.conditions(self.schema_, rule))
        opening = f"IF {tests} THEN" if tests else "ELSE" if rule == len(self.rules_) - 1 else "ALWAYS"
        return f"{opening} {self._describe_rule(rule)}"

    def _used_columns(self) -> np.ndarray:
        return self.schema_.mask_of(self.rules_.column)
