import numpy as np
import pytest
import sklearn.ensemble
from sklearn.datasets import load_iris, make_classification, make_friedman1
from sklearn.naive_bayes import GaussianNB

import fastmine
from fastmine import AdaBoostClassifier, AdaBoostRegressor, DecisionTreeClassifier
from fastmine.datasets import make_agrawal
from fastmine.reference import ensemble as reference
from tests.tree.made_tables import made_table


@pytest.mark.kernels
@pytest.mark.parametrize(("algorithm", "depth"), [("SAMME", 1), ("SAMME", 2), ("M1", 8)])
@pytest.mark.parametrize("seed", range(4))
def test_rounds_are_those_of_the_reference(algorithm, depth, seed):
    X, y, _ = made_table(seed, 2000)
    y, tree = np.asarray(y) % 3, DecisionTreeClassifier(max_depth=depth, shrink_categories=algorithm == "SAMME")
    model = AdaBoostClassifier(tree, n_estimators=6, learning_rate=0.7, algorithm=algorithm).fit(X, y)
    n_rivals = y.max() if algorithm == "SAMME" else 1
    votes, tally = reference.boost(lambda weights: tree.fit(X, y, weights).predict(X), y, 6, n_rivals, 0.7)
    np.testing.assert_allclose(model.estimator_weights_[: len(model)], votes)
    np.testing.assert_array_equal(model.predict(X), tally.argmax(axis=1))


@pytest.mark.parametrize("learner", [None, GaussianNB()])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_samme_is_scikit_learns(learner, n_classes):
    X, y = make_classification(500, 8, n_informative=5, n_redundant=0, n_classes=n_classes, random_state=0)
    X = X.round(3).astype(np.float32).astype(float)
    ours, peer = (m.AdaBoostClassifier(learner, n_estimators=12).fit(X, y) for m in (fastmine, sklearn.ensemble))
    for name in ("estimator_weights_", "estimator_errors_", *["feature_importances_"] * (learner is None)):
        np.testing.assert_allclose(getattr(ours, name), getattr(peer, name), atol=1e-9)
    for name in ("predict", "predict_proba", "decision_function"):
        np.testing.assert_allclose(getattr(ours, name)(X), getattr(peer, name)(X), atol=1e-9)
        np.testing.assert_allclose(*(list(getattr(m, f"staged_{name}")(X)) for m in (ours, peer)), atol=1e-9)


@pytest.mark.kernels
@pytest.mark.parametrize("loss", ["linear", "square", "exponential"])
def test_r2_predicts_the_weighted_median_and_scores_as_scikit_learn_does(loss):
    X, y = make_friedman1(1200, random_state=0)
    ours, peer = (
        m.AdaBoostRegressor(loss=loss, random_state=0).fit(X[:600], y[:600]) for m in (fastmine, sklearn.ensemble)
    )
    assert ours.score(X[600:], y[600:]) == pytest.approx(peer.score(X[600:], y[600:]), abs=0.03)
    answers = np.column_stack([tree.predict(X[:40]) for tree in ours])
    expected = [reference.weighted_median(row, ours.estimator_weights_[: len(ours)]) for row in answers]
    assert ours.predict(X[:40]).tolist() == expected == list(ours.staged_predict(X[:40]))[-1].tolist()


def test_a_weightless_row_does_not_count():
    X, weights = np.arange(6.0)[:, None], [1, 1, 1, 1, 1, 0]
    answers = [AdaBoostRegressor(random_state=0).fit(X, [0, 1, 2, 3, 4, v], weights).predict(X) for v in (5, 1e6)]
    np.testing.assert_array_equal(*answers)


@pytest.mark.parametrize("name", ["C45Classifier", "NaiveBayesClassifier", "ID5RClassifier"])
def test_our_learners_are_boosted_by_weight_or_by_resampling(name):
    X, y = make_agrawal(3000, function=7, random_state=0)
    learner = getattr(fastmine, name)()
    boosted = AdaBoostClassifier(learner, n_estimators=10, random_state=0).fit(X[:1000], y[:1000])
    assert boosted.score(X[1000:], y[1000:]) > learner.fit(X[:1000], y[:1000]).score(X[1000:], y[1000:])


def test_boosting_stops_at_a_perfect_member_and_refuses_a_useless_one():
    model = AdaBoostClassifier().fit([[0], [1]], ["a", "b"])
    assert (len(model), model.estimator_weights_[:2].tolist()) == (1, [1, 0])
    with pytest.raises(ValueError, match="algorithm='SAMME'"):
        AdaBoostClassifier(algorithm="M1").fit(np.arange(8)[:, None], np.arange(8) // 2)


def test_a_huge_learning_rate_overflows_nothing():
    X, y = load_iris(return_X_y=True)
    assert np.isfinite(AdaBoostClassifier(learning_rate=1e4).fit(X, y).predict_proba(X)).all()
    assert np.isfinite(AdaBoostRegressor(learning_rate=1e4, random_state=0).fit(X, X[:, 0]).predict(X)).all()
