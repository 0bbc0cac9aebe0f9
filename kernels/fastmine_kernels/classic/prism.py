"""PRISM: rules for one class by separate and conquer, and rows matched against rules.

A condition is a "level": an index among all the codes of all the columns.
"""

from typing import NamedTuple

import numpy as np
from numba.core import types

from fastmine_kernels.counting import BATCH, Counter, count_codes
from fastmine_kernels.criteria import ENTROPY, class_goal
from fastmine_kernels.intrinsics import LANES, trailing_zeros
from fastmine_kernels.jit import helper, inline, int64, kernel, reads, writes

_BUDGET = 1 << 27  # cells in one call, so that Ctrl-C is heard
_TILE_WORDS = 32


class Cover(NamedTuple):
    """The rows that no rule covers yet, and those that pass each prefix of the last rule, which the next often shares.

    The rows that pass `depth` conditions run from a common start to `stops[depth]`, and `counts[depth]` tallies them.
    """

    codes: np.ndarray
    first_level: np.ndarray
    column_of: np.ndarray  # by level
    rows: np.ndarray
    hits: np.ndarray  # by place in `rows`: 1 for the class, 0 for the others
    spare: np.ndarray
    counts: np.ndarray
    stops: np.ndarray
    path: np.ndarray
    counter: Counter
    terms: np.ndarray  # of no rows: counting needs no criterion


@helper
def _count(cover: Cover, start: int, stop: int, counts: np.ndarray) -> None:
    for item in range(len(counts)):
        counts[item] = 0
    goal = class_goal(ENTROPY, int64(2), counts, cover.terms, cover.hits[start:stop], cover.terms[:0])
    _, flags, slots, bases, cells, places = cover.counter
    for first in range(0, len(cover.path), BATCH):
        size = min(BATCH, len(cover.path) - first)
        for index in range(size):
            slots[index], bases[index] = first + index, cover.first_level[first + index]
        counter = Counter(counts, flags, slots, bases, cells, places)
        count_codes(goal, cover.codes, cover.rows[start:stop], size, counter, False, False)


@inline
def _hits_in(cover: Cover, counts: np.ndarray) -> int:
    """The rows of the class in a tally."""
    n_hits = 0
    for level in range(cover.first_level[1]):
        n_hits += counts[level * LANES + 1]
    return n_hits


