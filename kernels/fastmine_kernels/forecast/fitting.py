"""The smoothing constants, and the start, with the least sum of squared one-step errors.

The errors are linear in the starting level and trend, so the best start for any constants has a closed form. That
leaves a search over one or two constants: a grid, then Newton's method from its lowest local minima. It runs in
coordinates that fold back at 0 and 1, so that it needs no bounds. Four trials run side by side in each pass.
"""

from typing import Any

import numpy as np
from numba import boolean, float64, int64

from fastmine_kernels.forecast.state import TINY
from fastmine_kernels.runtime.intrinsics import fma, keep_rolled, load, splat, store
from fastmine_kernels.runtime.jit import helper, inline, kernel, reads, writes

SINGLE, BROWN, HOLT = 0, 1, 2

# Results and trials are rows of floats, and both begin with the constants and the start.
ALPHA, BETA, START_LEVEL, START_TREND = 0, 1, 2, 3
# A result goes on with the four coefficients of `_variance_growth`.
GROWTH, N_RESULTS = 4, 8
# A trial goes on with its point (u, v) of the search, its sum of squared errors, and the final forecast and trend.
_U, _V, _SSE, _FORECAST, _TREND = 4, 5, 6, 7, 8
# Then come the covariance of those two that is due to the fitted start, and the determinant of the start's covariance.
_FF, _FT, _TT, _DETERMINANT = 9, 10, 11, 12
_N_FIELDS = 13

_U_GRID = np.array([0.0, 0.015, 0.035, 0.06, 0.095, 0.14, 0.2, 0.28, 0.4, 0.55, 0.74, 1.0])
_V_GRID = np.array([0.0, 0.06, 0.15, 0.27, 0.44, 0.68, 1.0])
_U_CELLS, _V_CELLS = (np.diff([0, *(grid[1:] + grid[:-1]) / 2, 1]) for grid in (_U_GRID, _V_GRID))
_V_RESTARTS = np.array([0.1, 0.25])
_STENCIL = np.array([(1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, -1), (1, -1), (-1, 1)], dtype=np.float64)
_NEWTON_SHARES = np.array([1.0, 2.0, 0.5, 0.15])
_N_TRIALS = len(_U_GRID) * len(_V_GRID)
_N_STARTS = 4
_MAX_STEPS = 40
_ROUNDING, _MAX_SSE = 1e-14, 1e50


@inline
def _grid_shape(alpha: float, beta: float) -> tuple[int, int]:
    """A constant is searched for if it is NaN."""
    return len(_U_GRID) if np.isnan(alpha) else 1, len(_V_GRID) if np.isnan(beta) else 1


@inline
def _constant(coordinate: float, given: float) -> float:
    """The `given` constant or, if that is NaN, the one at a coordinate of the search."""
    folded = 1 - abs(1 - abs(coordinate))
    return given if given == given else min(1.0, folded * folded * (3 - 2 * folded))


def gains(method: int, alpha: Any, beta: Any) -> tuple[Any, Any]:
    """The shares of a one-step error that go to the level and to the trend."""
    if method == BROWN:
        return alpha * (2 - alpha), alpha * alpha
    return alpha, alpha * beta


_gains = inline(gains)


@inline
def _advance(value: float, forecast: Any, trend: Any, forecast_gain: Any, trend_gain: Any) -> tuple[Any, Any, Any]:
    error = splat(value, 4) - forecast
    return error, fma(forecast_gain, error, forecast + trend), fma(trend_gain, error, trend)


