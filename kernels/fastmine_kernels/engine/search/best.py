"""The best split of a column so far, and the tie rule.

Scores within the node's margin are tied. The column that comes first in the tree's order wins a tie, then the lowest
cut, then missing values on the right.
"""

from typing import Any

import numpy as np

from fastmine_kernels.engine.criteria import (
    GAIN_RATIO,
    NodeContext,
    cut_cost,
    is_legal,
    score_of,
    split_information,
)
from fastmine_kernels.runtime.jit import inline

NO_PLACE = 1 << 62  # after every real one

SPLIT = np.dtype(
    [
        ("limit", np.float64),  # a score above this cannot win
        ("score", np.float64),  # lower is better; infinite until a split is found. It may be discounted
        ("cost", np.float64),
        ("left_weight", np.float64),
        ("information", np.float64),  # of a split into many branches; 0 for one into two
        ("place", np.int64),  # a cut: twice the entries on its left, plus 1 if missing values go left
        ("below", np.int64),  # a cut: the entries on either side of it
        ("above", np.int64),
        ("n_levels", np.int64),  # a subset: the values present
        (
            "unseen_side",
            np.int64,
        ),  # a subset: the side of absent values if none is missing; -1 for the heavier
        ("has_missing", np.int64),
        ("n_evaluated", np.int64),
    ]
)


@inline
def start_search(best: Any, limit: float) -> None:
    best.limit, best.score, best.place, best.n_evaluated = limit, np.inf, NO_PLACE, 0


@inline
def offer_legal(context: NodeContext, best: Any, score: float, cost: float, place: int) -> bool:
    """Keeps a legal split, whose score is within the limit, if it wins. Says if it did."""
    wins = score < best.score - context.margin or place < best.place
    if wins:
        best.score, best.cost, best.place = score, cost, place
        if score + context.margin < best.limit:
            best.limit = score + context.margin
    return wins


@inline
def offer(context: NodeContext, best: Any, score: float, cost: float, weight: float, rows: float, place: int) -> None:
    """The same for a split that may be illegal."""
    if is_legal(context, rows, weight) and offer_legal(context, best, score, cost, place):
        best.left_weight = weight


@inline
def consider(context: NodeContext, best: Any, left: np.ndarray, place: int) -> float:
    """Evaluates and offers the split with this tally on its left. Returns its cost."""
    cost, weight, rows = cut_cost(context, left)
    score = score_of(context, cost, weight)
    best.n_evaluated += 1
    if score <= best.limit:
        offer(context, best, score, cost, weight, rows, place)
    return cost


@inline
def note_neighbours(best: Any, entries: np.ndarray) -> None:
    """Records the entries on either side of the best cut, if there is one."""
    if best.score < np.inf:
        best.below, best.above = entries[(best.place >> 1) - 1], entries[best.place >> 1]


@inline
def choose(context: NodeContext, splits: np.ndarray) -> int:
    """The index of the winner among the best splits of some columns, or -1."""
    winner, lowest, n_found, costs = -1, np.inf, 0, 0.0
    for index in range(len(splits)):
        if splits[index].score < np.inf:
            n_found += 1
            costs += splits[index].score
            if splits[index].score < lowest - context.margin:
                winner, lowest = index, splits[index].score
    if context.criterion == GAIN_RATIO:
        highest = -np.inf
        for index in range(len(splits)):
            if splits[index].score <= costs / n_found + context.margin:  # at least the average gain
                gain = context.cost - splits[index].score
                information = splits[index].information or split_information(context, splits[index].left_weight)
                if gain - context.margin > highest * information:
                    winner, highest = index, gain / information
    return winner
