"""Gradient boosting from a file and on Dask: Agrawal's function 7 with 5% of the labels flipped, and 31 leaves."""

import os

import pytest

from bench.measure import in_fresh_process, timed
from bench.test_rainforest import UNSEEN, accuracy, file_of, loopback_bytes, workers
from fastmine import HistGradientBoostingClassifier

N_ITERATIONS = 30
MEGABYTES = 512

# The peak counts from the end of a fit on a tiny file, which has loaded all the code.
FIT = """
import json, fastmine
from bench.measure import peak_bytes, timed
from bench.test_boosting_beyond import MEGABYTES, accuracy, booster

def fit(path):
    if {from_file}:
        model = booster(memory_limit=f"{{MEGABYTES}}MB")
        return peak_bytes(lambda: timed(lambda: model.fit_table(path, "group")))
    X = fastmine.read_table(path)
    y = X.pop("group")
    return peak_bytes(lambda: timed(lambda: booster().fit(X, y)))

fit({tiny!r})
peak, (seconds, model) = fit({path!r})
print(json.dumps([seconds, peak, accuracy(model)]))
"""


def booster(**settings):
    return HistGradientBoostingClassifier(max_iter=N_ITERATIONS, early_stopping=False, **settings)


@pytest.mark.table("boosting-file")
@pytest.mark.parametrize("rows", ["10M rows in memory", "50M rows from Parquet"])
def test_from_a_file(measure, shrink, rows):
    n_rows, from_file = int(rows.partition("M")[0]) * 10**6 // shrink, "Parquet" in rows
    seconds, peak, score = in_fresh_process(FIT.format(from_file=from_file, tiny=file_of(2000), path=file_of(n_rows)))
    measure.took(seconds)
    per_row, in_memory = seconds / n_rows * 1e9, measure.of(row="10M rows in memory") if from_file else None
    measure.answer(ns_per_row=round(per_row), times_in_memory=round(per_row / in_memory["ns_per_row"], 2) if in_memory else 1)
    measure.answer(accuracy=score, peak_MB=peak >> 20)
    assert score > 0.92
    assert not from_file or peak <= MEGABYTES << 20


def fit_ours(frame):
    return booster().fit_table(frame, "group")


def fit_lightgbm(frame):
    model = pytest.importorskip("lightgbm").DaskLGBMClassifier(n_estimators=N_ITERATIONS, verbose=-1)
    frame = frame.persist()  # or the inputs and the target would each read the file
    return model.fit(frame.drop(columns="group"), (frame["group"] == "B").astype("int8")).to_local()


@pytest.mark.table("boosting-dask", packages=("distributed", "lightgbm"))
@pytest.mark.parametrize("contestant", ["LightGBM", "fastmine"])
@pytest.mark.parametrize("cluster", ["1 worker", "2 workers"])
def test_dask(measure, shrink, cluster, contestant):
    dd, path = pytest.importorskip("dask.dataframe"), file_of(20_000_000 // shrink)
    fit, unseen = fit_ours if contestant == "fastmine" else fit_lightgbm, dd.read_parquet(file_of(UNSEEN))
    with workers(int(cluster[0])):
        fit(unseen.repartition(npartitions=8))
        before = loopback_bytes()
        seconds, model = timed(lambda: fit(dd.read_parquet(path, blocksize=os.path.getsize(path) // 40)))
        moved = loopback_bytes() - before
    measure.took(seconds)
    alone = measure.of(row="1 worker") if cluster != "1 worker" else None
    score = accuracy(model) if contestant == "fastmine" else accuracy(model, lambda y: y == "B")
    measure.answer(speed_up=round(alone["seconds"] / seconds, 2) if alone else 1)
    measure.answer(accuracy=score, moved_MB=round(moved / 2**20))
    assert score > 0.92
    assert not (alone and contestant == "fastmine") or alone["accuracy"] == score
