"""The sort that makes the attribute lists of SLIQ and SPRINT.

An attribute list has one int64 entry for each row. From the top bit down, an entry holds a spare bit, the rank of the
row's value, the row's number and its class. Missing values have rank 0 and so come first; known values rank from 1.

A column that fits in memory is sorted whole. Of a longer one, runs of rows are sorted and written out as records.
A tree of losers then merges all the runs in one pass (Knuth, The Art of Computer Programming, volume 3, 5.4.1).
"""

from typing import NamedTuple

import numpy as np

from fastmine_kernels.engine.sorting import argsort, ordinal, position_of, rank_of
from fastmine_kernels.runtime.jit import inline, int64, kernel

RECORD = np.dtype([("key", np.int64), ("tag", np.uint32)])  # the tag is the row's place in its run, then its class
UNREAD, MISSING, END = -(2**63), -(2**63) + 1, 2**63 - 1  # keys of no finite value
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # a multiplier that scatters keys
_ROWS_PER_VALUE, _NUMBER_BITS = 16, 12  # in a column that is sorted by counting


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


@inline
def _number_values(
    values: np.ndarray, table: np.ndarray, distinct: np.ndarray, counts: np.ndarray, found: np.ndarray
) -> int:
    """Numbers the values as they first appear, by hashing. Returns how many there are, or -1 if `distinct` is full.

    `found` packs each row's place among those of its value, and that value's number.
    """
    n_distinct = 0
    table[:] = UNREAD
    for row in range(len(values)):
        key = _key_of(values[row])
        at = ((np.uint64(key ^ key >> 32) * _GOLDEN >> np.uint64(32)) * np.uint64(len(table))) >> np.uint64(32)
        while table[at, 0] != key:
            if table[at, 0] != UNREAD:
                at = (at or np.uint64(len(table))) - np.uint64(1)
            elif n_distinct == len(distinct):
                return -1
            else:
                table[at, 0], table[at, 1] = key, n_distinct
                distinct[n_distinct] = END if key == MISSING else key
                counts[n_distinct] = 0
                n_distinct += 1
        number = np.uint64(table[at, 1])
        found[row] = counts[number] << _NUMBER_BITS | int64(number)
        counts[number] += 1
    return n_distinct


@kernel(allocates=True)
def sort_by_counting(columns: np.ndarray, lists: np.ndarray, is_sorted: np.ndarray) -> None:
    """Makes the engine's sorted list of each column that has few distinct values, and tells which those are."""
    most = min(columns.shape[1] // _ROWS_PER_VALUE, 1 << _NUMBER_BITS)
    table, distinct = np.empty((4 * most + 1, 2), np.int64), np.empty(most, np.int64)
    found, orders = np.empty(columns.shape[1], np.int64), np.empty((2, most), np.uint32)
    places, ranks = np.empty(most, np.int64), np.empty(most, np.int64)
    for column in range(len(columns)):
        n_distinct = _number_values(columns[column], table, distinct, places, found)
        is_sorted[column] = n_distinct >= 0
        if n_distinct < 0:
            continue
        argsort(distinct, n_distinct, orders)
        start = 0
        for rank in range(n_distinct):
            number = orders[0, rank]
            ranks[number], places[number], start = rank << 32, start, start + places[number]
        entries = lists[column]
        for row in range(len(found)):
            number = np.uint64(found[row] & (1 << _NUMBER_BITS) - 1)
            entries[np.uint64(places[number] + (found[row] >> _NUMBER_BITS))] = ranks[number] | row


@kernel()
def fill_lists(
    columns: np.ndarray, lists: np.ndarray, tags: np.ndarray, rank_shift: int, out: np.ndarray, distinct: np.ndarray
) -> int:
    """Makes attribute lists and `distinct` values from the engine's sorted lists of whole columns.

    Returns how many values the last one has.
    """
    rank = 0
    for column in range(len(columns)):
        values, entries = columns[column], lists[column]
        n_known = len(entries)
        while n_known and np.isnan(values[position_of(entries[n_known - 1])]):
            n_known -= 1
            out[column, len(entries) - 1 - n_known] = tags[position_of(entries[n_known])]
        known, rank = out[column][len(entries) - n_known :], 0
        for index in range(n_known):
            row, rank = np.uint64(position_of(entries[index])), rank_of(entries[index]) + 1
            known[index] = rank << rank_shift | tags[row]
            distinct[column, np.uint64(rank - 1)] = values[row] + 0.0  # -0.0 becomes 0.0
    return rank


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
