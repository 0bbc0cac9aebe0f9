import json
import pickle
import warnings
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import linear_model

import fastmine
from fastmine import CurveRegression, LinearRegression
from fastmine.linear import DependentColumnWarning
from fastmine.reference import linear as reference

pytestmark = [pytest.mark.kernels, pytest.mark.filterwarnings("error")]
LINE = np.arange(1.0, 6)[:, None], [2, 4, 5, 4, 5]


def mixed_table(seed, n_rows=None, missing_numbers=True):
    """A frame with numbers, categories and missing values; the same as codes; category counts; a target; weights."""
    random = np.random.default_rng(seed)
    n_rows = n_rows or int(random.integers(150, 1500))
    counts = random.choice([0, 0, 0, 2, 5], random.integers(1, 12)).tolist()
    codes = np.column_stack([random.integers(c, size=n_rows) if c else random.normal(3, 2, n_rows) for c in counts])
    y = codes @ (random.normal(size=len(counts)) * (random.random(len(counts)) < 0.6)) + random.normal(size=n_rows)
    rates = random.choice([0, 0.01, 0.2], len(counts)) * (np.array(counts) + missing_numbers > 0)
    codes = np.where(random.random(codes.shape) < rates, np.nan, codes)
    columns = [pd.Series(v).map(dict(enumerate("abcde"))) if c else v for v, c in zip(codes.T, counts, strict=True)]
    weights = random.choice([0, 0.1, 1, 7], n_rows) if seed % 2 else np.ones(n_rows)
    return pd.DataFrame({f"c{index}": column for index, column in enumerate(columns)}), codes, counts, y, weights


def test_the_worked_example():
    model = LinearRegression().fit(*LINE)
    summary = model.summary()
    assert model.to_text() == "y = 2.2 + 0.6 * x0"
    assert_allclose(summary.coefficients["std_error"], [0.938083, 0.282843], atol=1e-6)
    assert_allclose(summary.coefficients.loc["x0", ["t", "p_value"]], [2.121320, 0.124027], atol=1e-6)
    assert_allclose(summary.anova, [[1, 3.6, 3.6], [3, 2.4, 0.8], [4, 6, 1.5]])
    figures = summary.r2, summary.adjusted_r2, summary.f_statistic, summary.f_p_value
    assert_allclose(figures, [0.6, 0.466667, 4.5, 0.124027], atol=1e-6)
    assert_allclose(model.predict_interval([[6]]), [[5.8, 5.8 - 4.124922, 5.8 + 4.124922]], atol=1e-6)


@pytest.mark.parametrize(("name", "rule"), [("all-attributes", None), ("default", "aic"), ("default", 0.05)])
def test_matches_weka(reference_data, name, rule):
    expected = json.loads((reference_data / f"expected/linear_regression/cpu.{name}.json").read_text())
    X = fastmine.read_table(reference_data / expected["data"])
    y = X.pop("class")
    model = LinearRegression(eliminate=rule).fit(X, y)
    summary = model.summary()
    tests = summary.coefficients.loc[[*expected["coefficients"], "intercept"]]
    assert len(tests) == len(summary.coefficients)
    assert_allclose(tests["coefficient"], [*expected["coefficients"].values(), expected["intercept"]], rtol=1e-7)
    assert_allclose(tests[["std_error", "t"]].T, [expected["std_errors"], expected["t_statistics"]], rtol=1e-7)
    for figure in ("r2", "adjusted_r2", "f_statistic", "df_residual"):
        assert getattr(summary, figure) == pytest.approx(expected[figure], rel=1e-9)
    assert_allclose(model.predict(X), expected["predicted"], atol=1e-6)


