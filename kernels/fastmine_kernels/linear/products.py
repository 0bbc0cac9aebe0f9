"""Adds rows to a lower triangle of weighted sums of products, `high + low`.

Its slots are the dense terms (1, the target, each numeric column, zeros up to a multiple of four), and then the
indicators: for each column, "is missing" and each of its categories. Categories are never written out as columns.
Rows are taken in batches, which are transposed so that each term's values are consecutive.
"""

from typing import Any

import numpy as np
from numba import boolean, float64, int64

from fastmine_kernels.linear.blocks import block_kernel, four_rows, prefetch_next_column
from fastmine_kernels.linear.double_double import add, exact_product
from fastmine_kernels.runtime.intrinsics import fma, keep_rolled, lane_sum, load, prefetch, splat, store
from fastmine_kernels.runtime.jit import helper, inline, kernel, reads, writes

ONE, TARGET = 0, 1  # slots
BATCH = 512
_PITCH = BATCH + 8  # a power of two would put every term in the same cache set
_PANEL = 32  # terms that stay in cache while all the others pass
_NO_SLOT = -1
_DENSE_SHARE = 12  # if one in so many of their cells is missing, columns get dense indicators in plain sums


@inline
def _transpose(block: np.ndarray, lines: np.ndarray, batch: np.ndarray) -> None:
    n_rows, n_columns = block.shape
    by_rows = n_rows & -8 if abs(block.strides[1]) < abs(block.strides[0]) else 0
    for start in range(0, by_rows, 8):
        ahead = (start + 16) * block.strides[0] // block.itemsize
        for column in range(n_columns):
            prefetch(block, ahead + 8 * column)
            at = lines[column] * _PITCH + start
            store(batch, at, four_rows(block, start, column))
            store(batch, at + 4, four_rows(block, start + 4, column))
    for column in range(n_columns):
        source, term = block[:, column], batch[lines[column]]
        for row in range(by_rows, n_rows & -4, 4):
            prefetch_next_column(source, row, block)
            store(term, row, four_rows(block, row, column))
        for row in range(n_rows & -4, n_rows):
            term[row] = source[row]


@helper
def _standardize(values: np.ndarray, origin: float, scale: float, roots: np.ndarray) -> float:
    """Shifts, scales and weights a term. Returns its norm."""
    even = odd = splat(0.0, 4)
    for row in range(0, len(roots), 8):
        a = (load(values, row, 4) - origin) * scale * load(roots, row, 4)
        b = (load(values, row + 4, 4) - origin) * scale * load(roots, row + 4, 4)
        store(values, row, a)
        store(values, row + 4, b)
        even, odd = fma(a, a, even), fma(b, b, odd)
    return np.sqrt(lane_sum(even + odd))


@helper
def _clear_missing(values: np.ndarray, length: int) -> float:
    """Replaces NaN with zero. Returns the new norm."""
    squares = splat(0.0, 4)
    for row in range(length):
        values[row] = values[row] if values[row] == values[row] else 0.0
    for row in range(0, length, 4):
        squares = fma(load(values, row, 4), load(values, row, 4), squares)
    return np.sqrt(lane_sum(squares))


@inline
def _step(a: Any, b: Any, high: Any, low: Any) -> tuple[Any, Any]:
    """Adds a * b in four operations. `high` is so large that its change is exact."""
    rounded = fma(a, b, high)
    return rounded, low + fma(a, b, high - rounded)


@inline
def _add_lanes(high: np.ndarray, low: np.ndarray, i: int, j: int, part_high: Any, part_low: Any) -> None:
    high[i, j], low[i, j] = add(high[i, j], low[i, j], lane_sum(part_high), lane_sum(part_low))


