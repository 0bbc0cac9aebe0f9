"""A whole table as small codes, for the learners that know only categories."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmine.core import parameters, threads
from fastmine.discretize.cuts import MAX_INTERVALS, Cutter, SortedColumn
from fastmine.engine.dataset import new_codes
from fastmine.table import Schema, Table
from fastmine_kernels.discretize import intervals

_FEW_VALUES = 5


def choose_cuts(
    bins: Any, table: Table, labels: np.ndarray, n_classes: int, weights: np.ndarray | None, n_threads: int
) -> list[np.ndarray]:
    """The cut points that a learner's parameter `bins` asks for."""
    is_count = parameters.is_integer(bins) and 2 <= bins <= MAX_INTERVALS
    if not is_count and not (isinstance(bins, str) and bins in ("auto", "mdl")):
        parameters.refuse("bins", bins, f"'auto', 'mdl' or a number of intervals from 2 to {MAX_INTERVALS:,}")
    cutter = Cutter(table, labels, n_classes, weights, n_threads)

    def rule(column: SortedColumn) -> np.ndarray:
        if is_count:
            return cutter.by_frequency(column, int(bins))
        if bins == "auto" and cutter.has_at_most(column, _FEW_VALUES):
            return cutter.by_frequency(column, _FEW_VALUES)
        places = cutter.by_mdl(column)
        # MDL judges a column alone, and would hide one that matters only together with another.
        return places if len(places) or bins == "mdl" else cutter.by_frequency(column, 2)

    found = zip(table.schema.columns, cutter.cut(rule), strict=True)
    return [np.array([0.5]) if column.kind == "boolean" else points for column, points in found]


def count_levels(schema: Schema, cut_points: Sequence[np.ndarray]) -> np.ndarray:
    """The categories or intervals of each column. That number is also the code of its missing values."""
    pairs = zip(schema.columns, cut_points, strict=True)
    return np.array([len(column.categories) if column.is_nominal else len(cuts) + 1 for column, cuts in pairs])


def check_categories(schema: Schema, most: int = MAX_INTERVALS) -> None:
    for column in schema.columns:
        if len(column.categories) > most:
            raise ValueError(
                f"Column {column.name!r} has {len(column.categories):,} categories, and the limit is {most:,}. "
                "Drop it if it is an id, or group its values."
            )


def check_cuts(schema: Schema, cut_points: Any) -> None:
    """Checks the cut points of a loaded model."""
    if not (isinstance(cut_points, list) and len(cut_points) == len(schema.columns)) or not all(
        isinstance(cuts, np.ndarray)
        and (cuts.dtype, cuts.ndim) == (np.float64, 1)
        and len(cuts) < MAX_INTERVALS
        and (cuts[:-1] < cuts[1:]).all()
        for cuts in cut_points
    ):
        raise ValueError("the cut points do not fit the columns")


class Coder:
    """Turns blocks of encoded rows into codes."""

    def __init__(self, schema: Schema, cut_points: Sequence[np.ndarray]) -> None:
        self.n_levels = count_levels(schema, cut_points)
        starts = np.cumsum([0, *map(len, cut_points)])
        self._arguments = np.concatenate(cut_points), starts, schema.nominal, self.n_levels

    def block(self, table: Table, rows: slice, out: np.ndarray | None = None) -> np.ndarray:
        block = table.block(rows)
        out = np.empty(block.shape, np.uint16) if out is None else out
        intervals.look_up(block, *self._arguments, out)
        return out

    def table(self, table: Table, n_threads: int) -> np.ndarray:
        """(rows, columns) of codes, with the padding that counting needs."""
        codes = new_codes(table.n_rows, table.n_columns)
        threads.run(lambda rows: self.block(table, rows, codes[rows]), table.row_spans(), n_threads)
        return codes
