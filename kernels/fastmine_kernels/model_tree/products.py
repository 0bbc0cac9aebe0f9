"""Sums of products of rows. Rows and matrices are padded with zeros to a multiple of `WIDE` items."""

from typing import Any

import numpy as np

from fastmine_kernels.engine.sorting import position_of
from fastmine_kernels.runtime.intrinsics import load, multiply_add, splat, store
from fastmine_kernels.runtime.jit import helper, inline

WIDE = 8
TILE_ROWS = 64  # that stay in cache while the parts of a matrix take their turns


@helper
def add_products(rows: np.ndarray, words: np.ndarray, width: int, products: np.ndarray) -> None:
    """Adds the products of the first `width` items of the rows at some words' positions, to the lower triangle."""
    pitch, step = rows.shape[1], products.shape[1]
    for start in range(0, len(words), TILE_ROWS):
        tile = words[start : start + TILE_ROWS]
        for line in range(0, width, 4):
            for lane in range(0, line + 1, WIDE):
                a = b = c = d = splat(0.0, WIDE)
                for index in range(len(tile)):
                    position = position_of(tile[index])
                    vector, factors = load(rows, position * pitch + lane, WIDE), rows[position]
                    a = multiply_add(vector, splat(factors[np.uint64(line)], WIDE), a)
                    b = multiply_add(vector, splat(factors[np.uint64(line + 1)], WIDE), b)
                    c = multiply_add(vector, splat(factors[np.uint64(line + 2)], WIDE), c)
                    d = multiply_add(vector, splat(factors[np.uint64(line + 3)], WIDE), d)
                at = line * step + lane
                store(products, at, load(products, at, WIDE) + a)
                store(products, at + step, load(products, at + step, WIDE) + b)
                store(products, at + 2 * step, load(products, at + 2 * step, WIDE) + c)
                store(products, at + 3 * step, load(products, at + 3 * step, WIDE) + d)


@inline
def mirror(products: np.ndarray, width: int) -> None:
    for line in range(width):
        for item in range(line):
            products[item, line] = products[line, item]


@inline
def dot(first: np.ndarray, second: np.ndarray, lanes: np.ndarray) -> float:
    """The product of two padded rows. `lanes` is room for `WIDE` items."""
    total = splat(0.0, WIDE)
    for lane in range(0, len(first), WIDE):
        total = multiply_add(load(first, lane, WIDE), load(second, lane, WIDE), total)
    return sum_lanes(total, lanes)


@inline
def sum_lanes(vector: Any, lanes: np.ndarray) -> float:
    store(lanes, 0, vector)
    return ((lanes[0] + lanes[4]) + (lanes[2] + lanes[6])) + ((lanes[1] + lanes[5]) + (lanes[3] + lanes[7]))
