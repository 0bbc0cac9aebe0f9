"""Histogram subtraction: a split counts only its smaller child, and the larger one gets the rest of its parent's.

That is exact only if no sum is ever rounded. So it serves classes with whole weights, and targets that are whole
numbers, whose histograms are kept uncentred. For the same reason, threads may count any shares of a node's rows.

Every open node of at least `min_rows` has a histogram of all the coded columns, which must fit one batch.
"""

from typing import Any, NamedTuple

import numpy as np

from fastmine_kernels.engine.counting import Counter, cell_shift
from fastmine_kernels.engine.criteria import NodeContext, per_tally
from fastmine_kernels.runtime.intrinsics import LANES, atomic_add, atomic_replace, store, vector_of
from fastmine_kernels.runtime.jit import helper, inline, int64
from fastmine_kernels.runtime.signals import lock, unlock

NO_SLOT = -1


class HistogramPool(NamedTuple):
    histograms: np.ndarray  # (slots, items). The lowest free slot is taken, so few are ever touched
    in_use: np.ndarray  # by slot
    slot_at: np.ndarray  # by a node's start over `min_rows`, which no two nodes of that size share
    first_tallies: np.ndarray  # by column
    locks: np.ndarray  # by place in the batch
    shift: int  # tallies lie 2**shift items apart
    min_rows: int


class KeptHistogram(NamedTuple):
    """One node's."""

    items: np.ndarray  # empty if it has none
    first_tallies: np.ndarray
    shift: int
    first_target: float  # of the node's first row, before centring


@helper
def new_slot(pool: HistogramPool, start: int) -> int:
    """An empty histogram for the node that starts here."""
    slot = 0
    while not atomic_replace(pool.in_use, slot, 0, 1):
        slot = (slot + 1) % len(pool.in_use)
    items = pool.histograms[slot]
    for item in range(len(items)):
        items[item] = 0
    pool.slot_at[start // pool.min_rows] = slot
    return slot


@inline
def free_slot(pool: HistogramPool, slot: int) -> None:
    if slot != NO_SLOT:
        atomic_add(pool.in_use, slot, -1)


@inline
def move_counts(pool: HistogramPool, counter: Counter, n_columns: int, added: int, subtracted: int, pause: int) -> None:
    """Empties a counter of all the coded columns into one slot, and out of another."""
    for column in range(n_columns):
        counted = counter.histogram[int64(counter.bases[column]) << pool.shift :]
        n_items = (int64(counter.bases[column + 1]) - int64(counter.bases[column])) << pool.shift
        first = pool.first_tallies[counter.columns[column]] << pool.shift
        lock(pool.locks, column, pause)
        if added != NO_SLOT:
            items = pool.histograms[added][first:]
            for item in range(n_items):
                items[item] += counted[item]
        if subtracted != NO_SLOT:
            items = pool.histograms[subtracted][first:]
            for item in range(n_items):
                items[item] -= counted[item]
        unlock(pool.locks, column)
        for item in range(n_items):
            counted[item] = 0


def _copy_counts(context: NodeContext, kept: Any, source: np.ndarray, target: np.ndarray, shares: np.ndarray) -> None:
    """Renumbers the classes, as the node has done."""
    item, shift = 0, cell_shift(context)
    for label in range(len(shares)):
        if shares[label] > 0:
            for tally in range(len(source) >> kept.shift):
                target[np.uint64((tally << shift) + item)] = source[np.uint64((tally << kept.shift) + label)]
            item += 1


def _copy_moments(context: NodeContext, kept: Any, source: np.ndarray, target: np.ndarray, shares: np.ndarray) -> None:
    """Centres the sums: first on the nearest whole number, which is exact, and then by the fraction that is left."""
    whole = np.rint(kept.first_target - context.y[0])
    fraction = kept.first_target - whole - context.y[0]
    for at in range(0, len(source), LANES):
        cell = np.uint64(at)
        weight, first = source[cell], source[cell + np.uint64(1)]
        shifted = first - weight * whole
        centred = shifted - weight * fraction
        second = source[cell + np.uint64(2)] - whole * (first + shifted) - fraction * (shifted + centred)
        store(target, at, vector_of((weight, centred, second if second > 0 else 0.0, source[cell + np.uint64(3)])))


_copy_tallies = per_tally(_copy_counts, lambda context, kept, source, target, shares: None, _copy_moments)


@inline
def copy_batch(context: NodeContext, kept: KeptHistogram, counter: Counter, n_columns: int, shares: np.ndarray) -> None:
    """Fills the counter as `count_codes` would. `shares` is positive for the classes that the node has."""
    for column in range(n_columns):
        first, base = kept.first_tallies[counter.columns[column]], int64(counter.bases[column])
        source = kept.items[first << kept.shift : (first + counter.bases[column + 1] - base) << kept.shift]
        _copy_tallies(context, kept, source, counter.histogram[base << cell_shift(context) :], shares)
