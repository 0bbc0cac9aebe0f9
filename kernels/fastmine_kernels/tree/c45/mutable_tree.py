"""A C4.5 tree while it grows and is pruned, and the routing of rows through one of its tests.

Pruning may raise a subtree into its parent's place, which a tree in preorder cannot do. So a `MutableTree`
is a pool of nodes with the root first. A node's children lie side by side. A new node is all zeros, which
read as a leaf without rows.
"""

from typing import Any, NamedTuple

import numpy as np

from fastmine_kernels.runtime.jit import helper, inline, int64, kernel

MARGIN = 1e-6  # scores and weights this close are equal
LEAST_WEIGHT = 1e-300  # of a row that has been shared out many times, so that it never becomes weightless
_COLLAPSE_MARGIN = 1e-3

NODE = np.dtype(
    [
        ("weight", np.float64),
        ("errors", np.float64),  # of the subtree: on the training rows, then as estimated
        ("share", np.float64),  # of the rows whose value is missing in the parent's column
        ("first_child", np.int64),
        ("n_branches", np.int32),  # 0 in a leaf
        ("column", np.int32),
        ("cut", np.int32),  # the last rank that takes the first branch of a numeric test
        ("rows", np.int32),
        ("n_known", np.int32),  # rows that came by their value
        ("saw_missing", np.bool_),  # at some test in the subtree
    ],
    align=True,
)


class MutableTree(NamedTuple):
    nodes: np.ndarray
    shares: np.ndarray  # (nodes, classes)


class RanksByRow(NamedTuple):
    """A data set in which any row's rank can be looked up."""

    info: np.ndarray
    codes: np.ndarray  # (rows, coded columns) of ranks
    ranks: np.ndarray  # (listed columns, rows)
    values: np.ndarray  # by rank, column after column
    first_value: np.ndarray
    labels: np.ndarray


class Routes(NamedTuple):
    """Where a node's rows go. Missing values count as a last branch."""

    ways: np.ndarray  # a list entry for each row: its branch as the rank, and its position in that branch
    counts: np.ndarray  # by branch
    weights: np.ndarray


@inline
def rank_at(ranks: RanksByRow, coded: bool, slot: int, row: int) -> int:
    return int64(ranks.codes[row, np.uint64(slot)]) if coded else int64(ranks.ranks[np.uint64(slot), row])


@helper
def route(ranks: RanksByRow, node: Any, rows: np.ndarray, weights: np.ndarray, routes: Routes) -> None:
    """Applies a node's test to rows. `weights` is empty if all are 1."""
    column, values = ranks.info[node.column], ranks.values[ranks.first_value[node.column] :]
    coded, slot, missing_rank = column.coded, column.slot, column.missing_rank
    cut, missing_branch = node.cut, int64(node.n_branches)
    ways, counts = routes.ways, routes.counts
    if column.nominal:
        for position in range(len(rows)):
            rank = rank_at(ranks, coded, slot, rows[position])
            ways[position] = missing_branch if rank == missing_rank else int64(values[np.uint64(rank)])
    else:
        for position in range(len(rows)):
            rank = rank_at(ranks, coded, slot, rows[position])
            ways[position] = int64(rank > cut) + int64(rank == missing_rank)
    for branch in range(missing_branch + 1):
        counts[branch] = routes.weights[branch] = 0
    for position in range(len(weights)):
        routes.weights[np.uint64(ways[position])] += weights[position]
    for position in range(len(rows)):
        way = np.uint64(ways[position])
        ways[position] = ways[position] << 32 | counts[way]
        counts[way] += 1
    if len(weights) == 0:
        for branch in range(missing_branch + 1):
            routes.weights[branch] = counts[branch]


@inline
def share_out(weights: np.ndarray) -> int:
    """Turns the branches' weights into their shares of a missing value. Returns the last of the heaviest."""
    heaviest, total = 0, 0.0
    for branch in range(len(weights)):
        total += weights[branch]
        heaviest = branch if weights[branch] > weights[heaviest] - MARGIN else heaviest
    for branch in range(len(weights)):
        share = weights[branch] / total if total > 0 else 1 / len(weights)
        weights[branch] = share if share > MARGIN else 0.0
    return heaviest


@inline
def errors_as_leaf(tree: MutableTree, index: int) -> float:
    most = 0.0
    for share in tree.shares[index]:
        most = share if share > most else most
    return tree.nodes[index].weight * (1 - most)


@kernel()
def collapse(tree: MutableTree, preorder: np.ndarray) -> None:
    """Makes a leaf of each node whose subtree gets no more of the training rows right."""
    for place in range(len(preorder) - 1, -1, -1):
        index = preorder[place]
        node = tree.nodes[index]
        as_leaf, as_subtree = errors_as_leaf(tree, index), 0.0
        for child in range(node.first_child, node.first_child + node.n_branches):
            as_subtree += tree.nodes[child].errors
        node.errors = as_subtree if node.n_branches else as_leaf
        if as_subtree >= as_leaf - _COLLAPSE_MARGIN:
            node.n_branches = 0


@kernel()
def list_in_preorder(nodes: np.ndarray, order: np.ndarray, depths: np.ndarray) -> int:
    """Lists the nodes that the root reaches, and returns their number. The arrays' far ends serve as the stack."""
    count, top = 0, len(order) - 1
    order[top] = depths[top] = 0
    while top < len(order):
        node, depth = nodes[order[top]], depths[top]
        order[count], depths[count] = order[top], depth
        count += 1
        top += 1 - node.n_branches
        for branch in range(node.n_branches):
            order[top + branch], depths[top + branch] = node.first_child + branch, depth + 1
    return count
