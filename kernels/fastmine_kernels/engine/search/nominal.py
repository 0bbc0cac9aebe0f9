"""The search of a nominal column in a node: gather what `subsets.py` needs to know about its categories.

Shrunk means need a second pass over the rows, for tallies with squared weights. A discount only ever worsens a score,
so that pass is left out whenever even the undiscounted score cannot win.
"""

from typing import Any

import numpy as np
from numba.core import types

from fastmine_kernels.engine.counting import weight_at
from fastmine_kernels.engine.criteria import NodeContext, per_tally
from fastmine_kernels.engine.search.columns import Columns, ColumnSplits
from fastmine_kernels.engine.search.shrinkage import SHRUNK
from fastmine_kernels.engine.search.subsets import SubsetWorkspace, any_subset_may_win, search_subsets
from fastmine_kernels.engine.sorting import position_of, rank_of
from fastmine_kernels.runtime.jit import by_type


def _add_squared_class(context: NodeContext, squares: np.ndarray, level: int, position: int) -> None:
    weight = np.float64(weight_at(context, position))
    squares[level, context.y[np.uint64(position)]] += weight * weight


def _add_squared_value(context: NodeContext, squares: np.ndarray, level: int, position: int) -> None:
    squared, y = weight_at(context, position) * weight_at(context, position), context.y[np.uint64(position)]
    squares[level, 0] += squared
    squares[level, 2] += squared * (y * y)  # the sum between these is not needed


_add_squared = per_tally(_add_squared_class, _add_squared_class, _add_squared_value)


def _search_nominal(
    context: NodeContext,
    table: Columns,
    start: int,
    found: ColumnSplits,
    turn: int,
    entries: np.ndarray,
    offsets: np.ndarray,
    tallies: np.ndarray,
    workspace: SubsetWorkspace,
    orders: Any,
    tree: int,
    class_shares: np.ndarray,
) -> None:
    """Searches `found.columns[turn]`. Each of its values has a tally, and starts among `entries` at its offset.

    `orders` is a `CategoryOrders`, or None if the table has no nominal column. Then none of this is compiled.
    """
    number, best = found.columns[turn], found.splits[turn]
    column = table.info[number]
    levels, goes_right = found.levels[column.first_level :], found.goes_right[column.first_level :]
    for level in range(len(tallies)):
        levels[level] = entries[offsets[level]]

    if orders.methods[tree, number] >= SHRUNK:
        if not any_subset_may_win(context, best, tallies, workspace, goes_right):
            return
        squares, level_of_rank = workspace.squares, workspace.level_of_rank
        is_weighted = len(context.weights) > 0
        for level in range(len(tallies)):
            rank = rank_of(levels[level])
            workspace.indices[level] = table.category_indices[np.uint64(column.first_level + rank)]
            level_of_rank[np.uint64(rank)] = level
            for item in range(context.width):
                squares[level, item] = 0 if is_weighted else tallies[level, item]
        if is_weighted and column.coded:
            rows, slot = table.rows[start : start + context.rows], np.uint32(column.slot)
            for position in range(len(rows)):
                _add_squared(context, squares, level_of_rank[table.codes[rows[position], slot]], position)
        elif is_weighted:
            for entry in entries:
                _add_squared(context, squares, level_of_rank[np.uint64(rank_of(entry))], position_of(entry))

    search_subsets(context, best, tallies, orders, tree, number, class_shares, workspace, goes_right)


def _choose_search(*argument_types: Any) -> Any:
    has_no_orders = types.none in argument_types
    return (lambda *arguments: None) if has_no_orders else _search_nominal


search_nominal = by_type(_choose_search, _search_nominal, forceinline=True)
