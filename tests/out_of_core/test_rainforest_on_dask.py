"""RainForest on a cluster of two processes of this machine."""

import os
import runpy
import signal
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

from fastmine import RainForestClassifier, RainForestRegressor
from fastmine.datasets import make_agrawal
from fastmine.out_of_core.rainforest.cluster import ClusterStore

local = runpy.run_path(Path(__file__).with_name("test_rainforest.py"))
assert_engines_tree, made_table = local["assert_engines_tree"], local["made_table"]


@pytest.fixture(scope="module")
def cluster():
    for model in (RainForestClassifier, RainForestRegressor):  # so that the workers need not each compile
        model(strategy="read").fit(pd.DataFrame({"x": range(40), "c": list("ab") * 20}), np.arange(40) % 7)
    with LocalCluster(n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client


@pytest.mark.parametrize(
    ("seed", "criterion", "n_partitions"),
    [(1, "gini", 1), (2, "entropy", 3), (4, "gain_ratio", 11), (5, "distance", 4), (7, "sdr", 5)],
)
def test_random_tables(client, seed, criterion, n_partitions):
    X, y, _ = made_table(seed, 3000)
    X["text"] = pd.Series(np.repeat(list("dcbae"), 600)).where(y.codes != 1)  # no partition holds every category
    y = y.codes + np.sin(np.arange(3000)) if criterion == "sdr" else y
    model = (RainForestRegressor if criterion == "sdr" else RainForestClassifier)(criterion=criterion, max_depth=4)
    if seed == 2:
        model.set_params(class_weight="balanced")
    if seed > 4:
        model.set_params(prune="auto")
    assert_engines_tree(model.fit_table(dd.from_pandas(X.assign(y=y), npartitions=n_partitions), "y"), X, y)


@pytest.mark.filterwarnings("ignore:Sending large graph")
def test_empty_partitions_unlabelled_rows_and_many_shares(client):
    X, y = make_agrawal(200_000, flip=0.05, random_state=0)
    table = X.assign(group=pd.Series(y).where(X["age"] != 40)).sort_values("salary", ignore_index=True)
    frame = dd.from_pandas(table, npartitions=24)
    frame, model = frame[frame["salary"] > 40_000], RainForestClassifier(max_depth=3, memory_limit="1MB")
    with pytest.raises(ValueError, match="missing in some rows"):
        model.fit_table(frame, "group")
    table = table[table["salary"] > 40_000].dropna()
    assert_engines_tree(model.fit_table(frame, "group", drop_unlabelled=True), table[X.columns], table["group"])


def test_rows_stay_on_their_workers(client, tmp_path):
    X, y = make_agrawal(200_000, flip=0.05, random_state=0)
    X.assign(group=y).to_parquet(tmp_path / "loans.parquet", row_group_size=25_000)

    def received():
        return sum(client.run(lambda dask_worker: dask_worker.state.transfer_incoming_count_total).values())

    before = received()
    RainForestClassifier(max_depth=8).fit_table(dd.read_parquet(tmp_path, split_row_groups=True), "group")
    assert received() == before


@pytest.mark.parametrize("question", ["count", "probe"])
def test_a_worker_dies_during_the_fit(client, question, monkeypatch, tmp_path):
    X, y = make_agrawal(400_000, flip=0.05, random_state=0)
    X = X.astype({"elevel": int, "car": str, "zipcode": int})
    X.assign(group=y).to_parquet(tmp_path / "loans.parquet", row_group_size=25_000)
    ask, calls, killed = getattr(ClusterStore, question), iter(range(1000)), []

    def ask_after_a_death(self, *arguments):
        if next(calls) == 3:
            victim = next(iter(self.shards.workers.values()))
            killed.append(client.run(os.getpid)[victim])
            os.kill(killed[0], signal.SIGKILL)
        return ask(self, *arguments)

    monkeypatch.setattr(ClusterStore, question, ask_after_a_death)
    client.wait_for_workers(2)
    frame = dd.read_parquet(tmp_path / "loans.parquet", split_row_groups=True)
    model = RainForestClassifier(max_depth=5).fit_table(frame, "group")
    assert killed
    assert_engines_tree(model, X, y)
    assert 0 < model.traffic_["bytes_sent"] < 0.1 * X.memory_usage().sum()


def test_refusals(client):
    frame = dd.from_pandas(pd.DataFrame({"x": [1.0, np.inf], "y": [0, 1]}), npartitions=1)
    for source, target, message in [(frame, "z", "'z'"), (frame[["y"]], "y", "besides"), (frame, "y", "infinity")]:
        with pytest.raises(ValueError, match=message):
            RainForestClassifier().fit_table(source, target)
    with pytest.raises(ValueError, match="rows stay where they are"):
        RainForestClassifier(strategy="write").fit_table(frame, "y")


def test_a_frame_needs_a_client():
    frame = dd.from_pandas(pd.DataFrame({"x": [1, 2], "y": [0, 1]}), npartitions=1)
    with pytest.raises(ValueError, match="needs a client"):
        RainForestClassifier().fit_table(frame, "y")
