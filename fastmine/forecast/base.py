"""What every forecaster shares: series in, a level and a trend for each, forecasts and their intervals out."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from fastmine.base import all_or_nothing
from fastmine.core import parameters
from fastmine.core.docstrings import fill_doc
from fastmine.core.saveable import Saveable, all_within, has_form
from fastmine.core.threads import thread_count
from fastmine.forecast.clock import Clock, find_clock
from fastmine.forecast.docstrings import PARTS
from fastmine.forecast.series import SeriesBatch, SeriesForm, read_series
from fastmine.forecast.times import as_times
from fastmine.html import Displayed
from fastmine.html import parts as html
from fastmine.html.parts import Html
from fastmine.table.sources import is_frame
from fastmine_kernels.forecast.state import ERRORS, FIRST_UNIT, GAP, KNOWN, LEVEL, N_FIELDS, SQUARES, TREND, UNIT

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_FORECASTS = 10**8
_MOST_PRINTED = 20


@fill_doc(**PARTS)
class Forecaster(Displayed, Saveable, BaseEstimator):
    """Results such as `level_` are numbers for one series, and arrays or pandas series for several."""

    origin: str
    n_jobs: int | None
    form_: SeriesForm
    clock_: Clock
    states_: np.ndarray  # a row for each series: see fastmine_kernels.forecast.state
    gains_: np.ndarray  # the shares of a one-step error that go to each series' level and trend
    n_fitted_: int  # parameters, for each series
    lags_: np.ndarray | None = None  # steps from each series' end to the clock's; None if all are forecast from that

    def _fit_parameters(self, batch: SeriesBatch, n_threads: int) -> None:
        """Fits the parameters, and sets `gains_`, `n_fitted_` and any starting state."""
        raise NotImplementedError

    def _advance(self, batch: SeriesBatch, out: np.ndarray, n_threads: int) -> None:
        """Writes the one-step forecasts, and replaces the state's arrays with ones that have seen the batch."""
        raise NotImplementedError

    def _fitted_parameters(self) -> dict[str, np.ndarray]:
        """The parameters of each series, by name."""
        raise NotImplementedError

    def _forecasts(self, steps: int) -> np.ndarray:
        """A row for each series."""
        return self._levels()[:, None] + self.states_[:, TREND, None] * np.arange(1, steps + 1)

    def _errors(self) -> tuple[np.ndarray, np.ndarray]:
        """The root of each series' sum of squared one-step errors, and its degrees of freedom."""
        states = self.states_
        return states[:, UNIT] * np.sqrt(states[:, SQUARES]), states[:, ERRORS] - self.n_fitted_

    def _notes(self) -> list[str]:
        """Sentences to print below the summary."""
        return []

    def _variances(self, j: np.ndarray) -> np.ndarray:
        """Of each series' forecasts `j` steps after its next, as multiples of the one-step variance."""
        # An error j steps before the forecast's time has moved it by (level gain + j * trend gain) times itself.
        a, b = self.gains_.T[:, :, None]
        return 1 + j * (a * a + a * b * (j + 1) + b * b * (j + 1) * (2 * j + 1) / 6)

    @all_or_nothing
    def fit(self, y: Any) -> Self:
        """Learns each series from its start.

        Parameters
        ----------
        {series}

        {returns_self}
        """
        self._fit(y)
        return self

    def fit_predict(self, y: Any) -> Any:
        """Fits, and forecasts each value from those before it.

        Parameters
        ----------
        {series}

        Returns
        -------
        array, Series or frame
            The one-step forecasts, in the form of `y`.
        """
        fitted = type(self)(**self.get_params())
        batch, forecasts = fitted._fit(y)
        self.__dict__ = fitted.__dict__
        return self.form_.over_time(forecasts, batch.index)

    def update(self, y: Any) -> Self:
        """Takes later values, and leaves the smoothing constants as they are.

        Parameters
        ----------
        {later}

        {returns_self}

        Examples
        --------
        {holt}
        >>> model.update(20).forecast().round(1)
        array([22.3])
        """
        self.update_predict(y)
        return self

    def update_predict(self, y: Any) -> Any:
        """Updates, and forecasts each new value from those before it.

        Parameters
        ----------
        {later}

        Returns
        -------
        float, array, Series or frame
            The one-step forecasts, in the form of `y`.

        Examples
        --------
        {holt}
        >>> model.update_predict([20, 22]).round(1)
        array([20.2, 22.3])
        """
        self._require_fitted()
        batch = self._later_values(y)
        updated = object.__new__(type(self))
        updated.__dict__ = vars(self) | {"clock_": self.clock_.at(batch.index)}
        forecasts = np.empty(batch.values.shape)
        updated._advance(batch, forecasts, thread_count(self.n_jobs))
        if self.lags_ is not None:
            gaps, n_times = updated.states_[:, GAP].astype(np.int64), batch.values.shape[1]
            # An update without any value only says that time has passed, which ends no series.
            updated.lags_ = gaps if gaps.min() < n_times else np.where(self.lags_ > 0, self.lags_ + n_times, 0)
        self.__dict__ = updated.__dict__
        return self.form_.over_time(forecasts, batch.index)

    def forecast(self, steps: int = 1) -> Any:
        """The values after each series' end.

        Parameters
        ----------
        {steps}

        Returns
        -------
        array, Series or frame
            In the form of the series, with a pandas index carried on. If a frame's series end apart, each column is NaN
            at the times that only the others are forecast for.

        Examples
        --------
        {holt}
        >>> model.forecast(2).round(1)
        array([20.2, 22.4])
        """
        points = self._point_forecasts(steps)
        if self.form_.names is None:
            return self.form_.over_time(points, None)
        if not self._lags().any():
            return self.form_.over_time(points, self.clock_.future(steps))
        times, positions = self._future(steps)
        used, rows = np.unique(positions, return_inverse=True)
        if len(used) * len(points) > MAX_FORECASTS:
            raise ValueError(
                "The series end too far apart for a table with a row for each time. Use forecast_interval."
            )
        table = np.full((len(points), len(used)), np.nan)
        np.put_along_axis(table, rows.reshape(points.shape), points, axis=1)
        return self.form_.over_time(table, times[used] if len(used) < len(times) else times)

    def forecast_interval(self, steps: int = 1, level: float = 0.95) -> pd.DataFrame:
        """The values after each series' end, with bounds.

        Parameters
        ----------
        {steps}
        {level}

        Returns
        -------
        DataFrame
            The `forecast`, `lower` and `upper`, by time, or for several series by series and time.

        Examples
        --------
        {holt}
        >>> model.forecast_interval(2).round(1)
           forecast  lower  upper
        5      20.2   13.7   26.7
        6      22.4   14.3   30.6
        """
        points, states = self._point_forecasts(steps), self.states_
        level = parameters.number("level", level, 0, 1, strict=True)
        variances = self._variances(self._steps_ahead(steps))
        sizes, df = self._errors()
        df = np.where(df > 0, df, np.nan)
        distinct, which = np.unique(df, return_inverse=True)
        deviations = sizes / np.sqrt(df)
        margins = (-special.stdtrit(distinct, (1 - level) / 2)[which] * deviations)[:, None] * np.sqrt(variances)
        times, positions = self._future(steps)
        index = times[:steps]
        if self.form_.several:
            labels = self._labels().to_frame(index=False).iloc[np.repeat(np.arange(len(states)), steps)]
            levels = [*(column for _, column in labels.items()), times.take(positions.ravel())]
            index = pd.MultiIndex.from_arrays(levels, names=[*self._labels().names, index.name])
        bounds = {"forecast": points, "lower": points - margins, "upper": points + margins}
        return pd.DataFrame({name: values.ravel() for name, values in bounds.items()}, index)

    def summary(self) -> pd.DataFrame:
        """The fit of each series, as a table.

        Returns
        -------
        DataFrame
            A row for each series: its parameters, state, count of known values and one-step RMSE.

        Examples
        --------
        {holt}
        >>> model.summary().columns.tolist()
        ['alpha', 'beta', 'level', 'trend', 'values', 'rmse']
        """
        self._require_fitted()
        states = self.states_
        figures = {"level": self._levels(), "trend": states[:, TREND], "values": states[:, KNOWN].astype(np.int64)}
        return pd.DataFrame(self._fitted_parameters() | figures | {"rmse": self._rmse()}, self._labels())

    def to_text(self) -> str:
        """The method and its `summary`.

        {returns_text}

        Examples
        --------
        {holt}
        >>> print(model.to_text())
        Holt, up to 4
           alpha  beta   level   trend  values    rmse
        y    0.5   0.5 18.0156 2.21094       5 2.34609
        """
        summary, lags = self.summary(), self._lags()
        if lags.min() < lags.max():
            summary["end"] = self.clock_.around(int(lags.max()) + 1, 0).take(lags.max() - lags)
        table = summary.to_string(float_format="{:.6g}".format, max_rows=_MOST_PRINTED)
        title = f"{type(self).__name__}, up to {_time_text(self.clock_.before(int(lags.min())))}"
        return "\n".join([title, table, *self._notes()])

    def plot(
        self, y: Any = None, steps: int = 12, level: float = 0.95, *, series: Any = None, ax: Any = None
    ) -> "Figure":
        """Draws the forecasts and their interval.

        Parameters
        ----------
        y : array-like, Series or frame, default=None
            The actual values, to draw beside them.
        steps : int, default=12
            How far ahead to forecast.
        {level}
        series : name or list of names, default=None
            Which of several series to draw. None draws up to six.
        {ax}

        {returns_figure}

        Examples
        --------
        {holt}
        >>> model.plot(steps=3).savefig("forecast.png")
        """
        from fastmine.forecast.plot import draw

        return draw(self, y, steps, level, series, ax)

    @property
    def level_(self) -> Any:
        return self._by_series(self._levels)

    @property
    def trend_(self) -> Any:
        return self._by_series(lambda: self.states_[:, TREND])

    @property
    def rmse_(self) -> Any:
        """Of the one-step forecasts of all values so far."""
        return self._by_series(self._rmse)

    def check_state(self) -> None:
        n_series = len(self.states_)
        if (
            (self.states_.shape, self.gains_.shape) != ((n_series, N_FIELDS), (n_series, 2))
            or (self.states_.dtype, self.gains_.dtype) != (np.float64, np.float64)
            or not (isinstance(self.form_, SeriesForm) and isinstance(self.clock_, Clock))
            or (self.form_.names is not None and len(self.form_.names) != n_series)
            or not (self.form_.several or n_series == 1)
            or not has_form(self._lags(), np.int64, n_series)
            or not all_within(self._lags(), 0, self.states_[:, GAP] + 1)
        ):
            raise ValueError("the state of the forecaster is malformed")

    def _check_gaps(self) -> None:
        """For kernels that count their way through a gap."""
        if not all_within(self.states_[:, GAP], 0, MAX_FORECASTS):
            raise ValueError("the gaps of the forecaster are malformed")

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "states_")

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _by_series(self, figure: Callable[[], np.ndarray]) -> Any:
        self._require_fitted()
        return self.form_.by_series(figure())

    def _labels(self) -> pd.Index:
        names = self.form_.names
        if names is not None and self.form_.several:
            return self.form_.labels()
        if self.form_.several:
            return pd.RangeIndex(len(self.states_))
        return pd.Index([str(names[0]) if names and names[0] else "y"])

    def _lags(self) -> np.ndarray:
        return np.zeros(len(self.states_), np.int64) if self.lags_ is None else self.lags_

    def _steps_ahead(self, steps: int) -> np.ndarray:
        """For each series' forecasts, how many steps lie between its last known value and them."""
        return (self.states_[:, GAP].astype(np.int64) - self._lags())[:, None] + np.arange(steps)

    def _levels(self) -> np.ndarray:
        """At each series' end. The states have moved on by their trend since."""
        return self.states_[:, LEVEL] - self._lags() * self.states_[:, TREND]

    def _future(self, steps: int) -> tuple[pd.Index, np.ndarray]:
        """The times after the earliest end, and the positions among them of each series' next `steps`."""
        lags = self._lags()
        longest = int(lags.max())
        return self.clock_.around(longest, steps), (longest - lags)[:, None] + np.arange(steps)

    def _rmse(self) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return self.states_[:, UNIT] * np.sqrt(self.states_[:, SQUARES] / self.states_[:, ERRORS])

    def _fit(self, y: Any) -> tuple[SeriesBatch, np.ndarray]:
        origin = parameters.choice("origin", self.origin, ("series", "table"))
        (batch, self.clock_), n_threads = timed_series(y), thread_count(self.n_jobs)
        self.form_ = batch.form
        self.states_ = _initial_states(len(batch.values))
        forecasts = np.empty(batch.values.shape)
        self._fit_parameters(batch, n_threads)
        self._advance(batch, forecasts, n_threads)
        if (has_no_level := ~np.isfinite(self.states_[:, LEVEL])).any():
            series = int(has_no_level.argmax())
            raise ValueError(f"{batch.form.describe(series)} {self._why_no_level(series)}")
        self.lags_ = self.states_[:, GAP].astype(np.int64) if origin == "series" else None
        return batch, forecasts

    def _why_no_level(self, series: int) -> str:
        """The end of the message for a series that has no level."""
        if self.states_[series, KNOWN]:
            return "overflows. Divide it by a constant."
        return "has no known value. Drop it."

    def _later_values(self, y: Any) -> SeriesBatch:
        """New values at the times that follow, with the series in the order of `fit`."""
        form, n_series = self.form_, len(self.states_)
        if isinstance(y, dict) or (form.several and isinstance(y, pd.Series) and n_series > 1):  # one row
            y = pd.DataFrame([y] if isinstance(y, dict) else y.to_frame().T.infer_objects())
        elif not (is_frame(y) or isinstance(y, pd.Series)):
            is_one_row = np.ndim(y) == 0 or (np.ndim(y) == 1 and n_series > 1)
            y = [y] if is_one_row else y
        batch = self._in_order_of_fit(read_series(y))
        times = None if batch.index is None else as_times(batch.index, self.clock_.is_counted)
        if times is None or form.names is None or not self.clock_.accepts_as_times(times):
            return replace(batch, index=self.clock_.future(batch.values.shape[1]))
        return _with_gaps(batch, times, self.clock_.until(_in_order(times)))

    def _in_order_of_fit(self, batch: SeriesBatch) -> SeriesBatch:
        form, n_series = self.form_, len(self.states_)
        if form.several and form.names is not None and batch.form.several and batch.form.names is not None:
            positions = batch.form.labels().get_indexer(form.labels())
            if (positions < 0).any():
                raise ValueError(f"{form.describe(int(positions.argmin()))} is missing. Add it, with NaN for a gap.")
            batch = replace(batch, values=batch.values[positions])
        if len(batch.values) != n_series:
            raise ValueError(f"y holds {len(batch.values)} series, but the forecaster was fitted on {n_series}.")
        return replace(batch, form=form)

    def _point_forecasts(self, steps: int) -> np.ndarray:
        self._require_fitted()
        if parameters.integer("steps", steps, 1) * len(self.states_) > MAX_FORECASTS:
            parameters.refuse("steps", steps, f"so few that all series make at most {MAX_FORECASTS:,} forecasts")
        return self._forecasts(steps)

    def _html_body(self, max_leaves: int) -> Html:
        table = html.frame_table(self.summary())
        return html.join(html.note(f"up to {_time_text(self.clock_.last)}"), table, *map(html.note, self._notes()))


