"""Samples of rows, the edges of the bins, and rows as the codes of `layout.py`."""

import numpy as np
from numba.core import types

from fastmine_kernels.boosting.layout import COLUMN
from fastmine_kernels.runtime import streams
from fastmine_kernels.runtime.elementary import bits_of
from fastmine_kernels.runtime.jit import inline, int64, kernel, reads, writes

TILE_ROWS = 256


@kernel(types.int64, types.int64, types.uint64, types.int64, writes(np.int64))
def draw_evenly(n_rows: int, n_drawn: int, key: int, first: int, drawn: np.ndarray) -> None:
    """One random row from each of `n_drawn` equal stretches of the table, starting with stretch `first`."""
    for index in range(len(drawn)):
        start, stop = (first + index) * n_rows // n_drawn, (first + index + 1) * n_rows // n_drawn
        drawn[index] = start + streams.below(streams.draw(np.uint64(key), first + index), stop - start)


@inline
def _end_of_run(values: np.ndarray, start: int) -> int:
    stop = start + 1
    while stop < len(values) and values[stop] == values[start]:
        stop += 1
    return stop


@kernel(
    reads(np.float64, 2), types.int64, writes(np.float64, 2), writes(np.float64, 2), writes(np.int64), unrolls=False
)
def divide_evenly(
    columns: np.ndarray, max_bins: int, below: np.ndarray, above: np.ndarray, n_distinct: np.ndarray
) -> None:
    """For each sorted column, the values on the two sides of each edge between its bins. NaN comes last.

    A value that is common enough to fill a bin gets one to itself, and the other rows share the other bins evenly.
    """
    for column in range(len(columns)):
        n_rows = columns.shape[1]
        while n_rows and np.isnan(columns[column, n_rows - 1]):
            n_rows -= 1
        values, common = columns[column, :n_rows], n_rows / max_bins
        n_runs, rows_left, bins_left, start = 0, n_rows, max_bins, 0
        while start < n_rows:
            stop = _end_of_run(values, start)
            if stop - start >= common:
                rows_left -= stop - start
                bins_left -= 1
            n_runs += 1
            start = stop
        n_distinct[column] = n_runs

        n_edges, in_bin, start, was_common = 0, 0, 0, False
        while start < n_rows and n_edges < max_bins - 1:
            stop = _end_of_run(values, start)
            is_common = stop - start >= common
            is_full = bins_left > 1 and in_bin * bins_left >= rows_left
            if start and (n_runs <= max_bins or was_common or is_full or (is_common and bins_left > 1)):
                below[column, n_edges], above[column, n_edges] = values[start - 1], values[start]
                n_edges += 1
                bins_left -= in_bin > 0
                rows_left -= in_bin
                in_bin = 0
            in_bin += 0 if is_common else stop - start
            start, was_common = stop, is_common


@inline
def _search_edges(values: np.ndarray, edges: np.ndarray, n_bins: int, bins: np.ndarray) -> None:
    """A binary search of all the values at once, so that none waits for its own last step."""
    step = 1
    while 2 * step < n_bins - 1:
        step *= 2
    for row in range(len(values)):
        bins[row] = 0
    while step:
        upper = edges[step - 1 :]
        for row in range(len(values)):
            bins[row] += step & (bits_of(upper[bins[row]] - values[row]) >> 63)  # a comparison would become a branch
        step >>= 1
    for row in range(len(values)):
        bins[row] = bins[row] + 1 if values[row] == values[row] else 0


@kernel(
    reads(np.float64, 2, "A"),
    reads(COLUMN),
    reads(np.float64, 2),
    reads(np.int64),
    reads(np.uint16),
    types.int64,
    writes(np.uint8, 2),
    writes(np.uint8, 2),
    writes(np.uint16, 2),
    writes(np.float64),
    writes(np.uint16),
)
def encode_rows(
    block: np.ndarray,
    columns: np.ndarray,
    edges: np.ndarray,
    category_starts: np.ndarray,
    category_bins: np.ndarray,
    first_row: int,
    by_row: np.ndarray,
    by_bundle: np.ndarray,
    wide: np.ndarray,
    tile: np.ndarray,
    bins: np.ndarray,
) -> None:
    """Writes a block's codes from `first_row` on. The last two arguments are workspaces of TILE_ROWS items.

    By feature, `edges` is padded with infinities, and `category_starts` tells where its bins start in `category_bins`.
    """
    for start in range(0, len(block), TILE_ROWS):
        at = first_row + start
        values = tile[: min(TILE_ROWS, len(block) - start)]
        for index in range(len(columns) - 1):
            column = columns[index]
            source, multiplier = block[start:, column.feature], column.multiplier
            for row in range(len(values)):
                values[row] = source[row]
            if column.nominal:
                bin_of = category_bins[category_starts[column.feature] :]
                for row in range(len(values)):
                    bins[row] = bin_of[int64(values[row])] if values[row] >= 0 else 0
            else:
                _search_edges(values, edges[column.feature], column.n_bins, bins)

            if column.bundle >= len(by_bundle):
                wide_codes = wide[column.bundle - len(by_bundle)][at:]
                for row in range(len(values)):
                    wide_codes[row] = bins[row]
            else:
                codes = by_bundle[column.bundle][at:]
                is_first = index == 0 or columns[index - 1].bundle != column.bundle
                for row in range(len(values)):
                    codes[row] = (0 if is_first else codes[row]) + bins[row] * multiplier

        rows = by_row[at:]
        for bundle in range(len(by_bundle)):
            codes = by_bundle[bundle][at:]
            for row in range(len(values)):
                rows[row, bundle] = codes[row]
