"""Binary trees in 16 bytes a node, with siblings side by side: how they are packed, joined, checked and listed.

A node's *place* is its index in this layout, and its *number* is its index in a `Tree`, which is in preorder. Trees lie
end to end, and `edges` gives the root of each and then their end.
"""

import numpy as np

from fastmine_kernels.engine.sorting import ordinal
from fastmine_kernels.runtime.intrinsics import float_bits
from fastmine_kernels.runtime.jit import helper, inline, int64, kernel, reads, writes

# A row goes on to `left`, or to the node after that if its cell is above the key.
# On a nominal column, the key is SUBSET_KEY plus the bit at which the bitset of the codes that go right begins.
# A leaf leads to itself, and its key is LEAF_KEY plus its row of `values`. A leaf of one value may have HAS_IMPURITY
# too, and then its impurity is in the next row. The first row of `values` and the first byte of `bitsets` are zeros.
BINARY_NODE = np.dtype(
    [("key", np.int64), ("left", np.uint32), ("column", np.uint16), ("missing_left", np.uint8), ("nominal", np.int8)]
)
LEAF_KEY = 0x7FF8 << 48  # above every number
HAS_IMPURITY = 1 << 32
SUBSET_KEY = 1 << 40  # above every code
MAX_COLUMNS = 1 << 16
MAX_BITSET_BYTES = 1 << 32
_INFINITY_KEY = 0x7FF0 << 48
_RECENT_BITS = 10  # a tree's leaves share a row of values if they find it among so many recent ones, as a power of two

_LONGS = reads(np.int64)


@inline
def key_of(value: float) -> int:
    """The value's `ordinal`, moved into the range of signed integers."""
    return int64(ordinal(value)) ^ (-1 << 63)


@inline
def goes_right(bitsets: np.ndarray, key: int, code: int) -> int:
    bit = key - SUBSET_KEY + code
    return int64(bitsets[bit >> 3]) >> (bit & 7) & 1


@inline
def _find_row(value: np.ndarray, values: np.ndarray, first_row: int, n_rows: int, recent: np.ndarray) -> int:
    """A row from `first_row` on that has the same bits as `value`, or else `n_rows`, which is taken to become one."""
    digest = np.uint64(0)
    for output in range(len(value)):  # a sum, so that no term waits for the last
        bits = np.uint64(float_bits(value[output]))
        digest += (bits ^ bits >> np.uint64(32)) * np.uint64(2 * output + 1)
    slot = digest * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - _RECENT_BITS)
    row = recent[slot]
    is_same = row >= first_row
    for output in range(len(value)):
        is_same &= float_bits(values[row, output]) == float_bits(value[output])
    recent[slot] = row if is_same else n_rows
    return int64(recent[slot])


@helper
def _fill_bitset(
    codes: np.ndarray, children: np.ndarray, missing: int, left: int, n_codes: int, bits: np.ndarray
) -> bool:
    """A category without a branch goes with the missing values. Returns whether the codes are known and rising."""
    for byte in range((n_codes + 7) >> 3):
        bits[byte] = 0 if missing == left else 255
    previous = -1.0
    for branch, code in enumerate(codes):
        if not (previous < code < n_codes - 1 and code == int64(code)):
            return False
        if children[branch] != missing:
            bits[int64(code) >> 3] ^= 1 << (int64(code) & 7)
        previous = code
    return True


