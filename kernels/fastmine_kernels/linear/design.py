"""Rows with missing numbers, as a design matrix: gathering them, and sums over those that lack each column.

A row of `cells` holds the table's columns, a constant 1, and zeros up to a multiple of LANES. Those are its dense
slots. After them comes a slot for each category, and the row's `marks` list those that it has. The columns that row i
lacks are `places[starts[i] : starts[i + 1]]`, in rising order, and counted among the incomplete columns.
"""

import numba
import numpy as np

from fastmine_kernels.runtime.intrinsics import keep_rolled, load, multiply_add, prefetch, splat, store
from fastmine_kernels.runtime.jit import helper, inline, int64, kernel, reads, writes

LANES = 8
HOLES = reads(np.int64), reads(np.int64)  # `starts` and `places`


@kernel(reads(np.float64, 2, "A"), reads(np.int64), writes(np.uint16), writes(np.uint8))
def find_patterns(block: np.ndarray, columns: np.ndarray, counts: np.ndarray, hashes: np.ndarray) -> None:
    """How many of the `columns` each row lacks, and a hash of which."""
    for row in range(len(block)):
        count = pattern = 0
        for column in columns:
            is_missing = np.isnan(block[row, np.uint64(column)])
            count += is_missing
            pattern += is_missing * (column + 1) ** 3
        counts[row], hashes[row] = count, pattern % 251


@kernel(
    *(reads(np.float64, 2, "A"), reads(np.int64), reads(np.float64), reads(np.float64), reads(np.float64)),
    *(reads(np.int64), reads(np.int64), writes(np.int64), writes(np.float64, 2)),
    allocates=True,
)
def gather_rows(
    block: np.ndarray,
    destinations: np.ndarray,
    origins: np.ndarray,
    scales: np.ndarray,
    fills: np.ndarray,
    columns: np.ndarray,
    starts: np.ndarray,
    places: np.ndarray,
    cells: np.ndarray,
) -> None:
    """Writes each row at its destination, unless that is negative. Missing values become their column's fill."""
    n_columns, found = block.shape[1], np.empty(len(columns) + 1, np.int64)
    for row, destination in enumerate(destinations):
        if destination < 0:
            continue
        values, own = block[row], cells[destination]
        for ahead in range(0, len(own), LANES):
            prefetch(cells, destinations[min(row + 8, len(block) - 1)] * len(own) + ahead)
        store(own, len(own) - LANES, splat(0.0, LANES))
        for column in range(n_columns):
            value, fill = (values[column] - origins[column]) * scales[column], fills[column]
            own[column] = value if value == value else fill
        own[n_columns] = 1.0
        count = 0
        for place, column in enumerate(columns):
            found[np.uint64(count)] = place
            count += np.isnan(values[np.uint64(column)])
        own_places = places[starts[destination] : starts[destination + 1]]
        for index in range(min(count, len(own_places))):
            own_places[index] = found[index]


@inline
def add_row(cells: np.ndarray, marks: np.ndarray, row: int, factor: float, sums: np.ndarray, line: int) -> None:
    """Adds a row times `factor` to a line of `sums`, which has a column for each slot."""
    width, first = cells.shape[1], line * sums.shape[1]
    for slot in range(0, width, LANES):
        keep_rolled()
        values = load(cells, row * width + slot, LANES)
        store(sums, first + slot, multiply_add(values, factor, load(sums, first + slot, LANES)))
    for index in range(marks.shape[1]):
        keep_rolled()
        sums[np.uint64(line), marks[np.uint64(row), index]] += factor


@kernel(*HOLES, reads(np.float64), writes(np.float64, 2), unrolls=False)
def add_pairs(starts: np.ndarray, places: np.ndarray, weights: np.ndarray, pairs: np.ndarray) -> None:
    """Adds to a lower triangle the weight of the rows that lack both of two columns."""
    for row, weight in enumerate(weights):
        own = places[starts[row] : starts[row + 1]]
        for i in range(len(own)):
            line = pairs[np.uint64(own[i])]
            for j in range(i + 1):
                line[np.uint64(own[j])] += weight


@kernel(reads(np.float64, 2), reads(np.uint32, 2), *HOLES, reads(np.float64), writes(np.float64, 2))
def add_lacking_rows(
    cells: np.ndarray, marks: np.ndarray, starts: np.ndarray, places: np.ndarray, weights: np.ndarray, sums: np.ndarray
) -> None:
    """Adds each weighted row to the lines of the columns that it lacks."""
    for row, weight in enumerate(weights):
        for place in places[starts[row] : starts[row + 1]]:
            add_row(cells, marks, row, weight, sums, place)


@helper
def _add_tile(batch: np.ndarray, n_rows: int, top: int, left: int, sums: np.ndarray) -> None:
    """The products of four slots with LANES others, under both weightings."""
    width, size = batch.shape[2], sums.shape[2]
    a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = splat(0.0, LANES)
    for row in range(n_rows):
        keep_rolled()
        a, b = load(batch, (3 * row + 1) * width + left, LANES), load(batch, (3 * row + 2) * width + left, LANES)
        u = batch[row, 0, top:]
        a0, b0 = multiply_add(a, u[0], a0), multiply_add(b, u[0], b0)
        a1, b1 = multiply_add(a, u[1], a1), multiply_add(b, u[1], b1)
        a2, b2 = multiply_add(a, u[2], a2), multiply_add(b, u[2], b2)
        a3, b3 = multiply_add(a, u[3], a3), multiply_add(b, u[3], b3)
    for index, part in enumerate((a0, a1, a2, a3, b0, b1, b2, b3)):
        at = ((index >> 2) * size + top + (index & 3)) * size + left
        store(sums, at, load(sums, at, LANES) + part)


@kernel(
    reads(np.float64, 2),
    reads(np.uint32, 2),
    reads(np.int64),
    reads(np.float64, 2),
    numba.int64,
    *[writes(np.float64, 3)] * 2,
)
def add_products(
    cells: np.ndarray,
    marks: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    n_dense: int,
    sums: np.ndarray,
    batch: np.ndarray,
) -> None:
    """Adds X'WX of some rows to two lower triangles, one for each column of `weights`. `n_dense` slots are in use.

    `batch` is workspace for some rows, each as it is and under both weightings.
    """
    width = cells.shape[1]
    for start in range(0, len(rows), len(batch)):
        n_rows = min(len(batch), len(rows) - start)
        for index in range(start, start + n_rows):
            row, ahead = rows[index], rows[min(index + len(batch), len(rows) - 1)]
            a, b, at = weights[index, 0], weights[index, 1], 3 * (index - start) * width
            for slot in range(0, width, LANES):
                keep_rolled()
                prefetch(cells, ahead * width + slot)
                values = load(cells, row * width + slot, LANES)
                store(batch, at + slot, values)
                store(batch, at + width + slot, values * a)
                store(batch, at + 2 * width + slot, values * b)
            for column in range(marks.shape[1]):
                line = int64(marks[row, column])
                add_row(cells, marks, row, a, sums[0], line)
                add_row(cells, marks, row, b, sums[1], line)
        for left in range(0, n_dense, LANES):
            for top in range(left, n_dense, 4):
                _add_tile(batch, n_rows, top, left, sums)
