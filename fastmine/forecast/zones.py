"""Days whose time zone has been lost, as in a file that gives only their offsets from UTC.

In UTC their time of day moves by an hour when the clocks change, and their date may be the day before.
"""

import datetime

import pandas as pd

DAY = pd.Timedelta(days=1)
_CLOCK_CHANGE = pd.Timedelta(hours=1)
_FARTHEST_WEST = pd.Timedelta(hours=10)


def has_fixed_offset(time: object) -> bool:
    """Whether it is in UTC or at an offset from it, and so knows nothing of daylight saving time."""
    return isinstance(time, pd.Timestamp) and time.tz is not None and time.tz.utcoffset(None) is not None


def without_clock_changes(times: pd.DatetimeIndex, anchor: pd.Timestamp) -> pd.DatetimeIndex:
    """The times in the zone of `anchor`, and at its time of day if all are within a clock change of that."""
    times = times.tz_convert(anchor.tz)
    drift = (times - anchor + DAY / 2) % DAY - DAY / 2
    moved = (times - drift).as_unit(times.unit).rename(times.name)
    return moved if (abs(drift) <= _CLOCK_CHANGE).all() and moved.is_unique else times


def as_midnights(times: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """Times in UTC with one time of day, at the offset where that is midnight. Others stay as they are."""
    since_midnight = times - times.normalize()
    if times[0].utcoffset() or since_midnight.nunique() > 1 or since_midnight[0] % pd.Timedelta(minutes=15):
        return times
    offset = -since_midnight[0] if since_midnight[0] <= _FARTHEST_WEST else DAY - since_midnight[0]
    return times.tz_convert(datetime.timezone(offset.to_pytimedelta()))
