import io
import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import fastmine
from fastmine.cli import main
from fastmine.cli.row_ids import find_row_ids, without_row_ids

RANDOM = np.random.default_rng(0)
COUNT = np.arange(1, 301)
WITH_GAPS = RANDOM.choice(10**6, 300, replace=False)


def run(line):
    result = CliRunner().invoke(main, line, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def is_left_out(name, values, first=True):
    frame = pd.DataFrame({name: values, "size": np.linspace(0, 1, len(values))})
    return name not in without_row_ids(frame if first else frame.iloc[:, ::-1], ())


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("id", COUNT[:14]),
        ("PassengerId", RANDOM.permutation(COUNT)),
        ("order no.", WITH_GAPS),
        ("ID", np.append(COUNT, [7, np.nan])),
        ("id", np.arange(2000, 2050)),
        ("x0", WITH_GAPS),
        ("Unnamed: 0", np.sort(WITH_GAPS)),
        ("rownames", COUNT),
        ("customer", RANDOM.permutation(COUNT) + 5000),
        ("patient", RANDOM.permutation(400)[:300]),
        ("email", [f"p{n}@example.org" for n in COUNT]),
    ],
)
def test_row_ids_are_left_out(name, values, first):
    assert is_left_out(name, values, first)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *((name, COUNT) for name in ("year", "t", "timestep", "Day", "week_no", "time_id", "x")),
        ("Jahr", np.arange(1950, 2020)),
        ("x0", np.arange(1950, 2020)),
        ("dose", COUNT * 5),
        ("income", WITH_GAPS),
        ("price index", WITH_GAPS),
        ("shop_id", COUNT // 2),
        ("id", COUNT / 7),
        ("height", COUNT[:10]),
        ("town", ["Lyon", "Nice"] * 150),
    ],
)
def test_times_and_measurements_stay(name, values):
    assert not is_left_out(name, values)


def test_a_short_count_is_an_id_only_ahead_of_the_other_columns():
    frame = pd.DataFrame({"id": COUNT[:50], "plot": COUNT[:50], "size": COUNT[:50] / 7, "wealth": COUNT[:50]})
    assert list(without_row_ids(frame, ())) == ["size", "wealth"]


def test_the_only_input_stays():
    assert list(without_row_ids(pd.DataFrame({"n": COUNT, "y": COUNT}), (), ["y"])) == ["n", "y"]


def test_repeats_count_however_far_apart_their_batches_are():
    rows = np.arange(60_000)
    frame = pd.DataFrame({"row": rows, "shop_id": rows % 30_000, "name": rows.astype(str), "late": rows / 1.0})
    frame.loc[50_000, "late"] = 0.5

    def read(names):
        return (frame[names][start : start + 7000] for start in range(0, len(frame), 7000))

    assert find_row_ids(read, list(frame), len(frame), ()) == ["row", "name"]


@pytest.fixture
def sorted_file(tmp_path, monkeypatch):
    """Its unnamed index tells the classes apart, and nothing else does."""
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame({"size": np.random.default_rng(1).integers(3, size=200), "y": np.repeat(["a", "b"], 100)})
    frame.to_csv("t.csv")


@pytest.mark.usefixtures("sorted_file")
@pytest.mark.parametrize("options", ["", "--memory-limit 256MB"])
def test_fit(options):
    assert "add --use x0" in run(f"fit t.csv -t y {options} -o m.fm").stderr
    assert fastmine.load("m.fm").schema_.names == ["size"]
    assert "Left out" not in run(f"fit t.csv -t y {options} --use x0 -o m.fm").stderr
    assert "x0 <= 99.5" in fastmine.load("m.fm").to_text()


@pytest.mark.usefixtures("sorted_file")
def test_compare():
    def best_score(options):
        return json.loads(run(f"compare t.csv -t y -m tree --json {options}").stdout)["models"][0]["score"]

    assert max(best_score(""), best_score("--group x0")) < 0.65
    assert best_score("--use x0") > 0.95


@pytest.mark.usefixtures("sorted_file")
def test_discretize_copies_them():
    assert pd.read_csv(io.StringIO(run("discretize t.csv -t y").stdout))["x0"].tolist() == list(range(200))
    assert pd.read_csv(io.StringIO(run("discretize t.csv -t y --use x0").stdout))["x0"].nunique() == 2
