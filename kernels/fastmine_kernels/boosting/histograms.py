"""Counts a node's rows into its histogram, which `layout.py` describes.

While rows are counted, a code's *cell* is two int64: the gradient, and the hessian with the count in its lowest bits.
So a row costs one vector addition for each bundle. Rows are gathered a tile at a time, and a pass over the tile serves
eight bundles, whose cells stay in the nearest cache. The cells are emptied into the histogram before they can overflow.

A sparse bundle has a cell for each bin of each column. A row is added only to those that are unusual, and the usual
bin gets what is left of the total. The sums are whole numbers, so that is exact.
"""

from typing import NamedTuple

import numpy as np

from fastmine_kernels.boosting.layout import BYTE_BINS, Layout, Rows
from fastmine_kernels.boosting.partition import LEARNT, range_of
from fastmine_kernels.runtime.elementary import to_float, to_integer
from fastmine_kernels.runtime.intrinsics import (
    load,
    mask_at_most,
    popcount,
    prefetch,
    store,
    trailing_zeros,
    zeros_like,
)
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
_ROWS_AHEAD = 16  # that are fetched for sparse bundles
_LISTED_TOGETHER = 6  # unusual codes, whether or not the row has so many, which spares a branch
_TOP_BIT = -(1 << 63)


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
def _list_unusual(
    by_row: np.ndarray, tile: np.ndarray, bundles: tuple[int, int], minus_usual: np.ndarray, places: np.ndarray
) -> int:
    """Lists `PANEL * index + bundle` for each unusual code of the tile, and returns their number."""
    first, last = bundles
    stride, n_listed = by_row.shape[1], 0
    shifts, in_panel = load(minus_usual, 0, PANEL), (2 << (last - first - 1)) - 1
    for index in range(len(tile)):
        ahead = tile[np.uint64(min(index + _ROWS_AHEAD, len(tile) - 1))] * stride
        prefetch(by_row, ahead + first)
        prefetch(by_row, ahead + last - 1)
        unusual = ~mask_at_most(load(by_row, tile[index] * stride + first, PANEL) + shifts, np.uint8(0)) & in_panel
        at, n_listed = n_listed, n_listed + popcount(unusual)
        while True:
            for _ in range(_LISTED_TOGETHER):
                places[np.uint64(at)] = PANEL * index + trailing_zeros(unusual | _TOP_BIT)
                unusual &= unusual - 1
                at += 1
            if not unusual:
                break
    return n_listed


@inline
def _add_sparse(
    by_row: np.ndarray, tile: np.ndarray, layout: Layout, bundles: tuple[int, int], work: CountingWorkspace
) -> None:
    """Keeps the total of the rows in the first two `sums`."""
    first, cells, places = bundles[0] - layout.first_sparse, work.cells, work.sums[2:].view(np.uint16)
    minus_usual, unusual_bins = layout.minus_usual[first:], layout.unusual_bins[first:]
    for place in places[: _list_unusual(by_row, tile, bundles, minus_usual, places)]:
        index, bundle = int64(place) // PANEL, int64(place) % PANEL
        offset = int64(by_row[tile[index], np.uint64(bundles[0] + bundle)] + minus_usual[bundle]) & 255
        while offset:
            step = int64(unusual_bins[bundle, offset])
            cell, offset = BUNDLE_PITCH * bundle + 2 * (step >> 8), step & 255
            store(cells, cell, load(cells, cell, 2) + load(work.pairs, 2 * index, 2))
    total = load(work.sums, 0, 2)
    for index in range(len(tile)):
        total = total + load(work.pairs, 2 * index, 2)
    store(work.sums, 0, total)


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
def _put(histogram: np.ndarray, at: int, amount: float, adds: bool) -> None:
    histogram[np.uint64(at)] = (histogram[np.uint64(at)] if adds else 0.0) + amount


@inline
def _empty_sparse_cells(
    layout: Layout, bundles: tuple[int, int], squares: int, adds: bool, work: CountingWorkspace, histogram: np.ndarray
) -> None:
    cells, total_gradient, total_packed = work.cells, work.sums[0], work.sums[1]
    for bundle in range(bundles[0], bundles[1]):
        first_cell = BUNDLE_PITCH * (bundle - bundles[0])
        for index in range(layout.first_columns[bundle], layout.first_columns[bundle + 1]):
            column = layout.columns[np.uint64(index)]
            start, n_bins, usual = column.start, int64(column.n_bins), int64(column.usual)
            # Running sums go up from zero to the usual bin, and down from the total to it.
            gradient = packed = 0
            for step in range(n_bins):
                at = step if step < usual else n_bins - 1 + usual - step
                cell = np.uint64(first_cell + 2 * at)
                own_gradient, own_packed = cells[cell], cells[cell + np.uint64(1)]
                cells[cell] = cells[cell + np.uint64(1)] = 0
                if step < usual:
                    gradient, packed = gradient + own_gradient, packed + own_packed
                elif step == usual:
                    gradient, packed = total_gradient, total_packed
                _put(histogram, start + at, float(gradient), adds)
                _put(histogram, start + n_bins + at, float(int64(np.uint64(packed) >> np.uint64(_COUNT_BITS))), adds)
                _put(histogram, start + 2 * n_bins + at, float(packed & _MAX_COUNT), adds)
                if step >= usual:
                    gradient, packed = gradient - own_gradient, packed - own_packed
            _put(histogram, start + 3 * n_bins, float(squares), adds)
            first_cell += 2 * n_bins


@inline
def end_of_panel(layout: Layout, bundle: int, limit: int) -> int:
    """A bundle of two bytes is a panel by itself, and no panel is only partly sparse."""
    end_of_kind = layout.first_sparse if bundle < layout.first_sparse else layout.n_byte_bundles
    return max(bundle + 1, min(bundle + PANEL, end_of_kind, limit))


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
    is_sparse = first >= layout.first_sparse and not is_wide
    gradients = rows.gradients[settings["output"]]
    part, done = parts[0], 0  # the place of the next tile
    while part < parts[1]:
        n_counted = squares = work.sums[0] = work.sums[1] = 0
        while part < parts[1] and n_counted + TILE_ROWS <= _MAX_COUNT:
            listed = rows.listed[range_of(rows, node, part, LEARNT)]
            tile = listed[done : done + TILE_ROWS]
            if is_wide or is_sparse:
                _copy_rows(rows.by_row, gradients, tile, 0, 0, work)
            else:
                _gather(rows.by_row, gradients, tile, first, last - first, work)
            squares += _quantize(len(tile), settings, work.gathered, work.pairs)
            if is_wide:
                _add_wide(tile, rows.wide[first - layout.n_byte_bundles], work.pairs, work.cells)
            elif is_sparse:
                _add_sparse(rows.by_row, tile, layout, bundles, work)
            else:
                _add_panel(rows.by_row, gradients, len(tile), listed[done + TILE_ROWS :][:TILE_ROWS], bundles, work)
            n_counted += len(tile)
            done += len(tile)
            if done == len(listed):
                part, done = part + 1, 0
        if is_sparse:
            _empty_sparse_cells(layout, bundles, squares, adds, work, histogram)
        else:
            _empty_cells(layout, bundles, squares, adds, work, histogram)
        adds = True
