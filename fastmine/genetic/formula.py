"""A fitted formula: its inputs, its value on new rows, and its text."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastmine.core import threads
from fastmine.core.saveable import Saveable, all_within, has_form
from fastmine.core.text import signed_sum
from fastmine.export.equation import Cell, Equation, Lookup, Step, Summand
from fastmine.table import Schema, Table
from fastmine_kernels.genetic import formulas

FUNCTIONS = {
    name: getattr(formulas, name.upper())
    for name in ("add", "sub", "mul", "div", "square", "sqrt", "log", "exp", "sin", "cos")
}
_NAMES = {code: name for name, code in FUNCTIONS.items()}
_MAX_CATEGORIES = 16  # of a column, that get an input each
_SUM, _PRODUCT, _POWER, _ATOM = range(4)  # how tightly a text binds
_INFIX = {"add": ("+", _SUM), "sub": ("-", _SUM), "mul": ("*", _PRODUCT), "div": ("/", _PRODUCT)}

_GUARDED: dict[str, tuple[Step, ...]] = {  # as the kernels define them everywhere
    "square": (2.0, "power"),
    "sqrt": ("abs", "sqrt"),
    "log": ("abs", "nonzero", "ln", 0.0, "fill"),
    "div": ("nonzero", "div", 1.0, "fill"),
}


@dataclass(frozen=True, eq=False)
class FormulaInputs(Saveable, tag="FormulaInputs"):
    """An input is a column of numbers, or 1 where a column holds a certain category and 0 elsewhere."""

    column: np.ndarray
    category: np.ndarray  # -1 for numbers
    filler: np.ndarray  # what a missing value counts as: the input's mean in training

    @classmethod
    def of(cls, table: Table, n_threads: int) -> tuple[Self, np.ndarray]:
        """The inputs that vary in a training table, and their least and greatest values as (2, inputs)."""

        def inputs_of(index: int) -> list[tuple[float, ...]]:
            values = matrix[:, index]
            known = values[~np.isnan(values)] if np.isnan(values.max()) else values
            if not len(known) or (low := known.min()) == (high := known.max()):
                return []
            if not table.schema.nominal[index]:
                return [(index, -1, np.sum(known / len(known)), low, high)]
            counts = np.bincount(known.astype(np.intp))
            commonest = np.argsort(-counts, kind="stable")[: _MAX_CATEGORIES if len(counts) > 2 else 1]
            return [(index, code, counts[code] / len(known), 0, 1) for code in commonest if counts[code]]

        matrix = table.matrix(n_threads, "F")
        found = threads.run(
            inputs_of, range(table.n_columns), threads.useful_threads(n_threads, table.n_rows, nanoseconds_each=10)
        )
        fields = np.reshape([one for some in found for one in some], (-1, 5)).T.copy()
        return cls(fields[0].astype(np.int64), fields[1].astype(np.int64), fields[2]), fields[3:]

    def only(self, chosen: np.ndarray) -> Self:
        return type(self)(self.column[chosen], self.category[chosen], self.filler[chosen])

    def matrix(self, table: Table, rows: Any) -> np.ndarray:
        """(inputs, rows), for a slice of rows or an array of them."""
        block = table.block(rows)
        matrix = np.empty((len(self.column), len(block)))
        formulas.read_inputs(block, self.column, self.category, self.filler, matrix)
        return matrix

    def name(self, schema: Schema, index: int) -> str:
        column, category = schema.columns[self.column[index]], self.category[index]
        name = column.name if column.name.isidentifier() else repr(column.name)
        return name if category < 0 else f"({name} == {column.describe(category)!r})"

    def steps(self, schema: Schema, index: int) -> tuple[Step, ...]:
        column, category, filler = int(self.column[index]), self.category[index], float(self.filler[index])
        if category < 0:
            return Cell(column), filler, "fill"
        indicator = np.arange(len(schema.columns[column].categories)) == category
        return (Lookup(column, indicator.astype(float).tolist(), filler),)

    def fits(self, schema: Schema) -> bool:
        n_inputs, n_categories = len(self.column), np.array([len(column.categories) for column in schema.columns])
        return (
            all(has_form(part, np.int64, n_inputs) for part in (self.column, self.category))
            and has_form(self.filler, np.float64, n_inputs)
            and all_within(self.column, 0, len(schema.columns))
            and all_within(self.category, -1, n_categories[self.column])
        )


@dataclass(frozen=True, eq=False)
class Formula(Saveable, tag="Formula"):
    """`intercept` plus `coefficients` times the terms of a postfix `program`, as the kernels' `formulas` defines it."""

    inputs: FormulaInputs
    program: np.ndarray
    coefficients: np.ndarray
    intercept: float

    def evaluate(self, table: Table, rows: slice) -> np.ndarray:
        terms = term_values(self.program, self.inputs.matrix(table, rows))
        terms *= self.coefficients[:, None]
        return terms.sum(axis=0) + self.intercept

    def exported(self, schema: Schema) -> Equation:
        stack: list[tuple[Step, ...]] = []
        for operation, operand in self.program.tolist():
            if (name := _NAMES.get(int(operation))) is None:
                stack.append(self.inputs.steps(schema, int(operand)) if operation == formulas.INPUT else (operand,))
            else:
                last = stack.pop()
                stack.append((*(stack.pop() if name in _INFIX else ()), *last, *_GUARDED.get(name, (name,))))
        terms = zip(self._term_texts(schema), self.coefficients.tolist(), stack, strict=True)
        return Equation(self.intercept, [Summand(text, (slope, *steps, "mul")) for text, slope, steps in terms])

    def text(self, schema: Schema, digits: int) -> str:
        terms = zip(self.coefficients, self._term_texts(schema), strict=True)
        return signed_sum([*terms, (self.intercept, "")], digits)

    def _term_texts(self, schema: Schema) -> list[str]:
        stack: list[tuple[str, int]] = []

        def pop(tightness: int) -> str:
            text, binds = stack.pop()
            return text if binds >= tightness else f"({text})"

        for operation, operand in self.program.tolist():
            name = _NAMES.get(int(operation))
            if operation == formulas.INPUT:
                stack.append((self.inputs.name(schema, int(operand)), _ATOM))
            elif name is None:
                stack.append((f"{operand:.15g}", _PRODUCT if operand < 0 else _ATOM))
            elif name in _INFIX:
                symbol, binds = _INFIX[name]
                right = pop(binds + 1 if symbol in "-/" else binds)
                if binds == _SUM and right.startswith("-"):
                    symbol = "-" if symbol == "+" else "+"
                    right = right[1:]
                stack.append((f"{pop(binds)} {symbol} {right}", binds))
            else:
                stack.append((f"{pop(_ATOM)}**2", _POWER) if name == "square" else (f"{name}({pop(_SUM)})", _ATOM))
        return [pop(_PRODUCT) for _ in self.coefficients][::-1]

    def check_state(self) -> None:
        operations, operands = self.program.T
        depths = _depths(self.program)
        if not (
            self.program.dtype == np.float64
            and self.program.ndim == 2
            and np.isin(operations, range(formulas.DIV + 1)).all()
            and np.isin(operands[operations == formulas.INPUT], range(len(self.inputs.column))).all()
            and (depths[1:] > 0).all()
            and has_form(self.coefficients, np.float64, depths[-1])
        ):
            raise ValueError("the formula is malformed")


def term_values(program: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """(terms, rows), from (inputs, rows)."""
    depths = _depths(program)
    terms = np.empty((depths[-1], inputs.shape[1]))
    formulas.compute_terms(np.array(program, order="C"), inputs, np.empty((depths.max() + 1, formulas.BLOCK)), terms)
    return terms


def _depths(program: np.ndarray) -> np.ndarray:
    """The depth of the stack, before the first node and after each."""
    operations = program[:, 0]
    arities = np.where(operations >= formulas.ADD, 2, np.where(operations >= formulas.SQUARE, 1, 0))
    return np.append(0, np.cumsum(1 - arities))
