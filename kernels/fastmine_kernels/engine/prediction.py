"""Rows down fitted trees of any kind, whose nodes lie end to end in one array.

Every test, be it a threshold, a set of categories or a table of branches, is packed into one record of 32 bytes. The
rows of a tile go down a tree together, a level at a time, so that the processor never waits for one row's next node
(Asadi, Lin and de Vries, 2014, "Runtime optimizations for tree-based machine learning models").

`find_leaves` gives the node at which each row stops, and `add_values` sums those nodes' values. A row stops at a leaf
or, in a tree that divides rows among branches as C4.5 does, at a split for which it has no value.
"""

from typing import NamedTuple

import numpy as np
from numba.core import types

from fastmine_kernels.engine.sorting import count_less
from fastmine_kernels.runtime.jit import inline, int64, kernel, reads, writes

TIE = 1e-12  # shares of classes that are this close are equal but for rounding

# A row goes to `next[0]`; to `next[1]` if its value is above the threshold or is a code in the node's bitset; or to
# `next[2]` if its value is missing. If the threshold is NaN, the value is looked up among the node's branches.
# A node at which the row stops is stored as `~node`, which is negative.
SPLIT = np.dtype(
    [
        ("threshold", np.float64),
        ("bitset_start", np.uint32),
        ("n_bits", np.float32),
        ("feature", np.uint32),
        ("next", np.int32, (3,)),
    ]
)
_MAX_BITS = 1 << 24  # float32 counts them exactly
_TILE_ROWS = 256
FEW_OUTPUTS = 4  # are added one at a time, for all rows


class PackedNodes(NamedTuple):
    """The nodes of some trees. The last five arrays mean what they do in a `Tree`."""

    roots: np.ndarray
    splits: np.ndarray  # a SPLIT for each node, and then room for one for each interval of a multiway numeric split
    bitsets: np.ndarray
    only_thresholds: bool  # no split needs a bitset or its branches
    feature: np.ndarray
    nominal: np.ndarray
    branch_start: np.ndarray
    branch_key: np.ndarray
    branch_child: np.ndarray


class NodeValues(NamedTuple):
    """What `add_values` adds. The last three arrays are empty unless each tree votes for one class."""

    values: np.ndarray  # (nodes, outputs)
    weight: np.ndarray  # of each node's training rows
    subtree_ends: np.ndarray
    votes: np.ndarray  # by tree
    best_class: np.ndarray  # by node
    tie_orders: np.ndarray  # (trees, classes)


PACKED_NODES = types.NamedTuple(
    [
        *map(reads, (np.int64, SPLIT, np.uint64)),
        types.boolean,
        *map(reads, (np.int32, np.bool_, np.int64, np.float64, np.int32)),
    ],
    PackedNodes,
)
NODE_VALUES = types.NamedTuple(
    [reads(np.float64, 2), *map(reads, (np.float64, np.int32, np.float64, np.int64)), reads(np.int64, 2)], NodeValues
)


@inline
def _pack_intervals(
    node: int, keys: np.ndarray, children: np.ndarray, feature: np.ndarray, free: int, splits: np.ndarray
) -> None:
    """Turns a node's intervals into a balanced tree of thresholds. The one after n intervals is `splits[free + n]`."""
    root = 1
    while 2 * root < len(keys):
        root *= 2
    for cut in range(1, max(len(keys), 2)):
        split = splits[node if cut == root else free + cut]
        split.feature, split.bitset_start, split.n_bits = feature[node], 0, 0
        split.threshold = keys[cut - 1] if keys[cut - 1] < np.inf else np.inf  # never NaN, which asks for a look-up
        split.next[2] = splits[node].next[2]
        for side in range(2):
            distance = (cut & -cut) >> 1  # to the next cut on this side, as in a binary search
            while side and distance and cut + distance >= len(keys):
                distance >>= 1
            if distance:
                split.next[side] = free + cut + (distance if side else -distance)
            else:
                child = children[min(cut - 1 + side, len(keys) - 1)]
                split.next[side] = ~child if feature[child] < 0 else child


