"""The columns as a search sees them, and the step from one of a node's columns to its tallies.

A column reaches the search as sorted entries (see `sorting.py`), by one of four routes:

- *listed*: its sorted list is partitioned at every split, so the node's entries are a slice of it.
- *by row*: only each row's rank is kept, and the node sorts its own rows (see `bucketing.py`). That suits a node that
  draws few columns. Only CART's search takes this route.
- *coded*: it has few distinct values. A batch of such columns is counted into histograms in one pass over the rows,
  and there is one entry, already tallied, for each value.
- *in a small node*, a batch is the next columns of any kind, and those that have no list are sorted (see `network.py`).

For each column in turn, a search calls `start_batch_if_due` and perhaps `count_batch`, then `read_column` and
`tally_blocks`, or `skip_column`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastmine_kernels.engine.bucketing import MAX_BUCKETS
from fastmine_kernels.engine.counting import (
    BATCH,
    Counter,
    count_codes,
    edges_of_histogram,
    edges_of_list,
    new_counter,
)
from fastmine_kernels.engine.criteria import NodeContext
from fastmine_kernels.engine.search.best import SPLIT
from fastmine_kernels.engine.search.network import (
    MAX_KEY_RANK,
    MAX_SMALL_ROWS,
    SortedBatch,
    entry_in_lane,
    new_sorted_batch,
    sort_batch,
)
from fastmine_kernels.engine.search.screen import Screen, new_screen
from fastmine_kernels.engine.search.subsets import SubsetWorkspace, new_subset_workspace
from fastmine_kernels.engine.sorting import rank_of
from fastmine_kernels.runtime.intrinsics import LANES
from fastmine_kernels.runtime.jit import inline, int64
from fastmine_kernels.runtime.signals import LINE

COLUMN = np.dtype(
    [
        ("coded", np.bool_),  # kept as codes, or else as a sorted list
        ("nominal", np.bool_),
        ("by_row", np.bool_),  # it has only each row's rank, and is sorted when a node draws it
        ("slot", np.int32),  # in `codes`, `lists` or `ranks`
        ("missing_rank", np.int32),  # the number of distinct values
        ("first_level", np.int64),  # of a nominal column, in `ColumnSplits.levels`
    ],
    align=True,
)
# The columns that were counted or sorted together last.
_COUNTED_BATCH = np.dtype(
    [
        ("n_columns", np.int64),
        ("n_read", np.int64),
        ("is_small", np.bool_),  # its node is
        ("is_sparse", np.bool_),  # few of its tallies have rows, and those are flagged
    ],
    align=True,
)
_SHORT_HISTOGRAM = 512  # items


class Columns(NamedTuple):
    """A ranked table. A node is a range of `rows`, and the same range of each list."""

    info: np.ndarray  # a COLUMN record each
    lists: np.ndarray  # (listed columns, rows) of entries
    codes: np.ndarray  # (all the table's rows, coded columns) of ranks
    rows: np.ndarray
    category_indices: np.ndarray  # by a nominal column's `first_level` plus rank: the index in `CategoryOrders`
    ranks: np.ndarray  # (columns kept by row, all the table's rows)
    codes_by_column: np.ndarray  # `codes` transposed, for nodes that read a few columns one by one; or empty


class ColumnSplits(NamedTuple):
    """The columns that one node searches, and the best split of each."""

    columns: np.ndarray
    splits: np.ndarray  # a SPLIT record for each of `columns`
    levels: np.ndarray  # an entry for each value of a nominal column in the node
    goes_right: np.ndarray  # and its side
    constant_until: np.ndarray  # by column: the end of the last node in which it had one value, and so has below


class ColumnReader(NamedTuple):
    """The working memory that takes a column to its tallies."""

    counter: Counter
    batch: np.ndarray  # one _COUNTED_BATCH record
    sorted_batch: SortedBatch
    entries: np.ndarray  # of a column that has no list
    sort_buffers: np.ndarray  # for a column kept by row
    edges: np.ndarray  # the tallies of the column's blocks; the first stays zeros
    list_offsets: np.ndarray  # where each block of a list starts
    unit_offsets: np.ndarray  # 0, 1, 2, ...: in a histogram, each block is one entry
    small_rows: int  # a node with no more sorts its coded columns, instead of counting them


class SearchWorkspace(NamedTuple):
    """One thread's working memory."""

    reader: ColumnReader
    left: np.ndarray  # the tally on the left of a cut
    block_queue: np.ndarray
    subsets: SubsetWorkspace
    column_costs: np.ndarray  # by column searched: that of its median cut, in `explicit.py`
    column_order: np.ndarray  # two arrays to sort those in
    screen: Screen
    screens: bool
    class_indices: np.ndarray  # for `summarise`


