"""Grows the k-d tree, on threads if it is large, and lists its blocks."""

import numpy as np

from fastmine.core import threads
from fastmine.neighbors.columns import row_spans
from fastmine_kernels.neighbors.distance import ReducedMetric
from fastmine_kernels.neighbors.tree import MAX_DEPTH, NODE, KDTree, fill_boxes, gather, grow, locate, sort_by_place

TASK_CELLS = 1 << 18
_SUBTREE_POINTS = 1 << 14  # so many stay in the cache while their subtree grows
_SAMPLED = 64  # of each subtree's points, from which the nodes above it grow


def grow_tree(keys: np.ndarray, reduced: ReducedMetric, leaf_size: int, n_threads: int) -> KDTree:
    """The top of a large tree grows from a sample. So its levels take one pass over the keys, which threads share."""

    def split(own: np.ndarray, members: np.ndarray, size: int) -> np.ndarray:
        nodes = np.empty(2 * len(members), NODE)  # memory that is never touched costs nothing
        buffers = np.empty((MAX_DEPTH + 2, 2), np.int64), np.empty_like(members), np.empty(keys.shape[1])
        return nodes[: grow(own, reduced, members, size, nodes, *buffers)].copy()

    def whole(own: np.ndarray, members: np.ndarray) -> KDTree:
        nodes = split(own, members, leaf_size)
        tree = KDTree(nodes, np.zeros((len(nodes), 2, len(reduced.factors))), members)
        fill_boxes(tree, own, np.arange(len(nodes) - 1, -1, -1))
        return tree

    def subtree(root: int) -> KDTree:
        start = top["start"][root]
        members = order[start : top["end"][root]]
        if len(members) * keys.shape[1] > TASK_CELLS:
            tree = whole(keys, members)
        else:  # side by side, these keys fit the cache
            own = np.empty((len(members), keys.shape[1]))
            gather(keys, members, own)
            tree = whole(own, np.arange(len(own)))
            members[:] = members.take(tree.order)
        tree.nodes["start"] += start
        tree.nodes["end"] += start
        return tree._replace(order=members)

    order, size = np.arange(len(keys)), max(leaf_size, min(len(keys) // 12, _SUBTREE_POINTS), _SAMPLED)
    if leaf_size >= len(keys) or keys.size <= TASK_CELLS:
        return whole(keys, order)
    top = split(keys, order[:: size // _SAMPLED].copy(), _SAMPLED)
    places, starts = np.empty_like(order), np.zeros(top["end"][0] + 1, np.int64)
    threads.run(lambda span: locate(top, keys[span], places[span]), row_spans(keys), n_threads)
    sort_by_place(places, starts, order)
    top["start"], top["end"] = starts[top["start"]], starts[top["end"]]

    roots, inner = np.flatnonzero(top["left"] == 0), np.flatnonzero(top["left"])
    subtrees = threads.run(subtree, roots.tolist(), n_threads)
    n_nodes, top_boxes = len(top), np.zeros((len(top), 2, len(reduced.factors)))
    for root, (nodes, boxes, _) in zip(roots, subtrees, strict=True):
        nodes["left"] += (n_nodes - 1) * (nodes["left"] > 0)
        top[root], top_boxes[root] = nodes[0], boxes[0]
        n_nodes += len(nodes) - 1
    nodes = np.concatenate([part.view(np.int64) for part in (top, *(own.nodes[1:] for own in subtrees))]).view(NODE)
    tree = KDTree(nodes, np.concatenate([top_boxes, *(own.boxes[1:] for own in subtrees)]), order)
    fill_boxes(tree, keys, inner[::-1].copy())
    return tree


def sizes_of(tree: KDTree) -> np.ndarray:
    return tree.nodes["end"] - tree.nodes["start"]


def blocks_of(tree: KDTree, size: int) -> np.ndarray:
    """The first node on each path that is a leaf or has at most `size` points, in the tree's order."""
    left = tree.nodes["left"]
    opened = (left > 0) & (sizes_of(tree) > size)
    reached = np.concatenate([[0], left[opened], left[opened] + 1])
    blocks = reached[~opened[reached]]
    return blocks[np.argsort(tree.nodes["start"][blocks])]
