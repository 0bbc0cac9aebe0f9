"""C4.5's error-based pruning (Quinlan, 1993): a node stays, becomes a leaf, or is replaced by its heaviest branch.

A visit sends a range of rows down a subtree, and yields its estimated errors. The rows never leave their range. They
are grouped by branch, with those whose value is missing last. These then join each branch's group in turn, from the
last group to the first, and their weights are scaled by that branch's share while they are there.
Visits are frames on an explicit stack, so that a call can end at any point and the next can carry on.
"""

from typing import Any, NamedTuple

import numpy as np

from fastmine_kernels.engine.pruning import PESSIMISM_MARGIN, estimated_errors
from fastmine_kernels.engine.sorting import position_of, rank_of
from fastmine_kernels.runtime.jit import inline, int64, kernel
from fastmine_kernels.tree.c45.mutable_tree import (
    LEAST_WEIGHT,
    MARGIN,
    MutableTree,
    RanksByRow,
    Routes,
    errors_as_leaf,
    rank_at,
    route,
    share_out,
)

# A visit prunes, or tries the subtree on other rows than its own, or on its own and some more.
PRUNE, TRY_INSTEAD, TRY_BESIDES = range(3)
_ARRIVING, _IN_BRANCH, _IN_TRIAL = range(3)

FRAME = np.dtype(
    [
        ("node", np.int64),
        ("start", np.int64),
        ("stop", np.int64),
        ("purpose", np.int64),
        ("stage", np.int64),
        ("heaviest", np.int64),
        ("n_missing", np.int64),
        ("turn", np.int64),  # of the branch under way, counted from the heaviest; the last goes first
        ("missing_start", np.int64),
        ("errors", np.float64),
    ]
)


class Pruner(NamedTuple):
    confidence: float
    z: float  # the normal deviate that leaves `confidence` above it
    rows: np.ndarray
    weights: np.ndarray  # by position in `rows`; empty if all are 1, which rules out missing values
    frames: np.ndarray
    routes: Routes
    tally: np.ndarray
    spare: np.ndarray


@inline
def _push(frames: np.ndarray, top: int, node: int, start: int, stop: int, purpose: int) -> int:
    frame = frames[top + 1]
    frame.node, frame.start, frame.stop = node, start, stop
    frame.purpose, frame.stage = purpose, _ARRIVING
    return top + 1


@inline
def _leaf_errors(pruner: Pruner, ranks: RanksByRow, tree: MutableTree, frame: Any) -> float:
    """The estimated errors of a node as a leaf. Pruning also records what has reached it."""
    node, shares, tally = tree.nodes[frame.node], tree.shares[frame.node], pruner.tally
    rows, weights = pruner.rows[frame.start : frame.stop], pruner.weights[frame.start : frame.stop]
    for label in range(len(tally)):
        tally[label] = shares[label] * node.weight if frame.purpose == TRY_BESIDES else 0.0
    for position in range(len(rows)):
        tally[ranks.labels[rows[position]]] += weights[position] if len(weights) else 1.0
    weight = most = 0.0
    for label in range(len(tally)):
        weight += tally[label]
        most = tally[label] if tally[label] > most else most
    if frame.purpose == PRUNE:
        node.weight, node.rows, node.saw_missing = weight, len(rows), False
        for label in range(len(tally)):
            shares[label] = tally[label] / weight if weight else 0.0
    return estimated_errors(weight, weight - most, pruner.confidence, pruner.z)


@inline
def _group(pruner: Pruner, ranks: RanksByRow, tree: MutableTree, frame: Any) -> None:
    """Orders a node's rows by branch from the heaviest on, and notes each child's rows and its share."""
    node, routes = tree.nodes[frame.node], pruner.routes
    rows, weights = pruner.rows[frame.start : frame.stop], pruner.weights[frame.start : frame.stop]
    n_branches, children, offsets = int64(node.n_branches), tree.nodes[node.first_child :], routes.counts
    route(ranks, node, rows, weights, routes)
    if frame.purpose == TRY_BESIDES:
        for branch in range(n_branches):
            routes.weights[branch] += children[branch].weight
    frame.heaviest, offset = share_out(routes.weights[:n_branches]), 0
    for turn in range(n_branches):
        branch = (frame.heaviest + turn) % n_branches
        children[branch].n_known, children[branch].share = routes.counts[branch], routes.weights[branch]
        offsets[branch] = offset
        offset += children[branch].n_known
    offsets[n_branches] = offset
    frame.turn, frame.errors = n_branches, 0.0
    frame.missing_start, frame.n_missing = frame.start + offset, len(rows) - offset

    places, spare = routes.ways, pruner.spare
    for position in range(len(rows)):
        places[position] = offsets[np.uint64(rank_of(places[position]))] + position_of(places[position])
    for position in range(len(rows)):
        spare[np.uint64(places[position])] = rows[position]
    for position in range(len(rows)):
        rows[position] = spare[position]
    for position in range(len(weights)):
        spare[np.uint64(places[position])] = weights[position]
    for position in range(len(weights)):
        weights[position] = spare[position]


