"""The covariance of terms with missing numbers, by the EM algorithm for a normal distribution.

See Dempster, Laird and Rubin (1977). The E step imputes conditional means and adds up their conditional covariances.
The M step takes the covariance from the sums of products that this gives.
"""

from collections.abc import Iterator

import numpy as np

from fastmine.core import threads
from fastmine.core.progress import progress
from fastmine.linear.missing.covariance import TermCovariance
from fastmine.linear.missing.design import DesignMatrix
from fastmine.linear.sums import ProductSums

_MAX_ITERATIONS = 200
_TOLERANCE = 0.01  # standard errors: a smaller step ends the iteration
_BATCH_CELLS = 1 << 20


class IncompleteRows:
    """Rows with missing numbers. `impute` replaces those in `design` with what the row's other terms predict.

    `missing` has a column for each of the design's numbers in `columns`. They must not start as NaN.
    """

    def __init__(self, design: DesignMatrix, weights: np.ndarray, columns: np.ndarray, missing: np.ndarray) -> None:
        self.design, self.weights, self.columns, self.missing = design, weights, columns, missing
        self.lines = design.lines[columns]
        self.errors = np.zeros((len(columns), len(columns)))  # the weighted sum of the imputed values' covariances
        self._batches = list(_batches(missing))

    def impute(self, sums: ProductSums, products: np.ndarray, n_known: np.ndarray) -> np.ndarray:
        """Returns the expected sums of products. `products` are those of all rows, with these as they stand."""
        with_others = products[:, self.lines] - self._own_products()
        products, last = products.copy(), None
        complete = np.setdiff1d(np.arange(len(sums.terms)), self.lines - 1)  # no iteration changes their correlations
        inverse = np.linalg.inv(TermCovariance(sums, products, n_known).regularised[np.ix_(complete, complete)])
        with progress("imputing", _MAX_ITERATIONS) as advance:
            for _ in range(_MAX_ITERATIONS):
                covariance = TermCovariance(sums, products, n_known)
                if last is not None and _distance(last, covariance) < _TOLERANCE / np.sqrt(sums.n_rows):
                    break
                last = covariance
                self._expectation_step(covariance, complete, inverse)
                expected = with_others + self._own_products()
                expected[self.lines] += self.errors
                products[:, self.lines], products[self.lines] = expected, expected.T
                advance(1)
        return products

    def variances(self, slopes: np.ndarray) -> np.ndarray:
        """Of the error that imputing puts in each row's equation, divided among the columns that it lacks."""
        slopes = slopes * self._deviations
        totals, shares = np.zeros(len(self.missing)), np.zeros(self.missing.shape)
        for rows, columns, covariances in self._conditionals():
            totals[rows] = np.einsum("ri,rij,rj->r", slopes[columns], covariances, slopes[columns])
            shares[rows[:, None], columns] = slopes[columns] ** 2 * np.einsum("rii->ri", covariances)
        return totals[:, None] * shares / np.maximum(shares.sum(axis=1, keepdims=True), np.finfo(float).tiny)

    def _own_products(self) -> np.ndarray:
        return self.design.transposed_times(self.design.numbers[:, self.columns] * self.weights[:, None])

    def _expectation_step(self, covariance: TermCovariance, complete: np.ndarray, inverse: np.ndarray) -> None:
        """Moves the missing values of each row to where the normal density is highest, given its other values.

        `inverse` is that of the correlations of the `complete` terms.
        """
        terms = self.lines - 1
        correlations, precision = covariance.regularised[:, terms], np.empty((len(covariance.means), len(terms)))
        on_complete = inverse @ correlations[complete]
        self._precision = np.linalg.inv(correlations[terms] - correlations[complete].T @ on_complete)
        precision[terms], precision[complete] = self._precision, -on_complete @ self._precision
        self._deviations, slopes = covariance.deviations[terms], precision * covariance.scales[:, None]
        gradients = self.design.times(np.vstack([-covariance.means @ slopes, slopes]))
        size = len(terms)
        errors = np.zeros(size * size)
        for rows, columns, covariances in self._conditionals():
            steps = np.einsum("rij,rj->ri", covariances, gradients[rows[:, None], columns])
            self.design.numbers[rows[:, None], self.columns[columns]] -= steps * self._deviations[columns]
            pairs = columns[:, :, None] * size + columns[:, None, :]
            errors += np.bincount(pairs.ravel(), (covariances * self.weights[rows, None, None]).ravel(), size * size)
        # Less the ridge, which would otherwise grow with each iteration.
        ridges = np.diag(covariance.ridge[terms] * (self.weights @ self.missing))
        self.errors = (errors.reshape(size, size) - ridges) * np.outer(self._deviations, self._deviations)

    def _conditionals(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Some rows, the columns that each lacks, and the covariance of those given the rest, in standard units."""
        for rows, patterns, pattern_of_row in self._batches:
            covariances = np.linalg.inv(self._precision[patterns[:, :, None], patterns[:, None, :]])
            yield rows, patterns[pattern_of_row], covariances[pattern_of_row]


def _distance(old: TermCovariance, new: TermCovariance) -> float:
    """The largest change of a correlation, or of a mean or deviation in standard units."""
    shifts = abs(np.array([new.means - old.means, new.deviations - old.deviations])) * new.scales
    return max(abs(new.correlation - old.correlation).max(), shifts.max())


def _batches(missing: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Rows that lack equally many columns, the distinct lists of those columns, and each row's list."""
    counts, packed = missing.sum(axis=1), np.ascontiguousarray(np.packbits(missing, axis=1))
    keys = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_inverse=True)[1]
    for count in np.unique(counts).tolist():
        alike = np.flatnonzero(counts == count)
        alike = alike[np.argsort(keys[alike], kind="stable")]
        for span in threads.spans(len(alike), _BATCH_CELLS // count**2):
            rows = alike[span]
            _, examples, pattern_of_row = np.unique(keys[rows], return_index=True, return_inverse=True)
            yield rows, missing[rows[examples]].nonzero()[1].reshape(-1, count), pattern_of_row
