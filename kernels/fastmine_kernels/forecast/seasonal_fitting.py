"""The constants and start of a seasonal model with the least loss, by Levenberg and Marquardt's method within bounds.

The search runs from a few sets of constants with the seasonal terms held at their first guess, which needs only one
vector of derivatives. The best result is then refined with the terms set free.
"""

from typing import NamedTuple

import numpy as np
from numba import float64

from fastmine_kernels.forecast.decomposition import guess_line, guess_season
from fastmine_kernels.forecast.likelihood import (
    ALPHA,
    BETA,
    GAMMA,
    LANES,
    N_CONSTANTS,
    N_NOTES,
    START_LEVEL,
    START_TERMS,
    START_TREND,
    Problem,
    gains_at,
    loss,
    normal_equations,
)
from fastmine_kernels.forecast.seasonal import MULTIPLIES, NO_TREND, RELATIVE, SEASON_LENGTH, TREND_KIND
from fastmine_kernels.forecast.state import is_infinite
from fastmine_kernels.runtime.copying import copy
from fastmine_kernels.runtime.intrinsics import load, multiply_add, store
from fastmine_kernels.runtime.jit import helper, inline, kernel, reads, writes

# Beyond either, the starting terms stay at their first guess: freeing them costs the square of the season's length.
LONGEST_REFINED_SEASON, LONGEST_REFINED_SERIES = 24, 5000
LOWER, UPPER = np.array([1e-4, 0.0, 0.0, 0.8]), np.array([1.0, 1.0, 1.0, 0.98])
_STARTS = np.array([[0.2, 0.1, 0.1, 0.95], [0.7, 0.1, 0.3, 0.9], [0.03, 0.1, 0.02, 0.97]])
# Within a longer season, a trend that turned faster than once a season would follow its swings and carry them on.
_LONGEST_WITH_FREE_TREND = 12
_MAX_STEPS = 40
_TOLERANCE = 1e-3  # of the deviance, in which a parameter must gain 2 to be worth having
_LEAST_LOSS = 1e-26  # what rounding leaves of an exact fit
_SWEEPS = 8


class _Search(NamedTuple):
    lower: np.ndarray  # of the constants; one that is given has it as both bounds
    upper: np.ndarray
    products: np.ndarray  # the rest is workspace
    reduced: np.ndarray
    step: np.ndarray
    trial: np.ndarray


@helper
def _propose(search: _Search, point: np.ndarray, n_items: int, has_trend: bool, damping: float) -> None:
    """Sets `trial` to the least point, within the bounds, of the damped quadratic model of the loss."""
    matrix, step, width = search.reduced, search.step, search.reduced.shape[1]
    right = matrix[width]
    copy(search.products[width], right)
    for item in range(n_items):
        for first in range(0, item + 1, LANES):
            store(matrix, item * width + first, load(search.products, item * width + first, LANES))
        matrix[item, item] = matrix[item, item] * (1 + damping) + 1e-60  # an item may have no effect at all
        step[item] = 0.0
    if not has_trend:
        matrix[START_TREND, START_TREND] = np.inf  # which holds it still

    # The start has no bounds, so it is eliminated. Coordinate descent then solves for the constants.
    for pivot in range(n_items - 1, N_CONSTANTS - 1, -1):
        inverse = 1 / matrix[pivot, pivot]
        for item in range(pivot):
            factor = -matrix[pivot, item] * inverse
            right[item] += factor * right[pivot]
            for first in range(0, item + 1, LANES):
                row, own = load(matrix, pivot * width + first, LANES), load(matrix, item * width + first, LANES)
                store(matrix, item * width + first, multiply_add(row, factor, own))
    for _ in range(_SWEEPS):
        for item in range(N_CONSTANTS):
            if search.lower[item] < search.upper[item] and matrix[item, item] > 0:
                rest = right[item]
                for other in range(N_CONSTANTS):
                    rest -= matrix[max(item, other), min(item, other)] * step[other]
                wanted = point[item] + step[item] + rest / matrix[item, item]
                step[item] = min(max(wanted, search.lower[item]), search.upper[item]) - point[item]
    for item in range(N_CONSTANTS, n_items):
        rest = right[item]
        for other in range(item):
            rest -= matrix[item, other] * step[other]
        step[item] = rest / matrix[item, item]

    for item in range(len(point)):
        search.trial[item] = point[item] + step[item] if item < n_items else point[item]
    for item in range(N_CONSTANTS):  # against rounding
        search.trial[item] = min(max(search.trial[item], search.lower[item]), search.upper[item])


@helper
def _descend(problem: Problem, search: _Search, point: np.ndarray, n_items: int) -> float:
    """Moves the first `n_items` of the point downhill, and returns its loss."""
    least, damping, has_moved = loss(problem, point), 1e-2, True
    for _ in range(_MAX_STEPS):
        if not _LEAST_LOSS < least < np.inf or damping > 1e4:
            break
        if has_moved:
            normal_equations(problem, point, n_items, search.products)
        _propose(search, point, n_items, problem.trend_kind != NO_TREND, damping)
        found = loss(problem, search.trial)
        gain, has_moved = problem.n_known * (least - found) / least, found < least
        if has_moved:
            copy(search.trial, point)
            least, damping = found, max(damping / 5, 1e-9)
        else:
            damping = max(10 * damping, 0.1)
        if abs(gain) < _TOLERANCE:
            break
    return max(least, _LEAST_LOSS)


