"""The length of a season, from the step of a series' dates."""

from typing import Any

import pandas as pd

from fastmine.core import parameters
from fastmine.forecast.clock import Clock

LONGEST_SEASON = 100_000
_DAY, _WEEK, _YEAR = (pd.Timedelta(days=days) for days in (1, 7, 365.25))
_TIMES_SEEN = 49  # enough to see past weekends and the unequal lengths of months


def season_lengths(season_length: Any, clock: Clock) -> tuple[int, ...]:
    """The given length, or else those that the dates suggest, the shortest first. It is empty if they suggest none."""
    if season_length is not None:
        if parameters.integer("season_length", season_length, 1) > LONGEST_SEASON:
            parameters.refuse("season_length", season_length, f"at most {LONGEST_SEASON:,}")
        return (int(season_length),)
    if isinstance(clock.last, int):
        return ()
    if isinstance(clock.last, pd.Timestamp):  # a day on which the clocks change has another number of steps
        clock = Clock(clock.last.tz_localize(None), clock.step, clock.unit)
    before, last = _last_times(clock, 2)
    if last - before > _YEAR / 1.5:
        return ()
    times = _last_times(clock, _TIMES_SEEN)
    steps = times[1:] - times[:-1]
    if steps.min() >= 6 * _DAY:
        per_year = _YEAR / steps.mean()
        lengths = [round(per_year)] if abs(round(per_year) / per_year - 1) < 0.01 else []
    elif steps.min() == steps.max():
        lengths = [span // steps[0] for span in (_DAY, _WEEK) if not span % steps[0]]
    else:  # business days or hours
        lengths = [int(times.normalize().value_counts().max()), int((times > last - _WEEK).sum())]
        lengths = lengths if last - _WEEK >= times[0] else lengths[:1]
    return tuple(length for length in lengths if 1 < length <= LONGEST_SEASON)


def required_season_lengths(season_length: Any, clock: Clock) -> tuple[int, ...]:
    if lengths := season_lengths(season_length, clock):
        return lengths
    reason = "the series has no dates" if isinstance(clock.last, int) else "the dates' step suggests none"
    raise ValueError(
        f"The length of the season is unknown, as {reason}. Give season_length, such as 12 for months or 7 for days."
    )


def _last_times(clock: Clock, count: int) -> pd.DatetimeIndex:
    times = clock.times(end=clock.last, periods=count)
    return times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times
