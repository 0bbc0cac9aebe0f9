"""Children: from their parents to their genomes, and from a genome to the point that the fitness function sees.

Children are bred in broods, a step at a time for the whole brood. The random draws then vectorise, and no branch has to
guess how many genes will mutate. Each child has a random stream of its own, so its brood makes no difference to it.

All genomes are rows of one int64 matrix, which is also viewed as float64. `GenomeCode` says how to read a row, so one
compiled loop serves every encoding. Rows are padded with zeros to whole cache lines: threads then never write to a
line that holds another genome, and loops over a row end on a whole vector.
"""

from typing import NamedTuple

import numpy as np

from fastmine_kernels.genetic import variation
from fastmine_kernels.genetic.variation import bit_at, flip
from fastmine_kernels.runtime import elementary
from fastmine_kernels.runtime.copying import copy
from fastmine_kernels.runtime.intrinsics import spread_bits
from fastmine_kernels.runtime.jit import inline, int64, kernel
from fastmine_kernels.runtime.streams import below, draw, uniform

BITS, BINARY, GRAY, REAL, INTEGER, PERMUTATION = range(6)
_ATTEMPTS = 8  # at a child that differs from its parents
BROOD_SIZE = 64  # at most
_NO_GENE = 2.0**40  # beyond the last


class GenomeCode(NamedTuple):
    """How genomes stand for points."""

    kind: int
    length: int  # genes in a string
    bounds: np.ndarray  # (2, parameters)
    whole: np.ndarray  # by parameter: it takes only integers
    rounds: bool  # some parameter does
    n_bits: np.ndarray  # by parameter, for BINARY and GRAY
    places: np.ndarray  # where each of those bits stands in the string, most significant first
    dominant: np.ndarray  # the packed alleles that prevail in a genome of two strings; empty for one string


class Operators(NamedTuple):
    crossovers: np.ndarray  # each child draws one of these, and one of the mutations
    crossover_rate: float
    n_points: int
    mutations: np.ndarray
    log_no_mutation: float  # the logarithm of the probability that a gene does not mutate
    mutation_scale: float
    inversion_rate: float
    distinct: bool


class GenomePool(NamedTuple):
    genomes: np.ndarray  # (slots, words) of int64
    numbers: np.ndarray  # the same memory as float64
    bounds: np.ndarray  # those of the code, padded alike
    loci: np.ndarray  # (slots, length): the order in which crossover sees the genes; no columns without inversion


class Brood(NamedTuple):
    """By child. The first five describe the children to be bred, and the rest is scratch."""

    slots: np.ndarray
    firsts: np.ndarray  # the slots of the two parents
    seconds: np.ndarray
    thirds: np.ndarray  # and of a random member
    streams: np.ndarray
    keys: np.ndarray  # the streams of the step in hand
    mutants: np.ndarray  # the slots in which more genes may mutate
    genes: np.ndarray  # the last gene that did


@inline
def brood_in(rows: np.ndarray) -> Brood:
    return Brood(rows[0], rows[1], rows[2], rows[3], rows[4], rows[5], rows[6], rows[7])


@inline
def in_whole_vectors(size: int) -> int:
    """A loop over scratch is quicker if it runs on to the end of a vector."""
    return (size + 7) & -8


@inline
def _shuffle(items: np.ndarray, stream: np.uint64) -> None:
    for item in range(len(items)):
        place = below(draw(stream, item), item + 1)
        items[item] = items[place]
        items[place] = item


@kernel(unrolls=False)
def initialize(code: GenomeCode, pool: GenomePool, slots: np.ndarray, seed: int) -> None:
    """Fills slots with random genomes."""
    for member, slot in enumerate(slots):
        genome, stream = pool.genomes[slot], draw(draw(np.uint64(seed), -1), member)
        _shuffle(pool.loci[slot], draw(stream, -1))
        if code.kind == PERMUTATION:
            _shuffle(genome[: code.length], stream)
        elif code.kind < REAL:
            n_words = (code.length + 63) >> 6
            for word in range(n_words + len(code.dominant)):
                spare = -code.length & 63 if (word + 1) % n_words == 0 else 0
                genome[word] = int64(draw(stream, word) >> np.uint64(spare))
        else:
            for gene in range(code.length):
                low, high = code.bounds[0, gene], code.bounds[1, gene]
                offset = uniform(draw(stream, gene)) * (high - low + code.whole[gene])
                pool.numbers[slot, gene] = min(high, low + (np.floor(offset) if code.whole[gene] else offset))