@helper
def _error_products(values: np.ndarray, sums: np.ndarray) -> None:
    """Replaces four pairs of gains with the sums of products of three kinds of error, and their final states.

    Those are e, of the series from a start of zero; and p and q, of a series of zeros from a unit forecast or trend.
    """
    gain, trend_gain = load(sums, 0, 4) + load(sums, 4, 4), load(sums, 4, 4)
    ee = ep = eq = pp = pq = qq = e_forecast = e_trend = p_trend = q_forecast = splat(0.0, 4)
    p_forecast = q_trend = splat(1.0, 4)
    for value in values:
        keep_rolled()
        if value == value:
            e, e_forecast, e_trend = _advance(value, e_forecast, e_trend, gain, trend_gain)
            p, p_forecast, p_trend = _advance(TINY, p_forecast, p_trend, gain, trend_gain)
            q, q_forecast, q_trend = _advance(TINY, q_forecast, q_trend, gain, trend_gain)
            ee, ep, eq, pp, pq, qq = (
                fma(e, e, ee),
                fma(e, p, ep),
                fma(e, q, eq),
                fma(p, p, pp),
                fma(p, q, pq),
                fma(q, q, qq),
            )
        else:
            e_forecast, p_forecast, q_forecast = e_forecast + e_trend, p_forecast + p_trend, q_forecast + q_trend
    for line, total in enumerate(
        (ee, ep, eq, pp, pq, qq, e_forecast, e_trend, p_forecast, p_trend, q_forecast, q_trend)
    ):
        store(sums, 4 * line, total)


@helper
def _score(problem: tuple[Any, ...], trials: np.ndarray) -> None:
    """Completes trials from their coordinates."""
    values, method, alpha, beta, fit_start, sums = problem
    for first in range(0, len(trials), 4):
        four = trials[first : first + 4]
        for lane in range(4):
            trial = four[min(lane, len(four) - 1)]
            trial[ALPHA], trial[BETA] = _constant(trial[_U], alpha), _constant(trial[_V], beta)
            sums[0, lane], sums[1, lane] = _gains(method, trial[ALPHA], trial[BETA])
        _error_products(values, sums)
        for lane in range(len(four)):
            ee, ep, eq = sums[0, lane], sums[1, lane], sums[2, lane]
            pp, pq, qq = sums[3, lane], sums[4, lane], sums[5, lane]
            # The variances are those of p's coefficient, and of q's once p is taken out of it.
            level = trend = p_variance = q_variance = 0.0
            if fit_start:
                if method != SINGLE and len(values) > 1:
                    trend, q_variance = (ep * pq - eq * pp) / (pp * qq - pq * pq), pp / (pp * qq - pq * pq)
                level, p_variance = -(ep + trend * pq) / pp, 1 / pp
            trial, pf, pt, qf, qt = four[lane], sums[8, lane], sums[9, lane], sums[10, lane], sums[11, lane]
            # Gaps can make large gains unstable. Their sums are then so large that the difference is all rounding.
            sse = abs(ee + level * ep + trend * eq) + _ROUNDING * ee * max(1.0, abs(qq * q_variance))
            trial[START_LEVEL], trial[START_TREND], trial[_SSE] = level, trend, sse if sse < _MAX_SSE else _MAX_SSE
            trial[_FORECAST] = sums[6, lane] + level * pf + trend * qf
            trial[_TREND] = sums[7, lane] + level * pt + trend * qt
            qf, qt = qf - pq * p_variance * pf, qt - pq * p_variance * pt
            trial[_FF], trial[_TT] = (
                pf * pf * p_variance + qf * qf * q_variance,
                pt * pt * p_variance + qt * qt * q_variance,
            )
            trial[_FT] = pf * pt * p_variance + qf * qt * q_variance
            trial[_DETERMINANT] = (p_variance if p_variance else 1.0) * (q_variance if q_variance else 1.0)


@inline
def _keep_better(best: np.ndarray, trial: np.ndarray) -> None:
    if trial[_SSE] < best[_SSE]:
        for field in range(len(best)):
            best[field] = trial[field]


