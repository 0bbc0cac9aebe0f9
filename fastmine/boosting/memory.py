"""The tree learner for rows in memory."""

import contextlib
from collections.abc import Iterator

import numpy as np

from fastmine.boosting import learner
from fastmine.boosting.binning import Binning
from fastmine.boosting.learner import TreeSize
from fastmine.boosting.params import BoostingParams
from fastmine.core import threads
from fastmine.table import Table
from fastmine.table.table import BLOCK_CELLS
from fastmine_kernels.boosting import parallel, quantiles
from fastmine_kernels.boosting.layout import ROW_SETTINGS, Layout
from fastmine_kernels.runtime.alignment import aligned

_SHARED_ROWS_PER_THREAD = 2048  # with fewer, adding up the threads' histograms costs more than it saves
_BUNDLES_PER_THREAD = 32  # with so many, a thread gathers as efficiently for its columns as it would for all


class MemoryLearner:
    """A `TreeLearner`. The caller fills in its `rows`, and then works within `team_assembled`."""

    def __init__(
        self,
        binning: Binning,
        params: BoostingParams,
        size: TreeSize,
        n_rows: int,
        n_outputs: int,
        is_weighted: bool,
        n_threads: int,
    ) -> None:
        layout = binning.layout
        n_cells = n_rows * len(layout.first_columns) + 20 * layout.columns["start"][-1]
        self.binning, self.n_threads = binning, threads.useful_threads(n_threads, n_cells, nanoseconds_each=4)
        self.tree, self.settings = learner.new_tree(layout, params, size), np.zeros(1, ROW_SETTINGS)
        n_nodes = len(self.tree.nodes)
        self.rows = learner.new_rows(layout, slice(0, n_rows), n_outputs, is_weighted, n_nodes, self.n_threads)
        self._team = _new_team(layout, self.settings, n_nodes, n_outputs, self.n_threads)

    def encode(self, table: Table, start: int, n_threads: int) -> None:
        spans = table.row_spans(2 * BLOCK_CELLS)
        threads.run(
            lambda rows: self.binning.encode(table.block(rows), self.rows, start + rows.start), spans, n_threads
        )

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

    def add_values(self, values: np.ndarray) -> None:
        self._team.values[: len(values)] = values
        self._work(0, parallel.ADD_VALUES)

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
