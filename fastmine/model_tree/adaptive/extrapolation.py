"""How far an equation is followed beyond its training rows.

A node's `bounds` clip its predictions, and a term's `limits` clip its input. Both start tight, and are widened where
the training rows show that the equations hold further out.
"""

import sys
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastmine.core import threads
from fastmine.model_tree.equations import Equations
from fastmine.model_tree.training import SplitColumn, TrainingSet

_BOUND_MARGIN = 0.1  # beyond a node's targets, as a share of their range
_EXTREME_ROWS_PER_END = 32  # the bounds are tried on this many rows from each end of each column
_MAX_EXTREME_ROWS = 1024
_MIN_ROWS_BEYOND = 5  # a bound is widened only if this many predictions lie beyond it
_MIN_ERROR_RATIO = 2  # and if clipping multiplies their squared error by more than this

_TIGHT_DEVIATIONS = 3.0  # the tight limits, in standard deviations from a column's mean
_LOOSE_MARGIN = 0.5  # the loose limits lie this far beyond a column's values, as a share of their range
_MAX_COST_STANDARD_ERRORS = 2.0  # by which the tight limits may raise the training rows' squared error
_MAX_COST_SHARE = 0.25  # of that error, however few rows bear it

Limits = tuple[float, float]


def bounds_around(target_ranges: np.ndarray) -> np.ndarray:
    """From each node's least and greatest target."""
    return target_ranges + _BOUND_MARGIN * np.diff(target_ranges) * [-1, 1]


def widen_bounds(equations: Equations, matrix: np.ndarray, y: np.ndarray) -> Equations:
    """A node's bound gives way to the root's if its equation predicts well the table's extreme rows beyond it."""
    columns = [term.column for term in equations.terms if term.is_number]
    if len(equations.bounds) == 1 or not columns:
        return equations
    count = min(_EXTREME_ROWS_PER_END, _MAX_EXTREME_ROWS // (2 * len(columns)))
    rows = np.unique(np.concatenate([_extreme_rows(matrix[:, column], count) for column in columns]))
    design, targets = equations.design(matrix[rows]), y[rows]
    bounds, widest = equations.bounds.copy(), equations.bounds[0]

    for nodes in threads.spans(len(bounds), 128):
        with np.errstate(all="ignore"):
            unit = np.diff(widest / 2)  # keeps the squares in range
            predictions = (equations.coefficients[nodes] @ design.T).clip(*widest)
            errors_without = np.square((predictions - targets) / unit)
            for side, is_beyond in enumerate((np.less, np.greater)):
                bound = bounds[nodes, side]
                beyond = is_beyond(predictions, bound[:, None])
                error_with = np.square((bound[:, None] - targets) / unit).sum(axis=1, where=beyond)
                is_harmful = _MIN_ERROR_RATIO * errors_without.sum(axis=1, where=beyond) < error_with
                bound[is_harmful & (beyond.sum(axis=1) >= _MIN_ROWS_BEYOND)] = widest[side]
    return replace(equations, bounds=bounds)


def _extreme_rows(values: np.ndarray, count: int) -> np.ndarray:
    """The rows of up to `count` of the lowest values, and of the highest. Equal values go or stay together."""
    known = np.sort(values[~np.isnan(values)])
    count = min(count, len(known) - 1)
    return np.flatnonzero((values < known[count]) | (values > known[-1 - count]))


def limit_inputs(
    equations: Equations, data: TrainingSet, matrix: np.ndarray, leaves: np.ndarray, y: np.ndarray
) -> Equations:
    """Clips each number before it enters an equation, so that one wild cell cannot swamp the other terms."""

    def with_limits(limits_of: Callable[[SplitColumn], Limits]) -> Equations:
        terms = (
            replace(term, limits=_finite(*limits_of(data.columns[term.column]))) if term.is_number else term
            for term in equations.terms
        )
        return replace(equations, terms=tuple(terms))

    def squared_errors(candidate: Equations) -> np.ndarray:
        predictions = [candidate.evaluate(matrix[rows], leaves[rows]) for rows in data.table.row_spans()]
        return np.square(np.concatenate(predictions) / data.y_unit - y / data.y_unit)

    tight, loose = with_limits(_tight_limits), with_limits(_loose_limits)
    errors = squared_errors(loose)
    costs = squared_errors(tight) - errors
    allowed = min(_MAX_COST_STANDARD_ERRORS * np.sqrt(costs @ costs), _MAX_COST_SHARE * errors.sum())
    return tight if costs.sum() <= allowed else loose


def _tight_limits(column: SplitColumn) -> Limits:
    values, mean = column.values, column.fill
    if not ((column.low < values) & (values < column.high) & (values != mean)).any():
        return _loose_limits(column)  # of two values, the rarer is no outlier
    margin = _TIGHT_DEVIATIONS * float(np.std(values / column.unit)) * column.unit
    return mean - margin, mean + margin


def _loose_limits(column: SplitColumn) -> Limits:
    margin = _LOOSE_MARGIN * column.high - _LOOSE_MARGIN * column.low
    return column.low - margin, column.high + margin


def _finite(low: float, high: float) -> Limits:
    return max(low, -sys.float_info.max), min(high, sys.float_info.max)
