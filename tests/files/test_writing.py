"""CSV output, drafts, and the folder for temporary files."""

import csv
import io
import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from fastmine.files import temporary
from fastmine.files.atomic import replacing
from fastmine.files.batches.scratch import Scratch, Traffic
from fastmine.files.writing import write_frames

FORMULAS = ["=A1", "+A1", "-2+3", "@anna", "-A1", " =1", "\t+A1", "\r=1", "=\n1", "+49 30 1234", "-1-1", "\uff1dA1"]
HARMLESS = ["-2", "+3.5", "-1e-05", "-.5", "-5%", "-1,000.5", "-", "+", "a=b", "<=50K", "x\r=1", 'a "b",\nc', "é"]


def written(frame, form=".csv", **options):
    file = io.BytesIO()
    write_frames([frame], file, form, **options)
    return file.getvalue().decode()


@pytest.mark.parametrize(("form", "separator"), [(".csv", ","), (".tsv", "\t")])
@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_formulas_are_guarded_in_cells_and_headers_unless_verbatim(form, separator, dtype):
    texts = FORMULAS + HARMLESS
    frame = pd.DataFrame([texts], columns=texts).astype(dtype)
    for verbatim, expected in (False, [f"'{text}" for text in FORMULAS] + HARMLESS), (True, texts):
        lines = io.StringIO(written(frame, form, verbatim=verbatim), newline="")
        assert list(csv.reader(lines, delimiter=separator)) == [expected, expected]


def test_numbers_stay_numbers_and_missing_values_are_empty():
    frame = pd.DataFrame({"x": [-2.0, np.nan, -np.inf], "n": pd.array([-1, 2**62, None]), "mixed": [-0.5, "a", None]})
    assert written(frame) == f"x,n,mixed\n-2.0,-1,-0.5\n,{2**62},a\n-inf,,\n"
    assert written(pd.DataFrame({"only": [None, "", "a"]})) == 'only\n""\n""\na\n'
    assert written(frame[:0]) == "x,n,mixed\n"


def test_floats_keep_every_bit():
    values = np.random.default_rng(0).normal(size=70_000) * 10.0 ** (np.arange(70_000) % 600 - 300)
    assert [float(line) for line in written(pd.DataFrame({"x": values})).split()[1:]] == values.tolist()


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_ends_the_process_and_leaves_no_draft(tmp_path, name):
    (tmp_path / "old").write_text("whole")
    program = f"""
import signal
from fastmine.files.atomic import replacing
signal.signal(signal.{name}, signal.SIG_DFL)
with replacing("old") as first, replacing("new") as second:
    first.write(b"half")
    signal.raise_signal(signal.{name})
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment).returncode == -getattr(
        signal, name
    )
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old": "whole"}


@pytest.mark.parametrize("handler", [signal.SIG_DFL, signal.SIG_IGN, print])
def test_writing_leaves_the_handler_as_it_was_from_any_thread(tmp_path, handler):
    def write():
        with replacing(tmp_path / "file"):
            return signal.getsignal(signal.SIGTERM)

    before = signal.signal(signal.SIGTERM, handler)
    try:
        assert (write() is handler) == (handler is not signal.SIG_DFL)
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(write).result() is handler
    finally:
        signal.signal(signal.SIGTERM, before)


@pytest.mark.skipif(sys.platform != "linux" or not os.path.ismount("/dev/shm"), reason="needs a tmpfs")
def test_scratch_files_go_to_a_disk_unless_a_folder_is_named(monkeypatch):
    def device(folder):
        with Scratch(folder, Traffic()) as scratch:
            return os.fstat(scratch.file()._file.fileno()).st_dev

    monkeypatch.setattr(tempfile, "tempdir", "/dev/shm")
    assert device(None) != device("/dev/shm") == os.stat("/dev/shm").st_dev


def test_the_temporary_folder_serves_if_it_is_on_a_disk_or_nothing_is(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(temporary, "_memory_devices", set)
    assert temporary.disk_folder() == str(tmp_path)
    monkeypatch.setattr(os, "access", lambda *_: False)
    with pytest.warns(UserWarning, match="Set TMPDIR"):
        assert temporary.disk_folder() == str(tmp_path)
