"""Naive Bayes on blocks of any layout. A tile of rows is first copied column by column, so that the loops vectorise.

A column is measured (a Gaussian per class) or counted. The levels of all counted columns are numbered end to end, and a
value that is not one of its column's levels is missing.
"""

import math

import numpy as np
from numba.core import types

from fastmine_kernels.bayes.layout import exponentiate
from fastmine_kernels.runtime.intrinsics import float_bits, known_or_zero, lane_sum, load, multiply_add, splat, store
from fastmine_kernels.runtime.jit import helper, inline, int64, kernel, reads, writes

JOINT, PROBABILITY, LOG_PROBABILITY = range(3)
_LANES, _WIDE = 8, 32
_FIT_ROWS, _FIT_COLUMNS, _SCORE_ROWS, _SCORE_COLUMNS = 1024, 32, 128, 32
_COUNT_ROWS, _TOGETHER = 264, 6
_WHOLE = 2.0**52  # a whole number added to it stands in the low bits: a conversion that vectorises
_BLOCK = reads(np.float64, 2, "A")


@helper
def _gather(block: np.ndarray, columns: np.ndarray, places: np.ndarray, tile: np.ndarray) -> None:
    """`tile[:, places] = block[:, columns].T`, reading in the order of the memory."""
    if block.strides[0] > block.strides[1]:
        for row in range(len(block)):
            values, out = block[row], tile[:, places[row]]
            for slot in range(len(columns)):
                out[slot] = values[np.uint64(columns[slot])]
    else:
        for slot in range(len(columns)):
            values, out = block[:, columns[slot]], tile[slot]
            for row in range(len(block)):
                out[places[row]] = values[row]


@inline
def merge(moments: np.ndarray, weight: float, mean: float, squares: float) -> None:
    """Adds a group to a weight, a mean and a sum of squared deviations."""
    if weight > 0:
        step, share = mean - moments[1], weight / (moments[0] + weight)
        moments[2] += squares + (step * share * moments[0] * step if moments[0] else 0.0)
        moments[1] += step * share
        moments[0] += weight


@inline
def _add_group(values: np.ndarray, weights: np.ndarray, start: int, stop: int, moments: np.ndarray) -> None:
    """Two passes, the second of which corrects the rounding of the first, so a constant comes out exactly."""
    total = weighted = splat(0.0, _LANES)
    for at in range(start, stop, _LANES):
        value, weight = load(values, at, _LANES), load(weights, at, _LANES)
        total, weighted = total + known_or_zero(weight, value), weighted + known_or_zero(value * weight, value)
    weight = lane_sum(total)
    mean, drift, squares = lane_sum(weighted) / weight, splat(0.0, _LANES), splat(0.0, _LANES)
    for at in range(start, stop, _LANES):
        value = load(values, at, _LANES)
        step = known_or_zero(value - mean, value)
        weighted = step * load(weights, at, _LANES)
        drift, squares = drift + weighted, multiply_add(weighted, step, squares)
    error, raw = lane_sum(drift), lane_sum(squares)
    spread = raw - error / weight * error
    merge(moments, weight, mean + error / weight, 0.0 if spread < 1e-12 * raw else spread)


