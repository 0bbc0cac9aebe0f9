"""`predict_interval` of regression forests and bagged trees."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastmine
from fastmine import BaggingRegressor, DecisionTreeRegressor, LinearRegression, RandomForestRegressor
from fastmine.reference import ensemble as reference


def table(n_rows, seed=0):
    """The noise is five times as large where `size` is positive."""
    rng = np.random.default_rng(seed)
    size, shop = rng.uniform(-1, 1, n_rows), rng.integers(0, 14, n_rows)
    y = size + shop % 3 + np.where(size > 0, 1, 0.2) * rng.normal(size=n_rows)
    age = np.where(rng.random(n_rows) < 0.2, np.nan, rng.normal(size=n_rows))
    return pd.DataFrame({"size": size, "shop": [f"shop {number}" for number in shop], "age": age}), y


def is_covered(bounds, y):
    return (bounds["lower"] <= y) & (y <= bounds["upper"])


@pytest.mark.kernels
@pytest.mark.parametrize("options", [{}, {"min_samples_leaf": 5, "criterion": "sdr"}, {"min_impurity_decrease": 0.55}])
def test_the_bounds_are_the_reference(options):
    (X, y), new = table(150), table(40, seed=1)[0]
    new.loc[:3, "shop"] = None
    model = RandomForestRegressor(40, random_state=0, **options).fit(X, y)

    def leaves(rows):
        power = 2 if model.criterion == "sdr" else 1
        by_node = [np.column_stack([one.tree_.value.ravel(), one.tree_.impurity**power]) for one in model]
        return np.array([own[reached] for own, reached in zip(by_node, model.apply(rows).T, strict=True)])

    left_out = np.array([np.bincount(rows, minlength=150) == 0 for rows in model.estimators_samples_])
    expected = reference.interval(leaves(X), y, left_out, leaves(new), 0.8)
    np.testing.assert_allclose(model.predict_interval(new, 0.8)[["lower", "upper"]].T, expected, atol=1e-6)


@pytest.mark.parametrize(
    "model", [RandomForestRegressor(), RandomForestRegressor(max_depth=5), BaggingRegressor(None, 30)]
)
def test_intervals_cover_their_level_and_follow_the_noise(model):
    new, truth = table(5000, seed=1)
    bounds = model.set_params(random_state=0).fit(*table(1500)).predict_interval(new, 0.9)
    assert 0.88 < is_covered(bounds, truth).mean() < 0.93
    widths = bounds["upper"] - bounds["lower"]
    assert widths[new["size"] < 0].mean() < 0.75 * widths[new["size"] > 0].mean()


def test_the_form_is_that_of_least_squares_and_survives_a_file(tmp_path):
    X, y = table(30)
    X.index += 100
    model = RandomForestRegressor(random_state=0).fit(X, y)
    bounds, line = model.predict_interval(X), LinearRegression().fit(X[["size"]], y).predict_interval(X[["size"]])
    assert bounds.columns.equals(line.columns)
    assert bounds.index.equals(line.index)
    np.testing.assert_array_equal(bounds["prediction"], model.predict(X))
    assert (model.predict_interval(X, 0.999)["upper"] > model.predict_interval(X, 0.99)["upper"]).all()
    fastmine.save(model, tmp_path / "forest.fm")
    pd.testing.assert_frame_equal(fastmine.load(tmp_path / "forest.fm").predict_interval(X), bounds)


def test_a_warm_start_threads_and_the_targets_unit_change_nothing():
    X, y = table(1200)
    expected = RandomForestRegressor(40, random_state=0, n_jobs=1).fit(X, y).predict_interval(X)
    model = RandomForestRegressor(15, random_state=0, warm_start=True, n_jobs=3).fit(X, y)
    pd.testing.assert_frame_equal(model.set_params(n_estimators=40).fit(X, y).predict_interval(X), expected)
    tiny = RandomForestRegressor(40, random_state=0).fit(X, y * 2.0**-700).predict_interval(X)
    np.testing.assert_allclose(tiny * 2.0**700, expected)


def test_rows_without_weight_do_not_widen_the_intervals():
    X, y = table(300)
    kept = np.arange(300) % 3 > 0
    weighted = RandomForestRegressor(20, random_state=0).fit(X, np.where(kept, y, 1e6), kept)
    alone = RandomForestRegressor(20, random_state=0).fit(X[kept], y[kept])
    pd.testing.assert_frame_equal(weighted.predict_interval(X), alone.predict_interval(X))


def test_a_forest_saved_before_there_were_intervals_asks_to_be_fitted_again():
    model = fastmine.load(Path(__file__).parents[1] / "files/released/0.3.0/RandomForestRegressor.fm")
    with pytest.raises(ValueError, match=r"fitted before fastmine 0\.4\.0\. Fit it again"):
        model.predict_interval(table(5)[0])


def test_a_constant_target_has_no_width():
    X, _ = table(30)
    np.testing.assert_array_equal(RandomForestRegressor().fit(X, np.full(30, 7.0)).predict_interval(X), 7.0)


@pytest.mark.parametrize(
    ("model", "level", "message"),
    [
        (RandomForestRegressor(5), 90, "level must be a number above 0 and below 1"),
        (RandomForestRegressor(5, bootstrap=False), 0.9, "bootstrap=True"),
        (RandomForestRegressor(1), 0.9, "enough members"),
        (BaggingRegressor(max_features=2), 0.9, "each see every column"),
        (BaggingRegressor(DecisionTreeRegressor(prune="auto"), 2), 0.9, "without prune"),
    ],
)
def test_what_has_no_interval_says_why(model, level, message):
    X, y = table(40)
    with pytest.raises(ValueError, match=message):
        model.fit(X, y).predict_interval(X, level)


def test_a_target_that_is_never_negative_gets_no_negative_bound():
    X, y = table(300)
    wages = np.exp(2 * y)
    assert RandomForestRegressor(30, random_state=0).fit(X, wages).predict_interval(X)["lower"].min() == 0
    assert RandomForestRegressor(30, random_state=0).fit(X, y).predict_interval(X)["lower"].min() < y.min() < 0
