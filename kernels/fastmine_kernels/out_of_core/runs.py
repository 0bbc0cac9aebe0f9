"""The external merge sort that makes the attribute lists of SLIQ and SPRINT.

An attribute list has one int64 entry for each row. From the top bit down, an entry holds a spare bit, the rank of the
row's value, the row's number and its class. Missing values have rank 0 and so come first; known values rank from 1.

Runs of rows that fit in memory are sorted and written out as records. A tree of losers then merges all the runs in one
pass (Knuth, The Art of Computer Programming, volume 3, section 5.4.1).
"""

from typing import NamedTuple

import numpy as np

from fastmine_kernels.engine.sorting import ordinal, position_of
from fastmine_kernels.runtime.jit import inline, int64, kernel

RECORD = np.dtype([("key", np.int64), ("tag", np.uint32)])  # the tag is the row's place in its run, then its class
UNREAD, MISSING, END = -(2**63), -(2**63) + 1, 2**63 - 1  # keys of no finite value


class LoserTree(NamedTuple):
    """A tournament among a power of two of runs. Each inner node keeps its loser, and node 0 the last winner."""

    keys: np.ndarray
    runs: np.ndarray
    records: np.ndarray  # a buffer for each run, end to end
    heads: np.ndarray  # by run: its next record
    ends: np.ndarray
    bases: np.ndarray  # by run: what turns a tag into the low part of an entry
    rank: np.ndarray  # the last one given


@inline
def _key_of(value: float) -> int:
    """The value's `ordinal` as a signed number. To get the value's bits back, flip all but the sign if negative."""
    return int64(ordinal(value)) ^ (-1 << 63) if value == value else MISSING


@kernel()
def sort_by_counting(values: np.ndarray, tags: np.ndarray, starts: np.ndarray, records: np.ndarray) -> bool:
    """Makes the run of a column of small whole numbers, such as categories. Returns False for any other."""
    starts[:] = 0
    for value in values:
        if value == value and not (0 <= value < len(starts) - 2 and value == int64(value)):
            return False
        starts[np.uint64(int64(value) + 2 if value == value else 1)] += 1
    for index in range(1, len(starts)):
        starts[index] += starts[index - 1]
    for row in range(len(values)):
        bucket = np.uint64(int64(values[row]) + 1 if values[row] == values[row] else 0)
        record = records[np.uint64(starts[bucket])]
        record.key, record.tag = _key_of(values[row]), tags[row]
        starts[bucket] += 1
    return True


@kernel()
def fill_run(values: np.ndarray, tags: np.ndarray, entries: np.ndarray, records: np.ndarray) -> None:
    """Makes the run of a column from the engine's sorted list of it, which has missing values last."""
    n_missing = 0
    for value in values:
        n_missing += value != value
    for index in range(len(entries)):
        row, place = position_of(entries[index]), index + n_missing
        record = records[np.uint64(place if place < len(entries) else place - len(entries))]
        record.key, record.tag = _key_of(values[row]), tags[row]


@kernel()
def merge_runs(merge: LoserTree, rank_shift: int, entries: np.ndarray, distinct: np.ndarray, counts: np.ndarray) -> int:
    """Adds to the `entries`, and to the bits of the `distinct` values. `counts` tells how many there are of each.

    Returns the run whose buffer has run out, or -1 once `entries` is full.
    """
    keys, runs, records, heads = merge.keys, merge.runs, merge.records, merge.heads
    last, run, rank = keys[0], runs[0], merge.rank[0]
    n_entries, n_distinct = counts[0], counts[1]
    while n_entries < len(entries) and heads[np.uint64(run)] < merge.ends[np.uint64(run)]:
        key = records[np.uint64(heads[np.uint64(run)])].key
        if key != last:  # an equal key wins again without a match
            node = np.uint64(run + len(heads)) >> np.uint64(1)
            while node:
                loses = -int64(keys[node] < key)  # swaps by masks, as a branch here is unpredictable
                key_change, run_change = (keys[node] ^ key) & loses, (runs[node] ^ run) & loses
                keys[node] ^= key_change
                runs[node] ^= run_change
                key, run, node = key ^ key_change, run ^ run_change, node >> np.uint64(1)
            if key == UNREAD:
                continue
            distinct[np.uint64(n_distinct)] = key ^ (key >> 63 & END)
            is_new = (key != last) & (key != MISSING)
            last = key
            rank += is_new
            n_distinct += is_new
        at = np.uint64(run)
        entries[np.uint64(n_entries)] = rank << rank_shift | merge.bases[at] + records[np.uint64(heads[at])].tag
        heads[at] += 1
        n_entries += 1
    keys[0], runs[0], merge.rank[0] = last, run, rank
    counts[0], counts[1] = n_entries, n_distinct
    return -1 if n_entries == len(entries) else run