@inline
def _exchange(
    code: GenomeCode,
    child: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    loci: np.ndarray,
    workspace: np.ndarray,
    crossover: int,
    n_points: int,
    stream: np.uint64,
) -> None:
    n_words = (code.length + 63) >> 6
    mask = workspace[:n_words]
    variation.exchange_mask(mask, code.length, crossover, n_points, stream)
    if len(loci):
        by_place, mask = mask, workspace[n_words : 2 * n_words]
        for word in range(n_words):
            mask[word] = 0
        for place, gene in enumerate(loci):
            mask[gene >> 6] |= bit_at(by_place, place) << (gene & 63)
    if code.kind < REAL:
        for word in range(n_words):
            child[word] = first[word] ^ ((first[word] ^ second[word]) & mask[word])
        return
    for word in range(n_words):
        bits, own, one, other = mask[word], child[64 * word :], first[64 * word :], second[64 * word :]
        for gene in range(min(64, len(own))):
            own[gene] = one[gene] ^ ((one[gene] ^ other[gene]) & -((bits >> gene) & 1))


@inline
def _pick(operators: np.ndarray, stream: np.uint64) -> int:
    return operators[np.uint64(below(draw(stream, 0), len(operators)) if len(operators) > 1 else 0)]


@inline
def _cross(
    code: GenomeCode, operators: Operators, pool: GenomePool, brood: Brood, number: int, workspace: np.ndarray
) -> None:
    slot, stream = np.uint64(brood.slots[number]), np.uint64(brood.keys[number])
    first, second = np.uint64(brood.firsts[number]), np.uint64(brood.seconds[number])
    third = np.uint64(brood.thirds[number])
    genomes, numbers, n_points = pool.genomes, pool.numbers, operators.n_points
    crossover = _pick(operators.crossovers, stream)
    child, bits = genomes[slot], draw(stream, 1)
    half = len(code.dominant)  # the words in each string of a diploid genome
    is_diploid = half > 0
    if not is_diploid and operators.crossover_rate < 1 and uniform(draw(stream, 2)) >= operators.crossover_rate:
        copy(genomes[first], child)
    elif is_diploid or crossover <= variation.UNIFORM:
        n_strings = 2 if is_diploid else 1
        for side in range(n_strings):
            one, other = genomes[first], genomes[second]
            if is_diploid:  # each parent gives one string, crossed from its own two
                parent = other if side else one
                bits = draw(stream, 3 + side)
                one, other = (parent[half:], parent[:half]) if int64(bits) & 1 else (parent[:half], parent[half:])
                other = other if uniform(bits) < operators.crossover_rate else one
            _exchange(code, child[side * half :], one, other, pool.loci[slot], workspace, crossover, n_points, bits)
    elif crossover >= variation.ORDER:
        variation.cross_orders(child[: code.length], genomes[first], genomes[second], workspace, crossover, bits)
    else:
        if crossover == variation.DIFFERENTIAL:
            variation.displace(numbers[slot], numbers[first], numbers[second], numbers[third], pool.bounds, bits)
        else:
            variation.mix(numbers[slot, : code.length], numbers[first], numbers[second], code.bounds, crossover, bits)
        if code.rounds:
            for gene in range(code.length):
                if code.whole[gene]:
                    numbers[slot, gene] = np.rint(numbers[slot, gene])


@inline
def _gap(bits: np.uint64, log_no_mutation: float) -> int:
    """How many genes stay as they are before the next one mutates."""
    n_genes = elementary.log(1.0 - uniform(bits)) / log_no_mutation
    return int64(n_genes if (n_genes >= 0) & (n_genes < _NO_GENE) else _NO_GENE)


@inline
def _mutate_gene(
    code: GenomeCode, operators: Operators, pool: GenomePool, slot: np.uint64, gene: int, age: float, stream: np.uint64
) -> None:
    mutation, bits = _pick(operators.mutations, stream), draw(stream, 2 * gene + 2)
    if code.kind < REAL:
        flip(pool.genomes[slot], gene if gene < code.length else gene - code.length + 64 * len(code.dominant))
    elif code.kind == PERMUTATION:
        variation.reorder(pool.genomes[slot, : code.length], gene, mutation, bits)
    else:
        at = np.uint64(gene)
        low, high, whole, scale = code.bounds[0, at], code.bounds[1, at], code.whole[at], operators.mutation_scale
        pool.numbers[slot, at] = variation.mutated(pool.numbers[slot, at], low, high, whole, mutation, scale, age, bits)


