import pytest
from click.testing import CliRunner

import fastmine
from fastmine.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    states, tables = {"a": ["TRUE", "FALSE"], "b": ["<5", ">=5"]}, {"b": [[0.9, 0.1], [0.3, 0.7]]}
    fastmine.BayesianNetwork(states, [("a", "b")], tables).write_bif("n.bif")
    (tmp_path / "rows.csv").write_text("A;b\ntrue;<5\n;>=5\nfalse;\n")
    return lambda line: CliRunner().invoke(main, ["network", *line.split()])


def test_evidence_comes_from_arguments_or_rows(run):
    assert list(map(float, run("query n.bif a b=>=5").output.split()[1].split(","))) == pytest.approx([0.125, 0.875])
    lines = run("query n.bif a --rows rows.csv").output.split()
    assert lines[0] == "P(TRUE),P(FALSE)"
    assert [float(line.split(",")[0]) for line in lines[1:]] == pytest.approx([0.75, 0.125, 0.5])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("query n.bif a b", "VARIABLE=STATE"),
        ("query n.bif a b=7", "no state '7'"),
        ("show rows.csv", "rows.csv, line 1"),
        ("fit n.bif rows.csv -o n.bif", "would overwrite"),
        ("learn n.bif -o rows.csv", "is not a network"),
    ],
)
def test_mistakes_get_a_message(run, line, message):
    result = run(line)
    assert result.exit_code
    assert message in result.output


def test_a_state_that_looks_missing_is_a_state(run, tmp_path):
    fastmine.BayesianNetwork({"a": ["None", "1", "2"]}).write_bif("n.bif")
    (tmp_path / "rows.csv").write_text("id,a\n1,None\n2,1\n3,?\n4,None\n5,2\n")
    assert run("fit n.bif rows.csv --prior 0 -o m.fm").exit_code == 0
    assert fastmine.load("m.fm").tables["a"] == pytest.approx([0.5, 0.25, 0.25], abs=1e-4)


def test_a_dropped_column_is_no_evidence(run):
    lines = run("query n.bif a --rows rows.csv --drop b").output.split()
    assert [float(line.split(",")[0]) for line in lines[1:3]] == pytest.approx([0.5, 0.5])


def test_a_row_number_is_no_variable(run, tmp_path):
    (tmp_path / "t.csv").write_text("id,a,b\n" + "".join(f"{row},p{row // 30},q{row % 2}\n" for row in range(1, 61)))
    assert "--use id" in run("learn t.csv -o n.fm").stderr
    assert fastmine.load("n.fm").variables == ["a", "b"]
    assert run("fit n.fm t.csv -o refitted.fm").exit_code == 0
    assert len(run("query n.fm a --rows t.csv").stdout.split()) == 61
