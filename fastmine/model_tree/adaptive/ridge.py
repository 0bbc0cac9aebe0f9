"""Bayesian ridge regressions of nodes on the residuals of their parents' equations.

With a design X, residuals r, and noise of variance σ², the change b in the equation has the prior N(0, σ² LL' / λ).
The parent gives its shape L (see `priors`). Its strength λ is the ridge penalty, and counts as a number of rows.

Let s be the eigenvalues of L'X'XL, and z the coordinates of L'X'r along its eigenvectors. Along each of them the
posterior mean is z / (s + λ), so one decomposition serves every λ. With σ² integrated out, the log of the Bayes factor
of a change against none is, for n rows,

    Σ log(λ / (s + λ)) / 2  -  n log(1 - Σ z² / (s + λ) / r'r) / 2.

λ is not tuned. The results are averaged over a grid of values, each weighted by its posterior probability.
"""

from typing import NamedTuple

import numpy as np

from fastmine.model_tree.adaptive.arrays import matvec, residual_weights

_INTERCEPT_DEVIATION = 4.0  # the prior deviation of a change in the intercept; a standardised slope's is about 1
_STRENGTHS = 4.0 ** np.arange(-20, 9)  # the grid of λ
_STRENGTH_WEIGHTS = np.sqrt(np.minimum(_STRENGTHS, 1))  # a strength below one row needs more evidence
_LOG_STRENGTH_PRIOR = np.log(_STRENGTH_WEIGHTS / _STRENGTH_WEIGHTS.sum())
_ROUNDING = 1e-14  # the share of a sum of squares that may be rounding error


class RidgePriors(NamedTuple):
    """What nodes know before they see their rows."""

    means: np.ndarray  # of the parent's rows
    equations: np.ndarray  # the parent's, centred on those means
    cholesky: np.ndarray  # L for the slopes: LL' is the covariance of their change, but for a factor
    relevance: np.ndarray  # each term's share of the changes on the way from the root


class RidgeFits(NamedTuple):
    equations: np.ndarray  # the posterior means
    evidence: np.ndarray  # the log of the Bayes factor of a change against none
    squared_changes: np.ndarray  # of the slopes
    variances: np.ndarray  # of the posterior, along the eigenvectors, over σ²


class NodeRidge:
    """The regressions of some nodes. Their terms are decomposed once, and `fit` may be called for several targets."""

    def __init__(self, priors: RidgePriors, means: np.ndarray, products: np.ndarray) -> None:
        # The parents' equations, centred on the nodes' own means.
        self.inherited = priors.equations.copy()
        self.inherited[:, 0] -= (residual_weights(priors.equations) * (means - priors.means))[:, 1:].sum(axis=1)

        # As the terms are centred, the intercept is an eigenvector of its own.
        eigenvalues, eigenvectors = np.linalg.eigh(priors.cholesky.mT @ products[:, 1:-1, 1:-1] @ priors.cholesky)
        of_intercept = products[:, 0, :1] * _INTERCEPT_DEVIATION**2
        eigenvalues = np.concatenate([of_intercept, np.maximum(eigenvalues, 0)], axis=1)
        is_determined = eigenvalues > _ROUNDING * eigenvalues.max(axis=1, keepdims=True)
        self.axes = with_intercept(priors.cholesky @ eigenvectors)  # each column is a change in the equation
        self.axes *= is_determined[:, None]

        self.variances = 1 / (eigenvalues[:, None] + _STRENGTHS[:, None])  # (nodes, strengths, axes)
        # The part of each strength's log odds that does not depend on the target.
        self.base_log_odds = np.log(self.variances * _STRENGTHS[:, None]).sum(axis=2) / 2 + _LOG_STRENGTH_PRIOR

    def fit(self, products: np.ndarray, max_strength: float = np.inf) -> RidgeFits:
        n_rows, weights = products[:, 0, :1], residual_weights(self.inherited)
        with_residuals = matvec(products, weights)  # X'r, and then y'r
        squares = np.maximum((with_residuals * weights).sum(axis=1), 0)[:, None]  # r'r
        squares = squares + _ROUNDING * np.maximum(squares, products[:, -1, -1:]) + 1e-300
        z = matvec(self.axes.mT, with_residuals[:, :-1])

        unexplained = np.maximum(1 - matvec(self.variances, z * z) / squares, _ROUNDING)
        log_odds = self.base_log_odds - n_rows * np.log(unexplained) / 2  # (nodes, strengths)
        log_odds[:, max_strength < _STRENGTHS] = -np.inf
        highest = log_odds.max(axis=1, keepdims=True)
        odds = np.exp(log_odds - highest)
        total = odds.sum(axis=1, keepdims=True)

        variances = matvec(self.variances.mT, odds / total)
        change = matvec(self.axes, variances * z)
        evidence = (highest + np.log(total))[:, 0]
        return RidgeFits(self.inherited + change, evidence, change[:, 1:] ** 2, variances)

    def covariance_roots(self, fits: RidgeFits, nodes: np.ndarray) -> np.ndarray:
        """Square roots of the posterior covariance of some nodes' coefficients, for noise of variance 1."""
        return self.axes[nodes] * np.sqrt(fits.variances[nodes, None])


def with_intercept(roots: np.ndarray) -> np.ndarray:
    """Square roots of the prior covariance of whole equations, from those of their slopes."""
    n_nodes, n_terms, _ = roots.shape
    whole = np.zeros((n_nodes, 1 + n_terms, 1 + n_terms))
    whole[:, 0, 0] = _INTERCEPT_DEVIATION
    whole[:, 1:, 1:] = roots
    return whole
