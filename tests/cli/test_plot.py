import shlex
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from fastmine.cli import main


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [f"{n},{n * n % 37 + n},{'<b>yes' if n >= 20 else 'no'}\n" for n in range(60)]
    Path("t.csv").write_text("age,income,repaid\n" + "".join(rows))


def run(line, code=0):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def test_a_saved_model_becomes_a_picture_or_a_page():
    run("fit t.csv -t repaid -o m.fm")
    for name in "m.svg", "m.PNG", "m.pdf", "m.html":
        run(f"plot m.fm -o {name}")
    assert Path("m.PNG").read_bytes()[1:4] + Path("m.pdf").read_bytes()[1:4] == b"PNGPDF"
    for text in Path("m.svg").read_text("utf-8"), Path("m.html").read_text("utf-8"):
        assert "age ≤ 19.5" in text
        assert "&lt;b&gt;yes" in text
    run("plot m.fm -o m.svg --max-leaves 1")
    assert "folded to 1 end" in Path("m.svg").read_text("utf-8")


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("fit t.csv -t income -m linear -o m.fm", "actual income"),
        ("discretize t.csv -t repaid", "cut at 19.5"),
        ("forecast t.csv -t income --time age --level 0.8", "80% interval"),
    ],
)
def test_commands_draw_their_rows(line, text):
    run(f"{line} --plot p.svg")
    assert text in Path("p.svg").read_text("utf-8")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit t.csv -t repaid -o m.fm --plot t.csv", "must end in .png"),
        ("fit t.csv -t repaid -o m.svg --plot m.svg", "would overwrite"),
        ("fit t.csv -t repaid -o m.fm --plot nowhere/p.svg", "does not exist"),
        ("fit t.csv -t repaid -o m.fm -m knn --plot p.svg", "has no picture"),
    ],
)
def test_a_hopeless_picture_is_refused_before_any_work(line, message):
    assert message in run(line, 2)
    assert [path.name for path in Path().iterdir()] == ["t.csv"]


def test_what_is_missing_is_named(monkeypatch):
    run("fit t.csv -t income -m linear -o m.fm")
    assert "needs its rows" in run("plot m.fm -o m.png", 2)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert 'pip install ".[plot]"' in run("plot m.fm -o m.png", 1)
    run("plot m.fm -o m.html")
