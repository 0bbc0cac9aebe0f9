"""The loop of generations, which any number of threads run together without returning to Python.

Children are numbered through the whole run. A thread claims a few of the open generation, breeds and evaluates them,
and comes back for more. One thread leads: it also ranks the population and opens the next generation, so the ranking
stays in its cache. It waits only for threads that hold children, so a late or absent worker costs nothing.
"""

import inspect
from typing import NamedTuple

import numpy as np

from fastmine_kernels.genetic.breeding import (
    BROOD_SIZE,
    Brood,
    GenomeCode,
    GenomePool,
    Operators,
    breed,
    brood_in,
    decode,
    in_whole_vectors,
)
from fastmine_kernels.genetic.selection import TOURNAMENT, Ranking, Selection, choose_mates, hold_tournaments, survive
from fastmine_kernels.runtime.copying import copy
from fastmine_kernels.runtime.intrinsics import atomic_add, atomic_load, atomic_replace, call_address, prefetch
from fastmine_kernels.runtime.jit import inline, int64, kernel
from fastmine_kernels.runtime.streams import below, draw

# Places in `LoopState.counters`, a cache line apart. They hold three counts of children, the reason to halt, the number
# of finished generations, the last one that improved, and the slot whose evaluation raised.
CLAIMED, EVALUATED, OPENED, HALT, FINISHED, IMPROVED, FAILED_SLOT = range(0, 56, 8)
ON_TARGET, STALLED, FAILED = 1, 2, 3
_AHEAD = 512  # words of an array that are fetched at once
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
    points: np.ndarray  # a row for each child if they are kept, or else for each thread; a last one for the best
    values: np.ndarray  # the same memory as float64
    workspace: np.ndarray  # a row for each thread
    broods: np.ndarray  # (threads, the fields of a `Brood`, BROOD_SIZE)
    evaluations: np.ndarray  # (children, 2): objective and violation
    scores: np.ndarray  # the same by slot, and a last row for the best point
    history: np.ndarray  # (generations, 4): the best point's two scores, and the members' first and mean objective


@inline
def _fetch(array: np.ndarray, start: int, n_words: int) -> None:
    """Starts to load words that another core may have written."""
    for word in range(start, start + n_words, 8):
        prefetch(array, word)


@inline
def _open_generation(plan: LoopSettings, run: LoopState) -> None:
    """Opens the generation after the finished ones, unless a rule says to halt."""
    finished, best = run.counters[FINISHED], run.scores[-1]
    if plan.selection.method != TOURNAMENT:  # each child holds its own tournaments, so that threads share them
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
    slots, best, best_child = ranking.slots[size:], run.scores[-1], -1
    for child in range(size):
        slot, objective, violation = np.uint64(slots[child]), run.evaluations[child, 0], run.evaluations[child, 1]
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
    """Once all the children are evaluated, updates the best point and the population."""
    generation, slots, size = run.counters[FINISHED], run.ranking.slots, len(run.evaluations)
    _fetch(run.evaluations, 0, min(2 * size, _AHEAD))
    best_child = _score(plan, run)
    if best_child >= 0:
        if not np.isnan(run.scores[-1, 0]):
            run.counters[IMPROVED] = generation
        if plan.keeps_points:
            copy(run.points[best_child], run.points[-1])
        else:
            decode(plan.code, run.pool, np.uint64(slots[size + best_child]), run.points[-1], run.values[-1])
    _survive(run.ranking, plan.n_elite if generation else 0)
    run.counters[FINISHED] = generation + 1


@inline
def _record_generation(run: LoopState) -> None:
    slots, total, count = run.ranking.slots[: len(run.evaluations)], 0.0, 0
    for slot in slots:
        objective = run.scores[np.uint64(slot), 0]
        if np.isfinite(objective):
            total, count = total + objective, count + 1
    record = run.history[run.counters[FINISHED] - 1]
    record[0], record[1] = run.scores[-1, 0], run.scores[-1, 1]
    record[2], record[3] = run.scores[slots[0], 0], total / count


