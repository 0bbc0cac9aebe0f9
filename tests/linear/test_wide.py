"""A fit falls back on precise sums if these fail, so they are checked on their own."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastmine.linear import wide
from fastmine.table import encode

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize(
    ("n_rows", "n_columns", "order"), [(3, 1, "C"), (257, 10, "F"), (700, 23, "C"), (4500, 301, "C")]
)
def test_sums_of_products(n_rows, n_columns, order):
    random = np.random.default_rng(0)
    data, weights = random.normal(size=(n_rows, n_columns + 1)), random.random(n_rows)
    origins, scales = random.normal(size=(2, n_columns + 1))
    table, y = encode(np.array(data[:, :-1], order=order)), data[:, -1].copy()
    high, low = np.sum(wide.sum_products(table, y, weights, (0.5, origins, scales), 2), axis=0)
    terms = np.c_[np.ones(n_rows), np.roll((data - origins) * scales, 1, axis=1)]
    assert_allclose(high + low, np.tril(terms.T * weights @ terms) / 4, rtol=1e-12, atol=1e-10)


@pytest.mark.parametrize("size", [1, 5, 12, 13, 98, 303])
def test_cholesky(size):
    random = np.random.default_rng(0)
    sums, lines = np.atleast_2d(np.cov(random.normal(size=(size + 3, 999)))), random.permutation(size + 3)[:size]
    last, inverse = wide.cholesky(np.tril(sums), lines, 2)
    upper = np.linalg.cholesky(sums[lines][:, lines]).T
    assert_allclose(last, upper[:, -1], atol=1e-13)
    assert_allclose(inverse, np.linalg.inv(upper), atol=1e-13)
