"""The reasons for one prediction."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastmine.core.style import screen_lines
from fastmine.core.text import one_line
from fastmine.engine.tree import LEAF, Tree
from fastmine.export.conditions import merged
from fastmine.export.equation import Equation
from fastmine.export.model import ExportModel
from fastmine.export.tree_text import branch_conditions, indentation
from fastmine.table import Column, Table


class _PathStep(NamedTuple):
    outcome: int
    tests: list[tuple[str, str]]  # each condition, and the row's value there
    share: float
    depth: int = 1


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """It prints as a few lines of text.

    steps: a line for each branch taken or rule passed, by node or rule: the `condition`, the row's `value`, the `share`
        of the row that went there, and the `prediction`, `support` and `confidence` of the training rows there.
    baseline, effects: for an equation, its value on a typical row, and what each column or term adds to that. For an
        ensemble, which has no steps, the expected value and the Shapley values of the predicted class or number.
    """

    prediction: Any
    probabilities: pd.Series | None
    steps: pd.DataFrame
    baseline: float | None
    effects: pd.Series | None
    _lines: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        return "\n".join(self._lines)

    def to_dict(self) -> dict[str, Any]:
        """The same in plain lists and dicts, without the parts that this model lacks."""
        facts = {"prediction": self.prediction}
        if len(self.steps):
            facts["steps"] = self.steps.reset_index().to_dict("records")
        if self.probabilities is not None:
            facts["probabilities"] = self.probabilities.rename(str).to_dict()
        if self.effects is not None:
            facts |= {"baseline": self.baseline, "effects": self.effects.to_dict()}
        return facts


def one_row(row: Any) -> Any:
    """A dict, a series or a vector as a table. Anything else is taken to be one."""
    if isinstance(row, Mapping | pd.Series):
        return pd.DataFrame({name: [value] for name, value in row.items()})
    if isinstance(row, list | tuple) and not any(map(np.ndim, row)):
        return [row]
    return row[None] if isinstance(row, np.ndarray) and row.ndim == 1 and not row.dtype.names else row


def require_one_row(table: Table) -> None:
    if table.n_rows != 1:
        raise ValueError(f"explain takes one row, and this table has {table.n_rows:,}. Pass X[:1], for example.")


def headline(estimator: Any, X: Any, classes: np.ndarray | None) -> tuple[Any, pd.Series | None, str]:
    """A row's prediction, its probabilities if there are classes, and a line that says so."""
    prediction = estimator.predict(X)[0]
    if isinstance(prediction, np.number | np.bool_ | np.str_):
        prediction = prediction.item()
    if classes is None:
        return prediction, None, f"Prediction: {prediction:.15g}"
    probabilities = pd.Series(estimator.predict_proba(X)[0], classes, name="probability")
    chance = probabilities.to_numpy()[classes == prediction][0]
    return prediction, probabilities, f"Prediction: {one_line(str(prediction))}, with probability {chance:.3g}"


def explain(estimator: Any, model: ExportModel, X: Any, row: np.ndarray) -> Explanation:
    """`row` is X, encoded. The answers are the estimator's own."""
    steps = list(_rule_steps(model, row) if model.tree is None else _tree_steps(model, model.tree, row))
    baseline = effects = None
    prediction, probabilities, first_line = headline(estimator, X, model.classes)
    lines = [first_line, *(_step_text(model, step) for step in steps)]
    if model.equation is not None:
        lines[-1:] = screen_lines(lines[-1])
        equation = model.equation(steps[-1].outcome)
        baseline, effects = _effects(equation, row)
        lines += _effect_lines(model, equation, baseline, effects, row)
    return Explanation(prediction, probabilities, _frame(model, steps), baseline, effects, lines)


def _frame(model: ExportModel, steps: list[_PathStep]) -> pd.DataFrame:
    outcomes = np.array([step.outcome for step in steps])
    columns = {
        "condition": [" and ".join(text for text, _ in step.tests) for step in steps],
        "value": [", ".join(value for _, value in step.tests) for step in steps],
        "share": [step.share for step in steps],
        "prediction": model.predictions(outcomes),
        "support": model.support[outcomes],
        "confidence": model.confidences(outcomes),
    }
    return pd.DataFrame(columns, pd.Index(outcomes, name="rule" if model.tree is None else "node"))


