"""A seasonal model's loss on one series, and its exact derivatives, eight at a time in the lanes of a vector.

A point holds the four constants, the starting level and trend, and the starting seasonal terms. The loss is the mean
squared one-step error. Relative errors are multiplied by the forecasts' geometric mean, so that for either kind of
error the least loss is the greatest normal likelihood (Ord, Koehler and Snyder, 1997), and the two can be compared.
"""

from typing import NamedTuple

import numpy as np

from fastmine_kernels.forecast.seasonal import BROWN, combine, corrections, next_place
from fastmine_kernels.forecast.state import TINY
from fastmine_kernels.runtime.intrinsics import load, multiply_add, splat, store
from fastmine_kernels.runtime.jit import helper, inline

ALPHA, BETA, GAMMA, PHI, START_LEVEL, START_TREND, START_TERMS = range(7)
N_CONSTANTS = 4
LANES = 8
N_NOTES = 5  # on each step: the level with its trend, the last trend, the seasonal term and the two corrections


class Problem(NamedTuple):
    values: np.ndarray  # at most 1 in size, and known at both ends
    n_known: int
    trend_kind: int
    multiplies: bool
    relative: bool
    fits_gamma: bool  # then the point holds it as a share of 1 - alpha, so that the constants' bounds are a box
    terms: np.ndarray  # the rest is workspace: a season,
    notes: np.ndarray  # what `loss` leaves for `normal_equations`,
    slopes: np.ndarray  # LANES derivatives of each item of a point,
    errors: np.ndarray  # each step's error,
    jacobian: np.ndarray  # and its derivatives


@inline
def gains_at(problem: Problem, point: np.ndarray) -> tuple[float, float, float, float]:
    alpha = point[ALPHA]
    season_gain = point[GAMMA] * (1 - alpha) if problem.fits_gamma else point[GAMMA]
    if problem.trend_kind == BROWN:
        return alpha * (2 - alpha), alpha * alpha, season_gain, point[PHI]
    return alpha, alpha * point[BETA], season_gain, point[PHI]


@helper
def loss(problem: Problem, point: np.ndarray) -> float:
    """Infinite if a forecast that must be positive is not."""
    values, terms, notes, multiplies = problem.values, problem.terms, problem.notes, problem.multiplies
    level_gain, trend_gain, season_gain, phi = gains_at(problem, point)
    level, trend = point[START_LEVEL], point[START_TREND]
    for place in range(len(terms)):
        terms[place] = point[START_TERMS + place]
    squares, product, logarithm, place = 0.0, 1.0, 0.0, 0
    for at in range(len(values)):
        value, term = values[at], terms[place]
        level += phi * trend
        notes[at, 0], notes[at, 1], notes[at, 2] = level, trend, term
        trend = phi * trend + TINY
        error = 0.0
        if not np.isnan(value):
            forecast = combine(level, term, multiplies)
            error = value - forecast
            if problem.relative:
                if forecast <= 0 or (multiplies and level <= 0):
                    return np.inf
                error, product = error / forecast, product * forecast
                if not 1e-100 < product < 1e100:  # a logarithm at each step would take most of the time
                    product, logarithm = 1.0, logarithm + np.log(product)
            notes[at, 3], notes[at, 4] = for_level, for_term = corrections(value, level, term, multiplies)
            level, trend = level + level_gain * for_level, trend + trend_gain * for_level
            if len(terms) > 1:
                terms[place] = term + season_gain * for_term
        problem.errors[at] = error
        squares += error * error
        place = next_place(place, len(terms))
    if problem.relative:
        squares *= np.exp(2 * (logarithm + np.log(product)) / problem.n_known)
    return squares / problem.n_known if squares < np.inf else np.inf


