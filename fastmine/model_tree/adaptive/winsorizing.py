"""Ridge regressions in which no one row has much influence. The kernels of the same name explain the method."""

import math

import numpy as np

from fastmine.model_tree.adaptive.arrays import residual_weights
from fastmine.model_tree.adaptive.ridge import NodeRidge, RidgeFits
from fastmine.model_tree.adaptive.rows import NodeRows
from fastmine_kernels.model_tree import winsorizing as kernels

_MAX_ROWS_PER_COEFFICIENT = 100  # in a larger node, the leverages are too small to be worth finding
_WEAK_STRENGTH = 4.0  # the most that the prior may have in the first round, in rows
_ROUNDS = 2


class Winsorizer:
    """For the small nodes of a batch. Its methods change their centred rows, and update `products` to match."""

    def __init__(self, rows: NodeRows, spans: np.ndarray, products: np.ndarray, design_effect: float) -> None:
        self.rows, self.products, self.design_effect = rows, products, design_effect
        n_rows = spans[:, 1] - spans[:, 0]
        self.max_rows = _MAX_ROWS_PER_COEFFICIENT * (rows.size - 1)
        self.small = np.flatnonzero(n_rows <= self.max_rows)
        self.spans = spans[self.small]
        self.kept_shares = np.ones(n_rows[self.small].sum())  # of each row's residual

    def fit(self, ridge: NodeRidge) -> RidgeFits:
        """The fits of all nodes, once the targets of the rows with too much influence have been moved.

        An outlier can make the slopes look so useless that they are shrunk away, and its leverage with them. So the
        first round has a weak prior. The second corrects the first, whose equation the outlier had bent.
        """
        rows, products, small = self.rows, self.products, self.small
        plain = ridge.fit(products / self.design_effect)
        if not len(small):
            return plain
        moves, buffers = np.zeros_like(self.kept_shares), np.empty((2, self.max_rows))
        small_products = products[small]
        fits = ridge.fit(products / self.design_effect, max_strength=_WEAK_STRENGTH)
        for _ in range(_ROUNDS):
            weights = rows.padded(residual_weights(fits.equations[small]))
            roots = rows.padded(ridge.covariance_roots(fits, small) / math.sqrt(self.design_effect))
            kernels.winsorize(rows.arrays, self.spans, weights, roots, buffers, moves, self.kept_shares, small_products)
            products[small] = small_products
            fits = ridge.fit(products / self.design_effect)
        # A split must owe its evidence neither to the outliers nor to their removal.
        return fits._replace(evidence=np.minimum(fits.evidence, plain.evidence))

    def reduce_leverage(self) -> None:
        """Keeps the winsorised rows from deciding the search for splits."""
        small_products = self.products[self.small]
        kernels.reduce_leverage(self.rows.arrays, self.spans, self.kept_shares, small_products)
        self.products[self.small] = small_products
