"""RainForest on one machine: when to read the rows again, when to write partitions, and when to load them.

RF-Read, RF-Write, RF-Hybrid and RF-Vertical are the strategies of Gehrke, Ramakrishnan and Ganti (1998).
"""

import functools
import threading
from collections.abc import Callable

import numpy as np

from fastmine.core import threads
from fastmine.core.progress import progress
from fastmine.engine.binary import rescaled_for_sums
from fastmine.engine.tree import Tree
from fastmine.files.batches.memory import spans_within
from fastmine.files.batches.schema_scan import BatchCollector
from fastmine.out_of_core.base import GrowthJob
from fastmine.out_of_core.frontier import Frontier
from fastmine.out_of_core.rainforest.coding import learn_coding, take_sample
from fastmine.out_of_core.rainforest.growth import NodeGroup, RainForestGrower, concatenated
from fastmine.out_of_core.rainforest.moments import measure_of, subtree_moments, take_moments
from fastmine.out_of_core.rainforest.rows import BlockSpec, BlockWorkspace
from fastmine.out_of_core.rainforest.stores import Partition, SourceStore
from fastmine.out_of_core.rainforest.subtraction import Subtraction

STRATEGIES = ("auto", "read", "write", "hybrid", "vertical")
_MOST_PARTITIONS = 16  # written in one pass
_FEW_LEVELS = 10  # counting so few more is quicker than loading and sorting the rows
_WORKSPACE_SHARE = 6  # the threads' workspaces take at most the limit over this
_LONG_BLOCK = 1 << 17  # rows
_ENGINE_BYTES = 1 << 20  # its working memory in a thread

_Graft = tuple[Tree, int, tuple[np.ndarray, np.ndarray] | None]  # for `Frontier.graft`


