"""Rows down many binary trees.

Since every row meets many trees, it pays to turn its values into integers that order as they do. A step is then two
loads and a comparison, and eight rows take their steps side by side in registers.
"""

import numpy as np
from numba.core import types

from fastmine_kernels.engine.sorting import ordinal
from fastmine_kernels.runtime.jit import inline, int64, kernel, reads, writes

# A node. A row goes on to `left`, or to the fork after that if its cell is above the key. On a nominal column, the key
# is where the bits of the codes that go right begin. A leaf leads to itself, and its key holds its number.
FORK = np.dtype(
    [("key", np.int64), ("left", np.uint32), ("column", np.uint16), ("missing_left", np.uint8), ("nominal", np.int8)]
)
MAX_COLUMNS = 1 << 16
MAX_FORKS = 1 << 32
_HOLE = (1 << 63) - 1  # above every key, and below every key once 1 is added to both
_LEAF = 0x7FF8 << 48  # above every number
_LANES = 256  # pairs of a row and a tree, under way at once
_FEW_OUTPUTS = 4  # are added one at a time, for all rows
_STRIDE = 6  # steps between looks at which have arrived


@inline
def _key_of(value: float) -> int:
    """The value's `ordinal`, moved into the range of signed words."""
    return int64(ordinal(value)) ^ (-1 << 63)


