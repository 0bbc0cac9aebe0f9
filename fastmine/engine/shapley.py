"""Shapley values of a sum of trees: the workspace, the quadrature and the threads of the kernel of this name."""

import functools
import itertools

import numpy as np

from fastmine.core import threads
from fastmine.core.progress import progress
from fastmine.table import Table
from fastmine_kernels.engine import shapley
from fastmine_kernels.engine.prediction import NodeValues, PackedNodes
from fastmine_kernels.engine.shapley import LANES, Workspace
from fastmine_kernels.runtime.alignment import aligned

_TILE_ROWS = 128
_WORKSPACE_CELLS = 1 << 21  # for each thread, unless one vector of rows needs more
_CALL_STEPS = 1 << 19  # nodes times points times outputs in a call of the kernel, so that Ctrl-C takes effect soon
_TREE_STEPS = 1 << 29  # the same times rows, for a tree that is too large for that: a call takes whole trees
_MOST_TILES = 8  # in a task, which has one workspace


class TreeShapley:
    """Packed trees, ready to give their Shapley values. `expected` is each tree's mean output, by tree and output."""

    def __init__(self, nodes: PackedNodes, by_node: NodeValues) -> None:
        self._nodes, self._by_node = nodes, by_node
        n_trees, (n_nodes, n_outputs) = len(nodes.roots), by_node.values.shape
        self._share, n_columns = np.empty(n_nodes), np.zeros(n_trees, np.int64)
        self.expected = np.zeros((n_trees, n_outputs))
        self._n_levels = 1 + max(1, shapley.survey(nodes, by_node, self._share, n_columns, self.expected))
        # Several outputs are shares or votes of classes. Their total is constant, so the first follows from the rest.
        self._n_outputs = max(1, n_outputs - 1)

        n_points = np.maximum(1, (n_columns + 1) // 2)
        counts, which = np.unique(n_points, return_inverse=True)
        self._points, self._weights = np.hstack([_quadrature(count) for count in counts.tolist()])
        stops = counts.cumsum()[which]
        self._rules, self._most_points = np.column_stack([stops - n_points, stops]), int(counts[-1])

        steps = np.diff(nodes.roots, append=n_nodes) * n_points * self._n_outputs
        self._n_steps, self._most_steps = int(steps.sum()), int(steps.max())
        firsts = np.flatnonzero(np.diff(steps.cumsum() // _CALL_STEPS, prepend=-1))
        self._calls = list(itertools.pairwise([*firsts.tolist(), n_trees]))

    def values(self, table: Table, width: int, scale: float, n_threads: int) -> np.ndarray:
        """The (rows, columns, width) values of `scale` times the sum of the trees.

        Trees of one output add to the `width` outputs in turn. Of two classes, a width of 1 gives the second.
        """
        out = np.empty((table.n_rows, table.n_columns, width))
        has_first_class = width == self._n_outputs + 1 == self.expected.shape[1]
        found = out[:, :, 1:] if has_first_class else out
        n_threads = threads.useful_threads(n_threads, table.n_rows * self._n_steps, nanoseconds_each=0.3)
        tile_rows = self._tile_rows(-(-table.n_rows // n_threads), found.shape[2])
        n_tiles = min(_MOST_TILES, max(1, table.n_rows // (4 * n_threads * tile_rows)))

        with progress("finding reasons", table.n_rows) as advance:

            def fill(span: slice) -> None:
                work = self._workspace(tile_rows, found.shape[2])
                for start in range(span.start, span.stop, tile_rows):
                    rows = slice(start, min(start + tile_rows, span.stop))
                    np.multiply(self._tile_values(table.block(rows), work), scale, out=found[rows])
                    if has_first_class:
                        np.subtract(0.0, found[rows].sum(axis=2), out=out[rows, :, 0])
                    advance(rows.stop - rows.start)

            threads.run(fill, threads.spans(table.n_rows, n_tiles * tile_rows), n_threads)
        return out

    def _tile_values(self, block: np.ndarray, work: Workspace) -> np.ndarray:
        tile = np.ascontiguousarray(block)
        work.cells[:, : len(tile)] = block.T
        work.sums.fill(0)
        packed = self._nodes, self._by_node, self._share, self._points, self._weights, self._rules
        for first_tree, stop_tree in self._calls:
            threads.heed_interrupt()
            shapley.add_trees(tile, *packed, first_tree, stop_tree, work)
        return work.sums[:, :, : len(tile)].transpose(2, 0, 1)

    def _tile_rows(self, n_rows: int, n_sums: int) -> int:
        by_column, by_level = 1 + n_sums, (1 + self._n_outputs) * self._most_points + 4
        cells_per_row = len(self._nodes.nominal) * by_column + self._n_levels * by_level
        wanted = max(1, min(n_rows, _TILE_ROWS, _WORKSPACE_CELLS // cells_per_row, _TREE_STEPS // self._most_steps))
        return LANES * -(-wanted // LANES)

    def _workspace(self, n_rows: int, n_sums: int) -> Workspace:
        n_columns, n_levels, n_points = len(self._nodes.nominal), self._n_levels, self._most_points
        child, arrives, passes, gap = aligned((4, n_levels, n_rows), np.float64, np.zeros)
        work = Workspace(
            cells=aligned((n_columns, n_rows), np.float64, np.zeros),
            sums=aligned((n_columns, n_sums, n_rows), np.float64),
            reach=aligned((n_levels, n_points, n_rows), np.float64),
            mean=aligned((n_levels, self._n_outputs, n_points, n_rows), np.float64),
            child=child,
            arrives=arrives,
            passes=passes,
            gap=gap,
            known=np.empty((n_levels, n_points)),
            weight=np.empty((n_levels, n_points)),
            has_mean=np.empty((n_levels, self._n_outputs), bool),
            path=np.empty(n_levels, shapley.LEVEL),
            last_test=np.zeros(n_columns, np.int64),
        )
        work.reach[1] = work.passes[0] = work.path["cover"][0] = 1
        return work


@functools.cache
def _quadrature(n_points: int) -> np.ndarray:
    """Gauss-Legendre points between 0 and 1, above their weights."""
    points, weights = np.polynomial.legendre.leggauss(n_points)
    return np.array([(1 + points) / 2, weights / 2])
