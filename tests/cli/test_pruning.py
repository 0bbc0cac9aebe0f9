import json

import pytest
from click.testing import CliRunner

import fastmine
from fastmine.catalogue import default_models
from fastmine.cli import main


def run(line, code=0):
    result = CliRunner().invoke(main, line, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def fitted(options):
    run(f"fit t.csv {options} -o m.fm")
    return fastmine.load("m.fm")


@pytest.fixture(autouse=True)
def noisy_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run("generate --rows 1000 --function 1 --flip 0.1 -o t.csv")


@pytest.mark.parametrize("options", ["-t group", "-t commission", "-t group --memory-limit 256MB", "-t group -m sliq"])
def test_fit_prunes_unless_it_is_told_not_to(options):
    assert 3 * fitted(options).get_n_leaves() < fitted(f"{options} --prune none").get_n_leaves()


@pytest.mark.parametrize(
    ("options", "prune"),
    [
        ("-p criterion=entropy", "auto"),
        ("-p max_depth=9", None),
        ("-p min-samples-leaf=2 --memory-limit 256MB", None),
        ("-p max_depth=9 --prune auto", "auto"),
        ("-p prune=mdl -p max_depth=9", "mdl"),
        ("--prune pessimistic", "pessimistic"),
        ("--prune reduced_error", "reduced_error"),
        ("-m c45 --prune none", False),
    ],
)
def test_the_users_size_or_method_replaces_the_default(options, prune):
    assert fitted(f"-t group {options}").prune == prune


def test_the_members_of_an_ensemble_are_not_pruned():
    assert fitted("-t group -m bagging -p estimator=tree -p n_estimators=2").estimator.prune is None
    assert "no pruning of its own" in run("fit t.csv -t group -m bagging --prune auto -o m.fm", 2).output


def test_compare_prunes_too():
    report = json.loads(run("compare t.csv -t group -m tree -m tree:max_depth=50 --folds 3 --json").stdout)
    pruned, full = (next(m for m in report["models"] if m["model"] == name) for name in ("tree", "tree:max_depth=50"))
    assert pruned["score"] > full["score"] + 0.03
    assert default_models("classification")["tree"].prune == default_models("regression")["tree"].prune == "auto"
