"""Steps that threads share by rows, because a large node has fewer lists than there are free threads.

To partition the rows or a list, each part is partitioned on its own and set aside. Once all know how many items they
send left, each copies its two pieces to their places. To search a list, the parts first tally its blocks, which leaves
only the branch and bound for one thread.
"""

from typing import Any, NamedTuple

import numpy as np

from fastmine_kernels.engine.counting import tally_part_of_list
from fastmine_kernels.engine.criteria import NodeContext
from fastmine_kernels.engine.search.columns import Columns
from fastmine_kernels.engine.search.node import rows_per_block
from fastmine_kernels.engine.sorting import GOES_RIGHT
from fastmine_kernels.runtime.copying import copy
from fastmine_kernels.runtime.inlining import never_inline
from fastmine_kernels.runtime.jit import helper, inline, int64
from fastmine_kernels.runtime.signals import LINE

# Fewer parts would not repay their second pass.
MIN_ROW_PARTS = 4
MIN_LIST_PARTS = 2


class Parts(NamedTuple):
    """The first two are by position, so the nodes that are open at once have their own spans."""

    rows: np.ndarray
    lists: np.ndarray  # also holds a node's tallies, and is its spare if a thread takes a whole list
    n_lefts: np.ndarray  # by the node's owner, list and part. The rows take the first list's place


def new_parts(n_lists: int, n_rows: int, n_threads: int) -> Parts:
    n_shared = n_lists if n_lists < n_threads else 0
    return Parts(
        rows=np.empty(n_rows if n_threads >= MIN_ROW_PARTS else 0, np.uint32),
        lists=np.empty((n_shared, n_rows), np.int64),
        n_lefts=np.empty((n_threads, max(n_shared, 1), n_threads + LINE), np.int64),
    )


@helper
def tally_part(
    context: NodeContext, table: Columns, columns: np.ndarray, parts: Parts, start: int, first: int, last: int
) -> None:
    never_inline()
    for number in columns:
        column = table.info[number]
        if not (column.coded or column.nominal):
            entries, tallies = table.lists[column.slot][start : start + context.rows], parts.lists[column.slot][start:]
            tally_part_of_list(context, entries, column.missing_rank, rows_per_block(context), first, last, tallies)


@inline
def note_part(parts: Parts, owner: int, slot: int, state: Any, first: int, n_left: int) -> None:
    parts.n_lefts[owner, slot, first // state.task_items] = n_left


@inline
def _join(n_lefts: np.ndarray, state: Any, first: int, pieces: np.ndarray, joined: np.ndarray) -> tuple[int, int]:
    """Returns how many items go left in all, and in the parts before this one."""
    own_part, n_left, n_before = first // state.task_items, 0, 0
    for part in range(-(-state.rows // state.task_items)):
        n_before += n_lefts[part] if part < own_part else 0
        n_left += n_lefts[part]
    copy(pieces[: n_lefts[own_part]], joined[state.start + n_before :])
    copy(pieces[n_lefts[own_part] :], joined[state.start + n_left + first - n_before :])
    return n_left, n_before


@helper
def join_rows(
    parts: Parts, owner: int, state: Any, rows: np.ndarray, destinations: np.ndarray, first: int, last: int
) -> None:
    never_inline()
    span = slice(state.start + first, state.start + last)
    state.n_left, n_before = _join(parts.n_lefts[owner][int64(0)], state, first, parts.rows[span], rows)
    own = destinations[span]
    for index in range(len(own)):  # they counted from the start of the part's own pieces
        own[index] += first - n_before if own[index] & GOES_RIGHT else n_before


@helper
def join_lists(parts: Parts, owner: int, state: Any, lists: np.ndarray, first: int, last: int) -> None:
    never_inline()
    for slot in range(len(lists)):
        pieces = parts.lists[slot][state.start + first : state.start + last]
        _join(parts.n_lefts[owner][slot], state, first, pieces, lists[slot])
