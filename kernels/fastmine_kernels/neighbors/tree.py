"""A k-d tree (Bentley, 1975), with a tight bounding box around each node.

Nodes are records that own a stretch of one permutation of the points. The distance from a query to a box bounds its
distance to all the points inside. The leaves serve the tree search, and the larger nodes are brute force's blocks.
"""

from typing import NamedTuple

import numpy as np

from fastmine_kernels.neighbors.distance import PANEL, QUAD, ReducedMetric, add_terms, take_four
from fastmine_kernels.runtime.intrinsics import (
    lane_max,
    lane_sum,
    larger,
    load,
    mask_at_most,
    popcount,
    prefetch,
    smaller,
    splat,
    store,
    store_chosen,
)
from fastmine_kernels.runtime.jit import helper, inline, kernel

# A node owns order[start:end]. Its children are `left` and, above the cut, `left + 1`. A leaf has left == 0,
# and a cut that nothing lies above. Children come after their parent.
NODE = np.dtype([(name, np.int64) for name in ("start", "end", "left", "column")] + [("cut", np.float64)], align=True)
MAX_DEPTH = 64  # of one call of `grow`
STACK = 2 * MAX_DEPTH + 2  # for a tree that is grown in two stages
_ABREAST = 32


class KDTree(NamedTuple):
    nodes: np.ndarray
    boxes: np.ndarray  # (node, low or high, padded column); unbounded in a column that holds NaN
    order: np.ndarray  # the points, leaf by leaf


@kernel(unrolls=False)
def grow(
    keys: np.ndarray,
    reduced: ReducedMetric,
    order: np.ndarray,
    leaf_size: int,
    nodes: np.ndarray,
    stack: np.ndarray,
    buffer: np.ndarray,
    spreads: np.ndarray,
) -> int:
    """Splits the points of `order` at the mean of their widest column, and returns the number of nodes."""
    nodes[0].start, nodes[0].end = 0, len(order)
    stack[0, 0] = stack[0, 1] = 0
    n_nodes = pending = 1
    while pending:
        pending -= 1
        node, depth = nodes[stack[pending, 0]], stack[pending, 1]
        node.left, node.column, node.cut = 0, 0, np.inf
        members = order[node.start : node.end]
        if len(members) <= leaf_size or depth == MAX_DEPTH:
            continue
        n_sampled = min(len(members), 16 if len(members) < 512 else 64)
        column, cut = _choose_cut(keys, reduced, members, n_sampled, spreads)
        if column < 0:
            column, cut = _choose_cut(keys, reduced, members, len(members), spreads)
        if column < 0:
            continue

        n_left = _partition(keys[:, column], cut, members, buffer)
        node.left, node.column, node.cut = n_nodes, column, cut
        nodes[n_nodes].start, nodes[n_nodes + 1].end = node.start, node.end
        nodes[n_nodes].end = nodes[n_nodes + 1].start = node.start + n_left
        for child in range(2):
            stack[pending + child, 0], stack[pending + child, 1] = n_nodes + 1 - child, depth + 1
        n_nodes += 2
        pending += 2
    return n_nodes


@helper
def _partition(values: np.ndarray, cut: float, members: np.ndarray, buffer: np.ndarray) -> int:
    """Moves the members above the cut to the end, in order, and returns the number of the others."""
    n_left, n_right, n_whole = 0, 0, len(members) & -QUAD
    for index in range(0, n_whole, QUAD):
        quad = load(members, index, QUAD)
        below = mask_at_most(larger(take_four(values, quad), -np.inf), cut)  # NaN goes left
        store_chosen(members, n_left, quad, below)
        store_chosen(buffer, n_right, quad, ~below)
        n_left, n_right = n_left + popcount(below), n_right + QUAD - popcount(below)
    for index in range(n_whole, len(members)):
        member = members[index - n_right] = buffer[n_right] = members[index]
        n_right += values[member] > cut
    right = members[len(members) - n_right :]
    for index in range(n_right):
        right[index] = buffer[index]
    return len(members) - n_right


