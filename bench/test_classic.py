"""The discretisers, and the learners of categories."""

import functools
import itertools
import os
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_classification

import fastmine
from bench import weka, workloads
from fastmine.engine.binary import TreeParams, grow_tree
from fastmine.engine.dataset import build_dataset
from fastmine.table import encode
from fastmine_kernels.engine import criteria
from fastmine_kernels.engine.search import explicit

OLD_WEKA = Path(os.environ.get("OLD_WEKA_JAR", "/usr/share/java/weka.jar"))  # Debian's 3.6 still has Id3 and Prism
LEARNERS = {"ID3": fastmine.ID3Classifier, "CHAID": fastmine.CHAIDClassifier, "PRISM": fastmine.PrismClassifier}
LEARNERS["PRISM on a quarter"] = fastmine.PrismClassifier
SEARCHES = {
    "every cut": explicit.ALL,
    "boundary points": explicit.BOUNDARY,
    "skip": explicit.SKIP_UNORDERED,
    "skip with heuristic 2": explicit.SKIP,
    "block bounds": explicit.AUTO,
}


@functools.lru_cache(1)
def numbers(shrink):
    """scikit-learn's `make_classification`: 1M x 10, 3 classes."""
    X, y = make_classification(1_000_100, 10, n_informative=6, n_classes=3, random_state=0)
    return workloads.split(X, y, 1_000_000, shrink)


def as_codes(data, model):
    """A workload in the model's intervals and categories, for peers that take only those. They get this for free."""
    X = pd.concat([data.X, data.X_test], ignore_index=True)
    for column, cuts in zip(model.schema_.columns, model.cut_points_, strict=True):
        values = X[column.name]
        X[column.name] = values.factorize(use_na_sentinel=False)[0] if column.is_nominal else cuts.searchsorted(values)
    X = X.astype("category")
    return data._replace(X=X[: len(data.y)], X_test=X[len(data.y) :])


@pytest.mark.table(
    "mdlp",
    packages=(weka.PACKAGE,),
    against={"Weka": ["Weka"], "one-thread argsort": ["argsort"]},
)
@pytest.mark.parametrize("contestant", ["Weka", "argsort", "fastmine"])
def test_mdlp(measure, shrink, contestant):
    """1M x 10"""
    data = numbers(shrink)
    if contestant == "Weka":
        report = weka.run(data, *weka.filtered("supervised.attribute.Discretize"))
        measure.took(report.build_seconds)
        measure.answer(cuts=report.text.count("]\\''"))
    elif contestant == "argsort":
        columns = np.ascontiguousarray(data.X.T)
        measure(lambda: [np.argsort(column) for column in columns])
    else:  # Weka's filter converts the rows too
        model = fastmine.MDLPDiscretizer()
        measure(lambda: model.fit_transform(data.X, data.y))
        measure.answer(cuts=sum(map(len, model.cut_points_)))
        assert (measure.of("Weka") or measure.result["answer"])["cuts"] == measure.result["answer"]["cuts"]


@pytest.mark.table("discretizers")
@pytest.mark.parametrize("method", ["MDLP all", "MDLP boundary", "MDLP skip", "MDLP auto", "Bayes"])
def test_discretizers(measure, shrink, method):
    data, search = numbers(shrink), method.partition(" ")[2]
    model = fastmine.MDLPDiscretizer(split_search=search) if search else fastmine.BayesDiscretizer()
    measure(lambda: model.fit(data.X, data.y))
    measure.answer(cuts=sum(map(len, model.cut_points_)))
    if search:
        measure.answer(cuts_evaluated=model.n_cuts_evaluated_)
        assert (measure.of(row="MDLP all") or measure.result["answer"])["cuts"] == measure.result["answer"]["cuts"]


@pytest.mark.table("cut-searches")
@pytest.mark.parametrize(("depth", "search"), list(itertools.product(["depth 1", "depth 6"], SEARCHES)))
def test_cut_searches(measure, shrink, depth, search):
    """An entropy tree on one thread, from columns that are already sorted."""
    data, seconds = workloads.classification(shrink), []
    ranked, plan = build_dataset(encode(data.X), 0, 1), TreeParams(criteria.ENTROPY, SEARCHES[search], int(depth[-1]))
    for _ in range(4):
        fresh = ranked.select(np.ones(ranked.n_rows, bool), 1)
        start = time.perf_counter()
        tree, n_evaluated = grow_tree(fresh, data.y, None, data.n_classes, plan, 1)
        seconds.append(time.perf_counter() - start)
    measure.took(float(np.median(seconds[1:])))
    measure.answer(cuts_evaluated=int(n_evaluated), gain=round(float(tree.gains().sum()), 9))
    if search != "every cut" and (exhaustive := measure.of(row=f"{depth}, every cut")):
        measure.answer(percent_of_all=100 * n_evaluated / exhaustive["cuts_evaluated"])
        assert measure.result["answer"]["gain"] == exhaustive["gain"]


