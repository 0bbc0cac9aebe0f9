"""The fitted tree, binary or multiway, which every tree learner returns."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np

from fastmine.core import threads
from fastmine.core.saveable import Saveable, all_within
from fastmine.table import Schema, Table
from fastmine_kernels.engine import prediction as walking
from fastmine_kernels.engine import structure
from fastmine_kernels.engine.structure import LEAF

TIE = 1e-12  # shares of classes that are this close are equal but for rounding
_WALK_ROWS = 1 << 14
_FEW_COLUMNS = 32

Answer = Callable[[np.ndarray], np.ndarray]

NODE_DTYPES = {
    "depth": np.int32,
    "feature": np.int32,
    "threshold": np.float64,
    "missing_child": np.int32,
    "saw_missing": np.bool_,
    "impurity": np.float64,
    "n_node_samples": np.int32,
    "weighted_n_node_samples": np.float64,
}
_OTHER_DTYPES = {"nominal": np.bool_, "branch_start": np.int64, "branch_key": np.float64, "branch_child": np.int32}


class Links(NamedTuple):
    parent: np.ndarray
    first_child: np.ndarray
    last_child: np.ndarray


def first_heaviest(shares: np.ndarray) -> np.ndarray:
    """Each row's heaviest class; the first of those that are equal but for rounding."""
    if shares.shape[1] == 2:
        return (shares[:, 1] - TIE > shares[:, 0]).astype(np.intp)
    return (shares >= shares.max(axis=1, keepdims=True) - TIE).argmax(axis=1)


def link_nodes(depth: np.ndarray) -> Links:
    links = Links(*np.empty((3, len(depth)), np.int32))
    structure.link(depth, *links)
    return links


def pack_paths(*arrays: np.ndarray) -> walking.Paths:
    """From the inputs of `walking.pack`, which must have been checked."""
    feature, *_, nominal, starts, keys, children = arrays
    n_cuts = 0 if np.isfinite(keys).all() else len(keys)  # the last of a node's intervals has no end
    steps, bitsets = np.empty(len(feature) + n_cuts, walking.STEP), np.zeros(len(keys) + 1, np.uint64)
    only_cuts = walking.pack(*(*arrays, steps, bitsets))
    for array in (*arrays, steps, bitsets):
        array.setflags(write=False)
    return walking.Paths(steps, bitsets, only_cuts, feature, nominal, starts, keys, children)


