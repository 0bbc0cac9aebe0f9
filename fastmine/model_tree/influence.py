"""Ridge regressions in which no one row has much influence. The kernels of the same name explain the method."""

import math

import numpy as np

from fastmine.model_tree.shrinkage import Fits, Ridge, padded, residual_weights
from fastmine_kernels.model_tree import influence as kernels
from fastmine_kernels.model_tree.products import WIDE
from fastmine_kernels.model_tree.search import Rows

_SMALL = 100  # rows for each coefficient; a larger node has leverages too small to be worth finding
_WEAK = 4.0  # rows; the most strength of the prior in the first round
_ROUNDS = 2


class Winsorizer:
    """For a batch of nodes. Its methods change their `rows.local`, and keep their sums of `products` in step."""

    def __init__(self, rows: Rows, spans: np.ndarray, products: np.ndarray, redundancy: float) -> None:
        self.rows, self.products, self.redundancy = rows, products, redundancy
        n_rows = spans[:, 1] - spans[:, 0]
        self.small = np.flatnonzero(n_rows <= _SMALL * rows.last)
        self.spans, self.trust = spans[self.small], np.ones(n_rows[self.small].sum())

    def fit(self, ridge: Ridge) -> Fits:
        """The fits, once the targets of the rows with too much influence have been moved.

        An outlier can make the slopes look so useless that they are shrunk away, and its leverage with them. So the
        first round has a weak prior. The second corrects the first, whose equation the outlier had bent.
        """
        products, small = self.products, self.small
        plain = ridge.fit(products / self.redundancy)
        if not len(small):
            return plain
        moves, room = np.zeros_like(self.trust), np.empty((3, _SMALL * self.rows.last + WIDE))
        fits, own = ridge.fit(products / self.redundancy, most_strength=_WEAK), products[small]
        for _ in range(_ROUNDS):
            weights = padded(residual_weights(fits.equations[small]), self.rows.local.shape[1])
            roots = padded(ridge.covariance_roots(fits, small) / math.sqrt(self.redundancy), self.rows.local.shape[1])
            kernels.winsorize(self.rows, self.spans, weights, roots, room, moves, self.trust, own)
            products[small] = own
            fits = ridge.fit(products / self.redundancy)
        # A split must owe its evidence neither to the outliers nor to their removal.
        return fits._replace(evidence=np.minimum(fits.evidence, plain.evidence))

    def reduce_leverage(self) -> None:
        """Before the search for splits."""
        own = self.products[self.small]
        kernels.reduce_leverage(self.rows, self.spans, self.trust, own)
        self.products[self.small] = own