@inline
def _mutate(code: GenomeCode, operators: Operators, pool: GenomePool, brood: Brood, size: int, age: float) -> None:
    """Each child jumps from one mutated gene to the next by geometric gaps, and drops out once it passes the last."""
    n_genes = 2 * code.length if len(code.dominant) else code.length
    keys, mutants, genes = brood.keys, brood.mutants, brood.genes
    for child in range(size):
        mutants[child], genes[child] = brood.slots[child], -1
    while size:
        for child in range(in_whole_vectors(size)):
            genes[child] += 1 + _gap(draw(keys[child], 2 * genes[child] + 3), operators.log_no_mutation)
        n_left = np.uint64(0)
        for child in range(size):
            keys[n_left], mutants[n_left], genes[n_left] = keys[child], mutants[child], genes[child]
            n_left += np.uint64(genes[n_left] < n_genes)
        size = int64(n_left)
        for child in range(size):
            _mutate_gene(code, operators, pool, np.uint64(mutants[child]), genes[child], age, np.uint64(keys[child]))


@inline
def _same(one: np.ndarray, other: np.ndarray) -> bool:
    difference = 0
    for word in range(len(one)):
        difference |= one[word] ^ other[word]
    return difference == 0


@inline
def _keep_copies(genomes: np.ndarray, brood: Brood, size: int) -> int:
    """Leaves in the brood only the children that equal a parent, and counts them."""
    n_copies = 0
    for child in range(size):
        slot, first, second = brood.slots[child], brood.firsts[child], brood.seconds[child]
        genome = genomes[np.uint64(slot)]
        if _same(genome, genomes[np.uint64(first)]) | _same(genome, genomes[np.uint64(second)]):
            brood.slots[n_copies], brood.firsts[n_copies], brood.seconds[n_copies] = slot, first, second
            brood.thirds[n_copies], brood.streams[n_copies] = brood.thirds[child], brood.streams[child]
            n_copies += 1
    return n_copies


@inline
def _derive_keys(brood: Brood, size: int, step: int) -> None:
    for child in range(in_whole_vectors(size)):
        brood.keys[child] = draw(brood.streams[child], step)


@inline
def breed(
    code: GenomeCode, operators: Operators, pool: GenomePool, brood: Brood, size: int, workspace: np.ndarray, age: float
) -> None:
    """Fills the slots of the first `size` children of a brood, which it uses up."""
    for child in range(size if pool.loci.shape[1] else 0):
        loci, stream = pool.loci[brood.slots[child]], brood.streams[child]
        copy(pool.loci[brood.firsts[child]], loci)
        if uniform(draw(stream, 0)) < operators.inversion_rate:
            variation.reorder(loci, below(draw(stream, 1), code.length), int64(variation.INVERSION), draw(stream, 2))
    for attempt in range(_ATTEMPTS):
        _derive_keys(brood, size, 3 + 2 * attempt)
        for child in range(size):
            _cross(code, operators, pool, brood, child, workspace)
        _derive_keys(brood, size, 4 + 2 * attempt)
        _mutate(code, operators, pool, brood, size, age)
        size = _keep_copies(pool.genomes, brood, size) if operators.distinct else 0
        if not size:
            break


@inline
def _expressed(genome: np.ndarray, dominant: np.ndarray, word: int) -> int:
    if not len(dominant):
        return genome[word]
    one, other = genome[word], genome[len(dominant) + word]
    return (one & other) | ((one ^ other) & dominant[word])


@inline
def decode(code: GenomeCode, pool: GenomePool, slot: np.uint64, point: np.ndarray, values: np.ndarray) -> None:
    """Writes a genome's point as int64, as a byte for each bit, or (through `values`, the same memory) as float64."""
    genome = pool.genomes[slot]
    if code.kind == BITS:
        for word in range((code.length + 63) >> 6):
            spread_bits(point, 8 * word, _expressed(genome, code.dominant, word))
    elif code.kind < REAL:
        start = 0
        for parameter, n_bits in enumerate(code.n_bits):
            number = 0
            for place in code.places[start : start + n_bits]:
                bit = (_expressed(genome, code.dominant, place >> 6) >> (place & 63)) & 1
                number = 2 * number + (bit ^ (number & 1) if code.kind == GRAY else bit)
            low, high, most = code.bounds[0, parameter], code.bounds[1, parameter], (1 << n_bits) - 1
            values[parameter] = high if number == most else min(high, low + number * ((high - low) / most))
            start += n_bits
    elif code.kind == INTEGER:
        for gene in range(code.length):
            point[gene] = int64(pool.numbers[slot, gene])
    else:
        copy(genome, point)


@kernel(unrolls=False)
def decode_all(code: GenomeCode, pool: GenomePool, slots: np.ndarray, points: np.ndarray, values: np.ndarray) -> None:
    for row, slot in enumerate(slots):
        decode(code, pool, np.uint64(slot), points[row], values[row])
