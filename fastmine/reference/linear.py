"""Least squares on the written-out design matrix, by QR."""

import numpy as np


def design(X: np.ndarray, n_categories: list[int], weights: np.ndarray) -> np.ndarray:
    """A column of ones, each numeric column (0 categories), and indicators of all categories but the first.

    A missing category has an indicator too, if a row with weight lacks it. Otherwise it is the mean of the others.
    """
    columns = [np.ones(len(X))]
    for values, count in zip(X.T, n_categories, strict=True):
        known, indicators = ~np.isnan(values), [values == code for code in range(1, count)]
        if not count:
            columns.append(values)
        elif weights[~known].any():
            columns += [*indicators, ~known]
        else:
            columns += [np.where(known, term, np.average(term, weights=weights)) for term in indicators]
    return np.column_stack(columns)


def impute(X: np.ndarray, mean: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The conditional mean and covariance of each row, given its known values, under a normal distribution."""
    filled, errors = X.copy(), np.zeros((len(X), *covariance.shape))
    for row, error in zip(filled, errors, strict=True):
        lacks = np.isnan(row)
        slopes = np.linalg.solve(covariance[~lacks][:, ~lacks], covariance[~lacks][:, lacks]).T
        row[lacks] = mean[lacks] + slopes @ (row - mean)[~lacks]
        error[np.ix_(lacks, lacks)] = covariance[lacks][:, lacks] - slopes @ covariance[~lacks][:, lacks]
    return filled, errors


def normal_em(X: np.ndarray, n_iterations: int = 20) -> tuple[np.ndarray, np.ndarray]:
    """The most likely mean and covariance of rows with missing values."""
    mean, covariance = np.nanmean(X, axis=0), np.diag(np.nanvar(X, axis=0))
    for _ in range(n_iterations):
        filled, errors = impute(X, mean, covariance)
        mean, covariance = filled.mean(axis=0), np.cov(filled.T, bias=True) + errors.mean(axis=0)
    return mean, covariance


def imputed_least_squares(X: np.ndarray, y: np.ndarray, n_rounds: int = 20) -> np.ndarray:
    """The intercept and slopes, where a row's weight falls with the variance that imputing adds to its error.

    With ten complete rows for each coefficient, that variance counts once for each row that lacks the same column.
    """
    filled, errors = impute(X, *normal_em(X))
    A, weights, worths = np.column_stack([np.ones(len(X)), filled]), np.ones(len(X)), np.ones(len(X))
    missing = np.isnan(X)
    has_enough = np.count_nonzero(~missing.any(axis=1)) >= 10 * A.shape[1]
    for _ in range(n_rounds):
        coefficients, _, sse = least_squares(A, y, weights)
        variance = sse / (worths.sum() - len(coefficients))
        added = errors @ coefficients[1:] @ coefficients[1:] / variance
        parts = np.diagonal(errors, axis1=1, axis2=2) * coefficients[1:] ** 2
        repeats = parts @ missing.sum(axis=0) / np.maximum(parts.sum(axis=1), 1e-300) if has_enough else 1
        weights = 1 / (1 + added * repeats)
        worths = weights * (1 + added)
    return coefficients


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
