"""From a table to a C4.5 tree: rank the table, grow a mutable tree, prune it, and hand it to the builder."""

import functools
from collections.abc import Generator
from typing import NamedTuple, Self

import numpy as np
from scipy.special import entr

from fastmine.core import threads
from fastmine.engine.builder import HEAVIEST, NodeSplits, NodeStats, build_tree, lengthened
from fastmine.engine.dataset import HISTOGRAM_ITEMS, Dataset, build_dataset
from fastmine.engine.grower import OpenNodes, SplitPolicy, Step, grow_depth_first
from fastmine.engine.pruning import normal_deviate
from fastmine.engine.tree import LEAF, Tree, link_nodes
from fastmine.table import Table
from fastmine_kernels.engine import criteria
from fastmine_kernels.engine.search.best import SPLIT
from fastmine_kernels.engine.search.columns import Columns, new_search_workspace
from fastmine_kernels.engine.selection import unsort
from fastmine_kernels.engine.steps import ALL_STEPS, CHOOSE, OPEN, PARTITION, ROUTE, SEARCH
from fastmine_kernels.tree.c45 import growth, pruning
from fastmine_kernels.tree.c45.growth import C45NodeBuffers, C45Task, C45Workspace
from fastmine_kernels.tree.c45.mutable_tree import (
    MARGIN,
    NODE,
    MutableTree,
    RanksByRow,
    Routes,
    collapse,
    list_in_preorder,
)
from fastmine_kernels.tree.c45.search import TEST, C45Params

_PRUNING_ROWS = 1 << 24  # pruning pauses after routing about so many, so that Ctrl-C is noticed
_MANY_VALUES = 0.3  # for each row; a column with so many categories stays out of the average gain


class C45Options(NamedTuple):
    confidence: float
    min_weight: float
    prune: bool
    min_gap: float
    count_rows: bool


