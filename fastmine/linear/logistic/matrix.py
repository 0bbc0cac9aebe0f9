"""The loss and its gradient by two products with a matrix of numbers, dense or sparse, that is not centred."""

from typing import Any

import numpy as np

from fastmine.core import threads
from fastmine.table import Table
from fastmine_kernels.linear.wide_logistic import LANES, SCORES, add_wide_gradient
from fastmine_kernels.runtime.alignment import aligned


class RowMajorSums:
    """Gives the `matrix_sums` of some blocks of a contiguous matrix, by a kernel. `weights` may be empty.

    With several scores, the derivatives by the first one's slopes are left out.
    """

    def __init__(
        self,
        table: Table,
        labels: np.ndarray,
        weights: np.ndarray,
        slopes: np.ndarray,
        intercepts: np.ndarray,
        fitted: np.ndarray,
    ) -> None:
        self.table, self.labels, self.weights, self.intercepts, self.fitted = table, labels, weights, intercepts, fitted
        contrasts = slopes if len(slopes) == 1 else slopes[1:] - slopes[0]  # only they change a probability
        self.used = slice(len(contrasts)), slice(table.n_columns)
        self.slopes = aligned(
            (-(-len(contrasts) // SCORES) * SCORES, -(-table.n_columns // LANES) * LANES), np.float64, np.zeros
        )
        self.slopes[self.used] = contrasts

    def __call__(self, blocks: list[slice]) -> tuple[float, np.ndarray, np.ndarray]:
        loss, sums, totals = 0.0, aligned(self.slopes.shape, np.float64, np.zeros), np.zeros(len(self.intercepts))
        for rows in blocks:
            threads.heed_interrupt()
            inputs = self.table.block(rows, check=False, narrow=True), self.labels[rows], self.weights[rows]
            loss += add_wide_gradient(*inputs, self.slopes, self.intercepts, sums, totals, rows.start, self.fitted)
        return loss, sums[self.used], totals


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
