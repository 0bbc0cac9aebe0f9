"""Logistic regression by Newton's method, on the written-out design matrix."""

import numpy as np


def probabilities(A: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """`coefficients` has a row for each class but the first, whose score is zero."""
    scores = np.column_stack([np.zeros(len(A)), A @ coefficients.T])
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def fit(
    A: np.ndarray, labels: np.ndarray, weights: np.ndarray, penalties: np.ndarray, n_steps: int = 30
) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients of each later class against the first, and their standard errors.

    With over two classes, the penalty is on the coefficients of all classes, shifted so that they sum to zero.
    """
    n_later = labels.max()
    is_class = labels[:, None] == np.arange(1, n_later + 1)
    penalty = np.kron(np.eye(n_later) - (1 / (n_later + 1) if n_later > 1 else 0), np.diag(penalties))
    coefficients = np.zeros((n_later, A.shape[1]))
    for _ in range(n_steps):
        p = probabilities(A, coefficients)[:, 1:]
        gradient = ((weights[:, None] * (p - is_class)).T @ A).ravel() + penalty @ coefficients.ravel()
        variances = (weights[:, None] * p)[:, :, None] * (np.eye(n_later) - p[:, None, :])
        hessian = np.einsum("rkl,ri,rj->kilj", variances, A, A, optimize=True).reshape(penalty.shape) + penalty
        coefficients -= np.linalg.solve(hessian, gradient).reshape(coefficients.shape)
    return coefficients, np.sqrt(np.linalg.inv(hessian).diagonal()).reshape(coefficients.shape)
