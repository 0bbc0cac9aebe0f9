"""The passes of logistic regression over the rows: moments, scores, and the log loss with its gradient.

Coefficients have a row for each score (one for two classes, else one for each class) and a column for each slot of
`products`. Rows are taken in batches that stay in the cache from their scores to their gradient, so that a pass reads
the table once. A batch holds its standardised numbers term by term, and its indicators as a list of (row, slot).
"""

from typing import Any, NamedTuple

import numpy as np
from numba import int64

from fastmine_kernels.linear.blocks import block_kernel
from fastmine_kernels.linear.products import ONE
from fastmine_kernels.runtime.elementary import exp, log
from fastmine_kernels.runtime.intrinsics import keep_rolled, lane_sum, load, multiply_add, prefetch, splat, store
from fastmine_kernels.runtime.jit import helper, inline, kernel, reads, writes
from fastmine_kernels.runtime.transposing import transposed
from fastmine_kernels.runtime.widening import widened

BATCH = 64
_PITCH = BATCH + 8  # a power of two would put every term in the same cache set
# The block; each column's origin, scale, line and slot for missing values; the number of dense slots.
_ROWS = reads(np.float64, 2, "A"), reads(np.float64), reads(np.float64), reads(np.int64), reads(np.int64), int64


class Batch(NamedTuple):
    terms: np.ndarray  # a line for each dense slot, and then a spare one for each nominal column
    rows: np.ndarray  # of the indicators that are set
    slots: np.ndarray


@helper
def _start(batch: Batch) -> None:
    for line in range(len(batch.terms)):
        for row in range(0, BATCH, 4):
            store(batch.terms[line], row, splat(1.0 if line == ONE else 0.0, 4))


@inline
def _four(values: np.ndarray, at: int, origin: Any, scale: Any) -> Any:
    return (widened(load(values, at, 4)) - origin) * scale


@helper
def _standardize(
    block: np.ndarray, origins: np.ndarray, scales: np.ndarray, lines: np.ndarray, terms: np.ndarray
) -> bool:
    """Returns whether any value may be missing. The rows that pad a short batch become zeros."""
    n_rows, n_columns = block.shape
    n_whole, total, pitch = n_rows & -8, splat(0.0, 4), block.strides[0] // block.itemsize
    by_rows = block.strides[1] == block.itemsize and n_columns >= 4
    for start in range(0, n_whole if by_rows else 0, 4):
        for next_left in range(0, n_columns, 4):
            left = min(next_left, n_columns - 4)  # the last tile may overlap the one before
            at, origin, scale = start * pitch + left, load(origins, left, 4), load(scales, left, 4)
            prefetch(block, (start + BATCH) * pitch + 4 * next_left)
            prefetch(block, (start + BATCH) * pitch + 4 * next_left + 8)
            a, b = _four(block, at, origin, scale), _four(block, at + pitch, origin, scale)
            c, d = _four(block, at + 2 * pitch, origin, scale), _four(block, at + 3 * pitch, origin, scale)
            total = total + ((a + b) + (c + d))
            for index, part in enumerate(transposed(a, b, c, d)):
                store(terms, lines[np.uint64(left + index)] * _PITCH + start, part)
    n_done = n_whole if by_rows or pitch == 1 else 0
    for column in range(0 if by_rows and n_rows == BATCH else n_columns):
        values, term = block[:, column], terms[lines[column]]
        for row in range(0, 0 if by_rows else n_done, 8):
            prefetch(values, row + BATCH)
            a = _four(values, row, origins[column], scales[column])
            b = _four(values, row + 4, origins[column], scales[column])
            store(term, row, a)
            store(term, row + 4, b)
            total = total + (a + b)
        for row in range(n_done, BATCH):
            term[row] = (values[row] - origins[column]) * scales[column] if row < n_rows else 0.0
    return n_done < BATCH or np.isnan(lane_sum(total))


@helper
def _list_indicators(
    batch: Batch, n_rows: int, lines: np.ndarray, missing_slots: np.ndarray, n_dense: int, any_missing: bool
) -> int:
    """Returns their number. A missing number becomes zero, which is its origin."""
    count = 0
    for column in range(len(lines)):
        values, missing_slot = batch.terms[lines[column]], missing_slots[column]
        if lines[column] >= n_dense:
            for row in range(n_rows):
                code = int(values[row] if values[row] >= 0 else -1.0)
                batch.rows[count + row], batch.slots[count + row] = row, missing_slot + 1 + code
            count += n_rows
        elif any_missing:
            total = splat(0.0, 4)
            for row in range(0, BATCH, 4):
                total = total + load(values, row, 4)
            for row in range(n_rows if np.isnan(lane_sum(total)) else 0):
                is_missing = np.isnan(values[row])
                batch.rows[count], batch.slots[count] = row, missing_slot
                values[row] = 0.0 if is_missing else values[row]
                count += is_missing
    return count


