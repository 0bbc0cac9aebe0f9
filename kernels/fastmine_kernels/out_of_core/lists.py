"""The search of attribute lists that arrive a piece at a time. See `runs.py` for their words.

A piece is a stretch of one node's words, in order. Its blocks are tallied, and only those that a lower bound cannot
rule out are scanned.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastmine_kernels.engine.counting import sum_tallies
from fastmine_kernels.engine.criteria import NodeContext, lower_bound
from fastmine_kernels.out_of_core.nodes import (
    Level,
    SubsetScratch,
    add_counts,
    context_of,
    divide_categories,
    offer_cut,
)
from fastmine_kernels.runtime.jit import helper, inline, int64, kernel

MIN_BLOCK = 16
_PACKED_CLASSES, _PACKED_WORDS = 8, 255  # a byte of a register counts each class


class Pieces(NamedTuple):
    words: np.ndarray
    slots: np.ndarray  # each piece's node
    starts: np.ndarray  # in `words`, and one more
    rank_shift: int
    class_mask: int


class Cursors(NamedTuple):
    """How far one numeric list has got in each node, and one thread's working memory."""

    known: np.ndarray  # by slot, the tally of the values so far
    holes: np.ndarray
    last_rank: np.ndarray
    bars: np.ndarray  # by slot, the best score in any list; threads share it, and a lost update only prunes less
    edges: np.ndarray
    left: np.ndarray
    ranges: np.ndarray  # a stack of blocks to look into
    floors: np.ndarray


@inline
def _add_words(words: np.ndarray, class_mask: int, width: int, tally: np.ndarray) -> None:
    tally[width] += len(words)
    if width > _PACKED_CLASSES:
        for word in words:
            tally[np.uint64(word & class_mask)] += 1
        return
    for start in range(0, len(words), _PACKED_WORDS):
        some, packed = words[start : start + _PACKED_WORDS], 0
        for index in range(len(some)):
            packed += 1 << 8 * (some[index] & class_mask)
        for label in range(width):
            tally[label] += packed >> 8 * label & 255


@inline
def _tally_words(level: Level, out: np.ndarray, tally: np.ndarray, words: np.ndarray, mask: int, spare: Any) -> None:
    """`out` becomes `tally` plus the words."""
    for item in range(len(spare)):
        spare[item] = 0
    _add_words(words, mask, level.width, spare)
    add_counts(level, out, tally, spare, len(words))


@inline
def _end_of_rank(words: np.ndarray, rank_shift: int) -> int:
    """How many words share the first one's rank."""
    rank, low, high = words[0] >> rank_shift, 1, 1
    while high < len(words) and words[high] >> rank_shift == rank:
        low, high = high + 1, 2 * high
    high = min(high, len(words))
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if words[middle] >> rank_shift == rank else (low, middle)
    return low


@inline
def _copy(tally: np.ndarray, out: np.ndarray) -> None:
    for item in range(len(out)):
        out[item] = tally[item]


@inline
def _offer(level: Level, context: NodeContext, slot: int, column: int, left: np.ndarray, place: int, ends: Any) -> None:
    if offer_cut(level, context, slot, column, left, place):
        level.ends[slot, column, 0], level.ends[slot, column, 1] = ends


