"""Grows one tree best first, from histograms alone. It never sees a row, so the rows may be anywhere.

For the root, and then for each node that `next_to_expand` names, the caller takes these steps:

1. `start_tree` or `expand` makes the new nodes.
2. The rows are partitioned, and those of the smaller child are counted into its slot.
3. `search_columns` finds the other child's histogram by subtraction, and each column's best gain for both.
4. `choose_columns` notes each child's best column.

A caller that pays much for each pass over the rows may expand further nodes in the same pass. Their splits join the
tree only when the queue reaches them, so the tree is the same.
"""

import numpy as np

from fastmine_kernels.boosting.layout import NO_NODE, GrowingTree, Layout
from fastmine_kernels.boosting.splits import SearchWorkspace, describe_split, newton_step, search_column
from fastmine_kernels.runtime.jit import helper, inline, int64
from fastmine_kernels.runtime.streams import draw, uniform

_SUMS_TOGETHER = 512  # so that columns of few bins share their loops


@inline
def _release_slot(tree: GrowingTree, node: np.void) -> None:
    if node["slot"] >= 0:
        progress = tree.progress[0]
        tree.free_slots[progress.n_free], node["slot"] = node["slot"], -1
        progress.n_free += 1


@inline
def _take_slot(tree: GrowingTree) -> int:
    progress = tree.progress[0]
    progress.n_free -= 1
    return tree.free_slots[progress.n_free]


@inline
def _is_on_path(nodes: np.ndarray, parent: int, column: int) -> bool:
    while parent != NO_NODE and nodes[parent].column != column:
        parent = nodes[parent].parent
    return parent != NO_NODE


@inline
def _heed_interactions(tree: GrowingTree, parent: int, gains: np.ndarray) -> None:
    """Rules out the columns that may not join those on the path."""
    nodes, n_distinct, above = tree.nodes, 0, parent
    while above != NO_NODE:
        n_distinct += not _is_on_path(nodes, nodes[above].parent, nodes[above].column)
        above = nodes[above].parent
    if n_distinct >= tree.settings[0].max_interacting or len(tree.interactions):
        for column in range(len(gains)):
            gains[column] = 0.0 if _is_on_path(nodes, parent, column) else -1.0
    for index in range(len(tree.interactions)):
        members, above = tree.interactions[index], parent
        while above != NO_NODE and members[nodes[above].column]:
            above = nodes[above].parent
        if above == NO_NODE:
            for column in range(len(gains)):
                gains[column] = 0.0 if members[column] else gains[column]


@helper
def _allow_columns(tree: GrowingTree, node: np.void) -> None:
    gains, settings = tree.column_gains[node["slot"]], tree.settings[0]
    for column in range(len(gains)):
        gains[column] = 0.0
    if settings.max_interacting < len(gains) or len(tree.interactions):
        _heed_interactions(tree, node["parent"], gains)
    if settings.column_share < 1:  # Knuth's selection sampling
        n_left = 0
        for column in range(len(gains)):
            n_left += gains[column] == 0
        n_wanted = int64(np.ceil(settings.column_share * n_left))
        for column in range(len(gains)):
            if gains[column] == 0:
                is_drawn = uniform(draw(node["key"], 2 + column)) * n_left < n_wanted
                gains[column] = 0.0 if is_drawn else -1.0
                n_wanted -= is_drawn
                n_left -= 1


@inline
def _new_node(node: np.void, parent: int, depth: int, key: np.uint64, lower: float, upper: float) -> None:
    node["parent"], node["depth"], node["key"], node["lower"], node["upper"] = parent, depth, key, lower, upper
    node["left"] = node["counted"] = NO_NODE
    node["slot"], node["gain"], node["is_split"] = -1, 0.0, False


