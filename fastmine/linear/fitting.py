"""From a table, complete or not, to the least-squares solution for all its terms."""

import numpy as np

from fastmine.core import threads
from fastmine.linear.missing.filling import FilledTable
from fastmine.linear.missing.weighting import IncompleteFit
from fastmine.linear.normal_equations import NormalEquations, least_squares
from fastmine.linear.solution import LinearSolution
from fastmine.table import Table


def fit_table(
    table: Table,
    y: np.ndarray,
    weights: np.ndarray | None,
    n_threads: int,
    intercept: bool = True,
    tolerance: float = 0.0,
    earlier: LinearSolution | None = None,
) -> tuple[NormalEquations, LinearSolution]:
    """The first pass is all that a complete table needs."""
    earlier_sums = None if earlier is None else earlier.sums
    equations, solution = least_squares(table, y, weights, n_threads, intercept, tolerance, earlier_sums)
    if solution.sums.any_incomplete or (earlier and earlier.missing):
        with threads.one_blas_thread():
            return IncompleteFit(FilledTable(table, y, weights, solution.sums, earlier, n_threads), tolerance).solve()
    return equations, solution
