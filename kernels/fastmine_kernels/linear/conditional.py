"""The normal distribution of each row's missing numbers, given its other terms. The rows are those of `design`.

Its covariance is the inverse of the block of the precision matrix that the row lacks. Those blocks are small, so the
blocks of LANES rows that lack equally many numbers are inverted side by side, one in each lane of a vector.
"""

from typing import NamedTuple

import numba
import numpy as np

from fastmine_kernels.linear.design import HOLES, LANES, add_row
from fastmine_kernels.runtime.alignment import aligned
from fastmine_kernels.runtime.intrinsics import lane_sum, load, multiply_add, splat, store
from fastmine_kernels.runtime.jit import helper, inline, int64, kernel, reads, writes


class Team(NamedTuple):
    """Rows side by side. Each array has a column for each lane."""

    places: np.ndarray  # that the rows lack. A last line starts with their number
    covariances: np.ndarray  # a lower triangle, line after line
    given: np.ndarray  # a vector to multiply them with
    product: np.ndarray


def new_team(starts: np.ndarray) -> Team:
    """The workspace of a call."""
    size = int(np.diff(starts).max())
    triangle, *vectors = (aligned((n, LANES), np.float64) for n in (size * (size + 1) // 2, size, size))
    return Team(np.zeros((size + 1, LANES), np.uint64), triangle, *vectors)


def team_with(places: np.ndarray, covariance: np.ndarray) -> Team:
    """The workspace for rows that lack these places, whose covariance is known. The kernels then invert nothing."""
    team = new_team(np.array([0, len(places)]))
    team.places[:] = np.append(places, len(places))[:, None]
    team.covariances[:] = covariance[np.tril_indices(len(places))][:, None]
    return team


_TEAM = numba.types.NamedTuple((writes(np.uint64, 2), *[writes(np.float64, 2)] * 3), Team)


@helper
def _invert(matrix: np.ndarray, size: int, column: np.ndarray) -> None:
    """Of positive definite triangles, by bordering: each line in turn joins the inverse of those before it."""
    for last in range(size):
        first = last * (last + 1) // 2
        _multiply(matrix, last, matrix[first:], column)
        pivot = load(matrix, (first + last) * LANES, LANES)
        for i in range(last):
            pivot = multiply_add(-load(column, i * LANES, LANES), load(matrix, (first + i) * LANES, LANES), pivot)
        reciprocal, at = splat(1.0, LANES) / pivot, 0
        for i in range(last):
            factor = load(column, i * LANES, LANES) * reciprocal
            for j in range(i + 1):
                store(matrix, at, multiply_add(factor, load(column, j * LANES, LANES), load(matrix, at, LANES)))
                at += LANES
            store(matrix, (first + i) * LANES, -factor)
        store(matrix, (first + last) * LANES, reciprocal)


@inline
def _multiply(matrix: np.ndarray, size: int, given: np.ndarray, product: np.ndarray) -> None:
    """Symmetric matrices, as triangles, times vectors."""
    at = 0
    for i in range(size):
        own, total = load(given, i * LANES, LANES), splat(0.0, LANES)
        for j in range(i):
            entry = load(matrix, at + j * LANES, LANES)
            total = multiply_add(entry, load(given, j * LANES, LANES), total)
            store(product, j * LANES, multiply_add(entry, own, load(product, j * LANES, LANES)))
        store(product, i * LANES, multiply_add(load(matrix, at + i * LANES, LANES), own, total))
        at += (i + 1) * LANES


@helper
def _take_rows(team: Team, starts: np.ndarray, places: np.ndarray, row: int, precision: np.ndarray) -> int:
    """Finds the covariances of the next rows that lack equally many numbers. Returns how many rows it took."""
    size, n_rows = starts[row + 1] - starts[row], 1
    while n_rows < min(LANES, len(starts) - 1 - row) and starts[row + n_rows + 1] - starts[row + n_rows] == size:
        n_rows += 1
    is_new = team.places[-1, 0] != size
    team.places[-1, 0] = size
    for lane in range(LANES):
        own = places[starts[row + min(lane, n_rows - 1)] :]  # spare lanes repeat the last row
        for i in range(size):
            is_new |= team.places[i, lane] != np.uint64(own[i])
            team.places[i, lane] = own[i]
    if is_new:
        at = np.uint64(0)
        for i in range(size):
            for j in range(i + 1):
                for lane in range(LANES):
                    team.covariances[at, lane] = precision[team.places[i, lane], team.places[j, lane]]
                at += np.uint64(1)
        _invert(team.covariances, size, team.product)
    return n_rows


@inline
def _times(cells: np.ndarray, marks: np.ndarray, row: int, slopes: np.ndarray) -> float:
    width, parts = cells.shape[1], splat(0.0, LANES)
    for slot in range(0, width, LANES):
        parts = multiply_add(load(cells, row * width + slot, LANES), load(slopes, slot, LANES), parts)
    total = lane_sum(parts)
    for index in range(marks.shape[1]):
        total += slopes[marks[np.uint64(row), index]]
    return total


@inline
def _move(team: Team, row: int, n_rows: int, size: int, columns: np.ndarray, cells: np.ndarray) -> None:
    for lane in range(n_rows):
        own = cells[row + lane]
        for i in range(size):
            own[np.uint64(columns[team.places[i, lane]])] += team.product[i, lane]


@kernel(
    *(writes(np.float64, 2), reads(np.uint32, 2), *HOLES, reads(np.float64), reads(np.int64), reads(np.float64)),
    *(reads(np.float64, 2), reads(np.float64, 2), writes(np.float64, 2), writes(np.float64, 2), _TEAM),
    unrolls=False,
)
def impute_rows(
    cells: np.ndarray,
    marks: np.ndarray,
    starts: np.ndarray,
    places: np.ndarray,
    weights: np.ndarray,
    columns: np.ndarray,
    deviations: np.ndarray,
    precision: np.ndarray,
    slopes: np.ndarray,
    changes: np.ndarray,
    errors: np.ndarray,
    team: Team,
) -> None:
    """The E step: moves each missing number to its conditional mean, and adds the weighted covariances to `errors`.

    By place, `columns` are the slots, and a row times `slopes` is the gradient of minus the log density. That, the
    `precision` and the lower triangle `errors` are in units of the `deviations`. X'WX grows by `changes` plus its
    transpose, as `changes` gets each move times the row half way there.
    """
    row = 0
    while row < len(weights):
        n_rows, size = _take_rows(team, starts, places, row, precision), starts[row + 1] - starts[row]
        for lane in range(n_rows):
            for i in range(size):
                team.given[i, lane] = _times(cells, marks, row + lane, slopes[team.places[i, lane]])
        _multiply(team.covariances, size, team.given, team.product)
        for i in range(size):
            for lane in range(LANES):
                team.product[i, lane] *= -0.5 * deviations[team.places[i, lane]]
        _move(team, row, n_rows, size, columns, cells)
        for lane in range(n_rows):
            weight, at = weights[row + lane], np.uint64(0)
            for i in range(size):
                line = errors[team.places[i, lane]]
                for j in range(i + 1):
                    line[team.places[j, lane]] += weight * team.covariances[at, lane]
                    at += np.uint64(1)
        for lane in range(n_rows):
            for i in range(size):
                factor = 2 * weights[row + lane] * team.product[i, lane]
                add_row(cells, marks, row + lane, factor, changes, int64(team.places[i, lane]))
        _move(team, row, n_rows, size, columns, cells)
        row += n_rows


@kernel(*HOLES, reads(np.float64, 2), reads(np.float64), writes(np.float64), _TEAM, unrolls=False)
def find_variances(
    starts: np.ndarray, places: np.ndarray, precision: np.ndarray, slopes: np.ndarray, out: np.ndarray, team: Team
) -> None:
    """The variance of each row's missing numbers times their `slopes`.

    `out`, which is like `places`, gets it in parts that are in proportion to the variances of the single terms.
    """
    row = 0
    while row < len(starts) - 1:
        n_rows, size = _take_rows(team, starts, places, row, precision), starts[row + 1] - starts[row]
        for i in range(size):
            for lane in range(LANES):
                team.given[i, lane] = slopes[team.places[i, lane]]
        _multiply(team.covariances, size, team.given, team.product)
        whole, of_parts = splat(0.0, LANES), splat(1e-300, LANES)
        for i in range(size):
            slope = load(team.given, i * LANES, LANES)
            part = slope * slope * load(team.covariances, i * (i + 3) // 2 * LANES, LANES)
            whole, of_parts = multiply_add(slope, load(team.product, i * LANES, LANES), whole), of_parts + part
            store(team.product, i * LANES, part)
        ratio = abs(whole / of_parts)
        for i in range(size):
            store(team.product, i * LANES, load(team.product, i * LANES, LANES) * ratio)
        for lane in range(n_rows):
            own = out[starts[row + lane] :]
            for i in range(size):
                own[i] = team.product[i, lane]
        row += n_rows
