"""The tree learner for rows in chunks, here or on a cluster.

A pass over the rows is dear, so each expands all the nodes that are likely to join the tree. A split still joins only
when best-first growth reaches it, so the tree is the one that is grown in memory.
"""

import heapq
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from fastmine.boosting import learner, passes
from fastmine.boosting.passes import Change, Query
from fastmine.boosting.planning import Job
from fastmine.boosting.trees import ListedTree
from fastmine.files.batches.memory import Budget
from fastmine_kernels.boosting import passes as kernels
from fastmine_kernels.boosting.layout import BYTE_BINS, NO_NODE, ROW_SETTINGS
from fastmine_kernels.boosting.preorder import VALUE

_NODE_BYTES = 400  # of a growing tree, besides its histogram and its sides
_TREE_COPIES = 5  # of a finished tree, while the model is built from it
_SMALLER_TREES = "lower max_leaf_nodes or max_bins"


class PassLearner:
    """A `TreeLearner`. The caller sets `ask`, and may set `make_room`, which frees so many bytes of the budget.

    At most `n_copies` of an answer are in this process at once.
    """

    ask: Callable[[Sequence[Change], Query], np.ndarray]

    def __init__(self, job: Job, budget: Budget, n_copies: int) -> None:
        self.binning, self._budget, size, layout = job.binning, budget, job.tree_size, job.binning.layout
        histogram = histogram_bytes(job)
        split = 2 * _NODE_BYTES + 2 * max(BYTE_BINS, int(layout.columns["n_bins"].max()))
        least = (size.n_slots + n_copies) * histogram + size.n_leaves * split
        if job.params.loss in ("absolute_error", "quantile"):
            least += (n_copies + 2) * 2 * size.n_leaves * 8 * 256
        budget.hold(least, "the histograms of a tree", _SMALLER_TREES)
        each = (2 + n_copies) * histogram + split
        self._n_spare = min(2 * size.n_leaves if size.is_best_first else size.n_leaves, budget.left // 2 // each)
        budget.hold(self._n_spare * each, "the histograms of a tree")
        self.tree, self.settings = learner.new_tree(layout, job.params, size, self._n_spare), np.zeros(1, ROW_SETTINGS)
        self.make_room: Callable[[int], object] = lambda n_bytes: None
        self._search = learner.new_search_workspace(layout)
        self._changes: list[Change] = []  # that wait for the next pass

    def sum_weights(self) -> np.ndarray:
        return self._pass(passes.SumWeights(self.settings))

    def compute_gradients(self) -> np.ndarray:
        return self._pass(passes.ComputeGradients(self.settings))

    def grow(self) -> None:
        tree, layout, nodes = self.tree, self.binning.layout, self.tree.nodes
        parents, counted = np.array([NO_NODE], np.int64), np.zeros(1, np.int64)
        kernels.expand_nodes(tree, layout, parents, self._search)
        self._changes.append(passes.ListRoot(self.settings))
        while True:
            if len(counted):
                tree.histograms[nodes["slot"][counted]] = self._pass(passes.CountNodes(self.settings, counted))
            if kernels.search_children(tree, layout, parents, self._search):
                return
            parents = self._likely_splits()
            kernels.expand_nodes(tree, layout, parents, self._search)
            expanded = nodes[parents]
            splits = np.column_stack([parents, expanded["left"], layout.columns["bundle"][expanded["column"]]])
            self._changes.append(passes.DivideNodes(splits, tree.goes_left[expanded["left"] // 2]))
            is_counted = expanded["counted"] != NO_NODE
            parents, counted = parents[is_counted], expanded["counted"][is_counted].astype(np.int64)

    def count_residuals(self, prefixes: np.ndarray, shift: int) -> np.ndarray:
        return self._pass(passes.CountResiduals(self.settings, self._nodes(), prefixes, shift))

    def add_tree(self, listed: ListedTree) -> None:
        n_bytes = _TREE_COPIES * (listed.nodes.nbytes + listed.branch_keys.nbytes)
        self.make_room(n_bytes)
        self._budget.hold(n_bytes, "one more tree", "lower max_iter")
        values = listed.nodes[:, VALUE].copy()
        self._changes.append(passes.AddValues(int(self.settings["output"][0]), self._nodes(), values))

    def use_all_rows(self) -> None:
        self._changes.append(passes.UseAllRows())

    def _pass(self, query: Query) -> np.ndarray:
        changes, self._changes = self._changes, []
        return self.ask(changes, query)

    def _nodes(self) -> np.ndarray:
        return self.tree.nodes[: self.tree.progress["n_nodes"][0]].copy()

    def _likely_splits(self) -> np.ndarray:
        """The leaves that growth is likely to reach, starting with the one that it waits for."""
        tree, nodes = self.tree, self._nodes()
        n_left, settings = int(tree.progress["splits_left"][0]), tree.settings[0]
        n_unjoined = len(nodes) // 2 - (int(settings["max_splits"]) - n_left)
        gains, lefts, order = nodes["gain"].tolist(), nodes["left"].tolist(), itertools.count()
        ranks = (-nodes["gain"] if settings["is_best_first"] else nodes["count"]).tolist()
        heap = [(ranks[node], next(order), node) for node in tree.queue[: tree.progress["n_queued"][0]][::-1].tolist()]
        chosen: list[int] = []
        while heap and n_left > 0 and len(chosen) + n_unjoined <= self._n_spare:
            node = heapq.heappop(heap)[2]
            n_left -= 1
            if lefts[node] == NO_NODE:
                chosen.append(node)
                n_left -= bool(settings["is_best_first"])  # most take one more split below them
                continue
            for child in (lefts[node], lefts[node] + 1):
                if gains[child] > 0:
                    heapq.heappush(heap, (ranks[child], next(order), child))
        return np.array(chosen, np.int64)


def histogram_bytes(job: Job) -> int:
    columns = job.binning.layout.columns
    return 8 * int(columns["start"][-1] + len(columns))
