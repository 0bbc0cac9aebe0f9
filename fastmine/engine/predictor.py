"""The predictor, which sends a table's rows down fitted trees. A single tree is a forest of one."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from fastmine.core import threads
from fastmine.core.progress import progress
from fastmine.engine.binary_forest import BinaryForest, pack_binary_forest
from fastmine.engine.binned_forest import BinnedForest, are_small, pack_binned_forest
from fastmine.engine.shapley import TreeShapley
from fastmine.table import Schema, Table
from fastmine.table.table import rows_of
from fastmine_kernels.engine import prediction
from fastmine_kernels.engine.prediction import NodeValues, PackedNodes
from fastmine_kernels.engine.structure import LEAF

if TYPE_CHECKING:
    from fastmine.engine.tree import Tree

Transform = Callable[[np.ndarray], np.ndarray]  # from an entry for each row to another

# From a block of rows, their (trees, rows) leaves, a mask and offsets, adds to `out` as `prediction.add_values` does.
LeafModels = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray], None]

_BLOCK_CELLS = 1 << 19
_BLOCK_ROWS = 1 << 14
_BLOCK_LEAVES = 1 << 18  # rows times trees: a block's leaves stay in cache, and Ctrl-C takes effect soon
_FEW_COLUMNS = 32
_NO_MASK = np.empty((0, 0), bool)


class Predictor:
    """Trees that have the same columns, categories and outputs, packed on first use for the prediction kernels.

    schema: that of the tables to come. With it, sums over binary trees take a quicker layout: a `BinnedForest` if the
        trees are small, or else a `BinaryForest`.
    votes: by tree. If given, a tree puts out its vote for its heaviest class, and not its shares of the classes.
    leaf_models: what the leaves hold, if that is not a constant. Nodes are numbered on from one tree to the next.
    packed: the trees in the binary layout, if that is how they are kept. `trees` may then rebuild each on demand.
    n_threads: for packing.
    """

    def __init__(
        self,
        trees: Sequence["Tree"],
        schema: Schema | None = None,
        *,
        votes: np.ndarray | None = None,
        leaf_models: LeafModels | None = None,
        packed: BinaryForest | None = None,
        n_threads: int = 1,
    ) -> None:
        self.trees = trees
        self.schema = schema
        self.votes = votes
        self.leaf_models = leaf_models
        self.n_threads = n_threads
        self.packed = packed
        self.n_outputs = packed.values.shape[1] if packed else trees[0].value.shape[2]
        self._same_columns = np.zeros(len(trees), np.int64)

    def map_leaves(
        self, table: Table, of_leaves: Transform, n_threads: int, of_values: Transform | None = None
    ) -> np.ndarray:
        """`Tree.map_leaves`, for a forest of one."""
        tree, n_columns = self.trees[0], table.n_columns
        if n_columns != tree.n_features:
            raise ValueError(f"The table has {n_columns} columns, but the tree was grown on {tree.n_features}.")
        if tree.spreads_missing:
            nodes = self._nodes if of_values else self._undivided_nodes
        else:
            nodes, of_values = self._nodes, None
        narrow = n_columns > _FEW_COLUMNS and not of_values  # most cells are never read, so none is converted

        def answer(rows: slice) -> np.ndarray:
            block = table.block(rows, narrow=narrow)
            find = prediction.find_leaves_float32 if block.itemsize == 4 else prediction.find_leaves
            by_tree = np.empty((1, len(block)), np.int64)
            find(block, nodes, by_tree)
            leaves = by_tree[0]
            answers = of_leaves(leaves)
            if of_values and len(divided := (tree.feature.take(leaves) != LEAF).nonzero()[0]):
                means = np.zeros((len(divided), self.n_outputs))
                divided_rows = np.ascontiguousarray(rows_of(block, divided))
                self._add_values(divided_rows, by_tree.take(divided, axis=1), _NO_MASK, self._same_columns, means)
                answers[divided] = of_values(means)
            return answers

        block_rows = min(_BLOCK_ROWS, _BLOCK_CELLS // n_columns)
        if table.n_rows <= block_rows:
            return answer(slice(0, table.n_rows))
        spans = threads.spans(table.n_rows, block_rows)
        return _gather(answer, spans, of_leaves(np.zeros(1, np.int64)), table.n_rows, n_threads)

    def total(
        self, table: Table, n_threads: int, finish: Transform = np.asarray, mask: np.ndarray | None = None
    ) -> np.ndarray:
        """The trees' outputs, added in their order. `mask` tells by tree and row which to include.

        `finish` turns a block's totals into its answers, so that the totals of all rows are never held at once.
        """
        return self._add_up(table, n_threads, finish, mask, self._same_columns, np.zeros(self.n_outputs))

    def accumulate(self, table: Table, n_threads: int, start: np.ndarray, finish: Transform = np.asarray) -> np.ndarray:
        """A boosted sum: from `start`, tree i adds its one value to column `i % len(start)`, in the trees' order.

        `finish` turns a block of these sums into its answers, and may overwrite it.
        """
        return self._add_up(table, n_threads, finish, None, np.arange(len(self.trees)) % len(start), start)

    def combine(self, table: Table, n_threads: int, finish: Transform) -> np.ndarray:
        """What `finish` makes, block by block, of the trees' outputs side by side."""
        width = len(self.trees) * self.n_outputs
        return self._add_up(table, n_threads, finish, None, np.arange(0, width, self.n_outputs), np.zeros(width))

    def map_places(
        self,
        table: Table,
        n_threads: int,
        of_places: Callable[[np.ndarray, slice], np.ndarray],
        mask: np.ndarray | None = None,
    ) -> np.ndarray:
        """For `packed` trees: `of_places(places, rows)` block by block, with the places of their `find_leaves`."""
        forest = self.packed
        assert forest is not None

        def answer(rows: slice) -> np.ndarray:
            return of_places(forest.find_leaves(table, rows, _NO_MASK if mask is None else mask[:, rows]), rows)

        n_threads = threads.useful_threads(n_threads, table.n_rows * forest.n_trees, nanoseconds_each=60)
        most_rows = min(
            _BLOCK_CELLS // table.n_columns, 4 * _BLOCK_LEAVES // forest.n_trees, -(-table.n_rows // n_threads)
        )
        like = of_places(np.empty((forest.n_trees, 0), np.uint32), slice(0, 0))
        return _gather(answer, threads.spans(table.n_rows, max(1, most_rows)), like, table.n_rows, n_threads)

    @functools.cached_property
    def shapley(self) -> TreeShapley:
        """For trees without `leaf_models`."""
        return TreeShapley(self._nodes, self._values)

    def _add_up(
        self,
        table: Table,
        n_threads: int,
        finish: Transform,
        mask: np.ndarray | None,
        offsets: np.ndarray,
        start: np.ndarray,
    ) -> np.ndarray:
        """Each tree adds its outputs to a copy of `start` for each row, from its own offset on."""
        n_trees, width = len(self.trees), len(start)
        # The first layout that suits the trees. A mask leaves out most rows, which the binned one cannot skip.
        binned = self._binned_forest if mask is None else None
        binary = None if binned else self._binary_forest
        nodes = None if binned or binary else self._nodes

        def answer(rows: slice) -> np.ndarray:
            out = np.empty((rows.stop - rows.start, width))
            out[:] = start
            included = _NO_MASK if mask is None else mask[:, rows]
            if binned:
                binned.add_values(table, rows, offsets, out)
            elif binary:
                binary.add_values(table, rows, included, offsets, out)
            elif nodes:
                block = np.ascontiguousarray(table.block(rows))
                leaves = np.empty((n_trees, len(block)), np.int64)
                prediction.find_leaves_contiguous(block, nodes, leaves)
                add = self.leaf_models or self._add_values
                add(block, leaves, included, offsets, out)
            return finish(out)

        # A tree stays in cache for a block of rows, so the blocks are as few as the threads allow.
        cached_rows = _BLOCK_CELLS // max(table.n_columns, 2 * width)
        layout = binned or binary
        most_rows = (
            layout.block_rows(cached_rows, table.n_columns)
            if layout
            else min(cached_rows // 2, _BLOCK_LEAVES // n_trees)
        )
        n_threads = threads.useful_threads(n_threads, table.n_rows * n_trees, nanoseconds_each=2 if binned else 60)
        n_blocks = n_threads * -(-table.n_rows // (max(1, most_rows) * n_threads))
        if n_blocks == 1:
            return answer(slice(0, table.n_rows))
        spans = threads.spans(table.n_rows, -(-table.n_rows // n_blocks))
        with progress("predicting", table.n_rows) as advance:

            def answer_and_advance(rows: slice) -> np.ndarray:
                answers = answer(rows)
                advance(len(answers))
                return answers

            return _gather(answer_and_advance, spans, finish(np.zeros((1, width))), table.n_rows, n_threads)

    def _add_values(
        self, block: np.ndarray, leaves: np.ndarray, mask: np.ndarray, offsets: np.ndarray, out: np.ndarray
    ) -> None:
        prediction.add_values(block, leaves, mask, self._nodes, self._values, offsets, out)

    @functools.cached_property
    def _binned_forest(self) -> BinnedForest | None:
        if self.schema is None or self.leaf_models:
            return None
        if self.packed and not are_small(np.diff(self.packed.edges).max(), self.n_outputs):
            return None
        return pack_binned_forest(list(self.trees), self.schema, self.votes)

    @functools.cached_property
    def _binary_forest(self) -> BinaryForest | None:
        if self.schema is None or self.leaf_models:
            return None
        return self.packed or pack_binary_forest(self.trees, self.schema, self.votes, self.n_threads)

    @functools.cached_property
    def _nodes(self) -> PackedNodes:
        """A row that is to be divided stops at the split that divides it."""
        trees = list(self.trees)
        missing_children = [
            np.arange(tree.node_count, dtype=np.int32) if tree.spreads_missing else tree.missing_child for tree in trees
        ]
        return _pack_nodes(trees, missing_children)

    @functools.cached_property
    def _undivided_nodes(self) -> PackedNodes:
        """Every row reaches one leaf."""
        return _pack_nodes(self.trees, [tree.missing_child for tree in self.trees])

    @functools.cached_property
    def _values(self) -> NodeValues:
        roots, trees, classes = self._nodes.roots, list(self.trees), np.arange(self.n_outputs)
        if self.votes is None:
            voting = np.empty(0), np.empty(0, np.int64), np.empty((0, 0), np.int64)
        else:
            tie_orders = np.array([classes if tree.tie_order is None else tree.tie_order for tree in trees])
            voting = self.votes.copy(), _join([tree.best_class for tree in trees]), tie_orders
        values = NodeValues(
            _join([tree.value[:, 0] for tree in trees]),
            _join([tree.weighted_n_node_samples for tree in trees]),
            _join_shifted([tree.subtree_ends for tree in trees], roots),
            *voting,
        )
        _freeze(*values)
        return values


def _gather(
    answer: Callable[[slice], np.ndarray], spans: list[slice], like: np.ndarray, n_rows: int, n_threads: int
) -> np.ndarray:
    """The answers for all the spans of rows in one array, whose rows have the shape and type of those of `like`."""
    answers = np.empty((n_rows, *like.shape[1:]), like.dtype)
    threads.run(lambda rows: np.copyto(answers[rows], answer(rows)), spans, n_threads)
    return answers


def _pack_nodes(trees: Sequence["Tree"], missing_children: list[np.ndarray]) -> PackedNodes:
    roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
    first_branches = np.cumsum([0, *(len(tree.branch_key) for tree in trees[:-1])])
    children = (
        _join_shifted([tree.children_left for tree in trees], roots),  # asking for these checks each tree
        _join_shifted([tree.children_right for tree in trees], roots),
        _join_shifted(missing_children, roots),
    )
    feature = _join([tree.feature for tree in trees])
    threshold = _join([tree.threshold for tree in trees])
    keys = _join([tree.branch_key for tree in trees])
    starts = _join_shifted([*(tree.branch_start[:-1] for tree in trees[:-1]), trees[-1].branch_start], first_branches)
    branches = trees[0].nominal, starts, keys, _join_shifted([tree.branch_child for tree in trees], roots)

    has_intervals = not np.isfinite(keys).all()  # the last of a node's intervals ends at infinity
    splits = np.empty(len(feature) + (len(keys) if has_intervals else 0), prediction.SPLIT)
    bitsets = np.zeros(len(keys) + 1, np.uint64)
    only_thresholds = prediction.pack(feature, threshold, *children, *branches, splits, bitsets)
    _freeze(roots, splits, bitsets, feature, *branches)
    return PackedNodes(roots, splits, bitsets, only_thresholds, feature, *branches)


def _join(arrays: list[np.ndarray]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _join_shifted(arrays: list[np.ndarray], shifts: np.ndarray) -> np.ndarray:
    return _join([array + shift if shift else array for array, shift in zip(arrays, shifts.tolist(), strict=True)])


def _freeze(*arrays: np.ndarray) -> None:
    """Numba matches a tuple to a kernel's signature only if its arrays are read-only, as declared."""
    for array in arrays:
        array.setflags(write=False)
