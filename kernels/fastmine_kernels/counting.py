"""Rows into tallies: by blocks of a sorted list, or by the codes of several columns at once.

Both end in "edges": `edges[g]` tallies a column's first `marks[g]` words, so that a cut at each edge can be judged.
"""

import numpy as np

from fastmine_kernels.criteria import Goal, per_tally
from fastmine_kernels.intrinsics import LANES, add_lanes, clear_lanes, nonzero_mask, prefetch, sum_lanes, trailing_zeros
from fastmine_kernels.jit import helper, inline, int64
from fastmine_kernels.sorting import position_of, rank_of

_PREFETCH_ROWS = 12


def _stride_counts(goal: Goal) -> int:
    """The items in a tally, padded to whole vectors."""
    return (goal.width + LANES - 1) & -LANES


def _stride_weights(goal: Goal) -> int:
    return (goal.width + LANES) & -LANES


def _stride_moments(goal: Goal) -> int:
    return LANES


stride_of = per_tally(_stride_counts, _stride_weights, _stride_moments)


@inline
def weight_at(goal: Goal, position: int) -> float:
    return goal.weights[position] if len(goal.weights) else 1.0


@inline
def sum_tallies(goal: Goal, out: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
    for lane in range(0, stride_of(goal), LANES):
        sum_lanes(out, first, second, lane)


@inline
def clear_tally(goal: Goal, tally: np.ndarray) -> None:
    for lane in range(0, stride_of(goal), LANES):
        clear_lanes(tally, lane)


def _add_count(goal: Goal, tallies: np.ndarray, start: int, y: int, weight: float) -> None:
    """Adds one row to the tally at `tallies[start:]`."""
    tallies[np.uint64(start + y)] += 1


def _add_weight(goal: Goal, tallies: np.ndarray, start: int, y: int, weight: float) -> None:
    tallies[np.uint64(start + y)] += weight
    tallies[np.uint64(start + goal.width)] += 1


def _add_moments(goal: Goal, tallies: np.ndarray, start: int, y: float, weight: float) -> None:
    add_lanes(tallies, start, (weight, weight * y, weight * y * y, 1.0))


_add_row = per_tally(_add_count, _add_weight, _add_moments)


def _add_counts(goal: Goal, words: np.ndarray, tally: np.ndarray) -> None:
    """Adds the rows of some words to a tally."""
    if goal.width > 4 or len(words) >= 1 << 15:
        for word in words:
            tally[goal.y[position_of(word)]] += 1
        return
    packed = 0  # four counters in a register, as a counter in memory must wait for its last update
    for word in words:
        packed += 1 << (16 * goal.y[position_of(word)])
    for label in range(LANES):
        tally[label] += (packed >> (16 * label)) & 0xFFFF


def _add_weights(goal: Goal, words: np.ndarray, tally: np.ndarray) -> None:
    for word in words:
        tally[goal.y[position_of(word)]] += weight_at(goal, position_of(word))
    tally[goal.width] += len(words)


def _add_all_moments(goal: Goal, words: np.ndarray, tally: np.ndarray) -> None:
    weights = firsts = seconds = 0.0
    for word in words:
        y, weight = goal.y[position_of(word)], weight_at(goal, position_of(word))
        weights += weight
        firsts += weight * y
        seconds += weight * y * y
    add_lanes(tally, 0, (weights, firsts, seconds, np.float64(len(words))))


add_rows = per_tally(_add_counts, _add_weights, _add_all_moments)


@inline
def end_of_ties(words: np.ndarray, stop: int) -> int:
    """The first place at or after `stop` that does not lie between equal values."""
    while stop < len(words) and rank_of(words[stop]) == rank_of(words[stop - 1]):
        stop += 1
    return stop


@inline
def edges_of_list(
    goal: Goal, words: np.ndarray, hole_rank: int, block: int, running: bool, edges: np.ndarray, marks: np.ndarray
) -> int:
    """Tallies blocks of about `block` rows, and the holes as one more. Returns the number of blocks.

    Unless `running`, each edge tallies only the block before it.
    """
    n_known = len(words)
    while n_known > 0 and rank_of(words[n_known - 1]) == hole_rank:
        n_known -= 1
    count = start = 0
    while start < len(words):
        stop = end_of_ties(words, min(start + block, n_known)) if start < n_known else len(words)
        tally = edges[count + 1]
        sum_tallies(goal, tally, edges[count if running else 0], edges[0])
        add_rows(goal, words[start:stop], tally)
        count += 1
        marks[count] = start = stop
    return count


@helper
def count_codes(
    goal: Goal, codes: np.ndarray, rows: np.ndarray, batch: np.ndarray, histogram: np.ndarray, seen: np.ndarray
) -> None:
    """Tallies rows by code, for a batch of (slot in `codes`, first cell in `histogram`) pairs, and flags the cells."""
    stride = stride_of(goal)
    for position in range(len(rows)):
        if position + _PREFETCH_ROWS < len(rows):
            prefetch(codes, rows[position + _PREFETCH_ROWS] * codes.shape[1] + batch[0, 0])
        line, y, weight = codes[rows[position]], goal.y[position], weight_at(goal, position)
        for column in range(len(batch)):
            cell = int64(batch[column, 1]) + int64(line[batch[column, 0]])
            seen[cell] = 1
            _add_row(goal, histogram, cell * stride, y, weight)


@inline
def edges_of_histogram(
    goal: Goal,
    histogram: np.ndarray,
    seen: np.ndarray,
    running: bool,
    edges: np.ndarray,
    marks: np.ndarray,
    words: np.ndarray,
) -> int:
    """As `edges_of_list`, with a block and a word for each code seen. Visits only those cells, and clears them."""
    stride = stride_of(goal)
    count = 0
    for base in range(0, len(seen), 64):
        mask = nonzero_mask(seen, base)
        if len(seen) - base < 64:
            mask &= (1 << (len(seen) - base)) - 1
        while mask:
            code = base + trailing_zeros(mask)
            mask &= mask - 1
            cell = histogram[np.uint64(code * stride) :]
            sum_tallies(goal, edges[np.uint64(count + 1)], edges[np.uint64(count if running else 0)], cell)
            clear_tally(goal, cell)
            seen[np.uint64(code)] = 0
            words[np.uint64(count)] = code << 32
            count += 1
            marks[np.uint64(count)] = count
    return count
