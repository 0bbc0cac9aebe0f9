import numpy as np
import pandas as pd
import pytest

DAYS = pd.to_datetime(["2024-01-01", "2023-12-01"])


def test_numbers_are_read_to_the_last_bit(column):
    values = np.random.default_rng(0).standard_normal(2000) * 10.0 ** np.arange(-100, 100).repeat(10)
    assert column(*values.tolist()).tolist() == values.tolist()
    assert column(2**53 + 1, "", "+5").tolist() == [2**53 + 1, pd.NA, 5]
    assert column("5%", "12.3 %", "-0.7%").tolist() == [0.05, 0.123, -0.007]


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "12", "345"],
        [*map(str, range(99_999, 95_000, -1)), "02134"],
        ["12345678901234567890123", "12345678901234567890124"],
        ["0x1F", "0x20"],
        ["50-", "55-"],
        ["(1)", "(2)"],
        ["2", "3", "5more", "5more"],
        ["NA", "ZA", "BW"],
        ["None", "Mild", "-"],
        ["1.2.10", "1.3.11"],
        ["a\nb", "#c"],
    ],
    ids=lambda cells: ascii(cells[-1]),
)
def test_codes_and_words_stay_as_written(column, cells):
    assert column(*cells).tolist() == cells


@pytest.mark.parametrize("stray", ["about 3", "#DIV/0!", "1.2.3", "07", "12%"])
@pytest.mark.parametrize("n_rows", [30, 3000])
def test_one_stray_cell_never_turns_numbers_into_categories(column, stray, n_rows):
    cells = [*map(str, range(n_rows)), stray]
    with pytest.raises(ValueError, match=f"'x' holds '{stray}' in row {n_rows + 1}.*types="):
        column(*cells)
    assert column(*cells, types={"x": "text"}).tolist() == cells


def test_numbers_that_were_sorted_under_a_word_are_no_categories(column):
    with pytest.raises(ValueError, match="'unknown' in its first rows, and then numbers"):
        column("", *["unknown"] * 1500, *range(3000))
    assert column(*["none of them"] * 1500, *[1, 2, 3] * 1000).nunique() == 4


def test_a_currency_sign_may_first_appear_in_any_row(column):
    assert column(*range(3000), "5 €", "€7.50").tolist()[-3:] == [2999, 5, 7.5]
    with pytest.raises(ValueError, match=r"'\$7' in row 3002"):
        column(*range(3000), "5 €", "$7")


def test_a_frequent_word_among_many_numbers_is_a_stray_too(column):
    with pytest.raises(ValueError, match="'unknown'"):
        column(*range(30), *["unknown"] * 40)


@pytest.mark.parametrize(
    ("cells", "separator", "option", "meant"),
    [
        (["1,234", "5,678"], ",", {"decimal": "."}, 1234),
        (["1,234", "5,678"], "\t", {"decimal": ","}, 1.234),
        (["1.234", "5.678"], ";", {"decimal": ","}, 1234),
        (["01/02/2024", "03/04/2024"], ",", {"date_format": "%m/%d/%Y"}, pd.Timestamp("2024-01-02")),
    ],
)
def test_ambiguous_cells_ask_for_an_option(column, cells, separator, option, meant):
    with pytest.raises(ValueError, match=f"{cells[0]}.*{next(iter(option))}="):
        column(*cells, separator=separator)
    assert column(*cells, separator=separator, **option)[0] == meant


@pytest.mark.parametrize(
    "cells", [["1.5", "2,5"], ["2020-01-01", "2020-02-30", "2020-03-01"], ["13/01/2020", "01/13/2020"]]
)
def test_cells_that_contradict_each_other_are_refused(column, cells):
    with pytest.raises(ValueError, match="'x' holds"):
        column(*cells)


def test_holes_in_every_type_and_time_zones(column):
    for cell, value in [("TRUE", True), ("x", "x"), ("2020-01-01 12:30", pd.Timestamp(2020, 1, 1, 12, 30))]:
        values = column(cell, "", "NULL")
        assert values[0] == value
        assert values.isna().tolist() == [False, True, True]
    zoned = column("2020-01-01T12:00:00Z", "2020-01-01T13:00:00+01:00")
    assert zoned.tolist() == [pd.Timestamp("2020-01-01 12:00", tz="UTC")] * 2


