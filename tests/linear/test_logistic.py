"""Logistic regression against its reference, scikit-learn and statsmodels; and robust errors for both regressions."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn import linear_model

from fastmine import LinearRegression, LogisticRegression
from fastmine.linear import DependentColumnWarning, SeparationError
from fastmine.linear.logistic import rows
from fastmine.linear.logistic.hessians import Objective
from fastmine.reference import logistic as reference


def numbers(n_rows, n_columns, n_classes, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    scores = X @ rng.normal(size=(n_columns, n_classes)) / np.sqrt(n_columns)
    return X * rng.uniform(0.2, 3, n_columns) + 1, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(8))
def test_raw_tables_agree_with_the_reference(seed):
    rng, n_rows = np.random.default_rng(seed), 130 + 37 * seed
    X, y = numbers(n_rows, 1 + seed, [2, 3, 2, 8][seed % 4], seed)
    X[rng.random(n_rows) < 0.1, 0] = np.nan
    town, weights = rng.choice(["a", "b", "c", None], n_rows), rng.uniform(0.2, 3, n_rows)
    frame = pd.DataFrame(X).add_prefix("x").assign(town=town)
    model = LogisticRegression(C=0.5, scale=None, tol=1e-6).fit(frame, y, weights)

    is_missing = np.isnan(X[:, 0])
    X[is_missing, 0] = np.average(X[~is_missing, 0], weights=weights[~is_missing])
    A = np.column_stack([np.ones(n_rows), X, is_missing, pd.get_dummies(town, dummy_na=True)]).astype(float)
    expected, _ = reference.fit(A, y, weights, np.append(0, np.full(A.shape[1] - 1, 2.0)), 12)
    np.testing.assert_allclose(model.predict_proba(frame), reference.probabilities(A, expected), atol=1e-7)


@pytest.mark.kernels
@pytest.mark.parametrize(("n_classes", "dtype"), [(2, "f8"), (3, "f4"), (4, "f8")])
def test_long_rows_agree_with_the_reference(n_classes, dtype):
    X, y = numbers(70 + n_classes, 99 + 2 * n_classes, n_classes)
    X, weights = X.astype(dtype), np.random.default_rng(0).uniform(0.2, 3, len(y))
    model, A = LogisticRegression(C=0.5, tol=1e-6).fit(X, y, weights), np.column_stack([np.ones(len(y)), X])
    expected = reference.probabilities(A, reference.fit(A, y, weights, np.append(0, np.full(X.shape[1], 2.0)), 15)[0])
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-7)
    np.testing.assert_array_equal(model.predict(X), expected.argmax(axis=1))


@pytest.mark.parametrize("unit", [1, 1e-60, 1e60])
def test_a_start_in_float32_ends_at_the_exact_minimum(monkeypatch, unit):
    X, y = numbers(60, 500, 3)
    X, model = (X + 4) * unit, LogisticRegression(tol=1e-7, scale="standard")
    expected = model.fit(X, y).decision_function(X)
    monkeypatch.setattr(rows, "_ROUNDED_CELLS", (0, np.inf))
    np.testing.assert_allclose(model.fit(X, y).decision_function(X), expected, rtol=0, atol=2e-8)


@pytest.mark.parametrize(("shape", "n_classes"), [((300, 5), 2), ((300, 5), 4), ((40, 1300), 2), ((33_000, 4), 3)])
@pytest.mark.parametrize("options", [{}, {"C": 0.1, "fit_intercept": False, "class_weight": "balanced"}])
def test_it_is_scikit_learns_model(shape, n_classes, options):
    X, y = numbers(*shape, n_classes)
    ours = LogisticRegression(**options).fit(X, y)
    theirs = linear_model.LogisticRegression(solver="newton-cg", tol=1e-10, **options).fit(X, y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-5)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-4)
    assert (LogisticRegression(n_jobs=1, **options).fit(X, y).coef_ == ours.coef_).all()


@pytest.mark.parametrize(("n_rows", "n_classes"), [(400, 2), (400, 3), (40_000, 2)])
def test_the_tests_are_statsmodels(n_rows, n_classes):
    X, y = numbers(n_rows, 3, n_classes)
    frame = pd.DataFrame(X).add_prefix("x").assign(town=np.resize(list("abc"), n_rows))
    ours = LogisticRegression(C=np.inf).fit(frame, y).summary()
    A = sm.add_constant(pd.get_dummies(frame, drop_first=True).to_numpy(float))
    theirs = sm.MNLogit(y, A).fit(disp=False)
    expected = {"coefficient": theirs.params, "std_error": theirs.bse, "z": theirs.tvalues}
    for name, values in (expected | {"odds_ratio": np.exp(theirs.params)}).items():
        np.testing.assert_allclose(ours.coefficients[name], values.T.ravel(), 1e-6)
    np.testing.assert_allclose(ours.coefficients["p_value"], theirs.pvalues.T.ravel(), atol=1e-6)
    figures = ours.deviance, ours.null_deviance, ours.aic, ours.pseudo_r2
    np.testing.assert_allclose(figures, (-2 * theirs.llf, -2 * theirs.llnull, theirs.aic, theirs.prsquared), 1e-6)
    assert "town=b" in repr(ours)
    assert "odds ratio" in ours._repr_html_()


def test_robust_errors_of_least_squares_are_statsmodels():
    X, codes = numbers(200, 3, 3)
    rng = np.random.default_rng(1)
    y, weights = X[:, 0] * rng.normal(1, 1, 200), rng.uniform(1, 4, 200)
    frame = pd.DataFrame(X).add_prefix("x").assign(town=np.array(list("abc"))[codes])
    ours = LinearRegression(cov_type="HC3").fit(frame, y, weights).summary()
    A = sm.add_constant(pd.get_dummies(frame, drop_first=True).to_numpy(float))
    theirs = sm.WLS(y, A, weights).fit(cov_type="HC3", use_t=True)
    np.testing.assert_allclose(ours.coefficients[["std_error", "p_value"]].T, [theirs.bse, theirs.pvalues], 1e-8)
    assert ours.f_statistic == pytest.approx(theirs.fvalue)
    with pytest.raises(ValueError, match="'x1' has missing"):
        LinearRegression(cov_type="HC3").fit(frame.assign(x1=frame.x1.where(codes > 0)), y)
    with pytest.raises(ValueError, match="partial_fit"):
        LinearRegression(cov_type="HC3").partial_fit(frame, y)


def test_robust_errors_of_two_classes_are_those_of_the_last_weighted_least_squares():
    X, y = numbers(150, 3, 2)
    model = LogisticRegression(C=np.inf, cov_type="HC3").fit(X, y)
    p = model.predict_proba(X)[:, 1]
    working = model.decision_function(X) + (y - p) / (p * (1 - p))
    theirs = sm.WLS(working, sm.add_constant(X), p * (1 - p)).fit(cov_type="HC3")
    np.testing.assert_allclose(model.summary().coefficients["std_error"], theirs.bse, 1e-6)


def test_robust_errors_of_three_classes_are_near_the_jackknifes():
    X, y = numbers(120, 1, 3)
    summary = LogisticRegression(C=np.inf, cov_type="HC3").fit(X, y).summary().coefficients
    A = sm.add_constant(X)
    left_out = np.array([reference.fit(A, y, 1.0 - own, np.zeros(2), 6)[0].ravel() for own in np.eye(120)])
    expected = np.linalg.norm(left_out - summary["coefficient"].to_numpy(), axis=0)
    np.testing.assert_allclose(summary["std_error"], expected, 0.02)


@pytest.mark.parametrize(("n_rows", "n_classes"), [(200, 2), (200, 3), (40_000, 2)])
def test_separation_is_named(n_rows, n_classes):
    X, y = numbers(n_rows, 2, n_classes)
    frame, model = pd.DataFrame(X, columns=["a", "b"]), LogisticRegression(C=np.inf)
    with pytest.raises(SeparationError, match="separated by 'leak',"):
        model.fit(frame.assign(leak=y + X[:, 0] / 100 if n_classes == 2 else y), y)
    for rare in ("Ash", "York"):  # the baseline, and another
        town = np.resize(["Bath", "Ely "], n_rows)
        town[np.flatnonzero(y == 1)[:2]] = rare
        with pytest.raises(SeparationError, match=f"separated by 'town' .no row with town={rare} is 0"):
            model.fit(frame.assign(town=town), y)


def test_a_lone_missing_value_and_a_repeated_column_leave_finite_tests():
    X, y = numbers(200, 2, 2)
    frame = pd.DataFrame({"a": X[:, 0], "b": np.append(np.nan, X[1:, 1]), "twice": 2 * X[:, 0] + 1})
    with pytest.warns(DependentColumnWarning):
        model = LogisticRegression(penalty=None).fit(frame, y)
    assert model.dependent_ == {"twice": ["a"]}
    assert (model.summary().coefficients["std_error"] < 1).all()
    assert "lack a class: 'b is missing'" in repr(model.summary())


def test_an_id_is_left_out_and_thousands_of_telling_categories_stay():
    rng = np.random.default_rng(0)
    shops = rng.integers(5000, size=30_000)
    y = rng.normal(size=5000)[shops] * 2 > rng.logistic(size=len(shops))
    frame = pd.DataFrame({"id": np.arange(len(y)), "shop": shops}).astype(str)
    model = LogisticRegression().fit(frame[:25_000], y[:25_000])
    assert model.ignored_ == ["id"]
    assert model.coef_.shape == (1, len(model.terms_))
    assert model.score(frame[25_000:], y[25_000:]) > 0.68


@pytest.mark.parametrize(
    "options", [{"l1_ratio": 1}, {"penalty": "l1"}, {"solver": "liblinear"}, {"dual": True}, {"cov_type": "HC3"}]
)
def test_what_is_not_supported_is_refused_by_name(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        LogisticRegression(**options).fit(*numbers(50, 2, 2))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_many_correlated_columns_take_few_rounds(n_classes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 1300)).cumsum(axis=1) / 10  # as in spectra
    y, weights = (X[:, [300, 700, 900][:n_classes]] + rng.gumbel(size=(150, n_classes))).argmax(axis=1), rng.random(150)
    model = LogisticRegression().fit(X, y, weights)
    residuals = weights[:, None] * (np.eye(n_classes)[y] - model.predict_proba(X))
    np.testing.assert_allclose(model.coef_, (residuals.T @ X)[-len(model.coef_) :], atol=1e-3)  # true at the minimum
    assert model.n_iter_[0] <= 8

    raw = pd.DataFrame(np.where(rng.random(X.shape) < 0.001, np.nan, X)).add_prefix("x")
    raw.insert(1, "kind", rng.choice(["a", "b"], 150))
    assert LogisticRegression().fit(raw, y).n_iter_[0] <= 8


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("shift", [0, 1e6])  # far from zero, the columns must be centred before they are multiplied
def test_many_independent_columns_need_no_hessian(monkeypatch, n_classes, shift):
    X, y = numbers(4000, 300, n_classes)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    exact = LogisticRegression(tol=1e-9).fit(X, y, weights)
    residuals = weights[:, None] * (np.eye(n_classes)[y] - exact.predict_proba(X))
    np.testing.assert_allclose(exact.coef_, (residuals.T @ X)[-len(exact.coef_) :], atol=1e-5)  # true at the minimum
    monkeypatch.delattr(Objective, "hessian")
    ours = LogisticRegression(n_jobs=2).fit(X + shift, y, weights)
    np.testing.assert_allclose(ours.coef_, exact.coef_, atol=1e-5)
    assert (LogisticRegression(n_jobs=1).fit(X + shift, y, weights).coef_ == ours.coef_).all()


@pytest.mark.parametrize("gap", [1e-2, 1e-6])
def test_a_small_difference_between_two_of_many_columns_is_found(gap):
    X, y = numbers(4000, 300, 2)
    X[:, 1] = X[:, 0] + gap * (y + np.random.default_rng(1).normal(size=len(y)))
    X[:, :2] /= gap
    exact = LogisticRegression(tol=1e-9).fit(X, y).predict_proba(X)
    assert np.mean(exact.argmax(axis=1) == y) > LogisticRegression().fit(X[:, 1:], y).score(X[:, 1:], y) + 0.02
    np.testing.assert_allclose(LogisticRegression().fit(X, y).predict_proba(X), exact, atol=1e-3)


@pytest.mark.kernels
@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, lambda X: X.repeat(2, axis=1)[:, ::2]])
def test_float32_is_scored_as_its_float64_copy(layout):
    X, y = numbers(203, 7, 3)
    X[50, 2] = np.nan
    model, narrow = LogisticRegression().fit(X, y), layout(X.astype(np.float32))
    np.testing.assert_array_equal(model.decision_function(narrow), model.decision_function(narrow.astype(float)))
    np.testing.assert_array_equal(model.predict(narrow), model.decision_function(narrow).argmax(axis=1))
