"""A solution applied to a table, block by block, with the kernel that suits the table's layout."""

import numpy as np

from fastmine import threads
from fastmine.linear.solution import LinearSolution
from fastmine.table import Table
from fastmine.table.table import BLOCK_CELLS
from fastmine_kernels.linear.predict import add_effects, evaluate_columns, evaluate_rows

_ROWS_BY_COLUMN = 2000


def evaluate(solution: LinearSolution, table: Table, n_threads: int) -> np.ndarray:
    """The value of the equation in each row."""
    sums, slopes, values = solution.sums, solution.coefficients, np.empty(table.n_rows)
    if isinstance(table.storage, list) and table.n_rows >= _ROWS_BY_COLUMN:  # each column is read where it lies
        n_rows, groups = BLOCK_CELLS, threads.spans(table.n_columns, 1)
    else:
        n_rows, groups = max(8, 2 * BLOCK_CELLS // table.n_columns & -8), [slice(table.n_columns)]

    def fill(rows: slice) -> None:
        out, n_done = values[rows], 0
        if len(groups) == 1:
            block = table.block(rows, check=False, narrow=True)
            n_done = 0 if sums.terms.any_nominal else _evaluate_numbers(solution, block, out)
            if n_done == len(out):
                return
        out[n_done:] = solution.base
        for own in groups:
            part = table.block(rows, own, check=False) if len(groups) > 1 else np.asarray(block[n_done:], np.float64)
            origins, holes, firsts = sums.origins[own], solution.hole_effects[own], sums.terms.firsts[own]
            add_effects(part, origins, holes, firsts, sums.schema.nominal[own], slopes, out[n_done:])
        if np.count_nonzero(np.isfinite(out)) < len(out):
            table.block(rows)  # names the infinity

    threads.run(fill, threads.spans(table.n_rows, n_rows), n_threads)
    return values


def _evaluate_numbers(solution: LinearSolution, block: np.ndarray, out: np.ndarray) -> int:
    """Does as many of the first rows as it can without looking for holes, and returns their number."""
    if block.flags.c_contiguous:
        kernel = evaluate_rows
    elif block.itemsize == block.strides[0] == 8:
        kernel = evaluate_columns
    else:
        return 0
    return kernel(block, solution.base, solution.sums.origins, solution.coefficients, out)


def leverages(solution: LinearSolution, table: Table, n_threads: int) -> np.ndarray:
    found = np.empty(table.n_rows)
    blocks = threads.spans(table.n_rows, BLOCK_CELLS // max(len(solution.sums.terms), table.n_columns))
    threads.run(lambda rows: solution.find_leverages(table.block(rows), found[rows]), blocks, n_threads)
    return found
