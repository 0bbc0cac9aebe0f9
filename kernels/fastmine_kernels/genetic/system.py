"""A supervised Michigan-style classifier system, like UCS (Bernadó-Mansilla and Garrell, 2003).

A rule allows each column a range of codes. The last code is that of a missing value, and the range of all codes is the
"#" of the textbooks. A rule stands for several identical copies, its numerosity. The rules that match a row and name
its class are the row's niche, or correct set, and breeding happens within it.
"""

from typing import NamedTuple

import numpy as np

from fastmine_kernels.genetic.selection import spin_wheel
from fastmine_kernels.genetic.variation import UNIFORM, bit_at, exchange_mask
from fastmine_kernels.runtime.jit import helper, inline, int64, kernel
from fastmine_kernels.runtime.streams import below, draw, uniform

# The rows of `RulePopulation.records`: a rule's class, copies, rows matched, those of its class, its fitness, the mean
# size of the niches that it was in, and the step at which it last took part in breeding.
LABEL, NUMEROSITY, MATCHED, CORRECT, FITNESS, NICHE_SIZE, LAST_BRED = range(7)
EXPERIENCE = 20  # rows that a rule must match before its accuracy is trusted
_BREEDING_INTERVAL = 25


class RulePopulation(NamedTuple):
    ranges: np.ndarray  # (2, columns, rules) of uint16: the first and the last code allowed
    records: np.ndarray  # (7, rules)
    totals: np.ndarray  # the number of rules, and of their copies
    missing_code: np.ndarray  # by column
    nominal: np.ndarray
    capacity: int  # in copies
    specificity: float  # the chance that covering constrains a column
    crossover_rate: float
    mutation_rate: float
    accuracy_power: int
    matching: np.ndarray  # the rest is workspace
    niche: np.ndarray
    wheel: np.ndarray
    mask: np.ndarray


@helper
def _constrain(system: RulePopulation, rule: int, column: int, code: int, wanted: bool, bits: np.uint64) -> None:
    """Gives a rule a random range around a code, or else every code."""
    missing_code = system.missing_code[column]
    first, last = (code, code) if wanted else (0, missing_code)
    if wanted and code < missing_code and not system.nominal[column]:
        first = max(0, code - below(bits, max(missing_code - 1, 2 * code - 1)))
        last = min(missing_code - 1, code + below(draw(bits, 0), max(missing_code - 1, 2 * (missing_code - code) - 3)))
        if first == 0 and last == missing_code - 1:
            last = missing_code  # every interval, so no condition at all
    system.ranges[0, column, rule], system.ranges[1, column, rule] = first, last


@inline
def _contains(ranges: np.ndarray, outer: int, inner: int) -> bool:
    for column in range(ranges.shape[1]):
        if ranges[0, column, outer] > ranges[0, column, inner] or ranges[1, column, outer] < ranges[1, column, inner]:
            return False
    return True


@helper
def _insert(system: RulePopulation, niche: np.ndarray, label: int, fitness: float, step: int) -> None:
    """Adds the rule written after the last, unless one of the niche is the same, or subsumes it and never errs."""
    records, new_rule = system.records, system.totals[0]
    system.totals[1] += 1
    for rule in niche:
        proven = records[CORRECT, rule] == records[MATCHED, rule] > EXPERIENCE
        if _contains(system.ranges, rule, new_rule) and (proven or _contains(system.ranges, new_rule, rule)):
            records[NUMEROSITY, rule] += 1
            return
    size = records[NICHE_SIZE, niche[0]] if len(niche) else 1.0
    for field, value in enumerate((float(label), 1.0, 0.0, 0.0, fitness, size, float(step))):
        records[field, new_rule] = value
    system.totals[0] += 1


