"""Members other than our binary trees, and members in a saved file."""

from dataclasses import astuple, replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.utils.validation import has_fit_parameter

import fastmine as fm
from fastmine.engine import dataset as ranked
from fastmine.files.models.format import ModelFileError
from fastmine.table import columns
from tests.evaluation.test_shortcuts import awkward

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


@pytest.mark.kernels
@pytest.mark.parametrize("n_rows", [60, 2500])
@pytest.mark.parametrize(
    "learner",
    [*LEARNERS, fm.C45Classifier(min_gap=0.01), fm.ID4Classifier(), fm.ID5RClassifier(), fm.ModelTreeRegressor()],
)
def test_members_equal_single_fits_and_share_one_kernel(learner, n_rows, tmp_path):
    X, labels, values = awkward(1, n_rows)
    numeric = isinstance(learner, fm.ModelTreeRegressor)
    y = values if numeric else pd.Categorical(labels, ["mid", "never", "low", "high", "alone"])
    model = (fm.BaggingRegressor if numeric else fm.BaggingClassifier)(learner, 3, random_state=0).fit(X, y)
    for member, rows in zip(model, model.estimators_samples_, strict=True):
        rows, *weights = np.unique(rows, return_counts=True) if has_fit_parameter(learner, "sample_weight") else [rows]
        alone = clone(learner).fit(X.iloc[rows], y[rows], *weights)
        assert member.schema_ == alone.schema_
        np.testing.assert_equal(astuple(member.tree_), astuple(alone.tree_))
    boosted = (fm.AdaBoostRegressor if numeric else fm.AdaBoostClassifier)(learner, n_estimators=3, random_state=0)
    fm.save(boosted.fit(X, y), tmp_path / "model.fm")
    new = awkward(2, 700)[0]
    new.iloc[::9, new.columns.get_loc("declared")] = "w"  # which no training row has
    for members in (model.members_, fm.load(tmp_path / "model.fm").members_):
        assert members._predictor
        query, mask = model._query(new), np.random.default_rng(0).random((len(members.members), 700)) < 0.7
        expected = sum(output * own[:, None] for output, own in zip(members.each(*query), mask, strict=True))
        np.testing.assert_array_equal(members.total(*query, mask), expected)


@pytest.mark.parametrize("learner", [fm.DecisionTreeClassifier(), fm.DecisionTreeRegressor()])
def test_columns_are_sorted_no_more_often_for_more_members(learner, monkeypatch):
    calls, sort_columns, counts = [], ranked.sort_columns, []
    monkeypatch.setattr(ranked, "sort_columns", lambda *arguments: calls.append(1) or sort_columns(*arguments))
    numeric = isinstance(learner, fm.DecisionTreeRegressor)
    for n_members in (1, 4):
        model = (fm.BaggingRegressor if numeric else fm.BaggingClassifier)(learner, n_members, random_state=0)
        model.fit(X[["tied", "tailed", "day", "flag"]], VALUES if numeric else LABELS)
        counts.append(len(calls))
    assert counts == [1, 2]


@pytest.mark.parametrize("learner", [None, fm.C45Classifier(), fm.NaiveBayesClassifier()])
@pytest.mark.parametrize("kind", [fm.BaggingClassifier, fm.AdaBoostClassifier])
def test_fractions_may_be_declared_as_classes(kind, learner):
    x = np.arange(40.0)[:, None]
    y = pd.Series(np.where(x[:, 0] < 20, 0.5, 1.5), dtype="category")
    model = kind(learner, n_estimators=3, random_state=0).fit(x, y, np.arange(40) > 0)
    assert model.predict([[3], [33]]).tolist() == [0.5, 1.5]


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
    model.members_ = replace(model.members_, **{field: make()})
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


@pytest.mark.parametrize("kind", [fm.BaggingClassifier, fm.AdaBoostClassifier])
def test_a_sparse_table_stays_sparse_for_members_that_are_no_trees(kind, monkeypatch):
    counts, y = np.random.default_rng(0).poisson(0.3, (200, 30)), np.arange(200) % 2
    counts[:, 0] += 3 * y
    model = kind(MultinomialNB(), n_estimators=3, random_state=0)
    expected = model.fit(counts, y).predict_proba(counts)
    monkeypatch.setattr("fastmine.table.sources.MAX_DENSE_BYTES", 1000)
    X = sparse.coo_matrix(counts)
    np.testing.assert_allclose(model.fit(X, y).predict_proba(X), expected)
