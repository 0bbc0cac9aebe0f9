"""C4.5's pruning, bottom up: a node stays, becomes a leaf, or gives way to its heaviest branch.

A visit deals a range of rows down a subtree, and yields its estimated errors. The rows never leave their range: they
are grouped by branch with the holes last, and the holes move from one group to the one before, scaled while there.
Visits are frames on a stack of our own, so that a call can end at any point and the next can carry on.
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
        *((name, np.int64) for name in ("node", "start", "stop", "purpose", "stage", "heaviest", "n_missing")),
        ("turn", np.int64),  # of the branch under way, counted from the heaviest; the last goes first
        ("holes_at", np.int64),
        ("errors", np.float64),
    ]
)


class Pruner(NamedTuple):
    confidence: float
    z: float  # the normal deviate that leaves `confidence` above it
    rows: np.ndarray
    weights: np.ndarray  # by place in `rows`; empty if all are 1, which rules out holes
    frames: np.ndarray
    routes: Routes
    tally: np.ndarray
    spare: np.ndarray


@inline
def _push(frames: np.ndarray, top: int, node: int, start: int, stop: int, purpose: int) -> int:
    frame = frames[top + 1]
    frame.node, frame.start, frame.stop, frame.purpose, frame.stage = node, start, stop, purpose, _ARRIVING
    return top + 1


@inline
def _weigh(pruner: Pruner, cells: RanksByRow, draft: MutableTree, frame: Any) -> float:
    """The estimated errors of a node as a leaf. Pruning also records what has reached it."""
    node, shares, tally = draft.nodes[frame.node], draft.shares[frame.node], pruner.tally
    rows, weights = pruner.rows[frame.start : frame.stop], pruner.weights[frame.start : frame.stop]
    for label in range(len(tally)):
        tally[label] = shares[label] * node.weight if frame.purpose == TRY_BESIDES else 0.0
    for position in range(len(rows)):
        tally[cells.labels[rows[position]]] += weights[position] if len(weights) else 1.0
    weight = most = 0.0
    for label in range(len(tally)):
        weight += tally[label]
        most = tally[label] if tally[label] > most else most
    if frame.purpose == PRUNE:
        node.weight, node.rows, node.saw_holes = weight, len(rows), False
        for label in range(len(tally)):
            shares[label] = tally[label] / weight if weight else 0.0
    return estimated_errors(weight, weight - most, pruner.confidence, pruner.z)


@inline
def _group(pruner: Pruner, cells: RanksByRow, draft: MutableTree, frame: Any) -> None:
    """Orders a node's rows by branch from the heaviest on, and notes each child's rows and its share of the holes."""
    node, routes = draft.nodes[frame.node], pruner.routes
    rows, weights = pruner.rows[frame.start : frame.stop], pruner.weights[frame.start : frame.stop]
    n_branches, children, offsets = int64(node.n_branches), draft.nodes[node.first_child :], routes.counts
    route(cells, node, rows, weights, routes)
    for branch in range(n_branches if frame.purpose == TRY_BESIDES else 0):
        routes.weights[branch] += children[branch].weight
    frame.heaviest, offset = share_out(routes.weights[:n_branches]), 0
    for turn in range(n_branches):
        branch = (frame.heaviest + turn) % n_branches
        children[branch].n_known, children[branch].share = routes.counts[branch], routes.weights[branch]
        offsets[branch] = offset
        offset += children[branch].n_known
    offsets[n_branches] = offset
    frame.turn, frame.holes_at, frame.n_missing, frame.errors = (
        n_branches,
        frame.start + offset,
        len(rows) - offset,
        0.0,
    )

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
def _child(draft: MutableTree, frame: Any, turn: int) -> int:
    node = draft.nodes[frame.node]
    return node.first_child + (frame.heaviest + turn) % node.n_branches


@inline
def _take_holes_back(pruner: Pruner, cells: RanksByRow, draft: MutableTree, frame: Any) -> None:
    """Moves the holes ahead of the branch that has had them, at their former weights."""
    child, column = draft.nodes[_child(draft, frame, frame.turn)], cells.info[draft.nodes[frame.node].column]
    rows, weights, stop = pruner.rows, pruner.weights, frame.holes_at + frame.n_missing
    frame.holes_at = to = frame.holes_at - child.n_known
    for place in range(to, stop if frame.n_missing and (child.n_known or child.share) else to):
        if rank_at(cells, column.coded, column.slot, rows[place]) == column.missing_rank:
            rows[place], rows[to] = rows[to], rows[place]
            weights[place], weights[to] = weights[to], weights[place] / (child.share if child.share else 1.0)
            to += 1


@inline
def _enter_branch(pruner: Pruner, draft: MutableTree, frame: Any, top: int) -> int:
    frame.turn, frame.stage = frame.turn - 1, _IN_BRANCH
    index = _child(draft, frame, frame.turn)
    child = draft.nodes[index]
    stop = frame.holes_at + (frame.n_missing if child.share else 0)
    for place in range(frame.holes_at, stop):
        pruner.weights[place] = max(pruner.weights[place] * child.share, LEAST_WEIGHT)
    return _push(pruner.frames, top, index, frame.holes_at - child.n_known, stop, frame.purpose)


@inline
def _try_heaviest(pruner: Pruner, draft: MutableTree, frame: Any, top: int) -> int:
    """Gives the heaviest branch all the rows. If no hole's shares can change, its own rows need not be dealt again."""
    frame.stage, index = _IN_TRIAL, _child(draft, frame, 0)
    child = draft.nodes[index]
    if frame.n_missing or child.saw_holes:
        return _push(pruner.frames, top, index, frame.start, frame.stop, TRY_INSTEAD)
    return _push(pruner.frames, top, index, frame.start + child.n_known, frame.stop, TRY_BESIDES)


