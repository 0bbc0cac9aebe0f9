import dataclasses
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.ensemble
from sklearn.datasets import load_digits, make_friedman1
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import f1_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastmine
from fastmine import BaggingClassifier, BaggingRegressor, RandomForestClassifier, RandomForestRegressor
from fastmine.datasets import make_agrawal
from fastmine.ensemble.sampling import RowSampler
from fastmine.tree import cart_training
from tests.tree.made_tables import made_table


def outputs(model, X):
    return model.predict_proba(X) if hasattr(model, "predict_proba") else model.predict(X)


@pytest.fixture(params=["binned", "binary"])
def either_layout(request, monkeypatch):
    """Small trees are binned, so this makes them stand in for large ones too."""
    if request.param == "binary":
        monkeypatch.setattr("fastmine.engine.predictor.pack_binned_forest", lambda *_: None)


def counts_of(model, n_rows):
    return [np.bincount(rows, minlength=n_rows) for rows in model.estimators_samples_]


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(12))
@pytest.mark.usefixtures("either_layout")
def test_one_kernel_gives_the_mean_of_the_members(seed):
    X, y, weights = made_table(seed, [40, 700, 2500][seed % 3])
    y = y.codes + np.sin(np.arange(len(y))) if seed % 4 == 3 else y
    if seed % 2:
        kind = BaggingRegressor if seed % 4 == 3 else BaggingClassifier
        model = kind(n_estimators=7, max_features=0.7, random_state=seed)
    else:
        model = RandomForestClassifier(7, random_state=seed)
    half = len(X) // 2  # the other half brings unseen categories
    model.fit(X[:half], y[:half], None if weights is None else weights[:half])
    assert model.members_._predictor._binary_forest
    X = X.mask(np.random.default_rng(seed).random(X.shape) < 0.1 * (seed % 3))
    expected = sum(outputs(tree, X[tree.feature_names_in_]) for tree in model) / 7
    for n_rows in (1, 30, 129, len(X)):
        np.testing.assert_array_equal(outputs(model, X[:n_rows]), expected[:n_rows])


@pytest.mark.kernels
@pytest.mark.usefixtures("either_layout")
def test_the_kernel_separates_neighbouring_and_extreme_values():
    x = np.array([-1.7e308, -1, -5e-324, 0.0, 5e-324, 1 + 2**-52, 1 + 2**-51, 1e308, 1.7e308, np.nan])[:, None]
    model = RandomForestRegressor(1, bootstrap=False).fit(x, np.arange(10.0))
    assert model.predict(np.vstack([x, [[-0.0]]])).tolist() == [*range(10), 3]
    with pytest.raises(ValueError, match="'x0' holds infinity in row 10"):
        model.predict(np.vstack([x, [[-np.inf]]]))


