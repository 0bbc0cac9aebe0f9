"""The rows of the default model tree, and the passes that centre and partition them.

Each split column has a sorted list, as in `engine.sorting`: an entry holds the rank of a row's value, and the row's
position in its node. A node is the same span of every list, and of `centred`, where its rows lie by position. So a pass
over a node reads one block of memory. A cut is the number of entries of a node's list that go left.

Kernels take `spans`, an array of (nodes, 2), and other arrays with an entry for each of those nodes.
"""

from typing import NamedTuple

import numpy as np

from fastmine_kernels.engine.sorting import GOES_RIGHT, partition, position_of, rank_of
from fastmine_kernels.model_tree.products import LANES, TILE_ROWS, add_products, dot, mirror
from fastmine_kernels.runtime.intrinsics import load, prefetch, store
from fastmine_kernels.runtime.jit import kernel

PREFETCH_ROWS = 12


class RowArrays(NamedTuple):
    design: np.ndarray  # by row number: [0, terms..., target], padded with zeros
    target: int  # where a row holds its target
    lists: np.ndarray  # one for each split column; then one in order of position, whose ranks are the row numbers
    centred: np.ndarray  # [1, terms..., target or residual], less the node's means
    losses: np.ndarray  # this and the next two are workspace, with an item for each row
    destinations: np.ndarray
    spare_list: np.ndarray
    min_samples_leaf: int


@kernel()
def centre(rows: RowArrays, spans: np.ndarray, means: np.ndarray, products: np.ndarray, ranges: np.ndarray) -> None:
    """Fills `centred`, and finds each node's means, sums of products and range of targets. The sums start as zeros."""
    design, width = rows.design, rows.design.shape[1]
    for node in range(len(spans)):
        start, stop = spans[node, 0], spans[node, 1]
        entries, centred, mean = rows.lists[-1][start:stop], rows.centred[start:stop], means[node]
        n_rows = len(entries)

        # Measured from the first row, a constant is exactly 0.
        first = design[rank_of(entries[0])]
        low = high = first[rows.target]
        for position in range(n_rows):
            prefetch(design, rank_of(entries[min(position + PREFETCH_ROWS, n_rows - 1)]) * width)
            row = design[rank_of(entries[position])]
            low, high = min(low, row[rows.target]), max(high, row[rows.target])
            for lane in range(0, width, LANES):
                shifted = load(row, lane, LANES) - load(first, lane, LANES)
                store(centred, position * width + lane, shifted)
                store(mean, lane, load(mean, lane, LANES) + shifted)
        for item in range(width):
            mean[item] /= n_rows
        mean[0] = -1.0  # subtracting it gives each row its leading 1

        for tile in range(0, n_rows, TILE_ROWS):
            for position in range(tile, min(tile + TILE_ROWS, n_rows)):
                for lane in range(0, width, LANES):
                    at = position * width + lane
                    store(centred, at, load(centred, at, LANES) - load(mean, lane, LANES))
            add_products(centred, entries[tile : tile + TILE_ROWS], rows.target + 1, products[node])
        mirror(products[node], rows.target + 1)
        for item in range(width):
            mean[item] += first[item]
        ranges[node, 0], ranges[node, 1] = low, high


@kernel()
def replace_targets(rows: RowArrays, spans: np.ndarray, weights: np.ndarray) -> None:
    """Replaces each centred row's target with its residual, which is its product with its node's weights."""
    for node in range(len(spans)):
        for position in range(spans[node, 0], spans[node, 1]):
            rows.centred[position, rows.target] = dot(rows.centred[position], weights[node])


@kernel()
def partition_nodes(rows: RowArrays, spans: np.ndarray, columns: np.ndarray, cuts: np.ndarray) -> None:
    """Divides all lists of each node, at a cut in one of them."""
    for node in range(len(spans)):
        start, stop = spans[node, 0], spans[node, 1]
        entries, destinations = rows.lists[columns[node]][start:stop], rows.destinations[start:stop]
        for index in range(len(entries)):
            destinations[position_of(entries[index])] = index >= cuts[node]
        n_right = 0
        for position in range(len(entries)):
            goes_right = destinations[position] > 0
            destinations[position] = GOES_RIGHT + n_right if goes_right else position - n_right
            n_right += goes_right
        for column in range(len(rows.lists)):
            partition(rows.lists[column][start:stop], destinations, rows.spare_list[start:stop])
