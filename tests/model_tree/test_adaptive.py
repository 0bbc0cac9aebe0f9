import sqlite3

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_friedman1

import fastmine
from fastmine import ModelTreeRegressor
from fastmine.model_tree.adaptive.duplicates import design_effect
from fastmine.reference import model_tree_adaptive as reference

pytestmark = pytest.mark.kernels


def rmse(predicted, y):
    return np.sqrt(np.mean((predicted - y) ** 2))


@pytest.mark.parametrize("seed", range(4))
def test_equations_and_pruning_against_the_reference(seed):
    X, y = make_friedman1(250, 5 + seed, noise=0.5 + seed / 2, random_state=seed)
    y[: 3 * (seed % 2)] += 15  # outliers
    full, pruned = (ModelTreeRegressor(max_depth=2, prune=prune).fit(X, y) for prune in (False, True))
    expected = reference.fitted_values(X, y, full.decision_path(X).toarray() > 0)
    np.testing.assert_allclose(pruned.predict(X), expected, atol=1e-6)


@pytest.mark.parametrize(("saturation", "is_tight"), [(4, True), (np.inf, False)])
def test_limits_against_the_reference(saturation, is_tight):
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(300, 3))
    y = np.minimum(X, saturation).sum(axis=1) + rng.normal(size=300) / 4
    equations = ModelTreeRegressor(min_samples_split=1000).fit(X, y).equations_
    (intercept, *slopes), bounds = equations.coefficients[0], equations.bounds[0]
    expected = reference.limits(X, y, lambda clipped: np.clip(intercept + clipped @ slopes, *bounds))
    np.testing.assert_allclose([term.limits for term in equations.terms], expected.T)
    assert (expected[1] < X.max(axis=0)).all() == is_tight


@pytest.mark.parametrize("n_flats", [0, 360])
@pytest.mark.parametrize("seed", range(5))
def test_one_huge_cheap_house_does_not_set_the_slopes_of_its_leaf(seed, n_flats):
    rng, n_rows = np.random.default_rng(seed), 40 + n_flats
    X = pd.DataFrame(rng.normal(size=(n_rows, 3))).add_prefix("x")
    X["area"], X["manor"] = rng.normal(150, 30, n_rows), np.arange(n_rows) < 40
    price = np.where(X["manor"], 200 + 3 * X["area"], X["area"]) + rng.normal(0, 15, n_rows)
    X.loc[0, "area"], price[0] = 500, 150
    model, manor = ModelTreeRegressor(min_samples_leaf=25).fit(X, price), X[1:2]
    slope = (model.predict(manor.assign(area=170)) - model.predict(manor.assign(area=130))) / 40
    assert np.polyfit(X["area"][:40], price[:40], 1)[0] < 0
    assert slope == pytest.approx(3, abs=0.5)


def test_one_wild_cell_does_not_swamp_the_other_terms():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2))
    model = ModelTreeRegressor().fit(X, 10 * X[:, 0] + X[:, 1] / 2 + rng.normal(size=300))
    assert model.predict([[1, 99_999], [1, -99_999]]) == pytest.approx([10, 10], abs=4)


@pytest.mark.parametrize("seed", range(4))
def test_winsorising_does_not_lower_the_mean_of_a_skewed_target(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(300, 5))
    y = rng.lognormal(X[:, 0] / 2, 2)
    assert ModelTreeRegressor(min_samples_split=1000).fit(X, y).predict(X).mean() == pytest.approx(y.mean(), rel=0.05)


@pytest.mark.parametrize("seed", range(4))
def test_the_search_comes_close_to_trying_every_cut(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(200, 5))
    y = np.where(X[:, seed] > 0.3, X @ rng.normal(size=5), X @ rng.normal(size=5)) + rng.normal(size=200) / 4
    left = ModelTreeRegressor(max_depth=1).fit(X, y).apply(X) == 1
    found, best = (reference.least_squares_by_sides(X, y, side) for side in (left, reference.best_cut(X, y)))
    assert found < 1.05 * best


