"""Estimators among scikit-learn's tools, in pickles and in model files."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_estimator

import fastmine
from tests.contract.subjects import assert_same, held_to

WEIGHTS_AS_ROWS = [f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse")]


@held_to("scikit-learn")
@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks(subject):
    reason = subject.exempt.get("weights as rows")
    check_estimator(
        subject.make(), expected_failed_checks=reason and dict.fromkeys(WEIGHTS_AS_ROWS, reason), on_skip=None
    )


@held_to("scikit-learn", "grid search")
def test_a_grid_search_over_a_pipeline(subject):
    X, y = subject.table()
    last = [] if hasattr(subject.make(), "score") else [fastmine.NaiveBayesClassifier()]
    pipeline = make_pipeline(FunctionTransformer(), subject.make(), *last)
    search = GridSearchCV(pipeline, {f"{subject.name.lower()}__n_jobs": [1, 2]}, cv=2, error_score="raise").fit(X, y)
    scores = search.cv_results_["mean_test_score"]
    assert np.isfinite(scores[0])
    assert scores[0] == scores[1]
    assert_same(subject.answer(search.best_estimator_[1], X), subject.expected)


@held_to()
def test_it_survives_pickling_and_saving(subject, tmp_path):
    X, y = subject.table()
    path = tmp_path / "model.fm"
    fastmine.save(subject.fitted, path)
    for model in (pickle.loads(pickle.dumps(subject.fitted)), fastmine.load(path)):
        assert_same(subject.answer(model, X), subject.expected)
        assert not hasattr(model, "to_text") or model.to_text() == subject.fitted.to_text()
        fastmine.save(model, path)
        assert_same(subject.answer(fastmine.load(path), X), subject.expected)
    fastmine.save(subject.make(), path)
    assert_same(subject.answer(subject.fit(X, y, fastmine.load(path)), X), subject.expected)


@held_to("scikit-learn")
def test_a_second_fit_forgets_the_first(subject):
    X, y = subject.table()
    model = subject.fit(*subject.table(60, seed=1), clone(subject.fitted))
    subject.answer(model, X)
    assert_same(subject.answer(subject.fit(X, y, model), X), subject.expected)
