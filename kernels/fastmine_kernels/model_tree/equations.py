"""The terms of a table's rows, and the equations that add them up.

A term is a `TERM` record. A number x is clipped to `low` and `high`, and gives (x - origin) * scale; its `first` is -1.
A category gives category_values[first + code].
"""

from typing import Any

import numpy as np

from fastmine_kernels.runtime.jit import inline, int64, kernel, reads, writes

TERM = np.dtype(
    [("column", np.int64), ("first", np.int64)]
    + [(name, np.float64) for name in ("origin", "scale", "if_missing", "low", "high")]
)


@inline
def _value(term: Any, category_values: np.ndarray, row: np.ndarray) -> float:
    cell = row[np.uint64(term.column)]
    if cell != cell:
        return term.if_missing
    if term.first >= 0:
        return category_values[term.first + int64(cell)]
    return (min(max(cell, term.low), term.high) - term.origin) * term.scale


@kernel(reads(np.float64, 2, "A"), reads(TERM), reads(np.float64), reads(np.int64), writes(np.float64, 2, "A"))
def expand(
    block: np.ndarray, terms: np.ndarray, category_values: np.ndarray, places: np.ndarray, design: np.ndarray
) -> None:
    """Writes each row's terms into its place in the design."""
    for row in range(len(block)):
        out = design[places[row]]
        for index in range(len(terms)):
            out[index] = _value(terms[index], category_values, block[row])


@inline
def value_of(
    row: np.ndarray, terms: np.ndarray, category_values: np.ndarray, coefficients: np.ndarray, bounds: np.ndarray
) -> float:
    """A row's value of an equation, within its bounds. An equation starts with its intercept."""
    total = coefficients[0]
    for index in range(len(terms)):
        total += coefficients[index + 1] * _value(terms[index], category_values, row)
    total = total if total > bounds[0] else bounds[0]  # also if terms that overflow gave NaN
    return total if total < bounds[1] else bounds[1]


@kernel(
    reads(np.float64, 2, "A"),
    reads(TERM),
    reads(np.float64),
    reads(np.int64),
    reads(np.float64, 2),
    reads(np.float64, 2),
    writes(np.float64),
)
def evaluate(
    block: np.ndarray,
    terms: np.ndarray,
    category_values: np.ndarray,
    leaves: np.ndarray,
    coefficients: np.ndarray,
    bounds: np.ndarray,
    answers: np.ndarray,
) -> None:
    for row in range(len(block)):
        leaf = np.uint64(leaves[row])
        answers[row] = value_of(block[row], terms, category_values, coefficients[leaf], bounds[leaf])
