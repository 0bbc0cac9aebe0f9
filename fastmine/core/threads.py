"""The one thread pool. Work is cut into short tasks that call GIL-free kernels, so Ctrl-C takes effect between them."""

import collections
import contextlib
import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from numbers import Integral
from typing import Any, TypeVar

import joblib
import threadpoolctl

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_THREADS = 256
_REST_SECONDS = 1e-4
_NANOSECONDS_PER_THREAD = 500_000  # with less work each, waking threads and sharing the GIL cost more than they save


class _ThisThread(threading.local):
    in_task = False
    interrupted: threading.Event


_this_thread = _ThisThread()


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MAX_THREADS, thread_name_prefix="fastmine")  # threads start only when needed


@functools.cache
def _usable_cores() -> int:
    return int(joblib.cpu_count())  # heeds affinity and container quotas


@functools.cache
def _blas_libraries(with_scipy: bool) -> Any:
    """Finding them is slow, so it is repeated only once SciPy has loaded its own."""
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


@functools.cache
def _blas_lock() -> threading.Lock:
    return threading.Lock()


if hasattr(os, "register_at_fork"):  # a child inherits the pool but not its threads
    os.register_at_fork(after_in_child=_pool.cache_clear)
    os.register_at_fork(after_in_child=_usable_cores.cache_clear)
    os.register_at_fork(after_in_child=_blas_lock.cache_clear)


def thread_count(n_jobs: int | None) -> int:
    """The threads that `n_jobs` asks for: None or -1 is every usable core, -2 all but one."""
    if n_jobs is None:
        n_jobs = -1
    if not isinstance(n_jobs, (int, Integral)) or isinstance(n_jobs, bool) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None (all cores) or an integer other than 0, not {n_jobs!r}.")
    if _this_thread.in_task:
        return 1
    if n_jobs > 0:
        return min(int(n_jobs), _MAX_THREADS)
    # joblib sets this variable in its workers, to share the cores out among them.
    limit = os.environ.get("NUMBA_NUM_THREADS", "")
    cores = min(_usable_cores(), int(limit) if limit.isdecimal() else _MAX_THREADS)
    return max(1, cores + 1 + int(n_jobs))


def useful_threads(n_threads: int, n_items: float, nanoseconds_each: float) -> int:
    """How many of `n_threads` repay their start, given a rough time for each item (a cell, a row) on one core."""
    return min(n_threads, 1 + int(n_items * nanoseconds_each / _NANOSECONDS_PER_THREAD))


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keeps BLAS from starting threads inside ours, which would fight them for the cores.

    Some libraries have one setting for the whole process. If another caller has limited one, that caller restores it.
    """
    with contextlib.ExitStack() as limits:
        with _blas_lock():
            libraries = _blas_libraries("scipy.linalg" in sys.modules)
            if threaded := [each["filepath"] for each in libraries.info() if each["num_threads"] != 1]:
                limits.enter_context(libraries.select(filepath=threaded).limit(limits=1))
        yield


def run(task: Callable[[Item], Result], items: Sequence[Item], n_threads: int) -> list[Result]:
    """`[task(item) for item in items]` on up to `n_threads` threads, this one included. Nested calls run inline."""
    n_helpers = min(n_threads, len(items)) - 1
    if _this_thread.in_task:
        return [task(item) for item in _until_interrupted(items)]
    if n_helpers <= 0:
        return [task(item) for item in items]
    with one_blas_thread():
        return _run_with_helpers(task, items, n_helpers)


def _run_with_helpers(task: Callable[[Item], Result], items: Sequence[Item], n_helpers: int) -> list[Result]:
    results: list[Any] = [None] * len(items)
    errors: dict[int, BaseException] = {}
    pending = iter(range(len(items)))
    interrupted = threading.Event()

    def drain() -> None:
        _this_thread.in_task, _this_thread.interrupted = True, interrupted
        try:
            for index in pending:
                try:
                    results[index] = task(items[index])
                except Exception as error:
                    errors[index] = error
                    return
        finally:
            _this_thread.in_task = False
            _exhaust(pending)

    def assist() -> None:
        with one_blas_thread():  # for the libraries that have a setting for each thread
            drain()

    helpers = []
    try:
        with contextlib.suppress(RuntimeError):  # no thread can start at a system's limit, or once Python is exiting
            for _ in range(n_helpers):
                helpers.append(_pool().submit(assist))
        drain()
        _join(helpers)
    except BaseException:
        interrupted.set()
        _exhaust(pending)
        _join(helpers)  # so that no task writes once the caller has moved on
        raise
    if errors:
        raise errors[min(errors)]  # the one that a single thread would have met
    return results


def run_aside(task: Callable[[], Result]) -> Result:
    """Waits for a long task that cannot be cut up. Ctrl-C abandons it, so it must write only to scratch arrays."""
    try:
        future = _pool().submit(task)
    except RuntimeError:  # no thread can start
        return task()
    while not wait([future], 0.05).done:  # an endless wait ignores Ctrl-C on Windows, and under Polars' handler
        heed_interrupt()
    return future.result()


@contextlib.contextmanager
def assisting(task: Callable[[int], object], n_threads: int, dismiss: Callable[[], object]) -> Iterator[None]:
    """Meanwhile, threads 1 to `n_threads - 1` call `task(thread)` again and again. `dismiss` must end those calls.

    The task should return when it has found no work for a while. No work may depend on the threads, as none may start.
    """
    if n_threads == 1:
        yield
        return
    dismissed, helpers = threading.Event(), []

    def assist(thread: int) -> None:
        while not dismissed.wait(_REST_SECONDS):
            task(thread)

    try:
        with contextlib.suppress(RuntimeError):
            for thread in range(1, n_threads):
                helpers.append(_pool().submit(assist, thread))
        yield
    finally:
        dismissed.set()
        dismiss()
        _join(helpers)


@functools.cache
def yield_address() -> int:
    """Of the system's function that offers the processor to another thread, for kernels that wait."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def heed_interrupt() -> None:
    """Only the main thread receives Ctrl-C. A long task in another ends here, or at the next item of a nested call."""
    if _this_thread.in_task and _this_thread.interrupted.is_set():
        raise CancelledError


def _until_interrupted(items: Sequence[Item]) -> Iterator[Item]:
    for item in items:
        heed_interrupt()
        yield item


def _join(helpers: list[Future[None]]) -> None:
    for future in helpers:
        if not future.cancel():
            future.result()


def _exhaust(pending: Iterator[int]) -> None:
    """After an error or Ctrl-C, leaves nothing for the other threads to start."""
    collections.deque(pending, maxlen=0)


def spans(length: int, size: int) -> list[slice]:
    """Consecutive slices of `size` items. They never depend on the thread count, so neither do sums over them."""
    size = max(1, size)
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]
