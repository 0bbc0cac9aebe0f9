"""A training table as model trees see it.

Splits see `SplitColumn`s, in which missing numbers are filled in. Regressions see a design matrix, with a column for
each term. The target and the terms are rescaled, so that their squares neither overflow nor lose digits.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastmine.core import threads
from fastmine.model_tree.equations import EquationTerm, pack_terms
from fastmine.table import Column, Schema, Table
from fastmine_kernels.model_tree.equations import expand


class ModelTreeParams(NamedTuple):
    min_samples_split: int
    min_samples_leaf: int
    max_depth: int
    prune: bool
    smooth: bool
    linear: bool  # the leaves have equations, not constants
    n_threads: int


class SplitColumn(NamedTuple):
    """A column that splits may test."""

    column: int  # the user's column that it comes from
    values: np.ndarray
    fill: float  # what stands for a missing value in `values`
    saw_missing: bool
    low: float = 0.0
    high: float = 1.0
    is_missing_indicator: bool = False  # its values tell whether the user's column is missing

    @classmethod
    def of_numbers(cls, column: int, values: np.ndarray) -> "SplitColumn":
        """Missing values are filled with the mean."""
        missing = np.isnan(values)
        saw_missing = bool(missing.any())
        known = values[~missing] if saw_missing else values
        low = high = mean = 0.0
        if len(known):
            low, high = float(known.min()), float(known.max())
            unit = _unit_of(low, high)
            mean = min(max(float(np.mean(known / unit)) * unit, low), high)
        filled = np.where(missing, mean, values) if saw_missing else values
        return cls(column, filled, mean, saw_missing, low, high)

    @property
    def unit(self) -> float:
        return _unit_of(self.low, self.high)

    @property
    def varies(self) -> bool:
        """Whether the values differ by more than rounding, as 0.3 and 0.1 + 0.2 do not."""
        return self.high - self.low > 4 * math.ulp(max(self.high, -self.low))

    def term(self) -> EquationTerm:
        """The term of a numeric column."""
        origin = _origin_of(self.low, self.high)
        return EquationTerm(self.column, origin=origin, if_missing=self.fill - origin, saw_missing=self.saw_missing)


@dataclass(frozen=True)
class TrainingSet:
    table: Table
    columns: list[SplitColumn]  # one for each of the table's, in its order; then any missing indicators
    y: np.ndarray  # (target - y_origin) / y_unit
    y_origin: float
    y_unit: float
    design_effect: float = 1.0  # how many rows give the evidence of one independent row; above 1 with duplicates

    @classmethod
    def of(cls, table: Table, columns: list[SplitColumn], y: np.ndarray, design_effect: float = 1.0) -> "TrainingSet":
        low, high = float(y.min()), float(y.max())
        origin = _origin_of(low, high)
        unit = _unit_of(low - origin, high - origin)
        return cls(table, columns, (y - origin) / unit, origin, unit, design_effect)

    def split_table(self) -> Table:
        """The split columns as a table of numbers, for the engine to sort."""
        schema = Schema(tuple(Column(str(index)) for index in range(len(self.columns))), named=False)
        return Table(schema, self.table.n_rows, [each.values for each in self.columns])

    def term_units(self, terms: list[EquationTerm]) -> np.ndarray:
        """What each term is divided by in the design matrix."""
        units = np.ones(len(terms))
        for index, term in enumerate(terms):
            if term.effects:
                units[index] = self.y_unit
            elif term.is_number:
                units[index] = self.columns[term.column].unit
        return units

    def fill_design(self, terms: list[EquationTerm], places: np.ndarray, design: np.ndarray, n_threads: int) -> None:
        """Writes the terms of each row, and then its target, into `design[places[row]]`."""
        records, category_values = pack_terms(terms, self.table.schema)
        units = self.term_units(terms)
        records["scale"] /= units
        records["if_missing"] /= units

        def fill(rows: slice) -> None:
            expand(self.table.block(rows, check=False), records, category_values, places[rows], design)
            design[places[rows], len(terms)] = self.y[rows]

        threads.run(fill, self.table.row_spans(), n_threads)


def _origin_of(low: float, high: float) -> float:
    """Zero, unless the values lie so far from it that their leading digits would crowd out the rest."""
    nearest = min(max(0.0, low), high)
    return nearest if abs(nearest) > 10 * (high - low) else 0.0


def _unit_of(low: float, high: float) -> float:
    """A power of two near the largest absolute value."""
    return math.ldexp(1, max(math.frexp(max(high, -low))[1] - 1, -1022))
