"""Rows that are copies of others, as in a bootstrap sample or after a join.

Copies agree with each other under any split, which must not count as evidence for it. As in survey sampling, the
sample size is divided by a design effect: the number of copies of the average row, itself included.
"""

import numpy as np

from fastmine.table.duplicates import first_equal_rows

_RECURRING = 10  # this many equal rows count as a case that recurs in new data, not as copies
_MAX_RECURRING_SHARE = 0.2  # with more of its rows in such cases, the table is a list of them, like a price list
_NEGLIGIBLE_COPIES = 0.01  # of the average row
_MAX_EXCEPTIONS = 0.1  # the share of the pairs of rows that may speak against copying


def distinct_rows(matrix: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Marks the first of each set of equal rows."""
    return _first_equal(matrix, y) == np.arange(len(y))


def design_effect(matrix: np.ndarray, y: np.ndarray) -> float:
    """It is 1 unless equal rows are copies.

    They are if equal inputs imply equal targets, or the reverse, and there are too many of them for chance.
    """
    n_rows = len(y)
    equal_in_y = _n_pairs(_value_counts(y))
    if equal_in_y <= _NEGLIGIBLE_COPIES * n_rows:
        return 1.0

    same_inputs = _first_equal(matrix)
    same_row = _first_equal(same_inputs, y)
    counts = np.bincount(same_row)
    small_counts = counts[counts < _RECURRING]
    copies = _n_pairs(small_counts)
    if copies <= _NEGLIGIBLE_COPIES * n_rows or small_counts.sum() < (1 - _MAX_RECURRING_SHARE) * n_rows:
        return 1.0

    equal_in_both, equal_in_inputs = _n_pairs(counts), _n_pairs(np.bincount(same_inputs))
    inputs_imply_y = 1 - equal_in_both / equal_in_inputs < _MAX_EXCEPTIONS * (1 - equal_in_y / n_rows**2)
    y_implies_inputs = 1 - equal_in_both / equal_in_y < _MAX_EXCEPTIONS
    if not (inputs_imply_y or y_implies_inputs):
        return 1.0
    equal_by_chance = n_rows**2 * _chance_of_equal_inputs(matrix, same_row == np.arange(n_rows))
    return 1 + copies / n_rows if equal_in_both > 2 * equal_by_chance else 1.0


def _chance_of_equal_inputs(matrix: np.ndarray, distinct: np.ndarray) -> float:
    """That two of the `distinct` rows would be equal if the columns were independent; or a bound, if that is tiny."""
    chance, n_pairs = 1.0, int(distinct.sum()) ** 2
    for column in matrix.T:
        chance *= _n_pairs(_value_counts(column[distinct])) / n_pairs
        if 2 * len(matrix) ** 2 * chance < 1:
            break
    return chance


def _first_equal(*columns: np.ndarray) -> np.ndarray:
    return first_equal_rows(np.add(np.column_stack(columns), 0.0, order="C"))  # adding zero turns -0.0 into 0.0


def _value_counts(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_counts=True)[1]


def _n_pairs(counts: np.ndarray) -> int:
    """The ordered pairs within sets of these sizes."""
    return int(counts @ (counts - 1))
