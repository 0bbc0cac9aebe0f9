import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import fastmine
from fastmine.catalogue import MODELS
from fastmine.cli import main
from fastmine.cli.output import write_rows

PROGRAM = [sys.executable, "-m", "fastmine"]


def run(line, code=0, **options):
    result = CliRunner().invoke(main, line, catch_exceptions=False, **options)
    assert result.exit_code == code, result.output
    return result


def predicted(line, **options):
    return pd.read_csv(io.StringIO(run(f"predict {line}", **options).stdout), dtype=str, keep_default_na=False)


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    """loans.csv, in which the code decides `repaid` and the age decides `amount`."""
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, sys.path)))
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"id": range(60), "code": rng.choice(["007", "12", "7"], 60), "age": rng.integers(20, 70, 60)})
    frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(99, size=60), "D")
    frame["amount"], frame["repaid"] = frame["age"] * 1.5, np.where(frame["code"] == "7", "是", 'no, "never"')
    frame.to_csv("loans.csv", index=False)
    return frame


@pytest.fixture
def model(table):
    return run("fit loans.csv --target repaid --drop id -o loans.fm")


@pytest.mark.parametrize("name", MODELS)
def test_each_model_names_public_classes(name):
    assert {MODELS[name].classifier, MODELS[name].regressor} - {None} <= set(fastmine.__all__)


def test_fit_reports_the_columns_and_saves_what_python_would_fit(table):
    result = run(
        "fit loans.csv -t REPAID --use id -p max_depth=2 -p criterion=entropy -p max_features=none -o loans.fm"
    )
    assert result.stdout == ""
    for fact in (
        "60 rows",
        "classification",
        "3 categories: 007, 12, 7",
        "dates from 2020-01",
        "numbers from 0 to 59",
    ):
        assert fact in result.stderr
    tree = fastmine.DecisionTreeClassifier(max_depth=2, criterion="entropy").fit(table.iloc[:, :-1], table["repaid"])
    assert fastmine.load("loans.fm").get_params() == tree.get_params()
    assert tree.to_text().rstrip() in run("show loans.fm").stdout
    assert tree.to_text(max_depth=0).rstrip() in run("show loans.fm --max-depth 0").stdout


@pytest.mark.parametrize(
    ("values", "option", "kind", "first"),
    [
        (np.arange(60) / 2, "", "Regressor", "0.0"),
        (np.arange(60), "", "Regressor", "0.0"),
        (np.arange(60) % 3 * 1.0, "", "Classifier", "0"),
        (np.arange(60) % 3, "--task regression", "Regressor", "0.0"),
        (np.arange(60) % 3 + 0.5, "--task classification", "Classifier", "0.5"),
        (np.arange(60) % 2 == 0, "", "Classifier", "True"),
    ],
)
def test_the_target_decides_the_task(table, values, option, kind, first):
    table.assign(y=values).to_parquet("table.parquet")
    assert f"DecisionTree{kind}" in run(f"fit table.parquet -t y {option} --prune none -o m.fm").stderr
    assert predicted("m.fm table.parquet")["prediction"][0] == first


def test_predict_reads_with_the_types_of_training(table, model):
    assert predicted("loans.fm loans.csv")["prediction"].tolist() == table["repaid"].tolist()
    # Alone, these codes would be numbers. The other columns are reordered, empty, respelt or of no concern.
    rows = "notes;AGE;amount;day;code;id\n1;;2,5;;7;001\n2;;;;12;002\nx;;;;7;003\n"
    frame = predicted("loans.fm - --probabilities --keep id", input=rows)
    assert list(frame) == ["id", "prediction", 'P(no, "never")', "P(是)"]
    assert frame.to_numpy()[:2].tolist() == [["001", "是", "0.0", "1.0"], ["002", 'no, "never"', "1.0", "0.0"]]


