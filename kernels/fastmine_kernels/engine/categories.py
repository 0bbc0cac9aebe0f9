"""What a tree does about ordered categories, and columns of many categories, before it grows and after.

Before, `learn_orders` tallies each category at the root, which gives it a place in `CategoryOrders`. After,
`complete_branches` uses those places to send a category that a node never saw to the side that it most resembles.
"""

from typing import NamedTuple

import numpy as np

from fastmine_kernels.engine.search.columns import Columns
from fastmine_kernels.engine.search.shrinkage import (
    ANY_SUBSET,
    DECLARED_ORDER,
    SHRUNK_WITH_ROOT_ORDER,
    CategoryOrders,
    CategoryTallies,
    learn_order,
    rounded,
)
from fastmine_kernels.engine.sorting import position_of, rank_of
from fastmine_kernels.runtime.intrinsics import load, store, vector_of
from fastmine_kernels.runtime.jit import inline, int64, kernel

# A split lists categories that its rows lack only if it has a row for every few that it must consider, which bounds
# the size of the tree by the work of growing it. A short declared order is always listed.
_CATEGORIES_PER_ROW = 16
_SHORT_ORDER = 256


class RootWorkspace(NamedTuple):
    """The working memory of `learn_orders`. All but the first are as in `CategoryTallies`."""

    pairs: np.ndarray  # by rank: each item of a tally beside the same with squared weights, so one addition does both
    total: np.ndarray
    tallies: np.ndarray
    squares: np.ndarray
    indices: np.ndarray


def new_root_workspace(n_values: int, width: int) -> RootWorkspace:
    tallies, squares = np.empty((n_values, width)), np.empty((n_values, width))
    pairs = np.empty(2 * n_values * width)
    return RootWorkspace(pairs, np.empty(width), tallies, squares, np.empty(n_values, np.int64))


class BinaryNodes(NamedTuple):
    """Binary trees in preorder, end to end."""

    feature: np.ndarray
    n_rows: np.ndarray
    parent: np.ndarray
    last_child: np.ndarray
    value: np.ndarray  # (nodes, classes or 1)


class BranchLists(NamedTuple):
    starts: np.ndarray  # by node, and one more
    codes: np.ndarray
    children: np.ndarray


@inline
def _add_pair(pairs: np.ndarray, item: int, term: float, weight: float) -> None:
    store(pairs, 2 * item, load(pairs, 2 * item, 2) + vector_of((term, term * weight)))


@inline
def _add_row(
    targets: tuple[np.ndarray, np.ndarray, np.ndarray, float, float], pairs: np.ndarray, first: int, row: int
) -> None:
    """Adds a row to the tally that starts at this item."""
    labels, values, weights, origin, mean = targets
    weight = weights[row]
    if len(labels):
        _add_pair(pairs, first + labels[row], weight, weight)
    else:
        centred = values[row] - origin - mean
        _add_pair(pairs, first, weight, weight)
        _add_pair(pairs, first + 1, weight * centred, weight)
        _add_pair(pairs, first + 2, weight * centred * centred, weight)


@inline
def _mean(rows: np.ndarray, values: np.ndarray, weights: np.ndarray, origin: float) -> float:
    """The weighted mean of `values - origin`."""
    total = weight = 0.0
    for row in rows:
        total += weights[row] * (values[row] - origin)
        weight += weights[row]
    return total / weight


@kernel(unrolls=False)
def learn_orders(
    table: Columns,
    start: int,
    stop: int,
    labels: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    orders: CategoryOrders,
    tree: int,
    columns: np.ndarray,
    workspace: RootWorkspace,
) -> None:
    """Tallies the root of one tree, for `learn_order`.

    The targets are either `labels` or `values`, and the other is empty. They and the float64 `weights` are by row.
    """
    pairs, total, tallies, squares, indices = workspace
    rows, width, is_numeric = table.rows[start:stop], len(total), len(values) > 0
    origin = values[rows[0]] if is_numeric else 0.0  # which makes the mean of equal values exact
    mean = _mean(rows, values, weights, origin) if is_numeric else 0.0
    targets = labels, values, weights, origin, mean
    for column in columns:
        if orders.methods[tree, column] == ANY_SUBSET:
            continue
        info = table.info[column]
        slot = np.uint32(info.slot)
        for item in range(2 * (info.missing_rank + 1) * width):
            pairs[item] = 0
        if info.coded:
            for row in rows:
                _add_row(targets, pairs, table.codes[row, slot] * width, row)
        elif info.by_row:
            for row in rows:
                _add_row(targets, pairs, table.ranks[slot, row] * width, row)
        else:
            for entry in table.lists[slot][start:stop]:
                _add_row(targets, pairs, rank_of(entry) * width, rows[position_of(entry)])

        count = 0  # of the categories present
        for item in range(width):
            total[item] = 0
        for rank in range(info.missing_rank + 1):
            is_present = False
            for item in range(width):
                pair = 2 * (rank * width + item)
                tallies[count, item], squares[count, item] = pairs[pair], pairs[pair + 1]
                total[item] += pairs[pair]
                is_present |= pairs[pair] != 0
            indices[count] = table.category_indices[info.first_level + rank]
            if is_present:
                count += 1
        learn_order(CategoryTallies(count, width, is_numeric, total, tallies, squares, indices), orders, tree, column)