def test_a_plane_and_two_planes_are_recovered():
    X = np.random.default_rng(0).uniform(-1, 1, (500, 3))
    plane = 1 + 2 * X[:, 0] - 3 * X[:, 1]
    for y, n_leaves in ((plane, 1), (np.where(X[:, 2] > 0.3, plane, 8 - X[:, 0]), 2)):
        model = ModelTreeRegressor().fit(X, y)
        assert model.get_n_leaves() == n_leaves
        np.testing.assert_allclose(model.predict(X), y, atol=1e-5)


@pytest.mark.parametrize("smooth", [True, False])
@pytest.mark.parametrize("n_rows", [5, 30, 300])
def test_collinear_and_tiny_leaves_do_not_run_wild(n_rows, smooth):
    rng = np.random.default_rng(n_rows)
    x = rng.normal(size=(n_rows, 1))
    y = abs(x[:, 0]) + rng.normal(size=n_rows) / 5
    model = ModelTreeRegressor(smooth=smooth).fit(x + 1e-7 * rng.normal(size=(n_rows, 8)), y)
    assert abs(model.equations_.coefficients).max() < 10
    for scale in (1, 1e6, 1e307):
        predicted = model.predict(scale * rng.uniform(-5, 5, (200, 8)))
        assert (abs(predicted - (y.max() + y.min()) / 2) <= 0.6001 * np.ptp(y)).all()


def test_a_row_id_and_noise_are_not_learnt():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"id": np.arange(3000).astype(str), "shop": rng.integers(0, 200, 3000).astype(str)})
    X["x"], y = rng.normal(size=(2, 3000))
    assert ModelTreeRegressor().fit(X, y).predict(X).std() < 0.1


@pytest.mark.parametrize("n_categories", [12, 50, 300, "ids in the target's order"])
def test_a_useless_text_column_changes_nothing(n_categories):
    X, y = make_friedman1(1000, 5, noise=1, random_state=0)
    rng, X = np.random.default_rng(0), pd.DataFrame(X).add_prefix("x")
    codes = y.argsort().argsort() if isinstance(n_categories, str) else rng.integers(n_categories, size=1000)
    plain, with_text = (
        ModelTreeRegressor().fit(table[:500], y[:500]).predict(table[500:])
        for table in (X, X.assign(text=[f"{code:04}" for code in codes]))
    )
    assert rmse(with_text, y[500:]) < 1.01 * rmse(plain, y[500:])


def test_outliers_in_rare_categories_are_no_effect():
    rng = np.random.default_rng(0)
    for _ in range(20):  # the plain F test is fooled about one time in three
        X, y = pd.DataFrame({"shop": rng.integers(1000, size=500).astype(str)}), rng.lognormal(0, 1.5, 500)
        assert not ModelTreeRegressor().fit(X, y).equations_.terms


def test_categories_that_differ_only_in_a_slope_are_learnt():
    rng = np.random.default_rng(0)
    shop, x = rng.integers(20, size=3000), rng.normal(size=3000)
    X, y = pd.DataFrame({"shop": shop.astype(str), "x": x}), np.where(shop % 2, x, -x) + rng.normal(size=3000) / 4
    assert rmse(ModelTreeRegressor().fit(X[:2000], y[:2000]).predict(X[2000:]), y[2000:]) < 0.5


def test_many_categories_and_informative_missing_values_are_learnt():
    rng = np.random.default_rng(0)
    shop, x, missing = rng.integers(0, 150, 6000), rng.normal(size=6000), rng.random(6000) < 0.2
    y = 4 * (shop % 2) + np.where(missing, 5, x) + rng.normal(size=6000) / 10
    X = pd.DataFrame({"shop": shop.astype(str), "x": np.where(missing, np.nan, x)})
    assert rmse(ModelTreeRegressor().fit(X[:5000], y[:5000]).predict(X[5000:]), y[5000:]) < 0.15


