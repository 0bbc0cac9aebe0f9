"""The split policy of binary trees, and `grow_tree`, which takes a data set through the grower and the builder."""

import functools
import math
import threading
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fastmine.core import threads
from fastmine.engine.builder import NodeChunk, build_binary_tree, separate_trees
from fastmine.engine.categories import complete_branches, new_orders
from fastmine.engine.constraints import check_two_classes
from fastmine.engine.dataset import MAX_ROWS, Dataset
from fastmine.engine.grower import BestFirstPolicy, OpenNodes, Step, grow_best_first, grow_depth_first
from fastmine.engine.ordered_cuts import as_numbers, cuts_to_branches
from fastmine.engine.pruning import keep_best_splits
from fastmine.engine.ties import WEAK_GAIN, column_order
from fastmine.engine.tree import Tree
from fastmine_kernels.engine import criteria
from fastmine_kernels.engine import growth as kernels
from fastmine_kernels.engine.building import NODE
from fastmine_kernels.engine.categories import learn_orders, new_root_workspace
from fastmine_kernels.engine.growth import GrowthInputs, GrowthLimits, SubtreeBuffer
from fastmine_kernels.engine.search.columns import (
    ColumnSplits,
    SearchWorkspace,
    new_column_splits,
    new_search_workspace,
)
from fastmine_kernels.engine.search.explicit import ALL, AUTO, BOUNDARY, SKIP
from fastmine_kernels.engine.search.monotonic import BOUNDS, Constraints
from fastmine_kernels.engine.search.shrinkage import ANY_SUBSET, SHRUNK, CategoryOrders
from fastmine_kernels.engine.steps import ALL_STEPS, CHOOSE, MARK, OPEN, OPEN_NODE, PARTITION, ROUTE, SEARCH

SEARCHES = {"auto": AUTO, "all": ALL, "boundary": BOUNDARY, "skip": SKIP}
MAX_VALUES = 1 << 29  # nodes times classes: 4 GiB
_MAX_GROUPS = 32  # of a large node's columns
_ROWS_PER_TASK = 1 << 16  # at least, in a step that threads share by rows
_LEAST_WEIGHT = 2.0**-250  # below it, the products of a light node's sums would vanish
_MAX_MEAN_REPEATS = 8  # with more, the table of the criterion's terms would outgrow the rows


@dataclass(frozen=True)
class TreeParams:
    """How to grow. Sizes are counts; weights and gains are shares of the total weight."""

    criterion: int
    search: int = AUTO
    max_depth: int | None = None
    max_leaves: int | None = None
    min_rows_to_split: int = 2
    min_rows: int = 1
    min_weight: float = 0.0
    min_gain: float = 0.0
    min_impurity: float = 0.0  # a purer node is a leaf
    n_drawn: int | None = None  # the columns that a node draws at random
    seed: int = 0
    shrink_categories: bool = False
    ties_by_root_gain: bool = False  # or else the first column wins a tie
    float_weights: bool = False  # even if they are equal, so that boosting compiles one search for all its rounds
    monotonic: tuple[int, ...] | None = None  # a sign for each of the table's columns; only for the default search


def grow_tree(
    dataset: Dataset,
    y: np.ndarray,
    weights: np.ndarray | None,
    n_classes: int,
    params: TreeParams,
    n_threads: int,
    root_orders: CategoryOrders | None = None,
) -> tuple[Tree, int]:
    """The tree, and the number of splits evaluated. `n_classes` is 0 for a numeric `y`.

    Growth reorders the rows of `dataset`, so no other tree can use it; they must all have positive weight. See
    `Dataset.select`. A subtree takes the `root_orders` of its tree, and leaves `complete_branches` to that tree.
    """
    return grow_trees(dataset, y, weights, n_classes, params, n_threads, [params.seed], root_orders)[0]