@pytest.mark.kernels
@pytest.mark.parametrize("criterion", ["gini", "entropy", "gain_ratio", "distance"])
@pytest.mark.parametrize("seed", range(3))
def test_a_member_is_the_tree_of_its_repeated_rows(criterion, seed, monkeypatch):
    # A member breaks ties in its own random order of the columns, so the tree must keep the order that it is given.
    monkeypatch.setattr("fastmine.engine.binary.column_order", lambda scores, _: np.arange(len(scores)))
    X, y, _ = made_table(seed, 3000)
    X = X.select_dtypes("number").assign(tenth=np.arange(3000) % 10, every=np.sin(np.arange(3000)))
    model = BaggingClassifier(fastmine.DecisionTreeClassifier(criterion=criterion), 1, random_state=seed).fit(X, y)
    [rows], order = model.estimators_samples_, model._column_draws(X.shape[1])(model.seeds_[0])
    alone = fastmine.DecisionTreeClassifier(criterion=criterion).fit(X.iloc[rows, order], y[rows]).tree_
    tree = model[0].tree_
    np.testing.assert_array_equal(
        tree.feature, np.where(alone.feature < 0, alone.feature, order.take(alone.feature, mode="clip"))
    )
    np.testing.assert_array_equal(tree.threshold, alone.threshold)
    np.testing.assert_array_equal(tree.weighted_n_node_samples, alone.n_node_samples)


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(12))
def test_trees_grown_in_batches_are_those_grown_alone(seed, monkeypatch):
    X, y, _ = made_table(seed, [40, 700, 2500][seed % 3])
    X = X.assign(name=np.random.default_rng(seed).integers(len(X) // 3, size=len(X)).astype(str))
    kind, y = (RandomForestClassifier, y) if seed % 2 else (RandomForestRegressor, y.codes * 1e-120)
    options = [{}, {"max_features": 1, "ccp_alpha": 1e-3}, {"max_features": None, "min_samples_leaf": 3}][seed // 4]
    together = kind(5, random_state=seed, **options).fit(X, y)
    monkeypatch.setattr(cart_training, "_STACK_CELLS", 0)
    for ours, alone in zip(together, kind(5, random_state=seed, **options).fit(X, y), strict=True):
        ours.tree_.check_state()
        assert (ours.get_params(), ours.n_cuts_evaluated_) == (alone.get_params(), alone.n_cuts_evaluated_)
        for field in dataclasses.fields(ours.tree_):
            np.testing.assert_array_equal(getattr(ours.tree_, field.name), getattr(alone.tree_, field.name))


def test_many_classes_get_the_mean_of_the_members():
    X, y = load_digits(return_X_y=True)
    model = RandomForestClassifier(7, max_depth=6, random_state=0).fit(X, y)
    expected = sum(tree.predict_proba(X) for tree in model) / 7
    np.testing.assert_array_equal(model.predict_proba(X), expected)
    np.testing.assert_array_equal(model.predict(X), expected.argmax(axis=1))


@pytest.mark.kernels
@pytest.mark.usefixtures("either_layout")
def test_columns_that_no_tree_tests_are_skipped_but_checked():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 200))).add_prefix("x")
    X["x150"] = np.where(X["x150"] > 0, "up", "down")
    model = BaggingClassifier(n_estimators=5, max_features=0.8, random_state=0).fit(
        X, (X["x150"] == "up") ^ (X["x99"] > 1)
    )
    assert len(model.members_._predictor._binary_forest.n_codes) < 40
    expected = sum(tree.predict_proba(X[tree.feature_names_in_]) for tree in model) / 5
    np.testing.assert_array_equal(model.predict_proba(X), expected)
    with pytest.raises(ValueError, match="'x1' holds infinity"):
        model.predict(X.assign(x1=np.inf))


@pytest.mark.kernels
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.usefixtures("either_layout")
def test_few_columns_of_a_wide_array_are_read_and_all_are_checked(order):
    X = np.random.default_rng(0).random((200, 80)).copy(order)
    model = BaggingClassifier(n_estimators=3, random_state=0).fit(X, (X[:, 70] > 0.5) & (X[:, 9] > 0.2))
    np.testing.assert_array_equal(model.predict_proba(X), sum(tree.predict_proba(X) for tree in model) / 3)
    X[150, 41] = np.inf
    with pytest.raises(ValueError, match="'x41' holds infinity"):
        model.predict(X)


def test_the_leaf_limit_counts_distinct_rows_as_in_scikit_learn():
    X, y = make_agrawal(2000, flip=0.1, random_state=0)
    for tree in RandomForestClassifier(3, min_samples_leaf=5, random_state=0).fit(X, y):
        assert tree.tree_.n_node_samples.min() == 5


def test_scores_and_importances_are_those_of_scikit_learn():
    X, y = load_digits(return_X_y=True)
    ours, peer = (
        m.RandomForestClassifier(oob_score=True, random_state=0).fit(X, y) for m in (fastmine, sklearn.ensemble)
    )
    assert ours.oob_score_ == pytest.approx(peer.oob_score_, abs=0.01)
    np.testing.assert_allclose(ours.feature_importances_, peer.feature_importances_, atol=0.012)
    X, y = make_friedman1(1000, random_state=0)
    ours, peer = (
        m.RandomForestRegressor(40, oob_score=True, random_state=0).fit(X, y) for m in (fastmine, sklearn.ensemble)
    )
    assert ours.oob_score_ == pytest.approx(peer.oob_score_, abs=0.015)


