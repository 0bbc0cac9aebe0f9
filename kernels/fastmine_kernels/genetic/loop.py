"""The loop of generations, which any number of threads run together without returning to Python.

Children are numbered through the whole run. A thread claims a few of the open generation, breeds and judges them, and
comes back for more. One thread leads: it also ranks the population and opens the next generation, so the ranking stays
in its cache. It waits only for threads that hold children, so a late or absent helper costs nothing.
"""

import inspect
from typing import NamedTuple

import numpy as np

from fastmine_kernels.genetic.breeding import Code, Operators, Pool, breed, express
from fastmine_kernels.genetic.selection import Ranking, Selection, choose_mates, survive
from fastmine_kernels.genetic.variation import copy
from fastmine_kernels.runtime.intrinsics import atomic_add, atomic_load, atomic_replace, call_address, prefetch
from fastmine_kernels.runtime.jit import inline, int64, kernel
from fastmine_kernels.runtime.streams import below, draw

# Places in `Run.clock`, a cache line apart: three counts of children, the reason to halt, two generations, a slot.
CLAIMED, JUDGED, OPENED, HALT, FINISHED, IMPROVED, FAILED_SLOT = range(0, 56, 8)
ON_TARGET, STALLED, FAILED = 1, 2, 3
_SPINS = 1 << 12  # before a waiting thread offers its core to others
_MOST_SPINS = 1 << 17  # before a helper gives up, since Ctrl-C may have kept the leader from starting

# As helpers, these are optimised only once, within the loop.
_choose_mates, _survive = inline(inspect.unwrap(choose_mates)), inline(inspect.unwrap(survive))


class Plan(NamedTuple):
    code: Code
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


class Run(NamedTuple):
    pool: Pool
    ranking: Ranking
    clock: np.ndarray
    points: np.ndarray  # a row for each child, and a last one for the best point so far
    values: np.ndarray  # the same memory as float64
    scratch: np.ndarray  # a row for each child
    verdicts: np.ndarray  # (children, 2): objective and violation
    scores: np.ndarray  # the same by slot, and a last row for the best point
    history: np.ndarray  # (generations, 4): the best point's two scores, and the members' first and mean objective


@inline
def _open_generation(plan: Plan, run: Run) -> None:
    """Chooses the parents of the generation after the finished ones, unless a rule says to halt."""
    finished, best = run.clock[FINISHED], run.scores[-1]
    _choose_mates(run.ranking, plan.selection, draw(draw(np.uint64(plan.seed), finished), -1))
    if best[1] == 0 and plan.sign * best[0] <= plan.target:
        atomic_add(run.clock, HALT, ON_TARGET)
    elif finished - 1 - run.clock[IMPROVED] >= plan.patience:
        atomic_add(run.clock, HALT, STALLED)
    else:
        atomic_add(run.clock, OPENED, len(run.verdicts))


@inline
def _score(plan: Plan, run: Run) -> int:
    """Files the children's verdicts under their slots. Returns the child that is the best point so far, or -1."""
    ranking, size, best, champion = run.ranking, len(run.verdicts), run.scores[-1], -1
    for child in range(size):
        slot, objective, violation = ranking.slots[size + child], run.verdicts[child, 0], run.verdicts[child, 1]
        violation = np.inf if np.isnan(violation) else violation
        run.scores[slot, 0], run.scores[slot, 1] = objective, violation
        cost = plan.sign * objective
        better = violation < best[1] or (violation == best[1] and cost < plan.sign * best[0])
        if np.isnan(best[0]) or (better and not np.isnan(cost)):
            best[0], best[1], champion = objective, violation, child
        if violation > 0 and not np.isnan(plan.penalty):
            cost, violation = cost + plan.penalty * violation, 0.0
        ranking.cost[slot], ranking.violation[slot] = (np.inf, np.inf) if np.isnan(cost) else (cost, violation)
    return champion


