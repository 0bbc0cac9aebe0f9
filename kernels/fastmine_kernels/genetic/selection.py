"""Selection of parents and of survivors, for any kind of genome.

A population of n lives in 2n slots. `Ranking.slots` lists those of its members, best first, and then the n free ones,
in which the next children are made. No genome ever moves.
"""

from typing import NamedTuple

import numpy as np

from fastmine_kernels.runtime.jit import helper, inline, kernel
from fastmine_kernels.runtime.streams import below, draw, uniform

TOURNAMENT, RANK, PROPORTIONAL, UNIVERSAL = range(4)
RAW, WINDOW, LINEAR, SIGMA = range(4)


class Ranking(NamedTuple):
    slots: np.ndarray
    violation: np.ndarray  # by slot; the smaller wins, and if they are equal the smaller cost. Neither is NaN.
    cost: np.ndarray
    workspace: np.ndarray  # (2, n) of slots
    wheel: np.ndarray  # by rank: the running sum of the members' chances
    mates: np.ndarray  # the slots of each child's two parents


class Selection(NamedTuple):
    method: int
    tournament_size: int
    scaling: int
    pressure: float  # the best member's chance over the mean chance, for RANK and LINEAR


def new_ranking(size: int) -> Ranking:
    slots, workspace = np.arange(2 * size, dtype=np.int64), np.zeros((2, size), np.int64)
    return Ranking(slots, np.zeros(2 * size), np.zeros(2 * size), workspace, np.zeros(size), slots.copy())


@inline
def beats(violation: np.ndarray, cost: np.ndarray, one: int, other: int) -> bool:
    return (violation[one] < violation[other]) | ((violation[one] == violation[other]) & (cost[one] < cost[other]))


@helper
def _merge(ranking: Ranking, left: np.ndarray, right: np.ndarray, merged: np.ndarray) -> None:
    """Ties go to the left."""
    i = j = 0
    while i < len(left) and j < len(right):
        from_right = beats(ranking.violation, ranking.cost, right[j], left[i])
        merged[i + j] = right[j] if from_right else left[i]
        i, j = i + 1 - from_right, j + from_right
    for rest in range(i, len(left)):
        merged[rest + j] = left[rest]
    for rest in range(j, len(right)):
        merged[len(left) + rest] = right[rest]


@kernel(unrolls=False)
def survive(ranking: Ranking, n_elite: int) -> None:
    """The new members are the best of the children and the first `n_elite` members. Children win ties."""
    slots, size = ranking.slots, len(ranking.wheel)
    source, target = ranking.workspace[0], ranking.workspace[1]
    n_contenders, n_rejected = 0, 0
    for slot in slots[size:]:
        rejected = n_elite == size and beats(ranking.violation, ranking.cost, slots[size - 1], slot)
        source[n_contenders] = target[n_rejected] = slot
        n_contenders, n_rejected = n_contenders + 1 - rejected, n_rejected + rejected
    for loser in range(n_rejected):
        slots[size + n_contenders + loser] = target[loser]
    run = 1
    while run < n_contenders:
        for start in range(0, n_contenders, 2 * run):
            middle, end = min(start + run, n_contenders), min(start + 2 * run, n_contenders)
            _merge(ranking, source[start:middle], source[middle:end], target[start:end])
        source, target, run = target, source, 2 * run
    for rank in range(size):
        target[rank] = slots[rank]
    _merge(ranking, source[:n_contenders], target[:n_elite], slots)
    for rank in range(n_elite, size):
        slots[n_contenders + rank] = target[rank]


@inline
def spin_wheel(wheel: np.ndarray, share: float) -> int:
    """The index at which a running sum passes a share, in [0, 1), of its total."""
    mark, low, high = share * wheel[-1], 0, len(wheel) - 1
    while low < high:
        middle = (low + high) >> 1
        passed = wheel[middle] > mark or wheel[middle] == wheel[-1]
        low, high = (low, middle) if passed else (middle + 1, high)
    return low


@helper
def _scaled_fitness(ranking: Ranking, scaling: int, pressure: float) -> None:
    """Writes each member's chance, up to a factor, on the wheel. If none is feasible, violations are the costs."""
    slots, chances = ranking.slots, ranking.wheel
    feasible = ranking.violation[slots[0]] == 0
    costs = ranking.cost if feasible else ranking.violation
    best, count = costs[slots[0]], 1
    while count < len(chances):
        cost = costs[slots[count]]
        comparable = cost == best or (np.isfinite(best) and np.isfinite(cost))
        if not comparable or (feasible and ranking.violation[slots[count]] > 0):
            break
        count += 1
    worst = costs[slots[count - 1]]
    unit = max(abs(best), abs(worst))  # so that no sum overflows
    origin = 0.0 if scaling == RAW and worst <= 0 else worst / unit
    mean = square = 0.0
    for rank in range(len(chances)):
        if rank >= count:
            chances[rank] = 0.0
        elif best == worst:
            chances[rank] = 1.0
        else:
            chances[rank] = origin - costs[slots[rank]] / unit
        mean += chances[rank] / count
        square += chances[rank] ** 2 / count
    if best != worst and scaling >= LINEAR:
        if scaling == LINEAR:  # flatter where the worst would fall below 0
            slope = min((pressure - 1) / (chances[0] - mean), 1 / mean)
        else:
            slope = 0.5 / np.sqrt(square - mean**2)
        for rank in range(count):
            chances[rank] = max(0.0, 1 + slope * (chances[rank] - mean))


@kernel(unrolls=False)
def choose_mates(ranking: Ranking, selection: Selection, stream: np.uint64) -> None:
    slots, wheel, mates = ranking.slots, ranking.wheel, ranking.mates
    size = len(wheel)
    if selection.method == TOURNAMENT:
        for mate in range(len(mates)):
            rank = size
            for rival in range(selection.tournament_size):
                rank = min(rank, below(draw(stream, mate * selection.tournament_size + rival), size))
            mates[mate] = slots[rank]
        return
    if selection.method == RANK:
        for rank in range(size):
            wheel[rank] = selection.pressure - 2 * (selection.pressure - 1) * rank / (size - 1)
    else:
        _scaled_fitness(ranking, selection.scaling, selection.pressure)
    for rank in range(1, size):
        wheel[rank] += wheel[rank - 1]
    for mate in range(len(mates)):
        if selection.method == UNIVERSAL:  # stochastic universal sampling (Baker, 1987), shuffled
            place = below(draw(stream, mate), mate + 1)
            mates[mate] = mates[place]
            mates[place] = slots[spin_wheel(wheel, (mate + uniform(draw(stream, -1))) / len(mates))]
        else:
            mates[mate] = slots[spin_wheel(wheel, uniform(draw(stream, mate)))]
