"""PRISM: rules for one class by separate and conquer, and rows matched against rules.

A condition is a "level": an index among all the codes of all the columns.
"""

from typing import NamedTuple

import numpy as np
from numba.core import types

from fastmine_kernels.engine.counting import BATCH, Counter, count_codes
from fastmine_kernels.engine.criteria import ENTROPY, class_context
from fastmine_kernels.runtime.intrinsics import LANES, trailing_zeros
from fastmine_kernels.runtime.jit import helper, inline, int64, kernel, reads, writes

_BUDGET = 1 << 27  # cells in one call, so that Ctrl-C is heard
_TILE_WORDS = 8
TILE_ROWS = 64 * _TILE_WORDS
ROOT, SCRATCH, _OTHERS, N_FIXED = range(4)  # nodes; the third tallies the rows that a condition leaves out
_COVERED = 2
USED = np.dtype([(name, np.int64) for name in ("nodes", "rows", "is_full")])


class Cover(NamedTuple):
    """A trie of the beginnings of past rules, since later rules keep coming back to them.

    A node lists the rows that passed its conditions, and tallies those of them that no rule has covered since. A rule
    that leaves the trie goes on in the node SCRATCH. When the trie is full, it starts again from the root.
    """

    codes: np.ndarray
    by_column: np.ndarray  # the same, transposed
    first_level: np.ndarray
    column_of: np.ndarray  # by level
    status: np.ndarray  # by row: 1 for the class, 0 for the others, or _COVERED
    min_rows: int  # that are worth a node
    used: np.ndarray  # one USED record
    rows: np.ndarray  # the nodes' lists. The first two have room for all rows
    spans: np.ndarray  # (nodes, 2) in `rows`
    counts: np.ndarray  # (nodes, levels times LANES)
    children: np.ndarray  # (nodes, levels); 0 for none
    stack: np.ndarray
    spare: np.ndarray
    hits: np.ndarray
    counter: Counter
    terms: np.ndarray  # of no rows: counting needs no criterion


@helper
def _count(cover: Cover, rows: np.ndarray, counts: np.ndarray) -> None:
    hits, n_columns = cover.hits[: len(rows)], cover.codes.shape[1]
    for position in range(len(rows)):
        hits[position] = cover.status[rows[position]]
    for item in range(len(counts)):
        counts[item] = 0
    context = class_context(ENTROPY, int64(2), counts, cover.terms, hits, cover.terms[:0])
    _, flags, slots, bases, cells, places = cover.counter
    for first in range(0, n_columns, BATCH):
        size = min(BATCH, n_columns - first)
        for index in range(size):
            slots[index], bases[index] = first + index, cover.first_level[first + index]
        counter = Counter(counts, flags, slots, bases, cells, places)
        count_codes(context, cover.codes, rows, size, counter, False, False)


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
def _new_node(cover: Cover, parent: int, level: int, size: int) -> int:
    """A child in the trie, or SCRATCH if there is no room for it or it is too small to keep."""
    used = cover.used[0]
    if parent == SCRATCH or size < cover.min_rows:
        return SCRATCH
    if used.nodes == len(cover.spans) or used.rows + size >= len(cover.rows):
        used.is_full = True
        return SCRATCH
    node = cover.children[parent, level] = used.nodes
    cover.spans[node, 0], used.nodes, used.rows = used.rows, node + 1, used.rows + size
    for other in range(cover.children.shape[1]):
        cover.children[node, other] = 0
    return node


@inline
def _narrow(cover: Cover, parent: int, level: int, node: int) -> None:
    """Lists the rows that pass one more condition, and counts them or, if they are fewer, the others."""
    column = cover.column_of[level]
    codes, code = cover.by_column[column], level - cover.first_level[column]
    passed, failed, status = cover.rows[cover.spans[node, 0] :], cover.spare, cover.status
    n_passed = n_failed = np.uint64(0)
    for row in cover.rows[cover.spans[parent, 0] : cover.spans[parent, 1]]:
        passed[n_passed] = failed[n_failed] = row
        is_left, passes = np.uint64(status[row] != _COVERED), np.uint64(codes[row] == code)
        n_passed += is_left & passes
        n_failed += is_left & ~passes
    cover.spans[node, 1] = cover.spans[node, 0] + int64(n_passed)

    counts, above, others = cover.counts[node], cover.counts[parent], cover.counts[_OTHERS]
    if n_passed <= n_failed:
        _count(cover, passed[:n_passed], counts)
    else:
        _count(cover, failed[:n_failed], others)
        for item in range(len(counts)):
            counts[item] = above[item] - others[item]


@inline
def _set_aside(cover: Cover, row: int) -> None:
    """Takes a row out of the tallies of every node that it passes."""
    codes, hit, n_open = cover.codes[row], cover.status[row], 1
    cover.status[row], cover.stack[0] = _COVERED, ROOT
    while n_open:
        n_open -= 1
        counts, children = cover.counts[cover.stack[n_open]], cover.children[cover.stack[n_open]]
        for column in range(len(codes)):
            level = cover.first_level[column] + codes[column]
            counts[np.uint64(level * LANES + hit)] -= 1
            child = cover.stack[np.uint64(n_open)] = children[np.uint64(level)]
            n_open += child != 0


@inline
def _totals(counts: np.ndarray, first: int, last: int) -> tuple[int, int]:
    """The rows of the class, and all the rows, in a range of levels."""
    n_hits = n_others = 0
    for level in range(first, last):
        n_hits, n_others = n_hits + counts[level * LANES + 1], n_others + counts[level * LANES]
    return n_hits, n_hits + n_others