@kernel(_BLOCK, reads(np.int64), reads(np.int32), reads(np.float64), writes(np.float64, 3), allocates=True)
def add_moments(
    block: np.ndarray, columns: np.ndarray, labels: np.ndarray, weights: np.ndarray, moments: np.ndarray
) -> None:
    """Adds the rows to `moments`, by class and column. No `weights` means ones."""
    n_classes = len(moments)
    width = (_FIT_ROWS + _LANES * min(n_classes, _FIT_ROWS)) | _LANES  # an odd number of cache lines
    tile, tile_weights = np.empty((min(len(columns), _FIT_COLUMNS), width)), np.empty(width)
    starts, ends, places = np.empty(n_classes, np.int64), np.empty(n_classes, np.int64), np.empty(_FIT_ROWS, np.uint32)
    for first in range(0, len(block), _FIT_ROWS):
        rows, own = block[first : first + _FIT_ROWS], labels[first : first + _FIT_ROWS]
        for label in range(n_classes):
            ends[label] = 0
        for row in range(len(rows)):
            places[row] = ends[own[row]]
            ends[own[row]] += 1
        start = 0
        for label in range(n_classes):  # each class gets whole vectors, padded with NaN
            starts[label], ends[label] = start, start + ends[label]
            start = -(-ends[label] // _LANES) * _LANES
            for at in range(ends[label], start):
                tile_weights[at] = 0
                for slot in range(len(tile)):
                    tile[slot, at] = np.nan
        for row in range(len(rows)):
            places[row] += starts[own[row]]
        for row in range(len(rows)):
            tile_weights[places[row]] = weights[first + row] if len(weights) else 1.0
        for group in range(0, len(columns), _FIT_COLUMNS):
            chosen = columns[group : group + _FIT_COLUMNS]
            _gather(rows, chosen, places, tile)
            for label in range(n_classes):
                if ends[label] == starts[label]:
                    continue
                for slot in range(len(chosen)):
                    _add_group(tile[slot], tile_weights, starts[label], ends[label], moments[label, chosen[slot]])


@kernel()
def merge_moments(moments: np.ndarray, others: np.ndarray) -> None:
    """Merges two arrays of (weight, mean, squares) into the first."""
    for at in range(len(moments)):
        merge(moments[at], others[at, 0], others[at, 1], others[at, 2])


@kernel(
    reads(np.float64, 2),
    *[reads(np.int64)] * 2,
    reads(np.int32),
    reads(np.float64),
    writes(np.float64, 2),
    allocates=True,
)
def add_counts(
    by_column: np.ndarray,
    columns: np.ndarray,
    firsts: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Adds (columns, rows) to `counts`, by level and class. The last level takes the missing values."""
    cells, flat, n_classes = np.empty((_TOGETHER, _COUNT_ROWS), np.uint64), counts.reshape(-1), counts.shape[1]
    for group in range(0, len(columns), _TOGETHER):
        chosen = columns[group : group + _TOGETHER]
        for first in range(0, len(labels), _COUNT_ROWS):
            own, own_weights = labels[first : first + _COUNT_ROWS], weights[first:]
            for slot in range(len(chosen)):
                values, places, start = by_column[chosen[slot], first:], cells[slot], firsts[chosen[slot]]
                n_levels, missing_level = float(firsts[chosen[slot] + 1] - start), float(len(counts) - 1 - start)
                origin = _WHOLE + start * n_classes
                for row in range(len(own)):
                    level = values[row] if values[row] < n_levels else missing_level
                    places[row] = float_bits(level * n_classes + own[row] + origin) - float_bits(_WHOLE)
            for row in range(len(own)):  # across columns, so that no sum waits for the one before
                weight = own_weights[row] if len(weights) else 1.0
                for slot in range(_TOGETHER):
                    if slot < len(chosen):
                        flat[cells[slot, row]] += weight


@helper
def finish(scores: np.ndarray, log_priors: np.ndarray, form: int) -> None:
    """Turns a row's joint scores into probabilities or their logarithms. If all are -inf, the priors stand."""
    top = -np.inf
    for score in scores:
        top = max(top, score)
    if top == -np.inf:
        for label in range(len(scores)):
            scores[label] = log_priors[label]
            top = max(top, scores[label])
    if form == PROBABILITY:
        share = 1 / exponentiate(scores)[1]
        for label in range(len(scores)):
            scores[label] *= share
        return
    total = 0.0
    for score in scores:
        total += math.exp(score - top)
    for label in range(len(scores)):
        scores[label] = scores[label] - top - math.log(total)


@kernel(
    _BLOCK,
    *[reads(np.int64)] * 3,
    reads(np.float64, 3),
    reads(np.float64, 2),
    reads(np.float64),
    types.int64,
    writes(np.float64, 2),
    allocates=True,
)
def score(
    block: np.ndarray,
    measured: np.ndarray,
    counted: np.ndarray,
    firsts: np.ndarray,
    gaussians: np.ndarray,
    log_probs: np.ndarray,
    log_priors: np.ndarray,
    form: int,
    out: np.ndarray,
) -> bool:
    """Scores each row and class in a form. Returns whether some row had no finite score, as happens with an infinity.

    `gaussians` is the mean, 1 / (sd * sqrt(2)) and the log-density at the mean; it and `log_probs` are by class.
    """
    n_classes, lost = len(log_priors), False
    tile, totals = np.empty((_SCORE_COLUMNS, _SCORE_ROWS + _LANES)), np.empty((n_classes, _SCORE_ROWS + _LANES))
    places = np.empty(_SCORE_ROWS, np.uint32)
    for first in range(0, len(block), _SCORE_ROWS):
        rows = block[first : first + _SCORE_ROWS]
        for row in range(len(rows)):
            places[row] = row
        for label in range(n_classes):
            for row in range(_SCORE_ROWS):
                totals[label, row] = log_priors[label]
        for group in range(0, len(measured), _SCORE_COLUMNS):
            chosen = measured[group : group + _SCORE_COLUMNS]
            _gather(rows, chosen, places, tile)
            for label in range(n_classes):
                for at in range(0, len(rows), _WIDE):
                    total = load(totals[label], at, _WIDE)
                    for slot in range(len(chosen)):
                        shape = gaussians[label, np.uint64(chosen[slot])]
                        step = (load(tile[slot], at, _WIDE) - shape[0]) * shape[1]
                        total = total + known_or_zero(multiply_add(-step, step, shape[2]), step)
                    store(totals[label], at, total)
        for column in counted:
            values, start, n_levels = rows[:, column], firsts[column], firsts[column + 1] - firsts[column]
            for row in range(len(rows)):
                places[row] = start + int64(values[row]) if values[row] < n_levels else log_probs.shape[1] - 1
            for label in range(n_classes):
                for row in range(len(rows)):
                    totals[label, row] += log_probs[label, places[row]]
        for row in range(len(rows)):
            scores, any_finite = out[first + row], False
            for label in range(n_classes):
                scores[label] = totals[label, row]
                any_finite |= scores[label] > -np.inf
            lost |= not any_finite
            if form != JOINT:
                finish(scores, log_priors, form)
    return lost
