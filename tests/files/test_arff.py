import numpy as np
import pandas as pd
import pytest
from scipy.io import arff

from fastmine import read_table

HEADER = r"""% A comment
@RELATION 'all kinds'

@attribute 'net weight' REAL % in kg
@attribute colour {red, 'light, blue', "it's", '?', unused}
@ATTRIBUTE note string
@attribute seen date "dd/MM/yyyy 'at' HH:mm"
@data
"""


@pytest.fixture
def read(tmp_path):
    def read(text, name="table.arff"):
        (tmp_path / name).write_bytes(text.encode())
        return read_table(tmp_path / name)

    return read


@pytest.mark.parametrize(("newline", "name"), [("\n", "table.ARFF"), ("\r\n", "table.txt")])
def test_quotes_comments_dates_holes_and_sparse_rows(read, newline, name):
    rows = r"""1.5,red,007,'01/02/2020 at 10:30'
    % between rows

    -2e3 , 'light, blue' , 'a\'b\n50\% {x}' , ? % after a row
?,?,?,?
3,'?','?',?,{1}
{1 'it\'s', 2 汉}
{0 4}
"""
    declared = ["red", "light, blue", "it's", "?", "unused"]
    expected = {
        "net weight": [1.5, -2000, np.nan, 3, 0, 4],
        "colour": pd.Categorical(["red", "light, blue", None, "?", "it's", "red"], declared),
        "note": ["007", "a'b\n50% {x}", None, "?", "汉", ""],
        "seen": pd.to_datetime(["2020-02-01 10:30", None, None, None, *["1970-01-01 00:00"] * 2]).as_unit("us"),
    }
    pd.testing.assert_frame_equal(read((HEADER + rows).replace("\n", newline), name), pd.DataFrame(expected))


def test_the_default_date_format_and_no_rows(read):
    assert read("@relation r\n@attribute d date\n@data\n2020-01-02T03:04:05")["d"][0] == pd.Timestamp("20200102T030405")
    assert read(HEADER).shape == (0, 4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "1,green,a,?", "Line 9 .* 'colour' the value 'green'"),
        (HEADER + "1,red,a,?\nx,red,a,?", "Line 10 .* 'x', not a number"),
        (HEADER + "1,red,a,2020", "not a date"),
        (HEADER + "1,red,a", "3 values for 4"),
        (HEADER + "1,'red,a,?", "never closed"),
        (HEADER + "{4 1}", "below 4"),
        (HEADER + "1,red,a,?,{2.5}", "weight"),
        (HEADER.replace("@data", ""), "no @data"),
        (HEADER.replace("string", "relational"), "'relational'"),
        (HEADER.replace("unused", "red"), "each value of 'colour' once"),
    ],
    ids=lambda value: value[-20:],
)
def test_faults_name_their_line(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


@pytest.mark.parametrize("name", ["iris", "diabetes", "labor", "vote", "cpu.with.vendor", "segment-test"])
def test_wekas_files_agree_with_scipys_reader(reference_data, name):
    path = reference_data / "arff" / f"{name}.arff"
    frame, (rows, header) = read_table(path), arff.loadarff(path)
    assert list(frame) == header.names()
    for column in frame:
        kind, declared = header[column]
        if kind == "numeric":
            np.testing.assert_array_equal(frame[column], rows[column])
        else:
            assert list(frame[column].cat.categories) == [value.strip(" '") for value in declared]
            assert frame[column].astype(object).fillna("?").tolist() == [v.decode().strip("'") for v in rows[column]]


def test_only_ascii_spaces_separate(read):
    frame = read("@relation r\n@attribute town {Le\u00a0Mans,Pau}\n@data\nLe\u00a0Mans\n")
    assert frame["town"].tolist() == ["Le\u00a0Mans"]


def test_the_halves_of_a_rare_character_are_joined(read):
    assert read("@relation r\n@attribute a string\n@data\n'\\ud83d\\ude00'\n")["a"][0] == "\U0001f600"


def test_sparse_rows_cannot_claim_any_amount_of_memory(read):
    header = "".join(f"@attribute a{index} real\n" for index in range(2000))
    with pytest.raises(ValueError, match="at most 100,000,000 cells"):
        read(f"@relation r\n{header}@data\n" + "{}\n" * 50_001)


@pytest.mark.parametrize("cell", ["1e3", "+2", "?", "NaN", "nan", "inf", "1_0", "0x10", "x", "1,2"])
def test_plain_rows_are_read_as_quoted_ones_are(tmp_path, cell):
    def outcome(word):
        path.write_text(f"@relation r\n@attribute n real\n@attribute w {{b,a}}\n@data\n1,{word}\n\n{cell},?\n")
        try:
            return read_table(path).to_json()
        except ValueError as error:
            return str(error)

    path = tmp_path / "table.arff"
    assert outcome("a") == outcome("'a'")


@pytest.mark.parametrize("field", ["z", "Z", "XXX"])
@pytest.mark.parametrize("time", ["12:00 UTC", "14:30 +0230", "13:00 GMT+01:00", "13:00 CET"])
def test_zones_by_name_or_offset(tmp_path, field, time):
    content = f"@relation r\n@attribute at date 'yy-MM-dd HH:mm {field}'\n@data\n'50-01-02 {time}'\n?\n"
    (tmp_path / "t").write_text(content)
    assert read_table(tmp_path / "t", first_year=1940)["at"][0] == pd.Timestamp("1950-01-02 12:00Z")
