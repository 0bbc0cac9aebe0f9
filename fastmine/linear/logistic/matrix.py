"""The loss and its gradient by two products with a matrix of numbers, dense or sparse, that is not centred."""

from typing import Any

import numpy as np


def matrix_sums(
    matrix: Any,
    labels: np.ndarray,
    weights: np.ndarray | None,
    slopes: np.ndarray,
    intercepts: np.ndarray,
    fitted: np.ndarray,
) -> tuple[float, np.ndarray, np.ndarray]:
    """The log loss, and its derivatives by the slopes and by the intercepts. It fills `fitted`, as the kernel does."""
    scores = slopes @ matrix.T + intercepts[:, None]
    losses, residuals = (_logistic if len(scores) == 1 else _softmax)(scores, labels, fitted)
    if weights is not None:
        losses, residuals = losses * weights, residuals * weights
    return float(losses.sum()), residuals @ matrix, residuals.sum(axis=1)


def _logistic(scores: np.ndarray, labels: np.ndarray, fitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's loss, and its derivative by the score."""
    signs = 1.0 - 2.0 * labels
    against = signs * scores  # the log odds of the wrong class
    odds = np.exp(-abs(against))
    likelier = 1 / (1 + odds)
    fitted[:] = odds * likelier * likelier
    return np.maximum(against, 0) + np.log1p(odds), signs * likelier * np.where(against > 0, 1, odds)


def _softmax(scores: np.ndarray, labels: np.ndarray, fitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's loss, and its derivatives by the scores."""
    own = labels, np.arange(len(labels))
    fitted[:] = scores
    fitted -= fitted.max(axis=0)
    own_scores = fitted[own]
    np.exp(np.maximum(fitted, -200.0), out=fitted)  # products of smaller ones would be slow subnormals
    totals = fitted.sum(axis=0)
    fitted /= totals
    residuals = fitted.copy()
    residuals[own] -= 1
    return np.log(totals) - own_scores, residuals
