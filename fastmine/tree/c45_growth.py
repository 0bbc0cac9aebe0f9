"""From a table to a C4.5 tree: rank it, grow a draft on several threads, prune the draft, and put it in preorder."""

import threading
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from fastmine.core import threads
from fastmine.core.progress import progress
from fastmine.engine.builder import lengthened
from fastmine.engine.dataset import HISTOGRAM_ITEMS, Dataset, build_dataset
from fastmine.engine.pruning import normal_deviate
from fastmine.engine.tree import LEAF, Tree, link_nodes
from fastmine.table import Table
from fastmine_kernels.engine import criteria
from fastmine_kernels.engine.search.best import SPLIT
from fastmine_kernels.engine.search.columns import Columns, new_search_workspace
from fastmine_kernels.engine.selection import unsort
from fastmine_kernels.tree.c45 import growth, pruning
from fastmine_kernels.tree.c45.growth import Bench, Job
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

_SMALL_CELLS = 1 << 16  # less work than this is not worth handing to another thread
_JOB_CELLS = 1 << 24  # a job pauses after about this much work, so that Ctrl-C is heard
_JOB_VALUES = 1 << 14  # or after so many nodes times classes
_JOBS_PER_THREAD = 8
_MANY_VALUES = 0.3  # for each row; a column with so many categories stays out of the average gain


class Plan(NamedTuple):
    confidence: float
    min_weight: float
    prune: bool
    min_gap: float
    count_rows: bool


class _Part(NamedTuple):
    """Open nodes, whose rows may spread in these arrays up to `room`."""

    stack: np.ndarray
    table: Columns
    weights: np.ndarray
    room: int

    @property
    def span(self) -> slice:
        return slice(int(self.stack[0]["start"]), int(self.stack[-1]["start"] + self.stack[-1]["rows"]))

    @property
    def n_rows(self) -> int:
        span = self.span
        return span.stop - span.start


