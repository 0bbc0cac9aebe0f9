"""The predictor's layout for sums over small binary trees, as in boosting. Its kernel module describes it.

Every split is tested on every row, so the time grows with a tree's leaves and not with its depth.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastmine.table import Schema, Table
from fastmine_kernels.engine import binned_prediction as kernels
from fastmine_kernels.engine import structure
from fastmine_kernels.engine.binned_prediction import LOWEST_BIN, SUBSETS_PER_BYTE, THRESHOLDS_PER_BYTE
from fastmine_kernels.engine.structure import LEAF
from fastmine_kernels.runtime.alignment import aligned

if TYPE_CHECKING:
    from fastmine.engine.tree import Tree

_BLOCK_SPLITS = 1 << 29  # rows times splits, so that Ctrl-C takes effect soon
_MAX_SUBSET_BYTES = 1 << 26
_MAX_OUTPUTS = 8  # of one tree; they are added one at a time


class BinnedForest(NamedTuple):
    columns: np.ndarray
    thresholds: np.ndarray
    subsets: np.ndarray
    splits: np.ndarray
    first_splits: np.ndarray  # by tree, and then the number of splits
    values: np.ndarray  # (outputs, leaves)

    def block_rows(self, cached_rows: int, n_columns: int) -> int:
        """The most rows to answer at once, where `cached_rows` of them would fit in the cache."""
        return max(kernels.TILE_ROWS, min(cached_rows, _BLOCK_SPLITS // self.values.shape[1]))

    def add_values(self, table: Table, rows: slice, offsets: np.ndarray, out: np.ndarray) -> None:
        block = table.block(rows, narrow=True)
        add = kernels.add_values_float32 if block.itemsize == 4 else kernels.add_values
        add(block, *self, offsets, out)


def are_small(most_nodes: int, n_outputs: int) -> bool:
    return most_nodes < 2 * kernels.MAX_LEAVES and n_outputs <= _MAX_OUTPUTS


def pack_binned_forest(trees: Sequence["Tree"], schema: Schema, votes: np.ndarray | None) -> BinnedForest | None:
    """None if the trees do not suit the layout. All their nodes are handled at once, as the trees may be thousands."""
    sizes = np.array([tree.node_count for tree in trees])
    if not are_small(sizes.max(), trees[0].value.shape[2]) or any(tree.spreads_missing for tree in trees):
        return None
    feature = np.concatenate([tree.feature for tree in trees])
    is_leaf, nodes = feature == LEAF, np.flatnonzero(feature != LEAF)
    right_children = _right_children(np.concatenate([tree.depth for tree in trees]), nodes)
    threshold = np.concatenate([tree.threshold for tree in trees])[nodes]
    is_nominal = schema.nominal[feature[nodes]]
    if right_children is None or np.isnan(threshold[~is_nominal]).any():
        return None

    roots = _starts(sizes)
    own_roots, leaves_before = roots.repeat(sizes)[nodes], _starts(is_leaf)
    splits = np.empty(len(nodes), kernels.BINNED_SPLIT)
    # Leaf numbers past 127 wrap around in a signed byte. That is harmless, as they are only tested for equality.
    splits["first_leaf"] = leaves_before[nodes] - leaves_before[own_roots]
    splits["right_leaf"] = leaves_before[right_children] - leaves_before[own_roots]
    missing_right = np.concatenate([tree.missing_child for tree in trees])[nodes] + own_roots == right_children

    tested, split_columns = np.unique(feature[nodes], return_inverse=True)
    # Each nominal split is a test of its own, while numeric splits share theirs if they have the same threshold.
    ranks, n_tests = _rank_in_columns(split_columns, np.where(is_nominal, nodes, threshold))
    columns, n_subset_bytes = _describe_columns(schema, tested, n_tests)
    if n_subset_bytes > _MAX_SUBSET_BYTES:
        return None
    own_bytes = np.where(is_nominal, ranks // SUBSETS_PER_BYTE, 2 * (ranks // THRESHOLDS_PER_BYTE) + missing_right)
    splits["byte"] = columns["first_byte"][split_columns] + own_bytes
    splits["mask"] = np.where(is_nominal, 1 << (ranks % SUBSETS_PER_BYTE), -1)
    splits["key"] = np.where(is_nominal, 0, LOWEST_BIN + ranks % THRESHOLDS_PER_BYTE)

    tables = (columns["start"][split_columns] + ranks // THRESHOLDS_PER_BYTE)[~is_nominal]
    thresholds = aligned((tables.max(initial=-1) + 1, THRESHOLDS_PER_BYTE + 1), np.float64)
    thresholds[:] = np.inf
    thresholds[tables, ranks[~is_nominal] % THRESHOLDS_PER_BYTE] = threshold[~is_nominal]

    subsets = np.zeros(n_subset_bytes, np.int8)
    first_splits = np.append(np.searchsorted(nodes, roots), len(nodes))
    if n_subset_bytes:
        for tree, first, last in zip(trees, first_splits, first_splits[1:], strict=False):
            own = slice(first, last)
            branches = nodes[own] - own_roots[own], tree.branch_start, tree.branch_key, tree.branch_child
            kernels.fill_subsets(columns, splits[own], split_columns[own], missing_right[own], *branches, subsets)
    values = np.concatenate([tree.outputs(None if votes is None else votes[at]) for at, tree in enumerate(trees)])
    return BinnedForest(columns, thresholds, subsets, splits, first_splits, values[is_leaf].T.copy())


def _right_children(depth: np.ndarray, nodes: np.ndarray) -> np.ndarray | None:
    """Of the splits at `nodes`, in trees laid end to end. None unless each has two children."""
    parent, first_child, last_child = np.empty((3, len(depth)), np.int32)
    structure.link(depth, parent, first_child, last_child)
    n_children = np.bincount(parent[parent >= 0], minlength=len(depth))
    return last_child[nodes] if (n_children[nodes] == 2).all() else None


def _rank_in_columns(columns: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each key's rank among the distinct keys of its column, and their number by column."""
    key_numbers = np.unique(keys, return_inverse=True)[1]
    pairs, places = np.unique(columns * len(keys) + key_numbers, return_inverse=True)
    counts = np.bincount(pairs // len(keys))
    return places - _starts(counts)[columns], counts


def _describe_columns(schema: Schema, tested: np.ndarray, n_tests: np.ndarray) -> tuple[np.ndarray, int]:
    """A `BINNED_COLUMN` for each tested column, and the bytes that the subsets of their categories take."""
    nominal = schema.nominal[tested]
    n_codes = nominal * np.array([len(schema.columns[index].categories) + 1 for index in tested], np.int64)
    n_tables = np.where(nominal, 0, -(-n_tests // THRESHOLDS_PER_BYTE))
    n_bytes = np.where(nominal, -(-n_tests // SUBSETS_PER_BYTE), 2 * n_tables)
    columns = np.empty(len(tested), kernels.BINNED_COLUMN)
    columns["index"], columns["n_codes"] = tested, n_codes
    columns["first_byte"], columns["n_bytes"] = _starts(n_bytes), n_bytes
    columns["start"] = np.where(nominal, _starts(n_codes * n_bytes), _starts(n_tables))
    return columns, int(n_codes @ n_bytes)


def _starts(sizes: np.ndarray) -> np.ndarray:
    return np.cumsum(sizes) - sizes