def test_twin_columns_share_their_importance():
    x = np.random.default_rng(0).normal(size=500)
    first, _ = RandomForestRegressor(200, max_depth=3, random_state=0).fit(np.c_[x, x], x).feature_importances_
    assert first == pytest.approx(0.5, abs=0.12)


@pytest.mark.parametrize("learner", [None, fastmine.C45Classifier(), fastmine.NaiveBayesClassifier()])
def test_out_of_bag_answers_come_from_the_members_that_did_not_see_the_row(learner):
    X, y = make_agrawal(300, flip=0.1, random_state=0)
    model = BaggingClassifier(learner, 4, oob_score=True, random_state=0).fit(X, y)
    left_out = np.equal(counts_of(model, 300), 0)
    total = sum(member.predict_proba(X) * out[:, None] for member, out in zip(model, left_out, strict=True))
    judged = left_out.any(axis=0)
    assert 0 < judged.mean() < 1
    assert np.isnan(model.oob_decision_function_[~judged]).all()
    np.testing.assert_allclose(model.oob_decision_function_[judged], total[judged] / left_out.sum(axis=0)[judged, None])
    predicted = model.classes_[model.oob_decision_function_[judged].argmax(axis=1)]
    assert model.oob_score_ == np.mean(predicted == y[judged])
    model.set_params(oob_score=lambda *pair: f1_score(*pair, pos_label="A")).fit(X, y)
    assert model.oob_score_ == f1_score(y[judged], predicted, pos_label="A")


@pytest.mark.parametrize("kind", [np.asarray, pd.DataFrame, pl.from_pandas])
def test_shuffling_finds_the_column_that_matters_and_not_the_one_with_many_values(kind):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"id": rng.random(800), "flag": rng.integers(2, size=800)}, index=rng.permutation(800))
    y = np.where(rng.random(800) < 0.15, 1 - X["flag"], X["flag"])
    importances = RandomForestClassifier(30, random_state=0).fit(kind(X), y).oob_importances(kind(X), y, 3)
    assert abs(importances.iloc[0]) < 0.03
    assert importances.iloc[1] > 0.2


@pytest.mark.parametrize("replace", [True, False])
def test_rows_are_drawn_by_weight(replace):
    sampler = RowSampler(4, 1, replace, np.array([1, 0, 2, 5.0]))
    np.testing.assert_allclose(
        np.mean([sampler.counts(seed) for seed in range(3000)], axis=0), [1 / 8, 0, 2 / 8, 5 / 8], atol=0.025
    )


@pytest.mark.parametrize("kind", [RandomForestRegressor, BaggingRegressor])
def test_weightless_rows_change_nothing(kind):
    X, y = make_friedman1(300, random_state=0)
    weights = np.arange(300) % 3
    kept = weights > 0
    padded = kind(n_estimators=9, oob_score=True, random_state=0).fit(X, np.where(kept, y, 1e9), weights)
    plain = kind(n_estimators=9, oob_score=True, random_state=0).fit(X[kept], y[kept], weights[kept])
    np.testing.assert_array_equal(padded.predict(X), plain.predict(X))
    assert padded.oob_score_ == plain.oob_score_


def test_threads_and_warm_starts_change_no_bit():
    X, y = make_friedman1(5000, random_state=0)
    whole = RandomForestRegressor(6, n_jobs=1, random_state=3).fit(X, y)
    grown = RandomForestRegressor(2, n_jobs=3, random_state=3, warm_start=True).fit(X, y)
    np.testing.assert_array_equal(grown.set_params(n_estimators=6, n_jobs=2).fit(X, y).predict(X), whole.predict(X))
    assert [member.n_jobs for member in grown] == [3, 3, 2, 2, 2, 2]  # the first two were not fitted again
    with pytest.raises(ValueError, match="same table"):
        grown.set_params(n_estimators=7).fit(X[:99], y[:99])
    assert len(grown) == 6


@pytest.mark.parametrize("class_weight", ["balanced", "balanced_subsample", {0: 1, 1: 19}])
def test_class_weights_balance_the_root(class_weight):
    X, y = np.zeros((2000, 1)), np.arange(2000) % 20 == 0
    model = RandomForestClassifier(20, class_weight=class_weight, random_state=0).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X[:1]), 0.5, atol=0.02)