@kernel(
    *(reads(dtype) for dtype in (np.int32, np.float64, np.int32, np.int32, np.int32, np.bool_)),
    *(reads(dtype) for dtype in (np.int64, np.float64, np.int32)),
    writes(SPLIT),
    writes(np.uint64),
    unrolls=False,
)
def pack(
    feature: np.ndarray,
    threshold: np.ndarray,
    first_child: np.ndarray,
    last_child: np.ndarray,
    missing_child: np.ndarray,
    nominal: np.ndarray,
    branch_start: np.ndarray,
    branch_key: np.ndarray,
    branch_child: np.ndarray,
    splits: np.ndarray,
    bitsets: np.ndarray,
) -> bool:
    """Fills `splits` and `bitsets`, and returns whether thresholds alone will do.

    A row with a missing value stops at a node that is its own `missing_child`. `bitsets` starts as 64 zero bits for
    each branch, and a two-way split of categories becomes a bitset if its codes fit in the bits of its own branches.
    """
    only_thresholds = True
    for node in range(len(feature)):
        if feature[node] < 0:
            continue
        split, missing = splits[node], missing_child[node]
        split.feature, split.threshold = feature[node], threshold[node]
        split.bitset_start = split.n_bits = 0
        split.next[0], split.next[1], split.next[2] = first_child[node], last_child[node], missing
        first, last = branch_start[node], branch_start[node + 1]
        if nominal[feature[node]]:
            other, n_bits = missing, min(64 * (last - first), _MAX_BITS)
            fits = last < 1 << 32
            for branch in range(first, last):
                if branch_child[branch] != missing:
                    fits &= other in (missing, branch_child[branch]) and 0 <= branch_key[branch] < n_bits
                    other, code = branch_child[branch], int64(branch_key[branch] if fits else 0.0)
                    bitsets[first + (code >> 6)] |= np.uint64(1) << np.uint64(code & 63)
            split.threshold = np.inf if fits else np.nan
            split.next[0], split.next[1] = missing, other
            if fits and n_bits:
                split.bitset_start, split.n_bits = first, n_bits
        for way in range(3):
            if feature[split.next[way]] < 0 or split.next[way] == node:
                split.next[way] = ~split.next[way]
        if not nominal[feature[node]] and last > first and branch_key[last - 1] == np.inf:
            keys, children = branch_key[first:last], branch_child[first:last]
            _pack_intervals(node, keys, children, feature, len(feature) + first, splits)
        only_thresholds &= split.threshold == split.threshold and not nominal[feature[node]]
    return only_thresholds


@inline
def _find_branch(keys: np.ndarray, value: float, exact: bool) -> int:
    """The first key that is not below the value (and equals it, if `exact`), or -1."""
    if exact and 0 <= value < len(keys) and keys[int64(value)] == value:  # as where each category has a branch
        return int64(value)
    branch = count_less(keys, value)
    return branch if branch < len(keys) and (keys[branch] == value or (keys[branch] > value and not exact)) else -1


@inline
def next_node(nodes: PackedNodes, node: np.uint64, block: np.ndarray, row: int) -> int:
    """Where a row goes from a split: to another split, or to `~node` of the node at which it stops."""
    split = nodes.splits[node]
    value = np.float64(block[np.uint64(row), split.feature])
    way = np.uint64(value > split.threshold) + np.uint64(2 * (value != value))
    if not nodes.only_thresholds:
        inside = (value >= 0) & (value < split.n_bits)
        code = np.uint64(int64(value if inside else 0.0))
        bits = nodes.bitsets[split.bitset_start + (code >> np.uint64(6))]
        way += (bits >> (code & np.uint64(63))) & np.uint64(inside)
    child = split.next[way]
    if not nodes.only_thresholds and split.threshold != split.threshold:
        first, last = nodes.branch_start[node], nodes.branch_start[node + np.uint64(1)]
        branch = _find_branch(nodes.branch_key[first:last], value, nodes.nominal[split.feature])
        child = split.next[2]
        if branch >= 0:
            child = nodes.branch_child[first + branch]
            child = ~child if nodes.feature[child] < 0 else child
    return child


def _find_leaves(block: np.ndarray, nodes: PackedNodes, leaves: np.ndarray) -> None:
    """Writes the node at which each row stops in each tree to `leaves[tree, row]`."""
    rows, current = np.empty(_TILE_ROWS, np.uint32), np.empty(_TILE_ROWS, np.int32)  # of the rows under way
    for tree in range(len(nodes.roots)):
        root = nodes.roots[tree]
        for start in range(0, len(block), _TILE_ROWS):
            tile, reached = block[start : start + _TILE_ROWS], leaves[tree, start:]
            n_active = len(tile)
            if nodes.feature[root] < 0:
                for row in range(n_active):
                    reached[row] = root
                continue
            for row in range(n_active):
                rows[row], current[row] = row, root
            while n_active:
                signs = 0
                for lane in range(n_active):
                    child = next_node(nodes, np.uint64(current[lane]), tile, rows[lane])
                    current[lane] = child
                    signs |= child
                if signs < 0:  # rows that have stopped leave in a pass of their own, so that no store above has to wait
                    n_left = np.uint64(0)
                    for lane in range(n_active):
                        row, child = rows[lane], current[lane]
                        reached[row] = ~child
                        rows[n_left], current[n_left] = row, child
                        n_left += np.uint64(child >= 0)
                    n_active = int64(n_left)


