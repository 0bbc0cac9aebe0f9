"""The data set that trees grow on: every value replaced by its rank in its column.

A column with few distinct values becomes codes, which a node counts. Any other becomes a sorted list, which a node
scans and then partitions. Ranking knows nothing of the target, so one data set serves many fits: a sample or a fold is
a subset of its rows (`select`) and columns (`ordered`), made without sorting again.
"""

from dataclasses import dataclass, replace

import numpy as np

from fastmine.core import threads
from fastmine.engine.categories import category_starts
from fastmine.engine.ranking import sort_columns
from fastmine.table import Table
from fastmine.table.table import BLOCK_CELLS
from fastmine_kernels.engine import coding, selection
from fastmine_kernels.engine.counting import BATCH
from fastmine_kernels.engine.criteria import MAX_CLASSES
from fastmine_kernels.engine.search.columns import COLUMN, Columns

MAX_ROWS = 2**31 - 2
MAX_LEVELS = 4096  # of a coded column, so that its histogram stays in cache
# Distinct values times classes, in a column that is worth counting. A batch of such columns must fit the cells of
# `counting`, which have 24 bits if rows repeat.
HISTOGRAM_ITEMS = 1 << 16
_ROWS_PER_LEVEL = 8  # with fewer, counting saves nothing over a list
_MIN_ROWS_TO_CODE = 1024
_HASHED_TOGETHER = 16  # columns; two cache lines of a row
_ORDERED_TOGETHER = 1 << 14  # levels


