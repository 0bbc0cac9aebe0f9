"""The length of a season, from the step of a series' dates."""

from typing import Any

import pandas as pd

from fastmine.core import parameters
from fastmine.forecast.clock import Clock

LONGEST_SEASON = 100_000
_DAY = pd.Timedelta(days=1)
_DAYS_IN_YEAR = 365.25
_STEPS_SEEN = 29  # enough to see past weekends and the unequal lengths of months


def season_lengths(season_length: Any, clock: Clock) -> tuple[int, ...]:
    """The given length, or else those that the dates suggest, the shortest first. It is empty if they suggest none."""
    if season_length is not None:
        if parameters.integer("season_length", season_length, 1) > LONGEST_SEASON:
            parameters.refuse("season_length", season_length, f"at most {LONGEST_SEASON:,}")
        return (int(season_length),)
    if isinstance(clock.last, int):
        return ()
    times = clock.times(end=clock.last, periods=3)
    times = (times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times).tz_localize(None)
    step = (times[1:] - times[:-1]).min()
    if step >= 6 * _DAY:
        days = (times[-1] - times[0]) / _DAY / 2
        per_year = round(_DAYS_IN_YEAR / days) if days < 27 else 12 / round(12 * days / _DAYS_IN_YEAR)
        return (int(per_year),) if per_year > 1 and per_year == int(per_year) else ()
    return _within_week(clock)


def _within_week(clock: Clock) -> tuple[int, ...]:
    """The steps in a day and in a week. Counting them serves business days and hours too."""
    if isinstance(clock.last, pd.Timestamp):  # a day on which the clocks change has another number of steps
        clock = Clock(clock.last.tz_localize(None), clock.step, clock.unit)
    times = clock.times(end=clock.last, periods=_STEPS_SEEN)
    times = times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times
    steps = times[1:] - times[:-1]
    if steps.min() == steps.max():
        lengths = [span // steps[0] for span in (_DAY, 7 * _DAY) if not span % steps[0]]
    else:
        lengths = [int((times > times[-1] - span).sum()) for span in (_DAY, 7 * _DAY)]
        lengths = [length for length in lengths if length < _STEPS_SEEN]
    return tuple(length for length in lengths if 1 < length <= LONGEST_SEASON)


def why_no_season(clock: Clock) -> str:
    return "the series has no dates" if isinstance(clock.last, int) else "the dates' step suggests none"


def required_season_length(season_length: Any, clock: Clock) -> int:
    if lengths := season_lengths(season_length, clock):
        return lengths[0]
    raise ValueError(
        f"The length of the season is unknown, as {why_no_season(clock)}. "
        "Give season_length, such as 12 for months or 7 for days."
    )
