import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import fastmine as fm

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(
    {"town: name": RANDOM.choice(["Lyon", "Nice", "Metz", None], 150), "size [m]": RANDOM.normal(size=150)}
)
Y = X["size [m]"] + 3 * (X["town: name"] == "Metz")
CLASSES = np.where(Y > 1.5, "dear", "cheap")
X.loc[::7, "size [m]"] = np.nan
X.loc[5, "town: name"] = "Pau"


@pytest.mark.parametrize("weights", [None, np.arange(150) % 3])
def test_it_equals_a_pipeline_that_is_fitted_in_each_fold(weights):
    steps = (OneHotEncoder(handle_unknown="ignore"), ["town: name"]), (SimpleImputer(strategy="median"), ["size [m]"])
    rows = X.fillna({"town: name": "unknown"}).replace("Pau", "Lyon")
    models = {"raw": Ridge(), "by hand": make_pipeline(make_column_transformer(*steps), Ridge())}
    found = fm.compare(models, rows, Y, 3, sample_weight=weights)
    assert found.table["score"]["raw"] == pytest.approx(found.table["score"]["by hand"], rel=1e-9)
    assert list(found.preparations) == ["raw"]
    for shown in (found.to_text(), found._repr_html_(), found.evaluations["raw"].to_text(), str(found.to_dict())):
        assert "text through OneHotEncoder and missing numbers through SimpleImputer" in shown


def test_a_model_gets_no_more_than_it_needs():
    boosting = HistGradientBoostingRegressor(max_iter=2)
    assert fm.evaluate(boosting, X, Y, 2).preparation == "text as pandas categoricals"
    assert fm.evaluate(boosting, X[["size [m]"]], Y, 2).preparation is None
    assert fm.evaluate(Ridge(), X[["size [m]"]], Y, 2).preparation == "missing numbers through SimpleImputer (median)"


def test_a_real_mistake_shows_through():
    with pytest.raises(ValueError, match="'C' parameter"):
        fm.evaluate(LogisticRegression(C=-1), X, CLASSES, 2)


def test_parameters_may_name_the_classes():
    models = [LogisticRegression(class_weight={"dear": weight}) for weight in (1e-6, 1)]
    light, plain = (fm.evaluate(model, X, CLASSES, 2).confusion.loc["dear", "dear"] for model in models)
    assert light == 0 < plain


@pytest.mark.parametrize(("package", "name"), [("lightgbm", "LGBMClassifier"), ("xgboost", "XGBClassifier")])
def test_boosting_libraries_take_raw_tables(package, name):
    model = getattr(pytest.importorskip(package), name)(n_estimators=20, n_jobs=1, verbosity=0)
    found = fm.evaluate(model, X.assign(day=pd.date_range("2020", periods=150)), CLASSES, 3, scoring="AUC")
    assert found.score > 0.9
    assert found.preparation.startswith("text")
