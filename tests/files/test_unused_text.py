import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_regressor

import fastmine as fm

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "size": RANDOM.choice([1.0, 9.0], 300),
        "town": RANDOM.choice(["Lyon", "Nice"], 300, p=[0.8, 0.2]),
        "email": [f"p{n % 6}@example.org" for n in range(300)],
    }
)
VALUES = (X["size"] > 5) + 2.0 * (X["town"] == "Nice")
LABELS = VALUES > 0
SEEDED = {"random_state": 0}


def reloaded(model, folder):
    fm.save(model, folder / "model.fm")
    return fm.load(folder / "model.fm"), (folder / "model.fm").read_bytes()


@pytest.mark.parametrize(
    "model",
    [
        fm.DecisionTreeClassifier(),
        fm.DecisionTreeRegressor(),
        fm.RainForestClassifier(),
        fm.C45Classifier(),
        fm.CHAIDClassifier(),
        fm.ID3Classifier(criterion="gain_ratio"),
        fm.PrismClassifier(),
        fm.ModelTreeRegressor(),
        fm.GeneticRuleClassifier(generations=10, **SEEDED),
        fm.SymbolicRegressor(generations=5, **SEEDED),
        fm.KNeighborsClassifier(feature_weights={"email": 0}),
        fm.MDLPDiscretizer(),
        fm.RandomForestRegressor(3, **SEEDED),
        fm.BaggingClassifier(fm.C45Classifier(), 3, **SEEDED),
        fm.BaggingClassifier(fm.BaggingClassifier(n_estimators=2), 2, **SEEDED),
        fm.AdaBoostClassifier(fm.C45Classifier(), n_estimators=3),
    ],
    ids=lambda model: type(model).__name__,
)
def test_an_unused_column_is_saved_without_its_text(model, tmp_path):
    if isinstance(model, fm.AdaBoostClassifier):
        model.estimator.fit(X, LABELS)  # a parameter may hold a fitted model too
    model.fit(X, VALUES if is_regressor(model) else LABELS)
    loaded, data = reloaded(model, tmp_path)
    assert b"example.org" not in data
    assert model.schema_.names == loaded.schema_.names
    for method in ("predict", "predict_proba", "transform"):
        if hasattr(model, method):
            np.testing.assert_array_equal(getattr(loaded, method)(X), getattr(model, method)(X))
    is_nested = isinstance(getattr(model, "estimator", None), fm.BaggingClassifier)  # which has no SQL
    for method in ["to_text"] if is_nested else ["to_text", "to_dot", "to_sql"]:
        if hasattr(model, method):
            assert getattr(loaded, method)() == getattr(model, method)()
    assert reloaded(loaded, tmp_path)[1] == data


@pytest.mark.parametrize("model", [fm.DecisionTreeRegressor(), fm.RandomForestRegressor(3, **SEEDED)])
def test_a_loaded_model_gives_the_same_onnx(model, tmp_path):
    pytest.importorskip("onnx")
    assert reloaded(model.fit(X, VALUES), tmp_path)[0].to_onnx() == model.to_onnx()


def test_saving_leaves_the_model_whole(tmp_path):
    model = fm.DecisionTreeClassifier().fit(X, LABELS)
    reloaded(model, tmp_path)
    assert len(model.schema_.columns[2].categories) == 6


def test_a_column_that_one_member_uses_is_kept(tmp_path):
    model = fm.BaggingClassifier(fm.C45Classifier(), 8, max_features=2, **SEEDED).fit(X.to_numpy(), LABELS)
    loaded, data = reloaded(model, tmp_path)
    assert b"Lyon" in data
    np.testing.assert_array_equal(loaded.predict_proba(X.to_numpy()), model.predict_proba(X.to_numpy()))


@pytest.mark.parametrize("kind", [fm.ID4Classifier, fm.ID5RClassifier])
def test_a_loaded_tree_goes_on_learning_from_a_column_that_it_had_not_used(kind, tmp_path):
    first = X.assign(email=[f"p{n}@example.org" for n in range(300)])
    model = kind(criterion="gain_ratio").partial_fit(first, X["size"] > 5)
    loaded, data = reloaded(model, tmp_path)
    assert b"example.org" not in data
    later = pd.concat([X] * 8).assign(email=[f"q{n}@example.org" for n in range(2400)])
    for one in (model, loaded):
        one.partial_fit(later, later["town"] == "Nice")
    assert "Lyon" in loaded.to_text()
    np.testing.assert_array_equal(loaded.predict_proba(later), model.predict_proba(later))


@pytest.mark.parametrize("numeric", ["gaussian", "mdl"])
def test_naive_bayes_saves_no_ids_and_goes_on_learning(numeric, tmp_path):
    rows = X.assign(email=[f"p{n}@example.org" for n in range(300)])
    model = fm.NaiveBayesClassifier(numeric=numeric).partial_fit(rows[:200], LABELS[:200])
    loaded, data = reloaded(model, tmp_path)
    assert b"example.org" not in data
    assert loaded.to_text() == model.to_text()
    for one in (model, loaded):
        one.partial_fit(rows[200:], LABELS[200:])
    np.testing.assert_allclose(loaded.predict_proba(rows), model.predict_proba(rows))


def test_a_loaded_forest_takes_more_members(tmp_path):
    model = fm.RandomForestRegressor(2, warm_start=True, **SEEDED).fit(X, VALUES)
    loaded = reloaded(model, tmp_path)[0].set_params(n_estimators=4).fit(X, VALUES)
    np.testing.assert_allclose(loaded.predict(X), clone(loaded).fit(X, VALUES).predict(X))
    assert b"example.org" not in reloaded(loaded, tmp_path)[1]