@pytest.mark.parametrize(
    "cells",
    [
        [1.5, 2.5, "tbd", 4, "x1"],
        *([*range(30), *map(form.format, range(10, 30))] for form in ["<0.{}", ">= {}"]),
        [*range(30), "#DIV/0!", "#VALUE!", "#REF!", "#NAME?"],
    ],
    ids=lambda cells: cells[-1],
)
def test_several_odd_cells_never_turn_numbers_into_categories(column, cells):
    with pytest.raises(ValueError, match="among numbers"):
        column(*cells)


def test_more_spellings_of_times_and_thousands(column):
    assert column("01/02/2024 10:00", date_format="%d/%m/%Y")[0] == pd.Timestamp(2024, 2, 1, 10)
    assert column("2024-01-01 10:00:00 UTC")[0] == pd.Timestamp("2024-01-01 10:00", tz="UTC")
    assert column("1\N{RIGHT SINGLE QUOTATION MARK}200.50")[0] == 1200.5


@pytest.mark.parametrize(
    ("cells", "meant"),
    [
        (["08:30", "9:05:07.5", "12:15 AM", "12:15pm"], pd.to_timedelta(["8.5h", "9:05:07.5", "15min", "12.25h"])),
        (["1 days 02:00:00", "-1 days +23:00:00", "100:00:00"], pd.to_timedelta([26, -1, 100], "h")),
        *(([f"{day:{form}}" for day in DAYS], DAYS) for form in ["%Y-%m", "%m/%Y", "%b %Y", "%d%b%Y", "%d%b%y"]),
        (["01JAN2024:10:30:00"], [pd.Timestamp("2024-01-01 10:30")]),
        *(
            (cells, cells)
            for cells in [["2010-11", "2011-12", "2012-13"], ["1234-05"], ["2:1"], ["12abc34", "56xyz78"]]
        ),
    ],
    ids=lambda cells: str(cells[0]),
)
def test_times_and_months(column, cells, meant):
    assert column(*cells).tolist() == list(meant)


def test_a_century_in_doubt_is_asked_for(column):
    assert column("1/31/85", "1/31/24").dt.year.tolist() == [1985, 2024]
    with pytest.raises(ValueError, match=r"'1/31/65' in row 2.*first_year="):
        column("1/31/85", "1/31/65")
    assert column("1/31/85", "1/31/65", "1/31/24", first_year=1925).dt.year.tolist() == [1985, 1965, 2024]
    assert column("1/31/75", first_year=2000)[0].year == 2075


@pytest.mark.parametrize("cells", [["09:30", "08:30", "n/a"], [*(f"w{n}" for n in range(30, 0, -1)), "n/a"]])
def test_labels_are_sorted_categories_as_written(column, cells):
    labels = column(*cells, types={"x": "label"})
    assert (labels.dropna().tolist(), labels.cat.categories.tolist()) == (cells[:-1], sorted(cells[:-1]))


def test_caseless_text_takes_its_commonest_spelling(column, read):
    cells = ["HOUSE", "house", "n/a", "house", "house.", "Flat", "1"]
    meant = ["house", "house", "", "house", "house", "Flat", "1"]
    assert column(*cells, types={"x": "caseless"}).fillna("").tolist() == meant
    assert read(pd.DataFrame({"x": cells}).to_parquet(), types={"x": "caseless"})["x"].fillna("").tolist() == meant


