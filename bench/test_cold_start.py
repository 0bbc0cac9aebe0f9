"""The first call on a machine, which compiles, and the time that a later process takes to its first result."""

import os
import subprocess
import sys
import time

import pytest

import fastmine
from bench.measure import in_fresh_process

pytestmark = pytest.mark.table("cold-start")

CALLS = {
    "CART": "DecisionTreeClassifier().fit(X, classes).predict(X)",
    "regression tree": "DecisionTreeRegressor().fit(X, values).predict(X)",
    "random forest": "RandomForestClassifier(2).fit(X, classes).predict(X)",
    "AdaBoost": "AdaBoostClassifier(n_estimators=2).fit(X, classes).predict(X)",
    "C4.5": "C45Classifier().fit(X, classes).predict(X)",
    "CHAID": "CHAIDClassifier().fit(X, classes).predict(X)",
    "ID5R": "ID5RClassifier().fit(X, classes).predict(X)",
    "SLIQ": "SLIQClassifier(max_depth=4).fit(X, classes).predict(X)",
    "SPRINT": "SPRINTClassifier(max_depth=4).fit(X, classes).predict(X)",
    "RainForest": "RainForestClassifier(strategy='write', max_depth=4).fit(X, classes).predict(X)",
    "MDLP": "MDLPDiscretizer().fit_transform(X, classes)",
    "model tree": "ModelTreeRegressor().fit(X, values).predict(X)",
    "M5P": "ModelTreeRegressor('m5p').fit(X, values).predict(X)",
    "least squares": "LinearRegression().fit(X, values).predict(X)",
    "Holt": "forecast.Holt().fit(values).forecast(3)",
    "nearest neighbours": "KNeighborsClassifier().fit(X, classes).predict(X)",
    "naive Bayes": "NaiveBayesClassifier().fit(X, classes).predict(X)",
    "Bayesian network": "BayesianNetworkClassifier('learn').fit(X, classes).predict(X)",
    "genetic rules": "GeneticRuleClassifier(max_rules=2, generations=1).fit(X, classes).predict(X)",
    "feature weights": "GeneticFeatureWeighter(population_size=4, generations=1).fit(X, classes).predict(X)",
    "symbolic regression": "SymbolicRegressor(population_size=9, generations=1).fit(X, values).predict(X)",
}
COMMANDS = ["--help", "fit loans.csv --target group -o loans.fm", "predict loans.fm loans.csv"]


@pytest.mark.parametrize("family", CALLS)
def test_first_call(measure, tmp_path, family):
    code = f"""
import time, fastmine, fastmine.base
from numba.core import event
X, classes = fastmine.datasets.make_agrawal(5000, flip=0.05, random_state=0)
values = X.pop("loan") + X["salary"]
with event.install_recorder("numba:compile") as compilations:
    start = time.perf_counter()
    fastmine.{CALLS[family]}
print([time.perf_counter() - start, len(compilations.buffer) // 2])
"""
    seconds, compiled = in_fresh_process(code, NUMBA_CACHE_DIR=str(tmp_path))
    measure.took(seconds)
    measure.answer(functions_compiled=compiled)
    assert compiled


def test_warmup(measure, tmp_path):
    """`fastmine warmup`"""
    start = time.perf_counter()
    run("warmup", env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)})
    measure.took(time.perf_counter() - start)


@pytest.mark.parametrize("row", [f"later: `fastmine {command.split()[0]}`" for command in COMMANDS])
def test_later_command(measure, tmp_path, row):
    X, y = fastmine.datasets.make_agrawal(5000, random_state=0)
    X.assign(group=y).to_csv(tmp_path / "loans.csv", index=False)
    run(COMMANDS[1], cwd=tmp_path)
    [command] = [command for command in COMMANDS if command.split()[0] in row]
    measure(lambda: run(command, cwd=tmp_path))


def run(command, **options):
    subprocess.run([sys.executable, "-m", "fastmine", *command.split()], check=True, capture_output=True, **options)
