"""Moving averages and smoothing of one series, as the textbooks state them. NaN is a gap."""

import math

import numpy as np


def moving_average(y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`weights` start with the newest value's."""
    means = np.full(len(y), np.nan)
    for end in range(len(weights), len(y) + 1):
        window = y[end - len(weights) : end][::-1]
        known = ~np.isnan(window)
        if weights[known].any():
            means[end - 1] = math.fsum(weights[known] * window[known]) / weights[known].sum()
    return means


def average_forecasts(y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The forecast of each value, and of the next, from the last known ones before it."""
    means = np.append(np.nan, moving_average(y[~np.isnan(y)], weights))
    return means[np.append(0, np.cumsum(~np.isnan(y)))]


def holt(y: np.ndarray, alpha: float, beta: float, level: float, trend: float) -> np.ndarray:
    """The forecast of each value, and of the next. A gap is taken to be its forecast."""
    forecasts = [level + trend]
    for value in y:
        new_level = forecasts[-1] if np.isnan(value) else alpha * value + (1 - alpha) * forecasts[-1]
        level, trend = new_level, beta * (new_level - level) + (1 - beta) * trend
        forecasts.append(level + trend)
    return np.array(forecasts)


def brown(y: np.ndarray, alpha: float) -> tuple[float, float]:
    """The last level and trend of a series without gaps, for alpha below 1."""
    once = twice = y[0]
    for value in y[1:]:
        once = alpha * value + (1 - alpha) * once
        twice = alpha * once + (1 - alpha) * twice
    return 2 * once - twice, alpha / (1 - alpha) * (once - twice)


def least_squared_error(y: np.ndarray, alpha: float, beta: float, trended: bool) -> float:
    """Of Holt's one-step forecasts from the best starting level, and trend if `trended`."""
    known = ~np.isnan(y)
    errors = (y - holt(y, alpha, beta, 0, 0)[:-1])[known]
    starts = [(1, 0), (0, 1)] if trended else [(1, 0)]
    responses = np.column_stack([holt(0 * y, alpha, beta, *start)[:-1][known] for start in starts])
    return float(np.sum((errors - responses @ np.linalg.lstsq(responses, errors)[0]) ** 2))


def seasonal_naive(y: np.ndarray, length: int, steps: int) -> np.ndarray:
    """The forecast of each value, and of the next `steps`: the last known one at its place, or else of all."""
    forecasts = np.full(len(y) + steps, np.nan)
    for at in range(len(forecasts)):
        for earlier in (y[:at], y[at % length : at : length]):
            if (known := earlier[~np.isnan(earlier)]).size:
                forecasts[at] = known[-1]
    return forecasts


def holt_winters(y: np.ndarray, constants: np.ndarray, start: np.ndarray, multiplies: bool) -> np.ndarray:
    """The forecast of each value, from alpha, beta, gamma and phi, and a start of level, trend and seasonal terms."""
    (alpha, beta, gamma, phi), (level, trend, *terms) = constants, start
    apply, remove = (np.multiply, np.divide) if multiplies else (np.add, np.subtract)
    forecasts = []
    for value in y:
        base, term = level + phi * trend, terms.pop(0)
        forecasts.append(apply(base, term))
        value = forecasts[-1] if np.isnan(value) else value
        new_level = alpha * remove(value, term) + (1 - alpha) * base
        level, trend = new_level, beta * (new_level - level) + (1 - beta) * phi * trend
        terms.append(gamma * remove(value, base) + (1 - gamma) * term)
    return np.array(forecasts)


def aicc(y: np.ndarray, forecasts: np.ndarray, n_parameters: int, relative: bool) -> float:
    """Of normal one-step errors, whose deviation is constant or, if `relative`, in proportion to the forecast."""
    y, forecasts = y[~np.isnan(y)], forecasts[~np.isnan(y)]
    n, k, scales = len(y), n_parameters + 1, forecasts if relative else np.ones(len(y))
    variances = np.mean(((y - forecasts) / scales) ** 2) * scales**2
    return float(np.sum(np.log(2 * np.pi * variances) + 1) + 2 * k + 2 * k * (k + 1) / (n - k - 1))


def best_smoother(y: np.ndarray, fits: list[tuple[np.ndarray, int, bool, bool]]) -> int:
    """The position of the least AICc among (forecasts, n_parameters, relative, damped). Damping is not charged for."""
    return int(np.argmin([aicc(y, forecasts, k - damped, relative) for forecasts, k, relative, damped in fits]))


def mase(past: np.ndarray, future: np.ndarray, forecasts: np.ndarray, length: int) -> float:
    return float(np.nanmean(abs(future - forecasts)) / np.nanmean(abs(past[length:] - past[:-length])))
