"""Rows down a fitted tree."""

from typing import NamedTuple

import numpy as np
from numba.core import types

from fastmine_kernels.runtime.jit import inline, int64, kernel, reads, writes

# A node, in half a cache line. A row takes `next[0]`; or `next[1]` if its value is above the threshold or is a code in
# the node's bitset; or `next[2]` if it has none. A NaN threshold sends it to the branch table. A leaf's number is
# inverted.
STEP = np.dtype(
    [
        ("threshold", np.float64),
        ("first_word", np.uint32),  # of the bitset
        ("n_bits", np.float32),
        ("feature", np.uint32),
        ("next", np.int32, (3,)),
    ]
)
_MAX_BITS = 1 << 24  # float32 counts them exactly
LANES = 256  # rows under way at once, so that the processor never waits on one row's next node


@inline
def _bisect(
    node: int, keys: np.ndarray, children: np.ndarray, feature: np.ndarray, free: int, steps: np.ndarray
) -> None:
    """Turns a node's intervals into a balanced tree of cuts. The cut after n of them is n steps past `free`."""
    root = 1
    while 2 * root < len(keys):
        root *= 2
    for cut in range(1, max(len(keys), 2)):
        step = steps[node if cut == root else free + cut]
        step.feature, step.first_word, step.n_bits, step.next[2] = feature[node], 0, 0, steps[node].next[2]
        step.threshold = keys[cut - 1] if keys[cut - 1] < np.inf else np.inf  # never NaN, which only a node may have
        for way in range(2):
            reach = (cut & -cut) >> 1
            while way and reach and cut + reach >= len(keys):
                reach >>= 1
            child = children[min(cut - 1 + way, len(keys) - 1)]
            step.next[way] = free + cut + (2 * way - 1) * reach if reach else ~child if feature[child] < 0 else child


@kernel(
    *(reads(dtype) for dtype in (np.int32, np.float64, np.int32, np.int32, np.int32, np.bool_)),
    *(reads(dtype) for dtype in (np.int64, np.float64, np.int32)),
    writes(STEP),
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
    steps: np.ndarray,
    bitsets: np.ndarray,
) -> bool:
    """A node that is its own `missing_child` ends the walk of a hole, as a leaf would.

    `bitsets` has a zero word for each branch. A two-way subset split becomes a bitset if it fits in those of its own.
    After the nodes' steps there is one for each branch. Returns whether all steps are plain cuts.
    """
    only_cuts = True
    for node in range(len(feature)):
        if feature[node] < 0:
            continue
        step, missing = steps[node], missing_child[node]
        step.feature, step.threshold, step.first_word, step.n_bits = feature[node], threshold[node], 0, 0
        step.next[0], step.next[1], step.next[2] = first_child[node], last_child[node], missing
        first, last = branch_start[node], branch_start[node + 1]
        if nominal[feature[node]]:
            other, n_bits = missing, min(64 * (last - first), _MAX_BITS)
            fits = last < 1 << 32
            for branch in range(first, last):
                if branch_child[branch] != missing:
                    fits &= other in (missing, branch_child[branch]) and 0 <= branch_key[branch] < n_bits
                    other, code = branch_child[branch], int64(branch_key[branch] if fits else 0.0)
                    bitsets[first + (code >> 6)] |= np.uint64(1) << np.uint64(code & 63)
            step.threshold, step.next[0], step.next[1] = np.inf if fits else np.nan, missing, other
            if fits and n_bits:
                step.first_word, step.n_bits = first, n_bits
        for way in range(3):
            if feature[step.next[way]] < 0 or step.next[way] == node:
                step.next[way] = ~step.next[way]
        if not nominal[feature[node]] and last > first and branch_key[last - 1] == np.inf:
            _bisect(node, branch_key[first:last], branch_child[first:last], feature, len(feature) + first, steps)
        only_cuts &= step.threshold == step.threshold and not nominal[feature[node]]
    return only_cuts


@inline
def _look_up(keys: np.ndarray, value: float, exact: bool) -> int:
    """The first key that is not below the value (and equals it, if `exact`), or -1."""
    if exact and 0 <= value < len(keys) and keys[int64(value)] == value:  # as where each category has a branch
        return int64(value)
    low, size = 0, len(keys)
    while size > 1:
        half = size >> 1
        low += half * (keys[np.uint64(low + half - 1)] < value)
        size -= half
    return low if size and (keys[low] == value or (keys[low] > value and not exact)) else -1


class Paths(NamedTuple):
    """A tree as `walk_tile` reads it."""

    steps: np.ndarray
    bitsets: np.ndarray
    only_cuts: bool
    feature: np.ndarray
    nominal: np.ndarray
    branch_start: np.ndarray
    branch_key: np.ndarray
    branch_child: np.ndarray


