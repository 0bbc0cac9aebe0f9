import datetime
import sqlite3

import duckdb
import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

import fastmine as fm
from fastmine.export.dialects import SQLite
from fastmine.genetic.formula import FUNCTIONS, Formula, FormulaInputs
from tests.export import databases
from tests.export.cases import AWKWARD, MODELS, NUMBERS, X, complete, fitted, hard_rows, ladder

pytestmark = pytest.mark.filterwarnings("ignore::fastmine.linear.DependentColumnWarning")


def assert_agrees(database, model, rows, exactly=True):
    found, expected = database.select(model.to_sql(database.dialect), rows), model.predict(rows)
    if exactly:
        assert found == expected.tolist()
    else:
        np.testing.assert_allclose(found, expected, rtol=1e-11)


@pytest.mark.parametrize("name", MODELS)
def test_sql_agrees_with_predict(database, name):
    model = fitted(name)
    rows = hard_rows(model)
    if name == "exponential":
        rows = rows[rows["real"] != 1e6]  # the answer overflows
    if hasattr(model, "equations_"):
        rows = rows[(rows[["real", "tenths"]].abs() != 5e-324).all(axis=1)]  # to PostgreSQL, underflow is an error
    assert_agrees(database, model, rows, hasattr(model, "classes_") or name == "cart numbers")


@pytest.mark.parametrize("name", ["cart", "c45", "prism", "genetic", "system", "logistic", "logistic of two"])
def test_sql_gives_probabilities(database, name):
    model = fitted(name)
    rows = hard_rows(model)
    found = database.select(model.to_sql(database.dialect, probability_of=model.classes_[1]), rows)
    np.testing.assert_allclose(found, model.predict_proba(rows)[:, 1], atol=1e-14)


def test_thresholds_hold_to_the_last_bit(database):
    rng = np.random.default_rng(0)
    anywhere = rng.normal(size=150) * 10.0 ** rng.integers(-300, 300, 150)
    decimals = [round(value, digits) for value in rng.random(15) * 100 for digits in range(17)]
    cuts = np.unique([*anywhere, *decimals, 0, 5e-324, -5e-324, 2.0**53, 2.0**63, 1e22, 1e23, 1.7e308, 0.1 + 0.2])
    rows = pd.DataFrame({"x": np.concatenate([cuts, np.nextafter(cuts, np.inf), np.nextafter(cuts, -np.inf)])})
    assert_agrees(database, ladder(cuts, fm.DecisionTreeRegressor()), rows)


def test_sqlite_reads_every_number_as_it_was_written():
    rng, connection = np.random.default_rng(0), sqlite3.connect(":memory:")
    for spell in SQLite().number, SQLite().threshold:
        for digits in range(1, 17):
            values = tuple((rng.random(1500) * 100).round(digits).tolist())
            assert connection.execute(f"VALUES ({'), ('.join(map(spell, values))})").fetchall() == list(zip(values))


@pytest.mark.parametrize(
    "values",
    [
        np.float32(0.1) + np.arange(40, dtype=np.float32) * np.spacing(np.float32(0.1)),
        2**60 + np.arange(40) * 100,  # float64 cannot tell all of these apart, and nor may the database
        np.arange(40, dtype=np.int8),
        pd.date_range("2024-02-28 23:59:59.99998", periods=40, freq="us"),
        pd.date_range("1950-01-01", periods=40),
        pd.date_range("2024-03-30 12:00:00.5", periods=40, freq="h", tz="Europe/Paris"),
        pd.Categorical(np.arange(40) / 10),
        pd.Categorical(np.arange(40) % 2 == 0),
        pd.to_timedelta(np.arange(-20, 20) * 7001, "s"),
    ],
    ids=lambda values: str(values.dtype),
)
@pytest.mark.parametrize("learner", [fm.DecisionTreeClassifier(), fm.C45Classifier(min_samples_leaf=1, prune=False)])
def test_every_type_of_column(database, values, learner):
    rows = pd.DataFrame({"x": values}).loc[np.arange(40).repeat(12)]
    model = learner.fit(rows, np.arange(40).repeat(12) % 6)
    assert model.get_n_leaves() > 1 or (isinstance(model, fm.C45Classifier) and values.dtype.kind in "fM")
    if values.dtype.kind == "m" and database.dialect == "sqlite":
        with pytest.raises(ValueError, match="SQLite has no type for the durations in 'x'"):
            model.to_sql("sqlite")
    else:
        assert_agrees(database, model, rows)


@pytest.mark.parametrize("learner", [fm.LinearRegression(), fm.CurveRegression(), fm.CurveRegression("power")])
def test_sql_imputes_as_predict_does(database, learner):
    rng = np.random.default_rng(0)
    kind, common = rng.integers(3, size=900), rng.normal(size=(900, 1))
    rows = pd.DataFrame(20 + common + kind[:, None] * np.arange(9) / 4 + rng.normal(size=(900, 9))).add_prefix("x")
    y = rows.sum(axis=1) + rng.normal(size=900)
    rows["kind"] = np.array(list("abc"))[kind]
    if learner.get_params().get("form") != "power":  # a date has no logarithm
        rows["when"] = pd.Timestamp("2024") + pd.to_timedelta((rows["x0"] * 50 + rng.normal(0, 30, 900)).round(), "D")
    rows = rows.mask(rng.random(rows.shape) < 0.2)
    y += (30 + 20 * kind + common[:, 0]) * rows["x1"].isna()
    assert_agrees(database, learner.fit(rows, y), rows[:200], exactly=False)


