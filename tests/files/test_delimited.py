import unicodedata

import numpy as np
import pandas as pd
import pytest

from fastmine import read_table
from tests.files.samples import CLEAN, EXPECTED, read_batches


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
    "many comments": "# Members, by year\n#\n" * 60 + CLEAN,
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


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (CLEAN + "a,1,2,3,2020-01-01,true,extra\n", "extra' has 7 cell"),
        (CLEAN + "a,1\n", "'a,1' has 2 cell"),
        ('a,b\n1,"open\n2,x\n3,y\n', "never closed"),
        ("a,b,a\n1,2,3\n", "several columns named 'a'"),
        ("5.1,3.5,1.4,setosa\n4.9,3.0,1.4,setosa\n", "header_line=0"),
        ("a,b\nx,1\ny,2\nz,4\n,7\n", "totals"),
        ('{"a": 1, "b": 2}\n{"a": 3, "b": 4}\n', "JSON"),
        ("a  b  c\n1  2  3\n4  5  6\n7     9\n1  2  3\n", "has 2 cell"),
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


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("rows", ['1,"open,2\n3,x,4\n5,"again,6', '1,"two,2\n3,5" pipe,4'])
def test_two_stray_quotes_never_merge_rows(read, rows, end):
    with pytest.raises(ValueError, match="merges rows"):
        read(f"a,b,c\n{rows}\n".replace("\n", end))


@pytest.mark.parametrize("cell", ["x,2\n3,y", "x,2\n\n3,y", "first\n\nSource: the second"])
def test_a_quoted_cell_may_look_like_rows_or_a_footer(read, cell):
    content = f'a,b\n1,"{cell}"\n'
    assert read(content).to_dict("list") == {"a": [1], "b": [cell]}
    with pytest.raises(ValueError, match="several lines"):
        read(content, multiline=False)


def test_cells_of_several_lines_need_no_option(column):
    cells = ["1 High St, Flat 2\nLeeds", "2 Low St\nYork", "3 Mid St\nHull, UK"]
    assert column(*cells).tolist() == cells


def test_repeated_headers_and_rules_are_no_rows(read):
    expected = {"a": ["x", "a"], "b": ["b", "v"]}
    assert read("\ufeffa,b\nx,b\n\ufeffa,b\na,v\n").to_dict("list") == expected
    assert read("a,b\n-,----\nx,b\na,v\n").to_dict("list") == expected


def test_padded_notes_are_not_taken_for_the_header(read):
    content = "Report,Sales,\nOwner,Ann,\n,,\na,b,c\nu,v,x\n"
    with pytest.raises(ValueError, match="header_line=4"):
        read(content)
    assert list(read(content, header_line=4)) == ["a", "b", "c"]


@pytest.mark.parametrize(
    "footer",
    [
        "Total,15\n,\nSource: tills,\n",
        "Grand total,15\n,\n,\n",
        "\nSales by shop, north, 2020-2024\n",
        ",\nUnits sold,",
        "\nAs counted at the tills\nRounded to whole units\n\n",
        "(4 rows)\n",
        "# end of export\n",
        "```\n",
    ],
)
def test_footers_are_no_rows(read, footer):
    assert read("shop,sales\na,1\nb,2\nc,4\nd,8\n" + footer)["sales"].tolist() == [1, 2, 4, 8]


@pytest.mark.parametrize("last", ["Total,16", "New York,", ",9", "#5,3"])
def test_records_that_resemble_footers_stay(read, last):
    assert len(read(f"shop,sales\na,1\nb,2\nc,4\nd,8\n{last}\n")) == 5


@pytest.mark.parametrize(
    "content",
    [
        'n x town\n1 2.5 "New York"\n20 -3 Hull\n',
        '# towns\n  n     x  town\n  1   2.5  "New York"\n\n 20    -3  Hull  \n',
        'n x town\n1 2,5 "New York"\n20 -3,0 Hull\n',
        "n    x     town\n1    2.5   New York\n20   -3    Hull\n",
        'n   x\ttown\n1   2.5\t"New York"\n20  -3\t"Hull"\n',
    ],
)
def test_columns_between_spaces(read, content):
    assert read(content).to_dict("list") == {"n": [1, 20], "x": [2.5, -3], "town": ["New York", "Hull"]}


@pytest.mark.parametrize("cells", [["name", "Ann Lee", "Bo Chan"], ["full name", "Ann Lee"], ["at", "12 High St"]])
def test_one_column_may_hold_spaces(read, cells):
    assert read("\n".join(cells)).to_dict("list") == {cells[0]: cells[1:]}


