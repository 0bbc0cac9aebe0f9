"""Every fast path gives what plain refitting gives, so nothing of a test fold reaches its model."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone, is_classifier

import fastmine as fm
from fastmine.evaluation import models, running
from fastmine.table.sources import take_rows

pytestmark = pytest.mark.filterwarnings("ignore::fastmine.linear.DependentColumnWarning")


def awkward(seed, n_rows, missing=True):
    """Rare categories and classes, outliers, ties and columns that are constant but for one row."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "smooth": random.normal(size=n_rows),
            "tied": random.integers(4, size=n_rows).astype(float),
            "tailed": random.standard_cauchy(n_rows),
            "spike": (np.arange(n_rows) == 3) * 100.0,
            "word": random.choice(list("dcba"), n_rows).astype(object),
            "rare": pd.array([f"r{code}" for code in random.geometric(0.3, n_rows)], "string"),
            "declared": pd.Categorical(random.choice(list("xyz"), n_rows, p=[0.6, 0.37, 0.03]), list("zwyx")),
            "flag": random.random(n_rows) < 0.3,
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(99, size=n_rows), "D"),
        },
        index=random.permutation(n_rows),
    )
    values = X["smooth"] + X["tied"] * (X["word"] < "c") + X["rare"].str.len() + random.normal(size=n_rows)
    labels = np.array(["low", "mid", "high"], object)[np.digitize(values, values.quantile([0.3, 0.7]))]
    labels[random.integers(n_rows)] = "alone"
    for name in ("smooth", "word", "rare") if missing else ():
        X[name] = X[name].mask(random.random(n_rows) < 0.15)
    return X, labels, values.to_numpy(float)


def assert_equals_refitting(model, X, labels, values, method, **options):
    y = labels if is_classifier(model) else values
    result = fm.evaluate(model, X, y, method, **options)
    found = result.predictions.sort_values(["fold", "row"])["predicted"].to_numpy()
    expected = np.concatenate(
        [clone(model).fit(take_rows(X, train), y[train]).predict(take_rows(X, test)) for train, test in result.folds]
    )
    if is_classifier(model):
        assert found.tolist() == expected.tolist()
    else:
        np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize(("seed", "n_rows"), [(0, 40), (1, 150), (2, 1100), (3, 4000)])
@pytest.mark.parametrize(
    "model",
    [
        fm.DecisionTreeClassifier(),
        fm.DecisionTreeClassifier(criterion="gain_ratio", min_samples_leaf=0.02, min_samples_split=0.1),
        fm.DecisionTreeClassifier(criterion="entropy", class_weight="balanced", min_weight_fraction_leaf=0.01),
        fm.DecisionTreeClassifier(max_features=3, random_state=1, max_leaf_nodes=20, class_weight={"low": 0}),
        fm.DecisionTreeClassifier(prune="auto"),
        fm.DecisionTreeRegressor(prune="auto"),
        fm.DecisionTreeRegressor(),
        fm.DecisionTreeRegressor(ccp_alpha=0.01, min_impurity_decrease=0.002, min_samples_leaf=3),
    ],
)
def test_trees_that_share_a_ranking(model, seed, n_rows):
    assert_equals_refitting(model, *awkward(seed, n_rows), "kfold", folds=3)


@pytest.mark.parametrize("model", [fm.C45Classifier(), fm.ID3Classifier(), fm.ID4Classifier(), fm.ModelTreeRegressor()])
@pytest.mark.parametrize("options", [{"method": "kfold", "folds": 3}, {"method": "bootstrap", "repeats": 2}])
def test_other_trees_that_share_an_encoding(model, options):
    assert_equals_refitting(model, *awkward(2, 1100), **options)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "model",
    [
        fm.BaggingClassifier(fm.C45Classifier(), 3, random_state=0),
        fm.BaggingRegressor(fm.ModelTreeRegressor(method="m5p"), 2, random_state=0),
        fm.AdaBoostClassifier(fm.C45Classifier(), n_estimators=3, random_state=0),
    ],
)
def test_text_declares_no_categories_to_the_members_of_an_ensemble(model, seed):
    assert_equals_refitting(model, *awkward(seed, 60), "kfold", folds=3)


@pytest.mark.parametrize("model", [fm.DecisionTreeClassifier(), fm.C45Classifier(), fm.NaiveBayesClassifier()])
def test_a_spelling_that_only_the_test_row_has(model):
    X = pd.DataFrame({"town": ["Lyon"] * 6 + ["LYON"] + ["Nice"] * 9})
    labels = np.arange(16) < 7
    assert_equals_refitting(model, X, labels, None, "leave_one_out")
    assert fm.evaluate(model, X, labels, "leave_one_out").score == 1


@pytest.mark.parametrize("seed", range(6))
def test_a_grade_that_a_fold_lacks(seed):
    random = np.random.default_rng(seed)
    grades = random.integers(25, size=40)
    X = pd.DataFrame({"grade": pd.Categorical(grades, ordered=True)})
    assert_equals_refitting(fm.DecisionTreeRegressor(), X, None, grades + random.normal(size=40), "kfold", folds=4)


