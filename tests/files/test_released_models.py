"""Models saved by each release must open in every later one, and answer as they did.

`python -m tests.files.test_released_models` saves a model of each kind that no folder has yet.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_regressor

import fastmine
from fastmine import forecast
from tests.contract.model_files import open_up, seal

RELEASES = Path(__file__).parent / "released"
SEASONAL = ["HoltWinters", "SeasonalNaive", "AutoSmoothing"]
FORECASTERS = ["MovingAverage", "ExponentialSmoothing", "Brown", "Holt", *SEASONAL]
WITH_EFFECTS = "ModelTreeRegressor-with-effects"
KINDS = [*(name for name in fastmine.__all__ if name[0].isupper()), *FORECASTERS, WITH_EFFECTS]


def table():
    """Rows that depend on no generator: inputs, classes and numbers."""
    row = np.arange(90)
    X = pd.DataFrame({"size": 1 + row * 37 % 90 / 9, "age": row * 11 % 17.0, "town": np.array(list("abc"))[row % 3]})
    numbers = abs(X["size"] - 5) * 3 + X["age"] / 4 + (row % 3 == 1) * 4
    X.loc[::13, "age"] = X.loc[5::17, "town"] = None
    return X, np.where(numbers > 10, "high", "low"), numbers.to_numpy()


def shops():
    """So many categories that a model tree keeps one effect for each."""
    row = np.arange(1200)
    X = pd.DataFrame({"price": row * 37 % 101 / 10, "shop": (row % 300).astype(str)})
    return X, X["price"] + row % 300 * 7 % 13 + row * 29 % 47 / 47


def inputs_for(kind, X):
    if kind == WITH_EFFECTS:
        return shops()[0]
    return X[["size"]] if kind == "CurveRegression" else X


def fitted(kind):
    X, classes, numbers = table()
    if kind == WITH_EFFECTS:
        return fastmine.ModelTreeRegressor().fit(*shops())
    if kind in SEASONAL:
        return getattr(forecast, kind)(season_length=3).fit(numbers)
    if kind in FORECASTERS:
        return getattr(forecast, kind)().fit(numbers)
    if kind == "BayesianNetwork":
        return fastmine.BayesianNetwork.learn(pd.DataFrame({"town": X["town"].fillna("a"), "class": classes}))
    model = getattr(fastmine, kind)()
    return model.fit(inputs_for(kind, X), numbers if is_regressor(model) else classes)


def answers(kind, model):
    X = inputs_for(kind, table()[0])[:20]
    if kind in FORECASTERS:
        result = model.forecast(3)
    elif kind == "BayesianNetwork":
        result = model.query("class", {"town": "b"})
    elif kind == "NearestNeighbors":
        result = model.kneighbors(X)[0]
    else:
        method = next(name for name in ("predict_proba", "predict", "transform") if hasattr(model, name))
        result = getattr(model, method)(X)
    return [value if isinstance(value, str) else float(value) for value in np.asarray(result, object).flat]


@pytest.mark.parametrize("path", sorted(RELEASES.glob("*/*.fm")), ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_released_model_answers_as_it_did(path):
    expected = json.loads((path.parent / "answers.json").read_text())[path.stem]
    close = [value if isinstance(value, str) else pytest.approx(value, 1e-9, 1e-12, nan_ok=True) for value in expected]
    assert answers(path.stem, fastmine.load(path)) == close


@pytest.mark.parametrize("path", sorted(RELEASES.glob("*/ID[45]*.fm")), ids=lambda path: path.parent.name + path.stem)
def test_a_released_incremental_tree_goes_on_learning(path):
    X, classes, _ = table()
    old, new = (model.partial_fit(X[::-1], classes) for model in (fastmine.load(path), fitted(path.stem)))
    assert old.to_text() == new.to_text()


def test_categories_that_a_release_kept_as_printed_bytes_match_bytes_and_such_text(tmp_path):
    towns = ["Évry".encode(), b"it's", b"\xff"]
    as_bytes, as_text = pd.DataFrame({"town": towns}), pd.DataFrame({"town": list(map(repr, towns))})
    fastmine.save(fastmine.NaiveBayesClassifier().fit(as_text, [0, 1, 2]), tmp_path / "new.fm")
    description = open_up((tmp_path / "new.fm").read_bytes())
    remove_field(description, "printed_bytes")  # which leaves what 0.3.0 saved for either table
    (tmp_path / "old.fm").write_bytes(seal(description))
    fastmine.save(fastmine.load(tmp_path / "old.fm"), tmp_path / "again.fm")

    for name in ("old.fm", "again.fm"):
        model = fastmine.load(tmp_path / name)
        assert model.predict(as_bytes).tolist() == model.predict(as_text).tolist() == [0, 1, 2]
        assert len(model.partial_fit(as_bytes, [0, 1, 2]).schema_.columns[0].categories) == 3
    assert len(set(fastmine.load(tmp_path / "new.fm").predict(as_bytes))) == 1


def remove_field(node, field):
    if isinstance(node, dict):
        node.pop(field, None)
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            remove_field(child, field)


def test_the_kept_model_tree_has_effects():
    assert "effect(shop)" in fastmine.load(RELEASES / "0.3.0" / f"{WITH_EFFECTS}.fm").to_text()


def test_every_kind_of_model_has_been_kept():
    assert {path.stem for path in RELEASES.glob("*/*.fm")} >= set(KINDS)


if __name__ == "__main__":
    folder = RELEASES / fastmine.__version__
    folder.mkdir(parents=True, exist_ok=True)
    record = folder / "answers.json"
    known = json.loads(record.read_text()) if record.exists() else {}
    for kind in sorted(set(KINDS) - {path.stem for path in RELEASES.glob("*/*.fm")}):
        model = fitted(kind)
        fastmine.save(model, folder / f"{kind}.fm")
        known[kind] = answers(kind, model)
        record.write_text(json.dumps(known) + "\n")
