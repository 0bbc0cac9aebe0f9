import io
import json
import sqlite3
from pathlib import Path

import onnx
import pandas as pd
import pytest

import fastmine
from tests.cli.test_commands import run


@pytest.fixture(autouse=True)
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame({"code": ["007", "7", "北京"] * 8, "age": range(24)})
    labels = ["yes" if code == "007" else "no" for code in frame["code"]]
    frame.to_csv("rows.csv", index=False)
    fastmine.save(fastmine.DecisionTreeClassifier().fit(frame, labels), "tree.fm")
    fastmine.save(fastmine.NaiveBayesClassifier().fit(frame, labels), "bayes.fm")
    fastmine.save(fastmine.LinearRegression().fit(frame, frame["age"] * 2.0), "line.fm")
    return frame


def test_show_writes_each_format(rows):
    model = fastmine.load("tree.fm")
    assert run("show tree.fm --format dot").stdout == model.to_dot()
    assert run("show tree.fm --dialect duckdb").stdout == model.to_sql("duckdb") + "\n"
    assert pd.read_csv(io.StringIO(run("show tree.fm --format rules").stdout))["support"].tolist() == [8, 16]
    assert json.loads(run("show tree.fm --format rules --json").stdout)[0]["conditions"] == "code = 007"
    assert json.loads(run("show tree.fm --json").stdout)["classes"] == ["no", "yes"]
    run("show tree.fm -o tree.onnx")
    assert onnx.load("tree.onnx") == model.to_onnx()
    run("show tree.fm -o tree.sql --probability-of yes")
    rows.to_sql("cases", connection := sqlite3.connect(":memory:"))
    assert connection.execute(f"SELECT sum({Path('tree.sql').read_text('utf-8')}) FROM cases").fetchone() == (8,)


def test_show_exports_ensembles_and_discretisers(rows):
    boosted, cutter = (
        fastmine.HistGradientBoostingClassifier(max_iter=2, min_samples_leaf=2),
        fastmine.MDLPDiscretizer(),
    )
    for model in boosted, cutter:
        fastmine.save(model.fit(rows, rows["age"] > 9), "model.fm")
        assert run("show model.fm --dialect postgresql").stdout == model.to_sql("postgresql") + "\n"
    assert "MDLPDiscretizer has no probabilities" in run("show model.fm --probability-of yes", 2).output
    fastmine.save(boosted, "model.fm")
    run("show model.fm -o model.onnx")
    assert onnx.load("model.onnx") == boosted.to_onnx()


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("show bayes.fm --format dot", 2, "NaiveBayesClassifier has no dot format. It has: text, sql"),
        ("show tree.fm --dialect oracle -o kept.sql", 1, "postgresql"),
        ("show tree.fm --format dot -o kept.sql", 2, "does not go with"),
        ("show tree.fm --format dot --dialect duckdb", 2, "is for --format sql"),
        ("show tree.fm --max-depth 1 -o kept.sql", 2, "--max-depth is for trees"),
        ("show tree.fm --format sql -o line.fm", 2, "overwrite the model"),
        ("show tree.fm -o tree.png", 2, "fastmine plot"),
        ("explain tree.fm rows.csv --row 25", 1, "has 24 rows"),
    ],
)
def test_mistakes_are_named_and_clobber_nothing(line, code, message):
    Path("kept.sql").write_text("old")
    assert message in run(line, code).output
    assert Path("kept.sql").read_text() == "old"


def test_explain():
    assert run("explain tree.fm rows.csv --row 4").stdout == (
        "Row 4. Prediction: yes, with probability 1\n  all rows: no (24, 66.7%)\n  code = 007 [007]: yes (8)\n"
    )
    first = run("explain tree.fm rows.csv")
    assert first.stdout.count("Prediction") == 10
    assert "--row" in first.stderr
    found = json.loads(run("explain line.fm rows.csv --row 24 --row 1 --json").stdout)
    assert [(row["row"], round(row["baseline"] + row["effects"]["age"])) for row in found] == [(24, 46), (1, 0)]
    [found] = json.loads(run("explain bayes.fm rows.csv --row 1 --json").stdout)
    assert found["log_probabilities"]["yes"]["code"] > found["log_probabilities"]["no"]["code"]
