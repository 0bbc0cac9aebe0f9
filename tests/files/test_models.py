import datetime as dt
import json
import os
import struct
import zlib
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from fastmine import load, save
from fastmine.base import Estimator
from fastmine.core.saveable import Saveable
from fastmine.datasets import load_play_tennis
from fastmine.files.atomic import replacing


class Holder(Estimator):
    def __init__(self, held=None, n_jobs=None):
        self.held = held
        self.n_jobs = n_jobs

    def fit(self, X):
        self.means_ = self._training_table(X).matrix(1).mean(axis=0)
        return self

    def check_state(self):
        if self.means_.shape != (self.n_features_in_,):
            raise ValueError("the means do not match the columns")


@pytest.fixture(autouse=True)
def _register(monkeypatch):
    monkeypatch.setitem(Saveable.registry, "Holder", Holder)


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "model.fm"
    save(Holder().fit(load_play_tennis()[0]), path)
    return path


def through_file(model, path):
    save(model, path)
    return load(path)


def edit_description(path, old, new):
    """Changes the JSON and mends the header, as a faulty or later writer would."""
    data = path.read_bytes()
    [length] = struct.unpack("<Q", data[24:32])
    assert old in data[32 : 32 + length]
    description = data[32 : 32 + length].replace(old, new)
    json.loads(description)
    body = description + data[32 + length :]
    path.write_bytes(data[:20] + struct.pack("<IQ", zlib.crc32(body), len(description)) + body)


PARIS = ZoneInfo("Europe/Paris")
VALUES = [
    *[None, True, 2**70, -0.0, 0.1, float("inf"), float("nan"), '汉\n"\udc80', b"\xff\0", Path("a/b"), range(3)],
    *[(1, [2, (3,)]), {1: 0.5, "a": {(1, 2): None}, False: 2}, {"object": 1}, {2, 1}, frozenset("a")],
    *[Decimal("1.10"), Fraction(1, 3), np.float32(0.1), np.float64(2), np.uint64(2**63), np.str_("a"), np.True_],
    *[dt.date(2020, 2, 29), dt.time(1, 2, 3, 4), dt.timedelta(-1, 2, 3), np.datetime64("2020-01-01", "D")],
    *[dt.datetime(2020, 10, 25, 2, 30, tzinfo=PARIS, fold=1), dt.datetime(2020, 1, 1, tzinfo=dt.UTC)],
    *[pd.Timestamp("2020-01-01 00:00:00.000000001"), pd.Timestamp("2020-06-01", tz=PARIS), pd.Timedelta(1)],
    *[pd.Interval(0.5, 2.0), pd.Period("2020-03")],
]


@pytest.mark.parametrize("value", VALUES, ids=ascii)
def test_values_keep_their_type_alone_and_as_labels(value, path):
    labels = np.fromiter([value, value], object)
    alone, loaded = through_file(Holder([value, labels]), path).held
    assert repr(alone) == repr(value)
    assert repr(loaded) == repr(labels)


@pytest.mark.parametrize(
    "array",
    [
        *(np.arange(6).astype(dtype) for dtype in ["?", "u1", "i8", "f2", "f8", "U3", "S2", "M8[us]", "m8[s]", "T"]),
        np.arange(12.0).reshape(3, 4).T,
        np.arange(12.0).reshape(3, 4)[::2, ::-1],
        np.arange(12.0)[::2],
        np.empty((0, 3)),
        np.array(7),
        np.ones(3, np.dtype([("child", "i4"), ("cut", "f8"), ("pair", "u1", 2)], align=True)),
    ],
    ids=lambda array: f"{array.dtype}{array.shape}",
)
def test_arrays_come_back_equal_and_ready_for_kernels(array, path):
    _, loaded = through_file(Holder([np.zeros(1, "u1"), array]), path).held
    assert loaded.dtype == array.dtype
    assert np.array_equal(loaded, array)
    assert loaded.flags.writeable
    assert loaded.flags.aligned
    assert loaded.flags["F" if np.isfortran(array) else "C"]


@pytest.mark.parametrize("make", [np.random.RandomState, np.random.default_rng])
def test_generators_continue_their_stream(make, path):
    generator = make(3)
    generator.normal()
    assert through_file(Holder(generator), path).held.normal(size=3).tolist() == generator.normal(size=3).tolist()


def test_nested_models_keep_their_state_and_shared_parts(path):
    fitted = load(path)
    sibling = Holder()
    sibling.schema_, sibling.means_ = fitted.schema_, fitted.means_
    first, second, unfitted = through_file(Holder([fitted, sibling, Holder(n_jobs=2)]), path).held
    assert first.schema_ == fitted.schema_
    assert first.schema_ is second.schema_
    assert first.means_.tolist() == pytest.approx([15 / 14, 16 / 14, 7 / 14, 8 / 14])
    assert vars(unfitted) == {"held": None, "n_jobs": 2}


class Mine(Holder):
    pass


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Ridge(), "sklearn's Ridge"),
        (Holder([Ridge()]), r"Holder\.held: sklearn's Ridge"),
        (Holder(np.median), "the callable median"),
        (Mine(), "Mine"),
        ([Holder()], "one fastmine model"),
    ],
)
def test_foreign_parts_are_refused_by_name_and_the_old_file_stays(model, message, path):
    before = path.read_bytes()
    with pytest.raises(TypeError, match=message):
        save(model, path)
    assert path.read_bytes() == before


def test_every_cut_and_every_changed_byte_is_noticed(path):
    data = path.read_bytes()
    for at in range(len(data)):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 0x20]) + data[at + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match=r"not a fastmine model|damaged|newer"):
                load(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"Holder"', b'"Future"', "newer fastmine.*a Future"),
        (b'"n_jobs"', b'"speed"', r"newer fastmine.*Holder\.speed"),
        (b'"tuple"', b'"queue"', "newer fastmine.*queue"),
        (b"[4]", b"[4000000000000]", "damaged: an array is larger than the file"),
        (b"[4]", b"[3]", "damaged: the means do not match"),
        (b'"<f8"', b'"|O"', "damaged"),
        (b'"category"', b'"colour"', "damaged: column 'Outlook'"),
        (b'"means_"', b'"predict"', "damaged: the state of Holder"),
    ],
)
def test_files_that_are_whole_but_wrong(path, old, new, message):
    edit_description(path, old, new)
    with pytest.raises(ValueError, match=message):
        load(path)


def test_a_later_format_asks_for_an_upgrade(path):
    data = path.read_bytes()
    path.write_bytes(data[:16] + b"\2" + data[17:])
    with pytest.raises(ValueError, match=r"format 2\. Upgrade"):
        load(path)


def test_an_interrupted_write_changes_nothing(path):
    def write_half():
        with replacing(path) as file:
            file.write(b"half")
            raise KeyboardInterrupt

    before = path.read_bytes()
    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX links and permissions")
def test_saving_again_keeps_the_link_and_the_permissions(path):
    link = path.with_name("latest.fm")
    link.symlink_to(path)
    path.chmod(0o600)
    save(Holder(5), link)
    assert load(path).held == 5
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_missing_folder_is_reported_under_the_given_name(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"model\.fm"):
        save(Holder(), tmp_path / "absent" / "model.fm")


def test_two_classes_cannot_share_a_name():
    with pytest.raises(TypeError, match="already know a Schema"):
        type("Schema", (Saveable,), {"__module__": "fastmine.other"})
