import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import fastmine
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


@pytest.mark.parametrize(
    ("name", "times", "following"),
    [
        (None, ["2023-12-30", "2023-12-31", "2024-01-02"], "2024-01-03"),
        (None, ["30/12/2023", "31/12/2023", "02/01/2024"], "2024-01-03"),
        (None, ["2023-11", "2023-12", "2024-02"], "2024-03-01"),
        (None, ["11/2023", "12/2023", "02/2024"], "2024-03-01"),
        (None, ["November 2023", "December 2023", "February 2024"], "2024-03-01"),
        (None, ["Nov-23", "Dec-23", "Feb-24"], "2024-03-01"),
        (None, ["2023Q3", "2023Q4", "2024Q2"], "2024Q3"),
        (None, ["Q3 2023", "Q4 2023", "Q2 2024"], "2024Q3"),
        (None, ["2020-W52", "2020-W53", "2021-W02"], "2021-01-18"),
        ("week", [202351, 202352, 202402], "2024-01-15"),
        ("week", [202309, 202310, 202312], "2023-03-27"),
        ("time", [2023123122, 2023123123, 2024010101], "2024-01-01 02:00:00"),
        ("time", [202312312330, 202312312345, 202401010015], "2024-01-01 00:30:00"),
        ("time", [20231231235958, 20231231235959, 20240101000001], "2024-01-01 00:00:02"),
        ("time", [1800000000, 1800003600, 1800010800], "1800014400"),
        ("Woche", [202311, 202312, 202314], "2023-04-10"),
        ("seq", [20231, 20232, 20234], "20235"),
        ("quarter", [20231, 20232, 20234], "2024Q1"),
        ("trimestre", [20233, 20234, 20242], "2024Q3"),
        ("quarter", [20233, 20234, 20242], "2024Q3"),
        (None, ["2001", "2002", "2004"], "2005"),
        ("year", [2001.0, 2002.0, 2004.0], "2005"),
        ("time", [2023.83, 2023.92, 2024.08], "2024-03"),
        ("time", [2023.5, 2023.75, 2024.25], "2024Q3"),
    ],
)
def test_spelt_times_are_put_in_order_with_their_gaps(name, times, following):
    forecast = Holt().fit(pd.Series([1.0, 2, 4], pd.Index(times, name=name))[::-1]).forecast()
    assert (forecast.index.astype(str)[0], forecast.iloc[0]) == (following, pytest.approx(5))


@pytest.mark.parametrize("times", [[2023.1, 2023.2, 2023.3], [2023.01, 2023.02, 2023.03], [0.25, 0.5, 0.75]])
def test_other_fractions_only_label_the_rows(times):
    assert Holt().fit(pd.Series([1.0, 2, 3], pd.Index(times, name="time"))).forecast().index.tolist() == [3]


def test_weeks_of_another_calendar_are_refused_across_a_new_year():
    with pytest.raises(ValueError, match="'week' runs from 202252 to 202301, with a week that the ISO calendar lacks"):
        Holt().fit(pd.Series([1.0, 2, 3], pd.Index([202252, 202253, 202301], name="week")))


def test_a_count_goes_on_through_numbers_that_look_like_dates():
    y = pd.Series(np.arange(5.0), pd.Index(range(199_997, 200_002), name="t"))
    assert Holt().fit(y[:4]).update(y[4:]).forecast().to_dict() == {200_002: pytest.approx(5)}


def test_times_may_be_falling_years_or_a_column_of_text():
    assert Holt().fit({2003: 3, 2002: 2, 2001: 1}).forecast().to_dict() == {2004: 4}
    model = Holt().fit({"day": ["2024-01-02", "2024-01-01"], "v": [2, 1]})
    assert model.update(pd.DataFrame({"day": ["2024-01-04"], "v": [4]})).forecast().iloc[0, 0] == 5
    with pytest.raises(ValueError, match="can be read as"):
        Holt().fit(pd.Series([1.0, 2], ["01/02/2024", "01/03/2024"]))


def test_a_late_day_of_the_month_outlasts_february():
    days = pd.to_datetime(["2024-11-30", "2024-12-30", "2025-01-30", "2025-02-28", "2025-03-30", "2025-04-30"])
    y = pd.Series(np.arange(6.0), days)
    assert Holt().fit(y[:3]).forecast(3).index.tolist() == days[3:].tolist()
    for model in Holt().fit(y[:5]), Holt().fit(y[:4]).update(y[4:5]):
        assert model.forecast().to_dict() == {days[5]: 5}


