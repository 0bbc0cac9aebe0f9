"""How SLIQ and SPRINT find out which node each word of a list belongs to. See `runs.py` for the words.

`nodes` are the frontier's records of the nodes just split, whose thresholds are still ranks.
"""

from typing import Any, NamedTuple

import numpy as np

from fastmine_kernels.runtime.intrinsics import prefetch
from fastmine_kernels.runtime.jit import inline, int64, kernel

_MARKED = -(2**63)  # the spare bit of a word
SLIQ_RANK_SHIFT = 16  # in the pieces that `deal` makes
MAX_DEALT = 1 << 20  # words at once, as `found` packs a group, a place in it and a class
_AHEAD = 48


@inline
def _goes_right(node: Any, branches: np.ndarray, rank: int) -> int:
    if rank == 0:
        return int64(node.missing_side)
    if not node.n_branches:
        return int64(rank > node.threshold)
    low, size = node.first_branch, int64(node.n_branches)
    while size > 1:
        half = size >> 1
        low += half if branches[low + half] >> 1 < rank else 0
        size -= half
    return branches[low] & 1


class ClassList(NamedTuple):
    """SLIQ's entry for each row: its node's slot plus 1 (0 in a finished leaf), its class, and a mark."""

    entries: np.ndarray
    slot_shift: int
    rank_shift: int  # of the words, which hold no class


@inline
def _look_up(classes: ClassList, words: np.ndarray, index: int) -> int:
    """A word's entry. Most of SLIQ's time is the wait for these, so later ones are fetched meanwhile."""
    row_mask = (1 << classes.rank_shift) - 1
    prefetch(classes.entries, words[np.uint64(min(index + _AHEAD, len(words) - 1))] & row_mask)
    return int64(classes.entries[np.uint64(words[np.uint64(index)] & row_mask)])


@kernel()
def deal(
    classes: ClassList, words: np.ndarray, first_slot: int, found: np.ndarray, starts: np.ndarray, out: np.ndarray
) -> None:
    """Groups words by node, keeping their order, and gives them their classes.

    `starts` receives the start of each slot's group, from `first_slot` on. Its last group is that of all other nodes.
    """
    shift, others, class_mask = classes.slot_shift, np.uint64(len(starts) - 1), (1 << classes.slot_shift - 1) - 1
    starts[:] = 0
    for index in range(len(words)):
        entry = _look_up(classes, words, index)
        own = min(np.uint64((entry >> shift) - 1 - first_slot), others)
        found[index] = int64(own) << 36 | starts[own] << SLIQ_RANK_SHIFT | entry >> 1 & class_mask
        starts[own] += 1
    start = 0
    for group in range(len(starts)):
        starts[group], start = start, start + starts[group]
    for index in range(len(words)):
        place = starts[np.uint64(found[index] >> 36)] + (found[index] >> SLIQ_RANK_SHIFT & MAX_DEALT - 1)
        out[np.uint64(place)] = words[index] >> classes.rank_shift << SLIQ_RANK_SHIFT | found[index] & class_mask


@kernel()
def mark_rows(
    classes: ClassList, words: np.ndarray, marked_side: np.ndarray, nodes: np.ndarray, branches: np.ndarray
) -> None:
    """Marks the rows that go to their node's `marked_side`. That is by slot plus 1; -1 if another list splits it."""
    count = np.uint64(0)
    for index in range(len(words)):
        entry = _look_up(classes, words, index)
        words[count] = words[index]
        count += np.uint64(marked_side[np.uint64(entry >> classes.slot_shift)] >= 0)
    for index in range(count):
        row = np.uint64(words[index] & (1 << classes.rank_shift) - 1)
        number = int64(classes.entries[row]) >> classes.slot_shift
        side = _goes_right(nodes[number - 1], branches, words[index] >> classes.rank_shift)
        classes.entries[row] |= side == marked_side[number]


@kernel()
def descend(entries: np.ndarray, slot_shift: int, children: np.ndarray) -> None:
    """Moves rows to their children. Those are flat, by slot plus 1 and mark, and are slots plus 1 themselves."""
    kept = (1 << slot_shift) - 2
    for row in range(len(entries)):
        entry = int64(entries[row])
        entries[row] = children[np.uint64(entry >> slot_shift << 1 | entry & 1)] << slot_shift | entry & kept


class ProbeTable(NamedTuple):
    """SPRINT's bit for each of a range of rows, which is set if the row goes to its node's smaller child."""

    bits: np.ndarray  # uint64; the last one is spare, and stays 0
    first_row: int
    row_shift: int  # of the words
    rank_shift: int


@inline
def _bit_of(table: ProbeTable, word: int) -> np.uint64:
    row = (word & (1 << table.rank_shift) - 1) >> table.row_shift
    return min(np.uint64(row - table.first_row), np.uint64(64 * len(table.bits) - 64))


@kernel()
def fill_table(
    table: ProbeTable, words: np.ndarray, spans: np.ndarray, nodes: np.ndarray, small: np.ndarray, branches: np.ndarray
) -> None:
    """Enters some `spans` of a list, each of a node that splits on it and has its smaller child on side `small`."""
    for span in range(len(spans)):
        node = nodes[span]
        for word in words[max(spans[span, 0], 0) : spans[span, 1]]:
            bit = _bit_of(table, word)
            is_set = _goes_right(node, branches, (word & ~_MARKED) >> table.rank_shift) == small[span]
            table.bits[bit >> np.uint64(6)] |= np.uint64(is_set) << (bit & np.uint64(63))
    table.bits[-1] = 0


@kernel()
def probe(table: ProbeTable, words: np.ndarray) -> None:
    """Marks the words whose rows have their bit set."""
    for index in range(len(words)):
        bit = _bit_of(table, words[index])
        words[index] |= int64(table.bits[bit >> np.uint64(6)] >> (bit & np.uint64(63))) << 63


@kernel()
def divide(
    words: np.ndarray, bounds: np.ndarray, children: np.ndarray, out: np.ndarray, slots: np.ndarray, starts: np.ndarray
) -> int:
    """Divides marked words among the children of their nodes, in order. Returns the number of pieces.

    The nodes lie between `bounds`. Each has the slots of its larger and its smaller child, -1 for a leaf, whose words
    are dropped in the second half of `out`. Pieces follow the order of their slots.
    """
    n_pieces = starts[0] = 0
    for node in range(len(children)):
        own, n_marked = words[max(bounds[node], 0) : bounds[node + 1]], 0
        for index in range(len(own)):
            n_marked += own[index] < 0
        to_larger = to_smaller = len(out) // 2
        for turn in range(2):
            smaller = turn ^ (children[node, 1] < children[node, 0])
            size = n_marked if smaller else len(own) - n_marked
            if size and children[node, smaller] >= 0:
                to_larger, to_smaller = (to_larger, starts[n_pieces]) if smaller else (starts[n_pieces], to_smaller)
                slots[n_pieces], starts[n_pieces + 1] = children[node, smaller], starts[n_pieces] + size
                n_pieces += 1
        for index in range(len(own)):
            marked = own[index] >> 63
            out[np.uint64(to_larger ^ (to_larger ^ to_smaller) & marked)] = own[index] & ~_MARKED
            to_larger, to_smaller = to_larger + 1 + marked, to_smaller - marked
    return n_pieces
