"""The default method's equations: each is its parent's plus a change, shrunk as far as the evidence says.

The change has a normal prior whose shape comes from the parent and whose size is averaged over a grid, with each size
weighed by how well it explains the node's rows. Every array has a first axis of nodes. Equations and sums of products
are laid out as local rows are: 1, the centred terms, the target.
"""

from typing import NamedTuple

import numpy as np

INTERCEPT_ROOM = 4.0  # the prior deviation of a change in the intercept, beside that in a standardised slope
_STRENGTHS = 4.0 ** np.arange(-20, 9)  # of the prior, in rows
_BELIEF = np.sqrt(np.minimum(_STRENGTHS, 1))  # in each strength: less than a row's worth needs proof
_RIDGE = 0.1  # on the correlations that shape the prior, so that collinear terms get little room
_INDICATOR_VARIANCE = 0.1  # the least that is assumed
_NARROW = 0.1  # a term is nearly constant in a node that has under this share of its usual deviation
_PROOF = 3.0  # standard errors, that a change in the slope of such a term needs, and more the narrower it is
_ROUNDING = 1e-14  # of a node's sum of squares


class Priors(NamedTuple):
    """What a node knows before it sees its rows."""

    means: np.ndarray  # the parent's
    equations: np.ndarray  # the parent's, about those means
    roots: np.ndarray  # square roots of the covariance of the change in slopes
    relevance: np.ndarray  # each term's share of the changes so far


class Fits(NamedTuple):
    equations: np.ndarray
    evidence: np.ndarray  # the log of the odds of a change against none
    changes: np.ndarray  # the expected square of the change in each slope
    variances: np.ndarray  # of the posterior, along the axes of the `Ridge`


def residual_weights(equations: np.ndarray) -> np.ndarray:
    """What multiplies a local row to give its residual."""
    return np.concatenate([-equations, np.ones((*equations.shape[:-1], 1))], axis=-1)


def padded(vectors: np.ndarray, width: int) -> np.ndarray:
    """With zeros at their ends, as the kernels take them."""
    longer = np.zeros((*vectors.shape[:-1], width))
    longer[..., : vectors.shape[-1]] = vectors
    return longer


def times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices @ vectors[..., None])[..., 0]


class Ridge:
    """The ridge regressions of some nodes, solved once for any targets."""

    def __init__(self, priors: Priors, means: np.ndarray, products: np.ndarray) -> None:
        self.inherited = priors.equations.copy()  # about the nodes' own means
        self.inherited[:, 0] -= (residual_weights(priors.equations) * (means - priors.means))[:, 1:].sum(axis=1)

        # Along these axes both the prior and the rows are uncorrelated, so that every strength is quick to try.
        sizes, axes = np.linalg.eigh(priors.roots.mT @ products[:, 1:-1, 1:-1] @ priors.roots)
        sizes = np.concatenate([products[:, 0, :1] * INTERCEPT_ROOM**2, np.maximum(sizes, 0)], axis=1)
        self.axes = with_intercept(priors.roots @ axes)
        self.axes *= (sizes > _ROUNDING * sizes.max(axis=1, keepdims=True))[:, None]
        self.variances = 1 / (sizes[:, None] + _STRENGTHS[:, None])  # by node, strength and axis
        self.base_odds = np.log(self.variances * _STRENGTHS[:, None]).sum(axis=2) / 2 + np.log(_BELIEF / _BELIEF.sum())

    def fit(self, products: np.ndarray, most_strength: float = np.inf) -> Fits:
        weights = residual_weights(self.inherited)
        sums = times(products, weights)
        squares = np.maximum((sums * weights).sum(axis=1), 0)[:, None]
        squares = squares + _ROUNDING * np.maximum(squares, products[:, -1, -1:]) + 1e-300

        pulls = times(self.axes.mT, sums[:, :-1])
        unexplained = np.maximum(1 - times(self.variances, pulls * pulls) / squares, _ROUNDING)
        odds = self.base_odds - products[:, 0, :1] * np.log(unexplained) / 2
        odds[:, most_strength < _STRENGTHS] = -np.inf
        best = odds.max(axis=1, keepdims=True)
        shares = np.exp(odds - best)
        total = shares.sum(axis=1, keepdims=True)
        variances = times(self.variances.mT, shares / total)

        change = times(self.axes, variances * pulls)
        return Fits(self.inherited + change, (best + np.log(total))[:, 0], change[:, 1:] ** 2, variances)

    def covariance_roots(self, fits: Fits, nodes: np.ndarray) -> np.ndarray:
        """Square roots of the posterior covariance of some nodes' coefficients, for noise of variance 1."""
        return self.axes[nodes] * np.sqrt(fits.variances[nodes, None])


