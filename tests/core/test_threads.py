import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest
import threadpoolctl

from fastmine.core.threads import run, spans, thread_count, useful_threads


def meet(n_threads):
    """Finishes only if that many tasks run at once."""
    barrier = threading.Barrier(n_threads, timeout=20)
    return sorted(run(lambda _: barrier.wait(), range(n_threads), n_threads))


def test_results_keep_their_order_and_all_threads_work():
    assert run(lambda item: item * 2, range(1000), 4) == list(range(0, 2000, 2))
    assert run(str, [], 4) == []
    assert meet(5) == [0, 1, 2, 3, 4]


def test_nested_calls_stay_on_their_thread():
    def outer(_):
        return {*run(lambda _: threading.get_ident(), range(20), 4)} == {threading.get_ident()}, thread_count(8)

    assert run(outer, range(6), 3) == [(True, 1)] * 6
    assert thread_count(8) == 8


def test_several_callers_share_the_pool():
    with ThreadPoolExecutor(4) as callers:
        assert list(callers.map(meet, [3] * 20)) == [[0, 1, 2]] * 20


def blas_threads(_=None):
    return {library["num_threads"] for library in threadpoolctl.threadpool_info() if library["user_api"] == "blas"}


@pytest.mark.skipif(not blas_threads(), reason="this BLAS cannot be controlled")
def test_blas_has_one_thread_inside_tasks_and_its_own_number_afterwards():
    with threadpoolctl.threadpool_limits(2, "blas"):
        assert run(blas_threads, range(6), 3) == [{1}] * 6
        assert blas_threads() == {2}
        with pytest.raises(ZeroDivisionError):
            run(lambda item: 1 / item, [0, 1], 2)
        assert blas_threads() == {2}


@pytest.mark.skipif(not blas_threads(), reason="this BLAS cannot be controlled")
def test_callers_that_overlap_leave_blas_as_they_found_it():
    before = blas_threads()
    with ThreadPoolExecutor(4) as callers:
        list(callers.map(meet, [2] * 40))
    assert blas_threads() == before


def test_the_first_error_is_raised_and_the_rest_is_not_started():
    started = []

    def task(item):
        started.append(item)
        time.sleep(0.05 if item == 3 else 0.001)
        if item in (3, 5):
            raise KeyError(item)

    with pytest.raises(KeyError, match="3"):
        run(task, range(10_000), 3)
    assert len(started) < 10_000


def test_ctrl_c_stops_the_work_and_leaves_no_task_running():
    started, finished, both = [], [], threading.Barrier(2, timeout=20)

    def task(item):
        started.append(item)
        both.wait()
        if threading.current_thread() is threading.main_thread():
            signal.raise_signal(signal.SIGINT)
        time.sleep(0.3)
        finished.append(item)

    with pytest.raises(KeyboardInterrupt):
        run(task, range(100), 2)
    assert len(started) == 2
    assert len(finished) == 1
    assert meet(2) == [0, 1]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_gets_threads_of_its_own():
    meet(3)
    with multiprocessing.get_context("fork").Pool(1) as child:
        assert child.apply_async(meet, [3]).get(60) == [0, 1, 2]


def test_a_thread_that_outlives_the_main_one_can_still_work():
    code = """
import threading
from fastmine.core.threads import run
threading.Thread(target=lambda: (threading.main_thread().join(), print(run(abs, [-1, -2], 2)))).start()
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[1, 2]"


def test_thread_counts(monkeypatch):
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    cores = joblib.cpu_count()
    assert [thread_count(n_jobs) for n_jobs in (None, -1, -2, -999, 3)] == [cores, cores, max(1, cores - 1), 1, 3]
    monkeypatch.setenv("NUMBA_NUM_THREADS", "")
    assert thread_count(None) == cores
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    assert [thread_count(None), thread_count(3)] == [1, 3]
    for wrong in (0, 1.5, True, "all"):
        with pytest.raises(ValueError, match="n_jobs"):
            thread_count(wrong)


def test_spans_cover_the_length():
    assert spans(5, 2) == [slice(0, 2), slice(2, 4), slice(4, 5)]
    assert spans(1, 0) == [slice(0, 1)]
    assert spans(0, 3) == []


def test_an_interruption_ends_the_nested_work_of_other_threads():
    started, steps = threading.Event(), []

    def step(index):
        started.set()
        steps.append(index)
        time.sleep(0.005)

    def task(_):
        if threading.current_thread() is threading.main_thread():
            started.wait(10)
            raise KeyboardInterrupt
        run(step, range(2000), 1)

    with pytest.raises(KeyboardInterrupt):
        run(task, range(2), 2)
    assert 0 < len(steps) < 2000


def test_threads_grow_with_the_work_up_to_those_allowed():
    counts = [useful_threads(8, n_cells, nanoseconds_each=10) for n_cells in (0, 1000, 100_000, 10**9)]
    assert counts == [1, 1, 3, 8]