@inline
def _decide(pruner: Pruner, draft: MutableTree, frame: Any, raised: float) -> bool:
    """Keeps the best of the three. Returns whether the branch was raised, so that the node must be pruned again."""
    node, heaviest = draft.nodes[frame.node], draft.nodes[_child(draft, frame, 0)]
    as_leaf = estimated_errors(node.weight, errors_as_leaf(draft, frame.node), pruner.confidence, pruner.z)
    allowance = PESSIMISM_MARGIN + MARGIN
    if as_leaf < min(frame.errors, raised) + allowance:
        node.n_branches, node.errors = 0, as_leaf
    elif raised < frame.errors + allowance:
        node.column, node.cut = heaviest.column, heaviest.cut
        node.first_child, node.n_branches = heaviest.first_child, heaviest.n_branches
        return True
    else:
        node.errors, node.saw_holes = frame.errors, frame.n_missing > 0
        for child in range(node.first_child, node.first_child + node.n_branches):
            node.saw_holes |= draft.nodes[child].saw_holes
    return False


@kernel()
def prune(pruner: Pruner, cells: RanksByRow, draft: MutableTree, top: int, budget: int) -> int:
    """Works on the stack of frames until `budget` rows have been dealt. Returns its top, or -1 when it is empty."""
    errors = 0.0  # of the visit that has just ended
    while top >= 0:
        frame = pruner.frames[top]
        node = draft.nodes[frame.node]
        if frame.stage == _ARRIVING:
            if budget < 0:
                break
            budget -= frame.stop - frame.start + len(pruner.tally)
            is_idle = frame.purpose != PRUNE and frame.start == frame.stop
            if is_idle:
                errors = node.errors if frame.purpose == TRY_BESIDES else 0.0
            elif frame.purpose == PRUNE or node.n_branches == 0:
                errors = _weigh(pruner, cells, draft, frame)
                node.errors = errors if frame.purpose == PRUNE else node.errors
            if is_idle or node.n_branches == 0:
                top -= 1
                continue
            _group(pruner, cells, draft, frame)
        elif frame.stage == _IN_BRANCH:
            frame.errors += errors
            _take_holes_back(pruner, cells, draft, frame)
        elif _decide(pruner, draft, frame, errors):
            frame.stage = _ARRIVING
            continue
        else:
            errors, top = node.errors, top - 1
            continue

        if frame.turn:
            top = _enter_branch(pruner, draft, frame, top)
        elif frame.purpose == PRUNE:
            top = _try_heaviest(pruner, draft, frame, top)
        else:
            errors, top = frame.errors, top - 1
    return top
