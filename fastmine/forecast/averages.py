"""Simple and weighted moving averages."""

import math
from typing import Any, Literal

import numpy as np

from fastmine.core import parameters, threads
from fastmine.core.docstrings import fill_doc
from fastmine.forecast.base import Forecaster
from fastmine.forecast.docstrings import PARTS
from fastmine.forecast.series import TASK_CELLS, SeriesBatch, read_series
from fastmine.table import encode_values
from fastmine_kernels.forecast.averages import choose_windows, follow_averages, moving_means, new_workspace
from fastmine_kernels.forecast.state import KNOWN

_LONGEST_FITTED_WINDOW = 64


@fill_doc(**PARTS)
def moving_average(y: Any, window: int | None = None, *, weights: Any = None, n_jobs: int | None = None) -> Any:
    """The mean of the known values among each row and the `window - 1` before it.

    Parameters
    ----------
    {series}
    window : int, default=None
        The number of rows. Give this or `weights`.
    weights : array-like, default=None
        The weight of each row of the window, starting with the newest.
    {n_jobs}

    Returns
    -------
    array, Series or frame
        In the form of `y`. It is NaN until a window is whole, and where all of one is gaps.

    Examples
    --------
    >>> from fastmine.forecast import moving_average
    >>> moving_average([1, 2, 6, 4], 2)
    array([nan, 1.5, 4. , 5. ])
    """
    window, weights = _check_window(window, weights)
    if window is None:
        parameters.refuse("window", None, "an integer of at least 1, unless weights are given")
    batch = read_series(y)
    (n_series, n_times), n_threads = batch.values.shape, threads.thread_count(n_jobs)
    window = min(window, n_times + 1)

    # A table that lies row by row is read as one long line, in which a series' values are `step` apart.
    interleaved = batch.is_time_major and window * n_series <= TASK_CELLS
    step = n_series if interleaved else 1
    out = np.empty((n_series // step, n_times * step))
    length = max(TASK_CELLS // step, 4 * window)

    def average(part: tuple[slice, slice]) -> bool:
        series, times = part
        read = slice(max(0, times.start - window + 1), times.stop)
        lines = batch.rows(read).reshape(1, -1) if interleaved else batch.part(series, read)
        workspace = new_workspace((window - 1) * step, lines.shape[1])
        return moving_means(
            lines, window, weights, step, workspace, out[series, times.start * step : times.stop * step]
        )

    groups = threads.spans(len(out), length // n_times)
    parts = [(series, times) for series in groups for times in threads.spans(n_times, length)]
    batch.run_parts("averaging", average, parts, n_threads)
    return batch.form.over_time(out.reshape(n_times, n_series).T if interleaved else out, batch.index)


@fill_doc(**PARTS)
class MovingAverage(Forecaster):
    """Forecasts the mean of the last known values.

    Parameters
    ----------
    window : int, default=None
        How many values. Without it or weights, the number up to 64 with the least squared one-step error.
    weights : array-like, default=None
        The weight of each value, starting with the newest.
    {origin}
    {n_jobs}

    Attributes
    ----------
    window_ : int, or one for each series
        The number of values in the mean.
    {state_}

    Examples
    --------
    >>> from fastmine.forecast import MovingAverage
    >>> MovingAverage(2).fit([1, 2, 6, 4]).forecast()
    array([5.])
    """

    def __init__(
        self,
        window: int | None = None,
        *,
        weights: Any = None,
        origin: Literal["series", "table"] = "series",
        n_jobs: int | None = None,
    ) -> None:
        self.window = window
        self.weights = weights
        self.origin = origin
        self.n_jobs = n_jobs

    @property
    def window_(self) -> Any:
        return self._by_series(lambda: self.windows_)

    def _fit_parameters(self, batch: SeriesBatch, n_threads: int) -> None:
        window, self.weights_ = _check_window(self.window, self.weights)
        n_series, n_times = batch.values.shape
        if window is not None and window > n_times:
            raise ValueError(f"The window of {window} is longer than the series, of {n_times}. Shorten it.")
        self.windows_ = np.full(n_series, window or 1, np.int64)
        self.n_fitted_ = 1 if window is None else 0

        def choose(series: slice) -> None:
            choose_windows(batch.part(series), _LONGEST_FITTED_WINDOW, self.windows_[series])

        if window is None:
            batch.run("choosing windows", choose, n_threads)
        self.tails_ = np.full((n_series, self.windows_.max()), np.nan)

        # For the intervals: the smoothing constant whose average has the same mean age.
        ages = (self.windows_ - 1) / 2
        if len(self.weights_):
            ages[:] = np.average(np.arange(len(self.weights_)), weights=self.weights_)
        self.gains_ = np.column_stack([1 / (1 + ages), np.zeros(n_series)])

    def _advance(self, batch: SeriesBatch, out: np.ndarray, n_threads: int) -> None:
        self.states_ = states = self.states_.copy()
        self.tails_ = tails = self.tails_.copy()

        def follow(series: slice) -> bool:
            workspace = new_workspace(tails.shape[1], out.shape[1] + tails.shape[1])
            return all(
                follow_averages(
                    batch.part(series, times),
                    self.windows_[series],
                    self.weights_,
                    tails[series],
                    states[series],
                    workspace,
                    out[series, times],
                )
                for times in threads.spans(out.shape[1], max(TASK_CELLS, 4 * tails.shape[1]))
            )

        batch.run("averaging", follow, n_threads)

    def _fitted_parameters(self) -> dict[str, np.ndarray]:
        return {"window": self.windows_}

    def _why_no_level(self, series: int) -> str:
        known, window = int(self.states_[series, KNOWN]), self.windows_[series]
        return f"has {known} known value(s), fewer than the window of {window}. Drop it, or shorten the window."

    def check_state(self) -> None:
        super().check_state()
        windows, n_series = self.windows_, len(self.states_)
        if (
            (windows.shape, self.tails_.ndim, len(self.tails_), self.weights_.ndim) != ((n_series,), 2, n_series, 1)
            or (windows.dtype, self.tails_.dtype, self.weights_.dtype) != (np.int64, np.float64, np.float64)
            or not ((windows >= 1) & (windows <= self.tails_.shape[1])).all()
            or (len(self.weights_) and (windows != len(self.weights_)).any())
        ):
            raise ValueError("the windows of the moving average are malformed")


def _check_window(window: Any, weights: Any) -> tuple[int | None, np.ndarray]:
    """The window's length if it is given, and the weights as the kernels take them."""
    window = None if window is None else parameters.integer("window", window, 1)
    if weights is None:
        return window, np.empty(0)
    if np.ndim(weights) != 1 or len(weights) == 0 or window not in (None, len(weights)):
        parameters.refuse("weights", weights, "a sequence with a number for each value in the window")
    values = encode_values(weights, len(weights), "weights")
    if values.min() < 0 or values.max() == 0:
        parameters.refuse("weights", weights, "at least zero, and not all zero")
    # Scaled by a power of two, so that their sum is at most 1.
    return len(values), np.ldexp(values, -math.frexp(values.max())[1] - len(values).bit_length())
