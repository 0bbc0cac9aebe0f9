"""What a fit beyond memory may use."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from fastmine.core.threads import thread_count
from fastmine.files.batches.memory import Budget
from fastmine.files.batches.scratch import Scratch, Traffic


class Resources(NamedTuple):
    budget: Budget
    scratch: Scratch
    traffic: Traffic
    n_threads: int


@contextlib.contextmanager
def open_resources(memory_limit: int | str, scratch_dir: Any, n_jobs: int | None) -> Iterator[Resources]:
    """Checks an estimator's parameters of these names. All scratch files are closed on leaving."""
    with Scratch(scratch_dir, Traffic()) as scratch:
        scratch.check()
        yield Resources(Budget(memory_limit), scratch, scratch.traffic, thread_count(n_jobs))
