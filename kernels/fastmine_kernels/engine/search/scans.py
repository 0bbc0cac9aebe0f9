"""Scans of a stretch of a sorted list, row by row.

Each takes the place and tally (which it may change) at the start of the stretch, and offers the cuts inside it.
"""

import math
from typing import Any

import numpy as np

from fastmine_kernels.engine.counting import add_rows, end_of_ties, repeats_at, weight_at
from fastmine_kernels.engine.criteria import (
    GINI,
    NodeContext,
    class_cost,
    class_sides,
    class_term,
    is_legal,
    moment_cost,
    per_tally,
    score_of,
    xlogx,
)
from fastmine_kernels.engine.search.best import consider, offer
from fastmine_kernels.engine.search.explicit import ALL, AUTO, SKIP
from fastmine_kernels.engine.sorting import position_of, rank_of
from fastmine_kernels.runtime.jit import inline, int64

_FEW_CLASSES = 3  # their entropy is cheaper afresh at boundary points than kept running
_DRIFT = 2.0**20  # margins; far more than a running estimate can be off
_LIGHT_SIDE = (
    1024  # Gini divides by a side's weight, so on a side this much lighter than its node the drift may be more
)


def _is_two_class_gini(context: NodeContext) -> bool:
    return context.width == 2 and context.criterion == GINI and context.weight < 1 << 26  # so that squares are exact


is_two_class_gini = per_tally(_is_two_class_gini, lambda context: False, lambda context: False)


@inline
def _scan_two_classes(context: NodeContext, best: Any, words: np.ndarray, place: int, left: np.ndarray) -> None:
    """Gini falls by 2 d² / (n l r), where d measures the left side's excess of one class. That takes no division."""
    rows, seconds = int64(left[0] + left[1]), int64(left[1])
    bar = (context.cost - best.limit - _DRIFT * context.margin) * context.weight / 2
    all_rows, all_seconds = np.float64(context.weight), np.float64(context.total[1])
    for index in range(len(words) - 1):
        step = repeats_at(context, position_of(words[index]))
        rows += step
        seconds += step * context.y[position_of(words[index])]
        excess = seconds * all_rows - rows * all_seconds
        if excess * excess >= bar * rows * (all_rows - rows) and rank_of(words[index] ^ words[index + 1]):
            left[0], left[1] = rows - seconds, seconds
            consider(context, best, left, place + 2 * index + 2)
            bar = (context.cost - best.limit - _DRIFT * context.margin) * context.weight / 2


def _scan_counts(context: NodeContext, best: Any, words: np.ndarray, place: int, left: np.ndarray, search: int) -> None:
    """Every cut, at a cost per row that does not grow with the number of classes."""
    if is_two_class_gini(context):
        _scan_two_classes(context, best, words, place, left)
        return
    rows, left_terms, _, right_terms = class_sides(context, left, left)
    n_evaluated = 0
    for index in range(len(words) - 1):
        label, step = context.y[position_of(words[index])], repeats_at(context, position_of(words[index]))
        on_left = left[label]
        on_right = context.total[label] - on_left
        left[label] = on_left + step
        left_terms += class_term(context, on_left + step) - class_term(context, on_left)
        right_terms += class_term(context, on_right - step) - class_term(context, on_right)
        rows += step
        cost = class_cost(context, rows, left_terms) + class_cost(context, context.weight - rows, right_terms)
        score = score_of(context, cost, rows)
        is_cut = rank_of(words[index]) != rank_of(words[index + 1])
        n_evaluated += is_cut
        if (score if is_cut else math.nan) <= best.limit:
            offer(context, best, score, cost, rows, rows, place + 2 * index + 2)
    best.n_evaluated += n_evaluated


