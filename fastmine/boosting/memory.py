"""The tree learner for rows in memory."""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np

from fastmine.boosting import learner
from fastmine.boosting.planning import Job, LabelledRows
from fastmine.boosting.summary import Summary, summarize
from fastmine.boosting.trees import ListedTree
from fastmine.core import threads
from fastmine.table.table import BLOCK_CELLS
from fastmine_kernels.boosting import parallel, quantiles
from fastmine_kernels.boosting.layout import ROW_SETTINGS, Layout
from fastmine_kernels.boosting.preorder import VALUE
from fastmine_kernels.runtime.alignment import aligned

_SHARED_ROWS_PER_THREAD = 2048  # with fewer, adding up the threads' histograms costs more than it saves
_BUNDLES_PER_THREAD = 32  # with so many, a thread gathers as efficiently for its columns as it would for all


class TableRows:
    """`TrainingRows` in memory, without a limit."""

    def __init__(self, data: LabelledRows, validation: LabelledRows | None, n_threads: int) -> None:
        self._data, self.validation, self._n_threads = data, validation, n_threads
        self.schema, self.n_rows, self.greatest_weight = data.table.schema, len(data.y), data.greatest_weight

    def take(self, rows: np.ndarray) -> LabelledRows:
        return self._data.with_rows(rows)

    def samples(self, rows: np.ndarray) -> list[LabelledRows]:
        return [self.take(rows)]

    def summarize(self, empty: Callable[[], Summary]) -> Summary:
        return summarize(*self._data, empty, self._n_threads)

    @contextlib.contextmanager
    def learner(self, job: Job) -> Iterator["MemoryLearner"]:
        filled = MemoryLearner(job, self._n_threads)
        for start, part in ((0, self._data), (self.n_rows, self.validation)):
            if part:
                filled.put(start, part, self._n_threads)
        with filled.team_assembled():
            yield filled


class MemoryLearner:
    """A `TreeLearner`. The caller `put`s the rows, and then works within `team_assembled`."""

    def __init__(self, job: Job, n_threads: int) -> None:
        layout, n_rows, n_outputs = job.binning.layout, job.n_all_rows, len(job.baseline)
        n_cells = n_rows * len(layout.first_columns) + 20 * layout.columns["start"][-1]
        self.binning, self.n_threads = job.binning, threads.useful_threads(n_threads, n_cells, nanoseconds_each=4)
        self.tree, self.settings = learner.new_tree(layout, job.params, job.tree_size), np.zeros(1, ROW_SETTINGS)
        n_nodes = len(self.tree.nodes)
        self.rows = learner.new_rows(layout, n_rows, n_outputs, job.is_weighted, n_nodes, self.n_threads)
        self._job, self._team = job, _new_team(layout, self.settings, n_nodes, n_outputs, self.n_threads)

    def put(self, start: int, part: LabelledRows, n_threads: int) -> None:
        rows, table, span = self.rows, part.table, slice(start, start + len(part.y))
        codes, spans = (rows.by_row, rows.by_bundle, rows.wide), table.row_spans(2 * BLOCK_CELLS)
        threads.run(lambda some: self.binning.encode(table.block(some), start + some.start, *codes), spans, n_threads)
        rows.y[span], rows.held_out[span] = part.y, self._job.held_out(span)
        rows.weights[span] = 1.0 if part.weights is None else part.weights
        rows.raw[:, span] = self._job.first_raw(table, n_threads)

    @contextlib.contextmanager
    def team_assembled(self) -> Iterator[None]:
        with threads.assisting(self._work, self.n_threads, lambda: self._team.signals.put(parallel.DISMISSED, 1)):
            yield

    def sum_weights(self) -> np.ndarray:
        return learner.weight_sums(self.rows, self.settings["weight_scale"][0])

    def compute_gradients(self) -> np.ndarray:
        self._work(0, parallel.COMPUTE_GRADIENTS)
        return learner.join_totals(self._team.totals)

    def grow(self) -> None:
        request = parallel.START_TREE
        while not self._work(0, request):
            threads.heed_interrupt()
            request = parallel.CONTINUE_TREE

    def count_residuals(self, prefixes: np.ndarray, shift: int) -> np.ndarray:
        nodes = self.tree.nodes[: self.tree.progress["n_nodes"][0]]
        sums = np.zeros((self.n_threads, len(prefixes), 256), np.int64)
        threads.run(
            lambda part: quantiles.count_residuals(self.rows, part, self.settings, nodes, prefixes, shift, sums[part]),
            range(self.n_threads),
            threads.useful_threads(self.n_threads, len(self.rows.y), nanoseconds_each=3),
        )
        return sums.sum(axis=0)

    def add_tree(self, listed: ListedTree) -> None:
        self._team.values[: len(listed.nodes)] = listed.nodes[:, VALUE]
        self._work(0, parallel.ADD_VALUES)

    def use_all_rows(self) -> None:
        self.rows.held_out[:] = False

    def _work(self, thread: int, request: int = 0) -> bool:
        return parallel.work(self.rows, self.binning.layout, self.tree, self._team, thread, request)


def _new_team(layout: Layout, settings: np.ndarray, n_nodes: int, n_outputs: int, n_tasks: int) -> parallel.Team:
    n_bundles = len(layout.first_columns) - 1
    shares_rows = n_tasks > 1 and n_bundles < _BUNDLES_PER_THREAD * n_tasks
    return parallel.Team(
        signals=aligned((parallel.LINE * (n_tasks + 2),), np.int64, np.zeros),
        pause=threads.yield_address(),
        first_bundles=_share_bundles(layout, n_tasks),
        min_shared_rows=_SHARED_ROWS_PER_THREAD * n_tasks if shares_rows else 1 << 62,
        settings=settings,
        values=np.empty(n_nodes),
        partials=np.empty((n_tasks, layout.columns["start"][-1] if shares_rows else 0)),
        totals=np.empty((n_tasks, n_outputs + 2, 2), np.int64),
        loss_workspaces=learner.new_loss_workspace(n_outputs, n_tasks),
        counting=learner.new_counting_workspace(n_tasks),
        search=learner.new_search_workspace(layout, n_tasks),
    )


def _share_bundles(layout: Layout, n_tasks: int) -> np.ndarray:
    """The first bundle of each task, and the end, such that the tasks take about as long."""
    columns = layout.columns[:-1]
    searching = np.where(columns["nominal"], 4 * columns["n_bins"] + 256, columns["n_bins"])
    costs = np.bincount(columns["bundle"], searching) + 256  # and counting
    middles = costs.cumsum() - costs / 2
    return middles.searchsorted(costs.sum() * np.arange(n_tasks + 1) / n_tasks)
