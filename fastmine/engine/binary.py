"""Grows a binary tree from a ranked table, sharing the work among threads.

Near the root, nodes are taken level by level and threads share their columns. Below, each thread grows whole
subtrees. Every task yields a piece of the tree's preorder, and does the same sums whoever runs it.
"""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastmine.core import threads
from fastmine.core.progress import progress
from fastmine.engine.builder import NodeChunk, build_binary_tree
from fastmine.engine.categories import complete_branches, new_orders
from fastmine.engine.dataset import MAX_ROWS, Dataset
from fastmine.engine.gain_floor import GainFloor
from fastmine.engine.pruning import keep_best_splits
from fastmine.engine.ties import WEAK_GAIN, column_order
from fastmine.engine.tree import Tree
from fastmine_kernels.engine import criteria
from fastmine_kernels.engine import growth as kernels
from fastmine_kernels.engine.building import NODE
from fastmine_kernels.engine.categories import learn_orders
from fastmine_kernels.engine.growth import Rules, Subtree, Target
from fastmine_kernels.engine.search.columns import ColumnSplits, new_column_splits, new_search_workspace
from fastmine_kernels.engine.search.explicit import ALL, AUTO, BOUNDARY, SKIP
from fastmine_kernels.engine.search.shrinkage import SHRUNK, CategoryOrders

SEARCHES = {"auto": AUTO, "all": ALL, "boundary": BOUNDARY, "skip": SKIP}
_LARGE_CELLS = 1 << 19  # a node this large repays the cost of sharing it out
_TASK_CELLS = 1 << 25  # a task ends after about this much work, so that Ctrl-C is heard
_TASK_VALUES = 1 << 17  # or after so many nodes times classes
_TASKS_PER_THREAD = 4
_MAX_GROUPS = 32
_MARKED_TOGETHER = 1 << 16  # rows
_LEAST_WEIGHT = 2.0**-250  # below it, the products of a light node's sums would vanish
_MEAN_REPEATS = 8  # with more, the table of terms would outgrow the rows
MAX_VALUES = 1 << 29  # nodes times classes: 4 GiB
_IN_IMPURITY = ("min_gain", "min_impurity")  # the limits that have the units of impurity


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
    n_drawn: int | None = None
    seed: int = 0
    shrink_categories: bool = False
    ties_by_root_gain: bool = False  # or else the first column wins a tie
    reweighed: bool = False  # trees with any weights will follow, so equal ones are not worth compiling a search for


class Open(NamedTuple):
    start: int
    rows: int
    depth: int


def grow_tree(
    ranked: Dataset,
    y: np.ndarray,
    weights: np.ndarray | None,
    n_classes: int,
    plan: TreeParams,
    n_threads: int,
    root_orders: CategoryOrders | None = None,
) -> tuple[Tree, int]:
    """The tree, and the number of splits evaluated. `n_classes` is 0 for a numeric `y`.

    This uses up `ranked`, whose rows must all have positive weight: see `Dataset.select`. A subtree takes the
    `root_orders` of its tree, and leaves it to that tree to `complete_branches`.
    """
    weight_unit = 1.0
    if weights is not None:
        used = weights if ranked.n_rows == len(weights) else weights.take(ranked.columns.rows)
        lightest, heaviest = float(used.min()), float(used.max())
        if lightest == heaviest and not plan.reweighed:
            weights, weight_unit = None, heaviest
        elif takes_repeats(n_classes, plan) and not plan.reweighed and _are_repeats(used):
            weights = weights.astype(np.uint8, copy=False)
        else:
            weights, weight_unit = rescaled_for_sums(weights.astype(np.float64, copy=False), heaviest)
            if lightest < _LEAST_WEIGHT * weight_unit or weight_unit != 1:
                weights = np.maximum(weights, _LEAST_WEIGHT)
    y, plan, y_unit, power = in_units(ranked, y, n_classes, plan)

    if root_orders is not None and (y_unit != 1 or weight_unit != 1):
        means, shrinkages = root_orders.means / y_unit, root_orders.shrinkages * weight_unit
        root_orders = root_orders._replace(means=means, shrinkages=shrinkages)

    grower = Grower(ranked, y, weights, n_classes, plan, n_threads, root_orders=root_orders)
    if root_orders is None:
        grower.learn_categories(0, Open(0, ranked.n_rows, 0))
    with progress("growing", grower.work_in([Open(0, ranked.n_rows, 0)])) as advance:
        pieces = grower.grow(advance)
    n_evaluated, orders, ranked = grower.n_evaluated, grower.target.categories, grower.ranked
    del grower
    tree = build_binary_tree(pieces, ranked.values, ranked.table.schema.nominal, n_threads)
    if plan.max_leaves is not None:
        tree = keep_best_splits(tree, plan.max_leaves - 1)
    if root_orders is None:
        tree = complete_branches(tree, orders)
    return tree.rescaled(weight_unit, y_unit, power), n_evaluated


