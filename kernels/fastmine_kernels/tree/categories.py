"""What a tree does about ordered categories, and columns of many, before it grows and after."""

import numpy as np

from fastmine_kernels.jit import inline, kernel
from fastmine_kernels.search.columns import Columns
from fastmine_kernels.search.shrinkage import (
    ANY_SUBSET,
    DECLARED_ORDER,
    SHRUNK,
    CategoryOrders,
    CategoryTallies,
    learn_order,
)
from fastmine_kernels.sorting import position_of, rank_of

# A split lists categories that its rows lack only if it has a row for every few of the column's, which bounds the
# size of the tree by the work of growing it. A short declared order is always listed.
_CATEGORIES_PER_ROW = 4
_SHORT_ORDER = 256


@inline
def _rank_rows(table: Columns, column: int, start: int, ranks: np.ndarray) -> None:
    """The rank of each row of the node that starts here, by its position."""
    about, rows = table.about[column], table.rows[start : start + len(ranks)]
    if about.coded:
        for position in range(len(rows)):
            ranks[position] = table.codes[rows[position], np.uint32(about.slot)]
    elif about.by_row:
        for position in range(len(rows)):
            ranks[position] = table.lists[about.slot, rows[position]]
    else:
        for word in table.lists[about.slot][start : start + len(rows)]:
            ranks[position_of(word)] = rank_of(word)


@kernel(allocates=True, unrolls=False)
def learn_orders(
    table: Columns,
    start: int,
    y: np.ndarray,
    weights: np.ndarray,
    orders: CategoryOrders,
    tree: int,
    columns: np.ndarray,
) -> None:
    """Tallies the root of one tree, for `learn_order`. `y` and `weights` are float64, by position in the root."""
    n_classes = orders.class_scores.shape[2]
    width, ranks = n_classes or 3, np.empty(len(y), np.uint32)
    for column in columns:
        if orders.methods[tree, column] == ANY_SUBSET:
            continue
        about = table.about[column]
        tallies, squares = np.zeros((about.hole_rank + 1, width)), np.zeros((about.hole_rank + 1, width))
        _rank_rows(table, column, start, ranks)
        for position in range(len(y)):
            rank, weight = ranks[position], weights[position]
            if n_classes:
                tallies[rank, np.uint32(y[position])] += weight
                squares[rank, np.uint32(y[position])] += weight * weight
            else:
                term = weight
                for power in range(3):
                    tallies[rank, power] += term
                    squares[rank, power] += term * weight
                    term *= y[position]

        total, indices, count = np.zeros(width), np.empty(len(tallies), np.int64), 0
        for rank in range(len(tallies)):
            is_present = False
            for item in range(width):
                tallies[count, item], squares[count, item] = tallies[rank, item], squares[rank, item]
                total[item] += tallies[rank, item]
                is_present |= tallies[rank, item] != 0
            indices[count] = table.category_indices[about.first_level + rank]
            count += is_present
        root = CategoryTallies(count, width, n_classes == 0, total, tallies, squares, indices)
        learn_order(root, orders, tree, column, np.empty(width))


@inline
def _find_cut(positions: np.ndarray, codes: np.ndarray, children: np.ndarray, left: int) -> tuple[float, bool]:
    """Where a split cuts its column's order (NaN if it does not follow it), and whether its left child lies below."""
    left_least = right_least = np.inf
    left_greatest = right_greatest = -np.inf
    for branch in range(len(codes)):
        position = positions[np.int64(codes[branch])]
        if children[branch] == left:
            left_least, left_greatest = min(left_least, position), max(left_greatest, position)
        else:
            right_least, right_greatest = min(right_least, position), max(right_greatest, position)
    left_is_low = left_greatest < right_least
    below, above = (left_greatest, right_least) if left_is_low else (right_greatest, left_least)
    if not below < above:
        return np.nan, False
    # A little past the middle, so that rounding never decides the side of a category that lies there.
    return (np.inf if above == np.inf else below + (above - below) * 0.500001), left_is_low


@kernel(allocates=True, unrolls=False)
def complete_branches(
    orders: CategoryOrders,
    feature: np.ndarray,
    n_rows: np.ndarray,
    parent: np.ndarray,
    last_child: np.ndarray,
    starts: np.ndarray,
    codes: np.ndarray,
    children: np.ndarray,
    new_starts: np.ndarray,
    new_codes: np.ndarray,
    new_children: np.ndarray,
) -> int:
    """Where a split follows an order, gives a branch to each category that can reach it but that its rows lack.

    Trees may lie end to end. Returns the number of branches, and writes as many of them as there is room for.
    """
    cuts, left_is_low = np.full(len(feature), np.nan), np.zeros(len(feature), np.bool_)
    tree, count = -1, 0
    for node in range(len(feature)):
        tree += parent[node] < 0
        branch, end, column = starts[node], starts[node + 1], feature[node]
        new_starts[node] = count
        if branch == end:
            continue
        span, method = slice(orders.starts[column], orders.starts[column + 1] - 1), orders.methods[tree, column]
        positions, shrinkages, n_candidates = orders.positions[tree][span], orders.shrinkages[tree][span], 0
        if method not in (ANY_SUBSET, SHRUNK):
            cuts[node], left_is_low[node] = _find_cut(positions, codes[branch:end], children[branch:end], node + 1)
            affordable = _CATEGORIES_PER_ROW * n_rows[node] + _SHORT_ORDER * (method == DECLARED_ORDER)
            n_candidates = len(positions) if len(positions) <= affordable and not np.isnan(cuts[node]) else 0

        low, high, child = -np.inf, np.inf, node  # the stretch of the order that the splits above let through
        while n_candidates and parent[child] >= 0:
            above = parent[child]
            if feature[above] == column and not np.isnan(cuts[above]):
                if (child == above + 1) == left_is_low[above]:
                    high = min(high, cuts[above])
                else:
                    low = max(low, cuts[above])
            child = above

        code = 0
        while branch < end or code < n_candidates:
            if code >= n_candidates or (branch < end and codes[branch] == code):
                key, target = codes[branch], children[branch]
                branch += 1
            elif shrinkages[code] > 0 and low < positions[code] <= high:
                goes_left = (positions[code] <= cuts[node]) == left_is_low[node]
                key, target = float(code), np.int32(node + 1) if goes_left else last_child[node]
            else:
                key, target = -1.0, np.int32(0)
            if key >= 0 and count < len(new_codes):
                new_codes[count], new_children[count] = key, target
            count += key >= 0
            code += 1
    new_starts[-1] = count
    return count