@dataclass(frozen=True)
class Dataset:
    """Some or all of a table's rows, ranked. Targets and weights stay indexed by the whole table's rows."""

    table: Table
    columns: Columns
    levels: np.ndarray  # (coded columns, ranks) of values
    order: np.ndarray  # the columns that a tree may use; an earlier one wins a tie
    is_ordered: bool = False  # the order was chosen, and is not merely the table's
    stacked_rows: tuple[int, ...] = ()  # the number in each sample, if `select` has stacked several

    @property
    def n_rows(self) -> int:
        return len(self.columns.rows)

    @property
    def n_columns(self) -> int:
        """Those that a tree may use."""
        return self.order.shape[-1]

    @property
    def roots(self) -> list[tuple[int, int]]:
        """Where each tree's rows start, and their number."""
        return [(tree * self.table.n_rows, n_rows) for tree, n_rows in enumerate(self.stacked_rows or [self.n_rows])]

    def own_items(self, by_row: np.ndarray) -> np.ndarray:
        """From an array over all the table's rows, the items of the rows in this data set, in any order.

        Stacked samples get all the items.
        """
        return by_row if self.n_rows >= len(by_row) else by_row.take(self.columns.rows)

    def values(self, columns: np.ndarray, names: np.ndarray) -> np.ndarray:
        """The values that kernels refer to by rank in a coded column, and by row in a listed one."""
        if not len(self.levels):
            return self.table.cells(names, columns)
        info = self.columns.info
        coded = info["coded"].take(columns)
        places = info["slot"].take(columns) * np.intp(self.levels.shape[1]) + names
        values = self.levels.take(np.where(coded, places, 0))
        listed = np.flatnonzero(~coded)
        values[listed] = self.table.cells(names.take(listed), columns.take(listed))
        return values

    def select(self, chosen: np.ndarray, n_threads: int, *, for_stump: bool = False) -> "Dataset":
        """A copy with only the chosen rows, for growth to reorder. A stump reorders no list, so it may share them.

        If `chosen` is a matrix, it marks a sample in each row. The samples are stacked, a whole table's rows apart.
        """
        old, masks = self.columns, np.atleast_2d(chosen)
        if chosen.ndim == 1 and chosen.all():
            lists = old.lists if for_stump else old.lists.copy()
            return replace(self, columns=old._replace(lists=lists, rows=old.rows.copy()))
        sizes = tuple(masks.sum(axis=1).tolist()) if chosen.ndim == 2 else ()
        n_samples, pitch = len(masks), self.n_rows if sizes else np.count_nonzero(chosen)
        destinations, rows = np.empty(masks.shape, np.uint32), np.empty((n_samples, pitch + 1), np.uint32)
        selection.route_chosen(masks, old.rows, destinations, rows)
        kept = np.empty((len(old.lists), n_samples, pitch), np.int64)
        spans = threads.spans(len(kept), BLOCK_CELLS // self.n_rows)
        threads.run(lambda slots: selection.keep_left(old.lists[slots], destinations, kept[slots]), spans, n_threads)
        lists = kept.reshape(len(kept), n_samples * pitch)
        return replace(self, columns=old._replace(lists=lists, rows=rows[:, :-1].ravel()), stacked_rows=sizes)

    def unsorted(self, n_threads: int) -> "Dataset":
        """Replaces a whole table's lists with each row's rank. Then a node sorts only the columns that it draws."""
        info, lists = self.columns.info.copy(), self.columns.lists
        info["by_row"] = ~info["coded"]
        ranks = np.empty(lists.shape, np.uint32)
        threads.run(lambda slot: selection.unsort(lists[slot], ranks[slot]), range(len(lists)), n_threads)
        return replace(self, columns=self.columns._replace(info=info, lists=lists[:0].copy(), ranks=ranks))

    def transposed(self, n_threads: int) -> "Dataset":
        """With a copy of the codes by column, from which a large node reads one column sooner."""
        codes = self.columns.codes
        by_column, spans = np.empty(codes.shape[::-1], np.uint16), self.table.row_spans(4 * BLOCK_CELLS)
        slots = np.arange(codes.shape[1])
        threads.run(lambda rows: coding.copy_code_columns(codes[rows], slots, by_column, rows.start), spans, n_threads)
        return replace(self, columns=self.columns._replace(codes_by_column=by_column))

    def ordered(self, order: np.ndarray, n_threads: int = 1) -> "Dataset":
        """The table with only these columns in use. Their codes are laid side by side, to be counted together.

        If no column is coded or left out, `order` may have a row for each of the samples that are to be stacked.
        """
        info, lists, codes = self.columns.info, self.columns.lists, self.columns.codes
        if not len(self.levels) and order.shape[-1] == len(info):
            return Dataset(self.table, self.columns, self.levels, order, is_ordered=True)
        is_coded = info["coded"][order]
        coded, listed = info["slot"][order[is_coded]], np.sort(order[~is_coded & ~info["by_row"][order]])
        if len(listed) < len(lists):
            lists = lists[info["slot"][listed]]
        info = info.copy()
        info["slot"][order[is_coded]] = np.arange(len(coded))
        info["slot"][listed] = np.arange(len(listed))
        own_codes = new_codes(len(codes), len(coded))
        spans = threads.spans(len(codes), 4 * BLOCK_CELLS // len(coded)) if len(coded) else []
        threads.run(lambda rows: coding.pick_codes(codes[rows], coded, own_codes[rows]), spans, n_threads)
        columns = self.columns._replace(info=info, lists=lists, codes=own_codes, codes_by_column=_no_codes(len(codes)))
        return Dataset(self.table, columns, self.levels[coded], order, is_ordered=True)


def check_classes(n_classes: int) -> None:
    if n_classes > MAX_CLASSES:
        raise ValueError(
            f"y has {n_classes:,} classes, and the limit is {MAX_CLASSES:,}. Group them, or use a regressor."
        )


def build_dataset(table: Table, max_levels: int, n_threads: int) -> Dataset:
    """Ranks a table. Columns with at most `max_levels` distinct values may be coded; 0 makes every column a list."""
    n_rows = table.n_rows
    if n_rows > MAX_ROWS:
        raise ValueError(f"X has {n_rows:,} rows, and a tree in memory takes at most {MAX_ROWS:,}.")
    max_levels = min(max_levels, MAX_LEVELS, n_rows // _ROWS_PER_LEVEL) if n_rows >= _MIN_ROWS_TO_CODE else 0
    numbers, counts, levels = _hash_columns(table, max_levels, n_threads)
    coded, listed = np.flatnonzero(counts >= 0), np.flatnonzero(counts < 0)
    code_of, levels = _order_levels(levels, counts, coded, n_threads)

    codes = new_codes(n_rows, len(coded))
    lists = np.empty((len(listed), n_rows), np.int64)

    def lay_out(rows: slice) -> None:
        if len(coded):
            coding.recode(numbers, coded, code_of, codes, rows.start, rows.stop)
        if len(listed):
            span = slice(listed[0], listed[-1] + 1)
            coding.copy_columns(table.block(rows, span, check=False), listed - span.start, lists[:, rows].view(float))

    threads.run(lay_out, table.row_spans(4 * BLOCK_CELLS), n_threads)
    numbers = numbers[:0].copy()  # frees them before the sorts need memory

    info = np.zeros(table.n_columns, COLUMN)
    n_values = np.empty(len(listed), np.int64)
    if not sort_columns(lists, n_values, n_threads) or np.isinf(levels).any():
        for rows in table.row_spans():
            table.block(rows)  # raises, naming the cell
    info["nominal"] = table.schema.nominal
    info["coded"][coded] = True
    info["slot"][coded] = np.arange(len(coded))
    info["slot"][listed] = np.arange(len(listed))
    info["missing_rank"][coded] = np.count_nonzero(~np.isnan(levels), axis=1)
    info["missing_rank"][listed] = n_values
    info["first_level"][1:] = np.cumsum((info["missing_rank"] + 1) * info["nominal"])[:-1]
    every_row, no_ranks = np.arange(n_rows, dtype=np.uint32), np.empty((0, n_rows), np.uint32)
    columns = Columns(info, lists, codes, every_row, _category_indices(table, info), no_ranks, _no_codes(n_rows))
    return Dataset(table, columns, levels, np.arange(len(info)))


def _category_indices(table: Table, info: np.ndarray) -> np.ndarray:
    """The index of each rank of each nominal column among all categories. A table may lack some of its schema's."""
    starts, parts = category_starts(table.schema), [np.empty(0, np.int64)]
    for column in np.flatnonzero(info["nominal"]).tolist():
        indices, n_present = np.arange(starts[column], starts[column + 1]), info["missing_rank"][column]
        if n_present < len(indices) - 1:
            codes = np.unique(table.column(column))[:n_present].astype(np.intp)
            indices = indices[np.append(codes, -1)]
        parts.append(indices)
    return np.concatenate(parts)


def new_codes(n_rows: int, n_columns: int) -> np.ndarray:
    """With the padding that counting needs."""
    return np.empty(n_rows * n_columns + BATCH, np.uint16)[:-BATCH].reshape(n_rows, n_columns)


def _no_codes(n_rows: int) -> np.ndarray:
    return np.empty((0, n_rows), np.uint16)


def _hash_columns(table: Table, max_levels: int, n_threads: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each cell's number, each column's count of numbers (-1 for too many), and the value of each number."""
    numbers = np.empty((table.n_columns, table.n_rows if max_levels else 0), np.uint16)
    counts = np.full(table.n_columns, 0 if max_levels else -1)
    levels = np.zeros((table.n_columns, max_levels + 1), np.int64)

    def hash_batch(batch: slice) -> None:
        width = batch.stop - batch.start
        buckets = np.zeros((width, 2 << max_levels.bit_length()), np.uint16)
        for rows in threads.spans(table.n_rows, 2 * BLOCK_CELLS // width):
            alive = np.flatnonzero(counts[batch] >= 0)
            if not len(alive):
                break
            inner = slice(alive[0], alive[-1] + 1)
            span = slice(batch.start + inner.start, batch.start + inner.stop)
            block = table.block(rows, span, check=False)
            coding.number_levels(block, numbers[span], rows.start, buckets[inner], levels[span], counts[span])

    if max_levels:
        together = min(_HASHED_TOGETHER, -(-table.n_columns // n_threads), (1 << 26) // table.n_rows)
        threads.run(hash_batch, threads.spans(table.n_columns, together), n_threads)
    return numbers, counts, levels.view(np.float64)


def _order_levels(
    levels: np.ndarray, counts: np.ndarray, coded: np.ndarray, n_threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each coded column, the rank of each number, and the values by rank (NaN after the last)."""
    if not len(coded):
        return np.empty((0, 0), np.uint16), np.empty((0, 0))
    counts = counts[coded]
    values = levels[coded, 1 : counts.max() + 1]
    values[np.arange(values.shape[1]) >= counts[:, None]] = np.nan
    code_of = np.zeros((len(coded), values.shape[1] + 1), np.uint16)

    def order_batch(batch: slice) -> None:
        order = np.argsort(values[batch], axis=1, kind="stable")  # a missing value stays ahead of the padding
        np.put_along_axis(code_of[batch], order + 1, np.arange(values.shape[1], dtype=np.uint16), axis=1)
        values[batch] = np.take_along_axis(values[batch], order, axis=1)

    threads.run(order_batch, threads.spans(len(coded), _ORDERED_TOGETHER // values.shape[1]), n_threads)
    return code_of, values
