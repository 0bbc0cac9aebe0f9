"""Threads, forks, Ctrl-C, and processes that start in other circumstances."""

import copy
import os
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tqdm

import fastmine_kernels
from fastmine.core import threads
from tests.contract.children import EFFORT, forked
from tests.contract.subjects import SUBJECTS, assert_same, held_to

ROOT = Path(__file__).parents[2]
SHARED_OUT = 20_000  # rows, enough that the work is cut up among the threads


@held_to()
def test_threads_and_forks_change_no_bit(subject, monkeypatch):
    X, y = subject.table(SHARED_OUT)

    def answer(n_jobs):
        return subject.answer(subject.fit(X, y, subject.make(n_jobs=n_jobs)), X)

    with monkeypatch.context() as patch:
        patch.setattr(threads, "_join", lambda helpers: pytest.fail("n_jobs=1 has shared out its work"))
        expected = answer(1)
    threads.run(time.sleep, [0.001] * 3, 3)  # so that the child inherits a pool, but not its threads
    with forked(lambda send: send(answer(3))) as (_, receive):
        assert_same(receive(), expected)


@held_to()
def test_several_threads_fit_at_once_and_share_a_model(subject):
    X, y = subject.table()
    shared = subject.fit(X, y)  # not yet used, so that the threads race to fill its caches
    with ThreadPoolExecutor(4) as pool:
        for answer in pool.map(lambda at: subject.answer(shared if at < 4 else subject.fit(X, y), X), range(7)):
            assert_same(answer, subject.expected)


@held_to()
def test_ctrl_c_is_answered_within_a_second_and_leaves_the_model_as_it_was(subject):
    """Seconds are those of the child's processor time, which a busy machine does not stretch."""
    (small, few), (X, y) = subject.table(), subject.table(300_000 * min(EFFORT, 10))
    earlier = subject.fit(small, few, subject.make(n_jobs=1))

    def work(send):
        model, signal_times = copy.copy(earlier), [time.process_time()]  # each time that a signal got through
        presses = [signal_times[0] + 0.06 * EFFORT + wait for wait in (0, 1)]  # pandas swallows one in a few hundred

        def listen(*_):
            signal_times.append(time.process_time())
            if presses and signal_times[-1] > presses[0]:
                del presses[0]
                os.kill(os.getpid(), signal.SIGINT)

        signal.signal(signal.SIGPROF, listen)
        signal.setitimer(signal.ITIMER_PROF, 0.01, 0.01)
        try:
            while presses:
                subject.fit(X, y, model := copy.copy(earlier))
        except KeyboardInterrupt:
            presses.clear()
            send(np.diff(signal_times.copy()).max())  # the list still grows
            send(subject.answer(model, small))

    expected = subject.expected
    with forked(work) as (_, receive):
        assert receive() < 1
        answer = receive()
    if not pd.DataFrame(answer).equals(pd.DataFrame(expected)):  # the signal came just as a fit had completed
        assert_same(answer, subject.answer(subject.fit(X, y, earlier), small))


@held_to()
def test_a_terminal_sees_progress_and_the_same_model(subject, monkeypatch):
    expected, steps = subject.expected, []
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(tqdm.tqdm, "update", lambda bar, step: steps.append(step))
    X, y = subject.table()
    assert_same(subject.answer(subject.fit(X, y), X), expected)
    if not any(steps):  # so little work may need no bar
        X, y = subject.table(SHARED_OUT)
        subject.answer(subject.fit(X, y), X)
    assert any(steps)


ANSWERS = """
import pickle, sys
from tests.contract.subjects import SUBJECTS
pickle.dump({str(each): each.expected for each in SUBJECTS if str(each) in sys.argv}, sys.stdout.buffer)
"""
# Permissions do not stop the superuser, and so the interpreter itself refuses.
READ_ONLY = """
import os, sys
def refuse_writing(event, details):
    writes = event == "os.mkdir" or (event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR))
    if writes and not isinstance(details[0], int) and not os.fsdecode(details[0]).startswith(os.environ["TMPDIR"]):
        raise PermissionError(13, "Read-only file system", details[0])
sys.addaudithook(refuse_writing)
"""


def start(program, subjects, **settings):
    path = os.pathsep.join([str(ROOT), str(Path(fastmine_kernels.__file__).parents[1])])
    environment = os.environ | {"PYTHONPATH": path} | {name: str(value) for name, value in settings.items()}
    command = [sys.executable, "-c", program, *map(str, subjects)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE)


def assert_answers(process, subjects):
    answers = pickle.loads(process.communicate()[0])
    for subject in subjects:
        assert_same(answers[str(subject)], subject.expected)


def test_a_read_only_install_and_another_hash_seed_change_nothing(tmp_path):
    assert all(len(subject.expected) for subject in SUBJECTS)  # compiled here, so that the child need not
    other_seed = int(os.environ.get("PYTHONHASHSEED") != "1")
    assert_answers(start(READ_ONLY + ANSWERS, SUBJECTS, TMPDIR=tmp_path, PYTHONHASHSEED=other_seed), SUBJECTS)
    assert not list(tmp_path.iterdir())


def test_two_processes_compile_at_once(tmp_path):
    """All families share one cache, so the one that compiles fastest stands for them."""
    subjects = [subject for subject in SUBJECTS if subject.name == "MDLPDiscretizer"]
    for process in [start(ANSWERS, subjects, NUMBA_CACHE_DIR=tmp_path) for _ in range(2)]:
        assert_answers(process, subjects)
    assert {path.suffix for path in tmp_path.rglob("*") if path.is_file()} == {".nbc"}
