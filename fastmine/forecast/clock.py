"""The regular times that a series is observed at: whole numbers, periods, or dates a calendar step apart."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from fastmine.core.saveable import Saveable
from fastmine.forecast import zones

_MAX_TIMES_PER_VALUE = 100  # gaps are stored, so their number is bounded
_FEW_TIMES = 100_000  # any series may span this many
_SPREADSHEET_DAYS = range(18_264, 73_051)  # 1950 to 2099
_MONTHS_ON = "months on "


@dataclass(frozen=True)
class Clock(Saveable, tag="Clock"):
    """`last` is the latest time so far: an integer, a Period or a Timestamp.

    `step` counts in `unit`, which is a pandas frequency, "months" or "days" by the calendar, or "" for no dates.
    Months on a day that February may lack are "months on 29" or "months on 30".
    """

    last: Any
    step: int = 1
    unit: str = ""
    name: str | None = None

    @property
    def is_counted(self) -> bool:
        """Whether its times are the user's own numbers, of which a later one may look like a date by chance."""
        return isinstance(self.last, int) and self.name is not None

    def times(self, *, start: Any = None, end: Any = None, periods: int | None = None) -> pd.Index:
        if self.unit.startswith(_MONTHS_ON):  # adding month to month would stay on February's last day
            count = periods or (12 * (end.year - start.year) + end.month - start.month) // self.step + 1
            start = end - pd.DateOffset(months=self.step * (count - 1)) if start is None else start
            day = int(self.unit.removeprefix(_MONTHS_ON))
            times = [start + pd.DateOffset(months=self.step * months, day=day) for months in range(count)]
            return pd.DatetimeIndex(times, name=self.name).as_unit(self.last.unit)
        if isinstance(self.last, pd.Timestamp):
            return pd.date_range(start, end, periods, self._offset(), name=self.name, unit=self.last.unit)
        if isinstance(self.last, pd.Period):
            ends = [None if time is None else time.ordinal for time in (start, end)]
            ordinals = replace(self, last=0).times(start=ends[0], end=ends[1], periods=periods)
            return pd.PeriodIndex.from_ordinals(ordinals, freq=self.last.freq, name=self.name)
        if start is None and periods is not None:
            start = end - (periods - 1) * self.step
        stop = end + 1 if periods is None else start + periods * self.step
        return pd.RangeIndex(start, stop, self.step, name=self.name)

    def future(self, steps: int) -> pd.Index:
        return self.times(start=self.last, periods=steps + 1)[1:]

    def around(self, n_past: int, steps: int) -> pd.Index:
        """The `n_past` times up to the last one, and the `steps` after it."""
        return replace(self, last=self.before(n_past)).future(n_past + steps)

    def before(self, steps: int) -> Any:
        """The time that lies so many steps before the last one."""
        return _item(self.times(end=self.last, periods=steps + 1), 0) if steps else self.last

    def accepts_as_times(self, times: pd.Index) -> bool:
        """Whether new values' index tells their times. Unnamed integers do only if they go on from the last time."""
        if times.name is not None or times.inferred_type != "integer":
            return True
        return isinstance(self.last, int) and times[0] > self.last

    def until(self, index: pd.Index) -> pd.Index:
        """The times after the last one, to the end of a sorted index, all of whose times must be among them."""
        if _kind(self.last) != _kind(_item(index, 0)):
            raise ValueError(
                f"The new values start at {index[0]!r}, but the series ended at {self.last!r}. Convert it."
            )
        given, index = index, self._aligned(index)
        if index[0] <= self.last:
            raise ValueError(f"The new values start at {index[0]}, but the series already runs to {self.last}.")
        end = _item(index, -1)
        _refuse_sparse(self, self.last, end, len(index))
        times = self.times(start=self.last, end=end)[1:]
        if (stray := times.get_indexer(index) < 0).any():
            raise ValueError(f"The time {index[stray.argmax()]} falls between the series' steps. Resample the values.")
        return _with_given(times, index, given)

    def at(self, times: pd.Index) -> Self:
        return replace(self, last=_item(self._aligned(times[-1:]), -1))

    def _aligned(self, index: pd.Index) -> pd.Index:
        """Later times, in this clock's zone."""
        if zones.has_fixed_offset(self.last) and self.future(1)[0] - self.last >= zones.DAY:
            return zones.without_clock_changes(index, self.last)
        return index.tz_convert(self.last.tz) if getattr(self.last, "tz", None) else index

    def _offset(self) -> Any:
        if self.unit.startswith("months"):
            return pd.DateOffset(months=self.step)
        if self.unit == "days":  # by the calendar, across changes of daylight saving time
            return pd.DateOffset(days=self.step)
        return self.step * pd.tseries.frequencies.to_offset(self.unit)

    def check_state(self) -> None:
        is_time = isinstance(self.last, pd.Period | pd.Timestamp) or (type(self.last) is int and abs(self.last) < 2**63)
        if not (is_time and 1 <= self.step < 2**63):
            raise ValueError("the clock of a forecaster is malformed")


