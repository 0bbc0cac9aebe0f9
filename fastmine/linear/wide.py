"""Least squares with many terms, in plain precision: threads share the columns of each matrix, not the rows."""

import functools

import numpy as np

from fastmine import threads
from fastmine.linear.sums import MOST_SQUARES
from fastmine.progress import progress
from fastmine.table import Table
from fastmine_kernels.alignment import aligned
from fastmine_kernels.linear.panels import DEPTH, STRIP, add_strips, pack_rows, substitute

Units = tuple[float, np.ndarray, np.ndarray]  # the root scale, origins and scales of `ProductSums`

_ROUND_CELLS = 1 << 20  # of the packed rows, which every thread reads from the cache that they share
_BAND = 8 * STRIP  # columns of the Cholesky factor that are worked on at once


def new_panels(n_rows: int, n_columns: int, *leading: int) -> np.ndarray:
    """Zeros, in whole strips. The spare rows keep the panels from falling in the same cache sets."""
    return aligned((*leading, -(-n_columns // STRIP) * 3, (n_rows + 3) // 4 * 4 + 2, 4), np.float64, np.zeros)


def sum_products(
    table: Table, y: np.ndarray, weights: np.ndarray, units: Units, n_threads: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """The high and low parts of the sums of a table of numbers, or None at a hole or an overflow."""
    size = table.n_columns + 2
    n_batches = min(max(1, _ROUND_CELLS // size // DEPTH), -(-table.n_rows // DEPTH))
    batches, high, low = new_panels(DEPTH, size, n_batches), np.zeros((size, size)), np.zeros((size, size))
    groups = threads.spans(size, STRIP * (1 + size // 500))

    def pack(start: int, share: slice) -> None:
        rows = slice(start + share.start * DEPTH, start + share.stop * DEPTH)
        block, targets, own_weights = table.block(rows, check=False), y[rows], weights[rows]
        for batch, part in enumerate(threads.spans(len(block), DEPTH), share.start):
            pack_rows(block[part], targets[part], own_weights[part], *units, batches[batch])

    def add(n_rows: int, columns: slice) -> None:
        add_strips(batches, n_rows, columns.start, columns.stop, high, low)

    with progress("least squares", table.n_rows) as advance:
        for rows in threads.spans(table.n_rows, n_batches * DEPTH):
            n_rows = rows.stop - rows.start
            shares = threads.spans(-(-n_rows // DEPTH), -(-n_batches // n_threads))
            threads.run(functools.partial(pack, rows.start), shares, n_threads)
            threads.run(functools.partial(add, n_rows), groups, n_threads)
            if not high.diagonal().max() < MOST_SQUARES:
                return None
            advance(n_rows)
    return high, low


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
