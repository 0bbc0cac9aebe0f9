"""Editors and type checkers see the names that are imported lazily."""

import re
import subprocess
import sys
import typing
from pathlib import Path

import jedi

import fastmine

ROOT = Path(__file__).parent.parent
SCRIPT = """\
import fastmine
from fastmine.forecast import Holt

X, y = fastmine.datasets.make_agrawal(100)
tree = fastmine.DecisionTreeClassifier(criterion="entropy", max_depth=3).fit(X, y)
query: str = tree.to_sql("postgresql")
Holt().fit([1.0, 2.0, 3.0]).forecast(2)
fastmine.RandomForrest()  # attr-defined
fastmine.DecisionTreeClassifier(criterion="entropie")  # arg-type
fastmine.RandomForestRegressor(n_estimators="100")  # arg-type
fastmine.HistGradientBoostingClassifier(n_estimators=100)  # call-arg
tree.to_sql("postgres ql")  # arg-type
leaves: str = tree.get_n_leaves()  # assignment
fastmine.evaluate(tree, X, y).scorez  # attr-defined
fastmine.compare(None, X, y, folds=3).evaluations["tree"].scorez  # attr-defined
fastmine.compare(X=X, y=y).friedman  # attr-defined
fastmine.compare([tree], {"loans": (X, y)}, method=3).summary().uper()  # attr-defined
fastmine.compare(y=y).to_text().uper()  # attr-defined
fastmine.compare([Holt()], [1.0, 2.0, 3.0]).to_text().uper()  # attr-defined
"""


def test_mypy_finds_the_slips_in_a_script_and_nothing_else(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    options = ["--follow-imports=silent", f"--cache-dir={tmp_path}", str(tmp_path / "script.py")]
    printed = subprocess.run([sys.executable, "-m", "mypy", *options], cwd=ROOT, capture_output=True, text=True).stdout
    found = re.findall(r"script\.py:(\d+): error: .*\[([\w-]+)\]", printed)
    lines = enumerate(SCRIPT.splitlines(), 1)
    assert found == [(str(number), line.partition("# ")[2]) for number, line in lines if "#" in line], printed


def test_jedi_completes_names_and_methods():
    def completions(code):
        script = jedi.Script(f"import fastmine\n{code}", project=jedi.Project(ROOT))
        return [each.name for each in script.complete()]

    assert completions("fastmine.RandomF") == ["RandomForestClassifier", "RandomForestRegressor"]
    assert completions("fastmine.DecisionTreeClassifier().to_s") == ["to_sql"]
    assert completions("fastmine.compare(None, [], [], scor") == ["scoring="]


def test_the_overloads_of_compare_have_all_its_options():
    expected = typing.get_type_hints(fastmine.compare)
    for overload in typing.get_overloads(fastmine.compare):
        hints = typing.get_type_hints(overload)
        for options in typing.get_args(hints.pop("options", None)):
            hints |= typing.get_type_hints(options)
        assert hints.keys() | {"X", "y"} == expected.keys()