def find_clock(index: pd.Index) -> tuple[Clock, pd.Index]:
    """The coarsest clock that has all the times of a sorted index, and its times from the first of them to the last."""
    if not zones.has_fixed_offset(index[-1]) or index.freq is not None:
        return _coarsest_clock(index)
    aligned = zones.without_clock_changes(index, index[-1])
    midnights = zones.as_midnights(aligned)
    # The zone whose calendar leaves fewer gaps wins. A clock change shows that it is not UTC, which settles a tie.
    found = []
    for reading in (aligned, midnights) if aligned.equals(index) else (midnights, aligned):
        with contextlib.suppress(ValueError):
            found.append(_coarsest_clock(reading))
    if not found:
        return _coarsest_clock(index)
    clock, times = min(found, key=lambda pair: len(pair[1]))
    return clock, _with_given(times.tz_convert(index.tz), aligned, index)


def _with_given(times: pd.Index, aligned: pd.Index, given: pd.Index) -> pd.Index:
    """The times, with the user's own in place of those that were moved across a clock change."""
    if getattr(given, "tz", None) is None or (aligned == given).all():
        return times
    return times.difference(aligned).union(given.tz_convert(times.tz)).rename(times.name)


def _coarsest_clock(index: pd.Index) -> tuple[Clock, pd.Index]:
    name, first, last = None if index.name is None else str(index.name), _item(index, 0), _item(index, -1)
    for step, unit in _candidates(index):
        clock = Clock(last, int(step), unit, name)
        if isinstance(index, pd.DatetimeIndex) and index.freq == clock._offset() and not unit.startswith(_MONTHS_ON):
            return clock, index
        _refuse_sparse(clock, first, last, len(index))
        times = clock.times(start=first, end=last)
        if times.equals(index) or (times.get_indexer(index) >= 0).all():
            return clock, times
    if isinstance(first, int) and first in _SPREADSHEET_DAYS and last in _SPREADSHEET_DAYS:
        raise ValueError(
            f"The times are not evenly spaced. If those such as {first} are a spreadsheet's numbers for days, "
            "format them as dates there. Otherwise resample the series."
        )
    raise ValueError(
        "The times are not evenly spaced, even allowing for gaps. Resample the series, such as by "
        "y.resample('D').mean(), or pass y.to_numpy() to take the values as consecutive."
    )


def _candidates(index: pd.Index) -> Iterator[tuple[int, str]]:
    """Steps and units that the index may have, the coarsest first."""
    if isinstance(index, pd.RangeIndex):
        yield index.step, ""
    elif not isinstance(index, pd.DatetimeIndex):
        numbers = index.asi8 if isinstance(index, pd.PeriodIndex) else index.to_numpy(np.int64)
        if len(index) > 1:
            yield _least_step(numbers), ""
        else:
            yield index.freq.n if isinstance(index, pd.PeriodIndex) else 1, ""
    elif index.freq is not None and _has_name(index.freq):
        yield index.freq.n, index.freq.rule_code
    elif len(index) == 1:
        raise ValueError("One date does not tell the step of the series. Give the index a freq.")
    else:
        yield from _date_candidates(index)


def _date_candidates(index: pd.DatetimeIndex) -> Iterator[tuple[int, str]]:
    local_times = index.tz_localize(None).to_numpy()
    days = local_times.astype("datetime64[D]")
    if ((local_times - days) == (local_times[0] - days[0])).all() and (np.diff(days) > 0).all():
        months = days.astype("datetime64[M]")
        if (np.diff(months) > 0).all():
            late = [f"{_MONTHS_ON}{day}" for day in (29, 30) if day == index.day.max()]
            for unit in ("MS", "ME", *late, "months", "BMS", "BME"):
                yield _least_step(months.view(np.int64)), unit
        step = _least_step(days.view(np.int64))
        skips_weekend = np.busday_count(days[0], days[-1]) < (days[-1] - days[0]).astype(int)
        if step == 1 and skips_weekend and np.is_busday(days).all():
            yield 1, "B"
        yield step, "D" if index.tz is None else "days"
    else:
        yield _least_step(index.asi8), index.unit


def _least_step(ticks: np.ndarray) -> int:
    return int(np.diff(ticks).min())


def _has_name(offset: Any) -> bool:
    """Whether its text describes it in full, which is not so for a calendar of holidays."""
    try:
        return pd.tseries.frequencies.to_offset(offset.freqstr) == offset
    except ValueError:
        return False


def _kind(time: Any) -> tuple[Any, ...]:
    return type(time), getattr(time, "tz", None) is None, getattr(time, "freqstr", "")


def _item(index: pd.Index, position: int) -> Any:
    return int(index[position]) if isinstance(index[position], np.integer) else index[position]


def _refuse_sparse(clock: Clock, first: Any, last: Any, n_values: int) -> None:
    one, two = clock.times(start=first, periods=2)
    start, end, one, two = (getattr(time, "ordinal", time) for time in (first, last, one, two))
    if (n_times := (end - start) / (two - one)) > max(_FEW_TIMES, _MAX_TIMES_PER_VALUE * n_values):
        raise ValueError(
            f"From {first} to {last} there are about {n_times:,.0f} steps, and only {n_values:,} have a row. "
            "Check the times, or resample the series."
        )
