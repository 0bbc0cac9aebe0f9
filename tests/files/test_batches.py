import gzip
import re
import tempfile

import pandas as pd
import pytest

from fastmine import read_table
from fastmine.files.options import ReadOptions
from fastmine.files.tables import TableFile
from tests.files.samples import read_batches

N_ROWS = 12_000
# What most rows hold, what the last rows hold, and the dtype of the whole column.
COLUMNS = {
    "whole": ("{i}", "5", "int64"),
    "late fraction": ("{i}", "0.5", "float64"),
    "late missing value": ("{i}", "None", "float64"),
    "late long": ("{i}", str(2**53 + 1), "int64"),
    "late thousands": ("{i}.5", "1,200.25", "float64"),
    "late codes": ("{i}", "007", "str"),
    "late values": ("", "x", "str"),
    "late dates": ("", "31/01/2024", "datetime64[us]"),
    "late day first": ("01/02/2024", "31/01/2024", "datetime64[us]"),
    "late word": ("NA", "Namibia", "str"),
    "late missing flag": ("true", "", "boolean"),
    "late time": ("2024-01-31", "2024-01-31 10:30:00.123456789", "datetime64[ns]"),
    "zoned": ("2024-01-31T10:00:00+01:00", "?", "datetime64[us, UTC]"),
    "clock": ("08:30", "5:15 PM", "timedelta64[us]"),
    "lines": ("a\nb {i}", "NULL", "str"),
}


def write(path, columns, n_late=2):
    cells = {
        name: [usual.format(i=i) for i in range(N_ROWS - n_late)] + [late] * n_late
        for name, (usual, late, *_) in columns.items()
    }
    pd.DataFrame(cells).to_csv(path, index=False)
    return path


@pytest.mark.parametrize("name", ["table.csv", "table.csv.gz"])
def test_batches_have_the_types_of_the_whole_file(tmp_path, name):
    path = write(tmp_path / name, COLUMNS)
    whole, frames = read_table(path), read_batches(path)
    assert whole.dtypes.astype(str).replace("object", "str").to_dict() == {
        name: dtype for name, (*_, dtype) in COLUMNS.items()
    }
    assert whole["late day first"][0] == pd.Timestamp("2024-02-01")
    assert len(frames) >= 10
    assert all(frame.dtypes.equals(whole.dtypes) for frame in frames)
    pd.testing.assert_frame_equal(pd.concat(frames, ignore_index=True), whole, check_exact=True)


@pytest.mark.parametrize(
    "cells",
    [("{i}", "about 3"), ("{i}", "07"), ("{i}", "5%"), ("{i}.5", "2,5"), ("2024-01-31", "soon"), ("x", '5\\ inch"')],
    ids=lambda cells: cells[1],
)
def test_batches_raise_the_errors_of_the_whole_file(tmp_path, cells):
    path = write(tmp_path / "table.csv", {"x": cells, "padding": ("a" * 50, "b")}, n_late=1)
    with pytest.raises(ValueError, match=re.escape(repr(cells[1]))) as whole:
        read_table(path)
    with pytest.raises(ValueError, match=re.escape(str(whole.value))):
        read_batches(path)


def test_the_commonest_spelling_is_that_of_the_whole_file(tmp_path):
    path = write(tmp_path / "table.csv", {"x": ("NEW  york.", "New York"), "padding": ("a" * 50, "b")}, n_late=7000)
    assert set(pd.concat(read_batches(path, types={"x": "caseless"}))["x"]) == {"New York"}


def test_totals_are_found_across_batches(tmp_path):
    path = write(tmp_path / "table.csv", {"shop": ("a" * 50, "Total"), "n": ("2.5", str(2.5 * (N_ROWS - 1)))}, n_late=1)
    for content in (path.read_bytes(), path.read_bytes().translate(bytes.maketrans(b",.", b";,")) + b";\n" * 10**4):
        path.write_bytes(content)
        assert sum(map(len, read_batches(path))) == len(read_table(path)) == N_ROWS - 1


