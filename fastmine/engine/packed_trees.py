"""The trees of a `BinaryForest` with details, each rebuilt when it is asked for."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastmine.engine.binary_forest import BinaryForest, batches
from fastmine.engine.builder import NodeSplits, NodeStats, build_tree, separate_trees
from fastmine.engine.tree import Tree
from fastmine_kernels.engine.binary_details import read_trees


class PackedTrees(Sequence[Tree]):
    """`nominal` marks the table's nominal columns."""

    def __init__(self, forest: BinaryForest, nominal: np.ndarray) -> None:
        self.forest, self.nominal = forest, nominal

    def __len__(self) -> int:
        return self.forest.n_trees

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return list(map(self.__getitem__, chosen))
        return self._unpack(slice(chosen, chosen + 1))[0]

    def __iter__(self) -> Iterator[Tree]:
        for batch in batches(self.forest.edges):
            yield from self._unpack(batch)

    def _unpack(self, trees: slice) -> list[Tree]:
        forest, edges = self.forest, self.forest.edges[trees.start : trees.stop + 1]
        places, depth = forest.preorder(edges)
        packed = forest.nodes, forest.bitsets, forest.values, forest.columns, forest.n_codes
        size, stack = len(depth), np.empty_like(depth)
        value = np.empty((size, forest.values.shape[1]))
        stats = NodeStats(depth, np.empty_like(depth), np.empty(size), np.empty(size), value)
        feature, missing_side, branch_counts = (np.empty_like(depth) for _ in range(3))
        by_node = feature, np.empty(size), missing_side, np.empty(size, bool), branch_counts
        room, n_branches = -1, 4 * size * bool(forest.n_codes.any())
        while room < n_branches:  # a second time, if that guess was too low
            room, keys, sides = n_branches, np.empty(n_branches), np.empty(n_branches, np.int32)
            details = forest.details, forest.first_details[trees]
            n_branches = read_trees(edges, places, *packed, *details, *by_node, keys, sides, *stats[1:], stack)
        splits = NodeSplits(*by_node, keys[:n_branches].copy(), sides[:n_branches].copy())
        joined = build_tree(stats, splits, self.nominal)
        return [joined] if len(edges) == 2 else separate_trees(joined)