def new_column_splits(info: np.ndarray, n_columns: int, n_threads: int) -> ColumnSplits:
    """With a row for each thread, and padding between the rows."""
    last = info[-1]
    n_levels = int(last["first_level"]) + (int(last["missing_rank"]) if last["nominal"] else 0) + 1
    return ColumnSplits(
        columns=np.empty((n_threads, n_columns + LINE), np.int64),
        splits=np.zeros((n_threads, n_columns + 2), SPLIT),
        levels=np.empty((n_threads, n_levels + LINE), np.int64),
        goes_right=np.empty((n_threads, n_levels + 8 * LINE), np.uint8),
        constant_until=np.zeros((n_threads, len(info) + LINE), np.int64),
    )


def new_search_workspace(
    table: Columns, width: int, dtype: type, shrinks: bool = False, screens: bool = False
) -> SearchWorkspace:
    """For tallies of `width` items of `dtype`.

    `shrinks` says whether any column's category means are shrunk, and `screens` whether `screen.py` can be used.
    """
    info, n_rows = table.info, len(table.rows)
    stride = (width + LANES) & -LANES
    sizes = info["missing_rank"] + 1
    n_batch_tallies = int(np.sort(sizes[info["coded"]])[-BATCH:].sum())
    n_blocks = max(4 * math.isqrt(n_rows) + 520, sizes[info["coded"] | info["nominal"]].max(initial=0))
    n_edges = min(int(n_blocks), n_rows) + MAX_SMALL_ROWS
    n_levels = int(sizes[info["nominal"]].max(initial=0))
    n_sorted = max(n_rows, MAX_BUCKETS) if info["by_row"].any() else 0
    has_short_histograms = dtype is np.int32 and n_batch_tallies * stride <= _SHORT_HISTOGRAM * min(
        table.codes.shape[1], BATCH
    )
    small_rows = _screened_rows(info, width) if screens else 8 if has_short_histograms else 64
    reader = ColumnReader(
        counter=new_counter(n_batch_tallies, stride, dtype),
        batch=np.zeros(1, _COUNTED_BATCH),
        sorted_batch=new_sorted_batch(),
        entries=np.empty(n_edges, np.int64),
        sort_buffers=np.empty((3, n_sorted), np.int64),
        edges=np.zeros((n_edges, stride), dtype),
        list_offsets=np.zeros(n_edges, np.int64),
        unit_offsets=np.arange(n_edges),
        small_rows=small_rows if info["missing_rank"].max(initial=0, where=info["by_row"]) <= MAX_KEY_RANK else 0,
    )
    return SearchWorkspace(
        reader=reader,
        left=np.zeros(stride, dtype),
        block_queue=np.empty((2 * n_edges, 2), np.uint32),
        subsets=new_subset_workspace(min(n_levels, n_edges), width, stride, dtype, shrinks, n_levels),
        column_costs=np.empty(len(info)),
        column_order=np.empty((2, len(info)), np.uint32),
        screen=new_screen(),
        screens=screens,
        class_indices=np.empty(width, np.uint32),
    )


def _screened_rows(info: np.ndarray, width: int) -> int:
    """The most rows that are screened sooner than they are counted, by a rule fitted to timings.

    Long histograms raise it. Nominal columns lower it, as they are sorted with the rest but gain nothing.
    """
    is_numeric = ~info["nominal"]
    n_items = np.where(info["coded"], info["missing_rank"], 2 * MAX_SMALL_ROWS) * is_numeric * width
    return int(min(16 + 16 * np.sqrt(n_items).mean() * is_numeric.mean() ** 3, MAX_SMALL_ROWS))