def value_text(column: Column, value: float) -> str:
    if math.isnan(value):
        return "missing or unseen" if column.is_nominal else "missing"
    return repr(float(value)).removesuffix(".0") if column.kind == "number" else one_line(column.describe(value))


def _tree_steps(model: ExportModel, tree: Tree, row: np.ndarray) -> Iterator[_PathStep]:
    """In preorder. Only a row that is divided among branches is indented."""
    waiting, weights = [_PathStep(0, [("all rows", "")], 1.0)], model.support
    while waiting:
        step = waiting.pop()
        yield step
        if (column := tree.feature[step.outcome]) == LEAF:
            continue
        tests, value = branch_conditions(tree, step.outcome), value_text(model.schema.columns[column], row[column])
        shares = {child: 1.0 for child, test in tests.items() if test.passes(row[column])}
        if not shares and tree.spreads_missing:
            shares = {child: weights[child] / weights[step.outcome] for child in tests if weights[child] > 0}
        elif not shares:
            shares, value = {int(tree.missing_child[step.outcome]): 1.0}, f"{value}, which goes this way by default"
        depth = step.depth + 1 if step.share < 1 else step.depth
        waiting += [
            _PathStep(child, [(tests[child].text(model.schema), value)], step.share * share, depth)
            for child, share in reversed(shares.items())
        ]


def _rule_steps(model: ExportModel, row: np.ndarray) -> Iterator[_PathStep]:
    """The first rule that the row passes or, if they vote, all of them, each with its share of the votes."""
    passed = [rule for rule, tests in model.rules.items() if all(test.passes(row[test.column]) for test in tests)]
    strengths = np.ones(1) if model.votes is None else model.votes[passed].sum(axis=1)
    for rule, share in zip(passed, strengths / strengths.sum(), strict=False):
        tests = [
            (test.text(model.schema), value_text(model.schema.columns[test.column], row[test.column]))
            for test in merged(model.rules[rule])
        ]
        yield _PathStep(rule, tests or [("otherwise" if len(model.rules) > 1 else "all rows", "")], share)


def _step_text(model: ExportModel, step: _PathStep) -> str:
    tests = " and ".join(f"{text} [{value}]" if value else text for text, value in step.tests)
    share = f", {step.share:.1%} of the {'row' if model.votes is None else 'votes'}" if step.share < 1 else ""
    is_inner_node = model.equation and model.tree and model.tree.feature[step.outcome] != LEAF
    outcome = f"{model.support[step.outcome]:.0f} rows" if is_inner_node else model.describe(step.outcome)
    return f"  {indentation(step.depth)}{tests}{share}: {outcome}"


def _effects(equation: Equation, row: np.ndarray) -> tuple[float, pd.Series]:
    """The typical row gives each summand its mean in training. Unless that is stated, a missing value gives it."""
    missing, baseline = np.full(len(row), np.nan), equation.intercept
    effects: dict[str, float] = {}
    for summand in equation.summands:
        usual = summand.value(missing) if summand.typical is None else summand.typical
        baseline += usual
        effects[summand.label] = effects.get(summand.label, 0.0) + (summand.value(row) - usual)
    return float(baseline), pd.Series(effects, dtype=float, name="effect").sort_values(key=abs, ascending=False)


def _effect_lines(
    model: ExportModel, equation: Equation, baseline: float, effects: pd.Series, row: np.ndarray
) -> list[str]:
    values = {column.name: f" [{value_text(column, row[at])}]" for at, column in enumerate(model.schema.columns)}
    lines = [f"  {baseline:12.6g}  for a typical row"]
    lines += [f"  {effect:+12.6g}  {one_line(name)}{values.get(name, '')}" for name, effect in effects.items()]
    total = baseline + effects.sum()
    if equation.exponential:
        lines.append(f"  {total:12.6g}  is the logarithm of the prediction")
    elif not equation.low <= total <= equation.high:
        lines.append(f"  {total:12.6g}  is beyond the bounds, so the nearer bound is the prediction")
    return lines
