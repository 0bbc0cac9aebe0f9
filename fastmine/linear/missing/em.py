"""The covariance of terms with missing numbers, by the EM algorithm for a normal distribution.

See Dempster, Laird and Rubin (1977). The E step imputes conditional means and adds up their conditional covariances.
The M step takes the covariance from the sums of products that this gives. It starts from the pairwise covariances, and
Anderson's (1965) method extrapolates from its last few steps.
"""

import collections
from typing import NamedTuple

import numpy as np

from fastmine.core.progress import progress
from fastmine.linear.missing.covariance import TermCovariance
from fastmine.linear.missing.rows import IncompleteRows
from fastmine.linear.sums import ProductSums

_MAX_ITERATIONS = 200
_TOLERANCE = 0.01  # standard errors: a smaller step ends the iteration
_MEMORY = 6  # steps to extrapolate from
_LEAST_KEPT = 0.25  # of any conditional variance, in a leap. EM is slow to leave a covariance that is nearly singular
_LEAPS = (1.0, 0.5, 0.25)  # shares of a leap, which are tried in turn


class Normal(NamedTuple):
    """A distribution of the terms, and in its standard units the regression of the incomplete on the complete."""

    covariance: TermCovariance
    slopes: np.ndarray
    residual_covariance: np.ndarray


class ExpectationMaximization:
    """`products` are the sums of products of all rows, with means for the numbers that `rows` lack."""

    def __init__(self, rows: IncompleteRows, sums: ProductSums, products: np.ndarray, n_known: np.ndarray) -> None:
        self.rows, self.sums, self.products, self.n_known = rows, sums, products.copy(), n_known
        self.terms = rows.lines - 1
        self.complete = np.setdiff1d(np.arange(len(sums.terms)), self.terms)  # no step changes their correlations
        correlations = TermCovariance(sums, products, n_known).regularised
        self.inverse = np.linalg.inv(correlations[np.ix_(self.complete, self.complete)])

    def run(self) -> np.ndarray:
        """Imputes the rows, and returns the expected sums of products. An estimate is the incomplete lines of those."""
        lines, history = self.rows.lines, collections.deque[tuple[np.ndarray, np.ndarray]](maxlen=_MEMORY)
        means_filled = self._normal(self.products[lines])
        estimate, normal = self._leap(self.products[lines], means_filled, self._pairwise())
        scales = np.append(1.0, means_filled.covariance.scales)
        with progress("imputing", _MAX_ITERATIONS) as advance:
            for _ in range(_MAX_ITERATIONS):
                expected = self._expectation_step(normal)
                improved = self._normal(expected)
                if _distance(normal.covariance, improved.covariance) < _TOLERANCE / np.sqrt(self.sums.n_rows):
                    break
                step = ((expected - estimate) * scales * scales[lines, None]).ravel()
                if history and np.linalg.norm(step) > 2 * np.linalg.norm(history[-1][1]):  # the last leap misled
                    history.clear()
                history.append((expected, step))
                estimate, normal = self._leap(expected, improved, _extrapolated(history))
                advance(1)
        return self._all_products(expected)

    def _pairwise(self) -> np.ndarray:
        """The estimate in which each covariance comes from the rows that have both terms."""
        products, lines, counts = self.products, self.rows.lines, self.rows.pair_counts
        n_both = np.repeat(self.sums.n_rows - counts.diagonal()[:, None], len(products), axis=1)
        n_both[:, lines] -= counts.diagonal() - counts
        of_means = np.outer(products[0, lines], products[0] / products[0, 0])
        return of_means + (products[lines] - of_means) * self.sums.n_rows / np.maximum(n_both, 1)

    def _expectation_step(self, normal: Normal) -> np.ndarray:
        rows, terms, covariance = self.rows, self.terms, normal.covariance
        precision = np.linalg.inv(normal.residual_covariance)
        slopes = np.empty((len(terms), len(covariance.means)))
        slopes[:, terms], slopes[:, self.complete] = precision.T, -(normal.slopes @ precision).T
        slopes *= covariance.scales
        slopes = np.column_stack([-slopes @ covariance.means, slopes])
        changes = rows.impute(precision, slopes, covariance.deviations[terms], covariance.ridge[terms])
        self.products[rows.lines] += changes
        self.products[:, rows.lines] += changes.T
        expected = self.products[rows.lines]
        expected[:, rows.lines] += rows.errors
        return expected

    def _leap(self, safe: np.ndarray, normal: Normal, bold: np.ndarray) -> tuple[np.ndarray, Normal]:
        """An estimate on the way from a safe one, whose distribution is `normal`, to a bold one."""
        deviations = normal.covariance.deviations[self.terms]
        for share in _LEAPS if bold is not safe else ():
            estimate = safe + share * (bold - safe)
            reached = self._normal(estimate)
            ratios = np.where(deviations > 0, deviations * reached.covariance.scales[self.terms], 1.0)
            floor = _LEAST_KEPT * normal.residual_covariance * np.outer(ratios, ratios)
            if ratios.all() and _is_positive_definite(reached.residual_covariance - floor):
                return estimate, reached
        return safe, normal

    def _normal(self, estimate: np.ndarray) -> Normal:
        covariance = TermCovariance(self.sums, self._all_products(estimate), self.n_known)
        correlations = covariance.regularised[:, self.terms]
        slopes = self.inverse @ correlations[self.complete]
        return Normal(covariance, slopes, correlations[self.terms] - correlations[self.complete].T @ slopes)

    def _all_products(self, estimate: np.ndarray) -> np.ndarray:
        products = self.products.copy()
        products[self.rows.lines], products[:, self.rows.lines] = estimate, estimate.T
        return products


def _extrapolated(history: collections.deque[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """The mixture of some estimates in which the steps that led to them cancel best."""
    *earlier, (estimate, step) = history
    if not earlier:
        return estimate
    turns = np.array([step - other for _, other in earlier])
    products = turns @ turns.T
    ridge = 1e-8 * np.diag(products.diagonal()) + 1e-300 * np.eye(len(turns))
    shares = np.linalg.solve(products + ridge, turns @ step)
    return estimate + sum(share * (other - estimate) for share, (other, _) in zip(shares, earlier, strict=True))


def _is_positive_definite(matrix: np.ndarray) -> bool:
    try:
        return bool(np.isfinite(np.linalg.cholesky(matrix)).all())
    except np.linalg.LinAlgError:
        return False


def _distance(old: TermCovariance, new: TermCovariance) -> float:
    """The largest change of a correlation, or of a mean or deviation in standard units."""
    shifts = abs(np.array([new.means - old.means, new.deviations - old.deviations])) * new.scales
    return max(abs(new.correlation - old.correlation).max(), shifts.max())
