"""The split policy of binary trees, and `grow_tree`, which takes a data set through the grower and the builder."""

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fastmine.core import threads
from fastmine.core.progress import Advance, progress
from fastmine.engine import team as members
from fastmine.engine.builder import NodeChunk, build_binary_tree, in_preorder, separate_trees
from fastmine.engine.categories import complete_branches, new_orders
from fastmine.engine.constraints import check_two_classes
from fastmine.engine.dataset import MAX_ROWS, Dataset
from fastmine.engine.grower import TaskSizes
from fastmine.engine.ordered_cuts import as_numbers, cuts_to_branches
from fastmine.engine.pruning import keep_best_splits
from fastmine.engine.subtraction import new_pool
from fastmine.engine.ties import WEAK_GAIN, column_order
from fastmine.engine.tree import Tree
from fastmine_kernels.engine import criteria
from fastmine_kernels.engine import growth as kernels
from fastmine_kernels.engine.best_first import new_split_heap
from fastmine_kernels.engine.binning import MAX_BINNED_CLASSES, Bins, new_bins
from fastmine_kernels.engine.building import NODE
from fastmine_kernels.engine.categories import learn_orders, new_root_workspace
from fastmine_kernels.engine.growth import GrowthInputs, GrowthLimits, SubtreeBuffer
from fastmine_kernels.engine.parts import new_parts
from fastmine_kernels.engine.search.columns import (
    SearchWorkspace,
    new_column_splits,
    new_search_workspace,
)
from fastmine_kernels.engine.search.explicit import ALL, AUTO, BOUNDARY, SKIP
from fastmine_kernels.engine.search.monotonic import BOUNDS, Constraints
from fastmine_kernels.engine.search.screen import can_screen
from fastmine_kernels.engine.search.shrinkage import ANY_SUBSET, SHRUNK, CategoryOrders
from fastmine_kernels.engine.steps import OPEN_NODE
from fastmine_kernels.engine.team import STATE, UNFINISHED, Team
from fastmine_kernels.runtime.signals import IDLE_SPINS, LINE

SEARCHES = {"auto": AUTO, "all": ALL, "boundary": BOUNDARY, "skip": SKIP}
MAX_VALUES = 1 << 29  # nodes times classes: 4 GiB
_MAX_GROUPS = 32  # of a large node's columns
_TERMS_PER_TASK = 1 << 16
_LISTS_PER_BINNING = 2  # partitioning and tallying so many lists costs more than counting one column into bins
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
    stack = np.array([(start, n_rows, 0) for start, n_rows in reversed(roots)], OPEN_NODE)
    with progress("growing", dataset.n_rows) as advance:
        policy.grow(stack, advance)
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
        return weights.astype(np.uint8 if _takes_repeats(dataset, n_classes, params) else np.float64, copy=False), 1.0
    used = dataset.own_items(weights)
    lightest, heaviest = float(used.min()), float(used.max())
    if not params.float_weights:
        if lightest == heaviest:
            return None, heaviest
        if _takes_repeats(dataset, n_classes, params) and _are_repeats(used):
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


def _takes_repeats(dataset: Dataset, n_classes: int, params: TreeParams) -> bool:
    """Whether weights may be tallied as integers. Only bins can then count distinct rows, and no explicit search."""
    return n_classes > 0 and _is_plain_search(params) and (params.min_rows == 1 or _can_bin(dataset, n_classes, params))


def suits_bins(params: TreeParams, n_classes: int, n_columns: int) -> bool:
    """Whether nodes had better count the columns that they draw into bins, if their tallies are integers."""
    draws_few = n_columns >= _LISTS_PER_BINNING * (params.n_drawn or n_columns)
    is_gini = params.criterion == criteria.GINI and n_classes <= MAX_BINNED_CLASSES
    return draws_few and is_gini and _is_plain_search(params)


def _can_bin(dataset: Dataset, n_classes: int, params: TreeParams) -> bool:
    return not len(dataset.columns.lists) and suits_bins(params, n_classes, dataset.n_columns)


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


