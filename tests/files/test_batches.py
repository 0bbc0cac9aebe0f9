import gzip
import re
import tempfile

import numpy as np
import pandas as pd
import pytest

from fastmine import read_table
from fastmine.files.tables import read_batches

N_ROWS = 12_000
# What most rows hold, what the last rows hold, and the dtype of the whole column.
COLUMNS = {
    "whole": ("{i}", "5", "int64"),
    "late fraction": ("{i}", "0.5", "float64"),
    "late hole": ("{i}", "None", "float64"),
    "late long": ("{i}", str(2**53 + 1), "Int64"),
    "late thousands": ("{i}.5", "1,200.25", "float64"),
    "late codes": ("{i}", "007", "str"),
    "late values": ("", "x", "str"),
    "late dates": ("", "31/01/2024", "datetime64[us]"),
    "late day first": ("01/02/2024", "31/01/2024", "datetime64[us]"),
    "late word": ("NA", "Namibia", "str"),
    "late flag hole": ("true", "", "boolean"),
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
    whole, batches = read_table(path), read_batches(path, batch_bytes=1 << 16)
    assert whole.dtypes.astype(str).to_dict() == {name: dtype for name, (*_, dtype) in COLUMNS.items()}
    assert whole["late day first"][0] == pd.Timestamp("2024-02-01")
    assert (batches.n_rows, batches.dtypes.to_dict()) == (N_ROWS, whole.dtypes.to_dict())
    for _ in range(2):
        frames = list(batches)
        assert len(frames) > 10
        assert all(frame.dtypes.equals(whole.dtypes) for frame in frames)
        pd.testing.assert_frame_equal(pd.concat(frames), whole, check_exact=True)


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
        read_batches(path, batch_bytes=1 << 16)


def test_the_commonest_spelling_is_that_of_the_whole_file(tmp_path):
    path = write(tmp_path / "table.csv", {"x": ("NEW  york.", "New York"), "padding": ("a" * 50, "b")}, n_late=7000)
    assert set(pd.concat(read_batches(path, batch_bytes=1 << 16, types={"x": "caseless"}))["x"]) == {"New York"}


def test_totals_are_found_across_batches(tmp_path):
    path = write(tmp_path / "table.csv", {"shop": ("a" * 50, "Total"), "n": ("2.5", str(2.5 * (N_ROWS - 1)))}, n_late=1)
    for content in (path.read_bytes(), path.read_bytes().translate(bytes.maketrans(b",.", b";,")) + b";\n" * 10**5):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="totals"):
            read_batches(path, batch_bytes=1 << 16)


def test_options_apply_and_temporary_files_go(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")  # the pool may hold on to a cancelled task for a moment
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    (path := tmp_path / "table").write_bytes(gzip.compress("é;b;c\n1,5;2;3\n".encode("utf-16")))
    batches = read_batches(path, encoding="utf-16", types={"b": "text", "c": "skip"})
    assert [frame.to_dict("list") for frame in batches] == [{"é": [1.5], "b": ["2"]}]
    del batches
    assert list(scratch.iterdir()) == []


def test_a_file_that_changes_is_noticed(tmp_path):
    (path := tmp_path / "table.csv").write_text("a,b\n1,2\n")
    batches = read_batches(path)
    path.write_text("a,b\n")
    with pytest.raises(ValueError, match="changed"):
        list(batches)
    assert list(read_batches(path)) == []


def test_parquet_is_one_batch(tmp_path):
    frame = pd.DataFrame({"a": np.arange(5)})
    frame.to_parquet(tmp_path / "table.parquet")
    [batch] = read_batches(tmp_path / "table.parquet")
    pd.testing.assert_frame_equal(batch, frame)


LATE_LINES = [
    *(
        f"{cell},1.5,a"
        for cell in ["007", " 07", "0x1F", "-0x1F", "+5", " 5 ", " ", "", "NA", "2.5", "1e3", 2**53 + 1, 2**64]
    ),
    *(
        f"1,{cell},a"
        for cell in ["01.5", "nan", "NAN", "inf", "1e999", "5.", ".5", "0x1p3", "1_0", "1.5d", "5%", '"2.5"']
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
def test_runs_of_lines_are_read_as_a_stream_is(tmp_path, monkeypatch, marks, end):
    """A plain file is cut into runs, whose numbers Arrow converts. A compressed one never is."""

    def outcome(content):
        (path := tmp_path / "table").write_bytes(content)
        try:
            frame = read_table(path)
        except ValueError as error:
            return str(error)
        return frame.dtypes.to_dict(), pd.util.hash_pandas_object(frame).tolist()

    monkeypatch.setattr("fastmine.files.tables._MOST_BLOCK_BYTES", 1 << 12)
    monkeypatch.setattr("fastmine.files.delimited.SAMPLE_ROWS", 100)
    rows = [f"{i},{i % 7 / 4},a" for i in range(900)]
    for late, name in [*((late, "share") for late in LATE_LINES), ("n,2024,word", "2024")]:
        text = end.join(["Title", "", f"n,{name},word", *rows, late, *rows[:500]])
        content = text.translate(str.maketrans(",.", marks)).encode(errors="surrogateescape")
        assert outcome(content) == outcome(gzip.compress(content, 1)), late


@pytest.mark.parametrize("top", ["", "---,---\n", "\n" * 70_000 + "-,\n", ",\n"], ids=len)
@pytest.mark.parametrize("n_rows", [0, 20_000])
def test_a_rule_under_the_header_is_left_out_of_the_first_run(tmp_path, monkeypatch, top, n_rows):
    monkeypatch.setattr("fastmine.files.tables._MOST_BLOCK_BYTES", 1 << 16)
    (path := tmp_path / "table.csv").write_text("n,word\n" + top + "12,ab\n" * n_rows)
    expected = {"n": [12] * n_rows, "word": ["ab"] * n_rows}
    assert read_table(path, types={"word": "label"}).to_dict("list") == expected
    assert read_batches(path).n_rows == n_rows