@inline
def _newton_step(centre: float, around: np.ndarray) -> tuple[float, float]:
    """In steps of the stencil, with the curvature raised until it is positive."""
    du, dv = (around[0] - around[1]) / 2, (around[2] - around[3]) / 2
    uu, vv = around[0] + around[1] - 2 * centre, around[2] + around[3] - 2 * centre
    uv = ((around[4] - around[6]) + (around[5] - around[7])) / 4
    least = (uu + vv) / 2 - np.sqrt((uu - vv) ** 2 / 4 + uv * uv)
    lift = max(0.0, -2 * least) + 1e-10 * (abs(uu) + abs(vv)) + 1e-100
    uu, vv = uu + lift, vv + lift
    return (uv * dv - vv * du) / (uu * vv - uv * uv), (uv * du - uu * dv) / (uu * vv - uv * uv)


@helper
def _descend(problem: tuple[Any, ...], best: np.ndarray, incumbent: np.ndarray, trials: np.ndarray) -> None:
    """Gives up once it nears a better `incumbent`, or gains too slowly to catch it."""
    width = 0.01
    for step in range(_MAX_STEPS):
        u, v, sse = best[_U], best[_V], best[_SSE]
        for index in range(8):
            trials[index, _U], trials[index, _V] = u + width * _STENCIL[index, 0], v + width * _STENCIL[index, 1]
        _score(problem, trials[:8])
        du, dv = _newton_step(sse, trials[:, _SSE])
        reach = min(width, 0.2 / (abs(du) + abs(dv)))
        for index in range(4):
            share = reach * _NEWTON_SHARES[index]
            trials[8 + index, _U], trials[8 + index, _V] = u + share * du, v + share * dv
        _score(problem, trials[8:12])
        for index in range(12):
            _keep_better(best, trials[index])
        if best[_SSE] >= sse * (1 - 1e-9) and width < 1e-3:
            break
        lag, apart = (
            best[_SSE] - incumbent[_SSE],
            abs(best[ALPHA] - incumbent[ALPHA]) + abs(best[BETA] - incumbent[BETA]),
        )
        if lag > 0 and (apart < 1e-3 * incumbent[ALPHA] or (step > 0 and 10 * (sse - best[_SSE]) < lag)):
            break
        moved = abs(best[_U] - u) + abs(best[_V] - v)
        width = min(width, max(moved / 4, width / 12, 1e-5))


@inline
def _is_local_minimum(grid: np.ndarray, n_u: int, n_v: int, index: int) -> bool:
    """Of equal neighbours, only the first counts."""
    i, j = index // n_v, index % n_v
    for near_i in range(max(0, i - 1), min(n_u, i + 2)):
        for near_j in range(max(0, j - 1), min(n_v, j + 2)):
            near = near_i * n_v + near_j
            if grid[near, _SSE] < grid[index, _SSE] or (near < index and grid[near, _SSE] == grid[index, _SSE]):
                return False
    return True