@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical([3, 10]),
        pd.Categorical([True, False]),
        pd.Categorical([1, "a"]),
        [" padded", "e\N{COMBINING ACUTE ACCENT}"],
        ["NA", "?"],
        [True, False],
        pd.to_timedelta([1, 2], "h"),
        pd.to_datetime(["2020-01-01", "2020-06-01"]).tz_localize("Europe/Paris"),
    ],
    ids=lambda column: ascii(column[0]),
)
def test_models_from_python_predict_files(column):
    X = pd.DataFrame({"a b ": column})
    fastmine.save(fastmine.DecisionTreeClassifier().fit(X, ["p", "q"]), "m.fm")
    X.assign(other="x").to_csv("rows.csv", index=False)
    X.astype(str if X.dtypes.iloc[0] == "category" else X.dtypes).to_parquet("rows.parquet")
    for file in ("rows.csv", "rows.parquet"):
        assert predicted(f"m.fm {file}")["prediction"].tolist() == ["p", "q"]


def test_respelt_categories_are_pointed_out(model):
    assert run("predict loans.fm loans.csv").stderr == ""
    result = run("predict loans.fm -", input="code,age,day,amount\n7.0,30,,1\n")
    assert "Warning: Most values of 'code', such as '7.0'" in result.stderr


def test_a_model_from_an_array_takes_columns_by_position():
    fastmine.save(fastmine.DecisionTreeRegressor().fit([[0, 1], [0, 2]], [0.1, 0.2]), "m.fm")
    assert run("predict m.fm - --keep id", input="id,p,q\n01,0,2\n").stdout == "id,prediction\n01,0.2\n"


def test_labels_stay_text_in_a_spreadsheet():
    run("fit - -t y -o m.fm", input="x,y\n1,=1+1\n2,+\n3,<=50K\n4,-A1(\n")
    assert predicted("m.fm -", input="x\n1\n2\n3\n4\n")["prediction"].tolist() == ["'=1+1", "+", "<=50K", "'-A1("]


