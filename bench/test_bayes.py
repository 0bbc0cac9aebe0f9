"""Naive Bayes beside scikit-learn, and Bayesian networks beside pyAgrum."""

import functools
import itertools
import os
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.naive_bayes import CategoricalNB, GaussianNB, MultinomialNB

import fastmine

NETWORKS = ["alarm", "child"]
TARGETS = {"alarm": "LVFAILURE", "child": "Disease"}
EM_STEPS = 3
beside_pyagrum = pytest.mark.parametrize("contestant", ["pyAgrum", "fastmine"])
networks_table = pytest.mark.table("bayesian-networks", packages=("pyagrum",))


@functools.lru_cache(1)
def naive_data(workload, shrink):
    rng, n_classes = np.random.default_rng(0), 10 if "10 classes" in workload else 2
    if "words" in workload:
        y = rng.integers(n_classes, size=100_000 // shrink)
        rows = np.arange(len(y)).repeat(100)
        words = (50_000 ** rng.random(len(rows))).astype(int) + y[rows] * (rng.random(len(rows)) < 0.05)  # Zipf's law
        return sparse.csr_matrix((np.ones(len(rows), int), (rows, words % 50_000)), (len(y), 50_000)), y
    y = rng.integers(n_classes, size=(1000 if "1k" in workload else 1_000_000) // shrink)
    X = rng.normal(size=(len(y), 30)) + rng.normal(scale=0.3, size=(n_classes, 30))[y]
    if "categories" in workload:
        return pd.DataFrame((X + 2.5).clip(0, 4).astype(np.int8)).add_prefix("x").astype("category"), y
    return pd.DataFrame(X).add_prefix("x") if "frame" in workload else X, y


@pytest.mark.table("naive-bayes", packages=("scikit-learn",))
@pytest.mark.parametrize("contestant", ["scikit-learn", "fastmine"])
@pytest.mark.parametrize("step", ["fit", "probabilities"])
@pytest.mark.parametrize(
    "workload",
    [
        "1M x 30",
        "1M x 30 frame",
        "1M x 30, 10 classes",
        "1M x 30 categories",
        "1k x 30",
        "100k x 50k words",
        "100k x 50k words, 10 classes",
    ],
)
def test_naive_bayes(measure, shrink, workload, step, contestant):
    X, y = naive_data(workload, shrink)
    model = fastmine.NaiveBayesClassifier()
    if contestant != "fastmine" and "words" in workload:
        model = MultinomialNB()
    elif contestant != "fastmine":
        model = CategoricalNB() if "categories" in workload else GaussianNB(var_smoothing=0)
        X = X.astype(np.int64) if "categories" in workload else X
    if step == "fit":
        measure(lambda: model.fit(X, y))
    else:
        model.fit(X, y)
        measure(lambda: model.predict_proba(X))
    certainty = model.predict_proba(X[:1000]).max(axis=1).mean()
    measure.answer(certainty=certainty)
    if peer := measure.of("scikit-learn"):
        assert certainty == pytest.approx(peer["certainty"], abs=1e-9)


def load(name, contestant):
    """Our network, and the contestant's with the same tables in double precision."""
    if not (folder := os.environ.get("FASTMINE_REFERENCE_DATA")):
        pytest.skip("FASTMINE_REFERENCE_DATA does not name the folder of reference data")
    ours = fastmine.BayesianNetwork.read_bif(Path(folder) / "networks" / f"{name}.bif")
    if contestant == "fastmine":
        return ours, None
    gum = pytest.importorskip("pyagrum")
    gum.setNumberOfThreads(joblib.cpu_count())
    theirs = gum.BayesNet()
    for variable, states in ours.states.items():
        theirs.add(gum.LabelizedVariable(variable, variable, states))
    for parent, child in reversed(ours.edges):  # its first parent changes fastest
        theirs.addArc(parent, child)
    for variable, table in ours.tables.items():
        theirs.cpt(variable).fillWith(table.ravel().tolist())
    return ours, theirs


def with_missing(network, n_rows, share):
    frame = network.sample(n_rows, random_state=0)
    return frame.mask(np.random.default_rng(0).random(frame.shape) < share)


def asker(ours, theirs, target):
    if theirs is None:
        return lambda evidence: ours.query(target, evidence).array[0]
    engine = pytest.importorskip("pyagrum").LazyPropagation(theirs)
    engine.addTarget(target)
    engine.setNumberOfThreads(1)  # its threads only slow down queries this small

    def ask(evidence):
        engine.setEvidence(evidence)
        return engine.posterior(target)[0]

    return ask


def as_evidence(frame):
    return [{name: state for name, state in row.items() if state == state} for row in frame.to_dict("records")]


def agree(measure, name, value, **tolerance):
    measure.answer(**{name: value})
    if peer := measure.of("pyAgrum"):
        assert value == pytest.approx(peer[name], **tolerance)


@networks_table
@beside_pyagrum
@pytest.mark.parametrize("task", ["5,000 queries, 10% missing", "5,000 queries, 80% missing", "one query, 80% missing"])
@pytest.mark.parametrize("name", NETWORKS)
def test_queries(measure, shrink, name, task, contestant):
    (ours, theirs), target = load(name, contestant), TARGETS[name]
    frame = with_missing(ours, 5000 // shrink, 0.1 if "10%" in task else 0.8).drop(columns=target)
    ask, rows = asker(ours, theirs, target), as_evidence(frame)
    if task.startswith("one"):
        turns = itertools.cycle(rows)
        measure(lambda: ask(next(turns)))
        found = [ask(row) for row in rows[:100]]
    elif theirs is None:
        found = measure(lambda: ours.query_many(target, frame)).iloc[:, 0]
    else:
        found = measure(lambda: [ask(row) for row in rows])
    agree(measure, "mean_posterior", np.mean(found), abs=1e-9)


@networks_table
@beside_pyagrum
@pytest.mark.parametrize("task", [f"{EM_STEPS} EM steps on 5,000 rows, 10% missing"])
@pytest.mark.parametrize("name", NETWORKS)
def test_em(measure, shrink, name, task, contestant):
    ours, theirs = load(name, contestant)
    frame = with_missing(ours, 5000 // shrink, 0.1)
    if theirs is None:
        start = ours.get_params()
        fitted = measure(lambda: fastmine.BayesianNetwork(**start).fit(frame, "em", EM_STEPS, prior=1, tol=0))
    else:
        learner = pytest.importorskip("pyagrum").BNLearner(frame.astype(object).fillna("?"), theirs, ["?"])
        learner.useSmoothingPrior(1)
        learner.useEMWithDiffCriterion(1e-12, 0.0)
        learner.EMsetMaxIter(EM_STEPS)
        learnt = measure(lambda: learner.learnParameters(theirs))
        assert learner.EMnbrIterations() in (EM_STEPS - 1, EM_STEPS)  # with this limit it reports one fewer
        tables = {v: learnt.cpt(v).reorganize([v, *own[::-1]]).toarray() for v, own in ours.parents.items()}
        fitted = fastmine.BayesianNetwork(ours.states, ours.edges, tables)
    agree(measure, "log_likelihood_per_row", fitted.log_likelihood(frame) / len(frame), rel=0.01)


@networks_table
@beside_pyagrum
@pytest.mark.parametrize("task", ["structure from 100k rows"])
@pytest.mark.parametrize("name", NETWORKS)
def test_structure(measure, shrink, name, task, contestant):
    ours, theirs = load(name, contestant)
    frame = ours.sample(100_000 // shrink, random_state=0)
    if theirs is None:
        edges = measure(lambda: fastmine.BayesianNetwork.learn(frame)).edges
    else:
        learner = pytest.importorskip("pyagrum").BNLearner(frame, theirs)  # not timed: it goes through a CSV file
        learner.useGreedyHillClimbing().useScoreBIC().useNoPrior()
        edges = [tuple(map(learner.nameFromId, arc)) for arc in measure(learner.learnDAG).arcs()]
    bic = fastmine.BayesianNetwork(ours.states, edges).fit(frame).bic(frame)
    measure.answer(arcs=len(edges), BIC=round(bic))
    if peer := measure.of("pyAgrum"):
        assert round(bic) >= peer["BIC"]
