"""Counts a node's rows into its histogram, which `layout.py` describes.

While rows are counted, a code's *cell* is two int64: the gradient, and the hessian with the count in its lowest bits.
So a row costs one vector addition for each bundle. Rows are gathered a tile at a time, and a pass over the tile serves
eight bundles, whose cells stay in the nearest cache. The cells are emptied into the histogram before they can overflow.
"""

from typing import NamedTuple

import numpy as np

from fastmine_kernels.boosting.layout import BYTE_BINS, Layout, Rows
from fastmine_kernels.boosting.partition import LEARNT, range_of
from fastmine_kernels.runtime.elementary import to_float, to_integer
from fastmine_kernels.runtime.intrinsics import load, prefetch, store, zeros_like
from fastmine_kernels.runtime.jit import helper, inline, int64

GRADIENT_BITS, HESSIAN_BITS = 34, 30  # the most that one row may take
TILE_ROWS = 1024
# The gaps in these two keep addresses from agreeing in their low bits, which the processor would take for a conflict.
WORD_PITCH = 8 * TILE_ROWS + 64
BUNDLE_PITCH = 2 * BYTE_BINS + 8
PANEL = 64  # the bundles that are gathered together: one cache line of a row
_COUNT_BITS = 16
_MAX_COUNT = (1 << _COUNT_BITS) - 1
_BURST_ROWS = 32  # counted between two bursts of fetches


class CountingWorkspace(NamedTuple):
    cells: np.ndarray  # PANEL * BUNDLE_PITCH zeros
    sums: np.ndarray  # as many again
    codes: np.ndarray  # (PANEL // 8, WORD_PITCH): eight bundles of each row
    gathered: np.ndarray  # 2 * TILE_ROWS float32
    pairs: np.ndarray  # the same in units, as they are added to cells


@inline
def _copy_rows(
    by_row: np.ndarray, gradients: np.ndarray, tile: np.ndarray, bundle: int, n_words: int, work: CountingWorkspace
) -> None:
    stride = by_row.shape[1]
    for index in range(len(tile)):
        row = int64(tile[index])
        store(work.gathered, 2 * index, load(gradients, 2 * row, 2))
        for word in range(n_words):
            store(work.codes, word * WORD_PITCH + 8 * index, load(by_row, row * stride + bundle + 8 * word, 8))


@inline
def _gather(
    by_row: np.ndarray, gradients: np.ndarray, tile: np.ndarray, bundle: int, n_bundles: int, work: CountingWorkspace
) -> None:
    """Copies the tile's gradients, and its codes in words of eight. Each number is a constant, to unroll its loop."""
    if n_bundles <= 16:
        _copy_rows(by_row, gradients, tile, bundle, 2, work)
    elif n_bundles <= 32:
        _copy_rows(by_row, gradients, tile, bundle, 4, work)
    else:
        _copy_rows(by_row, gradients, tile, bundle, 8, work)


@inline
def _quantize(n_rows: int, settings: np.void, gathered: np.ndarray, pairs: np.ndarray) -> int:
    """Returns the sum of the squared gradients. A hessian is at least one unit, so no sum of them is zero."""
    gradient_scale, hessian_scale = settings["gradient_scale"], settings["hessian_scale"]
    square_scale, squares = settings["square_scale"], 0
    for row in range(n_rows):
        gradient, hessian = gathered[2 * row] * gradient_scale, gathered[2 * row + 1] * hessian_scale
        pairs[2 * row] = to_integer(gradient)
        pairs[2 * row + 1] = (to_integer(hessian if hessian > 1 else 1.0) << _COUNT_BITS) + 1
        squares += to_integer(gradient * gradient * square_scale)
    return squares


@inline
def _add_words(start: int, stop: int, words: np.ndarray, pairs: np.ndarray, cells: np.ndarray, n_bundles: int) -> None:
    for row in range(start, stop):
        word, pair = words[np.uint64(row)], load(pairs, 2 * row, 2)
        for bundle in range(8):
            if bundle < n_bundles:
                cell = BUNDLE_PITCH * bundle + 2 * (word >> 8 * bundle & 255)
                store(cells, cell, load(cells, cell, 2) + pair)