def grow_c45(
    table: Table, labels: np.ndarray, weights: np.ndarray | None, n_classes: int, options: C45Options, n_threads: int
) -> Tree:
    """The rows must all have positive weight."""
    n_threads = threads.useful_threads(n_threads, table.n_rows * table.n_columns, nanoseconds_each=8)
    for max_levels in (HISTOGRAM_ITEMS // n_classes, 0):  # only a list can merge values that are too close
        dataset = build_dataset(table, max_levels, n_threads)
        ranks = _ranks_by_row(dataset, labels, n_threads)
        params = _params(table, ranks, weights, n_classes, options)
        if not (params.crowded & ranks.info["coded"]).any():
            break
    if weights is None or (weights == 1).all():
        weights = np.ones(table.n_rows) if _has_missing(dataset.columns) else np.empty(0)

    policy = C45Policy(dataset.columns, ranks, params, len(weights) > 0)
    root = np.array([(0, table.n_rows, 0, 0)], growth.OPEN_NODE)
    grow_depth_first(policy, _C45Nodes(root, dataset.columns, weights.copy(), table.n_rows), n_threads)
    tree = policy.finished_tree()
    del policy, dataset  # frees the lists

    collapse(tree, _preorder(tree)[0])
    if options.prune:
        _prune(tree, ranks, params, weights, options.confidence)
    return _build(tree, ranks)


def _ranks_by_row(dataset: Dataset, labels: np.ndarray, n_threads: int) -> RanksByRow:
    """A column's values end with a NaN, at the rank of its missing values."""
    info, lists = dataset.columns.info, dataset.columns.lists
    ends = np.cumsum(info["missing_rank"] + 1, dtype=np.int64)
    firsts = ends - info["missing_rank"] - 1
    ranks, values = np.empty(lists.shape, np.uint32), np.empty(ends[-1])

    def fill(index: int) -> None:
        slot, own = info["slot"][index], values[firsts[index] : ends[index]]
        if info["coded"][index]:
            own[:-1] = dataset.levels[slot, : len(own) - 1]
        else:
            unsort(lists[slot], ranks[slot])
            own[ranks[slot]] = dataset.table.column(index)
        own[-1] = np.nan

    threads.run(fill, range(len(info)), n_threads)
    return RanksByRow(info, dataset.columns.codes, ranks, values, firsts, labels.astype(np.uint16))


def _has_missing(columns: Columns) -> bool:
    coded, missing_ranks = columns.info["coded"], columns.info["missing_rank"]
    last_ranks = columns.lists[:, -1] >> 32
    if (last_ranks == missing_ranks[~coded]).any():
        return True
    return bool((columns.codes == missing_ranks[coded].astype(np.uint16)).any())


def _params(
    table: Table, ranks: RanksByRow, weights: np.ndarray | None, n_classes: int, options: C45Options
) -> C45Params:
    size = table.n_rows if options.count_rows or weights is None else weights.sum()
    nominal = table.schema.nominal
    n_branches = np.where(nominal, [len(column.categories) for column in table.schema.columns], 2)
    has_many = nominal & (n_branches > _MANY_VALUES * size - MARGIN)
    in_mean = ~has_many | has_many.all()
    crowded = np.zeros(table.n_columns, bool)
    if options.min_gap:
        with np.errstate(over="ignore"):
            is_close = np.append(ranks.values[1:] <= ranks.values[:-1] + options.min_gap, False)
        crowded = np.logical_or.reduceat(is_close, ranks.first_value) & ~nominal
    min_weight, columns = float(min(options.min_weight, 1e300)), np.arange(table.n_columns)
    return C45Params(min_weight, options.min_gap, options.count_rows, n_classes, n_branches, in_mean, crowded, columns)


def _new_routes(n_rows: int, params: C45Params) -> Routes:
    n_ways = int(params.n_branches.max()) + 1
    return Routes(np.empty(n_rows, np.int64), np.empty(n_ways, np.int64), np.empty(n_ways))


class _C45Nodes(OpenNodes):
    """Open nodes, and the arrays in which their rows lie end to end. The rows may spread up to `capacity`."""

    def __init__(self, stack: np.ndarray, table: Columns, weights: np.ndarray, capacity: int) -> None:
        super().__init__(stack)
        self.table, self.weights, self.capacity = table, weights, capacity
        self.free_nodes = range(0)  # of the tree, reserved for their descendants

    def part(self, first: int, last: int) -> Self:
        capacity = int(self.stack["start"][last]) if last < len(self) else self.capacity
        return type(self)(self.stack[first:last], self.table, self.weights, capacity)


class C45Policy(SplitPolicy[_C45Nodes]):
    """Splits by gain ratio, and sends a row with a missing value down every branch."""

    def __init__(self, columns: Columns, ranks: RanksByRow, params: C45Params, has_weights: bool) -> None:
        super().__init__(len(columns.info), params.n_classes, effort=2)
        self._columns, self._ranks, self._params, self._has_weights = columns, ranks, params, has_weights
        self._tally_type = np.float64 if has_weights else np.int32
        self._max_branches = max(2, int(params.n_branches.max()))
        self._terms = np.empty(len(columns.rows) + 1)
        criteria.fill_terms(criteria.ENTROPY, self._terms, slice(0, len(self._terms)))
        self._tree = MutableTree(np.zeros(1, NODE), np.zeros((1, params.n_classes)))
        self._n_nodes = 1
        self._left_over: list[range] = []  # nodes that earlier tasks reserved and did not use

    def finished_tree(self) -> MutableTree:
        return MutableTree(self._tree.nodes[: self._n_nodes], self._tree.shares[: self._n_nodes])

    def before_round(self, stacks: list[_C45Nodes]) -> None:
        """Reserves nodes of the tree for each stack, since the tree cannot be lengthened while threads write to it."""
        for nodes in stacks:
            n_wanted = min(nodes.n_rows, self.task_nodes // 8) + 2 * int(nodes.stack["waiting"].sum()) + 2
            nodes.free_nodes = self._left_over.pop() if self._left_over else range(0)
            if len(nodes.free_nodes) < n_wanted // 2:
                nodes.free_nodes = range(self._n_nodes, self._n_nodes + n_wanted)
                self._n_nodes += n_wanted
        if self._n_nodes > len(self._tree.nodes):
            self._tree = MutableTree(*(lengthened(array, 2 * self._n_nodes) for array in self._tree))

    def grow(self, nodes: _C45Nodes, budget: int) -> _C45Nodes:
        task, buffers = self._new_task(nodes, budget), self._new_buffers(max(nodes.sizes))
        while True:
            self._take(ALL_STEPS, task, buffers, slice(0, len(task.table.lists)))
            if not task.state["needed_capacity"][0]:
                return self._collect(task)
            task = _moved(task)

    def split_in_steps(self, node: _C45Nodes) -> Generator[Step, None, _C45Nodes]:
        n_rows, n_lists = node.n_rows, len(node.table.lists)
        task, buffers = self._new_task(node, 0), self._new_buffers(n_rows)

        def step(name: int) -> functools.partial[None]:
            return functools.partial(self._take, name, task, buffers)

        yield Step(step(OPEN), n_rows)
        yield Step(step(SEARCH), n_rows * self.n_columns, self.n_columns, is_uneven=n_lists > 0)
        yield Step(step(CHOOSE | ROUTE), n_rows * self.n_columns)
        if task.state["needed_capacity"][0]:
            task = _moved(task)
            yield Step(step(ROUTE), n_rows * self.n_columns)
        if n_lists and task.state["children_rows"][0]:
            yield Step(step(PARTITION), n_rows * n_lists, n_lists, is_uneven=True)
        return self._collect(task)

    def new_workspace(self) -> C45Workspace:
        n_rows = len(self._columns.rows)
        return C45Workspace(
            search=new_search_workspace(self._columns, self._params.n_classes, self._tally_type),
            best=np.zeros(1, SPLIT),
            cursors=np.empty(self._max_branches, np.uint32),
            spare=np.empty(2 * n_rows, np.int64),
            spare_weights=np.empty(2 * n_rows if self._has_weights else 0),
        )

    def _new_buffers(self, n_rows: int) -> C45NodeBuffers:
        return C45NodeBuffers(
            y=np.empty(n_rows, np.uint16),
            total=np.empty(self._params.n_classes + 1, self._tally_type),
            tests=np.empty(self.n_columns, TEST),
            routes=_new_routes(n_rows, self._params),
            offsets=np.empty(self._max_branches, np.int64),
            sharing=np.empty(self._max_branches, np.int64),
            destinations=np.empty(n_rows, np.uint32),
        )

    def _new_task(self, nodes: _C45Nodes, budget: int) -> C45Task:
        free = nodes.free_nodes
        stack = np.empty(len(nodes) + int(nodes.stack["waiting"].sum()) + len(free), growth.OPEN_NODE)
        stack[: len(nodes)] = nodes.stack
        state = np.zeros(1, growth.STATE)
        state["budget"], state["n_open"], state["capacity"] = budget, len(nodes), nodes.capacity
        state["next_node"], state["last_node"] = free.start, free.stop
        return C45Task(state, stack, nodes.table, nodes.weights)

    def _take(self, steps: int, task: C45Task, buffers: C45NodeBuffers, items: slice) -> None:
        arguments = task, self._ranks, self._params, self._tree, self._terms, buffers, self.workspace
        call = functools.partial(growth.grow, *arguments, steps, items.start, items.stop)
        if steps == ALL_STEPS and len(buffers.y) * self.n_columns > self.task_cells:  # too long to wait for Ctrl-C
            threads.run_aside(call)
        else:
            call()

    def _collect(self, task: C45Task) -> _C45Nodes:
        """The nodes that a task has left open."""
        state = task.state[0]
        self._left_over.append(range(state["next_node"], state["last_node"]))
        return _C45Nodes(task.stack[: state["n_open"]], task.table, task.weights, int(state["capacity"]))


def _moved(task: C45Task) -> C45Task:
    """A task whose rows lie in arrays of their own, with half as much capacity again as it needs."""
    state = task.state[0]
    stack = task.stack[: state["n_open"]]
    start, stop = int(stack[0]["start"]), int(stack[-1]["start"] + stack[-1]["rows"])
    capacity = 3 * (int(state["needed_capacity"]) - start) // 2

    def move(array: np.ndarray) -> np.ndarray:
        longer = np.empty((*array.shape[:-1], capacity), array.dtype)
        longer[..., : stop - start] = array[..., start:stop]
        return longer

    stack["start"] -= start
    state["capacity"], state["needed_capacity"] = capacity, 0
    table = task.table._replace(lists=move(task.table.lists), rows=move(task.table.rows))
    return task._replace(table=table, weights=move(task.weights))


def _prune(tree: MutableTree, ranks: RanksByRow, params: C45Params, weights: np.ndarray, confidence: float) -> None:
    n_rows = len(ranks.labels)
    frames = np.zeros(len(tree.nodes) + 1, pruning.FRAME)
    frames[0]["stop"] = n_rows
    pruner = pruning.Pruner(
        confidence=confidence,
        z=normal_deviate(confidence),
        rows=np.arange(n_rows, dtype=np.uint32),
        weights=weights.copy(),
        frames=frames,
        routes=_new_routes(n_rows, params),
        tally=np.empty(params.n_classes),
        spare=np.empty(n_rows),
    )
    top = 0
    while top >= 0:
        top = pruning.prune(pruner, ranks, tree, top, _PRUNING_ROWS)


def _preorder(tree: MutableTree) -> tuple[np.ndarray, np.ndarray]:
    """The nodes that the root reaches, and their depths."""
    order, depth = np.empty(len(tree.nodes), np.int64), np.empty(len(tree.nodes), np.int32)
    n_nodes = list_in_preorder(tree.nodes, order, depth)
    return order[:n_nodes], depth[:n_nodes].copy()


def _build(tree: MutableTree, ranks: RanksByRow) -> Tree:
    order, depth = _preorder(tree)
    nodes, shares = tree.nodes.take(order), tree.shares.take(order, axis=0)
    impurity = entr(shares).sum(axis=1) / np.log(2)
    weightless = np.flatnonzero(nodes["weight"][1:] < MARGIN) + 1
    shares[weightless] = shares[link_nodes(depth).parent[weightless]]
    stats = NodeStats(depth, nodes["rows"].copy(), nodes["weight"].copy(), impurity, shares)
    return build_tree(stats, _read_splits(tree, nodes, ranks), ranks.info["nominal"], spreads_missing=True)


def _read_splits(tree: MutableTree, nodes: np.ndarray, ranks: RanksByRow) -> NodeSplits:
    column, is_split = nodes["column"], nodes["n_branches"] > 0
    is_nominal = is_split & ranks.info["nominal"][column]
    is_cut = is_split & ~is_nominal
    threshold = np.where(is_nominal, np.nan, LEAF)
    threshold[is_cut] = ranks.values[ranks.first_value[column[is_cut]] + nodes["cut"][is_cut]]

    # The children of all the splits, family by family. A category's code is its child's position.
    sizes = nodes["n_branches"][is_split]
    firsts = np.cumsum(sizes) - sizes
    position = np.arange(sizes.sum()) - firsts.repeat(sizes)
    codes = position[is_nominal[is_split].repeat(sizes)]

    # Where a row must end in one leaf, a missing value takes the first of the heaviest children, and not the last.
    weight = tree.nodes["weight"][nodes["first_child"][is_split].repeat(sizes) + position]
    is_heaviest = weight >= np.maximum.reduceat(weight, firsts).repeat(sizes) * (1 - 1e-12)
    missing_child = np.full(len(nodes), HEAVIEST, np.int32)
    missing_child[is_split] = np.minimum.reduceat(np.where(is_heaviest, position, len(position)), firsts)
    return NodeSplits(
        feature=np.where(is_split, column, LEAF),
        threshold=threshold,
        missing_child=missing_child,
        saw_missing=np.zeros(len(nodes), bool),
        n_branches=np.where(is_nominal, nodes["n_branches"], 0),
        branch_key=codes.astype(np.float64),
        branch_child=codes.astype(np.int32),
    )
