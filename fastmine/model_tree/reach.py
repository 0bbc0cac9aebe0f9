"""How far an equation may be followed beyond its training rows."""

import sys
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastmine.core import threads
from fastmine.model_tree.equations import Equations
from fastmine.model_tree.inputs import Inputs, Source

_REACH = 0.1  # of its targets' range, that a leaf may predict beyond it
_ROWS_AT_EACH_END = 32  # of a column
_MOST_ROWS = 1024
_LEAST_ROWS = 5  # beyond a bound, to speak against it
_PROOF = 2  # times the squared error that the bound must cost them
_TIGHT = 3.0  # standard deviations from a column's mean
_LOOSE = 0.5  # of a column's range, beyond it
_STANDARD_ERRORS = 2.0  # by which the tight limits may raise the training rows' squared error
_MOST_COST = 0.25  # of that error, however few rows bear it


def bounds_around(ranges: np.ndarray) -> np.ndarray:
    """From each node's least and greatest target."""
    return ranges + _REACH * np.diff(ranges) * [-1, 1]


def with_limits(
    equations: Equations, inputs: Inputs, matrix: np.ndarray, leaves: np.ndarray, y: np.ndarray
) -> Equations:
    """Clips each number before it enters an equation, so that one wild cell cannot swamp the other terms.

    The limits are tight unless the training rows show that the slopes hold beyond them.
    """

    def limited(limits_of: Callable[[Source], tuple[float, float]]) -> Equations:
        terms = (
            replace(term, limits=_finite(*limits_of(inputs.sources[term.column]))) if term.codes is None else term
            for term in equations.terms
        )
        return replace(equations, terms=tuple(terms))

    def squared_errors(candidate: Equations) -> np.ndarray:
        predicted = [candidate.evaluate(matrix[rows], leaves[rows]) for rows in inputs.table.row_spans()]
        return np.square(np.concatenate(predicted) / inputs.y_unit - y / inputs.y_unit)

    tight, loose = limited(_tight_limits), limited(_loose_limits)
    errors = squared_errors(loose)
    costs = squared_errors(tight) - errors
    allowed = min(_STANDARD_ERRORS * np.sqrt(costs @ costs), _MOST_COST * errors.sum())
    return tight if costs.sum() <= allowed else loose


def _tight_limits(source: Source) -> tuple[float, float]:
    values = source.values
    if not ((source.low < values) & (values < source.high) & (values != source.hole)).any():
        return _loose_limits(source)  # of two values, the rarer is no outlier
    reach = _TIGHT * float(np.std(values / source.unit)) * source.unit
    return source.hole - reach, source.hole + reach


def _loose_limits(source: Source) -> tuple[float, float]:
    reach = _LOOSE * source.high - _LOOSE * source.low
    return source.low - reach, source.high + reach


def _finite(low: float, high: float) -> tuple[float, float]:
    return max(low, -sys.float_info.max), min(high, sys.float_info.max)


def loosened(equations: Equations, matrix: np.ndarray, y: np.ndarray) -> Equations:
    """A bound gives way to the root's if the equation predicts well the training rows that it would take beyond it."""
    columns = [term.column for term in equations.terms if term.codes is None]
    if len(equations.bounds) == 1 or not columns:
        return equations
    count = min(_ROWS_AT_EACH_END, _MOST_ROWS // (2 * len(columns)))
    rows = np.unique(np.concatenate([_extremes(matrix[:, column], count) for column in columns]))
    design, bounds, widest = equations.design(matrix[rows]), equations.bounds.copy(), equations.bounds[0]

    def loosen(nodes: slice) -> None:
        with np.errstate(all="ignore"):
            unit, free = np.diff(widest / 2), (equations.coefficients[nodes] @ design.T).clip(*widest)
            if_free = np.square((free - y[rows]) / unit)
            for side, passes in enumerate((np.less, np.greater)):
                own = bounds[nodes, side]
                beyond, if_held = passes(free, own[:, None]), np.square((own[:, None] - y[rows]) / unit)
                pays = _PROOF * if_free.sum(axis=1, where=beyond) < if_held.sum(axis=1, where=beyond)
                own[pays & (beyond.sum(axis=1) >= _LEAST_ROWS)] = widest[side]

    threads.run(loosen, threads.spans(len(bounds), 128), 1)
    return replace(equations, bounds=bounds)


def _extremes(values: np.ndarray, count: int) -> np.ndarray:
    """The rows of up to so many of the lowest values, and of the highest. Equal values go or stay together."""
    known = np.sort(values[values == values])
    count = min(count, len(known) - 1)
    return np.flatnonzero((values < known[count]) | (values > known[-1 - count]))