@inline
def _gather_brood(plan: LoopSettings, run: LoopState, streams: np.uint64, start: int, size: int, brood: Brood) -> None:
    """Finds the families of some children, and starts to load their genomes."""
    ranking, genomes, n_members, padded = run.ranking, run.pool.genomes, len(run.evaluations), in_whole_vectors(size)
    for side, parents in enumerate((brood.firsts, brood.seconds)):
        if plan.selection.method == TOURNAMENT:
            n_rivals = plan.selection.tournament_size
            hold_tournaments(ranking, n_rivals, draw(streams, -1), 2 * start + side, 2, parents[:padded])
        else:
            for child in range(size):
                parents[child] = ranking.mates[2 * (start + child) + side]
    for child in range(padded):
        stream = draw(streams, start + child)
        brood.streams[child], brood.thirds[child] = stream, below(draw(stream, -1), n_members)
    width = genomes.shape[1]
    for child in range(size):
        brood.slots[child] = ranking.slots[np.uint64(n_members + start + child)]
        brood.thirds[child] = ranking.slots[np.uint64(brood.thirds[child])]
        for word in range(0, min(width, 64), 8):
            prefetch(genomes, brood.firsts[child] * width + word)
            prefetch(genomes, brood.seconds[child] * width + word)
            prefetch(genomes, brood.thirds[child] * width + word)


@inline
def _make_children(
    plan: LoopSettings, run: LoopState, generation: int, start: int, stop: int, compiled: int, width: int, thread: int
) -> bool:
    """Breeds and decodes some children, and evaluates them if it has a function. Returns whether that raised."""
    streams, age = draw(np.uint64(plan.seed), generation), (generation - 1) / plan.generations
    _fetch(run.ranking.slots, 0, min(len(run.ranking.slots), _AHEAD))
    brood, slots = brood_in(run.broods[thread]), run.ranking.slots[len(run.evaluations) :]
    for first in range(start, stop, BROOD_SIZE):
        size = min(BROOD_SIZE, stop - first)
        if generation:
            _gather_brood(plan, run, streams, first, size, brood)
            breed(plan.code, plan.operators, run.pool, brood, size, run.workspace[thread], age)
        for child in range(first, first + size):
            slot, row = np.uint64(slots[np.uint64(child)]), np.uint64(child if plan.keeps_points else thread)
            point, evaluation = run.points[row], run.evaluations[np.uint64(child)]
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
    thread: int,
    shares: int,
    min_claim: int,
    max_claim: int,
    limit: int,
    leads: bool,
) -> None:
    """Works until `limit` children are claimed or the run halts.

    A claim is one of `shares` of the open children, within two limits: claims shrink, so that threads end together.

    `compiled` is the address of a function from `compiled_fitness`, for points of `width` items. With 0, the
    caller evaluates them and only then `leads`, to close the generation. `pause` is the address of the system's call
    to yield the core.
    """
    counters, size, spins, n_made = run.counters, len(run.evaluations), 0, 0
    while not atomic_load(counters, HALT):
        start, opened = atomic_load(counters, CLAIMED), atomic_load(counters, OPENED)
        stop = min(start + max(min_claim, min(max_claim, (opened - start) // shares)), opened, limit)
        if start < stop:
            if atomic_replace(counters, CLAIMED, start, stop):
                first, spins = opened - size, 0
                if _make_children(plan, run, first // size, start - first, stop - first, compiled, width, thread):
                    atomic_replace(counters, HALT, 0, FAILED)
                n_made += stop - start
            continue
        if n_made:  # only now, as each write to a shared counter waits for the other cores
            atomic_add(counters, EVALUATED, n_made)
            n_made = 0
        done = atomic_load(counters, EVALUATED) if leads else start
        if leads and done == opened:
            is_new = counters[FINISHED] * size < opened  # or the run has just been restored
            if is_new:
                _close_generation(plan, run)
            _open_generation(plan, run)
            if is_new:  # while the other threads begin
                _record_generation(run)
        elif done >= limit or (spins > _MAX_SPINS and not leads):
            return
        else:
            spins += 1
            if spins > _SPINS:
                call_address(pause, 0, 0, 0)