def test_row_labels_are_not_times():
    days, seasons = ["Jan-30", "Jan-31", "Feb-01", "Feb-02"], ["2008-09", "2009-10", "2010-11", "2011-12"]
    for labels in ([0, 1, 5, 9], list("wxyz"), pd.RangeIndex(3, -1, -1), days, seasons):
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


def test_nullable_numbers_are_series_and_not_times():
    frame = pd.DataFrame({"a": pd.array([202401, None, 202403], "Int64")})
    frame["b"] = np.array([202401, 202402, 202403], object)
    assert Holt().fit(frame).forecast().to_dict() == {"a": {3: 202404}, "b": {3: 202404}}


ON_THE_30TH = pd.DatetimeIndex([pd.Timestamp("2023-01-30") + pd.DateOffset(months=months) for months in range(33)])


@pytest.mark.parametrize("index", [*INDEXES, ON_THE_30TH], ids=lambda index: str(getattr(index, "freq", "years")))
def test_each_series_is_forecast_from_its_own_end(index):
    whole = pd.DataFrame({"long": np.arange(33.0), "ended": 60 - 4 * np.arange(33.0), "late": 2.0}, index)
    spans = {"long": (0, 30), "ended": (0, 14), "late": (20, 29)}
    table = pd.DataFrame({name: whole[name].iloc[start:end] for name, (start, end) in spans.items()})
    for model in Holt().fit(table), Holt().fit(table.iloc[:25]).update(table.iloc[25:]):
        forecast, bounds = model.forecast(2), model.forecast_interval(2)
        assert forecast.index.tolist() == index[[14, 15, 29, 30, 31]].tolist()
        for name, (_, end) in spans.items():
            expected = pytest.approx(whole[name].iloc[end : end + 2].to_dict())
            assert forecast[name].dropna().to_dict() == expected
            assert bounds.loc[name, "forecast"].to_dict() == expected
        assert model.level_["ended"] == pytest.approx(8)
    assert Holt().fit(table["ended"]).forecast().to_dict() == {index[14]: pytest.approx(4)}
    assert_allclose(Holt().fit(table.to_numpy()).forecast(), [[30, 4, 2]])
    assert_allclose(Holt(origin="table").fit(table).forecast(), whole.iloc[30:31])


def test_ends_are_printed_and_saved_and_an_older_model_has_none(tmp_path):
    model = Holt().fit(pd.DataFrame({"a": [1, 2, 3, 4], "b": [5, 7, None, None]}, pd.Index([1, 2, 3, 4], name="t")))
    assert [line.split()[-1] for line in model.to_text().splitlines()] == ["4", "end", "4", "2"]
    fastmine.save(model, tmp_path / "model.fm")
    assert fastmine.load(tmp_path / "model.fm").forecast()["b"].dropna().to_dict() == {3: 9}
    del model.lags_, model.origin
    assert model.update([5, None]).forecast().to_dict("index") == {6: {"a": 6, "b": 15}}


def test_an_update_without_values_ends_no_series():
    assert Holt().fit([1, 2, 3]).update(np.nan).forecast().tolist() == [5]
    model = Holt().fit(np.array([[1, 5], [2, 7], [3, np.nan]])).update([np.nan, np.nan])
    assert model.forecast().tolist() == [[5, 9]]


@pytest.mark.parametrize(
    "zone", ["America/New_York", "Europe/London", "Europe/Berlin", "Pacific/Auckland", "Asia/Tokyo"]
)
@pytest.mark.parametrize(("start", "frequency"), [("2023-02-20", "B"), ("2023-09-18 16:00", "B"), ("2020-05-31", "ME")])
def test_days_that_have_lost_their_zone_keep_their_calendar(zone, start, frequency, tmp_path):
    days = pd.date_range(start, periods=42, freq=frequency, tz=zone)
    for index in days.tz_convert("UTC"), days.astype(str), pd.Index([pd.Timestamp(str(day)) for day in days]):
        y = pd.Series(np.arange(42.0), index)
        past = y.iloc[np.r_[:8, 9:40]]
        fastmine.save(Holt().fit(past.iloc[:7]), tmp_path / "model.fm")
        for model in Holt().fit(past), fastmine.load(tmp_path / "model.fm").update(past.iloc[7:]):
            forecast = model.forecast(2)
            assert_allclose(forecast, [40, 41])
            assert abs(forecast.index - days[40:]).max() <= pd.Timedelta(hours=1)
    in_utc = pd.Series(np.arange(42.0), pd.DatetimeIndex(days.tz_convert("UTC"), freq=None))
    assert Holt().fit_predict(in_utc).index.equals(in_utc.index)
