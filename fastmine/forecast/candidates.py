"""The models that a seasonal forecaster may try, and the choice among them by AICc."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastmine.core import threads
from fastmine.forecast.series import TASK_CELLS, SeriesBatch
from fastmine_kernels.forecast import seasonal
from fastmine_kernels.forecast.likelihood import BETA, GAMMA, N_CONSTANTS, PHI, START_TERMS
from fastmine_kernels.forecast.seasonal_fitting import fit_seasonal

_SEARCH_COST = 16  # of fitting a value, beside smoothing it
# Normal errors of over half the forecast would often give negative values. A positive series that has such errors is
# skewed instead, and their likelihood would reward fitting a season to its spikes.
_LARGEST_RELATIVE_ERROR = 0.5
_TRENDS = {seasonal.NO_TREND: "no trend", seasonal.LINEAR: "linear trend", seasonal.DAMPED: "damped trend"}
_TREND_ONLY = {
    seasonal.NO_TREND: "ExponentialSmoothing",
    seasonal.BROWN: "Brown",
    seasonal.LINEAR: "Holt",
    seasonal.DAMPED: "Holt, damped trend",
}


class Candidate(NamedTuple):
    """A model, as the kernels take it. Relative errors are in proportion to the forecasts; a factor implies them."""

    trend: int
    season_length: int = 1
    multiplies: bool = False
    relative: bool = False

    def describe(self) -> str:
        errors = ", relative errors" if self.relative and not self.multiplies else ""
        if self.season_length == 1:
            return _TREND_ONLY[self.trend] + errors
        season = f"{'multiplicative' if self.multiplies else 'additive'} season of {self.season_length}"
        return f"HoltWinters, {_TRENDS[self.trend]}, {season}{errors}"

    def constants(self, given: np.ndarray) -> np.ndarray:
        """alpha, beta, gamma and phi: as given, as this model holds them, or NaN if they are to be fitted."""
        constants = given.copy()
        if self.trend in (seasonal.NO_TREND, seasonal.BROWN):
            constants[BETA] = 0
        if self.season_length == 1:
            constants[GAMMA] = 0
        if self.trend != seasonal.DAMPED:
            constants[PHI] = 1
        return constants

    def n_parameters(self, given: np.ndarray) -> int:
        """The fitted constants and start. The level stands for one of the seasonal terms."""
        return int(np.isnan(self.constants(given)).sum()) + (self.trend != seasonal.NO_TREND) + self.season_length


class Choice(NamedTuple):
    """A row for each series. `aicc` is infinite without more values than parameters, and NaN if no model fits."""

    models: np.ndarray
    points: np.ndarray  # see fastmine_kernels.forecast.likelihood
    n_parameters: np.ndarray
    aicc: np.ndarray


def choose(batch: SeriesBatch, candidates: Sequence[Candidate], given: np.ndarray, n_threads: int) -> Choice:
    """Fits each candidate to each series, and keeps that of least AICc; of equals, the first."""
    n_series, n_times = batch.values.shape
    models = np.array(candidates, np.int64)
    # A season longer than the series is never fitted, and needs no room.
    points = [np.zeros((n_series, START_TERMS + min(one.season_length, n_times))) for one in candidates]
    deviances = np.full((len(candidates), n_series), np.nan)
    limit = np.inf if all(one.relative for one in candidates) else _LARGEST_RELATIVE_ERROR

    def fit(part: tuple[int, slice]) -> bool:
        at, series = part
        values, constants = batch.part(series), candidates[at].constants(given)
        return fit_seasonal(values, models[at], constants, limit, points[at][series], deviances[at, series])

    groups = threads.spans(n_series, TASK_CELLS // _SEARCH_COST // n_times)
    batch.run_parts("fitting", fit, [(at, series) for series in groups for at in range(len(models))], n_threads)

    n_parameters = np.array([one.n_parameters(given) for one in candidates])
    n_known = n_times - np.isnan(batch.values).sum(axis=1)
    # phi is not charged for. It is held to a narrow range, and one-step errors hardly show what it gains far ahead.
    charged = n_parameters - ((models[:, seasonal.TREND_KIND] == seasonal.DAMPED) & np.isnan(given[PHI]))
    best = np.argsort(_aicc(deviances, charged[:, None], n_known), axis=0, kind="stable")[0]  # NaN sorts last
    aicc = _aicc(deviances[best, np.arange(n_series)], n_parameters[best], n_known)
    kept = np.zeros((n_series, START_TERMS + min(models[best, seasonal.SEASON_LENGTH].max(), n_times)))
    for at in np.unique(best):
        kept[best == at, : points[at].shape[1]] = points[at][best == at]
    return Choice(models[best], kept, n_parameters[best], aicc)


def all_candidates(season_lengths: Sequence[int]) -> list[Candidate]:
    """The simplest first."""
    trends = seasonal.NO_TREND, seasonal.LINEAR, seasonal.DAMPED
    found = [Candidate(trend, relative=relative) for trend in _TREND_ONLY for relative in (False, True)]
    forms = (False, False), (False, True), (True, True)
    return found + [Candidate(trend, length, *form) for length in season_lengths for trend in trends for form in forms]


def none_given() -> np.ndarray:
    return np.full(N_CONSTANTS, np.nan)


def _aicc(deviances: np.ndarray, n_parameters: np.ndarray, n: np.ndarray) -> np.ndarray:
    """Hurvich and Tsai's (1989), for n values. Its divisor stops at 1, so that a few values on a line show a trend."""
    k = n_parameters + 1  # with the variance
    penalty = np.where(n > n_parameters, 2 * k + 2 * k * (k + 1) / np.maximum(n - k - 1, 1), np.inf)
    return deviances + n * (1 + np.log(2 * np.pi)) + penalty
