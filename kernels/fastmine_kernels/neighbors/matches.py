"""Brute force for columns that are all categories of one weight, where the reduced distance is a Hamming distance.

Codes are stored as narrow integers, in tiles of points by column, so that one vector compares dozens of points.
"""

import numpy as np

from fastmine_kernels.neighbors.shortlist import Shortlist, offer
from fastmine_kernels.runtime.intrinsics import load, mask_at_most, trailing_zeros
from fastmine_kernels.runtime.jit import int64, kernel

TILE = 512  # points
_LANES = 32


@kernel()
def sweep_matches(
    shortlist: Shortlist, tiles: np.ndarray, n_points: int, queries: np.ndarray, step: float, counts: np.ndarray
) -> None:
    """`tiles` is (tile, column, point). Each code that differs adds `step`, unless the query's is 0.

    Codes and `counts` are of one unsigned type, the narrower the faster.
    """
    for tile in range(len(tiles)):
        for query in range(len(queries)):
            if shortlist.limits[query] < 0:
                continue
            for at in range(TILE):
                counts[at] = 0
            for column in range(tiles.shape[1]):
                code, codes = queries[query, column], tiles[tile, column]
                if code:
                    for at in range(TILE):
                        counts[at] += codes[at] != code
            most = int64(min(shortlist.limits[query] / step, tiles.shape[1]))
            for start in range(0, TILE, _LANES):
                passed = mask_at_most(load(counts, start, _LANES), most)
                while passed:
                    at = start + trailing_zeros(passed)
                    passed &= passed - 1
                    point, value = tile * TILE + at, counts[at] * step
                    if value <= shortlist.limits[query] and point < n_points:
                        offer(shortlist, query, point, value, value)