def in_units(
    ranked: Dataset, y: np.ndarray, n_classes: int, plan: TreeParams
) -> tuple[np.ndarray, TreeParams, float, float]:
    """The targets and plan that kernels take, the targets' unit, and the power of it that impurity has."""
    y_unit, power = 1.0, criteria.POWERS.get(plan.criterion, 2.0)
    if n_classes:
        return y.astype(np.uint16, copy=False), plan, y_unit, power
    used = y if ranked.n_rows == len(y) else y.take(ranked.columns.rows)
    y, y_unit = rescaled_for_sums(y, max(used.max(), -used.min()))
    plan = replace(plan, **{name: getattr(plan, name) / y_unit / y_unit ** (power - 1) for name in _IN_IMPURITY})
    return y, plan, y_unit, power


def takes_repeats(n_classes: int, plan: TreeParams) -> bool:
    """Integer tallies do not know the number of distinct rows, and serve only the default search."""
    return n_classes > 0 and plan.search == AUTO and plan.min_rows == 1


def _are_repeats(weights: np.ndarray) -> bool:
    """Whether integer tallies can take the weights, as they do those of a bootstrap sample."""
    if weights.dtype.kind == "f" and not (weights[0].is_integer() and (weights == np.floor(weights)).all()):
        return False
    return bool(weights.max() <= 255 and weights.sum() <= min(_MEAN_REPEATS * len(weights), MAX_ROWS))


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


