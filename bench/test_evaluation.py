"""Cross-validation and the comparison of models."""

import functools
import json
import timeit

import numpy as np
import pytest
from sklearn import datasets, linear_model, model_selection, naive_bayes, neighbors, tree

import fastmine
from bench import kept, workloads
from bench.measure import fastmine_command, in_fresh_process, python, timed

PEER = "scikit-learn"
TREE_TABLES = {
    "Agrawal 100k x 9": lambda shrink: workloads.agrawal(shrink, 100_000)[:2],
    "synthetic 50k x 30": lambda shrink: workloads.classification(4 * shrink)[:2],
    "flights 78k x 11": lambda shrink: workloads.flights(4 * shrink)[:2],
    "adult 33k x 14": lambda shrink: workloads.adult(shrink)[:2],
    "breast cancer 569 x 30": lambda shrink: datasets.load_breast_cancer(return_X_y=True),
}
LEFT_OUT = {
    "least squares": (fastmine.LinearRegression, linear_model.LinearRegression),
    "naive Bayes": (fastmine.NaiveBayesClassifier, naive_bayes.GaussianNB),
    "neighbours": (fastmine.KNeighborsClassifier, neighbors.KNeighborsClassifier),
}


def as_codes(X):
    """For the peer, and untimed."""
    if isinstance(X, np.ndarray):
        return X
    return X.assign(**{name: X[name].factorize(sort=True)[0] for name in X.select_dtypes(exclude="number")}).to_numpy(
        float
    )


@pytest.mark.table("evaluate-tree", packages=("scikit-learn",), against={PEER: [PEER]})
@pytest.mark.parametrize("contestant", [PEER, "fastmine"])
@pytest.mark.parametrize("workload", TREE_TABLES)
def test_tree(measure, shrink, workload, contestant):
    X, y = TREE_TABLES[workload](shrink)
    kind = "DecisionTreeRegressor" if y.dtype.kind == "f" else "DecisionTreeClassifier"
    if contestant == "fastmine":
        model = getattr(fastmine, kind)()
        one_fit = np.median(timeit.repeat(lambda: model.fit(X, y), number=1, repeat=7))
        result = measure(lambda: fastmine.evaluate(model, X, y))
        score = 1 - result.scores["estimate"]["RSE"] if y.dtype.kind == "f" else result.score
        measure.answer(**{"in fits of its own": round(measure.result["seconds"] / one_fit, 1)})
        assert score > (measure.of(PEER) or {"score": 0})["score"] - 0.01
    else:
        X, model = as_codes(X), getattr(tree, kind)(random_state=0)
        folds = model_selection.KFold(10, shuffle=True, random_state=0)
        model_selection.cross_val_score(model, X[:200], y[:200], n_jobs=-1)  # starts the workers
        score = measure(lambda: model_selection.cross_val_score(model, X, y, cv=folds, n_jobs=-1)).mean()
    measure.answer(score=score)