@helper
def _differentiate(problem: Problem, point: np.ndarray, first: int) -> None:
    """Fills LANES columns of the Jacobian, from `first` on, with how fast each error falls as those items rise."""
    values, notes, slopes, length = problem.values, problem.notes, problem.slopes, len(problem.terms)
    for item in range(START_TERMS + length):
        store(slopes, item * LANES, splat(0.0, LANES))
        if first <= item < first + LANES:
            slopes[item, item - first] = 1.0
    level_gain, trend_gain, season_gain, phi = gains_at(problem, point)
    alpha, d_alpha = point[ALPHA], load(slopes, ALPHA * LANES, LANES)
    d_level_gain, d_trend_gain = d_alpha, d_alpha * point[BETA] + load(slopes, BETA * LANES, LANES) * alpha
    if problem.trend_kind == BROWN:
        d_level_gain, d_trend_gain = d_alpha * (2 - 2 * alpha), d_alpha * (2 * alpha)
    d_season_gain, d_phi = load(slopes, GAMMA * LANES, LANES), load(slopes, PHI * LANES, LANES)
    if problem.fits_gamma:
        d_season_gain = d_season_gain * (1 - alpha) - d_alpha * point[GAMMA]
    d_level, d_trend = load(slopes, START_LEVEL * LANES, LANES), load(slopes, START_TREND * LANES, LANES)

    d_logarithm, place, width = splat(0.0, LANES), 0, problem.jacobian.shape[1]
    for at in range(len(values)):
        value, level, trend, term = values[at], notes[at, 0], notes[at, 1], notes[at, 2]
        d_trend = multiply_add(d_trend, phi, d_phi * trend + TINY)
        d_level = d_level + d_trend
        row = splat(0.0, LANES)
        if not np.isnan(value):
            for_level, for_term = notes[at, 3], notes[at, 4]
            d_term = load(slopes, (START_TERMS + place) * LANES, LANES)
            row = less_for_level = less_for_term = d_level + d_term
            if problem.multiplies:
                row = multiply_add(d_level, term, d_term * level)
                less_for_level = multiply_add(d_term, (for_level + level) / term, d_level)
                less_for_term = multiply_add(d_level, (for_term + term) / level, d_term)
            if problem.relative:
                row = row * (1 / combine(level, term, problem.multiplies))
                d_logarithm, row = d_logarithm + row, row * (1 + problem.errors[at])
            d_level = multiply_add(less_for_level, -level_gain, multiply_add(d_level_gain, for_level, d_level))
            d_trend = multiply_add(less_for_level, -trend_gain, multiply_add(d_trend_gain, for_level, d_trend))
            if length > 1:
                d_term = multiply_add(less_for_term, -season_gain, multiply_add(d_season_gain, for_term, d_term))
                store(slopes, (START_TERMS + place) * LANES, d_term)
        store(problem.jacobian, at * width + first, row)
        place = next_place(place, length)

    if problem.relative:  # the geometric mean moves too
        d_mean = d_logarithm * (-1 / problem.n_known)
        for at in range(len(values)):
            row = load(problem.jacobian, at * width + first, LANES)
            store(problem.jacobian, at * width + first, multiply_add(d_mean, problem.errors[at], row))


@helper
def normal_equations(problem: Problem, point: np.ndarray, n_items: int, products: np.ndarray) -> None:
    """Gauss and Newton's equations for a step in the first `n_items`, at the point that `loss` saw last.

    `products` gets their lower triangle, and in its last row their right-hand side.
    """
    jacobian, width, n = problem.jacobian, problem.jacobian.shape[1], len(problem.values)
    for first in range(0, n_items, LANES):
        _differentiate(problem, point, first)
    for first in range(0, n_items, LANES):
        for item in range(first, n_items, 4):  # four sums at once hide the latency of each
            right = a = b = c = d = splat(0.0, LANES)
            for at in range(n):
                row = load(jacobian, at * width + first, LANES)
                a, b = multiply_add(row, jacobian[at, item], a), multiply_add(row, jacobian[at, item + 1], b)
                c, d = multiply_add(row, jacobian[at, item + 2], c), multiply_add(row, jacobian[at, item + 3], d)
                right = multiply_add(row, problem.errors[at], right)
            for line, total in enumerate((a, b, c, d)):
                store(products, (item + line) * width + first, total)
            store(products, width * width + first, right)
