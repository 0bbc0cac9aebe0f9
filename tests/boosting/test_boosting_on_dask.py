"""Boosting on a cluster of two processes of this machine."""

import os
import pickle
import runpy
import signal
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pytest
from distributed import Client, LocalCluster
from sklearn import clone

from fastmine.files.batches.cluster import Shards

local = runpy.run_path(Path(__file__).with_name("test_beyond_memory.py"))
CASES, table, in_memory, assert_same = (local[name] for name in ("CASES", "table", "in_memory", "assert_same"))


@pytest.fixture(scope="module")
def cluster():
    model, target = CASES["quantile"]
    frame = table(target, 100)
    clone(model).set_params(max_iter=1, memory_limit="1GB").fit(frame, frame["y"])  # so that no worker compiles
    with LocalCluster(n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client


def short(case):
    model, target = CASES[case]
    return clone(model).set_params(max_iter=2, max_leaf_nodes=8), table(target)


@pytest.mark.parametrize(("case", "n_partitions", "weight"), [("a scorer", 1, None), ("squared", 7, "w")])
def test_any_partitions_give_the_model_of_fit(client, case, n_partitions, weight):
    model, frame = short(case)
    source = dd.from_pandas(frame, npartitions=n_partitions)
    source, frame = source.map_partitions(lambda part: part[part.index >= 2000]), frame[2000:]  # may empty one
    assert_same(model.fit_table(source, "y", sample_weight=weight), in_memory(model, frame, weight))
    np.testing.assert_array_equal(
        np.concatenate(list(model.predict_table(source))), model.predict(frame[model.feature_names_in_])
    )


def test_the_held_out_rows_are_taken_in_as_by_fit(client):
    model, target = CASES["all rows in the end"]
    model, frame = clone(model).set_params(max_iter=3), table(target)
    assert_same(model.fit_table(dd.from_pandas(frame, npartitions=3), "y"), in_memory(model, frame))
    assert model.trees_[0].n_node_samples[0] < model.trees_[-1].n_node_samples[0] == len(frame)


def test_an_old_copy_of_a_shard_catches_up(client, monkeypatch):
    """Dask makes copies when it spills a shard, or moves its work."""
    model, frame = short("four classes")
    ask = Shards.ask

    def ask_an_old_copy(self, history, *arguments):
        shard, worker = next(iter(self.workers.items()))
        if len(history) == 4:
            copies.append(client.submit(pickle.dumps, shard).result())
        if len(history) == 33:
            del self.workers[shard]
            self.workers[client.submit(pickle.loads, copies.pop())] = worker
        return ask(self, history, *arguments)

    copies = []
    monkeypatch.setattr(Shards, "ask", ask_an_old_copy)
    assert_same(model.fit_table(dd.from_pandas(frame, npartitions=3), "y"), in_memory(model, frame))
    assert model.traffic_["passes"] > 33
    assert not copies


def test_a_killed_worker_changes_nothing(client, monkeypatch, tmp_path):
    model, frame = short("quantile")
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=2000)
    ask, killed = Shards.ask, []

    def ask_after_a_death(self, history, *arguments):
        if len(history) == 17:
            killed.append(client.run(os.getpid)[next(iter(self.workers.values()))])
            os.kill(killed[0], signal.SIGKILL)
        return ask(self, history, *arguments)

    monkeypatch.setattr(Shards, "ask", ask_after_a_death)
    model.fit_table(dd.read_parquet(tmp_path / "t.parquet", split_row_groups=True), "y", sample_weight="w")
    assert killed
    assert_same(model, in_memory(model, frame, "w"))
