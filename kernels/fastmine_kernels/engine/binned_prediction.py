"""Sums over small binary trees: the predictor's layout that makes every test on a vector of rows, a byte to a row.

A tile of rows is first turned into *bins*. A number's bin is its rank among the thresholds on its column. A category's
bin has a bit for each of several splits, which is set if it goes right there. Either way, a split then compares bytes.

Leaves are numbered from left to right, and each row holds the number of the first leaf that it can still reach. The
splits come in preorder, so a row is at a split if it holds that split's first leaf. If it goes right, it takes the
first leaf on the right. No step depends on a row's path, as in V-QuickScorer (Lucchese and others, 2016).
"""

from collections.abc import Callable

import numpy as np

from fastmine_kernels.runtime.comparisons import count_greater, where_equal, where_greater
from fastmine_kernels.runtime.intrinsics import load, splat, store, vector_of
from fastmine_kernels.runtime.jit import inline, int64, kernel, reads, writes

TILE_ROWS = 128
_PART_ROWS = 32  # of a tile
MAX_LEAVES = 256
THRESHOLDS_PER_BYTE = 255
SUBSETS_PER_BYTE = 7  # bytes compare as signed, so the top bit stays clear
LOWEST_BIN, _HIGHEST_BIN = -128, 127
_LINE = 8  # thresholds that are compared with one number at once

# A row goes right if `bins[byte, row] & mask > key`.
BINNED_SPLIT = np.dtype(
    [("byte", np.uint32), ("mask", np.int8), ("key", np.int8), ("first_leaf", np.int8), ("right_leaf", np.int8)]
)
# A column that the trees test, which gives each row `n_bytes` bins from `first_byte` on.
# Numbers have a table for each 255 thresholds, from `thresholds[start]` on, sorted and padded with infinity to 256.
# A table gives two bytes. A missing value is the lowest bin of the first and the highest of the second, so a split
# reads the one that sends it the right way.
# Categories have `n_codes`, the last for a missing value. Their bytes lie by code from `subsets[start]` on.
BINNED_COLUMN = np.dtype([(name, np.int64) for name in ("index", "n_codes", "first_byte", "n_bytes", "start")])


@kernel(
    reads(BINNED_COLUMN),
    reads(BINNED_SPLIT),
    *(reads(dtype) for dtype in (np.int64, np.bool_, np.int64, np.int64, np.float64, np.int32)),
    writes(np.int8),
    unrolls=False,
)
def fill_subsets(
    columns: np.ndarray,
    splits: np.ndarray,
    split_columns: np.ndarray,
    missing_right: np.ndarray,
    nodes: np.ndarray,
    branch_start: np.ndarray,
    branch_key: np.ndarray,
    branch_child: np.ndarray,
    subsets: np.ndarray,
) -> None:
    """Sets each nominal split's bit for the categories that go right. One without a branch goes as a missing value.

    The splits are those of one tree, in which they are `nodes`.
    """
    for index, node in enumerate(nodes):
        split, column = splits[index], columns[split_columns[index]]
        if not column.n_codes:
            continue
        start = column.start + split.byte - column.first_byte
        if missing_right[index]:
            for code in range(column.n_codes):
                subsets[start + code * column.n_bytes] |= split.mask
        for branch in range(branch_start[node], branch_start[node + 1]):
            goes_right = branch_child[branch] != node + 1
            if 0 <= branch_key[branch] < column.n_codes - 1 and goes_right != missing_right[index]:
                subsets[start + int64(branch_key[branch]) * column.n_bytes] ^= split.mask


@inline
def _bin_numbers(numbers: np.ndarray, n_rows: int, thresholds: np.ndarray, lines: np.ndarray, bins: np.ndarray) -> None:
    """Ranks numbers in a table of thresholds: first among the ends of its lines of eight, and then within one line."""
    for row in range(0, n_rows, _PART_ROWS):
        own, n_passed = load(numbers, row, _PART_ROWS), splat(0, _PART_ROWS)
        end = np.uint64(_LINE - 1)
        while thresholds[end] < np.inf:
            n_passed = where_greater(own, splat(thresholds[end], _PART_ROWS), n_passed + 1, n_passed)
            end += np.uint64(_LINE)
        store(lines, row, n_passed)
    for row in range(n_rows):
        first = lines[row] * _LINE
        bins[0, row] = LOWEST_BIN + first + count_greater(splat(numbers[row], _LINE), load(thresholds, first, _LINE))
    # NaN is above no threshold, and is the one value that differs from itself.
    every, highest = load(numbers, 0, TILE_ROWS), splat(np.int8(_HIGHEST_BIN), TILE_ROWS)
    store(bins, TILE_ROWS, where_equal(every, every, load(bins, 0, TILE_ROWS), highest))


