"""Work in a forked child, whose crash or hang fails a test and does not end the run."""

import contextlib
import dis
import multiprocessing
import os
import resource
import signal
import traceback
import warnings

import psutil

EFFORT = int(os.environ.get("FASTMINE_FUZZ", 1))  # multiplies the number of corrupt inputs, and seeds them
PATIENCE = 600  # seconds, for a child that waits for a lock and so spends no processor time
SPARE_MEMORY = 1 << 30


@contextlib.contextmanager
def forked(work):
    """Runs `work(send)`. Gives the process, and a function that returns the next thing sent or raises EOFError."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)
    child = context.Process(target=work, args=[theirs.send])
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # about forking with threads
        child.start()
    theirs.close()

    def receive():
        assert ours.poll(PATIENCE), "the child hangs"
        return ours.recv()

    try:
        yield child, receive
    finally:
        child.kill()
        child.join()


def faults_among(cases, attempt, seconds=10):
    """What went wrong in `attempt(case)`, a line for each case, under caps on memory and on processor time for each."""
    faults, done = {}, 0

    def work(send):
        warnings.simplefilter("ignore")
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + SPARE_MEMORY, -1))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for _, case in cases[done:]:
            signal.setitimer(signal.ITIMER_PROF, seconds)  # its signal ends the process, even inside a kernel
            try:
                send(attempt(case))
            except Exception as error:
                send(describe(error))

    while done < len(cases):
        with forked(work) as (child, receive):
            for name, _ in cases[done:]:
                done += 1
                try:
                    if fault := receive():
                        faults[name] = fault
                except EOFError:
                    child.join()
                    faults[name] = "a hang" if child.exitcode == -signal.SIGPROF else f"a crash ({child.exitcode})"
                    break
    return "\n".join(f"{name}: {fault}" for name, fault in faults.items())


def is_refusal(error):
    """Whether a `raise` of fastmine's own gave it. An error of NumPy's or of an operator is a slip."""
    last = error.__traceback__
    while last.tb_next:
        last = last.tb_next
    is_raised = last.tb_frame.f_code.co_code[last.tb_lasti] == dis.opmap["RAISE_VARARGS"]
    is_ours = last.tb_frame.f_globals["__name__"].startswith("fastmine.")
    return isinstance(error, ValueError | TypeError) and is_raised and is_ours


def describe(error):
    ours = [frame for frame in traceback.extract_tb(error.__traceback__) if "/fastmine" in frame.filename]
    where = f"{ours[-1].filename.rpartition('fastmine')[2]}:{ours[-1].lineno}" if ours else ""
    return f"{type(error).__name__} at {where}: {error!s:.200}"
