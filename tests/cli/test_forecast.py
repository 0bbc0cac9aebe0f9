import io
import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from fastmine.cli import main


@pytest.fixture
def forecast(tmp_path):
    def forecast(text, options=""):
        (tmp_path / "data.csv").write_text(text)
        result = CliRunner().invoke(main, ["forecast", str(tmp_path / "data.csv"), *options.split()])
        if result.exit_code:
            raise ValueError(result.stderr or repr(result.exception))
        return pd.read_csv(io.StringIO(result.stdout)).iloc[:, :-2].round(6).to_numpy().tolist()

    return forecast


@pytest.mark.parametrize(
    "spans",
    [
        [("2022-01-01", "MS", 24), ("2022-01-01", "MS", 12), ("2023-03-01", "MS", 6)],
        [("2022-01-01", "MS", 24), ("2022-01-01", "QS", 6), ("2015-01-01", "YS", 5)],
        [("2022-01-03", "7D", 9), ("2022-01-04", "7D", 7)],
        [("2022-01-03", "7D", 9), ("2023-01-05", "7D", 7)],
        [("2022-01-01", "D", 9), ("2021-01-15", pd.DateOffset(months=1), 7)],
    ],
)
def test_each_series_goes_on_from_its_own_end_by_its_own_step(forecast, spans):
    parts, expected = [], []
    for shop, (start, step, length) in zip("abc", spans, strict=False):
        days = pd.date_range(start, periods=length + 1, freq=step)
        parts.append(pd.DataFrame({"shop": shop, "day": days[:-1], "units": 60 - 4 * np.arange(length)}))
        expected.append(["units", shop, str(days[-1].date()), 60 - 4 * length])
    assert forecast(pd.concat(parts).sample(frac=1, random_state=0).to_csv(index=False), "--by shop") == expected


def test_columns_of_unequal_length_count_their_own_steps(forecast):
    assert forecast("a,b\n1,5\n2,7\n3,\n", "-n 2 -m holt") == [["a", 1, 4], ["a", 2, 5], ["b", 1, 9], ["b", 2, 11]]


@pytest.mark.parametrize(("zone", "offset"), [("America/Chicago", "-05:00"), ("Europe/Paris", "+02:00")])
def test_trading_days_pass_a_clock_change(forecast, zone, offset):
    days = pd.bdate_range("2024-03-04", "2024-04-05", tz=zone, name="day")
    text = pd.Series(np.arange(25.0), days, name="price").drop(days[19]).to_csv()
    assert forecast(text) == [["price", f"2024-04-08 00:00:00{offset}", 25]]


@pytest.mark.parametrize(
    ("form", "options"),
    [("%H.%M.%S", ""), ("%H.%M.%S", "--time day"), ("%H:%M", ""), ("%H", "--time day --time at --type at=number")],
)
def test_a_time_of_day_joins_its_date(forecast, form, options):
    hours = pd.date_range("2004-03-12 18:00", periods=32, freq="h")
    rows = "".join(f"{hour:%d/%m/%Y};{hour:{form}};{value},5\n" for value, hour in enumerate(hours))
    assert forecast(f"day;at;v\n{rows};;\n", options) == [["v", "2004-03-14 02:00:00", 32.5]]


def test_hours_in_a_column_of_their_own_get_advice(forecast):
    with pytest.raises(ValueError, match="--time 'day' --time COLUMN"):
        forecast("day,hr,v\n2024-01-01,0,1\n2024-01-01,1,2\n")
    with pytest.raises(ValueError, match="'at' holds times of day"):
        forecast("day,at,v\n2024-01-01,00:00,1\n2024-01-01,01:00,2\n", "--time at")


def test_years_and_months_are_found_under_any_name(forecast):
    assert forecast("Jahr,v\n2003,3\n2002,2\n2001,1\n", "-m holt") == [["v", 2004, 4]]
    assert forecast("mois,v\n202402,4\n202401,3\n202312,2\n202311,1\n") == [["v", "2024-03", 5]]
    assert [row[0] for row in forecast("sold,v\n1900,1\n1950,2\n2000,3\n")] == ["sold", "v"]


def test_the_default_finds_the_season_in_the_dates(forecast):
    sales = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=16, freq="QS"), "units": [5, 9, 7, 1] * 4})
    assert [row[-1] for row in forecast(sales.to_csv(index=False), "-n 4")] == [5, 9, 7, 1]


def test_holts_constants_need_no_model(forecast):
    assert forecast("v\n1\n2\n4\n", "-p alpha=1 -p beta=1") == [["v", 1, 6]]


def test_decimal_years_tell_the_season(forecast):
    text = pd.DataFrame({"time": 2020 + np.arange(16) / 4, "units": [5, 9, 2, 7] * 4}).to_csv(index=False)
    assert forecast(text, "-n 2") == [["units", "2024Q1", 5], ["units", "2024Q2", 9]]


def test_compare_ranks_the_models_on_the_series_of_a_file(tmp_path):
    quarters = pd.period_range("2015Q1", periods=32, freq="Q", name="quarter")
    units = np.random.default_rng(0).normal(size=(32, 5)) + np.tile([50, 90, 20, 70], 8)[:, None]
    shops = pd.DataFrame(units, quarters, pd.Index(list("abcde"), name="shop"))
    shops.stack().rename("units").to_csv(tmp_path / "shops.csv")

    def run(options):
        command = ["forecast", str(tmp_path / "shops.csv"), "--by", "shop", "--compare", *options.split()]
        return CliRunner().invoke(main, command)

    found = json.loads(run("--json").stdout)
    assert (found["scoring"], found["season_length"], found["n_series"]) == ("MASE", 4, 5)
    assert found["best"] in ("auto", "holt-winters")
    lines = run("-m holt -n 3").stdout.splitlines()
    assert "x 3 ahead on 5 series" in lines[0]
    assert [line.split()[1] for line in lines[3:]] == ["baseline", "holt"]
    assert "cannot go with --output" in run(f"-o {tmp_path / 'out.csv'}").stderr


@pytest.mark.parametrize(("name", "options"), [("date", ""), ("when", "--time when")])
def test_a_spreadsheets_numbers_for_days_are_no_count(forecast, name, options):
    text = f"{name},v\n45123,1\n45124,2\n45125,3\n"
    with pytest.raises(ValueError, match=f"45123.*--type {name}=excel-date"):
        forecast(text, options)
    assert forecast(text, f"{options} -m holt --type {name}=excel-date") == [["v", "2023-07-19", 4]]
    assert forecast(text, f"{options} -m holt --type {name}=number") == [["v", 45126, 4]]