@inline
def _bin_categories(codes: np.ndarray, n_codes: int, subsets: np.ndarray, starts: np.ndarray, bins: np.ndarray) -> None:
    for row in range(len(codes)):
        starts[row] = int64(codes[row] if 0 <= codes[row] < n_codes - 1 else n_codes - 1) * len(bins)
    for byte in range(len(bins)):
        own_subsets, own_bins = subsets[byte:], bins[byte]
        for row in range(len(codes)):
            own_bins[row] = own_subsets[np.uint64(starts[row])]


def _leaf_finder(lanes: int) -> Callable[..., None]:
    @inline
    def find_leaves(splits: np.ndarray, bins: np.ndarray, first_row: int, leaves: np.ndarray) -> None:
        """The leaves of one tree that a vector of rows reaches."""
        reached = splat(np.int8(0), lanes)
        for split in splits:
            tested = load(bins, split.byte * TILE_ROWS + first_row, lanes) & split.mask
            moved = where_greater(tested, splat(split.key, lanes), splat(split.right_leaf, lanes), reached)
            reached = where_equal(reached, splat(split.first_leaf, lanes), moved, reached)
        store(leaves, first_row, reached)

    return find_leaves


_find_for_tile, _find_for_part = _leaf_finder(TILE_ROWS), _leaf_finder(_PART_ROWS)


@inline
def _find_leaves(splits: np.ndarray, bins: np.ndarray, n_rows: int, leaves: np.ndarray) -> None:
    if n_rows == TILE_ROWS:
        _find_for_tile(splits, bins, 0, leaves)
        return
    for first_row in range(0, n_rows, _PART_ROWS):  # the rows that are left at the end of a block
        _find_for_part(splits, bins, first_row, leaves)


@inline
def _add_leaves(values: np.ndarray, leaves: np.ndarray, n_rows: int, sums: np.ndarray) -> None:
    """Four rows at a time. Any beyond `n_rows` have reached some leaf too, and their sums are never used."""
    for row in range(0, n_rows, 4):
        at = np.uint64(row)
        a, b = np.uint8(leaves[at]), np.uint8(leaves[at + np.uint64(1)])
        c, d = np.uint8(leaves[at + np.uint64(2)]), np.uint8(leaves[at + np.uint64(3)])
        store(sums, row, load(sums, row, 4) + vector_of((values[a], values[b], values[c], values[d])))


def _add_values(
    block: np.ndarray,
    columns: np.ndarray,
    thresholds: np.ndarray,
    subsets: np.ndarray,
    splits: np.ndarray,
    first_splits: np.ndarray,
    values: np.ndarray,
    offsets: np.ndarray,
    out: np.ndarray,
) -> None:
    """Adds the values of a row's leaf in each tree to `out[row, offsets[tree]:]`, in the trees' order.

    `values` is by output and leaf. A tree has one more leaf than it has splits.
    """
    n_bytes = columns[-1].first_byte + columns[-1].n_bytes if len(columns) else 0
    bins, leaves = np.empty((n_bytes, TILE_ROWS), np.int8), np.empty(TILE_ROWS, np.int8)
    numbers, places = np.zeros(TILE_ROWS), np.empty(TILE_ROWS, np.int64)
    sums = np.zeros((out.shape[1], TILE_ROWS))
    for first_row in range(0, len(block), TILE_ROWS):
        tile, totals = block[first_row : first_row + TILE_ROWS], out[first_row : first_row + TILE_ROWS]
        n_rows = len(tile)
        for column in columns:
            given, cells = tile[:, column.index], numbers[:n_rows]
            for row in range(n_rows):
                cells[row] = given[row]
            own_bins = bins[column.first_byte : column.first_byte + column.n_bytes]
            if column.n_codes:
                _bin_categories(cells, column.n_codes, subsets[column.start :], places, own_bins)
            else:
                for table in range(column.n_bytes // 2):
                    _bin_numbers(numbers, n_rows, thresholds[column.start + table], places, own_bins[2 * table :])

        for output in range(len(sums)):
            for row in range(n_rows):
                sums[output, row] = totals[row, output]
        for tree in range(len(first_splits) - 1):
            first = first_splits[tree]
            _find_leaves(splits[first : first_splits[tree + 1]], bins, n_rows, leaves)
            for output in range(len(values)):
                _add_leaves(values[output, first + tree :], leaves, n_rows, sums[offsets[tree] + output])
        for output in range(len(sums)):
            for row in range(n_rows):
                totals[row, output] = sums[output, row]


_FOREST = (
    reads(BINNED_COLUMN),
    reads(np.float64, 2),
    *map(reads, (np.int8, BINNED_SPLIT, np.int64)),
    reads(np.float64, 2),
)
add_values, add_values_float32 = (
    kernel(reads(dtype, 2, "A"), *_FOREST, reads(np.int64), writes(np.float64, 2), allocates=True)(_add_values)
    for dtype in (np.float64, np.float32)
)
