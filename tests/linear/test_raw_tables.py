"""Least squares on missing values, identifiers and rounded columns."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_selection import SelectFromModel

import fastmine
from fastmine import CurveRegression, LinearRegression
from fastmine.linear import DependentColumnWarning, regression
from fastmine.reference import linear as reference

pytestmark = pytest.mark.filterwarnings("error")
SLOPES = np.array([2, 0, 1.5, 0])
COVARIANCE = 0.3 * np.eye(4) + 0.7
WHERE_MISSING = {
    "one column": lambda X, random: random.random(X.shape) < [0.3, 0, 0, 0],
    "every column": lambda X, random: random.random(X.shape) < 0.3,
    "given another": lambda X, random: (X[:, [3]] + random.normal(size=X.shape) > 0.7) & [True, True, True, False],
    "above a cut": lambda X, random: (X[:, [3]] > 0.5) & [True, False, False, False],
    "no complete row": lambda X, random: np.eye(4, dtype=bool)[random.integers(4, size=len(X))],
}


def correlated(random, n_rows, where=None):
    X = random.multivariate_normal(np.zeros(4), COVARIANCE, n_rows, method="cholesky")  # the same under any BLAS
    y = X @ SLOPES + random.normal(0, 0.7, n_rows)
    return (X if where is None else np.where(WHERE_MISSING[where](X, random), np.nan, X)), y


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def coverage(model, X, y):
    bounds = model.predict_interval(X)
    return np.mean((bounds["lower"].to_numpy() <= y) & (y <= bounds["upper"].to_numpy()))


@pytest.mark.parametrize("where", WHERE_MISSING)
def test_t_statistics_are_standard_with_missing_numbers(where):
    random, errors = np.random.default_rng(0), []
    for _ in range(200):
        tests = LinearRegression().fit(*correlated(random, 300, where)).summary().coefficients[1:]
        errors.append((tests["coefficient"] - SLOPES) / tests["std_error"])
    assert abs(np.mean(errors, axis=0)).max() < 0.35
    assert np.std(errors) == pytest.approx(1, abs=0.12)


def test_skewed_columns_invent_no_effect():
    random, errors = np.random.default_rng(0), []
    for _ in range(60):
        X = np.exp(correlated(random, 400)[0])
        y = X @ SLOPES + random.normal(size=400)
        X[X[:, 3] > 1.7, 0] = np.nan
        tests = LinearRegression().fit(X, y).summary().coefficients[1:]
        errors.append((tests["coefficient"] - SLOPES) / tests["std_error"])
    assert np.sqrt(np.mean(np.square(errors))) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("where", [None, *WHERE_MISSING])
def test_predictions_are_conditional_means_and_intervals_cover(where):
    random = np.random.default_rng(1)
    model = LinearRegression().fit(*correlated(random, 1500, where))
    X, y = correlated(random, 5000, "every column")
    best = reference.impute(X, np.zeros(4), COVARIANCE)[0] @ SLOPES
    assert rmse(model, X, y) < 1.03 * np.sqrt(np.mean((best - y) ** 2))
    for rows in np.isnan(X[:, 0]), ~np.isnan(X[:, 0]):
        assert coverage(model, X[rows], y[rows]) == pytest.approx(0.95, abs=0.025)


@pytest.mark.parametrize("n_rows", [150, 500])
def test_imputing_matches_the_reference(n_rows):
    X, y = correlated(np.random.default_rng(2), n_rows, "every column")
    model, expected = LinearRegression().fit(X, y), reference.imputed_least_squares(X, y)
    assert_allclose([model.intercept_, *model.coef_], expected, atol=0.01)
    assert_allclose(
        model.predict(X), expected[0] + reference.impute(X, *reference.normal_em(X))[0] @ expected[1:], atol=0.04
    )


def test_many_columns_and_categories_tell_of_a_missing_number():
    random = np.random.default_rng(3)
    X = pd.DataFrame(random.normal(size=(3000, 1)) + random.normal(size=(3000, 14))).add_prefix("x")
    X["kind"] = random.choice(list("abc"), len(X))
    X["x0"] += 5 * (X["kind"] == "b")
    y = X.iloc[:, :14].sum(axis=1).to_numpy() + random.normal(size=len(X))
    X.iloc[:, :14] = X.iloc[:, :14].mask(random.random((len(X), 14)) < 0.2)
    model = LinearRegression().fit(X[:2000], y[:2000])
    assert rmse(model, X[2000:], y[2000:]) < 2.4  # the true distribution gives 2.2, and means give 4.2
    assert coverage(model, X[2000:], y[2000:]) == pytest.approx(0.95, abs=0.025)
    assert_array_equal(model.predict(X)[:20], [model.predict(X[row : row + 1])[0] for row in range(20)])


def test_a_number_whose_absence_matters_gets_an_offset():
    X, y = correlated(np.random.default_rng(4), 2000, "one column")
    y = y + 10 * np.isnan(X[:, 0])
    model = LinearRegression().fit(X, y)
    assert_allclose([model.intercept_, *model.coef_], [0, *SLOPES], atol=0.1)
    assert rmse(model, X, y) < 1.1
    assert float(model.to_text().removesuffix(" * [x0 is missing]").rpartition("+")[2]) == pytest.approx(10, abs=0.2)


def test_rows_of_another_kind_get_their_own_equation_and_interval():
    random = np.random.default_rng(4)
    X, y = correlated(random, 3000, "one column")
    other = np.isnan(X[:, 0])
    y[other] = 5 - 4 * X[other, 1] + random.normal(0, 3, other.sum())
    model = LinearRegression().fit(X, y)
    assert_allclose(model.coef_, SLOPES, atol=0.1)
    assert rmse(model, X[other], y[other]) < 3.1
    assert [coverage(model, X[rows], y[rows]) for rows in (other, ~other)] == pytest.approx([0.95, 0.95], abs=0.02)


def test_a_square_of_a_year_is_not_dependent_for_being_incomplete():
    random = np.random.default_rng(4)
    year = random.uniform(1950, 2020, 200)
    X = np.column_stack([year, year**2, random.normal(size=200)])
    X[::5, :2] = X[::7, 2] = np.nan
    model = LinearRegression().fit(X, (year - 1980) ** 2 / 100 + random.normal(size=200))
    assert model.coef_[1] == pytest.approx(0.01, rel=0.1)


@pytest.mark.parametrize("form", ["polynomial", "exponential"])
def test_a_curve_imputes_from_the_other_columns(form):
    random = np.random.default_rng(5)
    a = random.normal(size=2000)
    X = pd.DataFrame({"a": np.where(random.random(2000) < 0.3, np.nan, a), "b": a + random.normal(0, 0.2, 2000)})
    y = a + a**2 + random.normal(0, 0.2, 2000)
    y = y if form == "polynomial" else np.exp(y - a**2)
    model = CurveRegression(form).fit(X, y)
    assert_allclose(model.coef_, [1, 1, 0, 0] if form == "polynomial" else [1, 0], atol=0.07)
    assert coverage(model, X[X["a"].isna()], y[X["a"].isna()]) == pytest.approx(0.95, abs=0.03)


@pytest.mark.parametrize("n_rows", [60, 3000])
def test_a_total_with_missing_parts_is_still_dependent(n_rows):
    random = np.random.default_rng(6)
    a, b, c = random.normal(size=(3, n_rows))
    X = pd.DataFrame({"c": c, "a": a, "b": b, "total": a + b}).mask(random.random((n_rows, 4)) < 0.15)
    with pytest.warns(DependentColumnWarning):
        model = LinearRegression().fit(X, a + 2 * b + random.normal(0, 0.1, n_rows))
    assert model.dependent_ == {"total": ["a", "b"]}
    assert model.predict(pd.DataFrame({"c": [0], "a": 1, "b": np.nan, "total": 2})) == pytest.approx(3, abs=0.15)


def test_columns_that_are_nearly_always_missing_do_little_harm():
    random = np.random.default_rng(6)
    X, y = correlated(random, 2200)
    rare = np.where(random.random((2200, 5)) < 0.03, random.normal(size=(2200, 5)), np.nan)
    wider = np.column_stack([X, rare])
    model, without = (LinearRegression().fit(inputs[:200], y[:200]) for inputs in (wider, X))
    assert rmse(model, wider[200:], y[200:]) < 1.1 * rmse(without, X[200:], y[200:])


def test_a_missing_category_is_a_level():
    X = pd.DataFrame({"roof": ["flat", "tiled", None] * 5})
    model = LinearRegression().fit(X, np.tile([10.0, 14, 3], 5))
    assert model.to_text() == "y = 10 + 4 * [roof = tiled] - 7 * [roof is missing]"
    assert model.terms_.tolist() == ["roof=flat", "roof=tiled", "roof is missing"]
    assert_allclose(model.predict(pd.DataFrame({"roof": [None, "thatched"]})), 3)
    found = model.explain({"roof": None})
    assert (found.baseline, found.effects["roof"]) == pytest.approx((9, -6))


def test_an_explanation_adds_up_with_imputed_numbers():
    X, y = correlated(np.random.default_rng(7), 300, "every column")
    model = LinearRegression().fit(X, y + 5 * np.isnan(X[:, 2]))
    explained = [model.explain(row) for row in X[:12]]
    assert_allclose([found.baseline + found.effects.sum() for found in explained], model.predict(X[:12]))


@pytest.mark.parametrize(("n_seen", "some_missing"), [(3, False), (12, False), (12, True)])
def test_intervals_cover_unseen_categories(n_seen, some_missing):
    random, covered = np.random.default_rng(8), []
    for _ in range(60):
        codes = np.append(np.arange(600) % n_seen, n_seen + np.arange(40))
        X = pd.DataFrame({"x": random.normal(size=640), "town": [f"town {code}" for code in codes]})
        y = X["x"].to_numpy() + 5 * random.normal(size=640)[codes] + random.normal(size=640)
        X.loc[(codes == 0) & some_missing, "town"] = None
        covered.append(coverage(LinearRegression().fit(X[:600], y[:600]), X[600:], y[600:]))
    assert 0.91 < np.mean(covered) < 0.99


def test_intervals_cover_a_category_that_was_never_missing():
    random = np.random.default_rng(9)
    X = pd.DataFrame({"x": random.normal(size=2000), "town": random.integers(0, 30, 2000)})
    y = X["x"].to_numpy() + 5 * random.normal(size=30)[X["town"]] + random.normal(size=2000)
    model = LinearRegression().fit(X.astype({"town": str}), y)
    assert coverage(model, X.assign(town=None), y) == pytest.approx(0.95, abs=0.04)


@pytest.mark.parametrize("learner", [LinearRegression(), CurveRegression()])
@pytest.mark.parametrize("n_values", [700, 5000, 10**9])
def test_useless_text_is_left_out(learner, n_values):
    random = np.random.default_rng(10)
    X, y = correlated(random, 6000)
    X = pd.DataFrame(X).add_prefix("x")
    expected = learner.fit(X, y).predict(X)
    X.insert(0, "note", [f"secret {value}" for value in random.integers(n_values, size=len(X))])
    assert_allclose(learner.fit(X, y).predict(X), expected)
    assert learner.ignored_ == ["note"]
    assert "'note'" in learner.summary().notes[-1]
    assert b"secret" not in pickle.dumps(learner)


def test_useful_categories_stay_among_unique_ones():
    random = np.random.default_rng(11)
    codes = np.where(random.random(3000) < 0.5, random.integers(100, size=3000), 100 + np.arange(3000))
    y = np.where(codes < 100, 3 * random.normal(size=100)[codes % 100], 5) + random.normal(size=3000)
    X = pd.DataFrame({"shop": codes.astype(str)})
    assert rmse(LinearRegression().fit(X[:2000], y[:2000]), X[2000:], y[2000:]) < 1.1


def test_all_categories_gives_the_textbook_fit():
    X, y = pd.DataFrame({"pair": np.arange(60).astype(str).repeat(2)}), np.random.default_rng(12).normal(size=120)
    assert_allclose(LinearRegression(all_categories=True).fit(X, y).predict(X)[::2], y.reshape(-1, 2).mean(axis=1))


def in_batches(X, y, size):
    model = LinearRegression()
    with warnings.catch_warnings(action="ignore", category=DependentColumnWarning):
        for start in range(0, len(y), size):
            model.partial_fit(X[start : start + size], y[start : start + size])
    return model


def raw_table(n_rows):
    random = np.random.default_rng(13)
    X, y = correlated(random, n_rows, "given another")
    towns = np.minimum(random.integers(40, size=n_rows), np.arange(n_rows) // 20)  # some arrive late
    X = pd.DataFrame(X).add_prefix("x").assign(town=towns.astype(str), id=np.arange(n_rows).astype(str))
    return X, y + towns % 3


def test_partial_fit_on_its_kept_rows_is_fit(tmp_path):
    X, y = raw_table(600)
    fastmine.save(in_batches(X[:500], y[:500], 100), tmp_path / "model.fm")
    streamed, whole = fastmine.load(tmp_path / "model.fm").partial_fit(X[500:], y[500:]), LinearRegression().fit(X, y)
    assert_allclose(streamed.predict_interval(X), whole.predict_interval(X))
    assert whole.kept_rows_ is None


def test_a_long_stream_keeps_no_rows_and_stays_near_fit(monkeypatch):
    monkeypatch.setattr(regression, "MAX_KEPT_ROWS", 500)
    X, y = raw_table(4000)
    streamed, whole = in_batches(X, y, 200), LinearRegression().fit(X, y)
    assert (streamed.kept_rows_, streamed.ignored_) == (None, ["id"])
    found, expected = (model.summary().coefficients for model in (streamed, whole))
    assert (abs(found["coefficient"] - expected["coefficient"]) < expected["std_error"]).all()
    assert_allclose(found["std_error"], expected["std_error"], rtol=0.2)


@pytest.mark.parametrize("form", [np.asarray, lambda X: pd.DataFrame(X).assign(other=np.arange(len(X)) % 7)])
@pytest.mark.parametrize("size", [1, 1e9])
def test_a_float32_total_is_dependent(form, size):
    random = np.random.default_rng(14)
    a, b = (size * random.normal(5, 1, (2, 500))).astype(np.float32)
    with pytest.warns(DependentColumnWarning):
        model = LinearRegression().fit(form(np.column_stack([a, b, a + b])), (a - b) / size + random.normal(size=500))
    assert_allclose(model.coef_[:3] * size, [1, -1, 0], atol=0.2)
    with pytest.warns(DependentColumnWarning):
        curve = CurveRegression().fit(form(np.column_stack([a, b, a + b])), a / size)
    assert list(curve.dependent_.values()) == [curve.terms_[[0, 2]].tolist()]


@pytest.mark.parametrize("learner", [LinearRegression(), CurveRegression()])
def test_scikit_learn_selects_the_right_columns(learner):
    random = np.random.default_rng(15)
    X = pd.DataFrame({name: random.choice(list("abc"), 300) for name in ("idle", "town")})
    X = X.assign(x=random.normal(size=300), noise=random.normal(size=300))
    y = 4 * X["x"] + 5 * (X["town"] == "c") + random.normal(size=300)
    selector = SelectFromModel(learner, importance_getter="coef_by_column_")
    assert selector.fit(X, y).get_feature_names_out().tolist() == ["town", "x"]


@pytest.mark.parametrize("learner", [LinearRegression(), CurveRegression(degree=1)])
def test_a_selector_that_reads_coef_is_right_or_refuses(learner):
    """The id has no term and the side has two, so there are as many terms as columns."""
    random = np.random.default_rng(16)
    X = pd.DataFrame({"id": np.arange(300).astype(str), "x": random.normal(size=300)})
    X = X.assign(side=random.choice(["N", "S"], 300), noise=random.normal(size=300))
    y = 4 * X["x"] + random.normal(size=300)

    selector = SelectFromModel(learner).fit(X, y)
    assert selector.estimator_.terms_.tolist() == ["id", "x", "side=N", "side=S", "noise"]
    with pytest.raises(IndexError):
        selector.get_feature_names_out()
    with pytest.raises(IndexError):
        selector.transform(X)
    assert selector.fit(X.drop(columns="side"), y).get_feature_names_out().tolist() == ["x"]


def test_a_rare_category_keeps_its_error_to_itself():
    """The house with the only flat roof has the only pool, so one term must go."""
    X = pd.DataFrame({"roof": ["flat"] + ["gable", "hip"] * 150, "pool": ["yes"] + ["no"] * 300})
    y = np.r_[900.0, np.tile([100, 120], 150)]
    with pytest.warns(UserWarning, match="combination"):
        model = LinearRegression().fit(X, y)
    assert model.predict(X) == pytest.approx(y)
    assert 100 - 1e-6 < model.predict(pd.DataFrame({"roof": ["flat"], "pool": ["no"]}))[0] < 120 + 1e-6
