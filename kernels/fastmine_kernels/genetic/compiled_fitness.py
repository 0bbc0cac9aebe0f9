"""The user's Numba functions behind one C signature, so that the loop calls them by address and compiles once."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np

from fastmine_kernels.runtime.jit import by_type, c_function, inline

Function = Callable[[np.ndarray], Any]


class CompiledFitness(NamedTuple):
    function: Any  # of a point, its width and the place for its objective and violation; it returns 1 on an exception
    has_own_threads: bool  # it reaches a `parallel=True` function, at any depth


def is_compiled(function: Any) -> bool:
    return bool(numba.extending.is_jitted(function))


def _excess_of(kind: Any) -> Callable[..., float]:
    def of_one(amounts: Any) -> float:
        return 0.0 if amounts <= 0 else amounts * 1.0

    def of_many(amounts: Any) -> float:
        total = 0.0
        for amount in amounts:
            total += _excess(amount)
        return total

    return of_one if isinstance(kind, numba.types.Number | numba.types.Boolean) else of_many


_excess: Callable[[Any], float] = by_type(_excess_of, lambda amounts: 0.0)


@inline
def _never(point: np.ndarray) -> float:
    return 0.0


@functools.lru_cache(maxsize=64)
def compile_fitness(
    fitness: Function, violation: Function | None, repair: Function | None, dtype: np.dtype
) -> CompiledFitness | None:
    """None if compiled code cannot call the functions or read their answers. Python then can, or says what is wrong."""
    repairs, constrains = repair is not None, violation is not None
    repaired, violation_of = repair or _never, violation or _never
    item, pointer = numba.from_dtype(dtype), numba.types.CPointer

    def guarded(address: Any, width: int, evaluation: Any) -> int:
        point = numba.carray(address, width)
        try:
            if repairs:
                point[:] = repaired(point)
                point = point.copy()  # the repaired point is kept, whatever the fitness function does to its own
            evaluation[1] = _excess(violation_of(point.copy())) if constrains else 0.0
            evaluation[0] = fitness(point)
        except Exception:
            return 1
        return 0

    try:
        function = c_function(guarded, numba.int64(pointer(item), numba.int64, pointer(numba.float64)))
    except numba.TypingError:
        return None
    return CompiledFitness(function, "numba_parallel_for" in function.inspect_llvm())