@inline
def _child(tree: MutableTree, frame: Any, turn: int) -> int:
    node = tree.nodes[frame.node]
    return node.first_child + (frame.heaviest + turn) % node.n_branches


@inline
def _take_missing_back(pruner: Pruner, ranks: RanksByRow, tree: MutableTree, frame: Any) -> None:
    """Moves the rows with missing values ahead of the branch that has had them, and restores their weights."""
    child, column = tree.nodes[_child(tree, frame, frame.turn)], ranks.info[tree.nodes[frame.node].column]
    rows, weights, stop = pruner.rows, pruner.weights, frame.missing_start + frame.n_missing
    frame.missing_start = to = frame.missing_start - child.n_known
    if frame.n_missing == 0 or not (child.n_known or child.share):
        return
    for place in range(to, stop):
        if rank_at(ranks, column.coded, column.slot, rows[place]) == column.missing_rank:
            rows[place], rows[to] = rows[to], rows[place]
            weights[place], weights[to] = weights[to], weights[place] / (child.share if child.share else 1.0)
            to += 1


@inline
def _enter_branch(pruner: Pruner, tree: MutableTree, frame: Any, top: int) -> int:
    frame.turn, frame.stage = frame.turn - 1, _IN_BRANCH
    index = _child(tree, frame, frame.turn)
    child = tree.nodes[index]
    stop = frame.missing_start + (frame.n_missing if child.share else 0)
    for place in range(frame.missing_start, stop):
        pruner.weights[place] = max(pruner.weights[place] * child.share, LEAST_WEIGHT)
    return _push(pruner.frames, top, index, frame.missing_start - child.n_known, stop, frame.purpose)


@inline
def _try_heaviest(pruner: Pruner, tree: MutableTree, frame: Any, top: int) -> int:
    """Gives the heaviest branch all the rows. If no value is missing, its own rows need not be sent again."""
    frame.stage, index = _IN_TRIAL, _child(tree, frame, 0)
    child = tree.nodes[index]
    if frame.n_missing or child.saw_missing:
        return _push(pruner.frames, top, index, frame.start, frame.stop, TRY_INSTEAD)
    return _push(pruner.frames, top, index, frame.start + child.n_known, frame.stop, TRY_BESIDES)


@inline
def _decide(pruner: Pruner, tree: MutableTree, frame: Any, raised: float) -> bool:
    """Keeps the best of the three. Returns whether the branch was raised, so that the node must be pruned again."""
    node, heaviest = tree.nodes[frame.node], tree.nodes[_child(tree, frame, 0)]
    as_leaf = estimated_errors(node.weight, errors_as_leaf(tree, frame.node), pruner.confidence, pruner.z)
    allowance = PESSIMISM_MARGIN + MARGIN
    if as_leaf < min(frame.errors, raised) + allowance:
        node.n_branches, node.errors = 0, as_leaf
    elif raised < frame.errors + allowance:
        node.column, node.cut = heaviest.column, heaviest.cut
        node.first_child, node.n_branches = heaviest.first_child, heaviest.n_branches
        return True
    else:
        node.errors, node.saw_missing = frame.errors, frame.n_missing > 0
        for child in range(node.first_child, node.first_child + node.n_branches):
            node.saw_missing |= tree.nodes[child].saw_missing
    return False


@kernel()
def prune(pruner: Pruner, ranks: RanksByRow, tree: MutableTree, top: int, budget: int) -> int:
    """Works on the stack of frames until `budget` rows have been routed. Returns its top, or -1 when it is empty."""
    errors = 0.0  # of the visit that has just ended
    while top >= 0:
        frame = pruner.frames[top]
        node = tree.nodes[frame.node]
        if frame.stage == _ARRIVING:
            if budget < 0:
                break
            budget -= frame.stop - frame.start + len(pruner.tally)
            is_idle = frame.purpose != PRUNE and frame.start == frame.stop
            if is_idle:
                errors = node.errors if frame.purpose == TRY_BESIDES else 0.0
            elif frame.purpose == PRUNE or node.n_branches == 0:
                errors = _leaf_errors(pruner, ranks, tree, frame)
                if frame.purpose == PRUNE:
                    node.errors = errors
            if is_idle or node.n_branches == 0:
                top -= 1
                continue
            _group(pruner, ranks, tree, frame)
        elif frame.stage == _IN_BRANCH:
            frame.errors += errors
            _take_missing_back(pruner, ranks, tree, frame)
        elif _decide(pruner, tree, frame, errors):
            frame.stage = _ARRIVING
            continue
        else:
            errors, top = node.errors, top - 1
            continue

        if frame.turn:
            top = _enter_branch(pruner, tree, frame, top)
        elif frame.purpose == PRUNE:
            top = _try_heaviest(pruner, tree, frame, top)
        else:
            errors, top = frame.errors, top - 1
    return top