@inline
def _assign_credit(system: RulePopulation, codes: np.ndarray, label: int) -> tuple[int, float]:
    """Updates the rules that match a row, and lists its niche. Returns the niche's size and mean LAST_BRED."""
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
        records[CORRECT, rule] += right
        records[FITNESS, rule] = (records[CORRECT, rule] / (records[MATCHED, rule] + 0.5)) ** system.accuracy_power
        system.niche[n_right] = rule
        n_right += right
        copies += right * records[NUMEROSITY, rule]
        bred += right * records[NUMEROSITY, rule] * records[LAST_BRED, rule]
    for rule in system.niche[:n_right]:
        records[NICHE_SIZE, rule] += 0.2 * (copies - records[NICHE_SIZE, rule])
    return n_right, bred / copies


@inline
def _breed(
    system: RulePopulation, niche: np.ndarray, codes: np.ndarray, label: int, step: int, stream: np.uint64
) -> None:
    """Two children of the niche's fit rules. Mutation keeps them matching the present row."""
    records, ranges = system.records, system.ranges
    wheel, total = system.wheel[: len(niche)], 0.0
    for place, rule in enumerate(niche):
        records[LAST_BRED, rule] = step
        total += records[FITNESS, rule] * records[NUMEROSITY, rule]
        wheel[place] = total
    for child in range(2):
        bits, new_rule = draw(stream, child), system.totals[0]
        first = second = niche[spin_wheel(wheel, uniform(draw(bits, -1)))]
        if uniform(draw(bits, -3)) < system.crossover_rate:
            second = niche[spin_wheel(wheel, uniform(draw(bits, -2)))]
        exchange_mask(system.mask, len(codes), int64(UNIFORM), int64(0), draw(bits, -4))
        for column, code in enumerate(codes):
            parent = second if bit_at(system.mask, column) else first
            ranges[0, column, new_rule] = ranges[0, column, parent]
            ranges[1, column, new_rule] = ranges[1, column, parent]
            chance = draw(bits, column)
            if uniform(chance) < system.mutation_rate:
                free = ranges[1, column, new_rule] - ranges[0, column, new_rule] == system.missing_code[column]
                redrawn = system.missing_code[column] > 2 and not system.nominal[column] and int64(chance) & 1 == 1
                _constrain(system, new_rule, column, int64(code), free or redrawn, draw(chance, 0))
        _insert(system, niche, label, 0.05 * (records[FITNESS, first] + records[FITNESS, second]), step)


@inline
def _delete_one(system: RulePopulation, bits: np.uint64) -> None:
    """Removes one copy, most likely from a crowded niche, or of a rule that has proved unfit."""
    records, last = system.records, system.totals[0] - 1
    copies, fitness, wheel = records[NUMEROSITY], records[FITNESS], system.wheel[: last + 1]
    mean = 0.0
    for rule in range(last + 1):
        mean += fitness[rule] * copies[rule]
    mean, total = mean / system.totals[1], 0.0
    for rule in range(last + 1):
        unfit = (records[MATCHED, rule] > EXPERIENCE) & (fitness[rule] < 0.1 * mean)
        total += records[NICHE_SIZE, rule] * copies[rule] * (10.0 if unfit else 1.0)
        wheel[rule] = total
    rule = spin_wheel(wheel, uniform(bits))
    copies[rule] -= 1
    system.totals[1] -= 1
    if copies[rule] == 0:
        system.totals[0] = last
        for field in range(len(records)):
            records[field, rule] = records[field, last]
        for column in range(len(system.missing_code)):
            for end in range(2):
                system.ranges[end, column, rule] = system.ranges[end, column, last]


@kernel()
def learn(system: RulePopulation, rows: np.ndarray, labels: np.ndarray, seed: int, start: int, stop: int) -> None:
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
            _insert(system, system.niche[:0], label, 0.1, step)
        elif step - bred > _BREEDING_INTERVAL:
            _breed(system, system.niche[:n_right], codes, label, step, stream)
        while system.totals[1] > system.capacity:
            _delete_one(system, draw(draw(stream, -2), system.totals[1]))
