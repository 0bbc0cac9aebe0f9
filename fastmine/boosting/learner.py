"""What grows the trees on the binned rows, and the arrays that any such learner needs."""

from typing import NamedTuple, Protocol

import numpy as np

from fastmine.boosting.binning import Binning
from fastmine.boosting.params import BoostingParams
from fastmine.boosting.trees import ListedTree
from fastmine_kernels.boosting import histograms, losses, splits
from fastmine_kernels.boosting.layout import (
    BYTE_BINS,
    NODE,
    PROGRESS,
    TREE_SETTINGS,
    GrowingTree,
    Layout,
    Rows,
)
from fastmine_kernels.runtime.alignment import aligned

MAX_ROWS = 2**31 - 1
_STRIPE_ROWS = 4096
_WEIGHT_BITS = 30
WEIGHT_UNIT = 2.0**-_WEIGHT_BITS


class TreeLearner(Protocol):
    """It holds the rows and their raw predictions. The caller fills in `settings` and `tree.settings`."""

    binning: Binning
    tree: GrowingTree
    settings: np.ndarray  # one ROW_SETTINGS record

    def sum_weights(self) -> np.ndarray:
        """The sum of `weight_sums` over its rows."""

    def compute_gradients(self) -> np.ndarray:
        """The `totals` of the kernel of this name, joined by `join_totals`."""

    def grow(self) -> None:
        """Grows and finishes `tree`."""

    def count_residuals(self, prefixes: np.ndarray, shift: int) -> np.ndarray:
        """The `sums` of the kernel of this name."""

    def add_tree(self, listed: ListedTree) -> None:
        """Adds `tree` to the raw predictions, with the values that it has as `listed`."""

    def use_all_rows(self) -> None:
        """Holds no row out any more."""


class TreeSize(NamedTuple):
    """The most that a tree can need."""

    n_leaves: int
    is_best_first: bool  # or else every split that gains is made, in any order

    @classmethod
    def of(cls, params: BoostingParams, n_rows: int) -> "TreeSize":
        possible = max(1, min(n_rows // params.min_samples_leaf, 1 << min(params.max_depth, 32)))
        return cls(min(params.max_leaf_nodes, possible), params.max_leaf_nodes < possible)

    @property
    def n_slots(self) -> int:
        """A leaf keeps its histogram only while the splits that are left could reach it."""
        return 3 + (self.n_leaves // 2 if self.is_best_first else self.n_leaves.bit_length() + 1)


def new_tree(layout: Layout, params: BoostingParams, size: TreeSize, spare_splits: int = 0) -> GrowingTree:
    """`spare_splits` makes room to expand so many nodes that do not join the tree."""
    columns = layout.columns[:-1]
    n_splits, n_slots = size.n_leaves - 1 + spare_splits, size.n_slots + 2 * spare_splits
    settings = np.zeros(1, TREE_SETTINGS)
    settings["min_rows"], settings["max_depth"] = params.min_samples_leaf, params.max_depth
    settings["max_splits"], settings["is_best_first"] = size.n_leaves - 1, size.is_best_first
    settings["column_share"], settings["max_interacting"] = params.max_features, params.max_interacting
    return GrowingTree(
        nodes=np.zeros(2 * n_splits + 1, NODE),
        goes_left=np.zeros((n_splits, _most_bins(layout)), np.uint8),
        histograms=np.empty((n_slots, layout.columns["start"][-1])),
        column_gains=np.empty((n_slots, len(columns))),
        free_slots=np.empty(n_slots, np.int64),
        queue=np.empty(2 * n_splits + 1, np.int64),
        interactions=np.ascontiguousarray(params.interactions[:, columns["feature"]]),
        settings=settings,
        progress=np.zeros(1, PROGRESS),
    )


def new_rows(layout: Layout, n_rows: int, n_outputs: int, is_weighted: bool, n_nodes: int, n_parts: int) -> Rows:
    """For the whole table. The caller fills in the codes, `y`, `weights`, `held_out` and `raw`."""
    n_bytes = layout.n_byte_bundles
    whole = 1 << (n_bytes - 1).bit_length()
    stride = whole if 3 * whole < 4 * n_bytes and whole <= 64 else max(n_bytes, 1)  # then no row straddles two lines
    stripe = min(_STRIPE_ROWS, -(-n_rows // n_parts))
    stripes = np.diff(np.arange(0, n_rows, stripe), append=n_rows)
    part_sizes = np.bincount(np.arange(len(stripes)) % n_parts, stripes, n_parts)
    return Rows(
        first_row=0,
        stripe=stripe,
        part_starts=np.append(0, part_sizes.cumsum()).astype(np.int64),
        by_row=aligned((n_rows + 64 // stride + 1, stride), np.uint8)[:n_rows],
        by_bundle=aligned((n_bytes, n_rows), np.uint8),
        wide=aligned((len(layout.first_columns) - 1 - n_bytes, n_rows), np.uint16),
        y=aligned((n_rows,), np.float64),
        weights=aligned((n_rows if is_weighted else 0,), np.float64),
        held_out=aligned((n_rows,), np.bool_),
        raw=aligned((n_outputs, n_rows), np.float64),
        gradients=aligned((n_outputs, 2 * n_rows), np.float32),
        listed=aligned((n_rows,), np.uint32),
        spare=aligned((n_rows,), np.uint32),
        ranges=aligned((n_nodes, n_parts, 2, 2), np.int64),
    )


def new_counting_workspace(*copies: int) -> histograms.CountingWorkspace:
    n_cells, tile = histograms.PANEL * histograms.BUNDLE_PITCH, histograms.TILE_ROWS
    return histograms.CountingWorkspace(
        cells=aligned((*copies, n_cells), np.int64, np.zeros),
        sums=aligned((*copies, n_cells), np.int64),
        codes=aligned((*copies, histograms.PANEL // 8, histograms.WORD_PITCH), np.uint8),
        gathered=aligned((*copies, 2 * tile), np.float32),
        pairs=aligned((*copies, 2 * tile), np.int64),
    )


def new_search_workspace(layout: Layout, *copies: int) -> splits.SearchWorkspace:
    n_bins = _most_bins(layout)
    return splits.SearchWorkspace(
        scores=aligned((*copies, BYTE_BINS), np.float64),
        by_bucket=aligned((*copies, 3 * splits.N_BUCKETS), np.float64),
        effects=aligned((*copies, n_bins), np.float64),
        buckets=aligned((*copies, n_bins), np.uint8),
    )


def new_loss_workspace(n_outputs: int, *copies: int) -> np.ndarray:
    return aligned((*copies, losses.WORKSPACE_ROWS + n_outputs, losses.TILE_ROWS), np.float64)


def _most_bins(layout: Layout) -> int:
    return max(BYTE_BINS, int(layout.columns["n_bins"].max()))


def join_totals(totals: np.ndarray) -> np.ndarray:
    """Those of several parts as one."""
    joined = totals.max(axis=0)
    joined[-2:] = totals[:, -2:].sum(axis=0)
    return joined


def weight_sums(rows: Rows, weight_scale: float) -> np.ndarray:
    """Of the training rows and of those held out, in whole units of `WEIGHT_UNIT`."""
    if not len(rows.weights):
        n_held_out = np.count_nonzero(rows.held_out)
        return np.array([len(rows.y) - n_held_out, n_held_out], np.int64) << _WEIGHT_BITS
    units = np.ceil(rows.weights * weight_scale / WEIGHT_UNIT).astype(np.int64)
    held_out = units.sum(where=rows.held_out)
    return np.array([units.sum() - held_out, held_out])
