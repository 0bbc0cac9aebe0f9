"""Whole commands on a CSV file, beside the few lines that a user would run as a process instead."""

import pyarrow as pa
import pyarrow.csv
import pytest

from bench import kept, shapes, sweep
from bench.measure import fastmine_command, python
from bench.sweep import Contestant, Task

SIZES = ["100 array", "10k array", "1M x 5 array"]

# Polars is the quicker on a large file. On a small one pandas is, since scikit-learn imports it anyway.
PANDAS = """
import pickle, sys, pandas
read, frame, write = pandas.read_csv, pandas.DataFrame, lambda table: table.to_csv(sys.stdout, index=False)
"""
POLARS = """
import pickle, sys, polars
read, frame, write = polars.read_csv, polars.DataFrame, lambda table: table.write_csv(sys.stdout.buffer)
"""
SPLIT = """
table = read(sys.argv[1])
X, y = table[[name for name in table.columns if name != "y"]].to_numpy(), table["y"].to_numpy()
"""
FIT = """
from sklearn.tree import DecisionTreeClassifier
with open(sys.argv[2], "wb") as file:
    pickle.dump(DecisionTreeClassifier(max_depth=3).fit(X, y), file)
"""
LOAD = """
with open(sys.argv[2], "rb") as file:
    model = pickle.load(file)
"""
COMPARE = """
from sklearn import dummy, model_selection, naive_bayes
folds = model_selection.StratifiedKFold(10, shuffle=True, random_state=0)
for model in (dummy.DummyClassifier(), naive_bayes.GaussianNB()):
    print(model_selection.cross_val_score(model, X, y, cv=folds).mean())
"""
DISCRETIZE = """
from sklearn.preprocessing import KBinsDiscretizer
codes = KBinsDiscretizer(encode="ordinal").fit_transform(X).astype(int)
write(frame(dict(zip(table.columns, [*codes.T, y]))))
"""
FORECAST = """
from statsmodels.tsa.holtwinters import SimpleExpSmoothing
write(frame({"forecast": SimpleExpSmoothing(X[:, 0], initialization_method="estimated").fit().forecast(3)}))
"""
SHOW = """
from sklearn.tree import export_text
print(export_text(model))
"""
# In this order, as the first writes the model that others read.
COMMANDS = {
    "fit": ("{file} -t y -p max_depth=3 -o {model}", SPLIT + FIT),
    "predict": ("{model} {file}", SPLIT + LOAD + 'write(frame({"prediction": model.predict(X)}))'),
    "show": ("{model}", LOAD + SHOW),
    "explain": ("{model} {file} --row 1", SPLIT + LOAD + "print(model.decision_path(X[:1]))"),
    "compare": ("{file} -t y -m naive-bayes", SPLIT + COMPARE),
    "discretize": ("{file} -t y -p encode=ordinal", SPLIT + DISCRETIZE),
    "forecast": ("{file} -t x0 -m smoothing -n 3", SPLIT + FORECAST),
}


def csv_file(sample):
    columns = {f"x{number}": column for number, column in enumerate(sample.X.T.round(4))}
    table = pa.table(columns | {"y": sample.labels})
    return kept.file(f"sweep {len(table)} x {len(columns)}.csv", lambda path: pyarrow.csv.write_csv(table, path))


def wanted(sample):
    """Commands that look at one row or none are timed only once."""
    return [name for name in COMMANDS if name not in ("show", "explain") or len(sample.X) == shapes.SIZES["100"]]


def by_fastmine(sample):
    paths = {"file": csv_file(sample), "model": kept.FOLDER / "model.fm"}

    def run(name):
        return lambda: fastmine_command(name, *(word.format(**paths) for word in COMMANDS[name][0].split()))

    return {name: run(name) for name in wanted(sample)}


def by_script(sample):
    pytest.importorskip("statsmodels")
    paths, library = (csv_file(sample), kept.FOLDER / "model.pickle"), POLARS if len(sample.X) > 10_000 else PANDAS

    def run(name):
        return lambda: python("-c", library + COMMANDS[name][1], *paths)

    return {name: run(name) for name in wanted(sample)}


TASKS = {"command": Task(SIZES, {"script": Contestant(by_script), "fastmine": Contestant(by_fastmine)})}


@sweep.table("wide-commands", ("scikit-learn", "statsmodels", "pandas", "polars"))
@sweep.cases(TASKS)
def test_wide_commands(measure, shrink, task, shape, contestant):
    sweep.run(measure, shrink, TASKS[task], shape, contestant)