@helper
def _score(batch: Batch, n_indicators: int, n_dense: int, coefficients: np.ndarray, scores: np.ndarray) -> None:
    terms = batch.terms
    for start in range(0, BATCH, 32):
        a = b = c = d = e = f = g = h = splat(0.0, 4)
        for slot in range(n_dense):
            keep_rolled()
            at, u = slot * _PITCH + start, splat(coefficients[np.uint64(slot)], 4)
            a, b = multiply_add(u, load(terms, at, 4), a), multiply_add(u, load(terms, at + 4, 4), b)
            c, d = multiply_add(u, load(terms, at + 8, 4), c), multiply_add(u, load(terms, at + 12, 4), d)
            e, f = multiply_add(u, load(terms, at + 16, 4), e), multiply_add(u, load(terms, at + 20, 4), f)
            g, h = multiply_add(u, load(terms, at + 24, 4), g), multiply_add(u, load(terms, at + 28, 4), h)
        for index, part in enumerate((a, b, c, d, e, f, g, h)):
            store(scores, start + 4 * index, part)
    for index in range(n_indicators):
        scores[batch.rows[index]] += coefficients[batch.slots[index]]


@helper
def _add_products(batch: Batch, n_indicators: int, n_dense: int, factors: np.ndarray, sums: np.ndarray) -> None:
    """Adds each term times the rows' `factors`. A dense slot has four sums, one a lane, at the end of `sums`."""
    terms, first = batch.terms, len(sums) - 4 * n_dense
    for slot in range(0, n_dense, 4):
        a = b = c = d = splat(0.0, 4)
        for row in range(0, BATCH, 4):
            at, u = slot * _PITCH + row, load(factors, row, 4)
            a, b = multiply_add(u, load(terms, at, 4), a), multiply_add(u, load(terms, at + _PITCH, 4), b)
            c = multiply_add(u, load(terms, at + 2 * _PITCH, 4), c)
            d = multiply_add(u, load(terms, at + 3 * _PITCH, 4), d)
        for index, part in enumerate((a, b, c, d)):
            at = first + 4 * (slot + index)
            store(sums, at, load(sums, at, 4) + part)
    for index in range(n_indicators):
        sums[batch.slots[index]] += factors[batch.rows[index]]


@helper
def _logistic(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray, losses: np.ndarray, out: np.ndarray) -> None:
    """Replaces the scores with the derivatives of their losses. `out` gets p * (1 - p)."""
    for row in range(len(labels)):
        sign = 1.0 - 2.0 * labels[row]
        against = sign * scores[row]  # the log odds of the wrong class
        odds = exp(-abs(against))
        likelier = 1 / (1 + odds)
        losses[row] += weights[row] * ((against if against > 0 else 0.0) + log(1 + odds))
        scores[row] = weights[row] * sign * (likelier if against > 0 else odds * likelier)
        out[row] = odds * likelier * likelier


@helper
def _softmax(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray, losses: np.ndarray, work: np.ndarray) -> None:
    """Replaces the scores with probabilities."""
    tops, totals, n_rows = work[0], work[1], len(labels)
    for row in range(n_rows):
        tops[row], totals[row] = scores[0, row], 0.0
    for own in scores:
        for row in range(n_rows):
            tops[row] = own[row] if own[row] > tops[row] else tops[row]
    for row in range(n_rows):
        losses[row] += weights[row] * (tops[row] - scores[labels[row], row])
    for own in scores:
        for row in range(n_rows):
            own[row] = exp(max(own[row] - tops[row], -200.0))  # products of smaller ones would be slow subnormals
            totals[row] += own[row]
    for row in range(n_rows):
        losses[row] += weights[row] * log(totals[row])
        totals[row] = 1 / totals[row]
    for own in scores:
        for row in range(n_rows):
            own[row] *= totals[row]


@helper
def score_derivatives(
    scores: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    losses: np.ndarray,
    work: np.ndarray,
    first_row: int,
    fitted: np.ndarray,
) -> None:
    """Replaces a batch's scores with the derivatives of their weighted losses, and those that pad it with zeros."""
    if len(scores) > 1:
        _softmax(scores, labels, weights, losses, work)
    for output in range(len(scores)):
        own, out = scores[output], fitted[output][first_row:]
        if len(scores) == 1:
            _logistic(own, labels, weights, losses, out)
        else:
            for row in range(len(labels)):
                out[row] = own[row]
                own[row] = weights[row] * (own[row] - (labels[row] == output))
        for row in range(len(labels), len(own)):
            own[row] = 0.0


@inline
def copy_weights(weights: np.ndarray, start: int, n_rows: int, out: np.ndarray) -> None:
    for row in range(len(out)):
        out[row] = 1.0 if row < n_rows else 0.0
    for row, weight in enumerate(weights[start : start + n_rows]):
        out[row] = weight


