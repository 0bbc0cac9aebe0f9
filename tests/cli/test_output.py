import os
import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

import fastmine
from fastmine.cli import main


@pytest.fixture(autouse=True)
def network(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    monkeypatch.chdir(tmp_path)
    fastmine.save(fastmine.BayesianNetwork({"+A1": ["@anna"]}), "n.fm")


@pytest.mark.parametrize(("option", "expected"), [("", "'+A1\n'@anna\n"), ("--verbatim", "+A1\n@anna\n")])
def test_cells_are_guarded_or_verbatim(option, expected):
    assert CliRunner().invoke(main, f"network sample n.fm --rows 1 {option}").stdout == expected


@pytest.mark.parametrize("name", ["predict", "discretize", "forecast", "show", "experiment", "network query"])
def test_commands_that_write_csv_offer_verbatim(name):
    assert "--verbatim" in click.unstyle(CliRunner().invoke(main, f"{name} --help").stdout)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("line", ["--version", "fit --help", "network sample n.fm --rows 1"])
def test_a_full_standard_output_is_one_message(line):
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "fastmine", *line.split()]
        run = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (run.returncode, run.stderr) == (1, "Error: Standard output: No space left on device.\n")