OURS = ["C45Classifier", "ID3Classifier", "ID5RClassifier", "PrismClassifier", "KNeighborsClassifier"]


@pytest.mark.parametrize("name", [*OURS, "ModelTreeRegressor", "LinearRegression"])
def test_any_of_our_learners_is_bagged_on_a_raw_table_and_saved(name, tmp_path):
    X, y = make_agrawal(400, function=3, random_state=0)
    X = X.assign(elevel=X["elevel"].astype(str))[["age", "elevel"]]
    kind, y = (BaggingClassifier, y) if name in OURS else (BaggingRegressor, X["age"] * 2.0 + (X["elevel"] == "1"))
    model = kind(getattr(fastmine, name)(), 3, random_state=0).fit(X, y)
    assert model.score(X, y) > 0.8
    fastmine.save(model, tmp_path / "model.fm")
    for twin in (fastmine.load(tmp_path / "model.fm"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(outputs(twin, pl.from_pandas(X[["elevel", "age"]])), outputs(model, X))


def test_foreign_learners_get_their_columns_by_name_and_may_miss_a_class(tmp_path):
    X, y = load_digits(n_class=3, return_X_y=True, as_frame=True)
    y = y.astype(str).mask(y.index == 0, "lone")
    for learner in (make_pipeline(StandardScaler(), LogisticRegression()), RidgeClassifier()):
        model = BaggingClassifier(learner, 6, max_features=0.5, random_state=0).fit(X, y)
        assert {len(member.classes_) for member in model} == {3, 4}
        np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)
        assert model.score(X[X.columns[::-1]], y) > 0.98
    with pytest.raises(TypeError, match="RidgeClassifier"):
        fastmine.save(model, tmp_path / "model.fm")


def test_processes_give_what_one_does(monkeypatch):
    X, y = make_friedman1(100, random_state=0)
    alone = BaggingRegressor(KNeighborsRegressor(), 3, random_state=0).fit(X, y).predict(X)
    monkeypatch.setattr("fastmine.ensemble.training._SECONDS_WORTH_PROCESSES", 0)
    np.testing.assert_array_equal(
        BaggingRegressor(KNeighborsRegressor(), 3, n_jobs=2, random_state=0).fit(X, y).predict(X), alone
    )


def test_apply_and_decision_path_follow_the_trees():
    X, y = make_agrawal(200, random_state=0)
    model = RandomForestClassifier(3, random_state=0).fit(X, y)
    paths, starts = model.decision_path(X)
    np.testing.assert_array_equal(model.apply(X)[:, 2], model[2].apply(X))
    assert paths[np.arange(200), starts[2] + model[2].apply(X)].all()


@pytest.mark.parametrize(
    ("model", "word"),
    [
        (RandomForestClassifier(0), "n_estimators"),
        (RandomForestClassifier(max_depth=0), "max_depth"),
        (RandomForestClassifier(bootstrap=False, oob_score=True), "bootstrap=True"),
        (RandomForestClassifier(bootstrap=False, max_samples=0.5), "max_samples"),
        (RandomForestClassifier(max_samples=1e12), "max_samples"),
        (RandomForestClassifier(monotonic_cst=[2]), "monotonic_cst"),
        (BaggingClassifier(max_features=2), "max_features"),
        (BaggingClassifier(max_samples=9, bootstrap=False), "max_samples"),
        (BaggingClassifier(fastmine.LinearRegression()), "a classifier"),
        (BaggingClassifier("tree"), "estimator"),
    ],
)
def test_wrong_parameters_are_named(model, word):
    with pytest.raises(ValueError, match=word):
        model.fit([[0], [1], [2]], [0, 1, 0])


@pytest.mark.parametrize("kind", ["RandomForestClassifier", "BaggingRegressor"])
def test_verbose_shows_the_bar_without_a_terminal(kind, capsys):
    rows = np.arange(20)[:, None], np.arange(20) % 2
    getattr(fastmine, kind)(n_estimators=3).fit(*rows)
    assert capsys.readouterr().err == ""
    getattr(fastmine, kind)(n_estimators=3, verbose=1).fit(*rows)
    assert "fitting members 100%" in capsys.readouterr().err