@helper
def _add_dense_precise(batch: np.ndarray, length: int, norms: np.ndarray, high: np.ndarray, low: np.ndarray) -> None:
    """Two terms by two at a time. Each sum starts from four times a bound on its partial sums."""
    for panel in range(0, len(norms), _PANEL):
        for i in range(panel, len(norms), 2):
            a0, a1, bound0, bound1 = batch[i], batch[i + 1], 4 * norms[i], 4 * norms[i + 1]
            for j in range(panel, min(panel + _PANEL, i + 1), 2):
                b0, b1 = batch[j], batch[j + 1]
                high00, high01 = splat(bound0 * norms[j], 4), splat(bound0 * norms[j + 1], 4)
                high10, high11 = splat(bound1 * norms[j], 4), splat(bound1 * norms[j + 1], 4)
                low00 = low01 = low10 = low11 = splat(0.0, 4)
                for row in range(0, length, 4):
                    keep_rolled()
                    u0, u1, v0, v1 = load(a0, row, 4), load(a1, row, 4), load(b0, row, 4), load(b1, row, 4)
                    high00, low00 = _step(u0, v0, high00, low00)
                    high01, low01 = _step(u0, v1, high01, low01)
                    high10, low10 = _step(u1, v0, high10, low10)
                    high11, low11 = _step(u1, v1, high11, low11)
                _add_lanes(high, low, i, j, high00 - bound0 * norms[j], low00)
                _add_lanes(high, low, i, j + 1, high01 - bound0 * norms[j + 1], low01)
                _add_lanes(high, low, i + 1, j, high10 - bound1 * norms[j], low10)
                _add_lanes(high, low, i + 1, j + 1, high11 - bound1 * norms[j + 1], low11)


