"""The search of binned columns: judge the cut after each bin, and find the bins that may hide a better one.

A window is a stretch of one column in one node, tallied in consecutive bins. `before` tallies the values below it.
"""

from typing import NamedTuple

import numpy as np

from fastmine_kernels.engine.criteria import SQUARED_ERROR, NodeContext, cut_cost, lower_bound
from fastmine_kernels.engine.search.best import score_of
from fastmine_kernels.out_of_core.nodes import (
    Level,
    SubsetScratch,
    add_counts,
    context_of,
    divide_categories,
    offer_cut,
)
from fastmine_kernels.runtime.jit import inline, int64, kernel

_FEW_CLASSES = 5

WINDOW = np.dtype([(name, np.int32) for name in ("slot", "column", "rows", "first_bin", "n_bins", "singles")])
EVEN_BINS, ODD_BINS = 1, 2  # flags in "singles": those bins hold one value each
DOUBT = np.dtype(
    [
        *((name, np.int32) for name in ("window", "bin", "rows")),
        ("is_below", np.bool_),  # it ends at its column's best cut
        ("is_above", np.bool_),
    ],
    align=True,
)


class Windows(NamedTuple):
    about: np.ndarray  # a WINDOW record each
    before: np.ndarray
    tallies: np.ndarray  # of their bins
    holes: np.ndarray  # (slots, columns) of unweighted tallies
    spare: np.ndarray  # five tallies


@inline
def _rows_in(level: Level, tally: np.ndarray) -> int:
    rows = 0
    for item in range(1 if level.criterion >= SQUARED_ERROR else level.width):
        rows += int64(tally[item])
    return rows


@inline
def _may_hold(context: NodeContext, before: np.ndarray, through: np.ndarray, limit: float, corner: np.ndarray) -> bool:
    """Whether a cut between two tallies might score within the limit.

    None beats sending each class wholly to one side. With a rare class, that bound is far closer than the engine's.
    """
    if lower_bound(context, before, through, limit) > limit:
        return False
    if context.criterion >= SQUARED_ERROR or context.width > _FEW_CLASSES:
        return True
    for sides in range(1 << context.width):
        for label in range(context.width):
            corner[label] = through[label] if sides >> label & 1 else before[label]
        cost, weight, _ = cut_cost(context, corner)
        if score_of(context, cost, weight) <= limit:
            return True
    return False


@kernel()
def divide_nominal(level: Level, about: np.ndarray, tallies: np.ndarray, scratch: SubsetScratch) -> None:
    for window in about:
        cells = tallies[window.first_bin : window.first_bin + window.n_bins + 1]
        divide_categories(level, int64(window.slot), int64(window.column), cells, scratch)


@kernel()
def offer_edges(level: Level, windows: Windows, occupied: np.ndarray) -> None:
    """Offers the cuts between the windows' bins, and notes each window's first and last bin that holds rows."""
    left, with_holes = windows.spare[0], windows.spare[1]
    for index in range(len(windows.about)):
        window = windows.about[index]
        context, holes = context_of(level, window.slot), windows.holes[window.slot, window.column]
        n_missing, n_before, n_seen = int64(holes[level.width]), int64(windows.before[index, level.width]), 0
        for item in range(len(left)):
            left[item] = windows.before[index, item]
        for place in range(window.n_bins):
            rows = _rows_in(level, windows.tallies[window.first_bin + place])
            if rows == 0:
                continue
            occupied[index, 0], occupied[index, 1] = occupied[index, 0] if n_seen else place, place
            n_seen += rows
            if n_seen == window.rows:  # this edge has had its turn, if it is a cut at all
                break
            add_counts(level, left, left, windows.tallies[window.first_bin + place], rows)
            for missing_left in range(1 + (n_missing > 0 and n_before + n_seen + n_missing < context.rows)):
                if missing_left:
                    add_counts(level, with_holes, left, holes, n_missing)
                side = windows.spare[missing_left]
                offer_cut(level, context, window.slot, window.column, side, 2 * (n_before + n_seen) + missing_left)


@kernel()
def find_doubts(
    level: Level, windows: Windows, lowest: np.ndarray, cursor: np.ndarray, doubts: np.ndarray, before: np.ndarray
) -> int:
    """Lists the bins whose bound does not rule them out, and those beside a cut that may win, until `doubts` is full.

    `lowest` is each node's best score. `cursor` holds the window and bin to go on from. Returns the number listed.
    """
    start, stop, n_doubts = windows.spare[0], windows.spare[1], 0
    for index in range(cursor[0], len(windows.about)):
        window = windows.about[index]
        context, holes = context_of(level, window.slot), windows.holes[window.slot, window.column]
        best = level.splits[window.slot, window.column]
        limit = (best.score if level.finds_each_best else lowest[window.slot]) + 2 * context.margin
        cut = best.place >> 1 if best.score <= limit else -1
        for item in range(len(stop)):
            stop[item] = windows.before[index, item]
        for place in range(window.n_bins):
            rows = _rows_in(level, windows.tallies[window.first_bin + place])
            if rows == 0:
                continue
            start, stop = stop, start
            add_counts(level, stop, start, windows.tallies[window.first_bin + place], rows)
            if index == cursor[0] and place < cursor[1]:
                continue
            is_below, is_above = stop[level.width] == cut, start[level.width] == cut
            in_doubt, is_single = is_below or is_above, rows == 1 or window.singles >> (place & 1) & 1 != 0
            for missing_left in range(0 if in_doubt or is_single else 1 + (holes[level.width] > 0)):
                low, high = (windows.spare[2], windows.spare[3]) if missing_left else (start, stop)
                if missing_left:
                    add_counts(level, low, start, holes, holes[level.width])
                    add_counts(level, high, stop, holes, holes[level.width])
                if high[level.width] > level.least_rows and context.rows - low[level.width] > level.least_rows:
                    in_doubt = in_doubt or _may_hold(context, low, high, limit, windows.spare[4])
            if not in_doubt:
                continue
            if n_doubts == len(doubts):
                cursor[0], cursor[1] = index, place
                return n_doubts
            doubt = doubts[n_doubts]
            doubt.window, doubt.bin, doubt.rows, doubt.is_below, doubt.is_above = index, place, rows, is_below, is_above
            for item in range(len(start)):
                before[n_doubts, item] = start[item]
            n_doubts += 1
    cursor[0] = len(windows.about)
    return n_doubts
