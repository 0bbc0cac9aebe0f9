import bz2
import datetime as dt
import gzip
import io
import lzma
import sys
import unicodedata
import zipfile
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from fastmine import read_table
from fastmine.files.tables import read_batches

CLEAN = """\
name,code,age,income,joined,member
José,007,31,1200.5,2020-01-31,true
"Smith, J",012,45,,2021-03-07,false
O'Hare,345,27,980.25,2019-12-01,true
"say ""hi\""",007,52,15000.0,2022-06-15,false
"""
DAYS = pd.to_datetime(["2024-01-01", "2023-12-01"])
EXPECTED = pd.DataFrame(
    {
        "name": ["José", "Smith, J", "O'Hare", 'say "hi"'],
        "code": ["007", "012", "345", "007"],
        "age": [31, 45, 27, 52],
        "income": [1200.5, np.nan, 980.25, 15000],
        "joined": pd.to_datetime(["2020-01-31", "2021-03-07", "2019-12-01", "2022-06-15"]),
        "member": [True, False, True, False],
    }
)


@pytest.fixture
def read(tmp_path):
    def read(content, name="table [1].csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, **options)

    return read


@pytest.fixture
def column(read):
    """Reads cells as the column x of a table."""

    def column(*cells, separator=",", **options):
        return read(f"x{separator}y\n" + "".join(f'"{cell}"{separator}a\n' for cell in cells), **options)["x"]

    return column


def written(**options):
    return EXPECTED.to_csv(index=False, **options)


SAME_TABLE = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2).rstrip(),
    "empty rows": "\n" + CLEAN.replace("true\n", "true\n\n  \n,,,,,\n"),
    "title": "Members, 2022\n\n" + CLEAN,
    "padded title": "Members,,,,,\n,,,,,\n" + CLEAN,
    "separator line": "sep=;\n" + written(sep=";"),
    "dashes for units": CLEAN.replace("member\n", "member\n,,-,-,,\n"),
    "closing separator": CLEAN.replace("\n", ",\n"),
    "tabs": written(sep="\t"),
    "bars": written(sep="|"),
    "all quoted": written(quoting=1),
    "spaces": written(quoting=1).replace('","', '", "').replace("age", "age "),
    "decimal commas": written(sep=";", decimal=","),
    "thousands points": written(sep=";", decimal=",").replace("1200", "1.200").replace("15000", "15.000"),
    "thousands commas": CLEAN.replace("1200.5", '"1,200.5"').replace("15000.0", '"15,000"'),
    "currency": written(float_format="$%.2f"),
    "separate accents": unicodedata.normalize("NFD", CLEAN),
    **{f"missing as {word}": written(na_rep=word) for word in ["NA", "n/a", "?", "NULL", "None", "-", "nan"]},
    **{form: written(date_format=form) for form in ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y"]},
}


@pytest.mark.parametrize("variant", SAME_TABLE)
def test_ways_of_saving_give_the_clean_table(read, variant):
    pd.testing.assert_frame_equal(read(SAME_TABLE[variant]), EXPECTED)