@inline
def _name_last_group(cover: Cover, levels: np.ndarray) -> None:
    """All the values of the rows left, which are alike. A rule without conditions would take in those set aside."""
    row = 0
    while cover.status[row] == _COVERED:
        row += 1
    for column in range(cover.codes.shape[1]):
        levels[column] = cover.first_level[column] + cover.codes[row, column]


@kernel()
def cover_class(cover: Cover, lengths: np.ndarray, levels: np.ndarray) -> tuple[int, int, int]:
    """Makes rules until the class is covered or room or time runs out.

    Returns the numbers of rules and of conditions, and of the class's rows that are left.
    """
    used, (n_rows, n_columns) = cover.used[0], cover.codes.shape
    if used.nodes == 0:
        _count(cover, cover.rows[:n_rows], cover.counts[ROOT])
    n_rules = n_levels = work = 0
    while True:
        if used.is_full or used.nodes == 0:
            used.nodes, used.rows, used.is_full = N_FIXED, 2 * n_rows, False
            for level in range(cover.children.shape[1]):
                cover.children[ROOT, level] = 0
        n_hits, size = _totals(cover.counts[ROOT], int64(0), cover.first_level[1])
        if n_hits == 0 or n_rules == len(lengths) or n_levels + n_columns > len(levels) or work > _BUDGET:
            return n_rules, n_levels, n_hits

        node, first = int64(ROOT), n_levels
        while n_hits < size:
            level = _best_condition(cover.counts[node], size)
            if level < 0:
                if n_levels == first:
                    _name_last_group(cover, levels[first:])
                    n_levels += n_columns
                break  # the rows are alike in all but their class
            work += cover.counts.shape[1]
            n_hits, size = _totals(cover.counts[node], level, level + 1)
            parent, node = node, int64(cover.children[node, level])
            if node == 0:
                work += (cover.spans[parent, 1] - cover.spans[parent, 0]) * n_columns
                node = _new_node(cover, parent, level, size)
                _narrow(cover, parent, level, node)
            levels[n_levels], n_levels = level, n_levels + 1
        lengths[n_rules], n_rules = n_levels - first, n_rules + 1
        for row in cover.rows[cover.spans[node, 0] : cover.spans[node, 1]]:
            if cover.status[row] != _COVERED:
                _set_aside(cover, row)


@kernel(reads(np.int64), reads(np.int64), writes(np.int64), writes(np.int64))
def link_rules(starts: np.ndarray, conditions: np.ndarray, shared: np.ndarray, past: np.ndarray) -> None:
    """How many first conditions each rule shares with the one before, and the next rule that shares fewer."""
    for index in range(len(shared) - 1, -1, -1):
        count, own, before = 0, starts[index], starts[index - 1 if index else 0]
        while (
            count < min(own - before, starts[index + 1] - own) and conditions[own + count] == conditions[before + count]
        ):
            count += 1
        later = index + 1
        while later < len(shared) and shared[later] >= count:
            later = past[later]
        shared[index], past[index] = count, later


@kernel(
    reads(np.uint16, 2),
    *(reads(np.int64) for _ in range(7)),
    types.int64,
    reads(np.int64),
    writes(np.int64),
    writes(np.int64, 2),
    allocates=True,
)
def match(
    codes: np.ndarray,
    rows: np.ndarray,
    first_level: np.ndarray,
    rules: np.ndarray,
    starts: np.ndarray,
    conditions: np.ndarray,
    shared: np.ndarray,
    past: np.ndarray,
    longest: int,
    ranks: np.ndarray,
    by_row: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Lowers `by_row` to the least of the `ranks` of the rules that each row passes. With a bit a row, 64 go at once.

    If `counts` is not empty, `by_row` holds the classes instead, and it gains the rows of each that each rule covers.
    """
    bits, passing = np.empty((first_level[-1], _TILE_WORDS), np.int64), np.empty((longest + 1, _TILE_WORDS), np.int64)
    for first in range(0, len(rows), TILE_ROWS):
        tile = rows[first : first + TILE_ROWS]
        for level in range(len(bits)):
            for word in range(_TILE_WORDS):
                bits[level, word] = passing[0, word] = 0
        for place in range(len(tile)):
            passing[0, place >> 6] |= 1 << (place & 63)
            own = codes[tile[place]]
            for column in range(len(own)):
                bits[np.uint64(first_level[column] + own[column]), place >> 6] |= 1 << (place & 63)
        index = 0
        while index < len(rules):
            depth, alive = shared[index], -1  # whether any row passes the first `depth` conditions
            while alive and starts[index] + depth < starts[index + 1]:
                condition = conditions[np.uint64(starts[index] + depth)]
                wanted = bits[np.uint64(first_level[np.uint64(condition >> 32)] + (condition & 0xFFFFFFFF))]
                before, after = passing[np.uint64(depth)], passing[np.uint64(depth + 1)]
                depth, alive = depth + 1, 0
                for word in range(_TILE_WORDS):
                    after[word] = both = before[word] & wanted[word]
                    alive |= both
            for word in range(_TILE_WORDS if alive else 0):
                mask = passing[depth, word]
                while mask:
                    row = tile[word << 6 | trailing_zeros(mask)]
                    mask &= mask - 1
                    if len(counts):
                        counts[rules[index], by_row[row]] += 1
                    else:
                        by_row[row] = min(by_row[row], ranks[rules[index]])
            index += 1
            while not alive and index < len(rules) and shared[index] >= depth:
                index = past[index]
