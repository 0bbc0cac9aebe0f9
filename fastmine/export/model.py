"""The one form in which a model hands itself to the exporters."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from fastmine.engine.tree import Tree
from fastmine.export.conditions import Condition
from fastmine.export.equation import Equation
from fastmine.table import Schema


class EquationText(Protocol):
    def __call__(self, outcome: int, digits: int = ..., /) -> str: ...


@dataclass(frozen=True)
class ExportModel:
    """A tree or a list of rules, which leads a row to an *outcome*: the number of a node or of a rule.

    A linear model is one rule without conditions, whose outcome has an equation.
    """

    schema: Schema
    support: np.ndarray  # the weight of each outcome's training rows
    describe: Callable[[int], str]  # an outcome in words, with its support
    values: np.ndarray  # (outcomes, classes) of shares, or (outcomes, 1) of means
    tree: Tree | None = None
    rules: dict[int, list[Condition]] = field(default_factory=dict)  # as they are tried; the last takes every row
    classes: np.ndarray | None = None
    best: np.ndarray | None = None  # the class that each outcome gives
    votes: np.ndarray | None = None  # (rules, classes), if all the rules that a row passes vote
    equation: Callable[[int], Equation] | None = None
    equation_text: EquationText | None = None
    scores: list[Equation] = field(default_factory=list)  # of a linear classifier: one logit, or one for each class

    @classmethod
    def of_rules(
        cls,
        estimator: Any,
        rules: dict[int, list[Condition]],
        counts: np.ndarray,
        describe: Callable[[int], str],
        votes: np.ndarray | None = None,
    ) -> "ExportModel":
        support, best = counts.sum(axis=1), (counts if votes is None else votes).argmax(axis=1)
        shares = counts / np.maximum(support, 1)[:, None]
        return cls(
            estimator.schema_,
            support,
            describe,
            shares,
            rules=rules,
            classes=estimator.classes_,
            best=best,
            votes=votes,
        )

    @classmethod
    def of_equation(cls, schema: Schema, equation: Equation, text: str, n_rows: float) -> "ExportModel":
        return cls(
            schema,
            support=np.array([n_rows]),
            describe=lambda _: text,
            values=np.full((1, 1), np.nan),
            rules={0: []},
            equation=lambda _: equation,
            equation_text=lambda *_: text,
        )

    def predictions(self, outcomes: np.ndarray) -> Any:
        """The class, the number or the equation's text that each of some outcomes gives."""
        if self.classes is not None and self.best is not None:
            return self.classes[self.best[outcomes]]
        return list(map(self.equation_text, outcomes.tolist())) if self.equation_text else self.values[outcomes, 0]

    def confidences(self, outcomes: np.ndarray) -> np.ndarray:
        """The share of each outcome's training rows that have its class; NaN without classes, or without rows."""
        shares = np.nan if self.best is None else self.values[outcomes, self.best[outcomes]]
        return np.where(self.support[outcomes] > 0, shares, np.nan)