def test_compressed_and_other_encodings(read):
    pd.testing.assert_frame_equal(read(gzip.compress(CLEAN.encode()), "TABLE.CSV.GZ"), EXPECTED)
    for encoding in ("cp1252", "utf-16", "utf-16-le"):
        pd.testing.assert_frame_equal(read(CLEAN.encode(encoding), encoding=encoding), EXPECTED)
        with pytest.raises(ValueError, match="encoding="):
            read(CLEAN.encode(encoding))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (CLEAN + "a,1,2,3,2020-01-01,true,extra\n", "extra' has 7 cell"),
        (CLEAN + "a,1\n", "'a,1' has 2 cell"),
        ('a,b\n1,"open\n2,x\n3,y\n', "never closed"),
        ("a,b,a\n1,2,3\n", "several columns named 'a'"),
        ("5.1,3.5,1.4,setosa\n4.9,3.0,1.4,setosa\n", "header_line=0"),
        ("a,b\nx,1\ny,2\nz,4\nTotal,7\n", "totals"),
        ("a,b\nkg,cm\n1,2\n3,4\n", "'a' holds 'kg' in row 1"),
        (b"PK\3\4...", "workbook"),
        (b"PAR1 and no more", "damaged"),
        ("a,b\n" + "x,1\n" * 5000 + "x,2,3\n", "'x,2,3' has 3"),
        (b"a,b\n" + b"x,1\n" * 50_000 + b"\xe9,2\n", "encoding="),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_faulty_files_name_the_cause(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_headers(read):
    assert read("1,2\n3,4\n", header_line=0).to_dict("list") == {"x0": [1, 3], "x1": [2, 4]}
    assert read("p,q\n7,2\n3,4\n", header_line=2).to_dict("list") == {"7": [3], "2": [4]}
    assert list(read("land,2019,2020,2021\nx,1,5,2\n")) == ["land", "2019", "2020", "2021"]
    assert list(read(",a\n0,5\n1,6\n")) == ["x0", "a"]
    assert read("a;b\n1,5;2,5\n3,5;4,5\n").to_dict("list") == {"a": [1.5, 3.5], "b": [2.5, 4.5]}
    assert read("a\nx;y\nz\nw\n")["a"].tolist() == ["x;y", "z", "w"]
    assert read("a,b").shape == (0, 2)


def test_numbers_are_read_to_the_last_bit(column):
    values = np.random.default_rng(0).standard_normal(2000) * 10.0 ** np.arange(-100, 100).repeat(10)
    assert column(*values.tolist()).tolist() == values.tolist()
    assert column(2**53 + 1, "", "+5").tolist() == [2**53 + 1, pd.NA, 5]
    assert column("5%", "12.5 %").tolist() == [5, 12.5]


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "12", "345"],
        [*map(str, range(99_999, 95_000, -1)), "02134"],
        ["12345678901234567890123", "12345678901234567890124"],
        ["0x1F", "0x20"],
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


def test_columns_and_types(read):
    frame = read(CLEAN, columns=["AGE", "code", "name"], types={"age": "text", "code": "number", "name": "skip"})
    assert frame.to_dict("list") == {"AGE": ["31", "45", "27", "52"], "code": [7, 12, 345, 7]}
    with pytest.raises(ValueError, match=r"no column 'incme'\. Did you mean 'income'"):
        read(CLEAN, types={"incme": "text"})
    for kind in ("number", "boolean", "date", "duration"):
        with pytest.raises(ValueError, match=f"'name' holds 'José' in row 1, among {kind}s"):
            read(CLEAN, types={"name": kind})
        assert read("a,b\n,1\n", types={"a": kind})["a"].isna().all()


def test_parquet_keeps_its_types(read):
    frame = EXPECTED.assign(grade=pd.Categorical(list("baab"), list("cba")), flag=pd.array([True, None, False, True]))
    pd.testing.assert_frame_equal(read(frame.set_axis([9, 4, 7, 1]).to_parquet(), "table.bin"), frame)
    other = pd.DataFrame({"price": [Decimal("0.30")], "day": [dt.date(2020, 1, 2)], "n": ["5"], "zip": [12]})
    frame = read(other.to_parquet(), "table.parquet", types={"n": "number", "zip": "text"})
    assert frame.iloc[0].tolist() == [0.3, pd.Timestamp("2020-01-02"), 5, "12"]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("rows", ['1,"open,2\n3,x,4\n5,"again,6', '3,",4\n5,",6', '"1,x,2\n\n3",y,4', '1,x,"2\n3,y,4"'])
def test_two_stray_quotes_never_merge_rows(read, rows, end):
    content = f"a,b,c\n{rows}\n".replace("\n", end)
    with pytest.raises(ValueError, match=r"Stray quotes.*multiline=True"):
        read(content)
    assert len(read(content, multiline=True)) == 1