@inline
def start_tree(tree: GrowingTree) -> None:
    progress, settings, root = tree.progress[0], tree.settings[0], tree.nodes[0]
    for index in range(len(tree.free_slots)):
        tree.free_slots[index] = len(tree.free_slots) - 1 - index
    progress.n_nodes, progress.n_queued, progress.n_free = 1, 0, len(tree.free_slots)
    progress.splits_left = settings.max_splits
    _new_node(root, NO_NODE, 0, settings.key, -np.inf, np.inf)
    root.slot = _take_slot(tree)
    _allow_columns(tree, root)


@helper
def expand(tree: GrowingTree, layout: Layout, parent: int, work: SearchWorkspace) -> None:
    """Gives a node its two children. The larger one takes over its histogram."""
    node, progress, settings = tree.nodes[parent], tree.progress[0], tree.settings[0]
    column, histogram = layout.columns[node.column], tree.histograms[node.slot]
    node.left = progress.n_nodes
    progress.n_nodes += 2
    gradient, hessian, count = describe_split(histogram, column, node, settings, work, tree.goes_left[node.left // 2])
    left, right = tree.nodes[node.left], tree.nodes[node.left + 1]
    _new_node(left, parent, node.depth + 1, draw(node.key, 0), node.lower, node.upper)
    _new_node(right, parent, node.depth + 1, draw(node.key, 1), node.lower, node.upper)
    totals = histogram[column.start + column.n_bins - 1 :]
    left.count, left.value = count, newton_step(gradient, hessian, node, settings)
    right.count = node.count - count
    right.value = newton_step(totals[0] - gradient, totals[column.n_bins] - hessian, node, settings)
    if column.monotonic > 0:
        left.upper = right.lower = (left.value + right.value) / 2
    elif column.monotonic < 0:
        left.lower = right.upper = (left.value + right.value) / 2

    smaller = node.left + (right.count < left.count)
    larger = tree.nodes[2 * node.left + 1 - smaller]
    if progress.splits_left > 1 and left.depth < settings.max_depth and larger.count >= 2 * settings.min_rows:
        node.counted, tree.nodes[smaller].slot = smaller, _take_slot(tree)
        larger.slot, node.slot = node.slot, -1
        _allow_columns(tree, left)
        _allow_columns(tree, right)
    _release_slot(tree, node)


@inline
def _new_nodes(tree: GrowingTree, parent: int) -> tuple[int, int]:
    return (0, 1) if parent == NO_NODE else (int64(tree.nodes[parent].left), tree.nodes[parent].left + 2)


@inline
def counted_node(nodes: np.ndarray, parent: int) -> int:
    """The node to count once `parent` has been expanded, or NO_NODE. The root's parent is NO_NODE."""
    return 0 if parent == NO_NODE else nodes[parent].counted


@inline
def _can_split(histogram: np.ndarray, column: np.void, min_rows: int) -> bool:
    """A sparse column soon has too few rows besides those of its first value, or those that are missing."""
    first, n_bins = np.uint64(column["start"] + 2 * column["n_bins"]), np.uint64(column["n_bins"])
    one = np.uint64(1)
    n_missing, n_rows = histogram[first], histogram[first + n_bins - one]
    return n_rows - max(n_missing, histogram[first + one] - n_missing, min_rows) >= min_rows


@helper
def search_columns(
    tree: GrowingTree, layout: Layout, parent: int, columns: tuple[int, int], work: SearchWorkspace
) -> None:
    settings, counted = tree.settings[0], counted_node(tree.nodes, parent)
    first, last = _new_nodes(tree, parent)
    stop = columns[0]
    while stop < columns[1]:
        start, stop = stop, stop + 1
        first_sum = layout.columns[start].start
        while stop < columns[1] and layout.columns[stop].start < first_sum + _SUMS_TOGETHER:
            stop += 1
        if parent != NO_NODE:
            smaller = tree.histograms[tree.nodes[counted].slot][first_sum : layout.columns[stop].start]
            larger = tree.histograms[tree.nodes[2 * first + 1 - counted].slot][first_sum:]
            for at in range(len(smaller)):
                larger[at] -= smaller[at]
        for child in range(first, last):
            node, together = tree.nodes[child], layout.columns[start:stop]
            histogram, gains = tree.histograms[node.slot], tree.column_gains[node.slot][start:]
            for index in range(len(together)):
                if gains[index] >= 0 and _can_split(histogram, together[index], settings.min_rows):
                    gains[index] = search_column(histogram, together[index], node, settings, work, False)


@inline
def _priority(tree: GrowingTree, node: int) -> float:
    """If every split will be made, the smallest node goes first, so that few histograms wait."""
    return tree.nodes[node].gain if tree.settings[0].is_best_first else -tree.nodes[node].count


@inline
def _enqueue(tree: GrowingTree, node: int) -> None:
    """Of equals, the one that has waited longest goes first."""
    queue, progress = tree.queue, tree.progress[0]
    if tree.nodes[node].gain > 0:
        at = progress.n_queued
        while at and _priority(tree, queue[at - 1]) >= _priority(tree, node):
            queue[at] = queue[at - 1]
            at -= 1
        queue[at] = node
        progress.n_queued += 1


@inline
def choose_columns(tree: GrowingTree, layout: Layout, parent: int) -> None:
    """Of columns that tie, the first in the table wins."""
    first, last = _new_nodes(tree, parent)
    for child in range(first, last):
        node = tree.nodes[child]
        gains, best, chosen = tree.column_gains[node.slot], 0.0, 0
        for index in range(len(gains)):
            is_earlier = gains[index] == best and layout.columns[index].feature < layout.columns[chosen].feature
            if gains[index] > best or is_earlier:
                best, chosen = gains[index], index
        node.gain, node.column = best, chosen
        if parent == NO_NODE:
            n_bins = layout.columns[0].n_bins
            totals = tree.histograms[node.slot][n_bins - 1 :]
            node.count = totals[2 * n_bins]
            node.value = newton_step(totals[0], max(totals[n_bins], 1.0), node, tree.settings[0])
            _enqueue(tree, child)
        if best == 0:
            _release_slot(tree, node)


@inline
def next_to_expand(tree: GrowingTree) -> int:
    """Adds to the tree the best splits that have been expanded. Returns NO_NODE once the tree is finished."""
    queue, progress = tree.queue, tree.progress[0]
    while progress.n_queued and progress.splits_left:
        node = tree.nodes[queue[progress.n_queued - 1]]
        if node.left == NO_NODE:
            return queue[progress.n_queued - 1]
        node.is_split = True
        progress.n_queued -= 1
        progress.splits_left -= 1
        for child in range(node.left, node.left + 2):
            _enqueue(tree, child)
        while progress.n_queued > progress.splits_left:  # the worst can no longer be reached
            _release_slot(tree, tree.nodes[queue[0]])
            progress.n_queued -= 1
            for at in range(progress.n_queued):
                queue[at] = queue[at + 1]
    return NO_NODE


@inline
def finish_tree(tree: GrowingTree) -> None:
    """Gives each node its `position`. A split's `gain` becomes the sum over its subtree, and a leaf's 0."""
    nodes, sizes = tree.nodes[: tree.progress[0].n_nodes], tree.queue
    for index in range(len(nodes) - 1, -1, -1):
        node = nodes[index]
        if node.is_split:
            sizes[index] = 1 + sizes[node.left] + sizes[node.left + 1]
            node.gain += nodes[node.left].gain + nodes[node.left + 1].gain
        else:
            sizes[index], node.gain = 1, 0.0
    nodes[0].position = 0
    for index in range(len(nodes)):
        node = nodes[index]
        if node.left != NO_NODE:
            nodes[node.left].position = node.position + node.is_split
            nodes[node.left + 1].position = node.position + node.is_split * (1 + sizes[node.left])
