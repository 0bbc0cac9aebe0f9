"""Genetic programming (Koza, 1992): breeding the programs of `formulas`.

In postfix order a subtree is a run of nodes, so every change copies a prefix, a new middle and a suffix to a buffer.
"""

from typing import NamedTuple

import numpy as np

from fastmine_kernels.genetic.formulas import CONSTANT, INPUT, arity, count_safe_terms, unexplained
from fastmine_kernels.genetic.selection import Ranking, spin_wheel
from fastmine_kernels.runtime.jit import helper, inline, int64, kernel
from fastmine_kernels.runtime.streams import below, draw, normal, uniform

# What is done to a copy of the first parent, and the running sum of the chances.
SWAP_SUBTREE, SWAP_TERM, BORROW_TERM, NEW_TERM, DROP_TERM, NEW_SUBTREE, HOIST, WRAP, TUNE = range(9)
_CHANCES = np.cumsum([2.0, 2.0, 2.0, 2.0, 0.5, 1.5, 1.0, 3.0, 2.0])
OFFSPRING_MARGIN = 8  # nodes beyond twice the largest size, for a child that may yet prove too large
EXACT = 1e-11  # an unexplained share that counts as none, so that the shorter of two exact formulas wins
_ATTEMPTS = 30


class ProgramSearch(NamedTuple):
    programs: np.ndarray  # (slots, the largest size, 2)
    sizes: np.ndarray  # by slot
    inputs: np.ndarray  # (inputs, rows)
    limits: np.ndarray
    target: np.ndarray
    functions: np.ndarray
    max_terms: int
    node_cost: float


@inline
def _subtree_start(program: np.ndarray, root: int) -> int:
    wanted = 1
    while wanted:
        wanted += arity(program[root, 0]) - 1
        root -= 1
    return root + 1


@helper
def _pick(program: np.ndarray, whole_term: bool, bits: np.uint64) -> tuple[int, int]:
    """The run of a random subtree, or of the term that holds it."""
    node = below(bits, len(program))
    stop = len(program) if whole_term else node + 1
    start = _subtree_start(program, stop - 1)
    while start > node:
        start, stop = _subtree_start(program, start - 1), start
    return start, stop


@helper
def _append(offspring: np.ndarray, size: int, nodes: np.ndarray) -> int:
    for node in range(len(nodes)):
        offspring[size + node, 0], offspring[size + node, 1] = nodes[node, 0], nodes[node, 1]
    return size + len(nodes)


@helper
def _rounded(value: float) -> float:
    """To four digits, so that a constant prints exactly."""
    exponent = 3 - np.floor(np.log10(abs(value))) if value else 0.0
    scale = 10.0 ** abs(exponent)
    return np.rint(value * scale) / scale if exponent > 0 else np.rint(value / scale) * scale


