"""Rows against a trie of rules, with a bit for each row, so that one AND tests 64 rows.

The ends of the rules' ranges cut each tested column into intervals, and a missing value comes after those. A "level"
is an index among these for all the columns, so a test is a range of levels, or its complement. Rows go in tiles. For
each tile, every distinct test gets the bit set of the rows that pass it. The rules are then visited in the trie's
order, which shares the ANDs of common prefixes and skips all that lies below an empty set.
"""

from typing import NamedTuple

import numpy as np

from fastmine_kernels.engine.sorting import count_less
from fastmine_kernels.runtime.intrinsics import trailing_zeros
from fastmine_kernels.runtime.jit import helper, inline, kernel, reads, writes

_MAX_CUTS_TO_SCAN = 24  # comparing a vector of values with each is faster than a binary search
_TILE_WORDS = 8
TILE_ROWS = 64 * _TILE_WORDS


class RuleTrie(NamedTuple):
    """The rules in lexicographic order of their tests."""

    n_levels: int
    tests: np.ndarray  # (tests, 3): the first level, the one after the last, and 1 for the complement
    rules: np.ndarray  # each rule's index in its list
    starts: np.ndarray  # of each rule in `paths`
    paths: np.ndarray  # the tests of all the rules
    shared: np.ndarray  # the length of the prefix that a rule has in common with the one before
    skip: np.ndarray  # the next rule that shares a shorter one
    longest: int


class TileBits(NamedTuple):
    """The workspace. The first four are bit sets of a tile's rows."""

    before_level: np.ndarray  # the XOR of the rows of all lower levels
    by_test: np.ndarray
    by_depth: np.ndarray  # the rows that pass so many of the current rule's tests
    by_match: np.ndarray  # the rows that pass each of `matched`
    matched: np.ndarray  # the rules that some row passes
    by_row: np.ndarray  # a number for each row


@kernel(
    reads(np.float64, 2, "A"), reads(np.int64), reads(np.float64), reads(np.int64), writes(np.uint32, 2), allocates=True
)
def find_levels(
    block: np.ndarray, columns: np.ndarray, cuts: np.ndarray, first_level: np.ndarray, levels: np.ndarray
) -> None:
    """The levels of the tested `columns`. A column's cuts stand at its own levels, of which the last two have none."""
    values, found = np.empty(TILE_ROWS), np.empty(TILE_ROWS, np.int64)
    for start in range(0, len(block), TILE_ROWS):
        for slot in range(len(columns)):
            source, out = block[start : start + TILE_ROWS, columns[slot]], levels[start:, slot]
            first, missing = first_level[slot], first_level[slot + 1] - 1
            own_cuts, n_rows = cuts[first : missing - 1], len(source)
            for row in range(n_rows):
                values[row] = source[row]
            for row in range(n_rows):
                found[row] = missing if np.isnan(values[row]) else first
            if len(own_cuts) <= _MAX_CUTS_TO_SCAN:
                for cut in own_cuts:
                    for row in range(n_rows):
                        found[row] += cut < values[row]
            else:
                for row in range(n_rows):
                    found[row] += count_less(own_cuts, values[row])  # none is less than NaN
            for row in range(n_rows):
                out[row] = found[row]


@kernel(reads(np.int64), reads(np.int64), writes(np.int64), writes(np.int64))
def link_rules(starts: np.ndarray, paths: np.ndarray, shared: np.ndarray, skip: np.ndarray) -> None:
    """Fills `shared` and `skip` of a `RuleTrie`."""
    for index in range(len(shared) - 1, -1, -1):
        own, previous = starts[index], starts[max(index - 1, 0)]
        limit = min(own - previous, starts[index + 1] - own)
        length = 0
        while length < limit and paths[own + length] == paths[previous + length]:
            length += 1
        later = index + 1
        while later < len(shared) and shared[later] >= length:
            later = skip[later]
        shared[index], skip[index] = length, later


def new_tile_bits(trie: RuleTrie) -> TileBits:
    return TileBits(
        np.empty((trie.n_levels + 1, _TILE_WORDS), np.int64),
        np.empty((len(trie.tests), _TILE_WORDS), np.int64),
        np.empty((trie.longest + 1, _TILE_WORDS), np.int64),
        np.empty((len(trie.rules), _TILE_WORDS), np.int64),
        np.empty(len(trie.rules), np.int64),
        np.empty(TILE_ROWS, np.int64),
    )


@inline
def _evaluate_tests(trie: RuleTrie, levels: np.ndarray, tile: np.ndarray, bits: TileBits) -> None:
    before = bits.before_level
    for level in range(len(before)):
        for word in range(_TILE_WORDS):
            before[level, word] = 0
    for place in range(len(tile)):
        own, word, bit = levels[np.uint64(tile[place])], place >> 6, 1 << (place & 63)
        for column in range(len(own)):
            before[np.uint64(own[column] + 1), word] |= bit
    for level in range(1, len(before)):
        for word in range(_TILE_WORDS):
            before[level, word] ^= before[level - 1, word]
    for test in range(len(trie.tests)):
        first, stop, flip = trie.tests[test, 0], trie.tests[test, 1], -trie.tests[test, 2]
        for word in range(_TILE_WORDS):
            bits.by_test[test, word] = before[stop, word] ^ before[first, word] ^ flip


