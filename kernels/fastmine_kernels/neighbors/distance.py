"""The exact distance, and the cheaper "reduced distance" (scikit-learn's term) that a search ranks points by.

A reduced distance is the sum of `(min(|a - b|, cap) * factor) ** order` over the columns, or for order 0 the largest
such term. Up to rounding it never exceeds `to_reduced(distance)`, and for most metrics the two are equal.
"""

from typing import Any, NamedTuple

import numpy as np

from fastmine_kernels.runtime.intrinsics import (
    keep_rolled,
    lane_sum,
    larger,
    load,
    multiply_add,
    smaller,
    splat,
    vector_of,
)
from fastmine_kernels.runtime.jit import helper, inline
from fastmine_kernels.runtime.narrow import lane_at

MINKOWSKI, COSINE, GOWER = range(3)
QUAD = 4  # rows that are read as vectors are padded with zeros to a multiple of this
PANEL = 16  # points that are screened at once
_LEAST_SAFE = 1e-280  # a smaller sum may have lost terms to underflow


class Metric(NamedTuple):
    kind: int
    p: float
    spans: np.ndarray  # a column's difference is min(|a - b|, cap) / span * weight
    weights: np.ndarray
    caps: np.ndarray  # 1 for categories, otherwise infinity
    factors: np.ndarray  # weight / span * unit
    unit: float  # keeps reduced distances clear of overflow and underflow
    order: int
    stretch: float  # the most that a sum of powers can grow when `order` stands in for `p`
    euclidean: bool  # the reduced distance is a sum of squares, and equals the distance's


class ReducedMetric(NamedTuple):
    """The reduced distance between keys, which are the points themselves or their projections."""

    factors: np.ndarray
    caps: np.ndarray
    order: int
    mixed: bool  # keys hold categories or NaN
    tight: bool  # a key's reduced distance is its point's, not just a lower bound


class Queries(NamedTuple):
    points: np.ndarray
    keys: np.ndarray  # padded
    extras: np.ndarray  # a term in all of a query's distances, which stands for its missing values
    floors: np.ndarray  # reduced distances below this cannot be told apart


@inline
def first_bits(n_points: int) -> int:
    """A bit for each of at least one point, as far as 64 bits reach."""
    return ~(-2 << (min(n_points, 64) - 1))


@inline
def add_terms(total: Any, differences: Any, factors: Any, caps: Any, order: int, mixed: bool) -> Any:
    """Adds a vector of differences to a vector of reduced distances. A NaN adds nothing."""
    if mixed:
        differences = smaller(larger(abs(differences), 0.0), caps)
    if order == 1:
        return multiply_add(abs(differences), factors, total)
    terms = differences * factors
    if order == 2:
        return multiply_add(terms, terms, total)
    terms = powers = abs(terms)
    if order == 0:
        return larger(terms, total)
    for _ in range(order - 1):
        powers = powers * terms
    return total + powers


@inline
def take_four(values: np.ndarray, indices: Any) -> Any:
    a, b = values[np.uint64(lane_at(indices, 0))], values[np.uint64(lane_at(indices, 1))]
    return vector_of((a, b, values[np.uint64(lane_at(indices, 2))], values[np.uint64(lane_at(indices, 3))]))


@inline
def fill_distances(
    metric: Metric, points: np.ndarray, listed: np.ndarray, query: np.ndarray, extra: float, out: np.ndarray
) -> None:
    """The exact distances of the listed points. Euclidean ones, the commonest, are summed four at a time."""
    last = len(listed) - 1
    for first in range(0, len(listed), QUAD):
        total = lost = splat(0.0, QUAD)
        if metric.kind == MINKOWSKI and metric.p == 2.0:
            a, b = points[np.uint64(listed[first])], points[np.uint64(listed[min(first + 1, last)])]
            c, d = points[np.uint64(listed[min(first + 2, last)])], points[np.uint64(listed[min(first + 3, last)])]
            total = total + extra * extra
            for column in range(len(query)):
                differences = abs(vector_of((a[column], b[column], c[column], d[column])) - query[column])
                terms = smaller(differences, metric.caps[column]) / metric.spans[column] * metric.weights[column]
                total, lost = _add_exactly(total, lost, terms * terms)
        for index in range(first, min(first + QUAD, len(listed))):
            squares = lane_at(total + lost, index - first)
            is_safe = _LEAST_SAFE < squares < np.inf
            out[index] = np.sqrt(squares) if is_safe else distance(metric, points[listed[index]], query, extra)


