import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from fastmine.forecast import Holt, moving_average

FREQUENCIES = [
    "D",
    "2D",
    "B",
    "W-MON",
    "MS",
    "ME",
    "QS",
    "QE",
    "YS",
    "YE",
    "BME",
    "h",
    "15min",
    pd.DateOffset(months=1),
]
INDEXES = [
    *(pd.date_range("2023-03-15 09:00", periods=33, freq=frequency) for frequency in FREQUENCIES),
    *(pd.date_range("2023-03-25", periods=33, freq=frequency, tz="Europe/Paris") for frequency in ("D", "2h", "MS")),
    pd.period_range("2020Q1", periods=33, freq="Q"),
    pd.Index(np.arange(1900, 2065, 5), name="year"),
]


@pytest.mark.parametrize("index", INDEXES, ids=lambda index: str(getattr(index, "freq", "years")))
def test_times_are_carried_on_whatever_their_order_and_gaps(index):
    y = pd.Series(np.arange(33.0), index)
    for past in y[:30], y[:30].drop(index[[1, 7, 8]]).sample(frac=1, random_state=0):
        forecast = Holt().fit(past).forecast(3)
        assert forecast.index.tolist() == index[30:].tolist()
        assert_allclose(forecast, y[30:])
    assert Holt().fit(y[:20]).update(y[25:32]).forecast().to_dict() == pytest.approx(y[32:].to_dict())


def test_row_labels_are_not_times():
    for labels in ([0, 1, 5, 9], list("wxyz"), pd.RangeIndex(3, -1, -1)):
        assert Holt().fit(pd.Series([1.0, 2, 3, 4], labels)).forecast().to_dict() == {4: 5}
    assert Holt().fit(pd.Series([1.0, 2, 3])).update(pd.Series([4.0])).forecast().to_dict() == {4: 5}


def test_frames_go_by_name_and_may_hold_their_dates():
    frame = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=3), "a": [1, 2, 3], "b": [9, 7, 5]})
    for table in frame, pl.from_pandas(frame):
        model = Holt().fit(table).update({"b": 3, "a": 4}).update([5, 1]).update(pd.Series({"b": -1, "a": 6}))
        assert model.forecast().to_dict("index") == {pd.Timestamp("2024-01-07"): {"a": 7, "b": -3}}
    assert model.trend_.to_dict() == {"a": 1, "b": -2}
    assert moving_average(frame, 3).iloc[-1].to_dict() == {"a": 2, "b": 7}
    with pytest.raises(ValueError, match="'b' is missing"):
        model.update({"a": 1})


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["2024-01-01", "2024-01-01"], "more than once"),
        (["2024-01-01", None], "missing"),
        (["2024-01-01", "2024-01-03", "2024-01-06"], "not evenly spaced"),
        (["2024-01-01 00:00:00", "2024-01-01 00:00:01", "2030-01-01 00:00:00"], "only 3 have a row"),
    ],
)
def test_unusable_times_are_refused(times, message):
    with pytest.raises(ValueError, match=message):
        Holt().fit(pd.Series(1.0, pd.to_datetime(times)))


@pytest.mark.parametrize(("time", "message"), [("2024-01-02", "already runs"), ("2024-01-05 12:00", "between")])
def test_update_refuses_times_that_do_not_follow(time, message):
    model = Holt().fit(pd.Series(1.0, pd.date_range("2024-01-01", periods=3)))
    with pytest.raises(ValueError, match=message):
        model.update(pd.Series(1.0, pd.to_datetime([time])))