@helper
def _match_tile(trie: RuleTrie, levels: np.ndarray, tile: np.ndarray, bits: TileBits) -> int:
    """Fills `bits.matched` and `bits.by_match`, and returns their length."""
    _evaluate_tests(trie, levels, tile, bits)
    for word in range(_TILE_WORDS):
        n_rows = max(len(tile) - 64 * word, 0)
        bits.by_depth[0, word] = -1 if n_rows >= 64 else (1 << n_rows) - 1
    index = n_matched = 0
    while index < len(trie.rules):
        start, depth = trie.starts[index], trie.shared[index]
        any_passed = -1
        while any_passed and start + depth < trie.starts[index + 1]:
            wanted = bits.by_test[np.uint64(trie.paths[np.uint64(start + depth)])]
            above, below = bits.by_depth[np.uint64(depth)], bits.by_depth[np.uint64(depth + 1)]
            depth += 1
            any_passed = 0
            for word in range(_TILE_WORDS):
                below[word] = both = above[word] & wanted[word]
                any_passed |= both
        if any_passed:
            bits.matched[n_matched] = trie.rules[index]
            for word in range(_TILE_WORDS):
                bits.by_match[n_matched, word] = bits.by_depth[depth, word]
            n_matched += 1
        index += 1
        while not any_passed and index < len(trie.rules) and trie.shared[index] >= depth:
            index = trie.skip[index]
    return n_matched


@kernel()
def first_passed(
    trie: RuleTrie,
    bits: TileBits,
    levels: np.ndarray,
    rows: np.ndarray,
    precedence: np.ndarray,
    ranks: np.ndarray,
    deciding: np.ndarray,
) -> None:
    """Sets `deciding[row]` to the first rule in `precedence` that the row passes. `ranks` is the inverse order."""
    least, last_rank = bits.by_row, len(ranks) - 1
    for first in range(0, len(rows), TILE_ROWS):
        tile = rows[first : first + TILE_ROWS]
        for position in range(TILE_ROWS):
            least[position] = last_rank
        for match in range(_match_tile(trie, levels, tile, bits)):
            rank = ranks[bits.matched[match]]
            if rank == last_rank:
                continue
            for word in range(_TILE_WORDS):
                mask = bits.by_match[match, word]
                while mask:
                    place = np.uint64(64 * word + trailing_zeros(mask))
                    least[place] = min(least[place], rank)
                    mask &= mask - 1
        for position in range(len(tile)):
            deciding[np.uint64(tile[position])] = precedence[np.uint64(least[position])]


@kernel()
def count_classes(
    trie: RuleTrie, bits: TileBits, levels: np.ndarray, rows: np.ndarray, labels: np.ndarray, counts: np.ndarray
) -> None:
    """Adds to (rules, classes) the rows that pass."""
    for first in range(0, len(rows), TILE_ROWS):
        tile = rows[first : first + TILE_ROWS]
        for match in range(_match_tile(trie, levels, tile, bits)):
            own = counts[bits.matched[match]]
            for word in range(_TILE_WORDS):
                mask = bits.by_match[match, word]
                while mask:
                    row = np.uint64(tile[np.uint64(64 * word + trailing_zeros(mask))])
                    own[np.uint64(labels[row])] += 1
                    mask &= mask - 1


@kernel()
def add_votes(
    trie: RuleTrie, bits: TileBits, levels: np.ndarray, rows: np.ndarray, votes: np.ndarray, totals: np.ndarray
) -> None:
    """Adds the votes of the rules that each row passes to (classes, rows), which is padded to whole tiles."""
    for first in range(0, len(rows), TILE_ROWS):
        for match in range(_match_tile(trie, levels, rows[first : first + TILE_ROWS], bits)):
            for label in range(len(totals)):
                vote, total = votes[bits.matched[match], label], totals[label, first:]
                if vote == 0:
                    continue
                for word in range(_TILE_WORDS):
                    mask = bits.by_match[match, word]
                    if mask:  # voting rules are general, so a vector of rows at a time beats a set bit at a time
                        for bit in range(64):
                            total[np.uint64(64 * word + bit)] += vote if mask & (1 << bit) else 0.0


@kernel()
def fill_bit_sets(
    trie: RuleTrie, bits: TileBits, levels: np.ndarray, rows: np.ndarray, first_word: int, passed: np.ndarray
) -> None:
    """Sets the bits of the `rows` that pass, from `first_word` on, in (rules, words) of zeros."""
    for first in range(0, len(rows), TILE_ROWS):
        tile = rows[first : first + TILE_ROWS]
        for match in range(_match_tile(trie, levels, tile, bits)):
            out = passed[bits.matched[match], first_word + first // 64 :]
            for word in range(-(-len(tile) // 64)):
                out[word] = bits.by_match[match, word]