def with_intercept(roots: np.ndarray) -> np.ndarray:
    """Square roots of the prior covariance of whole equations, from those of their slopes."""
    count, n_terms, _ = roots.shape
    whole = np.zeros((count, 1 + n_terms, 1 + n_terms))
    whole[:, 0, 0], whole[:, 1:, 1:] = INTERCEPT_ROOM, roots
    return whole


def is_narrow(scale: np.ndarray, usual: np.ndarray) -> np.ndarray:
    return scale < _NARROW * usual


def doubt(fits: Fits, before: np.ndarray | float, products: np.ndarray, scale: np.ndarray, usual: np.ndarray) -> Fits:
    """Takes back unproven changes in the slopes of terms whose `scale` is far below their `usual` one.

    Noise makes such a slope so steep that an ordinary value of the term would swamp the rest of the equation.
    """
    weights, changes = residual_weights(fits.equations), fits.equations - before
    squares = np.maximum((times(products, weights) * weights).sum(axis=1, keepdims=True), 0)
    needed = np.sqrt(squares * (_PROOF**2 + 2 * np.log(usual / scale))) / products[:, 0, :1]
    unproven = is_narrow(scale, usual) & (abs(changes[:, 1:]) * scale < needed)
    taken_back = np.pad(unproven, ((0, 0), (1, 0)))
    return fits._replace(equations=np.where(taken_back, before, fits.equations), changes=fits.changes * ~unproven)


def scales(products: np.ndarray, is_indicator: np.ndarray) -> np.ndarray:
    """Each term's deviation, or 1 if it is constant. A category is expected to have no larger effect for being rare."""
    variances = np.diagonal(products, axis1=1, axis2=2)[:, 1:-1] / products[:, 0, :1]
    return np.sqrt(np.where(variances > 1e-290, np.maximum(variances, is_indicator * _INDICATOR_VARIANCE), 1))


def correlations(products: np.ndarray, scale: np.ndarray, ridge: float | np.ndarray) -> np.ndarray:
    scaled = products[:, 1:-1, 1:-1] / products[:, :1, :1] / scale[:, :, None] / scale[:, None]
    return scaled + ridge * np.eye(scale.shape[1])


def priors_below(
    means: np.ndarray,
    products: np.ndarray,
    equations: np.ndarray,
    changes: np.ndarray,
    relevance: np.ndarray,
    scale: np.ndarray,
) -> Priors:
    """The priors of some nodes' children. Slopes that have changed on the way down get more room to change again."""
    changes = changes * scale * scale
    share = changes / (changes.sum(axis=1, keepdims=True) + 1e-300)
    relevance = (relevance + share) / 2
    n_terms = scale.shape[1]
    covariance = np.linalg.inv(correlations(products, scale, _RIDGE))
    covariance += n_terms * relevance[:, None] * np.eye(n_terms)
    return Priors(means, equations, np.linalg.cholesky(covariance) / scale[:, :, None], relevance)


def priors_without_parent(means: np.ndarray, products: np.ndarray, scale: np.ndarray) -> Priors:
    """They shrink each equation towards its node's mean. A first fit tells which terms matter."""
    flat = np.zeros(means[:, :-1].shape)
    even = priors_below(means, products, flat, 1 / scale**2, np.zeros_like(scale), scale)
    first = Ridge(even, means, products).fit(products)
    return priors_below(means, products, flat, first.changes, even.relevance, scale)