@helper
def _grow(
    search: ProgramSearch, offspring: np.ndarray, size: int, depth: int, constant_share: float, stream: np.uint64
) -> int:
    """Appends a random tree of up to `depth` levels of functions: full or ragged, half and half."""
    levels = depth + 1  # a stack of the open branches' depths, two bits each
    count, full = 0, int64(stream) & 1
    while levels:
        below_here = (levels & 3) - 1
        levels >>= 2
        bits = draw(stream, count)
        operation, operand = int64(INPUT), float(below(draw(bits, 0), len(search.inputs)))
        if below_here and (full or uniform(bits) < 0.6):
            operation, operand = search.functions[below(draw(bits, 1), len(search.functions))], 0.0
            for _ in range(arity(operation)):
                levels = 4 * levels + below_here
        elif uniform(draw(bits, 1)) < constant_share:  # of the order of 1, of an input, or of an input's inverse
            cell, plain = search.inputs[int64(operand), below(draw(bits, 2), search.inputs.shape[1])], 2 * normal(bits)
            kind = int64(bits) & 3
            operation, operand = CONSTANT, _rounded(cell if kind == 0 else plain / cell if kind == 1 else plain)
        offspring[size + count, 0], offspring[size + count, 1] = operation, operand
        count += 1
    for node in range(count // 2):  # from prefix order to postfix
        for part in range(2):
            near, far = size + node, size + count - 1 - node
            offspring[near, part], offspring[far, part] = offspring[far, part], offspring[near, part]
    return size + count


@inline
def _vary(
    search: ProgramSearch, offspring: np.ndarray, first: np.ndarray, second: np.ndarray, stream: np.uint64
) -> int:
    """Writes a child to `offspring`, and returns its size."""
    change = spin_wheel(_CHANCES, uniform(draw(stream, 0))) if len(first) and len(second) else NEW_TERM
    start = stop = len(first)
    if change != BORROW_TERM and change != NEW_TERM:
        start, stop = _pick(first, change in (SWAP_TERM, DROP_TERM), draw(stream, 1))
    size, bits, old = _append(offspring, int64(0), first[:start]), draw(stream, 2), first[start:stop]
    if change <= BORROW_TERM or change == HOIST:
        donor = old if change == HOIST else second
        begin, end = _pick(donor, change in (SWAP_TERM, BORROW_TERM), bits)
        size = _append(offspring, size, donor[begin:end])
    elif change == TUNE:
        size = _append(offspring, size, old)
        for node in range(start, stop):
            if offspring[node, 0] == CONSTANT:
                offspring[node, 1] = _rounded(
                    offspring[node, 1] * (1 + normal(draw(bits, node)) * 1e-3 ** uniform(bits))
                )
    elif change == WRAP:  # a function of the old subtree and, on either side, a leaf
        operation, leaf_first = search.functions[below(bits, len(search.functions))], int64(bits) & 1
        for side in range(2):
            if side == leaf_first:
                size = _append(offspring, size, old)
            elif arity(operation) == 2:
                size = _grow(search, offspring, size, int64(0), 0.5, draw(bits, 0))
        offspring[size, 0], offspring[size, 1] = operation, 0.0
        size += 1
    elif change != DROP_TERM:
        size = _grow(search, offspring, size, below(draw(stream, 3), 3), 0.2, bits)
    return _append(offspring, size, first[stop:])


@inline
def _same(one: np.ndarray, other: np.ndarray) -> bool:
    if len(one) != len(other):
        return False
    node = 0
    while node < len(one) and one[node, 0] == other[node, 0] and one[node, 1] == other[node, 1]:
        node += 1
    return node == len(one)


@kernel(unrolls=False)
def breed_programs(
    search: ProgramSearch,
    ranking: Ranking,
    start: int,
    stop: int,
    streams: np.uint64,
    offspring: np.ndarray,
    stack: np.ndarray,
) -> None:
    """Breeds some children. The first generation has empty parents, and gets several terms."""
    programs, sizes = search.programs, search.sizes
    for child in range(start, stop):
        slot = ranking.slots[len(ranking.wheel) + child]
        one, other = ranking.mates[2 * child], ranking.mates[2 * child + 1]
        sizes[slot] = _append(programs[slot], int64(0), programs[one, : sizes[one]])
        second = programs[other, : sizes[other]]
        n_changes = 1 if sizes[one] else 1 + child % search.max_terms
        for attempt in range(_ATTEMPTS):
            first = programs[slot, : sizes[slot]]
            size = _vary(search, offspring, first, second, draw(draw(streams, child), attempt))
            if size > programs.shape[1] or _same(offspring[:size], first) or _same(offspring[:size], second):
                continue
            if 0 < count_safe_terms(offspring[:size], search.limits, stack) <= search.max_terms:
                sizes[slot] = _append(programs[slot], int64(0), offspring[:size])
                n_changes -= 1
                if not n_changes:
                    break


@kernel()
def score_programs(
    search: ProgramSearch, slots: np.ndarray, cost: np.ndarray, stack: np.ndarray, gram: np.ndarray
) -> None:
    """The logarithm of the unexplained share, plus a price for each node and two for each term."""
    for slot in slots:
        program = search.programs[slot, : search.sizes[slot]]
        share, n_terms = unexplained(program, search.inputs, search.target, stack, gram)
        price = search.node_cost * (len(program) + 2 * n_terms)
        cost[slot] = np.log(max(share, EXACT)) + price if n_terms and not np.isnan(share) else np.inf
