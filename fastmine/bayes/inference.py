"""Exact inference for many rows, each by the cheapest of three ways that can answer it.

1. In blocks, through one junction tree of the whole network: best where that is small and missing values are many.
2. A row at a time, on a tree of the row's missing variables, eliminated in an order that all rows share.
3. The same, in an order chosen for the row: for single queries, and for the rows whose tree came out large.

A row's log-likelihood is NaN until one of them has answered it.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastmine.bayes.graph import Graph
from fastmine.core import threads
from fastmine.core.progress import progress
from fastmine.core.text import table_row
from fastmine_kernels.bayes.blocks import LANES, solve_blocks
from fastmine_kernels.bayes.junction import HEURISTICS, NONE, choose_order, count_cells, new_tree
from fastmine_kernels.bayes.rows import COUNTS, solve_rows

MAX_CELLS = 1 << 28  # in the cliques of one row's tree
_SHARED_CELLS = 1 << 15  # above this, a row is worth an order of its own
_BLOCK_CELLS = 1 << 20
_TRIAL_ROWS = 32
_TASK_NANOSECONDS, _NANOSECONDS_PER_ROW = 1e6, 12  # the latter for each variable, outside blocks
_LARGE_TREES_AT_ONCE = 2  # each may take some hundred megabytes
_HUGE_CELLS = 1 << 25  # a larger tree takes gigabytes, and longer than Ctrl-C should wait
_NO_CELLS, _NO_POSTERIORS, _NO_ROWS = np.empty(0), np.empty((0, 0)), np.empty((0, 0), np.int16)


class TooWideError(ValueError):
    """Exact inference would take too much time and memory."""


class ProbabilityTables:
    """The vector of all tables, and its logarithm."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values

    @functools.cached_property
    def logs(self) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.values)


class InferenceResult(NamedTuple):
    """Only the parts that the task asks for are filled."""

    log_likelihoods: np.ndarray
    posteriors: np.ndarray
    counts: np.ndarray
    filled: np.ndarray

    def possible(self) -> "InferenceResult":
        """Refuses an impossible row, which has no answer."""
        row = self.log_likelihoods.argmin()
        if self.log_likelihoods[row] == -np.inf:
            place = f" in {table_row(row)}" if len(self.log_likelihoods) > 1 else ""
            raise ValueError(
                f"The evidence{place} is impossible: the network gives it probability 0. If the tables were learnt, "
                "a prior (such as prior=1) leaves a chance for what the rows did not show."
            )
        return self


class _EliminationOrder(NamedTuple):
    variables: np.ndarray
    cells: float


