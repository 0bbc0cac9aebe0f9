"""The prior of the change from a node's equation to its children's.

For standardised terms, its covariance is the sum of two parts:

- The inverse of the terms' correlations in the parent, as in Zellner's g-prior, but with a ridge.
- A diagonal that is larger for the terms whose slopes have changed on the way down, as they may well change again.

Standardising misleads for a term that hardly varies in a node. `revert_unproven_changes` deals with those.
"""

import numpy as np

from fastmine.model_tree.adaptive.arrays import matvec, residual_weights
from fastmine.model_tree.adaptive.ridge import NodeRidge, RidgeFits, RidgePriors

_CORRELATION_RIDGE = 0.1  # keeps the prior narrow along collinear terms
_MIN_INDICATOR_VARIANCE = 0.1  # a category is not expected to have a larger effect for being rare
_NEARLY_CONSTANT = 0.1  # a term's scale in a node, as a share of its usual scale
_MIN_STANDARD_ERRORS = 3.0  # of a change in the slope of a nearly constant term; more, the less the term varies


def term_scales(products: np.ndarray, is_indicator: np.ndarray) -> np.ndarray:
    """What standardises each term: its standard deviation, or 1 if it is constant."""
    variances = np.diagonal(products, axis1=1, axis2=2)[:, 1:-1] / products[:, 0, :1]
    floors = np.where(is_indicator, _MIN_INDICATOR_VARIANCE, 0.0)
    return np.sqrt(np.where(variances > 1e-290, np.maximum(variances, floors), 1))


def correlations(products: np.ndarray, scales: np.ndarray, ridge: float | np.ndarray) -> np.ndarray:
    """Of the terms, with a ridge on the diagonal."""
    scaled = products[:, 1:-1, 1:-1] / products[:, :1, :1] / scales[:, :, None] / scales[:, None]
    return scaled + ridge * np.eye(scales.shape[1])


def child_priors(
    means: np.ndarray,
    products: np.ndarray,
    scales: np.ndarray,
    equations: np.ndarray,
    squared_changes: np.ndarray,
    relevance: np.ndarray,
) -> RidgePriors:
    """The prior that the two children of each node share. All arguments are the node's own."""
    standardised = squared_changes * scales * scales
    shares = standardised / (standardised.sum(axis=1, keepdims=True) + 1e-300)
    relevance = (relevance + shares) / 2
    n_terms = scales.shape[1]
    covariance = np.linalg.inv(correlations(products, scales, _CORRELATION_RIDGE))
    covariance += n_terms * relevance[:, None] * np.eye(n_terms)
    return RidgePriors(means, equations, np.linalg.cholesky(covariance) / scales[:, :, None], relevance)


def root_priors(means: np.ndarray, products: np.ndarray, scales: np.ndarray) -> RidgePriors:
    """For nodes without a parent, which are shrunk towards their means. A first fit tells which terms matter."""
    constant = np.zeros(means[:, :-1].shape)
    equal_changes = 1 / scales**2
    even = child_priors(means, products, scales, constant, equal_changes, relevance=np.zeros_like(scales))
    first = NodeRidge(even, means, products).fit(products)
    return child_priors(means, products, scales, constant, first.squared_changes, even.relevance)


def is_nearly_constant(scales: np.ndarray, usual_scales: np.ndarray) -> np.ndarray:
    return scales < _NEARLY_CONSTANT * usual_scales


def revert_unproven_changes(
    fits: RidgeFits, priors: RidgePriors, products: np.ndarray, scales: np.ndarray, usual_scales: np.ndarray
) -> RidgeFits:
    """Gives a nearly constant term its prior slope, unless the change is clearly significant.

    Noise makes such a slope so steep that an ordinary value of the term would swamp the rest of the equation.
    """
    weights = residual_weights(fits.equations)
    squared_error = np.maximum((matvec(products, weights) * weights).sum(axis=1, keepdims=True), 0)
    needed_t_squared = _MIN_STANDARD_ERRORS**2 + 2 * np.log(usual_scales / scales)
    needed_change = np.sqrt(squared_error * needed_t_squared) / products[:, 0, :1]
    changes = abs(fits.equations - priors.equations)[:, 1:] * scales
    unproven = is_nearly_constant(scales, usual_scales) & (changes < needed_change)

    equations = fits.equations.copy()
    np.copyto(equations[:, 1:], priors.equations[:, 1:], where=unproven)
    return fits._replace(equations=equations, squared_changes=np.where(unproven, 0.0, fits.squared_changes))
