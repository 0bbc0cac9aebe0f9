"""The training rows as the kernels keep them (see `fastmine_kernels.model_tree.rows`), and passes over them.

`spans` is an array of (nodes, 2): where each node's rows start and stop.
"""

import math
from collections.abc import Callable

import numpy as np

from fastmine.core import threads
from fastmine.engine.dataset import build_dataset
from fastmine.model_tree.equations import EquationTerm
from fastmine.model_tree.training import ModelTreeParams, TrainingSet
from fastmine_kernels.model_tree import rows as kernels
from fastmine_kernels.model_tree.products import LANES
from fastmine_kernels.runtime.alignment import aligned

_LONG_PASS_CELLS = 1 << 23  # a kernel cannot pause within a node, so a longer pass runs where Ctrl-C can abandon it


class NodeRows:
    def __init__(self, data: TrainingSet, terms: list[EquationTerm], params: ModelTreeParams) -> None:
        self.n_threads = params.n_threads
        self.table = data.split_table()
        self.size = len(terms) + 2  # of a row: 1, the terms and the target
        self.width = self.size + -self.size % LANES  # with its padding

        n_rows = len(data.y)
        row_numbers = np.arange(n_rows)
        design = aligned((n_rows, self.width), np.float64, np.zeros)
        data.fill_design(terms, row_numbers, design[:, 1:], self.n_threads)

        sorted_lists = build_dataset(self.table, 0, self.n_threads).columns.lists
        lists = np.empty((len(sorted_lists) + 1, n_rows), np.int64)
        for index, entries in enumerate(sorted_lists):  # one at a time, which lets Ctrl-C through
            lists[index] = entries
        lists[-1] = row_numbers << 32 | row_numbers

        self.arrays = kernels.RowArrays(
            design=design,
            target=self.size - 1,
            lists=lists,
            centred=aligned(design.shape, np.float64),
            losses=np.empty(n_rows),
            destinations=np.empty(n_rows, np.uint32),
            spare_list=np.empty(n_rows, np.int64),
            min_samples_leaf=min(params.min_samples_leaf, n_rows),
        )

    def centre(self, spans: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Centres each node's rows. Returns their means, sums of products, and least and greatest target."""
        means = np.zeros((len(spans), self.width))
        products = np.zeros((len(spans), self.width, self.width))
        ranges = np.empty((len(spans), 2))
        self.run(kernels.centre, spans, means, products, ranges)
        return means[:, : self.size], products[:, : self.size, : self.size], ranges

    def replace_targets(self, spans: np.ndarray, weights: np.ndarray) -> None:
        """Replaces the centred targets with residuals, given the nodes' `residual_weights`."""
        self.run(kernels.replace_targets, spans, self.padded(weights))

    def partition(self, spans: np.ndarray, columns: np.ndarray, cuts: np.ndarray) -> np.ndarray:
        """Splits the nodes. Returns the spans of their children: each left one, and then its sibling."""
        self.run(kernels.partition_nodes, spans, columns, cuts)
        starts, stops = spans.T
        return np.column_stack([starts, starts + cuts, starts + cuts, stops]).reshape(-1, 2)

    def values(self, starts: np.ndarray, columns: np.ndarray, entries: np.ndarray) -> np.ndarray:
        """The value of each list entry, given the start of its node and its split column."""
        positions = entries & 0xFFFFFFFF
        row_numbers = self.arrays.lists[-1, starts + positions] >> 32
        return self.table.cells(row_numbers, columns)

    def padded(self, vectors: np.ndarray) -> np.ndarray:
        """With zeros up to the width of a row, as the kernels take them."""
        longer = np.zeros((*vectors.shape[:-1], self.width))
        longer[..., : vectors.shape[-1]] = vectors
        return longer

    def threads_for(self, spans: np.ndarray) -> int:
        return threads.useful_threads(self.n_threads, np.diff(spans).sum() * self.width, nanoseconds_each=4)

    def run(self, kernel: Callable[..., None], spans: np.ndarray, *by_node: np.ndarray) -> None:
        """Calls `kernel(arrays, spans, *by_node)`, with the nodes shared among threads."""
        is_long = np.diff(spans).sum() * max(self.width, self.table.n_columns) > _LONG_PASS_CELLS

        def run_part(nodes: slice) -> None:
            arguments = self.arrays, spans[nodes], *(array[nodes] for array in by_node)
            if is_long:
                threads.run_aside(lambda: kernel(*arguments))
            else:
                kernel(*arguments)

        n_threads = self.threads_for(spans)
        n_parts = 2 * n_threads - 1
        threads.run(run_part, threads.spans(len(spans), math.ceil(len(spans) / n_parts)), n_threads)
