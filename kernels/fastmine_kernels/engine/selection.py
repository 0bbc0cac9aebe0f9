"""Subsets of a data set's rows, without sorting again.

Dropping entries from a sorted list leaves it sorted, so a subset's list takes one pass over the whole table's. Its
ranks may have gaps, which no search minds.
"""

import numpy as np

from fastmine_kernels.engine.sorting import GOES_RIGHT, position_of, rank_of
from fastmine_kernels.runtime.jit import int64, kernel, reads, writes


@kernel(reads(np.bool_, 2), reads(np.uint32), writes(np.uint32, 2), writes(np.uint32, 2))
def route_chosen(chosen: np.ndarray, rows: np.ndarray, destinations: np.ndarray, kept: np.ndarray) -> None:
    """For each sample, sends the chosen rows left and lists them in `kept`, which has one spare item."""
    for sample in range(len(chosen)):
        n_kept = 0
        for position in range(len(rows)):
            kept[sample, np.uint64(n_kept)] = rows[position]
            destinations[sample, position] = n_kept + GOES_RIGHT * (1 - chosen[sample, position])
            n_kept += chosen[sample, position]


@kernel(reads(np.int64, 2), reads(np.uint32, 2), writes(np.int64, 3))
def keep_left(lists: np.ndarray, destinations: np.ndarray, kept: np.ndarray) -> None:
    """For each list and sample, copies what `partition` would put on the left."""
    for slot in range(len(lists)):
        for sample in range(len(destinations)):
            entries, routes, own = lists[slot], destinations[sample], kept[slot, sample]
            n_entries = len(entries)
            while n_entries and routes[position_of(entries[n_entries - 1])] & GOES_RIGHT:
                n_entries -= 1  # so that no store below is past the last entry kept
            n_kept = np.uint64(0)
            for index in range(n_entries):
                destination = int64(routes[position_of(entries[index])])
                own[n_kept] = (entries[index] & ~0xFFFFFFFF) | destination
                n_kept += np.uint64(1 - (destination >> 31))


@kernel(reads(np.int64), writes(np.uint32))
def unsort(entries: np.ndarray, ranks: np.ndarray) -> None:
    """Each row's rank, from the sorted list of a whole column."""
    for entry in entries:
        ranks[position_of(entry)] = rank_of(entry)
