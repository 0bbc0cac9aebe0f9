"""Selection of parents and of survivors, for any kind of genome.

A population of n lives in 2n slots. `Ranking.slots` lists those of its members, best first, and then the n free ones,
in which the next children are made. No genome ever moves.
"""

from typing import NamedTuple

import numpy as np

from fastmine_kernels.runtime.copying import copy
from fastmine_kernels.runtime.jit import helper, inline, int64, kernel
from fastmine_kernels.runtime.streams import below, draw, uniform

TOURNAMENT, RANK, PROPORTIONAL, UNIVERSAL = range(4)
RAW, WINDOW, LINEAR, SIGMA = range(4)


class Ranking(NamedTuple):
    slots: np.ndarray
    violation: np.ndarray  # by slot; the smaller wins, and if they are equal the smaller cost. Neither is NaN.
    cost: np.ndarray
    workspace: np.ndarray  # (6, 2n), for `survive`
    wheel: np.ndarray  # by rank: the running sum of the members' chances
    mates: np.ndarray  # the slots of each child's two parents


class Selection(NamedTuple):
    method: int
    tournament_size: int
    scaling: int
    pressure: float  # the best member's chance over the mean chance, for RANK and LINEAR


def new_ranking(size: int) -> Ranking:
    slots, workspace = np.arange(2 * size, dtype=np.int64), np.zeros((6, 2 * size), np.int64)
    return Ranking(slots, np.zeros(2 * size), np.zeros(2 * size), workspace, np.zeros(size), slots.copy())


@inline
def _beats(ranking: Ranking, slot: int, rival: int) -> bool:
    violation, cost, one, other = ranking.violation, ranking.cost, np.uint64(slot), np.uint64(rival)
    return (violation[one] < violation[other]) | ((violation[one] == violation[other]) & (cost[one] < cost[other]))


@inline
def _merge(ranking: Ranking, left: np.ndarray, right: np.ndarray, merged: np.ndarray) -> None:
    """Ties go to the left."""
    i = j = 0
    while i < len(left) and j < len(right):
        from_right = _beats(ranking, right[j], left[i])
        merged[i + j] = right[j] if from_right else left[i]
        i, j = i + 1 - from_right, j + from_right
    for rest in range(i, len(left)):
        merged[rest + j] = left[rest]
    for rest in range(j, len(right)):
        merged[len(left) + rest] = right[rest]


@helper
def _sort(ranking: Ranking, slots: np.ndarray, buffer: np.ndarray) -> None:
    """A stable merge sort, best first."""
    run = 1
    while run < len(slots):
        copy(slots, buffer)
        for start in range(0, len(slots), 2 * run):
            middle, end = min(start + run, len(slots)), min(start + 2 * run, len(slots))
            _merge(ranking, buffer[start:middle], buffer[middle:end], slots[start:end])
        run *= 2


@inline
def _count_better(ranking: Ranking, members: np.ndarray, children: np.ndarray, counts: np.ndarray) -> None:
    """How many of the sorted members beat each child. The binary searches go side by side, so that none waits."""
    for child in range(len(children)):
        counts[child] = 0
    level = 0
    while len(members) >> level:
        level += 1
    while level:
        level -= 1
        for child in range(len(children)):
            rank = min(counts[child] + (1 << level), len(members)) - 1
            counts[child] += int64(_beats(ranking, members[np.uint64(rank)], children[child])) << level
    for child in range(len(children)):
        counts[child] = min(counts[child], len(members))


@inline
def _insert(
    ranking: Ranking, members: np.ndarray, n_rivals: int, children: np.ndarray, merged: np.ndarray, work: np.ndarray
) -> None:
    """Puts each child in its gap among the first `n_rivals` members. Only those that share a gap need to be sorted."""
    gaps, counts, ends = work[0, : len(children)], work[1], work[2]
    _count_better(ranking, members[:n_rivals], children, gaps)
    for gap in gaps:
        counts[np.uint64(gap)] += 1
    place = 0
    for rank in range(len(members)):
        ends[rank] = place
        place += counts[rank] + 1
        merged[np.uint64(place - 1)] = members[rank]
    for child in range(len(children)):
        own = np.uint64(gaps[child])
        merged[np.uint64(ends[own])] = children[child]
        ends[own] += 1
    for gap in gaps:
        if counts[gap] > 1:
            _sort(ranking, merged[ends[gap] - counts[gap] : ends[gap]], children)  # these are free by now
        counts[gap] = 0  # as the next call expects


@kernel(unrolls=False)
def survive(ranking: Ranking, n_elite: int) -> None:
    """The new members are the best of the children and the first `n_elite` members. Children win ties.

    A child that cannot survive leaves its slot to the next child of its number, whom the same core tends to breed.
    """
    size, work = len(ranking.wheel), ranking.workspace
    members, children = ranking.slots[:size], ranking.slots[size:]
    numbers, contenders, merged, n_contenders = work[0], work[1], work[2], 0
    for number, slot in enumerate(children):
        numbers[np.uint64(n_contenders)], contenders[np.uint64(n_contenders)] = number, slot
        n_contenders += not (n_elite == size and _beats(ranking, members[size - 1], slot))
    _insert(ranking, members, min(n_elite, size - 1), contenders[:n_contenders], merged, work[3:])
    copy(merged[:size], members)
    for loser in range(n_contenders):
        children[np.uint64(numbers[loser])] = merged[size + loser]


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


@inline
def hold_tournaments(
    ranking: Ranking, n_rivals: int, stream: np.uint64, first: int, step: int, winners: np.ndarray
) -> None:
    """The slots that win the tournaments numbered `first`, `first + step` and so on."""
    size = len(ranking.wheel)
    for index in range(len(winners)):
        winners[index] = size
    for rival in range(n_rivals):
        for index in range(len(winners)):
            rank = below(draw(stream, (first + step * index) * n_rivals + rival), size)
            winners[index] = min(winners[index], rank)
    for index in range(len(winners)):
        winners[index] = ranking.slots[np.uint64(winners[index])]


@kernel(unrolls=False)
def choose_mates(ranking: Ranking, selection: Selection, stream: np.uint64) -> None:
    slots, wheel, mates = ranking.slots, ranking.wheel, ranking.mates
    size = len(wheel)
    if selection.method == TOURNAMENT:
        hold_tournaments(ranking, selection.tournament_size, stream, 0, 1, mates)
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
