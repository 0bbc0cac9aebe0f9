"""One method on one file, in a process of its own, as only there can its peak memory be told."""

import contextlib
import logging
import math
import multiprocessing
import re
import signal
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import fastmine
from fastmine.core import extras
from fastmine.out_of_core.study.generating import TARGET
from fastmine.out_of_core.study.shortcuts import FittedMethod, fit_shortcut

_EXACT = {"sliq": "SLIQClassifier", "sprint": "SPRINTClassifier", "rainforest": "RainForestClassifier"}
MEASURES = ("seconds", "peak_bytes", "passes", "bytes_moved", "accuracy", "leaves")


class Trial(NamedTuple):
    method: str
    train: Path
    tiny: Path  # a fit of this comes first, to load the code
    test: Path
    memory_limit: int
    workers: int
    max_depth: int


def run_in_process(trial: Trial) -> dict[str, Any]:
    """The `MEASURES`, or an "error". Peak memory is what the run adds to that of the same on the tiny file."""
    context: Any = multiprocessing.get_context("spawn")
    if "forkserver" in multiprocessing.get_all_start_methods():  # it imports once for all
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__])
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_report, args=(trial, theirs))  # no daemon, as those cannot start Dask's workers
    process.start()
    theirs.close()
    try:
        with ours:
            return dict(ours.recv())
    except EOFError:
        process.join()
        return {"error": f"The process ended with code {process.exitcode}, perhaps for lack of memory."}
    finally:
        process.kill()
        process.join()


def _report(trial: Trial, pipe: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent gets it too, and ends this process
    try:
        pipe.send(_measure(trial))
    except (ValueError, MemoryError, OSError) as error:
        pipe.send({"error": str(error) or type(error).__name__})


def _measure(trial: Trial) -> dict[str, Any]:
    with _processes(trial) as peak_bytes:
        _fit(trial._replace(train=trial.tiny, memory_limit=1 << 30))
        footprint, start = peak_bytes(), time.perf_counter()
        fitted = _fit(trial)
        seconds, peak = time.perf_counter() - start, peak_bytes() - footprint
    X = fastmine.read_table(trial.test)
    y = X.pop(TARGET).to_numpy()
    moved = sum(amount for name, amount in fitted.traffic.items() if name.startswith("bytes"))
    accuracy = float((fitted.predict(X) == y).mean())
    figures = round(seconds, 3), peak, round(fitted.traffic["passes"], 2), moved, accuracy, fitted.n_leaves
    return dict(zip(MEASURES, figures, strict=True))


@contextlib.contextmanager
def _processes(trial: Trial) -> Iterator[Callable[[], float]]:
    """Starts the workers, if the method has any, and yields what adds up the peak memory of all processes."""
    if trial.method != "dask":
        yield _peak_bytes
        return
    distributed = extras.require("distributed", "dask")
    here = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": str(trial.train.parent)}
    with distributed.Client(
        n_workers=trial.workers, threads_per_worker=1, silence_logs=logging.ERROR, **here
    ) as client:
        yield lambda: _peak_bytes() + sum(client.run(_peak_bytes).values())


def _fit(trial: Trial) -> FittedMethod:
    options: dict[str, Any] = {"max_depth": trial.max_depth, "n_jobs": trial.workers}
    if trial.method == "memory":
        X = fastmine.read_table(trial.train)
        y = X.pop(TARGET)
        tree = fastmine.DecisionTreeClassifier(**options).fit(X, y)
        return FittedMethod(tree.predict, tree.get_n_leaves(), {"passes": 1, "bytes_read": trial.train.stat().st_size})
    if trial.method == "dask":
        frame = extras.require("dask.dataframe", "dask").read_parquet(trial.train, split_row_groups=True)
        frame = frame.repartition(npartitions=max(frame.npartitions, 2 * trial.workers))
        tree = fastmine.RainForestClassifier(memory_limit=trial.memory_limit, **options).fit_table(frame, TARGET)
        return FittedMethod(
            tree.predict, tree.get_n_leaves(), tree.traffic_ | {"bytes_read": trial.train.stat().st_size}
        )
    if trial.method in _EXACT:
        method = getattr(fastmine, _EXACT[trial.method])
        tree = method(memory_limit=trial.memory_limit, scratch_dir=trial.train.parent, **options)
        if trial.method == "rainforest" and trial.train == trial.tiny:  # which "auto" would leave to the engine
            tree.set_params(strategy="hybrid")
        return FittedMethod(tree.fit_table(trial.train, TARGET).predict, tree.get_n_leaves(), tree.traffic_)
    return fit_shortcut(trial.method, trial.train, trial.memory_limit, trial.workers, trial.max_depth)


def _peak_bytes() -> float:
    """The most that this process has had resident, mapped files included. Windows does not tell."""
    with contextlib.suppress(OSError):  # on Linux, the other figure may be the parent's
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    with contextlib.suppress(ImportError):
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return math.nan
