"""A tree that grows from tallies, in any order, into the very tree that the engine grows from rows.

Nodes are numbered as they are made, from 0 at the root. A grower repeats three steps: `add_leaves` records new nodes by
their totals, the grower fills a `level` with their best cuts, and `split_best` makes their children.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastmine.engine.binary import TreeParams, grow_tree
from fastmine.engine.builder import NodeChunk, build_binary_tree, lengthened, midpoints
from fastmine.engine.categories import complete_branches, new_orders, size_in_bytes
from fastmine.engine.dataset import MAX_ROWS, build_dataset
from fastmine.engine.gain_floor import GainFloor
from fastmine.engine.ties import column_order
from fastmine.engine.tree import LEAF, Tree
from fastmine.out_of_core.weights import ClassWeights
from fastmine.table import Schema, Table
from fastmine_kernels.engine import building as engine
from fastmine_kernels.engine import criteria
from fastmine_kernels.engine.search.best import NO_PLACE, SPLIT
from fastmine_kernels.out_of_core import nodes as kernels
from fastmine_kernels.out_of_core.nodes import Level
from fastmine_kernels.runtime.intrinsics import LANES

NODE = np.dtype(
    [
        ("threshold", np.float64),
        ("cost", np.float64),
        ("centre", np.float64),  # a numeric target is tallied about this
        ("priority", np.float64),  # the least gain of the splits above it, for `max_leaf_nodes`
        ("first_branch", np.int64),
        ("n_branches", np.int32),
        ("column", np.int32),
        ("left", np.int32),  # the right child is the next
        ("missing_side", np.int32),  # 0 left, 1 right, -1 if there were none
        ("start", np.int32),  # the rows in the leaves to its left
        ("rows", np.int32),
        ("depth", np.int32),
    ],
    align=True,
)
_TABULATED = 1 << 14  # rows; the entropy of more takes logarithms
_FINISHED_NODE_BYTES = 200  # in the chunks, the tree and its links
_FINISHED_BRANCH_BYTES = 64
_HISTOGRAM_ITEMS = 1 << 14


class BestSplits(NamedTuple):
    """The best split of each of some nodes."""

    column: np.ndarray  # -1 if there is none
    cost: np.ndarray
    below: np.ndarray  # the values on either side of a cut; NaN if only missing values are above
    above: np.ndarray
    missing_side: np.ndarray
    left: np.ndarray  # tallies
    n_branches: np.ndarray  # the categories present, if the column is nominal
    branches: np.ndarray  # of all the nodes, end to end: twice each category, in order, plus its side

    def of(self, chosen: np.ndarray) -> "BestSplits":
        """The splits of the nodes in a mask."""
        *by_node, branches = self
        return BestSplits._make([*(field[chosen] for field in by_node), branches[chosen.repeat(self.n_branches)]])


class _Part(NamedTuple):
    """Consecutive nodes of the preorder."""

    records: np.ndarray  # the engine's
    values: np.ndarray
    branches: np.ndarray
    thresholds: np.ndarray


def check_rows(n_rows: int) -> None:
    if n_rows > MAX_ROWS:
        raise ValueError(f"The table has {n_rows:,} rows, and a tree takes at most {MAX_ROWS:,}.")


class Frontier:
    def __init__(
        self,
        params: TreeParams,
        schema: Schema,
        n_classes: int,
        n_rows: int,
        weights: ClassWeights | None = None,
        y_unit: float = 1,
    ) -> None:
        """`n_classes` is 0 for a numeric target, whose tallies are then in units of `y_unit`."""
        check_rows(n_rows)
        self.params, self.schema = params, schema
        self.n_classes, self.n_rows, self.y_unit = n_classes, n_rows, y_unit
        self.width = n_classes or 3
        self.weights = weights or ClassWeights(np.ones(self.width), n_rows, 1.0)
        self.is_weighted = bool((self.weights.by_class != 1).any())
        self.stride = (self.width + LANES) & -LANES
        self.max_depth = min(params.max_depth or n_rows, params.max_leaves or n_rows)
        self._power = criteria.POWERS.get(params.criterion, 2.0)
        self._min_gain = params.min_gain / y_unit / y_unit ** (self._power - 1) * self.weights.total
        self._min_weight = params.min_weight * self.weights.total
        self._terms = np.empty(min(n_rows + 1, _TABULATED))
        criteria.fill_terms(params.criterion, self._terms, slice(0, len(self._terms)))
        self._categories = new_orders(schema, n_classes, params.shrink_categories)  # the root's search fills them in
        self._n_values = np.diff(self._categories.starts)  # of each nominal column, with missing values as one
        self._column_order = np.arange(len(schema.columns))
        self._nodes = np.zeros(1, NODE)
        self._totals = np.zeros((1, self.stride))
        self._branches = np.empty(0, np.int64)
        self._n_nodes, self._n_branches = 1, 0
        self._nodes[["column", "missing_side", "priority", "rows"]] = LEAF, -1, math.inf, n_rows
        self._gain_floor = GainFloor(params.max_leaves) if params.max_leaves else None
        self._grafts: dict[int, _Part] = {}
        self._grafted_bytes = 0
        self.n_evaluated = 0

    @property
    def nodes(self) -> np.ndarray:
        return self._nodes[: self._n_nodes]

    @property
    def branches(self) -> np.ndarray:
        return self._branches[: self._n_branches]

    @property
    def nbytes(self) -> int:
        """The most that the tree so far takes, which is while it is being finished."""
        arrays = self._nodes, self._totals, self._branches
        own = sum(array.nbytes for array in arrays) + size_in_bytes(self._categories)
        return own + self.finished_bytes(self._n_nodes, self._n_branches) + self._grafted_bytes

    def slot_bytes(self, rows: np.ndarray) -> np.ndarray:
        """The most that nodes with these rows each add to a `level`."""
        n_branches = np.minimum(rows.astype(np.int64) * np.count_nonzero(self._n_values), self._n_values.sum())
        return (len(self.schema.columns) + 2) * (SPLIT.itemsize + 8 * self.stride + 32) + 4 * n_branches

    def add_leaves(self, ids: np.ndarray, totals: np.ndarray, centres: np.ndarray | float = 0.0) -> np.ndarray:
        """Records new nodes as leaves, from unweighted totals. Returns those of them that need a search."""
        self._totals[ids, : totals.shape[1]] = totals
        level, params = self._level(self._totals[ids], 0), self.params
        self._nodes["cost"][ids], self._nodes["centre"][ids] = level.costs, centres
        return ids[
            (level.costs > np.maximum(level.margins, self._min_gain - level.margins))
            & (self._nodes["depth"][ids] < self.max_depth)
            & (self._nodes["rows"][ids] >= max(params.min_rows_to_split, 2 * params.min_rows))
        ]

    def remaining_work(self, ids: np.ndarray) -> float:
        """A guess, for the progress bar: rows times levels to go."""
        rows, depth = self._nodes["rows"][ids], self._nodes["depth"][ids]
        return float(rows @ np.minimum(2 * np.log2(rows), self.max_depth - depth))

    def level(self, ids: np.ndarray) -> Level:
        """An empty record of the search of some nodes."""
        level = self._level(self._totals[ids], len(self.schema.columns), is_root=0 in ids)
        level.splits[["limit", "score", "place"]] = np.inf, np.inf, NO_PLACE
        return level

    def split_best(self, ids: np.ndarray, level: Level) -> tuple[np.ndarray, np.ndarray]:
        """Splits each searched node by its best column. Returns what `split` does."""
        slots, columns = np.arange(len(ids)), np.empty(len(ids), np.int64)
        kernels.choose_columns(level, self._column_order, np.empty(len(self._column_order), SPLIT), columns)
        if level.is_root and self.params.ties_by_root_gain:
            self._column_order = column_order(level.splits["score"][0], level.costs[0])
        self.n_evaluated += int(level.splits["n_evaluated"].sum())
        best, nominal = level.splits[slots, columns], self.schema.nominal[columns] & (columns >= 0)
        n_branches = np.where(nominal, best["n_levels"] - best["has_missing"], 0)
        first, missing_side = level.first_branch[slots, columns], 1 - (best["place"] & 1)
        with_missing = nominal & (best["has_missing"] > 0)
        missing_side[with_missing] = level.branches[(first + n_branches)[with_missing]] & 1
        branches = level.branches[_ranges(first, n_branches)]
        missing_side = np.where(best["has_missing"], missing_side, np.where(nominal, best["unseen_side"], -1))
        below, above = level.ends[slots, columns].T
        left = level.lefts[slots, columns]
        return self.split(
            ids, BestSplits(columns, best["cost"], below, above, missing_side, left, n_branches, branches)
        )

    def split(self, ids: np.ndarray, splits: BestSplits) -> tuple[np.ndarray, np.ndarray]:
        """Makes the splits that gain enough. Returns the children, left and right by turns, and their totals.

        Those of a numeric target are about the parent's centre, and must be measured afresh.
        """
        level = self._level(self._totals[ids], 0)
        gains = level.costs - splits.cost
        made = (splits.column >= 0) & (gains + level.margins >= self._min_gain)
        splits = splits.of(made)
        ids, gains, branches = ids[made], gains[made], splits.branches
        children = np.arange(self._n_nodes, self._n_nodes + 2 * len(ids))
        self._reserve(len(children), len(branches))

        parents = self._nodes[ids]
        parents["column"], parents["left"], parents["missing_side"] = splits.column, children[::2], splits.missing_side
        parents["threshold"] = np.where(splits.n_branches, np.nan, midpoints(splits.below, splits.above))
        parents["n_branches"] = splits.n_branches
        parents["first_branch"] = self._n_branches + np.cumsum(splits.n_branches) - splits.n_branches
        self._nodes[ids] = parents
        self._branches[self._n_branches : self._n_branches + len(branches)] = branches

        totals = self._totals[ids].repeat(2, axis=0)
        totals[::2, : splits.left.shape[1]] = splits.left
        if self.n_classes:
            totals[::2, : self.width] = counts = np.rint(totals[::2, : self.width] / self.weights.by_class)
            totals[::2, self.width] = counts.sum(axis=1)
        totals[1::2] -= totals[::2]
        new = self._nodes[self._n_nodes : self._n_nodes + len(children)]
        new["column"], new["missing_side"], new["rows"] = LEAF, -1, totals[:, self.width]
        new["depth"], new["start"] = parents["depth"].repeat(2) + 1, parents["start"].repeat(2)
        new["start"][1::2] += new["rows"][::2]
        new["priority"] = np.minimum(parents["priority"], gains).repeat(2)
        self._n_nodes, self._n_branches = self._n_nodes + len(children), self._n_branches + len(branches)
        if self._gain_floor:
            self._min_gain = self._gain_floor.raised(self._min_gain, new["priority"][::2])
        return children, totals

    def subtree(self, node: int, X: np.ndarray, y: np.ndarray, n_threads: int = 1) -> tuple[Tree, int]:
        """What the engine grows from a node's (columns, rows), and the splits that it evaluated. Any thread may ask."""
        weights = self.weights.by_class.take(y) if self.is_weighted else None
        weight = len(y) if weights is None else weights.sum()
        params = replace(
            self.params,
            max_depth=self.max_depth - int(self._nodes["depth"][node]),
            min_weight=self._min_weight / weight,
            min_gain=self._min_gain / weight,
        )
        ranked = build_dataset(Table(self.schema, len(y), X.T), _HISTOGRAM_ITEMS // max(self.n_classes, 1), n_threads)
        if node == 0:
            return grow_tree(ranked, y, weights, self.n_classes, params, n_threads)
        ranked = ranked.ordered(self._column_order, n_threads)
        return grow_tree(ranked, y, weights, self.n_classes, params, n_threads, self._categories)

    def moments(self, node: int) -> tuple[float, np.ndarray]:
        """The centre and the totals that a node was added with."""
        return self._nodes["centre"][node], self._totals[node, : self.width + 1]

    def graft(
        self, node: int, subtree: Tree, n_evaluated: int, moments: tuple[np.ndarray, np.ndarray] | None = None
    ) -> None:
        """`moments` are the centres and totals of the subtree's nodes, which then replace the engine's figures."""
        part = _part_of(subtree, self._nodes["depth"][node])
        if moments:
            part.records["cost"] = self._level(moments[1], 0).costs
            part = part._replace(values=_means(*moments))
        self._grafts[int(node)] = part
        self._grafted_bytes += self.finished_bytes(subtree.node_count, len(subtree.branch_key))
        self.n_evaluated += n_evaluated

    def tree(self, n_threads: int = 1) -> Tree:
        """The finished tree, which may have more leaves than the parameters' `max_leaves`: see `keep_best_splits`."""
        order = np.lexsort((self.nodes["depth"], self.nodes["start"]))
        chunks, thresholds, first = [], [], 0
        n_named = 0
        for last in [*np.flatnonzero(np.isin(order, list(self._grafts))), len(order)]:
            parts = [(order[first], self._own_part(order[first:last]))] if first < last else []
            if last < len(order):
                parts.append((order[last], self._grafts.pop(order[last])))
            for node, (records, values, branches, cuts) in parts:
                records["below"] = records["above"] = np.arange(n_named, n_named + len(records))
                chunks.append(NodeChunk(self.nodes[["start", "depth"]][node].item(), records, values, branches))
                thresholds.append(cuts)
                n_named += len(records)
            first = last + 1
        known, nominal = np.concatenate(thresholds), self.schema.nominal

        def values_of(columns: np.ndarray, names: np.ndarray) -> np.ndarray:
            return np.where(nominal[columns], names, known.take(names, mode="clip"))

        tree = complete_branches(build_binary_tree(chunks, values_of, nominal, n_threads), self._categories)
        return tree.rescaled(self.weights.unit, self.y_unit, self._power)

    def _own_part(self, ids: np.ndarray) -> _Part:
        nodes, totals, records = self._nodes[ids], self._totals[ids], np.zeros(len(ids), engine.NODE)
        for name in ("cost", "rows", "depth", "column", "n_branches", "missing_side"):
            records[name] = nodes[name]
        records["weight"] = self._weigh(totals)
        if self.n_classes:
            values = totals[:, : self.width] / records["weight"][:, None]
        else:
            values = _means(nodes["centre"], totals)
        branches = self._branches[_ranges(nodes["first_branch"], nodes["n_branches"])]
        return _Part(records, values, branches, nodes["threshold"].copy())

    def _weigh(self, totals: np.ndarray) -> np.ndarray:
        """Weighs some totals in place, and returns each one's weight."""
        if not self.is_weighted:
            return totals[:, self.width].copy()
        totals[:, : self.width] *= self.weights.by_class
        return totals[:, : self.width].sum(axis=1)

    def _level(self, totals: np.ndarray, n_columns: int, is_root: bool = False) -> Level:
        """Takes over `totals`."""
        params, n_nodes = self.params, len(totals)
        shape = n_nodes, n_columns
        min_rows = min(params.min_rows, self.n_rows)
        min_weight = self._min_weight * (1 - 1e-12) or -math.inf
        n_branches = np.minimum(totals[:, self.width, None].astype(np.int64), self._n_values[:n_columns])
        level = Level(
            criterion=params.criterion,
            width=self.width,
            min_rows=min_rows,
            min_weight=min_weight,
            least_rows=float(max(min_rows, min_weight / self.weights.by_class.max())),
            terms=self._terms,
            no_y=np.empty(0, np.uint16 if self.n_classes else np.float64),
            item_weights=self.weights.by_class,
            n_weighted=self.width if self.is_weighted else 0,
            totals=totals,
            weights=self._weigh(totals),
            costs=np.zeros(n_nodes),
            margins=np.zeros(n_nodes),
            splits=np.zeros(shape, SPLIT),
            lefts=np.zeros((*shape, self.stride)),
            ends=np.full((*shape, 2), np.nan),
            branches=np.empty(n_branches.sum(), np.int32),
            first_branch=n_branches.cumsum().reshape(shape) - n_branches,
            categories=self._categories,
            is_root=is_root,
            finds_each_best=params.criterion == criteria.GAIN_RATIO or (is_root and self.max_depth > 1),
        )
        kernels.fill_costs(level)
        return level

    def _reserve(self, n_nodes: int, n_branches: int) -> None:
        self._nodes, self._totals = (_at_least(a, self._n_nodes + n_nodes) for a in (self._nodes, self._totals))
        self._branches = _at_least(self._branches, self._n_branches + n_branches)

    def finished_bytes(self, n_nodes: int, n_branches: int) -> int:
        return n_nodes * (_FINISHED_NODE_BYTES + 24 * self.n_classes) + n_branches * _FINISHED_BRANCH_BYTES


def _at_least(array: np.ndarray, length: int) -> np.ndarray:
    return array if length <= len(array) else lengthened(array, max(length, len(array) * 5 // 4))


def _ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The numbers in some ranges, end to end."""
    return (starts - np.cumsum(lengths) + lengths).repeat(lengths) + np.arange(lengths.sum())


def _means(centres: np.ndarray, totals: np.ndarray) -> np.ndarray:
    return (centres + totals[:, 1] / totals[:, 0])[:, None]


def _part_of(tree: Tree, depth: int) -> _Part:
    """A subtree whose root is at this depth."""
    records = np.zeros(tree.node_count, engine.NODE)
    records["weight"], records["rows"] = tree.weighted_n_node_samples, tree.n_node_samples
    records["cost"], records["depth"] = tree.impurity * tree.weighted_n_node_samples, tree.depth + depth
    records["column"], records["n_branches"] = tree.feature, np.diff(tree.branch_start)
    first_child = np.arange(1, tree.node_count + 1)
    records["missing_side"] = np.where(tree.saw_missing, tree.missing_child != first_child, -1)
    goes_right = tree.branch_child != first_child.repeat(records["n_branches"])
    return _Part(records, tree.value[:, 0], 2 * tree.branch_key.astype(np.int64) + goes_right, tree.threshold)
