"""Crossover and mutation. A genome is a row of 64-bit words: packed bits, floats, or the items of a permutation."""

import numpy as np

from fastmine_kernels.runtime.jit import helper, inline, int64
from fastmine_kernels.runtime.streams import below, draw, normal, uniform

# The first four crossovers exchange genes, the next four mix numbers, and the last two keep a permutation one.
ONE_POINT, TWO_POINT, MULTI_POINT, UNIFORM, ARITHMETIC, BLEND, SIMULATED_BINARY, DIFFERENTIAL, ORDER, MAPPED = range(10)
FLIP, REDRAW, NON_UNIFORM, BOUNDARY, GAUSSIAN, MULTISCALE, SWAP, INSERTION, INVERSION = range(9)

BLEND_REACH = 0.5  # beyond either parent, as a share of their distance
SPREAD_INDEX = 15.0  # of simulated binary crossover
DECAY = 5.0  # of non-uniform mutation's steps
OCTAVES = 10.0  # that multiscale mutation's steps span, down from the range


@inline
def bit_at(words: np.ndarray, index: int) -> int:
    return (words[index >> 6] >> (index & 63)) & 1


@inline
def flip(words: np.ndarray, index: int) -> None:
    words[index >> 6] ^= 1 << (index & 63)


@inline
def exchange_mask(mask: np.ndarray, length: int, crossover: int, n_points: int, stream: np.uint64) -> None:
    """Sets the bit of each place that the second parent fills. The bits beyond `length` mean nothing."""
    for word in range(len(mask)):
        mask[word] = int64(draw(stream, word)) if crossover == UNIFORM else 0
    if crossover == UNIFORM:
        return
    n_cuts = min(n_points if crossover == MULTI_POINT else 1 + crossover - ONE_POINT, length - 1)
    for last in range(length - n_cuts, length):  # Floyd's way to draw distinct cuts
        cut = 1 + below(draw(stream, last), last)
        flip(mask, last if bit_at(mask, cut) else cut)
    carry = 0
    for word in range(len(mask)):  # a place is the second parent's after an odd number of cuts
        bits = mask[word]
        for power in range(6):
            bits ^= bits << (1 << power)
        mask[word] = bits ^ carry
        carry = mask[word] >> 63


@inline
def _within_bounds(value: float, parent: float, low: float, high: float) -> float:
    """A value beyond a bound goes half-way from its parent to that bound, so that no crowd gathers there."""
    value = 0.5 * parent + 0.5 * low if value < low else value
    return 0.5 * parent + 0.5 * high if value > high else value


@helper
def mix(
    child: np.ndarray, first: np.ndarray, second: np.ndarray, bounds: np.ndarray, crossover: int, stream: np.uint64
) -> None:
    """Arithmetic, blend or simulated binary crossover."""
    share = uniform(draw(stream, -1))
    for gene in range(len(child)):
        bits = draw(stream, gene)
        if crossover == BLEND:
            share = (1 + 2 * BLEND_REACH) * uniform(bits) - BLEND_REACH
        elif crossover == SIMULATED_BINARY:
            chance = 2 * uniform(bits)
            spread = (chance if chance <= 1 else 1 / (2 - chance)) ** (1 / (SPREAD_INDEX + 1))
            share = 0.5 + (0.5 if int64(bits) & 1 else -0.5) * spread
        value = first[gene] + share * (second[gene] - first[gene])
        child[gene] = _within_bounds(value, first[gene], bounds[0, gene], bounds[1, gene])


@inline
def displace(
    child: np.ndarray, first: np.ndarray, second: np.ndarray, third: np.ndarray, bounds: np.ndarray, stream: np.uint64
) -> None:
    """Differential crossover: the first parent moves along the line from a third member to the second parent."""
    step, lows, highs = uniform(draw(stream, 0)), bounds[0], bounds[1]
    for gene in range(len(child)):
        child[gene] = _within_bounds(
            first[gene] + step * (second[gene] - third[gene]), first[gene], lows[gene], highs[gene]
        )


@helper
def cross_orders(
    child: np.ndarray, first: np.ndarray, second: np.ndarray, places: np.ndarray, crossover: int, stream: np.uint64
) -> None:
    """Order or partially mapped crossover: a segment of the first parent stays, and the second fills the rest."""
    length = len(child)
    one, other = below(draw(stream, 0), length), below(draw(stream, 1), length)
    start, end = min(one, other), max(one, other) + 1
    for place in range(length):
        child[place] = first[place]
        places[first[place]] = place if start <= place < end else -1
    free = end
    for step in range(end, end + length):
        place = step - length if step >= length else step
        item = second[place]
        if crossover == ORDER:
            if places[item] < 0:
                child[free - length if free >= length else free] = item
                free += 1
        elif not start <= place < end:
            while places[item] >= 0:
                item = second[places[item]]
            child[place] = item


@helper
def reorder(items: np.ndarray, place: int, mutation: int, bits: np.uint64) -> None:
    """Swap, insertion or inversion between a place and a random other one."""
    if len(items) < 2:
        return
    other = below(bits, len(items) - 1)
    other += other >= place
    toward = 1 if other > place else -1
    if mutation == INSERTION:
        for at in range(place, other, toward):
            items[at], items[at + toward] = items[at + toward], items[at]
    else:
        n_swaps = 1 if mutation == SWAP else (abs(other - place) + 1) // 2
        for step in range(n_swaps):
            near, far = place + toward * step, other - toward * step
            items[near], items[far] = items[far], items[near]


@inline
def mutated(
    value: float, low: float, high: float, whole: bool, mutation: int, scale: float, age: float, bits: np.uint64
) -> float:
    """A gene's new value. `age` is the share of the run that has passed. A whole number moves by 1 at least."""
    chance, upward = uniform(bits), int64(bits) & 1
    if mutation == BOUNDARY or low == high:
        return high if upward else low
    if mutation == REDRAW:
        other = low + chance * (high - low)
        return min(high, np.floor(other) + (np.floor(other) >= value) if whole else other)
    if mutation == NON_UNIFORM:
        step = ((high if upward else low) - value) * (1 - chance ** ((1 - age) ** DECAY))
    elif mutation == GAUSSIAN:
        step = scale * (high - low) * normal(bits)
    else:
        step = (high - low if upward else low - high) * np.exp2(-OCTAVES * chance)
    if whole:
        step = np.sign(step) * max(1.0, np.rint(abs(step)))
    return min(max(value + step, low), high)
