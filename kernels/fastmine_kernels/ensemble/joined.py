"""Rows down many trees of any kind, laid end to end. Each answers by the code that it would use alone."""

from typing import NamedTuple

import numpy as np

from fastmine_kernels.engine.prediction import LANES, Paths, Shares, blend, walk_tile
from fastmine_kernels.model_tree.equations import value_of
from fastmine_kernels.runtime.jit import inline, int64, kernel


class Votes(NamedTuple):
    """Empty unless the trees vote for a class."""

    sizes: np.ndarray  # by tree
    best_class: np.ndarray  # by node
    tie_orders: np.ndarray  # (trees, classes)
    tie: float  # shares this close are equal


class Lines(NamedTuple):
    """Empty unless the leaves hold equations."""

    first_term: np.ndarray  # by tree
    terms: np.ndarray
    members: np.ndarray
    first_coefficient: np.ndarray  # by node, as the bounds
    coefficients: np.ndarray
    bounds: np.ndarray


@inline
def _winner(shares: np.ndarray, order: np.ndarray, tie: float) -> int:
    most, place = 0.0, 0
    for share in shares:
        most = share if share > most else most
    while place + 1 < len(order) and shares[order[place]] < most - tie:
        place += 1
    return int64(order[place])


class Room(NamedTuple):
    walking: np.ndarray  # these three are by lane
    nodes: np.ndarray
    reached: np.ndarray
    waiting: np.ndarray  # these two are as long as the largest tree
    shares: np.ndarray
    blended: np.ndarray


def new_room(n_nodes: int, width: int) -> Room:
    lanes = (np.empty(LANES, dtype) for dtype in (np.uint32, np.int32, np.int64))
    return Room(*lanes, np.empty(n_nodes, np.int64), np.empty(n_nodes), np.empty(width))  # type: ignore[call-arg]


@kernel()
def add_answers(
    block: np.ndarray,
    heard: np.ndarray,
    out: np.ndarray,
    pitch: int,
    roots: np.ndarray,
    paths: Paths,
    by_node: Shares,
    votes: Votes,
    lines: Lines,
    room: Room,
) -> None:
    """Adds the trees' answers for each row to its row of `out`, in their order; each tree's `pitch` further on.

    If `heard` is not empty, it tells by tree and row which to include.
    """
    values, blended = by_node.values, room.blended
    for tree in range(len(roots)):
        root, first = roots[tree], tree * pitch
        terms = lines.terms[lines.first_term[tree] : lines.first_term[tree + 1]]
        for start in range(0, len(block), LANES):
            rows, totals = block[start : start + LANES], out[start:]
            if paths.feature[root] >= 0:
                walk_tile(rows, room.reached, paths, root, room.walking, room.nodes)
            for row in range(len(rows)):
                node = np.uint64(room.reached[row] if paths.feature[root] >= 0 else root)
                if len(heard) and not heard[tree, start + row]:
                    continue
                if len(lines.bounds):
                    own = lines.coefficients[lines.first_coefficient[node] :]
                    totals[row, first] += value_of(rows[row], terms, lines.members, own, lines.bounds[node])
                    continue
                answer, is_blend = values[node], paths.feature[node] >= 0
                if is_blend:
                    answer = blended
                    for output in range(len(blended)):
                        blended[output] = 0
                    blend(rows[row], int64(node), paths, by_node, blended, room.waiting, room.shares)
                if len(votes.sizes):
                    label = _winner(answer, votes.tie_orders[tree], votes.tie) if is_blend else votes.best_class[node]
                    totals[row, np.uint64(label)] += votes.sizes[tree]
                    continue
                for output in range(len(answer)):
                    totals[row, np.uint64(first + output)] += answer[output]
