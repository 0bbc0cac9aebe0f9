"""What the classifiers that hold a `RuleList` share: matching, prediction, text and export."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from fastmine.core.docstrings import fill_doc
from fastmine.core.threads import thread_count
from fastmine.export.base import Exportable
from fastmine.export.conditions import class_text
from fastmine.export.model import ExportModel
from fastmine.rules.matching import RuleMatcher, matcher_for
from fastmine.rules.rule_list import RuleList


class RuleClassifier(ClassifierMixin, Exportable):
    """The last of `rules_` has no condition. `rule_counts_` is (rules, classes), of each rule's training rows."""

    classes_: np.ndarray
    rules_: RuleList
    rule_counts_: np.ndarray

    @property
    def n_rules_(self) -> int:
        self._require_fitted()
        return len(self.rules_)

    def check_state(self) -> None:
        if not (self.rules_.fits(self.schema_) and self.rule_counts_.shape == (len(self.rules_), len(self.classes_))):
            raise ValueError("the rules do not fit their columns or classes")

    def _matcher(self) -> RuleMatcher:
        return matcher_for(self.rules_, self._precedence)

    def _precedence(self) -> np.ndarray:
        """The rules in the order in which they are tried."""
        return np.arange(len(self.rules_))

    def _votes(self) -> np.ndarray | None:
        """(rules, classes), if all the rules that a row passes vote."""
        return None

    def _export_model(self) -> ExportModel:
        conditions = self.rules_.conditions(self.schema_)
        rules = {rule: conditions[rule] for rule in self._precedence().tolist()}
        return ExportModel.of_rules(self, rules, self.rule_counts_, self._describe_rule, self._votes())

    def _describe_rule(self, rule: int) -> str:
        counts, votes = self.rule_counts_[rule], self._votes()
        label = (counts if votes is None else votes[rule]).argmax()
        n_rows = counts.sum()
        return class_text(self.classes_[label], n_rows, counts[label] / n_rows if n_rows else 1)

    def _rule_lines(self, rules: Iterable[int]) -> list[str]:
        conditions = self.rules_.conditions(self.schema_)
        text = functools.cache(lambda condition: condition.text(self.schema_))
        return [
            f"{self._premise(rule, list(map(text, conditions[rule])))} {self._describe_rule(rule)}" for rule in rules
        ]

    def _premise(self, rule: int, tests: list[str]) -> str:
        """The text that stands before a rule's class."""
        if tests:
            return f"IF {' AND '.join(tests)} THEN"
        return "ELSE" if rule == len(self.rules_) - 1 else "ALWAYS"

    def _used_columns(self) -> np.ndarray:
        return self.schema_.mask_of(self.rules_.column)


@fill_doc()
class DecisionListClassifier(RuleClassifier):
    """The first rule that a row passes, in the order of `_precedence`, decides it."""

    def apply(self, X: Any) -> np.ndarray:
        """The rule that decides each row.

        Parameters
        ----------
        {X_query}

        Returns
        -------
        ndarray of shape (n_samples,)
            Indices into `rules_`.

        Examples
        --------
        >>> import fastmine
        >>> X, y = fastmine.datasets.load_play_tennis()
        >>> fastmine.PrismClassifier().fit(X, y).apply(X[:3]).tolist()
        [0, 0, 2]
        """
        table = self._query_table(X)
        return self._matcher().first_passed(table, thread_count(self.n_jobs))

    def predict(self, X: Any) -> np.ndarray:
        """The commonest class among the training rows of the rule that decides each row.

        {predict}
        """
        deciding = self.apply(X)
        if len(deciding) < len(self.rules_):  # take the majorities of the rows or of the rules, whichever are fewer
            return self.classes_.take(self.rule_counts_.take(deciding, axis=0).argmax(axis=1))
        return self.classes_.take(self.rule_counts_.argmax(axis=1)).take(deciding)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The share of each class among the training rows of the rule that decides each row.

        {predict_proba}
        """
        deciding = self.apply(X)
        counts = self.rule_counts_.take(deciding, axis=0)
        return counts / counts.sum(axis=1, keepdims=True)

    def to_text(self) -> str:
        """A rule a line, with its number of training rows and, if some have another class, its accuracy.

        {returns_text}

        Examples
        --------
        >>> import fastmine
        >>> X, y = fastmine.datasets.load_play_tennis()
        >>> fastmine.PrismClassifier().fit(X, y).to_text().splitlines()[0]
        'Outlook = Sunny and Humidity = High: No (3)'
        """
        return "\n".join(self._rule_lines(range(self.n_rules_)))