@helper
def _search_blocks(
    level: Level, slot: int, column: int, pieces: Pieces, words: np.ndarray, block: int, missing_left: int, at: Cursors
) -> None:
    """Offers the cut before each word of a piece, whose `edges` are ready. The more promising half goes first."""
    context, best, shift = context_of(level, slot), level.splits[slot, column], pieces.rank_shift
    edges, ranges, floors, left = at.edges, at.ranges, at.floors, at.left
    first_rank = at.last_rank[slot] or words[0] >> shift
    first_place = 2 * int64(at.known[slot, context.width]) + missing_left
    ranges[0, 0], ranges[0, 1], floors[0], top = 0, -(-len(words) // block), math.nan, 1
    while top:
        top -= 1
        low, high = ranges[top, 0], ranges[top, 1]
        start, stop = low * block, min(high * block, len(words))
        rank, limit = words[start - 1] >> shift if start else first_rank, best.limit + context.margin
        if rank == words[stop - 1] >> shift or floors[top] > limit:
            continue
        if floors[top] != floors[top] and stop > 2 and lower_bound(context, edges[low], edges[high], limit) > limit:
            continue
        if high - low > 1:
            middle = (low + high) >> 1
            before = lower_bound(context, edges[low], edges[middle], limit)
            after = lower_bound(context, edges[middle], edges[high], limit)
            first, second = top + (before < after), top + (before >= after)
            ranges[first, 0], ranges[first, 1], floors[first] = low, middle, before
            ranges[second, 0], ranges[second, 1], floors[second] = middle, high, after
            top += 2
            continue
        _copy(edges[low], left)
        for index in range(start, stop):
            above = words[index] >> shift
            if above != rank:
                _offer(level, context, slot, column, left, first_place + 2 * index, (float(rank), float(above)))
            label = np.uint64(words[index] & pieces.class_mask)
            left[label] += level.item_weights[label]
            left[context.width] += 1
            rank = above


@kernel()
def search_numbers(level: Level, column: int, pieces: Pieces, at: Cursors) -> None:
    """Carries on the search of a numeric list. The ends of a cut are recorded as ranks."""
    width, edges, shift = level.width, at.edges, pieces.rank_shift
    for piece in range(len(pieces.slots)):
        slot, words = pieces.slots[piece], pieces.words[pieces.starts[piece] : pieces.starts[piece + 1]]
        context, best, known, holes = (
            context_of(level, slot),
            level.splits[slot, column],
            at.known[slot],
            at.holes[slot],
        )
        if words[0] >> shift == 0:
            n_missing = _end_of_rank(words, shift)
            _tally_words(level, holes, holes, words[:n_missing], pieces.class_mask, at.left)
            best.has_missing, words = True, words[n_missing:]
            if not len(words):
                continue

        last_rank, block = words[-1] >> shift, len(words)
        if last_rank != at.last_rank[slot]:
            block = max(MIN_BLOCK, 2 * width, int64(math.sqrt(context.rows)) >> 2)
        n_blocks = -(-len(words) // block)
        _copy(known, edges[0])
        for edge in range(n_blocks):
            some = words[edge * block : (edge + 1) * block]
            _tally_words(level, edges[edge + 1], edges[edge], some, pieces.class_mask, at.left)

        if not level.finds_each_best:
            best.limit = min(best.limit, at.bars[slot] + context.margin)
        for missing_left in range(1 + best.has_missing):
            for edge in range((n_blocks + 1) * missing_left):
                sum_tallies(context, edges[edge], edges[edge], holes)
            _search_blocks(level, slot, column, pieces, words, block, missing_left, at)
        for item in range(width + 1):
            known[item] = edges[n_blocks, item] - holes[item]
        if best.has_missing and known[width] + holes[width] == context.rows:
            _offer(level, context, slot, column, known, 2 * int64(known[width]), (float(last_rank), math.nan))
        at.last_rank[slot] = last_rank
        if best.score < at.bars[slot]:
            at.bars[slot] = best.score


@kernel()
def count_categories(pieces: Pieces, tallies: np.ndarray) -> None:
    """Adds to the (slots, categories and then holes, classes and then rows) of a nominal list."""
    for piece in range(len(pieces.slots)):
        start, stop = pieces.starts[piece], pieces.starts[piece + 1]
        while start < stop:
            words = pieces.words[start:stop]
            words = words[: _end_of_rank(words, pieces.rank_shift)]
            tally = tallies[pieces.slots[piece], (words[0] >> pieces.rank_shift) - 1]
            _add_words(words, pieces.class_mask, len(tally) - 1, tally)
            start += len(words)


@kernel()
def search_categories(level: Level, column: int, tallies: np.ndarray, bars: np.ndarray, scratch: SubsetScratch) -> None:
    for slot in range(len(tallies)):
        divide_categories(level, slot, column, tallies[slot], scratch)
        bars[slot] = min(bars[slot], level.splits[slot, column].score)