def grow_trees(
    dataset: Dataset,
    y: np.ndarray,
    weights: np.ndarray | None,
    n_classes: int,
    params: TreeParams,
    n_threads: int,
    seeds: Sequence[int],
    root_orders: CategoryOrders | None = None,
) -> list[tuple[Tree, int]]:
    """What `grow_tree` gives for each sample of a data set. Stacked samples share a set-up, and are built as one.

    Their weights must be a row of uint8 counts for each, all with one total, and `max_leaves` must be None.
    """
    weights, weight_unit = _kernel_weights(dataset, weights, n_classes, params)
    y, params, y_unit, power = _kernel_targets(dataset, y, n_classes, params)
    if root_orders is not None and (y_unit != 1 or weight_unit != 1):
        means, shrinkages = root_orders.means / y_unit, root_orders.shrinkages * weight_unit
        root_orders = root_orders._replace(means=means, shrinkages=shrinkages)

    schema, cuts_categories = dataset.table.schema, False
    if params.monotonic is not None:
        check_two_classes(n_classes)
        constrained = np.array(params.monotonic, bool)
        dataset, cuts_categories = as_numbers(dataset, constrained), schema.nominal[constrained].any()

    policy = BinaryPolicy(dataset, y, weights, n_classes, params, n_threads, seeds, root_orders)
    roots = dataset.roots
    if root_orders is None:
        for index, (start, n_rows) in enumerate(roots):
            policy.learn_categories(index, slice(start, start + n_rows))
    open_nodes = OpenNodes(np.array([(start, n_rows, 0) for start, n_rows in reversed(roots)], OPEN_NODE))
    if params.max_leaves is None:
        grow_depth_first(policy, open_nodes, n_threads)
    else:
        grow_best_first(policy, open_nodes, params.max_leaves, n_threads)
    chunks, n_evaluated, orders = policy.chunks, policy.evaluated_by_tree(), policy.categories
    del policy  # frees its buffers before the tree needs memory

    tree = build_binary_tree(chunks, dataset.values, schema.nominal, n_threads)
    if params.max_leaves is not None:
        tree = keep_best_splits(tree, params.max_leaves - 1)
    if root_orders is None:
        tree = complete_branches(tree, orders)
    tree = tree.rescaled(weight_unit, y_unit, power)
    trees = separate_trees(tree) if dataset.stacked_rows else [tree]
    if cuts_categories:
        trees = [cuts_to_branches(one, schema) for one in trees]
    return list(zip(trees, n_evaluated, strict=True))


def _kernel_weights(
    dataset: Dataset, weights: np.ndarray | None, n_classes: int, params: TreeParams
) -> tuple[np.ndarray | None, float]:
    """The weights in the quickest form that holds them (none, uint8 counts or float64), and their unit."""
    if weights is None:
        return None, 1.0
    if dataset.stacked_rows:
        return weights.astype(np.uint8 if _takes_repeats(n_classes, params) else np.float64, copy=False), 1.0
    used = dataset.own_items(weights)
    lightest, heaviest = float(used.min()), float(used.max())
    if not params.float_weights:
        if lightest == heaviest:
            return None, heaviest
        if _takes_repeats(n_classes, params) and _are_repeats(used):
            return weights.astype(np.uint8, copy=False), 1.0
    weights, unit = rescaled_for_sums(weights.astype(np.float64, copy=False), heaviest)
    if lightest < _LEAST_WEIGHT * unit or unit != 1:
        weights = np.maximum(weights, _LEAST_WEIGHT)
    return weights, unit


def _kernel_targets(
    dataset: Dataset, y: np.ndarray, n_classes: int, params: TreeParams
) -> tuple[np.ndarray, TreeParams, float, float]:
    """The targets and parameters that kernels take, the targets' unit, and the power of it that impurity has."""
    power = criteria.POWERS.get(params.criterion, 2.0)
    if n_classes:
        return y.astype(np.uint16, copy=False), params, 1.0, power
    used = dataset.own_items(y)
    y, unit = rescaled_for_sums(y, max(used.max(), -used.min()))
    if unit != 1:  # divided twice, since the unit's square may overflow
        min_gain = params.min_gain / unit / unit ** (power - 1)
        min_impurity = params.min_impurity / unit / unit ** (power - 1)
        params = replace(params, min_gain=min_gain, min_impurity=min_impurity)
    return y, params, unit, power


def _is_plain_search(params: TreeParams) -> bool:
    """Any other always gets float tallies and the categories, so that it is compiled only once for each task."""
    return params.search == AUTO and params.monotonic is None


def _takes_repeats(n_classes: int, params: TreeParams) -> bool:
    """Whether weights may be tallied as integers. Those tallies cannot count distinct rows, or search explicitly."""
    return n_classes > 0 and _is_plain_search(params) and params.min_rows == 1


