"""Many trees on samples of one small table. They are grown as one, since set-up costs more than their growth."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastmine.engine.binary import Grower, Open, TreeParams, in_units, takes_repeats
from fastmine.engine.builder import build_binary_tree
from fastmine.engine.categories import complete_branches
from fastmine.engine.dataset import Dataset
from fastmine.engine.tree import NODE_DTYPES, Tree


class Sample(NamedTuple):
    """What one member of an ensemble is fitted on."""

    seed: int
    weights: np.ndarray  # whole numbers count draws
    columns: np.ndarray | None = None  # a tree breaks ties in this order


def grow_batch(
    ranked: Dataset, y: np.ndarray, orders: Sequence[Sample], n_classes: int, plan: TreeParams
) -> list[tuple[Tree, int]]:
    """What `grow_tree` gives for each order, on one thread. `ranked` is left as it is.

    The weights are uint8 counts with one total, an order's columns are all of them, and `plan` sets no `max_leaves`.
    """
    y, plan, y_unit, power = in_units(ranked, y, n_classes, plan)
    seeds, counts, columns = zip(*orders, strict=True)
    weights = np.array(counts, np.uint8 if takes_repeats(n_classes, plan) else np.float64)
    order = np.array([ranked.order if own is None else own for own in columns])
    stacked = replace(ranked.stacked(chosen := weights.astype(bool), len(y), 1), order=order)
    grower = Grower(stacked, y, weights, n_classes, plan, 1, seeds)
    stack = [Open(index * len(y), size, 0) for index, size in enumerate(chosen.sum(axis=1).tolist())][::-1]
    for index, root in enumerate(reversed(stack)):
        grower.learn_categories(index, root)
    pieces = []
    while stack:
        piece, stack, _ = grower.grow_alone(stack, grower.task_cells)
        pieces.append(piece)
    by_node = np.concatenate([piece.nodes["n_evaluated"] for piece in pieces], dtype=np.int64)
    joined = build_binary_tree(pieces, ranked.values, ranked.table.schema.nominal, 1)
    joined = complete_branches(joined, grower.target.categories).rescaled(1.0, y_unit, power)
    return list(zip(_parted(joined), np.add.reduceat(by_node, np.flatnonzero(joined.depth == 0)).tolist(), strict=True))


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
