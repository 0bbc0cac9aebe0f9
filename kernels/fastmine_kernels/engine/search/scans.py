"""The default search's scans of one block of a sorted list, row by row.

Each is given the place and the tally (which it may change) at the start of the block, and offers the cuts inside it.
Moving a row changes only one class's term in the cost, so each cut is scored in constant time.
"""

import math
from typing import Any

import numpy as np

from fastmine_kernels.engine.counting import repeats_at, weight_at
from fastmine_kernels.engine.criteria import (
    GINI,
    NodeContext,
    class_cost,
    class_sides,
    class_term,
    counts_rows,
    per_tally,
    score_of,
)
from fastmine_kernels.engine.search.best import consider, offer
from fastmine_kernels.engine.search.explicit import scan_boundary_points, scan_every_class_cut, scan_every_numeric_cut
from fastmine_kernels.engine.sorting import position_of, rank_of
from fastmine_kernels.runtime.jit import inline, int64

_FEW_CLASSES = 3  # their entropy is cheaper afresh at boundary points than kept running
_DRIFT = 2.0**20  # margins; far more than a running estimate can be off
# Gini divides by a side's weight, so on a side this much lighter than its node the drift may be more.
_LIGHT_SIDE = 1024


def _is_two_class_gini(context: NodeContext) -> bool:
    return context.width == 2 and context.criterion == GINI and context.weight < 1 << 26  # so that squares are exact


is_two_class_gini = per_tally(_is_two_class_gini, lambda context: False, lambda context: False)


@inline
def _scan_two_classes(context: NodeContext, best: Any, entries: np.ndarray, place: int, left: np.ndarray) -> None:
    """Gini falls by 2 d² / (n l r), where d measures the left side's excess of one class. That takes no division."""
    rows, seconds, n_distinct = int64(left[0] + left[1]), int64(left[1]), int64(left[2])
    least_gain = (context.cost - best.limit - _DRIFT * context.margin) * context.weight / 2
    all_rows, all_seconds = np.float64(context.weight), np.float64(context.total[1])
    for index in range(len(entries) - 1):
        step = repeats_at(context, position_of(entries[index]))
        rows += step
        seconds += step * context.y[position_of(entries[index])]
        excess = seconds * all_rows - rows * all_seconds
        may_win = excess * excess >= least_gain * rows * (all_rows - rows)
        if may_win and rank_of(entries[index]) != rank_of(entries[index + 1]):
            left[0], left[1], left[2] = rows - seconds, seconds, n_distinct + index + 1
            consider(context, best, left, place + 2 * index + 2)
            least_gain = (context.cost - best.limit - _DRIFT * context.margin) * context.weight / 2


def _scan_counts(context: NodeContext, best: Any, entries: np.ndarray, place: int, left: np.ndarray) -> None:
    """Every cut, at a cost per row that does not grow with the number of classes."""
    if is_two_class_gini(context):
        _scan_two_classes(context, best, entries, place, left)
        return
    rows, left_terms, _, right_terms = class_sides(context, left, left)
    n_evaluated = 0
    for index in range(len(entries) - 1):
        label, step = context.y[position_of(entries[index])], repeats_at(context, position_of(entries[index]))
        on_left = left[label]
        on_right = context.total[label] - on_left
        left[label] = on_left + step
        left_terms += class_term(context, on_left + step) - class_term(context, on_left)
        right_terms += class_term(context, on_right - step) - class_term(context, on_right)
        rows += step
        cost = class_cost(context, rows, left_terms) + class_cost(context, context.weight - rows, right_terms)
        score = score_of(context, cost, rows)
        is_cut = rank_of(entries[index]) != rank_of(entries[index + 1])
        n_evaluated += is_cut
        if (score if is_cut else math.nan) <= best.limit:  # one branch, which is seldom taken
            n_rows = left[context.width] + index + 1 if counts_rows(context) else rows
            offer(context, best, score, cost, rows, n_rows, place + 2 * index + 2)
    best.n_evaluated += n_evaluated


@inline
def _scan_by_estimates(context: NodeContext, best: Any, entries: np.ndarray, place: int, left: np.ndarray) -> None:
    """As `_scan_counts`. With weights the running terms drift, so they only pick the cuts worth evaluating afresh."""
    weight, left_terms, _, right_terms = class_sides(context, left, left)
    slack = context.margin * _DRIFT
    for index in range(len(entries) - 1):
        label, step = context.y[position_of(entries[index])], weight_at(context, position_of(entries[index]))
        on_left = left[label]
        on_right = context.total[label] - on_left
        left[label] = on_left + step
        left[context.width] += 1
        left_terms += class_term(context, on_left + step) - class_term(context, on_left)
        right_terms += class_term(context, max(on_right - step, 0.0)) - class_term(context, max(on_right, 0.0))
        weight += step
        rest = max(context.weight - weight, 0.0)
        cost = class_cost(context, weight, left_terms) + class_cost(context, rest, right_terms)
        score = score_of(context, cost, weight)
        if rank_of(entries[index]) != rank_of(entries[index + 1]):
            if score <= best.limit + slack or rest * _LIGHT_SIDE < context.weight:
                consider(context, best, left, place + 2 * index + 2)
            else:
                best.n_evaluated += 1


def _scan_weights(context: NodeContext, best: Any, entries: np.ndarray, place: int, left: np.ndarray) -> None:
    if context.width > _FEW_CLASSES or context.criterion == GINI:
        _scan_by_estimates(context, best, entries, place, left)
    else:
        scan_boundary_points(context, best, entries, place, left)


def _scan_all_weights(context: NodeContext, best: Any, entries: np.ndarray, place: int, left: np.ndarray) -> None:
    scan_every_class_cut(context, best, entries, place, left)


def _scan_moments(context: NodeContext, best: Any, entries: np.ndarray, place: int, left: np.ndarray) -> None:
    scan_every_numeric_cut(context, best, entries, place, left)


scan = per_tally(_scan_counts, _scan_weights, _scan_moments)  # offers at least the best cut
scan_every_cut = per_tally(_scan_counts, _scan_all_weights, _scan_moments)