@pytest.mark.table("evaluate-leave-one-out", packages=("scikit-learn",))
@pytest.mark.parametrize("contestant", [PEER, "fastmine"])
@pytest.mark.parametrize("model", LEFT_OUT)
def test_leave_one_out(measure, shrink, model, contestant):
    X, y = datasets.make_classification(2000 // shrink, 10, random_state=0)
    ours, theirs = (kind() for kind in LEFT_OUT[model])
    if contestant == "fastmine":
        found = measure(lambda: fastmine.evaluate(ours, X, y, "leave_one_out")).predictions["predicted"]
    else:
        model_selection.cross_val_predict(theirs, X[:50], y[:50], n_jobs=-1)
        found = measure(
            lambda: model_selection.cross_val_predict(theirs, X, y, cv=model_selection.LeaveOneOut(), n_jobs=-1)
        )
    measure.answer(MSE=(error := float(np.mean((found - y) ** 2))))
    assert error == pytest.approx((measure.of(PEER) or {"MSE": error})["MSE"])


PEER_JOB = """
import json, sys, time
import pandas as pd
from sklearn import compose, dummy, ensemble, linear_model, model_selection, naive_bayes, neighbors, preprocessing, tree
from sklearn.pipeline import make_pipeline

X = pd.read_parquet(sys.argv[1])
y, text = X.pop("income").factorize()[0], list(X.select_dtypes(exclude="number"))
X[text] = X[text].apply(lambda column: column.factorize(sort=True)[0])  # once, and as codes: the quickest for its trees
one_hot = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
scaled = compose.make_column_transformer((one_hot, text), remainder=preprocessing.MinMaxScaler())
models = {
    "baseline": dummy.DummyClassifier(),
    "tree": tree.DecisionTreeClassifier(),
    "c45": tree.DecisionTreeClassifier(criterion="entropy", min_samples_leaf=2, ccp_alpha=2e-4),
    "naive-bayes": naive_bayes.GaussianNB(),
    "logistic": make_pipeline(scaled, linear_model.LogisticRegression(solver="newton-cholesky")),
    "knn": make_pipeline(scaled, neighbors.KNeighborsClassifier()),
    "forest": ensemble.RandomForestClassifier(),
    "adaboost": ensemble.AdaBoostClassifier(),
    "boosting": ensemble.HistGradientBoostingClassifier(),
}
folds = model_selection.StratifiedKFold(10, shuffle=True, random_state=0)
lines = []
for name, model in models.items():
    start = time.perf_counter()
    score = model_selection.cross_val_score(model, X, y, cv=folds, n_jobs=-1).mean()
    lines.append({"model": name, "score": score, "seconds": time.perf_counter() - start})
print(json.dumps(lines))
"""
LINE_UPS = {
    "default models": [],
    "without the forest": ["tree", "c45", "naive-bayes", "logistic", "knn", "adaboost", "boosting"],
}


@functools.cache
def peer_job(path):
    return timed(lambda: json.loads(python("-c", PEER_JOB, path)))


@pytest.mark.table("compare-adult", packages=("scikit-learn",))
@pytest.mark.parametrize("contestant", [PEER, "fastmine"])
@pytest.mark.parametrize("line_up", LINE_UPS)
def test_compare(measure, shrink, line_up, contestant):
    X, y = workloads.reference_table("adult")
    path, wanted = kept.file(f"adult {shrink}.parquet", X.assign(income=y)[::shrink].to_parquet), LINE_UPS[line_up]
    if contestant == "fastmine":
        arguments = ["compare", path, "--target=income", "--json", *(f"--model={name}" for name in wanted)]
        lines = measure(lambda: json.loads(fastmine_command(*arguments)), compiles=not wanted)["models"]
    else:  # it runs once, and is not charged for a model that is left out
        seconds, everything = peer_job(path)
        lines = [line for line in everything if not wanted or line["model"] in ("baseline", *wanted)]
        measure.took(seconds - sum(line["seconds"] for line in everything if line not in lines))
    best = max(line["score"] for line in lines)
    measure.answer(**{"best accuracy": best})
    assert best > 0.84


LARGE_JOB = """
import json, resource, fastmine
from sklearn.datasets import make_friedman1
from bench.measure import timed

if {target!r} == "classes":
    X, y = fastmine.datasets.make_agrawal({n_rows}, 7, flip=0.05, random_state=0)
else:
    X, y = make_friedman1({n_rows}, 9, noise=1, random_state=0)
fastmine.compare(None, X[:5000], y[:5000], 2)  # loads the kernels
seconds, result = timed(lambda: fastmine.compare(None, X, y))
print(json.dumps([seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, result.best, result.errors]))
"""


@pytest.mark.table("compare-large")
@pytest.mark.parametrize("target", ["classes", "numbers"])
def test_compare_a_million_rows(measure, shrink, target):
    seconds, peak_kb, best, errors = in_fresh_process(LARGE_JOB.format(target=target, n_rows=1_000_000 // shrink))
    assert not errors
    measure.took(seconds)
    measure.answer(**{"peak MB": peak_kb >> 10, "best": best})
