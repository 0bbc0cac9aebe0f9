"""Gradient boosting from a file and on Dask: Agrawal's function 7 with 5% of the labels flipped, and 31 leaves."""

import pytest

from bench.measure import in_fresh_process, timed
from bench.test_rainforest import UNSEEN, file_of, loopback_bytes, workers
from fastmine import HistGradientBoostingClassifier
from fastmine.datasets import make_agrawal

N_ITERATIONS = 30
MEGABYTES = 512

# The peak counts from the end of a fit on a tiny file, which has loaded all the code.
FIT = """
import json, fastmine
from bench.measure import peak_bytes, timed
from bench.test_boosting_beyond import MEGABYTES, booster
from bench.test_rainforest import accuracy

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
    measure.answer(
        ns_per_row=round(per_row), times_in_memory=round(per_row / in_memory["ns_per_row"], 2) if in_memory else 1
    )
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
    fit = fit_ours if contestant == "fastmine" else fit_lightgbm
    with workers(int(cluster[0])):
        fit(dd.read_parquet(file_of(UNSEEN)).repartition(npartitions=8))
        before = loopback_bytes()
        seconds, model = timed(lambda: fit(dd.read_parquet(path, blocksize="16MB")))
        moved = loopback_bytes() - before
    measure.took(seconds)
    alone = measure.of(row="1 worker") if cluster != "1 worker" else None
    X, y = make_agrawal(UNSEEN, flip=0.05, random_state=1)
    score = round(float(model.score(X.astype(float), y if contestant == "fastmine" else y == "B")), 4)
    measure.answer(speed_up=round(alone["seconds"] / seconds, 2) if alone else 1)
    measure.answer(accuracy=score, moved_MB=round(moved / 2**20))
    assert score > 0.92
    assert not (alone and contestant == "fastmine") or alone["accuracy"] == score