@inline
def _close_generation(plan: Plan, run: Run) -> None:
    """Takes the verdicts on all the children."""
    generation, slots, size = run.clock[FINISHED], run.ranking.slots, len(run.verdicts)
    champion = _score(plan, run)
    if champion >= 0:
        run.clock[IMPROVED] = run.clock[IMPROVED] if np.isnan(run.scores[-1, 0]) else generation
        if plan.keeps_points:
            copy(run.points[champion], run.points[size])
        else:
            express(plan.code, run.pool, slots[size + champion], run.points[size], run.values[size])
    _survive(run.ranking, plan.n_elite if generation else 0)
    total, count = 0.0, 0
    for slot in slots[:size]:
        if np.isfinite(run.scores[slot, 0]):
            total, count = total + run.scores[slot, 0], count + 1
    record = run.history[generation]
    record[0], record[1] = run.scores[-1, 0], run.scores[-1, 1]
    record[2], record[3] = run.scores[slots[0], 0], total / count
    run.clock[FINISHED] = generation + 1


@inline
def _fetch(genomes: np.ndarray, slot: int) -> None:
    """Starts to load a genome, which another core may have written."""
    width = genomes.shape[1]
    for word in range(0, min(width + 7, 64), 8):
        prefetch(genomes, slot * width + word)


@inline
def _raise_children(plan: Plan, run: Run, generation: int, start: int, stop: int, judge: int, width: int) -> bool:
    """Breeds, expresses and (if there is a judge) judges some children. Returns whether the judge raised."""
    slots, mates, size = run.ranking.slots, run.ranking.mates, len(run.verdicts)
    streams, age = draw(np.uint64(plan.seed), generation), (generation - 1) / plan.generations
    for child in range(start, stop):
        slot, stream, row = slots[size + child], draw(streams, child), child if plan.keeps_points else start
        if generation:
            if child + 1 < stop:
                for needed in (slots[size + child + 1], mates[2 * child + 2], mates[2 * child + 3]):
                    _fetch(run.pool.genomes, needed)
            family = slot, mates[2 * child], mates[2 * child + 1], slots[below(draw(stream, -1), size)]
            breed(plan.code, plan.operators, run.pool, family, run.scratch[start], age, stream)
        point, verdict = run.points[row], run.verdicts[child]
        express(plan.code, run.pool, slot, point, run.values[row])
        if judge and call_address(judge, int64(point.ctypes.data), width, int64(verdict.ctypes.data)):
            run.clock[FAILED_SLOT] = slot
            return True
    return False


@kernel(unrolls=False)
def evolve(
    plan: Plan, run: Run, judge: int, width: int, pause: int, shares: int, most: int, limit: int, leads: bool
) -> None:
    """Works until `limit` children are claimed or the run halts.

    A claim is one of `shares` of the open children, up to `most`: they shrink, so that the threads finish together.

    `judge` is the address of a function from `judges`, for points of `width` items; with 0, the caller judges them and
    only then `leads`, to close the generation. `pause` is that of the system's call to yield the core.
    """
    clock, size, spins = run.clock, len(run.verdicts), 0
    while not atomic_load(clock, HALT):
        start, opened = atomic_load(clock, CLAIMED), atomic_load(clock, OPENED)
        stop = min(start + max(1, min(most, (opened - start) // shares)), opened, limit)
        if start < stop:
            if atomic_replace(clock, CLAIMED, start, stop):
                first, spins = opened - size, 0
                if _raise_children(plan, run, first // size, start - first, stop - first, judge, width):
                    atomic_replace(clock, HALT, 0, FAILED)
                else:
                    atomic_add(clock, JUDGED, stop - start)
            continue
        done = atomic_load(clock, JUDGED) if leads else start
        if leads and done == opened:
            if clock[FINISHED] * size < opened:  # or the run has just been restored
                _close_generation(plan, run)
            _open_generation(plan, run)
        elif done >= limit or (spins > _MOST_SPINS and not leads):
            return
        elif (spins := spins + 1) > _SPINS:
            call_address(pause, 0, 0, 0)
