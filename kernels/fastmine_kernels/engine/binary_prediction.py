"""Sums over binary trees: rows down the layout of `binary_layout.py`.

Since every row meets many trees, it pays to turn its values into integers that order as they do. A step is then two
loads and a comparison, and eight rows take their steps side by side in registers. Anything that does not fit this
layout is left to `prediction.py`.
"""

import numpy as np
from numba.core import types

from fastmine_kernels.engine.binary_layout import BINARY_NODE, LEAF_KEY, key_of
from fastmine_kernels.engine.prediction import FEW_OUTPUTS
from fastmine_kernels.runtime.jit import inline, int64, kernel, reads, writes

_MISSING = (1 << 63) - 1  # above every key, and below every key once 1 is added to both
_LANES = 256  # pairs of a row and a tree, under way at once
_STRIDE = 6  # steps between checks for lanes that have reached a leaf


@kernel(reads(np.float64, 2), reads(np.int64), writes(np.float64, 2))
def pick_columns(block: np.ndarray, columns: np.ndarray, picked: np.ndarray) -> bool:
    """`picked[:] = block[:, columns]`. Returns False if any value of the whole block is infinite."""
    n_infinite = 0
    for row in range(len(block)):
        values = block[row]
        for column in range(len(values)):  # vectorised
            n_infinite += abs(values[column]) == np.inf
        for index in range(len(columns)):
            picked[row, index] = values[np.uint64(columns[index])]
    return n_infinite == 0


@inline
def _fill_cells(block: np.ndarray, n_codes: np.ndarray, cells: np.ndarray) -> tuple[bool, bool]:
    """Returns whether every cell is a number that is not missing, and whether any is infinite."""
    n_rows, n_columns = block.shape
    values, n_missing, n_infinite = block.reshape(len(cells)), 0, 0
    for index in range(len(cells)):  # vectorised
        cells[index] = key_of(values[index]) if values[index] == values[index] else _MISSING
        n_missing += values[index] != values[index]
        n_infinite += abs(values[index]) == np.inf
    only_numbers = n_missing == 0
    for column in range(n_columns):
        if n_codes[column]:
            only_numbers, missing_code = False, n_codes[column] - 1
            for row in range(n_rows):
                code = block[row, column]
                cells[row * n_columns + column] = int64(code if 0 <= code < missing_code else missing_code)
    return only_numbers, n_infinite > 0


@inline
def _step(
    nodes: np.ndarray, bitsets: np.ndarray, cells: np.ndarray, row: int, node: np.uint64, only_numbers: bool
) -> np.uint64:
    packed = nodes[node]
    cell = cells[np.uint64(row) + packed.column]
    if only_numbers:
        return np.uint64(packed.left) + np.uint64(cell > packed.key)
    # Both tests are made, to avoid a branch. A numeric split reads bit 0, which is not set. A nominal split's key is
    # above all codes, by a high bit that 32 bits leave out.
    bit = (packed.key + cell) & packed.nominal
    is_set = int64(bitsets[np.uint32(bit >> 3)]) >> (bit & 7) & 1
    shift = np.uint64(packed.missing_left)  # unsigned sums may wrap
    is_above = int64(np.uint64(cell) + shift) > int64(np.uint64(packed.key) + shift)
    return np.uint64(packed.left) + np.uint64(is_set | is_above)


@inline
def _advance(
    nodes: np.ndarray,
    bitsets: np.ndarray,
    cells: np.ndarray,
    rows: np.ndarray,
    current: np.ndarray,
    n_steps: int,
    only_numbers: bool,
) -> None:
    """Takes eight lanes some steps on. Each has its own variable, which keeps it in a register."""
    a, b, c, d = np.uint64(current[0]), np.uint64(current[1]), np.uint64(current[2]), np.uint64(current[3])
    e, f, g, h = np.uint64(current[4]), np.uint64(current[5]), np.uint64(current[6]), np.uint64(current[7])
    for _ in range(n_steps):
        a = _step(nodes, bitsets, cells, rows[0], a, only_numbers)
        b = _step(nodes, bitsets, cells, rows[1], b, only_numbers)
        c = _step(nodes, bitsets, cells, rows[2], c, only_numbers)
        d = _step(nodes, bitsets, cells, rows[3], d, only_numbers)
        e = _step(nodes, bitsets, cells, rows[4], e, only_numbers)
        f = _step(nodes, bitsets, cells, rows[5], f, only_numbers)
        g = _step(nodes, bitsets, cells, rows[6], g, only_numbers)
        h = _step(nodes, bitsets, cells, rows[7], h, only_numbers)
    current[0], current[1], current[2], current[3] = a, b, c, d
    current[4], current[5], current[6], current[7] = e, f, g, h