@kernel(
    *(reads(dtype) for dtype in (np.int32, np.int32, np.float64, np.int32, np.int64, np.float64, np.int32)),
    *(reads(np.int64),) * 3,
    writes(FORK),
    writes(np.int64),
    allocates=True,
)
def pack_tree(
    depth: np.ndarray,
    feature: np.ndarray,
    threshold: np.ndarray,
    missing_child: np.ndarray,
    branch_start: np.ndarray,
    branch_key: np.ndarray,
    branch_child: np.ndarray,
    columns: np.ndarray,
    n_codes: np.ndarray,
    firsts: np.ndarray,
    forks: np.ndarray,
    words: np.ndarray,
) -> bool:
    """Writes a tree from its `firsts`: a fork, a leaf's number and a word. Returns False unless it is binary.

    `columns` places the tree's columns among the ensemble's, whose `n_codes` count a hole, and are 0 for numbers.
    """
    root, leaf, word = firsts[0], firsts[1], firsts[2]
    waiting = np.empty((len(depth) // 2 + 2, 2), np.int64)  # the fork and depth of each node still to come
    waiting[0, 0], waiting[0, 1], top, free = root, 0, 1, root + 1
    for node in range(len(depth)):
        top -= 1
        if top < 0 or waiting[top, 1] != depth[node]:
            return False
        place = waiting[top, 0]
        fork = forks[place]
        if feature[node] < 0:
            fork.key, fork.left, fork.column, fork.missing_left, fork.nominal = _LEAF + leaf, place, 0, 1, 0
            leaf += 1
            continue
        column, missing_left = columns[feature[node]], missing_child[node] == node + 1
        if free + 2 > root + len(depth) or (not n_codes[column] and threshold[node] != threshold[node]):
            return False
        fork.key, fork.left, fork.column, fork.missing_left = _key_of(threshold[node]), free, column, missing_left
        fork.nominal = 0
        if n_codes[column]:
            own = words[word : word + (n_codes[column] + 63 >> 6)]
            fork.key, fork.missing_left, fork.nominal = 64 * word, 0, -1
            for index in range(len(own)):
                own[index] = 0 if missing_left else -1
            for branch in range(branch_start[node], branch_start[node + 1]):
                if 0 <= branch_key[branch] < n_codes[column] - 1 and (branch_child[branch] == node + 1) != missing_left:
                    own[int64(branch_key[branch]) >> 6] ^= 1 << (int64(branch_key[branch]) & 63)
            word += len(own)
        waiting[top, 0], waiting[top + 1, 0] = free + 1, free
        waiting[top, 1] = waiting[top + 1, 1] = depth[node] + 1
        top, free = top + 2, free + 2
    return top == 0


@kernel(reads(np.float64, 2), reads(np.int64), writes(np.float64, 2))
def pick_columns(block: np.ndarray, columns: np.ndarray, picked: np.ndarray) -> bool:
    """`picked[:] = block[:, columns]`. Returns False if any value of the whole block is infinite."""
    n_infinite = 0
    for row in range(len(block)):
        values = block[row]
        for column in range(len(values)):  # in vectors
            n_infinite += abs(values[column]) == np.inf
        for index in range(len(columns)):
            picked[row, index] = values[np.uint64(columns[index])]
    return n_infinite == 0


@inline
def _fill_cells(block: np.ndarray, n_codes: np.ndarray, cells: np.ndarray) -> tuple[bool, bool]:
    """Returns whether the rows are numbers throughout, and whether any is infinite."""
    n_rows, n_columns = block.shape
    values, n_missing, n_infinite = block.reshape(len(cells)), 0, 0
    for index in range(len(cells)):  # in vectors
        cells[index] = _key_of(values[index]) if values[index] == values[index] else _HOLE
        n_missing += values[index] != values[index]
        n_infinite += abs(values[index]) == np.inf
    plain = n_missing == 0
    for column in range(n_columns):
        last = n_codes[column] - 1
        plain &= last < 0
        for row in range(n_rows if last >= 0 else 0):
            cells[row * n_columns + column] = int64(block[row, column] if 0 <= block[row, column] < last else last)
    return plain, n_infinite > 0


@inline
def _step(forks: np.ndarray, words: np.ndarray, cells: np.ndarray, row: int, node: np.uint64, plain: bool) -> np.uint64:
    fork = forks[node]
    cell = cells[np.uint64(row) + fork.column]
    if plain:
        return np.uint64(fork.left) + np.uint64(cell > fork.key)
    bit = (fork.key + cell) & fork.nominal  # the first words are zeros, and keep these keys above all codes
    is_set = words[np.uint64(bit >> 6)] >> (bit & 63) & 1
    shift = np.uint64(fork.missing_left)  # unsigned sums may wrap
    is_above = int64(np.uint64(cell) + shift) > int64(np.uint64(fork.key) + shift)
    return np.uint64(fork.left) + np.uint64(is_set | is_above)


@inline
def _advance(
    forks: np.ndarray, words: np.ndarray, cells: np.ndarray, rows: np.ndarray, nodes: np.ndarray, n: int, plain: bool
) -> None:
    """Takes eight lanes `n` steps on."""
    a, b, c, d = np.uint64(nodes[0]), np.uint64(nodes[1]), np.uint64(nodes[2]), np.uint64(nodes[3])
    e, f, g, h = np.uint64(nodes[4]), np.uint64(nodes[5]), np.uint64(nodes[6]), np.uint64(nodes[7])
    for _ in range(n):
        a, b = _step(forks, words, cells, rows[0], a, plain), _step(forks, words, cells, rows[1], b, plain)
        c, d = _step(forks, words, cells, rows[2], c, plain), _step(forks, words, cells, rows[3], d, plain)
        e, f = _step(forks, words, cells, rows[4], e, plain), _step(forks, words, cells, rows[5], f, plain)
        g, h = _step(forks, words, cells, rows[6], g, plain), _step(forks, words, cells, rows[7], h, plain)
    nodes[0], nodes[1], nodes[2], nodes[3], nodes[4], nodes[5], nodes[6], nodes[7] = a, b, c, d, e, f, g, h


@inline
def _add_values(values: np.ndarray, leaves: np.ndarray, out: np.ndarray, first: int) -> None:
    if values.shape[1] > _FEW_OUTPUTS:
        for row in range(len(leaves)):
            total, own = out[row], values[leaves[row]]
            for output in range(len(own)):
                total[output] += own[output]
        return
    for output in range(values.shape[1]):
        for row in range(len(leaves)):
            out[row, np.uint64(first + output)] += values[np.uint64(leaves[row]), output]


@kernel(
    reads(np.float64, 2),
    reads(np.bool_, 2, "A"),
    writes(np.float64, 2),
    types.int64,
    reads(FORK),
    *(reads(np.int64),) * 3,
    reads(np.float64, 2),
    types.int64,
    allocates=True,
)
def add_leaves(
    block: np.ndarray,
    heard: np.ndarray,
    out: np.ndarray,
    pitch: int,
    forks: np.ndarray,
    words: np.ndarray,
    roots: np.ndarray,
    n_codes: np.ndarray,
    values: np.ndarray,
    max_depth: int,
) -> bool:
    """Adds the values of each row's leaves to its row of `out`, in the trees' order; each tree's `pitch` further on.

    If `heard` is not empty, it tells by tree and row which to include. The last row of `values` is zeros.
    Returns False, having added nothing, if a value is infinite.
    """
    n_rows, n_columns = block.shape
    cells = np.empty(n_rows * n_columns, np.int64)
    plain, has_infinity = _fill_cells(block, n_codes, cells)
    if has_infinity:
        return False
    lanes = np.empty((3, _LANES + 8), np.uint32)
    rows, nodes, slots, leaves = lanes[0], lanes[1], lanes[2], np.empty(_LANES, np.int64)
    for lane in range(_LANES + 8):  # idle lanes walk too, so they must start somewhere
        rows[lane] = nodes[lane] = 0
    stride, together = min(max_depth, _STRIDE), max(1, _LANES // n_rows)
    for first_tree in range(0, len(roots), together):
        n_trees = min(together, len(roots) - first_tree)
        for first_row in range(0, n_rows, _LANES):
            size, n_walking = min(_LANES, n_rows - first_row), np.uint64(0)
            for tree in range(n_trees):
                for row in range(size):
                    slot = tree * size + row
                    rows[n_walking], slots[n_walking] = (first_row + row) * n_columns, slot
                    nodes[n_walking], leaves[np.uint64(slot)] = roots[first_tree + tree], len(values) - 1
                    n_walking += np.uint64(heard[first_tree + tree, first_row + row] if len(heard) else True)

            while n_walking:
                for lane in range(0, int64(n_walking), 8):
                    if plain:
                        _advance(forks, words, cells, rows[lane:], nodes[lane:], stride, True)
                    else:
                        _advance(forks, words, cells, rows[lane:], nodes[lane:], stride, False)
                n_left = np.uint64(0)
                for lane in range(int64(n_walking)):
                    node, slot = nodes[lane], slots[lane]
                    key = forks[node].key
                    leaves[slot], rows[n_left], nodes[n_left], slots[n_left] = key - _LEAF, rows[lane], node, slot
                    n_left += np.uint64(key < _LEAF)
                n_walking = n_left

            for tree in range(n_trees):
                reached = leaves[tree * size : (tree + 1) * size]
                _add_values(values, reached, out[first_row:], (first_tree + tree) * pitch)
    return True
