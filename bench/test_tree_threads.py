"""What a tree's fit would gain from many cores, by the model in `many_cores.py`, and its memory traffic."""

import itertools
import statistics
import sys

import numpy as np
import pytest

import fastmine
from bench import workloads
from bench.many_cores import Model, cpu_timed
from bench.test_trees import DEPTHS, LARGE
from bench.tree_contestants import cart
from fastmine.engine.dataset import HISTOGRAM_ITEMS, build_dataset

CORES = 16
CACHE_BYTES = 1 << 20  # of each core


def traffic(model, data):
    """An estimate of the bytes that a fit moves, in ranking and in the nodes that outgrow a core's cache."""
    table = model._training_table(data.X, declared=False)
    n_listed = len(build_dataset(table, HISTOGRAM_ITEMS // max(data.n_classes, 1), 1).columns.lists)
    n_coded, tree = table.n_columns - n_listed, model.tree_
    # A listed cell is copied, counted, dealt and ranked; a coded one is numbered, laid out and reordered.
    ranking = table.n_rows * (n_listed * (16 + 8 + 20 + 20) + n_coded * (10 + 4 + 4))
    per_row = 8 * n_listed + 2 * n_coded + 8 + (2 if data.n_classes else 8)  # with its index, mark and target
    n_rows = tree.n_node_samples[tree.feature >= 0].astype(np.int64)
    passes = per_row + 2 * (per_row - 2 * n_coded)  # all is read to search, and all but codes read and written to split
    return ranking + passes * int(n_rows[n_rows * per_row > CACHE_BYTES].sum())


@pytest.mark.skipif(sys.platform != "linux", reason="the GIL is sampled by Linux's means")
@pytest.mark.table("tree-threads")
@pytest.mark.parametrize(("workload", "depth"), [*itertools.product(LARGE, DEPTHS), ("agrawal-10M", "depth-12")])
def test_modelled_gain(measure, shrink, monkeypatch, workload, depth):
    data = workloads.agrawal(shrink, 10**7) if workload == "agrawal-10M" else getattr(workloads, workload)(shrink)
    alone, shared = (cart(fastmine, data, DEPTHS[depth], n_jobs=n_jobs) for n_jobs in (1, CORES))
    alone.fit(data.X, data.y)
    measure.took(one_thread := statistics.median(cpu_timed(alone.fit, data.X, data.y)[0] for _ in range(3)))
    models = [Model(CORES).fit(lambda: shared.fit(data.X, data.y), monkeypatch) for _ in range(3)]
    model = sorted(models, key=lambda model: model.serial + model.shared)[1]
    np.testing.assert_array_equal(shared.tree_.threshold, alone.tree_.threshold)
    seconds = model.serial + model.shared
    measure.answer(serial_percent=round(100 * model.serial / one_thread, 1))
    measure.answer(modelled_gain_on_16_cores=round(one_thread / seconds, 1))
    measure.answer(**{"GB/s needed": round(traffic(alone, data) / seconds / 1e9)})
