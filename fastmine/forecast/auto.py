"""The choice of a smoother for each series."""

from typing import Literal

from fastmine.core.docstrings import fill_doc
from fastmine.forecast.candidates import all_candidates, choose, none_given
from fastmine.forecast.docstrings import PARTS
from fastmine.forecast.seasonal import SeasonalSmoother
from fastmine.forecast.seasons import season_lengths
from fastmine.forecast.series import SeriesBatch
from fastmine_kernels.forecast.seasonal import SEASON_LENGTH
from fastmine_kernels.forecast.state import KNOWN


@fill_doc(**PARTS)
class AutoSmoothing(SeasonalSmoother):
    """Fits single smoothing and the methods of Brown, Holt and Holt-Winters to each series, and keeps the best by AICc.

    It tries them with and without damping and, if a series is positive, with errors and seasons that grow with its
    level. A season is tried if the series spans two.

    Parameters
    ----------
    season_length : int, default=None
        Steps in a season. None takes it from the dates: 12 for months, 7 for days, 24 or 168 for hours, and so on.
        Without dates, or with 1, no season is tried.
    {origin}
    {n_jobs}

    Attributes
    ----------
    {seasonal_}

    Examples
    --------
    >>> import pandas as pd
    >>> from fastmine.forecast import AutoSmoothing
    >>> visits = pd.Series([9, 8, 8, 9, 12, 20, 0] * 4, pd.date_range("2024-01-01", periods=28))
    >>> AutoSmoothing().fit(visits).model_
    'HoltWinters, no trend, additive season of 7'
    """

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

    def _fit_parameters(self, batch: SeriesBatch, n_threads: int) -> None:
        lengths = season_lengths(self.season_length, self.clock_)
        lengths = tuple(length for length in lengths if 1 < length <= batch.values.shape[1] // 2)
        self._adopt(choose(batch, all_candidates(lengths), none_given(), n_threads))

    def _notes(self) -> list[str]:
        lengths = season_lengths(self.season_length, self.clock_)
        if not lengths and isinstance(self.clock_.last, int):
            return ["No season was tried, as the series has no dates. If there is one, give season_length."]
        if not lengths or lengths == (1,):
            return []
        is_short = (self.models_[:, SEASON_LENGTH] == 1) & (self.states_[:, KNOWN] < 2 * lengths[0])
        if not is_short.any():
            return []
        which = f"{is_short.sum():,} of the series" if len(is_short) > 1 else "the series"
        return [f"A season of {lengths[0]:,} needs {2 * lengths[0]:,} values, more than {which} had."]