@helper
def distance(metric: Metric, point: np.ndarray, query: np.ndarray, extra: float) -> float:
    if metric.kind == COSINE:  # both have length 1 or 0
        dot = squares = 0.0
        for column in range(len(query)):
            dot += point[column] * query[column]
            squares += (point[column] - query[column]) ** 2
        return 1.0 - dot if dot < 0.5 else squares / 2  # whichever does not cancel

    p, divisor = metric.p, 1.0
    while True:
        total, largest = power(extra / divisor, p), extra
        lost = present = 0.0
        for column in range(len(query)):
            difference = abs(point[column] - query[column])
            if not np.isnan(difference):
                term = min(difference, metric.caps[column]) / metric.spans[column] * metric.weights[column]
                largest = max(largest, term)
                present += metric.weights[column]
                total, lost = _add_exactly(total, lost, power(term / divisor, p))
        if total < np.inf:
            total += lost
        if metric.kind == GOWER:
            return total / present if present else 1.0
        if p == np.inf or largest == 0.0 or largest == np.inf:
            return largest
        if _LEAST_SAFE < total < np.inf or divisor == largest:
            return divisor * (np.sqrt(total) if p == 2.0 else power(total, 1.0 / p))
        divisor = largest  # the powers left float64's range


@inline
def _add_exactly(total: Any, lost: Any, term: Any) -> tuple[Any, Any]:
    """Compensated summation (Knuth's two-sum), so that the order of the columns breaks no tie."""
    result = total + term
    added = result - total
    return result, lost + ((total - (result - added)) + (term - added))


@inline
def power(value: float, p: float) -> float:
    if p == 2.0:
        return value * value
    if p == 1.0 or p == np.inf:
        return value
    keep_rolled()  # also keeps LLVM from computing the slow power before it knows that it is wanted
    return value**p


@inline
def to_reduced(metric: Metric, length: float, query: np.ndarray) -> float:
    """The largest reduced distance of a point at this distance from the query."""
    if metric.kind == COSINE:
        return 2.0 * length
    if metric.kind == GOWER:
        present = 0.0
        for column in range(len(query)):
            present += 0.0 if np.isnan(query[column]) else metric.weights[column]
        return length * present * metric.unit
    return power(length * metric.unit, max(metric.order, 1)) * metric.stretch


@inline
def squares_up_to(limit: float, point: np.ndarray, query: np.ndarray, metric: Metric) -> float:
    """The Euclidean reduced distance, or any partial sum of it that passes `limit`."""
    total, done = 0.0, 0
    while done + PANEL <= len(query) and total <= limit:
        sums = splat(0.0, PANEL)
        for _ in range(min(8, (len(query) - done) // PANEL)):
            differences = abs(load(point, done, PANEL) - load(query, done, PANEL))
            terms = smaller(differences, load(metric.caps, done, PANEL)) * load(metric.factors, done, PANEL)
            sums = multiply_add(terms, terms, sums)
            done += PANEL
        total += lane_sum(sums)
    if total <= limit:
        quad = splat(0.0, QUAD)
        for column in range(done, len(query) & -QUAD, QUAD):
            steps = abs(load(point, column, QUAD) - load(query, column, QUAD))
            four = smaller(steps, load(metric.caps, column, QUAD)) * load(metric.factors, column, QUAD)
            quad = multiply_add(four, four, quad)
        total += lane_sum(quad)
        for column in range(len(query) & -QUAD, len(query)):
            term = min(abs(point[column] - query[column]), metric.caps[column]) * metric.factors[column]
            total += term * term
    return total


@helper
def measure(metric: Metric, point: np.ndarray, query: np.ndarray, extra: float, limit: float) -> float:
    """A point's exact distance, in reduced form, or some value above `limit`."""
    if metric.euclidean:
        return squares_up_to(limit, point, query, metric)
    return to_reduced(metric, distance(metric, point, query, extra), query)