class Inference:
    """A task of `fastmine_kernels.bayes.rows` on fixed rows, to be run with any tables."""

    def __init__(
        self, graph: Graph, rows: np.ndarray, task: int, target: int = NONE, weights: np.ndarray | None = None
    ) -> None:
        self.graph, self.rows, self.task, self.target = graph, rows, task, target
        self.weights = _NO_CELLS if weights is None else weights

    def run(self, tables: ProbabilityTables, n_threads: int = 1, seed: int = 0) -> InferenceResult:
        n_rows = len(self.rows)
        results = InferenceResult(
            np.full(n_rows, np.nan),
            _NO_POSTERIORS if self.target == NONE else np.empty((n_rows, self.graph.n_states[self.target])),
            np.zeros(self.graph.n_cells) if self.task == COUNTS else _NO_CELLS,
            self.rows.copy() if self.task > COUNTS else _NO_ROWS,
        )
        if n_rows == 1:
            self._solve_alone(tables, seed, results, np.zeros(1, np.int64))
        elif n_rows:
            self._solve_many(tables, seed, results, n_threads)
        return results

    def _solve_many(self, tables: ProbabilityTables, seed: int, results: InferenceResult, n_threads: int) -> None:
        def in_blocks(own: InferenceResult, chosen: np.ndarray) -> None:  # it goes first, so its rows are consecutive
            self._solve_blocks(tables, own, slice(chosen[0], chosen[-1] + 1))

        def in_shared_order(own: InferenceResult, chosen: np.ndarray) -> None:
            self._solve_rows(tables, seed, own, chosen, self._shared_order, _SHARED_CELLS)

        def finish(method: Callable[[InferenceResult, np.ndarray], None], task_rows: int, n_threads: int) -> None:
            def solve(span: slice, counts: np.ndarray = _NO_CELLS) -> None:
                method(results._replace(counts=counts), left[span])
                advance(int(np.count_nonzero(~np.isnan(results.log_likelihoods[left[span]]))))

            left = np.flatnonzero(np.isnan(results.log_likelihoods))
            if self.task == COUNTS:
                results.counts[:] += self.graph.add_up(solve, threads.spans(len(left), task_rows), n_threads)
            else:
                threads.run(solve, threads.spans(len(left), task_rows), n_threads)

        by_block, by_row = self._nanoseconds
        with progress("inference", len(self.rows)) as advance:
            if by_block < by_row:
                finish(in_blocks, LANES * (1 + int(_TASK_NANOSECONDS / by_block / LANES)), n_threads)
            finish(in_shared_order, min(LANES + int(_TASK_NANOSECONDS / by_row), 1024), n_threads)
            alone = functools.partial(self._solve_alone, tables, seed)
            finish(functools.partial(alone, skip_huge=True), 1, min(n_threads, _LARGE_TREES_AT_ONCE))
            finish(alone, 1, 1)

    @functools.cached_property
    def _seen(self) -> np.ndarray:
        return self.rows.max(axis=0)

    @functools.cached_property
    def _constants(self) -> np.ndarray:
        """A row that knows only the variables that have one state."""
        return np.where(self.graph.layout.n_states == 1, 0, -1).astype(np.int16)

    @functools.cached_property
    def _shared_order(self) -> _EliminationOrder:
        return self._choose_order(self._seen, self.rows.min(axis=0))

    @functools.cached_property
    def _block_order(self) -> _EliminationOrder:
        return self._choose_order(self._seen, self._constants)

    @functools.cached_property
    def _nanoseconds(self) -> tuple[float, float]:
        """A rough time for one row, in blocks and otherwise."""
        trial = self.rows[:: 1 + len(self.rows) // _TRIAL_ROWS].copy()
        n_variables, passes = len(self.graph.names), 2 if self.task == COUNTS else 1
        tree = new_tree(n_variables, self._shared_order.variables)
        cells = count_cells(self.graph.layout, tree, trial, self.target, self.task >= COUNTS) / len(trial)
        by_row = _NANOSECONDS_PER_ROW * n_variables + passes * (
            12 * min(cells, MAX_CELLS) + 60 * (trial < 0).sum() / len(trial)
        )
        is_constant = self.target != NONE and self.graph.n_states[self.target] == 1
        if self.task > COUNTS or len(self.rows) < _TRIAL_ROWS or is_constant or self._block_order.cells > _BLOCK_CELLS:
            return np.inf, by_row
        return passes * (0.5 * self._block_order.cells + 4 * n_variables), by_row

    def _choose_order(self, seen: np.ndarray, known: np.ndarray) -> _EliminationOrder:
        orders = []
        for heuristic in HEURISTICS:
            order = np.empty(len(known), np.int64)
            length, cells = choose_order(
                self.graph.layout, seen, known, self.target, self.task >= COUNTS, heuristic, order
            )
            orders.append(_EliminationOrder(order[:length], cells))
            if cells <= _SHARED_CELLS:
                break
        return min(orders, key=lambda order: order.cells)

    def _solve_alone(
        self,
        tables: ProbabilityTables,
        seed: int,
        results: InferenceResult,
        chosen: np.ndarray,
        skip_huge: bool = False,
    ) -> None:
        row = self.rows[chosen[0]]
        order = self._choose_order(row, row)
        if order.cells > MAX_CELLS:
            raise TooWideError(
                f"The network is too wide for exact inference here: its junction tree has {order.cells:.3g} cells, "
                f"and the limit is {MAX_CELLS:.3g}. Query with method='sampling', or fit with method='gibbs'."
            )
        arguments = tables, seed, results, chosen, order, int(order.cells)
        if order.cells <= _HUGE_CELLS:
            self._solve_rows(*arguments)
        elif not skip_huge:
            threads.run_aside(lambda: self._solve_rows(*arguments))

    def _solve_rows(
        self,
        tables: ProbabilityTables,
        seed: int,
        results: InferenceResult,
        chosen: np.ndarray,
        order: _EliminationOrder,
        max_cells: int,
    ) -> None:
        """Solves the rows whose trees have at most `max_cells`."""
        tree = new_tree(len(self.graph.names), order.variables)
        work = np.zeros((3, int(min(max_cells, order.cells))))
        problem = self.task, self.target, tables.logs, self.rows, chosen, self.weights, seed
        solve_rows(self.graph.layout, tree, *problem, work, *results)

    def _solve_blocks(self, tables: ProbabilityTables, results: InferenceResult, span: slice) -> None:
        graph, (order, cells) = self.graph, self._block_order
        sizes = int(cells) // 2, int(cells) // 2 if self.task == COUNTS else 0, len(graph.names), max(graph.n_states)
        work: Any = tuple(np.zeros((size, LANES)) for size in sizes)
        problem = self.task, self.target, tables.values, self._seen, self._constants
        out = results.log_likelihoods[span], results.posteriors[span], results.counts
        tree = new_tree(len(graph.names), order)
        solve_blocks(graph.layout, tree, *problem, self.rows[span], self.weights[span], work, *out)