def test_a_table_with_more_columns_than_terms():
    X = np.random.default_rng(0).normal(size=(120, 300))
    assert rmse(ModelTreeRegressor(max_depth=1).fit(X[:100], X[:100, -1]).predict(X[100:]), X[100:, -1]) < 0.5


def test_more_accurate_than_m5p(reference_data):
    X = pd.read_parquet(reference_data / "tables" / "california_housing.parquet").sample(frac=1, random_state=0)
    y = X.pop(X.columns[-1])
    models = ModelTreeRegressor(), ModelTreeRegressor("m5p")
    ours, wekas = (rmse(model.fit(X[5000:], y[5000:]).predict(X[:5000]), y[:5000]) for model in models)
    assert ours < 0.95 * wekas


@pytest.mark.parametrize("smooth", [True, False])
@pytest.mark.parametrize("spread", [1e-9, 1e-4, 1e-2])
@pytest.mark.parametrize("seed", range(6))
def test_a_column_that_hardly_varies_in_a_leaf_does_not_swamp_it(seed, spread, smooth):
    rng = np.random.default_rng(seed)
    usual = np.column_stack([rng.random(600) < 0.5, rng.random((600, 2))])
    y = (2 * usual[:, 0] - 1) * (20 * usual[:, 1] + 2 * np.sin(9 * usual[:, 1]))
    X = usual.copy()
    X[:, 2] = np.where(X[:, 0], 0.5 + spread * rng.normal(size=600), X[:, 2])
    model = ModelTreeRegressor(smooth=smooth).fit(X, y + rng.normal(size=600) / 10)
    assert rmse(model.predict(usual), y) < 0.5
    assert abs(model.equations_.coefficients).max() < 100


def test_an_exact_equation_is_printed_without_rounding_errors():
    x = np.arange(100.0)
    assert ModelTreeRegressor().fit(np.column_stack([x, x % 7]), 40 - x).to_text().startswith("y = 40 - 1 * x0, kept")


def test_a_category_seen_on_one_side_of_a_bend_keeps_its_effect_on_the_other():
    rng, effects = np.random.default_rng(0), np.array([1.0, -2, 0, 3, -1, 2])
    group, x = rng.integers(6, size=4000), rng.uniform(-3, 3, 4000)
    x[:2000] = np.where(group % 3 == 0, 1.5 + abs(x) / 2, x)[:2000]
    X, y = pd.DataFrame({"x": x, "group": group.astype(str)}), 3 * abs(x) + effects[group] + rng.normal(0, 0.5, 4000)
    model = ModelTreeRegressor().fit(X[:2000], y[:2000])
    assert np.sqrt(np.mean((model.predict(X[2000:]) - y[2000:]) ** 2)) < 0.8


def shops(seed, n_shops=600, n_rows=4800):
    rng = np.random.default_rng(seed)
    shop, x = rng.integers(n_shops, size=n_rows), rng.random(n_rows)
    y = rng.normal(0, 2, n_shops)[shop] + 6 * abs(x - 0.5) + rng.normal(size=n_rows)
    return pd.DataFrame({"x": x, "shop": pd.Series(shop.astype(str)).mask(shop == 0)}), y


def test_each_of_many_small_categories_gets_an_effect(tmp_path):
    X, y = shops(0)
    model = ModelTreeRegressor().fit(X[:2400], y[:2400])
    assert rmse(model.predict(X[2400:]), y[2400:]) < 1.25  # with the true variances, 1.16 is expected
    assert "effect(shop) is " in model.to_text()
    fastmine.save(model, tmp_path / "model")
    np.testing.assert_array_equal(fastmine.load(tmp_path / "model").predict(X), model.predict(X))
    rescaled = ModelTreeRegressor().fit(X[2399::-1], 1e9 + 1e3 * y[2399::-1])
    np.testing.assert_allclose((rescaled.predict(X) - 1e9) / 1e3, model.predict(X), atol=1e-6)
    assert model.tree_.value.flat[0] == pytest.approx(y[:2400].mean())


