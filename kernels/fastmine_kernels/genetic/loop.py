"""The loop of generations, which any number of threads run together without returning to Python.

Children are numbered through the whole run. A thread claims a few of the open generation, breeds and evaluates them,
and comes back for more. One thread leads: it also ranks the population and opens the next generation, so the ranking
stays in its cache. It waits only for threads that hold children, so a late or absent worker costs nothing.
"""

import inspect
from typing import NamedTuple

import numpy as np

from fastmine_kernels.genetic.breeding import GenomeCode, GenomePool, Operators, breed, decode
from fastmine_kernels.genetic.selection import Ranking, Selection, choose_mates, survive
from fastmine_kernels.genetic.variation import copy
from fastmine_kernels.runtime.intrinsics import atomic_add, atomic_load, atomic_replace, call_address, prefetch
from fastmine_kernels.runtime.jit import inline, int64, kernel
from fastmine_kernels.runtime.streams import below, draw

# Places in `LoopState.counters`, a cache line apart. They hold three counts of children, the reason to halt, the number
# of finished generations, the last one that improved, and the slot whose evaluation raised.
CLAIMED, EVALUATED, OPENED, HALT, FINISHED, IMPROVED, FAILED_SLOT = range(0, 56, 8)
ON_TARGET, STALLED, FAILED = 1, 2, 3
_SPINS = 1 << 12  # before a waiting thread offers its core to others
_MAX_SPINS = 1 << 17  # before a worker gives up, since Ctrl-C may have kept the leader from starting

# Inlined copies of two kernels, so that they are optimised only once, as part of the loop.
_choose_mates, _survive = inline(inspect.unwrap(choose_mates)), inline(inspect.unwrap(survive))


class LoopSettings(NamedTuple):
    code: GenomeCode
    operators: Operators
    selection: Selection
    n_elite: int
    seed: int
    generations: int
    sign: float  # objective times sign is the cost
    penalty: float  # NaN puts feasibility first
    target: float  # a cost, or NaN
    patience: int
    keeps_points: bool  # each child's point stays in its own row, to be read by Python or because it was repaired


class LoopState(NamedTuple):
    pool: GenomePool
    ranking: Ranking
    counters: np.ndarray
    points: np.ndarray  # a row for each child, and a last one for the best point so far
    values: np.ndarray  # the same memory as float64
    workspace: np.ndarray  # a row for each child
    evaluations: np.ndarray  # (children, 2): objective and violation
    scores: np.ndarray  # the same by slot, and a last row for the best point
    history: np.ndarray  # (generations, 4): the best point's two scores, and the members' first and mean objective


@inline
def _open_generation(plan: LoopSettings, run: LoopState) -> None:
    """Chooses the parents of the generation after the finished ones, unless a rule says to halt."""
    finished, best = run.counters[FINISHED], run.scores[-1]
    _choose_mates(run.ranking, plan.selection, draw(draw(np.uint64(plan.seed), finished), -1))
    if best[1] == 0 and plan.sign * best[0] <= plan.target:
        atomic_add(run.counters, HALT, ON_TARGET)
    elif finished - 1 - run.counters[IMPROVED] >= plan.patience:
        atomic_add(run.counters, HALT, STALLED)
    else:
        atomic_add(run.counters, OPENED, len(run.evaluations))


@inline
def _score(plan: LoopSettings, run: LoopState) -> int:
    """Stores the children's results under their slots. Returns the child that is the best point so far, or -1."""
    ranking, size = run.ranking, len(run.evaluations)
    best, best_child = run.scores[-1], -1
    for child in range(size):
        slot, objective, violation = ranking.slots[size + child], run.evaluations[child, 0], run.evaluations[child, 1]
        violation = np.inf if np.isnan(violation) else violation
        run.scores[slot, 0], run.scores[slot, 1] = objective, violation
        cost = plan.sign * objective
        better = violation < best[1] or (violation == best[1] and cost < plan.sign * best[0])
        if np.isnan(best[0]) or (better and not np.isnan(cost)):
            best[0], best[1], best_child = objective, violation, child
        if violation > 0 and not np.isnan(plan.penalty):
            cost, violation = cost + plan.penalty * violation, 0.0
        ranking.cost[slot], ranking.violation[slot] = (np.inf, np.inf) if np.isnan(cost) else (cost, violation)
    return best_child


