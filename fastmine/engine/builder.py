"""The one builder of fitted trees.

A learner describes its nodes in preorder, and `build_tree` links them. A policy that writes NODE records as it grows
hands its chunks to `build_from_chunks`, with a function that puts their splits in the user's values.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmine.core import threads
from fastmine.engine.tree import NODE_DTYPES, Tree
from fastmine_kernels.engine import building as kernels
from fastmine_kernels.engine.building import HEAVIEST

__all__ = [
    "HEAVIEST",
    "NodeChunk",
    "NodeSplits",
    "NodeStats",
    "build_binary_tree",
    "build_from_chunks",
    "build_tree",
    "in_preorder",
    "lengthened",
    "midpoints",
    "separate_trees",
]

_TASK_NODES = 1 << 13

ValueLookup = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from columns, and ranks or rows in them, to values


class NodeStats(NamedTuple):
    """The training rows at each node."""

    depth: np.ndarray  # int32, as is the next
    n_rows: np.ndarray
    weight: np.ndarray
    impurity: np.ndarray
    value: np.ndarray  # (nodes, classes or 1)


class NodeSplits(NamedTuple):
    """Each node's test, as `Tree` has it, but with a child named by its position among its siblings, in int32."""

    feature: np.ndarray  # LEAF in a leaf
    threshold: np.ndarray  # LEAF in a leaf, and NaN in a node with branches
    missing_child: np.ndarray  # or HEAVIEST: a child without rows if there is one, or else the last of the heaviest
    saw_missing: np.ndarray
    n_branches: np.ndarray  # int32
    branch_key: np.ndarray  # category codes, rising within a node; these two hold all nodes' branches end to end
    branch_child: np.ndarray


class NodeChunk(NamedTuple):
    """Consecutive nodes of the preorder, which one task has grown."""

    place: tuple[int, int]  # sorts the chunks into preorder
    nodes: np.ndarray  # NODE records
    values: np.ndarray
    branches: np.ndarray  # in a form of the policy's own

    @classmethod
    def of(cls, top: np.void, nodes: np.ndarray, values: np.ndarray, branches: np.ndarray) -> "NodeChunk":
        """The chunk that begins with the open node `top`."""
        start, n_rows, depth = top.item()
        # A node without rows is a last child, so it precedes all others that start there, and the deepest comes first.
        return cls((start, depth if n_rows else -depth), nodes, values, branches)


def in_preorder(tops: np.ndarray, nodes: np.ndarray, values: np.ndarray, branches: np.ndarray) -> NodeChunk:
    """One chunk out of all a binary tree's nodes, in any order. `tops` has the open node of each."""
    order, n_branches = np.lexsort((tops["depth"], tops["start"])), nodes["n_branches"]
    sizes = n_branches[order]
    moves = n_branches.cumsum()[order] - sizes.cumsum()
    return NodeChunk((0, 0), nodes.take(order), values[order], branches[np.arange(len(branches)) + moves.repeat(sizes)])


def build_tree(stats: NodeStats, splits: NodeSplits, nominal: np.ndarray, *, spreads_missing: bool = False) -> Tree:
    """The tree takes over the arrays, and changes some. A leaf without rows gets its parent's value."""
    n_nodes = len(stats.depth)
    branch_start = np.empty(n_nodes + 1, np.int64)
    kernels.link_children(
        stats.depth,
        stats.n_rows,
        stats.weight,
        stats.value,
        splits.n_branches,
        branch_start,
        splits.missing_child,
        splits.branch_child,
        np.empty(n_nodes, np.int32),
    )
    return Tree(
        nominal=nominal.copy(),
        depth=stats.depth,
        feature=splits.feature,
        threshold=splits.threshold,
        missing_child=splits.missing_child,
        saw_missing=splits.saw_missing,
        branch_start=branch_start,
        branch_key=splits.branch_key,
        branch_child=splits.branch_child,
        value=stats.value.reshape(n_nodes, 1, -1),
        impurity=stats.impurity,
        n_node_samples=stats.n_rows,
        weighted_n_node_samples=stats.weight,
        spreads_missing=spreads_missing,
    )


