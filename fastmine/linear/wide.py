"""Least squares with many terms, in plain precision: its sums of products, and their Cholesky factor."""

import functools
import math

import numpy as np

from fastmine.core import threads
from fastmine.core.progress import progress
from fastmine.linear.sums import MAX_SQUARES
from fastmine.table import Table
from fastmine_kernels.linear.panels import DEPTH, GROUP, STRIP, add_strips, pack_rows, substitute
from fastmine_kernels.runtime.alignment import aligned

Triangle = tuple[np.ndarray, np.ndarray]  # the high and low parts of sums of products
Units = tuple[float, np.ndarray, np.ndarray]  # the root scale, origins and scales of `ProductSums`

_SHARES, _MAX_COPIED = 8, 512  # shares of the rows get sums of their own, if those have at most this many terms
_ROUND_CELLS = 1 << 20  # else threads share the columns, and this many cells of packed rows
_BAND = 8 * STRIP  # columns of the Cholesky factor that are worked on at once


def new_panels(n_rows: int, n_columns: int, *leading: int) -> np.ndarray:
    """Zeros, in whole strips. The spare rows keep the panels from falling in the same cache sets."""
    return aligned((*leading, math.ceil(n_columns / STRIP) * 3, (n_rows + 3) // 4 * 4 + 2, 4), np.float64, np.zeros)


def sum_products(
    table: Table, y: np.ndarray, weights: np.ndarray, units: Units, n_threads: int
) -> list[Triangle] | None:
    """Parts that add up to the sums of a table of numbers, or None at a missing value or an overflow."""
    size = table.n_columns + 2
    n_shares = _SHARES if size <= _MAX_COPIED and table.n_rows >= 4 * _SHARES * size else 1
    n_batches = 1 if n_shares > 1 else min(max(1, _ROUND_CELLS // size // DEPTH), math.ceil(table.n_rows / DEPTH))
    n_inner, groups = (1, [slice(0, size)]) if n_shares > 1 else (n_threads, threads.spans(size, GROUP))

    def sum_share(share: slice) -> Triangle | None:
        batches, high, low = new_panels(DEPTH, size, n_batches), np.zeros((size, size)), np.zeros((size, size))

        def pack(first: int, start: int) -> None:
            rows = slice(start, min(start + DEPTH, share.stop))
            pack_rows(table.block(rows, check=False), y[rows], weights[rows], *units, batches[(start - first) // DEPTH])

        def add(n_rows: int, columns: slice) -> None:
            add_strips(batches, n_rows, columns.start, columns.stop, high, low)

        for first in range(share.start, share.stop, n_batches * DEPTH):
            n_rows = min(n_batches * DEPTH, share.stop - first)
            threads.run(functools.partial(pack, first), range(first, first + n_rows, DEPTH), n_inner)
            threads.run(functools.partial(add, n_rows), groups, n_inner)
            if not high.diagonal().max() < MAX_SQUARES:
                return None
            advance(n_rows)
        return high, low

    with progress("least squares", table.n_rows) as advance:
        found = threads.run(sum_share, threads.spans(table.n_rows, math.ceil(table.n_rows / n_shares)), n_threads)
    parts = [triangle for triangle in found if triangle]
    return parts if len(parts) == len(found) else None


def cholesky(sums: np.ndarray, lines: np.ndarray, n_threads: int) -> tuple[np.ndarray, np.ndarray]:
    """The last column of the upper Cholesky factor of `sums[lines][:, lines]`, and the inverse of that factor."""
    size = len(lines)
    upper, inverse = new_panels(size, size), np.zeros((size, size))

    def factor(start: int, stop: int, left: int) -> None:
        substitute(sums, lines, upper, upper[left // 4 :], left, start, stop, False)

    def invert(left: int) -> None:
        strip, rows = new_panels(size, STRIP), inverse[left : left + STRIP, left:]
        substitute(sums, lines, upper, strip, left, left, size, True)
        rows[:] = strip[:, left:size].transpose(0, 2, 1).reshape(STRIP, -1)[: len(rows)]

    for band in threads.spans(size, _BAND):
        lefts = range(band.start, band.stop, STRIP)
        threads.run(functools.partial(factor, 0, band.start), lefts, n_threads if band.start > _BAND else 1)
        for left in lefts:
            factor(band.start, min(left + STRIP, size), left)
    threads.run(invert, range(0, size, STRIP), n_threads if size > 2 * _BAND else 1)
    return upper[(size - 1) // 4, :size, (size - 1) % 4].copy(), inverse
