"""SLIQ and SPRINT from a file, beside scikit-learn with the table in memory. Agrawal 7, 5% flipped, depth 12."""

import functools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn.tree

import fastmine
from bench.test_rainforest import DEPTH, UNSEEN, file_of
from fastmine.core.threads import thread_count
from fastmine.datasets import make_agrawal
from fastmine.out_of_core.study.generating import write_agrawal
from fastmine.out_of_core.study.trials import Trial, run_in_process

LIMIT = 256 << 20


@pytest.mark.table("lists", packages=("scikit-learn",))
@pytest.mark.parametrize("contestant", ["scikit-learn", "fastmine"])
@pytest.mark.parametrize("method", ["SLIQ", "SPRINT"])
def test_against_scikit_learn(measure, shrink, tmp_path, method, contestant):
    n_rows = 10_000_000 // shrink
    if contestant == "fastmine":
        write_agrawal(tmp_path / "unseen.parquet", UNSEEN, seed=1, flip=0.05)
        paths = Path(file_of(n_rows)), Path(file_of(2000)), tmp_path / "unseen.parquet"
        trial = Trial(method.lower(), *paths, LIMIT, thread_count(None), DEPTH)
        run_in_process(trial._replace(train=trial.tiny))  # compiles
        result = run_in_process(trial)
        measure.took(result["seconds"])
        measure.answer(leaves=result["leaves"], accuracy=result["accuracy"], peak_MB=result["peak_bytes"] >> 20)
        assert result["peak_bytes"] <= LIMIT
        whole = in_memory(n_rows)
        assert (result["leaves"], result["accuracy"]) == (whole.get_n_leaves(), whole.score(*rows(UNSEEN, 1)))
    elif method != "SLIQ" and (earlier := measure.of(row="SLIQ")):  # the peer's work is the same in both rows
        measure.took(earlier.pop("seconds"))
        measure.answer(**earlier)
    else:
        X, y = rows(n_rows, 0)
        model = measure(lambda: sklearn.tree.DecisionTreeClassifier(max_depth=DEPTH, random_state=0).fit(X, y))
        measure.answer(leaves=int(model.get_n_leaves()), accuracy=model.score(*rows(UNSEEN, 1)))
    assert measure.result["answer"]["accuracy"] > 0.94


@pytest.mark.table("lists-categories", packages=("scikit-learn",))
@pytest.mark.parametrize("contestant", ["scikit-learn", "fastmine"])
@pytest.mark.parametrize("size", ["10,000 categories", "100,000 categories"])
@pytest.mark.parametrize("method", ["SLIQ", "SPRINT"])
def test_many_categories(measure, shrink, method, size, contestant):
    rng, n_rows, n_categories = np.random.default_rng(0), 300_000 // shrink, int(size.split()[0].replace(",", ""))
    X = pd.DataFrame(rng.normal(size=(n_rows, 4)), columns=list("abcd")).assign(
        id=rng.integers(n_categories, size=n_rows)
    )
    y = X["a"] + rng.normal(size=n_categories)[X["id"]] + rng.normal(0, 0.5, n_rows) > 0
    if contestant == "fastmine":
        X = X.astype({"id": "category"})
        model = getattr(fastmine, f"{method}Classifier")(max_depth=10, memory_limit="64MB")
    else:
        model = sklearn.tree.DecisionTreeClassifier(max_depth=10, random_state=0)
    measure(lambda: model.fit(X, y))
    if contestant == "fastmine":
        whole = fastmine.DecisionTreeClassifier(max_depth=10).fit(X, y)
        assert np.array_equal(model.tree_.n_node_samples, whole.tree_.n_node_samples)


@functools.cache
def in_memory(n_rows):
    return fastmine.DecisionTreeClassifier(max_depth=DEPTH).fit(*rows(n_rows, 0))


def rows(n_rows, seed):
    return make_agrawal(n_rows, flip=0.05, as_frame=False, random_state=seed)