def test_effects_are_not_taken_for_the_slope_of_a_column_that_goes_with_them():
    rng = np.random.default_rng(0)
    shop, size = rng.integers(300, size=3000), rng.normal(size=300)
    X = pd.DataFrame({"price": 2 * size[shop] + rng.normal(size=3000), "shop": shop.astype(str)})
    y = 6 * size[shop] - X["price"] + rng.normal(size=3000) / 4
    assert rmse(ModelTreeRegressor().fit(X[:2400], y[:2400]).predict(X[2400:]), y[2400:]) < 0.6


def test_repeated_rows_are_no_evidence_of_effects():
    X, y = shops(2, 300, 900)
    rows = np.random.default_rng(0).integers(900, size=900)
    model = ModelTreeRegressor().fit(X.iloc[rows], y[::-1][rows])
    assert not any(term.effects for term in model.equations_.terms)


@pytest.mark.parametrize("rows", [np.arange(600).repeat(3), np.random.default_rng(0).integers(600, size=1200)])
def test_repeated_rows_are_no_evidence_of_splits(rows):
    X, y = make_friedman1(2000, noise=2, random_state=0)
    once, repeated = (ModelTreeRegressor().fit(X[own], y[own]) for own in (np.unique(rows), rows))
    # Uneven weights cost up to an eighth in themselves; taking copies for evidence costs about a half.
    assert rmse(repeated.predict(X[600:]), y[600:]) < 1.2 * rmse(once.predict(X[600:]), y[600:])


@pytest.mark.parametrize("kind", ["grid", "price list", "ratings", "rare event"])
def test_rows_that_are_equal_by_chance_are_evidence(kind):
    rng = np.random.default_rng(0)
    X = rng.integers(20, size=(1200, 2)) * 1.0
    if kind == "price list":
        X = rng.random((150, 2))[rng.integers(150, size=1200)]
    y = np.sin(X[:, 0] + X[:, 1] ** 2)
    y = {"ratings": (y + rng.normal(size=1200)).round(), "rare event": (rng.random(1200) < 0.02) * 1.0}.get(kind, y)
    assert design_effect(X, y) == 1


def test_sql_spells_the_effects_once():
    X, y = shops(1, 200, 2000)
    model, database = ModelTreeRegressor().fit(X[:1500], y[:1500]), sqlite3.connect(":memory:")
    X = X.assign(x=4 * X["x"] - 2, shop=X["shop"].replace("7", "new"))  # to pass the bounds
    X.to_sql("shops", database)
    assert model.get_n_leaves() > 1
    assert model.to_sql().count(" = '199'") == 1
    found = [value for (value,) in database.execute(f"SELECT {model.to_sql()} FROM shops")]
    database.close()
    np.testing.assert_allclose(found, model.predict(X), atol=1e-9)


def test_bagged_effects_are_added_as_each_member_adds_them():
    X, y = shops(1, 200, 900)
    model = fastmine.BaggingRegressor(ModelTreeRegressor(), 2, random_state=0).fit(X[:500], y[:500])
    assert all(member.equations_.terms[-1].effects for member in model)
    np.testing.assert_array_equal(model.predict(X), (model[0].predict(X) + model[1].predict(X)) / 2)


def test_a_slope_that_holds_in_the_extreme_rows_is_followed_beyond_the_leaf():
    rng = np.random.default_rng(0)
    side, delay = rng.random(2000) < 0.5, rng.exponential(10, 2000)
    delay[side] = delay[side] % 20
    y = delay + np.where(side, 8, -8) * (x := rng.random(2000)) + rng.normal(size=2000)
    model = ModelTreeRegressor().fit(np.column_stack([side, x, delay]), y)
    assert model.predict([[1, 0.5, 60], [1, 0.5, 1e9]]) == pytest.approx([64, y.max() + np.ptp(y) / 10], abs=2)
