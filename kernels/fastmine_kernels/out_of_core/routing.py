"""How SLIQ and SPRINT find out which node each entry of an attribute list belongs to. `runs.py` defines the entries.

SLIQ (Mehta, Agrawal and Rissanen, 1996) never reorders a list. It looks each row up in the class list, which is in
memory. SPRINT (Shafer, Agrawal and Mehta, 1996) partitions every list among the children. It looks each row up in a
probe table, here one bit for each row, which the splitting column's list fills.

`nodes` are the frontier's records of the nodes just split, whose thresholds are still ranks.
"""

from typing import Any, NamedTuple

import numpy as np

from fastmine_kernels.engine.sorting import count_at_most
from fastmine_kernels.out_of_core.nodes import side_of_category
from fastmine_kernels.runtime.intrinsics import prefetch
from fastmine_kernels.runtime.jit import inline, int64, kernel

_MARKED = -(2**63)  # the spare bit of an entry
SLIQ_RANK_SHIFT = 16  # in the segments that `group_by_node` makes
_PLACE_BITS = 20  # of an entry's place in its group, so a chunk must be shorter than 2 to this power
_GROUP_SHIFT = _PLACE_BITS + SLIQ_RANK_SHIFT
_TIES_PER_CELL = 8  # of a group and a class; fewer are not worth counting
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
def _group_of(classes: ClassList, record: int, first_slot: int, n_groups: int) -> np.uint64:
    return min(np.uint64((record >> classes.slot_shift) - 1 - first_slot), np.uint64(n_groups - 1))


@inline
def _find_groups(
    classes: ClassList, entries: np.ndarray, first_slot: int, found: np.ndarray, sizes: np.ndarray
) -> None:
    """Adds entries to their groups. `found` packs each one's group, its place in that, and its class."""
    class_mask = (1 << (classes.slot_shift - 1)) - 1
    for index in range(len(entries)):
        record = _look_up(classes, entries, index)
        own = _group_of(classes, record, first_slot, len(sizes))
        found[index] = (int64(own) << _GROUP_SHIFT) | (sizes[own] << SLIQ_RANK_SHIFT) | ((record >> 1) & class_mask)
        sizes[own] += 1


@inline
def _place(entries: np.ndarray, rank_shift: int, found: np.ndarray, starts: np.ndarray, out: np.ndarray) -> None:
    for index in range(len(entries)):
        place = (found[index] >> SLIQ_RANK_SHIFT) & ((1 << _PLACE_BITS) - 1)
        place += starts[np.uint64(found[index] >> _GROUP_SHIFT)]
        label = found[index] & ((1 << SLIQ_RANK_SHIFT) - 1)
        out[np.uint64(place)] = (entries[index] >> rank_shift << SLIQ_RANK_SHIFT) | label


@inline
def _group_list(
    classes: ClassList, entries: np.ndarray, first_slot: int, found: np.ndarray, starts: np.ndarray, out: np.ndarray
) -> None:
    """Groups entries by node into `out`, in order of rank, with classes in place of rows.

    `starts` receives the start of each slot's group, from `first_slot` on. Its last group is that of all other nodes.
    This counting sort counts while it waits for the class list: with `partition_k_way`, SLIQ is a tenth slower.
    Entries of one rank need no order, so if many tie with the middle one, they are only counted by group and class.
    """
    records, shift, class_bits = classes.records, classes.rank_shift, classes.slot_shift - 1
    rank, row_mask, n_cells = entries[len(entries) // 2] >> shift, (1 << shift) - 1, len(starts) << class_bits
    low, high = count_at_most(entries, (rank << shift) - 1), count_at_most(entries, rank << shift | row_mask)
    if high - low < _TIES_PER_CELL * n_cells:
        low = high = n_cells = 0
    tied, counts, places = entries[low:high], found[low : low + n_cells], found[low + n_cells :]
    starts[:] = counts[:] = 0
    _find_groups(classes, entries[:low], first_slot, found, starts)
    for index in range(len(tied)):
        record = int64(records[np.uint64(tied[index] & row_mask)])
        own = int64(_group_of(classes, record, first_slot, len(starts)))
        counts[np.uint64(own << class_bits | record >> 1 & (1 << class_bits) - 1)] += 1
    for cell in range(n_cells):
        places[cell] = starts[cell >> class_bits]
        starts[cell >> class_bits] += counts[cell]
    _find_groups(classes, entries[high:], first_slot, found[high:], starts)

    start = 0
    for group in range(len(starts)):
        starts[group], start = start, start + starts[group]
    _place(entries[:low], shift, found, starts, out)
    for cell in range(n_cells):
        start = starts[cell >> class_bits] + places[cell]
        out[start : start + counts[cell]] = rank << SLIQ_RANK_SHIFT | cell & (1 << class_bits) - 1
    _place(entries[high:], shift, found[high:], starts, out)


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