@pytest.mark.parametrize("method", ["bootstrap", "subsampling"])
def test_trees_on_resampled_rows(method):
    assert_equals_refitting(fm.DecisionTreeClassifier(min_samples_leaf=3), *awkward(4, 90), method, repeats=3)


@pytest.mark.parametrize("form", ["pandas", "polars", "objects", "numbers"])
@pytest.mark.parametrize(
    "model",
    [
        fm.C45Classifier(),
        fm.ModelTreeRegressor("m5p"),
        fm.NaiveBayesClassifier(),
        fm.KNeighborsClassifier(scale="standard"),
        fm.LinearRegression(),
        fm.RandomForestClassifier(4, random_state=0),
        fm.AdaBoostRegressor(n_estimators=3, random_state=0),
    ],
)
def test_text_that_is_numbered_once(model, form):
    X, *targets = awkward(5, 80)
    forms = {
        "pandas": lambda: X,
        "polars": lambda: pl.from_pandas(X),
        "objects": lambda: X[["smooth", "tied", "word"]].to_numpy(object),
        "numbers": lambda: X[["smooth", "tied", "tailed"]],
    }
    assert_equals_refitting(model, forms[form](), *targets, "kfold", folds=4)


def test_a_fold_sees_no_category_or_class_of_other_rows():
    X, y = pd.DataFrame({"word": list("aabbz")}), np.array(list("ppqqr"))

    def scorer(model, X, y):
        assert (model.schema_.columns[0].categories, model.classes_.tolist()) == (("a", "b"), ["p", "q"])
        return 7

    assert fm.evaluate(fm.C45Classifier(), X, y, [([0, 1, 2, 3], [4])], scoring=scorer).score == 7


@pytest.mark.parametrize(("seed", "missing"), [(6, False), (7, True)])
@pytest.mark.parametrize(
    "model",
    [
        fm.LinearRegression(),
        fm.LinearRegression(fit_intercept=False),
        fm.LinearRegression(eliminate="aic"),
        fm.NaiveBayesClassifier(),
        fm.NaiveBayesClassifier(alpha=0, var_smoothing=0.5, prior_alpha=1),
        fm.NaiveBayesClassifier(priors="equal"),
        fm.NaiveBayesClassifier(numeric="mdl"),
        fm.KNeighborsClassifier(4, scale="range"),
        fm.KNeighborsRegressor(3, weights="distance"),
        fm.KNeighborsRegressor(3, metric="gower"),
        fm.KNeighborsRegressor(3, metric="cosine", scale="range"),
        fm.KNeighborsRegressor(3, scale="standard"),
        models.Mean(),
    ],
)
def test_leave_one_out(model, seed, missing):
    assert_equals_refitting(model, *awkward(seed, 36, missing), "leave_one_out")


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("model", [fm.NaiveBayesClassifier(), fm.KNeighborsClassifier(2)])
def test_leave_one_out_among_ties(model, seed):
    random = np.random.default_rng(seed)
    X = pd.DataFrame({"word": random.choice(list("ab"), 12), "bit": random.integers(2, size=12)})
    assert_equals_refitting(model, X.iloc[:, : 1 + seed % 2], np.arange(12) % (2 + seed // 3), None, "loo")


@pytest.mark.parametrize(
    "model", [fm.LinearRegression(), fm.NaiveBayesClassifier(), fm.KNeighborsRegressor(scale="range")]
)
def test_leave_one_out_refits_few_rows(model, monkeypatch):
    refitted, refit = [], running._refit
    monkeypatch.setattr(running, "_refit", lambda job, fits, *rest: refitted.extend(fits) or refit(job, fits, *rest))
    X, labels, values = awkward(8, 2000, missing=False)
    result = fm.evaluate(model, X, labels if is_classifier(model) else values, "leave_one_out")
    assert len(refitted) < 20
    assert len(result.predictions) == 2000


def test_scaling_comes_from_the_training_rows_alone():
    X, y = np.array([[0, 0], [1, 3], [0.5, 9], [100, 1.0]]), np.array([1.0, 2, 3, 4])
    model = fm.KNeighborsRegressor(1, scale="range")
    assert_equals_refitting(model, X, None, y, "leave_one_out")
    assert fm.evaluate(model, X, y, "leave_one_out").predictions["predicted"][3] == 2
    assert model.fit(X, y).predict(None)[3] == 1


def test_a_subclass_gets_no_shortcut_and_the_table_as_it_was():
    class Shifted(fm.DecisionTreeRegressor):
        def fit(self, X, y):
            assert not isinstance(X["word"].dtype, pd.CategoricalDtype)
            return super().fit(X, y + 1000)

    X, _, values = awkward(9, 30)
    assert fm.evaluate(Shifted(), X, values, 3).score > 900


@pytest.mark.filterwarnings("error")
def test_folds_do_not_warn_of_dependent_columns():
    x = np.random.default_rng(0).normal(size=(50, 2))
    assert fm.evaluate(fm.LinearRegression(), np.column_stack([x, x.sum(axis=1)]), x[:, 0]).score < 1e-9