@helper
def _add_dense_plain(batch: np.ndarray, length: int, slots: np.ndarray, high: np.ndarray, low: np.ndarray) -> None:
    """Four lines by two at a time, with a batch's sums in plain precision: a third of the work."""
    zero, n_dense = splat(0.0, 4), len(slots)
    for panel in range(0, n_dense, _PANEL):
        for i in range(panel, n_dense, 4):
            a = batch[i]
            for j in range(panel, min(panel + _PANEL, i + 4), 2):
                b = batch[j]
                s00 = s01 = s10 = s11 = s20 = s21 = s30 = s31 = zero
                for row in range(0, length, 4):
                    keep_rolled()
                    v0, v1 = load(b, row, 4), load(b, row + _PITCH, 4)
                    u0, u1 = load(a, row, 4), load(a, row + _PITCH, 4)
                    u2, u3 = load(a, row + 2 * _PITCH, 4), load(a, row + 3 * _PITCH, 4)
                    s00, s01, s10, s11 = fma(u0, v0, s00), fma(u0, v1, s01), fma(u1, v0, s10), fma(u1, v1, s11)
                    s20, s21, s30, s31 = fma(u2, v0, s20), fma(u2, v1, s21), fma(u3, v0, s30), fma(u3, v1, s31)
                for index, part in enumerate((s00, s01, s10, s11, s20, s21, s30, s31)):
                    pair = slots[np.uint64(i + index // 2)], slots[np.uint64(j + index % 2)]
                    high[pair], low[pair] = add(high[pair], low[pair], lane_sum(part), 0.0)


@helper
def _add_indicators(
    batch: np.ndarray, marks: np.ndarray, active: np.ndarray, products: np.ndarray, high: np.ndarray, low: np.ndarray
) -> None:
    """`marks` holds each row's slot, or none, for some of the columns. `active` and `products` are workspace."""
    n_dense, size = products.shape[1], len(high)
    for row in range(marks.shape[1]):
        n_active = 0
        for line in range(len(marks)):
            active[n_active] = marks[line, row]
            n_active += marks[line, row] != _NO_SLOT
        if n_active == 0:
            continue
        for term in range(n_dense):
            products[0, term], products[1, term] = exact_product(batch[ONE, row], batch[term, row])
        weight_high, weight_low = products[0, ONE], products[1, ONE]
        for index in range(n_active):
            slot = np.uint64(active[index])
            for term in range(0, n_dense, 4):
                at, parts = active[index] * size + term, (load(products, term, 4), load(products, n_dense + term, 4))
                sums = add(load(high, at, 4), load(low, at, 4), *parts)
                store(high, at, sums[0])
                store(low, at, sums[1])
            for earlier in range(index + 1):
                pair = slot, np.uint64(active[earlier])
                high[pair], low[pair] = add(high[pair], low[pair], weight_high, weight_low)


@helper
def _write_out_indicators(batch: np.ndarray, marks: np.ndarray, n_rows: int, n_dense: int, slots: np.ndarray) -> int:
    """Gives the marks of missing numbers lines after the dense ones, if they are so many that this is quicker.

    Returns the number of lines in use, and sets their `slots`.
    """
    n_set = 0
    for own in marks:
        for slot in own[:n_rows]:
            n_set += slot != _NO_SLOT
    if n_set * _DENSE_SHARE < len(marks) * n_rows:
        return n_dense
    n_lines = (n_dense + len(marks) + 3) & -4
    for line in range(n_dense, n_lines):
        values, roots, slot = batch[line], batch[ONE], ONE
        for row in range(BATCH):
            values[row] = 0.0
        if line - n_dense < len(marks):
            own = marks[line - n_dense, :n_rows]
            for row in range(len(own)):
                values[row], slot = roots[row] * (own[row] != _NO_SLOT), max(slot, own[row])
        slots[line] = slot
    return n_lines


@block_kernel(
    *("A", reads(np.float64), reads(np.float64), float64),
    *(reads(np.float64), reads(np.float64), reads(np.int64), reads(np.int64), int64, boolean),
    *(writes(np.float64, 2), writes(np.float64, 2)),
    allocates=True,
)
def add_rows(
    block: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    root_scale: float,
    origins: np.ndarray,
    scales: np.ndarray,
    lines: np.ndarray,
    missing_slots: np.ndarray,
    n_dense: int,
    precise: bool,
    high: np.ndarray,
    low: np.ndarray,
) -> bool:
    """Returns False at an infinity. `weights` may be empty; `origins` and `scales` end with the target's.

    `lines` gives a numeric column its slot, and a nominal one a spare line of the batch from `n_dense` on.
    """
    n_columns = len(lines)
    batch, products = np.empty(((1 if precise else 2) * n_columns + 8, _PITCH)), np.empty((2, n_dense))
    marks, active = np.empty((n_columns, BATCH), np.int64), np.empty(n_columns, np.int64)
    norms, n_terms, line_slots = np.empty(n_dense), 2, np.empty(len(batch), np.uint64)
    for line in range(n_dense):
        line_slots[line] = line
    for column in range(n_columns):
        n_terms += lines[column] < n_dense
    for term in range(n_terms, n_dense):
        norms[term] = 0.0
        for row in range(BATCH):
            batch[term, row] = 0.0

    for start in range(0, len(y), BATCH):
        n_rows = min(BATCH, len(y) - start)
        roots, target, total = batch[ONE, : (n_rows + 7) & -8], batch[TARGET], 0.0
        for row in range(len(roots)):
            roots[row] = root_scale if row < n_rows else 0.0
        for row, weight in enumerate(weights[start : start + n_rows]):
            roots[row] *= np.sqrt(weight)
            total += roots[row] * roots[row]
        for row, value in enumerate(y[start : start + n_rows]):
            target[row] = value
        norms[ONE] = np.sqrt(total) if len(weights) else np.sqrt(n_rows) * root_scale
        _standardize(target, origins[-1], scales[-1], roots)
        norms[TARGET] = _clear_missing(target, len(roots))  # the rows that pad a batch may hold anything

        _transpose(block[start : start + n_rows], lines, batch)
        n_marked = 0
        for column in range(n_columns):
            line, missing_slot = lines[column], missing_slots[column]
            values, slots = batch[line, :n_rows], marks[n_marked]
            if line >= n_dense:
                for row in range(n_rows):
                    slots[row] = missing_slot + 1 + int(values[row] if values[row] >= 0 else -1.0)
                n_marked += 1
                continue
            for row in range(n_rows, len(roots)):  # a stray NaN would count as a mark, and so change the rounding
                batch[line, row] = origins[column]
            norms[line] = _standardize(batch[line], origins[column], scales[column], roots)
            if not norms[line] < np.inf:
                for row, value in enumerate(block[start : start + n_rows, column]):
                    if abs(value) == np.inf:
                        return False
                    slots[row] = _NO_SLOT if value == value else missing_slot
                norms[line] = _clear_missing(batch[line], len(roots))
                n_marked += 1

        n_lines = n_dense
        if precise:
            _add_dense_precise(batch, len(roots), norms[: (n_terms + 1) & -2], high, low)
        else:
            if n_marked and n_terms == n_columns + 2:
                n_lines = _write_out_indicators(batch, marks[:n_marked], n_rows, n_dense, line_slots)
            _add_dense_plain(batch, len(roots), line_slots[:n_lines], high, low)
        if n_marked and n_lines == n_dense:
            _add_indicators(batch, marks[:n_marked, :n_rows], active, products, high, low)
    return True


@kernel()
def add_sums(high: np.ndarray, low: np.ndarray, slots: np.ndarray, more_high: np.ndarray, more_low: np.ndarray) -> None:
    """Adds a triangle whose lines belong in `slots`, which must be in range. Lines of zeros may go to any."""
    for i in range(len(slots)):
        if more_high[i, i] == 0:
            continue
        for j in range(i + 1):
            pair = np.uint64(max(slots[i], slots[j])), np.uint64(min(slots[i], slots[j]))
            high[pair], low[pair] = add(high[pair], low[pair], more_high[i, j], more_low[i, j])
