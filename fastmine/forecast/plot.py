"""Forecasts and their intervals, after the values that led to them."""

from typing import Any

import numpy as np
import pandas as pd

from fastmine.core.style import positions_of
from fastmine.core.text import interval_name
from fastmine.forecast.base import Forecaster
from fastmine.forecast.series import read_series
from fastmine.forecast.times import as_times
from fastmine.plot.marks import as_dates, tint, titled
from fastmine.plot.style import BLUE, INK, MUTED, canvas, label, panels, styled, with_commas

from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_MOST_SERIES = 6
_PAST_PER_STEP, _LEAST_PAST = 15, 200  # more of the past would squeeze the forecast out of sight


@styled
def draw(model: Forecaster, y: Any, steps: int, level: float, series: Any, ax: Axes | None) -> Figure:
    bounds = model.forecast_interval(steps, level).to_numpy().reshape(-1, steps, 3)
    names, (future, positions) = model._labels(), model._future(steps)
    shown = list(range(min(len(names), _MOST_SERIES))) if series is None else positions_of("series", series, names)
    if ax is not None and len(shown) > 1:
        raise ValueError("One ax holds one series. Choose it with series=.")
    past = None if y is None else _past(model, y, shown)
    if len(shown) == 1:
        figure, ax = canvas(ax, 7.6, 3.7)
        axes = [ax]
    else:
        figure, axes = panels(len(shown), 5, 2.7, across=2)

    notes = [type(model).__name__]
    if series is None and len(shown) < len(names):
        notes.append(f"{len(shown)} of {len(names):,} series")
    futures = [future[positions[index]] for index in shown]
    pasts = []
    if past is not None:
        starts = [past.index.searchsorted(times[0]) - max(_LEAST_PAST, _PAST_PER_STEP * steps) for times in futures]
        pasts = [_known_span(past[place].iloc[max(start, 0) :]) for place, start in enumerate(starts)]
        if max(starts) > 0:
            notes.append(f"the last {len(past) - max(starts):,} of {len(past):,} values")
    for place, (ax, index) in enumerate(zip(axes, shown, strict=True)):
        if pasts:
            values = pasts[place]
            marker = "o" if len(values) <= 40 or values.isna().any() else ""
            ax.plot(_places(values.index), values, color=INK, linewidth=1.1, marker=marker, ms=2, label="actual")
        _forecast(ax, futures[place], bounds[index], level)
        name = ", ".join(map(str, names[index])) if isinstance(names[index], tuple) else names[index]
        titled(ax, label(name, 48), ", ".join(notes) if len(axes) == 1 else "")
    if len(axes) == 1:
        axes[0].legend()
    else:
        figure.suptitle(", ".join(notes), color=MUTED, size=9, weight="normal")
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def _forecast(ax: Axes, future: pd.Index, bounds: np.ndarray, level: float) -> None:
    centre, lower, upper = bounds.T
    times, name = _places(future), interval_name(level)
    ax.plot(times, centre, color=BLUE, linewidth=2, marker="o" if len(times) <= 4 else "", ms=4, label="forecast")
    if len(times) == 1:
        ax.plot(times.repeat(2), [*lower, *upper], color=tint(BLUE, 0.3), linewidth=6, zorder=1, label=name)
    else:
        ax.fill_between(times, lower, upper, color=BLUE, alpha=0.18, linewidth=0, label=name)
    with_commas(ax.yaxis)
    ax.margins(x=0.02)
    if isinstance(times, pd.DatetimeIndex):
        as_dates(ax.xaxis, times.tz)
    else:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        ax.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:.0f}"))  # they may be years
        ax.set_xlabel(label(future.name or "step"))


def _known_span(values: pd.Series) -> pd.Series:
    return values.loc[values.first_valid_index() : values.last_valid_index()]


def _places(times: pd.Index) -> pd.Index:
    return times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times


def _past(model: Forecaster, y: Any, shown: list[int]) -> pd.DataFrame:
    """The series that are shown, in order of time."""
    batch = model._in_order_of_fit(read_series(y))
    times = None if batch.index is None else as_times(batch.index, model.clock_.is_counted)
    times = pd.RangeIndex(batch.values.shape[1]) if times is None else times
    if type(_places(times)) is not type(_places(model.clock_.future(1))) and not (
        times.inferred_type == "integer" and isinstance(model.clock_.last, int)
    ):
        raise ValueError(f"y must have times like those of the fit, which ended at {model.clock_.last!r}.")
    return pd.DataFrame(batch.values[shown].T.astype(np.float64), times).sort_index()
