"""Which trees keep their nodes' histograms, so that a split need count only its smaller child."""

import math

import numpy as np

from fastmine.engine.dataset import MAX_ROWS, Dataset
from fastmine_kernels.engine.counting import BATCH
from fastmine_kernels.engine.growth import GrowthInputs
from fastmine_kernels.engine.subtraction import NO_SLOT, HistogramPool
from fastmine_kernels.runtime.alignment import aligned

_LEAST_ROWS = 256
_CELLS_PER_ITEM = 1.5  # a node with fewer is counted sooner than its histogram is copied
_EXACT_SQUARES = 2.0**50  # a sum of squares that stays exact when the node centres it


def new_pool(
    dataset: Dataset, inputs: GrowthInputs, n_classes: int, tally_type: type, searches_all: bool
) -> HistogramPool:
    """No node reaches its `min_rows` unless subtraction is both exact and quicker."""
    info, order = dataset.columns.info, inputs.order[0]
    coded = order[info["coded"][order]] if searches_all else order[:0]
    first_tallies, shift = np.zeros(len(info), np.int64), max(2, (n_classes - 1).bit_length())
    n_items, min_rows = 0, MAX_ROWS + 1
    if 0 < len(coded) <= BATCH and (tally_type is np.int32 if n_classes else _sums_are_exact(inputs)):
        sizes = info["missing_rank"][coded] + 1
        first_tallies[coded], n_items = sizes.cumsum() - sizes, int(sizes.sum()) << shift
        min_rows = max(_LEAST_ROWS, math.ceil(_CELLS_PER_ITEM * n_items / len(coded)))
    n_slots = dataset.n_rows // min_rows + 1
    in_use, slot_at = np.zeros(n_slots, np.int64), np.full(n_slots, NO_SLOT)
    histograms = aligned((n_slots, n_items), tally_type)
    return HistogramPool(histograms, in_use, slot_at, first_tallies, np.zeros(BATCH, np.int64), shift, min_rows)


def _sums_are_exact(inputs: GrowthInputs) -> bool:
    """Whether targets and weights are whole numbers, and not too large."""
    y, weights = inputs.y, inputs.weights
    if not (float(y[0]).is_integer() and (y == np.rint(y)).all() and (weights == np.rint(weights)).all()):
        return False
    return bool(max(y.max(), -y.min(), 1) < math.sqrt(_EXACT_SQUARES / len(y) / weights.max(initial=1)))