def test_dates_without_a_time(database):
    rows = pd.DataFrame({"day": [datetime.date(2020, 1, day) for day in range(1, 20)]})
    assert_agrees(database, fm.DecisionTreeRegressor().fit(rows, np.arange(19.0)), rows)


@pytest.mark.parametrize("form", ["power", "logarithmic"])
def test_curves_with_logarithms(database, form):
    rows = X.drop(columns=["real", "tenths", "when", "order"])
    assert_agrees(database, fm.CurveRegression(form).fit(rows, NUMBERS), rows, exactly=False)


def test_every_function_of_a_formula_is_guarded_alike(database):
    rows = pd.DataFrame({"a": [0, -2.5, 3, np.nan, 1], "b": [1, 0, -2, 0.5, np.nan]})
    model = fm.SymbolicRegressor(generations=0, population_size=2).fit(rows, np.arange(5.0))
    binary = ("add", "sub", "mul", "div")
    program = [step for name, code in FUNCTIONS.items() for step in [(0, 0), *[(0, 1)] * (name in binary), (code, 0)]]
    inputs = FormulaInputs(np.arange(2), np.full(2, -1), np.array([0.25, -4]))
    model.formula_ = Formula(inputs, np.array(program, float), np.arange(-4.5, 5), 1.0)
    assert_agrees(database, model, rows, exactly=False)
    explained = [model.explain(rows.iloc[row]) for row in range(5)]
    np.testing.assert_allclose([found.baseline + found.effects.sum() for found in explained], model.predict(rows))


def test_ties_go_to_the_class_that_was_declared_first(database):
    rows = pd.DataFrame({"x": np.repeat([1.0, 2, 3], 7)})
    for order in "cab", "bca":
        model = fm.C45Classifier().fit(rows, pd.Categorical(np.repeat(list("abc"), 7), list(order)))
        assert database.select(model.to_sql(database.dialect), pd.DataFrame({"x": [np.nan, np.nan]})) == [order[0]] * 2


@pytest.mark.parametrize("learner", [fm.DecisionTreeClassifier(), fm.C45Classifier(), fm.PrismClassifier()])
def test_a_model_without_a_test(database, learner):
    assert_agrees(database, learner.fit(X[:9], ["same"] * 9), X[:3])


def test_deep_bushy_and_wide_models_run(database):
    rows = pd.DataFrame({"x": [np.nan, np.nan, *range(0, 5000, 37)]})
    assert_agrees(database, ladder(np.arange(3000) + 0.5, fm.DecisionTreeRegressor()), rows)
    assert_agrees(database, complete(12, fm.DecisionTreeRegressor()), rows)
    wide = pd.DataFrame(np.random.default_rng(0).random((5, 1100), np.float32)).add_prefix("x")
    assert_agrees(database, fm.LinearRegression().fit(wide, np.arange(1.0, 6)), wide, exactly=False)


def test_a_deep_c45_tree_runs_and_one_too_deep_is_refused(database):
    rows = pd.DataFrame({"x": [np.nan, np.nan, 0, 20, 1e6]})
    assert_agrees(database, ladder(np.arange(123) + 0.5, fm.C45Classifier()), rows)
    too_deep = {"sqlite": 124, "duckdb": 510, "postgresql": 1930}[database.dialect]
    with pytest.raises(ValueError, match=f"(?i)too deep for {database.dialect}: its .*[0-9]00"):
        ladder(np.arange(too_deep) + 0.5, fm.C45Classifier()).to_sql(database.dialect)


def test_a_statement_that_is_too_long_is_refused(monkeypatch):
    monkeypatch.setattr(SQLite, "most_bytes", 1000)
    with pytest.raises(ValueError, match=r"too long for SQLite.*the limit is 1,000"):
        fitted("cart").to_sql("sqlite")


def test_duckdb_reads_a_pandas_frame_with_its_enums():
    model, rows = fitted("c45"), hard_rows(None).astype({AWKWARD: "category"})
    assert duckdb.from_df(rows).select(model.to_sql("duckdb")).fetchall() == list(zip(model.predict(rows)))


def test_sqlite_reports_an_absent_column():
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        databases.SQLite().select(fitted("cart").to_sql("sqlite"), X.drop(columns="real"))


def test_sqlite_takes_a_table_of_text_as_its_shell_imports_one():
    rows = X[["real", "tenths", "order"]].round(2)
    model, text = fm.DecisionTreeRegressor().fit(rows, NUMBERS), rows.astype("string").fillna("")
    assert databases.SQLite().select(model.to_sql("sqlite"), text) == model.predict(rows).tolist()


def test_refusals():
    with pytest.raises(NotFittedError):
        fm.ID3Classifier().to_sql("sqlite")
    with pytest.raises(ValueError, match=r"dialect.*postgresql"):
        fitted("cart").to_sql("oracle")
    with pytest.raises(ValueError, match="probability_of must be a class"):
        fitted("cart").to_sql(probability_of="none")
    with pytest.raises(ValueError, match="predicts numbers"):
        fitted("linear").to_sql(probability_of=1)
    for columns, message in [({"a": [1, 2], "A": 0}, "differs only in case"), ({"a": ["\0", "b"]}, "NUL")]:
        with pytest.raises(ValueError, match=message):
            fm.ID3Classifier().fit(pd.DataFrame(columns), [0, 1]).to_sql("duckdb")