def test_a_spreadsheets_numbers_for_days(read):
    content, days = (
        "Order date,salary\n,41000\n44634.5,42000\n45292,43000\n",
        [None, "2022-03-14 12:00", "2024-01-01 00:00"],
    )
    assert read(content)["Order date"][1] == 44634.5
    with pytest.raises(ValueError, match=r"'44634.5' in row 2.*excel-date"):
        read(content, types={"Order date": "date"})
    for saved in (content, read(content, types={"Order date": "number"}).to_parquet()):
        frame = read(saved, types={"Order date": "excel-date"})
        pd.testing.assert_series_equal(
            frame["Order date"], pd.Series(pd.to_datetime(days).as_unit("us"), name="Order date")
        )
        assert frame["salary"].tolist() == [41000, 42000, 43000]
    with pytest.raises(ValueError, match=r"'20240101' in row 1.*among dates"):
        read("day,n\n20240101,1\n", types={"day": "excel-date"})


def test_dates_in_a_given_format_are_not_taken_for_words(column):
    days = pd.date_range("2024-01-01", periods=30)
    assert column(*days.strftime("%A %d %B %Y"), date_format="%A %d %B %Y").tolist() == list(days)


@pytest.mark.parametrize(
    ("cell", "meant"),
    [
        ("(300.50)", -300.5),
        ("($1,300.50)", -1300.5),
        ("12.50-", -12.5),
        ("\N{MINUS SIGN}4", -4),
        ("1,23,456.5", 123456.5),
        ("\uff11\uff12\uff0e\uff15", 12.5),
        ("1\xa0200", 1200),
    ],
)
def test_other_spellings_of_numbers(column, cell, meant):
    assert column("1.5", cell).tolist() == [1.5, meant]


def test_a_no_break_space_is_a_space(column):
    assert column("New York", "New\xa0York", "\xa0New York").tolist() == ["New York"] * 3


def test_lists_of_numbers_do_not_change_the_decimal_mark(read):
    content = 'price,pumps\n1.929,"1,2"\n1.759,"2,3"\n'
    for frame in (read(content), read(content, decimal="."), read(content + "1.5,4\n")[:2]):
        assert frame.to_dict("list") == {"price": [1.929, 1.759], "pumps": ["1,2", "2,3"]}


@pytest.mark.parametrize("form", ["9999-12-31", "31/12/9999", "9999-12-31 23:59:59.1234567"])
def test_the_last_day_of_the_calendar(column, form):
    assert column(form, form.replace("9999", "2024")).dt.year.tolist() == [9999, 2024]


def test_offsets_may_change_with_the_clocks(column):
    for cells in (["2023-03-10 00:00-05:00", "2023-03-13 00:00-04:00"], ["3/10/2023 0:00 -0500", "3/13/2023 4:00 UTC"]):
        assert column(*cells).tolist() == [pd.Timestamp("2023-03-10 05:00Z"), pd.Timestamp("2023-03-13 04:00Z")]


def test_missing_values_do_not_hide_the_decimal_mark(column):
    assert column("n/a", "-", "1.200,50", "None", separator=";").dropna().tolist() == [1200.5]


def test_times_with_full_stops_are_no_dates(column):
    hours = [f"{hour:02}.05.00" for hour in range(24)]
    assert column(*hours).tolist() == hours
    for cells in (["10.05.00", "10.06.00"], ["10.05.00", "10.15.00"]):
        assert column(*cells).tolist() == cells
        assert column(*cells, types={"x": "duration"})[0] == pd.Timedelta("10:05:00")
        assert column(*cells, date_format="%m.%d.%y")[0] == pd.Timestamp("2000-10-05")
    assert column("10.05.21", "13.06.21")[0] == pd.Timestamp("2021-05-10")


@pytest.mark.parametrize("form", ["${:,.2f}", "{:,.2f} €", "{:,.0f}", "{:,.1%}"])
@pytest.mark.parametrize("marks", [".,", ",."])
def test_formatted_numbers_are_the_same_alone_and_beside_other_spellings(column, form, marks):
    values = np.random.default_rng(0).normal(size=200) * 10.0 ** np.arange(8).repeat(25)
    cells = [form.format(value).translate(str.maketrans(".,", marks)) for value in values]
    alone = column(*cells, decimal=marks[0])
    assert alone.tolist() == column(*cells, "missing", decimal=marks[0]).tolist()[:-1]
    assert alone.tolist() == pytest.approx(values, abs=0.5)