@inline
def _add_panel(
    by_row: np.ndarray,
    gradients: np.ndarray,
    n_rows: int,
    next_tile: np.ndarray,
    bundles: tuple[int, int],
    work: CountingWorkspace,
) -> None:
    """Meanwhile it fetches the next tile, a few rows at a time, so that memory and arithmetic work side by side."""
    n_bundles, stride, n_fetched = bundles[1] - bundles[0], by_row.shape[1], 0
    burst = 8 * _BURST_ROWS // n_bundles + 1
    for first in range(0, n_bundles, 8):
        words, cells = work.codes[first // 8].view(np.int64), work.cells[BUNDLE_PITCH * first :]
        for start in range(0, n_rows, _BURST_ROWS):
            for row in next_tile[n_fetched : n_fetched + burst]:
                prefetch(gradients, 2 * int64(row))
                prefetch(by_row, row * stride + bundles[0])
                prefetch(by_row, row * stride + bundles[1] - 1)
            n_fetched += burst
            stop = min(start + _BURST_ROWS, n_rows)
            if n_bundles - first >= 8:  # as a constant, it spares the tests in the loop
                _add_words(start, stop, words, work.pairs, cells, 8)
            else:
                _add_words(start, stop, words, work.pairs, cells, n_bundles - first)


@inline
def _add_wide(tile: np.ndarray, codes: np.ndarray, pairs: np.ndarray, cells: np.ndarray) -> None:
    for index in range(len(tile)):
        cell = 2 * int64(codes[tile[index]])
        store(cells, cell, load(cells, cell, 2) + load(pairs, 2 * index, 2))


@inline
def _running_sums(cells: np.ndarray, n_bins: int, multiplier: int, sums: np.ndarray) -> None:
    """Over the bins of a bundle's leading column. What is left in the cells is the bundle without that column."""
    zero = zeros_like(load(cells, 0, 2))
    total = zero
    if multiplier == 1:
        for index in range(n_bins):
            total = total + load(cells, 2 * index, 2)
            store(sums, 2 * index, total)
            store(cells, 2 * index, zero)
        return
    for index in range(n_bins):
        for rest in range(multiplier):
            cell = load(cells, 2 * (index * multiplier + rest), 2)
            total = total + cell
            store(cells, 2 * (index * multiplier + rest), zero)
            store(cells, 2 * rest, load(cells, 2 * rest, 2) + cell)
        store(sums, 2 * index, total)


@inline
def _empty_cells(
    layout: Layout, bundles: tuple[int, int], squares: int, adds: bool, work: CountingWorkspace, histogram: np.ndarray
) -> None:
    first, last = bundles
    for index in range(layout.first_columns[first], layout.first_columns[last]):
        column = layout.columns[index]
        n_bins, sums = column.n_bins, work.sums
        _running_sums(work.cells[BUNDLE_PITCH * (column.bundle - first) :], n_bins, column.multiplier, sums)
        gradients = histogram[column.start :]
        hessians, counts = gradients[n_bins:], gradients[2 * n_bins :]
        for at in range(n_bins):
            gradient, packed = sums[2 * at], np.uint64(sums[2 * at + 1])
            hessian, count = int64(packed >> np.uint64(_COUNT_BITS)), int64(packed) & _MAX_COUNT
            gradients[at] = (gradients[at] if adds else 0.0) + to_float(gradient)
            hessians[at] = (hessians[at] if adds else 0.0) + to_float(hessian)
            counts[at] = (counts[at] if adds else 0.0) + to_float(count)
        counts[n_bins] = (counts[n_bins] if adds else 0.0) + squares


@inline
def end_of_panel(layout: Layout, bundle: int, limit: int) -> int:
    """A bundle of two bytes is a panel by itself."""
    return max(bundle + 1, min(bundle + PANEL, layout.n_byte_bundles, limit))


@helper
def count_panel(
    rows: Rows,
    parts: tuple[int, int],
    node: int,
    layout: Layout,
    bundles: tuple[int, int],
    settings: np.void,
    work: CountingWorkspace,
    histogram: np.ndarray,
    adds: bool,
) -> None:
    """Counts the node's rows in a range of parts. Unless it `adds`, it overwrites the panel's sums."""
    first, last = bundles
    is_wide = first >= layout.n_byte_bundles
    gradients = rows.gradients[settings["output"]]
    part, done = parts[0], 0  # the place of the next tile
    while part < parts[1]:
        n_counted = squares = 0
        while part < parts[1] and n_counted + TILE_ROWS <= _MAX_COUNT:
            listed = rows.listed[range_of(rows, node, part, LEARNT)]
            tile = listed[done : done + TILE_ROWS]
            _gather(rows.by_row, gradients, tile, 0 if is_wide else first, last - first, work)
            squares += _quantize(len(tile), settings, work.gathered, work.pairs)
            if is_wide:
                _add_wide(tile, rows.wide[first - layout.n_byte_bundles], work.pairs, work.cells)
            else:
                _add_panel(rows.by_row, gradients, len(tile), listed[done + TILE_ROWS :][:TILE_ROWS], bundles, work)
            n_counted += len(tile)
            done += len(tile)
            if done == len(listed):
                part, done = part + 1, 0
        _empty_cells(layout, bundles, squares, adds, work, histogram)
        adds = True
