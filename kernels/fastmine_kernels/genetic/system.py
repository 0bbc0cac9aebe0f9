"""A Michigan-style classifier system that is told each row's class, in the manner of UCS.

A rule allows each column a range of codes. The last code is that of a hole, and the range of all codes is the "#" of
the textbooks. A rule stands for as many identical copies as its record says.
"""

from typing import NamedTuple

import numpy as np

from fastmine_kernels.genetic.selection import spin
from fastmine_kernels.genetic.variation import UNIFORM, bit_at, exchange_mask
from fastmine_kernels.runtime.jit import helper, inline, int64, kernel
from fastmine_kernels.runtime.streams import below, draw, uniform

# The rows of `System.records`: a rule's class, copies, rows matched, those of its class, its fitness, the mean size of
# the niches that it was right in, and the step at which it last took part in breeding.
LABEL, COPIES, MATCHED, RIGHT, FITNESS, NICHE, BRED = range(7)
EXPERIENCE = 20  # rows that a rule must match before its accuracy is trusted
_BREEDING_INTERVAL = 25


class System(NamedTuple):
    ranges: np.ndarray  # (2, columns, rules) of uint16: the first and the last code allowed
    records: np.ndarray  # (7, rules)
    totals: np.ndarray  # the number of rules, and of their copies
    hole: np.ndarray  # by column
    nominal: np.ndarray
    capacity: int  # in copies
    specificity: float  # the chance that covering constrains a column
    crossover_rate: float
    mutation_rate: float
    accuracy_power: int
    matching: np.ndarray  # the rest is scratch
    niche: np.ndarray
    wheel: np.ndarray
    mask: np.ndarray


@helper
def _constrain(system: System, rule: int, column: int, code: int, wanted: bool, bits: np.uint64) -> None:
    """Gives a rule a random range around a code, or else every code."""
    hole = system.hole[column]
    first, last = (code, code) if wanted else (0, hole)
    if wanted and code < hole and not system.nominal[column]:
        first = max(0, code - below(bits, max(hole - 1, 2 * code - 1)))
        last = min(hole - 1, code + below(draw(bits, 0), max(hole - 1, 2 * (hole - code) - 3)))
        last += first == 0 and last == hole - 1
    system.ranges[0, column, rule], system.ranges[1, column, rule] = first, last


@inline
def _contains(ranges: np.ndarray, outer: int, inner: int) -> bool:
    for column in range(ranges.shape[1]):
        if ranges[0, column, outer] > ranges[0, column, inner] or ranges[1, column, outer] < ranges[1, column, inner]:
            return False
    return True


@helper
def _admit(system: System, niche: np.ndarray, label: int, fitness: float, step: int) -> None:
    """Adds the draft after the last rule, unless a rule of the niche is the same, or is wider and never wrong."""
    records, draft = system.records, system.totals[0]
    system.totals[1] += 1
    for rule in niche:
        proven = records[RIGHT, rule] == records[MATCHED, rule] > EXPERIENCE
        if _contains(system.ranges, rule, draft) and (proven or _contains(system.ranges, draft, rule)):
            records[COPIES, rule] += 1
            return
    size = records[NICHE, niche[0]] if len(niche) else 1.0
    for field, value in enumerate((float(label), 1.0, 0.0, 0.0, fitness, size, float(step))):
        records[field, draft] = value
    system.totals[0] += 1


@inline
def _assign_credit(system: System, codes: np.ndarray, label: int) -> tuple[int, float]:
    """Rewards the rules that match a row and name its class, and lists them as the niche. Gives their mean BRED."""
    records, matching = system.records, system.matching[: system.totals[0]]
    for rule in range(len(matching)):
        matching[rule] = 1
    for column, code in enumerate(codes):
        firsts, lasts = system.ranges[0, column], system.ranges[1, column]
        for rule in range(len(matching)):
            matching[rule] &= (firsts[rule] <= code) & (code <= lasts[rule])
    n_matching = n_right = 0
    for rule in range(len(matching)):
        system.niche[n_matching] = rule
        n_matching += matching[rule]
    copies = bred = 0.0
    for rule in system.niche[:n_matching]:
        right = records[LABEL, rule] == label
        records[MATCHED, rule] += 1
        records[RIGHT, rule] += right
        records[FITNESS, rule] = (records[RIGHT, rule] / (records[MATCHED, rule] + 0.5)) ** system.accuracy_power
        system.niche[n_right] = rule
        n_right += right
        copies += right * records[COPIES, rule]
        bred += right * records[COPIES, rule] * records[BRED, rule]
    for rule in system.niche[:n_right]:
        records[NICHE, rule] += 0.2 * (copies - records[NICHE, rule])
    return n_right, bred / copies


