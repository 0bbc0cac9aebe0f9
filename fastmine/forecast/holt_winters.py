"""Holt and Winters' method."""

from typing import Literal

import numpy as np

from fastmine.core import parameters
from fastmine.core.docstrings import fill_doc
from fastmine.forecast.candidates import Candidate, choose
from fastmine.forecast.docstrings import PARTS
from fastmine.forecast.seasonal import SeasonalSmoother
from fastmine.forecast.seasons import required_season_lengths
from fastmine.forecast.series import SeriesBatch
from fastmine_kernels.forecast.seasonal import DAMPED, LINEAR, NO_TREND

_MULTIPLIES = {"additive": [False], "multiplicative": [True], "auto": [False, True]}


@fill_doc(**PARTS)
class HoltWinters(SeasonalSmoother):
    """A level, a trend and a term for each step of the season, each smoothed with its own constant.

    The constants that are None, and the start, are fitted to each series by maximum likelihood.

    Parameters
    ----------
    alpha, beta, gamma : float, default=None
        From 0 to 1, for the level, the trend and the season, as in statsmodels' `ExponentialSmoothing`.
    season_length : int, default=None
        Steps in a season. None takes it from the dates: 12 for months, 7 for days, 24 or 168 for hours, and so on. 1
        means no season.
    seasonal : {"auto", "additive", "multiplicative"}, default="auto"
        Whether the terms are added to the level or multiply it, which needs positive values. "auto" chooses for each
        series by AICc.
    trend : bool, default=True
        Whether there is a trend.
    damped : bool, default=False
        Whether the trend is multiplied by `phi` at each step, so that forecasts level off.
    phi : float, default=None
        From 0 to 1, and implies `damped`. None fits it, from 0.8 to 0.98.
    {origin}
    {n_jobs}

    Attributes
    ----------
    {seasonal_}

    Examples
    --------
    >>> from fastmine.forecast import HoltWinters
    >>> sales = [10 + quarter + [0, 5, 2, -7][quarter % 4] for quarter in range(16)]
    >>> HoltWinters(season_length=4).fit(sales).forecast(4).round(3).tolist()
    [26.0, 32.0, 30.0, 22.0]
    """

    def __init__(
        self,
        alpha: float | None = None,
        beta: float | None = None,
        gamma: float | None = None,
        *,
        season_length: int | None = None,
        seasonal: Literal["auto", "additive", "multiplicative"] = "auto",
        trend: bool = True,
        damped: bool = False,
        phi: float | None = None,
        origin: Literal["series", "table"] = "series",
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.beta = beta
        self.gamma = gamma
        self.season_length = season_length
        self.seasonal = seasonal
        self.trend = trend
        self.damped = damped
        self.phi = phi
        self.origin = origin
        self.n_jobs = n_jobs

    def _fit_parameters(self, batch: SeriesBatch, n_threads: int) -> None:
        constants = {"alpha": self.alpha, "beta": self.beta, "gamma": self.gamma, "phi": self.phi}
        given = [np.nan if value is None else parameters.number(name, value, 0, 1) for name, value in constants.items()]
        forms = _MULTIPLIES[parameters.choice("seasonal", self.seasonal, tuple(_MULTIPLIES))]
        trend, lengths = self._trend_kind(), required_season_lengths(self.season_length, self.clock_)
        if lengths == (1,) and self.gamma is not None:
            parameters.refuse("gamma", self.gamma, "None, as season_length is 1")
        # Seasons that grow with the level come with errors that do.
        candidates = [
            Candidate(trend, length, multiplies and length > 1, multiplies)
            for length in lengths
            for multiplies in forms
        ]
        choice = choose(batch, candidates, np.array(given), n_threads)
        if (failed := np.isnan(choice.aicc)).any():
            series = int(failed.argmax())
            raise ValueError(f"{batch.form.describe(series)} {self._why_no_fit(batch.values[series], lengths[0])}")
        self._adopt(choice)

    def _trend_kind(self) -> int:
        is_damped = parameters.flag("damped", self.damped) or self.phi is not None
        if parameters.flag("trend", self.trend):
            return DAMPED if is_damped else LINEAR
        if is_damped or self.beta is not None:
            parameters.refuse("trend", self.trend, "True if beta, damped or phi is given")
        return NO_TREND

    def _why_no_fit(self, values: np.ndarray, length: int) -> str:
        known = np.flatnonzero(~np.isnan(values))
        if not len(known):
            return "has no known value. Drop it."
        if length > 1 and (span := known[-1] + 1 - known[0]) < 2 * length:
            return f"spans {span} step(s), less than two seasons of {length}. Use AutoSmoothing, which needs no season."
        if self.seasonal == "multiplicative" and (least := np.nanmin(values)) <= 0:
            return f"holds {least:g}, but a multiplicative season needs positive values. Use seasonal='additive'."
        return "gets forecasts that overflow, or fall to 0 with a multiplicative season. Give other constants, or none."
