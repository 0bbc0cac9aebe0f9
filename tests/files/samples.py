"""One small table, as text and as the frame that it means."""

import numpy as np
import pandas as pd

from fastmine.files.options import ReadOptions
from fastmine.files.tables import TableFile

CLEAN = """\
name,code,age,income,joined,member
José,007,31,1200.5,2020-01-31,true
"Smith, J",012,45,,2021-03-07,false
O'Hare,345,27,980.25,2019-12-01,true
"say ""hi\""",007,52,15000.0,2022-06-15,false
"""
EXPECTED = pd.DataFrame(
    {
        "name": ["José", "Smith, J", "O'Hare", 'say "hi"'],
        "code": ["007", "012", "345", "007"],
        "age": [31, 45, 27, 52],
        "income": [1200.5, np.nan, 980.25, 15000],
        "joined": pd.to_datetime(["2020-01-31", "2021-03-07", "2019-12-01", "2022-06-15"]).as_unit("us"),
        "member": [True, False, True, False],
    }
)


def read_batches(path, batch_bytes=1 << 16, **options):
    """The frames that `fit_table` and `predict` get."""
    table = TableFile(path, ReadOptions(**options), batch_bytes)
    n_rows, frames = table.settle(), list(table.batches())
    assert n_rows == sum(map(len, frames))
    return frames