@inline
def start_node(context: NodeContext, reader: ColumnReader) -> None:
    batch = reader.batch[0]
    batch.n_columns = batch.n_read = 0
    batch.is_small = context.rows <= reader.small_rows


@inline
def list_batch(table: Columns, columns: np.ndarray, counter: Counter) -> int:
    """Sets the counter to the first coded ones among `columns`. Returns their number."""
    size = 0
    for number in columns:
        column = table.info[number]
        if column.coded:
            counter.columns[size], counter.slots[size] = number, column.slot
            counter.bases[size + 1] = counter.bases[size] + column.missing_rank + 1
            size += 1
            if size == BATCH:
                break
    return size


@inline
def start_batch_if_due(table: Columns, columns: np.ndarray, reader: ColumnReader) -> bool:
    """Starts a batch with the first of `columns`, if that needs one and is in none. Says if it did."""
    batch = reader.batch[0]
    if batch.n_read < batch.n_columns or not (batch.is_small or table.info[columns[0]].coded):
        return False
    batch.n_columns = min(len(columns), BATCH) if batch.is_small else list_batch(table, columns, reader.counter)
    batch.n_read, batch.is_sparse = 0, False
    return True


@inline
def count_batch(context: NodeContext, table: Columns, start: int, columns: np.ndarray, reader: ColumnReader) -> None:
    """Or sorts it, in a small node. The batch was started with these `columns`."""
    batch, counter = reader.batch[0], reader.counter
    size, rows = batch.n_columns, table.rows[start : start + context.rows]
    if batch.is_small:
        sort_batch(table.info, table.codes, table.ranks, rows, columns[:size], reader.sorted_batch)
    else:
        batch.is_sparse = is_sparse = context.rows * size < 2 * counter.bases[size]
        count_codes(context, table.codes, rows, size, counter, is_sparse)


@inline
def skip_column(column: Any, batch: Any) -> bool:
    """Passes over a column, and says if it could. A histogram that has been counted must be read, to clear it."""
    is_in_batch = batch.n_read < batch.n_columns
    if batch.is_small:
        batch.n_read += is_in_batch
    return batch.is_small or not (is_in_batch and column.coded)


@inline
def read_column(
    context: NodeContext, table: Columns, start: int, column: Any, reader: ColumnReader
) -> tuple[np.ndarray, bool]:
    """The node's sorted entries, and whether they are a histogram's, with one for each value and not for each row."""
    batch = reader.batch[0]
    in_batch = batch.n_read
    batch.n_read += batch.is_small | column.coded
    if not (column.coded or column.by_row):
        return table.lists[column.slot][start : start + context.rows], False
    if batch.is_small:
        entries, (keys, lanes) = reader.entries[: context.rows], reader.sorted_batch
        for place in range(len(entries)):
            entries[place] = entry_in_lane(keys, int64(lanes[in_batch]), place)
        return entries, False
    n_values = edges_of_histogram(
        context, reader.counter, in_batch, batch.is_sparse, not column.nominal, reader.edges, reader.entries
    )
    return reader.entries[:n_values], True


@inline
def tally_blocks(
    context: NodeContext,
    column: Any,
    entries: np.ndarray,
    is_histogram: bool,
    block_rows: int,
    reader: ColumnReader,
    unsorted_bits: int = 0,
    tallies: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The offsets at which a column's blocks start and the last ends, and the tallies at those edges.

    A numeric column gets running tallies of blocks of about `block_rows`, and a nominal one a tally for each value.
    Missing values are the last block.
    """
    if is_histogram:
        return reader.unit_offsets[: len(entries) + 1], reader.edges[: len(entries) + 1]
    size = 1 if column.nominal else block_rows
    n_blocks = edges_of_list(
        context,
        entries,
        column.missing_rank,
        size,
        not column.nominal,
        reader.edges,
        reader.list_offsets,
        unsorted_bits,
        tallies,
    )
    return reader.list_offsets[: n_blocks + 1], reader.edges[: n_blocks + 1]


@inline
def is_constant(entries: np.ndarray) -> bool:
    return rank_of(entries[0]) == rank_of(entries[-1])
