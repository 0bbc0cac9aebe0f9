"""Products of large matrices in plain precision, near the processor's limit. Unlike those of BLAS and LAPACK, their
rounding does not depend on the number of threads.

A matrix is kept as panels of four columns: `panels[p, k, lane]` is its cell `[k, 4 * p + lane]`. Three panels make a
strip, and a tile is the product of a panel's transpose with a strip, which fills twelve registers of AVX2 or six of
AVX-512. This is the blocking of Goto and van de Geijn (2008).
"""

import numpy as np
from numba import boolean, float64, int64

from fastmine_kernels.linear.double_double import add
from fastmine_kernels.linear.products import ONE, TARGET
from fastmine_kernels.runtime.intrinsics import keep_rolled, load, multiply_add, prefetch, splat, store
from fastmine_kernels.runtime.jit import helper, inline, kernel, reads, writes
from fastmine_kernels.runtime.narrow import joined
from fastmine_kernels.runtime.widening import halves, has_wide_registers

STRIP = 12  # columns
GROUP = 4 * STRIP  # columns that stay in a core's cache while all the others pass
DEPTH = 384  # rows of a batch


@helper
def multiply_tile(panel: np.ndarray, strip: np.ndarray, start: int, stop: int, tile: np.ndarray) -> None:
    """`tile`, of 4 by 12, gets the products over the rows from `start` to `stop`. Both ways give the same bits."""
    if has_wide_registers():
        _multiply_by_eights(panel, strip, start, stop, tile)
    else:
        _multiply_by_fours(panel, strip, start, stop, tile)


@inline
def _multiply_by_fours(panel: np.ndarray, strip: np.ndarray, start: int, stop: int, tile: np.ndarray) -> None:
    pitch = 4 * strip.shape[1]
    a0 = a1 = a2 = b0 = b1 = b2 = c0 = c1 = c2 = d0 = d1 = d2 = splat(0.0, 4)
    for row in range(start, stop):
        keep_rolled()
        at, factors = 4 * row, panel[np.uint64(row)]
        v0, v1, v2 = load(strip, at, 4), load(strip, at + pitch, 4), load(strip, at + 2 * pitch, 4)
        u = splat(factors[0], 4)
        a0, a1, a2 = multiply_add(u, v0, a0), multiply_add(u, v1, a1), multiply_add(u, v2, a2)
        u = splat(factors[1], 4)
        b0, b1, b2 = multiply_add(u, v0, b0), multiply_add(u, v1, b1), multiply_add(u, v2, b2)
        u = splat(factors[2], 4)
        c0, c1, c2 = multiply_add(u, v0, c0), multiply_add(u, v1, c1), multiply_add(u, v2, c2)
        u = splat(factors[3], 4)
        d0, d1, d2 = multiply_add(u, v0, d0), multiply_add(u, v1, d1), multiply_add(u, v2, d2)
    for index, part in enumerate((a0, a1, a2, b0, b1, b2, c0, c1, c2, d0, d1, d2)):
        store(tile, 4 * index, part)


@inline
def _multiply_by_eights(panel: np.ndarray, strip: np.ndarray, start: int, stop: int, tile: np.ndarray) -> None:
    """Half as fast again with AVX-512. With AVX2 it would need one register more than there are."""
    pitch = 4 * strip.shape[1]
    a0 = a1 = a2 = b0 = b1 = b2 = splat(0.0, 8)  # each holds parts of two of the tile's lines
    for row in range(start, stop):
        keep_rolled()
        at, factors = 4 * row, panel[np.uint64(row)]
        w0, w1, w2 = load(strip, at, 4), load(strip, at + pitch, 4), load(strip, at + 2 * pitch, 4)
        v0, v1, v2 = joined(w0, w0), joined(w1, w1), joined(w2, w2)
        u = joined(splat(factors[0], 4), splat(factors[1], 4))
        a0, a1, a2 = multiply_add(u, v0, a0), multiply_add(u, v1, a1), multiply_add(u, v2, a2)
        u = joined(splat(factors[2], 4), splat(factors[3], 4))
        b0, b1, b2 = multiply_add(u, v0, b0), multiply_add(u, v1, b1), multiply_add(u, v2, b2)
    for index, part in enumerate((a0, a1, a2, b0, b1, b2)):
        at = index // 3 * 2 * STRIP + index % 3 * 4
        upper, lower = halves(part)
        store(tile, at, upper)
        store(tile, at + STRIP, lower)


