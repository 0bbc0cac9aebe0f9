import pandas as pd
import pytest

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
