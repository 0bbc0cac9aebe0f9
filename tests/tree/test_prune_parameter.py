"""`prune=` of CART, in memory and beyond."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import make_friedman1
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV

import fastmine
from fastmine import DecisionTreeClassifier, DecisionTreeRegressor
from fastmine.datasets import make_agrawal
from fastmine.engine import auto_pruning

METHODS = ["cost_complexity", "reduced_error", "pessimistic", "mdl"]


@pytest.fixture(scope="module")
def loans():
    return make_agrawal(3000, function=2, flip=0.1, random_state=0)


@pytest.mark.parametrize("method", ["auto", True, *METHODS])
def test_every_method_helps_on_noisy_labels(method, loans):
    new = make_agrawal(3000, function=2, flip=0.1, random_state=1)
    full, pruned = DecisionTreeClassifier().fit(*loans), DecisionTreeClassifier(prune=method).fit(*loans)
    assert pruned.get_n_leaves() < full.get_n_leaves() * 0.6
    assert pruned.score(*new) > full.score(*new) + 0.02
    assert pruned.prune is method


@pytest.mark.parametrize("method", ["cost_complexity", "pessimistic", "mdl"])
def test_a_pruned_copy_refits_to_the_same_tree(method, loans):
    pruned = DecisionTreeClassifier().fit(*loans).pruned(method, *(loans if method == "cost_complexity" else ()))
    assert clone(pruned).fit(*loans).to_text() == pruned.to_text()
    by_alpha = DecisionTreeClassifier().fit(*loans).pruned("cost_complexity", alpha=0.002)
    assert clone(by_alpha).fit(*loans).to_text() == by_alpha.to_text()


def test_auto_keeps_what_a_table_without_noise_needs():
    (X, y), new = (make_agrawal(4000, function=7, random_state=seed) for seed in (0, 1))
    full, pruned = (DecisionTreeClassifier(prune=prune).fit(X, y) for prune in (None, "auto"))
    assert pruned.score(*new) > full.score(*new) - 0.005


def test_auto_keeps_the_splits_that_rank_a_rare_class():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8000, 3))
    y = rng.random(8000) < np.where(X[:, 0] > 1, 0.25, 0.01)
    model = DecisionTreeClassifier(prune="auto").fit(X[:5000], y[:5000])
    assert roc_auc_score(y[5000:], model.predict_proba(X[5000:])[:, 1]) > 0.8


def test_a_price_from_a_sample_serves_a_larger_table(monkeypatch):
    monkeypatch.setattr(auto_pruning, "_MOST_ROWS", 2000)
    X, y = make_friedman1(30_000, noise=3, random_state=0)
    scores = [
        DecisionTreeRegressor(**parameters).fit(X[:20_000], y[:20_000]).score(X[20_000:], y[20_000:])
        for parameters in ({"prune": "auto"}, *({"ccp_alpha": alpha} for alpha in (0.004, 0.008, 0.016)))
    ]
    assert scores[0] > max(scores[1:]) - 0.015


@pytest.mark.parametrize("tree", ["SLIQClassifier", "SPRINTClassifier", "RainForestClassifier", "RainForestRegressor"])
def test_trees_beyond_memory_are_pruned_alike(tree, loans, monkeypatch):
    monkeypatch.setattr(auto_pruning, "_MOST_ROWS", 1000)
    X, y = loans
    engine, y = (DecisionTreeRegressor, X.loan * (y == "A")) if "Regressor" in tree else (DecisionTreeClassifier, y)
    for method in ["auto"] + ["pessimistic"] * (engine is DecisionTreeClassifier):
        model, expected = getattr(fastmine, tree)(prune=method).fit(X, y), engine(prune=method).fit(X, y)
        np.testing.assert_array_equal(model.apply(X), expected.apply(X))


@pytest.mark.parametrize("method", ["auto", "reduced_error"])
def test_pruning_enters_searches_folds_and_ensembles(method, loans):
    X, y = loans
    search = GridSearchCV(DecisionTreeClassifier(), {"prune": [None, method]}, cv=3).fit(X, y)
    assert search.best_params_ == {"prune": method}
    result = fastmine.evaluate(DecisionTreeClassifier(prune=method), X, y, folds=3)
    train, test = next(iter(result.folds))
    refitted = DecisionTreeClassifier(prune=method).fit(X.iloc[train], y.take(train))
    assert result.predictions.set_index("row").predicted[test].tolist() == refitted.predict(X.iloc[test]).tolist()
    bag = fastmine.BaggingClassifier(DecisionTreeClassifier(prune=method), n_estimators=2, random_state=0).fit(X, y)
    assert max(member.get_n_leaves() for member in bag.estimators_) < 150


@pytest.mark.parametrize("n_rows", [1, 2, 6, 14, 29])
def test_auto_keeps_the_full_tree_of_a_tiny_table(n_rows):
    X, y = np.arange(n_rows)[:, None], np.arange(n_rows) % 3 == 0
    assert DecisionTreeClassifier(prune="auto").fit(X, y).score(X, y) == 1


@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeClassifier(prune="yes"),
        DecisionTreeRegressor(prune="mdl"),
        fastmine.SLIQClassifier(prune=METHODS[1]),
    ],
)
def test_a_method_that_does_not_apply_is_refused(model):
    with pytest.raises(ValueError, match=r"prune.*'auto'"):
        model.fit([[0], [1]], [0, 1])
