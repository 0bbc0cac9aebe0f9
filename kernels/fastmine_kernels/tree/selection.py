"""Some of a ranked table's rows, without sorting again."""

import numpy as np

from fastmine_kernels.jit import int64, kernel, reads, writes
from fastmine_kernels.sorting import GOES_RIGHT, position_of


@kernel(reads(np.bool_), reads(np.uint32), writes(np.uint32), writes(np.uint32))
def route_chosen(chosen: np.ndarray, rows: np.ndarray, destinations: np.ndarray, kept: np.ndarray) -> int:
    """Sends the chosen rows left, and lists them in `kept`, which has an item to spare if any is not chosen."""
    n_kept = 0
    for position in range(len(rows)):
        kept[np.uint64(n_kept)] = rows[position]
        destinations[position] = n_kept + GOES_RIGHT * (1 - chosen[position])
        n_kept += chosen[position]
    return n_kept


@kernel(reads(np.int64, 2), reads(np.uint32), writes(np.int64, 2))
def keep_left(lists: np.ndarray, destinations: np.ndarray, kept: np.ndarray) -> None:
    """Copies what `partition` would put on the left of each list."""
    for slot in range(len(lists)):
        words, own, n_words = lists[slot], kept[slot], lists.shape[1]
        while n_words and destinations[position_of(words[n_words - 1])] & GOES_RIGHT:
            n_words -= 1  # so that no store below is past the last word kept
        n_kept = np.uint64(0)
        for index in range(n_words):
            destination = int64(destinations[position_of(words[index])])
            own[n_kept] = (words[index] & ~0xFFFFFFFF) | destination
            n_kept += np.uint64(1 - (destination >> 31))
