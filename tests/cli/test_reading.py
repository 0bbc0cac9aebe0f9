import shlex
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import fastmine
from fastmine.cli import main


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize("names", [["a"], ["a", "b"]])
@pytest.mark.parametrize("limit", ["1GB", "1KB"])
def test_predict_answers_once_for_each_record(names, limit):
    X = pd.DataFrame(dict.fromkeys(names, (np.nan, 1, np.nan, 3, np.nan, np.nan)))
    fastmine.save(fastmine.DecisionTreeClassifier().fit(X, list("mpmqmm")), "m.fm")
    Path("t.csv").write_text(X.to_csv(index=False).replace("\n", "\n\n"))
    assert run(f"predict m.fm t.csv --memory-limit {limit}").split()[1:] == list("mpmqmm")


@pytest.mark.parametrize("options", ["--na-values -999", "--na-values size=-999 --memory-limit 64MB"])
def test_names_and_codes_for_missing_values(options):
    Path("t.data").write_text("1.5   low\n2.5   low\n7.5   high\n8.5   high\n-999  high\n" * 3)
    run(f"fit t.data --names size,grade -t grade -p max_depth=1 {options} -o m.fm")
    rows = pd.DataFrame({"size": [-999, np.nan]})
    assert list(fastmine.load("m.fm").predict(rows)) == ["low", "high"]
    assert run(f"predict m.fm t.data --names size,grade {options}").split()[5] == "high"


def test_predict_keeps_its_limit_with_many_classes():
    X = pd.DataFrame({"x": np.random.default_rng(0).normal(size=6000)})
    model = fastmine.NaiveBayesClassifier().fit(X, np.arange(6000) % 1000)
    fastmine.save(model, "m.fm")
    model.predict(X[:5])  # loads the kernels
    X.to_csv("t.csv", index=False)
    tracemalloc.start()
    try:
        run("predict m.fm t.csv --memory-limit 16MB")
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()
