"""How far an equation may be followed beyond its leaf's targets, judged on the table's most extreme rows."""

from dataclasses import replace

import numpy as np

from fastmine import threads
from fastmine.model_tree.equations import Equations

_REACH = 0.1  # of its targets' range, that a leaf may predict beyond it
_ROWS_AT_EACH_END = 32  # of a column
_MOST_ROWS = 1024
_LEAST_ROWS = 5  # beyond a bound, to speak against it
_PROOF = 2  # times the squared error that the bound must cost them


def bounds_around(ranges: np.ndarray) -> np.ndarray:
    """From each node's least and greatest target."""
    return ranges + _REACH * np.diff(ranges) * [-1, 1]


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