@inline
def _breed(system: System, niche: np.ndarray, codes: np.ndarray, label: int, step: int, stream: np.uint64) -> None:
    """Two children of the niche's fit rules. Mutation keeps them matching the present row."""
    records, ranges, wheel, total = system.records, system.ranges, system.wheel[: len(niche)], 0.0
    for place, rule in enumerate(niche):
        records[BRED, rule] = step
        total += records[FITNESS, rule] * records[COPIES, rule]
        wheel[place] = total
    for child in range(2):
        bits, draft = draw(stream, child), system.totals[0]
        first, second = niche[spin(wheel, uniform(draw(bits, -1)))], niche[spin(wheel, uniform(draw(bits, -2)))]
        second = second if uniform(draw(bits, -3)) < system.crossover_rate else first
        exchange_mask(system.mask, len(codes), int64(UNIFORM), int64(0), draw(bits, -4))
        for column, code in enumerate(codes):
            parent, chance = second if bit_at(system.mask, column) else first, draw(bits, column)
            ranges[0, column, draft], ranges[1, column, draft] = ranges[0, column, parent], ranges[1, column, parent]
            if uniform(chance) < system.mutation_rate:
                free = ranges[1, column, draft] - ranges[0, column, draft] == system.hole[column]
                redrawn = system.hole[column] > 2 and not system.nominal[column] and int64(chance) & 1 == 1
                _constrain(system, draft, column, int64(code), free or redrawn, draw(chance, 0))
        _admit(system, niche, label, 0.05 * (records[FITNESS, first] + records[FITNESS, second]), step)


@inline
def _thin(system: System, bits: np.uint64) -> None:
    """Removes one copy, most likely from a crowded niche, or of a rule that has proved unfit."""
    records, last = system.records, system.totals[0] - 1
    copies, fitness, wheel = records[COPIES], records[FITNESS], system.wheel[: last + 1]
    mean = 0.0
    for rule in range(last + 1):
        mean += fitness[rule] * copies[rule]
    mean, total = mean / system.totals[1], 0.0
    for rule in range(last + 1):
        unfit = (records[MATCHED, rule] > EXPERIENCE) & (fitness[rule] < 0.1 * mean)
        total += records[NICHE, rule] * copies[rule] * (10.0 if unfit else 1.0)
        wheel[rule] = total
    rule = spin(wheel, uniform(bits))
    copies[rule] -= 1
    system.totals[1] -= 1
    if copies[rule] == 0:
        system.totals[0] = last
        for field in range(len(records)):
            records[field, rule] = records[field, last]
        for column in range(len(system.hole)):
            for end in range(2):
                system.ranges[end, column, rule] = system.ranges[end, column, last]


@kernel()
def learn(system: System, rows: np.ndarray, labels: np.ndarray, seed: int, start: int, stop: int) -> None:
    """Each step shows the system one random row of codes."""
    for step in range(start, stop):
        stream = draw(np.uint64(seed), step)
        row = below(draw(stream, -1), len(rows))
        codes, label = rows[row], int64(labels[row])
        n_right, bred = _assign_credit(system, codes, label)
        if n_right == 0:  # covering
            for column, code in enumerate(codes):
                wanted = uniform(draw(stream, 2 * column)) < system.specificity
                _constrain(system, system.totals[0], column, int64(code), wanted, draw(stream, 2 * column + 1))
            _admit(system, system.niche[:0], label, 0.1, step)
        elif step - bred > _BREEDING_INTERVAL:
            _breed(system, system.niche[:n_right], codes, label, step, stream)
        while system.totals[1] > system.capacity:
            _thin(system, draw(draw(stream, -2), system.totals[1]))
