import dataclasses
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_friedman1

import fastmine
from fastmine import ModelTreeRegressor

pytestmark = pytest.mark.kernels
every_method = pytest.mark.parametrize("method", ["auto", "m5", "m5p"])


def sales(n=600):
    rng = np.random.default_rng(0)
    days = rng.integers(0, 400, n)
    X = pd.DataFrame({"area": rng.uniform(20, 200, n), "town": rng.choice(["Ely", "O'Hare", "Rye"], n)})
    X["sold"], X["new"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"), rng.random(n) < 0.3
    y = X["area"] * np.where(X["town"] == "Ely", 3, 1) + days / 5 + 30 * X["new"] + rng.normal(size=n)
    X.loc[::17, "area"], X.loc[::23, "town"] = np.nan, None
    return X, y.rename("price")


@every_method
def test_a_raw_table_survives_saving(method, tmp_path):
    X, y = sales()
    model = ModelTreeRegressor(method).fit(X, y)
    assert model.score(X, y) > 0.85
    fastmine.save(model, tmp_path / "model.fm")
    for copy in (fastmine.load(tmp_path / "model.fm"), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(copy.predict(X[X.columns[::-1]]), model.predict(X))
        assert copy.to_text() == model.to_text()
    assert np.array_equal(model.predict(X.assign(town="Hull")), model.predict(X.assign(town=None)))
    assert f"Where area is missing, the equations take {X['area'].mean():.6g}." in model.to_text()


@every_method
def test_predictions_follow_the_rows_that_each_leaf_was_fitted_on(method):
    X, y = sales()
    model = ModelTreeRegressor(method, prune=False).fit(X, y)
    leaves, counts = np.unique(model.apply(X), return_counts=True)
    assert np.array_equal(counts, model.tree_.n_node_samples[leaves])


@every_method
def test_the_printed_equations_are_the_model(method):
    X, y = make_friedman1(400, 5, noise=0.5, random_state=0)
    X[:, 3] += 1e9
    model = ModelTreeRegressor(method).fit(X, y)
    assert max(map(len, model.to_text().splitlines())) <= 100
    lines = re.sub(r"\n[| ]* {4}", " ", model.to_text()).splitlines()
    texts = [line.partition("y = ")[2].rpartition(" (")[0] for line in lines if "y = " in line]
    by_leaf = dict(zip(np.flatnonzero(model.tree_.children_left < 0), texts, strict=True))
    for row, leaf, predicted in zip(X, model.apply(X), model.predict(X), strict=True):
        equation, _, bounds = by_leaf[leaf].partition(", kept within ")
        value = eval(equation, {f"x{index}": cell for index, cell in enumerate(row)})
        assert np.clip(value, *map(float, (bounds or "-inf to inf").split(" to "))) == pytest.approx(
            predicted, abs=1e-3
        )


def test_the_largest_terms_come_first_whatever_their_units():
    rng = np.random.default_rng(0)
    X, sizes = rng.normal(size=(500, 30)), rng.permutation(30) + 1
    model = ModelTreeRegressor().fit(X * 10.0 ** rng.integers(-3, 4, 30), X @ sizes + rng.normal(size=500))
    printed = [int(index) for index in re.findall(r"\* x(\d+)", model.to_text())]
    assert printed == list(np.argsort(-sizes * X.std(axis=0)))
    assert max(map(len, str(model.explain(X[0])).splitlines())) <= 100


@pytest.mark.parametrize("n_towns", [2, 5, 40])
def test_an_explanation_starts_from_the_mean_row(n_towns):
    rng = np.random.default_rng(0)
    town, x = np.where(rng.random(1000) < 0.8, 0, rng.integers(n_towns, size=1000)), rng.normal(size=1000)
    y = 100 + np.where(x > 1, 9, x) + 20 * (town % 3) + rng.normal(size=1000)
    X = pd.DataFrame({"x": np.where(x > 1, np.nan, x), "town": town.astype(str)})
    model = ModelTreeRegressor(min_samples_split=2000).fit(X, y)
    reasons = [model.explain(X[row : row + 1]) for row in range(3)]
    assert [each.baseline for each in reasons] == pytest.approx([y.mean()] * 3, abs=0.05)
    assert [each.baseline + each.effects.sum() for each in reasons] == pytest.approx(model.predict(X[:3]))


@every_method
def test_threads_and_row_order_change_nothing(method):
    X, y = make_friedman1(40_000, noise=1, random_state=0)
    one, three = (ModelTreeRegressor(method, n_jobs=n_jobs).fit(X, y).predict(X) for n_jobs in (1, 3))
    assert np.array_equal(one, three)
    np.testing.assert_allclose(ModelTreeRegressor(method).fit(X[::-1], y[::-1]).predict(X), one, atol=1e-5)


@every_method
@pytest.mark.parametrize(("scale", "offset"), [(2.0**-600, 0), (2.0**600, 0), (1000, 0), (1, 1e9)])
def test_units_change_nothing(method, scale, offset):
    X, y = (np.round(array * 1024) for array in make_friedman1(300, 5, noise=1, random_state=0))
    plain = ModelTreeRegressor(method).fit(X, y).predict(X)
    moved = ModelTreeRegressor(method).fit(X * scale + offset, y * scale + offset).predict(X * scale + offset)
    np.testing.assert_allclose((moved - offset) / scale, plain, atol=1e-3)


@every_method
@pytest.mark.parametrize("n_rows", [1, 2, 50])
def test_nothing_to_learn_gives_the_mean(method, n_rows):
    X = pd.DataFrame({"same": 3.0, "empty": np.nan, "word": "a"}, index=range(n_rows))
    assert ModelTreeRegressor(method).fit(X, np.arange(n_rows)).predict(X) == pytest.approx((n_rows - 1) / 2)
    model = ModelTreeRegressor(method).fit(X.assign(same=range(n_rows)), [0.1] * n_rows)
    assert model.to_text() == f"y = 0.1 ({n_rows})"


@every_method
def test_limits_and_constant_leaves(method):
    X, y = make_friedman1(2000, noise=1, random_state=0)
    model = ModelTreeRegressor(method, max_depth=2, min_samples_leaf=450, leaf_model="constant").fit(X, y)
    assert model.get_depth() <= 2
    assert model.tree_.n_node_samples.min() >= 450
    assert 1 < len(np.unique(model.predict(X))) == model.get_n_leaves()


@every_method
def test_importances_count_the_equations(method):
    X = np.random.default_rng(0).normal(size=(2000, 3))
    shares = ModelTreeRegressor(method).fit(X, 2 * X[:, 0] + X[:, 1]).feature_importances_
    np.testing.assert_allclose(shares, [0.8, 0.2, 0], atol=0.03)


@pytest.mark.parametrize(
    "setting",
    [{"method": "m6"}, {"min_samples_split": 1}, {"min_samples_leaf": 0}, {"smooth": 1}, {"leaf_model": "cubic"}],
)
def test_wrong_parameters_are_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        ModelTreeRegressor(**setting).fit([[1], [2]], [1, 2])


def test_damaged_equations_are_refused():
    model = ModelTreeRegressor().fit(*sales())
    sound = model.equations_
    far = dataclasses.replace(sound.terms[0], column=9)
    for change in ({"terms": (far, *sound.terms[1:])}, {"bounds": sound.bounds[1:]}, {"sizes": sound.sizes.T}):
        with pytest.raises(ValueError, match="equations"):
            dataclasses.replace(sound, **change).check_state()
    model.equations_ = dataclasses.replace(sound, coefficients=sound.coefficients[:1], bounds=sound.bounds[:1])
    with pytest.raises(ValueError, match="do not fit the tree"):
        model.check_state()


@every_method
@pytest.mark.parametrize("seed", range(4))
def test_a_column_that_varies_only_by_rounding_gets_no_slope(method, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.random(100), "rate": rng.choice([0.3, 0.1 + 0.2], 100)})
    model = ModelTreeRegressor(method).fit(X, 5 * X["x"] + rng.normal(size=100) / 10)
    assert abs(model.predict(X.assign(rate=0.31)) - 5 * X["x"]).max() < 0.5
