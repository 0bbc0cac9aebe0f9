"""Sums of products of rows, X'X.

Rows and matrices are padded with zeros to whole vectors of `LANES` items. Four vectors of the matrix at a time stay in
registers, while a tile of rows passes.
"""

import numpy as np

from fastmine_kernels.engine.sorting import position_of
from fastmine_kernels.runtime.intrinsics import lane_sum, load, multiply_add, splat, store
from fastmine_kernels.runtime.jit import helper, inline

LANES = 8
TILE_ROWS = 64  # that stay in cache while the parts of a matrix take their turns


@helper
def add_products(rows: np.ndarray, entries: np.ndarray, width: int, products: np.ndarray) -> None:
    """Adds the products of the first `width` items of the rows that list entries name, to the lower triangle."""
    pitch, step = rows.shape[1], products.shape[1]
    for start in range(0, len(entries), TILE_ROWS):
        tile = entries[start : start + TILE_ROWS]
        for line in range(0, width, 4):
            for lane in range(0, line + 1, LANES):
                a = b = c = d = splat(0.0, LANES)
                for index in range(len(tile)):
                    position = position_of(tile[index])
                    vector, factors = load(rows, position * pitch + lane, LANES), rows[position]
                    a = multiply_add(vector, splat(factors[np.uint64(line)], LANES), a)
                    b = multiply_add(vector, splat(factors[np.uint64(line + 1)], LANES), b)
                    c = multiply_add(vector, splat(factors[np.uint64(line + 2)], LANES), c)
                    d = multiply_add(vector, splat(factors[np.uint64(line + 3)], LANES), d)
                at = line * step + lane
                store(products, at, load(products, at, LANES) + a)
                store(products, at + step, load(products, at + step, LANES) + b)
                store(products, at + 2 * step, load(products, at + 2 * step, LANES) + c)
                store(products, at + 3 * step, load(products, at + 3 * step, LANES) + d)


@inline
def mirror(products: np.ndarray, width: int) -> None:
    """Copies the lower triangle to the upper."""
    for line in range(width):
        for item in range(line):
            products[item, line] = products[line, item]


@inline
def dot(first: np.ndarray, second: np.ndarray) -> float:
    """The product of two padded rows."""
    total = splat(0.0, LANES)
    for lane in range(0, len(first), LANES):
        total = multiply_add(load(first, lane, LANES), load(second, lane, LANES), total)
    return lane_sum(total)
