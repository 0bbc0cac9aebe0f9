"""The fitted tree, binary or multiway, which every tree learner returns."""

import functools
import weakref
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np

from fastmine.core.saveable import Saveable
from fastmine.engine.predictor import Predictor, Transform
from fastmine.table import Schema, Table
from fastmine_kernels.engine import structure, tree_checks
from fastmine_kernels.engine.prediction import TIE
from fastmine_kernels.engine.structure import LEAF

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


@dataclass(frozen=True, eq=False, repr=False)
class Tree(Saveable, tag="Tree", field_tags={"spreads_missing": "spreads_holes"}):
    """Read-only arrays over the nodes in preorder, under scikit-learn's names where it has them.

    A node with a threshold sends values up to it to its first child, and the rest to its last. A node whose threshold
    is NaN has branches, sorted by key: a category's code or, on a numeric column, the top of an interval.

    A missing value, or one that no branch takes, goes to `missing_child`. If the tree `spreads_missing`, predictions
    divide such a row among all branches instead, by their weights. A leaf that no training row reached has weight 0
    and its parent's value.
    """

    nominal: np.ndarray  # by column
    depth: np.ndarray  # in preorder, this fixes the shape
    feature: np.ndarray
    threshold: np.ndarray
    missing_child: np.ndarray
    saw_missing: np.ndarray  # training rows with missing values chose `missing_child`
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

    @functools.cached_property
    def subtree_ends(self) -> np.ndarray:
        """The node after each node's subtree."""
        ends = np.empty(self.node_count, np.int32)
        structure.subtree_ends(self.children_right, ends)
        ends.setflags(write=False)
        return ends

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

    def outputs(self, vote: float | None) -> np.ndarray:
        """By node: its values, or the tree's vote for its heaviest class."""
        if vote is None:
            return self.value[:, 0]
        return np.where(self.best_class[:, None] == np.arange(self.value.shape[2]), vote, 0.0)

    @functools.cached_property
    def _predictor(self) -> Predictor:
        # By a weak reference, so that a discarded tree is freed at once and not by the garbage collector.
        return Predictor([weakref.proxy(self)])

    def apply(self, table: Table, n_threads: int = 1) -> np.ndarray:
        """The leaf that each row reaches."""
        return self.map_leaves(table, np.asarray, n_threads)

    def map_leaves(
        self, table: Table, of_leaves: Transform, n_threads: int, of_values: Transform | None = None
    ) -> np.ndarray:
        """`of_leaves(leaves)` for the leaves that the rows reach, worked out block by block.

        If the tree `spreads_missing` and `of_values` is given, that answers for the rows that reach several leaves,
        from the weighted mean of those leaves' values.
        """
        return self._predictor.map_leaves(table, of_leaves, n_threads, of_values)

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
            "missing_child": np.where(splits, number[np.where(splits, self.missing_child, 0)], -1),
            "saw_missing": splits & self.saw_missing,
        }
        return replace(
            self,
            **{name: changed.get(name, getattr(self, name))[kept] for name in (*NODE_DTYPES, "value")},
            branch_start=np.concatenate([[0], np.cumsum((n_branches * splits)[kept])]),
            branch_key=self.branch_key[branches],
            branch_child=number[self.branch_child[branches]],
        )

    def root(self) -> "Tree":
        """The tree cut back to one leaf. Unlike `collapse`, it reads no other node."""
        first = {name: getattr(self, name)[:1].copy() for name in (*NODE_DTYPES, "value")}
        for name, of_leaf in {"feature": LEAF, "threshold": LEAF, "missing_child": -1, "saw_missing": False}.items():
            first[name][0] = of_leaf
        starts, keys, children = np.zeros(2, np.int64), np.empty(0), np.empty(0, np.int32)
        return replace(self, **first, branch_start=starts, branch_key=keys, branch_child=children)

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
        self.check_state()
        tests = self.feature, self.threshold, self.missing_child, self.branch_start, self.branch_key, self.branch_child
        n_categories = np.array([len(column.categories) for column in schema.columns], np.int64)
        scratch = np.empty((2, self.node_count), np.uint32)
        return tree_checks.tests_fit(self.depth, *tests, self.nominal, n_categories, *scratch)

    def check_state(self) -> None:
        """Every index is in range and leads downwards, so that no kernel can read out of bounds or loop."""
        if not self._links_up:
            raise ValueError("the tree's nodes do not link up")

    @functools.cached_property
    def _links_up(self) -> bool:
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
        starts, children = self.branch_start, self.branch_child
        valid = (
            n_nodes > 0
            and self.value.shape[1] == 1
            and len(starts) == n_nodes + 1
            and len(self.branch_key) == len(children)
            and tree_checks.nodes_link_up(
                self.depth, self.feature, self.missing_child, starts, children, self.n_features
            )
        )
        if valid and self.spreads_missing:  # a row must stay in its subtree, so as to reach no node twice
            links, owner = link_nodes(self.depth), np.arange(n_nodes).repeat(np.diff(starts))
            has_two = links.first_child < links.last_child
            return bool((links.parent[children] == owner).all() and (has_two | (self.feature == LEAF)).all())
        return valid