@pytest.mark.parametrize("seed", range(20))
def test_matches_the_reference(seed):
    X, codes, counts, y, weights = mixed_table(seed, missing_numbers=False)
    A = reference.design(codes, counts, weights)
    coefficients, errors, sse = reference.least_squares(A, y, weights)
    model = LinearRegression().fit(X, y, weights)
    summary = model.summary()
    assert_allclose(summary.coefficients[["coefficient", "std_error"]].T, [coefficients, errors], atol=1e-11)
    assert summary.anova.loc["residual", "sum_squares"] == pytest.approx(sse, rel=1e-12)
    assert_allclose(model.predict(X), A @ coefficients, atol=1e-11)

    leverages = np.einsum("ij,ji->i", A, np.linalg.solve(A.T @ (A * weights[:, None]), A.T))
    for options, added in [({}, 1), ({"mean": True}, 0), ({"sample_weight": 4}, 0.25)]:
        bounds = model.predict_interval(X, 0.9, **options)
        margins = stats.t.ppf(0.95, summary.df_residual) * np.sqrt(sse / summary.df_residual * (leverages + added))
        assert_allclose(bounds["upper"] - bounds["prediction"], margins, rtol=1e-9)


@pytest.mark.parametrize("seed", range(0, 16, 2))
def test_elimination_matches_the_reference(seed):
    X, codes, counts, y, weights = mixed_table(seed, missing_numbers=False)
    sizes = np.maximum(1, np.array(counts) - 1) + np.isnan(codes).any(axis=0)
    owners = np.repeat(np.arange(-1, len(counts)), [1, *sizes])
    for rule, penalty in [("aic", 2), ("bic", np.log(len(y)))]:
        dropped = reference.eliminate(reference.design(codes, counts, weights), y, owners, penalty)
        assert LinearRegression(eliminate=rule).fit(X, y).eliminated_ == [f"c{column}" for column in dropped]


@pytest.mark.parametrize("seed", range(8))
def test_partial_fit_is_fit_on_all_rows(seed):
    X, _, _, y, weights = mixed_table(seed)
    order = X.sort_values(X.columns[-1], ascending=False, na_position="first").index  # categories arrive late
    X, y, weights = X.loc[order], y[order], weights[order] + 0.5
    whole, model = LinearRegression(), LinearRegression()
    with pytest.warns(DependentColumnWarning):
        model.partial_fit(pd.DataFrame(np.nan, [0], X.columns), y[:1], weights[:1])
    with warnings.catch_warnings(action="ignore", category=DependentColumnWarning):
        whole.fit(pd.concat([X[:0].reindex([0]), X]), np.r_[y[0], y], np.r_[weights[0], weights])
        for rows in np.array_split(np.arange(len(y)), 7):
            model.partial_fit(X.iloc[rows, ::-1], y[rows], weights[rows])
    pd.testing.assert_frame_equal(model.summary().coefficients, whole.summary().coefficients, rtol=1e-9)


def test_partial_fit_forgets_categories_that_had_no_weight():
    with pytest.warns(DependentColumnWarning):
        model = LinearRegression().fit(pd.DataFrame({"x": [1, 2], "kind": [None, "z"]}), [2, 9], [1, 0])
    model.partial_fit(pd.DataFrame({"x": [2, 3, 5], "kind": list("aba")}), [4, 6, 10])
    assert model.terms_.tolist() == ["x", "kind=a", "kind=b", "kind is missing"]
    assert_allclose(model.coef_, [2, 0, 0, 0], atol=1e-12)


def test_an_ill_conditioned_fit_matches_exact_arithmetic():
    random = np.random.default_rng(0)
    A, y = random.uniform(-9, -3, (60, 1)) ** np.arange(11), random.normal(size=60)
    exact = np.vectorize(Fraction, otypes=[object])(np.column_stack([A, y]))
    equations = exact[:, :-1].T @ exact
    for pivot in range(11):
        line = equations[pivot] / equations[pivot, pivot]
        equations -= np.outer(equations[:, pivot], line)
        equations[pivot] = line
    model = LinearRegression().fit(A[:, 1:], y)
    assert np.linalg.cond(A / np.linalg.norm(A, axis=0)) > 1e9
    assert_allclose([model.intercept_, *model.coef_], equations[:, -1].astype(float), rtol=1e-11)


def test_a_failed_partial_fit_changes_nothing():
    model = LinearRegression().fit(*LINE)
    with pytest.raises(ValueError, match="'x0' holds infinity in row 1"):
        model.partial_fit([[1], [np.inf]], [1, 2], [1, 0])
    assert model.summary().n_rows == 5


