"""The seasonal baseline."""

from typing import Literal

import numpy as np

from fastmine.core.docstrings import fill_doc
from fastmine.core.saveable import has_form
from fastmine.forecast.base import MAX_FORECASTS, Forecaster
from fastmine.forecast.docstrings import PARTS
from fastmine.forecast.seasons import required_season_lengths
from fastmine.forecast.series import SeriesBatch
from fastmine_kernels.forecast.seasonal import repeat_seasons
from fastmine_kernels.forecast.state import LEVEL


@fill_doc(**PARTS)
class SeasonalNaive(Forecaster):
    """Forecasts the last known value at the same place in the season, or failing that the last of all.

    Parameters
    ----------
    season_length : int, default=None
        Steps in a season. None takes it from the dates: 12 for months, 7 for days, and so on.
    {origin}
    {n_jobs}

    Attributes
    ----------
    season_length_ : int
        The steps in a season.
    {state_}

    Examples
    --------
    >>> from fastmine.forecast import SeasonalNaive
    >>> SeasonalNaive(3).fit([1, 5, 9, 2, 6, 10, 3]).forecast(4).tolist()
    [6.0, 10.0, 3.0, 6.0]
    """

    seasons_: np.ndarray  # a row for each series, from the step after its last known value
    ages_: np.ndarray  # how many later seasons had a gap in each one's place

    def __init__(
        self,
        season_length: int | None = None,
        *,
        origin: Literal["series", "table"] = "series",
        n_jobs: int | None = None,
    ) -> None:
        self.season_length = season_length
        self.origin = origin
        self.n_jobs = n_jobs

    @property
    def season_length_(self) -> int:
        self._require_fitted()
        return self.seasons_.shape[1]

    def _fit_parameters(self, batch: SeriesBatch, n_threads: int) -> None:
        shape = len(batch.values), required_season_lengths(self.season_length, self.clock_)[0]
        if shape[0] * shape[1] > max(MAX_FORECASTS, batch.values.size):
            raise ValueError(f"A season of {shape[1]:,} is far longer than the series. Give a shorter season_length.")
        self.seasons_, self.ages_ = np.full(shape, np.nan), np.zeros(shape)
        self.gains_, self.n_fitted_ = np.zeros((shape[0], 2)), 0

    def _advance(self, batch: SeriesBatch, out: np.ndarray, n_threads: int) -> None:
        self.states_, self.seasons_, self.ages_ = self.states_.copy(), self.seasons_.copy(), self.ages_.copy()

        def follow(at: slice) -> bool:
            return repeat_seasons(batch.part(at), self.states_[at], self.seasons_[at], self.ages_[at], out[at])

        batch.run("repeating seasons", follow, n_threads)

    def _forecasts(self, steps: int) -> np.ndarray:
        values = np.take_along_axis(self.seasons_, self._steps_ahead(steps) % self.season_length_, axis=1)
        return np.where(np.isnan(values), self.states_[:, LEVEL, None], values)

    def _variances(self, j: np.ndarray) -> np.ndarray:
        seasons, places = np.divmod(j, self.season_length_)
        return 1 + seasons + np.take_along_axis(self.ages_, places, axis=1)

    def _fitted_parameters(self) -> dict[str, np.ndarray]:
        return {"season_length": np.full(len(self.states_), self.season_length_)}

    def check_state(self) -> None:
        super().check_state()
        shape = len(self.states_), max((1, *self.seasons_.shape[-1:]))
        if not (has_form(self.seasons_, np.float64, *shape) and has_form(self.ages_, np.float64, *shape)):
            raise ValueError("the seasons of the forecaster are malformed")
        self._check_gaps()