@inline
def _position(means: np.ndarray, code: float, direction: np.ndarray) -> float:
    """Where a category lies between a split's sides. For classes, `direction` is how the sides' shares differ."""
    own = means[np.int64(code)]
    if not len(direction):
        return own[0]
    position = 0.0
    for label in range(len(direction)):
        position += own[label] * direction[label]
    return rounded(position, 1.0)


@inline
def _find_cut(
    means: np.ndarray, direction: np.ndarray, codes: np.ndarray, children: np.ndarray, left: int
) -> tuple[float, bool]:
    """The position that parts a split's categories (NaN if none does), and whether its left child lies below."""
    left_least = right_least = np.inf
    left_greatest = right_greatest = -np.inf
    left_sum = right_sum = 0.0
    n_left = 0
    for branch in range(len(codes)):
        position = _position(means, codes[branch], direction)
        if children[branch] == left:
            left_least, left_greatest = min(left_least, position), max(left_greatest, position)
            left_sum, n_left = left_sum + position, n_left + 1
        else:
            right_least, right_greatest = min(right_least, position), max(right_greatest, position)
            right_sum += position
    left_is_low = left_greatest < right_least
    below, above = (left_greatest, right_least) if left_is_low else (right_greatest, left_least)
    if not below < above:  # the sides overlap, so their middles stand for them
        left_mean, right_mean = left_sum / n_left, right_sum / (len(codes) - n_left)
        left_is_low = left_mean < right_mean
        below, above = min(left_mean, right_mean), max(left_mean, right_mean)
        if above - below <= 1e-6 * (left_greatest - left_least + right_greatest - right_least):
            return np.nan, False
    # A little past the middle, so that rounding never decides the side of a category that lies there.
    return (np.inf if above == np.inf else below + (above - below) * 0.500001), left_is_low


@inline
def _list_known(orders: CategoryOrders, tree: int, known: BranchLists) -> None:
    """By column, the categories whose means a tree's root has learnt."""
    count = 0
    for column in range(len(known.starts) - 1):
        first = orders.starts[column]
        for code in range(orders.starts[column + 1] - 1 - first):
            if orders.shrinkages[tree, first + code] > 0:
                known.codes[count] = code
                count += 1
        known.starts[column + 1] = count


@inline
def _arrivals(
    nodes: BinaryNodes, node: int, known: BranchLists, new: BranchLists
) -> tuple[np.ndarray, np.ndarray, int]:
    """The codes and children of the last split above on this column, and its child that leads here."""
    column, child = nodes.feature[node], node
    while nodes.parent[child] >= 0:
        above = int64(nodes.parent[child])
        if nodes.feature[above] == column:
            span = slice(new.starts[above], new.starts[above + 1])
            return new.codes[span], new.children[span], child
        child = above
    span = slice(known.starts[column], known.starts[column + 1])
    return known.codes[span], known.children[span], 0


@kernel(allocates=True, unrolls=False)
def complete_branches(orders: CategoryOrders, nodes: BinaryNodes, old: BranchLists, new: BranchLists) -> int:
    """Gives a split a branch for each category that can reach it but that its rows lack, by the root's means.

    Returns the number of branches, or -1 if `new` is too short.
    """
    n_categories, n_classes = orders.means.shape[1:]
    column_starts = np.zeros(len(orders.starts), new.starts.dtype)
    known = BranchLists(column_starts, np.empty(n_categories), np.zeros(n_categories, np.int32))  # what reaches a root
    tree, count, shares = -1, 0, np.empty(n_classes)
    for node in range(len(nodes.feature)):
        if nodes.parent[node] < 0:
            tree += 1
            _list_known(orders, tree, known)
        new.starts[node] = count
        branch, end, column = old.starts[node], old.starts[node + 1], nodes.feature[node]
        if branch == end:
            continue
        first, method, right = orders.starts[column], orders.methods[tree, column], nodes.last_child[node]
        means, shrinkages = orders.means[tree][first:], orders.shrinkages[tree][first:]
        direction = shares[: n_classes if method == SHRUNK_WITH_ROOT_ORDER and n_classes > 1 else 0]
        cut, left_is_low = np.nan, False
        if method in (DECLARED_ORDER, SHRUNK_WITH_ROOT_ORDER):
            for label in range(len(direction)):
                direction[label] = nodes.value[right, label] - nodes.value[node + 1, label]
            cut, left_is_low = _find_cut(means, direction, old.codes[branch:end], old.children[branch:end], node + 1)
        arriving, arriving_children, way_here = known.codes[:0], known.children[:0], 0
        if not np.isnan(cut):
            arriving, arriving_children, way_here = _arrivals(nodes, node, known, new)
        affordable = _CATEGORIES_PER_ROW * nodes.n_rows[node]
        if method == DECLARED_ORDER:
            affordable += _SHORT_ORDER
        n_arriving = len(arriving) if len(arriving) <= affordable else 0
        if count + end - branch + n_arriving > len(new.codes):
            return -1

        index = 0
        while branch < end or index < n_arriving:  # merges the two lists, which are in order of code
            if branch < end and (index == n_arriving or old.codes[branch] <= arriving[index]):
                if index < n_arriving and old.codes[branch] == arriving[index]:
                    index += 1
                new.codes[count], new.children[count] = old.codes[branch], old.children[branch]
                branch += 1
                count += 1
                continue
            code = arriving[index]
            if arriving_children[index] == way_here and shrinkages[np.int64(code)] > 0:
                goes_left = (_position(means, code, direction) <= cut) == left_is_low
                new.codes[count], new.children[count] = code, node + 1 if goes_left else right
                count += 1
            index += 1
    new.starts[-1] = count
    return count
