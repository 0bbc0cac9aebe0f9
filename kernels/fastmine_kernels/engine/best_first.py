"""Best-first growth (Friedman, Hastie and Tibshirani, 2000): the split that gains most is the next to be made.

A searched node's children wait in a heap. They are searched in turn only once their parent's split has been made, and
if the tree may have more leaves. So the tree also holds splits that were never made, for `keep_best_splits` to remove.
"""

from typing import Any, NamedTuple

import numpy as np

from fastmine_kernels.engine.steps import OPEN_NODE
from fastmine_kernels.runtime.inlining import never_inline
from fastmine_kernels.runtime.intrinsics import float_bits
from fastmine_kernels.runtime.jit import helper, inline

_N_FOUND, _N_WAITING, _N_TO_MAKE = range(3)
_ROUNDED_BITS = 21  # of a gain, so that rounding decides no tie


class SplitHeap(NamedTuple):
    """Its arrays are empty if growth is depth first."""

    counts: np.ndarray
    heap: np.ndarray  # of the waiting splits' numbers, from index 1 on
    gains: np.ndarray  # by split: the leading bits
    children: np.ndarray  # by split: the right one and the left


def new_split_heap(max_leaves: int | None, n_rows: int) -> SplitHeap:
    n_splits = min(max_leaves or 0, n_rows)
    counts = np.array([0, 0, n_splits - 1 if max_leaves else n_rows])
    heap, gains = np.empty((2, 2 * n_splits), np.int64)
    return SplitHeap(counts, heap, gains, np.empty((2 * n_splits, 2), OPEN_NODE))


@inline
def may_split(splits: SplitHeap) -> bool:
    return splits.counts[_N_TO_MAKE] > 0


@inline
def _precedes(splits: SplitHeap, one: int, other: int) -> bool:
    """Of equal gains, the leftmost is first."""
    if splits.gains[one] == splits.gains[other]:
        return splits.children[one, 0].start < splits.children[other, 0].start
    return splits.gains[one] > splits.gains[other]


@helper
def choose_next(splits: SplitHeap, state: Any, stack: np.ndarray, gain: float) -> None:
    """Moves the current node's children to the heap. If no node is left on the stack, makes the best split."""
    never_inline()
    counts, heap = splits.counts, splits.heap
    if state.winner >= 0:
        new = counts[_N_FOUND]
        state.n_open -= 2
        splits.children[new, 0], splits.children[new, 1] = stack[state.n_open], stack[state.n_open + 1]
        bits = float_bits(gain if gain > state.cost * 1e-13 else 0.0)
        splits.gains[new] = (bits + (1 << _ROUNDED_BITS - 1)) >> _ROUNDED_BITS
        counts[_N_FOUND] += 1
        counts[_N_WAITING] += 1
        at = counts[_N_WAITING]
        while at > 1 and _precedes(splits, new, heap[at >> 1]):
            heap[at] = heap[at >> 1]
            at >>= 1
        heap[at] = new
    if state.n_open or not counts[_N_WAITING]:
        return
    stack[0], stack[1] = splits.children[heap[1], 0], splits.children[heap[1], 1]
    state.n_open, last = 2, heap[counts[_N_WAITING]]
    counts[_N_TO_MAKE] -= 1
    counts[_N_WAITING] -= 1
    at = 1
    while 2 * at <= counts[_N_WAITING]:
        child = 2 * at + (2 * at < counts[_N_WAITING] and _precedes(splits, heap[2 * at + 1], heap[2 * at]))
        if _precedes(splits, last, heap[child]):
            break
        heap[at], at = heap[child], child
    heap[at] = last
