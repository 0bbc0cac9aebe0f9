"""What a case measures with: the `measure` fixture, the store of results, fresh processes and peak memory."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import quote

from numba.core import event

SLOW = 10  # seconds; beside so many, the cost of a first call is lost in the noise
_ENOUGH_ROUNDS = 20


class Results:
    """One JSON file for each case, so that a table can be filled over several runs."""

    def __init__(self, folder):
        self.folder = folder

    def _path(self, case):
        return self.folder / case.table / quote(f"{case.row} by {case.contestant}.json", safe=" ,")

    def get(self, case):
        return json.loads(self._path(case).read_text()) if self._path(case).exists() else None

    def put(self, case, result):
        self._path(case).parent.mkdir(parents=True, exist_ok=True)
        self._path(case).write_text(json.dumps(result, default=lambda number: number.item()))

    def drop(self, case):
        self._path(case).unlink(missing_ok=True)


class Measure:
    """Times a case and notes its answer. A case that fails an assertion keeps no result."""

    def __init__(self, request, case, results):
        self.request, self.case, self.results = request, case, results
        self.result = {"answer": {}}

    def __call__(self, work, *, compiles=False):
        """Times `work()`, warm, and returns its value. `compiles` says that another process may compile for it."""
        budget = self.request.config.getoption("seconds")
        wait_for_calm()
        seconds, value = timed_warm(work, compiles)
        if seconds < budget:
            benchmark, affordable = self.request.getfixturevalue("benchmark"), int(budget / seconds)
            rounds = max(3, min(affordable, _ENOUGH_ROUNDS), min(affordable // 5, 1000))
            value = benchmark.pedantic(work, rounds=rounds)
            seconds = benchmark.stats.stats.median
        self.took(seconds)
        return value

    def took(self, seconds):
        """Sets a time that was taken in another way, such as by another process."""
        self.result["seconds"] = seconds

    def answer(self, **figures):
        """Figures to show beside the time: leaves, accuracy, memory."""
        self.result["answer"] |= figures

    def of(self, contestant=None, row=None):
        """The kept figures and "seconds" of another case of this table, or None. List that case before this one."""
        other = self.case._replace(contestant=contestant or self.case.contestant, row=row or self.case.row)
        result = self.results.get(other)
        return result["answer"] | {"seconds": result.get("seconds")} if result and "setting" in result else None


def wait_for_calm():
    """BLAS and OpenMP threads spin for a while after a call, which would leave the next contestant a core short."""
    for _ in range(60):
        start = time.process_time()
        time.sleep(0.005)
        if time.process_time() - start < 0.001:
            return


def timed(work):
    """The seconds that `work()` takes, and its value."""
    start = time.perf_counter()
    value = work()
    return time.perf_counter() - start, value


def timed_warm(work, compiles=False):
    """As `timed`, after a first call. That one counts only if it is very slow and nothing compiles during it."""
    with event.install_recorder("numba:compile") as compilations:
        seconds, value = timed(work)
    return timed(work) if compiles or compilations.buffer or seconds < SLOW else (seconds, value)


def in_fresh_process(code, **environment):
    """Runs Python code in a new interpreter, and returns the JSON on the last line that it prints."""
    return json.loads(python("-c", code, env=os.environ | environment).splitlines()[-1])


def python(*arguments, **options):
    """Runs a new interpreter, and returns what it prints."""
    done = subprocess.run(
        [sys.executable, *arguments], cwd=Path(__file__).parent.parent, capture_output=True, **options
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def fastmine_command(*arguments, **options):
    return python("-m", "fastmine", *arguments, **options)


def peak_bytes(work):
    """How far `work()` raises the resident memory at its peak, and its value. Needs Linux, and a fresh process."""

    def status(field):
        return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = status("VmRSS")
    value = work()
    return status("VmHWM") - before, value
