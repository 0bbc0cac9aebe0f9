"""Counts a node's rows into its histogram, which `layout.py` describes.

While rows are counted, a code's *cell* is two int64: the gradient, and the hessian with the count in its lowest bits.
So a row costs one vector addition for each bundle. Rows are gathered a tile at a time, and a pass over the tile serves
four bundles, whose cells stay in the nearest cache. The cells are emptied into the histogram before they can overflow.
"""

from typing import NamedTuple

import numpy as np

from fastmine_kernels.boosting.layout import BYTE_BINS, Layout, Rows
from fastmine_kernels.boosting.partition import LEARNT, range_of
from fastmine_kernels.runtime.elementary import to_float, to_integer
from fastmine_kernels.runtime.intrinsics import load, prefetch, store, zeros_like
from fastmine_kernels.runtime.jit import helper, inline, int64

GRADIENT_BITS, HESSIAN_BITS = 34, 30  # the most that one row may take
TILE_ROWS = 2048
PANEL = 64  # the bundles that are gathered together: one cache line of a row
_COUNT_BITS = 16
_MAX_COUNT = (1 << _COUNT_BITS) - 1
_AHEAD = 24  # rows that are fetched before they are needed


class CountingWorkspace(NamedTuple):
    cells: np.ndarray  # 2 * PANEL * BYTE_BINS zeros
    sums: np.ndarray  # as many again
    codes: np.ndarray  # (PANEL // 8, 8 * TILE_ROWS): eight bundles of each row
    gathered: np.ndarray  # 2 * TILE_ROWS float32
    pairs: np.ndarray  # the same in units, as they are added to cells


@inline
def _gather(rows: Rows, tile: np.ndarray, output: int, bundle: int, n_words: int, work: CountingWorkspace) -> None:
    """Copies the tile's gradients, and `8 * n_words` bundles of its codes."""
    gradients, stride, pitch = rows.gradients[output], rows.by_row.shape[1], work.codes.shape[1]
    for index in range(len(tile)):
        later = int64(tile[np.uint64(min(index + _AHEAD, len(tile) - 1))])
        prefetch(gradients, 2 * later)
        prefetch(rows.by_row, later * stride + bundle)
        prefetch(rows.by_row, later * stride + bundle + 8 * n_words - 1)
        row = int64(tile[index])
        store(work.gathered, 2 * index, load(gradients, 2 * row, 2))
        for word in range(n_words):
            store(work.codes, word * pitch + 8 * index, load(rows.by_row, row * stride + bundle + 8 * word, 8))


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
def _add_codes(n_rows: int, codes: np.ndarray, pairs: np.ndarray, cells: np.ndarray, n_bundles: int) -> None:
    for row in range(n_rows):
        pair = load(pairs, 2 * row, 2)
        for bundle in range(n_bundles):
            cell = 2 * (BYTE_BINS * bundle + codes[np.uint64(8 * row + bundle)])
            store(cells, cell, load(cells, cell, 2) + pair)


@inline
def _add_panel(n_rows: int, n_bundles: int, work: CountingWorkspace) -> None:
    for first in range(0, n_bundles, 4):
        codes, cells = work.codes[first // 8][first % 8 :], work.cells[2 * BYTE_BINS * first :]
        if n_bundles - first >= 4:  # each number is a constant, so that its loop is unrolled
            _add_codes(n_rows, codes, work.pairs, cells, 4)
        elif n_bundles - first == 3:
            _add_codes(n_rows, codes, work.pairs, cells, 3)
        elif n_bundles - first == 2:
            _add_codes(n_rows, codes, work.pairs, cells, 2)
        else:
            _add_codes(n_rows, codes, work.pairs, cells, 1)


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
        _running_sums(work.cells[2 * BYTE_BINS * (column.bundle - first) :], n_bins, column.multiplier, sums)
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
    depth: int,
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
    first_byte, n_words = (0, 0) if is_wide else (first, (last - first + 7) // 8)
    part, done = parts[0], 0  # the place of the next tile
    while part < parts[1]:
        n_counted = squares = 0
        while part < parts[1] and n_counted + TILE_ROWS <= _MAX_COUNT:
            listed = rows.lists[depth % 2][range_of(rows, node, part, LEARNT)]
            tile = listed[done : done + TILE_ROWS]
            _gather(rows, tile, settings["output"], first_byte, n_words, work)
            squares += _quantize(len(tile), settings, work.gathered, work.pairs)
            if is_wide:
                _add_wide(tile, rows.wide[first - layout.n_byte_bundles], work.pairs, work.cells)
            else:
                _add_panel(len(tile), last - first, work)
            n_counted += len(tile)
            done += len(tile)
            if done == len(listed):
                part, done = part + 1, 0
        _empty_cells(layout, bundles, squares, adds, work, histogram)
        adds = True
