"""Grows the k-d tree, on threads if it is large, and lists its blocks."""

import numpy as np

from fastmine.core import threads
from fastmine_kernels.neighbors.distance import ReducedMetric
from fastmine_kernels.neighbors.tree import MAX_DEPTH, NODE, KDTree, fill_boxes, grow

TASK_CELLS = 1 << 18
_SUBTREES = 12  # about how many tasks grow the tree


def grow_tree(keys: np.ndarray, reduced: ReducedMetric, leaf_size: int, n_threads: int) -> KDTree:
    order = np.arange(len(keys))

    def split(start: int, end: int, size: int) -> np.ndarray:
        nodes = np.empty(2 * (end - start), NODE)  # memory that is never touched costs nothing
        buffers = np.empty((MAX_DEPTH + 2, 2), np.int64), np.empty(end - start, np.int64), np.empty(keys.shape[1])
        nodes = nodes[: grow(keys, reduced, order[start:end], size, nodes, *buffers)].copy()
        if start:
            nodes["start"] += start
            nodes["end"] += start
        return nodes

    if leaf_size >= len(keys) or keys.size <= TASK_CELLS:
        nodes = split(0, len(keys), leaf_size)
        tree = KDTree(nodes, np.zeros((len(nodes), 2, len(reduced.factors))), order)
        fill_boxes(tree, keys, np.arange(len(nodes) - 1, -1, -1))
        return tree
    top = split(0, len(keys), max(leaf_size, len(keys) // _SUBTREES, TASK_CELLS // 4 // keys.shape[1]))
    roots = np.flatnonzero(top["left"] == 0)
    subtrees = threads.run(
        lambda root: split(top["start"][root], top["end"][root], leaf_size), roots.tolist(), n_threads
    )
    ends = len(top) + np.cumsum([len(subtree) - 1 for subtree in subtrees])
    for root, subtree, end in zip(roots, subtrees, ends, strict=True):
        subtree["left"][subtree["left"] > 0] += end - len(subtree)
        top[root] = subtree[0]
    nodes = np.concatenate([top, *(subtree[1:] for subtree in subtrees)], dtype=NODE)

    tree = KDTree(nodes, np.zeros((len(nodes), 2, len(reduced.factors))), order)
    lower = [np.arange(end - 1, end - len(subtree), -1) for subtree, end in zip(subtrees, ends, strict=True)]
    threads.run(lambda chosen: fill_boxes(tree, keys, chosen), lower, n_threads)
    fill_boxes(tree, keys, np.arange(len(top) - 1, -1, -1))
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
