"""Samples of a ranked table's rows, without sorting again."""

import numpy as np

from fastmine_kernels.jit import int64, kernel, reads, writes
from fastmine_kernels.sorting import GOES_RIGHT, position_of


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
