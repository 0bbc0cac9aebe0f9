"""Many trees on samples of one small table. They share their set-up and assembly, which cost more than their growth."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastmine.tree.assembly import Piece, assemble
from fastmine.tree.growth import Grower, Open, Plan, harvest, in_units, takes_repeats
from fastmine.tree.model import NODE_DTYPES, Tree
from fastmine.tree.ranked import RankedTable
from fastmine_kernels.search.columns import new_scratch
from fastmine_kernels.tree import growth as kernels
from fastmine_kernels.tree.selection import keep_left, route_chosen

_NO_LIMIT = 1 << 62


class Order(NamedTuple):
    """What one member of an ensemble is fitted on."""

    seed: int
    weights: np.ndarray  # whole numbers count draws
    columns: np.ndarray | None = None  # a tree breaks ties in this order


def grow_batch(
    ranked: RankedTable, y: np.ndarray, orders: Sequence[Order], n_classes: int, plan: Plan
) -> list[tuple[Tree, int]]:
    """What `grow_tree` gives for each order, on one thread. `ranked` is left as it is.

    The weights are uint8 counts with one total, an order's columns are all of them, and `plan` sets no `max_leaves`.
    """
    y, plan, y_unit, power = in_units(ranked, y, n_classes, plan)
    whole, by_row = ranked.columns, ranked.by_row
    weights = orders[0].weights.astype(np.uint8 if takes_repeats(n_classes, plan) else np.float64)
    grower = Grower(ranked.copy(None), y, weights, n_classes, plan, 1)
    table, target = grower.table, grower.target._replace(order=ranked.order.copy())
    room = grower.findings(), new_scratch(table, grower.width, grower.dtype), np.empty(ranked.n_rows + 1, np.int64)
    capacity, steps = 2 * ranked.n_rows * len(orders), (kernels.ALL_STEPS, 0, grower.n_divided)
    sprout = grower.sprout([Open(0, 0, 0)], capacity, _NO_LIMIT)

    pieces: list[Piece] = []
    evaluated = [0] * len(orders)
    state = sprout.state[0]
    for index, (seed, counts, columns) in enumerate(orders):
        weights[:] = counts
        n_rows = route_chosen(counts.astype(bool), whole.rows, target.destinations, table.rows)
        if not by_row:
            keep_left(whole.lists, target.destinations, table.lists)
        if columns is not None:
            target.order[:] = columns
            if len(ranked.levels):
                table = ranked.ordered(columns).columns._replace(lists=table.lists, rows=table.rows)
        rules = grower.rules._replace(seed=seed)
        sprout.stack[0], state["n_open"] = (0, n_rows, 0), 1
        while state["n_open"]:
            if state["n_branches"] + len(sprout.sides) > len(sprout.branches):
                piece, still_open, _ = harvest([Open(len(pieces), 0, 0)], sprout)
                pieces.append(piece)
                sprout = grower.sprout(still_open, capacity, _NO_LIMIT)
                state = sprout.state[0]
            state["n_evaluated"] = 0
            kernels.grow(table, target, rules, sprout, *room, *steps)
            evaluated[index] += int(state["n_evaluated"])
    pieces.append(harvest([Open(len(pieces), 0, 0)], sprout)[0])
    joined = assemble(pieces, ranked.values, ranked.table.schema.nominal, 1).rescaled(1.0, y_unit, power)
    return list(zip(_parted(joined), evaluated, strict=True))


def _parted(joined: Tree) -> list[Tree]:
    """The trees whose nodes lie end to end in `joined`. They are views of its arrays."""
    edges = np.append(np.flatnonzero(joined.depth == 0), joined.node_count)
    roots, branch_edges = edges[:-1].astype(np.int32), joined.branch_start.take(edges)
    missing_child = np.maximum(joined.missing_child - roots.repeat(np.diff(edges)), -1)
    branch_child = joined.branch_child - roots.repeat(np.diff(branch_edges))
    for array in (missing_child, branch_child):
        array.setflags(write=False)
    shared = vars(joined) | {"missing_child": missing_child}
    by_node = [(name, shared[name]) for name in (*NODE_DTYPES, "value")]

    def part(nodes: slice, branches: slice) -> Tree:
        tree = object.__new__(Tree)  # its constructor would take as long as a small tree's growth
        own = vars(tree)
        own.update(shared)
        for name, array in by_node:
            own[name] = array[nodes]
        own["branch_start"] = joined.branch_start[nodes.start : nodes.stop + 1]
        if len(branch_child):
            own["branch_start"] = own["branch_start"] - branches.start
            own["branch_start"].setflags(write=False)
            own["branch_key"], own["branch_child"] = joined.branch_key[branches], branch_child[branches]
        return tree

    starts, firsts = edges.tolist(), branch_edges.tolist()
    return list(map(part, map(slice, starts, starts[1:]), map(slice, firsts, firsts[1:])))
