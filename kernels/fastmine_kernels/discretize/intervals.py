"""Numeric columns into intervals: Fayyad and Irani's recursive cuts, and look-up."""

import math
from typing import NamedTuple

import numpy as np

from fastmine_kernels.engine.counting import Counter, add_rows, count_codes, edges_of_list, sum_tallies
from fastmine_kernels.engine.criteria import ENTROPY, class_context, xlogx
from fastmine_kernels.engine.search.cuts import search_cuts
from fastmine_kernels.engine.search.explicit import AUTO
from fastmine_kernels.engine.sorting import rank_of
from fastmine_kernels.runtime.jit import helper, inline, int64, kernel, reads, writes

# Words `start` to `stop` of a column, the place of their cut (0 if none), and the first of the two halves.
INTERVAL = np.dtype(
    [*((name, np.int64) for name in ("start", "stop", "depth", "cut", "half", "n_evaluated")), ("gain", np.float64)]
)
_BUDGET = 1 << 26  # words times classes in one call, so that Ctrl-C is heard
_TILE_ROWS = 256


class Classes(NamedTuple):
    width: int
    y: np.ndarray  # by position
    weights: np.ndarray  # by position; empty if all are 1
    terms: np.ndarray


class Blocks(NamedTuple):
    """A column without its holes. `edges[g]` tallies the first `marks[g]` words. A coded column has a word a value."""

    words: np.ndarray
    marks: np.ndarray
    edges: np.ndarray


class Room(NamedTuple):
    """Working memory, sized for the most blocks that a column can have."""

    marks: np.ndarray
    edges: np.ndarray
    queue: np.ndarray
    tallies: np.ndarray
    best: np.ndarray  # one SPLIT record


@kernel()
def tally_codes(
    classes: Classes, zeros: np.ndarray, codes: np.ndarray, rows: np.ndarray, n_columns: int, counter: Counter
) -> None:
    context = class_context(ENTROPY, classes.width, zeros, classes.terms, classes.y, classes.weights)
    count_codes(context, codes, rows, n_columns, counter, False, False)


@kernel()
def tally_list(classes: Classes, blocks: Blocks, size: int) -> int:
    """Fills in the marks and edges, whose first items are zeros. Returns the number of blocks."""
    context = class_context(ENTROPY, classes.width, blocks.edges[0], classes.terms, classes.y, classes.weights)
    return edges_of_list(context, blocks.words, -1, size, True, blocks.edges, blocks.marks)


@helper
def surplus(terms: np.ndarray, left: np.ndarray, right: np.ndarray, n_places: float) -> float:
    """The bits that a cut between these class weights saves, less those needed to say which of `n_places` it is."""
    k = k_left = k_right = 0
    n_left = n_right = whole = on_left = on_right = 0.0
    for label in range(len(left)):
        a, b = left[label], right[label]
        k, k_left, k_right = k + (a + b > 0), k_left + (a > 0), k_right + (b > 0)
        n_left, n_right = n_left + a, n_right + b
        whole, on_left, on_right = whole - xlogx(terms, a + b), on_left - xlogx(terms, a), on_right - xlogx(terms, b)
    if n_left == 0 or n_right == 0:
        return -math.inf
    whole += xlogx(terms, n_left + n_right)
    on_left += xlogx(terms, n_left)
    on_right += xlogx(terms, n_right)
    delta = k * math.log2(3.0) + math.log2(1 - 2 * math.exp(-k * math.log(3.0)))  # log(3^k - 2), without overflow
    delta -= k * whole / (n_left + n_right) - k_left * on_left / n_left - k_right * on_right / n_right
    return whole - on_left - on_right - math.log2(max(n_places, 1.0)) - delta


@inline
def count_less(keys: np.ndarray, value: float) -> int:
    """How many of the sorted keys are below the value, without a branch on it."""
    low, size = np.uint64(0), np.uint64(len(keys))
    while size > 1:
        half = size >> np.uint64(1)
        low += half if keys[low + half - np.uint64(1)] < value else np.uint64(0)
        size -= half
    return int64(low) + int64(size > 0 and keys[low] < value)


