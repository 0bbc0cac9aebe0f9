"""Rows that repeat one another, as in a bootstrap or after a join. They agree by no merit of any split or category."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

_RECURRING = 10  # equal rows fill a leaf, and are a case that will come again
_MOST_RECURRING = 0.2  # of the rows, or the table is one of such cases, like a price list
_NEGLIGIBLE = 0.01  # copies of the average row
_EXCEPTIONS = 0.1  # the share of the pairs of rows that may speak against copying


def distinct_rows(matrix: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Marks the first of each set of equal rows."""
    return ~pd.Index(_hashed(np.zeros(len(y), np.uint64), [*matrix.T, y])).duplicated()


def redundancy(matrix: np.ndarray, y: np.ndarray) -> float:
    """The rows that it takes to give the evidence of one.

    Equal rows are copies if equal columns imply equal targets, or the reverse, and they are too many for chance.
    """
    n_rows = len(y)
    if (in_y := _pairs(_sizes(y))) <= _NEGLIGIBLE * n_rows:
        return 1.0
    cells = _hashed(np.zeros(n_rows, np.uint64), matrix.T)
    sizes = _sizes(_hashed(cells.copy(), [y]))
    few = sizes[sizes < _RECURRING]
    if _pairs(few) <= _NEGLIGIBLE * n_rows or few.sum() < (1 - _MOST_RECURRING) * n_rows:
        return 1.0
    in_both, in_cells = _pairs(sizes), _pairs(_sizes(cells))
    implied = 1 - in_both / in_cells < _EXCEPTIONS * (1 - in_y / n_rows**2) or 1 - in_both / in_y < _EXCEPTIONS
    if implied and in_both > 2 * n_rows**2 * _chance_to_meet(matrix, distinct_rows(matrix, y)):
        return 1 + _pairs(few) / n_rows
    return 1.0


def _chance_to_meet(matrix: np.ndarray, rows: np.ndarray) -> float:
    """That two of some rows would be equal, if their columns were independent. A tiny one is not worked out further."""
    chance, n_pairs = 1.0, int(rows.sum()) ** 2
    for column in matrix.T:
        chance *= _pairs(_sizes(column[rows])) / n_pairs
        if 2 * len(rows) ** 2 * chance < 1:
            break
    return chance


def _hashed(hashes: np.ndarray, columns: Iterable[np.ndarray]) -> np.ndarray:
    """Mixes more columns into the rows' hashes, in place."""
    for column in columns:
        hashes ^= (column + 0.0).view(np.uint64)
        hashes ^= hashes >> 32
        hashes *= 0x9E3779B97F4A7C15
    return hashes


def _sizes(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_counts=True)[1]


def _pairs(sizes: np.ndarray) -> int:
    """The ordered pairs within sets of these sizes."""
    return int(sizes @ (sizes - 1))
