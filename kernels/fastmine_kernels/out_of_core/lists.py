"""The split search of SLIQ and SPRINT, over attribute lists that are read a chunk at a time.

`runs.py` defines a list's entries. A segment is the part of a chunk that belongs to one node, in order of value. It is
tallied in blocks, and searched by branch and bound: only a block that the criterion's lower bound cannot rule out is
scanned entry by entry. `ListCursors` carries each node's tallies from one chunk to the next.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastmine_kernels.engine.counting import sum_tallies
from fastmine_kernels.engine.criteria import NodeContext, lower_bound
from fastmine_kernels.engine.sorting import count_at_most
from fastmine_kernels.out_of_core.nodes import (
    CategoryWorkspace,
    Level,
    add_counts,
    context_of,
    offer_cut,
    split_categories,
)
from fastmine_kernels.runtime.jit import helper, inline, int64, kernel

MIN_BLOCK = 16
_PACKED_CLASSES, _PACKED_ENTRIES = 8, 255  # a byte of a register counts each class


class ListSegments(NamedTuple):
    """A chunk of a band of lists. Several lists are read only whole, so they have the same segments."""

    entries: np.ndarray  # (lists, entries)
    slots: np.ndarray  # each segment's node
    starts: np.ndarray  # in `entries`, and one more
    rank_shift: int
    class_mask: int


class ListCursors(NamedTuple):
    """How far a band's numeric lists have got in each node, and one thread's working memory."""

    known: np.ndarray  # (lists, slots): the tally of the values so far
    missing: np.ndarray  # the tally of the missing values
    last_rank: np.ndarray
    best_scores: np.ndarray  # by slot, over all lists; threads share it, and a lost update only prunes less
    edges: np.ndarray  # the tally before each block of a segment
    left: np.ndarray
    ranges: np.ndarray  # a stack of blocks to look into
    bounds: np.ndarray  # the lower bound of each on the stack, or NaN


class CategoryCounts(NamedTuple):
    """The classes of each category that a node holds. It has no more cells than rows, and one for missing values."""

    counts: np.ndarray  # (lists, cells, classes)
    codes: np.ndarray  # (lists, cells): each cell's category
    first_cell: np.ndarray  # by slot, and one more
    n_found: np.ndarray  # (lists, slots): the categories so far


@inline
def _count_entries(entries: np.ndarray, class_mask: int, width: int, tally: np.ndarray) -> None:
    if width > _PACKED_CLASSES:
        for entry in entries:
            tally[np.uint64(entry & class_mask)] += 1
        return
    for start in range(0, len(entries), _PACKED_ENTRIES):
        some, packed = entries[start : start + _PACKED_ENTRIES], 0
        for index in range(len(some)):
            packed += 1 << 8 * (some[index] & class_mask)
        for label in range(width):
            tally[label] += packed >> 8 * label & 255


@inline
def _tally_entries(
    level: Level, out: np.ndarray, tally: np.ndarray, entries: np.ndarray, mask: int, spare: Any
) -> None:
    """`out` becomes `tally` plus the entries."""
    for item in range(len(spare)):
        spare[item] = 0
    _count_entries(entries, mask, level.width, spare)
    add_counts(level, out, tally, spare, len(entries))


@inline
def _end_of_rank(entries: np.ndarray, rank_shift: int) -> int:
    """How many entries share the first one's rank."""
    greatest = entries[0] | ((1 << rank_shift) - 1)  # that an entry of this rank can be
    low, high = 1, 1
    while high < len(entries) and entries[high] <= greatest:  # gallops, as most ranks have few entries
        low, high = high + 1, 2 * high
    return low + count_at_most(entries[low:high], greatest)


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
    level: Level,
    slot: int,
    column: int,
    segments: ListSegments,
    entries: np.ndarray,
    block: int,
    first_rank: int,
    first_place: int,
    cursors: ListCursors,
) -> None:
    """Offers the cut before each entry of a segment, whose `edges` are ready. The more promising half goes first."""
    context, best = context_of(level, slot), level.splits[slot, column]
    shift = segments.rank_shift
    edges, ranges, bounds, left = cursors.edges, cursors.ranges, cursors.bounds, cursors.left
    ranges[0, 0], ranges[0, 1] = 0, -(-len(entries) // block)
    bounds[0] = math.nan
    top = 1
    while top:
        top -= 1
        low, high = ranges[top, 0], ranges[top, 1]
        start, stop = low * block, min(high * block, len(entries))
        rank = entries[start - 1] >> shift if start else first_rank
        limit = best.limit + context.margin
        if rank == entries[stop - 1] >> shift or bounds[top] > limit:
            continue
        if math.isnan(bounds[top]) and stop > 2 and lower_bound(context, edges[low], edges[high], limit) > limit:
            continue
        if high - low > 1:
            middle = (low + high) >> 1
            before = lower_bound(context, edges[low], edges[middle], limit)
            after = lower_bound(context, edges[middle], edges[high], limit)
            first, second = (top + 1, top) if before < after else (top, top + 1)
            ranges[first, 0], ranges[first, 1], bounds[first] = low, middle, before
            ranges[second, 0], ranges[second, 1], bounds[second] = middle, high, after
            top += 2
            continue
        _copy(edges[low], left)
        for index in range(start, stop):
            above = entries[index] >> shift
            if above != rank:
                _offer(level, context, slot, column, left, first_place + 2 * index, (float(rank), float(above)))
            label = np.uint64(entries[index] & segments.class_mask)
            left[label] += level.item_weights[label]
            left[context.width] += 1
            rank = above


@inline
def _search_segment(
    level: Level, slot: int, column: int, member: int, segments: ListSegments, entries: np.ndarray, cursors: ListCursors
) -> None:
    width, edges, shift = level.width, cursors.edges, segments.rank_shift
    context, best = context_of(level, slot), level.splits[slot, column]
    known, missing = cursors.known[member, slot], cursors.missing[member, slot]
    if entries[0] >> shift == 0:
        n_missing = _end_of_rank(entries, shift)
        _tally_entries(level, missing, missing, entries[:n_missing], segments.class_mask, cursors.left)
        best.has_missing, entries = True, entries[n_missing:]
        if not len(entries):
            return

    first_rank, last_rank = cursors.last_rank[member, slot] or entries[0] >> shift, entries[-1] >> shift
    block = len(entries)
    if last_rank != first_rank:
        block = max(MIN_BLOCK, 2 * width, int64(math.sqrt(context.rows)) >> 2)
    n_blocks = -(-len(entries) // block)
    _copy(known, edges[0])
    for edge in range(n_blocks):
        some = entries[edge * block : (edge + 1) * block]
        _tally_entries(level, edges[edge + 1], edges[edge], some, segments.class_mask, cursors.left)

    if not level.finds_each_best:
        best.limit = min(best.limit, cursors.best_scores[slot] + context.margin)
    for missing_left in range(2 if best.has_missing else 1):
        if missing_left:
            for edge in range(n_blocks + 1):
                sum_tallies(context, edges[edge], edges[edge], missing)
        first_place = 2 * int64(known[width]) + missing_left
        _search_blocks(level, slot, column, segments, entries, block, first_rank, first_place, cursors)
    for item in range(width + 1):
        known[item] = edges[n_blocks, item] - missing[item]
    if best.has_missing and known[width] + missing[width] == context.rows:
        _offer(level, context, slot, column, known, 2 * int64(known[width]), (float(last_rank), math.nan))
    cursors.last_rank[member, slot] = last_rank
    if best.score < cursors.best_scores[slot]:
        cursors.best_scores[slot] = best.score


@kernel()
def search_numbers(level: Level, columns: np.ndarray, segments: ListSegments, cursors: ListCursors) -> None:
    """Carries on the search of a band's numeric lists. The ends of a cut are recorded as ranks."""
    for member in range(len(columns)):
        for segment in range(len(segments.slots)):
            entries = segments.entries[member][segments.starts[segment] : segments.starts[segment + 1]]
            _search_segment(level, segments.slots[segment], columns[member], member, segments, entries, cursors)


@kernel()
def count_categories(segments: ListSegments, found: CategoryCounts) -> None:
    """Adds the entries of a band's nominal lists. A node meets its categories in order, so each takes its next cell."""
    shift, width = segments.rank_shift, found.counts.shape[2]
    for member in range(len(segments.entries)):
        counts, codes = found.counts[member], found.codes[member]
        for segment in range(len(segments.slots)):
            slot = segments.slots[segment]
            entries = segments.entries[member][segments.starts[segment] : segments.starts[segment + 1]]
            if entries[0] >> shift == 0:
                n_missing = _end_of_rank(entries, shift)
                _count_entries(entries[:n_missing], segments.class_mask, width, counts[found.first_cell[slot + 1] - 1])
                entries = entries[n_missing:]
            cell = found.first_cell[slot] + found.n_found[member, slot] - 1
            code = codes[cell] if found.n_found[member, slot] else -1
            while len(entries):
                cell += (entries[0] >> shift) - 1 != code
                codes[cell] = code = (entries[0] >> shift) - 1
                n_entries = 1
                if len(entries) > MIN_BLOCK and entries[MIN_BLOCK] >> shift == entries[0] >> shift:
                    n_entries = _end_of_rank(entries, shift)
                    _count_entries(entries[:n_entries], segments.class_mask, width, counts[cell])
                else:
                    counts[cell, entries[0] & segments.class_mask] += 1
                entries = entries[n_entries:]
            found.n_found[member, slot] = cell + 1 - found.first_cell[slot]


@kernel()
def search_categories(
    level: Level, columns: np.ndarray, found: CategoryCounts, best_scores: np.ndarray, workspace: CategoryWorkspace
) -> None:
    for member in range(len(columns)):
        column, starts = columns[member], level.categories.starts
        for slot in range(len(best_scores)):
            first, stop = found.first_cell[slot], found.first_cell[slot + 1]
            counts, codes = found.counts[member][first:stop], found.codes[member][first:stop]
            codes[-1] = starts[column + 1] - starts[column] - 1
            split_categories(level, slot, column, counts, codes, workspace)
            best_scores[slot] = min(best_scores[slot], level.splits[slot, column].score)