def grow_c45(
    table: Table, labels: np.ndarray, weights: np.ndarray | None, n_classes: int, plan: Plan, n_threads: int
) -> Tree:
    """The rows must all have positive weight."""
    if table.n_rows * table.n_columns < _SMALL_CELLS:
        n_threads = 1
    for max_levels in (HISTOGRAM_ITEMS // n_classes, 0):  # only a list can merge values that are too close
        ranked = build_dataset(table, max_levels, n_threads)
        cells, has_missing = _cells(ranked, labels, n_threads)
        rules = _rules(table, cells, weights, n_classes, plan)
        if not (rules.crowded & cells.info["coded"]).any():
            break
    if weights is None or (weights == 1).all():
        weights = np.ones(table.n_rows if has_missing else 0)
    with progress("growing", table.n_rows) as advance:
        draft = _Grower(ranked.columns, cells, rules, weights, n_threads).grow(advance)
    del ranked
    collapse(draft, _preorder(draft)[0])
    if plan.prune:
        _prune(draft, cells, rules, weights, plan.confidence)
    return _assemble(draft, cells)


def _cells(ranked: Dataset, labels: np.ndarray, n_threads: int) -> tuple[RanksByRow, bool]:
    """The table by row, and whether it has holes. A column's values end with a NaN, at the rank of its holes."""
    info, lists, codes = ranked.columns.info, ranked.columns.lists, ranked.columns.codes
    ends = np.cumsum(info["missing_rank"] + 1, dtype=np.int64)
    firsts = ends - info["missing_rank"] - 1
    ranks, values = np.empty(lists.shape, np.uint32), np.empty(ends[-1])

    def fill(index: int) -> None:
        slot, own = info["slot"][index], values[firsts[index] : ends[index]]
        if info["coded"][index]:
            own[:-1] = ranked.levels[slot, : len(own) - 1]
        else:
            unsort(lists[slot], ranks[slot])
            own[ranks[slot]] = ranked.table.column(index)
        own[-1] = np.nan

    threads.run(fill, range(len(info)), n_threads)
    coded, missing_ranks = info["coded"], info["missing_rank"]
    has_missing = (lists[:, -1] >> 32 == missing_ranks[~coded]).any() or (
        codes == missing_ranks[coded].astype(np.uint16)
    ).any()
    return RanksByRow(info, codes, ranks, values, firsts, labels.astype(np.uint16)), bool(has_missing)


def _rules(table: Table, cells: RanksByRow, weights: np.ndarray | None, n_classes: int, plan: Plan) -> C45Params:
    size = table.n_rows if plan.count_rows or weights is None else weights.sum()
    nominal = table.schema.nominal
    n_branches = np.where(nominal, [len(column.categories) for column in table.schema.columns], 2)
    many = nominal & (n_branches > _MANY_VALUES * size - MARGIN)
    crowded = np.zeros(table.n_columns, bool)
    if plan.min_gap:
        with np.errstate(over="ignore"):
            close = np.append(cells.values[1:] <= cells.values[:-1] + plan.min_gap, False)
        crowded = np.logical_or.reduceat(close, cells.first_value) & ~nominal
    least = float(min(plan.min_weight, 1e300))
    return C45Params(
        least, plan.min_gap, plan.count_rows, n_classes, n_branches, ~many | many.all(), crowded, np.arange(len(many))
    )


def _new_routes(n_rows: int, rules: C45Params) -> Routes:
    n_ways = int(rules.n_branches.max()) + 1
    return Routes(np.empty(n_rows, np.int64), np.empty(n_ways, np.int64), np.empty(n_ways))


class _Grower:
    """Grows in rounds. In each, every job has its own stretch of the pool of nodes."""

    def __init__(
        self, table: Columns, cells: RanksByRow, rules: C45Params, weights: np.ndarray, n_threads: int
    ) -> None:
        self.table, self.cells, self.rules, self.n_threads = table, cells, rules, n_threads
        self.weights = weights.copy()
        self.n_rows, self.n_columns = len(table.rows), len(table.info)
        self.most_branches = max(2, int(rules.n_branches.max()))
        self.terms = np.empty(self.n_rows + 1)
        criteria.fill_terms(criteria.ENTROPY, self.terms, slice(0, len(self.terms)))
        self.draft, self.n_nodes = MutableTree(np.zeros(1, NODE), np.zeros((1, rules.n_classes))), 1
        self._unused: list[tuple[int, int]] = []  # stretches of the pool that earlier jobs left over
        self._per_thread = threading.local()

    def grow(self, advance: Callable[[float], object]) -> MutableTree:
        fair = self.n_rows  # rows; a part with more is split further before the threads run free
        if self.n_threads > 1:
            fair = max(self.n_rows // (_JOBS_PER_THREAD * self.n_threads), _SMALL_CELLS // self.n_columns, 1)
        parts = [_Part(np.array([(0, 0, self.n_rows, 0)], growth.OPEN), self.table, self.weights, self.n_rows)]
        while parts:
            parts.sort(key=lambda part: -part.n_rows)
            count, budget = len(parts), _JOB_CELLS
            # Shared holes multiply the open rows. Once they have, depth comes first, which bounds the memory.
            if parts[0].n_rows > 2 * fair and sum(part.n_rows for part in parts) <= 2 * self.n_rows:
                count, budget = self.n_threads, min(parts[0].n_rows * self.n_columns, _JOB_CELLS)
            taken, parts = parts[:count], parts[count:]
            jobs = [self._new_job(part, budget) for part in taken]
            for part, job, rest in zip(taken, jobs, threads.run(self._work, jobs, self.n_threads), strict=True):
                self._unused.append((int(job.state["next_node"][0]), int(job.state["last_node"][0])))
                advance(max(0, part.n_rows - (rest.n_rows if len(rest.stack) else 0)))
                parts += _divide(rest, fair if self.n_threads > 1 else rest.room)
        return MutableTree(*(array[: self.n_nodes] for array in self.draft))

    def _new_job(self, part: _Part, budget: int) -> Job:
        n_waiting = int(part.stack["waiting"].sum())
        wanted = min(part.n_rows, _JOB_VALUES // self.rules.n_classes) + 2 * n_waiting + 2
        first, last = self._unused.pop() if self._unused else (0, 0)
        if last - first < wanted // 2:
            first, last = self.n_nodes, self.n_nodes + wanted
            self.n_nodes = last
        if last > len(self.draft.nodes):
            self.draft = MutableTree(*(lengthened(array, 2 * last) for array in self.draft))
        stack = np.empty(len(part.stack) + n_waiting + last - first, growth.OPEN)
        stack[: len(part.stack)] = part.stack
        state = np.array([(len(part.stack), first, last, part.room, 0, budget)], growth.STATE)
        return Job(state, stack, part.table, part.weights)

    def _work(self, job: Job) -> _Part:
        if not hasattr(self._per_thread, "bench"):
            self._per_thread.bench = self._new_bench()
        state = job.state[0]
        while True:
            grow = partial(growth.grow, job, self.cells, self.rules, self.draft, self.terms, self._per_thread.bench)
            if job.stack["rows"][: state["n_open"]].max() * self.n_columns > _JOB_CELLS:  # no node can pause
                threads.run_aside(grow)
            else:
                grow()
            part = _Part(job.stack[: state["n_open"]], job.table, job.weights, int(state["room"]))
            if not state["wanted_room"]:
                return part
            part = _moved(part, 3 * (int(state["wanted_room"]) - part.span.start) // 2)
            state["room"], state["wanted_room"] = part.room, 0
            job = job._replace(table=part.table, weights=part.weights)

    def _new_bench(self) -> Bench:
        n_rows, n_classes, dtype = self.n_rows, self.rules.n_classes, np.float64 if len(self.weights) else np.int32
        return Bench(
            scratch=new_search_workspace(self.table, n_classes, dtype),
            routes=_new_routes(n_rows, self.rules),
            y=np.empty(n_rows, np.uint16),
            total=np.empty(n_classes + 1, dtype),
            tests=np.empty(self.n_columns, TEST),
            best=np.zeros(1, SPLIT),
            offsets=np.empty(self.most_branches, np.int64),
            takers=np.empty(self.most_branches, np.int64),
            destinations=np.empty(max(n_rows, self.most_branches), np.uint32),
            spare=np.empty(2 * n_rows, np.int64),
            spare_weights=np.empty(2 * len(self.weights)),
        )


def _moved(part: _Part, room: int) -> _Part:
    """A part in arrays of its own, with more room. Its stack is changed in place."""
    span = part.span

    def move(array: np.ndarray) -> np.ndarray:
        roomy = np.empty((*array.shape[:-1], room), array.dtype)
        roomy[..., : span.stop - span.start] = array[..., span]
        return roomy

    part.stack["start"] -= span.start
    table = part.table._replace(lists=move(part.table.lists), rows=move(part.table.rows))
    return _Part(part.stack, table, move(part.weights), room)


def _divide(part: _Part, n_rows: int) -> list[_Part]:
    """Runs of open nodes with about `n_rows` rows, or one node with more. Only the last has room to spare."""
    if not len(part.stack):
        return []
    starts = part.stack["start"]
    middles = (starts + part.stack["rows"] // 2) // n_rows
    cuts = (np.flatnonzero(middles[1:] != middles[:-1]) + 1).tolist()
    runs = zip([0, *cuts], [*cuts, len(starts)], [*starts[cuts].tolist(), part.room], strict=True)
    return [_Part(part.stack[first:last], part.table, part.weights, room) for first, last, room in runs]


def _prune(draft: MutableTree, cells: RanksByRow, rules: C45Params, weights: np.ndarray, confidence: float) -> None:
    n_rows = len(cells.labels)
    frames = np.zeros(len(draft.nodes) + 1, pruning.FRAME)
    frames[0]["stop"] = n_rows
    rows, tally = np.arange(n_rows, dtype=np.uint32), np.empty(rules.n_classes)
    routes, z = _new_routes(n_rows, rules), normal_deviate(confidence)
    pruner, top = pruning.Pruner(confidence, z, rows, weights.copy(), frames, routes, tally, np.empty(n_rows)), 0
    while top >= 0:
        top = pruning.prune(pruner, cells, draft, top, _JOB_CELLS)


def _preorder(draft: MutableTree) -> tuple[np.ndarray, np.ndarray]:
    """The nodes of the tree, and their depths."""
    order, depth = np.empty(len(draft.nodes), np.int64), np.empty(len(draft.nodes), np.int32)
    n_nodes = list_in_preorder(draft.nodes, order, depth)
    return order[:n_nodes], depth[:n_nodes].copy()


def _assemble(draft: MutableTree, cells: RanksByRow) -> Tree:
    order, depth = _preorder(draft)
    nodes, shares, parent = draft.nodes.take(order), draft.shares.take(order, axis=0), link_nodes(depth).parent
    nominal, column, weight = cells.info["nominal"].copy(), nodes["column"], nodes["weight"].copy()
    splits = nodes["n_branches"] > 0
    branching, cutting = splits & nominal[column], splits & ~nominal[column]
    threshold = np.where(branching, np.nan, LEAF)
    threshold[cutting] = cells.values[cells.first_value[column[cutting]] + nodes["cut"][cutting]]

    impurity = entr(shares).sum(axis=1) / np.log(2)
    empty = np.flatnonzero(weight[1:] < MARGIN) + 1
    shares[empty] = shares[parent[empty]]

    children = (np.argsort(parent[1:], kind="stable") + 1).astype(np.int32)  # family by family
    owners, sizes = parent[children], nodes["n_branches"][splits]
    firsts = np.cumsum(sizes) - sizes
    heaviest = weight[children] >= np.maximum.reduceat(weight[children], firsts).repeat(sizes) * (1 - 1e-12)
    missing_child = np.full(len(order), -1, np.int32)
    missing_child[splits] = np.minimum.reduceat(np.where(heaviest, children, len(order)), firsts)
    return Tree(
        nominal=nominal,
        depth=depth,
        feature=np.where(splits, column, LEAF),
        threshold=threshold,
        missing_child=missing_child,
        saw_missing=np.zeros(len(order), bool),
        branch_start=np.concatenate([[0], np.cumsum(nodes["n_branches"] * branching)]),
        branch_key=(order[children] - nodes["first_child"][owners])[branching[owners]].astype(np.float64),
        branch_child=children[branching[owners]],
        value=shares[:, None],
        impurity=impurity,
        n_node_samples=nodes["rows"].copy(),
        weighted_n_node_samples=weight,
        spreads_missing=True,
    )
