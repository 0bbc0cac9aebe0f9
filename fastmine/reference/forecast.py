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
