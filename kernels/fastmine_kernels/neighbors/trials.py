"""Counts the tree nodes that a few trial queries would visit, to choose between the tree and brute force."""

import numpy as np

from fastmine_kernels.neighbors.distance import ReducedMetric, add_terms
from fastmine_kernels.neighbors.tree import KDTree, box_distance, descend, point_at
from fastmine_kernels.runtime.intrinsics import lane_sum, load, splat
from fastmine_kernels.runtime.jit import kernel


@kernel(unrolls=False)
def distances_nearby(
    tree: KDTree, reduced: ReducedMetric, keys: np.ndarray, trials: np.ndarray, values: np.ndarray
) -> None:
    """Fills each trial's row with the reduced distances of the keys around its place in the tree."""
    count = values.shape[1]
    for at in range(len(trials)):
        start = min(tree.nodes[descend(tree, trials[at], count)].start, len(keys) - count)
        for index in range(count):
            key, total = keys[point_at(tree, keys, start + index)], splat(0.0, 1)
            for column in range(len(key)):
                difference, cap = load(key, column, 1) - trials[at, column], reduced.caps[column]
                total = add_terms(total, difference, reduced.factors[column], cap, reduced.order, reduced.mixed)
            values[at, index] = lane_sum(total)


@kernel(unrolls=False)
def count_visits(
    tree: KDTree, reduced: ReducedMetric, trials: np.ndarray, limits: np.ndarray, stack: np.ndarray, visits: np.ndarray
) -> None:
    """How many of the trials come within their limit of each node."""
    for at in range(len(trials)):
        stack[0], pending = 0, 1
        while pending:
            pending -= 1
            index = stack[pending]
            if box_distance(tree, index, reduced, trials[at]) <= limits[at]:
                visits[index] += 1
                left = tree.nodes[index].left
                if left:
                    stack[pending], stack[pending + 1] = left, left + 1
                    pending += 2
