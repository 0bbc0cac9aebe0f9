"""The predictor's compact layout for sums over binary trees that send each row to one leaf.

It answers for a forest of 100 deep trees more than twice as fast as the general layout. It first converts every cell,
though, so a single tree can take half as long again with it, and uses the general one.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastmine.core import threads
from fastmine.table import Schema, Table
from fastmine_kernels.engine import binary_prediction as kernels
from fastmine_kernels.engine.structure import LEAF

if TYPE_CHECKING:
    from fastmine.engine.tree import Tree

_CACHED_NODES = 1 << 16  # with fewer, it matters more that the block stays in cache
_BLOCK_LEAVES = 1 << 22  # rows times trees, so that Ctrl-C takes effect soon
_FEW_COLUMNS = 32
# The bitsets may take so many 64-bit integers, and so many more for each node. Past that, they are too sparse.
_BITSET_ALLOWANCE = 1 << 22
_BITSET_ALLOWANCE_PER_NODE = 8


class BinaryForest(NamedTuple):
    nodes: np.ndarray
    bitsets: np.ndarray
    roots: np.ndarray
    n_codes: np.ndarray  # by column: its categories and one for a missing value, or 0 for numbers
    values: np.ndarray  # by leaf, and then a row of zeros
    max_depth: int
    columns: np.ndarray | None  # of a wide table, the few that the trees test; `nodes` and `n_codes` number these

    def block_rows(self, cached_rows: int) -> int:
        """The most rows to answer at once, where `cached_rows` of them would fit in the cache."""
        if self.columns is not None:  # then most cells are only checked, and need not stay
            cached_rows *= 4
        elif len(self.nodes) <= _CACHED_NODES:
            cached_rows //= 2
        return min(cached_rows, _BLOCK_LEAVES // len(self.roots))

    def add_values(self, table: Table, rows: slice, mask: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
        block, is_finite = table.block(rows, check=False), True
        if self.columns is not None:
            if block.flags.c_contiguous:
                picked = np.empty((len(block), len(self.columns)))
                is_finite = kernels.pick_columns(block, self.columns, picked)
            else:
                picked = block[:, self.columns]
                is_finite = not np.isinf(block).any()
            block = picked
        forest = self.nodes, self.bitsets, self.roots, self.n_codes, self.values, self.max_depth
        if not (is_finite and kernels.add_values(np.ascontiguousarray(block), mask, *forest, offsets, out)):
            table.block(rows)  # raises, naming the cell


def pack_binary_forest(
    trees: Sequence["Tree"], schema: Schema, votes: np.ndarray | None, n_threads: int
) -> BinaryForest | None:
    """None if the trees do not suit the layout."""
    n_leaves = [tree.n_leaves for tree in trees]
    if any(tree.spreads_missing or tree.node_count != 2 * n - 1 for tree, n in zip(trees, n_leaves, strict=True)):
        return None
    n_codes = np.array([len(column.categories) + 1 if column.is_nominal else 0 for column in schema.columns], np.int64)
    bitset_sizes = (n_codes + 63) // 64
    columns, places = _few_tested_columns(trees), np.arange(len(n_codes))
    if columns is not None:
        n_codes = n_codes[columns]
        places[columns] = range(len(columns))

    sizes = [(0, 0, (n_codes.max() + 63) // 64 + 1)]  # the bitsets start with an empty one, which numeric splits read
    for tree, own_leaves in zip(trees, n_leaves, strict=True):
        own_bitsets = bitset_sizes.take(tree.feature[tree.feature != LEAF]).sum() if n_codes.any() else 0
        sizes.append((tree.node_count, own_leaves, own_bitsets))
    starts = np.cumsum(sizes, axis=0, dtype=np.int64)
    n_nodes, all_leaves, all_bitsets = starts[-1].tolist()
    if len(n_codes) > kernels.MAX_COLUMNS or all_bitsets > _BITSET_ALLOWANCE + _BITSET_ALLOWANCE_PER_NODE * n_nodes:
        return None
    nodes, bitsets = np.empty(n_nodes, kernels.BINARY_NODE), np.zeros(all_bitsets, np.int64)
    values = np.zeros((all_leaves + 1, trees[0].value.shape[2]))

    def pack(index: int) -> bool:
        tree, own_values = trees[index], values[starts[index, 1] : starts[index + 1, 1]]
        leaf_values = tree.value[:, 0].take(np.flatnonzero(tree.feature == LEAF), axis=0)
        if votes is None:
            own_values[:] = leaf_values
        else:
            own_values[np.arange(len(own_values)), tree.heaviest_class(leaf_values)] = votes[index]
        by_node = tree.depth, tree.feature, tree.threshold, tree.missing_child
        branches = tree.branch_start, tree.branch_key, tree.branch_child
        return kernels.pack_tree(*by_node, *branches, places, n_codes, starts[index], nodes, bitsets)

    # Small trees spend their time in Python, which threads do not share.
    if not all(threads.run(pack, range(len(trees)), n_threads if n_nodes > 1000 * len(trees) else 1)):
        return None
    max_depth = max(tree.max_depth for tree in trees)
    return BinaryForest(nodes, bitsets, starts[:-1, 0].copy(), n_codes, values, max_depth, columns)


def _few_tested_columns(trees: Sequence["Tree"]) -> np.ndarray | None:
    """The columns that the trees test, if those are less than half of a wide table."""
    n_columns = trees[0].n_features
    if n_columns <= _FEW_COLUMNS:
        return None
    is_tested = np.zeros(n_columns, bool)
    is_tested[0] = True  # leaves read it
    for tree in trees:
        is_tested[tree.feature[tree.feature != LEAF]] = True
    return np.flatnonzero(is_tested) if 2 * is_tested.sum() < n_columns else None