@helper
def _choose_cut(
    keys: np.ndarray, reduced: ReducedMetric, members: np.ndarray, n_sampled: int, spreads: np.ndarray
) -> tuple[int, float]:
    """A column and a cut that split an evenly spaced sample of the members; column -1 if the sample is all alike."""
    step = len(members) // n_sampled
    for column in range(len(spreads)):
        spreads[column] = 0.0
    for index in range(n_sampled):
        key, other = keys[members[index * step]], keys[members[index // 2 * step]]
        for column in range(len(spreads)):
            difference = abs(key[column] - other[column])
            spreads[column] += min(difference, reduced.caps[column]) if difference > 0 else 0.0
    best, widest = -1, 0.0
    for column in range(len(spreads)):
        spread = spreads[column] * reduced.factors[column]
        if spread > widest:
            best, widest = column, spread
    if best < 0:
        return best, 0.0

    low, high, total, count = np.inf, -np.inf, 0.0, 0
    for index in range(n_sampled):
        value = keys[members[index * step], best]
        if not np.isnan(value):
            low, high = min(low, value), max(high, value)
            total += value
            count += 1
    mean = total / count
    return best, mean if low <= mean < high else low


@inline
def fetch_ahead(tree: KDTree, keys: np.ndarray, position: int) -> None:
    """Starts to fetch the first cache lines of the key that comes a panel later in the tree's order."""
    width = keys.shape[1]
    start = tree.order[min(position + PANEL, len(tree.order) - 1)] * width
    for line in range(5):
        prefetch(keys, start + min(8 * line, width - 1))


@inline
def point_at(tree: KDTree, keys: np.ndarray, position: int) -> int:
    fetch_ahead(tree, keys, position)
    return tree.order[position]


@kernel(unrolls=False)
def fill_boxes(tree: KDTree, keys: np.ndarray, chosen: np.ndarray) -> None:
    """Fills the boxes of the chosen nodes, which must come after their children."""
    n_columns = keys.shape[1]
    for index in chosen:
        node, low, high = tree.nodes[index], tree.boxes[index, 0], tree.boxes[index, 1]
        if node.left:
            left, right = tree.boxes[node.left], tree.boxes[node.left + 1]
            for column in range(n_columns):
                low[column] = min(left[0, column], right[0, column])
                high[column] = max(left[1, column], right[1, column])
            continue
        for column in range(n_columns):
            low[column], high[column] = np.inf, -np.inf
        for start in range(node.start, node.end, PANEL):
            members = tree.order[start : min(start + PANEL, node.end)]
            for position in range(start, start + len(members)):
                fetch_ahead(tree, keys, position)
            for column in range(0, n_columns & -QUAD, QUAD):
                least, most = load(low, column, QUAD), load(high, column, QUAD)
                for point in members:
                    values = load(keys, point * n_columns + column, QUAD)
                    least, most = smaller(larger(values, -np.inf), least), larger(smaller(values, np.inf), most)
                store(low, column, least)
                store(high, column, most)
            for column in range(n_columns & -QUAD, n_columns):
                lowest, highest = low[column], high[column]
                for point in members:
                    value = keys[point, column]
                    lowest = -np.inf if np.isnan(value) else min(lowest, value)
                    highest = np.inf if np.isnan(value) else max(highest, value)
                low[column], high[column] = lowest, highest


@inline
def box_distance(tree: KDTree, node: int, reduced: ReducedMetric, key: np.ndarray) -> float:
    """A lower bound on the reduced distance of every point in a node."""
    if reduced.order == 2:  # a constant gives the commonest case a loop without branches
        return _box_distance(tree, node, reduced, key, 2, reduced.mixed)
    return _box_distance(tree, node, reduced, key, reduced.order, reduced.mixed)


@inline
def _box_distance(tree: KDTree, node: int, reduced: ReducedMetric, key: np.ndarray, order: int, mixed: bool) -> float:
    width = len(key)
    total = splat(0.0, QUAD)
    for column in range(0, width, QUAD):
        values = load(key, column, QUAD)
        below = load(tree.boxes, 2 * node * width + column, QUAD) - values
        above = values - load(tree.boxes, (2 * node + 1) * width + column, QUAD)
        factors, caps = load(reduced.factors, column, QUAD), load(reduced.caps, column, QUAD)
        total = add_terms(total, larger(larger(below, above), 0.0), factors, caps, order, mixed)
    return lane_sum(total) if order else lane_max(total)


@inline
def descend(tree: KDTree, key: np.ndarray, size: int) -> int:
    """The first node on a key's way down that is a leaf or has at most `size` points."""
    index, node = 0, tree.nodes[0]
    while node.left and node.end - node.start > size:
        index = node.left + (key[node.column] > node.cut)
        node = tree.nodes[index]
    return index


@kernel(unrolls=False)
def locate(nodes: np.ndarray, keys: np.ndarray, places: np.ndarray) -> None:
    """Where each key's leaf starts in the tree's order. Many keys descend side by side, so that none waits."""
    for start in range(0, len(keys), _ABREAST):
        own, indices, moved = keys[start : start + _ABREAST], places[start : start + _ABREAST], 1
        for at in range(len(indices)):
            indices[at] = 0
        while moved:
            moved = 0
            for at in range(len(indices)):
                index = indices[at]
                node = nodes[np.uint64(index)]
                child = node.left + (own[at, np.uint64(node.column)] > node.cut)
                indices[at] = child if child > index else index
                moved |= node.left
        for at in range(len(indices)):
            indices[at] = nodes[np.uint64(indices[at])].start


@kernel(unrolls=False)
def gather(keys: np.ndarray, members: np.ndarray, out: np.ndarray) -> None:
    """`keys.take(members, axis=0)`, which fetches ahead."""
    width = keys.shape[1]
    for index in range(len(members)):
        ahead = members[min(index + PANEL, len(members) - 1)] * width
        prefetch(keys, ahead)
        prefetch(keys, ahead + width - 1)
        for column in range(width):
            out[index, column] = keys[np.uint64(members[index]), column]


@kernel(unrolls=False)
def sort_by_place(places: np.ndarray, ends: np.ndarray, order: np.ndarray) -> None:
    """A counting sort. `ends` starts as zeros, and is left with the start of each place in the order."""
    for place in places:
        ends[np.uint64(place)] += 1
    for place in range(1, len(ends)):
        ends[place] += ends[place - 1]
    for index in range(len(places) - 1, -1, -1):
        place = np.uint64(places[index])
        ends[place] -= 1
        order[np.uint64(ends[place])] = index


@helper
def start_sweep(tree: KDTree, keys: np.ndarray, size: int, home_blocks: np.ndarray, stack: np.ndarray) -> int:
    """Plans a visit of all blocks (nodes of at most `size` points) that takes each query to its own block first."""
    stack[0] = 0
    pending = 1
    for query in range(len(keys)):
        home_blocks[query] = descend(tree, keys[query], size)
        if query == 0 or home_blocks[query] != home_blocks[query - 1]:
            stack[pending] = ~query
            pending += 1
    return pending


@helper
def next_block(
    tree: KDTree,
    reduced: ReducedMetric,
    keys: np.ndarray,
    limits: np.ndarray,
    size: int,
    home_blocks: np.ndarray,
    stack: np.ndarray,
    pending: int,
    active: np.ndarray,
) -> tuple[int, int, int]:
    """The next block that some query needs, the number of those queries (none at the end), and the new `pending`."""
    while pending:
        pending -= 1
        index, n_active = stack[pending], 0
        if index < 0:
            first = ~index
            while first + n_active < len(keys) and home_blocks[first + n_active] == home_blocks[first]:
                active[n_active] = first + n_active
                n_active += 1
            return home_blocks[first], n_active, pending

        node = tree.nodes[index]
        is_block = not node.left or node.end - node.start <= size
        for query in range(len(keys)):
            if home_blocks[query] != index and box_distance(tree, index, reduced, keys[query]) <= limits[query]:
                active[n_active] = query
                n_active += 1
                if not is_block:
                    break
        if n_active and is_block:
            return index, n_active, pending
        if n_active:
            near = np.int64(keys[len(keys) // 2, node.column] > node.cut)
            stack[pending], stack[pending + 1] = node.left + 1 - near, node.left + near
            pending += 2
    return 0, 0, 0
