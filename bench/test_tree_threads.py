"""How much of a tree's fit can be shared among threads, from a profile of its tasks on one thread."""

import heapq
import time

import pytest

import fastmine
from bench import workloads
from bench.test_trees import DEPTHS, LARGE
from bench.tree_contestants import cart
from fastmine.core import threads

CORES = 16


def profile(data, depth, monkeypatch):
    """Runs the tasks of a fit on `CORES` threads one by one. Returns its time, and the tasks' times by launch."""
    launches = []

    def run(task, items, n_threads):
        results, seconds = [], []
        for item in items:
            start = time.perf_counter()
            results.append(task(item))
            seconds.append(time.perf_counter() - start)
        launches.append(seconds)
        return results

    model = cart(fastmine, data, depth, n_jobs=CORES)
    with monkeypatch.context() as patch:
        patch.setattr(threads, "run", run)
        start = time.perf_counter()
        model.fit(data.X, data.y)
        return time.perf_counter() - start, launches


def time_on_cores(seconds):
    """How long a launch would last if each task went to the first free core."""
    cores = [0.0] * CORES
    for task in seconds:
        heapq.heapreplace(cores, cores[0] + task)
    return max(cores)


@pytest.mark.table("tree-threads")
@pytest.mark.parametrize(("workload", "depth"), [(workload, depth) for workload in LARGE for depth in DEPTHS])
def test_serial_share(measure, shrink, monkeypatch, workload, depth):
    data = getattr(workloads, workload)(shrink)
    measure(lambda: cart(fastmine, data, DEPTHS[depth], n_jobs=1).fit(data.X, data.y))
    one_thread = measure.result["seconds"]
    total, launches = sorted(profile(data, DEPTHS[depth], monkeypatch) for _ in range(3))[1]
    shared = [seconds for seconds in launches if len(seconds) > 1]
    serial = total - sum(map(sum, shared))
    assert 0 < serial < total
    measure.answer(serial_percent=round(100 * serial / one_thread, 1))
    measure.answer(modelled_gain_on_16_cores=round(one_thread / (serial + sum(map(time_on_cores, shared))), 1))
