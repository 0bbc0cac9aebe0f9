"""The search of many nodes at once, from their tallies alone, by the engine's criteria and tie rule.

A `Level` holds the nodes that are searched together. Each has a slot, with its totals and the best split so far of each
column. SLIQ, SPRINT and RainForest differ only in how they come by the cuts that they offer to it.

A tally here is float64. For classes it holds each class's weight, and then the number of rows. For a numeric target it
holds the number of rows, the sum of y, the sum of y², and the number of rows again.
"""

from typing import NamedTuple

import numpy as np

from fastmine_kernels.engine.criteria import SQUARED_ERROR, NodeContext, cut_cost, margin_of
from fastmine_kernels.engine.search.best import choose, consider
from fastmine_kernels.engine.search.shrinkage import ANY_SUBSET, SHRUNK, CategoryOrders, CategoryTallies, learn_order
from fastmine_kernels.engine.search.subsets import SubsetWorkspace, new_subset_workspace, search_subsets
from fastmine_kernels.engine.sorting import count_at_most
from fastmine_kernels.runtime.jit import helper, inline, int64, kernel


class Level(NamedTuple):
    """Nodes under search, by slot, and the best split of each of their columns."""

    criterion: int
    width: int
    min_rows: int
    min_weight: float
    least_rows: float  # the rows that a child needs to satisfy both limits
    terms: np.ndarray
    no_y: np.ndarray  # empty; its dtype tells classes from numbers
    item_weights: np.ndarray  # the class weights, or ones for a numeric target
    n_weighted: int  # 0 if those are all 1
    totals: np.ndarray
    weights: np.ndarray
    costs: np.ndarray
    margins: np.ndarray
    splits: np.ndarray  # (slots, columns) of SPLIT
    lefts: np.ndarray  # (slots, columns, items): the tally on the left of each split
    ends: np.ndarray  # (slots, columns, 2): the values below and above a cut; NaN if only missing values are above
    branches: np.ndarray  # of each subset: twice each category present, plus its side. Missing values are the last
    first_branch: np.ndarray  # (slots, columns)
    categories: CategoryOrders
    is_root: bool
    finds_each_best: bool  # no column's score may limit another's search


class CategoryWorkspace(NamedTuple):
    edges: np.ndarray
    total: np.ndarray
    items: np.ndarray  # of a tally: the classes present
    goes_right: np.ndarray
    subsets: SubsetWorkspace


def new_category_workspace(level: Level) -> CategoryWorkspace:
    """One thread's working memory for `split_categories`."""
    stride, n_values = level.totals.shape[1], int(np.diff(level.categories.starts).max())
    shrinks = bool((level.categories.methods >= SHRUNK).any())
    return CategoryWorkspace(
        edges=np.zeros((n_values + 1, stride)),
        total=np.zeros(stride),
        items=np.empty(level.width, np.uint32),
        goes_right=np.empty(n_values, np.uint8),
        subsets=new_subset_workspace(n_values, level.width, stride, np.float64, shrinks),
    )


@inline
def _context(level: Level, slot: int, width: int, total: np.ndarray) -> NodeContext:
    rows = level.totals[slot, level.width]
    limits = level.min_rows, level.min_weight
    judged = int64(rows), level.weights[slot], level.costs[slot], level.margins[slot]
    weights = level.item_weights[: level.n_weighted]
    return NodeContext(level.criterion, width, total, *judged, *limits, level.terms, level.no_y, weights)


@inline
def context_of(level: Level, slot: int) -> NodeContext:
    return _context(level, slot, level.width, level.totals[slot])


@kernel()
def fill_costs(level: Level) -> None:
    """Works out the nodes' costs and margins."""
    for slot in range(len(level.totals)):
        level.costs[slot] = cut_cost(context_of(level, slot), level.totals[slot])[0]
        level.margins[slot] = margin_of(context_of(level, slot))


@inline
def add_counts(level: Level, out: np.ndarray, tally: np.ndarray, counts: np.ndarray, rows: float) -> None:
    """`out` becomes `tally` plus some rows, which are as yet unweighted."""
    for item in range(level.width):
        out[item] = tally[item] + counts[item] * level.item_weights[item]
    out[level.width] = tally[level.width] + rows


@inline
def offer_cut(level: Level, context: NodeContext, slot: int, column: int, left: np.ndarray, place: int) -> bool:
    """Whether a cut is now its column's best.

    `place` is twice the known values on its left, plus 1 if missing values go left.
    """
    best = level.splits[slot, column]
    consider(context, best, left, place)
    if best.place == place:
        for item in range(level.width + 1):
            level.lefts[slot, column, item] = left[item]
    return best.place == place


@inline
def side_of_category(branches: np.ndarray, category: int) -> int:
    """1 if it goes right. A split's `branches` are twice each of its categories, in order, plus its side."""
    return branches[max(count_at_most(branches, 2 * category + 1) - 1, 0)] & 1


@helper
def split_categories(
    level: Level, slot: int, column: int, tallies: np.ndarray, codes: np.ndarray, workspace: CategoryWorkspace
) -> None:
    """Finds a nominal column's best split from the `tallies` of its categories, and last of its missing values.

    `codes` ascend, and name each tally's category. If there are none, every category has a tally.
    The tallies are unweighted and may be of any type, and those of classes need no count of rows.
    """
    numeric, items, orders = level.criterion >= SQUARED_ERROR, workspace.items, level.categories
    present, squares, indices = workspace.edges, workspace.subsets.squares, workspace.subsets.indices
    width = n_values = 0
    for item in range(level.width):  # as in the engine, only the classes present count
        if numeric or level.totals[slot, item] > 0:
            items[width], workspace.total[width] = item, level.totals[slot, item]
            width += 1
    for value in range(len(tallies)):
        tally, rows = present[n_values], 0.0
        for item in range(width):
            tally[item] = tallies[value, items[item]] * level.item_weights[items[item]]
            rows += tallies[value, items[item]]
            if orders.methods[0, column] >= SHRUNK:
                squares[n_values, item] = tally[item] * level.item_weights[items[item]]
        tally[width] = tally[0] if numeric else rows
        indices[n_values] = orders.starts[column] + (codes[value] if len(codes) else value)
        if tally[width] > 0:
            n_values += 1
    if level.is_root and orders.methods[0, column] != ANY_SUBSET:
        root = CategoryTallies(n_values, width, numeric, workspace.total, present, squares, indices)
        learn_order(root, orders, 0, column)
    if n_values < 2:
        return

    best, sides = level.splits[slot, column], workspace.goes_right
    context = _context(level, slot, width, workspace.total)
    best.has_missing = indices[n_values - 1] == orders.starts[column + 1] - 1
    class_weights = level.totals[slot, : level.width]
    search_subsets(context, best, present[:n_values], orders, 0, column, class_weights, workspace.subsets, sides)
    if not best.score < np.inf:
        return
    left, branches = level.lefts[slot, column], level.branches[level.first_branch[slot, column] :]
    for index in range(n_values):
        branches[index] = 2 * (indices[index] - orders.starts[column]) + sides[index]
        if not sides[index]:
            for item in range(width):
                left[items[item]] += present[index, item]
            left[level.width] += present[index, width]


@kernel()
def choose_columns(level: Level, order: np.ndarray, in_order: np.ndarray, winners: np.ndarray) -> None:
    """Each node's winning column, or -1. `in_order` has room for one node's splits."""
    for slot in range(len(winners)):
        for place in range(len(order)):
            in_order[place] = level.splits[slot, order[place]]
        winner = choose(context_of(level, slot), in_order)
        winners[slot] = order[winner] if winner >= 0 else -1
