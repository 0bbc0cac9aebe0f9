"""From columns of values to sorted lists (see `sorting.py`), by a radix sort that starts with the leading digit.

Rows are first dealt into buckets of equal width, each of which fits a core's cache. A bucket is then sorted by the
bits of its keys. Every kernel takes a span of the rows, so threads can share a column. Ties stay in order of row.
"""

import numpy as np
from numba.core import types

from fastmine_kernels.engine.sorting import ordinal
from fastmine_kernels.runtime.jit import helper, inline, int64, kernel, reads, writes

FEW_KEYS = 24  # are left to an insertion sort
_SAMPLE = 128  # rows whose range the buckets cover
_MAX_DIGITS = 1 << 16
_MISSING = np.uint64(2**64 - 1)
_VALUES, _KEYS, _ROWS, _PLACES = reads(np.float64, 2), writes(np.uint64, 2), writes(np.uint32, 2), writes(np.int64, 2)


@inline
def _bucket_of(value: float, low: float, scale: float, n_buckets: int) -> np.uint64:
    """Missing values have a bucket of their own, after the others."""
    place = (value - low) * scale
    place = place if place > 0 else 0.0
    place = place if place < n_buckets - 1 else n_buckets - 1.0
    return np.uint64(int64(place if value == value else n_buckets))


@helper
def _low_and_scale(values: np.ndarray, n_buckets: int) -> tuple[float, float]:
    low, high = np.inf, -np.inf
    for row in range(0, len(values), 1 + len(values) // _SAMPLE):
        low = values[row] if values[row] < low else low
        high = values[row] if values[row] > high else high
    return low, n_buckets / (high - low)


@kernel(_VALUES, types.int64, types.int64, _PLACES, unrolls=False)
def count_buckets(columns: np.ndarray, first: int, last: int, sizes: np.ndarray) -> bool:
    """Adds some rows to the size of each column's buckets. Returns whether every value is finite or missing."""
    n_buckets, has_infinity = sizes.shape[1] - 1, False
    for column in range(len(columns)):
        low, scale = _low_and_scale(columns[column], n_buckets)
        values, own = columns[column][first:last], sizes[column]
        for row in range(len(values)):
            own[_bucket_of(values[row], low, scale, n_buckets)] += 1
            has_infinity |= abs(values[row]) == np.inf
    return not has_infinity


@kernel(_VALUES, types.int64, types.int64, _PLACES, _KEYS, _ROWS, unrolls=False)
def fill_buckets(
    columns: np.ndarray, first: int, last: int, places: np.ndarray, keys: np.ndarray, rows: np.ndarray
) -> None:
    """Writes the same rows, and their keys, from each bucket's place on."""
    n_buckets = places.shape[1] - 1
    for column in range(len(columns)):
        low, scale = _low_and_scale(columns[column], n_buckets)
        values, own, own_keys, own_rows = columns[column][first:last], places[column], keys[column], rows[column]
        for row in range(len(values)):
            value = values[row]
            bucket = _bucket_of(value, low, scale, n_buckets)
            place = own[bucket]
            own[bucket] = place + 1
            own_keys[np.uint64(place)] = ordinal(value) if value == value else _MISSING
            own_rows[np.uint64(place)] = first + row


@inline
def _sort_by_leading_digit(keys: np.ndarray, rows: np.ndarray, spare_keys: np.ndarray, spare: np.ndarray) -> int:
    """Returns the number of digits, or 0 if all keys are equal. `spare[1]` is left with where each digit ends."""
    low = high = keys[0]
    for index in range(len(keys)):
        low = keys[index] if keys[index] < low else low
        high = keys[index] if keys[index] > high else high
    if low == high:
        return 0
    shift, most = np.uint64(0), np.uint64(2 * len(keys) if 2 * len(keys) < _MAX_DIGITS else _MAX_DIGITS)
    while (high - low) >> shift >= most:
        shift += np.uint64(1)
    spare_rows, places = spare[0], spare[1][: int64((high - low) >> shift) + 1]
    for digit in range(len(places)):
        places[digit] = 0
    for index in range(len(keys)):
        spare_keys[index], spare_rows[index] = keys[index], rows[index]
        places[(keys[index] - low) >> shift] += 1
    before = 0
    for digit in range(len(places)):
        size = int64(places[digit])
        places[digit] = before
        before += size
    for index in range(len(keys)):
        key = spare_keys[index]
        place = places[(key - low) >> shift]
        places[(key - low) >> shift] = place + 1
        keys[place], rows[place] = key, spare_rows[index]
    return len(places)


@inline
def _sort_bucket(keys: np.ndarray, rows: np.ndarray, spare_keys: np.ndarray, spare: np.ndarray) -> None:
    ends, stack = spare[1], spare[2]  # of the spans that are yet to be sorted
    stack[0], stack[1], n_stacked = 0, len(keys), 2 if len(keys) > FEW_KEYS else 0
    while n_stacked:
        n_stacked -= 2
        start, stop = int64(stack[n_stacked]), int64(stack[n_stacked + 1])
        before = 0
        for digit in range(_sort_by_leading_digit(keys[start:stop], rows[start:stop], spare_keys, spare)):
            end = int64(ends[digit])
            if end - before > FEW_KEYS:
                stack[n_stacked], stack[n_stacked + 1] = start + before, start + end
                n_stacked += 2
            before = end
    one = np.uint64(1)
    for index in range(1, len(keys)):
        to = np.uint64(index)
        key, row = keys[to], rows[to]
        if keys[to - one] > key:
            while to and keys[to - one] > key:
                keys[to], rows[to] = keys[to - one], rows[to - one]
                to -= one
            keys[to], rows[to] = key, row


@kernel(_KEYS, _ROWS, _PLACES, types.int64, types.int64, writes(np.uint64), _ROWS, _PLACES, _PLACES, unrolls=False)
def rank_buckets(
    keys: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    first: int,
    last: int,
    spare_keys: np.ndarray,
    spare: np.ndarray,
    lists: np.ndarray,
    spans: np.ndarray,
) -> None:
    """Writes the entries of the buckets that start from `first` to `last`, with ranks that count from 0.

    `spans` gets, by column, where those entries start and stop and the number of their ranks. `spare_keys` must hold
    the largest bucket, and each of three rows of `spare` twice that.
    """
    for column in range(len(keys)):
        n_ranks = n_entries = end = 0
        for bucket in range(starts.shape[1] - 1):
            start, stop = starts[column, bucket], starts[column, bucket + 1]
            if start < first or start >= last or start == stop:
                continue
            own_keys, own_rows, entries = keys[column][start:stop], rows[column][start:stop], lists[column][start:]
            _sort_bucket(own_keys, own_rows, spare_keys, spare)
            previous = ~own_keys[0]
            for index in range(len(own_keys)):
                n_ranks += own_keys[index] != previous
                previous = own_keys[index]
                entries[index] = (n_ranks - 1) << 32 | int64(own_rows[index])
            n_entries, end = n_entries + stop - start, stop
        spans[column, 0], spans[column, 1], spans[column, 2] = end - n_entries, end, n_ranks


@kernel(_PLACES, _PLACES, writes(np.int64), unrolls=False)
def raise_ranks(lists: np.ndarray, spans: np.ndarray, by: np.ndarray) -> None:
    """Adds to the ranks in each column's span the number of those before it."""
    for column in range(len(lists)):
        entries, step = lists[column][spans[column, 0] : spans[column, 1]], by[column] << 32
        if step:
            for index in range(len(entries)):
                entries[index] += step