@pytest.mark.parametrize("last", ["€6.50", "6.5%", "$1,23.50"])
def test_formatted_numbers_must_agree(column, last):
    with pytest.raises(ValueError, match="among numbers"):
        column("$1,234.50", "$7.25", last)


def test_a_code_for_missing_values_counts_by_its_value(column):
    assert column("-9.990000e+02", "-999.0", "-9990", "1.5", na_values=-999).dropna().tolist() == [-9990, 1.5]
    assert column("007", "7", "012", na_values=7).dropna().tolist() == ["007", "012"]


@pytest.mark.parametrize("n_days", [1, 3, 30])
@pytest.mark.parametrize("step", [1, -1])
def test_a_spreadsheets_numbers_beside_dates(column, n_days, step):
    cells = (["2023-07-15"] * n_days + ["45123"] * 3 + [*map(str, range(45124, 45150))])[::step]
    with pytest.raises(ValueError, match="excel-date"):
        column(*cells)
    days = column(*cells, types={"x": "excel-date"})[::step].unique()
    assert list(days) == list(pd.date_range("2023-07-15", periods=28))


def test_numbers_with_a_unit_are_no_categories_unless_they_are_few(column):
    with pytest.raises(ValueError, match=r"'0\.5 kg' in row 1.*among numbers"):
        column(*(f"{n}.5 kg" for n in range(30)))
    assert column(*["5 mg", "10 mg"] * 30).tolist() == ["5 mg", "10 mg"] * 30


def test_the_other_decimal_mark_makes_no_categories(read):
    with pytest.raises(ValueError, match=r"'b' holds '0,5'.*decimal=','"):
        read("a;b\n" + "".join(f"{n}.25;{n},5\n" for n in range(30)))


def test_no_break_spaces_do_not_hide_the_decimal_mark(column):
    assert column("1\xa0699,75", "2\u202f000,5", separator=";").tolist() == [1699.75, 2000.5]


def test_days_and_months_that_are_equal_leave_no_doubt(column):
    assert column("01/01/2020", "01/01/2021").dt.year.tolist() == [2020, 2021]


def test_the_least_integer_beside_other_spellings(column):
    assert column(-(2**63), "1 200").tolist() == [-(2**63), 1200]


def test_only_text_that_needs_it_is_normalised(column):
    assert column("Москва", "\u3000東京", "Йошкар".replace("Й", "И\u0306")).tolist() == ["Москва", "東京", "Йошкар"]


def test_a_dash_does_not_hide_that_day_and_month_are_in_doubt(column):
    with pytest.raises(ValueError, match="date_format="):
        column("8/4/2020", "-", "7/10/2020")


def test_long_codes_are_not_rounded_beside_a_fraction(column):
    cells = ["1.5", *map(str, range(2**64, 2**64 + 5))]
    assert column(*cells).tolist() == cells


def test_a_word_among_codes_is_no_stray(column):
    cells = [*(f"{n:04}" for n in range(0, 3000, 20)), "unknown"]
    assert column(*cells).tolist() == cells


@pytest.mark.parametrize("zero", ["0E-8", "0e+00", "0€"])
def test_a_zero_is_no_code(column, zero):
    assert column(*[zero, "1.5"] * 30, "-").dropna().tolist() == [0, 1.5] * 30


@pytest.mark.parametrize(
    "cells",
    [
        ["0", *["2024-01-31"] * 500],
        ["08:30", *["1"] * 500],
        ["5%", "6%", *["1"] * 500],
        [*"012", *map(str, pd.date_range("2024", periods=50))],
    ],
)
def test_early_strays_do_not_decide_the_kind(column, cells):
    with pytest.raises(ValueError, match=f"'{cells[0]}' in row 1 "):
        column(*cells)


@pytest.mark.parametrize(
    "cells", [["ongoing"] * 200 + ["2024-01-05", "2024-02-06", "2019"], ["x"] * 1000 + [f"0{n}" for n in range(50)]]
)
def test_mostly_words_are_text(column, cells):
    assert column(*cells).tolist() == cells
