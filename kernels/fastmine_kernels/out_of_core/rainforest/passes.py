"""What a RainForest pass does with a block: count it into AVC-sets, probe candidate bins, or sum a numeric target.

An AVC-set (attribute, value, class: Gehrke, Ramakrishnan and Ganti, 1998) is a histogram of one column in one node.
Here it is a run of cells: one for each bin of the column's codes, and a last one for missing values. A cell holds an
int32 count for each class, or float64 moments. A probe asks for one range of keys again: in finer bins, or row by row.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.core import types

from fastmine_kernels.engine.counting import add_lanes
from fastmine_kernels.engine.sorting import count_at_most
from fastmine_kernels.out_of_core.rainforest.blocks import CodedBlock, ColumnCoding, key_at
from fastmine_kernels.runtime.intrinsics import LANES
from fastmine_kernels.runtime.jit import by_type, inline, int64, kernel

AVC_SET = np.dtype([(name, np.uint32) for name in ("first_cell", "low_code", "shift", "n_bins")])
PROBE = np.dtype(
    [
        ("low", np.uint64),  # the least and greatest key
        ("high", np.uint64),
        ("cell", np.uint32),  # of an AVC-set; the probes of one are consecutive, and in order
        ("first_bin", np.uint32),
        ("shift", np.uint32),
        ("n_bins", np.uint32),  # 0 asks for the rows themselves
    ]
)
FIXED_POINT = 2.0**31
TILE = 256


class SelectedRows(NamedTuple):
    """The rows of a block that lie in the nodes asked about."""

    rows: np.ndarray
    slots: np.ndarray
    y: np.ndarray
    cells: np.ndarray  # a buffer for the cells of a tile of rows


def _add_class(tallies: np.ndarray, cell: int, y: Any) -> None:
    tallies[cell, y] += 1


def _add_value(tallies: np.ndarray, cell: int, y: float) -> None:
    add_lanes(tallies, cell * LANES, (1.0, y, y * y, 1.0))


_add = by_type(lambda _, __, y: _add_value if isinstance(y, types.Float) else _add_class, _add_class, forceinline=True)


@kernel()
def select_rows(block: CodedBlock, first_node: int, slot_of: np.ndarray, selected: SelectedRows) -> int:
    """`slot_of` starts at `first_node`, has -1 for other nodes, and ends with one. Returns the number of rows."""
    count, last = np.uint64(0), np.uint64(len(slot_of) - 1)
    for row in range(len(block.nodes)):
        slot = slot_of[min(np.uint64(block.nodes[row] - first_node), last)]
        selected.rows[count], selected.slots[count], selected.y[count] = row, slot, block.y[row]
        count += np.uint64(slot >= 0)
    return int64(count)


@inline
def _find_cells(codes: np.ndarray, missing_code: int, sets: np.ndarray, selected: SelectedRows, start: int) -> int:
    rows, slots = selected.rows[start : start + TILE], selected.slots[start:]
    for index in range(len(rows)):
        code, into = codes[rows[index]], sets[slots[index]]
        place = min(np.uint32(code - into.low_code) >> into.shift, into.n_bins)  # the table may have changed
        selected.cells[index] = into.first_cell + (into.n_bins if code == missing_code else place)
    return len(rows)


@kernel()
def count(codes: np.ndarray, missing_code: int, sets: np.ndarray, selected: SelectedRows, tallies: np.ndarray) -> None:
    """`sets` is (columns, slots), for the columns of `codes`."""
    for column in range(len(sets)):
        for start in range(0, len(selected.rows), TILE):
            y = selected.y[start:]
            for index in range(_find_cells(codes[column], missing_code, sets[column], selected, start)):
                _add(tallies, selected.cells[index], y[index])


@kernel()
def collect_candidates(
    coding: ColumnCoding,
    block: CodedBlock,
    columns: np.ndarray,
    sets: np.ndarray,
    selected: SelectedRows,
    is_candidate: np.ndarray,
    found: np.ndarray,
) -> int:
    """Lists the key, cell and target of each value in a candidate cell, and returns their number."""
    n_found = 0
    for place in range(len(columns)):
        column = columns[place]
        for start in range(0, len(selected.rows), TILE):
            for index in range(_find_cells(block.codes[column], coding.missing_code, sets[place], selected, start)):
                if is_candidate[selected.cells[index]]:
                    value = found[n_found]
                    value.key = key_at(coding, block, column, selected.rows[start + index])
                    value.cell, value.y = selected.cells[index], selected.y[start + index]
                    n_found += 1
    return n_found


@kernel()
def probe(
    values: np.ndarray,
    first_probe: np.ndarray,
    probes: np.ndarray,
    lows: np.ndarray,
    tallies: np.ndarray,
    extremes: np.ndarray,
    listed: np.ndarray,
) -> tuple[int, int]:
    """Counts values into the bins of the probes that take them, noting each probe's least and greatest key.

    Counted values move to the front. Those of a probe without bins are listed, with the probe as their cell. Returns
    both numbers. `lows` is the probes' field `low`, and `first_probe` holds each cell's first probe.
    """
    n_counted = n_listed = 0
    for index in range(len(values)):
        key, cell, y = values[index].key, values[index].cell, values[index].y
        first = first_probe[cell]
        place = first + count_at_most(lows[first : first_probe[cell + 1]], key) - 1
        if place < first or key > probes[place].high:
            continue
        asked = probes[place]
        if asked.n_bins:
            _add(tallies, asked.first_bin + int64((key - asked.low) >> asked.shift), y)
            extremes[place, 0], extremes[place, 1] = min(extremes[place, 0], key), max(extremes[place, 1], key)
            values[n_counted].key, values[n_counted].cell, values[n_counted].y = key, cell, y
            n_counted += 1
        elif n_listed < len(listed):  # it can only be full if the table has changed
            listed[n_listed].key, listed[n_listed].cell, listed[n_listed].y = key, place, y
            n_listed += 1
    return n_counted, n_listed


@kernel()
def tally(cells: np.ndarray, y: np.ndarray, tallies: np.ndarray) -> None:
    for index in range(len(cells)):
        _add(tallies, cells[index], y[index])


@kernel()
def measure(
    selected: SelectedRows, centres: np.ndarray, scales: np.ndarray, sums: np.ndarray, extremes: np.ndarray
) -> None:
    """Each node's least and greatest y, and its sums of d and d², where d = (y - centre) * scale is at most 1.

    Each sum is two int64s of fixed point, so it does not depend on the order of the rows.
    """
    for index in range(len(selected.rows)):
        slot, y = selected.slots[index], selected.y[index]
        extremes[slot, 0], extremes[slot, 1] = min(extremes[slot, 0], y), max(extremes[slot, 1], y)
        deviation = (y - centres[slot]) * scales[slot]
        for power in range(2):
            term = (deviation * deviation if power else deviation) * FIXED_POINT
            high = int64(term)
            sums[slot, power, 0] += high
            sums[slot, power, 1] += int64(np.rint((term - high) * FIXED_POINT))