@kernel(
    *(reads(np.float64, 2, "A"), reads(np.float64), reads(np.float64), float64),
    *(reads(np.float64), reads(np.float64), writes(np.float64, 3)),
)
def pack_rows(
    block: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    root_scale: float,
    origins: np.ndarray,
    scales: np.ndarray,
    panels: np.ndarray,
) -> None:
    """Writes rows of numbers as the dense terms of `products.add_rows`, whose arguments these are."""
    for row in range(len(y)):
        root = root_scale * np.sqrt(weights[row]) if len(weights) else root_scale
        panels[0, row, ONE], panels[0, row, TARGET] = root, (y[row] - origins[-1]) * scales[-1] * root
    n_columns, by_rows = block.shape[1], block.strides[1] == 8
    n_packed = max(0, n_columns - 2) & -4 if by_rows else 0  # whole panels, from column 2 on
    for start in range(0, len(y), 4):
        for column in range(2, 2 + n_packed, 4):
            origins4, scales4, panel = load(origins, column, 4), load(scales, column, 4), panels[(column + 2) >> 2]
            for row in range(start, min(start + 4, len(y))):
                at = row * (block.strides[0] >> 3) + column
                prefetch(block, at + (block.strides[0] >> 1))
                store(panel, 4 * row, (load(block, at, 4) - origins4) * scales4 * panels[0, np.uint64(row), ONE])
    for column in range(n_columns):
        if not 2 <= column < 2 + n_packed:
            origin, scale, panel, lane = origins[column], scales[column], panels[(column + 2) >> 2], (column + 2) & 3
            for row in range(len(y)):
                panel[row, lane] = (block[row, column] - origin) * scale * panels[0, row, ONE]


@inline
def _add_tile(
    panels: np.ndarray, depth: int, top: int, left: int, tile: np.ndarray, high: np.ndarray, low: np.ndarray
) -> None:
    size = len(high)
    for at in range(top * size + left, (top + 4) * size, size):
        for offset in (0, 6, 11):
            prefetch(high, at + offset)
            prefetch(low, at + offset)
    multiply_tile(panels[top // 4], panels[left // 4 :], 0, depth, tile)
    if left + STRIP <= top and top + 4 <= size:
        for part in range(STRIP):
            at = (top + part // 3) * size + left + 4 * (part % 3)
            sums = add(load(high, at, 4), load(low, at, 4), load(tile, 4 * part, 4), splat(0.0, 4))
            store(high, at, sums[0])
            store(low, at, sums[1])
        return
    for i in range(top, min(top + 4, size)):
        for j in range(left, min(left + STRIP, i + 1)):
            high[i, j], low[i, j] = add(high[i, j], low[i, j], tile[i - top, j - left], 0.0)


@kernel(allocates=True)
def add_strips(batches: np.ndarray, n_rows: int, first: int, last: int, high: np.ndarray, low: np.ndarray) -> None:
    """Adds packed rows, DEPTH to a batch, to the columns from `first` to `last` of a lower triangle of products."""
    tile = np.empty((4, STRIP))
    for batch in range(-(-n_rows // DEPTH)):
        panels, depth = batches[batch], min(DEPTH, n_rows - batch * DEPTH)
        for start in range(first, last, GROUP):
            for top in range(start, len(high), 4):
                for left in range(start, min(start + GROUP, last, top + 1), STRIP):
                    _add_tile(panels, depth, top, left, tile, high, low)


@kernel(
    *(reads(np.float64, 2, "A"), reads(np.int64), reads(np.float64, 3), writes(np.float64, 3)),
    *(int64, int64, int64, boolean),
    allocates=True,
)
def substitute(
    sums: np.ndarray,
    lines: np.ndarray,
    upper: np.ndarray,
    strip: np.ndarray,
    left: int,
    start: int,
    stop: int,
    inverts: bool,
) -> None:
    """Rows `start` to `stop` of the strip from column `left` of the upper Cholesky factor of `sums[lines][:, lines]`.

    Then `strip` is part of `upper`. If it `inverts`, it is a strip of that factor's transposed inverse instead.
    It starts as zeros, and the rows above, and the strips of `upper` to the left, must be complete.
    """
    tile, right = np.empty((4, STRIP)), min(left + STRIP, len(lines))
    for top in range(start, stop, 4):
        panel = upper[top // 4]
        multiply_tile(panel, strip, left if inverts else 0, top, tile)
        for i in range(top, min(top + 4, len(lines))):
            known = tile[i - top]
            for j in range(left if inverts else max(left, i), right):
                identity = 1.0 if i == j else 0.0
                given = identity if inverts else sums[max(lines[i], lines[j]), min(lines[i], lines[j])]
                rest = given - known[j - left]
                strip[(j - left) >> 2, i, j & 3] = rest / panel[i, i - top] if inverts or j > i else np.sqrt(rest)
            for later in range(i - top + 1, 4):
                for part in range(3):
                    at, found = later * STRIP + 4 * part, load(strip[part], 4 * i, 4)
                    store(tile, at, multiply_add(found, panel[i, later], load(tile, at, 4)))
