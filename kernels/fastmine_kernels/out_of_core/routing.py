"""How SLIQ and SPRINT find out which node each entry of an attribute list belongs to. `runs.py` defines the entries.

SLIQ (Mehta, Agrawal and Rissanen, 1996) never reorders a list. It looks each row up in the class list, which is in
memory. SPRINT (Shafer, Agrawal and Mehta, 1996) partitions every list among the children. It looks each row up in a
probe table, here one bit for each row, which the splitting column's list fills.

`nodes` are the frontier's records of the nodes just split, whose thresholds are still ranks.
"""

from typing import Any, NamedTuple

import numpy as np

from fastmine_kernels.out_of_core.nodes import side_of_category
from fastmine_kernels.runtime.intrinsics import prefetch
from fastmine_kernels.runtime.jit import inline, int64, kernel

_MARKED = -(2**63)  # the spare bit of an entry
SLIQ_RANK_SHIFT = 16  # in the segments that `group_by_node` makes
_PLACE_BITS = 20  # of an entry's place in its group, so a chunk must be shorter than 2 to this power
_AHEAD = 48  # entries, for prefetching


@inline
def _goes_right(node: Any, branches: np.ndarray, rank: int) -> int:
    if rank == 0:
        return int64(node.missing_side)
    if not node.n_branches:
        return int64(rank > node.threshold)
    return side_of_category(branches[node.first_branch : node.first_branch + node.n_branches], rank - 1)


class ClassList(NamedTuple):
    """SLIQ's record for each row: its node's slot plus 1 (0 in a finished leaf), its class, and a mark."""

    records: np.ndarray
    slot_shift: int
    rank_shift: int  # of the entries, which hold no class


@inline
def _look_up(classes: ClassList, entries: np.ndarray, index: int) -> int:
    """An entry's record. Most of SLIQ's time is the wait for these, so later ones are fetched meanwhile."""
    row_mask = (1 << classes.rank_shift) - 1
    prefetch(classes.records, entries[np.uint64(min(index + _AHEAD, len(entries) - 1))] & row_mask)
    return int64(classes.records[np.uint64(entries[np.uint64(index)] & row_mask)])


@inline
def _group_list(
    classes: ClassList, entries: np.ndarray, first_slot: int, found: np.ndarray, starts: np.ndarray, out: np.ndarray
) -> None:
    """Groups entries by node into `out`, keeping their order, with classes in place of rows.

    `starts` receives the start of each slot's group, from `first_slot` on. Its last group is that of all other nodes.
    This counting sort counts while it waits for the class list: with `partition_k_way`, SLIQ is a tenth slower.
    """
    others = np.uint64(len(starts) - 1)
    class_mask = (1 << (classes.slot_shift - 1)) - 1
    group_shift = _PLACE_BITS + SLIQ_RANK_SHIFT  # `found` packs each entry's group, its place in that, and its class
    starts[:] = 0
    for index in range(len(entries)):
        record = _look_up(classes, entries, index)
        own = min(np.uint64((record >> classes.slot_shift) - 1 - first_slot), others)
        found[index] = (int64(own) << group_shift) | (starts[own] << SLIQ_RANK_SHIFT) | ((record >> 1) & class_mask)
        starts[own] += 1
    start = 0
    for group in range(len(starts)):
        starts[group], start = start, start + starts[group]
    for index in range(len(entries)):
        place = (found[index] >> SLIQ_RANK_SHIFT) & ((1 << _PLACE_BITS) - 1)
        place += starts[np.uint64(found[index] >> group_shift)]
        out[np.uint64(place)] = (entries[index] >> classes.rank_shift << SLIQ_RANK_SHIFT) | (found[index] & class_mask)


@kernel()
def group_by_node(
    classes: ClassList, band: np.ndarray, first_slot: int, found: np.ndarray, starts: np.ndarray, out: np.ndarray
) -> None:
    """Groups each list of a band."""
    for member in range(len(band)):
        _group_list(classes, band[member], first_slot, found, starts, out[member])