class Shares(NamedTuple):
    """What `blend` needs besides, by node."""

    ends: np.ndarray  # of the subtrees
    threshold: np.ndarray
    weight: np.ndarray
    values: np.ndarray


_PATHS = types.NamedTuple(
    [reads(STEP), reads(np.uint64), types.boolean, *map(reads, (np.int32, np.bool_, np.int64, np.float64, np.int32))],
    Paths,
)
_SHARES = types.NamedTuple([reads(np.int32), reads(np.float64), reads(np.float64), reads(np.float64, 2)], Shares)


@inline
def walk_tile(
    rows: np.ndarray, reached: np.ndarray, tree: Paths, root: int, walking: np.ndarray, nodes: np.ndarray
) -> None:
    """The leaves of up to `LANES` rows, from a root that is no leaf. Rows advance a level at a time."""
    steps, bitsets, only_cuts, feature, nominal, branch_start, branch_key, branch_child = tree
    n_walking = len(rows)
    for row in range(n_walking):
        walking[row], nodes[row] = row, root
    while n_walking:
        signs = 0
        for lane in range(n_walking):
            node = np.uint64(nodes[lane])
            step = steps[node]
            value = np.float64(rows[walking[lane], step.feature])
            way = np.uint64(value > step.threshold) + np.uint64(2 * (value != value))
            if not only_cuts:
                inside = (value >= 0) & (value < step.n_bits)
                code = np.uint64(int64(value if inside else 0.0))
                word = bitsets[step.first_word + (code >> np.uint64(6))]
                way += (word >> (code & np.uint64(63))) & np.uint64(inside)
            child = step.next[way]
            if not only_cuts and step.threshold != step.threshold:
                first, last = branch_start[node], branch_start[node + np.uint64(1)]
                branch = _look_up(branch_key[first:last], value, nominal[step.feature])
                child = step.next[2]
                if branch >= 0:
                    child = branch_child[first + branch]
                    child = ~child if feature[child] < 0 else child
            nodes[lane] = child
            signs |= child
        if signs < 0:  # rows that have arrived leave in a pass of their own, so that no store above has to wait
            n_left = np.uint64(0)
            for lane in range(n_walking):
                row, child = walking[lane], nodes[lane]
                reached[row], walking[n_left], nodes[n_left] = ~child, row, child
                n_left += np.uint64(child >= 0)
            n_walking = int64(n_left)


def _walk(block: np.ndarray, leaves: np.ndarray, tree: Paths) -> None:
    walking, nodes = np.empty(LANES, np.uint32), np.empty(LANES, np.int32)
    for start in range(0, len(block), LANES):
        walk_tile(block[start : start + LANES], leaves[start : start + LANES], tree, int64(0), walking, nodes)


walk, walk_float32 = (
    kernel(reads(dtype, 2, "A"), writes(np.int64), _PATHS, allocates=True)(_walk) for dtype in (np.float64, np.float32)
)


@inline
def blend(
    row: np.ndarray, stop: int, tree: Paths, by_node: Shares, out: np.ndarray, nodes: np.ndarray, shares: np.ndarray
) -> None:
    """Takes a row on from the node where it stopped, a hole down every branch by its share of the node's weight.

    Adds the values of the leaves that it reaches, times its share there, to `out`. The last two arrays are its stack.
    """
    feature, (ends, threshold, weight, values) = tree.feature, by_node
    nodes[0], shares[0], top = stop, 1.0, 1
    while top:
        top -= 1
        node, share = nodes[top], shares[top]
        while feature[node] >= 0:
            value = row[feature[node]]
            if value != value:
                break
            if threshold[node] == threshold[node]:
                node = ends[node + 1] if value > threshold[node] else node + 1
                continue
            first, last = tree.branch_start[node], tree.branch_start[node + 1]
            branch = _look_up(tree.branch_key[first:last], value, tree.nominal[feature[node]])
            if branch < 0:
                break
            node = tree.branch_child[first + branch]
        for output in range(values.shape[1] if feature[node] < 0 else 0):
            out[output] += share * values[node, output]
        child = node + 1
        while child < ends[node]:
            if weight[child] > 0:
                nodes[top], shares[top] = child, share * weight[child] / weight[node]
                top += 1
            child = ends[child]


@kernel(
    reads(np.float64, 2, "A"), reads(np.int64), reads(np.int64), _PATHS, _SHARES, writes(np.float64, 2), allocates=True
)
def spread(
    block: np.ndarray, rows: np.ndarray, stops: np.ndarray, tree: Paths, by_node: Shares, out: np.ndarray
) -> None:
    nodes, shares = np.empty(len(tree.feature), np.int64), np.empty(len(tree.feature))
    for index in range(len(rows)):
        blend(block[rows[index]], stops[index], tree, by_node, out[index], nodes, shares)