def test_cells_of_several_lines_need_no_option(column):
    cells = ["1 High St, Flat 2\nLeeds", "2 Low St\nYork", "3 Mid St\nHull, UK"]
    assert column(*cells).tolist() == cells


@pytest.mark.parametrize(
    "cells",
    [
        [1.5, 2.5, "tbd", 4, "x1"],
        *([*range(30), *map(form.format, range(10, 30))] for form in ["({}.50)", "{}.50-", "<0.{}", "1,{},000"]),
        [*range(30), "#DIV/0!", "#VALUE!", "#REF!", "#NAME?"],
    ],
    ids=lambda cells: cells[-1],
)
def test_several_odd_cells_never_turn_numbers_into_categories(column, cells):
    with pytest.raises(ValueError, match="among numbers"):
        column(*cells)


def test_repeated_headers_and_rules_are_no_rows(read):
    expected = {"a": ["x", "a"], "b": ["b", "v"]}
    assert read("\ufeffa,b\nx,b\n\ufeffa,b\na,v\n").to_dict("list") == expected
    assert read("a,b\n-,----\nx,b\na,v\n").to_dict("list") == expected


def test_padded_notes_are_not_taken_for_the_header(read):
    content = "Report,Sales,\nOwner,Ann,\n,,\na,b,c\nu,v,x\n"
    with pytest.raises(ValueError, match="header_line=4"):
        read(content)
    assert list(read(content, header_line=4)) == ["a", "b", "c"]


def test_more_spellings_of_times_and_thousands(column):
    assert column("01/02/2024 10:00", date_format="%d/%m/%Y")[0] == pd.Timestamp(2024, 2, 1, 10)
    assert column("2024-01-01 10:00:00 UTC")[0] == pd.Timestamp("2024-01-01 10:00", tz="UTC")
    assert column("1\N{RIGHT SINGLE QUOTATION MARK}200.50")[0] == 1200.5


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("shop,sales\na,1\nb,2\nc,4\nd,8\nTotal,15\n,\nSource: tills,\n", "totals"),
        ('{"a": 1, "b": 2}\n{"a": 3, "b": 4}\n', "JSON"),
    ],
)
def test_what_only_looks_like_rows_of_data_is_refused(tmp_path, text, cause):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(ValueError, match=cause):
        read_table(tmp_path / "table.csv")


def zipped(**members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


PACKERS = {
    "plain": bytes,
    "gzip": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda content: pa.compress(content, "zstd", asbytes=True),
    "zip": lambda content: zipped(table=content),
}


@pytest.mark.parametrize("packer", PACKERS)
def test_each_format_comes_compressed_from_standard_input(read, monkeypatch, packer):
    EXPECTED.to_excel(workbook := io.BytesIO(), index=False)
    for content in (CLEAN.encode(), EXPECTED.to_parquet(), workbook.getvalue()):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(PACKERS[packer](content))))
        pd.testing.assert_frame_equal(read_table("-"), EXPECTED)
    assert read(PACKERS[packer](b"@relation r\n@attribute a real\n@data\n1\n"))["a"].tolist() == [1]
    if packer != "plain":
        with pytest.raises(ValueError, match=r"damaged|cannot be unpacked"):
            read(PACKERS[packer]("\n".join(["a", *map(str, range(50_000))]).encode())[:-30])


def test_an_archive_of_several_files_is_refused(read):
    with pytest.raises(ValueError, match="holds 2 files"):
        read(zipped(a=CLEAN, b=CLEAN))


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