@inline
def _close_generation(plan: LoopSettings, run: LoopState) -> None:
    """Once all the children are evaluated, updates the best point, the population and the history."""
    generation, slots, size = run.counters[FINISHED], run.ranking.slots, len(run.evaluations)
    best_child = _score(plan, run)
    if best_child >= 0:
        if not np.isnan(run.scores[-1, 0]):
            run.counters[IMPROVED] = generation
        if plan.keeps_points:
            copy(run.points[best_child], run.points[size])
        else:
            decode(plan.code, run.pool, slots[size + best_child], run.points[size], run.values[size])
    _survive(run.ranking, plan.n_elite if generation else 0)
    total, count = 0.0, 0
    for slot in slots[:size]:
        if np.isfinite(run.scores[slot, 0]):
            total, count = total + run.scores[slot, 0], count + 1
    record = run.history[generation]
    record[0], record[1] = run.scores[-1, 0], run.scores[-1, 1]
    record[2], record[3] = run.scores[slots[0], 0], total / count
    run.counters[FINISHED] = generation + 1


@inline
def _fetch(genomes: np.ndarray, slot: int) -> None:
    """Starts to load a genome, which another core may have written."""
    width = genomes.shape[1]
    for word in range(0, min(width + 7, 64), 8):
        prefetch(genomes, slot * width + word)


@inline
def _make_children(
    plan: LoopSettings, run: LoopState, generation: int, start: int, stop: int, compiled: int, width: int
) -> bool:
    """Breeds and decodes some children, and evaluates them if it has a function. Returns whether that raised."""
    slots, mates, size = run.ranking.slots, run.ranking.mates, len(run.evaluations)
    streams, age = draw(np.uint64(plan.seed), generation), (generation - 1) / plan.generations
    for child in range(start, stop):
        slot, stream = slots[size + child], draw(streams, child)
        row = child if plan.keeps_points else start
        if generation:
            if child + 1 < stop:
                for needed in (slots[size + child + 1], mates[2 * child + 2], mates[2 * child + 3]):
                    _fetch(run.pool.genomes, needed)
            family = slot, mates[2 * child], mates[2 * child + 1], slots[below(draw(stream, -1), size)]
            breed(plan.code, plan.operators, run.pool, family, run.workspace[start], age, stream)
        point, evaluation = run.points[row], run.evaluations[child]
        decode(plan.code, run.pool, slot, point, run.values[row])
        if compiled and call_address(compiled, int64(point.ctypes.data), width, int64(evaluation.ctypes.data)):
            run.counters[FAILED_SLOT] = slot
            return True
    return False


@kernel(unrolls=False)
def evolve(
    plan: LoopSettings,
    run: LoopState,
    compiled: int,
    width: int,
    pause: int,
    shares: int,
    max_claim: int,
    limit: int,
    leads: bool,
) -> None:
    """Works until `limit` children are claimed or the run halts.

    A claim is one of `shares` of the open children, up to `max_claim`: claims shrink, so that threads end together.

    `compiled` is the address of a function from `compiled_fitness`, for points of `width` items. With 0, the
    caller evaluates them and only then `leads`, to close the generation. `pause` is the address of the system's call
    to yield the core.
    """
    counters, size, spins = run.counters, len(run.evaluations), 0
    while not atomic_load(counters, HALT):
        start, opened = atomic_load(counters, CLAIMED), atomic_load(counters, OPENED)
        stop = min(start + max(1, min(max_claim, (opened - start) // shares)), opened, limit)
        if start < stop:
            if atomic_replace(counters, CLAIMED, start, stop):
                first, spins = opened - size, 0
                if _make_children(plan, run, first // size, start - first, stop - first, compiled, width):
                    atomic_replace(counters, HALT, 0, FAILED)
                else:
                    atomic_add(counters, EVALUATED, stop - start)
            continue
        done = atomic_load(counters, EVALUATED) if leads else start
        if leads and done == opened:
            if counters[FINISHED] * size < opened:  # or the run has just been restored
                _close_generation(plan, run)
            _open_generation(plan, run)
        elif done >= limit or (spins > _MAX_SPINS and not leads):
            return
        else:
            spins += 1
            if spins > _SPINS:
                call_address(pause, 0, 0, 0)
