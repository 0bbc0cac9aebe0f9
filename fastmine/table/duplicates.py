"""Equal rows."""

import numpy as np

from fastmine.core import threads
from fastmine.table.table import BLOCK_CELLS
from fastmine_kernels.table.duplicates import EMPTY, find_first_equal


def first_equal_rows(rows: np.ndarray) -> np.ndarray:
    """For each row of a C-contiguous float64 matrix, the number of the first row with the same bits.

    So NaN equals NaN, but -0.0 differs from 0.0.
    """
    slots = np.full(2 << len(rows).bit_length(), EMPTY)
    firsts = np.empty(len(rows), np.int64)
    for span in threads.spans(len(rows), 2 * BLOCK_CELLS // rows.shape[1]):  # short calls, which let Ctrl-C through
        find_first_equal(rows, span.start, span.stop, slots, firsts)
    return firsts
