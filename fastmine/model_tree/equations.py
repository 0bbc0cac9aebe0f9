"""The equations of a fitted model tree."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastmine.core.saveable import Saveable, has_form
from fastmine.export.equation import Cell, Equation, Lookup, Step, Summand, less
from fastmine.table import Schema
from fastmine_kernels.model_tree import equations as kernels


@dataclass(frozen=True)
class EquationTerm(Saveable, tag="EquationTerm", field_tags={"if_missing": "hole"}):
    """What a coefficient multiplies: a number less `origin` or, given `codes`, 1 for those categories.

    With an empty tuple of codes, and 1 `if_missing`, it is an indicator of missing values.
    """

    column: int
    codes: tuple[int, ...] | None = None
    origin: float = 0.0
    if_missing: float = 0.0
    saw_missing: bool = False  # in training
    effects: tuple[float, ...] = ()  # what each of the `codes` gives in place of 1, in the target's unit
    limits: tuple[float, float] | None = None  # to which a number is clipped first
    mean: float | None = None  # in training; None if that is `if_missing`

    @property
    def is_number(self) -> bool:
        return self.codes is None

    def with_effects_times(self, unit: float) -> "EquationTerm":
        effects = tuple(effect * unit for effect in self.effects)
        return replace(self, effects=effects, if_missing=self.if_missing * unit) if effects else self

    @property
    def typical(self) -> float:
        return self.if_missing if self.mean is None else self.mean

    def by_category(self, n_categories: int) -> np.ndarray:
        values = np.zeros(n_categories)
        values[list(self.codes or ())] = self.effects or 1
        return values


def pack_terms(terms: Sequence[EquationTerm], schema: Schema) -> tuple[np.ndarray, np.ndarray]:
    """The terms as kernels take them: a record each, and their values for all categories."""
    records, by_category, n_values = [], [np.empty(0)], 0
    for term in terms:
        column = schema.columns[term.column]
        first = n_values if column.is_nominal else -1
        scale = 1.0 if term.is_number else 0.0
        low, high = term.limits or (-math.inf, math.inf)
        records.append((term.column, first, term.origin, scale, term.if_missing, low, high))
        if column.is_nominal:
            by_category.append(term.by_category(len(column.categories)))
            n_values += len(column.categories)
    return np.array(records, kernels.TERM), np.concatenate(by_category)


@dataclass(frozen=True, eq=False, repr=False)
class Equations(Saveable, tag="Equations"):
    """An equation for each node of a tree. An inner node's is the one that it would have as a leaf."""

    schema: Schema
    terms: tuple[EquationTerm, ...]
    coefficients: np.ndarray  # (nodes, 1 + terms), the intercept first
    bounds: np.ndarray  # (nodes, 2): the least and the most that the node predicts
    importances: np.ndarray  # by column
    sizes: np.ndarray | None = None  # (nodes, terms): each coefficient times its term's deviation, to order them by

    @functools.cached_property
    def _packed(self) -> tuple[np.ndarray, np.ndarray]:
        self.check_state()
        return pack_terms(self.terms, self.schema)

    def evaluate(self, block: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        answers = np.empty(len(nodes))
        kernels.evaluate(block, *self._packed, nodes, self.coefficients, self.bounds, answers)
        return answers

    def design(self, block: np.ndarray) -> np.ndarray:
        """What the coefficients multiply in each row."""
        design = np.ones((len(block), 1 + len(self.terms)))
        kernels.expand(block, *self._packed, np.arange(len(block)), design[:, 1:])
        return design

    @functools.cached_property
    def _shared(self) -> dict[int, Summand]:
        """By term, the effects that are the same in every node."""
        shared = {}
        for item, term in enumerate(self.terms):
            if term.effects and (self.coefficients[:, 1 + item] == 1).all():
                column = self.schema.columns[term.column]
                lookup = Lookup(term.column, term.by_category(len(column.categories)).tolist(), term.if_missing)
                shared[item] = Summand(column.name, (lookup,), shared=True, typical=term.typical)
        return shared

    def exported(self, node: int) -> Equation:
        """A node's equation for the exporters. The indicators of one nominal column become one lookup."""
        intercept, *slopes = self.coefficients[node].tolist()
        summands = []
        lookups: dict[int, tuple[Any, float, float]] = {}
        for item, (term, slope) in enumerate(zip(self.terms, slopes, strict=True)):
            column, cell = self.schema.columns[term.column], Cell(term.column)
            if item in self._shared:
                summands.append(self._shared[item])
            elif slope and column.is_nominal:
                values, if_missing, typical = lookups.get(term.column, (0.0, 0.0, 0.0))
                values = values + slope * term.by_category(len(column.categories))
                lookups[term.column] = values, if_missing + slope * term.if_missing, typical + slope * term.typical
            elif slope:
                steps: tuple[Step, ...] = (cell, slope * term.if_missing, 0.0, "if_missing")
                if term.is_number:
                    clip = (*term.limits, "clip") if term.limits else ()
                    steps = (slope, cell, *clip, *less(term.origin), term.if_missing, "fill", "mul")
                summands.append(Summand(column.name, steps, typical=slope * term.typical))
        for index, (values, if_missing, typical) in lookups.items():
            summands.append(
                Summand(self.schema.names[index], (Lookup(index, values.tolist(), if_missing),), typical=typical)
            )
        return Equation(intercept, summands, *self.bounds[node].tolist())

    def check_state(self) -> None:
        columns, n_nodes = self.schema.columns, len(self.coefficients)
        shapes = (n_nodes, 1 + len(self.terms)), (n_nodes, 2), (len(columns),)
        for array, shape in zip((self.coefficients, self.bounds, self.importances), shapes, strict=True):
            if not has_form(array, np.float64, *shape):
                raise ValueError("an array of the equations has the wrong type or shape")
        if self.sizes is not None and not has_form(self.sizes, np.float32, n_nodes, len(self.terms)):
            raise ValueError("the sizes of the equations' terms have the wrong type or shape")
        for term in self.terms:
            if not (isinstance(term, EquationTerm) and term.column in range(len(columns))) or not all(
                code in range(len(columns[term.column].categories)) for code in term.codes or ()
            ):
                raise ValueError("a term of the equations does not fit its column")
            if term.effects and not (len(term.effects) == len(term.codes or ()) and np.isfinite(term.effects).all()):
                raise ValueError("the effects of a term do not fit its categories")