def test_rows_without_a_target(table):
    table.assign(repaid=table["repaid"].mask(table["id"] == 4)).to_csv("unlabelled.csv", index=False)
    assert "first in row 5" in run("fit unlabelled.csv -t repaid -o m.fm", 1).stderr
    assert "Read 59 rows" in run("fit unlabelled.csv -t repaid --drop-unlabelled -o m.fm").stderr


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("fit loans.csv -t repayd -o loans.fm", 1, "Did you mean 'repaid'?"),
        ("fit loans.csv -t repaid --drop agee -o loans.fm", 1, "Did you mean 'age'?"),
        ("fit loans.csv -t repaid --drop repaid -o loans.fm", 2, "both the target and dropped"),
        ("fit loans.csv -t repaid -p max_dept=3 -o loans.fm", 2, "Did you mean max_depth?"),
        ("fit loans.csv -t repaid -p max_depth=deep -o loans.fm", 1, "max_depth must be"),
        ("fit loans.csv -t repaid -p max_depth -o loans.fm", 2, "NAME=VALUE"),
        ("fit loans.csv -t repaid -m treee -o loans.fm", 2, "Did you mean tree?"),
        ("fit absent.csv -t repaid -p max_dept=3 -o loans.fm", 2, "Did you mean max_depth?"),
        ("predict loans.fm loans.csv -o out.xlsx", 2, "not written as .xlsx"),
        ("predict loans.fm loans.csv --json -o out.csv", 2, "End it in .json"),
        ("forecast loans.csv -o loans.fm", 2, "would overwrite the model"),
        ("fit loans.csv -t repaid --task regression -o loans.fm", 1, "'repaid' does not hold numbers"),
        ("fit loans.csv -t repaid --type age=int -o loans.fm", 1, "The type of 'age' must be"),
        ("fit loans.csv -t repaid --encoding ascii -o loans.fm", 1, "add --encoding"),
        ("fit loans.csv -t repaid -o loans.csv", 2, "would overwrite"),
        ("fit loans.csv -t repaid -o stray.csv", 2, "is not a model"),
        ("fit loans.csv -t repaid -o absent/m.fm", 2, "does not exist"),
        ("fit absent.csv -t repaid -o loans.fm", 1, "absent.csv: No such file"),
        ("fit . -t repaid -o loans.fm", 1, "is a folder"),
        ("fit stray.csv -t y -o loans.fm", 1, "add --type 'net pay=text'"),
        ("fit infinite.csv -t y -o loans.fm", 1, "'x' holds infinity in row 2"),
        ("fit infinite.csv -t x -o loans.fm", 1, "'x' holds infinity in row 2"),
        ("fit header.csv -t y -o loans.fm", 1, "has no rows"),
        ("predict loans.fm stray.csv -o header.csv", 1, "no column 'code'"),
        ("predict loans.fm loans.csv -o loans.fm", 2, "would overwrite"),
        ("predict loans.csv loans.fm", 1, "loans.csv is not a fastmine model"),
        ("show absent.fm", 1, "absent.fm: No such file"),
    ],
)
def test_a_mistake_gets_a_message_and_changes_no_file(model, line, code, message):
    Path("stray.csv").write_text("net pay,y\n1,a\n2,b\nabout 3,a\n")
    Path("infinite.csv").write_text("x,y\n1,a\ninf,b\n")
    Path("header.csv").write_text("x,y\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = run(line, code)
    assert message in result.stderr
    assert result.stdout == ""
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_closed_pipe_ends_quietly(model):
    with subprocess.Popen([*PROGRAM, "predict", "loans.fm", "loans.csv"], stdout=-1, stderr=-1) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141


def test_ctrl_c_keeps_the_earlier_model(model, monkeypatch):
    before = Path("loans.fm").read_bytes()
    monkeypatch.setattr(os, "fsync", lambda _: signal.default_int_handler(signal.SIGINT, None))
    assert "Interrupted" in run("fit loans.csv -t amount -o loans.fm", 130).stderr
    assert Path("loans.fm").read_bytes() == before
    assert sorted(os.listdir()) == ["loans.csv", "loans.fm"]


def test_adult_trains_as_it_is(reference_data):
    adult = str(reference_data / "tables" / "adult.parquet")
    run(["fit", adult, "--target", "income", "-p", "max_depth=8", "-o", "adult.fm"])
    run(["predict", "adult.fm", adult, "-o", "out.csv"])
    assert (pd.read_csv("out.csv")["prediction"] == pd.read_parquet(adult)["income"]).mean() > 0.85


def test_the_demo_shows_two_trees_and_their_accuracy():
    printed = run("demo --rows 30000").stdout
    scores = [float(line.split()[2].rstrip("%")) for line in printed.splitlines() if line.startswith("Held-out")]
    assert len(scores) == 2
    assert min(scores) > 88
    assert all(word in printed for word in ("benign", "salary", "30,000 rows"))


def test_after_warmup_trees_compile_nothing():
    assert "trees: ready" in run("warmup trees").stderr
    code = """
from numba.core import event
from fastmine import DecisionTreeClassifier, DecisionTreeRegressor, datasets
with event.install_recorder("numba:compile") as compilations:
    for as_frame in (True, False):
        X, y = datasets.make_agrawal(300, as_frame=as_frame)
        for weights in (None, range(300)):
            DecisionTreeClassifier(criterion="entropy", ccp_alpha=0.01).fit(X, y, weights).predict_proba(X)
            DecisionTreeRegressor(max_leaf_nodes=5).fit(X, range(300), weights).predict(X)
print({compilation.data["dispatcher"].__name__ for _, compilation in compilations.buffer})
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


AWKWARD = ['say "hi"', "<b>&", "two\nlines", "名前", "a,b\tc"]
READERS = {
    **dict.fromkeys([".csv", ".CSV.gz", ".csv.bz2", ".csv.xz", ".tsv", ".parquet", ".txt"], fastmine.read_table),
    ".json": lambda path: pd.read_json(path, precise_float=True),
    ".jsonl.gz": lambda path: pd.read_json(path, lines=True, precise_float=True),
}


@pytest.mark.parametrize("suffix", READERS)
def test_the_suffix_picks_the_format_and_names_survive(suffix):
    pd.DataFrame({"x": range(5), "y": AWKWARD} | dict.fromkeys(AWKWARD, AWKWARD)).to_csv("in.csv", index=False)
    run("fit in.csv -t y --prune none -o m.fm")
    run(["predict", "m.fm", "in.csv", "--probabilities", *(f"--keep={name}" for name in AWKWARD), "-o", f"o{suffix}"])
    assert Path(f"o{suffix}").read_bytes().startswith(b"PAR1") == (suffix == ".parquet")
    frame = READERS[suffix](f"o{suffix}")
    assert frame[[*AWKWARD, "prediction"]].T.to_numpy().tolist() == [AWKWARD] * 6
    assert frame[[f"P({label})" for label in AWKWARD]].to_numpy().tolist() == np.eye(5).tolist()


def test_csv_holds_every_bit_and_every_missing_value():
    values = np.random.default_rng(0).normal(size=3000) * 10.0 ** np.arange(-150, 150).repeat(10)
    frame = pd.DataFrame({"x": [*values, 2.0, np.nan], "n": pd.array([*range(3001), None]), "t": "a"})
    write_rows([frame[:5], frame[5:]], Path("out.csv"))
    assert Path("out.csv").read_text().endswith("\n2.0,3000,a\n,,a\n")
    assert fastmine.read_table("out.csv")["x"].equals(frame["x"])


def test_json(table):
    report = json.loads(run("fit loans.csv -t repaid --use id -p max_depth=2 -o m.fm --json").stdout)
    assert (report["rows"], report["task"], report["parameters"]["max_depth"]) == (60, "classification", 2)
    rows = json.loads(run("predict m.fm loans.csv --json").stdout)
    assert rows == [{"prediction": label} for label in table["repaid"]]
    assert len(json.loads(run("forecast loans.csv -t amount --time id -n 3 --json").stdout)) == 3
    assert json.loads(run("discretize loans.csv -t repaid --json").stdout)[0]["repaid"] == table["repaid"][0]


def test_every_model_is_listed_with_its_parameters():
    listed = json.loads(run("models --json").stdout)
    learners = {name for name in fastmine.__all__ if hasattr(getattr(fastmine, name), "predict")}
    assert learners <= {model["class"] for model in listed}
    assert "-p confidence=0.25" in run("models C45").stdout
    assert all(name in run("models").stdout for name in MODELS)


def test_labels_in_two_spellings():
    Path("homes.csv").write_text("x,y\n" + "House,yes\nflat,no\n" * 9 + "HOUSE.,Yes\n")
    for command in ("fit -t y -o m.fm", "fit -t y -o m.fm -m sprint", "compare -t y", "network learn -o m.bif"):
        message = run(f"{command} homes.csv", code=1).stderr
        assert "add --type x=caseless --type y=caseless. If they differ, add --type x=label --type y=label" in message
    assert not list(Path().glob("m.*"))
    run("fit homes.csv -t y -o m.fm --type x=caseless --type y=caseless")
    assert fastmine.load("m.fm").schema_.columns[0].categories == ("House", "flat")
    assert predicted("m.fm homes.csv")["prediction"].tolist() == ["yes", "no"] * 9 + ["yes"]
    run("fit - -t y -o m.fm --type X=label", input="x,y\nflat,1\nFlat,2\n")
    assert predicted("m.fm -", input="x\nflat\nFlat\n")["prediction"].tolist() == ["1", "2"]
    assert "Warning" not in run("fit - -t y -o m.fm", input="x,y\nflat,08:30\nhouse,09:30\nhut,10:30\n").stderr
    assert predicted("m.fm -", input="x\nFLAT\nHouse.\nhut\n")["prediction"].tolist() == ["08:30", "09:30", "10:30"]
