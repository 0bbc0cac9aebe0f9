import datetime
import decimal

import numpy as np
import pandas as pd
import pytest

from fastmine import read_table
from fastmine.files.batches import frames
from fastmine.files.batches.frames import open_frames
from fastmine.files.batches.memory import Budget, MemoryLimitError, parse_size, size_text
from fastmine.files.batches.resources import open_resources
from fastmine.files.batches.scratch import Scratch, Traffic
from fastmine.files.batches.sources import FileSource
from fastmine.table import encode, encode_labels


def mixed_table(n_rows=3000):
    rng = np.random.default_rng(0)
    late = np.arange(n_rows) > n_rows // 2

    def with_missing(values):
        return pd.Series(values).where(rng.random(n_rows) < 0.9)

    return pd.DataFrame(
        {
            "number": with_missing(rng.normal(size=n_rows)),
            "whole": with_missing(rng.integers(9, size=n_rows)).astype("Int64"),
            "text": with_missing(np.where(late, rng.choice(["a", "z"], n_rows), rng.choice(["m", "n"], n_rows))),
            "late": pd.Series(rng.choice(["p", "q"], n_rows)).where(late),
            "size": pd.Categorical(rng.choice(["small", "large"], n_rows), ["tiny", "small", "large"], ordered=True),
            "flag": with_missing(rng.random(n_rows) < 0.5).astype("boolean"),
            "day": with_missing(pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(99, size=n_rows), "D")),
            "label": np.where(late, rng.choice(["no", "maybe"], n_rows), "yes"),
        }
    )


def save(frame, folder, kind):
    if kind == "csv":
        frame.to_csv(folder / "t.csv", index=False)
        return folder / "t.csv"
    frame = frame.assign(
        price=[decimal.Decimal(row) / 4 for row in range(len(frame))],
        time=[None if row < 1500 else datetime.time(row % 24) for row in range(len(frame))],
    )
    options = {"partition_cols": ["part"]} if kind == "folder" else {"row_group_size": 700}
    frame.assign(part=np.arange(len(frame)) % 3).to_parquet(folder / "t.parquet", **options)
    return folder / "t.parquet"


@pytest.mark.parametrize("by_column", [False, True])
@pytest.mark.parametrize("kind", ["parquet", "folder", "csv"])
def test_batches_are_the_encoded_table(tmp_path, kind, by_column, monkeypatch):
    monkeypatch.setattr(frames, "READING_SHARE", 0 if by_column else 1)
    path = save(mixed_table(), tmp_path, kind)
    frame = read_table(path)
    classes, labels = encode_labels(frame.pop("label"), len(frame))
    table = encode(frame)
    with open_resources("4MB", tmp_path, 2) as resources:
        source = FileSource(open_frames(path, resources.budget, resources.scratch, {}), "Label", True, resources)
        assert isinstance(source.frames, frames.SpilledFrames) == (by_column or kind == "csv")
        assert source.schema == table.schema
        assert source.classes.tolist() == classes.tolist()
        assert source.class_counts.tolist() == np.bincount(labels).tolist()
        X, y, sizes = np.zeros((table.n_columns, len(frame))), np.zeros(len(frame)), []

        def keep(batch, slot):
            rows = slice(batch.first_row, batch.first_row + len(batch.y))
            X[:, rows], y[rows] = batch.X, batch.y
            sizes.append(len(batch.y))

        source.scan(keep)
        assert sorted(sizes) == sorted(len(batch.y) for batch in source.batches())
        for rows in (range(len(frame)), range(0, len(frame), 7), np.array([0, 1, 1500, 2999])):
            taken_X, taken_y = source.take_rows(rows)
            np.testing.assert_array_equal(taken_X, X[:, rows])
            np.testing.assert_array_equal(taken_y, y[rows])
    assert len(sizes) > 5
    np.testing.assert_array_equal(X.T, table.matrix(1))
    np.testing.assert_array_equal(y, labels)


def test_sizes():
    assert [parse_size(size) for size in ("256MB", " 1.5 gib", "2k", 77)] == [256 << 20, 3 << 29, 2048, 77]
    assert [size_text(size) for size in (1 << 30, 1500, 20_000_000)] == ["1GB", "1500B", "20MB"]
    for wrong in ("much", "0MB", -1, 1.5, None):
        with pytest.raises(ValueError, match="memory_limit must be a size"):
            parse_size(wrong)
    with pytest.raises(MemoryLimitError, match=r"the list would take 7MB\. Raise it to at least 14MB"):
        Budget("1MB").require(7 << 20, "the list")


def test_scratch_files_have_no_names_and_count_their_bytes(tmp_path):
    records = np.array([(1.5, 2), (2.5, 3)], "f8,u4")
    with Scratch(tmp_path, Traffic()) as scratch:
        file = scratch.file()
        assert [file.append(records), file.append(np.ones((2, 2)))] == [0, 24]
        assert file.read(12, np.empty(1, records.dtype)).tolist() == [(2.5, 3)]
        assert not list(tmp_path.iterdir())
    assert not scratch.files
    assert (scratch.traffic.counts["bytes_written"], scratch.traffic.counts["bytes_read"]) == (56, 12)
