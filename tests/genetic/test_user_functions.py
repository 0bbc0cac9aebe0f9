"""What the functions that users bring may do."""

import time

import numba
import numpy as np
import pytest

from fastmine import genetic
from fastmine.genetic.problem import Problem
from fastmine_kernels.genetic import loop

pytestmark = pytest.mark.kernels
BOX, SHORT = [(1, 2)] * 3, {"generations": 5, "random_state": 0}


@numba.njit
def total(x):
    return x.sum()


@numba.njit
def wiping(x):
    x[:] = 0
    return 0.0


@pytest.mark.parametrize("repair", [None, numba.njit(lambda x: x)])
def test_a_compiled_violation_may_change_its_point(repair):
    result = genetic.minimize(total, BOX, violation=wiping, repair=repair, **SHORT)
    assert result.fun == pytest.approx(result.x.sum())


@pytest.mark.parametrize(
    "fitness", [numba.njit(lambda x: (x.sum(),)), numba.jit(forceobj=True)(lambda x: float(np.sum(x)))]
)
def test_numba_functions_that_the_loop_cannot_call_go_through_python(fitness):
    assert genetic.minimize(fitness, BOX, **SHORT).fun == genetic.minimize(total, BOX, **SHORT).fun


def test_stop_iteration_reaches_the_caller():
    with pytest.raises(StopIteration):
        genetic.minimize(lambda x: next(iter(())), BOX, **SHORT)


def test_a_parallel_function_is_noticed_at_any_depth():
    inner = numba.njit(parallel=True)(lambda x: x.sum())
    outer = numba.njit(lambda x: inner(x))
    problems = [Problem(genetic.Real(BOX), f, None, None, False, None) for f in (total, outer)]
    assert [problem.has_own_threads for problem in problems] == [False, True]


def test_helpers_do_not_wait_for_ever_for_an_interrupted_leader(monkeypatch):
    evolve = loop.evolve

    def interrupted(*arguments):
        *_, shares, _, _, _, leads = arguments
        if leads and shares > 1:
            time.sleep(0.1)  # so that the helper has begun
            raise KeyboardInterrupt
        evolve(*arguments)

    monkeypatch.setattr(loop, "evolve", interrupted)
    with pytest.raises(KeyboardInterrupt):
        genetic.minimize(total, BOX, population_size=2000, n_jobs=2)
