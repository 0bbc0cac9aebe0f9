"""An acyclic graph over numbered variables, and the arithmetic on its tables, which lie end to end in one vector."""

import functools
import graphlib
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from fastmine.core import threads
from fastmine.core.progress import progress
from fastmine_kernels.bayes import layout as kernels

MAX_STATES = np.iinfo(np.int16).max
MAX_TABLE_CELLS = 1 << 26  # in all the tables of a network
_TASK_CELLS = 1 << 18
_WAVE_CELLS = 1 << 23  # of counts that wait to be added up


def check_size(cells: int, name: str) -> None:
    if cells > MAX_TABLE_CELLS:
        raise ValueError(
            f"With that of {name!r} the tables have {cells:,} cells, and the limit is {MAX_TABLE_CELLS:,}. "
            "Give it fewer parents or states."
        )


class Graph:
    def __init__(self, names: Sequence[str], n_states: Sequence[int], parents: Sequence[Sequence[int]]) -> None:
        self.names, self.n_states = list(names), [int(size) for size in n_states]
        self.parents = [tuple(map(int, own)) for own in parents]
        try:
            order = list(graphlib.TopologicalSorter(dict(enumerate(self.parents))).static_order())
        except graphlib.CycleError as error:
            cycle = " -> ".join(repr(names[variable]) for variable in error.args[1])
            raise ValueError(f"The arcs form a cycle: {cycle}. Remove or reverse one of them.") from None
        self.families = [(*own, variable) for variable, own in enumerate(self.parents)]
        self.shapes = [tuple(self.n_states[member] for member in family) for family in self.families]
        offsets = [0, *itertools.accumulate(map(math.prod, self.shapes))]
        for name, end in zip(names, offsets[1:], strict=True):
            check_size(end, name)
        strides = [math.prod(shape[axis + 1 :]) for shape in self.shapes for axis in range(len(shape))]
        starts = [0, *itertools.accumulate(map(len, self.families))]
        parts = self.n_states, offsets, starts, list(itertools.chain(*self.families)), strides, order
        self.layout = kernels.NetworkLayout(*(np.array(part, np.int64) for part in parts))
        self.n_cells = offsets[-1]

    def with_parents(self, parents: Sequence[Sequence[int]]) -> "Graph":
        return Graph(self.names, self.n_states, parents)

    @functools.cached_property
    def row_lengths(self) -> np.ndarray:
        """The length of each row of each table. A row is a distribution, for one set of the parents' states."""
        return np.repeat(self.layout.n_states, np.diff(self.layout.offsets) // self.layout.n_states)

    @functools.cached_property
    def row_starts(self) -> np.ndarray:
        return np.cumsum(self.row_lengths) - self.row_lengths

    @property
    def n_parameters(self) -> int:
        return self.n_cells - len(self.row_lengths)

    @property
    def edges(self) -> list[tuple[str, str]]:
        return [
            (self.names[parent], name) for name, own in zip(self.names, self.parents, strict=True) for parent in own
        ]

    def bic(self, log_likelihood: float, n_rows: float) -> float:
        return log_likelihood - self.n_parameters * math.log(max(n_rows, 1)) / 2

    def split(self, cells: np.ndarray) -> list[np.ndarray]:
        """Each variable's table, as a view."""
        ends = itertools.pairwise(self.layout.offsets.tolist())
        return [cells[start:end].reshape(shape) for (start, end), shape in zip(ends, self.shapes, strict=True)]

    def by_row(self, cells: np.ndarray, operation: np.ufunc = np.add) -> np.ndarray:
        """For each cell, the sum (or another reduction) of its row."""
        return np.repeat(operation.reduceat(cells, self.row_starts), self.row_lengths)

    def normalise(self, counts: np.ndarray) -> np.ndarray:
        """Counts as probabilities. A row without any becomes uniform."""
        totals = self.by_row(counts)
        return counts / totals if totals.all() else self.normalise(counts + (totals == 0))

    def uniform(self) -> np.ndarray:
        return self.normalise(np.ones(self.n_cells))

    def spans(self, n_rows: int) -> list[slice]:
        return threads.spans(n_rows, max(_TASK_CELLS, 4 * self.n_cells) // len(self.names))

    def add_up(self, task: Callable[[slice, np.ndarray], object], spans: list[slice], n_threads: int) -> np.ndarray:
        """The sum, in a fixed order, of what a task adds to empty counts for each span."""

        def run(span: slice) -> np.ndarray:
            counts = np.zeros(self.n_cells)
            task(span, counts)
            return counts

        total = np.zeros(self.n_cells)
        for wave in threads.spans(len(spans), max(n_threads, _WAVE_CELLS // self.n_cells)):
            for counts in threads.run(run, spans[wave], n_threads):
                total += counts
        return total

    def count(self, rows: np.ndarray, weights: np.ndarray, n_threads: int) -> np.ndarray:
        """The weight of the complete `rows` in each cell."""
        return self.add_up(
            lambda span, counts: kernels.count(self.layout, rows[span], weights[span], counts),
            self.spans(len(rows)),
            n_threads,
        )

    def sample(self, tables: np.ndarray, rows: np.ndarray, seed: int, n_threads: int, first_row: int = 0) -> np.ndarray:
        """Draws the missing values of `rows`, parents first. Returns each row's log likelihood weight."""
        log_weights = np.zeros(len(rows))

        def fill(span: slice) -> None:
            kernels.sample(self.layout, tables, rows[span], seed, first_row + span.start, log_weights[span])
            advance(span.stop - span.start)

        with progress("sampling", len(rows)) as advance:
            threads.run(fill, threads.spans(len(rows), _TASK_CELLS // len(self.names)), n_threads)
        return log_weights
