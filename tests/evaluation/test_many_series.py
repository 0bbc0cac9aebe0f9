import json

import numpy as np
import pandas as pd
import pytest

import fastmine
from fastmine.forecast import Holt, HoltWinters, MovingAverage
from fastmine.reference import forecast as reference

MONTHS = pd.date_range("2018-01-01", periods=72, freq="MS")
NOISE = np.random.default_rng(0).normal(size=(72, 12))
SALES = pd.DataFrame((50 + 9 * np.sin(np.arange(72) * np.pi / 6)[:, None] + NOISE) * 10.0 ** np.arange(12), MONTHS)


class LastValue:
    def fit(self, y):
        self.last = y[-1]

    def forecast(self, steps):
        return np.full(steps, self.last)


def test_seasonal_methods_win_on_seasonal_series():
    result = fastmine.compare(y=SALES)
    assert set(result.table.index[:2]) == {"auto", "holt-winters"}
    assert (result.table["verdict"][2:] == "worse").all()
    assert 0.9 < result.table["coverage"]["auto"] < 1
    assert "2 x 12 ahead on 12 series, with a season of 12" in result.to_text()
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["best"] == result.best
    assert "MASE" in result._repr_html_()
    assert "MASE" in result.plot().axes[0].get_title("left")


def test_each_series_is_scored_at_its_own_end():
    y = SALES.copy()
    y.iloc[-7:, 0] = y.iloc[:20, 1] = y.iloc[[30, 57, 66], 2] = np.nan
    models = {"theirs": LastValue(), "ours": MovingAverage(1)}
    scores = fastmine.compare(models, y=y, folds=1, test_size=14).scores
    for name, series in y.items():
        values = series.loc[: series.last_valid_index()].to_numpy()
        past, future = values[:-14], values[-14:]
        expected = reference.mase(past, future, reference.seasonal_naive(past, 12, 14)[-14:], 12)
        assert scores["baseline"][name] == pytest.approx(expected)
    assert scores["theirs"].tolist() == pytest.approx(scores["ours"].tolist())


def test_an_array_takes_its_season_from_the_models():
    assert fastmine.compare([HoltWinters(season_length=12)], y=SALES.to_numpy()).season_length == 12
    assert fastmine.compare(y=SALES.to_numpy()).season_length == 1


def test_failures_and_series_without_a_scale_are_reported():
    result = fastmine.compare({"wrong": Holt(2)}, y=SALES.rename(columns=str).assign(flat=1.0, empty=np.nan))
    assert result.table["verdict"].tolist() == ["best", "failed"]
    assert "wrong failed" in result.to_text()
    assert "tested values: 2 series" in result.to_text()


def test_the_dates_of_one_series_reach_the_models():
    assert set(fastmine.compare(y=SALES[0]).table.index[:3]) == {"auto", "holt-winters", "seasonal-naive"}
    assert fastmine.compare(y=SALES[0], scoring="mase").n_series == 1


@pytest.mark.parametrize("options", [{"method": "kfold"}, {"scoring": "RMSE"}, {"repeats": 2}, {"folds": 6}])
def test_refusals(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        fastmine.compare(y=SALES, **options)
