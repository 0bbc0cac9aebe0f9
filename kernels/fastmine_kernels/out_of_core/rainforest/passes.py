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

AVC_SET = np.dtype(
    [
        *((name, np.uint32) for name in ("first_cell", "low_code", "n_bins")),
        ("shift", np.uint16),
        ("is_derived", np.uint16),  # it comes from `subtract`, and not from `count`
    ]
)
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


class SelectedRows(NamedTuple):
    """The rows of a block that lie in the nodes asked about, in runs of one node."""

    rows: np.ndarray
    y: np.ndarray
    slots: np.ndarray  # each run's node
    starts: np.ndarray  # of the runs, and one more


def _add_class(tallies: np.ndarray, cell: int | np.uint64, y: Any) -> None:
    tallies[cell, y] += 1


def _add_value(tallies: np.ndarray, cell: int | np.uint64, y: float) -> None:
    add_lanes(tallies, int64(cell) * LANES, (1.0, y, y * y, 1.0))


_add = by_type(lambda _, __, y: _add_value if isinstance(y, types.Float) else _add_class, _add_class, forceinline=True)


@kernel()
def select_rows(block: CodedBlock, first_node: int, slot_of: np.ndarray, selected: SelectedRows) -> int:
    """`slot_of` starts at `first_node`, has -1 for other nodes, and ends with one. Returns the number of runs."""
    n_runs = selected.starts[0] = 0
    for run in block.runs:
        slot = slot_of[min(np.uint64(run.node - first_node), np.uint64(len(slot_of) - 1))]
        if slot >= 0:
            own, start = block.rows[run.start : run.stop], selected.starts[n_runs]
            rows, y = selected.rows[start:], selected.y[start:]
            for index in range(len(own)):
                rows[index], y[index] = own[index], block.y[own[index]]
            selected.slots[n_runs], selected.starts[n_runs + 1] = slot, start + len(own)
            n_runs += 1
    return n_runs


@inline
def _bin_of(code: int, low_code: int, shift: int, n_bins: int) -> np.uint64:
    """The code of missing values lies beyond the bins, as may a value of a table that has changed."""
    return min(np.uint64(np.uint32(code - low_code)) >> np.uint64(shift), np.uint64(n_bins))


@kernel()
def count(codes: np.ndarray, sets: np.ndarray, selected: SelectedRows, tallies: np.ndarray) -> None:
    """`sets` is (columns, slots), for the columns of `codes`."""
    for column in range(len(sets)):
        own = codes[column]
        for run in range(len(selected.slots)):
            into, start = sets[column, selected.slots[run]], selected.starts[run]
            if into.is_derived:
                continue
            rows, y = selected.rows[start : selected.starts[run + 1]], selected.y[start:]
            cells, low_code, shift, n_bins = tallies[into.first_cell :], into.low_code, into.shift, into.n_bins
            for index in range(len(rows)):
                _add(cells, _bin_of(own[rows[index]], low_code, shift, n_bins), y[index])


@kernel(unrolls=False)
def subtract(
    parents: np.ndarray, their_tallies: np.ndarray, siblings: np.ndarray, sets: np.ndarray, tallies: np.ndarray
) -> None:
    """Fills each of `sets`. It has the bins of its sibling, and each of those is a run of its parent's."""
    for index in range(len(sets)):
        parent, own = parents[index], sets[index]
        above, beside = their_tallies[parent.first_cell :], tallies[siblings[index].first_cell :]
        cells, n_bins, coarser = tallies[own.first_cell :], int64(own.n_bins), int64(own.shift) - int64(parent.shift)
        first = int64(own.low_code - parent.low_code) >> int64(parent.shift)
        for item in range(tallies.shape[1]):
            for place in range(n_bins + 1):
                cells[place, item] = -beside[place, item]
            for place in range(min(n_bins << coarser, parent.n_bins - first)):
                cells[np.uint64(place >> coarser), item] += above[np.uint64(first + place), item]
            cells[n_bins, item] += above[parent.n_bins, item]


@kernel()
def collect_candidates(
    coding: ColumnCoding,
    block: CodedBlock,
    first_column: int,
    sets: np.ndarray,
    selected: SelectedRows,
    has_candidates: np.ndarray,
    is_candidate: np.ndarray,
    n_done: int,
    spare: np.ndarray,
    found: np.ndarray,
) -> tuple[int, int]:
    """Lists the key, cell and target of each value in a candidate cell, while `found` has room for a whole column.

    `has_candidates` is by set, and `is_candidate` by cell. It skips the first `n_done` of the sets' columns, and
    returns the number of values listed and that of the columns done.
    """
    n_found = 0
    for place in range(n_done, len(sets)):
        if n_found + len(selected.rows) > len(found):
            return n_found, place
        codes = block.codes[first_column + place]
        for run in range(len(selected.slots)):
            if not has_candidates[place, selected.slots[run]]:
                continue
            into, start = sets[place, selected.slots[run]], selected.starts[run]
            rows, y = selected.rows[start : selected.starts[run + 1]], selected.y[start:]
            wanted, low_code, shift, n_bins = is_candidate[into.first_cell :], into.low_code, into.shift, into.n_bins
            n_wanted = np.uint64(0)
            for index in range(len(rows)):  # without a branch, which would be unpredictable
                spare[n_wanted] = index
                n_wanted += np.uint64(wanted[_bin_of(codes[rows[index]], low_code, shift, n_bins)])
            for index in spare[:n_wanted]:
                value, row = found[n_found], rows[index]
                value.key, value.y = key_at(coding, block, first_column + place, row), y[index]
                value.cell = into.first_cell + _bin_of(codes[row], low_code, shift, n_bins)
                n_found += 1
    return n_found, len(sets)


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
    for run in range(len(selected.slots)):
        slot = selected.slots[run]
        for y in selected.y[selected.starts[run] : selected.starts[run + 1]]:
            extremes[slot, 0], extremes[slot, 1] = min(extremes[slot, 0], y), max(extremes[slot, 1], y)
            deviation = (y - centres[slot]) * scales[slot]
            for power in range(2):
                term = (deviation * deviation if power else deviation) * FIXED_POINT
                high = int64(term)
                sums[slot, power, 0] += high
                sums[slot, power, 1] += int64(np.rint((term - high) * FIXED_POINT))
