import datetime as dt
import io

import openpyxl
import pandas as pd
import pytest

from tests.files.samples import read_batches


def workbook_of(**sheets):
    book = openpyxl.Workbook()  # its first sheet stays empty
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def test_a_sheet_with_a_title_a_margin_and_every_type(read):
    rows = [
        ["zip", "share", "day", "start", "took", "ok", "note"],
        ["007", 0.1 + 0.2, dt.date(1955, 2, 1), dt.time(8, 30), dt.timedelta(hours=26), True, 'a\\" b,\nc'],
        ["12", 1.234, dt.datetime(2024, 1, 2, 10, 30), dt.time(0), dt.timedelta(minutes=5), False, "n/a"],
    ]
    content = workbook_of(Notes=[["Read"], ["me"]], Data=[[None, "Title"], [], *([None, *row] for row in rows)])
    for frame in (read(content), read(content, sheet="data", header_line=3), read(content, decimal=",")):
        assert frame.drop(columns="note").to_dict("list") == {
            "zip": ["007", "12"],
            "share": [pytest.approx(0.3), 1.234],
            "day": [pd.Timestamp("1955-02-01"), pd.Timestamp("2024-01-02 10:30")],
            "start": [pd.Timedelta("08:30:00"), pd.Timedelta(0)],
            "took": [pd.Timedelta(hours=26), pd.Timedelta(minutes=5)],
            "ok": [True, False],
        }
        assert frame["note"].dropna().tolist() == [rows[1][-1]]


def test_a_merged_cell_counts_in_each_of_its_rows(read):
    frame = pd.DataFrame({"region": ["north", "north", "south"], "shop": list("abc"), "sales": [1, 2, 4]})
    frame.set_index(["region", "shop"]).to_excel(workbook := io.BytesIO(), merge_cells=True)
    pd.testing.assert_frame_equal(read(workbook.getvalue()), frame)


def test_the_sheet_is_never_guessed_among_tables(read):
    content = workbook_of(Old=[["a", "b"], [1, 2]], New=[["a", "b"], [3, 4]])
    with pytest.raises(ValueError, match=r"'Old', 'New'.*sheet="):
        read(content)
    with pytest.raises(ValueError, match=r"no sheet 'Neww'. Did you mean 'New'"):
        read(content, sheet="Neww")
    assert read(content, sheet="New")["a"].tolist() == [3]
    with pytest.raises(ValueError, match="damaged"):
        read(b"\xd0\xcf\x11\xe0" + bytes(600))


def test_a_failed_formula_is_no_hole(read):
    rows = [["x", "y"], *([n, "a"] for n in range(9))]
    with pytest.raises(ValueError, match=r"'#DIV/0!' in row 10 .*, among numbers"):
        read(workbook_of(Data=[*rows, ["#DIV/0!", "b"]]))
    assert read(workbook_of(Data=[*rows, ["#N/A", "b"]]))["x"].isna().sum() == 1


def test_cells_keep_their_types(read):
    rows = [["price", "pumps", "shop", "mixed"], [1.929, "1,2", "101", 1.759], [1.649, "4", "102", "2"]]
    expected = {"price": [1.929, 1.649], "pumps": ["1,2", "4"], "shop": ["101", "102"], "mixed": [1.759, 2]}
    assert read(workbook_of(Data=rows)).to_dict("list") == expected


def test_a_sheet_of_text_follows_the_rules_for_csv(read):
    rows = [["n", "fee", "day"], ["1", "1.200,5", "31.01.2024"], ["2", "1.300", "01.02.2024"]]
    assert read(workbook_of(Data=rows)).iloc[1].tolist() == [2, 1300, pd.Timestamp("2024-02-01")]


def test_the_footer_of_a_sheet(read):
    rows = [["year", "n"], [2020, 1.5], [], [2021, 2], [2022, 4], ["Total", 7.5], [], ["As counted at the tills"]]
    assert read(workbook_of(Data=rows)).to_dict("list") == {"year": [2020, 2021, 2022], "n": [1.5, 2, 4]}


