"""Samples of a ranked table's rows, without sorting again."""

import numpy as np

from fastmine_kernels.engine.sorting import GOES_RIGHT, position_of, rank_of
from fastmine_kernels.runtime.jit import int64, kernel, reads, writes

SPARE = 4  # words that `follow_order` may write past a list's end


@kernel(reads(np.bool_, 2), reads(np.uint32), writes(np.uint32, 2), writes(np.uint32, 2))
def route_chosen(chosen: np.ndarray, rows: np.ndarray, destinations: np.ndarray, kept: np.ndarray) -> None:
    """For each sample, sends the chosen rows left and lists them in `kept`, which has room for one that is not."""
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
            words, routes, own, n_words = lists[slot], destinations[sample], kept[slot, sample], lists.shape[1]
            while n_words and routes[position_of(words[n_words - 1])] & GOES_RIGHT:
                n_words -= 1  # so that no store below is past the last word kept
            n_kept = np.uint64(0)
            for index in range(n_words):
                destination = int64(routes[position_of(words[index])])
                own[n_kept] = (words[index] & ~0xFFFFFFFF) | destination
                n_kept += np.uint64(1 - (destination >> 31))


@kernel(reads(np.uint32), reads(np.uint32), writes(np.int64), writes(np.int64))
def follow_order(order: np.ndarray, starts: np.ndarray, words: np.ndarray, room: np.ndarray) -> int:
    """Turns the bits of a sample's values into their sorted list, given the `order` of the whole table's rows.

    A row's copies lie from its item of `starts` to the next. Returns the number of distinct values; or -1, with
    `words` as they were, if the values are not in that order.
    """
    n_words, values = np.uint64(0), words.view(np.float64)
    for row in order:
        first, count = int64(starts[row]), starts[row + np.uint64(1)] - starts[row]
        for copy in range(SPARE):  # whatever the count, so that there is no branch to guess
            room[n_words + np.uint64(copy)] = first + copy
        for copy in range(SPARE, int64(count)):
            room[n_words + np.uint64(copy)] = first + copy
        n_words += count
    rank, last, before, is_sorted = 0, -1, values[room[0]], True
    for index in range(len(words)):
        position = room[index]
        value = values[np.uint64(position)]
        rises = (before == before) & (not value <= before)
        is_sorted &= rises | (((value == before) | (value != value)) & (position > last))
        rank += rises
        room[index], last, before = rank << 32 | position, position, value
    for index in range(len(words) if is_sorted else 0):
        words[index] = room[index]
    return rank + (before == before) if is_sorted else -1


@kernel(reads(np.int64), writes(np.uint32))
def unsort(words: np.ndarray, ranks: np.ndarray) -> None:
    """Each row's rank, from the sorted list of a whole column."""
    for word in words:
        ranks[position_of(word)] = rank_of(word)
