"""Waiting, for threads that stay inside a kernel. `pause` is the address of the system's call to yield the core."""

import numpy as np

from fastmine_kernels.runtime.intrinsics import atomic_add, atomic_replace, call_address
from fastmine_kernels.runtime.jit import helper, inline

LINE = 16  # signals this far apart share no cache line
IDLE_SPINS = 5000  # before a thread that has no work returns
_SPINS = 2000  # before a waiting thread offers its core to others


@inline
def spin(n_spins: int, pause: int) -> None:
    if n_spins > _SPINS:
        call_address(pause, 0, 0, 0)


@helper
def lock(signals: np.ndarray, at: int, pause: int) -> None:
    n_spins = 0
    while not atomic_replace(signals, at, 0, 1):
        n_spins += 1
        spin(n_spins, pause)


@inline
def unlock(signals: np.ndarray, at: int) -> None:
    atomic_add(signals, at, -1)
