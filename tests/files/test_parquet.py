import datetime as dt
from decimal import Decimal

import pandas as pd

from tests.files.samples import EXPECTED


def test_parquet_keeps_its_types(read):
    frame = EXPECTED.assign(grade=pd.Categorical(list("baab"), list("cba")), flag=pd.array([True, None, False, True]))
    pd.testing.assert_frame_equal(read(frame.set_axis([9, 4, 7, 1]).to_parquet(), "table.bin"), frame)
    other = pd.DataFrame({"price": [Decimal("0.30")], "day": [dt.date(2020, 1, 2)], "n": ["5"], "zip": [12]})
    frame = read(other.to_parquet(), "table.parquet", types={"n": "number", "zip": "text"})
    assert frame.iloc[0].tolist() == [0.3, pd.Timestamp("2020-01-02"), 5, "12"]