@kernel()
def mark_rows(
    classes: ClassList, entries: np.ndarray, marked_side: np.ndarray, nodes: np.ndarray, branches: np.ndarray
) -> None:
    """Marks the rows that go to their node's `marked_side`, which is indexed by slot plus 1.

    It is -1 for a node that splits on another column. The first loop drops such rows from `entries`.
    """
    count = np.uint64(0)
    for index in range(len(entries)):
        record = _look_up(classes, entries, index)
        entries[count] = entries[index]
        count += np.uint64(marked_side[np.uint64(record >> classes.slot_shift)] >= 0)
    for index in range(count):
        row = np.uint64(entries[index] & (1 << classes.rank_shift) - 1)
        number = int64(classes.records[row]) >> classes.slot_shift
        side = _goes_right(nodes[number - 1], branches, entries[index] >> classes.rank_shift)
        classes.records[row] |= side == marked_side[number]


@kernel()
def descend(records: np.ndarray, slot_shift: int, children: np.ndarray) -> None:
    """Moves each row to `children[2 * node + mark]`. Nodes are numbered as in the records: by slot plus 1."""
    kept = (1 << slot_shift) - 2
    for row in range(len(records)):
        record = int64(records[row])
        records[row] = children[np.uint64(record >> slot_shift << 1 | record & 1)] << slot_shift | record & kept


class ProbeTable(NamedTuple):
    """SPRINT's bit for each of a range of rows, which is set if the row goes to its node's smaller child."""

    bits: np.ndarray  # uint64; the last one is spare, and stays 0
    first_row: int
    row_shift: int  # of the entries
    rank_shift: int


@inline
def _bit_of(table: ProbeTable, entry: int) -> np.uint64:
    row = (entry & (1 << table.rank_shift) - 1) >> table.row_shift
    return min(np.uint64(row - table.first_row), np.uint64(64 * len(table.bits) - 64))


@kernel()
def fill_table(
    table: ProbeTable,
    entries: np.ndarray,
    spans: np.ndarray,
    nodes: np.ndarray,
    small: np.ndarray,
    branches: np.ndarray,
) -> None:
    """Enters some `spans` of a list, each of a node that splits on it and has its smaller child on side `small`."""
    for span in range(len(spans)):
        node = nodes[span]
        for entry in entries[max(spans[span, 0], 0) : spans[span, 1]]:
            bit = _bit_of(table, entry)
            is_set = _goes_right(node, branches, (entry & ~_MARKED) >> table.rank_shift) == small[span]
            table.bits[bit >> np.uint64(6)] |= np.uint64(is_set) << (bit & np.uint64(63))
    table.bits[-1] = 0


@kernel()
def probe(table: ProbeTable, entries: np.ndarray) -> None:
    """Marks the entries whose rows have their bit set."""
    for index in range(len(entries)):
        bit = _bit_of(table, entries[index])
        entries[index] |= int64(table.bits[bit >> np.uint64(6)] >> (bit & np.uint64(63))) << 63


@kernel()
def partition_entries(
    band: np.ndarray, bounds: np.ndarray, children: np.ndarray, out: np.ndarray, slots: np.ndarray, starts: np.ndarray
) -> int:
    """Partitions a band's marked entries among the children of their nodes, in order. Returns the number of segments.

    The nodes lie between `bounds`. Each has the slots of its larger and its smaller child, -1 for a leaf, whose entries
    are dropped in the second half of `out`. The first half gets the lists end to end, with segments in order of slot.
    """
    n_segments = starts[0] = 0
    for member in range(len(band)):
        first, n_segments = member * starts[n_segments], 0
        for node in range(len(children)):
            own, n_marked = band[member][max(bounds[node], 0) : bounds[node + 1]], 0
            for index in range(len(own)):
                n_marked += own[index] < 0
            to_larger = to_smaller = len(out) // 2
            for turn in range(2):
                smaller = turn ^ (children[node, 1] < children[node, 0])
                size = n_marked if smaller else len(own) - n_marked
                if size and children[node, smaller] >= 0:
                    if smaller:
                        to_smaller = first + starts[n_segments]
                    else:
                        to_larger = first + starts[n_segments]
                    slots[n_segments], starts[n_segments + 1] = children[node, smaller], starts[n_segments] + size
                    n_segments += 1
            for index in range(len(own)):
                marked = own[index] >> 63  # -1 or 0: a mask that selects the destination without a branch
                out[np.uint64(to_larger ^ (to_larger ^ to_smaller) & marked)] = own[index] & ~_MARKED
                to_larger, to_smaller = to_larger + 1 + marked, to_smaller - marked
    return n_segments
