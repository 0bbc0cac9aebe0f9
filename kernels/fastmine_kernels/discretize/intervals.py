"""Numeric columns into intervals: recursive cuts by entropy (Fayyad and Irani, 1993), and look-up.

A column is sorted and tallied in blocks once. Intervals wait in a queue; each gets its best cut from the engine's
search, and keeps it if the cut shortens the description of the classes.
"""

import math
from typing import NamedTuple

import numpy as np

from fastmine_kernels.engine.counting import Counter, add_rows, copy_tally, count_codes, edges_of_list
from fastmine_kernels.engine.criteria import ENTROPY, ROUNDING, class_context, xlogx
from fastmine_kernels.engine.search.best import start_search
from fastmine_kernels.engine.search.cuts import search_cuts
from fastmine_kernels.engine.search.explicit import AUTO, search_cuts_explicitly
from fastmine_kernels.engine.sorting import count_at_most, count_less, rank_of
from fastmine_kernels.runtime.jit import helper, inline, int64, kernel, reads, writes

# Entries `start` to `stop` of a column, the place of their cut (0 if none), and the first of the two halves.
INTERVAL = np.dtype(
    [*((name, np.int64) for name in ("start", "stop", "depth", "cut", "half", "n_evaluated")), ("gain", np.float64)]
)
_BUDGET = 1 << 26  # entries times classes in one call, so that Ctrl-C takes effect
_TILE_ROWS = 256


class Classes(NamedTuple):
    width: int
    y: np.ndarray  # by position
    weights: np.ndarray  # by position; empty if all are 1
    terms: np.ndarray


class ColumnBlocks(NamedTuple):
    """A column's known values. `edges[g]` tallies the first `offsets[g]` entries. If coded, an entry is a value."""

    entries: np.ndarray
    offsets: np.ndarray
    edges: np.ndarray


class IntervalWorkspace(NamedTuple):
    """Working memory, sized for the most blocks that a column can have."""

    offsets: np.ndarray
    edges: np.ndarray
    queue: np.ndarray
    before: np.ndarray  # tallies: of the column before an interval
    through: np.ndarray  # of the column to its end
    total: np.ndarray  # of the interval
    left: np.ndarray
    best: np.ndarray  # one SPLIT record


@kernel()
def tally_codes(
    classes: Classes, zeros: np.ndarray, codes: np.ndarray, rows: np.ndarray, n_columns: int, counter: Counter
) -> None:
    context = class_context(ENTROPY, classes.width, zeros, classes.terms, classes.y, classes.weights)
    count_codes(context, codes, rows, n_columns, counter, False)


@kernel()
def tally_list(classes: Classes, blocks: ColumnBlocks, size: int) -> int:
    """Fills in the offsets and edges, whose first items are zeros. Returns the number of blocks."""
    context = class_context(ENTROPY, classes.width, blocks.edges[0], classes.terms, classes.y, classes.weights)
    return edges_of_list(context, blocks.entries, -1, size, True, blocks.edges, blocks.offsets)


@helper
def bits_saved(terms: np.ndarray, left: np.ndarray, right: np.ndarray, n_places: float) -> float:
    """The bits that a cut between these class weights saves, less those needed to say which of `n_places` it is."""
    k = k_left = k_right = 0  # the classes present
    n_left = n_right = wmissing = on_left = on_right = 0.0
    for label in range(len(left)):
        a, b = left[label], right[label]
        k += a + b > 0
        k_left += a > 0
        k_right += b > 0
        n_left += a
        n_right += b
        wmissing -= xlogx(terms, a + b)
        on_left -= xlogx(terms, a)
        on_right -= xlogx(terms, b)
    if n_left == 0 or n_right == 0:
        return -math.inf
    wmissing += xlogx(terms, n_left + n_right)
    on_left += xlogx(terms, n_left)
    on_right += xlogx(terms, n_right)
    delta = k * math.log2(3.0) + math.log2(1 - 2 * math.exp(-k * math.log(3.0)))  # log(3^k - 2), without overflow
    delta -= k * wmissing / (n_left + n_right) - k_left * on_left / n_left - k_right * on_right / n_right
    return wmissing - on_left - on_right - math.log2(max(n_places, 1.0)) - delta


