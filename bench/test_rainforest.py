"""RainForest on Agrawal's function 7 with 5% of the labels flipped, at depth 12: from a file, and on Dask."""

import contextlib
import os
import time
from pathlib import Path

import pytest

from bench import kept
from bench.measure import in_fresh_process
from fastmine import DecisionTreeClassifier, RainForestClassifier, read_table
from fastmine.datasets import make_agrawal
from fastmine.out_of_core.study.generating import write_agrawal

DEPTH = 12
UNSEEN = 100_000  # rows

# The peak counts from the end of a fit on a tiny file, which has loaded all the code.
FIT = """
import json, time
from bench.measure import peak_bytes
from bench.test_rainforest import DEPTH, accuracy
from fastmine import RainForestClassifier
for strategy in ("hybrid", "auto"):
    RainForestClassifier(max_depth=3, strategy=strategy).fit_table({tiny!r}, "group")
model = RainForestClassifier(max_depth=DEPTH, memory_limit={limit!r})
start = time.perf_counter()
peak, _ = peak_bytes(lambda: model.fit_table({path!r}, "group"))
seconds = time.perf_counter() - start
print(json.dumps([seconds, peak, model.get_n_leaves(), accuracy(model), model.traffic_]))
"""


def file_of(n_rows):
    return str(kept.file(f"agrawal-{n_rows}.parquet", lambda path: write_agrawal(path, n_rows, 9, 0, flip=0.05)))


def accuracy(model):
    return round(float(model.score(*make_agrawal(UNSEEN, flip=0.05, random_state=1))), 4)


def fit_alone(measure, n_rows, megabytes):
    code = FIT.format(tiny=file_of(2000), path=file_of(n_rows), limit=f"{megabytes}MB")
    seconds, peak, leaves, score, traffic = in_fresh_process(code)
    measure.took(seconds)
    measure.answer(leaves=leaves, accuracy=score, peak_MB=peak >> 20)
    assert score > 0.94
    assert peak <= megabytes << 20
    return seconds, traffic


def spark_tree(spark, path):
    from pyspark.ml import classification
    from pyspark.ml.feature import VectorAssembler
    from pyspark.sql.functions import col

    frame, n_values = spark.read.parquet(path), {"elevel": 5, "car": 21, "zipcode": 9}
    names = [name for name in frame.columns if name != "group"]
    nominal = {name: {"ml_attr": {"type": "nominal", "num_vals": size}} for name, size in n_values.items()}
    frame = frame.select(
        *(col(name).cast("double").alias(name, metadata=nominal.get(name, {})) for name in names),
        (col("group") == "B").cast("double").alias("label", metadata={"ml_attr": {"type": "nominal", "num_vals": 2}}),
    )
    rows = VectorAssembler(inputCols=names, outputCol="features").transform(frame).select("features", "label")
    return classification.DecisionTreeClassifier(maxDepth=DEPTH, maxBins=256, maxMemoryInMB=1024), rows


@pytest.mark.table("rainforest", packages=("pyspark",))
@pytest.mark.parametrize("contestant", ["Spark MLlib", "fastmine"])
def test_against_spark(measure, shrink, contestant):
    """5M rows from Parquet, 256 MB."""
    if contestant == "fastmine":
        fit_alone(measure, 5_000_000 // shrink, 256)
        return
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    builder = pytest.importorskip("pyspark.sql").SparkSession.builder.master("local[*]")
    settings = {"spark.driver.memory": "8g", "spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1"}
    with builder.config(map=settings).getOrCreate() as spark:

        def fit(n_rows):
            learner, rows = spark_tree(spark, file_of(n_rows // shrink))
            return learner.fit(rows)

        file_of(5_000_000 // shrink)
        fit(500_000)  # warms the JVM
        model = measure(lambda: fit(5_000_000))
        unseen = spark_tree(spark, file_of(UNSEEN))[1]
        assert model.transform(unseen).where("prediction = label").count() > 0.94 * UNSEEN
        measure.answer(leaves=(model.numNodes + 1) // 2)


@pytest.mark.table("rainforest-memory")
@pytest.mark.parametrize("way", ["CART from a frame", "RainForest from Parquet"])
def test_against_the_tree_in_memory(measure, shrink, way):
    path = file_of(5_000_000 // shrink)
    if way.startswith("CART"):
        X = read_table(path)
        y = X.pop("group")
        model = measure(lambda: DecisionTreeClassifier(max_depth=DEPTH).fit(X, y))
    else:
        model = measure(lambda: RainForestClassifier(max_depth=DEPTH, memory_limit="256MB").fit_table(path, "group"))
    measure.answer(leaves=int(model.get_n_leaves()))
    if not way.startswith("CART") and (cart := measure.of(row="CART from a frame")):
        measure.answer(times_as_long=round(measure.result["seconds"] / cart["seconds"], 2))
        assert cart["leaves"] == model.get_n_leaves()


@pytest.mark.table("rainforest-rows")
@pytest.mark.parametrize("rows", ["10M rows", "100M rows"])
def test_more_rows(measure, shrink, rows):
    n_rows = int(rows.removesuffix("M rows")) * 10**6 // shrink
    seconds, traffic = fit_alone(measure, n_rows, 1024)
    measure.answer(ns_per_row=round(seconds / n_rows * 1e9), passes=round(traffic["passes"]))


def loopback_bytes():
    return int(Path("/sys/class/net/lo/statistics/tx_bytes").read_text())


@contextlib.contextmanager
def workers(count):
    distributed = pytest.importorskip("distributed")
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=count, **options) as cluster, distributed.Client(cluster):
        yield


@pytest.mark.table("rainforest-dask", packages=("distributed",))
@pytest.mark.parametrize("cluster", ["1 worker", "2 workers"])
def test_dask(measure, shrink, cluster):
    """All that crosses the loopback device counts as moved: Dask's own messages, and both legs via the scheduler."""
    dd, path = pytest.importorskip("dask.dataframe"), file_of(20_000_000 // shrink)
    model = RainForestClassifier(max_depth=DEPTH)
    with workers(int(cluster[0])):
        model.fit_table(dd.read_parquet(file_of(UNSEEN)).repartition(npartitions=8), "group")
        before, start = loopback_bytes(), time.perf_counter()
        model.fit_table(dd.read_parquet(path, blocksize="16MB"), "group")
        seconds, moved = time.perf_counter() - start, loopback_bytes() - before
    measure.took(seconds)
    alone = measure.of(row="1 worker") if cluster != "1 worker" else None
    measure.answer(speed_up=round(alone["seconds"] / seconds, 2) if alone else 1, leaves=model.get_n_leaves())
    measure.answer(moved_MB=round(moved / 2**20, 1), percent_of_the_file=round(100 * moved / os.path.getsize(path), 1))
    assert accuracy(model) > 0.94
    assert not alone or alone["leaves"] == model.get_n_leaves()