@helper
def _search(problem: tuple[Any, ...], grid: np.ndarray, trials: np.ndarray, starts: np.ndarray) -> int:
    """The line of `grid` that ends with the best trial."""
    _, _, alpha, beta, _, _ = problem
    n_u, n_v = _grid_shape(alpha, beta)
    for index in range(n_u * n_v):
        grid[index, _U], grid[index, _V] = _U_GRID[index // n_v], _V_GRID[index % n_v]
    _score(problem, grid[: n_u * n_v])
    if n_u * n_v == 1:
        return 0

    n_starts = 0  # the local minima, which are kept in order of their error
    for index in range(n_u * n_v):
        if _is_local_minimum(grid, n_u, n_v, index):
            n_starts += 1
            at = n_starts
            while at > 1 and grid[index, _SSE] < grid[starts[at - 2], _SSE]:
                starts[at - 1], at = starts[at - 2], at - 1
            starts[at - 1] = index
    best = starts[0] if n_starts else 0
    for index in starts[: min(n_starts, _N_STARTS)]:
        _descend(problem, grid[index], grid[best], trials)
        _keep_better(grid[best], grid[index])
    if n_v == 1:
        return best
    for v in _V_RESTARTS:  # a shallow minimum can lie between the grid's lines
        restart = trials[-1:]
        restart[0, _U], restart[0, _V] = grid[best, _U], v
        _score(problem, restart)
        _descend(problem, restart[0], grid[best], trials)
        _keep_better(grid[best], restart[0])
    return best


@inline
def _variance_growth(
    problem: tuple[Any, ...], grid: np.ndarray, best: np.ndarray, n_known: int, out: np.ndarray
) -> None:
    """The squared error of the best trial's forecast, j steps after the next, as a cubic in j, in one-step variances.

    It is the mean over the grid, each line weighted by its posterior probability under flat priors.
    """
    _, method, alpha, beta, fit_start, _ = problem
    n_u, n_v = _grid_shape(alpha, beta)
    n_errors = n_known - 2 if fit_start and method != SINGLE else n_known - 1
    n_constants = (1 if n_u > 1 else 0) + (1 if n_v > 1 else 0)
    least = best[_SSE] + TINY
    precision = (n_errors - n_constants) / least
    total = c0 = c1 = c2 = c3 = 0.0
    for index in range(n_u * n_v):
        trial = grid[index]
        ratio = (trial[_SSE] + TINY) / least
        weight = (
            _U_CELLS[index // n_v] * _V_CELLS[index % n_v] * np.sqrt(trial[_DETERMINANT] * ratio ** float(-n_errors))
        )
        if not weight > 0 or trial[_SSE] == _MAX_SSE:
            continue
        a, b = _gains(method, trial[ALPHA], trial[BETA])
        off, slope = trial[_FORECAST] - best[_FORECAST], trial[_TREND] - best[_TREND]
        total += weight
        c0 += weight * (ratio * (1 + trial[_FF]) + off * off * precision)
        c1 += weight * (ratio * (a * a + a * b + b * b / 6 + 2 * trial[_FT]) + 2 * off * slope * precision)
        c2 += weight * (ratio * (a * b + b * b / 2 + trial[_TT]) + slope * slope * precision)
        c3 += weight * ratio * b * b / 3
    out[0], out[1], out[2], out[3] = c0 / total, c1 / total, c2 / total, c3 / total


@kernel(reads(np.float64, 2), int64, float64, float64, boolean, writes(np.float64, 2), allocates=True)
def fit_smoothing(series: np.ndarray, method: int, alpha: float, beta: float, fit_start: bool, out: np.ndarray) -> None:
    """Fits each constant that is NaN. The start is the state before the first known value; NaN unless it is fitted."""
    reduced, sums, starts = np.empty(series.shape[1]), np.empty((12, 4)), np.empty(_N_TRIALS, np.int64)
    grid, trials = np.empty((_N_TRIALS, _N_FIELDS)), np.empty((_N_TRIALS, _N_FIELDS))
    for index in range(len(series)):
        values, first, last = series[index], 0, series.shape[1] - 1
        while first < last and values[first] != values[first]:
            first += 1
        while first < last and values[last] != values[last]:
            last -= 1

        # Subtracting a line that the start can absorb, and scaling, changes no constant and keeps the sums precise.
        values, size, n_known = values[first : last + 1], 1e-300, 0
        slope = (values[-1] - values[0]) / (last - first) if fit_start and method != SINGLE and first < last else 0.0
        for at in range(len(values)):
            reduced[at] = (values[at] - values[0]) - slope * at
            size = abs(reduced[at]) if abs(reduced[at]) > size else size
        for at in range(len(values)):
            reduced[at] /= size
            n_known += reduced[at] == reduced[at]

        problem = reduced[: len(values)], method, alpha, beta, fit_start, sums
        best = grid[_search(problem, grid, trials, starts)]
        _variance_growth(problem, grid, best, n_known, out[index, GROWTH:])
        trend = slope + size * best[START_TREND]
        out[index, ALPHA], out[index, BETA], out[index, START_TREND] = best[ALPHA], best[BETA], trend
        out[index, START_LEVEL] = values[0] + size * best[START_LEVEL] - trend if fit_start else np.nan
