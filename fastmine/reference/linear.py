"""Least squares on the written-out design matrix, by QR."""

import numpy as np


def design(X: np.ndarray, n_categories: list[int], weights: np.ndarray) -> np.ndarray:
    """A column of ones, each numeric column (0 categories), and indicators of all categories but the first.

    A hole becomes the weighted mean of its column of the design.
    """
    columns = [np.ones(len(X))]
    for values, count in zip(X.T, n_categories, strict=True):
        known = ~np.isnan(values)
        for term in [values == code for code in range(1, count)] if count else [values]:
            columns.append(np.where(known, term, np.average(term[known], weights=weights[known])))
    return np.column_stack(columns)


def least_squares(A: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The coefficients, their standard errors, and the weighted sum of squared errors."""
    roots = np.sqrt(weights)
    Q, R = np.linalg.qr(A * roots[:, None])
    coefficients = np.linalg.solve(R, Q.T @ (y * roots))
    sse = float(weights @ (y - A @ coefficients) ** 2)
    variance = sse / (np.count_nonzero(weights) - A.shape[1])
    return coefficients, np.sqrt(variance * (np.linalg.inv(R) ** 2).sum(axis=1)), sse


def eliminate(A: np.ndarray, y: np.ndarray, owners: np.ndarray, penalty: float) -> list[int]:
    """The owners that backward elimination drops to lower n ln(SSE) + penalty * terms. The owner -1 always stays."""

    def criterion(dropped: list[int]) -> float:
        kept = ~np.isin(owners, dropped)
        return len(y) * np.log(least_squares(A[:, kept], y, np.ones(len(y)))[2]) + penalty * kept.sum()

    dropped: list[int] = []
    while True:
        best = min([dropped, *([*dropped, int(owner)] for owner in set(owners) - {-1, *dropped})], key=criterion)
        if best is dropped:
            return dropped
        dropped = best