@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"positive": True}])
def test_matches_scikit_learn(options):
    random = np.random.default_rng(0)
    X, weights = random.normal(1, 2, (90, 7)), random.random(90)
    y = X @ random.normal(size=7) + random.normal(size=90)
    ours, theirs = (kind(**options).fit(X, y, weights) for kind in (LinearRegression, linear_model.LinearRegression))
    for name in ["coef_", "intercept_"] + ["rank_", "singular_"] * ("positive" not in options):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-12)


@pytest.mark.parametrize(("scale", "offset"), [(2.0**-700, 0), (2.0**700, 0), (1, 1e15), (-3, 1.7e9)])
def test_scale_and_offset_change_no_test(scale, offset):
    random = np.random.default_rng(0)
    X = random.integers(0, 20, (300, 3)).astype(float)
    y = X @ [1, -2, 0] + random.integers(0, 9, 300)
    plain = LinearRegression().fit(X, y)
    moved = X * [scale, 1, 1] + [offset, 0, 0]
    for model in LinearRegression().fit(moved, y), LinearRegression().fit(moved, y * abs(scale) + offset):
        assert_allclose(model.summary().coefficients["t"][1:].abs(), plain.summary().coefficients["t"][1:].abs(), 1e-13)
    assert_allclose(LinearRegression().fit(moved, y).predict_interval(moved), plain.predict_interval(X), atol=1e-11)


@pytest.mark.parametrize("n_rows", [50, 300_000])
def test_dependent_columns_are_named(n_rows):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(n_rows, 8)) + np.r_[1e6, np.zeros(7)]).add_prefix("c")
    y = X["c1"] + random.normal(size=n_rows)
    extended = X.assign(mix=0.1 * X["c0"] + X["c2"] / 3, flat=0.1, empty=np.nan)
    with pytest.warns(DependentColumnWarning, match="'mix' is a combination of 'c0', 'c2'"):
        model = LinearRegression().fit(extended, y, 4)
    assert model.dependent_ == {"mix": ["c0", "c2"], "flat": [], "empty": []}
    assert "'flat' is constant" in str(model.summary())
    assert_allclose(model.coef_, [*LinearRegression().fit(X, y).coef_, 0, 0, 0], rtol=1e-12)


def test_tol_finds_a_column_that_was_rounded():
    X = np.random.default_rng(0).normal(size=(99, 2))
    X = np.column_stack([X, X.sum(axis=1).round(6)])
    assert LinearRegression().fit(X, X[:, 0]).rank_ == 3
    with pytest.warns(DependentColumnWarning):
        assert LinearRegression(tol=1e-5).fit(X, X[:, 0]).rank_ == 2


@pytest.mark.parametrize("closeness", [1, 1e-6])
def test_large_tables_give_the_same_bits_in_any_layout_and_threads(closeness):
    random = np.random.default_rng(0)
    X = random.normal(size=(40_003, 37))
    X[:, 1] = X[:, 0] + closeness * X[:, 1]
    y = X @ random.normal(size=37) + random.normal(size=len(X))
    first, second = LinearRegression(n_jobs=1).fit(X, y), LinearRegression(n_jobs=3).fit(np.asfortranarray(X), y)
    assert_array_equal(first.coef_, second.coef_)
    assert_array_equal(first.predict(X), second.predict(pd.DataFrame(X)))
    precise = LinearRegression().fit(X[:999], y[:999]).partial_fit(X[999:], y[999:])
    assert_allclose(first.coef_, precise.coef_, rtol=1e-12)
    assert_allclose(first.coef_, np.linalg.lstsq(np.c_[X, np.ones(len(X))], y)[0][:-1], rtol=1e-7)


@pytest.mark.parametrize("twist", ["none", "missing", "categories", "no intercept", "a copy", "nearly a copy", "zeros"])
def test_wide_tables_are_solved_as_in_twice_the_precision(twist):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(1101, 267)) + 1)
    y = X @ random.normal(size=267) + random.normal(size=len(X))
    X[5] = {"a copy": X[2], "nearly a copy": X[2] + 1e-6 * X[5], "zeros": 0.0, "missing": X[5].where(X[6] > 0)}.get(
        twist, X[5]
    )
    X[3] = random.choice(list("abc"), len(X)) if twist == "categories" else X[3]
    first, second, precise = (LinearRegression(fit_intercept=twist != "no intercept", n_jobs=n) for n in (1, 3, 1))
    with warnings.catch_warnings(action="ignore"):
        assert_array_equal(first.fit(X, y).coef_, second.fit(X, y).coef_)
        precise.partial_fit(X[:999], y[:999]).partial_fit(X[999:], y[999:])
    assert first.dependent_ == precise.dependent_
    assert_allclose(first.summary().coefficients, precise.summary().coefficients, rtol=1e-7, atol=1e-11)
    assert_allclose(first.summary().anova, precise.summary().anova, rtol=1e-9)


