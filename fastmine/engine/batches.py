"""Many trees on samples of one small table. They are grown as one, since a tree's set-up costs more than its growth."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastmine.engine.binary import BinaryPolicy, TreeParams, kernel_targets, takes_repeats
from fastmine.engine.builder import build_binary_tree
from fastmine.engine.categories import complete_branches
from fastmine.engine.dataset import Dataset
from fastmine.engine.grower import OpenNodes
from fastmine.engine.tree import NODE_DTYPES, Tree
from fastmine_kernels.engine.steps import OPEN_NODE


class Sample(NamedTuple):
    """What one member of an ensemble is fitted on."""

    seed: int
    weights: np.ndarray  # whole numbers count draws
    columns: np.ndarray | None = None  # a tree breaks ties in this order


def grow_batch(
    dataset: Dataset, y: np.ndarray, samples: Sequence[Sample], n_classes: int, params: TreeParams
) -> list[tuple[Tree, int]]:
    """What `grow_tree` gives for each sample, on one thread. `dataset` is left as it is.

    The weights must be uint8 counts with one total, a sample must have all the columns, and `max_leaves` must be None.
    """
    y, params, y_unit, power = kernel_targets(dataset, y, n_classes, params)
    weight_type = np.uint8 if takes_repeats(n_classes, params) else np.float64
    weights = np.array([sample.weights for sample in samples], weight_type)
    order = np.array([dataset.order if sample.columns is None else sample.columns for sample in samples])
    chosen = weights.astype(bool)
    stacked = replace(dataset.stacked(chosen, len(y), 1), order=order, is_ordered=True)
    policy = BinaryPolicy(stacked, y, weights, n_classes, params, 1, [sample.seed for sample in samples])

    roots = [(index * len(y), n_rows, 0) for index, n_rows in enumerate(chosen.sum(axis=1).tolist())]
    for index, (start, n_rows, _) in enumerate(roots):
        policy.learn_categories(index, slice(start, start + n_rows))
    still_open = OpenNodes(np.array(roots[::-1], OPEN_NODE))
    while still_open:
        still_open = policy.grow(still_open, policy.task_cells)

    evaluated_by_node = np.concatenate([chunk.nodes["n_evaluated"] for chunk in policy.chunks], dtype=np.int64)
    joined = build_binary_tree(policy.chunks, dataset.values, dataset.table.schema.nominal, 1)
    joined = complete_branches(joined, policy.inputs.categories).rescaled(1.0, y_unit, power)
    n_evaluated = np.add.reduceat(evaluated_by_node, np.flatnonzero(joined.depth == 0)).tolist()
    return list(zip(_separate(joined), n_evaluated, strict=True))


def _separate(joined: Tree) -> list[Tree]:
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