class BinaryPolicy(TaskSizes):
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
        self._buffers: list[SubtreeBuffer] = []
        self._splits = new_split_heap(params.max_leaves, n_rows)
        self._is_best_first = params.max_leaves is not None
        self._workspaces: dict[int, tuple[SearchWorkspace, np.ndarray, Bins | None]] = {}  # by thread

        if weights is None:
            weights = np.empty(0, np.uint8 if n_classes and _is_plain_search(params) else np.float64)
        weights = np.atleast_2d(_writable(weights))
        self._tally_type = np.int32 if weights.dtype == np.uint8 else np.float64
        self._tally_width = n_classes or 3
        info = dataset.columns.info
        self._max_levels = int(info["missing_rank"].max(initial=0, where=info["nominal"])) + 1
        self._most_branches = self._max_levels + 8 * LINE  # of a split, padded as each thread has a row of their sides

        needs_total = weights.size and (self._tally_type is np.int32 or params.min_weight or params.min_gain)
        total_weight = float(weights[0].sum()) if needs_total else n_rows
        n_drawn = min(params.n_drawn or n_columns, n_columns)
        # A node that draws columns does no work on the others, unless they are lists.
        self.large_rows = max(2, self.large_cells // max(n_drawn, len(dataset.columns.lists)))
        self.categories = root_orders or new_orders(
            dataset.table.schema, n_classes, params.shrink_categories, len(seeds), is_averaged=n_drawn < n_columns
        )
        self._constraints = None if params.monotonic is None else self._constrain(params.monotonic)
        # The kernel compiles neither the explicit searches nor the search of categories unless it is given them.
        self._explicit_search = None if params.search == AUTO else params.search
        self._uses_bins = self._tally_type is np.int32 and _can_bin(dataset, n_classes, params)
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
        may_subtract = n_drawn == n_columns and max_depth > 1
        self._pool = new_pool(dataset, self.inputs, n_classes, self._tally_type, may_subtract)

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
        spans = threads.spans(len(terms), _TERMS_PER_TASK)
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

    def grow(self, roots: np.ndarray, advance: Advance) -> None:
        """Fills `chunks`. `advance` is told of the rows that reach leaves."""
        if self._orders_columns:
            team = self._run_team(roots, advance)
            [root] = self._buffers
            self._orders_columns, roots = False, root.stack
            if len(roots):
                self._order_columns(team.found.splits["score"][0, : self.n_columns], float(root.nodes[0]["cost"]))
        if len(roots):
            self._run_team(roots, advance)
        if self._is_best_first:
            parts = zip(*((one.tops, one.nodes, one.values, one.branches) for one in self._buffers), strict=True)
            self.chunks = [in_preorder(*map(np.concatenate, parts))]
        else:
            self.chunks = [chunk for subtree in self._buffers for chunk in _chunks_of(subtree)]

    def _order_columns(self, scores: np.ndarray, root_cost: float) -> None:
        order = column_order(scores, root_cost)
        self.dataset = self.dataset.ordered(order, self.n_threads)
        self.inputs = self.inputs._replace(order=order[None])
        self.limits = self.limits._replace(exact_above=1.0)

    def _run_team(self, stack: np.ndarray, advance: Advance) -> Team:
        n_rows, n_threads = self.dataset.n_rows, self.n_threads
        shared_rows = max(2, self.large_rows // 4)
        # Only large nodes give work to other threads, if no node is given away.
        gives_away = not (self._orders_columns or self._is_best_first or self.dataset.stacked_rows)
        if n_rows < (self.small_rows if gives_away else shared_rows):
            n_threads = 1
        team = Team(
            signals=np.zeros(LINE * (n_threads + 1), np.int64),
            queue=np.empty(n_threads, OPEN_NODE),
            pause=threads.yield_address(),
            patience=IDLE_SPINS,
            shared_rows=shared_rows if n_threads > 1 else max(2, self.task_cells // self.n_columns),
            task_rows=max(1, self.small_rows // 8),
            gives_away=gives_away,
            task_cells=self.task_cells,
            states=np.zeros(n_threads, STATE),
            totals=np.empty((n_threads, self._tally_width + 2 * LINE), self._tally_type),
            values=np.empty((n_threads, self._tally_width + LINE)),
            found=new_column_splits(self.dataset.columns.info, self.n_columns, n_threads),
            sides=np.empty((n_threads, self._most_branches), np.uint8),
            parts=new_parts(len(self.dataset.columns.lists), n_rows, n_threads),
        )
        team.states["has_stack"][0] = team.signals[UNFINISHED] = 1
        members.run_team(self, team, stack, advance)
        self.n_evaluated += sum(team.states["n_evaluated"].tolist())
        return team

    def new_subtree(self, stack: np.ndarray) -> SubtreeBuffer:
        capacity = 1 if self._orders_columns else min(2 * self.dataset.n_rows, max(64, self.task_nodes))
        longer = np.empty(len(stack) + capacity + 1, OPEN_NODE)
        longer[: len(stack)] = stack
        n_branches = 4 * capacity if self._max_levels > 1 else 0
        return SubtreeBuffer(
            stack=longer,
            nodes=np.empty(capacity, NODE),
            values=np.empty((capacity, self.n_classes or 1)),
            branches=np.empty(self._most_branches + n_branches, np.int64),
            tops=np.empty(capacity, OPEN_NODE),
            chunk_starts=np.empty((capacity, 2), np.int64),
        )

    def take_tasks(self, team: Team, thread: int, subtree: SubtreeBuffer, budget: int) -> None:
        table = self.dataset.columns
        if thread not in self._workspaces:
            shrinks = bool((self.categories.methods >= SHRUNK).any())
            is_weighted = self._tally_type is not np.int32 or self.inputs.weights.size > 0
            screens = can_screen(self.limits.criterion, is_weighted)
            search = new_search_workspace(table, self._tally_width, self._tally_type, shrinks, screens)
            n_rows = max(size for _, size in self.dataset.roots)
            bins = new_bins(n_rows, self.n_classes) if self._uses_bins else None
            self._workspaces[thread] = search, np.empty(n_rows + 1, np.int64), bins
        search, spare, bins = self._workspaces[thread]
        kernels.grow(
            table,
            self.inputs,
            self.limits,
            self._pool,
            self._splits,
            team,
            thread,
            subtree,
            search,
            spare.view(np.uint32),
            spare,
            bins or self._explicit_search,
            self._searched_categories,
            self._constraints,
            budget,
        )

    def keep(self, subtree: SubtreeBuffer) -> np.ndarray:
        with self._lock:
            self._buffers.append(subtree)
            self._n_values += subtree.values.size
        if self._n_values > MAX_VALUES:
            raise MemoryError(
                f"The tree has passed the limit of {MAX_VALUES:,} nodes times classes, with {self.n_classes or 1:,} "
                "classes. Set max_depth or min_samples_leaf or, if y holds quantities, use a regressor."
            )
        return subtree.stack[:0] if self._orders_columns else subtree.stack  # the root's children wait for the order


def _chunks_of(subtree: SubtreeBuffer) -> list[NodeChunk]:
    edges = [*subtree.chunk_starts.tolist(), (len(subtree.nodes), len(subtree.branches))]
    return [
        NodeChunk.of(top, subtree.nodes[first:last], subtree.values[first:last], subtree.branches[low:high])
        for top, (first, low), (last, high) in zip(subtree.tops, edges, edges[1:], strict=False)
    ]
