import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import RidgeClassifier

import fastmine as fm
from fastmine.table import encode, encode_like

DAYS = [None, "", "2024-03-09", "1969-12-31 23:59", "2024-03-09T14:30:05.1234567"]
HOLDERS = {
    "pandas": lambda cells: pd.DataFrame({"x0": cells}),
    "objects": lambda cells: pd.DataFrame({"x0": cells}, dtype=object),
    "polars": lambda cells: pl.DataFrame({"x0": cells}),
    "arrow": lambda cells: pa.table({"x0": cells}),
    "array": lambda cells: np.array(cells, object)[:, None],
    "unicode": lambda cells: np.array([cell or "" for cell in cells])[:, None],
    "bytes": lambda cells: np.array([cell or "" for cell in cells], "S")[:, None],
}


def sales(n_rows=400):
    """Dates as text, the same as real dates, and a target that grows with them."""
    days = np.random.default_rng(0).integers(0, 2000, n_rows)
    real = pd.DataFrame({"day": pd.Timestamp("2018-01-01") + pd.to_timedelta(days, "D")})
    return real.astype(str), real, days / 100


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
@pytest.mark.parametrize(
    ("cells", "convert"),
    [
        (DAYS, lambda cells: pd.to_datetime(cells, format="ISO8601")),
        ([None] * 100 + DAYS[::-1], lambda cells: pd.to_datetime(cells, format="ISO8601")),
        (["2024-03-09T14:30Z", "2024-03-09 14:30:05-0330"], lambda c: pd.to_datetime(c, format="ISO8601", utc=True)),
        (["14:30:05", None, "26:00:00.5"], pd.to_timedelta),
    ],
)
def test_text_is_encoded_as_the_times_that_it_spells(hold, cells, convert):
    real = pd.DataFrame({"x0": convert(cells)})
    found, wanted = encode(hold(cells)), encode(real)
    assert found.schema.columns == wanted.schema.columns
    for table in (found, encode_like(found.schema, hold(cells)), encode_like(found.schema, real)):
        assert_array_equal(table.column(0), wanted.column(0))


@pytest.mark.parametrize(
    "cells",
    [
        *([cell] for cell in ["2024", "2024-03", "20240309", "1.2.3", "09/03/2024", "12:30", "4711-22-33", ""]),
        *(["2024-03-09", cell] for cell in ["unknown", "2024-02-30", "2024-03-09T14:30Z", "14:30:05", "2024-03-09-1"]),
    ],
)
def test_other_text_stays_categories_in_any_order(cells):
    for ordered in (cells, cells[::-1]):
        assert encode(pd.DataFrame({"x": ordered})).schema.columns[0].categories == tuple(sorted(cells))


def test_declared_categories_stay():
    text, _, y = sales()
    coded = pa.table({"day": pa.array(text["day"]).dictionary_encode()})
    for X in (text.astype("category"), pl.from_pandas(text).cast(pl.Categorical), coded):
        assert encode(X).schema.nominal.all()
    assert fm.HistGradientBoostingRegressor(categorical_features=["day"], max_iter=1).fit(text, y).schema_.nominal.all()


@pytest.mark.parametrize("stray", ["soon", "2024-02-30"])
def test_text_that_is_no_date_is_quoted(stray):
    with pytest.raises(ValueError, match=f"'day' held dates .* the text '{stray}'"):
        encode_like(encode(sales()[0]).schema, pd.DataFrame({"day": ["2024-03-09", stray]}))


@pytest.mark.parametrize(
    "model",
    [
        fm.HistGradientBoostingRegressor(),
        fm.LinearRegression(),
        fm.BaggingRegressor(fm.KNeighborsRegressor(), n_estimators=2, random_state=0),
    ],
)
def test_models_and_folds_learn_as_from_real_dates(model):
    text, real, y = sales()
    found = model.fit(text[:300], y[:300]).predict(text[300:])
    assert model.score(real[300:], y[300:]) > 0.95
    assert_array_equal(found, model.fit(real[:300], y[:300]).predict(real[300:]))
    assert_array_equal(*(fm.evaluate(model, X, y, random_state=0).predictions for X in (text, real)))


@pytest.mark.parametrize("model", [fm.C45Classifier(), fm.NaiveBayesClassifier(), RidgeClassifier()])
def test_one_stray_cell_makes_categories_in_every_fold(model):
    text, _, y = sales(60)
    text.loc[7, "day"] = "unknown"
    found, wanted = (fm.evaluate(model, X, y > 10, random_state=0) for X in (text, "on " + text))
    assert_array_equal(found.predictions, wanted.predictions)


@pytest.mark.parametrize("first", [None, "unknown"])
@pytest.mark.parametrize("model", [fm.LinearRegression, fm.NaiveBayesClassifier, fm.ID5RClassifier])
def test_a_later_batch_of_dates_is_read_as_the_whole_column_would_be(model, first):
    days = np.tile(["2024-03-09", "2024-03-10", "2025-01-01"], 20)
    X = pd.DataFrame({"day": [first] * 3 + list(days), "size": np.arange(63) % 2})
    y = (X["day"] == "2025-01-01").to_numpy(int)
    plain = X.assign(day="on " + X["day"] if first else pd.to_datetime(X["day"]))
    found, wanted = (model().partial_fit(X[:3] if not first else own[:3], y[:3]) for own in (X, plain))
    found, wanted = found.partial_fit(X[3:], y[3:]), wanted.partial_fit(plain[3:], y[3:])
    assert found.schema_.nominal.tolist() == [bool(first), False]
    assert_array_equal(found.predict(X), wanted.predict(plain))


@pytest.mark.parametrize("name", ["sales.parquet", "sales.csv"])
def test_a_file_is_learnt_as_its_frame_is(tmp_path, name):
    text, _, y = sales()
    frame, path = text.assign(y=y), tmp_path / name
    frame.to_parquet(path) if name.endswith("parquet") else frame.to_csv(path, index=False)
    model = fm.RainForestRegressor(max_depth=3).fit_table(path, "y", types={"day": "text"})
    assert model.schema_ == encode(text).schema
    assert model.score(text, y) > 0.95
