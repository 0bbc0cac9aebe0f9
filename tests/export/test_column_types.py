"""SQL on the types and collations that tables really have."""

import numpy as np
import pandas as pd
import pytest

import fastmine as fm
from tests.export import databases

LEARNERS = [fm.DecisionTreeClassifier(), fm.C45Classifier(min_samples_leaf=1, prune=False)]
BLIND = {
    "sqlite": ["TEXT COLLATE NOCASE", "TEXT COLLATE RTRIM"],
    "duckdb": ["TEXT COLLATE NOCASE", "TEXT COLLATE NOACCENT.NOCASE"],
    "postgresql": ["text COLLATE blind"],
}


def stored(database, column_type, values):
    """Makes a table of one column, x, and returns it as the database gives it back."""
    run, mark = database.connection.execute, "%s" if database.dialect == "postgresql" else "?"
    run("DROP TABLE IF EXISTS typed")
    run(f"CREATE TABLE typed (place integer, x {column_type})")
    for place, value in enumerate(values):
        run(f"INSERT INTO typed VALUES ({place}, {mark})", [value])
    return pd.DataFrame({"x": selected(database, "x")})


def selected(database, expression):
    return [
        value for (value,) in database.connection.execute(f"SELECT {expression} FROM typed ORDER BY place").fetchall()
    ]


def assert_agrees(database, learner, training, rows):
    """The learner gives each of the training values a class of its own."""
    labels = np.arange(len(training)).repeat(8)
    model = learner.fit(pd.DataFrame({"x": training}).iloc[labels], labels)
    assert model.get_n_leaves() > 2
    assert selected(database, model.to_sql(database.dialect)) == model.predict(rows).tolist()


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("texts", [["a", "bb", "Cccc"], ["mW", "MW", "kW"]])
def test_text_of_a_fixed_width(database, learner, texts):
    rows = stored(database, "char(4)", [*texts, None])
    assert_agrees(database, learner, rows["x"][:3], rows)
    assert_agrees(database, learner, texts, pd.DataFrame({"x": [*texts, None]}))


@pytest.mark.parametrize("learner", LEARNERS)
def test_a_collation_merges_no_categories(database, learner):
    if database.dialect == "postgresql":
        options = "provider = icu, locale = 'und-u-ks-level1', deterministic = false"
        database.connection.execute(f"CREATE COLLATION IF NOT EXISTS blind ({options})")
    texts = ["mW", "MW", "MW ", "cote", "côte", "État"]
    for column_type in BLIND[database.dialect]:
        assert_agrees(database, learner, texts, stored(database, column_type, [*texts, "Mw", "coté", None]))


@pytest.mark.parametrize("learner", LEARNERS)
def test_letter_case_and_outer_spaces_are_overlooked_as_by_predict(database, learner):
    rows = stored(database, "text", ["LYON", " nice ", "Metz", "metz", "Nancy"])
    assert_agrees(database, learner, ["Lyon", "Nice", "Metz", "Pau"], rows)


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("as_categories", [False, True])
def test_decimals_in_four_bytes(database, learner, as_categories):
    values = (np.arange(41, 60, 2) / 10).tolist()
    rows = stored(database, "real", [*values, *(np.arange(42, 60, 2) / 10).tolist(), None])
    assert_agrees(database, learner, pd.Categorical(values) if as_categories else values, rows)


@pytest.mark.parametrize("column_type", ["REAL", "INTEGER", "TEXT", ""])
def test_sqlite_takes_text_that_is_no_number_as_missing(column_type):
    database = databases.SQLite()
    stored(database, column_type, ["NA", "", "n/a", "12 kg", "0", "-1.5e1", 7, 2.5])
    rows = pd.DataFrame({"x": [np.nan] * 4 + [0, -15, 7, 2.5]})
    assert_agrees(database, fm.DecisionTreeClassifier(), [-15, 0, 2.5, 7, 12, np.nan], rows)


def test_names_that_postgresql_would_cut_to_one_are_refused():
    stem = "é" * 31
    model = fm.DecisionTreeClassifier().fit(pd.DataFrame({stem + "é": [0, 0], stem + "è": [0, 1]}), [0, 1])
    with pytest.raises(ValueError, match="same first 63 bytes"):
        model.to_sql("postgresql")
    assert model.fit(pd.DataFrame({stem + "a": [0, 0], stem + "b": [0, 1]}), [0, 1]).to_sql("postgresql")


@pytest.mark.parametrize(
    "forms",
    [
        ["%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S.%f"],
        ["%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S.%f+01", "%Y-%m-%d %H:%M:%S-0330", "%Y-%m-%d %H:%M:%S+05:45"],
        ["%Y-%m-%dT%H:%MZ", "%Y-%m-%d %H:%M-0330"],
        ["%H:%M:%S", "%H:%M:%S.%f"],
    ],
)
def test_times_held_as_text(database, forms):
    moments = pd.date_range("2024-03-09", periods=40, freq="1234567ms")
    cells = [moment.strftime(forms[row % len(forms)]) for row, moment in enumerate(moments)]
    X = pd.DataFrame({"seen": [*cells, "", None]})
    model = fm.DecisionTreeRegressor().fit(X, np.arange(len(X)))
    assert not model.schema_.nominal.any()
    if database.dialect == "sqlite" and "%Y" not in forms[0]:
        with pytest.raises(ValueError, match="durations in 'seen'"):
            model.to_sql("sqlite")
    else:
        assert database.select(model.to_sql(database.dialect), X) == model.predict(X).tolist()
