"""HC3 standard errors (MacKinnon and White, 1985), which do not assume that the model has the variance right.

Leaving a row out would move the estimates by its residual over 1 - leverage. Their covariance is the sum of the squares
of those moves. Here a row may have several equations, and then its weight and its leverage are small matrices.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmine.core import parameters, threads
from fastmine.core.progress import progress
from fastmine.linear.prediction import evaluate
from fastmine.linear.scores import Standardizer
from fastmine.linear.solution import LinearSolution
from fastmine.table import Table
from fastmine.table.table import BLOCK_CELLS

_MAX_TASKS = 8
_ALONE = 1e-9  # with a leverage this near to 1, a row decides some coefficient alone


def is_robust(cov_type: Any) -> bool:
    """Reads an estimator's parameter of that name."""
    return bool(parameters.choice("cov_type", cov_type, ("nonrobust", "HC3")) == "HC3")


def with_robust_errors(
    solution: LinearSolution, table: Table, y: np.ndarray, weights: np.ndarray | None, n_threads: int
) -> LinearSolution:
    """Of least squares, from the rows that it was fitted to."""
    sums = solution.sums
    if solution.missing or sums.any_incomplete:
        gaps = solution.missing.counts.diagonal() if solution.missing else sums.incomplete
        raise ValueError(
            f"cov_type='HC3' needs every number, but {sums.schema.names[int(np.argmax(gaps))]!r} has missing ones. "
            "Drop those rows or that column, or use cov_type='nonrobust'."
        )
    if not len(solution.estimates) or solution.df_residual <= 0:
        return solution
    scaled = np.broadcast_to(1.0 if weights is None else weights, len(y)) * sums.root_scale * sums.root_scale
    residuals = (y - evaluate(solution, table, n_threads)) * sums.scales[-1] * scaled
    root = np.zeros((1, sums.terms.n_slots, len(solution.root)))
    root[0, sums.terms.all_slots[solution.lines]] = solution.root
    standardizer = Standardizer(sums.terms, sums.origins[:-1], sums.scales[:-1])

    def residuals_and_weights(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        return residuals[rows, None], scaled[rows, None, None]

    factor = hc3_factor(table, standardizer, root, residuals_and_weights, solution.variance, n_threads)
    return dataclasses.replace(solution, robust=factor)


def hc3_factor(
    table: Table,
    standardizer: Standardizer,
    root: np.ndarray,
    residuals_and_weights: Callable[[slice], tuple[np.ndarray, np.ndarray]],
    variance: float,
    n_threads: int,
) -> np.ndarray:
    """A square matrix such that `root @ factor` is a root of the robust covariance.

    `root`, of shape (equations, slots, estimates), is a root of the inverse of X'WX. For some rows, the function gives
    the weighted residuals (rows, equations) and W (rows, equations, equations). A row that decides a coefficient alone
    has no residual to judge by, and gets the model's `variance`.
    """
    n_equations, n_slots, size = root.shape
    coefficients = np.ascontiguousarray(root.transpose(0, 2, 1)).reshape(-1, n_slots)
    blocks = threads.spans(table.n_rows, max(256, BLOCK_CELLS // len(coefficients)))

    def sum_moves(share: slice) -> np.ndarray:
        products = np.zeros((size, size))
        for rows in blocks[share]:
            threads.heed_interrupt()
            own = table.with_rows(np.arange(rows.start, rows.stop))
            whitened = standardizer.scores(own, coefficients, 1).reshape(-1, n_equations, size)
            residuals, weights = residuals_and_weights(rows)
            rests = np.eye(n_equations) - weights @ np.einsum("rie,rje->rij", whitened, whitened)
            alone = np.einsum("rii->ri", rests).min(axis=1) < _ALONE
            rests[alone] = np.eye(n_equations)
            residuals[alone] = np.sqrt(variance * np.einsum("rii->ri", weights[alone]))
            moves = np.einsum("ri,rie->re", np.linalg.solve(rests, residuals[..., None])[..., 0], whitened)
            products += moves.T @ moves
            advance(1)
        return products

    with progress("robust errors", len(blocks)) as advance, threads.one_blas_thread():
        shares = threads.spans(len(blocks), math.ceil(len(blocks) / _MAX_TASKS))
        values, vectors = np.linalg.eigh(functools.reduce(np.add, threads.run(sum_moves, shares, n_threads)))
    return np.ascontiguousarray(vectors * np.sqrt(np.maximum(values, 0)))