def test_quotes_after_backslashes(read):
    rows = '"say \\"hi\\", Jo",\\N\n"C:\\data\\\\",2\n'
    for frame in (read("a,b\n" + rows), read("a,b\n" + "x,1\n" * 9000 + rows, escape="\\")[-2:]):
        assert frame["a"].tolist() == ['say "hi", Jo', "C:\\data\\"]
        assert frame["b"].isna().tolist() == [True, False]
    for late in (rows, '"5\\" pipe",1\n'):
        with pytest.raises(ValueError, match="escape="):
            read("a,b\n" + "x,1\n" * 9000 + late)
    cells = ["C:\\data\\", '{"a": "say \\"hi\\""}', 'run "C:\\x.exe"']
    assert read(pd.DataFrame({"a": cells, "b": 1}).to_csv(index=False, quoting=1))["a"].tolist() == cells


@pytest.mark.parametrize(
    "rows",
    ["sunny,hot,no\nrain,mild,yes\nsunny,mild,no\nrain,hot,yes\nrain,hot,no\n", "2024-01-31,x\n2024-02-01,y\n" * 5],
)
def test_a_first_row_of_words_may_be_data_too(read, rows):
    with pytest.raises(ValueError, match="header_line=0"):
        read(rows)
    assert len(read(rows, header_line=0)) == rows.count("\n")


@pytest.mark.parametrize("note", ["# by Ann, 2024", "# a, b, c", "# one, two, three, four\n# more", "Sales, north"])
def test_notes_with_commas_above_the_header(read, note):
    assert read(f"{note}\na,b,c\n1,x,2\n3,y,4\n").to_dict("list") == {"a": [1, 3], "b": ["x", "y"], "c": [2, 4]}


def test_names_in_a_comment_and_a_note_above_words(read):
    assert list(read("# made, by, hand\n# a,b\n1,2\n3,4\n")) == ["# a", "b"]
    with pytest.raises(ValueError, match="header_line=2"):
        read("Sales, north\na,b,c\nu,v,w\nx,y,z\n")


def test_a_row_longer_than_a_block(tmp_path):
    (path := tmp_path / "table.csv").write_text("a,b\n" + "x,1\n" * 50_000 + "y" * 200_000 + ",2\nz,3\n")
    assert pd.concat(read_batches(path, batch_bytes=1))["b"].tolist() == [1] * 50_000 + [2, 3]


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
    for types in (None, {"Order date": "date"}):
        with pytest.raises(ValueError, match=r"'44634.5' in row 2.*2022-03-14.*excel-date"):
            read(content, types=types)
    for saved in (content, read(content, types={"Order date": "number"}).to_parquet()):
        frame = read(saved, types={"Order date": "excel-date"})
        pd.testing.assert_series_equal(frame["Order date"], pd.Series(pd.to_datetime(days), name="Order date"))
        assert frame["salary"].tolist() == [41000, 42000, 43000]
    with pytest.raises(ValueError, match="20240101, which is no spreadsheet's number"):
        read("day,n\n20240101,1\n", types={"day": "excel-date"})


def test_dates_in_a_given_format_are_not_taken_for_words(column):
    days = pd.date_range("2024-01-01", periods=30)
    assert column(*days.strftime("%A %d %B %Y"), date_format="%A %d %B %Y").tolist() == list(days)


def test_a_failed_formula_is_no_hole(read):
    rows = [["x", "y"], *([n, "a"] for n in range(9))]
    with pytest.raises(ValueError, match="'#DIV/0!' in row 10, among numbers"):
        read(workbook_of(Data=[*rows, ["#DIV/0!", "b"]]))
    assert read(workbook_of(Data=[*rows, ["#N/A", "b"]]))["x"].isna().sum() == 1


def test_every_cell_can_be_changed(read):
    table = EXPECTED.assign(took=pd.to_timedelta([1, 2, 3, 4], "h"), fee=["$1", "$2", "$3", "$4"])
    typed = table.astype({"name": "category"}).to_parquet()
    for frame in (read(table.to_csv(index=False), types={"name": "label"}), read(typed)):
        for name in frame:
            frame.loc[0, name] = frame.loc[2, name]
        assert frame.loc[0].tolist() == frame.loc[2].tolist()