@kernel(
    _LONGS,
    *(reads(dtype) for dtype in (np.int32, np.int32, np.float64, np.int32, np.int64, np.float64, np.int32)),
    *(reads(np.float64, 2), reads(np.float64), _LONGS, _LONGS),
    *(writes(BINARY_NODE), writes(np.uint8), writes(np.float64, 2)),
    allocates=True,
    unrolls=False,
)
def pack_trees(
    edges: np.ndarray,
    depth: np.ndarray,
    feature: np.ndarray,
    threshold: np.ndarray,
    missing_child: np.ndarray,
    branch_start: np.ndarray,
    branch_key: np.ndarray,
    branch_child: np.ndarray,
    value: np.ndarray,
    impurity: np.ndarray,
    columns: np.ndarray,
    n_codes: np.ndarray,
    nodes: np.ndarray,
    bitsets: np.ndarray,
    values: np.ndarray,
) -> int:
    """From the arrays of some `Tree`s, end to end. Returns the rows of `values` used, or 0 unless the trees are binary.

    `columns` places the trees' columns among the layout's. `n_codes` counts the categories of those, and one more for
    a missing value; it is 0 for numbers. `impurity` is empty unless the leaves are to keep it.
    """
    waiting = np.empty((len(depth) // 2 + 2, 2), np.int64)  # the place and depth of each node still to come
    recent = np.zeros(1 << _RECENT_BITS, np.int64)
    n_rows, n_bytes, first_branch = 1, 1, 0
    for tree in range(len(edges) - 1):
        root, end, first_row = edges[tree], edges[tree + 1], n_rows
        starts = branch_start[tree:]  # each tree has one item more than nodes
        waiting[0, 0], waiting[0, 1] = root, 0
        top, free = 1, root + 1
        for node in range(root, end):
            top -= 1
            if top < 0 or waiting[top, 1] != depth[node]:
                return 0
            place = waiting[top, 0]
            packed = nodes[place]
            if feature[node] < 0:
                is_impure = len(impurity) > 0 and impurity[node] != 0
                row = n_rows if is_impure else _find_row(value[node], values, first_row, n_rows, recent)
                for output in range(value.shape[1]):
                    values[row, output] = value[node, output]
                if is_impure:
                    values[row + 1, 0] = impurity[node]
                n_rows += (row == n_rows) + is_impure
                packed.key, packed.left = LEAF_KEY + row + is_impure * HAS_IMPURITY, place
                packed.column, packed.missing_left, packed.nominal = 0, 1, 0
                continue
            column, missing, left = columns[feature[node]], missing_child[node], node + 1 - root
            if free + 2 > end or (n_codes[column] > 0) == (threshold[node] == threshold[node]):
                return 0
            packed.left, packed.column = free, column
            if n_codes[column]:
                own = slice(first_branch + starts[node], first_branch + starts[node + 1])
                if not _fill_bitset(
                    branch_key[own], branch_child[own], missing, left, n_codes[column], bitsets[n_bytes:]
                ):
                    return 0
                packed.key, packed.missing_left, packed.nominal = SUBSET_KEY + 8 * n_bytes, 0, -1
                n_bytes += (n_codes[column] + 7) >> 3
            else:
                packed.key, packed.missing_left, packed.nominal = key_of(threshold[node]), missing == left, 0
            waiting[top, 0], waiting[top + 1, 0] = free + 1, free
            waiting[top, 1] = waiting[top + 1, 1] = depth[node] + 1
            top += 2
            free += 2
        if top:
            return 0
        first_branch += starts[end]
    return n_rows


@kernel(writes(BINARY_NODE), _LONGS, _LONGS, unrolls=False)
def relocate(nodes: np.ndarray, shifts: np.ndarray, columns: np.ndarray) -> None:
    """Mends nodes whose places, values and bitsets have moved by the three `shifts`, and renumbers their columns."""
    n_places, n_rows, n_bits = shifts[0], shifts[1], 8 * shifts[2]
    for place in range(len(nodes)):
        node = nodes[place]
        is_leaf = int64(node.key >= LEAF_KEY)
        node.left += n_places
        node.key += is_leaf * n_rows + (n_bits & node.nominal)
        node.column = columns[node.column] & (is_leaf - 1)


@helper
def _is_subset(bitsets: np.ndarray, key: int, n_codes: int) -> bool:
    """Whether the key leads to a bitset in which some category goes the other way than a missing value."""
    if not n_codes or key < SUBSET_KEY or key - SUBSET_KEY > 8 * len(bitsets) - n_codes:
        return False
    missing, code = goes_right(bitsets, key, n_codes - 1), 0
    while code < n_codes and goes_right(bitsets, key, code) == missing:
        code += 1
    return code < n_codes


@helper
def _count_splits(words: np.ndarray, root: int, n_columns: int, values: np.ndarray) -> int:
    """Of one tree, or -1 if a field is out of range. Each node is read as two integers, so that the loop vectorises."""
    size, n_splits, n_valid = len(words) // 2, 0, 0
    may_be_impure, value_limit = int64(values.shape[1] == 1), LEAF_KEY + len(values)
    for place in range(size):
        key, rest = words[2 * place], words[2 * place + 1]
        left, column, flags = (rest & 0xFFFFFFFF) - root, rest >> 32 & 0xFFFF, rest >> 48 & 0xFFFF
        is_split, is_impure = key < LEAF_KEY, key >> 32 & may_be_impure
        is_leaf = ~is_split & (left == place) & (flags == 1) & (key - (is_impure << 32) + is_impure < value_limit)
        is_test = (key <= _INFINITY_KEY) & (key >= ~_INFINITY_KEY) & ((flags <= 1) | (flags == 0xFF00))
        has_children = (left > place) & (left < size - 1) & (left & 1 == 1)
        n_valid += (column < n_columns) & (is_leaf | (is_test & has_children))
        n_splits += is_split
    return n_splits if n_valid == size else -1


@kernel(
    _LONGS, reads(BINARY_NODE), reads(np.uint8), reads(np.float64, 2), _LONGS, writes(np.bool_), writes(np.bool_, 2)
)
def check_trees(
    edges: np.ndarray,
    nodes: np.ndarray,
    bitsets: np.ndarray,
    values: np.ndarray,
    n_codes: np.ndarray,
    has_parent: np.ndarray,
    is_tested: np.ndarray,
) -> bool:
    """Whether the nodes form trees, and every index in them is in range. `has_parent` needs room for the largest tree.

    `is_tested` marks by column whether a leaf names it, a threshold tests it, and a subset does.
    """
    for tree in range(len(edges) - 1):
        root, own = edges[tree], nodes[edges[tree] : edges[tree + 1]]
        n_splits = _count_splits(own.view(np.int64), root, len(n_codes), values)
        if len(own) != 2 * n_splits + 1:
            return False
        for place in range(len(own)):
            has_parent[place] = False
        n_subsets = n_pairs = 0
        for place in range(len(own)):
            node = own[place]
            is_split, is_subset = int64(node.key < LEAF_KEY), node.nominal & 1
            has_parent[np.uint64((node.left - root) & -is_split)] = True
            is_tested[np.uint64(is_split + is_subset), node.column] = True
            n_subsets += is_subset
        for place in range(len(own) - 1):
            n_pairs += has_parent[np.uint64(place + 1)]
        if n_pairs != n_splits:
            return False
        for place in range(len(own) if n_subsets else 0):
            if own[place].nominal and not _is_subset(bitsets, own[place].key, n_codes[own[place].column]):
                return False
    return True


@kernel(_LONGS, reads(BINARY_NODE), writes(np.uint32), writes(np.int32), unrolls=False)
def list_places(edges: np.ndarray, nodes: np.ndarray, places: np.ndarray, depth: np.ndarray) -> None:
    """The place and depth of each node, in preorder. Nodes still to come wait at the far end of the two arrays."""
    for tree in range(len(edges) - 1):
        end = top = edges[tree + 1] - edges[0]
        place, level = edges[tree], 0
        for node in range(edges[tree] - edges[0], end):
            places[node], depth[node] = place, level
            if nodes[place].key < LEAF_KEY:
                place, level, top = int64(nodes[place].left), level + 1, top - 1
                places[top], depth[top] = place + 1, level
            elif top < end:
                place, level, top = int64(places[top]), int64(depth[top]), top + 1
