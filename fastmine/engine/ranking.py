"""Sorts columns into lists. Each thread takes whole columns while there are enough, and then they share the rows."""

import numpy as np

from fastmine.core import threads
from fastmine.table.table import BLOCK_CELLS
from fastmine_kernels.engine import ranking as kernels

_MAX_BUCKETS = 512
_ROWS_PER_BUCKET = 64
_ITEMS_PER_PAGE = 512
_ROWS_PER_PART = 1 << 13  # at least, of a column that threads share


def sort_columns(lists: np.ndarray, n_values: np.ndarray, n_threads: int = 1) -> bool:
    """Turns columns that hold their values' bits into sorted lists. Returns False on meeting an infinity."""
    batches = threads.spans(len(lists), BLOCK_CELLS // lists.shape[1])
    n_parts, n_left = min(n_threads, lists.shape[1] // _ROWS_PER_PART), len(batches) % n_threads
    whole = batches[: len(batches) - n_left] if n_parts > n_left else batches
    finite = threads.run(lambda batch: _sort_in_parts(lists[batch], n_values[batch], 1), whole, n_threads)
    if len(whole) < len(batches):
        rest = slice(batches[len(whole)].start, None)
        finite.append(_sort_in_parts(lists[rest], n_values[rest], n_parts))
    return all(finite)


def _sort_in_parts(lists: np.ndarray, n_values: np.ndarray, n_threads: int) -> bool:
    values, (n_columns, n_rows) = lists.view(np.float64), lists.shape
    edges, parts = [n_rows * part // n_threads for part in range(n_threads + 1)], range(n_threads)
    sizes = np.zeros((n_threads, n_columns, min(n_rows // _ROWS_PER_BUCKET + 1, _MAX_BUCKETS) + 1), np.int64)
    keys, rows = np.empty(lists.shape, np.uint64), np.empty(lists.shape, np.uint32)

    def count(part: int) -> bool:
        # Each part will write all over these. It maps its share of their pages now, so that none waits for another.
        pages = slice(n_columns * edges[part], n_columns * edges[part + 1], _ITEMS_PER_PAGE)
        keys.reshape(-1)[pages] = rows.reshape(-1)[pages] = 0
        return kernels.count_buckets(values, edges[part], edges[part + 1], sizes[part])

    if not all(threads.run(count, parts, n_threads)):
        return False
    totals = sizes.sum(axis=0)
    starts = np.zeros((n_columns, totals.shape[1] + 1), np.int64)
    totals.cumsum(axis=1, out=starts[:, 1:])
    places = sizes.cumsum(axis=0) - sizes + starts[:, :-1]
    largest, spans = int(totals.max()), np.empty((n_threads, n_columns, 3), np.int64)

    def fill(part: int) -> None:
        kernels.fill_buckets(values, edges[part], edges[part + 1], places[part], keys, rows)

    def rank(part: int) -> None:
        spare_keys, spare = np.empty(largest, np.uint64), np.empty((3, 2 * largest), np.uint32)
        kernels.rank_buckets(keys, rows, starts, edges[part], edges[part + 1], spare_keys, spare, lists, spans[part])

    threads.run(fill, parts, n_threads)
    threads.run(rank, parts, n_threads)
    n_before = spans[:, :, 2].cumsum(axis=0) - spans[:, :, 2]
    threads.run(lambda part: kernels.raise_ranks(lists, spans[part], n_before[part]), parts, n_threads)
    n_values[:] = spans[:, :, 2].sum(axis=0) - (totals[:, -1] > 0)
    return True
