"""The kernels for missing numbers, against plain NumPy."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastmine import CurveRegression, LinearRegression
from fastmine.linear.missing import design as design_module
from fastmine.linear.missing import em, weighting
from fastmine.linear.missing import rows as rows_module
from fastmine.linear.missing.filling import FilledTable
from fastmine.linear.summing import sum_products
from fastmine.reference import linear as reference
from fastmine.table import encode

pytestmark = [pytest.mark.kernels, pytest.mark.filterwarnings("error")]


def incomplete(random, n_rows, n_columns, rate=0.3):
    X = random.normal(size=(n_rows, 1)) + random.normal(size=(n_rows, n_columns))
    y = X.sum(axis=1) + random.normal(size=n_rows)
    missing = random.random(X.shape) < rate
    missing[: n_rows // 4] = missing[0]  # rows that are alike share their inverse
    missing[-1] = True
    return np.where(missing, np.nan, X), y


def filled_table(X, y, weights=None):
    table = encode(X)
    return FilledTable(table, y, weights, sum_products(table, y, weights, True, 1), None, 2)


@pytest.fixture
def small_tasks(monkeypatch):
    monkeypatch.setattr(design_module, "_CALL_WORK", (1 << 14, 1 << 14))
    monkeypatch.setattr(weighting, "_TASK_CELLS", 1)
    for module in (design_module, rows_module):
        monkeypatch.setattr(module, "MANY_MISSING", 7)


@pytest.mark.usefixtures("small_tasks")
@pytest.mark.parametrize("n_columns", [1, 7, 8, 19])
def test_an_expectation_step_matches_the_reference(n_columns):
    random = np.random.default_rng(n_columns)
    rows = filled_table(*incomplete(random, 203, n_columns), random.random(203)).rows
    design, cells = rows.design, rows.design.cells[:, :n_columns]
    mean, root = random.normal(size=n_columns), random.normal(size=(n_columns, 2 * n_columns))
    precision, missing, before = np.linalg.inv(root @ root.T), rows.missing.toarray(), cells.copy()
    expected, errors = reference.impute(np.where(missing, np.nan, cells), mean, root @ root.T)

    slopes, ones = np.column_stack([-precision @ mean, precision]), np.ones(n_columns)
    changes = rows.impute(precision, slopes, ones, 0 * ones)[:, 1:]
    assert_allclose(cells, expected, atol=1e-10)
    assert_allclose(rows.errors, errors.T @ rows.weights, atol=1e-9)
    assert_allclose(changes + changes.T, cells.T * rows.weights @ cells - before.T * rows.weights @ before, atol=1e-9)
    parts = np.diagonal(errors, axis1=1, axis2=2) * mean**2
    assert_allclose(rows.variances(mean).toarray(), parts * (errors @ mean @ mean / parts.sum(axis=1))[:, None])
    assert_allclose(design.pairs(rows.weights), missing.T * rows.weights @ missing)


@pytest.mark.usefixtures("small_tasks")
@pytest.mark.parametrize("n_columns", [2, 5, 13])
def test_the_design_matrix_is_that_with_indicators(n_columns):
    random = np.random.default_rng(n_columns)
    X, y = incomplete(random, 301, n_columns)
    frame = pd.DataFrame(X).add_prefix("x").assign(side=random.choice(["N", "S"], len(y)))
    frame.insert(1, "town", random.choice(np.array(["a", "b", "c", None]), len(y)))
    filled = filled_table(frame, y)
    design, terms, missing = filled.rows.design, filled.unfilled.terms, filled.rows.missing.toarray()
    values, codes = design.cells[:, terms.columns], np.where(terms.is_missing_level, -1, terms.codes)
    A = np.column_stack([np.ones(len(values)), np.where(terms.nominal, values == codes, values)])
    weights, slopes, some = random.normal(size=len(A)), random.normal(size=A.shape[1]), np.arange(1, len(A), 2)

    assert_array_equal(missing.sum(axis=0), np.isnan(X).sum(axis=0))
    assert_allclose(design.times(slopes), A @ slopes, atol=1e-12)
    assert_allclose(design.lacking_sums(weights), missing.T * weights @ A, atol=1e-11)
    assert_allclose(design.lacking_sums(weights, squared=True), missing.T * weights @ A**2, atol=1e-11)
    expected = A[some].T * weights[some] @ A[some], A[some].T @ A[some]
    assert_allclose(design.products(some, weights[some], 1.0), expected, atol=1e-11)


def test_em_reaches_the_most_likely_covariance_in_few_steps(monkeypatch):
    monkeypatch.setattr(em, "_MAX_ITERATIONS", 12)
    X, y = incomplete(np.random.default_rng(0), 400, 3, rate=0.5)
    filled = filled_table(X, y)
    found, (_, covariance) = filled.after.covariance(filled.unfilled), reference.normal_em(X, 40)
    deviations = np.sqrt(covariance.diagonal())
    assert_allclose(found.correlation, covariance / np.outer(deviations, deviations), atol=0.005)
    assert_allclose(found.deviations / filled.unfilled.scales[:-1], deviations, rtol=0.005)


@pytest.mark.usefixtures("small_tasks")
def test_neither_threads_nor_the_order_of_rows_matter():
    X, y = incomplete(np.random.default_rng(1), 900, 9)
    one, two = (LinearRegression(n_jobs=n_jobs).fit(X, y).summary().coefficients for n_jobs in (1, 3))
    assert_array_equal(one, two)
    assert_allclose(LinearRegression().fit(X[::-1], y[::-1]).summary().coefficients, one, rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize("is_collinear", [False, True])
def test_plain_sums_stand_only_if_they_are_good_enough(monkeypatch, is_collinear):
    random = np.random.default_rng(2)
    X, y = incomplete(random, 500, 4)
    close = random.normal(size=(500, 1)) + (1e-7 if is_collinear else 1) * random.normal(size=(500, 2))
    X = np.column_stack([X, close])
    expected = LinearRegression().fit(X, y).coef_
    monkeypatch.setattr(weighting, "is_large", lambda *_: True)
    assert_allclose(LinearRegression().fit(X, y).coef_, expected, rtol=1e-9)


def test_a_long_table_with_many_holes_has_its_total_found():
    random = np.random.default_rng(3)
    X = random.normal(size=(4000, 5))
    X[:, 4], y = X[:, :3].sum(axis=1), X[:, :3] @ [1, 2, 3] + random.normal(size=4000)
    with pytest.warns(match="combination"):
        model = LinearRegression().fit(np.where(random.random(X.shape) < 0.4, np.nan, X), y)
    assert model.dependent_ == {"x4": ["x0", "x1", "x2"]}


def test_the_powers_of_a_number_are_missing_together():
    random = np.random.default_rng(4)
    X = np.where(random.random((400, 1)) < 0.2, np.nan, random.uniform(-1, 1, (400, 1)))
    model = CurveRegression(degree=9).fit(X, np.nan_to_num(X[:, 0]) ** 2 + random.normal(0, 0.1, 400))
    assert model.predict([[np.nan]]) == pytest.approx(0, abs=0.05)
    assert len(model._imputer().group_of(0).by_pattern) == 2


@pytest.mark.parametrize(("n_columns", "rate"), [(1, 0.3), (6, 0.3), (35, 0.5), (9, 0.01)])
def test_plain_sums_count_missing_numbers_as_precise_ones_do(n_columns, rate):
    random = np.random.default_rng(n_columns)
    (X, y), weights = incomplete(random, 1203, n_columns, rate), random.choice([0, 0.5, 3], 1203)
    plain, precise = (sum_products(encode(X), y, weights, True, 1, precise=precise) for precise in (False, True))
    assert_array_equal(plain.slots, precise.slots)
    assert_allclose(plain.high, precise.high, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_standard_errors_of_nearly_dependent_columns_do_not_depend_on_row_order(seed):
    random = np.random.default_rng(seed)
    X, y = incomplete(random, 2000, 3)
    parts = random.normal(size=(2000, 2))
    X = np.column_stack([X, parts, parts.sum(axis=1) + 2e-8 * random.normal(size=2000)])
    one, other = (LinearRegression().fit(X[::step], y[::step]).summary().coefficients for step in (1, -1))
    assert one["std_error"].iloc[-1] > 1e5
    assert_allclose(one["std_error"], other["std_error"], rtol=1e-5)