@pytest.mark.table("classic-fit", packages=("CHAID",), against={"the peer": ["peer"], "our CART": ["CART"]})
@pytest.mark.parametrize("contestant", ["peer", "CART", "fastmine"])
@pytest.mark.parametrize("learner", LEARNERS)
def test_fit(measure, shrink, learner, contestant):
    if (learner, contestant) == ("PRISM", "peer"):
        pytest.skip("Weka's Prism overflows its stack while printing so many rules, before it gives its time")
    data = workloads.adult(shrink * (4 if learner.endswith("quarter") else 1))
    model = fastmine.DecisionTreeClassifier(criterion="entropy") if contestant == "CART" else LEARNERS[learner]()
    if contestant != "peer":
        model.fit(data.X, data.y)
        measure.answer(**data.score(measure(lambda: model.fit(data.X, data.y)).predict(data.X_test)))
        if contestant == "fastmine" and (peer := measure.of("peer")):
            assert measure.result["answer"]["accuracy"] >= peer.get("accuracy", 0)
    elif learner == "CHAID":
        package, coded = pytest.importorskip("CHAID"), as_codes(data, model.fit(data.X, data.y)).X.to_numpy(int)
        options = {"max_depth": 100, "min_parent_node_size": 2, "min_child_node_size": 0}
        types = ["nominal" if column.is_nominal else "ordinal" for column in model.schema_.columns]
        measure(lambda: package.Tree.from_numpy(coded, data.y, variable_types=types, **options).build_tree())
    else:
        if not OLD_WEKA.exists():
            pytest.skip("install Debian's weka, or set OLD_WEKA_JAR")
        scheme = "trees.Id3" if learner == "ID3" else "rules.Prism"
        report = weka.run(as_codes(data, model.fit(data.X, data.y)), scheme, jar=OLD_WEKA)
        measure.took(report.build_seconds)
        measure.answer(accuracy=report.accuracy)


@pytest.mark.table("incremental")
@pytest.mark.parametrize("learner", ["river Hoeffding tree", "ID4", "ID5R"])
def test_stream(measure, shrink, learner):
    data = workloads.adult(shrink)
    if learner.startswith("river"):
        trees, text = pytest.importorskip("river.tree"), data.X.select_dtypes(exclude="number").columns
        rows, held_out = (X.fillna(dict.fromkeys(text, "?")).to_dict("records") for X in (data.X, data.X_test))

        def learn():
            model = trees.HoeffdingTreeClassifier(nominal_attributes=list(text))
            for row, label in zip(rows, data.y.tolist(), strict=True):
                model.learn_one(row, label)
            return model

        predicted = np.array(list(map(measure(learn).predict_one, held_out)))
    else:
        batches = [
            (data.X[start : start + 1000], data.y[start : start + 1000]) for start in range(0, len(data.y), 1000)
        ]

        def learn():
            model = getattr(fastmine, f"{learner}Classifier")()
            for batch in batches:
                model.partial_fit(*batch)
            return model

        predicted = measure(learn).predict(data.X_test)
    measure.answer(rows_a_second=round(len(data.y) / measure.result["seconds"]), **data.score(predicted))


@pytest.mark.table("id5r-update")
@pytest.mark.parametrize("work", ["ID3 refit", "ID5R refit", "ID5R update", "ID5R update and prediction"])
def test_update(measure, shrink, work):
    data = workloads.agrawal(shrink, 100_000, as_frame=True)
    if work.endswith("refit"):
        model = getattr(fastmine, f"{work.split()[0]}Classifier")().fit(data.X, data.y)
        measure(lambda: model.fit(data.X, data.y))
    else:
        model = fastmine.ID5RClassifier().fit(data.X, data.y)
        batches = [(data.X_test[at : at + 100], data.y_test[at : at + 100]) for at in range(0, 10_000, 100)]
        model.partial_fit(*batches.pop()).predict(batches[0][0])
        start = time.perf_counter()
        for X, y in batches:
            model.partial_fit(X, y)
            if work.endswith("prediction"):
                model.predict(X)
        measure.took((time.perf_counter() - start) / len(batches))  # the mean, as a few updates rebuild much
    measure.answer(leaves=model.get_n_leaves())
