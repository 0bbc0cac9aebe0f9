import datetime as dt
import subprocess
import sys
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from fastmine import RainForestClassifier, read_table
from fastmine.files.batches.sources import FileSource
from tests.files.samples import EXPECTED, read_batches


def test_parquet_keeps_its_types(read):
    frame = EXPECTED.assign(grade=pd.Categorical(list("baab"), list("cba")), flag=pd.array([True, None, False, True]))
    pd.testing.assert_frame_equal(read(frame.set_axis([9, 4, 7, 1]).to_parquet(), "table.bin"), frame)
    other = pd.DataFrame({"price": [Decimal("0.30")], "day": [dt.date(2020, 1, 2)], "n": ["5"], "zip": [12]})
    frame = read(other.to_parquet(), "table.parquet", types={"n": "number", "zip": "text"})
    assert frame.iloc[0].tolist() == [0.3, pd.Timestamp("2020-01-02"), 5, "12"]


def test_long_integers_beside_a_null_stay_exact(read):
    frame = pd.DataFrame({"id": pd.array([2**60 + 1, None], "Int64"), "n": pd.array([None, 7], "UInt8")})
    pd.testing.assert_frame_equal(read(frame.to_parquet()), frame)


def test_parts_come_in_natural_order_without_their_row_numbers(tmp_path):
    for n in range(12):
        pd.DataFrame({"n": [n]}, pd.Index([n], name="__null_dask_index__")).to_parquet(
            tmp_path / f"part.{n}", index=True
        )
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "README").write_text("Twelve parts")
    assert read_table(tmp_path).to_dict("list") == {"n": list(range(12))}


@pytest.mark.parametrize(
    "keys",
    [
        [2020, 2021],
        ["007", "12"],
        ["1", "2"],
        ["NA", "a/b c"],
        ["x", None],
        [False, True],
        [dt.date(2024, 1, 2), dt.date(2024, 1, 3)],
        pd.array([1, None], "Int64"),
        pd.Categorical(["p", "q"]),
    ],
    ids=lambda keys: str(keys[1]),
)
def test_partition_keys_are_as_in_one_file(tmp_path, keys):
    frame = pd.DataFrame({"x": [0.5, 1.5], "key": keys})
    frame.to_parquet(tmp_path / "one")
    frame.to_parquet(tmp_path / "parts", partition_cols=["key"])
    for types in (None, {"key": "text"}):
        expected = read_table(tmp_path / "one", types=types)
        parts = read_table(tmp_path / "parts", types=types).sort_values("x", ignore_index=True)
        pd.testing.assert_frame_equal(parts, expected, check_dtype=expected["key"].dtype.kind != "M")


def test_a_key_that_is_also_in_the_parts(tmp_path):
    (tmp_path / "shop=7").mkdir()
    pd.DataFrame({"shop": ["7"], "x": [1]}).to_parquet(tmp_path / "shop=7" / "part")
    assert read_table(tmp_path).to_dict("list") == {"shop": ["7"], "x": [1]}


def test_a_table_with_a_log_is_refused(tmp_path):
    (tmp_path / "_delta_log").mkdir()
    EXPECTED.to_parquet(tmp_path / "removed.parquet")
    with pytest.raises(ValueError, match="Delta table"):
        read_table(tmp_path)


def test_timestamps_of_96_bits(tmp_path):
    days = [dt.datetime(1, 1, 2), dt.datetime(9999, 12, 31)]
    parquet.write_table(pa.table({"day": days}), tmp_path / "t", use_deprecated_int96_timestamps=True)
    assert read_table(tmp_path / "t")["day"].tolist() == read_batches(tmp_path / "t")[0]["day"].tolist() == days


def test_periods_are_dates_in_a_process_that_has_seen_none(tmp_path):
    pd.DataFrame({"month": pd.period_range("2024-03", periods=1, freq="M")}).to_parquet(tmp_path / "t")
    program = "import sys, fastmine; print(fastmine.read_table(sys.argv[1]).month[0])"
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path / "t"], text=True).startswith("2024-03-01")


def test_a_type_is_settled_for_all_batches_at_once(tmp_path):
    pd.DataFrame({"day": ["01/02/2024"] * 2000 + ["01/31/2024"]}).to_parquet(tmp_path / "t")
    first, *_ = read_batches(tmp_path / "t", 80, types={"day": "date"})
    assert first["day"].tolist() == [pd.Timestamp("2024-01-02")] * 1000


def test_a_file_that_is_replaced_during_a_fit(tmp_path, monkeypatch):
    frame = pd.DataFrame({"x": [1.0, 2, 3, 4], "y": list("aabb")})
    frame.to_parquet(tmp_path / "old")
    frame.assign(x=-frame["x"]).to_parquet(tmp_path / "new")
    survey = FileSource._scan_schema

    def survey_and_replace(*arguments):
        found = survey(*arguments)
        (tmp_path / "new").replace(tmp_path / "old")
        return found

    monkeypatch.setattr(FileSource, "_scan_schema", survey_and_replace)
    with pytest.raises(ValueError, match="changed while"):
        RainForestClassifier().fit_table(tmp_path / "old", "y")


def test_a_named_index_is_a_column_however_pandas_stores_it(tmp_path):
    years = pd.RangeIndex(0, 6000, 2, name="year")
    pd.DataFrame({"x": 0.5}, years).to_parquet(tmp_path / "t", row_group_size=1200)
    for frames in ([read_table(tmp_path / "t")], read_batches(tmp_path / "t", 1)):
        assert pd.concat(frames)["year"].tolist() == list(years)


@pytest.mark.skipif(not hasattr(pa, "uuid"), reason="this release of Arrow has no UUIDs")
def test_uuids_are_text(tmp_path):
    ids = pa.array([bytes(range(16)), None], pa.binary(16)).cast(pa.uuid())
    parquet.write_table(pa.table({"id": ids}), path := tmp_path / "ids.parquet")
    assert read_table(path)["id"].fillna("").tolist() == ["00010203-0405-0607-0809-0a0b0c0d0e0f", ""]