# One tree reads a block as it lies. For many trees a contiguous copy pays, since it saves a multiplication a step.
find_leaves, find_leaves_float32, find_leaves_contiguous = (
    kernel(block, PACKED_NODES, writes(np.int64, 2), allocates=True)(_find_leaves)
    for block in (reads(np.float64, 2, "A"), reads(np.float32, 2, "A"), reads(np.float64, 2))
)


@inline
def _divide_row(
    block: np.ndarray,
    row: int,
    stop: int,
    nodes: PackedNodes,
    by_node: NodeValues,
    stack: tuple[np.ndarray, np.ndarray],
    mean: np.ndarray,
) -> None:
    """Sends a row down every branch from where it stopped, each time by the branch's share of the training weight.

    `mean` becomes the weighted mean of the values of the leaves that it reaches (Quinlan, 1993, chapter 3).
    """
    weight, ends = by_node.weight, by_node.subtree_ends
    waiting, shares = stack
    for output in range(len(mean)):
        mean[output] = 0
    node, share, top = np.uint64(stop), 1.0, np.uint64(0)
    while True:
        if nodes.feature[node] < 0:
            for output in range(len(mean)):
                mean[output] += share * by_node.values[node, output]
        else:
            child = node + np.uint64(1)
            while child < np.uint64(ends[node]):
                if weight[child] > 0:
                    waiting[top], shares[top] = child, share * weight[child] / weight[node]
                    top += np.uint64(1)
                child = np.uint64(ends[child])
        if not top:
            return
        top -= np.uint64(1)
        node, share = waiting[top], shares[top]
        if nodes.feature[node] >= 0:
            following = int64(node)
            while following >= 0:
                following = next_node(nodes, np.uint64(following), block, row)
            node = np.uint64(~following)


@inline
def _add_leaves(values: np.ndarray, rows: np.ndarray, leaves: np.ndarray, offset: int, out: np.ndarray) -> None:
    if values.shape[1] > FEW_OUTPUTS:
        for row in rows:
            for output in range(values.shape[1]):
                out[row, np.uint64(offset + output)] += values[np.uint64(leaves[row]), output]
        return
    for output in range(values.shape[1]):
        for row in rows:
            out[row, np.uint64(offset + output)] += values[np.uint64(leaves[row]), output]


@inline
def _heaviest_class(shares: np.ndarray, tie_order: np.ndarray) -> int:
    most, place = 0.0, 0
    for share in shares:
        most = share if share > most else most
    while place + 1 < len(tie_order) and shares[tie_order[place]] < most - TIE:
        place += 1
    return int64(tie_order[place])


@kernel(
    reads(np.float64, 2),
    reads(np.int64, 2),
    reads(np.bool_, 2, "A"),
    PACKED_NODES,
    NODE_VALUES,
    reads(np.int64),
    writes(np.float64, 2),
    allocates=True,
)
def add_values(
    block: np.ndarray,
    leaves: np.ndarray,
    mask: np.ndarray,
    nodes: PackedNodes,
    by_node: NodeValues,
    offsets: np.ndarray,
    out: np.ndarray,
) -> None:
    """Adds each tree's values for a row, or its vote, to `out[row, offsets[tree]:]`, in the trees' order.

    `leaves` is from `find_leaves`. If `mask` is not empty, it tells by tree and row which to include.
    """
    most_nodes = 0
    for root in nodes.roots:
        most_nodes = max(most_nodes, by_node.subtree_ends[root] - root)
    stack, mean = (np.empty(most_nodes, np.uint64), np.empty(most_nodes)), np.empty(by_node.values.shape[1])
    whole, divided = np.empty(len(block), np.uint32), np.empty(len(block), np.uint32)
    for tree in range(len(nodes.roots)):
        stops, offset = leaves[tree], offsets[tree]
        n_whole = n_divided = np.uint64(0)
        for row in range(len(block)):  # sorts the rows without a branch, which could not be predicted
            included = mask[tree, row] if len(mask) else True
            at_leaf = nodes.feature[np.uint64(stops[row])] < 0
            whole[n_whole] = divided[n_divided] = row
            n_whole += np.uint64(included & at_leaf)
            n_divided += np.uint64(included & ~at_leaf)

        if len(by_node.votes):
            for row in whole[:n_whole]:
                out[row, np.uint64(offset + by_node.best_class[np.uint64(stops[row])])] += by_node.votes[tree]
        else:
            _add_leaves(by_node.values, whole[:n_whole], stops, offset, out)
        for row in divided[:n_divided]:
            _divide_row(block, int64(row), stops[row], nodes, by_node, stack, mean)
            if len(by_node.votes):
                out[row, offset + _heaviest_class(mean, by_node.tie_orders[tree])] += by_node.votes[tree]
            else:
                for output in range(len(mean)):
                    out[row, np.uint64(offset + output)] += mean[output]
