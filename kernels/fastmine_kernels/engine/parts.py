"""Steps that threads share by rows, because a large node has fewer lists than there are free threads.

The rows are routed in parts. Each part is partitioned on its own and copied aside. Once all know how many rows they
send left, each copies its two pieces to their places. The lists' entries look up their destinations by rows too, which
leaves only a pass in order for the thread that partitions a list.
"""

from typing import Any, NamedTuple

import numpy as np

from fastmine_kernels.engine.sorting import GOES_RIGHT, relabel
from fastmine_kernels.runtime.copying import copy
from fastmine_kernels.runtime.inlining import never_inline
from fastmine_kernels.runtime.jit import helper
from fastmine_kernels.runtime.signals import LINE

MIN_PARTS = 4  # of the rows or of a list. Fewer would not repay their second pass


class Parts(NamedTuple):
    aside: np.ndarray  # rows, by position
    n_lefts: np.ndarray  # by the node's owner and part
    spare: np.ndarray  # by list and position. That takes less memory than a whole list for each of more threads


def new_parts(n_lists: int, n_rows: int, n_threads: int) -> Parts:
    return Parts(
        aside=np.empty(n_rows if n_threads >= MIN_PARTS else 0, np.uint32),
        n_lefts=np.empty((n_threads, n_threads + LINE), np.int64),
        spare=np.empty((n_lists if n_lists < n_threads else 0, n_rows), np.int64),
    )


@helper
def set_aside(parts: Parts, owner: int, state: Any, rows: np.ndarray, first: int, last: int, n_left: int) -> None:
    never_inline()
    parts.n_lefts[owner, first // state.task_items] = n_left
    copy(rows[state.start + first : state.start + last], parts.aside[state.start + first :])


@helper
def join_part(
    parts: Parts, owner: int, state: Any, rows: np.ndarray, destinations: np.ndarray, first: int, last: int
) -> None:
    never_inline()
    own_part, n_lefts = first // state.task_items, parts.n_lefts[owner]
    left = n_left = 0
    for part in range(-(-state.rows // state.task_items)):
        left += n_lefts[part] if part < own_part else 0
        n_left += n_lefts[part]
    state.n_left, right, span = n_left, first - left, slice(state.start + first, state.start + last)
    pieces, own = parts.aside[span], destinations[span]
    copy(pieces[: n_lefts[own_part]], rows[state.start + left :])
    copy(pieces[n_lefts[own_part] :], rows[state.start + n_left + right :])
    for index in range(len(own)):  # they counted from the start of the part's own pieces
        own[index] += right if own[index] & GOES_RIGHT else left


@helper
def relabel_lists(lists: np.ndarray, destinations: np.ndarray, start: int, first: int, last: int) -> None:
    never_inline()
    for slot in range(len(lists)):
        relabel(lists[slot][start + first : start + last], destinations[start:])
