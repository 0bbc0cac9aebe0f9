"""Single, Brown's double and Holt's exponential smoothing."""

import math
from typing import Any, ClassVar, Literal

import numpy as np

from fastmine.core import parameters, threads
from fastmine.core.docstrings import fill_doc
from fastmine.forecast.base import Forecaster
from fastmine.forecast.docstrings import PARTS
from fastmine.forecast.series import TASK_CELLS, SeriesBatch, read_series
from fastmine_kernels.forecast import fitting
from fastmine_kernels.forecast.smoothing import average_across, average_along, smooth
from fastmine_kernels.forecast.state import LEVEL, TREND

_SEARCH_COST = 8  # of fitting a value, beside smoothing it
_MIN_SERIES_PER_TASK = 32  # with fewer neighbouring series, threads would contend for cache lines
_STRETCH = 1 << 20  # values of a long series, for one call of the kernel


@fill_doc(**PARTS)
def exponential_average(y: Any, alpha: float, *, n_jobs: int | None = None) -> Any:
    """Smooths a series as `alpha * y + (1 - alpha) * previous`, from its first known value.

    Parameters
    ----------
    {series}
    alpha : float
        From 0 to 1: the weight of the newest value.
    {n_jobs}

    Returns
    -------
    array, Series or frame
        In the form of `y`. A gap keeps the previous value.

    Examples
    --------
    >>> from fastmine.forecast import exponential_average
    >>> exponential_average([2, 4, 8], 0.5)
    array([2. , 3. , 5.5])
    """
    batch, alpha = read_series(y), parameters.number("alpha", alpha, 0, 1)
    (n_series, n_times), n_threads = batch.values.shape, threads.thread_count(n_jobs)
    out = np.empty((n_times, n_series)).T if batch.is_time_major else np.empty((n_series, n_times))

    def along(series: slice) -> bool:
        levels, stretches = np.full(series.stop - series.start, np.nan), threads.spans(n_times, _STRETCH)
        return all(average_along(batch.part(series, t), 1 - alpha, levels, out[series, t]) for t in stretches)

    def across(series: slice) -> bool:
        levels, stretches = np.full(series.stop - series.start, np.nan), threads.spans(n_times, TASK_CELLS // n_series)
        return all(average_across(batch.rows(t), 1 - alpha, series.start, levels, out.T[t]) for t in stretches)

    if batch.is_time_major:
        n_shares = min(n_threads, 1 + out.size // TASK_CELLS) if batch.values.dtype == np.float64 else 1
        groups = threads.spans(n_series, max(_MIN_SERIES_PER_TASK, math.ceil(n_series / n_shares)))
        batch.run_parts("smoothing", across, groups, n_threads)
    else:
        batch.run("smoothing", along, n_threads)
    return batch.form.over_time(out, batch.index)


class _Smoothing(Forecaster):
    _method: ClassVar[int]
    growth_: np.ndarray | None = None  # `_variances` as cubics; None if nothing was fitted, or if saved by 0.1.0

    def __init__(
        self,
        alpha: float | None = None,
        *,
        start: Literal["auto", "first", "fitted"] = "auto",
        origin: Literal["series", "table"] = "series",
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.start = start
        self.origin = origin
        self.n_jobs = n_jobs

    @property
    def alpha_(self) -> Any:
        return self._by_series(lambda: self.constants_[:, 0])

    def _constant_parameters(self) -> dict[str, Any]:
        return {"alpha": self.alpha}

    def _fit_parameters(self, batch: SeriesBatch, n_threads: int) -> None:
        given = [
            np.nan if value is None else parameters.number(name, value, 0, 1)
            for name, value in self._constant_parameters().items()
        ]
        n_free = int(np.isnan(given).sum())
        start = parameters.choice("start", self.start, ("auto", "first", "fitted"))
        fit_start = start == "fitted" or (start == "auto" and n_free > 0)
        self.n_fitted_ = n_free
        if fit_start:
            self.n_fitted_ += 1 if self._method == fitting.SINGLE else 2
        alpha = given[0]
        beta = given[1] if self._method == fitting.HOLT else 0.0
        results = np.zeros((len(batch.values), fitting.N_RESULTS))
        results[:, : fitting.GROWTH] = alpha, beta, np.nan, 0.0

        def search(series: slice) -> None:
            fitting.fit_smoothing(batch.part(series), self._method, alpha, beta, fit_start, results[series])

        if self.n_fitted_:
            batch.run("fitting", search, n_threads, _SEARCH_COST)
            self.growth_ = results[:, fitting.GROWTH :].copy()
        self.constants_ = results[:, : len(given)].copy()
        self.gains_ = np.column_stack(fitting.gains(self._method, results[:, fitting.ALPHA], results[:, fitting.BETA]))
        self.states_[:, [LEVEL, TREND]] = results[:, [fitting.START_LEVEL, fitting.START_TREND]]

    def _advance(self, batch: SeriesBatch, out: np.ndarray, n_threads: int) -> None:
        self.states_ = states = self.states_.copy()

        def follow(series: slice) -> bool:
            gains, stretches = np.ascontiguousarray(self.gains_[series]), threads.spans(out.shape[1], _STRETCH)
            return all(smooth(batch.part(series, t), gains, states[series], out[series, t]) for t in stretches)

        batch.run("smoothing", follow, n_threads)

    def _variances(self, j: np.ndarray) -> np.ndarray:
        if self.growth_ is None:
            return super()._variances(j)
        return np.polynomial.polynomial.polyval(j, self.growth_.T[:, :, None], tensor=False)

    def _fitted_parameters(self) -> dict[str, np.ndarray]:
        return dict(zip(self._constant_parameters(), self.constants_.T, strict=True))

    def check_state(self) -> None:
        super().check_state()
        if self.constants_.shape != (len(self.states_), len(self._constant_parameters())):
            raise ValueError("the smoothing constants are malformed")
        if self.growth_ is not None and self.growth_.shape != (len(self.states_), 4):
            raise ValueError("the growth of the forecasts' variance is malformed")


@fill_doc(**PARTS)
class ExponentialSmoothing(_Smoothing):
    """Single smoothing: level = alpha * y + (1 - alpha) * level, which is the forecast.

    Parameters
    ----------
    {alpha}
    {smoothing}

    Attributes
    ----------
    {alpha_}
    {state_}

    Examples
    --------
    >>> from fastmine.forecast import ExponentialSmoothing
    >>> ExponentialSmoothing(0.5).fit([2, 4, 8]).forecast()
    array([5.5])
    """

    _method = fitting.SINGLE


@fill_doc(**PARTS)
class Brown(_Smoothing):
    """Double smoothing: the smoothed series is smoothed again with the same `alpha`, and their gap gives a trend.

    Parameters
    ----------
    {alpha}
    {smoothing}

    Attributes
    ----------
    {alpha_}
    {state_}

    Examples
    --------
    >>> from fastmine.forecast import Brown
    >>> Brown(0.5).fit([2, 4, 6, 8]).forecast(2)
    array([ 9.   , 10.375])
    """

    _method = fitting.BROWN


@fill_doc(**PARTS)
class Holt(_Smoothing):
    """A level smoothed with `alpha`, and its changes smoothed into a trend with `beta`.

    Parameters
    ----------
    {alpha}
    beta : float, default=None
        The same for the trend.
    {smoothing}

    Attributes
    ----------
    {alpha_}
    beta_ : float, or one for each series
        The trend's smoothing constant.
    {state_}

    Examples
    --------
    >>> from fastmine.forecast import Holt
    >>> Holt().fit([2, 4, 6, 8, 10]).forecast(2).round(2)
    array([12., 14.])
    """

    _method = fitting.HOLT

    def __init__(
        self,
        alpha: float | None = None,
        beta: float | None = None,
        *,
        start: Literal["auto", "first", "fitted"] = "auto",
        origin: Literal["series", "table"] = "series",
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(alpha, start=start, origin=origin, n_jobs=n_jobs)
        self.beta = beta

    @property
    def beta_(self) -> Any:
        return self._by_series(lambda: self.constants_[:, 1])

    def _constant_parameters(self) -> dict[str, Any]:
        return {"alpha": self.alpha, "beta": self.beta}
