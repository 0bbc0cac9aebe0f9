"""What missing inputs and unseen categories add to the error of a prediction."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from fastmine.linear.missing.imputer import Imputer
from fastmine.linear.prediction import term_spans
from fastmine.linear.solution import LinearSolution
from fastmine.table import Table
from fastmine.table.encoding import match_columns
from fastmine.table.sources import open_source

Variances = tuple[np.ndarray, np.ndarray | float, int]  # some rows, their variances, and the degrees of freedom


def unseen_categories(table: Table, X: Any) -> dict[str, np.ndarray]:
    """By column, the rows that count as missing in the encoded table, although X has a category there."""
    nominal = table.schema.nominal.nonzero()[0].tolist()
    columns = [index for index in nominal if np.isnan(table.column(index)).any()]
    if not columns or isinstance(X, Table):
        return {}
    source = open_source(X)
    positions = match_columns(table.schema, source)
    return {
        table.schema.names[index]: np.isnan(table.column(index)) & np.asarray(pd.notna(source.column(positions[index])))
        for index in columns
    }


def missing_variances(
    solution: LinearSolution,
    table: Table,
    is_incomplete: np.ndarray,
    imputer: Callable[[], Imputer],
    unseen: dict[str, np.ndarray],
) -> Iterator[Variances]:
    """In the units of the sums."""
    sums = solution.sums
    for span in term_spans(solution, table):
        if len(rows := np.flatnonzero(is_incomplete[span])):
            block = table.block(span)[rows]
            excess = np.isnan(block) @ solution.missing.excess if solution.missing else 0.0
            yield span.start + rows, imputer().variances(block) + excess, max(solution.df_residual, 1)
    for index in sums.schema.nominal.nonzero()[0].tolist():
        weightless = sums.terms.codes[sums.weightless & (sums.terms.columns == index)]
        is_unseen = np.isin(table.column(index), weightless) | unseen.get(sums.schema.names[index], False)
        yield from _category_variances(solution, index, np.isnan(table.column(index)), is_unseen)


def _category_variances(
    solution: LinearSolution, index: int, is_missing: np.ndarray, is_unseen: np.ndarray
) -> Iterator[Variances]:
    sums, terms = solution.sums, solution.sums.terms
    seen = (terms.columns == index) & ~sums.weightless
    if (n_seen := int(np.count_nonzero(seen))) < 2:
        return
    squares = np.square((solution.coefficients[seen] - solution.missing_effects[index]) * sums.scales[-1])
    # A new category is one more draw from those that there may be, of which the seen ones are a sample.
    yield np.flatnonzero(is_unseen), squares.mean() * (n_seen + 1) / (n_seen - 1), n_seen - 1
    if not terms.missing_level[index]:  # it is one of the seen ones, each as often as in training
        yield np.flatnonzero(is_missing & ~is_unseen), squares @ solution.means[seen], max(solution.df_residual, 1)
