"""RainForest on one machine: when to read the rows again, when to write partitions, and when to load them."""

import threading
from collections.abc import Callable

import numpy as np

from fastmine import threads
from fastmine.large.base import Job
from fastmine.large.census import Batch
from fastmine.large.frontier import Frontier
from fastmine.large.rainforest.coding import learn_coding, sample_step
from fastmine.large.rainforest.growth import Grower, Open, joined
from fastmine.large.rainforest.rows import Bench, Form
from fastmine.large.rainforest.search import runs
from fastmine.large.rainforest.stores import Partition, Reread
from fastmine.progress import progress
from fastmine.tree.model import Tree

STRATEGIES = ("auto", "read", "write", "hybrid", "vertical")
_MOST_PARTITIONS = 16  # written in one pass
_FEW_LEVELS = 10  # counting so few more is quicker than loading and sorting the rows
_ENGINE_BYTES = 1 << 20  # its working memory in a thread


def grow(job: Job, strategy: str) -> tuple[Tree, int, str]:
    """The tree, the number of splits evaluated, and the strategy that grew it."""
    source, budget = job.source, job.budget
    n_classes, n_columns = len(source.class_counts), len(source.schema.columns)
    whole = Frontier(job.plan, source.schema, n_classes, source.n_rows)
    if strategy == "auto" and _engine_bytes(whole, np.zeros(1, int))[0] + job.n_threads * _ENGINE_BYTES <= budget.left:
        X, y = _every_nth_row(job, 1)
        return *whole.subtree(0, X, y, job.n_threads), "in_memory"

    coding = learn_coding(source.schema, _every_nth_row(job, sample_step(source.n_rows, n_columns, budget.limit))[0])
    form = Form(coding, n_classes, source.n_rows, source.batch_rows)
    n_threads = max(1, min(job.n_threads, budget.limit // 4 // form.bench_bytes))
    budget.hold(n_threads * form.bench_bytes + sum(np.asarray(table).nbytes for table in coding), "coding the table")
    benches, source.n_threads = [Bench(form) for _ in range(n_threads)], min(source.n_threads, n_threads)
    rows = Reread(benches, source) if strategy == "read" else _write_root(job, benches)
    grower = Grower(job.plan, source.schema, form, rows, budget, n_threads)
    if strategy == "auto":
        strategy = "hybrid" if grower.has_whole_groups() else "vertical"
    if strategy != "vertical":
        grower.require_whole_groups(strategy)

    nodes = grower.open_root(rows, source.class_counts)
    with progress("growing", grower.work_in(nodes)) as advance:
        if isinstance(rows, Partition):
            _Partitioner(grower, strategy == "write", n_threads, advance).grow(rows, nodes)
        else:
            grower.grow_by_reading(rows, nodes, advance)
    return grower.finish(job.n_threads), grower.frontier.n_evaluated, strategy


def _every_nth_row(job: Job, step: int) -> tuple[np.ndarray, np.ndarray]:
    source = job.source
    X = np.empty((len(source.schema.columns), -(-source.n_rows // step)))
    y = np.empty(X.shape[1], np.float64 if source.classes is None else np.uint16)

    def take(batch: Batch, _: int) -> None:
        rows, start = slice(-batch.first_row % step, None, step), -(-batch.first_row // step)
        places = slice(start, start + len(batch.y[rows]))
        X[:, places], y[places] = batch.X[:, rows], batch.y[rows]
        advance(len(batch.y))

    with progress("reading", source.n_rows) as advance:
        source.scan(take)
    return X, y


def _write_root(job: Job, benches: list[Bench]) -> Partition:
    form, root = benches[0].form, Partition(benches, job.scratch)
    job.scratch.require(form.n_rows * form.row_bytes)

    def write(batch: Batch, bench: int) -> None:
        root.write(benches[bench].code(batch.X, batch.y))
        advance(len(batch.y))

    with progress("coding", form.n_rows) as advance:
        job.source.scan(write)
    return root


def _engine_bytes(frontier: Frontier, ids: np.ndarray) -> np.ndarray:
    """The most that the engine takes to finish each of some nodes: their rows, ranked, and their subtrees."""
    rows = frontier.nodes["rows"][ids].astype(np.int64)
    leaves = np.minimum(
        rows / frontier.plan.min_rows, 2.0 ** np.minimum(frontier.max_depth - frontier.nodes["depth"][ids], 31)
    )
    return rows * (30 * len(frontier.schema.columns) + 120) + frontier.finished_bytes(2, 0) * leaves


class _Partitioner:
    """RF-Write divides the rows after every split. RF-Hybrid and RF-Vertical wait until a level no longer fits."""

    def __init__(self, grower: Grower, eager: bool, n_threads: int, advance: Callable[[float], object]) -> None:
        self.grower, self.frontier, self.eager = grower, grower.frontier, eager
        self.n_threads, self.advance = n_threads, advance

    def grow(self, root: Partition, nodes: Open) -> None:
        stack = [(root, nodes)]
        while stack:
            rows, nodes = stack.pop()
            if groups := self._grow_within(rows, nodes):
                sizes = [len(group.ids) for group in groups]
                parts = zip(rows.divide(self.grower.subject(joined(groups).ids), sizes), groups, strict=True)
                stack += sorted(parts, key=lambda part: -part[0].n_rows)  # small ones first, so that few files wait
            rows.close()

    def _grow_within(self, rows: Partition, nodes: Open) -> list[Open]:
        """Grows nodes until they are finished, or should move to the partitions that this returns."""
        grower = self.grower
        while len(nodes.ids):
            about, loads = self.frontier.nodes[nodes.ids], _engine_bytes(self.frontier, nodes.ids)
            levels = self.frontier.max_depth - about["depth"]
            for_engine = min(grower.room - self.n_threads * _ENGINE_BYTES, grower.budget.limit // 3)
            is_small = (loads <= for_engine) & (levels > _FEW_LEVELS) & (about["depth"] > 0)
            small, large = nodes.part(is_small), nodes.part(~is_small)
            loadings = [small.part(run) for run in runs(loads[is_small], for_engine)]
            if not len(large.ids):
                if len(loadings) > 1:
                    return _at_most(_MOST_PARTITIONS, loadings)
                self._finish_in_memory(rows, small)
                break

            sizes, n_levels = grower.sizes(large), levels[~is_small].max()
            n_passes = len(list(runs(sizes, grower.room_for_sets)))
            is_sparse = 3 * about["rows"][~is_small].sum() < rows.n_rows > grower.form.block_rows and n_levels > 2
            if (len(nodes.ids) > 1 and self.eager) or (n_passes - 1) * n_levels > 2 or is_sparse:
                groups = [large.part(run) for run in runs(sizes, 0 if self.eager else grower.room_for_sets / 4)]
                return [*_at_most(_MOST_PARTITIONS // 2, groups), *_at_most(_MOST_PARTITIONS // 2, loadings)]
            children = grower.split_level(rows, large)
            self.advance(grower.work_in(large) - grower.work_in(children))
            nodes = joined([small, children])
        return []

    def _finish_in_memory(self, rows: Partition, nodes: Open) -> None:
        frontier, lock = self.frontier, threading.Lock()
        sizes = frontier.nodes["rows"][nodes.ids].astype(np.int64)
        ends = np.cumsum(sizes)
        X, y = np.empty((len(frontier.schema.columns), ends[-1])), np.empty(ends[-1], rows.form.y_dtype)
        filled = ends - sizes

        def load(more_X: np.ndarray, more_y: np.ndarray, slots: np.ndarray, _: int) -> None:
            counts = np.bincount(slots, minlength=len(sizes))
            with lock:
                places = (filled - np.cumsum(counts) + counts)[slots] + np.arange(len(slots))
                np.add(filled, counts, out=filled)
            X[:, places], y[places] = more_X, more_y

        def finish(slot: int, n_threads: int = 1) -> tuple[Tree, int]:
            own = slice(ends[slot] - sizes[slot], ends[slot])
            if frontier.n_classes:
                return frontier.subtree(nodes.ids[slot], X[:, own], y[own], n_threads)
            order = own.start + np.argsort(y[own])  # so that sums do not depend on which thread came first
            return frontier.subtree(nodes.ids[slot], X.take(order, axis=1), y[order] / frontier.y_unit, n_threads)

        rows.extract(self.grower.subject(nodes.ids), load)
        slots = np.argsort(-sizes).tolist()
        n_large = np.count_nonzero(sizes * self.n_threads > ends[-1])
        subtrees = [finish(slot, self.n_threads) for slot in slots[:n_large]]
        for slot, subtree in zip(slots, subtrees + threads.run(finish, slots[n_large:], self.n_threads), strict=True):
            frontier.graft(nodes.ids[slot], *subtree)
        self.advance(self.grower.work_in(nodes))


def _at_most(n_groups: int, groups: list[Open]) -> list[Open]:
    return [joined(groups[span]) for span in threads.spans(len(groups), -(-len(groups) // n_groups))]