def test_text_that_a_number_would_change(read):
    rows = [["version", "n"], ["1.10", 1], ["1.1", 2], ["n/a", 3]]
    assert read(workbook_of(Data=rows))["version"].fillna("").tolist() == ["1.10", "1.1", ""]
    for cells in (["1.10", "1.1"], ["1.10", 1.1]):  # in a sheet without numbers, and among numbers
        content = workbook_of(Data=[["version", "note"], *([cell, "a"] for cell in cells)])
        with pytest.raises(ValueError, match=r"'version' holds the text '1\.10'.*types="):
            read(content)
        assert read(content, types={"version": "text"})["version"].tolist() == ["1.10", "1.1"]
        assert read(content, types={"version": "number"})["version"].tolist() == [1.1, 1.1]


def test_one_stored_value_does_not_give_a_column_its_kind(read):
    rows = [["day", "n"], *([f"2023-07-{day}", day] for day in range(10, 15)), [45123, 3]]
    with pytest.raises(ValueError, match=r"'45123' in row 6.*excel-date"):
        read(workbook_of(Data=rows))


def test_a_number_among_dates_may_be_a_day(read):
    content = workbook_of(Data=[["day", "n"], [dt.date(2023, 7, 14), 1], [dt.date(2023, 7, 15), 2], [45123, 3]])
    with pytest.raises(ValueError, match=r"'45123' in row 3.*excel-date"):
        read(content)
    assert read(content, types={"day": "excel-date"})["day"].dt.day.tolist() == [14, 15, 16]


def test_an_empty_row_that_counts_is_named(read):
    with pytest.warns(UserWarning, match="Row 3 of the sheet is empty"):
        assert len(read(workbook_of(Data=[["a", "b"], [1, 2], [], [3, 4]]), skip_empty_rows=False)) == 3


def test_stored_values_beside_text_do_not_pass_through_text(read, monkeypatch):
    monkeypatch.setattr("fastmine.files.formats.workbook._spelling", lambda *_: "garbled")
    rows = [
        ["price", "day", "took", "ok"],
        [0.1 + 0.2, dt.datetime(2024, 1, 2, 10, 30), dt.timedelta(hours=26), True],
        ["$1,200.25", "2024-03-04", "08:30", "false"],
        [7, "n/a", dt.time(1), False],
    ]
    content = workbook_of(Data=rows)
    for frame in (read(content, header_line=1), read(content, header_line=1, types={"price": "number", "day": "date"})):
        assert frame.to_dict("list") == {
            "price": [pytest.approx(0.3), 1200.25, 7],
            "day": [pd.Timestamp("2024-01-02 10:30"), pd.Timestamp("2024-03-04"), pd.NaT],
            "took": list(pd.to_timedelta([26, 8.5, 1], "h")),
            "ok": [True, False, False],
        }


def test_text_among_stored_numbers(read, tmp_path):
    content = workbook_of(Data=[["x", "model"], [1.929, 911], ["2,5", "Boxster"], [-999, "Cayman"]])
    frame = read(content, "book.xlsx", decimal=",", na_values=-999)
    assert frame.fillna(0).to_dict("list") == {"x": [1.929, 2.5, 0], "model": ["911", "Boxster", "Cayman"]}
    pd.testing.assert_frame_equal(*read_batches(tmp_path / "book.xlsx", decimal=",", na_values=-999), frame)
    assert read(content)["x"].tolist() == [1.929, 2.5, -999]


@pytest.mark.parametrize("types", [None, {"day": "date"}])
def test_days_that_a_spreadsheet_converted_only_in_part_are_refused(read, types):
    rows = [["day", "n"], ["30/01/2024", 1], ["31/01/2024", 2], [dt.date(2024, 1, 2), 3]]  # it was 01/02/2024
    with pytest.raises(ValueError, match=r"'30/01/2024' in row 1.*among dates.*date_format='%d/%m/%Y'"):
        read(workbook_of(Data=rows), types=types)


def test_stored_numbers_show_no_decimal_mark(read):
    content = workbook_of(Data=[["x", "n"], [1.929, 1], [2.5, 2], ["1,234", 3]])
    with pytest.raises(ValueError, match=r"'1,234' in row 3.*decimal="):
        read(content)
    assert read(content, decimal=",")["x"].tolist() == [1.929, 2.5, 1.234]


def test_options_apply_to_stored_dates(read):
    content = workbook_of(Data=[["day", "n"], [dt.date(2024, 1, 2), 1], [dt.date(1999, 9, 9), 2]])
    assert read(content, types={"day": "text"})["day"].tolist() == ["2024-01-02", "1999-09-09"]
    assert read(content, na_values="1999-09-09")["day"].tolist() == [pd.Timestamp("2024-01-02"), pd.NaT]
