"""What a pass does with a block: count it into AVC-sets, probe the bins in doubt, or measure a numeric target.

An AVC-set here is a run of cells: one for each bin of a column's codes in a node, and a last one for the holes. A cell
holds an int32 count for each class, or float64 moments.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.core import types

from fastmine_kernels.engine.counting import add_lanes
from fastmine_kernels.out_of_core.rainforest.blocks import Block, Coding, key_at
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


class Chosen(NamedTuple):
    """The rows of a block that lie in the nodes asked about."""

    rows: np.ndarray
    slots: np.ndarray
    y: np.ndarray
    cells: np.ndarray  # room for those of a tile


def _add_class(tallies: np.ndarray, cell: int, y: Any) -> None:
    tallies[cell, y] += 1


def _add_value(tallies: np.ndarray, cell: int, y: float) -> None:
    add_lanes(tallies, cell * LANES, (1.0, y, y * y, 1.0))


_add = by_type(lambda _, __, y: _add_value if isinstance(y, types.Float) else _add_class, _add_class, forceinline=True)


@kernel()
def choose_rows(block: Block, first_node: int, slot_of: np.ndarray, chosen: Chosen) -> int:
    """`slot_of` starts at `first_node`, has -1 for other nodes, and ends with one. Returns the number of rows."""
    count, last = np.uint64(0), np.uint64(len(slot_of) - 1)
    for row in range(len(block.nodes)):
        slot = slot_of[min(np.uint64(block.nodes[row] - first_node), last)]
        chosen.rows[count], chosen.slots[count], chosen.y[count] = row, slot, block.y[row]
        count += np.uint64(slot >= 0)
    return int64(count)


@inline
def _find_cells(codes: np.ndarray, hole: int, sets: np.ndarray, chosen: Chosen, start: int) -> int:
    rows, slots = chosen.rows[start : start + TILE], chosen.slots[start:]
    for index in range(len(rows)):
        code, into = codes[rows[index]], sets[slots[index]]
        place = min(np.uint32(code - into.low_code) >> into.shift, into.n_bins)  # the table may have changed
        chosen.cells[index] = into.first_cell + (into.n_bins if code == hole else place)
    return len(rows)


@kernel()
def count(codes: np.ndarray, hole: int, sets: np.ndarray, chosen: Chosen, tallies: np.ndarray) -> None:
    """`sets` is (columns, slots), for the columns of `codes`."""
    for column in range(len(sets)):
        for start in range(0, len(chosen.rows), TILE):
            y = chosen.y[start:]
            for index in range(_find_cells(codes[column], hole, sets[column], chosen, start)):
                _add(tallies, chosen.cells[index], y[index])


@kernel()
def sift(
    coding: Coding,
    block: Block,
    columns: np.ndarray,
    sets: np.ndarray,
    chosen: Chosen,
    in_doubt: np.ndarray,
    found: np.ndarray,
) -> int:
    """Lists the key, cell and target of each value in a cell in doubt, and returns their number."""
    n_found = 0
    for place in range(len(columns)):
        column = columns[place]
        for start in range(0, len(chosen.rows), TILE):
            for index in range(_find_cells(block.codes[column], coding.hole, sets[place], chosen, start)):
                if in_doubt[chosen.cells[index]]:
                    value = found[n_found]
                    value.key = key_at(coding, block, column, chosen.rows[start + index])
                    value.cell, value.y = chosen.cells[index], chosen.y[start + index]
                    n_found += 1
    return n_found


@kernel()
def probe(
    values: np.ndarray,
    first_probe: np.ndarray,
    probes: np.ndarray,
    tallies: np.ndarray,
    extremes: np.ndarray,
    listed: np.ndarray,
) -> tuple[int, int]:
    """Counts values into the bins of the probes that take them, noting each probe's least and greatest key.

    Those move to the front. Others that are asked for are listed, with their probe as their cell. Returns both numbers.
    """
    n_counted = n_listed = 0
    for index in range(len(values)):
        key, cell, y = values[index].key, values[index].cell, values[index].y
        place, size = int64(first_probe[cell]), int64(first_probe[cell + 1]) - int64(first_probe[cell])
        while size > 1:
            half = size >> 1
            place += half * (probes[place + half].low <= key)
            size -= half
        if size == 0 or key < probes[place].low or key > probes[place].high:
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
def measure(chosen: Chosen, centres: np.ndarray, scales: np.ndarray, sums: np.ndarray, extremes: np.ndarray) -> None:
    """Each node's least and greatest y, and its sums of d and d², where d = (y - centre) * scale is at most 1.

    Each sum is two words of fixed point, so it does not depend on the order of the rows.
    """
    for index in range(len(chosen.rows)):
        slot, y = chosen.slots[index], chosen.y[index]
        extremes[slot, 0], extremes[slot, 1] = min(extremes[slot, 0], y), max(extremes[slot, 1], y)
        deviation = (y - centres[slot]) * scales[slot]
        for power in range(2):
            term = (deviation * deviation if power else deviation) * FIXED_POINT
            high = int64(term)
            sums[slot, power, 0] += high
            sums[slot, power, 1] += int64(np.rint((term - high) * FIXED_POINT))
