import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from fastmine import read_table
from tests.files.samples import CLEAN, EXPECTED


def test_columns_and_types(read):
    frame = read(CLEAN, columns=["AGE", "code", "name"], types={"age": "text", "code": "number", "name": "skip"})
    assert frame.to_dict("list") == {"AGE": ["31", "45", "27", "52"], "code": [7, 12, 345, 7]}
    with pytest.raises(ValueError, match=r"no column 'incme'\. Did you mean 'income'"):
        read(CLEAN, types={"incme": "text"})
    for kind in ("number", "boolean", "date", "duration"):
        with pytest.raises(ValueError, match=f"'name' holds 'José' in row 1 .*, among {kind}s"):
            read(CLEAN, types={"name": kind})
        assert read("a,b\n,1\n", types={"a": kind})["a"].isna().all()


def test_every_cell_can_be_changed(read):
    table = EXPECTED.assign(took=pd.to_timedelta([1, 2, 3, 4], "h"), fee=["$1", "$2", "$3", "$4"])
    typed = table.astype({"name": "category"}).to_parquet()
    for frame in (read(table.to_csv(index=False), types={"name": "label"}), read(typed)):
        for name in frame:
            frame.loc[0, name] = frame.loc[2, name]
        assert frame.loc[0].tolist() == frame.loc[2].tolist()


def test_names(read):
    expected = {"n": [1, 3], "m": [2, 4]}
    assert read("1,2\n3,4\n", names=["n", "m"]).to_dict("list") == expected
    assert read("n,m\n1,2\n3,4\n", names=["n", "m"]).to_dict("list") == expected
    assert read("a,a\n1,2\n3,4\n", names=["n", "m"], header_line=1).to_dict("list") == expected
    typed = pd.DataFrame({"a": [1, 3], "b": [2, 4]}).to_parquet()
    assert read(typed, names=["n", "m"], columns=["m"]).to_dict("list") == {"m": [2, 4]}
    with pytest.raises(ValueError, match="2 columns, but 1 names"):
        read("1,2\n", names=["n"])


@pytest.mark.parametrize("form", ["csv", "parquet", "excel"])
def test_codes_for_missing_values(tmp_path, form):
    frame = pd.DataFrame({"n": [-999, 1, 2], "x": [0.5, -999.0, -99.9], "c": pd.Categorical(["a", "b", "void"])})
    getattr(frame, f"to_{form}")(path := tmp_path / "table.xlsx", index=False)
    missing = read_table(path, na_values=[-999, "void"]).isna()
    assert missing.to_numpy().tolist() == np.eye(3, dtype=bool).tolist()
    assert read_table(path, na_values={"X": ["-999", -99.9]}).isna().sum().tolist() == [0, 2, 0]
    with pytest.raises(ValueError, match="na_values must be"):
        read_table(path, na_values=[[1]])


def test_reading_imports_no_slow_library(tmp_path):
    (path := tmp_path / "table.csv").write_text(CLEAN, "utf-8")
    program = "import sys, fastmine; fastmine.read_table(sys.argv[1]); print(*{'numba', 'sklearn'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", program, path], text=True).strip() == ""