@inline
def _add_leaves(values: np.ndarray, leaves: np.ndarray, out: np.ndarray, offset: int) -> None:
    if values.shape[1] > FEW_OUTPUTS:
        for row in range(len(leaves)):
            total, own = out[row, offset:], values[leaves[row]]
            for output in range(len(own)):
                total[output] += own[output]
        return
    for output in range(values.shape[1]):
        for row in range(len(leaves)):
            out[row, np.uint64(offset + output)] += values[np.uint64(leaves[row]), output]


@kernel(
    reads(np.float64, 2),
    reads(np.bool_, 2, "A"),
    *(reads(dtype) for dtype in (BINARY_NODE, np.uint8, np.int64, np.int64)),
    reads(np.float64, 2),
    types.int64,
    reads(np.int64),
    writes(np.float64, 2),
    writes(np.uint32, 2),
    allocates=True,
)
def add_values(
    block: np.ndarray,
    mask: np.ndarray,
    nodes: np.ndarray,
    bitsets: np.ndarray,
    roots: np.ndarray,
    n_codes: np.ndarray,
    values: np.ndarray,
    max_depth: int,
    offsets: np.ndarray,
    out: np.ndarray,
    found: np.ndarray,
) -> bool:
    """Adds the values of a row's leaf in each tree to `out[row, offsets[tree]:]`, in the trees' order.

    If `mask` is not empty, it tells by tree and row which to include; the others get the first row of `values`, which
    is zeros. If `found` is not empty, nothing is added, and it gets each leaf's place by tree and row, or else 0.
    Returns False, having done nothing, if a value is infinite.
    """
    n_rows, n_columns = block.shape
    cells = np.empty(n_rows * n_columns, np.int64)
    only_numbers, has_infinity = _fill_cells(block, n_codes, cells)
    if has_infinity:
        return False
    lanes, leaves = np.empty((3, _LANES + 8), np.uint32), np.empty(_LANES, np.uint32)
    rows, current, slots = lanes[0], lanes[1], lanes[2]  # each lane's first cell, node, and place in `leaves`
    for lane in range(_LANES + 8):  # idle lanes take steps too, so they must start somewhere
        rows[lane] = current[lane] = 0
    stride, trees_at_once = max(1, min(max_depth, _STRIDE)), max(1, _LANES // n_rows)
    for first_tree in range(0, len(roots), trees_at_once):
        n_trees = min(trees_at_once, len(roots) - first_tree)
        for first_row in range(0, n_rows, _LANES):
            size, n_active = min(_LANES, n_rows - first_row), np.uint64(0)
            for tree in range(n_trees):
                for row in range(size):
                    slot = tree * size + row
                    rows[n_active], slots[n_active] = (first_row + row) * n_columns, slot
                    current[n_active], leaves[np.uint64(slot)] = roots[first_tree + tree], 0
                    n_active += np.uint64(mask[first_tree + tree, first_row + row] if len(mask) else True)

            while n_active:
                for lane in range(0, int64(n_active), 8):
                    if only_numbers:  # passed on as a constant, so that each case compiles to its own loop
                        _advance(nodes, bitsets, cells, rows[lane:], current[lane:], stride, True)
                    else:
                        _advance(nodes, bitsets, cells, rows[lane:], current[lane:], stride, False)
                n_left = np.uint64(0)
                for lane in range(int64(n_active)):
                    node, slot = current[lane], slots[lane]
                    key = nodes[node].key
                    leaves[slot] = node if len(found) else np.uint32(key)
                    rows[n_left], current[n_left], slots[n_left] = rows[lane], node, slot
                    n_left += np.uint64(key < LEAF_KEY)
                n_active = n_left

            for tree in range(n_trees):
                reached = leaves[tree * size : (tree + 1) * size]
                if len(found):
                    for row in range(size):
                        found[first_tree + tree, first_row + row] = reached[row]
                else:
                    _add_leaves(values, reached, out[first_row:], offsets[first_tree + tree])
    return True