def _are_repeats(weights: np.ndarray) -> bool:
    """Whether the weights are small whole numbers, as those of a bootstrap sample are."""
    if weights.dtype.kind == "f" and not (weights[0].is_integer() and (weights == np.floor(weights)).all()):
        return False
    return bool(weights.max() <= 255 and weights.sum() <= min(_MAX_MEAN_REPEATS * len(weights), MAX_ROWS))


def rescaled_for_sums(values: np.ndarray, largest: float) -> tuple[np.ndarray, float]:
    """Values and their unit: a power of two if that is needed to keep their products in range."""
    exponent = math.frexp(largest)[1] - 1
    if abs(exponent) < 100:
        return values, 1.0
    with np.errstate(over="ignore"):  # in a row that is not used
        return np.ldexp(values, -exponent), math.ldexp(1, exponent)


def _writable(array: np.ndarray) -> np.ndarray:
    """Kernels only read the targets, but a read-only array would compile them again."""
    return array if array.flags.writeable else array.copy()


@dataclass
class _BinaryWorkspace:
    search: SearchWorkspace
    spare: np.ndarray  # lengthened to the largest node that the thread partitions


class BinaryPolicy(BestFirstPolicy):
    """Splits a node in two, at a threshold or by a subset of categories.

    Given several `seeds`, the data set is stacked, and the weights have a row for each.
    """

    def __init__(
        self,
        dataset: Dataset,
        y: np.ndarray,
        weights: np.ndarray | None,
        n_classes: int,
        params: TreeParams,
        n_threads: int,
        seeds: Sequence[int],
        root_orders: CategoryOrders | None = None,
    ) -> None:
        n_rows, n_columns = dataset.n_rows, dataset.n_columns
        # An explicit search scores each cut afresh, which takes longer the more classes there are.
        effort = 1 if params.search == AUTO else max(1, n_classes // 4)
        super().__init__(n_columns, n_classes or 1, effort)
        self.dataset, self.n_classes, self.n_threads = dataset, n_classes, n_threads
        self.chunks: list[NodeChunk] = []
        self.n_evaluated = self._n_values = 0
        self._lock = threading.Lock()

        if weights is None:
            weights = np.empty(0, np.uint8 if n_classes and _is_plain_search(params) else np.float64)
        weights = np.atleast_2d(_writable(weights))
        self._tally_type = np.int32 if weights.dtype == np.uint8 else np.float64
        self._tally_width = n_classes or 3
        self._n_lists = 0 if dataset.by_row else len(dataset.columns.lists)  # that a split must partition
        info = dataset.columns.info
        self._max_levels = int(info["missing_rank"].max(initial=0, where=info["nominal"])) + 1

        needs_total = weights.size and (self._tally_type is np.int32 or params.min_weight or params.min_gain)
        total_weight = float(weights[0].sum()) if needs_total else n_rows
        n_drawn = min(params.n_drawn or n_columns, n_columns)
        self.categories = root_orders or new_orders(
            dataset.table.schema, n_classes, params.shrink_categories, len(seeds), is_averaged=n_drawn < n_columns
        )
        self._constraints = None if params.monotonic is None else self._constrain(params.monotonic)
        # The kernel compiles neither the explicit searches nor the search of categories unless it is given them.
        self._explicit_search = None if params.search == AUTO else params.search
        needs_categories = not _is_plain_search(params) or info["nominal"].any()
        self._searched_categories = self.categories if needs_categories else None
        self.inputs = GrowthInputs(
            y=_writable(y),
            weights=weights,
            node_y=np.empty(n_rows, y.dtype),
            node_weights=np.empty(n_rows if weights.size else 0, weights.dtype),
            destinations=np.empty(n_rows, np.uint32),
            terms=self._terms(params.criterion, int(total_weight), min(n_rows, len(y))),
            order=np.full((len(seeds), n_columns), dataset.order),
            seeds=np.array(seeds, np.uint64),
        )
        max_depth = min(params.max_depth or n_rows, params.max_leaves or n_rows, n_rows)
        # The root then finds each column's own best split, and the nodes below take the columns in that order.
        may_order = params.ties_by_root_gain and not dataset.is_ordered and not dataset.stacked_rows
        self._orders_columns = may_order and n_drawn == n_columns > 1 and max_depth > 1
        self.limits = GrowthLimits(
            criterion=params.criterion,
            max_depth=max_depth,
            min_rows_to_split=min(max(params.min_rows_to_split, 2 * params.min_rows), n_rows + 1),
            min_rows=min(params.min_rows, n_rows),
            min_weight=params.min_weight * total_weight * (1 - 1e-12) if params.min_weight else -math.inf,
            min_gain=params.min_gain * total_weight,
            min_impurity=params.min_impurity,
            n_drawn=n_drawn,
            large_rows=self.large_rows,
            group_size=n_columns if params.search == SKIP else math.ceil(n_drawn / _MAX_GROUPS),
            exact_above=WEAK_GAIN if self._orders_columns else 1.0,
        )

    def _constrain(self, monotonic: tuple[int, ...]) -> Constraints:
        signs, bounds = np.array(monotonic, np.int8), np.empty(self.dataset.n_rows, BOUNDS)
        bounds[[start for start, _ in self.dataset.roots]] = -math.inf, math.inf, 0.0
        self.categories.methods[:, signs != 0] = ANY_SUBSET  # they are cut as numbers, so the root has nothing to learn
        return Constraints(signs, bounds)

    def _terms(self, criterion: int, total_weight: int, n_rows: int) -> np.ndarray:
        """The criterion's term for each count that a tally can hold, where looking it up is quicker."""
        if self._tally_type is np.int32:
            terms = np.empty(total_weight + 1)
        elif self.n_classes and criterion != criteria.GINI:
            terms = np.empty(n_rows + 1)
        else:
            return np.empty(0)
        spans = threads.spans(len(terms), _ROWS_PER_TASK)
        threads.run(lambda span: criteria.fill_terms(criterion, terms, span), spans, self.n_threads)
        return terms

    def learn_categories(self, tree: int, root: slice) -> None:
        """Has a tree's root find out how its ordered columns, and those of many categories, are to be split."""
        inputs, orders = self.inputs, self.categories
        if not orders.methods[tree].any():
            return
        labels, values = (inputs.y, np.empty(0)) if self.n_classes else (np.empty(0, np.uint16), inputs.y)
        weights = inputs.weights[tree].astype(np.float64, copy=False) if inputs.weights.size else np.ones(len(inputs.y))
        workspace = new_root_workspace(self._max_levels, self._tally_width)
        table, columns = self.dataset.columns, inputs.order[tree]
        learn_orders(table, root.start, root.stop, labels, values, weights, orders, tree, columns, workspace)

    def evaluated_by_tree(self) -> list[int]:
        """The number of splits that each tree has evaluated."""
        if not self.dataset.stacked_rows:
            return [self.n_evaluated]  # a large node's own count may have overflowed
        in_order = [chunk.nodes for chunk in sorted(self.chunks, key=lambda chunk: chunk.place)]
        roots = np.flatnonzero(np.concatenate([nodes["depth"] == 0 for nodes in in_order]))
        by_node = np.concatenate([nodes["n_evaluated"] for nodes in in_order], dtype=np.int64)
        return np.add.reduceat(by_node, roots).tolist()

    def grow(self, nodes: OpenNodes, budget: int) -> OpenNodes:
        if self._orders_columns:
            budget = 0
        subtree, found = self._new_subtree(nodes, budget), self._new_column_splits()
        self._take(ALL_STEPS, subtree, found, max(nodes.sizes), slice(0, self._n_lists))
        return self._collect(nodes, subtree, found)

    def split_in_steps(self, node: OpenNodes) -> Generator[Step, None, OpenNodes]:
        subtree, found, n_rows = self._new_subtree(node, 0), self._new_column_splits(), node.n_rows
        state, n_drawn = subtree.state[0], self.limits.n_drawn

        def step(name: int) -> functools.partial[None]:
            return functools.partial(self._take, name, subtree, found, n_rows)

        yield Step(step(OPEN), n_rows)
        has_lists = len(self.dataset.columns.lists) > 0  # coded columns are even, and quickest when counted together
        # The columns of a node that is not large share their bounds, so one thread must search them all.
        group_size = self.limits.group_size if n_rows >= self.large_rows else n_drawn
        yield Step(step(SEARCH), n_rows * n_drawn, n_drawn, group_size, is_uneven=has_lists)
        step(CHOOSE)(slice(0, 0))
        yield Step(step(MARK), n_rows, n_rows, _ROWS_PER_TASK)
        yield Step(step(ROUTE), n_rows)
        if self._n_lists and state["needs_partition"]:
            yield Step(step(PARTITION), n_rows * self._n_lists, self._n_lists, is_uneven=True)
        return self._collect(node, subtree, found)

    def require_gain(self, min_gain: float) -> None:
        self.limits = self.limits._replace(min_gain=max(self.limits.min_gain, min_gain))

    def close(self, node: OpenNodes) -> None:
        subtree, found = self._new_subtree(node, 0), self._new_column_splits()
        self._take(OPEN, subtree, found, node.n_rows, slice(0, 0))
        self._collect(node, subtree, found)

    def work_in(self, nodes: OpenNodes) -> float:
        """Rows times the levels to go."""
        max_depth = self.limits.max_depth
        return sum(n_rows * min(math.log2(n_rows), max_depth - depth) for _, n_rows, depth in nodes.stack.tolist())

    def new_workspace(self) -> _BinaryWorkspace:
        shrinks = bool((self.categories.methods >= SHRUNK).any())
        search = new_search_workspace(self.dataset.columns, self._tally_width, self._tally_type, shrinks)
        return _BinaryWorkspace(search, np.empty(0, np.int64))

    def _new_column_splits(self) -> ColumnSplits:
        return new_column_splits(self.dataset.columns.info, self.n_columns)

    def _new_subtree(self, nodes: OpenNodes, budget: int) -> SubtreeBuffer:
        capacity = min(2 * nodes.n_rows, max(64, self.task_nodes)) if budget else 1
        state = np.zeros(1, kernels.STATE)
        state["budget"], state["n_open"] = budget, len(nodes)
        stack = np.empty(len(nodes) + capacity, OPEN_NODE)
        stack[: len(nodes)] = nodes.stack
        has_categories = self._max_levels > 1
        return SubtreeBuffer(
            state=state,
            stack=stack,
            nodes=np.empty(capacity, NODE),
            values=np.empty((capacity, self.n_classes or 1)),
            branches=np.empty(self._max_levels + 4 * capacity if has_categories else 1, np.int64),
            total=np.empty(self._tally_width + 1, self._tally_type),
            sides=np.empty(self._max_levels, np.uint8),
        )

    def _take(self, steps: int, subtree: SubtreeBuffer, found: ColumnSplits, n_rows: int, items: slice) -> None:
        """Takes some steps, on nodes of at most `n_rows`."""
        workspace = self.workspace
        if steps & (ROUTE | PARTITION) and len(workspace.spare) <= n_rows:
            workspace.spare = np.empty(n_rows + 1, np.int64)
        kernels.grow(
            self.dataset.columns,
            self.inputs,
            self.limits,
            subtree,
            found,
            workspace.search,
            workspace.spare.view(np.uint32),
            workspace.spare,
            self._explicit_search,
            self._searched_categories,
            self._constraints,
            steps,
            items.start,
            items.stop,
        )

    def _collect(self, nodes: OpenNodes, subtree: SubtreeBuffer, found: ColumnSplits) -> OpenNodes:
        """Keeps the finished nodes of a task, and returns those still open."""
        state = subtree.state[0]
        n_nodes, first = state["n_nodes"], subtree.nodes[0]
        records, values = subtree.nodes[:n_nodes], subtree.values[:n_nodes]
        self.chunks.append(NodeChunk.of(nodes.stack[-1], records, values, subtree.branches[: state["n_branches"]]))
        with self._lock:
            self.n_evaluated += int(state["n_evaluated"])
            self._n_values += values.size
        if self._n_values > MAX_VALUES:
            raise MemoryError(
                f"The tree has passed the limit of {MAX_VALUES:,} nodes times classes, with {values.shape[1]:,} "
                "classes. Set max_depth or min_samples_leaf or, if y holds quantities, use a regressor."
            )
        if first["depth"] == 0:
            self.gain_tolerance = 1e-9 * float(first["cost"])
        if self._orders_columns and state["n_open"]:  # this was the root, so no other task is running
            order = column_order(found.splits["score"], float(first["cost"]))
            self.dataset = self.dataset.ordered(order, self.n_threads)
            self.inputs = self.inputs._replace(order=order[None])
            self.limits = self.limits._replace(exact_above=1.0)
            self._orders_columns = False
        return OpenNodes(subtree.stack[: state["n_open"]], float(first["gain"]))