def _scan_moments(
    context: NodeContext, best: Any, words: np.ndarray, place: int, left: np.ndarray, search: int
) -> None:
    weight, first, second = left[0], left[1], left[2]
    n_evaluated = 0
    for index in range(len(words) - 1):
        y, share = context.y[position_of(words[index])], weight_at(context, position_of(words[index]))
        weight += share
        first += share * y
        second += share * y * y
        cost = moment_cost(context, weight, first, second)
        is_cut = rank_of(words[index]) != rank_of(words[index + 1])
        n_evaluated += is_cut
        if (cost if is_cut else math.nan) <= best.limit:
            offer(context, best, cost, cost, weight, left[3] + index + 1, place + 2 * index + 2)
    best.n_evaluated += n_evaluated


@inline
def _scan_by_estimates(context: NodeContext, best: Any, words: np.ndarray, place: int, left: np.ndarray) -> None:
    """As `_scan_counts`. With weights the running terms drift, so they only pick the cuts worth evaluating afresh."""
    weight, left_terms, _, right_terms = class_sides(context, left, left)
    slack = context.margin * _DRIFT
    for index in range(len(words) - 1):
        label, step = context.y[position_of(words[index])], weight_at(context, position_of(words[index]))
        on_left = left[label]
        on_right = context.total[label] - on_left
        left[label] = on_left + step
        left[context.width] += 1
        left_terms += class_term(context, on_left + step) - class_term(context, on_left)
        right_terms += class_term(context, max(on_right - step, 0.0)) - class_term(context, max(on_right, 0.0))
        weight += step
        rest = max(context.weight - weight, 0.0)
        score = score_of(
            context, class_cost(context, weight, left_terms) + class_cost(context, rest, right_terms), weight
        )
        if rank_of(words[index]) != rank_of(words[index + 1]):
            if score <= best.limit + slack or rest * _LIGHT_SIDE < context.weight:
                consider(context, best, left, place + 2 * index + 2)
            else:
                best.n_evaluated += 1


@inline
def _scan_groups(context: NodeContext, best: Any, words: np.ndarray, place: int, left: np.ndarray, search: int) -> None:
    """Every cut, the boundary points (also for `AUTO`), or those that the multi-cut-point skip lands on."""
    weight = 0.0
    for label in range(context.width):
        weight += left[label]
    start, previous_label, was_legal = 0, -1, False
    log_size = math.log2(context.weight + 1) if search >= SKIP else 0.0
    while start < len(words):
        # The next group of equal values, and its class if it has only one.
        stop, label, step = start, int64(context.y[position_of(words[start])]), 0.0
        while stop < len(words) and rank_of(words[stop]) == rank_of(words[start]):
            label = label if context.y[position_of(words[stop])] == label else -1
            step += weight_at(context, position_of(words[stop]))
            stop += 1

        rows = left[context.width]
        legal = start > 0 and is_legal(context, rows, weight)
        wanted = legal
        if legal and search != ALL and search < SKIP and label >= 0 and label == previous_label:
            wanted = not (was_legal and stop < len(words) and is_legal(context, rows + stop - start, weight + step))
        if wanted:
            excess = consider(context, best, left, place + 2 * start) - best.limit
            # No cut is better until enough weight has moved left, at the most that a unit of it can gain.
            if search >= SKIP and len(context.weights):
                most = math.log2(math.e * max(context.weight - weight, step) / step)
                while stop < len(words) and (step * most < excess or rank_of(words[stop]) == rank_of(words[stop - 1])):
                    step += weight_at(context, position_of(words[stop]))
                    stop += 1
            elif search >= SKIP and step * log_size < excess:
                jump = math.ceil(
                    min(excess / (2 * log_size - xlogx(context.table, weight) / weight), len(words) - start)
                )
                stop = end_of_ties(words, max(stop, start + jump))
                step = stop - start
        add_rows(context, words[start:stop], left)
        weight += step
        start, previous_label, was_legal = stop, label, legal


def _scan_weights(
    context: NodeContext, best: Any, words: np.ndarray, place: int, left: np.ndarray, search: int
) -> None:
    if search == AUTO and (context.width > _FEW_CLASSES or context.criterion == GINI):
        _scan_by_estimates(context, best, words, place, left)
    else:
        _scan_groups(context, best, words, place, left, search)


scan = per_tally(_scan_counts, _scan_weights, _scan_moments)