def build_from_chunks(
    chunks: list[NodeChunk],
    read_splits: Callable[[np.ndarray, np.ndarray], NodeSplits],
    nominal: np.ndarray,
    n_threads: int,
) -> Tree:
    """`read_splits` gets the records and branches of consecutive nodes. The list is emptied, to free chunks early."""
    chunks.sort(key=lambda chunk: chunk.place)
    n_nodes, n_outputs = sum(len(chunk.nodes) for chunk in chunks), chunks[0].values.shape[1]
    depth, n_rows = np.empty(n_nodes, np.int32), np.empty(n_nodes, np.int32)
    weight, impurity, value = np.empty(n_nodes), np.empty(n_nodes), np.empty((n_nodes, n_outputs))

    def read(task: tuple[slice, list[NodeChunk]]) -> NodeSplits:
        span, own = task
        nodes, branches = own[0].nodes, np.concatenate([chunk.branches for chunk in own])
        if len(own) > 1:  # as bytes, since NumPy joins records slowly
            nodes = np.concatenate([chunk.nodes.view(np.uint8) for chunk in own]).view(nodes.dtype)
        np.concatenate([chunk.values for chunk in own], out=value[span])
        own.clear()
        kernels.unpack_stats(nodes, depth[span], n_rows[span], weight[span], impurity[span])
        return read_splits(nodes, branches)

    tasks = _tasks(chunks)
    chunks.clear()
    parts = threads.run(read, tasks, n_threads)
    splits = parts[0] if len(parts) == 1 else NodeSplits(*map(np.concatenate, zip(*parts, strict=True)))
    del parts
    return build_tree(NodeStats(depth, n_rows, weight, impurity, value), splits, nominal)


def build_binary_tree(chunks: list[NodeChunk], values: ValueLookup, nominal: np.ndarray, n_threads: int) -> Tree:
    """From chunks in which a branch is twice its category's rank or row, plus its side."""
    return build_from_chunks(chunks, functools.partial(_binary_splits, values), nominal, n_threads)


def _binary_splits(values: ValueLookup, nodes: np.ndarray, branches: np.ndarray) -> NodeSplits:
    feature, missing_side, n_branches = (np.empty(len(nodes), np.int32) for _ in range(3))
    threshold, cuts = np.empty(len(nodes)), np.empty((4, len(nodes)), np.int32)
    n_cuts = kernels.unpack_binary_splits(nodes, feature, missing_side, n_branches, threshold, cuts)
    owners, columns, below, above = cuts[:, :n_cuts]
    threshold.put(owners, midpoints(values(columns, below), values(columns, above)))
    keys = values(feature.repeat(n_branches), branches >> 1).astype(np.float64) if len(branches) else np.empty(0)
    sides = (branches & 1).astype(np.int32)
    return NodeSplits(feature, threshold, missing_side, missing_side != HEAVIEST, n_branches, keys, sides)


def _tasks(chunks: list[NodeChunk]) -> list[tuple[slice, list[NodeChunk]]]:
    """Runs of chunks that are long enough to be worth a task, and their nodes' span in the tree."""
    tasks = []
    first = start = stop = 0
    for last, chunk in enumerate(chunks, 1):
        stop += len(chunk.nodes)
        if stop - start >= _TASK_NODES or last == len(chunks):
            tasks.append((slice(start, stop), chunks[first:last]))
            first, start = last, stop
    return tasks


def separate_trees(joined: Tree) -> list[Tree]:
    """The trees whose nodes lie end to end in `joined`. They are views of its arrays."""
    edges = np.append(np.flatnonzero(joined.depth == 0), joined.node_count)
    roots, branch_edges = edges[:-1].astype(np.int32), joined.branch_start.take(edges)
    missing_child = np.maximum(joined.missing_child - roots.repeat(np.diff(edges)), -1)
    branch_child = joined.branch_child - roots.repeat(np.diff(branch_edges))
    for array in (missing_child, branch_child):
        array.setflags(write=False)
    shared = vars(joined) | {"missing_child": missing_child}
    by_node = [(name, shared[name]) for name in (*NODE_DTYPES, "value")]

    def part(nodes: slice, branches: slice) -> Tree:
        tree = object.__new__(Tree)  # its constructor would take as long as a small tree's growth
        own = vars(tree)
        own.update(shared)
        for name, array in by_node:
            own[name] = array[nodes]
        own["branch_start"] = joined.branch_start[nodes.start : nodes.stop + 1]
        if len(branch_child):
            own["branch_start"] = own["branch_start"] - branches.start
            own["branch_start"].setflags(write=False)
            own["branch_key"], own["branch_child"] = joined.branch_key[branches], branch_child[branches]
        return tree

    starts, firsts = edges.tolist(), branch_edges.tolist()
    return list(map(part, map(slice, starts, starts[1:]), map(slice, firsts, firsts[1:])))


def midpoints(below: np.ndarray, above: np.ndarray) -> np.ndarray:
    """Thresholds t with below <= t < above. Between the last value and the missing ones, t is infinite."""
    middle = below / 2 + above / 2
    return np.where((below <= middle) & (middle < above), middle, np.where(np.isnan(above), np.inf, below))


def lengthened(array: np.ndarray, length: int) -> np.ndarray:
    """A copy with zeros at its end, for a pool of nodes that has run out."""
    longer = np.zeros((length, *array.shape[1:]), array.dtype)
    items = array.view(np.uint8) if array.dtype.names else array  # as NumPy copies records slowly
    longer.view(items.dtype)[: len(items)] = items
    return longer