@inline
def _best_condition(counts: np.ndarray, size: int) -> int:
    """The level with the class's highest share, then the most rows, among those that leave some row out; or -1."""
    best, best_hits, best_size = -1, 0, 1
    for level in range(len(counts) // LANES):
        hits = int64(counts[level * LANES + 1])
        covered = hits + counts[level * LANES]
        lead = hits * best_size - best_hits * covered
        if (lead + (hits > best_hits) > 0) & (covered < size):
            best, best_hits, best_size = level, hits, covered
    return best


@inline
def _narrow(cover: Cover, start: int, depth: int, level: int) -> None:
    """Moves the rows that pass one more condition to the front, and counts them or, if they are fewer, the others."""
    column, stop = cover.column_of[level], cover.stops[depth]
    codes, code = cover.codes[:, column], level - cover.first_level[column]
    rows, hits, spare = cover.rows[start:stop], cover.hits[start:stop], cover.spare
    n_passed = n_failed = np.uint64(0)
    for position in range(len(rows)):
        row, hit = rows[position], hits[position]
        rows[n_passed], hits[n_passed], spare[n_failed] = row, hit, row << 1 | hit
        passes = np.uint64(codes[row] == code)
        n_passed += passes
        n_failed += np.uint64(1) - passes
    rows, hits = rows[n_passed:], hits[n_passed:]
    for position in range(len(rows)):
        rows[position], hits[position] = spare[position] >> 1, spare[position] & 1

    middle, counts, above = start + int64(n_passed), cover.counts[depth + 1], cover.counts[depth]
    cover.path[depth], cover.stops[depth + 1] = level, middle
    first, last = (start, middle) if n_passed <= n_failed else (middle, stop)
    _count(cover, first, last, counts)
    for item in range(len(counts) if n_passed > n_failed else 0):
        counts[item] = above[item] - counts[item]


@kernel()
def cover_class(cover: Cover, start: int, lengths: np.ndarray, levels: np.ndarray) -> tuple[int, int, int, int]:
    """Makes rules until the class is covered or room or time runs out.

    Returns the new start of the rows, the numbers of rules and of conditions, and the class's rows that are left.
    """
    if start == 0:
        _count(cover, start, len(cover.rows), cover.counts[0])
    cover.stops[0] = len(cover.rows)
    n_rules = n_levels = n_shared = work = 0
    n_left = _hits_in(cover, cover.counts[0])
    while n_left and n_rules < len(lengths) and n_levels + len(cover.path) <= len(levels) and work < _BUDGET:
        depth = 0
        while _hits_in(cover, cover.counts[depth]) < cover.stops[depth] - start:
            level = _best_condition(cover.counts[depth], cover.stops[depth] - start)
            if level < 0:
                break  # the rows are alike in all but their class
            if depth >= n_shared or level != cover.path[depth]:
                _narrow(cover, start, depth, level)
                n_shared = depth + 1
                work += (cover.stops[depth] - start) * len(cover.path)
            levels[n_levels + depth] = level
            work += cover.counts.shape[1]
            depth += 1
        lengths[n_rules], n_rules, n_levels = depth, n_rules + 1, n_levels + depth

        covered = cover.counts[depth]
        n_left -= _hits_in(cover, covered)
        for counts in cover.counts[:depth]:
            for item in range(len(counts)):
                counts[item] -= covered[item]
        start, n_shared = cover.stops[depth], depth - 1
    return start, n_rules, n_levels, n_left


@kernel(
    reads(np.uint16, 2),
    *(reads(np.int64) for _ in range(4)),
    types.boolean,
    writes(np.int64),
    writes(np.int64, 2),
    allocates=True,
)
def match(
    codes: np.ndarray,
    first_level: np.ndarray,
    starts: np.ndarray,
    levels: np.ndarray,
    order: np.ndarray,
    counting: bool,
    by_row: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Sets `by_row` to the first rule in `order` that each row passes, if any. With a bit a row, 64 go at once.

    If `counting`, `by_row` holds the classes instead, and `counts` gains the rows of each that each rule covers.
    """
    bits = np.empty((first_level[-1] + 2, _TILE_WORDS), np.int64)
    waiting, passing = bits[-1], bits[-2]
    for first in range(0, len(codes), 64 * _TILE_WORDS):
        tile, out = codes[first : first + 64 * _TILE_WORDS], by_row[first:]
        n_words, n_waiting = (len(tile) + 63) >> 6, len(tile)
        for level in range(len(bits)):
            for word in range(n_words):
                bits[level, word] = 0
        for row in range(len(tile)):
            waiting[row >> 6] |= 1 << (row & 63)
            for column in range(tile.shape[1]):
                bits[np.uint64(first_level[column] + tile[row, column]), row >> 6] |= 1 << (row & 63)
        for rule in order:
            source, alive = waiting, -1
            for level in levels[starts[rule] : starts[rule + 1]]:
                condition, alive = bits[level], 0
                for word in range(n_words):
                    passing[word] = both = source[word] & condition[word]
                    alive |= both
                source = passing
                if not alive:
                    break
            for word in range(n_words if alive else 0):
                mask = source[word]
                waiting[word] &= -1 if counting else ~mask
                while mask:
                    row = word << 6 | trailing_zeros(mask)
                    mask &= mask - 1
                    if counting:
                        counts[rule, out[row]] += 1
                    else:
                        out[row] = rule
                        n_waiting -= 1
            if not n_waiting:
                break
