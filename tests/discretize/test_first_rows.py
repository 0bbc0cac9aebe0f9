"""The start of a stream, in the learners that cut numbers into intervals."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import fastmine

MODELS = [fastmine.ID4Classifier(), fastmine.ID5RClassifier(), fastmine.NaiveBayesClassifier(numeric="mdl")]
each_model = pytest.mark.parametrize("model", MODELS, ids=repr)


def stream(n_rows=3000):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.uniform(20, 80, n_rows), "town": rng.choice(["Lima", "Oslo", None], n_rows)})
    return X, np.where(X.age.between(40, 60), "yes", "no")


def learn(model, X, y, stops):
    model = clone(model)
    for rows in np.split(np.arange(len(y)), stops):
        model.partial_fit(X.iloc[rows], y[rows])
    return model


@each_model
def test_a_short_stream_gives_the_model_of_one_fit(model, tmp_path):
    X, y = stream(300)
    X.loc[:2, "age"] = X.loc[:1, "town"] = None
    fastmine.save(learn(model, X[:20], y[:20], range(1, 20)), tmp_path / "model")
    resumed = fastmine.load(tmp_path / "model").partial_fit(X[20:], y[20:])
    assert resumed.to_text() == clone(model).fit(X, y).to_text()
    assert clone(model).fit(X[:5], y[:5]).partial_fit(X[5:], y[5:]).to_text() == resumed.to_text()


@each_model
def test_enough_rows_fix_the_cuts_and_are_forgotten(model):
    X, y = stream()
    streamed = learn(model, X, y, [3, 500, 1000, 2000])
    assert streamed.first_rows_ is None
    assert streamed.cut_points_[0].tolist() == clone(model).fit(X[:1000], y[:1000]).cut_points_[0].tolist()
    assert streamed.score(X, y) > 0.99
    assert clone(model).fit(X[:100], y[:100]).first_rows_ is None


@each_model
@pytest.mark.parametrize("start", ["one class", "no numbers"])
def test_a_long_start_that_shows_no_cut_is_waited_out(model, start):
    X, y = stream()
    if start == "one class":
        X, y = X.iloc[np.argsort(y)], np.sort(y)
    else:
        X.loc[:1499, "age"] = np.nan
    streamed = learn(model, X, y, [500, 1000, 1500, 2500])
    assert streamed.cut_points_[0] == pytest.approx([40, 60], abs=0.5)


@each_model
def test_ids_in_a_long_stream_do_no_harm(model):
    X, y = stream(14_000)
    X["id"] = X.index.astype(str)
    streamed = learn(model, X[:13_000], y[:13_000], [2, 5000, 10_000, 12_000])
    assert streamed.first_rows_ is None
    assert streamed.score(X[13_000:], y[13_000:]) > 0.99


@each_model
def test_a_refused_batch_is_not_kept(model):
    X, y = stream(40)
    streamed = clone(model).partial_fit(X[:10], y[:10], classes=["maybe", "no", "yes"])
    for batch in [(X, np.arange(40) % 2), (X.assign(age="old"), y), (X.assign(age=np.inf), y), (X, y[:3])]:
        with pytest.raises(ValueError, match=r"\by\b|age"):
            streamed.partial_fit(*batch)
    assert len(streamed.partial_fit(X[10:], y[10:]).first_rows_.y) == 40
    assert streamed.classes_.tolist() == ["maybe", "no", "yes"]


def test_weights_are_kept_with_the_rows():
    (X, y), weights = stream(200), np.arange(1, 201) % 4
    streamed = clone(MODELS[2]).partial_fit(X[:3], y[:3], sample_weight=weights[:3])
    streamed.partial_fit(X[3:], y[3:], sample_weight=weights[3:])
    assert streamed.to_text() == clone(MODELS[2]).fit(X, y, weights).to_text()
