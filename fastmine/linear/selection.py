"""Choosing among terms: backward elimination of columns, and the constraint that no coefficient be negative."""

import numpy as np
from scipy import special

from fastmine.linear.solution import LinearSolution

CRITERIA = ("aic", "bic")


def eliminate_columns(solution: LinearSolution, rule: str | float) -> list[int]:
    """The columns that backward elimination drops, in turn. The categories of a column stay or go together.

    The rule is an information criterion to lower, or a p-value that the F test of each column must reach.
    """
    sums, root, effects = solution.sums, solution.root[solution.first_slope :], solution.effects
    owners = sums.terms.columns[solution.kept]
    sse, df = max(solution.sse, solution.noise, 1e-300), solution.df_residual
    if df <= 0:
        raise ValueError(
            f"eliminate needs more rows than coefficients, but {sums.n_rows} sample(s) are fitted exactly by "
            f"{len(solution.estimates)}. Drop columns first."
        )
    dropped, n_rows = [], df + len(solution.estimates)  # rows with imputed numbers may count for less
    while len(owners):
        # Dropping a column forbids the directions that its lines of the root span, and loses the effects along them.
        columns, starts, sizes = np.unique(owners, return_index=True, return_counts=True)
        losses = (root[starts] @ effects) ** 2 / np.einsum("ij,ij->i", root[starts], root[starts])
        for index in np.flatnonzero(sizes > 1):
            losses[index] = np.sum((effects @ _basis(root[owners == columns[index]])) ** 2)
        if isinstance(rule, str):
            penalty = 2.0 if rule == "aic" else np.log(n_rows)
            margins = penalty * sizes - n_rows * np.log1p(losses / sse)
        else:
            margins = special.fdtrc(sizes, df, (losses / sizes) / (sse / df)) - rule
        worst = len(margins) - 1 - margins[::-1].argmax()  # the last wins a tie
        if margins[worst] <= 0:
            break
        is_dropped = owners == columns[worst]
        basis = _basis(root[is_dropped])
        root, owners = root[~is_dropped], owners[~is_dropped]
        root = root - (root @ basis) @ basis.T
        sse, df = sse + losses[worst], df + sizes[worst]
        dropped.append(int(columns[worst]))
    return dropped


def _basis(lines: np.ndarray) -> np.ndarray:
    return np.linalg.qr(lines.T)[0]


def positive_terms(factor: np.ndarray, effects: np.ndarray) -> np.ndarray:
    """Which coefficients are above zero in the best fit of `factor @ coefficients` to `effects` with none below."""
    from scipy import optimize  # here, as it is slow to import

    norms = np.sqrt(np.einsum("ij,ij->j", factor, factor))
    if not norms.any():
        return np.zeros(len(norms), dtype=bool)
    return optimize.nnls(factor / np.where(norms > 0, norms, 1.0), effects, maxiter=30 * len(norms))[0] > 0
