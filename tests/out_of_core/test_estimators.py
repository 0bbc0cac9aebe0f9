"""Files in, predictions out, and what happens when something runs short."""

import errno
import os
import re
import signal
import threading
import time

import numpy as np
import pandas as pd
import pytest

import fastmine
from fastmine import DecisionTreeClassifier, RainForestClassifier, SLIQClassifier, SPRINTClassifier
from fastmine.datasets import make_agrawal
from fastmine.files.batches import frames, scratch
from fastmine.files.batches.memory import MemoryLimitError
from fastmine.out_of_core import levels
from fastmine_kernels.out_of_core.rainforest import passes

METHODS = pytest.mark.parametrize("method", [SLIQClassifier, SPRINTClassifier])


@pytest.fixture(scope="module")
def loans():
    X, y = make_agrawal(6000, function=9, flip=0.05, random_state=0)
    car = ("model " + X["car"].astype(str)).where(X["age"] % 5 > 0)
    return X.assign(car=car, loan=X["loan"].where(X["age"] % 7 > 0), group=y)


@pytest.fixture(scope="module")
def parquet(loans, tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "loans.parquet"
    loans.to_parquet(path, row_group_size=1000)
    return path


@pytest.fixture
def no_scratch_left(tmp_path, monkeypatch):
    made, make = [], scratch.ScratchFile
    monkeypatch.setattr(scratch, "ScratchFile", lambda owner: made.append(make(owner)) or made[-1])
    yield tmp_path
    assert made
    assert all(file._file.closed for file in made)
    assert not list(tmp_path.iterdir())


@METHODS
@pytest.mark.parametrize("name", ["loans.parquet", "loans.csv"])
def test_a_file_gives_the_tree_and_the_predictions_of_its_table(method, name, loans, tmp_path):
    path = tmp_path / name
    loans.to_csv(path, index=False, sep=";") if name.endswith("csv") else loans.to_parquet(path, row_group_size=1000)
    reading = {"types": {"elevel": "text", "hyears": "skip"}}
    X = fastmine.read_table(path, **reading)
    y = X.pop("group")
    expected = DecisionTreeClassifier(max_depth=7).fit(X, y)
    fastmine.save(method(max_depth=7, memory_limit="1MB").fit_table(path, "group", **reading), tmp_path / "m.fm")
    model = fastmine.load(tmp_path / "m.fm")
    assert model.to_text() == expected.to_text()
    assert model.traffic_["passes"] > 7
    batches = list(model.predict_table(path))
    assert len(batches) > 3
    assert np.concatenate(batches).tolist() == expected.predict(X).tolist()
    shares = np.concatenate(list(model.predict_table(path, probabilities=True)))
    np.testing.assert_array_equal(shares, expected.predict_proba(X))


def test_rows_without_a_target(loans, tmp_path):
    unlabelled = loans.assign(group=loans["group"].where(loans["car"] != "model 3"))
    unlabelled.to_parquet(tmp_path / "t.parquet", row_group_size=1000)
    model = SPRINTClassifier(max_depth=4, memory_limit="1MB")
    with pytest.raises(ValueError, match="'group' is missing"):
        model.fit_table(tmp_path / "t.parquet", "group")
    model.fit_table(tmp_path / "t.parquet", "group", drop_unlabelled=True)
    X = fastmine.read_table(tmp_path / "t.parquet").dropna(subset="group")
    assert model.to_text() == DecisionTreeClassifier(max_depth=4).fit(X.drop(columns="group"), X["group"]).to_text()


@METHODS
def test_a_small_limit_is_refused_with_one_that_works(method, parquet):
    with pytest.raises(MemoryLimitError, match="class list" if method is SLIQClassifier else "sorting") as refusal:
        method(memory_limit="10KB", max_depth=4).fit_table(parquet, "group")
    enough = re.search(r"at least (\w+)", str(refusal.value))[1]
    assert method(memory_limit=enough, max_depth=4).fit_table(parquet, "group").get_depth() == 4


def test_the_refusal_comes_before_any_row_is_read(parquet, monkeypatch):
    monkeypatch.setattr("fastmine.files.batches.frames.ParquetFrames.read_part", None)
    with pytest.raises(MemoryLimitError, match="class list"):
        SLIQClassifier(memory_limit="90KB").fit_table(parquet, "group")


def test_a_csv_is_refused_before_it_is_copied(loans, tmp_path, monkeypatch):
    loans.to_csv(tmp_path / "t.csv", index=False)
    monkeypatch.setattr(frames.SpilledFrames, "store", None)
    with pytest.raises(MemoryLimitError, match="parsing the text"):
        SPRINTClassifier(memory_limit="200KB").fit_table(tmp_path / "t.csv", "group")
    monkeypatch.setattr(frames, "_parsing_bytes", lambda _: 0)
    with pytest.raises(MemoryLimitError, match=r"class list .* 6,000 rows"):
        SLIQClassifier(memory_limit="20KB").fit_table(tmp_path / "t.csv", "group")


def test_predictions_for_row_groups_whose_pages_do_not_fit(loans, tmp_path, monkeypatch):
    loans.to_parquet(tmp_path / "t.parquet", row_group_size=4000)
    X, read, widths = loans.drop(columns="group"), frames.ParquetFrames.read_part, []
    model = SPRINTClassifier(max_depth=5, memory_limit="600KB").fit(X, loans["group"])

    def watched(self, part, names, n_rows):
        widths.append(len(names))
        return read(self, part, names, n_rows)

    monkeypatch.setattr(frames.ParquetFrames, "read_part", watched)
    shares = np.concatenate(list(model.predict_table(tmp_path / "t.parquet", probabilities=True)))
    np.testing.assert_array_equal(shares, model.predict_proba(X))
    assert max(widths) < 4
    with pytest.raises(MemoryLimitError, match="reading a column"):
        list(model.set_params(memory_limit="50KB").predict_table(tmp_path / "t.parquet"))


def test_a_folder_whose_parts_differ(tmp_path):
    rng = np.random.default_rng(0)
    x, later, text = rng.integers(50, size=600) / np.repeat([1, 4], 300), rng.random(600), rng.choice(list("abc"), 600)
    table = pd.DataFrame({"x": x, "text": text, "y": (x > 9) ^ (text == "a") ^ (later > 0.8), "later": later})
    table.loc[:299, ["text", "later"]] = np.nan
    first = table[:300].drop(columns="later").astype({"x": "int32"}).assign(text=None)
    for number, part in enumerate([first[:0], first, table[:0], table[300:].iloc[:, ::-1]]):
        part.to_parquet(tmp_path / f"{number}.parquet", index=False)
    pd.testing.assert_frame_equal(fastmine.read_table(tmp_path), table)
    y, model = table.pop("y"), SPRINTClassifier().fit_table(tmp_path, "y")
    assert model.to_text() == DecisionTreeClassifier().fit(table, y).to_text()
    np.testing.assert_array_equal(np.concatenate(list(model.predict_table(tmp_path))), model.predict(table))


@METHODS
def test_a_tree_that_outgrows_the_limit(method, no_scratch_left):
    rng = np.random.default_rng(0)
    model = method(memory_limit="500KB", scratch_dir=no_scratch_left)
    with pytest.raises(MemoryLimitError, match=r"the tree, which so far has .* set max_depth"):
        model.fit(rng.random((9000, 2)), rng.integers(2, size=9000))
    assert not hasattr(model, "tree_")


@pytest.mark.parametrize("method", [SLIQClassifier, SPRINTClassifier, RainForestClassifier])
@pytest.mark.parametrize("n_writes", [0, 20, 40])
def test_a_disk_that_fills_up(method, n_writes, parquet, no_scratch_left, monkeypatch):
    left, write = iter(range(n_writes)), os.pwritev

    def write_until_full(*arguments):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(*arguments)

    monkeypatch.setattr(os, "pwritev", write_until_full)
    with pytest.raises(OSError, match=r"No space left on device\. Make room there"):
        method(memory_limit="2MB", scratch_dir=no_scratch_left).fit_table(parquet, "group")


def test_a_disk_that_is_too_small_is_refused_at_the_start(parquet, monkeypatch):
    usage = scratch.shutil.disk_usage(".")._replace(free=1 << 10)
    monkeypatch.setattr(scratch.shutil, "disk_usage", lambda _: usage)
    with pytest.raises(OSError, match="and 1KB is free"):
        SLIQClassifier().fit_table(parquet, "group")


@pytest.mark.parametrize("method", [SLIQClassifier, SPRINTClassifier, RainForestClassifier])
def test_ctrl_c_stops_a_pass(method, parquet, no_scratch_left, monkeypatch):
    kernel = (passes, "count") if method is RainForestClassifier else (levels.kernels, "search_numbers")
    search, once, n_calls = getattr(*kernel), threading.Lock(), []
    method(memory_limit="2MB", max_depth=20).fit_table(parquet, "group")  # so that the calls are all in a pass

    def slow_search(*arguments):
        if once.acquire(blocking=False):
            signal.raise_signal(signal.SIGINT)
        n_calls.append(time.sleep(0.05))
        search(*arguments)

    monkeypatch.setattr(levels, "_CHUNK", (64, 64))
    monkeypatch.setattr(frames, "_BATCH_BYTES", (5120, 5120))
    monkeypatch.setattr("fastmine.out_of_core.rainforest.strategies._LONG_BLOCK", 64)
    monkeypatch.setattr(*kernel, slow_search)
    model = method(memory_limit="4MB", scratch_dir=no_scratch_left, n_jobs=2)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit_table(parquet, "group")
    finally:
        signal.signal(signal.SIGINT, handler)
    assert len(n_calls) < 40  # a pass takes 94
    assert not hasattr(model, "tree_")


def test_damaged_files(parquet, loans, tmp_path):
    whole, text = parquet.read_bytes(), loans.to_csv(index=False).encode()
    damaged = {
        "cut.parquet": whole[:-999],
        "zeroed.parquet": whole[:4] + bytes(9000) + whole[9004:],
        "cut.csv": text[:-40],
    }
    for name, content in damaged.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(ValueError, match=r"is damaged|cell\(s\)"):
            SPRINTClassifier(memory_limit="2MB").fit_table(tmp_path / name, "group")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X: X.assign(age=np.where(X.index == 4000, np.inf, 1)), "'age' holds infinity in row 4001"),
        (lambda X: X.assign(group=X["salary"]), "continuous"),
        (lambda X: X.iloc[:0], "has no rows"),
        (lambda X: X[["group"]], "no column besides"),
        (lambda X: X.rename(columns={"group": "groups"}), "Did you mean 'groups'"),
        (lambda X: X.assign(id=X.index.astype(str)), "categories .* identifiers"),
    ],
)
def test_bad_tables(change, message, loans, tmp_path):
    change(loans).to_parquet(tmp_path / "t.parquet", row_group_size=1000)
    with pytest.raises(ValueError, match=message):
        SLIQClassifier(memory_limit="1MB").fit_table(tmp_path / "t.parquet", "group")


@pytest.mark.parametrize(
    "wrong",
    [
        {"max_features": 2},
        {"prune": "all"},
        {"memory_limit": "lots"},
        {"scratch_dir": "nowhere"},
        {"split_search": "skip"},
    ],
)
def test_wrong_parameters_are_refused_before_the_file_is_opened(wrong):
    with pytest.raises(ValueError, match=f"{min(wrong)} must be"):
        SPRINTClassifier(**wrong).fit_table("absent.csv", "group")


def test_a_frame_is_no_source():
    with pytest.raises(TypeError, match=r"call fit\(X, y\)"):
        SLIQClassifier().fit_table(pd.DataFrame({"a": [1], "b": [2]}), "b")
