"""The predictor's compact layout for sums over binary trees that send each row to one leaf.

It answers for a forest of 100 deep trees more than twice as fast as the general layout. It first converts every cell,
though, so a single tree can take half as long again with it, and uses the general one.

With its `details` it holds all that the trees do, and is the only form in which a forest keeps them.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from fastmine.core import parameters, threads
from fastmine.core.saveable import Saveable, all_within, has_form
from fastmine.table import Schema, Table
from fastmine_kernels.engine import binary_details, binary_layout, binary_prediction
from fastmine_kernels.engine.binary_layout import BINARY_NODE, HAS_IMPURITY, MAX_BITSET_BYTES, MAX_COLUMNS

if TYPE_CHECKING:
    from fastmine.engine.tree import Tree

MAX_SIZE = 2**31 - 1  # nodes and branches in all

_CACHED_NODES = 1 << 16  # with fewer, it matters more that the block stays in cache
_BATCH_NODES = 1 << 15  # smaller trees share a call of the kernels
_BLOCK_LEAVES = 1 << 22  # rows times trees, so that Ctrl-C takes effect soon
_FEW_COLUMNS = 32
# Bitsets over very many categories are mostly empty. For each node, they may take so many bytes more than the branches
# that they replace: in a form that is stored, which must be smaller than the trees; and in a copy for prediction.
_STORED_BITSET_BYTES, _COPIED_BITSET_BYTES = 32, 64
_SPARE_BITSET_BYTES = 1 << 25  # and so many more in a copy, for all its trees
_BRANCH_BYTES = 12
_NO_OFFSETS, _NO_OUT, _NO_PLACES = np.empty(0, np.int64), np.empty((0, 0)), np.empty((0, 0), np.uint32)


@dataclass(frozen=True, eq=False, repr=False)
class BinaryForest(Saveable, tag="BinaryForest"):
    """The kernels' `binary_layout.py` describes the first four arrays, and `binary_details.py` the last two."""

    nodes: np.ndarray
    edges: np.ndarray
    bitsets: np.ndarray
    values: np.ndarray
    columns: np.ndarray  # all the table's or, if it is wide, the few that the trees test; `nodes` number these
    n_codes: np.ndarray  # for each of those: its categories and one for a missing value, or 0 for numbers
    max_depth: int
    details: np.ndarray  # these two are empty in a copy that only predicts
    first_details: np.ndarray  # by tree

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    @property
    def n_trees(self) -> int:
        return len(self.edges) - 1

    def block_rows(self, cached_rows: int, n_columns: int) -> int:
        """The most rows to answer at once, where `cached_rows` of them would fit in the cache."""
        if len(self.columns) < n_columns:  # then most cells are only checked, and need not stay
            cached_rows *= 4
        elif len(self.nodes) <= _CACHED_NODES:
            cached_rows //= 2
        return min(cached_rows, _BLOCK_LEAVES // self.n_trees)

    def add_values(self, table: Table, rows: slice, mask: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
        self._walk(table, rows, mask, offsets, out, _NO_PLACES)

    def find_leaves(self, table: Table, rows: slice, mask: np.ndarray) -> np.ndarray:
        """By tree and row, the place in `nodes` of the row's leaf; 0 if a mask that is not empty leaves it out."""
        places = np.empty((self.n_trees, rows.stop - rows.start), np.uint32)
        self._walk(table, rows, mask, _NO_OFFSETS, _NO_OUT, places)
        return places

    def means_and_impurities(self, leaves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the leaves at these places, in regression trees that have their details. A split gives any numbers."""
        keys = self.nodes["key"][leaves]
        rows, is_impure = keys.astype(np.uint32), keys & HAS_IMPURITY != 0
        return self.values.take(rows, mode="clip"), self.values.take((rows + 1) * is_impure, mode="clip")

    @functools.cached_property
    def node_numbers(self) -> np.ndarray:
        """By place, each node's index in its own `Tree`."""
        numbers = np.empty(len(self.nodes), np.int32)
        for trees in batches(self.edges):
            edges = self.edges[trees.start : trees.stop + 1]
            numbers[self.preorder(edges)[0]] = np.arange(edges[0], edges[-1]) - edges[:-1].repeat(np.diff(edges))
        return numbers

    def preorder(self, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The place and the depth of each node of the trees between some consecutive `edges`."""
        places, depth = np.empty(edges[-1] - edges[0], np.uint32), np.empty(edges[-1] - edges[0], np.int32)
        binary_layout.list_places(edges, self.nodes, places, depth)
        return places, depth

    def tested_columns(self, tree: int | None = None) -> np.ndarray:
        """Those of the table's columns that one tree tests, or that any does."""
        return self._all_tested if tree is None else self._checked_columns(self.edges[tree : tree + 2])

    def fits(self, schema: Schema) -> bool:
        """A column that no tree tests may have lost its categories when the model was saved."""
        if self.columns[-1] >= len(schema.columns):
            return False
        tested = np.searchsorted(self.columns, self._all_tested)
        return np.array_equal(self.n_codes[tested], _count_codes(schema)[self._all_tested])

    def check_state(self) -> None:
        """Every index is in range and leads downwards, so that no kernel can read out of bounds or loop."""
        columns, edges, values = self.columns, self.edges, self.values
        forms = [(self.nodes, BINARY_NODE), (self.bitsets, np.uint8), (self.details, np.uint64)]
        valid = (
            all(has_form(array, dtype, array.size) and array.size for array, dtype in forms)
            and all(has_form(array, np.int64, columns.size) for array in (columns, self.n_codes))
            and has_form(edges, np.int64, edges.size)
            and has_form(self.first_details, np.int64, edges.size - 1)
            and (values.dtype, values.ndim, values.flags.c_contiguous) == (np.float64, 2, True)
            and 0 < len(values) < HAS_IMPURITY
            and values.shape[1] > 0
            and not (values[0].any() or self.bitsets[0])
            and len(self.bitsets) <= MAX_BITSET_BYTES
            and 0 < len(columns) <= MAX_COLUMNS
            and all_within(columns, np.append(0, columns[:-1] + 1), MAX_SIZE)
            and all_within(self.n_codes, 0, MAX_SIZE)
            and edges[0] == 0
            and edges[-1] == len(self.nodes) <= MAX_SIZE
            and (edges[:-1] < edges[1:]).all()
            and parameters.is_integer(self.max_depth)
            and 0 <= self.max_depth < len(self.nodes)
        )
        if not valid:
            raise ValueError("the forest's arrays have the wrong type or shape")
        self.tested_columns()

    @functools.cached_property
    def _all_tested(self) -> np.ndarray:
        return self._checked_columns(self.edges)

    def _checked_columns(self, edges: np.ndarray) -> np.ndarray:
        has_parent, is_tested = np.empty(np.diff(edges).max(), bool), np.zeros((3, len(self.columns)), bool)
        arrays, (_, has_threshold, has_subset) = (self.nodes, self.bitsets, self.values, self.n_codes), is_tested
        if not binary_layout.check_trees(edges, *arrays, has_parent, is_tested) or self.n_codes[has_threshold].any():
            raise ValueError("the forest's nodes do not link up")
        return self.columns[has_threshold | has_subset]

    def _walk(self, table: Table, rows: slice, mask: np.ndarray, *outputs: np.ndarray) -> None:
        block, is_finite = table.block(rows, check=False), True
        if len(self.columns) < table.n_columns:
            if block.flags.c_contiguous:
                picked = np.empty((len(block), len(self.columns)))
                is_finite = binary_prediction.pick_columns(block, self.columns, picked)
            else:
                picked = block[:, self.columns]
                is_finite = not np.isinf(block).any()
            block = picked
        forest = self.nodes, self.bitsets, self.edges[:-1], self.n_codes, self.values, self.max_depth
        if not (is_finite and binary_prediction.add_values(np.ascontiguousarray(block), mask, *forest, *outputs)):
            table.block(rows)  # raises, naming the cell


def batches(edges: np.ndarray) -> Iterator[slice]:
    """Runs of trees with enough nodes to repay a call of the kernels."""
    firsts = np.flatnonzero(np.diff(edges[:-1] // _BATCH_NODES, prepend=-1))
    return itertools.starmap(slice, itertools.pairwise([*firsts.tolist(), len(edges) - 1]))


def pack_binary_forest(
    trees: Sequence["Tree"], schema: Schema, votes: np.ndarray | None, n_threads: int
) -> BinaryForest | None:
    """A copy of the trees that only predicts, or None if they do not suit the layout."""

    def pack(batch: slice) -> BinaryForest | None:
        spare_bytes = _SPARE_BITSET_BYTES * len(trees[batch]) // len(trees)
        return _pack(trees[batch], schema, None if votes is None else votes[batch], spare_bytes)

    joiner = ForestJoiner(len(schema.columns), len(trees))
    parts = threads.run(pack, list(batches(_edges_of(trees))), n_threads)
    return joiner.finish(n_threads) if all(part and joiner.add(part) for part in parts) else None


def pack_whole(trees: Sequence["Tree"], schema: Schema) -> BinaryForest | None:
    """The trees with their details, or None if they do not suit the layout."""
    return None if any(tree.tie_order is not None for tree in trees) else _pack(trees, schema, None, None)


def _pack(
    trees: Sequence["Tree"], schema: Schema, votes: np.ndarray | None, spare_bytes: int | None
) -> BinaryForest | None:
    """`spare_bytes` is for the bitsets of a copy that only predicts. Without it, the details are kept."""

    @functools.cache
    def joined(name: str) -> np.ndarray:
        return getattr(trees[0], name) if len(trees) == 1 else np.concatenate([getattr(tree, name) for tree in trees])

    edges, feature, n_codes = _edges_of(trees), joined("feature"), _count_codes(schema)
    if any(tree.spreads_missing for tree in trees):
        return None
    n_splits = np.bincount(feature[feature >= 0], minlength=len(n_codes))
    columns, n_bytes = _columns_to_keep(n_splits > 0), 1 + n_splits @ ((n_codes + 7) // 8)
    allowed = (
        _STORED_BITSET_BYTES * len(feature)
        if spare_bytes is None
        else _COPIED_BITSET_BYTES * len(feature) + spare_bytes
    )
    if len(columns) > MAX_COLUMNS or n_bytes > min(
        allowed + _BRANCH_BYTES * len(joined("branch_key")), MAX_BITSET_BYTES
    ):
        return None

    if votes is None:
        value = joined("value")[:, 0]
    else:
        value = np.concatenate([tree.outputs(vote) for tree, vote in zip(trees, votes, strict=True)])
    n_leaves, n_outputs = len(feature) - n_splits.sum(), value.shape[1]
    impurity = joined("impurity") if spare_bytes is None and n_outputs == 1 else np.empty(0)
    nodes, bitsets = np.empty(len(feature), BINARY_NODE), np.zeros(n_bytes, np.uint8)
    values = np.empty((1 + n_leaves * (2 if len(impurity) else 1), n_outputs))
    values[0] = 0
    places = np.zeros(len(n_codes), np.int64)
    places[columns] = np.arange(len(columns))
    tests = feature, joined("threshold"), joined("missing_child")
    branches = joined("branch_start"), joined("branch_key"), joined("branch_child")
    given = edges, joined("depth"), *tests, *branches, value, impurity, places, n_codes[columns]
    if not (n_values := binary_layout.pack_trees(*given, nodes, bitsets, values)):
        return None

    details, first_details = np.empty(0, np.uint64), np.empty(0, np.int64)
    if spare_bytes is None:
        n_numbers = len(feature) * (6 + n_outputs) + len(joined("branch_key"))
        details = np.empty(n_numbers * binary_details.MOST_BITS // 64 + 2 * len(trees), np.uint64)
        first_details, stack = np.empty(len(trees), np.int64), np.empty(len(feature), np.int32)
        stats = value, joined("impurity"), joined("n_node_samples"), joined("weighted_n_node_samples")
        by_node = *tests, joined("saw_missing"), *branches, *stats
        details = details[: binary_details.write_details(edges, *by_node, stack, details, first_details)]
    max_depth = int(joined("depth").max())
    return BinaryForest(
        nodes, edges, bitsets, values[:n_values], columns, n_codes[columns], max_depth, details, first_details
    )


class ForestJoiner:
    """Copies forests into one as they come, so that each can be dropped at once. About `n_trees` are to come in all."""

    def __init__(self, n_columns: int, n_trees: int) -> None:
        self._n_trees, self._max_depth = n_trees, 0
        self._is_kept, self._n_codes = np.zeros(n_columns, bool), np.zeros(n_columns, np.int64)
        self._arrays = {name: _GrowingArray() for name in ("nodes", "values", "bitsets", "details")}
        self._edges: list[int] = []
        self._first_details: list[int] = []
        self._moves: list[tuple[slice, np.ndarray, np.ndarray]] = []  # each part's nodes, shifts and columns

    def add(self, part: BinaryForest) -> bool:
        """Returns False, having added nothing, if the whole would be too large for the layout."""
        n_nodes, n_values, n_bytes, n_words = (array.length for array in self._arrays.values())
        is_kept = self._is_kept.copy()
        is_kept[part.columns] = True
        is_too_long = n_nodes + len(part.nodes) > MAX_SIZE or n_bytes + len(part.bitsets) > MAX_BITSET_BYTES
        if is_too_long or np.count_nonzero(is_kept) > MAX_COLUMNS:
            return False
        self._is_kept, self._max_depth = is_kept, max(self._max_depth, part.max_depth)
        self._n_codes[part.columns] = np.maximum(self._n_codes[part.columns], part.n_codes)
        self._edges += (part.edges[:-1] + n_nodes).tolist()
        self._first_details += (part.first_details + n_words).tolist()
        shared = int(n_nodes > 0)  # the zeros with which the values and the bitsets begin
        pieces = part.nodes, part.values[shared:], part.bitsets[shared:], part.details
        for array, piece in zip(self._arrays.values(), pieces, strict=True):
            array.extend(piece, self._n_trees / len(self._edges))
        shifts = np.array([n_nodes, n_values - shared, n_bytes - shared])
        self._moves.append((slice(n_nodes, n_nodes + len(part.nodes)), shifts, part.columns))
        return True

    def finish(self, n_threads: int) -> BinaryForest:
        """Call it once, after at least one part has been added."""
        nodes, values, bitsets, details = (array.finish() for array in self._arrays.values())
        columns = _columns_to_keep(self._is_kept)

        def relocate(move: tuple[slice, np.ndarray, np.ndarray]) -> None:
            binary_layout.relocate(nodes[move[0]], move[1], np.searchsorted(columns, move[2]))

        threads.run(relocate, self._moves, threads.useful_threads(n_threads, len(nodes), nanoseconds_each=2))
        edges, first_details = np.array([*self._edges, len(nodes)]), np.array(self._first_details, np.int64)
        n_codes = self._n_codes[columns]
        return BinaryForest(nodes, edges, bitsets, values, columns, n_codes, self._max_depth, details, first_details)


class _GrowingArray:
    """It reserves room for the expected length, which takes no memory until it is written."""

    def __init__(self) -> None:
        self.length = 0
        self._items = np.empty(0)

    def extend(self, piece: np.ndarray, growth_expected: float) -> None:
        length = self.length + len(piece)
        shape = int(1.1 * length * max(growth_expected, 1)), *piece.shape[1:]
        if not self.length:
            self._items = np.empty(shape, piece.dtype)
        elif length > len(self._items):
            self._items.resize(shape, refcheck=False)  # the system moves a large array without copying it
        self._items[self.length : length].view(np.uint8)[:] = piece.view(np.uint8)  # as NumPy copies records slowly
        self.length = length

    def finish(self) -> np.ndarray:
        self._items.resize((self.length, *self._items.shape[1:]), refcheck=False)
        return self._items


def _edges_of(trees: Sequence["Tree"]) -> np.ndarray:
    return np.cumsum([0, *(tree.node_count for tree in trees)])


def _count_codes(schema: Schema) -> np.ndarray:
    n_codes, nominal = np.zeros(len(schema.columns), np.int64), np.flatnonzero(schema.nominal)
    n_codes[nominal] = [len(schema.columns[index].categories) + 1 for index in nominal.tolist()]
    return n_codes


def _columns_to_keep(is_tested: np.ndarray) -> np.ndarray:
    """Only the tested ones, if those are less than half of a wide table or it is too wide. Leaves read the first."""
    tested, n_columns = np.union1d(0, np.flatnonzero(is_tested)), len(is_tested)
    is_few = n_columns > max(_FEW_COLUMNS, 2 * len(tested))
    return tested if is_few or n_columns > MAX_COLUMNS else np.arange(n_columns)