@pytest.mark.parametrize("form", ["%d %b %Y", "%B %d %Y"])
def test_one_column_of_dates_is_not_split_at_its_spaces(read, form):
    days = pd.date_range("2024-01-20", periods=15)
    assert read("\n".join(["Date of birth", *days.strftime(form)]))["Date of birth"].tolist() == days.tolist()


@pytest.mark.parametrize("top", ["|test rows\n", "Readings\n\n", "# a, b\n", "% by Ann, Bo, Cy\n"])
def test_notes_above_a_file_without_names(read, top):
    assert read(top + "1,x\n2,y\n3,z\n", names=["n", "c"]).to_dict("list") == {"n": [1, 2, 3], "c": list("xyz")}


def test_empty_rows_may_be_kept_but_blank_lines_are_no_rows(read):
    assert len(read("a,b\n,\n1,2\n\n , \n3,4\n\n", skip_empty_rows=False)) == 4
    with pytest.warns(UserWarning, match="ends in 2 empty row"):
        assert len(read("a,b\n,\n1,2\n\n , \n3,4\n,\n,\n\n", skip_empty_rows=False)) == 6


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


@pytest.mark.parametrize("footer", [",\nSales,", "\nSales of kettles, monthly", "Exported by Ann"])
def test_words_under_a_column_of_dates_are_a_footer(read, footer):
    assert read(f"month,n\n2020-01,1\n2020-02,3\n{footer}\n")["n"].tolist() == [1, 3]


def test_row_numbers_as_r_writes_them(read):
    assert read('"a" "b"\n"1" 3 4\n"2" 5 6\n').to_dict("list") == {"x0": [1, 2], "a": [3, 5], "b": [4, 6]}


def test_blank_lines_in_one_column(read):
    assert read('a\n1\n""\n\n  \n4\n')["a"].isna().tolist() == [False, True, False]


def test_a_long_file_of_cells_with_several_lines(tmp_path):
    frame = pd.DataFrame({"n": range(60_000), "text": 'say "hi",\n"then", go\n,' * 3 + "end"})
    frame.to_csv(path := tmp_path / "table.csv", index=False)
    pd.testing.assert_frame_equal(read_table(path), frame)


@pytest.mark.parametrize("separator", [" ", "\t", ";"])
def test_row_names_as_r_writes_them(read, separator):
    frame = pd.DataFrame({"a": [3, 5], "b": [4, 6]}, ["Old Town", "Docks"])
    content = frame.to_csv(sep=separator, index_label=False, quoting=2)
    assert read(content).to_dict("list") == frame.reset_index(names="x0").to_dict("list")


def test_a_stray_comma_in_each_row_makes_no_row_names(read):
    with pytest.raises(ValueError, match="has 3 cell"):
        read("name,price\nAnn,1,5\nBo,2,25\n")


@pytest.mark.parametrize(
    ("content", "last"),
    [
        ("a b c\n1 2 x\n3  y\n", {"a": 3, "c": "y"}),
        ("a b\n1 2\n3 4\n5 NA\nNA NA\n7 8\nNA NA\n", {}),
        ('a   b\n1   "Lee, Ann"\n2   "Wu, Cy"\n', {"a": 2, "b": "Wu, Cy"}),
        ("Answers to the survey\n\nage sex\n31 f\n45 m\n", {"age": 45, "sex": "m"}),
        ("sky air play\n" + "sunny hot no\nrain mild yes\n" * 5, {"sky": "rain", "air": "mild", "play": "yes"}),
        ("# a b\n1.5 0.5\n# look again\n2.5 3.5\n", {"# a": 2.5, "b": 3.5}),
    ],
    ids=["empty cell", "missing values", "quoted commas", "title", "words", "names in a comment"],
)
def test_more_files_between_spaces(read, content, last):
    assert read(content).iloc[-1].dropna().to_dict() == last


@pytest.mark.parametrize("footer", ["\nEND\n", ",\n*provisional,\n", ",\n出典・総務省,\n", "#checked\n", "\x1a"])
def test_footers_without_spaces(read, footer):
    assert read("shop,sales\na,1\nb,2\nc,4\n" + footer)["sales"].tolist() == [1, 2, 4]


@pytest.mark.parametrize("last", ["New York,", ",very good", "Hull,"])
def test_a_sparse_record_under_an_empty_one_is_no_footer(read, last):
    assert len(read(f"town,mark\nNew York,good\nYork,bad\nNew York,bad\n,\n{last}\n", skip_empty_rows=False)) == 5


