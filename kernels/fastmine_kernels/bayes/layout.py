"""A network as arrays, and the passes over rows that need no inference: counting, sampling and Gibbs's sweep.

All tables lie end to end in one vector. A variable's family is its parents and then itself, and its table is in C order
over the family.
"""

import math
from typing import NamedTuple

import numpy as np

from fastmine_kernels.runtime.jit import inline, kernel
from fastmine_kernels.runtime.streams import draw, uniform

_TILE_ROWS = 256


class NetworkLayout(NamedTuple):
    n_states: np.ndarray
    offsets: np.ndarray  # where each table starts, and the last ends
    starts: np.ndarray  # the same for each family in `members` and `strides`
    members: np.ndarray
    strides: np.ndarray
    parents_first: np.ndarray  # the variables in a topological order


@inline
def _cell(layout: NetworkLayout, variable: int, row: np.ndarray) -> int:
    cell = layout.offsets[variable]
    for at in range(layout.starts[variable], layout.starts[variable + 1]):
        cell += row[layout.members[at]] * layout.strides[at]
    return cell


@inline
def pick(probabilities: np.ndarray, point: float) -> int:
    """The state at which the cumulative probability passes `point`. Rounding never picks one of probability 0."""
    picked, passed = 0, 0.0
    for state in range(len(probabilities)):
        picked = state if (passed <= point) & (probabilities[state] > 0) else picked
        passed += probabilities[state]
    return picked


@inline
def exponentiate(terms: np.ndarray) -> tuple[float, float]:
    """Turns logarithms into multiples of the largest. Returns the largest's logarithm, and the sum of the multiples."""
    top, total = -np.inf, 0.0
    for term in terms:
        top = max(top, term)
    for state in range(len(terms)):
        term = terms[state]
        terms[state] = 0.0 if term == -np.inf else 1.0 if term == top else math.exp(term - top)
        total += terms[state]
    return top, total


@kernel(allocates=True, unrolls=False)
def count(layout: NetworkLayout, rows: np.ndarray, weights: np.ndarray, counts: np.ndarray) -> None:
    """Adds complete rows to the counts."""
    cells = np.empty(_TILE_ROWS, np.uint32)
    for start in range(0, len(rows), _TILE_ROWS):
        tile, tile_weights = rows[start : start + _TILE_ROWS], weights[start:]
        for variable in range(rows.shape[1]):
            for row in range(len(tile)):
                cells[row] = layout.offsets[variable]
            for at in range(layout.starts[variable], layout.starts[variable + 1]):
                states, stride = tile[:, layout.members[at]], layout.strides[at]
                for row in range(len(tile)):
                    cells[row] += states[row] * stride
            for row in range(len(tile)):
                counts[cells[row]] += tile_weights[row]


@kernel()
def sample(
    layout: NetworkLayout, tables: np.ndarray, rows: np.ndarray, seed: int, first_row: int, log_weights: np.ndarray
) -> None:
    """Draws each missing value given its parents, and adds the log-probabilities of the others to `log_weights`."""
    for start in range(0, len(rows), _TILE_ROWS):
        for variable in layout.parents_first:
            stream, n_states = draw(np.uint64(seed), variable), layout.n_states[variable]
            for index in range(start, min(start + _TILE_ROWS, len(rows))):
                row = rows[index]
                cell = _cell(layout, variable, row)
                if row[variable] >= 0:
                    log_weights[index] += math.log(tables[cell])
                else:  # missing is -1, so the cell is the one before the first state's
                    point = uniform(draw(stream, first_row + index))
                    row[variable] = pick(tables[cell + 1 : cell + 1 + n_states], point)


@kernel(allocates=True, unrolls=False)
def gibbs_sweep(
    layout: NetworkLayout,
    uses: tuple[np.ndarray, np.ndarray, np.ndarray],
    log_tables: np.ndarray,
    given: np.ndarray,
    rows: np.ndarray,
    seed: int,
    first_row: int,
    counts: np.ndarray,
) -> None:
    """Redraws in `rows` each value that `given` lacks, from its Markov blanket, then counts the rows.

    `uses` lists the tables that each variable is in: where its list starts, the tables' owners, and its strides there.
    """
    starts, owners, strides = uses
    cells, buffer = np.empty(rows.shape[1], np.int64), np.empty(np.iinfo(np.int16).max)
    for index in range(len(rows)):
        row, stream = rows[index], draw(np.uint64(seed), first_row + index)
        for variable in range(len(row)):
            cells[variable] = _cell(layout, variable, row)
        for variable in range(len(row)):
            if given[index, variable] >= 0:
                continue
            terms, old = buffer[: layout.n_states[variable]], row[variable]
            for state in range(len(terms)):
                term = 0.0
                for at in range(starts[variable], starts[variable + 1]):
                    term += log_tables[cells[owners[at]] + (state - old) * strides[at]]
                terms[state] = term
            total = exponentiate(terms)[1]
            row[variable] = pick(terms, total * uniform(draw(stream, variable)))
            for at in range(starts[variable], starts[variable + 1]):
                cells[owners[at]] += (row[variable] - old) * strides[at]
        for cell in cells:
            counts[cell] += 1
