"""The first call on a machine, which compiles."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest

from bench.measure import fastmine_command, in_fresh_process

pytestmark = pytest.mark.table("cold-start")

CALLS = {
    "CART": "DecisionTreeClassifier().fit(X, classes).predict(X)",
    "regression tree": "DecisionTreeRegressor().fit(X, values).predict(X)",
    "random forest": "RandomForestClassifier(2).fit(X, classes).predict(X)",
    "AdaBoost": "AdaBoostClassifier(n_estimators=2).fit(X, classes).predict(X)",
    "gradient boosting": "HistGradientBoostingClassifier(max_iter=2).fit(X, classes).predict(X)",
    "logistic regression": "LogisticRegression().fit(X, classes).predict(X)",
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


def first_call(family, folder):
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
    return in_fresh_process(code, NUMBA_CACHE_DIR=str(folder))


@pytest.fixture(scope="module")
def first_calls(request, tmp_path_factory):
    """Those that this run selects. A process compiles on one core, so two run at a time if there are two."""
    families = [item.callspec.params["family"] for item in request.session.items if item.function is test_first_call]
    with ThreadPoolExecutor(min(2, joblib.cpu_count())) as pool:
        return {family: pool.submit(first_call, family, tmp_path_factory.mktemp("cache")) for family in families}


@pytest.mark.parametrize("family", CALLS)
def test_first_call(measure, first_calls, family):
    seconds, compiled = first_calls[family].result()
    measure.took(seconds)
    measure.answer(functions_compiled=compiled)
    assert compiled


def test_warmup(measure, tmp_path):
    """`fastmine warmup`"""
    start = time.perf_counter()
    fastmine_command("warmup", env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)})
    measure.took(time.perf_counter() - start)


def test_help(measure):
    """`fastmine --help`"""
    measure(lambda: fastmine_command("--help"))