class Grower:
    """Given several `seeds`, the table is `stacked`, and the weights and the order of columns have a row for each."""

    def __init__(
        self,
        ranked: Dataset,
        y: np.ndarray,
        weights: np.ndarray | None,
        n_classes: int,
        plan: TreeParams,
        n_threads: int,
        seeds: Sequence[int] = (),
        root_orders: CategoryOrders | None = None,
    ) -> None:
        self.ranked, self.table, self.plan, self.n_threads = ranked, ranked.columns, plan, n_threads
        self.n_rows, self.n_columns = n_rows, n_columns = ranked.n_rows, ranked.order.shape[-1]
        self.n_divided = 0 if ranked.by_row else len(ranked.columns.lists)
        self.n_outputs, self.width = n_classes or 1, n_classes or 3
        if weights is None:
            weights = np.empty(0, np.uint8 if n_classes and plan.search == AUTO else np.float64)
        self.dtype = np.int32 if weights.dtype == np.uint8 else np.float64
        # A search that judges each cut afresh takes longer over a cell the more classes there are.
        effort = 1 if plan.search == AUTO else max(1, n_classes // 4)
        self.task_cells, self.large_cells = _TASK_CELLS // effort, _LARGE_CELLS // effort
        info = self.table.info
        self.max_levels = int((info["missing_rank"] * info["nominal"]).max()) + 1

        needs_total = len(weights) and (self.dtype is np.int32 or plan.min_weight or plan.min_gain)
        total = float(np.atleast_2d(weights)[0].sum()) if needs_total else n_rows
        node_weights, destinations = np.empty(n_rows if len(weights) else 0, weights.dtype), np.empty(n_rows, np.uint32)
        if self.dtype is np.int32:
            terms = np.empty(int(total) + 1)
        else:
            terms = np.empty(min(n_rows, len(y)) + 1 if n_classes and plan.criterion != criteria.GINI else 0)
        threads.run(
            lambda span: criteria.fill_terms(plan.criterion, terms, span), threads.spans(len(terms), 1 << 16), n_threads
        )
        by_place = np.empty(n_rows, y.dtype), node_weights, destinations
        by_tree = np.atleast_2d(ranked.order), np.array(seeds or [plan.seed], np.uint64)
        n_drawn = min(plan.n_drawn or n_columns, n_columns)
        orders = root_orders or new_orders(
            ranked.table.schema, n_classes, plan.shrink_categories, len(seeds) or 1, is_averaged=n_drawn < n_columns
        )
        self.target = Target(_writable(y), np.atleast_2d(_writable(weights)), *by_place, terms, *by_tree, orders)
        self.rules = Rules(
            criterion=plan.criterion,
            search=plan.search,
            max_depth=min(plan.max_depth or n_rows, plan.max_leaves or n_rows, n_rows),
            min_rows_to_split=min(max(plan.min_rows_to_split, 2 * plan.min_rows), n_rows + 1),
            min_rows=min(plan.min_rows, n_rows),
            min_weight=plan.min_weight * total * (1 - 1e-12) if plan.min_weight else -math.inf,
            min_gain=plan.min_gain * total,
            min_impurity=plan.min_impurity,
            n_drawn=n_drawn,
            large_rows=max(2, self.large_cells // n_columns),
            group=n_columns if plan.search >= SKIP else -(-n_drawn // _MAX_GROUPS),
            exact_above=1.0,
        )
        self.n_evaluated = 0
        self._per_thread = threading.local()
        self._priority = {Open(0, n_rows, 0): math.inf}
        self._gain_floor = GainFloor(plan.max_leaves) if plan.max_leaves else None

    def learn_categories(self, tree: int, root: Open) -> None:
        """Has a tree's root find out how its ordered columns, and those of many categories, are to be divided."""
        target = self.target
        if not target.categories.methods[tree].any():
            return
        rows = self.table.rows[root.start : root.start + root.rows]
        y = target.y.take(rows).astype(np.float64, copy=False)
        weights = target.weights[tree].take(rows).astype(np.float64) if target.weights.size else np.ones(len(rows))
        if target.y.dtype.kind == "f":
            y -= y[0]
            y -= (y * weights).sum() / weights.sum()
        n_classes = 0 if target.y.dtype.kind == "f" else self.n_outputs
        learn_orders(self.table, root.start, y, weights, n_classes, target.categories, tree, target.order[tree])

    def grow(self, advance: Callable[[float], object]) -> list[NodeChunk]:
        # An open node with more than a fair share of the rows is split before subtrees are handed out.
        fair = self.n_rows // (_TASKS_PER_THREAD * self.n_threads) if self.n_threads > 1 else self.n_rows
        fair = 0 if self.plan.max_leaves else min(fair, self.task_cells // 2 // self.n_columns)
        fair = max(fair, self.large_cells // 16 // self.n_columns)
        pieces: list[NodeChunk] = []
        stacks, n_values = [[Open(0, self.n_rows, 0)]], 0
        if self._orders_columns:
            piece, children, self.n_evaluated = self._split_root(stacks[0])
            advance(self.work_in(stacks[0]) - self.work_in(children))
            pieces, stacks = [piece], _cut_stack(children, fair)
        while stacks:
            stacks.sort(key=_rows_in, reverse=True)
            n_large = n_unfair = 0
            are_leaves = all(node.depth == self.rules.max_depth for stack in stacks for node in stack)
            if not are_leaves and _rows_in(stacks[0]) > (fair if self.plan.max_leaves else 2 * fair):
                # With less, rounds for a last few would idle.
                n_large = sum(stack[0].rows > max(fair, self.rules.large_rows) for stack in stacks)
                n_unfair = sum(_rows_in(stack) > fair for stack in stacks) if self.n_threads > 1 else 0
            count = n_large or n_unfair or len(stacks)
            taken, stacks = stacks[:count], stacks[count:]
            if n_large:
                results = self._share(taken, [self._findings() for _ in taken])
            else:
                budget = self.large_cells if n_unfair and not self.plan.max_leaves else self.task_cells
                n_threads = self._threads_for(sum(map(_rows_in, taken))) if are_leaves else self.n_threads
                results = threads.run(lambda stack: self.grow_alone(stack, budget), taken, n_threads)  # noqa: B023
            for stack, (piece, still_open, n_evaluated) in zip(taken, results, strict=True):
                pieces.append(piece)
                stacks += _cut_stack(still_open, fair)
                self.n_evaluated += n_evaluated
                n_values += piece.values.size
                advance(self.work_in(stack) - self.work_in(still_open))
            if n_values > MAX_VALUES:
                raise MemoryError(
                    f"The tree has passed the limit of {MAX_VALUES:,} nodes times classes, with {self.n_outputs:,} "
                    "classes. Set max_depth or min_samples_leaf or, if y holds quantities, use a regressor."
                )
        return pieces

    def work_in(self, stack: list[Open]) -> float:
        """A guess, for the progress bar: rows times levels to go."""
        return sum(rows * min(math.log2(rows), self.rules.max_depth - depth) for _, rows, depth in stack)

    def grow_alone(self, stack: list[Open], budget: int) -> tuple[NodeChunk, list[Open], int]:
        rows = _rows_in(stack)
        subtree = self._subtree(stack, min(2 * rows, max(64, _TASK_VALUES // self.n_outputs)), budget)
        self._step(subtree, self._findings(), rows, kernels.ALL_STEPS, slice(0, self.n_divided))
        return _harvest(stack, subtree)

    @property
    def _orders_columns(self) -> bool:
        searches_all = self.rules.n_drawn == self.n_columns > 1
        return self.plan.ties_by_root_gain and searches_all and self.rules.max_depth > 1 and not self.ranked.is_ordered

    def _split_root(self, stack: list[Open]) -> tuple[NodeChunk, list[Open], int]:
        """Finds the columns' own best splits, and puts the columns in that order for the nodes below."""
        found, self.rules = self._findings(), self.rules._replace(exact_above=WEAK_GAIN)
        [(piece, children, n_evaluated)] = self._share([stack], [found])
        self.rules = self.rules._replace(exact_above=1.0)
        if children:
            order = column_order(found.splits["score"], float(piece.nodes["cost"][0]))
            self.ranked = self.ranked.ordered(order, self.n_threads)
            self.table, self.target = self.ranked.columns, self.target._replace(order=order[None])
        return piece, children, n_evaluated

    def _share(self, stacks: list[list[Open]], findings: list[ColumnSplits]) -> list[tuple[NodeChunk, list[Open], int]]:
        """Splits large nodes, a step at a time."""
        nodes = [
            (self._subtree(stack, 1, 0), found, stack[0].rows) for stack, found in zip(stacks, findings, strict=True)
        ]
        all_rows = sum(rows for _, _, rows in nodes)

        def step(code: int, n_items: int | None = 1, unit: int = 1, tasks_per_thread: int = 1) -> None:
            """Cuts each node's items (its rows, if None) into tasks of whole units."""
            all_cells, tasks = all_rows * (n_items or 1), []
            n_threads = self._threads_for(all_cells)
            n_tasks = n_threads * min(tasks_per_thread, max(1, all_cells // (n_threads * self.large_cells)))
            for subtree, found, rows in nodes:
                count = rows if n_items is None else n_items
                wanted = max(n_tasks * rows / all_rows, rows * (n_items or 1) / self.task_cells)
                size = unit * math.ceil(count / unit / math.ceil(wanted))
                tasks += [(subtree, found, rows, code, part) for part in threads.spans(count, size)]
            threads.run(lambda task: self._step(*task), tasks, n_threads)

        mixed = len(self.table.lists) > 0  # coded columns alone are even, and quickest when counted together
        step(kernels.OPEN)
        step(kernels.SEARCH, self.rules.n_drawn, self.rules.group, _TASKS_PER_THREAD if mixed else 1)
        for subtree, found, rows in nodes:
            self._step(subtree, found, rows, kernels.SETTLE, slice(0, 0))
        step(kernels.MARK, None, _MARKED_TOGETHER)
        step(kernels.ROUTE)
        if self.n_divided and any(subtree.state["wants_division"] for subtree, _, _ in nodes):
            step(kernels.DIVIDE, self.n_divided, 1, _TASKS_PER_THREAD)
        results = [_harvest(stack, subtree) for stack, (subtree, _, _) in zip(stacks, nodes, strict=True)]
        if self._gain_floor:
            self._raise_gain_floor(self._gain_floor, stacks, results)
        return results

    def _raise_gain_floor(
        self, bar: GainFloor, stacks: list[list[Open]], results: list[tuple[NodeChunk, list[Open], int]]
    ) -> None:
        priorities = []
        for (node,), (piece, children, _) in zip(stacks, results, strict=True):
            priority = min(self._priority.pop(node), float(piece.nodes["gain"][0]))
            self._priority |= dict.fromkeys(children, priority)
            priorities += [priority] if children else []
        self.rules = self.rules._replace(min_gain=bar.raised(self.rules.min_gain, priorities))

    def _threads_for(self, cells: float) -> int:
        """Waking a thread takes as long as work on some 100,000 cells."""
        return int(min(self.n_threads, 1 + 4 * cells // self.large_cells))

    def _findings(self) -> ColumnSplits:
        return new_column_splits(self.table.info, self.n_columns)

    def _subtree(self, stack: list[Open], capacity: int, budget: int) -> Subtree:
        state = np.zeros(1, kernels.STATE)
        state["budget"], state["n_open"] = budget, len(stack)
        entries = np.empty((len(stack) + capacity, 3), np.int64)
        entries[: len(stack)] = stack
        branches = np.empty(self.max_levels + (4 * capacity if self.max_levels > 1 else 0), np.int64)
        nodes, values = np.empty(capacity, NODE), np.empty((capacity, self.n_outputs))
        total, sides = np.empty(self.width + 1, self.dtype), np.empty(self.max_levels, np.uint8)
        return Subtree(state, entries, total, nodes, values, branches, sides)

    def _step(self, subtree: Subtree, found: ColumnSplits, rows: int, steps: int, part: slice) -> None:
        mine = self._per_thread
        if not hasattr(mine, "scratch"):
            shrinks = bool((self.target.categories.methods >= SHRUNK).any())
            mine.scratch, mine.spare = (
                new_search_workspace(self.table, self.width, self.dtype, shrinks),
                np.empty(0, np.int64),
            )
        if len(mine.spare) <= rows and steps & (kernels.ROUTE | kernels.DIVIDE):
            mine.spare = np.empty(rows + 1, np.int64)
        subject = self.table, self.target, self.rules, subtree, found
        kernels.grow(*subject, mine.scratch, mine.spare.view(np.uint32), mine.spare, steps, part.start, part.stop)


def _rows_in(stack: list[Open]) -> int:
    return sum(node.rows for node in stack)


def _cut_stack(stack: list[Open], most_rows: int) -> list[list[Open]]:
    """Runs of a stack, each a single node or at most `most_rows` rows."""
    runs: list[list[Open]] = []
    room = 0
    for node in stack:
        if node.rows > room:
            runs.append([])
            room = most_rows
        runs[-1].append(node)
        room -= node.rows
    return runs


def _harvest(stack: list[Open], subtree: Subtree) -> tuple[NodeChunk, list[Open], int]:
    """The finished nodes, those still open, and the number of splits evaluated."""
    _, n_open, n_nodes, n_branches, n_evaluated, *_ = subtree.state.item()
    first = stack[-1]
    used = subtree.nodes[:n_nodes], subtree.values[:n_nodes], subtree.branches[:n_branches]
    piece = NodeChunk((first.start, first.depth), *used)
    return piece, [Open(*entry) for entry in subtree.stack[:n_open].tolist()], n_evaluated