@dataclass(frozen=True, eq=False, repr=False)
class Tree(Saveable, tag="Tree", field_tags={"spreads_missing": "spreads_holes"}):
    """Read-only arrays over the nodes in preorder, under scikit-learn's names where it has them.

    A node with a threshold sends values up to it to its first child, and the rest to its last. A node whose threshold
    is NaN has branches, sorted by key: a category's code or, on a numeric column, the top of an interval. A hole, or a
    value that no branch takes, goes to `missing_child`; if the tree `spreads_missing`, predictions send it down every
    branch instead, by the branches' weights. A leaf that no training row reached has weight 0 and its parent's value.
    """

    nominal: np.ndarray  # by column
    depth: np.ndarray  # in preorder, this fixes the shape
    feature: np.ndarray
    threshold: np.ndarray
    missing_child: np.ndarray
    saw_missing: np.ndarray  # training rows with holes chose `missing_child`
    branch_start: np.ndarray  # a node's branches run from its entry to the next
    branch_key: np.ndarray
    branch_child: np.ndarray
    value: np.ndarray  # (nodes, 1, classes) of shares, or (nodes, 1, 1) of means
    impurity: np.ndarray
    n_node_samples: np.ndarray
    weighted_n_node_samples: np.ndarray
    spreads_missing: bool = False
    tie_order: np.ndarray | None = None  # the classes in the order in which they win ties, if that is not their own

    def __post_init__(self) -> None:
        for array in vars(self).values():
            if isinstance(array, np.ndarray):
                array.setflags(write=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    def __repr__(self) -> str:
        return f"<Tree of {self.node_count} nodes and depth {self.max_depth}>"

    n_outputs = 1

    @property
    def node_count(self) -> int:
        return len(self.depth)

    @property
    def n_features(self) -> int:
        return len(self.nominal)

    @property
    def n_classes(self) -> np.ndarray:
        return np.array(self.value.shape[2:])

    @property
    def max_n_classes(self) -> int:
        return self.value.shape[2]

    def compute_node_depths(self) -> np.ndarray:
        """As scikit-learn counts them, from 1 at the root."""
        return self.depth + 1

    @property
    def n_leaves(self) -> int:
        return int(np.count_nonzero(self.feature == LEAF))

    @property
    def max_depth(self) -> int:
        return int(self.depth.max())

    @functools.cached_property
    def _links(self) -> Links:
        self.check_state()  # every kernel that trusts the arrays needs the links
        links = link_nodes(self.depth)
        for array in links:
            array.setflags(write=False)
        return links

    @property
    def parent(self) -> np.ndarray:
        return self._links.parent

    @property
    def children_left(self) -> np.ndarray:
        """Each node's first child, or -1."""
        return self._links.first_child

    @property
    def children_right(self) -> np.ndarray:
        """Each node's last child, or -1."""
        return self._links.last_child

    @property
    def missing_go_to_left(self) -> np.ndarray:
        return ((self.missing_child == self.children_left) & (self.feature != LEAF)).astype(np.uint8)

    def branches(self, node: int) -> tuple[np.ndarray, np.ndarray]:
        """The keys of a node's branches, and the child that each leads to."""
        span = slice(*self.branch_start[node : node + 2])
        return self.branch_key[span], self.branch_child[span]

    def gains(self) -> np.ndarray:
        """Each split's fall in impurity, times its share of the total weight."""
        if not np.isfinite(self.impurity).all():
            raise ValueError("The target is so large that its squared errors overflow. Divide it by a constant.")
        cost = self.impurity * (self.weighted_n_node_samples / self.weighted_n_node_samples[0])
        gain = cost - np.bincount(self.parent[1:], cost[1:], self.node_count)
        return np.where((self.feature != LEAF) & (gain > cost * 1e-13), gain, 0.0)

    def compute_feature_importances(self, normalize: bool = True) -> np.ndarray:
        gains = np.bincount(np.maximum(self.feature, 0), self.gains(), self.n_features)
        return gains / gains.sum() if normalize and gains.any() else gains

    def heaviest_class(self, shares: np.ndarray) -> np.ndarray:
        order = self.tie_order
        return first_heaviest(shares) if order is None else order.take(first_heaviest(shares[:, order]))

    @functools.cached_property
    def best_class(self) -> np.ndarray:
        return self.heaviest_class(self.value[:, 0])

    def _pack(self, missing_child: np.ndarray) -> walking.Paths:
        links = self.children_left, self.children_right, missing_child
        branches = self.branch_start, self.branch_key, self.branch_child
        return pack_paths(self.feature, self.threshold, *links, self.nominal, *branches)

    @functools.cached_property
    def _walk_to_leaves(self) -> walking.Paths:
        return self._pack(self.missing_child)

    @functools.cached_property
    def _walk_to_holes(self) -> walking.Paths:
        return self._pack(np.arange(self.node_count, dtype=np.int32))

    @functools.cached_property
    def shares(self) -> walking.Shares:
        ends = np.empty(self.node_count, np.int32)
        structure.subtree_ends(self.children_right, ends)
        ends.setflags(write=False)
        return walking.Shares(ends, self.threshold, self.weighted_n_node_samples, self.value[:, 0])

    def _blend(self, block: np.ndarray, rows: np.ndarray, stops: np.ndarray) -> np.ndarray:
        blends = np.zeros((len(rows), self.value.shape[2]))
        walking.spread(block, rows, stops, self._walk_to_holes, self.shares, blends)
        return blends

    def map_leaves(self, table: Table, answer: Answer, n_threads: int, of_values: Answer | None = None) -> np.ndarray:
        """`answer(leaves)` for the leaves that the rows reach, worked out block by block.

        If holes spread and `of_values` is given, it answers for the rows that reach several leaves, from the weighted
        mean of those leaves' values.
        """
        if table.n_columns != self.n_features:
            raise ValueError(f"The table has {table.n_columns} columns, but the tree was grown on {self.n_features}.")
        of_values = of_values if self.spreads_missing else None
        paths = self._walk_to_holes if of_values else self._walk_to_leaves
        is_wide = table.n_columns > _FEW_COLUMNS and not of_values  # so most cells are never read

        def answer_block(rows: slice) -> np.ndarray:
            block = table.block(rows, narrow=is_wide)
            leaves = np.zeros(len(block), np.int64)
            if self.node_count > 1:
                (walking.walk_float32 if block.itemsize == 4 else walking.walk)(block, leaves, paths)
            answers = answer(leaves)
            if of_values and len(stopped := np.flatnonzero(self.feature.take(leaves) != LEAF)):
                answers[stopped] = of_values(self._blend(block, stopped, leaves[stopped]))
            return answers

        spans = table.row_spans(min(_WALK_ROWS * table.n_columns, 1 << 19))
        if len(spans) == 1:
            return answer_block(spans[0])
        sample = answer(np.zeros(1, np.int64))
        answers = np.empty((table.n_rows, *sample.shape[1:]), sample.dtype)
        threads.run(lambda rows: np.copyto(answers[rows], answer_block(rows)), spans, n_threads)
        return answers

    def paths(self, leaves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nodes from the root to each leaf, end to end, and where each path starts."""
        starts = np.concatenate([[0], np.cumsum(self.depth[leaves] + 1, dtype=np.int64)])
        nodes = np.empty(starts[-1], np.int64)
        structure.list_paths(self.parent, leaves, starts, nodes)
        return nodes, starts

    def collapse(self, collapsed: np.ndarray) -> "Tree":
        """The tree with the marked nodes made leaves."""
        kept = np.empty(self.node_count, bool)
        structure.survivors(self.parent, collapsed.reshape(kept.shape), kept)
        number = np.cumsum(kept, dtype=np.int32) - 1
        splits = kept & ~collapsed & (self.feature != LEAF)
        n_branches = np.diff(self.branch_start)
        branches = splits.repeat(n_branches)
        changed = {
            "feature": np.where(splits, self.feature, LEAF),
            "threshold": np.where(splits, self.threshold, LEAF),
            "missing_child": np.where(splits, number[self.missing_child], -1),
            "saw_missing": splits & self.saw_missing,
        }
        return replace(
            self,
            **{name: changed.get(name, getattr(self, name))[kept] for name in (*NODE_DTYPES, "value")},
            branch_start=np.concatenate([[0], np.cumsum((n_branches * splits)[kept])]),
            branch_key=self.branch_key[branches],
            branch_child=number[self.branch_child[branches]],
        )

    def rescaled(self, weight_unit: float, value_unit: float, power: float) -> "Tree":
        """The tree in other units, where impurity is a `power` of a value."""
        if weight_unit == value_unit == 1:
            return self
        with np.errstate(over="ignore"):
            impurity = self.impurity * value_unit * value_unit ** (power - 1)
        weights = self.weighted_n_node_samples * weight_unit
        return replace(self, value=self.value * value_unit, impurity=impurity, weighted_n_node_samples=weights)

    def fits(self, schema: Schema) -> bool:
        """Whether each test leads to all its node's children and to no other node, and names only known categories."""
        if not np.array_equal(self.nominal, schema.nominal):
            return False
        splits = np.flatnonzero(self.feature != LEAF)
        cuts = splits[~np.isnan(self.threshold[splits])]
        owner = np.arange(self.node_count).repeat(np.diff(self.branch_start))
        sources = np.concatenate([splits, cuts, cuts, owner])
        ends = self.missing_child[splits], self.children_left[cuts], self.children_right[cuts], self.branch_child
        targets, coded = np.concatenate(ends), self.nominal[self.feature[owner].clip(0)]
        n_categories = np.array([len(column.categories) for column in schema.columns])
        return bool(
            (self.parent[targets] == sources).all()
            and np.bincount(targets, minlength=self.node_count)[1:].all()
            and not (self.nominal[self.feature[cuts]].any() or np.diff(self.branch_start)[cuts].any())
            and all_within(self.branch_key[coded], 0, n_categories[self.feature[owner[coded]]])
        )

    def check_state(self) -> None:
        """Every index is in range and leads downwards, so that no kernel can stray or loop."""
        n_nodes = len(self.depth)
        for name, dtype in (NODE_DTYPES | _OTHER_DTYPES | {"value": np.float64}).items():
            array = getattr(self, name)
            fits = isinstance(array, np.ndarray) and array.dtype == dtype and array.flags.c_contiguous
            if (
                not fits
                or array.ndim != (3 if name == "value" else 1)
                or (name not in _OTHER_DTYPES and len(array) != n_nodes)
            ):
                raise ValueError(f"the tree's {name} array has the wrong type or shape")
        if (order := self.tie_order) is not None and not (
            order.dtype == np.int64 and sorted(order.tolist()) == list(range(self.value.shape[2]))
        ):
            raise ValueError("the tree's order of ties does not list its classes")
        starts, splits = self.branch_start, self.feature != LEAF
        rise = np.diff(self.depth, append=0)
        sound = (
            n_nodes > 0
            and self.value.shape[1] == 1
            and self.depth[0] == 0
            and self.depth[1:].min(initial=1) > 0
            and np.where(splits, rise == 1, rise <= 0).all()
            and (~splits | ((self.feature >= 0) & (self.feature < self.n_features))).all()
            and (~splits | ((self.missing_child > np.arange(n_nodes)) & (self.missing_child < n_nodes))).all()
            and len(starts) == n_nodes + 1
            and starts[0] == 0
            and starts[-1] == len(self.branch_key) == len(self.branch_child)
            and (starts[:-1] <= starts[1:]).all()
        )
        if sound and len(self.branch_key):
            owner = np.arange(n_nodes).repeat(np.diff(starts))
            sound = ((self.branch_child > owner) & (self.branch_child < n_nodes)).all()
        if sound and self.spreads_missing:  # a row must stay in its subtree, so as to reach no node twice
            links, owner = link_nodes(self.depth), np.arange(n_nodes).repeat(np.diff(starts))
            sound = (links.parent[self.branch_child] == owner).all() and (
                ~splits | (links.first_child < links.last_child)
            ).all()
        if not sound:
            raise ValueError("the tree's nodes do not link up")
