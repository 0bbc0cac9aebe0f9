"""The Gaussian (Laplace) approximation of the posterior of the tables, around its mode in log-odds."""

import math

import numpy as np
from scipy import linalg, special

from fastmine.bayes.fitting import NetworkData, log_product, logit_gradient, softmax
from fastmine.core.progress import progress

MAX_COUPLED_PARAMETERS = 4000
_STEP = 1e-4  # of a central difference, whose error is then about 1e-8


def coupled_cells(data: NetworkData) -> np.ndarray:
    """Marks the tables that missing values couple. Each row of the other tables has an independent posterior."""
    graph, has_missing = data.graph, data.incomplete.min(axis=0, initial=0) < 0
    tied = [has_missing[list(family)].any() for family in graph.families]
    cells = np.repeat(tied, np.diff(graph.layout.offsets))
    n_parameters = cells.sum() - cells[graph.row_starts].sum()
    if n_parameters > MAX_COUPLED_PARAMETERS:
        raise ValueError(
            f"The missing values tie {n_parameters:,} parameters together, and method='gaussian' takes at most "
            f"{MAX_COUPLED_PARAMETERS:,}. Use method='em' or 'gibbs'."
        )
    return cells


def approximate(
    data: NetworkData, mode: np.ndarray, prior: np.ndarray, coupled: np.ndarray
) -> tuple[float, np.ndarray]:
    """The logarithm of the probability of the data, and the standard error of each cell."""
    graph = data.graph
    counts, likelihood = data.expect(mode)
    totals, is_first = graph.by_row(counts + prior), np.zeros(graph.n_cells, bool)
    is_first[graph.row_starts] = True  # its logit stays fixed, which makes the others log-odds
    variances = mode * (1 - mode) / totals
    log_determinant = np.log(mode[~coupled]).sum() + np.log(totals[~coupled & ~is_first]).sum()

    free = np.flatnonzero(coupled & ~is_first)
    if len(free):
        try:
            factor = linalg.cholesky(_curvature(data, mode, prior, free), lower=True)
        except linalg.LinAlgError:
            raise ValueError(
                "The posterior has no peak where EM stopped, so no Gaussian fits it. Raise max_iter or the prior, try "
                "another random_state, or use method='gibbs'."
            ) from None
        log_determinant += 2 * np.log(factor.diagonal()).sum()
        cells, row_of = np.flatnonzero(coupled), np.cumsum(is_first)
        slopes = mode[cells] * ((free[:, None] == cells) - mode[free, None] * (row_of[free, None] == row_of[cells]))
        variances[cells] = np.square(linalg.solve_triangular(factor, slopes, lower=True)).sum(axis=0)

    constant = special.gammaln(np.add.reduceat(prior, graph.row_starts)).sum() - special.gammaln(prior).sum()
    peak = likelihood + constant + log_product(prior, mode)
    return float(peak + (graph.n_parameters * math.log(2 * math.pi) - log_determinant) / 2), np.sqrt(variances)


def _curvature(data: NetworkData, mode: np.ndarray, prior: np.ndarray, free: np.ndarray) -> np.ndarray:
    """The negative Hessian of the log posterior in the free cells' logits, by differences of the exact gradient."""

    def gradient(cell: int, step: float) -> np.ndarray:
        logits = np.log(mode)
        logits[cell] += step
        tables = softmax(data.graph, logits)
        advance(1)
        return logit_gradient(data.graph, data.expect(tables)[0] + prior, tables)[free]

    with progress("curvature", 2 * len(free)) as advance:
        differences = np.array([gradient(cell, -_STEP) - gradient(cell, _STEP) for cell in free])
    return (differences + differences.T) / (4 * _STEP)
