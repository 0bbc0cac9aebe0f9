"""RainForest's search of binned columns: score the cut after each bin, and find the bins that may hide a better one.

A window is a range of one column's values in one node, tallied in consecutive bins. A candidate is a bin that the
criterion's lower bound cannot rule out. It becomes a window of finer bins in the next round, so the search stays exact.
"""

from typing import NamedTuple

import numpy as np

from fastmine_kernels.engine.criteria import SQUARED_ERROR, NodeContext, block_may_win
from fastmine_kernels.out_of_core.nodes import (
    CategoryWorkspace,
    Level,
    add_counts,
    context_of,
    offer_cut,
    split_categories,
)
from fastmine_kernels.runtime.jit import inline, int64, kernel

WINDOW = np.dtype([(name, np.int32) for name in ("slot", "column", "rows", "first_bin", "n_bins", "singles")])
EVEN_BINS, ODD_BINS = 1, 2  # flags in "singles": those bins hold one value each
CANDIDATE = np.dtype(
    [
        *((name, np.int32) for name in ("window", "bin", "rows")),
        ("is_below", np.bool_),  # it ends at its column's best cut
        ("is_above", np.bool_),
    ],
    align=True,
)


class Windows(NamedTuple):
    records: np.ndarray  # a WINDOW record each
    before: np.ndarray  # the tally of the values below each
    tallies: np.ndarray  # of their bins
    missing: np.ndarray  # (slots, columns) of unweighted tallies
    spare: np.ndarray  # five tallies


@inline
def _rows_in(level: Level, tally: np.ndarray) -> int:
    rows = 0
    for item in range(1 if level.criterion >= SQUARED_ERROR else level.width):
        rows += int64(tally[item])
    return rows


@kernel()
def search_nominal(level: Level, records: np.ndarray, tallies: np.ndarray, workspace: CategoryWorkspace) -> None:
    for window in records:
        cells = tallies[window.first_bin : window.first_bin + window.n_bins + 1]
        split_categories(level, int64(window.slot), int64(window.column), cells, level.branches[:0], workspace)


@kernel()
def offer_bin_edges(level: Level, windows: Windows, occupied: np.ndarray) -> None:
    """Offers the cuts between the windows' bins, and notes each window's first and last bin that holds rows."""
    left, with_missing = windows.spare[0], windows.spare[1]
    for index in range(len(windows.records)):
        window = windows.records[index]
        context, missing = context_of(level, window.slot), windows.missing[window.slot, window.column]
        n_missing, n_before, n_seen = int64(missing[level.width]), int64(windows.before[index, level.width]), 0
        for item in range(len(left)):
            left[item] = windows.before[index, item]
        for place in range(window.n_bins):
            rows = _rows_in(level, windows.tallies[window.first_bin + place])
            if rows == 0:
                continue
            if n_seen == 0:
                occupied[index, 0] = place
            occupied[index, 1] = place
            n_seen += rows
            if n_seen == window.rows:  # the window's upper edge was offered in an earlier round, or is no cut
                break
            add_counts(level, left, left, windows.tallies[window.first_bin + place], rows)
            n_left = n_before + n_seen
            offer_cut(level, context, window.slot, window.column, left, 2 * n_left)
            if n_missing > 0 and n_left + n_missing < context.rows:
                add_counts(level, with_missing, left, missing, n_missing)
                offer_cut(level, context, window.slot, window.column, with_missing, 2 * n_left + 1)


@inline
def _bin_may_win(
    level: Level, context: NodeContext, low: np.ndarray, high: np.ndarray, limit: float, corner: np.ndarray
) -> bool:
    """Whether a cut between two tallies could leave enough rows on each side, and score within the limit."""
    if high[level.width] <= level.least_rows or context.rows - low[level.width] <= level.least_rows:
        return False
    return block_may_win(context, low, high, limit, corner)


@kernel()
def find_candidates(
    level: Level, windows: Windows, lowest: np.ndarray, cursor: np.ndarray, candidates: np.ndarray, before: np.ndarray
) -> int:
    """Lists the bins that no bound rules out, and those beside a cut that may win, until `candidates` is full.

    `lowest` is each node's best score. `cursor` holds the window and bin to go on from. Returns the number listed.
    """
    start, stop = windows.spare[0], windows.spare[1]  # the tallies before and through a bin
    low, high = windows.spare[2], windows.spare[3]  # the same with the missing values
    corner = windows.spare[4]
    n_candidates = 0
    for index in range(cursor[0], len(windows.records)):
        window = windows.records[index]
        context, missing = context_of(level, window.slot), windows.missing[window.slot, window.column]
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
            is_candidate = is_below or is_above
            has_one_value = rows == 1 or (window.singles >> (place & 1)) & 1 != 0
            if not is_candidate and not has_one_value:
                is_candidate = _bin_may_win(level, context, start, stop, limit, corner)
                if not is_candidate and missing[level.width] > 0:
                    add_counts(level, low, start, missing, missing[level.width])
                    add_counts(level, high, stop, missing, missing[level.width])
                    is_candidate = _bin_may_win(level, context, low, high, limit, corner)
            if not is_candidate:
                continue
            if n_candidates == len(candidates):
                cursor[0], cursor[1] = index, place
                return n_candidates
            candidate = candidates[n_candidates]
            candidate.window, candidate.bin, candidate.rows = index, place, rows
            candidate.is_below, candidate.is_above = is_below, is_above
            for item in range(len(start)):
                before[n_candidates, item] = start[item]
            n_candidates += 1
    cursor[0] = len(windows.records)
    return n_candidates
