"""`monotonic_cst` in CART and its ensembles."""

import numpy as np
import pandas as pd
import pytest
import sklearn.tree
from sklearn.base import is_classifier

import fastmine
from fastmine import (
    BaggingRegressor,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)

GRADES = pd.CategoricalDtype(list("ZYXWVUT"), ordered=True)
SIGNS = {"size": 1, "built": -1, "garden": 1, "grade": -1}
GRIDS = {
    "size": np.linspace(-3, 3, 25),
    "built": pd.date_range("1999-06-01", "2003-06-01", periods=25),
    "garden": [False, True],
    "grade": pd.Categorical(GRADES.categories, dtype=GRADES),
}


def houses(n_rows=600):
    """The target goes against each constraint in places. No row has the grade W."""
    rng = np.random.default_rng(0)
    size, days, grade = rng.normal(size=n_rows), rng.integers(0, 1000, n_rows), rng.choice([0, 1, 2, 4, 5, 6], n_rows)
    garden, town = rng.random(n_rows) < 0.5, rng.integers(0, 15, n_rows)
    y = size + np.sin(4 * size) - days / 400 + garden * np.cos(town) - grade / 3 + grade % 2 + town % 3
    X = pd.DataFrame(
        {
            "size": np.where(rng.random(n_rows) < 0.1, np.nan, size),
            "built": pd.Timestamp("2000-01-01") + pd.to_timedelta(days, "D"),
            "garden": garden,
            "grade": pd.Categorical.from_codes(np.where(rng.random(n_rows) < 0.1, -1, grade), dtype=GRADES),
            "town": [f"town {number}" for number in town],
        }
    )
    return X, y + rng.normal(size=n_rows)


def steps_along(model, X, name):
    """The changes in some rows' predictions as one column rises, times its sign."""
    rows, grid = X[:60], pd.Series(GRIDS[name])
    varied = rows.loc[rows.index.repeat(len(grid))].reset_index(drop=True)
    varied[name] = pd.concat([grid] * len(rows), ignore_index=True)
    answers = model.predict_proba(varied)[:, 1] if hasattr(model, "classes_") else model.predict(varied)
    return np.diff(answers.reshape(len(rows), -1)) * SIGNS[name]


def tree(**options):
    return DecisionTreeRegressor(monotonic_cst=SIGNS, **options)


@pytest.mark.parametrize(
    "model",
    [
        tree(),
        tree(max_leaf_nodes=20),
        tree(prune="auto"),
        tree(prune="reduced_error"),
        DecisionTreeClassifier(monotonic_cst=SIGNS, prune="pessimistic"),
        RandomForestRegressor(10, monotonic_cst=SIGNS, max_samples=40, random_state=0),
        RandomForestClassifier(10, monotonic_cst=SIGNS, random_state=0),
        BaggingRegressor(tree(), 5, max_features=3, random_state=0),
        BaggingRegressor(tree(prune="auto"), 5, max_features=3, random_state=0),
    ],
)
def test_predictions_are_monotonic_in_numbers_dates_booleans_and_ordered_categories(model, tmp_path):
    X, y = houses()
    fastmine.save(model.fit(X, y > y.mean() if is_classifier(model) else y), tmp_path / "model.fm")
    model = fastmine.load(tmp_path / "model.fm")
    for name in SIGNS:
        assert steps_along(model, X, name).min() >= 0
    assert steps_along(model, X, "size").max() > 0


def test_without_constraints_these_predictions_are_not_monotonic():
    X, y = houses()
    model = DecisionTreeRegressor().fit(X, y)
    assert all(steps_along(model, X, name).min() < 0 for name in SIGNS)


@pytest.mark.parametrize("options", [{}, {"max_leaf_nodes": 30}, {"ccp_alpha": 0.002}])
@pytest.mark.parametrize("kind", ["DecisionTreeRegressor", "DecisionTreeClassifier"])
def test_the_tree_is_scikit_learns(kind, options):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(5000, 4)).astype(np.float32), rng.exponential(size=5000)
    y = X[:, 0] + np.sin(3 * X[:, 0]) - X[:, 1] + X[:, 2] * X[:, 3] + 3 * rng.normal(size=5000)
    y = y > 0 if kind.endswith("Classifier") else y
    options = options | {"min_samples_leaf": 40, "random_state": 0}
    ours = getattr(fastmine, kind)(monotonic_cst=[1, -1, 1, 0], **options).fit(X, y, weights)
    theirs = getattr(sklearn.tree, kind)(monotonic_cst=[1, -1, 1, 0], **options).fit(X, y, weights)
    assert ours.get_n_leaves() == theirs.get_n_leaves() > 2
    np.testing.assert_allclose(ours.tree_.value[ours.apply(X)], theirs.tree_.value[theirs.apply(X)], atol=1e-9)


def test_threads_do_not_change_the_tree():
    X, y = houses(120_000)
    one, many = (tree(max_depth=6, n_jobs=n_jobs).fit(X, y).tree_ for n_jobs in (1, 3))
    np.testing.assert_array_equal(one.value, many.value)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (DecisionTreeRegressor(monotonic_cst={"sise": 1}), "Did you mean 'size'"),
        (DecisionTreeRegressor(monotonic_cst={"size": "up"}), "for 'size' must be 1"),
        (DecisionTreeRegressor(monotonic_cst=[1, 0]), "2 items, but X has 5 columns"),
        (DecisionTreeRegressor(monotonic_cst=1), "a list of 1, -1 or 0"),
        (RandomForestRegressor(monotonic_cst={"town": 1}), "'town', whose categories have no order"),
        (tree(split_search="all"), "split_search must be 'auto' with monotonic_cst"),
        (RandomForestClassifier(monotonic_cst=SIGNS), "two classes, but y has 3"),
        (fastmine.RainForestRegressor(monotonic_cst=SIGNS), "monotonic_cst must be None beyond memory"),
        (fastmine.SLIQClassifier(monotonic_cst=SIGNS), "monotonic_cst must be None beyond memory"),
    ],
)
def test_what_cannot_be_constrained_is_refused_by_name(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(houses(30)[0], np.arange(30) % 3)