@helper
def _tally_before(classes: Classes, blocks: Blocks, place: int, tally: np.ndarray) -> int:
    """Tallies the words before a place. Returns the block that starts at it or holds it."""
    context = class_context(ENTROPY, classes.width, blocks.edges[0], classes.terms, classes.y, classes.weights)
    block = count_less(blocks.marks, place + 1) - 1
    sum_tallies(context, tally, blocks.edges[block], blocks.edges[0])
    add_rows(context, blocks.words[blocks.marks[block] : place], tally)
    return block


@inline
def _subtract(out: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
    for item in range(len(out)):
        out[item] = first[item] - second[item]


@kernel(unrolls=False)
def divide(
    classes: Classes, blocks: Blocks, room: Room, search: int, max_depth: int, queue: np.ndarray, head: int, tail: int
) -> tuple[int, int]:
    """Cuts the intervals from `head` to `tail` and adds their halves, until the queue is done or full or time is up.

    An interval's edges are the column's less those before it, so that no row is counted twice.
    """
    before, through, total, left = room.tallies[0], room.tallies[1], room.tallies[2], room.tallies[3]
    best, width, work = room.best[0], classes.width, 0
    while head < tail and tail + 2 <= len(queue) and work < _BUDGET:
        interval = queue[head]
        head += 1
        start, stop = interval.start, interval.stop
        first, last = _tally_before(classes, blocks, start, before), _tally_before(classes, blocks, stop, through)
        _subtract(total, through, before)
        context = class_context(ENTROPY, width, total, classes.terms, classes.y, classes.weights)
        if not context.cost > context.margin or rank_of(blocks.words[start]) == rank_of(blocks.words[stop - 1]):
            continue

        n_blocks = last - first + (blocks.marks[last] < stop) if search == AUTO else 1
        for edge in range(1, n_blocks):
            room.marks[edge] = blocks.marks[first + edge] - start
            _subtract(room.edges[edge], blocks.edges[first + edge], before)
        room.marks[n_blocks] = stop - start
        _subtract(room.edges[n_blocks], through, before)
        best.limit, best.score, best.place, best.n_evaluated = np.inf, np.inf, 1 << 62, 0
        search_cuts(context, best, blocks.words[start:stop], room.edges, room.marks, n_blocks, room.queue, left, search)
        interval.n_evaluated = best.n_evaluated
        work += (stop - start) * width
        if not context.cost - best.score > context.margin:
            continue

        cut = start + (best.place >> 1)
        _tally_before(classes, blocks, cut, left)
        _subtract(through, through, left)
        _subtract(left, left, before)
        if surplus(classes.terms, left[:width], through[:width], context.weight - 1.0) > 0:
            interval.cut, interval.half, interval.gain = cut, tail, context.cost - best.cost
            for side in range(2 if interval.depth + 1 < max_depth else 0):
                half = queue[tail]
                half.start, half.stop = (cut, stop) if side else (start, cut)
                half.depth = interval.depth + 1
                tail += 1
    return head, tail


@kernel(
    reads(np.float64, 2, "A"),
    reads(np.float64),
    reads(np.int64),
    reads(np.bool_),
    reads(np.int64),
    writes(np.uint16, 2),
)
def look_up(
    block: np.ndarray,
    cuts: np.ndarray,
    starts: np.ndarray,
    nominal: np.ndarray,
    hole_codes: np.ndarray,
    codes: np.ndarray,
) -> None:
    """Each cell's code: its category, the number of its column's cuts below it, or the column's code for a hole."""
    for first in range(0, len(block), _TILE_ROWS):
        for column in range(block.shape[1]):
            values, out = block[first : first + _TILE_ROWS, column], codes[first : first + _TILE_ROWS, column]
            keys, hole = cuts[starts[column] : starts[column + 1]], hole_codes[column]
            if nominal[column]:
                for row in range(len(values)):
                    out[row] = int64(values[row] if values[row] == values[row] else hole)
            else:
                for row in range(len(values)):
                    code = count_less(keys, values[row])
                    out[row] = code if values[row] == values[row] else hole