@helper
def _fit(problem: Problem, search: _Search, workspace: np.ndarray, point: np.ndarray, best: np.ndarray) -> float:
    """Sets the `best` point, and returns its loss."""
    values, terms, length, least = problem.values, point[START_TERMS:], len(problem.terms), np.inf
    terms[0] = 0.0
    if length > 1:
        guess_season(values, problem.multiplies, workspace, terms)
    for start in range(len(_STARTS)):
        for item in range(N_CONSTANTS):
            point[item] = min(max(_STARTS[start, item], search.lower[item]), search.upper[item])
        line = guess_line(values, terms, problem.multiplies, problem.trend_kind != NO_TREND)
        point[START_LEVEL], point[START_TREND] = line
        if problem.relative and loss(problem, point) == np.inf:  # a level without a trend stays positive
            point[START_LEVEL], point[START_TREND] = guess_line(values[:1], terms, problem.multiplies, False)
            point[BETA] = search.lower[BETA]
        found = _descend(problem, search, point, START_TERMS)
        if found < least:
            least = found
            copy(point, best)
    if least < np.inf and 1 < length <= LONGEST_REFINED_SEASON and len(values) <= LONGEST_REFINED_SERIES:
        least = _descend(problem, search, best, len(best))
    return least


@inline
def _root_mean_square(problem: Problem, point: np.ndarray) -> float:
    loss(problem, point)
    squares = 0.0
    for error in problem.errors[: len(problem.values)]:
        squares += error * error
    return np.sqrt(squares / problem.n_known)


@helper
def _restore_units(problem: Problem, size: float, point: np.ndarray) -> None:
    """Also makes the terms average 0, or as factors 1, which changes no forecast."""
    terms, mean = point[START_TERMS:], 0.0
    for term in terms:
        mean += term / len(terms)
    for place in range(len(terms)):
        terms[place] = terms[place] / mean if problem.multiplies else (terms[place] - mean) * size
    point[START_LEVEL] = (point[START_LEVEL] * mean if problem.multiplies else point[START_LEVEL] + mean) * size
    point[START_TREND] *= mean * size if problem.multiplies else size
    point[GAMMA] = gains_at(problem, point)[2]


@kernel(
    reads(np.float64, 2),
    reads(np.int64),
    reads(np.float64),
    float64,
    writes(np.float64, 2),
    writes(np.float64),
    allocates=True,
    unrolls=False,
)
def fit_seasonal(
    series: np.ndarray, model: np.ndarray, given: np.ndarray, limit: float, points: np.ndarray, deviances: np.ndarray
) -> bool:
    """Fits the start, and each constant that is NaN in `given`. Returns False at an infinity.

    A deviance is n log(loss). It is left alone for a series that spans less than two seasons. So it is if the errors
    are relative, and either the series is not positive or their root mean square passes `limit`.
    """
    n_times, length, fits_gamma = series.shape[1], model[SEASON_LENGTH], np.isnan(given[GAMMA])
    lower, upper = np.empty(N_CONSTANTS), np.empty(N_CONSTANTS)
    for item in range(N_CONSTANTS):
        lower[item], upper[item] = (LOWER[item], UPPER[item]) if np.isnan(given[item]) else (given[item], given[item])
    if np.isnan(given[ALPHA]) and not fits_gamma:
        upper[ALPHA] = max(lower[ALPHA], 1 - given[GAMMA])
    if np.isnan(given[BETA]) and length > _LONGEST_WITH_FREE_TREND:
        upper[BETA] = 1 / length

    n_items = START_TERMS + length
    width = -(-n_items // LANES) * LANES if length <= LONGEST_REFINED_SEASON else LANES
    products, reduced = np.empty((width + 1, width)), np.empty((width + 1, width))
    search = _Search(lower, upper, products, reduced, np.empty(width), np.empty(n_items))
    scaled, errors, terms, point = np.empty(n_times), np.empty(n_times), np.empty(length), np.empty(n_items)
    notes, slopes = np.empty((n_times, N_NOTES)), np.empty((n_items, LANES))
    jacobian, workspace = np.empty((n_times, width)), np.empty((3, n_times + 1))
    multiplies, relative = model[MULTIPLIES] != 0, model[RELATIVE] != 0

    for index in range(len(series)):
        first, last, n_known, size, smallest = n_times, -1, 0, 1e-300, np.inf
        for at in range(n_times):
            value = series[index, at]
            if is_infinite(value):
                return False
            if not np.isnan(value):
                first, last, n_known = min(first, at), at, n_known + 1
                size, smallest = max(size, abs(value)), min(smallest, value)
        span = last + 1 - first
        if span < (2 * length if length > 1 else 1) or (relative and smallest <= 0):
            continue
        for at in range(span):
            scaled[at] = series[index, first + at] / size
        kind = model[TREND_KIND]
        problem = Problem(
            scaled[:span], n_known, kind, multiplies, relative, fits_gamma, terms, notes, slopes, errors, jacobian
        )
        least = _fit(problem, search, workspace, point, points[index])
        if least < np.inf and not (relative and _root_mean_square(problem, points[index]) > limit):
            deviances[index] = n_known * (np.log(least) + 2 * np.log(size))
            _restore_units(problem, size, points[index])
    return True
