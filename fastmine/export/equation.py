"""The one form of a numeric answer: a sum of terms, each a short postfix program over the encoded columns."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

Value = TypeVar("Value")


class Cell(NamedTuple):
    """The value of a column that holds no categories."""

    column: int


class Lookup(NamedTuple):
    """A number for each category of a column, and one for a missing value."""

    column: int
    values: Sequence[float]
    if_missing: float


Step = float | Cell | Lookup | str  # a string names an operation


class Operation(NamedTuple):
    arity: int
    compute: Callable[..., Any]
    sql: str
    pending: int  # the most symbols that an SQL parser holds when it reaches an operand


OPERATIONS = {
    "add": Operation(2, operator.add, "({} + {})", 3),
    "sub": Operation(2, operator.sub, "({} - {})", 3),
    "mul": Operation(2, operator.mul, "({} * {})", 3),
    "div": Operation(2, operator.truediv, "({} / {})", 3),
    "power": Operation(2, np.power, "power({}, {})", 5),
    "abs": Operation(1, np.abs, "abs({})", 3),
    "sqrt": Operation(1, np.sqrt, "sqrt({})", 3),
    "exp": Operation(1, np.exp, "exp({})", 3),
    "ln": Operation(1, np.log, "ln({})", 3),
    "log10": Operation(1, np.log10, "log10({})", 3),
    "sin": Operation(1, np.sin, "sin({})", 3),
    "cos": Operation(1, np.cos, "cos({})", 3),
    "nonzero": Operation(1, lambda value: value or math.nan, "NULLIF({}, 0)", 3),
    "fill": Operation(2, lambda value, filler: filler if math.isnan(value) else value, "COALESCE({}, {})", 5),
    "clip": Operation(3, np.clip, "CASE WHEN {0} < {1} THEN {1} WHEN {0} > {2} THEN {2} ELSE {0} END", 7),
    "if_missing": Operation(
        3, lambda value, yes, no: yes if math.isnan(value) else no, "CASE WHEN {} IS NULL THEN {} ELSE {} END", 5
    ),
}


class Summand(NamedTuple):
    label: str  # an explanation adds up the summands that share one
    steps: tuple[Step, ...]
    shared: bool = False  # by all the leaves of a tree
    typical: float | None = None  # its mean in training, if that is not its value where all columns are missing

    def run(self, load: Callable[[float | Cell | Lookup], Value], apply: Callable[..., Value]) -> Value:
        """The program's result, from `load(step)` for its inputs and `apply(operation, *operands)` for the rest."""
        stack: list[Value] = []
        for step in self.steps:
            if isinstance(step, str):
                operation = OPERATIONS[step]
                stack[-operation.arity :] = [apply(operation, *stack[-operation.arity :])]
            else:
                stack.append(load(step))
        return stack.pop()

    def value(self, row: np.ndarray) -> float:
        def load(step: float | Cell | Lookup) -> float:
            if isinstance(step, Lookup):
                return step.if_missing if math.isnan(row[step.column]) else step.values[int(row[step.column])]
            return row[step.column] if isinstance(step, Cell) else step

        with np.errstate(all="ignore"):
            return float(self.run(load, lambda operation, *operands: operation.compute(*operands)))


class Equation(NamedTuple):
    """The intercept plus the summands, kept between `low` and `high`; or, if `exponential`, e to that power."""

    intercept: float
    summands: list[Summand]
    low: float = -math.inf
    high: float = math.inf
    exponential: bool = False


def less(origin: float) -> tuple[Step, ...]:
    """The steps that measure a value from an origin."""
    return (float(origin), "sub") if origin else ()
