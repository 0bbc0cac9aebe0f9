"""A model of a fit on many cores. Its tasks run one by one on this thread, and are timed and placed on a clock.

Work outside tasks, work under the GIL and the start of threads are serial. Memory bandwidth is not a limit.
"""

import contextlib
import ctypes
import functools
import heapq
import os
import signal
import statistics
import time

import numba

from fastmine.core import threads
from fastmine.engine import team as members
from fastmine_kernels.engine import growth

_SAMPLE_SECONDS = 2e-4
_run = threads.run


def cpu_timed(work, *arguments):
    start = time.thread_time()
    value = work(*arguments)
    return time.thread_time() - start, value


@functools.cache
def _gil_sampler():
    """A signal handler that adds 1 to a counter if the interrupted thread holds the GIL, and that counter."""
    counter, add = os.eventfd(0), ctypes.CDLL(None).eventfd_write
    add.argtypes, add.restype = [ctypes.c_int, ctypes.c_uint64], ctypes.c_int
    holds_gil = ctypes.CFUNCTYPE(ctypes.c_int)(ctypes.cast(ctypes.pythonapi.PyGILState_Check, ctypes.c_void_p).value)

    @numba.cfunc("void(int32)")
    def handler(_):
        add(counter, holds_gil())

    return handler, counter


@contextlib.contextmanager
def _sampling_the_gil():
    """Yields a list, which then gets the seconds for which the GIL was held."""
    (handler, counter), held = _gil_sampler(), []
    previous = signal.getsignal(signal.SIGALRM)
    ctypes.CDLL(None).signal(signal.SIGALRM, ctypes.c_void_p(handler.address))
    signal.setitimer(signal.ITIMER_REAL, _SAMPLE_SECONDS / 2, _SAMPLE_SECONDS)
    try:
        yield held
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    os.eventfd_write(counter, 1)  # as a counter of 0 cannot be read
    held.append((os.eventfd_read(counter) - 1) * _SAMPLE_SECONDS)


@functools.cache
def launch_seconds(n_threads):
    """The processor time that it takes to start so many threads, and to wait for them."""

    def launch():
        start = time.process_time()
        _run(time.sleep, [0.002] * n_threads, n_threads)
        return time.process_time() - start

    return statistics.median(launch() for _ in range(9)) if n_threads > 1 else 0.0


class Model:
    """After `fit`, the modelled time is `serial + shared`."""

    def __init__(self, n_cores):
        self.serial = self.shared = self.launches = 0.0  # the last is a part of the first
        self._in_models, self._is_nested = 0.0, False
        for n_threads in range(n_cores + 1):
            launch_seconds(n_threads)
        _gil_sampler()

    def fit(self, work, monkeypatch):
        with monkeypatch.context() as patch:
            patch.setattr(threads, "run", functools.partial(self._launch, self._run_tasks))
            patch.setattr(members, "run_team", functools.partial(self._launch, self._run_team))
            seconds, _ = cpu_timed(work)
        self.serial += seconds - self._in_models + self.launches
        return self

    def _launch(self, model, *arguments):
        if self._is_nested:
            return _run(*arguments[:2], 1)
        self._is_nested = True
        seconds, value = cpu_timed(model, *arguments)
        self._is_nested, self._in_models = False, self._in_models + seconds
        return value

    def _run_tasks(self, task, items, n_threads):
        """Each task goes to the first free core."""
        n_threads = min(n_threads, len(items))
        if n_threads <= 1:
            seconds, results = cpu_timed(_run, task, items, 1)
            self.serial += seconds
            return results
        with _sampling_the_gil() as held:
            times, results = zip(*(cpu_timed(task, item) for item in items), strict=True)
        cores, under_gil = [0.0] * n_threads, min(held[0], sum(times))
        for seconds in times:
            heapq.heapreplace(cores, cores[0] + seconds)
        self.serial += under_gil
        self.shared += max(cores) * (1 - under_gil / sum(times))
        self.launches += launch_seconds(n_threads)
        return list(results)

    def _run_team(self, policy, team, stack, advance):
        """Members take one task at a time, in the order of their own clocks. So they wait as they would in earnest."""
        team, n_threads = team._replace(patience=0), len(team.states)
        seconds, waiting = cpu_timed(
            lambda: [
                members.Member(policy, team, thread, stack[: 0 if thread else None]) for thread in range(n_threads)
            ]
        )
        self.serial += seconds
        self.launches += launch_seconds(n_threads)
        grow, calls, idle_calls, started, working, now = growth.grow, [], [], set(), [], 0.0

        def take_turn(member):
            state = member.state
            before, was_full = (int(state["step"]), int(state["n_nodes"])), member.subtree
            seconds, goes_on = cpu_timed(member.take_turn, 0)
            if member not in started or not goes_on or member.subtree is not was_full:  # the turns of a real team
                self.serial += seconds - calls[-1] + min(idle_calls, default=0.0)
            started.add(member)
            if goes_on and (state["helped"] or before != (state["step"], state["n_nodes"])):
                in_kernel = max(calls[-1] - min(idle_calls, default=0.0), 0.0)  # less the cost of the call itself
                heapq.heappush(working, (now + in_kernel, member.thread, member))
                return True
            idle_calls[:] = [min([calls[-1], *idle_calls])]
            waiting.extend([member] * goes_on)
            return False

        growth.grow = lambda *arguments: calls.append(cpu_timed(grow, *arguments)[0])
        try:
            while waiting or working:
                ready, waiting[:] = list(waiting), []
                if not sum(map(take_turn, ready)) and working:
                    now, _, member = heapq.heappop(working)
                    waiting.insert(0, member)
        finally:
            growth.grow = grow
        self.shared += now
