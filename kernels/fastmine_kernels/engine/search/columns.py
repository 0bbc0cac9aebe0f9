"""The best split of each of a node's columns, by whichever route suits the column and the node's size."""

import math
from typing import NamedTuple

import numpy as np

from fastmine_kernels.engine.counting import (
    BATCH,
    TINY_NODE,
    Counter,
    count_codes,
    new_counter,
)
from fastmine_kernels.engine.criteria import (
    NodeContext,
)
from fastmine_kernels.engine.search import screen
from fastmine_kernels.engine.search.best import SPLIT
from fastmine_kernels.engine.search.subsets import SubsetWorkspace, new_subset_workspace
from fastmine_kernels.engine.sorting import DIGIT_BITS
from fastmine_kernels.runtime.intrinsics import LANES
from fastmine_kernels.runtime.jit import inline

COLUMN = np.dtype(
    [
        ("coded", np.bool_),  # kept as codes, or else as a sorted list
        ("nominal", np.bool_),
        ("by_row", np.bool_),  # its list is only each row's rank, and is sorted when a node draws the column
        ("slot", np.int32),  # in `codes` or in `lists`
        ("missing_rank", np.int32),  # the number of distinct values
        ("first_level", np.int64),  # of a nominal column, in `ColumnSplits.levels`
    ],
    align=True,
)
_SHORT_HISTOGRAM = 512  # items
_MIN_BLOCK = 32
_FEW_ROWS = 96  # a list this short is scanned whole
_FEW_QUICK_ROWS = 128  # the same, where the scan is quickest


class Columns(NamedTuple):
    """A ranked table. A node is a range of `rows`, and the same range of each list."""

    info: np.ndarray  # a COLUMN record each
    lists: np.ndarray  # (listed columns, rows) of words
    codes: np.ndarray  # (all the table's rows, coded columns) of ranks
    rows: np.ndarray
    category_indices: np.ndarray  # by a nominal column's `first_level` plus rank: the index in `CategoryOrders`


class ColumnSplits(NamedTuple):
    """The columns that one node searches, and the best split of each."""

    columns: np.ndarray
    splits: np.ndarray  # a SPLIT record for each of `columns`
    levels: np.ndarray  # a word for each value of a nominal column in the node
    goes_right: np.ndarray  # and its side
    constant_until: np.ndarray  # by column: the end of the last node in which it had one value, and so has below


class SearchWorkspace(NamedTuple):
    """One thread's working memory. `edges[0]` and `sums[0]` are zeros between uses."""

    counter: Counter
    edges: np.ndarray
    marks: np.ndarray  # of a list; then of a histogram, where each block is one word
    queue: np.ndarray
    words: np.ndarray
    sums: np.ndarray
    keys: np.ndarray
    orders: np.ndarray
    subsets: SubsetWorkspace
    level_of_rank: np.ndarray
    lanes: np.ndarray
    class_indices: np.ndarray  # for `summarise`
    sorting: np.ndarray
    tiny_rows: int  # a node with no more sorts its coded columns, instead of counting them


def new_column_splits(info: np.ndarray, n_columns: int) -> ColumnSplits:
    n_levels = int(info["first_level"][-1] + info["missing_rank"][-1] * info["nominal"][-1] + 1)
    by_level = np.empty(n_levels, np.int64), np.empty(n_levels, np.uint8)
    return ColumnSplits(np.arange(n_columns), np.zeros(n_columns, SPLIT), *by_level, np.zeros(len(info), np.int64))


def new_search_workspace(table: Columns, width: int, dtype: type, shrinks: bool = False) -> SearchWorkspace:
    info, stride = table.info, (width + LANES) & -LANES
    sizes = info["missing_rank"] + 1
    n_cells = int(np.sort(sizes[info["coded"]])[-BATCH:].sum())
    n_blocks = max(4 * math.isqrt(len(table.rows)) + 520, sizes[info["coded"] | info["nominal"]].max(initial=0))
    n_edges = min(int(n_blocks), len(table.rows)) + TINY_NODE
    n_keys = max(n_edges, len(info), width)
    n_levels = int(sizes[info["nominal"]].max(initial=0))
    has_short_histograms = dtype is np.int32 and n_cells * stride <= _SHORT_HISTOGRAM * min(table.codes.shape[1], BATCH)
    return SearchWorkspace(
        counter=new_counter(n_cells, stride, dtype),
        edges=np.zeros((n_edges, stride), dtype),
        marks=np.arange(n_edges)[None].repeat(2, axis=0),
        queue=np.empty((2 * n_edges, 2), np.uint32),
        words=np.empty(n_edges, np.int64),
        sums=np.zeros((2, stride), dtype),
        keys=np.empty((3, n_keys)),
        orders=np.empty((4, n_keys), np.uint32),
        subsets=new_subset_workspace(min(n_levels, n_edges), width, stride, dtype, shrinks),
        level_of_rank=np.empty(n_levels if shrinks else 0, np.uint32),
        class_indices=np.empty(width, np.uint32),
        lanes=np.zeros(screen.SIZE),
        sorting=np.empty((3, max(len(table.rows), 1 << DIGIT_BITS) if info["by_row"].any() else 0), np.int64),
        tiny_rows=TINY_NODE // 8 if has_short_histograms else TINY_NODE,
    )


@inline
def count_batch(
    context: NodeContext, table: Columns, rows: np.ndarray, columns: np.ndarray, scratch: SearchWorkspace
) -> tuple[int, bool]:
    """Counts the next coded columns. Returns how many it took, and whether it flagged their tallies."""
    size, bases = 0, scratch.counter.bases
    for index in columns:
        column = table.info[index]
        if column.coded:
            scratch.counter.slots[size], bases[size + 1] = column.slot, bases[size] + column.missing_rank + 1
            size += 1
            if size == BATCH:
                break
    sparse = len(rows) * size < 2 * bases[size]
    count_codes(context, table.codes, rows, size, scratch.counter, sparse, len(rows) <= scratch.tiny_rows)
    return size, sparse
