"""Every command has examples in its help, and they run."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from fastmine.cli import main


def commands(command=main, path="fastmine"):
    yield path, command
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{path} {name}")


def run(line):
    line, _, redirected = line.partition(" > ")
    result = CliRunner().invoke(main, shlex.split(line, comments=True)[1:], catch_exceptions=False)
    assert result.exit_code == 0, f"{line}\n{result.output}"
    if redirected:
        Path(redirected).write_bytes(result.stdout_bytes)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random, rows = np.random.default_rng(0), np.arange(100)
    age, income = random.integers(20, 70, 100), random.normal(3000, 500, 100).round(2)
    loans = pd.DataFrame({"id": rows, "age": age, "income": income, "repaid": np.where(age > 40, "yes", "no")})
    loans.to_csv("loans.csv", index=False)
    loans[:80].to_csv("early.csv", index=False)
    loans.drop(columns="repaid").to_csv("applicants.csv", index=False)
    pd.DataFrame({"id": rows, "area": age, "price": 90 * age + income}).to_parquet("houses.parquet")
    pd.DataFrame({"units": income}).to_csv("sales.csv", index=False)
    pd.DataFrame({"week": rows // 2, "shop": ["a", "b"] * 50, "units": income}).to_csv("shops.csv", index=False)
    states = {"disease": ["flu", "cold"], "fever": ["high", "low"], "cough": ["yes", "no"]}
    pd.DataFrame({name: random.choice(own, 100) for name, own in states.items()}).to_csv("patients.csv", index=False)
    run("fastmine fit loans.csv -t repaid -o loans.fm")


@pytest.mark.parametrize("path", dict(commands()))
def test_the_examples_run(files, path):
    lines = [line.strip() for line in dict(commands())[path].help.splitlines()]
    examples = [line for line in lines if line.startswith("fastmine ")]
    assert any(example.startswith(path) for example in examples)
    if " network " in path:
        run("fastmine network learn patients.csv -o patients.bif")
    for example in examples:
        if example.split()[1] not in ("demo", "warmup"):  # these are slow, and have tests of their own
            run(example)
