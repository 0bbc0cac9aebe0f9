"""PRISM (Cendrowska, 1987): rules for one class, by separate and conquer.

A rule gains the condition with the highest share of the class until it covers that class alone. Its rows are then
removed, and the next rule starts. Successive rules often start alike, so a trie keeps the rows and the class counts of
the prefixes seen so far. A condition is a "level": an index among the codes of all the columns.
"""

from typing import NamedTuple

import numpy as np

from fastmine_kernels.engine.counting import BATCH, Counter, count_codes
from fastmine_kernels.engine.criteria import ENTROPY, class_context
from fastmine_kernels.runtime.intrinsics import LANES
from fastmine_kernels.runtime.jit import helper, inline, int64, kernel

_CELLS_PER_CALL = 1 << 27  # so that Ctrl-C does not wait long
ROOT, TEMPORARY, _OTHERS, N_FIXED = range(4)  # nodes; the third counts the rows that a condition leaves out
_COVERED = 2
USED = np.dtype([(name, np.int64) for name in ("nodes", "rows", "is_full")])


class CoverState(NamedTuple):
    """The search for one class's rules, with the trie of their prefixes.

    A node lists the rows that passed its conditions, and counts those of them that no rule has covered since. A rule
    that leaves the trie goes on in the node TEMPORARY. When the trie is full, it starts again from the root.
    """

    codes: np.ndarray
    by_column: np.ndarray  # the same, transposed
    first_level: np.ndarray
    column_of: np.ndarray  # by level
    status: np.ndarray  # by row: 1 for the class, 0 for the others, or _COVERED
    min_rows: int  # of a node that is worth keeping
    used: np.ndarray  # one USED record
    rows: np.ndarray  # the nodes' lists. The first two have room for all rows
    spans: np.ndarray  # (nodes, 2) in `rows`
    counts: np.ndarray  # (nodes, levels times LANES)
    children: np.ndarray  # (nodes, levels); 0 for none
    stack: np.ndarray
    failed_rows: np.ndarray
    hits: np.ndarray
    counter: Counter
    terms: np.ndarray  # a placeholder: counting needs no criterion


@helper
def _count(cover: CoverState, rows: np.ndarray, counts: np.ndarray) -> None:
    hits, n_columns = cover.hits[: len(rows)], cover.codes.shape[1]
    for position in range(len(rows)):
        hits[position] = cover.status[rows[position]]
    for item in range(len(counts)):
        counts[item] = 0
    context = class_context(ENTROPY, int64(2), counts, cover.terms, hits, cover.terms[:0])
    _, flags, slots, columns, bases, cells, places = cover.counter
    for first in range(0, n_columns, BATCH):
        size = min(BATCH, n_columns - first)
        for index in range(size):
            slots[index], bases[index] = first + index, cover.first_level[first + index]
        counter = Counter(counts, flags, slots, columns, bases, cells, places)
        count_codes(context, cover.codes, rows, size, counter, False)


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
def _new_node(cover: CoverState, parent: int, level: int, size: int) -> int:
    """A child in the trie, or TEMPORARY if there is no room for it or it is too small to keep."""
    used = cover.used[0]
    if parent == TEMPORARY or size < cover.min_rows:
        return TEMPORARY
    if used.nodes == len(cover.spans) or used.rows + size >= len(cover.rows):
        used.is_full = True
        return TEMPORARY
    node = used.nodes
    cover.children[parent, level] = node
    cover.spans[node, 0] = used.rows
    used.nodes += 1
    used.rows += size
    for other in range(cover.children.shape[1]):
        cover.children[node, other] = 0
    return node


@inline
def _narrow(cover: CoverState, parent: int, level: int, node: int) -> None:
    """Lists the rows that pass one more condition, and counts them or, if they are fewer, the others."""
    column = cover.column_of[level]
    codes, code = cover.by_column[column], level - cover.first_level[column]
    passed, failed, status = cover.rows[cover.spans[node, 0] :], cover.failed_rows, cover.status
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
def _remove_covered(cover: CoverState, row: int) -> None:
    """Takes a row out of the counts of every node that it passes."""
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
        n_hits += counts[level * LANES + 1]
        n_others += counts[level * LANES]
    return n_hits, n_hits + n_others


@inline
def _describe_remaining_rows(cover: CoverState, levels: np.ndarray) -> None:
    """A condition for each value of the remaining rows, which are alike. An empty rule would cover all rows."""
    row = 0
    while cover.status[row] == _COVERED:
        row += 1
    for column in range(cover.codes.shape[1]):
        levels[column] = cover.first_level[column] + cover.codes[row, column]


@kernel()
def cover_class(cover: CoverState, lengths: np.ndarray, levels: np.ndarray) -> tuple[int, int, int]:
    """Makes rules until the class is covered, the outputs are full or the call has run long enough.

    Returns the numbers of rules and of conditions, and of the class's rows that are left.
    """
    used = cover.used[0]
    n_rows, n_columns = cover.codes.shape
    if used.nodes == 0:
        _count(cover, cover.rows[:n_rows], cover.counts[ROOT])
    n_rules = n_levels = work = 0
    while True:
        if used.is_full or used.nodes == 0:
            used.nodes, used.rows, used.is_full = N_FIXED, 2 * n_rows, False
            for level in range(cover.children.shape[1]):
                cover.children[ROOT, level] = 0
        n_hits, size = _totals(cover.counts[ROOT], int64(0), cover.first_level[1])
        if n_hits == 0 or n_rules == len(lengths) or n_levels + n_columns > len(levels) or work > _CELLS_PER_CALL:
            return n_rules, n_levels, n_hits

        node, first = int64(ROOT), n_levels
        while n_hits < size:
            level = _best_condition(cover.counts[node], size)
            if level < 0:
                if n_levels == first:
                    _describe_remaining_rows(cover, levels[first:])
                    n_levels += n_columns
                break  # the rows are alike in all but their class
            work += cover.counts.shape[1]
            n_hits, size = _totals(cover.counts[node], level, level + 1)
            parent, node = node, int64(cover.children[node, level])
            if node == 0:
                work += (cover.spans[parent, 1] - cover.spans[parent, 0]) * n_columns
                node = _new_node(cover, parent, level, size)
                _narrow(cover, parent, level, node)
            levels[n_levels] = level
            n_levels += 1
        lengths[n_rules] = n_levels - first
        n_rules += 1
        for row in cover.rows[cover.spans[node, 0] : cover.spans[node, 1]]:
            if cover.status[row] != _COVERED:
                _remove_covered(cover, row)
