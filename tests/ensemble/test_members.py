"""Members other than our binary trees, and members in a saved file."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

import fastmine as fm
from fastmine.files.models import ModelFileError
from fastmine.table import columns
from tests.judging.test_shortcuts import awkward

X, LABELS, VALUES = awkward(0, 120)
LEARNERS = [fm.C45Classifier(), fm.ID3Classifier(), fm.CHAIDClassifier(), fm.ModelTreeRegressor("m5p")]


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("max_features", [1.0, 0.6])
def test_members_are_those_of_their_raw_samples(learner, max_features):
    numeric = isinstance(learner, fm.ModelTreeRegressor)
    kind, y = (fm.BaggingRegressor, VALUES) if numeric else (fm.BaggingClassifier, LABELS)
    model = kind(learner, 3, max_features=max_features, random_state=0).fit(X[:80], y[:80])
    expected = 0
    for rows, seen in zip(model.estimators_samples_, model.estimators_features_, strict=True):
        rows, *weights = (rows,) if numeric else np.unique(rows, return_counts=True)
        alone = clone(learner).fit(X.iloc[rows, seen], y[rows], *weights)
        if numeric:
            expected += alone.predict(X)
        else:
            shares = pd.DataFrame(alone.predict_proba(X), columns=alone.classes_)
            expected += shares.reindex(columns=model.classes_, fill_value=0).to_numpy()
    shuffled = X[X.columns[::-1]].assign(extra=1j)
    np.testing.assert_allclose((model.predict if numeric else model.predict_proba)(shuffled), expected / 3)


def test_tables_with_and_without_names_are_matched_by_position():
    named = X[["smooth", "word", "tied", "rare"]].astype({"rare": object})
    forms, found = [named, named.to_numpy(), named.set_axis(range(4), axis=1)], []
    for training in forms:
        model = fm.BaggingClassifier(fm.NaiveBayesClassifier(), 3, max_features=2, random_state=0).fit(training, LABELS)
        found += map(model.predict_proba, forms)
    assert (np.array(found) == found[0]).all()


@pytest.mark.parametrize("kind", [fm.BaggingClassifier, fm.AdaBoostClassifier])
def test_text_is_read_no_more_often_for_more_members(kind, monkeypatch):
    calls, hashable = [], columns.pd.factorize
    monkeypatch.setattr(columns.pd, "factorize", lambda values: calls.append(1) or hashable(values))
    counts = []
    for n_members in (2, 5):
        model = kind(fm.C45Classifier(), n_estimators=n_members, random_state=0).fit(X, LABELS)
        model.predict(X)
        assert len(model) == n_members
        counts.append(len(calls))
    assert counts[1] == 2 * counts[0] > 0


def test_a_sample_may_miss_the_rare_class():
    x, y = np.arange(40.0)[:, None], np.arange(40) < 1
    model = fm.BaggingClassifier(LogisticRegression(), 8, random_state=0).fit(x, y)
    whole = [member for member in model if len(member.classes_) == 2]
    assert 0 < len(whole) < 8
    np.testing.assert_allclose(model.predict_proba(x)[:, 1], sum(one.predict_proba(x)[:, 1] for one in whole) / 8)
    np.testing.assert_allclose(model.decision_function(x), np.mean([one.decision_function(x) for one in whole], 0))
    assert model.to_text() == "8 x LogisticRegression()"


def stump(X=X, y=LABELS):
    return fm.DecisionTreeClassifier(max_depth=1).fit(X, y)


@pytest.mark.parametrize(
    ("field", "make"),
    [
        ("members", lambda: (stump(),)),
        ("members", lambda: (stump(), fm.DecisionTreeClassifier())),
        ("members", lambda: (stump(), fm.DecisionTreeRegressor().fit(X, VALUES))),
        ("members", lambda: (stump(), stump(X[X.columns[::-1]]))),
        ("members", lambda: (stump(), stump(X[["tied"]]))),
        ("members", lambda: (stump(), stump(y=VALUES > 2))),
        ("classes", lambda: None),
        ("classes", lambda: np.array(["low", "mid"])),
        ("classes", lambda: np.array(["alone", "high", "low", "mid", "mid"])),
        ("schema", lambda: stump(X[["tied"]]).schema_),
        ("columns", lambda: (np.arange(3), np.arange(3))),
        ("columns", lambda: (np.arange(9), np.arange(9) + 1)),
        ("votes", lambda: np.array([1, np.nan])),
        ("votes", lambda: np.zeros(2)),
    ],
)
@pytest.mark.parametrize("kind", [fm.RandomForestClassifier, fm.AdaBoostClassifier])
def test_a_file_whose_parts_do_not_fit_is_refused(kind, field, make, tmp_path):
    model = kind(n_estimators=2, random_state=0).fit(X, LABELS)
    model.committee_ = replace(model.committee_, **{field: make()})
    fm.save(model, tmp_path / "model.fm")
    with pytest.raises(ModelFileError, match="damaged"):
        fm.load(tmp_path / "model.fm")


@pytest.mark.parametrize("change", [{"n_rows": 2.5}, {"n_draws": 0}, {"weights": -np.ones(120)}, {"weights": [1]}])
def test_a_file_with_a_wrong_sampler_is_refused(change, tmp_path):
    model = fm.RandomForestRegressor(2).fit(X, VALUES)
    model.sampler_ = replace(model.sampler_, **change)
    fm.save(model, tmp_path / "model.fm")
    with pytest.raises(ModelFileError, match="damaged"):
        fm.load(tmp_path / "model.fm")