@kernel(
    *_ROWS,
    *(reads(np.int32), reads(np.float64), writes(np.float64, 2), writes(np.float64, 2)),
    allocates=True,
)
def add_moments(
    block: np.ndarray,
    origins: np.ndarray,
    scales: np.ndarray,
    lines: np.ndarray,
    missing_slots: np.ndarray,
    n_dense: int,
    labels: np.ndarray,
    weights: np.ndarray,
    moments: np.ndarray,
    by_class: np.ndarray,
) -> None:
    """Adds each dense slot's weighted sum and sum of squares, by lane, and each indicator's weight in each class."""
    size = len(lines) * BATCH
    batch = Batch(np.empty((len(lines) + 5, _PITCH)), np.empty(size, np.uint32), np.empty(size, np.uint32))
    own_weights = np.empty(BATCH)
    _start(batch)
    for start in range(0, len(block), BATCH):
        rows = block[start : start + BATCH]
        any_missing = _standardize(rows, origins, scales, lines, batch.terms)
        copy_weights(weights, start, len(rows), own_weights)
        for index in range(_list_indicators(batch, len(rows), lines, missing_slots, n_dense, any_missing)):
            by_class[labels[start + batch.rows[index]], batch.slots[index]] += own_weights[batch.rows[index]]
        _add_products(batch, 0, n_dense, own_weights, moments[0])
        for slot in range(n_dense):
            for at in range(slot * _PITCH, slot * _PITCH + BATCH, 4):
                store(batch.terms, at, load(batch.terms, at, 4) * load(batch.terms, at, 4))
        _add_products(batch, 0, n_dense, own_weights, moments[1])


@kernel(writes(np.float64, 2), writes(np.int64))
def find_likeliest(scores: np.ndarray, out: np.ndarray) -> None:
    """The first class with the highest score. `scores`, which are overwritten, have a line for each class.

    A single line is the second class's, against zero for the first.
    """
    tops = scores[0]
    for row in range(len(out)):
        out[row] = (len(scores) == 1) & (tops[row] > 0)
    for output in range(1, len(scores)):
        own = scores[output]
        for row in range(len(out)):
            best, top, score = out[row], tops[row], own[row]
            out[row], tops[row] = output if score > top else best, score if score > top else top


@block_kernel("A", *_ROWS[1:], reads(np.float64, 2), writes(np.float64, 2, "A"), allocates=True)
def find_scores(
    block: np.ndarray,
    origins: np.ndarray,
    scales: np.ndarray,
    lines: np.ndarray,
    missing_slots: np.ndarray,
    n_dense: int,
    coefficients: np.ndarray,
    out: np.ndarray,
) -> None:
    """`out` has a row for each of the block's, and a column for each score."""
    size = len(lines) * BATCH
    batch = Batch(np.empty((len(lines) + 5, _PITCH)), np.empty(size, np.uint32), np.empty(size, np.uint32))
    scores = np.empty(BATCH)
    _start(batch)
    for start in range(0, len(block), BATCH):
        rows = block[start : start + BATCH]
        any_missing = _standardize(rows, origins, scales, lines, batch.terms)
        n_indicators = _list_indicators(batch, len(rows), lines, missing_slots, n_dense, any_missing)
        for output in range(len(coefficients)):
            _score(batch, n_indicators, n_dense, coefficients[output], scores)
            for row in range(len(rows)):
                out[start + row, output] = scores[row]


@kernel(
    *_ROWS,
    *(reads(np.int32), reads(np.float64), reads(np.float64, 2), writes(np.float64, 2), int64, writes(np.float64, 2)),
    allocates=True,
)
def add_gradient(
    block: np.ndarray,
    origins: np.ndarray,
    scales: np.ndarray,
    lines: np.ndarray,
    missing_slots: np.ndarray,
    n_dense: int,
    labels: np.ndarray,
    weights: np.ndarray,
    coefficients: np.ndarray,
    gradient: np.ndarray,
    first_row: int,
    fitted: np.ndarray,
) -> float:
    """Returns the log loss. `weights` may be empty. `gradient` has the columns that `_add_products` describes.

    From its column `first_row` on, `fitted` gets each class's probabilities, or with two classes p * (1 - p).
    """
    size, n_outputs = len(lines) * BATCH, len(coefficients)
    batch = Batch(np.empty((len(lines) + 5, _PITCH)), np.empty(size, np.uint32), np.empty(size, np.uint32))
    scores, work, own_weights, losses = (
        np.empty((n_outputs, BATCH)),
        np.empty((2, BATCH)),
        np.empty(BATCH),
        np.zeros(BATCH),
    )
    _start(batch)
    for start in range(0, len(block), BATCH):
        rows, own_labels = block[start : start + BATCH], labels[start : start + BATCH]
        any_missing = _standardize(rows, origins, scales, lines, batch.terms)
        n_indicators = _list_indicators(batch, len(rows), lines, missing_slots, n_dense, any_missing)
        copy_weights(weights, start, len(rows), own_weights)
        for output in range(n_outputs):
            _score(batch, n_indicators, n_dense, coefficients[output], scores[output])
        score_derivatives(scores, own_labels, own_weights, losses, work, first_row + start, fitted)
        for output in range(n_outputs):
            _add_products(batch, n_indicators, n_dense, scores[output], gradient[output])
    loss = 0.0
    for part in losses:
        loss += part
    return loss