def test_three_rising_years_are_names(read):
    assert list(read("land,1990,2005,2010\nx,1.5,5,1\ny,2.5,3,2\n")) == ["land", "1990", "2005", "2010"]
    with pytest.raises(ValueError, match="looks like data"):
        read("Ann,1990,2005\nBo,1985,2001\nCy,1999,2003\n")


@pytest.mark.parametrize("n_full", [0, 500])
def test_empty_cells_between_single_spaces(read, n_full):
    frame = pd.DataFrame({"a": 1, "b": [2.5] * n_full + [None, None, 3.5], "c": 'Lee, "Ann"'})
    pd.testing.assert_frame_equal(read(frame.to_csv(sep=" ", index=False)), frame)


def test_one_name_above_row_numbers_is_no_title(read):
    assert read('"suit"\n"1"\t"club"\n"2"\t"spade"\n').to_dict("list") == {"x0": [1, 2], "suit": ["club", "spade"]}


def test_blocks_are_never_cut_inside_quotes(tmp_path, monkeypatch):
    monkeypatch.setattr("fastmine.files.formats.delimited._LEAST_BLOCK", 16)
    written = {
        '5" pipe': '5" pipe',
        '"\n"': None,
        '"a,\n""b"",\n"': 'a,\n"b",',
        '""': None,
        '"x\r\n,y"': "x\r\n,y",
        "z": "z",
    }
    cells = np.random.default_rng(0).choice(list(written), (300, 2))
    (path := tmp_path / "table.csv").write_bytes(("a,b,n\n" + "".join(f"{a},{b},1\n" for a, b in cells)).encode())
    frames = read_batches(path, batch_bytes=1, separator=",", header_line=1)
    assert len(frames) > 100
    assert pd.concat(frames)[["a", "b"]].fillna("").to_numpy().tolist() == [
        [written[cell] or "" for cell in row] for row in cells
    ]


def test_a_quoted_cell_is_no_comment(read):
    assert read('a, "b"\nx, "y"\n"# 5", "z"\nu, "v"\n')["a"].tolist() == ["x", "# 5", "u"]


def test_a_repeated_header_of_years_is_no_row(read):
    rows = "2019,2020,2021\n" + "1,5,2\n" * 300
    assert len(read(rows + rows)) == 600


def test_one_column_of_plain_numbers(read):
    assert read("a\n1\n\n4\n")["a"].tolist() == [1, 4]


def test_a_code_right_after_the_byte_order_mark(read):
    assert read("\ufeff007,1\n123,2\n", header_line=0)["x0"].tolist() == ["007", "123"]


def test_a_row_of_words_for_missing_values_is_not_empty(read):
    assert read("a,b\n1,2.5\nNA,NA\n,\n3,NA\n").fillna(0).to_dict("list") == {"a": [1, 0, 3], "b": [2.5, 0, 0]}


@pytest.mark.parametrize("late", ["7 8", " 7 8", "7  8", "7 8 ", "7\t8", "# 1\n7 8"])
def test_single_spaces_may_give_way_to_others(read, late):
    frame = read("a b\n" + "10 20\n" * 2000 + late + "\n10 20\n")
    assert frame.sum().tolist() == [20_017, 40_028]


@pytest.mark.parametrize(("gap", "word"), [(", ", "x"), (",", '\\"x')])
@pytest.mark.parametrize("below", ["3,y\n4,z\n", '3,"y"\n4,z\n'])
def test_an_open_quote_swallows_no_rows_in_other_dialects(read, gap, word, below):
    top = f'a{gap}b\n1{gap}"{word}"\n2{gap}"two\n{word}'
    with pytest.raises(ValueError, match="never closed"):
        read(f"{top}\n{below}")
    assert read(f'{top}"\n{below}')["a"].tolist() == [1, 2, 3, 4]


def test_quotes_between_spaces_never_span_lines(read):
    assert len(read("a b c\n" + "1 2 x\n" * 200 + '1 2 "\n3 4 "\n5 6 x\n')) == 203


@pytest.mark.parametrize(("n_above", "escape"), [(1, None), (500, "\\")])
def test_backslashes_between_spaces_as_r_writes_them(read, n_above, escape):
    content = '"n" "text"\n' + '1 "x"\n' * n_above + '2 "say \\"hi\\" twice"\n'
    assert read(content, escape=escape)["text"].iloc[-1] == 'say "hi" twice'