@helper
def _tally_before(classes: Classes, blocks: ColumnBlocks, place: int, tally: np.ndarray) -> int:
    """Tallies the entries before a place. Returns the block that starts at it or holds it."""
    context = class_context(ENTROPY, classes.width, blocks.edges[0], classes.terms, classes.y, classes.weights)
    block = count_at_most(blocks.offsets, place) - 1
    copy_tally(context, tally, blocks.edges[block])
    add_rows(context, blocks.entries[blocks.offsets[block] : place], tally)
    return block


@inline
def _subtract(out: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
    """What rounding leaves of a class's weight is none, or the class would count as present."""
    for item in range(len(out)):
        difference = first[item] - second[item]
        out[item] = difference if difference > first[item] * ROUNDING else 0


@kernel(unrolls=False)
def divide(
    classes: Classes,
    blocks: ColumnBlocks,
    workspace: IntervalWorkspace,
    search: int,
    max_depth: int,
    queue: np.ndarray,
    head: int,
    tail: int,
) -> tuple[int, int]:
    """Cuts the intervals from `head` to `tail` and adds their halves, until the queue is done or full or time is up.

    An interval's edges are the column's less those before it, so that no row is counted twice.
    """
    before, through, total, left = workspace.before, workspace.through, workspace.total, workspace.left
    best, width, work = workspace.best[0], classes.width, 0
    while head < tail and tail + 2 <= len(queue) and work < _BUDGET:
        interval = queue[head]
        head += 1
        start, stop = interval.start, interval.stop
        first, last = _tally_before(classes, blocks, start, before), _tally_before(classes, blocks, stop, through)
        _subtract(total, through, before)
        context = class_context(ENTROPY, width, total, classes.terms, classes.y, classes.weights)
        if not context.cost > context.margin or rank_of(blocks.entries[start]) == rank_of(blocks.entries[stop - 1]):
            continue

        entries, edges, offsets = blocks.entries[start:stop], workspace.edges, workspace.offsets
        start_search(best, np.inf)
        if search == AUTO:
            n_blocks = last - first + 1 if blocks.offsets[last] < stop else last - first
            for edge in range(1, n_blocks):
                offsets[edge] = blocks.offsets[first + edge] - start
                _subtract(edges[edge], blocks.edges[first + edge], before)
            offsets[n_blocks] = stop - start
            _subtract(edges[n_blocks], through, before)
            search_cuts(context, best, entries, edges, offsets[: n_blocks + 1], workspace.queue, left)
        else:
            search_cuts_explicitly(context, best, entries, edges, offsets, left, search)
        interval.n_evaluated = best.n_evaluated
        work += (stop - start) * width
        if not context.cost - best.score > context.margin:
            continue

        cut = start + (best.place >> 1)
        _tally_before(classes, blocks, cut, left)
        _subtract(through, through, left)
        _subtract(left, left, before)
        if bits_saved(classes.terms, left[:width], through[:width], context.weight - 1.0) > 0:
            interval.cut, interval.half, interval.gain = cut, tail, context.cost - best.cost
            if interval.depth + 1 < max_depth:
                lower, upper = queue[tail], queue[tail + 1]
                lower.start, lower.stop = start, cut
                upper.start, upper.stop = cut, stop
                lower.depth = upper.depth = interval.depth + 1
                tail += 2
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
    missing_codes: np.ndarray,
    codes: np.ndarray,
) -> None:
    """Each cell's code: its category, the number of its column's cuts below it, or the column's missing code."""
    for first in range(0, len(block), _TILE_ROWS):
        for column in range(block.shape[1]):
            values, out = block[first : first + _TILE_ROWS, column], codes[first : first + _TILE_ROWS, column]
            keys, missing = cuts[starts[column] : starts[column + 1]], missing_codes[column]
            if nominal[column]:
                for row in range(len(values)):
                    out[row] = int64(values[row] if values[row] == values[row] else missing)
            else:
                for row in range(len(values)):
                    code = count_less(keys, values[row])
                    out[row] = code if values[row] == values[row] else missing
