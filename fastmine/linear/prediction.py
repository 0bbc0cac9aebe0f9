"""A solution applied to a table, block by block, with the kernel that suits the table's layout."""

from collections.abc import Callable

import numpy as np

from fastmine.core import threads
from fastmine.linear.solution import Correction, LinearSolution
from fastmine.table import Table
from fastmine.table.table import BLOCK_CELLS
from fastmine_kernels.linear.predict import add_effects, evaluate_columns, evaluate_rows

Impute = Callable[[np.ndarray], np.ndarray]  # does for missing numbers what `with_means` does

_ROWS_BY_COLUMN = 2000


def evaluate(solution: LinearSolution, table: Table, n_threads: int, impute: Impute | None = None) -> np.ndarray:
    """The value of the equation in each row. Unless `impute` says otherwise, a missing number is its column's mean."""
    sums, values = solution.sums, np.empty(table.n_rows)
    if isinstance(table.storage, list) and table.n_rows >= _ROWS_BY_COLUMN:  # each column is read where it lies
        n_rows, groups = BLOCK_CELLS, threads.spans(table.n_columns, 1)
    else:
        n_rows, groups = max(8, 2 * BLOCK_CELLS // table.n_columns // 8 * 8), [slice(table.n_columns)]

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
            origins, if_missing, firsts = sums.origins[own], solution.missing_effects[own], sums.terms.firsts[own]
            add_effects(
                part, origins, if_missing, firsts, sums.schema.nominal[own], solution.coefficients, out[n_done:]
            )
        if not np.isfinite(out).all():
            for span in threads.spans(len(out), 8 * BLOCK_CELLS // table.n_columns):
                again = np.flatnonzero(~np.isfinite(out[span]))
                part = table.block(slice(rows.start + span.start, rows.start + span.stop))  # names any infinity
                out[span][again] = _evaluate_incomplete(solution, part[again], impute)

    threads.run(fill, threads.spans(table.n_rows, n_rows), n_threads)
    return values


def with_means(solution: LinearSolution, block: np.ndarray) -> np.ndarray:
    """Encoded rows, with numbers measured from their origins, and means for the missing ones."""
    sums, numeric = solution.sums, ~solution.sums.schema.nominal
    means = np.full(len(numeric), np.nan)
    means[numeric] = solution.means[~sums.terms.nominal] / sums.scales[:-1][numeric]
    return np.where(np.isnan(block), means, block - sums.origins[:-1])


def _evaluate_incomplete(solution: LinearSolution, block: np.ndarray, impute: Impute | None) -> np.ndarray:
    def value_of(equation: LinearSolution | Correction, filled: np.ndarray) -> np.ndarray:
        out, sums = np.full(len(filled), equation.base), solution.sums
        origins, firsts, nominal = np.zeros(block.shape[1]), sums.terms.firsts, sums.schema.nominal
        add_effects(filled, origins, equation.missing_effects, firsts, nominal, equation.coefficients, out)
        return out

    values = value_of(solution, with_means(solution, block) if impute is None else impute(block))
    for column, correction in solution.corrections.items():
        rows = np.isnan(block[:, column])
        values[rows] += value_of(correction, with_means(solution, block[rows]))
    return values


def _evaluate_numbers(solution: LinearSolution, block: np.ndarray, out: np.ndarray) -> int:
    """Does as many of the first rows as it can without looking for missing values, and returns their number."""
    if block.flags.c_contiguous:
        kernel = evaluate_rows
    elif block.itemsize == block.strides[0] == 8:
        kernel = evaluate_columns
    else:
        return 0
    return kernel(block, solution.base, solution.sums.origins, solution.coefficients, out)


def leverages(
    solution: LinearSolution, table: Table, n_threads: int, impute: Impute | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's leverage, and whether it lacks a number that has a coefficient."""
    found, is_incomplete = np.empty(table.n_rows), np.empty(table.n_rows, bool)

    def fill(rows: slice) -> None:
        block = table.block(rows)
        solution.find_leverages(block, found[rows])
        is_incomplete[rows] = np.isnan(found[rows])
        if is_incomplete[rows].any():
            filled = with_means(solution, block) if impute is None else impute(block)
            block = np.where(np.isnan(block), filled + solution.sums.origins[:-1], block)
            solution.find_leverages(block, found[rows])

    threads.run(fill, term_spans(solution, table), n_threads)
    return found, is_incomplete


def term_spans(solution: LinearSolution, table: Table) -> list[slice]:
    """Blocks of rows that are small enough to write out with all their terms."""
    return threads.spans(table.n_rows, BLOCK_CELLS // max(len(solution.sums.terms), table.n_columns))