def timed_series(y: Any) -> tuple[SeriesBatch, Clock]:
    """The series in order of time, with a gap at each time that they skip, and their clock."""
    batch = read_series(y)
    times = None if batch.index is None else as_times(batch.index)
    if times is None:
        return batch, Clock(batch.values.shape[1] - 1)
    clock, all_times = find_clock(_in_order(times))
    return _with_gaps(batch, times, all_times), clock


def _time_text(time: Any) -> str:
    return str(time).removesuffix(" 00:00:00")


def _initial_states(n_series: int) -> np.ndarray:
    states = np.zeros((n_series, N_FIELDS))
    states[:, LEVEL], states[:, UNIT] = np.nan, FIRST_UNIT
    return states


def _in_order(times: pd.Index) -> pd.Index:
    return times if times.is_monotonic_increasing else times.sort_values()


def _with_gaps(batch: SeriesBatch, times: pd.Index, all_times: pd.Index) -> SeriesBatch:
    """The batch in order of time, with a gap at each time that it lacks."""
    if len(times) == len(all_times) and times.is_monotonic_increasing:
        return replace(batch, index=all_times)
    values = np.full((len(batch.values), len(all_times)), np.nan)
    values[:, all_times.get_indexer(times)] = batch.values
    return SeriesBatch(values, batch.form, all_times)