def grow(job: GrowthJob, strategy: str) -> tuple[Tree, int, str]:
    """The tree, the number of splits evaluated, and the strategy that grew it."""
    source, budget = job.source, job.budget
    in_memory = _engine_bytes(job.frontier(), np.zeros(1, int))[0] + job.n_threads * _ENGINE_BYTES
    if strategy == "auto" and in_memory <= budget.left:
        return *_grow_in_memory(job), "in_memory"

    coding = learn_coding(source.schema, take_sample(source, budget.limit))
    spec = BlockSpec(coding, len(source.class_counts), source.n_rows, source.batch_rows)
    if strategy != "read":  # threads wait for each other between blocks, so those that are reread should be long
        affordable = budget.limit // _WORKSPACE_SHARE // job.n_threads * spec.block_rows // spec.workspace_bytes
        spec = spec._replace(block_rows=max(spec.block_rows, min(affordable, _LONG_BLOCK, spec.n_rows)))
    n_threads = max(1, min(job.n_threads, budget.limit // 4 // spec.workspace_bytes))
    coding_bytes = sum(np.asarray(table).nbytes for table in coding)
    budget.hold(n_threads * spec.workspace_bytes + coding_bytes, "coding the table")
    workspaces = [BlockWorkspace(spec) for _ in range(n_threads)]
    source.n_threads = min(source.n_threads, n_threads)
    rows = SourceStore(workspaces, source) if strategy == "read" else _write_root(job, workspaces)
    grower = RainForestGrower(job.params, job.weights, source.schema, spec, rows, budget, n_threads)
    if strategy == "auto":
        strategy = "hybrid" if grower.has_whole_groups() else "vertical"
    if strategy != "vertical":
        grower.require_whole_groups(strategy)

    nodes = grower.open_root(rows, source.class_counts)
    with progress("growing", grower.frontier.remaining_work(nodes.ids)) as advance:
        if isinstance(rows, Partition):
            _Partitioner(grower, strategy == "write", n_threads, advance).grow(rows, nodes)
        else:
            grower.grow_by_reading(rows, nodes, advance)
    return grower.finish(job.n_threads), grower.frontier.n_evaluated, strategy


def _grow_in_memory(job: GrowthJob) -> tuple[Tree, int]:
    X, y = job.source.take_rows(range(job.source.n_rows))
    frontier = job.frontier()
    if not frontier.n_classes:
        values, y_unit = rescaled_for_sums(y, np.abs(y).max())
        frontier, n_rows = job.frontier(y_unit), np.array([len(y)])
        root = take_moments(measure_of(values, n_rows), n_rows, values.min(keepdims=True), np.ptp(values)[None])
        frontier.add_leaves(np.zeros(1, np.int64), root.totals, root.centres)
    frontier.graft(0, *_subtree(frontier, 0, X, y, job.n_threads))
    return frontier.tree(job.n_threads), frontier.n_evaluated


def _subtree(frontier: Frontier, node: int, X: np.ndarray, y: np.ndarray, n_threads: int) -> _Graft:
    """Has the engine grow a node from its (columns, rows), whose order it may change."""
    if not frontier.n_classes or frontier.is_weighted:
        order = np.argsort(y)  # so that sums do not depend on which thread came first
        for cells in (*X, y):
            cells[:] = cells[order]
    if frontier.n_classes:
        return *frontier.subtree(node, X, y, n_threads), None
    y = y / frontier.y_unit
    tree, n_evaluated = frontier.subtree(node, X, y, n_threads)
    return tree, n_evaluated, subtree_moments(frontier, node, tree, X, y)


def _write_root(job: GrowthJob, workspaces: list[BlockWorkspace]) -> Partition:
    spec, root = workspaces[0].spec, Partition(workspaces, job.scratch)
    job.scratch.require(spec.n_rows * spec.row_bytes)

    def write(X: np.ndarray, y: np.ndarray, thread: int) -> None:
        root.write(workspaces[thread].code(X, y))
        advance(len(y))

    shape, n_readers = (len(spec.coding.n_codes), spec.block_rows), job.source.n_threads
    with progress("coding", spec.n_rows) as advance:
        if spec.block_rows < 2 * job.source.batch_rows:
            job.source.scan(lambda batch, thread: write(batch.X, batch.y, thread))
        else:
            with job.budget.holding(n_readers * 8 * shape[1] * (shape[0] + 1), "coding the table"):
                writers = (functools.partial(write, thread=thread) for thread in range(n_readers))
                collectors = [BatchCollector(shape, spec.y_dtype, writer) for writer in writers]
                job.source.scan(lambda batch, thread: collectors[thread].add(batch))
                threads.run(BatchCollector.flush, collectors, n_readers)
    job.budget.release(job.source.reserved)
    return root


def _engine_bytes(frontier: Frontier, ids: np.ndarray) -> np.ndarray:
    """The most that the engine takes to finish each of some nodes: their rows, ranked, and their subtrees."""
    rows = frontier.nodes["rows"][ids].astype(np.int64)
    leaves = np.minimum(
        rows / frontier.params.min_rows, 2.0 ** np.minimum(frontier.max_depth - frontier.nodes["depth"][ids], 31)
    )
    return rows * (30 * len(frontier.schema.columns) + 120) + frontier.finished_bytes(2, 0) * leaves


class _Partitioner:
    """RF-Write divides the rows after every split. RF-Hybrid and RF-Vertical wait until a level no longer fits."""

    def __init__(
        self, grower: RainForestGrower, eager: bool, n_threads: int, advance: Callable[[float], object]
    ) -> None:
        self.grower, self.frontier, self.eager = grower, grower.frontier, eager
        self.n_threads, self.advance = n_threads, advance

    def grow(self, root: Partition, nodes: NodeGroup) -> None:
        stack = [(root, nodes)]
        while stack:
            rows, nodes = stack.pop()
            if groups := self._grow_within(rows, nodes):
                sizes = [len(group.ids) for group in groups]
                query = self.grower.query(concatenated(groups).ids)
                parts = zip(rows.divide(query, sizes, self.grower.available_bytes // 4), groups, strict=True)
                stack += sorted(parts, key=lambda part: -part[0].n_rows)  # small ones first, so that few files wait
            rows.close()

    def _grow_within(self, rows: Partition, nodes: NodeGroup) -> list[NodeGroup]:
        """Grows nodes until they are finished, or should move to the partitions that this returns."""
        grower = self.grower
        subtraction = Subtraction(self.frontier) if rows.spec.n_classes else None  # a numeric target's sums are rounded
        while len(nodes.ids):
            records, engine_bytes = self.frontier.nodes[nodes.ids], _engine_bytes(self.frontier, nodes.ids)
            levels = self.frontier.max_depth - records["depth"]
            for_engine = min(grower.available_bytes - self.n_threads * _ENGINE_BYTES, grower.budget.limit // 3)
            is_small = (engine_bytes <= for_engine) & (levels > _FEW_LEVELS) & (records["depth"] > 0)
            small, large = nodes.part(is_small), nodes.part(~is_small)
            small_groups = [small.part(run) for run in spans_within(engine_bytes[is_small], for_engine)]
            if not len(large.ids):
                if len(small_groups) > 1:
                    return _merged_to(_MOST_PARTITIONS, small_groups)
                del subtraction  # the engine needs its memory
                self._finish_in_memory(rows, small)
                break

            sizes, n_levels = grower.sizes(large), levels[~is_small].max()
            n_passes = len(list(spans_within(sizes, grower.bytes_for_sets)))
            is_sparse = 3 * records["rows"][~is_small].sum() < rows.n_rows > grower.spec.block_rows and n_levels > 2
            if (len(nodes.ids) > 1 and self.eager) or (n_passes - 1) * n_levels > 2 or is_sparse:
                groups = [
                    large.part(run) for run in spans_within(sizes, 0 if self.eager else grower.bytes_for_sets / 4)
                ]
                return [*_merged_to(_MOST_PARTITIONS // 2, groups), *_merged_to(_MOST_PARTITIONS // 2, small_groups)]
            children = grower.split_level(rows, large, subtraction)
            self.advance(self.frontier.remaining_work(large.ids) - self.frontier.remaining_work(children.ids))
            nodes = concatenated([small, children])
        return []

    def _finish_in_memory(self, rows: Partition, nodes: NodeGroup) -> None:
        frontier, lock = self.frontier, threading.Lock()
        sizes = frontier.nodes["rows"][nodes.ids].astype(np.int64)
        ends = np.cumsum(sizes)
        X, y = np.empty((len(frontier.schema.columns), ends[-1])), np.empty(ends[-1], rows.spec.y_dtype)
        filled = ends - sizes

        def load(more_X: np.ndarray, more_y: np.ndarray, slots: np.ndarray, _: int) -> None:
            counts = np.bincount(slots, minlength=len(sizes))
            with lock:
                places = (filled - np.cumsum(counts) + counts)[slots] + np.arange(len(slots))
                np.add(filled, counts, out=filled)
            X[:, places], y[places] = more_X, more_y

        def finish(slot: int, n_threads: int = 1) -> _Graft:
            own = slice(ends[slot] - sizes[slot], ends[slot])
            return _subtree(frontier, nodes.ids[slot], X[:, own], y[own], n_threads)

        rows.extract(self.grower.query(nodes.ids), load)
        slots = np.argsort(-sizes).tolist()
        n_large = np.count_nonzero(sizes * self.n_threads > ends[-1])
        subtrees = [finish(slot, self.n_threads) for slot in slots[:n_large]]
        for slot, subtree in zip(slots, subtrees + threads.run(finish, slots[n_large:], self.n_threads), strict=True):
            frontier.graft(nodes.ids[slot], *subtree)
        self.advance(frontier.remaining_work(nodes.ids))


def _merged_to(n_groups: int, groups: list[NodeGroup]) -> list[NodeGroup]:
    return [concatenated(groups[span]) for span in threads.spans(len(groups), -(-len(groups) // n_groups))]