def test_weightless_rows_and_unseen_categories_count_for_nothing():
    X = pd.DataFrame({"x": [1, 2, 3, 4, 6, 1e300], "kind": list("bbccca")})
    y = [1, 3, 2, 5, 6, -1e300]
    model, without = LinearRegression().fit(X, y, [1, 1, 1, 1, 1, 0]), LinearRegression().fit(X[:5], y[:5])
    query = pd.DataFrame({"x": [np.nan, 2, 2, 2], "kind": [None, "a", "z", "b"]})
    assert_allclose(model.predict_interval(query), without.predict_interval(query))
    assert model.predict(query)[0] == pytest.approx(np.mean(y[:5]))


def test_without_an_intercept_the_first_nominal_column_keeps_every_category():
    model = LinearRegression(fit_intercept=False).fit(pd.DataFrame({"kind": list("aabb")}), [1, 3, 5, 9])
    assert model.to_text() == "y = 2 * [kind = a] + 7 * [kind = b]"


def test_the_equation_is_in_the_users_units():
    days, flags = np.array([0, 1, 2, 5, 9, 13]), np.array([1, 0, 0, 1, 1, 0], bool)
    X = pd.DataFrame(
        {"day": pd.Timestamp("2024-03-01") + pd.to_timedelta(days, "D"), "sale": flags, "id": 10**9 + days**2}
    )
    model = LinearRegression().fit(X, pd.Series(10 + 2 * days - 3 * flags + days**2, name="units"))
    assert model.to_text() == "units = 20 + 2 * days(day - 2024-03-06) - 3 * sale + 1 * (id - 1000000000)"


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="'id' alone has 5,000 categories"):
        LinearRegression(all_categories=True).fit(pd.DataFrame({"id": np.arange(5000).astype(str)}), np.arange(5000))
    with pytest.raises(ValueError, match="Some values of 'x0' are over"):
        LinearRegression().fit(np.r_[1, 1e300, np.arange(200)][:, None], np.arange(202))
    with pytest.raises(ValueError, match="'x0' holds infinity in row 0"):
        LinearRegression().fit(*LINE).predict([[np.inf]])
    for options in ({"eliminate": "cp"}, {"eliminate": 5}, {"tol": -1}, {"positive": True, "eliminate": "aic"}):
        with pytest.raises(ValueError, match="must be"):
            LinearRegression(**options).fit(*LINE)


@pytest.mark.parametrize("model", [LinearRegression(eliminate="aic"), CurveRegression()])
def test_saved_models_predict_and_test_alike(model, tmp_path):
    X, _, _, y, weights = mixed_table(3)
    fastmine.save(model.fit(X, y, weights), tmp_path / "model.fm")
    for copy in fastmine.load(tmp_path / "model.fm"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(copy.predict_interval(X), model.predict_interval(X))
        assert str(copy.summary()) == str(model.summary())
    with pytest.raises(ValueError, match="malformed"):
        replace(model.solution_.sums, slots=model.solution_.sums.slots + 999).check_state()


def test_a_target_in_a_frame_keeps_its_name():
    frame = pd.DataFrame({"x": [1, 2, 3], "cost": [3, 5, 7]})
    with pytest.warns(match="column-vector"):
        assert LinearRegression().fit(frame[["x"]], frame[["cost"]]).to_text() == "cost = 1 + 2 * x"


def test_float32_gives_the_bits_of_its_float64_copy():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(1003, 7)).astype(np.float32), random.normal(size=1003)
    X[500, 3] = np.nan
    narrow, wide = LinearRegression().fit(X, y), LinearRegression().fit(X.astype(float), y)
    assert_array_equal(narrow.predict(X), wide.predict(np.asfortranarray(X, float)))
