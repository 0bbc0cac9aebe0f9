import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from sklearn.base import is_classifier

import fastmine as fm
from tests.export.cases import LABELS, NUMBERS, TREES, X, fitted, hard_rows, ladder
from tests.tree.made_tables import made_table


def run(model, rows):
    exported = model.to_onnx()
    onnx.checker.check_model(exported, full_check=True)
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    if model.schema_.all_numbers:
        return session.run(None, {"X": np.asarray(rows, float)})
    feed = {}
    for given, (_, values) in zip(session.get_inputs(), rows.items(), strict=True):
        if given.type == "tensor(string)":
            feed[given.name] = values.astype(object).fillna("(missing)").to_numpy()
        elif values.dtype.kind == "M":
            feed[given.name] = (values - pd.Timestamp(0)).to_numpy("timedelta64[us]") / np.timedelta64(1, "s")
        else:
            feed[given.name] = values.astype(float).to_numpy()
    return session.run(None, feed)


def assert_agrees(model, rows, tolerance=0.0):
    outputs = run(model, rows)
    if hasattr(model, "classes_"):
        assert outputs[0].tolist() == model.predict(rows).tolist()
    expected = model.predict_proba(rows) if hasattr(model, "classes_") else model.predict(rows)
    np.testing.assert_allclose(outputs[-1], expected, rtol=tolerance, strict=True)


@pytest.mark.parametrize("name", TREES)
def test_onnx_agrees_with_predict(name):
    model = fitted(name)
    assert_agrees(model, hard_rows(model), 1e-13 if model.tree_.spreads_missing or hasattr(model, "equations_") else 0)


@pytest.mark.parametrize("seed", range(8))
def test_many_categories_and_classes(seed):
    rows, labels, weights = made_table(seed, 1500)
    for learner in fm.DecisionTreeClassifier(), fm.ID3Classifier():
        assert_agrees(learner.fit(rows[:900], labels[:900], None if weights is None else weights[:900]), rows)


@pytest.mark.parametrize(
    ("forest", "tolerance"),
    [
        (fm.RandomForestClassifier(12, random_state=0), 0),
        (fm.RandomForestRegressor(12, random_state=0), 0),
        (fm.BaggingClassifier(fm.ID3Classifier(), 6, max_samples=5, random_state=0), 0),  # some lack a class
        (fm.BaggingClassifier(fm.C45Classifier(), 4, max_features=0.6, random_state=0), 1e-13),
        (fm.BaggingRegressor(n_estimators=4, max_features=0.6, random_state=0), 0),
        (fm.BaggingRegressor(fm.ModelTreeRegressor(), 3, random_state=0), 1e-13),
    ],
)
def test_forests(forest, tolerance):
    target = LABELS if is_classifier(forest) else NUMBERS
    assert_agrees(forest.fit(X, target), hard_rows(forest), tolerance)
    assert_agrees(forest.fit(X.iloc[:, :3], target), X.iloc[:, :3].astype(float), tolerance)


def test_integer_categories_that_float64_would_merge_are_refused():
    rows = pd.DataFrame({"account": pd.Categorical(2**53 - 4 + np.arange(40) % 4)})
    assert_agrees(fm.DecisionTreeClassifier().fit(rows, np.arange(40) % 2), rows)
    rows["account"] = rows["account"].cat.rename_categories(lambda account: account + 4)
    with pytest.raises(ValueError, match="categories of 'account' as float64"):
        fm.DecisionTreeClassifier().fit(rows, np.arange(40) % 2).to_onnx()


def test_an_ensemble_of_other_models_is_refused():
    with pytest.raises(ValueError, match="holds a LinearRegression"):
        fm.BaggingRegressor(fm.LinearRegression(), 2).fit(X[["real"]], NUMBERS).to_onnx()


def test_numbers_come_as_one_matrix():
    rows = X[["real", "tenths"]].to_numpy()
    assert_agrees(fm.DecisionTreeRegressor().fit(rows, NUMBERS), rows)


@pytest.mark.parametrize("learner", [fm.DecisionTreeClassifier(), fm.C45Classifier()])
def test_a_single_leaf(learner):
    assert_agrees(learner.fit(X[:9], ["same"] * 9), X)


def test_columns_with_the_names_of_outputs_or_with_no_values():
    rows = X.rename(columns={"grade": "label", "real": "constant0"}).assign(empty=None)
    assert_agrees(fm.DecisionTreeClassifier().fit(rows, LABELS), rows)


def test_the_deepest_tree_runs_and_a_deeper_is_refused():
    rows = pd.DataFrame({"x": [np.nan, 0, 1000, 1e9]})
    assert_agrees(ladder(np.arange(2000.0), fm.DecisionTreeRegressor()), rows)
    with pytest.raises(ValueError, match="at most 2,000 levels"):
        ladder(np.arange(2001.0), fm.DecisionTreeRegressor()).to_onnx()