def test_options_apply_and_temporary_files_go(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")  # the pool may hold on to a cancelled task for a moment
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    (path := tmp_path / "table").write_bytes(gzip.compress("é;b;c\n1,5;2;3\n".encode("utf-16")))
    batches = read_batches(path, types={"b": "text", "c": "skip"})
    assert [frame.to_dict("list") for frame in batches] == [{"é": [1.5], "b": ["2"]}]
    assert list(scratch.iterdir()) == []


def test_a_file_that_changes_is_noticed(tmp_path):
    (path := tmp_path / "table.csv").write_text("a,b\n1,2\n")
    table = TableFile(path, ReadOptions(), 1 << 16)
    table.settle()
    (tmp_path / "new.csv").write_text("a,b\n3,4\n")
    (tmp_path / "new.csv").replace(path)
    with pytest.raises(ValueError, match="changed"):
        list(table.batches())


LATE_LINES = [
    *(
        f"{cell},1.5,a"
        for cell in ["007", " 07", "0x1F", "-0x1F", "+5", " 5 ", " ", "", "NA", "2.5", "1e3", 2**53 + 1, 2**64]
    ),
    *(
        f"1,{cell},a"
        for cell in [
            "01.5",
            2**64,
            "+1.5",
            "-",
            " 2.5",
            "",
            "nan",
            "NAN",
            "inf",
            "1e999",
            "5.",
            ".5",
            "0x1p3",
            "1_0",
            "1.5d",
            "5%",
            '"2.5"',
        ]
    ),
    *[
        "",
        ",,",
        " ",
        ",",
        "1,2",
        "NA,NA,NA",
        "n,2024,word",
        '1,2,"a\nb"',
        '1,2,"open',
        "1,2,\udce9",
        "1,2, b ",
        "1,2,a\r3,4,b",
    ],
]


@pytest.mark.parametrize(("marks", "end"), [(",.", "\n"), (";,", "\r\n")])
def test_arrow_converts_a_block_as_the_rules_would(tmp_path, monkeypatch, marks, end):
    def outcome(late):
        text = end.join(["Title", "", "n,share,word", *rows, late, *rows[:50]])
        (path := tmp_path / "table").write_bytes(
            text.translate(str.maketrans(",.", marks)).encode(errors="surrogateescape")
        )
        try:
            frame = read_table(path)
        except ValueError as error:
            return str(error)
        return frame.dtypes.to_dict(), pd.util.hash_pandas_object(frame).tolist()

    monkeypatch.setattr("fastmine.files.formats.delimited._LEAST_BLOCK", 1000)
    monkeypatch.setattr("fastmine.files.cells.columns._LEAST_BLOCK_BYTES", 0)
    rows = [f"{i},{i % 7 / 4},a" for i in range(200)]
    by_arrow = list(map(outcome, LATE_LINES))
    monkeypatch.setattr("fastmine.files.formats.delimited._plain_types", lambda *_: {})
    assert list(map(outcome, LATE_LINES)) == by_arrow
    monkeypatch.setattr("fastmine.files.cells.numerals.Numbers._are_plain", lambda *_: False)
    for late, expected in zip(LATE_LINES, by_arrow, strict=True):
        assert outcome(late) == expected, late


@pytest.mark.parametrize("top", ["", "---,---\n", "\n\n-,\n", ",\n"], ids=len)
@pytest.mark.parametrize("n_rows", [0, 20_000])
def test_a_rule_under_the_header_is_left_out(tmp_path, top, n_rows):
    (path := tmp_path / "table.csv").write_text("n,word\n" + top + "12,ab\n" * n_rows)
    expected = {"n": [12] * n_rows, "word": ["ab"] * n_rows}
    assert read_table(path, types={"word": "label"}).to_dict("list") == expected
    assert sum(map(len, read_batches(path))) == n_rows


@pytest.mark.parametrize("late", ["5", "", "2.5", "NA", "007", str(2**53 + 1)])
def test_batches_of_plain_numbers_are_those_of_the_whole_file(tmp_path, late):
    path = write(tmp_path / "table.csv", {"n": ("1{i}", late), "x": ("{i}.5", "7"), "word": ("a", "b")})
    whole, frames = read_table(path), read_batches(path)
    assert len(frames) > 1
    assert all(frame.dtypes.equals(whole.dtypes) for frame in frames)
    pd.testing.assert_frame_equal(pd.concat(frames, ignore_index=True), whole, check_exact=True)


def test_an_empty_block_is_no_disagreement(tmp_path):
    (path := tmp_path / "table.csv").write_text("x,y\n" + ",a\n" * 30_000 + "true,b\n1.5,c\n")
    assert pd.concat(read_batches(path))["x"].dropna().tolist() == ["true", "1.5"]


def test_dashes_do_not_fill_the_sample(tmp_path):
    (path := tmp_path / "table.csv").write_text("x,y\nNA,a\n" + f"-,{'a' * 300}\n" * 1800 + "2024-01-31,b\n" * 200)
    for frame in (read_table(path), pd.concat(read_batches(path))):
        assert frame["x"].dropna().tolist() == [pd.Timestamp("2024-01-31")] * 200
