"""The binary trees of an ensemble in one set of arrays, which one kernel walks."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastmine.core import threads
from fastmine.engine.tree import LEAF, Tree
from fastmine.table import Schema, Table
from fastmine_kernels.engine import forest_prediction as walking

_CACHED_FORKS = 1 << 16  # with fewer, it matters more that the block stays in cache
_BLOCK_WALKS = 1 << 22  # rows times trees, so that Ctrl-C is heard
_WORDS_PER_NODE = 8  # past this, sets of categories are too sparse to keep as bits
_FEW_COLUMNS = 32
_FEW_WORDS = 1 << 22


class PackedTrees(NamedTuple):
    forks: np.ndarray
    words: np.ndarray
    roots: np.ndarray
    n_codes: np.ndarray
    values: np.ndarray
    max_depth: int
    used: np.ndarray | slice  # the table's columns that the forks and `n_codes` number

    def block_rows(self, n_cached: int) -> int:
        """The most rows to answer at once, where `n_cached` of them would fit in the cache."""
        if not isinstance(self.used, slice):  # then most cells are only checked, and need not stay
            n_cached *= 4
        elif len(self.forks) <= _CACHED_FORKS:
            n_cached >>= 1
        return min(n_cached, _BLOCK_WALKS // len(self.roots))

    def add(self, table: Table, rows: slice, heard: np.ndarray, out: np.ndarray, pitch: int) -> None:
        block, is_finite = table.block(rows, check=False), True
        if not isinstance(self.used, slice):
            if block.flags.c_contiguous:
                picked = np.empty((len(block), len(self.used)))
                block, is_finite = picked, walking.pick_columns(block, self.used, picked)
            else:
                block, is_finite = block[:, self.used], not np.isinf(block).any()
        if not (is_finite and walking.add_leaves(np.ascontiguousarray(block), heard, out, pitch, *self[:-1])):
            table.block(rows)  # raises, naming the cell


def pack_trees(
    trees: Sequence[Tree],
    columns: Sequence[np.ndarray],
    schema: Schema,
    outputs: Callable[[int, np.ndarray], np.ndarray],
    n_threads: int,
) -> PackedTrees | None:
    """None if the trees do not suit the kernel. `outputs` takes a tree's number and its leaves' values."""
    n_codes = np.array([(len(column.categories) + 1) * column.is_nominal for column in schema.columns], np.int64)
    used: np.ndarray | slice = slice(None)
    if len(n_codes) > _FEW_COLUMNS:
        is_tested = np.zeros(len(n_codes), bool)
        is_tested[0] = True  # leaves read it
        for tree, own in zip(trees, columns, strict=True):
            is_tested[own.take(tree.feature[tree.feature != LEAF])] = True
        if 2 * is_tested.sum() < len(n_codes):
            used, places = np.flatnonzero(is_tested), is_tested.cumsum() - 1
            n_codes, columns = n_codes[used], [places.take(own) for own in columns]
    n_words = (n_codes + 63) >> 6

    def sizes_of(index: int) -> tuple[int, int, int]:
        tree = trees[index]
        words = n_words[columns[index]].take(tree.feature[tree.feature != LEAF]).sum() if n_codes.any() else 0
        return tree.node_count, tree.n_leaves, int(words)

    firsts = np.cumsum([(0, 0, n_words.max() + 1), *map(sizes_of, range(len(trees)))], axis=0, dtype=np.int64)
    n_forks, n_leaves, all_words = firsts[-1].tolist()
    too_large = n_forks > walking.MAX_FORKS or len(n_codes) > walking.MAX_COLUMNS
    if too_large or all_words > _FEW_WORDS + _WORDS_PER_NODE * n_forks:
        return None
    forks, words = np.empty(n_forks, walking.FORK), np.zeros(all_words, np.int64)
    values = np.zeros((n_leaves + 1, trees[0].value.shape[2]))

    def pack(index: int) -> bool:
        tree = trees[index]
        leaves = tree.value[:, 0].take(np.flatnonzero(tree.feature == LEAF), axis=0)
        values[firsts[index, 1] : firsts[index + 1, 1]] = outputs(index, leaves)
        nodes = tree.depth, tree.feature, tree.threshold, tree.missing_child
        branches = tree.branch_start, tree.branch_key, tree.branch_child
        return walking.pack_tree(*nodes, *branches, columns[index], n_codes, firsts[index], forks, words)

    if not all(threads.run(pack, range(len(trees)), n_threads if n_forks > 1000 * len(trees) else 1)):
        return None
    max_depth = max(tree.max_depth for tree in trees)
    return PackedTrees(forks, words, firsts[:-1, 0].copy(), n_codes, values, max_depth, used)
